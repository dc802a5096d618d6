//! What monitoring shows of a channel's damaged and retained segments.

use std::fs;
use std::path::{Path, PathBuf};

use logchute::{Event, FileChannel};
use serde_json::{Value, json};

use crate::support::{Monitored, numbered, put};

/// A channel of this type on the directory's `checkpoint` and `data`, with a sink.
fn flow(kind: &str) -> String {
    format!(
        "a1.channels = c1
        a1.sinks = k1
        a1.channels.c1.type = {kind}
        a1.channels.c1.checkpointDir = checkpoint
        a1.channels.c1.dataDirs = data
        a1.channels.c1.retention = 1h
        a1.sinks.k1.type = null
        a1.sinks.k1.channel = c1"
    )
}

/// Stores 100 events, and returns their segment with the place of the middle one.
fn store_backlog(dir: &Path) -> (PathBuf, usize) {
    let channel = FileChannel::open(dir).unwrap();
    put(&channel, &[numbered(0..50), vec![Event::new("the middle")], numbered(50..99)].concat());
    channel.close().unwrap();
    let mut files = fs::read_dir(dir.join("data")).unwrap().map(|entry| entry.unwrap().path());
    let place = |path: &Path| memchr::memmem::find(&fs::read(path).unwrap(), b"the middle");
    files.find_map(|path| place(&path).map(|place| (path, place))).unwrap()
}

fn channel_status(watched: &Monitored) -> Value {
    serde_json::from_str::<Value>(&watched.get("/status").body).unwrap()["components"][0].take()
}

#[test]
fn a_healed_block_and_retained_bytes_show_and_nothing_counts_as_lost() {
    for kind in ["file", "spillablememory"] {
        let dir = tempfile::tempdir().unwrap();
        let (segment, place) = store_backlog(dir.path());
        let mut bytes = fs::read(&segment).unwrap();
        bytes[place] ^= 1;
        fs::write(&segment, &bytes).unwrap();

        let watched = Monitored::start(dir.path(), &flow(kind));
        watched.wait_for_metric("sink_event_drain_success_total", 100);
        watched.wait_for_metric(r#"channel_healed_blocks_total{name="c1"}"#, 1);
        watched.wait_for_metric(r#"channel_retained_bytes{name="c1"}"#, bytes.len() as u64);
        assert_eq!([watched.metric("events_lost_total"), watched.metric("bytes_lost_total")], [Some(0); 2]);
        let status = channel_status(&watched);
        let shown = json!([status["queue"]["healed"], status["queue"]["retained"], status["lostBytes"]]);
        assert_eq!(shown, json!([1, bytes.len(), []]), "{kind}");

        watched.agent.stop();
        assert_eq!(
            Monitored::start(dir.path(), &flow(kind)).metric("healed_blocks_total"),
            Some(1),
            "{kind}"
        );
    }
}

#[test]
fn a_lost_end_of_the_log_joins_the_lost_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let (segment, place) = store_backlog(dir.path());
    fs::remove_file(dir.path().join("checkpoint/queue.checkpoint")).unwrap();
    fs::File::options().write(true).open(segment).unwrap().set_len(place as u64).unwrap();

    let watched = Monitored::start(dir.path(), &flow("file"));
    let lost = watched.metric(r#"bytes_lost_total{role="channel",name="c1",cause="damage"}"#).unwrap();
    assert!(lost >= 50 * "event 000000".len() as u64, "{lost}");
    assert_eq!(channel_status(&watched)["lostBytes"], json!([{ "cause": "damage", "size": lost }]));
}
