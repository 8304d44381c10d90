//! The Python that has NumPy, and with the feature `hdf5` also h5py and netCDF4.

use std::{process::Command, sync::LazyLock};

pub static PYTHON: LazyLock<&str> = LazyLock::new(|| {
    let imports =
        if cfg!(feature = "hdf5") { "import numpy, h5py, netCDF4" } else { "import numpy" };
    let has_numpy = |python: &&str| {
        Command::new(python).args(["-c", imports]).output().is_ok_and(|o| o.status.success())
    };
    ["/usr/bin/python3", "python3"]
        .into_iter()
        .find(has_numpy)
        .expect("a Python with the modules; ci/test.sh installs them")
});
