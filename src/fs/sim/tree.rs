//! Files and their names, cached and durable.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use fastrand::Rng;
use rustix::io::Errno;

use super::contents::Contents;
use super::names::{Entry, Move, Names};
use super::operator::Mount;
use super::pages::hash;
use super::{Harm, HarmKind, Unsynced};
use crate::fs::{BLOCK_BYTES, FileId, FileKind, Metadata};

/// Names a file or directory for good, as an inode number does not.
pub(super) type NodeId = u64;

const ROOT: NodeId = 1;

#[derive(Clone)]
struct Node {
    id: NodeId,
    inode: u64,
    created: SystemTime,
    modified: SystemTime,
    /// `None` for a directory.
    contents: Option<Arc<Contents>>,
    named: bool,
    handles: usize,
    /// The bytes that a directory has for names. As on ext4, it never shrinks.
    room: usize,
}

impl Node {
    fn new(id: NodeId, inode: u64, contents: Option<Arc<Contents>>, now: SystemTime) -> Self {
        Self { id, inode, created: now, modified: now, contents, named: true, handles: 0, room: 0 }
    }

    fn is_live(&self) -> bool {
        self.named || self.handles > 0
    }

    /// A directory's first block is not counted.
    fn used_blocks(&self) -> u64 {
        let grown = (self.room.saturating_sub(1) / BLOCK_BYTES) as u64;
        self.contents.as_ref().map_or(grown, |file| file.cached().used_blocks())
    }
}

#[derive(Clone)]
pub(super) struct Tree {
    /// In the order of their ids.
    nodes: Vec<Node>,
    names: Names,
    last_id: NodeId,
    pub mounts: Vec<Mount>,
    pub ledger: Arc<Vec<Arc<Harm>>>,
    pub reuse_inodes: bool,
    /// Where a power cut may leave garbage.
    pub garbles_under: Option<Arc<Path>>,
    /// Whether a power cut may store some sectors of a write to one block, and not the others.
    pub tears_blocks: bool,
    pub directory_block_bytes: usize,
}

/// The parts of a path that are not empty or `.`. This is several times faster than [`Path::components`].
fn parts(path: &Path) -> impl Iterator<Item = &OsStr> {
    let (bytes, mut start) = (path.as_os_str().as_bytes(), 0);
    let ends = memchr::memchr_iter(b'/', bytes).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
        .filter(|name| !matches!(name, [] | [b'.']))
        .map(OsStr::from_bytes)
}

/// The names that lead from the root to `path`.
pub(super) fn steps(path: &Path) -> Vec<&OsStr> {
    let mut steps = Vec::new();
    parts(path).for_each(|name| if name == ".." { _ = steps.pop() } else { steps.push(name) });
    steps
}

pub(super) fn absolute(steps: Vec<&OsStr>) -> PathBuf {
    let mut path = PathBuf::with_capacity(steps.iter().map(|name| 1 + name.len()).sum());
    path.push("/");
    path.extend(steps);
    path
}

impl Tree {
    pub fn new(now: SystemTime) -> Self {
        Self {
            nodes: vec![Node::new(ROOT, ROOT, None, now)],
            names: Names::default(),
            last_id: ROOT,
            mounts: Vec::new(),
            ledger: Arc::default(),
            reuse_inodes: true,
            garbles_under: None,
            tears_blocks: true,
            directory_block_bytes: BLOCK_BYTES,
        }
    }

    fn position(&self, id: NodeId) -> usize {
        self.nodes.binary_search_by_key(&id, |node| node.id).expect("a named or open node is kept")
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[self.position(id)]
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        let at = self.position(id);
        &mut self.nodes[at]
    }

    pub fn as_dir(&self, id: NodeId) -> io::Result<NodeId> {
        if self.node(id).contents.is_none() { Ok(id) } else { Err(Errno::NOTDIR.into()) }
    }

