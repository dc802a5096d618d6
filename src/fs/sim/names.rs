//! The names in all directories: as the cache has them, as the disk has them, and the changes in between.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::Arc;

use super::tree::NodeId;

/// A name in a directory.
pub(super) type Entry = (NodeId, Arc<OsStr>);

/// Sorted by entry, so that a look-up allocates nothing.
#[derive(Clone, Default)]
struct Table(Arc<Vec<(Entry, NodeId)>>);

impl Table {
    fn position(&self, dir: NodeId, name: &OsStr) -> Result<usize, usize> {
        self.0.binary_search_by(|((other, text), _)| other.cmp(&dir).then_with(|| (**text).cmp(name)))
    }

    fn set(&mut self, entry: &Entry, node: Option<NodeId>) {
        let (position, rows) = (self.position(entry.0, &entry.1), Arc::make_mut(&mut self.0));
        match (position, node) {
            (Ok(at), Some(node)) => rows[at].1 = node,
            (Ok(at), None) => drop(rows.remove(at)),
            (Err(at), Some(node)) => rows.insert(at, (entry.clone(), node)),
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
        self.cached.position(dir, name).ok().map(|at| self.cached.0[at].1)
    }

    /// In the order of their names.
    pub fn children(&self, dir: NodeId) -> impl Iterator<Item = (&OsStr, NodeId)> {
        let rows = &self.cached.0;
        let rows = rows[rows.partition_point(|(entry, _)| entry.0 < dir)..].iter();
        rows.take_while(move |(entry, _)| entry.0 == dir).map(|(entry, node)| (&*entry.1, *node))
    }

    pub fn entry_of(&self, node: NodeId) -> Option<&Entry> {
        self.cached.0.iter().find(|(_, other)| *other == node).map(|(entry, _)| entry)
    }

    pub fn unsynced(&self) -> usize {
        self.unsynced.len()
    }

    pub fn record(&mut self, change: Move) {
        self.cached.apply(&change);
        self.unsynced.push(change);
    }

    /// Makes the chosen changes durable, with the earlier ones that they rest on.
    pub fn persist(&mut self, mut chosen: impl FnMut(&Move) -> bool) {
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
