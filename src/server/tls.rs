//! The server's certificate and key.

use std::path::Path;
use std::sync::Arc;

use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::tokio_rustls::rustls::client::verify_server_name;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use pgwire::tokio::tokio_rustls::rustls::server::ParsedCertificate;
use pgwire::tokio::tokio_rustls::rustls::{ServerConfig, crypto};

use crate::{Error, ErrorKind, Result};

pub(crate) struct Identity {
    pub acceptor: TlsAcceptor,
    pub for_grpc: tonic::transport::Identity,
    certificate: CertificateDer<'static>,
}

impl Identity {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum exchange, but object_store and tonic use it already"
    )]
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| {
            std::fs::read(path).map_err(|cause| Error::from(cause).within(path.display()))
        };
        let (chain_pem, key_pem) = (read(certificate)?, read(key)?);
        let config = || -> Result<_, Box<dyn std::error::Error>> {
            let chain = CertificateDer::pem_slice_iter(&chain_pem).collect::<Result<_, _>>()?;
            let own = CertificateDer::from_pem_slice(&chain_pem)?;
            let builder =
                ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
            let config = builder
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&key_pem)?)?;
            Ok((config, own))
        };
        let (config, own) = config().map_err(|cause| {
            ErrorKind::BadOption.because(format!(
                "{} and {} are not a certificate and its key, in PEM: {cause}",
                certificate.display(),
                key.display()
            ))
        })?;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            certificate: own,
            for_grpc: tonic::transport::Identity::from_pem(chain_pem, key_pem),
        })
    }

    /// Whether the certificate has this name or address.
    pub fn is_for(&self, host: &str) -> bool {
        let parsed = ParsedCertificate::try_from(&self.certificate).ok();
        let both = parsed.zip(ServerName::try_from(host).ok());
        both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}
