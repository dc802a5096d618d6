//! Hands queued events to takers, oldest first, and steps over damage.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use super::evidence;
use super::shared::{Engine, TakeQueue};
use super::tickets::Stage;
use crate::api::{ChannelError, EventId};
use crate::channel::file::format::queue::{Point, Span};
use crate::channel::file::format::record::Record;
use crate::channel::file::read::reader::LostSpan;
use crate::channel::sync::Timeout;
use crate::event::{Batch, Event, EventRef};
use crate::fs::At;

/// What a take transaction holds.
#[derive(Debug, Default)]
pub(crate) struct HeldEvents {
    pub spans: Vec<Span>,
    pub events: usize,
    /// The numbers of those that no take has had before.
    pub first_taken: Vec<Range<u64>>,
    /// Copies of the events after the first `forgotten`. It is empty while the take is released.
    pub batch: Batch,
    pub forgotten: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("events that a take holds can no longer be read; roll it back, and the next take reports the loss")]
struct DamagedWhileHeld;

impl HeldEvents {
    fn add(&mut self, span: Span) {
        self.events += span.events() as usize;
        match self.spans.last_mut() {
            _ if span.events() == 0 => {}
            Some(last) if last.end == span.start => last.end = span.end,
            _ => self.spans.push(span),
        }
    }

    fn add_first_taken(&mut self, numbers: Range<u64>) {
        match self.first_taken.last_mut() {
            _ if numbers.is_empty() => {}
            Some(last) if last.end == numbers.start => last.end = numbers.end,
            _ => self.first_taken.push(numbers),
        }
    }
}

impl Engine {
    /// Takes what is ready, up to the limits, waiting up to `timeout` for the first event.
    pub fn take(
        &self,
        held: &mut HeldEvents,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        self.reload(held)?;
        let before = held.events;
        let most_events = before.saturating_add(max_events).min(self.options.events_per_transaction());
        let most_bytes = held.batch.size().saturating_add(max_bytes.max(1));
        let mut patience = Timeout::new(timeout);
        while let Some(arrivals) = self.log.catch(|| self.take_ready(held, most_events, most_bytes))? {
            if held.events > before || timeout.is_zero() {
                break;
            }
            let mut log = self.log.lock();
            while log.arrivals.count == arrivals {
                log.check_open()?;
                if !patience.wait(&self.log.arrived, &mut log) {
                    return Ok(0);
                }
            }
        }
        Ok(held.events - before)
    }

