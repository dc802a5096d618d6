//! One source's cursors across several channels.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use logchute::api::{
    BatchInterceptor, Channel, ChannelError, ChannelStats, ComponentError, Cursor, CursorUpdate, Environment,
    Intake, Interceptor, Take, Ticket, Verdict, Verdicts,
};
use logchute::config::Context;
use logchute::flow::{ChannelProcessor, DeadLetters, Link, Routing};
use logchute::{Batch, Event};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::kit::{Faulty, Put};
use crate::support::{batch, bodies, memory, take_all, wait_until};

const BY_PARITY: &[(&str, &str)] = &[
    ("selector.type", "multiplexing"),
    ("selector.header", "parity"),
    ("selector.mapping.0", "c0 c2"),
    ("selector.default", "c1 c2"),
];

fn routing<C: Channel>(channels: &[Arc<C>], selector: &[(&str, &str)]) -> Arc<Routing> {
    Arc::new(intercepted(channels, selector, Vec::new()))
}

fn intercepted<C: Channel>(
    channels: &[Arc<C>],
    selector: &[(&str, &str)],
    interceptors: Vec<Box<dyn Interceptor>>,
) -> Routing {
    let links = channels.iter().enumerate().map(|(n, channel)| Link::new(&format!("c{n}"), channel.clone()));
    let context = Context::from_pairs(selector.iter().copied());
    Routing::configure(&context, links.collect(), interceptors).unwrap()
}

/// The intake of a source that has been started again within one agent.
fn restart(routing: &Arc<Routing>) -> ChannelProcessor {
    ChannelProcessor::with_routing(&Environment::new("r1"), Arc::clone(routing)).unwrap()
}

/// The intake of a source in a new agent.
fn processor<C: Channel>(channels: &[Arc<C>], selector: &[(&str, &str)]) -> ChannelProcessor {
    restart(&routing(channels, selector))
}

fn at(key: &str, position: usize) -> [CursorUpdate; 1] {
    [CursorUpdate::set(key, 7, position.to_string())]
}

fn position(intake: &dyn Intake, key: &str) -> Option<usize> {
    let cursor = intake.cursors().unwrap().0.into_iter().find(|cursor| cursor.key == key)?;
    assert_eq!(cursor.value.version, 7);
    Some(String::from_utf8(cursor.value.bytes).unwrap().parse().unwrap())
}

fn contents(channel: &Faulty) -> String {
    bodies(&take_all(channel)).concat()
}

/// Both channels have `a`, and the first has `b` and `c` too.
fn one_put_ahead() -> [Arc<Faulty>; 2] {
    let channels = [Faulty::new(), Faulty::new()];
    let intake = processor(&channels, &[]);
    intake.put(&batch(["a"]), &at("file", 1)).unwrap();
    channels[1].next_put(Put::DiesBefore);
    intake.put(&batch(["b", "c"]), &at("file", 3)).unwrap_err();
    channels
}

#[test]
fn a_channel_that_is_ahead_skips_what_it_has() {
    let channels = one_put_ahead();
    let intake = processor(&channels, &[]);
    assert_eq!(position(&intake, "file"), Some(1));
    intake.put(&batch(["b", "c", "d"]), &at("file", 4)).unwrap();
    assert_eq!(channels.map(|channel| contents(&channel)), ["abcd", "abcd"]);
}

#[test]
fn nothing_is_skipped_if_the_stream_has_changed() {
    let channels = one_put_ahead();
    processor(&channels, &[]).put(&batch(["b", "x"]), &at("file", 3)).unwrap();
    assert_eq!(channels.map(|channel| contents(&channel)), ["abcbx", "abx"]);
}

#[test]
fn nothing_is_skipped_if_the_routing_has_changed() {
    let channels = one_put_ahead();
    let selector = [("selector.type", "multiplexing"), ("selector.default", "c0 c1")];
    processor(&channels, &selector).put(&batch(["b", "c"]), &at("file", 3)).unwrap();
    assert_eq!(channels.map(|channel| contents(&channel)), ["abcbc", "abc"]);
}

#[test]
fn a_channel_that_is_added_does_not_send_the_source_back() {
    let channels = [Faulty::new(), Faulty::new()];
    processor(&channels[..1], &[]).put(&batch(["a"]), &at("file", 1)).unwrap();
    assert_eq!(position(&processor(&channels, &[]), "file"), Some(1));
}

