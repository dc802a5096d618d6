//! The names of a channel's files, and what its data directories hold.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::channel::file::engine::rename::rename;
use crate::channel::file::error::OpenError;
use crate::fs::{At, FileError, FileKind, FileSystem, if_found};

/// Flume locks the same name.
pub(crate) const LOCK_FILE: &str = "in_use.lock";
pub(crate) const CHECKPOINT_FILE: &str = "queue.checkpoint";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SegmentKind {
    Normal,
    /// Read like any other, but never recycled, so that `repair` can look at it.
    SetAside,
    /// A copy of a segment's discarded bytes from `offset` on. It is no part of the log.
    Tail {
        offset: u64,
    },
}

/// A segment's file. Its name has all that is needed to check its records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SegmentFile {
    pub dir: PathBuf,
    pub number: u64,
    pub channel_id: u64,
    pub salt: u64,
    pub kind: SegmentKind,
}

impl SegmentFile {
    pub fn path(&self) -> PathBuf {
        self.dir.join(self.name())
    }

    pub fn name(&self) -> String {
        let stem = format!("{:010}-{:016x}-{:016x}", self.number, self.channel_id, self.salt);
        match self.kind {
            SegmentKind::Normal => format!("{stem}.wal"),
            SegmentKind::SetAside => format!("{stem}.damaged"),
            SegmentKind::Tail { offset } => format!("{stem}.{offset}.tail"),
        }
    }

    pub fn parse(dir: &Path, name: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|number| *number < 1 << 60);
        let (stem, extension) = name.split_once('.')?;
        let kind = match extension {
            "wal" => SegmentKind::Normal,
            "damaged" => SegmentKind::SetAside,
            _ => SegmentKind::Tail { offset: number(extension.strip_suffix(".tail")?)? },
        };
        let mut parts = stem.split('-');
        let number = number(parts.next()?)?;
        let mut hex = || u64::from_str_radix(parts.next()?, 16).ok();
        let file = Self { dir: dir.to_owned(), number, channel_id: hex()?, salt: hex()?, kind };
        (file.name() == name).then_some(file)
    }

    /// Keeps the file from being recycled; `false` if there is no room for its new name.
    /// A file that is gone needs no keeping.
    pub(crate) fn set_aside(&mut self, fs: &dyn FileSystem) -> Result<bool, FileError> {
        let aside = Self { kind: SegmentKind::SetAside, ..self.clone() };
        if *self != aside {
            match rename(fs, &self.path(), &aside.path()) {
                Err(error) if error.cause.kind() == ErrorKind::NotFound => return Ok(true),
                Ok(true) => *self = aside,
                other => return other,
            }
            fs.sync_dir(&self.dir).at("sync", &self.dir)?;
        }
        Ok(true)
    }
}

/// The segments of a log, by number.
pub(crate) type Segments = BTreeMap<u64, SegmentFile>;

/// What the data directories hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub segments: Segments,
    pub tails: Vec<SegmentFile>,
    /// Copies that were put back beside a segment that is set aside. They may be older than it,
    /// so they are no part of the log, and only `repair` reads them.
    pub copies: Vec<SegmentFile>,
    /// Pre-written files that wait to become segments.
    pub spares: Vec<PathBuf>,
}

impl Listing {
    /// Lists the directories that exist.
    pub fn read(fs: &dyn FileSystem, data_dirs: &[PathBuf]) -> Result<Self, OpenError> {
        let mut listing = Self::default();
        for dir in data_dirs {
            for name in names(fs, dir)? {
                match SegmentFile::parse(dir, &name) {
                    Some(file) if matches!(file.kind, SegmentKind::Tail { .. }) => listing.tails.push(file),
                    Some(file) => listing.add(file)?,
                    None if is_spare_name(&name) => listing.spares.push(dir.join(name)),
                    None => {}
                }
            }
        }
        Ok(listing)
    }

    /// Whether the directories could be empty mount points.
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.spares.is_empty()
    }

    /// The runs of numbers in `wanted` that have no file.
    pub fn absent(&self, wanted: RangeInclusive<u64>) -> Vec<RangeInclusive<u64>> {
        if wanted.is_empty() {
            return Vec::new();
        }
        let (mut next, mut runs) = (*wanted.start(), Vec::new());
        for present in
            self.segments.range(wanted.clone()).map(|(number, _)| *number).chain([wanted.end() + 1])
        {
            if present > next {
                runs.push(next..=present - 1);
            }
            next = present + 1;
        }
        runs
    }

    fn add(&mut self, file: SegmentFile) -> Result<(), OpenError> {
        let foreign = self.segments.values().next().filter(|other| other.channel_id != file.channel_id);
        let is_twin = |other: &&SegmentFile| other.salt == file.salt && other.kind != file.kind;
        if foreign.is_none() && self.segments.get(&file.number).filter(is_twin).is_some() {
            let is_copy = file.kind == SegmentKind::Normal;
            self.copies.extend(if is_copy { Some(file) } else { self.segments.insert(file.number, file) });
            return Ok(());
        }
        if let Some(other) = foreign.or(self.segments.get(&file.number)) {
            return Err(OpenError::Conflict { one: other.path(), other: file.path() });
        }
        self.segments.insert(file.number, file);
        Ok(())
    }
}

pub(crate) fn spare_name(random: u64) -> String {
    format!("spare-{random:016x}.wal")
}

fn is_spare_name(name: &str) -> bool {
    let hex = name.strip_prefix("spare-").and_then(|rest| rest.strip_suffix(".wal"));
    hex.and_then(|hex| u64::from_str_radix(hex, 16).ok()).is_some_and(|random| spare_name(random) == name)
}

/// The files in `dir` that Flume's file channel keeps.
pub(crate) fn flume_files(fs: &dyn FileSystem, dir: &Path) -> Result<Vec<PathBuf>, FileError> {
    let mut files = Vec::new();
    for name in names(fs, dir)? {
        let log_id = name.strip_prefix("log-").map(|rest| rest.trim_end_matches(".meta"));
        let is_log = log_id.is_some_and(|id| id.parse::<u32>().is_ok());
        let path = dir.join(&name);
        if (is_log || matches!(&*name, "checkpoint" | "checkpoint.meta" | "inflightputs" | "inflighttakes"))
            && if_found(fs.metadata(&path))
                .at("examine", &path)?
                .is_some_and(|file| file.kind == FileKind::File)
        {
            files.push(path);
        }
    }
    Ok(files)
}

fn names(fs: &dyn FileSystem, dir: &Path) -> Result<Vec<String>, FileError> {
    let names = if_found(fs.list_dir(dir)).at("list", dir)?.unwrap_or_default();
    let mut names: Vec<String> = names.into_iter().filter_map(|name| name.into_string().ok()).collect();
    names.sort_unstable();
    Ok(names)
}
