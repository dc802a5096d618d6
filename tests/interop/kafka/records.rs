//! From one topic to another: order, keys and headers.

use crate::broker::{BROKER, Reader};
use crate::support::{Agent, Monitored, component, file_channel, output};
use crate::tail_source;

#[test]
fn binary_keys_and_headers_and_tombstones_reach_the_next_topic() {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask("create original 5");
    BROKER.ask("create mirror 5");
    BROKER.ask("binary original 60 8");
    let source = component("sources.r1", &(BROKER.source("original") + "header.id = trace"));
    let sink =
        component("sinks.k1", &(BROKER.sink("mirror") + "header.id = trace\nallowTopicOverride = false"));
    let agent = Agent::start(dir.path(), &(source + &file_channel() + &sink));
    agent.wait_until("all are copied", || BROKER.count("mirror") == 60);
    let [mut original, mut mirror] =
        ["original", "mirror"].map(|topic| BROKER.ask(&format!("read {topic} bytes")));
    original.sort();
    mirror.sort();
    assert_eq!(mirror, original);
}

#[test]
fn a_key_too_large_for_a_header_does_not_stop_the_source() {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask("create long-key 1");
    BROKER.ask("binary long-key 1 1000000");
    BROKER.produce("long-key", 1..2);
    let running = Monitored::start(dir.path(), &BROKER.flow(Reader::Source, "long-key", ""));
    running.agent.wait_until("both arrive", || output(dir.path()) == ["0", "1"]);
    assert!(running.metric("header_too_large") > Some(1_000_000));
}

#[test]
fn a_value_too_large_for_a_body_flows_on_in_pieces() {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask("create long-value 1");
    BROKER.ask(&format!("zeros long-value {}", logchute::MAX_BODY_BYTES + 5));
    BROKER.produce("long-value", 1..2);
    let agent = Agent::start(dir.path(), &BROKER.flow(Reader::Source, "long-value", ""));
    agent.wait_until("both are put", || BROKER.committed("long-value") == 2);
    let lengths = || Vec::from_iter(output(dir.path()).iter().map(String::len));
    agent.wait_until("both arrive", || lengths() == [logchute::MAX_BODY_BYTES, 5, 1]);
}

/// Lines wait in the channel, so that the sink's first batch is as large as it can be. Returns the log.
fn small_events_keep_their_order(topic: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let lines = Vec::from_iter((0..10_000).map(|number| format!("{number:0100}")));
    std::fs::write(dir.path().join("in.log"), lines.join("\n") + "\n").unwrap();
    let filling = Monitored::start(dir.path(), &(tail_source() + &file_channel()));
    filling.wait_for_metric("channel_events", 10_000);
    filling.agent.stop();
    let agent = Agent::start(dir.path(), &(file_channel() + &component("sinks.k1", &BROKER.sink(topic))));
    agent.wait_until("all are sent", || BROKER.count(topic) >= 10_000);
    assert!(BROKER.bodies(topic) == lines, "they are out of order");
    agent.stop()
}

#[test]
fn a_low_limit_of_the_topic_does_not_reorder() {
    BROKER.ask("create low-limit 1 max.message.bytes 10000");
    small_events_keep_their_order("low-limit");
}

#[test]
fn nor_does_one_that_the_client_may_not_see() {
    BROKER.ask("create hidden-limit 1 max.message.bytes 20000");
    BROKER.ask("allow hidden-limit read write");
    assert!(small_events_keep_their_order("hidden-limit").contains("grant `DescribeConfigs`"));
}
