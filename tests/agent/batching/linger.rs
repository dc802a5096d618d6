//! A batch that waits for more events.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use logchute::agent::Agent;
use logchute::api::{Batching, Channel, ComponentError, CursorStore, Delivery, Guarantee, Sink};
use logchute::channel::file;
use logchute::channel::memory::{self, MemoryChannel};
use logchute::config::SinkType;
use logchute::{Batch, EventRef, FileChannel};

use super::{Flow, HOUR, Watched, numbered};
use crate::kit::{Probe, component, parse, registry, simple_flow};
use crate::support::{PATIENCE, batch, bodies, memory, wait_until};

/// Records its writes and flushes. Each time that it is maintained, the next of `trickle` arrives in the channel.
#[derive(Clone)]
struct Recorder {
    batching: Batching,
    calls: Arc<Mutex<Vec<String>>>,
    trickle: VecDeque<String>,
    channel: Option<Arc<dyn Channel>>,
    /// Whether it postpones `late` once it has been maintained.
    is_fickle: bool,
    is_maintained: Arc<AtomicBool>,
}

impl Recorder {
    fn new(batching: Batching) -> Self {
        let (calls, trickle, channel, is_fickle, is_maintained) = Default::default();
        Self { batching, calls, trickle, channel, is_fickle, is_maintained }
    }

    fn flow(&self, channel: Arc<dyn Channel>, first: &str, trickle: &[&str]) -> Flow {
        let trickle = trickle.iter().map(|body| body.to_string()).collect();
        let flow =
            Flow::new(channel.clone(), Box::new(Self { trickle, channel: Some(channel), ..self.clone() }));
        flow.put(&[first]);
        flow
    }

    fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }
}

impl Sink for Recorder {
    fn postpones(&mut self, event: EventRef<'_>) -> Option<&str> {
        if event.body.starts_with(b"held") {
            self.calls.lock().unwrap().push("taken".into());
        }
        (self.is_fickle && self.is_maintained.load(SeqCst) && event.body == b"late").then_some("not now")
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        self.calls
            .lock()
            .unwrap()
            .push(bodies(batch).join(" ") + if delivery.more_follows { " +" } else { "" });
        Ok(())
    }

    fn maintain(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.is_maintained.store(true, SeqCst);
        if let (Some(channel), Some(body)) = (&self.channel, self.trickle.pop_front()) {
            channel.put_batch(&batch([body]), "", &[])?;
        }
        Ok(())
    }

    fn abort(&mut self) {}

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn batching(&self) -> Batching {
        self.batching
    }
}

/// One step, which must end because its batch is due and not because its time is up.
fn step_until_due(flow: &mut Flow) -> usize {
    let began = Instant::now();
    let events = flow.driver.step(PATIENCE).unwrap();
    assert!(began.elapsed() < PATIENCE);
    events
}

#[test]
fn a_trickle_gathers_in_few_takes_until_the_batch_is_full() {
    for (batching, calls) in [
        (Batching::joined(None).events(4), &["a b c d"][..]),
        (Batching::joined(None).bytes(3 * EventRef::new(b"a").size()), &["a b c"]),
        (Batching::joined(Some(2)).events(5), &["a b +", "c d +", "e"]),
        (Batching::per_take(Some(3)), &["a b c"]),
    ] {
        let sink = Recorder::new(batching.linger(HOUR));
        step_until_due(&mut sink.flow(memory(100, 10), "a", &["b", "c", "d", "e", "f"]));
        assert_eq!(sink.calls(), calls);
    }
}

#[test]
fn a_batch_goes_out_when_it_has_lingered_or_the_step_is_over() {
    let moment = Duration::from_millis(30);
    for (linger, timeout) in [(moment, PATIENCE), (HOUR, moment)] {
        let mut flow = Recorder::new(Batching::joined(None).linger(linger)).flow(memory(100, 10), "a", &[]);
        let began = Instant::now();
        assert_eq!(flow.driver.step(timeout).unwrap(), 1);
        assert!((moment..PATIENCE).contains(&began.elapsed()));
    }
}

#[test]
fn a_batch_goes_out_before_a_put_could_lack_room() {
    for (largest_put, events) in [(1, 6), (8, 3), (10, 1)] {
        let sink = Recorder::new(Batching::joined(None).linger(HOUR));
        assert_eq!(step_until_due(&mut sink.flow(memory(10, largest_put), "a", &["b"; 9])), events);
    }
}

#[test]
fn a_default_memory_channel_lingers_until_it_is_half_full_or_a_put_waits() {
    let options = memory::Options { keep_alive: PATIENCE, ..Default::default() };
    let channel = Arc::new(MemoryChannel::new(options));
    let sink = Recorder::new(Batching::joined(None).linger(HOUR));
    let mut flow = sink.flow(channel.clone(), "a", &["b"; 50]);
    assert_eq!(step_until_due(&mut flow), 51);

    flow.put(&["c"]);
    std::thread::scope(|scope| {
        scope.spawn(|| channel.put_batch(&batch(["d"; 100]), "", &[]).unwrap());
        assert_eq!(step_until_due(&mut flow), 1);
    });
}

