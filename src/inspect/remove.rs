//! `drop` and `move`: taking chosen events out of the queue, once they are safe elsewhere.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;

use super::walk::{self, Step};
use super::{Error, Filter, Inspector, JsonLines, Numbers};
use crate::api::{Channel, ChannelError, CursorUpdate};
use crate::channel::file::view::{Queue, Span};
use crate::channel::file::{FileChannel, Importer, Options};
use crate::event::{Event, EventRef, HeaderBuf};
use crate::fs::{At, File, Open, Privacy, if_found, parent_dir};

/// Every segment opens with a list of the queue's runs.
const MAX_RUNS: u64 = 50_000;
const SAMPLE_EVENTS: usize = 5;
const SAMPLE_BODY_BYTES: usize = 200;
const MOVE_OWNER: &str = "move";
/// What the flow puts before the headers that say why an event was dead-lettered.
const DEAD_LETTER_PREFIX: &str = "logchute.dead.";

/// The queued events that a filter admits.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Selection {
    /// How many there are.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
    /// Their numbers.
    pub numbers: Numbers,
    /// The events that stay in the queue.
    pub remaining_events: u64,
    /// The first few, with their bodies cut short.
    #[serde(skip)]
    pub sample: Vec<(u64, Event)>,
    #[serde(skip)]
    spans: Vec<Span>,
}

/// What a move does with the headers that say why an event was dead-lettered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterHeaders {
    /// Removes them, so that the event is as it was.
    Remove,
    /// Keeps them.
    Keep,
}

impl Inspector {
    /// The events that a drop or a move would take.
    pub fn select(&self, filter: &Filter) -> Result<Selection, Error> {
        let log = self.log()?;
        log.check_keys()?;
        self.gather(log.queue(), filter, |_, _| Ok(()))
    }

    /// Checks that [`drop_events`](Self::drop_events) may save events in `save`, and selects them.
    pub fn plan_drop(&self, filter: &Filter, save: &Path) -> Result<Selection, Error> {
        self.options_to_drop(save)?;
        self.select(filter)
    }

    fn options_to_drop(&self, save: &Path) -> Result<Options, Error> {
        let (log, fs) = (self.log()?, &*self.options.fs);
        let options = self.options_for(&log)?;
        if options.keys.active().is_some() || log.keys_in_use().next().is_some() {
            let real = |dir: &Path| if_found(fs.canonicalize(dir)).at("resolve", dir);
            let folder = real(parent_dir(save).unwrap_or(save))?;
            for dir in options.dirs() {
                if folder.as_ref().zip(real(dir)?).is_some_and(|(folder, dir)| folder.starts_with(dir)) {
                    return Err(Error::SavedInClear(save.to_owned()));
                }
            }
        }
        Ok(options)
    }

    /// Saves the events in a new JSON Lines file, then removes them in one transaction.
    /// If there are none, no file is made.
    pub fn drop_events(&self, filter: &Filter, save: &Path) -> Result<Selection, Error> {
        let (fs, channel) = (&*self.options.fs, FileChannel::open_with(self.options_to_drop(save)?)?);
        let file = fs.open(save, Open::CreateNew(Privacy::Owner)).at("create", save)?;
        let mut out = JsonLines(BufWriter::with_capacity(256 << 10, Appender { file: &*file, offset: 0 }));
        let saved =
            self.gather(channel.queue(), filter, |seq, event| Ok(out.event(seq, event).at("write", save)?));
        let saved = saved.and_then(|selection| {
            out.0.flush().and_then(|()| file.sync()).at("write", save)?;
            Ok(selection)
        });
        if !saved.as_ref().is_ok_and(|selection| selection.events > 0) {
            fs.remove_file(save).at("remove", save)?;
        }
        let (mut selection, dir) = (saved?, parent_dir(save).unwrap_or(save));
        fs.sync_dir(dir).at("sync", dir)?;
        match remove(&channel, std::mem::take(&mut selection.spans)) {
            // The events are still queued, so importing the file would repeat them.
            Err(Error::Channel(ChannelError::Full(_))) => {
                fs.remove_file(save).at("remove", save)?;
                return Err(Error::NoRoomToScatter);
            }
            other => other?,
        }
        close(&channel)?;
        Ok(selection)
    }

    /// Checks that [`move_events`](Self::move_events) could put events in `destination`, and selects them.
    pub fn plan_move(&self, filter: &Filter, destination: &Self) -> Result<Selection, Error> {
        self.check_destination(destination)?;
        self.select(filter)
    }

