//! The channel processor: a source's way into its channels.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::health::contain;
use super::ledger::{Ledger, Resumption, Share};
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
    /// The required channel that refused last. It is asked first, so that retries do not pile up in the others.
    reluctant: AtomicUsize,
    /// The unmatched events of a put that then failed, and will come again.
    already_dead: Mutex<Option<Batch>>,
    spare: Mutex<Vec<Sorted>>,
    tally: Tally,
}

struct Required {
    lane: usize,
    link: Link,
    channel: Arc<dyn Channel>,
    last_ticket: AtomicU64,
}

struct Optional {
    lane: usize,
    link: Link,
    was_full: AtomicBool,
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
                });
            } else {
                optional.push(Optional { lane, link, was_full: AtomicBool::new(false) });
            }
        }
        required.sort_by_key(|each| (each.channel.id().is_some(), each.link.name().to_owned()));
        let batch_limit = required.iter().map(|each| each.channel.transaction_capacity()).min();
        Ok(Self {
            owner: format!("source:{}", source.name),
            label: format!("source {}", source.name),
            routing,
            required,
            optional,
            batch_limit: batch_limit.unwrap_or(10_000).max(1),
            ledger: Mutex::new(None),
            reluctant: AtomicUsize::new(0),
            already_dead: Mutex::new(None),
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
        self.keep_unmatched(&sorted.unmatched)?;
        let result = self.commit(&|lane| sorted.share(lane), cursors, !batch.is_empty(), until);
        if !sorted.unmatched.is_empty() {
            *self.already_dead.lock() = result.is_err().then(|| sorted.unmatched.clone());
        }
        if result.is_ok() {
            self.tally.count_diverted(&sorted, self.routing.unmatched);
        }
        let mut spare = self.spare.lock();
        if spare.len() < SPARE_BUFFERS {
            spare.push(sorted);
        }
        result
    }

    fn keep_unmatched(&self, events: &Batch) -> Result<(), ChannelError> {
        if events.is_empty() || self.routing.unmatched == Unmatched::Drop {
            return Ok(());
        }
        let reason = "the selector chose no channel for it";
        let Some(dead_letters) = &self.routing.dead_letters else {
            return Err(ChannelError::Unavailable(Arc::new(ComponentError::setup(reason))));
        };
        let kept =
            self.already_dead.lock().as_ref().map_or(0, |kept| {
                if kept.iter().eq(events.iter().take(kept.len())) { kept.len() } else { 0 }
            });
        if kept < events.len() {
            dead_letters.keep(&self.label, events.iter().skip(kept).map(|event| (event, reason)))?;
        }
        Ok(())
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
        let (count, first) = (self.required.len(), self.reluctant.load(Relaxed));
        let mut tickets = vec![Ticket::default(); count];
        for index in (first..count).chain(0..first) {
            let each = &self.required[index];
            tickets[index] = match share(each.lane) {
                events if events.is_empty() => Ticket(each.last_ticket.load(Relaxed)),
                events => self
                    .put_into(each, events, &[], until)
                    .inspect_err(|_| self.reluctant.store(index, Relaxed))?,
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
        let mut tickets = Vec::with_capacity(self.required.len());
        for (index, each) in self.required.iter().enumerate() {
            let mut events = Cow::Borrowed(share(each.lane));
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
            log::warn!("{} cannot put into {}: {error}", self.label, to.link.name());
        })?;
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
            if to.was_full.load(Relaxed) {
                let stats = channel.stats();
                if let Some(capacity) =
                    stats.capacity.filter(|capacity| stats.events + left.min(*capacity) > *capacity)
                {
                    return Err(Full::Events { capacity }.into());
                }
            }
            parts(events, channel.transaction_capacity().max(1)).try_for_each(|part| {
                channel.put_batch(&part, &self.owner, &[]).map(|_| left -= part.len() as u64)
            })
        });
        to.link.count_put(events.len() as u64 - left);
        to.was_full.store(matches!(result, Err(ChannelError::Full(_))), Relaxed);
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
