//! The index through which ParaView and VisIt open a folder of steps as a time series.

use super::manifest::{ArrayEntry, Manifest, file_name};
use crate::encoding::Tree;
use crate::files::{
    element::Kind,
    npy::{header_for, parse_descr},
    output::Grid,
};
use std::collections::BTreeMap;

pub const INDEX: &str = "index.xdmf";

/// One step, as far as a viewer cares.
pub struct Frame {
    step: u64,
    time: Option<f64>,
    /// The XML of its arrays, by that of their grid. Arrays of one shape and place share one.
    by_grid: BTreeMap<String, String>,
}

impl Frame {
    pub fn new(step: u64, folder_name: &str, manifest: &Manifest) -> Self {
        let mut by_grid = BTreeMap::<String, String>::new();
        for (name, array) in &manifest.arrays {
            if let Some(attribute) = attribute(folder_name, name, array) {
                *by_grid.entry(geometry(array)).or_default() += &attribute;
            }
        }
        let time =
            manifest.values.get("time").and_then(Tree::as_f64).filter(|time| time.is_finite());
        Self { step, time, by_grid }
    }
}

/// The steps are in rising order. Unless their times rise too, their numbers stand for the times.
pub fn index_of(frames: &[&Frame]) -> String {
    let times: Option<Vec<f64>> = frames.iter().map(|frame| frame.time).collect();
    let times = times.filter(|times| times.is_sorted_by(|earlier, later| earlier < later));
    let mut text = String::from(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Xdmf Version=\"2.0\"><Domain>\n",
    );
    text += "<Grid Name=\"steps\" GridType=\"Collection\" CollectionType=\"Temporal\">\n";
    for (index, frame) in frames.iter().enumerate() {
        let time = times.as_ref().map_or(frame.step as f64, |times| times[index]);
        text += &grids_of(frame, &format!("<Time Value=\"{time:?}\"/>\n"));
    }
    text + "</Grid>\n</Domain></Xdmf>\n"
}

fn grids_of(Frame { by_grid, .. }: &Frame, time: &str) -> String {
    let uniform = |name: &str, time: &str, (geometry, attributes): (&String, &String)| {
        format!(
            "<Grid Name=\"{name}\" GridType=\"Uniform\">\n{time}{geometry}{attributes}</Grid>\n"
        )
    };
    if by_grid.len() <= 1 {
        return by_grid.iter().map(|grid| uniform("arrays", time, grid)).collect();
    }
    let grids =
        by_grid.iter().enumerate().map(|(index, grid)| uniform(&format!("grid {index}"), "", grid));
    let grids: String = grids.collect();
    format!(
        "<Grid Name=\"arrays\" GridType=\"Collection\" CollectionType=\"Spatial\">\n{time}{grids}</Grid>\n"
    )
}

/// Viewers turn a grid of two axes on its side, so each gets three. The last is x.
fn in_three_axes<T: ToString>(values: &[T], filler: &str) -> String {
    let fillers = (values.len()..3).map(|_| filler.to_string());
    fillers.chain(values.iter().map(T::to_string)).collect::<Vec<_>>().join(" ")
}

fn geometry(array: &ArrayEntry) -> String {
    let Grid { origin, spacing } = array.grid.clone().unwrap_or_default();
    let shape = in_three_axes(&array.shape[..array.axes], "1");
    let item = |values| {
        format!("<DataItem Dimensions=\"3\" Precision=\"8\" Format=\"XML\">{values}</DataItem>")
    };
    let (origin, spacing) = (item(in_three_axes(&origin, "0")), item(in_three_axes(&spacing, "1")));
    format!(
        "<Topology TopologyType=\"3DCoRectMesh\" Dimensions=\"{shape}\"/>\n\
         <Geometry GeometryType=\"ORIGIN_DXDYDZ\">{origin}{spacing}</Geometry>\n"
    )
}

/// `None` for an array that XDMF cannot describe.
fn attribute(folder_name: &str, name: &str, array: &ArrayEntry) -> Option<String> {
    let (dtype, _) = parse_descr(&array.dtype)?;
    let (shape, components) = array.shape.split_at(array.axes);
    let number_type = match (dtype.kind, dtype.size) {
        _ if !(1..=3).contains(&shape.len()) || array.shape.contains(&0) => return None,
        (Kind::Float | Kind::Complex, 4..) => "Float",
        (Kind::Int, 1) => "Char",
        (Kind::Uint, 1) => "UChar",
        (Kind::Int, 2) => "Short",
        (Kind::Uint, 2) => "UShort",
        (Kind::Uint, 4) => "UInt",
        // Readers lack an unsigned type of 64 bits.
        (Kind::Int | Kind::Uint, _) => "Int",
        _ => return None,
    };
    let components = components.iter().product::<usize>() * dtype.size / dtype.part_size();
    let (kind, last_axis) = match components {
        1 => ("Scalar", String::new()),
        9 => ("Tensor", " 9".into()),
        _ => ("Vector", format!(" {components}")),
    };
    let (name, file) = (escaped(name), file_name(name).ok()?);
    let (shape, size) = (in_three_axes(shape, "1"), dtype.part_size());
    let (seek, order) = (
        header_for(dtype, &array.shape).len(),
        if array.dtype.starts_with('>') { "Big" } else { "Little" },
    );
    Some(format!(
        "<Attribute Name=\"{name}\" AttributeType=\"{kind}\" Center=\"Node\">\
         <DataItem Format=\"Binary\" Seek=\"{seek}\" Endian=\"{order}\" NumberType=\"{number_type}\" \
         Precision=\"{size}\" Dimensions=\"{shape}{last_axis}\">{folder_name}/{file}</DataItem>\
         </Attribute>\n"
    ))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
