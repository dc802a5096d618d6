//! The Kafka source, sink and channel against real brokers, checked with Java's client.

mod broker;
mod channel;
mod cluster;
#[path = "../../channels/conformance.rs"]
mod conformance;
mod drain;
mod exact;
#[cfg(feature = "hdfs")]
mod examples;
mod health;
mod kills;
mod records;
mod security;
mod settings;
mod sink;
mod source;
#[path = "../../support/mod.rs"]
mod support;
mod topics;

use std::ops::Range;
use std::path::Path;

use crate::support::{append_to, component};

/// Declares a test for the source and one for the channel, of each `fn(Reader, topic: &str)`.
macro_rules! for_both_readers {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn source() {
                super::$test($crate::broker::Reader::Source, concat!(stringify!($test), "-source"));
            }

            #[test]
            fn channel() {
                super::$test($crate::broker::Reader::Channel, concat!(stringify!($test), "-channel"));
            }
        }
    )+};
}
use for_both_readers;

/// Lines of the form `key = value`, taken as they are: Kafka's values hold `;` and `\`.
fn pairs(settings: &str) -> Vec<(&str, &str)> {
    let pairs = settings.lines().filter_map(|line| line.trim().split_once(" = "));
    // The agent reads `type`, and the component does not.
    pairs.filter(|(key, _)| *key != "type").collect()
}

/// A source that follows `in.log`.
fn tail_source() -> String {
    let settings =
        "type = taildir\nfilegroups = f\nfilegroups.f = in.log\npositionFile = at.json\nbatchSize = 250";
    component("sources.r1", settings)
}

fn append(dir: &Path, numbers: Range<u64>) {
    append_to(&dir.join("in.log"), String::from_iter(numbers.map(|number| format!("{number}\n"))));
}
