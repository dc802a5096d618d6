//! Compares the output with what was fed, once the command has ended.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::Serialize;

use super::lines::Numbers;
use super::output::Pass;
use super::{FileOrder, Halt, Pipeline};
use crate::cli::escape;

const EXAMPLES: usize = 5;
const EXAMPLE_BYTES: usize = 100;

/// What the output held.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// How many files were read.
    pub files: u64,
    /// How many different lines arrived whole.
    pub delivered: u64,
    /// Lines that are nowhere whole.
    pub lost: Faults<Gap>,
    /// Each whole copy of a line after the first.
    pub repeated: Faults<Example>,
    /// Lines whose first copy comes after a later line.
    pub reordered: Faults<Example>,
    /// Lines of the output that are not empty and were not fed, and gzip streams that are damaged or unfinished.
    pub torn: Faults<Example>,
}

/// The faults of one kind.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Faults<T> {
    /// How many lines.
    pub count: u64,
    /// The first five places. Of neighbouring lines, only the first is given.
    pub examples: Vec<T>,
}

/// Neighbouring lines that were all lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Gap {
    /// The number of the first.
    pub first: u64,
    /// The number of the last.
    pub last: u64,
}

/// A bad line in the output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Example {
    /// Its file, within the output folder.
    pub file: String,
    /// Its place in that file, from 1.
    pub line: u64,
    /// Its first 100 bytes, escaped for a terminal; or what is wrong with the gzip stream.
    pub text: String,
}

impl<T> Default for Faults<T> {
    fn default() -> Self {
        Self { count: 0, examples: Vec::new() }
    }
}

impl<T> Faults<T> {
    fn add(&mut self, count: u64, is_new_place: bool, example: impl FnOnce() -> T) {
        self.count += count;
        if is_new_place && self.examples.len() < EXAMPLES {
            self.examples.push(example());
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Good,
    Repeated,
    Reordered,
    Torn,
}

pub(super) fn judge(pipeline: &Pipeline, mut pass: Pass) -> Result<Tally, Halt> {
    let mut files = pass.list(&pipeline.ignore)?;
    files.sort_by_cached_key(|file| {
        ((pipeline.file_order == FileOrder::Modified).then_some(file.stamp.modified), by_value(&file.path))
    });
    let (mut tally, mut seen, mut highest) = (Tally::default(), Numbers::default(), 0);
    for listed in &files {
        let Some(opened) = listed.open()? else { continue };
        let (name, mut place, mut last) = (pass.name(listed), 0, Kind::Good);
        let example = |line, text| Example { file: name.clone(), line, text };
        let damage = pass.read(&opened, 0, |line| {
            place += 1;
            let kind = match line.number {
                None if line.text.is_empty() => Kind::Good,
                None => Kind::Torn,
                Some(number) if !seen.insert(number) => Kind::Repeated,
                Some(number) if number < highest => Kind::Reordered,
                Some(_) => Kind::Good,
            };
            highest = highest.max(line.number.unwrap_or(0));
            let is_new_place = std::mem::replace(&mut last, kind) != kind;
            let faults = match kind {
                Kind::Good => return,
                Kind::Repeated => &mut tally.repeated,
                Kind::Reordered => &mut tally.reordered,
                Kind::Torn => &mut tally.torn,
            };
            faults.add(1, is_new_place, || example(place, excerpt(line.text)));
        })?;
        if let Some(damage) = damage {
            tally.torn.add(1, true, || example(place + 1, format!("(the gzip stream breaks off: {damage})")));
        }
        tally.files += 1;
    }
    let mut numbers = 1..=pass.fed;
    while let Some(first) = numbers.find(|number| !seen.contains(*number)) {
        let last = numbers.find(|number| seen.contains(*number)).map_or(pass.fed, |next| next - 1);
        tally.lost.add(last - first + 1, true, || Gap { first, last });
    }
    Ok(Tally { delivered: seen.count, ..tally })
}

fn excerpt(text: &[u8]) -> String {
    let more = if text.len() > EXAMPLE_BYTES { "…" } else { "" };
    format!("{}{more}", escape(&text[..text.len().min(EXAMPLE_BYTES)]))
}

/// A key that sorts `part-9` before `part-10`: each number has its length in front.
fn by_value(path: &Path) -> Vec<u8> {
    let mut key = Vec::new();
    for part in path.as_os_str().as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let zeros = part.iter().take_while(|byte| **byte == b'0').count();
        if part[0].is_ascii_digit() {
            key.extend([b'0', (part.len() - zeros) as u8]);
        }
        key.extend_from_slice(&part[zeros..]);
    }
    key
}
