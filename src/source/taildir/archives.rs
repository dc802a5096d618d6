//! Finding out what archives hold.
//!
//! To know which generation an archive is, it must be unpacked to its end. That is done for one archive at a
//! time and in small steps between other work, and leaves a summary for the next scan.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind::Unsupported};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::files::open_as;
use crate::fs::{File, FileId, FileSystem, Metadata};
use crate::source::reading::{HEAD_BYTES, Position, Stamp, Unpacked, read_up_to};
use crate::unpack::{Compression, UnpackError};

/// About the most that is unpacked before other files have their turn.
const STEP_BYTES: u64 = 4 << 20;
/// How long an archive that ends too early must rest before it counts as cut short.
const TRUNCATED_WAIT: Duration = Duration::from_secs(60);
/// How long an archive rests before it is unpacked again, after an error or, if it is large, a change.
const RETRY_WAIT: Duration = Duration::from_secs(1);

/// `len` is how much the archive yields, if that is known.
pub(super) fn open_archive(file: &Arc<dyn File>, len: Option<u64>) -> io::Result<Unpacked> {
    let advice = "only gzip, zstd, xz and bzip2 are unpacked; unpack it, or leave it out of the pattern";
    Unpacked::open(file, HEAD_BYTES, len)?.ok_or_else(|| unsupported(advice))
}

fn unsupported(why: impl ToString) -> io::Error {
    io::Error::new(Unsupported, why.to_string())
}

/// Unpacks a bounded step towards `offset`, and says whether it is there.
pub(super) fn step_towards(contents: &Unpacked, offset: u64) -> io::Result<bool> {
    let goal = offset.min(contents.end() + STEP_BYTES);
    contents.extend_to(goal)?;
    contents.forget_before(goal);
    Ok(goal == offset)
}

/// What a file holds: its own bytes, or those that it yields if it is an archive.
#[derive(Default)]
pub(super) struct Summary {
    pub is_packed: bool,
    pub head: Vec<u8>,
    pub end: Position,
    /// Why it ends before the archive does.
    pub flaw: Option<UnpackError>,
    /// An archive's positions at the offsets that were asked for.
    pub positions: BTreeMap<u64, Position>,
}

impl Summary {
    /// Whether `file`, which it summarises, has the bytes that `position` was taken after.
    pub fn has(&self, position: Position, file: &dyn File) -> io::Result<bool> {
        if self.is_packed {
            Ok(self.position(position.offset) == Some(position))
        } else {
            position.fits(file)
        }
    }

    fn position(&self, offset: u64) -> Option<Position> {
        let ends = [Position::default(), self.end];
        ends.into_iter().find(|end| end.offset == offset).or_else(|| self.positions.get(&offset).copied())
    }
}

enum State {
    /// It has changed, and may still be being written.
    Resting,
    Queued {
        path: PathBuf,
        offsets: BTreeSet<u64>,
    },
    Done(Arc<Summary>),
    /// Why it could not be read, and when. If the kind is `Unsupported`, another try would end the same way.
    Failed(io::Error, Stamp),
}

struct Archive {
    metadata: Metadata,
    /// When it was first seen with that length and time.
    since: Stamp,
    state: State,
    is_wanted: bool,
}

struct Inspection {
    id: FileId,
    contents: Unpacked,
    summary: Summary,
}

#[derive(Default)]
pub(super) struct Archives {
    all: HashMap<FileId, Archive>,
    /// By size, so that small ones do not wait for large ones.
    queue: BTreeSet<(u64, FileId)>,
    current: Option<Inspection>,
    /// Each with since when, and for how long at most.
    held_logs: HashMap<PathBuf, (Stamp, Duration)>,
}

impl Archives {
    /// What the archive holds, with its positions at `offsets`. `None` means: ask again later.
    pub fn summary(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        offsets: BTreeSet<u64>,
        now: Stamp,
    ) -> io::Result<Option<Arc<Summary>>> {
        let (since, state) = (Stamp::default(), State::Resting);
        let first = Archive { metadata: *metadata, since, state, is_wanted: true };
        let archive = self.all.entry(metadata.id).or_insert(first);
        let mut is_due = archive.since == Stamp::default();
        if is_due || archive.metadata != *metadata {
            let is_small = matches!(&archive.state, State::Done(summary) if summary.end.offset < STEP_BYTES);
            is_due |= is_small || metadata.len < STEP_BYTES / 16;
            self.queue.remove(&(archive.metadata.len, metadata.id));
            self.current.take_if(|current| current.id == metadata.id);
            (archive.metadata, archive.since, archive.state) = (*metadata, now, State::Resting);
        }
        archive.is_wanted = true;
        let rest = now.distance(archive.since);
        match &mut archive.state {
            State::Resting if !is_due && rest < RETRY_WAIT => return Ok(None),
            State::Resting => {}
            State::Queued { path: queued, .. } => {
                path.clone_into(queued);
                return Ok(None);
            }
            State::Done(summary) => {
                if matches!(summary.flaw, Some(UnpackError::Truncated(_))) && rest < TRUNCATED_WAIT {
                    return Ok(None);
                }
                if offsets.range(..summary.end.offset).all(|offset| summary.position(*offset).is_some()) {
                    return Ok(Some(Arc::clone(summary)));
                }
            }
            State::Failed(error, _) if error.kind() == Unsupported => return Err(unsupported(error)),
            State::Failed(_, when) if now.distance(*when) >= RETRY_WAIT => {}
            State::Failed(error, _) => return Err(io::Error::other(error.to_string())),
        }
        archive.state = State::Queued { path: path.to_owned(), offsets };
        self.queue.insert((metadata.len, metadata.id));
        Ok(None)
    }

