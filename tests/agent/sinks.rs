//! The sink driver, dead letters and sink groups.

use std::sync::Arc;
use std::time::Duration;

use logchute::api::{
    Channel, ChannelError, ComponentError, CursorStore, Delivery, Environment, Fate, Guarantee, Limit, Sink,
};
use logchute::flow::{DeadLetters, Link, SinkDriver};
use logchute::{Batch, EventRef};

use crate::kit::{Probe, component, fate, simple_flow, start};
use crate::support::{batch, bodies, memory, take_all, wait_until};

fn driver(probe: &Probe, queued: &[&str]) -> (SinkDriver, Arc<dyn Channel>) {
    driver_of(probe.clone(), queued)
}

fn driver_of(sink: impl Sink + 'static, queued: &[&str]) -> (SinkDriver, Arc<dyn Channel>) {
    let channel = memory(100, 4);
    queued.chunks(4).for_each(|chunk| _ = channel.put_batch(&batch(chunk), "", &[]).unwrap());
    (SinkDriver::new(&Environment::new("k1"), Box::new(sink), Link::new("c1", channel.clone())), channel)
}

const FIVE: &[&str] = &["a", "b", "c", "d", "e"];

#[test]
fn a_take_is_what_is_ready_within_the_batch_size_and_the_transaction_capacity() {
    for (batch_size, first_take) in [(None, 4), (Some(3), 3), (Some(1000), 4)] {
        let probe = Probe::default();
        probe.state().batch_size = batch_size;
        assert_eq!(driver(&probe, FIVE).0.step(Duration::ZERO).unwrap(), first_take);
    }
}

#[test]
fn a_step_holds_about_two_megabytes() {
    let (probe, large) = (Probe::default(), "x".repeat(1_200_000));
    probe.state().shares_flushes = true;
    assert_eq!(driver(&probe, &[large.as_str(); 4]).0.step(Duration::ZERO).unwrap(), 2);
}

#[test]
fn takes_share_a_flush_and_roll_back_in_order() {
    let probe = Probe::down();
    probe.state().shares_flushes = true;
    probe.state().batch_size = Some(2);
    let (mut driver, channel) = driver(&probe, FIVE);
    driver.step(Duration::ZERO).unwrap_err();
    assert_eq!(probe.state().calls, ["start", "write 2", "write 2", "write 1", "flush", "abort"]);
    assert_eq!((channel.stats().events, channel.cursors("sink:k1").unwrap().len()), (5, 0));

    probe.state().down = false;
    assert_eq!(driver.step(Duration::ZERO).unwrap(), 5);
    probe.expect(FIVE);
    assert_eq!((probe.count("start"), channel.stats().events), (2, 0));
    assert_eq!(channel.cursors("sink:k1").unwrap()[0].value.bytes, b"e");
}

/// Postpones the bodies that start with `wait`, and has room in the cursors for two events at once.
struct Choosy(Probe);

impl Sink for Choosy {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.0.start(cursors)
    }

    fn postpones(&mut self, event: EventRef<'_>) -> Option<&str> {
        event.body.starts_with(b"wait").then_some("not now")
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        Limit::check("cursors", batch.len() as u64, 2, "take fewer").map_err(ChannelError::from)?;
        self.0.write(batch, delivery)
    }

    fn flush(&mut self) -> Result<(), ComponentError> {
        self.0.flush()
    }

    fn stop(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.0.stop(cursors)
    }

    fn abort(&mut self) {
        self.0.abort();
    }

    fn guarantee(&self) -> Guarantee {
        self.0.guarantee()
    }
}

#[test]
fn postponed_events_stay_in_order_and_fail_only_a_step_that_has_no_others() {
    let probe = Probe::default();
    let (mut driver, channel) =
        driver_of(Choosy(probe.clone()), &["wait 1", "a", "wait 2", "b", "wait 3", "c"]);
    assert_eq!([(); 2].map(|()| driver.step(Duration::ZERO).unwrap()), [2, 1]);
    assert_eq!(driver.step(Duration::ZERO).unwrap_err().to_string(), "not now");
    probe.expect(&["a", "b", "c"]);
    assert_eq!(probe.count("abort"), 0);
    assert_eq!(bodies(&take_all(&*channel)), ["wait 1", "wait 2", "wait 3"]);
}

