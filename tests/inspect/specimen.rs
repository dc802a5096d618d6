//! Small channels on the simulated disk, and what the engine makes of them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use logchute::channel::file::{LossCause, Options};
use logchute::fs::sim::{Crash, Damage, SimDisk};
use logchute::inspect::{Filter, Inspector, Numbers, Origin, RecordType, Verdict};
use logchute::{Event, FileChannel};

use crate::fixture::Fixture;

pub const BLOCK: u64 = 4096;

pub fn options(disk: &SimDisk, dir: &str) -> Options {
    Options {
        fs: disk.fs(),
        max_file_size: 16 << 10,
        transaction_capacity: 10,
        minimum_required_space: 0,
        keep_alive: Duration::ZERO,
        background: false,
        ..Options::new(dir)
    }
}

impl Fixture {
    pub fn options(&self, disk: &SimDisk) -> Options {
        Options { data_dirs: self.data_dirs("/q"), ..options(disk, "/q") }
    }
}

pub fn inspector(disk: &SimDisk) -> Inspector {
    Inspector::new(options(disk, "/q")).unwrap()
}

pub fn open(disk: &SimDisk) -> FileChannel {
    FileChannel::open_with(options(disk, "/q")).unwrap()
}

pub fn event(number: u64) -> Event {
    Event::new(format!("event {number:04} {}", "x".repeat(500)))
        .with_header("third", &(number % 3).to_string())
}

pub fn events(numbers: impl IntoIterator<Item = u64>) -> Vec<Event> {
    numbers.into_iter().map(event).collect()
}

/// Puts five events to a transaction.
pub fn put(channel: &FileChannel, numbers: Range<u64>) {
    for events in events(numbers).chunks(5) {
        let mut put = channel.begin_put();
        events.iter().for_each(|event| put.put(event).unwrap());
        put.commit().unwrap();
    }
}

pub fn take(channel: &FileChannel, count: usize) {
    let mut take = channel.begin_take();
    assert_eq!(take.take_batch(count, Duration::ZERO).unwrap().len(), count);
    take.commit().unwrap();
}

/// A channel in `/q` that has had events 0 to 59, of which 0 to 6 are taken. It ends with `crash`, or cleanly.
pub fn backlog(crash: Option<Crash>) -> SimDisk {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40);
    take(&channel, 4);
    put(&channel, 40..55);
    take(&channel, 3);
    put(&channel, 55..60);
    crash.map_or_else(|| disk.clone(), |crash| disk.crash(crash))
}

/// What the engine delivers from a copy of the disk, and the events that it reports lost.
pub fn drain(disk: &SimDisk, dir: &str) -> (Vec<Event>, Numbers) {
    let options = Options { beside_flume: true, transaction_capacity: 10_000, ..options(&disk.fork(), dir) };
    drain_channel(&FileChannel::open_with(options).unwrap())
}

pub fn drain_channel(channel: &FileChannel) -> (Vec<Event>, Numbers) {
    let mut events = Vec::new();
    while !channel.is_empty() {
        let mut take = channel.begin_take();
        events.extend(
            take.take_batch(usize::MAX, Duration::ZERO).unwrap().iter().map(|event| event.to_event()),
        );
        take.commit().unwrap();
    }
    let lost = channel.losses().into_iter().filter(|loss| loss.cause != LossCause::DiscardedTail);
    (events, lost.map(|loss| loss.events).collect())
}

pub fn export(inspector: &Inspector, origin: Origin, filter: &Filter) -> Vec<(u64, Event)> {
    let mut events = Vec::new();
    let exported = inspector.export(origin, filter, |seq, event| {
        events.push((seq, event.to_event()));
        Ok(())
    });
    assert_eq!(exported.unwrap().events, events.len() as u64);
    events
}

pub fn queued(inspector: &Inspector) -> Vec<Event> {
    export(inspector, Origin::Queue, &Filter::default()).into_iter().map(|(_, event)| event).collect()
}

