//! The sink with `exactlyOnce`, as Java's `read_committed` consumer sees it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use logchute::api::{
    Channel, ChannelError, Cursor, CursorStore, CursorUpdate, Delivery, Environment, EventIds,
};
use logchute::{Event, FileChannel};

use crate::broker::{BROKER, VICTIM};
use crate::pairs;
use crate::sink::SOON_UNKNOWN;
use crate::support::{
    DrivenSink, Feed, KillTrial, SteppedSink, assert_each_once, build_sink, copy_dir, lines, numbered, put,
    wait_until,
};

fn settings(topic: &str) -> String {
    BROKER.sink(topic) + "exactlyOnce = true\n"
}

fn start<'a>(topic: &str, channel: &'a FileChannel) -> SteppedSink<'a> {
    SteppedSink::start("kafka", &pairs(&settings(topic)), channel)
}

fn driven(settings: &str, channel: &Arc<FileChannel>) -> DrivenSink {
    let settings = Vec::from_iter(pairs(settings).iter().map(|(key, value)| format!("{key} = {value}")));
    DrivenSink::new("kafka", &settings.join(";"), channel.clone(), &Environment::new("k1"))
}

/// A commit is answered before consumers see it.
#[track_caller]
fn assert_holds(topic: &str, expected: &[String]) {
    wait_until("the commit is seen", || BROKER.bodies(topic).len() >= expected.len());
    assert_eq!(BROKER.bodies(topic), expected);
}

#[test]
fn an_event_is_sent_once_whatever_the_batches_after_a_crash() {
    BROKER.ask("create exact 1");
    let dir = tempfile::tempdir().unwrap();
    for (round, (committed, uncommitted)) in (0..).zip([(10, 40), (7, 3), (25, 50)]) {
        let channel = FileChannel::open(dir.path()).unwrap();
        put(&channel, &numbered(round * 60..round * 60 + 60));
        let mut sink = start("exact", &channel);
        sink.step(committed, true).unwrap();
        sink.step(uncommitted, false).unwrap();
    }
    let channel = FileChannel::open(dir.path()).unwrap();
    let mut sink = start("exact", &channel);
    sink.drain(19).unwrap();
    sink.stop().unwrap();
    assert_holds("exact", &lines(0..180));
    assert_eq!(channel.cursors("k1").unwrap(), []);
}

/// Ends the sink's work as a kill would, as soon as it has stored something.
struct Fatal<'a>(&'a FileChannel, bool);

impl CursorStore for Fatal<'_> {
    fn load(&self) -> Result<Vec<Cursor>, ChannelError> {
        self.0.cursors("k1")
    }

    fn store(&self, updates: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.0.commit_cursors("k1", updates)?;
        if self.1 { std::panic::resume_unwind(Box::new(())) } else { Ok(()) }
    }
}

#[test]
fn a_transaction_that_a_crash_left_open_is_aborted_at_the_next_start_and_sent_again() {
    BROKER.ask("create unfinished 1");
    let dir = tempfile::tempdir().unwrap();
    let channel = FileChannel::open(dir.path()).unwrap();
    put(&channel, &numbered(0..30));
    let patient = settings("unfinished") + "kafka.producer.transaction.timeout.ms = 900000";
    let (mut sink, _) = build_sink("kafka", &pairs(&patient)[..], &Environment::new("k1")).unwrap();
    sink.start(&Fatal(&channel, false)).unwrap();
    for is_fatal in [false, true] {
        let (mut take, store) = (channel.start_take(), Fatal(&channel, is_fatal));
        take.fill(10, usize::MAX, Duration::ZERO).unwrap();
        let mut delivery = Delivery { ids: EventIds::of(&*take), ..Delivery::new(&store, None) };
        let written = catch_unwind(AssertUnwindSafe(|| sink.write(take.events(), &mut delivery).unwrap()));
        assert_eq!(written.is_err(), is_fatal);
        let cursors = delivery.cursors;
        written.into_iter().zip([take]).for_each(|((), take)| take.commit("k1", &cursors).unwrap());
    }
    assert_holds("unfinished", &lines(0..10));
    start("unfinished", &channel).drain(7).unwrap();
    assert_holds("unfinished", &lines(0..30));
}

#[test]
fn a_batch_of_several_takes_is_sent_once_however_few_of_them_commit() {
    BROKER.ask("create joined 1");
    let dir = tempfile::tempdir().unwrap();
    let channel = FileChannel::open(dir.path()).unwrap();
    let store = Fatal(&channel, false);
    for committed in 0..3 {
        put(&channel, &numbered(committed * 6..committed * 6 + 6));
        let (mut sink, _) =
            build_sink("kafka", &pairs(&settings("joined"))[..], &Environment::new("k1")).unwrap();
        sink.start(&store).unwrap();
        let written = [true, true, false].map(|more_follows| {
            let mut take = channel.start_take();
            take.fill(2, usize::MAX, Duration::ZERO).unwrap();
            let mut delivery =
                Delivery { ids: EventIds::of(&*take), more_follows, ..Delivery::new(&store, None) };
            sink.write(take.events(), &mut delivery).unwrap();
            (delivery.cursors, take)
        });
        written
            .into_iter()
            .take(committed as usize)
            .for_each(|(cursors, take)| take.commit("k1", &cursors).unwrap());
        start("joined", &channel).drain(9).unwrap();
    }
    assert_holds("joined", &lines(0..18));
}

