//! Reads that fail or lie for a while, of bytes that are intact.

use std::path::Path;
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Channel, ChannelError, ComponentError};
use logchute::channel::file::LossCause;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::fs::{BLOCK_BYTES, FileSystem};
use logchute::internals::{Anatomy, Layout};

use crate::recovery::records_end;
use crate::scenarios::{all_but, backlog, drain, files_ending, locate, open, put};

/// Troubles with the place of an event that pass by themselves.
fn passing_troubles(disk: &SimDisk, number: u64) -> Vec<Fault> {
    let (path, offset) = locate(disk, number);
    let failing = || Fault::io_error(Op::Read).on(path.to_str().unwrap());
    vec![
        failing().times(12),
        failing().lasting(Duration::from_secs(20)),
        failing().within(offset..offset + 1).lasting(Duration::from_secs(3)),
        Fault::io_error(Op::Read).lasting(Duration::from_secs(1)),
    ]
}

#[track_caller]
fn assert_whole(disk: &SimDisk, channel: &FileChannel, fault: &Fault) {
    assert!(drain(channel) == all_but(0..0), "{fault:?}");
    assert_eq!((channel.losses(), files_ending(disk, ".damaged")), (vec![], vec![]), "{fault:?}");
    assert!(disk.faults_struck() > 0);
}

#[test]
fn a_take_waits_out_read_errors_that_pass() {
    for fault in passing_troubles(&backlog().0, 106) {
        let (disk, channel) = backlog();
        disk.inject(fault.clone());
        assert_whole(&disk, &channel, &fault);
    }
}

#[test]
fn so_does_recovery() {
    let crashed = backlog().0.crash(Crash::Kill);
    for fault in passing_troubles(&crashed, 190) {
        let disk = crashed.fork();
        disk.inject(fault.clone());
        assert_whole(&disk, &open(&disk), &fault);
    }
}

/// A segment's trailer, or a part of it, fails for a while.
fn passing_troubles_of_the_trailer(disk: &SimDisk, path: &Path) -> Vec<Fault> {
    let Anatomy { slots, indexes, parity } = Anatomy::of(&disk.read(path).unwrap());
    let failing = |bytes: std::ops::Range<usize>| {
        Fault::io_error(Op::Read).on(path.to_str().unwrap()).within(bytes.start as u64..bytes.end as u64)
    };
    let faults = [failing(parity), failing(indexes[0]..slots[1]), failing(slots[0]..slots[1] + BLOCK_BYTES)];
    let passing = |fault: Fault| [fault.clone().times(7), fault.lasting(Duration::from_secs(3))];
    faults.into_iter().flat_map(passing).collect()
}

#[test]
fn damage_is_healed_though_its_parity_fails_to_read_for_a_while() {
    let (disk, channel) = backlog();
    channel.checkpoint().unwrap();
    let crashed = disk.crash(Crash::Kill);
    // Recovery replays the last event, and only a take reads the other.
    crashed.damage("/channel/checkpoint/queue.checkpoint", Damage::Delete).unwrap();
    for number in [106, 199] {
        let (path, offset) = locate(&crashed, number);
        let block = offset / BLOCK_BYTES as u64;
        for damage in
            [Damage::Flip { offset, mask: 1 }, Damage::ZeroBlock(block), Damage::UnreadableBlock(block)]
        {
            for fault in passing_troubles_of_the_trailer(&crashed, &path) {
                let disk = crashed.fork();
                disk.damage(&path, damage).unwrap();
                let channel = (number == 106).then(|| open(&disk));
                disk.inject(fault.clone());
                assert_whole(&disk, &channel.unwrap_or_else(|| open(&disk)), &fault);
            }
        }
    }
}

#[test]
fn events_that_only_a_slot_holds_outlast_a_passing_error_of_that_slot() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..2).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 0);
    disk.damage(&path, Damage::UnreadableBlock(offset / BLOCK_BYTES as u64)).unwrap();
    for spared in 0..12 {
        let disk = disk.fork();
        let channel = open(&disk);
        disk.inject(Fault::io_error(Op::Read).after(spared).lasting(Duration::from_millis(40)));
        assert_eq!(drain(&channel), [0, 1], "{spared}");
    }
}

