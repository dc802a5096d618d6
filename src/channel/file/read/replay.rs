//! Works out, without changing anything, what a channel's files add up to.
//!
//! It starts from the newest snapshot, in the checkpoint or in a segment, and so normally reads one segment.
//! It gathers facts and acts on them; the decisions are in [`table`](super::table).

use std::ops::{Range, RangeInclusive};

use super::descent::is_on_line;
use super::listing::{Checkpoint, Listing};
use super::off_line;
use super::scanner::{Content, Opener, Scanner};
use super::table::{Decision, Fact, Subject, decide};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::cipher::{DecryptError, Decryptor};
use crate::channel::file::format::frame::FILLER_LIMIT;
use crate::channel::file::format::layout::{LARGEST_SEGMENT_BYTES, SegmentFile};
use crate::channel::file::format::lineage::Place;
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::record::Record;
use crate::channel::file::format::slot::Witness;
use crate::channel::file::format::snapshot::{Position, Snapshot};
use crate::channel::file::format::state::State;
use crate::fs::BLOCK_BYTES;

/// Sinks remember numbers, so those that missing segments may have used are never given out again.
pub(super) const NUMBERS_SKIPPED_AFTER_MISSING: u64 = 1 << 32;

/// A segment whose last records replay has believed, though nothing proves that they are on the disk.
/// Whoever acts on the outcome must first make them durable.
#[derive(Clone, Debug)]
pub(crate) struct Unfinished {
    pub segment: SegmentFile,
    /// From the mark to the end of the whole transactions.
    pub unmarked: Range<u64>,
    /// Whether it has both damage and a torn tail. The tail may hold the only proof that the damaged bytes were synced.
    pub needs_its_tail: bool,
}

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
    pub unfinished: Vec<Unfinished>,
    /// Where the last frame ends that replay has seen.
    pub end: Option<Place>,
    /// Where the whole transactions end in each segment that has any.
    pub segment_ends: Vec<Place>,
    /// Why `state` lacks the encrypted cursors.
    pub undecrypted: Option<DecryptError>,
}

/// What the records other than Put say about a segment.
#[derive(Default)]
struct Outline {
    mark: u64,
    records_end: u64,
    next_seq: u64,
    seal_end: Option<u64>,
    /// How far a checkpoint's parity reaches, which is written only over synced blocks. Recovery's own is not.
    protected: u64,
    has_parity: bool,
    witness: Option<Witness>,
}

impl Replay {
    pub fn run(opener: &Opener, listing: &Listing, checkpoints: &[Checkpoint]) -> Result<Self, OpenError> {
        let mut replayer = Replayer {
            opener,
            listing,
            decryptor: opener.decryptor(),
            replay: Self::default(),
            numbers_to_skip: 0,
        };
        let (start, segments) = replayer.find_start(newest_checkpoint(listing, checkpoints))?;
        let (mut newest, mut sealed) = (start.map(|position| position.segment), false);
        let mut out_of_reach = None;
        let first_unproven = segments.iter().position(|file| replayer.lacks_incarnation(file));
        for (index, file) in segments.iter().enumerate() {
            // It may be a clone's, whose takes mean other events by the same numbers. Only a recycled file disproves that.
            if Some(index) == first_unproven && replayer.absent_segments().is_empty() {
                out_of_reach = Some(std::mem::take(&mut replayer.replay.state.live));
            }
            let start = start.filter(|position| position.segment == file.number);
            sealed = replayer.replay_segment(file, start, index + 1 < segments.len())?;
            newest = Some(file.number);
        }
        if let Some(earlier) = out_of_reach {
            let live = &mut replayer.replay.state.live;
            std::mem::replace(live, earlier).iter().for_each(|span| live.push(*span));
        }
        replayer.examine_log_end(newest, sealed, !segments.is_empty())?;
        replayer.find_absent_segments();

        let mut replay = replayer.replay;
        replay.state.next_seq += replayer.numbers_to_skip;
        let is_numbered = replay.state.live.iter().all(|span| span.end.seq <= replay.state.next_seq);
        assert!(is_numbered, "the next event would get the number of a queued one");
        let is_last = listing.segments.keys().all(|number| *number <= replay.last_number);
        assert!(is_last, "the next segment would get the number of a stored one");
        Ok(replay)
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
        listing.channel_id().is_none_or(|id| id == snapshot.state.channel_id)
            && listing.lineage.as_ref().is_none_or(|lineage| is_on_line(lineage, snapshot))
            && listing.segments.get(&segment).is_none_or(|file| file.salt == salt)
    };
    let intact = checkpoints.iter().filter_map(Checkpoint::snapshot);
    intact.filter(belongs).max_by_key(|snapshot| (snapshot.position.segment, snapshot.position.offset))
}

