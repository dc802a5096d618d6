//! Work beside the commits: recycling and preparing segments, and checkpoints.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use super::full_disk::{keep_room, unless_full};
use super::pool::{Pool, Prepared};
use super::reserve::Sizes;
use super::shared::Engine;
use crate::api::{ChannelError, CrashPoint, Full, crash_point};
use crate::channel::file::format::checkpoint;
use crate::channel::file::format::layout::{CHECKPOINT_FILE, SegmentFile, SegmentKind};
use crate::channel::file::read::reader::SpanReader;
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::{At, FileError, Privacy};

/// After this long without a roll, consumed segments are deleted and not kept for reuse.
const BUSY_AFTER_ROLL: Duration = Duration::from_secs(60);

impl Engine {
    /// Sees to the segments, closes one that the reader no longer needs, and makes deleted lock files again.
    pub fn keep_house(&self) -> Result<(), ChannelError> {
        self.check_head_is_there()?;
        self.prepare_segments(0)?;
        if let Some(mut queue) = self.take_queue.try_lock() {
            queue.reader.release(|segment| self.segments.lock().contains_key(&segment));
        }
        self.dir_locks.lock().iter_mut().for_each(|lock| lock.renew(&*self.options.fs));
        Ok(())
    }

    /// Stops the channel if someone has deleted a segment that it writes, or is about to, since commits would
    /// go on succeeding. Opening it again reports what was lost.
    fn check_head_is_there(&self) -> Result<(), ChannelError> {
        let _pool = self.pool.lock();
        let log = self.log.lock();
        log.check_open()?;
        let files = Vec::from_iter(
            self.segments.lock().range(log.appender.position().segment..).map(|it| it.1.path()),
        );
        drop(log);
        for path in files {
            match self.options.fs.metadata(&path).at("go on writing", &path) {
                Err(error) if error.cause.kind() == ErrorKind::NotFound => {
                    return Err(ChannelError::Unavailable(self.log.fail(&mut self.log.lock(), error)));
                }
                Err(error) => log::warn!("{error}"),
                Ok(_) => {}
            }
        }
        Ok(())
    }

    /// Recycles consumed segments, sees to a successor of at least `size` bytes and to the reserve,
    /// and measures the disk. Lack of space is no error: it shows in what the log then has.
    pub fn prepare_segments(&self, size: u64) -> Result<(), ChannelError> {
        self.prepare_for(size, 0)
    }

    /// Like `prepare_segments`, for a snapshot that is about to grow to `snapshot_bytes`.
    pub fn prepare_for(&self, size: u64, snapshot_bytes: usize) -> Result<(), ChannelError> {
        // Before the pool is locked, since this may roll and so come back here.
        let consumed = self.consumed_segments(size == 0)?;
        let mut pool = self.pool.lock();
        self.log.catch(|| self.prepare_in(&mut pool, consumed, size, snapshot_bytes))
    }

