//! Checks every frame and the parity of every segment, on several threads, and the checkpoints against the log.
//!
//! It reads with `pread`: under a mapping, the bad block that it is looking for would be a SIGBUS.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::delivered::is_retained;
use super::log::View;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{CHECKPOINT_FILE, SegmentFile, SegmentKind};
use crate::channel::file::format::lineage::tag;
use crate::channel::file::format::loss::LossCause;
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::state::State;
use crate::channel::file::read::examine::examine;
use crate::channel::file::read::listing::Checkpoint;
use crate::channel::file::read::replay::Replay;
use crate::channel::file::read::scanner::{Content, Opener, Scanner};
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::BLOCK_BYTES;

const MAX_THREADS: usize = 4;
/// Further gaps in a segment are counted into the last.
const MAX_GAPS: usize = 32;
/// A segment up to this long is read once, for its parity and its frames.
const MAX_HELD_BYTES: u64 = 32 << 20;
/// A crash may have cut off the writing of parity in this many segments before the last.
const UNSETTLED_SEGMENTS: usize = 3;

/// Bytes that should be records and are not.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub segment: u64,
    pub offsets: Range<u64>,
    pub bad_bytes: u64,
    pub cause: LossCause,
}

/// What can be put right in a segment, at no cost in events.
#[derive(Clone, Debug)]
pub(crate) struct Flaw {
    pub file: SegmentFile,
    /// The offsets of the blocks that can be rebuilt, those of the parity and its index included.
    pub bad_blocks: Vec<u64>,
    /// Whether some of them cannot be put down to a crash.
    pub is_damage: bool,
    pub lacks_parity: bool,
    /// Where its records end, unless it is sealed.
    pub end: Option<u64>,
}

/// What one segment holds.
#[derive(Debug, Default)]
struct SegmentScan {
    healable: Vec<u64>,
    /// Where its first index lies, and whether that is intact and calls for more records.
    index: Option<(u64, bool)>,
    /// Whether it could have parity for some events, and has none.
    has_unprotected: bool,
    records: u64,
    /// Where the unbroken run of frames from its start ends.
    clean_end: u64,
    seal_end: Option<u64>,
    /// Whether only padding follows the last of `gaps`, which may then have been the Seal.
    ends_in_gap: bool,
    /// Gaps that must have held records.
    gaps: Vec<Gap>,
    /// Gaps after the last record, where the unused end is too.
    trailing: Vec<Gap>,
}

/// What all the segments hold, by number, salt, and whether the file is in the log and not only kept for replay.
#[derive(Debug)]
pub(crate) struct Integrity(BTreeMap<(u64, u64, bool), (SegmentFile, SegmentScan)>);

