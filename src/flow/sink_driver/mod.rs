//! The take transactions around one sink.

mod takes;
mod unkept;

use std::sync::Arc;
use std::time::Duration;

use self::takes::{STEP_EVENTS, Takes, Written};
use self::unkept::Unkept;
use super::health::catch_panic;
use super::{DeadLetters, Link};
use crate::api::{
    Channel, ChannelError, ComponentError, Counter, Counters, CrashPoint, Cursor, CursorStore, CursorUpdate,
    Delivery, Environment, Fate, Origin, Sink, Stalls, crash_point,
};

/// The subject of the stall while rejected events cannot be kept.
const DEAD_LETTERS: &str = "dead letters";
/// The subject of the stall while a sink rejects every event, and how many in a row show that.
const REJECTIONS: &str = "rejections";
const MAX_REJECTED_IN_A_ROW: usize = 100;

/// Moves events from a channel to a sink, one step at a time, on the caller's thread.
///
/// When a call fails, its takes are rolled back and the sink is aborted; the next step starts it again.
pub struct SinkDriver {
    sink: Box<dyn Sink>,
    owner: String,
    link: Link,
    /// The channel, while the sink is started.
    bound: Option<Arc<dyn Channel>>,
    dead_letters: Option<DeadLetters>,
    unkept: Unkept,
    /// How many events are left of those that shared a step with the last unkept ones. No others join them,
    /// so that another rejection does not have them sent a third time.
    companions: Option<usize>,
    /// How many events it has rejected since it last delivered one.
    rejected_in_a_row: usize,
    stalls: Stalls,
    sequences: Vec<u64>,
    /// The most events in a step. It is lowered while the sink's cursors for that many do not fit the channel.
    step_events: usize,
    /// Whether the last step passed over events.
    has_postponed: bool,
    tally: Tally,
}

struct Tally {
    all: Counters,
    attempted: Counter,
    drained: Counter,
    empty: Counter,
    underflow: Counter,
    complete: Counter,
}

/// How a step ended, if the sink is still sound.
#[derive(Default)]
enum Outcome {
    #[default]
    Idle,
    Delivered(usize),
    /// The sink postponed every event that was ready, for this reason.
    Postponed(String),
}

struct Store<'a> {
    channel: &'a dyn Channel,
    owner: &'a str,
}

impl CursorStore for Store<'_> {
    fn load(&self) -> Result<Vec<Cursor>, ChannelError> {
        self.channel.cursors(self.owner)
    }

    fn store(&self, updates: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.channel.commit_cursors(self.owner, updates)
    }

    fn channel_id(&self) -> Option<u64> {
        self.channel.id()
    }
}

impl SinkDriver {
    /// A driver for a sink that was built with `environment` and is not started.
    pub fn new(environment: &Environment, sink: Box<dyn Sink>, link: Link) -> Self {
        let counters = &environment.counters;
        let tally = Tally {
            all: counters.clone(),
            attempted: counters.named("EventDrainAttemptCount"),
            drained: counters.named("EventDrainSuccessCount"),
            empty: counters.named("BatchEmptyCount"),
            underflow: counters.named("BatchUnderflowCount"),
            complete: counters.named("BatchCompleteCount"),
        };
        let owner = format!("sink:{}", environment.name);
        Self {
            sink,
            owner,
            link,
            bound: None,
            dead_letters: None,
            unkept: Unkept::default(),
            companions: None,
            rejected_in_a_row: 0,
            stalls: environment.stalls.clone(),
            sequences: Vec::new(),
            step_events: STEP_EVENTS,
            has_postponed: false,
            tally,
        }
    }

    /// Keeps the events that the sink rejects. Without this, a rejection fails the step.
    #[must_use]
    pub fn with_dead_letters(self, dead_letters: DeadLetters) -> Self {
        Self { dead_letters: Some(dead_letters), ..self }
    }

    /// Whether the sink has started, and has neither failed nor stopped since.
    pub(crate) fn is_started(&self) -> bool {
        self.bound.is_some()
    }

    /// Starts the sink, unless it is started.
    pub fn start(&mut self) -> Result<(), ComponentError> {
        if !self.is_started() {
            self.bound = Some(self.link.channel()?);
            self.attempt(|driver, channel| driver.sink.start(&Store { channel, owner: &driver.owner }))?;
        }
        Ok(())
    }

