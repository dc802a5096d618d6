//! A started spooldir source: what each poll does.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Config;
use super::completed::Completed;
use super::cursors::Cursors;
use super::deserializer::line_reader;
use super::flume_tracker::FlumeTracker;
use super::open_file::{OpenFile, Step};
use super::queues::ReadQueues;
use super::state::FileState;
use crate::api::{ChannelError, ComponentError, DescriptorPermit, DescriptorShare, Intake, Receipt, Status};
use crate::fs::Metadata;
use crate::source::reading::{BatchWriter, FileReader, Problems, ReadError, Session, Stamp};

const STEPS_PER_POLL: usize = 256;
/// How often to ask whether the channel has made a file safe.
const SAFETY_POLL: Duration = Duration::from_millis(50);

pub(super) struct Spooler {
    pub config: Arc<Config>,
    pub puts: BatchWriter,
    pub lines: FileReader,
    pub problems: Problems,
    pub cursors: Cursors,
    pub completed: Completed,
    pub flume: Option<FlumeTracker>,
    /// Files that need no reading for as long as they look like this.
    pub skipped: HashMap<PathBuf, Metadata>,
    /// Files that have been read, and wait for their receipts to be safe.
    pub uncompleted: VecDeque<(FileState, Metadata, Receipt)>,
    pub queues: ReadQueues,
    pub listed: Stamp,
    /// One for the file in each queue, taken before completed files can use up the share.
    _descriptors: [Option<DescriptorPermit>; 2],
}

impl Session for Spooler {
    type Config = Config;

    fn start(config: Arc<Config>, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let ((stored, receipt), descriptors) = (intake.cursors()?, DescriptorShare::join());
        let mut problems = Problems::new(&config.environment);
        let mut spooler = Self {
            puts: BatchWriter::new(intake, config.settings.batch_size, receipt),
            lines: line_reader(&config),
            _descriptors: [descriptors.try_acquire(), descriptors.try_acquire()],
            cursors: Cursors::new(&stored)?,
            completed: Completed::load(&config, descriptors, &mut problems)?,
            flume: None,
            problems,
            skipped: HashMap::new(),
            uncompleted: VecDeque::new(),
            queues: ReadQueues::default(),
            listed: Stamp::default(),
            config,
        };
        spooler.flume = spooler.read_flume_tracker();
        spooler.list()?;
        Ok(spooler)
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let delay = self.config.settings.poll_delay.0.max(Duration::from_millis(1));
        let is_busy = !self.uncompleted.is_empty() || !self.queues.long.is_idle();
        if self.queues.main.is_idle() && (!is_busy || self.config.now().distance(self.listed) >= delay) {
            self.list()?;
        }
        let read = self.save(intake).and_then(|()| self.read_share(intake));
        if let Err(ChannelError::Full(_)) = read {
            self.flush(intake)?;
        }
        read?;
        if !self.queues.main.is_idle() || !self.queues.long.is_idle() {
            self.complete_safe_files(intake)?;
            return Ok(Status::Ready);
        }
        self.flush(intake)?;
        Ok(Status::Idle(if self.uncompleted.is_empty() { delay } else { delay.min(SAFETY_POLL) }))
    }

    fn stop(mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.flush(intake)
    }
}

impl Spooler {
    /// Waits for the puts, and completes what that makes safe.
    fn flush(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.puts.flush(intake)?;
        self.complete_safe_files(intake)?;
        self.puts.flush(intake)
    }

    /// Reads one poll's share from the queue whose turn it is.
    fn read_share(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.queues.alternate();
        let is_spent = self.puts.share();
        for _ in 0..STEPS_PER_POLL {
            let queue = self.queues.in_turn();
            if let Some(file) = queue.current.take() {
                if self.step(file, intake)? || is_spent(&self.puts) {
                    break;
                }
            } else if let Some((path, listed)) = queue.waiting.pop_front() {
                let opened = self.open(&path, &listed);
                opened.into_iter().for_each(|file| self.queues.keep(file));
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Reads on in a file, and keeps, finishes or drops it. One that is dropped is listed again.
    /// Says whether that has taken the rest of this poll.
    fn step(&mut self, mut file: OpenFile, intake: &dyn Intake) -> Result<bool, ChannelError> {
        let outcome = self.read_on(&mut file, intake);
        let is_pause_due = matches!(outcome, Ok(Step::Pause));
        match outcome {
            Ok(Step::Done) => self.finish(file),
            Ok(Step::More | Step::Pause) | Err(ReadError::Again) => self.queues.keep(file),
            Ok(Step::Unfinished) => self.problems.clear(file.path()),
            Err(ReadError::Changed) => self.cursors.note(file.state),
            Err(ReadError::Content(cause)) => self.give_up(&file, &cause),
            Err(ReadError::Io(error)) => _ = self.problems.or_stall::<()>("read", file.path(), Err(error)),
            Err(ReadError::Channel(error)) => {
                self.queues.keep(file);
                return Err(error);
            }
        }
        Ok(is_pause_due)
    }
}
