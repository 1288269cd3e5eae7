//! HTTP: the console's page, SQL in and rows out, and a continuous query's changes as server-sent events.

mod answer;
mod changes;
mod console;
mod guard;
mod rows;
mod statements;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::answer::{Answer, Refusal};
use super::{LOGIN_TIME, Listener, Shared};
use crate::error::refuse;
use crate::{Result, Session};

/// One connection.
#[derive(Clone)]
struct Link {
    shared: Arc<Shared>,
    /// Where the client reached the server.
    address: SocketAddr,
    cut: CancellationToken,
}

/// One request that was let in. Its session ends with it.
struct Call {
    link: Link,
    session: Session,
    _seat: OwnedSemaphorePermit,
}

pub(super) async fn serve(listener: Listener, shared: Arc<Shared>) {
    while let Some((socket, permit)) = listener.accept(&shared.stopping).await {
        let Ok(address) = socket.local_addr() else {
            continue;
        };
        let link = Link {
            shared: shared.clone(),
            address,
            cut: CancellationToken::new(),
        };
        shared.spawn(async move {
            let _counted = permit;
            let Some(identity) = &link.shared.identity else {
                return link.converse(socket).await;
            };
            if let Ok(Ok(secured)) = timeout(LOGIN_TIME, identity.acceptor.accept(socket)).await {
                link.converse(secured).await;
            }
        });
    }
}

impl Link {
    async fn converse(&self, socket: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| async {
            let answer = self.route(request).await;
            Ok::<_, Infallible>(answer::guarded(answer.unwrap_or_else(Refusal::into_answer)))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(LOGIN_TIME)
            .serve_connection(TokioIo::new(socket), service);
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            _ = &mut connection => {}
            () = self.cut.cancelled() => {}
            () = self.shared.stopping.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Answer, Refusal> {
        guard::check_site(self, &request)?;
        let (method, path) = (request.method().clone(), request.uri().path());
        let query = path.strip_prefix("/changes/").map(|name| {
            let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
            name.into_owned()
        });
        match (method, path, query) {
            (Method::POST, "/sql", _) => Ok(statements::run(self.call(&request)?, request).await?),
            (_, "/sql", _) => Err(Refusal::wrong_method("POST")),
            (Method::GET, _, Some(query)) => {
                Ok(changes::follow(self.call(&request)?, &query, request.into_parts().0).await?)
            }
            (Method::GET | Method::HEAD, path, None) => console::file(path),
            _ => Err(Refusal::wrong_method("GET")),
        }
    }

    fn call(&self, request: &Request<Incoming>) -> Result<Call> {
        guard::check_password(self, request)?;
        Ok(Call {
            link: self.clone(),
            session: self.shared.session.fork(),
            _seat: self.shared.take_seat()?,
        })
    }
}

/// The values that a URL's query gives these names. It may have no others.
fn options<const N: usize>(uri: &hyper::Uri, names: [&str; N]) -> Result<[Option<String>; N]> {
    let mut values = [const { None }; N];
    for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        match names.iter().position(|known| *known == name) {
            Some(place) => values[place] = Some(value.into_owned()),
            None => refuse!(
                BadOption,
                "{name} is no option here; it takes {}",
                names.join(", ")
            ),
        }
    }
    Ok(values)
}
