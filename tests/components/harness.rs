//! Building one component, and driving a source by hand.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use logchute::Batch;
use logchute::api::{
    ChannelError, ComponentError, Cursor, CursorUpdate, Environment, Full, Intake, Limit, PollableSource,
    Receipt, Source, Status,
};
use logchute::config::{ComponentType, ConfigError, Context};

use crate::support::PATIENCE;

/// The longest body that a [`Collector`] accepts.
pub const MAX_BODY: u64 = 1 << 20;

pub fn build<T>(
    types: &[&[ComponentType<T>]],
    kind: &str,
    settings: &[(&str, &str)],
    env: &Environment,
) -> Result<T, ConfigError> {
    let kind = types.iter().copied().flatten().find(|known| known.name == kind).unwrap();
    let context = Context::from_pairs(settings.iter().copied());
    (kind.build)(&context, env).inspect(|_| assert!(context.unread().is_empty(), "{:?}", context.unread()))
}

/// An intake that keeps what it is given.
#[derive(Default)]
pub struct Collector {
    pub batches: Mutex<Vec<Vec<Vec<u8>>>>,
    pub full: AtomicBool,
}

impl Intake for Collector {
    fn put(&self, batch: &Batch, _: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        if self.full.load(Ordering::SeqCst) {
            return Err(Full::Events { capacity: 0 }.into());
        }
        assert!(batch.len() <= self.batch_limit());
        batch.iter().try_for_each(|event| Limit::check("bytes", event.size() as u64, MAX_BODY, ""))?;
        self.batches.lock().unwrap().push(batch.iter().map(|event| event.body.to_vec()).collect());
        Ok(Receipt::default())
    }

    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.put(batch, cursors)
    }

    fn wait(&self, _: &Receipt) -> Result<(), ChannelError> {
        Ok(())
    }

    fn is_safe(&self, _: &Receipt) -> Result<bool, ChannelError> {
        Ok(true)
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        Ok(Default::default())
    }

    fn batch_limit(&self) -> usize {
        100
    }
}

pub struct Driven {
    pub source: Box<dyn PollableSource>,
    pub intake: Collector,
    pub env: Environment,
}

impl Driven {
    pub fn start(kind: &str, settings: &[(&str, &str)]) -> Result<Self, ComponentError> {
        let (env, intake) = (Environment::new("r1"), Collector::default());
        let Ok(Source::Pollable(mut source)) = build(logchute::source::BUILT_IN, kind, settings, &env) else {
            panic!("not a well configured pollable source");
        };
        source.start(&intake).map(|()| Self { source, intake, env })
    }

    /// Polls until the source is idle, or `done` holds.
    pub fn poll_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), ComponentError> {
        let deadline = Instant::now() + PATIENCE;
        while !done(self) && self.source.poll(&self.intake)? == Status::Ready {
            assert!(Instant::now() < deadline, "the source is still busy, after {:?}", self.bodies().last());
        }
        Ok(())
    }

    pub fn poll_until_idle(&mut self) -> Result<(), ComponentError> {
        self.poll_until(|_| false)
    }

    pub fn bodies(&self) -> Vec<String> {
        let batches = self.intake.batches.lock().unwrap();
        batches.iter().flatten().map(|body| body.escape_ascii().to_string()).collect()
    }

    pub fn batch_sizes(&self) -> Vec<usize> {
        self.intake.batches.lock().unwrap().iter().map(Vec::len).collect()
    }
}

pub fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}
