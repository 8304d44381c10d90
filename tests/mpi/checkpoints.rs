//! Folders of numbered steps.

use crate::support::{
    Outcome, assert_job_ends, assert_mentions, assert_refused, numpy, python_with_vtk,
};
use procmesh::{
    Checkpoints, Comm, DistArray, Error, Layout, ProcessMesh,
    ndarray::{Ix1, Ix2},
    num_complex::Complex,
    testing::{Job, on_ranks, scratch_folder},
};
use serde::{Deserialize, Serialize};
use std::{
    assert_matches,
    collections::{BTreeMap, HashMap},
    env::set_current_dir,
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
};

fn line(world: &Comm) -> anyhow::Result<Layout<Ix1>> {
    set_current_dir(scratch_folder())?;
    Ok(Layout::new(&ProcessMesh::balanced(world, ["p"])?, 10, ["p"])?)
}

fn save(
    checkpoints: &Checkpoints,
    layout: &Layout<Ix1>,
    step: u64,
    mark: u64,
) -> procmesh::Result<()> {
    checkpoints.save(step, |out| {
        out.array("u", &DistArray::from_fn(layout, |_| mark)?)?;
        Ok(out.value("mark", &mark)?)
    })
}

fn listing(folder: &str) -> Vec<String> {
    let names = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Number {
    Whole(i64),
    Real(f64),
}

#[test]
fn a_step_restarts_on_other_ranks_with_its_exact_values() {
    let folder = tempfile::tempdir().unwrap();
    let job = |ranks| Job::new(ranks).env("RUN", folder.path().join("a <run>"));
    let height = |(i, j)| (1000 * i + j) as f64;
    let floats = [0.1, -0.0, 1.0, 5e-324, f64::MAX, 1e21, 0.30000000000000004];
    let exact = (
        u64::MAX,
        i64::MIN,
        0.1_f32,
        vec![Number::Real(2.0), Number::Whole(2)],
        Some("\"\n\u{1f600}".to_string()),
    );
    let beyond_json = (u128::MAX, f32::NEG_INFINITY, BTreeMap::from([((1_u8, 2_u8), 3_u8)]));
    let table: HashMap<String, u32> = (0..20).map(|key| (key.to_string(), key)).collect();

    job(4).run(|world| {
        let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
        let h = DistArray::from_fn(&Layout::new(&mesh, [300, 700], ["y", "x"])?.with_halo(2), height)?;
        let of_row = DistArray::from_fn(&Layout::new(&mesh.submesh(["x"])?, 5, ["x"])?, |i| [i as i8; 2])?;
        let on_one = DistArray::from_fn(&Layout::new(&mesh.select("y", 1)?, 3, [None])?, |i| i as u16)?;
        let checkpoints = Checkpoints::open(world, std::env::var("RUN")?)?;
        assert!(checkpoints.latest()?.is_none());
        checkpoints.save(u64::MAX, |out| {
            out.array("h", &h)?;
            out.array(&format!("row {}", world.rank() / 2), &of_row)?;
            out.array("../on one", &on_one)?;
            out.block("own", h.layout(), h.local().mapv(|value| -value).view())?;
            out.value("floats", &floats)?;
            out.value("exact", &exact)?;
            out.value("beyond JSON", &beyond_json)?;
            out.value("nan", &f64::from_bits(0x7ff8_0000_0000_0123))?;
            Ok(out.value("table", &table)?)
        })?;
        numpy(world, "
import json, os
step = os.environ['RUN'] + '/step-18446744073709551615/'
manifest = json.load(open(step + 'step.json'))
assert manifest['version'] == 1 and manifest['values']['exact'][0] == 2**64 - 1
assert sorted(os.listdir(step)) == sorted(['step.json'] + [array['file'] for array in manifest['arrays'].values()])
assert np.array_equal(np.load(step + 'h.npy'), np.add.outer(1000 * np.arange(300), np.arange(700)))")
    });
    job(3).run(|world| {
        let (mesh, checkpoints) = (
            ProcessMesh::balanced(world, ["p"])?,
            Checkpoints::open(world, std::env::var("RUN")?)?,
        );
        assert_eq!(checkpoints.steps()?, [u64::MAX]);
        let last = checkpoints.latest()?.unwrap();
        assert!(last.array_names().eq(["../on one", "h", "own", "row 0", "row 1"]));
        let columns =
            Layout::new(&mesh, <[usize; 2]>::try_from(last.shape("h")?)?, [None, Some("p")])?;
        let (h, own): (DistArray<f64, Ix2>, DistArray<f64, Ix2>) =
            (last.array("h", &columns)?, last.array("own", &columns)?);
        assert!(
            h.indexed_iter().all(|(index, &value)| value == height(index))
                && h.local() == -&own.local()
        );
        assert_eq!(
            last.array::<[i8; 2], _>("row 1", &Layout::new(&mesh, 5, ["p"])?)?.sum()?,
            [10, 10]
        );
        assert_eq!(last.array::<u32, _>("../on one", &Layout::new(&mesh, 3, ["p"])?)?.sum()?, 3);
        let row = DistArray::<f64, _>::read(
            &Layout::new(&mesh, 700, ["p"])?,
            last.dataset("h")?.index(0, 2),
        )?;
        assert_eq!(row.min()?, Some(2000.0));

        assert_eq!(last.value::<[f64; 7]>("floats")?.map(f64::to_bits), floats.map(f64::to_bits));
        assert_eq!(last.value::<f64>("nan")?.to_bits(), 0x7ff8_0000_0000_0123);
        assert!(exact == last.value("exact")? && beyond_json == last.value("beyond JSON")?);
        assert!(table == last.value("table")?);
        Ok(())
    });
}

/// Written out by hand, so that no later release can stop reading it unnoticed.
#[test]
fn version_1_opens() {
    on_ranks(1, |world| {
        let layout = line(world)?;
        numpy(
            world,
            r#"
import os
os.makedirs('run/step-00000007')
np.save('run/step-00000007/a%20b.npy', np.arange(10.0))
text = '''{"format": "procmesh checkpoint", "version": 1, "step": 7,
  "arrays": {"a b": {"file": "a%20b.npy", "dtype": "<f8", "shape": [10], "axes": 1, "grid": {"origin": [0], "spacing": [0.5]}}},
  "values": {"time": 1.5}, "messagepack_values": {"best": "cb7ff0000000000000"}}'''
# As an editor on Windows would save it.
open('run/step-00000007/step.json', 'w', encoding='utf-8-sig', newline='\r\n').write(text)"#,
        )?;
        let step = Checkpoints::open(world, "run")?.at(7)?;
        assert_eq!(step.array::<f64, _>("a b", &layout)?.sum()?, 45.0);
        assert_eq!((step.value("time")?, step.value("best")?), (1.5, f64::INFINITY));
        Ok(())
    });
}

#[test]
fn only_our_own_old_steps_are_deleted() {
    on_ranks(2, |world| {
        let (layout, all) = (line(world)?, Checkpoints::open(world, "run")?);
        [1, 2, 10, 30].into_iter().try_for_each(|step| save(&all, &layout, step, step))?;
        numpy(world, "
import os
for folder in ['step-00000000', 'step-3', 'notes']: os.mkdir('run/' + folder)
for file in ['step-00000000/u.npy', 'step-00000002/plot.png', 'step-00000030/mine.npy', '.procmesh-live.tmp']: open('run/' + file, 'w')")?;
        assert_eq!(all.steps()?, [1, 2, 10, 30]);
        let before = all.at(30)?;
        let two = Checkpoints::open(world, "run")?.keep(2);
        save(&two, &layout, 30, 31)?;
        assert_eq!((two.steps()?, two.at(30)?.value("mark")?), (vec![10, 30], 31));
        assert_refused(before.array::<u64, _>("u", &layout), &["step-00000030", "saved again"]);
        save(&two, &layout, 5, 5)?;
        assert_eq!(two.steps()?, [5, 10, 30]);
        assert_refused(save(&two, &layout, 0, 0), &["step-00000000/u.npy", "in the way"]);
        let clash =
            two.save(30, |out| Ok(out.array("mine", &DistArray::<u8, _>::zeros(&layout)?)?));
        assert_refused(clash, &["mine.npy", "in the way"]);
        save(&Checkpoints::open(world, "run")?, &layout, 2, 2)?;
        assert_eq!(listing("run/step-00000002"), ["plot.png", "step.json", "u.npy"]);
        save(&two, &layout, 5, 5)?;
        assert_refused(save(&all.keep(0), &layout, 40, 0), &["at least one"]);

        let ours = ["00000000", "00000002", "00000005", "00000010", "00000030", "3"]
            .map(|n| format!("step-{n}"));
        assert_eq!(
            listing("run"),
            [&[".procmesh-live.tmp", "index.xdmf", "notes"].map(String::from)[..], &ours].concat()
        );
        assert_eq!(listing("run/step-00000002"), ["plot.png"]);
        assert_eq!(listing("run/step-00000030"), ["mine.npy", "step.json", "u.npy"]);

        // The draft of a save that is under way is not a dead job's.
        let other = Checkpoints::open(world, "run")?;
        two.save(50, |out| {
            out.value("mark", &1)?;
            Ok(save(&other, &layout, 60, 0)?)
        })?;
        assert_eq!(two.steps()?, [50, 60]);
        Ok(())
    });
}

#[test]
fn a_save_that_fails_anywhere_fails_everywhere_and_changes_nothing() {
    on_ranks(3, |world| {
        let (layout, rank) = (line(world)?, world.rank());
        let (checkpoints, u) =
            (Checkpoints::open(world, "run")?, DistArray::<u8, _>::zeros(&layout)?);
        let alone =
            DistArray::<u8, _>::zeros(&Layout::new(&layout.mesh().select("p", rank)?, 2, [None])?)?;
        save(&checkpoints, &layout, 1, 7)?;
        let refused = |words: &[&str], fill: &dyn Fn(&mut procmesh::Output) -> Outcome| {
            assert_refused(checkpoints.save(1, fill), words)
        };
        refused(&["world rank 1", "out of patience"], &|out| {
            out.array("first", &u)?;
            anyhow::ensure!(rank != 1, "out of patience");
            let _ = out.array("second", &u);
            Ok(out.value("third", &3)?)
        });
        let error = refused(&["\"u\"", "twice"], &|out| {
            Ok(out.array("u", &u).and_then(|()| out.array("u", &u))?)
        });
        assert_matches!(error, Error::Repeated { .. });
        refused(&["\"each\"", "twice"], &|out| Ok(out.array("each", &alone)?));
        refused(&["disagree", "value = 2"], &|out| Ok(out.value("rank", &rank)?));
        refused(&["disagree", "\"b\""], &|out| Ok(out.array(["a", "a", "b"][rank], &u)?));
        refused(&["Some(None)"], &|out| Ok(out.value("maybe", &Some(None::<u8>))?));
        refused(&["control"], &|out| Ok(out.array("a\0b", &u)?));
        refused(&["255"], &|out| Ok(out.array(&"/".repeat(100), &u)?));
        refused(&["spacing"], &|out| Ok(out.grid([0.0], [f64::NAN])?));
        let panicking =
            || checkpoints.save(1, |_| if rank == 2 { panic!("no strength") } else { Ok(()) });
        match catch_unwind(AssertUnwindSafe(panicking)) {
            Ok(result) => drop(assert_refused(result, &["rank 2", "no strength"])),
            Err(_) => assert_eq!(rank, 2),
        }
        let own = Checkpoints::open(&world.split(rank, 0)?, format!("own {rank}"))?;
        assert_refused(
            own.save(0, |out| Ok(out.array("u", &u)?)),
            &["ranks that the output's communicator lacks"],
        );

        assert_eq!(checkpoints.latest()?.unwrap().array::<u64, _>("u", &layout)?.sum()?, 70);
        assert_eq!(listing("run"), ["index.xdmf", "step-00000001"]);
        Ok(())
    });
}

#[test]
fn a_failure_that_not_all_can_be_told_of_ends_the_job_with_its_cause() {
    assert_job_ends(Job::new(3), &["out of patience", "Output::array"], |world| {
        let mesh = line(world)?.mesh().slice("p", 1..)?;
        let u = DistArray::<u8, _>::zeros(&Layout::new(&mesh, 4, ["p"])?)?;
        Ok(Checkpoints::open(world, "run")?.save(0, |out| {
            anyhow::ensure!(world.rank() != 1, "out of patience");
            Ok(out.array("u", &u)?)
        })?)
    });
}

#[test]
fn a_damaged_step_is_named_on_every_rank() {
    on_ranks(3, |world| {
        let (layout, checkpoints) = (line(world)?, Checkpoints::open(world, "run")?);
        (1..=5).try_for_each(|step| save(&checkpoints, &layout, step, step))?;
        numpy(
            world,
            r#"
import os
os.truncate('run/step-00000001/u.npy', 150)
os.remove('run/step-00000002/u.npy')
os.truncate('run/step-00000003/step.json', 100)
os.mkdir('run/step-00000000')
open('run/step-00000000/step.json', 'w').write('{"mine": 1}')
open('run/step-00000005/step.json', 'w').write('{"version": 2, "arrays": 0}')"#,
        )?;
        let read = |step, name| checkpoints.at(step)?.array::<u64, _>(name, &layout);
        for error in [
            assert_refused(read(1, "u"), &["u.npy", "cut short"]),
            assert_refused(read(2, "u"), &["u.npy", "No such file"]),
            assert_refused(read(3, "u"), &["step-00000003", "step.json", "damaged"]),
            assert_refused(read(4, "v"), &["no array \"v\"", "[\"u\"]"]),
            assert_refused(read(6, "u"), &["no step 6", "[5, 4, 3, 2, 1, 0]"]),
            assert_refused(checkpoints.latest(), &["version is 2", "newer"]),
            assert_refused(checkpoints.at(4)?.value::<u8>("time"), &["no value \"time\"", "mark"]),
            assert_refused(checkpoints.at(4)?.value::<String>("mark"), &["\"mark\"", "String"]),
        ] {
            assert!(
                !matches!(error, Error::OnSomeRanks { .. } | Error::Mismatch { .. }),
                "{error}"
            );
        }
        assert_mentions(save(&checkpoints, &layout, 5, 0).unwrap_err(), &["version is 2"]);
        assert_refused(save(&checkpoints, &layout, 0, 0), &["not one that procmesh wrote"]);
        save(&checkpoints, &layout, 3, 8)?;
        assert_eq!(read(3, "u")?.max()?, Some(8));
        Ok(())
    });
}

#[test]
fn vtk_opens_the_folder_as_a_time_series() {
    on_ranks(2, |world| {
        let mesh = line(world)?.mesh().clone();
        let (plane, cube) = (
            Layout::new(&mesh, [3, 4], [None, Some("p")])?,
            Layout::new(&mesh, [2, 3, 5], [None, None, Some("p")])?,
        );
        let (plain, mixed) =
            (Checkpoints::open(world, "r&d <1>")?.keep(2), Checkpoints::open(world, "mixed")?);
        for step in 1..=3 {
            plain.save(step, |out| {
                out.value("time", &(0.5 * step as f64))?;
                out.grid([10.0, 20.0], [0.5, 0.25])?;
                macro_rules! each {
                    ($($type:ident)*) => {$(
                        let top = 127 + ($type::MIN as f64 == 0.0) as usize * 100;
                        out.array(stringify!($type), &DistArray::from_fn(&plane, |(i, j)| (top - step as usize - 4 * i - j) as $type)?)?;
                    )*};
                }
                each!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);
                out.array("a<b & \"c\": é", &DistArray::from_fn(&plane, |(i, j)| [i as f32, j as f32, 7.0])?)?;
                out.array("z", &DistArray::from_fn(&plane, |(i, j)| Complex::new(i as f64, j as f64))?)?;
                Ok(out.array("five", &DistArray::from_fn(&plane, |(_, j)| [j as f64; 5])?)?)
            })?;
            mixed.save(10 * step, |out| {
                out.array("plane", &DistArray::from_fn(&plane, |_| step as f64)?)?;
                out.array(
                    "four axes",
                    &DistArray::<f64, _>::zeros(&Layout::new(&mesh, [1; 4], [None; 4])?)?,
                )?;
                Ok(out.array(
                    "cube",
                    &DistArray::from_fn(&cube, |(i, j, k)| (15 * i + 5 * j + k) as f64)?,
                )?)
            })?;
        }
        python_with_vtk(
            world,
            r#"
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader
def frames(path):
    reader = vtkXdmfReader()
    reader.SetFileName(path)
    reader.UpdateInformation()
    executive = reader.GetExecutive()
    for time in executive.GetOutputInformation(0).Get(executive.TIME_STEPS()):
        reader.UpdateTimeStep(time)
        yield time, reader.GetOutputDataObject(0)
def values(grid, name):
    array = grid.GetPointData().GetArray(name)
    return [array.GetTuple(at) for at in range(array.GetNumberOfTuples())]
times = []
for time, grid in frames('r&d <1>/index.xdmf'):
    times.append(time)
    assert (grid.GetDimensions(), grid.GetOrigin(), grid.GetSpacing()) == ((4, 3, 1), (20, 10, 0), (0.25, 0.5, 1))
    for name in 'i8 u8 i16 u16 i32 u32 i64 u64 f32 f64'.split():
        assert values(grid, name) == [((227 if name[0] == 'u' else 127) - 2 * time - at,) for at in range(12)], name
    assert values(grid, 'a<b & "c": é')[7] == (1, 3, 7)
    assert values(grid, 'z')[7][:2] == (1, 3) and values(grid, 'five')[7] == (3,) * 5
assert times == [1.0, 1.5], times
for time, blocks in frames('mixed/index.xdmf'):
    times.append(time)
    plane, cube = blocks.GetBlock(0), blocks.GetBlock(1)
    assert values(plane, 'plane') == [(time / 10,)] * 12 and cube.GetDimensions() == (5, 3, 2)
    assert values(cube, 'cube') == [(at,) for at in range(30)]
assert times[2:] == [10, 20, 30], times"#,
        )
    });
}
