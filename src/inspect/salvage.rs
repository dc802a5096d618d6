//! Finding intact events that the engine has stepped over, or never had.
//!
//! They lie in discarded tails, in blocks that read again, in segments that were put back, and in strays.
//! An event that may or may not have been delivered is better duplicated than dropped.

use std::ops::{Range, RangeInclusive};

use super::history::{FileKey, RepairHistory};
use super::{Error, Numbers, Tails};
use crate::channel::file::view::{Fate, Line, Put, Record, SegmentFile, SegmentKind, Stray, View};
use crate::channel::file::{Loss, LossCause};

/// Replay skips 2^32 numbers when it cannot know how the log ended. Half of that tells such a skip.
const SKIP_SIGN: u64 = 1 << 31;

/// Why an event is put back.
#[derive(Clone, Copy)]
pub(super) enum Reason<'a> {
    Lost(&'a Loss),
    /// Its segment had a loss, and the channel no longer knows which events that cost.
    Forgotten,
    Stray,
}

/// An event to put back, and where it is.
pub(super) struct Find<'a, 'v> {
    pub reason: Reason<'a>,
    pub file: &'a SegmentFile,
    pub put: Put<'a, 'v>,
}

/// Gets each event once it has been added to the history.
pub(super) type Visit<'a> = &'a mut dyn FnMut(Find<'_, '_>, &mut RepairHistory) -> Result<(), Error>;

pub(super) struct Salvage<'a> {
    log: &'a View,
    tails: Tails,
    losses: Vec<&'a Loss>,
    forgotten: &'a [RangeInclusive<u64>],
    /// The queued events that the channel will lose when it comes to them.
    doomed: Numbers,
}

impl<'a> Salvage<'a> {
    /// `ahead` is the damage among the queued events, which the channel has not come to yet.
    pub fn new(log: &'a View, ahead: &'a [Loss], tails: Tails) -> Self {
        let doomed = ahead.iter().map(|loss| loss.events.clone()).collect();
        let losses = log.losses().chain(ahead).collect();
        Self { log, tails, losses, forgotten: &log.state().forgotten, doomed }
    }

    /// Recording many losses makes the channel forget others, which it knew `before`.
    pub fn remembering(mut self, before: &'a View) -> Self {
        self.losses.extend(before.losses().filter(|loss| !self.log.state().losses.contains(loss)));
        Self { forgotten: &before.state().forgotten, ..self }
    }

    /// Visits the log's own events in its order, and then those of the strays.
    pub fn each(&self, history: &mut RepairHistory, visit: Visit<'_>) -> Result<(), Error> {
        self.each_lost(history, visit)?;
        let lost = self.losses.iter().filter(|loss| !loss.is_tail()).map(|loss| loss.events.clone());
        if history.owe_again(lost.collect()) {
            self.each_lost(history, visit)?;
        }
        for (stray, line) in self.log.strays_with_lines()? {
            self.each_in_stray(stray, &line, history, visit)?;
        }
        Ok(())
    }

    pub fn each_lost(&self, history: &mut RepairHistory, visit: Visit<'_>) -> Result<(), Error> {
        let is_forgotten = |file: &&SegmentFile| self.forgotten.iter().any(|it| it.contains(&file.number));
        let mut files =
            Vec::from_iter(self.log.used_segments().chain(self.log.copies()).filter(is_forgotten));
        files.sort_by_key(|file| file.number);
        let mut files = files.into_iter().peekable();
        let mut losses = self.losses.clone();
        losses.retain(|loss| self.tails == Tails::PutBack || !loss.is_tail());
        losses.sort_by_key(|loss| (*loss.segments.start(), loss.offset));
        for loss in losses {
            while let Some(file) = files.next_if(|file| file.number <= *loss.segments.start()) {
                self.each_forgotten(file, history, visit)?;
            }
            let unseen = unseen_numbers(self.log, loss)?;
            if loss.events.is_empty() && unseen.is_empty() {
                continue;
            }
            for file in self.log.files_of(loss) {
                self.log.each_put(file, Some(loss), |put| {
                    let seq = put.seq;
                    let was_lost = loss.events.contains(&seq) || unseen.contains(&seq);
                    if !was_lost
                        || self.is_deliverable(seq)
                        || history.salvaged.contains(seq)
                        || history.leaves_locked(&put)
                    {
                        return Ok(());
                    }
                    history.salvaged.insert(seq..seq + 1);
                    visit(Find { reason: Reason::Lost(loss), file, put }, history)
                })?;
            }
        }
        files.try_for_each(|file| self.each_forgotten(file, history, visit))
    }

