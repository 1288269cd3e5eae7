//! DRt-Cluster: a standing join whose subscriptions, once there are many, are held by workers.
//!
//! Objects stay here, where a changed subscription finds them. Each subscription is on one worker, so no match is
//! found twice. Workers hold nothing but copies, and answer only questions, so a category may move, and a question
//! be asked again of other workers, with no change lost or repeated.

use hashbrown::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::key::Key;
use super::{KeyOf, Keywords, Matcher, Outbox, Reply, RtCluster, Rule, Side};

/// The most and the fewest objects between two looks at the workers' loads. Moving takes time for each
/// subscription, so with few it can be done more often.
const PERIOD: [usize; 2] = [256, 50_000];
/// What it costs a worker to receive an object and look up its keywords, in subscriptions examined.
const VISIT_COST: f32 = 24.0;
/// Changes wait for the next question until there are this many bytes of them.
const MOST_WAITING_BYTES: usize = 8 << 20;

/// Carries letters between one [`Dispatcher`] and its [`Shard`](super::Shard) on each worker.
pub trait Couriers: Send + Sync {
    /// For each worker, whether it is thought to be there.
    fn reachable(&self) -> Vec<bool>;

    /// Takes letters to workers, all at once, and brings back each answer, or `None` if there is none.
    fn exchange(&self, letters: Vec<(usize, Vec<u8>)>) -> Vec<Option<Vec<u8>>>;
}

/// The index of both sides of a join, as [`Matcher`] is.
pub struct Dispatcher {
    local: Matcher,
    /// With the most subscriptions to keep here.
    couriers: Option<(Box<dyn Couriers>, usize)>,
    router: Option<Router>,
    /// After all workers were lost, the objects to match here before they are tried again.
    patience: usize,
}

impl Dispatcher {
    /// With couriers, it hands its subscriptions to workers once there are more than so many.
    pub fn new(local: Matcher, couriers: Option<(Box<dyn Couriers>, usize)>) -> Self {
        Self {
            local,
            couriers,
            router: None,
            patience: 0,
        }
    }

    /// As [`Matcher::insert`].
    pub fn insert(&mut self, side: Side, slots: &[u32], key_of: KeyOf) {
        match &mut self.router {
            Some(router) if side == Side::Subscriptions => {
                router.insert(&self.local, slots, key_of)
            }
            _ => self.local.insert(side, slots, key_of),
        }
        if side == Side::Subscriptions {
            self.hand_over(key_of);
            self.send_changes(key_of);
        }
    }

    /// As [`Matcher::remove`].
    pub fn remove(&mut self, side: Side, slots: &[u32], key_of: KeyOf) {
        match &mut self.router {
            Some(router) if side == Side::Subscriptions => {
                router.remove(&self.local, slots, key_of);
                self.send_changes(key_of);
            }
            _ => self.local.remove(side, slots, key_of),
        }
    }

    /// As [`Matcher::probe`].
    pub fn probe<'a>(
        &mut self,
        side: Side,
        keys: &[&'a [u8]],
        other: KeyOf<'a>,
    ) -> Vec<(u32, u32)> {
        if side == Side::Objects && !keys.is_empty() {
            self.patience = self.patience.saturating_sub(keys.len());
            self.hand_over(other);
            while let (Some(router), Some((couriers, _))) = (&mut self.router, &self.couriers) {
                router.review(&**couriers, other);
                match router.probe(&self.local, &**couriers, keys, other) {
                    Some(pairs) => return pairs,
                    None => self.take_back_if_alone(other),
                }
            }
        }
        self.local.probe(side, keys, other)
    }

    fn hand_over(&mut self, key_of: KeyOf) {
        let Some((couriers, most)) = &self.couriers else {
            return;
        };
        if self.router.is_some() || self.patience > 0 || self.local.subscription_count() <= *most {
            return;
        }
        let reachable = couriers.reachable();
        if reachable.contains(&true) {
            let slots = self.local.subscriptions();
            self.local.forget_subscriptions();
            self.router
                .insert(Router::new(&reachable))
                .insert(&self.local, &slots, key_of);
        }
    }

