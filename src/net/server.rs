//! A running listener, its start and its stop, and what the connections of a TCP server share.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio_rustls::TlsAcceptor;

use super::accept::accept;
use super::budget::Budget;
use super::overflow::Overflow;
use super::put_pool::MAX_PUTS;
use super::slots::Slots;
use super::status::Status;
use super::{CloseReason, Connection, ListenConfig, listen};
use crate::api::{ComponentError, Environment, Stalls};
use crate::runtime::Runtime;
use crate::tls::TlsError;

/// Only a put that hangs makes a stop take this long.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_WORKERS: usize = 4;
const MAX_LOOKUPS: usize = 16;

/// What the connections of one server share.
pub(crate) struct ServerState {
    pub listen: ListenConfig,
    pub status: Arc<Status>,
    pub(super) handler: Handler,
    pub(super) stalls: Stalls,
    pub(super) tls: Mutex<Option<TlsAcceptor>>,
    pub(super) budget: Budget,
    pub(super) overflow: Overflow,
    pub(super) slots: Slots,
    lookups: Semaphore,
}

impl ServerState {
    pub fn count(&self, name: &'static str) {
        self.status.counters.named(name).add(1);
    }

    /// Logs and counts something wrong that a sender did.
    pub fn report_fault(&self, peer: SocketAddr, what: impl Display) {
        self.count("EventReadFail");
        self.warn(peer, what);
    }

    pub fn warn(&self, peer: SocketAddr, what: impl Display) {
        self.status.warn(format_args!("{peer}: {what}"));
    }

    /// Runs something that waits for the name service, apart from the async threads.
    pub async fn look_up<T>(&self, lookup: impl FnOnce() -> T) -> T {
        let _turn = self.lookups.acquire().await;
        block_in_place(lookup)
    }

    pub(super) fn lose_bytes(&self, peer: SocketAddr, count: u64) {
        if count > 0 {
            self.status.counters.lost_bytes("connection_ended").add(count);
            self.warn(peer, format_args!("the connection ended with {count} bytes that were not read"));
        }
    }
}

/// What a server does with its connections.
pub(super) type Handler = Box<dyn Fn(&mut Connection) -> Serving<'_> + Send + Sync>;
type Serving<'a> = Pin<Box<dyn Future<Output = Result<(), CloseReason>> + Send + 'a>>;

/// Each task or thread holds one for as long as a stop must wait for it.
pub(super) type Task = mpsc::Sender<()>;

/// A running listener. Dropping it stops it, once what has arrived is stored or answered.
pub(crate) struct Server {
    pub(super) status: Arc<Status>,
    /// This disconnects when the last task has ended.
    tasks: Mutex<mpsc::Receiver<()>>,
    /// UDP has no connections.
    tcp: Option<(Runtime, Arc<ServerState>)>,
}

impl Server {
    /// A server that has no task yet.
    pub(super) fn new(name: &str, env: &Environment) -> (Self, Task) {
        let (status, (task, tasks)) = (Status::new(name.to_owned(), env.counters.clone()), mpsc::channel());
        (Self { status: Arc::new(status), tasks: Mutex::new(tasks), tcp: None }, task)
    }

    pub(super) fn tcp(
        name: &str,
        listen: ListenConfig,
        env: &Environment,
        handler: Handler,
    ) -> Result<Self, ComponentError> {
        let sockets =
            listen.ports.iter().map(|port| listen::bind(&listen.host, *port, socket2::Type::STREAM));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let (limits, open_count) = (&listen.limits, env.counters.named("OpenConnectionCount"));
        let (server, task) = Self::new(name, env);
        let state = Arc::new(ServerState {
            tls: Mutex::new(acceptor(&listen)?),
            budget: Budget::new(limits.max_buffered_bytes.get()),
            overflow: Overflow::default(),
            slots: Slots::new(limits.max_connections.get(), listen.ack_mode, open_count),
            lookups: Semaphore::new(MAX_LOOKUPS),
            listen,
            handler,
            status: Arc::clone(&server.status),
            stalls: env.stalls.clone(),
        });
        let server = server.spawn(sockets, state, task);
        server.map_err(|error| ComponentError::outage(format!("cannot start to serve: {error}")))
    }

    fn spawn(
        mut self,
        sockets: Vec<socket2::Socket>,
        state: Arc<ServerState>,
        task: Task,
    ) -> io::Result<Self> {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        // No more can block at once. On a busy machine, short blocks would otherwise start hundreds.
        let runtime = Runtime::with_threads(&self.status.name, workers, MAX_PUTS + MAX_LOOKUPS)?;
        let (runtime, state) = self.tcp.insert((runtime, state));
        for socket in sockets {
            let _inside = runtime.handle().enter();
            let listener = TcpListener::from_std(socket.into())?;
            let address = listener.local_addr()?;
            log::info!("{} listens on {address}", self.status.name);
            tokio::spawn(accept(listener, address, Arc::clone(state), task.clone()));
        }
        Ok(self)
    }

    /// Reads its stores again, for the connections to come.
    pub(super) fn renew_certificates(&self) -> Result<(), ComponentError> {
        if let Some((_, state)) = &self.tcp {
            *state.tls.lock() = acceptor(&state.listen)?;
        }
        Ok(())
    }

    /// False if its tasks have all ended, which takes a bug or a broken socket.
    pub(super) fn is_serving(&self) -> bool {
        self.tasks.lock().try_recv() != Err(mpsc::TryRecvError::Disconnected)
    }
}

fn acceptor(listen: &ListenConfig) -> Result<Option<TlsAcceptor>, TlsError> {
    listen.tls.as_ref().map(|tls| tls.config().map(TlsAcceptor::from)).transpose()
}

impl Drop for Server {
    fn drop(&mut self) {
        let (status, before) = (&self.status, self.status.losses());
        _ = status.stopped_at.set(Instant::now());
        self.tcp.iter().for_each(|(_, state)| state.slots.close_all());
        if self.tasks.lock().recv_timeout(STOP_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            status.warn("stopping with puts unfinished, since the channel does not respond");
        }
        // The sum is logged whatever other warnings were left out.
        let after = status.losses();
        if after != before {
            let (events, bytes) = (after.0 - before.0, after.1 - before.1);
            log::warn!("{}: stopped without storing {events} events and {bytes} unread bytes", status.name);
        }
    }
}