    /// Delivers and commits what is ready, waiting up to `timeout` for the first event, and lets the sink
    /// maintain itself. Returns the number of events that left the channel.
    ///
    /// It also fails if the sink postpones all that is ready, so that the caller backs off or turns to another
    /// sink. The sink then stays started.
    pub fn step(&mut self, timeout: Duration) -> Result<usize, ComponentError> {
        if self.has_postponed {
            // The caller may have rested since, and the obstacle may be gone.
            self.maintain()?;
        }
        let outcome = loop {
            self.start()?;
            let step_events = self.step_events;
            match self.attempt(|driver, channel| driver.deliver(channel, timeout)) {
                Err(error) if self.step_events < step_events => {
                    // While the room is short this happens every few steps.
                    let level = if step_events == STEP_EVENTS { log::Level::Info } else { log::Level::Debug };
                    log::log!(level, "{} goes on with fewer events at once: {error}", self.label());
                }
                outcome => break outcome.inspect_err(|error| self.count_failure(error))?,
            }
        };
        self.maintain()?;
        match outcome {
            Outcome::Idle => Ok(0),
            Outcome::Delivered(events) => Ok(events),
            Outcome::Postponed(reason) => {
                Err(ComponentError::outage(reason)).inspect_err(|error| self.count_failure(error))
            }
        }
    }

    fn label(&self) -> String {
        self.owner.replacen(':', " ", 1)
    }

    fn count_failure(&self, error: &ComponentError) {
        let ours = matches!(error, ComponentError::Channel(_));
        self.tally.all.named(if ours { "ChannelReadFail" } else { "EventWriteFail" }).add(1);
        if let ComponentError::Channel(ChannelError::Unavailable(_) | ChannelError::Unknown(_)) = error {
            self.link.traffic().take_errors.add(1);
        }
    }

    /// Lets a started sink roll its files and the like.
    pub fn maintain(&mut self) -> Result<(), ComponentError> {
        self.dead_letters.iter().for_each(DeadLetters::close_if_idle);
        // A standby may never get another step, in which to see that they are gone.
        if self.unkept.has_lapsed() {
            self.forget_unkept();
        }
        self.attempt(|driver, channel| driver.sink.maintain(&Store { channel, owner: &driver.owner }))
    }

    /// Stops the sink, if it is started.
    pub fn stop(&mut self) -> Result<(), ComponentError> {
        self.attempt(|driver, channel| driver.sink.stop(&Store { channel, owner: &driver.owner }))?;
        self.bound = None;
        Ok(())
    }

    /// Calls a started sink, and aborts it if that fails.
    fn attempt<T: Default>(
        &mut self,
        call: impl FnOnce(&mut Self, &dyn Channel) -> Result<T, ComponentError>,
    ) -> Result<T, ComponentError> {
        let Some(channel) = self.bound.clone() else { return Ok(T::default()) };
        catch_panic(|| call(self, &*channel)).or_else(|error| {
            self.bound = None;
            catch_panic(|| {
                self.sink.abort();
                Err(error)
            })
        })
    }

    fn deliver(&mut self, channel: &dyn Channel, timeout: Duration) -> Result<Outcome, ComponentError> {
        let mut takes = self.gather(channel, timeout)?;
        let events = takes.events;
        self.has_postponed = takes.postponed > 0;
        if events == 0 {
            self.tally.empty.add((!self.has_postponed).into());
            self.forget_unkept();
            return Ok(takes
                .reason
                .take()
                .filter(|_| self.has_postponed)
                .map_or(Outcome::Idle, Outcome::Postponed));
        }
        let mut left = takes.written().count();
        let written = takes.written_mut().try_for_each(|written| {
            left -= 1;
            self.write(channel, written, left > 0)
        });
        if let Err(ComponentError::Channel(ChannelError::TooLarge(_) | ChannelError::Full(_))) = written {
            self.step_events = (events / 2).clamp(1, self.step_events);
        }
        written?;
        crash_point(CrashPoint::SinkAfterWrite);
        self.sink.flush()?;
        crash_point(CrashPoint::SinkAfterSync);
        let rejected = self.keep_rejected(&takes).inspect_err(|error| self.note_unkept(&takes, error))?;
        // With none passed over, they have now been kept or another sink has taken them.
        if !takes.has_unkept {
            self.forget_unkept();
        }
        self.note_rejections(&takes, rejected);
        takes.commit(channel, &self.owner)?;
        crash_point(CrashPoint::SinkAfterCommit);
        self.link.count_taken(events as u64);
        self.companions = self.companions.map(|left| left.saturating_sub(events)).filter(|left| *left > 0);
        // Where the cursors were short of room only for a while, a backlog must not crawl for good.
        self.step_events = (self.step_events + self.step_events.div_ceil(64)).min(STEP_EVENTS);
        self.tally.drained.add((events - rejected) as u64);
        Ok(Outcome::Delivered(events))
    }