    fn prepare_in(
        &self,
        pool: &mut Pool,
        consumed: Vec<u64>,
        size: u64,
        snapshot_bytes: usize,
    ) -> Result<(), ChannelError> {
        let mut log = self.log.lock();
        // A successor proves to recovery that the head had records, so it must have.
        while log.space.successor.is_none() && !log.appender.head_is_begun() && log.failure().is_none() {
            self.log.sync(&mut log).map_err(|_| ChannelError::Closed)?;
        }
        if size == 0 { log.check_open() } else { log.check_writable() }?;
        let (options, state) = (&*self.options, &log.appender.state);
        let snapshot_bytes = snapshot_bytes.max(state.snapshot_bytes());
        let sizes = Sizes::smallest(options, snapshot_bytes);
        let ample = Sizes::ample(options, snapshot_bytes, &state.live);
        let (head, successor) = (log.appender.head().clone(), log.space.successor.clone());
        let is_recent = |time| options.fs.now().duration_since(time).is_ok_and(|age| age < BUSY_AFTER_ROLL);
        let last_roll = log.space.last_roll.filter(|(_, time)| is_recent(*time));
        let busy_sizes = last_roll.map(|(needed, _)| ample.after(options, head.size).at_least(needed));
        let next_sizes = Sizes { least: sizes.least, ..busy_sizes.unwrap_or(ample) }.at_least(size);
        let longest = ample.reserve.max(sizes.reserve).max(next_sizes.least);
        log.space.is_successor_busy = successor.as_ref().is_some_and(|it| it.size < longest);
        let awaited = std::mem::take(&mut log.space.awaited_bytes);
        drop(log);

        let chores = || {
            options.data_dirs.iter().try_for_each(|dir| keep_room(&*options.fs, dir))?;
            // Those that are kept for replay are about to leave the list of segments.
            if options.retention.is_on() {
                self.protect_sealed(pool);
            }
            self.recycle(pool, consumed)?;
            // The ample reserve must not take the last space, which a sink on this disk may need.
            let (margin, turn) = (options.minimum_required_space, head.segment.name.number);
            let successor = match successor {
                // It is part of the reserve, and grows with that.
                Some(mut successor) => {
                    for (size, margin) in [(ample.reserve, margin), (sizes.reserve, 0), (0, 0)] {
                        pool.lengthen(&mut successor, size.max(next_sizes.least), margin)?;
                    }
                    Some(successor)
                }
                None => pool
                    .merge_short_spares(snapshot_bytes)
                    .and_then(|_| self.next_segment(pool, &head, next_sizes))?,
            };
            self.install(pool, &head, successor, sizes);
            self.protect_sealed(pool);
            pool.fill_reserve(sizes, 0, turn)?;
            pool.fill_reserve(ample, margin, turn)?;
            pool.leave_room(if awaited > size { awaited } else { 0 })?;
            let has_space = pool.free_space()?.0 >= margin.max(sizes.wanted);
            pool.trim(last_roll.is_some() && has_space, ample.reserve)?;
            pool.rename_spares()?;
            let free_space = pool.free_space()?;
            let space = &mut self.log.lock().space;
            ((space.free_bytes, space.roomiest_dir), space.retained_bytes) =
                (free_space, pool.retained.bytes);
            (space.spares, space.largest_spares) = (pool.count(sizes.reserve), pool.largest_sizes());
            Ok(())
        };
        chores()
            .map_err(|error: FileError| ChannelError::Unavailable(self.log.fail(&mut self.log.lock(), error)))
    }

