//! One run of the agent: the real taildir source, channel and sink, called in turn as their threads would call them.

use std::sync::Arc;
use std::time::Duration;

use super::host::Host;
use super::programs::FOLLOWED;
use super::script::{ChannelKind, Script, Settings, SinkKind};
use crate::FileChannel;
use crate::api::{
    Channel, ChannelError, ComponentError, Counters, Environment, PollableSource, Source, Status,
};
use crate::channel::file::Options;
use crate::channel::memory::{self, MemoryChannel};
use crate::config::{ComponentType, Context};
use crate::flow::{ChannelProcessor, Link, SinkDriver};

pub(super) const POSITION_FILE: &str = "/positions/taildir.json";
pub(super) const OUTPUT_DIR: &str = "/out/files";

type Outcome<T = ()> = Result<T, ComponentError>;

/// How a poll of the source ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Polled {
    Busy,
    Idle,
    Blocked,
}

/// Nothing is opened or started before it is needed, and what has failed is started again by the next call.
pub(super) struct Agent {
    settings: Settings,
    link: Link,
    file_channel: Option<Arc<FileChannel>>,
    source: Box<dyn PollableSource>,
    /// `Some` while the source is started.
    intake: Option<ChannelProcessor>,
    sink: SinkDriver,
    environments: [Environment; 2],
    /// Whether the last call was opening the channel, or starting the source or the sink, when it ended.
    pub is_recovering: bool,
    /// The most events that the channel has called lost.
    pub lost_events: u64,
}

impl Agent {
    /// The source and the sink add to `counters`.
    pub fn new(host: &Host, script: &Script, settings: Settings, counters: &Counters) -> Outcome<Self> {
        let environment = |name| Environment {
            counters: counters.clone(),
            ..Environment::on(name, Arc::new(host.clone()))
        };
        let environments @ [r1, k1] = &["r1", "k1"].map(environment);
        let pattern = if script.matches_rotated { "(app|web)[.]log.*" } else { "(app|web)[.]log" };
        let keys = [
            ("filegroups", "logs".into()),
            ("filegroups.logs", format!("{FOLLOWED}/{pattern}")),
            ("positionFile", POSITION_FILE.into()),
            ("idleTimeout", (script.idle_seconds * 1000).to_string()),
            ("batchSize", settings.source_batch.to_string()),
        ];
        let Source::Pollable(source) = build(crate::source::BUILT_IN, "taildir", keys.into(), r1)? else {
            return Err(ComponentError::setup("taildir is not polled"));
        };
        let kind = if settings.sink.is_hdfs() { "hdfs" } else { "file_roll" };
        let link = Link::detached("c1", &Counters::default());
        let sink =
            SinkDriver::new(k1, build(crate::sink::BUILT_IN, kind, sink_keys(settings), k1)?, link.clone());
        let (environments, (file_channel, intake, is_recovering, lost_events)) =
            (environments.clone(), Default::default());
        Ok(Self {
            settings,
            link,
            file_channel,
            source,
            intake,
            sink,
            environments,
            is_recovering,
            lost_events,
        })
    }

    /// Opens the channel, unless it is open and well.
    fn open_channel(&mut self) -> Outcome {
        if let Some(channel) = &self.file_channel {
            self.lost_events = self.lost_events.max(channel.stats().lost_events);
        }
        if self.link.channel().and_then(|channel| channel.check()).is_ok() {
            return Ok(());
        }
        self.is_recovering = true;
        let stopped = self.stop_source();
        self.link.attach(None);
        self.file_channel.take().map_or(Ok(()), |failed| failed.close())?;
        stopped?;
        let Settings { capacity, segment_bytes, channel, .. } = self.settings;
        let opened: Arc<dyn Channel> = if channel == ChannelKind::Memory {
            let options = memory::Options { capacity, keep_alive: Duration::ZERO, ..Default::default() };
            Arc::new(MemoryChannel::new(options))
        } else {
            let options = Options {
                fs: Arc::clone(&self.environments[0].fs),
                capacity,
                max_file_size: segment_bytes,
                sync_interval: (channel == ChannelKind::UnsyncedFile).then_some(Duration::from_secs(5)),
                keep_alive: Duration::ZERO,
                minimum_required_space: 0,
                background: false,
                ..Options::new("/channel")
            };
            let opened = FileChannel::open_with(options).map_err(ComponentError::outage)?;
            self.file_channel.insert(Arc::new(opened)).clone()
        };
        self.link.attach(Some(opened));
        self.is_recovering = false;
        Ok(())
    }

