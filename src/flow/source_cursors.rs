//! A source's cursors across its required channels.
//!
//! A put commits to one channel after another, always in the same order, so a crash or a full channel
//! leaves some of them one put ahead. The source resumes from the channel that is furthest behind.
//! A channel that is ahead remembers a digest of what it got from that put, and skips that only if the very same
//! events come first again under the same routing. Every other retry is left to `retries`, which does
//! not outlive a crash.

use std::collections::{BTreeMap, HashMap};

use crate::api::{ComponentError, Cursor, CursorUpdate, CursorValue};
use crate::event::Batch;

const ENVELOPE_VERSION: u8 = 1;

/// Stands for the events that one channel got from one put.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Digest {
    pub(super) events: usize,
    hash: u32,
}

impl Digest {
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
/// a LEB128: step, routing, the digest's events and hash, the count of channels and each channel,
/// the value's version; then the value's bytes.
struct Envelope {
    /// Grows with each put that sets this cursor.
    step: u64,
    routing: u32,
    digest: Digest,
    /// The channels that the put was meant for. One added later does not hold the source back.
    channels: Vec<u64>,
    value: CursorValue,
}

impl Envelope {
    fn encode(&self, key: &str) -> CursorUpdate {
        CursorUpdate::encode(key, ENVELOPE_VERSION, |out| {
            out.number(self.step)
                .number(self.routing)
                .number(self.digest.events as u64)
                .number(self.digest.hash);
            out.list(self.channels.iter(), |out, channel| out.number(*channel));
            out.number(self.value.version).raw(&self.value.bytes)
        })
    }

    fn decode(stored: &Cursor) -> Result<Self, ComponentError> {
        stored.decode(|version, fields| {
            (version == ENVELOPE_VERSION).then_some(Self {
                step: fields.number()?,
                routing: fields.number()?,
                digest: Digest { events: fields.number()?, hash: fields.number()? },
                channels: fields.list(|fields| fields.number())?,
                value: CursorValue { version: fields.number()?, bytes: fields.rest().to_vec() },
            })
        })
    }
}

/// How the channels stand on one cursor.
#[derive(Default)]
struct StreamState {
    /// The step that all have reached.
    step: u64,
    /// What some hold beyond that, by channel.
    leads: BTreeMap<usize, Digest>,
}

/// Channels are named by their place in the order of commits.
pub(super) struct SourceCursors {
    channels: Vec<u64>,
    /// `None` where nothing may be skipped.
    routing: Option<u32>,
    streams: HashMap<String, StreamState>,
}

/// The cursors to resume from, and for each channel the deletions that it missed.
pub(super) type Resumption = (Vec<Cursor>, Vec<Vec<CursorUpdate>>);

/// One cursor in each channel, and whether it is suspect there.
type Copies = Vec<Option<(Envelope, bool)>>;

impl SourceCursors {
    pub(super) fn new(channels: Vec<u64>, routing: Option<u32>) -> Self {
        Self { routing: routing.filter(|_| channels.len() > 1), channels, streams: HashMap::new() }
    }

    /// `stored` holds the cursors of each channel.
    pub(super) fn load(&mut self, stored: &[Vec<Cursor>]) -> Result<Resumption, ComponentError> {
        let mut by_key: BTreeMap<&str, Copies> = BTreeMap::new();
        for (channel, cursors) in stored.iter().enumerate() {
            for cursor in cursors {
                let copies =
                    by_key.entry(&cursor.key).or_insert_with(|| stored.iter().map(|_| None).collect());
                copies[channel] = Some((Envelope::decode(cursor)?, cursor.suspect));
            }
        }
        let mut missed = vec![Vec::new(); stored.len()];
        let cursors = by_key.iter().filter_map(|(key, copies)| self.reconcile(key, copies, &mut missed));
        Ok((cursors.collect(), missed))
    }

    /// Notes which channels are ahead on one cursor, and gives the copy that is furthest behind.
    fn reconcile(&mut self, key: &str, copies: &Copies, missed: &mut [Vec<CursorUpdate>]) -> Option<Cursor> {
        let (newest, _) = copies.iter().flatten().max_by_key(|(envelope, _)| envelope.step)?;
        let meant = |channel: &usize| newest.channels.contains(&self.channels[*channel]);
        let mut counted: Vec<usize> = (0..copies.len()).filter(meant).collect();
        if counted.iter().all(|channel| copies[*channel].is_none()) {
            // The channels were renamed or copied, so go by those that have the cursor.
            counted = (0..copies.len()).filter(|channel| copies[*channel].is_some()).collect();
        }
        let step = |channel: usize| copies[channel].as_ref().map_or(0, |(envelope, _)| envelope.step);
        let behind = *counted.iter().min_by_key(|channel| step(**channel))?;
        let mut stream = StreamState { step: step(behind), leads: BTreeMap::new() };
        for channel in counted {
            let Some((envelope, suspect)) = &copies[channel] else { continue };
            if copies[behind].is_none() && channel > behind {
                // An earlier channel lacks it, so it was being deleted, or that channel lives in memory.
                missed[channel].push(CursorUpdate::delete(key));
            } else if envelope.step > stream.step && !suspect && self.routing == Some(envelope.routing) {
                stream.leads.insert(channel, envelope.digest);
            }
        }
        self.streams.insert(key.to_owned(), stream);
        let (envelope, suspect) = copies[behind].as_ref()?;
        Some(Cursor { key: key.to_owned(), value: envelope.value.clone(), suspect: *suspect })
    }

    /// Whether a channel can be ahead of another, and may then skip what it has.
    pub(super) fn may_skip(&self) -> bool {
        self.routing.is_some()
    }

    /// What `channel` holds of the stream `key` beyond the others.
    pub(super) fn lead(&self, key: &str, channel: usize) -> Option<Digest> {
        self.streams.get(key)?.leads.get(&channel).copied()
    }

    /// The updates as `channel` stores them. `digest` is given if the first cursor's stream brought events.
    pub(super) fn wrap(
        &self,
        updates: &[CursorUpdate],
        channel: usize,
        mut digest: Option<Digest>,
    ) -> Vec<CursorUpdate> {
        let wrap = |CursorUpdate { key, value }: &CursorUpdate| {
            let digest = digest.take();
            let Some(value) = value.clone() else { return CursorUpdate::delete(key) };
            let reached = self.streams.get(key).map_or(0, |stream| stream.step);
            let (steps, digest) = match (digest, self.lead(key, channel)) {
                // No events came for this cursor, so the channel stays ahead.
                (None, Some(lead)) => (2, lead),
                (digest, _) => (1, digest.unwrap_or_default()),
            };
            let (routing, channels) = (self.routing.unwrap_or_default(), self.channels.clone());
            Envelope { step: reached.saturating_add(steps), routing, digest, channels, value }.encode(key)
        };
        updates.iter().map(wrap).collect()
    }

    /// One channel has committed events of the stream `key`.
    pub(super) fn ran_ahead(&mut self, key: &str, channel: usize, digest: Digest) {
        if self.routing.is_some() {
            self.streams.entry(key.to_owned()).or_default().leads.insert(channel, digest);
        }
    }

    /// Every channel has committed the put.
    pub(super) fn advance(&mut self, updates: &[CursorUpdate], brought_events: bool) {
        for (index, CursorUpdate { key, value }) in updates.iter().enumerate() {
            if value.is_none() {
                self.streams.remove(key);
                continue;
            }
            let stream = self.streams.entry(key.clone()).or_default();
            stream.step = stream.step.saturating_add(1);
            if index == 0 && brought_events {
                stream.leads.clear();
            }
        }
    }
}
