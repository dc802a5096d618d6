//! The channel processor: a source's way into its channels.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::interceptors::Watchdog;
use super::optional::OptionalChannel;
use super::required::{Commit, RequiredChannels, Until};
use super::retries::{Attempt, Places, Progress};
use super::sorting::{Cause, Sorted, slice};
use super::tally::Tally;
use super::{DeadLetters, Link, Routing};
use crate::api::{
    ChannelError, ComponentError, CrashPoint, Cursor, CursorUpdate, Environment, Intake, Receipt, Stalls,
    Ticket, check_event_size, crash_point,
};
use crate::event::{Batch, MAX_HEADER_BYTES};

/// How many sets of sorting buffers are kept between puts.
const SPARE_BUFFERS: usize = 4;
const DEAD_LETTER_STALL: &str = "dead letters";
/// Without another try for this long, no sender is taken to wait for the dead letters any more.
const DEAD_LETTER_LAPSE: Duration = Duration::from_secs(8);

/// Runs a source's events through its interceptors and selector, and commits them to its channels.
///
/// It is bound to the required channels as they are open now; make a new one after one is reopened.
pub struct ChannelProcessor {
    routing: Arc<Routing>,
    required: RequiredChannels,
    optional: Vec<OptionalChannel>,
    batch_limit: usize,
    watchdog: Watchdog,
    spare: Mutex<Vec<Sorted>>,
    tally: Tally,
    stalls: Stalls,
    /// When dead letters last could not be kept.
    dead_letters_failed: Mutex<Option<Instant>>,
}

/// As much of a put as fits into one transaction.
struct Part<'a> {
    attempt: Attempt<'a>,
    range: Range<usize>,
    until: Until,
}

impl ChannelProcessor {
    /// Copies every event to every channel.
    pub fn new(source: &Environment, links: Vec<Link>) -> Result<Self, ChannelError> {
        Self::with_routing(source, Arc::new(Routing::replicating(links)))
    }

    /// Intercepts and selects as `routing` says. Fails if a required channel is not open.
    pub fn with_routing(source: &Environment, routing: Arc<Routing>) -> Result<Self, ChannelError> {
        let required = RequiredChannels::bind(&source.name, Arc::clone(&routing))?;
        let optional = routing.lanes.iter().enumerate().filter(|(_, each)| !each.required);
        Ok(Self {
            optional: optional.map(|(lane, each)| OptionalChannel::new(lane, each.link.clone())).collect(),
            batch_limit: required.transaction_capacity().unwrap_or(10_000).max(1),
            routing,
            required,
            watchdog: Watchdog::new(source.stalls.clone()),
            spare: Mutex::default(),
            tally: Tally::new(&source.counters),
            stalls: source.stalls.clone(),
            dead_letters_failed: Mutex::default(),
        })
    }

    /// Once `is_stopping` holds, the interceptors are given up on when a batch has been with them for `grace`. From
    /// then on a put with cursors fails, since its source will read the events again, and any other put dead-letters
    /// what they have not reached.
    #[must_use]
    pub fn with_stop_signal(
        mut self,
        grace: Duration,
        is_stopping: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        self.watchdog.watch_for_stop(grace, Box::new(is_stopping));
        self
    }

    /// Fails once a required channel has been closed or replaced. Call it now and then.
    pub(super) fn check(&self) -> Result<(), ChannelError> {
        self.routing.dead_letters.iter().for_each(DeadLetters::close_if_idle);
        if self.dead_letters_failed.lock().is_none_or(|at| at.elapsed() > DEAD_LETTER_LAPSE) {
            self.stalls.clear(DEAD_LETTER_STALL);
        }
        self.required.check()
    }

    /// Waits for every started put.
    pub(super) fn settle(&self) -> Result<Receipt, ChannelError> {
        let receipt = self.required.latest();
        self.wait(&receipt).map(|()| receipt)
    }

    fn process(&self, attempt: Attempt<'_>, until: Until) -> Result<Receipt, ChannelError> {
        crash_point(CrashPoint::SourceBeforePut);
        let mut earlier = self.routing.retries.claim(attempt);
        let mut progress = earlier.as_mut().map_or_else(Progress::default, |record| {
            record.take_progress(self.required.adopt(&record.channels))
        });
        let result = self.put_parts(attempt, until, &mut progress);
        self.routing
            .retries
            .remember(attempt, result.is_ok(), earlier, progress, || self.required.snapshot());
        self.tally.count(attempt.batch.len() as u64, result.as_ref().err());
        if result.is_ok() && until == Until::Committed {
            crash_point(CrashPoint::SourceAfterPut);
        }
        result
    }

    fn put_parts(
        &self,
        attempt: Attempt<'_>,
        until: Until,
        progress: &mut Progress,
    ) -> Result<Receipt, ChannelError> {
        let count = attempt.batch.len();
        let mut start = progress.complete().min(count);
        loop {
            let end = count.min(start.saturating_add(self.batch_limit));
            match self.put_part(&Part { attempt, range: start..end, until }, progress) {
                Ok(_) if end < count => start = end,
                Ok(receipt) => return Ok(receipt),
                Err(error) => {
                    (0..start).for_each(|index| progress.add(index, Places::EVERYWHERE));
                    return Err(error);
                }
            }
        }
    }

