//! Files of backups, clones and disks that were given up are mixed in.

use super::*;

#[test]
fn a_repair_that_finds_its_work_done_makes_that_durable() {
    let (disk, layout) = (SimDisk::new(1), Layout::default());
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    put(&open(&clone), 0..5).unwrap();
    disk.advance_clock(Duration::from_secs(60));
    drop(open(&disk));
    paste(&disk, copy(&clone).iter().filter(|(path, _)| path.to_str().unwrap().contains("/0000000003-")));
    for killed in kills_during(&disk, || repair(&disk, layout)) {
        repair(&killed, layout);
        assert_eq!(drain(&open(&killed.crash(Crash::PowerCutLosingAll))), Vec::from_iter(0..5));
    }
}

#[test]
fn a_repair_does_not_ask_to_start_an_agent_that_refuses_to() {
    repair_beside_an_encrypted_stray("wal", |_| {});
    repair_beside_an_encrypted_stray("stray", |disk| _ = cut(disk, "/channel/data-1"));
}

fn repair_beside_an_encrypted_stray(ending: &str, mishap: impl Fn(&SimDisk)) {
    let (disk, encrypting) =
        (SimDisk::new(1), Layout { has_keys: true, active_key: Some(0), ..Layout::default() });
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    put(&encrypting.open(&clone).unwrap(), 0..5).unwrap();
    disk.advance_clock(Duration::from_secs(60));
    let retention = Retention { bytes: Some(1 << 20), time: None };
    let channel = Layout { retention, data_dirs: 2, ..Layout::default() }.open(&disk).unwrap();
    (1..6).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    drain(&channel);
    channel.maintain().unwrap();
    drop(channel);
    let stray =
        files_ending(&clone, ".wal").into_iter().find(|it| it.to_str().unwrap().contains("/0000000003-"));
    let (stray, encrypting) = (stray.unwrap(), Layout { data_dirs: 2, ..encrypting });
    disk.write(stray.with_extension(ending), clone.read(&stray).unwrap()).unwrap();
    mishap(&disk);
    assert!(encrypting.open(&disk).is_err());
    let steps = repair(&disk, encrypting).steps;
    assert!(steps.iter().any(|step| step.contains("kept for replay in the clear")), "{steps:?}");
    assert_eq!(drain(&encrypting.open(&disk).unwrap()), Vec::from_iter(0..5));
}

#[test]
fn a_disk_that_was_given_up_may_come_back_with_more_than_the_log_knew() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..5).unwrap();
    let restored = disk.image(Crash::Kill, 1);
    put(&channel, 5..10).unwrap();
    let path = segment_of(&disk, 0);
    let longer = disk.read(&path).unwrap();
    // The restored line gives the same numbers to other events.
    put(&open(&restored), 10..15).unwrap();
    restored.damage(&path, Damage::Delete).unwrap();
    assert_eq!(drain(&open(&restored)), Vec::from_iter(10..15));
    restored.write(&path, longer).unwrap();
    repair(&restored, Layout::default());
    assert_eq!(drain(&open(&restored)), Vec::from_iter(0..10));
}

#[test]
fn a_disk_stays_given_up_once_a_repair_has_ended() {
    let (disk, layout) = (SimDisk::new(1), Layout { data_dirs: 2, ..Layout::default() });
    put(&layout.open(&disk).unwrap(), 0..5).unwrap();
    let kept = segment_of(&disk, 0);
    for path in disk.files() {
        if path.to_str().unwrap().contains("data-") && path.parent() != kept.parent() {
            cut(&disk, path);
        }
    }
    assert!(layout.open(&disk).is_err());
    for killed in kills_during(&disk, || repair(&disk, layout)) {
        repair(&killed, layout);
        let channel = layout.open(&killed.crash(Crash::PowerCutLosingAll)).unwrap();
        assert_eq!(drain(&channel), Vec::from_iter(0..5));
    }
}

#[test]
fn a_longer_copy_is_kept_though_it_is_damaged_where_the_log_left_it() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..5).unwrap();
    let restored = disk.image(Crash::Kill, 1);
    put(&channel, 5..10).and_then(|()| put(&channel, 10..15)).unwrap();
    let (path, offset) = locate(&disk, 5);
    let disk = disk.crash(Crash::Kill);
    ruin(&disk, &path, |log| log[offset as usize] ^= 1);
    assert_eq!(drain(&open(&restored)), Vec::from_iter(0..5));
    restored.write(&path, disk.read(&path).unwrap()).unwrap();
    assert!(Layout::default().open(&restored).is_err());
    repair(&restored, Layout::default());
    assert!(drain(&open(&restored)).ends_with(&Vec::from_iter(6..15)));
}

