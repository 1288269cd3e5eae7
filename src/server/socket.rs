//! A gRPC connection that the server can cut. Nothing is said in parting, which a reader could take for the end of its rows.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tonic::transport::server::Connected;

/// What a connection belongs to. Each of its requests has it.
pub(crate) trait Owner: Send + Sync + 'static {
    fn count_bytes(&self, _received: usize, _sent: usize) {}
}

pub(crate) struct Socket<O> {
    stream: TcpStream,
    owner: Arc<O>,
    cut: Fuse<BoxFuture<'static, ()>>,
    _permit: OwnedSemaphorePermit,
}

impl<O> Socket<O> {
    /// It is cut when `cut` ends.
    pub fn new(
        (stream, permit): (TcpStream, OwnedSemaphorePermit),
        owner: Arc<O>,
        cut: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        Self {
            stream,
            owner,
            cut: cut.boxed().fuse(),
            _permit: permit,
        }
    }

    fn open(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        match self.cut.is_terminated() || self.cut.poll_unpin(context).is_ready() {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl<O: Owner> Connected for Socket<O> {
    type ConnectInfo = Arc<O>;

    fn connect_info(&self) -> Arc<O> {
        self.owner.clone()
    }
}

impl<O: Owner> AsyncRead for Socket<O> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(self.open(context)?.poll_read(context, buffer))?;
        self.owner.count_bytes(buffer.filled().len() - before, 0);
        Poll::Ready(Ok(()))
    }
}

impl<O: Owner> AsyncWrite for Socket<O> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.open(context)?.poll_write(context, bytes))?;
        self.owner.count_bytes(0, written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(context)?.poll_shutdown(context)
    }
}
