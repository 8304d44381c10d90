//! A sum of floats with no rounding: a fixed-point number wide enough for every `f64`.

use super::{
    number::{Real, power_of_two},
    pairwise::in_lanes,
};
use bytemuck::{Pod, Zeroable};

/// Enough for the 2098 bits that an `f64` can set, and for the carries of any number of terms.
const DIGITS: usize = 68;
const DIGIT_BITS: usize = 32;
const EXPONENT_OF_INFINITY: u32 = 2047;
const FRACTION_BITS: u32 = 52;
/// One for each sign and exponent.
const BINS: usize = 4096;

/// An [`Accumulator`] whose carries are done, so that its digits are short.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Packed {
    digits: [i64; DIGITS],
    not_finite: f64,
}

pub struct Accumulator {
    /// Digit `i` counts units of 2^(32 i - 1074). Each has room to put off its carry.
    digits: [i128; DIGITS],
    /// The ordinary sum of the infinities and NaNs.
    not_finite: f64,
    /// Sums of mantissas by sign and exponent, which are not in `digits` yet. They are quicker to add
    /// to, but worth setting up only for many values.
    bins: Vec<u64>,
}

impl Accumulator {
    /// The most values for one [`add_all`](Self::add_all).
    pub const GROUP: usize = 1024;

    pub fn new() -> Self {
        Self { digits: [0; DIGITS], not_finite: 0.0, bins: Vec::new() }
    }

    /// Adds `units` of the last place of the values in a bin.
    #[inline]
    fn add_units(&mut self, bin: usize, units: i128) {
        let signed = if bin >= BINS / 2 { -units } else { units };
        // Subnormal numbers have the last place of the least normal ones.
        let position = (bin % (BINS / 2)).saturating_sub(1);
        self.digits[position / DIGIT_BITS] += signed * (1 << (position % DIGIT_BITS));
    }

    #[inline]
    fn add(&mut self, value: f64) {
        if value.is_finite() {
            let (bin, mantissa) = split(value);
            self.add_units(bin, (mantissa as i64).into());
        } else {
            self.not_finite += value;
        }
    }

    fn add_to_bins(&mut self, values: &[f64]) {
        let mut all = std::mem::take(&mut self.bins);
        all.resize(BINS, 0);
        let bins = &mut all[..BINS];
        for &value in values {
            if exponent(value) == EXPONENT_OF_INFINITY {
                self.not_finite += value;
                continue;
            }
            let (bin, mantissa) = split(value);
            let (sum, has_wrapped) = bins[bin].overflowing_add(mantissa);
            bins[bin] = sum;
            if has_wrapped {
                self.add_units(bin, 1 << u64::BITS);
            }
        }
        self.bins = all;
    }

    #[inline]
    pub fn add_all(&mut self, values: &[f64]) {
        assert!(values.len() <= Self::GROUP);
        match (!values.is_empty()).then(|| as_two_sums(values)).flatten() {
            Some(sums) => sums.into_iter().for_each(|sum| self.add(sum)),
            None if values.len() == Self::GROUP => self.add_to_bins(values),
            None => values.iter().for_each(|&value| self.add(value)),
        }
    }

    /// The form in which sums travel between ranks.
    pub fn pack(mut self) -> Packed {
        let bins = std::mem::take(&mut self.bins).into_iter().enumerate();
        bins.filter(|&(_, sum)| sum != 0).for_each(|(bin, sum)| self.add_units(bin, sum.into()));
        Packed { digits: carried(self.digits), not_finite: self.not_finite }
    }
}

impl Packed {
    pub fn join(self, other: Self) -> Self {
        let (mut digits, others) = (self.digits, other.digits);
        digits.iter_mut().zip(others).for_each(|(digit, other)| *digit += other);
        Self { digits, not_finite: self.not_finite + other.not_finite }
    }

