//! Changing the configuration of a running agent.

use std::fs;

use logchute::agent::{Agent, AgentError};
use rustix::process::Signal;

use crate::kit::{Faulty, Probe, Put, component, parse, simple_flow, start};
use crate::support::{self, a1, batch, wait_until};

/// An agent whose sink is down, with `a` and `b` queued in memory.
fn backed_up() -> (Agent, Probe, String) {
    let probe = Probe::down();
    let flow = simple_flow(&probe) + "drainTimeout = 0\n";
    let agent = start(&flow);
    agent.put("r1", &batch(["a", "b"])).unwrap();
    (agent, probe, flow)
}

fn expect_old_flow_to_work(agent: &Agent, probe: &Probe) {
    assert!(agent.status().reload_failed().is_some());
    probe.state().down = false;
    agent.put("r1", &batch(["c"])).unwrap();
    probe.expect(&["a", "b", "c"]);
}

#[test]
fn what_has_not_changed_is_left_running() {
    let probe = Probe::default();
    let flow = simple_flow(&probe);
    let mut agent = start(&flow);
    agent
        .reload(parse(&(flow + "sources = r1 r2\nsources.r2.type = embedded\nsources.r2.channels = c1")))
        .unwrap();
    agent.put("r2", &batch(["a"])).unwrap();
    probe.expect(&["a"]);
    assert_eq!((probe.count("start"), probe.count("stop")), (1, 0));
}

#[test]
fn queued_events_and_counters_outlive_a_change_of_sink_and_capacity() {
    let (mut agent, old, flow) = backed_up();
    let new = Probe::default();
    agent.reload(parse(&(flow + &new.lines("k1") + "channels.c1.capacity = 5000"))).unwrap();
    agent.put("r1", &batch(["c"])).unwrap();
    new.expect(&["a", "b", "c"]);
    old.expect(&[]);
    let channel = component(&agent, "c1");
    assert_eq!(
        (channel.stats.unwrap().capacity, channel.counters.named("EventPutSuccessCount").get()),
        (Some(5000), 3)
    );
}

#[test]
fn a_sink_that_a_reload_restarts_stays_failing_until_it_delivers() {
    let (mut agent, probe, flow) = backed_up();
    wait_until("it fails", || component(&agent, "k1").failing_since.is_some());
    let since = component(&agent, "k1").failing_since;
    agent.reload(parse(&(flow + "sinks.k1.maxBackoffSleep = 11"))).unwrap();
    assert_eq!(component(&agent, "k1").failing_since, since);

    probe.state().down = false;
    probe.expect(&["a", "b"]);
    wait_until("it works", || component(&agent, "k1").failing_since.is_none());
}

#[test]
fn a_failing_source_that_a_reload_puts_right_works_again() {
    let flow = simple_flow(&Probe::default()) + "sources.r1.type = exec\nsources.r1.command = false\n";
    let mut agent = start(&flow);
    wait_until("it fails", || component(&agent, "r1").failing_since.is_some());
    agent.reload(parse(&(flow + "sources.r1.command = sleep 600"))).unwrap();
    wait_until("it works", || component(&agent, "r1").failing_since.is_none());
}

#[test]
fn a_bad_file_keeps_the_old_flow() {
    let (mut agent, probe, flow) = backed_up();
    assert!(matches!(
        agent.reload(parse(&(flow.clone() + "sinks.k1.channel = c9"))),
        Err(AgentError::Config(_))
    ));
    expect_old_flow_to_work(&agent, &probe);
    agent.reload(parse(&flow)).unwrap();
    assert_eq!(agent.status().reload_failed(), None);
}

#[test]
fn a_flow_that_cannot_start_is_replaced_by_the_old_one() {
    let (mut agent, probe, flow) = backed_up();
    let new = Probe::default();
    new.state().misconfigured = true;
    let changed = flow + &new.lines("k1") + "channels.c1.capacity = 5000";
    assert!(matches!(agent.reload(parse(&changed)), Err(AgentError::Start(_))));
    expect_old_flow_to_work(&agent, &probe);
}

#[test]
fn the_old_flow_returns_even_if_part_of_it_can_no_longer_start() {
    let (mut agent, probe, flow) = backed_up();
    probe.state().misconfigured = true;
    agent.reload(parse(&(flow + "channels.c1.capacity = 5000"))).unwrap_err();
    probe.state().misconfigured = false;
    expect_old_flow_to_work(&agent, &probe);
}

#[test]
fn a_memory_channel_is_only_removed_once_it_is_empty() {
    let (mut agent, probe, flow) = backed_up();
    let renamed = flow.replace("c1", "c2");
    assert!(matches!(agent.reload(parse(&renamed)), Err(AgentError::Undrained { events: 2, .. })));
    expect_old_flow_to_work(&agent, &probe);
    wait_until("the take has committed", || component(&agent, "c1").stats.unwrap().events == 0);
    agent.reload(parse(&renamed)).unwrap();
    agent.put("r1", &batch(["d"])).unwrap();
    probe.expect(&["a", "b", "c", "d"]);
}

