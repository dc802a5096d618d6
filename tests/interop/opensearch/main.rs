//! The `elasticsearch` sink against a real OpenSearch.

mod server;
#[path = "../../support/mod.rs"]
mod support;

use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, Environment};
use logchute::channel::file::Options;
use logchute::fs::sim::SimDisk;
use logchute::{Event, FileChannel};
use serde_json::{Value, json};

use crate::server::Server;
use crate::support::{
    Certificates, DrivenSink, Feed, KillTrial, Monitored, Passage, Proxy, Relay, assert_each_once, build,
    event, free_port, numbered, put,
};

const CHANNEL: &str = "type = file\nminimumRequiredSpace = 1048576";

fn channel_with(events: &[Event]) -> Arc<dyn Channel> {
    let options = Options {
        fs: SimDisk::new(fastrand::u64(..)).fs(),
        minimum_required_space: 0,
        ..Options::new("/channel")
    };
    let channel = FileChannel::open_with(Options { background: false, ..options }).unwrap();
    put(&channel, events);
    Arc::new(channel)
}

fn sink(port: u16, settings: &str, channel: Arc<dyn Channel>) -> DrivenSink {
    let settings = format!("hostNames = 127.0.0.1:{port}; {settings}");
    DrivenSink::new("elasticsearch", &settings, channel, &Environment::new("k1"))
}

fn assert_whole(server: &Server, indexes: &str, events: u64) {
    assert_each_once(indexes, server.messages(indexes).iter().map(String::as_str), events);
}

#[test]
fn each_layout_has_the_body_the_headers_and_the_time() {
    let (server, at) = (Server::shared(), "2005-03-03T09:00:00.007Z");
    let headers = [("timestamp", "1109840400007"), ("host", "web\"1")];
    let fields = json!({ "timestamp": "1109840400007", "host": "web\"1" });
    let cases: [(&str, &[u8], Value); 5] = [
        (
            "logstash",
            b"a\n{\"index\":{}}",
            json!({ "@message": "a\n{\"index\":{}}", "@source_host": "web\"1", "@fields": fields }),
        ),
        (
            "dynamic",
            b"{\"a\":\n1}",
            json!({ "body": { "a": 1 }, "timestamp": "1109840400007", "host": "web\"1" }),
        ),
        ("json", b"\xef\xbb\xbf{\r\n\"a\": [1,\n2]}", json!({ "a": [1, 2], "@fields": fields })),
        (
            "json",
            b"caf\xe9",
            json!({ "message": "caf\u{fffd}", "message_base64": "Y2Fm6Q==", "@fields": fields }),
        ),
        (
            "json",
            b"{\"@timestamp\":\"2020-01-01\"}",
            json!({ "@timestamp": "2020-01-01", "@fields": fields }),
        ),
    ];
    for (number, (layout, body, mut expected)) in cases.into_iter().enumerate() {
        let channel = channel_with(&[Event { body: body.into(), ..event("", &headers) }]);
        sink(server.port, &format!("indexName = layout{number}; serializer = {layout}"), channel)
            .drain()
            .unwrap();
        expected.as_object_mut().unwrap().entry("@timestamp").or_insert(at.into());
        assert_eq!(
            server.documents(&format!("layout{number}*")),
            [(format!("layout{number}-2005-03-03"), expected)]
        );
    }
}

