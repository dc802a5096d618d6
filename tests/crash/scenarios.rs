//! Failures that users of other log shippers have reported, one test each.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use logchute::api::{Channel, ChannelError, Full};
use logchute::channel::file::{LossCause, OpenError};
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::internals::{Anatomy, Layout};
use logchute::{Event, FileChannel};

pub fn body(number: u64) -> String {
    format!("event {number:06} {}", "-".repeat(150))
}

pub fn put(channel: &FileChannel, numbers: Range<u64>) -> Result<(), ChannelError> {
    let mut put = channel.begin_put();
    numbers.into_iter().try_for_each(|number| put.put(&Event::new(body(number))))?;
    put.commit()
}

pub fn take(channel: &FileChannel, most: usize) -> Vec<u64> {
    let mut take = channel.begin_take();
    let bodies = take
        .take_batch(most, Duration::ZERO)
        .unwrap()
        .iter()
        .map(|event| str::from_utf8(event.body).unwrap());
    let numbers =
        bodies.map(|text| text[6..12].parse().ok().filter(|number| body(*number) == text).unwrap()).collect();
    take.commit().unwrap();
    numbers
}

pub fn drain(channel: &FileChannel) -> Vec<u64> {
    take(channel, usize::MAX)
}

pub fn open(disk: &SimDisk) -> FileChannel {
    Layout::default().open(disk).unwrap()
}

/// Events 0 to 199, in ten transactions and several segments.
pub fn backlog() -> (SimDisk, FileChannel) {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    (0..10).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    (disk, channel)
}

/// The segment of an event's body, and its offset in the log.
pub fn locate(disk: &SimDisk, number: u64) -> (PathBuf, u64) {
    let find = |path: PathBuf| {
        let file = disk.read(&path).ok().filter(|file| file.len() > 4_096)?;
        let offset = memchr::memmem::find(&Anatomy::log(&file), body(number).as_bytes())?;
        Some((path, offset as u64))
    };
    [".damaged", ".wal"].iter().flat_map(|ending| files_ending(disk, ending)).find_map(find).unwrap()
}

/// Harms a segment's log beyond healing.
pub fn ruin(disk: &SimDisk, path: &Path, harm: impl FnOnce(&mut [u8])) {
    let mut file = disk.read(path).unwrap();
    Anatomy::ruin(&mut file, harm);
    disk.write(path, file).unwrap();
}

/// Flips a bit of an event, beyond healing.
pub fn flip(disk: &SimDisk, number: u64) {
    let (path, offset) = locate(disk, number);
    ruin(disk, &path, |log| log[offset as usize] ^= 1);
}

pub fn files_ending(disk: &SimDisk, ending: &str) -> Vec<PathBuf> {
    disk.files().into_iter().filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
}

pub fn all_but(lost: Range<u64>) -> Vec<u64> {
    (0..200).filter(|number| !lost.contains(number)).collect()
}

#[test]
fn damage_while_running_costs_one_event_which_is_counted_and_set_aside() {
    let (disk, channel) = backlog();
    flip(&disk, 106);
    assert_eq!(drain(&channel), all_but(106..107));
    let losses: Vec<_> = channel.losses().into_iter().map(|loss| (loss.cause, loss.events)).collect();
    assert_eq!((channel.stats().lost_events, losses), (1, vec![(LossCause::Damage, 106..107)]));

    put(&channel, 200..400).unwrap();
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::PowerCutLosingAll);
    assert_eq!(open(&disk).stats().lost_events, 1);
    assert_eq!(files_ending(&disk, ".damaged"), [locate(&disk, 105).0]);
}

#[test]
fn a_block_that_will_neither_read_nor_heal_costs_the_events_in_it() {
    for (number, while_running) in [(86, true), (86, false), (150, false)] {
        let (mut disk, mut channel) = backlog();
        channel.maintain().unwrap();
        let (path, offset) = locate(&disk, number);
        ruin(&disk, &path, |_| {});
        let bad_sector = Fault::io_error(Op::Read)
            .on(path.with_extension("").to_str().unwrap())
            .within(offset..offset + 1);
        if while_running {
            disk.inject(bad_sector);
        } else {
            disk = disk.crash(Crash::Kill);
            disk.inject(bad_sector);
            channel = open(&disk);
        }
        let (delivered, loss) = (drain(&channel), channel.losses().pop().unwrap());
        assert_eq!((delivered, loss.cause), (all_but(loss.events.clone()), LossCause::Unreadable));
        assert!(loss.events.contains(&number) && loss.events.count() <= 4096 / 170 + 2);
    }
}

