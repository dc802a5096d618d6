//! What becomes of an event that an interceptor rejects, or cannot be run on.

use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, Environment, Fate, Intake};
use logchute::channel::memory::{MemoryChannel, Options};
use logchute::config::Context;
use logchute::flow::{ChannelProcessor, DeadLetters, Link, Routing};
use logchute::interceptor::BUILT_IN;
use logchute::{Batch, Event, EventRef, MAX_HEADER_BYTES};

use crate::support::build;

/// Too many open choices for the backtracking engine, on [`hopeless_text`].
const HOPELESS: &str = r"^(?:(a)|\1b)*(?!a)c";

fn hopeless_text() -> String {
    "a".repeat(1_100_000) + "c"
}

struct Outcome {
    passed: Vec<Event>,
    dead: Vec<Event>,
    source: Environment,
}

/// Puts the events through one interceptor, which is named `guard`.
fn run(kind: &str, settings: &[(&str, &str)], events: &[Event]) -> Outcome {
    run_chain(&[(kind, settings)], events)
}

/// The last interceptor is named `guard`.
fn run_chain(chain: &[(&str, &[(&str, &str)])], events: &[Event]) -> Outcome {
    let source = Environment::new("r1");
    let [channel, dead] = [(); 2].map(|()| Arc::new(MemoryChannel::new(Options::default())));
    let (links, kept) = (vec![Link::new("c1", channel.clone())], dead.clone());
    let interceptors = chain.iter().map(|(kind, settings)| build(BUILT_IN, kind, settings, &source).unwrap());
    let names = "mask ".repeat(chain.len() - 1) + "guard";
    let routing =
        Routing::configure(&Context::from_pairs([("interceptors", names)]), links, interceptors.collect());
    let routing = routing.unwrap().with_dead_letters(DeadLetters::new("memory", move || Ok(kept.clone())));
    let intake = ChannelProcessor::with_routing(&source, Arc::new(routing)).unwrap();
    intake.put(&Batch::from_iter(events), &[]).unwrap();
    let [passed, dead] = [channel, dead].map(|channel| {
        let mut take = channel.start_take();
        take.fill(usize::MAX, usize::MAX, Duration::ZERO).unwrap();
        take.events().iter().map(EventRef::to_event).collect()
    });
    Outcome { passed, dead, source }
}

/// `bad` is dead-lettered as it came, and the events around it flow on.
#[track_caller]
fn assert_dead_lettered(kind: &str, settings: &[(&str, &str)], bad: Event, cause: &str) {
    let Outcome { passed, mut dead, source } =
        run(kind, settings, &[Event::new("{}"), bad.clone(), Event::new("{}")]);
    assert_eq!((passed.len(), dead.len()), (2, 1), "{kind}");
    let reason = dead[0].headers.get("logchute.dead.reason").unwrap();
    assert!(reason.contains("interceptor guard") && reason.contains(cause), "{reason}");
    assert!(dead[0].headers.remove("logchute.dead.reason") && dead[0].headers.remove("logchute.dead.from"));
    assert!(dead[0] == bad, "{kind} changed the dead letter");
    assert_eq!(source.counters.fate_values(), [(Fate::DeadLettered, "interceptor", 1)]);
    assert_eq!(source.counters.named("InterceptorFailCount").get(), 1);
}

#[test]
fn a_mask_that_gives_up_dead_letters_the_event() {
    let bad = Event::new(hopeless_text());
    assert_dead_lettered("search_replace", &[("searchPattern", HOPELESS)], bad, "backtracks");
}

#[test]
fn a_filter_that_gives_up_dead_letters_the_event() {
    let settings = [("regex", HOPELESS), ("excludeEvents", "true")];
    assert_dead_lettered("regex_filter", &settings, Event::new(hopeless_text()), "backtracks");
}

#[test]
fn an_extractor_that_gives_up_dead_letters_the_event() {
    let settings = [("regex", HOPELESS), ("serializers", "s"), ("serializers.s.name", "h")];
    assert_dead_lettered("regex_extractor", &settings, Event::new(hopeless_text()), "backtracks");
}

#[test]
fn a_header_that_may_have_to_go_is_not_passed() {
    let bad = Event::new("").with_header(&"a".repeat(600_000), "secret");
    assert_dead_lettered("remove_header", &[("matching", r"(?:(a)|\1b)*(?!a)c")], bad, "backtracks");
}

#[test]
fn a_body_that_is_not_in_the_masks_character_set_is_dead_lettered() {
    let settings = [("searchPattern", "secret"), ("charset", "GBK")];
    assert_dead_lettered("search_replace", &settings, Event::new(*b"secret \xff"), "not GBK");
}

#[test]
fn a_replacement_that_outgrows_an_event_is_dead_lettered() {
    let settings = [("searchPattern", "x"), ("replaceString", &"y".repeat(100_000))];
    assert_dead_lettered("search_replace", &settings, Event::new("x".repeat(700)), "larger than an event");
}

