//! HDF5 and NetCDF-4 files, with h5py and netCDF4 on the other side.

use crate::{
    counters::process_bytes,
    datasets::check_random_parts,
    support::{assert_refused, numpy},
};
use procmesh::{
    Dataset, DistArray, Error, Layout, NpyElement, ProcessMesh,
    num_complex::Complex,
    testing::{on_ranks, scratch_folder},
    write_hdf5,
};
use std::{collections::BTreeMap, env::set_current_dir, fs};

#[test]
fn h5py_and_netcdf_read_what_we_write() {
    on_ranks(4, |world| {
        set_current_dir(scratch_folder())?;
        let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
        let small = Layout::new(&mesh, [5, 7], ["y", "x"])?.with_halo(1);
        write_hdf5(world, "out.h5", |out| {
            macro_rules! each {
                ($($type:ident)*) => {
                    $(out.array(stringify!($type), &DistArray::from_fn(&small, |(i, j)| (7 * i + j) as $type)?)?;)*
                };
            }
            each!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);
            for (name, splits) in
                [("large/rows", [Some("y"), None]), ("large/tiles", [Some("y"), Some("x")])]
            {
                out.array(
                    name,
                    &DistArray::from_fn(&Layout::new(&mesh, [400, 601], splits)?, |(i, j)| {
                        (601 * i + j) as f64
                    })?,
                )?;
            }
            out.grid([1.0], [0.5])?;
            out.array(
                "without rank 0",
                &DistArray::from_fn(&Layout::new(&mesh.select("y", 1)?, 3, ["x"])?, |i| {
                    [i as f32; 2]
                })?,
            )?;
            out.array("scalar", &DistArray::from_fn(&Layout::new(&mesh, (), [""; 0])?, |()| 2.5)?)?;
            out.array(
                "empty",
                &DistArray::<f64, _>::zeros(&Layout::new(&mesh, [0, 3], ["y", "x"])?)?,
            )?;
            out.value("large/rows/units", "K")?;
            out.value("time", &0.1)?;
            out.value("best", &f32::INFINITY)?;
            out.value("seed", &u64::MAX)?;
            out.value("step", &-3)?;
            out.value("title", "Å <run>")?;
            out.value("levels", &[1.0, 2.5].repeat(9000))?;
            Ok(out.value("settings", &BTreeMap::from([("a", [true])]))?)
        })?;
        write_hdf5(world, "complex.h5", |out| {
            Ok(out.array(
                "z",
                &DistArray::from_fn(&small, |(i, j)| Complex::new(i as f32, j as f32))?,
            )?)
        })?;
        write_hdf5(world, "nothing.h5", |_| Ok(()))?;
        numpy(world, "
import h5py, json, netCDF4
assert len(h5py.File('nothing.h5')) == 0
assert h5py.File('complex.h5')['z'][4, 6] == 4 + 6j
file, nc = h5py.File('out.h5'), netCDF4.Dataset('out.h5')
for name in 'i8 u8 i16 u16 i32 u32 i64 u64 f32 f64'.split():
    assert file[name].dtype == f'{name[0]}{int(name[1:]) // 8}' and np.array_equal(file[name], np.arange(35).reshape(5, 7))
for name in ['large/rows', 'large/tiles']:
    assert np.array_equal(file[name], np.arange(400 * 601).reshape(400, 601)) and np.array_equal(nc[name][:], file[name])
assert nc['large/rows'].units == 'K'
line = file['without rank 0']
assert line[:].tolist() == [[0, 0], [1, 1], [2, 2]] and line.attrs['spacing'] == 0.5
assert file['scalar'][()] == 2.5 and file['empty'].shape == (0, 3)
values = dict(file.attrs)
assert json.loads(values.pop('settings')) == {'a': [True]} and values.pop('levels').tolist() == [1, 2.5] * 9000
assert values == dict(time=0.1, best=np.inf, seed=2**64 - 1, step=-3, title='Å <run>') and nc.title == 'Å <run>'")?;
        check_random_parts(world, &Dataset::hdf5("out.h5", "large/tiles"), 0, 2)?;

        let (before, u) = (fs::read("out.h5")?, DistArray::<u8, _>::zeros(&small)?);
        let failed = write_hdf5(world, "out.h5", |out| {
            anyhow::ensure!(world.rank() != 2, "not now");
            Ok(out.array("u", &u)?)
        });
        assert_refused(failed, &["rank 2", "not now"]);
        let nested = write_hdf5(world, "out.h5", |out| {
            Ok(out.array("u", &u).and_then(|()| out.array("u/v", &u))?)
        });
        assert_refused(nested, &["out.h5", "\"u/v\"", "through a dataset"]);
        assert_refused(
            write_hdf5(world, "out.h5", |out| Ok(out.value("v", &("a", f64::NAN))?)),
            &["\"v\"", "JSON"],
        );
        assert_refused(write_hdf5(world, "no/out.h5", |_| Ok(())), &["no/out.h5", "No such file"]);
        assert!(fs::read("out.h5")? == before && fs::read_dir(".")?.count() == 3);
        Ok(())
    });
}

