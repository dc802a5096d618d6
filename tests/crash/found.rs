//! Faults that the simulator has found, each in its simplest form.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use logchute::api::Channel;
use logchute::channel::file::{LossCause, Retention};
use logchute::fs::BLOCK_BYTES;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::inspect::{Inspector, Tails};
use logchute::internals::{Anatomy, Layout};
use logchute::{Batch, EventRef, FileChannel};

use crate::history::files::{copy, cut, paste};
use crate::scenarios::{drain, files_ending, locate, open, put, ruin};

const CHECKPOINT: &str = "/channel/checkpoint/queue.checkpoint";

fn segment_of(disk: &SimDisk, event: u64) -> PathBuf {
    locate(disk, event).0
}

fn zero(disk: &SimDisk, path: &Path, bytes: Range<usize>) {
    disk.damage(path, Damage::Hole { offset: bytes.start as u64, len: bytes.len() as u64 }).unwrap();
}

/// Leaves only the segment's indexes to show that what it had from `offset` on was synced.
fn lose_end(disk: &SimDisk, path: &Path, offset: usize) {
    let Anatomy { indexes, parity, slots } = Anatomy::of(&disk.read(path).unwrap());
    for bytes in [offset..indexes[0], parity, slots[1]..slots[1] + BLOCK_BYTES] {
        zero(disk, path, bytes);
    }
    disk.damage(CHECKPOINT, Damage::Delete).unwrap();
}

#[test]
fn an_outage_of_reads_does_not_make_an_unmounted_channel_pass_for_a_new_one() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    disk.unmount("/channel/data-0").unwrap();
    for millis in [5, 40, 1_500, 60_000] {
        let disk = disk.fork();
        disk.inject(Fault::io_error(Op::Read).lasting(Duration::from_millis(millis)));
        assert!(Layout::default().open(&disk).is_err(), "{millis}");
    }
}

#[test]
fn a_segment_that_has_lost_every_record_does_not_pass_for_an_unused_one() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    (0..5).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::Kill);
    let last = segment_of(&disk, 99);
    let number = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap()[..10].parse::<u64>().ok();
    assert_ne!(last, segment_of(&disk, 0));
    // Its successor has not been prepared, as on a full disk.
    for path in disk
        .files()
        .iter()
        .filter(|path| path.to_str().unwrap().contains("/00") && number(path) > number(&last))
    {
        cut(&disk, path);
    }
    ruin(&disk, &last, |log| log.fill(0));
    let channel = open(&disk);
    let missing = 100 - drain(&channel).len() as u64;
    assert!(missing > 0 && channel.stats().lost_events >= missing, "{missing}: {:?}", channel.losses());
}

#[test]
fn damage_that_runs_into_a_torn_tail_is_counted() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..10).and_then(|()| put(&channel, 10..20)).unwrap();
    let disk = disk.crash(Crash::Kill);
    let [(path, first), (_, last)] = [5, 12].map(|event| locate(&disk, event));
    ruin(&disk, &path, |log| log[first as usize..last as usize].fill(0));
    let channel = open(&disk);
    assert_eq!(drain(&channel), Vec::from_iter(0..5));
    assert!(channel.stats().lost_bytes >= 5 * 160, "{:?}", channel.stats());
}

#[test]
fn an_end_that_is_lost_late_costs_no_event_of_a_later_segment() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..10).and_then(|()| put(&channel, 10..40)).unwrap();
    let disk = disk.crash(Crash::Kill);
    put(&open(&disk), 40..50).unwrap();
    let ((first, offset), second) = (locate(&disk, 15), segment_of(&disk, 40));
    disk.damage(first, Damage::Cut(offset)).unwrap();
    ruin(&disk, &second, |log| [20, 4_096 + 20].into_iter().for_each(|at| log[at] ^= 1));
    cut(&disk, CHECKPOINT);
    assert_eq!(drain(&open(&disk)), Vec::from_iter((0..10).chain(40..50)));
}

