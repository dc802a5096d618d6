//! Work beside the commits: recycling and preparing segments, and checkpoints.

use std::sync::Arc;
use std::time::Duration;

use super::checkpoint;
use super::engine::{Engine, Space};
use super::layout::{SegmentFile, SegmentKind};
use super::pool::{Pool, Prepared, Sizes, unless_full};
use crate::api::{ChannelError, CrashPoint, crash_point};
use crate::fs::FileError;

/// After this long without a roll, consumed segments are deleted and not kept for reuse.
const BUSY_AFTER_ROLL: Duration = Duration::from_secs(60);

impl Engine {
    /// Recycles consumed segments, sees to a successor of at least `size` bytes and to the reserve,
    /// and measures the disk. Lack of space is no error: it shows in what the log then has.
    pub fn prepare_segments(&self, size: u64) -> Result<(), ChannelError> {
        // Before the pool is locked, since this may roll and so come back here.
        let consumed = self.consumed_segments(size == 0)?;
        let mut pool = self.pool.lock();
        let (head, sizes, successor, last_roll) = {
            let mut log = self.log.lock();
            // A successor proves to recovery that the head had records, so it must have.
            while log.successor.is_none() && !log.appender.head_is_begun() && log.failure.is_none() {
                self.sync(&mut log).map_err(|_| ChannelError::Closed)?;
            }
            if log.failure.is_some() || (log.closing && size == 0) || log.released {
                return Err(ChannelError::Closed);
            }
            let sizes = Sizes::smallest(&self.options, log.appender.state.snapshot_bytes());
            (log.appender.head().clone(), sizes, log.successor.clone(), log.last_roll)
        };
        let last_roll = last_roll.filter(|(_, time)| time.elapsed() < BUSY_AFTER_ROLL);
        let next_sizes = match last_roll {
            Some((needed, _)) => {
                Sizes { least: sizes.least, ..sizes.after(&self.options, head.size).at_least(needed) }
            }
            None => sizes,
        };
        let chores = || {
            self.recycle(&mut pool, consumed)?;
            let successor = self.next_segment(&mut pool, &head, successor, next_sizes.at_least(size))?;
            let turn = head.segment.name.number;
            self.install(&pool, &head, successor, sizes);
            pool.fill_reserve(sizes, turn)?;
            let has_space = pool.free_space()?.0 >= self.options.minimum_required_space.max(sizes.wanted);
            pool.trim(last_roll.is_some() && has_space, sizes.reserve)?;
            pool.disown()?;
            let (free_bytes, roomiest_dir) = pool.free_space()?;
            self.log.lock().space = Space { spares: pool.count(sizes.reserve), free_bytes, roomiest_dir };
            Ok(())
        };
        chores().map_err(|error| ChannelError::Unavailable(self.fail(&mut self.log.lock(), error)))
    }

    /// The segments that hold nothing of value any more. If `settle`, only once a Mark covers the takes
    /// that emptied them: damage must not bring back events whose segment is gone.
    fn consumed_segments(&self, settle: bool) -> Result<Vec<u64>, ChannelError> {
        let mut log = self.log.lock();
        let (head, live) = (log.appender.position().segment, &log.appender.state.live);
        let segments = self.segments.lock();
        let is_consumed =
            |file: &&SegmentFile| file.kind == SegmentKind::Normal && !live.touches(file.number);
        let consumed: Vec<u64> = segments
            .range(..head)
            .map(|(_, file)| file)
            .filter(is_consumed)
            .map(|file| file.number)
            .collect();
        drop(segments);
        if !consumed.is_empty() {
            let settled = if settle { self.settle(&mut log, false) } else { self.sync(&mut log) };
            match settled {
                // With no room even for a Mark, recycling is the way to get some.
                Ok(()) | Err(ChannelError::Full(_)) => {}
                Err(_) => return Err(ChannelError::Closed),
            }
        }
        Ok(consumed)
    }

    fn recycle(&self, pool: &mut Pool, consumed: Vec<u64>) -> Result<(), FileError> {
        for number in consumed {
            let file = self.segments.lock().remove(&number);
            file.map_or(Ok(()), |file| pool.adopt(file.path()))?;
        }
        Ok(())
    }

    /// The successor, made or lengthened if need be. `None` if there is no space for one.
    fn next_segment(
        &self,
        pool: &mut Pool,
        head: &Prepared,
        successor: Option<Prepared>,
        sizes: Sizes,
    ) -> Result<Option<Prepared>, FileError> {
        if let Some(successor) = successor {
            let grown = successor.size < sizes.least && pool.lengthen(&successor, sizes.least)?;
            return Ok(Some(Prepared {
                size: if grown { sizes.least } else { successor.size },
                ..successor
            }));
        }
        let number = head.segment.name.number + 1;
        let Some(spare) = pool.obtain(sizes, number)? else { return Ok(None) };
        let prepared = pool.open(&spare, number, head.segment.name.channel_id)?;
        pool.publish(&spare, &prepared.segment)?;
        self.segments.lock().insert(number, prepared.segment.name.clone());
        Ok(Some(prepared))
    }

    /// Offers the successor to the log, unless that has rolled into it meanwhile.
    fn install(&self, pool: &Pool, head: &Prepared, successor: Option<Prepared>, sizes: Sizes) {
        let mut log = self.log.lock();
        log.space.spares = pool.count(sizes.reserve);
        if Arc::ptr_eq(&log.appender.head().segment, &head.segment) {
            log.successor = successor;
        }
    }

    /// Writes the checkpoint, unless nothing has changed, and says whether there was space for it.
    pub fn checkpoint(&self) -> Result<bool, ChannelError> {
        let mut checkpointed = self.checkpointed.lock();
        let mut log = self.log.lock();
        if log.released || log.failure.is_some() {
            return Err(ChannelError::Closed);
        }
        let position = log.appender.position();
        if *checkpointed == Some(position) {
            return Ok(true);
        }
        let payload = log.appender.state.snapshot_payload(position);
        self.sync(&mut log)?;
        drop(log);
        crash_point(CrashPoint::BeforeCheckpoint);
        let mut complete = true;
        for dir in self.options.checkpoint_dirs() {
            complete &= unless_full(checkpoint::write(&*self.options.fs, dir, &payload))?.is_some();
        }
        *checkpointed = complete.then_some(position);
        Ok(complete)
    }

    /// A checkpoint that fails costs only time at the next start.
    pub fn checkpoint_or_warn(&self) {
        match self.checkpoint() {
            Ok(true) | Err(ChannelError::Closed) => {}
            Ok(false) => log::warn!("no space for a checkpoint in {}", self.options.checkpoint_dir.display()),
            Err(error) => log::warn!("{error}; going on without a new checkpoint"),
        }
    }

    /// Closes the segment that the reader has open, if it is consumed.
    pub fn release_reader(&self) {
        if let Some(mut dispenser) = self.dispenser.try_lock() {
            dispenser.release(|segment| self.segments.lock().contains_key(&segment));
        }
    }
}
