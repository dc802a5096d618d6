//! Checks every frame of every segment, on several threads, and the checkpoints against the log.
//!
//! It reads with `pread`: under a mapping, the bad block that it is looking for would be a SIGBUS.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::log::View;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{CHECKPOINT_FILE, SegmentFile, SegmentKind};
use crate::channel::file::format::loss::LossCause;
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::state::State;
use crate::channel::file::read::listing::Checkpoint;
use crate::channel::file::read::replay::Replay;
use crate::channel::file::read::scanner::{Content, Opener, Scanner};
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::BLOCK_BYTES;

const MAX_THREADS: usize = 4;
/// Further gaps in a segment are counted into the last.
const MAX_GAPS: usize = 32;

/// Bytes that should be records and are not.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub segment: u64,
    pub offsets: Range<u64>,
    pub bad_bytes: u64,
    pub cause: LossCause,
}

/// What one segment holds.
#[derive(Debug, Default)]
struct SegmentScan {
    records: u64,
    /// Where the unbroken run of frames from its start ends.
    clean_end: u64,
    seal_end: Option<u64>,
    /// Gaps that must have held records.
    gaps: Vec<Gap>,
    /// Gaps after the last record, where the unused end is too.
    trailing: Vec<Gap>,
}

/// What all the segments hold.
#[derive(Debug)]
pub(crate) struct Integrity(BTreeMap<u64, SegmentScan>);

impl Integrity {
    /// `progress` hears how many more bytes are done.
    pub fn check(view: &View, progress: &(dyn Fn(u64) + Sync)) -> Result<Self, OpenError> {
        let files = Mutex::new(view.used_segments());
        let work = || {
            let (mut scans, mut previous) = (Vec::new(), None);
            loop {
                let Some(file) = files.lock().next() else { return Ok::<_, OpenError>(scans) };
                let Some(mut scanner) = view.scanner(file, ReadPolicy::Retry)? else { continue };
                if let Some(previous) = previous.take() {
                    scanner.window.reuse_buffer(previous);
                }
                scans.push((file.number, scan_segment(view, file, &mut scanner)?));
                progress(scanner.end());
                previous = Some(scanner.window);
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.min(MAX_THREADS).min(view.segments().len() / MAX_THREADS);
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
        self.0.values().map(|scan| scan.records).sum()
    }

    /// Whether every frame from the start of the span's first segment to the span's end is intact.
    pub fn is_intact(&self, Span { start, end }: &Span) -> bool {
        (start.segment..=end.segment).all(|number| match self.0.get(&number) {
            Some(scan) if number == end.segment => scan.clean_end >= end.offset,
            Some(scan) => scan.seal_end == Some(scan.clean_end),
            None => false,
        })
    }

    /// Every gap that is damage.
    pub fn gaps(&self, view: &View) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (number, scan) in &self.0 {
            // Recovery may have begun to reuse a consumed segment, and died before renaming it.
            let is_spent = !view.needs(*number) && view.segments()[number].kind == SegmentKind::Normal;
            let reused_end = view.state().preamble_bytes() + 2 * BLOCK_BYTES as u64;
            let is_reuse =
                |gap: &&Gap| is_spent && (gap.offsets.start < reused_end || gap.cause == LossCause::Missing);
            // Only a Seal leads to the very next number, so this segment had one.
            let lost_seal = scan.seal_end.is_none()
                && self.0.get(&(number + 1)).is_some_and(|next| next.records > 0)
                && scan.records > 0;
            let trailing = scan.trailing.iter().filter(|_| lost_seal);
            gaps.extend(scan.gaps.iter().chain(trailing).filter(|gap| !is_reuse(gap)).cloned());
        }
        gaps
    }
}

fn scan_segment(view: &View, file: &SegmentFile, scanner: &mut Scanner) -> Result<SegmentScan, OpenError> {
    let segment = file.number;
    let tail = view.tails().find(|loss| *loss.segments.start() == segment).map(|loss| loss.offset);
    let limit = tail.unwrap_or(u64::MAX);
    let (mut scan, mut first_gap, mut size) = (SegmentScan::default(), None, 0);
    while let Some(item) = scanner.next(limit)? {
        match item.content {
            Content::Put { .. } => scan.records += 1 + scanner.skip_puts(limit)?,
            Content::Record { record, .. } => {
                scan.records += 1;
                scan.trailing.drain(..).for_each(|gap| push(&mut scan.gaps, gap));
                match record {
                    Record::Snapshot(snapshot) => size = snapshot.position.size,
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
