//! The ways to mark a file as read: a new name, a hidden name until it is deleted, or a marker in the tracker directory.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::archive::uncompressed_name;
use super::state::FileState;
use super::{Config, DeletePolicy, TrackingPolicy};
use crate::codec::Decoder;
use crate::fs::{At, FileError, Metadata, Privacy, if_found, parent_dir};
use crate::source::reading::Stamp;

const MAX_MARKER_BYTES: u64 = 1 << 16;
/// Ends the hidden name of a file that waits for its deletion.
const HIDDEN_SUFFIX: &str = ".held";

/// What the tracker directory says of a name.
pub(super) enum Marker {
    /// One of ours: the state at the end of the file that was read.
    Read(FileState),
    /// One of Flume's, which are empty, and newer than the file.
    ReadByFlume,
}

impl Config {
    fn uses_markers(&self) -> bool {
        self.settings.delete == DeletePolicy::Never && self.settings.tracking == TrackingPolicy::TrackerDir
    }

    /// Whether the file waits for its deletion.
    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        is_hidden(&self.own_prefix, path)
    }

    /// Whether the name is that of a completed file, which may have been rotated and compressed since.
    pub(super) fn is_completed(&self, name: &OsStr) -> bool {
        let suffix = self.settings.suffix.as_bytes();
        let is_marked = |stem: PathBuf| {
            let stem = stem.as_os_str().as_bytes();
            let is_number =
                |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii_digit() || b".-_".contains(byte));
            memchr::memmem::rfind(stem, suffix).is_some_and(|at| is_number(&stem[at + suffix.len()..]))
        };
        name.as_bytes().ends_with(suffix) || uncompressed_name(name.as_ref()).is_some_and(is_marked)
    }

    /// Marks the file, and returns its new name if it gets one. That is durable once its directory is synced.
    ///
    /// A file to delete is first renamed too, so that nobody can open it between the look for writers and its removal.
    pub(super) fn complete(&self, state: &FileState) -> Result<Option<PathBuf>, FileError> {
        let (fs, path) = (&*self.environment.fs, &state.bookmark.path);
        if self.is_hidden(path) {
            return Ok(Some(path.clone()));
        }
        if self.uses_markers() {
            let marker = self.marker_path(path);
            let dir = parent_dir(&marker).unwrap_or(&marker);
            fs.create_dirs(dir, Privacy::Umask).at("create", dir)?;
            fs.replace_file(&marker, &state.encode(), Privacy::Umask).at("write", &marker)?;
            return Ok(None);
        }
        let (stem, suffix) = self.completed_name(state);
        self.rename(path, &stem, suffix).at("rename", path).map(Some)
    }

    /// The parts of the name that a file gets when it is completed.
    fn completed_name(&self, state: &FileState) -> (PathBuf, &str) {
        let path = &state.bookmark.path;
        match self.settings.delete {
            DeletePolicy::Never => (path.clone(), &self.settings.suffix),
            DeletePolicy::Immediate => {
                (path.with_file_name(format!("{}{}", self.own_prefix, state.bookmark.inode)), HIDDEN_SUFFIX)
            }
        }
    }

    /// Looks for a file under the names that completing it can have given it.
    pub(super) fn find_completed(&self, state: &FileState) -> io::Result<Option<FileState>> {
        let (fs, (stem, suffix)) = (&*self.environment.fs, self.completed_name(state));
        let examine = |path: PathBuf| {
            let found = if_found(fs.metadata(&path))?.filter(|found| state.bookmark.has_inode_of(found));
            io::Result::Ok(found.map(|found| state.moved_to(path, &found)))
        };
        let (Some(dir), Some(start)) = (stem.parent(), stem.file_name()) else { return Ok(None) };
        if let Some(found) = examine(extended(&stem, suffix))? {
            return Ok(Some(found));
        }
        let names = if_found(fs.list_dir(dir))?.unwrap_or_default().into_iter();
        let fits = |name: &OsString| {
            let rest = name.as_bytes().strip_prefix(start.as_bytes());
            let infix = rest.and_then(|rest| rest.strip_suffix(suffix.as_bytes()));
            matches!(infix, Some([b'.', digits @ ..]) if digits.iter().all(u8::is_ascii_digit))
        };
        names.filter(fits).find_map(|name| examine(dir.join(name)).transpose()).transpose()
    }

    /// Where a name has been used before, the time goes before the suffix, and the earlier file stays.
    fn rename(&self, path: &Path, stem: &Path, suffix: &str) -> io::Result<PathBuf> {
        let (mut infix, mut millis) = (String::new(), self.now().0 / 1_000_000);
        loop {
            let new = extended(stem, &format!("{infix}{suffix}"));
            match self.environment.fs.rename_new(path, &new) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => infix = format!(".{millis}"),
                other => return other.map(|()| new),
            }
            millis += 1;
        }
    }

    /// The marker of this file, or of the one that it was before it was compressed in place.
    pub(super) fn marker(&self, path: &Path, found: &Metadata) -> io::Result<Option<Marker>> {
        if !self.uses_markers() {
            return Ok(None);
        }
        match self.read_marker(path, found)? {
            Some(Marker::Read(state)) if !state.may_be(found) => {}
            None => {}
            marker => return Ok(marker),
        }
        let Some(former) = uncompressed_name(path) else { return Ok(None) };
        Ok(self.read_marker(&former, found)?.filter(|marker| match marker {
            Marker::ReadByFlume => true,
            Marker::Read(FileState { bookmark, .. }) => {
                bookmark.position.is_distinctive()
                    || bookmark.modified.distance(Stamp::of(found.modified)) < Duration::from_secs(1)
            }
        }))
    }

    fn read_marker(&self, path: &Path, found: &Metadata) -> io::Result<Option<Marker>> {
        let (fs, marker) = (&*self.environment.fs, self.marker_path(path));
        let Some(bytes) = if_found(fs.read_file(&marker, MAX_MARKER_BYTES))? else { return Ok(None) };
        let Some((&version, rest)) = bytes.split_first() else {
            return Ok((fs.metadata(&marker)?.modified >= found.modified).then_some(Marker::ReadByFlume));
        };
        let state = FileState::decode(version, &mut Decoder(rest)).ok_or_else(|| {
            let advice = "is damaged or from a newer logchute; remove it to have the file read again";
            io::Error::other(format!("{} {advice}", marker.display()))
        })?;
        Ok(Some(Marker::Read(state)))
    }

    fn marker_path(&self, path: &Path) -> PathBuf {
        let relative = path.strip_prefix(&self.settings.directory).unwrap_or(path);
        extended(&self.settings.tracker_dir.join(relative), &self.settings.suffix)
    }
}

pub(super) fn is_hidden(own_prefix: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.ends_with(HIDDEN_SUFFIX.as_bytes()) && name.starts_with(own_prefix.as_bytes())
}

fn extended(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}
