//! The `avro` and `thrift` sinks.
//!
//! A take holds no more than one request does, and a source commits or refuses a request whole. So a
//! full channel at the next hop causes no duplicates. Nor does a lost answer, where the source knows the events' ids.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use super::outgoing_ids::OutgoingIds;
use crate::api::{Batching, ComponentError, Counters, CursorStore, Delivery, Environment, Guarantee, Sink};
use crate::config::{ConfigError, Context, Seconds, SinkType};
use crate::event::Batch;
use crate::rpc::{AvroSettings, Client, ClientSettings, Error, Options, Protocol, ThriftSettings};
use crate::tls;

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[
    SinkType {
        name: "avro",
        aliases: &["org.apache.flume.sink.AvroSink"],
        summary: "Sends events to the Avro source of another agent, logchute's or Flume's.",
        keys: &[
            ClientSettings::KEYS,
            Settings::KEYS,
            AvroSettings::KEYS,
            tls::ClientSettings::KEYS,
            tls::SharedSettings::KEYS,
        ],
        ignored: &[("maxIoWorkers", "the sink needs no more threads than its own")],
        build: |context, env| build(context, env, false),
    },
    SinkType {
        name: "thrift",
        aliases: &["org.apache.flume.sink.ThriftSink"],
        summary: "Sends events to the Thrift source of another agent. `kerberos = true` is refused.",
        keys: &[
            ClientSettings::KEYS,
            Settings::KEYS,
            ThriftSettings::KEYS,
            tls::ClientSettings::KEYS,
            tls::SharedSettings::KEYS,
        ],
        ignored: &[
            ("maxConnections", "the sink uses one connection"),
            ("client-principal", ONLY_KERBEROS),
            ("client-keytab", ONLY_KERBEROS),
            ("server-principal", ONLY_KERBEROS),
        ],
        build: |context, env| build(context, env, true),
    },
];

const ONLY_KERBEROS: &str = "only Kerberos uses it";

crate::settings! {
    struct Settings {
        /// Seconds after which to connect anew, so that a load balancer can choose again; 0 for never.
        "reset-connection-interval" | "connection-reset-interval" reset_interval: Seconds = "0";
    }
}

fn build(context: &Context, env: &Environment, thrift: bool) -> Result<Box<dyn Sink>, ConfigError> {
    Ok(Box::new(RpcSink {
        options: Options::read(context, thrift)?,
        reset_interval: Settings::read(context)?.reset_interval.0,
        counters: env.counters.clone(),
        ids: OutgoingIds::new(env),
        client: None,
        connected_at: Instant::now(),
    }))
}

struct RpcSink {
    options: Options,
    reset_interval: Duration,
    counters: Counters,
    ids: OutgoingIds,
    /// Kept across failures, for what it has learnt about its peers.
    client: Option<Client>,
    connected_at: Instant,
}

fn started(client: &mut Option<Client>) -> Result<&mut Client, ComponentError> {
    client.as_mut().ok_or_else(|| ComponentError::outage("the sink is not started"))
}

impl Sink for RpcSink {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.ids.load(cursors)?;
        match &mut self.client {
            Some(client) => client.read_stores()?,
            None => self.client = Some(Client::counting(self.options.clone(), self.counters.clone())?),
        }
        self.connected_at = Instant::now();
        started(&mut self.client)?.connect().map_err(ComponentError::outage)
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        if !self.reset_interval.is_zero() && self.connected_at.elapsed() > self.reset_interval {
            self.abort();
            self.connected_at = Instant::now();
        }
        let client = started(&mut self.client)?;
        self.ids.send(batch, delivery, |batch, delivery, ids, known| {
            let mut start = 0;
            loop {
                match client.append_once(batch, start, ids, known) {
                    Err(Error::Rejected { index, reason }) => {
                        delivery.reject(index, reason);
                        start = index + 1;
                    }
                    outcome => return outcome.map_err(ComponentError::outage),
                }
            }
        })
    }

    fn abort(&mut self) {
        self.client.iter_mut().for_each(Client::disconnect);
    }

    fn guarantee(&self) -> Guarantee {
        match self.options.protocol {
            _ if self.deduplicated_by().is_some() => Guarantee::ExactlyOnceWithLogchute(
                "a lost answer repeats events, unless the peer is one logchute after 0.1.0 with a file channel",
            ),
            Protocol::Avro => {
                Guarantee::AtLeastOnce("a request whose answer is lost may go to another host too")
            }
            _ => Guarantee::AtLeastOnce("a request whose answer is lost is sent again"),
        }
    }

    fn deduplicated_by(&self) -> Option<String> {
        match (self.options.protocol, &self.options.hosts[..]) {
            // An interval says that a load balancer has the address.
            (Protocol::Avro, [only]) if self.reset_interval.is_zero() => Some(format!("avro://{only}")),
            _ => None,
        }
    }

    fn batching(&self) -> Batching {
        let configured = self.options.batch_size.map(NonZeroUsize::get);
        Batching::per_take(self.client.as_ref().map(Client::batch_size).or(configured))
    }
}
