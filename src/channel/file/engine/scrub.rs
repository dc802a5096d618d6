//! The open channel's part in healing: it stores parity, writes back what takes have healed, and reads the backlog
//! ahead of them. Whatever writes holds the pool's lock, so that no file is recycled or renamed meanwhile.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::healing::{WriteError, heal, heal_in_memory, protect, write_parity};
use super::pool::Pool;
use super::shared::Engine;
use super::write::RunningParity;
use crate::api::ChannelError;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::parity::Parity;
use crate::channel::file::read::examine::examine;
use crate::channel::file::read::reader::SpanReader;
use crate::channel::file::read::window::ReadPolicy;

impl Engine {
    /// Stores the parity of the segments that were sealed, unless nobody will read them. Their records are safe
    /// whatever happens here, so a failure stops nothing.
    pub fn protect_sealed(&self, pool: &Pool) {
        let mut log = self.log.lock();
        let mut sealed = std::mem::take(&mut log.sealed);
        sealed.retain(|it| log.appender.state.live.touches(it.segment) || self.options.retention.is_on());
        drop(log);
        for running in sealed {
            let parity = running.parity.lock().clone();
            if let Err(error) = self.store_parity(pool, &running, &parity) {
                log::warn!("{error}; that segment gets its parity later");
                // Descriptors may come free at any moment. A disk that fails is left to scrubbing.
                self.log.lock().sealed.extend(matches!(error, WriteError::Open(_)).then_some(running));
            }
        }
    }

    /// Stores the parity of all that is in its place in the log.
    pub fn protect_head(&self) -> Result<(), ChannelError> {
        let pool = self.pool.lock();
        let head = self.log.lock().appender.head_parity();
        let parity = head.parity.lock().clone();
        let mut log = self.log.lock();
        log.check_writable()?;
        self.log.sync(&mut log)?;
        drop(log);
        self.protect_sealed(&pool);
        self.store_parity(&pool, &head, &parity).map_err(|error| {
            let mut log = self.log.lock();
            log.appender.has_unprotected = true;
            // A failed sync may have cost commits that were under way.
            ChannelError::Unavailable(match error {
                WriteError::Open(cause) => Arc::new(cause),
                error => self.log.fail(&mut log, error.into_cause()),
            })
        })
    }

    /// Stores the parity that is still in memory, if the loss may lie under it, and says whether it did.
    pub fn protect_against(&self, loss: &Loss) -> Result<bool, ChannelError> {
        let is_behind = |it: Arc<RunningParity>| it.stored.load(Relaxed) < it.parity.lock().index.end();
        let may_help = loss.cause != LossCause::Missing
            && self.running_parity(*loss.segments.start()).is_some_and(is_behind);
        if may_help { self.log.catch(|| self.protect_head()).map(|()| true) } else { Ok(false) }
    }

    /// The segment's parity, while that has yet to be stored for good.
    fn running_parity(&self, number: u64) -> Option<Arc<RunningParity>> {
        let log = self.log.lock();
        log.sealed.iter().cloned().chain([log.appender.head_parity()]).find(|it| it.segment == number)
    }

    fn store_parity(
        &self,
        _locked: &Pool,
        running: &RunningParity,
        parity: &Parity,
    ) -> Result<(), WriteError> {
        let (stored, file) =
            (running.stored.load(Relaxed), self.segments.lock().get(&running.segment).cloned());
        let Some(file) = file.filter(|_| stored < parity.index.end()) else { return Ok(()) };
        match write_parity(&*self.options.fs, &file, parity, stored > 0) {
            // A take reports that, if it matters.
            Err(WriteError::Open(error)) if error.cause.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map(|()| running.stored.store(parity.index.end(), Relaxed)),
        }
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
        let pool = self.pool.lock();
        let log = self.log.lock();
        log.check_open()?;
        let is_queued = |file: &&SegmentFile| log.appender.state.live.touches(file.number);
        let file = self.segments.lock().range(first..).map(|(_, file)| file).find(is_queued).cloned();
        let Some(file) = file else { return Ok(None) };
        let is_sealed =
            file.number + u64::from(!log.appender.head_is_begun()) < log.appender.position().segment;
        drop(log);
        let running = self.running_parity(file.number);
        let stored = || running.as_ref().map(|it| it.stored.load(Relaxed));
        let (stored_before, opener) = (stored(), self.opener(ReadPolicy::FailFast));
        // With no lock held: a dying disk can take minutes over it.
        drop(pool);
        let healed = self.log.catch(|| {
            let examined = opener.open(&file).and_then(|mut it| Ok(examine(&mut it.window)?));
            let _pool = self.pool.lock();
            self.log.lock().check_open()?;
            // What was read means nothing if the file has been recycled since, or its parity replaced.
            let is_unchanged = self.segments.lock().get(&file.number) == Some(&file)
                && stored() == stored_before
                && (is_sealed || running.is_some());
            let Some(bad) = is_unchanged.then(|| warn_of(examined)).flatten() else { return Ok(0) };
            if let Some(offset) = bad.unhealable.first() {
                let (path, advice) = (file.path(), "`channel-inspect verify` tells which events that costs");
                log::error!("{} is damaged beyond healing at byte {offset}; {advice}", path.display());
            }
            let healed = self.heal(&file, &bad.healable)?;
            if running.is_none() && bad.unhealable.is_empty() {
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
