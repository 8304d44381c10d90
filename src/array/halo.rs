//! Filling the ghosts around each block.

use super::{Block, DistArray, ErasedLayout, Layout};
use crate::{
    elements::without_ghosts,
    error::{Result, check_shape},
    geometry::Plan,
    runtime::{Call, Element, Team, call},
    sys::{memory::RawView, mpi::Window},
    transfer::{Check, CompiledPlan, Endpoint, Endpoints},
};
use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension};
use std::rc::Rc;

impl<T: Pod, D: Dimension> DistArray<T, D> {
    /// Fills the ghosts from the blocks that own those cells. Ghosts beyond an edge that is not
    /// periodic stay as they are. Collective over the mesh.
    ///
    /// The first exchange with a layout and element type checks with all members. Later ones
    /// allocate nothing and wait only for neighbours, so a disagreement then ends the job with a
    /// message.
    #[doc(alias = "DMGlobalToLocal", alias = "update_ghosts")]
    pub fn exchange_halo(&mut self) -> Result<()> {
        self.writing(|layout, block| layout.0.exchange_halo(block))
    }

    /// [`exchange_halo`](Self::exchange_halo), with `work` running on this rank's block while ghosts
    /// travel between nodes. Collective over the mesh.
    ///
    /// `work` may make collective calls, also this one on another array. All neighbours must
    /// make those inside `work` too. A panic in it ends the job.
    ///
    /// ```
    /// use procmesh::{DistArray, Layout, ProcessMesh, Sum};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mesh = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
    /// let mut u = DistArray::from_fn(&Layout::new(&mesh, 100, ["x"])?.with_halo(1), |i| i as f64)?;
    /// let total = u.exchange_halo_while(|block| world.all_reduce(block.sum(), Sum))??;
    /// assert_eq!(total, 4950.0);
    /// # Ok(()) }) }
    /// ```
    ///
    /// The ghosts are out of reach meanwhile:
    ///
    /// ```compile_fail,E0502
    /// fn peek(u: &mut procmesh::DistArray<f64, procmesh::ndarray::Ix1>) {
    ///     u.exchange_halo_while(|_| u.padded()[0]);
    /// }
    /// ```
    pub fn exchange_halo_while<R>(
        &mut self,
        work: impl FnOnce(ArrayView<'_, T, D>) -> R,
    ) -> Result<R> {
        let (layout, window, number) = (self.layout().clone(), self.window(), self.number());
        layout.overlap(self.padded_mut(), window.as_deref(), number, work)
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::exchange_halo`](crate::DistArray::exchange_halo) on a block with its ghosts.
    /// Collective over the mesh.
    pub fn exchange_halo<T: Pod>(&self, mut padded: ArrayViewMut<'_, T, D>) -> Result<()> {
        self.0.exchange_halo(Block::writing(&mut padded))
    }

    /// [`DistArray::exchange_halo_while`](crate::DistArray::exchange_halo_while) on a block with
    /// its ghosts. Collective over the mesh.
    pub fn exchange_halo_while<T: Pod, R>(
        &self,
        padded: ArrayViewMut<'_, T, D>,
        work: impl FnOnce(ArrayView<'_, T, D>) -> R,
    ) -> Result<R> {
        self.overlap(padded, None, 0, work)
    }

    fn overlap<T: Pod, R>(
        &self,
        mut padded: ArrayViewMut<'_, T, D>,
        window: Option<&Window>,
        number: u64,
        work: impl FnOnce(ArrayView<'_, T, D>) -> R,
    ) -> Result<R> {
        let (layout, element) = (&*self.0, Element::of::<T>());
        let call = call!("exchange_halo_while", element, layout; [layout.in_call(number), None]);
        let block = Block { window, ..Block::writing(&mut padded) };
        let Some((team, plan)) = layout.prepare_exchange(&call, block, true)? else {
            return Ok(work(padded.view()));
        };
        Ok(plan[0].exchange_while(
            &call,
            team,
            &mut (padded, layout, window),
            |(padded, layout, window)| {
                [layout.with_ghosts(RawView::writing(padded), *window)].into()
            },
            |(padded, ..)| work(without_ghosts(padded.view(), &layout.widths)),
        ))
    }
}

impl ErasedLayout {
    fn exchange_halo(&self, block: Block) -> Result<()> {
        let (layout, element) = (self, block.element);
        let call = call!("exchange_halo", element, layout; [layout.in_call(block.number), None]);
        if let Some((team, plan)) = self.prepare_exchange(&call, block, false)? {
            plan[0].exchange(&call, team, &[self.with_ghosts(block.view, block.window)], None);
        }
        Ok(())
    }

    /// Checks the block, and finds or makes the plan. A rank outside the mesh has none.
    #[inline]
    fn prepare_exchange(
        &self,
        call: &Call,
        block: Block,
        overlaps: bool,
    ) -> Result<Option<(&Team, Rc<[CompiledPlan]>)>> {
        let fits = self.check(block.element).and_then(|()| {
            check_shape("the block with its ghosts", &self.padded_shape, block.view.shape())
        });
        let Some(team) = self.mesh.team() else { return fits.map(|()| None) };
        team.agree_once(call, fits)?;
        let ends = self.with_ghosts(block.view, block.window);
        let plan = self.plans.get(call, &[ends], || {
            let plan = Plan::halo(&self.distribution, &self.halo, self.mesh.process_id());
            vec![self.compile(plan, ends, Check::Neighbors { overlaps })]
        });
        Ok(Some((team, plan)))
    }

    #[inline]
    fn with_ghosts<'a>(&'a self, view: RawView<'a>, window: Option<&'a Window>) -> Endpoints<'a> {
        [Endpoint { view, origin: &self.widths, window }; 2]
    }
}
