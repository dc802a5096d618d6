//! What an operator sees and types, with the real programs.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use logchute::FileChannel;
use logchute::channel::file::Options;
use logchute::inspect::Inspector;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{TempDir, tempdir};

use crate::fixture::Fixture;
use crate::specimen::{copies_of, put, take};
use crate::support::{Agent, read_output, wait_until};
use crate::tool::{channel, command, expect, json, run};

/// Runs, as it is printed, the block of commands in the runbook that holds `part`.
#[track_caller]
fn follow(dir: &TempDir, part: &str) {
    let blocks =
        include_str!("../../docs/runbook.md").split("```sh").filter_map(|rest| rest.split("```").next());
    let block = blocks.skip(1).find(|block| block.contains(part)).unwrap();
    let tools = std::path::Path::new(env!("CARGO_BIN_EXE_channel-inspect")).parent().unwrap();
    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    let output = Command::new("sh").args(["-ec", block]).env("PATH", path).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{block}: {output:?}");
}

#[test]
fn a_backlog_moves_to_a_channel_that_is_not_there_yet() {
    for part in ["move q --to other", "import other"] {
        let dir = channel();
        follow(&dir, part);
        expect(&dir, "stat other", 0, "18 events");
    }
}

#[test]
fn damage_is_repaired_and_a_good_copy_gives_the_event_back() {
    let dir = tempdir().unwrap();
    drop(FileChannel::open(dir.path().join("q")).unwrap());
    put(&FileChannel::open(dir.path().join("q")).unwrap(), 0..20);
    let row = json(&dir, "dump q --type put --seq 9", 0);
    let (name, offset) = (row["file"].as_str().unwrap(), row["offset"].as_u64().unwrap() + 50);
    let mut bytes = fs::read(dir.path().join("q/data").join(name)).unwrap();
    fs::create_dir(dir.path().join("backup")).unwrap();
    fs::write(dir.path().join("backup").join(name), &bytes).unwrap();
    copies_of(&bytes, offset).into_iter().for_each(|copy| bytes[copy as usize] ^= 2);
    bytes[offset as usize] ^= 1;
    fs::write(dir.path().join("q/data").join(name), bytes).unwrap();

    follow(&dir, "repair q --apply\nchannel-inspect verify q");
    expect(&dir, "verify q", 0, "19 intact events");
    follow(&dir, "cp -n backup");
    expect(&dir, "verify q", 0, "20 intact events");
}

#[test]
fn a_disk_that_was_given_up_turns_up() {
    let dir = channel();
    fs::create_dir(dir.path().join("old")).unwrap();
    fs::rename(dir.path().join("q/data"), dir.path().join("old/data")).unwrap();
    expect(&dir, "repair q --apply", 0, "the queue holds 0 events");
    put(&FileChannel::open(dir.path().join("q")).unwrap(), 20..25);
    follow(&dir, "cp -n old");
    expect(&dir, "verify q", 0, "23 intact events");
}

#[test]
fn a_destination_is_refilled() {
    let dir = channel();
    expect(&dir, "replay q", 2, "retention is off");
    let options = Options { retention: crate::replay::RETENTION, ..Options::new(dir.path().join("q")) };
    take(&FileChannel::open_with(options).unwrap(), 8);
    follow(&dir, "replay q");
    expect(&dir, "stat q", 0, "retention   24h");
    expect(&dir, "replay q --until 2h", 0, "No delivered event matches.");
    expect(&dir, "replay q --since 1h --seq 2-", 0, "Would queue 8 delivered events (from 2 to 9");
    expect(&dir, "replay q --since 1h --seq 2- --apply", 0, "The queue holds 18 events.");
}

#[test]
fn dead_letters_are_counted_edited_and_put_back() {
    let dir = channel();
    expect(&dir, "move q --to q/data/dead-letters/sink-k1 --seq 2-4 --create --apply", 0, "Moved 3 events");
    expect(&dir, "stat q", 0, "q/data/dead-letters/sink-k1: 3 events");
    follow(&dir, "--save letters.jsonl");
    let letters = fs::read_to_string(dir.path().join("letters.jsonl")).unwrap();
    let edited = letters
        .replace("event", "mended")
        .replace(r#""headers":{"#, r#""headers":{"logchute.dead.reason":"x","#);
    fs::write(dir.path().join("letters.jsonl"), edited).unwrap();
    follow(&dir, "-i letters.jsonl");
    expect(&dir, "stat q", 0, "q/data/dead-letters/sink-k1: 0 events");
    let mended = run(&dir, "export q --body ^mended", 0);
    assert!(mended.lines().count() == 3 && !mended.contains("logchute.dead"), "{mended}");
}

#[test]
fn flumes_files_are_deleted_and_no_others() {
    let (fixture, dir) = (Fixture::load("clean-stop"), tempdir().unwrap());
    fixture.unpack(&dir.path().join("q"));
    fs::create_dir_all(dir.path().join("q/checkpoint/queueset")).unwrap();
    drop(logchute::internals::open_with_takeover(Options::new(dir.path().join("q"))).unwrap());
    follow(&dir, "queueset");
    assert!(!dir.path().join("q/checkpoint/queueset").exists());
    assert_eq!(
        logchute::FileChannel::open(dir.path().join("q")).unwrap().len(),
        fixture.expected.len() as u64
    );
}

#[test]
fn stat_says_how_far_a_source_has_read_and_a_sink_has_written() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("app.log"), "one\ntwo\n").unwrap();
    let settings = format!(
        "sources = r; channels = c; sinks = k; sources.r.channels = c; sinks.k.channel = c; sources.r.type = taildir; \
         sources.r.filegroups = g; sources.r.filegroups.g = {}/app.log; channels.c.type = file; \
         channels.c.checkpointDir = q/checkpoint; channels.c.dataDirs = q/data; channels.c.minimumRequiredSpace = 0; \
         sinks.k.type = file_roll; sinks.k.sink.directory = out; sinks.k.sink.rollInterval = 0",
        dir.path().display()
    );
    let config: String = settings.split("; ").map(|setting| format!("a1.{setting}\n")).collect();
    let agent = Agent::start(dir.path(), &config).ready();
    agent.wait_until("the lines are delivered", || {
        read_output(&dir.path().join("out")).len() == 8
            && run(&dir, "stat q", 0).contains("queued      0 events")
    });
    let stat = run(&dir, "stat q", 0);
    assert!(stat.contains("app.log read up to byte 8") && stat.contains("written up to byte 8"), "{stat}");
}

#[test]
fn an_import_that_is_interrupted_says_how_many_events_went_in() {
    let dir = channel();
    let mut child = command(&dir, "import q").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all("{\"body\": \"x\"}\n".repeat(10_500).as_bytes()).unwrap();
    let inspector = Inspector::new(Options::new(dir.path().join("q"))).unwrap();
    wait_until("a batch is in", || inspector.stat().is_ok_and(|stat| stat.queued_events == 10_018));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let errors = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(errors.contains("after the first 10000 events"), "{errors}");
}
