//! The `http` sink: a POST for each event's body, or for a batch of them.

mod body;
mod poster;
mod target;

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use self::body::{BatchFormat, BodyFormat};
use self::poster::{Poster, Requests, Rules};
use self::target::Target;
use super::files::millis;
use super::senders::{MAX_IN_FLIGHT, Senders};
use crate::api::{
    Acknowledgement, Answer, Batching, ComponentError, CursorStore, Delivery, Environment, Fate, Guarantee,
    Sink,
};
use crate::config::{ConfigError, Context, Secret, SinkType, Table};
use crate::event::Batch;
use crate::http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use crate::http::{Client, Endpoint, Limits};
use crate::java::Zone;
use crate::tls::{ClientSettings, SharedSettings};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "http",
    aliases: &["org.apache.flume.sink.http.HttpSink"],
    summary: "Posts events' bodies to a URL, singly or in batches. Their headers are not sent, and an empty body is skipped.",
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
const MAX_RESPONSE_BYTES: u64 = 1 << 20;

crate::settings! {
    struct Settings {
        /// The `http` or `https` URL. A user and password in it are sent as basic authentication. Its path and query
        /// may have escapes.
        "endpoint" endpoint: Secret;
        /// The time zone of the escapes.
        "timeZone" time_zone: Zone = "UTC";
        /// How a request holds many events: `lines` or `json-array`. Unset, it holds one.
        "batchFormat" batch_format: Option<BatchFormat>;
        /// With `batchFormat`, the most events in a request. Unset, those that are ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
        /// With `batchFormat`, the bytes of events at which a request ends.
        "batchBytes" batch_bytes: NonZeroUsize = "1048576";
        /// Text that each request's body begins with, such as `{"streams":`.
        "bodyPrefix" prefix: Option<String>;
        /// Text that it ends with.
        "bodySuffix" suffix: Option<String>;
        /// Whether bodies are sent with `Content-Encoding: gzip`.
        "gzip" is_gzip: bool = "false";
        /// The URL of an HTTP proxy, which may have a user and password.
        "proxy" proxy: Option<Secret>;
        /// Milliseconds to wait for a connection.
        "connectTimeout" connect_timeout: NonZeroU64 = "5000";
        /// Milliseconds to wait for a server that neither reads nor answers.
        "requestTimeout" request_timeout: NonZeroU64 = "5000";
        /// How many requests may await their answers, up to 64. With more than 1, events can arrive out of order,
        /// and a failure repeats those that were in flight behind it.
        "maxInFlight" in_flight: NonZeroUsize = "1";
        /// The `Content-Type` header. Unset, `application/json` for `json-array`, and else `text/plain`.
        "contentTypeHeader" content_type: Option<String>;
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
    env: Environment,
    batching: Batching,
    limits: Limits,
    endpoint: Arc<Endpoint>,
    /// Set if the URL has escapes.
    target: Option<Target>,
    rules: Arc<Rules>,
    poster: Option<Arc<Poster>>,
    /// What `submit` sends, and how many events were written for it.
    requests: Requests,
    written: usize,
    senders: Senders,
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    if settings.in_flight.get() > MAX_IN_FLIGHT {
        return Err(context.error("maxInFlight", format!("must be at most {MAX_IN_FLIGHT}")));
    }
    let endpoint = read_endpoint(context, &settings)?.into();
    let target = Target::parse(&settings.endpoint.0, settings.time_zone)
        .map_err(|cause| context.error("endpoint", cause))?;
    let is_status = |key: &&String| {
        matches!(key.as_bytes(), [b'1'..=b'5', b'X', b'X'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'])
    };
    for key in settings.rollback.0.keys().filter(|key| !is_status(key)) {
        context.warn(
            &format!("rollback.{key}"),
            "has no effect; name a status such as 409, or a class such as 4XX",
        );
    }
    let batching = match settings.batch_format {
        Some(_) => {
            Batching::per_take(settings.batch_size.map(NonZeroUsize::get)).bytes(settings.batch_bytes.get())
        }
        None => {
            if settings.batch_size.is_some() {
                context.warn("batchSize", "has no effect without `batchFormat`");
            }
            Batching::per_take(Some(1))
        }
    };
    let limits = Limits {
        connect_timeout: Duration::from_millis(settings.connect_timeout.get()),
        request_timeout: Duration::from_millis(settings.request_timeout.get()),
        max_response_bytes: MAX_RESPONSE_BYTES,
    };
    let (prefix, suffix) = (settings.prefix.unwrap_or_default(), settings.suffix.unwrap_or_default());
    let format = BodyFormat { batch: settings.batch_format, prefix, suffix, is_gzip: settings.is_gzip };
    let rules = Rules {
        format,
        default_rollback: settings.default_rollback,
        rollback: settings.rollback.0,
        partly_sent: Default::default(),
    }
    .into();
    let (batching, (poster, requests, written, senders)) =
        (batching.in_flight(settings.in_flight.get()), Default::default());
    Ok(Box::new(HttpSink {
        env: env.clone(),
        batching,
        limits,
        endpoint,
        target,
        rules,
        poster,
        requests,
        written,
        senders,
    }))
}

fn read_endpoint(context: &Context, settings: &Settings) -> Result<Endpoint, ConfigError> {
    let mut endpoint = Endpoint::read(context, "endpoint", &settings.endpoint, &settings.headers)?;
    let usual_type =
        if settings.batch_format == Some(BatchFormat::JsonArray) { "application/json" } else { "text/plain" };
    let content_type = settings.content_type.as_deref().unwrap_or(usual_type);
    endpoint.default_header(context, "contentTypeHeader", CONTENT_TYPE, content_type)?;
    endpoint.default_header(context, "acceptHeader", ACCEPT, &settings.accept)?;
    if settings.is_gzip {
        endpoint.default_header(context, "gzip", CONTENT_ENCODING, "gzip")?;
    }
    endpoint.use_proxy(context, "proxy", settings.proxy.as_ref()).map(|()| endpoint)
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

    /// Ends the batch, and returns the call that posts it.
    fn finish(&mut self) -> impl FnOnce() -> Answer + use<> {
        let (poster, requests) = (self.poster.clone(), std::mem::take(&mut self.requests));
        self.written = 0;
        move || poster.ok_or_else(|| ComponentError::outage("the sink is not started"))?.post_all(&requests)
    }
}

impl Sink for HttpSink {
    fn start(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.target.iter_mut().for_each(Target::look_up_host);
        self.poster = Some(
            Poster { client: Client::new(&self.endpoint, self.limits)?, rules: Arc::clone(&self.rules) }
                .into(),
        );
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let (now_millis, mut target) = (millis(self.env.fs.now()), String::new());
        let is_posted_later =
            self.rules.format.batch.is_some() || self.batching.in_flight > 1 && batch.len() == 1;
        for (index, event) in batch.iter().enumerate() {
            if event.body.is_empty() {
                self.skip_empty();
                delivery.skipped += 1;
                continue;
            }
            let filled =
                self.target.iter().try_for_each(|it| it.fill(event.headers, now_millis, &mut target));
            match filled.and_then(|()| Ok(self.rules.format.item(event.body)?)) {
                Ok(item) => {
                    self.requests.entry(target.clone()).or_default().push((self.written + index, item))
                }
                Err(reason) => delivery.reject(index, reason),
            }
            if !is_posted_later {
                delivery.rejected.extend(self.finish()()?);
            }
        }
        self.written += if is_posted_later { batch.len() } else { 0 };
        Ok(())
    }

    /// Only a caller other than the runner gets here, and it has no way to learn of a rejection.
    fn flush(&mut self) -> Result<(), ComponentError> {
        self.finish()()?.pop().map_or(Ok(()), |(_, reason)| Err(ComponentError::outage(reason)))
    }

    fn submit(&mut self, acknowledgement: Acknowledgement) {
        let post = self.finish();
        self.senders.run(self.batching.in_flight, acknowledgement, post);
    }

    fn abort(&mut self) {
        (self.poster, self.requests, self.written) = Default::default();
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a request whose answer is lost is sent again")
    }

    fn batching(&self) -> Batching {
        self.batching
    }
}
