//! Reads the output folder, whatever the command has put there, in bounded time and memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use flate2::read::MultiGzDecoder;
use rustix::fs::{Mode, OFlags};
use walkdir::WalkDir;

use super::lines::Lines;
use super::{Halt, Trouble};
use crate::fs::{At, FileError, if_found};

const MOST_FILES: u64 = 1_000_000;
/// What the output may have beyond two copies of every line from every run.
const SPARE_BYTES: u64 = 64 << 20;
/// How much longer than usual one line may be.
const SPARE_LINE_BYTES: u64 = 64 << 10;
/// The checksums that Hadoop writes beside local files.
const NEVER_OUTPUT: &str = ".*.crc";

/// One pass over the output.
pub(super) struct Pass<'a> {
    root: &'a Path,
    lines: &'a Lines,
    stop: &'a AtomicBool,
    pub fed: u64,
    most_bytes: u64,
    bytes: u64,
}

pub(super) struct Listed {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// It differs once a file has changed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub modified: (i64, i64),
    bytes: u64,
    inode: u64,
}

pub(super) struct Opened<'a> {
    pub file: File,
    pub is_gzip: bool,
    listed: &'a Listed,
}

pub(super) struct Line<'a> {
    /// Without the line feed. Of an overlong line, only the start.
    pub text: &'a [u8],
    /// Which line it is, unless it is torn.
    pub number: Option<u64>,
    /// Where the next line begins, if this one has its line feed.
    pub next: Option<u64>,
}

impl<'a> Pass<'a> {
    pub fn new(root: &'a Path, lines: &'a Lines, stop: &'a AtomicBool, fed: u64, runs: u64) -> Self {
        let most_bytes =
            fed.saturating_mul(2 * lines.room()).saturating_mul(runs).saturating_add(SPARE_BYTES);
        Self { root, lines, stop, fed, most_bytes, bytes: 0 }
    }

    pub fn name(&self, file: &Listed) -> String {
        crate::cli::escape(file.path.strip_prefix(self.root).unwrap_or(&file.path).as_os_str().as_bytes())
            .to_string()
    }

    /// The ordinary files at any depth. Links are not followed.
    pub fn list(&mut self, ignore: &[String]) -> Result<Vec<Listed>, Halt> {
        let mut files = Vec::new();
        for (entry, count) in WalkDir::new(self.root).follow_root_links(false).into_iter().zip(0..) {
            if count > MOST_FILES {
                return Err(Trouble::Flood(MOST_FILES, "files").into());
            }
            let entry = entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(io::Error::from);
            let Some((about, entry)) = if_found(entry).at("list", self.root)? else { continue };
            let path = entry.path().strip_prefix(self.root).unwrap_or(entry.path()).to_string_lossy();
            let mut patterns = ignore.iter().map(String::as_str).chain([NEVER_OUTPUT]);
            let counts = about.is_file() && !patterns.any(|pattern| covers(pattern, &path));
            self.spend(if counts { about.len() } else { 0 })?;
            if counts {
                let modified = (about.mtime(), about.mtime_nsec());
                let stamp = Stamp { modified, bytes: about.len(), inode: about.ino() };
                files.push(Listed { path: entry.into_path(), stamp });
            }
        }
        Ok(files)
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Halt> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.most_bytes {
            return Err(Trouble::Flood(self.most_bytes, "bytes").into());
        }
        if self.stop.load(Ordering::Relaxed) { Err(Halt::Interrupted) } else { Ok(()) }
    }

    /// Gives each line from `offset`, up to the length that was listed. Returns what is wrong with a gzip stream.
    pub fn read(
        &mut self,
        opened: &Opened,
        mut offset: u64,
        mut each: impl FnMut(Line),
    ) -> Result<Option<io::Error>, Halt> {
        let (mut file, Listed { path, stamp }) = (&opened.file, opened.listed);
        file.seek(SeekFrom::Start(offset)).at("read", path)?;
        let raw = file.take(stamp.bytes.saturating_sub(offset));
        let bytes: Box<dyn Read> =
            if opened.is_gzip { Box::new(MultiGzDecoder::new(raw)) } else { Box::new(raw) };
        let mut reader = BufReader::with_capacity(64 << 10, bytes);
        let longest = (self.lines.room() + SPARE_LINE_BYTES) as usize;
        let mut text = Vec::new();
        let damage = loop {
            let buffer = match reader.fill_buf() {
                Ok([]) => break None,
                Ok(buffer) => buffer,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.raw_os_error().is_none() => break Some(error),
                Err(error) => Err(error).at("read", path)?,
            };
            let end = memchr::memchr(b'\n', buffer);
            let piece = &buffer[..end.unwrap_or(buffer.len())];
            text.extend_from_slice(&piece[..piece.len().min(longest - text.len())]);
            let used = piece.len() + usize::from(end.is_some());
            reader.consume(used);
            offset += used as u64;
            self.spend(if opened.is_gzip { used as u64 } else { 0 })?;
            if end.is_some() {
                each(self.line(&text, longest, Some(offset)));
                text.clear();
            }
        };
        if !text.is_empty() {
            each(self.line(&text, longest, None));
        }
        Ok(damage)
    }

    fn line<'t>(&self, text: &'t [u8], longest: usize, next: Option<u64>) -> Line<'t> {
        Line { text, number: self.lines.recognise(text, self.fed).filter(|_| text.len() < longest), next }
    }
}

impl Listed {
    /// Gives nothing if the file has gone since it was listed.
    pub fn open(&self) -> Result<Option<Opened<'_>>, FileError> {
        let open = || {
            // By now it could be a pipe.
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(&self.path, flags, Mode::empty())?);
            if !file.metadata()?.is_file() {
                return Err(ErrorKind::NotFound.into());
            }
            let mut magic = [0; 2];
            file.read_at(&mut magic, 0)?;
            Ok(Opened { file, is_gzip: magic == [0x1f, 0x8b], listed: self })
        };
        if_found(open()).at("read", &self.path)
    }
}

/// Whether the pattern fits some whole names in a row in the path: a file's own, or those of its folders.
fn covers(pattern: &str, path: &str) -> bool {
    let patterns = Vec::from_iter(pattern.split('/').filter(|part| !matches!(*part, "" | ".")));
    let fits = |names: &[&str]| patterns.iter().zip(names).all(|(pattern, name)| matches(pattern, name));
    !patterns.is_empty() && Vec::from_iter(path.split('/')).windows(patterns.len()).any(fits)
}

/// Whether the whole name fits a pattern in which `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pattern_must_fit_the_whole_name() {
        for (pattern, fits, does_not) in [
            ("*.tmp", "a.tmp", "a.tmp.gz"),
            ("a", "a", "aa"),
            ("a*a", "aa", "a"),
            ("_*b*c*", "_abbcd", "_cb"),
        ] {
            assert!(super::matches(pattern, fits) && !super::matches(pattern, does_not), "{pattern}");
        }
    }
}
