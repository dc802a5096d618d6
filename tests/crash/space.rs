//! What the channel takes of the disk, what it gives back, and what it does when there is no more.

use std::time::Duration;

use logchute::api::{Channel, ChannelError, CursorUpdate, Full, Take};
use logchute::channel::file::{LossCause, Options};
use logchute::fs::FileSystem;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::internals::Layout;
use logchute::{Batch, EventRef, FileChannel};

use crate::scenarios::{all_but, backlog, drain, files_ending, open, put, take};

/// The sizes in KiB of the segments, or of the spare files, in the order of their names.
fn sizes(disk: &SimDisk, kind: &str) -> Vec<u64> {
    let files = files_ending(disk, ".wal").into_iter().filter(|path| path.to_str().unwrap().contains(kind));
    files.map(|path| disk.metadata(&path).unwrap().len >> 10).collect()
}

const SEGMENTS: &str = "/0000";
const SPARES: &str = "/spare-";

fn open_with(disk: &SimDisk, change: impl FnOnce(&mut Options)) -> FileChannel {
    let mut options = Layout::default().options(disk);
    change(&mut options);
    FileChannel::open_with(options).unwrap()
}

fn kib(count: usize) -> Batch {
    Batch::from_iter([EventRef::new(&vec![1; count << 10])])
}

fn is_disk_full<T>(outcome: Result<T, ChannelError>) -> bool {
    matches!(outcome, Err(ChannelError::Full(Full::Disk { .. })))
}

#[test]
fn segments_start_small_grow_with_use_and_shrink_with_their_limit() {
    let disk = SimDisk::new(1);
    let channel = open_with(&disk, |options| options.max_file_size = 2 << 20);
    assert_eq!((sizes(&disk, SEGMENTS), sizes(&disk, SPARES)), (vec![256; 2], vec![256; 2]));
    for _ in 0..8 {
        channel.put_batch(&kib(100), "", &[]).and_then(|_| channel.maintain()).unwrap();
    }
    assert_eq!(sizes(&disk, SEGMENTS), [256, 256, 1_024, 2_048]);
    channel.close().unwrap();
    let _channel = open_with(&disk, |options| options.max_file_size = 96 << 10);
    assert_eq!(sizes(&disk, SEGMENTS), [256, 256, 1_024, 96, 96]);
}

#[test]
fn consumed_segments_are_reused_while_there_is_traffic_and_room_and_else_deleted() {
    for (free_kib, spares) in [(10_000, 10), (100, 2)] {
        let disk = SimDisk::new(1);
        let channel = open_with(&disk, |options| options.minimum_required_space = 1 << 20);
        let traffic = || (0..15).for_each(|_| put(&channel, 0..50).unwrap());
        traffic();
        disk.set_free_space(free_kib << 10);
        assert_eq!(drain(&channel).len(), 750);
        // The first may roll, to make room for its witness.
        (0..2).for_each(|_| channel.maintain().unwrap());
        assert_eq!((sizes(&disk, SEGMENTS).len(), sizes(&disk, SPARES).len()), (2, spares));
        if spares > 2 {
            disk.inject(Fault::denied(Op::Create));
            (0..6).for_each(|_| put(&channel, 0..50).unwrap());
            disk.clear_faults();
        }
        channel.close().unwrap();
        let _channel = open(&disk);
        assert_eq!(sizes(&disk, SPARES).len(), 2);
    }
}

#[test]
fn puts_leave_the_required_space_and_takes_may_use_it() {
    let disk = SimDisk::new(1);
    let channel = open_with(&disk, |options| options.minimum_required_space = 1 << 20);
    put(&channel, 0..10).unwrap();
    let leave = |kib: u64| {
        disk.set_free_space(kib << 10);
        channel.maintain().unwrap();
    };
    leave(1_020);
    assert!(is_disk_full(put(&channel, 10..11)));
    assert_eq!(take(&channel, 5), Vec::from_iter(0..5));
    leave(1_100);
    assert!(is_disk_full(channel.put_batch(&kib(100), "", &[])));
    assert_eq!(disk.available_space("/channel".as_ref()).unwrap(), 1_100 << 10);
    // Nobody has to tell it that there is room again.
    disk.set_free_space(1_200 << 10);
    channel.put_batch(&kib(100), "", &[]).unwrap();
}

#[test]
fn a_put_may_use_the_last_of_the_disk() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    // With its trailer it needs 192 KiB, of which the next segment has 52.
    disk.set_free_space(140 << 10);
    channel.put_batch(&kib(100), "", &[]).unwrap();
}

