//! What every channel must do. A test binary includes this file by `#[path]` and calls [`suite!`].

#![allow(dead_code, reason = "a channel runs only the groups that apply to it")]

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use logchute::api::{Channel, ChannelError, ChannelFactory, CursorUpdate, Environment, Full, Take, Ticket};
use logchute::config::Context;
use logchute::{Batch, Event, EventRef, MAX_HEADER_BYTES};

pub use crate::support::PATIENCE;
use crate::support::{built_in, count_from_env};

/// Declares a module with one test for each rule in the named groups.
///
/// ```ignore
/// conformance::suite!(file, file_subject, [queue, shared, bounded, cursors, durable]);
/// ```
///
/// `file_subject` is a `fn(&Limits) -> Subject` that makes a new, empty store on each call.
///
/// | Group | For channels that |
/// | --- | --- |
/// | `queue` | are channels |
/// | `shared` | serve several takes at once, in order |
/// | `bounded` | have a capacity and count their events |
/// | `cursors` | keep cursors |
/// | `tickets` | can tell their own tickets |
/// | `durable` | keep their events when closed |
macro_rules! suite {
    ($name:ident, $make:path, [$($group:ident),+ $(,)?]) => {
        mod $name {
            use super::*;
            $($crate::conformance::suite!(@$group $make);)+
        }
    };
    (@queue $make:path) => { $crate::conformance::suite!(@tests $make:
        events_come_back_unchanged_and_in_order rolled_back_events_come_first a_take_keeps_to_its_limits
        what_is_too_large_is_refused_whole a_put_wakes_a_waiting_take closing_wakes_a_waiting_take
        a_closed_channel_refuses reopening_keeps_the_events a_delivered_put_is_safe
        a_released_take_still_holds_its_events
    ); };
    (@shared $make:path) => { $crate::conformance::suite!(@tests $make:
        open_takes_hold_different_events many_threads_move_each_event_once it_behaves_as_a_plain_queue
        a_reload_keeps_the_order_of_taking
    ); };
    (@bounded $make:path) => { $crate::conformance::suite!(@tests $make:
        only_a_committed_take_makes_room a_put_waits_for_room closing_wakes_a_waiting_put
    ); };
    (@cursors $make:path) => { $crate::conformance::suite!(@tests $make:
        cursors_commit_with_their_transaction reopening_keeps_the_cursors
    ); };
    (@tickets $make:path) => { $crate::conformance::suite!(@tests $make: a_foreign_ticket_is_refused); };
    (@durable $make:path) => { $crate::conformance::suite!(@tests $make:
        a_restart_keeps_exactly_what_was_not_delivered
    ); };
    (@tests $make:path: $($test:ident)+) => {$(
        #[test]
        fn $test() {
            $crate::conformance::$test($make);
        }
    )+};
}
pub(crate) use suite;

/// How a test wants its channel configured.
#[derive(Clone, Copy)]
pub struct Limits {
    pub capacity: usize,
    pub transaction_capacity: usize,
    pub keep_alive: Duration,
}

const ROOMY: Limits = Limits { capacity: 10_000, transaction_capacity: 20, keep_alive: Duration::ZERO };
const TIGHT: Limits = Limits { capacity: 20, ..ROOMY };

impl Limits {
    /// The limits under Flume's usual keys.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        vec![
            ("capacity", self.capacity.to_string()),
            ("transactionCapacity", self.transaction_capacity.to_string()),
            ("keep-alive", self.keep_alive.as_secs().to_string()),
        ]
    }
}

/// A configured channel, and whatever must outlive it, such as its directory.
pub struct Subject {
    pub factory: Box<dyn ChannelFactory>,
    _resources: Box<dyn Any>,
}

impl Subject {
    pub fn new(kind: &str, settings: Vec<(&str, String)>, resources: impl Any) -> Self {
        Self::within(&Environment::new("c1"), kind, settings, resources)
    }

    pub fn within(
        environment: &Environment,
        kind: &str,
        settings: Vec<(&str, String)>,
        resources: impl Any,
    ) -> Self {
        let kind = built_in(logchute::channel::BUILT_IN, kind);
        let factory = (kind.build)(&Context::from_pairs(settings), environment).unwrap();
        Self { factory, _resources: Box::new(resources) }
    }

