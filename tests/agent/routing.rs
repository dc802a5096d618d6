//! Interceptors and selectors in the channel processor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use logchute::api::{
    BatchInterceptor, Channel, ComponentError, CursorUpdate, Environment, Fate, Intake, Interceptor, Verdict,
    Verdicts,
};
use logchute::config::Context;
use logchute::flow::{ChannelProcessor, DeadLetters, Link, Routing};
use logchute::{Batch, Event, EventRef, Headers, MAX_BODY_BYTES, MAX_HEADER_BYTES};

use crate::kit::fate;
use crate::support::{batch, bodies, memory, take_all};

struct Rig {
    intake: ChannelProcessor,
    channels: [Arc<dyn Channel>; 2],
    dead: Arc<dyn Channel>,
    source: Environment,
}

impl Rig {
    /// `c1` holds 100 events and `c2` holds 4, both in transactions of 4.
    fn new(settings: &[(&str, &str)], interceptors: Vec<Box<dyn Interceptor>>) -> Self {
        let (channels, dead, source) =
            ([memory(100, 4), memory(4, 4)], memory(100, 2), Environment::new("r1"));
        let links = vec![Link::new("c1", channels[0].clone()), Link::new("c2", channels[1].clone())];
        let routing = Routing::configure(&Context::from_pairs(settings.iter().copied()), links, interceptors);
        let kept = dead.clone();
        let routing =
            routing.unwrap().with_dead_letters(DeadLetters::new("memory", move || Ok(kept.clone())));
        Self {
            intake: ChannelProcessor::with_routing(&source, Arc::new(routing)).unwrap(),
            channels,
            dead,
            source,
        }
    }

    fn contents(&self) -> [String; 2] {
        self.channels.each_ref().map(|channel| bodies(&take_all(&**channel)).concat())
    }

    fn fate(&self, met: Fate) -> u64 {
        fate(&self.source.counters, met)
    }
}

/// One event for each letter, with the letter as its body and its header `h`.
fn tagged(letters: &str) -> Batch {
    let events =
        letters.chars().map(String::from).map(|letter| Event::new(&*letter).with_header("h", &letter));
    Batch::from_iter(&events.collect::<Vec<_>>())
}

const MULTIPLEXING: [(&str, &str); 4] = [
    ("selector.type", "MULTIPLEXING"),
    ("selector.header", "h"),
    ("selector.mapping.a", "c1"),
    ("selector.mapping.b", "c1 c2"),
];

#[test]
fn multiplexing_routes_by_header_and_falls_back_on_the_default() {
    let rig = Rig::new(
        &[&MULTIPLEXING[..], &[("selector.default", "c2"), ("selector.optional.x", "c1 c2")]].concat(),
        vec![],
    );
    rig.intake.put(&tagged("abxy"), &[]).unwrap();
    rig.intake.put(&batch(["-"]), &[]).unwrap();
    assert_eq!(rig.contents(), ["abx", "bxy-"]);
}

#[test]
fn an_event_with_no_route_is_dead_lettered_once_however_often_its_put_is_refused() {
    let rig = Rig::new(&MULTIPLEXING, vec![]);
    rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
    for _ in 0..3 {
        rig.intake.put(&tagged("bxyz"), &[]).unwrap_err();
    }
    take_all(&*rig.channels[1]);
    rig.intake.put(&tagged("bxyz"), &[]).unwrap();
    assert_eq!(bodies(&take_all(&*rig.dead)), ["x", "y", "z"]);
    assert_eq!((rig.fate(Fate::DeadLettered), rig.fate(Fate::Refused)), (3, 12));
}

#[test]
fn an_event_with_no_route_is_dropped_when_asked() {
    let rig = Rig::new(&[&MULTIPLEXING[..], &[("selector.unmatched", "drop")]].concat(), vec![]);
    rig.intake.put(&tagged("ax"), &[]).unwrap();
    assert_eq!(
        (rig.contents(), rig.dead.stats().events, rig.fate(Fate::Filtered)),
        (["a".into(), "".into()], 0, 1)
    );
}

