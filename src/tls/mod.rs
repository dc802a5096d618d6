//! TLS: keys and certificates from PEM, PKCS12 and JKS files, and the rustls configurations made of them.
//!
//! [`Client`] and [`Server`] only name files. They read them each time a configuration is asked for, so
//! a component that restarts picks up a renewed certificate.

mod jks_bounds;
mod settings;
mod store;
mod suites;
mod verify;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use rustls;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
pub(crate) use settings::{ClientSettings, ServerSettings, SuiteSettings, check_files};
pub use store::{Identity, Store, certificates_to_pem};
pub use suites::Suites;
use verify::Trust;
pub use verify::Verify;

use crate::api::ComponentError;

/// Why TLS could not be set up.
#[derive(Debug, thiserror::Error)]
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
    /// The lists of protocols and cipher suites leave nothing.
    #[error(
        "the included and excluded protocols and cipher suites leave none that is supported: \
         TLSv1.2 and TLSv1.3, with {0}"
    )]
    NoSuites(String),
    /// A list of protocols has a word that names none.
    #[error("`{0}` is no protocol; those in use are TLSv1.2 and TLSv1.3")]
    Protocol(String),
    /// An excluded cipher suite is neither a name nor a pattern that can be used.
    #[error("cannot exclude the cipher suites `{pattern}`: {cause}")]
    Pattern {
        /// The entry in the list.
        pattern: String,
        /// What is wrong with it.
        cause: String,
    },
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
pub struct Client {
    /// The certificates to trust, in place of the system's.
    pub trust: Option<Store>,
    /// How much of the server's certificate to check.
    pub verify: Verify,
    /// Whether a certificate that is itself in `trust` must be within its dates, as in OpenSSL and unlike in Java.
    pub pins_expire: bool,
    /// The key and certificate to show to a server that asks.
    pub identity: Option<Store>,
    /// The protocols and cipher suites to offer.
    pub suites: Suites,
}

impl Client {
    /// Reads the stores.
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

/// The listening side.
#[derive(Clone, Debug)]
pub struct Server {
    /// The key and certificate to show.
    pub identity: Store,
    /// If set, every client must show a certificate that is in this store or issued by one that is.
    pub client_trust: Option<Store>,
    /// The protocols and cipher suites to accept.
    pub suites: Suites,
}

impl Server {
    /// Reads the stores.
    pub fn config(&self) -> Result<Arc<ServerConfig>, TlsError> {
        let (provider, versions) = self.suites.select()?;
        let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let builder = match &self.client_trust {
            Some(store) => builder.with_client_cert_verifier(verify::of_clients(store)?),
            None => builder.with_no_client_auth(),
        };
        let Identity { chain, key } = self.identity.identity()?;
        let mut config =
            builder.with_single_cert(chain, key).map_err(|error| self.identity.unfit_key(&error))?;
        // A sender that never reads would leave the tickets unread, and its close would then reset the
        // connection and discard what it had sent.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// The name that `host` must have in its certificate. An IPv6 address may be in brackets.
pub fn server_name(host: &str) -> Result<ServerName<'static>, TlsError> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| TlsError::Name(host.to_owned()))
}
