//! From a new socket to a client that has proved that it knows the password.

use std::collections::HashMap;

use bytes::{Buf, BufMut};
use pgwire::api::auth::Password;
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramServerAuth, gen_salted_password};
use pgwire::messages::startup::Authentication;
use tokio::net::TcpStream;
use uuid::Uuid;

use super::Clients;
use super::wire::{self, Body, Failure, Inbox, Outbox, Outcome, Socket};
use crate::error::refuse;
use crate::server::{MOST_MESSAGE_BYTES, bad_password};

const MOST_LOGIN_BYTES: usize = 10_000;
const VERSION: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;

/// The password as SCRAM needs it.
pub(super) struct Salted {
    salt: Vec<u8>,
    password: Vec<u8>,
}

impl Salted {
    pub fn new(password: &str) -> Self {
        let salt = Uuid::new_v4().as_bytes().to_vec();
        Self {
            password: gen_salted_password(password, &salt, SCRAM_ITERATIONS)
                .expect("the usual count is allowed"),
            salt,
        }
    }
}

pub(super) struct Greeted {
    pub inbox: Inbox,
    pub outbox: Outbox,
    is_encrypted: bool,
    version: u32,
    rest: Body,
}

/// Agrees on encryption. `None` if there is no more to do, as after a request to cancel.
pub(super) async fn greet(socket: TcpStream, clients: &Clients) -> Option<Greeted> {
    let split = |socket: Box<dyn Socket>| {
        wire::split(socket, MOST_LOGIN_BYTES, clients.shared.stall_timeout)
    };
    let ((mut inbox, mut outbox), mut is_encrypted) = (split(Box::new(socket)), false);
    loop {
        let mut rest = inbox.body(0).await.ok()?;
        match (rest.0.try_get_u32().ok()?, &clients.shared.identity) {
            (TLS_REQUEST, Some(identity)) if !is_encrypted => {
                outbox.buffer.put_u8(b'S');
                outbox.flush().await.ok()?;
                let encrypted = identity
                    .acceptor
                    .accept(wire::unsplit(inbox, outbox)?)
                    .await
                    .ok()?;
                ((inbox, outbox), is_encrypted) = (split(Box::new(encrypted)), true);
            }
            (TLS_REQUEST | GSS_REQUEST, _) => {
                outbox.buffer.put_u8(b'N');
                outbox.flush().await.ok()?;
            }
            (CANCEL_REQUEST, _) => {
                clients.cancel((rest.0.try_get_i32().ok()?, rest.0.try_get_i32().ok()?));
                return None;
            }
            (version, _) => {
                return Some(Greeted {
                    inbox,
                    outbox,
                    is_encrypted,
                    version,
                    rest,
                });
            }
        }
    }
}

impl Greeted {
    /// Gives the settings that the client asks for.
    pub async fn log_in(&mut self, clients: &Clients) -> Outcome<HashMap<String, String>> {
        if self.version >> 16 != VERSION >> 16 {
            refuse!(
                Protocol,
                "terrane speaks version 3 of PostgreSQL's protocol"
            );
        } else if clients.shared.identity.is_some() && !self.is_encrypted {
            refuse!(
                BadPassword,
                "this server takes only TLS connections; set sslmode=require"
            );
        }
        let mut settings = HashMap::new();
        while let name = self.rest.text()?
            && !name.is_empty()
        {
            settings.insert(name, self.rest.text()?);
        }
        let unknown: Vec<_> = settings
            .keys()
            .filter(|name| name.starts_with("_pq_."))
            .collect();
        if self.version != VERSION || !unknown.is_empty() {
            self.outbox.compose(b'v', |out| {
                out.put_u32(VERSION);
                out.put_u32(unknown.len() as u32);
                unknown
                    .iter()
                    .for_each(|name| out.extend(name.bytes().chain([0])));
                Ok(())
            })?;
        }

        let denied = |_| Failure::from(bad_password());
        let mut first = self
            .ask(Authentication::SASL(vec![SCRAM_SHA_256_METHOD.to_owned()]))
            .await?;
        let (true, Some(first)) = (first.text()? == SCRAM_SHA_256_METHOD, first.value()?) else {
            refuse!(
                BadPassword,
                "the password must be proved by {SCRAM_SHA_256_METHOD}"
            );
        };
        let expected = Password::new(
            Some(clients.password.salt.clone()),
            clients.password.password.clone(),
        );
        let (challenge, waiting) = ScramServerAuth::new()
            .on_client_first_message(&first, expected)
            .map_err(denied)?;
        let proof = self
            .ask(Authentication::SASLContinue(challenge.into()))
            .await?;
        self.outbox.send(Authentication::SASLFinal(
            waiting
                .on_client_final_message(&proof.0)
                .map_err(denied)?
                .into(),
        ))?;
        self.inbox.most_bytes = MOST_MESSAGE_BYTES;
        Ok(settings)
    }

    async fn ask(&mut self, question: Authentication) -> Outcome<Body> {
        self.outbox.send(question)?;
        self.outbox.flush().await?;
        match self.inbox.next(false).await? {
            (b'p', answer) => Ok(answer),
            _ => refuse!(BadPassword, "the password must come first"),
        }
    }
}
