//! Faults that the simulator has found, each in its simplest form.

mod ends;
mod lines;
mod outages;
mod slots;
mod spares;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use logchute::api::Channel;
use logchute::channel::file::{LossCause, Retention};
use logchute::fs::BLOCK_BYTES;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::inspect::{Inspector, Repair, Tails};
use logchute::internals::{Anatomy, Layout};
use logchute::{Batch, EventRef, FileChannel};

use crate::history::files::{copy, cut, events_in, paste, stem};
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

fn ruin_snapshots(disk: &SimDisk, path: &Path) {
    ruin(disk, path, |log| [20, BLOCK_BYTES + 20].into_iter().for_each(|at| log[at] ^= 1));
}

fn repair(disk: &SimDisk, layout: Layout) -> Repair {
    Inspector::new(layout.options(disk)).unwrap().repair(Tails::Leave).unwrap()
}

/// What a kill before each operation of `act` would leave.
pub fn kills_during<T>(disk: &SimDisk, act: impl FnOnce() -> T) -> Vec<SimDisk> {
    let (sender, kills) = std::sync::mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap());
    let _outcome = act();
    disk.stop_observing();
    kills.try_iter().collect()
}
