//! The process that gets killed. It says what it is about to commit, and what has been acknowledged.

use std::convert::Infallible;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::api::{Channel, ChannelError, Ticket};
use crate::channel::file::Options;
use crate::crashtest::oracle::{Commit, Delivered, Inventory, delivered};
use crate::crashtest::test_value::{CursorChange, OWNERS, TestValue};
use crate::crashtest::{Violation, subject};
use crate::{Batch, FileChannel};

const PUTTERS: usize = 2;
const CAPACITY: usize = 1_500;

/// One line of the worker's output.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    Found(Inventory),
    Starting(Commit),
    Acknowledged { lane: usize, number: u64 },
    Refused { lane: usize, number: u64 },
    Delivered(Vec<Delivered>),
    Failed(String),
}

/// How to start the process that gets killed.
#[derive(Clone, Debug)]
pub struct Worker {
    /// A program that passes `WORKLOAD` to [`work`] when it is run as `PROGRAM worker WORKLOAD`,
    /// as `channel-crashtest` does.
    pub program: PathBuf,
    /// `false` turns `fsyncPerTransaction` off, which a power cut must catch.
    pub sync: bool,
}

#[derive(Serialize, Deserialize)]
struct Workload {
    seed: u64,
    round: u64,
    sync: bool,
}

impl Worker {
    pub(super) fn command(&self, dir: &Path, seed: u64, round: u64) -> Command {
        let workload = serde_json::to_string(&Workload { seed, round, sync: self.sync }).expect("plain data");
        let mut command = Command::new(&self.program);
        command.arg("worker").arg(workload).current_dir(dir);
        command
    }
}

/// Puts and takes on a channel in the working directory, until the process is killed or nobody listens.
pub fn work(workload: &str) -> ! {
    let workload = serde_json::from_str(workload).map_err(Violation::failed("reading the workload"));
    fail(workload.and_then(|workload| run(&workload)))
}

fn fail(outcome: Result<Infallible, Violation>) -> ! {
    let Err(violation) = outcome;
    say(&Message::Failed(violation.to_string()));
    std::process::exit(1)
}

fn say(message: &Message) {
    let line = serde_json::to_string(message).expect("plain data") + "\n";
    if std::io::stdout().lock().write_all(line.as_bytes()).is_err() {
        std::process::exit(1);
    }
}

fn run(workload: &Workload) -> Result<Infallible, Violation> {
    let mut rng = Rng::with_seed(workload.seed);
    let channel =
        FileChannel::open_with(options(workload, &mut rng)).map_err(Violation::failed("opening"))?;
    subject::check_undamaged(&channel)?;
    say(&Message::Found(subject::peek(&channel)?));
    std::thread::scope(|threads| {
        for index in 0..OWNERS.len() {
            let serial = (workload.round << 32) + ((index as u64) << 28);
            let mut lane = Lane { channel: &channel, index, serial, rng: rng.fork() };
            threads.spawn(move || fail(lane.run()));
        }
    });
    Err(Violation::new("the workload ended by itself"))
}

/// Small segments and frequent checkpoints, so that crashes strike rolling and recycling too.
fn options(workload: &Workload, rng: &mut Rng) -> Options {
    let mut options = Options::new(".");
    options.data_dirs = vec!["data-a".into(), "data-b".into()];
    options.capacity = CAPACITY as u64;
    options.transaction_capacity = CAPACITY;
    options.keep_alive = Duration::from_millis(5);
    options.max_file_size = 32 << 10 << rng.u32(..5);
    options.minimum_required_space = 0;
    options.checkpoint_interval = Duration::from_millis(100);
    options.sync_interval = (!workload.sync).then_some(Duration::from_secs(5));
    options
}

struct Lane<'a> {
    channel: &'a dyn Channel,
    index: usize,
    serial: u64,
    rng: Rng,
}

impl Lane<'_> {
    fn run(&mut self) -> Result<Infallible, Violation> {
        loop {
            let started = if self.index < PUTTERS { self.put()? } else { self.take()? };
            // The rest stay in flight, and a later wait covers them.
            if let Some((ticket, number)) = started.filter(|_| self.rng.u8(..4) > 0) {
                self.channel.wait(ticket).map_err(Violation::failed("a commit"))?;
                say(&Message::Acknowledged { lane: self.index, number });
            }
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn announce(&mut self, puts: Vec<TestValue>, takes: Vec<TestValue>) -> Commit {
        let number = self.next_serial();
        let cursors = vec![CursorChange::set(self.rng.u8(..2), number)];
        let commit = Commit { lane: self.index, number, puts, takes, owner: self.index, cursors };
        say(&Message::Starting(commit.clone()));
        commit
    }

    fn put(&mut self) -> Result<Option<(Ticket, u64)>, Violation> {
        let longest = [40, 300, 300, 6_000][self.rng.usize(..4)];
        let puts = (0..self.rng.usize(1..20))
            .map(|_| TestValue { serial: self.next_serial(), len: self.rng.usize(..longest) })
            .collect();
        let commit = self.announce(puts, Vec::new());
        let mut batch = Batch::new();
        commit.puts.iter().for_each(|event| batch.push(&event.event()));
        match self.channel.start_put_batch(&batch, OWNERS[self.index], &commit.cursor_updates()) {
            Ok(ticket) => Ok(Some((ticket, commit.number))),
            Err(ChannelError::Full(_)) => {
                say(&Message::Refused { lane: self.index, number: commit.number });
                Ok(None)
            }
            Err(error) => Err(Violation::failed("a put")(error)),
        }
    }

    fn take(&mut self) -> Result<Option<(Ticket, u64)>, Violation> {
        let mut take = self.channel.start_take();
        let count = self.rng.usize(1..30);
        take.fill(count, usize::MAX, Duration::from_millis(5)).map_err(Violation::failed("a take"))?;
        let events = delivered(&*take, 0)?;
        let takes: Vec<_> = events.iter().map(|delivered| delivered.event).collect();
        say(&Message::Delivered(events));
        if takes.is_empty() || self.rng.u8(..8) == 0 {
            return Ok(None);
        }
        let commit = self.announce(Vec::new(), takes);
        let ticket = take.start_commit(OWNERS[self.index], &commit.cursor_updates());
        Ok(Some((ticket.map_err(Violation::failed("a take's commit"))?, commit.number)))
    }
}
