//! `stat`: what a channel holds, from its last segment alone.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use super::dump::cursor_text;
use super::history::{FileKey, RepairHistory};
use super::inspector::Contents;
use super::{Error, Finding, Format, Inspector, Numbers, Time, flume, positions, walk};
use crate::channel::file::Options;
use crate::channel::file::view::{Checkpoint, FORMAT_VERSION, SegmentFile, SegmentKind, Span, View};
use crate::fs::{At, if_found};

/// How a channel stands.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stat {
    /// Who wrote the files.
    pub format: Format,
    /// The version of that format.
    pub version: u64,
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
    /// The most bytes that lost ends of the log held, whose events could not be counted.
    pub lost_bytes: u64,
    /// The blocks that were rebuilt from parity, over the channel's life.
    pub healed_blocks: u64,
    /// The delivered events that are kept; `None` if retention is off.
    pub retained: Option<Retained>,
    /// The name of the key that encrypts.
    pub active_key: Option<String>,
    /// The names of all the keys that the queued and the retained events need.
    pub keys: Vec<String>,
    /// Whether `cursors` is incomplete for lack of a key.
    pub hides_cursors: bool,
    /// The files that are off the log's line of descent.
    pub strays: Vec<String>,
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

/// The channel's retention, and the consumed segments that it keeps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Retained {
    /// `retention`.
    pub limit_seconds: Option<u64>,
    /// `retentionBytes`.
    pub limit_bytes: Option<u64>,
    /// How many segments there are.
    pub segments: u64,
    /// Their size.
    pub bytes: u64,
    /// When the oldest was consumed.
    pub oldest: Option<Time>,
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
        let strays =
            log.strays().iter().filter(|it| !it.is_set_aside() || !repaired.has_file(&FileKey::of(&it.file)));
        Ok(Stat {
            version: if state.lineage.is_version_1() { 1 } else { FORMAT_VERSION },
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
            lost_bytes: state.lost_bytes,
            healed_blocks: state.healed_blocks,
            retained: state.retention.is_on().then(|| stat_retained(log)).transpose()?,
            active_key: log.active_key().map(|key| key.name.clone()),
            keys: log.key_names()?.into_iter().collect(),
            hides_cursors: log.hides_cursors(),
            strays: log.strays().iter().map(|it| it.file.path().display().to_string()).collect(),
            findings: Finding::of_vanished_dir(log)
                .into_iter()
                .chain(strays.map(|stray| Finding::of_stray(stray, None)))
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

fn stat_retained(log: &View) -> Result<Retained, Error> {
    let consumed_at = |file: &SegmentFile| match file.kind {
        SegmentKind::Delivered { time } => UNIX_EPOCH.checked_add(Duration::from_secs(time)).map(Time),
        _ => None,
    };
    Ok(Retained {
        limit_seconds: log.state().retention.time.map(|time| time.as_secs()),
        limit_bytes: log.state().retention.bytes,
        segments: log.retained().count() as u64,
        bytes: log.file_bytes(log.retained())?,
        oldest: log.retained().filter_map(consumed_at).min(),
    })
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
