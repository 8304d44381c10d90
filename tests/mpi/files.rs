//! `.npy` files, with NumPy on the other side.

use crate::support::{Outcome, assert_refused, numpy};
use procmesh::{
    Comm, DistArray, Error, Layout, NpyElement, NpyInfo, ProcessMesh,
    ndarray::{Array2, Ix1, Ix3},
    num_complex::Complex,
    testing::{on_ranks, scratch_folder},
};
use std::{
    ffi::OsStr,
    fmt::Debug,
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
};

fn line_of(world: &Comm, len: usize) -> procmesh::Result<Layout<Ix1>> {
    Layout::new(&ProcessMesh::balanced(world, ["p"])?, len, ["p"])
}

/// Reads each of NumPy's spellings of one array, and writes ours.
fn read_and_write<T: NpyElement + PartialEq + Debug>(
    layout: &Layout<Ix3>,
    code: &str,
    value: fn(usize) -> T,
) -> Outcome {
    let expected = DistArray::from_fn(layout, |(i, j, k)| value(20 * i + 5 * j + k))?;
    for form in ["c", "fortran", "swapped", "v2", "v3"] {
        let found = DistArray::<T, _>::read_npy(
            layout,
            scratch_folder().join(format!("{code}-{form}.npy")),
        )?;
        assert_eq!(found.local(), expected.local(), "{code} {form}");
    }
    Ok(expected.write_npy(scratch_folder().join(format!("{code}-ours.npy")))?)
}

