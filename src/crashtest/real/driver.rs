//! Runs a worker, crashes it, and judges what the next one finds.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use super::SetupError;
use super::worker::{Message, Worker};
use crate::crashtest::oracle::Oracle;
use crate::crashtest::{Finding, Plan, Report, Violation, ensure};
use crate::fs::At;

/// A worker that is silent for this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// The storage under a worker, and the way in which it crashes.
pub(super) trait Storage {
    /// Brings the storage up, and returns the channel's directory.
    fn boot(&mut self) -> Result<PathBuf, SetupError>;
    /// Crashes the worker within the next few operations.
    fn crash_soon(&mut self, worker: &mut Child, rng: &mut Rng) -> io::Result<()>;
    /// Forgets the worker, whose process id is about to be given up.
    fn forget_worker(&mut self) {}
    /// Takes the storage down. The worker is gone.
    fn shut_down(&mut self) -> Result<(), SetupError>;
}

#[derive(Clone, Copy)]
enum Moment {
    /// This long after the worker's start.
    Early(Duration),
    /// After this many messages, of which the first says what it found.
    AfterMessages(u64),
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Failure {
    Violation(#[from] Violation),
    Setup(#[from] SetupError),
}

struct Driver<'a> {
    storage: &'a mut dyn Storage,
    worker: &'a Worker,
    rng: Rng,
    oracle: Oracle,
    report: Report,
    /// How long the last recovery took, if there was one.
    recovery: Option<Duration>,
}

pub(super) fn drive(storage: &mut dyn Storage, worker: &Worker, plan: &Plan) -> Result<Report, SetupError> {
    let rng = Rng::with_seed(plan.seed);
    let mut driver =
        Driver { storage, worker, rng, oracle: Oracle::default(), report: Report::default(), recovery: None };
    match driver.run(plan) {
        Ok(()) => {}
        Err(Failure::Setup(error)) => return Err(error),
        // The channel never opened in a new folder, so no promise was made.
        Err(Failure::Violation(cause)) if driver.recovery.is_none() => {
            return Err(SetupError::Program { program: "worker".into(), message: cause.to_string() });
        }
        Err(Failure::Violation(violation)) => {
            let message = violation.during(format_args!("after crash {}", driver.report.crashes)).to_string();
            driver.report.violation = Some(Finding { message, seed: plan.seed, steps: Vec::new() });
        }
    }
    Ok(driver.report)
}

impl Driver<'_> {
    fn run(&mut self, plan: &Plan) -> Result<(), Failure> {
        let started = Instant::now();
        while plan.goes_on(&self.report, started) {
            let moment = match self.recovery {
                Some(recovery) if self.rng.u8(..5) == 0 => Moment::Early(recovery.mul_f64(self.rng.f64())),
                _ => Moment::AfterMessages(self.rng.u64(1..400)),
            };
            let recovered = self.round(moment)?;
            self.report.crashes += 1;
            self.report.crashes_in_recovery += u64::from(!recovered);
        }
        // One more start, to judge the last crash.
        self.round(Moment::AfterMessages(1)).map(drop)
    }

    /// Says whether the worker finished its recovery.
    fn round(&mut self, moment: Moment) -> Result<bool, Failure> {
        let dir = self.storage.boot()?;
        let mut command = self.worker.command(&dir, self.rng.u64(..), self.report.crashes);
        // In a group of its own, so that Ctrl-C reaches only the driver.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
        let mut child = command.spawn().at("run", &self.worker.program).map_err(SetupError::File)?;
        let outcome = self.follow(&mut child, moment);
        self.storage.forget_worker();
        let status = child
            .kill()
            .and_then(|()| child.wait())
            .at("stop", &self.worker.program)
            .map_err(SetupError::File)?;
        self.storage.shut_down()?;
        let recovered = outcome?;
        if status.signal() != Some(Signal::KILL.as_raw()) {
            return Err(Violation::new(format!("the worker ended by itself, with {status}")).into());
        }
        Ok(recovered)
    }

    fn follow(&mut self, child: &mut Child, moment: Moment) -> Result<bool, Violation> {
        let started = Instant::now();
        let lines = lines_of(child.stdout.take().expect("the output is piped"));
        let crash_after = match moment {
            Moment::Early(delay) => {
                std::thread::sleep(delay);
                0
            }
            Moment::AfterMessages(count) => count,
        };
        let mut heard = 0;
        loop {
            if heard == crash_after {
                self.storage
                    .crash_soon(child, &mut self.rng)
                    .map_err(Violation::failed("killing the worker"))?;
            }
            match lines.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Disconnected) => return Ok(heard > 0),
                Err(RecvTimeoutError::Timeout) => return Err(Violation::new("the channel hung")),
                Ok(line) => self.hear(&line.map_err(Violation::failed("hearing the worker"))?)?,
            }
            if heard == 0 && crash_after > 0 {
                self.recovery = Some(started.elapsed());
            }
            heard += 1;
            ensure!(heard < crash_after + 1_000_000, "the workload goes on without writing to the disk");
        }
    }

    fn hear(&mut self, line: &[u8]) -> Result<(), Violation> {
        match serde_json::from_slice(line).map_err(Violation::failed("hearing the worker"))? {
            Message::Found(inventory) => self.oracle.judge(&inventory)?,
            Message::Starting(commit) => {
                self.report.commits += 1;
                self.oracle.start(commit);
            }
            Message::Acknowledged { lane, number } => self.oracle.acknowledge(lane, number),
            Message::Refused { lane, number } => self.oracle.refuse(lane, number),
            Message::Delivered(events) => self.oracle.deliver(&events)?,
            Message::Failed(message) => return Err(Violation::new(message)),
        }
        Ok(())
    }
}

/// Whole lines only: what a dying worker half said, it had not yet acted on.
fn lines_of(output: ChildStdout) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, lines) = mpsc::sync_channel(16);
    std::thread::spawn(move || {
        let mut output = BufReader::new(output);
        let mut next = || {
            let mut line = Vec::new();
            output.read_until(b'\n', &mut line).map(|_| line.ends_with(b"\n").then_some(line)).transpose()
        };
        while next().is_some_and(|line| sender.send(line).is_ok()) {}
    });
    lines
}
