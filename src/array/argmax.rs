//! Where the greatest or the least element lies.

use super::{DistArray, Layout, layout::dimension};
use crate::{
    comm::Candidate,
    elements::Element,
    error::Result,
    geometry::{Dims, ravel, unravel},
    runtime::{ElementType, call},
};
use bytemuck::Pod;
use ndarray::{ArrayView, Dimension};

impl<T: Element + PartialOrd, D: Dimension> DistArray<T, D> {
    /// The global index and the value of the greatest element, or `None` for an empty array. Of
    /// several it is the first in row-major order, and a NaN beats every number, as in NumPy.
    /// Collective over the mesh, and an error outside it.
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
    /// let u = DistArray::from_fn(&Layout::new(&mesh, [4, 5], ["y", "x"])?, |(i, j)| i.min(j))?;
    /// assert_eq!(u.argmax()?, Some(((3, 3), 3)));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_MAXLOC", alias = "VecMax")]
    pub fn argmax(&self) -> Result<Option<(D::Pattern, T)>> {
        self.layout().find_best("argmax", self.padded(), self.number(), T::gt)
    }

    /// [`argmax`](Self::argmax) for the least element. Collective over the mesh.
    #[doc(alias = "MPI_MINLOC", alias = "VecMin")]
    pub fn argmin(&self) -> Result<Option<(D::Pattern, T)>> {
        self.layout().find_best("argmin", self.padded(), self.number(), T::lt)
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::argmax`] on the caller's own block. Collective over the mesh.
    pub fn argmax<T: Element + PartialOrd>(
        &self,
        block: ArrayView<'_, T, D>,
    ) -> Result<Option<(D::Pattern, T)>> {
        self.find_best("argmax", block, 0, T::gt)
    }

    /// [`DistArray::argmin`] on the caller's own block. Collective over the mesh.
    pub fn argmin<T: Element + PartialOrd>(
        &self,
        block: ArrayView<'_, T, D>,
    ) -> Result<Option<(D::Pattern, T)>> {
        self.find_best("argmin", block, 0, T::lt)
    }

    fn find_best<T: Pod + PartialOrd>(
        &self,
        name: &'static str,
        block: ArrayView<'_, T, D>,
        number: u64,
        beats: impl Fn(&T, &T) -> bool,
    ) -> Result<Option<(D::Pattern, T)>> {
        let (layout, element) = (&*self.0, ElementType::of::<T>());
        let _span = layout.mesh.span(name);
        let call = call!(name, element, layout; [layout.in_call(number), None]);
        let better = |first: Candidate<T>, later| first.or_better(later, &beats);
        let own = self.counted_cells(&call, block)?.and_then(|cells| {
            let all =
                cells.iter().enumerate().map(|(position, &value)| Candidate { position, value });
            let best = all.reduce(better)?;
            let local = unravel(best.position, cells.shape());
            let global: Dims =
                local.iter().zip(&layout.region).map(|(at, of)| of.start + at).collect();
            Some(Candidate { position: ravel(&global, self.shape()), ..best })
        });
        let best = self.join_partials(&call, own, |a, b| {
            if a.position < b.position { better(a, b) } else { better(b, a) }
        })?;
        let index = |position| dimension::<D>(&unravel(position, self.shape())).into_pattern();
        Ok(best.map(|best| (index(best.position), best.value)))
    }
}
