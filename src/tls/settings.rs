//! Flume's TLS keys, and the process-wide settings that stand in for those left out.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::{Client, Server, Store, Suites, TlsError, Verify};
use crate::config::{Choice, ConfigError, Context, Secret, Words};
use crate::settings;

/// Only checked for spelling, since a file's first bytes say what it is.
#[derive(Clone, Copy, Debug)]
pub struct StoreType;

impl Choice for StoreType {
    const CHOICES: &'static [(&'static str, Self)] = &[("JKS", Self), ("PKCS12", Self), ("PEM", Self)];
}

settings! {
    /// The keys that narrow protocols and cipher suites. List them beside those of either side.
    pub struct SuiteSettings {
        /// The only TLS protocols to use, of `TLSv1.2` and `TLSv1.3`.
        "include-protocols" include_protocols: Option<Words>;
        /// TLS protocols not to use.
        "exclude-protocols" | "excludeProtocols" exclude_protocols: Option<Words>;
        /// The only cipher suites to use, by Java's names.
        "include-cipher-suites" include_ciphers: Option<Words>;
        /// Cipher suites not to use, by names or regular expressions.
        "exclude-cipher-suites" exclude_ciphers: Option<Words>;
    }
}

settings! {
    /// The TLS keys of a source. [`Server::from_context`] reads them.
    pub struct ServerSettings {
        /// Whether to speak TLS. Unset, it is off, and no store may be set.
        "ssl" | "enableSSL" enabled: Option<bool>;
        /// The PEM, PKCS12 or JKS file with the key and its certificates.
        "keystore" keystore: Option<PathBuf>;
        /// The key store's password.
        "keystore-password" | "keystorePassword" keystore_password: Option<Secret>;
        /// `JKS`, `PKCS12` or `PEM`. The file's contents decide.
        "keystore-type" keystore_type: Option<StoreType>;
        /// Which key to use, if the key store has several.
        "keystore-alias" keystore_alias: Option<String>;
        /// The PEM file with the key, if `keystore` has only certificates.
        "keystore-key" keystore_key: Option<PathBuf>;
        /// The PEM, PKCS12 or JKS file with the clients' certificates, or their issuers'.
        "truststore" truststore: Option<PathBuf>;
        /// The trust store's password.
        "truststore-password" truststore_password: Option<Secret>;
        /// `JKS`, `PKCS12` or `PEM`. The file's contents decide.
        "truststore-type" truststore_type: Option<StoreType>;
        /// Whether clients must show a trusted certificate. Unset, they must if `truststore` is set.
        "client-auth" client_auth: Option<bool>;
    }
}

settings! {
    /// The TLS keys of a sink or client. [`Client::from_context`] reads them.
    pub struct ClientSettings {
        /// Whether to speak TLS. Where a URL names the peer, its scheme decides.
        "ssl" enabled: Option<bool>;
        /// The PEM, PKCS12 or JKS file with the server's certificate, or its issuer's. Unset, the system's.
        "truststore" truststore: Option<PathBuf>;
        /// The trust store's password.
        "truststore-password" truststore_password: Option<Secret>;
        /// `JKS`, `PKCS12` or `PEM`. The file's contents decide.
        "truststore-type" truststore_type: Option<StoreType>;
        /// Whether the server's certificate must name the host, unless it is itself in `truststore`.
        "verify-hostname" verify_hostname: bool = "true";
        /// Accepts any server, so that anybody on the way can read the events.
        "trust-all-certs" trust_all: bool = "false";
        /// The PEM, PKCS12 or JKS file with the key and certificates to show to a server that asks.
        "keystore" keystore: Option<PathBuf>;
        /// The key store's password.
        "keystore-password" keystore_password: Option<Secret>;
        /// `JKS`, `PKCS12` or `PEM`. The file's contents decide.
        "keystore-type" keystore_type: Option<StoreType>;
        /// Which key to use, if the key store has several.
        "keystore-alias" keystore_alias: Option<String>;
        /// The PEM file with the key, if `keystore` has only certificates.
        "keystore-key" keystore_key: Option<PathBuf>;
    }
}

