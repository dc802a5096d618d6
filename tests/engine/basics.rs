use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use logchute::api::{Channel, ChannelError, CursorUpdate, Full, Take};
use logchute::{MAX_BODY_BYTES, MAX_HEADER_BYTES};
use tempfile::tempdir;

use super::*;

#[test]
fn events_outlive_restarts_and_are_delivered_once() {
    let dir = tempdir().unwrap();
    let options = small(dir.path());
    put(&open(&options), 0..500);
    assert_eq!(take(&open(&options), 120), range(0..120));
    put(&open(&options), 500..510);
    assert_eq!(drain(&open(&options)), range(120..510));
    for _ in 0..3 {
        let channel = open(&options);
        assert_eq!((drain(&channel), channel.losses()), (vec![], vec![]));
    }
}

#[test]
fn rolled_back_events_come_before_untaken_ones() {
    let dir = tempdir().unwrap();
    let channel = open(&small(dir.path()));
    put(&channel, 0..10);
    let (mut first, mut third) = (channel.begin_take(), channel.begin_take());
    assert_eq!(first.take_batch(2, Duration::ZERO).unwrap().len(), 2);
    assert_eq!(take(&channel, 2), [2, 3]);
    assert_eq!(third.take_batch(2, Duration::ZERO).unwrap().len(), 2);
    assert_eq!(third.sequence(1), Some(5));
    drop(first);
    drop(third);
    assert_eq!(drain(&channel), [0, 1, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_refused_put_says_why_and_changes_nothing() {
    let dir = tempdir().unwrap();
    put(&open(&small(dir.path())), 0..10);
    let refusal = |options: Options| {
        let channel = open(&options);
        let mut put = channel.begin_put();
        put.put(&numbered(99)).unwrap();
        let Err(ChannelError::Full(full)) = put.commit() else { panic!("the put was not refused") };
        full
    };
    assert_eq!(refusal(Options { capacity: 5, ..small(dir.path()) }), Full::Events { capacity: 5 });
    assert_eq!(
        refusal(Options { byte_capacity: Some(1000), ..small(dir.path()) }),
        Full::Bytes { capacity: 1000 }
    );
    let no_space = Options { minimum_required_space: u64::MAX, ..small(dir.path()) };
    assert_eq!(refusal(no_space.clone()), Full::Disk { dir: dir.path().join("data") });
    assert_eq!(drain(&open(&no_space)), range(0..10));
}

#[test]
fn the_largest_event_passes_and_a_larger_one_is_refused() {
    let dir = tempdir().unwrap();
    let options = small(dir.path());
    let largest = Event::new(vec![0xa5; MAX_BODY_BYTES]).with_header("k", &"v".repeat(MAX_HEADER_BYTES - 5));
    let channel = open(&options);
    let mut put = channel.begin_put();
    put.put(&largest).unwrap();
    for too_large in
        [Event::new(vec![0; MAX_BODY_BYTES + 1]), Event::new("").with_header("k", &"v".repeat(1 << 20))]
    {
        assert!(matches!(put.put(&too_large), Err(ChannelError::TooLarge(_))));
    }
    put.commit().unwrap();
    drop(channel);
    let channel = open(&options);
    let mut take = channel.begin_take();
    assert!(take.take().unwrap() == Some(largest.view()));
    assert_eq!(take.take().unwrap(), None);
}

#[test]
fn transactions_stop_at_their_capacity() {
    let dir = tempdir().unwrap();
    let channel = open(&Options { transaction_capacity: 10, ..small(dir.path()) });
    put(&channel, 0..30);
    assert_eq!(take(&channel, 100), range(0..10));
    let mut put = channel.begin_put();
    (0..10).for_each(|number| put.put(&numbered(number)).unwrap());
    assert!(put.put(&numbered(10)).unwrap_err().to_string().contains("transactionCapacity"));
}

#[test]
fn cursors_commit_with_their_transaction() {
    let dir = tempdir().unwrap();
    let options = small(dir.path());
    let keys = |channel: &FileChannel, owner| -> Vec<_> {
        channel.cursors(owner).unwrap().into_iter().map(|cursor| (cursor.key, cursor.value.bytes)).collect()
    };
    let channel = open(&options);
    let mut put = channel.begin_put();
    put.update_cursor("source", CursorUpdate::set("a", 1, "1"));
    put.update_cursor("source", CursorUpdate::set("b", 1, "2"));
    put.commit().unwrap();
    let mut take = channel.begin_take();
    take.update_cursor("source", CursorUpdate::delete("a"));
    take.update_cursor("sink", CursorUpdate::set("a", 1, "3"));
    take.commit().unwrap();
    channel.begin_put().update_cursor("sink", CursorUpdate::delete("a"));
    drop(channel);
    let channel = open(&options);
    assert_eq!(keys(&channel, "source"), [("b".to_owned(), b"2".to_vec())]);
    assert_eq!(keys(&channel, "sink"), [("a".to_owned(), b"3".to_vec())]);
}

#[test]
fn cursors_may_outgrow_a_segment_but_not_their_limit() {
    let dir = tempdir().unwrap();
    let options = small(dir.path());
    let channel = open(&options);
    for key in 0..20 {
        channel.commit_cursors("owner", &[CursorUpdate::set(key.to_string(), 1, vec![7; 10_000])]).unwrap();
    }
    let refusal = channel.commit_cursors("owner", &[CursorUpdate::set("huge", 1, vec![7; 32 << 20])]);
    assert!(matches!(refusal, Err(ChannelError::TooLarge(_))), "{refusal:?}");
    put(&channel, 0..300);
    drop(channel);
    let channel = open(&options);
    assert_eq!((channel.cursors("owner").unwrap().len(), drain(&channel)), (20, range(0..300)));
}

#[test]
fn disk_use_stays_flat_when_the_queue_does() {
    let dir = tempdir().unwrap();
    let channel = open(&small(dir.path()));
    for round in 0..40 {
        put(&channel, round * 100..round * 100 + 100);
        assert_eq!(take(&channel, 100).len(), 100);
    }
    assert!(files(&dir.path().join("data")).len() <= 8, "{:#?}", files(&dir.path().join("data")));
}

#[test]
fn stats_follow_the_queue() {
    let dir = tempdir().unwrap();
    let channel = open(&small(dir.path()));
    let before = SystemTime::now() - Duration::from_millis(1);
    put(&channel, 0..10);
    take(&channel, 4);
    let stats = channel.stats();
    assert_eq!((stats.events, stats.bytes), (6, Some(6 * numbered(0).view().size() as u64)));
    assert!((before..=SystemTime::now()).contains(&stats.oldest.unwrap()));
}

#[test]
fn files_are_private_to_their_owner() {
    let dir = tempdir().unwrap();
    let queue = dir.path().join("queue");
    put(&FileChannel::open_with(small(&queue)).unwrap(), 0..10);
    for path in files(&queue).into_iter().flat_map(|dir| files(&dir).into_iter().chain([dir])) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_closed_channel_refuses_everything() {
    let dir = tempdir().unwrap();
    let channel = open(&small(dir.path()));
    put(&channel, 0..10);
    let mut open_take = channel.begin_take();
    open_take.take().unwrap();
    channel.close().unwrap();
    assert!(matches!(open_take.commit(), Err(ChannelError::Closed)));
    assert!(matches!(channel.begin_take().take(), Err(ChannelError::Closed)));
    assert!(matches!(channel.begin_put().commit(), Err(ChannelError::Closed)));
    assert_eq!(drain(&open(&small(dir.path()))), range(0..10));
}
