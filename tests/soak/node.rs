//! One of the two agents, across its restarts.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::Agent;

/// Segments are small, so that disk use levels off within a short run.
const COMMON: &str = "
a1.sources = r1
a1.channels = c1
a1.sinks = k1
a1.sources.r1.channels = c1
a1.sinks.k1.channel = c1
a1.sinks.k1.maxBackoffSleep = 1000
a1.channels.c1.type = file
a1.channels.c1.checkpointDir = state/checkpoint
a1.channels.c1.dataDirs = state/data
a1.channels.c1.maxFileSize = 524288
";

/// Words that the log has only if something went wrong that no fault here explains.
const ALARMS: [&str; 3] = ["panicked", "is a bug", "damage"];

pub struct Node {
    pub name: &'static str,
    dir: PathBuf,
    flow: String,
    /// Whether its channel is so small that an outage fills it.
    is_small: bool,
    agent: Option<Agent>,
}

impl Node {
    pub fn edge(dir: &Path, port: u16) -> Self {
        let flow = format!(
            "a1.sources.r1.type = taildir
             a1.sources.r1.filegroups = all
             a1.sources.r1.filegroups.all = {}/logs/.*[.]log[.0-9]*
             a1.sources.r1.idleTimeout = 5000
             a1.sources.r1.positionFile = state/positions.json
             a1.sinks.k1.type = avro
             a1.sinks.k1.hostname = 127.0.0.1
             a1.sinks.k1.port = {port}
             a1.sinks.k1.request-timeout = 2000",
            dir.display()
        );
        Self::start("edge", dir, flow)
    }

    pub fn collector(dir: &Path, port: u16) -> Self {
        let flow = format!(
            "a1.sources.r1.type = avro
             a1.sources.r1.bind = 127.0.0.1
             a1.sources.r1.port = {port}
             a1.sinks.k1.type = file_roll
             a1.sinks.k1.sink.directory = ../out
             a1.sinks.k1.sink.rollInterval = 2"
        );
        Self::start("collector", dir, flow)
    }

    fn start(name: &'static str, parent: &Path, flow: String) -> Self {
        let mut node = Self { name, dir: parent.join(name), flow, is_small: false, agent: None };
        fs::create_dir(&node.dir).unwrap();
        node.agent = Some(Agent::start(&node.dir, &node.configuration()).ready());
        node
    }

    fn configuration(&self) -> String {
        let capacity = if self.is_small { 2000 } else { 1_000_000 };
        format!("{COMMON}{}\na1.channels.c1.capacity = {capacity}\n", self.flow)
    }

    fn agent(&self) -> &Agent {
        self.agent.as_ref().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.agent().pid()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.join("state")
    }

    pub fn end(&mut self, signal: Signal) {
        let mut agent = self.agent.take().unwrap();
        agent.signal(signal);
        let (status, log) = (agent.exit_status(), agent.log());
        let is_expected = if signal == Signal::KILL { status.code().is_none() } else { status.success() };
        let is_calm = !ALARMS.iter().any(|alarm| log.contains(alarm));
        assert!(is_expected && is_calm, "the {} ended with {status}; its log:\n{log}", self.name);
    }

    pub fn restart(&mut self, signal: Signal, pause: Duration) {
        self.end(signal);
        sleep(pause);
        self.agent = Some(Agent::start(&self.dir, &self.configuration()).ready());
    }

    pub fn freeze(&self, pause: Duration) {
        self.agent().signal(Signal::STOP);
        sleep(pause);
        self.agent().signal(Signal::CONT);
    }

    pub fn hang_up(&mut self) {
        self.expect_log("reloaded flume.conf", || self.agent().signal(Signal::HUP));
    }

    pub fn resize(&mut self) {
        self.is_small = !self.is_small;
        self.expect_log("reloaded flume.conf", || self.save(""));
    }

    pub fn spoil_and_mend(&mut self) {
        self.expect_log("the old flow keeps running", || self.save("a1.sinks.k1.channel = c9"));
        self.expect_log("reloaded flume.conf", || self.save(""));
    }

    fn save(&self, extra_line: &str) {
        self.agent().rewrite_config(&(self.configuration() + extra_line));
    }

    fn expect_log(&self, text: &str, cause: impl FnOnce()) {
        let count = || self.agent().log().matches(text).count();
        let before = count();
        cause();
        self.agent().wait_until(&format!("the {} logs {text:?}", self.name), || count() > before);
    }
}
