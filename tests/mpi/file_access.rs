//! Who opens a file and by which name, and what a read sees of a file that changes.
//!
//! MPI's profiling interface lets a test change the file at the worst moment.

use crate::support::{Outcome, assert_refused, both_ways};
use procmesh::{
    Comm, DistArray, Error, Layout, NpyInfo, ProcessMesh,
    mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_File, MPI_Info, MPI_Offset, MPI_Status},
    ndarray::{Array1, Ix1},
    testing::{on_ranks, scratch_folder},
};
use std::{
    assert_matches,
    cell::{Cell, RefCell},
    env,
    ffi::{CStr, OsStr, c_char, c_int, c_void},
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

/// Two ranks each have a share of this many `f64`, and read it in two rounds.
const LEN: usize = 1 << 20;

#[derive(PartialEq)]
pub enum Moment {
    BeforeOpen,
    AfterOpen,
    AfterRead,
}

type Hook = Box<dyn FnMut(Moment)>;

thread_local! {
    static HOOK: RefCell<Hook> = RefCell::new(Box::new(|_| {}));
    static WRITES: Cell<usize> = const { Cell::new(0) };
    /// Every test of this binary opens files through here, and the soak must not see a list grow.
    static LISTS_OPENED: Cell<bool> = const { Cell::new(false) };
    static OPENED: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_File_open(
    comm: MPI_Comm,
    name: *const c_char,
    mode: c_int,
    info: MPI_Info,
    file: *mut MPI_File,
) -> c_int {
    HOOK.with_borrow_mut(|hook| hook(Moment::BeforeOpen));
    // SAFETY: the caller's arguments, unchanged. The name is a C string.
    let (code, name) =
        unsafe { (ffi::PMPI_File_open(comm, name, mode, info, file), CStr::from_ptr(name)) };
    if LISTS_OPENED.get() {
        OPENED.with_borrow_mut(|all| all.push(OsStr::from_bytes(name.to_bytes()).into()));
    }
    HOOK.with_borrow_mut(|hook| hook(Moment::AfterOpen));
    code
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_File_read_at(
    file: MPI_File,
    offset: MPI_Offset,
    data: *mut c_void,
    count: c_int,
    datatype: MPI_Datatype,
    status: *mut MPI_Status,
) -> c_int {
    // SAFETY: the caller's arguments, unchanged.
    let code = unsafe { ffi::PMPI_File_read_at(file, offset, data, count, datatype, status) };
    HOOK.with_borrow_mut(|hook| hook(Moment::AfterRead));
    code
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_File_write_at(
    file: MPI_File,
    offset: MPI_Offset,
    data: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
    status: *mut MPI_Status,
) -> c_int {
    WRITES.set(WRITES.get() + 1);
    // SAFETY: the caller's arguments, unchanged.
    unsafe { ffi::PMPI_File_write_at(file, offset, data, count, datatype, status) }
}

pub fn hook_on(world: &Comm, rank: usize, hook: impl FnMut(Moment) + 'static) {
    HOOK.set(if world.rank() == rank { Box::new(hook) } else { Box::new(|_| {}) });
}

/// Moves into the scratch folder.
fn line_of(world: &Comm, len: usize) -> anyhow::Result<Layout<Ix1>> {
    env::set_current_dir(scratch_folder())?;
    Ok(Layout::new(&ProcessMesh::balanced(world, ["p"])?, len, ["p"])?)
}

/// Truncates the file and writes it again, as `numpy.save` does.
fn save(path: &str, len: usize, value: f64) {
    ndarray_npy::write_npy(path, &Array1::from_elem(len, value)).unwrap();
}

fn replace(path: &str, len: usize, value: f64) {
    save("next", len, value);
    fs::rename("next", path).unwrap();
}

/// The one value that all of the file's cells have.
fn read(layout: &Layout<Ix1>, path: &str) -> procmesh::Result<f64> {
    let array = DistArray::<f64, _>::read_npy(layout, path)?;
    let (least, most) = (array.min()?, array.max()?);
    assert_eq!(least, most, "two versions are mixed");
    Ok(least.unwrap())
}

#[test]
fn a_read_sees_what_one_rank_has_just_written() {
    both_ways(2, |world| {
        let (layout, mesh) = (line_of(world, 1 << 18)?, ProcessMesh::balanced(world, ["p"])?);
        for step in 0..8 {
            let (writer, value) = (step % 2, step as f64);
            let alone = Layout::new(&mesh.slice("p", writer..writer + 1)?, 1 << 18, ["p"])?;
            if step < 4 {
                DistArray::from_fn(&alone, |_| value)?.write_npy("a.npy")?;
            } else if world.rank() == writer {
                save("a.npy", 1 << 18, value);
            }
            assert_eq!(read(&layout, "a.npy")?, value);
        }
        Ok(())
    });
}

#[test]
fn a_rank_writes_through_mpi_though_another_has_begun() {
    on_ranks(2, |world| {
        let layout = line_of(world, LEN)?;
        hook_on(world, 1, |_| thread::sleep(Duration::from_millis(50)));
        DistArray::from_fn(&layout, |_| 1.0)?.write_npy("a.npy")?;
        assert!(WRITES.get() > 0);
        Ok(())
    });
}

#[test]
fn one_rank_writes_a_file_of_one_run() {
    on_ranks(3, |world| {
        LISTS_OPENED.set(true);
        let layout = line_of(world, 1 << 18)?;
        DistArray::from_fn(&layout, |_| 4.0)?.write_npy("a.npy")?;
        assert_eq!(OPENED.take().len(), usize::from(world.rank() == 0));
        assert_eq!(read(&layout, "a.npy")?, 4.0);
        Ok(())
    });
}

#[test]
fn a_replacement_just_before_mpi_opens_the_file_is_not_mixed_in() {
    both_ways(2, |world| {
        let layout = line_of(world, LEN)?;
        for rank in 0..2 {
            DistArray::from_fn(&layout, |_| 1.0)?.write_npy("a.npy")?;
            hook_on(world, rank, |moment| {
                if moment == Moment::BeforeOpen {
                    replace("a.npy", LEN, 2.0);
                }
            });
            assert_eq!(read(&layout, "a.npy")?, 1.0);

            // The first file has its name back by the time MPI returns.
            hook_on(world, rank, |moment| match moment {
                Moment::BeforeOpen => {
                    fs::hard_link("a.npy", "aside").unwrap();
                    replace("a.npy", LEN, 3.0);
                }
                Moment::AfterOpen => fs::rename("aside", "a.npy").unwrap(),
                Moment::AfterRead => {}
            });
            assert_eq!(read(&layout, "a.npy")?, 2.0);
            hook_on(world, rank, |_| {});
        }
        Ok(())
    });
}

#[test]
fn a_rewrite_in_place_starts_the_read_again_or_is_an_error() {
    both_ways(2, |world| {
        let layout = line_of(world, LEN)?;
        DistArray::from_fn(&layout, |_| 1.0)?.write_npy("a.npy")?;
        let mut is_done = false;
        hook_on(world, 1, move |moment| {
            if moment == Moment::AfterRead && !is_done {
                save("a.npy", LEN, 2.0);
                is_done = true;
            }
        });
        assert_eq!(read(&layout, "a.npy")?, 2.0);

        // A writer that never stops, and then one that leaves another shape.
        for len in [LEN, 10] {
            let mut value = 2.0;
            hook_on(world, 1, move |moment| {
                if moment == Moment::AfterRead {
                    value += 1.0;
                    save("a.npy", len, value);
                }
            });
            let error = assert_refused(read(&layout, "a.npy"), &["a.npy", "changed while"]);
            assert_matches!(error, Error::FileChanged { .. });
        }
        Ok(())
    });
}

/// Reads again and again while a thread of rank 0 keeps writing, and counts the reads that succeed.
fn race(world: &Comm, reads: usize, write: fn(&str, usize, f64)) -> anyhow::Result<usize> {
    const LEN: usize = 1 << 17;
    let (layout, stop) = (line_of(world, LEN)?, AtomicBool::new(world.rank() != 0));
    DistArray::from_fn(&layout, |_| 0.0)?.write_npy("a.npy")?;
    thread::scope(|scope| {
        let steps = (1..5000).take_while(|_| !stop.load(Ordering::Relaxed));
        scope.spawn(|| steps.for_each(|step| write("a.npy", LEN, step.into())));
        let successes = (0..reads).filter(|_| read(&layout, "a.npy").is_ok()).count();
        stop.store(true, Ordering::Relaxed);
        Ok(successes)
    })
}

#[test]
fn a_writer_in_a_loop_gives_no_mix_and_by_renaming_no_error() {
    both_ways(2, |world| {
        assert_eq!(race(world, 20, replace)?, 20);
        race(world, 20, save).map(drop)
    });
}

#[test]
fn hosts_may_each_have_their_own_copy() {
    on_ranks(2, |world| {
        let layout = line_of(world, LEN)?;
        fs::create_dir(world.rank().to_string())?;
        env::set_current_dir(world.rank().to_string())?;
        save("a.npy", LEN, 5.0);
        assert_eq!(read(&layout, "a.npy")?, 5.0);
        Ok(())
    });
}

#[test]
fn mpi_gets_the_real_path_on_ranks_with_a_share() {
    on_ranks(2, |world| {
        LISTS_OPENED.set(true);
        let layout = line_of(world, LEN)?;
        let folder = fs::canonicalize(".")?;
        DistArray::from_fn(&layout, |_| 1.0)?.write_npy("a.npy")?;
        assert_eq!(OPENED.take()[0].parent(), Some(&*folder));
        if world.rank() == 0 {
            symlink("a.npy", "latest")?;
            save("small.npy", 10, 2.0);
        }
        assert_eq!(read(&layout, "latest")?, 1.0);
        assert_eq!(OPENED.take(), [folder.join("a.npy")]);

        // Rank 1 has no share of a small file, so it need not even see it.
        let small = line_of(world, 10)?;
        if world.rank() == 1 {
            fs::create_dir("elsewhere")?;
            env::set_current_dir("elsewhere")?;
        }
        assert_eq!(NpyInfo::read(world, "small.npy")?.shape(), [10]);
        assert_eq!(read(&small, "small.npy")?, 2.0);
        assert!(OPENED.take().is_empty(), "so short a read does not wait for MPI to open the file");
        Ok(())
    });
}

/// Writes and reads a file in a folder that then holds nothing else.
fn round_trip(layout: &Layout<Ix1>, folder: &Path, name: &OsStr) -> Outcome {
    fs::create_dir_all(folder)?;
    let (array, path) = (DistArray::from_fn(layout, |i| i as f64)?, folder.join(name));
    array.write_npy(&path)?;
    assert_eq!(DistArray::<f64, _>::read_npy(layout, &path)?.local(), array.local());
    assert_eq!(fs::read_dir(folder)?.count(), 1);
    Ok(())
}

#[test]
fn folders_may_have_colons_and_any_length() {
    on_ranks(2, |world| {
        let (layout, name) = (line_of(world, 100_000)?, OsStr::new("a.npy"));
        round_trip(&layout, Path::new("nfs:run 12:30"), name)?;
        round_trip(&layout, Path::new(OsStr::from_bytes(b"\xff%n")), name)?;
        round_trip(&layout, &PathBuf::from_iter(vec!["d".repeat(250); 8]), name)?;
        // Open MPI's buffers end at about 256 bytes.
        let taken = fs::canonicalize(".")?.as_os_str().len();
        for len in (190..260usize).step_by(5) {
            round_trip(&layout, Path::new(&"e".repeat(len.saturating_sub(taken).max(1))), name)?;
        }
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_semaphore_that_is_not_ours_stops_no_read() {
    const PREFIX: &str = "sem.OMPIO_";
    on_ranks(2, |world| {
        // Like another user's semaphore, a folder of that name cannot be opened, even by root.
        let obstacle = tempfile::Builder::new().prefix(PREFIX).tempdir_in("/dev/shm")?;
        let name = obstacle.path().file_name().unwrap().as_bytes()[PREFIX.len()..].to_vec();
        let name = world.broadcast_vec(Some(name), 0)?;
        round_trip(&line_of(world, 100_000)?, Path::new("run"), OsStr::from_bytes(&name))?;
        Ok(world.barrier()?)
    });
}
