//! Rt-Cluster, after Liu and Yu, "A Distributed Publish-Subscribe Algorithm Based on Spatial Text
//! Information Flow". Subscriptions are grouped into categories as they arrive, and a worker holds whole
//! categories, so that an object goes only to the workers that could match it.

mod balance;

use hashbrown::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

/// The most categories. One more exists for as long as it takes to fuse two.
const MOST: usize = 512;
/// The published similarity under which a subscription starts a category.
const NEW_THRESHOLD: f32 = 0.5;
/// A category of this many times the mean size is split, unless it is small anyway.
const SPLIT_FACTOR: usize = 4;
const SMALL: usize = 32;
/// Correlation compares the shares of this many classes of keywords, since it is taken of every pair.
const CLASSES: usize = 32;

/// The least x and y, then the greatest.
type Rectangle = [f32; 4];

const NOWHERE: Rectangle = [f32::MAX, f32::MAX, f32::MIN, f32::MIN];

#[inline]
fn around(a: Rectangle, b: Rectangle) -> Rectangle {
    std::array::from_fn(|i| if (a[i] < b[i]) == (i < 2) { a[i] } else { b[i] })
}

#[inline]
fn area(rectangle: Rectangle) -> f32 {
    (rectangle[2] - rectangle[0]) * (rectangle[3] - rectangle[1])
}

#[inline]
fn meet(a: Rectangle, b: Rectangle) -> bool {
    (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])
}

/// How a subscription chooses its category.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// By the paper's similarity. Large boxes attract everything, and nearly every subscription forces a fusion.
    Published,
    /// The one whose size times area, which is the work it will cause, grows least.
    Repaired,
}

#[derive(Clone, Debug, Default)]
struct Member {
    rectangle: Rectangle,
    keywords: SmallVec<u32, 4>,
    category: u32,
    place: u32,
}

#[derive(Clone, Debug, Default)]
struct Category {
    members: Vec<u32>,
    /// How many members have each keyword; under `None`, how many have none.
    counts: HashMap<Option<u32>, u32>,
    classes: [f32; CLASSES],
    /// How many have left since the rectangle was last fitted.
    departures: usize,
    is_correlated: bool,
    worker: usize,
    /// The work that it has caused since the loads were last balanced.
    load: f32,
}

/// Subscriptions, known by small numbers, in categories that are dealt to workers.
#[derive(Debug)]
pub struct RtCluster {
    rule: Rule,
    members: Vec<Member>,
    /// One with no members is vacant.
    categories: Vec<Category>,
    /// Apart from the categories, since every insertion reads them all.
    rectangles: Vec<Rectangle>,
    sizes: Vec<f32>,
    correlations: Vec<f32>,
    /// Around each worker's categories.
    hulls: Vec<Rectangle>,
    is_live: Vec<bool>,
    count: usize,
    occupied: usize,
    /// The count at which categories are dealt out again.
    next_deal: usize,
    moved: Vec<u32>,
}

impl RtCluster {
    /// With no subscriptions.
    pub fn new(rule: Rule, workers: usize) -> Self {
        Self {
            rule,
            members: Vec::new(),
            categories: vec![Category::default(); MOST + 1],
            rectangles: vec![NOWHERE; MOST + 1],
            sizes: vec![0.0; MOST + 1],
            correlations: Vec::new(),
            hulls: vec![NOWHERE; workers],
            is_live: vec![true; workers],
            count: 0,
            occupied: 0,
            next_deal: MOST,
            moved: Vec::new(),
        }
    }

