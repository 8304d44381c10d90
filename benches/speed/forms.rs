//! The forms that users reach first, each against the fastest way to the same result.

use crate::timing::{Contender, only, race, say};
use procmesh::{
    Comm, DistArray, Layout, ProcessMesh, Sum,
    ndarray::{Array2, ArrayD, ShapeBuilder},
};
use std::hint::black_box;

pub fn run(world: &Comm) -> anyhow::Result<()> {
    let mesh = ProcessMesh::balanced(world, ["p"])?;
    say(
        world,
        format!(
            "{:<6} {:<34} {:>10}   {:<26} {:>10} {:>6}",
            "side", "form", "µs", "against", "µs", "ratio"
        ),
    );
    for len in [60, 700, 3000] {
        let (splits, value) = ([None, Some("p")], |(i, j)| (i + 2 * j) as f64);
        let (columns, rows) = (
            Layout::new(&mesh, [len, len], splits)?,
            Layout::new(&mesh, [len, len], [Some("p"), None])?,
        );
        let dynamic = Layout::new(&mesh, &[len, len][..], splits)?;
        let (array, dynamic_array) = (
            DistArray::from_fn(&columns, value)?,
            DistArray::from_fn(&dynamic, |index| value((index[0], index[1])))?,
        );
        let own = array.local().to_owned();
        let compare = |name: &str, form: Contender, other_name: &str, other: Contender| {
            let times = race(world, &mut [form, other]);
            say(
                world,
                format!(
                    "{len:<6} {name:<34} {:>10.2}   {other_name:<26} {:>10.2} {:>6.2}",
                    times[0],
                    times[1],
                    times[0] / times[1]
                ),
            );
        };
        let gather_into = || {
            let (array, mut whole) = (&array, Array2::zeros((len, len)));
            only(move || array.gather_into(Some(whole.view_mut()), 0).unwrap())
        };
        let (mut dynamic_whole, mut moved) =
            (ArrayD::zeros(&[len, len][..]), DistArray::zeros(&rows)?);
        let serial = || only(|| drop(black_box(Array2::from_shape_fn(columns.local_dim(), value))));

        compare(
            "gather, to a new array",
            only(|| drop(array.gather(0).unwrap())),
            "gather_into",
            gather_into(),
        );
        compare(
            "Layout::gather of a view",
            only(|| drop(columns.gather(own.view(), 0).unwrap())),
            "gather_into",
            gather_into(),
        );
        compare(
            "the same with a new layout",
            only(|| {
                drop(Layout::new(&mesh, [len, len], splits).unwrap().gather(own.view(), 0).unwrap())
            }),
            "gather_into",
            gather_into(),
        );
        compare(
            "gather_into with IxDyn",
            only(|| dynamic_array.gather_into(Some(dynamic_whole.view_mut()), 0).unwrap()),
            "gather_into",
            gather_into(),
        );
        compare(
            "redistribute, to a new array",
            only(|| drop(array.redistribute(&rows).unwrap())),
            "redistribute_into",
            only(|| array.redistribute_into(&mut moved).unwrap()),
        );
        let [mut plain, mut turned] =
            [false, true].map(|is_turned| Array2::zeros(rows.local_dim().set_f(is_turned)));
        compare(
            "redistribute to a transposed view",
            only(|| columns.redistribute_into(own.view(), &rows, turned.view_mut()).unwrap()),
            "to a row-major one",
            only(|| columns.redistribute_into(own.view(), &rows, plain.view_mut()).unwrap()),
        );
        compare(
            "from_fn",
            only(|| drop(black_box(DistArray::from_fn(&columns, value).unwrap()))),
            "Array2::from_shape_fn",
            serial(),
        );
        let by_index = |index: procmesh::ndarray::IxDyn| value((index[0], index[1]));
        let serial_dynamic =
            only(|| drop(black_box(ArrayD::from_shape_fn(dynamic.local_dim(), by_index))));
        compare(
            "from_fn with IxDyn",
            only(|| drop(black_box(DistArray::from_fn(&dynamic, by_index).unwrap()))),
            "ArrayD::from_shape_fn",
            serial_dynamic,
        );
        let weigh = |((i, j), cell): ((usize, usize), &f64)| (i ^ j) + *cell as usize;
        compare(
            "indexed_iter",
            only(|| _ = black_box(array.indexed_iter().map(weigh).sum::<usize>())),
            "ndarray's",
            only(|| _ = black_box(own.indexed_iter().map(weigh).sum::<usize>())),
        );
        compare(
            "sum",
            only(|| _ = black_box(array.sum().unwrap())),
            "ndarray's, and all_reduce",
            only(|| _ = black_box(world.all_reduce(own.sum(), Sum).unwrap())),
        );
    }
    Ok(())
}
