//! The memory limit that a container or a batch system has set through Linux's control groups.

use std::{fs, path::Path};

/// The least limit, in bytes, of our groups and all above them: Slurm sets it on the job, and puts
/// the ranks in groups below that. `groups` is the text of `/proc/self/cgroup`.
pub fn memory_limit(mounts: &Path, groups: &str) -> Option<u128> {
    groups.lines().filter_map(|line| limit_in_hierarchy(mounts, line)).min()
}

/// A line is `number:controllers:/group`, with no controllers in version 2.
fn limit_in_hierarchy(mounts: &Path, line: &str) -> Option<u128> {
    let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
    let file = match controllers {
        "" => "memory.max",
        _ if controllers.split(',').any(|name| name == "memory") => "memory.limit_in_bytes",
        _ => return None,
    };
    // A group without a limit says `max`, and a container does not see all of the groups.
    let limit = |group| {
        let path = mounts.join(controllers).join(group).join(file);
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    Path::new(group).ancestors().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<u128> {
        let mounts = tempfile::tempdir().unwrap();
        for (name, value) in files {
            let path = mounts.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
        memory_limit(mounts.path(), groups)
    }

    #[test]
    fn version_2_takes_the_least_limit_above_the_task() {
        let files = [
            ("slurm/memory.max", "9000"),
            ("slurm/job:7/memory.max", "4000"),
            ("slurm/job:7/task/memory.max", "max"),
            ("slurm/other/memory.max", "1"),
        ];
        assert_eq!(limit("0::/slurm/job:7/task\n", &files), Some(4000));
        assert_eq!(limit("0::/\n", &files), None);
    }

    #[test]
    fn version_1_follows_the_memory_controller() {
        let files = [
            ("memory/job/memory.limit_in_bytes", "4000"),
            ("memory/job/step/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/other/memory.limit_in_bytes", "1"),
            ("cpu,memory/job/memory.limit_in_bytes", "3000"),
        ];
        assert_eq!(limit("5:cpuset:/other\n4:memory:/job/step\n0::/\n", &files), Some(4000));
        assert_eq!(limit("4:cpu,memory:/job\n", &files), Some(3000));
    }

    #[test]
    fn a_container_sees_its_own_group_as_the_root() {
        let files = [("memory/memory.limit_in_bytes", "2000")];
        assert_eq!(limit("4:memory:/docker/3f2a\n", &files), Some(2000));
    }
}
