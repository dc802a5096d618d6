//! What protects the newest events of a running channel and tells of their loss, before a checkpoint has seen them.

use logchute::api::Channel;
use logchute::channel::file::LossCause;
use logchute::fs::BLOCK_BYTES;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::internals::{Anatomy, Layout};

use crate::scenarios::{all_but, backlog, drain, locate, open, put};

#[test]
fn a_take_heals_from_the_parity_in_memory_before_it_writes_an_event_off() {
    let (disk, channel) = backlog();
    let (path, offset) = locate(&disk, 185);
    assert_eq!(Anatomy::covered(&disk.read(&path).unwrap()), 0);
    disk.damage(path, Damage::ZeroBlock(offset / BLOCK_BYTES as u64)).unwrap();
    assert_eq!(drain(&channel), all_but(0..0));
    assert_eq!((channel.stats().healed_blocks, channel.losses()), (1, vec![]));
}

#[test]
fn a_segment_that_will_not_open_for_its_parity_stops_nothing_and_gets_it_later() {
    let (disk, channel) = backlog();
    let path = locate(&disk, 185).0;
    disk.inject(Fault::denied(Op::Open).on(path.to_str().unwrap()));
    assert!(channel.checkpoint().is_err());
    // Far enough to seal it.
    (0..5).for_each(|n| put(&channel, 200 + n * 20..220 + n * 20).unwrap());
    channel.maintain().unwrap();
    assert_eq!(Anatomy::covered(&disk.read(&path).unwrap()), 0);
    disk.clear_faults();
    channel.maintain().unwrap();
    assert!(Anatomy::covered(&disk.read(&path).unwrap()) > 0);
}

#[test]
fn a_channel_that_keeps_up_stores_no_parity() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..20).unwrap();
    let path = locate(&disk, 0).0;
    drain(&channel);
    channel.checkpoint().unwrap();
    assert_eq!(Anatomy::covered(&disk.read(path).unwrap()), 0);
}

#[test]
fn no_hole_takes_both_the_end_of_a_quiet_log_and_its_witness() {
    let layout = Layout { segment_bytes: 256 << 10, ..Layout::default() };
    // The last small commits decide whose turn it is among the slots.
    for events in 680..684 {
        let disk = SimDisk::new(1);
        let channel = layout.open(&disk).unwrap();
        (0..17).for_each(|n| put(&channel, n * 40..n * 40 + 40).unwrap());
        (680..events).for_each(|n| put(&channel, n..n + 1).unwrap());
        channel.maintain().unwrap();
        let (disk, (path, last)) = (disk.image(Crash::Kill, 0), locate(&disk, 679));
        let end = Anatomy::of(&disk.read(&path).unwrap()).indexes[0] as u64;
        let start = end - (64 << 10);
        assert!((start..end).contains(&last));
        (start / 4096..end / 4096).for_each(|block| disk.damage(&path, Damage::ZeroBlock(block)).unwrap());

        let channel = layout.open(&disk).unwrap();
        let delivered = drain(&channel).len() as u64;
        assert_eq!(delivered + channel.stats().lost_events, events);
        assert!(channel.losses().iter().all(|loss| loss.cause == LossCause::Damage));
    }
}

#[test]
fn damage_that_takes_the_end_of_the_log_and_both_slots_is_counted() {
    let (disk, channel) = backlog();
    channel.maintain().unwrap();
    let (disk, (path, offset)) = (disk.image(Crash::Kill, 0), locate(&disk, 190));
    let mut bytes = disk.read(&path).unwrap();
    bytes[offset as usize..].fill(0);
    disk.write(&path, bytes).unwrap();
    let channel = open(&disk);
    assert_eq!(drain(&channel), all_but(180..200));
    assert!(channel.stats().lost_bytes >= 20 * 170, "{:?}", channel.losses());
}

#[test]
fn a_channel_whose_last_segment_is_deleted_stops_acknowledging() {
    let (disk, channel) = backlog();
    disk.damage(locate(&disk, 190).0, Damage::Delete).unwrap();
    assert!(channel.maintain().unwrap_err().to_string().contains("cannot go on writing"));
    assert!(put(&channel, 200..201).is_err());
}

#[test]
fn a_new_directory_with_no_room_for_its_lock_file_is_not_missed_later() {
    let (disk, channel) = backlog();
    channel.close().unwrap();
    let layout = Layout { data_dirs: 2, ..Layout::default() };
    disk.inject(Fault::no_space(Op::Create).on("/data-1/"));
    let _channel = layout.open(&disk).unwrap();
    assert_eq!(drain(&layout.open(&disk.image(Crash::Kill, 0)).unwrap()), all_but(0..0));
}