#[test]
fn a_memory_channel_that_lost_its_events_sends_the_source_back() {
    let durable = Link::new("c0", Faulty::new());
    let intake = || {
        let links = vec![durable.clone(), Link::new("c1", memory(10, 10))];
        ChannelProcessor::new(&Environment::new("r1"), links).unwrap()
    };
    let before_crash = intake();
    let receipt = before_crash.put(&batch(["a"]), &at("file", 1)).unwrap();
    assert!(!before_crash.is_safe(&receipt).unwrap());
    assert_eq!(position(&intake(), "file"), None);
}

#[test]
fn cursors_in_a_memory_channel_are_not_safe_for_the_next_processor_until_it_drains() {
    let channel = memory(10, 10);
    let intake =
        || ChannelProcessor::new(&Environment::new("r1"), vec![Link::new("c1", channel.clone())]).unwrap();
    intake().put(&batch(["a"]), &at("file", 1)).unwrap();
    let after_reload = intake();
    let (cursors, receipt) = after_reload.cursors().unwrap();
    assert_eq!((cursors.len(), after_reload.is_safe(&receipt).unwrap()), (1, false));
    take_all(&*channel);
    assert!(after_reload.is_safe(&receipt).unwrap());
}

#[test]
fn a_deletion_that_was_cut_short_is_finished() {
    let channels = [Faulty::new(), Faulty::new()];
    let intake = processor(&channels, &[]);
    intake.put(&batch(["a"]), &at("file", 1)).unwrap();
    channels[1].next_put(Put::DiesBefore);
    intake.put(&Batch::new(), &[CursorUpdate::delete("file")]).unwrap_err();

    let intake = processor(&channels, &[]);
    assert_eq!(position(&intake, "file"), None);
    assert_eq!(channels[1].cursors("source:r1").unwrap(), []);
    intake.put(&batch(["a"]), &at("file", 1)).unwrap();
    assert_eq!(channels.map(|channel| contents(&channel)), ["aa", "aa"]);
}

#[test]
fn version_1_of_the_stored_envelope_is_read_and_a_later_one_is_refused() {
    let channels = [Faulty::new()];
    let store = |version| {
        let envelope = [5, 0, 0, 0, 1, 99, 7, b'4', b'2'];
        channels[0].commit_cursors("source:r1", &[CursorUpdate::set("file", version, envelope)]).unwrap();
        processor(&channels, &[])
    };
    assert_eq!(position(&store(1), "file"), Some(42));
    assert!(store(2).cursors().unwrap_err().to_string().contains("version 2"));
}

#[test]
fn a_sender_that_retries_does_not_fill_the_other_channel() {
    let channels = [Faulty::new(), Faulty::new()];
    let intake = processor(&channels, &[]);
    for _ in 0..5 {
        channels[1].next_put(Put::IsRefused);
        intake.put(&batch(["a"]), &[]).unwrap_err();
    }
    intake.put(&batch(["a"]), &[]).unwrap();
    assert_eq!(channels.map(|channel| contents(&channel)), ["a", "a"]);
}

#[test]
fn a_sender_whose_retries_differ_does_not_fill_the_other_channel() {
    let channels = [Faulty::new(), Faulty::new()];
    let routing = routing(&channels, &[]);
    for attempt in 0..5 {
        channels[1].next_put(Put::IsRefused);
        restart(&routing).put(&batch([attempt.to_string()]), &[]).unwrap_err();
    }
    assert_eq!(contents(&channels[0]), "0");
}

#[test]
fn a_source_that_reads_less_each_time_does_not_fill_the_other_channel() {
    let channels = [Faulty::new(), Faulty::new()];
    let routing = routing(&channels, &[]);
    for length in (1..=5).rev() {
        channels[1].next_put(Put::IsRefused);
        restart(&routing).put(&batch(&["a", "b", "c", "d", "e"][..length]), &at("file", length)).unwrap_err();
    }
    assert_eq!(contents(&channels[0]), "abcde");
}

const BALANCED: &[(&str, &str)] = &[("selector.type", "load_balancing")];

