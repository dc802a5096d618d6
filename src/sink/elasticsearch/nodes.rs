//! The cluster's nodes, and the login that they are sent.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Settings;
use crate::config::{ConfigError, Context, Secret};
use crate::http::Endpoint;
use crate::http::header::CONTENT_TYPE;

const HTTP_PORT: u16 = 9200;
/// Where Flume spoke the protocol of the cluster's own nodes.
const TRANSPORT_PORT: u16 = 9300;

pub(super) fn read(context: &Context, settings: &Settings) -> Result<Vec<Arc<Endpoint>>, ConfigError> {
    let login = read_login(context, settings)?;
    let hosts =
        settings.hosts.0.split(|next: char| next == ',' || next.is_whitespace()).filter(|it| !it.is_empty());
    let node = |host: &str| {
        let mut node = Endpoint::read(context, "hostNames", &url_of(context, host)?, &settings.headers)?;
        node.default_header(context, "type", CONTENT_TYPE, "application/x-ndjson")?;
        node.use_proxy(context, "proxy", settings.proxy.as_ref())?;
        if let Some((key, scheme, token)) = &login {
            node.log_in(context, key, scheme, token)?;
        }
        node.hide(settings.password.iter().map(|it| it.0.clone()));
        if node.uri.query().is_some() {
            Err(context.error("hostNames", "may have no query"))
        } else {
            Ok(Arc::new(node))
        }
    };
    let nodes = hosts.map(node).collect::<Result<Vec<_>, _>>()?;
    if nodes.is_empty() { Err(context.error("hostNames", "names no host")) } else { Ok(nodes) }
}

fn url_of(context: &Context, host: &str) -> Result<Secret, ConfigError> {
    if host.contains("://") {
        return Ok(Secret(host.into()));
    }
    let scheme = if context.get("ssl")? == Some(true) { "https" } else { "http" };
    let (name, port) = match host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?))) {
        Some((name, TRANSPORT_PORT)) => {
            context.warn(
                "hostNames",
                format!("has the port {TRANSPORT_PORT}, which is not for HTTP, so {HTTP_PORT} is used"),
            );
            (name, HTTP_PORT)
        }
        other => other.unwrap_or((host, HTTP_PORT)),
    };
    Ok(Secret(format!("{scheme}://{name}:{port}")))
}

/// The key that holds it, and the scheme and token of its header.
fn read_login(
    context: &Context,
    settings: &Settings,
) -> Result<Option<(&'static str, &'static str, String)>, ConfigError> {
    const KEYS: [&str; 4] = ["username", "password", "apiKey", "token"];
    // A secret that came out empty must not turn into a request without it.
    let given = Vec::from_iter(KEYS.into_iter().filter(|key| context.keys().any(|it| it == *key)));
    match (&given[..], &settings.user, &settings.password, &settings.api_key, &settings.token) {
        ([], ..) => Ok(None),
        ([_, _], Some(user), Some(password), ..) => {
            Ok(Some(("password", "Basic", BASE64_STANDARD.encode(format!("{user}:{}", password.0)))))
        }
        ([_], _, _, Some(Secret(key)), _) => Ok(Some((
            "apiKey",
            "ApiKey",
            if key.contains(':') { BASE64_STANDARD.encode(key) } else { key.clone() },
        ))),
        ([_], _, _, _, Some(token)) => Ok(Some(("token", "Bearer", token.0.clone()))),
        ([key, ..], ..) => Err(context.error(
            key,
            "makes no login; give a value to `username` and `password`, or to `apiKey`, or to `token`",
        )),
    }
}
