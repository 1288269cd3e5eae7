//! A sum of doubles that values can leave again without a trace: 1e16 + 1 - 1e16 is 1. After Shewchuk,
//! "Adaptive Precision Floating-Point Arithmetic and Fast Robust Geometric Predicates".

use smallvec::SmallVec;

/// Values of this size are summed apart, scaled down, so that no sum on the way overflows.
const HUGE: f64 = f64::from_bits((1023 + 900) << 52);

#[derive(Clone, Default)]
pub(super) struct ExactSum {
    ordinary: Expansion,
    huge: Expansion,
    /// How many are infinity, minus infinity and NaN.
    unusual: [i64; 3],
}

/// Doubles whose bits do not overlap, the smallest first.
#[derive(Clone, Default)]
struct Expansion(SmallVec<f64, 2>);

impl Expansion {
    fn add(&mut self, mut value: f64) {
        self.0.retain_mut(|part| {
            let sum = value + *part;
            let theirs = sum - value;
            (value, *part) = (sum, (value - (sum - theirs)) + (*part - theirs));
            *part != 0.0
        });
        self.0.extend((value != 0.0).then_some(value));
    }

    /// Rounded once, so that it does not depend on the order in which values came.
    fn total(&self) -> f64 {
        let (mut parts, mut sum) = (self.0.iter().rev(), 0.0);
        while let Some(part) = parts.next() {
            let rounded: f64 = sum + part;
            let lost = part - (rounded - sum);
            sum = rounded;
            if lost != 0.0 {
                // At a tie, what is left decides the direction.
                let leans_on = parts
                    .next()
                    .is_some_and(|next| (*next < 0.0) == (lost < 0.0));
                return if leans_on && (sum + lost * 2.0) - sum == lost * 2.0 {
                    sum + lost * 2.0
                } else {
                    sum
                };
            }
        }
        sum
    }
}

impl ExactSum {
    pub fn add(&mut self, value: f64, times: i64) {
        if !value.is_finite() {
            return self.unusual[if value.is_nan() {
                2
            } else {
                usize::from(value < 0.0)
            }] += times;
        }
        let (sum, value) = if value.abs() < HUGE {
            (&mut self.ordinary, value)
        } else {
            (&mut self.huge, value / HUGE)
        };
        let product = value * times as f64;
        sum.add(product);
        if times.abs() > 1 {
            sum.add(value.mul_add(times as f64, -product));
        }
    }

    pub fn total(&self) -> f64 {
        let unusual = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN]
            .into_iter()
            .zip(self.unusual)
            .filter(|&(_, count)| count != 0);
        unusual.fold(
            self.ordinary.total() + self.huge.total() * HUGE,
            |sum, (value, _)| sum + value,
        )
    }
}
