//! Which workers are there. Each is asked every second, and whenever something that it had a part in fails.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join_all, select_all};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Code;
use url::Url;
use uuid::Uuid;

use super::Cluster;
use super::wire::link::{self, HEARTBEAT, Links, PATIENCE, causes};
use crate::error::refuse;
use crate::workers::{Load, WorkerRow};
use crate::{Error, ErrorKind, Result};

const PULSE: Duration = Duration::from_secs(1);

/// Tells a worker which of a coordinator's standing joins still exist.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    /// Each member is told another, so that a worker that is named under two addresses keeps two sets of shards.
    pub coordinator: Uuid,
    pub joins: BTreeSet<u64>,
    /// Joins from this number on are younger than the heartbeat.
    pub next_join: u64,
}

#[derive(Clone, Default)]
struct Health {
    /// Why it is not used.
    failure: Option<Error>,
    load: Option<Load>,
    /// When the question went out whose answer this is.
    asked_at: Option<Instant>,
}

impl Health {
    /// When the process that answers started.
    fn life(&self) -> Option<i64> {
        Some(
            self.load
                .as_ref()
                .filter(|_| self.failure.is_none())?
                .started_at,
        )
    }
}

struct Member {
    /// What the coordinator is called there.
    coordinator: Uuid,
    address: String,
    url: Url,
    health: watch::Sender<Health>,
}

pub(super) struct Members {
    all: Vec<Member>,
    pub links: Links,
    pub heartbeat: Mutex<Heartbeat>,
}

/// The workers that one try of a statement runs on.
#[derive(Clone)]
pub(super) struct Crew {
    /// The place of each among all the workers, and when it started.
    places: Vec<(usize, i64)>,
    all: usize,
    pub urls: Vec<Url>,
    /// The fewest that any has.
    pub threads: usize,
}

impl Crew {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// The task of a worker's things. Those of a lost one are spread, by their numbers, and nobody else's move.
    fn task_of(&self, owner: usize, number: usize) -> usize {
        self.places
            .binary_search_by_key(&owner, |&(place, _)| place)
            .unwrap_or(number % self.len())
    }

    /// Segments go round the workers.
    pub fn task_of_segment(&self, number: usize) -> usize {
        self.task_of(number % self.all, number / self.all)
    }

    /// Each worker has a run of neighbouring tiles.
    pub fn task_of_tile(&self, tile: usize, tiles: usize) -> usize {
        self.task_of((tile * self.all / tiles.max(1)).min(self.all - 1), tile)
    }
}

impl Members {
    pub fn new(cluster: &Cluster, runtime: Handle) -> Result<Self> {
        let authority = cluster
            .authority
            .as_deref()
            .map(link::read_authority)
            .transpose()?;
        let links = Links::new(link::credentials(&cluster.password)?, authority, runtime);
        let member = |address: &String| {
            let url = link::url_of(address.trim())?;
            links.channel(&url)?;
            Result::<_>::Ok(Member {
                coordinator: Uuid::new_v4(),
                address: url.authority().to_owned(),
                url,
                health: Default::default(),
            })
        };
        let all: Vec<_> = cluster.addresses.iter().map(member).try_collect()?;
        if let Some(address) = all.iter().map(|member| &member.address).duplicates().next() {
            refuse!(BadOption, "the worker {address} is named twice");
        } else if all.is_empty() || all.len() > usize::from(u16::MAX) {
            refuse!(BadOption, "a cluster has from 1 to {} workers", u16::MAX);
        }
        Ok(Self {
            all,
            links,
            heartbeat: Mutex::default(),
        })
    }

    /// Fails if a worker refuses, since that will not pass, or if none answers.
    pub async fn meet(&self) -> Result<()> {
        self.ask_all(0..self.all.len()).await;
        let failures = self
            .all
            .iter()
            .filter_map(|member| member.health.borrow().failure.clone())
            .collect_vec();
        match failures
            .iter()
            .find(|failure| failure.kind() != ErrorKind::WorkerLost)
        {
            Some(refusal) => Err(refusal.clone()),
            None if failures.len() == self.all.len() => Err(failures[0].clone()),
            None => {
                failures
                    .iter()
                    .for_each(|failure| tracing::warn!("{failure}; going on without it"));
                Ok(())
            }
        }
    }

    /// Never ends.
    pub async fn keep_asking(self: Arc<Self>) {
        let pulse = async |member| {
            loop {
                sleep(PULSE).await;
                self.ask(member).await;
            }
        };
        join_all(self.all.iter().map(pulse)).await;
    }

    async fn ask_all(&self, places: impl Iterator<Item = usize>) {
        join_all(places.map(|place| self.ask(&self.all[place]))).await;
    }