    fn put_part(&self, part: &Part<'_>, progress: &mut Progress) -> Result<Receipt, ChannelError> {
        let (batch, range) = (part.attempt.batch, || part.range.clone());
        let is_resumed = progress.any_reached(range(), Places::LANES);
        if self.routing.is_plain() && !is_resumed && !progress.any_reached(range(), Places::DEAD_LETTERS) {
            let events = slice(batch, range());
            if events.size() <= MAX_HEADER_BYTES || events.iter().all(|event| check_event_size(event).is_ok())
            {
                let (result, reached) = self.commit(part, is_resumed, &|_| &events, &mut || Ok(()));
                return result.inspect_err(|_| range().for_each(|index| progress.add(index, reached)));
            }
        }
        let mut sorted = self.spare.lock().pop().unwrap_or_default();
        sorted.fill(&self.routing, (batch, range()), progress, &self.watchdog);
        let is_cut_short = sorted.causes.iter().any(|(_, cause)| matches!(cause, Cause::Stopping));
        if is_cut_short && !part.attempt.cursors.is_empty() {
            let message =
                "it had to stop while its interceptors were busy with a batch, which it will read again";
            return Err(unavailable(message));
        }
        let keep_dead_letters = &mut || self.keep_dead_letters(&sorted, progress);
        let (result, reached) = self.commit(part, is_resumed, &|lane| sorted.share(lane), keep_dead_letters);
        match result {
            Ok(_) => self.tally.count_filtered(&sorted),
            Err(_) => sorted.routes.iter().for_each(|(index, route)| progress.add(*index, *route & reached)),
        }
        let mut spare = self.spare.lock();
        if spare.len() < SPARE_BUFFERS {
            spare.push(sorted);
        }
        result
    }

    /// Also returns the lanes that have their shares, whatever the outcome.
    fn commit<'a>(
        &self,
        Part { attempt: Attempt { batch, cursors }, range, until }: &Part<'a>,
        is_resumed: bool,
        share: &'a dyn Fn(usize) -> &'a Batch,
        keep_dead_letters: &'a mut dyn FnMut() -> Result<(), ChannelError>,
    ) -> (Result<Receipt, ChannelError>, Places) {
        let mut commit = Commit {
            share,
            keep_dead_letters,
            cursors: if range.end == batch.len() { cursors } else { &[] },
            brought_events: !batch.is_empty(),
            is_whole: range.len() == batch.len() && !is_resumed,
            until: *until,
            reached: Places::NONE,
        };
        let result = self.required.commit(&mut commit);
        for each in self.optional.iter().filter(|_| result.is_ok()) {
            if let Err((missed, error)) = each.offer(share(each.lane), &self.required.owner) {
                self.tally.count_missed(missed);
                let (source, channel) = (&self.required.label, each.link.name());
                log::warn!("{source}: the optional channel {channel} misses events: {error}");
            }
        }
        (result, commit.reached)
    }

    fn keep_dead_letters(&self, sorted: &Sorted, progress: &mut Progress) -> Result<(), ChannelError> {
        let dead_letters = match (&self.routing.dead_letters, sorted.causes.first()) {
            (_, None) => return Ok(()),
            (Some(dead_letters), _) => dead_letters,
            (None, Some((_, Cause::TooLarge(limit)))) => return Err(limit.clone().into()),
            (None, Some((_, cause))) => return Err(unavailable(&cause.to_string())),
        };
        let reasons: Vec<String> = sorted.causes.iter().map(|(_, cause)| cause.to_string()).collect();
        let letters = sorted.dead.iter().zip(reasons.iter().map(String::as_str));
        // A listener only has its senders try again, so nothing else would show the cause.
        dead_letters.keep(&self.required.label, letters).inspect_err(|error| {
            *self.dead_letters_failed.lock() = Some(Instant::now());
            if self.stalls.report(DEAD_LETTER_STALL, error.to_string()) {
                log::warn!("{} refuses events: {error}", self.required.label);
            }
        })?;
        self.stalls.clear(DEAD_LETTER_STALL);
        for (index, cause) in &sorted.causes {
            progress.add(*index, Places::DEAD_LETTERS);
            self.tally.count_dead_letter(cause);
        }
        Ok(())
    }
}

fn unavailable(message: &str) -> ChannelError {
    ChannelError::Unavailable(Arc::new(ComponentError::outage(message)))
}

impl Intake for ChannelProcessor {
    fn put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.process(Attempt { batch, cursors }, Until::Committed)
    }

    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.process(Attempt { batch, cursors }, Until::Started)
    }

    fn wait(&self, receipt: &Receipt) -> Result<(), ChannelError> {
        self.required.tickets(receipt).try_for_each(|(channel, ticket)| channel.wait(ticket))?;
        if receipt.0.iter().any(|ticket| *ticket != Ticket::default()) {
            crash_point(CrashPoint::SourceAfterPut);
        }
        Ok(())
    }

    fn is_safe(&self, receipt: &Receipt) -> Result<bool, ChannelError> {
        let mut tickets = self.required.tickets(receipt);
        tickets.try_fold(true, |safe, (channel, ticket)| Ok(safe && channel.is_safe(ticket)?))
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        self.required.cursors().inspect(|(cursors, _)| self.routing.retries.forget_committed(cursors))
    }

    fn batch_limit(&self) -> usize {
        self.batch_limit
    }
}
