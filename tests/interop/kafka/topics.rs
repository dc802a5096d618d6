//! Topics that are made anew, and records and offsets that Kafka deletes.

use std::ops::Range;
use std::path::Path;

use rustix::process::Signal;

use crate::broker::{BROKER, Reader};
use crate::support::{Agent, Monitored, component, distinct, duplicates, output};

const LATEST: &str = "kafka.consumer.auto.offset.reset = latest\n";

crate::for_both_readers!(
    a_topic_made_anew_while_running_is_read_from_its_start,
    a_topic_made_anew_while_stopped_is_read_from_its_start,
    an_offset_of_a_deleted_topic_is_not_used_in_its_successor,
    what_went_with_its_topic_while_stopped_is_counted,
    what_went_with_its_topic_while_running_is_counted,
    what_retention_deleted_unread_is_counted,
    a_group_that_kafka_forgot_resumes,
);

#[track_caller]
fn expect(agent: &Agent, dir: &Path, runs: &[Range<u64>]) {
    let expected = Vec::from_iter(runs.iter().cloned().flatten().map(|number| number.to_string()));
    agent.wait_until("the last arrives", || output(dir).last() == expected.last());
    let arrived = output(dir);
    assert!(arrived == expected, "{} of {} arrived:\n{}", arrived.len(), expected.len(), agent.log());
}

/// An agent that has delivered and committed a new topic's first 1,000 records.
fn begin(reader: Reader, topic: &str) -> (tempfile::TempDir, Monitored) {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask(&format!("create {topic} 1"));
    BROKER.produce(topic, 0..1000);
    let running = Monitored::start(dir.path(), &BROKER.flow(reader, topic, ""));
    running
        .agent
        .wait_until("they arrive", || output(dir.path()).len() == 1000 && BROKER.committed(topic) == 1000);
    (dir, running)
}

fn a_topic_made_anew_while_running_is_read_from_its_start(reader: Reader, topic: &str) {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask(&format!("create {topic} 1"));
    BROKER.produce(topic, 0..1000);
    // A member that outlasts the pause below keeps its partition, and its place in it.
    let config = BROKER.flow(reader, topic, "kafka.consumer.session.timeout.ms = 60000");
    let running = Monitored::start(dir.path(), &config);
    running.agent.wait_until("they arrive", || BROKER.committed(topic) == 1000);
    // Paused, it cannot find the new topic shorter than its offset.
    running.agent.signal(Signal::STOP);
    BROKER.make_anew(topic, 1000..4000);
    // The agent trusts its last look at the topic's id for less than this, and a longer sleep does as well.
    std::thread::sleep(std::time::Duration::from_millis(500));
    running.agent.signal(Signal::CONT);
    expect(&running.agent, dir.path(), &[0..1000, 1000..4000]);
    running.wait_for_metric("events_lost", 0);
}

fn a_topic_made_anew_while_stopped_is_read_from_its_start(reader: Reader, topic: &str) {
    let (dir, running) = begin(reader, topic);
    running.agent.stop();
    BROKER.ask(&format!("delete {topic}"));
    BROKER.ask(&format!("create {topic} 2"));
    BROKER.produce(topic, 1000..4000);
    let agent = Agent::start(dir.path(), &BROKER.flow(reader, topic, LATEST));
    agent.wait_until("all arrive", || output(dir.path()).len() >= 4000);
    assert_eq!(duplicates(&output(dir.path()), 4000), 0);
}

/// A member that has not noticed the deletion commits by the topic's name.
fn an_offset_of_a_deleted_topic_is_not_used_in_its_successor(reader: Reader, topic: &str) {
    let (_first_dir, first) = begin(reader, topic);
    first.agent.stop();
    let note = BROKER.ask(&format!("note {topic}")).concat();
    BROKER.make_anew(topic, 0..3000);
    BROKER.ask(&format!("reset {topic} 1000 {note}"));
    let dir = tempfile::tempdir().unwrap();
    let second = Agent::start(dir.path(), &BROKER.flow(reader, topic, ""));
    expect(&second, dir.path(), &[0..1000, 1000..3000]);
}

