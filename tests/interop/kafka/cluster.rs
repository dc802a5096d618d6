//! Three brokers, of which one after another is killed while it leads partitions.

use std::ops::Range;

use crate::broker::{Broker, Reader};
use crate::support::{Agent, Monitored, component, distinct, duplicates, file_channel, output, wait_until};
use crate::{append, tail_source};

const LOAD: u64 = 10_000;
const TOPICS: [&str; 2] = ["relayed", "queued"];

/// For each partition, its leader's id and the number of copies that are in step.
fn replicas(asked: &Broker, topic: &str) -> Vec<(usize, usize)> {
    let parse =
        |line: &String| line.split_once(' ').map(|(id, count)| (id.parse().unwrap(), count.parse().unwrap()));
    asked.ask(&format!("replicas {topic}")).iter().filter_map(parse).collect()
}

#[test]
fn source_sink_and_channel_lose_nothing_when_leaders_change() {
    let brokers = Broker::start_cluster::<3>("kafka-cluster");
    TOPICS.iter().for_each(|topic| drop(brokers[0].ask(&format!("create {topic} 3"))));
    let servers = Vec::from_iter(brokers.iter().map(|broker| broker.plain.as_str())).join(",");
    let of_cluster = |config: String| config.replace(&brokers[0].plain, &servers);
    let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [sink_dir, source_dir, channel_dir] = dirs.each_ref().map(|dir| dir.path());
    let sink = component("sinks.k1", &(brokers[0].sink("relayed") + "flumeBatchSize = 20"));
    let sink = Agent::start(sink_dir, &of_cluster(tail_source() + &file_channel() + &sink));
    let source = Monitored::start(source_dir, &of_cluster(brokers[0].flow(Reader::Source, "relayed", "")));
    let channel = tail_source().replace("250", "20") + &brokers[0].flow(Reader::Channel, "queued", "");
    let channel = Monitored::start(channel_dir, &of_cluster(channel));
    let feed = |numbers: Range<u64>| [sink_dir, channel_dir].map(|dir| append(dir, numbers.clone()));
    let await_all = |count: u64| {
        source.agent.wait_until("the source has them", || distinct(&output(source_dir)) >= count);
        channel.agent.wait_until("the channel has them", || distinct(&output(channel_dir)) >= count);
    };

    let mut fed = 0;
    for round in 0..2 {
        let victim = replicas(&brokers[0], "relayed")[0].0;
        let survivor = &brokers[victim % 3];
        feed(fed..fed + LOAD);
        await_all(fed + 100);
        brokers[victim - 1].kill();
        println!(
            "killed broker {victim} at {} and {} of {}",
            output(source_dir).len(),
            output(channel_dir).len(),
            fed + LOAD
        );
        feed(fed + LOAD..fed + 2 * LOAD);
        fed += 2 * LOAD;
        await_all(fed);
        let leaders = || TOPICS.iter().flat_map(|topic| replicas(survivor, topic));
        wait_until("others lead", || leaders().all(|(leader, _)| ![0, victim].contains(&leader)));
        if round == 0 {
            brokers[victim - 1].restart();
            wait_until("it has caught up", || leaders().all(|(_, in_step)| in_step == 3));
            wait_until("it has the group's offsets", || replicas(survivor, "__consumer_offsets")[0].1 == 3);
            continue;
        }
        for running in [&source, &channel] {
            running.wait_for_metric("kafka_consumer_lag", 0);
            running.wait_for_health(200);
            assert_eq!(running.metric("events_lost"), Some(0));
        }
        let [stored, read, queued] = [survivor.bodies("relayed"), output(source_dir), output(channel_dir)]
            .map(|lines| duplicates(&lines, fed));
        println!(
            "duplicates: {stored} from the sink, {} from the source, {queued} from the channel",
            read - stored
        );
        assert_eq!(read, stored, "the source repeated records");
    }
    sink.stop();
}
