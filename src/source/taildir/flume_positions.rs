//! Flume's position file: reading it, and finding the files that it speaks of.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rotation::{Style, origins};
use crate::fs::{FileKind, FileSystem, Metadata, Open, if_found, parent_dir};
use crate::source::reading::{Bookmark, Position};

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
            for path in if_found(fs.list_dir(dir))?.unwrap_or_default().into_iter().map(|name| dir.join(name))
            {
                for (origin, _) in origins(&path).into_iter().filter(|(_, style)| *style != Style::Loose) {
                    self.by_log.entry(origin).or_default().push(path.clone());
                }
            }
            self.listed.insert(dir.to_owned());
        }
        Ok(self.by_log.get(log).map_or(&[], Vec::as_slice))
    }
}

impl FlumePosition {
    pub(super) fn path(&self) -> PathBuf {
        Path::new(&self.file).components().collect()
    }

    /// The bookmark for this entry, if its file is still there or has been rotated, and a line ends at `pos`.
    pub(super) fn adopt(
        &self,
        fs: &dyn FileSystem,
        generations: &mut Generations,
    ) -> io::Result<Option<Bookmark>> {
        let mut found = self.find_among(fs, &[self.path()])?;
        if found.is_none() {
            found = self.find_among(fs, generations.of(&self.path(), fs)?)?;
        }
        let Some((path, metadata)) = found.filter(|(_, found)| self.pos <= found.len) else {
            return Ok(None);
        };
        let file = fs.open(&path, Open::Read)?;
        let mut last = [b'\n'];
        // `skipToEnd` can leave a position inside the last line.
        if self.pos > 0 && self.pos < metadata.len {
            file.read_full_at(&mut last, self.pos - 1)?;
        }
        let position = Position::capture(&*file, self.pos)?.filter(|_| last == [b'\n']);
        Ok(position.map(|position| Bookmark { position, ..Bookmark::new(self.path(), &metadata) }))
    }

    fn find_among(&self, fs: &dyn FileSystem, paths: &[PathBuf]) -> io::Result<Option<(PathBuf, Metadata)>> {
        for path in paths {
            let found = if_found(fs.metadata(path))?.filter(|found| found.kind == FileKind::File);
            if let Some(found) = found.filter(|found| found.id.inode == self.inode) {
                return Ok(Some((path.clone(), found)));
            }
        }
        Ok(None)
    }
}
