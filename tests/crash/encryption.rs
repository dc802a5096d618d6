//! Encryption at rest: what the files show, and what becomes of a backlog when the keys change.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use logchute::api::{Channel, ChannelError, CursorUpdate, Full};
use logchute::channel::file::{DecryptError, Keys, LossCause, OpenError, Options, Retention};
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::internals::Layout;
use logchute::{Batch, Event, EventRef, FileChannel, MAX_BODY_BYTES, MAX_HEADER_BYTES};

use crate::scenarios::files_ending;
use crate::share;

/// Every body, header and cursor here has this in its name and in its value.
const WORD: &str = "confidential";

/// Each key's secret follows from its name.
pub fn keys(active: Option<&str>, others: &[&str]) -> Keys {
    let mut keys = Keys::default();
    active
        .iter()
        .chain(others)
        .for_each(|name| keys.add(name, format!("{name:-<32.32}").as_bytes()).unwrap());
    active.iter().for_each(|name| keys.activate(name).unwrap());
    keys
}

fn options(disk: &SimDisk, keys: Keys) -> Options {
    Options { keys, ..Layout { data_dirs: 2, ..Layout::default() }.options(disk) }
}

fn open(disk: &SimDisk, active: Option<&str>, others: &[&str]) -> FileChannel {
    FileChannel::open_with(options(disk, keys(active, others))).unwrap()
}

fn event(number: u64) -> Event {
    Event::new(format!("{WORD} {}", "-".repeat(400))).with_header(WORD, &format!("{WORD} {number}"))
}

fn cursor(value: u64) -> CursorUpdate {
    CursorUpdate::set(WORD, 1, format!("{WORD} {value}").into_bytes())
}

/// Five to a transaction, each with a cursor that says how far the puts have come.
fn put(channel: &FileChannel, numbers: Range<u64>) {
    for first in numbers.step_by(5) {
        let events = Vec::from_iter((first..first + 5).map(event));
        channel.put_batch(&Batch::from_iter(&events), WORD, &[cursor(first + 5)]).unwrap();
    }
}

fn take(channel: &FileChannel, most: usize) -> Vec<u64> {
    let mut take = channel.begin_take();
    let number = |found: EventRef<'_>| {
        let number = found.headers.get(WORD).unwrap()[WORD.len() + 1..].parse().unwrap();
        assert_eq!(found, event(number).view());
        number
    };
    let numbers = take.take_batch(most, Duration::ZERO).unwrap().iter().map(number).collect();
    take.update_cursor(&format!("{WORD} sink"), cursor(0));
    take.commit().unwrap();
    numbers
}

fn assert_holds(channel: &FileChannel, numbers: Range<u64>) {
    assert_eq!(channel.cursors(WORD).unwrap()[0].value, cursor(numbers.end).value.unwrap());
    assert_eq!(take(channel, usize::MAX), Vec::from_iter(numbers));
    assert_no_damage(channel);
}

pub fn assert_no_damage(channel: &FileChannel) {
    let losses = channel.losses();
    assert!(losses.iter().all(|loss| loss.cause == LossCause::DiscardedTail), "{losses:?}");
}

fn contents(disk: &SimDisk) -> BTreeMap<PathBuf, Vec<u8>> {
    disk.files().into_iter().map(|path| (path.clone(), disk.read(path).unwrap())).collect()
}

fn readable(disk: &SimDisk) -> Vec<PathBuf> {
    let shows = |(_, bytes): &(PathBuf, Vec<u8>)| memchr::memmem::find(bytes, WORD.as_bytes()).is_some();
    contents(disk).into_iter().filter(shows).map(|(path, _)| path).collect()
}

/// The disk as it was before each of the operations that `work` makes, and after the last.
pub fn moments(disk: &SimDisk, work: impl FnOnce()) -> Vec<SimDisk> {
    let (sender, forks) = mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap());
    work();
    disk.stop_observing();
    forks.try_iter().chain([disk.fork()]).collect()
}

/// A stopped channel with plaintext in its backlog of 60 to 99, its spares or kept segments, and its checkpoint.
fn in_the_clear(retention: Retention) -> SimDisk {
    let disk = SimDisk::new(1);
    let channel = FileChannel::open_with(Options { retention, ..options(&disk, Keys::default()) }).unwrap();
    put(&channel, 0..100);
    take(&channel, 60);
    channel.maintain().and_then(|()| channel.close()).unwrap();
    let ending = if retention == Retention::default() { "spare-" } else { ".delivered" };
    assert!(readable(&disk).iter().any(|path| path.to_str().unwrap().contains(ending)));
    disk
}

