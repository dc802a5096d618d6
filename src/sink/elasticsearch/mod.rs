//! The `elasticsearch` sink, which serves OpenSearch too. A document's id is its event's, so a retry creates nothing twice.

mod bulk;
mod document;
mod first_tries;
mod index;
mod nodes;

use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use self::bulk::{Cluster, Documents, Memory, Place};
use self::document::Layout;
use self::first_tries::FirstTries;
use self::index::{IndexName, IsDated};
use super::files::millis;
use super::senders::{MAX_IN_FLIGHT, Senders};
use crate::api::{
    Acknowledgement, Batching, ComponentError, CursorStore, Delivery, Environment, EventId, Guarantee, Sink,
};
use crate::config::{ConfigError, Context, Secret, SinkType, Table};
use crate::event::{Batch, EventRef, Headers};
use crate::http::{Client, Endpoint, Limits};
use crate::java::Zone;
use crate::json;
use crate::tls::{ClientSettings, SharedSettings};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "elasticsearch",
    aliases: &["opensearch", "org.apache.flume.sink.elasticsearch.ElasticSearchSink"],
    summary: "Stores events as documents in Elasticsearch or OpenSearch, each once.",
    keys: &[Settings::KEYS, ClientSettings::KEYS, SharedSettings::KEYS],
    ignored: &[
        ("indexType", "today's servers have no types"),
        ("clusterName", "HTTP needs only `hostNames`"),
        ("client", "the sink always uses HTTP"),
        ("ttl", "documents no longer expire; give the index a lifecycle policy"),
    ],
    build,
}];

const REQUEST_BYTES: usize = 2 << 20;
const REQUEST_EVENTS: usize = 10_000;
/// It has room for an error of 3 KiB for each document.
const MAX_RESPONSE_BYTES: u64 = 32 << 20;

crate::settings! {
    struct Settings {
        /// The cluster's nodes, separated by commas: each a URL, or a host with a port that defaults to 9200.
        /// After a failure the sink goes on with the next.
        "hostNames" hosts: Secret;
        /// The index, which may have escapes: `%{service}-%Y.%m.%d`. Capitals become small letters.
        "index" index: Option<String>;
        /// A data stream to write to instead. It may have escapes.
        "dataStream" data_stream: Option<String>;
        /// Flume's key, in place of those two: what the index's name begins with. Unset, `flume`.
        "indexName" index_prefix: Option<String>;
        /// `time` adds a hyphen and the event's date to `indexName`, and `simple` adds nothing.
        "indexNameBuilder" is_dated: IsDated = "time";
        /// How that date is written.
        "indexNameBuilder.dateFormat" date_format: String = "yyyy-MM-dd";
        /// The time zone of the index's name.
        "timeZone" | "indexNameBuilder.timeZone" time_zone: Zone = "UTC";
        /// What a document holds: `logstash` (the body in `@message`), `dynamic` (`body`, beside the headers) or
        /// `json` (the fields of a body that is a JSON object, or else `message`).
        "serializer" layout: Layout = "logstash";
        /// An ingest pipeline for the documents.
        "pipeline" pipeline: Option<String>;
        /// The user for basic authentication.
        "username" user: Option<String>;
        /// That user's password.
        "password" password: Option<Secret>;
        /// An API key, encoded or as `id:key`.
        "apiKey" api_key: Option<Secret>;
        /// A bearer token.
        "token" token: Option<Secret>;
        /// A header for every request. Its value is never logged.
        "headers.*" headers: Table<Secret>;
        /// The URL of an HTTP proxy, which may have a user and password.
        "proxy" proxy: Option<Secret>;
        /// The most events in a transaction. A request joins those that are ready, up to 10,000 events or 2 MiB.
        "batchSize" batch_size: Option<NonZeroUsize>;
        /// How many requests may await their answers, up to 64.
        "maxInFlight" in_flight: NonZeroUsize = "4";
        /// Milliseconds to wait for a connection.
        "connectTimeout" connect_timeout: NonZeroU64 = "10000";
        /// Milliseconds to wait for a server that neither reads nor answers.
        "requestTimeout" request_timeout: NonZeroU64 = "90000";
    }
}

struct BulkSink {
    env: Environment,
    settings: Settings,
    index: IndexName,
    nodes: Vec<Arc<Endpoint>>,
    memory: Arc<Memory>,
    cluster: Option<Arc<Cluster>>,
    first_tries: FirstTries,
    documents: Documents,
    written: usize,
    senders: Senders,
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    if settings.in_flight.get() > MAX_IN_FLIGHT {
        return Err(context.error("maxInFlight", format!("must be at most {MAX_IN_FLIGHT}")));
    }
    let (index, nodes) = (IndexName::read(context, &settings)?, nodes::read(context, &settings)?);
    let (memory, cluster, first_tries, documents, written, senders) = Default::default();
    Ok(Box::new(BulkSink {
        env: env.clone(),
        settings,
        index,
        nodes,
        memory,
        cluster,
        first_tries,
        documents,
        written,
        senders,
    }))
}