    fn send_changes(&mut self, key_of: KeyOf) {
        while let (Some(router), Some((couriers, _))) = (&mut self.router, &self.couriers) {
            let is_full = |outbox: &Outbox| outbox.waiting() > MOST_WAITING_BYTES;
            let full = router.outboxes.iter().positions(is_full).collect_vec();
            if full.is_empty()
                || router
                    .exchange(&self.local, &**couriers, &full, key_of)
                    .is_some()
            {
                return;
            }
            self.take_back_if_alone(key_of);
        }
    }

    fn take_back_if_alone(&mut self, key_of: KeyOf) {
        if let Some(router) = self
            .router
            .take_if(|router| router.cluster.live_workers().is_empty())
        {
            let slots = router
                .homes
                .iter()
                .positions(Option::is_some)
                .map(|slot| slot as u32);
            self.local
                .insert(Side::Subscriptions, &slots.collect_vec(), key_of);
            self.patience = PERIOD[1];
        }
    }
}

/// The categories, and what each worker has been told.
struct Router {
    cluster: RtCluster,
    /// By slot, the worker that has each subscription, or will with its next letter.
    homes: Vec<Option<u16>>,
    /// How many subscriptions have each keyword.
    mentions: HashMap<u32, u32>,
    outboxes: Vec<Outbox>,
    objects_since_review: usize,
}

impl Router {
    fn new(reachable: &[bool]) -> Self {
        let mut cluster = RtCluster::new(Rule::Repaired, reachable.len()).dealing_early();
        reachable
            .iter()
            .positions(|is_there| !is_there)
            .for_each(|worker| cluster.retire(worker));
        Self {
            cluster,
            homes: Vec::new(),
            mentions: HashMap::new(),
            outboxes: reachable.iter().map(|_| Outbox::default()).collect(),
            objects_since_review: 0,
        }
    }

    fn insert(&mut self, local: &Matcher, slots: &[u32], key_of: KeyOf) {
        let mut added = Vec::new();
        for &slot in slots {
            let key = Key::new(key_of(slot));
            let Some(rectangle) = local.rectangle(key) else {
                continue;
            };
            let mut keywords: SmallVec<u32, 8> = local.hashes(key).collect();
            keywords
                .iter()
                .for_each(|&hash| *self.mentions.entry(hash).or_default() += 1);
            if local.rule().wanted == Keywords::All {
                // An object must have the rarest, so a category need claim no other.
                keywords = keywords
                    .into_iter()
                    .min_by_key(|hash| self.mentions[hash])
                    .into_iter()
                    .collect();
            }
            self.cluster.insert(slot, rectangle, keywords);
            self.homes
                .resize(self.homes.len().max(slot as usize + 1), None);
            added.push(slot);
        }
        self.follow_moves(key_of);
        for slot in added {
            self.send_home(slot, key_of);
        }
    }

    fn remove(&mut self, local: &Matcher, slots: &[u32], key_of: KeyOf) {
        for &slot in slots {
            let Some(home) = self.homes.get_mut(slot as usize).and_then(Option::take) else {
                continue;
            };
            self.outboxes[usize::from(home)].remove(slot);
            self.cluster.remove(slot);
            for hash in local.hashes(Key::new(key_of(slot))) {
                self.mentions
                    .entry(hash)
                    .and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
            }
        }
    }

    fn send_home(&mut self, slot: u32, key_of: KeyOf) {
        let worker = self.cluster.worker_of(slot);
        self.homes[slot as usize] = Some(worker as u16);
        self.outboxes[worker].add(slot, key_of(slot));
    }

    /// Tells the workers of the subscriptions whose categories have moved.
    fn follow_moves(&mut self, key_of: KeyOf) {
        let (mut moved, live) = (self.cluster.take_moved(), self.cluster.live_workers());
        moved.retain(|&slot| {
            let home = self.homes[slot as usize]
                .take_if(|home| usize::from(*home) != self.cluster.worker_of(slot));
            if let Some(home) = home.map(usize::from).filter(|home| live.contains(home)) {
                self.outboxes[home].remove(slot);
            }
            home.is_some()
        });
        for slot in moved {
            self.send_home(slot, key_of);
        }
    }

