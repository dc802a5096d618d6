//! The monitoring server of a real agent.

mod damage;
#[path = "../support/mod.rs"]
mod support;

use std::net::TcpListener;

use support::{Agent, Monitored, ODD_NAME, SAMPLE_FLOW, failing_flow, monitoring_options};

/// What Flume 1.11 reports for each role, besides `Type`, `StartTime` and `StopTime`.
const FLUME_NAMES: [(&str, &str); 3] = [
    (
        "SOURCE.r1",
        "EventReceivedCount EventAcceptedCount AppendReceivedCount AppendAcceptedCount \
         AppendBatchReceivedCount AppendBatchAcceptedCount OpenConnectionCount EventReadFail \
         ChannelWriteFail GenericProcessingFail",
    ),
    (
        "CHANNEL.held",
        "ChannelSize ChannelCapacity ChannelFillPercentage EventPutAttemptCount EventPutSuccessCount \
         EventTakeAttemptCount EventTakeSuccessCount Closed Unhealthy",
    ),
    (
        "SINK.k1",
        "ConnectionCreatedCount ConnectionClosedCount ConnectionFailedCount BatchEmptyCount \
         BatchUnderflowCount BatchCompleteCount EventDrainAttemptCount EventDrainSuccessCount \
         EventWriteFail ChannelReadFail",
    ),
];

#[track_caller]
fn sample(text: &str, series: &str) -> f64 {
    let value = text.lines().find_map(|line| line.strip_prefix("logchute_")?.strip_prefix(series));
    value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).trim().parse().unwrap()
}

#[test]
fn metrics_has_flumes_names_with_strings_for_values() {
    let metrics = Monitored::start_sample(SAMPLE_FLOW).metrics();
    for (component, names) in FLUME_NAMES {
        assert_eq!(metrics[component]["Type"], component.split('.').next().unwrap());
        for name in names.split_whitespace().chain(["StartTime", "StopTime"]) {
            let value = metrics[component][name].as_str();
            assert!(value.is_some_and(|value| value.parse::<f64>().is_ok()), "{name} in {metrics}");
        }
    }
    let held = ["ChannelSize", "ChannelCapacity", "ChannelFillPercentage"]
        .map(|name| &metrics["CHANNEL.held"][name]);
    assert_eq!(held, ["90", "360", "25.0"]);
    assert_eq!(metrics["SOURCE.r1"]["EventReceivedCount"], "100");
    assert_ne!(metrics["SINK.k1"]["StartTime"], "0");
}

