//! Sources, and the intake through which they reach their channels.

use std::sync::Arc;
use std::time::Duration;

use super::{ChannelError, ComponentError, Cursor, CursorUpdate, EventId, Guarantee, Ticket};
use crate::event::Batch;

/// A configured source of either kind. It has touched nothing until it is started.
pub enum Source {
    /// One that a runner's thread drives.
    Pollable(Box<dyn PollableSource>),
    /// One that runs its own threads.
    EventDriven(Box<dyn EventDrivenSource>),
}

/// What a poll found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// There may be more at once.
    Ready,
    /// Nothing more; poll again after this long, or when the environment's waker is woken.
    Idle(Duration),
}

/// A source that is asked for events.
///
/// After [`ChannelError::Full`] the runner just polls again. After any other error it calls `stop`,
/// backs off and calls `start`, which must resume from the intake's cursors alone.
pub trait PollableSource: Send {
    /// Opens its input and resumes.
    fn start(&mut self, intake: &dyn Intake) -> Result<(), ComponentError>;
    /// Moves a bounded amount of what is ready into `intake`, blocking for well under a second otherwise.
    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError>;
    /// Acts on the receipts that are safe by now, and closes its input.
    fn stop(&mut self, intake: &dyn Intake) -> Result<(), ComponentError>;
    /// What it promises when its channel is durable.
    fn guarantee(&self) -> Guarantee;
    /// Whether it reads again, after a crash, all that was not [safe](Intake::is_safe).
    fn replays(&self) -> bool {
        false
    }
    /// Whether a batch that it reads again after a crash is at least as long as it was. Only then can one of
    /// several channels skip what it already has.
    fn rereads_whole_batches(&self) -> bool {
        true
    }
    /// Whether it keeps running through a reload that leaves its own settings alone, and while its channels
    /// are reopened, because a restart would lose input. Its intake then calls no receipt safe.
    fn outlasts_reloads(&self) -> bool {
        false
    }
    /// What a source that outlasts reloads does on SIGHUP in place of a restart, such as to read its
    /// certificates again. After an error it runs on as it was.
    fn refresh(&mut self) -> Result<(), ComponentError> {
        Ok(())
    }
    /// The batch size that the user set, if any.
    fn batch_size(&self) -> Option<usize> {
        None
    }
}

/// A source that is told of events, such as a server. It may be started again after `stop`.
pub trait EventDrivenSource: Send {
    /// Binds or spawns, and returns once it is ready.
    fn start(&mut self, intake: Arc<dyn Intake>) -> Result<(), ComponentError>;
    /// Fails once it needs a restart.
    fn check(&mut self) -> Result<(), ComponentError>;
    /// Finishes the puts in flight, and ends its threads.
    fn stop(&mut self) -> Result<(), ComponentError>;
    /// What it promises when its channel is durable.
    fn guarantee(&self) -> Guarantee;
    /// Whether it keeps running through a reload that leaves its own settings alone, and while its channels
    /// are reopened, because a restart would lose input. Its intake then calls no receipt safe.
    fn outlasts_reloads(&self) -> bool {
        false
    }
    /// What a source that outlasts reloads does on SIGHUP in place of a restart, such as to read its
    /// certificates again. After an error it runs on as it was.
    fn refresh(&mut self) -> Result<(), ComponentError> {
        Ok(())
    }
    /// The batch size that the user set, if any.
    fn batch_size(&self) -> Option<usize> {
        None
    }
    /// Who can send to it, if it listens: a phrase such as "programs on this host (127.0.0.1:4141)".
    /// It goes by the settings, and touches no network.
    fn audience(&self) -> Option<String> {
        None
    }
}

/// Names one put on each of a source's channels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt(pub Vec<Ticket>);

/// A source's way into its channels, through its interceptors and selector. It counts the events.
///
/// When a put carries both events and cursors, all the events come from the stream (the file, the
/// partition) of the first cursor. That lets a channel that is ahead skip what it already has.
pub trait Intake: Send + Sync {
    /// Commits to every required channel. A batch over [`batch_limit`](Self::batch_limit) is split,
    /// with the cursors in its last part.
    fn put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError>;

    /// Like [`put`](Self::put) with no cursors, but leaves out the events that the channels have had before.
    /// `ids` is empty, or has for each event the id that it has in its sender's channel, if it has one.
    ///
    /// If any were left out, it returns some of the ids that the channels knew, the highest among them. A sender
    /// that has never given those out must send the events again, without ids.
    fn put_once(&self, batch: &Batch, _ids: &[Option<EventId>]) -> Result<Vec<EventId>, ChannelError> {
        self.put(batch, &[]).map(|_| Vec::new())
    }

    /// Like [`put`](Self::put), but returns before the sync, so that reading and syncing overlap.
    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError>;

    /// Waits until a started put, and all before it, have committed.
    fn wait(&self, receipt: &Receipt) -> Result<(), ChannelError>;

    /// Whether a crash can no longer lose this put or an earlier one, so that the source may act outwardly.
    fn is_safe(&self, receipt: &Receipt) -> Result<bool, ChannelError>;

    /// The cursors to resume from, and the receipt that says when they are safe.
    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError>;

    /// The most events that commit atomically.
    fn batch_limit(&self) -> usize;
}
