//! The entries, found by key, place, inode or log, with a bounded number of their files open.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rotation::next_name;
use super::tracked::{Role, TrackedFile};
use crate::api::{CursorUpdate, DescriptorPermit, DescriptorShare};
use crate::fs::{File, FileId, FileSystem, Metadata, Open, if_found};
use crate::source::reading::Stamp;

/// Names an entry and its cursor. Older files have lower keys.
pub(super) type Key = u64;

pub(super) struct Files {
    all: BTreeMap<Key, TrackedFile>,
    by_place: HashMap<PathBuf, Key>,
    by_inode: BTreeSet<(u64, Key)>,
    by_log: HashMap<PathBuf, BTreeSet<Key>>,
    /// Those that have no place.
    missing: BTreeSet<Key>,
    open: HashMap<Key, (Arc<dyn File>, DescriptorPermit)>,
    max_open: usize,
    descriptors: DescriptorShare,
    next_key: Key,
    /// Those whose cursors are to be stored or deleted.
    unsaved: BTreeSet<Key>,
    /// Those to read in the next round.
    pub ready: BTreeSet<Key>,
}

impl Files {
    pub fn new(max_open: usize) -> Self {
        let (all, by_place, by_inode, by_log, missing, open, unsaved, ready) = Default::default();
        let descriptors = DescriptorShare::join();
        Self {
            all,
            by_place,
            by_inode,
            by_log,
            missing,
            open,
            max_open,
            descriptors,
            next_key: 1,
            unsaved,
            ready,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Key, &TrackedFile)> {
        self.all.iter().map(|(key, file)| (*key, file))
    }

    pub fn keys(&self) -> Vec<Key> {
        self.all.keys().copied().collect()
    }

    pub fn get(&self, key: Key) -> Option<&TrackedFile> {
        self.all.get(&key)
    }

    /// Where the file is now, unless it is missing.
    pub fn place(&self, key: Key) -> Option<&Path> {
        self.get(key)?.place.as_deref()
    }

    /// A path for messages.
    pub fn name(&self, key: Key) -> &Path {
        self.place(key).unwrap_or(&self[key].bookmark.path)
    }

    pub fn handle(&self, key: Key) -> Option<Arc<dyn File>> {
        self.open.get(&key).map(|(handle, _)| Arc::clone(handle))
    }

    pub fn at(&self, place: &Path) -> Option<Key> {
        self.by_place.get(place).copied()
    }

    pub fn with_inode(&self, inode: u64) -> impl Iterator<Item = Key> {
        self.by_inode.range((inode, 0)..=(inode, Key::MAX)).map(|(_, key)| *key)
    }

    pub fn of_log(&self, log: &Path) -> impl Iterator<Item = Key> + use<'_> {
        self.by_log.get(log).into_iter().flatten().copied()
    }

    pub fn has_log(&self, log: &Path) -> bool {
        self.by_log.contains_key(log)
    }

    pub fn is_missing(&self, key: Key) -> bool {
        self.missing.contains(&key)
    }

    /// Whether it no longer has its log's name.
    pub fn is_over(&self, key: Key) -> bool {
        self[key].bookmark.rotated || self.is_missing(key)
    }

    /// Whether it is missing, and has not been given up.
    pub fn is_sought(&self, key: Key) -> bool {
        self.is_missing(key) && !self[key].is_gone
    }

    /// Whether an entry stands for this file, perhaps under another of its names.
    pub fn has_place_for(&self, id: FileId) -> bool {
        self.with_inode(id.inode)
            .any(|key| !self.is_missing(key) && self[key].found.is_some_and(|found| found.id == id))
    }

    pub fn missing(&self) -> impl Iterator<Item = Key> {
        self.missing.iter().copied()
    }

    /// Adds a file under its stored key or a new one.
    pub fn insert(&mut self, key: Option<Key>, file: TrackedFile) -> Key {
        let key = key.unwrap_or(self.next_key);
        self.reserve(key);
        self.all.insert(key, file);
        self.list(key);
        key
    }

    fn list(&mut self, key: Key) {
        let file = &self.all[&key];
        self.by_inode.insert((file.bookmark.inode, key));
        self.by_log.entry(file.log.clone()).or_default().insert(key);
        self.by_place.extend(file.place.clone().map(|place| (place, key)));
        self.missing.extend(file.place.is_none().then_some(key));
    }

