//! Files of keys and certificates. Their first bytes say which format they have.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use base64::Engine;
use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::TlsError;
use crate::config::Secret;

const MAX_STORE_BYTES: u64 = 16 << 20;
const WRONG_PASSWORD: &str = "the password is wrong or missing, or the file is damaged";

/// A PEM, PKCS12 or JKS file, or a single DER certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Store {
    /// The file.
    pub path: PathBuf,
    /// Its password.
    pub password: Option<Secret>,
    /// The password of the key in a JKS file, where it is not the file's.
    pub key_password: Option<Secret>,
    /// The PEM file with the key, where it is not with the certificates.
    pub key_path: Option<PathBuf>,
    /// Which key to use, of several in a PKCS12 or JKS file.
    pub alias: Option<String>,
}

/// A private key, with its certificate and then those of the issuers.
#[derive(Debug)]
pub struct Identity {
    /// The certificates.
    pub chain: Vec<CertificateDer<'static>>,
    /// The key.
    pub key: PrivateKeyDer<'static>,
}

enum Format {
    Pem,
    Jks,
    Pkcs12,
    Certificate,
}

impl Store {
    /// A store with one password, or none.
    pub fn new(path: impl Into<PathBuf>, password: Option<Secret>) -> Self {
        Self { path: path.into(), password, ..Self::default() }
    }

    /// Reads the key and its certificates.
    #[doc(hidden)]
    pub fn identity(&self) -> Result<Identity, TlsError> {
        let (format, bytes) = self.read()?;
        match format {
            Format::Jks => self.jks_identity(&bytes),
            Format::Pkcs12 => self.pkcs12_identity(&bytes),
            Format::Pem | Format::Certificate => {
                let key_file = Self::new(self.key_path.as_ref().unwrap_or(&self.path), None);
                Ok(Identity { chain: self.certificates()?, key: key_file.pem_key()? })
            }
        }
    }

