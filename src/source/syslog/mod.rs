//! The `syslogtcp`, `multiport_syslogtcp` and `syslogudp` sources.

mod custom;
mod events;
mod framing;
mod header;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use custom::CustomFormat;
use events::{Dialect, EventMaker, KeptFields};
use framing::Frames;

use super::reading::Charset;
use crate::api::{Environment, Source};
use crate::config::{ConfigError, Context, SourceType, Table, Value, Words};
use crate::event::{Batch, MAX_BODY_BYTES};
use crate::java::Zone;
use crate::net::{
    AckMode, CloseReason, Connection, DatagramSettings, FilterSettings, ListenConfig, Protocol, PutPool,
    read_stream, tcp_keys, tcp_source, udp_source,
};

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[
    SourceType {
        name: "syslogtcp",
        aliases: &["org.apache.flume.source.SyslogTcpSource"],
        summary: "Receives syslog messages (RFC 3164 and 5424) over TCP, in lines or counted frames.",
        keys: tcp_keys![OnePort, Shared, TcpSettings, custom::Settings],
        ignored: &[],
        build: build_tcp,
    },
    SourceType {
        name: "multiport_syslogtcp",
        aliases: &["org.apache.flume.source.MultiportSyslogTCPSource"],
        summary: "Receives syslog messages over TCP on several ports.",
        keys: tcp_keys![ManyPorts, Shared, TcpSettings],
        ignored: &[
            ("numProcessors", "connections share a few threads"),
            ("readBufferBytes", "each connection's buffer grows as it needs to"),
        ],
        build: build_multiport,
    },
    SourceType {
        name: "syslogudp",
        aliases: &["org.apache.flume.source.SyslogUDPSource"],
        summary: "Receives syslog messages (RFC 3164 and 5424) over UDP, one in each datagram.",
        keys: &[
            OnePort::KEYS,
            Shared::KEYS,
            custom::Settings::KEYS,
            DatagramSettings::KEYS,
            FilterSettings::KEYS,
        ],
        ignored: &[],
        build: build_udp,
    },
];

const NO_ANSWERS: &str = "syslog has no acknowledgements, so a crash loses what is still on its way";

crate::settings! {
    struct OnePort {
        /// The port to listen on.
        "port" port: u16;
    }
}

crate::settings! {
    struct ManyPorts {
        /// The ports to listen on, separated by spaces.
        "ports" ports: Words;
        /// A header to set to the port that a message came to.
        "portHeader" port_header: Option<String>;
        /// The senders' character set. A message that is not valid in it is kept whole, and marked `Invalid`.
        "charset.default" charset: Charset = "UTF-8";
        /// The character set on one port.
        "charset.port.*" port_charsets: Table<Charset>;
    }
}

crate::settings! {
    struct Shared {
        /// The address to listen on.
        "host" | "bind" host: String = "0.0.0.0";
        /// What the body keeps of the syslog header: `none`, `all`, or some of `priority`, `version`,
        /// `timestamp` and `hostname`.
        "keepFields" kept: KeptFields = "none";
        /// A header to set to the sender's IP address.
        "clientIPHeader" address_header: Option<String>;
        /// A header to set to the sender's host name, which is looked up.
        "clientHostnameHeader" name_header: Option<String>;
        /// The zone of times that name none. Unset, this host's, but UTC for `multiport_syslogtcp`.
        "timeZone" zone: Option<Zone>;
    }
}

crate::settings! {
    struct TcpSettings {
        /// The most bytes in a message. A longer one becomes several events, marked `Incomplete`.
        "eventSize" event_size: NonZeroUsize = "1048576";
        /// The most events in a transaction; unset, what is ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
    }
}

/// Also returns the address to listen on.
fn read_shared(context: &Context, dialect: Dialect) -> Result<(EventMaker, String), ConfigError> {
    let Shared { host, kept, address_header, name_header, zone } = Shared::read(context)?;
    let (zone, custom) = match dialect {
        Dialect::Single => (Zone::or_default(zone, context)?, CustomFormat::read(context)?),
        Dialect::Multiport => (zone.unwrap_or(Zone(jiff::tz::TimeZone::UTC)), None),
    };
    Ok((EventMaker { dialect, kept, zone, custom, address_header, name_header }, host))
}

