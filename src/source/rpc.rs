//! The `avro` and `thrift` sources.

use std::time::Duration;

use crate::api::{Environment, Source};
use crate::config::{ConfigError, Context, SourceType};
use crate::net::{Compression, ListenConfig, tcp_keys, tcp_source};
use crate::rpc::{AvroServer, Protocol, ThriftServer, refuse_kerberos};

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[
    SourceType {
        name: "avro",
        aliases: &["org.apache.flume.source.AvroSource"],
        summary: "Receives events from Avro sinks and clients, and answers each request once it has committed.",
        keys: tcp_keys![AvroSettings],
        ignored: &[NO_THREADS],
        build: build_avro,
    },
    SourceType {
        name: "thrift",
        aliases: &["org.apache.flume.source.ThriftSource"],
        summary: "Receives events from Thrift sinks and clients, and answers each request once it has committed. \
                  `kerberos = true` is refused.",
        keys: tcp_keys![ThriftSettings],
        ignored: &[NO_THREADS, ("agent-principal", ONLY_KERBEROS), ("agent-keytab", ONLY_KERBEROS)],
        build: build_thrift,
    },
];

const NO_THREADS: (&str, &str) = ("threads", "connections share a few threads; see `max-connections`");
const ONLY_KERBEROS: &str = "only Kerberos uses it";
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

crate::settings! {
    struct AvroSettings {
        /// The address to listen on, or 0.0.0.0 for all.
        "bind" bind: String;
        /// The port to listen on.
        "port" port: u16;
        /// `none` or `deflate`, as at the senders.
        "compression-type" compression: Compression = "none";
    }
}

crate::settings! {
    struct ThriftSettings {
        /// The address to listen on, or 0.0.0.0 for all.
        "bind" bind: String;
        /// The port to listen on.
        "port" port: u16;
    }
    checked {
        /// `compact` or `binary`. Senders of either are understood, whichever is set.
        "protocol": Protocol;
    }
}

fn build_avro(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    let AvroSettings { bind, port, compression } = AvroSettings::read(context)?;
    let listen = ListenConfig::read(context, bind, vec![port], IDLE_TIMEOUT)?;
    let listen = ListenConfig { deflate: compression == Compression::Deflate, takes_ids: true, ..listen };
    Ok(tcp_source(listen, AvroServer, env))
}

fn build_thrift(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    refuse_kerberos(context)?;
    let ThriftSettings { bind, port } = ThriftSettings::read(context)?;
    Ok(tcp_source(ListenConfig::read(context, bind, vec![port], IDLE_TIMEOUT)?, ThriftServer, env))
}
