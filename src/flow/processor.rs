//! The channel processor: a source's way into its channels.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::health::contain;
use super::ledger::{Ledger, Resumption, Share};
use super::retries::{Attempt, Retries};
use super::routing::{Sorted, Unmatched};
use super::tally::Tally;
use super::{Link, Routing};
use crate::api::{
    Channel, ChannelError, ComponentError, CrashPoint, Cursor, CursorUpdate, Environment, Full, Intake,
    Receipt, Ticket, crash_point,
};
use crate::event::Batch;

/// How many sets of sorting buffers are kept between puts.
const SPARE_BUFFERS: usize = 4;
/// A cursor that is never set. Deleting it shows whether a channel takes cursors.
const PROBE_KEY: &str = "logchute.probe";

/// Runs a source's events through its interceptors and selector, and commits them to its channels.
///
/// It is bound to the required channels as they are open now; make a new one after one is reopened.
pub struct ChannelProcessor {
    owner: String,
    label: String,
    routing: Arc<Routing>,
    /// In the order of commits, which must not depend on the order in the configuration.
    required: Vec<Required>,
    optional: Vec<Optional>,
    batch_limit: usize,
    ledger: Mutex<Option<Ledger>>,
    /// Whether an event that comes again is sure to take the same route.
    is_repeatable: bool,
    retries: Mutex<Retries>,
    spare: Mutex<Vec<Sorted>>,
    tally: Tally,
}

struct Required {
    lane: usize,
    link: Link,
    channel: Arc<dyn Channel>,
    last_ticket: AtomicU64,
    /// It has taken no events since it refused a put. It is asked first, so that retries do not pile up in the others.
    is_reluctant: AtomicBool,
}

struct Optional {
    lane: usize,
    link: Link,
    refusal: Mutex<Option<Refusal>>,
}

/// How an optional channel stood when it was last waited for in vain.
#[derive(Clone)]
struct Refusal {
    full: Full,
    channel: Weak<dyn Channel>,
    taken: u64,
    events: u64,
}

impl Optional {
    /// Why a put of `count` events would only wait and be refused again, if it would.
    fn still_full(&self, channel: &Arc<dyn Channel>, count: u64) -> Option<Full> {
        let refusal = self.refusal.lock().clone()?;
        let stats = channel.stats();
        if let Some(capacity) =
            stats.capacity.filter(|capacity| stats.events + count.min(*capacity) > *capacity)
        {
            return Some(Full::Events { capacity });
        }
        // A full disk refuses without waiting, and can get room without a take.
        let stands = matches!(refusal.full, Full::Bytes { .. })
            && refusal.channel.ptr_eq(&Arc::downgrade(channel))
            && self.link.taken() == refusal.taken
            && stats.events >= refusal.events.max(1);
        stands.then_some(refusal.full)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    Started,
    Committed,
}

impl ChannelProcessor {
    /// Copies every event to every channel.
    pub fn new(source: &Environment, links: Vec<Link>) -> Result<Self, ChannelError> {
        Self::with_routing(source, Arc::new(Routing::replicating(links)))
    }

    /// Intercepts and selects as `routing` says. Fails if a required channel is not open.
    pub fn with_routing(source: &Environment, routing: Arc<Routing>) -> Result<Self, ChannelError> {
        let (mut required, mut optional) = (Vec::new(), Vec::new());
        for (lane, each) in routing.lanes.iter().enumerate() {
            let link = each.link.clone();
            if each.required {
                required.push(Required {
                    lane,
                    channel: link.channel()?,
                    link,
                    last_ticket: AtomicU64::new(0),
                    is_reluctant: AtomicBool::new(false),
                });
            } else {
                optional.push(Optional { lane, link, refusal: Mutex::new(None) });
            }
        }
        required.sort_by_key(|each| (each.channel.id().is_some(), each.link.name().to_owned()));
        let batch_limit = required.iter().map(|each| each.channel.transaction_capacity()).min();
        Ok(Self {
            owner: format!("source:{}", source.name),
            label: format!("source {}", source.name),
            is_repeatable: routing.fingerprint().is_some(),
            routing,
            required,
            optional,
            batch_limit: batch_limit.unwrap_or(10_000).max(1),
            ledger: Mutex::new(None),
            retries: Mutex::default(),
            spare: Mutex::default(),
            tally: Tally::new(&source.counters),
        })
    }

