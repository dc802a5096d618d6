//! Checking a peer's certificate.
//!
//! As in Java, a certificate that is itself in the trust store needs no issuer. The library alone would
//! refuse the self-signed ones that `openssl req -x509` makes, since they claim to be authorities.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
};

use super::suites::provider;
use super::{Store, TlsError};

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

/// How much of a server's certificate to check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verify {
    /// It is trusted, and made out to the host.
    #[default]
    Full,
    /// The same, but one that is itself in the trust store may be made out to any name.
    FullOrPinned,
    /// It is trusted, whatever its name.
    Chain,
    /// Nothing: the connection is encrypted, to anybody.
    Nothing,
}

#[derive(Debug)]
pub(super) struct Trust {
    roots: RootCertStore,
    pinned: Vec<CertificateDer<'static>>,
    verify: Verify,
    pins_expire: bool,
}

impl Trust {
    pub(super) fn load(store: Option<&Store>, verify: Verify, pins_expire: bool) -> Result<Self, TlsError> {
        let mut trust = Self { roots: RootCertStore::empty(), pinned: Vec::new(), verify, pins_expire };
        if verify == Verify::Nothing {
            return Ok(trust);
        }
        trust.pinned = store.map(Store::certificates).transpose()?.unwrap_or_default();
        let certificates = if store.is_some() { trust.pinned.clone() } else { system_certificates() };
        trust.roots.add_parsable_certificates(certificates);
        if trust.roots.is_empty() {
            return Err(
                store.map_or(TlsError::NoSystemTrust, |store| store.unusable("no certificate is valid"))
            );
        }
        Ok(trust)
    }
}

pub(super) fn system_certificates() -> Vec<CertificateDer<'static>> {
    let found = rustls_native_certs::load_native_certs();
    for error in &found.errors {
        log::warn!("some of the system's trusted certificates cannot be read: {error}");
    }
    found.certs
}

fn is_out_of_date(error: &Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        Error::InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
    )
}

/// The two traits ask the same of handshake signatures.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, certificate, signature, &ALGORITHMS)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, certificate, signature, &ALGORITHMS)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = ParsedCertificate::try_from(shown)?;
        let pinned = self.pinned.contains(shown);
        if self.verify != Verify::Nothing && (!pinned || self.pins_expire) {
            let all = ALGORITHMS.all;
            match verify_server_cert_signed_by_trust_anchor(&certificate, &self.roots, issuers, now, all) {
                // The library checks a certificate's dates before its issuer and its uses.
                Err(error) if !pinned || is_out_of_date(&error) => return Err(error),
                _ => {}
            }
        }
        if self.verify == Verify::Full || (self.verify == Verify::FullOrPinned && !pinned) {
            verify_server_name(&certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[derive(Debug)]
struct ClientTrust {
    pinned: Vec<CertificateDer<'static>>,
    by_issuer: Arc<dyn ClientCertVerifier>,
}

pub(super) fn of_clients(store: &Store) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let Trust { roots, pinned, .. } = Trust::load(Some(store), Verify::Chain, false)?;
    let by_issuer = WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into()).build();
    Ok(Arc::new(ClientTrust { pinned, by_issuer: by_issuer.map_err(|error| store.unusable(error))? }))
}

impl ClientCertVerifier for ClientTrust {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.by_issuer.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.pinned.contains(shown) {
            return Ok(ClientCertVerified::assertion());
        }
        self.by_issuer.verify_client_cert(shown, issuers, now)
    }

    verify_signatures!();
}
