//! The log's end is lost, or numbers were skipped for one that was.

use super::*;

#[test]
fn a_segment_that_has_lost_every_record_does_not_pass_for_an_unused_one() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    (0..5).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::Kill);
    let last = segment_of(&disk, 99);
    let number = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap()[..10].parse::<u64>().ok();
    assert_ne!(last, segment_of(&disk, 0));
    // Its successor has not been prepared, as on a full disk.
    for path in disk
        .files()
        .iter()
        .filter(|path| path.to_str().unwrap().contains("/00") && number(path) > number(&last))
    {
        cut(&disk, path);
    }
    ruin(&disk, &last, |log| log.fill(0));
    let channel = open(&disk);
    let missing = 100 - drain(&channel).len() as u64;
    assert!(missing > 0 && channel.stats().lost_events >= missing, "{missing}: {:?}", channel.losses());
}

#[test]
fn damage_that_runs_into_a_torn_tail_is_counted() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..10).and_then(|()| put(&channel, 10..20)).unwrap();
    let disk = disk.crash(Crash::Kill);
    let [(path, first), (_, last)] = [5, 12].map(|event| locate(&disk, event));
    ruin(&disk, &path, |log| log[first as usize..last as usize].fill(0));
    let channel = open(&disk);
    assert_eq!(drain(&channel), Vec::from_iter(0..5));
    assert!(channel.stats().lost_bytes >= 5 * 160, "{:?}", channel.stats());
}

#[test]
fn an_end_that_is_lost_late_costs_no_event_of_a_later_segment() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..10).and_then(|()| put(&channel, 10..40)).unwrap();
    let disk = disk.crash(Crash::Kill);
    put(&open(&disk), 40..50).unwrap();
    let ((first, offset), second) = (locate(&disk, 15), segment_of(&disk, 40));
    disk.damage(first, Damage::Cut(offset)).unwrap();
    ruin_snapshots(&disk, &second);
    cut(&disk, CHECKPOINT);
    assert_eq!(drain(&open(&disk)), Vec::from_iter((0..10).chain(40..50)));
}

#[test]
fn numbers_that_were_skipped_are_not_taken_for_lost_events() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..10).and_then(|()| put(&channel, 10..40)).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (first, offset) = locate(&disk, 15);
    disk.damage(first, Damage::Cut(offset)).unwrap();
    let channel = open(&disk);
    put(&channel, 40..50).and_then(|()| channel.maintain()).unwrap();
    let disk = disk.crash(Crash::Kill);
    // Only the witness is left.
    let second =
        disk.files().into_iter().find(|path| path.to_str().unwrap().contains("/0000000003-")).unwrap();
    let mut file = disk.read(&second).unwrap();
    let slots = Anatomy::of(&file).slots;
    file[..slots[0]].fill(0);
    slots.into_iter().for_each(|slot| file[slot + 96..slot + 4_096].fill(0));
    disk.write(&second, file).unwrap();
    cut(&disk, CHECKPOINT);
    let channel = open(&disk);
    drain(&channel);
    assert!((10..=50).contains(&channel.stats().lost_events), "{:?}", channel.losses());
}

#[test]
fn a_segment_with_nothing_left_but_its_index_is_reported() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    (0..4).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::Kill);
    let (sealed, head) = (segment_of(&disk, 0), segment_of(&disk, 79));
    let mut file = disk.read(&sealed).unwrap();
    let Anatomy { slots, indexes, .. } = Anatomy::of(&file);
    file[..slots[0]].fill(0);
    file[indexes[0] + 4_096..indexes[1]].fill(0);
    slots.into_iter().for_each(|slot| file[slot + 40..slot + 4_096].fill(0));
    disk.write(&sealed, file).unwrap();
    disk.write(&head, vec![0; disk.read(&head).unwrap().len()]).unwrap();
    for path in disk.files().iter().filter(|path| path.to_str().unwrap().contains("/0000000003-")) {
        cut(&disk, path);
    }
    cut(&disk, CHECKPOINT);
    let channel = open(&disk);
    assert!(channel.stats().lost_bytes >= 80 * 160, "{:?}", channel.stats());
}

#[test]
fn a_lost_end_that_begins_like_a_torn_write_is_reported_as_damage() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).unwrap();
    channel.checkpoint().unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 30);
    lose_end(&disk, &path, offset as usize);
    let causes = Vec::from_iter(open(&disk).losses().iter().map(|loss| loss.cause));
    assert_eq!(causes, [LossCause::DiscardedTail, LossCause::Damage]);
}

