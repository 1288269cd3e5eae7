//! Decides which tasks run, since tokio has no priorities. A task needs one of the gate's permits for each poll,
//! and holds none between them, so tasks that wait for each other cannot deadlock.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

/// One in so many turns goes to a lower class, so that none starves.
const FAVOURED_TURN: u64 = 20;
/// A task that has not come for its permit by then loses it: nobody may be polling it any more.
pub(super) const INVITATION: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// It has a deadline, or holds up a writer that has one.
    Urgent,
    Ordinary,
    /// Compaction, rearrangement and schema changes.
    Optional,
}

/// A task's place in the queue. The number makes equals take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub class: Class,
    pub due: Option<Instant>,
    number: u64,
}

pub(super) type Wakers = SmallVec<Waker, 2>;

pub(super) struct Gate {
    permits: usize,
    /// The permits that are out, to urgent tasks and to others.
    taken: [usize; 2],
    waiting: BTreeMap<Place, Waker>,
    invited: Vec<(Place, Instant)>,
    arrivals: u64,
    /// Since a lower class last had one.
    turns: u64,
}

impl Gate {
    pub fn new(permits: usize) -> Self {
        Self {
            permits,
            taken: [0; 2],
            waiting: BTreeMap::new(),
            invited: Vec::new(),
            arrivals: 0,
            turns: 0,
        }
    }

    fn taken(&mut self, class: Class) -> &mut usize {
        &mut self.taken[usize::from(class != Class::Urgent)]
    }

    /// An urgent task does not wait for the others to reach their next pause, but shares a core with them till then.
    fn has_room(&self, class: Class) -> bool {
        self.taken[0]
            + if class == Class::Urgent {
                0
            } else {
                self.taken[1]
            }
            < self.permits
    }

    /// Gives a permit of some class, or else leaves the task's place in `queued`. Also gives those to wake.
    pub fn enter(
        &mut self,
        queued: &mut Option<Place>,
        class: Class,
        due: Option<Instant>,
        waker: &Waker,
    ) -> (Option<Class>, Wakers) {
        if let Some(place) = queued.take_if(|place| self.accept(*place)) {
            return (Some(place.class), Wakers::new());
        }
        let kept = queued
            .take()
            .filter(|place| self.waiting.remove(place).is_some());
        if self.waiting.is_empty() && self.has_room(class) {
            *self.taken(class) += 1;
            return (Some(class), Wakers::new());
        }
        self.arrivals += 1;
        let place = Place {
            class,
            due,
            number: kept.map_or(self.arrivals, |place| place.number),
        };
        self.waiting.insert(place, waker.clone());
        let wakers = self.invite(Some(place));
        *queued = (!self.accept(place)).then_some(place);
        (queued.is_none().then_some(class), wakers)
    }

    pub fn leave(&mut self, permit: Class) -> Wakers {
        *self.taken(permit) -= 1;
        self.invite(None)
    }

    /// For a task that ends while it waits.
    pub fn withdraw(&mut self, place: Place) -> Wakers {
        self.waiting.remove(&place);
        if self.accept(place) {
            self.leave(place.class)
        } else {
            Wakers::new()
        }
    }

    fn accept(&mut self, place: Place) -> bool {
        let found = self
            .invited
            .iter()
            .position(|(invited, _)| *invited == place);
        found.map(|found| self.invited.swap_remove(found)).is_some()
    }

    /// Of the classes below `class`, the task that has waited longest.
    fn favoured(&self, class: Class) -> Option<Place> {
        let lower = [Class::Ordinary, Class::Optional]
            .into_iter()
            .filter(|&lower| lower > class);
        let firsts = lower.filter_map(|class| {
            self.waiting
                .range(
                    Place {
                        class,
                        due: None,
                        number: 0,
                    }..,
                )
                .next()
        });
        firsts
            .map(|(place, _)| *place)
            .min_by_key(|place| place.number)
    }

    fn invite(&mut self, awake: Option<Place>) -> Wakers {
        let mut wakers = Wakers::new();
        if self.waiting.is_empty() {
            return wakers;
        }
        let now = Instant::now();
        while let Some(stale) = self
            .invited
            .iter()
            .position(|(_, at)| now - *at > INVITATION)
        {
            let (place, _) = self.invited.swap_remove(stale);
            *self.taken(place.class) -= 1;
        }
        while let Some(&first) = self.waiting.keys().next() {
            let favoured = (self.turns + 1 >= FAVOURED_TURN)
                .then(|| self.favoured(first.class))
                .flatten();
            let Some(next) = favoured
                .into_iter()
                .chain([first])
                .find(|place| self.has_room(place.class))
            else {
                break;
            };
            self.turns = if next == first { self.turns + 1 } else { 0 };
            *self.taken(next.class) += 1;
            self.invited.push((next, now));
            wakers.extend(self.waiting.remove(&next).filter(|_| Some(next) != awake));
        }
        wakers
    }
}

#[cfg(test)]
mod tests {
    use super::{Class::*, *};

    #[test]
    fn the_earliest_deadline_runs_and_lower_classes_get_a_twentieth_of_the_turns() {
        let (mut gate, now) = (Gate::new(1), Instant::now());
        let due = |millis| Some(now + Duration::from_millis(millis));
        let tasks = [
            (Urgent, due(9)),
            (Optional, None),
            (Urgent, due(5)),
            (Ordinary, None),
        ];
        let (mut places, mut turns) = ([None; 4], [0; 4]);
        let mut permit = gate
            .enter(&mut None, Urgent, due(1), Waker::noop())
            .0
            .unwrap();
        for _ in 0..400 {
            for ((class, due), place) in tasks
                .into_iter()
                .zip(&mut places)
                .filter(|(_, place)| place.is_none())
            {
                // An urgent task would share the core with a lower one.
                if class != Urgent || permit == Urgent {
                    assert!(gate.enter(place, class, due, Waker::noop()).0.is_none());
                }
            }
            gate.leave(permit);
            let next = places
                .iter()
                .position(|place| *place == Some(gate.invited[0].0))
                .unwrap();
            permit = gate
                .enter(
                    &mut places[next],
                    tasks[next].0,
                    tasks[next].1,
                    Waker::noop(),
                )
                .0
                .unwrap();
            turns[next] += 1;
            // Only the first of several permits is followed.
            for (place, _) in std::mem::take(&mut gate.invited) {
                *gate.taken(place.class) -= 1;
                gate.waiting.insert(place, Waker::noop().clone());
            }
        }
        assert!(matches!(turns, [0, 9..=11, _, 9..=11]), "{turns:?}");
    }
}
