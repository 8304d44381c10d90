//! Saving a step: its files go into a draft, which then takes the step's name.

use super::{
    Checkpoints,
    folder::{Workspace, find_step, step_name, step_numbers},
    manifest::{ArrayEntry, Fault, MANIFEST, Manifest, file_name},
    xdmf::{Frame, INDEX, index_of},
};
use crate::{
    comm::Comm,
    encoding::Tree,
    error::{Error, Result},
    files::{
        broadcast_path,
        draft::check_size_limit,
        io_error,
        npy::{descr_of, header_for},
        on_first,
        output::{Container, NewArray, Output},
    },
    runtime::{Call, call},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

impl Checkpoints {
    /// Saves what `fill` writes as one step, which appears whole or not at all. It replaces any
    /// earlier save of that step. Collective.
    ///
    /// If `fill` fails on any rank, nothing is saved, and every rank gets the error.
    pub fn save(
        &self,
        step: u64,
        fill: impl FnOnce(&mut Output) -> anyhow::Result<()>,
    ) -> Result<()> {
        let (comm, folder, keep) = (&self.comm, &self.folder, self.keep);
        let (_span, path) = (comm.span("Checkpoints::save", 0), folder.join(step_name(step)));
        let call = call!("Checkpoints::save", folder, step, keep);
        let cure = "keep at least one step";
        let none_kept =
            Error::Invalid { what: "the number of steps to keep,", value: "0,".into(), cure };
        comm.agree(&call, if keep == Some(0) { Err(none_kept) } else { Ok(()) })?;

        let workspace = on_first(comm, &call, || {
            Workspace::create(folder).map_err(io_error("write in", folder))
        })?;
        let draft = broadcast_path(comm, workspace.as_ref().map(Workspace::new_step).as_deref())?;
        let mut new = NewStep { draft, path: &path, manifest: Manifest::default() };
        Output::fill(comm, &call, &path, &mut new, fill)?;

        // The first rank of each array's mesh has its entry.
        let entries = comm.gather_objects(&new.manifest.arrays, 0)?;
        new.manifest.arrays = entries.into_iter().flatten().flatten().collect();
        comm.agree(
            &call,
            workspace.map_or(Ok(()), |workspace| self.publish(&workspace, step, new.manifest)),
        )
    }

    /// The step goes first, and then an index without the steps that are to go, so that each file
    /// in the index is always there.
    fn publish(&self, workspace: &Workspace, step: u64, manifest: Manifest) -> Result<()> {
        let (folder, path) = (&self.folder, self.folder.join(step_name(step)));
        let replaced = self.files_to_replace(step, &manifest)?;
        workspace
            .publish(step, &manifest.into_text(step)?, &replaced)
            .map_err(io_error("write", &path))?;

        let failed = io_error("tidy, after the step was saved,", folder);
        let mut known = self.summaries.take();
        // What is to be deleted is judged by what the folder holds now.
        known.retain(|&number, _| number != step && self.keep.is_none());
        let summarize = |number| {
            Some((number, known.remove(&number).or_else(|| Summary::read(folder, number))?))
        };
        let mut steps: BTreeMap<u64, Summary> =
            step_numbers(folder).map_err(&failed)?.into_iter().filter_map(summarize).collect();
        let oldest = steps.keys().copied().rev().skip(self.keep.unwrap_or(usize::MAX));
        let may_go = |&number: &u64| number != step && !folder.join(step_name(number)).is_symlink();
        let old_numbers = Vec::from_iter(oldest.filter(may_go));
        let old_steps =
            Vec::from_iter(old_numbers.iter().filter_map(|number| steps.remove_entry(number)));

        let frames = Vec::from_iter(steps.values().map(|summary| &summary.frame));
        workspace.replace_file(INDEX, &index_of(&frames)).map_err(&failed)?;
        self.summaries.replace(steps);
        old_steps
            .iter()
            .try_for_each(|(number, old)| workspace.delete(*number, &old.files))
            .map_err(failed)
    }

    /// Our files in an earlier save of the step. It refuses to write over what may be another's.
    fn files_to_replace(&self, step: u64, new: &Manifest) -> Result<BTreeSet<OsString>> {
        let (target, new_files) = (self.folder.join(step_name(step)), files_of(&new.arrays));
        let earlier = match find_step(&self.folder, step).map_err(io_error("read", &target))? {
            None => BTreeSet::new(),
            Some(path) => match Manifest::from_text(
                &fs::read(path.join(MANIFEST)).map_err(io_error("read", &path))?,
            ) {
                Ok(earlier) => files_of(&earlier.arrays),
                Err(Fault::Damaged(_)) => new_files.clone(),
                Err(fault) => return Err(fault.into_error(&path)),
            },
        };
        let clash =
            new_files.difference(&earlier).map(|file| target.join(file)).find(|file| file.exists());
        match clash.or(target.is_file().then(|| target.clone())) {
            Some(file) => {
                let reason = format!(
                    "{file:?} is in the way, and is not part of one of our steps; move it away"
                );
                Err(Error::BadCheckpoint { path: target, reason })
            }
            None => Ok(earlier),
        }
    }
}

fn files_of(arrays: &BTreeMap<String, ArrayEntry>) -> BTreeSet<OsString> {
    arrays.keys().flat_map(|name| file_name(name)).map(OsString::from).collect()
}

/// What the index and `keep` need of a step that we wrote.
pub(super) struct Summary {
    frame: Frame,
    files: BTreeSet<OsString>,
}

impl Summary {
    /// `None` unless the step has a manifest that we can read.
    fn read(folder: &Path, step: u64) -> Option<Self> {
        let path = find_step(folder, step).ok()??;
        let manifest = Manifest::from_text(&fs::read(path.join(MANIFEST)).ok()?).ok()?;
        let frame = Frame::new(step, path.file_name()?.to_str()?, &manifest);
        Some(Self { frame, files: files_of(&manifest.arrays) })
    }
}

/// The draft of a step.
struct NewStep<'a> {
    draft: PathBuf,
    /// What errors call it.
    path: &'a Path,
    manifest: Manifest,
}

impl Container for NewStep<'_> {
    fn needs_all_ranks(&self) -> bool {
        false
    }

    fn make_room(&mut self, comm: &Comm, call: &Call, array: &NewArray) -> Result<(PathBuf, u64)> {
        let &NewArray { name, dtype, ref shape, axes, grid } = array;
        let (file, header) = (file_name(name)?, header_for(dtype, shape));
        let path = self.draft.join(&file);
        let create = || {
            check_size_limit(header.len() as u64)?;
            File::create_new(&path)?.write_all(&header)
        };
        let refuse = |error: io::Error| match error.kind() {
            // Another mesh has an array of that name.
            io::ErrorKind::AlreadyExists => {
                Error::Repeated { what: "the name", value: format!("{name:?}") }
            }
            _ => io_error("write", self.path)(error),
        };
        if on_first(comm, call, || create().map_err(refuse))?.is_some() {
            let (dtype, shape, grid) = (descr_of(dtype, false), shape.clone(), grid.cloned());
            self.manifest.arrays.insert(name.into(), ArrayEntry { file, dtype, shape, axes, grid });
        }
        Ok((path, header.len() as u64))
    }

    fn add_value(&mut self, name: &str, value: Tree) -> Result<()> {
        self.manifest.values.insert(name.into(), value);
        Ok(())
    }
}