    fn unlist(&mut self, key: Key) {
        let file = &self.all[&key];
        self.by_inode.remove(&(file.bookmark.inode, key));
        if self.by_log.get_mut(&file.log).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
            self.by_log.remove(&file.log);
        }
        file.place.iter().for_each(|place| _ = self.by_place.remove(place));
        self.missing.remove(&key);
    }

    /// Changes what an entry is found by: its place, its inode or its log.
    fn refile(&mut self, key: Key, change: impl FnOnce(&mut TrackedFile)) {
        self.unlist(key);
        change(&mut self[key]);
        self.list(key);
    }

    /// Keeps a stored key from being given to another file.
    pub fn reserve(&mut self, key: Key) {
        self.next_key = self.next_key.max(key.saturating_add(1));
    }

    /// Notes that a missing file is at `place`, perhaps as a copy with another inode.
    pub fn attach(&mut self, key: Key, place: PathBuf, metadata: &Metadata, now: Stamp) {
        if self[key].found.map(|found| found.id) != Some(metadata.id) {
            self.close(key);
            self[key].rewind();
        }
        self.refile(key, |file| {
            file.bookmark.identify(metadata);
            (file.place, file.is_gone, file.was_cut) = (Some(place), false, false);
            file.touch(now);
        });
        self.measure(key, metadata, now);
    }

    /// Notes the file's length and time, and queues it if there is more to read.
    pub fn measure(&mut self, key: Key, metadata: &Metadata, now: Stamp) {
        self[key].measure(metadata, now);
        self.queue(key);
    }

    pub fn queue(&mut self, key: Key) {
        if self[key].has_unread() {
            self.ready.insert(key);
        }
    }

    /// Notes how the file of `len` bytes begins and ends. False if it no longer has what was read and seen of it.
    pub fn fingerprint(&mut self, key: Key, handle: &dyn File, len: u64) -> io::Result<bool> {
        let is_open = self.open.contains_key(&key);
        self[key].fingerprint(handle, len, is_open)
    }

    /// Notes that the file is no longer where it was. If it is open, it can still be read.
    pub fn detach(&mut self, key: Key, now: Stamp) {
        self[key].touch(now);
        self.refile(key, |file| file.place = None);
        // After a crash, its cursor is all that says how much was lost.
        if self[key].unread_bytes() > 0 {
            self.unsaved.insert(key);
        }
    }

    pub fn set_log(&mut self, key: Key, log: PathBuf) {
        self.refile(key, |file| file.log = log);
    }

    pub fn forget(&mut self, key: Key) -> TrackedFile {
        self.unlist(key);
        self.open.remove(&key);
        self.ready.remove(&key);
        self.unsaved.insert(key);
        self.all.remove(&key).expect("a key in use names an entry")
    }

    /// Gives a file the highest key, so that it is read after all others.
    pub fn move_to_back(&mut self, key: Key) {
        let handle = self.open.remove(&key);
        let file = self.forget(key);
        let key = self.insert(None, file);
        self.open.extend(handle.map(|handle| (key, handle)));
        self.unsaved.insert(key);
        self.queue(key);
    }

    /// The open file; `None` if it is missing, or its place now holds another.
    pub fn open(&mut self, key: Key, fs: &dyn FileSystem) -> io::Result<Option<Arc<dyn File>>> {
        let (None, Some(place), Some(found)) = (self.open.get(&key), self.place(key), self[key].found) else {
            return Ok(self.handle(key));
        };
        let handle = open_as(fs, place, found.id)?;
        handle.iter().for_each(|handle| self.keep_open(key, handle));
        Ok(handle)
    }

    /// Holds a file open if it is to be read and there is room, since it may be deleted before its turn comes.
    pub fn keep_open(&mut self, key: Key, handle: &Arc<dyn File>) {
        let file = &self[key];
        if self.open.contains_key(&key) || file.role != Role::Read || file.is_packed && !file.has_unread() {
            return;
        }
        let acquire =
            |files: &Self| files.descriptors.try_acquire().filter(|_| files.open.len() < files.max_open);
        let permit = acquire(self).or_else(|| {
            self.close_spare_files();
            acquire(self)
        });
        self.open.extend(permit.map(|permit| (key, (Arc::clone(handle), permit))));
    }

    /// Closes the quarter that is least needed. One that has no name could not be opened again.
    fn close_spare_files(&mut self) {
        let spare = self.open.keys().filter(|key| !self.is_missing(**key) || self[**key].unread_bytes() == 0);
        let mut spare: Vec<_> = spare.map(|key| (self[*key].has_unseen(), self[*key].active, *key)).collect();
        spare.sort_unstable();
        for (.., key) in spare.into_iter().take(self.open.len().div_ceil(4)) {
            self.release(key);
        }
    }

    pub fn close(&mut self, key: Key) {
        self.open.remove(&key);
    }

    /// Closes a file that is not likely to be needed soon.
    pub fn release(&mut self, key: Key) {
        self.close(key);
        self[key].head = Vec::new();
    }

    pub fn mark_unsaved(&mut self, key: Key) {
        self.unsaved.insert(key);
    }

    /// Gives `store` the changes to cursors since it last succeeded. Deletions come last, so that a crash
    /// between two puts leaves no file without an entry.
    pub fn save<E>(&mut self, store: impl FnOnce(&[CursorUpdate]) -> Result<(), E>) -> Result<(), E> {
        let update = |key: &Key| match self.all.get_mut(key) {
            Some(file) => file.stored().cursor(key.to_string()),
            None => CursorUpdate::delete(key.to_string()),
        };
        let mut updates: Vec<_> = self.unsaved.iter().map(update).collect();
        updates.sort_by_key(|update| update.value.is_none());
        store(&updates).map(|()| self.unsaved.clear())
    }
}

/// Opens the file `id`, if it is still at `path` or has just been renumbered.
pub(super) fn open_as(fs: &dyn FileSystem, path: &Path, id: FileId) -> io::Result<Option<Arc<dyn File>>> {
    for path in std::iter::successors(Some(path.to_owned()), |path| next_name(path)).take(3) {
        // Opening anything else could block, as a pipe does.
        if if_found(fs.metadata(&path))?.is_some_and(|found| found.id == id)
            && let Some(file) = if_found(fs.open(&path, Open::Read))?
            && file.metadata()?.id == id
        {
            return Ok(Some(file.into()));
        }
    }
    Ok(None)
}

impl std::ops::Index<Key> for Files {
    type Output = TrackedFile;

    fn index(&self, key: Key) -> &TrackedFile {
        &self.all[&key]
    }
}

impl std::ops::IndexMut<Key> for Files {
    fn index_mut(&mut self, key: Key) -> &mut TrackedFile {
        self.all.get_mut(&key).expect("a key in use names an entry")
    }
}
