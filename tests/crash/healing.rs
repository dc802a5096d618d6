//! Who heals, what they say of it, and healing on a disk that fails or loses power meanwhile.

use std::cell::RefCell;
use std::sync::{Once, mpsc};
use std::time::{Duration, Instant};

use logchute::FileChannel;
use logchute::api::Channel;
use logchute::channel::file::{LossCause, Options};
use logchute::fs::BLOCK_BYTES;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::internals::{Anatomy, Layout};

use crate::found::kills_during;
use crate::recovery::segment;
use crate::scenarios::{all_but, backlog, drain, files_ending, flip, locate, open, put, ruin};
use crate::share;

const CHECKPOINT: &str = "/channel/checkpoint/queue.checkpoint";

thread_local!(static WARNINGS: RefCell<Vec<String>> = RefCell::default());

struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

/// The warnings and errors that this thread logs during `work`.
fn warnings(work: impl FnOnce()) -> Vec<String> {
    static LOGGER: Once = Once::new();
    LOGGER.call_once(|| {
        log::set_logger(&Warnings).map(|()| log::set_max_level(log::LevelFilter::Warn)).unwrap()
    });
    WARNINGS.take();
    work();
    WARNINGS.take()
}

/// Zeroes the block in which the event starts, and returns a check of whether the disk has that block back.
fn zero_block_of(disk: &SimDisk, number: u64) -> impl Fn(&SimDisk) -> bool + use<> {
    let (path, offset) = locate(disk, number);
    let (index, before) = (offset as usize / BLOCK_BYTES, disk.read(&path).unwrap());
    disk.damage(&path, Damage::ZeroBlock(index as u64)).unwrap();
    move |disk| {
        let now = disk.image(Crash::PowerCutLosingAll, 0).read(&path).unwrap();
        now.chunks(BLOCK_BYTES).nth(index) == before.chunks(BLOCK_BYTES).nth(index)
    }
}

#[track_caller]
fn assert_whole(channel: &FileChannel, events: u64, context: impl std::fmt::Debug) {
    let mut take = channel.begin_take();
    let count = take.take_batch(usize::MAX, Duration::ZERO).unwrap().len() as u64;
    let mut losses = channel.losses();
    losses.retain(|loss| loss.cause != LossCause::DiscardedTail);
    assert!(count >= events && losses.is_empty(), "{context:?}: {count} events, {losses:?}");
}

#[test]
fn a_take_and_a_scrub_each_heal_in_place_and_log_and_count_that_once() {
    let take = |channel: &FileChannel| assert_whole(channel, 200, ());
    let scrub = |channel: &FileChannel| _ = channel.scrub().unwrap();
    // In a sealed segment, and in the one that is being written.
    for (number, meet) in [86, 190].into_iter().flat_map(|it| [(it, take as fn(&FileChannel)), (it, scrub)]) {
        let (disk, channel) = backlog();
        channel.checkpoint().unwrap();
        let path = locate(&disk, number).0;
        let is_healed = zero_block_of(&disk, number);
        let warning =
            format!("healed 1 damaged block in {}; no event is lost, but check that disk", path.display());
        assert_eq!(warnings(|| (0..2).for_each(|_| meet(&channel))), [warning]);
        assert!(is_healed(&disk));
        channel.close().unwrap();
        let channel = open(&disk);
        assert_eq!((channel.stats().healed_blocks, drain(&channel)), (1, all_but(0..0)));
    }
}

#[test]
fn so_does_recovery_where_it_writes() {
    let (disk, channel) = backlog();
    channel.checkpoint().unwrap();
    let disk = disk.crash(Crash::Kill);
    let is_healed = zero_block_of(&disk, 190);
    let warnings = warnings(|| assert_eq!(open(&disk).stats().healed_blocks, 1));
    assert!(
        is_healed(&disk) && matches!(&warnings[..], [one] if one.starts_with("healed 1")),
        "{warnings:?}"
    );
}