    /// Moves the events to the end of another channel. If it is cut off and run again, each arrives once.
    pub fn move_events(
        &self,
        filter: &Filter,
        destination: &Self,
        headers: DeadLetterHeaders,
    ) -> Result<Selection, Error> {
        let (id, [from, to]) = self.check_destination(destination)?;
        let (key, from, to) =
            (format!("{id:016x}"), FileChannel::open_with(from)?, FileChannel::open_with(to)?);
        let select = |filter: &Filter| self.gather(from.queue(), filter, |_, _| Ok(()));
        // The destination notes each batch as it takes it in, so the last may be in both channels.
        if let Some(arrived) = to.cursors(MOVE_OWNER)?.iter().find(|cursor| cursor.key == key) {
            let numbers = Some(arrived.value.json().ok_or_else(|| Error::Cursor(key.clone()))?);
            remove(&from, select(&Filter { numbers, ..Filter::default() })?.spans)?;
        }
        let selection = select(filter)?;

        let (mut importer, mut spans) = (Importer::new(&to, MOVE_OWNER), Vec::new());
        let commit = |importer: &mut Importer<'_>, spans: Vec<Span>| {
            importer.commit(&[CursorUpdate::json(&key, &walk::numbers(&spans))])?;
            remove(&from, spans)
        };
        let mut kept = HeaderBuf::new();
        self.walk(from.queue(), filter, |step| {
            let Step::Event(place, event) = step else { return Ok(()) };
            let event = if headers == DeadLetterHeaders::Keep {
                event
            } else {
                let own = event.headers.iter().filter(|(key, _)| !key.starts_with(DEAD_LETTER_PREFIX));
                kept.assign_pairs(&Vec::from_iter(own));
                EventRef { headers: kept.view(), ..event }
            };
            extend(&mut spans, place);
            if importer.push(event) { commit(&mut importer, std::mem::take(&mut spans)) } else { Ok(()) }
        })?;
        commit(&mut importer, spans)?;
        to.commit_cursors(MOVE_OWNER, &[CursorUpdate::delete(&key)])?;
        to.close()?;
        close(&from)?;
        Ok(selection)
    }

    /// Returns this channel's id, and the options to open both with.
    fn check_destination(&self, destination: &Self) -> Result<(u64, [Options; 2]), Error> {
        let (log, other) = (self.log()?, destination.log_to_fill()?);
        let id = log.state().channel_id;
        if other.as_ref().is_some_and(|other| other.state().channel_id == id) {
            return Err(Error::SameChannel);
        }
        Ok((
            id,
            [self.options_for(&log)?, destination.options_to_fill(other.as_ref(), log.keys_in_use().next())?],
        ))
    }

    fn gather(
        &self,
        queue: Queue,
        filter: &Filter,
        mut visit: impl FnMut(u64, EventRef<'_>) -> Result<(), Error>,
    ) -> Result<Selection, Error> {
        let (mut selection, live, runs) =
            (Selection::default(), walk::numbers(&queue.spans), queue.spans.len());
        self.walk(queue, filter, |step| {
            let Step::Event(place, event) = step else { return Ok(()) };
            selection.events += 1;
            selection.bytes += event.size() as u64;
            sample(&mut selection.sample, place.start.seq, event);
            visit(place.start.seq, event)?;
            extend(&mut selection.spans, place);
            let is_scattered = selection.spans.len() as u64 > MAX_RUNS;
            if is_scattered { Err(Error::TooScattered(MAX_RUNS)) } else { Ok(()) }
        })?;
        // Only a run from the middle of another adds one.
        let splits = |span: &&Span| {
            span.start.seq.checked_sub(1).is_some_and(|seq| live.contains(seq)) && live.contains(span.end.seq)
        };
        let added = selection.spans.iter().filter(splits).count();
        if added > 0 && (runs + added) as u64 > MAX_RUNS {
            return Err(Error::TooScattered(MAX_RUNS));
        }
        let (numbers, remaining_events) = (walk::numbers(&selection.spans), live.len() - selection.events);
        Ok(Selection { numbers, remaining_events, ..selection })
    }
}

pub(super) fn sample(sample: &mut Vec<(u64, Event)>, seq: u64, event: EventRef<'_>) {
    if sample.len() < SAMPLE_EVENTS {
        let body = &event.body[..event.body.len().min(SAMPLE_BODY_BYTES)];
        sample.push((seq, EventRef { body, ..event }.to_event()));
    }
}

fn extend(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        Some(last) if last.end == span.start => last.end = span.end,
        _ => spans.push(span),
    }
}

fn remove(channel: &FileChannel, spans: Vec<Span>) -> Result<(), Error> {
    channel.remove(spans)?.then_some(()).ok_or(Error::Changed)
}

/// Closes the channel, having given back the space of emptied segments.
fn close(channel: &FileChannel) -> Result<(), Error> {
    channel.maintain()?;
    Ok(channel.close()?)
}

struct Appender<'a> {
    file: &'a dyn File,
    offset: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.offset).inspect(|count| self.offset += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
