//! Filling the ghosts around each block.

use super::{Block, DistArray, ErasedLayout, Layout};
use crate::{
    elements::{Element, without_ghosts},
    error::{Error, Result, check_shape},
    geometry::{Plan, digest},
    runtime::{Call, ElementType, Team, call, profile},
    sys::{memory::RawView, mpi::Window},
    transfer::{Check, CompiledPlan, Endpoint, Endpoints, Operation, PerArray, Steps},
};
use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension};

impl<T: Element, D: Dimension> DistArray<T, D> {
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
        let (window, number) = (self.window(), self.number());
        let (layout, padded) = self.layout_and_padded_mut();
        layout.overlap(padded, window.as_deref(), number, work)
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::exchange_halo`](crate::DistArray::exchange_halo) on a block with its ghosts.
    /// Collective over the mesh.
    pub fn exchange_halo<T: Element>(&self, mut padded: ArrayViewMut<'_, T, D>) -> Result<()> {
        self.0.exchange_halo(Block::writing(&mut padded))
    }

    /// [`DistArray::exchange_halo_while`](crate::DistArray::exchange_halo_while) on a block with
    /// its ghosts. Collective over the mesh.
    pub fn exchange_halo_while<T: Element, R>(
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
        let (layout, element) = (&*self.0, ElementType::of::<T>());
        let _span = layout.mesh.span("exchange_halo_while");
        let call = call!("exchange_halo_while", element, layout; [layout.in_call(number), None]);
        let field = Field { layout, window, padded: padded.view_mut() };
        exchange_while(&call, call.digest, &mut [field], |fields| work(fields[0].block()))
    }
}

/// [`DistArray::exchange_halo`] for several arrays on one mesh, whose layouts may differ, with one
/// message for each neighbour. Collective over the mesh.
///
/// ```
/// use procmesh::{DistArray, Layout, ProcessMesh, exchange_halos};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let ring = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
/// let cells = Layout::new(&ring, 10, ["x"])?;
/// let mut h = DistArray::from_fn(&cells.with_halo(1), |_| 1.0)?;
/// let mut u = DistArray::from_fn(&cells.with_halo(2), |_| 2.0)?;
/// exchange_halos([&mut h, &mut u])?;
/// assert_eq!((h.padded()[0], u.padded()[0]), (1.0, 2.0));
/// # Ok(()) }) }
/// ```
#[doc(alias = "FillBoundary")]
pub fn exchange_halos<'a, T: Element, D: Dimension + 'a>(
    arrays: impl IntoIterator<Item = &'a mut DistArray<T, D>>,
) -> Result<()> {
    with_fields("exchange_halos", arrays, |call, key, fields| {
        let layouts: PerArray<_> = fields.iter().map(|field| field.layout).collect();
        let ends = endpoints(fields);
        exchange(call, key, ElementType::of::<T>(), &layouts, &ends)
    })
}

/// [`exchange_halos`], with `work` running on this rank's blocks, in the same order, as in
/// [`DistArray::exchange_halo_while`]. Collective over the mesh.
pub fn exchange_halos_while<'a, T: Element, D: Dimension + 'a, R>(
    arrays: impl IntoIterator<Item = &'a mut DistArray<T, D>>,
    work: impl FnOnce(&[ArrayView<'_, T, D>]) -> R,
) -> Result<R> {
    with_fields("exchange_halos_while", arrays, |call, key, fields| {
        exchange_while(call, key, fields, |fields| {
            work(&fields.iter().map(Field::block).collect::<PerArray<_>>())
        })
    })
}

/// A block with its ghosts, as one array of an exchange.
struct Field<'a, T, D> {
    layout: &'a ErasedLayout,
    window: Option<&'a Window>,
    padded: ArrayViewMut<'a, T, D>,
}

impl<T, D: Dimension> Field<'_, T, D> {
    fn block(&self) -> ArrayView<'_, T, D> {
        without_ghosts(self.padded.view(), &self.layout.widths)
    }
}

fn endpoints<'a, T: Pod, D: Dimension>(fields: &'a mut [Field<T, D>]) -> PerArray<Endpoints<'a>> {
    let ends = fields.iter_mut().map(|Field { layout, window, padded }| {
        layout.with_ghosts(RawView::writing(padded), *window)
    });
    ends.collect()
}

