//! A started spooldir source: what each poll does.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Plan;
use super::deserializer::Deserializer;
use super::lanes::Lanes;
use super::open_file::{OpenFile, Step};
use super::state::{Content, FileState};
use super::tracking::Tracking;
use crate::api::{ChannelError, ComponentError, DescriptorPermit, DescriptorShare, Intake, Status};
use crate::fs::FileError;
use crate::source::reading::{Feeder, ReadError, Stamp};

const STEPS_PER_POLL: usize = 256;
/// How often to ask whether the channel has made a file safe.
const SAFETY_POLL: Duration = Duration::from_millis(50);

pub(super) struct Spooler {
    plan: Arc<Plan>,
    feeder: Feeder,
    deserializer: Deserializer,
    tracking: Tracking,
    lanes: Lanes,
    listed: Stamp,
    /// One for the file in each lane, taken before completed files can use up the share.
    _descriptors: [Option<DescriptorPermit>; 2],
}

impl Spooler {
    pub fn start(plan: Arc<Plan>, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let ((stored, receipt), descriptors) = (intake.cursors()?, DescriptorShare::join());
        let mut spooler = Self {
            feeder: Feeder::new(intake, plan.settings.batch_size, receipt),
            deserializer: Deserializer::new(&plan.settings),
            _descriptors: [descriptors.try_acquire(), descriptors.try_acquire()],
            tracking: Tracking::load(&plan, &stored, descriptors)?,
            lanes: Lanes::default(),
            listed: Stamp::default(),
            plan,
        };
        spooler.list()?;
        Ok(spooler)
    }

    pub fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let delay = self.plan.settings.poll_delay.0.max(Duration::from_millis(1));
        let is_busy = self.tracking.awaits_receipts() || !self.lanes.long.is_idle();
        if self.lanes.main.is_idle() && (!is_busy || self.plan.now().distance(self.listed) >= delay) {
            self.list()?;
        }
        match self.tracking.save(&mut self.feeder, intake).and_then(|()| self.read_share(intake)) {
            Ok(()) if self.lanes.main.is_idle() && self.lanes.long.is_idle() => {
                self.rest(intake)?;
                Ok(Status::Idle(if self.tracking.awaits_receipts() { delay.min(SAFETY_POLL) } else { delay }))
            }
            Ok(()) => {
                Ok(self.tracking.complete_safe_files(&mut self.feeder, intake).map(|()| Status::Ready)?)
            }
            Err(full @ ChannelError::Full(_)) => self.rest(intake).and(Err(full)).map_err(Into::into),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits for the puts, and completes what that makes safe.
    pub fn rest(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.feeder.settle(intake)?;
        self.tracking.complete_safe_files(&mut self.feeder, intake)?;
        self.feeder.settle(intake)
    }

    fn list(&mut self) -> Result<(), FileError> {
        let long = &mut self.lanes.long;
        let listing = self.tracking.list(|path| long.is_reading(path))?;
        self.listed = self.plan.now();
        let left: HashSet<_> = listing.left.iter().map(|path| path.as_path()).collect();
        long.current.take_if(|file| left.contains(file.path()));
        long.queue.retain(|(path, _)| !left.contains(path.as_path()));
        let waiting: HashSet<_> = long.queue.iter().map(|(path, _)| path).collect();
        let others =
            listing.due.into_iter().filter(|(path, _)| !waiting.contains(path) && !long.is_reading(path));
        self.lanes.main.queue.extend(others);
        Ok(())
    }

    /// Reads one poll's share from the lane whose turn it is.
    fn read_share(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.lanes.alternate();
        let is_spent = self.feeder.share();
        for _ in 0..STEPS_PER_POLL {
            let lane = self.lanes.in_turn();
            if let Some(file) = lane.current.take() {
                if self.step(file, intake)? == Some(Step::Pause) || is_spent(&self.feeder) {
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
        let mut outcome = file.step(&mut self.deserializer, &mut self.feeder, intake, &self.tracking.trouble);
        let (cursors, content) = (&mut self.tracking.cursors, file.state.content);
        if file.state.bookmark != before.bookmark {
            cursors.note_stored(&file.key, FileState { content: before.content, ..file.state.clone() });
            self.tracking.trouble.clear(file.path());
        }
        // No event carries the end of an archive, or that of a file with nothing new.
        let has_ended = matches!(outcome, Ok(Step::Done)) || content == Content::DamagedArchive;
        if has_ended && !cursors.is_current(&file.state) {
            match self.feeder.send_cursors(intake, &[file.state.cursor(&file.key)]) {
                Ok(()) => cursors.note_stored(&file.key, file.state.clone()),
                Err(error) => outcome = Err(ReadError::Channel(error)),
            }
        }
        let step = outcome.as_ref().ok().copied();
        match outcome {
            Ok(Step::Done) => self.tracking.finish(file, self.feeder.receipt().clone()),
            Ok(Step::More | Step::Pause) | Err(ReadError::Again) => self.lanes.keep(file),
            Ok(Step::Unfinished) => self.tracking.trouble.clear(file.path()),
            Err(ReadError::Changed) => self.tracking.cursors.note(file.state),
            Err(ReadError::Content(cause)) => {
                let (path, offset) = (file.path(), file.state.bookmark.position.offset);
                let unit = if content == Content::Plain { "byte" } else { "unpacked byte" };
                self.tracking.trouble.report(
                    path,
                    format_args!("{} is not read past {unit} {offset}: {cause}", path.display()),
                );
                self.tracking.pass(path, file.metadata);
            }
            Err(ReadError::Io(error)) => self.tracking.trouble.failed("read", file.path(), error),
            Err(ReadError::Channel(error)) => {
                self.lanes.keep(file);
                return Err(error);
            }
        }
        Ok(step)
    }
}
