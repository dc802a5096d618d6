//! Single mixes of files, each with its one right outcome.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Channel, EventId, Take};
use logchute::channel::file::{LossCause, OpenError, Options};
use logchute::fs::sim::{Crash, Damage, Fault, SimDisk};
use logchute::internals::Layout;

use super::files::{Files, copy, cut, events, events_in, paste, stem};
use crate::scenarios::{drain, files_ending, locate, open, put, take};

const DATA: &str = "/channel/data-0";
const CHECKPOINT: &str = "/channel/checkpoint/queue.checkpoint";

fn options(disk: &SimDisk) -> Options {
    Layout::default().options(disk)
}

fn open_accepting(disk: &SimDisk) -> FileChannel {
    FileChannel::open_with(Options { accept_missing_log: true, ..options(disk) }).unwrap()
}

fn refusal(disk: &SimDisk, options: Options) -> OpenError {
    let before = copy(disk);
    let error = FileChannel::open_with(options).unwrap_err();
    assert!(copy(disk) == before, "the refusal changed the files");
    error
}

fn assert_has_strays(disk: &SimDisk) {
    let error = refusal(disk, options(disk));
    assert!(matches!(error, OpenError::Stray { .. }), "{error}");
}

fn segments(mut files: Files) -> Files {
    files.retain(|path, _| stem(path).is_some());
    files
}

fn numbers(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

fn ids(channel: &FileChannel) -> Vec<EventId> {
    let mut take = channel.begin_take();
    let count = take.take_batch(usize::MAX, Duration::ZERO).unwrap().len();
    (0..count).map(|index| take.event_id(index).unwrap()).collect()
}

#[test]
fn an_old_disk_that_turns_up_costs_neither_its_events_nor_the_new_ones() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..10).unwrap();
    let stale = disk.read(CHECKPOINT).unwrap();
    (0..5).for_each(|_| _ = drain(&open(&disk)));
    put(&open(&disk), 10..15).unwrap();
    disk.write(CHECKPOINT, stale).unwrap();
    let old_disk = segments(cut(&disk, DATA));
    assert!(matches!(refusal(&disk, options(&disk)), OpenError::LogMissing { .. }));
    put(&open_accepting(&disk), 100..300).unwrap();

    paste(&disk, &old_disk);
    assert_has_strays(&disk);
    assert_eq!(drain(&open_accepting(&disk)), numbers(100..300));
    (0..3).for_each(|_| open(&disk).maintain().unwrap());
    assert!(events_in(&disk, "stray").is_superset(&(10..15).collect()));
}

#[test]
fn a_newer_checkpoint_beside_restored_data_is_refused_until_it_is_deleted() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..100).unwrap();
    let backup = copy(&disk);
    (0..3).for_each(|_| _ = drain(&open(&disk)));
    cut(&disk, DATA);
    paste(&disk, backup.iter().filter(|(path, _)| path.starts_with(DATA)));
    assert_has_strays(&disk);
    cut(&disk, CHECKPOINT);
    assert_eq!(drain(&open(&disk)), numbers(0..100));
}

#[test]
fn the_checkpoint_of_the_line_that_a_restore_left_does_not_outrank_new_events() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..10).unwrap();
    let backup = copy(&disk);
    (0..5).for_each(|_| _ = drain(&open(&disk)));
    let left = cut(&disk, "/channel").remove(Path::new(CHECKPOINT)).unwrap();
    paste(&disk, &backup);
    put(&open(&disk), 10..100).unwrap();
    disk.write(CHECKPOINT, left).unwrap();
    assert_eq!(drain(&open(&disk)), numbers(0..100));
}

fn on_two_disks(disk: &SimDisk) -> Options {
    let data_dirs = vec!["/a/data".into(), "/b/data".into()];
    Options { data_dirs, checkpoint_dir: "/b/checkpoint".into(), ..options(disk) }
}

/// Each restart puts ten events, and shifts which directory has which segment.
fn spread(restarts: u64) -> SimDisk {
    let disk = SimDisk::new(restarts);
    for n in 0..restarts {
        put(&FileChannel::open_with(on_two_disks(&disk)).unwrap(), n * 10..n * 10 + 10).unwrap();
    }
    disk
}

#[test]
fn the_disk_with_the_checkpoint_is_missed_when_it_is_not_mounted() {
    for restarts in 1..5 {
        let disk = spread(restarts);
        let away = cut(&disk, "/b");
        assert!(matches!(refusal(&disk, on_two_disks(&disk)), OpenError::LogMissing { .. }));
        paste(&disk, &away);
        assert_eq!(drain(&FileChannel::open_with(on_two_disks(&disk)).unwrap()), numbers(0..restarts * 10));
    }
}

