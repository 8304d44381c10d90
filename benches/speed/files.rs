//! `.npy` files of column blocks, against collective I/O through a subarray view. Both sync.

use crate::{
    by_hand::new_datatype,
    timing::{Contender, Step, race, say, summary},
};
use procmesh::{
    Checkpoints, Comm, DistArray, Layout, ProcessMesh,
    mpi::{ffi, traits::*},
    ndarray::Ix2,
};
use std::{
    cell::RefCell,
    ffi::{CString, c_int},
    fs,
};

/// Where a `.npy` header of two axes ends.
const DATA_OFFSET: ffi::MPI_Offset = 128;

/// The start of a name for this run's files, in `BENCH_FOLDER` or in memory.
pub fn scratch_stem(world: &Comm) -> anyhow::Result<String> {
    let folder = std::env::var("BENCH_FOLDER").unwrap_or("/dev/shm".into());
    Ok(format!("{folder}/procmesh-bench-{}", world.broadcast_value(std::process::id(), 0)?))
}

pub fn run(world: &Comm) -> anyhow::Result<()> {
    let stem = scratch_stem(world)?;
    let (ours, theirs) = (format!("{stem}.npy"), format!("{stem}.raw"));
    let (mesh, mut ratios) = (ProcessMesh::balanced(world, ["p"])?, [(); 3].map(|()| Vec::new()));
    let columns = ["write a new file", "write over a file", "read"];
    say(
        world,
        format!("{:<16}{}", "by hand, µs", columns.map(|name| format!("{name:>20}")).concat()),
    );
    for shape in [
        [256, 256],
        [1024, 1024],
        [4096, 4096],
        [3001, 1999],
        [100_000, 64],
        [500_000, 6],
        [64, 100_000],
        [20, 7001],
        [700, 20_011],
    ] {
        let layout = Layout::new(&mesh, shape, [None, Some("p")])?;
        let value = |(i, j)| (i * shape[1] + j) as f64;
        let array = RefCell::new(DistArray::from_fn(&layout, value)?);
        let contender = |column: usize, is_ours: bool| -> Contender {
            let (array, path, is_write) =
                (&array, if is_ours { &ours } else { &theirs }, column < 2);
            Box::new(move |step| match step {
                Step::Prepare(_) if column == 0 => drop(fs::remove_file(path)),
                Step::Prepare(_) if !is_write => array.borrow_mut().local_mut().fill(0.0),
                Step::Prepare(_) => {}
                Step::Run if !is_ours => {
                    through_view(world, &mut array.borrow_mut(), path, is_write)
                }
                Step::Run if is_write => array.borrow().write_npy(path).unwrap(),
                Step::Run => array.borrow_mut().read_npy_into(path).unwrap(),
                Step::Check(_) => assert!(
                    array.borrow().indexed_iter().all(|(index, &found)| found == value(index))
                ),
            })
        };
        let mut line = format!("{:<16}", format!("{shape:?}"));
        for (column, ratios) in ratios.iter_mut().enumerate() {
            let times = race(world, &mut [contender(column, false), contender(column, true)]);
            line += &format!("{:>12.0} {:>6.2}x", times[0], times[0] / times[1]);
            ratios.push(times[0] / times[1]);
        }
        say(world, line);
        if world.rank() == 0 {
            fs::remove_file(&ours).and(fs::remove_file(&theirs))?;
        }
        world.barrier()?;
    }
    columns
        .iter()
        .zip(ratios)
        .for_each(|(name, ratios)| say(world, format!("{name}: {}", summary(&ratios))));
    many_small_arrays(world, &mesh, &stem)
}

/// One checkpoint against a `write_npy` for each array. Both make new files.
fn many_small_arrays(world: &Comm, mesh: &ProcessMesh, folder: &str) -> anyhow::Result<()> {
    let checkpoints = Checkpoints::open(world, folder)?;
    for side in [8, 40, 128] {
        let layout = Layout::new(mesh, [side, side], [None, Some("p")])?;
        let array = DistArray::from_fn(&layout, |(i, j)| (i + j) as f64)?;
        let contender = |is_checkpoint: bool| -> Contender {
            let (array, checkpoints) = (&array, &checkpoints);
            let names = Vec::from_iter((0..100).map(|index| format!("array{index}")));
            Box::new(move |step| match step {
                Step::Prepare(_) if world.rank() == 0 => {
                    fs::remove_dir_all(folder).and_then(|()| fs::create_dir(folder)).unwrap()
                }
                Step::Run if is_checkpoint => checkpoints
                    .save(0, |out| Ok(names.iter().try_for_each(|name| out.array(name, array))?))
                    .unwrap(),
                Step::Run => names
                    .iter()
                    .for_each(|name| array.write_npy(format!("{folder}/{name}")).unwrap()),
                _ => {}
            })
        };
        let times = race(world, &mut [contender(false), contender(true)]);
        let (apart, ratio) = (times[0], times[0] / times[1]);
        say(
            world,
            format!("100 arrays of {side}²: {apart:.0} µs by write_npy, a checkpoint {ratio:.2}x"),
        );
    }
    Ok(if world.rank() == 0 { fs::remove_dir_all(folder) } else { Ok(()) }?)
}

/// Over an earlier file this writes in place, which needs no new pages but is not safe.
fn through_view(world: &Comm, array: &mut DistArray<f64, Ix2>, path: &str, is_write: bool) {
    let (ranges, path, double) = (
        array.layout().local_ranges(),
        CString::new(path).unwrap(),
        f64::equivalent_datatype().as_raw(),
    );
    let sizes = [0, 1].map(|axis| array.layout().shape()[axis] as c_int);
    let (lens, starts) = (
        [0, 1].map(|axis| ranges[axis].len() as c_int),
        [0, 1].map(|axis| ranges[axis].start as c_int),
    );
    let (data, count) = (array.local_mut().as_mut_ptr().cast(), lens[0] * lens[1]);
    let mode =
        if is_write { ffi::MPI_MODE_WRONLY | ffi::MPI_MODE_CREATE } else { ffi::MPI_MODE_RDONLY };
    // SAFETY: the block is contiguous and holds `count` values, and the file is open while used.
    unsafe {
        let view = new_datatype(|made| {
            ffi::MPI_Type_create_subarray(
                2,
                sizes.as_ptr(),
                lens.as_ptr(),
                starts.as_ptr(),
                ffi::MPI_ORDER_C as c_int,
                double,
                made,
            )
        });
        let mut file = ffi::RSMPI_FILE_NULL;
        assert_eq!(
            ffi::MPI_File_open(
                world.as_mpi().as_raw(),
                path.as_ptr(),
                mode as c_int,
                ffi::RSMPI_INFO_NULL,
                &mut file
            ),
            0
        );
        ffi::MPI_File_set_view(
            file,
            DATA_OFFSET,
            double,
            view.as_raw(),
            c"native".as_ptr(),
            ffi::RSMPI_INFO_NULL,
        );
        if is_write {
            ffi::MPI_File_write_all(file, data, count, double, ffi::RSMPI_STATUS_IGNORE);
            ffi::MPI_File_sync(file);
        } else {
            ffi::MPI_File_read_all(file, data, count, double, ffi::RSMPI_STATUS_IGNORE);
        }
        ffi::MPI_File_close(&mut file);
    }
}
