//! Interceptors and selectors in the channel processor.

use std::sync::Arc;

use logchute::api::{Channel, CursorUpdate, Environment, Fate, Intake, Interceptor};
use logchute::config::Context;
use logchute::flow::{ChannelProcessor, DeadLetters, Link, Routing};
use logchute::{Batch, Event};

use crate::kit::{batch, bodies, fate, memory, take_all};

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
    rig.intake.put(&batch(&["-"]), &[]).unwrap();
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
fn an_interceptor_that_panics_only_fails_the_put() {
    let rig = Rig::new(&[], vec![Box::new(Edit(|event| event.body[0] > 0))]);
    assert!(rig.intake.put(&batch(&["a", ""]), &[]).unwrap_err().is_refused());
    rig.intake.put(&batch(&["b"]), &[]).unwrap();
    assert_eq!(rig.contents(), ["b", "b"]);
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
    for cursors in [&[][..], &[CursorUpdate::set("file", 1, [1])]] {
        let rig = Rig::new(&MULTIPLEXING, vec![stamp()]);
        rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
        for letters in ["bx", "by", "bx", "by", "bxz"] {
            rig.intake.put(&tagged(letters), cursors).unwrap_err();
        }
        take_all(&*rig.channels[1]);
        for letters in ["bxz", "by", "by"] {
            rig.intake.put(&tagged(letters), cursors).unwrap();
        }
        assert_eq!(bodies(&take_all(&*rig.dead)), ["x", "y", "z", "y"]);
    }
}

#[test]
fn another_senders_event_with_the_same_body_is_not_taken_for_a_retry() {
    let rig = Rig::new(&MULTIPLEXING, vec![stamp()]);
    rig.channels[1].put_batch(&tagged("full"), "", &[]).unwrap();
    for host in ["web1", "web2"] {
        let events = [Event::new("b").with_header("h", "b"), Event::new("up").with_header("host", host)];
        rig.intake.put(&Batch::from_iter(&events), &[]).unwrap_err();
    }
    assert_eq!(rig.dead.stats().events, 2);
}
