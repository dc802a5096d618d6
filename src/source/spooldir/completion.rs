//! Marking a file as read: by renaming it, deleting it, or writing a marker in the tracker directory.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{DeletePolicy, Plan, TrackingPolicy};
use crate::fs::{At, FileError, Metadata, Privacy, if_found, parent_dir};
use crate::source::reading::{Bookmark, Stamp};

const MAX_MARKER_BYTES: u64 = 1 << 16;

/// What the tracker directory says of a name.
pub(super) enum Marker {
    /// One of ours: the version, then the bookmark at the end of the file that was read.
    Bookmark(Bookmark),
    /// One of Flume's, which are empty, and newer than the file.
    ReadByFlume,
}

impl Plan {
    pub(super) fn uses_markers(&self) -> bool {
        self.settings.delete == DeletePolicy::Never && self.settings.tracking == TrackingPolicy::TrackerDir
    }

    /// Marks the file. That is durable once its directory is synced.
    pub(super) fn complete(&self, bookmark: &Bookmark) -> Result<(), FileError> {
        let (fs, path) = (&*self.environment.fs, &bookmark.path);
        if self.uses_markers() {
            let marker = self.marker_path(path);
            let bytes = [&[Bookmark::VERSION][..], &bookmark.encode()].concat();
            let dir = parent_dir(&marker).unwrap_or(&marker);
            fs.create_dirs(dir, Privacy::Umask).at("create", dir)?;
            return fs.replace_file(&marker, &bytes, Privacy::Umask).at("write", &marker);
        }
        match self.settings.delete {
            DeletePolicy::Immediate => fs.remove_file(path).at("remove", path),
            DeletePolicy::Never => self.rename(path).at("rename", path),
        }
    }

    /// Where a name has been used before, the time goes before the suffix, and the earlier file stays.
    fn rename(&self, path: &Path) -> io::Result<()> {
        let fs = &*self.environment.fs;
        let (mut infix, mut millis) = (String::new(), Stamp::of(fs.now()).0 / 1_000_000);
        loop {
            match fs.rename_new(path, &extended(path, &format!("{infix}{}", self.settings.suffix))) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => infix = format!(".{millis}"),
                other => return other,
            }
            millis += 1;
        }
    }

    pub(super) fn marker(&self, path: &Path, metadata: &Metadata) -> io::Result<Option<Marker>> {
        let (fs, marker) = (&*self.environment.fs, self.marker_path(path));
        let Some(bytes) = if_found(fs.read_file(&marker, MAX_MARKER_BYTES))? else { return Ok(None) };
        match bytes.split_first() {
            None => Ok((fs.metadata(&marker)?.modified >= metadata.modified).then_some(Marker::ReadByFlume)),
            Some((&Bookmark::VERSION, rest)) => Ok(Bookmark::decode(rest).map(Marker::Bookmark)),
            Some(_) => Err(io::Error::other(format!("{} is from a newer logchute", marker.display()))),
        }
    }

    fn marker_path(&self, path: &Path) -> PathBuf {
        let relative = path.strip_prefix(&self.settings.directory).unwrap_or(path);
        extended(&self.settings.tracker_dir.join(relative), &self.settings.suffix)
    }
}

fn extended(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}
