//! Whatever came before, a disk with no byte free opens again and again, and drains.

use std::time::Duration;

use logchute::api::{Channel, ChannelError, CursorUpdate, Full};
use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::fs::{FileSystem, Open};
use logchute::internals::Layout;
use logchute::internals::Step::{Expect, Maintain, Wait};
use logchute::internals::{Script, Space, Step, Trouble};
use logchute::{Batch, EventRef, FileChannel};

use crate::recovery::flip_at;
use crate::scenarios::{all_but, backlog, drain, files_ending, flip, locate, open, put, take};
use crate::workloads::{PUT, pass};

/// Kills the process a few times, taking some events each time and the rest at last.
fn drain_over_restarts(mut disk: SimDisk) -> Vec<u64> {
    let mut delivered = Vec::new();
    for most in [1, 1, 1, 1, usize::MAX] {
        disk = disk.crash(Crash::Kill);
        delivered.extend(take(&open(&disk), most));
    }
    delivered
}

#[test]
fn a_spare_whose_sync_failed_is_no_reserve() {
    for (seed, spared) in (0..12).zip((0..3).cycle()) {
        let failure = Expect(Trouble::IoError(Op::Sync, spared));
        let roll = Step::Put { events: 9, bytes: 3_000 };
        let steps = vec![PUT, roll, Wait, failure, Maintain, Step::Space(Space::None)];
        pass(&Script::new(seed, Layout { data_dirs: 3, ..Layout::default() }, steps));
    }
}

#[test]
fn the_holes_that_a_sparse_copy_leaves_in_the_reserve_are_filled() {
    let (disk, channel) = backlog();
    channel.maintain().and_then(|()| channel.close()).unwrap();
    for path in files_ending(&disk, ".wal") {
        let bytes = disk.read(&path).unwrap();
        let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let file = disk.open(&path, Open::Write).unwrap();
        [used, bytes.len()].into_iter().for_each(|len| file.set_len(len as u64).unwrap());
    }
    disk.sync_all();
    let _channel = open(&disk);
    disk.fill();
    assert_eq!(drain_over_restarts(disk), all_but(0..0));
}

#[test]
fn a_channel_that_is_made_below_the_minimum_space_has_a_whole_reserve() {
    let (disk, mut options) = (SimDisk::new(1), Options::new("/channel"));
    (options.fs, options.background) = (disk.fs(), false);
    disk.set_free_space(10 << 20);
    FileChannel::open_with(options.clone()).unwrap().close().unwrap();
    let _channel = FileChannel::open_with(options).unwrap();
    for path in files_ending(&disk, ".wal") {
        assert_eq!(disk.read(path).unwrap().len(), 256 << 10);
    }
}

#[test]
fn a_directory_that_is_added_takes_what_the_full_one_cannot() {
    let (disk, mut options) = (SimDisk::new(1), Options::new("/full"));
    (options.fs, options.background, options.minimum_required_space) = (disk.fs(), false, 0);
    FileChannel::open_with(options.clone()).unwrap().close().unwrap();
    disk.inject(Fault::no_space(Op::Write).on("/full/data").within(256 << 10..u64::MAX));
    options.data_dirs.push("/roomy".into());
    let channel = FileChannel::open_with(options.clone()).unwrap();
    let large = Batch::from_iter([EventRef::new(&vec![1; 300_000])]);
    for _ in 0..4 {
        channel.put_batch(&large, "", &[]).unwrap();
        channel.maintain().unwrap();
    }
    options.fs = disk.crash(Crash::PowerCut).fs();
    assert_eq!(FileChannel::open_with(options).unwrap().len(), 4);
}

/// Fills a channel with empty events, and then the disk.
fn full_of_events(layout: Layout, events: usize) -> (SimDisk, FileChannel) {
    let disk = SimDisk::new(1);
    let channel = layout.open(&disk).unwrap();
    let batch = Batch::from_iter([EventRef::new(b""); 1_000]);
    (0..events / 1_000).for_each(|_| _ = channel.put_batch(&batch, "", &[]).unwrap());
    channel.maintain().unwrap();
    disk.fill();
    (disk, channel)
}

