//! A newcomer's mistakes. ci/package.sh checks that the compiler's error for each line names the way
//! out that its comment gives.

use procmesh::{Comm, DistArray, Layout, Max, Sum, ndarray::Ix1, num_complex::Complex};

#[derive(Clone, Copy)]
struct Settings {
    rate: f64,
}

fn mistakes(world: &Comm, layout: &Layout<Ix1>) -> procmesh::Result<()> {
    world.broadcast_value(Settings { rate: 0.1 }, 0)?; // bytemuck(crate = "procmesh::bytemuck")
    world.send(String::new(), 0)?; // send_object
    world.send_slice(&vec![true], 0)?; // procmesh::Element
    world.broadcast(&mut 1.0, 0)?; // broadcast_value
    world.all_reduce(Complex::new(1.0, 0.0), Max)?; // Combine
    world.all_reduce(1_u128, Sum)?; // Combine
    world.all_reduce(1.0, |a: f64, b: f64| a + b)?; // Combine
    DistArray::<bool, _>::zeros(layout)?; // `bool` as `u8`
    DistArray::from_fn(layout, |_| (1, 2))?; // a tuple as an array
    DistArray::<u128, _>::zeros(layout)?.sum()?; // Combine
    DistArray::<u128, _>::zeros(layout)?.write_npy("a.npy")?; // files hold numbers
    DistArray::<u128, _>::zeros(layout)?.norm()?; // fold
    Ok(())
}

fn main() {}
