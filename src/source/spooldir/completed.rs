//! Completed files: noticing what is still written to them, and deleting those that no writer can reach any more.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Config;
use super::archive::compressed_names;
use super::completed_list::{CompletedFile, CompletedList};
use super::cursors::Cursors;
use super::state::{Content, FileState};
use crate::api::{ComponentError, DescriptorPermit, DescriptorShare};
use crate::fs::{File, FileId, Metadata, Open, has_writer, if_found};
use crate::source::reading::{Problems, Stamp};

/// How many completed files are examined at each listing, in turn.
const EXAMINED_PER_LISTING: usize = 1000;
/// How many files are kept open only because nobody can say whether they have a writer.
const MAX_KEPT_UNKNOWN: usize = 64;

struct Kept {
    file: Arc<dyn File>,
    id: FileId,
    /// Whether it is known to have had a writer when it was completed.
    had_writer: bool,
    _permit: DescriptorPermit,
}

pub(super) struct Completed {
    config: Arc<Config>,
    list: CompletedList,
    descriptors: DescriptorShare,
    /// Files that may have a writer, kept open in case somebody moves or removes them.
    kept: HashMap<PathBuf, Kept>,
    /// The hidden files of which nobody can say whether they have a writer.
    unknown_writers: HashSet<PathBuf>,
    last_examined: PathBuf,
    /// The directories in which names have changed since the last save.
    unsynced: BTreeSet<PathBuf>,
}

impl Completed {
    pub fn load(
        config: &Arc<Config>,
        descriptors: DescriptorShare,
        problems: &mut Problems,
    ) -> Result<Self, ComponentError> {
        let (config, list) = (Arc::clone(config), CompletedList::load(config, problems)?);
        let (kept, unknown_writers, last_examined, unsynced) = Default::default();
        Ok(Self { config, list, descriptors, kept, unknown_writers, last_examined, unsynced })
    }

    pub fn get(&self, path: &Path) -> Option<&CompletedFile> {
        self.list.get(path)
    }

    /// The completed file of this name, if it is kept open.
    pub fn kept(&self, path: &Path) -> Option<Arc<dyn File>> {
        self.kept.get(path).map(|kept| Arc::clone(&kept.file))
    }

    pub fn forget(&mut self, path: &Path) -> Option<CompletedFile> {
        self.kept.remove(path);
        self.unknown_writers.remove(path);
        self.list.remove(path)
    }

    /// Gives their entries to the hidden files among `listed` whose directory has been renamed.
    pub fn follow_hidden(&mut self, listed: &[(PathBuf, Metadata)]) {
        let strays = listed.iter().filter(|(path, _)| self.config.is_hidden(path));
        let strays: HashMap<_, _> = strays.map(|(path, found)| (path.file_name(), (path, found))).collect();
        if strays.is_empty() {
            return;
        }
        let moved = self.list.paths_after(Path::new("")).filter_map(|old| {
            let (path, found) = strays.get(&old.file_name())?;
            self.list.get(old)?.state.is_renamed_to(found).then(|| (old.clone(), *path, *found))
        });
        for (old, new, found) in moved.collect::<Vec<_>>() {
            self.rename(&old, new, found);
        }
    }

    fn rename(&mut self, old: &Path, new: &Path, found: &Metadata) {
        if let Some(CompletedFile { origin, state }) = self.forget(old) {
            self.list.insert(CompletedFile { origin, state: state.moved_to(new.to_owned(), found) });
        }
    }

    /// Notes that `path` has been renamed or removed.
    pub fn note_change(&mut self, path: &Path) {
        self.unsynced.extend(path.parent().map(Path::to_owned));
    }

    /// Takes on a file whose events are safe, and which has its completed name.
    pub fn add(&mut self, entry: CompletedFile, problems: &mut Problems) {
        let path = entry.state.bookmark.path.clone();
        if self.config.is_hidden(&path) {
            let deleted = self.delete_if_due(&entry.state);
            if problems.or_stall("remove", &path, deleted) == Some(true) {
                return;
            }
        } else if !self.kept.contains_key(&path) {
            let kept = self.keep_open(&entry.state);
            problems.or_stall("open", &path, kept);
        }
        self.list.insert(entry);
    }

    /// Makes the new names durable, and then the list. A file that came back after a power cut with neither
    /// a cursor nor an entry would be read again.
    pub fn save(&mut self, problems: &mut Problems) {
        for dir in std::mem::take(&mut self.unsynced) {
            problems.synced(&dir, self.config.environment.fs.sync_dir(&dir));
        }
        self.list.save(&self.config, problems);
    }

    /// Examines the next files in turn, and those that are kept open, stalled or `begun`. Returns those to read.
    pub fn examine(&mut self, begun: &Cursors, problems: &mut Problems) -> Vec<(PathBuf, Metadata)> {
        let begun: BTreeSet<_> = begun.paths().filter(|path| self.list.get(path).is_some()).collect();
        let mut paths: Vec<_> =
            self.list.paths_after(&self.last_examined).take(EXAMINED_PER_LISTING).cloned().collect();
        self.last_examined = paths.last().cloned().unwrap_or_default();
        paths.extend(self.kept.keys().chain(begun.iter().copied()).chain(problems.stalled()).cloned());
        paths.sort_unstable();
        paths.dedup();
        let due = paths.into_iter().filter_map(|path| {
            let examined = self.examine_one(&path, begun.contains(&path));
            problems.or_stall("look after", &path, examined)?
        });
        due.collect()
    }