    pub fn open(&self) -> Arc<dyn Channel> {
        self.factory.open().unwrap()
    }
}

type Make = fn(&Limits) -> Subject;

pub fn numbered(numbers: Range<u64>) -> Batch {
    numbers.map(|number| Event::new(number.to_string())).collect::<Vec<_>>().iter().collect()
}

pub fn put(channel: &dyn Channel, numbers: Range<u64>) -> Ticket {
    channel.put_batch(&numbered(numbers), "source:r1", &[]).unwrap()
}

pub fn numbers(take: &dyn Take) -> Vec<u64> {
    take.events().iter().map(|event| str::from_utf8(event.body).unwrap().parse().unwrap()).collect()
}

/// An open take of exactly `count` events.
#[track_caller]
pub fn take(channel: &dyn Channel, count: usize) -> Box<dyn Take + '_> {
    let (mut take, deadline) = (channel.start_take(), Instant::now() + PATIENCE);
    while take.events().len() < count {
        assert!(Instant::now() < deadline, "only {} of {count} events came", take.events().len());
        take.fill(count - take.events().len(), usize::MAX, Duration::from_secs(1)).unwrap();
    }
    take
}

/// Takes and commits the next events, which must be these.
#[track_caller]
pub fn deliver(channel: &dyn Channel, expected: impl IntoIterator<Item = u64>) {
    for expected in expected.into_iter().collect::<Vec<_>>().chunks(channel.transaction_capacity()) {
        let take = take(channel, expected.len());
        assert_eq!(numbers(&*take), expected);
        take.commit("sink:k1", &[]).unwrap();
    }
}

#[track_caller]
pub fn assert_nothing_ready(channel: &dyn Channel) {
    assert_eq!(channel.start_take().fill(1, usize::MAX, Duration::from_millis(20)).unwrap(), 0);
}

/// An owner's cursors, as `key=value`.
pub fn cursors(channel: &dyn Channel, owner: &str) -> Vec<String> {
    let cursors = channel.cursors(owner).unwrap().into_iter();
    cursors.map(|cursor| format!("{}={}", cursor.key, cursor.value.bytes.escape_ascii())).collect()
}

/// Gives another thread a chance to block. The tests hold whether it does or not.
fn dawdle() {
    thread::sleep(Duration::from_millis(30));
}

pub fn events_come_back_unchanged_and_in_order(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    let events = [
        Event::new(""),
        Event::new([0, 0xff, b'\n']).with_header("", "").with_header("日志", "a\0'\"\n"),
        Event::new(vec![7; 300_000]),
        Event::new("last").with_header("k", "v"),
    ];
    assert_nothing_ready(&*channel);
    channel.put_batch(&events[..3].iter().collect(), "", &[]).unwrap();
    channel.put_batch(&Batch::new(), "", &[]).unwrap();
    channel.wait(channel.start_put_batch(&events[3..].iter().collect(), "", &[]).unwrap()).unwrap();
    let take = take(&*channel, 4);
    assert!(take.events().iter().map(EventRef::to_event).eq(events));
    channel.wait(take.start_commit("", &[]).unwrap()).unwrap();
    assert_nothing_ready(&*channel);
}

pub fn rolled_back_events_come_first(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    put(&*channel, 0..10);
    deliver(&*channel, 0..2);
    let unlucky = take(&*channel, 5);
    put(&*channel, 10..12);
    drop(unlucky);
    drop(take(&*channel, 2));
    deliver(&*channel, 2..12);
    assert_nothing_ready(&*channel);
}

pub fn a_take_keeps_to_its_limits(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    put(&*channel, 0..20);
    put(&*channel, 20..30);
    let mut take = take(&*channel, 1);
    assert_eq!(take.fill(0, usize::MAX, Duration::ZERO).unwrap(), 0);
    assert_eq!(take.fill(10, 1, PATIENCE).unwrap(), 1, "a byte limit still lets one event through");
    assert!(take.fill(3, usize::MAX, PATIENCE).unwrap() <= 3);
    while take.events().len() < 20 {
        assert_ne!(take.fill(usize::MAX, usize::MAX, PATIENCE).unwrap(), 0);
    }
    assert_eq!(take.fill(usize::MAX, usize::MAX, Duration::ZERO).unwrap(), 0);
    assert_eq!(numbers(&*take), Vec::from_iter(0..20));
}

