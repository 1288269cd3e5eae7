//! Carries a standing join's letters to its shards.
//!
//! A commit waits for each, so they are single calls on connections that stay open, and not stages.

use std::sync::{Arc, mpsc};

use futures::future::join_all;
use terrane_spatial::standing;
use tokio::runtime::Handle;

use super::members::Members;
use super::wire::link::MATCH;

pub(super) struct Couriers {
    members: Arc<Members>,
    runtime: Handle,
    join: u64,
}

impl Couriers {
    pub fn new(members: Arc<Members>, runtime: Handle) -> Self {
        let mut heartbeat = members.heartbeat.lock();
        let join = heartbeat.next_join;
        heartbeat.next_join += 1;
        heartbeat.joins.insert(join);
        drop(heartbeat);
        Self {
            members,
            runtime,
            join,
        }
    }
}

impl standing::Couriers for Couriers {
    fn reachable(&self) -> Vec<bool> {
        self.members.reachable()
    }

    /// It holds up the committer's thread, and the connections have another.
    fn exchange(&self, letters: Vec<(usize, Vec<u8>)>) -> Vec<Option<Vec<u8>>> {
        let (count, reachable, (sender, answers)) =
            (letters.len(), self.reachable(), mpsc::channel());
        let calls = letters.into_iter().map(|(worker, letter)| {
            let (members, letter, is_there) = (
                self.members.clone(),
                [self.members.addressee(worker, self.join), letter].concat(),
                reachable[worker],
            );
            async move {
                is_there.then_some(())?;
                Some(
                    members
                        .links
                        .call(members.url(worker), MATCH, letter.into())
                        .await
                        .ok()?
                        .into(),
                )
            }
        });
        let calls = join_all(calls);
        self.runtime.spawn(async move { sender.send(calls.await) });
        answers.recv().unwrap_or_else(|_| vec![None; count])
    }
}

impl Drop for Couriers {
    fn drop(&mut self) {
        self.members.heartbeat.lock().joins.remove(&self.join);
    }
}
