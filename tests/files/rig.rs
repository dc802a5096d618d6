//! A source on the simulated disk, stepped by hand into a memory channel.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, Environment, PollableSource, Sink, Status};
use logchute::flow::{ChannelProcessor, Link};
use logchute::fs::sim::SimDisk;
use logchute::{Event, EventRef};

use crate::support::{Settings, build, lost_bytes, memory, poll_until_blocked, pollable_source, take_all};

pub fn file_roll(settings: Settings<'_>, environment: &Environment) -> Box<dyn Sink> {
    let directory =
        Some(("sink.directory", "/out")).filter(|(key, _)| settings.iter().all(|set| set.0 != *key));
    build(logchute::sink::BUILT_IN, "file_roll", &[settings, directory.as_slice()].concat(), environment)
        .unwrap()
}

pub fn memory_channel(capacity: u64) -> Arc<dyn Channel> {
    memory(capacity, 1000)
}

/// Lines such as `a-7`, each padded to 40 bytes with its line feed.
pub fn text(name: &str, numbers: Range<usize>) -> String {
    numbers.map(|number| format!("{:.<39}\n", format!("{name}-{number}"))).collect()
}

pub const PACKINGS: [&str; 4] = ["gz", "zst", "xz", "bz2"];

/// An archive in the format that has this extension.
pub fn pack(extension: &str, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let (bytes, mut packed) = (bytes.as_ref(), Vec::new());
    match extension {
        "gz" => flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()).read_to_end(&mut packed),
        "zst" => zstd::stream::read::Encoder::new(bytes, 1).unwrap().read_to_end(&mut packed),
        "xz" => liblzma::read::XzEncoder::new(bytes, 0).read_to_end(&mut packed),
        _ => bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast()).read_to_end(&mut packed),
    }
    .unwrap();
    packed
}

/// The paths under `dir`, relative to it and sorted.
pub fn names(disk: &SimDisk, dir: &str) -> Vec<String> {
    disk.files().iter().filter_map(|path| Some(path.strip_prefix(dir).ok()?.to_str()?.to_owned())).collect()
}

pub struct Rig {
    pub disk: SimDisk,
    pub environment: Environment,
    pub channel: Arc<dyn Channel>,
    source: Box<dyn PollableSource>,
    /// `Some` while the source is started.
    intake: Option<ChannelProcessor>,
}

impl Rig {
    pub fn taildir(pattern: &str, more: Settings<'_>) -> Self {
        let pattern = format!("/in/{pattern}");
        let base =
            [("filegroups", "g"), ("filegroups.g", &pattern), ("positionFile", "/state/positions.json")];
        Self::new("taildir", &[&base, more].concat())
    }

    pub fn spooldir(more: Settings<'_>) -> Self {
        Self::new("spooldir", &[&[("spoolDir", "/in")], more].concat())
    }

    fn new(kind: &str, settings: Settings<'_>) -> Self {
        let disk = SimDisk::new(1);
        disk.fs().create_dirs("/in".as_ref(), logchute::fs::Privacy::Umask).unwrap();
        let environment = Environment::on("r1", disk.fs());
        let source = pollable_source(kind, settings, &environment);
        Self { disk, environment, channel: memory_channel(1_000_000), source, intake: None }
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.wait_millis(2);
        self.disk.append(format!("/in/{name}"), bytes).unwrap();
    }