    /// Fails once a required channel has been closed or replaced. Call it now and then.
    pub(super) fn check(&self) -> Result<(), ChannelError> {
        self.routing.dead_letters.iter().for_each(super::DeadLetters::close_if_idle);
        self.required.iter().try_for_each(|each| {
            if Arc::ptr_eq(&each.link.channel()?, &each.channel) { Ok(()) } else { Err(ChannelError::Closed) }
        })
    }

    /// Waits for every started put.
    pub(super) fn settle(&self) -> Result<Receipt, ChannelError> {
        let receipt =
            Receipt(self.required.iter().map(|each| Ticket(each.last_ticket.load(Relaxed))).collect());
        self.wait(&receipt).map(|()| receipt)
    }

    fn process(
        &self,
        batch: &Batch,
        cursors: &[CursorUpdate],
        until: Until,
    ) -> Result<Receipt, ChannelError> {
        crash_point(CrashPoint::SourceBeforePut);
        let mut parts = parts(batch, self.batch_limit).peekable();
        let mut result = Ok(Receipt::default());
        while let (Ok(_), Some(part)) = (&result, parts.next()) {
            result = self.route(&part, if parts.peek().is_some() { &[] } else { cursors }, until);
        }
        self.tally.count(batch.len() as u64, result.as_ref().err());
        if result.is_ok() && until == Until::Committed {
            crash_point(CrashPoint::SourceAfterPut);
        }
        result
    }

    fn route(&self, batch: &Batch, cursors: &[CursorUpdate], until: Until) -> Result<Receipt, ChannelError> {
        if self.routing.is_plain() {
            return self.commit(&|_| batch, cursors, !batch.is_empty(), until);
        }
        let mut sorted = self.spare.lock().pop().unwrap_or_default();
        contain(|| {
            self.routing.sort(batch, &mut sorted);
            Ok(())
        })
        .map_err(|panic| ChannelError::Unavailable(Arc::new(panic)))?;
        let attempt = Attempt { batch, stream: cursors.first().map(|cursor| cursor.key.as_str()) };
        let kept_any = self.keep_unmatched(attempt, &sorted.unmatched)?;
        let result = self.commit(&|lane| sorted.share(lane), cursors, !batch.is_empty(), until);
        if result.is_ok() {
            self.tally.count_diverted(&sorted, self.routing.unmatched);
        } else if kept_any {
            self.retries.lock().remember(attempt, Share::of(&sorted.unmatched));
        }
        let mut spare = self.spare.lock();
        if spare.len() < SPARE_BUFFERS {
            spare.push(sorted);
        }
        result
    }

    /// Says whether the events are now among the dead letters.
    fn keep_unmatched(&self, attempt: Attempt<'_>, events: &Batch) -> Result<bool, ChannelError> {
        if events.is_empty() || self.routing.unmatched == Unmatched::Drop {
            return Ok(false);
        }
        let reason = "the selector chose no channel for it";
        let Some(dead_letters) = &self.routing.dead_letters else {
            return Err(ChannelError::Unavailable(Arc::new(ComponentError::setup(reason))));
        };
        let earlier = self.retries.lock().claim(attempt, events);
        let kept = earlier.map_or(0, |earlier| earlier.events);
        if kept < events.len() {
            let letters = events.iter().skip(kept).map(|event| (event, reason));
            dead_letters.keep(&self.label, letters).inspect_err(|_| {
                earlier.into_iter().for_each(|earlier| self.retries.lock().remember(attempt, earlier));
            })?;
        }
        Ok(true)
    }

    fn commit<'a>(
        &self,
        share: &dyn Fn(usize) -> &'a Batch,
        cursors: &[CursorUpdate],
        brought_events: bool,
        until: Until,
    ) -> Result<Receipt, ChannelError> {
        let receipt = match cursors {
            [] => self.commit_events(share, until)?,
            _ => self.commit_with_cursors(share, cursors, brought_events, until)?,
        };
        self.optional.iter().for_each(|optional| self.offer(optional, share(optional.lane)));
        Ok(receipt)
    }

