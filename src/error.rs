//! The crate's one error type.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// The result of a procmesh call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// A collective call fails on all of its ranks or on none. It then has changed no buffer, and the
/// next call works. Where every rank has the same fault, each gets that fault's own variant;
/// otherwise each gets [`Mismatch`](Self::Mismatch) or [`OnSomeRanks`](Self::OnSomeRanks).
///
/// A message is whole by itself. Where another error lies behind it, `source` gives that too.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// The ranks of a collective call did not all make the same call.
    #[error("ranks disagree; all must make the same call with the same arguments:{}", Lines(.calls))]
    Mismatch { calls: Vec<Report> },

    /// Some ranks could not do their part. On those, `cause` is their own error.
    #[error("{call} failed on some ranks:{}", Lines(.failures))]
    OnSomeRanks {
        call: String,
        failures: Vec<Report>,
        #[source]
        cause: Option<Box<Error>>,
    },

    /// A rank that the communicator or group does not have.
    #[error(
        "{role} {rank} is not a rank of this communicator or group, whose size is {size}; \
         use its own ranks, below {size}, not process ids or world ranks"
    )]
    RankOutOfRange { role: &'static str, rank: usize, size: usize },

    /// A process id that the mesh's communicator does not have.
    #[error(
        "process id {id} is past the mesh's communicator, whose size is {size}; use ids below {size}"
    )]
    IdOutOfRange { id: usize, size: usize },

    /// A process outside the mesh was named, or asked for something that only members have.
    #[error(
        "process id {id} is not in the mesh, whose process ids are {}; \
         check with `contains`, and use ranks of the communicator that the mesh was built on",
        Brief(.members)
    )]
    NotInMesh { id: usize, members: Vec<usize> },

    /// An array's root is not a member of its mesh.
    #[error("root {root} is not in the mesh; an array's root is a process id, one of {}", Brief(.members))]
    RootNotInMesh { root: usize, members: Vec<usize> },

    /// A name or index that is no dimension of the mesh.
    #[error("the mesh has no dimension {name}; its dimensions are {known:?}")]
    UnknownDimension { name: String, known: Vec<String> },

    /// A name, id or rank was given twice.
    #[error("{what} {value} is given twice; give each once")]
    Repeated { what: &'static str, value: String },

    /// A list is too short or too long.
    #[error("the number of {what} must be {expected}, not {found}")]
    WrongCount { what: &'static str, expected: usize, found: usize },

    /// A mesh shape does not hold exactly the processes that there are.
    #[error(
        "the shape {shape:?} does not fit {processes} processes; its sizes must multiply to {processes}"
    )]
    ShapeDoesNotFit { shape: Vec<usize>, processes: usize },

    /// An array or file has another shape than the call needs.
    #[error("{what} has shape {found:?}, but shape {expected:?} is needed")]
    WrongShape { what: String, expected: Vec<usize>, found: Vec<usize> },

    /// An index or range lies outside its axis or dimension.
    #[error("{what} {value} is out of bounds; stay within 0..{len}")]
    OutOfBounds { what: &'static str, value: String, len: usize },

    /// The root passed `None` for the data or the place that only the root has.
    #[error("the root, {root}, passed None; it must pass Some")]
    MissingOnRoot { root: usize },

    /// A (node, rank on node) mesh was asked of nodes that differ in size.
    #[error(
        "the nodes hold {} ranks; start as many on each, or use ProcessMesh::tiled",
        Brief(.sizes)
    )]
    UnequalNodes { sizes: Vec<usize> },

    /// Any other bad value.
    #[error("{what} {value} cannot be used; {cure}")]
    Invalid { what: &'static str, value: String, cure: &'static str },

    /// A value past one of the crate's stated limits.
    #[error("{what} is too large: {value}; stay within {limit}")]
    TooLarge { what: &'static str, value: String, limit: usize },

    /// A sum or a product of integers does not fit their type. `sum` is the true result, or the one
    /// farthest from zero if there are several. A product past 128 bits shows as `±i128::MAX`.
    #[error(
        "the result, {sum}{}, does not fit {element}; use a wider type (an array's fold can add \
         into one), or std::num::Wrapping to wrap around",
        if .sum.unsigned_abs() == i128::MAX as u128 { " or beyond" } else { "" }
    )]
    Overflow { sum: i128, element: &'static str },

    /// Memory could not be allocated.
    #[error(
        "cannot allocate {bytes} bytes; spread the data over more ranks, \
         or take it in parts with gather_slabs or write_npy"
    )]
    OutOfMemory { bytes: u128 },

    /// MPI refused to make a communicator.
    #[error(
        "MPI cannot make another communicator beside the {live} of procmesh ({}); \
         drop communicators, meshes and nodes that are no longer needed, on all of their ranks",
        .reason.lines().last().unwrap_or_default()
    )]
    NoCommunicator { live: usize, reason: String },

    /// The next message has another type or length. It is kept for the next receive.
    #[error("rank {sender} sent {found}, but {expected} was asked for; receive it as it was sent")]
    WrongMessage { sender: usize, expected: String, found: String },

    /// A receive from any rank has no rank left that could send.
    #[error(
        "no message can come: every other rank of this communicator, whose size is {size}, has \
         ended; receive only as many messages as were sent"
    )]
    NoSender { size: usize },

    /// A serde value could not be encoded or decoded. A message is kept for the next receive.
    #[error("cannot {action} a value of type {type_name}: {cause}")]
    Serde {
        action: &'static str,
        type_name: &'static str,
        #[source]
        cause: Box<dyn std::error::Error + Send + Sync>,
    },

    /// The operating system or MPI refused a file operation.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        #[source]
        cause: io::Error,
    },

    /// A file is not a `.npy` file that we can read.
    #[error("{path:?} is not a readable .npy file: {reason}")]
    NotNpy { path: PathBuf, reason: String },

    /// A file ends before its data does.
    #[error(
        "{path:?} is cut short: it has {found} bytes, and its header calls for {expected}; copy or write it again"
    )]
    Truncated { path: PathBuf, expected: u128, found: u64 },

    /// A file was written to while it was read. An array that it was read into holds parts of it.
    #[error(
        "{path:?} changed while it was read; read it once its writer is done, \
         or have the writer rename a finished file into place"
    )]
    FileChanged { path: PathBuf },

    /// A file is not an HDF5 file, or HDF5 refuses what is asked of it.
    #[error("cannot {action} the HDF5 file {path:?}: {reason}")]
    Hdf5 { action: &'static str, path: PathBuf, reason: String },

    /// A checkpoint is damaged, is from a later release, or is no longer there.
    #[error("cannot use the checkpoint {path:?}: {reason}")]
    BadCheckpoint { path: PathBuf, reason: String },

    /// There is no such array, value, step or dataset. `known` lists some that there are.
    #[error("{path:?} has no {what} {name}; it has [{}]", .known.join(", "))]
    NotStored { path: PathBuf, what: &'static str, name: String, known: Vec<String> },

    /// A file's elements do not all fit the type that is asked for, or are not numbers.
    #[error(
        "{path:?} holds elements of type {found}, which cannot be read as {expected} without loss; \
         read numbers as a type that holds them or allow the loss with Dataset::cast, \
         and convert other elements with NumPy's astype"
    )]
    WrongElementType { path: PathBuf, expected: String, found: String },

    /// The caller's closure returned this error.
    #[error("{}", WithCauses(.0))]
    Closure(#[source] anyhow::Error),

    /// MPI is not in a state to be used: not started, started twice, finalized, or on another thread.
    #[error("{0}")]
    MpiState(&'static str),

    /// The program was started by the launcher of another MPI.
    #[error(
        "the launcher started {started} ranks ({variable}), but each is alone in its world; \
         use the mpirun that belongs to the linked MPI, {library}, or under Slurm its plugin, \
         as in `srun --mpi=pmix`; to run alone, unset that variable"
    )]
    WrongLauncher { variable: &'static str, started: usize, library: String },
}

