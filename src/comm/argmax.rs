//! Which rank has the greatest or the least value.

use super::{Combine, Comm};
use crate::{elements::Element, error::Result, sys::mpi::Reduce};
use bytemuck::{Pod, Zeroable};

/// A value and where it lies. It is packed so that it has no padding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Candidate<T> {
    pub position: usize,
    pub value: T,
}

impl<T: Copy + PartialOrd> Candidate<T> {
    /// This one, unless a `later` one `beats` it. A NaN beats every number, as in NumPy.
    #[inline]
    pub fn or_better(self, later: Self, beats: impl Fn(&T, &T) -> bool) -> Self {
        let is_nan = |value: T| value.partial_cmp(&value).is_none();
        let (old, new) = (self.value, later.value);
        if beats(&new, &old) || (is_nan(new) && !is_nan(old)) { later } else { self }
    }
}

impl Comm {
    /// The rank with the greatest value, and that value. The lowest rank wins a tie, and a NaN
    /// beats every number. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let last = world.size() - 1;
    /// assert_eq!(world.argmax(0.5 * world.rank() as f64)?, (last, 0.5 * last as f64));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_MAXLOC")]
    pub fn argmax<T: Element + PartialOrd>(&self, value: T) -> Result<(usize, T)> {
        self.find_best("argmax", value, T::gt)
    }

    /// [`argmax`](Self::argmax) for the least value. Collective.
    #[doc(alias = "MPI_MINLOC")]
    pub fn argmin<T: Element + PartialOrd>(&self, value: T) -> Result<(usize, T)> {
        self.find_best("argmin", value, T::lt)
    }

    #[inline]
    fn find_best<T: Element + PartialOrd>(
        &self,
        name: &'static str,
        value: T,
        beats: impl Fn(&T, &T) -> bool + Copy,
    ) -> Result<(usize, T)> {
        let mut best = [Candidate { position: self.rank(), value }];
        let better = Combine(|first: Candidate<T>, later| first.or_better(later, beats));
        self.reduce_in_place(name, &mut best, better, Reduce::All)?;
        Ok((best[0].position, best[0].value))
    }
}
