//! The network sources, sinks and clients.

#[path = "../support/mod.rs"]
mod support;

mod audience;
mod captures;
mod command_line;
#[cfg(target_os = "linux")]
mod crowd;
mod exact_hop;
mod http_in_flight;
mod http_sink;
mod http_source;
mod idle;
mod limits;
mod netcat;
mod reference;
mod reload;
mod requests;
mod rpc;
mod slow_senders;
mod stopping;
mod syslog;
mod tls;
mod topologies;
mod udp;