/// A channel that keeps its consumed segments, after enough events for a few.
fn retaining(disk: &SimDisk) -> Layout {
    let layout = Layout { retention: Retention { bytes: Some(1 << 20), time: None }, ..Layout::default() };
    let channel = layout.open(disk).unwrap();
    (0..12).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    drain(&channel);
    channel.maintain().unwrap();
    layout
}

#[test]
fn a_restored_segment_does_not_hide_damage_in_the_copy_that_is_kept_for_replay() {
    let disk = SimDisk::new(1);
    let inspector = Inspector::new(retaining(&disk).options(&disk)).unwrap();
    let kept = files_ending(&disk, ".delivered").remove(0);
    disk.write(kept.with_extension("").with_extension("wal"), disk.read(&kept).unwrap()).unwrap();
    disk.damage(&kept, Damage::Flip { offset: 9_000, mask: 1 }).unwrap();
    assert_eq!(inspector.repair(Tails::Leave).unwrap().healed_blocks, 1);
}

#[test]
fn a_kept_segment_of_a_clone_does_not_pass_for_the_next_of_this_log() {
    let disk = SimDisk::new(1);
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    let layout = retaining(&clone);
    disk.advance_clock(Duration::from_secs(60));
    put(&layout.open(&disk).unwrap(), 0..5).unwrap();
    let kept = files_ending(&clone, ".delivered");
    let next = kept.iter().find(|path| path.to_str().unwrap().contains("/0000000004-")).unwrap();
    disk.write(next, clone.read(next).unwrap()).unwrap();
    assert_eq!(Inspector::new(layout.options(&disk)).unwrap().verify().unwrap().findings.len(), 0);
}

#[test]
fn a_key_is_still_asked_for_when_no_snapshot_names_it() {
    let (disk, keyed) = (SimDisk::new(1), Layout { has_keys: true, ..Layout::default() });
    put(&Layout { active_key: Some(0), ..keyed }.open(&disk).unwrap(), 0..5).unwrap();
    let first = files_ending(&disk, ".wal").remove(0);
    ruin_snapshots(&disk, &first);
    cut(&disk, CHECKPOINT);
    drop(keyed.open(&disk).unwrap());
    let refusal = Layout::default().open(&disk).unwrap_err().to_string();
    assert!(refusal.contains("the key `old`"), "{refusal}");
}

#[test]
fn the_damaged_segment_of_a_clone_is_a_stray_like_any_other() {
    let disk = SimDisk::new(1);
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    put(&open(&clone), 0..5).unwrap();
    let path = segment_of(&clone, 0);
    disk.advance_clock(Duration::from_secs(60));
    drop(open(&disk));
    disk.write(path.with_extension("damaged"), clone.read(&path).unwrap()).unwrap();
    assert!(Layout::default().open(&disk).is_err());
    repair(&disk, Layout::default());
    assert_eq!(drain(&open(&disk)), Vec::from_iter(0..5));
}

#[test]
fn the_segment_that_vouches_for_a_damaged_longer_copy_is_kept_with_it() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..5).unwrap();
    let restored = disk.image(Crash::Kill, 1);
    put(&channel, 5..10).unwrap();
    let ((path, offset), disk) = (locate(&disk, 5), disk.crash(Crash::Kill));
    disk.damage(CHECKPOINT, Damage::Delete).unwrap();
    let _channel = open(&disk);
    ruin(&disk, &path, |log| log[offset as usize] ^= 1);
    restored.advance_clock(Duration::from_secs(60));
    drop(open(&restored));
    cut(&restored, &path);
    restored.write(path.with_extension("damaged"), disk.read(&path).unwrap()).unwrap();
    paste(&restored, copy(&disk).iter().filter(|(path, _)| path.to_str().unwrap().contains("/0000000003-")));
    repair(&restored, Layout::default());
    assert!(drain(&open(&restored)).ends_with(&[6, 7, 8, 9]));
}

#[test]
fn a_repaired_segment_that_was_lost_gives_its_events_back_however_many_starts_later() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    let (path, offset) = locate(&disk, 4);
    ruin(&disk, &path, |log| log[offset as usize] ^= 1);
    repair(&disk, Layout::default());
    let backup = cut(&disk, segment_of(&disk, 0));
    (0..12).for_each(|_| assert!(drain(&open(&disk)).is_empty()));
    paste(&disk, &backup);
    repair(&disk, Layout::default());
    assert_eq!(drain(&open(&disk)), [0, 1, 2, 3]);
}

#[test]
fn the_takes_of_a_clone_that_has_lost_its_snapshots_consume_no_event_of_this_log() {
    let disk = SimDisk::new(1);
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    drop(open(&clone));
    let channel = open(&clone);
    put(&channel, 0..5).unwrap();
    drain(&channel);
    let (path, clone) = (segment_of(&clone, 0), clone.crash(Crash::Kill));
    ruin_snapshots(&clone, &path);
    put(&open(&disk), 5..8).unwrap();
    disk.write(&path, clone.read(&path).unwrap()).unwrap();
    assert_eq!(drain(&open(&disk)), [5, 6, 7]);
}