    /// Spreads even a few subscriptions over the workers.
    pub(super) fn dealing_early(self) -> Self {
        Self {
            next_deal: 2,
            ..self
        }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    /// Adds a subscription with a rectangle, as its least x and y then its greatest, and hashed keywords.
    pub fn insert(
        &mut self,
        id: u32,
        rectangle: [f32; 4],
        keywords: impl IntoIterator<Item = u32>,
    ) {
        if self.members.len() <= id as usize {
            self.members.resize(id as usize + 1, Member::default());
        }
        self.members[id as usize] = Member {
            rectangle,
            keywords: keywords.into_iter().collect(),
            ..Member::default()
        };
        self.count += 1;
        let (best, is_alike) = self.most_similar(&self.members[id as usize]);
        let category = if is_alike {
            best
        } else {
            self.start_beside(best)
        };
        self.join(id, category);
        if self.categories[category].members.len() > self.largest_size() {
            self.split(category);
        }
        if self.occupied > MOST {
            self.fuse();
        }
        if self.count >= self.next_deal {
            self.next_deal = self.count * 4;
            self.hulls.fill(NOWHERE);
            self.deal(&mut self.in_use().collect_vec(), &self.live_workers());
        }
    }

    /// Removes one that was added.
    pub fn remove(&mut self, id: u32) {
        self.count -= 1;
        let place = self.leave(id);
        if self.categories[place].departures >= self.categories[place].members.len() {
            self.fit(place);
        }
    }

    /// The worker that holds a subscription.
    pub fn worker_of(&self, id: u32) -> usize {
        self.categories[self.members[id as usize].category as usize].worker
    }

    /// The subscriptions that may have changed workers since this was last called.
    pub fn take_moved(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.moved)
    }

    /// The workers that may hold a subscription that meets the rectangle.
    #[inline]
    pub fn workers_for(&self, rectangle: [f32; 4]) -> impl Iterator<Item = usize> {
        (0..self.hulls.len()).filter(move |&worker| meet(self.hulls[worker], rectangle))
    }

    /// The members of each category that the rectangle meets and that shares a keyword with it.
    pub fn candidates(
        &self,
        rectangle: [f32; 4],
        keywords: &[u32],
    ) -> impl Iterator<Item = &[u32]> {
        self.route(rectangle, keywords)
            .map(|(place, _)| &self.categories[place].members[..])
    }

