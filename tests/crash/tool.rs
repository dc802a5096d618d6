//! `channel-crashtest`, as a user runs it, and the real crashes that it drives.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const TOOL: &str = env!("CARGO_BIN_EXE_channel-crashtest");

fn tool(arguments: &[&str]) -> Command {
    let mut command = Command::new(TOOL);
    command.args(arguments);
    command
}

#[track_caller]
fn summary(output: Output, status: i32) -> Value {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn sim_gives_the_same_summary_for_the_same_seed_on_any_number_of_threads() {
    let run = |jobs| {
        let mut summary = summary(tool(&["sim", "--seed", "2", "-n1", "--json", jobs]).output().unwrap(), 0);
        summary["seconds"].take();
        summary
    };
    let first = run("-j1");
    assert!(first["violation"].is_null() && first["distinct_states"].as_u64() > Some(0), "{first}");
    assert!(first["decisions"]["UnmarkedRecords, not Sealed: Resync"].as_u64() > Some(0), "{first}");
    assert_eq!(first, run("-j2"));
}

#[test]
fn kill_finds_no_violation_and_leaves_the_folder_as_it_was() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("mine"), "kept").unwrap();
    let report =
        summary(tool(&["kill", "--seed", "1", "-n", "5", "--json"]).arg(dir.path()).output().unwrap(), 0);
    assert_eq!(report["crashes"], 5);
    assert_eq!(
        fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(),
        ["mine"]
    );
}

#[test]
fn a_test_that_cannot_run_says_why_and_is_no_violation() {
    let dir = tempfile::tempdir().unwrap();
    let missing = dir.path().join("missing");
    for (mut command, why) in [
        (tool(&["kill", missing.to_str().unwrap()]), "check the path"),
        (tool(&["sim", "--time", "10"]), "such as 90s"),
        #[cfg(target_os = "linux")]
        (tool(&["power-cut"]), "power cuts need "),
    ] {
        let output = command.env("PATH", &missing).output().unwrap();
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(why),
            "{output:?}"
        );
    }
}

#[test]
#[ignore = "needs root, FUSE, loop devices, mkfs.ext4 and mkfs.xfs"]
fn power_cuts_lose_nothing_unless_syncs_are_off() {
    for format in ["ext4", "xfs"] {
        let cut =
            |more| tool(&["power-cut", "--fs", format, "--seed", "1", "--json"]).args(more).output().unwrap();
        assert_eq!(summary(cut(["--count", "10"]), 0)["crashes"], 10);
        assert!(summary(cut(["--no-fsync", "-n100"]), 1)["violation"]["message"].is_string());
    }
}

#[test]
#[ignore = "needs root, FUSE, loop devices and mkfs.ext4"]
fn an_interrupted_power_cut_test_unmounts_what_it_made() {
    let dir = tempfile::tempdir().unwrap();
    let mounts =
        || fs::read_to_string("/proc/self/mounts").unwrap().matches(dir.path().to_str().unwrap()).count();
    let mut command = tool(&["power-cut", "--time", "1h", "--json"]);
    let mut child = command.env("TMPDIR", dir.path()).stdout(Stdio::piped()).spawn().unwrap();
    while mounts() < 2 {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::yield_now();
    }
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(summary(child.wait_with_output().unwrap(), 130)["interrupted"], true);
    assert_eq!((mounts(), fs::read_dir(&dir).unwrap().count()), (0, 0));
}

/// A system call, with the lines of the trace on which it began and ended.
struct Call {
    text: String,
    began: usize,
    ended: usize,
}

impl Call {
    fn descriptor(&self) -> &str {
        self.text.split(['(', ',', ')', ' ']).nth(1).unwrap()
    }

    /// What a write to the log wrote, as four characters for each byte.
    fn escaped_bytes(&self) -> &str {
        self.text.split('"').nth(1).unwrap()
    }
}

/// The write that completes `escaped`. Bytes that cross into the open block go on in a slot, after its 96 bytes of header.
fn write_of<'a>(calls: &'a [Call], escaped: &str) -> &'a Call {
    let mut ends = HashMap::new();
    let completes = |write: &&'a Call| {
        let bytes = write.escaped_bytes();
        let end = ends.insert(write.descriptor(), &bytes[bytes.len().saturating_sub(escaped.len())..]);
        let in_slot = bytes.get(4 * 96..4 * 96 + escaped.len()).unwrap_or("");
        bytes.contains(escaped) || [end.unwrap_or(""), in_slot].concat().contains(escaped)
    };
    calls.iter().filter(|call| call.text.starts_with("pwrite64(")).find(completes).unwrap()
}

fn calls(trace: &str) -> Vec<Call> {
    let (mut calls, mut unfinished) = (Vec::new(), HashMap::new());
    for (index, line) in trace.lines().enumerate() {
        let (thread, text) = line.split_once(' ').unwrap();
        let (began, start) = unfinished.remove(thread).unwrap_or((index, ""));
        if text.ends_with("<unfinished ...>") {
            unfinished.insert(thread, (index, text));
        } else {
            calls.push(Call { text: format!("{start}{text}").trim_start().to_owned(), began, ended: index });
        }
    }
    calls
}

#[test]
#[ignore = "needs strace"]
fn no_acknowledgement_precedes_the_sync_that_covers_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut strace = Command::new("strace");
    strace.args(["-f", "-x", "-s", "9999999", "-e", "trace=pwrite64,fdatasync,write", "-o", "trace", TOOL]);
    strace.args(["worker", r#"{"seed":1,"round":305419896,"sync":true}"#]).current_dir(&dir);
    let mut child = strace.stdout(Stdio::piped()).spawn().unwrap();
    let facts = BufReader::new(child.stdout.take().unwrap()).lines();
    let facts = facts.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let numbers: Vec<u64> =
        facts.filter_map(|fact| fact["Acknowledged"]["number"].as_u64()).take(60).collect();
    child.wait().unwrap();
    assert_eq!(numbers.len(), 60);

    let calls = calls(&fs::read_to_string(dir.path().join("trace")).unwrap());
    for number in numbers {
        // Each commit sets a cursor to its own number.
        let stored: String = number.to_le_bytes().iter().map(|byte| format!("\\x{byte:02x}")).collect();
        let write = write_of(&calls, &stored);
        let line_end = format!("{number}}}}}\\n");
        let acknowledges = |call: &&Call| call.text.starts_with("write(1,") && call.text.contains(&line_end);
        let acknowledgement = calls.iter().find(acknowledges).unwrap();
        let covers = |sync: &Call| {
            let between = write.ended < sync.began && sync.ended < acknowledgement.began;
            between && sync.text.starts_with("fdatasync(") && sync.descriptor() == write.descriptor()
        };
        assert!(
            calls.iter().any(covers),
            "commit {number} was acknowledged before its sync: see lines {} to {} of {}/trace",
            write.began + 1,
            acknowledgement.began + 1,
            dir.keep().display()
        );
    }
}
