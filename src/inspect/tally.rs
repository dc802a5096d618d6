//! How far an import or a replay has got.

use std::fmt;

use parking_lot::Mutex;

use super::{Error, count};
use crate::api::{ChannelError, CursorUpdate, Full};
use crate::channel::file::Importer;

/// How far an import or a replay has got, for a thread that is about to end the process.
#[derive(Debug, Default)]
pub struct Tally(Mutex<Progress>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Progress {
    /// So many events from the start of the input are in the channel.
    Import { events: u64, is_resumable: bool },
    /// `last` is the old number of the last event that is queued again.
    Replay { events: u64, last: Option<u64> },
}

impl Tally {
    /// Tells `stop` in words what is done. No commit is under way while it runs.
    pub fn hold<T>(&self, stop: impl FnOnce(String) -> T) -> T {
        let progress = self.0.lock();
        stop(progress.to_string())
    }

    pub(super) fn get(&self) -> Progress {
        *self.0.lock()
    }

    pub(super) fn set(&self, progress: Progress) {
        *self.0.lock() = progress;
    }

    pub(super) fn commit(
        &self,
        importer: &mut Importer<'_>,
        cursors: &[CursorUpdate],
        then: Progress,
    ) -> Result<(), Error> {
        let mut progress = self.0.lock();
        importer.commit(cursors).map(|()| *progress = then).map_err(|error| match error {
            // Its own message names `minimumRequiredSpace`, which does not apply.
            ChannelError::Full(Full::Disk { dir }) => Error::DiskFull(dir),
            other => other.into(),
        })
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::Import { events: 0, is_resumable: false }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RESUMES: &str = "the same command goes on from there";
        match *self {
            Self::Import { events, is_resumable } => {
                let rest = if is_resumable { RESUMES } else { "the rest is not imported" };
                write!(f, "the first {} of the input; {rest}", count(events, "event"))
            }
            Self::Replay { last: None, .. } => write!(f, "queuing no event"),
            Self::Replay { events, last: Some(last) } => {
                let warning = "Finish it before you start the agent, which would let old events expire";
                write!(f, "queuing {}, up to number {last}; {RESUMES}. {warning}", count(events, "event"))
            }
        }
    }
}
