//! The network edge: listening, the limits on senders, and the way from a socket into the channels.

mod audience;
mod budget;
mod buffer;
mod connection;
mod datagram;
mod deflate;
mod filter;
pub(crate) mod http;
mod inlet;
mod listen;
mod names;
mod server;
mod stream;
mod tcp_source;
mod warnings;

pub(crate) use buffer::Buffer;
pub(crate) use connection::{Connection, Hangup};
pub(crate) use datagram::{DatagramFormat, DatagramSettings, UdpSource};
pub(crate) use deflate::{Compression, Deflating, inflate_some};
pub(crate) use filter::FilterSettings;
pub(crate) use inlet::Inlet;
pub(crate) use listen::{LimitSettings, Listen};
pub(crate) use names::host_name;
pub(crate) use server::{Edge, Server};
pub(crate) use stream::{Splitter, pump, split_in_steps};
pub(crate) use tcp_source::{Protocol, TcpSource};

/// The most bytes in one request: room for the largest event that a channel accepts.
pub(crate) const MAX_REQUEST_BYTES: usize = crate::MAX_BODY_BYTES + 2 * crate::MAX_HEADER_BYTES;
/// The most events in one request.
pub(crate) const MAX_REQUEST_EVENTS: usize = 1_000_000;
