//! A source's required channels, and the order in which a put commits to them.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::retries::{Attempt, Destinations};
use super::sender_ids::PartIds;
use super::source_cursors::{Digest, SourceCursors};
use super::{Link, Routing};
use crate::api::{Channel, ChannelError, Cursor, CursorUpdate, ProducerIds, PutOutcome, Receipt, Ticket};
use crate::event::Batch;

/// A cursor that is never set. Deleting it shows whether a channel takes cursors.
const PROBE_KEY: &str = "logchute.probe";

/// The required channels as they were open when this was made.
pub(super) struct RequiredChannels {
    /// Whose cursors these are, such as `source:r1`.
    pub(super) owner: String,
    source: String,
    routing: Arc<Routing>,
    /// In the order of commits, which must not depend on the order in the configuration.
    channels: Vec<BoundChannel>,
    /// Loaded at the first use.
    cursors: Mutex<Option<SourceCursors>>,
}

struct BoundChannel {
    lane: usize,
    link: Link,
    channel: Arc<dyn Channel>,
    last_ticket: Mutex<Ticket>,
}

/// Which channels were open at some moment, each with its latest ticket.
pub(super) struct OpenChannels(Vec<(Weak<dyn Channel>, Ticket)>);

/// How long a put is waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    Started,
    Committed,
}

/// One transaction for each channel.
pub(super) struct Commit<'a> {
    /// A lane's events.
    pub(super) events_for: &'a dyn Fn(usize) -> &'a Batch,
    /// Keeps the dead letters. It runs before any cursor passes them, but after the channels that may refuse again.
    pub(super) keep_dead_letters: &'a mut dyn FnMut() -> Result<(), ChannelError>,
    /// The source's put, with its cursors only in the last part. No channel need get any of its events.
    pub(super) put: Attempt<'a>,
    /// The ids that their sender gave to these events. A put has either those or cursors.
    pub(super) ids: Option<PartIds<'a>>,
    /// Whether this is a whole put, with nothing left out for being in a channel already.
    pub(super) is_whole: bool,
    /// The lanes that have their events, for the caller to remember after a failure. Those that the cursors
    /// remember are left out, or one copy of an event could be the excuse for skipping two.
    pub(super) reached: Destinations,
}

impl RequiredChannels {
    /// Fails if one of them is not open.
    pub(super) fn bind(source: &str, routing: Arc<Routing>) -> Result<Self, ChannelError> {
        let mut channels = Vec::new();
        for (lane, each) in routing.lanes.iter().enumerate().filter(|(_, each)| each.required) {
            let (link, channel) = (each.link.clone(), each.link.channel()?);
            channels.push(BoundChannel { lane, link, channel, last_ticket: Mutex::default() });
        }
        channels.sort_by_key(|each| (each.channel.id().is_some(), each.link.name().to_owned()));
        let owner = format!("source:{source}");
        Ok(Self { owner, source: source.to_owned(), routing, channels, cursors: Mutex::new(None) })
    }

    /// The most events that all of them take in one transaction.
    pub(super) fn transaction_capacity(&self) -> Option<usize> {
        self.channels.iter().map(|each| each.channel.transaction_capacity()).min()
    }

