//! Works out, without changing anything, what a channel's files add up to.
//!
//! It starts from the newest snapshot, in the checkpoint or in a segment, and so normally reads one segment.
//!
//! | Found | Decision |
//! |---|---|
//! | Bad bytes below the highest mark | Damage. All there had committed, so each intact record applies. |
//! | Bad bytes above it | A tear. The whole transactions before them apply; the rest is the tail. |
//! | A Seal, and records in the next segment | The whole segment counts as below the mark. |
//! | A Seal, the checkpoint or a prepared file points past the last segment | The newest segments are missing. |

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::listing::{Checkpoint, Listing};
use super::scanner::{Content, Scanner};
use super::window::Care;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::record::Record;
use crate::channel::file::format::snapshot::{Position, Snapshot};
use crate::channel::file::format::state::State;
use crate::channel::file::format::witness::Witness;
use crate::fs::{BLOCK_BYTES, FileError, FileSystem, Open};

/// Sinks remember numbers, so those that missing segments may have used are never given out again.
const NUMBERS_SKIPPED_AFTER_MISSING: u64 = 1 << 32;

/// Called with the bytes above the mark before they are believed, to make them durable.
pub(crate) type Secure = fn(&Arc<dyn FileSystem>, &SegmentFile, Range<u64>) -> Result<(), FileError>;

/// Bytes after the last whole transaction.
#[derive(Clone, Debug)]
pub(crate) struct Tail {
    pub segment: SegmentFile,
    pub offsets: Range<u64>,
    /// The numbers of the events that it shows signs of.
    pub events: Range<u64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Replay {
    pub state: State,
    /// What replay found, which `state` does not remember yet. Only a tail's events are named here:
    /// what else is lost shows when the live spans are read.
    pub findings: Vec<Loss>,
    pub tails: Vec<Tail>,
    /// The segments that the state was read from, from the snapshot's to the last with a whole transaction.
    pub sources: Option<RangeInclusive<u64>>,
    /// The highest number that a segment has, or may have had.
    pub last_number: u64,
    /// Whether replay started from the checkpoint.
    pub used_checkpoint: bool,
}

/// What the records other than Put say about a segment.
#[derive(Default)]
struct Survey {
    mark: u64,
    records_end: u64,
    next_seq: u64,
    seal_end: Option<u64>,
    /// Unless a record in the log vouches for more.
    witness: Option<Witness>,
}

impl Replay {
    /// Replays the log. `mode` is `Read` or `ReadDirect`. With `secure` the outcome is going to be acted on,
    /// so all is read twice.
    pub fn run(
        fs: &Arc<dyn FileSystem>,
        mode: Open,
        listing: &Listing,
        checkpoints: &[Checkpoint],
        secure: Option<Secure>,
    ) -> Result<Self, OpenError> {
        let mut replayer = Replayer { fs, mode, listing, secure, replay: Self::default() };
        let (start, segments) = replayer.find_start(newest_checkpoint(listing, checkpoints))?;
        let (mut newest, mut sealed) = (start.map(|position| position.segment), false);
        for (index, file) in segments.iter().enumerate() {
            let start = start.filter(|position| position.segment == file.number);
            sealed = replayer.replay_segment(file, start, index + 1 < segments.len())?;
            newest = Some(file.number);
        }
        replayer.find_missing_newest(newest, sealed, segments.last().map(|file| file.number))?;
        replayer.find_missing_live();
        Ok(replayer.replay)
    }

    /// Whether segments that the log needs have no file.
    pub fn lacks_files(&self, listing: &Listing) -> bool {
        let mut missing = self.findings.iter().filter(|loss| loss.cause == LossCause::Missing);
        missing.any(|loss| !listing.absent(loss.segments.clone()).is_empty())
    }
}

/// The newest checkpoint that belongs to this log.
fn newest_checkpoint<'a>(listing: &Listing, checkpoints: &'a [Checkpoint]) -> Option<&'a Snapshot> {
    let belongs = |snapshot: &&Snapshot| {
        let Position { segment, salt, .. } = snapshot.position;
        listing.segments.values().next().is_none_or(|file| file.channel_id == snapshot.state.channel_id)
            && listing.segments.get(&segment).is_none_or(|file| file.salt == salt)
    };
    let intact = checkpoints.iter().filter_map(|checkpoint| match checkpoint {
        Checkpoint::Intact(snapshot) => Some(&**snapshot),
        _ => None,
    });
    intact.filter(belongs).max_by_key(|snapshot| (snapshot.position.segment, snapshot.position.offset))
}

struct Replayer<'a> {
    fs: &'a Arc<dyn FileSystem>,
    mode: Open,
    listing: &'a Listing,
    secure: Option<Secure>,
    replay: Replay,
}

impl<'a> Replayer<'a> {
    fn open(&self, file: &SegmentFile) -> Result<Scanner, FileError> {
        let care = if self.secure.is_some() { Care::ReadTwice } else { Care::Patient };
        Ok(Scanner::open(self.fs, file, self.mode)?.with_care(care))
    }

