//! A listening source inside the test, where its events and counters can be seen, and clients for it.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use logchute::Event;
use logchute::api::{Counters, Environment, EventDrivenSource, Fate, Stalls};
use logchute::rpc::{Client, Options};

use super::{
    PATIENCE, Recorder, connect, context, event_driven_source, free_port, is_listening, read_to_end, text,
    wait_until,
};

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

    /// Starts it with the settings that `settings` makes of a free port.
    pub fn start_with(kind: &str, settings: impl Fn(u16) -> String) -> Self {
        let (port, env, channel) = (free_port(), Environment::new("r1"), Arc::new(Recorder::default()));
        let mut source = event_driven_source(kind, &format!("bind = 127.0.0.1; {}", settings(port)), &env);
        source.start(channel.clone()).unwrap();
        Self { port, source, channel, counters: env.counters, stalls: env.stalls }
    }

    /// Stops the source, and waits until its port refuses connections.
    pub fn stop(&mut self) {
        self.source.stop().unwrap();
        // A process that another test is just starting holds a copy of the old socket for a moment.
        wait_until("the port is closed", || !is_listening(self.port));
    }

    pub fn restart(&mut self) {
        self.stop();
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
        self.channel.set_full(full);
    }

    pub fn wait_for_refusal(&self) {
        wait_until("a put is refused", || self.channel.has_refused());
    }

    pub fn events(&self) -> Vec<Event> {
        self.channel.events()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.events().iter().map(|event| text(&event.body)).collect()
    }

    pub fn put_sizes(&self) -> Vec<usize> {
        self.channel.put_sizes()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Event> {
        wait_until(&format!("{count} events have come"), || self.channel.event_count() >= count);
        self.events()
    }

    pub fn count(&self, name: &'static str) -> u64 {
        self.counters.named(name).get()
    }

    pub fn lost(&self, cause: &'static str) -> u64 {
        self.counters.fate(Fate::Lost, cause).get()
    }
}

/// Settings that keep an Avro or Thrift client from giving up on a busy machine.
pub fn patient_rpc() -> String {
    format!("connect-timeout = {0}; request-timeout = {0}", PATIENCE.as_millis())
}

pub fn client(settings: &str) -> Client {
    Client::new(Options::from_context(&context(&format!("{}; {settings}", patient_rpc()))).unwrap()).unwrap()
}