#[test]
fn a_length_of_any_value_costs_one_event() {
    for length in [&[0, 0][..], &[1, 0], &[0xfd, 0x7f], &[0xfd, 0xff, 0xff, 0x7f], &[0xff; 10]] {
        let (disk, channel) = backlog();
        channel.close().unwrap();
        let (path, offset) = locate(&disk, 106);
        ruin(&disk, &path, |log| log[offset as usize - 2..][..length.len()].copy_from_slice(length));
        assert_eq!(drain(&open(&disk)), all_but(106..107), "{length:?}");
    }
}

#[test]
fn damage_to_the_last_write_before_a_crash_is_saved_and_reported() {
    let (disk, _channel) = backlog();
    let disk = disk.crash(Crash::PowerCut);
    flip(&disk, 190);
    let channel = open(&disk);
    let disk = disk.image(Crash::PowerCutLosingAll, 0);
    let losses: Vec<_> = channel.losses().into_iter().map(|loss| (loss.cause, loss.events)).collect();
    assert_eq!((drain(&channel), losses), (all_but(180..200), vec![(LossCause::DiscardedTail, 180..200)]));
    let saved = disk.read(&files_ending(&disk, ".tail")[0]).unwrap();
    assert!((180..200).all(|n| n == 190 || memchr::memmem::find(&saved, body(n).as_bytes()).is_some()));
}

#[test]
fn with_all_but_the_segments_gone_old_events_survive_new_writes() {
    let (disk, channel) = backlog();
    assert_eq!(take(&channel, 30), Vec::from_iter(0..30));
    channel.close().unwrap();
    for path in disk.files().iter().filter(|path| !path.to_str().unwrap().contains("/0000")) {
        disk.damage(path, Damage::Delete).unwrap();
    }
    put(&open(&disk), 200..300).unwrap();
    assert_eq!(drain(&open(&disk)), Vec::from_iter(30..300));
}

#[test]
fn a_checkpoint_without_its_log_refuses_to_open() {
    let (disk, channel) = backlog();
    channel.close().unwrap();
    files_ending(&disk, ".wal").iter().for_each(|path| disk.damage(path, Damage::Delete).unwrap());
    let refusal = FileChannel::open_with(Layout::default().options(&disk)).unwrap_err();
    assert!(matches!(refusal, OpenError::LogMissing { .. }), "{refusal}");
}

#[test]
fn a_drained_channel_stays_empty_over_restarts() {
    let (disk, channel) = backlog();
    assert_eq!(drain(&channel).len(), 200);
    channel.close().unwrap();
    assert!((0..3).all(|_| drain(&open(&disk)).is_empty()));
}

#[test]
fn events_return_though_the_write_of_their_rollback_fails() {
    let (disk, channel) = backlog();
    let mut take = channel.begin_take();
    take.take_batch(50, Duration::ZERO).unwrap();
    disk.inject(Fault::io_error(Op::Write).times(1));
    drop(take);
    assert!(channel.maintain().is_err());
    channel.close().unwrap();
    assert_eq!(drain(&open(&disk)), all_but(0..0));
}

#[test]
fn draining_a_full_volume_gives_its_space_back() {
    let (disk, channel) = backlog();
    disk.set_free_space(325 << 10);
    let (next, refusal) =
        (10..).find_map(|n| put(&channel, n * 20..n * 20 + 20).err().map(|error| (n * 20, error))).unwrap();
    assert!(matches!(refusal, ChannelError::Full(Full::Disk { .. })), "{refusal}");
    assert_eq!(drain(&channel), Vec::from_iter(0..next));
    (0..20).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
}

#[test]
fn a_restart_opens_and_reads_no_more_with_a_longer_backlog() {
    let cost = |transactions: u64| {
        let disk = SimDisk::new(1);
        let channel = open(&disk);
        (0..transactions).for_each(|_| put(&channel, 0..50).unwrap());
        let disk = disk.crash(Crash::PowerCut);
        disk.damage(&files_ending(&disk, ".checkpoint")[0], Damage::Delete).unwrap();
        // Harmless in itself: it counts the reads.
        disk.inject(Fault::short_reads());
        assert_eq!(take(&open(&disk), 1), [0]);
        disk.faults_struck()
    };
    assert!(cost(200) < 2 * cost(5));
}