#[test]
fn a_full_optional_channel_misses_events_and_holds_nothing_back() {
    let rig = Rig::new(&[("selector.optional", "c2")], vec![]);
    rig.intake.put(&tagged("abc"), &[]).unwrap();
    let receipt = rig.intake.put(&tagged("de"), &[CursorUpdate::set("file", 1, [5])]).unwrap();
    assert_eq!(bodies(&take_all(&*rig.channels[0])).concat(), "abcde");
    assert!(rig.intake.is_safe(&receipt).unwrap());
    assert_eq!((rig.contents()[1].as_str(), rig.fate(Fate::Lost)), ("abc", 2));
    rig.intake.put(&tagged("f"), &[]).unwrap();
    assert_eq!(rig.contents(), ["f", "f"]);
}

#[test]
fn load_balancing_gives_each_event_to_one_channel() {
    let rig = Rig::new(&[("selector.type", "load_balancing")], vec![]);
    rig.intake.put(&tagged("abcde"), &[]).unwrap();
    assert_eq!(rig.contents(), ["ace", "bd"]);

    let rig = Rig::new(&[("selector.type", "load_balancing"), ("selector.policy", "random")], vec![]);
    let first_counts = (0..100).map(|_| {
        rig.intake.put(&tagged("abcd"), &[]).unwrap();
        let [first, second] = rig.contents();
        assert_eq!(first.len() + second.len(), 4);
        first.len()
    });
    assert!(first_counts.collect::<std::collections::BTreeSet<_>>().len() > 1);
}

#[test]
fn a_large_batch_is_split_and_its_cursor_commits_with_the_last_part() {
    let rig = Rig::new(&[], vec![]);
    rig.intake.put(&tagged("abcdef"), &[CursorUpdate::set("file", 1, [6])]).unwrap_err();
    assert_eq!(rig.intake.cursors().unwrap().0, []);
    assert_eq!(rig.contents(), ["abcdef", "abcd"]);
}

struct Edit(fn(&mut Event) -> bool);

impl Interceptor for Edit {
    fn intercept(&self, event: &mut Event) -> bool {
        self.0(event)
    }
}

#[test]
fn an_event_that_makes_an_interceptor_panic_is_dead_lettered_once_as_it_came() {
    let panics_half_way = Edit(|event| {
        event.body.push(b'!');
        assert!(event.body != b"x!", "on purpose");
        true
    });
    let rig = Rig::new(&[], vec![Box::new(panics_half_way)]);
    rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
    for _ in 0..3 {
        rig.intake.put(&tagged("axb"), &[]).unwrap_err();
    }
    take_all(&*rig.channels[1]);
    rig.intake.put(&tagged("axb"), &[]).unwrap();
    assert_eq!(rig.contents(), ["a!b!", "a!b!"]);
    let dead = take_all(&*rig.dead);
    assert_eq!((bodies(&dead).concat().as_str(), rig.fate(Fate::DeadLettered)), ("x", 1));
    assert!(dead.get(0).unwrap().headers.get("logchute.dead.reason").unwrap().contains("on purpose"));
}

#[test]
fn an_event_that_an_interceptor_makes_too_large_is_dead_lettered_as_it_came() {
    let inflate = Edit(|event| {
        if event.body == b"x" {
            event.headers.set("huge", &"x".repeat(MAX_HEADER_BYTES));
        }
        true
    });
    let rig = Rig::new(&[], vec![Box::new(inflate)]);
    rig.intake.put(&tagged("axb"), &[]).unwrap();
    assert_eq!(rig.contents(), ["ab", "ab"]);
    assert_eq!(bodies(&take_all(&*rig.dead)), ["x"]);
}

#[test]
fn an_event_that_no_channel_can_hold_is_dead_lettered_in_pieces() {
    let wide = Event::new("wide").with_header("huge", &"x".repeat(MAX_HEADER_BYTES));
    let long = Event::new(vec![b'x'; MAX_BODY_BYTES + 1]).with_header("h", "long");
    let events = Batch::from_iter([&Event::new("a"), &wide, &long, &Event::new("b")]);
    let rig = Rig::new(&[], vec![]);
    rig.intake.put(&events, &[CursorUpdate::set("file", 1, [4])]).unwrap();
    assert_eq!((rig.contents(), rig.fate(Fate::DeadLettered)), (["ab".into(), "ab".into()], 2));

    let dead = take_all(&*rig.dead);
    let pieces: Vec<_> = dead.iter().map(|piece| piece.headers.get("logchute.dead.piece").unwrap()).collect();
    assert_eq!(pieces, ["headers 1/1", "body 1/1", "body 1/2", "body 2/2"]);
    let piece = |index| dead.get(index).unwrap();
    assert!(Headers::from_encoded(piece(0).body) == Some(wide.headers.view()) && piece(1).body == b"wide");
    assert!(
        [piece(2).body, piece(3).body].concat() == long.body && piece(3).headers.get("h") == Some("long")
    );
}

