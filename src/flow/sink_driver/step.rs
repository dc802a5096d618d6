//! One step of a driver: it gathers batches, sends them, and commits them as they are answered.
//!
//! No take outlives its step, so a step that fails has rolled back all that it did not commit.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::postponed::Postponed;
use super::takes::{Held, Takes};
use super::{Pace, SinkDriver, search};
use crate::api::{
    Acknowledgement, Answer, Batching, Channel, ChannelCursors, ChannelError, ComponentError, CrashPoint,
    Delivery, EventIds, Fate, Origin, Refusal, crash_point,
};
use crate::event::EventRef;
use crate::flow::health::STUCK_AFTER;
use crate::flow::runner::TICK;

/// A step sends this many batches for each that may be in flight. Then all must commit, for the sink to be maintained.
const ROUNDS: usize = 16;
/// How often it looks for new events while it awaits an answer and could send more.
const POLL: Duration = Duration::from_millis(5);
/// A batch's dead letters are all in memory at its commit, so it ends once they take about this much.
const MAX_REJECTED_BYTES: usize = 16 << 20;
/// About what a dead letter takes beside its event.
const REJECTION_BYTES: usize = 400;

pub(super) struct Step<'a> {
    pub driver: &'a mut SinkDriver,
    pub pace: Pace<'a>,
    pub channel: &'a dyn Channel,
    batching: Batching,
    pub postponed: Postponed<'a>,
    /// Oldest first.
    in_flight: VecDeque<(Takes<'a>, Receiver<Answer>)>,
    /// When it stops waiting for answers, once the runner is stopping.
    gives_up: Option<Instant>,
    /// Whether the sink has been maintained since the step began, and may postpone other events than it did.
    has_maintained: bool,
    pub committed: Committed,
}

#[derive(Default)]
pub(super) struct Committed {
    pub events: usize,
    /// How many of them went to the dead letters, and one's reason.
    pub rejected: usize,
    pub reason: String,
}

