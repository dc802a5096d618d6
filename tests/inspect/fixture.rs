//! Channels that Flume wrote; see `fixtures/README.md`.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use logchute::Event;
use logchute::fs::sim::SimDisk;
use serde_json::Value;

pub const READABLE: [&str; 9] = [
    "binary",
    "clean-stop",
    "interleaved",
    "interleaved-again",
    "kill9-inflight",
    "kill9-uncommitted",
    "multi-dir",
    "no-checkpoint",
    "rollbacks",
];

pub struct Fixture {
    name: &'static str,
    /// Paths relative to the channel's folder, with their contents.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub expected: Vec<Event>,
}

impl Fixture {
    pub fn load(name: &'static str) -> Self {
        let path = format!("{}/tests/inspect/fixtures/{name}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()));
        let mut fixture = Self { name, files: Vec::new(), expected: Vec::new() };
        for entry in archive.entries().unwrap() {
            let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
            let path: PathBuf = entry.path().unwrap().iter().skip(1).collect();
            entry.read_to_end(&mut bytes).unwrap();
            if path.ends_with("expected.jsonl") {
                fixture.expected = parse_events(&bytes);
            } else if entry.header().entry_type().is_file() {
                fixture.files.push((path, bytes));
            }
        }
        fixture
    }

    /// Drops most of the megabyte of filler after each log, for tests that read it many times.
    pub fn trimmed(mut self) -> Self {
        for (_, bytes) in self.files.iter_mut().filter(|(_, bytes)| bytes.len() == 1 << 20) {
            let used = bytes.chunks(64).take_while(|chunk| *chunk != [0x80; 64]).count();
            bytes.truncate((used + 1) * 64);
        }
        self
    }

    pub fn data_dirs(&self, root: impl AsRef<Path>) -> Vec<PathBuf> {
        let names: &[&str] = if self.name == "multi-dir" { &["data/d1", "data/d2"] } else { &["data"] };
        names.iter().map(|name| root.as_ref().join(name)).collect()
    }

    pub fn unpack(&self, root: &Path) {
        for (path, bytes) in &self.files {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), bytes).unwrap();
        }
    }

    /// A new simulated disk with the channel in `/q`.
    pub fn disk(&self) -> SimDisk {
        let disk = SimDisk::new(1);
        self.write_to(&disk);
        disk
    }

    pub fn write_to(&self, disk: &SimDisk) {
        self.files.iter().for_each(|(path, bytes)| disk.write(Path::new("/q").join(path), bytes).unwrap());
    }

    /// Asserts that `events` are what Flume delivered, in its order unless that was hash order.
    #[track_caller]
    pub fn assert_delivered(&self, events: &[Event]) {
        let (mut events, mut expected) = (events.to_vec(), self.expected.clone());
        if self.name == "kill9-inflight" {
            events.sort_by(|one, other| one.body.cmp(&other.body));
            expected.sort_by(|one, other| one.body.cmp(&other.body));
        }
        assert!(events == expected, "{}: {} events for {}", self.name, events.len(), expected.len());
    }
}

pub fn parse_lines(lines: &[u8]) -> Vec<Value> {
    str::from_utf8(lines).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn parse_events(lines: &[u8]) -> Vec<Event> {
    let event = |line: &Value| Event {
        headers: line["headers"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, text)| (key, text.as_str().unwrap()))
            .collect(),
        body: match line["body"].as_str() {
            Some(text) => text.into(),
            None => BASE64_STANDARD.decode(line["body_base64"].as_str().unwrap()).unwrap(),
        },
    };
    parse_lines(lines).iter().map(event).collect()
}