    /// Replaces a file's contents, keeping its inode.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.wait_millis(2);
        self.disk.write(format!("/in/{name}"), bytes).unwrap();
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.write(to, self.disk.read(format!("/in/{from}")).unwrap());
    }

    /// Replaces a file by an archive in the format that the new name has.
    pub fn pack(&self, from: &str, to: &str) {
        self.write(to, pack(to.rsplit('.').next().unwrap(), self.disk.read(format!("/in/{from}")).unwrap()));
        self.remove(from);
    }

    pub fn rename(&self, from: &str, to: &str) {
        self.disk.fs().rename(format!("/in/{from}").as_ref(), format!("/in/{to}").as_ref()).unwrap();
    }

    pub fn remove(&self, name: &str) {
        self.disk.fs().remove_file(format!("/in/{name}").as_ref()).unwrap();
    }

    pub fn inode(&self, name: &str) -> u64 {
        self.disk.fs().metadata(format!("/in/{name}").as_ref()).unwrap().id.inode
    }

    pub fn wait_millis(&self, millis: u64) {
        self.disk.advance_clock(Duration::from_millis(millis));
    }

    /// Starts the source if need be, and polls it until it is idle or its channel is full.
    pub fn poll(&mut self) {
        let (source, intake) = self.started();
        poll_until_blocked(source, intake, 10_000);
    }

    pub fn poll_once(&mut self) -> Status {
        let (source, intake) = self.started();
        source.poll(intake).unwrap()
    }

    fn started(&mut self) -> (&mut dyn PollableSource, &ChannelProcessor) {
        let intake = self.intake.get_or_insert_with(|| {
            let intake =
                ChannelProcessor::new(&self.environment, vec![Link::new("c1", self.channel.clone())])
                    .unwrap();
            self.source.start(&intake).unwrap();
            intake
        });
        (&mut *self.source, intake)
    }

    /// Ends the source without a word. The channel stays.
    pub fn kill(&mut self) {
        self.intake = None;
    }

    pub fn stop(&mut self) {
        if let Some(intake) = self.intake.take() {
            self.source.stop(&intake).unwrap();
        }
    }

    /// Ends the source without a word, and loses the channel with its events and cursors.
    pub fn lose_memory(&mut self) {
        (self.intake, self.channel) = (None, memory_channel(1_000_000));
    }

    pub fn take(&self) -> Vec<Event> {
        take_all(&*self.channel).iter().map(EventRef::to_event).collect()
    }

    /// All the events that come, once files have been quiet for a second.
    pub fn events(&mut self) -> Vec<Event> {
        self.wait_millis(1000);
        let (mut events, mut empty_rounds) = (Vec::new(), 0);
        while empty_rounds < 2 {
            self.poll();
            let taken = self.take();
            empty_rounds = if taken.is_empty() { empty_rounds + 1 } else { 0 };
            events.extend(taken);
        }
        events
    }

    pub fn bodies(&mut self) -> Vec<String> {
        self.events().into_iter().map(|event| String::from_utf8(event.body).unwrap()).collect()
    }

    /// Those that come now, and when this much time has passed.
    pub fn bodies_after(&mut self, seconds: u64) -> Vec<String> {
        [self.bodies(), (self.wait_millis(1000 * seconds), self.bodies()).1].concat()
    }

    /// Those events' bodies, each with a line feed.
    pub fn read(&mut self) -> String {
        self.bodies().into_iter().map(|body| body + "\n").collect()
    }

    /// What comes while a minute passes.
    pub fn read_for_a_minute(&mut self) -> String {
        (0..6).map(|_| (self.wait_millis(9000), self.read()).1).collect()
    }

    /// Stops the source, and gives it other settings.
    pub fn reconfigure(&mut self, settings: Settings<'_>) {
        self.stop();
        self.source = pollable_source("taildir", settings, &self.environment);
    }

    pub fn lost_bytes(&self) -> u64 {
        lost_bytes(&self.environment)
    }

    /// The message of the oldest stall.
    pub fn stall(&self) -> Option<String> {
        self.environment.stalls.oldest().map(|(stall, _)| stall.message)
    }

    /// How many files have a cursor.
    pub fn cursors(&self) -> usize {
        self.channel.cursors("source:r1").unwrap().iter().filter(|cursor| cursor.key != "taildir").count()
    }

    pub fn problems(&self) -> u64 {
        self.environment.counters.named("EventReadFail").get()
    }
}