#[test]
fn numpy_and_we_see_the_same_values() {
    const VALUES: &str = "
def values(code):
    a = np.arange(60).reshape(3, 4, 5)
    return (a - 2j * a if code[0] == 'c' else a).astype(code)
codes = 'i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16'.split()
";
    on_ranks(3, |world| {
        numpy(world, &format!("{VALUES}
for code in codes:
    a = values(code)
    swapped = np.asfortranarray(a.astype(a.dtype.newbyteorder()))
    for form, array, version in [('c', a, 1), ('fortran', np.asfortranarray(a), 1), ('swapped', swapped, 1), ('v2', a, 2), ('v3', a, 3)]:
        with open(f'{{code}}-{{form}}.npy', 'wb') as file:
            np.lib.format.write_array(file, array, (version, 0))
np.save('scalar.npy', 2.5)
np.save('empty.npy', np.zeros((0, 3)))"))?;
        let (mesh, folder) = (ProcessMesh::balanced(world, ["p"])?, scratch_folder());
        let layout = Layout::new(&mesh, [3, 4, 5], [None, Some("p"), None])?.with_halo(1);
        macro_rules! reals {
            ($($code:literal $type:ty),*) => { $(read_and_write(&layout, $code, |value| value as $type)?;)* };
        }
        reals!("i1" i8, "i2" i16, "i4" i32, "i8" i64, "u1" u8, "u2" u16, "u4" u32, "u8" u64, "f4" f32, "f8" f64);
        read_and_write(&layout, "c8", |value| Complex::new(1.0, -2.0) * value as f32)?;
        read_and_write(&layout, "c16", |value| Complex::new(1.0, -2.0) * value as f64)?;

        let info = NpyInfo::read(world, folder.join("f4-fortran.npy"))?;
        assert_eq!((info.shape(), &info.dtype()[1..]), (&[3, 4, 5][..], "f4"));
        assert!(info.is_fortran_order() && info.holds::<f32>() && !info.holds::<i32>());
        let scalar = DistArray::<f64, _>::read_npy(
            &Layout::new(&mesh, (), [""; 0])?,
            folder.join("scalar.npy"),
        )?;
        assert_eq!(scalar.local()[()], 2.5);
        scalar.write_npy(folder.join("scalar.npy"))?;
        DistArray::<f64, _>::read_npy(
            &Layout::new(&mesh, [0, 3], [Some("p"), None])?,
            folder.join("empty.npy"),
        )?
        .write_npy(folder.join("empty.npy"))?;
        DistArray::from_fn(&line_of(world, 5)?, |i| i)?.write_npy(folder.join("five.npy"))?;
        numpy(
            world,
            &format!(
                "{VALUES}
for code in codes:
    ours = np.load(f'{{code}}-ours.npy')
    assert ours.dtype == code and np.array_equal(ours, values(code)), code
assert np.load('scalar.npy').shape == () and np.load('scalar.npy') == 2.5
assert np.load('empty.npy').shape == (0, 3) and np.load('five.npy').tolist() == [0, 1, 2, 3, 4]"
            ),
        )
    });
}

#[test]
fn large_files_go_in_rounds_on_all_ranks() {
    on_ranks(5, |world| {
        numpy(
            world,
            "np.save('in.npy', np.asfortranarray(np.arange(3 * 700001, dtype='>f8').reshape(3, 700001)))",
        )?;
        let columns =
            Layout::new(&ProcessMesh::balanced(world, ["p"])?, [3, 700_001], [None, Some("p")])?;
        let mut block = Array2::<f64>::zeros(columns.local_dim());
        columns.read_npy_into(block.view_mut(), scratch_folder().join("in.npy"))?;
        assert_eq!(block[[2, 7]], (2 * 700_001 + columns.local_ranges()[1].start + 7) as f64);
        columns.write_npy(block.view(), scratch_folder().join("out.npy"))?;
        numpy(world, "assert np.array_equal(np.load('in.npy'), np.load('out.npy'))")
    });
}

#[test]
fn a_wrong_file_is_named_on_every_rank() {
    on_ranks(3, |world| {
        numpy(
            world,
            r#"
np.save('good.npy', np.arange(6.0))
good = open('good.npy', 'rb').read()
def header(text): return b'\x93NUMPY\x01\x00' + len(text).to_bytes(2, 'little') + text
for name, content in {
    'cut': good[:-8], 'stub': good[:7], 'half_header': good[:40], 'empty': b'', 'text': b'1,2,3\n', 'future': good[:6] + b'\x09' + good[7:],
    'huge_header': b'\x93NUMPY\x02\x00\xff\xff\xff\xff', 'garbled': header(b"{'descr': ?\n"), 'nested': header(b'[' * 5000 + b'\n'),
    'in_strings': header(b"{'descr': " + b"[']'," * 40 + b'\n'), 'in_escapes': header(b"{'descr': " + b"['\\']'," * 40 + b'\n'),
    'in_names': header(b"{'descr': " + b"['\\N{']'}'," * 40 + b'\n'), 'wide': header(b"{'descr': [[[" + b'1,' * 2000 + b'\n'),
    'huge': header(b"{'descr': '<f8', 'fortran_order': False, 'shape': (4611686018427387904, 4611686018427387904)}\n"),
}.items(): open(name + '.npy', 'wb').write(content)
for name, dtype in [('int64', 'i8'), ('record', [('x', 'f8')]), ('object', object)]: np.save(name, np.zeros(6, dtype))
np.save('square.npy', np.zeros((2, 3)))
np.savez(open('archive.npy', 'wb'), a=1)"#,
        )?;
        let mut array = DistArray::from_fn(&line_of(world, 6)?, |_| -1.0)?;
        for (name, words) in [
            ("cut", "168 bytes"),
            ("stub", "cut short"),
            ("half_header", "cut short"),
            ("empty", "it is empty"),
            ("text", "1,2,3"),
            ("future", "version is 9"),
            ("huge_header", "4294967307"),
            ("garbled", "not a readable"),
            ("nested", "nested"),
            ("in_strings", "nested"),
            ("in_escapes", "nested"),
            ("in_names", "makes no sense"),
            ("wide", "not a readable"),
            ("huge", "cut short"),
            ("int64", "int64"),
            ("record", "'x'"),
            ("object", "|O"),
            ("square", "[2, 3]"),
            ("archive", ".npz"),
            ("missing", "No such file"),
        ] {
            let error = assert_refused(
                array.read_npy_into(scratch_folder().join(format!("{name}.npy"))),
                &[name, words],
            );
            assert!(
                !matches!(error, Error::OnSomeRanks { .. } | Error::Mismatch { .. }),
                "{error}"
            );
        }
        assert_refused(array.read_npy_into(scratch_folder()), &["not a regular file"]);
        assert_eq!(array.max()?, Some(-1.0));
        array.read_npy_into(scratch_folder().join("good.npy"))?;
        assert_eq!(array.sum()?, 15.0);
        Ok(())
    });
}

#[test]
fn any_path_means_exactly_that_file() {
    on_ranks(2, |world| {
        let (folder, long) = (scratch_folder(), "n".repeat(255));
        std::env::set_current_dir(&folder)?;
        let layout = line_of(world, 100_000)?;
        let array = DistArray::from_fn(&layout, |i| i as f64)?;
        let names = [b"ufs:run 12:30.npy", &b"no suffix"[..], b"-$(x) %s\n\xff*", long.as_bytes()]
            .map(OsStr::from_bytes);
        for name in names {
            array.write_npy(name)?;
            assert_eq!(DistArray::<f64, _>::read_npy(&layout, name)?.local(), array.local());
        }
        assert_refused(
            array.write_npy("no/such/folder.npy"),
            &["no/such/folder.npy", "No such file"],
        );
        assert_refused(array.write_npy(&folder), &["not a regular file"]);
        assert_refused(array.write_npy("folder.npy/"), &["folder.npy/"]);
        assert_refused(array.write_npy("nul\0byte"), &["nul"]);
        let mut found: Vec<_> =
            fs::read_dir(&folder)?.map(|entry| entry.unwrap().file_name()).collect();
        found.retain(|name| !names.contains(&name.as_os_str()));
        assert_eq!(found, [""; 0]);

        world.barrier()?;
        if world.rank() == 0 {
            fs::set_permissions(names[0], fs::Permissions::from_mode(0o640))?;
            std::os::unix::fs::symlink(names[0], "link")?;
        }
        DistArray::from_fn(&line_of(world, 2)?, |i| i as u8)?.write_npy("link")?;
        assert!(Path::new("link").is_symlink());
        let replaced = fs::metadata(names[0])?;
        assert_eq!((replaced.len(), replaced.permissions().mode() & 0o777), (130, 0o640));
        Ok(())
    });
}

#[test]
fn a_write_that_fails_on_one_rank_leaves_the_old_file() {
    on_ranks(3, |world| {
        let (layout, path) = (line_of(world, 300_000)?, scratch_folder().join("field.npy"));
        DistArray::from_fn(&layout, |_| 1.0)?.write_npy(&path)?;
        if world.rank() == 1 {
            // SAFETY: it takes plain values. A write past the limit would kill the process.
            unsafe {
                libc::setrlimit(
                    libc::RLIMIT_FSIZE,
                    &libc::rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 },
                );
            }
        }
        assert_refused(
            DistArray::from_fn(&layout, |_| 2.0)?.write_npy(&path),
            &["world rank 1", "field.npy", "ulimit -f"],
        );
        assert_eq!(DistArray::<f64, _>::read_npy(&layout, &path)?.max()?, Some(1.0));
        assert_eq!(fs::read_dir(scratch_folder())?.count(), 1);
        Ok(())
    });
}
