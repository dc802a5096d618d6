//! `export`: the events, in order.

use std::io;

use serde::Serialize;

use super::finding::list;
use super::inspector::Contents;
use super::walk::Step;
use super::{Error, Filter, Finding, Inspector, flume, walk};
use crate::channel::file::view::{SegmentKind, View};
use crate::event::EventRef;

/// Which events to export.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Origin {
    /// Those that wait to be delivered.
    Queue,
    /// The intact ones in torn tails.
    Tails,
    /// All the intact ones in `.damaged` and `.stray` files, delivered or not.
    SetAside,
    /// Those that have left the queue, as far as they are retained.
    Delivered,
}

/// What `export` did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The events that it gave.
    pub events: u64,
    /// The damage that it read past.
    pub findings: Vec<Finding>,
    /// Whether Flume's files lie beside those that it read. An unfinished takeover leaves events there.
    pub beside_flume: bool,
    /// Whether delivered events were asked for, and the channel retains none. A few may still be in its log.
    pub retention_is_off: bool,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(u64, EventRef<'_>) -> Result<(), Error>;

impl Inspector {
    /// Hands `visit` each event with its number. Flume's events are numbered by their place in the queue.
    pub fn export(
        &self,
        origin: Origin,
        filter: &Filter,
        mut visit: impl FnMut(u64, EventRef<'_>) -> io::Result<()>,
    ) -> Result<Exported, Error> {
        let mut events = 0;
        let visit: Visit<'_> = &mut |seq, event| {
            events += 1;
            visit(seq, event).map_err(Error::Output)
        };
        let contents = self.contents()?;
        let beside_flume = matches!(contents, Contents::Log(_)) && self.has_flume_files()?;
        let retention_is_off = origin == Origin::Delivered
            && matches!(&contents, Contents::Log(log) if !log.state().retention.is_on());
        let findings = match (contents, origin) {
            (Contents::Flume(store), Origin::Queue) => flume::export(self, &store, filter, visit)?,
            (Contents::Flume(_), _) => {
                return Err(Error::NotStored(
                    "of Flume's events only the queued ones can be exported; `dump` shows every put",
                ));
            }
            (Contents::Log(log), Origin::Queue) => self.export_queue(&log, filter, visit)?,
            (Contents::Log(log), Origin::Delivered) => {
                self.each_delivered(&log, filter, |_| true, |(_, seq), event| visit(seq, event))?
            }
            (Contents::Log(log), _) => export_remains(&log, origin, filter, visit).map(|()| Vec::new())?,
        };
        Ok(Exported { events, findings, beside_flume, retention_is_off })
    }

    fn export_queue(&self, log: &View, filter: &Filter, visit: Visit<'_>) -> Result<Vec<Finding>, Error> {
        self.check_keys_of_chosen(log, filter)?;
        let mut findings = Vec::from_iter(Finding::of_vanished_dir(log));
        findings.extend(
            log.strays().iter().filter(|it| !it.is_set_aside()).map(|it| Finding::of_stray(it, None)),
        );
        self.walk(log.queue(), filter, |step| {
            match step {
                Step::Event(place, event) => visit(place.start.seq, event)?,
                Step::Lost(lost) if !log.state().knows(&lost.loss) => {
                    list(&mut findings, Finding::of_loss(log, &lost.loss));
                }
                _ => {}
            }
            Ok(())
        })?;
        if log.holder.is_some() && !findings.is_empty() {
            // The agent recycles what it has delivered.
            let live = walk::numbers(self.log()?.state().live.iter());
            findings.retain(|finding| finding.events.runs().any(|run| live.overlaps(run)));
        }
        let unrecorded = log.losses().filter(|loss| !loss.is_tail()).map(|loss| Finding::of_loss(log, loss));
        for finding in unrecorded.filter(|finding| finding.recorded.is_none()) {
            if findings.iter().all(|known| known.place() != finding.place()) {
                list(&mut findings, finding);
            }
        }
        Ok(findings)
    }
}

fn export_remains(log: &View, origin: Origin, filter: &Filter, visit: Visit<'_>) -> Result<(), Error> {
    if filter.needs_time() {
        return Err(Error::NotStored(
            "events outside the queue may have no commit, and so cannot be chosen by time",
        ));
    }
    let mut files = Vec::new();
    if origin == Origin::Tails {
        for loss in log.tails() {
            files.extend(log.files_of(loss).into_iter().map(|file| (file, Some(loss))));
        }
        // The channel forgets old losses, but keeps their files.
        let is_forgotten = |file: &&_| log.tails().all(|loss| log.saved_tail(loss) != Some(*file));
        files.extend(log.tail_files().iter().filter(is_forgotten).map(|file| (file, None)));
        files.sort_by_key(|(file, _)| file.number);
    } else {
        let set_aside = log.segments().values().filter(|file| file.kind == SegmentKind::SetAside);
        let strays = log
            .strays()
            .iter()
            .filter(|it| !it.is_set_aside() || !log.has_segment(&it.file))
            .map(|it| &it.file);
        files.extend(set_aside.chain(strays).map(|file| (file, None)));
        files.sort_by_key(|(file, _)| file.number);
    }
    files.into_iter().try_for_each(|(file, loss)| {
        log.each_put(file, loss, |put| {
            if !filter.admits_number(put.seq) {
                return Ok(());
            }
            let (seq, event) = (put.seq, put.event()?);
            if filter.admits_event(event) { visit(seq, event) } else { Ok(()) }
        })
    })
}
