//! A few named cases on real files. `tests/crash` sweeps every byte, block and file on the simulated disk.

use logchute::api::{Channel, CursorUpdate, Take};
use logchute::channel::file::LossCause;
use logchute::internals::Anatomy;
use tempfile::tempdir;

use super::*;

/// The segment of a numbered event's body, and its offset in the log.
fn locate(dir: &Path, number: u64) -> (PathBuf, usize) {
    let body = numbered(number).body;
    let find = |path: PathBuf| {
        memchr::memmem::find(&Anatomy::log(&fs::read(&path).unwrap()), &body).map(|offset| (path, offset))
    };
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|it| it == "wal" || it == "damaged");
    files(&dir.join("data")).into_iter().filter(is_segment).find_map(find).unwrap()
}

/// Harms a segment's log beyond healing.
fn edit(path: &Path, change: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(path).unwrap();
    Anatomy::ruin(&mut bytes, change);
    fs::write(path, bytes).unwrap();
}

fn lost(channel: &FileChannel) -> Vec<u64> {
    channel.losses().into_iter().flat_map(|loss| loss.events).collect()
}

#[test]
fn a_damaged_event_costs_only_itself_and_its_segment_is_kept() {
    let dir = tempdir().unwrap();
    let channel = open(&small(dir.path()));
    put(&channel, 0..200);
    // Until then it has parity in memory, which no harm to the file reaches.
    channel.checkpoint().unwrap();
    let (path, offset) = locate(dir.path(), 106);
    edit(&path, |bytes| bytes[offset] ^= 1);
    assert_eq!(drain(&channel), [range(0..106), range(107..200)].concat());
    drop(channel);
    let channel = open(&small(dir.path()));
    assert_eq!((lost(&channel), channel.stats().lost_events), (vec![106], 1));
    assert!(path.with_extension("damaged").exists());
}

#[test]
fn a_missing_segment_is_reported_by_its_events() {
    let dir = tempdir().unwrap();
    put(&open(&small(dir.path())), 0..500);
    fs::remove_file(locate(dir.path(), 250).0).unwrap();
    let channel = open(&small(dir.path()));
    let mut all = [drain(&channel), lost(&channel)].concat();
    all.sort_unstable();
    assert!(lost(&channel).contains(&250) && lost(&channel).len() < 120);
    assert_eq!(all, range(0..500));
}

#[test]
fn a_missing_newest_segment_is_reported_even_without_a_checkpoint() {
    let dir = tempdir().unwrap();
    put(&open(&small(dir.path())), 0..10);
    put(&open(&small(dir.path())), 10..20);
    fs::remove_file(locate(dir.path(), 15).0).unwrap();
    fs::remove_dir_all(dir.path().join("checkpoint")).unwrap();
    let channel = open(&small(dir.path()));
    assert_eq!(channel.losses().iter().map(|loss| loss.cause).collect::<Vec<_>>(), [LossCause::Missing]);
    assert_eq!(drain(&channel), range(0..10));
}

#[test]
fn a_torn_transaction_is_left_out_whole_and_saved() {
    let (dir, killed) = (tempdir().unwrap(), tempdir().unwrap());
    let channel = open(&small(dir.path()));
    put(&channel, 0..30);
    copy_channel(dir.path(), killed.path());
    let (path, offset) = locate(killed.path(), 25);
    edit(&path, |bytes| bytes[offset..offset + 50].fill(0));
    let channel = open(&small(killed.path()));
    assert_eq!(drain(&channel), range(0..20));
    assert_eq!((channel.losses()[0].cause, lost(&channel)), (LossCause::DiscardedTail, range(20..30)));
    let saved =
        files(&killed.path().join("data")).into_iter().find(|path| path.extension().unwrap() == "tail");
    assert!(memchr::memmem::find(&fs::read(saved.unwrap()).unwrap(), &numbered(29).body).is_some());
}

#[test]
fn damage_under_a_mark_is_no_tear_and_makes_cursors_suspect() {
    let (dir, killed) = (tempdir().unwrap(), tempdir().unwrap());
    let channel = open(&small(dir.path()));
    channel.commit_cursors("sink", &[CursorUpdate::set("file", 1, "length")]).unwrap();
    put(&channel, 0..30);
    channel.maintain().unwrap();
    copy_channel(dir.path(), killed.path());
    let (path, offset) = locate(killed.path(), 25);
    edit(&path, |bytes| bytes[offset] ^= 1);
    drop(open(&small(killed.path())));
    let channel = open(&small(killed.path()));
    assert!(channel.cursors("sink").unwrap()[0].suspect);
    assert_eq!((drain(&channel), lost(&channel)), ([range(0..25), range(26..30)].concat(), vec![25]));
}