#[test]
fn a_balanced_source_that_retries_gives_each_event_to_one_channel() {
    // With one event, the refusing channel's share is at times only the cursor.
    for events in [&["a", "b"][..], &["a"]] {
        let channels = [Faulty::new(), Faulty::new()];
        let intake = processor(&channels, BALANCED);
        for _ in 0..5 {
            channels[1].next_put(Put::IsRefused);
            intake.put(&batch(events), &at("file", 2)).unwrap_err();
        }
        assert_eq!(position(&intake, "file"), None);
        intake.put(&batch(events), &at("file", 2)).unwrap();
        assert_eq!(position(&processor(&channels, BALANCED), "file"), Some(2));
        assert_eq!(channels.map(|channel| contents(&channel)).concat(), events.concat());
    }
}

#[test]
fn a_sender_that_two_channels_refuse_in_turn_does_not_fill_the_third() {
    let channels = [Faulty::new(), Faulty::new(), Faulty::new()];
    let intake = processor(&channels, BALANCED);
    for attempt in 0..30 {
        channels[1..].iter().for_each(|channel| channel.next_put(Put::IsRefused));
        intake.put(&batch(["a", &attempt.to_string()]), &[]).unwrap_err();
    }
    assert!(channels[0].stats().events <= 2);
}

#[test]
fn a_put_that_committed_although_it_failed_excuses_no_later_event() {
    let channels = [Faulty::new(), Faulty::new()];
    let intake = processor(&channels, BALANCED);
    channels[1].next_put(Put::DiesAfter);
    intake.put(&batch(["a", "a"]), &at("file", 2)).unwrap_err();
    assert_eq!(position(&intake, "file"), Some(2));
    intake.put(&batch(["a", "a"]), &at("file", 4)).unwrap();
    assert_eq!(channels.map(|channel| contents(&channel)), ["aa", "aa"]);
}

#[test]
fn an_optional_channel_that_is_full_by_bytes_is_not_asked_until_events_leave() {
    let channels = [Faulty::new(), Faulty::new()];
    let intake = processor(&channels, &[("selector.optional", "c1")]);
    intake.put(&batch(["a"]), &[]).unwrap();
    channels[1].next_put(Put::LacksBytes);
    for body in ["b", "c", "d"] {
        intake.put(&batch([body]), &[]).unwrap();
    }
    assert_eq!(contents(&channels[1]), "a");
    intake.put(&batch(["e"]), &[]).unwrap();
    assert_eq!(channels.map(|channel| contents(&channel)), ["abcde", "e"]);
}

/// A channel that takes four events at a time, and calls a function in each put.
struct Narrow(Arc<Faulty>, Box<dyn Fn() + Send + Sync>);

impl Narrow {
    fn new(channel: Arc<Faulty>) -> Arc<Self> {
        Arc::new(Self(channel, Box::new(|| ())))
    }
}

impl Channel for Narrow {
    fn transaction_capacity(&self) -> usize {
        4
    }

    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.1();
        self.0.put_batch(batch, owner, cursors)
    }

    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError> {
        self.0.is_safe(ticket)
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        self.0.start_take()
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        self.0.cursors(owner)
    }

    fn stats(&self) -> ChannelStats {
        self.0.stats()
    }

    fn check(&self) -> Result<(), ChannelError> {
        self.0.check()
    }

    fn close(&self) -> Result<(), ChannelError> {
        self.0.close()
    }
}

#[test]
fn puts_with_cursors_into_one_channel_can_share_a_sync() {
    let inside = AtomicUsize::new(0);
    let meet = move || {
        inside.fetch_add(1, SeqCst);
        wait_until("both puts are in the channel", || inside.load(SeqCst) >= 2);
    };
    let intake = &processor(&[Arc::new(Narrow(Faulty::new(), Box::new(meet)))], &[]);
    std::thread::scope(|scope| {
        for key in ["a", "b"] {
            scope.spawn(move || intake.put(&batch([key]), &at(key, 1)).unwrap());
        }
    });
    assert_eq!(["a", "b"].map(|key| position(intake, key)), [Some(1); 2]);
}

/// Makes none, one or two events of a number.
struct Splitter;

fn pieces(number: usize) -> impl Iterator<Item = Event> {
    (0..number % 3)
        .map(move |piece| Event::new(format!("{number}.{piece}")).with_header("parity", &piece.to_string()))
}

impl BatchInterceptor for Splitter {
    fn intercept_batch(&self, events: &Batch, verdicts: &mut Verdicts<'_>) -> Result<(), ComponentError> {
        for number in bodies(events) {
            verdicts.give(Verdict::Keep, &Vec::from_iter(pieces(number.parse().unwrap())));
        }
        Ok(())
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }

    fn max_expansion(&self) -> Option<usize> {
        Some(2)
    }
}

