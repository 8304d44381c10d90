//! HDF5 files against parallel HDF5's collective hyperslabs. Both sync.

use crate::{
    files::scratch_stem,
    timing::{Contender, Step, race, say, summary},
};
use anyhow::{Context, ensure};
use procmesh::{
    Comm, Dataset, DistArray, Layout, ProcessMesh,
    ndarray::{Dimension, IxDyn},
    write_hdf5,
};
use std::{
    cell::RefCell,
    ffi::{CString, c_char, c_int},
    fs,
};

/// As `benches/parallel_hdf5.c` defines it.
type TransferBlock = unsafe extern "C" fn(
    *const c_char,
    c_int,
    *const usize,
    *const usize,
    *const usize,
    *mut f64,
    c_int,
) -> c_int;

/// A shape, and the axis that is split.
const CASES: [(&[usize], usize); 11] = [
    (&[300, 300], 0),
    (&[2000, 1500], 0),
    (&[4096, 4096], 0),
    (&[300, 300], 1),
    (&[2000, 1500], 1),
    (&[4096, 4096], 1),
    (&[100_000, 64], 1),
    (&[50, 60, 70], 2),
    (&[200, 210, 220], 0),
    (&[200, 210, 220], 1),
    (&[200, 210, 220], 2),
];

fn load_theirs() -> anyhow::Result<TransferBlock> {
    let path = CString::new(
        std::env::var("PARALLEL_HDF5").context("PARALLEL_HDF5, which ci/bench.sh sets")?,
    )?;
    // SAFETY: both names end in NUL. Debian gives each HDF5's symbols a version of their own, so the
    // two libraries keep apart.
    let function = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        ensure!(!library.is_null(), "cannot load {path:?}");
        libc::dlsym(library, c"transfer_block".as_ptr())
    };
    ensure!(!function.is_null());
    // SAFETY: the C file defines it with this signature.
    Ok(unsafe { std::mem::transmute::<*mut libc::c_void, TransferBlock>(function) })
}

pub fn run(world: &Comm) -> anyhow::Result<()> {
    let (transfer_block, stem) = (load_theirs()?, scratch_stem(world)?);
    let (ours, theirs) = (format!("{stem}-ours.h5"), format!("{stem}-theirs.h5"));
    let (mesh, mut ratios) = (ProcessMesh::balanced(world, ["p"])?, [Vec::new(), Vec::new()]);
    say(world, format!("{:<28}{:>20}{:>20}", "parallel HDF5, µs", "write", "read"));
    for (shape, axis) in CASES {
        let layout = Layout::new(
            &mesh,
            shape,
            (0..shape.len()).map(|other| (other == axis).then_some("p")),
        )?;
        let value =
            |index: IxDyn| index.slice().iter().fold(0, |value, at| 5000 * value + at) as f64;
        let expected = DistArray::from_fn(&layout, value)?;
        let array = RefCell::new(DistArray::from_local(&layout, expected.local())?);
        let starts = Vec::from_iter(layout.local_ranges().iter().map(|range| range.start));
        let by_hand = |is_write: bool| {
            let (path, counts) = (CString::new(&*theirs).unwrap(), layout.local_dim());
            let (axes, block) = (shape.len() as c_int, array.borrow_mut().local_mut().as_mut_ptr());
            // SAFETY: the lists have an entry for each axis, and the block is contiguous.
            let status = unsafe {
                transfer_block(
                    path.as_ptr(),
                    axes,
                    shape.as_ptr(),
                    starts.as_ptr(),
                    counts.slice().as_ptr(),
                    block,
                    is_write.into(),
                )
            };
            assert!(status >= 0);
        };
        let contender = |is_write: bool, is_ours: bool| -> Contender {
            let (array, expected, by_hand, path) =
                (&array, &expected, &by_hand, if is_ours { &ours } else { &theirs });
            Box::new(move |step| match step {
                Step::Prepare(_) if is_write => drop(fs::remove_file(path)),
                Step::Prepare(_) => array.borrow_mut().local_mut().fill(0.0),
                Step::Run if !is_ours => by_hand(is_write),
                Step::Run if is_write => {
                    write_hdf5(world, path, |out| Ok(out.array("u", &array.borrow())?)).unwrap()
                }
                Step::Run => array.borrow_mut().read_from(Dataset::hdf5(path, "u")).unwrap(),
                Step::Check(_) => assert!(array.borrow().local() == expected.local()),
            })
        };
        let mut line = format!("{:<28}", format!("{shape:?} cut on {axis}"));
        for (is_write, ratios) in [true, false].into_iter().zip(&mut ratios) {
            let times = race(world, &mut [contender(is_write, false), contender(is_write, true)]);
            line += &format!("{:>12.0} {:>6.2}x", times[0], times[0] / times[1]);
            ratios.push(times[0] / times[1]);
        }
        say(world, line);
    }
    if world.rank() == 0 {
        fs::remove_file(&ours).and(fs::remove_file(&theirs))?;
    }
    for (name, ratios) in [("write", &ratios[0]), ("read", &ratios[1]), ("both", &ratios.concat())]
    {
        say(world, format!("{name}: {}", summary(ratios)));
    }
    Ok(())
}