pub fn what_is_too_large_is_refused_whole(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    let mut with_huge_header = numbered(0..1);
    with_huge_header.push(&Event::new("").with_header("k", &"v".repeat(MAX_HEADER_BYTES)));
    for batch in [numbered(0..21), with_huge_header] {
        assert!(matches!(channel.put_batch(&batch, "", &[]), Err(ChannelError::TooLarge(_))));
    }
    put(&*channel, 50..51);
    deliver(&*channel, [50]);
}

pub fn a_put_wakes_a_waiting_take(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    thread::scope(|scope| {
        let taker = scope.spawn(|| channel.start_take().fill(1, usize::MAX, PATIENCE));
        dawdle();
        put(&*channel, 0..1);
        assert_eq!(taker.join().unwrap().unwrap(), 1);
    });
}

pub fn closing_wakes_a_waiting_take(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    thread::scope(|scope| {
        let taker = scope.spawn(|| channel.start_take().fill(1, usize::MAX, PATIENCE));
        dawdle();
        channel.close().unwrap();
        assert!(matches!(taker.join().unwrap(), Err(ChannelError::Closed)));
    });
}

pub fn a_closed_channel_refuses(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    put(&*channel, 0..1);
    let open = take(&*channel, 1);
    channel.check().unwrap();
    channel.close().unwrap();
    channel.close().unwrap();
    assert!(channel.check().is_err());
    assert!(matches!(channel.put_batch(&numbered(1..2), "", &[]), Err(ChannelError::Closed)));
    assert!(matches!(open.commit("", &[]), Err(ChannelError::Closed)));
}

pub fn reopening_keeps_the_events(make: Make) {
    let subject = make(&ROOMY);
    let first = subject.open();
    put(&*first, 0..10);
    deliver(&*first, 0..3);
    let unfinished = take(&*first, 2);
    let second = subject.factory.reopen(&first).unwrap();
    assert!(unfinished.commit("", &[]).is_err());
    put(&*second, 10..12);
    deliver(&*second, 3..12);
    assert_nothing_ready(&*second);
}

pub fn a_delivered_put_is_safe(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    let (first, second) = (put(&*channel, 0..2), put(&*channel, 2..4));
    assert!(first <= second);
    deliver(&*channel, 0..2);
    assert!(channel.is_safe(first).unwrap());
    deliver(&*channel, 2..4);
    assert!(channel.is_safe(second).unwrap());
}

pub fn a_foreign_ticket_is_refused(make: Make) {
    let (one, other) = (make(&ROOMY), make(&ROOMY));
    let (foreign, channel) = (put(&*one.open(), 0..1), other.open());
    (0..3).for_each(|number| _ = put(&*channel, number..number + 1));
    deliver(&*channel, 0..3);
    assert!(matches!(channel.is_safe(foreign), Err(ChannelError::Closed)));
    assert!(matches!(channel.wait(foreign), Err(ChannelError::Closed)));
    assert!(channel.is_safe(Ticket::default()).unwrap());
}

pub fn a_released_take_still_holds_its_events(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    put(&*channel, 0..4);
    let mut held = take(&*channel, 3);
    let sequences = |take: &dyn Take| [0, 1, 2].map(|index| (take.sequence(index), take.event_id(index)));
    let before = sequences(&*held);
    held.release();
    held.release();
    assert_eq!(sequences(&*held), before);
    put(&*channel, 4..24);
    held.reload().unwrap();
    assert_eq!((numbers(&*held), sequences(&*held)), (vec![0, 1, 2], before));
    held.release();
    assert_eq!(held.fill(1, usize::MAX, PATIENCE).unwrap(), 1);
    assert_eq!(numbers(&*held), [0, 1, 2, 3]);
    held.release();
    drop(held);
    let mut held = take(&*channel, 2);
    assert_eq!(numbers(&*held), [0, 1]);
    held.release();
    held.commit("", &[]).unwrap();
    deliver(&*channel, 2..24);
}

