//! Setting the sink up, and what it does when that has gone wrong.

use std::fs;
use std::time::Duration;

use logchute::api::Environment;
use logchute::flow::{Link, SinkDriver};
use logchute::{Event, FileChannel};

use crate::store::{Bucket, KEY_ID, KINDS, Kind, SECRET, Store, lines_of};
use crate::support::{
    Agent, Feed, Monitored, assert_each_once, build, lines, memory, numbered, put, run_logchute,
};
use crate::{dealt, sink};

const CHANNEL: &str = "type = file\nminimumRequiredSpace = 1048576";

fn config(feed: &Feed, sink: &str) -> String {
    feed.config(
        CHANNEL,
        &format!("type = s3; rollInterval = 1; maxBackoffSleep = 100; {sink}").replace(';', "\n"),
    )
}

#[test]
fn by_default_events_wait_in_the_channel_until_a_stop_makes_one_object() {
    let (bucket, feed) = (Bucket::new(&Store::shared(Kind::Minio)), Feed::new());
    let sink = format!("type = s3; {}", bucket.settings("logs/%Y"));
    let running = Monitored::start(feed.dir(), &feed.config(CHANNEL, &sink.replace(';', "\n")));
    for numbers in [0..5, 5..10] {
        feed.send(numbers.clone());
        running.wait_for_metric("channel_events{", numbers.end);
    }
    assert!(running.is_healthy() && bucket.keys().is_empty());
    running.agent.stop();
    let [(key, bytes)] = &Vec::from_iter(bucket.objects())[..] else { panic!("{:?}", bucket.keys()) };
    assert!(key.starts_with("logs/20") && key.contains("/events.") && key.ends_with(".log.gz"), "{key}");
    assert_eq!(lines_of(key, bytes), lines(0..10));
}

#[test]
fn an_outage_a_wrong_login_and_a_missing_bucket_are_named_and_lose_nothing() {
    let (store, feed) = (Store::new(Kind::Minio, "eu-north-1"), Feed::new());
    let (bucket, wrong) = (Bucket::named_in(&store), "n0t-the-r1ght-secret");
    let right = config(&feed, &bucket.settings("logs"));
    feed.send(0..10);
    store.kill();
    let running = Monitored::start(feed.dir(), &right);
    running.wait_until_unhealthy("Connection refused");
    store.start();
    running.wait_until_unhealthy("NoSuchBucket");
    bucket.create();
    running.agent.wait_until("they arrive", || !bucket.keys().is_empty());
    running.agent.rewrite_config(&right.replace(SECRET, wrong));
    running.agent.signal(rustix::process::Signal::HUP);
    running.wait_until_unhealthy("SignatureDoesNotMatch");
    feed.send(10..20);
    let shown =
        ["/health", "/", "/metrics"].map(|page| running.get(page).body).concat() + &running.agent.log();
    assert!(
        shown.contains("is in the region eu-north-1") && !shown.contains(wrong) && !shown.contains(SECRET),
        "{shown}"
    );
    running.agent.rewrite_config(&right);
    running.agent.signal(rustix::process::Signal::HUP);
    running.wait_for_metric("channel_events{", 0);
    running.agent.wait_until("the rest arrive", || bucket.keys().len() > 1);
    running.wait_for_health(200);
}

