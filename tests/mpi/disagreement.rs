//! Every public collective, with one rank differing in every way that the call allows.

use crate::support::{Outcome, assert_job_ends, assert_mentions, both_ways, by_messages};
use procmesh::{
    Checkpoints, Combine, Comm, Dataset, DistArray, Error, Layout, Max, Nodes, NpyElement, NpyInfo,
    ProcessMesh, Reduction, Result, Sum, exchange_halos, exchange_halos_while,
    ndarray::{Array1, ArrayView1, ArrayViewMut1, Ix1},
    testing::{Job, scratch_folder},
};
use std::marker::PhantomData;

const RANKS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Difference {
    Operation,
    Root,
    BadRoot,
    Length,
    Element,
    Layout,
    Array,
    /// A buffer of the wrong size, or another argument that is bad on this rank alone.
    Bad,
}
use Difference::*;

/// What one rank passes. Everything that a call could write starts as the rank's own mark.
struct Arguments<'a, T> {
    world: &'a Comm,
    nodes: &'a Nodes,
    mesh: &'a ProcessMesh,
    checkpoints: &'a Checkpoints,
    root: usize,
    /// 4, or 5 where the length differs.
    len: usize,
    /// 0, or 1 where a buffer is to be too short.
    short: usize,
    layout: &'a Layout<Ix1>,
    array: &'a mut DistArray<T, Ix1>,
    other: &'a mut DistArray<T, Ix1>,
    input: &'a [T],
    output: &'a mut [T],
}

impl<T> Arguments<'_, T> {
    fn block(&self) -> ArrayView1<'_, T> {
        self.input[..self.layout.local_dim()[0] - self.short].into()
    }
}

type Row<T> = (&'static str, &'static [Difference], fn(Arguments<T>) -> Result<()>);