    /// The segments that hold nothing of value any more. If `mark`, only once a Mark covers the takes
    /// that emptied them: damage must not bring back events whose segment is gone.
    fn consumed_segments(&self, mark: bool) -> Result<Vec<u64>, ChannelError> {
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
            match if mark { self.sync_and_mark(&mut log, false) } else { self.log.sync(&mut log) } {
                // With no room even for a Mark, recycling is the way to get some.
                Ok(()) | Err(ChannelError::Full(_)) => {}
                Err(_) => return Err(ChannelError::Closed),
            }
        }
        Ok(consumed)
    }

    fn recycle(&self, pool: &mut Pool, consumed: Vec<u64>) -> Result<(), FileError> {
        for number in consumed {
            if pool.unrenamed.contains(&number) {
                self.set_aside(pool, number)?;
            } else {
                let file = self.segments.lock().remove(&number);
                file.map_or(Ok(()), |file| pool.retire(file))?;
            }
        }
        Ok(())
    }

    /// Keeps a damaged segment from being recycled.
    pub fn set_aside(&self, pool: &mut Pool, number: u64) -> Result<(), FileError> {
        let Some(mut file) = self.segments.lock().get(&number).cloned() else { return Ok(()) };
        let outcome = super::evidence::set_aside(&*self.options.fs, &mut file);
        self.segments.lock().insert(number, file);
        if outcome? {
            pool.unrenamed.remove(&number);
        } else {
            pool.unrenamed.insert(number);
        }
        Ok(())
    }

    /// A new successor. `None` if there is no space for one.
    fn next_segment(
        &self,
        pool: &mut Pool,
        head: &Prepared,
        sizes: Sizes,
    ) -> Result<Option<Prepared>, FileError> {
        let SegmentFile { number, channel_id, .. } = head.segment.name;
        let prepared = pool.make_segment(sizes, number + 1, channel_id, |prepared| Ok(prepared.clone()))?;
        if let Some(prepared) = &prepared {
            self.segments.lock().insert(number + 1, prepared.segment.name.clone());
        }
        Ok(prepared)
    }

    /// Offers the successor to the log, unless that has rolled into it meanwhile.
    fn install(&self, pool: &Pool, head: &Prepared, successor: Option<Prepared>, sizes: Sizes) {
        let mut log = self.log.lock();
        (log.space.spares, log.space.largest_spares) = (pool.count(sizes.reserve), pool.largest_sizes());
        log.space.is_successor_busy = false;
        if Arc::ptr_eq(&log.appender.head().segment, &head.segment) {
            log.space.successor = successor;
        }
    }

    /// Writes the checkpoint, unless nothing has changed.
    pub fn checkpoint(&self) -> Result<(), ChannelError> {
        self.log.catch(|| self.write_checkpoint())
    }

    fn write_checkpoint(&self) -> Result<(), ChannelError> {
        let mut checkpointed = self.checkpointed.lock();
        let mut log = self.log.lock();
        log.check_writable()?;
        if *checkpointed == Some(log.appender.position()) {
            return Ok(());
        }
        // The events that a checkpoint has seen can be healed.
        let is_read = log.appender.state.live.events() > 0 || self.options.retention.is_on();
        let needs_parity = is_read && std::mem::take(&mut log.appender.has_unprotected);
        if needs_parity {
            log.appender.fill_block();
            log.tickets.issue_for_padding();
        }
        let (position, payload) = (log.appender.position(), log.appender.snapshot_payload());
        self.log.sync(&mut log)?;
        drop(log);
        if needs_parity {
            self.protect_head()?;
        }
        crash_point(CrashPoint::BeforeCheckpoint);
        let mut complete = true;
        for dir in self.options.checkpoint_dirs() {
            let path = dir.join(CHECKPOINT_FILE);
            let written = self.options.fs.replace_file(&path, &checkpoint::encode(&payload), Privacy::Owner);
            complete &= unless_full(written.at("write", &path))?.is_some();
        }
        *checkpointed = complete.then_some(position);
        if complete { Ok(()) } else { Err(Full::Disk { dir: self.options.checkpoint_dir.clone() }.into()) }
    }

    /// A checkpoint that fails costs only time at the next start.
    pub fn checkpoint_or_warn(&self) {
        match self.checkpoint() {
            Ok(()) | Err(ChannelError::Closed) => {}
            Err(ChannelError::Full(Full::Disk { dir })) => {
                log::warn!("no space for a checkpoint in {}", dir.display())
            }
            Err(error) => log::warn!("{error}; going on without a new checkpoint"),
        }
    }

    /// Reads when the oldest queued event was put, unless that is known.
    pub fn date_oldest_event(&self) {
        // Holding these keeps the channel from being released during the read.
        let (_dir_locks, log) = (self.dir_locks.lock(), self.log.lock());
        let Some(oldest) = log.appender.state.live.first() else { return };
        let unwritten = log.arrivals.unwritten.front().map_or(u64::MAX, |(_, span)| span.start.seq);
        if log.is_released || !(log.stats.oldest_put_end..unwritten).contains(&oldest.start.seq) {
            return;
        }
        drop(log);
        let mut reader = SpanReader::new(self.opener(ReadPolicy::FailFast));
        match self.log.catch(|| Ok(reader.next_commit(&|number| self.find_segment(number), oldest)?)) {
            Ok(commit) => {
                let (time, end) = commit.unzip();
                self.log.lock().stats.note_oldest_put(time, end.unwrap_or(oldest.start.seq + 1));
            }
            // The segment may be recycled under us, and a taker reports any real trouble with it.
            Err(error) => log::debug!("the oldest event's age is unknown: {error}"),
        }
    }
}