#[test]
fn the_login_and_the_endpoint_can_come_from_variables_or_a_profile() {
    let (bucket, feed) = (Bucket::new(&Store::shared(Kind::Minio)), Feed::new());
    let (config, url) = (config(&feed, &format!("path = s3://{}", bucket.name)), bucket.store.url());
    let program = feed.dir().join("login.json");
    fs::write(
        &program,
        serde_json::json!({ "Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET }).to_string(),
    )
    .unwrap();
    let profiles = format!(
        "[profile keys]\nendpoint_url = {url}\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n\
         [profile program]\nendpoint_url = {url}\ncredential_process = cat {}\n\
         [profile role]\nrole_arn = arn:aws:iam::000000000000:role/made-up\nsource_profile = keys\n",
        program.display()
    );
    fs::write(feed.dir().join("profiles"), profiles).unwrap();
    let logins: [&[(&str, &str)]; 3] = [
        &[("AWS_ENDPOINT_URL_S3", &url), ("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET)],
        &[("AWS_CONFIG_FILE", "profiles"), ("AWS_PROFILE", "keys")],
        &[("AWS_CONFIG_FILE", "profiles"), ("AWS_PROFILE", "program")],
    ];
    for (variables, number) in logins.into_iter().zip(0..) {
        feed.send(number..number + 1);
        let agent =
            Agent::start_with(feed.dir(), &config, |command| _ = command.envs(variables.iter().copied()));
        agent.wait_until("the event arrives", || bucket.keys().len() as u64 > number);
        agent.stop();
    }
    assert_eq!(bucket.lines(), lines(0..3));
    let agent = Agent::start_with(feed.dir(), &config, |command| _ = command.env("AWS_ENDPOINT_URL", &url));
    agent.wait_for_log("found no credentials");
    for (profile, cause) in [("kyes", "`kyes` is not in the files"), ("role", "`role` assumes a role")] {
        let variables =
            [("AWS_CONFIG_FILE", "profiles"), ("AWS_PROFILE", profile), ("AWS_ENDPOINT_URL", &url)];
        let mut check = crate::support::command(env!("CARGO_BIN_EXE_logchute"));
        fs::write(feed.dir().join("check.conf"), &config).unwrap();
        let output = check
            .args(["check", "-f", "check.conf"])
            .envs(variables)
            .current_dir(feed.dir())
            .output()
            .unwrap();
        let report = crate::support::text([output.stdout, output.stderr].concat());
        assert!(!output.status.success() && report.contains(cause), "{report}");
    }
}

#[test]
fn an_hdfs_sink_writes_to_s3a_with_hadoops_settings() {
    let (bucket, feed) = (Bucket::new(&Store::shared(Kind::SeaweedFs)), Feed::new());
    let site = |more: &[(&str, &str)]| {
        let (host, own_secret) =
            (format!("127.0.0.1:{}", bucket.store.port), format!("bucket.{}.secret.key", bucket.name));
        let keys = [
            ("endpoint", &*host),
            ("connection.ssl.enabled", "false"),
            ("access.key", KEY_ID),
            ("secret.key", "other"),
        ];
        let own = [(&*own_secret, SECRET)];
        let property = |(key, value): &(&str, &str)| {
            format!("<property><name>fs.s3a.{key}</name><value>{value}</value></property>")
        };
        let properties = String::from_iter(keys.iter().chain(&own).chain(more).map(property));
        fs::write(feed.dir().join("core-site.xml"), format!("<configuration>{properties}</configuration>"))
            .unwrap();
    };
    let sink = format!(
        "type = hdfs\nhdfs.path = s3a://{}/flume\nhdfs.fileType = DataStream\nhdfs.confDir = .",
        bucket.name
    );
    let config = feed.config(CHANNEL, &sink);
    for guard in [("encryption.algorithm", "SSE-C"), ("aws.credentials.provider", "com.example.Vault")] {
        site(&[guard]);
        let (code, report) = run_logchute(feed.dir(), &config, &["check"]);
        assert!(code != 0 && report.contains(guard.0), "{report}");
    }
    site(&[]);
    assert!(run_logchute(feed.dir(), &config, &["check"]).1.contains("k1 (hdfs): exactly once"));
    feed.send(0..25);
    let agent = Agent::start(feed.dir(), &config);
    agent.wait_until("two objects are full", || bucket.keys().len() == 2);
    agent.stop();
    let objects = bucket.objects();
    assert!(objects.keys().all(|key| key.starts_with("flume/FlumeData.")), "{:?}", objects.keys());
    assert_eq!(
        Vec::from_iter(objects.iter().map(|(key, bytes)| lines_of(key, bytes))),
        [0..10, 10..20, 20..25].map(lines)
    );
}

#[test]
fn a_header_stays_one_name_in_a_key() {
    for kind in KINDS {
        let (bucket, channel) = (Bucket::new(&Store::shared(kind)), memory(100, 100));
        let values = ["../up", "..", "a b+c&d=e?f#g", "100%", "<ü>'\"", "\u{ffff}"];
        put(&*channel, &values.map(|value| Event::new(value).with_header("part", value)));
        sink(&bucket.settings("in/%{part}"), &*channel).drain(100).unwrap();
        let names = Vec::from_iter(
            bucket.objects().into_keys().map(|key| key.split("/events.").next().unwrap().to_owned()),
        );
        let mut expected =
            ["in/..%2Fup", "in/%2E.", "in/a b+c&d=e?f#g", "in/100%", "in/<ü>'\"", "in/%EF%BF%BF"];
        expected.sort_unstable();
        assert_eq!(names, expected, "{kind:?}");
    }
}

/// Delivers with the real runner, which joins takes into batches.
fn deliver(settings: &str, events: &[Event]) {
    let (dir, environment) = (tempfile::tempdir().unwrap(), Environment::new("k1"));
    let channel = std::sync::Arc::new(FileChannel::open(dir.path()).unwrap());
    put(&*channel, events);
    let sink = build(logchute::sink::BUILT_IN, "s3", settings, &environment).unwrap();
    let mut driver = SinkDriver::new(&environment, sink, Link::new("c1", channel));
    while driver.step(Duration::ZERO).unwrap() > 0 {}
}

#[test]
fn a_batch_beyond_the_memory_is_uploaded_in_parts_and_early_objects() {
    let padded = |mut event: Event| (event.body.resize(20_000, b' '), event).1;
    for (kind, parts, objects) in [(Kind::SeaweedFs, 1, 1..=1), (Kind::Minio, 40, 41..=60)] {
        let bucket = Bucket::new(&Store::shared(kind));
        deliver(
            &format!("{}; codec = none", bucket.settings("%{part}")),
            &Vec::from_iter(dealt(0..5500, parts).into_iter().map(padded)),
        );
        assert_each_once("large objects", bucket.lines().iter().map(|line| line.trim_end()), 5500);
        assert!(objects.contains(&bucket.keys().len()), "{:?}", bucket.keys());
    }
}

#[test]
fn objects_of_several_partitions_grow_to_the_roll_size() {
    let bucket = Bucket::new(&Store::shared(Kind::Minio));
    deliver(
        &format!(
            "{}; codec = none; rollSize = {}",
            bucket.settings("%{part}"),
            100 * numbered(0..1)[0].body.len()
        ),
        &dealt(0..2000, 4),
    );
    let sizes = Vec::from_iter(bucket.objects().iter().map(|(key, bytes)| lines_of(key, bytes).len()));
    assert!(sizes.iter().filter(|size| (95..=113).contains(*size)).count() >= 16, "{sizes:?}");
}