    /// Loads the newest snapshot. Returns its position, and the segments from there on that have records.
    fn find_start(
        &mut self,
        checkpoint: Option<&Snapshot>,
    ) -> Result<(Option<Position>, Vec<&'a SegmentFile>), OpenError> {
        let checkpoint_segment = checkpoint.map_or(0, |snapshot| snapshot.position.segment);
        let (mut start, mut segments) = (None, Vec::new());
        for (_, file) in self.listing.segments.range(checkpoint_segment..).rev() {
            self.replay.state.channel_id = file.channel_id;
            if checkpoint.is_some() && file.number == checkpoint_segment {
                segments.push(file);
                break;
            }
            let mut scanner = self.open(file)?;
            let (has_records, snapshot) = read_preamble(&mut scanner)?;
            if has_records || scanner.unreadable_in(0..u64::MAX).is_some_and(|block| block == 0) {
                segments.push(file);
            }
            start = snapshot.filter(|snapshot| snapshot.position.segment == file.number);
            if start.is_some() {
                break;
            }
        }
        segments.reverse();
        self.replay.used_checkpoint = start.is_none() && checkpoint.is_some();
        let Some(Snapshot { position, state }) = start.or_else(|| checkpoint.cloned()) else {
            return Ok((None, segments));
        };
        self.replay.state = state;
        self.replay.sources = Some(position.segment..=position.segment);
        Ok((Some(position), segments))
    }

    /// Applies a segment's records, and says whether it is sealed.
    fn replay_segment(
        &mut self,
        file: &SegmentFile,
        start: Option<Position>,
        has_successor: bool,
    ) -> Result<bool, OpenError> {
        let from = start.map_or(0, |position| position.offset);
        let mut scanner = self.open(file)?;
        let survey = survey(&mut scanner, from)?;
        let mark = survey.seal_end.filter(|_| has_successor).unwrap_or(survey.mark);
        if let Some(secure) = self.secure.filter(|_| mark < survey.records_end) {
            secure(self.fs, file, mark..survey.records_end)?;
            scanner.window().forget();
        }
        let end = whole_transactions_end(&mut scanner, mark, survey.records_end)?;
        let last_gap = self.apply(&mut scanner, file.number, from..end)?;
        if let Some((start, witness)) = last_gap.zip(survey.witness) {
            let state = &mut self.replay.state;
            if witness.next_seq > state.next_seq {
                state.add_events(witness.next_seq, 0, file.number, [start, end]);
            }
            state.live.remove_before(witness.low_water);
        }
        if end > 0 {
            let first = self.replay.sources.as_ref().map_or(file.number, |sources| *sources.start());
            self.replay.sources = Some(first..=file.number);
        }
        let sealed = survey.seal_end.is_some();
        let complete = survey.seal_end == Some(end) || self.replay.state.closed;
        if survey.seal_end != Some(end) {
            self.find_tail(&mut scanner, file, end, &survey)?;
        }
        if let Some(block) = scanner.unreadable_in(end..u64::MAX).filter(|_| !complete) {
            self.find_damage(LossCause::Unreadable, file.number..=file.number, block);
            self.replay.state.next_seq += NUMBERS_SKIPPED_AFTER_MISSING;
        }
        if start.is_some_and(|position| scanner.end() < position.size) {
            self.find_damage(LossCause::Missing, file.number..=file.number, scanner.end());
            self.replay.state.next_seq += if complete { 0 } else { NUMBERS_SKIPPED_AFTER_MISSING };
        }
        Ok(sealed)
    }

    /// Returns where a gap starts that reaches the end of `offsets`.
    fn apply(
        &mut self,
        scanner: &mut Scanner,
        segment: u64,
        offsets: Range<u64>,
    ) -> Result<Option<u64>, OpenError> {
        scanner.seek(offsets.start, self.replay.state.next_seq);
        // Events lost in a gap stay in the queue, so that the reader comes to them and reports them.
        let mut gap_start = None;
        while let Some(item) = scanner.next(offsets.end)? {
            let state = &mut self.replay.state;
            let start = gap_start.take().unwrap_or(item.offsets.start);
            match item.content {
                Content::Put { seq, event } if seq >= state.next_seq => {
                    state.add_events(seq + 1, event.size() as u64, segment, [start, item.offsets.end]);
                }
                Content::Put { .. } => {}
                Content::Record { next_seq, record } => {
                    if next_seq > state.next_seq {
                        state.add_events(next_seq, 0, segment, [start, item.offsets.start]);
                    }
                    state.apply(record);
                }
                Content::Gap => {
                    gap_start = Some(start);
                    let gap = item.offsets;
                    let unreadable = scanner.unreadable_in(gap.clone()).is_some();
                    let cause = if unreadable { LossCause::Unreadable } else { LossCause::Damage };
                    self.find_damage(cause, segment..=segment, gap.start);
                }
            }
        }
        Ok(gap_start)
    }

