//! The TCP connections of the clients.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::{RecvFlags, recv};

/// Connects to the first address that answers. Each gets the whole `timeout`.
pub(crate) fn connect(
    addresses: impl Iterator<Item = SocketAddr>,
    timeout: Duration,
) -> io::Result<TcpStream> {
    let none = Err(io::Error::other("the name has no address"));
    let stream =
        addresses.fold(none, |found, next| found.or_else(|_| TcpStream::connect_timeout(&next, timeout)))?;
    stream.set_nodelay(true)?;
    super::limit_unsent_bytes(&socket2::SockRef::from(&stream))?;
    Ok(stream)
}

/// Whether bytes wait to be read, or `None` if the connection has ended.
pub(crate) fn has_input(stream: &TcpStream) -> Option<bool> {
    match recv(stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Err(rustix::io::Errno::AGAIN) => Some(false),
        Ok((1.., _)) => Some(true),
        _ => None,
    }
}
