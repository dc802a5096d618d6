use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Channel, ChannelError};
use logchute::channel::BUILT_IN;
use logchute::channel::file::Options;
use logchute::fs::sim::{Fault, Op, SimDisk};

use crate::conformance::{self, Limits, Subject, deliver, put};

/// A channel in a new temporary directory.
pub fn stored(kind: &str, mut settings: Vec<(&str, String)>) -> Subject {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name).to_str().unwrap().to_owned();
    settings.extend([
        ("checkpointDir", path("checkpoint")),
        ("dataDirs", path("data")),
        ("minimumRequiredSpace", "0".into()),
    ]);
    Subject::new(kind, settings, dir)
}

/// Small segments, no waiting, and no threads.
pub fn simulated(disk: &SimDisk) -> Options {
    let (fs, keep_alive) = (disk.fs(), Duration::ZERO);
    let options = Options { fs, keep_alive, max_file_size: 16 << 10, ..Options::new("/channel") };
    Options { background: false, minimum_required_space: 0, ..options }
}

fn subject(limits: &Limits) -> Subject {
    stored("file", limits.settings())
}

conformance::suite!(conforms, subject, [queue, shared, bounded, cursors, tickets, durable]);

#[test]
fn it_serves_the_recoverable_memory_type() {
    let mut types = BUILT_IN.iter().copied().flatten();
    assert_eq!(types.find(|kind| kind.aliases.contains(&"recoverablememory")).unwrap().name, "file");
}

#[test]
fn releasing_frees_the_copies() {
    for kind in ["file", "spillablememory"] {
        conformance::assert_release_frees_the_copies(&*stored(kind, Vec::new()).open());
    }
    conformance::assert_release_frees_the_copies(&*Subject::new("memory", Vec::new(), ()).open());
}

#[test]
fn a_ticket_from_an_earlier_open_is_refused() {
    let subject = stored("file", Vec::new());
    let earlier = put(&*subject.open(), 0..1);
    let channel = subject.open();
    (1..4).for_each(|number| _ = put(&*channel, number..number + 1));
    assert!(matches!(channel.is_safe(earlier), Err(ChannelError::Closed)));
    assert!(matches!(channel.wait(earlier), Err(ChannelError::Closed)));
}

#[test]
fn the_factory_tells_its_minimum_required_space() {
    for kind in ["file", "spillablememory"] {
        assert_eq!(stored(kind, Vec::new()).factory.minimum_required_space(), Some(0));
    }
}

#[test]
fn stats_touch_no_disk_and_housekeeping_keeps_them_fresh() {
    let disk = SimDisk::new(1);
    let channel = FileChannel::open_with(simulated(&disk)).unwrap();
    let times = [0, 1, 2].map(|number| {
        disk.advance_clock(Duration::from_secs(100));
        let time = disk.fs().now();
        put(&channel, number..number + 1);
        time
    });
    let age = |channel: &FileChannel, number: usize| {
        channel.stats().oldest.unwrap().duration_since(times[number]).unwrap().as_secs()
    };
    [Op::Open, Op::Read, Op::Stat].into_iter().for_each(|op| disk.inject(Fault::io_error(op)));
    assert_eq!((age(&channel, 0), disk.faults_struck()), (0, 0));
    disk.clear_faults();

    deliver(&channel, [0]);
    disk.set_free_space(1 << 30);
    channel.maintain().unwrap();
    assert_eq!((age(&channel, 1), channel.stats().free_space), (0, Some(1 << 30)));

    deliver(&channel, [1]);
    drop(channel);
    let channel = FileChannel::open_with(Options { background: true, ..simulated(&disk) }).unwrap();
    crate::support::wait_until("the backlog is dated", || channel.stats().oldest.is_some());
    assert_eq!(age(&channel, 2), 0);
}