pub fn a_reload_keeps_the_order_of_taking(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    put(&*channel, 0..4);
    let (first, mut second) = (take(&*channel, 2), take(&*channel, 2));
    drop(first);
    assert_eq!(second.fill(2, usize::MAX, PATIENCE).unwrap(), 2);
    second.release();
    put(&*channel, 4..24);
    second.reload().unwrap();
    assert_eq!(numbers(&*second), [2, 3, 0, 1]);
}

/// For the channels that can read their events again.
pub fn assert_release_frees_the_copies(channel: &dyn Channel) {
    put(channel, 0..3);
    let mut held = take(channel, 3);
    held.release();
    assert!(held.events().is_empty());
}

pub fn open_takes_hold_different_events(make: Make) {
    let subject = make(&ROOMY);
    let channel = subject.open();
    put(&*channel, 0..8);
    let [first, second, third] = [(); 3].map(|()| take(&*channel, 2));
    assert_eq!([numbers(&*first), numbers(&*second), numbers(&*third)], [[0, 1], [2, 3], [4, 5]]);
    second.commit("", &[]).unwrap();
    drop((first, third));
    deliver(&*channel, [0, 1, 4, 5, 6, 7]);
}

pub fn many_threads_move_each_event_once(make: Make) {
    const TOTAL: usize = 3 * 200;
    let subject = make(&Limits { capacity: 60, keep_alive: PATIENCE, ..ROOMY });
    let (channel, delivered, deadline) = (subject.open(), AtomicUsize::new(0), Instant::now() + PATIENCE);
    let (channel, delivered) = (&*channel, &delivered);
    let taker = |seed| {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(seed), Vec::new());
        while delivered.load(Ordering::SeqCst) < TOTAL && Instant::now() < deadline {
            let mut take = channel.start_take();
            let count = take.fill(random.usize(1..=20), usize::MAX, Duration::from_millis(10)).unwrap();
            if random.u8(..4) > 0 {
                seen.extend(numbers(&*take));
                take.commit("", &[]).unwrap();
                delivered.fetch_add(count, Ordering::SeqCst);
            }
        }
        seen
    };
    let mut seen = thread::scope(|scope| {
        for from in [0, 200, 400] {
            scope.spawn(move || (from..from + 200).step_by(10).for_each(|n| _ = put(channel, n..n + 10)));
        }
        [1, 2, 3].map(|seed| scope.spawn(move || taker(seed))).map(|taker| taker.join().unwrap()).concat()
    });
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..TOTAL as u64));
}

/// A channel may offer less than the model has ready while other takes are open, but never another order.
pub fn it_behaves_as_a_plain_queue(make: Make) {
    let rounds = count_from_env("CONFORMANCE_ROUNDS", 2);
    for seed in 0..rounds {
        let subject = make(&ROOMY);
        let (channel, mut random) = (subject.open(), fastrand::Rng::with_seed(seed));
        let (mut ready, mut next, mut open) = (VecDeque::new(), 0, Vec::<Box<dyn Take>>::new());
        for _ in 0..120 {
            match random.u8(..8) {
                0 | 1 => {
                    let added = next..next + random.u64(..8);
                    put(&*channel, added.clone());
                    next = added.end;
                    ready.extend(added);
                }
                2..5 => {
                    let mut take =
                        if random.bool() { open.pop() } else { None }.unwrap_or(channel.start_take());
                    let before = take.events().len();
                    let count = take.fill(random.usize(1..8), usize::MAX, Duration::ZERO).unwrap();
                    assert_eq!(
                        numbers(&*take)[before..],
                        Vec::from_iter(ready.drain(..count)),
                        "seed {seed}"
                    );
                    open.push(take);
                }
                _ if open.is_empty() => {}
                5 => {
                    ready.extend(numbers(&*open.remove(random.usize(..open.len()))));
                    ready.make_contiguous().sort_unstable();
                }
                _ => open.remove(random.usize(..open.len())).commit("", &[]).unwrap(),
            }
        }
        open.into_iter().for_each(|take| take.commit("", &[]).unwrap());
        deliver(&*channel, ready);
        assert_nothing_ready(&*channel);
    }
}

