//! The real agent follows logs that the real logrotate rotates, in each way that logrotate offers.
//! `LOGCHUTE_ROTATIONS` scales it up.

#[path = "../../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::support::{Agent, append_to, command, count_from_env, read_output, succeed, wait_until};

const METHODS: [&str; 3] = ["create", "nocreate", "copytruncate"];
const PLACES: [&str; 3] = ["", "olddir old", "dateext\ndateformat -%Y%m%d-%s"];
const PACKINGS: [&str; 6] = [
    "nocompress",
    "compress",
    "compress\ndelaycompress",
    "compress\ncompresscmd /usr/bin/zstd\ncompressext .zst",
    "compress\ncompresscmd /usr/bin/xz\ncompressoptions -0\ncompressext .xz",
    "compress\ndelaycompress\ncompresscmd /bin/bzip2\ncompressext .bz2",
];

/// Without a sink, the channel is soon full.
fn config(pattern: &str, has_sink: bool) -> String {
    let sink = "a1.sinks = k1\na1.sinks.k1.type = file_roll\na1.sinks.k1.channel = c1
        a1.sinks.k1.sink.directory = out\na1.sinks.k1.sink.rollInterval = 0";
    format!(
        "a1.sources = r1\na1.channels = c1\na1.sources.r1.type = taildir\na1.sources.r1.channels = c1
        a1.sources.r1.filegroups = g\na1.sources.r1.filegroups.g = in/{pattern}
        a1.channels.c1.type = file\na1.channels.c1.checkpointDir = checkpoint\na1.channels.c1.dataDirs = data
        a1.channels.c1.capacity = {}\na1.channels.c1.transactionCapacity = 100\na1.channels.c1.keep-alive = 0
        a1.channels.c1.minimumRequiredSpace = 0\n{}",
        if has_sink { 100_000 } else { 100 },
        if has_sink { sink } else { "" }
    )
}

/// One log for each combination of logrotate's options.
struct Logs {
    scratch: tempfile::TempDir,
    count: usize,
    written: Vec<String>,
    random: fastrand::Rng,
}

impl Logs {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path();
        fs::create_dir_all(dir.join("in/old")).unwrap();
        let options = METHODS.iter().flat_map(|method| {
            PLACES
                .iter()
                .flat_map(move |place| PACKINGS.map(|packing| format!("{method}\n{place}\n{packing}")))
        });
        let stanza =
            |(number, options)| format!("{}/in/n{number}.log {{\nrotate 999\n{options}\n}}\n", dir.display());
        let stanzas: Vec<String> = options.enumerate().map(stanza).collect();
        fs::write(dir.join("rotate.conf"), stanzas.concat()).unwrap();
        Self { scratch, count: stanzas.len(), written: Vec::new(), random: fastrand::Rng::with_seed(1) }
    }

    fn dir(&self) -> &Path {
        self.scratch.path()
    }

    fn write(&mut self) {
        for log in 0..self.count {
            let (first, count) =
                (self.written.len(), if self.random.bool() { 1 } else { self.random.usize(2..200) });
            self.written.extend((first..first + count).map(|number| format!("n{log} line {number:030}\n")));
            append_to(&self.dir().join(format!("in/n{log}.log")), self.written[first..].concat());
        }
    }

    fn rotate(&self) {
        // `dateext` refuses a name that is taken, and its finest unit is the second.
        // logrotate reads the coarse clock, which is up to a tick behind.
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        let start = Duration::from_secs(now().as_secs() + 1) + Duration::from_millis(50);
        wait_until("the next second has begun", || now() > start);
        succeed(command("logrotate -f -s state rotate.conf").current_dir(self.dir()));
    }

    fn wait_for_all(&self, agent: &Agent) {
        let len = self.written.iter().map(String::len).sum();
        agent.wait_until("every line has come out", || read_output(&self.dir().join("out")).len() >= len);
    }

    /// Each line has come once, and each log's lines in order.
    fn check(&self) {
        let by_log = |lines: &mut dyn Iterator<Item = &str>| {
            let mut logs = BTreeMap::<String, Vec<String>>::new();
            lines.for_each(|line| {
                logs.entry(line.split(' ').next().unwrap().into()).or_default().push(line.into())
            });
            logs
        };
        let output = String::from_utf8(read_output(&self.dir().join("out"))).unwrap();
        let found = by_log(&mut output.split_inclusive('\n'));
        for (log, expected) in by_log(&mut self.written.iter().map(String::as_str)) {
            let lines = found.get(&log).map_or(&[][..], Vec::as_slice);
            let wrong = lines.iter().zip(&expected).find(|(found, expected)| found != expected);
            assert_eq!((lines.len(), wrong), (expected.len(), None), "{log}");
        }
    }
}

/// `meanwhile` gives the agent that runs during the rotations, if any.
fn loses_and_repeats_nothing(pattern: &str, meanwhile: impl Fn(&Path) -> Option<Agent>) {
    let mut logs = Logs::new();
    logs.write();
    let agent = Agent::start(logs.dir(), &config(pattern, true)).ready();
    logs.wait_for_all(&agent);
    agent.stop();

    let agent = meanwhile(logs.dir());
    for _ in 0..count_from_env("LOGCHUTE_ROTATIONS", 3) {
        logs.write();
        logs.rotate();
    }
    let mut log = agent.map_or_else(String::new, Agent::stop);

    // The second start would show what is read again.
    for _ in 0..2 {
        logs.write();
        let agent = Agent::start(logs.dir(), &config(pattern, true)).ready();
        logs.wait_for_all(&agent);
        log += &agent.stop();
    }
    logs.check();
    assert!(!log.contains("ERROR"), "{log}");
}

const PATTERNS: [&str; 2] = [".*[.]log", ".*[.]log.*"];

#[test]
fn while_the_agent_is_stopped() {
    PATTERNS.iter().for_each(|pattern| loses_and_repeats_nothing(pattern, |_| None));
}

#[test]
fn while_the_agent_runs() {
    for pattern in PATTERNS {
        loses_and_repeats_nothing(pattern, |dir| Some(Agent::start(dir, &config(pattern, true)).ready()));
    }
}

#[test]
fn while_the_channel_is_full() {
    for pattern in PATTERNS {
        loses_and_repeats_nothing(pattern, |dir| Some(Agent::start(dir, &config(pattern, false)).ready()));
    }
}