/// One taker holds every second event while another commits those between. Returns how many that committed.
fn alternate(channel: &FileChannel, events_per_commit: usize) -> u64 {
    let (mut holder, before) = (channel.begin_take(), channel.len());
    loop {
        let (mut other, mut is_done) = (channel.begin_take(), true);
        for _ in 0..events_per_commit {
            holder.take().unwrap();
            is_done &= other.take().unwrap().is_none();
        }
        match other.commit() {
            Ok(()) if !is_done => {}
            Ok(()) | Err(ChannelError::Full(Full::Disk { .. })) => return before - channel.len(),
            Err(error) => panic!("{error}"),
        }
    }
}

fn assert_drains(layout: Layout, mut disk: SimDisk, events: u64) {
    for _ in 0..3 {
        disk = disk.crash(Crash::Kill);
        assert_eq!(layout.open(&disk).unwrap().len(), events);
    }
    let channel = layout.open(&disk).unwrap();
    let mut take = channel.begin_take();
    assert_eq!(take.take_batch(usize::MAX, Duration::ZERO).unwrap().len() as u64, events);
    take.update_cursor("sink", CursorUpdate::set("a first cursor", 1, [1; 200]));
    take.commit().unwrap();
}

#[test]
fn the_reserve_has_room_for_two_takers_that_alternate() {
    let layout = Layout { segment_bytes: 16 << 20, ..Layout::default() };
    let (disk, channel) = full_of_events(layout, 20_000);
    assert_eq!(alternate(&channel, 10_000), 10_000);
    assert_drains(layout, disk, 10_000);
}

#[test]
fn a_take_that_would_scatter_the_queue_beyond_the_reserve_is_refused_and_the_rest_drains() {
    for events_per_commit in [1, 40] {
        let (disk, channel) = full_of_events(Layout::default(), 2_000);
        let taken = alternate(&channel, events_per_commit);
        assert!((1..1_000).contains(&taken));
        assert_drains(Layout::default(), disk, 2_000 - taken);
    }
}

#[test]
fn the_reserve_grows_before_a_commit_that_would_outgrow_it() {
    let (disk, channel) = backlog();
    channel.commit_cursors("source", &[CursorUpdate::set("key", 1, vec![1; 100_000])]).unwrap();
    disk.fill();
    assert_eq!(drain_over_restarts(disk), all_but(0..0));
}

#[test]
fn a_large_backlog_has_a_reserve_for_a_sink_that_opens_many_files() {
    let (disk, layout) = (SimDisk::new(1), Layout { segment_bytes: 16 << 20, ..Layout::default() });
    let channel = layout.open(&disk).unwrap();
    let megabyte = Batch::from_iter([EventRef::new(&vec![1; 1 << 20])]);
    (0..9).for_each(|_| _ = channel.put_batch(&megabyte, "", &[]).unwrap());
    channel.maintain().unwrap();
    disk.fill();
    let cursors = Vec::from_iter((0..1_000).map(|key| CursorUpdate::set(key.to_string(), 1, [1; 200])));
    (0..8).for_each(|_| channel.commit_cursors("sink", &cursors).unwrap());
    assert_drains(layout, disk, 9);
}

#[test]
fn cursors_that_grow_on_a_full_disk_are_refused_before_they_stop_the_channel() {
    let (disk, channel) = backlog();
    disk.fill();
    let grow = |key: usize| channel.commit_cursors("sink", &[CursorUpdate::set(key.to_string(), 1, [1; 99])]);
    let refusal = (0..).find_map(|key| grow(key).err()).unwrap();
    assert!(matches!(refusal, ChannelError::Full(Full::Disk { .. })), "{refusal}");
    assert_eq!(drain_over_restarts(disk), all_but(0..0));
}

