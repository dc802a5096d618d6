//! A channel whose failure does not fail a put.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Link;
use crate::api::{Channel, ChannelError, Full};
use crate::event::Batch;

pub(super) struct OptionalChannel {
    pub(super) lane: usize,
    pub(super) link: Link,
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

impl OptionalChannel {
    pub(super) fn new(lane: usize, link: Link) -> Self {
        Self { lane, link, refusal: Mutex::new(None) }
    }

    /// Puts the events, or says how many it missed and why. Once it is full, it is not waited for until it has room.
    pub(super) fn offer(&self, events: &Batch, owner: &str) -> Result<(), (u64, ChannelError)> {
        if events.is_empty() {
            return Ok(());
        }
        self.link.traffic().put_attempts.add(events.len() as u64);
        let mut left = events.len() as u64;
        let result = self.link.channel().and_then(|channel| {
            if let Some(full) = self.still_full(&channel, left) {
                return Err(full.into());
            }
            let limit = channel.transaction_capacity().max(1);
            let result = (0..events.len()).step_by(limit).try_for_each(|start| {
                let indices = (start..events.len()).take(limit);
                let copy = (events.len() > limit).then(|| indices.map(|index| events.at(index)).collect());
                let part = copy.as_ref().unwrap_or(events);
                channel.put_batch(part, owner, &[]).map(|_| left -= part.len() as u64)
            });
            *self.refusal.lock() = match &result {
                Err(ChannelError::Full(full)) => Some(Refusal {
                    full: full.clone(),
                    channel: Arc::downgrade(&channel),
                    taken: self.link.taken(),
                    events: channel.stats().events,
                }),
                _ => None,
            };
            result
        });
        self.link.count_put(events.len() as u64 - left);
        result.inspect_err(|error| self.link.put_failed(error)).map_err(|error| (left, error))
    }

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
        let is_unchanged = matches!(refusal.full, Full::Bytes { .. })
            && refusal.channel.ptr_eq(&Arc::downgrade(channel))
            && self.link.taken() == refusal.taken
            && stats.events >= refusal.events.max(1);
        is_unchanged.then_some(refusal.full)
    }
}