#[test]
fn once_switched_on_and_drained_nothing_is_readable_whatever_crash_came_between() {
    for retention in [Retention::default(), Retention { bytes: Some(1 << 30), time: None }] {
        let switch_on_and_drain = |disk: &SimDisk| {
            let channel =
                FileChannel::open_with(Options { retention, ..options(disk, keys(Some("a"), &[])) });
            let (channel, taken) = (channel.unwrap(), Vec::from_iter(60..100));
            assert!([&taken[..], &[]].contains(&&take(&channel, usize::MAX)[..]));
            channel.maintain().unwrap();
            assert_holds(&channel, 100..100);
            assert_eq!(readable(disk), [] as [PathBuf; 0]);
            assert_eq!(readable(&disk.image(Crash::PowerCutLosingAll, 0)), [] as [PathBuf; 0]);
        };
        let disk = in_the_clear(retention);
        for (variant, fork) in share(moments(&disk, || switch_on_and_drain(&disk)).iter().enumerate(), 3) {
            switch_on_and_drain(&fork.image(Crash::Kill, 0));
            switch_on_and_drain(&fork.image(Crash::PowerCut, variant as u64));
        }
    }
}

#[test]
fn a_wipe_that_fails_is_done_again_and_passes_for_no_damage() {
    // After a crash between a Seal and the next segment's first write, recovery needs that segment's file.
    let disk = SimDisk::new(1);
    let channel = open(&disk, None, &[]);
    put(&channel, 0..5);
    let large = Batch::from_iter([EventRef::new(&[0; 20_000])]);
    let forks = moments(&disk, || _ = channel.put_batch(&large, "", &[]).unwrap());
    for (fork, spared) in forks.iter().rev().take(5).flat_map(|fork| (0..6).map(move |n| (fork, n))) {
        for fault in [Fault::io_error(Op::Write), Fault::no_space(Op::Write)] {
            let disk = fork.fork();
            disk.inject(fault.after(spared));
            let attempt = FileChannel::open_with(options(&disk, keys(Some("a"), &[])));
            let disk = disk.crash(Crash::Kill);
            drop(attempt);
            assert_no_damage(&open(&disk, Some("a"), &[]));
        }
    }
}

#[test]
fn keys_rotate_and_encryption_is_switched_off_with_a_backlog() {
    let mut disk = SimDisk::new(1);
    let settings = [(None, &[][..]), (Some("a"), &[]), (Some("b"), &["a"]), (None, &["a", "b"])];
    for ((active, others), first) in settings.into_iter().zip((0..).step_by(30)) {
        let channel = open(&disk, active, others);
        put(&channel, first..first + 30);
        disk = disk.crash(Crash::PowerCut);
    }
    // Each key is needed until its last event is delivered, and no longer.
    for (needed, numbers) in [(&["a", "b"][..], 0..59), (&["a", "b"], 59..60), (&["b"], 60..90)] {
        let missing = refusal(&disk, keys(None, &needed[1..]));
        assert!(matches!(missing, DecryptError::MissingKey { name: Some(name), .. } if name == needed[0]));
        assert_eq!(take(&open(&disk, None, needed), numbers.clone().count()), Vec::from_iter(numbers));
    }
    assert_holds(&open(&disk, None, &[]), 90..120);
}

/// Why the channel does not open. It must leave every file as it was.
fn refusal(disk: &SimDisk, keys: Keys) -> DecryptError {
    let before = contents(disk);
    let error = FileChannel::open_with(options(disk, keys)).unwrap_err();
    assert!(contents(disk) == before, "a file has changed");
    let OpenError::Decrypt { cause, .. } = error else { panic!("{error}") };
    cause
}

#[test]
fn a_wrong_or_missing_key_changes_nothing() {
    for taken in [0, 30] {
        let disk = SimDisk::new(1);
        let channel = open(&disk, Some("a"), &[]);
        put(&channel, 0..30);
        take(&channel, taken);
        let disk = disk.crash(Crash::PowerCut);

        let (mut wrong, mut renamed) = (Keys::default(), Keys::default());
        wrong.add("a", &[7; 32]).and_then(|()| wrong.activate("a")).unwrap();
        assert_eq!(refusal(&disk, wrong), DecryptError::WrongKey("a".into()));
        for keys in [Keys::default(), keys(Some("b"), &[])] {
            assert!(refusal(&disk, keys).to_string().contains("the key `a`"));
        }
        renamed.add("z", format!("{:-<32}", "a").as_bytes()).unwrap();
        assert_holds(&FileChannel::open_with(options(&disk, renamed)).unwrap(), taken as u64..30);
    }
}

/// Alters the message of about 20,000 bytes that `work` stores, in a way that no CRC-32 sees. Doing so twice undoes it.
fn alteration(disk: &SimDisk, work: &dyn Fn()) -> impl Fn(&SimDisk) + use<> {
    let before = contents(disk);
    work();
    let changed = |path: &PathBuf, bytes: &[u8]| bytes.iter().zip(&before[path]).position(|(a, b)| a != b);
    let after = contents(disk);
    let (path, start) =
        after.iter().find_map(|(path, bytes)| Some((path.clone(), changed(path, bytes)? as u64))).unwrap();
    move |disk| {
        for (offset, mask) in (start / 4096 * 4096 + 10_000..).zip([0x41, 0x06, 0x71, 0xdb, 0x01]) {
            disk.damage(&path, Damage::Flip { offset, mask }).unwrap();
        }
    }
}

