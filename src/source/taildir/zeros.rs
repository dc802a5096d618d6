//! Zeros in a file that is being written.
//!
//! A writer that sizes or maps its log fills them later, and so does NFS when writes arrive out of order.
//! Zeros at the end are waited for without limit. Zeros before data are a hole once they have lasted.

use std::io;
use std::time::Duration;

use crate::api::Intake;
use crate::fs::File;
use crate::source::reading::{BatchWriter, FileReader, Growing, Input, Position, Progress, ReadError, Stamp};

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
    Nothing(u64, Stamp, bool),
}

/// How a step of a turn ended.
pub(super) enum Step {
    More,
    /// It sent nothing, and has used up the turn and the poll.
    Busy,
    CaughtUp,
}

enum Next {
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
    fn next(&mut self, input: &Input<'_>, is_packed: bool, now: Stamp) -> io::Result<Next> {
        let Some(run) = &mut self.run else { return Ok(Next::Wait) };
        let (start, nothing) = (run.start, Behind::Nothing(input.len, input.bookmark.modified, input.at_end));
        let is_settled = start < self.settled_to;
        if matches!(run.behind, Behind::Nothing(..)) && run.behind != nothing {
            run.behind = Behind::Unknown(start);
        }
        if let Behind::Unknown(from) = run.behind {
            if !is_settled && input.len > start + 2 && has_data(input.file, input.len - 2)? {
                run.behind = Behind::Data(input.len - 1);
            } else if is_settled || input.at_end || now.distance(run.since) >= WAIT {
                run.behind = search(input, from)?.unwrap_or(nothing);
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
            Behind::Unknown(end) if is_packed => Next::Skip { start, end },
            Behind::Unknown(_) => Next::Search,
            Behind::Nothing(..) if is_packed => Next::Skip { start, end: input.len },
            Behind::Nothing(..) => {
                self.settled_to = self.settled_to.min(start);
                if input.at_end { Next::Skip { start, end: start } } else { Next::Wait }
            }
        })
    }
}

/// One step of reading a file, which stops at zeros or passes over them.
pub(super) struct ZeroAwareRead<'a> {
    pub reader: &'a mut FileReader,
    pub puts: &'a mut BatchWriter,
    pub intake: &'a dyn Intake,
    pub input: Input<'a>,
    pub seen: Option<Position>,
    pub is_packed: bool,
}

impl ZeroAwareRead<'_> {
    pub fn step(&mut self, zeros: &mut Zeros, now: Stamp) -> Result<Step, ReadError> {
        if !zeros.are_met() {
            let growing = Growing { settled_to: zeros.settled_to, seen: self.seen };
            match self.reader.read(&mut self.input, Some(growing), self.puts, self.intake)? {
                Progress::More => return Ok(Step::More),
                Progress::CaughtUp => {
                    self.input.scanned_to = self.input.len;
                    return Ok(Step::CaughtUp);
                }
                Progress::Zeros(start) => {
                    self.input.scanned_to = start;
                    zeros.run = Some(Run { start, since: now, behind: Behind::Unknown(start) });
                }
            }
        }
        match zeros.next(&self.input, self.is_packed, now)? {
            Next::Wait => Ok(Step::CaughtUp),
            Next::Search => Ok(Step::Busy),
            Next::Skip { start, .. } if self.input.bookmark.position.offset < start => {
                (self.input.len, self.input.at_end) = (start, true);
                self.reader.read(&mut self.input, None, self.puts, self.intake).map(|_| Step::More)
            }
            Next::Skip { start, end } if start == end => Ok(Step::CaughtUp),
            Next::Skip { end, .. } => {
                self.skip_to(end)?;
                zeros.pass();
                Ok(Step::More)
            }
        }
    }

    fn skip_to(&mut self, end: u64) -> Result<(), ReadError> {
        let file = self.input.file;
        let after = match end == self.input.len {
            true => Position::capture(file, end)?,
            false => self.reader.position_at(file, end)?,
        };
        // Zeros fit any file, so other bytes must show that it is still the same one.
        let is_same =
            self.input.bookmark.position.fits(file)? && self.seen.map_or(Ok(true), |seen| seen.fits(file))?;
        let after = after.filter(|_| is_same).ok_or(ReadError::Changed)?;
        self.puts.send(self.intake, &mut self.input, after, 0)
    }
}

/// Looks at two bytes, since half a UTF-16 character may be zero.
fn has_data(file: &dyn File, offset: u64) -> io::Result<bool> {
    let mut bytes = [0; 2];
    file.read_full_at(&mut bytes, offset)?;
    Ok(bytes != [0; 2])
}

/// `None` if the rest of the file is zeros.
fn search(input: &Input<'_>, from: u64) -> io::Result<Option<Behind>> {
    let (mut offset, mut block) = (input.file.skip_hole(from)?, vec![0; BLOCK_BYTES]);
    let zeros = block.clone();
    for _ in 0..BLOCKS_PER_STEP {
        let wanted = input.len.saturating_sub(offset).min(BLOCK_BYTES as u64) as usize;
        let count = input.file.read_full_at(&mut block[..wanted], offset)?;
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
