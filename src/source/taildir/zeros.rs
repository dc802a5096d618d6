//! Zeros in a file that is being written.
//!
//! A writer that sizes or maps its log fills them later, and so does NFS when writes arrive out of order.
//! Zeros at the end are waited for without limit. Zeros before data are a hole once they have lasted.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::fs::File;
use crate::source::reading::{
    FileReader, Growing, Input, Position, Progress, ReadError, Stamp, TAIL_BYTES, read_up_to,
};

/// How long zeros before data are waited for, and how long they rest before data is sought behind them.
const WAIT: Duration = Duration::from_secs(10);
/// Half a UTF-16 character may be zero.
const UNIT_BYTES: usize = 2;
const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS_PER_STEP: usize = 64;
/// How many bytes of data a file's opening has. Part of the stored format.
pub(super) const OPENING_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Zeros {
    /// Zeros that begin before this offset will stay.
    pub final_to: u64,
    /// What that offset will be, and since when it has been waited for.
    pending: Option<(u64, Stamp)>,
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
    /// Its last record may go on in the next generation, which must wait.
    AtSeam,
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
        if let Some((offset, _)) = self.pending.take_if(|(_, since)| now.distance(*since) >= WAIT) {
            (self.final_to, self.run) = (offset, None);
        }
        let Some(run) = &self.run else { return Ok(false) };
        let is_filled = has_data(file, run.start, UNIT_BYTES)?;
        Ok(self.run.take_if(|_| is_filled).is_some())
    }

    /// Reads a step further, and stops at zeros or passes over them. `seen` is as in [`Growing`].
    pub fn read(
        &mut self,
        reader: &mut FileReader,
        input: &mut Input<'_>,
        seen: Option<Position>,
        is_packed: bool,
        now: Stamp,
    ) -> Result<Step, ReadError> {
        let run = match &mut self.run {
            Some(run) => run,
            none => match reader.read(input, Some(Growing { final_to: self.final_to, seen }))? {
                Progress::More => return Ok(Step::More),
                Progress::CaughtUp => {
                    input.scanned_to = input.len;
                    return Ok(Step::CaughtUp);
                }
                Progress::Zeros(start) => {
                    input.scanned_to = start;
                    none.insert(Run { start, since: now, behind: Behind::Unknown(start) })
                }
            },
        };
        let (start, nothing) = (run.start, Behind::Nothing(input.len, input.bookmark.modified, input.at_end));
        let is_final = start < self.final_to;
        if matches!(run.behind, Behind::Nothing(..)) && run.behind != nothing {
            run.behind = Behind::Unknown(start);
        }
        if let Behind::Unknown(from) = run.behind {
            if !is_final && input.len > start + 2 && has_data(input.file, input.len - 2, UNIT_BYTES)? {
                run.behind = Behind::Data(input.len - 1);
            } else if is_final || input.at_end || now.distance(run.since) >= WAIT {
                run.behind = search(input, from)?.unwrap_or(nothing);
            } else {
                return Ok(Step::CaughtUp);
            }
        }
        let end = match run.behind {
            Behind::Data(end) if is_final => end,
            Behind::Data(end) => {
                self.pending.get_or_insert((end, now));
                return Ok(Step::CaughtUp);
            }
            // What has been unpacked is kept until the position has passed it.
            Behind::Unknown(end) if is_packed => end,
            Behind::Unknown(_) => return Ok(Step::Busy),
            Behind::Nothing(..) if is_packed => input.len,
            Behind::Nothing(..) => {
                self.final_to = self.final_to.min(start);
                if input.at_end { start } else { return Ok(Step::CaughtUp) }
            }
        };
        // Zeros that are left out end the line before them, as do those at the end of a finished file.
        if input.bookmark.position.offset < start {
            (input.len, input.at_end) = (start, true);
            return reader.read(input, None).map(|_| Step::More);
        }
        if start == end {
            return Ok(Step::CaughtUp);
        }
        let file = input.file;
        let after =
            if end == input.len { Position::capture(file, end)? } else { reader.position_at(file, end)? };
        // Zeros fit any file, so other bytes must show that it is still the same one.
        let is_same = input.bookmark.position.fits(file)? && seen.map_or(Ok(true), |seen| seen.fits(file))?;
        input.send(after.filter(|_| is_same).ok_or(ReadError::Changed)?, 0)?;
        self.pass();
        Ok(Step::More)
    }
}

/// Whether any of the `len` bytes from `offset` on is there and is not zero.
fn has_data(file: &dyn File, offset: u64, len: usize) -> io::Result<bool> {
    Ok(read_up_to(file, offset, len)?.iter().any(|byte| *byte != 0))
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

/// The position after a file's first bytes of data, if those are in its `head` or come early in `unread`.
pub(super) fn find_opening(file: &dyn File, head: &[u8], unread: Range<u64>) -> io::Result<Option<Position>> {
    let first_data = |bytes: &[u8]| bytes.iter().position(|byte| *byte != 0).map(|index| index as u64);
    let mut start = first_data(head);
    if start.is_none() && unread.end > head.len() as u64 {
        let from = file.skip_hole(unread.start)?;
        start = first_data(&read_up_to(file, from, BLOCK_BYTES)?).map(|index| from + index);
    }
    start
        .filter(|start| start + OPENING_BYTES as u64 <= unread.end)
        .map_or(Ok(None), |start| opening_at(file, start))
}

/// The position after the opening that begins at `start`, as it would be with only zeros before that.
pub(super) fn opening_at(file: &dyn File, start: u64) -> io::Result<Option<Position>> {
    let data = read_up_to(file, start, OPENING_BYTES)?;
    let bytes = [&[0; TAIL_BYTES][..start.min(TAIL_BYTES as u64) as usize], &data].concat();
    Ok((data.len() == OPENING_BYTES).then(|| Position::new(start + OPENING_BYTES as u64, &bytes, &bytes)))
}

/// The length of a file without the zeros at its end. It takes them to be one run, and so reads little.
pub(super) fn data_len(file: &dyn File, len: u64) -> io::Result<u64> {
    if len < 2 || has_data(file, len - 2, UNIT_BYTES)? {
        return Ok(len);
    }
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if has_data(file, middle, 512)? { (middle + 1, high) } else { (low, middle) };
    }
    Ok(low)
}
