//! Splitting a refused batch, and finding the events that it was refused for.
//!
//! The batch is rolled back and taken again in parts. Each part that is accepted commits at once, so no outage in
//! the middle of a search repeats it. An event that is refused by itself is held as a suspect, while the search goes
//! on for [evidence](super::evidence) against it. At the end, each suspect is dead-lettered or left to wait.

use std::time::Duration;

use super::SinkDriver;
use super::step::{Answered, Step};
use super::takes::Takes;
use crate::api::{Batching, ChannelError, ComponentError, Refusal};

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
    let mut search = Search { refused, good_run: refused, ..Search::default() };
    let mut part = Some(Answered::Refused(takes, refusal));
    while let Some(answered) = part {
        let size = search.deal_with(step, answered)?;
        part = if search.is_over(step) { None } else { send_next(step, size)? };
    }
    search.judge(step)
}

#[derive(Default)]
struct Search<'a> {
    /// How many events the refused batches had.
    refused: usize,
    /// How many of the next events are known to include a bad one, or 0.
    window: usize,
    /// How many good events have come since the last bad one.
    good_run: usize,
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

impl<'a> Search<'a> {
    /// Acts on the answer for one part, and returns the size of the next.
    fn deal_with(&mut self, step: &mut Step<'a>, part: Answered<'a>) -> Result<usize, ComponentError> {
        match part {
            Answered::Refused(takes, Refusal::TooLarge(_)) if takes.events() > 1 => {
                step.driver.halve_batches(takes.events());
                self.window = 0;
                return Ok(takes.events() / 2);
            }
            Answered::Refused(takes, _) if takes.events() > 1 => {
                self.window = takes.events();
                return Ok(takes.events() / 2);
            }
            Answered::Refused(take, refusal) => self.hold(step, Suspect { take, refusal })?,
            Answered::Delivered(takes) => {
                let (events, bytes, is_good) = (takes.events(), takes.bytes(), takes.accepted() > 0);
                self.events += events;
                self.deliver(step, takes, 0)?;
                if is_good {
                    self.suspects_in_a_row = 0;
                    self.good_run += events;
                    self.window = self.window.saturating_sub(events);
                    return Ok(if self.window > 0 { self.window.div_ceil(2) } else { events * 2 });
                }
                self.bad_bytes += bytes;
            }
        }
        // A bad event is found. As many good ones may follow as came before.
        self.window = 0;
        Ok(std::mem::take(&mut self.good_run).max(1))
    }

    /// A search goes through the refused events, and on from there while suspects need evidence.
    fn is_over(&self, step: &Step<'_>) -> bool {
        let Self { events, suspects, rejected, bad_bytes, hopeless, .. } = self;
        let are_overtaken = step.driver.evidence.has_overtaken(suspects.len());
        let look_ahead = if are_overtaken && !self.lacks_place() { 0 } else { MAX_EVENTS };
        // However large a suspect is, it gets its chance of evidence.
        let holds_enough =
            suspects.len() + rejected.held.len() >= MAX_EVENTS || (*bad_bytes >= MAX_BYTES && are_overtaken);
        *events >= self.refused + look_ahead || holds_enough || *hopeless > 0 || (step.pace.is_stopping)()
    }

    fn lacks_place(&self) -> bool {
        self.suspects.iter().any(|suspect| matches!(suspect.refusal, Refusal::NoPlace(..)))
    }

    /// Commits a part that was not refused. The suspects and `skipped` other events stay ahead of it.
    fn deliver(
        &mut self,
        step: &mut Step<'a>,
        takes: Takes<'a>,
        skipped: usize,
    ) -> Result<(), ComponentError> {
        let ahead = self.suspects.len() + skipped;
        step.driver.evidence.note_leaving(takes.events(), takes.accepted(), ahead);
        if takes.accepted() > 0 || takes.held.iter().any(|held| !held.cursors.is_empty()) {
            return step.commit(takes);
        }
        self.rejected.append(takes);
        Ok(())
    }

