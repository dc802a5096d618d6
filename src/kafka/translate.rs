//! The Java client's settings, as librdkafka's. Most have the same name and pass straight through.

use super::Role;
use super::client::Properties;
use crate::config::choose;

/// What becomes of one setting.
pub(super) enum Translation<'a> {
    Set(&'a str, String),
    /// It asks for what happens anyway.
    Implied,
    /// It means nothing here, for this reason.
    Ignored(&'static str),
}

/// Every batch is sent as soon as it is whole, so lingering for longer would gather nothing.
const MAX_LINGER_MILLIS: i64 = 5;
const INT_MAX: i64 = i32::MAX as i64;

/// librdkafka's bounds, where Java's are wider. A number beyond one means "as little" or "as much as can
/// be", so the bound stands in for it.
const BOUNDS: &[(&str, i64, i64)] = &[
    ("batch.size", 1, INT_MAX),
    ("connections.max.idle.ms", 0, INT_MAX),
    ("fetch.max.bytes", 1000, 2_147_483_135),
    ("fetch.min.bytes", 1, 100_000_000),
    ("fetch.wait.max.ms", 0, 300_000),
    ("heartbeat.interval.ms", 1, 3_600_000),
    ("linger.ms", 0, MAX_LINGER_MILLIS),
    ("max.in.flight.requests.per.connection", 1, 1_000_000),
    ("max.partition.fetch.bytes", 1, 1_000_000_000),
    ("max.poll.interval.ms", 1, 86_400_000),
    ("message.max.bytes", 1000, 1_000_000_000),
    ("metadata.recovery.rebootstrap.trigger.ms", 0, INT_MAX),
    ("reconnect.backoff.max.ms", 0, 3_600_000),
    ("reconnect.backoff.ms", 0, 3_600_000),
    ("request.timeout.ms", 1, 900_000),
    ("retry.backoff.max.ms", 1, 300_000),
    ("retry.backoff.ms", 1, 300_000),
    ("session.timeout.ms", 1, 3_600_000),
    ("socket.connection.setup.timeout.ms", 1000, INT_MAX),
    ("socket.receive.buffer.bytes", 0, 100_000_000),
    ("socket.send.buffer.bytes", 0, 100_000_000),
    ("socket.timeout.ms", 10, 300_000),
    ("topic.metadata.refresh.interval.ms", 100, 3_600_000),
];

/// Translates one of the `given` settings.
pub(super) fn translate<'a>(
    role: Role,
    key: &'a str,
    value: &str,
    given: &Properties,
) -> Result<Translation<'a>, String> {
    use Translation::{Ignored, Implied, Set};
    // librdkafka takes a topic's settings with this prefix too, which would get them past the rules here.
    let is_own_name = key.starts_with("topic.metadata.") || key == "topic.blacklist";
    let key = key.strip_prefix("topic.").filter(|_| !is_own_name).unwrap_or(key);
    let renamed = |name| Set(name, within_bounds(name, value));
    let buffer = |name| Set(name, within_bounds(name, if value == "-1" { "0" } else { value }));
    Ok(match key {
        "max.request.size" if role == Role::Consumer => Ignored("it is a producer's setting"),
        "max.request.size" => renamed("message.max.bytes"),
        "fetch.max.wait.ms" => renamed("fetch.wait.max.ms"),
        "metadata.max.age.ms" => renamed("topic.metadata.refresh.interval.ms"),
        "request.timeout.ms" if role == Role::Consumer => renamed("socket.timeout.ms"),
        "compression.gzip.level" | "compression.lz4.level" | "compression.zstd.level" => {
            let codec = given.get("compression.type").or(given.get("compression.codec"));
            let is_used = codec.is_some_and(|codec| key.contains(&format!(".{}.", codec.to_lowercase())));
            match value.parse::<i32>() {
                _ if !is_used => Ignored("`compression.type` names another codec"),
                Ok(level) if level != -1 => Set("compression.level", level.clamp(1, 12).to_string()),
                _ => renamed("compression.level"),
            }
        }
        "send.buffer.bytes" => buffer("socket.send.buffer.bytes"),
        "receive.buffer.bytes" => buffer("socket.receive.buffer.bytes"),

        // librdkafka's second names, so that a default of ours never competes with one.
        "acks" | "request.required.acks" => Set("acks", choose(value, ACKS)?.to_owned()),
        "message.send.max.retries" => renamed("retries"),
        "message.timeout.ms" => renamed("delivery.timeout.ms"),
        "max.in.flight" => renamed("max.in.flight.requests.per.connection"),
        "queue.buffering.max.ms" => renamed("linger.ms"),

        "connections.max.idle.ms" if value.parse().is_ok_and(|millis: i64| millis < 0) => {
            Set(key, "0".into())
        }
        "client.dns.lookup" if value == "default" => Implied,
        "auto.offset.reset" => Set(key, choose(value, RESETS)?.to_owned()),
        "partition.assignment.strategy" => Set(key, assignors(value)?),
        "partitioner.ignore.keys" if choose(value, &[("true", true), ("false", false)])? => {
            Set("partitioner", "random".into())
        }
        "partitioner.class" if class_name(value) != "DefaultPartitioner" => match class_name(value) {
            "RoundRobinPartitioner" | "UniformStickyPartitioner" => Set("partitioner", "random".into()),
            _ => return Err(no_java(value)),
        },
        "partitioner.class" | "partitioner.ignore.keys" => Implied,
        "key.serializer" | "value.serializer" | "key.deserializer" | "value.deserializer" => {
            let plain = value.strip_prefix("org.apache.kafka.common.serialization.");
            let plain = plain.filter(|name| name.starts_with("String") || name.starts_with("ByteArray"));
            plain.map(|_| Implied).ok_or_else(|| no_java(value))?
        }
        "interceptor.classes" | "config.providers" => return Err(no_java(value)),
        "plugin.library.paths" | "ssl.providers" | "ssl.engine.location" => {
            return Err("the built-in client loads no libraries; remove it".into());
        }
        // One of these has the client send to an imitation of a cluster, inside the process.
        _ if key.starts_with("test.") || key.starts_with("ut_") => {
            return Err("is for librdkafka's own tests; remove it".into());
        }
        "transactional.id" => {
            return Err("only a sink with `exactlyOnce = true` has transactions; remove it".into());
        }

        "enable.auto.commit" | "auto.commit.enable" if value.eq_ignore_ascii_case("false") => Implied,
        "enable.auto.commit"
        | "auto.commit.enable"
        | "auto.commit.interval.ms"
        | "enable.auto.offset.store" => Ignored("offsets are committed when their events are safe"),
        "bootstrap.servers" | "metadata.broker.list" => {
            Ignored("`kafka.bootstrap.servers` names the brokers")
        }
        "delivery.report.only.error" | "enable.partition.eof" | "statistics.interval.ms" => {
            Ignored("the agent decides what the client reports")
        }
        "transaction.timeout.ms" => Ignored("only a sink with `exactlyOnce = true` has transactions"),
        "buffer.memory" | "max.block.ms" | "max.poll.records" => Ignored("the size of a batch bounds this"),
        "metric.reporters"
        | "metrics.num.samples"
        | "metrics.sample.window.ms"
        | "metrics.recording.level" => Ignored("the client has no Java metrics"),
        _ => renamed(key),
    })
}

