//! Sources and sinks run inside the test, where their events and counters can be seen.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use logchute::api::{
    ChannelError, ComponentError, Counters, Cursor, CursorStore, CursorUpdate, Delivery, Environment,
    EventDrivenSource, Fate, Full, Intake, Limit, Receipt, Sink, Source, Stalls,
};
use logchute::config::{ComponentType, ConfigError, Context, Properties};
use logchute::rpc::{Client, Options};
use logchute::{Batch, Event};
use parking_lot::Mutex;

use crate::support::{PATIENCE, free_port, wait_until};

/// The transaction capacity of a [`Recorder`].
pub const BATCH_LIMIT: usize = 500;

/// Stands where a source's channels would, and keeps what is put.
#[derive(Default)]
pub struct Recorder {
    pub puts: Mutex<Vec<Vec<Event>>>,
    pub full: AtomicBool,
    pub refusals: AtomicUsize,
    /// Puts wait while a test holds this.
    pub gate: Mutex<()>,
    pub waiting: AtomicUsize,
}

impl Intake for Recorder {
    fn put(&self, batch: &Batch, _: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.waiting.fetch_add(1, Ordering::SeqCst);
        drop(self.gate.lock());
        self.waiting.fetch_sub(1, Ordering::SeqCst);
        if self.full.load(Ordering::SeqCst) {
            self.refusals.fetch_add(1, Ordering::SeqCst);
            return Err(Full::Events { capacity: 1 }.into());
        }
        if batch.iter().any(|event| event.body.ends_with(b"poison")) {
            Limit::check("bytes of poison", 6, 0, "send none")?;
        }
        self.puts.lock().push(batch.iter().map(|event| event.to_event()).collect());
        Ok(Receipt::default())
    }

    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.put(batch, cursors)
    }

    fn wait(&self, _: &Receipt) -> Result<(), ChannelError> {
        Ok(())
    }

    fn is_safe(&self, _: &Receipt) -> Result<bool, ChannelError> {
        Ok(true)
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        Ok(Default::default())
    }

    fn batch_limit(&self) -> usize {
        BATCH_LIMIT
    }
}

/// Settings written as in a properties file, with `;` for a line end.
pub fn context(settings: &str) -> Context {
    Context::new(Properties::parse("test", settings.replace(';', "\n").as_bytes()).unwrap().entries)
}

pub fn build<T>(
    types: &[&[ComponentType<T>]],
    kind: &str,
    settings: &str,
    env: &Environment,
) -> Result<T, ConfigError> {
    let context = context(settings);
    let built =
        (types.iter().copied().flatten().find(|known| known.name == kind).unwrap().build)(&context, env)?;
    assert_eq!(context.unread(), Vec::<&logchute::config::Property>::new());
    Ok(built)
}

pub fn source_error(kind: &str, settings: &str) -> String {
    build(logchute::source::BUILT_IN, kind, settings, &Environment::new("r1")).err().unwrap().to_string()
}

pub fn sink_error(kind: &str, settings: &str) -> String {
    build(logchute::sink::BUILT_IN, kind, settings, &Environment::new("k1")).err().unwrap().to_string()
}

/// A source that listens on loopback.
pub struct Listener {
    pub port: u16,
    pub source: Box<dyn EventDrivenSource>,
    pub channel: Arc<Recorder>,
    pub counters: Counters,
    pub stalls: Stalls,
}

impl Listener {
    pub fn start(kind: &str, settings: &str) -> Self {
        Self::start_with(kind, |port| format!("port = {port}; {settings}"))
    }

    /// Tries again if another test has just taken the port.
    pub fn start_with(kind: &str, settings: impl Fn(u16) -> String) -> Self {
        loop {
            let (port, env, channel) = (free_port(), Environment::new("r1"), Arc::new(Recorder::default()));
            let settings = format!("bind = 127.0.0.1; {}", settings(port));
            let built = build(logchute::source::BUILT_IN, kind, &settings, &env).unwrap();
            let Source::EventDriven(mut source) = built else { panic!("{kind} does not listen") };
            match source.start(channel.clone()) {
                Ok(()) => return Self { port, source, channel, counters: env.counters, stalls: env.stalls },
                Err(error) => assert!(error.to_string().contains("in use"), "{error}"),
            }
        }
    }

    pub fn restart(&mut self) {
        self.source.stop().unwrap();
        // A process that another test is just starting holds a copy of the old socket for a moment.
        wait_until("it listens again", || self.source.start(self.channel.clone()).is_ok());
    }

    pub fn connect(&self) -> TcpStream {
        connect(self.port)
    }

    /// Sends the bytes on a new connection, and returns all that comes back.
    pub fn exchange(&self, bytes: &[u8]) -> Vec<u8> {
        let mut stream = self.connect();
        stream.write_all(bytes).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        read_to_end(&mut stream)
    }

    pub fn client(&self, settings: &str) -> Client {
        client(&format!("hostname = 127.0.0.1; port = {}; {settings}", self.port))
    }