#[rustfmt::skip]
fn table<T: NpyElement + procmesh::Number + PartialOrd>() -> Vec<Row<T>> where Sum: Reduction<T>, Max: Reduction<T>, procmesh::Min: Reduction<T> {
    const ROOTED: &[Difference] = &[Root, BadRoot, Element];
    const SIZED: &[Difference] = &[Length, Element];
    const EVERY: &[Difference] = &[Root, BadRoot, Length, Element, Bad];
    const ON_ARRAY: &[Difference] = &[Element, Layout, Array];
    const ROOTED_ON_ARRAY: &[Difference] = &[Root, BadRoot, Element, Layout, Array];
    const ON_VIEW: &[Difference] = &[Element, Layout, Bad];
    const ROOTED_ON_VIEW: &[Difference] = &[Root, BadRoot, Element, Layout, Bad];
    fn view<T>(values: &mut [T], len: usize) -> ArrayViewMut1<'_, T> { (&mut values[..len]).into() }
    vec![
        ("barrier", &[], |a| a.world.barrier()),
        ("split", &[], |a| a.world.split(0, 0).map(drop)),
        ("new communicator", &[Bad], |a| a.world.include([0, 1, 2, 7].iter().take(3 + a.short)).map(drop)),
        ("new communicator", &[Bad], |a| a.world.exclude([7].iter().take(a.short)).map(drop)),
        ("new communicator", &[], |a| a.world.subset(a.world.group()).map(drop)),
        ("from_mpi", &[], |a| Comm::from_mpi(a.world.as_mpi()).map(drop)),
        ("broadcast", &[Root, BadRoot, Length, Element], |a| a.world.broadcast(&mut a.output[..a.len], a.root)),
        ("broadcast", ROOTED, |a| a.world.broadcast_value(a.input[0], a.root).map(drop)),
        ("broadcast_array", &[Root, BadRoot, Element, Bad], |a| a.world.broadcast_vec((a.short == 0).then(|| a.input.to_vec()), a.root).map(drop)),
        ("gather", ROOTED, |a| a.world.gather(a.input[0], a.root).map(drop)),
        ("gather", EVERY, |a| a.world.gather_into(&a.input[..a.len], Some(&mut a.output[a.short..RANKS * a.len]), a.root)),
        ("all_gather", &[Element], |a| a.world.all_gather(a.input[0]).map(drop)),
        ("all_gather", &[Length, Element, Bad], |a| a.world.all_gather_into(&a.input[..a.len], &mut a.output[a.short..RANKS * a.len])),
        ("scatter", &[Root, BadRoot, Element, Bad], |a| a.world.scatter(Some(&a.input[a.short..RANKS]), a.root).map(drop)),
        ("scatter", EVERY, |a| a.world.scatter_into(Some(&a.input[a.short..RANKS * a.len]), &mut a.output[..a.len], a.root)),
        ("all_to_all", SIZED, |a| a.world.all_to_all(&a.input[..a.len * a.len - 4]).map(drop)),
        ("all_to_all", &[Element, Bad], |a| a.world.all_to_all_into(&a.input[..RANKS], &mut a.output[a.short..RANKS])),
        ("gather_uneven", ROOTED, |a| a.world.gather_uneven(a.input, a.root).map(drop)),
        ("all_gather_uneven", &[Element], |a| a.world.all_gather_uneven(a.input).map(drop)),
        ("scatter_uneven", &[Root, BadRoot, Element, Bad], |a| a.world.scatter_uneven(Some(&vec![a.input.to_vec(); RANKS - a.short]), a.root).map(drop)),
        ("all_to_all_uneven", &[Element, Bad], |a| a.world.all_to_all_uneven(&vec![a.input.to_vec(); RANKS - a.short]).map(drop)),
        ("reduce", ROOTED, |a| a.world.reduce(a.input[0], Sum, a.root).map(drop)),
        ("reduce", EVERY, |a| a.world.reduce_into(&a.input[..a.len], Some(&mut a.output[a.short..a.len]), Sum, a.root)),
        ("all_reduce", &[Element, Bad], |a| if a.short == 0 { a.world.all_reduce(a.input[0], Sum) } else { a.world.all_reduce(a.input[0], Max) }.map(drop)),
        ("all_reduce", SIZED, |a| a.world.all_reduce_in_place(&mut a.output[..a.len], Sum)),
        ("reduce_scatter", SIZED, |a| a.world.reduce_scatter(&a.input[..a.len], Sum).map(drop)),
        ("scan", SIZED, |a| a.world.scan_in_place(&mut a.output[..a.len], Sum)),
        ("scan", &[Element], |a| a.world.scan(a.input[0], Sum).map(drop)),
        ("exclusive_scan", &[Element], |a| a.world.exclusive_scan(a.input[0], Sum).map(drop)),
        ("all_reduce", &[Element, Bad], |a| if a.short == 0 { a.world.all_reduce(a.input[0], Combine(|x, _| x)) } else { a.world.all_reduce(a.input[0], Sum) }.map(drop)),
        ("all_reduce_while", SIZED, |a| a.world.all_reduce_while(&mut a.output[..a.len], Sum, || panic!("no work is due"))),
        ("reduce_scatter", &[Element, Bad], |a| a.world.reduce_scatter_into(&a.input[..RANKS], &mut a.output[a.short..1], Sum)),
        ("gather_uneven_into", ROOTED, |a| a.world.gather_uneven_into(&a.input[..1], Some(&mut a.output[..RANKS]), a.root)),
        ("all_gather_uneven_into", &[Element, Bad], |a| a.world.all_gather_uneven_into(&a.input[..1], &mut a.output[a.short..RANKS])),
        ("argmax", &[Element], |a| a.world.argmax(a.input[0]).map(drop)),
        ("argmin", &[Element], |a| a.world.argmin(a.input[0]).map(drop)),
        ("broadcast_object", &[Root, BadRoot, Element, Bad], |a| a.world.broadcast_object((a.short == 0).then_some(PhantomData::<T>), a.root).map(drop)),
        ("gather_objects", ROOTED, |a| a.world.gather_objects(&PhantomData::<T>, a.root).map(drop)),
        ("all_gather_objects", &[Element], |a| a.world.all_gather_objects(&PhantomData::<T>).map(drop)),
        ("print_in_order", &[], |a| a.world.print_in_order("")),
        ("any", &[], |a| a.world.any(true).map(drop)),
        ("all", &[], |a| a.world.all(true).map(drop)),

        ("ProcessMesh::new", &[Bad], |a| ProcessMesh::new(a.world, [[3, 1], [1, 3]][a.short], ["y", "x"]).map(drop)),
        ("ProcessMesh::new", &[Bad], |a| ProcessMesh::balanced(a.world, [["y", "x"], ["x", "x"]][a.short]).map(drop)),
        ("ProcessMesh::new", &[Bad], |a| ProcessMesh::from_ranks(a.world, [0, 1 + 6 * a.short], ["x"]).map(drop)),
        ("ProcessMesh::new", &[Bad], |a| ProcessMesh::tiled(a.nodes, [RANKS + a.short], ["x"]).map(drop)),
        ("ProcessMesh::new", &[Bad], |a| ProcessMesh::for_array(a.world, [[9, 3], [3, 9]][a.short], ["y", "x"]).map(drop)),
        ("ProcessMesh::new", &[Bad], |a| ProcessMesh::from_grid(a.world, &a.mesh.slice("p", a.short..).unwrap()).map(drop)),
        ("ProcessMesh::new", &[], |a| ProcessMesh::by_node(a.nodes, ["node", "core"]).map(drop)),
        ("to_cartesian", &[], |a| a.mesh.to_cartesian().map(drop)),
        ("Nodes::new", &[], |a| Nodes::new(a.world).map(drop)),
        ("Nodes::broadcast", &[Root, BadRoot, Length, Element], |a| a.nodes.broadcast(&mut a.output[..a.len], a.root)),
        ("Nodes::gather", EVERY, |a| a.nodes.gather_into(&a.input[..a.len], Some(&mut a.output[a.short..RANKS * a.len]), a.root)),
        ("Nodes::scatter", EVERY, |a| a.nodes.scatter_into(Some(&a.input[a.short..RANKS * a.len]), &mut a.output[..a.len], a.root)),
        ("Nodes::reduce", EVERY, |a| a.nodes.reduce_into(&a.input[..a.len], Some(&mut a.output[a.short..a.len]), Sum, a.root)),
        ("Nodes::all_reduce", SIZED, |a| a.nodes.all_reduce_in_place(&mut a.output[..a.len], Sum)),
        ("Nodes::share", &[Root, BadRoot, Element, Bad], |a| a.nodes.share((a.short == 0).then(|| ArrayView1::from(a.input)), a.root).map(drop)),

        ("Layout::from_blocks", &[Bad], |a| Layout::from_blocks(a.mesh, 2, [["p", "q"][a.short]]).map(drop)),
        ("DistArray::zeros", &[Element, Layout], |a| DistArray::<T, _>::zeros(a.layout).map(drop)),
        ("DistArray::zeros", &[Element, Layout], |a| DistArray::<T, _>::zeros(&a.layout.shared()).map(drop)),
        ("DistArray::from_fn", &[Element, Layout], |a| DistArray::from_fn(a.layout, |_| a.input[0]).map(drop)),
        ("DistArray::from_local", ON_VIEW, |a| DistArray::from_local(a.layout, a.block()).map(drop)),
        ("scatter", ROOTED_ON_VIEW, |a| DistArray::scatter(a.layout, Some(a.input[a.short..12].into()), a.root).map(drop)),
        ("scatter", ROOTED_ON_ARRAY, |a| a.array.scatter_from(Some(a.input[..12].into()), a.root)),
        ("scatter", ROOTED_ON_VIEW, |a| a.layout.scatter_into(Some(a.input[..12].into()), view(a.output, 4 - a.short), a.root)),
        ("gather", ROOTED_ON_ARRAY, |a| a.array.gather(a.root).map(drop)),
        ("gather", &[Root, Element, Layout, Array, Bad], |a| a.array.gather_into(Some(view(a.output, 12 - a.short)), a.root)),
        ("gather", ROOTED_ON_VIEW, |a| a.layout.gather(a.block(), a.root).map(drop)),
        ("gather_region", &[Root, BadRoot, Length, Element, Layout, Array], |a| a.array.gather_region_into(std::iter::once(0..a.len), Some(view(a.output, a.len)), a.root)),
        ("gather_slabs", ROOTED_ON_ARRAY, |a| a.array.gather_slabs(16, a.root, |_, _| panic!("no slab is due"))),
        ("all_gather", ON_ARRAY, |a| a.array.all_gather().map(drop)),
        ("all_gather", &[Element, Layout, Array, Bad], |a| a.array.all_gather_into(view(a.output, 12 - a.short))),
        ("all_gather", ON_VIEW, |a| a.layout.all_gather(a.block()).map(drop)),
        ("redistribute", ON_ARRAY, |a| a.array.redistribute(a.other.layout()).map(drop)),
        ("redistribute", ON_ARRAY, |a| a.array.redistribute_into(a.other)),
        ("redistribute", ON_ARRAY, |a| a.other.redistribute_into(a.array)),
        ("redistribute", ON_VIEW, |a| a.layout.redistribute(a.block(), a.other.layout()).map(drop)),
        ("transpose", ON_ARRAY, |a| a.array.transpose([0], a.other.layout()).map(drop)),
        ("transpose", &[Element, Layout, Array, Bad], |a| a.array.transpose_into([a.short], a.other)),
        ("transpose", ON_ARRAY, |a| a.other.transpose_into([0], a.array)),
        ("transpose", ON_VIEW, |a| a.layout.transpose(a.block(), [0], a.other.layout()).map(drop)),
        ("transpose", ON_VIEW, |a| a.layout.transpose_into(a.input[a.short..4].into(), [0], a.other.layout(), view(a.output, 12))),
        ("exchange_halo", ON_ARRAY, |a| a.array.exchange_halo()),
        ("exchange_halo", ON_VIEW, |a| a.layout.exchange_halo(view(a.output, 6 - a.short))),
        ("accumulate_halo", ON_ARRAY, |a| a.array.accumulate_halo(Sum)),
        ("accumulate_halo", &[Bad], |a| if a.short == 0 { a.array.accumulate_halo(Sum) } else { a.array.accumulate_halo(Max) }),
        ("accumulate_halo", ON_VIEW, |a| a.layout.accumulate_halo(view(a.output, 6 - a.short), Sum)),
        ("exchange_halo_while", ON_ARRAY, |a| a.array.exchange_halo_while(|_| panic!("no work is due"))),
        ("exchange_halos", &[Element, Layout, Bad], |a| exchange_halos([a.array, a.other].into_iter().skip(a.short))),
        ("exchange_halos_while", &[Element, Layout], |a| exchange_halos_while([a.array, a.other], |_| panic!("no work is due"))),
        ("reduce", ON_ARRAY, |a| a.array.sum().map(drop)),
        ("reduce", &[Array, Bad], |a| if a.short == 0 { a.array.min() } else { a.array.max() }.map(drop)),
        ("reduce", ON_VIEW, |a| a.layout.reduce(a.block(), Sum).map(drop)),
        ("dot", ON_ARRAY, |a| a.array.dot(a.array).map(drop)),
        ("dot", &[Bad], |a| a.array.dot([&*a.array, a.other][a.short]).map(drop)),
        ("dot", ON_VIEW, |a| a.layout.dot(a.block(), a.block()).map(drop)),
        ("norm", ON_ARRAY, |a| a.array.norm().map(drop)),
        ("norm", ON_VIEW, |a| a.layout.norm(a.block()).map(drop)),
        ("sum_exact", &[Layout, Bad], |a| a.layout.sum_exact(a.block().mapv(|_| 1.0).view()).map(drop)),
        ("dot_exact", &[Layout, Bad], |a| a.layout.dot_exact(Array1::<f32>::ones(4).view(), a.block().mapv(|_| 1.0).view()).map(drop)),
        ("argmax", ON_ARRAY, |a| a.array.argmax().map(drop)),
        ("argmin", ON_VIEW, |a| a.layout.argmin(a.block()).map(drop)),
        ("reduce_axis", &[Element, Layout, Array, Bad], |a| a.array.reduce_axis(a.short, Sum).map(drop)),
        ("reduce_axis", ON_VIEW, |a| a.layout.reduce_axis(a.block(), 0, Max).map(drop)),
        ("reduce_replicas", ON_ARRAY, |a| a.array.reduce_replicas(Sum, a.other.layout()).map(drop)),
        ("reduce_replicas", ON_VIEW, |a| a.layout.reduce_replicas(a.block(), Max, a.other.layout()).map(drop)),
        ("migrate", ON_VIEW, |a| a.layout.migrate(&mut a.input.to_vec(), |_| [11 + a.short as isize])),
        ("fold", ON_ARRAY, |a| a.array.fold(0, |count, _| count + 1, |x, y| x + y).map(drop)),
        ("write_npy", &[Element, Layout, Array, Bad], |a| a.array.write_npy(scratch_folder().join(a.short.to_string()))),
        ("read_npy", &[Element, Layout, Bad], |a| DistArray::<T, _>::read_npy(a.layout, scratch_folder().join(["file.npy", "no"][a.short])).map(drop)),
        ("read_npy", ON_ARRAY, |a| a.array.read_npy_into(scratch_folder().join("file.npy"))),
        ("scatter", ROOTED, |a| a.layout.scatter(Some(ArrayView1::from(&a.input[..12])), a.root).map(drop)),
        ("fold", ON_VIEW, |a| a.layout.fold(a.block(), 0, |count, _| count + 1, |x, y| x + y).map(drop)),
        ("write_npy", ON_VIEW, |a| a.layout.write_npy(a.block(), scratch_folder().join("unwritten"))),
        ("read_npy", ON_VIEW, |a| a.layout.read_npy_into(view(a.output, 4 - a.short), scratch_folder().join("file.npy"))),
        ("read", &[Element, Layout, Bad], |a| DistArray::<T, _>::read(a.layout, Dataset::npy(scratch_folder().join("file.npy")).region(Some(a.short..12))).map(drop)),
        ("read", ON_ARRAY, |a| a.array.read_from(Dataset::npy(scratch_folder().join("file.npy")))),
        ("Dataset::shape", &[Bad], |a| Dataset::npy(scratch_folder().join("file.npy")).index(0, a.short).shape(a.world).map(drop)),
        ("Checkpoints::open", &[Bad], |a| Checkpoints::open(a.world, scratch_folder().join(["run", "other"][a.short])).map(drop)),
        ("Checkpoints::save", &[Bad], |a| a.checkpoints.save(a.short as u64, |_| panic!("nothing is due"))),
        ("Checkpoints::steps", &[], |a| a.checkpoints.steps().map(drop)),
        ("Checkpoints::latest", &[], |a| a.checkpoints.latest().map(drop)),
        ("Checkpoints::at", &[Bad], |a| a.checkpoints.at(a.short as u64).map(drop)),
        ("NpyInfo::read", &[Bad], |a| NpyInfo::read(a.world, scratch_folder().join(["file.npy", "no"][a.short])).map(drop)),
    ]
}