#[test]
fn interceptors_that_a_stop_cuts_short_pass_nothing_and_lose_nothing() {
    let mut rig = Rig::new(&[], vec![stamp()]);
    rig.intake = rig.intake.with_stop_signal(Duration::ZERO, || true);
    assert!(rig.intake.put(&tagged("ab"), &[CursorUpdate::set("file", 1, [2])]).unwrap_err().is_refused());
    assert_eq!(rig.intake.cursors().unwrap().0, []);
    rig.intake.put(&tagged("cd"), &[]).unwrap();
    assert_eq!((rig.contents().concat(), bodies(&take_all(&*rig.dead)).concat()), ("".into(), "cd".into()));
}

#[test]
fn a_retried_batch_goes_on_after_the_parts_that_were_committed() {
    let stream = [CursorUpdate::set("file", 1, [10])];
    for (settings, cursors) in [(&[][..], &[][..]), (&[], &stream), (&[("selector.optional", "c1")], &[])] {
        let (rig, mut drained) = (Rig::new(settings, vec![stamp()]), String::new());
        for expected in ["abcd", "efgh"] {
            for _ in 0..3 {
                rig.intake.put(&tagged("abcdefghij"), cursors).unwrap_err();
            }
            let taken = bodies(&take_all(&*rig.channels[1])).concat();
            assert_eq!(taken, expected);
            drained += &taken;
        }
        rig.intake.put(&tagged("abcdefghijk"), cursors).unwrap();
        let [first, second] = rig.contents();
        assert_eq!([first, drained + &second], ["abcdefghijk", "abcdefghijk"]);
    }
}

#[test]
fn dead_letters_in_the_first_parts_of_a_retried_batch_are_not_repeated() {
    let rig = Rig::new(&MULTIPLEXING, vec![]);
    rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
    for _ in 0..3 {
        rig.intake.put(&tagged("axaayb"), &[]).unwrap_err();
    }
    assert_eq!(bodies(&take_all(&*rig.dead)), ["x", "y"]);
    assert_eq!(rig.contents()[0], "aaab");
}

#[test]
fn a_batch_that_only_looks_like_a_retry_costs_no_event() {
    let rig = Rig::new(&[], vec![]);
    rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
    rig.intake.put(&tagged("ab"), &[]).unwrap_err();
    take_all(&*rig.channels[1]);
    // Another sender has the same events, and gets in before the first one tries again.
    for _ in 0..2 {
        rig.intake.put(&tagged("ab"), &[]).unwrap();
    }
    assert_eq!(rig.contents(), ["abab", "abab"]);
}

#[test]
fn interceptors_run_in_order_before_the_selector() {
    let drop_x = Edit(|event| event.body != b"x");
    let retag = Edit(|event| {
        event.body.make_ascii_uppercase();
        event.headers.set("h", "b");
        true
    });
    let rig = Rig::new(&MULTIPLEXING, vec![Box::new(drop_x), Box::new(retag)]);
    rig.intake.put(&tagged("axy"), &[]).unwrap();
    rig.intake.put(&tagged("x"), &[CursorUpdate::set("file", 1, [4])]).unwrap();
    assert_eq!(rig.contents(), ["AY", "AY"]);
    assert_eq!((rig.fate(Fate::Filtered), rig.intake.cursors().unwrap().0.len()), (2, 1));
    assert_eq!(rig.source.counters.named("EventAcceptedCount").get(), 4);
}

fn stamp() -> Box<dyn Interceptor> {
    Box::new(Edit(|event| {
        event.headers.set("timestamp", &fastrand::u64(..).to_string());
        true
    }))
}

#[test]
fn retries_with_new_time_stamps_are_dead_lettered_once_even_in_turns() {
    for has_streams in [false, true] {
        let cursors =
            |letters: &str| Vec::from_iter(has_streams.then(|| CursorUpdate::set(&letters[..2], 1, [1])));
        let rig = Rig::new(&MULTIPLEXING, vec![stamp()]);
        rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
        for letters in ["bx", "by", "bx", "by", "bxz"] {
            rig.intake.put(&tagged(letters), &cursors(letters)).unwrap_err();
        }
        take_all(&*rig.channels[1]);
        for letters in ["bxz", "by", "by"] {
            rig.intake.put(&tagged(letters), &cursors(letters)).unwrap();
        }
        let mut dead = bodies(&take_all(&*rig.dead));
        dead.sort();
        assert_eq!(dead, ["x", "y", "y", "z"]);
    }
}