    fn gather<'a>(&mut self, channel: &'a dyn Channel, timeout: Duration) -> Result<Takes<'a>, ChannelError> {
        let most_events = self.companions.unwrap_or(STEP_EVENTS).min(self.step_events);
        let takes = Takes::gather(channel, &mut *self.sink, &self.unkept, most_events, timeout)?;
        if takes.has_unkept {
            self.unkept.renew();
        }
        if takes.events > 0 || !takes.has_unkept {
            return Ok(takes);
        }
        // With nothing else to do they are tried again, without the events that have come since.
        let most_events = takes.postponed.min(self.step_events);
        drop(takes);
        Takes::gather(channel, &mut *self.sink, &Unkept::default(), most_events, Duration::ZERO)
    }

    /// Events that all go to the dead letters do move, but the destination or the flow is probably at fault.
    fn note_rejections(&mut self, takes: &Takes<'_>, rejected: usize) {
        if rejected < takes.events {
            if std::mem::take(&mut self.rejected_in_a_row) >= MAX_REJECTED_IN_A_ROW {
                self.stalls.clear(REJECTIONS);
            }
            return;
        }
        self.rejected_in_a_row += rejected;
        if let (MAX_REJECTED_IN_A_ROW.., Some((_, reason))) =
            (self.rejected_in_a_row, takes.rejected().next())
        {
            self.stalls.report(REJECTIONS, format!("it dead-letters every event: {reason}"));
        }
    }

    fn note_unkept(&mut self, takes: &Takes<'_>, error: &ComponentError) {
        takes.rejected().for_each(|(event, _)| self.unkept.insert(event));
        self.companions = Some(takes.events - takes.rejected().count()).filter(|count| *count > 0);
        self.stalls.report(DEAD_LETTERS, format!("rejected events wait in the channel: {error}"));
    }

    fn forget_unkept(&mut self) {
        if !std::mem::take(&mut self.unkept).is_empty() {
            self.stalls.clear(DEAD_LETTERS);
        }
    }

    fn write(
        &mut self,
        channel: &dyn Channel,
        written: &mut Written<'_>,
        more_follows: bool,
    ) -> Result<(), ComponentError> {
        let take = &written.take;
        (if written.is_complete { &self.tally.complete } else { &self.tally.underflow }).add(1);
        let count = take.events().len();
        self.link.traffic().take_attempts.add(count as u64);
        self.tally.attempted.add(count as u64);
        self.sequences.clear();
        let origin = channel.id().and_then(|id| {
            self.sequences.extend((0..count).map_while(|index| take.sequence(index)));
            (self.sequences.len() == count).then_some(Origin { channel: id, sequences: &self.sequences })
        });
        let store = Store { channel, owner: &self.owner };
        let mut delivery = Delivery { more_follows, ..Delivery::new(&store, origin) };
        self.sink.write(take.events(), &mut delivery)?;
        let Delivery { cursors, mut rejected, .. } = delivery;
        rejected.sort_by_key(|(index, _)| *index);
        rejected.dedup_by_key(|(index, _)| *index);
        if rejected.last().is_some_and(|(index, _)| *index >= count) {
            return Err(ComponentError::outage("it rejected an event that it was not given, which is a bug"));
        }
        (written.cursors, written.rejected) = (cursors, rejected);
        Ok(())
    }

    /// Dead letters commit before the take does, so a crash in between repeats them and loses none.
    fn keep_rejected(&self, takes: &Takes<'_>) -> Result<usize, ComponentError> {
        let letters = takes.rejected();
        let Some((_, reason)) = letters.clone().next() else { return Ok(0) };
        let Some(dead_letters) = &self.dead_letters else {
            return Err(ComponentError::setup(format!(
                "it rejected an event and has no dead letters: {reason}"
            )));
        };
        let count = letters.clone().count();
        dead_letters.keep(&self.label(), letters)?;
        self.tally.all.fate(Fate::DeadLettered, "rejected").add(count as u64);
        Ok(count)
    }
}