#[test]
fn numbers_that_were_skipped_are_not_taken_for_lost_events() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..10).and_then(|()| put(&channel, 10..40)).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (first, offset) = locate(&disk, 15);
    disk.damage(first, Damage::Cut(offset)).unwrap();
    let channel = open(&disk);
    put(&channel, 40..50).and_then(|()| channel.maintain()).unwrap();
    let disk = disk.crash(Crash::Kill);
    // Only the witness is left.
    let second =
        disk.files().into_iter().find(|path| path.to_str().unwrap().contains("/0000000003-")).unwrap();
    let mut file = disk.read(&second).unwrap();
    let slots = Anatomy::of(&file).slots;
    file[..slots[0]].fill(0);
    slots.into_iter().for_each(|slot| file[slot + 96..slot + 4_096].fill(0));
    disk.write(&second, file).unwrap();
    cut(&disk, CHECKPOINT);
    let channel = open(&disk);
    drain(&channel);
    assert!((10..=50).contains(&channel.stats().lost_events), "{:?}", channel.losses());
}

#[test]
fn a_segment_with_nothing_left_but_its_index_is_reported() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    (0..4).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::Kill);
    let (sealed, head) = (segment_of(&disk, 0), segment_of(&disk, 79));
    let mut file = disk.read(&sealed).unwrap();
    let Anatomy { slots, indexes, .. } = Anatomy::of(&file);
    file[..slots[0]].fill(0);
    file[indexes[0] + 4_096..indexes[1]].fill(0);
    slots.into_iter().for_each(|slot| file[slot + 40..slot + 4_096].fill(0));
    disk.write(&sealed, file).unwrap();
    disk.write(&head, vec![0; disk.read(&head).unwrap().len()]).unwrap();
    for path in disk.files().iter().filter(|path| path.to_str().unwrap().contains("/0000000003-")) {
        cut(&disk, path);
    }
    cut(&disk, CHECKPOINT);
    let channel = open(&disk);
    assert!(channel.stats().lost_bytes >= 80 * 160, "{:?}", channel.stats());
}

#[test]
fn a_repair_places_the_block_that_its_new_parity_covers() {
    let disk = SimDisk::new(1);
    let options = || Layout { segment_bytes: 256 << 10, ..Layout::default() }.options(&disk);
    let channel = FileChannel::open_with(options()).unwrap();
    disk.set_free_space(64 << 20);
    channel.maintain().and_then(|()| put(&channel, 0..2)).unwrap();
    let mut backup = copy(&disk);
    backup.retain(|path, _| path.to_str().unwrap().contains("/0000000001-"));
    drop(channel);
    drop(FileChannel::open_with(options()).unwrap());
    paste(&disk, &backup);
    let inspector = Inspector::new(options()).unwrap();
    assert!(!inspector.repair(Tails::Leave).unwrap().steps.is_empty());
    assert!(inspector.verify().unwrap().findings.is_empty());
}

#[test]
fn two_bad_blocks_do_not_pass_for_an_outage() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (damaged, offset) = locate(&disk, 30);
    for path in disk.files().iter().filter(|path| path.to_str().unwrap().contains("/00")) {
        disk.damage(path, Damage::UnreadableBlock(if *path == damaged { offset / 4_096 } else { 0 }))
            .unwrap();
    }
    assert!(!open(&disk).losses().is_empty());
}

/// The disk before each sync of this file, while the channel opens.
fn before_syncs(disk: &SimDisk, layout: Layout, path: &Path) -> Vec<SimDisk> {
    let ((sender, forks), path) = (std::sync::mpsc::channel(), path.to_owned());
    disk.observe(move |operation, fork| {
        if operation.op == Op::Sync && operation.path == path {
            sender.send(fork).unwrap();
        }
    });
    let _channel = layout.open(disk).unwrap();
    disk.stop_observing();
    forks.try_iter().collect()
}