#[test]
fn every_storage_is_read_in_any_part() {
    on_ranks(2, |world| {
        set_current_dir(scratch_folder())?;
        numpy(world, "
import h5py
a = np.arange(5 * 6 * 7).reshape(5, 6, 7)
h5py.File('other.h5', 'w').create_dataset('plain', data=a.astype('f8'))
with h5py.File('in.h5', 'w', userblock_size=512) as file:
    file['contiguous'], file['big_endian'], file['link'] = a.astype('f8'), a.astype('>i2'), h5py.ExternalLink('other.h5', 'plain')
    file.create_dataset('group/gzip', data=a.astype('>f4'), chunks=(2, 4, 3), compression='gzip', shuffle=True, fletcher32=True)
    file.create_dataset('appended', data=np.arange(60000.0).reshape(20000, 3), chunks=(1, 3))
    file.create_dataset('lzf', data=a.astype('u1'), compression='lzf')
    file.create_dataset('large', data=np.arange(700 * 1100.0).reshape(700, 1100), chunks=(300, 70))")?;
        // This starts the library.
        check_random_parts(world, &Dataset::hdf5("in.h5", "lzf"), 9, 1)?;
        let (mesh, before) =
            (ProcessMesh::balanced(world, ["p"])?, process_bytes("status", "VmHWM"));
        let rows = Layout::new(&mesh, [20_000, 3], [Some("p"), None])?;
        assert_eq!(
            DistArray::<f64, _>::read(&rows, Dataset::hdf5("in.h5", "appended"))?.max()?,
            Some(59_999.0)
        );
        let grown = process_bytes("status", "VmHWM") - before;
        assert!(grown < 8 << 20, "{grown}");
        for (seed, name) in ["contiguous", "big_endian", "link", "/group/gzip", "lzf", "large"]
            .into_iter()
            .enumerate()
        {
            check_random_parts(world, &Dataset::hdf5("in.h5", name), seed as u64, 5)?;
        }
        Ok(())
    });
}

fn read<T: NpyElement>(mesh: &ProcessMesh, dataset: Dataset) -> procmesh::Result<Vec<T>> {
    Ok(DistArray::read(&Layout::new(mesh, 3, ["p"])?, dataset)?.all_gather()?.to_vec())
}

#[test]
fn variables_mean_what_netcdf_says_and_wrong_ones_are_named() {
    on_ranks(2, |world| {
        set_current_dir(scratch_folder())?;
        numpy(world, "
import h5py, netCDF4
with netCDF4.Dataset('climate.nc', 'w') as file:
    file.createDimension('time', None), file.createDimension('x', 3)
    for name, dtype, attributes in [('double', 'i2', dict(scale_factor=0.01, add_offset=273.15)), ('single', 'i2', dict(scale_factor=np.float32(0.1))),
                                    ('unsigned', 'i1', dict(add_offset=0.5, _Unsigned='true')), ('plain', 'f4', {})]:
        variable = file.createVariable(name, dtype, ('time', 'x'), zlib=True, fill_value=-99)
        variable.setncatts(attributes)
        variable.set_auto_maskandscale(False)
        variable[1] = [-7, 123, -99]
    for name, attributes, stored in [('unwritten', {}, [-7, 123]), ('limited', dict(valid_range=np.array([-7, 200], 'i2')), [-7, 123, 201])]:
        variable = file.createVariable(name, 'i2', ('time', 'x'))
        variable.setncatts(dict(scale_factor=0.5, **attributes))
        variable.set_auto_maskandscale(False)
        variable[1, :len(stored)] = stored
    file.createVariable('time', 'f4', ('time', 'x'))[1] = [4, 5, 6]
with netCDF4.Dataset('climate.nc') as file:
    for name in ['double', 'single', 'unsigned', 'unwritten', 'limited']: np.save(name, file[name][1].astype('f8').filled(np.nan))
netCDF4.Dataset('classic.nc', 'w', format='NETCDF3_CLASSIC').close()
with h5py.File('odd.h5', 'w') as file:
    file['mask'], file['half'], file['z'], file['text'] = [True, False, True], np.array([0.5, 1, 2], 'f2'), np.array([1j, 2, 3], '>c8'), ['a'] * 3
    file.create_dataset('exotic', (3,), 'f8', compression=399, allow_unknown_filter=True)
    file.create_dataset('unwritten', (3,), 'f8', fillvalue=4)
    file.create_dataset('scaled', data=[1, 2, 3]).attrs['scale_factor'] = 2.0
    file.create_dataset('vague', data=[1, 2, 3]).attrs['scale_factor'] = 'two'
open('cut.h5', 'wb').write(open('odd.h5', 'rb').read()[:-8])")?;
        let mesh = &ProcessMesh::balanced(world, ["p"])?;
        let (variable, odd) = (
            |name| Dataset::hdf5("climate.nc", name).index(0, 1),
            |name| Dataset::hdf5("odd.h5", name),
        );
        for name in ["double", "single", "unsigned", "unwritten", "limited"] {
            let (ours, theirs) = (
                read::<f64>(mesh, variable(name))?,
                read::<f64>(mesh, Dataset::npy(format!("{name}.npy")))?,
            );
            assert!(
                ours[..2] == theirs[..2] && ours[2].is_nan() && theirs[2].is_nan(),
                "{name}: {ours:?} {theirs:?}"
            );
        }
        assert_eq!(read::<f32>(mesh, variable("single"))?[1], 123.0 * 0.1);
        assert_eq!(read::<i16>(mesh, variable("double").packed())?, [-7, 123, -99]);
        assert_eq!(read::<f64>(mesh, variable("time"))?, [4.0, 5.0, 6.0]);
        assert_eq!(read::<f64>(mesh, variable("plain"))?, [-7.0, 123.0, -99.0]);
        assert_refused(
            read::<i16>(mesh, variable("double").cast()),
            &["scale_factor", "Dataset::packed"],
        );
        assert_refused(read::<f32>(mesh, variable("double")), &["float64", "Dataset::cast"]);

        assert_eq!(read::<u8>(mesh, odd("mask"))?, [1, 0, 1]);
        assert_eq!(read::<Complex<f64>>(mesh, odd("z"))?[0], Complex::i());
        assert_eq!(read::<f64>(mesh, odd("unwritten"))?, [4.0; 3]);
        assert_eq!(read::<f64>(mesh, odd("scaled"))?, [2.0, 4.0, 6.0]);
        #[cfg(feature = "half")]
        assert_eq!(read::<f32>(mesh, odd("half"))?, [0.5, 1.0, 2.0]);
        #[cfg(not(feature = "half"))]
        assert_refused(read::<f32>(mesh, odd("half")), &["feature `half`"]);
        for (dataset, words) in [
            (odd("text"), "unicode"),
            (odd("exotic"), "filter 399"),
            (Dataset::hdf5("climate.nc", "x"), "dimension"),
            (odd("vague"), "scale_factor"),
            (odd("masks"), "\"mask\""),
            (odd("/"), "not a dataset"),
            (Dataset::hdf5("cut.h5", "mask"), "truncated"),
            (Dataset::hdf5("classic.nc", "x"), "nccopy"),
            (Dataset::hdf5("double.npy", "x"), "Dataset::npy"),
            (Dataset::hdf5("absent.h5", "x"), "No such file"),
            (Dataset::npy("odd.h5"), "Dataset::hdf5"),
        ] {
            let error = assert_refused(read::<f64>(mesh, dataset), &[words]);
            assert!(!matches!(error, Error::OnSomeRanks { .. }), "{error}");
        }
        Ok(())
    });
}