#[test]
fn the_smaller_reserve_file_counts_while_it_waits_to_be_reused() {
    let (mut disk, channel) = backlog();
    channel.close().unwrap();
    for path in files_ending(&disk, ".wal") {
        if memchr::memmem::find(&disk.read(&path).unwrap(), b"event ").is_none() {
            disk.damage(path, Damage::Delete).unwrap();
        }
    }
    for (number, bytes) in [(1, 40 << 10), (2, 256 << 10)] {
        disk.write(format!("/channel/data-0/spare-{number:016x}.wal"), vec![0; bytes]).unwrap();
    }
    disk.fill();
    let layout = Layout { segment_bytes: 16 << 20, ..Layout::default() };
    for _ in 0..4 {
        let channel = layout.open(&disk).unwrap();
        let refusal = channel.commit_cursors("sink", &[CursorUpdate::set("key", 1, vec![1; 20_000])]);
        assert!(matches!(refusal, Err(ChannelError::Full(_))));
        disk = disk.crash(Crash::Kill);
    }
    assert_eq!(drain_over_restarts(disk), all_but(0..0));
}

/// A backlog with one damaged event on a full disk, in a directory that has never held one name more.
fn full_directory() -> (SimDisk, FileChannel) {
    let disk = SimDisk::new(1);
    disk.set_directory_block(1);
    let channel = open(&disk);
    (0..10).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    channel.maintain().unwrap();
    flip(&disk, 106);
    disk.fill();
    (disk, channel)
}

#[test]
fn a_directory_with_no_room_for_another_name_drains() {
    let (disk, channel) = full_directory();
    assert_eq!(drain_over_restarts(disk.fork()), all_but(106..107));
    assert_eq!(Vec::from_iter((0..200).flat_map(|_| take(&channel, 1))), all_but(106..107));
}

#[test]
fn a_name_that_falls_in_a_full_block_of_its_directory_is_drawn_again() {
    let (disk, _channel) = backlog();
    let disk = disk.crash(Crash::Kill);
    disk.fill();
    disk.inject(Fault::no_space(Op::Rename).chance(0.7));
    for first in 0..10 {
        assert_eq!(take(&open(&disk), 1), [first]);
    }
}

#[test]
fn a_damaged_segment_that_cannot_be_renamed_is_stepped_over_and_kept() {
    let (disk, channel) = backlog();
    let path = locate(&disk, 106).0;
    flip(&disk, 106);
    let no_room = Fault::no_space(Op::Rename).on(".damaged");
    disk.inject(no_room);
    assert_eq!(drain(&channel), all_but(106..107));
    channel.maintain().and_then(|()| channel.close()).unwrap();
    let channel = open(&disk);
    assert_eq!(locate(&disk, 105).0, path);
    disk.clear_faults();
    channel.maintain().unwrap();
    assert_eq!(locate(&disk, 105).0, path.with_extension("damaged"));
}

#[test]
fn a_damaged_segment_that_is_the_reserve_is_used_again() {
    let (mut disk, _channel) = backlog();
    disk.fill();
    for first in 0..4 {
        disk = disk.crash(Crash::Kill);
        let channel = open(&disk);
        assert_eq!(take(&channel, 1), [first]);
        channel.close().unwrap();
        // Each start skips a number.
        flip_at(&disk, 6 + 2 * first, 20);
        disk.damage("/channel/checkpoint/queue.checkpoint", Damage::Cut(0)).unwrap();
    }
    assert_eq!(drain_over_restarts(disk), all_but(0..4));
}

#[test]
fn a_lock_file_that_there_is_no_room_for_is_done_without() {
    let (disk, _channel) = backlog();
    files_ending(&disk, ".lock").iter().for_each(|path| disk.damage(path, Damage::Delete).unwrap());
    disk.fill();
    assert_eq!(drain_over_restarts(disk), all_but(0..0));
}
