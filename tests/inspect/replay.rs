//! `export --from delivered` and `replay`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use logchute::channel::file::{Options, Retention};
use logchute::fs::sim::{Crash, SimDisk};
use logchute::inspect::{Error, Filter, Input, Inspector, Origin, Tails, Tally};
use logchute::{Event, FileChannel};

use crate::specimen::*;

const HOUR: Duration = Duration::from_secs(3600);
pub const RETENTION: Retention = Retention { time: Some(Duration::from_secs(24 * 3600)), bytes: None };

fn open_retaining(disk: &SimDisk) -> FileChannel {
    FileChannel::open_with(Options { retention: RETENTION, ..options(disk, "/q") }).unwrap()
}

/// Events 0 to 79 are delivered, and 80 to 89 are queued. Those from 40 on were put an hour ago, the others two.
pub fn retaining() -> SimDisk {
    let disk = SimDisk::new(1);
    let channel = open_retaining(&disk);
    for numbers in [0..40, 40..90] {
        put(&channel, numbers);
        (0..4).for_each(|_| take(&channel, 10));
        channel.maintain().unwrap();
        disk.advance_clock(HOUR);
    }
    disk
}

pub fn delivered(inspector: &Inspector) -> Vec<Event> {
    export(inspector, Origin::Delivered, &Filter::default()).into_iter().map(|(_, event)| event).collect()
}

fn replay(disk: &SimDisk, filter: &Filter) -> Result<u64, Error> {
    inspector(disk).replay(filter, &Tally::default()).map(|replayed| replayed.events)
}

#[test]
fn delivered_events_are_chosen_and_queued_again_with_new_numbers() {
    let disk = retaining().fork();
    assert!(delivered(&inspector(&disk)) == events(0..80));
    let retained = inspector(&disk).stat().unwrap().retained.unwrap();
    assert_eq!(
        (retained.limit_seconds, retained.segments),
        (Some(86_400), files_ending(&disk, ".delivered").len() as u64)
    );
    let headers = vec![("third".into(), Some("0".into()))];
    let filter = Filter { since: Some(disk.fs().now() - HOUR * 3 / 2), headers, ..Filter::default() };
    let plan = inspector(&disk).plan_replay(&filter).unwrap();
    assert_eq!(
        (plan.events, plan.bounds, plan.queued_events, disk.operations()),
        (13, Some((42, 78)), 23, 0)
    );

    assert_eq!(replay(&disk, &filter).unwrap(), 13);
    let expected = Vec::from_iter((80..).zip(events((80..90).chain((42..80).step_by(3)))));
    assert!(export(&inspector(&disk), Origin::Queue, &Filter::default()) == expected);
}

#[test]
fn queued_lost_and_torn_events_are_not_delivered_ones() {
    let disk = SimDisk::new(1);
    let channel = open_retaining(&disk);
    put(&channel, 0..40);
    let disk = disk.crash(Crash::PowerCut);
    let [(path, offset), torn] = [12, 37].map(|seq| place_of(&disk, seq));
    flip(&disk, &torn.0, torn.1);
    let channel = open_retaining(&disk);
    channel.checkpoint().unwrap();
    let whole = disk.read(&path).unwrap();
    ruin(&disk, &path, offset);
    put(&channel, 40..45);
    assert!(drain_channel(&channel).0.len() == 39);
    put(&channel, 45..50);
    drop(channel);
    // The lost event reads again.
    disk.write(path.with_extension("damaged"), whole).unwrap();
    let expected = events((0..35).filter(|seq| *seq != 12).chain(40..45));
    assert!(delivered(&inspector(&disk)) == expected);
    drop(open_retaining(&disk));
    assert!(delivered(&inspector(&disk)) == expected);
}

#[test]
fn damage_beyond_healing_in_a_retained_segment_is_named_and_read_past() {
    let disk = retaining();
    let path = &files_ending(&disk, ".delivered")[0];
    ruin(&disk, path, memchr::memmem::find(&disk.read(path).unwrap(), b"event 0002").unwrap() as u64);
    let replayed = inspector(&disk).replay(&Filter::default(), &Tally::default()).unwrap();
    assert_eq!((replayed.events, replayed.findings.len()), (79, 1));
}

