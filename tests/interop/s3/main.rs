//! The `s3` sink and `s3a:` paths against real stores, and the formats against real readers.

mod formats;
mod operating;
mod recovery;
mod store;
#[path = "../../support/mod.rs"]
mod support;

use std::ops::Range;

use logchute::Event;
use logchute::api::{Channel, ComponentError, Environment};

use crate::support::{SteppedSink, lines};

/// `settings` has `;` for a line end.
fn try_sink<'a>(
    kind: &str,
    settings: &str,
    channel: &'a dyn Channel,
) -> Result<SteppedSink<'a>, ComponentError> {
    let pairs = settings
        .split(';')
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.trim(), value.trim()));
    SteppedSink::try_start(kind, &Vec::from_iter(pairs), channel, &Environment::new("k1"))
}

fn sink<'a>(settings: &str, channel: &'a dyn Channel) -> SteppedSink<'a> {
    try_sink("s3", settings, channel).unwrap()
}

/// Numbered lines, which the header `part` deals out to so many partitions.
fn dealt(numbers: Range<u64>, parts: u64) -> Vec<Event> {
    let event =
        |(number, line): (u64, String)| Event::new(line).with_header("part", &(number % parts).to_string());
    numbers.clone().zip(lines(numbers)).map(event).collect()
}
