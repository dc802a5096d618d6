//! The `seq` and `stress` sources, which make events up for tests.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use crate::api::{ComponentError, Environment, Guarantee, Intake, PollableSource, Source, Status};
use crate::config::{ConfigError, Context, SourceType};
use crate::event::{Batch, Event, MAX_BODY_BYTES};

const DEFAULT_BATCH_EVENTS: usize = 1000;
/// A batch takes no more events once it is this large.
const BATCH_BYTES: usize = 4 << 20;
/// How far a limited rate may catch up after a stall.
const BURST: Duration = Duration::from_secs(1);

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[
    SourceType {
        name: "seq",
        aliases: &["org.apache.flume.source.SequenceGeneratorSource"],
        summary: "Makes events whose bodies count up from 0, for tests.",
        keys: &[SeqSettings::KEYS],
        ignored: &[],
        build: seq,
    },
    SourceType {
        name: "stress",
        aliases: &["org.apache.flume.source.StressSource"],
        summary: "Makes events of a fixed size, for load tests.",
        keys: &[StressSettings::KEYS],
        ignored: &[],
        build: stress,
    },
];

crate::settings! {
    struct SeqSettings {
        /// How many events to make; unset, no end.
        "totalEvents" total: Option<u64>;
        /// Events per transaction; unset, up to 1,000.
        "batchSize" batch_size: Option<NonZeroUsize>;
    }
}

crate::settings! {
    struct StressSettings {
        /// Bytes in each body.
        "size" size: usize = "500";
        /// How many events to make; -1 for no end. A refused event is offered again, and counts once.
        "maxTotalEvents" total: i64 = "-1";
        /// The same; the lower of the two applies.
        "maxSuccessfulEvents" successful: i64 = "-1";
        /// The highest rate; 0 for no limit.
        "maxEventsPerSecond" rate: u32 = "0";
        /// Events per transaction; unset, up to 1,000.
        "batchSize" batch_size: Option<NonZeroUsize>;
    }
}

#[derive(Default)]
struct Generator {
    /// Whether each body is the event's number.
    numbered: bool,
    total: Option<u64>,
    batch_size: Option<NonZeroUsize>,
    pace: Option<Pace>,
    made: u64,
    event: Event,
    batch: Batch,
}

struct Pace {
    interval: Duration,
    next_due: Instant,
}

fn seq(context: &Context, _: &Environment) -> Result<Source, ConfigError> {
    let SeqSettings { total, batch_size } = SeqSettings::read(context)?;
    Ok(Source::Pollable(Box::new(Generator { numbered: true, total, batch_size, ..Generator::default() })))
}

fn stress(context: &Context, _: &Environment) -> Result<Source, ConfigError> {
    let StressSettings { size, total, successful, rate, batch_size } = StressSettings::read(context)?;
    if size > MAX_BODY_BYTES {
        return Err(context.error("size", format!("is over the limit of {MAX_BODY_BYTES} bytes")));
    }
    let interval = Duration::from_secs(1).checked_div(rate).filter(|interval| !interval.is_zero());
    Ok(Source::Pollable(Box::new(Generator {
        total: [total, successful].into_iter().filter_map(|limit| u64::try_from(limit).ok()).min(),
        batch_size,
        pace: interval.map(|interval| Pace { interval, next_due: Instant::now() }),
        event: Event::new(vec![0x7f; size]),
        ..Generator::default()
    })))
}

impl Pace {
    /// How many events are due, or else how long until one is.
    fn due(&mut self) -> Result<u64, Duration> {
        let now = Instant::now();
        let late = now.checked_duration_since(self.next_due).ok_or_else(|| self.next_due - now)?.min(BURST);
        self.next_due = now - late;
        Ok(1 + (late.as_nanos() / self.interval.as_nanos()) as u64)
    }
}

impl PollableSource for Generator {
    fn start(&mut self, _: &dyn Intake) -> Result<(), ComponentError> {
        self.pace.iter_mut().for_each(|pace| pace.next_due = Instant::now());
        Ok(())
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let left = self.total.unwrap_or(u64::MAX) - self.made;
        let due = match self.pace.as_mut().map_or(Ok(u64::MAX), Pace::due) {
            _ if left == 0 => return Ok(Status::Idle(Duration::from_secs(3600))),
            Ok(due) => due.min(left),
            Err(wait) => return Ok(Status::Idle(wait)),
        };
        let most = self.batch_size().unwrap_or(DEFAULT_BATCH_EVENTS).min(intake.batch_limit());
        self.batch.clear();
        for number in self.made..self.made + due.min(most as u64) {
            if self.numbered {
                self.event.body.clear();
                write!(self.event.body, "{number}").map_err(ComponentError::outage)?;
            }
            self.batch.push(&self.event);
            if self.batch.size() >= BATCH_BYTES {
                break;
            }
        }
        intake.put(&self.batch, &[])?;
        self.made += self.batch.len() as u64;
        self.pace.iter_mut().for_each(|pace| pace.next_due += pace.interval * self.batch.len() as u32);
        Ok(Status::Ready)
    }

    fn stop(&mut self, _: &dyn Intake) -> Result<(), ComponentError> {
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("it starts from the beginning each time the agent does")
    }

    fn replays(&self) -> bool {
        true
    }

    fn batch_size(&self) -> Option<usize> {
        self.batch_size.map(NonZeroUsize::get)
    }
}
