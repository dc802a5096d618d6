//! The files being followed, found by key, path or inode, with a bounded number of them open.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::rotation::next_name;
use crate::api::CursorUpdate;
use crate::fs::{File, FileId, FileSystem, Metadata, Open, if_found};
use crate::source::reading::{Bookmark, Position, Stamp};

/// Names a followed file and its cursor. Older files have lower keys.
pub(super) type Key = u64;

const MAX_OPEN_FILES: u64 = 256;

/// One file's contents, wherever they move. The bookmark's path is their last name within a group.
pub(super) struct Followed {
    pub bookmark: Bookmark,
    /// `None` if the configuration no longer covers it.
    pub group: Option<usize>,
    /// `None` until it has been seen in this run.
    pub id: Option<FileId>,
    pub len: u64,
    /// When it was last seen to change, move or vanish.
    pub active: Stamp,
    pub synced_len: u64,
    pub scanned_to: u64,
    /// Its end when last seen, for as long as the bookmark is too early to show a truncation.
    pub glimpse: Position,
    /// Whether reading it failed, and the next survey is to look again.
    pub retry: bool,
    /// Whether what follows the bookmark cannot become an event.
    pub stuck: bool,
    path: Option<PathBuf>,
    handle: Option<Arc<dyn File>>,
}

impl Followed {
    /// Where it is now, unless it is missing.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// A path for messages.
    pub fn name(&self) -> &Path {
        self.path().unwrap_or(&self.bookmark.path)
    }

    pub fn handle(&self) -> Option<&Arc<dyn File>> {
        self.handle.as_ref()
    }

    pub fn take_glimpse(&mut self, file: &dyn File) -> io::Result<()> {
        if !self.bookmark.position.is_distinctive() {
            self.glimpse = Position::capture(file, self.len)?.unwrap_or(Position::NOWHERE);
        }
        Ok(())
    }

    /// Whether the glimpse shows a truncation that the bookmark cannot.
    pub fn was_cut(&self, file: &dyn File) -> io::Result<bool> {
        Ok(!self.bookmark.position.is_distinctive() && !self.glimpse.fits(file)?)
    }

    pub fn has_unread(&self) -> bool {
        self.len > self.bookmark.position.offset && self.group.is_some() && !self.stuck
    }

    /// Whether what is unread may be more than an unfinished line.
    pub fn has_unseen(&self) -> bool {
        self.has_unread() && self.len > self.scanned_to
    }

    /// Whether no more is expected, so that an unfinished last line counts.
    pub fn is_finished(&self, now: Stamp, idle_timeout: Duration) -> bool {
        const LAST_WRITES: Duration = Duration::from_secs(10);
        (self.bookmark.rotated || self.path.is_none())
            && now.distance(self.active) >= idle_timeout.min(LAST_WRITES)
    }
}

pub(super) struct Files {
    all: BTreeMap<Key, Followed>,
    by_path: HashMap<PathBuf, Key>,
    by_inode: BTreeSet<(u64, Key)>,
    missing: BTreeSet<Key>,
    open: BTreeSet<Key>,
    max_open: usize,
    next_key: Key,
    /// Those whose cursors are to be stored or deleted.
    unsaved: BTreeSet<Key>,
    /// Those to read in the next round.
    pub ready: BTreeSet<Key>,
}

