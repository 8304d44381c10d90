//! Trains a two-layer network on a data-parallel × tensor-parallel mesh, and compares it with the
//! same training on one rank. `dp` splits the samples, and `tp` the hidden units.
//!
//! A product over a split axis leaves a partial sum on each rank of that mesh dimension. Those are
//! an array's replicas, and `reduce_replicas` adds them.

use anyhow::ensure;
use procmesh::ndarray::{Array2, ArrayView2};
use procmesh::{DistArray, Layout, ProcessMesh, Sum};

const SAMPLES: usize = 30;
const INPUTS: usize = 4;
const HIDDEN: usize = 11;
const OUTPUTS: usize = 2;
const STEPS: usize = 60;
const RATE: f64 = 0.2 / SAMPLES as f64;

fn input((sample, feature): (usize, usize)) -> f64 {
    (0.7 * (sample * (feature + 1)) as f64).sin()
}

fn target((sample, output): (usize, usize)) -> f64 {
    (input((sample, output)) - input((sample, output + 2))).tanh()
}

fn first_weight((row, column): (usize, usize)) -> f64 {
    0.5 * ((1 + row * row + 7 * column * (row + 1)) as f64).cos()
}

fn main() -> std::process::ExitCode {
    procmesh::run(|world| {
        let mesh = ProcessMesh::balanced(world, ["dp", "tp"])?;
        let layout = |shape: [usize; 2], splits| Layout::new(&mesh, shape, splits);
        let inputs = layout([SAMPLES, INPUTS], [Some("dp"), None])?;
        let outputs = layout([SAMPLES, OUTPUTS], [Some("dp"), None])?;
        let first = layout([INPUTS, HIDDEN], [None, Some("tp")])?;
        let second = layout([HIDDEN, OUTPUTS], [Some("tp"), None])?;

        let (x, y) = (DistArray::from_fn(&inputs, input)?, DistArray::from_fn(&outputs, target)?);
        let mut w1 = DistArray::from_fn(&first, first_weight)?;
        let mut w2 = DistArray::from_fn(&second, first_weight)?;
        let mut losses = Vec::new();
        for _ in 0..STEPS {
            // Each rank's hidden units give a part of the prediction.
            let hidden = x.local().dot(&w1.local()).mapv(f64::tanh);
            let part = hidden.dot(&w2.local());
            let error = outputs.reduce_replicas(part.view(), Sum, &outputs)? - y.local();
            losses.push(outputs.dot(error.view(), error.view())? / SAMPLES as f64);

            // Each rank's samples give a part of the gradients. The second layer's are added while
            // the first layer's are worked out.
            let mut g2 = hidden.t().dot(&error);
            let back = || first_gradient(x.local(), &hidden, w2.local(), &error);
            let g1 = mesh.comm_along("dp")?.all_reduce_while(&mut g2, Sum, back)?;
            w1.local_mut().scaled_add(-RATE, &first.reduce_replicas(g1.view(), Sum, &first)?);
            w2.local_mut().scaled_add(-RATE, &g2);
        }

        if let (Some(w1), Some(w2)) = (w1.gather(0)?, w2.gather(0)?) {
            let [serial1, serial2] = train_serially();
            let differences = (w1 - serial1).into_iter().chain(w2 - serial2);
            let distance =
                differences.map(|difference| difference * difference).sum::<f64>().sqrt();
            println!("mesh: {:?}", mesh.shape());
            println!("first loss: {:.6}\nlast loss: {:.6}", losses[0], losses[STEPS - 1]);
            println!("distance from the serial weights: {distance:.1e}");
            ensure!(distance < 1e-12, "the weights differ from the serial ones");
        }
        Ok(())
    })
}

/// The gradient of half the squared error, for the first layer's weights.
fn first_gradient(
    x: ArrayView2<f64>,
    hidden: &Array2<f64>,
    w2: ArrayView2<f64>,
    error: &Array2<f64>,
) -> Array2<f64> {
    let hidden_error = error.dot(&w2.t()) * hidden.mapv(|h| 1.0 - h * h);
    x.t().dot(&hidden_error)
}

fn train_serially() -> [Array2<f64>; 2] {
    let x = Array2::from_shape_fn((SAMPLES, INPUTS), input);
    let y = Array2::from_shape_fn((SAMPLES, OUTPUTS), target);
    let mut w1 = Array2::from_shape_fn((INPUTS, HIDDEN), first_weight);
    let mut w2 = Array2::from_shape_fn((HIDDEN, OUTPUTS), first_weight);
    for _ in 0..STEPS {
        let hidden = x.dot(&w1).mapv(f64::tanh);
        let error = hidden.dot(&w2) - &y;
        w1.scaled_add(-RATE, &first_gradient(x.view(), &hidden, w2.view(), &error));
        w2.scaled_add(-RATE, &hidden.t().dot(&error));
    }
    [w1, w2]
}
