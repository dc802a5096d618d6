//! Single decisions of recovery, with the exact findings that each must report.
//!
//! The backlog has events 0 to 59 in segment 1, and so on up to 180 to 199 in segment 4.

use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::time::Duration;

use logchute::api::{Channel, CursorUpdate, Take};
use logchute::channel::file::LossCause::{self, Damage as Damaged, DiscardedTail, Missing, Unreadable};
use logchute::channel::file::{OpenError, Options};
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::fs::{BLOCK_BYTES, FileSystem};
use logchute::internals::{Anatomy, Layout};
use logchute::{Event, FileChannel};

use crate::scenarios::{all_but, backlog, body, drain, files_ending, flip, locate, open, put, ruin, take};

const CHECKPOINT: &str = "/channel/checkpoint/queue.checkpoint";
/// Recovery leaves out this many numbers if it cannot tell which were used.
const SKIPPED: u64 = 1 << 32;

pub fn segment(disk: &SimDisk, number: u64) -> PathBuf {
    let prefix = format!("/{number:010}-");
    disk.files().into_iter().find(|path| path.to_str().unwrap().contains(&prefix)).unwrap()
}

fn findings(channel: &FileChannel) -> Vec<(LossCause, RangeInclusive<u64>, Range<u64>)> {
    channel.losses().into_iter().map(|loss| (loss.cause, loss.segments, loss.events)).collect()
}

/// The number that a drained channel gives its next event.
fn next_number(channel: &FileChannel) -> u64 {
    put(channel, 999..1_000).unwrap();
    let mut take = channel.begin_take();
    take.take().unwrap();
    take.sequence(0).unwrap()
}

/// Where the records in a segment end, give or take their last zeros.
pub fn records_end(disk: &SimDisk, number: u64) -> u64 {
    log_of(disk, number).iter().rposition(|byte| *byte != 0).unwrap() as u64
}

fn log_of(disk: &SimDisk, number: u64) -> Vec<u8> {
    Anatomy::log(&disk.read(segment(disk, number)).unwrap())
}

/// Flips a bit in a segment's log, beyond healing.
pub fn flip_at(disk: &SimDisk, number: u64, offset: u64) {
    ruin(disk, &segment(disk, number), |log| log[offset as usize] ^= 1);
}

/// An offset in the record that the backlog gets next. Its last put is padded to the end of a block.
const INSIDE_THE_NEXT_RECORD: u64 = 2 * BLOCK_BYTES as u64 + 12;

fn bad_block(disk: &SimDisk, number: u64, index: u64) {
    let (name, start) = (segment(disk, number).with_extension(""), index * BLOCK_BYTES as u64);
    disk.inject(Fault::io_error(Op::Read).on(name.to_str().unwrap()).within(start..start + 1));
}

#[test]
fn the_newest_segments_are_missed_by_whatever_points_to_them() {
    use Damage::{Cut, Delete};
    // A Seal points to segment 4, and so does a prepared segment 5.
    for (prepared, harms, missing, events_left) in [
        (false, &[(4, Delete)][..], 4..=4, 180),
        (false, &[(4, Cut(0))], 4..=4, 180),
        (false, &[(4, Cut(4_096)), (4, Damage::ZeroBlock(0))], 4..=4, 180),
        (true, &[(4, Delete)], 4..=4, 180),
        (true, &[(3, Delete), (4, Delete)], 3..=4, 120),
        (true, &[(1, Delete), (2, Delete), (3, Delete), (4, Delete)], 4..=4, 0),
        (true, &[(1, Delete), (2, Cut(0)), (3, Cut(0)), (4, Cut(0))], 2..=4, 0),
    ] {
        let (disk, channel) = backlog();
        if prepared {
            channel.maintain().unwrap();
        }
        let disk = disk.crash(Crash::PowerCut);
        disk.damage(CHECKPOINT, Delete).unwrap();
        harms.iter().for_each(|(number, harm)| disk.damage(segment(&disk, *number), *harm).unwrap());
        let channel = open(&disk);
        assert_eq!(findings(&channel), [(Missing, missing, 0..0)], "{harms:?}");
        assert_eq!(drain(&channel), Vec::from_iter(0..events_left));
        assert_eq!(next_number(&channel), events_left + SKIPPED);
        // Segment 5 may have been written too, and may turn up again.
        assert_eq!(locate(&disk, 999).0, segment(&disk, 6));
    }
}

