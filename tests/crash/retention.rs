//! Delivered events that are kept for replay, and how they make way.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use logchute::api::{Channel, ChannelError, CursorUpdate, Full};
use logchute::channel::file::{Options, Retention};
use logchute::fs::FileSystem;
use logchute::fs::sim::{Crash, Damage, SimDisk};
use logchute::internals::Layout;
use logchute::{Batch, EventRef, FileChannel};

use crate::encryption::{assert_no_damage, keys, moments};
use crate::scenarios::{drain, files_ending, locate, put, take};
use crate::share;

const HOUR: Duration = Duration::from_secs(60 * 60);
const FOR_A_DAY: Retention = Retention { time: Some(HOUR.saturating_mul(24)), bytes: None };

fn options(disk: &SimDisk, retention: Retention) -> Options {
    Options { retention, ..Layout { data_dirs: 2, ..Layout::default() }.options(disk) }
}

fn open(disk: &SimDisk, retention: Retention) -> FileChannel {
    FileChannel::open_with(options(disk, retention)).unwrap()
}

/// Puts and delivers these events, twenty at a time.
fn pass(channel: &FileChannel, numbers: Range<u64>) {
    for first in numbers.step_by(20) {
        put(channel, first..first + 20).unwrap();
        assert_eq!(drain(channel).len(), 20);
        channel.maintain().unwrap();
    }
}

fn kept_files(disk: &SimDisk) -> Vec<PathBuf> {
    files_ending(disk, ".delivered")
}

fn kept_bytes(disk: &SimDisk) -> u64 {
    kept_files(disk).iter().map(|path| disk.metadata(path).unwrap().len).sum()
}

/// The events that the kept files show.
fn kept(disk: &SimDisk) -> BTreeSet<u64> {
    let numbers = |bytes: Vec<u8>| -> Vec<u64> {
        let number = |at: usize| str::from_utf8(&bytes[at + 6..at + 12]).ok()?.parse().ok();
        memchr::memmem::find_iter(&bytes, "event ").filter_map(number).collect()
    };
    kept_files(disk).iter().flat_map(|path| numbers(disk.read(path).unwrap())).collect()
}

#[test]
fn by_default_nothing_is_kept_and_switching_off_gives_all_up() {
    let disk = SimDisk::new(1);
    pass(&open(&disk, Retention::default()), 0..200);
    assert_eq!(kept_bytes(&disk), 0);
    pass(&open(&disk, FOR_A_DAY), 200..400);
    assert!(kept(&disk).is_superset(&(200..360).collect()));
    let channel = open(&disk, Retention::default());
    assert_eq!((kept_bytes(&disk), channel.stats().retained_bytes), (0, 0));
    assert!(files_ending(&disk, ".wal").len() <= 4);
}

#[test]
fn a_segment_is_kept_for_its_time_whatever_restarts_come_between() {
    let disk = SimDisk::new(1);
    pass(&open(&disk, FOR_A_DAY), 0..100);
    let channel = open(&disk, FOR_A_DAY);
    let first_files = kept_files(&disk);
    disk.advance_clock(12 * HOUR);
    pass(&channel, 100..200);
    disk.advance_clock(12 * HOUR - Duration::from_secs(60));

    let disk = disk.crash(Crash::PowerCut);
    let channel = open(&disk, FOR_A_DAY);
    assert!(kept(&disk).is_superset(&(0..200).collect()));
    disk.advance_clock(Duration::from_secs(62));
    channel.maintain().unwrap();
    assert!(first_files.iter().all(|path| !disk.files().contains(path)));
    assert!(kept(&disk).is_superset(&(100..200).collect()));
    assert_eq!(channel.stats().retained_bytes, kept_bytes(&disk));
}

