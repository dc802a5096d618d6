//! `import`: JSON Lines into a channel.

use std::io::Read;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::jsonl::EventReader;
use super::tally::Progress;
use super::{Error, Inspector, Tally};
use crate::api::CursorUpdate;
use crate::channel::file::{FileChannel, Importer};

const OWNER: &str = "import";

/// What to import.
pub enum Input<'a> {
    /// The contents of a file. Every line is checked before any is imported, and an import that was
    /// cut off goes on where it stopped.
    File {
        /// The contents.
        bytes: &'a [u8],
        /// Whether to import it even though the last import did.
        again: bool,
    },
    /// Lines that can be read only once. Those before a bad one are imported.
    Stream(&'a mut dyn Read),
}

/// What `import` did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The events that it put.
    pub events: u64,
    /// The events that an earlier, unfinished import of the file had put.
    pub skipped_events: u64,
    /// The events in the queue afterwards.
    pub queued_events: u64,
}

/// How far the import of a file has got. Its key is the file's digest.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Place {
    events: u64,
    finished: bool,
}

impl Inspector {
    /// Puts the events at the end of the queue, whatever its capacity.
    pub fn import(&self, input: Input<'_>) -> Result<Imported, Error> {
        self.import_tallied(input, &Tally::default())
    }

    /// Like [`import`](Self::import), keeping `tally` up to date for another thread.
    pub fn import_tallied(&self, input: Input<'_>, tally: &Tally) -> Result<Imported, Error> {
        let options = || self.options_to_fill(self.log_to_fill()?.as_ref(), None);
        options()?;
        let (outcome, channel) = match input {
            Input::File { bytes, again } => {
                tally.set(Progress::Import { events: 0, is_resumable: true });
                let (key, channel) = (self.check_file(bytes)?, FileChannel::open_with(options()?)?);
                (self.import_file(&channel, bytes, &key, again, tally), channel)
            }
            Input::Stream(stream) => {
                let channel = FileChannel::open_with(options()?)?;
                (self.import_stream(&channel, stream, tally), channel)
            }
        };
        let queued_events = channel.len();
        match (outcome.and_then(|imported| Ok(channel.close().map(|()| imported)?)), tally.get()) {
            (Ok(imported), _) => Ok(Imported { queued_events, ..imported }),
            (
                Err(cause @ (Error::Channel(_) | Error::DiskFull(_) | Error::Input(_))),
                Progress::Import { events, is_resumable },
            ) => Err(Error::Stopped { cause: Box::new(cause), imported: events, is_resumable }),
            (Err(other), _) => Err(other),
        }
    }

    /// Checks every line, and returns the file's digest.
    fn check_file(&self, bytes: &[u8]) -> Result<String, Error> {
        let (mut reader, meter) = (EventReader::new(bytes), self.meter(bytes.len() as u64));
        while let Some((_, line_bytes)) = reader.next()? {
            meter.add(line_bytes);
        }
        Ok(Md5::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn import_file(
        &self,
        channel: &FileChannel,
        bytes: &[u8],
        key: &str,
        again: bool,
        tally: &Tally,
    ) -> Result<Imported, Error> {
        let (mut skipped_events, mut last_updates) = (0, Vec::new());
        for earlier in channel.cursors(OWNER)? {
            let place: Place = earlier.value.json().ok_or_else(|| Error::Cursor(earlier.key.clone()))?;
            match (earlier.key == key, place.finished) {
                (true, true) if !again => return Err(Error::AlreadyImported),
                (true, false) => skipped_events = place.events,
                (false, true) => last_updates.push(CursorUpdate::delete(earlier.key)),
                _ => {}
            }
        }
        let progress = |events| Progress::Import { events, is_resumable: true };
        tally.set(progress(skipped_events));
        let (mut reader, meter) = (EventReader::new(bytes), self.meter(bytes.len() as u64));
        let (mut importer, mut place) = (Importer::new(channel, OWNER), Place::default());
        while let Some((event, line_bytes)) = reader.next()? {
            meter.add(line_bytes);
            place.events += 1;
            if place.events > skipped_events && importer.push(event.view()) {
                tally.commit(&mut importer, &[CursorUpdate::json(key, &place)], progress(place.events))?;
            }
        }
        last_updates.push(CursorUpdate::json(key, &Place { finished: true, ..place }));
        tally.commit(&mut importer, &last_updates, progress(place.events))?;
        Ok(Imported { events: importer.committed, skipped_events, queued_events: 0 })
    }

    fn import_stream(
        &self,
        channel: &FileChannel,
        stream: &mut dyn Read,
        tally: &Tally,
    ) -> Result<Imported, Error> {
        let (mut reader, meter) = (EventReader::new(stream), self.meter(0));
        let mut importer = Importer::new(channel, OWNER);
        let commit = |importer: &mut Importer<'_>| {
            let events = importer.committed + importer.batch.len() as u64;
            tally.commit(importer, &[], Progress::Import { events, is_resumable: false })
        };
        let end = loop {
            let (event, line_bytes) = match reader.next() {
                Ok(Some(next)) => next,
                end => break end,
            };
            meter.add(line_bytes);
            if importer.push(event.view()) {
                commit(&mut importer)?;
            }
        };
        commit(&mut importer)?;
        match end {
            Err(Error::Line { line, cause, .. }) => {
                Err(Error::Line { line, cause, imported: importer.committed })
            }
            end => end.map(|_| Imported { events: importer.committed, ..Imported::default() }),
        }
    }
}
