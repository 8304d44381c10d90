//! Whole-array reductions against a vectorised loop and a raw all-reduce, exact sums against the
//! `xsum` crate, and `migrate` against buckets and `MPI_Alltoallv`.

use crate::{
    collectives::raw_all_reduce,
    timing::{Contender, Step, only, race, say, summary},
};
use procmesh::{
    Comm, DistArray, Layout, ProcessMesh,
    bytemuck::{Pod, cast_slice, cast_slice_mut},
    mpi::{
        collective::SystemOperation,
        datatype::{Partition, PartitionMut},
        traits::*,
    },
    ndarray::{Dimension, Ix2},
};
use std::hint::black_box;
use xsum::{Xsum, XsumAuto};

const SIDES: [usize; 5] = [40, 130, 400, 1000, 2500];

pub fn run(world: &Comm) -> anyhow::Result<()> {
    let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
    say(
        world,
        format!("{:<44} {:>11} {:>11} {:>11}", "case", "theirs, µs", "ours, µs", "theirs/ours"),
    );
    let (mut plain, mut exact) = (Vec::new(), Vec::new());
    for (side, halo) in SIDES.into_iter().flat_map(|side| [(side, 0), (side, 1)]) {
        let layout = Layout::new(&mesh, [side, side], ["y", "x"])?.with_halo(halo);
        let case = Case { world, layout, name: format!("{side}², halo {halo}") };
        plain.extend(case.plain_reductions()?);
        exact.extend(case.exact_sums()?);
    }
    let migrations = [1, 30].map(|percent| migrate(&mesh, percent));
    say(world, format!("sum, dot, norm, min and max: {}", summary(&plain)));
    say(world, format!("exact sums: {}", summary(&exact)));
    say(world, format!("migrate: {}", summary(&migrations)));
    Ok(())
}

fn report(world: &Comm, name: &str, mut contenders: [Contender; 2]) -> f64 {
    let times = race(world, &mut contenders);
    let (theirs, ours) = (times[0], times[1]);
    say(world, format!("{name:<44} {theirs:>11.2} {ours:>11.2} {:>11.2}", theirs / ours));
    theirs / ours
}

struct Case<'a> {
    world: &'a Comm,
    layout: Layout<Ix2>,
    name: String,
}

