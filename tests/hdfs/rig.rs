//! Driving a sink by hand, so that a test can end a transaction wherever it likes.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::ops::Range;
use std::time::Duration;

use logchute::Event;
use logchute::api::{
    Channel, ChannelError, ComponentError, Cursor, CursorStore, CursorUpdate, Delivery, Environment, Origin,
    Sink,
};
use logchute::config::{ConfigError, Context};

pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// Builds a sink, and returns it with the warnings.
pub fn build(
    kind: &str,
    settings: Settings,
    env: &Environment,
) -> Result<(Box<dyn Sink>, String), ConfigError> {
    let mut types = logchute::sink::BUILT_IN.iter().copied().flatten();
    // The default is in the home directory.
    let state = Some(("hdfs.stateDir", concat!(env!("CARGO_TARGET_TMPDIR"), "/hdfs-sink")));
    let context =
        Context::from_pairs(state.filter(|_| kind == "hdfs").into_iter().chain(settings.iter().copied()));
    let sink = (types.find(|known| known.name == kind).unwrap().build)(&context, env)?;
    Ok((sink, context.take_warnings().iter().map(|warning| format!("{warning}\n")).collect()))
}

/// Why the settings are refused.
pub fn refusal(kind: &str, settings: Settings) -> String {
    build(kind, settings, &Environment::new("k1"))
        .map(drop)
        .expect_err("the settings were accepted")
        .to_string()
}

pub fn lines(numbers: Range<u64>) -> Vec<String> {
    numbers.map(|number| format!("event {number:06}")).collect()
}

pub fn numbered(numbers: Range<u64>) -> Vec<Event> {
    lines(numbers).into_iter().map(Event::new).collect()
}

pub fn put(channel: &dyn Channel, events: &[Event]) {
    for events in events.chunks(channel.transaction_capacity()) {
        channel.put_batch(&events.iter().collect(), "", &[]).unwrap();
    }
}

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
pub struct Rig<'a> {
    sink: Box<dyn Sink>,
    channel: &'a dyn Channel,
    name: String,
    /// The body of each rejected event whose take has committed, and the reason.
    pub rejected: Vec<(Vec<u8>, String)>,
}

impl<'a> Rig<'a> {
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
        let (mut sink, _) = build(kind, settings, env).unwrap();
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
        let mut delivery = Delivery::new(&store, origin);
        if count > 0 {
            self.sink.write(take.events(), &mut delivery)?;
            self.sink.flush()?;
        }
        after_flush();
        if commit {
            let body = |index| take.events().get(index).unwrap().body.to_vec();
            self.rejected.extend(delivery.rejected.into_iter().map(|(index, reason)| (body(index), reason)));
            take.commit(&self.name, &delivery.cursors)?;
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