#[test]
fn a_clean_stop_does_not_vouch_for_the_segments_of_later_starts() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    let channel = open(&disk);
    put(&channel, 5..10).unwrap();
    channel.checkpoint().unwrap();
    let disk = disk.crash(Crash::Kill);
    lose_end(&disk, &segment_of(&disk, 5), 0);
    let channel = open(&disk);
    assert_eq!(drain(&channel), Vec::from_iter(0..5));
    assert!(channel.stats().lost_bytes > 0 && !channel.losses().is_empty());
}

#[test]
fn skipped_numbers_stand_for_a_lost_end_once_its_finding_is_lost_too() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..10).unwrap();
    put(&open(&disk), 10..20).unwrap();
    cut(&disk, segment_of(&disk, 10));
    put(&open(&disk), 20..30).unwrap();
    ruin_snapshots(&disk, &segment_of(&disk, 20));
    cut(&disk, CHECKPOINT);
    let channel = open(&disk);
    assert_eq!(channel.stats().events, 30);
    assert_eq!(drain(&channel), Vec::from_iter((0..10).chain(20..30)));
    let stats = channel.stats();
    assert!(stats.lost_events == 10 && stats.lost_bytes > 0, "{stats:?}");
}

#[test]
fn what_is_left_of_a_checkpointed_put_is_delivered() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..40).and_then(|()| channel.checkpoint()).unwrap();
    let disk = disk.crash(Crash::Kill);
    let (path, offset) = locate(&disk, 30);
    lose_end(&disk, &path, offset as usize);
    assert_eq!(drain(&open(&disk)), Vec::from_iter(0..30));
}

#[test]
fn a_repair_heals_what_it_can_in_a_last_segment_that_has_no_whole_transaction_left() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..5).unwrap();
    let channel = open(&disk);
    put(&channel, 5..60).unwrap();
    drop(channel);
    let path = segment_of(&disk, 5);
    let Anatomy { parity, slots, .. } = Anatomy::of(&disk.read(&path).unwrap());
    cut(&disk, CHECKPOINT);
    for kept in parity.clone().step_by(BLOCK_BYTES) {
        let disk = disk.fork();
        for bytes in [0..kept, kept + BLOCK_BYTES..parity.end, slots[1]..slots[1] + BLOCK_BYTES] {
            zero(&disk, &path, bytes);
        }
        repair(&disk, Layout::default());
        let findings = Inspector::new(Layout::default().options(&disk)).unwrap().verify().unwrap().findings;
        assert!(findings.is_empty(), "{findings:?}");
    }
}

#[test]
fn an_older_witness_still_numbers_the_events_in_damage_that_runs_into_a_torn_tail() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..10).and_then(|()| channel.maintain()).unwrap();
    put(&channel, 10..40).unwrap();
    let disk = disk.crash(Crash::Kill);
    let [(path, first), (_, last)] = [5, 12].map(|event| locate(&disk, event));
    ruin(&disk, &path, |log| log[first as usize..last as usize].fill(0));
    let channel = open(&disk);
    assert_eq!((drain(&channel), channel.stats().lost_events), (Vec::from_iter(0..5), 5));
}

#[test]
fn events_before_a_skip_are_counted_once_when_the_snapshot_after_it_is_lost() {
    let disk = SimDisk::new(1);
    [0..2, 2..5].into_iter().for_each(|numbers| put(&open(&disk), numbers).unwrap());
    drop(open(&disk));
    let first = segment_of(&disk, 0);
    // The checkpoint knows the events, and not how the log ended.
    let later = files_ending(&disk, ".wal").into_iter().filter(|it| stem(it).is_some() && *it != first);
    later.for_each(|path| _ = cut(&disk, &path));
    let channel = open(&disk);
    put(&channel, 5..6).unwrap();
    assert_eq!(channel.begin_take().take_batch(9, Duration::ZERO).unwrap().len(), 3);
    let disk = disk.crash(Crash::Kill);
    ruin_snapshots(&disk, &segment_of(&disk, 5));
    cut(&disk, CHECKPOINT);
    let channel = open(&disk);
    assert_eq!((drain(&channel), channel.stats().lost_events), (vec![0, 1, 5], 3));
}