struct Replayer<'a> {
    opener: &'a Opener,
    listing: &'a Listing,
    decryptor: Decryptor,
    replay: Replay,
    /// For ends that are lost. They wait, since a later segment may have been written before that end was lost.
    numbers_to_skip: u64,
}

impl<'a> Replayer<'a> {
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
            let (has_records, snapshot) = read_preamble(&mut self.opener.open(file)?)?;
            if has_records {
                segments.push(file);
            }
            start = snapshot.filter(|snapshot| snapshot.position.segment == file.number);
            if start.is_some() {
                break;
            }
        }
        segments.reverse();
        self.replay.used_checkpoint = start.is_none() && checkpoint.is_some();
        let Some(mut snapshot) = start.or_else(|| checkpoint.cloned()) else { return Ok((None, segments)) };
        self.replay.undecrypted = snapshot.decrypt_cursors(&mut self.decryptor).err();
        let position = snapshot.position;
        (self.replay.state, self.replay.end) = (snapshot.state, Some((position.segment, position.offset)));
        self.replay.sources = Some(position.segment..=position.segment);
        Ok((Some(position), segments))
    }

    /// Whether no snapshot shows that the segment is on this line.
    fn lacks_incarnation(&self, file: &SegmentFile) -> bool {
        let lineage = &self.replay.state.lineage;
        !lineage.is_version_1() && lineage.of_segment(file.number, file.salt).is_none()
    }

    /// Applies a segment's records, and says whether it is sealed.
    fn replay_segment(
        &mut self,
        file: &SegmentFile,
        start: Option<Position>,
        has_successor: bool,
    ) -> Result<bool, OpenError> {
        let from = start.map_or(0, |position| position.offset);
        let mut scanner = self.opener.open(file)?;
        let outline = outline(&mut scanner, from)?;
        self.follow_skips(file, outline.next_seq.max(outline.witness.map_or(0, |witness| witness.next_seq)))?;
        let sealed = outline.seal_end.is_some();
        let (is_sealed, has_successor) = ((Fact::Sealed, sealed), (Fact::Successor, has_successor));
        // Whole transactions end at `end`. Only a Seal's proof reaches past the mark.
        let (mark, end) =
            match (decide(Subject::UnmarkedRecords, &[is_sealed, has_successor]), outline.seal_end) {
                (Decision::Trust, Some(seal_end)) => (outline.mark, seal_end),
                _ => {
                    let new_mark = whole_transactions_end(&mut scanner, outline.mark..outline.records_end)?;
                    let (segment, unmarked) = (file.clone(), outline.mark..new_mark);
                    self.replay.unfinished.push(Unfinished { segment, unmarked, needs_its_tail: false });
                    (new_mark, new_mark)
                }
            };
        let about_bad_bytes =
            |offset| decide(Subject::BadBytes, &[(Fact::BelowMark, offset < mark), is_sealed, has_successor]);
        let known_findings = self.replay.findings.len();
        let last_gap = self.apply(&mut scanner, file.number, from..end, about_bad_bytes)?;
        let is_damaged = self.replay.findings.len() > known_findings;
        if let Some((start, witness)) = last_gap.zip(outline.witness) {
            let state = &mut self.replay.state;
            if witness.next_seq > state.next_seq {
                state.add_events(witness.next_seq, 0, file.number, [start, end]);
            }
            state.live.remove_before(witness.low_water);
        }
        if end > 0 {
            let first = self.replay.sources.as_ref().map_or(file.number, |sources| *sources.start());
            self.replay.sources = Some(first..=file.number);
            self.replay.segment_ends.push((file.number, end));
        }
        // A clean stop speaks for its own segment and the one prepared after it. A start never uses that one.
        let is_next = self.replay.end.is_some_and(|(last, _)| file.number <= last + 1);
        self.replay.state.closed &= end > 0 || is_next;
        let finished = [(Fact::Finished, outline.seal_end == Some(end) || self.replay.state.closed)];
        let segments = || file.number..=file.number;
        self.replay.end = Some((file.number, end));
        if outline.seal_end != Some(end)
            && let Some(tail) = self.find_tail(&mut scanner, file, end, &outline)?
        {
            assert_eq!(about_bad_bytes(end), Decision::DiscardTail, "synced bytes were left unapplied");
            let is_witnessed = outline.witness.is_some_and(|witness| witness.durable == outline.mark);
            if let Some(start) = last_gap.filter(|_| !is_witnessed && !tail.events.is_empty()) {
                // The damage runs into the tail, so nothing tells how many of its events had been synced.
                self.count_lost_bytes(Decision::ReportLostEnd, end - start);
            }
            self.replay.end = Some((file.number, tail.offsets.end));
            self.discard(tail);
            if let Some(last) = self.replay.unfinished.last_mut().filter(|it| it.segment == *file) {
                last.needs_its_tail = is_damaged;
            }
        }
        let is_short = start.is_some_and(|position| scanner.end() < position.size);
        if let Some(block) = scanner.window.unreadable_in(end..u64::MAX) {
            let decision = decide(Subject::UnreadableEnd, &finished);
            self.count_lost_bytes(decision, scanner.end().saturating_sub(end));
            self.report(decision, LossCause::Unreadable, segments(), block);
        } else if end + FILLER_LIMIT as u64 <= outline.protected
            || (end == 0 && outline.has_parity)
            || (end > 0 && !is_short && self.lacks_slots(file, &scanner))
        {
            // Less than that is filler, or at any rate no transaction.
            let decision = decide(Subject::UnreadableEnd, &finished);
            self.count_lost_bytes(decision, scanner.end().saturating_sub(end));
            self.report(decision, LossCause::Damage, segments(), end);
        }
        if let Some(position) = start.filter(|_| is_short) {
            let decision = decide(Subject::ShortFile, &finished);
            self.count_lost_bytes(decision, position.size.saturating_sub(end));
            self.report(decision, LossCause::Missing, segments(), scanner.end());
        }
        Ok(sealed)
    }

    /// Skips the numbers that a recovery before this segment skipped, so that they do not pass for lost events.
    fn follow_skips(&mut self, file: &SegmentFile, highest_seq: u64) -> Result<(), OpenError> {
        const SKIP: u64 = NUMBERS_SKIPPED_AFTER_MISSING;
        let next_seq = self.replay.state.next_seq;
        let skipped_before = |seq: u64| (seq.saturating_sub(next_seq) + SKIP / 2) / SKIP * SKIP;
        if skipped_before(highest_seq) == 0 {
            return Ok(());
        }
        // With no record left, a Put's stamp gives only the low bits of its number.
        let is_whole = |seq: &u64| highest_seq.saturating_sub(*seq) < SKIP / 4;
        let first_seq = off_line::first_seq(self.opener, file)?.filter(is_whole).unwrap_or(highest_seq);
        let skipped = skipped_before(first_seq);
        if skipped > self.numbers_to_skip {
            // That recovery's finding is gone with its snapshot.
            let (decision, last) = (decide(Subject::SkippedNumbers, &[]), file.number.saturating_sub(1));
            let first = self.replay.end.map_or(1, |(segment, _)| segment + 1).min(last);
            self.count_lost_bytes(decision, (last - first + 1).saturating_mul(LARGEST_SEGMENT_BYTES));
            self.report(decision, LossCause::Missing, first..=last, 0);
        }
        self.numbers_to_skip = self.numbers_to_skip.saturating_sub(skipped);
        // It may have seen fewer events than can be read now.
        self.replay.state.next_seq = (next_seq + skipped).min(first_seq).max(next_seq);
        Ok(())
    }

    /// Returns where a gap starts that reaches the end of `offsets`.
    fn apply(
        &mut self,
        scanner: &mut Scanner,
        segment: u64,
        offsets: Range<u64>,
        about_bad_bytes: impl Fn(u64) -> Decision,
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
                    match record.decrypted(&mut self.decryptor) {
                        // With the snapshot lost, its events are out of reach or have other numbers.
                        // They stay queued, and are counted when the reader comes to them.
                        Ok(Record::Loss { loss: Loss { events, .. }, .. })
                            if !events.is_empty() && !state.live.overlaps(events.start, events.start + 1) => {
                        }
                        Ok(record) => state.apply(record),
                        Err(error) => self.replay.undecrypted = Some(error),
                    }
                }
                Content::Gap(cause) => {
                    gap_start = Some(start);
                    let offset = item.offsets.start;
                    self.report(about_bad_bytes(offset), cause, segment..=segment, offset);
                }
            }
        }
        Ok(gap_start)
    }

    /// The frames after `start`, if there are any.
    fn find_tail(
        &self,
        scanner: &mut Scanner,
        file: &SegmentFile,
        start: u64,
        outline: &Outline,
    ) -> Result<Option<Tail>, OpenError> {
        let end = scanner.frames_end(start.max(outline.records_end))?;
        if end == start {
            return Ok(None);
        }
        let first = self.replay.state.next_seq;
        let mut next_seq = first.max(outline.next_seq);
        scanner.seek(start, first);
        while let Some(item) = scanner.next(end)? {
            if let Content::Put { seq, .. } = item.content {
                next_seq = next_seq.max(seq + 1);
            }
        }
        Ok(Some(Tail { segment: file.clone(), offsets: start..end, events: first..next_seq }))
    }

    fn discard(&mut self, tail: Tail) {
        // The tail keeps its numbers, so that they name its events alone.
        self.replay.state.next_seq = tail.events.end;
        let (time, cause, number) = (self.opener.fs.now(), LossCause::DiscardedTail, tail.segment.number);
        let (offset, events) = (tail.offsets.start, tail.events.clone());
        self.replay.findings.push(Loss { time, cause, segments: number..=number, offset, events });
        self.replay.tails.push(tail);
    }

    /// `newest` is the last segment that was replayed, or else the checkpoint's.
    fn examine_log_end(
        &mut self,
        newest: Option<u64>,
        sealed: bool,
        replayed: bool,
    ) -> Result<(), OpenError> {
        let mut numbers = self.listing.segments.keys().copied();
        let (first_file, last_file) = (numbers.clone().next(), numbers.next_back());
        let next = newest.map_or(0, |newest| newest + 1);
        let has_later_file = last_file > Some(next);
        let facts = [
            (Fact::Replayed, replayed),
            (Fact::Checkpointed, self.replay.used_checkpoint),
            (Fact::AnySegment, last_file.is_some()),
            (Fact::LaterFile, has_later_file),
            (Fact::Sealed, sealed),
            (Fact::NextPrepared, sealed && !has_later_file && self.is_prepared(next)?),
        ];
        let decision = decide(Subject::LogEnd, &facts);
        self.replay.last_number = next.max(last_file.unwrap_or(0));
        if decision == Decision::ReportLostEnd {
            // The last file may have been prepared, and never written.
            let before_last = last_file.unwrap_or(0).saturating_sub(1);
            let (first, last) = match newest.map(|newest| newest + u64::from(replayed)) {
                Some(first) => (first, first.max(before_last)),
                None => (first_file.unwrap_or(0).min(before_last.max(1)), before_last.max(1)),
            };
            self.replay.last_number = self.replay.last_number.max(last + 1);
            self.count_lost_bytes(decision, (last - first + 1).saturating_mul(LARGEST_SEGMENT_BYTES));
            self.report(decision, LossCause::Missing, first..=last, 0);
        }
        assert_eq!(
            decision == Decision::Create,
            self.replay.last_number == 0,
            "only a new channel has no segment"
        );
        Ok(())
    }

    /// Whether a segment without records is long enough to be one that was prepared and never written.
    fn is_prepared(&self, segment: u64) -> Result<bool, OpenError> {
        let Some(file) = self.listing.segments.get(&segment) else { return Ok(false) };
        Ok(self.opener.open(file)?.end() > BLOCK_BYTES as u64)
    }

    /// Whether damage has taken both slots, and with them the proof of where the log ended.
    fn lacks_slots(&self, file: &SegmentFile, scanner: &Scanner) -> bool {
        let maker = self.replay.state.lineage.of_segment(file.number, file.salt);
        !scanner.has_slot && maker.is_some_and(|it| !it.is_version_1())
    }

    /// Those that hold queued events, and have no file.
    fn absent_segments(&self) -> Vec<RangeInclusive<u64>> {
        let spans = self.replay.state.live.iter();
        spans.flat_map(|span| self.listing.absent(span.start.segment..=span.end.segment)).collect()
    }

    fn find_absent_segments(&mut self) {
        for segments in self.absent_segments() {
            if !self.replay.findings.iter().any(|known| known.segments == segments) {
                self.report(decide(Subject::AbsentSegment, &[]), LossCause::Missing, segments, 0);
            }
        }
    }

    /// Nothing tells how many events a lost end held, so the most bytes that it can have had stand for them.
    fn count_lost_bytes(&mut self, decision: Decision, bytes: u64) {
        if decision == Decision::ReportLostEnd {
            let total = &mut self.replay.state.lost_bytes;
            *total = total.saturating_add(bytes).min(1 << 60);
        }
    }

    /// Carries out a decision about what may be damage.
    fn report(&mut self, decision: Decision, cause: LossCause, segments: RangeInclusive<u64>, offset: u64) {
        let Replay { state, findings, .. } = &mut self.replay;
        match decision {
            Decision::Proceed => return,
            Decision::ReportDamage => {}
            Decision::ReportLostEnd => {
                self.numbers_to_skip += NUMBERS_SKIPPED_AFTER_MISSING;
                state.closed = false;
            }
            _ => unreachable!("{decision:?} is no answer to {cause:?} in segments {segments:?}"),
        }
        state.cursors.suspect_all();
        findings.push(Loss { time: self.opener.fs.now(), cause, segments, offset, events: 0..0 });
    }
}

