//! `channel-crashtest pipeline`, on the real agent and on small shippers with known faults.

mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use support::{text, wait_until};
use tempfile::TempDir;

/// Prints the whole log, and then what is added. A shipper that rewrites its output from this is exact.
const FOLLOW: &str = "tail -n +1 -s 0.01 -f input/app.log";

struct Rig(TempDir);

impl Rig {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn tool(&self, options: &str, command: &[&str]) -> Command {
        tool(self.0.path(), options, command)
    }

    /// Two kills of a shell script.
    #[track_caller]
    fn judge(&self, options: &str, script: &str, status: i32) -> Value {
        let options = format!("--json -n 2 {options}");
        report(self.tool(&options, &["sh", "-c", script]).output().unwrap(), status)
    }

    fn folders(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

fn tool(dir: &Path, options: &str, command: &[&str]) -> Command {
    let mut tool = Command::new(env!("CARGO_BIN_EXE_channel-crashtest"));
    tool.arg("pipeline").arg(dir).args("--seed 1 --rate 500 --uptime 20ms".split(' '));
    tool.args(options.split_whitespace()).arg("--").args(command);
    tool
}

#[track_caller]
fn report(output: Output, status: i32) -> Value {
    assert_eq!(output.status.code(), Some(status), "{}{}", text(&output.stdout), text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Lost, repeated, reordered and torn.
fn counts(report: &Value) -> [u64; 4] {
    ["lost", "repeated", "reordered", "torn"].map(|kind| report["output"][kind]["count"].as_u64().unwrap())
}

fn says(value: &Value, words: &str) -> bool {
    value.as_str().unwrap().contains(words)
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn the_agent_is_exact(feed: &str, change: impl Fn(&str) -> String) {
    let rig = Rig::new();
    let config = rig.0.path().join("flume.conf");
    fs::write(&config, change(include_str!("../examples/pipeline/flume.conf"))).unwrap();
    let options = format!("--json -n 3 --promise exactly-once,in-order --file-lines 10 --feed {feed}");
    let agent = [env!("CARGO_BIN_EXE_logchute"), "agent", "-n", "a1", "-f", "{config}"];
    let mut tool = rig.tool(&format!("{options} --config flume.conf"), &agent);
    let report = report(tool.current_dir(&rig.0).output().unwrap(), 0);
    assert_eq!((counts(&report), &report["crashes"]), ([0; 4], &json!(3)));
    assert!(report["crashes_at_work"].as_u64() > Some(0) && report["output"]["delivered"] == report["fed"]);
    assert_eq!(rig.folders(), [config]);
}

#[test]
fn the_agent_is_exact_on_a_rotating_log() {
    the_agent_is_exact("rotate", str::to_owned);
}

#[test]
fn the_agent_is_exact_on_a_spool() {
    the_agent_is_exact("spool", |config| {
        let lines =
            config.lines().filter(|line| !line.contains("filegroups") && !line.contains("positionFile"));
        Vec::from_iter(lines).join("\n").replace("taildir", "spooldir")
            + "\na1.sources.r1.spoolDir = {input}\na1.sources.r1.quietPeriod = 0\na1.sources.r1.pollDelay = 10"
    });
}

#[test]
fn a_shipper_that_forgets_its_place_repeats_lines() {
    let (rig, script) = (Rig::new(), format!("{FOLLOW} > output/$(ls output | wc -l)"));
    let report = rig.judge("--promise at-least-once,in-order,exactly-once", &script, 1);
    let [lost, repeated, reordered, _] = counts(&report);
    assert!(lost == 0 && repeated > 0 && reordered == 0, "{report}");
    assert_eq!(report["broken"], json!(["exactly-once"]));
    let example = &report["output"]["repeated"]["examples"][0];
    assert!(example["line"] == 1 && says(&example["text"], "ctline-000000000001-"), "{example}");
    assert_eq!(rig.folders(), [PathBuf::from(report["kept"].as_str().unwrap())]);
}

#[test]
fn a_shipper_that_starts_at_the_end_of_the_log_loses_lines() {
    let script = "tail -n 0 -s 0.01 -f input/app.log >> output/all";
    let report = Rig::new().judge("--promise at-least-once --patience 50ms", script, 1);
    let delivered = report["output"]["delivered"].as_u64().unwrap();
    assert_eq!((report["fed"].as_u64().unwrap() - delivered, 0), (counts(&report)[0], counts(&report)[1]));
    assert_eq!(report["output"]["lost"]["examples"][0]["first"], 1);
}

#[test]
fn swapped_lines_are_reordered_and_nothing_else() {
    let script = format!("{FOLLOW} | sed -u '1{{h;d}};2G' > output/all");
    let report = Rig::new().judge("--promise exactly-once,in-order", &script, 1);
    assert_eq!((counts(&report), &report["broken"]), ([0, 0, 1, 0], &json!(["in-order"])));
    assert_eq!(report["output"]["reordered"]["examples"][0]["line"], 2);
}

#[test]
fn a_torn_line_is_shown_and_breaks_only_the_promises_that_forbid_it() {
    let script =
        format!("mkdir -p output/a/b; head -c 25 input/app.log > output/a/b/cut.tmp; {FOLLOW} > output/all");
    let mut tool = Rig::new();
    let output =
        tool.tool("-n 1 --promise whole-lines,at-least-once,exactly-once", &["sh", "-c", &script]).output();
    let said = text(output.unwrap().stdout);
    for words in
        [" 1  torn\n", "cut.tmp:1: ctline-000000000001-", "VIOLATION of whole-lines and exactly-once."]
    {
        assert!(said.contains(words), "{said}");
    }
    tool = Rig::new();
    assert_eq!(counts(&tool.judge("--promise at-least-once", &script, 0)), [0, 0, 0, 1]);
    for pattern in ["*.tmp", "b", "a/*"] {
        assert_eq!(
            counts(&tool.judge(&format!("--promise exactly-once --ignore {pattern}"), &script, 0)),
            [0; 4]
        );
    }
    assert_eq!(tool.folders(), [""; 0].map(PathBuf::from));
}

#[test]
fn gzip_files_are_read_in_the_order_of_their_numbers() {
    let script = r#"mkdir -p output/day; printf '\037\213\010' > output/unfinished; n=1
        while :; do
            file=input/$(printf %010d $n).log
            until [ -e $file ]; do sleep 0.01; done
            [ -e output/day/$n.gz ] || { sed 's/.*/{"m":"&"}/' $file | gzip > state/$n.gz; mv state/$n.gz output/day; }
            n=$((n + 1))
        done"#;
    let options = "--promise in-order,at-least-once --feed spool --file-lines 10 --wrapped";
    let script = format!("until [ -e input/0000000010.log ]; do sleep 0.01; done; {script}");
    let report = Rig::new().judge(options, &script, 0);
    assert_eq!(counts(&report), [0, 0, 0, 1]);
    assert!(says(&report["output"]["torn"]["examples"][0]["text"], "gzip stream breaks off"), "{report}");
}

#[test]
fn files_can_be_read_in_the_order_of_their_times() {
    let script = format!(
        "head -n 1 input/app.log > output/b; touch -d 2001-01-01 output/b; {FOLLOW} | sed -u 1d > output/a"
    );
    let script = format!("[ -e state/ran ] || {{ touch state/ran; {FOLLOW} > output/a; }}; {script}");
    assert_eq!(counts(&Rig::new().judge("--promise in-order", &script, 1)), [0, 0, 1, 0]);
    assert_eq!(counts(&Rig::new().judge("--promise in-order --file-order modified", &script, 0)), [0; 4]);
}

#[test]
fn a_log_is_rotated_only_once_the_command_works_and_keeps_every_line() {
    let script = "if mkdir state/ran; then
            until [ $(cat input/* | wc -l) -gt 9 ]; do sleep 0.01; done
            [ -e input/app.log.1 ] && exit 1
            head -n 1 input/app.log > output/all; sleep 1000
        fi
        while sleep 0.01; do [ -e input/app.log.2 ] && cat input/* >> output/all; done";
    for (feed, keeps_its_file) in [("rotate", false), ("copy-truncate", true)] {
        let (rig, options) =
            (Rig::new(), format!("--promise at-least-once --feed {feed} --file-lines 3 --keep"));
        let report = rig.judge(&options, &format!("ln input/app.log first; {script}"), 0);
        let folder = &rig.folders()[0];
        let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
        let rotated = (1..).map_while(|number| read(&format!("input/app.log.{number}")));
        let all = String::from_iter(rotated.chain(read("input/app.log")));
        let numbers = all.lines().map(|line| line[7..19].parse::<u64>().unwrap());
        assert!(numbers.eq(1..=report["fed"].as_u64().unwrap()));
        assert_eq!(read("first") == read("input/app.log"), keeps_its_file);
    }
}

#[test]
fn a_slow_starter_gets_to_work_and_one_that_fails_once_is_started_again() {
    let script = format!(
        "echo >> state/starts; [ $(wc -l < state/starts) = 2 ] && exit 1; sleep 0.2; {FOLLOW} > output/all"
    );
    let report = Rig::new().judge("--promise exactly-once", &script, 0);
    assert_eq!((&report["crashes_at_work"], &report["exits"]), (&json!(2), &json!(1)));
}

fn stalled_after_a_kill(promise: &str, status: i32) -> Value {
    // The first line is there before the command has to race anything.
    let script = "mkdir state/lock || exit 1; head -n 1 input/app.log > output/all; sleep 1000";
    let mut startup = 100;
    loop {
        let (rig, options) = (Rig::new(), format!("--json --promise {promise} --startup {startup}ms"));
        let output = rig.tool(&options, &["sh", "-c", script]).output().unwrap();
        // On a busy machine the limit may be too short for the first run as well.
        if !text(&output.stdout).contains("never killed at work") || startup > 60_000 {
            return report(output, status);
        }
        startup *= 4;
    }
}

#[test]
fn a_command_that_does_not_come_back_from_a_kill_loses_the_rest_and_proves_no_other_promise() {
    let report = stalled_after_a_kill("at-least-once", 1);
    assert_eq!(report["stalled"], true);
    assert_eq!(report["output"]["lost"]["examples"], json!([{"first": 2, "last": report["fed"]}]));
    assert!(says(&stalled_after_a_kill("in-order", 2)["inconclusive"], "never recovered from kill 1"));
}

#[test]
fn the_same_line_again_and_again_is_no_progress() {
    let script = "while sleep 0.02; do tail -n 1 input/app.log >> output/all; done";
    let report = Rig::new().judge("--promise at-least-once --patience 300ms", script, 1);
    let ([lost, repeated, ..], fed) = (counts(&report), report["fed"].as_u64().unwrap());
    assert!(lost > 0 && repeated < fed, "{report}");
}

#[test]
fn a_test_that_proves_nothing_says_so() {
    for (options, script, why) in [
        ("", "echo bad key; exit 3", "ended by itself (exit status: 3)"),
        ("--startup 50ms", "sleep 1000", "delivered no line in 50ms"),
        ("--time 1ns", &format!("{FOLLOW} > output/all"), "before the first kill"),
        ("--feed rotate --file-lines 1000000", &format!("{FOLLOW} > output/all"), "first rotated"),
        ("", "truncate -s 1T output/sparse; sleep 1000", "far more than what was fed"),
    ] {
        let rig = Rig::new();
        let report = rig.judge(&format!("--promise in-order {options}"), script, 2);
        assert!(says(&report["inconclusive"], why) && rig.folders().len() == 1, "{report}");
        assert_eq!(report["last_words"] == json!(["bad key"]), script.contains("bad key"));
    }
}

#[test]
fn a_gzip_file_that_unpacks_without_end_is_given_up_on() {
    use std::io::Write;
    let rig = Rig::new();
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    member.write_all(&[0; 1 << 18]).unwrap();
    fs::write(rig.0.path().join("zeros"), member.finish().unwrap().repeat(4000)).unwrap();
    let report = rig.judge("--promise in-order", "mv ../zeros output; sleep 1000", 2);
    assert!(says(&report["inconclusive"], "far more than what was fed"), "{report}");
}

#[test]
fn pipes_links_and_endless_lines_in_the_output_do_no_harm() {
    let rig = Rig::new();
    fs::write(rig.0.path().join("mine"), "kept\n").unwrap();
    let script = format!(
        "cd output; mkfifo pipe; ln -sn ../.. up; ln -s ../../mine link; echo sum > .all.crc; truncate -s 1M zeros
         cd ..; {FOLLOW} > output/all"
    );
    assert_eq!(counts(&rig.judge("--promise at-least-once", &script, 0)), [0, 0, 0, 1]);
    assert_eq!(rig.folders(), [rig.0.path().join("mine")]);
}

#[test]
fn paths_stay_text() {
    let rig = Rig::new();
    let dir = rig.0.path().canonicalize().unwrap().join("a b; $(touch x) {state}");
    fs::create_dir(&dir).unwrap();
    let script = r#"printf '%s\n' "$@" "$CRASHTEST_STATE"; exit"#;
    let command = ["sh", "-c", script, "sh", "--to={output}/*", "${input}{other}"];
    let report = report(tool(&dir, "--json --promise in-order", &command).output().unwrap(), 2);
    let kept = report["kept"].as_str().unwrap();
    assert!(Path::new(kept).parent() == Some(&dir));
    assert_eq!(
        report["last_words"],
        json!([format!("--to={kept}/output/*"), "${input}{other}", format!("{kept}/state")])
    );

    for (command, why) in
        [(&["sh", "-c", "cat {input}/app.log"][..], "may need quoting"), (&["./missing"], "cannot run")]
    {
        let output = tool(&dir, "--promise in-order", command).output().unwrap();
        assert!(output.status.code() == Some(2) && text(&output.stderr).contains(why), "{output:?}");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn the_command_and_its_children_end_with_the_tool_however_that_ends() {
    for (signal, status) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let rig = Rig::new();
        // The tool has set everything up by the time that it feeds a second line.
        let script = "until [ $(wc -l < input/app.log) -gt 1 ]; do :; done
                      trap '' INT TERM; sleep 1000 & echo $$ $! > pids; mv pids ..; wait";
        let tool =
            rig.tool("--promise in-order", &["sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
        let pids = rig.0.path().join("pids");
        wait_until("the command runs", || pids.exists());
        let pids = fs::read_to_string(pids).unwrap();
        assert!(pids.split_whitespace().all(is_alive));
        kill_process(Pid::from_child(&tool), signal).unwrap();
        assert_eq!(tool.wait_with_output().unwrap().status.code(), status);
        wait_until("the command has ended", || !pids.split_whitespace().any(is_alive));
        assert_eq!(rig.folders().len(), if status.is_some() { 1 } else { 2 });
    }
}

#[test]
fn children_that_leave_the_group_are_named_and_left_alone() {
    let rig = Rig::new();
    // The second has left its parent too.
    let script = "stay='echo $$ >> ../pids; exec sleep 200'; setsid sh -c \"$stay\" & (setsid sh -c \"$stay\" &)
        until [ $(cat ../pids | wc -l) = 2 ]; do sleep 0.01; done; head -n 1 input/app.log > output/all; wait";
    let report = rig.judge("--promise in-order", script, 2);
    let pids = fs::read_to_string(rig.0.path().join("pids")).unwrap();
    for pid in pids.lines() {
        assert!(is_alive(pid));
        kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    }
    assert!(pids.lines().all(|pid| says(&report["inconclusive"], &format!("process {pid} ("))), "{report}");
}