#[test]
fn a_killed_recovery_leaves_the_next_no_more_unsynced_than_parity_heals() {
    let (disk, layout) = (SimDisk::new(1), Layout { segment_bytes: 128 << 10, ..Layout::default() });
    disk.garble_at_power_cuts(true);
    let channel = layout.open(&disk).unwrap();
    put(&channel, 0..380).unwrap();
    let (path, disk) = (segment_of(&disk, 0), disk.crash(Crash::Kill));
    let killed = before_syncs(&disk, layout, &path).pop().unwrap();
    for moment in before_syncs(&killed, layout, &path).iter().take(2) {
        for variant in 0..30 {
            assert_eq!(drain(&layout.open(&moment.image(Crash::PowerCut, variant)).unwrap()).len(), 380);
        }
    }
}

#[test]
fn recovery_writes_no_slot_over_a_block_that_has_more() {
    let (disk, layout) = (SimDisk::new(1), Layout::default());
    disk.garble_at_power_cuts(true);
    let channel = open(&disk);
    put(&channel, 0..30).unwrap();
    let (path, disk) = (segment_of(&disk, 0), disk.crash(Crash::Kill));
    // The older slot still has the start of the second block, and only that.
    disk.damage(&path, Damage::Hole { offset: 0, len: 4_196 }).unwrap();
    let moments = before_syncs(&disk, layout, &path);
    assert!(!moments.is_empty());
    for (moment, variant) in moments.iter().flat_map(|moment| (0..30).map(move |variant| (moment, variant))) {
        assert_eq!(drain(&open(&moment.image(Crash::PowerCut, variant))).len(), 30);
    }
}

#[test]
fn a_repair_that_finds_its_work_done_makes_that_durable() {
    let (disk, layout) = (SimDisk::new(1), Layout::default());
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    put(&open(&clone), 0..5).unwrap();
    disk.advance_clock(Duration::from_secs(60));
    drop(open(&disk));
    paste(&disk, copy(&clone).iter().filter(|(path, _)| path.to_str().unwrap().contains("/0000000003-")));
    let repair = |disk: &SimDisk| Inspector::new(layout.options(disk)).unwrap().repair(Tails::Leave).unwrap();
    let (sender, kills) = std::sync::mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap());
    repair(&disk);
    disk.stop_observing();
    for killed in kills {
        repair(&killed);
        assert_eq!(drain(&open(&killed.crash(Crash::PowerCutLosingAll))), Vec::from_iter(0..5));
    }
}

#[test]
fn a_repair_does_not_ask_to_start_an_agent_that_refuses_to() {
    let (disk, encrypting) =
        (SimDisk::new(1), Layout { has_keys: true, active_key: Some(0), ..Layout::default() });
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    put(&encrypting.open(&clone).unwrap(), 0..5).unwrap();
    disk.advance_clock(Duration::from_secs(60));
    let retention = Retention { bytes: Some(1 << 20), time: None };
    let channel = Layout { retention, ..Layout::default() }.open(&disk).unwrap();
    (1..6).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    drain(&channel);
    channel.maintain().unwrap();
    drop(channel);
    paste(&disk, copy(&clone).iter().filter(|(path, _)| path.to_str().unwrap().contains("/0000000003-")));
    assert!(encrypting.open(&disk).is_err());
    let steps = Inspector::new(encrypting.options(&disk)).unwrap().repair(Tails::Leave).unwrap().steps;
    assert!(steps.iter().any(|step| step.contains("kept for replay in the clear")), "{steps:?}");
    assert_eq!(drain(&encrypting.open(&disk).unwrap()), Vec::from_iter(0..5));
}

#[test]
fn a_lost_end_that_begins_like_a_torn_write_is_reported_as_damage() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).unwrap();
    channel.checkpoint().unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 30);
    lose_end(&disk, &path, offset as usize);
    let causes = Vec::from_iter(open(&disk).losses().iter().map(|loss| loss.cause));
    assert_eq!(causes, [LossCause::DiscardedTail, LossCause::Damage]);
}