    async fn ask(&self, member: &Member) {
        let heartbeat = Heartbeat {
            coordinator: member.coordinator,
            ..self.heartbeat.lock().clone()
        };
        let heartbeat = serde_json::to_vec(&heartbeat).expect("it is plain data");
        let failure = |kind: ErrorKind, cause: &str| {
            kind.because(format!("worker {}: {cause}", member.address))
        };
        let asked_at = Some(Instant::now());
        let answer = match timeout(
            PATIENCE,
            self.links.call(&member.url, HEARTBEAT, heartbeat.into()),
        )
        .await
        {
            Ok(Ok(answer)) => serde_json::from_slice(&answer)
                .map_err(|_| failure(ErrorKind::Unsupported, "it is not a worker of this version")),
            Ok(Err(status)) => Err(match status.code() {
                Code::Unauthenticated => failure(ErrorKind::BadPassword, status.message()),
                Code::FailedPrecondition => failure(ErrorKind::Unsupported, status.message()),
                Code::Unimplemented => failure(ErrorKind::Unsupported, "it is not a worker"),
                _ => failure(
                    ErrorKind::WorkerLost,
                    &std::error::Error::source(&status)
                        .map_or_else(|| status.message().to_owned(), causes),
                ),
            }),
            Err(_) => Err(failure(
                ErrorKind::WorkerLost,
                &format!("it has not answered for {} seconds", PATIENCE.as_secs()),
            )),
        };
        member.health.send_modify(|health| {
            match answer {
                // An answer from just before a worker died must not undo the news of that.
                _ if asked_at < health.asked_at => return,
                Ok(load) => (health.failure, health.load) = (None, Some(load)),
                Err(failure) => health.failure = Some(failure),
            }
            health.asked_at = asked_at;
        });
    }

    /// Asks those that were there a moment ago. The others could take long to say nothing.
    pub async fn refresh(&self) {
        self.ask_all(self.reachable().into_iter().positions(|is_there| is_there))
            .await;
    }

    /// What a letter to a worker's shard of a join starts with.
    pub fn addressee(&self, worker: usize, join: u64) -> Vec<u8> {
        [
            &self.all[worker].coordinator.as_bytes()[..],
            &join.to_le_bytes(),
        ]
        .concat()
    }

    pub fn reachable(&self) -> Vec<bool> {
        self.all
            .iter()
            .map(|member| member.health.borrow().life().is_some())
            .collect()
    }

    pub fn url(&self, place: usize) -> &Url {
        &self.all[place].url
    }

    /// `None` if no worker is there.
    pub fn crew(&self) -> Option<Crew> {
        let mut crew = Crew {
            places: Vec::new(),
            all: self.all.len(),
            urls: Vec::new(),
            threads: usize::MAX,
        };
        for (place, member) in self.all.iter().enumerate() {
            let health = member.health.borrow();
            if let (Some(life), Some(load)) = (health.life(), &health.load) {
                crew.places.push((place, life));
                crew.urls.push(member.url.clone());
                crew.threads = crew.threads.min(load.threads.max(1) as usize);
            }
        }
        (crew.len() > 0).then_some(crew)
    }

    fn loss_of(&self, (place, life): (usize, i64)) -> Option<Error> {
        let (member, health) = (&self.all[place], self.all[place].health.borrow());
        let cause = health.failure.as_ref().map_or_else(
            || format!("worker {}: it was started again", member.address),
            Error::to_string,
        );
        (health.life() != Some(life))
            .then(|| ErrorKind::WorkerLost.because(format!("the statement lost {cause}")))
    }

    /// Waits until one of the crew is known to be lost.
    pub async fn loss(&self, crew: &Crew) -> Error {
        let lost = crew.places.iter().map(|&(place, life)| {
            Box::pin(async move {
                let mut health = self.all[place].health.subscribe();
                loop {
                    if let Some(loss) = self.loss_of((place, life)) {
                        return loss;
                    }
                    health.changed().await.expect("the sender is ours");
                }
            })
        });
        select_all(lost).await.0
    }

    /// The loss of one of the crew, if that is why a statement failed, or else its own error.
    pub async fn explain(&self, crew: &Crew, error: Error) -> Error {
        if error.kind() == ErrorKind::WorkerLost {
            return error;
        }
        self.ask_all(crew.places.iter().map(|&(place, _)| place))
            .await;
        crew.places
            .iter()
            .find_map(|&member| self.loss_of(member))
            .unwrap_or(error)
    }

    pub fn listing(&self) -> Vec<WorkerRow> {
        let row = |member: &Member| {
            let Health { failure, load, .. } = member.health.borrow().clone();
            let state = failure.as_ref().map_or("up", |failure| {
                if failure.kind() == ErrorKind::WorkerLost {
                    "lost"
                } else {
                    "refused"
                }
            });
            WorkerRow {
                address: member.address.clone(),
                state,
                error: failure.map(|failure| failure.to_string()),
                load,
            }
        };
        self.all.iter().map(row).collect()
    }
}