    /// Now and then takes back the workers that have returned, and evens out the load.
    fn review(&mut self, couriers: &dyn Couriers, key_of: KeyOf) {
        if self.objects_since_review >= (4 * self.cluster.len()).clamp(PERIOD[0], PERIOD[1]) {
            self.objects_since_review = 0;
            couriers
                .reachable()
                .into_iter()
                .positions(|is_there| is_there)
                .for_each(|worker| self.cluster.enlist(worker));
            self.cluster.balance();
            self.follow_moves(key_of);
        }
    }

    /// `None` if some worker gave no answer. Its categories have then gone to the others, if there are any.
    fn exchange(
        &mut self,
        local: &Matcher,
        couriers: &dyn Couriers,
        workers: &[usize],
        key_of: KeyOf,
    ) -> Option<Vec<Vec<u8>>> {
        let letters = workers
            .iter()
            .map(|&worker| (worker, self.outboxes[worker].seal(local.rule())));
        let answers = couriers.exchange(letters.collect());
        for (&worker, _) in workers
            .iter()
            .zip(&answers)
            .filter(|(_, answer)| answer.is_none())
        {
            self.cluster.retire(worker);
            self.outboxes[worker].begin_again();
        }
        self.follow_moves(key_of);
        answers.into_iter().collect()
    }

