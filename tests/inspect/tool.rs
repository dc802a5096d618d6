//! The `channel-inspect` binary.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use logchute::{Event, FileChannel};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{Fixture, parse_events, parse_lines};
use crate::specimen::{copies_of, events, put, take};

pub fn command(dir: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_channel-inspect"));
    command.args(arguments.split(' ')).current_dir(dir).stdin(Stdio::null());
    command
}

/// Standard output, or standard error if the command could not run.
#[track_caller]
pub fn run(dir: &TempDir, arguments: &str, code: i32) -> String {
    let output = command(dir, arguments).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{arguments}: {out}{errors}");
    if code == 2 { errors } else { out }
}

#[track_caller]
pub fn expect(dir: &TempDir, arguments: &str, code: i32, text: &str) {
    let output = run(dir, arguments, code);
    assert!(output.contains(text), "{arguments}: {output}");
}

#[track_caller]
pub fn json(dir: &TempDir, arguments: &str, code: i32) -> Value {
    serde_json::from_str(&run(dir, &format!("{arguments} --json"), code)).unwrap()
}

/// Events 2 to 19 in `q`.
pub fn channel() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let channel = FileChannel::open(dir.path().join("q")).unwrap();
    put(&channel, 0..20);
    take(&channel, 2);
    dir
}

pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
    };
    paths.flat_map(read).collect()
}

#[test]
fn damage_is_found_planned_for_and_repaired() {
    let dir = channel();
    expect(&dir, "verify q", 0, "Clean: 18 intact events queued.");
    let row = json(&dir, "dump q --type put --seq 9 --hex", 0);
    assert_eq!((&row["queued"], &row["headers"]), (&json!(true), &json!({"third": "0"})));
    assert!(row["body_hex"].as_str().unwrap().starts_with("6576656e74"));
    let path = dir.path().join("q/data").join(row["file"].as_str().unwrap());
    let mut bytes = fs::read(&path).unwrap();
    let offset = row["offset"].as_u64().unwrap() + 50;
    bytes[offset as usize] ^= 1;
    fs::write(&path, &bytes).unwrap();
    expect(&dir, "verify q", 1, "1 block to heal, 0 events known to be lost");
    expect(&dir, "repair q --apply", 0, "heal 1 block in");
    expect(&dir, "stat q", 0, "healed      1 block so far");

    let mut bytes = fs::read(&path).unwrap();
    copies_of(&bytes, offset).into_iter().for_each(|copy| bytes[copy as usize] ^= 2);
    bytes[offset as usize] ^= 1;
    fs::write(&path, bytes).unwrap();

    let before = contents(dir.path());
    expect(&dir, "verify q", 1, "event 9 is lost");
    assert_eq!(json(&dir, "verify q", 1)["findings"][0]["events"], json!([[9, 9]]));
    assert_eq!(json(&dir, "dump q --type gap", 1)["offset"], row["offset"]);
    assert!(parse_events(run(&dir, "export q", 1).as_bytes()) == events((2..20).filter(|seq| *seq != 9)));
    expect(&dir, "repair q", 1, "add --apply");
    expect(&dir, "drop q --all", 0, "Would drop 17 events");
    expect(&dir, "move q --to other --create", 0, "Would move 17 events");
    assert!(contents(dir.path()) == before);

    expect(&dir, "repair q --apply", 0, "Repaired; the queue holds 17 events.");
    expect(&dir, "verify q", 0, "History");
    expect(&dir, "stat q", 0, "X#");
}

#[test]
fn events_are_dropped_imported_and_moved() {
    let dir = channel();
    expect(&dir, "drop q --apply", 2, "--all");
    assert_eq!(json(&dir, "drop q --seq 3,18- --since 1h --save out.jsonl --apply", 0)["events"], 3);
    expect(&dir, "import new -i out.jsonl", 2, "--create");
    expect(&dir, "import new -i out.jsonl --create", 0, "Imported 3 events");
    let piped =
        command(&dir, "import new").stdin(fs::File::open(dir.path().join("out.jsonl")).unwrap()).output();
    assert!(piped.unwrap().status.success());
    expect(&dir, "move q --to new --header third=2 --body 000[25] --apply", 0, "Moved 2 events");
    assert!(parse_events(run(&dir, "export new", 0).as_bytes()) == events([3, 18, 19, 3, 18, 19, 2, 5]));
    assert_eq!(run(&dir, "export q --bodies --until 2020-01-01", 0), "");
}

#[test]
fn a_channel_can_be_named_in_three_ways() {
    let dir = channel();
    let config = "a1.channels = c1 c2\na1.channels.c1.type = FILE\na1.channels.c2.type = memory\n\
                  a1.channels.c1.dataDirs = ${sys:root}/data\na1.channels.c1.checkpointDir = q/checkpoint\n\
                  a1.sinks.k1.password = ${env:UNSET_SECRET}\n";
    fs::write(dir.path().join("flume.conf"), config).unwrap();
    for name in ["q", "--data-dir q/data", "-f flume.conf -n a1 --channel c1 -Droot=q"] {
        assert_eq!(json(&dir, &format!("stat {name}"), 0)["queued_events"], 18);
    }
    expect(&dir, "stat -f flume.conf", 2, "choose one with --channel: c1, c2");
    expect(&dir, "stat -f flume.conf --channel c1", 2, "root");
    expect(&dir, "stat -f flume.conf --channel c2", 2, "a memory channel has no files");
    expect(&dir, "stat q/data", 2, "there is no channel in");
    expect(&dir, "repair --data-dir q/data", 2, "--checkpoint-dir");
}

#[test]
fn flumes_directories_are_found_in_their_folder() {
    let (fixture, dir) = (Fixture::load("multi-dir"), tempfile::tempdir().unwrap());
    fixture.unpack(dir.path());
    fixture.assert_delivered(&parse_events(run(&dir, "export .", 0).as_bytes()));
    expect(&dir, "stat .", 0, "(Flume)");
    assert_eq!(parse_lines(run(&dir, "dump . --type take --json", 0).as_bytes())[0]["type"], "take");
    expect(&dir, "export . --since 1h", 2, "no times");
}

#[test]
fn event_text_cannot_drive_a_terminal_and_a_lock_stops_only_changes() {
    let dir = tempfile::tempdir().unwrap();
    let channel = FileChannel::open(dir.path().join("q")).unwrap();
    let mut put = channel.begin_put();
    put.put(&Event::new("\x1b[2J\u{9b}\r").with_header("\x1b", "\u{202e}")).unwrap();
    put.update_cursor("\x1b", logchute::api::CursorUpdate::set("\u{9b}", 1, "\u{202e}"));
    put.commit().unwrap();
    for arguments in ["stat q", "dump q --hex", "export q", "drop q --all"] {
        for format in ["", " --json"] {
            assert!(
                !run(&dir, &format!("{arguments}{format}"), 0).contains(['\x1b', '\u{9b}', '\r', '\u{202e}'])
            );
        }
    }
    expect(&dir, "stat q", 0, &format!("in use by process {}", std::process::id()));
    for arguments in ["repair q --apply", "drop q --all --apply", "import q"] {
        expect(&dir, arguments, 2, "is locked by process");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let dir = channel();
    for arguments in ["export q", "dump q", "stat q --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(&dir, arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{arguments}");
    }
}
