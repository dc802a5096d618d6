//! Java's TLS and SASL settings, as librdkafka's. What cannot be honoured is an error.

use rdkafka::ClientConfig;

use super::client::Properties;
use super::jaas::Login;
use crate::config::{ConfigError, Context, Secret, choose};
use crate::tls::store::certificates_to_pem;
use crate::tls::{Store, TlsError, check_files};

/// Where Java finds a login that the client's settings lack.
const LOGIN_FILE_PROPERTY: &str = "java.security.auth.login.config";

/// The stores that a client reads each time it starts, since librdkafka cannot.
#[derive(Clone, Default)]
pub(super) struct Stores {
    trust: Option<Store>,
    keys: Option<Store>,
}

impl Stores {
    pub fn load_into(&self, config: &mut ClientConfig) -> Result<(), TlsError> {
        if let Some(store) = &self.trust {
            config.set("ssl.ca.pem", certificates_to_pem(&store.certificates()?));
        }
        if let Some(store) = &self.keys {
            let identity = store.identity()?;
            config.set("ssl.certificate.pem", identity.chain_pem()).set("ssl.key.pem", identity.key_pem().0);
        }
        Ok(())
    }
}

pub(super) fn guards_data(key: &str) -> bool {
    ["ssl.", "sasl.", "security."].iter().any(|prefix| key.starts_with(prefix))
}

/// Whether this host has the files that librdkafka is to read itself. One that it lacks is a warning.
pub(super) fn has_its_files(context: &Context, properties: &Properties) -> bool {
    let is_path = |(key, value): &(&String, &String)| {
        key.starts_with("ssl.") && key.ends_with(".location") && *value != "probe"
    };
    let mut has_all = true;
    for (key, path) in properties.iter().filter(is_path) {
        if let Err(error) = std::fs::File::open(path) {
            context.warn(key, format_args!("cannot read {path}: {error}"));
            has_all = false;
        }
    }
    has_all
}

/// Rewrites the security settings among `properties`, which were set in `context`.
pub(super) fn translate(context: &Context, properties: &mut Properties) -> Result<Stores, ConfigError> {
    const KEY: &str = "security.protocol";
    let protocols = [
        ("PLAINTEXT", (false, false)),
        ("SSL", (true, false)),
        ("SASL_PLAINTEXT", (false, true)),
        ("SASL_SSL", (true, true)),
    ];
    let is_chosen = properties.contains_key(KEY);
    let protocol = properties.get(KEY).map_or("PLAINTEXT", String::as_str);
    let (tls, sasl) = choose(protocol, &protocols).map_err(|cause| context.error(KEY, cause))?;
    for (used, prefix, lack) in [(tls, "ssl.", "nothing is encrypted"), (sasl, "sasl.", "nobody logs in")] {
        for (key, _) in properties.extract_if(.., |key, _| !used && key.starts_with(prefix)) {
            if !is_chosen {
                let cause = format_args!(
                    "cannot be honoured while `{KEY}` is unset: {lack}; set that, or remove this"
                );
                return Err(context.error(&key, cause));
            }
            context.warn(&key, format_args!("has no effect, and {lack}, unless `{KEY}` says so"));
        }
    }
    if sasl {
        translate_login(context, properties)?;
    }
    if !tls {
        return Ok(Stores::default());
    }
    translate_handshake(context, properties)?;
    take_stores(context, properties)
}

fn translate_login(context: &Context, properties: &mut Properties) -> Result<(), ConfigError> {
    const KEY: &str = "sasl.mechanism";
    let plural = properties.remove("sasl.mechanisms");
    let mechanism = properties.remove(KEY).or(plural).unwrap_or("GSSAPI".into()).to_uppercase();
    if !["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&mechanism.as_str()) {
        let cause = format_args!(
            "{mechanism} is not supported; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, or a client \
             certificate (when unset, the mechanism is GSSAPI, which is Kerberos)"
        );
        return Err(context.error(KEY, cause));
    }
    properties.insert(KEY.into(), mechanism);
    let error = |cause: &str| context.error("sasl.jaas.config", cause);
    let mut login =
        match (properties.remove("sasl.jaas.config"), context.system_property(LOGIN_FILE_PROPERTY)) {
            (Some(text), _) => Login::parse(&text).map_err(error)?,
            _ if properties.contains_key("sasl.username") && properties.contains_key("sasl.password") => {
                return Ok(());
            }
            (None, Some(path)) => {
                let error = |cause: &str| error(&format!("is unset, and {path} is no use: {cause}"));
                let bytes = std::fs::read(path).map_err(|cause| error(&cause.to_string()))?;
                Login::parse_file(&String::from_utf8_lossy(&bytes)).map_err(error)?
            }
            (None, None) => return Err(error(&format!("must be set, or else -D{LOGIN_FILE_PROPERTY}=FILE"))),
        };
    if !["PlainLoginModule", "ScramLoginModule"].contains(&login.module.as_str()) {
        return Err(error("only Kafka's PlainLoginModule and ScramLoginModule are supported"));
    }
    if login.options.get("tokenauth").is_some_and(|on| on.eq_ignore_ascii_case("true")) {
        return Err(error("delegation tokens are not supported"));
    }
    for option in ["username", "password"] {
        let value = login.options.remove(option).ok_or_else(|| error(&format!("has no `{option}`")))?;
        properties.insert(format!("sasl.{option}"), value);
    }
    Ok(())
}

