//! `verify` tells what parity can heal, and `repair` heals it.

use std::path::Path;

use logchute::fs::sim::{Damage, SimDisk};
use logchute::inspect::{FindingKind, Tails};

use crate::replay::{delivered, retaining};
use crate::specimen::*;

#[track_caller]
fn assert_heals(original: &SimDisk, path: &Path, block: u64) -> SimDisk {
    let disk = original.fork();
    flip(&disk, path, block * BLOCK + 9);
    let verdict = inspector(&disk).verify().unwrap();
    let found = Vec::from_iter(verdict.findings.iter().map(|it| (it.kind, it.offset)));
    assert_eq!(found, [(FindingKind::Healable, Some(block * BLOCK))]);
    assert_eq!((verdict.healable_blocks, verdict.lost_events, disk.operations()), (1, 0, 0));

    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().healed_blocks, 1);
    assert!(disk.read(path).unwrap() == original.read(path).unwrap(), "block {block}");
    assert_clean(&disk);
    assert_eq!(inspector(&disk).stat().unwrap().healed_blocks, 1);
    disk
}

#[test]
fn a_bad_block_of_events_parity_or_index_is_healed_in_place() {
    let disk = backlog(None);
    let (path, offset) = place_of(&disk, 20);
    let parity = parity_bytes(disk.read(&path).unwrap().len());
    for block in [0, offset / BLOCK].into_iter().chain(parity.start / BLOCK - 1..=parity.end / BLOCK) {
        assert!(drain(&assert_heals(&disk, &path, block), "/q").0 == events(7..60));
    }
}

#[test]
fn a_retained_segment_is_healed() {
    let disk = retaining();
    let path = &files_ending(&disk, ".delivered")[1];
    let parity = parity_bytes(disk.read(path).unwrap().len());
    assert_heals(&disk, path, parity.start / BLOCK);

    // A crash can explain a bad first block, since the file may have been about to be reused.
    let whole = disk.read(path).unwrap();
    disk.damage(path, Damage::ZeroBlock(1)).unwrap();
    assert!(delivered(&inspector(&disk)) == events(0..80));
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().healed_blocks, 1);
    assert!(disk.read(path).unwrap() == whole);
}

#[test]
fn missing_parity_is_no_damage_and_is_written() {
    for seq in [20, 59] {
        let disk = backlog(None);
        let (path, offset) = place_of(&disk, seq);
        let parity = parity_bytes(disk.read(&path).unwrap().len());
        for block in parity.start / BLOCK - 1..=parity.end / BLOCK {
            disk.damage(&path, Damage::ZeroBlock(block)).unwrap();
        }
        assert!(assert_clean(&disk).advice.concat().contains("no parity yet"));
        assert!(inspector(&disk).repair(Tails::PutBack).unwrap().steps[0].starts_with("write the parity"));
        assert_eq!(assert_clean(&disk).advice, [""; 0]);
        flip(&disk, &path, offset);
        assert!(drain(&disk, "/q") == (events(7..60), Default::default()));
    }
}

#[test]
fn healing_survives_a_crash_at_any_step() {
    let disk = backlog(None);
    for (path, offset) in [10, 30, 59].map(|seq| place_of(&disk, seq)) {
        flip(&disk, &path, offset);
    }
    for disk in crash_states(&disk, |disk| drop(inspector(disk).repair(Tails::PutBack).unwrap())) {
        inspector(&disk).repair(Tails::PutBack).unwrap();
        assert_clean(&disk);
        assert!(queued(&inspector(&disk)) == events(7..60));
    }
}
