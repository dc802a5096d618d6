//! Working out which events are queued, without keeping a list of them.
//!
//! One pass over the logs finds what was taken since the checkpoint, and where the puts since then begin.
//! [`Pointers`] then streams the checkpoint's ring and those puts, and leaves out what was taken.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::checkpoint::{self, Checkpoint};
use super::pointer::PointerSet;
use super::{
    Backlog, CheckpointState, Entries, Entry, EntryKind, LogSummary, Operation, Pointer, Problem, Record,
    Store,
};
use crate::fs::FileError;

impl Store {
    /// Reads every log and works out what is queued. `progress` hears how many more bytes are done;
    /// they come to at most twice the length of the logs, unless the checkpoint proves wrong.
    pub fn replay(&self, progress: &mut dyn FnMut(u64)) -> Result<Backlog, FileError> {
        let state = match checkpoint::read(self)? {
            Ok(checkpoint) => {
                let mut backlog = scan(self, Some(checkpoint), CheckpointState::Used, progress)?;
                if backlog.count_events(progress)? {
                    return Ok(backlog);
                }
                CheckpointState::Unusable("it points at events that were never put")
            }
            Err(state) => state,
        };
        let mut backlog = scan(self, None, state, progress)?;
        backlog.count_events(progress)?;
        Ok(backlog)
    }
}

/// What [`Pointers`] needs.
#[derive(Debug)]
pub(super) struct Replayed {
    pub store: Store,
    pub checkpoint: Option<Checkpoint>,
    /// Events that were being taken at the checkpoint. They lead the queue.
    pub returned: BTreeSet<Pointer>,
    /// Events that were taken for good since the checkpoint.
    taken: PointerSet,
    /// For each data directory, the first and last record of the puts that count.
    puts: BTreeMap<usize, (Pointer, Pointer)>,
    /// The last put of each transaction whose commit may have been lost.
    presumed: BTreeSet<Pointer>,
}

#[derive(Debug, Default)]
struct Transaction {
    puts: Vec<Pointer>,
    takes: Vec<Pointer>,
    /// Whether any of its records follows the checkpoint. One damaged write order then loses nothing.
    recent: bool,
    /// How much damage its directory had shown by its last record.
    damage_seen: u64,
}

/// The open transactions at some point in the logs.
#[derive(Debug, Default)]
struct Transactions(BTreeMap<u64, Transaction>);

impl Transactions {
    /// Applies a record, and returns its transaction if the record ends it.
    fn apply(&mut self, at: Pointer, record: Record, after: u64, damage_seen: u64) -> Option<Transaction> {
        let transaction = self.0.entry(record.transaction).or_default();
        transaction.recent |= record.write_order > after;
        transaction.damage_seen = damage_seen;
        match record.operation {
            // A struck record is still a member, so that its commit is no orphan.
            Operation::Put | Operation::DamagedPut | Operation::Struck => transaction.puts.push(at),
            Operation::Take(pointer) => transaction.takes.push(pointer),
            Operation::Rollback | Operation::CommitPuts | Operation::CommitTakes => {
                return self.0.remove(&record.transaction);
            }
        }
        None
    }
}

impl Replayed {
    fn write_order(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.write_order)
    }

    fn dir_of(&self, at: Pointer) -> usize {
        self.store.log(at.log).map_or(0, |log| log.dir)
    }

    fn count_puts(&mut self, first: Pointer, last: Pointer) {
        let bounds = self.puts.entry(self.dir_of(first)).or_insert((first, last));
        *bounds = (bounds.0.min(first), bounds.1.max(last));
    }
}

struct Scan {
    replayed: Replayed,
    open: Transactions,
    /// For each data directory, how many places so far may have hidden a commit.
    damage_seen: Vec<u64>,
    logs: BTreeMap<u32, LogSummary>,
    problems: Vec<Problem>,
}

fn scan(
    store: &Store,
    checkpoint: Option<Checkpoint>,
    state: CheckpointState,
    progress: &mut dyn FnMut(u64),
) -> Result<Backlog, FileError> {
    let returned =
        checkpoint.iter().flat_map(|checkpoint| checkpoint.open_takes.values()).flatten().copied().collect();
    let (taken, puts, presumed) = Default::default();
    let mut scan = Scan {
        replayed: Replayed { store: store.clone(), checkpoint, returned, taken, puts, presumed },
        open: Transactions::default(),
        damage_seen: vec![0; store.dir_count],
        logs: store.logs().iter().map(|log| (log.number, LogSummary::default())).collect(),
        problems: Vec::new(),
    };
    for entry in store.entries() {
        let entry = entry?;
        progress(entry.len.into());
        scan.visit(entry);
    }
    scan.decide_open_puts();
    Ok(Backlog::new(scan.replayed, state, scan.logs, scan.problems))
}

