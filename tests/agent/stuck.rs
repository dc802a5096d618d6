//! A sink that hangs holds up nothing else.

use std::sync::mpsc;

use logchute::agent::Agent;

use crate::kit::{Probe, component, parse, simple_flow, start};
use crate::support::{PATIENCE, batch, wait_until};

/// Fails, where the work would hang.
fn promptly<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(PATIENCE / 4).expect("it waited for the stuck sink")
}

/// Makes the sink hang with the event `a`.
fn freeze(agent: &Agent, probe: &Probe) {
    probe.state().frozen = true;
    agent.put("r1", &batch(["a"])).unwrap();
    wait_until("the sink hangs", || probe.count("flush") == 1);
}

fn group(first: &Probe, second: &Probe, processor: &str) -> String {
    let lists =
        "sinks = k1 k2\nsinkgroups = g1\nsinkgroups.g1.sinks = k1 k2\nsinkgroups.g1.processor.type = ";
    [&simple_flow(first), &second.lines("k2"), lists, processor].concat()
}

#[test]
fn a_stop_leaves_it_behind() {
    let probe = Probe::default();
    let agent = start(&(simple_flow(&probe) + "drainTimeout = 0"));
    freeze(&agent, &probe);
    promptly(|| agent.stop());
    assert_eq!(probe.count("stop"), 0);
    probe.state().frozen = false;
}

#[test]
fn a_reload_goes_on_and_its_successor_waits_for_it() {
    let (old, new) = (Probe::default(), Probe::default());
    let flow = simple_flow(&old);
    let mut agent = start(&flow);
    freeze(&agent, &old);
    let changed = parse(&(flow + &new.lines("k1")));
    let agent = promptly(move || agent.reload(changed).map(|()| agent)).unwrap();
    agent.put("r1", &batch(["b"])).unwrap();
    assert_eq!(new.count("start"), 0);

    old.state().frozen = false;
    old.expect(&["a"]);
    new.expect(&["b"]);
}

#[test]
fn load_balancing_goes_on_without_it() {
    let mut probes = [Probe::default(), Probe::default()];
    let agent = start(&group(&probes[0], &probes[1], "load_balance"));
    // On a busy machine a turn can lapse, so either sink may get the event.
    for probe in &probes {
        probe.state().frozen = true;
    }
    agent.put("r1", &batch(["a"])).unwrap();
    wait_until("a sink hangs", || probes.iter().any(|probe| probe.count("flush") == 1));
    probes.sort_by_key(|probe| probe.count("flush"));
    let [second, first] = probes;
    second.state().frozen = false;
    for (index, body) in ["b", "c"].into_iter().enumerate() {
        agent.put("r1", &batch([body])).unwrap();
        second.expect(&["b", "c"][..=index]);
    }
    first.state().frozen = false;
    first.expect(&["a"]);
}

#[test]
fn a_standby_that_hangs_as_it_connects_does_not_hold_up_the_first_choice() {
    let (first, standby) = (Probe::down(), Probe::down());
    let agent = start(&(group(&first, &standby, "failover") + "\nsinkgroups.g1.processor.maxpenalty = 200"));
    agent.put("r1", &batch(["a"])).unwrap();
    wait_until("the standby has failed too", || component(&agent, "k2").failing_since.is_some());
    let mut starts = 0;
    wait_until("it hangs as it starts again", || {
        let mut state = standby.state();
        state.frozen |= state.calls.last().is_some_and(|call| call == "abort");
        starts = state.calls.iter().filter(|call| *call == "start").count();
        state.frozen && state.calls.last().is_some_and(|call| call == "start")
    });
    first.state().down = false;
    first.expect(&["a"]);
    assert_eq!(standby.count("start"), starts);
    standby.state().frozen = false;
}
