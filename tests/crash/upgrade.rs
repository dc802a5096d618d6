//! Channels that commit 45b2dfa stored in version 1 go on as version 2. Never write the archive again.
//!
//! In each, an agent queued the lines of a file, twenty to a transaction, and was then killed unless it says otherwise.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Channel, CursorUpdate, Take};
use logchute::channel::file::{LossCause, OpenError, Options};
use logchute::fs::sim::{Crash, SimDisk};
use logchute::internals::Layout;

use crate::history::files::{copy, cut, events};
use crate::scenarios::{drain, put, take};
use crate::share;

/// Where the agents had them.
const ROOT: &str = "/tmp/version-1";

struct Stored {
    name: &'static str,
    data_dirs: usize,
    max_file_size: u64,
    events: u64,
}

const fn stored(name: &'static str, data_dirs: usize, max_file_size: u64, events: u64) -> Stored {
    Stored { name, data_dirs, max_file_size, events }
}

const STORED: [Stored; 7] = [
    // It was stopped cleanly.
    stored("stopped", 1, 1 << 30, 300),
    stored("killed", 3, 64 << 10, 600),
    // Its last transaction was torn afterwards.
    stored("torn", 1, 48 << 10, 280),
    // Its salts were replaced by ones that look like those of version 2.
    stored("salted", 2, 40 << 10, 600),
    // The source had 200 files with long names.
    stored("cursors", 1, 1 << 30, 300),
    // In these two, no file of the reserve has room for a trailer.
    stored("small-cursors", 1, 32 << 10, 300),
    stored("small", 1, 16 << 10, 300),
];

impl Stored {
    fn disk(&self) -> SimDisk {
        let disk = SimDisk::new(1);
        let stored = flate2::read::GzDecoder::new(&include_bytes!("version-1-channels.tar.gz")[..]);
        for entry in tar::Archive::new(stored).entries().unwrap() {
            let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
            if entry.header().entry_type().is_file() && entry.path().unwrap().starts_with(self.name) {
                entry.read_to_end(&mut bytes).unwrap();
                disk.write(Path::new(ROOT).join(entry.path().unwrap()), bytes).unwrap();
            }
        }
        disk
    }

    fn options(&self, disk: &SimDisk) -> Options {
        let dir = Path::new(ROOT).join(self.name);
        Options {
            data_dirs: (0..self.data_dirs).map(|n| dir.join(format!("data-{n}"))).collect(),
            checkpoint_dir: dir.join("checkpoint"),
            max_file_size: self.max_file_size,
            ..Layout::default().options(disk)
        }
    }

    fn open(&self, disk: &SimDisk) -> Result<FileChannel, OpenError> {
        FileChannel::open_with(self.options(disk))
    }

    /// The disk before each operation of the upgrade, and after the last.
    fn moments(&self, disk: &SimDisk) -> Vec<SimDisk> {
        let (sender, moments) = std::sync::mpsc::channel();
        disk.observe(move |_, fork| sender.send(fork).unwrap_or_default());
        let _channel = self.open(disk).unwrap();
        moments.try_iter().chain([disk.fork()]).collect()
    }

    fn assert_unharmed(&self, channel: &FileChannel) {
        let losses = channel.losses();
        let is_torn = |cause| cause == LossCause::DiscardedTail && self.name == "torn";
        assert!(losses.iter().all(|loss| is_torn(loss.cause)), "{}: {losses:?}", self.name);
        let cursors = channel.cursors("source:r").unwrap();
        assert!(!cursors.is_empty() && cursors.iter().all(|it| !it.suspect), "{}", self.name);
    }

    /// Takes as a sink with a cursor does, and is killed after every few transactions.
    fn drain_over_restarts(&self, mut disk: SimDisk) -> Vec<u64> {
        let mut delivered = Vec::new();
        loop {
            let channel = self.open(&disk).unwrap_or_else(|error| panic!("{}: {error}", self.name));
            self.assert_unharmed(&channel);
            for _ in 0..2 {
                let mut take = channel.begin_take();
                let batch = take.take_batch(100, Duration::ZERO).unwrap();
                if batch.is_empty() {
                    return delivered;
                }
                delivered.extend(batch.iter().flat_map(|event| events(event.body)));
                take.update_cursor("sink", CursorUpdate::set("length", 1, delivered.len().to_string()));
                take.commit().unwrap_or_else(|error| panic!("{}: {error}", self.name));
                channel.maintain().unwrap();
            }
            disk = disk.crash(Crash::Kill);
        }
    }
}

