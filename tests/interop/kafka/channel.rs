//! The channel: the rules for all channels, and agents that share one.

use std::time::Duration;

use logchute::api::{ChannelError, Guarantee};
use logchute::{Batch, Event, FileChannel};

use crate::broker::{BROKER, Reader};
use crate::conformance::{self, Limits, Subject, deliver, put};
use crate::support::{Agent, component, distinct, duplicates, file_sink, memory, output, wait_until};
use crate::{append, tail_source};

fn settings(topic: &str, state: &tempfile::TempDir) -> Vec<(&'static str, String)> {
    vec![
        ("kafka.bootstrap.servers", BROKER.plain.clone()),
        ("kafka.topic", topic.into()),
        ("kafka.consumer.group.id", topic.into()),
        ("kafka.consumer.fetch.max.wait.ms", "20".into()),
        ("stateDir", state.path().display().to_string()),
    ]
}

fn subject(limits: &Limits) -> Subject {
    let (topic, state) = (format!("conformance-{}", fastrand::u64(..)), tempfile::tempdir().unwrap());
    BROKER.ask(&format!("create {topic} 1"));
    Subject::new("kafka", [limits.settings(), settings(&topic, &state)].concat(), state)
}

conformance::suite!(conforms, subject, [queue, shared, cursors, durable]);

#[test]
fn its_size_is_what_the_group_has_not_delivered() {
    let state = tempfile::tempdir().unwrap();
    BROKER.ask("create sized 1");
    let channel = Subject::new("kafka", settings("sized", &state), ()).open();
    put(&*channel, 0..10);
    deliver(&*channel, 0..3);
    wait_until("the size is known", || channel.stats().events == 7);
}

#[test]
fn an_agent_counts_only_the_partitions_that_it_can_take_from() {
    let states = [(); 2].map(|()| tempfile::tempdir().unwrap());
    BROKER.ask("create split 1");
    let channels = states.each_ref().map(|state| Subject::new("kafka", settings("split", state), ()).open());
    put(&*channels[0], 0..10);
    // The first holds a record that it never delivers, and must still let the second into the group.
    drop(conformance::take(&*channels[0], 1));
    wait_until("one has the partition and one stands by", || {
        channels.iter().for_each(|channel| drop(channel.start_take().fill(1, 1, Duration::from_millis(20))));
        let sizes = channels.each_ref().map(|channel| channel.stats().events);
        sizes == [10, 0] || sizes == [0, 10]
    });
    channels
        .iter()
        .for_each(|channel| wait_until("Kafka has answered", || channel.backlog().ok() == Some(10)));
}

#[test]
fn a_standby_counts_nothing_under_the_newer_group_protocol() {
    let states = [(); 2].map(|()| tempfile::tempdir().unwrap());
    BROKER.ask("create standby 1");
    let open = |state| {
        let newer = vec![("kafka.consumer.group.protocol", "consumer".into())];
        Subject::new("kafka", [settings("standby", state), newer].concat(), ()).open()
    };
    let [active, standby] = states.each_ref().map(open);
    put(&*active, 0..10);
    deliver(&*active, 0..1);
    assert_eq!(standby.start_take().fill(1, 1, Duration::ZERO).unwrap(), 0);
    wait_until("Kafka has answered", || standby.backlog().ok() == Some(9));
    assert_eq!(standby.stats().events, 0);
}

#[test]
fn what_was_delivered_outside_the_group_is_not_repeated() {
    let state = tempfile::tempdir().unwrap();
    BROKER.ask("create lone 1");
    let brief = ["session.timeout.ms", "max.poll.interval.ms"].map(|key| format!("kafka.consumer.{key}"));
    let brief = brief.iter().map(|key| (key.as_str(), "2000".to_owned()));
    let channel = Subject::new("kafka", Vec::from_iter(brief.chain(settings("lone", &state))), ()).open();
    put(&*channel, 0..100);
    let stuck = conformance::take(&*channel, 10);
    wait_until("it has left the group", || {
        channel.check().unwrap();
        BROKER.ask("members lone") == ["0"]
    });
    stuck.commit("", &[]).unwrap();
    (10..100).for_each(|number| deliver(&*channel, [number]));
}

#[test]
fn starting_at_the_end_is_shown_in_the_guarantee() {
    let state = tempfile::tempdir().unwrap();
    let settings = [settings("unused", &state), vec![("readSmallestOffset", "false".into())]].concat();
    assert!(matches!(Subject::new("kafka", settings, ()).factory.guarantee(), Guarantee::CanLose(_)));
}

#[test]
fn what_the_broker_will_never_take_is_set_aside() {
    let state = tempfile::tempdir().unwrap();
    BROKER.ask("create narrow 1 max.message.bytes 1000");
    let channel = Subject::new("kafka", settings("narrow", &state), ()).open();
    let events = [Event::new("1"), Event::new([0; 2000])];
    channel.put_batch(&Batch::from_iter(&events), "", &[]).unwrap();
    deliver(&*channel, [1]);
    channel.close().unwrap();
    let aside = FileChannel::open(state.path()).unwrap();
    assert_eq!(conformance::take(&aside, 1).events().get(0), Some(events[1].view()));
}

