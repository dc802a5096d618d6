//! UDP sources. One thread empties the socket while another commits, and whatever is dropped is counted.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::exposure::describe_senders;
use super::filter::IpFilter;
use super::warnings::Warnings;
use super::{STOP_DEADLINE, listen};
use crate::api::{
    ChannelError, ComponentError, Counters, Environment, EventDrivenSource, Fate, Guarantee, Intake, Source,
};
use crate::backoff::LISTENER_PAUSE;
use crate::config::{ConfigError, Context};
use crate::event::Batch;
use crate::settings;

settings! {
    pub(crate) struct DatagramSettings {
        /// The bytes of events that may wait for the channel. Past it, they are dropped and counted.
        "max-buffered-bytes" max_buffered_bytes: NonZeroUsize = "33554432";
    }
}

/// What to ask of the kernel, which grants no more than `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// What a batch spends on each event besides its bytes.
const EVENT_OVERHEAD: usize = 24;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Adds the events in a sender's datagram to a batch.
type Decode = Box<dyn Fn(&[u8], SocketAddr, &mut Batch) + Send + Sync>;

pub(crate) struct UdpSource {
    setup: Arc<Setup>,
    running: Option<(Arc<Queue>, [Thread; 2])>,
}

type Thread = JoinHandle<io::Result<()>>;

struct Setup {
    name: String,
    host: String,
    port: u16,
    filter: IpFilter,
    decode: Decode,
    max_buffered_bytes: usize,
    counters: Counters,
    warnings: Warnings,
}

#[derive(Default)]
struct Queue {
    state: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    batches: VecDeque<Batch>,
    bytes: usize,
    stopped_at: Option<Instant>,
    reader_done: bool,
}

impl UdpSource {
    pub fn source(
        context: &Context,
        host: String,
        port: u16,
        decode: impl Fn(&[u8], SocketAddr, &mut Batch) + Send + Sync + 'static,
        env: &Environment,
    ) -> Result<Source, ConfigError> {
        if context.get("ssl")? == Some(true) {
            return Err(context.error("ssl", "UDP cannot be encrypted; use a TCP source"));
        }
        let name = format!("source {}", env.name);
        let setup = Setup {
            filter: IpFilter::read(context)?,
            decode: Box::new(decode),
            max_buffered_bytes: DatagramSettings::read(context)?.max_buffered_bytes.get(),
            counters: env.counters.clone(),
            warnings: Warnings::new(&name),
            name,
            host,
            port,
        };
        Ok(Source::EventDriven(Box::new(Self { setup: Arc::new(setup), running: None })))
    }

    fn spawn(&mut self, socket: socket2::Socket, intake: Arc<dyn Intake>) -> io::Result<()> {
        socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        let (socket, queue, limit) = (UdpSocket::from(socket), Arc::<Queue>::default(), intake.batch_limit());
        log::info!("{} listens on {} (UDP)", self.setup.name, socket.local_addr()?);
        let thread = || std::thread::Builder::new().name(self.setup.name.replace('\0', ""));
        let (setup, shared) = (Arc::clone(&self.setup), Arc::clone(&queue));
        let reader = thread().spawn(move || setup.read(&socket, &shared, limit))?;
        let (setup, shared) = (Arc::clone(&self.setup), Arc::clone(&queue));
        let committer = thread().spawn(move || {
            while let Some(batch) = shared.pop() {
                setup.commit(&batch, &*intake, &shared);
            }
            Ok(())
        });
        let committer = committer.inspect_err(|_| queue.stop())?;
        self.running = Some((queue, [reader, committer]));
        Ok(())
    }
}

impl EventDrivenSource for UdpSource {
    fn start(&mut self, intake: Arc<dyn Intake>) -> Result<(), ComponentError> {
        self.stop()?;
        let socket = listen::bind(&self.setup.host, self.setup.port, socket2::Type::DGRAM)?;
        self.spawn(socket, intake)
            .map_err(|error| ComponentError::outage(format!("cannot start to read: {error}")))
    }

    fn check(&mut self) -> Result<(), ComponentError> {
        let ended = self.running.iter().flat_map(|(_, threads)| threads).any(JoinHandle::is_finished);
        if ended { self.stop() } else { Ok(()) }
    }

    fn stop(&mut self) -> Result<(), ComponentError> {
        let Some((queue, [reader, committer])) = self.running.take() else { return Ok(()) };
        let joined = self.setup.warnings.sum_up_losses(&self.setup.counters, || {
            queue.stop();
            let read = reader.join();
            queue.state.lock().reader_done = true;
            queue.changed.notify_all();
            committer.join().and(read)
        });
        let outcome = joined.map_err(|_| ComponentError::outage("one of its threads panicked"))?;
        outcome.map_err(|error| ComponentError::outage(format!("cannot read from its socket: {error}")))
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::CanLose("UDP has no acknowledgements")
    }

    fn outlasts_reloads(&self) -> bool {
        true
    }

    fn audience(&self) -> Option<String> {
        Some(describe_senders(&self.setup.host, &[self.setup.port], &self.setup.filter, None))
    }
}

impl Drop for UdpSource {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            self.setup.warnings.warn(error);
        }
    }
}