impl Scan {
    fn visit(&mut self, Entry { at, len, kind }: Entry) {
        let dir = self.replayed.dir_of(at);
        let log = self.logs.entry(at.log).or_default();
        log.used_bytes = at.offset.saturating_add(len);
        match kind {
            EntryKind::TornTail => self.problems.push(Problem::TornTail { at, len }),
            EntryKind::Damage => {
                self.damage_seen[dir] += 1;
                self.problems.push(Problem::Unreadable { at, len });
            }
            EntryKind::Record(record) => {
                log.records += 1;
                let first = log.write_orders.map_or(record.write_order, |(first, _)| first);
                log.write_orders = Some((first, record.write_order));
                if record.operation == Operation::DamagedPut {
                    self.problems.push(Problem::DamagedPut { at, len });
                }
                let (after, damage_seen) = (self.replayed.write_order(), self.damage_seen[dir]);
                if let Some(ended) = self.open.apply(at, record, after, damage_seen) {
                    self.end(at, record, &ended);
                }
            }
        }
    }

    fn end(&mut self, at: Pointer, record: Record, transaction: &Transaction) {
        match (record.operation, transaction.puts.first()) {
            // Flume writes no empty commit, so this one may be that of another transaction, with a damaged id.
            (Operation::CommitPuts, None) => self.damage_seen[self.replayed.dir_of(at)] += 1,
            (Operation::CommitPuts, Some(&first)) if transaction.recent => {
                self.replayed.count_puts(first, at)
            }
            (Operation::CommitTakes, _) if transaction.recent => {
                let Replayed { checkpoint, taken, .. } = &mut self.replayed;
                let earlier =
                    checkpoint.as_ref().and_then(|checkpoint| checkpoint.open_takes.get(&record.transaction));
                for take in transaction.takes.iter().chain(earlier.into_iter().flatten()) {
                    taken.insert(*take);
                }
            }
            _ => {}
        }
    }

    /// Puts that never ended do not count, unless damage follows them: then deliver rather than drop.
    fn decide_open_puts(&mut self) {
        for (id, transaction) in std::mem::take(&mut self.open.0) {
            let (Some(&first), Some(&last)) = (transaction.puts.first(), transaction.puts.last()) else {
                continue;
            };
            let checkpoint = self.replayed.checkpoint.as_ref();
            if !transaction.recent
                && !checkpoint.is_some_and(|checkpoint| checkpoint.open_puts.contains_key(&id))
            {
                continue;
            }
            let events = transaction.puts.len() as u64;
            if transaction.damage_seen < self.damage_seen[self.replayed.dir_of(last)] {
                self.replayed.presumed.insert(last);
                self.replayed.count_puts(first, last);
                self.problems.push(Problem::PresumedCommit { at: first, events });
            } else {
                self.problems.push(Problem::Uncommitted { at: first, events });
            }
        }
    }
}

/// The pointers of the queued events, in order.
#[derive(Debug)]
pub(super) struct Pointers {
    replayed: Arc<Replayed>,
    ready: VecDeque<Pointer>,
    /// `None` once the ring is read.
    ring_index: Option<u64>,
    entries: Entries,
    open: Transactions,
}

impl Pointers {
    pub(super) fn new(replayed: &Arc<Replayed>) -> Self {
        let entries = Entries::new(&replayed.store, |log| {
            let (first, last) = replayed.puts.get(&log.dir)?;
            let start = if log.number == first.log { first.offset } else { 0 };
            (first.log..=last.log).contains(&log.number).then_some(start)
        });
        let ready = replayed.returned.iter().copied().collect();
        Self {
            replayed: Arc::clone(replayed),
            ready,
            ring_index: Some(0),
            entries,
            open: Transactions::default(),
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<Pointer>, FileError> {
        loop {
            match self.ready.pop_front() {
                Some(pointer) if self.replayed.taken.contains(pointer) => {}
                Some(pointer) => return Ok(Some(pointer)),
                None if self.read_ring()? || self.read_log()? => {}
                None => return Ok(None),
            }
        }
    }

    fn read_ring(&mut self) -> Result<bool, FileError> {
        let (Some(index), Some(checkpoint)) = (self.ring_index, &self.replayed.checkpoint) else {
            return Ok(false);
        };
        let chunk = checkpoint.ring.chunk(index)?;
        self.ring_index = (!chunk.is_empty()).then_some(index + chunk.len() as u64);
        self.ready.extend(chunk.into_iter().filter(|pointer| !self.replayed.returned.contains(pointer)));
        Ok(self.ring_index.is_some())
    }

    fn read_log(&mut self) -> Result<bool, FileError> {
        let Some(Entry { at, kind, .. }) = self.entries.next().transpose()? else { return Ok(false) };
        let EntryKind::Record(record) = kind else { return Ok(true) };
        // A running Flume may have written more since the first pass.
        if self.replayed.puts.get(&self.replayed.dir_of(at)).is_none_or(|(_, last)| at > *last) {
            return Ok(true);
        }
        let committed = match self.open.apply(at, record, self.replayed.write_order(), 0) {
            Some(ended) if ended.recent && record.operation == Operation::CommitPuts => Some(ended),
            None if self.replayed.presumed.contains(&at) => self.open.0.remove(&record.transaction),
            _ => None,
        };
        self.ready.extend(committed.into_iter().flat_map(|transaction| transaction.puts));
        Ok(true)
    }
}
