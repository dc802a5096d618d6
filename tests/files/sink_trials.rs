//! Crashes and restores at every moment, for any sink that writes files under `/out`.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use logchute::api::{Channel, CursorUpdate, Environment, Sink};
use logchute::channel::file::Options;
use logchute::flow::{Link, SinkDriver};
use logchute::fs::sim::{Crash, Fault, Op, SimDisk};
use logchute::{Batch, Event, FileChannel};

const ROUNDS: u8 = 3;
const EVENTS_PER_ROUND: usize = 6;

pub struct Trial<'a> {
    pub label: String,
    pub build: &'a dyn Fn(&Environment) -> Box<dyn Sink>,
    /// The bodies in one file. It panics if the file is torn.
    pub read: &'a dyn Fn(&[u8]) -> Vec<String>,
    /// The names of the sinks that share the channel.
    pub sinks: &'a [&'a str],
    /// One moment in this many is tried, unless `LOGCHUTE_EVERY_MOMENT` is set.
    pub stride: usize,
}

/// Letters that compress badly, so that a write spans several sectors in every format.
fn body(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    format!("{number:03}{}", (0..250).map(|_| random.alphanumeric()).collect::<String>())
}

fn all_bodies() -> Vec<String> {
    (0..usize::from(ROUNDS) * EVENTS_PER_ROUND).map(body).collect()
}

fn channel_options(disk: &SimDisk) -> Options {
    let mut options = Options::new("/channel");
    (options.fs, options.background, options.minimum_required_space) = (disk.fs(), false, 0);
    options
}

pub fn open_channel(disk: &SimDisk) -> Arc<FileChannel> {
    Arc::new(FileChannel::open_with(channel_options(disk)).unwrap())
}

/// A channel with these events on a disk with no byte free. Its reserve is the smallest that a release has made.
pub fn full_channel(disk: &SimDisk, events: &[Event]) -> Arc<FileChannel> {
    let mut options = channel_options(disk);
    options.max_file_size = 8 << 10;
    let channel = FileChannel::open_with(options.clone()).unwrap();
    channel.put_batch(&events.iter().collect(), "", &[]).unwrap();
    channel.close().unwrap();
    let channel = FileChannel::open_with(options).unwrap();
    disk.fill();
    Arc::new(channel)
}

pub fn text_lines(file: &[u8]) -> Vec<String> {
    assert!(file.ends_with(b"\n"), "a file is empty, or ends in a torn line");
    String::from_utf8_lossy(file).lines().map(String::from).collect()
}

pub fn avro_bodies(file: &[u8]) -> Vec<String> {
    use apache_avro::types::Value;
    let body = |record| match record {
        Value::Record(ref fields) if let (_, Value::Bytes(body)) = &fields[1] => body.clone(),
        other => panic!("{other:?} is no event"),
    };
    let records = apache_avro::Reader::new(file).unwrap();
    records.map(|record| String::from_utf8(body(record.unwrap())).unwrap()).collect()
}

/// The disk before each changing operation of `run`, with that operation.
pub fn moments(disk: &SimDisk, run: impl FnOnce()) -> Vec<(String, SimDisk)> {
    let (sender, receiver) = mpsc::channel();
    disk.observe(move |operation, fork| sender.send((operation.to_string(), fork)).unwrap());
    run();
    disk.stop_observing();
    receiver.try_iter().collect()
}

struct Flow {
    channel: Arc<FileChannel>,
    drivers: Vec<SinkDriver>,
}

impl Flow {
    /// Puts the rounds that the channel has not had, and lets the sinks take turns to deliver them.
    fn run(&mut self) {
        let done = self.channel.cursors("source").unwrap().first().map_or(0, |cursor| cursor.value.bytes[0]);
        for round in done..ROUNDS {
            let event = |index| {
                let event = Event::new(body(usize::from(round) * EVENTS_PER_ROUND + index));
                event.with_header("half", ["a", "b"][index % 2])
            };
            let events: Vec<_> = (0..EVENTS_PER_ROUND).map(event).collect();
            let cursor = CursorUpdate::set("rounds", 1, [round + 1]);
            self.channel.put_batch(&events.iter().collect::<Batch>(), "source", &[cursor]).unwrap();
            while self.drivers[0].step(Duration::ZERO).unwrap() > 0 {
                self.drivers.rotate_left(1);
            }
        }
    }

    /// The last sink goes first, so it takes events before the others have recovered.
    fn finish(&mut self) {
        for driver in self.drivers.iter_mut().rev() {
            while driver.step(Duration::ZERO).unwrap() > 0 {}
            driver.stop().unwrap();
        }
    }
}