#[test]
fn a_value_that_does_not_fit_in_the_headers_is_dead_lettered() {
    let bad = Event::new(format!(r#"{{"to":"{}"}}"#, "x".repeat(MAX_HEADER_BYTES)));
    assert_dead_lettered("json_extractor", &[("headers.route", "to")], bad.clone(), "`route`");
    let settings = [("regex", "(x+)"), ("serializers", "s"), ("serializers.s.name", "route")];
    assert_dead_lettered("regex_extractor", &settings, bad, "`route`");
}

#[test]
fn a_mask_reads_utf_16_in_the_order_that_its_mark_gives() {
    let utf_16 = |text: &str, order: fn(u16) -> [u8; 2]| {
        Event::new(text.encode_utf16().flat_map(order).collect::<Vec<_>>())
    };
    let events = [u16::to_le_bytes, u16::to_be_bytes].map(|order| utf_16("\u{feff}pin 1234", order));
    let outcome = run("search_replace", &[("searchPattern", r"\d"), ("charset", "UTF-16")], &events);
    assert_eq!(outcome.passed, vec![utf_16("\u{feff}pin ", u16::to_be_bytes); 2]);
}

#[test]
fn a_mask_that_begins_with_any_text_works_on_a_long_body_of_two_lines() {
    let line = "lorem ipsum ".repeat(4000);
    let settings = [("searchPattern", "(.*)password=.*$"), ("replaceString", "$1")];
    let outcome = run("search_replace", &settings, &[Event::new(format!("{line}\n at x password=hunter2"))]);
    assert!(outcome.passed == [Event::new(format!("{line}\n at x "))]);
}

#[test]
fn a_filter_for_two_words_works_on_a_long_line() {
    let line = "lorem ipsum ".repeat(87_000);
    let events = [Event::new(&*line), Event::new(format!("db {line} ERROR"))];
    let outcome = run("regex_filter", &[("regex", "(?=.*ERROR)(?=.*db)")], &events);
    assert!(outcome.passed == events[1..] && outcome.dead.is_empty());
}

#[test]
fn json_in_another_character_set_is_neither_dropped_nor_ignored() {
    let latin_1 = Event::new(*b"{\"name\":\"Ren\xe9\",\"to\":\"audit\"}");
    assert_dead_lettered("json_filter", &[], latin_1.clone(), "not UTF-8");
    let outcome = run("json_extractor", &[("headers.h", "to")], &[latin_1]);
    assert_eq!(outcome.passed[0].headers.get("h"), Some("audit"));
}

#[test]
fn a_field_with_half_a_surrogate_pair_is_still_extracted() {
    let outcome = run("json_extractor", &[("headers.h", "a")], &[Event::new(r#"{"a":"x\ud83d"}"#)]);
    assert!(outcome.passed[0].headers.get("h").is_some_and(|value| value.starts_with("x\u{fffd}")));
}

#[test]
fn a_filter_dead_letters_what_it_rejects_when_asked_and_keeps_earlier_masks() {
    const ON: (&str, &str) = ("deadLetterRejected", "true");
    let mask = ("search_replace", &[("searchPattern", "hunter2"), ("replaceString", "***")][..]);
    for (kind, settings, bad, masked, reason) in [
        ("json_filter", &[ON][..], &b"{hunter2"[..], &b"{***"[..], "not valid JSON"),
        ("json_filter", &[ON, ("objectsOnly", "true")], b"\"hunter2\"", b"\"***\"", "not an object"),
        ("json_filter", &[ON], b"\"\xe9 hunter2\"", b"\"\xe9 ***\"", "not UTF-8"),
        ("regex_filter", &[ON, ("regex", "}")], b"pin hunter2", b"pin ***", "does not match"),
        (
            "regex_filter",
            &[ON, ("regex", "pin"), ("excludeEvents", "true")],
            b"pin hunter2",
            b"pin ***",
            "matches",
        ),
    ] {
        let events = [Event::new("{}"), Event::new(bad), Event::new("{}")];
        let Outcome { passed, dead, source } = run_chain(&[mask, (kind, settings)], &events);
        assert_eq!((passed.len(), dead.len(), &*dead[0].body), (2, 1, masked));
        let said = dead[0].headers.get("logchute.dead.reason").unwrap();
        assert!(said.starts_with("interceptor guard rejected it") && said.contains(reason), "{said}");
        assert!(!said.contains("***") && !said.contains("pin"), "{said}");
        assert_eq!(source.counters.fate_values(), [(Fate::DeadLettered, "rejected", 1)]);
        assert_eq!(source.counters.named("InterceptorFailCount").get(), 0);
    }
}

#[test]
fn a_filter_drops_what_it_rejects_by_default() {
    for (kind, settings) in [("json_filter", &[][..]), ("regex_filter", &[("regex", "}")])] {
        let Outcome { passed, dead, source } = run(kind, settings, &[Event::new("{}"), Event::new("{")]);
        assert_eq!((passed.len(), dead.len()), (1, 0));
        assert_eq!(source.counters.fate_values(), [(Fate::Filtered, "interceptor", 1)]);
    }
}

#[test]
fn redact_masks_dead_letters_too_and_passes_nothing_that_it_cannot_search() {
    let redact =
        ("redact", &[("patterns", "email"), ("action", "hash"), ("hashKey", "made up for the test")][..]);
    let fails = ("regex_filter", &[("regex", HOPELESS)][..]);
    let rejects = ("json_filter", &[("deadLetterRejected", "true")][..]);
    let event = [Event::new(hopeless_text() + " a@example.com").with_header("to", "b@example.com")];
    let expected = run_chain(&[redact], &event).passed.remove(0);
    for chain in [[redact, fails], [fails, redact], [redact, rejects], [rejects, redact]] {
        let letter = run_chain(&chain, &event).dead.remove(0);
        assert!(
            letter.body == expected.body && letter.headers.get("to") == expected.headers.get("to"),
            "{chain:?}"
        );
    }
    assert_dead_lettered(redact.0, redact.1, Event::new(*b"a\0@\0b\0.\0c\0c\0"), "cannot be searched");
}