    /// `None` if it must be tried again.
    fn probe(
        &mut self,
        local: &Matcher,
        couriers: &dyn Couriers,
        keys: &[&[u8]],
        key_of: KeyOf,
    ) -> Option<Vec<(u32, u32)>> {
        // For each worker, the places of its objects, each with the categories there that could match it.
        let mut asked = vec![Vec::<(u32, SmallVec<u16, 4>)>::new(); self.outboxes.len()];
        for (place, &bytes) in (0..).zip(keys) {
            let key = Key::new(bytes);
            let Some(rectangle) = local.rectangle(key) else {
                continue;
            };
            let keywords: SmallVec<u32, 16> = local.hashes(key).collect();
            for (category, worker) in self.cluster.route(rectangle, &keywords) {
                if asked[worker].last().is_none_or(|(last, _)| *last != place) {
                    asked[worker].push((place, SmallVec::new()));
                    self.outboxes[worker].ask(bytes);
                }
                asked[worker]
                    .last_mut()
                    .expect("it was added")
                    .1
                    .push(category as u16);
            }
        }
        let workers = asked
            .iter()
            .positions(|objects| !objects.is_empty())
            .collect_vec();
        let (answers, mut pairs) = (
            self.exchange(local, couriers, &workers, key_of)?,
            Vec::new(),
        );
        for (&worker, answer) in workers.iter().zip(&answers) {
            for ((place, categories), reply) in asked[worker].iter().zip_eq(Reply::all_of(answer)) {
                pairs.extend(reply.matches().map(|slot| (*place, slot)));
                let work = (VISIT_COST + reply.examined as f32) / categories.len() as f32;
                categories
                    .iter()
                    .for_each(|&category| self.cluster.charge(category.into(), work));
            }
        }
        self.objects_since_review += keys.len();
        pairs.sort_by_key(|&(place, _)| place);
        Some(pairs)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use arrow::array::{BinaryArray, BinaryBuilder, ListBuilder};
    use rand::prelude::*;

    use super::*;
    use crate::standing::{MatchRule, Shard, keys};

    /// A worker that is `None` is down.
    #[derive(Clone)]
    struct Workers(Arc<Mutex<Vec<Option<Shard>>>>);

    impl Couriers for Workers {
        fn reachable(&self) -> Vec<bool> {
            self.0.lock().unwrap().iter().map(Option::is_some).collect()
        }

        fn exchange(&self, letters: Vec<(usize, Vec<u8>)>) -> Vec<Option<Vec<u8>>> {
            let mut shards = self.0.lock().unwrap();
            letters
                .iter()
                .map(|(worker, letter)| shards[*worker].as_mut()?.answer(letter))
                .collect()
        }
    }

    struct Row {
        corners: [f64; 4],
        words: Vec<u8>,
        key: Vec<u8>,
    }

    fn row(random: &mut StdRng, centre: f64, side: f64, most_words: usize) -> Row {
        let [x, y] = [(); 2].map(|()| centre + random.random::<f64>().powi(2) * 20.0);
        let corners = [x, y, x + side, y + side];
        let ring =
            [[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]].map(|pair| pair.map(|bound| corners[bound]));
        let (header, points): (&[u32], _) = if side > 0.0 {
            (&[3, 1, 5], &ring[..])
        } else {
            (&[1], &ring[..1])
        };
        let mut wkb = vec![1];
        wkb.extend(header.iter().flat_map(|number| number.to_le_bytes()));
        wkb.extend(
            points
                .as_flattened()
                .iter()
                .flat_map(|number| number.to_le_bytes()),
        );
        let words = (0..random.random_range(0..=most_words))
            .map(|_| random.random_range(0..9))
            .collect_vec();
        let mut list = ListBuilder::new(BinaryBuilder::new());
        list.append_value(words.iter().map(|&word| Some([word])));
        let key = keys(
            &BinaryArray::from_vec(vec![&wkb]),
            None,
            Some(&list.finish()),
        )
        .unwrap()
        .value(0)
        .to_vec();
        Row {
            corners,
            words,
            key,
        }
    }

    #[test]
    fn matches_are_those_of_brute_force_while_subscriptions_drift_and_workers_fail() {
        for (seed, wanted) in [(1, Keywords::All), (2, Keywords::Any)] {
            let random = &mut StdRng::seed_from_u64(seed);
            let workers = Workers(Arc::new(Mutex::new(
                (0..4).map(|_| Some(Shard::new(1))).collect(),
            )));
            let local = Matcher::new(MatchRule::intersecting(wanted), 1);
            let mut dispatcher = Dispatcher::new(local, Some((Box::new(workers.clone()), 100)));
            let (mut rows, mut most_in_use) = (Vec::<Row>::new(), 0);
            for round in 0..60 {
                let centre = f64::from(round) / 3.0;
                let slots = match rows.len() {
                    count @ ..700 => (count as u32..count as u32 + 70).collect_vec(),
                    count => (0..count as u32).sample(random, 70),
                };
                if rows.len() >= 700 {
                    dispatcher.remove(Side::Subscriptions, &slots, &|slot| {
                        &rows[slot as usize].key
                    });
                }
                for &slot in &slots {
                    let new = row(random, centre, 2.0, 2);
                    match rows.get_mut(slot as usize) {
                        Some(old) => *old = new,
                        None => rows.push(new),
                    }
                }
                dispatcher.insert(Side::Subscriptions, &slots, &|slot| {
                    &rows[slot as usize].key
                });
                match (round, &mut workers.0.lock().unwrap()[..]) {
                    (15, [first, ..]) => *first = None,
                    (20, [first, second, ..]) => {
                        (*first, *second) = (Some(Shard::new(1)), Some(Shard::new(1)))
                    }
                    (55, all) => all.fill_with(|| None),
                    (_, all) => {
                        most_in_use = all
                            .iter()
                            .flatten()
                            .filter(|shard| shard.subscriptions() > 0)
                            .count()
                            .max(if round > 25 { most_in_use } else { 0 })
                    }
                }

                let objects = (0..400).map(|_| row(random, centre, 0.0, 4)).collect_vec();
                let keys = objects.iter().map(|object| &object.key[..]).collect_vec();
                let found =
                    dispatcher.probe(Side::Objects, &keys, &|slot| &rows[slot as usize].key);
                let expected = (0..)
                    .zip(&objects)
                    .cartesian_product((0..).zip(&rows))
                    .filter(|((_, object), (_, own))| {
                        let ([x, y, ..], [left, bottom, right, top]) =
                            (object.corners, own.corners);
                        let has = |word| object.words.contains(word);
                        (left..=right).contains(&x)
                            && (bottom..=top).contains(&y)
                            && if wanted == Keywords::All {
                                own.words.iter().all(has)
                            } else {
                                own.words.iter().any(has)
                            }
                    });
                let expected = expected
                    .map(|((place, _), (slot, _))| (place, slot))
                    .collect_vec();
                assert_eq!(
                    found.into_iter().sorted().collect_vec(),
                    expected,
                    "round {round}"
                );
            }
            assert_eq!(
                most_in_use, 4,
                "the workers that returned were given categories"
            );
        }
    }
}
