//! The `avro` source.

use std::time::Duration;

use crate::api::{Environment, Source};
use crate::config::{ConfigError, Context, SourceType};
use crate::net::{Compression, FilterSettings, LimitSettings, Listen, TcpSource};
use crate::rpc::AvroServer;
use crate::tls::{ServerSettings, SuiteSettings};

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[SourceType {
    name: "avro",
    aliases: &["org.apache.flume.source.AvroSource"],
    summary: "Receives events from Avro sinks and clients, and answers each request once it has committed.",
    keys: &[
        Settings::KEYS,
        LimitSettings::KEYS,
        FilterSettings::KEYS,
        ServerSettings::KEYS,
        SuiteSettings::KEYS,
    ],
    ignored: &[NO_THREADS],
    build,
}];

pub(super) const NO_THREADS: (&str, &str) =
    ("threads", "connections share a few threads; see `max-connections`");
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

crate::settings! {
    struct Settings {
        /// The address to listen on, or 0.0.0.0 for all.
        "bind" bind: String;
        /// The port to listen on.
        "port" port: u16;
        /// `none` or `deflate`, as at the senders.
        "compression-type" compression: Compression = "none";
    }
}

fn build(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    let Settings { bind, port, compression } = Settings::read(context)?;
    let listen = Listen::read(context, bind, vec![port], IDLE_TIMEOUT)?;
    Ok(TcpSource::source(Listen { deflate: compression == Compression::Deflate, ..listen }, AvroServer, env))
}
