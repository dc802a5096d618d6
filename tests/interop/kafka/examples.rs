//! The two example flows, end to end, with this test's addresses in place of theirs.

use std::fs;
use std::io::Read;
use std::path::Path;

use crate::broker::BROKER;
use crate::support::{Agent, duplicates, read_output};

fn start(dir: &Path, example: &str) -> Agent {
    let here = dir.display();
    let config = example
        .replace("kafka1.example:9092,kafka2.example:9092", &BROKER.plain)
        .replace("hdfs://namenode.example:8020", &format!("file://{here}"))
        .replace("/var/", &format!("{here}/"));
    assert!(!config.contains(".example"), "{config}");
    Agent::start(dir, &config)
}

#[test]
fn lines_go_to_kafka_and_from_there_to_the_hour_of_their_time() {
    BROKER.ask("create app-logs 3");
    BROKER.produce("app-logs", 0..10);
    let (edge, archive) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::create_dir_all(edge.path().join("log/app")).unwrap();
    fs::write(edge.path().join("log/app/web.log"), "10\n11\n").unwrap();
    let agent = start(edge.path(), include_str!("../../../examples/taildir-to-kafka.conf"));
    agent.wait_until("the lines are in Kafka", || BROKER.count("app-logs") == 12);
    agent.stop();

    let agent = start(archive.path(), include_str!("../../../examples/kafka-to-hdfs.conf"));
    let topic = archive.path().join("logs/app-logs");
    let lines = |hour: &Path| {
        let mut text = Vec::new();
        // An open file has no end yet.
        let _unfinished = flate2::read::MultiGzDecoder::new(&read_output(hour)[..]).read_to_end(&mut text);
        Vec::from_iter(String::from_utf8(text).unwrap().lines().map(str::to_owned))
    };
    let below = |dir: &Path| fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let all = || Vec::from_iter(below(&topic).flat_map(|day| below(&day)).flat_map(|hour| lines(&hour)));
    agent.wait_until("all are archived", || all().len() >= 12);
    agent.stop();
    assert_eq!((duplicates(&all(), 12), duplicates(&lines(&topic.join("1970-01-01/00")), 10)), (0, 0));
}
