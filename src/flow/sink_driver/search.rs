//! Splitting a refused batch, and finding the events that it was refused for.
//!
//! The batch is rolled back and taken again in parts. Each part that is accepted commits at once, so no outage in
//! the middle of a search repeats it. An event that is refused by itself is a *suspect*. It is held while the search
//! goes on, and is dead-lettered only on evidence that the fault is its own and not the destination's:
//!
//! | The refusal | The evidence |
//! |---|---|
//! | `TooLarge`, `Invalid` | The destination accepts a later event, and then refuses this one again. |
//! | `NoPlace` | The same, for most of the later events, and its time has passed. |
//!
//! Where no later event comes, [`Sink::probe`](crate::api::Sink::probe) may stand in for one.

use std::time::{Duration, SystemTime};

use super::step::{Answered, Step};
use super::takes::Takes;
use crate::api::{Batching, ComponentError, Refusal};

/// About the most that a search holds, and looks at beyond the refused batch.
const MAX_EVENTS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;
/// After this many suspects in a row, a sample of what follows decides whether to go on.
const LONG_RUN: usize = 16;
const SAMPLE_EVENTS: usize = 16;
/// How long suspects wait for a later event before a probe may stand in, and for how many it may.
const PROBE_AFTER: Duration = Duration::from_secs(10);
const MAX_PROBED: usize = 8;

/// What one search leaves to the next.
#[derive(Default)]
pub(super) struct Suspicion {
    /// Since when suspects have waited.
    since: Option<SystemTime>,
    /// Since when some have had no place, and what has been seen since.
    no_place: Option<(SystemTime, Evidence)>,
    /// When one with no place was last dead-lettered. Strays that keep coming do not each wait anew.
    last_stray: Option<SystemTime>,
}

impl Suspicion {
    /// Notes that no suspect waits any more.
    pub fn clear(&mut self) {
        (self.since, self.no_place) = (None, None);
    }
}

#[derive(Clone, Copy, Default)]
struct Evidence {
    /// How many of the first events still in the channel have had a later one accepted.
    overtaken: usize,
    /// How many were accepted behind the first suspect.
    accepted: usize,
}

struct Search<'s, 'a> {
    step: &'s mut Step<'a>,
    /// Oldest first.
    suspects: Vec<(Takes<'a>, Refusal)>,
    /// Events for the dead letters, which take them all in one commit.
    rejected: Takes<'a>,
    /// Like [`Evidence::overtaken`], but seen in this search. Only events that have no place are judged on more.
    overtaken: usize,
    evidence: Evidence,
    /// The events behind the suspects, if a sample has shown that they would fare no better.
    hopeless: usize,
}

/// Deals with a refused batch, and with those in flight behind it. It fails if suspects are left to wait.
pub(super) fn run<'a>(step: &mut Step<'a>, takes: Takes<'a>, refusal: Refusal) -> Result<(), ComponentError> {
    let (mut refused, mut overtaken) = (takes.events(), 0);
    let mut behind = Takes::default();
    // What the destination has accepted would be repeated if it were rolled back.
    while let Some((later, refusal)) = step.await_answer()? {
        if refusal.is_some() {
            refused += later.events();
            behind.append(later);
        } else {
            overtaken = if later.accepted() > 0 { refused } else { overtaken };
            step.commit(later, true)?;
        }
    }
    drop(behind);
    let evidence = step.driver.suspicion.no_place.unzip().1.unwrap_or_default();
    let (suspects, rejected, hopeless) = Default::default();
    let mut search = Search { step, suspects, rejected, overtaken, evidence, hopeless };
    search.split((takes, Some(refusal)), refused)?;
    search.judge()
}

