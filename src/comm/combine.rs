//! A reduction by the user's own closure.

use super::{Reduction, Rules, operators::not_widened};
use crate::{
    elements::Element,
    runtime::panics::end_job_on_panic,
    sys::mpi::{Operator, environment},
};
use std::{
    fmt,
    hash::{Hash, Hasher},
    marker::PhantomData,
};

/// A reduction by a closure, for any [`Element`], wherever [`Sum`](crate::Sum) goes.
///
/// - It must be associative, and the same on all ranks. It need not be commutative: its first
///   argument stands for earlier ranks, or earlier elements of an array.
/// - It runs in the middle of a collective call. So it cannot communicate, and a panic in it ends
///   the job.
/// - It must be `Copy`, as a closure is that only borrows. Pass any other as `Combine(&closure)`.
///
/// ```
/// use procmesh::Combine;
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let own = world.rank() as f64;
/// let hull = Combine(|a: [f64; 2], b| [a[0].min(b[0]), a[1].max(b[1])]);
/// assert_eq!(world.all_reduce([own, own + 1.0], hull)?, [0.0, world.size() as f64]);
/// # Ok(()) }) }
/// ```
#[allow(non_snake_case, reason = "unlike a tuple struct, it tells the closure its signature")]
#[doc(alias = "MPI_Op_create")]
pub fn Combine<T, F: Fn(T, T) -> T + Copy>(closure: F) -> Combine<T, F> {
    Combine { closure, element: PhantomData }
}

/// What [`Combine`](fn@Combine) returns.
#[derive(Clone, Copy)]
pub struct Combine<T, F> {
    closure: F,
    element: PhantomData<fn(T) -> T>,
}

// Ranks cannot compare closures: two with different types may well do the same.
impl<T, F> Hash for Combine<T, F> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        "Combine".hash(state);
    }
}

impl<T, F> fmt::Debug for Combine<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Combine")
    }
}

impl<T: Element, F: Fn(T, T) -> T + Copy> Reduction<T> for Combine<T, F> {}

impl<T: Element, F: Fn(T, T) -> T + Copy> Rules<T> for Combine<T, F> {
    type Scalar = T;
    not_widened!(T);
}

impl<T: Element, F: Fn(T, T) -> T + Copy> Operator<T> for Combine<T, F> {
    const IS_COMMUTATIVE: bool = false;

    #[inline(always)]
    fn combine(self, a: T, b: T) -> T {
        end_job_on_panic(&"a Combine", || environment::as_user_operator(|| (self.closure)(a, b)))
    }
}
