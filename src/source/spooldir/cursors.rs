//! The files that have been begun or are owed a reading, and what becomes of those that leave their names.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::archive::compressed_names;
use super::completed_list::CompletedFile;
use super::spooler::Spooler;
use super::state::FileState;
use crate::api::{ComponentError, Cursor, CursorUpdate};
use crate::fs::{Metadata, if_found};
use crate::source::reading::{Problems, Stamp};

const KEY_PREFIX: &str = "spool-";

struct Entry {
    /// `None` while the channel has no cursor for the file.
    key: Option<String>,
    state: FileState,
    /// Whether that cursor holds this very state.
    is_current: bool,
}

#[derive(Default)]
pub(super) struct Cursors {
    by_path: HashMap<PathBuf, Entry>,
    /// The changes that the channel does not have yet.
    pub unsaved: Vec<CursorUpdate>,
}

impl Cursors {
    pub fn new(stored: &[Cursor]) -> Result<Self, ComponentError> {
        let mut cursors = Self::default();
        for cursor in stored {
            let is_ours = cursor.key.starts_with(KEY_PREFIX);
            let state =
                cursor.decode(|version, fields| FileState::decode(version, fields).filter(|_| is_ours))?;
            cursors.note_stored(&cursor.key, state);
        }
        Ok(cursors)
    }

    pub fn get(&self, path: &Path) -> Option<&FileState> {
        self.by_path.get(path).map(|entry| &entry.state)
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.by_path.keys()
    }

    /// Whether the channel has a cursor for the file.
    pub fn is_stored(&self, path: &Path) -> bool {
        self.by_path.get(path).is_some_and(|entry| entry.key.is_some())
    }

    /// Whether the channel has this state.
    pub fn is_current(&self, state: &FileState) -> bool {
        self.by_path.get(&state.bookmark.path).is_some_and(|entry| entry.is_current && entry.state == *state)
    }

    /// The key that the file's cursor has, or is to have.
    pub fn key(&self, path: &Path, metadata: &Metadata) -> String {
        let stored = self.by_path.get(path).and_then(|entry| entry.key.clone());
        stored.unwrap_or_else(|| {
            format!("{KEY_PREFIX}{}-{:x}", metadata.id.inode, crc32fast::hash(path.as_os_str().as_bytes()))
        })
    }

    /// Notes a state that has been put.
    pub fn note_stored(&mut self, key: &str, state: FileState) {
        let path = state.bookmark.path.clone();
        self.by_path.insert(path, Entry { key: Some(key.to_owned()), state, is_current: true });
    }

    /// Notes a state in memory alone, so that the file is missed if it goes away.
    pub fn note(&mut self, state: FileState) {
        let is_current = self.is_current(&state);
        let key = self.by_path.remove(&state.bookmark.path).and_then(|entry| entry.key);
        self.by_path.insert(state.bookmark.path.clone(), Entry { key, state, is_current });
    }

    /// Forgets a file. Its cursor goes with the next save.
    pub fn remove(&mut self, path: &Path) {
        self.unsaved.extend(self.by_path.remove(path).and_then(|entry| entry.key).map(CursorUpdate::delete));
    }
}

impl Spooler {
    /// Follows the files that have left their names, counts what is gone unread, and returns those names. A file that
    /// is nowhere to be found keeps its cursor while it is open.
    pub fn relocate(&mut self, files: &[(PathBuf, Metadata)]) -> HashSet<PathBuf> {
        let Self { config, cursors, completed, problems, queues, .. } = self;
        let has_left = |path: &PathBuf, entry: &mut Entry| {
            let found = if_found(config.environment.fs.metadata(path));
            found.is_ok_and(|found| found.is_none_or(|found| !entry.state.may_be(&found)))
        };
        let left: Vec<_> = cursors.by_path.extract_if(has_left).collect();
        if left.is_empty() {
            return HashSet::new();
        }
        let by_inode: HashMap<u64, _> =
            files.iter().map(|(path, found)| (found.id.inode, (path, found))).collect();
        let by_name: HashMap<&PathBuf, _> = files.iter().map(|(path, found)| (path, (path, found))).collect();
        let (mut departed, mut unlisted) = (HashSet::new(), Vec::new());
        for (path, Entry { key, state, is_current }) in left {
            let renamed = by_inode.get(&state.bookmark.inode).filter(|(_, found)| state.is_renamed_to(found));
            let compressed = compressed_names(&path).filter_map(|name| by_name.get(&name).copied());
            let compressed = compressed.filter(|(_, found)| is_as_new(found, &state));
            let mut successors = renamed.copied().into_iter().chain(compressed);
            // An entry of the new name without a cursor says only that the file is there.
            if let Some((new, found)) = successors.find(|(new, _)| !cursors.is_stored(new)) {
                let state = state.moved_to(new.clone(), found);
                cursors.unsaved.extend(key.as_ref().map(|key| state.stored().cursor(key)));
                cursors.by_path.insert(new.clone(), Entry { is_current: key.is_some(), key, state });
                departed.insert(path.clone());
                continue;
            }
            drop(successors);
            // It may have been completed, and a crash have come before that was written down.
            let found = if state.unread_bytes() == 0 { config.find_completed(&state) } else { Ok(None) };
            let is_open = queues.long.is_reading(&path) || completed.kept(&path).is_some();
            let Some(found) = problems.or_stall("look for", &path, found).filter(|_| !is_open) else {
                cursors.by_path.entry(path).or_insert(Entry { key, state, is_current });
                continue;
            };
            count_loss(problems, &path, state.unread_bytes(), "removed");
            unlisted.extend(found.map(|state| CompletedFile { origin: path.clone(), state }));
            departed.insert(path);
            cursors.unsaved.extend(key.map(CursorUpdate::delete));
        }
        unlisted.into_iter().for_each(|entry| completed.add(entry, problems));
        departed.iter().for_each(|path| completed.note_change(path));
        departed
    }
}

/// Logs and counts the unread bytes of a file that was `removed` or `overwritten`.
pub(super) fn count_loss(problems: &Problems, path: &Path, bytes: u64, cause: &'static str) {
    let what = format!("{} was {cause} before it had been read to its end", path.display());
    problems.lose(cause, bytes, format_args!("{what}; up to {bytes} bytes of it are lost"));
}

/// Whether an archive may have been made of the file. Some tools keep only the whole seconds of its time.
fn is_as_new(archive: &Metadata, state: &FileState) -> bool {
    Stamp::of(archive.modified + std::time::Duration::from_secs(1)) >= state.bookmark.modified
}