    pub fn set_full(&self, full: bool) {
        self.channel.full.store(full, Ordering::SeqCst);
    }

    pub fn wait_for_refusal(&self) {
        wait_until("a put is refused", || self.channel.refusals.load(Ordering::SeqCst) > 0);
    }

    pub fn events(&self) -> Vec<Event> {
        self.channel.puts.lock().concat()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.events().iter().map(|event| String::from_utf8_lossy(&event.body).into_owned()).collect()
    }

    pub fn put_sizes(&self) -> Vec<usize> {
        self.channel.puts.lock().iter().map(Vec::len).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Event> {
        wait_until(&format!("{count} events have come"), || self.put_sizes().iter().sum::<usize>() >= count);
        self.events()
    }

    pub fn count(&self, name: &'static str) -> u64 {
        self.counters.named(name).get()
    }

    pub fn lost(&self, cause: &'static str) -> u64 {
        self.counters.fate(Fate::Lost, cause).get()
    }
}

pub fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Reads until the peer closes or resets the connection.
pub fn read_to_end(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    bytes
}

pub fn text(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(bytes.as_ref()).into_owned()
}

pub fn client(settings: &str) -> Client {
    let patience = format!("connect-timeout = {0}; request-timeout = {0}", PATIENCE.as_millis());
    Client::new(Options::from_context(&context(&format!("{patience}; {settings}"))).unwrap()).unwrap()
}

pub fn batch<S: AsRef<[u8]>>(bodies: impl IntoIterator<Item = S>) -> Batch {
    bodies.into_iter().map(|body| Event::new(body.as_ref())).collect::<Vec<_>>().iter().collect()
}

/// Events with every byte value, empty parts, text that is not ASCII, and many headers.
pub fn assorted_events(count: usize) -> Vec<Event> {
    let many = (0..40).fold(Event::new("many"), |event, n| event.with_header(&format!("h{n}"), "v"));
    let odd = [
        Event::new((0..=255).collect::<Vec<u8>>())
            .with_header("städte", "Zürich 東京 🙂")
            .with_header("empty", ""),
        Event::new(""),
        Event::new(vec![b'x'; 70_000]),
        many,
    ];
    let plain = (0..).map(|n| Event::new(format!("event {n}")).with_header("n", &n.to_string()));
    odd.into_iter().chain(plain).take(count).collect()
}

/// A sink, driven as its runner would.
pub struct Sender(pub Box<dyn Sink>);

struct NoCursors;

impl CursorStore for NoCursors {
    fn load(&self) -> Result<Vec<Cursor>, ChannelError> {
        Ok(Vec::new())
    }

    fn store(&self, _: &[CursorUpdate]) -> Result<(), ChannelError> {
        unreachable!("network sinks keep no cursors")
    }
}

impl Sender {
    pub fn new(kind: &str, settings: &str) -> Self {
        Self(build(logchute::sink::BUILT_IN, kind, settings, &Environment::new("k1")).unwrap())
    }

    /// Returns the index of each event that is to be dead-lettered, with the reason.
    pub fn send(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, ComponentError> {
        let mut delivery = Delivery::new(&NoCursors, None);
        let sent = self.0.start(&NoCursors).and_then(|()| self.0.write(batch, &mut delivery));
        sent.and_then(|()| self.0.flush()).inspect_err(|_| self.0.abort()).map(|()| delivery.rejected)
    }

    #[track_caller]
    pub fn outage(&mut self, batch: &Batch) -> String {
        match self.send(batch) {
            Err(ComponentError::Outage(cause)) => cause.to_string(),
            other => panic!("not an outage: {other:?}"),
        }
    }
}

/// An Avro source, a file channel, and an Avro sink to each of `next`, or else files in `out`.
pub fn agent_config(port: u16, next: &[u16], extra: &str) -> String {
    let mut config = format!(
        "a1.sources = r1\na1.channels = c0\na1.sinks = k0\n\
         a1.sources.r1.type = avro\na1.sources.r1.bind = 127.0.0.1\na1.sources.r1.port = {port}\n\
         a1.sources.r1.channels = c0\n{}",
        file_channel("c0")
    );
    if next.is_empty() {
        config +=
            "a1.sinks.k0.type = file_roll\na1.sinks.k0.sink.directory = out\na1.sinks.k0.channel = c0\n";
    }
    for (n, port) in next.iter().enumerate() {
        let port = format!("port = {port}");
        for line in ["type = avro", "hostname = 127.0.0.1", &port, "channel = c0", "maxBackoffSleep = 20"] {
            writeln!(config, "a1.sinks.k{n}.{line}").unwrap();
        }
    }
    config + extra + "\n"
}

pub fn file_channel(name: &str) -> String {
    let settings = [
        "type = file",
        "minimumRequiredSpace = 1048576",
        &format!("checkpointDir = {name}/checkpoint"),
        &format!("dataDirs = {name}/data"),
    ];
    settings.iter().map(|line| format!("a1.channels.{name}.{line}\n")).collect()
}