impl Trial<'_> {
    fn flow(&self, channel_disk: &SimDisk, output_disk: &SimDisk) -> Flow {
        self.flow_of(open_channel(channel_disk), output_disk)
    }

    fn flow_of(&self, channel: Arc<FileChannel>, output_disk: &SimDisk) -> Flow {
        let driver = |name: &&str| {
            let environment = Environment::on(*name, output_disk.fs());
            SinkDriver::new(&environment, (self.build)(&environment), Link::new("c1", channel.clone()))
        };
        Flow { drivers: self.sinks.iter().map(driver).collect(), channel }
    }

    fn sample<T>(&self, moments: Vec<T>, random: &mut fastrand::Rng) -> Vec<T> {
        let stride = if std::env::var_os("LOGCHUTE_EVERY_MOMENT").is_some() { 1 } else { self.stride };
        let sample: Vec<_> = moments.into_iter().skip(random.usize(..stride)).step_by(stride).collect();
        assert!(sample.len() >= 3);
        sample
    }

    /// What a power cut leaves in the output, sorted.
    fn output(&self, disk: &SimDisk) -> Vec<String> {
        let disk = disk.image(Crash::PowerCutLosingAll, 0);
        let mut files = disk.files();
        files.retain(|path| path.starts_with("/out"));
        assert!(files.iter().all(|path| path.extension() != Some("tmp".as_ref())), "in use: {files:?}");
        let mut bodies: Vec<_> =
            files.iter().flat_map(|path| (self.read)(&disk.read(path).unwrap())).collect();
        bodies.sort();
        bodies
    }

    /// A kill or a power cut, and then one during the recovery, leaves each event once and no file torn.
    pub fn crashes(&self) {
        let (disk, mut random) = (SimDisk::new(1), fastrand::Rng::with_seed(self.label.len() as u64));
        let complete = |disk: &SimDisk, mut flow: Flow| {
            moments(disk, || {
                flow.run();
                flow.finish();
            })
        };
        for (operation, moment) in self.sample(complete(&disk, self.flow(&disk, &disk)), &mut random) {
            let crash = [Crash::Kill, Crash::PowerCut][random.usize(..2)];
            println!("{}: {crash:?} before {operation}", self.label);
            let disk = moment.image(crash, random.u64(..));
            let mut flow = self.flow(&disk, &disk);
            let mut recovery = moments(&disk, || flow.finish());
            complete(&disk, flow);
            assert!(self.output(&disk) == all_bodies());

            recovery.retain(|(operation, _)| operation.contains("/out"));
            if let Some((operation, moment)) = random.choice(recovery) {
                println!("then a power cut before {operation}");
                let disk = moment.image(Crash::PowerCut, random.u64(..));
                complete(&disk, self.flow(&disk, &disk));
                assert!(self.output(&disk) == all_bodies());
            }
        }
    }

    /// An event whose intent a full disk has no room for is delivered, and only once after a failure.
    pub fn long_event_on_a_full_disk(&self) {
        let (disk, long) = (SimDisk::new(2), "x".repeat(600_000));
        let channel_disk = SimDisk::new(1);
        let channel = full_channel(&channel_disk, &[Event::new(long.clone()).with_header("half", "a")]);
        let mut flow = self.flow_of(channel, &disk);
        flow.drivers[0].start().unwrap();
        disk.inject(Fault::io_error(Op::Sync).on("/out").after(2).times(1));
        flow.drivers[0].step(Duration::ZERO).unwrap_err();
        flow.finish();
        assert!(self.output(&disk) == [long]);
    }

    /// Whenever the backup was made, and however the agent ended, a restore takes nothing from the output.
    /// With `appended`, another program has added that line to each file.
    pub fn restores(&self, appended: Option<&str>) {
        let (channel_disk, disk, mut random) =
            (SimDisk::new(1), SimDisk::new(2), fastrand::Rng::with_seed(1));
        let mut flow = self.flow(&channel_disk, &disk);
        let backups = moments(&channel_disk, || flow.run());
        let killed = disk.fork();
        flow.finish();
        for (operation, backup) in self.sample(backups, &mut random) {
            for (end, disk) in [("kill", killed.fork()), ("stop", disk.fork())] {
                println!("{}: a backup before {operation}, restored after a {end}", self.label);
                let mut expected = BTreeSet::from_iter(all_bodies());
                for (path, line) in disk.files().iter().filter_map(|path| Some((path, appended?))) {
                    if path.starts_with("/out") {
                        let line = format!("{line} {}", path.display());
                        disk.append(path, format!("{line}\n")).unwrap();
                        expected.insert(line);
                    }
                }
                self.flow(&backup.fork(), &disk).finish();
                assert!(BTreeSet::from_iter(self.output(&disk)) == expected);
            }
        }
    }
}
