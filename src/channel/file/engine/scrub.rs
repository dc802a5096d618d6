//! The open channel's part in healing: it stores parity, writes back what takes have healed, and reads the backlog
//! ahead of them. All of it holds the pool's lock, so that no file is recycled or renamed meanwhile.

use std::collections::BTreeMap;

use super::healing::{heal, heal_in_memory, protect, write_parity};
use super::pool::Pool;
use super::shared::Engine;
use crate::api::ChannelError;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::parity::Parity;
use crate::channel::file::read::examine::examine;
use crate::channel::file::read::reader::SpanReader;
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::FileError;

impl Engine {
    /// Stores the parity of the segments that were sealed, unless nobody will read them.
    pub fn protect_sealed(&self, pool: &mut Pool) -> Result<(), FileError> {
        let mut log = self.log.lock();
        let mut sealed = std::mem::take(&mut log.sealed);
        sealed.retain(|it| log.appender.state.live.touches(it.segment) || self.options.retention.is_on());
        drop(log);
        sealed.iter().try_for_each(|it| self.store_parity(pool, it.segment, &it.parity.lock().clone()))
    }

    /// Stores the parity of all that is in its place in the log.
    pub fn protect_head(&self) -> Result<(), ChannelError> {
        let mut pool = self.pool.lock();
        let head = self.log.lock().appender.head_parity();
        let parity = head.parity.lock().clone();
        let mut log = self.log.lock();
        log.check_writable()?;
        self.log.sync(&mut log)?;
        drop(log);
        let stored =
            self.store_parity(&mut pool, head.segment, &parity).and_then(|()| self.protect_sealed(&mut pool));
        stored.map_err(|error| ChannelError::Unavailable(self.log.fail(&mut self.log.lock(), error)))
    }

    fn store_parity(&self, pool: &mut Pool, number: u64, parity: &Parity) -> Result<(), FileError> {
        let Some(file) = self.segments.lock().get(&number).cloned() else { return Ok(()) };
        let (last, covered) = pool.last_parity;
        if (last, covered) != (number, parity.index.end()) {
            match write_parity(&*self.options.fs, &file, parity, last >= number) {
                // A take reports that, if it matters.
                Err(error) if error.cause.kind() == std::io::ErrorKind::NotFound => {}
                other => other?,
            }
            pool.last_parity = pool.last_parity.max((number, parity.index.end()));
        }
        Ok(())
    }

    /// Writes back what the reader has healed in memory.
    #[inline]
    pub fn store_healed(&self, reader: &mut SpanReader) -> Result<(), ChannelError> {
        for (number, blocks) in reader.take_healed() {
            let _pool = self.pool.lock();
            self.log.lock().check_open()?;
            let file = self.segments.lock().get(&number).cloned();
            file.map_or(Ok(0), |file| self.heal(&file, &blocks))?;
        }
        Ok(())
    }

    /// Heals the first segment from `first` on that has queued events. Returns its number, and the blocks that were healed.
    pub fn scrub_from(&self, first: u64) -> Result<Option<(u64, u64)>, ChannelError> {
        let _pool = self.pool.lock();
        let log = self.log.lock();
        log.check_open()?;
        let live = &log.appender.state.live;
        let file = self
            .segments
            .lock()
            .range(first..)
            .map(|(_, file)| file)
            .find(|it| live.touches(it.number))
            .cloned();
        let Some(file) = file else { return Ok(None) };
        let is_sealed = file.number + u64::from(!log.appender.head_is_begun())
            < log.appender.position().segment
            && log.sealed.iter().all(|it| it.segment != file.number);
        drop(log);
        let opener = self.opener(ReadPolicy::FailFast);
        let healed = self.log.catch(|| {
            let examined = opener.open(&file).and_then(|mut it| Ok(examine(&mut it.window)?));
            let Some(bad) = warn_of(examined) else { return Ok(0) };
            if let Some(offset) = bad.unhealable.first() {
                let (path, advice) = (file.path(), "`channel-inspect verify` tells which events that costs");
                log::error!("{} is damaged beyond healing at byte {offset}; {advice}", path.display());
            }
            let healed = self.heal(&file, &bad.healable)?;
            if is_sealed && bad.unhealable.is_empty() {
                warn_of(protect(&opener, &file, None));
            }
            Ok(healed)
        })?;
        Ok(Some((file.number, healed)))
    }

    fn heal(&self, file: &SegmentFile, blocks: &BTreeMap<u64, Vec<u8>>) -> Result<u64, ChannelError> {
        let is_in_use = file.number + 1 >= self.log.lock().appender.position().segment
            && self.lineage.latest().is_some_and(|it| it.first_segment <= file.number);
        let count = match heal(&self.opener(ReadPolicy::FailFast), file, blocks) {
            Ok(count) => count,
            // A failed sync may have cost commits that were under way.
            Err(error) if is_in_use => {
                return Err(ChannelError::Unavailable(self.log.fail(&mut self.log.lock(), error)));
            }
            Err(error) => heal_in_memory(error, blocks),
        };
        self.log.lock().appender.state.healed_blocks += count;
        Ok(count)
    }
}

/// Scrubbing gives up no event, and stops none.
fn warn_of<T>(outcome: Result<T, OpenError>) -> Option<T> {
    outcome.inspect_err(|error| log::warn!("{error}; it is scrubbed again in the next round")).ok()
}