#[test]
fn the_reserve_grows_with_the_cursors() {
    drain_a_full_disk_with_large_cursors(|channel| channel.maintain().unwrap());
}

#[test]
fn the_reserve_serves_though_the_cursors_grew_since_it_was_seen_to() {
    drain_a_full_disk_with_large_cursors(|_| {});
}

fn drain_a_full_disk_with_large_cursors(before_it_fills: impl FnOnce(&FileChannel)) {
    let (disk, channel) = backlog();
    let cursor = |key: usize| CursorUpdate::set(format!("{key:0200}"), 1, [1; 200]);
    for key in 0..60 {
        channel.commit_cursors(&"o".repeat(200), &[cursor(key)]).unwrap();
    }
    before_it_fills(&channel);
    disk.fill();
    let disk = disk.crash(Crash::PowerCut);
    for round in 0..4 {
        let channel = open(&disk);
        for first in round * 50..round * 50 + 50 {
            let mut take = channel.begin_take();
            take.take().unwrap();
            assert_eq!(take.sequence(0), Some(first));
            (0..3).for_each(|key| take.update_cursor(&"o".repeat(200), cursor(key)));
            take.commit().unwrap();
        }
    }
}

#[test]
fn the_reserve_is_durable_though_a_killed_process_began_it() {
    let (disk, channel) = backlog();
    channel.close().unwrap();
    let spares = disk.files().into_iter().filter(|path| path.to_str().unwrap().contains(SPARES));
    spares.for_each(|path| disk.damage(path, Damage::Delete).unwrap());
    let (sender, moments) = std::sync::mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap_or_default());
    let _channel = open(&disk);
    for killed in moments.try_iter() {
        let _channel = open(&killed);
        let whole_files = |disk| sizes(disk, "").into_iter().filter(|kib| *kib == 52).count();
        let cut = killed.image(Crash::PowerCutLosingAll, 0);
        assert!(whole_files(&cut) >= whole_files(&killed));
    }
}

#[test]
fn a_checkpoint_that_fails_says_why_and_is_written_at_the_next_try() {
    let (disk, channel) = backlog();
    disk.inject(Fault::no_space(Op::Write).on("checkpoint").times(1));
    assert!(is_disk_full(channel.checkpoint()));
    disk.inject(Fault::io_error(Op::Write).on("checkpoint").times(1));
    assert!(matches!(channel.checkpoint(), Err(ChannelError::Unavailable(_))));
    channel.checkpoint().unwrap();
    assert_eq!(drain(&channel), all_but(0..0));
}

#[test]
fn a_closed_or_failed_channel_touches_no_file() {
    for fails in [false, true] {
        let (disk, channel) = backlog();
        if fails {
            disk.inject(Fault::io_error(Op::Create).times(1));
            assert!(channel.maintain().is_err());
        } else {
            channel.close().unwrap();
        }
        let operations = disk.operations();
        for outcome in [channel.maintain(), channel.checkpoint(), put(&channel, 0..1)] {
            assert!(matches!(outcome, Err(ChannelError::Closed)));
        }
        assert_eq!(disk.operations(), operations);
    }
}

#[test]
fn commits_that_nobody_waits_for_do_not_pile_up_in_memory() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    // This makes the next segment as large.
    channel.put_batch(&kib(7 << 10), "", &[]).and_then(|_| channel.maintain()).unwrap();
    let megabyte = kib(1 << 10);
    let tickets = [(); 6].map(|()| channel.start_put_batch(&megabyte, "", &[]).unwrap());
    assert_eq!(
        tickets.map(|ticket| channel.is_safe(ticket).unwrap()),
        [true, true, true, true, false, false]
    );
}

#[test]
fn without_a_sync_per_commit_a_put_survives_a_kill_and_is_safe_only_after_a_sync() {
    let disk = SimDisk::new(1);
    let channel = open_with(&disk, |options| options.sync_interval = Some(Duration::from_secs(5)));
    let ticket = channel.put_batch(&kib(1), "", &[]).unwrap();
    assert_eq!(channel.stats().syncs, 0);
    let left = |crash| open(&disk.image(crash, 0)).len();
    assert_eq!(
        (channel.is_safe(ticket).unwrap(), left(Crash::Kill), left(Crash::PowerCutLosingAll)),
        (false, 1, 0)
    );
    // An unsynced write must not pass for a durable one, or a tear in it would look like damage.
    channel.put_batch(&kib(2), "", &[]).unwrap();
    for variant in 0..20 {
        let losses = open(&disk.image(Crash::PowerCut, variant)).losses();
        assert!(losses.iter().all(|loss| loss.cause == LossCause::DiscardedTail), "{losses:?}");
    }
    channel.maintain().unwrap();
    assert_eq!((channel.is_safe(ticket).unwrap(), left(Crash::PowerCutLosingAll)), (true, 2));
    assert!(channel.stats().syncs > 0);
}

