//! From one agent to the next over Avro, each event arrives once.

use std::fs;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Channel, Environment, EventDrivenSource, Fate};
use logchute::channel::file::Options;
use logchute::flow::{ChannelProcessor, Link};
use logchute::fs::sim::{Crash, SimDisk};

use crate::support::{
    Agent, Feed, KillTrial, SteppedSink, agent_config, assert_each_once, bodies, event_driven_source,
    free_port, lines, numbered, output, put, run_logchute, take_all,
};

/// Two disks with one seed draw the same ids, as two copies of a running process have.
fn open(disk: &SimDisk) -> FileChannel {
    let options = Options { fs: disk.fs(), minimum_required_space: 0, ..Options::new("/channel") };
    FileChannel::open_with(Options { background: false, ..options }).unwrap()
}

/// A real `avro` source with a file channel.
struct Collector {
    port: String,
    channel: Arc<FileChannel>,
    environment: Environment,
    _source: Box<dyn EventDrivenSource>,
}

impl Collector {
    fn start() -> Self {
        let (port, environment) = (free_port().to_string(), Environment::new("r1"));
        let channel = Arc::new(open(&SimDisk::new(0)));
        let mut source = event_driven_source("avro", &[("bind", "127.0.0.1"), ("port", &port)], &environment);
        let intake = ChannelProcessor::new(&environment, vec![Link::new("c1", channel.clone())]).unwrap();
        source.start(Arc::new(intake)).unwrap();
        Self { port, channel, environment, _source: source }
    }

    fn sink<'a>(&self, sender: &'a dyn Channel) -> SteppedSink<'a> {
        SteppedSink::start("avro", &[("hostname", "127.0.0.1"), ("port", &self.port)], sender)
    }

    fn forward(&self, sender: &dyn Channel, numbers: Range<u64>) {
        put(sender, &numbered(numbers));
        self.sink(sender).drain(4).unwrap();
    }

    fn stored(&self) -> Vec<String> {
        bodies(&take_all(&*self.channel))
    }

    fn duplicates(&self) -> u64 {
        self.environment.counters.fate(Fate::Filtered, "duplicate").get()
    }
}

#[test]
fn a_request_that_comes_again_is_stored_once_however_it_is_cut() {
    let (collector, sender) = (Collector::start(), open(&SimDisk::new(1)));
    put(&sender, &numbered(0..10));
    for most in [3, 3, 7, 2] {
        collector.sink(&sender).step(most, false).unwrap();
    }
    collector.sink(&sender).drain(4).unwrap();
    // The last two sinks also send event 6 ahead, to have it compared.
    assert_eq!((collector.stored(), collector.duplicates()), (lines(0..10), 3 + 3 + 2 + 7 + 2));
}

#[test]
fn a_sender_that_was_killed_repeats_nothing() {
    let (collector, mut disk) = (Collector::start(), SimDisk::new(1));
    for round in 0..3 {
        let sender = open(&disk);
        put(&sender, &numbered(5 * round..5 * round + 5));
        collector.sink(&sender).step(usize::MAX, false).unwrap();
        disk = disk.crash(Crash::PowerCut);
    }
    collector.forward(&open(&disk), 15..20);
    assert_eq!(collector.stored(), lines(0..20));
}

#[test]
fn restored_and_cloned_senders_repeat_no_old_event_and_lose_no_new_one() {
    let (collector, disk) = (Collector::start(), SimDisk::new(1));
    let sender = open(&disk);
    put(&sender, &numbered(0..10));
    // A copy of its files, which goes on to put more.
    let backup = SimDisk::new(2);
    backup.advance_clock(Duration::from_secs(60));
    disk.files().iter().for_each(|path| backup.write(path, disk.read(path).unwrap()).unwrap());
    put(&sender, &numbered(10..20));
    collector.sink(&sender).step(15, false).unwrap();
    sender.close().unwrap();
    let clone = disk.image(Crash::Kill, 1);
    collector.forward(&open(&disk), 20..30);
    collector.forward(&open(&backup), 30..40);
    collector.forward(&open(&clone), 40..50);
    assert_eq!(collector.stored(), lines(0..50));
}

#[test]
fn a_sender_that_was_copied_while_it_ran_loses_nothing() {
    let (collector, disks) = (Collector::start(), [(); 3].map(|()| SimDisk::new(1)));
    let [first, level, behind] = disks.each_ref().map(open);
    collector.forward(&first, 0..12);
    // It has only just taken the events whose ids are known.
    put(&level, &numbered(12..24));
    collector.sink(&level).drain(12).unwrap();
    // Its first request went to the old connection, so those events may be known. Later ones may not.
    put(&behind, &numbered(24..36));
    behind.start_take().fill(4, usize::MAX, Duration::ZERO).unwrap();
    collector.sink(&behind).step(4, true).unwrap();
    // A restart must not make it forget that.
    collector.forward(&open(&disks[2].crash(Crash::Kill)), 36..40);
    assert_eq!(collector.stored(), lines(0..40));
}