#[test]
fn a_step_whose_cursors_do_not_fit_is_made_again_with_fewer_events() {
    let probe = Probe::default();
    let mut driver = driver_of(Choosy(probe.clone()), FIVE).0;
    while driver.step(Duration::ZERO).unwrap() > 0 {}
    probe.expect(FIVE);
}

#[test]
fn a_rejected_event_is_kept_with_its_reason_and_an_outage_keeps_none() {
    let (probe, dead) = (Probe::down(), memory(10, 10));
    let kept = dead.clone();
    let dead_letters = DeadLetters::new("memory", move || Ok(kept.clone()));
    let mut driver = driver(&probe, &["a", "bad", "c"]).0.with_dead_letters(dead_letters);
    driver.step(Duration::ZERO).unwrap_err();
    assert_eq!(dead.stats().events, 0);

    probe.state().down = false;
    driver.step(Duration::ZERO).unwrap();
    probe.expect(&["a", "c"]);
    let letters = take_all(&*dead);
    assert_eq!(bodies(&letters), ["bad"]);
    let headers: Vec<_> = letters.get(0).unwrap().headers.iter().collect();
    assert_eq!(headers, [("logchute.dead.reason", "it is bad"), ("logchute.dead.from", "sink k1")]);
}

#[test]
fn a_sink_that_rejects_every_event_is_stalled_until_it_delivers_one() {
    let (environment, channel, dead) = (Environment::new("k1"), memory(200, 200), memory(200, 200));
    let mut driver =
        SinkDriver::new(&environment, Box::new(Probe::default()), Link::new("c1", channel.clone()))
            .with_dead_letters(DeadLetters::new("memory", move || Ok(dead.clone())));
    let mut stall_after = |bodies: &[&str]| {
        channel.put_batch(&batch(bodies), "", &[]).unwrap();
        driver.step(Duration::ZERO).unwrap();
        environment.stalls.oldest().map(|(stall, _)| stall.message)
    };
    assert_eq!(stall_after(&["bad"; 99]), None);
    assert_eq!(stall_after(&["bad"]).unwrap(), "it dead-letters every event: it is bad");
    assert_eq!(stall_after(&["bad", "good"]), None);
}

#[test]
fn a_rejected_event_stays_in_its_channel_while_it_cannot_be_kept() {
    let (driver, channel) = driver(&Probe::default(), &["bad"]);
    let mut driver =
        driver.with_dead_letters(DeadLetters::new("nowhere", || Err(ComponentError::setup("no room"))));
    let error = driver.step(Duration::ZERO).unwrap_err().to_string();
    assert!(error.contains("nowhere") && error.contains("no room"), "{error}");
    assert_eq!(channel.stats().events, 1);
}

#[test]
fn an_event_that_cannot_be_dead_lettered_holds_up_no_other() {
    let (probe, dead, channel) = (Probe::default(), memory(1, 1), memory(100, 10));
    probe.state().shares_flushes = true;
    dead.put_batch(&batch(["in the way"]), "", &[]).unwrap();
    let (environment, kept) = (Environment::new("k1"), dead.clone());
    let mut driver = SinkDriver::new(&environment, Box::new(probe.clone()), Link::new("c1", channel.clone()))
        .with_dead_letters(DeadLetters::new("memory", move || {
            if kept.stats().events > 0 { Err(ComponentError::setup("no room")) } else { Ok(kept.clone()) }
        }));
    let mut send_and_step = |bodies: &[&str]| {
        channel.put_batch(&batch(bodies), "", &[]).unwrap();
        [(); 3].map(|()| driver.step(Duration::ZERO).ok())
    };
    assert_eq!(send_and_step(&["a", "bad", "b"]), [None, Some(2), None]);
    assert_eq!(send_and_step(&["c"]), [Some(1), None, None]);
    probe.expect(&["a", "b", "a", "b", "c"]);
    assert!(environment.stalls.oldest().unwrap().0.message.contains("no room"));

    take_all(&*dead);
    assert_eq!(send_and_step(&[]), [Some(1), Some(0), Some(0)]);
    assert_eq!(bodies(&take_all(&*dead)), ["bad"]);
    assert!(environment.stalls.oldest().is_none());
}

