//! Loopback ports, and connections to them.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::ops::Range;

use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketType, bind, socket, sockopt};

use super::{PATIENCE, wait_until};

/// Below the range that the kernel draws from, for outgoing connections and for port 0.
const PORTS: Range<u16> = 10_000..32_000;
const PORTS_PER_BLOCK: u16 = 100;

/// A process claims a block of ports by listening on the first of them until it ends.
struct Claims {
    held: Vec<TcpListener>,
    unused: Range<u16>,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims { held: Vec::new(), unused: 0..0 });

/// A loopback port that no other test is given, in this process or another, even while nothing listens on it.
pub fn free_port() -> u16 {
    let mut claims = CLAIMS.lock();
    loop {
        if let Some(port) = claims.unused.find(|port| is_free(*port)) {
            return port;
        }
        let mut blocks = Vec::from_iter(PORTS.step_by(PORTS_PER_BLOCK.into()));
        fastrand::shuffle(&mut blocks);
        let claim = |first| Some((first, TcpListener::bind((Ipv4Addr::LOCALHOST, first)).ok()?));
        let (first, held) = blocks.into_iter().find_map(claim).expect("a free block of ports");
        claims.held.push(held);
        claims.unused = first + 1..first + PORTS_PER_BLOCK;
    }
}

/// It binds without listening. A child that another test is just starting holds a copy of the socket for a
/// moment, and a copy that listened would keep the port's real user out.
fn is_free(port: u16) -> bool {
    let probe = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    sockopt::set_socket_reuseaddr(&probe, true).unwrap();
    bind(&probe, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// `127.0.0.1:PORT`, with a [`free_port`].
pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

pub fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

#[track_caller]
pub fn wait_for_port(port: u16) {
    wait_until(&format!("port {port} is open"), || is_listening(port));
}

pub fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Reads until the peer closes or resets the connection.
pub fn read_to_end(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    bytes
}
