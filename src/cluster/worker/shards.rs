//! A worker's shards of standing joins, each kept for as long as its coordinator says that it wants it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use terrane_spatial::standing::Shard;
use uuid::Uuid;

use crate::cluster::members::Heartbeat;

/// How long a silent coordinator's shards are kept.
pub(super) const LEASE: Duration = Duration::from_secs(60);

struct Held {
    shard: Arc<Mutex<Shard>>,
    subscriptions: u64,
    wanted_at: Instant,
}

pub(super) struct Shards {
    cores: usize,
    /// By coordinator, and by the number of its join.
    held: Mutex<HashMap<(Uuid, u64), Held>>,
    pub objects: AtomicU64,
    pub examined: AtomicU64,
}

impl Shards {
    pub fn new(cores: usize) -> Self {
        Self {
            cores,
            held: Mutex::default(),
            objects: 0.into(),
            examined: 0.into(),
        }
    }

    pub fn answer(&self, letter: &[u8]) -> Option<Vec<u8>> {
        let (coordinator, letter) = letter.split_first_chunk()?;
        let (join, letter) = letter.split_first_chunk()?;
        let key = (Uuid::from_bytes(*coordinator), u64::from_le_bytes(*join));
        let new = || Held {
            shard: Arc::new(Shard::new(self.cores).into()),
            subscriptions: 0,
            wanted_at: Instant::now(),
        };
        let shard = self
            .held
            .lock()
            .entry(key)
            .or_insert_with(new)
            .shard
            .clone();
        let mut shard = shard.lock();
        let (answer, [objects, examined]) = (shard.answer(letter), shard.take_work());
        self.objects.fetch_add(objects, Relaxed);
        self.examined.fetch_add(examined, Relaxed);
        self.held
            .lock()
            .entry(key)
            .and_modify(|held| held.subscriptions = shard.subscriptions() as u64);
        answer
    }

    pub fn keep_only(&self, heartbeat: &Heartbeat) {
        self.held.lock().retain(|(coordinator, join), held| {
            if *coordinator != heartbeat.coordinator {
                return true;
            }
            held.wanted_at = Instant::now();
            heartbeat.joins.contains(join) || *join >= heartbeat.next_join
        });
    }

    pub fn drop_forsaken(&self) {
        self.held
            .lock()
            .retain(|_, held| held.wanted_at.elapsed() < LEASE);
    }

    pub fn subscriptions(&self) -> u64 {
        self.held
            .lock()
            .values()
            .map(|held| held.subscriptions)
            .sum()
    }
}
