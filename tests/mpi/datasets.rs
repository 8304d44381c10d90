//! Parts of files, conversion, and the `.npy` files that people have.

use crate::{
    counters::{HEAP_BYTES, HEAP_PEAK, process_bytes},
    support::{Outcome, assert_refused, numpy},
};
use procmesh::{
    Comm, Dataset, DistArray, Error, Layout, NpyElement, NpyInfo, ProcessMesh, Split,
    ndarray::{ArrayD, Axis, Dimension, IxDyn, Slice},
    num_complex::Complex,
    testing::{Job, on_ranks, scratch_folder},
};
use std::{assert_matches, env::set_current_dir};

/// Reads random parts of a dataset whose values are their row-major indices, into random layouts,
/// as `f64`, which it may hold, and as `i64`, which takes a cast.
pub fn check_random_parts(world: &Comm, dataset: &Dataset, seed: u64, parts: usize) -> Outcome {
    let shape = dataset.shape(world)?;
    let whole = ArrayD::from_shape_vec(shape.clone(), (0..shape.iter().product()).collect())?;
    let (mesh, mut random) =
        (ProcessMesh::balanced(world, ["a", "b"])?, fastrand::Rng::with_seed(seed));
    for round in 0..parts {
        let (mut part, mut expected) = (dataset.clone(), whole.view());
        for _ in 0..round.min(random.usize(1..4)) {
            if random.bool() && !expected.is_empty() && expected.ndim() > 0 {
                let axis = random.usize(..expected.ndim());
                let index = random.usize(..expected.shape()[axis]);
                (part, expected) =
                    (part.index(axis, index), expected.index_axis_move(Axis(axis), index));
            } else {
                let range = |&len: &usize| random.usize(..=len / 4)..len - random.usize(..=len / 4);
                let ranges = Vec::from_iter(expected.shape().iter().map(range));
                expected.slice_each_axis_inplace(|of| Slice::from(ranges[of.axis.index()].clone()));
                part = part.region(ranges);
            }
        }
        let mut names = vec![Some("a"), Some("b"), None];
        names.resize(expected.ndim().max(2), None);
        random.shuffle(&mut names);
        let splits = names.into_iter().take(expected.ndim()).map(Split::from);
        let layout = Layout::new(&mesh, expected.shape(), splits)?.with_halo(random.usize(..2));
        let ranges = layout.local_ranges();
        let ours = expected.slice_each_axis(|of| Slice::from(ranges[of.axis.index()].clone()));

        let floats = DistArray::<f64, IxDyn>::read(&layout, part.clone())?;
        assert!(
            floats.local() == ours.mapv(|value: usize| value as f64),
            "{part:?} into {layout:?}"
        );
        let mut reversed_shape = layout.local_dim();
        reversed_shape.slice_mut().reverse();
        let mut transposed = ArrayD::<i64>::zeros(reversed_shape).reversed_axes();
        layout.read_into(transposed.view_mut(), part.clone().cast())?;
        assert!(transposed == ours.mapv(|value| value as i64), "{part:?} into {layout:?}");
    }
    Ok(())
}

