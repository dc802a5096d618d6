//! Checks every frame of every segment, on several threads.
//!
//! It reads with `pread`: under a mapping, the bad block that it is looking for would be a SIGBUS.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

use super::inspector::Meter;
use super::log::Log;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::channel::file::read::listing::Checkpoint;
use crate::channel::file::read::scanner::{Content, Scanner};
use crate::channel::file::{LossCause, OpenError};
use crate::fs::BLOCK_BYTES;

const MAX_THREADS: usize = 4;
/// Further gaps in a segment are counted into the last.
const MAX_GAPS: usize = 32;

/// Bytes that should be records and are not.
#[derive(Clone, Debug)]
pub(super) struct Gap {
    pub segment: u64,
    pub offsets: Range<u64>,
    pub bad_bytes: u64,
    pub cause: LossCause,
}

/// What one segment holds.
#[derive(Debug, Default)]
struct Survey {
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
pub(super) struct Surveys(BTreeMap<u64, Survey>);

impl Surveys {
    pub fn run(log: &Log, meter: &Meter) -> Result<Self, OpenError> {
        let files = Mutex::new(log.segments().values().filter(|file| !log.is_unused(file.number)));
        let work = || {
            let (mut surveys, mut previous) = (Vec::new(), None);
            loop {
                let Some(file) = files.lock().next() else { return Ok::<_, OpenError>(surveys) };
                let Some(mut scanner) = log.scanner(file)? else { continue };
                previous.take().into_iter().for_each(|previous| scanner.inherit(previous));
                surveys.push((file.number, survey(log, file, &mut scanner)?));
                meter.add(scanner.end());
                previous = Some(scanner);
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.min(MAX_THREADS).min(log.segments().len() / MAX_THREADS);
        std::thread::scope(|scope| {
            // A thread that cannot be started leaves its share to the others.
            let helpers: Vec<_> =
                (1..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)).collect();
            let mut surveys = BTreeMap::from_iter(work()?);
            for helper in helpers {
                surveys.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(Self(surveys))
        })
    }

    pub fn records(&self) -> u64 {
        self.0.values().map(|survey| survey.records).sum()
    }

    /// Whether every frame from the start of the span's first segment to the span's end is intact.
    pub fn vouch_for(&self, Span { start, end }: &Span) -> bool {
        (start.segment..=end.segment).all(|number| match self.0.get(&number) {
            Some(survey) if number == end.segment => survey.clean_end >= end.offset,
            Some(survey) => survey.seal_end == Some(survey.clean_end),
            None => false,
        })
    }

    /// Every gap that is damage.
    pub fn gaps(&self, log: &Log) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (number, survey) in &self.0 {
            // Recovery may have begun to reuse a consumed segment, and died before renaming it.
            let is_spent = !log.needs(*number) && log.segments()[number].kind == SegmentKind::Normal;
            let reused_end = log.state().preamble_bytes() + 2 * BLOCK_BYTES as u64;
            let is_reuse =
                |gap: &&Gap| is_spent && (gap.offsets.start < reused_end || gap.cause == LossCause::Missing);
            // Only a Seal leads to the very next number, so this segment had one.
            let lost_seal = survey.seal_end.is_none()
                && self.0.get(&(number + 1)).is_some_and(|next| next.records > 0)
                && survey.records > 0;
            let trailing = survey.trailing.iter().filter(|_| lost_seal);
            gaps.extend(survey.gaps.iter().chain(trailing).filter(|gap| !is_reuse(gap)).cloned());
        }
        gaps
    }
}

fn survey(log: &Log, file: &SegmentFile, scanner: &mut Scanner) -> Result<Survey, OpenError> {
    let segment = file.number;
    let tail = log.tails().find(|loss| *loss.segments.start() == segment).map(|loss| loss.offset);
    let limit = tail.unwrap_or(u64::MAX);
    let (mut survey, mut first_gap, mut size) = (Survey::default(), None, 0);
    while let Some(item) = scanner.next(limit)? {
        match item.content {
            Content::Put { .. } => survey.records += 1 + scanner.skip_puts(limit)?,
            Content::Record { record, .. } => {
                survey.records += 1;
                survey.trailing.drain(..).for_each(|gap| push(&mut survey.gaps, gap));
                match record {
                    Record::Snapshot(snapshot) => size = snapshot.position.size,
                    Record::Seal { .. } => {
                        survey.seal_end = Some(item.offsets.end);
                        break;
                    }
                    _ => {}
                }
            }
            Content::Gap => {
                let offsets = item.offsets;
                first_gap.get_or_insert(offsets.start);
                let unreadable = scanner.unreadable_in(offsets.clone()).is_some();
                let cause = if unreadable { LossCause::Unreadable } else { LossCause::Damage };
                push(
                    &mut survey.trailing,
                    Gap { segment, bad_bytes: offsets.end - offsets.start, offsets, cause },
                );
            }
        }
    }
    survey.clean_end = first_gap.unwrap_or(scanner.offset());
    let written = tail.unwrap_or(0).max(checkpointed(log, file));
    survey.gaps.extend(survey.trailing.extract_if(.., |gap| gap.offsets.start < written));
    if scanner.end() < size {
        let (offsets, bad_bytes) = (scanner.end()..size, size - scanner.end());
        survey.gaps.push(Gap { segment, offsets, bad_bytes, cause: LossCause::Missing });
    }
    Ok(survey)
}

/// How far a checkpoint says that the segment was written.
fn checkpointed(log: &Log, file: &SegmentFile) -> u64 {
    let offsets = log.found.checkpoints.iter().filter_map(|checkpoint| match checkpoint {
        Checkpoint::Intact(snapshot) if snapshot.position.salt == file.salt => Some(snapshot.position.offset),
        _ => None,
    });
    offsets.max().unwrap_or(0)
}

fn push(gaps: &mut Vec<Gap>, gap: Gap) {
    match gaps.get_mut(MAX_GAPS - 1) {
        Some(last) => (last.offsets.end, last.bad_bytes) = (gap.offsets.end, last.bad_bytes + gap.bad_bytes),
        None => gaps.push(gap),
    }
}
