//! What a call asks for.

/// Which of the frequent itemsets are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    All,
    /// Those with no superset of the same count.
    Closed,
    /// Those with no frequent superset.
    Maximal,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Threshold {
    Count(u64),
    Support(f64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Question {
    pub threshold: Threshold,
    pub kind: Kind,
    pub max_size: usize,
    /// Set if the answer is rules.
    pub min_confidence: Option<f64>,
}

/// A question about a known number of baskets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    pub min_count: u32,
    pub kind: Kind,
    pub max_size: usize,
}

/// A support or a confidence, as SQL would compute it.
#[inline]
pub(crate) fn share(part: u32, whole: u32) -> f64 {
    f64::from(part) / f64::from(whole)
}

impl Question {
    pub fn goal(&self, baskets: u32) -> Goal {
        let min_count = match self.threshold {
            Threshold::Count(count) => count.try_into().unwrap_or(u32::MAX),
            Threshold::Support(support) => {
                // The product may be a rounding too high, as 0.56 * 25 is, so the division decides.
                let near = (support * f64::from(baskets)) as u32;
                (near.saturating_sub(1).max(1)..=baskets)
                    .find(|&count| share(count, baskets) >= support)
                    .unwrap_or(u32::MAX)
            }
        };
        Goal {
            min_count,
            kind: self.kind,
            max_size: self.max_size,
        }
    }
}
