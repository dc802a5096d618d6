//! `stat`: what a channel holds, from its last segment alone.

use std::ops::Range;
use std::path::Path;

use serde::Serialize;

use super::dump::cursor_text;
use super::history::RepairHistory;
use super::inspector::Contents;
use super::{Error, Finding, Format, Inspector, Numbers, Time, flume, positions, walk};
use crate::channel::file::Options;
use crate::channel::file::view::{Checkpoint, SegmentFile, Span, View};
use crate::fs::{At, if_found};

/// How a channel stands.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stat {
    /// Who wrote the files.
    pub format: Format,
    /// Where the log is.
    pub data_dirs: Vec<String>,
    /// The events that wait to be delivered, damaged ones that the channel has not come to included.
    pub queued_events: u64,
    /// The size of their headers and bodies.
    pub queued_bytes: u64,
    /// Their numbers.
    pub numbers: Numbers,
    /// When the oldest was put. Flume does not store that.
    pub oldest: Option<Time>,
    /// Whether the last record ended an orderly stop.
    pub clean_stop: bool,
    /// The process that has the channel open; 0 if its id cannot be seen from here.
    pub locked_by: Option<u32>,
    /// `intact`, `absent` or `damaged`.
    pub checkpoint: &'static str,
    /// The events that damage is known to have cost, over the channel's life.
    pub lost_events: u64,
    /// Known damage that `repair` has not dealt with. `verify` may find more.
    pub findings: Vec<Finding>,
    /// Torn tails, and damage that `repair` has dealt with.
    pub history: Vec<Finding>,
    /// The positions of sources and sinks.
    pub cursors: Vec<CursorStat>,
    /// The segments, or Flume's logs.
    pub segments: Vec<SegmentStat>,
    /// The dead-letter channels that are kept in this one's folder.
    pub dead_letters: Vec<DeadLetters>,
    /// Whether Flume's files lie beside logchute's.
    pub beside_flume: bool,
}

/// One cursor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CursorStat {
    /// Whose it is.
    pub owner: String,
    /// Its name.
    pub key: String,
    /// Its value, in hex unless it is text.
    pub value: String,
    /// What that means, in words.
    pub description: String,
    /// Whether damage may have hidden a newer value.
    pub suspect: bool,
}

/// One dead-letter channel.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeadLetters {
    /// Its folder.
    pub dir: String,
    /// The events in it; `None` if it cannot be read.
    pub events: Option<u64>,
    /// Why it cannot be read.
    pub error: Option<String>,
}

/// One segment or Flume log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SegmentStat {
    /// Its number.
    pub number: u64,
    /// Its path.
    pub file: String,
    /// Its length.
    pub bytes: u64,
    /// Where its records end.
    pub used_bytes: u64,
    /// The offsets between which events are queued.
    pub queued: Vec<Range<u64>>,
}

impl Inspector {
    /// Describes the channel. That reads about one segment of logchute's, and all of Flume's logs.
    pub fn stat(&self) -> Result<Stat, Error> {
        let stat = match self.contents()? {
            Contents::Flume(store) => flume::stat(self, &store)?,
            Contents::Log(log) => self.stat_log(&log)?,
        };
        let dir = self.options.data_dirs[0].join("dead-letters");
        let mut names = if_found(self.options.fs.list_dir(&dir)).at("list", &dir)?.unwrap_or_default();
        names.sort();
        let dead_letters = names.into_iter().map(|name| self.dead_letters(&dir.join(name))).collect();
        let data_dirs = self.options.data_dirs.iter().map(|dir| dir.display().to_string()).collect();
        Ok(Stat { data_dirs, dead_letters, ..stat })
    }

    fn dead_letters(&self, dir: &Path) -> DeadLetters {
        let log = View::read(&Options { fs: self.options.fs.clone(), ..Options::new(dir) }, self.mode);
        let events = log.map(|log| log.map_or(0, |log| log.state().live.events()));
        let error = events.as_ref().err().map(ToString::to_string);
        DeadLetters { dir: dir.display().to_string(), events: events.ok(), error }
    }

    fn stat_log(&self, log: &View) -> Result<Stat, Error> {
        let (state, repaired) = (log.state(), RepairHistory::read(log)?);
        let (history, findings): (Vec<_>, Vec<_>) =
            log.losses().partition(|loss| loss.is_tail() || repaired.has_loss(loss));
        let describe = |loss| Finding::of_loss(log, loss);
        let cursors = state.cursors.iter().map(|(owner, key, value, suspect)| CursorStat {
            owner: owner.to_owned(),
            key: key.to_owned(),
            value: cursor_text(value),
            description: positions::describe(owner, key, value),
            suspect,
        });
        let segments = log.segments().values().map(|file| stat_segment(log, file));
        Ok(Stat {
            queued_events: state.live.events(),
            queued_bytes: state.live.bytes(),
            numbers: walk::numbers(state.live.iter()),
            oldest: state.live.first().map_or(Ok(None), |span| log.queue().commit_time(span))?.map(Time),
            clean_stop: state.closed,
            locked_by: log.holder,
            checkpoint: match log.checkpoints().first() {
                Some(Checkpoint::Intact(_)) => "intact",
                Some(Checkpoint::Damaged(_)) => "damaged",
                _ => "absent",
            },
            lost_events: state.lost_events,
            findings: Finding::of_vanished_dir(log)
                .into_iter()
                .chain(findings.into_iter().map(describe))
                .collect(),
            history: history.into_iter().map(describe).collect(),
            cursors: cursors.collect(),
            segments: segments.collect::<Result<_, _>>()?,
            beside_flume: self.has_flume_files()?,
            ..Stat::default()
        })
    }
}

fn stat_segment(log: &View, file: &SegmentFile) -> Result<SegmentStat, Error> {
    let (number, bytes) = (file.number, log.file_bytes([file])?);
    let within =
        log.state().live.iter().filter(|span| (span.start.segment..=span.end.segment).contains(&number));
    let offsets = |span: &Span| {
        let start = if span.start.segment == number { span.start.offset } else { 0 };
        start..if span.end.segment == number { span.end.offset } else { bytes }
    };
    let queued: Vec<_> = within.map(offsets).collect();
    let mut used_bytes = queued.last().map_or(0, |offsets| offsets.end);
    if used_bytes < bytes && !log.is_unused(number) {
        log.each_record(file, used_bytes, |_, end| used_bytes = end)?;
    }
    Ok(SegmentStat { number, file: file.path().display().to_string(), bytes, used_bytes, queued })
}
