//! Writes the numbered lines, at a steady rate, as an application would that knows nothing of the crashes.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::folder::{Folder, create};
use super::lines::Lines;
use super::{Feed, Pipeline};
use crate::fs::{At, FileError};

const PAUSE: Duration = Duration::from_millis(2);
const WRITE_BYTES: usize = 1 << 20;

/// What the feeder's thread shares with the test.
#[derive(Default)]
pub(super) struct Shared {
    /// How many lines the command can see. It is raised first, so that no line in the output is ahead of it.
    pub fed: AtomicU64,
    /// Until then no log is rotated: a shipper need not read what was rotated before it ever ran.
    pub has_delivered: AtomicBool,
    pub rotations: AtomicU64,
}

pub(super) struct Feeder<'a> {
    pipeline: &'a Pipeline,
    lines: &'a Lines,
    shared: &'a Shared,
    written: u64,
    full_files: u64,
    input: PathBuf,
    /// The log, or the spool file in the making.
    path: PathBuf,
    file: File,
}

impl<'a> Feeder<'a> {
    /// Feeds the first line, or the first spool file, so that the command finds something when it starts.
    pub fn new(
        pipeline: &'a Pipeline,
        lines: &'a Lines,
        shared: &'a Shared,
        folder: &Folder,
    ) -> Result<Self, FileError> {
        let input = folder.join("input");
        let path = if pipeline.feed == Feed::Spool { folder.join("next.log") } else { input.join("app.log") };
        let mut feeder = Self {
            pipeline,
            lines,
            shared,
            written: 0,
            full_files: 0,
            input,
            file: create(&path, 0o666)?,
            path,
        };
        while shared.fed.load(Ordering::SeqCst) == 0 {
            feeder.write(feeder.written + 1)?;
        }
        Ok(feeder)
    }

    /// Goes on until the other end of `stop` is dropped.
    pub fn run(mut self, stop: &Receiver<()>) -> Result<(), FileError> {
        let (started, first, mut pause) = (Instant::now(), self.written, PAUSE);
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let rate = f64::from(self.pipeline.lines_per_second.max(1));
            let due = first + (started.elapsed().as_secs_f64() * rate) as u64;
            if due > self.written {
                self.write(due)?;
            }
            pause = if self.written < due { Duration::ZERO } else { PAUSE };
        }
        Ok(())
    }

    /// One write, of whole lines up to number `due` at most.
    fn write(&mut self, due: u64) -> Result<(), FileError> {
        let (feed, file_lines) = (self.pipeline.feed, u64::from(self.pipeline.file_lines.max(1)));
        let has_delivered = self.shared.has_delivered.load(Ordering::SeqCst);
        let can_fill = feed == Feed::Spool || (feed.rotates() && has_delivered);
        let (mut bytes, mut is_full) = (Vec::new(), false);
        while self.written < due && bytes.len() < WRITE_BYTES && !is_full {
            self.written += 1;
            self.lines.append(self.written, &mut bytes);
            is_full = can_fill && self.written.is_multiple_of(file_lines);
        }
        if feed != Feed::Spool || is_full {
            self.shared.fed.store(self.written, Ordering::SeqCst);
        }
        self.file.write_all(&bytes).at("write", &self.path)?;
        if is_full { self.next_file() } else { Ok(()) }
    }

    fn next_file(&mut self) -> Result<(), FileError> {
        self.full_files += 1;
        let (feed, full) = (self.pipeline.feed, self.full_files);
        let name = if feed == Feed::Spool { format!("{full:010}.log") } else { format!("app.log.{full}") };
        self.shared.rotations.fetch_add(feed.rotates().into(), Ordering::SeqCst);
        let aside = self.input.join(name);
        if feed == Feed::CopyTruncate {
            let mut copy = create(&aside, 0o666)?;
            self.file.rewind().and_then(|()| io::copy(&mut self.file, &mut copy)).at("write", &aside)?;
            return self.file.set_len(0).at("empty", &self.path);
        }
        fs::rename(&self.path, &aside).at("rename", &self.path)?;
        self.file = create(&self.path, 0o666)?;
        Ok(())
    }
}
