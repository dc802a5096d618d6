//! Driving a sink by hand, so that a test can end a transaction wherever it likes.

use std::time::Duration;

use logchute::Batch;
use logchute::api::{
    Channel, ChannelError, ComponentError, Cursor, CursorStore, CursorUpdate, Delivery, Environment,
    EventIds, Origin, Sink,
};

use super::{Settings, ToContext, build, build_sink};

struct Cursors<'a>(&'a dyn Channel, &'a str);

impl CursorStore for Cursors<'_> {
    fn load(&self) -> Result<Vec<Cursor>, ChannelError> {
        self.0.cursors(self.1)
    }

    fn store(&self, updates: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.0.commit_cursors(self.1, updates)
    }

    fn channel_id(&self) -> Option<u64> {
        self.0.id()
    }
}

/// A started sink on a channel. Dropping it is what a kill would do.
pub struct SteppedSink<'a> {
    sink: Box<dyn Sink>,
    channel: &'a dyn Channel,
    name: String,
    /// The body of each rejected event whose take has committed, and the reason.
    pub rejected: Vec<(Vec<u8>, String)>,
}

impl<'a> SteppedSink<'a> {
    #[track_caller]
    pub fn start(kind: &str, settings: Settings, channel: &'a dyn Channel) -> Self {
        Self::try_start(kind, settings, channel, &Environment::new("k1")).unwrap()
    }

    pub fn try_start(
        kind: &str,
        settings: Settings,
        channel: &'a dyn Channel,
        env: &Environment,
    ) -> Result<Self, ComponentError> {
        let (mut sink, _) = build_sink(kind, settings, env).unwrap();
        sink.start(&Cursors(channel, &env.name))?;
        Ok(Self { sink, channel, name: env.name.clone(), rejected: Vec::new() })
    }

    /// Writes and flushes up to `most` events, and commits their take or not. Returns how many there were.
    pub fn step(&mut self, most: usize, commit: bool) -> Result<usize, ComponentError> {
        self.step_with(most, commit, || {})
    }

    /// Like `step`, and calls `after_flush` before the commit.
    pub fn step_with(
        &mut self,
        most: usize,
        commit: bool,
        after_flush: impl FnOnce(),
    ) -> Result<usize, ComponentError> {
        let mut take = self.channel.start_take();
        let count = take.fill(most, usize::MAX, Duration::ZERO)?;
        let sequences: Vec<_> = (0..count).filter_map(|index| take.sequence(index)).collect();
        let origin = self.channel.id().map(|channel| Origin { channel, sequences: &sequences });
        let store = Cursors(self.channel, &self.name);
        let mut delivery = Delivery { ids: EventIds::of(&*take), ..Delivery::new(&store, origin) };
        if count > 0 {
            self.sink.write(take.events(), &mut delivery)?;
            self.sink.flush()?;
        }
        let Delivery { cursors, rejected, .. } = delivery;
        after_flush();
        if commit {
            let body = |index| take.events().get(index).unwrap().body.to_vec();
            self.rejected.extend(rejected.into_iter().map(|(index, reason)| (body(index), reason)));
            take.commit(&self.name, &cursors)?;
            self.sink.maintain(&store)?;
        }
        Ok(count)
    }

    /// Delivers all that is ready, in takes of up to `most`.
    pub fn drain(&mut self, most: usize) -> Result<(), ComponentError> {
        while self.step(most, true)? > 0 {}
        Ok(())
    }

    /// What the runner does after a failure.
    pub fn restart(&mut self) -> Result<(), ComponentError> {
        self.sink.abort();
        self.sink.start(&Cursors(self.channel, &self.name))
    }

    pub fn stop(mut self) -> Result<(), ComponentError> {
        self.sink.stop(&Cursors(self.channel, &self.name))
    }

    pub fn cursor_count(&self) -> usize {
        self.channel.cursors(&self.name).unwrap().len()
    }
}

/// A sink that keeps no cursors, and so needs no channel.
pub struct Sender(pub Box<dyn Sink>);

struct NoCursors;

impl CursorStore for NoCursors {
    fn load(&self) -> Result<Vec<Cursor>, ChannelError> {
        Ok(Vec::new())
    }

    fn store(&self, _: &[CursorUpdate]) -> Result<(), ChannelError> {
        unreachable!("this sink keeps no cursors")
    }
}

impl Sender {
    pub fn new(kind: &str, settings: &(impl ToContext + ?Sized)) -> Self {
        Self(build(logchute::sink::BUILT_IN, kind, settings, &Environment::new("k1")).unwrap())
    }

    /// Returns the index of each event that is to be dead-lettered, with the reason.
    pub fn send(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, ComponentError> {
        self.send_from(None, batch)
    }

    /// Like `send`, for events that have numbers in a channel.
    pub fn send_from(
        &mut self,
        origin: Option<Origin<'_>>,
        batch: &Batch,
    ) -> Result<Vec<(usize, String)>, ComponentError> {
        self.send_with_ids(origin, EventIds::default(), batch)
    }

    /// Like `send_from`, for events that have ids too.
    pub fn send_with_ids(
        &mut self,
        origin: Option<Origin<'_>>,
        ids: EventIds<'_>,
        batch: &Batch,
    ) -> Result<Vec<(usize, String)>, ComponentError> {
        let mut delivery = Delivery { ids, ..Delivery::new(&NoCursors, origin) };
        let sent = self.0.start(&NoCursors).and_then(|()| self.0.write(batch, &mut delivery));
        sent.and_then(|()| self.0.flush()).inspect_err(|_| self.0.abort()).map(|()| delivery.rejected)
    }

    #[track_caller]
    pub fn outage(&mut self, batch: &Batch) -> String {
        match self.send(batch) {
            Err(ComponentError::Outage(cause)) => cause.to_string(),
            other => panic!("not an outage: {other:?}"),
        }
    }
}
