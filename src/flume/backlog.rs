//! What a Flume channel holds, and reading it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::record::Head;
use super::replay::{Pointers, Replayed};
use super::window::Window;
use super::{CheckpointState, Operation, Pointer, Store};
use crate::event::{EventRef, HeaderBuf};
use crate::fs::FileError;

/// The most logs that one reader of events keeps open.
const MAX_OPEN_LOGS: usize = 32;

/// Something wrong with the logs, or worth knowing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`at` is where it starts, `len` its bytes")]
#[non_exhaustive]
pub enum Problem {
    /// Bytes that hold no record.
    Unreadable { at: Pointer, len: u32 },
    /// A put whose event is damaged.
    DamagedPut { at: Pointer, len: u32 },
    /// Puts whose commit may have been lost to damage. They count as queued.
    PresumedCommit { at: Pointer, events: u64 },
    /// Logs that Flume cannot have deleted.
    MissingLogs(RangeInclusive<u32>),
    /// A log with no usable `.meta` file, which costs nothing here but stops Flume.
    NoMeta(u32),
    /// A record that a crash cut short. No sender was told that it was stored.
    TornTail { at: Pointer, len: u32 },
    /// Puts that were open when Flume stopped. No sender was told that they were stored.
    Uncommitted { at: Pointer, events: u64 },
}

impl Problem {
    /// Whether it takes more than a crash to explain this.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Self::TornTail { .. } | Self::Uncommitted { .. })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable { at, len } => write!(f, "{len} bytes at {at} hold no record"),
            Self::DamagedPut { at, .. } => write!(f, "the event at {at} is damaged"),
            Self::PresumedCommit { at, events } => {
                write!(
                    f,
                    "damage may hide the commit of {events} put(s) from {at} on, so they count as queued"
                )
            }
            Self::MissingLogs(logs) if logs.start() == logs.end() => {
                write!(f, "log-{} is missing", logs.start())
            }
            Self::MissingLogs(logs) => write!(f, "log-{} to log-{} are missing", logs.start(), logs.end()),
            Self::NoMeta(log) => write!(f, "log-{log}.meta is missing or damaged, which costs no event"),
            Self::TornTail { at, .. } => write!(f, "the last record, at {at}, is unfinished"),
            Self::Uncommitted { at, events } => {
                write!(f, "{events} put(s) from {at} on were never committed")
            }
        }
    }
}

/// What one log holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogSummary {
    /// Its length without the filler.
    pub used_bytes: u32,
    /// Its records.
    pub records: u64,
    /// The write orders of its first and last record. Unlike its number, no other log has them.
    pub write_orders: Option<(u64, u64)>,
    /// Its intact queued events.
    pub queued_events: u64,
    /// The offsets of the first and last of those.
    pub queued_offsets: Option<RangeInclusive<u32>>,
    /// How far the queue's order strays from the log's: once the queue has passed an offset,
    /// it has passed all that are at least this much lower.
    pub disorder_bytes: u32,
}

/// The outcome of replaying a Flume channel.
#[derive(Debug)]
pub struct Backlog {
    /// Intact queued events.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
    /// Queued events that are known to be damaged or missing. Damage after the checkpoint may hide more.
    pub lost_events: u64,
    /// Whether anything was written after the checkpoint, or was open at it.
    pub unclean: bool,
    /// A checksum of the queued events' pointers, in order.
    pub digest: u32,
    /// Whether the checkpoint was used.
    pub checkpoint: CheckpointState,
    /// Each log, by number.
    pub logs: BTreeMap<u32, LogSummary>,
    /// What is wrong.
    pub problems: Vec<Problem>,
    replayed: Arc<Replayed>,
}

impl Backlog {
    pub(super) fn new(
        replayed: Replayed,
        checkpoint: CheckpointState,
        logs: BTreeMap<u32, LogSummary>,
        mut problems: Vec<Problem>,
    ) -> Self {
        let lacking_meta =
            replayed.store.logs().iter().filter(|log| log.checkpointed_len.is_none() && log.len > 0);
        problems.extend(lacking_meta.map(|log| Problem::NoMeta(log.number)));
        let last_write =
            logs.values().filter_map(|log| log.write_orders).map(|(_, last)| last).max().unwrap_or(0);
        let unclean = !replayed.returned.is_empty()
            || replayed.checkpoint.as_ref().is_none_or(|checkpoint| last_write > checkpoint.write_order);
        let replayed = Arc::new(replayed);
        Self { events: 0, bytes: 0, lost_events: 0, unclean, digest: 0, checkpoint, logs, problems, replayed }
    }

    /// Whether anything is wrong that a crash does not explain.
    pub fn is_damaged(&self) -> bool {
        self.lost_events > 0 || self.problems.iter().any(Problem::is_damage)
    }

    /// The queued events in order, lost ones included.
    pub fn events(&self) -> QueuedEvents {
        QueuedEvents { pointers: Pointers::new(&self.replayed), events: self.replayed.store.events() }
    }

