//! The environment variables.

use crate::error::{Error, Result};
use std::{env, path::PathBuf, sync::LazyLock, time::Duration};

#[derive(Clone, Copy)]
pub struct Settings {
    pub use_windows: bool,
    pub time_limit: Option<Duration>,
    /// Well below 2 GiB, near which single transfers have been cut short.
    pub chunk_limit: usize,
    pub profiles: bool,
    /// Whether the profile has a timeline too.
    pub traces: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            use_windows: true,
            time_limit: None,
            chunk_limit: 1 << 30,
            profiles: false,
            traces: false,
        }
    }
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let default = Self::default();
        let use_windows =
            read("PROCMESH_TRANSPORT", "set it to auto or messages", |text| match text {
                "auto" => Some(true),
                "messages" => Some(false),
                _ => None,
            })?;
        let time_limit =
            read("PROCMESH_TIMEOUT", "set it to a positive number of seconds", |text| {
                Duration::try_from_secs_f64(text.parse().ok()?)
                    .ok()
                    .filter(|limit| !limit.is_zero())
            })?;
        let chunk_limit = read(
            "PROCMESH_CHUNK_LIMIT",
            "set it to a number of bytes from 64 to 1073741824",
            |text| text.parse().ok().filter(|bytes| (64..=default.chunk_limit).contains(bytes)),
        )?;
        let profiles = read("PROCMESH_PROFILE", "set it to 1 or 0", |text| match text {
            "1" => Some(true),
            "0" => Some(false),
            _ => None,
        })?;
        let traces = trace_path().is_some();
        Ok(Self {
            profiles: profiles == Some(true) || traces,
            traces,
            use_windows: use_windows.unwrap_or(default.use_windows),
            time_limit,
            chunk_limit: chunk_limit.unwrap_or(default.chunk_limit),
        })
    }
}

pub fn trace_path() -> Option<PathBuf> {
    // It is read at the start, since the program may change its folder.
    static PATH: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::path::absolute(env::var_os("PROCMESH_TRACE")?).ok());
    PATH.clone()
}

fn read<T>(
    what: &'static str,
    cure: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = env::var_os(what).filter(|value| !value.is_empty()) else { return Ok(None) };
    let parsed = value.to_str().and_then(|text| parse(text.trim()));
    parsed.map(Some).ok_or_else(|| Error::Invalid { what, value: format!("= {value:?}"), cure })
}
