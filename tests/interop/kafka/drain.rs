//! `logchute drain` on a Kafka channel.

use std::net::TcpListener;
use std::path::Path;

use crate::broker::{BROKER, Reader};
use crate::support::{Agent, output, run_logchute};
use crate::tail_source;

/// Whether it succeeded, and what it printed.
fn drain(dir: &Path, config: &str, seconds: &str) -> (bool, String) {
    std::fs::create_dir_all(dir.join("state/data")).unwrap();
    let (code, said) = run_logchute(dir, config, &["drain", "--timeout", seconds]);
    (code == 0, said)
}

fn flow(topic: &str) -> String {
    BROKER.flow(Reader::Channel, topic, "stateDir = state")
}

#[test]
fn transaction_markers_and_aborted_records_are_no_events() {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask("create marked 1");
    BROKER.ask("transact marked 0 3 commit");
    BROKER.ask("transact marked 3 9 abort");
    let (succeeded, said) = drain(dir.path(), &flow("marked"), "100");
    assert!(succeeded && said.contains("drained 3 events"), "{said}");
    assert_eq!(output(dir.path()), ["0", "1", "2"]);
}

#[test]
fn events_that_kafka_refused_are_left_over() {
    let dir = tempfile::tempdir().unwrap();
    BROKER.ask("create refusing 1 max.message.bytes 500");
    std::fs::write(dir.path().join("in.log"), format!("{}\nsmall\n", "x".repeat(1000))).unwrap();
    let agent = Agent::start(dir.path(), &(tail_source() + &flow("refusing")));
    agent.wait_until("the small one arrives", || output(dir.path()) == ["small"]);
    agent.stop();
    let (succeeded, said) = drain(dir.path(), &flow("refusing"), "100");
    assert!(!succeeded && said.contains("state holds 1 dead letters"), "{said}");
}

#[test]
fn a_channel_is_not_empty_because_no_broker_answers() {
    let (dir, mute) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let config = flow("unreached").replace(&BROKER.plain, &mute.local_addr().unwrap().to_string());
    let (succeeded, said) = drain(dir.path(), &config, "1");
    assert!(!succeeded && said.contains("channel c1 could not be read"), "{said}");
}
