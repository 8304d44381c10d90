//! The folder of steps, as rank 0 changes it. A kill between any two calls here loses no step.

use super::manifest::MANIFEST;
use crate::{
    files::draft::{PREFIX, SUFFIX, check_size_limit, sync_folder},
    sys::file_system::swap,
};
use std::{
    collections::{BTreeMap, BTreeSet},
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

/// Each step with its folder.
pub fn list_steps(folder: &Path) -> io::Result<BTreeMap<u64, PathBuf>> {
    let mut steps = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let digits = name.to_str().and_then(|name| name.strip_prefix("step-"));
        let step = digits.and_then(|digits| digits.trim_end_matches(SET_ASIDE).parse().ok());
        if let Some(step) = step
            && let Some(path) = find_step(folder, step)?
        {
            steps.insert(step, path);
        }
    }
    Ok(steps)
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

        let aside = self.folder.join(step_name(step) + SET_ASIDE);
        if aside.join(MANIFEST).exists() && target.join(MANIFEST).exists() {
            // A killed save has left it there, after its successor was in place.
            self.retire(&aside, &target, replaced)?;
        }
        if !target.try_exists()? {
            fs::rename(&new, &target)?;
        } else if swap(&new, &target).is_ok() {
            sync_folder(&File::open(&self.folder)?)?;
            return rescue(&new, &target, replaced);
        } else {
            fs::rename(&target, &aside)?;
            fs::rename(&new, &target)?;
        }
        sync_folder(&File::open(&self.folder)?)?;
        if aside.join(MANIFEST).exists() { self.retire(&aside, &target, replaced) } else { Ok(()) }
    }

    /// Takes a step away in one move, with `our_files` in it. Any others go to the folder `heir`.
    pub fn retire(
        &self,
        step: &Path,
        heir: &Path,
        our_files: &BTreeSet<OsString>,
    ) -> io::Result<()> {
        let trash = tempfile::tempdir_in(&self.path)?.keep().join("step");
        fs::rename(step, &trash)?;
        rescue(&trash, heir, our_files)
    }

    /// Retires a step for good, along with any copy that a killed save has set aside.
    pub fn delete(&self, step: u64, our_files: &BTreeSet<OsString>) -> io::Result<()> {
        let target = self.folder.join(step_name(step));
        let copies = [self.folder.join(step_name(step) + SET_ASIDE), target.clone()];
        let mut found = copies.iter().filter(|copy| copy.join(MANIFEST).exists());
        found.try_for_each(|copy| self.retire(copy, &target, our_files))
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

/// Moves what others have put into a step's folder, such as a plot, to the folder `heir`.
fn rescue(retired: &Path, heir: &Path, our_files: &BTreeSet<OsString>) -> io::Result<()> {
    if retired.is_symlink() {
        return Ok(());
    }
    for entry in fs::read_dir(retired)? {
        let name = entry?.file_name();
        if name != MANIFEST && !our_files.contains(&name) && !heir.join(&name).try_exists()? {
            fs::create_dir_all(heir)?;
            fs::rename(retired.join(&name), heir.join(&name))?;
        }
    }
    Ok(())
}

fn write_synced(path: &Path, text: &str) -> io::Result<()> {
    check_size_limit(text.len() as u64)?;
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
