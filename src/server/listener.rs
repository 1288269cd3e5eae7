//! Takes the connections of one protocol, up to a limit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// Connections that may be logging in or cancelling, besides those that there are seats for.
const SPARE_CONNECTIONS: usize = 100;
const UNACCEPTED_CONNECTIONS: u32 = 1024;
/// After so long a silence the peer is probed, in case it has vanished.
const QUIET_TIME: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    socket: TcpListener,
    permits: Arc<Semaphore>,
}

impl Listener {
    pub fn bind(address: SocketAddr, seats: usize) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            socket.listen(UNACCEPTED_CONNECTIONS)
        };
        let socket = listen().map_err(|cause| {
            Error::from(cause).within(format_args!("cannot listen on {address}"))
        })?;
        Ok(Self {
            socket,
            permits: Arc::new(Semaphore::new(seats + SPARE_CONNECTIONS)),
        })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()
    }

    /// The next client, which counts while its permit is held, or `None` once the server is stopping. A client
    /// over the limit is cut off at once.
    pub async fn accept(
        &self,
        stopping: &CancellationToken,
    ) -> Option<(TcpStream, OwnedSemaphorePermit)> {
        loop {
            let accepted = stopping
                .run_until_cancelled(self.socket.accept())
                .await?
                .and_then(|(socket, _)| {
                    socket.set_nodelay(true)?;
                    SockRef::from(&socket).set_tcp_keepalive(
                        &TcpKeepalive::new()
                            .with_time(QUIET_TIME)
                            .with_interval(QUIET_TIME / 10),
                    )?;
                    Ok(socket)
                });
            match accepted {
                Ok(socket) => {
                    if let Ok(permit) = self.permits.clone().try_acquire_owned() {
                        return Some((socket, permit));
                    }
                }
                Err(cause) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
