//! Flume's tracker: the file that it was reading, and how far.

use std::path::{Path, PathBuf};

use super::avro::Header;
use super::spooler::Spooler;
use crate::avro::binary::take_long;
use crate::fs::if_found;

const NAME: &str = ".flumespool-main.meta";
const MAX_FILE_BYTES: u64 = 256 << 20;

/// What Flume's `.flumespool-main.meta` says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlumeTracker {
    /// The absolute path of the file being read.
    pub file: PathBuf,
    /// The offset after the last event that was committed.
    pub offset: u64,
}

/// Reads Flume's tracker, an Avro file of offsets in which the last whole block counts.
pub fn parse_flume_tracker(bytes: &[u8]) -> Option<FlumeTracker> {
    let header =
        Header::parse(bytes).filter(|header| header.get("avro.codec").is_none_or(|codec| codec == "null"))?;
    let (mut rest, mut offset) = (&bytes[header.len..], 0);
    while let Some((_, mut block)) = header.take_block(&mut rest) {
        while !block.is_empty() {
            offset = take_long(&mut block).ok()?.try_into().ok()?;
        }
    }
    Some(FlumeTracker { file: Path::new(header.get("file")?).components().collect(), offset })
}

impl Spooler {
    /// Flume's tracker, if there is one for a file in this spool.
    pub fn read_flume_tracker(&mut self) -> Option<FlumeTracker> {
        let path = self.config.settings.tracker_dir.join(NAME);
        let bytes = if_found(self.config.environment.fs.read_file(&path, MAX_FILE_BYTES));
        let bytes = self.problems.or_stall("read", &path, bytes)??;
        let tracker = parse_flume_tracker(&bytes);
        if tracker.is_none() {
            let path = path.display();
            log::warn!("{path} is empty or damaged, so the file that Flume was reading is read again");
        }
        tracker.filter(|tracker| tracker.file.starts_with(&self.config.settings.directory))
    }

    /// Sets Flume's tracker aside if it speaks of `path`, so that it cannot be applied to a later file of that name.
    /// False if that fails.
    pub fn retire_flume_tracker(&mut self, path: &Path) -> bool {
        if self.flume.as_ref().is_none_or(|flume| flume.file != path) {
            return true;
        }
        let (fs, dir) = (&*self.config.environment.fs, &self.config.settings.tracker_dir);
        let renamed = if_found(fs.rename(&dir.join(NAME), &dir.join(NAME).with_added_extension("adopted")));
        let retired = renamed.and_then(|_| fs.sync_dir(dir));
        self.problems
            .or_stall("set aside Flume's tracker in", dir, retired)
            .map(|()| self.flume = None)
            .is_some()
    }
}
