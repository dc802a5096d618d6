//! Puts that are conditional on a producer's ids.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;

use logchute::api::PutOutcome::{self, Duplicate, Overlap, Stored};
use logchute::api::{Channel, ChannelError, CursorUpdate, ProducerIds};
use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, Fault, Op, SimDisk};
use logchute::{Batch, Event, FileChannel};

use crate::conformance::{assert_nothing_ready, cursors, deliver, numbered, put};
use crate::file::simulated;

fn open(disk: &SimDisk) -> FileChannel {
    FileChannel::open_with(simulated(disk)).unwrap()
}

/// Puts one numbered event for each id.
fn try_once(channel: &FileChannel, ids: &ProducerIds) -> Result<PutOutcome, ChannelError> {
    let mut put = channel.begin_put();
    ids.ranges().iter().cloned().flatten().try_for_each(|id| put.put(&Event::new(id.to_string())))?;
    put.commit_once(ids)
}

fn once(channel: &FileChannel, producer: &str, ids: Range<u64>) -> PutOutcome {
    try_once(channel, &ProducerIds::new(producer, ids)).unwrap()
}

/// Flips a bit of the stored event with this body, in at most this many of each file's copies of it.
fn flip(disk: &SimDisk, body: &str, copies: usize) {
    for path in disk.files() {
        let mut bytes = disk.read(&path).unwrap();
        for offset in Vec::from_iter(memchr::memmem::find_iter(&bytes, body.as_bytes()).take(copies)) {
            bytes[offset] ^= 1;
            disk.write(&path, &bytes).unwrap();
        }
    }
}

/// Damages the event beyond healing. In segments this small, the slots and the parity hold plain copies of it.
fn damage(disk: &SimDisk, body: &str) {
    flip(disk, body, usize::MAX);
}

#[test]
fn a_duplicate_puts_nothing_and_an_overlap_names_the_new_ids() {
    let channel = open(&SimDisk::new(1));
    assert_eq!([once(&channel, "a", 2..4), once(&channel, "a", 2..4)], [Stored, Duplicate]);
    let new = ProducerIds::from_ranges("a", [0..2, 4..6]);
    assert_eq!(once(&channel, "a", 0..6), Overlap { new: new.clone() });
    assert_eq!(try_once(&channel, &new).unwrap(), Stored);
    assert_eq!([once(&channel, "a", 1..5), once(&channel, "b", 2..3)], [Duplicate, Stored]);
    deliver(&channel, [2, 3, 0, 1, 4, 5, 2]);
    assert_eq!(once(&channel, "a", 0..6), Duplicate);
    assert_nothing_ready(&channel);
}

#[test]
fn it_answers_as_a_set_of_ids_would() {
    let (channel, mut random) = (open(&SimDisk::new(1)), fastrand::Rng::with_seed(1));
    for producer in ["a", "b", "c", "d"] {
        let mut known = BTreeSet::new();
        for _ in 0..60 {
            let ranges = [(); 3].map(|()| random.u64(..120)).map(|start| start..start + random.u64(..5));
            let given = BTreeSet::from_iter(ranges.iter().cloned().flatten());
            let new = &given - &known;
            match try_once(&channel, &ProducerIds::from_ranges(producer, ranges)).unwrap() {
                Stored => {
                    assert_eq!(new, given);
                    known.extend(given);
                }
                Duplicate => assert!(new.is_empty()),
                Overlap { new: told } => {
                    assert!(!new.is_empty() && new != given);
                    assert_eq!(BTreeSet::from_iter((0..130).filter(|id| told.contains(*id))), new);
                }
            }
        }
    }
}

#[test]
fn only_a_stored_put_moves_its_cursors_and_it_needs_no_events() {
    let (channel, ids) = (open(&SimDisk::new(1)), ProducerIds::new("a", 0..5));
    for (place, expected) in [("1", Stored), ("2", Duplicate)] {
        let update = [CursorUpdate::set("at", 1, place)];
        let (ticket, outcome) = channel.start_put_batch_once(&Batch::new(), "r1", &update, &ids).unwrap();
        channel.wait(ticket).unwrap();
        assert_eq!((outcome, cursors(&channel, "r1")), (expected, vec!["at=1".to_owned()]));
    }
}

#[test]
fn a_full_channel_knows_a_duplicate_and_remembers_no_refused_put() {
    let channel = FileChannel::open_with(Options { capacity: 2, ..simulated(&SimDisk::new(1)) }).unwrap();
    assert_eq!([once(&channel, "a", 0..2), once(&channel, "a", 0..2)], [Stored, Duplicate]);
    assert!(matches!(try_once(&channel, &ProducerIds::new("a", 2..3)), Err(ChannelError::Full(_))));
    deliver(&channel, 0..2);
    assert_eq!(once(&channel, "a", 2..3), Stored);
    let long_name = ProducerIds::new("a".repeat(129), 0..1);
    assert!(matches!(try_once(&channel, &long_name), Err(ChannelError::TooLarge(_))));
}

