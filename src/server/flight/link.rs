//! One connection, which is cut if its client does not log in, or stalls while it holds something.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use tonic::Request;

use super::client::Client;
use crate::server::{LOGIN_TIME, Owner, Shared, Socket};
use crate::{ErrorKind, Result};

pub(super) struct Link {
    pub shared: Arc<Shared>,
    pub client: Client,
    seat: OnceLock<OwnedSemaphorePermit>,
    activity: Mutex<Activity>,
}

struct Activity {
    latest: Instant,
    /// The transactions and results that wait for the client, and the calls for which the client waits.
    counts: [usize; 2],
}

/// Counts while it is held.
pub(super) struct Counted(Weak<Link>, usize);

impl Drop for Counted {
    fn drop(&mut self) {
        if let Some(link) = self.0.upgrade() {
            let mut activity = link.activity.lock();
            activity.latest = Instant::now();
            activity.counts[self.1] -= 1;
        }
    }
}

impl Link {
    pub fn of<T>(request: &Request<T>) -> Result<Arc<Self>> {
        request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| ErrorKind::Internal.because("a call has no connection"))
    }

    /// Makes it count as one of the server's clients.
    pub fn seat(&self) -> Result<()> {
        if self.seat.get().is_none() {
            let _ = self.seat.set(self.shared.take_seat()?);
        }
        Ok(())
    }

    fn count(self: &Arc<Self>, place: usize) -> Counted {
        let mut activity = self.activity.lock();
        activity.latest = Instant::now();
        activity.counts[place] += 1;
        Counted(Arc::downgrade(self), place)
    }

    pub fn holding(self: &Arc<Self>) -> Counted {
        self.count(0)
    }

    pub fn working(self: &Arc<Self>) -> Counted {
        self.count(1)
    }

    /// Ends when the connection is to be cut.
    async fn watch(self: Arc<Self>) {
        let (opened, patience) = (Instant::now(), self.shared.stall_timeout);
        loop {
            sleep((patience / 4).clamp(Duration::from_millis(10), LOGIN_TIME)).await;
            let Activity {
                latest,
                counts: [held, worked],
            } = *self.activity.lock();
            if self.seat.get().is_none() && opened.elapsed() >= LOGIN_TIME
                || held > 0 && worked == 0 && latest.elapsed() >= patience
            {
                return;
            }
        }
    }
}

impl Owner for Link {}

pub(super) fn socket(
    accepted: (TcpStream, OwnedSemaphorePermit),
    shared: &Arc<Shared>,
) -> Socket<Link> {
    let activity = Mutex::new(Activity {
        latest: Instant::now(),
        counts: [0; 2],
    });
    let link = Arc::new(Link {
        shared: shared.clone(),
        client: Client::new(shared.session.fork()),
        seat: OnceLock::new(),
        activity,
    });
    let cut = (shared.abandoning.clone()).run_until_cancelled_owned(link.clone().watch());
    Socket::new(accepted, link, cut.map(drop))
}
