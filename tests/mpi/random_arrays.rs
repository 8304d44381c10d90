//! Every array operation against a serial formula, over seeded random meshes, layouts and views.

use crate::support::{Outcome, both_ways, in_small_chunks};
use fastrand::Rng;
use procmesh::{
    Comm, DistArray, Layout, ProcessMesh, Split, default_names, exchange_halos,
    exchange_halos_while,
    ndarray::{ArrayD, ArrayViewMutD, Axis, Dimension, IxDyn, Slice},
    testing::scratch_folder,
};
use std::{assert_matches, ops::Range};

/// What a test writes where no operation should.
const UNTOUCHED: u64 = u64::MAX;

/// A layout, with all that the test works out about it by itself.
pub struct Case {
    pub layout: Layout<IxDyn>,
    pub shape: Vec<usize>,
    /// `None` outside the mesh.
    pub block: Option<Vec<Range<usize>>>,
    pub replica: usize,
    pub widths: Vec<usize>,
    pub periodic: Vec<bool>,
    pub corners: bool,
}

/// Derived from `line` with no communication: some of its ranks, factored and reordered.
pub fn random_mesh(rng: &mut Rng, line: &ProcessMesh) -> procmesh::Result<ProcessMesh> {
    let count = if rng.u8(..4) == 0 { rng.usize(1..=line.size()) } else { line.size() };
    let first = rng.usize(..=line.size() - count);
    let mut sizes = vec![1; rng.usize(1..=3)];
    let mut rest = count;
    while let Some(prime) = (2..=rest).find(|prime| rest % prime == 0) {
        let dim = rng.usize(..sizes.len());
        (sizes[dim], rest) = (sizes[dim] * prime, rest / prime);
    }
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    rng.shuffle(&mut order);
    line.slice(0, first..first + count)?
        .unflatten(0, &sizes, default_names(sizes.len()))?
        .reorder(order)
}

pub fn random_shape(rng: &mut Rng) -> Vec<usize> {
    let axes = rng.usize(0..=5);
    let longest = [1, 300, 40, 9, 5, 3][axes];
    (0..axes).map(|_| if rng.u8(..20) == 0 { 0 } else { rng.usize(1..=longest) }).collect()
}

impl Case {
    pub fn new(rng: &mut Rng, mesh: &ProcessMesh, shape: &[usize]) -> procmesh::Result<Self> {
        let mut dims_of = vec![Vec::new(); shape.len() + 1];
        for dim in 0..mesh.ndim() {
            dims_of[rng.usize(..=shape.len())].push(dim);
        }
        dims_of[..shape.len()].iter_mut().for_each(|dims| rng.shuffle(dims));
        let coordinates = mesh.coordinates().unwrap_or(vec![0; mesh.ndim()]);
        let number = |dims: &[usize]| {
            dims.iter().fold(0, |number, &dim| number * mesh.shape()[dim] + coordinates[dim])
        };

        let (mut splits, mut block) = (Vec::new(), Vec::new());
        for (&len, dims) in shape.iter().zip(&dims_of) {
            let parts: usize = dims.iter().map(|&dim| mesh.shape()[dim]).product();
            let mut split = Split::over(dims.iter().map(|&dim| &mesh.dim_names()[dim]));
            let mut sizes: Vec<usize> =
                (0..parts).map(|part| len / parts + usize::from(part < len % parts)).collect();
            if rng.u8(..3) == 0 {
                let mut cuts: Vec<usize> =
                    (1..parts).map(|_| rng.usize(..=len)).chain([0, len]).collect();
                cuts.sort_unstable();
                sizes = cuts.windows(2).map(|pair| pair[1] - pair[0]).collect();
                split = split.with_sizes(&sizes);
            }
            let start = sizes[..number(dims)].iter().sum();
            block.push(start..start + sizes[number(dims)]);
            splits.push(split);
        }
        let widest = [0, 12, 5, 2, 1, 1][shape.len()];
        let widths: Vec<usize> = shape.iter().map(|_| rng.usize(..=widest)).collect();
        let periodic: Vec<bool> = shape.iter().map(|_| rng.bool()).collect();
        let corners = rng.u8(..3) > 0;
        let mut layout =
            Layout::new(mesh, shape, splits)?.with_halo_widths(&widths).with_periodic(&periodic);
        if !corners {
            layout = layout.faces_only();
        }
        if rng.u8(..4) == 0 {
            layout = layout.shared();
        }
        let (block, replica) = (mesh.is_member().then_some(block), number(&dims_of[shape.len()]));
        Ok(Self { layout, shape: shape.into(), block, replica, widths, periodic, corners })
    }

