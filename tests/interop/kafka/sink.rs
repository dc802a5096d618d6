//! The sink, driven a batch at a time.

use std::time::Duration;

use logchute::api::{Channel, EventIds, Origin};
use logchute::{Batch, Event, FileChannel};

use crate::broker::BROKER;
use crate::pairs;
use crate::support::{Sender, copy_dir, put};

pub fn sink(settings: &str) -> Sender {
    Sender::new("kafka", &pairs(settings))
}

/// Starts the sink, writes the events and stops it. Returns the indexes that it rejected.
pub fn write(sink: &mut Sender, events: &[Event]) -> Result<Vec<usize>, String> {
    let sequences = Vec::from_iter(0..events.len() as u64);
    let sent = sink.send_from(Some(Origin { channel: 1, sequences: &sequences }), &Batch::from_iter(events));
    let rejected = sent.map_err(|error| error.to_string())?;
    sink.0.abort();
    Ok(rejected.into_iter().map(|(index, _)| index).collect())
}

/// The events that match the records of `Broker::produce`.
fn numbered(count: u64) -> Vec<Event> {
    let event = |n: u64| {
        let keyed = Event::new(n.to_string()).with_header("key", &format!("k{n}"));
        keyed.with_header("time", &(1000 + n).to_string()).with_header("id", &format!("t{n}"))
    };
    (0..count).map(event).collect()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

pub const SOON_UNKNOWN: &str = "kafka.producer.topic.metadata.propagation.max.ms = 1000";

#[test]
fn records_and_their_partitions_are_those_of_javas_producer() {
    BROKER.ask("create by-java 7");
    BROKER.produce("by-java", 0..500);
    let expected = sorted(BROKER.ask("read by-java whole"));
    assert_eq!(expected.len(), 500);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        BROKER.ask(&format!("create by-{codec} 7"));
        let more =
            format!("timestampHeader = time\nheader.id = trace\nkafka.producer.compression.type = {codec}");
        assert_eq!(
            write(&mut sink(&(BROKER.sink(&format!("by-{codec}")) + &more)), &numbered(500)),
            Ok(vec![])
        );
        assert_eq!(sorted(BROKER.ask(&format!("read by-{codec} whole"))), expected, "{codec}");
    }
}

#[test]
fn java_reads_the_flume_event_format() {
    BROKER.ask("create wrapped 1");
    let events = [Event::new("one").with_header("host", "é"), Event::new("")];
    write(&mut sink(&(BROKER.sink("wrapped") + "useFlumeEventFormat = true")), &events).unwrap();
    let expected = [r#"{"headers": {"host": "é"}, "body": "one"}"#, r#"{"headers": {}, "body": ""}"#];
    assert_eq!(BROKER.ask("read wrapped avro"), expected);
}

#[test]
fn only_what_the_broker_will_never_take_is_rejected() {
    BROKER.ask("create strict 1 max.message.bytes 5000 cleanup.policy compact");
    let mut events = numbered(1000);
    events[100].body = vec![b'x'; 6000];
    events[200].headers.remove("key");
    events[300].headers.set("topic", "not a name");
    events[400].headers.set("topic", "nowhere");
    events[500].headers.set("part", "first");
    events[600].headers.set("part", "9");
    events[700].body = vec![b'x'; 3 << 20];
    let settings = BROKER.sink("strict") + "partitionIdHeader = part\n" + SOON_UNKNOWN;
    let rejected = [100, 200, 300, 400, 500, 600, 700];
    assert_eq!(write(&mut sink(&settings), &events).unwrap(), rejected);
    let others = (0..1000).filter(|n| !rejected.contains(n)).map(|n| n.to_string());
    assert_eq!(sorted(BROKER.bodies("strict")), sorted(others.collect()));
}

#[test]
fn an_event_that_names_a_forbidden_topic_is_rejected() {
    BROKER.ask("create permitted 1");
    BROKER.ask("create forbidden 1");
    BROKER.ask("allow forbidden read");
    let events = [Event::new("a").with_header("topic", "forbidden"), Event::new("b")];
    assert_eq!(write(&mut sink(&BROKER.sink("permitted")), &events), Ok(vec![0]));
    assert!(write(&mut sink(&BROKER.sink("forbidden")), &events).unwrap_err().contains("uthorization"));
}

#[test]
fn a_missing_topic_is_an_outage_that_does_not_make_the_others_grow() {
    BROKER.ask("create early 1");
    let events = [Event::new("a").with_header("topic", "early"), Event::new("b")];
    let mut sink = sink(&(BROKER.sink("late") + SOON_UNKNOWN));
    for _ in 0..2 {
        assert!(write(&mut sink, &events).unwrap_err().contains("create the topic"));
    }
    BROKER.ask("create late 1");
    assert_eq!(write(&mut sink, &events), Ok(vec![]));
    assert_eq!([BROKER.bodies("early"), BROKER.bodies("late")], [["a"], ["b"]]);
}

#[test]
fn a_restored_channels_new_events_are_not_taken_for_those_that_arrived() {
    BROKER.ask("create restored 1");
    let dir = tempfile::tempdir().unwrap();
    let [original, backup] = ["original", "backup"].map(|name| dir.path().join(name));
    drop(FileChannel::open(&original).unwrap());
    copy_dir(&original, &backup);
    let mut sink = sink(&(BROKER.sink("absent") + SOON_UNKNOWN));
    for (dir, body) in [(original, "old"), (backup, "new")] {
        let channel = FileChannel::open(dir).unwrap();
        put(&channel, &[Event::new(body).with_header("topic", "restored"), Event::new("held up")]);
        let mut take = channel.start_take();
        take.fill(2, usize::MAX, Duration::ZERO).unwrap();
        let origin = channel.id().map(|channel| Origin { channel, sequences: &[0, 1] });
        for _ in 0..2 {
            sink.send_with_ids(origin, EventIds::of(&*take), take.events()).unwrap_err();
        }
    }
    assert_eq!(BROKER.bodies("restored"), ["old", "new"]);
}
