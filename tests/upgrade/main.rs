//! What a released agent left on disk opens whole. Never write the archive again: add one for each release.
//!
//! Commit 45b2dfa ran the archive's `flume.conf`, and was killed once nothing moved any more. By then it had read 200
//! lines and a half of `logs/app.log`, and 150 of the 400 in `spool`. That left:
//!
//! - a backlog in three channels, one of them in SQL tables, and 200 dead letters;
//! - the cursors of taildir, in seven channels at once, of spooldir in mid-file, and of file_roll and hdfs;
//! - taildir's position file and the hdfs sink's journal, for a flow through a memory channel;
//! - the sql sink's position table, and four output files in use.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use flate2::read::{GzDecoder, MultiGzDecoder};
use logchute::FileChannel;
use support::{Agent, read_output};

const STORED: &[u8] = include_bytes!("killed-agent-45b2dfa.tar.gz");

fn lines(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("line {number:04}")).collect()
}

fn text_lines(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).lines().map(String::from).collect()
}

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn gunzipped(dir: &Path) -> Vec<String> {
    let mut text = Vec::new();
    MultiGzDecoder::new(&read_output(dir)[..]).read_to_end(&mut text).unwrap();
    text_lines(&text)
}

fn avro_bodies(dir: &Path) -> Vec<String> {
    use apache_avro::types::Value;
    let read = |name| apache_avro::Reader::new(fs::File::open(dir.join(name)).unwrap()).unwrap();
    let body = |record| match record {
        Ok(Value::Record(fields)) => match &fields[1] {
            (_, Value::Bytes(body)) => String::from_utf8_lossy(body).into_owned(),
            other => panic!("{other:?} is no body"),
        },
        other => panic!("{other:?} is no event"),
    };
    names(dir).into_iter().flat_map(read).map(body).collect()
}

fn rows(database: &Path) -> Vec<String> {
    let connection = rusqlite::Connection::open(database).unwrap();
    let mut query = connection.prepare("SELECT body FROM lines ORDER BY rowid").unwrap();
    query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn queued(dir: &Path) -> Vec<String> {
    let channel = FileChannel::open(dir).unwrap();
    let mut take = channel.begin_take();
    let batch = take.take_batch(1000, Duration::ZERO).unwrap();
    batch.iter().map(|event| String::from_utf8_lossy(event.body).into_owned()).collect()
}

#[test]
fn every_flow_of_a_killed_agent_goes_on_with_each_line_once() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    tar::Archive::new(GzDecoder::new(STORED)).unpack(dir).unwrap();
    let mut log = fs::OpenOptions::new().append(true).open(dir.join("logs/app.log")).unwrap();
    writeln!(log, "00\n{}", lines(300)[201..].join("\n")).unwrap();

    let mut config = fs::read_to_string(dir.join("flume.conf")).unwrap();
    config = config.replace("a1.sinks = ", "a1.sinks = backlog table spooled ");
    for name in ["backlog", "table", "spooled"] {
        let sink = format!("a1.sinks.{name}");
        config += &format!(
            "{sink}.type = file_roll\n{sink}.sink.directory = out/{name}\n{sink}.channel = {name}\n"
        );
    }
    let out = |name: &str| dir.join("out").join(name);
    let text = |name: &str| text_lines(&read_output(&out(name)));
    let in_text = [("plain", 300), ("memory", 300), ("backlog", 300), ("table", 300), ("spooled", 400)];

    let agent = Agent::start(dir, &config).ready();
    agent.wait_until("every line is read", || in_text.iter().all(|(name, count)| text(name).len() >= *count));
    agent.wait_until("the spool is done", || dir.join("spool/b.COMPLETED").exists());
    let log = agent.stop();
    assert!(!log.contains("ERROR"), "{log}");
    // It exits with 1 because of the dead letters.
    let drained = support::logchute(dir).args(["drain", "-f", "flume.conf"]).output().unwrap();
    let said = String::from_utf8_lossy(&[drained.stdout, drained.stderr].concat()).into_owned();
    assert!(said.contains("300 dead letters") && !said.contains("still hold"), "{said}");

    for (name, count) in in_text {
        assert_eq!(text(name), lines(count), "{name}\n{log}");
    }
    assert_eq!(gunzipped(&out("gzip")), lines(300));
    assert_eq!(avro_bodies(&out("avro")), lines(300));
    assert_eq!(rows(&out("rows.db")), lines(300));
    assert_eq!(queued(&dir.join("channels/undated/data/dead-letters/sink-undated")), lines(300));
    for name in ["gzip", "avro", "memory"] {
        let names = names(&out(name));
        assert!(!names.iter().any(|name| name.ends_with(".tmp")), "still in use in {name}: {names:?}");
    }
}