    /// Replicas differ, to show which one was read.
    pub fn value(&self, index: &[usize], replica: usize) -> u64 {
        (1 + index.iter().zip(&self.shape).fold(0, |flat, (at, len)| flat * len + at)
            + 1_000_000 * replica) as u64
    }

    pub fn serial(&self, region: &[Range<usize>], replica: usize) -> ArrayD<u64> {
        ArrayD::from_shape_fn(region.iter().map(Range::len).collect::<Vec<_>>(), |index| {
            self.value(
                &region
                    .iter()
                    .zip(index.slice())
                    .map(|(range, at)| range.start + at)
                    .collect::<Vec<_>>(),
                replica,
            )
        })
    }

    pub fn everything(&self) -> Vec<Range<usize>> {
        self.shape.iter().map(|&len| 0..len).collect()
    }

    pub fn filled(&self) -> procmesh::Result<DistArray<u64, IxDyn>> {
        DistArray::from_fn(&self.layout, |index| self.value(index.slice(), self.replica))
    }

    #[track_caller]
    fn assert_holds(&self, found: procmesh::ndarray::ArrayViewD<u64>, replica: usize) {
        match &self.block {
            Some(block) => assert_eq!(found, self.serial(block, replica), "{:?}", self.layout),
            None => assert!(found.is_empty() || found.ndim() == 0),
        }
    }

    fn after_exchange(&self, block: &[Range<usize>]) -> ArrayD<u64> {
        let shape: Vec<usize> =
            block.iter().zip(&self.widths).map(|(range, width)| range.len() + 2 * width).collect();
        ArrayD::from_shape_fn(shape, |padded| {
            let (mut index, mut ghost_axes) = (Vec::new(), 0);
            for axis in 0..block.len() {
                let at = (block[axis].start + padded[axis]) as isize - self.widths[axis] as isize;
                let len = self.shape[axis] as isize;
                if len == 0 || !(self.periodic[axis] || (0..len).contains(&at)) {
                    return UNTOUCHED;
                }
                ghost_axes +=
                    usize::from(at < block[axis].start as isize || at >= block[axis].end as isize);
                index.push(at.rem_euclid(len) as usize);
            }
            if ghost_axes > 1 && !self.corners {
                UNTOUCHED
            } else {
                self.value(&index, self.replica)
            }
        })
    }
}

/// Hands `body` a view of this shape that is transposed, reversed and stepped at random, and checks
/// that the memory between its cells stays untouched.
pub fn with_strided(
    rng: &mut Rng,
    shape: &[usize],
    body: impl FnOnce(ArrayViewMutD<u64>) -> Outcome,
) -> Outcome {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let steps: Vec<isize> = shape.iter().map(|_| [1, 1, 1, -1, 2, -2][rng.usize(..6)]).collect();
    let mut stored = vec![0; shape.len()];
    (0..shape.len())
        .for_each(|axis| stored[order[axis]] = shape[axis] * steps[axis].unsigned_abs());
    let mut memory = ArrayD::from_elem(stored, UNTOUCHED).permuted_axes(order);
    let slice =
        |axis: procmesh::ndarray::AxisDescription| Slice::new(0, None, steps[axis.axis.index()]);
    body(memory.slice_each_axis_mut(slice))?;
    memory.slice_each_axis_mut(slice).fill(UNTOUCHED);
    assert!(memory.iter().all(|&cell| cell == UNTOUCHED));
    Ok(())
}