#[test]
fn another_senders_event_with_the_same_body_is_not_taken_for_a_retry() {
    let rig = Rig::new(&MULTIPLEXING, vec![stamp()]);
    rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
    let from = |host| {
        Batch::from_iter(&[Event::new("b").with_header("h", "b"), Event::new("up").with_header("host", host)])
    };
    rig.intake.put(&from("web1"), &[]).unwrap_err();
    take_all(&*rig.channels[1]);
    rig.intake.put(&from("web2"), &[]).unwrap();
    assert_eq!((rig.dead.stats().events, rig.contents()), (2, ["bb".into(), "b".into()]));
}

/// An interceptor of whole batches.
struct Whole<F>(F);

impl<F: Fn(&Batch, &mut Verdicts<'_>) -> Result<(), ComponentError> + Send + Sync> BatchInterceptor
    for Whole<F>
{
    fn max_expansion(&self) -> Option<usize> {
        None
    }

    fn intercept_batch(&self, events: &Batch, verdicts: &mut Verdicts<'_>) -> Result<(), ComponentError> {
        self.0(events, verdicts)
    }
}

fn whole(
    intercept: impl Fn(&Batch, &mut Verdicts<'_>) -> Result<(), ComponentError> + Send + Sync + 'static,
) -> Box<dyn Interceptor> {
    Box::new(Whole(intercept))
}

/// Makes an event of each letter, as [`tagged`] does, in the order that `is_reversed` says.
fn split_letters(is_reversed: impl Fn() -> bool + Send + Sync + 'static) -> Box<dyn Interceptor> {
    whole(move |events, verdicts| {
        let is_reversed = is_reversed();
        for word in bodies(events) {
            let word = if is_reversed { word.chars().rev().collect() } else { word };
            verdicts.give(Verdict::Keep, tagged(&word).iter());
        }
        Ok(())
    })
}

/// Drops `-`, rejects `r`, and fails on `x`.
fn judge() -> Box<dyn Interceptor> {
    whole(|events, verdicts| {
        for event in events.iter() {
            let verdict = match event.body {
                b"-" => Verdict::Drop,
                b"r" => Verdict::Reject("unwanted".into()),
                b"x" => Verdict::DeadLetter("too hard".into()),
                _ => Verdict::Keep,
            };
            verdicts.give(verdict, [event]);
        }
        Ok(())
    })
}

#[test]
fn each_piece_has_its_own_fate_but_a_failure_dead_letters_the_whole_event() {
    let rig = Rig::new(&MULTIPLEXING, vec![split_letters(|| false), judge()]);
    rig.intake.put(&batch(["a-rb", "axb", "", "bn", "aaaaa"]), &[]).unwrap();
    assert_eq!(rig.contents(), ["abb", "bb"]);
    assert_eq!(bodies(&take_all(&*rig.dead)), ["r", "axb", "n", "aaaaa"]);
    assert_eq!((rig.fate(Fate::Filtered), rig.fate(Fate::DeadLettered)), (2, 4));
}

#[test]
fn a_batch_that_outgrows_a_transaction_goes_in_parts_and_its_retry_repeats_nothing() {
    let rig = Rig::new(&[], vec![split_letters(|| false), judge()]);
    let put = || rig.intake.put(&batch(["abc", "dre", "f"]), &[CursorUpdate::set("file", 1, [3])]);
    for _ in 0..3 {
        put().unwrap_err();
    }
    assert_eq!(
        (rig.intake.cursors().unwrap().0, bodies(&take_all(&*rig.channels[1])).concat()),
        (vec![], "abc".into())
    );
    put().unwrap();
    assert_eq!(
        (rig.contents(), bodies(&take_all(&*rig.dead)).concat()),
        (["abcdef".into(), "def".into()], "r".into())
    );
}

#[test]
fn a_piece_in_one_channel_is_no_excuse_for_skipping_another_piece() {
    for splits_differently in [false, true] {
        let tries = AtomicUsize::new(0);
        let splitter = split_letters(move || splits_differently && tries.fetch_add(1, SeqCst) > 0);
        let rig = Rig::new(&[("selector.type", "load_balancing")], vec![splitter]);
        rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
        rig.intake.put(&batch(["ab"]), &[]).unwrap_err();
        take_all(&*rig.channels[1]);
        rig.intake.put(&batch(["ab"]), &[]).unwrap();
        assert_eq!(rig.contents().concat(), if splits_differently { "aba" } else { "ab" });
    }
}

#[test]
fn an_interceptor_that_is_down_refuses_the_put_and_nothing_goes_anywhere() {
    let (is_down, calls) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicUsize::new(0)));
    let (down, called) = (is_down.clone(), calls.clone());
    let remote = whole(move |events, verdicts| {
        called.fetch_add(1, SeqCst);
        events.iter().for_each(|event| verdicts.give(Verdict::Keep, [event]));
        if down.load(SeqCst) { Err(ComponentError::outage("its process has ended")) } else { Ok(()) }
    });
    let rig = Rig::new(&[("interceptors", "judge remote")], vec![judge(), remote]);
    let put = || rig.intake.put(&tagged("a-rxb"), &[CursorUpdate::set("file", 1, [5])]);
    let error = put().unwrap_err();
    assert!(error.is_refused() && error.to_string().contains("interceptor remote"), "{error}");
    assert_eq!((rig.contents().concat(), rig.dead.stats().events), (String::new(), 0));
    assert_eq!(rig.intake.cursors().unwrap().0, []);
    assert_eq!(rig.source.counters.fate_values(), [(Fate::Refused, "interceptor", 5)]);
    // A position alone needs no interceptor, and does not show that they work again.
    rig.intake.put(&Batch::new(), &[CursorUpdate::set("other", 1, [0])]).unwrap();
    assert!(rig.source.stalls.oldest().unwrap().0.message.contains("its process has ended"));

    is_down.store(false, SeqCst);
    put().unwrap();
    assert_eq!(
        (rig.contents(), bodies(&take_all(&*rig.dead)).concat()),
        (["ab".into(), "ab".into()], "rx".into())
    );
    assert_eq!((calls.load(SeqCst), rig.source.stalls.oldest().is_none()), (2, true));
}

