//! A sink and a channel that fail on demand, and shorthand for configurations.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use logchute::Batch;
use logchute::agent::{Agent, ComponentStatus, Configuration, Registry};
use logchute::api::{
    Batching, Channel, ChannelError, ChannelFactory, ChannelStats, ComponentError, Counters, Cursor,
    CursorStore, CursorUpdate, Delivery, Fate, Full, Guarantee, Sink, Take, Ticket,
};
use logchute::config::{ChannelType, ComponentType, Context, SinkType};

use crate::support::{a1, bodies, memory, wait_until};

pub fn parse(lines: &str) -> Configuration {
    Configuration::parse("test.conf", a1(lines)).unwrap()
}

pub fn registry() -> Registry {
    Registry::default().with_sink(PROBE).with_channel(FAULTY)
}

pub fn start(lines: &str) -> Agent {
    Agent::start(registry(), parse(lines), "a1").unwrap()
}

/// An embedded source `r1`, a memory channel `c1`, and `sink` as `k1`.
pub fn simple_flow(sink: &Probe) -> String {
    let flow = "
        sources = r1
        channels = c1
        sinks = k1
        sources.r1.type = embedded
        sources.r1.channels = c1
        sources.r1.maxBackoffSleep = 10
        channels.c1.type = memory
    ";
    flow.to_owned() + &sink.lines("k1")
}

pub fn component(agent: &Agent, name: &str) -> ComponentStatus {
    agent.status().components().into_iter().find(|component| component.name == name).unwrap()
}

pub fn fate(counters: &Counters, fate: Fate) -> u64 {
    counters.fate_values().into_iter().filter(|(met, ..)| *met == fate).map(|(.., count)| count).sum()
}

/// How a configuration's `id` finds the object that a test holds.
struct Shelf<T>(Mutex<BTreeMap<usize, T>>);

impl<T: Clone> Shelf<T> {
    fn add(&self, item: T) -> usize {
        let mut items = self.0.lock().unwrap();
        let id = items.len();
        items.insert(id, item);
        id
    }

    fn get(&self, context: &Context) -> T {
        self.0.lock().unwrap()[&context.get("id").unwrap().unwrap()].clone()
    }
}

static PROBES: Shelf<Probe> = Shelf(Mutex::new(BTreeMap::new()));
static CHANNELS: Shelf<Arc<Faulty>> = Shelf(Mutex::new(BTreeMap::new()));

pub const PROBE: SinkType = ComponentType {
    name: "probe",
    aliases: &[],
    summary: "",
    keys: &[],
    ignored: &[],
    build: |context, _| Ok(Box::new(PROBES.get(context))),
};

const FAULTY: ChannelType = ComponentType {
    name: "faulty",
    aliases: &[],
    summary: "",
    keys: &[],
    ignored: &[],
    build: |context, _| Ok(Box::new(FaultyFactory(CHANNELS.get(context)))),
};

/// A sink that records what it is asked. It rejects a body that starts with `bad`. Clones share their state.
#[derive(Clone, Default)]
pub struct Probe(Arc<Mutex<ProbeState>>);

#[derive(Default)]
pub struct ProbeState {
    /// Fails `flush`.
    pub down: bool,
    /// Fails `start` as only a person can mend.
    pub misconfigured: bool,
    /// Keeps `start` and `flush` from returning.
    pub frozen: bool,
    pub panics: usize,
    pub batch_size: Option<usize>,
    pub shares_flushes: bool,
    pub calls: Vec<String>,
    pub delivered: Vec<String>,
    written: Vec<String>,
}

impl Probe {
    pub fn state(&self) -> std::sync::MutexGuard<'_, ProbeState> {
        self.0.lock().unwrap()
    }

    pub fn down() -> Self {
        let probe = Self::default();
        probe.state().down = true;
        probe
    }

    /// The lines that make it the sink `name` of channel `c1`.
    pub fn lines(&self, name: &str) -> String {
        let id = PROBES.add(self.clone());
        ["type = probe", &format!("id = {id}"), "channel = c1", "maxBackoffSleep = 10"]
            .map(|line| format!("\nsinks.{name}.{line}\n"))
            .concat()
    }

    fn record_and_hang(&self, call: &str) {
        self.state().calls.push(call.into());
        wait_until("the sink is thawed", || !self.state().frozen);
    }

    pub fn count(&self, call: &str) -> usize {
        self.state().calls.iter().filter(|made| *made == call).count()
    }

    #[track_caller]
    pub fn expect(&self, bodies: &[&str]) {
        wait_until("the sink has the events", || self.state().delivered.len() >= bodies.len());
        assert_eq!(self.state().delivered, bodies);
    }
}

