//! Flume's TLS keys, and the process-wide settings that stand in for those left out.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::{Client, Server, Store, Suites, TlsError, Verify};
use crate::config::{Choice, ConfigError, Context, Secret, Words};
use crate::settings;

/// Only checked for spelling, since a file's first bytes say what it is.
#[derive(Clone, Copy, Debug)]
struct StoreType;

impl Choice for StoreType {
    const CHOICES: &'static [(&'static str, Self)] = &[("JKS", Self), ("PKCS12", Self), ("PEM", Self)];
}

settings! {
    /// The keys that both sides have. List them beside those of either.
    pub(crate) struct SharedSettings {
        /// The PEM, PKCS12 or JKS file with this side's key and certificates. A client shows them to a server that asks.
        "keystore" keystore: Option<PathBuf>;
        /// The key store's password.
        "keystore-password" | "keystorePassword" keystore_password: Option<Secret>;
        /// Which key to use, if the key store has several.
        "keystore-alias" keystore_alias: Option<String>;
        /// The PEM file with the key, if `keystore` has only certificates.
        "keystore-key" keystore_key: Option<PathBuf>;
        /// The PEM, PKCS12 or JKS file with the other side's certificates, or their issuers'. Unset, a client
        /// trusts the system's.
        "truststore" truststore: Option<PathBuf>;
        /// The trust store's password.
        "truststore-password" truststore_password: Option<Secret>;
        /// The only TLS protocols to use, of `TLSv1.2` and `TLSv1.3`.
        "include-protocols" include_protocols: Option<Words>;
        /// TLS protocols not to use.
        "exclude-protocols" | "excludeProtocols" exclude_protocols: Option<Words>;
        /// The only cipher suites to use, by Java's names.
        "include-cipher-suites" include_ciphers: Option<Words>;
        /// Cipher suites not to use, by names or regular expressions.
        "exclude-cipher-suites" exclude_ciphers: Option<Words>;
    }
    checked {
        /// `JKS`, `PKCS12` or `PEM`. The file's contents decide.
        "keystore-type": StoreType;
        /// `JKS`, `PKCS12` or `PEM`. The file's contents decide.
        "truststore-type": StoreType;
    }
}

settings! {
    pub(crate) struct ServerSettings {
        /// Whether to speak TLS. Unset, it is off, and no store may be set.
        "ssl" | "enableSSL" enabled: Option<bool>;
        /// Whether clients must show a trusted certificate. Unset, they must if `truststore` is set.
        "client-auth" client_auth: Option<bool>;
    }
}

settings! {
    pub(crate) struct ClientSettings {
        /// Whether to speak TLS. Where a URL names the peer, its scheme decides.
        "ssl" enabled: Option<bool>;
        /// Whether the server's certificate must name the host, unless it is itself in `truststore`.
        "verify-hostname" verify_hostname: bool = "true";
        /// Accepts any server, so that anybody on the way can read the events.
        "trust-all-certs" trust_all: bool = "false";
    }
}

/// The process-wide settings stand in for what is unset.
impl SharedSettings {
    fn identity(&self, context: &Context) -> Option<Store> {
        let store = Store::or_global(context, "key", self.keystore.clone(), self.keystore_password.clone())?;
        Some(Store { alias: self.keystore_alias.clone(), key_path: self.keystore_key.clone(), ..store })
    }

    fn trust(&self, context: &Context) -> Option<Store> {
        Store::or_global(context, "trust", self.truststore.clone(), self.truststore_password.clone())
    }

    fn suites(self, context: &Context) -> Suites {
        let list = |set: Option<Words>, name: &str| -> Vec<String> {
            let variable = name.replace('.', "_").to_uppercase();
            let text = set.map(|words| words.0.join(","));
            let text = text.or_else(|| global(context, &format!("flume.ssl.{name}"), &variable));
            text.unwrap_or_default().replace(',', " ").split_whitespace().map(str::to_owned).collect()
        };
        Suites {
            include_protocols: list(self.include_protocols, "include.protocols"),
            exclude_protocols: list(self.exclude_protocols, "exclude.protocols"),
            include_ciphers: list(self.include_ciphers, "include.cipherSuites"),
            exclude_ciphers: list(self.exclude_ciphers, "exclude.cipherSuites"),
        }
    }
}

