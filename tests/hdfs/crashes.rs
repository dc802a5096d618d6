//! A crash before each change to the disk, which the channel and the output share.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use logchute::FileChannel;
use logchute::api::{ComponentError, Environment};
use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, SimDisk};

use crate::rig::{Rig, Settings, lines, numbered, put};

const EVENTS: u64 = 12;
const SETTINGS: Settings = &[
    ("hdfs.path", "file:///out/%{half}"),
    ("hdfs.stateDir", "/state"),
    ("hdfs.fileType", "CompressedStream"),
    ("hdfs.codeC", "gzip"),
    ("hdfs.rollCount", "4"),
    ("hdfs.threadsPoolSize", "1"),
];

fn open(disk: &SimDisk) -> Result<FileChannel, ComponentError> {
    let mut options = Options::new("/channel");
    (options.fs, options.background) = (disk.fs(), false);
    Ok(FileChannel::open_with(options)?)
}

fn run(disk: &SimDisk) -> Result<(), ComponentError> {
    let channel = open(disk)?;
    let mut sink = Rig::try_start("hdfs", SETTINGS, &channel, &Environment::on("k1", disk.fs()))?;
    sink.drain(5)?;
    sink.stop()
}

fn output(disk: &SimDisk) -> Vec<String> {
    let mut text = String::new();
    for path in disk.files().iter().filter(|path| path.starts_with("/out")) {
        assert_eq!(path.extension().unwrap(), "gz", "{path:?} was left in use");
        MultiGzDecoder::new(&disk.read(path).unwrap()[..]).read_to_string(&mut text).unwrap();
    }
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn a_crash_at_any_moment_leaves_each_event_once() {
    let filled = SimDisk::new(1);
    let halves = numbered(0..EVENTS).into_iter().zip(["a", "b"].iter().cycle());
    put(
        &open(&filled).unwrap(),
        &halves.map(|(event, half)| event.with_header("half", half)).collect::<Vec<_>>(),
    );
    for moment in 0.. {
        let disk = filled.fork();
        disk.halt_after(moment);
        let outcome = run(&disk);
        if !disk.is_halted() {
            outcome.unwrap();
            assert!(moment > 30);
            break;
        }
        for crash in [Crash::Kill, Crash::PowerCut, Crash::PowerCutLosingAll] {
            let survivor = disk.image(crash, moment);
            run(&survivor).unwrap();
            let settled = survivor.crash(Crash::PowerCutLosingAll);
            assert_eq!(output(&settled), lines(0..EVENTS), "{crash:?} at {moment}");
        }
    }
}
