//! Starting, supervising and stopping.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use logchute::Batch;
use logchute::agent::{Agent, AgentError};
use logchute::api::{
    ComponentError, Guarantee, Intake, LifecycleState, PollableSource, Receipt, Source, Status,
};
use logchute::config::SourceType;

use crate::kit::{Faulty, Probe, component, parse, registry, simple_flow, start};
use crate::support::{batch, wait_until};

#[test]
fn events_flow_and_are_counted_under_flumes_names() {
    let probe = Probe::default();
    let agent = start(&simple_flow(&probe));
    agent.put("r1", &batch(["a", "b"])).unwrap();
    assert!(matches!(agent.put("r2", &Batch::new()), Err(AgentError::NoSource(_))));
    let status = agent.status();
    assert!(status.components().iter().all(|component| component.state == LifecycleState::Started));
    agent.stop();

    let components = status.components();
    assert!(components.iter().all(|component| component.state == LifecycleState::Stopped));
    let counted = [
        ["EventReceivedCount", "EventAcceptedCount"],
        ["EventPutSuccessCount", "EventTakeSuccessCount"],
        ["EventDrainAttemptCount", "EventDrainSuccessCount"],
    ];
    for (component, names) in components.iter().zip(counted) {
        assert_eq!(names.map(|name| component.counters.named(name).get()), [2, 2], "{names:?}");
    }
    assert_eq!(probe.state().calls, ["start", "write 2", "flush", "stop"]);
}

#[test]
fn a_sink_that_keeps_failing_stays_failing_until_it_delivers() {
    let probe = Probe::down();
    let agent = start(&simple_flow(&probe));
    agent.put("r1", &batch(["a"])).unwrap();
    wait_until("it fails", || component(&agent, "k1").failing_since.is_some());
    let (since, starts) = (component(&agent, "k1").failing_since, probe.count("start"));
    wait_until("it has been restarted", || probe.count("start") > starts + 1);
    assert_eq!(component(&agent, "k1").failing_since, since);

    probe.state().down = false;
    probe.expect(&["a"]);
    wait_until("it works", || component(&agent, "k1").failing_since.is_none());
    assert_eq!(component(&agent, "k1").last_error.unwrap().1, "its peer is down");
}

#[test]
fn a_sink_that_panics_is_restarted_and_loses_nothing() {
    let probe = Probe::default();
    probe.state().panics = 2;
    let agent = start(&simple_flow(&probe));
    agent.put("r1", &batch(["a"])).unwrap();
    probe.expect(&["a"]);
    assert!(component(&agent, "k1").last_error.unwrap().1.contains("on purpose"));
}

#[test]
fn a_failed_channel_is_opened_again() {
    let (probe, channel) = (Probe::default(), Faulty::new());
    let agent = start(&(simple_flow(&probe) + &channel.lines()));
    channel.broken.store(true, SeqCst);
    wait_until("a put works", || agent.put("r1", &batch(["a"])).is_ok());
    probe.expect(&["a"]);
    assert_eq!(channel.opened.load(SeqCst), 2);
    assert!(component(&agent, "c1").last_error.is_some());
}

#[test]
fn a_channel_that_refuses_puts_is_failing_until_events_move() {
    let probe = Probe::down();
    let small = "channels.c1.capacity = 1\nchannels.c1.transactionCapacity = 1\nchannels.c1.keep-alive = 0";
    let agent = start(&(simple_flow(&probe) + small));
    agent.put("r1", &batch(["a"])).unwrap();
    assert_eq!(component(&agent, "c1").failing_since, None);
    let refused = || {
        agent.put("r1", &batch(["b"])).unwrap_err();
        component(&agent, "c1")
    };
    let (first, second) = (refused(), refused());
    assert!(first.failing_since.is_some() && first.failing_since == second.failing_since);
    assert!(second.last_error.unwrap().1.contains("capacity of 1 events"));

    probe.state().down = false;
    wait_until("it has room", || component(&agent, "c1").failing_since.is_none());
}

#[test]
fn a_setup_error_ends_the_start_and_names_the_component() {
    let probe = Probe::default();
    probe.state().misconfigured = true;
    let error = Agent::start(registry(), parse(&simple_flow(&probe)), "a1").err().unwrap();
    assert_eq!(error.to_string(), "sink k1 cannot start: its port is in use");
}

#[test]
fn a_stop_gives_up_on_a_sink_that_is_down() {
    let probe = Probe::down();
    let agent = start(&(simple_flow(&probe) + "drainTimeout = 0"));
    agent.put("r1", &batch(["a"])).unwrap();
    agent.stop();
    probe.expect(&[]);
}

/// Panics at its first poll, then puts 100 events, and notes at its stop whether they are safe.
#[derive(Default)]
struct Replaying {
    polls: usize,
    receipt: Option<Receipt>,
}

static SAFE_AT_STOP: AtomicUsize = AtomicUsize::new(0);

impl PollableSource for Replaying {
    fn start(&mut self, _: &dyn Intake) -> Result<(), ComponentError> {
        Ok(())
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        self.polls += 1;
        assert!(self.polls > 1, "on purpose");
        if self.receipt.is_none() {
            self.receipt = Some(intake.put(&batch(["x"; 100]), &[])?);
        }
        Ok(Status::Idle(Duration::from_secs(3600)))
    }

    fn stop(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        if let Some(receipt) = &self.receipt {
            SAFE_AT_STOP.fetch_add(intake.is_safe(receipt)?.into(), SeqCst);
        }
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn replays(&self) -> bool {
        true
    }
}

#[test]
fn a_stop_drains_memory_before_the_source_acts_on_what_is_safe() {
    let build = |_: &_, _: &_| Ok(Source::Pollable(Box::new(Replaying::default())));
    let kind = SourceType { name: "replaying", aliases: &[], summary: "", keys: &[], ignored: &[], build };
    let probe = Probe::down();
    probe.state().batch_size = Some(1);
    // Only the stop cuts this pause short.
    let resting =
        "sinks.k1.backoffSleepIncrement = 3600000\nsinks.k1.maxBackoffSleep = 3600000\ndrainTimeout = 120";
    let flow = simple_flow(&probe) + "sources.r1.type = replaying\n" + resting;
    let agent = Agent::start(registry().with_source(kind), parse(&flow), "a1").unwrap();
    wait_until("the sink rests", || probe.count("abort") == 1);
    probe.state().down = false;
    agent.stop();
    assert_eq!((probe.state().delivered.len(), SAFE_AT_STOP.load(SeqCst)), (100, 1));
}

#[test]
fn a_source_whose_dead_letters_cannot_be_written_is_failing_until_they_can() {
    let dir = tempfile::tempdir().unwrap();
    let obstacle = dir.path().join("dead");
    let agent = start(&format!(
        "{}
        sources.r1.selector.type = multiplexing
        sources.r1.selector.mapping.some = c1
        sources.r1.deadLetterDir = {}/r1",
        simple_flow(&Probe::default()),
        obstacle.display()
    ));
    std::fs::write(&obstacle, "no directory").unwrap();
    agent.put("r1", &batch(["a"])).unwrap_err();
    let source = component(&agent, "r1");
    assert!(source.failing_since.is_some() && source.last_error.unwrap().1.contains("deadLetterDir"));

    std::fs::remove_file(obstacle).unwrap();
    agent.put("r1", &batch(["a"])).unwrap();
    assert_eq!(component(&agent, "r1").failing_since, None);
}
