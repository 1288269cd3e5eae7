//! A table's write lock, given in order of deadline. Commits share it, and a transaction that must not conflict
//! holds it alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Urgency;

/// When a waiter is due, and its number.
type Place = (Instant, u64);

#[derive(Default)]
pub(crate) struct Turns(Mutex<State>);

#[derive(Default)]
struct State {
    sharers: usize,
    /// Who holds it alone.
    owner: Option<Arc<Urgency>>,
    waiting: BTreeMap<Place, Waiter>,
    arrivals: u64,
}

struct Waiter {
    urgency: Arc<Urgency>,
    is_alone: bool,
    called: Arc<Notify>,
}

/// Given up on drop, as is the place in the queue.
pub(crate) struct Turn {
    turns: Arc<Turns>,
    place: Option<Place>,
    is_alone: bool,
}

impl State {
    fn try_take(&mut self, urgency: &Arc<Urgency>, is_alone: bool) -> bool {
        match is_alone {
            _ if self.owner.is_some() => return false,
            true if self.sharers > 0 => return false,
            true => self.owner = Some(urgency.clone()),
            false => self.sharers += 1,
        }
        true
    }

    fn call_next(&mut self) {
        while let Some((place, waiter)) = self.waiting.pop_first() {
            if !self.try_take(&waiter.urgency, waiter.is_alone) {
                if let Some((owner, due)) = self.owner.as_ref().zip(waiter.urgency.due()) {
                    owner.inherit(due);
                }
                self.waiting.insert(place, waiter);
                return;
            }
            waiter.called.notify_one();
        }
    }
}

impl Turns {
    pub async fn take(self: Arc<Self>, urgency: &Arc<Urgency>, is_alone: bool) -> Turn {
        let (place, called) = {
            let mut state = self.0.lock();
            if state.waiting.is_empty() && state.try_take(urgency, is_alone) {
                (None, None)
            } else {
                state.arrivals += 1;
                let (place, called) = ((urgency.place(), state.arrivals), Arc::new(Notify::new()));
                state.waiting.insert(
                    place,
                    Waiter {
                        urgency: urgency.clone(),
                        is_alone,
                        called: called.clone(),
                    },
                );
                state.call_next();
                (Some(place), Some(called))
            }
        };
        let turn = Turn {
            turns: self,
            place,
            is_alone,
        };
        if let Some(called) = called {
            called.notified().await;
        }
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.turns.0.lock();
        match self.place.and_then(|place| state.waiting.remove(&place)) {
            Some(_) => {}
            None if self.is_alone => state.owner = None,
            None => state.sharers -= 1,
        }
        state.call_next();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_earliest_deadline_goes_first_and_the_owner_inherits_it() {
        let (turns, now) = (Arc::new(Turns::default()), Instant::now());
        let due_in = |millis| Arc::new(Urgency::new(Some(now + Duration::from_millis(millis))));
        let (owner, late, vanishing, early) = (Arc::default(), due_in(30), due_in(5), due_in(10));
        let held = turns.clone().take(&owner, true).await;
        let mut waiters =
            [&late, &vanishing, &early].map(|urgency| turns.clone().take(urgency, true).boxed());
        assert!(
            waiters
                .iter_mut()
                .all(|waiter| waiter.now_or_never().is_none())
        );
        assert_eq!(owner.due(), vanishing.deadline());

        let [mut late, vanishing, early] = waiters;
        drop((vanishing, held));
        assert!((&mut late).now_or_never().is_none());
        drop(early.now_or_never().expect("it is next"));
        assert!(late.now_or_never().is_some());
    }
}