    fn commit_events<'a>(
        &self,
        share: &dyn Fn(usize) -> &'a Batch,
        until: Until,
    ) -> Result<Receipt, ChannelError> {
        let (count, first) = (self.required.len(), self.reluctant().collect::<Vec<_>>());
        let mut tickets = vec![Ticket::default(); count];
        for index in first.iter().copied().chain((0..count).filter(|index| !first.contains(index))) {
            let each = &self.required[index];
            tickets[index] = match share(each.lane) {
                events if events.is_empty() => Ticket(each.last_ticket.load(Relaxed)),
                events => self.put_into(each, events, &[], until)?,
            };
        }
        Ok(Receipt(tickets))
    }

    fn commit_with_cursors<'a>(
        &self,
        share: &dyn Fn(usize) -> &'a Batch,
        cursors: &[CursorUpdate],
        brought_events: bool,
        until: Until,
    ) -> Result<Receipt, ChannelError> {
        let mut ledger = self.ledger.lock();
        let ledger = match &mut *ledger {
            Some(ledger) => ledger,
            unread => unread.insert(self.resume()?.ledger),
        };
        // The ledger relies on one channel having committed before the next one starts.
        let until = if self.required.len() > 1 { Until::Committed } else { until };
        let stream = &cursors[0].key;
        let served = self.serve_reluctant(share, brought_events)?;
        let mut tickets = Vec::with_capacity(self.required.len());
        for (index, each) in self.required.iter().enumerate() {
            let mut events = if served.contains(&index) {
                Cow::Owned(Batch::new())
            } else {
                Cow::Borrowed(share(each.lane))
            };
            let whole: Option<Share> = brought_events.then(|| ledger.share(&events));
            if let Some(lead) = ledger.lead(stream, index).filter(|lead| lead.begins(&events)) {
                events = Cow::Owned(events.iter().skip(lead.events).collect());
            }
            tickets.push(self.put_into(each, &events, &ledger.wrap(cursors, index, whole), until)?);
            whole.into_iter().for_each(|whole| ledger.ran_ahead(stream, index, whole));
        }
        ledger.advance(cursors, brought_events);
        Ok(Receipt(tickets))
    }

    /// Where the ledger cannot tell a retry, the channels that refused get their events before any other does.
    /// Their cursors follow in the usual order. Returns their places.
    fn serve_reluctant<'a>(
        &self,
        share: &dyn Fn(usize) -> &'a Batch,
        brought_events: bool,
    ) -> Result<Vec<usize>, ChannelError> {
        if self.is_repeatable || !brought_events {
            return Ok(Vec::new());
        }
        let reluctant: Vec<usize> = self.reluctant().collect();
        // The first channel is asked first in any case.
        if reluctant.iter().all(|index| *index == 0) {
            return Ok(Vec::new());
        }
        for each in reluctant.iter().map(|index| &self.required[*index]) {
            let events = share(each.lane);
            let probe = events.is_empty().then(|| CursorUpdate::delete(PROBE_KEY));
            self.put_into(each, events, probe.as_slice(), Until::Committed)?;
        }
        Ok(reluctant)
    }

    fn reluctant(&self) -> impl Iterator<Item = usize> {
        (0..self.required.len()).filter(|index| self.required[*index].is_reluctant.load(Relaxed))
    }

    fn put_into(
        &self,
        to: &Required,
        events: &Batch,
        cursors: &[CursorUpdate],
        until: Until,
    ) -> Result<Ticket, ChannelError> {
        to.link.traffic().put_attempts.add(events.len() as u64);
        let ticket = match until {
            Until::Started => to.channel.start_put_batch(events, &self.owner, cursors),
            Until::Committed => to.channel.put_batch(events, &self.owner, cursors),
        };
        let ticket = ticket.inspect_err(|error| {
            to.link.put_failed(error);
            to.is_reluctant.store(true, Relaxed);
            log::warn!("{} cannot put into {}: {error}", self.label, to.link.name());
        })?;
        if !events.is_empty() {
            to.is_reluctant.store(false, Relaxed);
        }
        to.link.count_put(events.len() as u64);
        to.last_ticket.fetch_max(ticket.0, Relaxed);
        Ok(ticket)
    }

    /// Puts into an optional channel, or counts the loss. Once it is full, it is not waited for until it has room.
    fn offer(&self, to: &Optional, events: &Batch) {
        if events.is_empty() {
            return;
        }
        to.link.traffic().put_attempts.add(events.len() as u64);
        let mut left = events.len() as u64;
        let result = to.link.channel().and_then(|channel| {
            if let Some(full) = to.still_full(&channel, left) {
                return Err(full.into());
            }
            let result = parts(events, channel.transaction_capacity().max(1)).try_for_each(|part| {
                channel.put_batch(&part, &self.owner, &[]).map(|_| left -= part.len() as u64)
            });
            *to.refusal.lock() = match &result {
                Err(ChannelError::Full(full)) => Some(Refusal {
                    full: full.clone(),
                    channel: Arc::downgrade(&channel),
                    taken: to.link.taken(),
                    events: channel.stats().events,
                }),
                _ => None,
            };
            result
        });
        to.link.count_put(events.len() as u64 - left);
        if let Err(error) = result {
            to.link.put_failed(&error);
            self.tally.count_missed(left);
            log::warn!("{}: the optional channel {} misses events: {error}", self.label, to.link.name());
        }
    }

    fn resume(&self) -> Result<Resumption, ChannelError> {
        let identity = |each: &Required| {
            each.channel.id().unwrap_or_else(|| crc32fast::hash(each.link.name().as_bytes()).into())
        };
        let stored =
            self.required.iter().map(|each| each.channel.cursors(&self.owner)).collect::<Result<_, _>>()?;
        let resumption =
            Ledger::resume(self.required.iter().map(identity).collect(), self.routing.fingerprint(), stored)?;
        for (each, deletions) in self.required.iter().zip(&resumption.overdue) {
            if !deletions.is_empty() {
                each.channel.commit_cursors(&self.owner, deletions)?;
            }
        }
        Ok(resumption)
    }

    fn tickets<'a>(&'a self, receipt: &'a Receipt) -> impl Iterator<Item = (&'a dyn Channel, Ticket)> {
        self.required.iter().map(|each| &*each.channel).zip(receipt.0.iter().copied())
    }
}

