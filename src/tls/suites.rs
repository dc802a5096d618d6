//! Choosing protocols and cipher suites by Java's names for them.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::{ProtocolVersion, SupportedCipherSuite, SupportedProtocolVersion};

use super::TlsError;
use crate::java::Regex;

/// Java's names. Those before TLS 1.2 are never spoken, and are often excluded.
const PROTOCOLS: [&str; 9] =
    ["SSL", "SSLv2", "SSLv2Hello", "SSLv3", "TLS", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
const IN_USE: &str = "TLSv1.2 and TLSv1.3";

/// Which protocols (`TLSv1.3`) and cipher suites (`TLS_AES_128_GCM_SHA256`) to use. An empty list of
/// inclusions includes all, and an exclusion wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suites {
    /// The only protocols to use.
    pub include_protocols: Vec<String>,
    /// Protocols not to use.
    pub exclude_protocols: Vec<String>,
    /// The only cipher suites to use.
    pub include_ciphers: Vec<String>,
    /// Cipher suites not to use: names, or regular expressions for whole names.
    pub exclude_ciphers: Vec<String>,
}

type Versions = Vec<&'static SupportedProtocolVersion>;

impl Suites {
    pub(super) fn select(&self) -> Result<(Arc<CryptoProvider>, Versions), TlsError> {
        let is_unknown = |name: &&String| !PROTOCOLS.iter().any(|known| known.eq_ignore_ascii_case(name));
        if let Some(name) = self.exclude_protocols.iter().find(is_unknown) {
            return Err(TlsError::Suites(format!("`{name}` is no protocol; those in use are {IN_USE}")));
        }
        let (mut provider, excluded) = (provider(), self.excluded_ciphers()?);
        provider.cipher_suites.retain(|suite| {
            allows(&self.include_protocols, &self.exclude_protocols, protocol_name(suite))
                && allows(&self.include_ciphers, &excluded, &cipher_name(suite))
        });
        let mut versions = rustls::ALL_VERSIONS.to_vec();
        versions.retain(|version| provider.cipher_suites.iter().any(|suite| suite.version() == *version));
        if versions.is_empty() {
            let supported: Vec<String> = ring::DEFAULT_CIPHER_SUITES.iter().map(cipher_name).collect();
            return Err(TlsError::Suites(format!(
                "the included and excluded protocols and cipher suites leave none that is supported: {IN_USE}, with {}",
                supported.join(", ")
            )));
        }
        Ok((Arc::new(provider), versions))
    }

    /// The exclusions, with the names that they match. Flume's `http` source takes them as patterns.
    fn excluded_ciphers(&self) -> Result<Vec<String>, TlsError> {
        let mut excluded = self.exclude_ciphers.clone();
        for pattern in &self.exclude_ciphers {
            let unusable =
                |cause| TlsError::Suites(format!("cannot exclude the cipher suites `{pattern}`: {cause}"));
            let regex = Regex::new(pattern).map_err(|error| unusable(error.to_string()))?;
            for name in ring::DEFAULT_CIPHER_SUITES.iter().map(cipher_name) {
                if regex.matches(&name).map_err(|error| unusable(error.to_string()))? {
                    excluded.push(name);
                }
            }
        }
        Ok(excluded)
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no large C build")]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn allows(included: &[String], excluded: &[String], name: &str) -> bool {
    let lists = |names: &[String]| names.iter().any(|listed| listed.eq_ignore_ascii_case(name));
    (included.is_empty() || lists(included)) && !lists(excluded)
}

fn protocol_name(suite: &SupportedCipherSuite) -> &'static str {
    if suite.version().version == ProtocolVersion::TLSv1_2 { "TLSv1.2" } else { "TLSv1.3" }
}

fn cipher_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}