/// A batch that the destination has answered.
pub(super) enum Answered<'a> {
    /// But for the events that it has rejected.
    Delivered(Takes<'a>),
    Refused(Takes<'a>, Refusal),
}

impl<'a> Step<'a> {
    pub fn new(driver: &'a mut SinkDriver, channel: &'a dyn Channel, pace: Pace<'a>) -> Self {
        Self {
            batching: driver.sink.batching(),
            driver,
            pace,
            channel,
            postponed: Postponed::default(),
            in_flight: VecDeque::new(),
            gives_up: None,
            has_maintained: false,
            committed: Committed::default(),
        }
    }

    /// Waits up to `timeout` for the first event.
    pub fn run(&mut self, timeout: Duration) -> Result<(), ComponentError> {
        let mut next = self.gather_first(timeout)?;
        // A batch that is in flight beside a suspect would be no evidence against it.
        let most_in_flight = if self.driver.evidence.has_suspects() { 1 } else { self.batching.in_flight };
        let mut batches_left = if most_in_flight == 1 { 1 } else { most_in_flight.saturating_mul(ROUNDS) };
        while !next.is_empty() || !self.in_flight.is_empty() {
            let (linger, awaits_events) = (self.linger_left(&next), next.is_empty());
            if linger.is_zero() && !next.is_empty() {
                self.send(std::mem::take(&mut next))?;
                batches_left -= 1;
            } else if self.in_flight.is_empty() {
                self.driver.maintain_in(self.channel)?;
                self.has_maintained = true;
                (self.pace.note_progress)();
            }
            let takes_more = |step: &Self| {
                batches_left > 0 && step.in_flight.len() < most_in_flight && !(step.pace.is_stopping)()
            };
            let patience = match takes_more(self) {
                false => TICK,
                true if awaits_events => POLL,
                true => Duration::ZERO,
            };
            if let Some(Answered::Refused(takes, refusal)) = self.commit_answered(patience)? {
                drop(next);
                return search::run(self, takes, refusal);
            }
            if takes_more(self) {
                next.gather(self, self.limits(usize::MAX), linger)?;
            }
        }
        Ok(())
    }

    /// The sink's limits just now, for a batch of at most `events`.
    pub fn limits(&self, events: usize) -> Batching {
        let lower = [self.driver.event_limit, self.driver.companions].into_iter().flatten();
        self.batching.events(lower.fold(events.min(self.batching.events), usize::min))
    }

    /// Begins a batch with what is ready within `limits`, waiting up to `timeout` for the first event.
    pub fn take(&mut self, limits: Batching, timeout: Duration) -> Result<Takes<'a>, ChannelError> {
        let mut takes = Takes::default();
        takes.gather(self, limits, timeout).map(|()| takes)
    }

    fn gather_first(&mut self, timeout: Duration) -> Result<Takes<'a>, ChannelError> {
        let mut takes = self.take(self.limits(usize::MAX), timeout)?;
        if self.postponed.has_rejects {
            self.driver.dead_letters.renew_stall();
        }
        if self.postponed.has_rejects && takes.is_empty() {
            // With nothing else to do they are tried again, without the events that have come since.
            let events = self.postponed.events;
            self.postponed.retry_rejects();
            self.driver.companions = None;
            takes.gather(self, self.limits(events), Duration::ZERO)?;
        }
        Ok(takes)
    }

    /// How long to wait for more events before looking again. Zero means that the batch is due.
    fn linger_left(&self, takes: &Takes<'_>) -> Duration {
        // While it lingered, postponed events could become due, and would be overtaken by those of their own kind.
        let may_linger = !self.batching.linger.is_zero() && !takes.is_full && self.postponed.events == 0;
        match takes.since {
            Some(since) if may_linger && !self.is_crowded() => {
                self.batching.linger.saturating_sub(since.elapsed()).min((self.pace.linger_limit)()).min(TICK)
            }
            _ => Duration::ZERO,
        }
    }

    /// Whether a put may have to wait for the room that lingering events take.
    fn is_crowded(&self) -> bool {
        let (stats, margin) = (self.channel.stats(), self.channel.linger_margin() as u64);
        let is_short = |capacity: u64| capacity.saturating_sub(stats.events) < margin.max(capacity / 2);
        stats.capacity.is_some_and(is_short)
            || self.channel.awaits_takes()
            || self.driver.link.backpressure().is_some()
    }

    /// Writes the batch and submits it.
    pub fn send(&mut self, mut takes: Takes<'a>) -> Result<(), ComponentError> {
        let (acknowledgement, answer) = Acknowledgement::channel();
        match self.write_all(&mut takes) {
            Ok(()) if takes.is_empty() => return Ok(()),
            Ok(()) => {
                crash_point(CrashPoint::SinkAfterWrite);
                self.driver.sink.submit(acknowledgement);
            }
            Err(error @ ComponentError::Channel(ChannelError::TooLarge(_) | ChannelError::Full(_))) => {
                self.driver.halve_batches(takes.events());
                return Err(error);
            }
            Err(error) => acknowledgement.give(Err(Refusal::try_from(error)?.into())),
        }
        // A lone batch is most often answered already, and keeps its buffer for the next.
        if self.batching.in_flight > 1 {
            takes.release();
        }
        self.in_flight.push_back((takes, answer));
        Ok(())
    }

    /// Ends the batch before the first take that has an event which the sink now postpones, and after many rejections.
    fn write_all(&mut self, takes: &mut Takes<'a>) -> Result<(), ComponentError> {
        if self.has_maintained {
            let mut postpones = |event: EventRef<'_>| self.driver.sink.postpones(event).is_some();
            for (index, held) in takes.held.iter_mut().enumerate() {
                if held.with_events(|held| held.take.events().iter().any(&mut postpones))? {
                    takes.held.truncate(index);
                    break;
                }
            }
        }
        let (mut count, mut rejected_bytes) = (takes.held.len(), 0);
        for (held, number) in takes.held.iter_mut().zip(1..) {
            if rejected_bytes > MAX_REJECTED_BYTES {
                count = number;
            }
            held.with_events(|held| self.write(held, number < count))??;
            if number == count {
                break;
            }
            rejected_bytes += held.rejected.len() * (held.bytes / held.events + REJECTION_BYTES);
            (self.pace.note_progress)();
        }
        takes.held.truncate(count);
        Ok(())
    }

    fn write(&mut self, held: &mut Held<'_>, more_follows: bool) -> Result<(), ComponentError> {
        let SinkDriver { sink, owner, link, tally, .. } = &mut *self.driver;
        (if held.is_complete { &tally.complete } else { &tally.underflow }).add(1);
        link.traffic().take_attempts.add(held.events as u64);
        tally.attempted.add(held.events as u64);
        let sequences: Vec<u64> = (0..held.events).map_while(|index| held.take.sequence(index)).collect();
        let numbered = self.channel.id().filter(|_| sequences.len() == held.events);
        let origin = numbered.map(|channel| Origin { channel, sequences: &sequences });
        let store = ChannelCursors { channel: self.channel, owner };
        let ids = EventIds::of(&*held.take);
        let mut delivery = Delivery { ids, more_follows, ..Delivery::new(&store, origin) };
        sink.write(held.take.events(), &mut delivery)?;
        (held.cursors, held.rejected, held.skipped) = (delivery.cursors, delivery.rejected, delivery.skipped);
        Ok(())
    }

    /// The oldest batch in flight, if it is answered within `patience`.
    fn oldest_answer(&mut self, patience: Duration) -> Result<Option<Answered<'a>>, ComponentError> {
        let Some((mut takes, receiver)) = self.in_flight.pop_front() else { return Ok(None) };
        match receiver.recv_timeout(patience) {
            Ok(Ok(rejected)) => takes.reject(rejected).map(|()| Some(Answered::Delivered(takes))),
            Ok(Err(error)) => {
                takes.held.iter_mut().for_each(|held| (held.cursors, held.rejected) = Default::default());
                Ok(Some(Answered::Refused(takes, error.try_into()?)))
            }
            Err(RecvTimeoutError::Disconnected) => Err(ComponentError::outage("it left a batch unanswered")),
            Err(RecvTimeoutError::Timeout) => {
                let now = Instant::now();
                if (self.pace.is_stopping)() && now >= *self.gives_up.get_or_insert(now + STUCK_AFTER) {
                    return Err(ComponentError::outage("requests are unanswered; their events stay queued"));
                }
                takes.release();
                self.in_flight.push_front((takes, receiver));
                Ok(None)
            }
        }
    }

    /// Commits, all at once, the oldest batches that have been delivered. Returns the next if it was refused.
    fn commit_answered(&mut self, mut patience: Duration) -> Result<Option<Answered<'a>>, ComponentError> {
        let mut delivered = Takes::default();
        let next = loop {
            match self.oldest_answer(std::mem::take(&mut patience)) {
                Ok(Some(Answered::Delivered(mut takes))) => delivered.held.append(&mut takes.held),
                other => break other,
            }
        };
        self.commit(delivered)?;
        next
    }

    /// Waits for the oldest batch in flight, if there is one.
    pub fn await_answer(&mut self) -> Result<Option<Answered<'a>>, ComponentError> {
        while !self.in_flight.is_empty() {
            if let answered @ Some(_) = self.oldest_answer(TICK)? {
                return Ok(answered);
            }
        }
        Ok(None)
    }

    /// Dead letters commit before the takes do, so a crash in between repeats them and loses none.
    /// If they fail, later steps pass over those events.
    pub fn commit(&mut self, mut takes: Takes<'a>) -> Result<(), ComponentError> {
        if takes.is_empty() {
            return Ok(());
        }
        crash_point(CrashPoint::SinkAfterSync);
        let (driver, events, mut letters) = (&mut *self.driver, takes.events(), takes.rejected()?);
        let rejected = letters.len();
        if rejected > 0 {
            let borrowed = letters.iter().map(|(event, reason)| (event.view(), reason.as_str()));
            if let Err(error) = driver.dead_letters.keep(&driver.label(), borrowed) {
                if !takes.are_suspects {
                    letters.iter().for_each(|(event, _)| driver.rejects.insert(event.view()));
                    driver.companions = Some(events - rejected).filter(|count| *count > 0);
                }
                return Err(error.into());
            }
            driver.tally.all.fate(Fate::DeadLettered, "rejected").add(rejected as u64);
            self.committed.reason = letters.swap_remove(0).1;
        }
        takes.commit(self.channel, &driver.owner)?;
        crash_point(CrashPoint::SinkAfterCommit);
        driver.link.count_taken(events as u64);
        driver.tally.drained.add((events - rejected) as u64);
        driver.companions =
            driver.companions.map(|left| left.saturating_sub(events)).filter(|left| *left > 0);
        // Where batches had to be small only for a while, a backlog must not crawl for good.
        let grown = driver.event_limit.map(|limit| limit + limit.div_ceil(64));
        driver.event_limit = grown.filter(|limit| *limit < self.batching.events);
        self.committed.events += events;
        self.committed.rejected += rejected;
        (self.pace.note_progress)();
        Ok(())
    }
}