/// Every record's file, bytes, type and events.
pub fn records(disk: &SimDisk) -> Vec<(PathBuf, Range<u64>, RecordType, Numbers)> {
    let mut records = Vec::new();
    let damage = inspector(disk).dump(&[], &Filter::default(), |row| {
        let path = PathBuf::from("/q/data").join(row.file);
        records.push((path, row.offset..row.offset + row.bytes, row.record_type, row.seq.clone()));
        Ok(())
    });
    assert_eq!(damage.unwrap(), 0);
    records
}

/// The file and the last byte of an event.
pub fn place_of(disk: &SimDisk, seq: u64) -> (PathBuf, u64) {
    let found = records(disk)
        .into_iter()
        .find(|(_, _, kind, numbers)| *kind == RecordType::Put && numbers.contains(seq));
    found.map(|(path, bytes, ..)| (path, bytes.end - 1)).unwrap()
}

/// Where a segment of this length has its parity, as docs/format.md gives it.
pub fn parity_bytes(file_bytes: usize) -> Range<u64> {
    let blocks = file_bytes as u64 / BLOCK;
    let (columns, index) = ((blocks / 64).max(17.min(blocks / 3)), (4 * blocks + 32).div_ceil(BLOCK));
    (blocks - 1 - index - columns) * BLOCK..(blocks - 1 - index) * BLOCK
}

/// The byte of the parity that covers the byte at `offset`.
fn parity_of(file_bytes: usize, offset: u64) -> u64 {
    let parity = parity_bytes(file_bytes);
    let row = parity.end - parity.start;
    parity.start + (offset + row - parity.start % row) % row
}

pub fn flip(disk: &SimDisk, path: &Path, offset: u64) {
    disk.damage(path, Damage::Flip { offset, mask: 0x10 }).unwrap();
}

/// The places to spoil so that the byte at `offset` cannot be had again: in its parity, and in a slot that repeats it.
pub fn copies_of(file: &[u8], offset: u64) -> Vec<u64> {
    const SLOT_HEAD: u64 = 96;
    let (parity, end) = (parity_bytes(file.len()), file.len() as u64);
    let start = &file[(offset - offset % BLOCK) as usize..=offset as usize];
    let slots = [parity.start - (end - parity.end), end - BLOCK].map(|slot| slot + SLOT_HEAD);
    let slots = slots.into_iter().filter(|slot| file[*slot as usize..].starts_with(start));
    slots.map(|slot| slot + offset % BLOCK).chain([parity_of(file.len(), offset)]).collect()
}

/// Flips a byte beyond healing.
pub fn ruin(disk: &SimDisk, path: &Path, offset: u64) {
    // The same flip in each, so that a slot still matches its block the next time.
    let copies = copies_of(&disk.read(path).unwrap(), offset);
    copies.into_iter().chain([offset]).for_each(|offset| flip(disk, path, offset));
}

#[track_caller]
pub fn assert_clean(disk: &SimDisk) -> Verdict {
    let verdict = inspector(disk).verify().unwrap();
    assert_eq!(verdict.findings, []);
    verdict
}

/// The files whose names end like this.
pub fn files_ending(disk: &SimDisk, end: &str) -> Vec<PathBuf> {
    disk.files().into_iter().filter(|path| path.to_str().unwrap().ends_with(end)).collect()
}

/// What a crash before each file operation of `work` leaves. Kills and power cuts take turns.
pub fn crash_states(disk: &SimDisk, work: impl FnOnce(&SimDisk)) -> Vec<SimDisk> {
    let (disk, forks) = (disk.fork(), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&forks);
    disk.observe(move |_, fork| seen.lock().unwrap().push(fork));
    work(&disk);
    disk.stop_observing();
    let forks = std::mem::take(&mut *forks.lock().unwrap());
    let crash = |(fork, index): (SimDisk, u64)| {
        fork.image(
            [Crash::PowerCut, Crash::Kill, Crash::PowerCut, Crash::PowerCutLosingAll][index as usize % 4],
            index,
        )
    };
    assert!(forks.len() > 10);
    forks.into_iter().chain([disk]).zip(0..).map(crash).collect()
}
