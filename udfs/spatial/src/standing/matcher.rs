//! Pairs objects with the subscriptions whose regions and keywords they match.
//!
//! A subscription that wants all of its keywords is filed under the one that is rarest among
//! subscriptions, so an object meets few that it does not match. One that wants any is filed under each.
//! Each keyword has a grid, and each core files the subscriptions that Rt-Cluster gives it.

use hashbrown::{DefaultHashBuilder, HashMap};
use itertools::Itertools;
use smallvec::SmallVec;

use super::grid::{Entry, Grid, Window, warm};
use super::key::Key;
use super::{RtCluster, Rule, SpatialTest};
use crate::index::Bounds;
use crate::planar::Predicate;
use crate::relation::{Item, Operand, Relation, Slot};

/// Less work than this many rows is not worth a thread.
const ROWS_PER_THREAD: usize = 200;
/// The rows whose memory is fetched together.
const BLOCK: usize = 64;
/// A longer geometry is kept decoded and prepared.
const SHORT_BYTES: usize = 640;
/// The keyword of subscriptions that have none. Every object has it.
const EVERY: u32 = 0;

/// Gives the key of the row in a slot.
pub type KeyOf<'a> = &'a (dyn Fn(u32) -> &'a [u8] + Sync);

/// The sides of a standing join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Its geometry is the test's first operand.
    Subscriptions,
    /// The other.
    Objects,
}

impl Side {
    /// Something of this side's and the other's, with the subscription's first.
    #[inline]
    fn in_roles<T>(self, own: T, other: T) -> (T, T) {
        match self {
            Self::Subscriptions => (own, other),
            Self::Objects => (other, own),
        }
    }
}

/// Which of a subscription's keywords an object must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub enum Keywords {
    All,
    Any,
}

/// When an object matches a subscription.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct MatchRule {
    relation: Relation,
    pub(super) wanted: Keywords,
}

impl MatchRule {
    /// For a join without keywords, want all of them and give none.
    pub fn new(test: &SpatialTest, wanted: Keywords) -> Self {
        Self {
            relation: test.relation,
            wanted,
        }
    }

    /// For `ST_Intersects` in the plane.
    pub fn intersecting(wanted: Keywords) -> Self {
        Self {
            relation: Relation::Planar(Predicate::Intersects),
            wanted,
        }
    }
}

/// The long geometries of one side, by slot.
#[derive(Default)]
pub(super) struct Decoded(HashMap<u32, Operand>);

impl Decoded {
    pub fn insert(&mut self, slot: u32, geometry: &[u8]) {
        if geometry.len() > SHORT_BYTES {
            self.0
                .entry(slot)
                .or_default()
                .read(geometry)
                .expect("it was read for its key");
        }
    }

    pub fn remove(&mut self, slot: u32) {
        if !self.0.is_empty() {
            self.0.remove(&slot);
        }
    }

    #[inline]
    pub fn item<'a, 'b>(
        &'a self,
        slot: u32,
        geometry: &'b [u8],
        scratch: &'a mut Slot<'b>,
    ) -> Item<'a> {
        match geometry.len() > SHORT_BYTES {
            true => self.0[&slot].item(),
            false => decode(geometry, scratch),
        }
    }
}

