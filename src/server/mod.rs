//! Serves a database over PostgreSQL's protocol, Arrow Flight SQL and HTTP.
//!
//! ```
//! # #[tokio::main] async fn main() -> terrane::Result<()> {
//! let db = terrane::Database::open(":memory:").await?;
//! let server = terrane::server::Server::new(db, "a secret").postgres(([127, 0, 0, 1], 0).into()).start().await?;
//! println!("listening on {:?}", server.postgres_address());
//! server.stop().await;
//! # Ok(()) }
//! ```

mod flight;
mod http;
mod listener;
mod postgres;
mod socket;
mod tls;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use self::listener::Listener;
pub(crate) use self::socket::{Owner, Socket};
pub(crate) use self::tls::Identity;
use crate::error::refuse;
use crate::{Canceller, Database, Error, ErrorKind, Result, Session};

/// The longest message of any protocol: the longest statement, and room for what goes with it.
const MOST_MESSAGE_BYTES: usize = terrane_sql::MAX_STATEMENT_BYTES + (1 << 20);
/// The prepared statements, and the open results, of one connection.
const MOST_PREPARED: usize = 10_000;
const MOST_OPEN_RESULTS: usize = 64;
const LOGIN_TIME: Duration = Duration::from_secs(10);
const STOPPING_TIME: Duration = Duration::from_secs(5);

/// The choices made when a database is served. Clients have one password, under any user name.
pub struct Server {
    database: Database,
    password: String,
    addresses: [Option<SocketAddr>; 3],
    identity: Option<Identity>,
    allowed_files: Vec<String>,
    max_connections: usize,
    stall_timeout: Duration,
}

/// A running server. Dropping it asks it to stop.
#[derive(Debug)]
pub struct Serving {
    addresses: [Option<SocketAddr>; 3],
    stopping: DropGuard,
    abandoning: CancellationToken,
    tasks: TaskTracker,
}

/// What all connections use.
struct Shared {
    database: Database,
    /// Each client's session is a fork of this.
    session: Session,
    password: String,
    identity: Option<Identity>,
    seats: Arc<Semaphore>,
    max_connections: usize,
    stall_timeout: Duration,
    stopping: CancellationToken,
    /// Ends the tasks that have not stopped when asked.
    abandoning: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// A server that listens nowhere yet, and lets its clients reach no file.
    pub fn new(database: Database, password: impl Into<String>) -> Self {
        Self {
            database,
            password: password.into(),
            addresses: [None; 3],
            identity: None,
            allowed_files: Vec::new(),
            max_connections: 500,
            stall_timeout: Duration::from_secs(300),
        }
    }

    /// Speaks PostgreSQL's protocol at this address.
    pub fn postgres(mut self, address: SocketAddr) -> Self {
        self.addresses[0] = Some(address);
        self
    }

    /// Speaks Flight SQL at this address.
    pub fn flight(mut self, address: SocketAddr) -> Self {
        self.addresses[1] = Some(address);
        self
    }

    /// Serves the console, and SQL over HTTP, at this address.
    pub fn http(mut self, address: SocketAddr) -> Self {
        self.addresses[2] = Some(address);
        self
    }

    /// Requires TLS of every client, with the certificate chain and the private key in these PEM files.
    pub fn tls(mut self, certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        self.identity = Some(Identity::read(certificate.as_ref(), key.as_ref())?);
        Ok(self)
    }

    /// Lets clients read and write the files in a folder, or under an `s3://` prefix.
    pub fn allow_files(mut self, folder: impl Into<String>) -> Self {
        self.allowed_files.push(folder.into());
        self
    }