impl Setup {
    fn read(&self, socket: &UdpSocket, queue: &Queue, batch_limit: usize) -> io::Result<()> {
        let (mut datagram, mut events, local) = (vec![0; 1 << 16], Batch::new(), socket.local_addr()?);
        let (mut drops, mut counted_at, mut drops_possible) = (0, Instant::now(), false);
        let mut is_shut = false;
        loop {
            let stopped_at = queue.state.lock().stopped_at;
            if stopped_at.is_some() && !is_shut {
                // A connected socket keeps what it has and takes nothing new, so it can be read to its end.
                if let Err(error) = socket.connect(local) {
                    self.warnings
                        .warn(format_args!("datagrams that come during the stop may go uncounted: {error}"));
                }
                is_shut = true;
            }
            let mut done = stopped_at.is_some_and(|at| at.elapsed() > 2 * STOP_DEADLINE);
            let is_late = stopped_at.is_some_and(|at| at.elapsed() > STOP_DEADLINE);
            // What the socket holds at a stop has nowhere else to wait.
            let max_bytes =
                self.max_buffered_bytes.saturating_add(usize::from(is_shut) * 2 * SOCKET_BUFFER_BYTES);
            match socket.recv_from(&mut datagram) {
                Ok((len, _)) if is_late => {
                    self.counters.lost_bytes("stopped").add(len as u64);
                    self.warnings
                        .warn(format_args!("dropped {len} bytes that were not read before the stop"));
                }
                Ok((len, sender)) => {
                    let sender = SocketAddr::new(sender.ip().to_canonical(), sender.port());
                    if self.filter.allows(sender.ip(), local.ip()) {
                        events.clear();
                        (self.decode)(&datagram[..len], sender, &mut events);
                        let kept = queue.push(&events, batch_limit, max_bytes);
                        self.lose(events.len() - kept, "channel_full", "the channel is full or too slow");
                    } else {
                        self.counters.fate(Fate::Filtered, "ip_filter").add(1);
                    }
                    drops_possible = true;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock && stopped_at.is_some() => done = true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => wait_for_datagram(socket)?,
                Err(error) => return Err(error),
            }
            if drops_possible && (done || counted_at.elapsed() > 5 * POLL_INTERVAL) {
                let total = kernel_drops(socket, local).unwrap_or(drops).max(drops);
                self.lose(total - drops, "socket_overflow", "the socket overflowed; raise net.core.rmem_max");
                (drops, counted_at, drops_possible) = (total, Instant::now(), false);
            }
            if done {
                return Ok(());
            }
        }
    }

    fn commit(&self, batch: &Batch, intake: &dyn Intake, queue: &Queue) {
        loop {
            if queue.state.lock().stopped_at.is_some_and(|at| at.elapsed() > STOP_DEADLINE) {
                return self.lose(batch.len(), "channel_full", "the channel had no room before the stop");
            }
            match intake.put(batch, &[]) {
                Ok(_) => return,
                Err(ChannelError::TooLarge(limit)) if batch.len() == 1 => {
                    return self.lose(1, "too_large", &limit.to_string());
                }
                Err(ChannelError::TooLarge(_)) => {
                    self.commit(&batch.iter().take(batch.len() / 2).collect(), intake, queue);
                    return self.commit(&batch.iter().skip(batch.len() / 2).collect(), intake, queue);
                }
                Err(_) => std::thread::sleep(LISTENER_PAUSE),
            }
        }
    }

    fn lose(&self, count: usize, cause: &'static str, why: &str) {
        if count > 0 {
            self.counters.fate(Fate::Lost, cause).add(count as u64);
            self.warnings.warn(format_args!("dropped {count} events: {why}"));
        }
    }
}

impl Queue {
    /// Returns how many of the events there was room for.
    fn push(&self, events: &Batch, batch_limit: usize, max_bytes: usize) -> usize {
        let (mut waiting, mut kept) = (self.state.lock(), 0);
        for event in events.iter() {
            if waiting.bytes >= max_bytes {
                break;
            }
            waiting.bytes += event.size() + EVENT_OVERHEAD;
            match waiting.batches.back_mut() {
                Some(last) if last.len() < batch_limit && last.size() < MAX_BATCH_BYTES => last.push(event),
                _ => waiting.batches.push_back(Batch::from_iter([event])),
            }
            kept += 1;
        }
        self.changed.notify_one();
        kept
    }

    /// Waits for a batch. `None` once there will be no more.
    fn pop(&self) -> Option<Batch> {
        let mut waiting = self.state.lock();
        self.changed.wait_while(&mut waiting, |waiting| waiting.batches.is_empty() && !waiting.reader_done);
        let batch = waiting.batches.pop_front()?;
        waiting.bytes -= batch.size() + batch.len() * EVENT_OVERHEAD;
        Some(batch)
    }

    fn stop(&self) {
        self.state.lock().stopped_at = Some(Instant::now());
    }
}

fn wait_for_datagram(socket: &UdpSocket) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    match poll(&mut [PollFd::new(socket, PollFlags::IN)], Timespec::try_from(POLL_INTERVAL).ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// How many datagrams the kernel has dropped for this socket, where it tells.
fn kernel_drops(socket: &UdpSocket, local: SocketAddr) -> Option<usize> {
    const INODE_COLUMN: usize = 9;
    let inode = rustix::fs::fstat(socket).ok()?.st_ino.to_string();
    let table =
        std::fs::read_to_string(if local.is_ipv4() { "/proc/net/udp" } else { "/proc/net/udp6" }).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}
