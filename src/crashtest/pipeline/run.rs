//! The course of a test: rounds that end in a kill, a last run that does not, and the judgement.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::feed::{Feeder, Shared};
use super::folder::Folder;
use super::group::Group;
use super::judge::judge;
use super::lines::Lines;
use super::output::Pass;
use super::watch::Watch;
use super::{Halt, Outcome, Pipeline, Trouble};
use crate::crashtest::real::SetupError;
use crate::crashtest::{Plan, Report};
use crate::fs::FileError;

const TICK: Duration = Duration::from_millis(10);
/// The pause before a command that ended by itself is started again.
const RESTART_PAUSE: Duration = Duration::from_millis(250);
/// How long the last run has, after SIGTERM, to close its files.
const GRACE: Duration = Duration::from_secs(60);

/// The feeder's thread, which ends when the sender is dropped.
type Feeding<'a> = (Sender<()>, ScopedJoinHandle<'a, Result<(), FileError>>);

struct Test<'a> {
    pipeline: &'a Pipeline,
    plan: &'a Plan,
    folder: &'a Folder,
    output: PathBuf,
    lines: &'a Lines,
    shared: &'a Shared,
    feeding: Option<Feeding<'a>>,
    command: Command,
    group: Group,
    watch: Watch<'a>,
    outcome: Outcome,
}

pub(super) fn run(pipeline: &Pipeline, folder: &Folder, plan: &Plan) -> Result<Outcome, SetupError> {
    let mut command = folder.command(&pipeline.command)?;
    let (lines, shared) = (&Lines::new(plan.seed, pipeline.line_bytes, pipeline.wrapped), &Shared::default());
    let feeder = Feeder::new(pipeline, lines, shared, folder)?;
    let group = Group::start(&mut command).map_err(|error| explain_failed_start(error, &command))?;
    thread::scope(|threads| {
        let (stop, stopped) = mpsc::channel();
        let feeding = Some((stop, threads.spawn(move || feeder.run(&stopped))));
        let (output, watch, outcome) = (folder.join("output"), Watch::default(), Outcome::default());
        Test { pipeline, plan, folder, output, lines, shared, feeding, command, group, watch, outcome }.run()
    })
}

fn explain_failed_start(error: FileError, command: &Command) -> SetupError {
    let program = Path::new(command.get_program());
    let advice = match () {
        () if error.cause.kind() != ErrorKind::NotFound => return error.into(),
        () if program.is_absolute() && program.exists() => "the interpreter in its first line is missing",
        () if program.exists() => "it is not in PATH; put ./ before its name",
        () if program.to_string_lossy().contains(' ') => "no shell reads the command, so put sh -c before it",
        () => return error.into(),
    };
    SetupError::CannotRun(program.to_owned(), advice)
}

