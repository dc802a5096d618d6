//! The Kafka source, sink and channel against a real broker, checked with Java's client.

mod broker;
mod channel;
#[path = "../../channels/conformance.rs"]
mod conformance;
#[cfg(feature = "hdfs")]
mod examples;
mod kills;
mod peer;
mod security;
mod sink;
mod source;
#[path = "../../support/mod.rs"]
mod support;

use std::fs::OpenOptions;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use logchute::config::Context;

/// Lines of the form `key = value`.
fn context(settings: &str) -> Context {
    Context::from_pairs(settings.lines().filter_map(|line| line.trim().split_once(" = ")))
}

/// A source that follows `in.log`.
fn tail_source() -> String {
    let settings =
        "type = taildir\nfilegroups = f\nfilegroups.f = in.log\npositionFile = at.json\nbatchSize = 250";
    peer::component("sources.r1", settings)
}

fn append(dir: &Path, numbers: Range<u64>) {
    let mut file = OpenOptions::new().create(true).append(true).open(dir.join("in.log")).unwrap();
    file.write_all(String::from_iter(numbers.map(|number| format!("{number}\n"))).as_bytes()).unwrap();
}