    /// Reads the certificates to trust. As in Java, a key's own certificate is one of them.
    #[doc(hidden)]
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let (format, bytes) = self.read()?;
        let certificates = match format {
            Format::Pem => CertificateDer::pem_slice_iter(&bytes)
                .collect::<Result<_, _>>()
                .map_err(|error| self.unusable(format_args!("it is not valid PEM: {error}")))?,
            Format::Jks => self.jks_certificates(&bytes)?,
            Format::Pkcs12 => self.pkcs12_certificates(&bytes)?,
            Format::Certificate => vec![bytes.into()],
        };
        if certificates.is_empty() {
            return Err(self.unusable("it holds no certificate in PEM, PKCS12 or JKS form"));
        }
        Ok(certificates)
    }

    fn read(&self) -> Result<(Format, Vec<u8>), TlsError> {
        let mut bytes = Vec::new();
        File::open(&self.path)
            .and_then(|file| file.take(MAX_STORE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|source| TlsError::Read { path: self.path.clone(), source })?;
        if bytes.len() as u64 > MAX_STORE_BYTES {
            return Err(self.unusable("it is over 16 MiB, which no key store is"));
        }
        let format = match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] => Format::Jks,
            [0xce, 0xce, 0xce, 0xce, ..] => {
                return Err(
                    self.unusable("JCEKS is not supported; convert it with `keytool -importkeystore`")
                );
            }
            [0x30, 0x82, _, _, 0x30, ..] => Format::Certificate,
            [0x30, 0x80..=0x84, ..] => Format::Pkcs12,
            [0xef, 0xbb, 0xbf, ..] => return Ok((Format::Pem, bytes.split_off(3))),
            _ => Format::Pem,
        };
        Ok((format, bytes))
    }

    fn pem_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        let (_, bytes) = self.read()?;
        PrivateKeyDer::from_pem_slice(&bytes).map_err(|error| match error {
            _ if memchr::memmem::find(&bytes, b"ENCRYPTED").is_some() => self.unusable(
                "an encrypted PEM key is not supported; make a PKCS12 file with `openssl pkcs12 -export`",
            ),
            pem::Error::NoItemsFound => self.unusable("it holds no private key"),
            // The library's message may quote a line of the key.
            _ => self.unusable("its private key is not valid PEM"),
        })
    }

    fn jks(&self, bytes: &[u8], may_skip_seal: bool) -> Result<jks::KeyStore, TlsError> {
        if !super::jks_bounds::lengths_fit(bytes) {
            return Err(self.unusable("it is not a valid JKS file: it is cut short or damaged"));
        }
        let mut store = jks::KeyStore::new();
        match store.load(bytes, &latin1(self.password.as_ref())) {
            Ok(()) => Ok(store),
            Err(jks::KeyStoreError::InvalidDigest) if may_skip_seal => Ok(store),
            Err(error) => Err(self.jks_error(&error)),
        }
    }

    fn jks_identity(&self, bytes: &[u8]) -> Result<Identity, TlsError> {
        // The library can panic on a damaged key, so the seal must hold.
        let store = self.jks(bytes, false)?;
        let keys = store.aliases().into_iter().filter(|alias| store.is_private_key_entry(alias));
        let alias = self.choose(keys.map(|alias| (alias.clone(), alias)).collect())?;
        let password = latin1(self.key_password.as_ref().or(self.password.as_ref()));
        let entry = store.get_private_key_entry(&alias, &password).map_err(|error| self.jks_error(&error))?;
        let chain = entry.certificate_chain.iter().map(|certificate| certificate.content.clone().into());
        Ok(Identity { chain: chain.collect(), key: PrivateKeyDer::Pkcs8(entry.private_key.clone().into()) })
    }

    fn jks_certificates(&self, bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        // Java reads certificates without the password, which only seals the file.
        let store = self.jks(bytes, self.password.is_none())?;
        let certificate = |alias: &String| match store.get_trusted_certificate_entry(alias) {
            Ok(entry) => Some(entry.certificate.content.clone()),
            Err(_) => {
                Some(store.get_private_key_entry_certificate_chain(alias).ok()?.first()?.content.clone())
            }
        };
        Ok(store.aliases().iter().filter_map(certificate).map(Into::into).collect())
    }

    fn jks_error(&self, error: &jks::KeyStoreError) -> TlsError {
        match error {
            jks::KeyStoreError::InvalidDigest => self.unusable(WRONG_PASSWORD),
            _ => self.unusable(format_args!("it is not a valid JKS file: {error}")),
        }
    }

    fn pkcs12(&self, bytes: &[u8], policy: Pkcs12ImportPolicy) -> Result<p12_keystore::KeyStore, TlsError> {
        let password = self.password.as_ref().map_or("", |password| &password.0);
        p12_keystore::KeyStore::from_pkcs12(bytes, password, policy).map_err(|error| match error {
            p12_keystore::error::Error::MacError(_) => self.unusable(WRONG_PASSWORD),
            _ => self.unusable(format_args!("it is not a PKCS12 file that can be read: {error}")),
        })
    }

    fn pkcs12_identity(&self, bytes: &[u8]) -> Result<Identity, TlsError> {
        let store = self.pkcs12(bytes, Pkcs12ImportPolicy::Strict)?;
        let keys = store.entries().filter_map(|(alias, entry)| match entry {
            KeyStoreEntry::PrivateKeyChain(entry) => Some((alias.clone(), entry)),
            _ => None,
        });
        let entry = self.choose(keys.collect())?;
        let chain = entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into());
        Ok(Identity {
            chain: chain.collect(),
            key: PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into()),
        })
    }

    fn pkcs12_certificates(&self, bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let certificates = |policy| -> Result<Vec<_>, TlsError> {
            let store = self.pkcs12(bytes, policy)?;
            let certificates = store.entries().filter_map(|(_, entry)| match entry {
                KeyStoreEntry::Certificate(certificate) => Some(certificate),
                KeyStoreEntry::PrivateKeyChain(entry) => entry.certs().first(),
                KeyStoreEntry::Secret(_) => None,
            });
            Ok(certificates.map(|certificate| certificate.as_der().to_vec().into()).collect())
        };
        // Only keytool marks certificates as trusted; a file from OpenSSL has them bare.
        let marked = certificates(Pkcs12ImportPolicy::Strict)?;
        if marked.is_empty() { certificates(Pkcs12ImportPolicy::Raw) } else { Ok(marked) }
    }

    fn choose<T>(&self, mut keys: Vec<(String, T)>) -> Result<T, TlsError> {
        keys.sort_by(|a, b| a.0.cmp(&b.0));
        let aliases = keys.iter().map(|(alias, _)| alias.as_str()).collect::<Vec<_>>().join(", ");
        if keys.is_empty() {
            return Err(self.unusable("it holds no private key with a certificate"));
        }
        if let Some(wanted) = &self.alias {
            keys.retain(|(alias, _)| alias.eq_ignore_ascii_case(wanted));
        }
        match keys.pop() {
            Some((_, key)) if keys.is_empty() => Ok(key),
            _ => Err(self.unusable(format_args!("its keys are: {aliases}; name one of them as the alias"))),
        }
    }

    pub(super) fn unfit_key(&self, error: &rustls::Error) -> TlsError {
        self.unusable(format_args!(
            "{error}; it needs an RSA key of 2048 to 4096 bits, or a P-256, P-384 or Ed25519 key, \
             and the X.509 version 3 certificate for that key"
        ))
    }

    pub(super) fn unusable(&self, cause: impl ToString) -> TlsError {
        TlsError::Store { path: self.path.clone(), cause: cause.to_string() }
    }
}

/// The JKS library widens each byte to one of Java's characters.
fn latin1(password: Option<&Secret>) -> Vec<u8> {
    password.iter().flat_map(|password| password.0.chars()).map(|c| u8::try_from(c).unwrap_or(b'?')).collect()
}

impl Identity {
    /// The certificates as PEM text.
    pub fn chain_pem(&self) -> String {
        certificates_to_pem(&self.chain)
    }

    /// The key as unencrypted PEM text.
    pub fn key_pem(&self) -> Secret {
        let label = match self.key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        Secret(to_pem(label, self.key.secret_der()))
    }
}

/// Certificates as PEM text.
pub fn certificates_to_pem(certificates: &[CertificateDer<'_>]) -> String {
    certificates.iter().map(|certificate| to_pem("CERTIFICATE", certificate)).collect()
}

fn to_pem(label: &str, der: &[u8]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let lines = der.chunks(BYTES_PER_LINE).map(|line| base64::prelude::BASE64_STANDARD.encode(line) + "\n");
    format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", lines.collect::<String>())
}
