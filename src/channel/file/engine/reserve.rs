//! The reserve, and the sizes of segments.
//!
//! Every segment opens with a snapshot, so a full disk drains only while the reserve's files can hold one.
//! A transaction that makes the snapshot larger is therefore let in only once they can hold that too.

use super::commit::Admission;
use super::shared::Log;
use crate::channel::file::format::aligned::{block_ceil, block_floor};
use crate::channel::file::format::fields::MAX_SPAN_BYTES;
use crate::channel::file::format::frame::SMALL_RECORD_BYTES;
use crate::channel::file::format::queue::{Span, Spans};
use crate::channel::file::format::record::Record;
use crate::channel::file::options::Options;
use crate::fs::BLOCK_BYTES;

/// Files that no put may use. With no space left they take turns to hold takes, so the queue can drain.
pub(crate) const RESERVE: usize = 2;
/// Segments start this small, so that an idle channel is.
const FIRST_SEGMENT_BYTES: u64 = 256 << 10;
/// Segments grow no further, since a restart reads the whole of the last one.
const LARGEST_SEGMENT_BYTES: u64 = 16 << 20;
/// The most spans that the reserve makes room for in advance, and what one takes in a long-lived channel.
const MOST_EXPECTED_SPANS: u64 = 10_000;
const USUAL_SPAN_BYTES: u64 = 24;
/// This keeps each reserve file to about a sixteenth of the backlog.
const QUEUED_BYTES_PER_CURSOR_BYTE: u64 = 64;

/// How large the next segment should be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    /// Less is of no use.
    pub least: u64,
    /// Less does not count for the reserve. It is at least twice `least`, so that the snapshot
    /// can grow after the disk has filled.
    pub reserve: u64,
    /// As much as this, if the disk has more than `minimum_required_space` to spare.
    pub wanted: u64,
}

impl Sizes {
    /// The size of a reserve file and of a first segment: at least as much room for records as for snapshots.
    pub fn smallest(options: &Options, snapshot_bytes: usize) -> Self {
        let reserve = to_hold(2 * snapshot_bytes).max(FIRST_SEGMENT_BYTES.min(largest(options)));
        Self { least: least_for(snapshot_bytes), reserve, wanted: reserve }
    }

    /// Like `smallest`, with room for what draining the queue may add to the snapshot: the spans that two
    /// takers leave if they take turns, or the cursors of a sink that writes to many files.
    pub fn ample(options: &Options, snapshot_bytes: usize, queue: &Spans) -> Self {
        let most_spans = MOST_EXPECTED_SPANS.min(options.events_per_transaction() as u64);
        // In steps, so that the reserve of a growing queue is seldom lengthened.
        let step = |amount: u64, most: u64| amount.min(most).next_power_of_two().min(most);
        let spans = step(queue.events() / 2, most_spans) * USUAL_SPAN_BYTES;
        let cursors = step(queue.bytes() / QUEUED_BYTES_PER_CURSOR_BYTE, LARGEST_SEGMENT_BYTES);
        Self::smallest(options, snapshot_bytes + spans.max(cursors).min(largest(options) / 16) as usize)
    }

    /// The size for the successor of a segment that filled `previous` bytes.
    pub fn after(self, options: &Options, previous: u64) -> Self {
        Self { wanted: self.wanted.max((4 * previous).min(largest(options))), ..self }
    }

    pub fn at_least(self, bytes: u64) -> Self {
        Self { least: self.least.max(block_ceil(bytes)), wanted: self.wanted.max(block_ceil(bytes)), ..self }
    }
}

pub(crate) fn largest(options: &Options) -> u64 {
    block_floor(options.max_file_size.min(LARGEST_SEGMENT_BYTES))
}

fn least_for(snapshot_bytes: usize) -> u64 {
    to_hold(snapshot_bytes + SMALL_RECORD_BYTES)
}

/// The size of a segment with two snapshots of this size, and a few small records.
fn to_hold(snapshot_bytes: usize) -> u64 {
    let each = snapshot_bytes as u64;
    block_ceil(block_ceil(each) + each + BLOCK_BYTES as u64 / 2)
}

/// What a transaction does to the snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub admission: Admission,
    pub taken: &'a [Span],
    pub cursors: &'a [Record],
}

impl Log {
    /// If the change would make the snapshot outgrow the reserve, the snapshot size to prepare for.
    ///
    /// After a roll, the last head is missing from the reserve until it has been recycled. `is_recycled` says
    /// that this has been seen to.
    #[inline]
    pub fn outgrows_reserve(&self, change: Change<'_>, is_recycled: bool) -> Option<usize> {
        let cursor_bytes = change.cursors.iter().map(Record::max_bytes).sum::<usize>();
        let most = self.appender.state.max_snapshot_bytes()
            + (change.taken.len() + 1) * MAX_SPAN_BYTES
            + cursor_bytes;
        let sizes = self.reserve_sizes(change.admission);
        if sizes.iter().all(|size| *size >= least_for(2 * most)) {
            return None;
        }
        self.outgrows_exactly(change, cursor_bytes, &sizes, is_recycled)
    }

    #[cold]
    fn outgrows_exactly(
        &self,
        change: Change<'_>,
        cursor_bytes: usize,
        sizes: &[u64],
        is_recycled: bool,
    ) -> Option<usize> {
        let state = &self.appender.state;
        let is_new_span = change.admission.adds_events()
            && !state.live.ends_in(self.appender.position().segment, state.next_seq);
        let adds_spans = is_new_span || change.taken.iter().any(|span| state.live.is_split_by(span));
        let cursors_after = state.cursors.bytes_with(change.cursors);
        // Most commits end here, so that a scattered queue is not measured at each.
        if !adds_spans && cursors_after <= state.cursors.bytes() {
            return None;
        }
        let mut live = state.live.clone();
        change.taken.iter().for_each(|span| live.remove(*span));
        let before = state.snapshot_bytes();
        let after =
            state.snapshot_bytes_with(&live, cursors_after) + usize::from(is_new_span) * MAX_SPAN_BYTES;
        // New spans leave room for a sink's cursors, and those leave room for losses, which cannot be refused.
        let needed = least_for(after + cursor_bytes / 2 + after / if adds_spans { 2 } else { 8 });
        // Refusing does nothing for a file that is too small already, or truly missing.
        let least = if is_recycled { least_for(before) } else { 0 };
        let outgrows = after > before && sizes.iter().any(|size| (least..needed).contains(size));
        outgrows.then_some(after + cursor_bytes / 2)
    }

    /// The sizes of the files that the next segments would get, if the disk filled now.
    #[inline]
    fn reserve_sizes(&self, admission: Admission) -> [u64; 3] {
        let (head, successor) =
            (self.appender.head(), self.successor.as_ref().map(|successor| successor.size));
        let head_is_reusable =
            !admission.adds_events() && !self.appender.state.live.touches(head.segment.name.number);
        let [one, other] = self.space.largest_spares;
        let mut sizes = [one, other, successor.unwrap_or(0), if head_is_reusable { head.size } else { 0 }];
        sizes.sort_unstable();
        [successor.unwrap_or(u64::MAX), sizes[3], sizes[2]]
    }
}