#[test]
fn a_checkpoint_points_to_its_segment_even_if_that_has_no_events() {
    let (disk, channel) = backlog();
    channel.close().unwrap();
    open(&disk).close().unwrap();
    [6, 7].into_iter().for_each(|number| disk.damage(segment(&disk, number), Damage::Delete).unwrap());
    let channel = open(&disk);
    assert_eq!((findings(&channel), drain(&channel)), (vec![(Missing, 6..=6, 0..0)], all_but(0..0)));
}

#[test]
fn findings_are_reported_at_the_start_once_each_and_later_name_their_events() {
    let (disk, channel) = backlog();
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::PowerCut);
    disk.damage(segment(&disk, 2), Damage::Delete).unwrap();
    flip(&disk, 199);
    let first = open(&disk).losses();
    let channel = open(&disk);
    assert_eq!(channel.losses(), first);
    assert_eq!(findings(&channel), [(Damaged, 4..=4, 0..0), (Missing, 2..=2, 0..0)]);
    assert_eq!(files_ending(&disk, ".damaged"), [segment(&disk, 4)]);
    assert_eq!(drain(&channel), Vec::from_iter((0..60).chain(120..199)));
    assert_eq!(findings(&channel), [(Missing, 2..=2, 60..120), (Damaged, 4..=4, 199..200)]);
}

#[test]
fn a_segment_that_was_given_up_and_is_restored_is_kept_for_repair() {
    let (disk, channel) = backlog();
    channel.close().unwrap();
    let path = segment(&disk, 2);
    let bytes = disk.read(&path).unwrap();
    disk.damage(&path, Damage::Delete).unwrap();
    assert_eq!(drain(&open(&disk)), all_but(60..120));
    disk.write(&path, &bytes).unwrap();
    open(&disk).maintain().unwrap();
    assert_eq!(disk.read(path.with_extension("damaged")).unwrap(), bytes);
}

#[test]
fn a_torn_put_is_saved_exactly_or_with_no_space_its_segment_is() {
    for full in [false, true] {
        let (disk, _channel) = backlog();
        let disk = disk.crash(Crash::PowerCut);
        let (path, offset) = locate(&disk, 195);
        ruin(&disk, &path, |log| log[offset as usize + 50..].fill(0));
        let bytes = log_of(&disk, 4);
        if full {
            disk.fill();
        }
        let channel = open(&disk);
        assert_eq!(findings(&channel), [(DiscardedTail, 4..=4, 180..195)]);
        let tail = &bytes[channel.losses()[0].offset as usize..offset as usize + body(195).len()];
        let saved =
            |ending| Vec::from_iter(files_ending(&disk, ending).iter().flat_map(|it| disk.read(it).unwrap()));
        if full {
            assert!(saved(".tail").is_empty() && saved(".damaged").starts_with(&bytes));
        } else {
            assert!(saved(".tail") == tail && saved(".damaged").is_empty());
        }
    }
}

#[test]
fn a_tail_reaches_past_a_torn_event_so_that_the_next_open_finds_no_stray() {
    let (disk, _channel) = backlog();
    let disk = disk.crash(Crash::PowerCut);
    let [(path, torn), (_, last)] = [185, 195].map(|number| locate(&disk, number));
    ruin(&disk, &path, |log| {
        log[torn as usize] = 0;
        log[last as usize + body(195).len()..].fill(0);
    });
    assert_eq!(findings(&open(&disk)), [(DiscardedTail, 4..=4, 180..196)]);
    assert_eq!(drain(&open(&disk)), all_but(180..200));
}

#[test]
fn a_take_without_its_commit_did_not_happen_and_keeps_no_segment_aside() {
    let (disk, channel) = backlog();
    let mut take = channel.begin_take();
    take.take_batch(30, Duration::ZERO).unwrap();
    take.update_cursor("sink", CursorUpdate::set("length", 1, "30"));
    take.commit().unwrap();
    let disk = disk.crash(Crash::PowerCut);
    flip_at(&disk, 4, records_end(&disk, 4));
    disk.fill();
    let channel = open(&disk);
    assert_eq!((drain(&channel), channel.cursors("sink").unwrap()), (all_but(0..0), vec![]));
    assert_eq!(findings(&channel), [(DiscardedTail, 4..=4, 200..200)]);
    assert_eq!(files_ending(&disk, ".damaged"), [] as [PathBuf; 0]);
}