pub fn only_a_committed_take_makes_room(make: Make) {
    let subject = make(&TIGHT);
    let channel = subject.open();
    put(&*channel, 0..15);
    put(&*channel, 15..20);
    let is_refused = |numbers| {
        matches!(channel.put_batch(&numbered(numbers), "", &[]), Err(ChannelError::Full(Full::Events { .. })))
    };
    let open = take(&*channel, 5);
    assert!(is_refused(20..21));
    assert_eq!((channel.stats().events, channel.stats().capacity), (20, Some(20)));
    open.commit("", &[]).unwrap();
    assert_eq!(channel.stats().events, 15);
    assert!(is_refused(20..26));
    put(&*channel, 20..25);
    deliver(&*channel, 5..25);
    assert_eq!((channel.stats().events, channel.stats().oldest), (0, None));
}

pub fn a_put_waits_for_room(make: Make) {
    let subject = make(&Limits { keep_alive: PATIENCE, ..TIGHT });
    let channel = subject.open();
    put(&*channel, 0..20);
    thread::scope(|scope| {
        scope.spawn(|| put(&*channel, 20..40));
        dawdle();
        deliver(&*channel, 0..40);
    });
}

pub fn closing_wakes_a_waiting_put(make: Make) {
    let subject = make(&Limits { keep_alive: PATIENCE, ..TIGHT });
    let channel = subject.open();
    put(&*channel, 0..20);
    thread::scope(|scope| {
        let putter = scope.spawn(|| channel.put_batch(&numbered(20..40), "", &[]));
        dawdle();
        channel.close().unwrap();
        assert!(matches!(putter.join().unwrap(), Err(ChannelError::Closed)));
    });
}

pub fn cursors_commit_with_their_transaction(make: Make) {
    let subject = make(&TIGHT);
    let channel = subject.open();
    let set = |key, value: &str| CursorUpdate::set(key, 3, value);
    channel.put_batch(&numbered(0..20), "source:r1", &[set("b", "1"), set("a", "1")]).unwrap();
    channel.put_batch(&numbered(0..21), "source:r1", &[set("a", "refused")]).unwrap_err();
    assert_eq!(cursors(&*channel, "source:r1"), ["a=1", "b=1"]);
    channel.commit_cursors("sink:k1", &[set("a", "full")]).unwrap();
    assert_eq!(cursors(&*channel, "sink:k1"), ["a=full"]);
    take(&*channel, 5).commit("sink:k1", &[set("a", "2")]).unwrap();
    channel.put_batch(&Batch::new(), "source:r1", &[CursorUpdate::delete("b")]).unwrap();
    assert_eq!(cursors(&*channel, "source:r1"), ["a=1"]);
    assert_eq!(cursors(&*channel, "sink:k1"), ["a=2"]);
    assert_eq!(channel.cursors("sink:k1").unwrap()[0].value.version, 3);
    assert!(cursors(&*channel, "source:r").is_empty());
}

pub fn reopening_keeps_the_cursors(make: Make) {
    let subject = make(&ROOMY);
    let first = subject.open();
    first.put_batch(&numbered(0..5), "source:r1", &[CursorUpdate::set("at", 1, "5")]).unwrap();
    take(&*first, 2).commit("sink:k1", &[CursorUpdate::set("at", 1, "2")]).unwrap();
    let second = subject.factory.reopen(&first).unwrap();
    assert_eq!([cursors(&*second, "source:r1"), cursors(&*second, "sink:k1")], [["at=5"], ["at=2"]]);
}

pub fn a_restart_keeps_exactly_what_was_not_delivered(make: Make) {
    let subject = make(&ROOMY);
    for round in 0..3 {
        let channel = subject.open();
        put(&*channel, round * 10..round * 10 + 10);
        deliver(&*channel, round * 4..round * 4 + 4);
        let _unfinished = take(&*channel, 3);
        channel.close().unwrap();
    }
    let channel = subject.open();
    deliver(&*channel, 12..30);
    assert_nothing_ready(&*channel);
}