    fn find_tail(
        &mut self,
        scanner: &mut Scanner,
        file: &SegmentFile,
        start: u64,
        survey: &Survey,
    ) -> Result<(), OpenError> {
        let end = scanner.frames_end(start.max(survey.records_end))?;
        if end == start {
            return Ok(());
        }
        let first = self.replay.state.next_seq;
        let mut next_seq = first.max(survey.next_seq);
        scanner.seek(start, first);
        while let Some(item) = scanner.next(end)? {
            if let Content::Put { seq, .. } = item.content {
                next_seq = next_seq.max(seq + 1);
            }
        }
        // The tail keeps its numbers, so that they name its events alone.
        self.replay.state.next_seq = next_seq;
        let (time, segments, events) = (self.fs.now(), file.number..=file.number, first..next_seq);
        self.replay.tails.push(Tail { segment: file.clone(), offsets: start..end, events: events.clone() });
        self.replay.findings.push(Loss {
            time,
            cause: LossCause::DiscardedTail,
            segments,
            offset: start,
            events,
        });
        Ok(())
    }

    /// A successor is prepared only once its predecessor has records, and is sealed to only once it is durable.
    fn find_missing_newest(
        &mut self,
        newest: Option<u64>,
        sealed: bool,
        read: Option<u64>,
    ) -> Result<(), OpenError> {
        let last_file = self.listing.segments.keys().next_back().copied();
        let first_file = self.listing.segments.keys().next().copied();
        let missing = match (newest, last_file) {
            (None, None) => None,
            (None, Some(last)) => Some(first_file.unwrap_or(last).min(last.max(2) - 1)..=last.max(2) - 1),
            (Some(newest), last) if read.is_none() => {
                Some(newest..=newest.max(last.unwrap_or(0).saturating_sub(1)))
            }
            (Some(newest), Some(last)) if last > newest + 1 => Some(newest + 1..=last - 1),
            (Some(newest), _) if sealed && !self.is_whole(newest + 1)? => Some(newest + 1..=newest + 1),
            _ => None,
        };
        self.replay.last_number = last_file.max(newest.map(|newest| newest + 1)).unwrap_or(0);
        if let Some(missing) = missing {
            self.replay.last_number = self.replay.last_number.max(missing.end() + 1);
            self.replay.state.next_seq += NUMBERS_SKIPPED_AFTER_MISSING;
            self.replay.state.closed = false;
            self.find_damage(LossCause::Missing, missing, 0);
        }
        Ok(())
    }

    /// Whether a segment without records is long enough to be one that was prepared and never written.
    fn is_whole(&self, segment: u64) -> Result<bool, FileError> {
        let Some(file) = self.listing.segments.get(&segment) else { return Ok(false) };
        Ok(self.open(file)?.end() > BLOCK_BYTES as u64)
    }

    fn find_missing_live(&mut self) {
        let spans = self.replay.state.live.iter();
        let absent: Vec<_> =
            spans.flat_map(|span| self.listing.absent(span.start.segment..=span.end.segment)).collect();
        for segments in absent {
            if !self.replay.findings.iter().any(|known| known.segments == segments) {
                self.find_damage(LossCause::Missing, segments, 0);
            }
        }
    }

    fn find_damage(&mut self, cause: LossCause, segments: RangeInclusive<u64>, offset: u64) {
        self.replay.state.cursors.suspect_all();
        self.replay.findings.push(Loss { time: self.fs.now(), cause, segments, offset, events: 0..0 });
    }
}

/// Whether a segment has any record, and the first intact copy of its snapshot.
fn read_preamble(scanner: &mut Scanner) -> Result<(bool, Option<Snapshot>), OpenError> {
    let mut has_records = false;
    while let Some((_, _, record)) = scanner.next_record(u64::MAX)? {
        has_records = true;
        match record {
            Record::Snapshot(snapshot) => return Ok((true, Some(*snapshot))),
            Record::Ignorable { .. } => {}
            _ => break,
        }
    }
    Ok((has_records, None))
}

/// Searches all the rest of the segment, since a zeroed block looks like its end.
fn survey(scanner: &mut Scanner, from: u64) -> Result<Survey, OpenError> {
    let mut survey = Survey { mark: from, records_end: from, ..Survey::default() };
    scanner.seek(from, 0);
    while let Some((offsets, next_seq, record)) = scanner.next_record(u64::MAX)? {
        survey.mark = survey.mark.max(record.durable().unwrap_or(0));
        (survey.records_end, survey.next_seq) = (offsets.end, next_seq);
        if matches!(record, Record::Seal { .. }) {
            survey.seal_end = Some(offsets.end);
            break;
        }
    }
    survey.witness = scanner.witness().filter(|witness| witness.durable >= survey.mark);
    survey.mark = survey.witness.map_or(survey.mark, |witness| witness.durable);
    Ok(survey)
}

/// Where the unbroken run of whole transactions that starts at `mark` ends.
fn whole_transactions_end(scanner: &mut Scanner, mark: u64, limit: u64) -> Result<u64, OpenError> {
    let mut end = mark;
    scanner.seek(mark, 0);
    while let Some(item) = scanner.next(limit)? {
        match item.content {
            Content::Record { record, .. } if record.ends_transaction() => end = item.offsets.end,
            Content::Gap => break,
            _ => {}
        }
    }
    Ok(end)
}