#[test]
fn dropping_a_data_directory_while_the_checkpoint_moves_leaves_nothing_behind() {
    for (restarts, kept) in (1..5).flat_map(|restarts| [(restarts, "/a/data"), (restarts, "/b/data")]) {
        let disk = spread(restarts);
        let options =
            Options { data_dirs: vec![kept.into()], checkpoint_dir: "/new".into(), ..options(&disk) };
        assert_eq!(drain(&FileChannel::open_with(options).unwrap()), numbers(0..restarts * 10));
    }
}

#[test]
fn an_old_checkpoint_directory_does_not_vouch_for_a_disk_that_is_away() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..10).unwrap();
    let on_new_disk = Options { data_dirs: vec![DATA.into(), "/b/data".into()], ..on_two_disks(&disk) };
    put(&FileChannel::open_with(on_new_disk).unwrap(), 10..20).unwrap();
    cut(&disk, "/b");
    // It is as if the newer segments had all gone to the other disk.
    files_ending(&disk, ".wal")
        .iter()
        .filter(|it| **it != locate(&disk, 0).0)
        .for_each(|it| _ = cut(&disk, it));
    assert!(matches!(refusal(&disk, options(&disk)), OpenError::LogMissing { .. }));
}

#[test]
fn a_directory_that_has_moved_still_leads_to_the_others() {
    for restarts in 1..5 {
        let disk = spread(restarts);
        for (path, bytes) in cut(&disk, "/a") {
            disk.write(Path::new("/moved").join(path.file_name().unwrap()), bytes).unwrap();
        }
        let options =
            Options { data_dirs: vec!["/moved".into()], checkpoint_dir: "/new".into(), ..options(&disk) };
        assert_eq!(drain(&FileChannel::open_with(options).unwrap()), numbers(0..restarts * 10));
    }
}

#[test]
fn a_channel_that_has_moved_misses_a_directory_that_did_not_come_along() {
    let disk = spread(4);
    for (path, bytes) in cut(&disk, "/b") {
        disk.write(Path::new("/moved").join(path.strip_prefix("/b").unwrap()), bytes).unwrap();
    }
    assert!(cut(&disk, "/a").values().any(|bytes| !events(bytes).is_empty()));
    let error = refusal(
        &disk,
        Options {
            data_dirs: vec!["/moved/data".into()],
            checkpoint_dir: "/moved/checkpoint".into(),
            ..options(&disk)
        },
    );
    assert!(matches!(&error, OpenError::LogMissing { dir } if dir == Path::new("/a/data")), "{error}");
}

#[test]
fn a_dropped_directory_stays_empty_once_it_is_forgotten() {
    let disk = spread(4);
    let only_b = |disk: &SimDisk| Options { data_dirs: vec!["/b/data".into()], ..on_two_disks(disk) };
    let channel = FileChannel::open_with(only_b(&disk)).unwrap();
    assert_eq!(drain(&channel), numbers(0..40));
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::Kill);
    drop(FileChannel::open_with(only_b(&disk)).unwrap());
    assert_eq!(segments(cut(&disk.crash(Crash::PowerCutLosingAll), "/a")).len(), 0);
}

#[test]
fn a_restored_channel_keeps_the_ids_of_old_events_and_gives_none_out_again() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..5).unwrap();
    let restored = disk.image(Crash::PowerCut, 1);
    put(&channel, 5..10).unwrap();
    let other = open(&restored);
    put(&other, 5..10).unwrap();
    let (ours, theirs) = (ids(&channel), ids(&other));
    assert_eq!((&ours[..5], BTreeSet::from_iter(ours.iter().chain(&theirs)).len()), (&theirs[..5], 15));
}

/// A backup of a running channel has been restored and used. Returns its segment as it was after each later put.
fn restored_from_a_running_channel() -> (SimDisk, [Files; 2]) {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..3).unwrap();
    let restored = disk.image(Crash::PowerCut, 1);
    let later = [3..6, 6..9].map(|events| {
        put(&channel, events).unwrap();
        let path = locate(&disk, 0).0;
        Files::from([(path.clone(), disk.read(path).unwrap())])
    });
    put(&open(&restored), 100..103).unwrap();
    (restored, later)
}

