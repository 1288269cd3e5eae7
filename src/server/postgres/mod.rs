//! PostgreSQL's protocol. pgwire has the messages and SCRAM. The conversation is ours, since it must notice a client
//! that goes or stalls in the middle of a statement, and send each commit's changes at once.

mod catalog;
mod connection;
mod copy;
mod copy_text;
mod decode;
mod encode;
mod extended;
mod run;
mod settings;
mod startup;
mod statement;
mod types;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pgwire::messages::startup::{Authentication, BackendKeyData, SecretKey};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use uuid::Uuid;

use self::catalog::Catalog;
use self::connection::Connection;
use self::startup::Salted;
use self::wire::Failure;
use super::{LOGIN_TIME, Listener, Shared};
use crate::Canceller;

/// What a client must say to cancel a connection's statement. Both halves are random.
type Key = (i32, i32);

/// What the connections of this protocol share.
struct Clients {
    shared: Arc<Shared>,
    password: Salted,
    cancellers: Mutex<HashMap<Key, Canceller>>,
    catalog: OnceCell<Catalog>,
}

impl Clients {
    async fn catalog(&self) -> crate::Result<&Catalog> {
        self.catalog
            .get_or_try_init(|| Catalog::new(self.shared.database.runtime()))
            .await
    }

    fn cancel(&self, key: Key) {
        self.cancellers
            .lock()
            .get(&key)
            .inspect(|canceller| canceller.cancel());
    }
}

/// Lists a connection's canceller while it is held.
struct Listed<'a>(&'a Clients, Key);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.cancellers.lock().remove(&self.1);
    }
}

pub(super) async fn serve(listener: Listener, shared: Arc<Shared>) {
    let clients = Arc::new(Clients {
        password: Salted::new(&shared.password),
        shared: shared.clone(),
        cancellers: Mutex::default(),
        catalog: OnceCell::new(),
    });
    while let Some((socket, permit)) = listener.accept(&shared.stopping).await {
        let clients = clients.clone();
        shared.spawn(async move {
            converse(socket, &clients).await;
            drop(permit);
        });
    }
}

async fn converse(socket: TcpStream, clients: &Clients) -> Option<()> {
    let shared = &clients.shared;
    let login = timeout(LOGIN_TIME, async {
        let mut greeted = startup::greet(socket, clients).await?;
        let settings = greeted.log_in(clients).await;
        Some((greeted, settings))
    });
    let (greeted, settings) = shared.stopping.run_until_cancelled(login).await?.ok()??;
    let mut connection = Connection::new(clients, greeted.inbox, greeted.outbox);
    let ending = async {
        let settings = settings?;
        let _seat = shared.take_seat()?;
        connection.outbox.send(Authentication::Ok)?;
        connection.start_with(&settings)?;
        let (random, more) = Uuid::new_v4().as_u64_pair();
        let listed = Listed(clients, (((random >> 33) as i32).max(1), more as i32));
        clients
            .cancellers
            .lock()
            .insert(listed.1, connection.session.canceller());
        connection
            .outbox
            .send(BackendKeyData::new(listed.1.0, SecretKey::I32(listed.1.1)))?;
        connection.converse().await
    };
    if let Err(Failure::Statement(error) | Failure::Fatal(error)) = ending.await {
        let mut outbox = connection.into_outbox();
        outbox.report("FATAL", &error).ok()?;
        timeout(LOGIN_TIME, outbox.flush()).await.ok()?.ok()?;
    }
    Some(())
}
