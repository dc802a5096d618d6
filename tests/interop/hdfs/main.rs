//! The `hdfs` sink against real HDFS, read back by Hadoop's own client and readers.

mod cluster;
#[path = "../../support/mod.rs"]
mod support;

use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, Environment};
use logchute::flow::{DeadLetters, Link, SinkDriver};
use logchute::{Event, FileChannel};
use tempfile::{NamedTempFile, tempdir};

use crate::cluster::{BLOCK_BYTES, Cluster};
use crate::support::{
    Agent, Feed, Settings, SteppedSink, assert_each_once, build_sink, copy_dir, numbered, put, wait_until,
};

const NEVER_ROLL: Settings = &[("hdfs.rollInterval", "0"), ("hdfs.rollSize", "0"), ("hdfs.rollCount", "0")];

fn as_lines(events: &[Event]) -> Vec<u8> {
    events.iter().flat_map(|event| [&event.body[..], b"\n"].concat()).collect()
}

/// Bodies of every awkward size, some of which do not compress.
fn awkward_events() -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = [0, 127, 128, 256, 300_000]
        .map(|size| Event::new((0..size).map(|_| random.u8(..)).collect::<Vec<_>>()));
    [numbered(0..10), noise.into(), vec![Event::new("log line ".repeat(120_000))], numbered(10..30)].concat()
}

fn unlzop(file: &[u8]) -> Vec<u8> {
    let mut copy = NamedTempFile::new().unwrap();
    copy.write_all(file).unwrap();
    let output = Command::new("lzop").arg("-dc").arg(copy.path()).output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    output.stdout
}

/// Each file type is written in several batches, killed with an uncommitted one at its end, and recovered.
fn every_format_is_read_back_after_a_kill(cluster: &mut Cluster) {
    let mut formats = vec![
        vec![("hdfs.fileType", "DataStream")],
        vec![("hdfs.fileType", "CompressedStream"), ("hdfs.codeC", "lzop")],
        vec![("hdfs.fileType", "SequenceFile")],
        vec![("hdfs.fileType", "SequenceFile"), ("hdfs.writeFormat", "Text")],
    ];
    for codec in ["gzip", "bzip2", "snappy", "deflate"] {
        let file_types = ["CompressedStream", "SequenceFile"];
        formats.extend(file_types.map(|file_type| vec![("hdfs.fileType", file_type), ("hdfs.codeC", codec)]));
    }
    for codec in ["null", "deflate", "snappy"] {
        let serializer = ("serializer", "avro_event");
        formats.push(vec![
            ("hdfs.fileType", "DataStream"),
            serializer,
            ("serializer.compressionCodec", codec),
        ]);
    }
    let (dir, events, conf) = (tempdir().unwrap(), awkward_events(), cluster.dir().to_owned());

    let values = |format: &Vec<_>| format.iter().map(|(_, value)| *value).collect::<Vec<&str>>().join("-");
    let paths: Vec<_> = formats.iter().map(|format| format!("/formats/{}", values(format))).collect();
    let channels: Vec<_> =
        paths.iter().map(|path| FileChannel::open(dir.path().join(&path[1..])).unwrap()).collect();
    let sinks = formats.iter().zip(&paths).zip(&channels).map(|((format, path), channel)| {
        let settings = [NEVER_ROLL, format, &[("hdfs.path", path), ("hdfs.confDir", &conf)]].concat();
        put(channel, &events);
        let mut killed = SteppedSink::start("hdfs", &settings, channel);
        for (count, commit) in [(5, true), (15, true), (5, true), (5, false)] {
            killed.step(count, commit).unwrap();
        }
        drop(killed);
        SteppedSink::start("hdfs", &settings, channel)
    });
    for (mut sink, path) in sinks.collect::<Vec<_>>().into_iter().zip(&paths) {
        wait_until("the abandoned file is finished", || sink.drain(4).is_ok() && sink.cursor_count() == 1);
        sink.stop().unwrap();
        let files = cluster.list(path);
        let read = |(file, _): &(String, String)| match cluster.read(file) {
            compressed if file.ends_with(".lzo") => unlzop(&compressed),
            plain => plain,
        };
        assert!(files.iter().flat_map(read).eq(as_lines(&events)), "{path} holds something else");
    }
}

