//! An agent with monitoring on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use crate::support::{Agent, free_port};

pub struct Monitored {
    pub agent: Agent,
    port: u16,
}

impl Monitored {
    pub fn start(dir: &Path, config: &str) -> Self {
        let port = free_port();
        let agent = Agent::start_with(dir, config, |command| {
            command.args(["-Dflume.monitoring.type=http", "-Dflume.monitoring.host=127.0.0.1"]);
            command.arg(format!("-Dflume.monitoring.port={port}"));
        });
        Self { agent: agent.ready(), port }
    }

    fn get(&self, path: &str) -> String {
        // Tests ask in a loop, which would otherwise take a core from the broker.
        std::thread::sleep(std::time::Duration::from_millis(200));
        let (mut stream, mut response) =
            (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn is_healthy(&self) -> bool {
        self.get("/health").starts_with("HTTP/1.1 200")
    }

    /// The sum of the Prometheus samples whose name or labels hold the text, if there are any.
    pub fn metric(&self, text: &str) -> Option<u64> {
        let metrics = self.get("/metrics/prometheus");
        let samples = metrics.lines().filter(|line| line.starts_with("logchute_") && line.contains(text));
        samples
            .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap() as u64)
            .reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, text: &str, value: u64) {
        self.agent.wait_until(&format!("{text} is {value}"), || self.metric(text) == Some(value));
    }

    #[track_caller]
    pub fn wait_until_unhealthy(&self, cause: &str) {
        self.agent.wait_until("/health fails", || !self.is_healthy());
        self.agent.wait_for_log(cause);
    }
}