    fn hold(&mut self, step: &mut Step<'a>, mut suspect: Suspect<'a>) -> Result<(), ComponentError> {
        if let Refusal::TooLarge(_) = suspect.refusal {
            // If one event was too large, the batches before it were not.
            step.driver.event_limit = None;
        }
        suspect.take.release();
        self.events += 1;
        self.bad_bytes += suspect.take.bytes();
        self.suspects.push(suspect);
        self.suspects_in_a_row += 1;
        if self.suspects_in_a_row.is_multiple_of(LONG_RUN) { self.sample(step) } else { Ok(()) }
    }

    /// Sends a few of the events behind a long run of suspects, to see whether the destination accepts any, or most
    /// if the suspects lack a place. If not, those events are hopeless.
    fn sample(&mut self, step: &mut Step<'a>) -> Result<(), ComponentError> {
        let (needs_most, suspects) = (self.lacks_place(), self.suspects.len());
        let evidence = &step.driver.evidence;
        let is_shown =
            if needs_most { evidence.has_outnumbered(suspects) } else { evidence.has_overtaken(suspects) };
        if is_shown {
            return Ok(());
        }
        let Some(last) = skip(step, MAX_EVENTS)?.events().checked_sub(1) else { return Ok(()) };
        // The last is the likeliest to be past a run of bad events. The others differ from one search to the next.
        let mut indexes = fastrand::choose_multiple(0..last, SAMPLE_EVENTS - 1);
        indexes.push(last);
        indexes.sort_unstable();
        let mut needed = if needs_most { indexes.len() / 2 + 1 } else { 1 };
        let (mut skipped, mut next) = (Takes::default(), 0);
        for index in indexes {
            skipped.append(skip(step, index - next)?);
            next = index + 1;
            match send_next(step, 1)? {
                Some(Answered::Delivered(take)) => {
                    needed -= take.accepted();
                    self.deliver(step, take, skipped.events())?;
                }
                Some(Answered::Refused(take, _)) => skipped.append(take),
                None => break,
            }
            if needed == 0 {
                return Ok(());
            }
        }
        self.hopeless = skipped.events();
        step.driver.evidence.note_failed_sample();
        Ok(())
    }

    /// How many of the first suspects the evidence, or else the sink's probe, is against.
    fn count_blamed(&self, driver: &mut SinkDriver) -> Result<usize, ComponentError> {
        let (Self { suspects, hopeless, .. }, now) = (self, driver.clock.now());
        let is_blamed = |index: &usize| {
            driver.evidence.blames(*index, &suspects[*index].refusal, suspects.len() + hopeless, now)
        };
        let blamed = (0..suspects.len()).take_while(is_blamed).count();
        let may_probe =
            (1..=MAX_PROBED).contains(&(suspects.len() - blamed)) && *hopeless == 0 && !self.lacks_place();
        let is_working = may_probe && driver.evidence.is_probe_due(now) && driver.sink.probe()?;
        Ok(if is_working { suspects.len() } else { blamed })
    }

    /// Dead-letters the events that are shown to be at fault, and fails if suspects are left.
    fn judge(mut self, step: &mut Step<'a>) -> Result<(), ComponentError> {
        step.commit(std::mem::take(&mut self.rejected))?;
        let (blamed, lacks_place) = (self.count_blamed(step.driver)?, self.lacks_place());
        let waiting = self.suspects.split_off(blamed);
        try_again(step, self.suspects)?;
        let Some(Suspect { refusal, .. }) = waiting.first() else { return Ok(()) };
        let SinkDriver { evidence, clock, .. } = step.driver;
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

/// Takes up to `events`, not to be sent.
fn skip<'a>(step: &mut Step<'a>, events: usize) -> Result<Takes<'a>, ChannelError> {
    step.take(Batching { events, ..Batching::joined(None).bytes(MAX_BYTES) }, Duration::ZERO)
}

/// Gives `None` if the channel has no more.
fn send_next<'a>(step: &mut Step<'a>, events: usize) -> Result<Option<Answered<'a>>, ComponentError> {
    let takes = step.take(step.limits(events), Duration::ZERO)?;
    step.send(takes)?;
    step.await_answer()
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
