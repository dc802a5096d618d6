//! An agent with monitoring switched on.

use std::io::{Read, Write};
use std::net::TcpStream;

use tempfile::TempDir;

use crate::support::{Agent, PATIENCE, free_port};

/// 100 events, of which the 10 that end in 7 are filtered; one channel drains, and the other has no sink.
pub const FLOW: &str = "
    a1.sources = r1
    a1.channels = c1 held
    a1.sinks = k1
    a1.sources.r1.type = seq
    a1.sources.r1.totalEvents = 100
    a1.sources.r1.channels = c1 held
    a1.sources.r1.interceptors = i1
    a1.sources.r1.interceptors.i1.type = regex_filter
    a1.sources.r1.interceptors.i1.regex = 7$
    a1.sources.r1.interceptors.i1.excludeEvents = true
    a1.channels.c1.type = memory
    a1.channels.held.type = file
    a1.channels.held.capacity = 360
    a1.channels.held.transactionCapacity = 100
    a1.channels.held.checkpointDir = checkpoint
    a1.channels.held.dataDirs = data
    a1.sinks.k1.type = null
    a1.sinks.k1.channel = c1
";

/// A name that means something in HTML, JSON and Prometheus labels.
pub const ODD_NAME: &str = r"<b>r\2</b>";

/// [`FLOW`], with a source named [`ODD_NAME`] that prints a private event and then fails for good.
pub fn failing_flow() -> String {
    let name = ODD_NAME.replace('\\', r"\\");
    format!(
        "{FLOW}
        a1.sources = r1 {name}
        a1.sources.{name}.type = exec
        a1.sources.{name}.channels = c1
        a1.sources.{name}.shell = ./<i>sh -c
        a1.sources.{name}.command = echo hunter2; echo hunter2 >&2; exit 3"
    )
}

pub struct Watched {
    pub agent: Agent,
    pub port: u16,
    pub dir: TempDir,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub fn monitoring_options(port: u16) -> [String; 3] {
    ["type=http", "host=127.0.0.1", &format!("port={port}")]
        .map(|option| format!("-Dflume.monitoring.{option}"))
}

impl Watched {
    /// Starts an agent, and waits until [`FLOW`]'s events have gone through.
    pub fn start(config: &str) -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        std::os::unix::fs::symlink("/bin/sh", dir.path().join("<i>sh")).unwrap();
        let agent =
            Agent::start_with(dir.path(), config, |command| _ = command.args(monitoring_options(port)));
        let watched = Self { agent: agent.ready(), port, dir };
        watched.agent.wait_until("the events have gone through", || {
            let metrics = watched.metrics();
            let count = |component, name| metrics[component][name].as_str().unwrap().parse::<u64>().unwrap();
            count("SINK.k1", "EventDrainSuccessCount") >= 90 && count("SOURCE.r1", "EventAcceptedCount") >= 90
        });
        watched
    }

    pub fn request(&self, method: &str, path: &str) -> Reply {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply {
            status: head["HTTP/1.1 ".len()..][..3].parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path)
    }

    pub fn metrics(&self) -> serde_json::Value {
        serde_json::from_str(&self.get("/metrics").body).unwrap()
    }
}