    /// The nearest `R`, and of two the even one.
    pub fn round<R: Real>(self) -> R {
        let Self { digits, not_finite } = self;
        if not_finite != 0.0 {
            // The bits of a NaN would depend on the order of the terms.
            return R::from_f64(if not_finite.is_nan() { f64::NAN } else { not_finite });
        }
        let (mut digits, mut sign) = (carried(digits.map(i128::from)), 1.0);
        if digits[DIGITS - 1] < 0 {
            (digits, sign) = (carried(digits.map(|digit| -i128::from(digit))), -1.0);
        }
        // Three digits hold more bits than any float. The rest only matter for breaking a tie.
        let lowest = digits.iter().rposition(|&digit| digit != 0).unwrap_or(0).saturating_sub(2);
        let append = |upper: u128, &digit: &i64| upper << DIGIT_BITS | digit as u128;
        let leading = digits[lowest..lowest + 3].iter().rev().fold(0, append);
        let has_more = digits[..lowest].iter().any(|&digit| digit != 0);
        // The unit of the lowest digit may be too small for a normal float, but its root is not.
        let root_of_unit = power_of_two(((lowest * DIGIT_BITS) as i32 - 1074) / 2);
        R::from_f64(sign * R::round(leading | u128::from(has_more)) * root_of_unit * root_of_unit)
    }
}

/// The same number with every digit within `0..2^32`, but for the last, which has the sign.
fn carried(digits: [i128; DIGITS]) -> [i64; DIGITS] {
    let mut carry = 0;
    let mut digits = digits.map(|digit| {
        let sum = digit + carry;
        carry = sum >> DIGIT_BITS;
        i64::from(sum as u32)
    });
    digits[DIGITS - 1] += (carry as i64) << DIGIT_BITS;
    digits
}

#[inline(always)]
fn exponent(value: f64) -> u32 {
    (value.to_bits() >> FRACTION_BITS) as u32 & EXPONENT_OF_INFINITY
}

/// The bin of a finite value, and its mantissa.
#[inline(always)]
fn split(value: f64) -> (usize, u64) {
    let (bits, leading_one) = (value.to_bits(), u64::from(exponent(value) > 0) << FRACTION_BITS);
    ((bits >> FRACTION_BITS) as usize, leading_one + bits % (1 << FRACTION_BITS))
}

/// Two floats whose sum is exactly that of 1 to 1024 values, if those are of like size.
///
/// Adding a large number and taking it away again cuts each value at the same bit. The upper parts
/// have at most 42 bits, and so do the lower ones if the exponents differ by at most 32. So neither
/// sum rounds, in any order, and both can be taken in vectors.
fn as_two_sums(values: &[f64]) -> Option<[f64; 2]> {
    // Values of many sizes mostly show in the first few.
    greatest_of_like_exponents(&values[..values.len().min(8)])?;
    let greatest = greatest_of_like_exponents(values)?;
    let (batch, add) = (&[[values]], |a, b| a + b);
    let large = 1.5 * power_of_two(greatest as i32 + 11 - 1023);
    let upper = move |x: f64| (x + large) - large;
    Some([in_lanes(batch, move |[x]| upper(x), add), in_lanes(batch, move |[x]| x - upper(x), add)])
}

/// The greatest exponent, if the others are close enough to it for [`as_two_sums`]. This may overlook a
/// NaN, which then shows in the sums.
fn greatest_of_like_exponents(values: &[f64]) -> Option<u32> {
    let greatest = in_lanes(&[[values]], |[x]| x.abs(), |a, b| if a > b { a } else { b });
    let unless_zero = |[x]: [f64; 1]| if x == 0.0 { f64::INFINITY } else { x.abs() };
    let least = in_lanes(&[[values]], unless_zero, |a, b| if a < b { a } else { b });
    let (least, greatest) = (exponent(least), exponent(greatest));
    (greatest <= least + 32 && greatest + 11 < EXPONENT_OF_INFINITY).then_some(greatest)
}
