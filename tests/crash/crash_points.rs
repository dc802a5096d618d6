//! The real agent, stopped at each named point.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use logchute::api::CrashPoint;

use crate::support::{Agent, read_output};

const CONFIG: &str = "
a1.sources = r1
a1.channels = c1
a1.sinks = k1
a1.sources.r1.type = spooldir
a1.sources.r1.spoolDir = in
a1.sources.r1.batchSize = 100
a1.sources.r1.channels = c1
a1.channels.c1.type = file
a1.channels.c1.checkpointDir = checkpoint
a1.channels.c1.dataDirs = data
a1.channels.c1.maxFileSize = 32768
a1.channels.c1.minimumRequiredSpace = 1048576
a1.channels.c1.checkpointInterval = 20
a1.sinks.k1.type = file_roll
a1.sinks.k1.sink.directory = out
a1.sinks.k1.sink.batchSize = 100
a1.sinks.k1.channel = c1
";

fn start_until(dir: &Path, point: &str) -> Agent {
    Agent::start_with(dir, CONFIG, |command| {
        command.env("LOGCHUTE_CRASH_POINT", point);
    })
}

fn spool(dir: &Path) -> String {
    let lines: String = (0..5_000).map(|n| format!("line {n} of the spooled file\n")).collect();
    ["in", "out"].iter().for_each(|name| fs::create_dir(dir.join(name)).unwrap());
    fs::write(dir.join("in/app.log"), &lines).unwrap();
    lines
}

#[test]
fn every_line_arrives_once_after_a_kill_at_each_point() {
    for (point, name) in CrashPoint::ALL {
        let dir = tempfile::tempdir().unwrap();
        let (dir, lines) = (dir.path(), spool(dir.path()));
        let count = if point == CrashPoint::BeforeCheckpoint { 1 } else { 2 };
        assert_eq!(start_until(dir, &format!("{name}:{count}")).exit_status().signal(), Some(9), "{name}");

        let agent = Agent::start(dir, CONFIG).ready();
        agent.wait_until("the file is delivered", || {
            dir.join("in/app.log.COMPLETED").exists() && read_output(&dir.join("out")).len() >= lines.len()
        });
        agent.stop();
        assert!(
            read_output(&dir.join("out")) == lines.as_bytes(),
            "the output differs after a kill at {name}"
        );
    }
}

#[test]
fn a_misspelt_point_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    spool(dir.path());
    let mut agent = start_until(dir.path(), "sink-after-snyc");
    assert_eq!(agent.exit_status().code(), Some(2));
    assert!(agent.log().contains("sink-after-sync"), "{}", agent.log());
}