#[test]
fn a_lost_answer_repeats_nothing_even_on_the_next_day_or_in_a_data_stream() {
    let server = Server::shared();
    let (relay, clock) = (Relay::to(server.port), SimDisk::new(1));
    server.call(
        "PUT",
        "/_index_template/streams",
        json!({ "index_patterns": ["stream*"], "data_stream": {} }),
    );
    for (place, indexes, count) in
        [("index = daily-%Y.%j", "daily-*", 2), ("dataStream = stream", "stream", 1)]
    {
        let (channel, mut environment) = (channel_with(&numbered(0..10)), Environment::new("k1"));
        environment.fs = clock.fs();
        let settings = format!("hostNames = 127.0.0.1:{}; {place}", relay.port);
        let drain =
            || DrivenSink::new("elasticsearch", &settings, Arc::clone(&channel), &environment).drain();
        relay.break_at(0, Passage::AnswerLost);
        drain().unwrap_err();
        clock.advance_clock(Duration::from_secs(24 * 3600));
        put(&*channel, &numbered(10..20));
        drain().unwrap();
        assert_whole(&server, indexes, 20);
        assert_eq!(
            std::collections::BTreeSet::from_iter(server.documents(indexes).into_iter().map(|it| it.0)).len(),
            count
        );
    }
}

#[test]
fn only_the_documents_that_are_at_fault_are_dead_lettered() {
    let server = Server::shared();
    server.call("PUT", "/typed", json!({ "mappings": { "properties": { "n": { "type": "long" } } } }));
    let large = format!("{{\"text\":\"{}\"}}", "x".repeat(5 << 20));
    let bodies = ["{\"n\":1}", "{\"n\":\"one\"}", "{\"n\":2}", "{\"n\":3}", "{\"n\":4}", &large, "{\"n\":5}"];
    let names = ["typed", "typed", "<typed{now}>", ".kibana", "Typed", "typed", "typed"];
    let events = Vec::from_iter(bodies.iter().zip(names).map(|(body, name)| event(body, &[("to", name)])));
    let mut sink =
        sink(server.port, "index = %{to}; serializer = json; maxInFlight = 1", channel_with(&events));
    support::wait_until("all are through", || sink.drain().is_ok());
    let mut stored = Vec::from_iter(server.documents("typed").iter().map(|(_, it)| it["n"].as_u64()));
    stored.sort_unstable();
    assert_eq!(stored, [1, 4, 5].map(Some));
    let letters = sink.dead_letters();
    for (index, reason) in
        [(1, "failed to parse field [n]"), (2, "the name of its index"), (3, "may not begin"), (5, "413")]
    {
        assert!(
            letters.iter().any(|(body, headers)| body == bodies[index] && headers.contains(reason)),
            "{reason}"
        );
    }
    assert_eq!(letters.len(), 4);
}

#[test]
fn events_without_ids_are_not_repeated_while_one_waits_for_its_index() {
    let (server, channel) = (Server::shared(), support::memory(100, 100));
    let to = |(number, line): (usize, &String)| {
        event(line, &[("to", if number == 3 { "missing-late" } else { "present" })])
    };
    put(&*channel, &Vec::from_iter(support::lines(0..10).iter().enumerate().map(to)));
    let mut sink = sink(server.port, "index = %{to}", channel);
    for _ in 0..3 {
        assert!(sink.drain().unwrap_err().to_string().contains("index_not_found_exception"));
    }
    server.call("PUT", "/missing-late", Value::Null);
    sink.drain().unwrap();
    assert_whole(&server, "present,missing-late", 10);
}

#[test]
fn a_missing_index_or_pipeline_and_a_blocked_index_are_named_and_lose_nothing() {
    let (server, feed) = (Server::shared(), Feed::new());
    let sink = format!(
        "type = opensearch; hostNames = 127.0.0.1:{}, 127.0.0.1:{}; index = missing; pipeline = a b; maxBackoffSleep = 100",
        free_port(),
        server.port
    );
    feed.send(0..10);
    let running = Monitored::start(feed.dir(), &feed.config(CHANNEL, &sink.replace(';', "\n")));
    running.wait_until_unhealthy("pipeline with id [a b] does not exist");
    server.call("PUT", "/_ingest/pipeline/a%20b", json!({ "processors": [] }));
    running.wait_until_unhealthy("index_not_found_exception");
    server.call("PUT", "/missing", json!({ "settings": { "index.blocks.read_only_allow_delete": true } }));
    running.wait_until_unhealthy("answered 429");
    server.call("PUT", "/missing/_settings", json!({ "index.blocks.read_only_allow_delete": null }));
    running.wait_for_metric("channel_events{", 0);
    running.wait_for_health(200);
    assert_whole(&server, "missing", 10);
}