fn each_block_of_a_batch_is_synced(cluster: &mut Cluster) {
    let (dir, path, conf) = (tempdir().unwrap(), format!("{}/blocks", cluster.url), cluster.dir().to_owned());
    let channel = FileChannel::open(dir.path()).unwrap();
    // The first batch ends exactly where a block does.
    let events = [BLOCK_BYTES - 1, 5 * BLOCK_BYTES].map(|size| Event::new(vec![b'x'; size]));
    put(&channel, &events);
    let place = [("hdfs.path", path.as_str()), ("hdfs.confDir", &conf), ("hdfs.fileType", "DataStream")];
    let mut sink = SteppedSink::start("hdfs", &[NEVER_ROLL, &place].concat(), &channel);
    sink.drain(1).unwrap();
    wait_until("both replicas of seven blocks are synced", || {
        cluster.ask("fsyncs").parse::<u64>().unwrap() >= 14
    });
    sink.stop().unwrap();
    assert!(cluster.read("/blocks") == as_lines(&events));
}

fn flumes_defaults_give_small_files_behind_a_mount_table(cluster: &mut Cluster) {
    let dir = tempdir().unwrap();
    let (channel, events) = (FileChannel::open(dir.path()).unwrap(), numbered(0..205));
    put(&channel, &events);
    let mut sink = SteppedSink::start(
        "hdfs",
        &[("hdfs.path", "viewfs://table/mounted/small"), ("hdfs.confDir", cluster.dir())],
        &channel,
    );
    sink.drain(10_000).unwrap();
    sink.stop().unwrap();
    assert_eq!(cluster.list("/target/small").len(), 21);
    assert!(cluster.read("/target/small") == as_lines(&events));
}

fn what_cannot_be_synced_or_encrypted_stays_in_the_channel(cluster: &mut Cluster) {
    let dir = tempdir().unwrap();
    let channel = FileChannel::open(dir.path()).unwrap();
    put(&channel, &numbered(0..1));
    // Erasure coding needs larger blocks than the cluster's.
    let blocks = "<property><name>dfs.blocksize</name><value>1048576</value></property>";
    std::fs::write(dir.path().join("core-site.xml"), format!("<configuration>{blocks}</configuration>"))
        .unwrap();
    for (command, expected) in [("erasure-code", "replication policy"), ("encrypt", "outside the zone")] {
        let path = format!("/{command}");
        cluster.ask(&format!("{command} {path}"));
        let url = format!("{}{path}", cluster.url);
        let place = [("hdfs.path", url.as_str()), ("hdfs.confDir", dir.path().to_str().unwrap())];
        let mut sink = SteppedSink::start("hdfs", &place, &channel);
        let failure = sink.drain(9).unwrap_err().to_string();
        assert!(failure.contains(expected) && channel.stats().events == 1, "{failure}");
        sink.restart().unwrap();
        assert_eq!((cluster.list(&path), sink.cursor_count()), (vec![], 0));
    }
}

/// The backup is from before the first file, or from just before the first or the second commit.
fn a_restored_channel_takes_nothing_from_the_output(cluster: &mut Cluster) {
    let (dir, conf) = (tempdir().unwrap(), cluster.dir().to_owned());
    for (name, steps) in [("early", 0), ("uncommitted", 1), ("committed", 2)] {
        let (path, live, backup) =
            (format!("/restored/{name}"), dir.path().join(name), dir.path().join("backup"));
        let settings = [NEVER_ROLL, &[("hdfs.path", &path), ("hdfs.confDir", &conf)]].concat();
        let channel = FileChannel::open(&live).unwrap();
        put(&channel, &numbered(0..10));
        let mut sink = SteppedSink::start("hdfs", &settings, &channel);
        let back_up = || {
            channel.maintain().unwrap();
            logchute::fs::if_found(std::fs::remove_dir_all(&backup)).unwrap();
            copy_dir(&live, &backup);
        };
        back_up();
        for _ in 0..steps {
            sink.step_with(5, true, back_up).unwrap();
        }
        put(&channel, &numbered(10..100));
        sink.drain(30).unwrap();
        drop(sink);
        drop(channel);

        std::fs::remove_dir_all(&live).unwrap();
        std::fs::rename(&backup, &live).unwrap();
        let channel = FileChannel::open(&live).unwrap();
        let mut sink =
            SteppedSink::start("hdfs", &[&settings[..], &[("hdfs.rollCount", "1")]].concat(), &channel);
        let is_finished = |(file, _): &(String, String)| !file.ends_with(".tmp");
        wait_until("every file is finished", || {
            sink.drain(30).is_ok() && cluster.list(&path).iter().all(is_finished)
        });
        let read = String::from_utf8(cluster.read(&path)).unwrap();
        assert_each_once(name, std::collections::BTreeSet::from_iter(read.lines()), 100);
    }
}