    /// Reads again the events whose copies were released. It never steps over damage: only a new take may.
    pub fn reload(&self, held: &mut HeldEvents) -> Result<(), ChannelError> {
        if held.forgotten + held.batch.len() == held.events {
            return Ok(());
        }
        let mut queue = self.take_queue.lock();
        self.log.lock().check_open()?;
        let (mut batch, mut read) = (Batch::new(), 0);
        for mut span in held.spans.iter().copied() {
            let visit = |_, event: EventRef<'_>| {
                read += 1;
                if read > held.forgotten {
                    batch.push(event);
                }
                true
            };
            let find = |number| self.find_segment(number);
            if self.log.catch(|| Ok(queue.reader.read(&find, &mut span, visit)?))?.is_some() {
                return Err(ChannelError::Unavailable(Arc::new(DamagedWhileHeld)));
            }
        }
        held.batch = batch;
        self.store_healed(&mut queue.reader)
    }

    /// Reads a queued event that has been written. It finds none behind damage, which only a take may step over.
    pub fn peek(&self, EventId { incarnation, sequence }: EventId) -> Result<Option<Event>, ChannelError> {
        let (mut queue, log) = (self.take_queue.lock(), self.log.lock());
        log.check_open()?;
        let unwritten = log.arrivals.unwritten.front().map_or(u64::MAX, |(_, span)| span.start.seq);
        let is_stored =
            sequence < unwritten && self.lineage.of_event(sequence).is_some_and(|it| it.id == incarnation);
        let holds_it = |span: &&Span| is_stored && (span.start.seq..span.end.seq).contains(&sequence);
        let Some(mut span) = log.appender.state.live.iter().find(holds_it).copied() else { return Ok(None) };
        drop(log);
        let mut found = None;
        let visit = |after: Point, event: EventRef<'_>| {
            found = (after.seq == sequence + 1).then(|| event.to_event());
            after.seq <= sequence
        };
        let find = |number| self.find_segment(number);
        self.log.catch(|| Ok(queue.reader.read(&find, &mut span, visit)?))?;
        self.store_healed(&mut queue.reader).map(|()| found)
    }

    /// Returns `None` at a limit, or else the count of arrivals at which there was nothing more.
    fn take_ready(
        &self,
        held: &mut HeldEvents,
        most_events: usize,
        most_bytes: usize,
    ) -> Result<Option<u64>, ChannelError> {
        let TakeQueue { available, reader } = &mut *self.take_queue.lock();
        let mut retried_at = None;
        while held.events < most_events && held.batch.size() < most_bytes {
            let Some(first) = available.first() else {
                let mut log = self.log.lock();
                log.check_open()?;
                if log.arrivals.ready.events() == 0 {
                    return Ok(Some(log.arrivals.count));
                }
                *available = std::mem::take(&mut log.arrivals.ready);
                continue;
            };
            let (mut rest, mut wanted) = (first, most_events - held.events);
            let visit = |_, event: EventRef<'_>| {
                held.batch.push(event);
                wanted -= 1;
                wanted > 0 && held.batch.size() < most_bytes
            };
            // Whatever stops it, the events that it has handed out must be noted.
            let outcome =
                self.log.catch(|| Ok(reader.read(&|number| self.find_segment(number), &mut rest, visit)?));
            held.add(Span { start: first.start, end: rest.start });
            let untaken = self.first_untaken.fetch_max(rest.start.seq, SeqCst);
            held.add_first_taken(untaken.max(first.start.seq)..rest.start.seq);
            available.advance(rest.start);
            self.store_healed(reader)?;
            if let Some(lost) = outcome? {
                if retried_at.replace(rest.start) != Some(rest.start) && self.protect_against(&lost.loss)? {
                    reader.release(|_| false);
                    continue;
                }
                let resume = lost.skipped.end;
                self.record_loss(lost)?;
                available.advance(resume);
            }
        }
        Ok(None)
    }

    /// Whether a take other than `held` can have had an event with this id.
    pub fn may_have_given_out(&self, EventId { incarnation, sequence }: EventId, held: &HeldEvents) -> bool {
        let mut from_it = self.lineage.iter().skip_while(|it| it.id != incarnation);
        match (from_it.next(), from_it.next()) {
            (None, _) => true,
            (Some(_current), None) => {
                sequence < self.first_untaken.load(SeqCst)
                    && !held.first_taken.iter().any(|it| it.contains(&sequence))
            }
            // It went on past its end here if these files are a backup that was made while it ran.
            (Some(ended), Some(next)) => {
                sequence < next.first_seq
                    || sequence < EventId::NEVER_GIVEN && self.was_copied_since(ended.opened)
            }
        }
    }

    fn was_copied_since(&self, time: SystemTime) -> bool {
        let dir = &self.options.data_dirs[0];
        let found =
            self.options.fs.metadata(dir).at("examine", dir).inspect_err(|error| log::warn!("{error}"));
        found.is_ok_and(|found| found.created > Some(time))
    }

    /// Sets the segments aside and makes the loss durable, before anyone steps over it.
    pub fn record_loss(&self, LostSpan { loss, skipped }: LostSpan) -> Result<(), ChannelError> {
        let mut pool = self.pool.lock();
        self.log.lock().check_open()?;
        let affected =
            Vec::from_iter(self.segments.lock().range(loss.segments.clone()).map(|(number, _)| *number));
        affected.into_iter().try_for_each(|number| self.set_aside(&mut pool, number))?;
        drop(pool);
        let mut log = self.log.lock();
        if !log.appender.state.knows(&loss) {
            evidence::report(&self.options, &loss);
            let ticket = self.append_record(&mut log, Record::Loss { loss, span: skipped })?;
            self.log.vacated.notify_all();
            self.log.wait(&mut log, ticket, Stage::Synced)?;
        }
        Ok(())
    }

    /// Returns taken events to the queue, ahead of untaken ones.
    pub fn roll_back(&self, spans: Vec<Span>) {
        let mut queue = self.take_queue.lock();
        let mut log = self.log.lock();
        if log.is_released {
            return;
        }
        let recorded = self.log.catch_locked(&mut log, |log| {
            spans.iter().for_each(|span| queue.available.restore(*span));
            drop(queue);
            log.arrivals.count += 1;
            self.log.arrived.notify_all();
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
        let mut queue = self.take_queue.lock();
        let mut available = queue.available.clone();
        let mut log = self.log.lock();
        log.arrivals.ready.iter().for_each(|span| available.push(*span));
        let left = available.events().checked_sub(spans.iter().map(Span::events).sum());
        spans.iter().for_each(|span| available.remove(*span));
        if left == Some(available.events()) {
            (queue.available, log.arrivals.ready) = (available, Default::default());
            return true;
        }
        false
    }
}