#[test]
fn a_clean_stop_does_not_vouch_for_the_segments_of_later_starts() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    let channel = open(&disk);
    put(&channel, 5..10).unwrap();
    channel.checkpoint().unwrap();
    let disk = disk.crash(Crash::Kill);
    lose_end(&disk, &segment_of(&disk, 5), 0);
    let channel = open(&disk);
    assert_eq!(drain(&channel), Vec::from_iter(0..5));
    assert!(channel.stats().lost_bytes > 0 && !channel.losses().is_empty());
}

#[test]
fn what_recovery_finds_in_a_damaged_slot_is_delivered_though_its_block_will_not_read() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    [0..2, 2..4].into_iter().for_each(|numbers| put(&channel, numbers).unwrap());
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 0);
    let mut slots = Anatomy::open_blocks(&disk.read(&path).unwrap());
    slots.sort_by_key(|(_, offsets)| offsets.len());
    let [(older, _), (newer, offsets)] = &slots[..] else { panic!("{slots:?}") };
    zero(&disk, &path, older - older % BLOCK_BYTES..*older);
    disk.damage(&path, Damage::Flip { offset: (newer + offsets.len() - 1) as u64, mask: 1 }).unwrap();
    disk.damage(&path, Damage::UnreadableBlock(offset / BLOCK_BYTES as u64)).unwrap();
    assert_eq!(drain(&open(&disk)), [0, 1]);
}

#[test]
fn an_empty_file_does_not_make_a_bad_block_pass_for_an_outage() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..2).unwrap();
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 0);
    disk.damage(&path, Damage::UnreadableBlock(offset / BLOCK_BYTES as u64)).unwrap();
    disk.write("/channel/data-0/spare-0000000000000001.wal", []).unwrap();
    for other in files_ending(&disk, ".wal").iter().filter(|other| **other != path) {
        disk.damage(other, Damage::Cut(0)).unwrap();
    }
    assert_eq!(drain(&open(&disk)), [0, 1]);
}

#[test]
fn recovery_mends_a_torn_block_that_a_slot_completes_before_it_leans_on_parity() {
    let layout = Layout { segment_bytes: 128 << 10, syncs_each_commit: false, ..Layout::default() };
    let disk = SimDisk::new(1);
    let channel = layout.open(&disk).unwrap();
    // The one event goes to a slot, and the next put fills its block.
    [0..250, 250..251, 251..290].into_iter().for_each(|numbers| put(&channel, numbers).unwrap());
    let disk = disk.crash(Crash::Kill);
    disk.sync_all();
    let (path, offset) = locate(&disk, 250);
    zero(&disk, &path, offset as usize..offset as usize + 8);
    disk.garble_at_power_cuts(true);
    let (sender, moments) = std::sync::mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap());
    let channel = layout.open(&disk).unwrap();
    disk.stop_observing();
    drop(channel);
    for (moment, variant) in moments.iter().flat_map(|it| (0..12).map(move |variant| (it.clone(), variant))) {
        let channel = layout.open(&moment.image(Crash::PowerCut, variant)).unwrap();
        assert!(drain(&channel) == Vec::from_iter(0..290));
    }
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
    Inspector::new(Layout::default().options(&restored)).unwrap().repair(Tails::Leave).unwrap();
    assert_eq!(drain(&open(&restored)), Vec::from_iter(0..10));
}

