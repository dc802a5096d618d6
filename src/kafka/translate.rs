//! The Java client's settings, as librdkafka's. Most have the same name and pass straight through.

use super::Role;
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
const MAX_LINGER_MILLIS: u64 = 5;

pub(super) fn translate<'a>(role: Role, key: &'a str, value: &str) -> Result<Translation<'a>, String> {
    use Translation::{Ignored, Implied, Set};
    let renamed = |name| Set(name, value.to_owned());
    let buffer = |name| Set(name, if value == "-1" { "0" } else { value }.to_owned());
    Ok(match key {
        "max.request.size" => renamed("message.max.bytes"),
        "fetch.max.wait.ms" => renamed("fetch.wait.max.ms"),
        "metadata.max.age.ms" => renamed("topic.metadata.refresh.interval.ms"),
        "request.timeout.ms" if role == Role::Consumer => renamed("socket.timeout.ms"),
        "compression.gzip.level" | "compression.lz4.level" | "compression.zstd.level" => {
            renamed("compression.level")
        }
        "send.buffer.bytes" => buffer("socket.send.buffer.bytes"),
        "receive.buffer.bytes" => buffer("socket.receive.buffer.bytes"),

        // librdkafka's second names, so that a default of ours never competes with one.
        "request.required.acks" => renamed("acks"),
        "message.send.max.retries" => renamed("retries"),
        "message.timeout.ms" => renamed("delivery.timeout.ms"),
        "max.in.flight" => renamed("max.in.flight.requests.per.connection"),
        "linger.ms" | "queue.buffering.max.ms" => Set(
            "linger.ms",
            value.parse().map_or(value.to_owned(), |millis: u64| millis.min(MAX_LINGER_MILLIS).to_string()),
        ),

        "batch.size" if value == "0" => Set(key, "1".into()),
        "connections.max.idle.ms" if value == "-1" => Set(key, "0".into()),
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
        "interceptor.classes" | "plugin.library.paths" => return Err(no_java(value)),
        "transactional.id" => return Err("Kafka's transactions are not supported; remove it".into()),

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
        "buffer.memory" | "max.block.ms" | "max.poll.records" => Ignored("the size of a batch bounds this"),
        "metric.reporters"
        | "metrics.num.samples"
        | "metrics.sample.window.ms"
        | "metrics.recording.level" => Ignored("the client has no Java metrics"),
        _ => renamed(key),
    })
}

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