impl Server {
    /// Reads the TLS keys of a source, and tries the files. `None` unless `ssl` is on.
    pub fn from_context(context: &Context) -> Result<Option<Self>, ConfigError> {
        let (settings, shared) = (ServerSettings::read(context)?, SharedSettings::read(context)?);
        if settings.enabled != Some(true) {
            if settings.client_auth == Some(true) {
                return Err(context.error("client-auth", "needs `ssl = true`"));
            }
            return check_unused_stores(context, settings.enabled).map(|()| None);
        }
        let (identity, trust) = (shared.identity(context), shared.trust(context));
        let identity = identity.ok_or_else(|| context.error("keystore", "must be set, since `ssl` is on"))?;
        let client_auth = settings.client_auth.unwrap_or(shared.truststore.is_some());
        if client_auth && trust.is_none() {
            return Err(context.error("truststore", "must be set, since `client-auth` is on"));
        }
        let server =
            Self { identity, client_trust: trust.filter(|_| client_auth), suites: shared.suites(context) };
        check_files(context, "ssl", server.config())?;
        Ok(Some(server))
    }
}

impl Client {
    /// Reads the TLS keys of a sink, and tries the files. `None` unless `ssl` is on or TLS is `implied`, as by an
    /// `https` URL.
    pub fn from_context(context: &Context, implied: bool) -> Result<Option<Self>, ConfigError> {
        let (settings, shared) = (ClientSettings::read(context)?, SharedSettings::read(context)?);
        if !implied && settings.enabled != Some(true) {
            return check_unused_stores(context, settings.enabled).map(|()| None);
        }
        let verify = match (settings.trust_all, settings.verify_hostname) {
            (true, _) => Verify::Nothing,
            (false, true) => Verify::FullOrPinned,
            (false, false) => Verify::Chain,
        };
        if settings.trust_all {
            context
                .warn("trust-all-certs", "anybody on the way can read the events; set `truststore` instead");
        }
        let (identity, trust) = (shared.identity(context), shared.trust(context));
        let client = Self { trust, verify, pins_expire: false, identity, suites: shared.suites(context) };
        check_files(context, "ssl", client.config())?;
        Ok(Some(client))
    }
}

impl Store {
    /// A store of the `kind` "key" or "trust". For a key store, `javax.net.ssl.keyStore*` or `FLUME_SSL_KEYSTORE_*`
    /// stand in for what is unset, and likewise for a trust store.
    pub(crate) fn or_global(
        context: &Context,
        kind: &str,
        path: Option<PathBuf>,
        password: Option<Secret>,
    ) -> Option<Self> {
        let global = |property: &str, variable: &str| {
            let variable = format!("{}STORE_{variable}", kind.to_uppercase());
            global(context, &format!("javax.net.ssl.{kind}Store{property}"), &variable)
        };
        let path = path.or_else(|| global("", "PATH").map(PathBuf::from))?;
        Some(Self::new(path, password.or_else(|| global("Password", "PASSWORD").map(Secret))))
    }
}

fn global(context: &Context, property: &str, variable: &str) -> Option<String> {
    let value = context.system_property(property).map(str::to_owned);
    value.or_else(|| std::env::var(format!("FLUME_SSL_{variable}")).ok()).filter(|value| !value.is_empty())
}

/// Whoever sets a store and forgets `ssl` believes that the events are guarded.
fn check_unused_stores(context: &Context, ssl: Option<bool>) -> Result<(), ConfigError> {
    let Some(key) = ["keystore", "truststore"].into_iter().find(|key| context.text(key).is_some()) else {
        return Ok(());
    };
    if ssl.is_none() {
        let advice = "set `ssl = true` (with a URL, its secure scheme), or `ssl = false` for plain text";
        return Err(context.error(key, format!("is set, but TLS is not switched on; {advice}")));
    }
    context.warn(key, "has no effect, and nothing is encrypted, since TLS is switched off");
    Ok(())
}

/// Reports a trial load at `key`: what this host merely lacks is a warning, and the rest an error.
pub(crate) fn check_files<T>(
    context: &Context,
    key: &str,
    loaded: Result<T, TlsError>,
) -> Result<(), ConfigError> {
    let Err(error) = loaded else { return Ok(()) };
    match &error {
        TlsError::Read { source, .. }
            if matches!(source.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
        TlsError::NoSystemTrust => {}
        _ => return Err(context.error(key, error)),
    }
    context.warn(key, error);
    Ok(())
}
