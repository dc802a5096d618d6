//! The files that a real agent reads and writes.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{TempDir, tempdir};

use super::{component, lines, text};

/// Appends to a file, which is made if need be.
pub fn append_to(path: &Path, bytes: impl AsRef<[u8]>) {
    File::options().create(true).append(true).open(path).unwrap().write_all(bytes.as_ref()).unwrap();
}

/// Numbered [`lines`] for a real agent, by way of a spooling directory.
pub struct Feed(TempDir);

impl Feed {
    pub fn new() -> Self {
        let dir = tempdir().unwrap();
        fs::create_dir(dir.path().join("spool")).unwrap();
        Self(dir)
    }

    /// The agent's working directory.
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    /// An agent with this source, and with lines of `key = value` for its channel and its sink.
    pub fn config(&self, channel: &str, sink: &str) -> String {
        component("sources.r1", "type = spooldir\nspoolDir = spool\npollDelay = 50")
            + &component("channels.c1", channel)
            + &component("sinks.k1", sink)
    }

    pub fn send(&self, numbers: Range<u64>) {
        let (draft, name) = (self.dir().join("draft"), format!("spool/{:06}.log", numbers.start));
        fs::write(&draft, lines(numbers).join("\n") + "\n").unwrap();
        fs::rename(draft, self.dir().join(name)).unwrap();
    }
}

/// The contents of the visible files in `dir`, joined in name order.
pub fn read_output(dir: &Path) -> Vec<u8> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(dir).into_iter().flatten().map(|e| e.unwrap().path()).collect();
    paths.retain(|path| path.is_file() && !path.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    // A running sink may remove an empty file between the listing and the read.
    let read = |path| logchute::fs::if_found(fs::read(path)).unwrap().unwrap_or_default();
    paths.iter().map(read).collect::<Vec<_>>().concat()
}

/// The whole lines that a `file_sink` has written for the agent in `dir`.
pub fn output(dir: &Path) -> Vec<String> {
    // This only paces the loops that ask, which would otherwise take a core from the server.
    std::thread::sleep(Duration::from_millis(50));
    let text = text(read_output(&dir.join("out")));
    text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
}