#[test]
fn a_mark_makes_up_for_a_damaged_take() {
    for taken in [190, 200] {
        let (disk, channel) = backlog();
        take(&channel, taken);
        channel.maintain().unwrap();
        let disk = disk.crash(Crash::PowerCut);
        flip_at(&disk, 4, INSIDE_THE_NEXT_RECORD);
        let channel = open(&disk);
        assert_eq!(findings(&channel), [(Damaged, 4..=4, 0..0)]);
        assert_eq!(drain(&channel), Vec::from_iter(taken as u64..200));
    }
}

#[test]
fn any_later_write_shows_that_a_commit_was_durable() {
    let rollback = |channel: &FileChannel| {
        channel.begin_take().take().unwrap();
        channel.cursors("").unwrap();
    };
    let close = |channel: &FileChannel| channel.close().unwrap();
    for later in [&rollback as &dyn Fn(&FileChannel), &close] {
        let (disk, channel) = backlog();
        later(&channel);
        let disk = disk.crash(Crash::PowerCut);
        disk.damage(CHECKPOINT, Damage::Delete).unwrap();
        flip(&disk, 190);
        assert_eq!(drain(&open(&disk)), all_but(190..191));
    }
}

#[test]
fn a_quiet_log_is_marked_once() {
    let (disk, channel) = backlog();
    channel.maintain().unwrap();
    let operations = disk.operations();
    channel.maintain().unwrap();
    assert_eq!(disk.operations(), operations);
}

#[test]
fn either_snapshot_alone_opens_a_channel() {
    for offset in [20, BLOCK_BYTES as u64 + 20] {
        let (disk, channel) = backlog();
        take(&channel, 30);
        channel.close().unwrap();
        let _channel = open(&disk);
        let disk = disk.crash(Crash::PowerCut);
        disk.damage(CHECKPOINT, Damage::Delete).unwrap();
        flip_at(&disk, 6, offset);
        // The older segments' records are not needed for it.
        disk.inject(Fault::denied(Op::Read).on("/0000000004-").within(4_096..8_192));
        let channel = open(&disk);
        disk.clear_faults();
        assert_eq!((findings(&channel), drain(&channel)), (vec![(Damaged, 6..=6, 0..0)], all_but(0..30)));
    }
}

#[test]
fn trouble_past_the_last_record_may_hide_events_unless_the_channel_was_closed() {
    for (closed, cut) in [(false, false), (false, true), (true, false), (true, true)] {
        let (disk, channel) = backlog();
        if closed {
            channel.close().unwrap();
            disk.damage(CHECKPOINT, Damage::Delete).unwrap();
        }
        let disk = disk.crash(Crash::PowerCut);
        if cut {
            disk.damage(segment(&disk, 4), Damage::Cut(12_288)).unwrap();
        } else {
            bad_block(&disk, 4, 3);
        }
        let channel = open(&disk);
        let cause = if cut { Some(Missing) } else { (!closed).then_some(Unreadable) };
        assert_eq!(findings(&channel), Vec::from_iter(cause.map(|cause| (cause, 4..=4, 0..0))));
        assert_eq!(drain(&channel), all_but(0..0));
        assert_eq!(next_number(&channel), if closed { 200 } else { 200 + SKIPPED });
    }
}

#[test]
fn recovery_never_overwrites_a_block_that_it_could_not_read() {
    for index in [2, 3] {
        let (disk, channel) = backlog();
        put(&channel, 200..300).unwrap();
        let disk = disk.crash(Crash::PowerCut);
        let log = log_of(&disk, 5);
        bad_block(&disk, 5, index);
        assert!(open(&disk).losses().iter().any(|loss| loss.cause == Unreadable));
        assert!(Anatomy::log(&disk.read(&files_ending(&disk, ".damaged")[0]).unwrap()) == log);
    }
}