impl Case<'_> {
    fn array<T: Pod>(&self, value: impl Fn(usize) -> T) -> procmesh::Result<DistArray<T, Ix2>> {
        DistArray::from_fn(&self.layout, |(i, j)| value((i * 7919 + j * 104_729) % 1009))
    }

    /// Times two ways to one number, which must agree.
    fn compare(&self, call: &str, theirs: impl Fn() -> f64, ours: impl Fn() -> f64) -> f64 {
        let (expected, found) = (theirs(), ours());
        assert!(
            (found - expected).abs() <= 1e-2 * expected.abs(),
            "{call}: {found}, not {expected}"
        );
        let contenders = [only(|| _ = black_box(theirs())), only(|| _ = black_box(ours()))];
        report(self.world, &format!("{call}, {}", self.name), contenders)
    }

    fn all_reduce<T: Equivalence + Copy>(&self, own: T, op: SystemOperation) -> T {
        let mut value = [own];
        raw_all_reduce(self.world, &mut value, op);
        value[0]
    }

    fn plain_reductions(&self) -> procmesh::Result<Vec<f64>> {
        let (mut ratios, sum) = (Vec::new(), SystemOperation::sum());
        macro_rules! floats {
            ($($type:ty)*) => {$(
                let a = self.array(|n| 1.0 + n as $type / 1009.0)?;
                let b = self.array(|n| 2.0 - n as $type / 1009.0)?;
                let name = |call| format!("{call} of {}", stringify!($type));
                let add = |x: $type, y: $type| x + y;
                ratios.push(self.compare(&name("sum"),
                    || self.all_reduce(in_lanes(&a, &a, 0.0, |x, _| x, add), sum).into(),
                    || a.sum().unwrap().into()));
                ratios.push(self.compare(&name("dot"),
                    || self.all_reduce(in_lanes(&a, &b, 0.0, |x, y| x * y, add), sum).into(),
                    || a.dot(&b).unwrap().into()));
                ratios.push(self.compare(&name("norm"),
                    || self.all_reduce(in_lanes(&a, &a, 0.0, |x, _| x * x, add), sum).sqrt().into(),
                    || a.norm().unwrap().into()));
                // As in ours, a NaN wins.
                let least = |x: $type, y: $type| if y < x || y.is_nan() { y } else { x };
                let most = |x: $type, y: $type| if y > x || y.is_nan() { y } else { x };
                let (min, max) = (SystemOperation::min(), SystemOperation::max());
                ratios.push(self.compare(&name("min"),
                    || self.all_reduce(in_lanes(&a, &a, <$type>::MAX, |x, _| x, least), min).into(),
                    || a.min().unwrap().unwrap().into()));
                ratios.push(self.compare(&name("max"),
                    || self.all_reduce(in_lanes(&a, &a, <$type>::MIN, |x, _| x, most), max).into(),
                    || a.max().unwrap().unwrap().into()));
            )*};
        }
        // By hand, integers are added in a type that is wide enough for these values.
        macro_rules! integers {
            ($($type:ty: $wide:ty),*) => {$(
                let a = DistArray::from_fn(&self.layout, |(i, j)| match (i, j) {
                    (0, 0) => 9,
                    _ => (1 - 2 * ((i + j) % 2) as $type) * 7,
                })?;
                let own = || vectorized(#[inline(always)] || {
                    rows(&a).map(|row| row.iter().map(|&x| x as $wide).sum::<$wide>()).sum::<$wide>()
                });
                ratios.push(self.compare(concat!("sum of ", stringify!($type)),
                    || self.all_reduce(own(), sum) as f64,
                    || a.sum().unwrap() as f64));
            )*};
        }
        floats!(f32 f64);
        integers!(i8: i32, i16: i32, i32: i64, i64: i64);
        Ok(ratios)
    }

    /// `xsum` cannot merge the ranks' sums, so it adds their rounded ones, which is not exact.
    fn exact_sums(&self) -> procmesh::Result<[f64; 3]> {
        let alike = self.array(|n| (n as f64).sin() + 0.3)?;
        let far_apart = self.array(|n| 1.3_f64.powi(n as i32 - 500))?;
        let total = |mut sum: XsumAuto| self.all_reduce(sum.sum(), SystemOperation::sum());
        let xsum = |array| {
            let mut sum = XsumAuto::new();
            rows(array).for_each(|row| sum.add_list(row));
            total(sum)
        };
        let xdot = || {
            let (mut sum, mut products) = (XsumAuto::new(), Vec::new());
            for part in rows(&alike).flat_map(|row| row.chunks(2048)) {
                products.clear();
                products.extend(part.iter().map(|x| x * x));
                sum.add_list(&products);
            }
            total(sum)
        };
        // Version 0.1.6 of `xsum` gets some of these sums wrong, so only its time counts.
        let time = |call: &str, theirs: &dyn Fn() -> f64, ours: &dyn Fn() -> f64| {
            let contenders = [only(|| _ = black_box(theirs())), only(|| _ = black_box(ours()))];
            report(self.world, &format!("{call}, {}", self.name), contenders)
        };
        Ok([
            time("sum_exact", &|| xsum(&alike), &|| alike.sum_exact().unwrap()),
            time("sum_exact, wide range", &|| xsum(&far_apart), &|| far_apart.sum_exact().unwrap()),
            time("dot_exact", &xdot, &|| alike.dot_exact(&alike).unwrap()),
        ])
    }
}

/// The whole block if it has no ghosts, and otherwise each of its rows.
#[inline(always)]
fn rows<T: Pod>(array: &DistArray<T, Ix2>) -> impl Iterator<Item = &[T]> {
    let (padded, (height, width)) = (array.padded(), array.layout().local_dim().into_pattern());
    let (stride, all) = (padded.ncols(), padded.to_slice().unwrap());
    let halo = (stride - width) / 2;
    let (count, len) = if halo == 0 { (1, all.len()) } else { (height, width) };
    (halo..halo + count).map(move |row| &all[row * stride + halo..][..len])
}

