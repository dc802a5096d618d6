//! Encryption and retention together, with the channel's own threads.

use std::fs;
use std::thread;

use logchute::api::Channel;
use logchute::channel::file::{Keys, Options, Retention};

use crate::{files, open, put, range, small, take};

#[test]
fn busy_threads_get_every_event_and_leave_no_plaintext() {
    let (dir, mut keys) = (tempfile::tempdir().unwrap(), Keys::default());
    keys.add("key", &[1; 32]).and_then(|()| keys.activate("key")).unwrap();
    let retention = Retention { bytes: Some(100_000), time: None };
    let channel = open(&Options { keys, retention, background: true, ..small(dir.path()) });
    let mut taken = Vec::new();
    thread::scope(|scope| {
        let putters = [0..300, 300..600].map(|numbers| scope.spawn(|| put(&channel, numbers)));
        while !putters.iter().all(|it| it.is_finished()) || !channel.is_empty() {
            taken.extend(take(&channel, 50));
            thread::yield_now();
        }
    });
    taken.sort_unstable();
    assert_eq!(taken, range(0..600));
    channel.maintain().unwrap();
    assert!((1..=100_000).contains(&channel.stats().retained_bytes));
    channel.close().unwrap();
    for path in files(&dir.path().join("data")) {
        assert_eq!(memchr::memmem::find(&fs::read(&path).unwrap(), b"event 000"), None, "{path:?}");
    }
}