impl Test<'_> {
    fn run(mut self) -> Result<Outcome, SetupError> {
        let ended = self.crash_and_judge();
        // A process that is left over matters more than what else went wrong.
        match self.group.kill().and(self.stop_feeding()).and(ended) {
            Ok(()) | Err(Halt::Interrupted) => {}
            Err(Halt::Trouble(trouble)) => self.outcome.inconclusive = Some(trouble),
            Err(Halt::Setup(error)) => return Err(error),
        }
        let rotations = self.shared.rotations.load(Ordering::SeqCst);
        Ok(Outcome { fed: self.fed(), rotations, ..self.outcome })
    }

    fn crash_and_judge(&mut self) -> Result<(), Halt> {
        let delivers = self.crash_again_and_again()?;
        self.stop_feeding()?;
        if delivers {
            self.let_finish()?;
            self.stop_gently()?;
        }
        self.group.kill()?;
        self.outcome.output = Some(judge(self.pipeline, self.pass())?);
        match (self.outcome.crashes_at_work, delivers) {
            (0, false) => return Err(Trouble::NothingDelivered(self.pipeline.startup).into()),
            (0, true) => return Err(Trouble::NeverKilled.into()),
            _ => self.outcome.stalled = !delivers,
        }
        Ok(())
    }

    /// Leaves the last run going, and says whether that has delivered a new line.
    fn crash_again_and_again(&mut self) -> Result<bool, Halt> {
        let (mut rng, began) = (Rng::with_seed(self.plan.seed), Instant::now());
        let mut startup = None::<Duration>;
        loop {
            let (started, before) = (Instant::now(), self.watch.seen.count);
            let goes_on =
                self.plan.goes_on(&Report { crashes: self.outcome.crashes, ..Report::default() }, began);
            let (is_early, share) = (rng.u8(..5) == 0, rng.f64());
            if let Some(startup) = startup.filter(|_| goes_on && is_early) {
                self.let_run(startup.mul_f64(share))?;
            } else {
                let delivers = self.wait_for(before + 1, self.pipeline.startup)?;
                if !delivers || !goes_on {
                    return Ok(delivers);
                }
                startup = Some(started.elapsed());
                // Mostly soon, while it is busy with what came in during its absence.
                self.let_run(self.pipeline.uptime.mul_f64(share * share))?;
            }
            self.group.kill()?;
            self.outcome.crashes += 1;
            self.look()?;
            self.outcome.crashes_at_work += u64::from(self.watch.seen.count > before);
            self.group = Group::start(&mut self.command)?;
        }
    }

    fn let_finish(&mut self) -> Result<(), Halt> {
        let Pipeline { patience, uptime, ignore, .. } = self.pipeline;
        if self.wait_for(self.fed(), *patience)? {
            // Lines that were seen may since have been cut off for rewriting, or be in files that do not count yet.
            self.watch = Watch::ignoring(ignore);
            self.wait_for(self.fed(), *patience)?;
            // Repeats may still be on their way.
            self.let_run(*uptime)?;
        }
        Ok(())
    }

    fn stop_gently(&mut self) -> Result<(), Halt> {
        self.group.ask_to_stop()?;
        let asked = Instant::now();
        while asked.elapsed() < GRACE && self.group.is_running()? {
            self.pause(TICK)?;
        }
        Ok(())
    }

    /// Waits until this many different lines have been seen, or for `patience` after the last progress.
    fn wait_for(&mut self, count: u64, patience: Duration) -> Result<bool, Halt> {
        // Each earlier run may have queued the lines once more, or twice.
        self.watch.allow_replays(2 * self.runs());
        let (mut progressed, mut best) = (Instant::now(), self.watch.progress);
        loop {
            let looked = Instant::now();
            self.look()?;
            if self.watch.seen.count >= count {
                return Ok(true);
            } else if self.watch.progress > best {
                (progressed, best) = (Instant::now(), self.watch.progress);
            } else if looked.saturating_duration_since(progressed) >= patience {
                return Ok(false);
            }
            // Looking takes at most half of a core from the command.
            self.let_run(TICK.max(looked.elapsed()))?;
        }
    }

    /// Lets time pass. A command that ends after a kill is started again, as a service manager would.
    fn let_run(&mut self, time: Duration) -> Result<(), Halt> {
        let started = Instant::now();
        loop {
            self.pause(time.saturating_sub(started.elapsed()).min(TICK))?;
            if let Some(status) = self.group.exit_status()? {
                if self.outcome.crashes == 0 {
                    return Err(Trouble::Exited(status).into());
                }
                self.outcome.exits += 1;
                self.group.kill()?;
                self.pause(RESTART_PAUSE)?;
                self.group = Group::start(&mut self.command)?;
            }
            if started.elapsed() >= time {
                return Ok(());
            }
        }
    }

    fn pause(&mut self, time: Duration) -> Result<(), Halt> {
        thread::sleep(time);
        self.folder.trim_log()?;
        // Only an error ends it early.
        if self.feeding.as_ref().is_some_and(|(_, feeder)| feeder.is_finished()) {
            self.stop_feeding()?;
        }
        if self.plan.stop.load(Ordering::Relaxed) { Err(Halt::Interrupted) } else { Ok(()) }
    }

    fn stop_feeding(&mut self) -> Result<(), Halt> {
        let Some((stop, feeder)) = self.feeding.take() else { return Ok(()) };
        drop(stop);
        Ok(feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }

    fn fed(&self) -> u64 {
        self.shared.fed.load(Ordering::SeqCst)
    }

    fn runs(&self) -> u64 {
        1 + self.outcome.crashes + self.outcome.exits
    }

    fn pass(&self) -> Pass<'_> {
        Pass::new(&self.output, self.lines, &self.plan.stop, self.fed(), self.runs())
    }

    fn look(&mut self) -> Result<(), Halt> {
        let mut watch = std::mem::take(&mut self.watch);
        watch.look(self.pass(), || self.fed())?;
        self.shared.has_delivered.fetch_or(watch.seen.count > 0, Ordering::SeqCst);
        self.watch = watch;
        Ok(())
    }
}