/// Has a repair put back events 0 to 4, and then ruins the copy of the fourth.
fn lose_a_copy(disk: &SimDisk, is_noticed: bool) -> Vec<u64> {
    repair(disk, Layout::default());
    let originals = [".stray", ".damaged"].map(|ending| files_ending(disk, ending)).concat();
    let kept = Vec::from_iter(originals.iter().map(|path| cut(disk, path)));
    let (path, offset) = locate(disk, 3);
    kept.iter().for_each(|files| paste(disk, files));
    ruin(disk, &path, |log| log[offset as usize] ^= 1);
    let mut events = if is_noticed { drain(&open(disk)) } else { Vec::new() };
    for killed in kills_during(disk, || assert_eq!(repair(disk, Layout::default()).lost_events, 0)) {
        repair(&killed, Layout::default());
        assert_eq!([events.clone(), drain(&open(&killed))].concat(), [0, 1, 2, 4, 3]);
    }
    repair(disk, Layout::default());
    events.extend(drain(&open(disk)));
    events
}

#[test]
#[ignore = "slow"]
fn a_stray_gives_an_event_again_whose_copy_is_lost() {
    for is_noticed in [false, true] {
        let disk = SimDisk::new(1);
        drop(open(&disk));
        let clone = disk.image(Crash::Kill, 1);
        put(&open(&clone), 0..5).unwrap();
        disk.advance_clock(Duration::from_secs(60));
        drop(open(&disk));
        let stray = segment_of(&clone, 0);
        disk.write(&stray, clone.read(&stray).unwrap()).unwrap();
        assert_eq!(lose_a_copy(&disk, is_noticed), [0, 1, 2, 4, 3]);
    }
}

#[test]
#[ignore = "slow"]
fn a_segment_that_came_back_gives_an_event_again_whose_copy_is_lost() {
    for is_noticed in [false, true] {
        let disk = SimDisk::new(1);
        put(&open(&disk), 0..5).unwrap();
        drop(open(&disk));
        let backup = cut(&disk, segment_of(&disk, 0));
        assert!(drain(&open(&disk)).is_empty());
        paste(&disk, &backup);
        assert_eq!(lose_a_copy(&disk, is_noticed), [0, 1, 2, 4, 3]);
    }
}

#[test]
fn a_longer_copy_gives_the_events_that_lie_before_a_block_which_would_not_read() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..1).unwrap();
    let (restored, path) = (disk.image(Crash::Kill, 1), segment_of(&disk, 0));
    put(&channel, 1..4).unwrap();
    restored.damage(&path, Damage::UnreadableBlock(2)).unwrap();
    assert_eq!(drain(&open(&restored)), [0]);
    restored.write(&path, disk.read(&path).unwrap()).unwrap();
    repair(&restored, Layout::default());
    assert_eq!(drain(&open(&restored)), [1, 2, 3]);
}

#[test]
fn a_loss_is_counted_once_though_the_incarnation_that_met_it_has_lost_its_snapshots() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    let (path, offset) = locate(&disk, 0);
    ruin(&disk, &path, |log| log[offset as usize] ^= 1);
    let checkpoint = disk.read(CHECKPOINT).unwrap();
    let channel = open(&disk);
    put(&channel, 5..6).unwrap();
    assert_eq!(channel.begin_take().take_batch(1, Duration::ZERO).unwrap().len(), 1);
    let disk = disk.crash(Crash::Kill);
    ruin_snapshots(&disk, &segment_of(&disk, 5));
    disk.write(CHECKPOINT, checkpoint).unwrap();
    let channel = open(&disk);
    assert_eq!((drain(&channel), channel.stats().lost_events), (Vec::from_iter(1..6), 1));
}

#[test]
fn a_segment_of_the_old_line_is_a_stray_though_the_new_line_has_lost_its_snapshots() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..2).and_then(|()| channel.maintain()).unwrap();
    let restored = disk.image(Crash::Kill, 1);
    put(&channel, 2..200).and_then(|()| channel.close()).unwrap();
    let next = segment_of(&disk, 2);
    assert!(next.to_str().unwrap().contains("/0000000002-"), "{next:?}");
    let channel = open(&restored);
    put(&channel, 200..202).unwrap();
    let restored = restored.crash(Crash::Kill);
    ruin_snapshots(&restored, &segment_of(&restored, 200));
    cut(&restored, CHECKPOINT);
    drop(open(&restored));
    restored.write(&next, disk.read(&next).unwrap()).unwrap();
    repair(&restored, Layout::default());
    assert_eq!(drain(&open(&restored)), [0, 1, 200, 201].into_iter().chain(2..200).collect::<Vec<_>>());
}