/// Arrays of one element type, made by all ranks alike.
struct Fixture<T> {
    mark: T,
    checkpoints: Checkpoints,
    /// The usual one, another of its layout, one of another layout, and a redistribution's target.
    arrays: [DistArray<T, Ix1>; 4],
}

impl<T: NpyElement + PartialEq> Fixture<T> {
    fn new(usual: &Layout<Ix1>, mark: T) -> Self {
        let replicated = Layout::new(usual.mesh(), 12, [None]).unwrap();
        let arrays = [usual, usual, &usual.with_halo(2), &replicated]
            .map(|layout| DistArray::from_fn(layout, |_| mark).unwrap());
        let checkpoints =
            Checkpoints::open(usual.mesh().parent(), scratch_folder().join("run")).unwrap();
        Self { mark, checkpoints, arrays }
    }

    /// Makes the call, and checks that it wrote nothing.
    fn call(
        &mut self,
        nodes: &Nodes,
        row: &Row<T>,
        root: usize,
        difference: Option<Difference>,
    ) -> Result<()> {
        let is = |kind| usize::from(difference == Some(kind));
        let before = self.arrays.each_ref().map(|array| array.padded().to_owned());
        let [usual, twin, wider, other] = &mut self.arrays;
        let array = if is(Array) == 1 {
            twin
        } else if is(Layout) == 1 {
            wider
        } else {
            usual
        };
        let (layout, input, mut output) =
            (array.layout().clone(), vec![self.mark; 30], Array1::from_elem(30, self.mark));
        let result = row.2(Arguments {
            world: nodes.parent(),
            nodes,
            mesh: layout.mesh(),
            checkpoints: &self.checkpoints,
            root: (root + is(Root)) % RANKS + 70 * is(BadRoot),
            len: 4 + is(Length),
            short: is(Bad),
            layout: &layout,
            array,
            other,
            input: &input,
            output: output.as_slice_mut().unwrap(),
        });
        assert!(
            output.iter().all(|value| *value == self.mark)
                && self.arrays.iter().zip(before).all(|(array, before)| array.padded() == before)
        );
        result
    }
}

