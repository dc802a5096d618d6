//! A client's checked settings, with defaults that lose nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaConfRes;
use rdkafka::{ClientConfig, ClientContext};

use super::Error;
use super::security::{self, Stores};
use super::translate::{Translation, translate};
use crate::api::Guarantee;
use crate::config::{ConfigError, Context, Table, Value};

/// Settings by name. They hold passwords, so nothing prints them.
pub(super) type Properties = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Producer,
    Consumer,
}

const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    ("acks", "all"),
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    ("delivery.timeout.ms", "30000"),
    ("topic.metadata.propagation.max.ms", "10000"),
    // Above the largest event, so that the broker is the one to judge a record's size.
    ("message.max.bytes", "70000000"),
    ("queue.buffering.max.messages", "0"),
];

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("group.id", "flume"),
    ("auto.offset.reset", "earliest"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("allow.auto.create.topics", "true"),
    ("check.crcs", "true"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
];

/// A list of `host:port`.
#[derive(Clone, Debug)]
pub(crate) struct Servers(String);

impl Value for Servers {
    fn parse(text: &str) -> Result<Self, String> {
        let servers = text.split(',').map(str::trim).filter(|server| !server.is_empty()).map(|server| {
            // Java ignores a scheme, and librdkafka would compare it with `security.protocol`.
            let address = server.split_once("://").map_or(server, |(_, address)| address);
            let is_host = |host: &str| !host.is_empty() && !host.contains([' ', '\t', ';', '"', '\'', '/']);
            match address.rsplit_once(':') {
                Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(address),
                _ => {
                    Err(format!("`{}` is not `host:port`; put commas between brokers", server.escape_debug()))
                }
            }
        });
        let servers = servers.collect::<Result<Vec<_>, _>>()?;
        if servers.is_empty() { Err("names no broker".into()) } else { Ok(Self(servers.join(","))) }
    }
}

impl Servers {
    /// Refuses what would otherwise only fail obscurely, or connect with less protection than was meant.
    pub fn check_keys(context: &Context, prefixes: &[&str]) -> Result<(), ConfigError> {
        let is_set = |name: &str| context.keys().any(|key| key == name);
        if is_set("zookeeperConnect") && !is_set("kafka.bootstrap.servers") && !is_set("brokerList") {
            let cause = "brokers are not looked up in ZooKeeper; set `kafka.bootstrap.servers` to their \
                         addresses, such as `broker1:9092,broker2:9092`";
            return Err(context.error("zookeeperConnect", cause));
        }
        let in_place = |key: &&str| prefixes.iter().any(|prefix| key.starts_with(prefix));
        match context.keys().find(|key| key.ends_with("security.protocol") && !in_place(key)) {
            Some(key) => {
                let cause = format!(
                    "would have no effect; put security settings under `{}`",
                    prefixes.join("` and `")
                );
                Err(context.error(key, cause))
            }
            None => Ok(()),
        }
    }
}

/// What it takes to make a producer or a consumer.
#[derive(Clone)]
pub(crate) struct Client {
    name: String,
    properties: Properties,
    stores: Stores,
}

impl Client {
    /// Checks the `table` under `kafka.producer.` or `kafka.consumer.`. `older` are the settings that
    /// Flume's older keys stand for, which yield to it.
    pub fn new(
        context: &Context,
        role: Role,
        servers: &Servers,
        table: Table,
        older: &[(&str, Option<&str>)],
    ) -> Result<Self, ConfigError> {
        let name = context.full_key("").trim_end_matches('.').to_owned();
        let context = context.child(if role == Role::Producer { "kafka.producer" } else { "kafka.consumer" });
        let mut given = table.0;
        let stores = security::translate(&context, &mut given)?;
        let mut client = Self { name, properties: Properties::new(), stores };
        let older = older.iter().filter_map(|(key, value)| Some((*key, (*value)?)));
        for (key, value) in older.chain(given.iter().map(|(key, value)| (key.as_str(), value.as_str()))) {
            match translate(role, key, value).map_err(|cause| context.error(key, cause))? {
                Translation::Set(name, value) => client.set_checked(&context, key, name, value)?,
                Translation::Ignored(reason) => context.warn(key, format_args!("has no effect: {reason}")),
                Translation::Implied => {}
            }
        }
        client.set_defaults(&[("bootstrap.servers", &servers.0), ("client.id", "logchute")]);
        client.set_defaults(&[("reconnect.backoff.max.ms", "1000"), ("socket.keepalive.enable", "true")]);
        match role {
            Role::Producer => client.complete_producer(&context)?,
            Role::Consumer => client.complete_consumer(),
        }
        Ok(client)
    }

    fn set_checked(
        &mut self,
        context: &Context,
        key: &str,
        name: &str,
        value: String,
    ) -> Result<(), ConfigError> {
        const UNKNOWN: &str = "the Kafka client has no such setting";
        match ClientConfig::new().set(name, &value).create_native_config() {
            Ok(_) => drop(self.properties.insert(name.to_owned(), value)),
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                if security::guards_data(key) {
                    return Err(context.error(key, format_args!("cannot be honoured: {UNKNOWN}")));
                }
                context.warn(key, format_args!("has no effect: {UNKNOWN}"));
            }
            Err(error) => return Err(context.error(key, without_value(error))),
        }
        Ok(())
    }

    fn set_defaults(&mut self, defaults: &[(&str, &str)]) {
        for (key, value) in defaults {
            self.properties.entry((*key).to_owned()).or_insert_with(|| (*value).to_owned());
        }
    }

    /// As in Java, settings that rule idempotence out switch it off, unless it was asked for.
    fn complete_producer(&mut self, context: &Context) -> Result<(), ConfigError> {
        const IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
        self.set_defaults(PRODUCER_DEFAULTS);
        let possible = self.waits_for_all_replicas()
            && self.number("retries") != Some(0)
            && self.number(IN_FLIGHT).is_none_or(|requests| requests <= 5);
        let wanted = context.get::<bool>("enable.idempotence")?;
        if wanted == Some(true) && !possible {
            let cause = format!("needs `acks` = all, `retries` above 0 and `{IN_FLIGHT}` of at most 5");
            return Err(context.error("enable.idempotence", cause));
        }
        match wanted.unwrap_or(possible) {
            true => self.set_defaults(&[("enable.idempotence", "true")]),
            // Without idempotence, a retry could overtake a later request.
            false => self.set_defaults(&[(IN_FLIGHT, "1")]),
        }
        Ok(())
    }

    fn complete_consumer(&mut self) {
        self.set_defaults(CONSUMER_DEFAULTS);
        // Under the newer protocol the broker sets this.
        if !self.get("group.protocol").eq_ignore_ascii_case("consumer") {
            self.set_defaults(&[("session.timeout.ms", "10000")]);
        }
        // librdkafka refuses a fetch limit below this one, which a consumer has no other use for.
        if self.number("fetch.max.bytes").is_some_and(|bytes| bytes < 1_000_000) {
            self.set_defaults(&[("message.max.bytes", "1000")]);
        }
    }

    pub(super) fn get(&self, key: &str) -> &str {
        self.properties.get(key).map_or("", String::as_str)
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.get(key).parse().ok()
    }

    fn waits_for_all_replicas(&self) -> bool {
        self.get("acks").eq_ignore_ascii_case("all") || self.number("acks") == Some(-1)
    }

    /// A consumer's group.
    pub fn group(&self) -> &str {
        self.get("group.id")
    }

    /// How often a consumer looks for new topics.
    pub fn metadata_age(&self) -> Duration {
        let millis = self.get("topic.metadata.refresh.interval.ms").parse();
        Duration::from_millis(millis.unwrap_or(u32::MAX).into())
    }

    /// What a producer promises, given why it may repeat events.
    pub fn guarantee(&self, repeats: &'static str) -> Guarantee {
        match self.waits_for_all_replicas() {
            true => Guarantee::AtLeastOnce(repeats),
            false => Guarantee::CanLose("`acks` is not `all`, so a broker that fails takes events with it"),
        }
    }

    pub(super) fn reporter(&self) -> Reporter {
        Reporter { name: self.name.clone(), last_error: Mutex::default() }
    }

    /// Reads the stores and makes a client, which starts to connect.
    pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
    ) -> Result<T, Error> {
        let mut config: ClientConfig = self.properties.clone().into_iter().collect();
        for (key, value) in self.stores.load()? {
            config.set(key, value);
        }
        config.create_with_context(context).map_err(|error| Error::Settings(without_value(error)))
    }
}

/// The crate's own text would show a setting's value, which may be a password.
fn without_value(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause,
        other => other.to_string(),
    }
}

/// Passes on what librdkafka has to say, under the component's name.
pub(super) struct Reporter {
    pub name: String,
    last_error: Mutex<String>,
}

impl Reporter {
    /// The client's latest complaint, which often explains a time-out.
    pub fn take_last_error(&self) -> String {
        std::mem::take(&mut self.last_error.lock())
    }

    pub fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let level = match level {
            // A failed connection comes as an error too.
            _ if facility == "FAIL" => log::Level::Debug,
            RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info => log::Level::Debug,
            RDKafkaLogLevel::Notice => log::Level::Info,
            _ => log::Level::Warn,
        };
        log::log!(level, "{}: {message}", self.name);
    }

    pub fn error(&self, error: &KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            log::warn!("{}: {reason}", self.name);
            reason.clone_into(&mut self.last_error.lock());
        }
    }
}

#[cfg(test)]
mod tests;
