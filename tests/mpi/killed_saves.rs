//! A save that is killed before each change that it makes to the file system.
//!
//! This binary stands in for the C library's calls. A kill loses nothing that the kernel has been
//! given, so a copy of the folder that is taken just before a call is what a kill there leaves.

use procmesh::{
    Checkpoints, DistArray, Layout, ProcessMesh,
    ndarray::Ix1,
    testing::{Job, on_ranks, scratch_folder},
};
use std::{
    cell::{Cell, RefCell},
    ffi::{c_char, c_int, c_uint},
    fs,
    path::Path,
};

thread_local! {
    static BEFORE_CHANGE: RefCell<Option<Box<dyn FnMut()>>> = const { RefCell::new(None) };
    static CAN_SWAP: Cell<bool> = const { Cell::new(true) };
}

/// The hook is out of its place while it runs, so its own calls pass.
fn before_change() {
    let _ = BEFORE_CHANGE.try_with(|slot| {
        if let Some(mut hook) = slot.take() {
            hook();
            slot.replace(Some(hook));
        }
    });
}

macro_rules! stand_ins {
    ($($name:ident($($argument:ident: $type:ty),*) => $($system:expr),*;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            before_change();
            // SAFETY: the caller's arguments go to the system call that the C library would make.
            unsafe { libc::syscall($($system),*) as c_int }
        }
    )*};
}

const HERE: c_int = libc::AT_FDCWD;

stand_ins! {
    mkdir(path: *const c_char, mode: c_uint) => libc::SYS_mkdirat, HERE, path, mode;
    rename(from: *const c_char, to: *const c_char) => libc::SYS_renameat2, HERE, from, HERE, to, 0;
    unlink(path: *const c_char) => libc::SYS_unlinkat, HERE, path, 0;
    unlinkat(folder: c_int, path: *const c_char, flags: c_int) => libc::SYS_unlinkat, folder, path, flags;
    fsync(file: c_int) => libc::SYS_fsync, file;
    // An unknown flag is refused as NFS refuses a swap.
    renameat2(a: c_int, from: *const c_char, b: c_int, to: *const c_char, flags: c_uint) =>
        libc::SYS_renameat2, a, from, b, to, if CAN_SWAP.get() { flags } else { 1 << 20 };
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

fn save(
    checkpoints: &Checkpoints,
    layout: &Layout<Ix1>,
    step: u64,
    mark: u64,
) -> procmesh::Result<()> {
    checkpoints.save(step, |out| {
        for name in ["a", "b"] {
            before_change();
            out.array(name, &DistArray::from_fn(layout, |_| mark)?)?;
        }
        Ok(out.value("mark", &mark)?)
    })
}

/// The latest step's mark, once all steps are seen to be whole and the index to name real files.
fn check(checkpoints: &Checkpoints, layout: &Layout<Ix1>, folder: &Path) -> anyhow::Result<u64> {
    let mut mark = 0;
    for step in checkpoints.steps()? {
        let step = checkpoints.at(step)?;
        mark = step.value("mark")?;
        for name in ["a", "b"] {
            assert!(
                step.array::<u64, _>(name, layout)?
                    .all_gather()?
                    .iter()
                    .all(|&value| value == mark)
            );
        }
    }
    let index = fs::read_to_string(folder.join("index.xdmf"))?;
    let is_set_aside = folder.join("step-00000001.old").exists();
    let mut files = index.split(['<', '>']).filter(|text| text.ends_with(".npy"));
    assert!(
        index.ends_with("</Xdmf>\n")
            && (is_set_aside || files.all(|file| folder.join(file).exists()))
    );
    Ok(mark)
}

#[test]
fn the_latest_step_is_whole_at_every_stage() {
    on_ranks(1, |world| {
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 10, ["p"])?;
        // A new step that retires the old one, and the same step again in both ways. The old one may
        // hold a user's file.
        let cases = [
            (2, true, false),
            (1, true, false),
            (1, false, false),
            (2, true, true),
            (1, true, true),
        ];
        for (case, (step, can_swap, has_plot)) in cases.into_iter().enumerate() {
            let folder = scratch_folder().join(case.to_string());
            let checkpoints = Checkpoints::open(world, folder.join("run"))?.keep(1);
            save(&checkpoints, &layout, 1, 100)?;
            if has_plot {
                fs::write(folder.join("run/step-00000001/plot.png"), "mine")?;
            }
            CAN_SWAP.set(can_swap);
            let (source, mut stages) = (folder.clone(), 0..);
            let copy = move || {
                copy_folder(&source.join("run"), &source.join(stages.next().unwrap().to_string()))
            };
            BEFORE_CHANGE.set(Some(Box::new(copy)));
            save(&checkpoints, &layout, step, 200)?;
            BEFORE_CHANGE.set(None);

            let mut marks = Vec::new();
            for killed in
                (0..).map(|stage| folder.join(stage.to_string())).take_while(|copy| copy.exists())
            {
                let checkpoints = Checkpoints::open(world, &killed)?.keep(1);
                marks.push(check(&checkpoints, &layout, &killed)?);
                // The next job saves that step or a later one, and clears up.
                save(&checkpoints, &layout, step + marks.len() as u64 % 2, 300)?;
                assert_eq!(check(&checkpoints, &layout, &killed)?, 300);
                let plots = fs::read_dir(&killed)?
                    .filter(|entry| entry.as_ref().unwrap().path().join("plot.png").exists());
                assert_eq!(plots.count(), usize::from(has_plot), "{killed:?}");
                assert!(has_plot || fs::read_dir(&killed)?.count() == 2, "{killed:?}");
            }
            assert!(
                marks.len() > 15
                    && marks.is_sorted()
                    && (marks[0], marks[marks.len() - 1]) == (100, 200),
                "{marks:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_job_that_is_really_killed_leaves_a_draft_that_the_next_clears() {
    let folder = tempfile::tempdir().unwrap();
    let job = Job::new(2).env("RUN", folder.path());
    let run = |world: &procmesh::Comm, is_killed: bool| {
        let (folder, layout) = (
            std::env::var("RUN")?,
            Layout::new(&ProcessMesh::balanced(world, ["p"])?, 100_000, ["p"])?,
        );
        let checkpoints = Checkpoints::open(world, &folder)?;
        if is_killed {
            save(&checkpoints, &layout, 1, 100)?;
            let mut arrays = 0..;
            let kill = move || {
                if arrays.next() == Some(1) {
                    // SAFETY: it takes a plain value, and ends this process alone.
                    unsafe { libc::raise(libc::SIGKILL) };
                }
            };
            BEFORE_CHANGE.set((world.rank() == 1).then(|| Box::new(kill) as _));
        } else {
            assert_eq!(
                (check(&checkpoints, &layout, folder.as_ref())?, fs::read_dir(&folder)?.count()),
                (100, 3)
            );
        }
        save(&checkpoints, &layout, 1, 200)?;
        assert_eq!(fs::read_dir(&folder)?.count(), 2);
        Ok(())
    };
    assert!(job.outcome(|world| run(world, true)).is_none_or(|outcome| !outcome.success));
    job.run(|world| run(world, false));
}
