//! Events to send, and checks of what arrived.

use std::collections::HashSet;
use std::ops::Range;

use logchute::{Batch, Event, EventRef};

pub fn text(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(bytes.as_ref()).into_owned()
}

pub fn event(body: &str, headers: &[(&str, &str)]) -> Event {
    Event { headers: headers.iter().copied().collect(), body: body.into() }
}

/// Events with these bodies and no headers.
pub fn batch<S: AsRef<[u8]>>(bodies: impl IntoIterator<Item = S>) -> Batch {
    let mut batch = Batch::new();
    bodies.into_iter().for_each(|body| batch.push(EventRef::new(body.as_ref())));
    batch
}

pub fn bodies(batch: &Batch) -> Vec<String> {
    batch.iter().map(|event| String::from_utf8(event.body.to_vec()).unwrap()).collect()
}

/// The numbers in decimal.
pub fn numbers(range: Range<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// Lines such as `event 000007`, which have one length and sort by their numbers.
pub fn lines(numbers: Range<u64>) -> Vec<String> {
    numbers.map(|number| format!("event {number:06}")).collect()
}

/// Those [`lines`] as events.
pub fn numbered(numbers: Range<u64>) -> Vec<Event> {
    lines(numbers).into_iter().map(Event::new).collect()
}

/// Events with every byte value, empty parts, text that is not ASCII, and many headers.
pub fn assorted_events(count: usize) -> Vec<Event> {
    let many = (0..40).fold(Event::new("many"), |event, n| event.with_header(&format!("h{n}"), "v"));
    let odd = [
        Event::new((0..=255).collect::<Vec<u8>>())
            .with_header("städte", "Zürich 東京 🙂")
            .with_header("empty", ""),
        Event::new(""),
        Event::new(vec![b'x'; 70_000]),
        many,
    ];
    let plain = (0..).map(|n| Event::new(format!("event {n}")).with_header("n", &n.to_string()));
    odd.into_iter().chain(plain).take(count).collect()
}

pub fn distinct(lines: &[String]) -> u64 {
    HashSet::<&String>::from_iter(lines).len() as u64
}

/// Checks that `found` holds all that is expected and nothing else, and returns how many are repeats.
#[track_caller]
fn repeats<'a>(found: impl IntoIterator<Item = &'a str>, expected: &[String]) -> u64 {
    let found = Vec::from_iter(found);
    let seen: HashSet<&str> = found.iter().copied().collect();
    let missing = Vec::from_iter(expected.iter().filter(|line| !seen.contains(line.as_str())).take(10));
    assert!(
        missing.is_empty() && seen.len() == expected.len(),
        "{} arrived; missing: {missing:?}",
        seen.len()
    );
    (found.len() - seen.len()) as u64
}

/// Checks that the lines are the [`numbers`] below `count`, in any order, and returns how many are repeats.
#[track_caller]
pub fn duplicates(lines: &[String], count: u64) -> u64 {
    repeats(lines.iter().map(String::as_str), &numbers(0..count))
}

/// Checks that `found` is exactly the first `count` [`lines`], in any order.
#[track_caller]
pub fn assert_each_once<'a>(what: &str, found: impl IntoIterator<Item = &'a str>, count: u64) {
    assert_eq!(repeats(found, &lines(0..count)), 0, "{what}: events were repeated");
    println!("{what}: {count} events sent, 0 missing, 0 duplicates");
}
