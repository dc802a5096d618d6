//! The `http` sink: one POST for each event's body.

mod tls;

use std::io::{self, Read};
use std::num::NonZeroU64;
use std::time::Duration;

use base64::Engine;
use ureq::Agent;
use ureq::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, EXPECT};
use ureq::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};
use url::Url;

use crate::api::{ComponentError, CursorStore, Delivery, Environment, Guarantee, Sink};
use crate::config::{ConfigError, Context, Secret, SinkType, Table};
use crate::event::Batch;
use crate::tls::{Client, ClientSettings, SuiteSettings};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "http",
    aliases: &["org.apache.flume.sink.http.HttpSink"],
    summary: "Posts each event's body to a URL. Its headers are not sent.",
    keys: &[Settings::KEYS, ClientSettings::KEYS, SuiteSettings::KEYS],
    ignored: &[
        ("defaultBackoff", BACKS_OFF),
        ("backoff.*", BACKS_OFF),
        ("defaultIncrementMetrics", COUNTS),
        ("incrementMetrics.*", COUNTS),
    ],
    build,
}];

const BACKS_OFF: &str = "the sink backs off exactly when it will send the event again";
const COUNTS: &str = "the sink counts each event that was delivered";
/// These say that the event is at fault. Other refusals may be the server's or the configuration's.
const NEVER_ACCEPTED: [u16; 3] = [400, 413, 422];
/// A server that refuses a body while it is being sent looks like an outage, so for one this large we ask first.
const ASK_FIRST_BYTES: usize = 512 << 10;
const MAX_RESPONSE_BYTES: u64 = 1 << 20;

crate::settings! {
    struct Settings {
        /// The `http` or `https` URL. A user and password in it are sent as basic authentication.
        "endpoint" endpoint: Secret;
        /// Milliseconds to wait for a connection.
        "connectTimeout" connect_timeout: NonZeroU64 = "5000";
        /// Milliseconds to wait for a server that neither reads nor answers.
        "requestTimeout" request_timeout: NonZeroU64 = "5000";
        /// The `Content-Type` header.
        "contentTypeHeader" content_type: String = "text/plain";
        /// The `Accept` header.
        "acceptHeader" accept: String = "text/plain";
        /// Whether to send an event again after a status other than 2XX, rather than dead-letter it.
        /// Unset, it is sent again unless the status is 400, 413 or 422.
        "defaultRollback" default_rollback: Option<bool>;
        /// Whether to send an event again after one status (`rollback.409`) or a class (`rollback.4XX`).
        "rollback.*" rollback: Table<bool>;
    }
}

struct HttpSink {
    settings: Settings,
    uri: Uri,
    /// The endpoint without what may be secret.
    origin: String,
    headers: HeaderMap,
    tls: Option<Client>,
    agent: Option<Agent>,
}

fn build(context: &Context, _: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    let not_url = |cause: &dyn std::fmt::Display| {
        context.error("endpoint", format!("is not an http or https URL: {cause}"))
    };
    let mut url = Url::parse(&settings.endpoint.0).map_err(|cause| not_url(&cause))?;
    match (url.scheme(), context.get("ssl")?) {
        ("http", Some(true)) => return Err(context.error("ssl", "needs an `https` endpoint")),
        ("http" | "https", _) => {}
        _ => return Err(not_url(&"it must begin with http:// or https://")),
    }
    let is_status = |key: &&String| {
        matches!(key.as_bytes(), [b'1'..=b'5', b'X', b'X'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'])
    };
    for key in settings.rollback.0.keys().filter(|key| !is_status(key)) {
        context.warn(
            &format!("rollback.{key}"),
            "has no effect; name a status such as 409, or a class such as 4XX",
        );
    }
    let value = |key, text: &str| {
        HeaderValue::from_str(text).map_err(|_| context.error(key, "cannot be in an HTTP header"))
    };
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, value("contentTypeHeader", &settings.content_type)?);
    headers.insert(ACCEPT, value("acceptHeader", &settings.accept)?);
    if let Some(credentials) = take_credentials(&mut url) {
        let mut secret = value("endpoint", &credentials)?;
        secret.set_sensitive(true);
        headers.insert(AUTHORIZATION, secret);
    }
    Ok(Box::new(HttpSink {
        uri: url.as_str().parse().map_err(|cause| not_url(&cause))?,
        origin: url.origin().ascii_serialization(),
        tls: Client::from_context(context, url.scheme() == "https")?,
        agent: None,
        headers,
        settings,
    }))
}

fn take_credentials(url: &mut Url) -> Option<String> {
    let user = Some(url.username()).filter(|user| !user.is_empty() || url.password().is_some())?;
    // This decoder is for forms, in which three more characters have a meaning.
    let pair =
        format!("{user}:{}", url.password().unwrap_or_default()).replace('+', "%2B").replace('&', "%26");
    let pair = url::form_urlencoded::parse(pair.replace('=', "%3D").as_bytes()).next()?.0.into_owned();
    url.set_password(None).and(url.set_username("")).ok()?;
    Some(format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(pair)))
}

