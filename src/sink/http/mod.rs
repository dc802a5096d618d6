//! The `http` sink: one POST for each event's body.

mod target;
mod tcp;
mod tls;

use std::io::Read;
use std::num::NonZeroU64;
use std::time::Duration;

use target::Target;
use tcp::{FailedWrite, TcpConnector};
use ureq::Agent;
use ureq::http::StatusCode;
use ureq::http::header::EXPECT;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::Connector;

use crate::api::{ComponentError, CursorStore, Delivery, Environment, Fate, Guarantee, Sink};
use crate::config::{ConfigError, Context, Secret, SinkType, Table};
use crate::event::Batch;
use crate::tls::{Client, ClientSettings, SuiteSettings};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "http",
    aliases: &["org.apache.flume.sink.http.HttpSink"],
    summary: "Posts each event's body to a URL. Its headers are not sent, and an empty body is skipped.",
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
/// For a body this large we ask first, since a refusal while it is being sent may never reach us.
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
        /// A header for every request, such as `headers.Authorization`. Its value is sent as written, and never logged.
        "headers.*" headers: Table<Secret>;
        /// Whether to send an event again after a status other than 2XX, rather than dead-letter it.
        /// Unset, it is sent again unless the status is 400, 413 or 422.
        "defaultRollback" default_rollback: Option<bool>;
        /// Whether to send an event again after one status (`rollback.409`) or a class (`rollback.4XX`).
        "rollback.*" rollback: Table<bool>;
    }
}

struct HttpSink {
    settings: Settings,
    target: Target,
    tls: Option<Client>,
    agent: Option<Agent>,
    failed_write: FailedWrite,
    /// False once the server has refused to be asked.
    asks_first: bool,
    env: Environment,
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    let target = Target::read(context, &settings)?;
    let is_status = |key: &&String| {
        matches!(key.as_bytes(), [b'1'..=b'5', b'X', b'X'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'])
    };
    for key in settings.rollback.0.keys().filter(|key| !is_status(key)) {
        context.warn(
            &format!("rollback.{key}"),
            "has no effect; name a status such as 409, or a class such as 4XX",
        );
    }
    Ok(Box::new(HttpSink {
        tls: Client::from_context(context, target.uri.scheme_str() == Some("https"))?,
        agent: None,
        failed_write: FailedWrite::default(),
        asks_first: true,
        env: env.clone(),
        target,
        settings,
    }))
}

impl HttpSink {
    /// Returns the status and the body of the answer.
    fn post(&mut self, body: &[u8]) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
        let asks_first = self.asks_first && body.len() > ASK_FIRST_BYTES;
        let answer = self.exchange(body, asks_first);
        let failed_write = self.failed_write.lock().take();
        match (answer, failed_write) {
            (Ok((StatusCode::EXPECTATION_FAILED, _)), _) if asks_first => {
                self.asks_first = false;
                self.post(body)
            }
            (Ok(answer), Some(_)) if !answer.0.is_success() => Ok(answer),
            (_, Some(error)) => Err(error),
            (answer, None) => answer,
        }
    }

    fn exchange(&self, body: &[u8], asks_first: bool) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
        let mut request = self.agent.as_ref().ok_or(ureq::Error::ConnectionFailed)?.post(&self.target.uri);
        for (name, value) in &self.target.headers {
            request = request.header(name, value);
        }
        if asks_first {
            request = request.header(EXPECT, "100-continue");
        }
        let (mut response, mut text) = (request.send(body)?, Vec::new());
        // The status decides; the rest only explains it, and lets the connection be used again.
        if let Err(error) = response.body_mut().as_reader().take(MAX_RESPONSE_BYTES).read_to_end(&mut text) {
            log::debug!("{}: the rest of an answer did not arrive: {error}", self.target.origin);
        }
        Ok((response.status(), text))
    }

    /// As in Flume. Many servers refuse an empty body, with a status that would have it sent for ever.
    fn skip_empty(&self) {
        let skipped = self.env.counters.fate(Fate::Filtered, "empty_body");
        if skipped.get() == 0 {
            log::warn!(
                "sink {}: skipped an event with an empty body; the next are only counted",
                self.env.name
            );
        }
        skipped.add(1);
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
        let (plain, resolver) = (TcpConnector(self.failed_write.clone()), DefaultResolver::default());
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
            if event.body.is_empty() {
                self.skip_empty();
                continue;
            }
            let (posted, origin) = (self.post(event.body), &self.target.origin);
            let (status, text) = posted
                .map_err(|error| ComponentError::outage(format!("cannot post to {origin}: {error}")))?;
            let answer = || match self.target.quote(&text) {
                quote if quote.is_empty() => format!("{origin} answered {status}"),
                quote => format!("{origin} answered {status}: {quote}"),
            };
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