/// One kind of operation. `rng` is the same on all ranks, and `own` is not.
pub type Check = fn(case: &Case, line: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome;

pub const CHECKS: [Check; 9] =
    [gather, scatter, all_gather, regions, redistribute, halo, several_halos, indices, whole_array];

fn random_root(case: &Case, rng: &mut Rng) -> (usize, bool) {
    let mesh = case.layout.mesh();
    let root = mesh.process_ids()[rng.usize(..mesh.size())];
    (root, root == mesh.process_id())
}

fn gather(case: &Case, _: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let (array, (root, is_root)) = (case.filled()?, random_root(case, rng));
    let expected = is_root.then(|| case.serial(&case.everything(), 0));
    assert_eq!(array.gather(root)?, expected, "{:?}", case.layout);
    with_strided(&mut own.fork(), array.local().shape(), |mut block| {
        block.assign(&array.local());
        with_strided(own, &case.shape, |mut whole| {
            case.layout.gather_into(block.view(), Some(whole.view_mut()), root)?;
            assert_eq!(is_root.then(|| whole.to_owned()), expected, "{:?}", case.layout);
            Ok(())
        })
    })
}

fn scatter(case: &Case, _: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let (root, is_root) = random_root(case, rng);
    with_strided(&mut own.fork(), &case.shape, |mut whole| {
        whole.assign(&case.serial(&case.everything(), 0));
        let whole = is_root.then(|| whole.view());
        let array = DistArray::scatter(&case.layout, whole.clone(), root)?;
        case.assert_holds(array.local(), 0);
        assert_eq!(array.padded().sum(), array.local().sum(), "ghosts start as zero");
        case.assert_holds(case.layout.scatter(whole.clone(), root)?.view(), 0);
        with_strided(own, array.local().shape(), |mut block| {
            case.layout.scatter_into(whole, block.view_mut(), root)?;
            case.assert_holds(block.view(), 0);
            Ok(())
        })
    })
}

fn all_gather(case: &Case, _: &ProcessMesh, _: &mut Rng, own: &mut Rng) -> Outcome {
    let (array, expected) = (case.filled()?, case.serial(&case.everything(), 0));
    if case.block.is_none() {
        assert_matches!(array.all_gather(), Err(procmesh::Error::NotInMesh { .. }));
        return Ok(());
    }
    assert_eq!(array.all_gather()?, expected, "{:?}", case.layout);
    with_strided(own, &case.shape, |mut whole| {
        case.layout.all_gather_into(array.local(), whole.view_mut())?;
        assert_eq!(whole, expected, "{:?}", case.layout);
        Ok(())
    })
}

fn regions(case: &Case, _: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let (array, (root, is_root)) = (case.filled()?, random_root(case, rng));
    let region: Vec<Range<usize>> =
        (case.shape.iter().map(|&len| [rng.usize(..=len), rng.usize(..=len)]))
            .map(|[a, b]| a.min(b)..a.max(b))
            .collect();
    assert_eq!(
        array.gather_region(&region, root)?,
        is_root.then(|| case.serial(&region, 0)),
        "{region:?} of {:?}",
        case.layout
    );

    let is_inside =
        |index: &IxDyn| region.iter().zip(index.slice()).all(|(range, at)| range.contains(at));
    let inside = array.indexed_iter().filter(|(index, _)| is_inside(index)).map(|(_, value)| value);
    assert!(
        case.block.is_none() || inside.eq(case.layout.patch_within(&region)?.of(array.padded())?)
    );

    let whole = case.serial(&case.everything(), 0);
    let (most_bytes, mut streamed) =
        (rng.usize(whole.len()..=8 * whole.len() + 8), Vec::<u64>::new());
    array.gather_slabs(most_bytes, root, |ranges, slab| {
        assert!(slab.len() * 8 <= most_bytes.max(8));
        assert_eq!(slab, case.serial(ranges, 0));
        streamed.extend(&slab);
        Ok(())
    })?;
    assert!(streamed.iter().eq(whole.iter().filter(|_| is_root)));
    Ok(())
}

fn redistribute(case: &Case, line: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let mesh = if rng.bool() { case.layout.mesh().clone() } else { random_mesh(rng, line)? };
    let (array, to) = (case.filled()?, Case::new(rng, &mesh, &case.shape)?);
    to.assert_holds(array.redistribute(&to.layout)?.local(), case.replica);
    with_strided(own, to.layout.local_dim().slice(), |mut block| {
        case.layout.redistribute_into(array.local(), &to.layout, block.view_mut())?;
        to.assert_holds(block.view(), case.replica);
        Ok(())
    })
}

/// An array with untouched ghosts, and what an exchange should make of it.
fn for_exchange(case: &Case) -> procmesh::Result<(DistArray<u64, IxDyn>, ArrayD<u64>)> {
    let mut array = case.filled()?;
    let block = array.local().to_owned();
    array.padded_mut().fill(UNTOUCHED);
    array.local_mut().assign(&block);
    let expected = case.block.as_ref().map(|block| case.after_exchange(block));
    let expected = expected.unwrap_or_else(|| array.padded().to_owned());
    Ok((array, expected))
}

fn several_halos(case: &Case, _: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let shapes = [random_shape(rng), case.shape.clone()];
    let [second, third] = shapes.map(|shape| Case::new(rng, case.layout.mesh(), &shape));
    let fields = [case, &second?, &third?].map(for_exchange).into_iter();
    let (mut arrays, expected): (Vec<_>, Vec<_>) = fields.collect::<Result<_, _>>()?;
    if rng.bool() {
        exchange_halos(&mut arrays)?;
    } else {
        let sums =
            exchange_halos_while(&mut arrays, |blocks| [0, 1, 2].map(|at| blocks[at].sum()))?;
        assert_eq!(sums, [0, 1, 2].map(|at| arrays[at].local().sum()));
    }
    for (array, expected) in arrays.iter().zip(expected) {
        assert_eq!(array.padded(), expected, "{:?}", array.layout());
    }
    Ok(())
}

fn halo(case: &Case, _: &ProcessMesh, _: &mut Rng, own: &mut Rng) -> Outcome {
    let (mut array, expected) = for_exchange(case)?;
    let (block, before) = (array.local().to_owned(), array.padded().to_owned());
    array.exchange_halo()?;
    assert_eq!(array.padded(), expected, "{:?}", case.layout);

    array.padded_mut().assign(&before);
    with_strided(own, before.shape(), |mut padded| {
        padded.assign(&before);
        let seen = array.exchange_halo_while(|outer| {
            case.layout.exchange_halo_while(padded.view_mut(), |inner| {
                [outer.to_owned(), inner.to_owned()]
            })
        })??;
        assert_eq!(seen, [block.clone(), block]);
        assert_eq!(padded, expected, "{:?}", case.layout);
        Ok(())
    })?;
    assert_eq!(array.padded(), expected, "{:?}", case.layout);
    Ok(())
}

fn indices(case: &Case, _: &ProcessMesh, _: &mut Rng, _: &mut Rng) -> Outcome {
    let (mut array, layout) = (case.filled()?, &case.layout);
    case.assert_holds(array.local(), case.replica);
    assert_eq!(layout.ranges_of(layout.mesh().process_id()), case.block);
    let mut cells = 0;
    for (index, &value) in array.indexed_iter() {
        assert_eq!(value, case.value(index.slice(), case.replica));
        let local = layout.to_local(index.clone()).expect("an own cell");
        assert_eq!((array.local()[&local], layout.to_global(local)), (value, Some(index.clone())));
        assert_eq!(layout.owner(index) == Some(layout.mesh().process_id()), case.replica == 0);
        cells += 1;
    }
    assert_eq!(
        cells,
        case.block.as_ref().map_or(0, |block| block.iter().map(Range::len).product())
    );

    assert_eq!(layout.patch().of(array.padded())?, array.local());
    array.padded_mut().fill(0);
    for patch in layout.rim().chain([layout.interior()]) {
        patch.of(array.padded_mut())?.mapv_inplace(|count| count + 1);
    }
    assert!(
        array.local().iter().all(|&count| count == 1)
            && array.padded().sum() == array.local().sum()
    );
    for axis in 0..case.shape.len() {
        let offsets = (0..case.shape.len())
            .map(|other| if other == axis { case.widths[axis] as isize } else { 0 });
        assert_eq!(
            layout.interior().shifted(array.local(), offsets)?.len_of(Axis(axis)),
            layout.interior().of(array.local())?.len_of(Axis(axis))
        );
    }
    Ok(())
}

fn whole_array(case: &Case, _: &ProcessMesh, _: &mut Rng, _: &mut Rng) -> Outcome {
    let (mut array, whole) = (case.filled()?, case.serial(&case.everything(), 0));
    array.exchange_halo()?;
    if case.block.is_some() {
        assert_eq!((array.sum()?, array.max()?), (whole.sum(), whole.iter().max().copied()));
        assert_eq!(array.fold(0, |count, _| count + 1, |a, b| a + b)?, whole.len());
    }
    Ok(())
}

pub fn files(case: &Case, line: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let path = scratch_folder().join("random.npy");
    line.comm()?.barrier()?;
    case.filled()?.write_npy(&path)?;
    line.comm()?.barrier()?;
    let expected = case.serial(&case.everything(), 0);
    let bytes: Vec<u8> = expected.iter().flat_map(|value| value.to_ne_bytes()).collect();
    assert!(std::fs::read(&path)?.ends_with(&bytes), "{:?}", case.layout);
    let mesh = random_mesh(rng, line)?;
    let to = Case::new(rng, &mesh, &case.shape)?;
    to.assert_holds(DistArray::read_npy(&to.layout, &path)?.local(), 0);
    Ok(())
}

pub fn run_cases(world: &Comm, cases: u64, checks: &[Check]) -> Outcome {
    let line = ProcessMesh::balanced(world, ["all"])?;
    for seed in (0..cases).map(|case| case * 8 + world.size() as u64) {
        let (mut rng, mut own) =
            (Rng::with_seed(seed), Rng::with_seed(seed << 8 | world.rank() as u64));
        let (mesh, shape) = (random_mesh(&mut rng, &line)?, random_shape(&mut rng));
        let case = Case::new(&mut rng, &mesh, &shape)?;
        for check in checks {
            check(&case, &line, &mut rng, &mut own)
                .map_err(|error| error.context(format!("seed {seed}")))?;
        }
    }
    Ok(())
}

#[test]
fn movement_matches_the_serial_formula() {
    for ranks in 1..=8 {
        both_ways(ranks, |world| run_cases(world, 30, &CHECKS[..8]));
    }
}

#[test]
fn movement_in_small_chunks_matches_the_serial_formula() {
    for ranks in [2, 5] {
        in_small_chunks(ranks, |world| run_cases(world, 30, &CHECKS[..8]));
    }
}

#[test]
fn sums_and_files_match_the_serial_formula() {
    // These call MPI's collectives, which are slow under MPICH with more ranks than cores.
    for (ranks, cases) in [(1, 20), (2, 60), (3, 20), (4, 10), (5, 4), (6, 4), (7, 4), (8, 4)] {
        procmesh::testing::on_ranks(ranks, |world| run_cases(world, cases, &[whole_array, files]));
    }
    in_small_chunks(3, |world| run_cases(world, 10, &[files]));
}