#[test]
fn each_opens_whole_with_and_without_its_checkpoint_and_keeps_its_ids() {
    for (stored, has_checkpoint) in STORED.iter().flat_map(|it| [(it, true), (it, false)]) {
        let disk = stored.disk();
        if !has_checkpoint {
            cut(&disk, format!("{ROOT}/{}/checkpoint/queue.checkpoint", stored.name));
        }
        for round in 0..if has_checkpoint { 2 } else { 1 } {
            let channel = stored.open(&disk).unwrap();
            let mut take = channel.begin_take();
            take.take().unwrap();
            assert_eq!(
                take.event_id(0).map(|id| (id.incarnation, id.sequence)),
                channel.id().map(|id| (id, 0))
            );
            put(&channel, stored.events + round..stored.events + round + 1).unwrap();
        }
        let channel = stored.open(&disk).unwrap();
        stored.assert_unharmed(&channel);
        assert!(
            drain(&channel).into_iter().eq(0..=stored.events + u64::from(has_checkpoint)),
            "{}",
            stored.name
        );
    }
}

#[test]
fn a_crash_at_any_operation_of_the_upgrade_costs_nothing() {
    let crashes =
        [(Crash::Kill, 0), (Crash::PowerCutLosingAll, 0), (Crash::PowerCut, 1), (Crash::PowerCut, 2)];
    for stored in &STORED {
        let moments = stored.moments(&stored.disk());
        for (moment, (crash, variant)) in
            share(moments.iter().flat_map(|it| crashes.map(|how| (it, how))), 37)
        {
            let disk = moment.image(crash, variant);
            put(&stored.open(&disk).unwrap(), stored.events..stored.events + 5).unwrap();
            let channel = stored.open(&disk).unwrap();
            stored.assert_unharmed(&channel);
            assert!(drain(&channel).into_iter().eq(0..stored.events + 5), "{}", stored.name);
        }
    }
}

#[test]
fn a_disk_with_no_free_byte_upgrades_and_drains_whenever_a_crash_comes() {
    for stored in &STORED[..6] {
        let disk = stored.disk();
        disk.set_free_space(0);
        for moment in share(stored.moments(&disk), 17) {
            let delivered = stored.drain_over_restarts(moment.image(Crash::PowerCut, 0));
            assert!(delivered.into_iter().eq(0..stored.events), "{}", stored.name);
        }
    }
}

#[test]
fn a_reserve_with_room_for_a_trailer_drains_even_if_others_take_all_space_that_is_freed() {
    for stored in &STORED[..5] {
        let disk = stored.disk();
        disk.fill();
        assert!(stored.drain_over_restarts(disk).into_iter().eq(0..stored.events), "{}", stored.name);
    }
}

#[test]
fn a_reserve_that_adds_up_to_one_segment_drains_a_full_disk() {
    let (small, mut delivered) = (&STORED[6], Vec::new());
    let disk = small.disk();
    disk.set_free_space(0);
    let channel = small.open(&disk).unwrap();
    while !channel.is_empty() {
        delivered.extend(take(&channel, 5));
        channel.maintain().unwrap();
    }
    assert!(delivered.into_iter().eq(0..300));
    assert!(small.open(&disk.crash(Crash::PowerCut)).unwrap().is_empty());
}

#[test]
fn a_reserve_that_is_too_small_in_all_is_left_as_it_is_until_there_is_space() {
    let tiny = stored("tiny", 1, 1, 300);
    let disk = tiny.disk();
    let before = Vec::from_iter(copy(&disk).into_keys());
    disk.set_free_space(0);
    let error = tiny.open(&disk).unwrap_err().to_string();
    assert!(error.contains("free some space"), "{error}");
    assert_eq!(disk.files(), before);
    disk.set_free_space(64 << 10);
    assert!(tiny.drain_over_restarts(disk).into_iter().eq(0..300));
}