#[test]
fn skipped_numbers_stand_for_a_lost_end_once_its_finding_is_lost_too() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..10).unwrap();
    put(&open(&disk), 10..20).unwrap();
    cut(&disk, segment_of(&disk, 10));
    put(&open(&disk), 20..30).unwrap();
    ruin(&disk, &segment_of(&disk, 20), |log| [20, 4_096 + 20].into_iter().for_each(|at| log[at] ^= 1));
    cut(&disk, CHECKPOINT);
    let channel = open(&disk);
    assert_eq!(channel.stats().events, 30);
    assert_eq!(drain(&channel), Vec::from_iter((0..10).chain(20..30)));
    let stats = channel.stats();
    assert!(stats.lost_events == 10 && stats.lost_bytes > 0, "{stats:?}");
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
    let repair = |disk: &SimDisk| Inspector::new(layout.options(disk)).unwrap().repair(Tails::Leave).unwrap();
    let (sender, kills) = std::sync::mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap());
    repair(&disk);
    disk.stop_observing();
    for killed in kills {
        repair(&killed);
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
    Inspector::new(Layout::default().options(&restored)).unwrap().repair(Tails::Leave).unwrap();
    assert!(drain(&open(&restored)).ends_with(&Vec::from_iter(6..15)));
}

#[test]
fn two_bad_slots_do_not_pass_for_one_torn_write() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..2).and_then(|()| put(&channel, 2..4)).unwrap();
    let disk = disk.crash(Crash::Kill);
    let path = segment_of(&disk, 0);
    let slots = Anatomy::of(&disk.read(&path).unwrap()).slots;
    zero(&disk, &path, slots[0] + 200..slots[1] + BLOCK_BYTES);
    let channel = open(&disk);
    assert!(drain(&channel).is_empty() && channel.stats().lost_bytes > 0, "{:?}", channel.losses());
}

#[test]
fn healing_makes_the_parity_durable_before_it_leans_on_it() {
    let disk = SimDisk::new(1);
    disk.garble_at_power_cuts(true);
    let channel = open(&disk);
    put(&channel, 0..60).and_then(|()| put(&channel, 60..120)).unwrap();
    let (path, offset) = locate(&disk, 30);
    let (sender, kills) = std::sync::mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap());
    disk.damage(&path, Damage::Flip { offset, mask: 1 }).unwrap();
    channel.maintain().unwrap();
    disk.stop_observing();
    let moments = Vec::from_iter(kills.iter().flat_map(|it| before_syncs(&it, Layout::default(), &path)));
    assert!(!moments.is_empty());
    for (moment, variant) in moments.iter().flat_map(|moment| (0..60).map(move |variant| (moment, variant))) {
        assert!(drain(&open(&moment.image(Crash::PowerCut, variant))).len() >= 119);
    }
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
fn what_is_left_of_a_checkpointed_put_is_delivered() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).and_then(|()| channel.checkpoint()).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 30);
    lose_end(&disk, &path, offset as usize);
    assert_eq!(drain(&open(&disk)), Vec::from_iter(0..30));
}

#[test]
fn a_bad_block_is_given_up_though_the_only_other_file_gives_no_data() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).and_then(|()| channel.maintain()).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 30);
    for other in files_ending(&disk, ".wal").iter().filter(|other| **other != path) {
        zero(&disk, other, 0..1 << 20);
        disk.damage(other, Damage::UnreadableBlock(0)).unwrap();
    }
    for block in [0, offset / BLOCK_BYTES as u64] {
        let disk = disk.fork();
        disk.damage(&path, Damage::UnreadableBlock(block)).unwrap();
        assert!(drain(&open(&disk)).starts_with(&[0, 1, 2]));
    }
}

#[test]
fn a_key_is_still_asked_for_when_no_snapshot_names_it() {
    let (disk, keyed) = (SimDisk::new(1), Layout { has_keys: true, ..Layout::default() });
    put(&Layout { active_key: Some(0), ..keyed }.open(&disk).unwrap(), 0..5).unwrap();
    let first = files_ending(&disk, ".wal").remove(0);
    ruin(&disk, &first, |log| [20, 4_096 + 20].into_iter().for_each(|at| log[at] ^= 1));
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
    Inspector::new(Layout::default().options(&disk)).unwrap().repair(Tails::Leave).unwrap();
    assert_eq!(drain(&open(&disk)), Vec::from_iter(0..5));
}

