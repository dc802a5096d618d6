//! One run of the agent: the real taildir source, channel and sink, called in turn as their threads would call them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::hop::{HopSink, Network, Receiver};
use super::host::{Host, Volume};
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

struct NamedChannel {
    link: Link,
    volume: Volume,
    file_channel: Option<Arc<FileChannel>>,
}

/// Nothing is opened or started before it is needed, and what has failed is started again by the next call.
pub(super) struct Agent {
    settings: Settings,
    /// The source's channel, and the one behind the hop if there is one.
    channels: Vec<NamedChannel>,
    hop: Option<(SinkDriver, Receiver)>,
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
    pub fn new(
        host: &Host,
        script: &Script,
        settings: Settings,
        counters: &Counters,
        network: &Arc<Mutex<Network>>,
    ) -> Outcome<Self> {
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
        let channel = |name, volume| NamedChannel {
            link: Link::detached(name, &Counters::default()),
            volume,
            file_channel: None,
        };
        let mut channels = vec![channel("c1", Volume::Channel)];
        let hop = script.hop.map(|batch_size| {
            channels.push(channel("c2", Volume::Collector));
            let receiver = Receiver::new(environment("r2"), channels[1].link.clone(), Arc::clone(network));
            let k0 = environment("k0");
            let sink = Box::new(HopSink::new(&k0, receiver.clone(), batch_size));
            (SinkDriver::new(&k0, sink, channels[0].link.clone()), receiver)
        });
        let last = channels[channels.len() - 1].link.clone();
        let sink = SinkDriver::new(k1, build(crate::sink::BUILT_IN, kind, sink_keys(settings), k1)?, last);
        let (environments, (intake, is_recovering, lost_events)) = (environments.clone(), Default::default());
        Ok(Self { settings, channels, hop, source, intake, sink, environments, is_recovering, lost_events })
    }

    fn open_channels(&mut self) -> Outcome {
        (0..self.channels.len()).try_for_each(|index| self.open_channel(index))
    }

    /// Opens a channel, unless it is open and well.
    fn open_channel(&mut self, index: usize) -> Outcome {
        let NamedChannel { link, file_channel, .. } = &self.channels[index];
        if let Some(channel) = file_channel {
            self.lost_events = self.lost_events.max(channel.stats().lost_events);
        }
        if link.channel().and_then(|channel| channel.check()).is_ok() {
            return Ok(());
        }
        self.is_recovering = true;
        let stopped = if index == 0 { self.stop_source() } else { Ok(()) };
        let NamedChannel { link, volume, file_channel } = &mut self.channels[index];
        link.attach(None);
        file_channel.take().map_or(Ok(()), |failed| failed.close())?;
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
                ..Options::new(volume.root())
            };
            let opened = FileChannel::open_with(options).map_err(ComponentError::outage)?;
            file_channel.insert(Arc::new(opened)).clone()
        };
        link.attach(Some(opened));
        self.is_recovering = false;
        Ok(())
    }

    pub fn poll(&mut self) -> Outcome<Polled> {
        self.open_channels()?;
        let intake = match &self.intake {
            Some(intake) => intake,
            None => {
                self.is_recovering = true;
                let intake =
                    ChannelProcessor::new(&self.environments[0], vec![self.channels[0].link.clone()])?;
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

    /// Sends one request over the hop, if there is one, and returns the number of its events.
    pub fn forward(&mut self) -> Outcome<usize> {
        self.over_the_hop(|sink, _| sink.step(Duration::ZERO))
    }

    pub fn receive_late(&mut self) -> Outcome {
        self.over_the_hop(|_, receiver| Ok(receiver.receive_late()?))
    }

    fn over_the_hop<T: Default>(
        &mut self,
        call: impl FnOnce(&mut SinkDriver, &Receiver) -> Outcome<T>,
    ) -> Outcome<T> {
        self.open_channels()?;
        let Some((sink, receiver)) = &mut self.hop else { return Ok(T::default()) };
        let outcome = call(sink, receiver);
        if std::mem::take(&mut receiver.network.lock().has_failed) { Ok(T::default()) } else { outcome }
    }

    /// Has each sink deliver one batch, and returns the number of their events.
    pub fn deliver(&mut self) -> Outcome<usize> {
        let forwarded = self.forward()?;
        self.is_recovering = true;
        self.sink.start()?;
        self.is_recovering = false;
        Ok(forwarded + self.sink.step(Duration::ZERO)?)
    }

    pub fn maintain(&mut self, checkpoints: bool) -> Outcome {
        self.open_channels()?;
        Ok(self.file_channels().try_for_each(|channel| {
            channel.maintain()?;
            if checkpoints { channel.checkpoint() } else { Ok(()) }
        })?)
    }

    fn file_channels(&self) -> impl Iterator<Item = &FileChannel> {
        self.channels.iter().filter_map(|channel| channel.file_channel.as_deref())
    }

    /// Stops in the agent's order, and goes on after a failure. A memory channel is drained first.
    pub fn stop(&mut self) -> Outcome {
        let mut drained = Ok(usize::from(self.settings.channel == ChannelKind::Memory));
        while matches!(drained, Ok(1..)) {
            drained = self.deliver();
        }
        let stopped = self.sink.stop().and(self.stop_source());
        let closed = self.file_channels().map(FileChannel::close).fold(Ok(()), Result::and);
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
