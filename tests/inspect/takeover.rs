//! Starting logchute where Flume stopped.

use logchute::Event;
use logchute::api::ComponentError;
use logchute::channel::file::{OpenError, Options};
use logchute::fs::sim::{Damage, Fault, Op, SimDisk};
use logchute::inspect::Inspector;
use logchute::internals::{TakeoverError as Error, open_with_takeover};

use crate::fixture::{Fixture, READABLE};
use crate::specimen::{crash_states, drain_channel, event, put, queued};
use crate::support::Agent;

fn options(fixture: &Fixture, disk: &SimDisk) -> Options {
    Options { transaction_capacity: 100, max_file_size: 64 << 10, ..fixture.options(disk) }
}

fn deliver(fixture: &Fixture, disk: &SimDisk) -> Vec<Event> {
    drain_channel(&open_with_takeover(options(fixture, disk)).unwrap()).0
}

#[test]
fn every_fixture_is_delivered_once_and_ahead_of_new_events() {
    for name in READABLE {
        let fixture = Fixture::load(name);
        let disk = fixture.disk();
        drop(open_with_takeover(Options { capacity: 60, ..options(&fixture, &disk) }).unwrap());
        put(&open_with_takeover(options(&fixture, &disk)).unwrap(), 0..1);
        let mut delivered = deliver(&fixture, &disk);
        assert_eq!(delivered.pop(), Some(event(0)));
        fixture.assert_delivered(&delivered);
        assert_eq!(deliver(&fixture, &disk), []);
        for (path, bytes) in &fixture.files {
            assert!(disk.read(std::path::Path::new("/q").join(path)).unwrap() == *bytes, "{name}: {path:?}");
        }
        fixture.assert_delivered(&queued(&Inspector::new(fixture.options(&disk)).unwrap().only_flume()));
    }
}

fn interrupted(fixture: &Fixture) -> Vec<SimDisk> {
    crash_states(&fixture.disk(), |disk| drop(open_with_takeover(options(fixture, disk)).unwrap()))
}

#[test]
fn a_crash_at_any_step_loses_and_repeats_nothing() {
    let fixture = Fixture::load("interleaved").trimmed();
    interrupted(&fixture).iter().for_each(|disk| fixture.assert_delivered(&deliver(&fixture, disk)));
}

/// Replaces Flume's files with those that its next run left.
fn run_flume_again(before: &Fixture, after: &Fixture, disk: &SimDisk) {
    for (path, _) in &before.files {
        disk.damage(std::path::Path::new("/q").join(path), Damage::Delete).unwrap();
    }
    after.write_to(disk);
}

#[test]
fn only_what_flume_added_since_is_taken_over_again() {
    let [before, after] = ["interleaved", "interleaved-again"].map(Fixture::load);
    let disk = before.disk();
    before.assert_delivered(&deliver(&before, &disk));
    run_flume_again(&before, &after, &disk);
    let added = &after.expected[after.expected.len() - 25..];
    assert!(deliver(&after, &disk) == added);
}

#[test]
fn nothing_is_lost_if_flume_runs_again_after_half_a_takeover() {
    let [before, after] = ["interleaved", "interleaved-again"].map(|name| Fixture::load(name).trimmed());
    for disk in interrupted(&before).iter().step_by(3) {
        run_flume_again(&before, &after, disk);
        let delivered = deliver(&after, disk);
        let bodies: std::collections::BTreeSet<_> = delivered.iter().map(|event| &event.body).collect();
        assert!(after.expected.iter().all(|event| bodies.contains(&event.body)));
    }
}

#[test]
fn deleting_flumes_files_in_any_order_brings_nothing_back() {
    let fixture = Fixture::load("interleaved").trimmed();
    let taken_over = fixture.disk();
    deliver(&fixture, &taken_over);
    for seed in 0..3 {
        let (disk, mut files) = (taken_over.fork(), fixture.files.clone());
        fastrand::Rng::with_seed(seed).shuffle(&mut files);
        for (path, _) in files {
            disk.damage(std::path::Path::new("/q").join(path), Damage::Delete).unwrap();
            assert_eq!(deliver(&fixture, &disk), []);
        }
    }
}

#[test]
fn a_read_error_or_a_full_disk_only_puts_it_off() {
    let fixture = Fixture::load("binary");
    let disk = fixture.disk();
    disk.inject(Fault::io_error(Op::Read).on("log-1").within(5000..5001));
    assert!(matches!(open_with_takeover(fixture.options(&disk)), Err(Error::Read(_))));
    disk.clear_faults();
    disk.fill();
    let outcome = open_with_takeover(fixture.options(&disk));
    assert!(matches!(outcome, Err(Error::Copy(_))), "{outcome:?}");
    disk.set_free_space(1 << 30);
    fixture.assert_delivered(&deliver(&fixture, &disk));
}

