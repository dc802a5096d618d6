//! The network edge: listening, the limits on senders, and the way from a socket into the channels.

mod accept;
mod answers;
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
mod overflow;
mod server;
mod slots;
mod socket;
mod stream;
mod tcp_source;
mod timeouts;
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
pub(crate) use socket::Exchange;
pub(crate) use stream::{Splitter, pump, split_in_steps};
pub(crate) use tcp_source::{Protocol, TcpSource};

/// The most bytes in one request: room for the largest event that a channel accepts.
pub(crate) const MAX_REQUEST_BYTES: usize = crate::MAX_BODY_BYTES + 2 * crate::MAX_HEADER_BYTES;
/// The most events in one request.
pub(crate) const MAX_REQUEST_EVENTS: usize = 1_000_000;
/// For how long after a stop a listener still stores what has arrived.
const STOP_DEADLINE: std::time::Duration = std::time::Duration::from_secs(5);

/// Makes writes keep pace with the link. The kernel would otherwise take megabytes at once, and on a slow link
/// the wait for an answer could run out before the request had left.
pub(crate) fn limit_unsent_bytes(socket: &socket2::Socket) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return socket.set_tcp_notsent_lowat(64 << 10);
    #[cfg(not(target_os = "linux"))]
    socket.set_send_buffer_size(512 << 10)
}