fn impossible_paths_are_dead_lettered_and_a_full_bucket_waits(cluster: &mut Cluster) {
    let (dir, env) = (tempdir().unwrap(), Environment::new("k1"));
    let [channel, dead] =
        ["channel", "dead"].map(|name| Arc::new(FileChannel::open(dir.path().join(name)).unwrap()));
    cluster.ask("touch /buckets/_SUCCESS");
    cluster.ask("limit-names /buckets/full 1");
    let buckets = ["app", "_SUCCESS", "full", &"x".repeat(101), "app"];
    let events =
        numbered(0..5).into_iter().zip(buckets).map(|(event, bucket)| event.with_header("b", bucket));
    put(&*channel, &events.collect::<Vec<_>>());
    let place =
        [("hdfs.path", "/buckets/%{b}/logs"), ("hdfs.confDir", cluster.dir()), ("hdfs.rollCount", "1")];
    let kept: Arc<dyn Channel> = dead.clone();
    let mut driver =
        SinkDriver::new(&env, build_sink("hdfs", &place, &env).unwrap().0, Link::new("c1", channel.clone()))
            .with_dead_letters(DeadLetters::new("dead", move || Ok(kept.clone())));
    wait_until("only the full bucket's event is left", || {
        driver.step(Duration::ZERO).is_err() && channel.len() == 1
    });
    assert!(dead.len() == 2 && env.stalls.oldest().unwrap().0.message.contains("quota"));

    cluster.ask("limit-names /buckets/full 100");
    wait_until("it is delivered", || {
        driver.step(Duration::ZERO).is_ok()
            && channel.cursors("sink:k1").unwrap().is_empty()
            && channel.is_empty()
    });
    let read = ["app", "full"].map(|bucket| cluster.read(&format!("/buckets/{bucket}")));
    assert_eq!(read, [&b"event 000000\nevent 000004\n"[..], b"event 000002\n"]);
}

/// Half of the pipelines lose a node, and the NameNode goes on offering it for new files.
#[test]
fn the_loss_of_a_datanode_is_survived() {
    let (mut cluster, dir) = (Cluster::replicated(), tempdir().unwrap());
    let channel = FileChannel::open(dir.path()).unwrap();
    let spread = |numbers, buckets: usize| {
        let events = numbered(numbers).into_iter().enumerate();
        events
            .map(|(index, event)| event.with_header("b", &(index % buckets).to_string()))
            .collect::<Vec<_>>()
    };
    let place =
        [("hdfs.path", "/spread/%{b}"), ("hdfs.callTimeout", "8000"), ("hdfs.confDir", cluster.dir())];
    let mut sink = SteppedSink::start("hdfs", &[NEVER_ROLL, &place].concat(), &channel);
    let mut deliver = |events: Vec<Event>| {
        put(&channel, &events);
        wait_until("all is delivered", || sink.drain(1000).inspect_err(|_| sink.restart().unwrap()).is_ok());
    };
    deliver(spread(0..100, 8));
    cluster.ask("stop-datanode");
    deliver(spread(100..400, 30));
    sink.restart().unwrap();
    wait_until("all files are finished", || sink.drain(1).is_ok() && sink.cursor_count() == 0);
    let read = String::from_utf8(cluster.read("/spread")).unwrap();
    assert_each_once("hdfs with a DataNode lost", read.lines(), 400);
}

#[test]
fn hadoop_reads_what_the_sink_writes() {
    let mut cluster = Cluster::replicated();
    each_block_of_a_batch_is_synced(&mut cluster);
    flumes_defaults_give_small_files_behind_a_mount_table(&mut cluster);
    every_format_is_read_back_after_a_kill(&mut cluster);
    what_cannot_be_synced_or_encrypted_stays_in_the_channel(&mut cluster);
    a_restored_channel_takes_nothing_from_the_output(&mut cluster);
    impossible_paths_are_dead_lettered_and_a_full_bucket_waits(&mut cluster);
}

const GZIP_FILES: &str = "type = hdfs\nhdfs.path = /logs\nhdfs.fileType = CompressedStream\nhdfs.codeC = gzip
    hdfs.rollInterval = 0\nhdfs.rollSize = 0\nhdfs.rollCount = 2500\nhdfs.batchSize = 200\nhdfs.retryInterval = 2";

fn start_agent(feed: &Feed, cluster: &Cluster, more: &str) -> Agent {
    Agent::start_with(feed.dir(), &feed.config("type = file", &format!("{GZIP_FILES}{more}")), |command| {
        command
            .env("HADOOP_CONF_DIR", cluster.dir())
            .env("KRB5_CONFIG", format!("{}/krb5.conf", cluster.dir()));
    })
}

