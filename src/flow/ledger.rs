//! A source's cursors across its required channels.
//!
//! A put commits to one channel after another, always in the same order, so a crash or a full channel
//! leaves some of them one put ahead. The source resumes from the channel that is furthest behind.
//! A channel that is ahead remembers its share of that put, and skips it only if the very same
//! events come first again under the same routing. Every other retry is left to `retries`, which does
//! not outlive a crash.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::api::{ChannelError, ComponentError, Cursor, CursorUpdate, CursorValue};
use crate::event::Batch;
use crate::varint;

const ENVELOPE_VERSION: u8 = 1;

/// The events that one channel got from one put.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Share {
    pub(super) events: usize,
    hash: u32,
}

impl Share {
    pub(super) fn of(batch: &Batch) -> Self {
        Self::of_first(batch.len(), batch)
    }

    /// Headers are left out, since time stamps and file names in them change.
    fn of_first(events: usize, batch: &Batch) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        for event in batch.iter().take(events) {
            hasher.update(&(event.body.len() as u32).to_le_bytes());
            hasher.update(event.body);
        }
        Self { events, hash: hasher.finalize() }
    }

    pub(super) fn begins(self, batch: &Batch) -> bool {
        self.events > 0 && self.events <= batch.len() && self == Self::of_first(self.events, batch)
    }
}

/// What is stored around a source's own value. Version 1 is these fields in order, each number
/// a LEB128: step, routing, the share's events and hash, the count of members and each member,
/// the value's version; then the value's bytes.
struct Envelope {
    /// Grows with each put that sets this cursor.
    step: u64,
    routing: u32,
    share: Share,
    /// The channels that the put was meant for. One added later does not hold the source back.
    members: Vec<u64>,
    value: CursorValue,
}

impl Envelope {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.value.bytes.len() + 48);
        let Share { events, hash } = self.share;
        let head = [self.step, self.routing.into(), events as u64, hash.into(), self.members.len() as u64];
        for number in head.iter().chain(&self.members).chain([&self.value.version.into()]) {
            varint::put(&mut bytes, *number);
        }
        bytes.extend_from_slice(&self.value.bytes);
        bytes
    }

    fn decode(stored: &CursorValue) -> Option<Self> {
        let mut rest = (stored.version == ENVELOPE_VERSION).then_some(stored.bytes.as_slice())?;
        let mut next = || varint::take(&mut rest);
        let (step, routing) = (next()?, next()?.try_into().ok()?);
        let share = Share { events: next()?.try_into().ok()?, hash: next()?.try_into().ok()? };
        let members = (0..next()?).map(|_| next()).collect::<Option<_>>()?;
        let version = next()?.try_into().ok()?;
        Some(Self { step, routing, share, members, value: CursorValue { version, bytes: rest.to_vec() } })
    }
}

/// How the channels stand on one cursor.
#[derive(Default)]
struct Standing {
    /// The step that all have reached.
    step: u64,
    /// What some hold beyond that, by channel.
    leads: Vec<(usize, Share)>,
}

/// Channels are named by their place in the order of commits.
pub(super) struct Ledger {
    members: Vec<u64>,
    /// `None` where nothing may be skipped.
    routing: Option<u32>,
    standings: HashMap<String, Standing>,
}

/// What the stored cursors come to.
pub(super) struct Resumption {
    pub(super) ledger: Ledger,
    pub(super) cursors: Vec<Cursor>,
    /// For each channel, the deletions that it missed.
    pub(super) overdue: Vec<Vec<CursorUpdate>>,
}

/// One cursor in each channel, and whether it is suspect there.
type Copies = Vec<Option<(Envelope, bool)>>;

impl Ledger {
    /// `stored` holds the cursors of each of the `members`.
    pub(super) fn resume(
        members: Vec<u64>,
        routing: Option<u32>,
        stored: Vec<Vec<Cursor>>,
    ) -> Result<Resumption, ChannelError> {
        let mut by_key: BTreeMap<String, Copies> = BTreeMap::new();
        for (channel, cursors) in stored.into_iter().enumerate() {
            for Cursor { key, value, suspect } in cursors {
                let envelope = Envelope::decode(&value).ok_or_else(|| unreadable(&key, value.version))?;
                let copies = by_key.entry(key).or_insert_with(|| members.iter().map(|_| None).collect());
                copies[channel] = Some((envelope, suspect));
            }
        }
        let overdue = vec![Vec::new(); members.len()];
        let ledger =
            Self { routing: routing.filter(|_| members.len() > 1), members, standings: HashMap::new() };
        let mut resumption = Resumption { ledger, cursors: Vec::new(), overdue };
        by_key.into_iter().for_each(|(key, copies)| resumption.settle(key, &copies));
        Ok(resumption)
    }

