//! The take transactions around one sink.

use std::sync::Arc;
use std::time::Duration;

use super::health::contain;
use super::{DeadLetters, Link};
use crate::api::{
    Channel, ChannelError, ComponentError, Counter, Counters, CrashPoint, Cursor, CursorStore, CursorUpdate,
    Delivery, Environment, Fate, Origin, Sink, Take, crash_point,
};

/// About the most that one step holds in memory and makes durable at once.
const STEP_BYTES: usize = 2 << 20;
/// Bound a step of empty events, or of very small takes.
const STEP_EVENTS: usize = 65_536;
const STEP_TAKES: usize = 1024;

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
    sequences: Vec<u64>,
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

/// A take whose events the sink has been given.
struct Written<'a> {
    take: Box<dyn Take + 'a>,
    cursors: Vec<CursorUpdate>,
    rejected: Vec<(usize, String)>,
}

/// Rolls back the newest take first, so that the events return in their order.
struct InFlight<'a>(std::collections::VecDeque<Written<'a>>);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        while self.0.pop_back().is_some() {}
    }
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
        Self { sink, owner, link, bound: None, dead_letters: None, sequences: Vec::new(), tally }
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
    pub fn step(&mut self, timeout: Duration) -> Result<usize, ComponentError> {
        self.start()?;
        let delivered =
            self.attempt(|driver, channel| driver.deliver(channel, timeout)).inspect_err(|error| {
                let ours = matches!(error, ComponentError::Channel(_));
                self.tally.all.named(if ours { "ChannelReadFail" } else { "EventWriteFail" }).add(1);
                if let ComponentError::Channel(ChannelError::Unavailable(_) | ChannelError::Unknown(_)) =
                    error
                {
                    self.link.traffic().take_errors.add(1);
                }
            })?;
        self.maintain().map(|()| delivered)
    }

    /// Lets a started sink roll its files and the like.
    pub fn maintain(&mut self) -> Result<(), ComponentError> {
        self.dead_letters.iter().for_each(DeadLetters::close_if_idle);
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
        contain(|| call(self, &*channel)).or_else(|error| {
            self.bound = None;
            contain(|| {
                self.sink.abort();
                Err(error)
            })
        })
    }

    fn deliver(&mut self, channel: &dyn Channel, mut timeout: Duration) -> Result<usize, ComponentError> {
        let most_takes = if self.sink.shares_flushes() { STEP_TAKES } else { 1 };
        let mut in_flight = InFlight(Default::default());
        let (mut events, mut bytes) = (0, 0);
        while in_flight.0.len() < most_takes && events < STEP_EVENTS && bytes < STEP_BYTES {
            let batch_size =
                self.sink.take_limit().unwrap_or(STEP_EVENTS).min(channel.transaction_capacity()).max(1);
            let mut take = channel.start_take();
            let count = take.fill(batch_size, STEP_BYTES - bytes, std::mem::take(&mut timeout))?;
            if count == 0 {
                break;
            }
            (events, bytes) = (events + count, bytes + take.events().size());
            (if count == batch_size { &self.tally.complete } else { &self.tally.underflow }).add(1);
            in_flight.0.push_back(self.write(channel, take)?);
        }
        if events == 0 {
            self.tally.empty.add(1);
            return Ok(0);
        }
        crash_point(CrashPoint::SinkAfterWrite);
        self.sink.flush()?;
        crash_point(CrashPoint::SinkAfterSync);
        let rejected = self.keep_rejected(&in_flight)?;
        self.commit(channel, in_flight)?;
        crash_point(CrashPoint::SinkAfterCommit);
        self.link.count_taken(events as u64);
        self.tally.drained.add((events - rejected) as u64);
        Ok(events)
    }

    fn write<'a>(
        &mut self,
        channel: &dyn Channel,
        take: Box<dyn Take + 'a>,
    ) -> Result<Written<'a>, ComponentError> {
        let count = take.events().len();
        self.link.traffic().take_attempts.add(count as u64);
        self.tally.attempted.add(count as u64);
        self.sequences.clear();
        let origin = channel.id().and_then(|id| {
            self.sequences.extend((0..count).map_while(|index| take.sequence(index)));
            (self.sequences.len() == count).then_some(Origin { channel: id, sequences: &self.sequences })
        });
        let store = Store { channel, owner: &self.owner };
        let mut delivery = Delivery::new(&store, origin);
        self.sink.write(take.events(), &mut delivery)?;
        let Delivery { cursors, mut rejected, .. } = delivery;
        rejected.sort_by_key(|(index, _)| *index);
        rejected.dedup_by_key(|(index, _)| *index);
        if rejected.last().is_some_and(|(index, _)| *index >= count) {
            return Err(ComponentError::outage("it rejected an event that it was not given, which is a bug"));
        }
        Ok(Written { take, cursors, rejected })
    }

    /// Dead letters commit before the take does, so a crash in between repeats them and loses none.
    fn keep_rejected(&self, in_flight: &InFlight<'_>) -> Result<usize, ComponentError> {
        let letters = in_flight.0.iter().flat_map(|Written { take, rejected, .. }| {
            rejected.iter().filter_map(|(index, reason)| Some((take.events().get(*index)?, reason.as_str())))
        });
        let Some((_, reason)) = letters.clone().next() else { return Ok(0) };
        let Some(dead_letters) = &self.dead_letters else {
            return Err(ComponentError::setup(format!(
                "it rejected an event and has no dead letters: {reason}"
            )));
        };
        let count = letters.clone().count();
        dead_letters.keep(&self.owner.replacen(':', " ", 1), letters)?;
        self.tally.all.fate(Fate::DeadLettered, "rejected").add(count as u64);
        Ok(count)
    }

    fn commit(&self, channel: &dyn Channel, mut in_flight: InFlight<'_>) -> Result<(), ChannelError> {
        let mut last = None;
        let started = std::iter::from_fn(|| in_flight.0.pop_front()).try_for_each(
            |Written { take, cursors, .. }| {
                take.start_commit(&self.owner, &cursors).map(|ticket| last = Some(ticket))
            },
        );
        // Also after a failure: the sink must not read its cursors while commits are under way.
        last.map_or(Ok(()), |ticket| channel.wait(ticket)).and(started)
    }
}