struct Tcp {
    maker: EventMaker,
    max_bytes: usize,
    port_header: Option<String>,
    /// Each port, with the character set that its text is checked against. Only the multiport source does that.
    ports: BTreeMap<u16, Option<Charset>>,
}

fn build_ports(
    context: &Context,
    env: &Environment,
    dialect: Dialect,
    ports: BTreeMap<u16, Option<Charset>>,
    port_header: Option<String>,
) -> Result<Source, ConfigError> {
    let ((maker, host), settings) = (read_shared(context, dialect)?, TcpSettings::read(context)?);
    let listen = ListenConfig {
        ack_mode: AckMode::OneWayStream(NO_ANSWERS),
        batch_size: settings.batch_size.map(NonZeroUsize::get),
        ..ListenConfig::read(context, host, ports.keys().copied().collect(), Duration::ZERO)?
    };
    let max_bytes = settings.event_size.get().min(MAX_BODY_BYTES);
    Ok(tcp_source(listen, Tcp { maker, max_bytes, port_header, ports }, env))
}

fn build_tcp(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    build_ports(context, env, Dialect::Single, [(OnePort::read(context)?.port, None)].into(), None)
}

fn build_multiport(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    let ManyPorts { ports, port_header, charset, port_charsets } = ManyPorts::read(context)?;
    let mut charsets = BTreeMap::new();
    for port in &ports.0 {
        let number = u16::parse(port).map_err(|cause| context.error("ports", cause))?;
        charsets.insert(number, port_charsets.0.get(port).copied().or(Some(charset)));
    }
    for port in port_charsets.0.keys().filter(|port| !ports.0.contains(port)) {
        context.warn(&format!("charset.port.{port}"), "has no effect, since that is not one of `ports`");
    }
    build_ports(context, env, Dialect::Multiport, charsets, port_header)
}

fn build_udp(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    let (port, (maker, host)) = (OnePort::read(context)?.port, read_shared(context, Dialect::Single)?);
    let decode = move |datagram: &[u8], sender: SocketAddr, batch: &mut Batch| {
        let message = framing::without_line_end(datagram.strip_suffix(b"\0").unwrap_or(datagram));
        if !message.is_empty() {
            maker.sender(sender, None).events(batch).push(message, events::Part::Whole);
        }
    };
    udp_source(context, host, port, decode, env)
}

impl Protocol for Tcp {
    async fn serve(&self, connection: &mut Connection, puts: &PutPool) -> Result<(), CloseReason> {
        let (peer, port) = (connection.peer, connection.local.port());
        let identify = || self.maker.sender(peer, self.ports.get(&port).copied().flatten());
        let mut sender = if self.maker.name_header.is_some() {
            connection.server.look_up(identify).await
        } else {
            identify()
        };
        self.port_header.iter().for_each(|key| sender.headers.set(key, &port.to_string()));
        read_stream(connection, puts, Frames::new(&sender, self.max_bytes)).await
    }
}

/// Reads `bytes` as a TCP stream, in pieces whose size the first byte chooses.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let dialect = if choice & 1 == 0 { Dialect::Single } else { Dialect::Multiport };
    let kept = Value::parse(if choice & 2 == 0 { "none" } else { "priority hostname" }).unwrap_or_default();
    let zone = Zone(jiff::tz::TimeZone::UTC);
    let maker = EventMaker { dialect, kept, zone, custom: None, address_header: None, name_header: None };
    let sender = maker.sender(([127, 0, 0, 1], 0).into(), None);
    let bodies = |step| -> Vec<Vec<u8>> {
        let events = crate::net::split_in_steps(Frames::new(&sender, 100), bytes, step);
        events.iter().map(|event| event.body.to_vec()).collect()
    };
    let [in_steps, at_once] = [usize::from(choice >> 2) + 1, usize::MAX].map(bodies);
    // Only whether a NUL ends a message depends on what has arrived behind it.
    assert!(in_steps == at_once || bytes.contains(&0));
}
