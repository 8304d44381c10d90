//! The JSON file that lists what a step holds.

use crate::{
    encoding::{Tree, bytes_of_tree, from_tree, json, to_tree},
    error::{Error, Result, check_limit},
    files::output::Grid,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt::Write, path::Path};

pub const MANIFEST: &str = "step.json";
const FORMAT: &str = "procmesh checkpoint";
const VERSION: u64 = 1;
/// File systems take names of 255 bytes.
const LONGEST_FILE_NAME: usize = 255;

#[derive(Default)]
pub struct Manifest {
    pub arrays: BTreeMap<String, ArrayEntry>,
    pub values: BTreeMap<String, Tree>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ArrayEntry {
    /// For other programs. We go by [`file_name`], so an edited manifest cannot lead out of the folder.
    pub file: String,
    /// These two are as in the file's header.
    pub dtype: String,
    pub shape: Vec<usize>,
    /// How many of the axes are the array's, and not its elements'.
    pub axes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grid: Option<Grid>,
}

/// The name of an array's file: its own, with `%` and a code for each byte that could mean something.
pub fn file_name(name: &str) -> Result<String> {
    let mut file = String::new();
    for (at, letter) in name.char_indices() {
        let is_plain =
            letter.is_alphanumeric() || letter == '_' || (at > 0 && "-.".contains(letter));
        if is_plain {
            file.push(letter);
        } else {
            letter.to_string().bytes().for_each(|byte| _ = write!(file, "%{byte:02X}"));
        }
    }
    file += ".npy";
    let what = "the length of an array's file name, in which each sign takes three bytes,";
    check_limit(what, file.len(), LONGEST_FILE_NAME).map(|()| file)
}

/// Why a manifest cannot be used.
pub enum Fault {
    Damaged(String),
    Newer(u64),
    /// Another program wrote it.
    Foreign,
}

impl Fault {
    pub fn into_error(self, folder: &Path) -> Error {
        let reason = match self {
            Self::Damaged(reason) => {
                format!("its {MANIFEST} is cut or damaged ({reason}); use an earlier step")
            }
            Self::Foreign => format!(
                "its {MANIFEST} is damaged, or is not one that procmesh wrote; move it away"
            ),
            Self::Newer(version) => format!(
                "its format version is {version}, and this release reads up to {VERSION}; use a newer procmesh"
            ),
        };
        Error::BadCheckpoint { path: folder.into(), reason }
    }
}

impl Manifest {
    /// A value that JSON cannot hold is written as the hexadecimal digits of its MessagePack.
    pub fn into_text(self, step: u64) -> Result<String> {
        let (mut plain, mut packed) = (Vec::new(), Vec::new());
        for (name, value) in self.values {
            if json::to_text(&value).is_some() {
                plain.push((name.into(), value));
            } else {
                let digits: String =
                    bytes_of_tree(&value).iter().map(|byte| format!("{byte:02x}")).collect();
                packed.push((name.into(), digits.into()));
            }
        }
        let fields = [
            ("format", FORMAT.into()),
            ("version", VERSION.into()),
            ("step", step.into()),
            ("arrays", to_tree(&self.arrays)?),
            ("values", Tree::Map(plain)),
            ("messagepack_values", Tree::Map(packed)),
        ];
        let tree = Tree::Map(fields.into_iter().map(|(key, value)| (key.into(), value)).collect());
        Ok(json::to_text(&tree).expect("each part was checked") + "\n")
    }

    pub fn from_text(text: &[u8]) -> Result<Self, Fault> {
        let start = format!("{{\n  \"format\": \"{FORMAT}\"");
        let begins_as_ours = text.iter().zip(start.as_bytes()).all(|(found, ours)| found == ours);
        let unreadable =
            |reason| if begins_as_ours { Fault::Damaged(reason) } else { Fault::Foreign };
        let tree = json::from_text(text).map_err(unreadable)?;
        let bad = |key: &str| Fault::Damaged(format!("its {key:?} is missing or wrong"));
        // The version comes first, since a later one may have changed all the rest.
        match tree["version"].as_u64() {
            Some(version) if version > VERSION => return Err(Fault::Newer(version)),
            _ if tree["format"].as_str() != Some(FORMAT) => return Err(Fault::Foreign),
            Some(VERSION) => {}
            _ => return Err(bad("version")),
        }
        let mut values = BTreeMap::new();
        for key in ["values", "messagepack_values"] {
            for (name, value) in tree[key].as_map().ok_or(bad(key))? {
                let value = if key == "values" { Some(value.clone()) } else { unpack(value) };
                values.insert(name.as_str().ok_or(bad(key))?.into(), value.ok_or(bad(key))?);
            }
        }
        let arrays: BTreeMap<String, ArrayEntry> =
            from_tree(&tree["arrays"]).map_err(|_| bad("arrays"))?;
        if arrays.values().any(|array| array.axes > array.shape.len()) {
            return Err(bad("arrays"));
        }
        Ok(Self { arrays, values })
    }
}

fn unpack(digits: &Tree) -> Option<Tree> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<u8> = digits.as_str()?.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    rmpv::decode::read_value(&mut &bytes[..]).ok()
}
