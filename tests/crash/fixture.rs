//! A stored version 1 channel, which every later release must open. Never write it again.
//!
//! It has two data directories and every kind of record. Events 0 to 199 were put; 0 to 29 and 40 to 49
//! were taken, and 30 to 39 rolled back. A flipped byte cost event 5. A put of 200 to 219 was torn by a
//! crash, and 220 to 239 were put after that. The last put followed the checkpoint, and a kill followed it.

use std::path::Path;
use std::time::Duration;

use logchute::api::{Channel, Take};
use logchute::channel::file::{LossCause, Options};
use logchute::{Event, FileChannel};

use crate::scenarios::body;

fn event(number: u64) -> Event {
    let event = Event::new(body(number));
    if number.is_multiple_of(2) { event.with_header("n", &number.to_string()) } else { event }
}

fn check(remove_checkpoint: bool) {
    let dir = tempfile::tempdir().unwrap();
    let stored = flate2::read::GzDecoder::new(&include_bytes!("version-1-channel.tar.gz")[..]);
    tar::Archive::new(stored).unpack(&dir).unwrap();
    if remove_checkpoint {
        std::fs::remove_file(dir.path().join("checkpoint/queue.checkpoint")).unwrap();
    }
    let channel = open(dir.path());

    let mut take = channel.begin_take();
    let batch = take.take_batch(1_000, Duration::ZERO).unwrap();
    let expected: Vec<Event> = (30..40).chain(50..200).chain(220..240).map(event).collect();
    assert!(batch.iter().eq(expected.iter().map(Event::view)));
    assert_eq!(take.sequence(expected.len() - 1), Some(239));

    let losses: Vec<_> = channel.losses().into_iter().map(|loss| (loss.cause, loss.events)).collect();
    assert_eq!(losses, [(LossCause::DiscardedTail, 200..220), (LossCause::Damage, 5..6)]);
    assert_eq!(channel.stats().lost_events, 1);
    for (owner, key, version, bytes) in [("source:r1", "app.log", 1, "240"), ("sink:k1", "output", 2, "50")] {
        let [cursor] = &channel.cursors(owner).unwrap()[..] else { panic!("{owner} has one cursor") };
        let found = (&*cursor.key, cursor.value.version, &*cursor.value.bytes, cursor.suspect);
        assert_eq!(found, (key, version, bytes.as_bytes(), false));
    }
}

fn open(dir: &Path) -> FileChannel {
    let mut options = Options::new(dir);
    options.data_dirs = vec![dir.join("data-0"), dir.join("data-1")];
    FileChannel::open_with(options).unwrap()
}

#[test]
fn it_opens_from_its_checkpoint() {
    check(false);
}

#[test]
fn it_opens_from_its_log_alone() {
    check(true);
}
