//! TLS connections. The `redis` crate's own would install a rustls provider for the whole process.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::sync::OnceCell;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisResult, TlsCertificates};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::config::Address;
use super::connection::RawConnection;
use super::socket::connect_tcp;
use crate::error::LockError;

type TlsError = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct TlsConfig {
    /// By default it trusts the system's roots, which are loaded for the first connection.
    connector: Arc<OnceCell<TlsConnector>>,
    /// The value of `tls_server_name`.
    server_name: Option<ServerName<'static>>,
    /// The DNS names in the URL. Hosted clusters announce IP addresses, and have certificates only for these.
    seed_names: Vec<ServerName<'static>>,
    /// The index of the candidate name that matched last. It is tried first, which saves a handshake.
    matched_index: Arc<AtomicUsize>,
}

impl TlsConfig {
    pub(super) fn new(seeds: &[Address]) -> Self {
        let names = seeds.iter().filter_map(|(host, _)| ServerName::try_from(host.clone()).ok());
        Self {
            connector: Arc::default(),
            server_name: None,
            seed_names: names.filter(|name| matches!(name, ServerName::DnsName(_))).collect(),
            matched_index: Arc::default(),
        }
    }

    pub(super) fn with_certificates(self, certificates: &TlsCertificates) -> Result<Self, LockError> {
        let connector = build_connector(certificates)
            .map_err(|error| LockError::invalid(format!("the TLS settings cannot be used: {error}")))?;
        Ok(Self { connector: Arc::new(connector.into()), ..self })
    }

    pub(super) fn with_server_name(self, name: &str) -> Result<Self, LockError> {
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            LockError::invalid("`tls_server_name` must be a DNS name or an IP address, without a port")
        })?;
        Ok(Self { server_name: Some(name), ..self })
    }

    pub(super) async fn open_stream(&self, info: &ConnectionInfo) -> io::Result<TlsStream<TcpStream>> {
        let ConnectionAddr::TcpTls { host, port, .. } = info.addr() else {
            return Err(io::Error::other("the address has no TLS"));
        };
        let build_default = || build_connector(&TlsCertificates { client_tls: None, root_cert: None });
        let connector = self.connector.get_or_try_init(build_default).map_err(io::Error::other)?;
        let names = self.list_candidate_names(host)?;
        let first_index = self.matched_index.load(Relaxed);
        let mut failure = io::Error::other("no server name was tried");
        for index in (first_index..first_index + names.len()).map(|index| index % names.len()) {
            let stream = connect_tcp(host, *port, info.tcp_settings()).await?;
            match connector.connect(names[index].clone(), stream).await {
                Ok(stream) if names.len() == 1 => return Ok(stream),
                Ok(stream) => {
                    self.matched_index.store(index, Relaxed);
                    return Ok(stream);
                }
                // Any error leads to the next name, since a server may refuse a handshake without SNI.
                Err(error) => failure = error,
            }
        }
        if is_name_mismatch(&failure) {
            failure =
                io::Error::other(format!("{failure}; set `tls_server_name` to a name in the certificate"));
        }
        Err(failure)
    }

    /// Returns the names of which the certificate of `host` must have one.
    fn list_candidate_names(&self, host: &str) -> io::Result<Vec<ServerName<'static>>> {
        if let Some(name) = &self.server_name {
            return Ok(vec![name.clone()]);
        }
        Ok(match ServerName::try_from(host.to_owned()).map_err(io::Error::other)? {
            address @ ServerName::IpAddress(_) => [&[address], &self.seed_names[..]].concat(),
            name => vec![name],
        })
    }

    pub(super) async fn connect(
        &self,
        info: &ConnectionInfo,
        options: AsyncConnectionConfig,
    ) -> RedisResult<RawConnection> {
        let stream = self.open_stream(info).await?;
        let (multiplexed, io) =
            MultiplexedConnection::new_with_config(info.redis_settings(), stream, options).await?;
        Ok(RawConnection::new(multiplexed).with_task(io))
    }
}

fn is_name_mismatch(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|error| error.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
        ))
    )
}

/// Only the `redis` crate can apply the TLS settings of its own client, and it panics without a provider.
pub(super) fn require_default_provider(info: &ConnectionInfo) {
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        // This fails if the program has installed one.
        let _ = aws_lc_rs::default_provider().install_default();
    }
}

fn build_connector(certificates: &TlsCertificates) -> Result<TlsConnector, TlsError> {
    let provider =
        CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(load_roots(certificates.root_cert.as_deref())?);
    let config = match &certificates.client_tls {
        Some(identity) => {
            let chain = CertificateDer::pem_slice_iter(&identity.client_cert).collect::<Result<_, _>>()?;
            let key = PrivateKeyDer::from_pem_slice(&identity.client_key)
                .map_err(|error| format!("the key of `tls_identity` is not a PEM private key ({error})"))?;
            builder.with_client_auth_cert(chain, key)?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn load_roots(pem: Option<&[u8]>) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    let Some(pem) = pem else {
        let loaded = rustls_native_certs::load_native_certs();
        roots.add_parsable_certificates(loaded.certs);
        // An empty store would be cached, and would fail every later handshake too.
        if roots.is_empty() {
            let cause = loaded.errors.first().map_or("there are none".to_owned(), ToString::to_string);
            return Err(format!("cannot load the system's root certificates ({cause}); set `tls_ca`").into());
        }
        return Ok(roots);
    };
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    if roots.is_empty() {
        return Err("`tls_ca` has no certificate; pass the contents of a PEM file".into());
    }
    Ok(roots)
}