/// Where the unbroken run of whole transactions in `offsets` ends.
fn whole_transactions_end(scanner: &mut Scanner, offsets: Range<u64>) -> Result<u64, OpenError> {
    let mut end = offsets.start;
    scanner.seek(end, 0);
    while let Some(item) = scanner.next(offsets.end)? {
        match item.content {
            Content::Record { record, .. } if record.ends_transaction() => end = item.offsets.end,
            Content::Gap(_) => break,
            _ => {}
        }
    }
    Ok(end)
}

/// Whether a segment has any record, or may have, and the first intact copy of its snapshot.
pub(super) fn read_preamble(scanner: &mut Scanner) -> Result<(bool, Option<Snapshot>), OpenError> {
    let mut has_records = false;
    while let Some((_, _, record)) = scanner.next_record(u64::MAX)? {
        has_records = true;
        match record {
            Record::Snapshot(snapshot) => return Ok((true, Some(*snapshot))),
            Record::Ignorable { .. } => {}
            _ => break,
        }
    }
    // Damage may have taken every record, and left the trailer to show that there were some.
    let had_records =
        scanner.witness.is_some() || scanner.window.healer().is_some_and(|it| it.index.end() > 0);
    Ok((has_records || had_records || scanner.window.unreadable_in(0..u64::MAX) == Some(0), None))
}