impl HttpSink {
    fn post(&self, body: &[u8]) -> Result<StatusCode, ureq::Error> {
        let mut request = self.agent.as_ref().ok_or(ureq::Error::ConnectionFailed)?.post(&self.uri);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if body.len() > ASK_FIRST_BYTES {
            request = request.header(EXPECT, "100-continue");
        }
        let mut response = request.send(body)?;
        // The status has said all; reading on only lets the connection be used again.
        if let Err(error) =
            io::copy(&mut response.body_mut().as_reader().take(MAX_RESPONSE_BYTES), &mut io::sink())
        {
            log::debug!("{}: the rest of an answer did not arrive: {error}", self.origin);
        }
        Ok(response.status())
    }

    fn sends_again(&self, status: StatusCode) -> bool {
        let (code, overrides) = (status.as_u16(), &self.settings.rollback.0);
        match overrides.get(status.as_str()).or_else(|| overrides.get(&format!("{}XX", code / 100))) {
            Some(set) => *set,
            None if status.is_success() => false,
            None => self.settings.default_rollback.unwrap_or(!NEVER_ACCEPTED.contains(&code)),
        }
    }
}

impl Sink for HttpSink {
    fn start(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        let [connect, request] = [self.settings.connect_timeout, self.settings.request_timeout]
            .map(|millis| Some(Duration::from_millis(millis.get().min(u32::MAX.into()))));
        // A redirect would turn the POST into a GET without the event, whose 200 would pass for delivery.
        let config = Agent::config_builder().max_redirects(0).proxy(None).http_status_as_error(false);
        let config = config.timeout_resolve(connect).timeout_connect(connect);
        let config =
            config.timeout_per_write(request).timeout_recv_response(request).timeout_recv_body(request);
        let config = config.user_agent(concat!("logchute/", env!("CARGO_PKG_VERSION"))).build();
        let (plain, resolver) = (().chain(TcpConnector::default()), DefaultResolver::default());
        self.agent = Some(match &self.tls {
            Some(client) => {
                Agent::with_parts(config, plain.chain(tls::TlsConnector(client.config()?)), resolver)
            }
            None => Agent::with_parts(config, plain, resolver),
        });
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        for (index, event) in batch.iter().enumerate() {
            let posted = self.post(event.body);
            let status = posted.map_err(|error| {
                ComponentError::outage(format!("cannot post to {}: {error}", self.origin))
            })?;
            let answer = || format!("{} answered {status}", self.origin);
            if self.sends_again(status) {
                return Err(ComponentError::outage(answer()));
            }
            if !status.is_success() {
                delivery.reject(index, answer());
            }
        }
        Ok(())
    }

    fn stop(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.abort();
        Ok(())
    }

    fn abort(&mut self) {
        self.agent = None;
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a request whose answer is lost is sent again")
    }

    /// With more, one failure would repeat the events before it at every attempt.
    fn take_limit(&self) -> Option<usize> {
        Some(1)
    }
}
