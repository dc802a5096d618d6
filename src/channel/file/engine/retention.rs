//! Consumed segments that are kept for replay. Their names say when they were consumed, so a restart reads none of them.

use std::collections::VecDeque;
use std::time::Duration;

use super::full_disk::rename;
use super::pool::Pool;
use super::reserve::RESERVE;
use crate::channel::file::format::fields::seconds;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::fs::{At, FileError, if_found};

/// Oldest first, each with its length.
#[derive(Debug, Default)]
pub(crate) struct Retained {
    files: VecDeque<(SegmentFile, u64)>,
    pub bytes: u64,
}

impl Pool {
    /// Keeps a consumed segment if the retention says so, or else recycles it.
    pub fn retire(&mut self, file: SegmentFile) -> Result<(), FileError> {
        let time = seconds(self.fs().now());
        let kept = SegmentFile { kind: SegmentKind::Delivered { time }, ..file.clone() };
        let is_kept = self.options.retention.is_on()
            && self.fs().exists(&file.path()).at("examine", &file.path())?
            && rename(self.fs(), &file.path(), &kept.path())?;
        if is_kept { self.retain(kept) } else { self.recycle(&file) }
    }

    /// Takes in a file that has the name of a delivered segment.
    pub fn retain(&mut self, file: SegmentFile) -> Result<(), FileError> {
        if let Some(metadata) = if_found(self.fs().metadata(&file.path())).at("examine", &file.path())? {
            self.retained.bytes += metadata.len;
            self.retained.files.push_back((file, metadata.len));
        }
        Ok(())
    }

    /// Gives up the oldest segments while they are past a limit, or no directory has `free_bytes`.
    pub fn expire(&mut self, free_bytes: u64) -> Result<(), FileError> {
        let (retention, now) = (self.options.retention, seconds(self.fs().now()));
        while let Some((file, bytes)) = self.retained.files.front().cloned() {
            let SegmentKind::Delivered { time } = file.kind else {
                unreachable!("{file:?} is not delivered")
            };
            // The name's time is rounded down.
            let age = Duration::from_secs(now.saturating_sub(time + 1));
            let is_expired = !retention.is_on()
                || retention.time.is_some_and(|limit| age >= limit)
                || retention.bytes.is_some_and(|limit| self.retained.bytes > limit);
            let is_cramped = self.free_space()?.0 < free_bytes;
            if !is_expired && !is_cramped {
                break;
            }
            if !is_expired && !std::mem::replace(&mut self.has_cut_retention, true) {
                log::warn!(
                    "{} is short of space, so delivered events are kept for less time than is set",
                    file.dir.display()
                );
            }
            self.retained.files.pop_front();
            self.retained.bytes -= bytes;
            if is_cramped && self.count(0) >= RESERVE {
                if_found(self.fs().remove_file(&file.path())).at("remove", &file.path())?;
            } else {
                self.recycle(&file)?;
            }
        }
        Ok(())
    }
}
