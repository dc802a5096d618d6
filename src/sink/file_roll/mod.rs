//! The `file_roll` sink.
//!
//! Each open file has a cursor, stored before the file is made and deleted when it is closed. Every take
//! carries the file's new length, and `sink::files` says what recovery may cut off beyond it.

mod output;
mod record;
mod recovery;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use self::output::Output;
use self::recovery::Recovery;
use super::files::Intent;
use super::serializer::{Refusal, Serializer};
use crate::api::{Batching, ComponentError, CursorStore, Delivery, Environment, Guarantee, Sink};
use crate::config::{Choice, ConfigError, Context, Seconds, SinkType};
use crate::event::Batch;
use crate::fs::{At, Privacy};
use crate::java::{DatePattern, Zone};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "file_roll",
    aliases: &["org.apache.flume.sink.RollingFileSink"],
    summary: "Writes events to files in a local directory, exactly once.",
    keys: &[Settings::KEYS, Serializer::SINK_KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The directory to write to. It is created if need be.
        "sink.directory" directory: PathBuf;
        /// Seconds after which a file is closed; 0 keeps it until the sink stops.
        "sink.rollInterval" roll_interval: Seconds = "30";
        /// The most events in a transaction; unset, what is ready.
        "sink.batchSize" batch_size: Option<NonZeroUsize>;
        /// How files are named: `default` (the sink's start in milliseconds, and a count) or `rolltime`
        /// (the local time as `yyyyMMddHHmmss`, and a count).
        "sink.pathManager" naming: Naming = "default";
        /// Text at the start of each name.
        "sink.pathManager.prefix" prefix: Option<String>;
        /// Text after a dot at the end of each name.
        "sink.pathManager.extension" extension: Option<String>;
    }
}

#[derive(Clone, Copy)]
enum Naming {
    Series,
    RollTime,
}

impl Choice for Naming {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("default", Self::Series),
        ("rolltime", Self::RollTime),
        ("org.apache.flume.formatter.output.DefaultPathManager$Builder", Self::Series),
        ("org.apache.flume.formatter.output.RollTimePathManager$Builder", Self::RollTime),
    ];
}

fn build(context: &Context, environment: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    Ok(Box::new(FileRoll {
        settings: Settings::read(context)?,
        serializer: Serializer::read(&context.child("sink"))?,
        zone: Zone::or_default(None, context)?,
        env: environment.clone(),
        directory: PathBuf::new(),
        series: String::new(),
        count: 0,
        current: None,
        closing: Vec::new(),
        recovery: Recovery::default(),
    }))
}

struct FileRoll {
    settings: Settings,
    serializer: Serializer,
    zone: Zone,
    env: Environment,
    /// Absolute, so that a cursor means the same from any working directory.
    directory: PathBuf,
    series: String,
    count: u64,
    current: Option<Output>,
    /// The cursor keys of files that are complete, but whose last takes may not have committed.
    closing: Vec<String>,
    recovery: Recovery,
}

impl FileRoll {
    fn path(&self) -> PathBuf {
        let prefix = self.settings.prefix.as_deref().unwrap_or_default();
        let extension = self.settings.extension.as_ref().map(|text| format!(".{text}")).unwrap_or_default();
        let name = format!("{prefix}{}-{}{extension}", self.series, self.count);
        self.directory.join(name.trim_start_matches('/'))
    }

    fn next_path(&mut self) -> Result<PathBuf, ComponentError> {
        if let Naming::RollTime = self.settings.naming {
            let now = jiff::Timestamp::try_from(self.env.fs.now()).map_err(ComponentError::outage)?;
            let pattern = DatePattern::new("yyyyMMddHHmmss").map_err(ComponentError::outage)?;
            let second = pattern.format(now, &self.zone);
            if second != self.series {
                (self.series, self.count) = (second, 0);
            }
        }
        loop {
            self.count += 1;
            let path = self.path();
            if !self.env.fs.exists(&path).at("look for", &path)? {
                return Ok(path);
            }
        }
    }

    fn take_or_create(&mut self, cursors: &dyn CursorStore) -> Result<Output, ComponentError> {
        loop {
            if let Some(output) = self.current.take() {
                return Ok(output);
            }
            let path = self.next_path()?;
            let created = Output::create(&*self.env.fs, path, &self.serializer, cursors);
            self.current =
                created.inspect_err(|_| self.env.counters.named("ConnectionFailedCount").add(1))?;
            self.env.counters.named("ConnectionCreatedCount").add(self.current.is_some().into());
        }
    }

    fn roll(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        if let Some(mut output) = self.current.take() {
            output.prepare(&*self.env.fs, cursors)?;
            output.sync(&*self.env.fs)?;
            self.closing.push(output.key());
            self.env.counters.named("ConnectionClosedCount").add(1);
        }
        Ok(())
    }

    fn roll_if_due(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let interval = self.settings.roll_interval.0;
        let is_due = |output: &Output| {
            let age = self.env.fs.now().duration_since(output.created);
            !interval.is_zero() && age.unwrap_or_else(|set_back| set_back.duration()) >= interval
        };
        if self.current.as_ref().is_some_and(is_due) { self.roll(cursors) } else { Ok(()) }
    }

    fn recover(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let next = self.path();
        self.recovery.run(&self.env, cursors, &next)
    }
}

impl Sink for FileRoll {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.abort();
        let directory = &self.settings.directory;
        self.env.fs.create_dirs(directory, Privacy::Umask).at("create", directory)?;
        self.directory = self.env.fs.canonicalize(directory).at("resolve", directory)?;
        self.recovery = Recovery::load(cursors)?;
        self.recover(cursors)?;
        let started = self.env.fs.now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (self.series, self.count) = (started.as_millis().to_string(), 0);
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        self.roll_if_due(delivery.store)?;
        if self.current.as_ref().map(|output| output.was_disturbed(&*self.env.fs)).transpose()? == Some(true)
        {
            self.roll(delivery.store)?;
        }
        let mut output = self.take_or_create(delivery.store)?;
        for (index, event) in batch.iter().enumerate() {
            let mut pushed = output.push(event);
            if pushed == Err(Refusal::NeedsNewFile) {
                delivery.cursors.push(output.end_batch());
                self.current = Some(output);
                self.roll(delivery.store)?;
                output = self.take_or_create(delivery.store)?;
                pushed = output.push(event);
            }
            pushed.or_else(|refusal| refusal.report(index, delivery))?;
        }
        delivery.cursors.push(output.end_batch());
        if !delivery.more_follows {
            output.prepare(&*self.env.fs, delivery.store)?;
            delivery.cursors.push(Intent::deletion(&output.key()));
        }
        self.current = Some(output);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), ComponentError> {
        Ok(self.current.as_mut().map_or(Ok(()), |output| output.sync(&*self.env.fs))?)
    }

    fn maintain(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.roll_if_due(cursors)?;
        if self.recovery.is_due(&*self.env.fs) {
            self.recover(cursors)?;
        }
        if !self.closing.is_empty() {
            cursors.store(&self.closing.drain(..).flat_map(recovery::deletions).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn stop(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.roll(cursors)?;
        self.recover(cursors)?;
        self.maintain(cursors)
    }

    fn abort(&mut self) {
        self.current = None;
        self.closing.clear();
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn batching(&self) -> Batching {
        Batching::joined(self.settings.batch_size.map(NonZeroUsize::get))
    }
}
