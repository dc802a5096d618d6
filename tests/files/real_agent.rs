//! The real agent on real files.
//!
//! `LOGCHUTE_KILLS`, `LOGCHUTE_KILL_BYTES`, `LOGCHUTE_KILL_BINARY` and `LOGCHUTE_KILL_LOGS` (a directory whose
//! lines make the input, such as /var/log) scale the random kills up, and `LOGCHUTE_FILES` the many files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::rig::{pack, text};
use crate::support::{Agent, append_to, component, count_from_env, file_channel, read_output, succeed};

const TAILDIR: &str = "type = taildir\nfilegroups = g\nfilegroups.g = in/.*log";
const SPOOLDIR: &str = "type = spooldir\nspoolDir = in\nquietPeriod = 0\npollDelay = 20";

fn config(source: &str) -> String {
    component("sources.r1", source)
        + &file_channel()
        + "a1.channels.c1.minimumRequiredSpace = 0\n"
        + &component("sinks.k1", "type = file_roll\nsink.directory = out")
}

fn scratch() -> tempfile::TempDir {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::create_dir(dir.path().join("in")).unwrap();
    dir
}

fn sorted_files(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort_by_key(|path| {
        let (series, count) = path.to_str().unwrap().rsplit_once('-').unwrap();
        (series.to_owned(), count.len(), count.to_owned())
    });
    paths
}

fn output_len(dir: &Path) -> u64 {
    sorted_files(&dir.join("out")).iter().map(|path| fs::metadata(path).map_or(0, |found| found.len())).sum()
}

/// Lines to make input from: those of the plain logs in a directory, or else a sample.
fn sample_lines() -> Vec<Vec<u8>> {
    let bytes = match std::env::var_os("LOGCHUTE_KILL_LOGS") {
        None => include_bytes!("flume/access-1.log").to_vec(),
        Some(dir) => {
            let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
            paths
                .filter(|path| path.extension().is_some_and(|end| end == "log"))
                .flat_map(|path| fs::read(path).unwrap())
                .collect()
        }
    };
    bytes.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::to_vec).collect()
}

/// Writes numbered lines, and a copy of them to compare the output with.
struct Producer {
    samples: Vec<Vec<u8>>,
    expected: BufWriter<File>,
    lines: usize,
    bytes: u64,
}

impl Producer {
    fn next(&mut self, size: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < size {
            write!(bytes, "{} ", self.lines).unwrap();
            bytes.extend(&self.samples[self.lines % self.samples.len()]);
            bytes.push(b'\n');
            self.lines += 1;
        }
        self.expected.write_all(&bytes).unwrap();
        self.bytes += bytes.len() as u64;
        bytes
    }
}

fn start(dir: &Path, source: &str) -> Agent {
    Agent::start_with(dir, &config(source), |command| {
        let Some(binary) = std::env::var_os("LOGCHUTE_KILL_BINARY") else { return };
        let log = File::options().append(true).open(dir.join("agent.log")).unwrap();
        let mut other = Command::new(fs::canonicalize(binary).unwrap());
        other.args(command.get_args()).current_dir(dir).env("HOME", dir).stderr(log);
        *command = other;
    })
}

/// Each round adds input, starts the agent, and kills it once the output has reached a random length.
/// The input runs two rounds ahead, so that kills find the agent at work.
fn survives_kills(source: &str, add: impl Fn(&Path, u64, &[u8])) {
    let kills = count_from_env("LOGCHUTE_KILLS", 8);
    let round_bytes = count_from_env("LOGCHUTE_KILL_BYTES", 16_000_000) / kills;
    let scratch = scratch();
    let dir = scratch.path();
    let expected = BufWriter::new(File::create(dir.join("expected")).unwrap());
    let mut producer = Producer { samples: sample_lines(), expected, lines: 0, bytes: 0 };
    let mut interrupted = 0;
    for round in 0..kills {
        let target = round * round_bytes + 1 + fastrand::u64(0..round_bytes);
        let size = (kills.min(round + 3) * round_bytes).saturating_sub(producer.bytes);
        add(&dir.join("in"), round, &producer.next(size.max(1)));
        let agent = start(dir, source);
        // Every fourth kill comes during the start, and so during recovery.
        if round % 4 != 3 {
            let what = format!("the output has {target} bytes");
            agent.poll_every(Duration::from_micros(500), &what, || output_len(dir) >= target);
        }
        // This only scatters the kills: any moment must do.
        std::thread::sleep(Duration::from_micros(fastrand::u64(0..5000)));
        agent.kill();
        interrupted += u64::from(output_len(dir) < producer.bytes);
    }
    add(&dir.join("in"), kills, &producer.next(1));
    let agent = start(dir, source).ready();
    agent.wait_until("all of the input has come out", || output_len(dir) >= producer.bytes);
    agent.stop();
    println!(
        "{} lines, {} bytes, {kills} kills, {interrupted} with input left",
        producer.lines, producer.bytes
    );
    drop(producer);

    let files = sorted_files(&dir.join("out"));
    assert!(files.iter().all(|path| fs::metadata(path).unwrap().len() > 0), "a file was abandoned");
    let join = |all: Box<dyn Read>, path| Box::new(all.chain(File::open(path).unwrap())) as Box<dyn Read>;
    let output = files.iter().fold(Box::new(std::io::empty()) as Box<dyn Read>, join);
    let mut output = BufReader::new(output).split(b'\n').map(Result::unwrap);
    for line in BufReader::new(File::open(dir.join("expected")).unwrap()).split(b'\n') {
        assert_eq!(output.next(), Some(line.unwrap()));
    }
    assert_eq!(output.next(), None);
}

