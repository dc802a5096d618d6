//! Damage that heals: every byte flipped, every block zeroed or unreadable, and every hole of 64 KiB, in every file.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use logchute::crashtest::Violation;
use logchute::fs::BLOCK_BYTES;
use logchute::fs::sim::Damage;
use logchute::internals::Step::{self, *};
use logchute::internals::{Anatomy, Ending, Layout, Sample, Script};

use crate::share;

const TAKES: [Step; 5] =
    [Take { taker: 0, events: 3 }, Take { taker: 1, events: 4 }, Commit(1), Rollback(0), Wait];

/// The smallest segments, one sealed and one not, with every kind of record.
static SMALL: LazyLock<[Sample; 4]> = LazyLock::new(|| {
    let fill = [Put { events: 8, bytes: 600 }, Wait, Put { events: 3, bytes: 12 }, Cursors];
    let steps = [&fill.repeat(2)[..], &TAKES, &[Checkpoint], &fill.repeat(2), &TAKES].concat();
    stopped(&Script::new(1, Layout::default(), steps))
});

/// Segments of the size that a channel starts with. One is full, and the log ends early in the next.
static LARGE: LazyLock<[Sample; 4]> = LazyLock::new(|| stopped(&large()));

fn large() -> Script {
    let fill = [Put { events: 8, bytes: 4_000 }, Wait, Put { events: 3, bytes: 12 }, Cursors];
    let steps = [&fill.repeat(2)[..], &TAKES, &[Checkpoint], &fill.repeat(7), &TAKES].concat();
    Script::new(1, Layout { segment_bytes: 256 << 10, ..Layout::default() }, steps)
}

/// Closed, or killed after a checkpoint, each with and without its checkpoint.
fn stopped(script: &Script) -> [Sample; 4] {
    let [closed, killed] = [Ending::Closed, Ending::Checkpointed].map(|it| Sample::new(script, it).unwrap());
    [closed.without_checkpoint(), closed, killed.without_checkpoint(), killed]
}

/// The harms that `choose` gives for each file's bytes, in each sample.
fn harms<I: Iterator<Item = Damage>>(
    samples: &[Sample],
    choose: fn(Vec<u8>) -> I,
) -> impl Iterator<Item = (&Sample, PathBuf, Damage)> {
    samples.iter().flat_map(move |sample| {
        sample.disk.files().into_iter().flat_map(move |path| {
            choose(sample.disk.read(&path).unwrap()).map(move |damage| (sample, path.clone(), damage))
        })
    })
}

/// Returns the highest count that `judge` gives.
fn sweep<'s>(
    harms: impl Iterator<Item = (&'s Sample, PathBuf, Damage)>,
    stride: usize,
    judge: fn(&Sample, &Path, Damage) -> Result<u64, Violation>,
) -> u64 {
    let judge = |(sample, path, damage): (_, PathBuf, _)| {
        judge(sample, &path, damage).unwrap_or_else(|violation| panic!("{sample}: {violation}"))
    };
    share(harms, stride).map(judge).max().unwrap()
}

fn events_lost(sample: &Sample, path: &Path, damage: Damage) -> Result<u64, Violation> {
    sample.harm(path, damage).map(|cost| cost.lost.len() as u64)
}

/// Of a block that was never written, a byte at each end stands for the rest.
fn flips(file: Vec<u8>) -> impl Iterator<Item = Damage> {
    let is_blank = Vec::from_iter(file.chunks(BLOCK_BYTES).map(|block| block == [0; BLOCK_BYTES]));
    let matters = move |at: &usize| !is_blank[at / BLOCK_BYTES] || (at + 1) % BLOCK_BYTES < 2;
    let flip = |at: usize| Damage::Flip { offset: at as u64, mask: [0x01, 0xff, 0x80, 0x02, 0x10][at % 5] };
    (0..file.len()).filter(matters).map(flip)
}

fn bad_blocks(file: Vec<u8>) -> impl Iterator<Item = Damage> {
    let blocks = 0..file.len().div_ceil(BLOCK_BYTES) as u64;
    blocks.flat_map(|index| [Damage::ZeroBlock(index), Damage::UnreadableBlock(index)])
}

/// From each block's start, from around each field of a slot, and from its middle and its last byte.
fn holes<const KIB: u64>(file: Vec<u8>) -> impl Iterator<Item = Damage> {
    let starts = |block: u64| [0, 1, 21, 41, 97, 512, 2_048, 4_095].map(|offset| block + offset);
    let offsets = (0..file.len() as u64).step_by(BLOCK_BYTES).flat_map(starts);
    offsets.map(|offset| Damage::Hole { offset, len: KIB << 10 })
}

#[test]
fn a_flipped_byte_is_healed() {
    // All of them take minutes, so each sample has a thread.
    std::thread::scope(|scope| {
        for sample in SMALL.chunks(1) {
            scope.spawn(|| assert_eq!(sweep(harms(sample, flips), 4_999, Sample::heal), 1));
        }
    });
}

#[test]
fn a_zeroed_or_unreadable_block_is_healed() {
    assert_eq!(sweep(harms(&*SMALL, bad_blocks), 7, Sample::heal), 1);
    assert_eq!(sweep(harms(&*LARGE, bad_blocks), 181, Sample::heal), 1);
}

#[test]
fn a_hole_of_64_kib_is_healed() {
    assert_eq!(sweep(harms(&*LARGE, holes::<64>), 331, Sample::heal), 17);
}

#[test]
fn none_of_that_costs_an_event_though_takes_come_before_any_scrub() {
    assert_eq!(sweep(harms(&*SMALL, bad_blocks), 23, events_lost), 0);
    assert_eq!(sweep(harms(&*LARGE, holes::<64>), 997, events_lost), 0);
}

#[test]
fn a_crash_while_it_is_healed_changes_nothing() {
    // An unused file becomes the log's end, where a crash rightly makes a block that will not read suspect.
    let in_use =
        |file: Vec<u8>| bad_blocks(if file.iter().any(|byte| *byte != 0) { file } else { Vec::new() });
    assert!(sweep(harms(&*SMALL, in_use), 131, Sample::harm_and_crash) > 10);
}

#[test]
fn a_hole_of_128_kib_costs_the_events_in_it_and_all_are_counted() {
    let [_, closed, _, killed] = LARGE.clone();
    assert!(sweep(harms(&[closed, killed], holes::<128>), 311, events_lost) > 10);
}

#[test]
fn so_does_one_over_the_end_of_a_log_that_no_checkpoint_knows() {
    let samples = [Sample::new(&large(), Ending::Idle).unwrap(), LARGE[0].clone(), LARGE[2].clone()];
    // The trailer lies beyond it, and says how far the log went.
    let before_the_trailer = |file: Vec<u8>| {
        let slot = if file.len() > BLOCK_BYTES { Anatomy::of(&file).slots[0] as u64 } else { 0 };
        holes::<128>(file)
            .filter(move |it| matches!(it, Damage::Hole { offset, len } if offset + len <= slot))
    };
    assert!(sweep(harms(&samples, before_the_trailer), 127, events_lost) > 20);
}
