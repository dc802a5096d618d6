//! Splitting a refused batch, and finding the events that it was refused for.
//!
//! The batch is rolled back and taken again in parts. Each part that is accepted commits at once, so no outage in
//! the middle of a search repeats it. An event that is refused by itself is held as a suspect, while the search goes
//! on for [evidence](super::evidence) against it. At the end, each suspect is dead-lettered or left to wait.

use std::time::Duration;

use super::SinkDriver;
use super::evidence::Evidence;
use super::step::{Answered, Step};
use super::takes::Takes;
use crate::api::{Batching, ComponentError, Refusal};

/// About the most that a search holds, and looks at beyond the refused batch.
const MAX_EVENTS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;
/// After this many suspects in a row, a sample of what follows decides whether to go on.
const LONG_RUN: usize = 16;
const SAMPLE_EVENTS: usize = 16;
/// The most suspects for which a probe may stand in for a later event.
const MAX_PROBED: usize = 8;

/// Deals with a refused batch, and with those in flight behind it. It fails if suspects are left to wait.
pub(super) fn run<'a>(step: &mut Step<'a>, takes: Takes<'a>, refusal: Refusal) -> Result<(), ComponentError> {
    let mut refused = takes.events();
    while let Some(later) = step.await_answer()? {
        match later {
            // It would be repeated if it were rolled back. But it is no evidence: it may have arrived first,
            // and the destination may have broken since.
            Answered::Delivered(takes) => step.commit(takes)?,
            Answered::Refused(takes, _) => refused += takes.events(),
        }
    }
    step.driver.evidence.begin_search();
    let mut search = Search { step, refused, found: Findings::default() };
    let mut part = Some(Answered::Refused(takes, refusal));
    let mut sizes = PartSizes { window: 0, good_run: refused };
    while let Some(answered) = part {
        let size = search.deal_with(answered, &mut sizes)?;
        part = if search.is_over() { None } else { search.send_next(size)? };
    }
    search.judge()
}

/// Says how many events to send next, from the answer for the last part.
struct PartSizes {
    /// How many of the next events are known to include a bad one, or 0.
    window: usize,
    /// How many good events have come since the last bad one.
    good_run: usize,
}

impl PartSizes {
    fn after_good(&mut self, events: usize) -> usize {
        self.good_run += events;
        self.window = self.window.saturating_sub(events);
        if self.window > 0 { self.window.div_ceil(2) } else { events * 2 }
    }

    /// As many good events may follow as came before.
    fn after_bad(&mut self) -> usize {
        self.window = 0;
        std::mem::take(&mut self.good_run).max(1)
    }
}

struct Search<'s, 'a> {
    step: &'s mut Step<'a>,
    /// How many events the refused batches had.
    refused: usize,
    found: Findings<'a>,
}

#[derive(Default)]
struct Findings<'a> {
    /// How many events are delivered, rejected or suspect.
    events: usize,
    /// Oldest first.
    suspects: Vec<Suspect<'a>>,
    suspects_in_a_row: usize,
    /// Events that the sink has named. The dead letters take them all in one commit.
    rejected: Takes<'a>,
    /// The size of the suspects and the rejected events.
    bad_bytes: usize,
    /// How many events are behind the suspects, if a sample has shown that they would fare no better.
    hopeless: usize,
}

struct Suspect<'a> {
    take: Takes<'a>,
    refusal: Refusal,
}