#[test]
fn prometheus_adds_backlog_syncs_and_fates() {
    let watched = Monitored::start_sample(SAMPLE_FLOW);
    let filtered = r#"events_filtered_total{role="source",name="r1",cause="interceptor"}"#;
    watched.agent.wait_until("it has counted", || watched.get("/metrics/prometheus").body.contains(filtered));
    let reply = watched.get("/metrics/prometheus");
    assert!(reply.head.contains("application/openmetrics-text") && reply.body.ends_with("# EOF\n"));
    for (series, value) in [
        (filtered, 10.0),
        (r#"sink_event_drain_success_total{name="k1"}"#, 90.0),
        (r#"source_open_connection{name="r1"}"#, 0.0),
        (r#"channel_events{name="held"}"#, 90.0),
        (r#"events_lost_total{role="channel",name="held",cause="damage"}"#, 0.0),
        (r#"component_up{role="channel",name="held",type="file"}"#, 1.0),
    ] {
        assert_eq!(sample(&reply.body, series), value, "{series}");
    }
    for name in
        ["backlog_bytes", "oldest_event_age_seconds", "free_space_bytes", "syncs_total", "sync_seconds_total"]
    {
        assert!(sample(&reply.body, &format!(r#"channel_{name}{{name="held"}}"#)) > 0.0, "{name}");
    }
}

#[test]
fn it_is_read_only_and_follows_a_reload() {
    let watched = Monitored::start_sample(SAMPLE_FLOW);
    let health = watched.get("/health");
    assert_eq!((health.status, health.body.as_str()), (200, "ok\n"));
    assert_eq!(watched.request("POST", "/metrics").status, 405);
    assert_eq!(watched.get("/flume.conf").status, 404);
    assert!(watched.request("HEAD", "/").body.is_empty());
    assert!(!watched.get("/").body.contains("{nonce}"));

    let draining =
        format!("{SAMPLE_FLOW}a1.sinks = k1 k2\na1.sinks.k2.type = null\na1.sinks.k2.channel = held\n");
    watched.agent.rewrite_config(&draining);
    watched.agent.signal(rustix::process::Signal::HUP);
    watched.agent.wait_until("the new sink shows", || watched.metrics()["SINK.k2"].is_object());
    watched.agent.wait_until("it has drained", || watched.metrics()["CHANNEL.held"]["ChannelSize"] == "0");
    watched.agent.stop();
}

#[test]
fn a_failed_reload_shows_without_the_files_text() {
    let watched = Monitored::start_sample(SAMPLE_FLOW);
    let failed = || sample(&watched.get("/metrics/prometheus").body, r#"reload_failed{name="a1"}"#);
    assert_eq!(failed(), 0.0);
    watched.agent.rewrite_config(&format!("{SAMPLE_FLOW}a1.sinks.k1.type = hunter2"));
    watched.agent.signal(rustix::process::Signal::HUP);
    watched.agent.wait_until("the reload has failed", || failed() == 1.0);
    let status = watched.get("/status").body;
    assert!(status.contains("the file was not applied") && !status.contains("hunter2"), "{status}");
}

#[test]
#[ignore = "waits ten seconds"]
fn a_lasting_failure_makes_it_unhealthy_and_nothing_private_shows() {
    let watched = Monitored::start_sample(&failing_flow());
    watched.wait_for_health(503);
    let reason = watched.get("/health").body;
    let seconds = reason.strip_prefix(&format!("source {ODD_NAME} has been failing for ")).unwrap();
    assert!(seconds.split(' ').next().unwrap().parse::<u64>().unwrap() >= 10, "{reason}");
    assert!(reason.contains("exit status: 3") && reason.lines().count() == 1, "{reason}");

    let up = r#"component_up{role="source",name="<b>r\\2</b>",type="exec"}"#;
    assert_eq!(sample(&watched.get("/metrics/prometheus").body, up), 0.0);
    for path in ["/", "/status", "/health", "/metrics", "/metrics/prometheus"] {
        assert!(!watched.get(path).body.contains("hunter2"), "{path}");
    }
}

#[test]
fn a_port_in_use_ends_the_agent_with_the_cause() {
    let (dir, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let options = monitoring_options(taken.local_addr().unwrap().port());
    let mut agent = Agent::start_with(dir.path(), SAMPLE_FLOW, |command| _ = command.args(options));
    assert!(!agent.exit_status().success());
    assert!(
        agent.log().contains("flume.monitoring.port") && agent.log().contains("in use"),
        "{}",
        agent.log()
    );
}

#[test]
fn another_kind_of_monitoring_is_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let agent = Agent::start_with(dir.path(), SAMPLE_FLOW, |command| {
        _ = command.arg("-Dflume.monitoring.type=ganglia")
    });
    assert!(agent.ready().stop().contains("monitoring is off"));
}

#[test]
#[ignore = "waits ten seconds"]
fn a_sink_that_hangs_makes_it_unhealthy_and_does_not_hold_up_the_stop() {
    // The kernel accepts the connection, and nobody answers.
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let watched = Monitored::start_sample(&format!(
        "{SAMPLE_FLOW}
        a1.drainTimeout = 0
        a1.sinks = k1 k2
        a1.sinks.k2.type = http
        a1.sinks.k2.channel = held
        a1.sinks.k2.endpoint = http://{}/
        a1.sinks.k2.requestTimeout = 3600000",
        frozen.local_addr().unwrap()
    ));
    watched.wait_for_health(503);
    let reason = watched.get("/health").body;
    assert!(reason.starts_with("sink k2 has been failing") && reason.lines().count() == 1, "{reason}");
    assert!(watched.agent.stop().contains("sink k2 is stuck"));
}