    /// Whether a channel can be ahead of another, and may then skip its share.
    pub(super) fn may_skip(&self) -> bool {
        self.routing.is_some()
    }

    /// What `channel` holds of the stream `key` beyond the others.
    pub(super) fn lead(&self, key: &str, channel: usize) -> Option<Share> {
        self.standings.get(key)?.leads.iter().find(|(ahead, _)| *ahead == channel).map(|(_, share)| *share)
    }

    /// The updates as `channel` stores them. `share` is given if the first cursor's stream brought events.
    pub(super) fn wrap(
        &self,
        updates: &[CursorUpdate],
        channel: usize,
        mut share: Option<Share>,
    ) -> Vec<CursorUpdate> {
        let wrap = |CursorUpdate { key, value }: &CursorUpdate| {
            let share = share.take();
            let Some(value) = value.clone() else { return CursorUpdate::delete(key) };
            let reached = self.standings.get(key).map_or(0, |standing| standing.step);
            let (steps, share) = match (share, self.lead(key, channel)) {
                // No events came for this cursor, so the channel stays ahead.
                (None, Some(lead)) => (2, lead),
                (share, _) => (1, share.unwrap_or_default()),
            };
            let (routing, members) = (self.routing.unwrap_or_default(), self.members.clone());
            let envelope = Envelope { step: reached.saturating_add(steps), routing, share, members, value };
            CursorUpdate::set(key, ENVELOPE_VERSION, envelope.encode())
        };
        updates.iter().map(wrap).collect()
    }

    /// One channel has committed its share of the stream `key`.
    pub(super) fn ran_ahead(&mut self, key: &str, channel: usize, share: Share) {
        if self.routing.is_some() {
            let leads = &mut self.standings.entry(key.to_owned()).or_default().leads;
            leads.retain(|(ahead, _)| *ahead != channel);
            leads.push((channel, share));
        }
    }

    /// Every channel has committed the put.
    pub(super) fn advance(&mut self, updates: &[CursorUpdate], brought_events: bool) {
        for (index, CursorUpdate { key, value }) in updates.iter().enumerate() {
            if value.is_none() {
                self.standings.remove(key);
                continue;
            }
            let standing = self.standings.entry(key.clone()).or_default();
            standing.step = standing.step.saturating_add(1);
            if index == 0 && brought_events {
                standing.leads.clear();
            }
        }
    }
}

impl Resumption {
    fn settle(&mut self, key: String, copies: &Copies) {
        let Some((newest, _)) = copies.iter().flatten().max_by_key(|(envelope, _)| envelope.step) else {
            return;
        };
        let meant = |channel: &usize| newest.members.contains(&self.ledger.members[*channel]);
        let mut counted: Vec<usize> = (0..copies.len()).filter(meant).collect();
        if counted.iter().all(|channel| copies[*channel].is_none()) {
            // The channels were renamed or copied, so go by those that have the cursor.
            counted = (0..copies.len()).filter(|channel| copies[*channel].is_some()).collect();
        }
        let step = |channel: usize| copies[channel].as_ref().map_or(0, |(envelope, _)| envelope.step);
        let Some(&behind) = counted.iter().min_by_key(|channel| step(**channel)) else { return };
        let mut standing = Standing { step: step(behind), leads: Vec::new() };
        for channel in counted {
            let Some((envelope, suspect)) = &copies[channel] else { continue };
            if copies[behind].is_none() && channel > behind {
                // An earlier channel lacks it, so it was being deleted, or that channel lives in memory.
                self.overdue[channel].push(CursorUpdate::delete(&key));
            } else if envelope.step > standing.step
                && !suspect
                && self.ledger.routing == Some(envelope.routing)
            {
                standing.leads.push((channel, envelope.share));
            }
        }
        if let Some((envelope, suspect)) = &copies[behind] {
            self.cursors.push(Cursor { key: key.clone(), value: envelope.value.clone(), suspect: *suspect });
        }
        self.ledger.standings.insert(key, standing);
    }
}

fn unreadable(key: &str, version: u8) -> ChannelError {
    let message = format!(
        "the stored position `{key}` has a layout (version {version}) that this release cannot read; \
         run the release that wrote it"
    );
    ChannelError::Unavailable(Arc::new(ComponentError::setup(message)))
}
