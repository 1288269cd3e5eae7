//! Connections to workers, from the coordinator and from each other. Every request has the password and the version.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::codegen::http::{HeaderValue, Request};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Status, body::Body};
use tonic_prost::ProstCodec;
use tower::ServiceExt;
use url::Url;

use crate::error::refuse;
use crate::{Error, ErrorKind, Result};

pub(in crate::cluster) const PASSWORD_HEADER: &str = "authorization";
pub(in crate::cluster) const VERSION_HEADER: &str = "terrane-version";
/// The calls of our own, beside datafusion-distributed's.
pub(in crate::cluster) const SERVICE: &str = "terrane.Worker";
pub(in crate::cluster) const HEARTBEAT: &str = "/terrane.Worker/Heartbeat";
pub(in crate::cluster) const MATCH: &str = "/terrane.Worker/Match";

/// The longest request: a task with its unflushed rows and merged inputs, or a letter to a shard.
pub(in crate::cluster) const MOST_REQUEST_BYTES: usize = 1 << 30;
/// A worker that says nothing for so long is lost.
pub(in crate::cluster) const PATIENCE: Duration = Duration::from_secs(15);
pub(in crate::cluster) const STREAM_WINDOW: u32 = 2 << 20;
/// The most there is, so that streams which nobody is reading yet cannot hold up the others on their connection.
pub(in crate::cluster) const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

/// Plans and letters are understood only by the version that wrote them.
pub(in crate::cluster) fn version() -> String {
    format!(
        "{}, format {}, DataFusion {}",
        env!("CARGO_PKG_VERSION"),
        terrane_store::FORMAT_VERSION,
        datafusion::DATAFUSION_VERSION
    )
}

pub(in crate::cluster) fn credentials(password: &str) -> Result<HeaderValue> {
    if password.is_empty() {
        refuse!(BadOption, "the workers' password is empty");
    }
    let mut header = HeaderValue::try_from(format!("Bearer {}", BASE64_STANDARD.encode(password)))
        .expect("it is ASCII");
    header.set_sensitive(true);
    Ok(header)
}

pub(in crate::cluster) fn read_authority(file: &Path) -> Result<Certificate> {
    Ok(Certificate::from_pem(std::fs::read(file).map_err(
        |cause| Error::from(cause).within(file.display()),
    )?))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The URL of a worker's address.
pub(in crate::cluster) fn url_of(address: &str) -> Result<Url> {
    let (rest, wants_tls) = address
        .strip_prefix("tls://")
        .map_or((address, false), |rest| (rest, true));
    let (host, port) = rest.rsplit_once(':').unwrap_or(("", rest));
    let host = if host.is_empty() { "127.0.0.1" } else { host };
    let url = port.parse::<u16>().ok().and_then(|port| {
        Url::parse(&format!("http://{host}:{port}"))
            .ok()
            .map(|url| (url, port))
    });
    match url.filter(|(url, _)| {
        url.path() == "/" && url.username().is_empty() && !host.contains(['/', '?', '#'])
    }) {
        Some((url, _)) if is_loopback(&url) && !wants_tls => Ok(url),
        Some((_, port)) => {
            Ok(Url::parse(&format!("https://{host}:{port}")).expect("it was one before"))
        }
        None => refuse!(
            BadOption,
            "the worker \"{address}\" is neither a port nor HOST:PORT"
        ),
    }
}

#[derive(Clone)]
pub(in crate::cluster) struct Links {
    credentials: HeaderValue,
    authority: Option<Certificate>,
    /// Where connections live.
    runtime: Handle,
    channels: Arc<Mutex<HashMap<Url, BoxCloneSyncChannel>>>,
}

impl Links {
    pub fn new(credentials: HeaderValue, authority: Option<Certificate>, runtime: Handle) -> Self {
        Self {
            credentials,
            authority,
            runtime,
            channels: Arc::default(),
        }
    }

    /// It connects when it is first used, and again after a failure.
    pub fn channel(&self, url: &Url) -> Result<BoxCloneSyncChannel> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        let bad = |cause: tonic::transport::Error| {
            ErrorKind::BadOption.because(format!("cannot reach {url}: {}", causes(&cause)))
        };
        let endpoint = Endpoint::from_shared(url.to_string()).map_err(bad)?;
        let endpoint = match &self.authority {
            _ if url.scheme() == "http" && is_loopback(url) => endpoint,
            Some(authority) if url.scheme() == "https" => endpoint
                .tls_config(ClientTlsConfig::new().ca_certificate(authority.clone()))
                .map_err(bad)?,
            _ => refuse!(
                BadOption,
                "{} is reached by TLS, so it needs the certificate of the authority that signed its own",
                url.authority()
            ),
        };
        let endpoint = endpoint
            .connect_timeout(PATIENCE / 3)
            .http2_keep_alive_interval(PATIENCE / 3)
            .keep_alive_timeout(PATIENCE)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (credentials, version) = (
            self.credentials.clone(),
            HeaderValue::try_from(version()).expect("it is ASCII"),
        );
        let _entered = self.runtime.enter();
        let channel = endpoint
            .connect_lazy()
            .map_request(move |mut request: Request<Body>| {
                request
                    .headers_mut()
                    .insert(PASSWORD_HEADER, credentials.clone());
                request
                    .headers_mut()
                    .insert(VERSION_HEADER, version.clone());
                request
            });
        Ok(channels
            .entry(url.clone())
            .or_insert(BoxCloneSyncChannel::new(channel))
            .clone())
    }

    /// One of our own calls.
    pub async fn call(
        &self,
        url: &Url,
        path: &'static str,
        request: Bytes,
    ) -> Result<Bytes, Status> {
        let mut client =
            tonic::client::Grpc::new(self.channel(url)?).max_decoding_message_size(usize::MAX);
        client
            .ready()
            .await
            .map_err(|cause| Status::unavailable(causes(&cause)))?;
        Ok(client
            .unary(
                tonic::Request::new(request),
                PathAndQuery::from_static(path),
                ProstCodec::default(),
            )
            .await?
            .into_inner())
    }
}

/// The innermost cause, since tonic's own words are only "transport error".
pub(in crate::cluster) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

#[async_trait]
impl ChannelResolver for Links {
    async fn get_worker_client_for_url(
        &self,
        url: &Url,
    ) -> datafusion::error::Result<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(self.channel(url)?))
    }
}
