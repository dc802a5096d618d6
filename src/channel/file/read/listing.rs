//! What a channel's directories hold.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::channel::file::error::OpenError;
use crate::channel::file::format::checkpoint;
use crate::channel::file::format::identity::Identity;
use crate::channel::file::format::layout::{
    CHECKPOINT_FILE, IDENTITY_FILE, SegmentFile, SegmentKind, Segments, is_spare_name,
};
use crate::channel::file::format::lineage::Lineage;
use crate::channel::file::format::snapshot::Snapshot;
use crate::fs::{At, File, FileError, FileKind, FileSystem, Open, if_found};

const MAX_CHECKPOINT_BYTES: u64 = 66 << 20;
const MAX_IDENTITY_BYTES: u64 = 1 << 20;
const OUTAGE_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE_BEFORE_REREADING: Duration = Duration::from_millis(10);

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
    /// Consumed segments that are kept for replay.
    pub delivered: Vec<SegmentFile>,
    pub strays: Vec<Stray>,
    /// The segments that the log has given up, and that are back with events which it never saw.
    pub returned: Vec<u64>,
    /// Segments with the number of another, until their descent tells them apart.
    pub(super) rivals: Vec<SegmentFile>,
    /// The line that `segments` are on, once that is known.
    pub lineage: Option<Lineage>,
}

/// A segment whose events from `offset` on are off the log's line of descent.
#[derive(Clone, Debug)]
pub(crate) struct Stray {
    pub file: SegmentFile,
    pub offset: u64,
    /// Whether the line has its events before `offset`, or a finding that explains its `.damaged` name.
    pub is_known: bool,
}

impl Stray {
    pub fn whole(file: SegmentFile) -> Self {
        Self { file, offset: 0, is_known: false }
    }

    /// Whether its name shows that it is known as a stray. Another line's `.damaged` file may hold its backlog.
    pub fn is_set_aside(&self) -> bool {
        self.file.kind != SegmentKind::Normal && (self.is_known || self.file.kind != SegmentKind::SetAside)
    }
}

impl Listing {
    /// Lists the directories that exist.
    pub fn read(fs: &dyn FileSystem, data_dirs: &[PathBuf]) -> Result<Self, OpenError> {
        let mut listing = Self::default();
        for dir in data_dirs {
            for name in names(fs, dir)? {
                match SegmentFile::parse(dir, &name) {
                    Some(file) => match file.kind {
                        SegmentKind::Normal | SegmentKind::SetAside => listing.add(file)?,
                        SegmentKind::Tail { .. } => listing.tails.push(file),
                        SegmentKind::Stray | SegmentKind::FurtherStray { .. } => {
                            listing.strays.push(Stray::whole(file))
                        }
                        SegmentKind::Delivered { .. } => listing.delivered.push(file),
                    },
                    None if is_spare_name(&name) => listing.spares.push(dir.join(name)),
                    None => {}
                }
            }
        }
        listing.delivered.sort_by_key(|file| file.number);
        Ok(listing)
    }

    pub fn channel_id(&self) -> Option<u64> {
        self.segments.values().next().map(|file| file.channel_id)
    }

    /// Empties the list of segments, so that some of them can be added again.
    pub(super) fn take_segments(&mut self) -> Vec<SegmentFile> {
        let segments = std::mem::take(&mut self.segments).into_values();
        segments.chain(self.rivals.drain(..)).chain(self.copies.drain(..)).collect()
    }