impl Integrity {
    /// `progress` hears how many more bytes are done.
    pub fn check(view: &View, progress: &(dyn Fn(u64) + Sync)) -> Result<Self, OpenError> {
        let files = Mutex::new(view.checked_files());
        let work = || {
            let (mut scans, mut previous) = (Vec::new(), None);
            loop {
                let Some(file) = files.lock().next() else { return Ok::<_, OpenError>(scans) };
                let Some(mut scanner) = view.scanner(file, ReadPolicy::Retry)? else { continue };
                if let Some(previous) = previous.take() {
                    scanner.window.reuse_buffer(previous);
                }
                scans.push((
                    (file.number, file.salt, !is_retained(file)),
                    (file.clone(), scan_segment(view, file, &mut scanner)?),
                ));
                progress(scanner.end());
                previous = Some(scanner.window);
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.min(MAX_THREADS).min(view.checked_files().count() / MAX_THREADS);
        std::thread::scope(|scope| {
            // A thread that cannot be started leaves its share to the others.
            let helpers: Vec<_> =
                (1..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)).collect();
            let mut scans = BTreeMap::from_iter(work()?);
            for helper in helpers {
                scans.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(Self(scans))
        })
    }

    pub fn records(&self) -> u64 {
        self.0.values().map(|(_, scan)| scan.records).sum()
    }

    /// Whether every frame from the start of the span's first segment to the span's end is intact.
    pub fn is_intact(&self, Span { start, end }: &Span) -> bool {
        (start.segment..=end.segment).all(|number| {
            match self.numbered(number).find(|(file, _)| !is_retained(file)).map(|(_, scan)| scan) {
                Some(scan) if number == end.segment => scan.clean_end >= end.offset,
                Some(scan) => scan.seal_end == Some(scan.clean_end),
                None => false,
            }
        })
    }

    /// Every gap that is damage.
    pub fn gaps(&self, view: &View) -> Vec<Gap> {
        self.0.values().flat_map(|(file, scan)| self.gaps_in(view, file, scan)).collect()
    }

    fn gaps_in(&self, view: &View, file: &SegmentFile, scan: &SegmentScan) -> Vec<Gap> {
        let reused_end = reused_end(view, file);
        let is_cut = |gap: &Gap| reused_end > 0 && gap.cause == LossCause::Missing;
        // Only a Seal leads an incarnation to the very next number, so this segment had one.
        let maker = |it: &SegmentFile| tag(it.number, it.salt);
        let lost_seal = scan.seal_end.is_none()
            && self
                .numbered(file.number + 1)
                .any(|(next, scan)| maker(next) == maker(file) && scan.records > 0)
            && scan.records > 0
            && !scan.ends_in_gap;
        let gaps = scan.gaps.iter().chain(scan.trailing.iter().filter(|_| lost_seal));
        gaps.filter(|gap| gap.offsets.start >= reused_end && !is_cut(gap)).cloned().collect()
    }

    pub fn flaws(&self, view: &View) -> Vec<Flaw> {
        let (replay, mut flaws) = (&view.found.replay, Vec::new());
        let mut checkpoints = view.checkpoints().iter().filter_map(Checkpoint::snapshot);
        // A clean stop writes its parity before its checkpoint.
        let is_settled =
            replay.state.closed && replay.used_checkpoint && checkpoints.any(|it| it.state.closed);
        for (age, (file, scan)) in self.0.values().rev().enumerate() {
            let unfinished = replay.unfinished.iter().find(|it| it.segment == *file).map(|it| &it.unmarked);
            let (index_start, is_index_open) = scan.index.unwrap_or((u64::MAX, false));
            // Recovery begins by writing the last segment's parity anew.
            let may_be_torn = if is_settled { age == 0 && !is_index_open } else { age <= UNSETTLED_SEGMENTS };
            let is_from_crash = |offset: &u64| {
                let is_rewritten =
                    |it: &Range<u64>| it.start < offset + BLOCK_BYTES as u64 && *offset < it.end;
                *offset < reused_end(view, file)
                    || (*offset >= index_start && may_be_torn)
                    || unfinished.is_some_and(|it| !it.is_empty() && is_rewritten(it))
            };
            let lacks_parity = scan.has_unprotected
                && view.holder.is_none()
                && (is_retained(file) || replay.state.live.touches(file.number))
                && (unfinished.is_none() || replay.state.closed)
                && scan.gaps.is_empty()
                && self.gaps_in(view, file, scan).is_empty();
            if lacks_parity || !scan.healable.is_empty() {
                let (is_damage, end) = (
                    !scan.healable.iter().all(is_from_crash),
                    scan.seal_end.is_none().then_some(scan.clean_end),
                );
                flaws.push(Flaw {
                    file: file.clone(),
                    bad_blocks: scan.healable.clone(),
                    is_damage,
                    lacks_parity,
                    end,
                });
            }
        }
        flaws.reverse();
        flaws
    }

    fn numbered(&self, number: u64) -> impl Iterator<Item = &(SegmentFile, SegmentScan)> {
        self.0.range((number, 0, false)..=(number, u64::MAX, true)).map(|(_, scan)| scan)
    }
}

/// Recovery may have begun to reuse a consumed segment up to this offset, and died before renaming it.
fn reused_end(view: &View, file: &SegmentFile) -> u64 {
    let is_spent = is_retained(file) || (file.kind == SegmentKind::Normal && !view.needs(file.number));
    if is_spent { view.state().preamble_bytes() + 2 * BLOCK_BYTES as u64 } else { 0 }
}

/// Leaves the covered blocks in the window, for the scanner.
fn check_parity(scanner: &mut Scanner, scan: &mut SegmentScan) -> Result<u64, OpenError> {
    let window = &mut scanner.window;
    let Some((start, index)) = window.healer().map(|it| (it.trailer.indexes()[0], it.index.clone())) else {
        return Ok(u64::MAX);
    };
    if index.end() <= MAX_HELD_BYTES {
        window.bytes(0, index.end() as usize, index.end())?;
    }
    scan.healable = examine(window)?.healable.into_keys().collect();
    scan.index = Some((start, !index.is_final && !scan.healable.contains(&start)));
    Ok(index.end())
}

fn scan_segment(view: &View, file: &SegmentFile, scanner: &mut Scanner) -> Result<SegmentScan, OpenError> {
    let segment = file.number;
    let tail = view.tails().find(|loss| *loss.segments.start() == segment).map(|loss| loss.offset);
    let limit = tail.unwrap_or(u64::MAX);
    let (mut scan, mut first_gap, mut size) = (SegmentScan::default(), None, 0);
    let (covered, mut has_trailer) = (check_parity(scanner, &mut scan)?, false);
    while let Some(item) = scanner.next(limit)? {
        match item.content {
            Content::Put { .. } => {
                scan.records += 1 + scanner.skip_puts(limit)?;
                scan.ends_in_gap = false;
                scan.has_unprotected = has_trailer && scanner.offset > covered;
            }
            Content::Record { record, .. } => {
                scan.records += 1;
                scan.ends_in_gap = matches!(record, Record::Ignorable { .. })
                    && (scan.ends_in_gap || !scan.trailing.is_empty());
                scan.trailing.drain(..).for_each(|gap| push(&mut scan.gaps, gap));
                match record {
                    Record::Snapshot(snapshot) => {
                        (size, has_trailer) =
                            (snapshot.position.size, !snapshot.state.lineage.is_version_1());
                    }
                    Record::Seal { .. } => {
                        scan.seal_end = Some(item.offsets.end);
                        break;
                    }
                    _ => {}
                }
            }
            Content::Gap(cause) => {
                let (bad_bytes, offsets) = (item.offsets.end - item.offsets.start, item.offsets);
                first_gap.get_or_insert(offsets.start);
                push(&mut scan.trailing, Gap { segment, offsets, bad_bytes, cause });
            }
        }
    }
    scan.clean_end = first_gap.unwrap_or(scanner.offset);
    let positions =
        view.checkpoints().iter().filter_map(Checkpoint::snapshot).map(|snapshot| snapshot.position);
    let checkpointed =
        positions.filter(|position| position.salt == file.salt).map(|position| position.offset);
    let written = checkpointed.chain(tail).max().unwrap_or(0);
    scan.gaps.extend(scan.trailing.extract_if(.., |gap| gap.offsets.start < written));
    if scanner.end() < size {
        let (offsets, bad_bytes) = (scanner.end()..size, size - scanner.end());
        scan.gaps.push(Gap { segment, offsets, bad_bytes, cause: LossCause::Missing });
    }
    Ok(scan)
}

fn push(gaps: &mut Vec<Gap>, gap: Gap) {
    match gaps.get_mut(MAX_GAPS - 1) {
        Some(last) => (last.offsets.end, last.bad_bytes) = (gap.offsets.end, last.bad_bytes + gap.bad_bytes),
        None => gaps.push(gap),
    }
}

impl View {
    /// The segments of the log, and those that are kept for replay.
    pub fn checked_files(&self) -> impl Iterator<Item = &SegmentFile> {
        self.retained().chain(self.used_segments())
    }

    /// Each checkpoint that is of no use, and why.
    pub fn bad_checkpoints(&self) -> Result<Vec<(PathBuf, String)>, OpenError> {
        let mut bad = Vec::new();
        for (dir, checkpoint) in self.options.checkpoint_dirs().zip(self.checkpoints()) {
            let path = dir.join(CHECKPOINT_FILE);
            let reason = match checkpoint {
                Checkpoint::Absent => continue,
                Checkpoint::Damaged(reason) => reason.clone(),
                Checkpoint::Intact(snapshot) if snapshot.state.channel_id != self.state().channel_id => {
                    format!("{} belongs to another channel", path.display())
                }
                Checkpoint::Intact(_) if self.agrees_with(checkpoint)? => continue,
                Checkpoint::Intact(_) => format!("{} disagrees with the log", path.display()),
            };
            bad.push((path, reason));
        }
        Ok(bad)
    }

    /// Whether replay comes to the same state with this checkpoint and with none. Damage excuses a difference.
    fn agrees_with(&self, checkpoint: &Checkpoint) -> Result<bool, OpenError> {
        if self.holder.is_some() || self.segments().is_empty() {
            return Ok(true);
        }
        let opener = Opener::new(&self.options, self.mode, ReadPolicy::Retry);
        let replay = |checkpoints| Replay::run(&opener, &self.found.listing, checkpoints);
        let (with, without) = (replay(std::slice::from_ref(checkpoint))?, replay(&[])?);
        Ok(!with.findings.is_empty() || !without.findings.is_empty() || is_same(&with.state, &without.state))
    }
}

/// Whether the same events are queued, however their spans are cut, and the cursors have the same values.
fn is_same(one: &State, other: &State) -> bool {
    let mut only_in_one = one.live.clone();
    other.live.iter().for_each(|span| only_in_one.remove(*span));
    let [cursors, others] =
        [one, other].map(|state| state.cursors.iter().map(|(owner, key, value, _)| (owner, key, value)));
    (one.next_seq, one.live.events(), only_in_one.events()) == (other.next_seq, other.live.events(), 0)
        && cursors.eq(others)
}
