//! Accepting connections, and giving each a place and a task.
//!
//! None is refused for want of a place: a sender that gets no answers would lose what it has written. It
//! waits, with its bytes in the kernel, while idle connections are closed.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::server::Task;
use super::socket::Socket;
use super::timeouts::POLL_INTERVAL;
use super::{CloseReason, Connection, ServerState};
use crate::backoff::LISTENER_PAUSE;

const MAX_EVICTIONS_AT_ONCE: usize = 256;
/// A sender that has no place after so long is reported as a stall.
const STALL_AFTER: Duration = Duration::from_secs(3);

/// A connection's place. It must outlive the connection.
struct Slot {
    server: Arc<ServerState>,
    peer: SocketAddr,
    /// Only `drop` takes it.
    socket: Option<Arc<Socket>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(socket) = self.socket.take() else { return };
        if socket.state().resets {
            self.server.lose_bytes(self.peer, socket.unread_bytes());
        }
        self.server.slots.remove(socket);
    }
}

/// Serves a port until the server stops.
pub(super) async fn accept(listener: TcpListener, address: SocketAddr, server: Arc<ServerState>, task: Task) {
    // It doubles for as long as more senders are waiting.
    let mut evictions_at_once = 1;
    loop {
        let was_stopping = server.status.is_stopping();
        let accepted = match accept_now(&listener) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && was_stopping => break,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                evictions_at_once = 1;
                tokio::select! {
                    accepted = listener.accept() => accepted,
                    _ = server.status.stopped_at.wait() => continue,
                }
            }
            accepted => accepted,
        };
        match accepted {
            Ok((tcp, peer)) => {
                let socket = wait_for_slot(tcp, address, &server, &mut evictions_at_once).await;
                if server.status.is_stopping() {
                    socket.begin_to_close();
                }
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                let slot = Slot { server: Arc::clone(&server), peer, socket: Some(Arc::clone(&socket)) };
                tokio::spawn(serve(task.clone(), slot, socket));
            }
            Err(error) => {
                server.status.warn(format_args!("cannot accept a connection: {error}"));
                sleep(LISTENER_PAUSE).await;
            }
        }
        if server.status.is_long_past_deadline() {
            server.status.warn("stopping while senders still wait to connect; their connections are reset");
            break;
        }
    }
    // The port must be free by the time that the stop returns.
    drop(listener);
}

/// Asks the kernel, which may know of a connection before the runtime does.
fn accept_now(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (socket, peer) = socket2::SockRef::from(listener).accept()?;
    socket.set_nonblocking(true)?;
    Ok((TcpStream::from_std(socket.into())?, peer.as_socket().ok_or(ErrorKind::InvalidData)?))
}

async fn wait_for_slot(
    mut tcp: TcpStream,
    address: SocketAddr,
    server: &ServerState,
    evictions_at_once: &mut usize,
) -> Arc<Socket> {
    let (began, slots) = (Instant::now(), &server.slots);
    loop {
        let freed = slots.freed.notified();
        tcp = match slots.try_insert(tcp) {
            Ok(socket) if began.elapsed() <= STALL_AFTER => return socket,
            Ok(socket) => {
                server.stalls.clear(&address.to_string());
                return socket;
            }
            Err(tcp) => tcp,
        };
        if let count @ 1.. = slots.evict(*evictions_at_once) {
            *evictions_at_once = (2 * count).min(MAX_EVICTIONS_AT_ONCE);
            let why = slots.why_full();
            server.status.warn(format_args!("closing {count} idle connections to let new ones in: {why}"));
        } else if began.elapsed() > STALL_AFTER {
            let message =
                format!("new connections to {address} wait, since none is idle: {}", slots.why_full());
            if server.stalls.report(&address.to_string(), &message) {
                server.status.warn(message);
            }
        }
        // Silence sends no signal, and neither does another component that frees a descriptor.
        drop(timeout(POLL_INTERVAL, freed).await);
    }
}

/// Arguments are dropped last to first, so a stop also waits for the slot to count what is unread.
async fn serve(task: Task, slot: Slot, socket: Arc<Socket>) {
    let (peer, server) = (slot.peer, &slot.server);
    let report = |reason: CloseReason| match reason {
        CloseReason::Closing | CloseReason::Idle(_) => log::debug!("{peer}: closed, since {reason}"),
        CloseReason::Io(error)
            if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) =>
        {
            log::debug!("{peer}: {error}");
        }
        _ => server.report_fault(peer, format_args!("closed, since {reason}")),
    };
    let Ok(Some(mut connection)) = Connection::open(socket, peer, Arc::clone(server)).await.map_err(report)
    else {
        return;
    };
    (server.handler)(&mut connection).await.unwrap_or_else(report);
    if connection.socket.state().resets {
        return;
    }
    // A stop waits only for its start. It is a new task, since one that has blocked in place may run on past
    // the runtime's end, where a timer panics.
    tokio::spawn(async move {
        connection.close(task).await;
        drop(slot);
    });
}