/// Any other value is left for librdkafka to refuse. Of negative numbers, Java gives a meaning to -1.
fn within_bounds(name: &str, value: &str) -> String {
    match (BOUNDS.iter().find(|(bounded, ..)| *bounded == name), value.parse::<i64>()) {
        (Some((_, least, most)), Ok(number @ 0..)) => number.clamp(*least, *most).to_string(),
        _ => value.to_owned(),
    }
}

const ACKS: &[(&str, &str)] = &[("all", "all"), ("-1", "all"), ("1", "1"), ("0", "0")];

const RESETS: &[(&str, &str)] = &[
    ("earliest", "earliest"),
    ("latest", "latest"),
    ("none", "error"),
    ("smallest", "earliest"),
    ("largest", "latest"),
];

fn class_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

fn no_java(class: &str) -> String {
    format!("`{}` cannot be loaded, since there is no Java here; remove it", class.escape_debug())
}

fn assignors(list: &str) -> Result<String, String> {
    let names = list.split(',').map(|class| match class_name(class.trim()) {
        "RangeAssignor" | "range" => Ok("range"),
        "RoundRobinAssignor" | "roundrobin" => Ok("roundrobin"),
        "CooperativeStickyAssignor" | "StickyAssignor" | "cooperative-sticky" => Ok("cooperative-sticky"),
        _ => Err(no_java(class)),
    });
    let mut names = names.collect::<Result<Vec<_>, _>>()?;
    // Java falls back on the eager protocol when the list has both kinds; librdkafka refuses it.
    if names.iter().any(|name| *name != "cooperative-sticky") {
        names.retain(|name| *name != "cooperative-sticky");
    }
    Ok(names.join(","))
}