#[test]
fn the_scrubber_heals_a_backlog_that_nobody_takes() {
    let (disk, channel) = backlog();
    channel.close().unwrap();
    let is_healed = zero_block_of(&disk, 30);
    let (checkpoint_interval, scrub_interval) = (Duration::ZERO, Some(Duration::ZERO));
    let options =
        Options { background: true, checkpoint_interval, scrub_interval, ..Layout::default().options(&disk) };
    let (channel, start) = (FileChannel::open_with(options).unwrap(), Instant::now());
    while channel.stats().healed_blocks == 0 {
        assert!(start.elapsed() < Duration::from_secs(120), "nothing is healed");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(is_healed(&disk));
}

#[test]
fn a_scrub_warns_of_damage_beyond_healing_and_gives_up_no_event() {
    let (disk, channel) = backlog();
    channel.checkpoint().unwrap();
    flip(&disk, 86);
    let warnings = warnings(|| assert_eq!(channel.scrub().unwrap(), 0));
    assert!(
        matches!(&warnings[..], [one] if one.contains("is damaged beyond healing at byte 8192")),
        "{warnings:?}"
    );
    assert_eq!((channel.len(), channel.losses()), (200, vec![]));
}

#[test]
fn a_block_that_the_disk_will_not_take_back_is_healed_at_each_read() {
    for (number, restarts) in [(86, false), (190, false), (190, true)] {
        let (mut disk, mut channel) = backlog();
        channel.checkpoint().unwrap();
        if restarts {
            disk = disk.crash(Crash::Kill);
        }
        let (path, offset) = locate(&disk, number);
        let is_healed = zero_block_of(&disk, number);
        disk.inject(Fault::denied(Op::Write).on(path.to_str().unwrap()).within(offset..offset + 1));
        if restarts {
            channel = open(&disk);
        }
        assert_whole(&channel, 200, number);
        put(&channel, 200..210).unwrap();
        assert!(channel.stats().healed_blocks > 0);
        disk.clear_faults();
        channel.scrub().unwrap();
        assert!(is_healed(&disk));
    }
}

#[test]
fn no_operation_that_fails_while_a_block_is_healed_costs_an_event() {
    let (stopped, channel) = backlog();
    channel.checkpoint().unwrap();
    let stopped = stopped.crash(Crash::Kill);
    let checks = [86, 190].map(|number| zero_block_of(&stopped, number));
    let faults = [Op::Write, Op::Sync, Op::Open, Op::Read].map(|op| (0..60).map(move |spared| (op, spared)));
    for (op, spared) in share(faults.into_iter().flatten().filter(|it| it.1 < 14 || !it.0.changes()), 7) {
        let disk = stopped.fork();
        disk.garble_at_power_cuts(true);
        disk.inject(Fault::io_error(op).on("/0000").after(spared).times(1));
        let first = FileChannel::open_with(Layout::default().options(&disk));
        let outcome = first.as_ref().map(FileChannel::scrub);
        let disk = disk.crash(Crash::PowerCut);
        let channel = open(&disk);
        channel.scrub().unwrap();
        assert_whole(&channel, 200, (op, spared, outcome));
        assert!(checks.iter().all(|is_healed| is_healed(&disk)), "{op:?} {spared}");
    }
}

/// The disks that crashes leave while a second checkpoint, a roll and a close replace a segment's parity.
fn crashes_while_parity_is_replaced(garbles: bool) -> impl Iterator<Item = (String, SimDisk)> {
    let (disk, layout) = (SimDisk::new(1), Layout { segment_bytes: 96 << 10, ..Layout::default() });
    disk.garble_at_power_cuts(garbles);
    let channel = layout.open(&disk).unwrap();
    put(&channel, 0..60).and_then(|()| channel.checkpoint()).unwrap();
    let (sender, moments) = mpsc::channel();
    disk.observe(move |operation, fork| sender.send((operation.to_string(), fork)).unwrap_or_default());
    // Far enough to come round to the first columns again.
    put(&channel, 60..180).and_then(|()| channel.checkpoint()).unwrap();
    put(&channel, 180..280).and_then(|()| channel.close()).unwrap();
    let moments = Vec::from_iter(moments.try_iter().filter(|(operation, _)| operation.contains("/0000")));
    moments.into_iter().flat_map(|(operation, fork)| {
        let crashes = [Crash::Kill].into_iter().chain([Crash::PowerCut; 8]).zip(0..);
        crashes.map(move |(crash, n)| (format!("{crash:?} {n} before {operation}"), fork.image(crash, n)))
    })
}

#[test]
fn a_crash_while_parity_is_replaced_leaves_the_checkpointed_events_healable() {
    let blocks = |(moment, disk): (String, SimDisk)| (0..4).map(move |it| (moment.clone(), disk.fork(), it));
    for (moment, disk, index) in share(crashes_while_parity_is_replaced(false).flat_map(blocks), 23) {
        disk.damage(segment(&disk, 1), Damage::ZeroBlock(index)).unwrap();
        assert_whole(&open(&disk), 60, (moment, index));
    }
}

#[test]
fn recovery_restores_whatever_parity_such_a_crash_has_garbled() {
    for (moment, disk) in share(crashes_while_parity_is_replaced(true), 11) {
        let channel = open(&disk);
        let (events, disk) = (channel.len(), disk.crash(Crash::PowerCut));
        assert_eq!(channel.stats().healed_blocks, 0, "{moment}: a sound disk is blamed");
        // As many bad blocks as there are columns need all of the parity.
        let path = segment(&disk, 1);
        let len = Anatomy::of(&disk.read(&path).unwrap()).parity.len() as u64;
        disk.damage(&path, Damage::Hole { offset: 0, len }).unwrap();
        assert_whole(&open(&disk), events, moment);
    }
}

#[test]
fn no_power_cut_in_a_second_recovery_harms_what_the_first_one_garbled() {
    // One put of three rows of blocks, which recovery rewrites a row at a time.
    let (disk, layout) = (SimDisk::new(1), Layout { segment_bytes: 256 << 10, ..Layout::default() });
    disk.garble_at_power_cuts(true);
    let channel = layout.open(&disk).unwrap();
    put(&channel, 0..900).unwrap();
    let cuts_in_recovery = |disk: SimDisk| {
        let (sender, moments) = mpsc::channel();
        disk.observe(move |operation, fork| {
            if operation.op == Op::Sync && operation.to_string().contains("/0000000001-") {
                sender.send(fork).unwrap_or_default();
            }
        });
        let _channel = layout.open(&disk).unwrap();
        disk.halt_after(0);
        Vec::from_iter(
            moments.try_iter().flat_map(|fork| (0..8).map(move |n| fork.image(Crash::PowerCut, n))),
        )
    };
    for once in share(cuts_in_recovery(disk.crash(Crash::Kill)), 13) {
        share(cuts_in_recovery(once), 11).for_each(|twice| assert_whole(&open(&twice), 900, ()));
    }
}

#[test]
fn recovery_writes_over_no_record_that_lacks_parity() {
    let (disk, channel) = backlog();
    put(&channel, 200..230).unwrap();
    let disk = disk.crash(Crash::Kill);
    flip(&disk, 190);
    disk.garble_at_power_cuts(true);
    let (sender, moments) = mpsc::channel();
    disk.observe(move |operation, fork| sender.send((operation.to_string(), fork)).unwrap_or_default());
    let _channel = open(&disk);
    for (operation, fork) in
        moments.try_iter().filter(|(it, _)| it.starts_with("Sync /channel/data-0/0000000004"))
    {
        for variant in 0..12 {
            assert_eq!(drain(&open(&fork.image(Crash::PowerCut, variant))).len(), 229, "{operation}");
        }
    }
    assert_eq!(drain(&open(&disk.crash(Crash::PowerCut))).len(), 229);
}

#[test]
fn nor_over_the_snapshot_that_alone_tells_where_a_cut_files_parity_is() {
    let kills_in_recovery = |disk: &SimDisk| kills_during(disk, || open(disk));
    let disk = SimDisk::new(1);
    disk.garble_at_power_cuts(true);
    let channel = open(&disk);
    let kills = kills_during(&disk, || put(&channel, 0..2).and_then(|()| put(&channel, 2..200)).unwrap());
    let path = locate(&disk, 199).0;
    // Nothing shows yet that the new segment's first write was synced.
    let is_begun = |disk: &SimDisk| disk.read(&path).is_ok_and(|it| it[..BLOCK_BYTES] != [0; BLOCK_BYTES]);
    let begun = kills.into_iter().find(is_begun).unwrap();
    // Some of these have given it its parity.
    for disk in kills_in_recovery(&begun) {
        disk.sync_all();
        let before = disk.read(&path).unwrap();
        disk.damage(&path, Damage::Cut(before.len() as u64 - 1)).unwrap();
        for fork in kills_in_recovery(&disk) {
            for image in (0..4).map(|variant| fork.image(Crash::PowerCut, variant)) {
                let after = image.read(&path).or_else(|_| image.read(path.with_extension("damaged")));
                assert!(after.unwrap()[..BLOCK_BYTES] == before[..BLOCK_BYTES]);
            }
        }
    }
}

#[test]
fn nor_does_it_believe_such_records_if_a_failed_sync_kept_them_from_the_disk() {
    // Seeds differ in how many of the sectors the failed sync gives up.
    let outcomes = (0..4).map(|seed| {
        let disk = SimDisk::new(seed);
        let channel = open(&disk);
        put(&channel, 180..200).unwrap();
        flip(&disk, 190);
        disk.inject(Fault::io_error(Op::Sync).times(1));
        put(&channel, 200..230).unwrap_err();
        let disk = disk.crash(Crash::Kill);
        let first = Layout::default().open(&disk);
        let was_refused = first.is_err();
        let events = first.unwrap_or_else(|_| open(&disk)).len();
        let channel = open(&disk.crash(Crash::PowerCutLosingAll));
        assert_eq!((channel.len(), drain(&channel).len() as u64 + 1 >= events), (events, true));
        was_refused
    });
    assert!(outcomes.filter(|was_refused| *was_refused).count() > 0);
}

#[test]
fn a_segment_that_is_cut_within_its_trailer_or_added_to_still_heals() {
    for len in [(52 << 10) - 1, 48 << 10, 44 << 10, 60 << 10] {
        let (disk, channel) = backlog();
        channel.close().unwrap();
        disk.damage(CHECKPOINT, Damage::Delete).unwrap();
        let (path, is_healed) = (segment(&disk, 2), zero_block_of(&disk, 86));
        let mut file = disk.read(&path).unwrap();
        file.resize(len, 1);
        disk.write(path, file).unwrap();
        assert_whole(&open(&disk), 200, len);
        assert!(is_healed(&disk) && files_ending(&disk, ".damaged").is_empty());
    }
}

#[test]
fn a_last_block_that_will_not_read_is_reported_also_by_a_recovery_that_is_repeated() {
    // Its place, and each of the slots.
    for place in 0..3 {
        let (disk, channel) = backlog();
        (200..202).for_each(|number| put(&channel, number..number + 1).unwrap());
        let disk = disk.crash(Crash::Kill);
        let path = segment(&disk, 4);
        let [one, other] = Anatomy::of(&disk.read(&path).unwrap()).slots.map(|at| (at / BLOCK_BYTES) as u64);
        disk.damage(path, Damage::UnreadableBlock([2, one, other][place])).unwrap();
        assert_every_recovery_finds_a_lost_end(&disk, 201);
    }
}

#[track_caller]
fn assert_every_recovery_finds_a_lost_end(disk: &SimDisk, events: u64) {
    let (sender, moments) = mpsc::channel();
    disk.observe(move |_, fork| sender.send(fork).unwrap_or_default());
    let _channel = open(disk);
    for killed in moments.try_iter() {
        let stats = open(&killed).stats();
        assert!(stats.events >= events && stats.lost_bytes >= 20 * 163, "{stats:?}");
    }
}

#[test]
fn so_is_an_end_that_only_a_checkpoints_parity_shows_to_be_lost() {
    let (disk, channel) = backlog();
    put(&channel, 200..220).and_then(|()| channel.checkpoint()).unwrap();
    let disk = disk.crash(Crash::Kill);
    disk.damage(CHECKPOINT, Damage::Delete).unwrap();
    ruin(&disk, &segment(&disk, 4), |log| log[2 * BLOCK_BYTES..].fill(0));
    assert_every_recovery_finds_a_lost_end(&disk, 200);
}

#[test]
fn filler_under_a_checkpoints_parity_is_no_lost_end() {
    // Some of these end within the last 19 bytes of a block.
    for len in (3_700..3_950).step_by(11) {
        let disk = SimDisk::new(1);
        let channel = open(&disk);
        let mut put = channel.begin_put();
        put.put(&logchute::Event::new(vec![1; len])).unwrap();
        put.commit().and_then(|()| channel.checkpoint()).unwrap();
        let disk = disk.crash(Crash::Kill);
        disk.damage(CHECKPOINT, Damage::Delete).unwrap();
        assert_whole(&open(&disk), 1, len);
    }
}

#[test]
fn parity_that_will_not_read_is_no_sign_of_a_lost_end() {
    let (disk, _channel) = backlog();
    let disk = disk.crash(Crash::Kill);
    let path = segment(&disk, 4);
    let first = Anatomy::of(&disk.read(&path).unwrap()).parity.start / BLOCK_BYTES;
    disk.damage(path, Damage::UnreadableBlock(first as u64)).unwrap();
    let channel = open(&disk);
    assert_whole(&channel, 200, ());
    assert_eq!(channel.stats().lost_bytes, 0);
}