#[test]
fn an_idle_channel_expires_its_segments_by_itself() {
    let disk = SimDisk::new(1);
    pass(&open(&disk, FOR_A_DAY), 0..100);
    let busy = Options { background: true, checkpoint_interval: Duration::ZERO, ..options(&disk, FOR_A_DAY) };
    let (_channel, start) = (FileChannel::open_with(busy).unwrap(), Instant::now());
    assert!(!kept_files(&disk).is_empty());
    disk.advance_clock(25 * HOUR);
    while !kept_files(&disk).is_empty() {
        assert!(start.elapsed() < Duration::from_secs(60), "they have not expired");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_segment_that_was_dated_by_a_fast_clock_holds_up_no_other() {
    let disk = SimDisk::new(1);
    pass(&open(&disk, FOR_A_DAY), 0..200);
    let oldest =
        kept_files(&disk).into_iter().min_by_key(|path| path.file_name().map(ToOwned::to_owned)).unwrap();
    let misdated = oldest.with_extension("").with_extension("99999999999.delivered");
    disk.rename(&oldest, &misdated).unwrap();
    let channel = open(&disk, FOR_A_DAY);
    disk.advance_clock(25 * HOUR);
    channel.maintain().unwrap();
    assert_eq!(kept_files(&disk), [misdated]);
}

#[test]
fn the_newest_bytes_are_kept_and_restarts_do_not_push_them_out() {
    let (mut disk, retention) = (SimDisk::new(1), Retention { bytes: Some(150_000), time: None });
    let channel = open(&disk, retention);
    for first in (0..400).step_by(20) {
        pass(&channel, first..first + 20);
        assert!(kept_bytes(&disk) <= 150_000);
    }
    for _ in 0..12 {
        disk = disk.crash(Crash::Kill);
        assert_eq!(open(&disk, retention).stats().retained_bytes, kept_bytes(&disk));
    }
    assert!(kept(&disk).is_superset(&(340..400).collect()) && !kept(&disk).contains(&0));
}

/// Passes this many MiB through a channel with segments of the default sizes.
fn pass_mebibytes(options: Options, mebibytes: usize) -> FileChannel {
    let channel = FileChannel::open_with(Options { max_file_size: u64::MAX, ..options }).unwrap();
    let batch = Batch::from_iter([EventRef::new(&vec![1; 128 << 10])]);
    for _ in 0..8 * mebibytes {
        channel.put_batch(&batch, "", &[]).unwrap();
        let mut take = channel.begin_take();
        assert!(take.take().unwrap().is_some());
        take.commit().and_then(|()| channel.maintain()).unwrap();
    }
    channel
}

#[test]
fn a_small_disk_keeps_what_fits() {
    let disk = SimDisk::new(1);
    disk.set_free_space(512 << 20);
    let options = Options { minimum_required_space: 500 << 20, ..options(&disk, FOR_A_DAY) };
    let retained = pass_mebibytes(options, 14).stats().retained_bytes;
    assert!(retained >= 6 << 20, "{retained}");
    assert!(disk.available_space("/channel".as_ref()).unwrap() > 501 << 20, "others have no room");
}

#[test]
fn a_limit_below_the_largest_segment_keeps_something() {
    let retention = Retention { bytes: Some(8 << 20), time: None };
    let disk = SimDisk::new(1);
    pass_mebibytes(options(&disk, retention), 6);
    let sizes = Vec::from_iter(disk.files().iter().map(|path| disk.metadata(path).unwrap().len));
    assert!(sizes.iter().all(|size| *size <= 4 << 20), "{sizes:?}");
}

#[test]
fn no_put_is_refused_while_anything_is_kept_and_a_full_disk_drains() {
    let (mut refusals, mut sacrifices) = (0, 0);
    for seed in share(0..2_000, 100) {
        let (mut rng, mut disk) = (fastrand::Rng::with_seed(seed), SimDisk::new(seed));
        let margin = [0, 4096, 100_000, 1 << 30][rng.usize(..4)];
        let layout =
            Layout { data_dirs: rng.usize(1..3), segment_bytes: 16 << rng.u8(10..14), ..Layout::default() };
        let keys = keys(rng.bool().then_some("a"), &[]);
        let open = |disk: &SimDisk| {
            let (minimum_required_space, keys) = (margin, keys.clone());
            let options =
                Options { retention: FOR_A_DAY, minimum_required_space, keys, ..layout.options(disk) };
            FileChannel::open_with(options).unwrap()
        };
        let take_all = |channel: &FileChannel| {
            let mut take = channel.begin_take();
            take.take_batch(usize::MAX, Duration::ZERO).unwrap();
            take.commit().unwrap();
        };
        disk.set_free_space(margin + rng.u64(600_000..1_500_000));
        let channel = open(&disk);
        for step in 0..60 {
            let body = vec![1; rng.usize(..[3_000, 10_000, 30_000, 400_000][rng.clone().usize(..7) / 2])];
            let cursor = CursorUpdate::set(step.to_string(), 1, vec![1; [0, 4_000][rng.usize(..9) / 8]]);
            let before = kept_bytes(&disk);
            match channel.put_batch(&Batch::from_iter([EventRef::new(&body)]), "", &[cursor]) {
                Ok(_) => sacrifices += u32::from(kept_bytes(&disk) < before),
                Err(ChannelError::Full(Full::Disk { .. })) => {
                    assert_eq!(kept_bytes(&disk), 0, "seed {seed}, step {step}");
                    refusals += 1;
                }
                Err(error) => panic!("{error}"),
            }
            match rng.u8(..20) {
                0..8 => take_all(&channel),
                8..16 => channel.maintain().unwrap(),
                16 => disk.set_free_space(rng.u64(..margin + 100_000)),
                _ => {}
            }
        }
        disk.fill();
        for _ in 0..3 {
            disk = disk.crash(Crash::PowerCut);
            let channel = open(&disk);
            take_all(&channel);
            assert!(channel.is_empty());
        }
    }
    assert!(refusals > 0 && sacrifices > 0, "{refusals} {sacrifices}");
}

/// Whether the segment's second index is final, and has the checksum of the block with its first record.
fn has_parity(segment: &[u8]) -> bool {
    let index = &segment[segment.len() - 2 * 4096..];
    let checksum = crc32fast::hash(&segment[..4096]).to_le_bytes();
    memchr::memmem::find(&index[..20], &checksum).is_some_and(|at| index[at - 2] == 1)
}

#[test]
fn after_any_crash_all_that_was_delivered_is_kept_with_its_parity() {
    let disk = SimDisk::new(1);
    let channel = open(&disk, FOR_A_DAY);
    pass(&channel, 0..20);
    for (variant, fork) in share(moments(&disk, || pass(&channel, 20..100)).iter().enumerate(), 2) {
        let image = fork.image([Crash::Kill, Crash::PowerCut][variant / 2 % 2], variant as u64);
        let channel = open(&image, FOR_A_DAY);
        drain(&channel);
        put(&channel, 100..101).unwrap();
        let mut last = channel.start_take();
        last.fill(1, 1, Duration::ZERO).unwrap();
        let torn = channel.losses().first().map(|loss| loss.events.start);
        let delivered = torn.or(last.sequence(0)).unwrap();
        channel.maintain().unwrap();
        assert_no_damage(&channel);
        assert!(kept(&image).is_superset(&(0..delivered).collect()), "{variant}");
        for path in kept_files(&image) {
            assert!(has_parity(&image.read(&path).unwrap()), "{variant} {path:?}");
        }
    }
}

#[test]
fn what_is_kept_in_a_former_directory_stays_for_its_time_and_no_longer() {
    let disk = SimDisk::new(1);
    let channel = open(&disk, FOR_A_DAY);
    pass(&channel, 0..100);
    put(&channel, 100..140).and_then(|()| put(&channel, 140..180)).and_then(|()| channel.close()).unwrap();
    let with_one_dir = || {
        FileChannel::open_with(Options { retention: FOR_A_DAY, ..Layout::default().options(&disk) }).unwrap()
    };
    assert_eq!(drain(&with_one_dir()), Vec::from_iter(100..180));
    with_one_dir().close().unwrap();
    let channel = with_one_dir();
    assert!(kept(&disk).is_superset(&(0..180).collect()));
    assert_eq!(channel.stats().retained_bytes, kept_bytes(&disk));
    disk.advance_clock(25 * HOUR);
    channel.maintain().unwrap();
    assert_eq!(kept_bytes(&disk), 0);
    assert!(files_ending(&disk, ".wal").iter().all(|path| path.starts_with("/channel/data-0")));
}

#[test]
fn a_damaged_segment_does_not_expire() {
    let disk = SimDisk::new(1);
    let channel = open(&disk, FOR_A_DAY);
    (0..10).for_each(|n| put(&channel, n * 20..n * 20 + 20).unwrap());
    let (path, offset) = locate(&disk, 106);
    disk.damage(path, Damage::Cut(offset)).unwrap();
    assert!(!take(&channel, 200).contains(&106));
    channel.maintain().unwrap();
    disk.advance_clock(25 * HOUR);
    channel.maintain().unwrap();
    assert_eq!((kept_bytes(&disk), files_ending(&disk, ".damaged").len()), (0, 1));
}