/// Searches all the rest of the segment, since a zeroed block looks like its end.
fn outline(scanner: &mut Scanner, from: u64) -> Result<Outline, OpenError> {
    let protected = scanner.window.healer().filter(|it| !it.index.is_final).map_or(0, |it| it.index.end());
    let has_parity = scanner.window.healer().is_some_and(|it| it.index.end() > 0);
    let mut outline = Outline { mark: from, records_end: from, protected, has_parity, ..Outline::default() };
    scanner.seek(from, 0);
    while let Some((offsets, next_seq, record)) = scanner.next_record(u64::MAX)? {
        outline.mark = outline.mark.max(record.durable().unwrap_or(0));
        if offsets.end <= protected && record.ends_transaction() {
            outline.mark = offsets.end;
        }
        (outline.records_end, outline.next_seq) = (offsets.end, next_seq);
        if matches!(record, Record::Seal { .. }) {
            outline.seal_end = Some(offsets.end);
            break;
        }
    }
    if outline.mark + FILLER_LIMIT as u64 <= protected {
        // Damage has taken the end of a transaction that was synced. What is left of it is no torn write.
        scanner.seek(outline.mark, 0);
        while let Some(item) = scanner.next(protected)? {
            if !matches!(item.content, Content::Gap(_)) {
                outline.mark = item.offsets.end;
            }
        }
    }
    outline.witness = scanner.witness;
    outline.mark = outline.mark.max(outline.witness.map_or(0, |witness| witness.durable));
    Ok(outline)
}
