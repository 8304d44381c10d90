//! How a user says which mesh dimensions cut an array axis.

use crate::{
    error::{Error, Result, check_count, check_distinct, check_limit},
    geometry::{Cuts, Distribution, RankGrid, list},
};
use std::borrow::Borrow;

/// Far above any memory, and low enough that sums of indices cannot overflow.
const MOST_CELLS: usize = isize::MAX as usize / 8;
const MOST_AXES: usize = 32;

/// How one array axis is cut over a mesh. A dimension's name, or `None` for an axis that stays
/// whole, converts to it. Every call on it is local.
///
/// ```
/// use procmesh::Split;
/// let rows_over_both = [Split::over(["y", "x"]), Split::whole()];
/// let chosen_widths = [Split::from("y"), Split::from("x").with_sizes([10, 0, 90])];
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "Shard", alias = "Replicate", alias = "Placement")]
pub struct Split {
    dims: Vec<String>,
    sizes: Option<Vec<usize>>,
}

impl Split {
    /// The axis is not cut.
    pub fn whole() -> Self {
        Self::default()
    }

    /// One block for each position in these mesh dimensions, the last of them running fastest.
    pub fn over(dims: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { dims: dims.into_iter().map(|dim| dim.as_ref().into()).collect(), sizes: None }
    }

    /// Gives each block's length, in place of the even split.
    pub fn with_sizes(self, sizes: impl IntoIterator<Item: Borrow<usize>>) -> Self {
        Self { sizes: Some(list(sizes)), ..self }
    }

    /// The mesh dimensions that cut the axis.
    pub fn dims(&self) -> &[String] {
        &self.dims
    }
}

impl From<&str> for Split {
    fn from(dim: &str) -> Self {
        Self::over([dim])
    }
}

impl From<String> for Split {
    fn from(dim: String) -> Self {
        Self::over([dim])
    }
}

impl From<Option<&str>> for Split {
    fn from(dim: Option<&str>) -> Self {
        Self::over(dim)
    }
}

impl<T: Into<Split> + Clone> From<&T> for Split {
    fn from(split: &T) -> Self {
        split.clone().into()
    }
}

pub(super) fn distribute(
    grid: &RankGrid,
    shape: &[usize],
    splits: &[Split],
) -> Result<Distribution> {
    check_limit("the number of array axes", shape.len(), MOST_AXES)?;
    check_count("splits (one for each array axis)", shape.len(), splits.len())?;
    check_cells("the number of cells in an array of shape", shape)?;
    check_distinct("in the splits, mesh dimension", splits.iter().flat_map(|split| &split.dims))?;
    let cut = |(&len, split): (&usize, &Split)| {
        let cuts = Cuts::even(len, grid, grid.dim_indices(&split.dims)?);
        let Some(sizes) = &split.sizes else { return Ok(cuts) };
        check_count("block sizes", cuts.parts, sizes.len())?;
        if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) != Some(len) {
            let (value, cure) =
                (format!("{sizes:?} for an axis of {len}"), "they must sum to its length");
            return Err(Error::Invalid { what: "the block sizes", value, cure });
        }
        Ok(cuts.with_sizes(sizes))
    };
    Ok(Distribution::new(grid.clone(), shape.iter().zip(splits).map(cut).collect::<Result<_>>()?))
}

/// Empty axes do not excuse the others, since ndarray refuses those shapes too.
pub(super) fn check_cells(what: &'static str, shape: &[usize]) -> Result<()> {
    match shape.iter().try_fold(1usize, |cells, &len| cells.checked_mul(len.max(1))) {
        Some(..=MOST_CELLS) => Ok(()),
        _ => Err(Error::TooLarge { what, value: format!("{shape:?}"), limit: MOST_CELLS }),
    }
}
