//! A failing rank or a deadlock ends the whole job, with a reason and nothing left behind.

use crate::support::{Outcome, assert_job_ends, assert_mentions, both_ways, by_messages, sleep_ms};
use procmesh::{
    Comm, DistArray, Layout, ProcessMesh, Sum,
    testing::{Job, on_ranks},
};
use std::{
    env, fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

const FOLDER: &str = "FAILURE_FOLDER";

fn kill_self() -> Outcome {
    // SAFETY: takes a plain value.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!()
}

/// Notes this process, and the shared-memory files that it maps, for the test to look for later.
fn leave_traces(world: &Comm) -> Outcome {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let files = maps
        .lines()
        .filter_map(|line| line.split_whitespace().nth(5))
        .filter(|path| path.starts_with("/dev/shm/"));
    // MPICH 5 leaves this one of its own after any job that is cut short, a plain C one too.
    let files = files.filter(|path| !path.starts_with("/dev/shm/mpich_shm_"));
    let traces: Vec<String> =
        files.map(String::from).chain([format!("/proc/{}/exe", std::process::id())]).collect();
    fs::write(
        Path::new(&env::var(FOLDER)?).join(format!("rank{}", world.rank())),
        traces.join("\n"),
    )?;
    Ok(world.barrier()?)
}

/// `body` calls [`leave_traces`] just before the failure.
fn assert_ends_cleanly(
    job: Job,
    words: &[&str],
    body: impl FnOnce(&Comm) -> Outcome,
    afterwards: impl FnOnce(&Path),
) {
    let folder = env::var_os(FOLDER).is_none().then(|| tempfile::tempdir().unwrap());
    let path = folder.as_ref().map_or(Path::new(""), |folder| folder.path());
    let Some(outcome) = job.env(FOLDER, path).deadline(Duration::from_secs(30)).outcome(body)
    else {
        return;
    };
    assert!(!outcome.success, "{}", outcome.output);
    assert_mentions(&outcome.output, words);
    let failed_at = fs::metadata(path.join("rank0")).unwrap().modified().unwrap();
    let traces = (0..3)
        .map(|rank| fs::read_to_string(path.join(format!("rank{rank}"))).unwrap())
        .collect::<Vec<_>>()
        .join("\n");
    loop {
        assert!(
            failed_at.elapsed().unwrap() < Duration::from_secs(5),
            "the job, or one of these, outlasted 5 s:\n{traces}"
        );
        if !traces.lines().any(|trace| Path::new(trace).exists()) {
            return afterwards(path);
        }
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_failing_rank_ends_the_job_wherever_the_others_wait() {
    type Failure = fn() -> Outcome;
    let failures: [(&[&str], Failure); 4] = [
        (&["rank 1", "the solver diverged"], || panic!("the solver diverged")),
        (&["rank 1", "no input deck"], || anyhow::bail!("no input deck")),
        (&["rank 1", "end of program"], || Ok(())),
        (&[], kill_self),
    ];
    for (kind, (words, fail)) in failures.into_iter().enumerate() {
        for place in 0..5 {
            let job =
                if (kind + place) % 2 == 0 || place == 1 { Job::new(3) } else { by_messages(3) };
            let body = |world: &Comm| {
                let mesh = ProcessMesh::balanced(world, ["p"])?;
                let mut array = DistArray::<f64, _>::zeros(
                    &Layout::new(&mesh, 1 << 18, ["p"])?.with_halo(1).shared(),
                )?;
                array.exchange_halo()?;
                let pair = world.include([0, 1])?;
                leave_traces(world)?;
                if world.rank() == 1 {
                    return fail();
                }
                // The others carry on whatever happens, so the failing rank must end the job.
                let _ = match place {
                    0 => world.all_reduce(1, Sum).map(drop),
                    1 => array.gather(0).map(drop),
                    2 => array.exchange_halo(),
                    3 => world.receive::<u8>(1).map(drop),
                    _ => pair.map_or(Ok(()), |pair| pair.barrier()),
                };
                Ok(())
            };
            assert_ends_cleanly(job, words, body, |_| ());
        }
    }
}

#[test]
fn a_rank_killed_during_a_write_leaves_the_checkpoint_whole() {
    const LEN: usize = 1 << 21;
    let body = |world: &Comm| {
        let (folder, layout) = (
            PathBuf::from(env::var(FOLDER)?),
            Layout::new(&ProcessMesh::balanced(world, ["p"])?, LEN, ["p"])?,
        );
        DistArray::from_fn(&layout, |_| 1u32)?.write_npy(folder.join("checkpoint.npy"))?;
        let newer = DistArray::from_fn(&layout, |_| 2u32)?;
        leave_traces(world)?;
        // The limit comes once the write has begun, and so after the check of it.
        crate::file_access::hook_on(world, 1, |_| {
            // SAFETY: takes plain values. The kernel kills the rank when its write passes the limit.
            unsafe {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                libc::setrlimit(
                    libc::RLIMIT_FSIZE,
                    &libc::rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 },
                );
            }
        });
        newer.write_npy(folder.join("checkpoint.npy"))?;
        Ok(())
    };
    assert_ends_cleanly(Job::new(3), &[], body, |folder| {
        assert!(
            fs::read(folder.join("checkpoint.npy")).unwrap()[128..]
                == 1u32.to_ne_bytes().repeat(LEN)
        );
        assert!(
            fs::read_dir(folder).unwrap().any(|entry| entry
                .unwrap()
                .file_name()
                .to_string_lossy()
                .ends_with(".tmp")),
            "the write had begun"
        );
    });
}

#[test]
fn a_circle_of_waits_is_found() {
    for job in [Job::new(3), by_messages(3)] {
        assert_job_ends(job, &["deadlock", "waits for rank", "waiting in barrier"], |world| {
            let pairs = [world.include([0, 1])?, world.include([1, 2])?, world.include([2, 0])?];
            Ok(pairs[world.rank()].as_ref().unwrap().barrier()?)
        });
    }
    assert_job_ends(Job::new(2), &["deadlock", "receive(from = 0", "receive(from = 1"], |world| {
        Ok(world.receive::<u8>(1 - world.rank()).map(drop)?)
    });
}

#[test]
fn a_slow_rank_is_no_deadlock() {
    on_ranks(4, |world| {
        let line = ProcessMesh::balanced(world, ["p"])?;
        // A chain of waits ends at a rank that computes for longer than several probes take.
        match line.shift("p", 1)?.source {
            None => thread::sleep(Duration::from_millis(2200)),
            Some(source) => assert_eq!(world.receive::<usize>(source)?, source),
        }
        line.shift("p", 1)?.destination.map(|next| world.send(world.rank(), next)).transpose()?;
        assert_eq!(world.all_reduce(1, Sum)?, 4);
        Ok(())
    });
}

#[test]
fn the_time_limit_has_each_rank_name_its_call() {
    let words = ["PROCMESH_TIMEOUT", "rank 0: ", "barrier(", "rank 1: ", "receive(from = 2"];
    assert_job_ends(Job::new(3).env("PROCMESH_TIMEOUT", "1.5"), &words, |world| {
        let ends = world.include([0, 2])?;
        match world.rank() {
            0 => ends.unwrap().barrier()?,
            1 => drop(world.receive::<u8>(2)?),
            _ => thread::sleep(Duration::from_secs(60)),
        }
        Ok(())
    });
}

#[test]
fn a_bad_setting_is_named() {
    assert_job_ends(
        Job::new(2).env("PROCMESH_TRANSPORT", "pigeon"),
        &["PROCMESH_TRANSPORT", "pigeon", "messages"],
        |_| Ok(()),
    );
    assert_job_ends(
        Job::new(2).env("PROCMESH_TIMEOUT", "-1"),
        &["PROCMESH_TIMEOUT", "seconds"],
        |_| Ok(()),
    );
}

/// The processor time that this process has used.
fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the output is valid.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn a_long_wait_leaves_the_core_to_other_work() {
    both_ways(5, |world| {
        let (rank, large) = (world.rank(), vec![3u8; 6 << 20]);
        let mut array = None;
        if let Some(pair) = world.include([0, 1])? {
            let layout = Layout::new(&ProcessMesh::balanced(&pair, ["p"])?, 8, ["p"])?;
            array.insert(DistArray::from_fn(&layout.with_halo(1), |i| i)?).exchange_halo()?;
        }
        world.barrier()?;
        let (start, used_before) = (Instant::now(), processor_time());
        // The others wait for rank 0 in an exchange, a receive, a send and a barrier.
        match (rank, &mut array) {
            (0, Some(array)) => {
                sleep_ms(2000);
                array.exchange_halo()?;
                world.send(7u8, 2)?;
                assert!(world.receive_vec::<u8>(3)? == large);
            }
            (_, Some(array)) => array.exchange_halo()?,
            (2, _) => assert_eq!(world.receive::<u8>(0)?, 7),
            (3, _) => world.send_slice(&large, 0)?,
            _ => {}
        }
        world.barrier()?;
        let share = (processor_time() - used_before).div_duration_f64(start.elapsed());
        assert!(share < 0.2, "rank {rank} used {share:.2} of a core");
        Ok(())
    });
}