#[test]
fn a_batch_goes_out_at_half_of_the_capacity_in_bytes() {
    let (dir, bytes) = (tempfile::tempdir().unwrap(), 100_000);
    let on_file = file::Options { byte_capacity: Some(bytes), ..file::Options::new(dir.path()) };
    let in_memory = memory::Options { byte_capacity: bytes, capacity: 1000, ..Default::default() };
    let channels: [Arc<dyn Channel>; 2] =
        [Arc::new(FileChannel::open_with(on_file).unwrap()), Arc::new(MemoryChannel::new(in_memory))];
    for channel in channels {
        let (sink, body) = (Recorder::new(Batching::joined(None).linger(HOUR)), "x".repeat(20_000));
        assert_eq!(step_until_due(&mut sink.flow(channel, "a", &[body.as_str(); 9])), 4);
    }
}

#[test]
fn an_event_that_is_postponed_while_it_lingers_is_not_written() {
    let sink =
        Recorder { is_fickle: true, ..Recorder::new(Batching::joined(Some(1)).events(3).linger(HOUR)) };
    let mut flow = sink.flow(memory(100, 10), "a", &["b"]);
    flow.put(&["late"]);
    assert_eq!([(); 2].map(|()| step_until_due(&mut flow)), [1, 1]);
    assert_eq!((sink.calls(), flow.channel.stats().events), (vec!["a".into(), "b".into()], 1));
}

#[test]
fn a_large_batch_keeps_few_bodies_in_memory() {
    let dir = tempfile::tempdir().unwrap();
    let channel = Arc::new(Watched::new(Arc::new(FileChannel::open(dir.path()).unwrap()), |_| {}));
    let sink = Recorder::new(Batching::joined(Some(1)).bytes(8 << 20).linger(HOUR));
    let mut flow = Flow::new(channel.clone(), Box::new(sink.clone()));
    let large: Vec<_> = numbered(0..16).iter().map(|number| number.repeat(1 << 17)).collect();
    flow.put(&large);
    assert_eq!(step_until_due(&mut flow), 16);
    assert!(sink.calls().iter().map(|call| call.trim_end_matches(" +")).eq(&large));
    assert!(channel.peak.load(SeqCst) < 4 << 20, "{:?}", channel.peak);
}

#[test]
fn a_reload_and_a_stop_send_what_lingers() {
    static CALLS: Mutex<Option<Recorder>> = Mutex::new(None);
    const LINGERING: SinkType = SinkType {
        name: "lingering",
        aliases: &[],
        summary: "",
        keys: &[],
        ignored: &[],
        build: |_, _| Ok(Box::new(CALLS.lock().unwrap().clone().unwrap())),
    };
    let sink = Recorder::new(Batching::joined(None).linger(HOUR));
    *CALLS.lock().unwrap() = Some(sink.clone());
    let flow = "sources = r1\nchannels = c1\nsinks = k1\nsources.r1.type = embedded\nsources.r1.channels = c1
        channels.c1.type = memory\nchannels.c1.capacity = 1000\nsinks.k1.type = lingering\nsinks.k1.channel = c1";
    let mut agent = Agent::start(registry().with_sink(LINGERING), parse(flow), "a1").unwrap();
    let linger = |agent: &Agent, body| {
        agent.put("r1", &batch([body])).unwrap();
        wait_until("the event is taken", || sink.calls().last().is_some_and(|call| call == "taken"));
    };
    let writes = || Vec::from_iter(sink.calls().into_iter().filter(|call| call != "taken"));
    linger(&agent, "held 1");
    agent.reload(parse(&format!("{flow}\nsinks.k1.maxBackoffSleep = 10"))).unwrap();
    wait_until("the old sink has written", || writes() == ["held 1"]);
    linger(&agent, "held 2");
    agent.put("r1", &batch(["held 3"])).unwrap();
    agent.stop();
    assert_eq!(writes(), ["held 1", "held 2 held 3"]);
}

#[test]
fn a_standby_that_lingers_makes_way_for_a_sink_that_has_rested() {
    const LINGERING: SinkType = SinkType {
        name: "lingering",
        aliases: &[],
        summary: "",
        keys: &[],
        ignored: &[],
        build: |_, _| Ok(Box::new(Recorder::new(Batching::joined(None).linger(HOUR)))),
    };
    let primary = Probe::down();
    let group = "channels.c1.capacity = 1000\nsinks = k1 k2\nsinks.k2.type = lingering\nsinks.k2.channel = c1
        sinkgroups = g1\nsinkgroups.g1.sinks = k1 k2\nsinkgroups.g1.processor.type = failover
        sinkgroups.g1.processor.maxpenalty = 10";
    let flow = parse(&(simple_flow(&primary) + group));
    let agent = Agent::start(registry().with_sink(LINGERING), flow, "a1").unwrap();
    agent.put("r1", &batch(["a"])).unwrap();
    wait_until("the standby has delivered", || component(&agent, "c1").stats.unwrap().events == 0);
    primary.state().down = false;
    wait_until("the first choice works", || component(&agent, "k1").failing_since.is_none());
}