#[test]
fn events_keep_their_numbers_after_a_hole_wider_than_their_stamps() {
    assert!(survivors(100_000, |log| log[20_000..1_200_000].fill(0)) > 8_000);
}

#[test]
fn events_keep_their_numbers_between_two_such_holes() {
    // Early in the segment and later, since only then do its blocks state whole numbers. An event takes 13 bytes.
    for island in [620_000, 900_000] {
        let holes = |log: &mut [u8]| {
            log[20_000..island].fill(0);
            log[island + 9_000..island + 890_000].fill(0);
        };
        assert!(survivors(140_000, holes) > 2_500);
    }
}

/// Puts tiny events in one transaction and harms the log. Those that are left must have their own numbers.
fn survivors(events: u32, harm: impl FnOnce(&mut [u8])) -> u64 {
    let dir = tempdir().unwrap();
    let options = Options { transaction_capacity: 200_000, ..small(dir.path()) };
    let channel = open(&options);
    let mut put = channel.begin_put();
    (0..events).for_each(|number| put.put(&Event::new(number.to_be_bytes())).unwrap());
    put.commit().unwrap();
    let path = files(&dir.path().join("data"))
        .into_iter()
        .find(|path| memchr::memmem::find(&fs::read(path).unwrap(), &(events - 1).to_be_bytes()).is_some());
    edit(&path.unwrap(), harm);
    let (mut take, mut count) = (channel.begin_take(), 0);
    while let Some(event) = take.take().unwrap() {
        let number = u32::from_be_bytes(event.body.try_into().unwrap());
        assert_eq!(take.sequence(0), Some(number.into()));
        count += 1;
    }
    assert_eq!(count + channel.stats().lost_events, u64::from(events));
    count
}

#[test]
fn stepping_over_a_large_damaged_event_costs_none_that_come_later() {
    let dir = tempdir().unwrap();
    let channel = open(&Options { max_file_size: 16 << 20, ..small(dir.path()) });
    for large in [1 << 20, 600_000] {
        let mut put = channel.begin_put();
        put.put(&Event::new([numbered(large).body, vec![0; large as usize]].concat())).unwrap();
        put.put(&numbered(0)).unwrap();
        put.commit().and_then(|()| channel.checkpoint()).unwrap();
        let (path, offset) = locate(dir.path(), large);
        edit(&path, |bytes| bytes[offset] ^= 1);
        assert_eq!(drain(&channel), [0]);
    }
    put(&channel, 1..100);
    assert_eq!(drain(&channel), range(1..100));
}

#[test]
fn losing_the_last_block_of_a_quiet_log_is_reported_by_its_events() {
    let (dir, killed) = (tempdir().unwrap(), tempdir().unwrap());
    let channel = open(&small(dir.path()));
    put(&channel, 0..50);
    channel.maintain().unwrap();
    copy_channel(dir.path(), killed.path());
    let (path, offset) = locate(killed.path(), 49);
    edit(&path, |bytes| bytes[offset / 4096 * 4096..][..4096].fill(0));
    let channel = open(&small(killed.path()));
    let delivered = drain(&channel);
    assert!((25..49).contains(&delivered.len()), "{delivered:?}");
    assert_eq!([delivered, lost(&channel)].concat(), range(0..50));
}

#[test]
fn damage_under_a_released_take_fails_the_reload_and_the_next_take_records_it() {
    let dir = tempdir().unwrap();
    let channel = open(&small(dir.path()));
    put(&channel, 0..200);
    let mut held = channel.start_take();
    assert_eq!(held.fill(200, usize::MAX, Duration::ZERO).unwrap(), 200);
    held.release();
    let (path, offset) = locate(dir.path(), 6);
    edit(&path, |bytes| bytes[offset] ^= 1);
    assert!(held.reload().unwrap_err().is_refused());
    assert!(held.events().is_empty() && lost(&channel).is_empty());
    drop(held);
    assert_eq!((drain(&channel), lost(&channel)), ([range(0..6), range(7..200)].concat(), vec![6]));
}
