//! A started spooldir source: what each poll does.

use std::sync::Arc;
use std::time::Duration;

use super::Plan;
use super::deserializer::Deserializer;
use super::lanes::Lanes;
use super::open_file::{OpenFile, Step};
use super::tracking::Tracking;
use crate::api::{ChannelError, ComponentError, DescriptorPermit, DescriptorShare, Intake, Status};
use crate::fs::FileError;
use crate::source::reading::{BatchWriter, ReadError, Session, Stamp};

const STEPS_PER_POLL: usize = 256;
/// How often to ask whether the channel has made a file safe.
const SAFETY_POLL: Duration = Duration::from_millis(50);

pub(super) struct Spooler {
    plan: Arc<Plan>,
    puts: BatchWriter,
    deserializer: Deserializer,
    tracking: Tracking,
    lanes: Lanes,
    listed: Stamp,
    /// One for the file in each lane, taken before completed files can use up the share.
    _descriptors: [Option<DescriptorPermit>; 2],
}

impl Session for Spooler {
    type Config = Plan;

    fn start(plan: Arc<Plan>, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let ((stored, receipt), descriptors) = (intake.cursors()?, DescriptorShare::join());
        let mut spooler = Self {
            puts: BatchWriter::new(intake, plan.settings.batch_size, receipt),
            deserializer: Deserializer::new(&plan),
            _descriptors: [descriptors.try_acquire(), descriptors.try_acquire()],
            tracking: Tracking::load(&plan, &stored, descriptors)?,
            lanes: Lanes::default(),
            listed: Stamp::default(),
            plan,
        };
        spooler.list()?;
        Ok(spooler)
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let delay = self.plan.settings.poll_delay.0.max(Duration::from_millis(1));
        let is_busy = self.tracking.awaits_receipts() || !self.lanes.long.is_idle();
        if self.lanes.main.is_idle() && (!is_busy || self.plan.now().distance(self.listed) >= delay) {
            self.list()?;
        }
        match self.tracking.save(&mut self.puts, intake).and_then(|()| self.read_share(intake)) {
            Ok(()) if self.lanes.main.is_idle() && self.lanes.long.is_idle() => {
                self.rest(intake)?;
                Ok(Status::Idle(if self.tracking.awaits_receipts() { delay.min(SAFETY_POLL) } else { delay }))
            }
            Ok(()) => {
                Ok(self.tracking.complete_safe_files(&mut self.puts, intake).map(|()| Status::Ready)?)
            }
            Err(full @ ChannelError::Full(_)) => self.rest(intake).and(Err(full)).map_err(Into::into),
            Err(error) => Err(error.into()),
        }
    }

    fn stop(mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.rest(intake)
    }
}

impl Spooler {
    /// Waits for the puts, and completes what that makes safe.
    fn rest(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.puts.flush(intake)?;
        self.tracking.complete_safe_files(&mut self.puts, intake)?;
        self.puts.flush(intake)
    }

    fn list(&mut self) -> Result<(), FileError> {
        let listing = self.tracking.list(|path| self.lanes.long.is_reading(path))?;
        self.listed = self.plan.now();
        self.lanes.update(listing);
        Ok(())
    }

    /// Reads one poll's share from the lane whose turn it is.
    fn read_share(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.lanes.alternate();
        let is_spent = self.puts.share();
        for _ in 0..STEPS_PER_POLL {
            let lane = self.lanes.in_turn();
            if let Some(file) = lane.current.take() {
                if self.step(file, intake)? == Some(Step::Pause) || is_spent(&self.puts) {
                    break;
                }
            } else if let Some((path, listed)) = lane.queue.pop_front() {
                let opened = self.tracking.open(&path, &listed);
                opened.into_iter().for_each(|file| self.lanes.keep(file));
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Reads on in a file, and keeps, finishes or drops it. One that is dropped is listed again.
    fn step(&mut self, mut file: OpenFile, intake: &dyn Intake) -> Result<Option<Step>, ChannelError> {
        let before = file.state.clone();
        let outcome = file.step(&mut self.deserializer, &mut self.puts, intake, &self.tracking.problems);
        let outcome = self.tracking.note_step(&file, &before, outcome, &mut self.puts, intake);
        let step = outcome.as_ref().ok().copied();
        match outcome {
            Ok(Step::Done) => self.tracking.finish(file, self.puts.receipt().clone()),
            Ok(Step::More | Step::Pause) | Err(ReadError::Again) => self.lanes.keep(file),
            Ok(Step::Unfinished) => self.tracking.problems.clear(file.path()),
            Err(ReadError::Changed) => self.tracking.cursors.note(file.state),
            Err(ReadError::Content(cause)) => self.tracking.give_up(&file, &cause),
            Err(ReadError::Io(error)) => {
                _ = self.tracking.problems.or_stall::<()>("read", file.path(), Err(error))
            }
            Err(ReadError::Channel(error)) => {
                self.lanes.keep(file);
                return Err(error);
            }
        }
        Ok(step)
    }
}
