//! Where a server listens, and the limits that it sets.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::AckMode;
use super::filter::IpFilter;
use crate::api::ComponentError;
use crate::config::{ConfigError, Context, Seconds};
use crate::{settings, tls};

settings! {
    #[derive(Clone, Debug)]
    pub(crate) struct LimitSettings {
        /// The most connections at once. One more waits until an idle one has been closed for it.
        "max-connections" max_connections: NonZeroUsize = "10000";
        /// Seconds after which a silent connection is closed, or 0 for never. Unset, 60 for HTTP, 3600 for
        /// Avro and Thrift, and never for netcat and syslog, whose senders would lose their next line.
        "idle-timeout" idle_timeout: Option<Seconds>;
        /// The memory that all connections share for requests of more than 16 KiB. Past it, unfinished requests
        /// go on in a temporary overflow file.
        "max-buffered-bytes" max_buffered_bytes: NonZeroUsize = "16777216";
        /// The directory of the overflow file. Unset, the first that can be written of `$TMPDIR`, `/var/tmp`,
        /// `/tmp` and the working directory.
        "overflow-directory" overflow_directory: Option<PathBuf>;
        /// The most bytes in the overflow file. Past it, senders of large requests wait.
        "max-overflow-bytes" max_overflow_bytes: u64 = "1073741824";
        /// Seconds for which an unfinished request may hold memory or overflow space that others are waiting for.
        "slow-sender-timeout" slow_sender_timeout: Seconds = "15";
    }
}

/// All that a server needs to start. Much of it has a meaning only for TCP.
#[derive(Clone, Debug)]
pub(crate) struct ListenConfig {
    pub host: String,
    pub ports: Vec<u16>,
    pub tls: Option<tls::Server>,
    pub deflate: bool,
    pub ack_mode: AckMode,
    /// Whether another agent can send its events' ids along.
    pub takes_ids: bool,
    /// The most events in a put, if the user set that.
    pub batch_size: Option<usize>,
    pub filter: IpFilter,
    pub limits: LimitSettings,
    /// From the limits, or else the protocol's default.
    pub idle_timeout: Option<Duration>,
}

impl ListenConfig {
    /// Reads [`LimitSettings`], the IP filter and the TLS keys. `idle` is the protocol's default.
    pub fn read(
        context: &Context,
        host: String,
        ports: Vec<u16>,
        idle: Duration,
    ) -> Result<Self, ConfigError> {
        let limits = LimitSettings::read(context)?;
        Ok(Self {
            host,
            ports,
            tls: tls::Server::from_context(context)?,
            deflate: false,
            ack_mode: AckMode::Requests,
            takes_ids: false,
            batch_size: None,
            filter: IpFilter::read(context)?,
            idle_timeout: Some(limits.idle_timeout.map_or(idle, |set| set.0)).filter(|idle| !idle.is_zero()),
            limits,
        })
    }
}

/// Binds a socket to the host's first address, IPv4 before IPv6 as in Java.
pub(super) fn bind(host: &str, port: u16, kind: Type) -> Result<Socket, ComponentError> {
    let bound = resolve(host, port).and_then(|address| {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        // On UDP this would let a second agent share the port, and take some of the events.
        socket.set_reuse_address(kind == Type::STREAM)?;
        socket.bind(&address.into())?;
        if kind == Type::STREAM {
            socket.listen(4096)?;
        }
        socket.set_nonblocking(true)?;
        Ok(socket)
    });
    bound.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that has the port, or choose another",
            ErrorKind::PermissionDenied => "a port below 1024 needs CAP_NET_BIND_SERVICE",
            _ => "name an address of this host, or 0.0.0.0 for all",
        };
        ComponentError::setup(format!("cannot listen on {host}:{port}: {error}; {advice}"))
    })
}

fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs()?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| io::Error::other("the name has no address"))
}