#[test]
fn any_part_of_a_file_is_read_into_any_layout() {
    let check = |world: &Comm, large: &str| {
        set_current_dir(scratch_folder())?;
        numpy(world, &format!("
for name, shape, dtype, order in [('a', (5, 6, 7), '>i2', 'F'), ('b', (3, 1, 4, 5), 'f8', 'C'), ('c', {large}, 'f8', 'C'), ('d', {large}[::-1], '>f8', 'F'), ('e', {large}, 'f4', 'C')]:
    np.save(name, np.arange(np.prod(shape)).reshape(shape).astype(dtype, order))"))?;
        for (seed, name) in ["a", "b", "c", "d", "e"].into_iter().enumerate() {
            check_random_parts(world, &Dataset::npy(format!("{name}.npy")), seed as u64, 6)?;
        }
        Ok(())
    };
    Job::new(2).run(|world| check(world, "(3, 40, 2100)"));
    Job::new(4).env("PROCMESH_CHUNK_LIMIT", "5000").run(|world| check(world, "(4, 9, 70)"));
}

#[test]
fn a_slab_costs_only_its_own_bytes_and_little_memory() {
    on_ranks(2, |world| {
        set_current_dir(scratch_folder())?;
        numpy(world, "np.save('series.npy', np.ones((12, 600, 1000), 'f4'))")?;
        let (mesh, series) = (ProcessMesh::balanced(world, ["p"])?, Dataset::npy("series.npy"));
        let plane = Layout::new(&mesh, [600, 1000], [None, Some("p")])?;
        let before = process_bytes("io", "rchar");
        assert_eq!(DistArray::<f32, _>::read(&plane, series.clone().index(0, 7))?.sum()?, 6e5);
        // That counter is in bytes, where the others of its kind are in KiB.
        assert!((process_bytes("io", "rchar") - before) >> 10 < 1_500_000);

        for splits in [[Some("p"), None, None], [None, None, Some("p")]] {
            let layout = Layout::new(&mesh, [12, 600, 1000], splits)?.with_halo(1);
            let mut array = DistArray::<f64, _>::zeros(&layout)?;
            HEAP_PEAK.set(HEAP_BYTES.get());
            let before = HEAP_BYTES.get();
            array.read_from(series.clone())?;
            array.write_npy("copy.npy")?;
            assert!(HEAP_PEAK.get() - before < 8 << 20);
            numpy(world, "assert np.array_equal(np.load('copy.npy'), np.load('series.npy'))")?;
        }
        Ok(())
    });
}

fn read<T: NpyElement>(mesh: &ProcessMesh, dataset: Dataset) -> procmesh::Result<Vec<T>> {
    let layout = Layout::new(mesh, dataset.shape(mesh.parent())?[0], ["p"])?;
    Ok(DistArray::read(&layout, dataset)?.all_gather()?.to_vec())
}

#[test]
fn numbers_are_converted_if_nothing_is_lost() {
    on_ranks(3, |world| {
        set_current_dir(scratch_folder())?;
        numpy(world, "
np.save('mask', [True, False, True])
np.save('c8', np.array([1.5 - 2j], 'c8'))
np.save('f2', np.array([0.1, -65504], 'f2'))
np.save('f8', [0.1, -1e300])
np.save('long', np.zeros(1, np.longdouble))
for code in 'i1 i2 i4 i8 u1 u2 u4 u8'.split(): np.save(code, np.array([np.iinfo(code).min, np.iinfo(code).max], code))")?;
        let mesh = &ProcessMesh::balanced(world, ["p"])?;
        let file = |name: &str| Dataset::npy(format!("{name}.npy"));
        assert_eq!(
            (read(mesh, file("mask"))?, read(mesh, file("mask"))?),
            (vec![1u8, 0, 1], vec![1.0, 0.0, 1.0])
        );
        assert_eq!(read::<f32>(mesh, file("i2"))?, [-32768.0, 32767.0]);
        assert_eq!(read::<f64>(mesh, file("u4"))?, [0.0, 4294967295.0]);
        assert_eq!(read::<i64>(mesh, file("u4"))?, [0, 4294967295]);
        assert_eq!(read::<Complex<f64>>(mesh, file("c8"))?, [Complex::new(1.5, -2.0)]);
        assert_eq!(read::<Complex<f64>>(mesh, file("f8"))?[0], Complex::new(0.1, 0.0));
        macro_rules! lossy {
            ($($name:literal as $type:ty = $cast:expr;)*) => {$(
                let error = assert_refused(read::<$type>(mesh, file($name)), &[$name, "Dataset::cast"]);
                assert_matches!(error, Error::WrongElementType { .. });
                assert_eq!(read::<$type>(mesh, file($name).cast())?, $cast);
            )*};
        }
        lossy! {
            "f8" as f32 = [0.1, f32::NEG_INFINITY];
            "f8" as i64 = [0, i64::MIN];
            "i8" as f64 = [i64::MIN as f64, i64::MAX as f64];
            "i4" as f32 = [i32::MIN as f32, i32::MAX as f32];
            "i1" as u64 = [-128_i64 as u64, 127];
            "u8" as i64 = [0, -1];
            "u2" as u8 = [0, 255];
            "c8" as f64 = [1.5];
        }
        assert_refused(read::<f64>(mesh, file("long").cast()), &["float128", "astype"]);

        #[cfg(not(feature = "half"))]
        assert_refused(read::<f64>(mesh, file("f2")), &["float16", "feature `half`"]);
        #[cfg(feature = "half")]
        {
            use procmesh::half::f16;
            assert_eq!(read::<f64>(mesh, file("f2"))?, [0.0999755859375, -65504.0]);
            DistArray::<f16, _>::read_npy(&Layout::new(mesh, 2, ["p"])?, "f2.npy")?
                .write_npy("ours.npy")?;
            numpy(
                world,
                "assert np.load('ours.npy').tobytes() == np.load('f2.npy').tobytes() and np.load('ours.npy').dtype == 'f2'",
            )?;
        }

        assert_refused(read::<f64>(mesh, file("f8").index(0, 2)), &["index 2", "0..2"]);
        assert_refused(read::<f64>(mesh, file("f8").index(1, 0)), &["axis 1", "0..1"]);
        assert_refused(read::<f64>(mesh, file("f8").region([0..1, 0..1])), &["must be 1, not 2"]);
        assert_refused(read::<f64>(mesh, file("f8").region(Some(1..3))), &["1..3", "0..2"]);
        Ok(())
    });
}

#[test]
fn every_header_that_numpy_reads_is_read() {
    on_ranks(1, |world| {
        set_current_dir(scratch_folder())?;
        numpy(
            world,
            r#"
headers = ["{'descr': '<f8', 'fortran_order': False, 'shape': (2L, 3L), }", "{u'descr': u'<f8', u'fortran_order': False, u'shape': (2, 3)}",
           '{"shape":(2,3,),\t"descr":"<d","fortran_order":False}'] + [f"{{'descr': '{name}', 'fortran_order': False, 'shape': (2, 3)}}"
           for name in ['float64', 'double', 'float', 'd', '=f8', 'f8', '>d', 'f', 'single', 'h', 'B', 'intc', 'uint16', 'i']]
for number, text in enumerate(headers):
    dtype = np.dtype(eval(text.replace('L', ''))['descr'])
    open(f'{number}.npy', 'wb').write(b'\x93NUMPY\x01\x00' + (len(text) + 1).to_bytes(2, 'little') + text.encode() + b'\n' + np.arange(6).astype(dtype).tobytes())
    assert np.load(f'{number}.npy').tolist() == [[0, 1, 2], [3, 4, 5]]"#,
        )?;
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, [2, 3], [Some("p"), None])?;
        for number in 0..17 {
            let array = DistArray::<f64, _>::read_npy(&layout, format!("{number}.npy"))?;
            assert!(array.local().into_iter().copied().eq((0..6).map(f64::from)), "{number}");
        }
        assert!(NpyInfo::read(world, "3.npy")?.holds::<f64>());
        Ok(())
    });
}

#[test]
fn an_element_with_components_is_one_more_axis() {
    on_ranks(3, |world| {
        set_current_dir(scratch_folder())?;
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, [4, 5], [None, Some("p")])?;
        let value =
            |(i, j)| [0, 3].map(|row| [0, 1, 2].map(|k| (6 * (5 * i + j) + row + k) as f64));
        let tensors = DistArray::from_fn(&layout, value)?;
        tensors.write_npy("tensors.npy")?;
        numpy(
            world,
            "
a = np.load('tensors.npy')
assert np.array_equal(a, np.arange(120.0).reshape(4, 5, 2, 3))
np.save('fortran.npy', np.asfortranarray(a, 'f4'))",
        )?;
        for name in ["tensors.npy", "fortran.npy"] {
            assert_eq!(
                DistArray::<[[f64; 3]; 2], _>::read_npy(&layout, name)?.local(),
                tensors.local()
            );
            let rows = DistArray::<[f64; 3], _>::read(
                &layout,
                Dataset::npy(name).index(2, 1).region([0..4, 0..5]),
            )?;
            assert_eq!(rows.local(), tensors.local().mapv(|tensor| tensor[1]));
        }
        assert_refused(
            DistArray::<[f64; 6], _>::read_npy(&layout, "tensors.npy"),
            &["[4, 5, 2, 3]", "[4, 5, 6]"],
        );
        Ok(())
    });
}
