//! Damage beyond healing: every byte flipped and every block zeroed with the parity gone, and every file deleted,
//! emptied and cut.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use logchute::fs::BLOCK_BYTES;
use logchute::fs::sim::Damage;
use logchute::internals::Step::*;
use logchute::internals::{Anatomy, Cost, Ending, Layout, Sample, Script};

use crate::share;

/// Three segments in two directories, with takes committed, skipped over and rolled back, and cursors.
/// One sample was closed, and one was killed while idle.
static SAMPLES: LazyLock<[Sample; 2]> = LazyLock::new(|| {
    let fill = [Put { events: 8, bytes: 600 }, Wait, Put { events: 3, bytes: 12 }, Cursors];
    let takes = [Take { taker: 0, events: 3 }, Take { taker: 1, events: 4 }, Commit(1), Rollback(0), Wait];
    let steps = [&fill.repeat(4)[..], &takes, &[Checkpoint], &fill.repeat(5), &takes, &fill].concat();
    let script = Script::new(1, Layout { data_dirs: 2, ..Layout::default() }, steps);
    [Ending::Closed, Ending::Idle].map(|ending| Sample::new(&script, ending).unwrap().without_parity())
});

/// Every file of each sample, with its bytes.
fn files() -> impl Iterator<Item = (&'static Sample, PathBuf, Vec<u8>)> {
    SAMPLES.iter().flat_map(|sample| {
        sample
            .disk
            .files()
            .into_iter()
            .map(move |path| (sample, path.clone(), sample.disk.read(path).unwrap()))
    })
}

/// Applies the harms that `choose` gives for each file's bytes, and returns what each cost.
fn harm_every_file(stride: usize, choose: impl Fn(&[u8]) -> Vec<Damage>) -> Vec<Cost> {
    let harm =
        |sample: &Sample, path: &Path, damage| sample.harm(path, damage).unwrap_or_else(|it| panic!("{it}"));
    let mut costs = Vec::new();
    for (sample, path, bytes) in files() {
        costs.extend(share(choose(&bytes), stride).map(|damage| harm(sample, &path, damage)));
    }
    costs
}

fn most_lost(costs: &[Cost]) -> usize {
    costs.iter().map(|cost| cost.lost.len()).max().unwrap()
}

#[test]
fn a_flipped_byte_costs_at_most_one_event() {
    let flip = |offset| Damage::Flip { offset, mask: [0x01, 0xff, 0x80, 0x02, 0x10][offset as usize % 5] };
    assert_eq!(most_lost(&harm_every_file(2_003, |bytes| (0..bytes.len() as u64).map(flip).collect())), 1);
}

#[test]
fn a_flipped_byte_in_the_last_records_costs_at_most_one_event() {
    let last_bytes = |bytes: &[u8]| {
        if bytes.len() < BLOCK_BYTES {
            return Vec::new();
        }
        let slots = Anatomy::of(bytes).slots;
        let end =
            |limit: usize| bytes[..limit].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let last = [slots[0], slots[0] + BLOCK_BYTES, bytes.len()]
            .map(|limit| end(limit).saturating_sub(150)..end(limit));
        let offsets = last.into_iter().chain(slots.map(|slot| slot..slot + 96)).flatten();
        offsets.map(|offset| Damage::Flip { offset: offset as u64, mask: 0x40 }).collect()
    };
    assert_eq!(most_lost(&harm_every_file(71, last_bytes)), 1);
}

#[test]
fn a_zeroed_block_costs_the_events_in_it() {
    let blocks =
        |bytes: &[u8]| (0..bytes.len().div_ceil(BLOCK_BYTES) as u64).map(Damage::ZeroBlock).collect();
    assert!(most_lost(&harm_every_file(2, blocks)) > 1);
}

#[test]
fn a_deleted_or_emptied_file_costs_the_events_in_it() {
    assert!(most_lost(&harm_every_file(1, |_| vec![Damage::Delete, Damage::Cut(0)])) > 1);
}

#[test]
fn a_cut_file_costs_the_events_past_the_cut() {
    assert!(
        most_lost(&harm_every_file(5_003, |bytes| (1..bytes.len() as u64).map(Damage::Cut).collect())) > 1
    );
}

#[test]
fn harm_to_the_checkpoint_costs_nothing() {
    for (sample, path, bytes) in files().filter(|(_, path, _)| path.ends_with("queue.checkpoint")) {
        let flips = (0..bytes.len() as u64).map(|offset| Damage::Flip { offset, mask: 0xff });
        for damage in
            [Damage::Delete, Damage::Cut(0), Damage::ZeroBlock(0)].into_iter().chain(share(flips, 97))
        {
            let Cost { lost, repeated, reported } = sample.harm(&path, damage).unwrap();
            assert_eq!((lost.len(), repeated, reported.len()), (0, 0, 0), "{damage:?}");
        }
    }
}

#[test]
fn a_crash_while_damage_is_found_changes_nothing() {
    let harms = files().flat_map(|(sample, path, bytes)| {
        let blocks = (0..bytes.len().div_ceil(BLOCK_BYTES) as u64).map(Damage::ZeroBlock);
        let harms = blocks.chain([Damage::Delete, Damage::Cut(0), Damage::Cut(6_000)]);
        harms.map(move |damage| (sample, path.clone(), damage))
    });
    for (sample, path, damage) in share(harms, 41) {
        assert!(sample.harm_and_crash(&path, damage).unwrap_or_else(|it| panic!("{it}")) > 10);
    }
}