    pub fn is_busy(&self) -> bool {
        self.current.is_some() || !self.queue.is_empty()
    }

    /// Keeps the files of `log` that have not been begun waiting, until a scan has seen the summaries.
    pub fn hold(&mut self, log: &Path, now: Stamp, max_wait: Duration) {
        if self.is_busy() {
            let (_, longest) = self.held_logs.entry(log.to_owned()).or_insert((now, max_wait));
            *longest = max_wait.max(*longest);
        }
    }

    pub fn holds(&self, log: &Path, now: Stamp) -> bool {
        self.held_logs.get(log).is_some_and(|(since, longest)| now.distance(*since) < *longest)
    }

    pub fn release_logs(&mut self) {
        if !self.is_busy() {
            self.held_logs.clear();
        }
    }

    /// Forgets the archives that nobody has asked for since the last sweep.
    pub fn sweep(&mut self) {
        self.all.retain(|_, archive| std::mem::take(&mut archive.is_wanted));
        self.queue.retain(|(_, id)| self.all.contains_key(id));
        self.current.take_if(|current| !self.all.contains_key(&current.id));
    }

    /// Does one step of the work that is queued.
    pub fn inspect(&mut self, fs: &dyn FileSystem) {
        // Opening an archive costs about as much as unpacking this.
        const OPENING_BYTES: u64 = 16 << 10;
        let mut budget = STEP_BYTES;
        while budget > 0 {
            let current = self.current.as_ref().map(|current| current.id);
            let Some(id) = current.or_else(|| Some(self.queue.pop_first()?.1)) else { return };
            budget = budget.saturating_sub(OPENING_BYTES);
            let state = match self.advance(id, fs, &mut budget) {
                Ok(None) => return,
                Ok(Some(state)) => state,
                Err(error) => State::Failed(error, Stamp::of(fs.now())),
            };
            self.current = None;
            self.all.entry(id).and_modify(|archive| archive.state = state);
        }
    }

    /// `None` if the budget ran out first.
    fn advance(&mut self, id: FileId, fs: &dyn FileSystem, budget: &mut u64) -> io::Result<Option<State>> {
        let Some(State::Queued { path, offsets }) = self.all.get(&id).map(|archive| &archive.state) else {
            return Ok(Some(State::Resting));
        };
        let Inspection { contents, summary, .. } = match &mut self.current {
            Some(current) => current,
            none => {
                let Some(file) = open_as(fs, path, id)? else { return Ok(Some(State::Resting)) };
                let flaw = Compression::detect_unfinished(&read_up_to(&*file, 0, Compression::HEAD_BYTES)?)
                    .map(UnpackError::Truncated);
                let summary = Summary { is_packed: true, flaw, ..Summary::default() };
                if summary.flaw.is_some() {
                    return Ok(Some(State::Done(Arc::new(summary))));
                }
                none.insert(Inspection { id, contents: open_archive(&file, None)?, summary })
            }
        };
        summary.flaw = loop {
            if *budget == 0 {
                return Ok(None);
            }
            let before = contents.end();
            contents.forget_before(before);
            match contents.extend() {
                Ok(true) => {}
                Ok(false) => break None,
                Err(UnpackError::Io(error)) => return Err(error),
                Err(error @ UnpackError::WindowTooLarge(_)) => return Err(unsupported(error)),
                Err(flaw) => break Some(flaw),
            }
            for &offset in offsets.range(before + 1..=contents.end()) {
                summary.positions.extend(Position::capture(contents, offset)?.map(|found| (offset, found)));
            }
            *budget = budget.saturating_sub(contents.end() - before);
        };
        summary.head = read_up_to(contents, 0, HEAD_BYTES)?;
        summary.end = Position::capture(contents, contents.end())?.unwrap_or_default();
        Ok(Some(State::Done(Arc::new(std::mem::take(summary)))))
    }
}
