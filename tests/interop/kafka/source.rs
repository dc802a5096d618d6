//! The source, polled by hand into an intake whose safety the test decides.

use std::sync::atomic::Ordering::SeqCst;

use logchute::api::{Cursor, CursorValue};

use crate::broker::BROKER;
use crate::pairs;
use crate::support::{PolledSource, Recorder, duplicates, event, wait_until};

fn start(settings: &str) -> PolledSource {
    PolledSource::start_on(Recorder::limited(30, u64::MAX), "kafka", &pairs(settings)).unwrap()
}

impl PolledSource {
    /// Polls as the agent would, and returns the number of events put so far.
    fn poll(&mut self) -> usize {
        if self.source.poll(&self.intake).is_err() && !self.intake.full.load(SeqCst) {
            self.restart(|| {});
        }
        self.intake.event_count()
    }

    fn read(&mut self, count: usize) {
        wait_until("the events arrive", || self.poll() >= count);
    }

    fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.source.stop(&self.intake).unwrap();
        meanwhile();
        self.source.start(&self.intake).unwrap();
    }
}

#[test]
fn events_carry_flumes_headers() {
    BROKER.ask("create headed 1");
    BROKER.ask("produce headed 7 8 avro");
    BROKER.produce("headed", 8..9);
    let mut rig = start(&(BROKER.source("headed") + "useFlumeEventFormat = true\nheader.id = trace"));
    rig.read(2);
    let place = [("topic", "headed"), ("partition", "0")];
    let wrapped = [("offset", "0"), ("key", "k7"), ("id", "t7"), ("timestamp", "5"), ("inner", "é")];
    let bare =
        [("offset", "1"), ("key", "k8"), ("id", "t8"), ("timestamp", "1008"), ("logchute.unparsed", "true")];
    let expected = [event("7", &[&place[..], &wrapped].concat()), event("8", &[&place[..], &bare].concat())];
    assert_eq!(rig.intake.events(), expected);
}

#[test]
fn a_java_pattern_finds_topics_as_they_appear() {
    for topic in ["app-1", "app-1-old"] {
        BROKER.ask(&format!("create {topic} 1"));
        BROKER.produce(topic, 0..1);
    }
    let more = "kafka.topics.regex = app-\\d+\nkafka.consumer.metadata.max.age.ms = 500";
    let mut rig = start(&(BROKER.source("unused") + more));
    rig.read(1);
    BROKER.ask("create app-22 1");
    BROKER.produce("app-22", 1..2);
    rig.read(2);
    assert_eq!(rig.bodies(), ["0", "1"]);
}

#[test]
fn the_cursor_resumes_what_the_group_was_not_told_but_yields_to_a_reset() {
    BROKER.ask("create resumed 1");
    BROKER.produce("resumed", 0..100);
    let mut rig = start(&BROKER.source("resumed"));
    rig.intake.volatile.store(true, SeqCst);
    rig.read(100);
    rig.restart(|| BROKER.produce("resumed", 100..110));
    rig.read(110);
    assert_eq!((duplicates(&rig.bodies(), 110), BROKER.committed("resumed")), (0, 0));

    rig.intake.volatile.store(false, SeqCst);
    rig.restart(|| {
        assert_eq!(BROKER.committed("resumed"), 110);
        BROKER.ask("reset resumed 107");
    });
    rig.read(113);
    assert_eq!(rig.bodies()[110..], ["107", "108", "109"]);
}

#[test]
fn a_note_and_cursor_from_before_topic_ids_still_resume() {
    BROKER.ask("create upgraded 1");
    BROKER.produce("upgraded", 0..100);
    let mut rig = start(&BROKER.source("upgraded"));
    rig.source.stop(&rig.intake).unwrap();
    BROKER.ask("reset upgraded 20 logchute:0000000000000007");
    let value = CursorValue { version: 1, bytes: [7_u64.to_le_bytes(), 98_u64.to_le_bytes()].concat() };
    let cursor = Cursor { key: "upgraded/upgraded/0".into(), value, suspect: false };
    rig.intake.cursors.lock().insert(cursor.key.clone(), cursor);
    rig.source.start(&rig.intake).unwrap();
    rig.read(2);
    assert_eq!(rig.bodies(), ["98", "99"]);
}

#[test]
fn latest_skips_only_what_came_before_the_first_start() {
    BROKER.ask("create latest 1");
    BROKER.produce("latest", 0..5);
    let mut rig = start(&(BROKER.source("latest") + "kafka.consumer.auto.offset.reset = latest"));
    wait_until("the start is committed", || rig.poll() == 0 && BROKER.committed("latest") == 5);
    rig.restart(|| BROKER.produce("latest", 5..6));
    rig.read(1);
    assert_eq!(rig.bodies(), ["5"]);
}

#[test]
fn a_rebalance_hands_over_all_that_is_not_safe() {
    BROKER.ask("create unsafe 2");
    BROKER.produce("unsafe", 0..100);
    let mut first = start(&BROKER.source("unsafe"));
    first.intake.volatile.store(true, SeqCst);
    first.read(100);
    BROKER.produce("unsafe", 100..200);
    first.intake.set_full(true);
    wait_until("the channel refuses", || first.poll() == 100 && first.intake.has_refused());

    let mut second = start(&BROKER.source("unsafe"));
    wait_until("the second has a share", || first.poll() == 100 && second.poll() > 0);
    first.source.stop(&first.intake).unwrap();
    second.read(200);
    assert_eq!(duplicates(&second.bodies(), 200), 0);
}

#[test]
fn a_rebalance_repeats_nothing_that_is_safe() {
    for (topic, more) in [
        ("eager", ""),
        ("cooperative", "kafka.consumer.partition.assignment.strategy = CooperativeStickyAssignor"),
    ] {
        BROKER.ask(&format!("create {topic} 2"));
        BROKER.produce(topic, 0..100);
        let mut first = start(&(BROKER.source(topic) + more));
        first.read(100);
        wait_until("the group knows", || first.poll() == 100 && BROKER.committed(topic) == 100);
        let (mut second, mut fed) = (start(&(BROKER.source(topic) + more)), 100);
        while second.poll() == 0 {
            BROKER.produce(topic, fed..fed + 10);
            fed += 10;
            wait_until("they are read", || (first.poll() + second.poll()) as u64 >= fed);
        }
        assert_eq!(duplicates(&[first.bodies(), second.bodies()].concat(), fed), 0, "{topic}");
    }
}