impl Files {
    pub fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            all: BTreeMap::new(),
            by_path: HashMap::new(),
            by_inode: BTreeSet::new(),
            missing: BTreeSet::new(),
            open: BTreeSet::new(),
            max_open: (descriptors / 8).clamp(2, MAX_OPEN_FILES) as usize,
            next_key: 1,
            unsaved: BTreeSet::new(),
            ready: BTreeSet::new(),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Key, &Followed)> {
        self.all.iter().map(|(key, file)| (*key, file))
    }

    pub fn contains(&self, key: Key) -> bool {
        self.all.contains_key(&key)
    }

    pub fn at(&self, path: &Path) -> Option<Key> {
        self.by_path.get(path).copied()
    }

    pub fn with_inode(&self, inode: u64) -> Vec<Key> {
        self.by_inode.range((inode, 0)..=(inode, Key::MAX)).map(|(_, key)| *key).collect()
    }

    pub fn missing(&self) -> Vec<Key> {
        self.missing.iter().copied().collect()
    }

    /// Adds a file as missing, under its stored key or a new one.
    pub fn insert(&mut self, key: Option<Key>, bookmark: Bookmark, group: Option<usize>, now: Stamp) -> Key {
        let key = key.unwrap_or(self.next_key);
        self.next_key = self.next_key.max(key.saturating_add(1));
        self.by_inode.insert((bookmark.inode, key));
        self.missing.insert(key);
        let (id, path, handle) = (None, None, None);
        let (len, synced_len, scanned_to, glimpse, retry, stuck) = Default::default();
        let file = Followed {
            bookmark,
            group,
            id,
            len,
            active: now,
            synced_len,
            scanned_to,
            glimpse,
            retry,
            stuck,
            path,
            handle,
        };
        self.all.insert(key, file);
        key
    }

    /// Records that the file is at `path`, perhaps as a copy with another inode.
    pub fn attach(&mut self, key: Key, path: PathBuf, metadata: &Metadata, now: Stamp) {
        if self[key].id != Some(metadata.id) {
            self.close(key);
            self[key].synced_len = 0;
        }
        self.by_inode.remove(&(self[key].bookmark.inode, key));
        self.by_inode.insert((metadata.id.inode, key));
        self.by_path.insert(path.clone(), key);
        self.missing.remove(&key);
        let file = &mut self[key];
        file.bookmark.identify(metadata);
        (file.id, file.path, file.active) = (Some(metadata.id), Some(path), now);
        self.note(key, metadata, now);
    }

    /// Records the file's length and time, and queues it if there is more to read.
    pub fn note(&mut self, key: Key, metadata: &Metadata, now: Stamp) {
        let file = &mut self[key];
        if metadata.len < file.len {
            (file.synced_len, file.scanned_to, file.stuck) = (0, 0, false);
        }
        if metadata.len != file.len {
            file.active = now;
        }
        (file.len, file.retry) = (metadata.len, false);
        file.bookmark.modified = Stamp::of(metadata.modified);
        if file.has_unread() {
            self.ready.insert(key);
        }
    }

    /// Records that the file is no longer where it was. If it is open, it can still be read.
    pub fn detach(&mut self, key: Key, now: Stamp) {
        self[key].active = now;
        if let Some(path) = self[key].path.take() {
            self.by_path.remove(&path);
        }
        self.missing.insert(key);
    }

    pub fn forget(&mut self, key: Key) {
        self.detach(key, Stamp::default());
        self.close(key);
        self.by_inode.remove(&(self[key].bookmark.inode, key));
        self.missing.remove(&key);
        self.ready.remove(&key);
        self.all.remove(&key);
        self.unsaved.insert(key);
    }

    /// Gives a file the highest key, so that it is read after all others.
    pub fn move_to_back(&mut self, key: Key) {
        let Some(file) = self.all.remove(&key) else { return };
        let new = self.next_key;
        self.next_key += 1;
        self.by_inode.remove(&(file.bookmark.inode, key));
        self.by_inode.insert((file.bookmark.inode, new));
        self.by_path.extend(file.path.clone().map(|path| (path, new)));
        for keys in [&mut self.missing, &mut self.open, &mut self.ready] {
            if keys.remove(&key) {
                keys.insert(new);
            }
        }
        if file.has_unread() {
            self.ready.insert(new);
        }
        self.all.insert(new, file);
        self.unsaved.extend([key, new]);
    }

    /// The open file; `None` if it is missing, or its path now names another.
    pub fn open(&mut self, key: Key, fs: &dyn FileSystem) -> io::Result<Option<Arc<dyn File>>> {
        let file = &self[key];
        let (None, Some(path), Some(id)) = (&file.handle, &file.path, file.id) else {
            return Ok(file.handle.clone());
        };
        let Some(handle) = open_as(fs, path, id)? else { return Ok(None) };
        if self.open.len() >= self.max_open {
            self.close_spare_files();
        }
        if self.open.len() < self.max_open {
            self.open.insert(key);
            self[key].handle = Some(Arc::clone(&handle));
        }
        Ok(Some(handle))
    }

    /// Closes the quarter that is least needed. One that has no name could not be opened again.
    fn close_spare_files(&mut self) {
        let open = self.open.iter().map(|key| (&self[*key], *key));
        let spare = open.filter(|(file, _)| file.path.is_some() || !file.has_unread());
        let mut spare: Vec<_> = spare.map(|(file, key)| (file.has_unseen(), file.active, key)).collect();
        spare.sort_unstable();
        spare.into_iter().take(self.max_open.div_ceil(4)).for_each(|(.., key)| self.close(key));
    }

    pub fn close(&mut self, key: Key) {
        self.open.remove(&key);
        self[key].handle = None;
    }

    pub fn mark_unsaved(&mut self, key: Key) {
        self.unsaved.insert(key);
    }

    /// The changes to cursors since [`mark_saved`](Self::mark_saved).
    pub fn unsaved(&self) -> Vec<CursorUpdate> {
        let update = |key: &Key| match self.all.get(key) {
            Some(file) => file.bookmark.cursor(key.to_string()),
            None => CursorUpdate::delete(key.to_string()),
        };
        self.unsaved.iter().map(update).collect()
    }

    pub fn mark_saved(&mut self) {
        self.unsaved.clear();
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
    type Output = Followed;

    fn index(&self, key: Key) -> &Followed {
        &self.all[&key]
    }
}

impl std::ops::IndexMut<Key> for Files {
    fn index_mut(&mut self, key: Key) -> &mut Followed {
        self.all.get_mut(&key).expect("a key in use names a followed file")
    }
}
