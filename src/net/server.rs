//! A TCP server: what its connections share, its start and its stop.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::block_in_place;
use tokio_rustls::TlsAcceptor;

use super::accept::accept;
use super::budget::Budget;
use super::overflow::Overflow;
use super::put_pool::MAX_PUTS;
use super::slots::Slots;
use super::warnings::Warnings;
use super::{AckMode, CloseReason, Connection, ListenConfig, STOP_DEADLINE, listen};
use crate::api::{ComponentError, Counters, Environment, Stalls};
use crate::runtime::Runtime;

/// Only a put that hangs makes a stop take this long.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_WORKERS: usize = 4;
const MAX_LOOKUPS: usize = 16;

/// What the connections of one server share.
pub(crate) struct ServerState {
    pub listen: ListenConfig,
    pub counters: Counters,
    pub(super) handler: Handler,
    pub(super) stalls: Stalls,
    pub(super) tls: Mutex<Option<TlsAcceptor>>,
    pub(super) budget: Budget,
    pub(super) overflow: Overflow,
    pub(super) slots: Slots,
    pub(super) warnings: Warnings,
    pub(super) stopped_at: SetOnce<Instant>,
    lookups: Semaphore,
}

impl ServerState {
    /// Logs and counts something wrong that a sender did.
    pub fn report_fault(&self, peer: SocketAddr, what: impl Display) {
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
pub(super) type Handler = Box<dyn Fn(&mut Connection) -> Serving<'_> + Send + Sync>;
type Serving<'a> = Pin<Box<dyn Future<Output = Result<(), CloseReason>> + Send + 'a>>;

/// A running TCP server. Dropping it stops it, once the requests under way are answered.
pub(crate) struct Server {
    _runtime: Runtime,
    state: Arc<ServerState>,
    /// Each task holds a sender, so this disconnects when the last one has ended.
    tasks: Mutex<mpsc::Receiver<()>>,
}

impl Server {
    pub(super) fn start(
        name: &str,
        listen: ListenConfig,
        env: &Environment,
        ack_mode: AckMode,
        handler: Handler,
    ) -> Result<Self, ComponentError> {
        let sockets =
            listen.ports.iter().map(|port| listen::bind(&listen.host, *port, socket2::Type::STREAM));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let (limits, open_count) = (&listen.limits, env.counters.named("OpenConnectionCount"));
        let state = Arc::new(ServerState {
            tls: Mutex::new(acceptor(&listen)?),
            budget: Budget::new(limits.max_buffered_bytes.get()),
            overflow: Overflow::new(limits.overflow_directory.clone(), limits.max_overflow_bytes),
            slots: Slots::new(limits.max_connections.get(), ack_mode, open_count),
            lookups: Semaphore::new(MAX_LOOKUPS),
            warnings: Warnings::new(name),
            stopped_at: SetOnce::new(),
            listen,
            handler,
            counters: env.counters.clone(),
            stalls: env.stalls.clone(),
        });
        let server = Self::spawn(name, sockets, state);
        server.map_err(|error| ComponentError::outage(format!("cannot start to serve: {error}")))
    }

    fn spawn(name: &str, sockets: Vec<socket2::Socket>, state: Arc<ServerState>) -> io::Result<Self> {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        // No more can block at once. On a busy machine, short blocks would otherwise start hundreds.
        let runtime = Runtime::with_threads(name, workers, MAX_PUTS + MAX_LOOKUPS)?;
        let (task, tasks) = mpsc::channel();
        for socket in sockets {
            let _inside = runtime.handle().enter();
            let listener = TcpListener::from_std(socket.into())?;
            let address = listener.local_addr()?;
            log::info!("{name} listens on {address}");
            runtime.handle().spawn(accept(listener, address, Arc::clone(&state), task.clone()));
        }
        Ok(Self { _runtime: runtime, state, tasks: Mutex::new(tasks) })
    }

    /// Reads its stores again, for the connections to come.
    pub(super) fn renew_certificates(&self) -> Result<(), ComponentError> {
        *self.state.tls.lock() = acceptor(&self.state.listen)?;
        Ok(())
    }

    /// False if its tasks have all ended, which only a bug can cause.
    pub(super) fn is_serving(&self) -> bool {
        self.tasks.lock().try_recv() != Err(mpsc::TryRecvError::Disconnected)
    }
}

fn acceptor(listen: &ListenConfig) -> Result<Option<TlsAcceptor>, ComponentError> {
    Ok(listen.tls.as_ref().map(|tls| tls.config()).transpose()?.map(TlsAcceptor::from))
}

impl Drop for Server {
    fn drop(&mut self) {
        let Self { state, tasks, .. } = &*self;
        let ended = state.warnings.sum_up_losses(&state.counters, || {
            _ = state.stopped_at.set(Instant::now());
            state.slots.close_all();
            tasks.lock().recv_timeout(STOP_TIMEOUT)
        });
        if ended == Err(mpsc::RecvTimeoutError::Timeout) {
            self.state.warnings.warn("stopping with requests unanswered, since the channel does not respond");
        }
    }
}
