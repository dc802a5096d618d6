//! The `thrift` source.

use super::avro::{IDLE_TIMEOUT, NO_THREADS};
use crate::api::{Environment, Source};
use crate::config::{ConfigError, Context, SourceType};
use crate::net::{FilterSettings, LimitSettings, Listen, TcpSource};
use crate::rpc::{Protocol, ThriftServer, refuse_kerberos};
use crate::tls::{ServerSettings, SuiteSettings};

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[SourceType {
    name: "thrift",
    aliases: &["org.apache.flume.source.ThriftSource"],
    summary: "Receives events from Thrift sinks and clients, and answers each request once it has committed. \
              `kerberos = true` is refused.",
    keys: &[
        Settings::KEYS,
        LimitSettings::KEYS,
        FilterSettings::KEYS,
        ServerSettings::KEYS,
        SuiteSettings::KEYS,
    ],
    ignored: &[
        NO_THREADS,
        ("agent-principal", "only Kerberos uses it"),
        ("agent-keytab", "only Kerberos uses it"),
    ],
    build,
}];

crate::settings! {
    struct Settings {
        /// The address to listen on, or 0.0.0.0 for all.
        "bind" bind: String;
        /// The port to listen on.
        "port" port: u16;
        /// `compact` or `binary`. Senders of either are understood, whichever is set.
        "protocol" _protocol: Protocol = "compact";
    }
}

fn build(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    refuse_kerberos(context)?;
    let Settings { bind, port, .. } = Settings::read(context)?;
    Ok(TcpSource::source(Listen::read(context, bind, vec![port], IDLE_TIMEOUT)?, ThriftServer, env))
}