#[test]
fn an_agent_takes_over_from_one_that_is_lost() {
    BROKER.ask("create shared 2");
    let channel = component("channels.c1", &BROKER.channel("shared"));
    let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [feeder_dir, lost_dir, survivor_dir] = dirs.each_ref().map(|dir| dir.path());
    let feeder = Agent::start(feeder_dir, &(tail_source() + &channel));
    let [lost, survivor] =
        [lost_dir, survivor_dir].map(|dir| Agent::start(dir, &(channel.clone() + &file_sink(""))));
    let delivered = || [output(lost_dir), output(survivor_dir)].concat();
    let mut fed = 0;
    while output(lost_dir).is_empty() || output(survivor_dir).is_empty() {
        append(feeder_dir, fed..fed + 500);
        fed += 500;
        survivor.wait_until("they arrive", || distinct(&delivered()) == fed);
    }
    append(feeder_dir, fed..fed + 5000);
    lost.kill();
    survivor.wait_until("the rest arrive", || distinct(&delivered()) == fed + 5000);
    println!("kafka channel, taken over: {} duplicates", duplicates(&delivered(), fed + 5000));
    assert!(!feeder.stop().contains("reading shared"), "an agent that only puts was given partitions");
}

#[test]
fn an_agent_whose_sink_is_stuck_steps_aside_until_it_delivers() {
    BROKER.ask("create aside 1");
    BROKER.produce("aside", 0..100);
    let [stuck_dir, other_dir] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let flow = BROKER.flow(Reader::Channel, "aside", "kafka.consumer.max.poll.interval.ms = 6000");
    let waiting = BROKER.sink("aside-out") + "kafka.producer.topic.metadata.propagation.max.ms = 100";
    let stuck = Agent::start(stuck_dir.path(), &(flow.clone() + &component("sinks.k1", &waiting)));
    stuck.wait_for_log("leaves its partitions to other agents");
    let other = Agent::start(other_dir.path(), &flow);
    other.wait_until("the other delivers", || distinct(&output(other_dir.path())) == 100);
    other.stop();

    BROKER.ask("create aside-out 1");
    BROKER.produce("aside", 100..101);
    stuck.wait_until("it is back", || BROKER.bodies("aside-out").contains(&"100".to_owned()));
}

#[test]
fn a_ticket_of_another_channel_is_refused() {
    let state = tempfile::tempdir().unwrap();
    let channel = Subject::new("kafka", settings("unused", &state), ()).open();
    let foreign = put(&*memory(10, 10), 0..1);
    assert!(matches!(channel.is_safe(foreign), Err(ChannelError::Closed)));
    assert!(matches!(channel.wait(foreign), Err(ChannelError::Closed)));
}

#[test]
fn a_lingering_sink_delivers_at_a_handover_so_that_nothing_repeats() {
    BROKER.ask("create lingering 2");
    BROKER.produce("lingering", 0..100);
    let [first_dir, second_dir] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let flow = BROKER.flow(Reader::Channel, "lingering", "");
    let lingering = flow.clone() + &component("sinks.k1", "sink.linger = 3600000");
    let first = Agent::start(first_dir.path(), &lingering);
    first.wait_for_log("reading lingering");
    let second = Agent::start(second_dir.path(), &flow);
    second.wait_for_log("reading lingering");
    // This delivers what it still holds, which the second has read too unless the handover was in order.
    first.stop();
    let delivered = || [output(first_dir.path()), output(second_dir.path())].concat();
    second.wait_until("all arrive", || distinct(&delivered()) == 100);
    assert_eq!(duplicates(&delivered(), 100), 0);
}

#[test]
fn stepping_aside_ends_a_handover() {
    let states = [(); 2].map(|()| tempfile::tempdir().unwrap());
    BROKER.ask("create abandoned 1");
    // The agent steps aside after this long, which is sooner than a handover gives up on a take.
    let timers =
        [("session.timeout.ms", "7000"), ("max.poll.interval.ms", "7000"), ("heartbeat.interval.ms", "100")];
    let timers = timers.map(|(key, value)| (format!("kafka.consumer.{key}"), value));
    let [first, second] = states.each_ref().map(|state| {
        let timers = timers.iter().map(|(key, value)| (key.as_str(), (*value).to_owned()));
        Subject::new("kafka", Vec::from_iter(timers.chain(settings("abandoned", state))), ()).open()
    });
    put(&*first, 0..10);
    let stuck = conformance::take(&*first, 1);
    let both_run_until = |what, done: &dyn Fn() -> bool| {
        wait_until(what, || {
            first.check().unwrap();
            drop(second.start_take().fill(1, 1, Duration::from_millis(20)));
            done()
        });
    };
    both_run_until("the handover waits for the take", &|| first.awaits_takes());
    both_run_until("the handover is over", &|| !first.awaits_takes());
    drop(stuck);
}