/// Gives `exchange` the call, a key that leaves out which arrays they are, and the arrays' fields.
fn with_fields<'a, T: Pod, D: Dimension + 'a, R>(
    name: &'static str,
    arrays: impl IntoIterator<Item = &'a mut DistArray<T, D>>,
    exchange: impl FnOnce(&Call, u64, &mut [Field<T, D>]) -> R,
) -> R {
    // Each list is filled where it lies, since moving one would copy all of its room.
    let mut windows = PerArray::new();
    let mut numbers = PerArray::new();
    let mut fields = PerArray::new();
    for array in arrays {
        numbers.push(array.number());
        windows.push(array.window());
        let (layout, padded) = array.layout_and_padded_mut();
        fields.push(Field { layout: &layout.0, window: None, padded });
    }
    let mut layouts = PerArray::new();
    for (field, window) in fields.iter_mut().zip(&windows) {
        field.window = window.as_deref();
        layouts.push(field.layout);
    }
    let (element, layouts, arrays) = (ElementType::of::<T>(), &layouts[..], &numbers[..]);
    let key = digest(&(name, element, layouts));
    let _span = layouts.first().map(|layout| layout.mesh.span(name));
    exchange(&call!(name, element, layouts, arrays), key, &mut fields)
}

#[inline]
fn exchange(
    call: &Call,
    key: u64,
    element: ElementType,
    layouts: &[&ErasedLayout],
    ends: &[Endpoints],
) -> Result<()> {
    if let Some((team, plan)) =
        prepare((call, key), element, layouts, ends, (Operation::Replace, false))?
    {
        plan[0].exchange(call, team, ends, None);
    }
    Ok(())
}

fn exchange_while<T: Pod, D: Dimension, R>(
    call: &Call,
    key: u64,
    fields: &mut [Field<T, D>],
    work: impl FnOnce(&[Field<T, D>]) -> R,
) -> Result<R> {
    let layouts: PerArray<_> = fields.iter().map(|field| field.layout).collect();
    let (element, how) = (ElementType::of::<T>(), (Operation::Replace, true));
    let prepared = prepare((call, key), element, &layouts, &endpoints(fields), how)?;
    Ok(match prepared {
        Some((team, plan)) => plan[0].exchange_while(call, team, fields, endpoints, work),
        None => work(fields),
    })
}

/// Checks the blocks, and finds or makes the plan. A rank outside the mesh has none.
#[inline]
pub(super) fn prepare<'l>(
    (call, key): (&Call, u64),
    element: ElementType,
    layouts: &[&'l ErasedLayout],
    ends: &[Endpoints],
    (operation, overlaps): (Operation, bool),
) -> Result<Option<(&'l Team, Steps)>> {
    let Some(first) = layouts.first() else { return Ok(None) };
    let fits = layouts.iter().zip(ends).try_for_each(|(layout, [block, _])| {
        layout.check_same_mesh(first)?;
        layout.check_padded(element, block.view.shape())
    });
    let Some(team) = first.mesh.team() else { return fits.map(|()| None) };
    team.agree_once(call, key, fits)?;
    let plan = first.plans.get(key, ends, || {
        let (me, check) = (first.mesh.process_id(), Check::Neighbors { overlaps });
        let plan_of = |layout: &&ErasedLayout| match operation {
            Operation::Replace => Plan::halo(&layout.distribution, &layout.halo, me),
            Operation::Combine => Plan::accumulation(&layout.distribution, &layout.halo, me),
        };
        let plans: Vec<Plan> = layouts.iter().map(plan_of).collect();
        vec![CompiledPlan::new(&plans, ends, first.mesh.parent(), check, operation)]
    });
    profile::add_bytes(plan[0].bytes_sent());
    Ok(Some((team, plan)))
}

impl ErasedLayout {
    fn exchange_halo(&self, block: Block) -> Result<()> {
        let (layout, element) = (self, block.element);
        let _span = layout.mesh.span("exchange_halo");
        let call = call!("exchange_halo", element, layout; [layout.in_call(block.number), None]);
        exchange(
            &call,
            call.digest,
            element,
            &[self],
            &[self.with_ghosts(block.view, block.window)],
        )
    }

    #[inline]
    pub(super) fn check_padded(&self, element: ElementType, shape: &[usize]) -> Result<()> {
        self.check(element)?;
        check_shape("the block with its ghosts", &self.padded_shape, shape)
    }

    #[inline]
    fn check_same_mesh(&self, other: &Self) -> Result<()> {
        let identity = |layout: &Self| (layout.mesh.parent_digest(), layout.mesh.unique_id());
        if identity(self) == identity(other) {
            return Ok(());
        }
        let value = format!("{:?} and {:?}", other.mesh, self.mesh);
        Err(Error::Invalid {
            what: "the meshes",
            value,
            cure: "exchange each mesh's arrays in a call of their own",
        })
    }

    #[inline]
    pub(super) fn with_ghosts<'a>(
        &'a self,
        view: RawView<'a>,
        window: Option<&'a Window>,
    ) -> Endpoints<'a> {
        [Endpoint { view, origin: &self.widths, window }; 2]
    }
}