/// Waits until a file that was not there before is in use.
fn wait_for_new_file(agent: &Agent, cluster: &mut Cluster, before: &[(String, String)]) {
    agent.wait_until("a file is written", || cluster.list("/logs").iter().any(|file| !before.contains(file)));
}

/// Checks the whole output, once enough has arrived and no file is in use.
fn finish(what: &str, agent: Agent, cluster: &mut Cluster, count: u64) {
    let is_finished = |(path, _): &(String, String)| path.ends_with(".gz");
    agent.wait_until("all events are in finished files", || {
        let files = cluster.list("/logs");
        let contents = files.iter().flat_map(|(path, _)| cluster.read(path));
        files.iter().all(is_finished) && contents.filter(|byte| *byte == b'\n').count() as u64 >= count
    });
    agent.stop();
    assert_each_once(what, String::from_utf8(cluster.read("/logs")).unwrap().lines(), count);
}

#[test]
fn every_event_arrives_once_though_agent_and_cluster_are_killed() {
    let (mut cluster, feed, idle) = (Cluster::plain(), Feed::new(), "\nhdfs.idleTimeout = 2");
    let mut agent = start_agent(&feed, &cluster, idle);
    for round in 0..4 {
        let before = cluster.list("/logs");
        feed.send(round * 25_000..(round + 1) * 25_000);
        wait_for_new_file(&agent, &mut cluster, &before);
        if round < 3 {
            agent.kill();
            agent = start_agent(&feed, &cluster, idle);
        } else {
            cluster.kill();
            cluster.start();
        }
    }
    finish("hdfs", agent, &mut cluster, 100_000);
}

#[test]
fn more_buckets_than_descriptors_are_delivered() {
    let (mut cluster, feed) = (Cluster::plain(), Feed::new());
    let extractor = [
        "= i",
        ".i.type = regex_extractor",
        ".i.regex = ([0-9]+)",
        ".i.serializers = s",
        ".i.serializers.s.name = b",
    ]
    .map(|line| format!("a1.sources.r1.interceptors{line}\n"));
    let sink = format!(
        "{GZIP_FILES}\nhdfs.filePrefix = %{{b}}\nhdfs.idleTimeout = 2\nhdfs.confDir = {}",
        cluster.dir()
    );
    let agent = Agent::start(feed.dir(), &(feed.config("type = file", &sink) + &extractor.concat())).ready();
    agent.limit_open_files(128);
    feed.send(0..200);
    agent.wait_until("every bucket has a file", || cluster.list("/logs").len() >= 200);
    assert!(!agent.log().contains("ERROR"), "{}", agent.log());
    finish("hdfs with few descriptors", agent, &mut cluster, 200);
}

#[test]
fn a_name_service_fails_over() {
    let (mut cluster, feed) = (Cluster::highly_available(), Feed::new());
    let agent = start_agent(&feed, &cluster, "\nhdfs.path = hdfs://logs/logs\nhdfs.idleTimeout = 3");
    feed.send(0..1000);
    wait_for_new_file(&agent, &mut cluster, &[]);
    cluster.ask("failover");
    feed.send(1000..6000);
    finish("hdfs with a failover", agent, &mut cluster, 6000);
}

#[test]
fn kerberos_logs_in_from_a_keytab_and_acts_for_a_proxy_user() {
    let ((mut cluster, _kdc), feed) = (Cluster::kerberized(), Feed::new());
    let keytab = format!("\nhdfs.kerberosKeytab = {}/flume.keytab\nhdfs.rollCount = 10", cluster.dir());
    let login = |principal: &str| format!("{keytab}\nhdfs.kerberosPrincipal = {principal}");

    start_agent(&feed, &cluster, &login("nobody@LOGS.TEST")).wait_for_log("check the Kerberos principal");
    let as_bob = login("flume@LOGS.TEST\nhdfs.proxyUser = bob");
    start_agent(&feed, &cluster, &as_bob).wait_for_log("not allowed to impersonate bob");

    for (owner, more, numbers) in [("flume", "", 0..10), ("alice", "\nhdfs.proxyUser = alice", 10..20)] {
        let more = login(&format!("flume@LOGS.TEST{more}\nhdfs.path = /{owner}"));
        let agent = start_agent(&feed, &cluster, &more);
        feed.send(numbers.clone());
        let mut files = Vec::new();
        agent.wait_until("a file is finished", || {
            files = cluster.list(&format!("/{owner}"));
            files.iter().any(|(path, _)| path.ends_with(".gz"))
        });
        agent.stop();
        assert_eq!((files[0].1.as_str(), cluster.read(&files[0].0)), (owner, as_lines(&numbered(numbers))));
    }
}
