//! Files of another line of descent: they are named, and their events are queued once.

use logchute::FileChannel;
use logchute::channel::file::{OpenError, Options};
use logchute::fs::sim::{Damage, SimDisk};
use logchute::inspect::{Filter, FindingKind, Origin, Tails};

use crate::specimen::*;

/// The channel had 0 to 9 when it was cloned. The clone got 100 to 139, and delivered up to 117. Then the channel got
/// 10 to 14, and the clone's own segments were copied in.
fn with_a_clones_files(own: fn(&SimDisk) -> Options, clones: fn(&SimDisk) -> Options) -> SimDisk {
    let open = |disk: &SimDisk| FileChannel::open_with(own(disk)).unwrap();
    let (disk, clone) = (SimDisk::new(1), SimDisk::new(2));
    put(&open(&disk), 0..10);
    let common = disk.files();
    common.iter().for_each(|path| clone.write(path, disk.read(path).unwrap()).unwrap());
    clone.advance_clock(std::time::Duration::from_secs(60));
    let channel = FileChannel::open_with(clones(&clone)).unwrap();
    put(&channel, 100..140);
    [10, 10, 8].into_iter().for_each(|count| take(&channel, count));
    drop(channel);
    disk.advance_clock(std::time::Duration::from_secs(3600));
    put(&open(&disk), 10..15);
    for path in files_ending(&clone, ".wal") {
        if !common.contains(&path) && !path.to_str().unwrap().contains("spare") {
            disk.write(&path, clone.read(&path).unwrap()).unwrap();
        }
    }
    disk
}

fn clear(disk: &SimDisk) -> Options {
    options(disk, "/q")
}

fn encrypted(disk: &SimDisk) -> Options {
    crate::keys::encrypted(disk, "/q", "one")
}

fn mixed() -> SimDisk {
    with_a_clones_files(clear, clear)
}

fn expected() -> Vec<logchute::Event> {
    events((0..15).chain(118..140))
}

#[test]
fn strays_are_refused_named_and_queued_once() {
    let disk = mixed().fork();
    let (verdict, stat) = (inspector(&disk).verify().unwrap(), inspector(&disk).stat().unwrap());
    for findings in [&verdict.findings, &stat.findings] {
        assert!(
            findings.len() > 1 && findings.iter().all(|it| it.kind == FindingKind::Stray),
            "{findings:?}"
        );
    }
    assert!(!verdict.advice.concat().contains("can be deleted"));
    let shown = export(&inspector(&disk), Origin::SetAside, &Filter::default());
    assert!(events(118..140).iter().all(|event| shown.iter().any(|(_, it)| it == event)));
    let plan = inspector(&disk).plan_repair(Tails::PutBack).unwrap();
    assert_eq!((plan.stray_events, plan.queued_events, disk.operations()), (22, 37, 0));
    assert!(matches!(FileChannel::open_with(options(&disk, "/q")), Err(OpenError::Stray { .. })));

    inspector(&disk).repair(Tails::PutBack).unwrap();
    assert!(drain_channel(&open(&disk)).0 == expected());
    assert_eq!(inspector(&disk).stat().unwrap().findings, []);
    // The last ones show what the others' line had delivered, and may be deleted first.
    for path in files_ending(&disk, ".stray").iter().rev() {
        let advice = assert_clean(&disk).advice;
        assert!(
            advice.iter().any(|it| it.contains(path.to_str().unwrap()) && it.ends_with("can be deleted."))
        );
        assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().steps, [""; 0]);
        disk.damage(path, Damage::Delete).unwrap();
    }
}

#[test]
fn a_stray_that_turns_up_a_second_time_gives_nothing() {
    let (disk, before) = (mixed(), mixed());
    inspector(&disk).repair(Tails::PutBack).unwrap();
    for path in files_ending(&disk, ".stray").iter().map(|it| it.with_extension("wal")) {
        disk.write(&path, before.read(&path).unwrap()).unwrap();
    }
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().stray_events, 0);
    assert_clean(&disk);
    assert!(drain(&disk, "/q").0 == expected());
}

#[test]
fn without_the_strays_that_show_a_delivery_it_is_repeated() {
    let disk = mixed();
    let last = inspector(&disk).stat().unwrap().strays.into_iter().max().unwrap();
    let in_last = disk.read(&last).unwrap();
    disk.damage(&last, Damage::Delete).unwrap();
    inspector(&disk).repair(Tails::PutBack).unwrap();
    let queued = queued(&inspector(&disk));
    let is_in_last = |event: &logchute::Event| memchr::memmem::find(&in_last, &event.body).is_some();
    assert!(expected().iter().all(|event| queued.contains(event) || is_in_last(event)));
    assert!(queued.contains(&event(117)));
}

#[test]
fn the_end_of_a_longer_copy_is_queued_and_its_start_is_not() {
    let disk = SimDisk::new(1);
    let roomy =
        |disk: &SimDisk| FileChannel::open_with(Options { max_file_size: 1 << 20, ..options(disk, "/q") });
    let channel = roomy(&disk).unwrap();
    put(&channel, 0..5);
    let backup = disk.image(logchute::fs::sim::Crash::Kill, 2);
    put(&channel, 5..10);
    drop(channel);
    put(&roomy(&backup).unwrap(), 20..25);
    let (path, _) = place_of(&disk, 9);
    backup.write(&path, disk.read(&path).unwrap()).unwrap();

    assert!(export(&inspector(&backup), Origin::Delivered, &Filter::default()).is_empty());
    for stray_events in [5, 0] {
        assert_eq!(inspector(&backup).repair(Tails::PutBack).unwrap().stray_events, stray_events);
        assert_clean(&backup);
    }
    assert!(drain(&backup, "/q").0 == events((0..5).chain(20..25).chain(5..10)));
}

#[test]
fn a_crash_at_any_step_queues_no_stray_twice() {
    let states = crash_states(&mixed(), |disk| drop(inspector(disk).repair(Tails::PutBack).unwrap()));
    let stride = if std::env::var_os("LOGCHUTE_THOROUGH").is_some() { 1 } else { 3 };
    for (step, disk) in states.iter().enumerate().step_by(stride) {
        inspector(disk).repair(Tails::PutBack).unwrap();
        assert_clean(disk);
        assert!(queued(&inspector(disk)) == expected(), "after step {step}");
    }
}

#[test]
fn encrypted_strays_are_counted_with_no_key_and_queued_with_it() {
    let disk = with_a_clones_files(encrypted, encrypted).fork();
    let plan = inspector(&disk).plan_repair(Tails::PutBack).unwrap();
    assert!(plan.stray_events == 22 && plan.refusal.unwrap().contains("`one`"));
    assert!(inspector(&disk).repair(Tails::PutBack).is_err());
    assert_eq!(files_ending(&disk, ".stray").len(), 0);
    let keyed = crate::keys::with_keys(&disk, "/q", &["one"]);
    keyed.repair(Tails::PutBack).unwrap();
    assert!(queued(&keyed) == expected() && !crate::keys::has_plaintext(&disk));
}

#[test]
fn encrypted_strays_go_into_a_channel_in_the_clear_only_when_told_to() {
    let disk = with_a_clones_files(clear, encrypted);
    let keyed = crate::keys::with_keys(&disk, "/q", &["one"]);
    let error = keyed.repair(Tails::PutBack).unwrap_err().to_string();
    assert!(error.contains("in the clear"), "{error}");
    assert_eq!(keyed.accepting_plaintext().repair(Tails::PutBack).unwrap().stray_events, 22);
}