    fn walk<'a>(&self, steps: impl IntoIterator<Item = &'a OsStr>) -> io::Result<NodeId> {
        steps.into_iter().try_fold(ROOT, |dir, name| match self.names.get(dir, name) {
            Some(node) => Ok(node),
            None => self.as_dir(dir).and(Err(Errno::NOENT.into())),
        })
    }

    pub fn get(&self, entry: &Entry) -> Option<NodeId> {
        self.names.get(entry.0, &entry.1)
    }

    pub fn find(&self, path: &Path) -> io::Result<NodeId> {
        // No directory holds `..`, so a path that has it is not found the quick way.
        match self.walk(parts(path)) {
            Err(_) if parts(path).any(|name| name == "..") => self.walk(steps(path)),
            found => found,
        }
    }

    /// Where `path` is, or would be.
    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        let mut steps = steps(path);
        let name = steps.pop().ok_or(Errno::EXIST)?;
        Ok((self.as_dir(self.walk(steps)?)?, name.into()))
    }

    pub fn path_of(&self, id: NodeId) -> Option<PathBuf> {
        let (mut names, mut node) = (Vec::new(), id);
        while node != ROOT {
            // Renames of directories that a power cut undid in part can leave a ring.
            let (dir, name) = self.names.entry_of(node).filter(|_| names.len() < self.nodes.len())?;
            names.push(&**name);
            node = *dir;
        }
        names.reverse();
        Some(absolute(names))
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.sorted_children(self.as_dir(self.find(dir)?)?).map(|(name, _)| name.to_owned()).collect())
    }

    fn sorted_children(&self, dir: NodeId) -> impl Iterator<Item = (&OsStr, NodeId)> {
        let mut children = Vec::from_iter(self.names.children(dir));
        children.sort_unstable();
        children.into_iter()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let all = self.paths_under(Path::new("/")).unwrap_or_default().into_iter();
        let mut files = Vec::from_iter(all.filter(|(_, id)| self.file(*id).is_ok()).map(|(path, _)| path));
        files.sort();
        files
    }

    /// `top` and all that is below it, each directory before what it holds.
    pub fn paths_under(&self, top: &Path) -> io::Result<Vec<(PathBuf, NodeId)>> {
        let mut found = vec![(top.to_owned(), self.find(top)?)];
        let mut next = 0;
        while let Some((path, dir)) = found.get(next).cloned() {
            found.extend(self.sorted_children(dir).map(|(name, id)| (path.join(name), id)));
            next += 1;
        }
        Ok(found)
    }

    /// These nodes and all below them, sorted.
    fn nodes_under(&self, mut found: Vec<NodeId>) -> Vec<NodeId> {
        let mut next = 0;
        while let Some(&dir) = found.get(next) {
            found.extend(self.names.children(dir).map(|(_, id)| id));
            next += 1;
        }
        found.sort_unstable();
        found
    }

    pub fn named_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|node| node.named).map(|node| node.id)
    }

    pub fn fingerprint(&self) -> u64 {
        self.hash_of(ROOT)
    }

    fn hash_of(&self, id: NodeId) -> u64 {
        let add = |sum, (name, child)| hash((name, self.hash_of(child))).wrapping_add(sum);
        self.node(id)
            .contents
            .as_ref()
            .map_or_else(|| self.names.children(id).fold(0, add), |file| file.hash())
    }

    pub fn unsynced(&self) -> Unsynced {
        let mut count = Unsynced { names: self.names.unsynced() as u64, ..Unsynced::default() };
        // A file that is removed may come back, until that is synced.
        let at_stake = self.nodes.iter().filter(|node| node.named || self.names.unsynced() > 0);
        at_stake.flat_map(|node| &node.contents).for_each(|file| file.count_unsynced(&mut count));
        count
    }

    pub fn metadata(&self, id: NodeId) -> Metadata {
        let node = self.node(id);
        let (kind, len) =
            node.contents.as_ref().map_or((FileKind::Directory, 0), |file| (FileKind::File, file.len()));
        Metadata {
            kind,
            id: FileId { device: 1, inode: node.inode },
            len,
            modified: node.modified,
            created: Some(node.created),
        }
    }

    pub fn file(&self, id: NodeId) -> io::Result<&Contents> {
        self.node(id).contents.as_deref().ok_or_else(|| Errno::ISDIR.into())
    }

    pub fn file_mut(&mut self, id: NodeId) -> io::Result<&mut Contents> {
        self.node_mut(id).contents.as_mut().map(Arc::make_mut).ok_or_else(|| Errno::ISDIR.into())
    }

    /// Leaves a settled file shared with other images.
    pub fn if_unsettled(&mut self, id: NodeId, edit: impl FnOnce(&mut Contents)) {
        if let Some(file) = self.node_mut(id).contents.as_mut().filter(|file| !file.is_settled()) {
            edit(Arc::make_mut(file));
        }
    }

    fn unsettled(&mut self) -> impl Iterator<Item = &mut Contents> {
        let files = self.nodes.iter_mut().flat_map(|node| &mut node.contents);
        files.filter(|file| !file.is_settled()).map(Arc::make_mut)
    }

    pub fn touch(&mut self, id: NodeId, now: SystemTime) {
        self.node_mut(id).modified = now;
    }

    pub fn used_blocks(&self) -> u64 {
        self.nodes.iter().filter(|node| node.is_live()).map(Node::used_blocks).sum()
    }

    pub fn hold(&mut self, id: NodeId) {
        self.node_mut(id).handles += 1;
    }

    pub fn release(&mut self, id: NodeId) {
        self.node_mut(id).handles -= 1;
    }

    pub fn release_all(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.handles = 0);
    }

    pub fn create(&mut self, entry: Entry, kind: FileKind, now: SystemTime) -> io::Result<NodeId> {
        if self.get(&entry).is_some() {
            return Err(Errno::EXIST.into());
        }
        let node = self.add_node(kind, now);
        self.record(Move { node, from: None, to: Some(entry), inode: Some(self.node(node).inode) }, now);
        Ok(node)
    }

    /// A node that no directory holds yet.
    pub fn add_node(&mut self, kind: FileKind, now: SystemTime) -> NodeId {
        self.last_id += 1;
        let contents = (kind == FileKind::File).then(Arc::default);
        self.nodes.push(Node::new(self.last_id, self.free_inode(), contents, now));
        self.last_id
    }

    /// Durably gives a name to another node. The node that had it lives on.
    pub fn rebind(&mut self, entry: &Entry, node: NodeId) {
        self.names.record(Move { node, from: None, to: Some(entry.clone()), inode: None });
        self.sync_entry(entry);
    }

    /// Says whether the directory has room for the name, having grown if it must and may.
    pub fn make_room_for(&mut self, entry: &Entry, may_grow: bool) -> bool {
        if self.get(entry).is_some() {
            return true;
        }
        let names = self.names.children(entry.0).map(|(name, _)| name).chain([&*entry.1]);
        let needed: usize = names.map(|name| 8 + name.len().next_multiple_of(4)).sum();
        let block = self.directory_block_bytes;
        let dir = self.node_mut(entry.0);
        if may_grow {
            dir.room = dir.room.max(needed.next_multiple_of(block));
        }
        needed <= dir.room.max(block)
    }

    fn free_inode(&self) -> u64 {
        if !self.reuse_inodes {
            return self.last_id;
        }
        let mut used: Vec<u64> =
            self.nodes.iter().filter(|node| node.is_live()).map(|node| node.inode).collect();
        used.sort_unstable();
        used.into_iter().fold(ROOT, |lowest, inode| lowest + u64::from(inode == lowest))
    }

    pub fn remove_file(&mut self, entry: Entry, now: SystemTime) -> io::Result<()> {
        let node = self.get(&entry).ok_or(Errno::NOENT)?;
        self.file(node)?;
        self.remove(entry, node, now);
        Ok(())
    }

    pub fn remove(&mut self, entry: Entry, node: NodeId, now: SystemTime) {
        let inode = Some(self.unname(node));
        self.record(Move { node, from: Some(entry), to: None, inode }, now);
    }

    pub fn rename(&mut self, from: Entry, to: Entry, now: SystemTime) -> io::Result<()> {
        let node = self.get(&from).ok_or(Errno::NOENT)?;
        if from != to {
            let replaced = self.get(&to).map(|replaced| self.file(replaced).map(|_| replaced)).transpose()?;
            let inode = replaced.map(|replaced| self.unname(replaced));
            self.record(Move { node, from: Some(from), to: Some(to), inode }, now);
        }
        Ok(())
    }

    /// Returns the file's inode number.
    fn unname(&mut self, id: NodeId) -> u64 {
        let node = self.node_mut(id);
        node.named = false;
        node.inode
    }

    fn record(&mut self, change: Move, now: SystemTime) {
        change.entries().for_each(|(dir, _)| self.touch(*dir, now));
        self.names.record(change);
    }

    fn persist(&mut self, chosen: impl FnMut(&Move) -> bool) {
        self.names.persist(chosen);
        if self.names.unsynced() == 0 {
            self.nodes.retain(Node::is_live);
        }
    }

    pub fn sync_dir(&mut self, dir: NodeId) {
        self.persist(|change| change.entries().any(|(parent, _)| *parent == dir));
    }

    pub fn sync_entry(&mut self, entry: &Entry) {
        self.persist(|change| change.entries().any(|other| other == entry));
    }

    pub fn sync_all(&mut self) {
        self.persist(|_| true);
        self.unsettled().for_each(Contents::sync);
    }

    pub fn drop_caches(&mut self) {
        self.unsettled().for_each(Contents::drop_cache);
    }

    /// `odds` gives the chance of survival for the names, and then for each file's changes.
    pub fn cut_power(&mut self, rng: &mut Rng, odds: impl Fn(&mut Rng) -> f64, now: SystemTime) {
        let chance = odds(rng);
        if self.names.unsynced() > 0 {
            self.names.persist(|_| rng.f64() < chance);
            self.names.forget_unsynced();
            let roots = self.mounts.iter().map(|mount| mount.hidden).chain([ROOT]);
            let reachable = self.nodes_under(roots.collect());
            self.nodes.iter_mut().for_each(|node| node.named = reachable.binary_search(&node.id).is_ok());
        }
        self.nodes.retain(|node| node.named);
        for at in 0..self.nodes.len() {
            if let Some(file) = &self.nodes[at].contents {
                let chance = odds(rng);
                if !file.is_settled() {
                    self.cut_power_of(self.nodes[at].id, chance, rng, &odds, now);
                }
            }
        }
    }

    fn cut_power_of(
        &mut self,
        id: NodeId,
        chance: f64,
        rng: &mut Rng,
        odds: impl Fn(&mut Rng) -> f64,
        now: SystemTime,
    ) {
        let garbles = self
            .garbles_under
            .as_deref()
            .and_then(|dir| self.find(dir).ok())
            .is_some_and(|dir| dir == ROOT || self.nodes_under(vec![dir]).binary_search(&id).is_ok());
        let tears_blocks = self.tears_blocks;
        let Ok(file) = self.file_mut(id) else { return };
        let mut touched = if garbles { file.unsynced_blocks() } else { Vec::new() };
        file.cut_power(tears_blocks, || rng.f64() < chance);
        // Half of the time, the sectors alone decide.
        if !touched.is_empty() && rng.bool() {
            let chance = odds(rng);
            touched.retain(|_| rng.f64() < chance);
            for bytes in Vec::from_iter(touched.into_iter().filter_map(|index| file.garble(index, rng))) {
                self.wound(id, bytes, HarmKind::PowerCutGarbage, now);
            }
        }
    }
}
