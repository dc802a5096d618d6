//! Holds the channel to a plain in-memory queue.

use std::collections::BTreeMap;

use logchute::api::{Channel, ChannelError, CursorUpdate, Take};
use logchute::channel::file::TakeTransaction;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const CAPACITY: usize = 60;
const TAKERS: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    Put { sizes: Vec<usize>, cursor: Option<(u8, Option<u8>)>, commit: bool },
    Take { taker: usize, count: usize },
    Commit(usize),
    Rollback(usize),
    Maintain,
    Checkpoint,
}

#[derive(Clone, Copy, Debug)]
enum End {
    Close,
    Kill,
    KillAndLoseCheckpoint,
}

#[derive(Default)]
struct Model {
    next: u64,
    /// Every unconsumed event, with the taker that holds it.
    queue: BTreeMap<u64, (Event, Option<usize>)>,
    cursors: BTreeMap<String, Vec<u8>>,
}

impl Model {
    fn put(
        &mut self,
        channel: &FileChannel,
        sizes: &[usize],
        cursor: Option<(u8, Option<u8>)>,
        commit: bool,
    ) {
        let event = |(seq, size): (u64, &usize)| match Event::new(vec![seq as u8; *size]) {
            event if size % 2 == 0 => event,
            event => event.with_header("seq", &seq.to_string()),
        };
        let events: Vec<Event> = (self.next..).zip(sizes).map(event).collect();
        let update = cursor.map(|(key, value)| match value {
            Some(value) => CursorUpdate::set(key.to_string(), 1, [value]),
            None => CursorUpdate::delete(key.to_string()),
        });
        let mut put = channel.begin_put();
        events.iter().for_each(|event| put.put(event).unwrap());
        update.iter().for_each(|update| put.update_cursor("model", update.clone()));
        if !commit {
            return;
        }
        if self.queue.len() + events.len() > CAPACITY {
            return assert!(matches!(put.commit(), Err(ChannelError::Full(_))));
        }
        put.commit().unwrap();
        for event in events {
            self.queue.insert(self.next, (event, None));
            self.next += 1;
        }
        match update {
            Some(CursorUpdate { key, value: Some(value) }) => self.cursors.insert(key, value.bytes),
            Some(CursorUpdate { key, value: None }) => self.cursors.remove(&key),
            None => None,
        };
    }

    fn take(&mut self, take: &mut TakeTransaction<'_>, taker: usize) {
        let Some((seq, (event, holder))) = self.queue.iter_mut().find(|(_, (_, holder))| holder.is_none())
        else {
            return assert_eq!(take.take().unwrap(), None);
        };
        assert_eq!(take.take().unwrap(), Some(event.view()));
        assert_eq!(take.sequence(0), Some(*seq));
        *holder = Some(taker);
    }

    fn roll_back(&mut self, taker: usize) {
        self.queue.values_mut().for_each(|(_, holder)| *holder = holder.filter(|holder| *holder != taker));
    }

    fn check(&self, channel: &FileChannel) {
        let (stats, bytes) =
            (channel.stats(), self.queue.values().map(|(event, _)| event.view().size() as u64).sum());
        assert_eq!((stats.events, stats.bytes), (self.queue.len() as u64, Some(bytes)));
        let cursors =
            channel.cursors("model").unwrap().into_iter().map(|cursor| (cursor.key, cursor.value.bytes));
        assert_eq!(cursors.collect::<BTreeMap<_, _>>(), self.cursors);
        assert_eq!(channel.losses(), []);
    }

    /// Runs one opening of the channel in `dir`, and leaves its remains in `next_dir`.
    fn run(&mut self, options: &Options, steps: &[Step], end: End, dir: &Path, next_dir: &Path) {
        let channel = open(options);
        let mut takes: [_; TAKERS] = std::array::from_fn(|_| channel.begin_take());
        for step in steps {
            self.check(&channel);
            match *step {
                Step::Put { ref sizes, cursor, commit } => self.put(&channel, sizes, cursor, commit),
                Step::Take { taker, count } => (0..count).for_each(|_| self.take(&mut takes[taker], taker)),
                Step::Commit(taker) => {
                    std::mem::replace(&mut takes[taker], channel.begin_take()).commit().unwrap();
                    self.queue.retain(|_, (_, holder)| *holder != Some(taker));
                }
                Step::Rollback(taker) => {
                    takes[taker] = channel.begin_take();
                    self.roll_back(taker);
                }
                Step::Maintain => channel.maintain().unwrap(),
                Step::Checkpoint => channel.checkpoint().unwrap(),
            }
        }
        (0..TAKERS).for_each(|taker| self.roll_back(taker));
        if matches!(end, End::Close) {
            channel.close().unwrap();
        }
        copy_channel(dir, next_dir);
        if matches!(end, End::KillAndLoseCheckpoint) {
            fs::remove_dir_all(next_dir.join("checkpoint")).unwrap();
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let size = prop_oneof![4 => 0..300usize, 1 => 0..9000usize];
    let cursor = prop::option::of((0..3u8, any::<Option<u8>>()));
    prop_oneof![
        6 => (prop::collection::vec(size, 0..12), cursor, prop::bool::weighted(0.9))
            .prop_map(|(sizes, cursor, commit)| Step::Put { sizes, cursor, commit }),
        6 => (0..TAKERS, 1..10usize).prop_map(|(taker, count)| Step::Take { taker, count }),
        4 => (0..TAKERS).prop_map(Step::Commit),
        2 => (0..TAKERS).prop_map(Step::Rollback),
        1 => Just(Step::Maintain),
        1 => Just(Step::Checkpoint),
    ]
}

fn opening() -> impl Strategy<Value = (Vec<Step>, End, u64)> {
    let end = prop::sample::select(&[End::Close, End::Kill, End::KillAndLoseCheckpoint][..]);
    (prop::collection::vec(step(), 0..50), end, 1..40_000u64)
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_channel_behaves_like_a_plain_queue(mut openings in prop::collection::vec(opening(), 1..5)) {
        let (root, mut model) = (tempfile::tempdir().unwrap(), Model::default());
        openings.push((vec![Step::Take { taker: 0, count: CAPACITY + 1 }], End::Close, 1));
        for (index, (steps, end, max_file_size)) in openings.into_iter().enumerate() {
            let (dir, next_dir) = (root.path().join(index.to_string()), root.path().join((index + 1).to_string()));
            let data_dirs = vec![dir.join("a"), dir.join("b")];
            let options = Options { data_dirs, capacity: CAPACITY as u64, max_file_size, ..small(&dir) };
            model.run(&options, &steps, end, &dir, &next_dir);
        }
    }
}