#[inline(always)]
fn in_lanes<T: Pod>(
    a: &DistArray<T, Ix2>,
    b: &DistArray<T, Ix2>,
    neutral: T,
    term: impl Fn(T, T) -> T,
    join: impl Fn(T, T) -> T,
) -> T {
    vectorized(
        #[inline(always)]
        || {
            let (mut lanes, mut rest) = ([neutral; 32], neutral);
            for (a, b) in rows(a).zip(rows(b)) {
                let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
                for (a, b) in a.iter().zip(b) {
                    for lane in 0..32 {
                        lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
                    }
                }
                let terms = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b));
                rest = join(rest, terms.fold(neutral, &join));
            }
            lanes.into_iter().fold(rest, &join)
        },
    )
}

/// Gives the hand-written loops the same instructions as ours.
#[inline(always)]
fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// A position, in cells, and a velocity.
type Particle = [f64; 4];

/// 10⁶ particles in all, in strips, of which `percent` have crossed into an adjacent one.
fn migrate(mesh: &ProcessMesh, percent: u32) -> f64 {
    const STRIP: usize = 128;
    let (world, line) = (mesh.parent(), mesh.flatten(["y", "x"], "p").unwrap());
    let (rank, size) = (world.rank(), world.size());
    let cells = Layout::new(&line, [STRIP * size, STRIP], [Some("p"), None]).unwrap();
    let cells = cells.with_periodic([true, true]);
    let mut rng = fastrand::Rng::with_seed(rank as u64);
    let new_particle = |_| {
        let step = if rng.u32(..100) < percent { [1, size - 1][rng.usize(..2)] } else { 0 };
        let y = ((rank + step) % size * STRIP + rng.usize(..STRIP)) as f64;
        [y, rng.usize(..STRIP) as f64, rng.f64(), rng.f64()]
    };
    let start: Vec<Particle> = (0..1_000_000 / size).map(new_particle).collect();
    let owner = |particle: &Particle| particle[0] as isize as usize / STRIP;

    // The buckets keep their memory, and the particles that stay are not sent.
    let (mut buckets, mut sent) = (vec![Vec::<Particle>::new(); size], Vec::<Particle>::new());
    let mut by_hand = |particles: &mut Vec<Particle>| {
        particles.retain(|particle| {
            let to = owner(particle);
            if to != rank {
                buckets[to].push(*particle);
            }
            to == rank
        });
        let counts: Vec<i32> = buckets.iter().map(|bucket| 4 * bucket.len() as i32).collect();
        let mut arriving = vec![0; size];
        world.as_mpi().all_to_all_into(&counts, &mut arriving);
        sent.clear();
        buckets.iter_mut().for_each(|bucket| sent.append(bucket));
        let offsets =
            |counts: &[i32]| (0..size).map(|to| counts[..to].iter().sum()).collect::<Vec<i32>>();
        let kept = particles.len();
        particles.resize(kept + arriving.iter().sum::<i32>() as usize / 4, [0.0; 4]);
        let room = cast_slice_mut::<_, f64>(&mut particles[kept..]);
        world.as_mpi().all_to_all_varcount_into(
            &Partition::new(cast_slice::<_, f64>(&sent), &counts[..], offsets(&counts)),
            &mut PartitionMut::new(room, &arriving[..], offsets(&arriving)),
        );
    };
    let mut ours = |particles: &mut Vec<Particle>| {
        cells.migrate(particles, |particle| [particle[0] as isize, particle[1] as isize]).unwrap()
    };
    let (start, ways) = (&start, [&mut by_hand as &mut dyn FnMut(&mut Vec<Particle>), &mut ours]);
    let contenders = ways.map(|way| -> Contender {
        let mut particles = Vec::new();
        Box::new(move |step| match step {
            Step::Prepare(_) => particles.clone_from(start),
            Step::Run => way(&mut particles),
            Step::Check(_) => {
                assert!(particles.iter().all(|particle| owner(particle) == rank));
                let total = world.all_reduce(particles.len(), procmesh::Sum).unwrap();
                assert_eq!(total, start.len() * size);
            }
        })
    });
    report(world, &format!("migrate, {percent}% of 10⁶ leaving"), contenders)
}