#[test]
fn dead_letters_go_to_a_file_channel_beside_the_data_when_first_needed() {
    let (dir, probe) = (tempfile::tempdir().unwrap(), Probe::default());
    let path = dir.path().display();
    let file = format!(
        "channels.c1.type = file\nchannels.c1.dataDirs = {path}/data\nchannels.c1.checkpointDir = {path}/cp"
    );
    let agent = start(&(simple_flow(&probe) + &file));
    let dead = dir.path().join("data/dead-letters/sink-k1");
    agent.put("r1", &batch(["a"])).unwrap();
    probe.expect(&["a"]);
    assert!(!dead.exists());

    agent.put("r1", &batch(["bad", "b"])).unwrap();
    probe.expect(&["a", "b"]);
    let counters = component(&agent, "k1").counters;
    agent.stop();
    assert_eq!((fate(&counters, Fate::DeadLettered), counters.named("EventDrainSuccessCount").get()), (1, 2));
    assert_eq!(bodies(&take_all(&logchute::FileChannel::open(dead).unwrap())), ["bad"]);
    start(&(simple_flow(&probe) + &file)).stop();
}

fn group(first: &Probe, second: &Probe, processor: &str) -> logchute::agent::Agent {
    let processor: String =
        processor.lines().map(|line| format!("sinkgroups.g1.processor.{}\n", line.trim())).collect();
    let lists = "sinks = k1 k2\nsinkgroups = g1\nsinkgroups.g1.sinks = k1 k2\n";
    start(&[&simple_flow(first), &second.lines("k2"), lists, &processor].concat())
}

#[test]
fn failover_uses_the_highest_priority_and_returns_to_it() {
    let (standby, primary) = (Probe::default(), Probe::default());
    let agent =
        group(&standby, &primary, "type = failover\npriority.k1 = 5\npriority.k2 = 10\nmaxpenalty = 200");
    agent.put("r1", &batch(["a"])).unwrap();
    primary.expect(&["a"]);

    primary.state().down = true;
    agent.put("r1", &batch(["b"])).unwrap();
    standby.expect(&["b"]);

    primary.state().down = false;
    wait_until("the primary is back", || component(&agent, "k2").failing_since.is_none());
    agent.put("r1", &batch(["c"])).unwrap();
    primary.expect(&["a", "c"]);
}

#[test]
fn load_balancing_takes_turns() {
    // A turn lapses after 2 s, so a run that the machine held up for that long proves nothing, and is repeated.
    wait_until("no turn has lapsed", || {
        let (began, probes) = (std::time::Instant::now(), [Probe::default(), Probe::default()]);
        probes.iter().for_each(|probe| probe.state().batch_size = Some(1));
        let agent = group(&probes[0], &probes[1], "type = load_balance");
        agent.put("r1", &batch(FIVE)).unwrap();
        let delivered = || probes.each_ref().map(|probe| probe.state().delivered.concat());
        wait_until("the sinks have the events", || delivered().concat().len() >= FIVE.len());
        let took_turns = delivered() == ["ace", "bd"];
        assert!(took_turns || began.elapsed() >= Duration::from_secs(2), "{:?}", delivered());
        took_turns
    });
}

#[test]
fn load_balancing_passes_over_a_sink_that_is_down() {
    for processor in ["selector = random", "backoff = true"] {
        let (first, second) = (Probe::down(), Probe::default());
        second.state().batch_size = Some(1);
        let agent = group(&first, &second, &format!("type = load_balance\n{processor}"));
        agent.put("r1", &batch(FIVE)).unwrap();
        second.expect(FIVE);
    }
}
