//! The nearest neighbours of probes, among rows that come and go.
//!
//! Each probe is filed with the box that reaches its farthest neighbour. Only a change inside that box
//! can change who its neighbours are.

use super::grid::{Entry, Grid, Window};
use super::key::Key;
use super::matcher::{Decoded, decode};
use super::{KeyOf, NearestTest};
use crate::relation::{Item, Metric, Slot};

/// Rows that may be neighbours, and the probes that watch them.
pub struct Neighbours {
    on_earth: bool,
    k: usize,
    rows: Grid,
    decoded: Decoded,
    probes: Grid,
    /// For each probe's slot, the box that it is filed with.
    watched: Vec<Option<Window>>,
}

impl Neighbours {
    /// With no rows.
    pub fn new(test: &NearestTest) -> Self {
        Self {
            on_earth: test.metric != Metric::Plane,
            k: test.k,
            rows: Grid::default(),
            decoded: Decoded::default(),
            probes: Grid::default(),
            watched: Vec::new(),
        }
    }

    fn window(&self, item: Item, reach: f64) -> Option<Window> {
        (!item.bounds().is_empty()).then(|| match self.on_earth {
            true => Window::around(item.bounds_in(true).grown(reach + 1e-14)),
            false => Window::around(item.bounds().grown(reach).resized()),
        })
    }

    /// Adds or removes a row that may be a neighbour.
    pub fn set(&mut self, slot: u32, key: &[u8], is_present: bool) {
        let geometry = Key::new(key).geometry;
        let Some(window) = self.window(decode(geometry, &mut Slot::default()), 0.0) else {
            return;
        };
        if is_present {
            self.decoded.insert(slot, geometry);
            self.rows.insert(Entry {
                window,
                signature: 0,
                slot,
            });
        } else {
            self.decoded.remove(slot);
            self.rows.remove(&window, slot);
        }
    }

    /// Adds the probes whose neighbours may change if a row with this key comes or goes.
    pub fn watchers(&self, key: &[u8], probes: &mut Vec<u32>) {
        let window = self.window(decode(Key::new(key).geometry, &mut Slot::default()), 0.0);
        window.inspect(|window| self.probes.search(window, |entry| probes.push(entry.slot)));
    }

    /// Stops a probe from watching.
    pub fn unwatch(&mut self, probe: u32) {
        if let Some(window) = self.watched.get_mut(probe as usize).and_then(Option::take) {
            self.probes.remove(&window, probe);
        }
    }

    /// The slots of a probe's k nearest rows, the nearest first, which it watches from now on.
    pub fn watch<'a>(&mut self, probe: u32, key: &[u8], rows: KeyOf<'a>) -> Vec<u32> {
        self.unwatch(probe);
        let (mut own, mut scratch, mut found) = (Slot::default(), Slot::default(), Vec::new());
        let item = decode(Key::new(key).geometry, &mut own);
        let mut reach = self
            .rows
            .spacing()
            .map_or(f64::MAX, |spacing| spacing / 2.0);
        while let Some(window) = self.window(item, reach) {
            found.clear();
            self.rows.search(&window, |entry| {
                let other = self.decoded.item(
                    entry.slot,
                    Key::new(rows(entry.slot)).geometry,
                    &mut scratch,
                );
                let gap = match self.on_earth {
                    true => item
                        .closest_vectors(other, f64::INFINITY)
                        .map(|[a, b]| (a - b).length()),
                    false => Metric::Plane.distance(item, other, f64::INFINITY),
                };
                found.extend(gap.map(|gap| (gap, entry.slot)));
            });
            let has_all = found.len() == self.rows.len() || reach == f64::MAX;
            found.sort_unstable_by(|a, b| {
                a.0.total_cmp(&b.0)
                    .then_with(|| rows(a.1).cmp(rows(b.1)))
                    .then(a.1.cmp(&b.1))
            });
            found.truncate(self.k);
            let farthest = found.get(self.k - 1).map(|&(gap, _)| gap);
            if has_all || farthest.is_some_and(|farthest| farthest <= reach) {
                let window = self
                    .window(item, farthest.unwrap_or(f64::MAX))
                    .expect("it is not empty");
                self.watched
                    .resize(self.watched.len().max(probe as usize + 1), None);
                self.watched[probe as usize] = Some(window);
                self.probes.insert(Entry {
                    window,
                    signature: 0,
                    slot: probe,
                });
                break;
            }
            reach = farthest.unwrap_or(reach * 4.0).min(f64::MAX);
        }
        found.into_iter().map(|(_, slot)| slot).collect()
    }
}