#[test]
fn a_long_commit_whose_sync_failed_is_durable_once_recovery_has_found_it() {
    // Seeds differ in how many of the sectors the failed sync gives up.
    for seed in 0..3 {
        let (disk, layout) = (SimDisk::new(seed), Layout { segment_bytes: 1 << 20, ..Layout::default() });
        let channel = layout.open(&disk).unwrap();
        (0..3).for_each(|n| put(&channel, n * 1_000..n * 1_000 + 1_000).unwrap());
        disk.inject(Fault::io_error(Op::Sync).times(1));
        assert!(!put(&channel, 3_000..4_800).unwrap_err().is_refused());
        let disk = disk.crash(Crash::Kill);
        assert_eq!(layout.open(&disk).unwrap().len(), 4_800);
        assert!(drain(&open(&disk.crash(Crash::PowerCutLosingAll))).into_iter().eq(0..4_800));
    }
}

#[test]
fn the_checkpoint_of_a_copy_that_went_its_own_way_is_ignored() {
    let (disk, _channel) = backlog();
    let [ours, theirs] = [1, 2].map(|variant| disk.image(Crash::PowerCut, variant));
    // Had theirs been opened last, ours would be the copy.
    ours.advance_clock(Duration::from_secs(60));
    open(&ours).close().unwrap();
    take(&open(&theirs), 30);
    ours.write(CHECKPOINT, theirs.read(CHECKPOINT).unwrap()).unwrap();
    assert_eq!(drain(&open(&ours)), all_but(0..0));
}

#[test]
fn a_later_version_or_mandatory_flag_is_refused_with_nothing_touched() {
    for (in_checkpoint, field, why) in
        [(true, 8, "version 3"), (false, 8, "version 3"), (false, 9, "flags 0x3")]
    {
        let (disk, _channel) = backlog();
        let disk = disk.crash(Crash::PowerCut);
        let path = if in_checkpoint { CHECKPOINT.into() } else { segment(&disk, 4) };
        let mut bytes = disk.read(&path).unwrap();
        let payload = 10..10 + ((usize::from(bytes[8] & 0x7f) | usize::from(bytes[9]) << 7) >> 2);
        let (before, magic) =
            (crc32fast::hash(&bytes[payload.clone()]), memchr::memmem::find(&bytes, b"logchute"));
        bytes[magic.unwrap() + field] = 3;
        let change = (before ^ crc32fast::hash(&bytes[payload])).to_le_bytes();
        bytes.iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
        disk.write(path, bytes).unwrap();

        let contents =
            || Vec::from_iter(disk.files().into_iter().map(|path| (disk.metadata(&path).unwrap(), path)));
        let before = contents();
        let error = FileChannel::open_with(Layout::default().options(&disk)).unwrap_err();
        assert!(matches!(error, OpenError::Unsupported { .. }) && error.to_string().contains(why), "{error}");
        assert_eq!(contents(), before);
    }
}

/// Two data directories, with the backlog's odd segments in `data-1` and its even ones in `data-0`.
fn spread(transactions: u64) -> (SimDisk, Layout) {
    let (disk, layout) = (SimDisk::new(1), Layout { data_dirs: 2, ..Layout::default() });
    let channel = layout.open(&disk).unwrap();
    (0..transactions).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    (disk, layout)
}

fn delete(disk: &SimDisk, parts: &[&str]) {
    let doomed = |path: &PathBuf| parts.iter().any(|part| path.to_str().unwrap().contains(part));
    disk.files().into_iter().filter(doomed).for_each(|path| disk.damage(path, Damage::Delete).unwrap());
}

#[test]
fn only_a_directory_with_no_sign_of_use_counts_as_unmounted() {
    for (transactions, deleted, events_left) in [
        (10, &["data-1/"][..], None),
        (10, &["data-1/0"], Some(80)),
        (10, &["data-1/in_use.lock", "/0000000001-"], Some(140)),
        (1, &["data-0/"], None),
    ] {
        let (disk, layout) = spread(transactions);
        delete(&disk, deleted);
        match FileChannel::open_with(layout.options(&disk)) {
            Ok(channel) => assert_eq!(Some(drain(&channel).len()), events_left, "{deleted:?}"),
            Err(error) => {
                assert!(events_left.is_none() && matches!(error, OpenError::LogMissing { .. }), "{error}")
            }
        }
    }
}

#[test]
fn a_dropped_directory_that_another_channel_now_has_is_left_to_it() {
    let (disk, _) = spread(10);
    delete(&disk, &["data-1/"]);
    let theirs = Options {
        data_dirs: vec!["/channel/data-1".into()],
        checkpoint_dir: "/theirs".into(),
        ..Layout::default().options(&disk)
    };
    let theirs = FileChannel::open_with(theirs).unwrap();
    put(&theirs, 500..510).unwrap();
    assert_eq!((drain(&open(&disk)).len(), drain(&theirs).len()), (80, 10));
}

