//! The TLS configuration of a source.

use std::sync::Arc;

use rustls::ServerConfig;

use super::store::Identity;
use super::{Store, Suites, TlsError, verify};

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