    fn each_forgotten(
        &self,
        file: &SegmentFile,
        history: &mut RepairHistory,
        visit: Visit<'_>,
    ) -> Result<(), Error> {
        let (line, settled) = (self.log.line_of(file)?, history.settled_in(&FileKey::of(file)).clone());
        let stray = self.log.strays().iter().find(|it| it.file == *file);
        self.log.each_put(file, None, |put| {
            let seq = put.seq;
            let is_safe = self.is_deliverable(seq) || history.salvaged.contains(seq) || settled.contains(seq);
            let is_own = stray.is_none_or(|it| put.offset < it.offset);
            if is_safe
                || !is_own
                || !self.wants(line.fate(file, seq, put.offset))
                || history.leaves_locked(&put)
            {
                return Ok(());
            }
            history.salvaged.insert(seq..seq + 1);
            visit(Find { reason: Reason::Forgotten, file, put }, history)
        })
    }

    pub fn each_in_stray(
        &self,
        Stray { file, offset, .. }: &Stray,
        line: &Line,
        history: &mut RepairHistory,
        visit: Visit<'_>,
    ) -> Result<(), Error> {
        let key = FileKey::of(file);
        let is_own_tail = |loss: &&Loss| self.log.has_segment(file) && loss.segments.contains(&file.number);
        let torn: Numbers = self.log.tails().filter(is_own_tail).map(|loss| loss.events.clone()).collect();
        // Even one with no event is noted as seen.
        history.settled_in(&key);
        self.log.each_put(file, None, |put| {
            let (seq, fate) = (put.seq, line.fate(file, put.seq, put.offset));
            let is_left = fate == Fate::Torn && !self.wants(fate);
            if put.offset < *offset
                || is_left
                || history.settled_in(&key).contains(seq)
                || self.log.has_queued(file, seq, put.offset)
                || (self.wants(fate) && history.leaves_locked(&put))
            {
                return Ok(());
            }
            // Consumed ones too: the later strays that show it may be deleted first.
            history.settled_in(&key).insert(seq..seq + 1);
            // A longer copy has the whole of a write that the log knows as a torn tail.
            if torn.contains(seq) {
                if history.salvaged.contains(seq) {
                    return Ok(());
                }
                history.salvaged.insert(seq..seq + 1);
            }
            if self.wants(fate) { visit(Find { reason: Reason::Stray, file, put }, history) } else { Ok(()) }
        })
    }

    /// Notes, once all is put back, that nothing in the damaged files is owed but what waits for a key.
    /// Their losses may be forgotten later.
    pub fn settle_damaged_files(&self, history: &mut RepairHistory) -> Result<(), Error> {
        let damaged = self.log.segments().values().filter(|file| file.kind == SegmentKind::SetAside);
        damaged.chain(self.log.copies()).try_for_each(|file| {
            let key = FileKey::of(file);
            // Even one with no event is noted as seen.
            history.settled_in(&key);
            self.log.each_put(file, None, |put| {
                if !history.is_locked(&put) {
                    history.settled_in(&key).insert(put.seq..put.seq + 1);
                }
                Ok(())
            })
        })
    }

    fn wants(&self, fate: Fate) -> bool {
        fate == Fate::Undelivered || (fate == Fate::Torn && self.tails == Tails::PutBack)
    }

    fn is_deliverable(&self, seq: u64) -> bool {
        self.log.state().live.overlaps(seq, seq + 1) && !self.doomed.contains(seq)
    }
}

/// The numbers of events that replay may never have seen, because it went on without the end of the log.
/// Those that the same segments show to be consumed are left out.
pub(super) fn unseen_numbers(log: &View, loss: &Loss) -> Result<Range<u64>, Error> {
    let mut numbers = 0..log.state().next_seq.saturating_sub(SKIP_SIGN);
    if numbers.is_empty() || !matches!(loss.cause, LossCause::Missing | LossCause::Unreadable) {
        return Ok(0..0);
    }
    for file in log.files_of(loss) {
        log.each_record(file, 0, |record, _| {
            if let Record::Take { low_water, .. } | Record::Mark { low_water, .. } = record {
                numbers.start = numbers.start.max(low_water.seq);
            }
        })?;
    }
    Ok(numbers)
}