#[test]
fn taildir_survives_kills_and_rotation() {
    survives_kills(TAILDIR, |dir, round, bytes| {
        let (log, rotated) = (dir.join("app.log"), dir.join(format!("app.log-{round}")));
        match round % 6 {
            2 => fs::rename(&log, rotated).unwrap(),
            4 => fs::copy(&log, rotated).and_then(|_| fs::write(&log, "")).unwrap(),
            _ => {}
        }
        append_to(&log, bytes);
    });
}

#[test]
fn spooldir_survives_kills() {
    survives_kills(SPOOLDIR, |dir, round, bytes| append_to(&dir.join(format!("{round:06}.log")), bytes));
}

#[test]
fn a_running_agent_follows_rotation_and_links() {
    let scratch = scratch();
    let (dir, log) = (scratch.path(), scratch.path().join("in/app.log"));
    append_to(&log, b"");
    std::os::unix::fs::symlink("app.log", dir.join("in/current.log")).unwrap();
    let agent = Agent::start(dir, &config(TAILDIR)).ready();
    let mut expected = String::new();
    for round in 0..12 {
        let (lines, rotated) = (text(&format!("r{round}"), 0..60), dir.join(format!("in/app.log.{round}")));
        lines.as_bytes().chunks(700).for_each(|part| append_to(&log, part));
        expected += &lines;
        match round % 2 {
            0 => fs::rename(&log, rotated).unwrap(),
            _ => fs::copy(&log, rotated).and_then(|_| fs::write(&log, "")).unwrap(),
        }
        agent.wait_until("the lines have come out", || output_len(dir) >= expected.len() as u64);
    }
    agent.stop();
    assert_eq!(String::from_utf8(read_output(&dir.join("out"))).unwrap(), expected);
}

/// The agent surveys while generations are being renumbered, and often finds several that it has not seen.
#[test]
fn rotations_that_race_with_the_agent_lose_and_repeat_nothing() {
    let scratch = scratch();
    let (dir, log) = (scratch.path(), scratch.path().join("in/app.log"));
    let numbered = |number: usize, end: &str| dir.join(format!("in/app.log.{number}{end}"));
    let (mut expected, mut ends, mut random) = (text("first", 0..1), Vec::new(), fastrand::Rng::with_seed(1));
    append_to(&log, expected.as_bytes());
    let agent = Agent::start(dir, &config(TAILDIR));
    agent.wait_until("the first line has come out", || output_len(dir) > 0);
    for generation in 0..count_from_env("LOGCHUTE_ROTATIONS", 100) {
        for (number, end) in (1..=ends.len()).rev().zip(ends.iter().copied()) {
            fs::rename(numbered(number, end), numbered(number + 1, end)).unwrap();
        }
        match random.bool() {
            true => fs::rename(&log, numbered(1, "")).unwrap(),
            false => fs::copy(&log, numbered(1, "")).and_then(|_| fs::write(&log, "")).unwrap(),
        }
        let lines = text(&format!("g{generation:04}"), 0..[1, 1, 30, 200][random.usize(..4)]);
        append_to(&log, lines.as_bytes());
        expected += &lines;
        ends.push(["", ".gz"][random.usize(..2)]);
        if ends.last() == Some(&".gz") {
            fs::write(numbered(1, ".gz"), pack("gz", fs::read(numbered(1, "")).unwrap())).unwrap();
            fs::remove_file(numbered(1, "")).unwrap();
        }
        // This only paces the rotations: any pace must do.
        std::thread::sleep(Duration::from_millis(random.u64(0..20)));
    }
    agent.wait_until("every generation has come out", || output_len(dir) >= expected.len() as u64);
    agent.stop();
    let output = String::from_utf8(read_output(&dir.join("out"))).unwrap();
    let (mut output, mut expected): (Vec<_>, Vec<_>) = (output.lines().collect(), expected.lines().collect());
    output.sort_unstable();
    expected.sort_unstable();
    let wrong = output.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert_eq!((output.len(), wrong), (expected.len(), None));
}

#[test]
fn more_files_than_descriptors_are_followed() {
    let (scratch, count) = (scratch(), count_from_env("LOGCHUTE_FILES", 1100));
    let dir = scratch.path();
    let agent = Agent::start(dir, &config(TAILDIR));
    agent.limit_open_files(1024);
    let mut expected = Vec::new();
    for round in 0..2 {
        for number in 0..count {
            expected.push(format!("{number} {round}\n"));
            append_to(&dir.join(format!("in/{number}.log")), expected.last().unwrap().as_bytes());
        }
        let len = expected.concat().len() as u64;
        agent.wait_until("every file has been read", || output_len(dir) >= len);
    }
    let log = agent.stop();
    assert!(!log.contains("ERROR"), "{log}");
    let output = String::from_utf8(read_output(&dir.join("out"))).unwrap();
    let mut output: Vec<_> = output.split_inclusive('\n').collect();
    output.sort_unstable();
    expected.sort_unstable();
    assert_eq!(output, expected);
}

#[test]
fn the_quickstart_example_runs() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/quickstart/run");
    let printed = succeed(Command::new(script).env("LOGCHUTE", env!("CARGO_BIN_EXE_logchute")));
    assert!(printed.contains("none lost, none repeated"), "{printed}");
}