    /// The most clients at once, of all protocols together. The default is 500.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count.min(Semaphore::MAX_PERMITS / 2);
        self
    }

    /// How long a client may leave a transaction, a result or a message unfinished. The default is five minutes.
    pub fn stall_timeout(mut self, time: Duration) -> Self {
        self.stall_timeout = time;
        self
    }

    /// Listens, and serves on the current runtime. Deadlines are kept best if that has two threads more than the
    /// database's [`threads`](crate::DatabaseBuilder::threads).
    pub async fn start(self) -> Result<Serving> {
        self.listen()
    }

    fn listen(self) -> Result<Serving> {
        if self.password.is_empty() {
            refuse!(BadOption, "the password is empty");
        }
        if let Some(open) = self
            .addresses
            .iter()
            .flatten()
            .find(|address| !address.ip().is_loopback())
            .filter(|_| self.identity.is_none())
        {
            refuse!(
                BadOption,
                "other machines can reach {open}, so it needs TLS: give a certificate and its key"
            );
        }
        let listen = |address| Listener::bind(address, self.max_connections);
        let [postgres, flight, http] = self
            .addresses
            .map(|address| address.map(listen).transpose());
        let (postgres, flight, http) = (postgres?, flight?, http?);
        let shared = Arc::new(Shared {
            session: self.database.confined_session(&self.allowed_files)?,
            database: self.database,
            password: self.password,
            identity: self.identity,
            seats: Arc::new(Semaphore::new(self.max_connections)),
            max_connections: self.max_connections,
            stall_timeout: self.stall_timeout,
            stopping: CancellationToken::new(),
            abandoning: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        let serving = Serving {
            addresses: [&postgres, &flight, &http].map(|listener| listener.as_ref()?.address()),
            stopping: shared.stopping.clone().drop_guard(),
            abandoning: shared.abandoning.clone(),
            tasks: shared.tasks.clone(),
        };
        if let Some(listener) = flight {
            shared.spawn(flight::serve(listener, shared.clone())?);
        }
        if let Some(listener) = postgres {
            shared.spawn(postgres::serve(listener, shared.clone()));
        }
        if let Some(listener) = http {
            shared.spawn(http::serve(listener, shared.clone()));
        }
        Ok(serving)
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server")
            .field("addresses", &self.addresses)
            .finish_non_exhaustive()
    }
}

impl Serving {
    /// Where it speaks PostgreSQL's protocol, with the port that it was given if it asked for 0.
    pub fn postgres_address(&self) -> Option<SocketAddr> {
        self.addresses[0]
    }

    /// The same for Flight SQL.
    pub fn flight_address(&self) -> Option<SocketAddr> {
        self.addresses[1]
    }

    /// The same for HTTP.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.addresses[2]
    }

    /// Takes no more clients, cancels their statements, lets those that are committing answer, and rolls back
    /// open transactions.
    pub async fn stop(self) {
        drop(self.stopping);
        self.tasks.close();
        if timeout(STOPPING_TIME, self.tasks.wait()).await.is_err() {
            self.abandoning.cancel();
            self.tasks.wait().await;
        }
    }
}

/// Takes the length of each statement that a connection would then have.
fn check_room_to_prepare(lengths: impl Iterator<Item = usize>) -> Result<()> {
    let (count, bytes) = lengths.fold((0, 0), |(count, bytes), length| (count + 1, bytes + length));
    if count > MOST_PREPARED || bytes > MOST_MESSAGE_BYTES {
        refuse!(
            TooComplex,
            "a connection has at most {MOST_PREPARED} prepared statements, of {MOST_MESSAGE_BYTES} bytes in all; close some"
        );
    }
    Ok(())
}

fn shutting_down() -> Error {
    ErrorKind::ShuttingDown.because("the server is stopping")
}

/// Whether an `authorization` header has one of the secrets, as Bearer or as Basic's password.
fn has_secret(authorization: &str, secrets: &[&str]) -> bool {
    let is_one = |given: &[u8]| {
        let matches = secrets
            .iter()
            .map(|secret| bool::from(given.ct_eq(secret.as_bytes())));
        matches.fold(false, |any, this| any | this)
    };
    match authorization.split_once(' ') {
        Some(("Bearer", given)) => is_one(given.as_bytes()),
        Some(("Basic", given)) => {
            let pair = BASE64_STANDARD_NO_PAD
                .decode(given.trim_end_matches('='))
                .unwrap_or_default();
            pair.splitn(2, |&byte| byte == b':')
                .nth(1)
                .is_some_and(is_one)
        }
        _ => false,
    }
}

fn bad_password() -> Error {
    ErrorKind::BadPassword.because("password authentication failed")
}

impl Shared {
    fn take_seat(&self) -> Result<OwnedSemaphorePermit> {
        let full = |_| {
            ErrorKind::TooManyConnections.because(format!(
                "the server has its {} connections already",
                self.max_connections
            ))
        };
        self.seats.clone().try_acquire_owned().map_err(full)
    }

    /// Waits for a step of a statement, and cancels it if the server stops. A commit still gives its outcome.
    async fn until_stopped<T>(
        &self,
        canceller: &Canceller,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            // Work that never waits would leave the other no turn.
            biased;
            () = self.stopping.cancelled() => {
                canceller.cancel();
                work.await.map_err(|error| if error.kind() == ErrorKind::Cancelled { shutting_down() } else { error })
            }
            outcome = &mut work => outcome,
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.abandoning.clone().run_until_cancelled_owned(task));
    }
}