#[test]
fn a_bug_in_an_interceptor_of_batches_costs_only_the_event_that_brings_it_out() {
    let shout = Edit(|event| {
        event.body.make_ascii_uppercase();
        true
    });
    let buggy = whole(|events, verdicts| {
        for event in events.iter().filter(|event| event.body != b"S") {
            verdicts.give(Verdict::Keep, [event]);
            assert!(event.body != b"P", "on purpose");
        }
        Ok(())
    });
    let rig = Rig::new(&[], vec![Box::new(shout), buggy]);
    for letters in ["apb", "csd"] {
        rig.intake.put(&tagged(letters), &[]).unwrap();
    }
    assert_eq!(
        (rig.contents(), bodies(&take_all(&*rig.dead)).concat()),
        (["ABCD".into(), "ABCD".into()], "ps".into())
    );
}

#[test]
fn a_panic_has_no_event_shown_twice_to_an_interceptor_of_single_events() {
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    let counting = Edit(|event| SEEN.fetch_add(1, SeqCst) != 1 || panic!("on purpose, at {event:?}"));
    let rig = Rig::new(&[], vec![Box::new(counting)]);
    rig.intake.put(&tagged("abc"), &[]).unwrap();
    assert_eq!((rig.contents(), SEEN.load(SeqCst)), (["ac".into(), "ac".into()], 3));
}

#[test]
fn a_wrapper_that_gives_single_events_to_an_interceptor_of_batches_passes_nothing() {
    let rig = Rig::new(&[], vec![Box::new(Edit(|event| judge().intercept(event)))]);
    rig.intake.put(&Batch::from_iter([EventRef::new(b"a")]), &[]).unwrap();
    assert_eq!((rig.contents().concat(), rig.dead.stats().events), (String::new(), 1));
}

/// Runs `a`, `b` and `c` and then `d` through `slow`, a mask and a stamp. `slow` ends the time by setting its flag.
fn cut_short_after_b(slow: fn(Arc<AtomicBool>) -> Box<dyn Interceptor>) -> Rig {
    let is_late = Arc::new(AtomicBool::new(false));
    let mask = Edit(|event| {
        event.body.make_ascii_uppercase();
        true
    });
    let mut rig = Rig::new(&[], vec![slow(is_late.clone()), Box::new(mask), stamp()]);
    // Only once, which stands for a grace that the quick interceptors do not use up.
    rig.intake = rig.intake.with_stop_signal(Duration::ZERO, move || is_late.swap(false, SeqCst));
    rig.intake.put(&tagged("abc"), &[]).unwrap();
    rig.intake.put(&tagged("d"), &[]).unwrap();
    rig
}