fn with_large_segments(disk: &SimDisk) -> FileChannel {
    FileChannel::open_with(Options { max_file_size: 256 << 10, ..options(disk, keys(Some("a"), &[])) })
        .unwrap()
}

#[test]
fn an_altered_event_stops_the_takes_and_is_neither_skipped_nor_counted_as_lost() {
    let disk = SimDisk::new(1);
    let (channel, large) = (with_large_segments(&disk), Batch::from_iter([EventRef::new(&[1; 20_000])]));
    put(&channel, 0..5);
    let alter = alteration(&disk, &|| _ = channel.put_batch(&large, "", &[]).unwrap());
    put(&channel, 5..10);
    channel.close().unwrap();
    alter(&disk);

    let channel = with_large_segments(&disk);
    assert_eq!(take(&channel, usize::MAX), Vec::from_iter(0..5));
    for _ in 0..2 {
        let error = channel.begin_take().take().unwrap_err().to_string();
        assert!(error.contains(".wal holds an encrypted record that someone has altered"), "{error}");
    }
    channel.scrub().unwrap();
    assert_eq!((channel.len(), channel.losses(), channel.stats().lost_events), (6, vec![], 0));
    channel.close().unwrap();

    alter(&disk);
    let channel = with_large_segments(&disk);
    let mut first = channel.begin_take();
    assert_eq!(first.take().unwrap(), large.get(0));
    assert_holds(&channel, 5..10);
}

#[test]
fn an_altered_cursor_is_refused() {
    let disk = SimDisk::new(1);
    let (channel, large) = (with_large_segments(&disk), CursorUpdate::set("key", 1, vec![1; 20_000]));
    let alter = alteration(&disk, &|| channel.commit_cursors("owner", std::slice::from_ref(&large)).unwrap());
    let disk = disk.crash(Crash::Kill);
    alter(&disk);
    assert_eq!(refusal(&disk, keys(Some("a"), &[])), DecryptError::Altered);
}

#[test]
fn a_lost_block_heals() {
    let disk = SimDisk::new(1);
    let channel = with_large_segments(&disk);
    put(&channel, 0..40);
    channel.close().unwrap();
    let first =
        files_ending(&disk, ".wal").into_iter().find(|it| it.to_str().unwrap().contains("/0000000001-"));
    for block in 0..6 {
        let disk = disk.fork();
        disk.damage(first.as_ref().unwrap(), Damage::ZeroBlock(block)).unwrap();
        let channel = with_large_segments(&disk);
        channel.scrub().unwrap();
        assert!(disk.read(first.as_ref().unwrap()).unwrap()[block as usize * 4096..][..4096] != [0; 4096]);
        assert_holds(&channel, 0..40);
    }
}

#[test]
fn the_largest_and_the_smallest_events_come_back() {
    let value = "v".repeat(MAX_HEADER_BYTES - 5);
    let events = [Event::new(vec![7; MAX_BODY_BYTES]).with_header("k", &value), Event::new("")];
    assert_eq!(events[0].view().size(), MAX_BODY_BYTES + MAX_HEADER_BYTES);
    let channel = open(&SimDisk::new(1), Some("a"), &[]);
    channel.put_batch(&Batch::from_iter(&events), "", &[]).unwrap();
    let mut take = channel.begin_take();
    assert!(events.iter().all(|event| take.take().unwrap() == Some(event.view())));
}

#[test]
fn byte_capacity_counts_events_as_they_are_stored() {
    let disk = SimDisk::new(1);
    let limited = |disk| Options { byte_capacity: Some(1_000), ..options(disk, keys(Some("a"), &[])) };
    let one = Batch::from_iter([EventRef::new(&[1; 63])]);
    let channel = FileChannel::open_with(limited(&disk)).unwrap();
    (0..10).for_each(|_| _ = channel.put_batch(&one, "", &[]).unwrap());

    let disk = disk.crash(Crash::Kill);
    let channel = FileChannel::open_with(limited(&disk)).unwrap();
    assert!(matches!(channel.put_batch(&one, "", &[]), Err(ChannelError::Full(Full::Bytes { .. }))));
    let mut take = channel.begin_take();
    take.take_batch(3, Duration::ZERO).unwrap();
    take.commit().unwrap();
    assert_eq!(channel.stats().bytes, Some(700));
}

#[test]
fn a_full_disk_drains_while_the_keys_change() {
    let (mut disk, long_name) = (in_the_clear(Retention::default()), "n".repeat(255));
    disk.fill();
    for (first, active) in (60..100).step_by(4).zip(["a", &long_name].into_iter().cycle()) {
        let channel = open(&disk, Some(active), &[if active == "a" { &long_name } else { "a" }]);
        assert_eq!(take(&channel, 4), Vec::from_iter(first..first + 4));
        disk = disk.crash(Crash::PowerCut);
    }
    disk.set_free_space(1 << 20);
    assert_holds(&open(&disk, Some("a"), &[&long_name]), 100..100);
    assert_eq!(readable(&disk), [] as [PathBuf; 0]);
}