impl Intake for ChannelProcessor {
    fn put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.process(batch, cursors, Until::Committed)
    }

    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.process(batch, cursors, Until::Started)
    }

    fn wait(&self, receipt: &Receipt) -> Result<(), ChannelError> {
        self.tickets(receipt).try_for_each(|(channel, ticket)| channel.wait(ticket))?;
        if receipt.0.iter().any(|ticket| *ticket != Ticket::default()) {
            crash_point(CrashPoint::SourceAfterPut);
        }
        Ok(())
    }

    fn is_safe(&self, receipt: &Receipt) -> Result<bool, ChannelError> {
        self.tickets(receipt).try_fold(true, |safe, (channel, ticket)| Ok(safe && channel.is_safe(ticket)?))
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        let mut ledger = self.ledger.lock();
        let mut receipt = self.settle()?;
        let resumption = self.resume()?;
        *ledger = Some(resumption.ledger);
        if !resumption.cursors.is_empty() {
            // An earlier processor may have put them, and only a new ticket is sure to come after its puts.
            for (each, ticket) in self.required.iter().zip(&mut receipt.0) {
                *ticket = self.put_into(each, &Batch::new(), &[], Until::Committed)?;
            }
        }
        Ok((resumption.cursors, receipt))
    }

    fn batch_limit(&self) -> usize {
        self.batch_limit
    }
}

/// The batch itself if it is within `limit`, and copies of its parts otherwise.
fn parts(batch: &Batch, limit: usize) -> impl Iterator<Item = Cow<'_, Batch>> {
    let mut events = batch.iter();
    (0..batch.len().div_ceil(limit).max(1)).map(move |_| {
        if batch.len() <= limit {
            Cow::Borrowed(batch)
        } else {
            Cow::Owned(events.by_ref().take(limit).collect())
        }
    })
}
