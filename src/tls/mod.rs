//! The TLS settings of an `rpc::Client`, with keys and certificates from PEM, PKCS12 and JKS files.
//!
//! The settings only name files. Those are read when a client or a component starts, so that it picks up a
//! renewed certificate.

#![cfg_attr(
    not(all(feature = "network", feature = "kafka")),
    allow(dead_code, unused_imports, reason = "each connector uses a part")
)]

mod jks_bounds;
pub(crate) mod server;
mod settings;
pub(crate) mod store;
mod suites;
mod verify;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
pub(crate) use server::Server;
pub(crate) use settings::{ClientSettings, ServerSettings, SharedSettings, check_files};
use store::Identity;
pub use store::Store;
pub use suites::Suites;
use verify::Trust;
pub use verify::Verify;

use crate::api::ComponentError;

/// Why TLS could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// A store could not be read.
    #[error("cannot read {}: {source}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A store does not hold what is needed, or its password is wrong.
    #[error("cannot use {}: {cause}", path.display())]
    Store {
        /// The file.
        path: PathBuf,
        /// What is wrong, and what to do.
        cause: String,
    },
    /// No trust store is set, and the system has none.
    #[error("this system has no trusted certificates; install ca-certificates, or set a trust store")]
    NoSystemTrust,
    /// The lists of protocols and cipher suites have a mistake, or leave nothing.
    #[error("{0}")]
    Suites(String),
    /// A peer's name cannot appear in a certificate.
    #[error("`{0}` is neither a host name nor an IP address")]
    Name(String),
    /// The TLS library refused the settings.
    #[error("cannot set up TLS: {0}")]
    Library(#[from] rustls::Error),
}

impl From<TlsError> for ComponentError {
    fn from(error: TlsError) -> Self {
        Self::setup(error)
    }
}

/// The connecting side. By default it verifies the server against the system's trusted certificates.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Client {
    /// The certificates to trust, in place of the system's.
    pub trust: Option<Store>,
    /// How much of the server's certificate to check.
    pub verify: Verify,
    /// Whether a certificate that is itself in `trust` must be within its dates, as in OpenSSL and unlike in Java.
    pub(crate) pins_expire: bool,
    /// The key and certificate to show to a server that asks.
    pub identity: Option<Store>,
    /// The protocols and cipher suites to offer.
    pub suites: Suites,
}

impl Client {
    /// Reads the stores.
    #[doc(hidden)]
    pub fn config(&self) -> Result<Arc<ClientConfig>, TlsError> {
        let (provider, versions) = self.suites.select()?;
        let trust = Trust::load(self.trust.as_ref(), self.verify, self.pins_expire)?;
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(trust));
        let Some(store) = &self.identity else { return Ok(Arc::new(builder.with_no_client_auth())) };
        let Identity { chain, key } = store.identity()?;
        Ok(Arc::new(builder.with_client_auth_cert(chain, key).map_err(|error| store.unfit_key(&error))?))
    }
}

#[cfg(feature = "sql")]
impl Client {
    /// The authorities that it trusts, for a client that sets TLS up by itself.
    pub(crate) fn trusted_certificates(
        &self,
    ) -> Result<Vec<rustls::pki_types::CertificateDer<'static>>, TlsError> {
        let mut all =
            self.trust.as_ref().map_or_else(|| Ok(verify::system_certificates()), Store::certificates)?;
        all.retain(|certificate| rustls::RootCertStore::empty().add(certificate.clone()).is_ok());
        Ok(all)
    }
}

/// The name that `host` must have in its certificate. An IPv6 address may be in brackets.
pub(crate) fn server_name(host: &str) -> Result<ServerName<'static>, TlsError> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| TlsError::Name(host.to_owned()))
}