fn check_table(world: &Comm, is_shared: bool) -> Outcome {
    let (nodes, mesh) = (
        Nodes::by_name(world, (world.rank() % 2).to_string())?,
        ProcessMesh::balanced(world, ["p"])?,
    );
    let plain = Layout::new(&mesh, 12, ["p"])?.with_halo(1);
    let layout = if is_shared { plain.shared() } else { plain };
    let (mut floats, mut integers) =
        (Fixture::new(&layout, world.rank() as f64 + 1.0), Fixture::new(&layout, -1i64));
    let witness = DistArray::from_fn(&layout, |i| i as f64)?;
    witness.write_npy(scratch_folder().join("file.npy"))?;

    let rows = table::<f64>().into_iter().zip(table::<i64>());
    for (culprit, (row, integer_row)) in (0..RANKS).cycle().zip(rows) {
        for &difference in row.1.iter().chain(&[Operation]) {
            let result = match difference {
                _ if world.rank() != culprit => floats.call(&nodes, &row, culprit, None),
                Operation if row.0 == "barrier" => witness.gather(0).map(drop),
                Operation => world.barrier(),
                Element => integers.call(&nodes, &integer_row, culprit, None),
                _ => floats.call(&nodes, &row, culprit, Some(difference)),
            };
            let error = result.expect_err(&format!("{} with another {difference:?}", row.0));
            let (Error::Mismatch { calls: reports } | Error::OnSomeRanks { failures: reports, .. }) =
                &error
            else {
                panic!("{} with another {difference:?}: {error}", row.0);
            };
            assert!(reports.iter().any(|report| report.world_ranks == [culprit]), "{error}");
            let roots =
                [culprit, (culprit + 1) % RANKS, culprit + 70].map(|root| format!("root = {root}"));
            assert_mentions(&error, &[row.0, &format!("world rank {culprit}")]);
            assert_mentions(
                &error,
                &match difference {
                    Operation => vec!["barrier"],
                    Root => vec![&roots[0][..], &roots[1]],
                    BadRoot => vec![&roots[0][..], &roots[2]],
                    Length if row.0 == "all_to_all" => vec!["= 12", "= 21"],
                    Length => vec!["4", "5"],
                    Element => vec!["f64", "i64"],
                    Layout => vec!["halo [1]", "halo [2]"],
                    Array => vec!["array #1", "array #2"],
                    Bad => vec![],
                },
            );
            assert_eq!(witness.all_gather()?, Array1::range(0.0, 12.0, 1.0), "the next call works");
        }
    }
    Ok(())
}