fn translate_handshake(context: &Context, properties: &mut Properties) -> Result<(), ConfigError> {
    const VERIFY: &str = "ssl.endpoint.identification.algorithm";
    const NO_VERIFY: &str = "ssl.disableTLSHostnameVerification";
    if properties.remove(NO_VERIFY).is_some() && context.get(NO_VERIFY)? == Some(true) {
        properties.insert(VERIFY.into(), "none".into());
    } else if context.keys().any(|key| key == VERIFY) && !properties.contains_key(VERIFY) {
        context.warn(VERIFY, format_args!("empty is unset, so host names are checked; see `{NO_VERIFY}`"));
    }
    // TLS 1.2 and 1.3 are always on offer. To Java, an `ssl.protocol` of 1.3 means both too.
    let fits: [(&str, &[&str]); 2] =
        [("ssl.enabled.protocols", &["TLSv1.2"]), ("ssl.protocol", &["TLS", "TLSv1.2", "TLSv1.3"])];
    for (key, allowed) in fits {
        let fit = |set: String| set.split(',').any(|name| allowed.contains(&name.trim()));
        if !properties.remove(key).is_none_or(fit) {
            return Err(context.error(key, "this client offers TLSv1.2 and TLSv1.3; narrow it at the broker"));
        }
    }
    if properties.get("ssl.cipher.suites").is_some_and(|suites| suites.contains("TLS_")) {
        let cause = "Java's names are not supported; give an OpenSSL cipher list, or narrow it at the broker";
        return Err(context.error("ssl.cipher.suites", cause));
    }
    for told_by_the_files in
        ["truststore.type", "keystore.type", "keymanager.algorithm", "trustmanager.algorithm"]
    {
        properties.remove(&format!("ssl.{told_by_the_files}"));
    }
    for (java, ours) in [
        ("ssl.truststore.certificates", "ssl.ca.pem"),
        ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
        ("ssl.keystore.key", "ssl.key.pem"),
    ] {
        if let Some(text) = properties.remove(java) {
            properties.insert(ours.into(), restore_lines(&text));
        }
    }
    Ok(())
}

/// Gives PEM text the line ends that a properties file took from it.
fn restore_lines(pem: &str) -> String {
    let parts = pem.split("-----").enumerate();
    let lines = parts.flat_map(|(index, part)| match index % 2 {
        1 => vec![format!("-----{part}-----")],
        _ => part.split_whitespace().map(str::to_owned).collect(),
    });
    lines.map(|line| line + "\n").collect()
}

fn take_stores(context: &Context, properties: &mut Properties) -> Result<Stores, ConfigError> {
    let mut take = |kind: &str, rivals: [&str; 2]| {
        let path = properties.remove(&format!("ssl.{kind}store.location")).map(Into::into);
        let password = properties.remove(&format!("ssl.{kind}store.password")).map(Secret);
        let given_otherwise = path.is_none() && rivals.iter().any(|key| properties.contains_key(*key));
        Store::or_global(context, kind, path, password).filter(|_| !given_otherwise)
    };
    let trust = take("trust", ["ssl.ca.pem", "ssl.ca.location"]);
    let keys = take("key", ["ssl.key.pem", "ssl.key.location"])
        .map(|store| Store { key_password: properties.remove("ssl.key.password").map(Secret), ..store });
    check_files(context, "ssl.truststore.location", trust.as_ref().map(Store::certificates).transpose())?;
    check_files(context, "ssl.keystore.location", keys.as_ref().map(Store::identity).transpose())?;
    Ok(Stores { trust, keys })
}
