//! Bad blocks must not pass for an outage, nor the other way round.

use super::*;

#[test]
fn an_outage_of_reads_does_not_make_an_unmounted_channel_pass_for_a_new_one() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    disk.unmount("/channel/data-0").unwrap();
    for millis in [5, 40, 1_500, 60_000] {
        let disk = disk.fork();
        disk.inject(Fault::io_error(Op::Read).lasting(Duration::from_millis(millis)));
        assert!(Layout::default().open(&disk).is_err(), "{millis}");
    }
}

#[test]
fn two_bad_blocks_do_not_pass_for_an_outage() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (damaged, offset) = locate(&disk, 30);
    for path in disk.files().iter().filter(|path| path.to_str().unwrap().contains("/00")) {
        disk.damage(path, Damage::UnreadableBlock(if *path == damaged { offset / 4_096 } else { 0 }))
            .unwrap();
    }
    assert!(!open(&disk).losses().is_empty());
}

#[test]
fn an_empty_file_does_not_make_a_bad_block_pass_for_an_outage() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..2).unwrap();
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 0);
    disk.damage(&path, Damage::UnreadableBlock(offset / BLOCK_BYTES as u64)).unwrap();
    disk.write("/channel/data-0/spare-0000000000000001.wal", []).unwrap();
    for other in files_ending(&disk, ".wal").iter().filter(|other| **other != path) {
        disk.damage(other, Damage::Cut(0)).unwrap();
    }
    assert_eq!(drain(&open(&disk)), [0, 1]);
}

#[test]
fn a_bad_block_is_given_up_though_the_only_other_file_gives_no_data() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).and_then(|()| channel.maintain()).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 30);
    for other in files_ending(&disk, ".wal").iter().filter(|other| **other != path) {
        zero(&disk, other, 0..1 << 20);
        disk.damage(other, Damage::UnreadableBlock(0)).unwrap();
    }
    for block in [0, offset / BLOCK_BYTES as u64] {
        let disk = disk.fork();
        disk.damage(&path, Damage::UnreadableBlock(block)).unwrap();
        assert!(drain(&open(&disk)).starts_with(&[0, 1, 2]));
    }
}

#[test]
fn a_file_whose_start_is_zeroed_can_still_show_that_the_disk_reads() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..60).unwrap();
    let (path, disk) = (segment_of(&disk, 0), disk.crash(Crash::Kill));
    for other in files_ending(&disk, ".wal").iter().filter(|other| **other != path) {
        zero(&disk, other, 0..1 << 20);
        disk.damage(other, Damage::UnreadableBlock(0)).unwrap();
    }
    zero(&disk, &path, 0..BLOCK_BYTES);
    disk.damage(&path, Damage::UnreadableBlock(locate(&disk, 30).1 / BLOCK_BYTES as u64)).unwrap();
    assert!(!open(&disk).losses().is_empty());
}

#[test]
fn a_spare_with_a_bad_first_block_can_still_show_that_the_disk_reads() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..60).unwrap();
    let (path, disk) = (segment_of(&disk, 0), disk.crash(Crash::Kill));
    for other in files_ending(&disk, ".wal").iter().filter(|other| **other != path) {
        let damage = if stem(other).is_some() { Damage::Delete } else { Damage::UnreadableBlock(0) };
        disk.damage(other, damage).unwrap();
    }
    disk.damage(&path, Damage::UnreadableBlock(locate(&disk, 30).1 / BLOCK_BYTES as u64)).unwrap();
    assert!(!open(&disk).losses().is_empty());
}

#[test]
fn segments_that_give_only_zeros_and_errors_are_waited_for() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..5).and_then(|()| channel.maintain()).unwrap();
    let disk = disk.crash(Crash::Kill);
    for path in files_ending(&disk, ".wal").iter().filter(|path| stem(path).is_some()) {
        zero(&disk, path, 0..1 << 20);
        disk.damage(path, Damage::UnreadableBlock(0)).unwrap();
    }
    // A thin volume that is out looks the same.
    assert!(Layout::default().open(&disk).unwrap_err().to_string().contains("cannot read"));
}

#[test]
fn a_wrong_read_beside_a_bad_block_adds_nothing_to_its_cost() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..60).unwrap();
    drop(open(&disk));
    let (path, offset) = locate(&disk, 40);
    let block = offset / BLOCK_BYTES as u64;
    zero(&disk, &path, Anatomy::of(&disk.read(&path).unwrap()).parity);
    disk.damage(&path, Damage::UnreadableBlock(block)).unwrap();
    let (intact, start) = (drain(&open(&disk.fork())), block * BLOCK_BYTES as u64);
    for spared in 0.. {
        let disk = disk.fork();
        let channel = open(&disk);
        disk.inject(Fault::wrong_reads(start - 1_000..start).after(spared).times(1));
        assert_eq!(drain(&channel), intact, "{spared} reads were spared");
        if disk.faults_struck() == 0 {
            return assert!(spared > 0);
        }
    }
}

#[test]
fn a_wrong_read_after_a_missing_segment_adds_nothing_to_its_cost() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    (0..10).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    drop(channel);
    cut(&disk, segment_of(&disk, 0));
    let intact = drain(&open(&disk.fork()));
    let (path, offset) = locate(&disk, intact[0]);
    // Parity would heal it.
    ruin(&disk, &path, |_| {});
    for spared in 0.. {
        let disk = disk.fork();
        let channel = open(&disk);
        disk.inject(Fault::wrong_reads(offset..offset + 1).on(stem(&path).unwrap()).after(spared).times(1));
        assert_eq!(drain(&channel), intact, "{spared} reads were spared");
        if disk.faults_struck() == 0 {
            return assert!(spared > 0);
        }
    }
}

#[test]
fn a_checkpoint_that_is_asked_for_is_written_though_nothing_has_changed() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..2).and_then(|()| channel.checkpoint()).unwrap();
    let checkpoint = disk.read(CHECKPOINT).unwrap();
    disk.damage(CHECKPOINT, Damage::Delete).unwrap();
    channel.checkpoint().unwrap();
    assert_eq!(disk.read(CHECKPOINT).unwrap(), checkpoint);
}
