//! The monitor, and the miss-ratio and utilisation controllers. Their one output is the share of the cores that
//! admission may count on.

use std::collections::VecDeque;

/// Well under the 2% that is aimed at, since the onset of an overload adds to it.
const TARGET_MISS_RATIO: f64 = 0.005;
const TARGET_UTILISATION: f64 = 0.95;
const MISS_GAIN: f64 = 12.0;
const UTILISATION_GAIN: f64 = 2.0;
/// The bound changes by a factor, so that the gains do not depend on how wrong the estimates are.
const STEPS: (f64, f64) = (-0.5, 0.25);
const LEAST_BOUND: f64 = 0.05;

/// A window lasts from the shorter time to the longer, and ends between them once so many statements have.
const WINDOW_SECONDS: (f64, f64) = (0.25, 2.0);
const ENDINGS_IN_WINDOW: u64 = 20;
const WINDOWS_KEPT: usize = 240;

/// What statements with a deadline met with during some time. It is a row of `system.scheduler`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Window {
    /// On the wall clock, in microseconds.
    pub started_at: i64,
    pub seconds: f64,
    pub admitted: u64,
    pub refused: u64,
    pub on_time: u64,
    pub missed: u64,
    pub utilisation: f64,
    pub bound: f64,
    pub freshness: Option<f64>,
}

impl Window {
    pub fn miss_ratio(&self) -> f64 {
        self.missed as f64 / (self.missed + self.on_time).max(1) as f64
    }
}

pub(super) struct Control {
    pub open: Window,
    pub closed: VecDeque<Window>,
}

impl Control {
    pub fn new(started_at: i64) -> Self {
        Self {
            open: Window {
                started_at,
                bound: 1.0,
                ..Window::default()
            },
            closed: VecDeque::new(),
        }
    }

    /// Takes the open window's length so far, and the time that an average core has spent on deadlines in it.
    /// Returns whether that closed it.
    pub fn observe(&mut self, seconds: f64, busy_seconds: f64) -> bool {
        let window = &mut self.open;
        (window.seconds, window.utilisation) = (
            seconds,
            (busy_seconds / seconds.max(f64::MIN_POSITIVE)).min(1.0),
        );
        let is_full = window.on_time + window.missed >= ENDINGS_IN_WINDOW;
        if seconds
            < if is_full {
                WINDOW_SECONDS.0
            } else {
                WINDOW_SECONDS.1
            }
        {
            return false;
        }
        // Misses say nothing until there is overload, and utilisation nothing during it.
        let step = (MISS_GAIN * (TARGET_MISS_RATIO - window.miss_ratio()))
            .min(UTILISATION_GAIN * (TARGET_UTILISATION - window.utilisation));
        // Nobody looks while nothing arrives, so a long window stands for several.
        let windows = if step > 0.0 {
            (seconds / WINDOW_SECONDS.1).max(1.0)
        } else {
            1.0
        };
        let next = Window {
            started_at: window.started_at + (seconds * 1e6) as i64,
            bound: (window.bound * (step.clamp(STEPS.0, STEPS.1) * windows).exp())
                .clamp(LEAST_BOUND, 1.0),
            freshness: window.freshness,
            ..Window::default()
        };
        let ended = std::mem::replace(window, next);
        if ended.admitted + ended.refused + ended.on_time + ended.missed > 0 {
            self.closed.push_back(ended);
            self.closed
                .drain(..self.closed.len().saturating_sub(WINDOWS_KEPT));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_settles_where_misses_are_few_and_recovers_when_the_load_is_gone() {
        let mut control = Control::new(0);
        // Costs are three times their estimates, so all that is admitted above a third is missed.
        for _ in 0..40 {
            let load = 3.0 * control.open.bound;
            (control.open.on_time, control.open.missed) = (
                (1000.0 * load.min(1.0)) as u64,
                (1000.0 * (load - 1.0)) as u64,
            );
            assert!(control.observe(0.25, 0.25 * load.min(1.0)));
        }
        let last = control.closed.back().unwrap();
        assert!(
            last.miss_ratio() <= 0.02 && last.utilisation > 0.9,
            "{last:?}"
        );
        assert!(!control.observe(1.0, 0.0));
        assert!(control.observe(60.0, 0.0));
        assert_eq!(control.open.bound, 1.0);
    }
}
