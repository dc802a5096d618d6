//! The network edge: listening, the limits on senders, and the way from a socket into the channels.

mod accept;
mod acks;
mod bearer;
mod budget;
mod buffer;
mod connection;
mod datagram;
mod deflate;
mod exposure;
mod filter;
pub(crate) mod http;
mod listen;
mod names;
pub(crate) mod outgoing;
mod overflow;
mod put_pool;
mod server;
mod slots;
mod socket;
mod source;
mod status;
mod stream;
mod timeouts;

pub(crate) use bearer::BearerTokens;
pub(crate) use buffer::Buffer;
pub(crate) use connection::{CloseReason, Connection, Stream};
pub(crate) use datagram::{DatagramSettings, udp_source};
pub(crate) use deflate::{Compression, Deflating};
pub(crate) use filter::FilterSettings;
pub(crate) use listen::{LimitSettings, ListenConfig};
pub(crate) use names::host_name;
pub(crate) use put_pool::PutPool;
pub(crate) use server::{Server, ServerState};
pub(crate) use socket::AckMode;
pub(crate) use source::{Protocol, tcp_keys, tcp_source};
#[cfg(feature = "internals")]
pub(crate) use stream::split_in_steps;
pub(crate) use stream::{End, Splitter, read_stream};

/// The most bytes in one request: room for the largest event that a channel accepts.
pub(crate) const MAX_REQUEST_BYTES: usize = crate::MAX_BODY_BYTES + 2 * crate::MAX_HEADER_BYTES;
/// The most events in one request.
pub(crate) const MAX_REQUEST_EVENTS: usize = 1_000_000;

/// Makes writes keep pace with the link. The kernel would otherwise take megabytes at once, and on a slow link
/// the wait for an answer could run out before the request had left.
fn limit_unsent_bytes(socket: &socket2::Socket) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return socket.set_tcp_notsent_lowat(64 << 10);
    #[cfg(not(target_os = "linux"))]
    socket.set_send_buffer_size(512 << 10)
}
