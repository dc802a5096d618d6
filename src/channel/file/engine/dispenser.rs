//! Hands queued events to takers, oldest first, and steps over damage.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::flush::Stage;
use super::shared::Engine;
use crate::api::ChannelError;
use crate::channel::file::format::queue::{Span, Spans};
use crate::channel::file::format::record::Record;
use crate::channel::file::read::reader::{Obstacle, SpanReader};
use crate::event::{Batch, EventRef};
use crate::fs::{FileSystem, Open};

pub(crate) struct Dispenser {
    /// Committed events that no open transaction holds.
    available: Spans,
    reader: SpanReader,
}

impl Dispenser {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { available: Spans::default(), reader: SpanReader::new(fs, Open::ReadDirect) }
    }

    pub fn release(&mut self, needed: impl FnOnce(u64) -> bool) {
        self.reader.release(needed);
    }
}

/// What a take transaction holds.
#[derive(Debug, Default)]
pub(crate) struct Taken {
    pub spans: Vec<Span>,
    pub events: usize,
    /// Copies of the events after the first `forgotten`. It is empty while the take is released.
    pub batch: Batch,
    pub forgotten: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("events that a take holds can no longer be read; roll it back, and the next take reports the loss")]
struct DamagedWhileHeld;

impl Taken {
    fn add(&mut self, span: Span) {
        self.events += span.events() as usize;
        match self.spans.last_mut() {
            _ if span.events() == 0 => {}
            Some(last) if last.end == span.start => last.end = span.end,
            _ => self.spans.push(span),
        }
    }
}

impl Engine {
    /// Takes what is ready, up to the limits, waiting up to `timeout` for the first event.
    pub fn take(
        &self,
        taken: &mut Taken,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        self.reload(taken)?;
        let before = taken.events;
        let most_events = before.saturating_add(max_events).min(self.options.events_per_transaction());
        let most_bytes = taken.batch.size().saturating_add(max_bytes.max(1));
        let mut start = None;
        loop {
            let Some(arrivals) = self.catch(|| self.take_ready(taken, most_events, most_bytes))? else {
                break;
            };
            if taken.events > before || timeout.is_zero() {
                break;
            }
            let mut log = self.log.lock();
            while log.arrivals == arrivals {
                log.check_open()?;
                let waited = start.get_or_insert_with(Instant::now).elapsed();
                if waited >= timeout {
                    return Ok(0);
                }
                self.arrived.wait_for(&mut log, timeout - waited);
            }
        }
        Ok(taken.events - before)
    }

