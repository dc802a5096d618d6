//! The files that the sink has written, and the lines in them.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use super::agent::OUTPUT_DIR;
use super::lines::{Piece, decode, find_pieces, format_of};
use crate::crashtest::{Violation, ensure};
use crate::fs::FileSystem;
use crate::fs::sim::SimDisk;

/// What another program appends to an output file.
pub(super) const FOREIGN_LINE: &[u8] = b"# a line of another program\n";

pub(super) struct OutputFile {
    /// No two files have the same, and it outlasts a rename.
    pub created: Option<SystemTime>,
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

/// The output files, oldest first.
pub(super) fn read(disk: &SimDisk) -> io::Result<Vec<OutputFile>> {
    let paths = disk.files().into_iter().filter(|path| path.starts_with(OUTPUT_DIR));
    let file = |path: PathBuf| {
        Ok(OutputFile { created: disk.metadata(&path)?.created, bytes: disk.read(&path)?, path })
    };
    let mut files = paths.map(file).collect::<io::Result<Vec<_>>>()?;
    files.sort_by_key(|file| file.created);
    Ok(files)
}

impl OutputFile {
    /// The numbers of its pieces, in order. Unless it `may_be_torn`, each of its lines must be one that was written.
    pub fn pieces(&self, pieces: &[Piece], may_be_torn: bool) -> Result<Vec<usize>, Violation> {
        let ((text, is_whole), name) = (decode(&self.path, &self.bytes), self.path.display());
        if may_be_torn {
            // A hole in a compressed stream can decode to a copy of the text before it.
            let (mut seen, is_plain) = (BTreeSet::new(), format_of(&self.path).is_none());
            return Ok(find_pieces(&text, pieces)
                .filter(|number| is_plain || seen.insert(*number))
                .collect());
        }
        ensure!(is_whole, "{name} is torn, and cannot be read to its end");
        let mut all = Vec::new();
        for line in text.split_inclusive(|byte| *byte == b'\n').filter(|line| *line != FOREIGN_LINE) {
            let (numbers, shown) = (Vec::from_iter(find_pieces(line, pieces)), line.escape_ascii());
            let length: usize = numbers.iter().map(|number| pieces[*number].text.len()).sum();
            let is_joined = numbers.windows(2).all(|pair| pieces[pair[1]].follows == Some(pair[0]));
            ensure!(
                length > 0 && line.len() == length + 1 && line.ends_with(b"\n") && is_joined,
                "{name} has a torn line: \"{shown}\""
            );
            ensure!(!pieces[numbers[0]].is_prompt, "{name} has a line without its beginning: \"{shown}\"");
            all.extend(numbers);
        }
        Ok(all)
    }
}
