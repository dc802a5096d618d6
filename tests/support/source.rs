//! An intake that records, and polling a source by hand.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use logchute::api::{
    ChannelError, ComponentError, Cursor, CursorUpdate, Environment, Full, Intake, Limit, PollableSource,
    Receipt, Status,
};
use logchute::{Batch, Event, EventRef};
use parking_lot::Mutex;

use super::{ToContext, eventually, pollable_source};

/// The transaction capacity of a default [`Recorder`].
pub const BATCH_LIMIT: usize = 500;

/// Stands where a source's channels would, and keeps what is put. A body that ends in `poison` is too large.
#[derive(Default)]
pub struct Recorder {
    pub puts: Mutex<Vec<Vec<Event>>>,
    pub cursors: Mutex<BTreeMap<String, Cursor>>,
    /// Refuses every put that has events.
    pub full: AtomicBool,
    pub refusals: AtomicUsize,
    /// No put is safe yet.
    pub volatile: AtomicBool,
    /// Puts wait while a test holds this.
    pub gate: Mutex<()>,
    pub waiting: AtomicUsize,
    max_put_events: Option<usize>,
    max_event_bytes: Option<u64>,
}

impl Recorder {
    /// A put of more events than this fails the test, and a larger event is refused.
    pub fn limited(max_put_events: usize, max_event_bytes: u64) -> Self {
        Self {
            max_put_events: Some(max_put_events),
            max_event_bytes: Some(max_event_bytes),
            ..Self::default()
        }
    }

    pub fn set_full(&self, full: bool) {
        self.full.store(full, SeqCst);
    }

    pub fn has_refused(&self) -> bool {
        self.refusals.load(SeqCst) > 0
    }

    pub fn events(&self) -> Vec<Event> {
        self.puts.lock().concat()
    }

    pub fn event_count(&self) -> usize {
        self.puts.lock().iter().map(Vec::len).sum()
    }

    pub fn put_sizes(&self) -> Vec<usize> {
        self.puts.lock().iter().map(Vec::len).collect()
    }

    fn check_size(&self, event: EventRef<'_>) -> Result<(), ChannelError> {
        if event.body.ends_with(b"poison") {
            Limit::check("bytes of poison", 6, 0, "send none")?;
        }
        Ok(Limit::check("bytes", event.size() as u64, self.max_event_bytes.unwrap_or(u64::MAX), "")?)
    }
}

impl Intake for Recorder {
    fn put(&self, batch: &Batch, updates: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.waiting.fetch_add(1, SeqCst);
        drop(self.gate.lock());
        self.waiting.fetch_sub(1, SeqCst);
        if self.full.load(SeqCst) && !batch.is_empty() {
            self.refusals.fetch_add(1, SeqCst);
            return Err(Full::Events { capacity: 1 }.into());
        }
        assert!(
            self.max_put_events.is_none_or(|most| batch.len() <= most),
            "a put of {} events",
            batch.len()
        );
        batch.iter().try_for_each(|event| self.check_size(event))?;
        self.puts.lock().push(batch.iter().map(EventRef::to_event).collect());
        let mut cursors = self.cursors.lock();
        for CursorUpdate { key, value } in updates.iter().cloned() {
            match value {
                Some(value) => cursors.insert(key.clone(), Cursor { key, value, suspect: false }),
                None => cursors.remove(&key),
            };
        }
        Ok(Receipt::default())
    }

    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.put(batch, cursors)
    }

    fn wait(&self, _: &Receipt) -> Result<(), ChannelError> {
        Ok(())
    }

    fn is_safe(&self, _: &Receipt) -> Result<bool, ChannelError> {
        Ok(!self.volatile.load(SeqCst))
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        Ok((self.cursors.lock().values().cloned().collect(), Receipt::default()))
    }

    fn batch_limit(&self) -> usize {
        self.max_put_events.unwrap_or(BATCH_LIMIT)
    }
}

/// The largest event that a [`PolledSource`] can put by default.
pub const MAX_EVENT_BYTES: u64 = 1 << 20;

/// A started source that puts into a [`Recorder`] when the test polls it.
pub struct PolledSource {
    pub source: Box<dyn PollableSource>,
    pub intake: Recorder,
    pub env: Environment,
}

impl PolledSource {
    pub fn start(kind: &str, settings: &(impl ToContext + ?Sized)) -> Result<Self, ComponentError> {
        Self::start_on(Recorder::limited(100, MAX_EVENT_BYTES), kind, settings)
    }

    pub fn start_on(
        intake: Recorder,
        kind: &str,
        settings: &(impl ToContext + ?Sized),
    ) -> Result<Self, ComponentError> {
        let env = Environment::new("r1");
        let mut source = pollable_source(kind, settings, &env);
        source.start(&intake).map(|()| Self { source, intake, env })
    }

    /// Polls until the source is idle or fails, or `done` holds.
    #[track_caller]
    pub fn poll_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), ComponentError> {
        let mut status = Ok(Status::Ready);
        let has_ended = eventually(Duration::ZERO, || {
            done(self) || {
                status = self.source.poll(&self.intake);
                !matches!(status, Ok(Status::Ready))
            }
        });
        assert!(has_ended, "the source is still busy, after {:?}", self.bodies().last());
        status.map(drop)
    }

    #[track_caller]
    pub fn poll_until_idle(&mut self) -> Result<(), ComponentError> {
        self.poll_until(|_| false)
    }

    /// The bodies that were put, with every byte that is not printable ASCII escaped.
    pub fn bodies(&self) -> Vec<String> {
        self.intake.puts.lock().iter().flatten().map(|event| event.body.escape_ascii().to_string()).collect()
    }

    pub fn batch_sizes(&self) -> Vec<usize> {
        self.intake.put_sizes()
    }
}

/// Polls a source until it is idle or its channel is full.
#[track_caller]
pub fn poll_until_blocked(source: &mut dyn PollableSource, intake: &dyn Intake, max_polls: usize) {
    let rests = |_| match source.poll(intake) {
        Ok(status) => status != Status::Ready,
        Err(ComponentError::Channel(ChannelError::Full(_))) => true,
        Err(error) => panic!("{error}"),
    };
    assert!((0..max_polls).any(rests), "the source never rests");
}

/// The bytes that a source has counted as lost, whatever the cause.
pub fn lost_bytes(env: &Environment) -> u64 {
    env.counters.lost_byte_values().iter().map(|(_, count)| count).sum()
}