/// An agent whose sink waits for the topic `TOPIC-out`, and how many of 1,000 records are only in Kafka.
fn fall_behind(reader: Reader, topic: &str, dir: &Path) -> (Monitored, u64) {
    BROKER.ask(&format!("create {topic} 1"));
    BROKER.produce(topic, 0..1000);
    let small_channel = "a1.channels.c1.capacity = 100\na1.channels.c1.transactionCapacity = 100\n";
    let waiting = BROKER.sink(&format!("{topic}-out"))
        + "allowTopicOverride = false\nkafka.producer.topic.metadata.propagation.max.ms = 100";
    let config = BROKER.flow(reader, topic, "") + small_channel + &component("sinks.k1", &waiting);
    let running = Monitored::start(dir, &config);
    let unread = match reader {
        Reader::Source => 900,
        Reader::Channel => 1000,
    };
    running.agent.wait_for_log("create the topic");
    running.wait_for_metric("kafka_consumer_lag", unread);
    (running, unread)
}

fn what_went_with_its_topic_while_stopped_is_counted(reader: Reader, topic: &str) {
    let dir = tempfile::tempdir().unwrap();
    let (running, unread) = fall_behind(reader, topic, dir.path());
    running.agent.stop();
    BROKER.make_anew(topic, 1000..1010);
    let running = Monitored::start(dir.path(), &BROKER.flow(reader, topic, ""));
    expect(&running.agent, dir.path(), &[0..1000 - unread, 1000..1010]);
    assert_eq!(running.metric("topic_deleted"), Some(unread));
    assert!(running.agent.stop().contains(&format!("{unread} records when it was last seen")));
}

fn what_went_with_its_topic_while_running_is_counted(reader: Reader, topic: &str) {
    let dir = tempfile::tempdir().unwrap();
    let (running, _) = fall_behind(reader, topic, dir.path());
    BROKER.make_anew(topic, 1000..1010);
    BROKER.ask(&format!("create {topic}-out 1"));
    let sent = || BROKER.bodies(&format!("{topic}-out"));
    running.agent.wait_until("the new topic is read", || sent().contains(&"1009".to_owned()));
    assert_eq!(running.metric("events_lost"), Some(1010 - distinct(&sent())), "{}", running.agent.log());
}

fn what_retention_deleted_unread_is_counted(reader: Reader, topic: &str) {
    let (dir, running) = begin(reader, topic);
    running.agent.stop();
    BROKER.produce(topic, 1000..1200);
    BROKER.ask(&format!("trim {topic} 1150"));
    let running = Monitored::start(dir.path(), &BROKER.flow(reader, topic, LATEST));
    running.wait_for_metric("events_lost", 150);
    expect(&running.agent, dir.path(), &[0..1000, 1150..1200]);
    assert!(running.agent.stop().contains("150 records of"));

    // This time no record follows the gap.
    BROKER.produce(topic, 1200..1230);
    BROKER.ask(&format!("trim {topic} 1230"));
    let running = Monitored::start(dir.path(), &BROKER.flow(reader, topic, ""));
    running.agent.wait_until("the group moves on", || BROKER.committed(topic) == 1230);
    assert_eq!(running.metric("retention"), Some(30));
}

fn a_group_that_kafka_forgot_resumes(reader: Reader, topic: &str) {
    let (dir, running) = begin(reader, topic);
    running.agent.stop();
    BROKER.ask(&format!("forget {topic}"));
    BROKER.produce(topic, 1000..1010);
    let agent = Agent::start(dir.path(), &BROKER.flow(reader, topic, LATEST));
    expect(&agent, dir.path(), &[0..1000, 1000..1010]);
}