#[test]
fn the_capacities_are_exact_and_an_empty_channel_takes_any_one_put() {
    let channel = open_with(&SimDisk::new(1), |options| {
        (options.byte_capacity, options.transaction_capacity) = (Some(3 << 10), 2);
    });
    let is_full = |count| {
        matches!(channel.put_batch(&kib(count), "", &[]), Err(ChannelError::Full(Full::Bytes { .. })))
    };
    assert_eq!([4, 1].map(is_full), [false, true]);
    let mut take = channel.begin_take();
    take.take().unwrap();
    take.commit().unwrap();
    assert_eq!([1, 1, 2, 1, 1].map(is_full), [false, false, true, false, true]);
    let three = Batch::from_iter([EventRef::new(b""); 3]);
    assert!(matches!(channel.put_batch(&three, "", &[]), Err(ChannelError::TooLarge(_))));
}

#[test]
fn reused_segments_go_to_each_data_directory_in_turn() {
    let disk = SimDisk::new(1);
    let channel = Layout { data_dirs: 2, ..Layout::default() }.open(&disk).unwrap();
    let traffic = |segments| (0..segments).for_each(|_| put(&channel, 0..50).unwrap());
    traffic(8);
    drain(&channel);
    channel.maintain().unwrap();
    traffic(4);
    for path in files_ending(&disk, ".wal").iter().filter_map(|path| path.to_str()?.split_once(SEGMENTS)) {
        assert_eq!(path.0, format!("/channel/data-{}", path.1[..6].parse::<u64>().unwrap() % 2));
    }
}

#[test]
fn a_data_directory_that_is_dropped_empties_as_it_drains() {
    let disk = SimDisk::new(1);
    let channel = Layout { data_dirs: 2, ..Layout::default() }.open(&disk).unwrap();
    (0..4).for_each(|n| put(&channel, n * 50..n * 50 + 50).unwrap());
    channel.close().unwrap();
    let channel = open(&disk);
    assert_eq!(drain(&channel), all_but(0..0));
    channel.maintain().unwrap();
    assert_eq!(sizes(&disk, "data-1"), [] as [u64; 0]);
}

#[test]
fn no_commit_writes_past_the_end_of_its_segment() {
    let disk = SimDisk::new(1);
    let channel = open_with(&disk, |options| options.max_file_size = 96 << 10);
    for round in 0..80 {
        channel.put_batch(&Batch::from_iter([EventRef::new(b""); 300]), "", &[]).unwrap();
        let cursor = CursorUpdate::set("key", 1, vec![1; 1_000 + round]);
        channel.commit_cursors("owner", &[cursor.clone(), cursor]).unwrap();
    }
    assert!(sizes(&disk, SEGMENTS).iter().all(|kib| *kib == 96));
}

#[test]
fn a_put_of_any_size_gets_a_segment_that_holds_it_on_a_disk_that_then_fills() {
    for bytes in (11_300..12_400).chain(15_700..16_500).step_by(23) {
        let disk = SimDisk::new(1);
        let channel = open(&disk);
        let batch = Batch::from_iter([EventRef::new(&vec![1; bytes])]);
        channel.start_put_batch(&batch, "", &[]).unwrap();
        disk.fill();
        channel.close().unwrap();
    }
}

#[test]
fn the_spares_that_are_kept_are_large_enough_for_the_reserve() {
    let (disk, channel) = backlog();
    (0..4).for_each(|_| put(&channel, 0..50).unwrap());
    drain(&channel);
    channel.commit_cursors("owner", &[CursorUpdate::set("key", 1, [1; 6_000])]).unwrap();
    channel.maintain().unwrap();
    assert!(sizes(&disk, SPARES).contains(&52));
    disk.fill();
    channel.maintain().unwrap();
    assert!(matches!(sizes(&disk, SPARES)[..], [(64..), (64..)]));
}
