//! Changing the configuration of a running agent.

use logchute::agent::{Agent, AgentError};

use crate::kit::{Probe, batch, component, parse, simple_flow, start};

/// An agent whose sink is down, with `a` and `b` queued in memory.
fn backed_up() -> (Agent, Probe, String) {
    let probe = Probe::down();
    let flow = simple_flow(&probe) + "drainTimeout = 0\n";
    let agent = start(&flow);
    agent.put("r1", &batch(&["a", "b"])).unwrap();
    (agent, probe, flow)
}

fn expect_old_flow_to_work(agent: &Agent, probe: &Probe) {
    assert!(agent.status().reload_failed().is_some());
    probe.state().down = false;
    agent.put("r1", &batch(&["c"])).unwrap();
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
    agent.put("r2", &batch(&["a"])).unwrap();
    probe.expect(&["a"]);
    assert_eq!((probe.count("start"), probe.count("stop")), (1, 0));
}

#[test]
fn queued_events_and_counters_outlive_a_change_of_sink_and_capacity() {
    let (mut agent, old, flow) = backed_up();
    let new = Probe::default();
    agent.reload(parse(&(flow + &new.lines("k1") + "channels.c1.capacity = 5000"))).unwrap();
    agent.put("r1", &batch(&["c"])).unwrap();
    new.expect(&["a", "b", "c"]);
    old.expect(&[]);
    let channel = component(&agent, "c1");
    assert_eq!(
        (channel.stats.unwrap().capacity, channel.counters.named("EventPutSuccessCount").get()),
        (Some(5000), 3)
    );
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
    agent.reload(parse(&renamed)).unwrap();
    agent.put("r1", &batch(&["d"])).unwrap();
    probe.expect(&["a", "b", "c", "d"]);
}

#[test]
fn a_source_that_outlasts_reloads_follows_its_new_channel_and_interceptors() {
    let probe = Probe::default();
    let flow = simple_flow(&probe);
    let mut agent = start(&flow);
    let started = component(&agent, "r1").started;
    agent.put("r1", &batch(&["a"])).unwrap();
    let filter = "
        sources.r1.interceptors = i
        sources.r1.interceptors.i.type = regex_filter
        sources.r1.interceptors.i.regex = c";
    agent.reload(parse(&(flow.replace("c1", "c2") + filter))).unwrap();
    agent.put("r1", &batch(&["b", "c"])).unwrap();
    probe.expect(&["a", "c"]);
    assert_eq!(component(&agent, "r1").started, started);
}