    /// Each with its lane.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &dyn Channel)> {
        self.channels.iter().map(|each| (each.lane, &*each.channel))
    }

    /// Fails once one has been closed or replaced.
    pub(super) fn check(&self) -> Result<(), ChannelError> {
        self.channels.iter().try_for_each(|each| {
            if Arc::ptr_eq(&each.link.channel()?, &each.channel) { Ok(()) } else { Err(ChannelError::Closed) }
        })
    }

    /// The receipt that covers every put so far.
    pub(super) fn latest(&self) -> Receipt {
        Receipt(self.channels.iter().map(|each| *each.last_ticket.lock()).collect())
    }

    pub(super) fn wait(&self, receipt: &Receipt) -> Result<(), ChannelError> {
        self.channels.iter().zip(&receipt.0).try_for_each(|(each, ticket)| each.channel.wait(*ticket))
    }

    pub(super) fn is_safe(&self, receipt: &Receipt) -> Result<bool, ChannelError> {
        let mut tickets = self.channels.iter().zip(&receipt.0);
        tickets.try_fold(true, |safe, (each, ticket)| Ok(safe && each.channel.is_safe(*ticket)?))
    }

    pub(super) fn as_open_now(&self) -> OpenChannels {
        let channels = self.channels.iter().map(|each| Arc::downgrade(&each.channel));
        OpenChannels(channels.zip(self.latest().0).collect())
    }

    /// Says whether the puts up to `earlier` have committed to these very channels. If so, later receipts cover them.
    pub(super) fn are_still(&self, earlier: &OpenChannels) -> bool {
        self.channels.iter().zip(&earlier.0).all(|(each, (channel, ticket))| {
            // A commit that failed is reported to whoever started it. Here it only means that its events go in again.
            let holds = channel.ptr_eq(&Arc::downgrade(&each.channel)) && each.channel.wait(*ticket).is_ok();
            if holds {
                each.note_ticket(*ticket);
            }
            holds
        })
    }

    /// The cursors to resume from, and the receipt that says when they are safe.
    pub(super) fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        let mut receipt = self.latest();
        self.wait(&receipt)?;
        let cursors = self.load_cursors(&mut self.cursors.lock())?;
        if !cursors.is_empty() {
            // An earlier processor may have put them, and only a new ticket is sure to come after its puts.
            for (each, ticket) in self.channels.iter().zip(&mut receipt.0) {
                *ticket = self.put_into(each, &Batch::new(), &[], Until::Committed)?;
            }
        }
        Ok((cursors, receipt))
    }

    pub(super) fn commit(&self, commit: &mut Commit<'_>) -> Result<Receipt, ChannelError> {
        match &self.channels[..] {
            _ if commit.put.cursors.is_empty() => self.commit_without_cursors(commit),
            [only] => self.commit_to_one(only, commit),
            _ => self.commit_in_order(commit),
        }
    }

    fn commit_without_cursors(&self, commit: &mut Commit<'_>) -> Result<Receipt, ChannelError> {
        let mut first = self.refusing();
        // A retry leaves out what the channels know, so they must not learn the ids of dead letters that are not kept.
        first.retain(|_| !commit.ids.as_ref().is_some_and(|ids| ids.has_dead_letters));
        let others = Vec::from_iter((0..self.channels.len()).filter(|index| !first.contains(index)));
        let last = others.last().or(first.last());
        let put = |index: &usize, commit: &mut Commit<'_>| {
            let each = &self.channels[*index];
            let events = (commit.events_for)(each.lane);
            match commit.ids.as_ref().filter(|ids| ids.are_stored_in(each.lane, last == Some(index))) {
                Some(ids) if events.is_empty() => return self.offer_ids(each, ids),
                None if events.is_empty() => return Ok(()),
                Some(ids) => self.put_once_into(each, events, ids)?,
                None => self.put_into(each, events, &[], commit.put.until)?,
            };
            commit.reached.add(Destinations::lane(each.lane));
            Ok(())
        };
        first.iter().try_for_each(|index| put(index, commit))?;
        (commit.keep_dead_letters)()?;
        others.iter().try_for_each(|index| put(index, commit))?;
        Ok(self.latest())
    }

    fn put_once_into(
        &self,
        to: &BoundChannel,
        events: &Batch,
        ids: &PartIds<'_>,
    ) -> Result<Ticket, ChannelError> {
        self.count_put(to, events, || {
            let (mut rest, mut new) = (Cow::Borrowed(events), Cow::Borrowed(&ids.all));
            let ticket = loop {
                let (ticket, outcome) = to.channel.start_put_batch_once(&rest, &self.owner, &[], &new)?;
                new = Cow::Owned(match outcome {
                    PutOutcome::Stored => break ticket,
                    PutOutcome::Duplicate => ProducerIds::new(new.producer(), 0..0),
                    PutOutcome::Overlap { new } => new,
                });
                rest = Cow::Owned(ids.keep_new(to.lane, events, &new));
                if new.ranges().is_empty() {
                    break ticket;
                }
            };
            to.channel.wait(ticket).map(|()| (ticket, rest.len()))
        })
    }

    /// Has a channel that gets none of the events learn their ids, which keeps its ranges of ids few.
    /// No event depends on that, so it is not waited for, and a full disk may refuse it.
    fn offer_ids(&self, to: &BoundChannel, ids: &PartIds<'_>) -> Result<(), ChannelError> {
        match to.channel.start_put_batch_once(&Batch::new(), &self.owner, &[], &ids.all) {
            Ok(_) | Err(ChannelError::Full(_)) => Ok(()),
            Err(error) => Err(error).inspect_err(|error| to.link.put_failed(error)),
        }
    }

    /// A lone channel cannot be ahead of another, so no lock is held while it commits.
    fn commit_to_one(&self, only: &BoundChannel, commit: &mut Commit<'_>) -> Result<Receipt, ChannelError> {
        let cursors = self.lock_cursors()?.wrap(commit.put.cursors, 0, None);
        (commit.keep_dead_letters)()?;
        let ticket = self.put_into(only, (commit.events_for)(only.lane), &cursors, commit.put.until)?;
        self.lock_cursors()?.advance(commit.put.cursors, !commit.put.batch.is_empty());
        Ok(Receipt(vec![ticket]))
    }

    /// A channel may be only one put ahead. So each must have synced before the next starts, and all before the
    /// next put starts, and the lock is held throughout. It delays no built-in source, as each has one thread.
    fn commit_in_order(&self, commit: &mut Commit<'_>) -> Result<Receipt, ChannelError> {
        let mut stored = self.lock_cursors()?;
        let Commit { events_for, put: Attempt { batch, cursors, .. }, .. } = *commit;
        let (stream, brought_events) = (&cursors[0].key, !batch.is_empty());
        let could_skip = stored.may_skip() && commit.is_whole;
        let would_repeat = |(index, each): (usize, &BoundChannel)| {
            stored
                .lead(stream, index)
                .is_some_and(|lead| lead.events > 0 && !lead.begins(events_for(each.lane)))
        };
        let served =
            match brought_events && (!could_skip || self.channels.iter().enumerate().any(would_repeat)) {
                true => self.serve_refusing_channels(commit)?,
                false => Vec::new(),
            };
        let skips = could_skip && served.is_empty();
        (commit.keep_dead_letters)()?;
        let mut tickets = Vec::with_capacity(self.channels.len());
        for (index, each) in self.channels.iter().enumerate() {
            let mut events = match served.contains(&index) {
                true => Cow::Owned(Batch::new()),
                false => Cow::Borrowed(events_for(each.lane)),
            };
            let digest = brought_events.then(|| if skips { Digest::of(&events) } else { Digest::default() });
            if let Some(lead) = stored.lead(stream, index).filter(|lead| skips && lead.begins(&events)) {
                events = Cow::Owned(events.iter().skip(lead.events).collect());
            }
            let wrapped = stored.wrap(cursors, index, digest);
            tickets.push(self.put_into(each, &events, &wrapped, Until::Committed)?);
            digest.into_iter().for_each(|digest| stored.ran_ahead(stream, index, digest));
            if !skips {
                commit.reached.add(Destinations::lane(each.lane));
            }
        }
        stored.advance(cursors, brought_events);
        Ok(Receipt(tickets))
    }

    /// Where the cursors cannot tell a retry, the channels that refused get their events before any other does.
    /// Their cursors follow in the usual order. Returns their places in that order.
    fn serve_refusing_channels(&self, commit: &mut Commit<'_>) -> Result<Vec<usize>, ChannelError> {
        let refusing = self.refusing();
        // The first channel is asked first in any case.
        if refusing.iter().all(|index| *index == 0) {
            return Ok(Vec::new());
        }
        for each in refusing.iter().map(|index| &self.channels[*index]) {
            let events = (commit.events_for)(each.lane);
            let probe = events.is_empty().then(|| CursorUpdate::delete(PROBE_KEY));
            self.put_into(each, events, probe.as_slice(), Until::Committed)?;
            commit.reached.add(Destinations::lane(each.lane));
        }
        Ok(refusing)
    }

    fn refusing(&self) -> Vec<usize> {
        let has_refused =
            |index: &usize| self.routing.lanes[self.channels[*index].lane].has_refused.load(Relaxed);
        (0..self.channels.len()).filter(has_refused).collect()
    }

    fn put_into(
        &self,
        to: &BoundChannel,
        events: &Batch,
        cursors: &[CursorUpdate],
        until: Until,
    ) -> Result<Ticket, ChannelError> {
        self.count_put(to, events, || {
            let ticket = match until {
                Until::Started => to.channel.start_put_batch(events, &self.owner, cursors),
                Until::Committed => to.channel.put_batch(events, &self.owner, cursors),
            };
            Ok((ticket?, events.len()))
        })
    }

    /// `put` gives its ticket, and how many of the events it has stored.
    fn count_put(
        &self,
        to: &BoundChannel,
        events: &Batch,
        put: impl FnOnce() -> Result<(Ticket, usize), ChannelError>,
    ) -> Result<Ticket, ChannelError> {
        let has_refused = &self.routing.lanes[to.lane].has_refused;
        to.link.traffic().put_attempts.add(events.len() as u64);
        let (ticket, stored) = put().inspect_err(|error| {
            to.link.put_failed(error);
            has_refused.store(true, Relaxed);
            log::warn!("source {} cannot put into {}: {error}", self.source, to.link.name());
        })?;
        if stored > 0 {
            has_refused.store(false, Relaxed);
        }
        to.link.count_put(stored as u64);
        to.note_ticket(ticket);
        Ok(ticket)
    }

    fn lock_cursors(&self) -> Result<MappedMutexGuard<'_, SourceCursors>, ChannelError> {
        let mut cursors = self.cursors.lock();
        if cursors.is_none() {
            self.load_cursors(&mut cursors)?;
        }
        Ok(MutexGuard::map(cursors, |cursors| cursors.as_mut().expect("they were loaded above")))
    }

    /// Returns those to resume from.
    fn load_cursors(&self, into: &mut Option<SourceCursors>) -> Result<Vec<Cursor>, ChannelError> {
        let identity = |each: &BoundChannel| {
            each.channel.id().unwrap_or_else(|| crc32fast::hash(each.link.name().as_bytes()).into())
        };
        let stored: Vec<_> =
            self.channels.iter().map(|each| each.channel.cursors(&self.owner)).collect::<Result<_, _>>()?;
        let identities = self.channels.iter().map(identity).collect();
        let mut loaded = SourceCursors::new(identities, self.routing.fingerprint());
        let (cursors, missed) =
            loaded.load(&stored).map_err(|cause| ChannelError::Unavailable(Arc::new(cause)))?;
        for (each, deletions) in self.channels.iter().zip(&missed).filter(|(_, missed)| !missed.is_empty()) {
            each.channel.commit_cursors(&self.owner, deletions)?;
        }
        *into = Some(loaded);
        Ok(cursors)
    }
}

impl BoundChannel {
    fn note_ticket(&self, ticket: Ticket) {
        let mut last = self.last_ticket.lock();
        *last = ticket.max(*last);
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