impl BulkSink {
    /// Adds a document, or says why the event can have none.
    fn add(
        &mut self,
        event: EventRef<'_>,
        id: Option<EventId>,
        now: &mut Now,
        name: &mut String,
    ) -> Result<(), String> {
        let (template, own_time) = (&self.index.template, event.headers.get("timestamp"));
        let index_time = match id {
            Some(id) if own_time.is_none() && template.needs_time() => {
                let name_at = |millis| {
                    let mut name = String::new();
                    template.fill(Headers::default(), millis, &mut name).map(|()| name)
                };
                self.first_tries.time_of(id.sequence, now.millis, |earlier| {
                    let is_current =
                        now.same_period == Some(earlier) || name_at(earlier) == name_at(now.millis);
                    now.same_period = is_current.then_some(earlier);
                    is_current
                })
            }
            _ => now.millis,
        };
        self.index.fill(event.headers, index_time, name)?;
        let time = own_time.and_then(|text| Timestamp::from_millisecond(text.parse().ok()?).ok());
        let time = time
            .map_or_else(|| Timestamp::from_millisecond(now.millis), Ok)
            .map_err(|error| error.to_string())?;
        let out = &mut self.documents.bytes;
        out.extend(b"{\"_index\":");
        json::push_string(out, name);
        if let Some(id) = id {
            // A machine that is cloned with its memory gives the same ids to other events.
            let mut sum = crc32fast::Hasher::new();
            [event.headers.encoded(), event.body].into_iter().for_each(|bytes| sum.update(bytes));
            write!(out, ",\"_id\":\"{id}{:08x}\"", sum.finalize()).expect("it is memory");
        }
        out.extend(b"}}\n");
        self.settings.layout.write(event, time, out);
        out.push(b'\n');
        Ok(())
    }

    fn finish(&mut self) -> Result<(Arc<Cluster>, Documents), ComponentError> {
        self.written = 0;
        let cluster =
            self.cluster.clone().ok_or_else(|| ComponentError::outage("the sink is not started"))?;
        Ok((cluster, std::mem::take(&mut self.documents)))
    }
}

/// The time of a take, and an earlier one that is known to give the same indexes.
struct Now {
    millis: i64,
    same_period: Option<i64>,
}

impl Sink for BulkSink {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.index.template.look_up_host();
        self.first_tries = FirstTries::load(cursors)?;
        let limits = Limits {
            connect_timeout: Duration::from_millis(self.settings.connect_timeout.get()),
            request_timeout: Duration::from_millis(self.settings.request_timeout.get()),
            max_response_bytes: MAX_RESPONSE_BYTES,
        };
        let nodes = self.nodes.iter().map(|node| Client::new(node, limits)).collect::<Result<_, _>>()?;
        let pipeline = self
            .settings
            .pipeline
            .iter()
            .map(|name| format!("&pipeline={}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
        let target =
            format!("/_bulk?filter_path=items.*.status,items.*.error{}", String::from_iter(pipeline));
        self.cluster = Some(Cluster { nodes, memory: Arc::clone(&self.memory), target }.into());
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let (mut now, mut name) =
            (Now { millis: millis(self.env.fs.now()), same_period: None }, String::new());
        for (index, event) in batch.iter().enumerate() {
            let (start, id) = (self.documents.bytes.len(), delivery.ids.get(index));
            match self.add(event, id, &mut now, &mut name) {
                Ok(()) => {
                    let digest = id
                        .is_none()
                        .then(|| self.memory.partly_sent.digest((event.headers.encoded(), event.body)));
                    let bytes = start..self.documents.bytes.len();
                    self.documents.places.push(Place { index: self.written + index, bytes, digest });
                }
                Err(reason) => delivery.reject(index, reason),
            }
        }
        self.written += batch.len();
        if delivery.more_follows { Ok(()) } else { self.first_tries.store(delivery.store) }
    }

    /// Only a caller other than the runner gets here, and it has no way to learn of a rejection.
    fn flush(&mut self) -> Result<(), ComponentError> {
        let (cluster, documents) = self.finish()?;
        cluster.store(&documents)?.pop().map_or(Ok(()), |(_, reason)| Err(ComponentError::outage(reason)))
    }

    fn submit(&mut self, acknowledgement: Acknowledgement) {
        let request = self.finish();
        let send = move || request.and_then(|(cluster, documents)| cluster.store(&documents));
        self.senders.run(self.settings.in_flight.get(), acknowledgement, send);
    }

    fn abort(&mut self) {
        (self.cluster, self.documents, self.written) = Default::default();
    }

    fn guarantee(&self) -> Guarantee {
        match self.settings.data_stream {
            Some(_) => Guarantee::AtLeastOnce("a data stream that has rolled over takes a retry for new"),
            None => Guarantee::ExactlyOnce,
        }
    }

    fn batching(&self) -> Batching {
        let batching = Batching::joined(self.settings.batch_size.map(NonZeroUsize::get));
        batching.events(REQUEST_EVENTS).bytes(REQUEST_BYTES).in_flight(self.settings.in_flight.get())
    }
}