#[test]
fn it_logs_in_over_tls_and_through_a_proxy_and_shows_no_secret() {
    let (server, certificates, proxy) = (Server::shared(), Certificates::new(), Proxy::start());
    let (port, _nginx) =
        server.guard(&certificates, &["Basic bG9nczpzM2NyZXQ=", "ApiKey aWQ6czNjcmV0", "Bearer s3cret"]);
    let drain = |number: u64, settings: &str| {
        let settings = format!(
            "hostNames = https://127.0.0.1:{port}/search/; index = guarded; {}",
            certificates.settings(settings)
        );
        DrivenSink::new(
            "elasticsearch",
            &settings,
            channel_with(&numbered(number..number + 1)),
            &Environment::new("k1"),
        )
        .drain()
    };
    let through = format!("token = s3cret; proxy = {}", proxy.url(Proxy::PASSWORD));
    for (login, number) in
        ["username = logs; password = s3cret", "apiKey = id:s3cret", "apiKey = aWQ6czNjcmV0", &through]
            .iter()
            .zip(0..)
    {
        drain(number, &format!("truststore = @ca.crt; {login}")).unwrap();
    }
    assert!(proxy.log().contains(&format!("CONNECT 127.0.0.1:{port}")));
    let wrong_proxy = format!("truststore = @ca.crt; proxy = {}", proxy.url("wr0ng"));
    for (settings, cause) in [
        ("truststore = @ca.crt; token = wr0ng", "no such login: Bearer (secret)"),
        ("truststore = @own.crt; token = s3cret", "certificate"),
        (&wrong_proxy, "the proxy answered 40"),
    ] {
        let error = drain(9, settings).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("wr0ng"), "{error}");
    }
    assert_whole(&server, "guarded", 4);
}

#[test]
fn settings_that_would_fail_every_event_are_refused() {
    for (settings, cause) in [
        ("index = my logs", "no space"),
        ("index = _logs", "may not begin"),
        ("index = a; dataStream = b", "set only one"),
        ("indexNameBuilder.dateFormat = yyyy-ww", "has `ww`"),
        ("username = logs; password =", "makes no login"),
        ("token = abcd; headers.Authorization = Bearer efgh", "a second login"),
    ] {
        let built = build(
            logchute::sink::BUILT_IN,
            "elasticsearch",
            &format!("hostNames = 127.0.0.1; {settings}"),
            &Environment::new("k1"),
        );
        let error = built.err().unwrap().to_string();
        assert!(error.contains(cause), "{settings}: {error}");
    }
}

#[test]
fn each_event_arrives_once_though_the_agent_and_the_server_are_killed() {
    let (server, feed, trial) = (Server::new(), Feed::new(), KillTrial::from_env());
    let sink = format!("type = elasticsearch\nhostNames = 127.0.0.1:{}\nmaxBackoffSleep = 200", server.port);
    let written = || {
        let stats = server.try_call("GET", "/_stats/indexing", None).unwrap_or_default();
        stats["_all"]["primaries"]["indexing"]["index_total"].as_u64().unwrap_or(0)
    };
    let agent = trial.run(&feed, &feed.config(CHANNEL, &sink), written, || {
        server.kill();
        server.start();
    });
    let count = || server.try_call("GET", "/flume-*/_count", None).unwrap_or_default()["count"].as_u64();
    for share in 1..=10 {
        agent.poll_every(Duration::from_millis(500), "all have arrived", || {
            count() >= Some(trial.events * share / 10)
        });
    }
    agent.stop();
    assert_whole(&server, "flume-*", trial.events);
}
