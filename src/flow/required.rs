//! A source's required channels, and the order in which a put commits to them.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::ledger::{Ledger, Resumption, Share};
use super::retries::Places;
use super::{Link, Routing};
use crate::api::{Channel, ChannelError, Cursor, CursorUpdate, Receipt, Ticket};
use crate::event::Batch;

/// A cursor that is never set. Deleting it shows whether a channel takes cursors.
const PROBE_KEY: &str = "logchute.probe";

/// The required channels as they were open when this was made.
pub(super) struct RequiredChannels {
    /// Whose cursors these are, such as `source:r1`.
    pub(super) owner: String,
    /// Such as `source r1`.
    pub(super) label: String,
    routing: Arc<Routing>,
    /// In the order of commits, which must not depend on the order in the configuration.
    members: Vec<Member>,
    ledger: Mutex<Option<Ledger>>,
}

struct Member {
    lane: usize,
    link: Link,
    channel: Arc<dyn Channel>,
    last_ticket: AtomicU64,
}

/// Which channels were open at some moment, each with its latest ticket.
pub(super) struct Snapshot(Vec<(Weak<dyn Channel>, Ticket)>);

/// How long a put is waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    Started,
    Committed,
}

/// One transaction for each channel.
pub(super) struct Commit<'a> {
    /// A lane's events.
    pub(super) share: &'a dyn Fn(usize) -> &'a Batch,
    /// Keeps the dead letters. It runs before any cursor passes them, but after the channels that may refuse again.
    pub(super) keep_dead_letters: &'a mut dyn FnMut() -> Result<(), ChannelError>,
    pub(super) cursors: &'a [CursorUpdate],
    /// Whether the source gave any events, though no channel may get one.
    pub(super) brought_events: bool,
    /// Whether the shares are those of a whole put, with nothing left out for being in a channel already.
    pub(super) is_whole: bool,
    pub(super) until: Until,
    /// The lanes that have their shares, for the caller to remember after a failure. Those that the ledger
    /// remembers are left out, or one copy of an event could be the excuse for skipping two.
    pub(super) reached: Places,
}

impl RequiredChannels {
    /// Fails if one of them is not open.
    pub(super) fn bind(source: &str, routing: Arc<Routing>) -> Result<Self, ChannelError> {
        let mut members = Vec::new();
        for (lane, each) in routing.lanes.iter().enumerate().filter(|(_, each)| each.required) {
            let (link, channel) = (each.link.clone(), each.link.channel()?);
            members.push(Member { lane, link, channel, last_ticket: AtomicU64::new(0) });
        }
        members.sort_by_key(|each| (each.channel.id().is_some(), each.link.name().to_owned()));
        let (owner, label) = (format!("source:{source}"), format!("source {source}"));
        Ok(Self { owner, label, routing, members, ledger: Mutex::new(None) })
    }

    /// The most events that all of them take in one transaction.
    pub(super) fn transaction_capacity(&self) -> Option<usize> {
        self.members.iter().map(|each| each.channel.transaction_capacity()).min()
    }

    /// Fails once one has been closed or replaced.
    pub(super) fn check(&self) -> Result<(), ChannelError> {
        self.members.iter().try_for_each(|each| {
            if Arc::ptr_eq(&each.link.channel()?, &each.channel) { Ok(()) } else { Err(ChannelError::Closed) }
        })
    }

    /// The receipt that covers every put so far.
    pub(super) fn latest(&self) -> Receipt {
        Receipt(self.members.iter().map(|each| Ticket(each.last_ticket.load(Relaxed))).collect())
    }

