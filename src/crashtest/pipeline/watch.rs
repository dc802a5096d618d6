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

    /// How many whole lines the output has, repeats included.
    pub fn whole_lines(&self) -> u64 {
        self.files.values().map(|bookmark| bookmark.whole_lines).sum()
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
                if opened.is_gzip || checksum(&opened, &listed, bookmark.offset)? != bookmark.before {
                    bookmark = Bookmark::default();
                }
                pass.read(&opened, bookmark.offset, |line| {
                    if let Some(number) = line.number {
                        self.seen.insert(number);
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