#[test]
fn what_cannot_be_taken_over_is_left_untouched() {
    let encrypted = Fixture::load("encrypted");
    let disk = encrypted.disk();
    assert!(matches!(open_with_takeover(options(&encrypted, &disk)), Err(Error::Flume(_))));
    assert_eq!(disk.operations(), 0);

    let mut unmounted = Fixture::load("multi-dir");
    unmounted.files.retain(|(path, _)| !path.starts_with("data/d2"));
    let disk = unmounted.disk();
    assert!(matches!(open_with_takeover(options(&unmounted, &disk)), Err(Error::EmptyDirectory(_))));
    assert_eq!(disk.operations(), 0);
}

#[test]
fn a_running_flume_is_detected_by_its_lock() {
    let (fixture, dir) = (Fixture::load("clean-stop"), tempfile::tempdir().unwrap());
    fixture.unpack(dir.path());
    // Java's `FileLock` is an fcntl lock.
    let lock = std::fs::File::create(dir.path().join("data/in_use.lock")).unwrap();
    rustix::fs::fcntl_lock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    let mut agent = Agent::start(dir.path(), CONFIG);
    assert!(!agent.exit_status().success());
    assert!(agent.log().contains(&format!("locked by process {}", std::process::id())), "{}", agent.log());

    let disk = fixture.disk();
    let _lock = disk.fs().lock("/q/checkpoint/in_use.lock".as_ref()).unwrap();
    assert!(matches!(
        open_with_takeover(options(&fixture, &disk)),
        Err(Error::Open(OpenError::Locked { .. }))
    ));
}

#[test]
fn a_running_flume_is_noticed_though_it_has_dropped_its_lock() {
    // The lock file may have been deleted too.
    for name in ["data/in_use.lock", "checkpoint/checkpoint"] {
        let (fixture, dir) = (Fixture::load("clean-stop"), tempfile::tempdir().unwrap());
        fixture.unpack(dir.path());
        let _open = std::fs::File::options().append(true).create(true).open(dir.path().join(name)).unwrap();
        let mut agent = Agent::start(dir.path(), CONFIG);
        agent.wait_until("it says either", || {
            ["locked by", "is running"].iter().any(|it| agent.log().contains(it))
        });
        assert!(
            agent.log().contains(&format!("locked by process {}", std::process::id())),
            "{}",
            agent.log()
        );
        assert!(!agent.exit_status().success() && !agent.log().contains("can be deleted"));
    }
}

#[test]
fn no_one_wrong_read_costs_an_event() {
    let fixture = Fixture::load("interleaved").trimmed();
    for spared in 0.. {
        let disk = fixture.disk();
        disk.inject(Fault::wrong_reads(2_000..2_100).on("log-").after(spared).times(1));
        let outcome = open_with_takeover(options(&fixture, &disk)).map(drop).map_err(ComponentError::from);
        assert!(matches!(outcome, Ok(()) | Err(ComponentError::Outage(_))), "{outcome:?}");
        let has_struck = disk.faults_struck() > 0;
        disk.clear_faults();
        fixture.assert_delivered(&deliver(&fixture, &disk));
        if !has_struck {
            assert!(spared > 0);
            break;
        }
    }
}

const CONFIG: &str = "
a1.channels = c1
a1.channels.c1.type = file
a1.channels.c1.checkpointDir = checkpoint
a1.channels.c1.dataDirs = data
a1.channels.c1.capacity = 20
a1.sinks = k1
a1.sinks.k1.type = null
a1.sinks.k1.channel = c1
";

#[test]
fn the_agent_takes_over_and_says_when_the_files_can_go() {
    let (fixture, dir) = (Fixture::load("clean-stop"), tempfile::tempdir().unwrap());
    fixture.unpack(dir.path());
    let agent = Agent::start(dir.path(), CONFIG).ready();
    let inspector = Inspector::new(Options::new(dir.path())).unwrap();
    agent.wait_until("the backlog is delivered", || inspector.stat().unwrap().queued_events == 0);
    let log = agent.stop();
    assert!(log.contains(&format!("took over {} events", fixture.expected.len())), "{log}");
    let log = Agent::start(dir.path(), CONFIG).ready().stop();
    assert!(log.contains("can be deleted") && !log.contains("took over"), "{log}");
}
