//! Numbered events for a real agent, by way of a spooling directory.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::Path;

use tempfile::{TempDir, tempdir};

use crate::rig::lines;

pub struct Feed(TempDir);

impl Feed {
    pub fn new() -> Self {
        let dir = tempdir().unwrap();
        fs::create_dir(dir.path().join("spool")).unwrap();
        Self(dir)
    }

    /// The agent's working directory.
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    /// An agent with this source, and with lines of `key = value` for its channel and its sink.
    pub fn config(&self, channel: &str, sink: &str) -> String {
        let under =
            |prefix, keys: &str| keys.lines().map(|line| format!("a1.{prefix}.{}\n", line.trim())).collect();
        let parts: [String; 4] = [
            "a1.sources = r1\na1.channels = c1\na1.sinks = k1\n".into(),
            under("sources.r1", "type = spooldir\nspoolDir = spool\nchannels = c1\npollDelay = 50"),
            under("channels.c1", channel),
            under("sinks.k1", &format!("channel = c1\n{sink}")),
        ];
        parts.concat()
    }

    pub fn send(&self, numbers: Range<u64>) {
        let (draft, name) = (self.dir().join("draft"), format!("spool/{:06}.log", numbers.start));
        fs::write(&draft, lines(numbers).join("\n") + "\n").unwrap();
        fs::rename(draft, self.dir().join(name)).unwrap();
    }
}

/// Checks that `found` is exactly the first `count` events, in any order.
#[track_caller]
pub fn assert_each_once<'a>(what: &str, found: impl IntoIterator<Item = &'a str>, count: u64) {
    let found: Vec<_> = found.into_iter().collect();
    let distinct: BTreeSet<_> = found.iter().copied().collect();
    let missing = lines(0..count).iter().filter(|line| !distinct.contains(line.as_str())).count();
    let duplicates = found.len() - distinct.len();
    println!("{what}: {count} events sent, {missing} missing, {duplicates} duplicates");
    assert_eq!((missing, duplicates, distinct.len() as u64), (0, 0, count));
}
