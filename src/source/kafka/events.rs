//! A record as the source's events: one, unless it is larger than any event may be.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::message::{BorrowedMessage, Headers, Message};

use super::Settings;
use crate::api::{Counter, Environment};
use crate::event::{Event, EventRef, MAX_BODY_BYTES, MAX_HEADER_BYTES};
use crate::kafka::{Decoder, bytes_to_text};

/// Numbers the pieces of a value that is too large for one body, such as `1/2`.
const PIECE_HEADER: &str = "logchute.piece";
/// Counts the headers that were too large to keep.
const OMITTED_HEADER: &str = "logchute.omitted-headers";
/// Leaves room for those two.
const HEADER_BYTES: usize = MAX_HEADER_BYTES - 100;

pub(super) struct Converter {
    name: String,
    decoder: Decoder,
    omitted_bytes: Counter,
    event: Event,
}

impl Converter {
    pub fn new(settings: &Settings, env: &Environment) -> Self {
        Self {
            name: env.name.clone(),
            decoder: Decoder::new(settings.flume_format, &env.counters),
            omitted_bytes: env.counters.lost_bytes("header_too_large"),
            event: Event::default(),
        }
    }

    /// Gives `emit` each event of the record, and whether it is the last.
    pub fn convert(
        &mut self,
        settings: &Settings,
        record: &BorrowedMessage<'_>,
        mut emit: impl FnMut(EventRef<'_>, bool),
    ) {
        self.decoder.decode(record, &mut self.event);
        add_headers(settings, record, &mut self.event);
        if let (count @ 1.., bytes) = omit_largest_headers(&mut self.event) {
            self.omitted_bytes.add(bytes as u64);
            log::error!(
                "source {}: offset {} of {}-{} flows on without {count} of its headers, of {bytes} bytes, since an \
                 event's headers are limited to {MAX_HEADER_BYTES} bytes",
                self.name,
                record.offset(),
                record.topic(),
                record.partition()
            );
        }
        if self.event.body.len() <= MAX_BODY_BYTES {
            return emit(self.event.view(), true);
        }
        let body = std::mem::take(&mut self.event.body);
        let count = body.len().div_ceil(MAX_BODY_BYTES);
        for (number, body) in (1..).zip(body.chunks(MAX_BODY_BYTES)) {
            self.event.headers.set(PIECE_HEADER, &format!("{number}/{count}"));
            emit(EventRef { headers: self.event.headers.view(), body }, number == count);
        }
    }
}

/// Makes the headers fit an event, and returns the number and size of those that it removed.
fn omit_largest_headers(event: &mut Event) -> (usize, usize) {
    let headers = event.headers.view();
    let Some(excess @ 1..) = headers.encoded().len().checked_sub(HEADER_BYTES) else { return (0, 0) };
    let mut kept = Vec::from_iter(headers.iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
    kept.sort_by_key(|(key, value)| key.len() + value.len());
    let (mut count, mut bytes) = (0, 0);
    while bytes < excess
        && let Some((key, value)) = kept.pop()
    {
        (count, bytes) = (count + 1, bytes + key.len() + value.len());
    }
    kept.push((OMITTED_HEADER.into(), count.to_string()));
    event.headers.assign_pairs(&kept);
    (count, bytes)
}

/// Headers that came inside a Flume event are kept.
fn add_headers(settings: &Settings, record: &BorrowedMessage<'_>, event: &mut Event) {
    let copied = record.headers().filter(|_| !settings.headers.0.is_empty());
    for (all, index) in copied.into_iter().flat_map(|all| (0..all.count()).map(move |index| (all, index))) {
        // The crate panics on a name that is not UTF-8, which can be none of those asked for.
        let Ok(Some(header)) = catch_unwind(AssertUnwindSafe(|| all.try_get(index))) else { continue };
        for (ours, _) in settings.headers.0.iter().filter(|(_, theirs)| *theirs == header.key) {
            event.headers.set(ours, &bytes_to_text(header.value.unwrap_or_default()));
        }
    }
    let mut add = |key: &str, value: &str| {
        if event.headers.get(key).is_none() {
            event.headers.set(key, value);
        }
    };
    if let Some(millis) = record.timestamp().to_millis() {
        add("timestamp", &millis.to_string());
    }
    if settings.set_topic_header {
        add(&settings.topic_header, record.topic());
    }
    add("partition", &record.partition().to_string());
    add("offset", &record.offset().to_string());
}