#[test]
fn a_duplicate_is_answered_only_once_the_original_is_synced() {
    let (disk, ids) = (SimDisk::new(1), ProducerIds::new("a", 0..2));
    let channel = open(&disk);
    let (original, _) = channel.start_put_batch_once(&numbered(0..2), "", &[], &ids).unwrap();
    assert!(!channel.is_safe(original).unwrap());
    assert_eq!(try_once(&channel, &ids).unwrap(), Duplicate);
    deliver(&open(&disk.image(Crash::PowerCutLosingAll, 0)), 0..2);

    let ids = ProducerIds::new("a", 2..4);
    let _in_flight = channel.start_put_batch_once(&numbered(2..4), "", &[], &ids).unwrap();
    disk.inject(Fault::io_error(Op::Sync));
    assert!(matches!(try_once(&channel, &ids), Err(ChannelError::Unknown(_))));
}

#[test]
fn racing_threads_store_each_id_once() {
    let channel = open(&SimDisk::new(1));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..3000).step_by(20).for_each(|id| _ = once(&channel, "a", id..id + 20)));
        }
    });
    deliver(&channel, 0..3000);
    assert_nothing_ready(&channel);
}

#[test]
fn a_producer_that_sends_all_again_after_a_power_cut_loses_and_repeats_nothing() {
    let send = |channel: &FileChannel| {
        let mut batches = (0..1200).step_by(200).map(|id| ProducerIds::new("a", id..id + 200));
        batches.try_for_each(|ids| try_once(channel, &ids).map(drop))
    };
    for operations in 0.. {
        let disk = SimDisk::new(operations);
        let channel = open(&disk);
        disk.halt_after(operations);
        let has_finished = send(&channel).is_ok();
        let channel = open(&disk.crash(Crash::PowerCut));
        send(&channel).unwrap();
        deliver(&channel, 0..1200);
        assert!(channel.is_empty());
        if has_finished {
            return assert!(operations > 12);
        }
    }
}

#[test]
fn after_a_loss_the_retry_of_a_lost_event_gets_in() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    assert_eq!(once(&channel, "a", 777_776..777_778), Stored);
    // An open channel would read its last block from memory.
    channel.close().unwrap();
    damage(&disk, "777776");
    let channel = open(&disk);
    assert_eq!(once(&channel, "a", 777_776..777_777), Duplicate, "no take has found the damage yet");
    deliver(&channel, [777_777]);
    assert_eq!([(); 2].map(|()| once(&channel, "a", 777_776..777_777)), [Stored, Duplicate]);
}

#[test]
fn after_damage_that_recovery_finds_duplicates_get_in() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    assert_eq!(once(&channel, "a", 0..2), Stored);
    put(&channel, 777_777..777_778);
    deliver(&channel, [0, 1, 777_777]);
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::PowerCutLosingAll);
    damage(&disk, "777777");
    let channel = open(&disk);
    assert!(channel.cursors("producer:a").unwrap()[0].suspect && channel.stats().lost_events == 0);
    assert_eq!([(); 2].map(|()| once(&channel, "a", 0..2)), [Stored, Duplicate]);
}

#[test]
fn the_retry_of_an_event_that_recovery_finds_damaged_gets_in_before_any_take() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    assert_eq!(once(&channel, "a", 777_776..777_778), Stored);
    // The producer's cursor is written again after the place that will be damaged.
    assert_eq!(once(&channel, "a", 0..1), Stored);
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::PowerCutLosingAll);
    damage(&disk, "777776");
    let channel = open(&disk);
    assert_eq!([(); 2].map(|()| once(&channel, "a", 777_776..777_777)), [Stored, Duplicate]);
    deliver(&channel, [777_777, 0, 777_776]);
}

#[test]
fn damage_that_heals_lets_no_duplicate_in() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    assert_eq!(once(&channel, "a", 777_776..777_778), Stored);
    channel.close().unwrap();
    flip(&disk, "777776", 1);
    let channel = open(&disk);
    deliver(&channel, 777_776..777_778);
    assert_eq!((channel.losses().len(), once(&channel, "a", 777_776..777_778)), (0, Duplicate));
}

#[test]
fn the_lowest_ranges_are_forgotten() {
    let channel = open(&SimDisk::new(1));
    let scattered = ProducerIds::from_ranges("a", (0..258).map(|n| 2 * n..2 * n + 1));
    assert_eq!(try_once(&channel, &scattered).unwrap(), Stored);
    assert_eq!(try_once(&channel, &scattered).unwrap(), Overlap { new: ProducerIds::new("a", 0..1) });
}

#[test]
fn the_quietest_producer_is_forgotten() {
    let channel = FileChannel::open_with(Options { max_file_size: 16 << 20, ..simulated(&SimDisk::new(1)) });
    let (channel, event) = (channel.unwrap(), numbered(0..1));
    let start = |producer: u32, id| {
        let ids = ProducerIds::new(producer.to_string(), id..id + 1);
        channel.start_put_batch_once(&event, "", &[], &ids).unwrap().1
    };
    assert!((0..32_768).all(|producer| start(producer, 0) == Stored));
    assert_eq!([start(0, 1), start(32_768, 0)], [Stored, Stored]);
    assert_eq!([start(0, 0), start(2, 0), start(1, 0)], [Duplicate, Duplicate, Stored]);
}
