//! The `http` sink: one POST for each event's body.

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use super::senders::Senders;
use crate::api::{
    Acknowledgement, Batching, ComponentError, CursorStore, Delivery, Environment, Fate, Guarantee, Sink,
};
use crate::config::{ConfigError, Context, Secret, SinkType, Table};
use crate::event::Batch;
use crate::http::header::{ACCEPT, CONTENT_TYPE};
use crate::http::{Client, Endpoint, Limits, StatusCode};
use crate::tls::{ClientSettings, SharedSettings};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "http",
    aliases: &["org.apache.flume.sink.http.HttpSink"],
    summary: "Posts each event's body to a URL. Its headers are not sent, and an empty body is skipped.",
    keys: &[Settings::KEYS, ClientSettings::KEYS, SharedSettings::KEYS],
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
const MAX_RESPONSE_BYTES: u64 = 1 << 20;
/// Each has a thread and a connection.
const MAX_IN_FLIGHT: usize = 64;

crate::settings! {
    struct Settings {
        /// The `http` or `https` URL. A user and password in it are sent as basic authentication.
        "endpoint" endpoint: Secret;
        /// Milliseconds to wait for a connection.
        "connectTimeout" connect_timeout: NonZeroU64 = "5000";
        /// Milliseconds to wait for a server that neither reads nor answers.
        "requestTimeout" request_timeout: NonZeroU64 = "5000";
        /// How many requests may await their answers, up to 64. With more than 1, events can arrive out of order,
        /// and a failure repeats those that were in flight behind it.
        "maxInFlight" in_flight: NonZeroUsize = "1";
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
    settings: Arc<Settings>,
    endpoint: Arc<Endpoint>,
    client: Option<Arc<Client>>,
    /// With several requests in flight, the body that `submit` sends.
    body: Option<Vec<u8>>,
    senders: Senders,
    env: Environment,
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    if settings.in_flight.get() > MAX_IN_FLIGHT {
        return Err(context.error("maxInFlight", format!("must be at most {MAX_IN_FLIGHT}")));
    }
    let mut endpoint = Endpoint::read(context, "endpoint", &settings.endpoint, &settings.headers)?;
    endpoint.default_header(context, "contentTypeHeader", CONTENT_TYPE, &settings.content_type)?;
    endpoint.default_header(context, "acceptHeader", ACCEPT, &settings.accept)?;
    let is_status = |key: &&String| {
        matches!(key.as_bytes(), [b'1'..=b'5', b'X', b'X'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'])
    };
    for key in settings.rollback.0.keys().filter(|key| !is_status(key)) {
        context.warn(
            &format!("rollback.{key}"),
            "has no effect; name a status such as 409, or a class such as 4XX",
        );
    }
    let (settings, endpoint, senders) = (Arc::new(settings), Arc::new(endpoint), Senders::default());
    Ok(Box::new(HttpSink { settings, endpoint, client: None, body: None, senders, env: env.clone() }))
}

impl HttpSink {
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
}

impl Settings {
    /// Returns the reason if the event is to be dead-lettered.
    fn post(&self, client: &Client, body: &[u8]) -> Result<Option<String>, ComponentError> {
        let response = client.send(&client.endpoint.post(body))?;
        if self.sends_again(response.status()) {
            return Err(ComponentError::outage(client.endpoint.describe(&response)));
        }
        Ok((!response.status().is_success()).then(|| client.endpoint.describe(&response)))
    }

    fn sends_again(&self, status: StatusCode) -> bool {
        let (code, overrides) = (status.as_u16(), &self.rollback.0);
        match overrides.get(status.as_str()).or_else(|| overrides.get(&format!("{}XX", code / 100))) {
            Some(set) => *set,
            None if status.is_success() => false,
            None => self.default_rollback.unwrap_or(!NEVER_ACCEPTED.contains(&code)),
        }
    }
}

impl Sink for HttpSink {
    fn start(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        let limits = Limits {
            connect_timeout: Duration::from_millis(self.settings.connect_timeout.get()),
            request_timeout: Duration::from_millis(self.settings.request_timeout.get()),
            max_response_bytes: MAX_RESPONSE_BYTES,
        };
        self.client = Some(Arc::new(Client::new(&self.endpoint, limits)?));
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let client = self.client.as_ref().ok_or_else(|| ComponentError::outage("the sink is not started"))?;
        for (index, event) in batch.iter().enumerate() {
            if event.body.is_empty() {
                self.skip_empty();
            } else if self.batching().in_flight > 1 && batch.len() == 1 {
                self.body = Some(event.body.to_vec());
            } else if let Some(reason) = self.settings.post(client, event.body)? {
                delivery.reject(index, reason);
            }
        }
        Ok(())
    }

    fn submit(&mut self, acknowledgement: Acknowledgement) {
        let Some((body, client)) = self.body.take().zip(self.client.clone()) else {
            return acknowledgement.give(Ok(Vec::new()));
        };
        let settings = Arc::clone(&self.settings);
        let post = move || Ok(Vec::from_iter(settings.post(&client, &body)?.map(|reason| (0, reason))));
        self.senders.run(self.batching().in_flight, acknowledgement, post);
    }

    fn abort(&mut self) {
        (self.client, self.body) = (None, None);
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a request whose answer is lost is sent again")
    }

    /// With more than one event, a failure would repeat those before it at every attempt.
    fn batching(&self) -> Batching {
        Batching::per_take(Some(1)).in_flight(self.settings.in_flight.get())
    }
}