#[test]
fn a_source_that_outlasts_reloads_follows_its_new_channel_and_interceptors() {
    let probe = Probe::default();
    let flow = simple_flow(&probe);
    let mut agent = start(&flow);
    let started = component(&agent, "r1").started;
    agent.put("r1", &batch(["a"])).unwrap();
    let filter = "
        sources.r1.interceptors = i
        sources.r1.interceptors.i.type = regex_filter
        sources.r1.interceptors.i.regex = c";
    agent.reload(parse(&(flow.replace("c1", "c2") + filter))).unwrap();
    agent.put("r1", &batch(["b", "c"])).unwrap();
    probe.expect(&["a", "c"]);
    assert_eq!(component(&agent, "r1").started, started);
}

#[test]
fn the_old_flow_returns_with_the_secrets_that_it_had() {
    let (dir, probe, broken) = (tempfile::tempdir().unwrap(), Probe::default(), Probe::default());
    let secret = dir.path().join("card");
    fs::write(&secret, "4111").unwrap();
    let mask = "
        sources.r1.interceptors = i
        sources.r1.interceptors.i.type = search_replace
        sources.r1.interceptors.i.replaceString = x
        sources.r1.interceptors.i.searchPattern = ";
    let flow = simple_flow(&probe) + mask;
    let mut agent = start(&format!("{flow}${{file:{}}}", secret.display()));
    fs::remove_file(secret).unwrap();
    broken.state().misconfigured = true;
    agent.reload(parse(&(flow + "4111" + &broken.lines("k1")))).unwrap_err();
    agent.put("r1", &batch(["card 4111"])).unwrap();
    probe.expect(&["card x"]);
}

#[test]
fn a_retry_across_a_reload_repeats_nothing() {
    let refusing = Faulty::new();
    let flow = "
        sources = r1
        channels = c0 c1
        sources.r1.type = embedded
        sources.r1.channels = c0 c1
        channels.c0.type = memory"
        .to_owned()
        + &refusing.lines();
    let mut agent = start(&flow);
    refusing.next_put(Put::IsRefused);
    agent.put("r1", &batch(["a"])).unwrap_err();
    agent.reload(parse(&(flow + "drainTimeout = 0"))).unwrap();
    agent.put("r1", &batch(["a"])).unwrap();
    assert_eq!(["c0", "c1"].map(|name| component(&agent, name).stats.unwrap().events), [1, 1]);
}

#[test]
fn the_sources_run_on_after_a_sighup_that_several_sinks_cannot_follow() {
    let dir = tempfile::tempdir().unwrap();
    let [spool, out] = ["spool", "out"].map(|name| dir.path().join(name));
    fs::create_dir(&spool).unwrap();
    let mut flow = "
        sources = r1
        channels = c1
        sinks = k1 k2 k3
        sources.r1.type = spooldir
        sources.r1.spoolDir = spool
        sources.r1.pollDelay = 10
        sources.r1.channels = c1
        channels.c1.type = memory"
        .to_owned();
    for name in ["k1", "k2", "k3"] {
        let directory = format!("sink.directory = out/{name}");
        let keys = ["type = file_roll", "channel = c1", "maxBackoffSleep = 10", &directory];
        flow.extend(keys.map(|key| format!("\nsinks.{name}.{key}")));
    }
    let agent = support::Agent::start(dir.path(), &a1(&flow)).ready();
    fs::rename(&out, dir.path().join("away")).unwrap();
    fs::write(&out, "no directory").unwrap();
    agent.signal(Signal::HUP);
    agent.wait_for_log("cannot reload");
    assert!(!agent.log().contains("the new flow stays"), "{}", agent.log());

    fs::remove_file(&out).unwrap();
    fs::write(dir.path().join("new"), "a\n").unwrap();
    fs::rename(dir.path().join("new"), spool.join("new")).unwrap();
    agent.wait_until("the file is delivered", || spool.join("new.COMPLETED").exists());
}

#[test]
#[cfg(feature = "network")]
fn a_flow_that_cannot_start_gets_no_events_from_a_source_that_runs_on() {
    let dir = tempfile::tempdir().unwrap();
    let flow = "
        sources = r1
        channels = c1
        sinks = k1
        sources.r1.type = exec
        sources.r1.command = yes
        sources.r1.channels = c1
        channels.c1.type = memory
        sinks.k1.type = null
        sinks.k1.channel = c1";
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let failing = format!(
        "{flow}
        sources = r1 r2
        channels = c2
        sinks =
        sources.r1.channels = c2
        sources.r2.type = netcat
        sources.r2.bind = 127.0.0.1
        sources.r2.port = {}
        sources.r2.channels = c2
        channels.c2.type = file",
        taken.local_addr().unwrap().port()
    );
    let agent = support::Agent::start(dir.path(), &a1(flow)).ready();
    agent.rewrite_config(&a1(&failing));
    agent.signal(Signal::HUP);
    agent.wait_for_log("cannot reload");
    let log = agent.stop();
    assert!(log.contains("source r2 cannot start") && !log.contains("events behind"), "{log}");
}
