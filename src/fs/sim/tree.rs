//! Files and their names, cached and durable.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::io::Errno;

use super::contents::Contents;
use crate::fs::{BLOCK_BYTES, FileId, FileKind, Metadata};

/// Names a file or directory for good, as an inode number does not.
pub(super) type NodeId = u64;

const ROOT: NodeId = 1;

/// A name in a directory.
pub(super) type Entry = (NodeId, OsString);

type Names = BTreeMap<Entry, NodeId>;

#[derive(Clone)]
struct Node {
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
    fn new(inode: u64, contents: Option<Arc<Contents>>, now: SystemTime) -> Self {
        Self { inode, created: now, modified: now, contents, named: true, handles: 0, room: 0 }
    }

    fn is_live(&self) -> bool {
        self.named || self.handles > 0
    }
}

/// A creation, rename or removal.
#[derive(Clone)]
struct Move {
    node: NodeId,
    from: Option<Entry>,
    to: Option<Entry>,
    /// The inode number that it takes or frees.
    inode: Option<u64>,
}

impl Move {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.from.iter().chain(&self.to)
    }

    fn apply(&self, names: &mut Arc<Names>) {
        let names = Arc::make_mut(names);
        if let Some(from) = &self.from {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            names.insert(to.clone(), self.node);
        }
    }
}

#[derive(Clone)]
pub(super) struct Tree {
    nodes: BTreeMap<NodeId, Node>,
    cached: Arc<Names>,
    durable: Arc<Names>,
    unsynced: Vec<Move>,
    last_id: NodeId,
    pub reuse_inodes: bool,
    pub garbles: bool,
    pub directory_block_bytes: usize,
}

/// The names that lead from the root to `path`.
pub(super) fn steps(path: &Path) -> Vec<&OsStr> {
    let mut steps = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => steps.push(name),
            Component::ParentDir => drop(steps.pop()),
            _ => {}
        }
    }
    steps
}

fn children(names: &Names, dir: NodeId) -> impl Iterator<Item = (&OsString, NodeId)> {
    names.range((dir, OsString::new())..(dir + 1, OsString::new())).map(|((_, name), node)| (name, *node))
}

impl Tree {
    pub fn new(now: SystemTime) -> Self {
        Self {
            nodes: BTreeMap::from([(ROOT, Node::new(ROOT, None, now))]),
            cached: Arc::default(),
            durable: Arc::default(),
            unsynced: Vec::new(),
            last_id: ROOT,
            reuse_inodes: true,
            garbles: false,
            directory_block_bytes: BLOCK_BYTES,
        }
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a named or open node is kept")
    }

    fn as_dir(&self, id: NodeId) -> io::Result<NodeId> {
        if self.nodes[&id].contents.is_none() { Ok(id) } else { Err(Errno::NOTDIR.into()) }
    }

    fn walk(&self, steps: &[&OsStr]) -> io::Result<NodeId> {
        steps.iter().try_fold(ROOT, |dir, name| {
            self.get(&(self.as_dir(dir)?, name.into())).ok_or_else(|| Errno::NOENT.into())
        })
    }

    pub fn get(&self, entry: &Entry) -> Option<NodeId> {
        self.cached.get(entry).copied()
    }

    pub fn find(&self, path: &Path) -> io::Result<NodeId> {
        self.walk(&steps(path))
    }