    pub fn poll(&mut self) -> Outcome<Polled> {
        self.open_channel()?;
        let intake = match &self.intake {
            Some(intake) => intake,
            None => {
                self.is_recovering = true;
                let intake = ChannelProcessor::new(&self.environments[0], vec![self.link.clone()])?;
                self.source.start(&intake)?;
                self.intake.insert(intake)
            }
        };
        self.is_recovering = false;
        match self.source.poll(intake) {
            Ok(Status::Ready) => Ok(Polled::Busy),
            Ok(Status::Idle(_)) => Ok(Polled::Idle),
            Err(ComponentError::Channel(ChannelError::Full(_))) => Ok(Polled::Blocked),
            // As in the agent, it is the first failure that is reported.
            Err(error) => Err(error).inspect_err(|_| drop(self.stop_source())),
        }
    }

    /// Delivers one batch, and returns the number of its events.
    pub fn deliver(&mut self) -> Outcome<usize> {
        self.open_channel()?;
        self.is_recovering = true;
        self.sink.start()?;
        self.is_recovering = false;
        self.sink.step(Duration::ZERO)
    }

    pub fn maintain(&mut self, checkpoints: bool) -> Outcome {
        self.open_channel()?;
        let Some(channel) = &self.file_channel else { return Ok(()) };
        channel.maintain()?;
        Ok(if checkpoints { channel.checkpoint() } else { Ok(()) }?)
    }

    /// Stops in the agent's order, and goes on after a failure. A memory channel is drained first.
    pub fn stop(&mut self) -> Outcome {
        let mut drained = Ok(usize::from(self.settings.channel == ChannelKind::Memory));
        while matches!(drained, Ok(1..)) {
            drained = self.deliver();
        }
        let stopped = self.sink.stop().and(self.stop_source());
        let closed = self.file_channel.as_ref().map_or(Ok(()), |channel| channel.close());
        drained.and(stopped).and(closed.map_err(Into::into))
    }

    fn stop_source(&mut self) -> Outcome {
        self.intake.take().map_or(Ok(()), |intake| self.source.stop(&intake))
    }

    /// What would make `/health` fail.
    pub fn stall(&self) -> Option<String> {
        self.environments.iter().find_map(|environment| Some(environment.stalls.oldest()?.0.message))
    }
}

fn build<T>(
    types: &[&[ComponentType<T>]],
    name: &str,
    keys: Vec<(&str, String)>,
    env: &Environment,
) -> Outcome<T> {
    let kind = types.iter().copied().flatten().find(|kind| kind.name == name);
    let kind = kind.ok_or_else(|| ComponentError::setup(format!("this build has no {name}")))?;
    (kind.build)(&Context::from_pairs(keys), env).map_err(ComponentError::setup)
}

fn sink_keys(
    Settings { sink, sink_batch, roll_seconds, roll_count, .. }: Settings,
) -> Vec<(&'static str, String)> {
    let (batch, seconds, count) = (sink_batch.to_string(), roll_seconds.to_string(), roll_count.to_string());
    let url = format!("file://{OUTPUT_DIR}");
    let common: &[(&str, &str)] = match sink.is_hdfs() {
        false => {
            &[("sink.directory", OUTPUT_DIR), ("sink.batchSize", &batch), ("sink.rollInterval", &seconds)]
        }
        true => &[
            ("hdfs.path", &url),
            ("hdfs.stateDir", "/out/state"),
            ("hdfs.batchSize", &batch),
            ("hdfs.rollInterval", &seconds),
            ("hdfs.rollCount", &count),
            ("hdfs.rollSize", "0"),
            ("hdfs.retryInterval", "5"),
            ("hdfs.threadsPoolSize", "1"),
        ],
    };
    let format: &[(&str, &str)] = match sink {
        SinkKind::FileRoll => &[],
        SinkKind::FileRollAvro => &[
            ("sink.serializer", "avro_event"),
            ("sink.serializer.compressionCodec", "deflate"),
            ("sink.pathManager.extension", "avro"),
        ],
        SinkKind::Hdfs => &[("hdfs.fileType", "DataStream")],
        SinkKind::HdfsGzip => &[("hdfs.fileType", "CompressedStream"), ("hdfs.codeC", "gzip")],
    };
    // Lingering goes by the real clock.
    common
        .iter()
        .chain(format)
        .chain(&[("linger", "0")])
        .map(|(key, value)| (*key, value.to_string()))
        .collect()
}