    pub(super) fn tickets<'a>(
        &'a self,
        receipt: &'a Receipt,
    ) -> impl Iterator<Item = (&'a dyn Channel, Ticket)> {
        self.members.iter().map(|each| &*each.channel).zip(receipt.0.iter().copied())
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot(self.members.iter().map(|each| Arc::downgrade(&each.channel)).zip(self.latest().0).collect())
    }

    /// Says whether the puts before `snapshot` have committed to these very channels. If so, later receipts cover them.
    pub(super) fn adopt(&self, snapshot: &Snapshot) -> bool {
        self.members.iter().zip(&snapshot.0).all(|(each, (channel, ticket))| {
            // A commit that failed is reported to whoever started it. Here it only means that its events go in again.
            let stands = channel.ptr_eq(&Arc::downgrade(&each.channel)) && each.channel.wait(*ticket).is_ok();
            if stands {
                each.last_ticket.fetch_max(ticket.0, Relaxed);
            }
            stands
        })
    }

    pub(super) fn commit(&self, commit: &mut Commit<'_>) -> Result<Receipt, ChannelError> {
        if commit.cursors.is_empty() { self.commit_events(commit) } else { self.commit_with_cursors(commit) }
    }

    /// The cursors to resume from, and the receipt that says when they are safe.
    pub(super) fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        let mut ledger = self.ledger.lock();
        let mut receipt = self.latest();
        self.tickets(&receipt).try_for_each(|(channel, ticket)| channel.wait(ticket))?;
        let resumption = self.resume()?;
        *ledger = Some(resumption.ledger);
        if !resumption.cursors.is_empty() {
            // An earlier processor may have put them, and only a new ticket is sure to come after its puts.
            for (each, ticket) in self.members.iter().zip(&mut receipt.0) {
                *ticket = self.put_into(each, &Batch::new(), &[], Until::Committed)?;
            }
        }
        Ok((resumption.cursors, receipt))
    }

    fn commit_events(&self, commit: &mut Commit<'_>) -> Result<Receipt, ChannelError> {
        let first = self.refusers();
        let put = |index: usize, commit: &mut Commit<'_>| {
            let each = &self.members[index];
            let events = (commit.share)(each.lane);
            if !events.is_empty() {
                self.put_into(each, events, &[], commit.until)?;
                commit.reached = commit.reached | Places::lane(each.lane);
            }
            Ok::<_, ChannelError>(())
        };
        first.iter().try_for_each(|index| put(*index, commit))?;
        (commit.keep_dead_letters)()?;
        let mut others = (0..self.members.len()).filter(|index| !first.contains(index));
        others.try_for_each(|index| put(index, commit))?;
        Ok(self.latest())
    }

    fn commit_with_cursors(&self, commit: &mut Commit<'_>) -> Result<Receipt, ChannelError> {
        let mut ledger = self.ledger.lock();
        let ledger = match &mut *ledger {
            Some(ledger) => ledger,
            unread => unread.insert(self.resume()?.ledger),
        };
        let Commit { share, cursors, brought_events, .. } = *commit;
        // The ledger relies on one channel having committed before the next one starts.
        let until = if self.members.len() > 1 { Until::Committed } else { commit.until };
        let stream = &cursors[0].key;
        let could_skip = ledger.may_skip() && commit.is_whole;
        let would_repeat = |(index, each): (usize, &Member)| {
            ledger.lead(stream, index).is_some_and(|lead| lead.events > 0 && !lead.begins(share(each.lane)))
        };
        let served =
            match brought_events && (!could_skip || self.members.iter().enumerate().any(would_repeat)) {
                true => self.serve_refusers(commit)?,
                false => Vec::new(),
            };
        let skips = could_skip && served.is_empty();
        (commit.keep_dead_letters)()?;
        let mut tickets = Vec::with_capacity(self.members.len());
        for (index, each) in self.members.iter().enumerate() {
            let mut events = match served.contains(&index) {
                true => Cow::Owned(Batch::new()),
                false => Cow::Borrowed(share(each.lane)),
            };
            let whole = brought_events.then(|| if skips { Share::of(&events) } else { Share::default() });
            if let Some(lead) = ledger.lead(stream, index).filter(|lead| skips && lead.begins(&events)) {
                events = Cow::Owned(events.iter().skip(lead.events).collect());
            }
            tickets.push(self.put_into(each, &events, &ledger.wrap(cursors, index, whole), until)?);
            whole.into_iter().for_each(|whole| ledger.ran_ahead(stream, index, whole));
            if !skips {
                commit.reached = commit.reached | Places::lane(each.lane);
            }
        }
        ledger.advance(cursors, brought_events);
        Ok(Receipt(tickets))
    }

    /// Where the ledger cannot tell a retry, the channels that refused get their events before any other does.
    /// Their cursors follow in the usual order. Returns their places in that order.
    fn serve_refusers(&self, commit: &mut Commit<'_>) -> Result<Vec<usize>, ChannelError> {
        let refusers = self.refusers();
        // The first channel is asked first in any case.
        if refusers.iter().all(|index| *index == 0) {
            return Ok(Vec::new());
        }
        for each in refusers.iter().map(|index| &self.members[*index]) {
            let events = (commit.share)(each.lane);
            let probe = events.is_empty().then(|| CursorUpdate::delete(PROBE_KEY));
            self.put_into(each, events, probe.as_slice(), Until::Committed)?;
            commit.reached = commit.reached | Places::lane(each.lane);
        }
        Ok(refusers)
    }

    fn refusers(&self) -> Vec<usize> {
        let has_refused =
            |index: &usize| self.routing.lanes[self.members[*index].lane].has_refused.load(Relaxed);
        (0..self.members.len()).filter(has_refused).collect()
    }

    fn put_into(
        &self,
        to: &Member,
        events: &Batch,
        cursors: &[CursorUpdate],
        until: Until,
    ) -> Result<Ticket, ChannelError> {
        let has_refused = &self.routing.lanes[to.lane].has_refused;
        to.link.traffic().put_attempts.add(events.len() as u64);
        let ticket = match until {
            Until::Started => to.channel.start_put_batch(events, &self.owner, cursors),
            Until::Committed => to.channel.put_batch(events, &self.owner, cursors),
        };
        let ticket = ticket.inspect_err(|error| {
            to.link.put_failed(error);
            has_refused.store(true, Relaxed);
            log::warn!("{} cannot put into {}: {error}", self.label, to.link.name());
        })?;
        if !events.is_empty() {
            has_refused.store(false, Relaxed);
        }
        to.link.count_put(events.len() as u64);
        to.last_ticket.fetch_max(ticket.0, Relaxed);
        Ok(ticket)
    }

    fn resume(&self) -> Result<Resumption, ChannelError> {
        let identity = |each: &Member| {
            each.channel.id().unwrap_or_else(|| crc32fast::hash(each.link.name().as_bytes()).into())
        };
        let stored =
            self.members.iter().map(|each| each.channel.cursors(&self.owner)).collect::<Result<_, _>>()?;
        let resumption =
            Ledger::resume(self.members.iter().map(identity).collect(), self.routing.fingerprint(), stored)?;
        for (each, deletions) in self.members.iter().zip(&resumption.overdue) {
            if !deletions.is_empty() {
                each.channel.commit_cursors(&self.owner, deletions)?;
            }
        }
        Ok(resumption)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::api::{Environment, Intake};
    use crate::channel::memory::{MemoryChannel, Options};
    use crate::event::EventRef;
    use crate::flow::ChannelProcessor;

    #[test]
    fn a_channel_that_was_replaced_gets_the_whole_retry() {
        let options = Options {
            capacity: 1,
            transaction_capacity: 1,
            keep_alive: Duration::ZERO,
            ..Options::default()
        };
        let link = Link::new("c1", Arc::new(MemoryChannel::new(options)));
        let routing = Arc::new(Routing::replicating(vec![link.clone()]));
        let put = || {
            let intake = ChannelProcessor::with_routing(&Environment::new("r1"), Arc::clone(&routing))?;
            intake.put(&Batch::from_iter([b"a", b"b"].map(|body| EventRef::new(body))), &[])
        };
        put().unwrap_err();
        link.attach(Some(Arc::new(MemoryChannel::new(Options::default()))));
        put().unwrap();
        assert_eq!(link.channel().unwrap().stats().events, 2);
    }
}
