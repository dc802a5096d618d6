//! The reserve, and the sizes of segments.

use super::appender::CLOSING_BYTES;
use crate::channel::file::format::aligned::{block_ceil, block_floor};
use crate::channel::file::format::frame::SMALL_RECORD_BYTES;
use crate::channel::file::format::layout::LARGEST_SEGMENT_BYTES;
use crate::channel::file::format::queue::Spans;
use crate::channel::file::format::trailer::file_bytes_for;
use crate::channel::file::options::Options;
use crate::fs::BLOCK_BYTES;

/// Files that no put may use. With no space left they take turns to hold takes, so the queue can drain.
pub(crate) const RESERVE: usize = 2;
/// Segments start this small, so that an idle channel is.
const FIRST_SEGMENT_BYTES: u64 = 256 << 10;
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

pub(crate) fn least_for(snapshot_bytes: usize) -> u64 {
    to_hold(snapshot_bytes + SMALL_RECORD_BYTES)
}

/// The size of a segment with two snapshots of this size, and a few small records.
fn to_hold(snapshot_bytes: usize) -> u64 {
    let each = snapshot_bytes as u64;
    file_bytes_for(block_ceil(each) + each + BLOCK_BYTES as u64 / 4 + CLOSING_BYTES)
}
