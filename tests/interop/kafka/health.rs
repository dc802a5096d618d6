//! `/health` and the lag, when Kafka cannot be read and when it can.

use std::time::{Duration, Instant};

use crate::broker::{BROKER, Reader, VICTIM};
use crate::support::{Monitored, component, file_channel, output};
use crate::{append, tail_source};

/// These wait out the agent's patience, so they wait together.
#[test]
fn what_cannot_be_read_fails_health_until_it_can() {
    for topic in ["write-only", "picky"] {
        BROKER.ask(&format!("create {topic} 1"));
        BROKER.produce(topic, 0..1);
    }
    let cases = [
        (Reader::Source, "misspelt", "", "`misspelt` does not exist"),
        (Reader::Channel, "misspelt-too", "", "`misspelt-too` does not exist"),
        (Reader::Source, "unmatched", "kafka.topics.regex = none-\\\\d+", "no topic matches"),
        (Reader::Source, "write-only", "", "none can be fetched"),
        (Reader::Source, "picky", "kafka.consumer.session.timeout.ms = 3000000", "not let this member join"),
        (Reader::Source, "picky", "kafka.consumer.auto.offset.reset = none", "the group has no offset"),
    ];
    let running = cases.map(|(reader, topic, more, cause)| {
        let dir = tempfile::tempdir().unwrap();
        (Monitored::start(dir.path(), &BROKER.flow(reader, topic, more)), cause, dir)
    });
    running[3].0.agent.wait_until("it reads", || BROKER.committed("write-only") == 1);
    BROKER.ask("allow write-only write");
    running[3].0.agent.wait_for_log("authorization failed");
    BROKER.produce("write-only", 1..2);
    running.iter().for_each(|(running, cause, _)| running.wait_until_unhealthy(cause));
    for (topic, (running, _, dir)) in ["misspelt", "misspelt-too"].into_iter().zip(&running) {
        BROKER.ask(&format!("create {topic} 1"));
        BROKER.produce(topic, 0..1);
        running.agent.wait_until("it is read", || output(dir.path()) == ["0"] && running.is_healthy());
    }
}

#[test]
fn a_transactions_marker_leaves_no_lag_and_no_loss() {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask("create transacted 1");
    BROKER.ask("transact transacted 0 2 commit");
    BROKER.ask("transact transacted 2 4 commit");
    let running = Monitored::start(dir.path(), &BROKER.flow(Reader::Source, "transacted", ""));
    running.agent.wait_until("the group is past both markers", || BROKER.committed("transacted") == 6);
    running.wait_for_metric("kafka_consumer_lag", 0);
    assert_eq!(running.metric("events_lost"), Some(0));
}

#[test]
fn a_frozen_broker_fails_health_and_holds_up_no_stop() {
    let broker = VICTIM.lock();
    let [source_dir, taker_dir, putter_dir] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    for topic in ["frozen", "frozen-too"] {
        broker.ask(&format!("create {topic} 1"));
    }
    broker.produce("frozen", 0..1);
    append(putter_dir.path(), 0..1);
    let for_ever = "kafka.producer.delivery.timeout.ms = 2147483647\nparseAsFlumeEvent = false";
    let putter = tail_source() + &component("channels.c1", &(broker.channel("frozen-too") + for_ever));
    let source = Monitored::start(
        source_dir.path(),
        &(component("sources.r1", &broker.source("frozen")) + &file_channel()),
    );
    let taker = Monitored::start(taker_dir.path(), &broker.flow(Reader::Channel, "frozen-too", ""));
    let putter = Monitored::start(putter_dir.path(), &putter);
    source.agent.wait_until("all flows", || broker.committed("frozen") + broker.committed("frozen-too") == 2);

    let _frozen = broker.freeze();
    append(putter_dir.path(), 1..2);
    source.wait_until_unhealthy("no broker answers");
    taker.wait_until_unhealthy("no broker answers");
    putter.wait_for_health(503);
    std::thread::scope(|scope| {
        for running in [source, taker, putter] {
            scope.spawn(|| {
                let began = Instant::now();
                running.agent.stop();
                println!("stopped in {:?}", began.elapsed());
                assert!(began.elapsed() < Duration::from_secs(60), "it waited for the client to give up");
            });
        }
    });
}
