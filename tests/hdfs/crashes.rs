//! Crashes and restores on the simulated disk.

use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, CursorUpdate, Environment};
use logchute::channel::file::Options;
use logchute::channel::memory::{self, MemoryChannel};
use logchute::flow::{Link, SinkDriver};
use logchute::fs::sim::{Crash, SimDisk};
use logchute::{Event, FileChannel};

use crate::readers::{decompress, sequence_values};
use crate::support::{Settings, SteppedSink, build_sink, put};
use crate::trials::{Trial, avro_bodies, moments, open_channel, text_lines};

const PLACE: Settings = &[
    ("hdfs.path", "file:///out/%{half}"),
    ("hdfs.stateDir", "/state"),
    ("hdfs.rollSize", "0"),
    ("hdfs.rollCount", "0"),
    ("hdfs.batchSize", "4"),
    ("hdfs.threadsPoolSize", "1"),
];
/// Only a file that the channel has forgotten needs the journal, and opening one is most of a run's work.
const NO_JOURNAL: Settings = &[("hdfs.stateDir", "/channel/data/in_use.lock")];

fn trial(
    file_type: &str,
    codec: &str,
    more: Settings,
    sinks: &[&str],
    stride: usize,
    run: impl Fn(&Trial<'_>),
) {
    let settings = [PLACE, &[("hdfs.fileType", file_type), ("hdfs.codeC", codec)], more].concat();
    let read = |file: &[u8]| match file_type {
        "SequenceFile" => sequence_values(codec, file),
        _ if more.contains(&("serializer", "avro_event")) => avro_bodies(&decompress(codec, file)),
        _ => text_lines(&decompress(codec, file)),
    };
    let build = |env: &Environment| build_sink("hdfs", &settings, env).unwrap().0;
    run(&Trial { label: format!("{file_type} {codec} {more:?}"), build: &build, read: &read, sinks, stride });
}

#[test]
fn a_crash_at_any_moment_leaves_each_event_once() {
    trial("CompressedStream", "gzip", &[("hdfs.rollCount", "4")], &["k1"], 13, |trial| trial.crashes());
    let rolling = [NO_JOURNAL, &[("hdfs.rollCount", "4")]].concat();
    trial("DataStream", "none", &rolling, &["k1", "k2"], 1, |trial| trial.crashes());
}

#[test]
fn a_long_event_leaves_a_full_disk() {
    trial("DataStream", "none", NO_JOURNAL, &["k1"], 1, |trial| trial.long_event_on_a_full_disk());
}

#[test]
fn crashes_and_restores_are_survived_in_every_stream() {
    let avro = [NO_JOURNAL, &[("serializer", "avro_event")]].concat();
    trial("DataStream", "none", &avro, &["k1"], 7, |trial| trial.crashes());
    for codec in ["gzip", "bzip2", "snappy", "deflate", "lzop"] {
        trial("CompressedStream", codec, NO_JOURNAL, &["k1"], 7, |trial| trial.crashes());
        trial("CompressedStream", codec, &[], &["k1"], 5, |trial| trial.restores(None));
    }
}

#[test]
fn crashes_and_restores_are_survived_in_every_sequence_file() {
    for codec in ["none", "gzip", "bzip2", "snappy", "deflate"] {
        trial("SequenceFile", codec, NO_JOURNAL, &["k1"], 13, |trial| trial.crashes());
        trial("SequenceFile", codec, &[], &["k1"], 5, |trial| trial.restores(None));
    }
}

#[test]
fn a_restored_channel_takes_nothing_from_the_output() {
    trial("DataStream", "none", &[], &["k1"], 1, |trial| trial.restores(None));
    let rolling = [("hdfs.rollCount", "4")];
    trial("DataStream", "none", &rolling, &["k1", "k2"], 3, |trial| trial.restores(Some("appended to")));
    // These files keep their names, so recovery finds the finished ones too.
    let unrenamed = [("hdfs.emptyInUseSuffix", "true"), ("hdfs.rollCount", "7")];
    trial("CompressedStream", "lzop", &unrenamed, &["k1"], 2, |trial| trial.restores(None));
}

const TEXT: Settings = &[("hdfs.fileType", "DataStream"), ("hdfs.path", "file:///out")];

fn output(disk: &SimDisk) -> Vec<(String, String)> {
    let files = disk.files().into_iter().filter(|path| path.starts_with("/out"));
    files
        .map(|path| (path.display().to_string(), String::from_utf8(disk.read(path).unwrap()).unwrap()))
        .collect()
}

fn forgetful() -> Arc<MemoryChannel> {
    Arc::new(MemoryChannel::new(memory::Options::default()))
}

#[test]
fn when_the_channel_dies_with_the_agent_only_a_torn_write_is_cut() {
    let (disk, channel, settings) = (SimDisk::new(1), forgetful(), [PLACE, TEXT].concat());
    let start = |channel, disk: &SimDisk| {
        let env = Environment::on("k1", disk.fs());
        let mut driver =
            SinkDriver::new(&env, build_sink("hdfs", &settings, &env).unwrap().0, Link::new("c1", channel));
        driver.step(Duration::ZERO).map(|_| driver).unwrap()
    };
    put(&*channel, &[Event::new("first")]);
    let (mut driver, long) = (start(channel.clone(), &disk), "x".repeat(9000));
    put(&*channel, &[Event::new(&*long)]);
    let moments = moments(&disk, || assert_eq!(driver.step(Duration::ZERO).unwrap(), 1));
    let (_, unsynced) = moments.iter().find(|(operation, _)| operation.starts_with("Sync /out/")).unwrap();
    let (whole, mut torn) = (format!("first\n{long}\n"), 0);
    for crash in [Crash::Kill, Crash::PowerCut] {
        for variant in 0..6 {
            let disk = unsynced.image(crash, variant);
            // A power cut may happen to leave the whole write.
            let left = output(&disk).remove(0).1;
            let expected = if left == whole { &*whole } else { "first\n" };
            assert!(crash == Crash::PowerCut || left == whole);
            torn += usize::from(left != expected);
            start(forgetful(), &disk);
            let [(name, text)] = &output(&disk)[..] else { panic!("there is not one file") };
            assert!(
                !name.ends_with(".tmp") && *text == expected,
                "{crash:?}: {name} has {} bytes",
                text.len()
            );
        }
    }
    assert!(torn > 0);
}

#[test]
fn records_from_before_intents_open_and_cut_nothing() {
    let record = |key: &str| {
        let bytes = format!("\x07file://\x0a/out/{key}.tmp\x05\x00\x06/out/{key}\x07\x00");
        [CursorUpdate::set(format!("hdfs:{key}"), 1, bytes)]
    };
    let disk = SimDisk::new(1);
    let (channel, mut journal) = (open_channel(&disk), Options::new("/state/k1-60cd7336/0"));
    journal.fs = disk.fs();
    FileChannel::open_with(journal).unwrap().commit_cursors("hdfs", &record("j")).unwrap();
    channel.commit_cursors("k1", &record("c")).unwrap();
    disk.write("/out/c.tmp", "kept\nunproven\n").unwrap();
    disk.write("/out/j.tmp", "kept\n").unwrap();
    let env = Environment::on("k1", disk.fs());
    assert_eq!(
        SteppedSink::try_start("hdfs", &[PLACE, TEXT].concat(), &*channel, &env).unwrap().cursor_count(),
        0
    );
    let expected = [("/out/c.7", "kept\nunproven\n"), ("/out/j.7", "kept\n")];
    assert_eq!(output(&disk), expected.map(|(name, text)| (name.to_owned(), text.to_owned())));
}

#[test]
fn cursors_keep_their_layout() {
    let (disk, channel) = (SimDisk::new(1), forgetful());
    let lzop = [("hdfs.fileType", "CompressedStream"), ("hdfs.codeC", "lzop"), ("hdfs.path", "file:///out")];
    let env = Environment::on("k1", disk.fs());
    put(&*channel, &[Event::new("a")]);
    SteppedSink::try_start("hdfs", &[PLACE, &lzop].concat(), &*channel, &env).unwrap().drain(1).unwrap();

    let path = disk.files().into_iter().find(|path| path.starts_with("/out")).unwrap().display().to_string();
    let (mut number, token) = (path[15..28].parse::<u64>().unwrap(), &path[29..45]);
    // The store, the name in use, the length and the footer; then the final name's bucket, number and suffix.
    let mut expected = format!("\x07file://\x35{path}\x30\x04\0\0\0\0\x0e/out/FlumeData").into_bytes();
    while number > 0 {
        expected.push(number as u8 & 0x7f | if number > 0x7f { 0x80 } else { 0 });
        number >>= 7;
    }
    expected.extend(b"\x04.lzo");
    let [cursor] = &channel.cursors("k1").unwrap()[..] else { panic!("there is not one cursor") };
    assert_eq!(cursor.key, format!("hdfs:{token}"));
    assert_eq!((cursor.value.version, &cursor.value.bytes), (1, &expected));
}