#[test]
fn what_a_slow_interceptor_has_passed_before_a_stop_goes_through_the_rest_of_the_chain() {
    struct Slow(Arc<AtomicBool>);
    impl Interceptor for Slow {
        fn intercept(&self, event: &mut Event) -> bool {
            self.0.store(event.body == b"b", SeqCst);
            true
        }
    }
    let of_events = cut_short_after_b(|is_late| Box::new(Slow(is_late)));
    let of_batches = cut_short_after_b(|is_late| {
        whole(move |events, verdicts| {
            for event in events.iter() {
                if verdicts.should_stop() {
                    break;
                }
                is_late.store(event.body == b"b", SeqCst);
                verdicts.give(Verdict::Keep, [event]);
            }
            Ok(())
        })
    });
    for rig in [of_events, of_batches] {
        assert_eq!(rig.contents(), ["AB", "AB"]);
        assert_eq!(bodies(&take_all(&*rig.dead)), ["c", "d"]);
    }
}

#[test]
fn interceptors_of_single_events_in_a_row_share_one_copy() {
    static SPARE_ROOM: AtomicUsize = AtomicUsize::new(0);
    // A copy between the two would not keep the body's spare room.
    let first = Edit(|event| {
        event.body = Vec::with_capacity(if event.body == b"a" { 1000 } else { 10 });
        true
    });
    let second = Edit(|event| {
        SPARE_ROOM.fetch_add(event.body.capacity(), SeqCst);
        true
    });
    Rig::new(&[], vec![Box::new(first), Box::new(second)]).intake.put(&tagged("ab"), &[]).unwrap();
    assert_eq!(SPARE_ROOM.load(SeqCst), 1010);
}

#[test]
fn an_event_that_is_split_into_more_pieces_than_were_declared_is_dead_lettered() {
    struct AtMostTwo(Box<dyn Interceptor>);
    impl BatchInterceptor for AtMostTwo {
        fn intercept_batch(&self, events: &Batch, verdicts: &mut Verdicts<'_>) -> Result<(), ComponentError> {
            self.0.for_batches().unwrap().intercept_batch(events, verdicts)
        }

        fn max_expansion(&self) -> Option<usize> {
            Some(2)
        }
    }
    let rig = Rig::new(&[], vec![Box::new(AtMostTwo(split_letters(|| false)))]);
    rig.intake.put(&batch(["ab", "cde"]), &[CursorUpdate::set("file", 1, [2])]).unwrap();
    assert_eq!(rig.contents(), ["ab", "ab"]);
    let dead = take_all(&*rig.dead);
    assert_eq!(bodies(&dead), ["cde"]);
    assert!(dead.get(0).unwrap().headers.get("logchute.dead.reason").unwrap().contains("`max_expansion`"));
}

#[test]
fn a_verdict_too_many_costs_only_its_event() {
    let doubles_x = whole(|events, verdicts| {
        for event in events.iter().chain(events.iter().filter(|event| event.body == b"x")) {
            verdicts.give(Verdict::Keep, [event]);
        }
        Ok(())
    });
    let rig = Rig::new(&[], vec![doubles_x]);
    rig.intake.put(&tagged("axb"), &[]).unwrap();
    assert_eq!(rig.contents(), ["ab", "ab"]);
    assert_eq!(bodies(&take_all(&*rig.dead)), ["x"]);
}

#[test]
fn a_stop_is_no_excuse_for_a_verdict_that_was_forgotten() {
    let is_late = Arc::new(AtomicBool::new(false));
    let late = is_late.clone();
    let forgets_x = whole(move |events, verdicts| {
        events.iter().filter(|event| event.body != b"x").for_each(|it| verdicts.give(Verdict::Keep, [it]));
        late.store(true, SeqCst);
        Ok(())
    });
    let mut rig = Rig::new(&[], vec![forgets_x]);
    rig.intake = rig.intake.with_stop_signal(Duration::ZERO, move || is_late.load(SeqCst));
    rig.intake.put(&tagged("xa"), &[]).unwrap();
    assert_eq!(bodies(&take_all(&*rig.dead)), ["x", "a"]);
}
