//! The names in all directories: as the cache has them, as the disk has them, and the changes in between.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::Arc;

use super::pages::hash;
use super::tree::NodeId;

/// A name in a directory.
pub(super) type Entry = (NodeId, Arc<OsStr>);

#[derive(Clone)]
struct Row {
    key: u64,
    entry: Entry,
    node: NodeId,
}

/// The directory, and then a hash of the name.
fn key(dir: NodeId, name: &OsStr) -> u64 {
    dir << 32 | hash(name) >> 32
}

/// Sorted by key, so that a look-up allocates nothing and compares one name.
#[derive(Clone, Default)]
struct Table(Arc<Vec<Row>>);

impl Table {
    fn position(&self, dir: NodeId, name: &OsStr) -> Result<usize, usize> {
        let key = key(dir, name);
        let first = self.0.partition_point(|row| row.key < key);
        let mut alike = self.0[first..].iter().take_while(|row| row.key == key);
        alike.position(|row| *row.entry.1 == *name).map(|at| first + at).ok_or(first)
    }

    fn set(&mut self, entry: &Entry, node: Option<NodeId>) {
        let (position, rows) = (self.position(entry.0, &entry.1), Arc::make_mut(&mut self.0));
        match (position, node) {
            (Ok(at), Some(node)) => rows[at].node = node,
            (Ok(at), None) => drop(rows.remove(at)),
            (Err(at), Some(node)) => {
                rows.insert(at, Row { key: key(entry.0, &entry.1), entry: entry.clone(), node })
            }
            (Err(_), None) => {}
        }
    }

    fn apply(&mut self, change: &Move) {
        change.from.iter().for_each(|from| self.set(from, None));
        change.to.iter().for_each(|to| self.set(to, Some(change.node)));
    }
}

/// A creation, rename or removal.
#[derive(Clone)]
pub(super) struct Move {
    pub node: NodeId,
    pub from: Option<Entry>,
    pub to: Option<Entry>,
    /// The inode number that it takes or frees.
    pub inode: Option<u64>,
}

impl Move {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.from.iter().chain(&self.to)
    }
}

#[derive(Clone, Default)]
pub(super) struct Names {
    cached: Table,
    durable: Table,
    unsynced: Vec<Move>,
}

impl Names {
    pub fn get(&self, dir: NodeId, name: &OsStr) -> Option<NodeId> {
        self.cached.position(dir, name).ok().map(|at| self.cached.0[at].node)
    }

    /// In an order that may differ between builds.
    pub fn children(&self, dir: NodeId) -> impl Iterator<Item = (&OsStr, NodeId)> {
        let rows = &self.cached.0;
        let rows = rows[rows.partition_point(|row| row.entry.0 < dir)..].iter();
        rows.take_while(move |row| row.entry.0 == dir).map(|row| (&*row.entry.1, row.node))
    }

    pub fn entry_of(&self, node: NodeId) -> Option<&Entry> {
        self.cached.0.iter().find(|row| row.node == node).map(|row| &row.entry)
    }

    pub fn unsynced(&self) -> usize {
        self.unsynced.len()
    }

    pub fn record(&mut self, change: Move) {
        self.cached.apply(&change);
        self.unsynced.push(change);
    }

    /// Makes the chosen changes durable, with the earlier ones that they rest on.
    pub fn persist(&mut self, chosen: impl FnMut(&Move) -> bool) {
        let mut lands = Vec::from_iter(self.unsynced.iter().rev().map(chosen));
        if !lands.contains(&false) {
            self.unsynced.clear();
            self.durable = self.cached.clone();
            return;
        }
        let (mut entries, mut inodes) = (BTreeSet::new(), BTreeSet::new());
        for (change, landing) in self.unsynced.iter().rev().zip(&mut lands) {
            *landing |= change.entries().any(|entry| entries.contains(entry))
                || change.inode.is_some_and(|inode| inodes.contains(&inode));
            if *landing {
                entries.extend(change.entries());
                inodes.extend(change.inode);
            }
        }
        self.unsynced.retain(|change| {
            let landing = lands.pop() == Some(true);
            if landing {
                self.durable.apply(change);
            }
            !landing
        });
    }

    pub fn forget_unsynced(&mut self) {
        self.unsynced.clear();
        self.cached = self.durable.clone();
    }
}