#[test]
fn every_rank_gets_the_error_and_the_next_call_works() {
    both_ways(RANKS, |world| check_table(world, false));
    // The table has every collective call, so it also shows that the profile leaves none out.
    let profiled = Job::new(RANKS).env("PROCMESH_PROFILE", "1");
    if let Some(outcome) = profiled.outcome(|world| check_table(world, true)) {
        assert!(outcome.success, "{}", outcome.output);
        let names = table::<f64>().into_iter().map(|row| row.0).filter(|&name| name != "from_mpi");
        let names =
            names.map(|name| if name == "broadcast_array" { "broadcast_vec" } else { name });
        assert_mentions(outcome.output, &names.collect::<Vec<_>>());
    }
}

#[test]
fn agreement_holds_over_several_rounds() {
    both_ways(11, |world| {
        for culprit in 0..11 {
            let error = world
                .broadcast(&mut vec![0u8; usize::from(world.rank() == culprit)], 0)
                .unwrap_err();
            assert_mentions(
                error,
                &[&format!("world rank {culprit}: broadcast"), "shape = [1]", "shape = [0]"],
            );
        }
        Ok(())
    });
}

#[test]
fn another_mesh_shape_array_shape_or_communicator_is_shown() {
    Job::new(4).run(|world| {
        let odd = usize::from(world.rank() == 0);
        assert_mentions(
            ProcessMesh::new(world, [[2, 2], [4, 1]][odd], ["y", "x"]).unwrap_err(),
            &["[2, 2]", "[4, 1]"],
        );
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        assert_mentions(
            DistArray::<u8, _>::zeros(&Layout::new(&mesh, 8 + odd, ["p"])?).unwrap_err(),
            &["[8]", "[9]"],
        );
        let turned = mesh.unflatten("p", [2, 2], ["y", "x"])?.reorder(["x"])?;
        let first_request = if odd == 1 { world.barrier() } else { turned.comm().map(drop) };
        assert_mentions(first_request.unwrap_err(), &["barrier", "ProcessMesh::comm"]);
        assert_eq!(ProcessMesh::from_grid(world, &turned)?.comm()?.rank(), turned.comm()?.rank());
        assert_mentions(
            [world, &mesh.comm()?][odd].barrier().unwrap_err(),
            &["comm = #1", "comm = #2"],
        );
        Ok(())
    });
}