#[test]
fn a_channel_that_cannot_open_gives_the_true_reason() {
    let disk = SimDisk::new(1);
    let options = || Layout::default().options(&disk);
    for senseless in [Options { capacity: 0, ..options() }, Options { data_dirs: Vec::new(), ..options() }] {
        assert!(matches!(FileChannel::open_with(senseless), Err(OpenError::Options(_))));
    }
    disk.inject(Fault::denied(Op::Create).on("in_use.lock"));
    assert!(matches!(FileChannel::open_with(options()), Err(OpenError::File(_))));
}

#[test]
fn a_checkpoint_shows_that_all_before_it_was_durable() {
    let (disk, channel) = backlog();
    channel.checkpoint().unwrap();
    let disk = disk.crash(Crash::PowerCut);
    flip(&disk, 190);
    let channel = open(&disk);
    assert_eq!((drain(&channel), findings(&channel)), (all_but(190..191), vec![(Damaged, 4..=4, 190..191)]));
}

#[test]
fn with_both_snapshots_damaged_replay_starts_a_segment_earlier_and_trusts_its_seal() {
    let (disk, channel) = backlog();
    channel.maintain().unwrap();
    let disk = disk.crash(Crash::PowerCut);
    for offset in [20, BLOCK_BYTES as u64 + 20] {
        flip_at(&disk, 4, offset);
    }
    flip(&disk, 170);
    assert_eq!(drain(&open(&disk)), all_but(170..171));
}

#[test]
fn a_segment_that_seems_unused_is_suspect_only_if_its_start_will_not_read() {
    for (index, expected) in [(0, vec![(Unreadable, 5..=5, 0..0)]), (2, vec![])] {
        let (disk, channel) = backlog();
        channel.maintain().unwrap();
        let disk = disk.crash(Crash::PowerCut);
        bad_block(&disk, 5, index);
        assert_eq!(findings(&open(&disk)), expected);
    }
}

#[test]
fn the_last_commit_is_found_where_it_straddles_two_reads() {
    let layout = Layout { segment_bytes: 128 << 10, ..Layout::default() };
    let stored = |len| {
        let disk = SimDisk::new(1);
        let channel = layout.open(&disk).unwrap();
        let mut put = channel.begin_put();
        put.put(&Event::new([vec![1; len], body(0).into_bytes()].concat())).unwrap();
        put.commit().unwrap();
        disk.crash(Crash::PowerCut)
    };
    let overhead = locate(&stored(20_000), 0).1 as usize + body(0).len() - 20_000;
    for commit_start in (8..12).flat_map(|block| block * BLOCK_BYTES - 8..block * BLOCK_BYTES - 5) {
        assert_eq!(layout.open(&stored(commit_start - overhead)).unwrap().len(), 1, "{commit_start}");
    }
}

#[test]
fn an_empty_event_is_found_behind_two_damaged_ones() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    let mut put = channel.begin_put();
    [body(0), body(1), String::new()].into_iter().for_each(|body| put.put(&Event::new(body)).unwrap());
    put.commit().unwrap();
    // Until its block is full, takes read it from memory.
    channel.checkpoint().unwrap();
    (0..2).for_each(|number| flip(&disk, number));
    let mut take = channel.begin_take();
    assert_eq!(take.take().unwrap().map(|event| event.body.len()), Some(0));
    assert_eq!(findings(&channel), [(Damaged, 1..=1, 0..2)]);
}

#[test]
fn a_segment_is_recycled_only_once_damage_to_its_take_cannot_bring_its_events_back() {
    let (disk, channel) = backlog();
    take(&channel, 190);
    let first = segment(&disk, 1);
    let (sender, moments) = std::sync::mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap_or_default());
    channel.maintain().unwrap();
    let disk = moments.try_iter().find(|disk| disk.read(&first).is_err()).unwrap();
    flip_at(&disk, 4, INSIDE_THE_NEXT_RECORD);
    let channel = open(&disk);
    assert_eq!((drain(&channel), channel.stats().lost_events), (all_but(0..190), 0));
}