#[test]
fn clones_of_a_channel_deliver_their_own_events_side_by_side() {
    BROKER.ask("create cloned 1");
    let dir = tempfile::tempdir().unwrap();
    let [original, clone] = ["original", "clone"].map(|name| dir.path().join(name));
    let channel = FileChannel::open(&original).unwrap();
    put(&channel, &numbered(0..5));
    start("cloned", &channel).step(5, false).unwrap();
    drop(channel);
    copy_dir(&original, &clone);
    let channels = [original, clone].map(|dir| FileChannel::open(dir).unwrap());
    let mut sinks = channels.each_ref().map(|channel| start("cloned", channel));
    for turn in 1..5 {
        put(&channels[turn % 2], &numbered(turn as u64 * 5..turn as u64 * 5 + 5));
        sinks[turn % 2].drain(9).unwrap();
    }
    assert_holds("cloned", &lines(0..25));
}

#[test]
fn only_what_the_broker_will_never_take_is_dead_lettered_and_the_rest_keep_their_order() {
    BROKER.ask("create exact-strict 1 max.message.bytes 5000 cleanup.policy compact");
    BROKER.ask("create exact-forbidden 1");
    BROKER.ask("allow exact-forbidden read");
    let keyed = |body: String| Event::new(body.as_str()).with_header("key", &body);
    let mut events = Vec::from_iter(lines(0..1000).into_iter().map(keyed));
    events[100].body = vec![b'x'; 6000];
    events[200].headers.remove("key");
    events[300].headers.set("topic", "not a name");
    events[400].headers.set("topic", "exact-nowhere");
    events[500].headers.set("part", "first");
    events[600].headers.set("part", "9");
    events[700].headers.set("topic", "exact-forbidden");
    let dir = tempfile::tempdir().unwrap();
    let channel = Arc::new(FileChannel::open(dir.path()).unwrap());
    put(&*channel, &events);
    let mut sink = driven(
        &(settings("exact-strict")
            + "partitionIdHeader = part\nkafka.producer.transaction.timeout.ms = 9000"),
        &channel,
    );
    sink.drain().unwrap();
    assert_eq!(sink.dead_letters().len(), 7);
    // A topic that was missing is looked for again.
    for exists in [false, true] {
        exists.then(|| BROKER.ask("create exact-nowhere 1"));
        put(&*channel, &events[400..401]);
        sink.drain().unwrap();
        assert_eq!(sink.dead_letters().len(), usize::from(!exists));
    }
    assert_holds("exact-nowhere", &lines(400..401));
    let others = (0..1000).filter(|n| n % 100 != 0 || !(100..=700).contains(n));
    assert_holds("exact-strict", &Vec::from_iter(others.flat_map(|n| lines(n..n + 1))));
}

#[test]
fn a_missing_topic_or_right_is_named_and_costs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let channel = Arc::new(FileChannel::open(dir.path()).unwrap());
    put(&*channel, &numbered(0..10));
    let drain = |prefix: &str| {
        let settings = settings("fenced") + SOON_UNKNOWN + "\nkafka.producer.transactional.id = " + prefix;
        driven(&settings, &channel).drain().map_err(|error| error.to_string())
    };
    let assert_fails = |prefix: &str, cause: &str| {
        let error = drain(prefix).unwrap_err();
        assert!(error.contains(cause), "{error}");
    };
    assert_fails("moved", "create the topic");
    BROKER.ask("create fenced 1");
    BROKER.ask("allow-ids moved describe");
    assert_fails("moved", "grant `Write` on the transactional ids");
    BROKER.ask("allow-groups unread describe");
    assert_fails("unread", "grant `Read` on the groups");
    BROKER.ask("allow fenced write");
    assert_fails("granted", "`Read` on the topic");
    BROKER.ask("allow fenced read");
    BROKER.ask("allow-ids granted write");
    BROKER.ask("allow-groups granted read");
    drain("granted").unwrap();
    assert_holds("fenced", &lines(0..10));
}

#[test]
fn each_event_arrives_once_though_the_agent_and_the_broker_are_killed() {
    let (broker, feed, trial) = (VICTIM.lock(), Feed::new(), KillTrial::from_env());
    broker.ask("create survived 4");
    let sink = broker.sink("survived") + "exactlyOnce = true\nflumeBatchSize = 1000\nmaxBackoffSleep = 200";
    let agent = trial.run(
        &feed,
        &feed.config("type = file", &sink),
        || broker.count("survived"),
        || {
            broker.kill();
            broker.restart();
        },
    );
    for share in 1..=10 {
        agent.wait_until("more have been sent", || broker.count("survived") >= trial.events * share / 10);
    }
    agent.wait_until("all are committed", || broker.bodies("survived").len() as u64 >= trial.events);
    agent.stop();
    assert_each_once("to Kafka", broker.bodies("survived").iter().map(String::as_str), trial.events);
}
