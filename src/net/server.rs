//! A TCP server: what its connections share, its start and its stop.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio::task::block_in_place;
use tokio_rustls::TlsAcceptor;

use super::accept::accept;
use super::budget::Budget;
use super::inlet::MAX_PUTS;
use super::overflow::Overflow;
use super::slots::Slots;
use super::warnings::Warnings;
use super::{Connection, Exchange, Hangup, Listen, STOP_DEADLINE, listen};
use crate::api::{ComponentError, Counters, Environment, Stalls};
use crate::runtime::Runtime;

/// Only a put that hangs makes a stop take this long.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_WORKERS: usize = 4;
const MAX_LOOKUPS: usize = 16;

/// What the connections of one server share.
pub(crate) struct Edge {
    pub listen: Listen,
    pub counters: Counters,
    pub(super) stalls: Stalls,
    pub(super) tls: Mutex<Option<TlsAcceptor>>,
    pub(super) budget: Budget,
    pub(super) overflow: Overflow,
    pub(super) slots: Slots,
    pub(super) warnings: Warnings,
    lookups: Semaphore,
    stopped_at: OnceLock<Instant>,
    stop: Notify,
}

impl Edge {
    /// Logs and counts something wrong that a sender did.
    pub fn complain(&self, peer: SocketAddr, what: impl Display) {
        self.counters.named("EventReadFail").add(1);
        self.warn(peer, what);
    }

    pub fn warn(&self, peer: SocketAddr, what: impl Display) {
        self.warnings.warn(format_args!("{peer}: {what}"));
    }

    pub fn is_stopping(&self) -> bool {
        self.stopped_at.get().is_some()
    }

    /// Whether a stop has no more time to store what has arrived.
    pub(super) fn is_past_deadline(&self) -> bool {
        self.stopped_at.get().is_some_and(|at| at.elapsed() > STOP_DEADLINE)
    }

    /// Whether it has no more time even to count it.
    pub(super) fn is_long_past_deadline(&self) -> bool {
        self.stopped_at.get().is_some_and(|at| at.elapsed() > 2 * STOP_DEADLINE)
    }

    pub(super) async fn stopped(&self) {
        let told = self.stop.notified();
        if !self.is_stopping() {
            told.await;
        }
    }

    /// Runs something that waits for the name service, apart from the async threads.
    pub async fn look_up<T>(&self, lookup: impl FnOnce() -> T) -> T {
        let _turn = self.lookups.acquire().await;
        block_in_place(lookup)
    }

    pub(super) fn lose_bytes(&self, peer: SocketAddr, count: u64) {
        self.counters.lost_bytes("connection_ended").add(count);
        self.warn(peer, format_args!("the connection ended with {count} bytes that were not read"));
    }
}

/// What a server does with its connections.
pub(super) trait Handler: Send + Sync + 'static {
    fn exchange(&self) -> Exchange;

    fn serve(&self, connection: &mut Connection) -> impl Future<Output = Result<(), Hangup>> + Send;
}

/// A running TCP server. Dropping it stops it, once the requests under way are answered.
pub(crate) struct Server {
    _runtime: Runtime,
    addresses: Vec<SocketAddr>,
    edge: Arc<Edge>,
    /// Each task holds a sender, so this disconnects when the last one has ended.
    tasks: Mutex<mpsc::Receiver<()>>,
}

impl Server {
    pub(super) fn start(
        name: &str,
        listen: Listen,
        env: &Environment,
        handler: impl Handler,
    ) -> Result<Self, ComponentError> {
        let sockets =
            listen.ports.iter().map(|port| listen::bind(&listen.host, *port, socket2::Type::STREAM));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let open_count = env.counters.named("OpenConnectionCount");
        let edge = Arc::new(Edge {
            tls: Mutex::new(acceptor(&listen)?),
            budget: Budget::new(listen.max_buffered_bytes),
            overflow: Overflow::new(listen.overflow_directory.clone(), listen.max_overflow_bytes),
            slots: Slots::new(listen.max_connections, handler.exchange(), open_count),
            lookups: Semaphore::new(MAX_LOOKUPS),
            warnings: Warnings::new(name),
            stopped_at: OnceLock::new(),
            stop: Notify::new(),
            listen,
            counters: env.counters.clone(),
            stalls: env.stalls.clone(),
        });
        let server = Self::spawn(name, sockets, edge, Arc::new(handler));
        let server =
            server.map_err(|error| ComponentError::outage(format!("cannot start to serve: {error}")))?;
        server.addresses().iter().for_each(|address| log::info!("{name} listens on {address}"));
        Ok(server)
    }

    fn spawn(
        name: &str,
        sockets: Vec<socket2::Socket>,
        edge: Arc<Edge>,
        handler: Arc<impl Handler>,
    ) -> io::Result<Self> {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        // No more can block at once. On a busy machine, short blocks would otherwise start hundreds.
        let runtime = Runtime::with_threads(name, workers, MAX_PUTS + MAX_LOOKUPS)?;
        let (task, tasks) = mpsc::channel();
        let mut addresses = Vec::new();
        for socket in sockets {
            let _inside = runtime.handle().enter();
            let listener = TcpListener::from_std(socket.into())?;
            let address = listener.local_addr()?;
            addresses.push(address);
            runtime.handle().spawn(accept(
                listener,
                address,
                Arc::clone(&edge),
                Arc::clone(&handler),
                task.clone(),
            ));
        }
        Ok(Self { _runtime: runtime, addresses, edge, tasks: Mutex::new(tasks) })
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Reads its stores again, for the connections to come.
    pub(super) fn renew_certificates(&self) -> Result<(), ComponentError> {
        *self.edge.tls.lock() = acceptor(&self.edge.listen)?;
        Ok(())
    }

    /// False if its tasks have all ended, which only a bug can cause.
    pub(super) fn is_serving(&self) -> bool {
        self.tasks.lock().try_recv() != Err(mpsc::TryRecvError::Disconnected)
    }
}

fn acceptor(listen: &Listen) -> Result<Option<TlsAcceptor>, ComponentError> {
    Ok(listen.tls.as_ref().map(|tls| tls.config()).transpose()?.map(TlsAcceptor::from))
}

impl Drop for Server {
    fn drop(&mut self) {
        let Self { edge, tasks, .. } = &*self;
        let ended = edge.warnings.sum_up_losses(&edge.counters, || {
            edge.stopped_at.get_or_init(Instant::now);
            edge.stop.notify_waiters();
            edge.slots.close_all();
            tasks.lock().recv_timeout(STOP_TIMEOUT)
        });
        if ended == Err(mpsc::RecvTimeoutError::Timeout) {
            self.edge.warnings.warn("stopping with requests unanswered, since the channel does not respond");
        }
    }
}