impl Error {
    /// [`NotStored`](Self::NotStored), with the first of what is `known`.
    pub(crate) fn not_stored<N: fmt::Debug>(
        path: &Path,
        what: &'static str,
        name: N,
        known: impl Iterator<Item = N>,
    ) -> Self {
        const SHOWN: usize = 20;
        let mut known = known.map(|name| format!("{name:?}"));
        let mut shown: Vec<String> = known.by_ref().take(SHOWN).collect();
        shown.extend(known.next().map(|_| "…".into()));
        Self::NotStored { path: path.into(), what, name: format!("{name:?}"), known: shown }
    }
}

/// The same as `Display`, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Prints an error and its causes, as far as one of ours, whose message has its own.
pub(crate) struct WithCauses<'a>(pub &'a anyhow::Error);

impl fmt::Display for WithCauses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, error) in self.0.chain().enumerate() {
            write!(f, "{}{error}", if index > 0 { ": " } else { "" })?;
            if error.is::<Error>() {
                break;
            }
        }
        Ok(())
    }
}

/// What a set of ranks said, within an [`Error`]. That lists at most 64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The ranks, as `MPI_COMM_WORLD` numbers them.
    pub world_ranks: Vec<usize>,
    /// Their call with its arguments, or their error.
    pub text: String,
}