#[test]
fn while_nothing_reads_takes_fail_and_nothing_is_written_off() {
    let (disk, channel) = backlog();
    let fault = Fault::io_error(Op::Read);
    disk.inject(fault.clone());
    for _ in 0..20 {
        let error = channel.begin_take().take().map(drop).unwrap_err();
        assert!(matches!(error, ChannelError::Unavailable(_)), "{error}");
    }
    let before = disk.now();
    assert_eq!((channel.stats().events, disk.now()), (200, before), "statistics wait for no disk");
    disk.clear_faults();
    assert_whole(&disk, &channel, &fault);
}

#[test]
fn spare_files_that_read_are_no_proof_that_the_disk_does() {
    let (disk, channel) = backlog();
    let fault = Fault::io_error(Op::Read).on("/0000");
    disk.inject(fault.clone());
    assert!(channel.begin_take().take().is_err());
    disk.clear_faults();
    assert_whole(&disk, &channel, &fault);
}

#[test]
fn nor_is_an_unused_segment() {
    let (disk, channel) = backlog();
    channel.maintain().unwrap();
    let (used, unused): (Vec<_>, Vec<_>) =
        files_ending(&disk, ".wal").into_iter().partition(|path| disk.read(path).unwrap()[0..64] != [0; 64]);
    assert!(unused.iter().any(|path| path.to_str().unwrap().contains("/0000")), "{unused:?}");
    let faults = Vec::from_iter(used.iter().map(|path| Fault::io_error(Op::Read).on(path.to_str().unwrap())));
    faults.iter().for_each(|fault| disk.inject(fault.clone()));
    assert!(channel.begin_take().take().is_err());
    disk.clear_faults();
    assert_whole(&disk, &channel, &faults[0]);
}

#[test]
fn while_nothing_reads_opening_is_an_outage() {
    let disk = backlog().0.crash(Crash::Kill);
    let fault = Fault::io_error(Op::Read);
    disk.inject(fault.clone());
    let error = FileChannel::open_with(Layout::default().options(&disk)).unwrap_err();
    assert!(matches!(ComponentError::from(error), ComponentError::Outage(_)));
    disk.clear_faults();
    assert_whole(&disk, &open(&disk), &fault);
}

#[test]
fn a_disk_that_fails_at_random_loses_nothing() {
    for (seed, chance) in (0..40).zip([0.3, 0.5, 0.7, 0.8, 0.9].into_iter().cycle()) {
        let disk = backlog().0.image(Crash::Kill, seed);
        let channel = open(&disk);
        disk.inject(Fault::io_error(Op::Read).chance(chance));
        for _ in 0..1_000 {
            let mut take = channel.begin_take();
            if take.take_batch(200, Duration::ZERO).is_ok() {
                take.commit().unwrap();
            }
        }
        assert_eq!((channel.len(), channel.losses()), (0, vec![]), "{chance}");
    }
}

#[test]
fn segments_that_never_read_on_a_disk_that_does_cost_only_their_events() {
    let (disk, channel) = backlog();
    for name in ["/0000000002-", "/0000000003-"] {
        disk.inject(Fault::io_error(Op::Read).on(name));
    }
    let start = disk.now();
    assert_eq!(drain(&channel), all_but(60..180));
    assert_eq!((channel.losses()[0].cause, channel.stats().lost_events), (LossCause::Unreadable, 120));
    // Each is waited for twice, since the events of a loss are read once more before they are given up.
    assert!(disk.now().duration_since(start).unwrap() < Duration::from_secs(150));
}

#[test]
fn a_take_reads_a_bad_checksum_again() {
    for times in 1..=3 {
        let (disk, channel) = backlog();
        let (path, offset) = locate(&disk, 106);
        let fault = Fault::wrong_reads(offset..offset + 500).on(path.to_str().unwrap()).times(times);
        disk.inject(fault.clone());
        assert_whole(&disk, &channel, &fault);
    }
}

#[test]
fn no_one_wrong_read_misleads_recovery() {
    let crashed = backlog().0.crash(Crash::Kill);
    let ((path, offset), end) = (locate(&crashed, 190), records_end(&crashed, 4));
    for bytes in [offset..offset + 1, end..end + 1, 4_096..1 << 20, 0..1 << 20] {
        for spared in 0.. {
            let disk = crashed.fork();
            let fault = Fault::wrong_reads(bytes.clone()).on(path.to_str().unwrap()).after(spared).times(1);
            disk.inject(fault.clone());
            let channel = open(&disk);
            if disk.faults_struck() == 0 {
                break;
            }
            assert_whole(&disk, &channel, &fault);
        }
    }
}