#[test]
fn a_last_block_that_only_its_slot_has_is_put_in_its_place() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    disk.set_free_space(64 << 20);
    channel.maintain().and_then(|()| put(&channel, 0..2)).and_then(|()| put(&channel, 2..40)).unwrap();
    let (path, disk) = (segment_of(&disk, 0), disk.crash(Crash::Kill));
    // Recovery is cut off once it has covered the block, which a power cut then garbles together with the parity.
    let disk = before_syncs(&disk, Layout::default(), &path).pop().unwrap();
    let Anatomy { parity, .. } = Anatomy::of(&disk.read(&path).unwrap());
    [BLOCK_BYTES..2 * BLOCK_BYTES, parity].into_iter().for_each(|bytes| zero(&disk, &path, bytes));
    let block = |disk: &SimDisk| disk.read(&path).unwrap()[BLOCK_BYTES..2 * BLOCK_BYTES].to_vec();
    let _channel = open(&disk);
    assert!(block(&disk).iter().any(|byte| *byte != 0));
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
    Inspector::new(Layout::default().options(&restored)).unwrap().repair(Tails::Leave).unwrap();
    assert!(drain(&open(&restored)).ends_with(&[6, 7, 8, 9]));
}

#[test]
fn a_flipped_byte_in_a_slot_costs_one_event_though_its_block_is_torn_too() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    disk.set_free_space(64 << 20);
    channel.maintain().and_then(|()| put(&channel, 0..5)).unwrap();
    let synced = disk.image(Crash::Kill, 0);
    // These fill the block, and only their Commit lands.
    put(&channel, 5..40).unwrap();
    let (path, offset) = locate(&disk, 39);
    let (mut file, log) = (synced.read(&path).unwrap(), Anatomy::log(&disk.read(&path).unwrap()));
    let (at, offsets) = Anatomy::open_blocks(&file).into_iter().max_by_key(|it| it.1.end).unwrap();
    file[at + locate(&disk, 2).1 as usize - offsets.start] ^= 1;
    file[offset as usize..log.len()].copy_from_slice(&log[offset as usize..]);
    synced.write(&path, file).unwrap();
    assert_eq!(drain(&open(&synced)), [0, 1, 3, 4]);
}

#[test]
fn a_torn_slot_does_not_cover_what_recovery_has_placed_from_the_other() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    disk.set_free_space(64 << 20);
    channel.maintain().and_then(|()| put(&channel, 0..2)).and_then(|()| put(&channel, 2..4)).unwrap();
    let disk = disk.crash(Crash::Kill);
    let path = segment_of(&disk, 0);
    let mut slots = Anatomy::open_blocks(&disk.read(&path).unwrap());
    slots.sort_by_key(|(_, offsets)| offsets.len());
    let [(older, _), (newer, offsets)] = &slots[..] else { panic!("{slots:?}") };
    disk.damage(&path, Damage::Flip { offset: *older as u64 + 20, mask: 1 }).unwrap();
    zero(&disk, &path, *newer..newer + offsets.len());
    assert_eq!(drain(&open(&disk)), [0, 1]);
}

#[test]
fn a_damaged_slot_does_not_spoil_an_event_to_bring_back_a_snapshot() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    disk.set_free_space(64 << 20);
    channel.maintain().unwrap();
    channel.put_batch(&Batch::from_iter([EventRef::new(b"tiny")]), "", &[]).unwrap();
    put(&channel, 0..40).unwrap();
    let disk = disk.crash(Crash::Kill);
    let path = segment_of(&disk, 0);
    let file = disk.read(&path).unwrap();
    for offset in memchr::memmem::find_iter(&file, b"tiny").skip(1) {
        disk.damage(&path, Damage::Flip { offset: offset as u64, mask: 1 }).unwrap();
    }
    zero(&disk, &path, BLOCK_BYTES..BLOCK_BYTES + 20);
    assert_eq!(open(&disk).begin_take().take_batch(100, Duration::ZERO).unwrap().len(), 41);
}
