//! Whether a refusal is the event's fault or the destination's.
//!
//! An event that is refused by itself is a *suspect*. It is dead-lettered only on this evidence:
//!
//! | The refusal | The evidence |
//! |---|---|
//! | `TooLarge`, `Invalid` | The destination accepts a later event, and then refuses this one again. |
//! | `NoPlace` | The same, for most of the later events, and its time has passed. |
//!
//! An event is *overtaken* once a later one has been accepted. Suspects stay at the head of the channel, so a count
//! says which of them are.

use std::time::{Duration, SystemTime};

use crate::api::Refusal;

/// How long suspects wait for a later event before a probe may stand in for one.
const PROBE_AFTER: Duration = Duration::from_secs(10);

/// What a driver knows about its suspects. It outlasts a search, since those with no place wait through many.
#[derive(Default)]
pub(super) struct Evidence {
    /// Since when suspects have waited, and since when some of them have had no place.
    waiting_since: Option<SystemTime>,
    no_place_since: Option<SystemTime>,
    /// How many of the channel's first events were overtaken in this search, and how many since `no_place_since`.
    newly_overtaken: usize,
    overtaken: usize,
    /// How many events were accepted behind the first suspect.
    accepted: usize,
    /// When one with no place was last dead-lettered. Strays that keep coming do not each wait anew.
    last_stray: Option<SystemTime>,
}

impl Evidence {
    /// Notes that no suspect waits any more.
    pub fn clear(&mut self) {
        *self = Self { last_stray: self.last_stray, ..Self::default() };
    }

    pub fn has_suspects(&self) -> bool {
        self.waiting_since.is_some()
    }

    /// Only events that have no place are judged on what earlier searches saw.
    pub fn begin_search(&mut self) {
        self.newly_overtaken = 0;
        if self.no_place_since.is_none() {
            (self.overtaken, self.accepted) = (0, 0);
        }
    }

    /// Notes that `events` leave the channel from behind `ahead` that stay, and how many of them were `accepted`.
    pub fn note_leaving(&mut self, events: usize, accepted: usize, ahead: usize) {
        for overtaken in [&mut self.newly_overtaken, &mut self.overtaken] {
            let overtaken_ahead = if accepted > 0 { ahead } else { ahead.min(*overtaken) };
            *overtaken = overtaken.saturating_sub(events).max(overtaken_ahead);
        }
        if ahead > 0 {
            self.accepted += accepted;
        }
    }

    /// What the destination accepted before says nothing of the events that it refuses now.
    pub fn note_failed_sample(&mut self) {
        self.accepted = 0;
    }

    pub fn note_stray(&mut self, now: SystemTime) {
        (self.last_stray, self.accepted) = (Some(now), 0);
    }

    /// Notes that suspects are left for the next search.
    pub fn note_waiting(&mut self, now: SystemTime, lacks_place: bool) {
        self.waiting_since.get_or_insert(now);
        self.no_place_since = lacks_place.then(|| self.no_place_since.unwrap_or(now));
    }

    /// Whether this search has accepted an event behind the first `suspects`.
    pub fn has_overtaken(&self, suspects: usize) -> bool {
        suspects <= self.newly_overtaken
    }

    /// Whether the first `suspects` are overtaken, by no fewer events than they are.
    pub fn has_outnumbered(&self, suspects: usize) -> bool {
        suspects <= self.overtaken.min(self.accepted)
    }

    /// Whether the suspect at `index` is at fault, should it be refused again. `refused` events stay in all.
    pub fn blames(&self, index: usize, refusal: &Refusal, refused: usize, now: SystemTime) -> bool {
        match refusal {
            Refusal::TooLarge(_) | Refusal::Invalid(_) => index < self.newly_overtaken,
            Refusal::NoPlace(_, wait) => {
                let has_waited = age(self.no_place_since.unwrap_or(now), now) >= *wait
                    || self.last_stray.is_some_and(|last| age(last, now) <= *wait);
                has_waited && index < self.overtaken && self.accepted > refused
            }
        }
    }

    pub fn is_probe_due(&self, now: SystemTime) -> bool {
        self.waiting_since.is_some_and(|since| age(since, now) >= PROBE_AFTER)
    }
}

fn age(time: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(time).unwrap_or_default()
}