#[test]
fn a_longer_copy_of_a_segment_is_noticed_after_any_number_of_restarts() {
    for restarts in [0, 1, 12] {
        let (disk, [longer, _]) = restored_from_a_running_channel();
        (0..restarts).for_each(|_| drop(open(&disk)));
        paste(&disk, &longer);
        assert_has_strays(&disk);
        assert_eq!(drain(&open_accepting(&disk)), [0, 1, 2, 100, 101, 102]);
        open(&disk).maintain().unwrap();
        assert_eq!(events_in(&disk, "damaged"), (0..6).collect());
    }
}

#[test]
fn a_file_that_is_set_aside_never_replaces_another() {
    let (disk, [shorter, longer]) = restored_from_a_running_channel();
    for version in [&longer, &shorter, &shorter] {
        paste(&disk, version);
        drop(open_accepting(&disk));
    }
    assert_eq!(events_in(&disk, "damaged"), (0..9).collect());
    assert_eq!(files_ending(&disk, ".stray").len(), 2);
    assert_eq!(drain(&open(&disk)), [0, 1, 2, 100, 101, 102]);
}

#[test]
fn whole_events_in_a_torn_tail_make_no_stray() {
    for has_commit in [false, true] {
        let disk = SimDisk::new(1);
        let channel = open(&disk);
        [0..5, 5..45].into_iter().for_each(|events| put(&channel, events).unwrap());
        let disk = disk.crash(Crash::PowerCut);
        let (path, offset) = locate(&disk, 10);
        let rest = if has_commit { 0 } else { 1 << 20 };
        for (offset, len) in [(offset + 50, 20), (offset + 1_000, rest)] {
            disk.damage(&path, Damage::Hole { offset, len }).unwrap();
        }
        (0..2).for_each(|_| assert_eq!(open(&disk).len(), 5));
    }
}

#[test]
fn an_incarnation_that_has_lost_every_snapshot_is_damage_and_no_stray() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    let channel = open(&disk);
    put(&channel, 5..30).and_then(|()| channel.maintain()).unwrap();
    let first_ids = ids(&channel);
    let disk = disk.crash(Crash::PowerCut);
    cut(&disk, CHECKPOINT);
    let path = locate(&disk, 5).0;
    [20, 4_116].into_iter().for_each(|offset| disk.damage(&path, Damage::Flip { offset, mask: 1 }).unwrap());

    let new_ids = ids(&open(&disk));
    assert_eq!(new_ids[..5], first_ids[..5]);
    assert_ne!(new_ids[5].incarnation, new_ids[0].incarnation, "a clone's events may have those ids");
    let channel = open(&disk);
    assert_eq!((ids(&channel), drain(&channel)), (new_ids, numbers(0..30)));
    assert!(channel.losses().iter().any(|loss| loss.cause == LossCause::Damage));
}

#[test]
fn losing_the_newest_segment_makes_no_strays_of_consumed_ones() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    (0..4).for_each(|n| put(&channel, n * 30..n * 30 + 30).unwrap());
    take(&channel, 60);
    channel.checkpoint().unwrap();
    let disk = disk.crash(Crash::PowerCut);
    cut(&disk, locate(&disk, 119).0);
    let channel = open(&disk);
    assert!(drain(&channel).starts_with(&[60, 61]) && channel.stats().lost_events > 0);
}

#[test]
fn a_restart_reads_no_more_after_many_crashes_that_each_left_events() {
    let (mut disk, mut reads) = (SimDisk::new(1), Vec::new());
    for n in 0..40 {
        // Harmless in itself: it counts the reads.
        disk.inject(Fault::short_reads());
        let channel = open(&disk);
        reads.push(disk.faults_struck());
        put(&channel, n..n + 1).unwrap();
        disk = disk.crash(Crash::Kill);
    }
    assert!(reads[39] < 2 * reads[3], "{reads:?}");
}

#[test]
fn a_restart_loop_makes_neither_the_snapshot_nor_the_directory_grow() {
    for backlog in [0, 100] {
        let (mut disk, mut sizes) = (SimDisk::new(1), Vec::new());
        put(&open(&disk), 0..backlog).unwrap();
        for round in 0..3 {
            // Each of these dies a little later in its open.
            for operations in (round..45).step_by(3) {
                disk.halt_after(operations);
                drop(FileChannel::open_with(options(&disk)));
                disk = disk.crash(Crash::PowerCut);
            }
            (0..9).for_each(|_| drop(open(&disk)));
            sizes.push((disk.read(CHECKPOINT).unwrap().len(), files_ending(&disk, ".wal").len()));
        }
        assert!(sizes[2].1 <= sizes[0].1 && sizes[2].0 <= sizes[0].0, "{sizes:?}");
        assert_eq!(drain(&open(&disk)), numbers(0..backlog));
    }
}