    /// Reads again the events whose copies were released. It never steps over damage: only a new take may.
    pub fn reload(&self, taken: &mut Taken) -> Result<(), ChannelError> {
        if taken.forgotten + taken.batch.len() == taken.events {
            return Ok(());
        }
        let mut dispenser = self.dispenser.lock();
        self.log.lock().check_open()?;
        let (mut batch, mut read) = (Batch::new(), 0);
        for mut span in taken.spans.iter().copied() {
            let visit = |_, event: EventRef<'_>| {
                read += 1;
                if read > taken.forgotten {
                    batch.push(event);
                }
                true
            };
            let find = |number| self.find_segment(number);
            if self.catch(|| Ok(dispenser.reader.read(&find, &mut span, visit)?))?.is_some() {
                return Err(ChannelError::Unavailable(Arc::new(DamagedWhileHeld)));
            }
        }
        taken.batch = batch;
        Ok(())
    }

    /// Returns `None` at a limit, or else the count of arrivals at which there was nothing more.
    fn take_ready(
        &self,
        taken: &mut Taken,
        most_events: usize,
        most_bytes: usize,
    ) -> Result<Option<u64>, ChannelError> {
        let mut dispenser = self.dispenser.lock();
        let dispenser = &mut *dispenser;
        while taken.events < most_events && taken.batch.size() < most_bytes {
            let Some(first) = dispenser.available.first() else {
                let mut log = self.log.lock();
                log.check_open()?;
                if log.fresh.events() == 0 {
                    return Ok(Some(log.arrivals));
                }
                dispenser.available = std::mem::take(&mut log.fresh);
                continue;
            };
            let (mut rest, mut wanted) = (first, most_events - taken.events);
            let visit = |_, event: EventRef<'_>| {
                taken.batch.push(event);
                wanted -= 1;
                wanted > 0 && taken.batch.size() < most_bytes
            };
            // Whatever stops it, the events that it has handed out must be noted.
            let outcome = self.catch(|| {
                Ok(dispenser.reader.read(&|number| self.find_segment(number), &mut rest, visit)?)
            });
            taken.add(Span { start: first.start, end: rest.start });
            dispenser.available.advance(rest.start);
            if let Some(obstacle) = outcome? {
                let resume = obstacle.skipped.end;
                self.record_loss(obstacle)?;
                dispenser.available.advance(resume);
            }
        }
        Ok(None)
    }

    /// Sets the segments aside and makes the loss durable, before anyone steps over it.
    pub fn record_loss(&self, Obstacle { loss, skipped }: Obstacle) -> Result<(), ChannelError> {
        let mut pool = self.pool.lock();
        self.log.lock().check_open()?;
        let affected =
            Vec::from_iter(self.segments.lock().range(loss.segments.clone()).map(|(number, _)| *number));
        affected.into_iter().try_for_each(|number| self.set_aside(&mut pool, number))?;
        drop(pool);
        let mut log = self.log.lock();
        if !log.appender.state.knows(&loss) {
            crate::channel::file::report(&self.options, &loss);
            let ticket = self.append_record(&mut log, Record::Loss { loss, span: skipped })?;
            self.vacated.notify_all();
            self.wait(&mut log, ticket, Stage::Synced)?;
        }
        Ok(())
    }

    /// Returns taken events to the queue, ahead of untaken ones.
    pub fn roll_back(&self, spans: Vec<Span>) {
        let mut dispenser = self.dispenser.lock();
        let mut log = self.log.lock();
        if log.released {
            return;
        }
        let recorded = self.catch_locked(&mut log, |log| {
            spans.iter().for_each(|span| dispenser.available.restore(*span));
            drop(dispenser);
            log.arrivals += 1;
            self.arrived.notify_all();
            self.append_record(log, Record::Rollback { spans, time: self.options.fs.now() })
        });
        // The events are back whether or not that is written: replay needs no Rollback.
        if let Err(error) = recorded {
            log::debug!("a rollback goes unrecorded: {error}");
        }
    }

    /// Withdraws queued events from takers, and says whether all of them were free to take.
    #[cfg(feature = "inspect")]
    pub fn withdraw(&self, spans: &[Span]) -> bool {
        let mut dispenser = self.dispenser.lock();
        let mut available = dispenser.available.clone();
        let mut log = self.log.lock();
        log.fresh.iter().for_each(|span| available.push(*span));
        let left = available.events().checked_sub(spans.iter().map(Span::events).sum());
        spans.iter().for_each(|span| available.remove(*span));
        if left == Some(available.events()) {
            (dispenser.available, log.fresh) = (available, Spans::default());
            return true;
        }
        false
    }

    /// When the oldest queued event was put.
    pub fn oldest(&self) -> Option<SystemTime> {
        let log = self.log.lock();
        let uncommitted = log.uncommitted.front().map_or(u64::MAX, |(_, span)| span.start.seq);
        let oldest = log.appender.state.live.first().filter(|span| span.start.seq < uncommitted)?;
        drop(log);
        let mut reader = SpanReader::impatient(Arc::clone(&self.options.fs));
        // The segment may be recycled under us, and a taker reports any real trouble with it.
        self.catch(|| Ok(reader.commit_time(&|number| self.find_segment(number), oldest)?)).unwrap_or_else(
            |error| {
                log::debug!("the oldest event's age is unknown: {error}");
                None
            },
        )
    }
}