    /// Reads every queued event to fill in the totals. False if the checkpoint proves wrong.
    pub(super) fn count_events(&mut self, progress: &mut dyn FnMut(u64)) -> Result<bool, FileError> {
        let damage = self.problems.iter().filter_map(|problem| match problem {
            Problem::Unreadable { at, len }
            | Problem::DamagedPut { at, len }
            | Problem::TornTail { at, len } => Some((*at, *len)),
            _ => None,
        });
        let damage: BTreeMap<Pointer, u32> = damage.collect();
        let (mut queue, mut digest, mut referenced) =
            (self.events(), crc32fast::Hasher::new(), BTreeSet::new());
        while let Some((at, fetched)) = queue.next_event()? {
            digest.update([at.log.to_le_bytes(), at.offset.to_le_bytes()].as_flattened());
            referenced.insert(at.log);
            match fetched {
                Fetched::Event(event) => {
                    progress(event.size() as u64);
                    self.count(at, event);
                }
                Fetched::Removed => {}
                Fetched::Lost if self.explains_loss(at, &damage) => self.lost_events += 1,
                Fetched::Lost => return Ok(false),
            }
        }
        self.digest = digest.finalize();
        self.find_missing_logs(&referenced);
        Ok(true)
    }

    fn count(&mut self, at: Pointer, event: EventRef<'_>) {
        self.events += 1;
        self.bytes += event.size() as u64;
        let log = self.logs.entry(at.log).or_default();
        log.queued_events += 1;
        let (first, last) =
            log.queued_offsets.clone().map_or((at.offset, at.offset), RangeInclusive::into_inner);
        if at.offset < last {
            log.disorder_bytes = log.disorder_bytes.max(last - at.offset + 1);
        }
        log.queued_offsets = Some(first.min(at.offset)..=last.max(at.offset));
    }

    /// Whether the fault lies with the log rather than with the pointer.
    fn explains_loss(&self, at: Pointer, damage: &BTreeMap<Pointer, u32>) -> bool {
        let Some(checkpoint) = &self.replayed.checkpoint else { return true };
        if self.replayed.store.log(at.log).is_none() {
            return checkpoint.active_logs.contains(&at.log) || self.replayed.returned.contains(&at);
        }
        let nearest = damage.range(..=at).next_back();
        nearest.is_some_and(|(start, len)| start.log == at.log && at.offset - start.offset < *len)
    }

    /// Flume numbers its logs without gaps, and deletes none that is newer than one with a queued event.
    fn find_missing_logs(&mut self, referenced: &BTreeSet<u32>) {
        let (Some(&oldest), Some(&newest)) = (referenced.first(), referenced.last()) else { return };
        let store = &self.replayed.store;
        let present =
            store.logs().iter().map(|log| u64::from(log.number)).filter(|number| *number >= oldest.into());
        let mut expected = u64::from(oldest);
        for number in present.chain([u64::from(newest.max(store.last_number)) + 1]) {
            if number > expected {
                self.problems.push(Problem::MissingLogs(expected as u32..=(number - 1) as u32));
            }
            expected = number + 1;
        }
    }
}

/// What a pointer leads to.
#[derive(Clone, Copy, Debug)]
pub enum Fetched<'a> {
    /// An intact event.
    Event(EventRef<'a>),
    /// One that Flume has struck out, or has delivered and deleted just now.
    Removed,
    /// A damaged or missing one.
    Lost,
}

/// Reads events by their pointers.
#[derive(Debug)]
pub struct Events {
    store: Store,
    open: VecDeque<(u32, Window)>,
    headers: HeaderBuf,
}

impl Store {
    /// A reader of single events.
    pub fn events(&self) -> Events {
        Events { store: self.clone(), open: VecDeque::new(), headers: HeaderBuf::new() }
    }
}

impl Events {
    /// The event that was put at `at`.
    pub fn read(&mut self, at: Pointer) -> Result<Fetched<'_>, FileError> {
        let Some(log) = self.store.log(at.log) else { return Ok(Fetched::Lost) };
        let index = self.open.iter().position(|(number, _)| *number == at.log);
        if index.is_none() {
            let Some(window) = Window::open(&self.store, log)? else { return Ok(Fetched::Removed) };
            self.open.truncate(MAX_OPEN_LOGS - 1);
            self.open.push_front((at.log, window));
        }
        let (window, offset) = (&mut self.open[index.unwrap_or(0)].1, at.offset.into());
        let Some(head) = Head::read(window, offset)? else { return Ok(Fetched::Lost) };
        Ok(match head.record(window.record_at(offset, head.len)?) {
            Some((_, Some(stored))) => {
                self.headers.assign_pairs(&stored.headers().collect::<Vec<_>>());
                Fetched::Event(EventRef { headers: self.headers.view(), body: stored.body })
            }
            Some((record, None)) if record.operation == Operation::Struck => Fetched::Removed,
            _ => Fetched::Lost,
        })
    }
}

/// The queue of a [`Backlog`], from its head.
#[derive(Debug)]
pub struct QueuedEvents {
    pointers: Pointers,
    events: Events,
}

impl QueuedEvents {
    /// The next event, and where it was put.
    pub fn next_event(&mut self) -> Result<Option<(Pointer, Fetched<'_>)>, FileError> {
        self.pointers.next()?.map(|at| Ok((at, self.events.read(at)?))).transpose()
    }
}