/// Rejects some of the pieces, which may be one of two or an only one.
struct Picky;

fn is_rejected(piece: &Event) -> bool {
    piece.body.ends_with(b"4.0") || piece.body.ends_with(b"7.1")
}

impl Interceptor for Picky {
    fn intercept(&self, piece: &mut Event) -> bool {
        self.decide(piece) == Verdict::Keep
    }

    fn decide(&self, piece: &mut Event) -> Verdict {
        if is_rejected(piece) { Verdict::Reject("unwanted".into()) } else { Verdict::Keep }
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}

fn put_outcome() -> impl Strategy<Value = Put> {
    prop_oneof![5 => Just(Put::Commits), 1 => Just(Put::IsRefused), 1 => Just(Put::DiesBefore), 1 => Just(Put::DiesAfter)]
}

/// `PROPTEST_CASES` asks for a longer run.
fn cases() -> u32 {
    crate::support::count_from_env("PROPTEST_CASES", 80)
}

proptest! {
    #![proptest_config(Config { cases: cases(), rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Two files grow while a source reads all that is there, and only stores its position when there is nothing.
    #[test]
    fn every_channel_gets_each_event_once(
        multiplexed: bool,
        scripts in prop::array::uniform3(prop::collection::vec(put_outcome(), 0..30)),
        turns in prop::collection::vec((0..2_usize, 0..4_usize, prop::bool::weighted(0.2)), 0..40),
    ) {
        let channels = scripts.map(|script| {
            let channel = Faulty::new();
            channel.script.lock().unwrap().extend(script);
            channel
        });
        let selector = if multiplexed { BY_PARITY } else { &[] };
        let line = |file: usize, n: usize| Event::new(format!("{file}:{n}")).with_header("parity", &(n % 2).to_string());
        let mut intake = processor(&channels, selector);
        let (mut length, mut read) = ([0; 2], [0; 2]);
        let to_the_end = (0..200).map(|turn| (turn % 2, 0, false));
        for (file, growth, only_position) in turns.into_iter().chain(to_the_end) {
            length[file] += growth;
            let end = if only_position { read[file] } else { length[file] };
            let events: Vec<Event> = (read[file]..end).map(|n| line(file, n)).collect();
            match intake.put(&Batch::from_iter(&events), &at(&file.to_string(), end)) {
                Ok(_) => read[file] = end,
                Err(ChannelError::Full(_)) => {}
                Err(_) => {
                    intake = processor(&channels, selector);
                    read = ["0", "1"].map(|key| position(&intake, key).unwrap_or(0));
                }
            }
        }
        for (index, channel) in channels.iter().enumerate() {
            let mut got = bodies(&take_all(&**channel));
            got.sort_by_key(|body| body.starts_with('1'));
            let wanted = |n: &usize| !multiplexed || index == 2 || n % 2 == index;
            let expected = (0..2).flat_map(|file| (0..length[file]).filter(wanted).map(move |n| format!("{file}:{n}")));
            prop_assert_eq!(got, expected.collect::<Vec<_>>(), "channel {}", index);
        }
    }

    /// A source reads as much as the intake allows, and the agent dies whenever a channel does.
    #[test]
    fn every_channel_gets_each_piece_once_when_events_are_split_dropped_and_rejected(
        multiplexed: bool,
        channel_count in 1..=3_usize,
        scripts in prop::array::uniform3(prop::collection::vec(put_outcome(), 0..30)),
    ) {
        const LINES: usize = 30;
        let channels = scripts.map(|script| {
            let channel = Faulty::new();
            channel.script.lock().unwrap().extend(script);
            Narrow::new(channel)
        });
        let (channels, multiplexed, dead) = (&channels[..channel_count], multiplexed && channel_count == 3, Faulty::new());
        let start = || {
            let (selector, dead) = (if multiplexed { BY_PARITY } else { &[] }, dead.clone());
            let routing = intercepted(channels, selector, vec![Box::new(Splitter), Box::new(Picky)]);
            restart(&Arc::new(routing.with_dead_letters(DeadLetters::new("memory", move || Ok(dead.clone())))))
        };
        let (mut intake, mut read, mut crashes) = (start(), 0, 0);
        while read < LINES {
            let end = LINES.min(read + intake.batch_limit());
            match intake.put(&batch(Vec::from_iter((read..end).map(|n| n.to_string()))), &at("file", end)) {
                Ok(_) => read = end,
                Err(ChannelError::Full(_)) => {}
                Err(_) => {
                    (intake, crashes) = (start(), crashes + 1);
                    read = position(&intake, "file").unwrap_or(0);
                }
            }
        }
        for (index, channel) in channels.iter().enumerate() {
            let wanted = |event: &Event| !multiplexed || index == 2 || event.headers.get("parity") == Some(["0", "1"][index]);
            let expected = Vec::from_iter((0..LINES).flat_map(pieces).filter(|piece| !is_rejected(piece)).filter(wanted));
            prop_assert_eq!(bodies(&take_all(&**channel)), bodies(&Batch::from_iter(&expected)), "channel {}", index);
        }
        let mut letters = bodies(&take_all(&*dead));
        prop_assert!(letters.len() <= 3 + crashes, "only a crash may repeat a dead letter");
        letters.dedup();
        prop_assert_eq!(letters, ["4.0", "14.0", "17.1"]);
    }

    /// Senders retry in turns, while channels refuse. Their batches are alike, and often larger than a transaction.
    #[test]
    fn senders_that_retry_lose_nothing_and_repeat_nothing(
        selector in prop::sample::select(vec![&[][..], BY_PARITY, BALANCED]),
        refusals in prop::array::uniform3(prop::collection::vec(prop::bool::weighted(0.4), 0..20)),
        mut waiting in prop::collection::vec((0..2_usize, prop::sample::select(vec![2, 3, 5, 11])), 1..5),
    ) {
        let channels = refusals.map(|refusals| {
            let channel = Faulty::new();
            refusals.into_iter().for_each(|refuses| channel.next_put(if refuses { Put::IsRefused } else { Put::Commits }));
            channel
        });
        let line = |(kind, count): (usize, usize), n: usize| {
            Event::new(format!("{kind}:{count}:{n}")).with_header("parity", ["0", "1"][n % 2])
        };
        let lines = |sent: (usize, usize)| (0..sent.1).map(|n| line(sent, n)).collect::<Vec<_>>();
        let sent: Vec<Event> = waiting.iter().copied().flat_map(lines).collect();
        let routing = routing(&channels.clone().map(Narrow::new), selector);
        while !waiting.is_empty() {
            waiting.retain(|each| restart(&routing).put(&Batch::from_iter(&lines(*each)), &[]).is_err());
        }
        let sorted = |mut bodies: Vec<String>| { bodies.sort(); bodies };
        let got = channels.map(|channel| bodies(&take_all(&*channel)));
        if selector == BALANCED {
            prop_assert!(sorted(got.concat()) == sorted(bodies(&Batch::from_iter(&sent))));
        } else {
            for (index, got) in got.into_iter().enumerate() {
                let wanted = |event: &&Event| selector.is_empty() || index == 2 || event.headers.get("parity") == Some(["0", "1"][index]);
                prop_assert!(sorted(got) == sorted(bodies(&sent.iter().filter(wanted).collect())), "channel {}", index);
            }
        }
    }

    /// Every line of a file is the same, so that any skip looks right, and a retry reads any number of them.
    #[test]
    fn no_line_is_skipped_for_being_like_another(
        balanced: bool,
        scripts in prop::array::uniform3(prop::collection::vec(put_outcome(), 0..20)),
        turns in prop::collection::vec((prop::sample::select(vec![0, 1, 2, 3, 4, 6, 9]), prop::bool::weighted(0.1)), 0..30),
    ) {
        let channels = scripts.map(|script| {
            let channel = Faulty::new();
            channel.script.lock().unwrap().extend(script);
            channel
        });
        let selector = if balanced { BALANCED } else { &[] };
        let channels = channels.map(Narrow::new);
        let mut shared = routing(&channels, selector);
        let (mut intake, mut read) = (restart(&shared), 0);
        for (count, crashes) in turns {
            match intake.put(&batch(vec!["same"; count]), &at("file", read + count)) {
                Ok(_) => read += count,
                Err(ChannelError::Full(_)) if !crashes => {}
                Err(_) => {
                    shared = if crashes { routing(&channels, selector) } else { shared };
                    intake = restart(&shared);
                    read = position(&intake, "file").unwrap_or(0);
                }
            }
            let held = channels.iter().map(|channel| channel.stats().events as usize);
            let held = if balanced { held.sum() } else { held.min().unwrap() };
            prop_assert!(read <= held);
        }
    }
}
