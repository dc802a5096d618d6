//! Numbered events, while first the agent and then the broker is killed.

use std::ops::Range;
use std::path::Path;

use crate::broker::{Broker, VICTIM};
use crate::support::{Agent, component, distinct, duplicates, file_channel, file_sink, output};
use crate::{append, tail_source};

/// How many events pass while agent and broker are killed.
const EVENTS: u64 = 100_000;

/// Each kill comes as soon as a fresh load of events has begun to arrive. Returns the running agent.
fn run(
    broker: &Broker,
    dir: &Path,
    config: &str,
    feed: impl Fn(Range<u64>),
    arrived: impl Fn() -> u64,
) -> Agent {
    let [first, second] = [EVENTS * 2 / 5, EVENTS * 4 / 5];
    feed(0..first);
    let agent = Agent::start(dir, config);
    agent.wait_until("events arrive", || arrived() > 0);
    agent.kill();
    println!("killed the agent at {} of {first}", arrived());

    let agent = Agent::start(dir, config);
    agent.wait_until("the first load has arrived", || arrived() >= first);
    let before = arrived();
    feed(first..second);
    agent.wait_until("more events arrive", || arrived() > before + 2000);
    println!("killing the broker at about {} of {second}", arrived());
    broker.kill();
    broker.restart();
    feed(second..EVENTS);
    agent
}

#[test]
fn the_sink_loses_nothing() {
    let (broker, dir) = (VICTIM.lock(), tempfile::tempdir().unwrap());
    broker.ask("create sunk 4");
    let config = tail_source()
        + &file_channel()
        + &component("sinks.k1", &(broker.sink("sunk") + "flumeBatchSize = 100"));
    let agent =
        run(&broker, dir.path(), &config, |numbers| append(dir.path(), numbers), || broker.count("sunk"));
    agent.wait_until("all have arrived", || {
        broker.count("sunk") >= EVENTS && distinct(&broker.bodies("sunk")) == EVENTS
    });
    agent.stop();
    let repeats = duplicates(&broker.bodies("sunk"), EVENTS);
    println!("kafka sink: {repeats} duplicates");
    assert!(repeats <= 200, "more than one batch for each kill");
}

#[test]
fn the_source_loses_and_repeats_nothing() {
    let (broker, dir) = (VICTIM.lock(), tempfile::tempdir().unwrap());
    broker.ask("create sourced 4");
    let source = component("sources.r1", &(broker.source("sourced") + "batchSize = 20"));
    let config = source + &file_channel() + &file_sink("");
    let arrived = || output(dir.path()).len() as u64;
    let agent = run(&broker, dir.path(), &config, |numbers| broker.produce("sourced", numbers), arrived);
    agent.wait_until("all have arrived", || distinct(&output(dir.path())) == EVENTS);
    agent.wait_until("the group knows", || broker.committed("sourced") == EVENTS);
    agent.stop();
    let repeats = duplicates(&output(dir.path()), EVENTS);
    println!("kafka source: {repeats} duplicates");
    assert_eq!(repeats, 0);
}

#[test]
fn the_channel_loses_nothing() {
    let (broker, dir) = (VICTIM.lock(), tempfile::tempdir().unwrap());
    broker.ask("create queued 4");
    let channel = component("channels.c1", &(broker.channel("queued") + "parseAsFlumeEvent = false"));
    let config = tail_source() + &channel + &file_sink("sink.batchSize = 250");
    let arrived = || output(dir.path()).len() as u64;
    let agent = run(&broker, dir.path(), &config, |numbers| append(dir.path(), numbers), arrived);
    agent.wait_until("all have arrived", || distinct(&output(dir.path())) == EVENTS);
    agent.wait_until("the group knows", || broker.committed("queued") == broker.count("queued"));
    agent.stop();
    let (stored, delivered) =
        (duplicates(&broker.bodies("queued"), EVENTS), duplicates(&output(dir.path()), EVENTS));
    println!("kafka channel: {stored} duplicates in the topic, {delivered} delivered");
}
