//! Zeros in a file that is being written.
//!
//! A writer that sizes or maps its log fills them later, and so does NFS when writes arrive out of order.
//! Zeros at the end are waited for without limit. Zeros before data are a hole once they have lasted.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, SeekFrom};

use crate::fs::{File, FileId, Metadata};
use crate::source::reading::Stamp;

/// How long zeros before data are waited for, and how long they rest before data is sought behind them.
const WAIT: Duration = Duration::from_secs(10);
const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS_PER_STEP: usize = 64;

#[derive(Default)]
pub(super) struct Zeros {
    /// Zeros that begin before this offset will stay.
    pub settled_to: u64,
    /// What that offset will be, and since when it has been waited for.
    settling: Option<(u64, Stamp)>,
    run: Option<Run>,
}

/// The zeros at which reading has stopped.
struct Run {
    start: u64,
    since: Stamp,
    behind: Behind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Behind {
    /// Only zeros up to this offset, and the rest is unknown.
    Unknown(u64),
    Data(u64),
    /// As of this length and time, and whether the file was finished.
    Nothing(u64, SystemTime, bool),
}

/// A file with zeros in it.
pub(super) struct Subject<'a> {
    pub file: &'a dyn File,
    pub len: u64,
    pub found: &'a Metadata,
    /// Where the system can be asked for its holes.
    pub place: Option<&'a Path>,
    pub is_packed: bool,
    pub is_finished: bool,
}

pub(super) enum Next {
    Wait,
    /// Ask again at once.
    Search,
    /// Send what is left before the zeros at `start`, and go on at `end`.
    Skip {
        start: u64,
        end: u64,
    },
}

impl Zeros {
    /// Where the zeros begin that end the file, as far as is known.
    pub fn trailing(&self) -> Option<u64> {
        self.run.as_ref().filter(|run| !matches!(run.behind, Behind::Data(_))).map(|run| run.start)
    }

    pub fn are_met(&self) -> bool {
        self.run.is_some()
    }

    /// Whether the file was searched to its end after it was finished.
    pub fn are_final(&self) -> bool {
        self.run.as_ref().is_some_and(|run| matches!(run.behind, Behind::Nothing(.., true)))
    }

    pub fn meet(&mut self, start: u64, now: Stamp) {
        self.run = Some(Run { start, since: now, behind: Behind::Unknown(start) });
    }

    pub fn pass(&mut self) {
        self.run = None;
    }

    /// Passes the zeros if they have been filled, and says so. Zeros that have settled are met anew.
    pub fn review(&mut self, file: &dyn File, now: Stamp) -> io::Result<bool> {
        if let Some((offset, _)) = self.settling.take_if(|(_, since)| now.distance(*since) >= WAIT) {
            (self.settled_to, self.run) = (offset, None);
        }
        let Some(run) = &self.run else { return Ok(false) };
        let is_filled = has_data(file, run.start)?;
        Ok(self.run.take_if(|_| is_filled).is_some())
    }

    /// Does a bounded step of the search behind the zeros that were met.
    pub fn next(&mut self, subject: &Subject<'_>, now: Stamp) -> io::Result<Next> {
        let Some(run) = &mut self.run else { return Ok(Next::Wait) };
        let (start, nothing) =
            (run.start, Behind::Nothing(subject.len, subject.found.modified, subject.is_finished));
        let is_settled = start < self.settled_to;
        if matches!(run.behind, Behind::Nothing(..)) && run.behind != nothing {
            run.behind = Behind::Unknown(start);
        }
        if let Behind::Unknown(from) = run.behind {
            if !is_settled && subject.len > start + 2 && has_data(subject.file, subject.len - 2)? {
                run.behind = Behind::Data(subject.len - 1);
            } else if is_settled || subject.is_finished || now.distance(run.since) >= WAIT {
                run.behind = search(subject, from)?.unwrap_or(nothing);
            } else {
                return Ok(Next::Wait);
            }
        }
        Ok(match run.behind {
            Behind::Data(end) if is_settled => Next::Skip { start, end },
            Behind::Data(end) => {
                self.settling.get_or_insert((end, now));
                Next::Wait
            }
            // What has been unpacked is kept until the position has passed it.
            Behind::Unknown(end) if subject.is_packed => Next::Skip { start, end },
            Behind::Unknown(_) => Next::Search,
            Behind::Nothing(..) if subject.is_packed => Next::Skip { start, end: subject.len },
            Behind::Nothing(..) => {
                self.settled_to = self.settled_to.min(start);
                if subject.is_finished { Next::Skip { start, end: start } } else { Next::Wait }
            }
        })
    }
}

/// Looks at two bytes, since half a UTF-16 character may be zero.
fn has_data(file: &dyn File, offset: u64) -> io::Result<bool> {
    let mut bytes = [0; 2];
    file.read_full_at(&mut bytes, offset)?;
    Ok(bytes != [0; 2])
}

/// `None` if the rest of the file is zeros.
fn search(subject: &Subject<'_>, from: u64) -> io::Result<Option<Behind>> {
    let after_hole = subject.place.and_then(|place| after_hole(place, subject.found.id, from));
    let (mut offset, mut block) = (after_hole.unwrap_or(from), vec![0; BLOCK_BYTES]);
    let zeros = block.clone();
    for _ in 0..BLOCKS_PER_STEP {
        let wanted = subject.len.saturating_sub(offset).min(BLOCK_BYTES as u64) as usize;
        let count = subject.file.read_full_at(&mut block[..wanted], offset)?;
        if count == 0 {
            return Ok(None);
        }
        if block[..count] != zeros[..count] {
            let index = block.iter().take_while(|byte| **byte == 0).count();
            return Ok(Some(Behind::Data(offset + index as u64)));
        }
        offset += count as u64;
    }
    Ok(Some(Behind::Unknown(offset)))
}

/// The first offset from `from` on that a sparse file has stored. Where the system cannot say, reading finds out.
fn after_hole(path: &Path, id: FileId, from: u64) -> Option<u64> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = std::fs::File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let found = file.metadata().ok().filter(|found| (found.dev(), found.ino()) == (id.device, id.inode))?;
    match rustix::fs::seek(&file, SeekFrom::Data(from)) {
        Err(rustix::io::Errno::NXIO) => Some(found.len().max(from)),
        other => other.ok(),
    }
}

/// The length of a file without the zeros at its end. It takes them to be one run, and so reads little.
pub(super) fn data_len(file: &dyn File, len: u64) -> io::Result<u64> {
    let is_unfilled = |offset: u64| {
        let mut bytes = [0; 512];
        file.read_full_at(&mut bytes, offset).map(|_| bytes == [0; 512])
    };
    if len < 2 || has_data(file, len - 2)? {
        return Ok(len);
    }
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_unfilled(middle)? { (low, middle) } else { (middle + 1, high) };
    }
    Ok(low)
}