    /// Where `path` is, or would be.
    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        let steps = steps(path);
        let (name, parents) = steps.split_last().ok_or(Errno::EXIST)?;
        Ok((self.as_dir(self.walk(parents)?)?, name.into()))
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        Ok(children(&self.cached, self.as_dir(self.find(dir)?)?).map(|(name, _)| name.clone()).collect())
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> =
            self.reachable().into_iter().filter(|(_, id)| self.file(*id).is_ok()).collect();
        files.sort();
        files.into_iter().map(|(path, _)| path).collect()
    }

    fn reachable(&self) -> Vec<(PathBuf, NodeId)> {
        let mut found = vec![(PathBuf::from("/"), ROOT)];
        let mut next = 0;
        while let Some((path, dir)) = found.get(next).cloned() {
            found.extend(children(&self.cached, dir).map(|(name, id)| (path.join(name), id)));
            next += 1;
        }
        found
    }

    pub fn metadata(&self, id: NodeId) -> Metadata {
        let node = &self.nodes[&id];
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
        self.nodes[&id].contents.as_deref().ok_or_else(|| Errno::ISDIR.into())
    }

    pub fn file_mut(&mut self, id: NodeId) -> io::Result<&mut Contents> {
        self.node_mut(id).contents.as_mut().map(Arc::make_mut).ok_or_else(|| Errno::ISDIR.into())
    }

    fn all_contents(&mut self) -> impl Iterator<Item = &mut Contents> {
        self.nodes.values_mut().filter_map(|node| node.contents.as_mut().map(Arc::make_mut))
    }

    pub fn touch(&mut self, id: NodeId, now: SystemTime) {
        self.node_mut(id).modified = now;
    }

    pub fn used_blocks(&self) -> u64 {
        let live = self.nodes.values().filter(|node| node.is_live());
        live.filter_map(|node| node.contents.as_deref()).map(Contents::used_blocks).sum()
    }

    pub fn hold(&mut self, id: NodeId) {
        self.node_mut(id).handles += 1;
    }

    pub fn release(&mut self, id: NodeId) {
        self.node_mut(id).handles -= 1;
    }

    pub fn release_all(&mut self) {
        self.nodes.values_mut().for_each(|node| node.handles = 0);
    }

    pub fn create(&mut self, entry: Entry, kind: FileKind, now: SystemTime) -> io::Result<NodeId> {
        if self.get(&entry).is_some() {
            return Err(Errno::EXIST.into());
        }
        self.last_id += 1;
        let (id, inode) = (self.last_id, self.free_inode());
        let contents = (kind == FileKind::File).then(Arc::default);
        self.nodes.insert(id, Node::new(inode, contents, now));
        self.record(Move { node: id, from: None, to: Some(entry), inode: Some(inode) }, now);
        Ok(id)
    }

    /// Says whether the directory has room for the name, having grown if it must and may.
    pub fn make_room_for(&mut self, entry: &Entry, may_grow: bool) -> bool {
        if self.get(entry).is_some() {
            return true;
        }
        let names = children(&self.cached, entry.0).map(|(name, _)| name).chain([&entry.1]);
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
            self.nodes.values().filter(|node| node.is_live()).map(|node| node.inode).collect();
        used.sort_unstable();
        used.into_iter().fold(ROOT, |lowest, inode| lowest + u64::from(inode == lowest))
    }

    pub fn remove(&mut self, entry: Entry, now: SystemTime) -> io::Result<()> {
        let node = self.get(&entry).ok_or(Errno::NOENT)?;
        let inode = Some(self.unname(node)?);
        self.record(Move { node, from: Some(entry), to: None, inode }, now);
        Ok(())
    }

    pub fn rename(&mut self, from: Entry, to: Entry, now: SystemTime) -> io::Result<()> {
        let node = self.get(&from).ok_or(Errno::NOENT)?;
        if from != to {
            let inode = self.get(&to).map(|replaced| self.unname(replaced)).transpose()?;
            self.record(Move { node, from: Some(from), to: Some(to), inode }, now);
        }
        Ok(())
    }

    /// Returns the file's inode number.
    fn unname(&mut self, id: NodeId) -> io::Result<u64> {
        self.file(id)?;
        let node = self.node_mut(id);
        node.named = false;
        Ok(node.inode)
    }

    fn record(&mut self, change: Move, now: SystemTime) {
        change.entries().for_each(|(dir, _)| self.touch(*dir, now));
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    /// Makes the chosen changes durable, with the earlier ones that they rest on.
    fn persist(&mut self, mut chosen: impl FnMut(&Move) -> bool) {
        let (mut entries, mut inodes) = (BTreeSet::new(), BTreeSet::new());
        let mut lands = Vec::new();
        for change in self.unsynced.iter().rev() {
            let needed = change.entries().any(|entry| entries.contains(entry))
                || change.inode.is_some_and(|inode| inodes.contains(&inode));
            let landing = chosen(change) || needed;
            if landing {
                entries.extend(change.entries());
                inodes.extend(change.inode);
            }
            lands.push(landing);
        }
        for (change, landing) in std::mem::take(&mut self.unsynced).into_iter().zip(lands.into_iter().rev()) {
            if landing { change.apply(&mut self.durable) } else { self.unsynced.push(change) }
        }
        if self.unsynced.is_empty() {
            self.nodes.retain(|_, node| node.is_live());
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
        self.all_contents().for_each(Contents::sync);
    }

    pub fn drop_caches(&mut self) {
        self.all_contents().for_each(Contents::drop_cache);
    }

    /// `odds` gives the chance of survival for the names, and then for each file's changes.
    pub fn cut_power(&mut self, rng: &mut fastrand::Rng, odds: impl Fn(&mut fastrand::Rng) -> f64) {
        let garbles = self.garbles;
        let chance = odds(rng);
        // Until the names are settled, any node may come back.
        self.nodes.values_mut().for_each(|node| node.named = true);
        self.persist(|_| rng.f64() < chance);
        self.unsynced.clear();
        self.cached = self.durable.clone();
        let reachable: BTreeSet<NodeId> = self.reachable().into_iter().map(|(_, id)| id).collect();
        self.nodes.retain(|id, _| reachable.contains(id));
        for contents in self.all_contents() {
            let (chance, mut touched) =
                (odds(rng), if garbles { contents.unsynced_blocks() } else { Vec::new() });
            contents.cut_power(|| rng.f64() < chance);
            // Half of the time, the sectors alone decide.
            if !touched.is_empty() && rng.bool() {
                let chance = odds(rng);
                touched.retain(|_| rng.f64() < chance);
                touched.into_iter().for_each(|index| contents.garble(index, rng));
            }
        }
    }
}