#[test]
fn no_command_expires_what_is_retained_or_changes_the_retention() {
    let disk = retaining();
    disk.advance_clock(48 * HOUR);
    // It calls for no retention, and for more space than there is.
    let this = Inspector::new(Options { minimum_required_space: u64::MAX, ..options(&disk, "/q") }).unwrap();
    this.import(Input::Stream(&mut &br#"{"body": "x"}"#[..])).unwrap();
    this.drop_events(&Filter { numbers: Some((80..82).into()), ..Filter::default() }, "/saved".as_ref())
        .unwrap();
    disk.write("/q/checkpoint/queue.checkpoint", "rubbish").unwrap();
    this.repair(Tails::PutBack).unwrap();
    assert_eq!(this.replay(&Filter::default(), &Tally::default()).unwrap().events, 82);
    assert!(delivered(&this) == events(0..82));
    assert_eq!(this.stat().unwrap().retained.unwrap().limit_seconds, Some(86_400));
}

#[test]
fn a_replay_that_fills_the_disk_says_how_far_it_got_and_goes_on_from_there() {
    let disk = retaining();
    disk.set_free_space(64 << 10);
    let error = replay(&disk, &Filter::default()).unwrap_err().to_string();
    let done = inspector(&disk).stat().unwrap().queued_events - 10;
    assert!(done > 0 && error.contains(&format!("{done} events, up to number {}", done - 1)), "{error}");
    assert!(delivered(&inspector(&disk)) == events(0..80));
    let other = Filter { numbers: Some((0..70).into()), ..Filter::default() };
    assert_eq!(inspector(&disk).plan_replay(&other).unwrap().other_stopped_at, Some(done - 1));

    // The agent delivers the copies meanwhile, and they are not replayed in turn.
    disk.set_free_space(1 << 30);
    drain_channel(&open_retaining(&disk));
    assert_eq!(replay(&disk, &Filter::default()).unwrap(), 80 - done + 10);
    assert!(queued(&inspector(&disk)) == events(done..90));
}

#[test]
fn a_replay_that_will_not_fit_changes_nothing() {
    let disk = retaining().fork();
    disk.set_free_space(32 << 10);
    let error = replay(&disk, &Filter::default()).unwrap_err().to_string();
    assert!(error.contains("`export`") && disk.operations() == 0, "{error}");
    let fits = |filter: &Filter| planned(&disk, filter)["fits"] == true;
    assert!(!fits(&Filter::default()) && fits(&Filter { numbers: Some((0..5).into()), ..Filter::default() }));
}

fn planned(disk: &SimDisk, filter: &Filter) -> serde_json::Value {
    serde_json::to_value(inspector(disk).plan_replay(filter).unwrap()).unwrap()
}

/// What `--since 26h` means at this moment.
fn last_day(disk: &SimDisk) -> Filter {
    Filter { since: Some(disk.fs().now() - 26 * HOUR), ..Filter::default() }
}

/// A replay of the last day has stopped after so many events, and an agent has delivered all that was queued.
fn stopped_and_drained() -> (SimDisk, u64) {
    let disk = retaining();
    disk.set_free_space(64 << 10);
    replay(&disk, &last_day(&disk)).unwrap_err();
    let done = inspector(&disk).stat().unwrap().queued_events - 10;
    disk.set_free_space(1 << 30);
    disk.advance_clock(HOUR);
    drain_channel(&open_retaining(&disk));
    (disk, done)
}

#[test]
fn a_stopped_replay_warns_against_the_agent_and_names_no_setting() {
    let disk = retaining();
    disk.set_free_space(64 << 10);
    let error = replay(&disk, &Filter::default()).unwrap_err().to_string();
    assert!(error.contains("before you start the agent") && !error.contains("minimumRequired"), "{error}");
}

#[test]
fn a_stopped_replay_never_goes_on_into_its_own_events() {
    for has_other_filter in [false, true] {
        let (disk, done) = stopped_and_drained();
        let numbers = has_other_filter.then(|| (done..u64::MAX).into());
        replay(&disk, &Filter { numbers, ..last_day(&disk) }).unwrap();
        assert!(queued(&inspector(&disk)) == events(done..90), "{has_other_filter}");
    }
}

#[test]
fn a_stopped_replay_counts_what_expired_meanwhile() {
    let (disk, done) = stopped_and_drained();
    assert_eq!(planned(&disk, &last_day(&disk))["expired_events"], 0);
    disk.advance_clock(23 * HOUR);
    open_retaining(&disk).maintain().unwrap();
    let left = export(&inspector(&disk), Origin::Delivered, &Filter::default())[0].0;
    assert!(left > done, "{left} after {done}");
    assert_eq!(planned(&disk, &last_day(&disk))["expired_events"], left.min(80) - done);
    replay(&disk, &last_day(&disk)).unwrap();
    assert!(queued(&inspector(&disk)) == events(left..90));
}

#[test]
fn a_replay_queues_each_event_once_whatever_crashes() {
    let filter = Filter { numbers: Some((55..80).into()), ..Filter::default() };
    let expected = events((80..90).chain(55..80));
    for disk in crash_states(&retaining(), |disk| assert_eq!(replay(disk, &filter).unwrap(), 25)) {
        if queued(&inspector(&disk)) != expected {
            replay(&disk, &filter).unwrap();
        }
        assert!(queued(&inspector(&disk)) == expected && delivered(&inspector(&disk)) == events(0..80));
    }
}

#[test]
fn a_replay_stays_encrypted_and_needs_the_keys_of_what_it_reads() {
    let disk = SimDisk::new(1);
    for (key, numbers) in [("one", 0..20), ("two", 20..40)] {
        let channel = FileChannel::open_with(Options {
            retention: RETENTION,
            ..crate::keys::encrypted(&disk, "/q", key)
        });
        put(channel.as_ref().unwrap(), numbers);
        drain_channel(&channel.unwrap());
    }
    let (disk, all, tally) = (disk.fork(), Filter::default(), Tally::default());
    assert_eq!(inspector(&disk).stat().unwrap().keys, ["one", "two"]);
    let error = crate::keys::with_keys(&disk, "/q", &["two"]).replay(&all, &tally).unwrap_err().to_string();
    assert!(error.contains("`one`") && disk.operations() == 0, "{error}");
    let this = crate::keys::with_keys(&disk, "/q", &["one", "two"]);
    this.replay(&all, &tally).unwrap();
    assert!(queued(&this) == events(0..40) && !crate::keys::has_plaintext(&disk));
}

#[test]
fn with_retention_off_it_says_so() {
    let disk = backlog(None).fork();
    assert!(matches!(replay(&disk, &Filter::default()), Err(Error::NoRetention(_))));
    assert!(
        inspector(&disk)
            .export(Origin::Delivered, &Filter::default(), |_, _| Ok(()))
            .unwrap()
            .retention_is_off
    );
    assert_eq!(disk.operations(), 0);
}

#[test]
fn an_export_beside_a_busy_channel_misses_nothing_and_gives_no_queued_event() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options {
        max_file_size: 64 << 10,
        minimum_required_space: 0,
        retention: RETENTION,
        ..Options::new(dir.path())
    };
    let (channel, stop) = (FileChannel::open_with(options.clone()).unwrap(), AtomicBool::new(false));
    let (inspector, taken) = (Inspector::new(options).unwrap(), std::sync::atomic::AtomicU64::new(0));
    put(&channel, 0..20);
    let read = || {
        let (least, mut next) = (taken.load(Ordering::SeqCst), 0);
        let exported = inspector.export(Origin::Delivered, &Filter::default(), |seq, found| {
            assert!(seq == next && found.to_event() == event(seq), "{seq} for {next}");
            next += 1;
            Ok(())
        });
        assert_eq!(exported.unwrap().findings, []);
        assert!((least..=taken.load(Ordering::SeqCst) + 10).contains(&next), "{next} of {least}");
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                read();
            }
        });
        for first in (20..800).step_by(10).take_while(|_| !reader.is_finished()) {
            put(&channel, first..first + 10);
            take(&channel, 10);
            taken.fetch_add(10, Ordering::SeqCst);
        }
        stop.store(true, Ordering::Relaxed);
    });
    read();
}
