//! Flume's position file: reading it, and finding the files that it speaks of.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rotation::{Style, origins};
use crate::fs::{FileKind, FileSystem, Metadata, Open, if_found, parent_dir};
use crate::source::reading::{Bookmark, Position, read_up_to};

/// One entry of Flume's position file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct FlumePosition {
    /// The file's inode number.
    pub inode: u64,
    /// The offset after the last line that was committed.
    pub pos: u64,
    /// The file's absolute path.
    pub file: String,
}

/// Reads Flume's position file. Flume leaves it empty when it has no files.
pub fn parse_flume_positions(bytes: &[u8]) -> Result<Vec<FlumePosition>, serde_json::Error> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if text.trim().is_empty() { Ok(Vec::new()) } else { serde_json::from_str(&text) }
}

impl FlumePosition {
    pub(super) fn path(&self) -> PathBuf {
        Path::new(&self.file).components().collect()
    }
}

/// The files that are named like generations of each log. A directory is listed only once.
#[derive(Default)]
pub(super) struct Generations {
    listed: HashSet<PathBuf>,
    by_log: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Generations {
    fn of(&mut self, log: &Path, fs: &dyn FileSystem) -> io::Result<&[PathBuf]> {
        let dir = parent_dir(log).unwrap_or(log);
        if !self.listed.contains(dir) {
            for name in if_found(fs.list_dir(dir))?.unwrap_or_default() {
                let path = dir.join(name);
                for (origin, _) in origins(&path).into_iter().filter(|(_, style)| *style != Style::Loose) {
                    self.by_log.entry(origin).or_default().push(path.clone());
                }
            }
            self.listed.insert(dir.to_owned());
        }
        Ok(self.by_log.get(log).map_or(&[], Vec::as_slice))
    }

    /// The bookmark for an entry, if its file is still there or has been rotated, and a line ends at `pos`.
    pub fn adopt(&mut self, entry: &FlumePosition, fs: &dyn FileSystem) -> io::Result<Option<Bookmark>> {
        let (log, pos) = (entry.path(), entry.pos);
        let examine = |path: &PathBuf| {
            let is_ours = |found: &Metadata| found.kind == FileKind::File && found.id.inode == entry.inode;
            io::Result::Ok(if_found(fs.metadata(path))?.filter(is_ours).map(|found| (path.clone(), found)))
        };
        let found = match examine(&log)? {
            None => self.of(&log, fs)?.iter().find_map(|path| examine(path).transpose()).transpose()?,
            found => found,
        };
        let Some((path, metadata)) = found.filter(|(_, found)| pos <= found.len) else { return Ok(None) };
        let file = fs.open(&path, Open::Read)?;
        // `skipToEnd` can leave a position inside the last line.
        let ends_line = pos == 0 || pos == metadata.len || read_up_to(&*file, pos - 1, 1)? == b"\n";
        let position = Position::capture(&*file, pos)?.filter(|_| ends_line);
        Ok(position.map(|position| Bookmark { position, ..Bookmark::new(log, &metadata) }))
    }
}
