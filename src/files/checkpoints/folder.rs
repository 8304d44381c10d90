//! The folder of steps, as rank 0 changes it. A kill between any two calls here loses no step.

use super::manifest::MANIFEST;
use crate::{
    files::draft::{PREFIX, SUFFIX, check_size_limit, sync_folder},
    sys::file_system::swap,
};
use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

/// Where folders cannot be swapped, a step has this after its name while its successor moves in.
const SET_ASIDE: &str = ".old";
/// The save that a draft belongs to holds a lock on this file in it.
const LOCK: &str = "lock";

pub fn step_name(step: u64) -> String {
    format!("step-{step:08}")
}

/// The numbers of all entries that are named like steps.
pub fn step_numbers(folder: &Path) -> io::Result<BTreeSet<u64>> {
    let number = |name: OsString| {
        name.to_str()?.strip_prefix("step-")?.trim_end_matches(SET_ASIDE).parse().ok()
    };
    let numbers = fs::read_dir(folder)?.map(|entry| Ok(number(entry?.file_name())));
    numbers.filter_map(Result::transpose).collect()
}

pub fn list_steps(folder: &Path) -> io::Result<Vec<u64>> {
    let found =
        step_numbers(folder)?.into_iter().map(|step| Ok(find_step(folder, step)?.map(|_| step)));
    found.filter_map(Result::transpose).collect()
}

/// A folder is a step only if it has a manifest.
pub fn find_step(folder: &Path, step: u64) -> io::Result<Option<PathBuf>> {
    // The third look is for a save that moves its step in between the other two.
    for suffix in ["", SET_ASIDE, ""] {
        let path = folder.join(step_name(step) + suffix);
        if path.is_dir() && path.join(MANIFEST).try_exists()? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Where one save builds its step, and puts what it retires. It is deleted on drop.
pub struct Workspace {
    folder: PathBuf,
    path: PathBuf,
    lock: Option<File>,
}

impl Workspace {
    /// Also clears away those of killed jobs.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let path =
            tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).tempdir_in(folder)?.keep();
        let mut workspace = Self { folder: folder.into(), path, lock: None };
        // Without locks in the file system, no other job can take ours for dead either.
        let _ = workspace.lock.insert(File::create(workspace.path.join(LOCK))?).try_lock();
        fs::create_dir(workspace.new_step())?;
        for entry in fs::read_dir(folder)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_draft = name.starts_with(PREFIX) && name.ends_with(SUFFIX);
            if is_draft && entry.path() != workspace.path && entry.file_type()?.is_dir() {
                // It is only a matter of space, so a failure stops no save.
                let _ = workspace.clear_if_dead(&entry.path(), &name);
            }
        }
        Ok(workspace)
    }

    fn clear_if_dead(&self, other: &Path, name: &str) -> io::Result<()> {
        match File::options().write(true).open(other.join(LOCK)) {
            Ok(lock) => lock.try_lock()?,
            // Its job was killed before it had made the lock, or after it had emptied the rest.
            Err(_) => return fs::remove_dir(other),
        }
        // Should its job live after all, that can then no longer publish a half-deleted step.
        fs::rename(other, self.path.join(name))?;
        fs::remove_dir_all(self.path.join(name))
    }

    pub fn new_step(&self) -> PathBuf {
        self.path.join("new")
    }

    /// Gives the new step its manifest and its name. `replaced` lists our files in an earlier
    /// folder of that name.
    pub fn publish(
        &self,
        step: u64,
        manifest: &str,
        replaced: &BTreeSet<OsString>,
    ) -> io::Result<()> {
        let (new, target) = (self.new_step(), self.folder.join(step_name(step)));
        write_synced(&new.join(MANIFEST), manifest)?;
        sync_folder(&File::open(&new)?)?;

        let (aside, is_taken) =
            (self.folder.join(step_name(step) + SET_ASIDE), target.try_exists()?);
        if !is_taken {
            fs::rename(&new, &target)?;
        } else if !others_files(&target, replaced)?.is_empty() || swap(&new, &target).is_err() {
            if target.join(MANIFEST).exists() {
                // A killed save may have left one there, after its successor was in place.
                self.hand_over(&aside, &target, replaced)?;
                fs::rename(&target, &aside)?;
            } else {
                // A folder that is no step is emptied, so that the new one can take its place.
                move_into(&aside, &target, &others_files(&target, &BTreeSet::new())?)?;
            }
            fs::rename(&new, &target)?;
        }
        sync_folder(&File::open(&self.folder)?)?;
        self.hand_over(&aside, &target, replaced)
    }

    /// Deletes a step that was set aside, if there is one. Others' files in it go to its `heir`.
    fn hand_over(
        &self,
        aside: &Path,
        heir: &Path,
        our_files: &BTreeSet<OsString>,
    ) -> io::Result<()> {
        if !aside.try_exists()? {
            return Ok(());
        }
        let mut others = others_files(aside, our_files)?;
        others.retain(|name| !heir.join(name).exists());
        move_into(heir, aside, &others)?;
        self.delete_folder(aside, our_files)
    }

    /// Deletes a step, along with any copy that a killed save has set aside.
    pub fn delete(&self, step: u64, our_files: &BTreeSet<OsString>) -> io::Result<()> {
        let copies = [SET_ASIDE, ""].map(|suffix| self.folder.join(step_name(step) + suffix));
        let mut found = copies.iter().filter(|copy| copy.join(MANIFEST).exists());
        found.try_for_each(|copy| self.delete_folder(copy, our_files))
    }

    /// All in the workspace is deleted in the end, so nobody else's file may get there. Either way
    /// the step is gone with the first move.
    fn delete_folder(&self, step: &Path, our_files: &BTreeSet<OsString>) -> io::Result<()> {
        let trash = tempfile::tempdir_in(&self.path)?.keep();
        if others_files(step, our_files)?.is_empty() {
            return fs::rename(step, trash.join("step"));
        }
        let ours = [MANIFEST.into()].into_iter().chain(our_files.iter().cloned());
        move_into(&trash, step, &Vec::from_iter(ours.filter(|name| step.join(name).exists())))
    }

    /// Replaces a file of the folder, all or nothing.
    pub fn replace_file(&self, name: &str, text: &str) -> io::Result<()> {
        write_synced(&self.path.join(name), text)?;
        fs::rename(self.path.join(name), self.folder.join(name))
    }
}

impl Drop for Workspace {
    /// The lock goes last, so that a later save can clear what a kill leaves of this.
    fn drop(&mut self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if entry.file_name() != LOCK {
                let _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()));
            }
        }
        self.lock = None;
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// What others have put into a step's folder, such as a plot. A link to a folder has nothing of its own.
fn others_files(step: &Path, our_files: &BTreeSet<OsString>) -> io::Result<Vec<OsString>> {
    let mut names: Vec<_> =
        fs::read_dir(step)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    names.retain(|name| name != MANIFEST && !our_files.contains(name) && !step.is_symlink());
    Ok(names)
}

fn move_into(to: &Path, from: &Path, names: &[OsString]) -> io::Result<()> {
    fs::create_dir_all(to)?;
    names.iter().try_for_each(|name| fs::rename(from.join(name), to.join(name)))
}

fn write_synced(path: &Path, text: &str) -> io::Result<()> {
    check_size_limit(text.len() as u64)?;
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