impl Server {
    /// Reads [`ServerSettings`] and [`SuiteSettings`], and tries the files. `None` unless `ssl` is on.
    pub fn from_context(context: &Context) -> Result<Option<Self>, ConfigError> {
        let (settings, suites) = (ServerSettings::read(context)?, Suites::from_context(context)?);
        let client_auth = settings.client_auth.unwrap_or(settings.truststore.is_some());
        if settings.enabled != Some(true) {
            if settings.client_auth == Some(true) {
                return Err(context.error("client-auth", "needs `ssl = true`"));
            }
            return check_unused_stores(context, settings.enabled).map(|()| None);
        }
        let identity = Store::keys_or_global(context, settings.keystore, settings.keystore_password)
            .ok_or_else(|| context.error("keystore", "must be set, since `ssl` is on"))?;
        let identity = Store { alias: settings.keystore_alias, key_path: settings.keystore_key, ..identity };
        let client_trust = client_auth.then(|| {
            Store::trust_or_global(context, settings.truststore, settings.truststore_password)
                .ok_or_else(|| context.error("truststore", "must be set, since `client-auth` is on"))
        });
        let server = Self { identity, client_trust: client_trust.transpose()?, suites };
        check_files(context, "ssl", server.config())?;
        Ok(Some(server))
    }
}

impl Client {
    /// Reads [`ClientSettings`] and [`SuiteSettings`], and tries the files. `None` unless `ssl` is on or
    /// TLS is `implied`, as by an `https` URL.
    pub fn from_context(context: &Context, implied: bool) -> Result<Option<Self>, ConfigError> {
        let (settings, suites) = (ClientSettings::read(context)?, Suites::from_context(context)?);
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
        let trust = Store::trust_or_global(context, settings.truststore, settings.truststore_password);
        let identity = Store::keys_or_global(context, settings.keystore, settings.keystore_password)
            .map(|store| Store { alias: settings.keystore_alias, key_path: settings.keystore_key, ..store });
        let client = Self { trust, verify, pins_expire: false, identity, suites };
        check_files(context, "ssl", client.config())?;
        Ok(Some(client))
    }
}

impl Store {
    /// A key store, with `javax.net.ssl.keyStore*` or `FLUME_SSL_KEYSTORE_*` standing in for what is unset.
    pub fn keys_or_global(
        context: &Context,
        path: Option<PathBuf>,
        password: Option<Secret>,
    ) -> Option<Self> {
        Self::or_global(context, ["keyStore", "KEYSTORE"], path, password)
    }

    /// A trust store, with `javax.net.ssl.trustStore*` or `FLUME_SSL_TRUSTSTORE_*` standing in likewise.
    pub fn trust_or_global(
        context: &Context,
        path: Option<PathBuf>,
        password: Option<Secret>,
    ) -> Option<Self> {
        Self::or_global(context, ["trustStore", "TRUSTSTORE"], path, password)
    }

    fn or_global(
        context: &Context,
        [property, variable]: [&str; 2],
        path: Option<PathBuf>,
        password: Option<Secret>,
    ) -> Option<Self> {
        let global = |of_property: &str, of_variable: &str| {
            global(
                context,
                &format!("javax.net.ssl.{property}{of_property}"),
                &format!("{variable}_{of_variable}"),
            )
        };
        let path = path.or_else(|| global("", "PATH").map(PathBuf::from))?;
        Some(Self::new(path, password.or_else(|| global("Password", "PASSWORD").map(Secret))))
    }
}

impl Suites {
    /// Reads [`SuiteSettings`], with `flume.ssl.*` or `FLUME_SSL_*` standing in for what is unset.
    pub fn from_context(context: &Context) -> Result<Self, ConfigError> {
        let settings = SuiteSettings::read(context)?;
        let list = |set: Option<Words>, name: &str| -> Vec<String> {
            let variable = name.replace('.', "_").to_uppercase();
            let text = set.map(|words| words.0.join(","));
            let text = text.or_else(|| global(context, &format!("flume.ssl.{name}"), &variable));
            text.unwrap_or_default().replace(',', " ").split_whitespace().map(str::to_owned).collect()
        };
        Ok(Self {
            include_protocols: list(settings.include_protocols, "include.protocols"),
            exclude_protocols: list(settings.exclude_protocols, "exclude.protocols"),
            include_ciphers: list(settings.include_ciphers, "include.cipherSuites"),
            exclude_ciphers: list(settings.exclude_ciphers, "exclude.cipherSuites"),
        })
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
pub fn check_files<T>(context: &Context, key: &str, loaded: Result<T, TlsError>) -> Result<(), ConfigError> {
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