#[test]
fn a_repeated_exchange_ends_the_job_with_both_calls() {
    for job in [Job::new(5), by_messages(5)] {
        for (difference, words) in [
            (Operation, &["barrier", "exchange_halo"][..]),
            (Array, &["array #1", "array #2"]),
            (Element, &["f64", "i64"]),
            (Bad, &["[5]", "[4]"]),
        ] {
            assert_job_ends(job.clone(), words, |world| {
                let layout =
                    Layout::new(&ProcessMesh::balanced(world, ["p"])?, 10, ["p"])?.with_halo(1);
                let (mut u, mut v) =
                    (DistArray::<f64, _>::zeros(&layout)?, DistArray::<f64, _>::zeros(&layout)?);
                let mut w = DistArray::<i64, _>::zeros(&layout)?;
                u.exchange_halo().and(w.exchange_halo())?;
                match difference {
                    _ if world.rank() != 2 => u.exchange_halo(),
                    Operation => world.barrier(),
                    Array => v.exchange_halo(),
                    Element => w.exchange_halo(),
                    _ => layout.exchange_halo(Array1::<f64>::zeros(5).view_mut()),
                }?;
                Ok(())
            });
        }
    }
}

#[test]
fn a_shared_array_against_a_view_of_it_is_an_error() {
    Job::new(2).run(|world| {
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 1000, ["p"])?.shared();
        let (mut array, whole) = (DistArray::zeros(&layout)?, Array1::<f64>::ones(1000));
        let result = match world.rank() {
            0 => array.scatter_from(Some(whole.view()), 0),
            _ => layout.scatter_into(None, array.local_mut(), 0),
        };
        assert!(matches!(result, Err(Error::Mismatch { .. })) && array.sum()? == 0.0);
        Ok(())
    });
}

#[test]
fn a_call_inside_an_exchange_on_one_rank_alone_ends_the_job() {
    for job in [Job::new(2), by_messages(2)] {
        assert_job_ends(job, &["ranks disagree", "gather"], |world| {
            let layout =
                Layout::new(&ProcessMesh::balanced(world, ["p"])?, 10, ["p"])?.with_halo(1);
            let (mut u, v) =
                (DistArray::<u8, _>::zeros(&layout)?, DistArray::<u8, _>::zeros(&layout)?);
            let inside = u.exchange_halo_while(|_| (world.rank() == 0).then(|| v.gather(0)))?;
            inside.unwrap_or_else(|| v.gather(0))?;
            Ok(())
        });
    }
}