impl<'a> Search<'_, 'a> {
    fn evidence(&mut self) -> &mut Evidence {
        &mut self.step.driver.evidence
    }

    /// Acts on the answer for one part, and returns the size of the next.
    fn deal_with(&mut self, part: Answered<'a>, sizes: &mut PartSizes) -> Result<usize, ComponentError> {
        match part {
            Answered::Refused(takes, refusal) if takes.events() > 1 => {
                if let Refusal::TooLarge(_) = refusal {
                    self.step.driver.halve_batches(takes.events());
                    sizes.window = 0;
                } else {
                    sizes.window = takes.events();
                }
                Ok(takes.events() / 2)
            }
            Answered::Refused(take, refusal) => {
                self.hold(Suspect { take, refusal })?;
                Ok(sizes.after_bad())
            }
            Answered::Delivered(takes) => {
                self.found.events += takes.events();
                let size = if takes.accepted() > 0 {
                    self.found.suspects_in_a_row = 0;
                    sizes.after_good(takes.events())
                } else {
                    self.found.bad_bytes += takes.bytes();
                    sizes.after_bad()
                };
                self.deliver(takes, 0)?;
                Ok(size)
            }
        }
    }

    /// A search goes through the refused events, and on from there while suspects need evidence.
    fn is_over(&self) -> bool {
        let Findings { events, suspects, rejected, bad_bytes, hopeless, .. } = &self.found;
        let are_overtaken = self.step.driver.evidence.has_overtaken(suspects.len());
        let look_ahead = if are_overtaken && !self.lacks_place() { 0 } else { MAX_EVENTS };
        // However large a suspect is, it gets its chance of evidence.
        let holds_enough =
            suspects.len() + rejected.held.len() >= MAX_EVENTS || (*bad_bytes >= MAX_BYTES && are_overtaken);
        *events >= self.refused + look_ahead
            || holds_enough
            || *hopeless > 0
            || (self.step.pace.is_stopping)()
    }

    fn lacks_place(&self) -> bool {
        self.found.suspects.iter().any(|suspect| matches!(suspect.refusal, Refusal::NoPlace(..)))
    }

    fn take(&mut self, limits: Batching) -> Result<Takes<'a>, ComponentError> {
        let mut takes = Takes::default();
        takes.gather(self.step, limits, Duration::ZERO)?;
        Ok(takes)
    }

    /// Takes up to `events`, not to be sent.
    fn skip(&mut self, events: usize) -> Result<Takes<'a>, ComponentError> {
        self.take(Batching { events, ..Batching::joined(None).bytes(MAX_BYTES) })
    }

    /// Gives `None` if the channel has no more.
    fn send_next(&mut self, events: usize) -> Result<Option<Answered<'a>>, ComponentError> {
        let takes = self.take(self.step.limits(events))?;
        self.step.send(takes)?;
        self.step.await_answer()
    }

    /// Commits a part that was not refused. The suspects and `skipped` other events stay ahead of it.
    fn deliver(&mut self, takes: Takes<'a>, skipped: usize) -> Result<(), ComponentError> {
        let ahead = self.found.suspects.len() + skipped;
        self.evidence().note_leaving(takes.events(), takes.accepted(), ahead);
        if takes.accepted() > 0 || takes.held.iter().any(|held| !held.cursors.is_empty()) {
            return self.step.commit(takes);
        }
        self.found.rejected.append(takes);
        Ok(())
    }

    fn hold(&mut self, mut suspect: Suspect<'a>) -> Result<(), ComponentError> {
        if let Refusal::TooLarge(_) = suspect.refusal {
            // If one event was too large, the batches before it were not.
            self.step.driver.event_limit = None;
        }
        suspect.take.release();
        self.found.events += 1;
        self.found.bad_bytes += suspect.take.bytes();
        self.found.suspects.push(suspect);
        self.found.suspects_in_a_row += 1;
        if self.found.suspects_in_a_row.is_multiple_of(LONG_RUN) { self.sample() } else { Ok(()) }
    }

    /// Sends a few of the events behind a long run of suspects, to see whether the destination accepts any, or most
    /// if the suspects lack a place. If not, those events are hopeless.
    fn sample(&mut self) -> Result<(), ComponentError> {
        let (needs_most, suspects) = (self.lacks_place(), self.found.suspects.len());
        let evidence = self.evidence();
        let is_shown =
            if needs_most { evidence.has_outnumbered(suspects) } else { evidence.has_overtaken(suspects) };
        if is_shown {
            return Ok(());
        }
        let Some(last) = self.skip(MAX_EVENTS)?.events().checked_sub(1) else { return Ok(()) };
        // The last is the likeliest to be past a run of bad events. The others differ from one search to the next.
        let mut indexes = fastrand::choose_multiple(0..last, SAMPLE_EVENTS - 1);
        indexes.push(last);
        indexes.sort_unstable();
        let mut needed = if needs_most { indexes.len() / 2 + 1 } else { 1 };
        let (mut skipped, mut next) = (Takes::default(), 0);
        for index in indexes {
            skipped.append(self.skip(index - next)?);
            next = index + 1;
            match self.send_next(1)? {
                Some(Answered::Delivered(take)) => {
                    needed -= take.accepted();
                    self.deliver(take, skipped.events())?;
                }
                Some(Answered::Refused(take, _)) => skipped.append(take),
                None => break,
            }
            if needed == 0 {
                return Ok(());
            }
        }
        self.found.hopeless = skipped.events();
        self.evidence().note_failed_sample();
        Ok(())
    }

    /// How many of the first suspects the evidence, or else the sink's probe, is against.
    fn count_blamed(&mut self) -> Result<usize, ComponentError> {
        let (lacks_place, driver) = (self.lacks_place(), &mut *self.step.driver);
        let (Findings { suspects, hopeless, .. }, now) = (&self.found, driver.clock.now());
        let is_blamed = |index: &usize| {
            driver.evidence.blames(*index, &suspects[*index].refusal, suspects.len() + hopeless, now)
        };
        let blamed = (0..suspects.len()).take_while(is_blamed).count();
        let may_probe =
            (1..=MAX_PROBED).contains(&(suspects.len() - blamed)) && *hopeless == 0 && !lacks_place;
        let is_working = may_probe && driver.evidence.is_probe_due(now) && driver.sink.probe()?;
        Ok(if is_working { suspects.len() } else { blamed })
    }

    /// Dead-letters the events that are shown to be at fault, and fails if suspects are left.
    fn judge(mut self) -> Result<(), ComponentError> {
        self.step.commit(std::mem::take(&mut self.found.rejected))?;
        let (blamed, lacks_place) = (self.count_blamed()?, self.lacks_place());
        let waiting = self.found.suspects.split_off(blamed);
        try_again(self.step, self.found.suspects)?;
        let Some(Suspect { refusal, .. }) = waiting.first() else { return Ok(()) };
        let SinkDriver { evidence, clock, .. } = self.step.driver;
        evidence.note_leaving(blamed, 0, 0);
        evidence.note_waiting(clock.now(), lacks_place);
        Err(ComponentError::outage(match refusal {
            Refusal::NoPlace(..) => format!("{refusal}; the events wait until they have a place"),
            _ => format!(
                "{refusal}; the events wait, since the destination has accepted no later one and may be at fault: \
                 check its rules and this sink's rights"
            ),
        }))
    }
}

/// Sends each suspect once more, and dead-letters those that are refused again. The destination may have been put
/// right between a suspect and the event that it accepted.
fn try_again<'a>(step: &mut Step<'a>, suspects: Vec<Suspect<'a>>) -> Result<(), ComponentError> {
    let mut at_fault = Takes { are_suspects: true, ..Takes::default() };
    for suspect in suspects {
        if (step.pace.is_stopping)() {
            break;
        }
        step.send(suspect.take)?;
        match step.await_answer()? {
            Some(Answered::Refused(mut take, refusal)) => {
                if let Refusal::NoPlace(..) = refusal {
                    step.driver.evidence.note_stray(step.driver.clock.now());
                }
                take.reject(vec![(0, refusal.to_string())])?;
                at_fault.append(take);
            }
            Some(Answered::Delivered(take)) => step.commit(take)?,
            None => {}
        }
    }
    step.commit(at_fault)
}