    fn examine_one(&mut self, path: &Path, is_begun: bool) -> io::Result<Option<(PathBuf, Metadata)>> {
        let Some(CompletedFile { state, .. }) = self.list.get(path) else { return Ok(None) };
        let named = if_found(self.config.environment.fs.metadata(path))?;
        if let Some(Kept { file, id, had_writer, .. }) = self.kept.get(path) {
            // Asked first, so that a writer's last bytes are seen.
            let (has_writer, may_have) =
                (has_writer(path, *id), *had_writer || named.is_some_and(|named| named.id == *id));
            match file.metadata() {
                // Over NFS, a handle dies with its file.
                Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle => {}
                Err(error) => return Err(error),
                Ok(found) if is_begun || !state.is_unchanged(&found) => {
                    return Ok(Some((path.to_owned(), found)));
                }
                Ok(found) if has_writer.unwrap_or(may_have && !self.config.has_timed_out(&found)) => {
                    return Ok(None);
                }
                Ok(_) => {}
            }
            self.kept.remove(path);
        }
        match named {
            None => self.follow_into_archive(path),
            Some(found) if is_begun || !state.is_unchanged(&found) => Ok(Some((path.to_owned(), found))),
            Some(found) if self.unknown_writers.contains(path) && !self.must_go(path, &found)? => Ok(None),
            Some(_) if self.config.is_hidden(path) => self.delete_if_due(&state.clone()).map(|_| None),
            Some(_) => Ok(None),
        }
    }

    /// Forgets a file that is gone, unless it was written to and then compressed in place.
    fn follow_into_archive(&mut self, path: &Path) -> io::Result<Option<(PathBuf, Metadata)>> {
        let is_readable =
            |state: &&FileState| self.config.settings.decompress && state.content == Content::Plain;
        let state = self.list.get(path).map(|entry| &entry.state).filter(is_readable);
        let modified = state.map(|state| state.bookmark.modified);
        for name in compressed_names(path).filter(|_| modified.is_some()) {
            let found = match self.config.environment.fs.metadata(&name) {
                // The extension has made it longer than any name.
                Err(error) if error.kind() == ErrorKind::InvalidFilename => None,
                other => if_found(other)?,
            };
            if let Some(found) = found.filter(|found| Some(Stamp::of(found.modified)) > modified) {
                self.rename(path, &name, &found);
                return Ok(Some((name, found)));
            }
        }
        self.forget(path);
        Ok(None)
    }

    fn keep_open(&mut self, state: &FileState) -> io::Result<()> {
        let path = &state.bookmark.path;
        let Some(permit) = self.descriptors.try_acquire() else { return Ok(()) };
        let Some(file) = if_found(self.config.environment.fs.open(path, Open::Read))? else { return Ok(()) };
        let found = file.metadata()?;
        let has_writer = has_writer(path, found.id);
        if has_writer.unwrap_or(self.kept.len() < MAX_KEPT_UNKNOWN && !self.config.has_timed_out(&found)) {
            let kept =
                Kept { file: file.into(), id: found.id, had_writer: has_writer.is_some(), _permit: permit };
            self.kept.insert(path.clone(), kept);
        }
        Ok(())
    }

    /// Whether a hidden file that may have a writer has waited long enough, or such files take more room than is left.
    fn must_go(&self, path: &Path, found: &Metadata) -> io::Result<bool> {
        let hidden_bytes = self.list.hidden_bytes + if self.list.get(path).is_none() { found.len } else { 0 };
        let (fs, dir) = (&*self.config.environment.fs, path.parent().unwrap_or(path));
        Ok(self.config.has_timed_out(found) || hidden_bytes > fs.available_space(dir)?)
    }

    /// Deletes a hidden file that has been read, unless it has a writer, or may have one and need not go yet.
    fn delete_if_due(&mut self, state: &FileState) -> io::Result<bool> {
        let (fs, path) = (&*self.config.environment.fs, &state.bookmark.path);
        if let Some(before) = if_found(fs.metadata(path))? {
            // Asked first, so that a writer's last bytes are seen. Only opening gets a fresh length from an NFS server.
            let has_writer = has_writer(path, before.id);
            let found = fs.open(path, Open::Read)?.metadata()?;
            self.unknown_writers.extend(has_writer.is_none().then(|| path.clone()));
            let is_due =
                has_writer.map_or_else(|| self.must_go(path, &found), |has_writer| Ok(!has_writer))?;
            if !is_due || !state.is_unchanged(&found) {
                return Ok(false);
            }
            fs.remove_file(path)?;
        }
        self.note_change(path);
        self.forget(path);
        Ok(true)
    }
}
