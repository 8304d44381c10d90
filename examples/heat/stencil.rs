//! One explicit step of the heat equation, on `N` axes.

use procmesh::{
    DistArray, Patch, Patchable, Result,
    ndarray::{ArrayView, Dimension},
};
use std::array;

/// Works on the interior while the ghosts travel, and on the rim once they are here.
pub fn step<D: Dimension, const N: usize>(
    u: &mut DistArray<f64, D>,
    next: &mut DistArray<f64, D>,
    rate: f64,
) -> Result<()> {
    let interior = u.layout().interior();
    u.exchange_halo_while(|block| diffuse::<D, N>(&interior, block, next, rate))??;
    for patch in u.layout().rim() {
        diffuse::<D, N>(&patch, &*u, next, rate)?;
    }
    Ok(())
}

/// Every cell adds its neighbours in the same order, so the cut into blocks changes no bit.
fn diffuse<'a, D: Dimension, const N: usize>(
    patch: &Patch<D>,
    u: impl Patchable<D, Cells = ArrayView<'a, f64, D>> + Clone,
    next: &mut DistArray<f64, D>,
    rate: f64,
) -> Result<()> {
    const CONTIGUOUS: &str = "a block's rows are contiguous";
    let shifted =
        |axis, by| patch.shifted(u.clone(), (0..N).map(|a| if a == axis { by } else { 0 }));
    let sides = (0..N).map(|axis| Ok([shifted(axis, -1)?, shifted(axis, 1)?]));
    let sides = sides.collect::<Result<Vec<_>>>()?;
    let mut side_rows: [_; N] =
        array::from_fn(|axis| sides[axis].each_ref().map(|side| side.rows().into_iter()));

    let (here, mut next) = (patch.of(u)?, patch.of(next)?);
    for (here, next) in here.rows().into_iter().zip(next.rows_mut()) {
        // Slices of one known length let the compiler drop the bounds checks and vectorise.
        let next = next.into_slice().expect(CONTIGUOUS);
        let len = next.len();
        let here = &here.to_slice().expect(CONTIGUOUS)[..len];
        let mut around = [[here; 2]; N];
        for (row, rows) in around.as_flattened_mut().iter_mut().zip(side_rows.as_flattened_mut()) {
            *row = &rows.next().and_then(|row| row.to_slice()).expect(CONTIGUOUS)[..len];
        }
        for i in 0..len {
            let sum: f64 = around.iter().map(|[below, above]| below[i] + above[i]).sum();
            next[i] = here[i] + rate * (sum - 2.0 * N as f64 * here[i]);
        }
    }
    Ok(())
}