    pub(super) fn check_no_rivals(&self) -> Result<(), OpenError> {
        let conflict = |it: &SegmentFile| OpenError::Conflict {
            one: self.segments[&it.number].path(),
            other: it.path(),
        };
        self.rivals.first().map(conflict).map_or(Ok(()), Err)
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

    pub(super) fn add(&mut self, file: SegmentFile) -> Result<(), OpenError> {
        let conflict = |other: &SegmentFile| OpenError::Conflict { one: other.path(), other: file.path() };
        if let Some(other) = self.segments.values().next().filter(|it| it.channel_id != file.channel_id) {
            return Err(conflict(other));
        }
        match self.segments.get(&file.number) {
            Some(other) if other.salt != file.salt => self.rivals.push(file),
            Some(other) if other.kind == file.kind => return Err(conflict(other)),
            Some(_) if file.kind == SegmentKind::Normal => self.copies.push(file),
            // A segment that is set aside displaces its copy.
            _ => self.copies.extend(self.segments.insert(file.number, file)),
        }
        Ok(())
    }
}

/// What a directory has for a checkpoint.
#[derive(Clone, Debug)]
pub(crate) enum Checkpoint {
    Absent,
    /// With the reason.
    Damaged(String),
    Intact(Box<Snapshot>),
}

impl Checkpoint {
    /// `others` are files that show whether the disk reads.
    pub fn read(fs: &dyn FileSystem, dir: &Path, others: &[PathBuf]) -> Result<Self, OpenError> {
        match Self::read_once(fs, dir, others)? {
            Self::Damaged(_) => {
                fs.pause(PAUSE_BEFORE_REREADING);
                Self::read_once(fs, dir, others)
            }
            checkpoint => Ok(checkpoint),
        }
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        if let Self::Intact(snapshot) = self { Some(snapshot) } else { None }
    }

    fn read_once(fs: &dyn FileSystem, dir: &Path, others: &[PathBuf]) -> Result<Self, OpenError> {
        let path = dir.join(CHECKPOINT_FILE);
        match read_unless_out(fs, &path, MAX_CHECKPOINT_BYTES, others)? {
            Ok(None) => Ok(Self::Absent),
            Ok(Some(bytes)) => match checkpoint::decode(&bytes) {
                Ok(Some(snapshot)) => Ok(Self::Intact(snapshot)),
                Ok(None) => Ok(Self::Damaged(format!("{} fails its checksum", path.display()))),
                Err(feature) => Err(OpenError::Unsupported { path, feature }),
            },
            Err(error) => Ok(Self::Damaged(error.to_string())),
        }
    }
}

/// What a directory says of itself. A file that is damaged says nothing, and the next open writes it again.
pub(crate) fn read_identity(
    fs: &dyn FileSystem,
    dir: &Path,
    others: &[PathBuf],
) -> Result<Option<Identity>, FileError> {
    let path = dir.join(IDENTITY_FILE);
    match read_unless_out(fs, &path, MAX_IDENTITY_BYTES, others)? {
        Err(error) if error.is_media_error() || error.cause.kind() == std::io::ErrorKind::FileTooLarge => {
            log::warn!("{error}");
            Ok(None)
        }
        bytes => Ok(bytes?.and_then(|bytes| Identity::decode(&bytes))),
    }
}

/// Reads a file that the channel can do without if it is bad. It may be all that leads to the rest of the log, so it is
/// bad only if it fails twice while one of the `others` reads. Otherwise the disk is out, which is the outer error if it lasts.
fn read_unless_out(
    fs: &dyn FileSystem,
    path: &Path,
    limit: u64,
    others: &[PathBuf],
) -> Result<Result<Option<Vec<u8>>, FileError>, FileError> {
    let reads = |other: &PathBuf| {
        let read = |file: Box<dyn File>| file.drop_cache().and_then(|()| file.read_at(&mut [0], 0));
        other != path && fs.open(other, Open::Read).and_then(read).is_ok_and(|count| count > 0)
    };
    let (mut has_failed, mut outage) = (false, Duration::ZERO);
    loop {
        match if_found(fs.read_file(path, limit)).at("read", path) {
            Err(error) if error.is_media_error() && !others.iter().any(reads) => {
                if outage >= OUTAGE_PATIENCE {
                    return Err(error);
                }
                (has_failed, outage) = (false, outage + PAUSE_BEFORE_REREADING);
            }
            Err(error) if error.is_media_error() && !has_failed => has_failed = true,
            outcome => return Ok(outcome),
        }
        fs.pause(PAUSE_BEFORE_REREADING);
    }
}

/// The files in `dir` that Flume's file channel keeps.
pub(crate) fn flume_files(fs: &dyn FileSystem, dir: &Path) -> Result<Vec<PathBuf>, FileError> {
    let mut files = Vec::new();
    for name in names(fs, dir)? {
        let log_id = name.strip_prefix("log-").map(|rest| rest.trim_end_matches(".meta"));
        let is_log = log_id.is_some_and(|id| id.parse::<u32>().is_ok());
        if (is_log || matches!(&*name, "checkpoint" | "checkpoint.meta" | "inflightputs" | "inflighttakes"))
            && let path = dir.join(&name)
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
