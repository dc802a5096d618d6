//! A server's open connections, within `max-connections` and its share of the process's descriptors.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::socket::{AckMode, Socket};
use crate::api::{Counter, DescriptorShare};

/// How long a connection must have been silent to lose its place, if it has never sent a byte and if it has.
const MIN_SILENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];
/// A connection that has been closing for longer is not expected to make room soon.
const CLOSING_TIME: Duration = Duration::from_millis(1500);

pub(super) struct Slots {
    max_connections: usize,
    ack_mode: AckMode,
    descriptors: DescriptorShare,
    sockets: Mutex<BTreeMap<RawFd, Arc<Socket>>>,
    open_count: Counter,
    pub freed: Notify,
}

impl Slots {
    pub fn new(max_connections: usize, ack_mode: AckMode, open_count: Counter) -> Self {
        let (sockets, freed) = Default::default();
        Self { max_connections, ack_mode, descriptors: DescriptorShare::join(), sockets, open_count, freed }
    }

    /// Gives the connection a place, or hands it back.
    pub fn try_insert(&self, tcp: TcpStream) -> Result<Arc<Socket>, TcpStream> {
        let mut sockets = self.sockets.lock();
        let has_room = sockets.len() < self.max_connections;
        let Some(permit) = has_room.then(|| self.descriptors.try_acquire()).flatten() else {
            return Err(tcp);
        };
        let socket = Arc::new(Socket::new(tcp, self.ack_mode, permit));
        sockets.insert(socket.tcp.lock().as_raw_fd(), Arc::clone(&socket));
        self.open_count.set(sockets.len() as u64);
        Ok(socket)
    }

    /// Takes the last reference to the socket, so that its descriptor is free when its place is.
    pub fn remove(&self, socket: Arc<Socket>) {
        let mut sockets = self.sockets.lock();
        sockets.remove(&socket.tcp.lock().as_raw_fd());
        drop(socket);
        self.open_count.set(sockets.len() as u64);
        self.freed.notify_waiters();
    }

    /// Begins to close up to `most` idle connections, unless some are about to close, and says how many.
    /// Those that never sent a byte go first, and then those that have been silent longest.
    pub fn evict(&self, most: usize) -> usize {
        let (sockets, mut silent) = (self.sockets.lock(), Vec::new());
        for socket in sockets.values() {
            let state = socket.state();
            match (state.closing_since, state.silent_since) {
                (Some(since), _) if since.elapsed() < CLOSING_TIME => return 0,
                (None, Some(since)) => silent.push((state.has_sent, since, socket)),
                _ => {}
            }
        }
        silent.sort_unstable_by_key(|(has_sent, since, _)| (*has_sent, *since));
        silent.truncate(most);
        let idle = silent
            .iter()
            .take_while(|(has_sent, since, _)| since.elapsed() >= MIN_SILENCE[usize::from(*has_sent)]);
        idle.map(|(.., socket)| socket.evict()).count()
    }

    pub fn close_all(&self) {
        self.sockets.lock().values().for_each(|socket| socket.begin_to_close());
    }

    /// Which limit has been reached, and what to do.
    pub fn why_full(&self) -> String {
        match self.sockets.lock().len() {
            open if open >= self.max_connections => format!("{open} are open; raise `max-connections`"),
            open => format!(
                "{open} are open, which is all its share of descriptors; raise the limit on open files"
            ),
        }
    }
}
