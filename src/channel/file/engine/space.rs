//! Whether the disk has room for a transaction, by what housekeeping last saw of it.
//!
//! Every segment opens with a snapshot, so a full disk drains only while the reserve's files can hold one.
//! A transaction that makes the snapshot larger is therefore let in only once they can hold that too.

use std::path::PathBuf;
use std::time::SystemTime;

use super::appender::Appender;
use super::pool::Prepared;
use super::reserve::{RESERVE, least_for};
use crate::api::Full;
use crate::channel::file::format::fields::MAX_SPAN_BYTES;
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;

/// What a transaction must leave free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// Capacity, `minimum_required_space` and the reserve.
    Put,
    /// The reserve.
    Import,
    /// Nothing: it adds no event.
    Bookkeeping,
    /// Nothing, and it is let in while the channel closes.
    Closing,
}

impl Admission {
    pub fn adds_events(self) -> bool {
        matches!(self, Self::Put | Self::Import)
    }
}

/// What a transaction does to the snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub admission: Admission,
    pub taken: &'a [Span],
    pub cursors: &'a [Record],
}

#[derive(Debug, Default)]
pub(crate) struct Space {
    /// `minimum_required_space`.
    margin: u64,
    /// The next segment, once it is prepared.
    pub successor: Option<Prepared>,
    /// Whether housekeeping may be making it longer. The log must not roll into it then: its length says where its trailer is.
    pub is_successor_busy: bool,
    /// The size of the segment that a put is waiting for, which retention must make way for.
    pub awaited_bytes: u64,
    /// The segment size that the transaction behind the last roll needed, and when that was.
    pub last_roll: Option<(u64, SystemTime)>,
    /// The spares that are large enough for the reserve.
    pub spares: usize,
    pub largest_spares: [u64; RESERVE],
    pub free_bytes: u64,
    pub retained_bytes: u64,
    pub roomiest_dir: PathBuf,
}

impl Space {
    pub fn new(margin: u64) -> Self {
        Self { margin, ..Self::default() }
    }

    /// What puts may still use of the disk.
    pub fn spare_bytes(&self) -> u64 {
        self.free_bytes.saturating_sub(self.margin)
    }

    pub fn refusal(&self) -> Full {
        Full::Disk { dir: self.roomiest_dir.clone() }
    }

    /// Whether the transaction leaves enough behind. `size` is that of the segment it needs, or 0 if it fits the head.
    pub fn allows(&self, admission: Admission, size: u64) -> bool {
        let unused_files = self.spares + usize::from(self.successor.is_some() && size == 0);
        !admission.adds_events() || (unused_files >= RESERVE && self.has_margin(admission, size))
    }

    pub fn has_margin(&self, admission: Admission, size: u64) -> bool {
        let growth = size.saturating_sub(self.successor.as_ref().map_or(0, |successor| successor.size));
        admission != Admission::Put || self.free_bytes >= self.margin.saturating_add(growth)
    }

    /// The successor, if it has `least` bytes but cannot grow to `size` where it is, and another directory has
    /// the space. The log gets to that directory only by rolling through it.
    pub fn take_cramped_successor(&mut self, least: u64, size: u64) -> Option<Prepared> {
        self.successor.take_if(|successor| {
            successor.segment.name.dir != self.roomiest_dir
                && self.free_bytes >= size
                && successor.size >= least
        })
    }

    /// If the change would make the snapshot outgrow the reserve, the snapshot size to prepare for.
    ///
    /// After a roll, the last head is missing from the reserve until it has been recycled. `is_recycled` says
    /// that this has been seen to.
    #[inline]
    pub fn outgrows_reserve(
        &self,
        appender: &Appender,
        change: Change<'_>,
        is_recycled: bool,
    ) -> Option<usize> {
        let cursor_bytes = change.cursors.iter().map(Record::max_bytes).sum::<usize>();
        let most =
            appender.state.max_snapshot_bytes() + (change.taken.len() + 1) * MAX_SPAN_BYTES + cursor_bytes;
        let sizes = self.reserve_sizes(appender, change.admission);
        if sizes.iter().all(|size| *size >= least_for(2 * most)) {
            return None;
        }
        Self::outgrows_exactly(appender, change, cursor_bytes, &sizes, is_recycled)
    }

    #[cold]
    fn outgrows_exactly(
        appender: &Appender,
        change: Change<'_>,
        cursor_bytes: usize,
        sizes: &[u64],
        is_recycled: bool,
    ) -> Option<usize> {
        let state = &appender.state;
        let is_new_span = change.admission.adds_events()
            && !state.live.ends_in(appender.position().segment, state.next_seq);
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
    fn reserve_sizes(&self, appender: &Appender, admission: Admission) -> [u64; 3] {
        let (head, successor) = (appender.head(), self.successor.as_ref().map(|successor| successor.size));
        let head_is_reusable =
            !admission.adds_events() && !appender.state.live.touches(head.segment.name.number);
        let [one, other] = self.largest_spares;
        let mut sizes = [one, other, successor.unwrap_or(0), if head_is_reusable { head.size } else { 0 }];
        sizes.sort_unstable();
        [successor.unwrap_or(u64::MAX), sizes[3], sizes[2]]
    }
}
