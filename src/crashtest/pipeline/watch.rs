//! Follows the output while the command runs, to tell when it is at work and when it is done.
//!
//! This decides only when to kill and when to stop. The verdict comes from reading everything afresh.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Halt;
use super::lines::Numbers;
use super::output::{Listed, Opened, Pass, Stamp};
use crate::fs::At;

#[derive(Default)]
pub(super) struct Watch<'a> {
    ignore: &'a [String],
    files: HashMap<PathBuf, Bookmark>,
    /// The lines that have been in the output at some time.
    pub seen: Numbers,
    /// Rises with each new line, and with each repeat while replays are allowed.
    pub progress: u64,
    /// The lines of the replay that is under way. It ends when one of them comes yet again.
    replayed: Numbers,
    replays_left: u64,
}

#[derive(Clone, Copy, Default)]
struct Bookmark {
    stamp: Stamp,
    offset: u64,
    /// A checksum of the bytes before the offset, which shows a file that was cut and has grown again.
    before: u32,
    whole_lines: u64,
}

impl<'a> Watch<'a> {
    pub fn ignoring(ignore: &'a [String]) -> Self {
        Self { ignore, ..Self::default() }
    }

    /// A command that begins again from an earlier line is making progress too, but only so many times.
    pub fn allow_replays(&mut self, count: u64) {
        (self.replayed, self.replays_left) = (Numbers::default(), count);
    }

    fn note_repeat(&mut self, number: u64) {
        if self.replays_left > 0 && self.replayed.contains(number) {
            self.allow_replays(self.replays_left - 1);
        }
        self.progress += u64::from(self.replays_left > 0 && self.replayed.insert(number));
    }

    /// Reads what has changed. `fed` is asked after the listing, so that it covers every line in the files.
    pub fn look(&mut self, mut pass: Pass, fed: impl Fn() -> u64) -> Result<(), Halt> {
        let listing = pass.list(self.ignore)?;
        pass.fed = fed();
        let mut files = HashMap::with_capacity(listing.len());
        for listed in listing {
            let mut bookmark = self.files.get(&listed.path).copied().unwrap_or_default();
            if bookmark.stamp != listed.stamp {
                let Some(opened) = listed.open()? else { continue };
                let unpacked_before = if opened.is_gzip { bookmark.whole_lines } else { 0 };
                if opened.is_gzip || checksum(&opened, &listed, bookmark.offset)? != bookmark.before {
                    bookmark = Bookmark::default();
                }
                pass.read(&opened, bookmark.offset, |line| {
                    match line.number {
                        Some(number) if self.seen.insert(number) => self.progress += 1,
                        Some(number) if bookmark.whole_lines >= unpacked_before => self.note_repeat(number),
                        _ => {}
                    }
                    if let Some(next) = line.next {
                        bookmark.offset = next;
                        bookmark.whole_lines += u64::from(line.number.is_some());
                    }
                })?;
                bookmark.before = checksum(&opened, &listed, bookmark.offset)?;
                bookmark.stamp = listed.stamp;
            }
            files.insert(listed.path, bookmark);
        }
        self.files = files;
        Ok(())
    }
}

fn checksum(opened: &Opened, listed: &Listed, offset: u64) -> Result<u32, Halt> {
    let mut bytes = [0; 256];
    let start = offset.saturating_sub(bytes.len() as u64);
    let wanted = &mut bytes[..(offset - start) as usize];
    let count = opened.file.read_at(wanted, start).at("read", &listed.path)?;
    Ok(crc32fast::hash(&wanted[..count]))
}
