//! URLs of MySQL and MariaDB, with the options of both makers' JDBC drivers.

use std::collections::HashMap;

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::config::Secret;
use crate::sql::Credentials;
use crate::sql::address::choose_unseen;
use crate::tls::{self, Store, TlsError, Verify};

const FORM: &str = "is not of the form `jdbc:mysql://host:3306/database`, with one host";

/// URLs are passed around with these. They tune the Java driver, or ask for what happens anyway.
const WITHOUT_EFFECT: &[&str] = &[
    "allowMultiQueries",
    "autoReconnect",
    "cachePrepStmts",
    "characterEncoding",
    "clientCertificateKeyStoreType",
    "connectTimeout",
    "connectionTimeZone",
    "failOverReadOnly",
    "keyStoreType",
    "rewriteBatchedStatements",
    "serverTimezone",
    "socketTimeout",
    "tinyInt1isBit",
    "trustCertificateKeyStoreType",
    "useLegacyDatetimeCode",
    "useServerPrepStmts",
    "useUnicode",
    "zeroDateTimeBehavior",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encryption {
    Disabled,
    Preferred,
    Required,
}

/// Where a server is, and how to log in.
#[derive(Clone)]
pub(crate) struct Server {
    pub(super) options: OptsBuilder,
    pub(super) encryption: Encryption,
    pub tls: tls::Client,
    /// Names it in messages.
    pub name: String,
    /// Whether it is used even if it confirms a commit before that is on its disk.
    pub may_skip_syncs: bool,
}

impl Server {
    /// `rest` follows the scheme and its colon.
    pub fn parse(product: &str, rest: &str, login: Credentials) -> Result<Self, String> {
        let url =
            Url::parse(&format!("mysql:{rest}")).ok().filter(|url| url.fragment().is_none()).ok_or(FORM)?;
        let text = |encoded: &str| percent_decode_str(encoded).decode_utf8_lossy().into_owned();
        let mut given: HashMap<_, _> = url.query_pairs().into_owned().collect();
        given.retain(|key, _| !WITHOUT_EFFECT.contains(&key.as_str()));
        // Messages name the host and the database, so neither may be some other syntax for options or passwords.
        let is_address =
            |host: &&str| host.chars().all(|it| it.is_ascii_alphanumeric() || "-._:[]".contains(it));
        let host = url.host_str().filter(|_| !url.path().contains([';', '&', '=', '@'])).filter(is_address);
        let host = host.ok_or(FORM)?;
        let (port, database) = (url.port().unwrap_or(3306), text(url.path().trim_start_matches('/')));
        let user = login.user.or(given.remove("user")).unwrap_or_else(|| text(url.username()));
        let password =
            login.password.map(|it| it.0).or(given.remove("password")).or(url.password().map(text));
        let socket = given.remove("localSocket");
        let (encryption, tls) = parse_security(given, product == "MariaDB", socket.is_some())?;
        let place = socket.clone().unwrap_or_else(|| format!("{host}:{port}"));
        let options = OptsBuilder::default()
            .ip_or_hostname(host.trim_matches(['[', ']']))
            .tcp_port(port)
            // It would otherwise move to a socket that the server names, which is one of this host.
            .prefer_socket(false)
            .db_name(Some(&database).filter(|name| !name.is_empty()))
            .user(Some(user))
            .pass(password);
        Ok(Self {
            encryption,
            options: options.socket(socket),
            tls,
            name: format!("{product} database {database} at {place}"),
            may_skip_syncs: false,
        })
    }

    /// Reads the stores. The client takes no settings of the TLS library's.
    pub(super) fn tls_options(&self) -> Result<SslOpts, TlsError> {
        let identity = self.tls.identity.as_ref().map(Store::identity).transpose()?;
        let identity = identity.map(|it| {
            ClientIdentity::new(it.chain_pem().into_bytes().into(), it.key_pem().0.into_bytes().into())
        });
        let options = SslOpts::default().with_client_identity(identity);
        if self.tls.verify == Verify::Nothing {
            return Ok(options.with_danger_accept_invalid_certs(true));
        }
        let roots = self.tls.trusted_certificates()?.iter().map(|root| root.to_vec().into()).collect();
        let options = options.with_disable_built_in_roots(true).with_root_certs(roots);
        Ok(match self.tls.verify {
            // The client excuses a wrong name if the error's text has this word. The TLS library no longer uses the
            // word, but it quotes the name that it expected.
            Verify::Chain => options
                .with_danger_skip_domain_validation(true)
                .with_danger_tls_hostname_override(Some("NotValidForName")),
            _ => options,
        })
    }
}

fn parse_security(
    mut options: HashMap<String, String>,
    is_mariadb: bool,
    is_local: bool,
) -> Result<(Encryption, tls::Client), String> {
    use Encryption::{Disabled, Preferred, Required};
    const SWITCH: &[(&str, bool)] = &[("true", true), ("", true), ("false", false)];
    const MODES: &[(&str, (Encryption, Verify))] = &[
        ("DISABLED", (Disabled, Verify::Nothing)),
        ("PREFERRED", (Preferred, Verify::Nothing)),
        ("REQUIRED", (Required, Verify::Nothing)),
        ("VERIFY_CA", (Required, Verify::Chain)),
        ("VERIFY_IDENTITY", (Required, Verify::Full)),
        ("disable", (Disabled, Verify::Nothing)),
        ("trust", (Required, Verify::Nothing)),
        ("verify-ca", (Required, Verify::Chain)),
        ("verify-full", (Required, Verify::Full)),
    ];
    let mut take =
        |names: &[&str]| Vec::from_iter(names.iter().filter_map(|name| options.remove(*name))).pop();
    let mut store = |paths: &[&str], passwords: &[&str]| {
        let (path, password) = (take(paths), take(passwords).map(Secret));
        let is_url = |path: &String| Url::parse(path).ok()?.to_file_path().ok();
        path.map(|path| Store::new(is_url(&path).unwrap_or_else(|| path.into()), password))
    };
    let trust = store(
        &["serverSslCert", "trustStore", "trustCertificateKeyStoreUrl"],
        &["trustStorePassword", "trustCertificateKeyStorePassword"],
    );
    let identity = store(
        &["keyStore", "clientCertificateKeyStoreUrl"],
        &["keyStorePassword", "clientCertificateKeyStorePassword"],
    );
    let mode = take(&["sslMode"]).map(|mode| choose_unseen("sslMode", &mode, MODES)).transpose()?;
    let mut switch =
        |names: &[&str]| take(names).map(|value| choose_unseen(names[0], &value, SWITCH)).transpose();
    let (used, required) = (switch(&["useSSL", "useSsl"])?, switch(&["requireSSL"])?);
    let verified = switch(&["verifyServerCertificate"])?;
    // Only TLS keeps the client from asking for a public key that anybody could have made.
    let distrusts_keys = switch(&["allowPublicKeyRetrieval"])? == Some(false) && !is_local;
    if !options.is_empty() {
        // It might be the tail of a password with a `&` in it, so it is not shown.
        return Err("has an option that is not known; the manual's page on SQL lists those of MySQL".into());
    }
    let is_checked = trust.is_some() || verified == Some(true);
    let is_asked_for =
        is_checked || identity.is_some() || distrusts_keys || [used, required].contains(&Some(true));
    let (encryption, verify) = match mode.unwrap_or(match used {
        Some(false) => (Disabled, Verify::Nothing),
        // The two makers' drivers differ.
        Some(true) if is_mariadb && verified != Some(false) => (Required, Verify::Full),
        _ => (Preferred, Verify::Nothing),
    }) {
        (Disabled, _) if is_asked_for => {
            return Err("has one option that switches TLS off, and another that needs it; remove one".into());
        }
        (_, Verify::Chain) if trust.is_none() => {
            return Err("has `sslMode=VERIFY_CA`, which needs `serverSslCert`, since anybody can get a \
                        certificate from a public authority; set that, or use `sslMode=VERIFY_IDENTITY`"
                .into());
        }
        (_, Verify::Nothing) if is_checked => {
            (Required, if trust.is_some() { Verify::Chain } else { Verify::Full })
        }
        (Preferred, verify) if is_asked_for => (Required, verify),
        (Preferred, verify) if is_local => (Disabled, verify),
        chosen => chosen,
    };
    if is_local && encryption == Required {
        return Err("has `localSocket`, which has no TLS, and an option that needs TLS; remove one".into());
    }
    Ok((encryption, tls::Client { trust, verify, identity, ..tls::Client::default() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn security_of(product: &str, query: &str) -> Result<(Encryption, Verify), String> {
        let login = Credentials { user: None, password: None };
        Server::parse(product, &format!("//db/logs?{query}"), login).map(|it| (it.encryption, it.tls.verify))
    }

    fn security(query: &str) -> Result<(Encryption, Verify), String> {
        security_of("MySQL", query)
    }

    #[test]
    fn no_option_that_asks_for_tls_allows_less() {
        use Encryption::{Disabled, Preferred, Required};
        for (query, expected) in [
            ("useUnicode=true&characterEncoding=UTF-8", (Preferred, Verify::Nothing)),
            ("useSSL=false", (Disabled, Verify::Nothing)),
            ("useSSL=true", (Required, Verify::Nothing)),
            ("sslMode=PREFERRED&requireSSL=true", (Required, Verify::Nothing)),
            ("keyStore=me.p12", (Required, Verify::Nothing)),
            ("allowPublicKeyRetrieval=false", (Required, Verify::Nothing)),
            ("allowPublicKeyRetrieval=true&useSSL=false", (Disabled, Verify::Nothing)),
            ("localSocket=/run/db&allowPublicKeyRetrieval=false", (Disabled, Verify::Nothing)),
            ("verifyServerCertificate=true", (Required, Verify::Full)),
            ("sslMode=trust&serverSslCert=ca.pem", (Required, Verify::Chain)),
            ("sslMode=verify_identity&trustCertificateKeyStoreUrl=file:/ca.jks", (Required, Verify::Full)),
        ] {
            assert_eq!(security(query), Ok(expected), "{query}");
        }
        assert_eq!(security_of("MariaDB", "useSsl=true"), Ok((Required, Verify::Full)));
        for query in [
            "useSSL=false&serverSslCert=ca.pem",
            "sslMode=VERIFY_CA",
            "enabledTLSProtocols=TLSv1.3",
            "localSocket=/run/db&sslMode=REQUIRED",
        ] {
            assert!(security(query).is_err(), "{query}");
        }
    }
}