#[test]
fn a_copy_that_has_come_further_or_was_restarted_loses_nothing() {
    let (collector, disks) = (Collector::start(), [(); 3].map(|()| SimDisk::new(1)));
    let [first, further, restarted] = disks.each_ref().map(open);
    collector.forward(&first, 0..5);
    put(&restarted, &numbered(5..8));
    collector.forward(&open(&disks[2].crash(Crash::Kill)), 8..10);
    put(&further, &numbered(10..20));
    further.start_take().fill(10, usize::MAX, Duration::ZERO).unwrap();
    collector.sink(&further).drain(10).unwrap();
    let mut stored = collector.stored();
    stored.sort();
    stored.dedup();
    assert_eq!(stored, lines(0..20));
}

#[test]
fn a_copy_that_came_further_and_was_restarted_before_it_sent_loses_nothing() {
    let (collector, disks) = (Collector::start(), [(); 2].map(|()| SimDisk::new(1)));
    let [first, copy] = disks.each_ref().map(open);
    collector.forward(&first, 0..10);
    put(&copy, &numbered(10..30));
    collector.forward(&open(&disks[1].crash(Crash::Kill)), 30..35);
    assert_eq!(collector.stored(), lines(0..35));
}

#[test]
fn clones_of_a_version_1_channel_lose_nothing() {
    let collector = Collector::start();
    let backlogs = [1, 2].map(|_| {
        let dir = tempfile::tempdir().unwrap();
        let archive = include_bytes!("../crash/version-1-channel.tar.gz");
        tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).unpack(dir.path()).unwrap();
        let data_dirs = ["data-0", "data-1"].map(|name| dir.path().join(name)).into();
        let sender = FileChannel::open_with(Options {
            data_dirs,
            sync_interval: Some(Duration::from_secs(5)),
            ..Options::new(dir.path())
        })
        .unwrap();
        let backlog = sender.len();
        collector.sink(&sender).drain(100).unwrap();
        backlog
    });
    assert!(backlogs[0] > 0 && collector.channel.len() == backlogs[0] + backlogs[1], "{backlogs:?}");
}

fn sender_config(feed: &Feed, port: u16, sinks: &[&str]) -> String {
    let sink = |name| {
        let keys = format!(
            "type = avro;hostname = 127.0.0.1;port = {port};channel = c1;batch-size = 200;maxBackoffSleep = 50"
        );
        String::from_iter(keys.split(';').map(|line| format!("a1.sinks.{name}.{line}\n")))
    };
    let config = feed.config("type = file\nminimumRequiredSpace = 1048576", "");
    config + &String::from_iter(sinks.iter().map(sink)) + &format!("a1.sinks = {}\n", sinks.join(" "))
}

fn kill_both(sinks: &[&str]) {
    let (trial, feed, dir, port) =
        (KillTrial::from_env(), Feed::new(), tempfile::tempdir().unwrap(), free_port());
    let start = || Agent::start(dir.path(), &agent_config(port, &[], "")).ready();
    let sizes =
        || fs::read_dir(dir.path().join("out")).into_iter().flatten().flat_map(|file| file?.metadata());
    let (mut collector, progress) = (Some(start()), || sizes().map(|file| file.len()).sum());
    let sender = trial.run(&feed, &sender_config(&feed, port, sinks), progress, || {
        collector.take().unwrap().kill();
        collector = Some(start());
    });
    let last = lines(trial.events - 1..trial.events).remove(0);
    sender.wait_until("all have arrived", || progress() >= trial.events * (last.len() as u64 + 1));
    sender.stop();
    collector.unwrap().stop();
    assert_each_once("over the hop", output(dir.path()).iter().map(String::as_str), trial.events);
}

#[test]
fn each_event_arrives_once_though_both_agents_are_killed() {
    kill_both(&["k1"]);
}

#[test]
fn each_event_arrives_once_through_several_sinks_though_both_agents_are_killed() {
    kill_both(&["k1", "k2", "k3"]);
}

#[test]
fn check_says_what_it_takes_to_repeat_nothing() {
    let (dir, exact, inexact) = (tempfile::tempdir().unwrap(), "exactly once with logchute", "at least once");
    let balanced = "a1.channels = c0 c1\na1.channels.c1.type = file\na1.sources.r1.channels = c0 c1\n\
                    a1.sources.r1.selector.type = load_balancing";
    for (next, change, expected) in [
        (&[1][..], "", exact),
        (&[1], balanced, exact),
        (&[1, 1], "a1.sinks = k0 k1", exact),
        (&[1, 2], "a1.sinks = k0 k1", inexact),
        (&[1], "a1.sinks.k0.type = thrift", inexact),
        (&[1], "a1.sinks.k0.reset-connection-interval = 60", inexact),
        (&[1], "a1.sources.r1.type = thrift", inexact),
        (
            &[1],
            "a1.sinks.k0.hosts = a b\na1.sinks.k0.hosts.a = 127.0.0.1:1\na1.sinks.k0.hosts.b = 127.0.0.1:2\n\
                a1.sinks.k0.client.type = default_failover",
            inexact,
        ),
        #[cfg(feature = "sql")]
        (&[1], "a1.channels.c0.type = jdbc", inexact),
    ] {
        let (code, report) = run_logchute(dir.path(), &agent_config(4141, next, change), &["check"]);
        let flow = report.lines().find(|line| line.contains("-> k0 "));
        assert!(code == 0 && flow.is_some_and(|flow| flow.ends_with(expected)), "{change}: {report}");
    }
}