#[inline]
pub(super) fn decode<'a, 'b>(geometry: &'b [u8], scratch: &'a mut Slot<'b>) -> Item<'a> {
    scratch.load(geometry).expect("it was read for its key")
}

/// Where a subscription is filed.
#[derive(Clone, Copy)]
struct Filing {
    worker: u16,
    anchor: u32,
}

/// One step of a worker's filing.
struct Errand {
    keyword: u32,
    entry: Entry,
    is_removal: bool,
}

/// The index of both sides of a join on a spatial test, and perhaps on keywords.
pub struct Matcher {
    relation: Relation,
    wanted: Keywords,
    hasher: DefaultHashBuilder,
    cluster: RtCluster,
    /// For each worker, a grid for each keyword.
    workers: Vec<HashMap<u32, Grid>>,
    filings: Vec<Option<Filing>>,
    /// How many subscriptions have each keyword.
    mentions: HashMap<u32, u32>,
    objects: Grid,
    decoded: [Decoded; 2],
}

fn bit(hash: u32) -> u32 {
    1 << (hash >> 27)
}

/// Runs `work` on each part, on threads of their own if `in_parallel`.
fn each_of<P: Send, T: Send>(
    parts: impl Iterator<Item = P>,
    in_parallel: bool,
    work: impl Fn(P) -> T + Sync,
) -> Vec<T> {
    let mut parts = parts.collect_vec();
    let Some(last) = parts.pop_if(|_| in_parallel) else {
        return parts.into_iter().map(work).collect();
    };
    std::thread::scope(|scope| {
        let others = parts
            .into_iter()
            .map(|part| scope.spawn(|| work(part)))
            .collect_vec();
        let last = work(last);
        let others = others.into_iter().map(|other| {
            other
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        others.chain([last]).collect()
    })
}

impl Matcher {
    /// With no rows.
    pub fn new(MatchRule { relation, wanted }: MatchRule, cores: usize) -> Self {
        let cores = cores.clamp(1, 256);
        Self {
            relation,
            wanted,
            hasher: DefaultHashBuilder::default(),
            cluster: RtCluster::new(Rule::Repaired, cores),
            workers: (0..cores).map(|_| HashMap::new()).collect(),
            filings: Vec::new(),
            mentions: HashMap::new(),
            objects: Grid::default(),
            decoded: Default::default(),
        }
    }

    pub(super) fn rule(&self) -> MatchRule {
        MatchRule {
            relation: self.relation,
            wanted: self.wanted,
        }
    }

    pub(super) fn subscription_count(&self) -> usize {
        self.cluster.len()
    }

    /// The slots of those that can match something.
    pub(super) fn subscriptions(&self) -> Vec<u32> {
        self.filings
            .iter()
            .positions(Option::is_some)
            .map(|slot| slot as u32)
            .collect()
    }

    pub(super) fn forget_subscriptions(&mut self) {
        let empty = Self::new(self.rule(), self.workers.len());
        (self.cluster, self.workers, self.filings, self.mentions) =
            (empty.cluster, empty.workers, empty.filings, empty.mentions);
        self.decoded[Side::Subscriptions as usize] = Decoded::default();
    }

    /// Meets those of all the rows that the row can match. `None` if there can be none.
    pub(super) fn rectangle(&self, key: Key) -> Option<[f32; 4]> {
        Some(flat(
            &self
                .entry(0, key, decode(key.geometry, &mut Slot::default()))?
                .window,
        ))
    }

    pub(super) fn hashes(&self, key: Key) -> impl Iterator<Item = u32> {
        key.hashes(&self.hasher)
    }

    /// `None` if the row can match nothing.
    #[inline]
    fn entry(&self, slot: u32, key: Key, item: Item) -> Option<Entry> {
        let bounds = match item.bounds().is_empty() {
            // Empty geometries are equal, so they meet somewhere that nothing else is.
            true if self.relation == Relation::Planar(Predicate::Equals) => {
                Bounds::at([0.0, 0.0, 1.0])
            }
            true => return None,
            false if self.relation.is_on_earth() => item
                .bounds_in(true)
                .grown(self.relation.reach(key.distance)),
            false => item
                .bounds()
                .grown(self.relation.reach(key.distance))
                .resized(),
        };
        let signature = key
            .hashes(&self.hasher)
            .fold(0, |all, hash| all | bit(hash));
        Some(Entry {
            window: Window::around(bounds),
            signature,
            slot,
        })
    }

    /// Adds rows, whose keys `key_of` already gives.
    pub fn insert(&mut self, side: Side, slots: &[u32], key_of: KeyOf) {
        let (mut scratch, mut added) = (Slot::default(), Vec::new());
        for &slot in slots {
            let key = Key::new(key_of(slot));
            self.decoded[side as usize].insert(slot, key.geometry);
            let Some(entry) = self.entry(
                slot,
                key,
                self.decoded[side as usize].item(slot, key.geometry, &mut scratch),
            ) else {
                continue;
            };
            if side == Side::Objects {
                added.push(entry);
                continue;
            }
            key.hashes(&self.hasher)
                .for_each(|hash| *self.mentions.entry(hash).or_default() += 1);
            self.cluster
                .insert(slot, flat(&entry.window), key.hashes(&self.hasher));
            self.filings
                .resize(self.filings.len().max(slot as usize + 1), None);
            added.push(entry);
        }
        if side == Side::Objects {
            return self.change_objects(&added, Grid::insert);
        }
        let mut errands = self.workers.iter().map(|_| Vec::new()).collect_vec();
        for slot in self.cluster.take_moved() {
            if self.filings[slot as usize]
                .is_some_and(|filing| usize::from(filing.worker) != self.cluster.worker_of(slot))
            {
                added.extend(self.unfile(slot, key_of, &mut scratch, &mut errands));
            }
        }
        for entry in added {
            let key = Key::new(key_of(entry.slot));
            let anchor = key
                .hashes(&self.hasher)
                .min_by_key(|hash| self.mentions[hash])
                .unwrap_or(EVERY);
            let filing = Filing {
                worker: self.cluster.worker_of(entry.slot) as u16,
                anchor,
            };
            self.filings[entry.slot as usize] = Some(filing);
            self.plan(filing, key, entry, false, &mut errands);
        }
        self.run(errands);
    }

    /// Removes rows, whose keys `key_of` still gives.
    pub fn remove(&mut self, side: Side, slots: &[u32], key_of: KeyOf) {
        let (mut scratch, mut errands) = (
            Slot::default(),
            self.workers.iter().map(|_| Vec::new()).collect_vec(),
        );
        let mut gone = Vec::new();
        for &slot in slots {
            let key = Key::new(key_of(slot));
            if side == Side::Objects {
                let entry = self.entry(
                    slot,
                    key,
                    self.decoded[side as usize].item(slot, key.geometry, &mut scratch),
                );
                gone.extend(entry);
            } else if self
                .unfile(slot, key_of, &mut scratch, &mut errands)
                .is_some()
            {
                self.cluster.remove(slot);
                for hash in key.hashes(&self.hasher) {
                    self.mentions
                        .entry(hash)
                        .and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
                }
            }
            self.decoded[side as usize].remove(slot);
        }
        self.change_objects(&gone, |grid, entry| grid.remove(&entry.window, entry.slot));
        self.run(errands);
    }

    fn change_objects(&mut self, entries: &[Entry], change: impl Fn(&mut Grid, Entry)) {
        for block in entries.chunks(BLOCK) {
            warm(block.iter().map(|entry| (&self.objects, &entry.window)));
            block
                .iter()
                .for_each(|&entry| change(&mut self.objects, entry));
        }
    }

    fn unfile<'a>(
        &mut self,
        slot: u32,
        key_of: KeyOf<'a>,
        scratch: &mut Slot<'a>,
        errands: &mut [Vec<Errand>],
    ) -> Option<Entry> {
        let (filing, key) = (
            self.filings.get_mut(slot as usize)?.take()?,
            Key::new(key_of(slot)),
        );
        let entry = self.entry(slot, key, self.decoded[0].item(slot, key.geometry, scratch))?;
        self.plan(filing, key, entry, true, errands);
        Some(entry)
    }

    fn plan(
        &self,
        filing: Filing,
        key: Key,
        entry: Entry,
        is_removal: bool,
        errands: &mut [Vec<Errand>],
    ) {
        let (errands, errand) = (&mut errands[usize::from(filing.worker)], |keyword| Errand {
            keyword,
            entry,
            is_removal,
        });
        match self.wanted {
            Keywords::All => errands.push(errand(filing.anchor)),
            Keywords::Any => errands.extend(
                key.hashes(&self.hasher)
                    .sorted_unstable()
                    .dedup()
                    .map(errand),
            ),
        }
    }

    fn run(&mut self, errands: Vec<Vec<Errand>>) {
        let in_parallel = errands
            .iter()
            .filter(|errands| errands.len() >= ROWS_PER_THREAD)
            .count()
            > 1;
        each_of(
            self.workers.iter_mut().zip(errands),
            in_parallel,
            |(grids, errands)| {
                for Errand {
                    keyword,
                    entry,
                    is_removal,
                } in errands
                {
                    let grid = grids.entry(keyword).or_default();
                    if is_removal {
                        grid.remove(&entry.window, entry.slot)
                    } else {
                        grid.insert(entry)
                    }
                    if grid.len() == 0 {
                        grids.remove(&keyword);
                    }
                }
            },
        );
    }

    /// For rows of one side, the rows of the other that they match: a place among `keys`, then a slot.
    pub fn probe<'a>(&self, side: Side, keys: &[&'a [u8]], other: KeyOf<'a>) -> Vec<(u32, u32)> {
        self.search(side, keys, other).0
    }

    /// Also gives, for each key, how many rows were examined.
    pub(super) fn search<'a>(
        &self,
        side: Side,
        keys: &[&'a [u8]],
        other: KeyOf<'a>,
    ) -> (Vec<(u32, u32)>, Vec<u32>) {
        let mut examined = vec![0; keys.len()];
        if side == Side::Subscriptions && self.objects.len() == 0
            || side == Side::Objects && self.workers.iter().all(HashMap::is_empty)
        {
            return (Vec::new(), examined);
        }
        let at_once = keys.len().div_ceil(self.workers.len()).max(ROWS_PER_THREAD);
        let found = each_of(
            (0..)
                .step_by(at_once)
                .zip(keys.chunks(at_once).zip(examined.chunks_mut(at_once))),
            keys.len() > at_once,
            |(first, (keys, examined))| {
                let mut pairs = Vec::new();
                for (first, (keys, examined)) in (first..)
                    .step_by(BLOCK)
                    .zip(keys.chunks(BLOCK).zip(examined.chunks_mut(BLOCK)))
                {
                    let candidates = self.candidates(side, keys, examined);
                    let found = self.confirmed(side, keys, &candidates, other);
                    pairs.extend(found.into_iter().map(|(place, slot)| (first + place, slot)));
                }
                pairs
            },
        );
        (found.concat(), examined)
    }

    /// The pairs whose boxes meet and whose signatures fit, in order of place.
    fn candidates(&self, side: Side, keys: &[&[u8]], examined: &mut [u32]) -> Vec<(u32, u32)> {
        let (mut scratch, mut searches) = (Slot::default(), Vec::with_capacity(keys.len() * 8));
        for (place, key) in (0..).zip(keys.iter().map(|key| Key::new(key))) {
            let Some(own) = self.entry(place, key, decode(key.geometry, &mut scratch)) else {
                continue;
            };
            if side == Side::Subscriptions {
                searches.push((&self.objects, own));
                continue;
            }
            let mut keywords: SmallVec<u32, 16> = key.hashes(&self.hasher).chain([EVERY]).collect();
            keywords.sort_unstable();
            keywords.dedup();
            for worker in self.cluster.workers_for(flat(&own.window)) {
                let grids = keywords
                    .iter()
                    .filter_map(|keyword| self.workers[worker].get(keyword));
                searches.extend(grids.map(|grid| (grid, own)));
            }
        }
        warm(searches.iter().map(|(grid, own)| (*grid, &own.window)));
        let mut pairs = Vec::new();
        for (grid, own) in &searches {
            let examined = &mut examined[own.slot as usize];
            grid.search(&own.window, |entry| {
                *examined += 1;
                let (subscription, object) = side.in_roles(own, entry);
                let may_match = match self.wanted {
                    Keywords::All => subscription.signature & !object.signature == 0,
                    Keywords::Any => subscription.signature & object.signature != 0,
                };
                pairs.extend(may_match.then_some((own.slot, entry.slot)));
            });
        }
        if self.wanted == Keywords::Any {
            pairs.sort_unstable();
            pairs.dedup();
        }
        pairs
    }

    /// The candidates that pass the exact tests.
    fn confirmed<'a>(
        &self,
        side: Side,
        keys: &[&'a [u8]],
        candidates: &[(u32, u32)],
        other: KeyOf<'a>,
    ) -> Vec<(u32, u32)> {
        let (mut own_scratch, mut other_scratch, mut pairs) =
            (Slot::default(), Slot::default(), Vec::new());
        for block in candidates.chunks(BLOCK) {
            // In loops of their own, so that the waits for memory overlap.
            let others: SmallVec<_, BLOCK> = block.iter().map(|&(_, slot)| other(slot)).collect();
            std::hint::black_box(
                others
                    .iter()
                    .fold(0, |sum, key| sum ^ key[key.len() / 2] ^ key[key.len() - 1]),
            );
            for (&(place, slot), theirs) in block.iter().zip(others) {
                let (own, theirs) = (Key::new(keys[place as usize]), Key::new(theirs));
                let (subscription, object) = side.in_roles(own, theirs);
                if self.keywords_match(subscription, object) {
                    let found = self.decoded[1 - side as usize].item(
                        slot,
                        theirs.geometry,
                        &mut other_scratch,
                    );
                    let (first, second) =
                        side.in_roles(decode(own.geometry, &mut own_scratch), found);
                    let holds = self
                        .relation
                        .holds(first, second, own.distance + theirs.distance);
                    pairs.extend(holds.then_some((place, slot)));
                }
            }
        }
        pairs
    }

    #[inline]
    fn keywords_match(&self, subscription: Key, object: Key) -> bool {
        let is_there = |wanted: &[u8]| object.keywords().any(|word| word == wanted);
        match self.wanted {
            Keywords::All => subscription.keywords().all(is_there),
            Keywords::Any => subscription.keywords().any(is_there),
        }
    }
}

/// For geography, this is the box's shadow, which meets another's wherever the boxes meet.
fn flat(window: &Window) -> [f32; 4] {
    [window.min[0], window.min[1], window.max[0], window.max[1]]
}