impl Sink for Probe {
    fn start(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.record_and_hang("start");
        if self.state().misconfigured { Err(ComponentError::setup("its port is in use")) } else { Ok(()) }
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let mut state = self.state();
        if state.panics > 0 {
            state.panics -= 1;
            drop(state);
            panic!("on purpose");
        }
        state.calls.push(format!("write {}", batch.len()));
        for (index, body) in bodies(batch).into_iter().enumerate() {
            delivery.cursors = vec![CursorUpdate::set("last", 1, body.clone())];
            if body.starts_with("bad") {
                delivery.reject(index, "it is bad")
            } else {
                state.written.push(body)
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), ComponentError> {
        self.record_and_hang("flush");
        let state = &mut *self.state();
        if state.down {
            return Err(ComponentError::outage("its peer is down"));
        }
        state.delivered.append(&mut state.written);
        Ok(())
    }

    fn stop(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.state().calls.push("stop".into());
        Ok(())
    }

    fn abort(&mut self) {
        let mut state = self.state();
        state.calls.push("abort".into());
        state.written.clear();
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn batching(&self) -> Batching {
        let size = self.state().batch_size;
        if self.state().shares_flushes { Batching::joined(size) } else { Batching::per_take(size) }
    }
}

/// How one put ends.
#[derive(Clone, Copy, Debug)]
pub enum Put {
    Commits,
    IsRefused,
    LacksBytes,
    DiesBefore,
    DiesAfter,
}

/// A channel whose contents outlive everything, and whose puts of events follow a script.
pub struct Faulty {
    store: Arc<dyn Channel>,
    id: u64,
    pub script: Mutex<VecDeque<Put>>,
    pub broken: AtomicBool,
    pub opened: AtomicUsize,
}

impl Faulty {
    pub fn new() -> Arc<Self> {
        let (script, broken, opened) = Default::default();
        Arc::new(Self { store: memory(1_000_000, 1000), id: fastrand::u64(..), script, broken, opened })
    }

    pub fn next_put(&self, put: Put) {
        self.script.lock().unwrap().push_back(put);
    }

    /// The lines that make it the channel `c1`.
    pub fn lines(self: &Arc<Self>) -> String {
        format!("\nchannels.c1.type = faulty\nchannels.c1.id = {}\n", CHANNELS.add(Arc::clone(self)))
    }
}

fn power_cut() -> ChannelError {
    ChannelError::Unknown(Arc::new(std::io::Error::other("the power went")))
}

impl Channel for Faulty {
    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.check()?;
        let is_put = !batch.is_empty() || !cursors.is_empty();
        match is_put.then(|| self.script.lock().unwrap().pop_front()).flatten().unwrap_or(Put::Commits) {
            Put::Commits => self.store.put_batch(batch, owner, cursors),
            Put::IsRefused => Err(Full::Events { capacity: 0 }.into()),
            Put::LacksBytes => Err(Full::Bytes { capacity: 0 }.into()),
            Put::DiesBefore => Err(power_cut()),
            Put::DiesAfter => self.store.put_batch(batch, owner, cursors).and(Err(power_cut())),
        }
    }

    fn is_safe(&self, _: Ticket) -> Result<bool, ChannelError> {
        Ok(true)
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        self.store.start_take()
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        self.store.cursors(owner)
    }

    fn transaction_capacity(&self) -> usize {
        self.store.transaction_capacity()
    }

    fn id(&self) -> Option<u64> {
        Some(self.id)
    }

    fn stats(&self) -> ChannelStats {
        self.store.stats()
    }

    fn check(&self) -> Result<(), ChannelError> {
        if self.broken.load(SeqCst) { Err(ChannelError::Closed) } else { Ok(()) }
    }

    fn close(&self) -> Result<(), ChannelError> {
        Ok(())
    }
}

struct FaultyFactory(Arc<Faulty>);

impl ChannelFactory for FaultyFactory {
    fn open(&self) -> Result<Arc<dyn Channel>, ComponentError> {
        self.0.opened.fetch_add(1, SeqCst);
        self.0.broken.store(false, SeqCst);
        Ok(self.0.clone())
    }

    fn transaction_capacity(&self) -> usize {
        self.0.transaction_capacity()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }
}