struct Lines<'a>(&'a [Report]);

impl fmt::Display for Lines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for Report { world_ranks, text } in self.0.iter().take(SHOWN) {
            write!(f, "\n  world {}: {text}", Ranks(world_ranks))?;
        }
        if self.0.len() > SHOWN {
            f.write_str("\n  and more on other ranks")?;
        }
        Ok(())
    }
}

/// Prints sorted ranks as ranges, such as `ranks 0-3, 7`, and only the first of many ranges.
pub(crate) struct Ranks<'a>(pub &'a [usize]);

impl fmt::Display for Ranks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let mut ranges = self.0.chunk_by(|rank, next| rank + 1 == *next);
        f.write_str(if self.0.len() == 1 { "rank" } else { "ranks" })?;
        for (index, range) in ranges.by_ref().take(SHOWN).enumerate() {
            write!(f, "{} {}", if index > 0 { "," } else { "" }, range[0])?;
            if let [_, .., last] = range {
                write!(f, "-{last}")?;
            }
        }
        ranges.next().map_or(Ok(()), |_| write!(f, ", … ({} in all)", self.0.len()))
    }
}

/// Prints a list, without its middle if it is long.
#[derive(Hash)]
pub(crate) struct Brief<'a>(pub &'a [usize]);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [a, b, c, d, .., z] if self.0.len() > 32 => {
                write!(f, "[{a}, {b}, {c}, {d}, …, {z}] ({} in all)", self.0.len())
            }
            all => write!(f, "{all:?}"),
        }
    }
}

impl fmt::Debug for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn check_count(what: &'static str, expected: usize, found: usize) -> Result<()> {
    if expected == found { Ok(()) } else { Err(Error::WrongCount { what, expected, found }) }
}

pub(crate) fn check_shape(what: &str, expected: &[usize], found: &[usize]) -> Result<()> {
    if expected.iter().eq(found) {
        return Ok(());
    }
    Err(Error::WrongShape { what: what.into(), expected: expected.into(), found: found.into() })
}

pub(crate) fn check_rank(role: &'static str, rank: usize, size: usize) -> Result<()> {
    if rank < size { Ok(()) } else { Err(Error::RankOutOfRange { role, rank, size }) }
}

pub(crate) fn check_index(what: &'static str, index: usize, len: usize) -> Result<()> {
    if index < len {
        Ok(())
    } else {
        Err(Error::OutOfBounds { what, value: index.to_string(), len })
    }
}

pub(crate) fn check_range(
    what: &'static str,
    range: &std::ops::Range<usize>,
    len: usize,
) -> Result<()> {
    if range.start <= range.end && range.end <= len {
        return Ok(());
    }
    Err(Error::OutOfBounds { what, value: format!("{range:?}"), len })
}

pub(crate) fn check_limit(what: &'static str, value: usize, limit: usize) -> Result<()> {
    if value <= limit {
        Ok(())
    } else {
        Err(Error::TooLarge { what, value: value.to_string(), limit })
    }
}

pub(crate) fn check_distinct<T: Ord + fmt::Debug>(
    what: &'static str,
    values: impl IntoIterator<Item = T>,
) -> Result<()> {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_unstable();
    match values.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::Repeated { what, value: format!("{:?}", pair[0]) }),
        None => Ok(()),
    }
}
