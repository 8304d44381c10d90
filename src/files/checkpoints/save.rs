//! Saving a step: its files go into a draft, which then takes the step's name.

use super::{
    Checkpoints,
    folder::{Workspace, find_step, list_steps, step_name},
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
        version::Version,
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
            workspace.map_or(Ok(()), |workspace| self.publish(&workspace, step, &new.manifest)),
        )
    }

    /// The step goes first, and then an index without the steps that are to go, so that each file
    /// in the index is always there.
    fn publish(&self, workspace: &Workspace, step: u64, manifest: &Manifest) -> Result<()> {
        let (folder, path) = (&self.folder, self.folder.join(step_name(step)));
        let replaced = self.files_to_replace(step, manifest)?;
        workspace
            .publish(step, &manifest.to_text(step)?, &replaced)
            .map_err(io_error("write", &path))?;

        let failed = io_error("tidy, after the step was saved,", folder);
        let mut known = self.summaries.borrow_mut();
        known.remove(&step);
        *known = summarize(list_steps(folder).map_err(&failed)?, std::mem::take(&mut known));
        let oldest = known.iter().rev().skip(self.keep.unwrap_or(usize::MAX));
        let may_go = |(&number, summary): (&u64, &Summary)| {
            (number != step && !summary.path.is_symlink()).then_some(number)
        };
        let old_steps: BTreeSet<u64> = oldest.filter_map(may_go).collect();

        let staying = known.iter().filter(|(number, _)| !old_steps.contains(number));
        let frames = staying.map(|(&step, Summary { path, time, arrays, .. })| {
            let folder_name = path.file_name().unwrap_or_default().to_string_lossy().into();
            Frame { step, time: *time, folder_name, arrays }
        });
        workspace.replace_file(INDEX, &index_of(&frames.collect::<Vec<_>>())).map_err(&failed)?;
        for old in old_steps {
            workspace.delete(old, &files_of(&known[&old].arrays)).map_err(&failed)?;
        }
        Ok(())
    }

    /// Our files in an earlier save of the step. It refuses to write over what may be another's.
    fn files_to_replace(&self, step: u64, new: &Manifest) -> Result<BTreeSet<OsString>> {
        let target = self.folder.join(step_name(step));
        let Some(path) = find_step(&self.folder, step).map_err(io_error("read", &target))? else {
            let is_in_the_way = (target.exists() && !target.is_dir())
                || files_of(&new.arrays).iter().any(|file| target.join(file).exists());
            let reason =
                "something that is not one of our steps has its name; move that away".into();
            return if is_in_the_way {
                Err(Error::BadCheckpoint { path: target, reason })
            } else {
                Ok(BTreeSet::new())
            };
        };
        match Manifest::from_text(&fs::read(path.join(MANIFEST)).map_err(io_error("read", &path))?)
        {
            Ok(earlier) => Ok(files_of(&earlier.arrays)),
            Err(Fault::Damaged(_)) => Ok(BTreeSet::new()),
            Err(newer) => Err(newer.into_error(&path)),
        }
    }
}

fn files_of(arrays: &BTreeMap<String, ArrayEntry>) -> BTreeSet<OsString> {
    arrays.keys().flat_map(|name| file_name(name)).map(OsString::from).collect()
}

/// What the index and `keep` need of a step that we wrote.
pub(super) struct Summary {
    path: PathBuf,
    version: Version,
    time: Option<f64>,
    arrays: BTreeMap<String, ArrayEntry>,
}

/// Reads only the manifests that are not `known`, and leaves out steps whose manifests we cannot read.
fn summarize(
    steps: BTreeMap<u64, PathBuf>,
    mut known: BTreeMap<u64, Summary>,
) -> BTreeMap<u64, Summary> {
    let summary_of = |(step, path): (u64, PathBuf)| {
        let version = Version::at(&path.join(MANIFEST))?;
        if let Some(same) =
            known.remove(&step).filter(|old| old.version == version && old.path == path)
        {
            return Some((step, same));
        }
        let Manifest { arrays, values } =
            Manifest::from_text(&fs::read(path.join(MANIFEST)).ok()?).ok()?;
        let time = values.get("time").and_then(Tree::as_f64).filter(|time| time.is_finite());
        Some((step, Summary { path, version, time, arrays }))
    };
    steps.into_iter().filter_map(summary_of).collect()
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