impl<'a> Search<'_, 'a> {
    /// Goes through the `refused` events, and on from there while suspects need evidence.
    fn split(&mut self, first: Answered<'a>, refused: usize) -> Result<(), ComponentError> {
        // `window` events are known to hold a bad one. `gap` good ones came since the last, and as many may follow.
        let (mut window, mut gap) = (0usize, refused);
        let (mut done, mut run, mut held_bytes, mut answered) = (0, 0, 0, Some(first));
        while let Some((mut takes, refusal)) = answered {
            let (events, is_too_large) = (takes.events(), matches!(refusal, Some(Refusal::TooLarge(_))));
            let limit = if refusal.is_some() && events > 1 {
                drop(takes);
                window = if is_too_large { 0 } else { events };
                if is_too_large {
                    self.step.driver.halve_batches(events);
                }
                events / 2
            } else if refusal.is_none() && takes.accepted() > 0 {
                self.deliver(takes, self.suspects.len())?;
                (done, run, gap, window) = (done + events, 0, gap + events, window.saturating_sub(events));
                if window > 0 { window.div_ceil(2) } else { events * 2 }
            } else {
                (done, window, held_bytes) = (done + events, 0, held_bytes + takes.bytes());
                if let Some(refusal) = refusal {
                    // If one event was too large, the batches before it were not.
                    self.step.driver.event_limit.take_if(|_| is_too_large);
                    takes.release();
                    self.suspects.push((takes, refusal));
                    run += 1;
                    if run % LONG_RUN == 0 && !self.is_worth_going_on()? {
                        break;
                    }
                } else {
                    self.deliver(takes, self.suspects.len())?;
                }
                std::mem::take(&mut gap)
            };
            let wants_evidence = self.overtaken < self.suspects.len() || self.lacks_place();
            let is_done = done >= refused + if wants_evidence { MAX_EVENTS } else { 0 };
            let holds_enough =
                self.suspects.len() + self.rejected.held.len() >= MAX_EVENTS || held_bytes >= MAX_BYTES;
            if is_done || holds_enough || self.step.pace.is_stopping() {
                break;
            }
            answered = self.send_next(limit)?;
        }
        Ok(())
    }

    fn lacks_place(&self) -> bool {
        self.suspects.iter().any(|(_, refusal)| matches!(refusal, Refusal::NoPlace(..)))
    }

    fn take(&mut self, limits: Batching) -> Result<Takes<'a>, ComponentError> {
        let mut takes = Takes::default();
        self.step.gather(&mut takes, limits, Duration::ZERO)?;
        Ok(takes)
    }

    /// Takes up to `events`, not to be sent.
    fn skip(&mut self, events: usize) -> Result<Takes<'a>, ComponentError> {
        self.take(Batching { events, ..Batching::joined(None).bytes(MAX_BYTES) })
    }

    fn send_next(&mut self, events: usize) -> Result<Option<Answered<'a>>, ComponentError> {
        let takes = self.take(self.step.limits(events))?;
        self.step.send(takes)?;
        self.step.await_answer()
    }

    /// Commits a batch that was not refused. `ahead` events that are older stay in the channel.
    fn deliver(&mut self, takes: Takes<'a>, ahead: usize) -> Result<(), ComponentError> {
        let (events, accepted) = (takes.events(), takes.accepted());
        for overtaken in [&mut self.overtaken, &mut self.evidence.overtaken] {
            let least = if accepted > 0 { ahead } else { ahead.min(*overtaken) };
            *overtaken = overtaken.saturating_sub(events).max(least);
        }
        self.evidence.accepted += if ahead > 0 { accepted } else { 0 };
        if accepted > 0 || takes.held.iter().any(|held| !held.cursors.is_empty()) {
            return self.step.commit(takes, true);
        }
        self.rejected.append(takes);
        Ok(())
    }

    /// Whether the events behind a long run of suspects can show that the destination is not at fault.
    fn is_worth_going_on(&mut self) -> Result<bool, ComponentError> {
        let (needs_most, suspects) = (self.lacks_place(), self.suspects.len());
        let Evidence { overtaken, accepted } = self.evidence;
        if if needs_most { suspects <= overtaken && overtaken < accepted } else { suspects <= self.overtaken }
        {
            return Ok(true);
        }
        let Some(last) = self.skip(MAX_EVENTS)?.events().checked_sub(1) else { return Ok(false) };
        // The last is the likeliest to be past a run of bad events. The others differ from one search to the next.
        let mut sample = fastrand::choose_multiple(0..last, SAMPLE_EVENTS - 1);
        sample.push(last);
        sample.sort_unstable();
        let mut needed = if needs_most { sample.len() / 2 + 1 } else { 1 };
        let (mut skipped, mut position) = (Takes::default(), 0);
        for index in sample {
            skipped.append(self.skip(index - std::mem::replace(&mut position, index + 1))?);
            match self.send_next(1)? {
                Some((takes, None)) => {
                    needed -= takes.accepted();
                    self.deliver(takes, suspects + skipped.events())?;
                }
                Some((takes, Some(_))) => skipped.append(takes),
                None => break,
            }
            if needed == 0 {
                return Ok(true);
            }
        }
        (self.hopeless, self.evidence.accepted) = (skipped.events(), 0);
        Ok(false)
    }

    /// Dead-letters the suspects that are shown to be at fault, and fails if others are left.
    fn judge(mut self) -> Result<(), ComponentError> {
        let (now, lacks_place) = (self.step.driver.clock.now(), self.lacks_place());
        let age = |time: SystemTime| now.duration_since(time).unwrap_or_default();
        let Suspicion { since, no_place, last_stray } = self.step.driver.suspicion;
        let (since, no_place_since) = (since.unwrap_or(now), no_place.map_or(now, |(since, _)| since));
        let are_most_accepted = self.evidence.accepted > self.suspects.len() + self.hopeless;
        let is_at_fault = |(index, (_, refusal)): &(usize, &(_, Refusal))| match refusal {
            Refusal::TooLarge(_) | Refusal::Invalid(_) => *index < self.overtaken,
            Refusal::NoPlace(_, wait) => {
                let has_waited =
                    age(no_place_since) >= *wait || last_stray.is_some_and(|last| age(last) <= *wait);
                *index < self.evidence.overtaken && are_most_accepted && has_waited
            }
        };
        let mut at_fault = self.suspects.iter().enumerate().take_while(is_at_fault).count();
        let may_probe = (1..=MAX_PROBED).contains(&(self.suspects.len() - at_fault)) && self.hopeless == 0;
        if may_probe && !lacks_place && age(since) >= PROBE_AFTER && self.step.driver.sink.probe()? {
            at_fault = self.suspects.len();
        }
        let waiting = self.suspects.split_off(at_fault);
        for (takes, _) in self.suspects {
            // The destination may have been put right between this event and the one that it accepted.
            self.step.send(takes)?;
            match self.step.await_answer()? {
                Some((mut takes, Some(refusal))) => {
                    if let Refusal::NoPlace(..) = refusal {
                        (self.step.driver.suspicion.last_stray, self.evidence.accepted) = (Some(now), 0);
                    }
                    takes.reject(vec![(0, refusal.to_string())])?;
                    self.rejected.append(takes);
                }
                Some((takes, None)) => self.step.commit(takes, true)?,
                None => {}
            }
        }
        // They are not passed over if this fails, since they would then never have a later event again.
        self.step.commit(self.rejected, false)?;
        let suspicion = &mut self.step.driver.suspicion;
        let Some((_, refusal)) = waiting.first() else {
            suspicion.clear();
            return Ok(());
        };
        self.evidence.overtaken = self.evidence.overtaken.saturating_sub(at_fault);
        suspicion.since = Some(since);
        suspicion.no_place = lacks_place.then_some((no_place_since, self.evidence));
        Err(ComponentError::outage(match refusal {
            Refusal::NoPlace(..) => format!("{refusal}; the events wait until they have a place"),
            _ => format!(
                "{refusal}; the events wait, since the destination has accepted no later one and may be at fault: \
                 check its rules and this sink's rights"
            ),
        }))
    }
}