    fn in_use(&self) -> impl Iterator<Item = usize> + Clone + use<'_> {
        (0..=MOST).filter(|&place| self.sizes[place] > 0.0)
    }

    fn largest_size(&self) -> usize {
        match self.rule {
            Rule::Published => usize::MAX,
            Rule::Repaired => (SPLIT_FACTOR * self.count / self.occupied.max(1)).max(SMALL),
        }
    }

    /// The best category, and whether it is good enough to join.
    fn most_similar(&self, member: &Member) -> (usize, bool) {
        if self.rule == Rule::Published {
            let similarity = |place: usize| {
                let (category, own) = (&self.categories[place], area(self.rectangles[place]));
                let shared: u32 = member
                    .keywords
                    .iter()
                    .filter_map(|&keyword| category.counts.get(&Some(keyword)))
                    .sum();
                let growth = (area(around(self.rectangles[place], member.rectangle)) - own)
                    / own.max(f32::MIN_POSITIVE);
                (
                    place,
                    shared as f32 / category.classes.iter().sum::<f32>().max(1.0) / (1.0 + growth),
                )
            };
            let best = self
                .in_use()
                .map(similarity)
                .max_by(|a, b| a.1.total_cmp(&b.1));
            return best.map_or((0, false), |(place, similarity)| {
                (place, similarity >= NEW_THRESHOLD)
            });
        }
        // The costs first, in a loop with no branch.
        let mut costs = [0.0; MOST + 1];
        for ((cost, &own), &size) in costs.iter_mut().zip(&self.rectangles).zip(&self.sizes) {
            let growth = (size + 1.0) * area(around(own, member.rectangle)) - size * area(own);
            *cost = if size > 0.0 && growth < f32::MAX {
                growth.max(0.0)
            } else {
                f32::MAX
            };
        }
        // Floats that are not negative are in the order of their bits.
        let least = costs.iter().map(|cost| cost.to_bits()).min();
        let best = self
            .in_use()
            .find(|&place| Some(costs[place].to_bits()) == least);
        (best.unwrap_or(0), self.occupied == MOST)
    }

    /// A vacant category, on the worker of another.
    fn start_beside(&mut self, other: usize) -> usize {
        let vacant = self
            .sizes
            .iter()
            .position(|&size| size == 0.0)
            .expect("one is always left");
        let worker = Some(self.categories[other].worker).filter(|&worker| self.is_live[worker]);
        self.categories[vacant] = Category {
            worker: worker.unwrap_or_else(|| self.live_workers()[0]),
            ..Category::default()
        };
        self.rectangles[vacant] = NOWHERE;
        vacant
    }

    fn count_keywords(&mut self, id: u32, change: i32) {
        let member = &self.members[id as usize];
        let (place, category) = (
            member.category as usize,
            &mut self.categories[member.category as usize],
        );
        for keyword in member
            .keywords
            .iter()
            .copied()
            .map(Some)
            .chain(member.keywords.is_empty().then_some(None))
        {
            category.classes[keyword.unwrap_or(0) as usize % CLASSES] += change as f32;
            let count = category.counts.entry(keyword).or_default();
            *count = count.wrapping_add_signed(change);
            if *count == 0 {
                category.counts.remove(&keyword);
            }
        }
        category.is_correlated = false;
        self.occupied -= usize::from(self.sizes[place] > 0.0);
        self.sizes[place] = category.members.len() as f32;
        self.occupied += usize::from(self.sizes[place] > 0.0);
    }

    fn join(&mut self, id: u32, place: usize) {
        let (member, category) = (&mut self.members[id as usize], &mut self.categories[place]);
        (member.category, member.place) = (place as u32, category.members.len() as u32);
        category.members.push(id);
        self.rectangles[place] = around(self.rectangles[place], member.rectangle);
        self.hulls[category.worker] = around(self.hulls[category.worker], member.rectangle);
        self.count_keywords(id, 1);
    }

    fn leave(&mut self, id: u32) -> usize {
        let Member {
            category: place,
            place: among,
            ..
        } = self.members[id as usize];
        let category = &mut self.categories[place as usize];
        category.members.swap_remove(among as usize);
        category.departures += 1;
        if let Some(&shifted) = category.members.get(among as usize) {
            self.members[shifted as usize].place = among;
        }
        self.count_keywords(id, -1);
        place as usize
    }

    fn fit(&mut self, place: usize) {
        let rectangles = self.categories[place]
            .members
            .iter()
            .map(|&id| self.members[id as usize].rectangle);
        self.rectangles[place] = rectangles.fold(NOWHERE, around);
        self.categories[place].departures = 0;
    }

    fn transfer(&mut self, ids: &[u32], from: usize, to: usize) {
        let load = self.categories[from].load * ids.len() as f32 / self.sizes[from];
        self.categories[from].load -= load;
        self.categories[to].load += load;
        for &id in ids {
            self.leave(id);
            self.join(id, to);
        }
        if self.categories[from].worker != self.categories[to].worker {
            self.moved.extend(ids);
        }
        self.fit(from);
    }

    /// At the median of its longer side.
    fn split(&mut self, place: usize) {
        let (mut ids, [left, bottom, right, top]) = (
            self.categories[place].members.clone(),
            self.rectangles[place],
        );
        let (axis, half) = (usize::from(top - bottom > right - left), ids.len() / 2);
        let centre = |id: &u32| {
            self.members[*id as usize].rectangle[axis]
                + self.members[*id as usize].rectangle[axis + 2]
        };
        ids.select_nth_unstable_by(half, |a, b| centre(a).total_cmp(&centre(b)));
        let other = self.start_beside(place);
        self.transfer(&ids[half..], place, other);
    }

    /// Half from the keywords that two categories share, and half from how little room lies between them.
    fn correlate(&mut self) {
        self.correlations.resize((MOST + 1).pow(2), 0.0);
        let shares = |category: &Category| {
            let total = category.classes.iter().sum::<f32>().max(1.0);
            category.classes.map(|count| count / total)
        };
        let shares = self.categories.iter().map(shares).collect_vec();
        for a in 0..=MOST {
            if std::mem::replace(&mut self.categories[a].is_correlated, true) {
                continue;
            }
            for b in (0..=MOST).filter(|&b| b != a && self.categories[b].is_correlated) {
                let mut sums = [0.0; 8];
                for (class, (&one, &other)) in shares[a].iter().zip(&shares[b]).enumerate() {
                    sums[class % 8] += if one < other { one } else { other };
                }
                let (first, second) = (self.rectangles[a], self.rectangles[b]);
                let filled = ((area(first) + area(second)) / area(around(first, second))).min(1.0);
                let correlation = (sums.iter().sum::<f32>() + filled) / 2.0;
                (
                    self.correlations[a * (MOST + 1) + b],
                    self.correlations[b * (MOST + 1) + a],
                ) = (correlation, correlation);
            }
        }
    }

    /// Fuses the category that most belongs on its worker with a neighbour there. If none belongs where it
    /// is, the one that belongs least goes to a neighbour elsewhere.
    fn fuse(&mut self) {
        self.fuse_somewhere(false);
    }

    /// A fusion that leaves each worker's load as it is, if any can.
    fn fuse_on_its_worker(&mut self) {
        self.fuse_somewhere(true);
    }

    fn fuse_somewhere(&mut self, must_stay: bool) {
        self.correlate();
        let largest_load = self.largest_load();
        let workers = self
            .categories
            .iter()
            .map(|category| category.worker)
            .collect_vec();
        let row = |a: usize| {
            self.correlations[a * (MOST + 1)..][..=MOST]
                .iter()
                .zip(&workers)
                .enumerate()
                .filter(move |&(b, _)| b != a)
        };
        let belonging = |a: usize| {
            let (mut sums, mut counts) = ([0.0; 2], [0f32; 2]);
            for (_, (correlation, &worker)) in row(a) {
                let is_here = usize::from(worker == workers[a]);
                (sums[is_here], counts[is_here]) =
                    (sums[is_here] + correlation, counts[is_here] + 1.0);
            }
            // Means, since with many workers the sum over the others would always win.
            (
                a,
                sums[1] / counts[1].max(1.0) / (sums[0] / counts[0].max(1.0)).max(1e-6),
            )
        };
        let mut order = self
            .in_use()
            .map(belonging)
            .sorted_by(|a, b| b.1.total_cmp(&a.1))
            .collect_vec();
        let stays = must_stay || order[0].1 >= 1.0;
        if !stays {
            order.reverse();
        }
        let partner = |a: usize, is_picky: bool| {
            let fits = |b: usize| {
                (self.sizes[a] + self.sizes[b]) as usize <= self.largest_size() / 2
                    && self.categories[a].load + self.categories[b].load <= largest_load / 2.0
            };
            let eligible = row(a).filter(|&(b, (_, &worker))| {
                !is_picky || fits(b) && (worker == workers[a]) == stays
            });
            eligible
                .max_by(|x, y| x.1.0.total_cmp(y.1.0))
                .map(|(b, _)| (a, b))
        };
        let pair = order
            .iter()
            .find_map(|&(a, _)| partner(a, true))
            .or_else(|| partner(order[0].0, false));
        let (mut from, mut to) = pair.expect("there are many categories");
        if workers[from] == workers[to] && self.sizes[from] > self.sizes[to] {
            (from, to) = (to, from);
        }
        self.transfer(&self.categories[from].members.clone(), from, to);
    }

    /// Gives each worker one region, with an equal share of the subscriptions.
    fn deal(&mut self, places: &mut [usize], workers: &[usize]) {
        match *workers {
            [] => return,
            [worker] => return places.iter().for_each(|&place| self.assign(place, worker)),
            _ => {}
        }
        let [left, bottom, right, top] = places
            .iter()
            .map(|&place| self.rectangles[place])
            .fold(NOWHERE, around);
        let axis = usize::from(top - bottom > right - left);
        let centre =
            |place: &usize| self.rectangles[*place][axis] + self.rectangles[*place][axis + 2];
        places.sort_by(|a, b| centre(a).total_cmp(&centre(b)));
        let (first, second) = workers.split_at(workers.len() / 2);
        let mut left_to_give = places.iter().map(|&place| self.sizes[place]).sum::<f32>()
            * (workers.len() / 2) as f32
            / workers.len() as f32;
        let taken = places.iter().take_while(|&&place| {
            left_to_give -= self.sizes[place];
            left_to_give >= 0.0
        });
        let (lower, upper) = places.split_at_mut(taken.count());
        self.deal(lower, first);
        self.deal(upper, second);
    }
}
