//! Settings that Java's client accepts, and that librdkafka would not take as they are.

use crate::broker::{BROKER, Reader};
use crate::support::{Agent, output};
use crate::{append, tail_source};

#[test]
fn a_channel_flows_with_each() {
    let cases = [
        "consumer.reconnect.backoff.ms = 5000\nproducer.reconnect.backoff.ms = 5000",
        "consumer.max.poll.interval.ms = 8000\nconsumer.fetch.min.bytes = 0\nconsumer.fetch.max.bytes = 0",
        "consumer.session.timeout.ms = 600000\nconsumer.fetch.max.bytes = 2147483647",
        "consumer.heartbeat.interval.ms = 15000\nconsumer.metadata.max.age.ms = 0",
        "consumer.request.timeout.ms = 305000\nproducer.request.timeout.ms = 2147483647",
        "consumer.group.protocol = consumer\nproducer.max.request.size = 2147483647\nproducer.batch.size = 0",
    ];
    let running = Vec::from_iter(cases.iter().enumerate().map(|(number, settings)| {
        let (dir, topic) = (tempfile::tempdir().unwrap(), format!("set-{number}"));
        BROKER.ask(&format!("create {topic} 1"));
        append(dir.path(), 0..2);
        let defaults = BROKER.flow(Reader::Channel, &topic, "");
        let mut lines =
            Vec::from_iter(defaults.lines().filter(|line| !line.contains(".ms = ")).map(str::to_owned));
        lines.extend(settings.lines().map(|line| format!("a1.channels.c1.kafka.{line}")));
        (Agent::start(dir.path(), &(tail_source() + &lines.join("\n"))), dir)
    }));
    for (agent, dir) in running {
        agent.wait_until("they arrive", || output(dir.path()) == ["0", "1"]);
        agent.stop();
    }
}
