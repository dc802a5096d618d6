use std::sync::Mutex;
use std::thread;

use logchute::api::{Channel, ChannelError};
use tempfile::tempdir;

use super::*;

const FOREVER: Duration = Duration::from_secs(600);

fn threaded(dir: &Path) -> Options {
    Options { background: true, keep_alive: FOREVER, ..small(dir) }
}

#[test]
fn many_threads_put_and_take_each_event_once() {
    for sync_interval in [None, Some(Duration::from_millis(5))] {
        let dir = tempdir().unwrap();
        let channel = open(&Options { capacity: 300, sync_interval, ..threaded(dir.path()) });
        let seen = Mutex::new(Vec::new());
        thread::scope(|scope| {
            for writer in 0..6 {
                let channel = &channel;
                scope.spawn(move || put(channel, writer * 500..writer * 500 + 500));
            }
            for _ in 0..3 {
                scope.spawn(|| {
                    while seen.lock().unwrap().len() < 3000 {
                        channel.begin_take().take_batch(1, Duration::from_millis(5)).unwrap();
                        let numbers = take(&channel, 17);
                        seen.lock().unwrap().extend(numbers);
                    }
                });
            }
        });
        let mut seen = seen.into_inner().unwrap();
        seen.sort_unstable();
        assert_eq!((seen, channel.len(), channel.losses()), (range(0..3000), 0, vec![]));
    }
}

#[test]
fn commits_in_flight_finish_unaided_and_in_order() {
    let dir = tempdir().unwrap();
    let channel = open(&threaded(dir.path()));
    let start = |number| {
        let mut put = channel.begin_put();
        put.put(&numbered(number)).unwrap();
        put.start_commit().unwrap()
    };
    let pending: Vec<_> = (0..500).map(start).collect();
    let mut take = channel.begin_take();
    for number in 0..500 {
        assert_eq!(take.take_batch(1, FOREVER).unwrap().get(0), Some(numbered(number).view()));
    }
    take.start_commit().unwrap().wait().unwrap();
    pending.into_iter().for_each(|commit| commit.wait().unwrap());
}

#[test]
fn an_event_is_neither_safe_nor_takeable_before_its_sync() {
    let dir = tempdir().unwrap();
    let channel = open(&small(dir.path()));
    let ticket = channel.start_put_batch(&[&numbered(0)].into_iter().collect(), "", &[]).unwrap();
    assert!(!channel.is_safe(ticket).unwrap());
    assert_eq!(channel.begin_take().take().unwrap(), None);
    channel.wait(ticket).unwrap();
    assert!(channel.is_safe(ticket).unwrap());
    assert_eq!(drain(&channel), [0]);
}

#[test]
fn closing_wakes_those_who_wait() {
    let dir = tempdir().unwrap();
    let channel = open(&Options { capacity: 10, ..threaded(dir.path()) });
    put(&channel, 0..10);
    let mut holder = channel.begin_take();
    holder.take_batch(10, FOREVER).unwrap();
    thread::scope(|scope| {
        let taker = scope.spawn(|| channel.begin_take().take_batch(1, FOREVER).map(drop));
        let putter =
            scope.spawn(|| channel.put_batch(&[&numbered(10)].into_iter().collect(), "", &[]).map(drop));
        // Either order is right; the pause makes the harder one likely.
        thread::sleep(Duration::from_millis(50));
        channel.close().unwrap();
        for waiter in [taker, putter] {
            assert!(matches!(waiter.join().unwrap(), Err(ChannelError::Closed)));
        }
    });
}
