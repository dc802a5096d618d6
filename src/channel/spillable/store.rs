//! Where the events and cursors are, and their moves between memory and disk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::api::{Channel, ChannelError, Cursor, CursorUpdate, Take, Ticket};
use crate::channel::file::{Cursors, FileChannel, HeldEvents, PutTransaction};
use crate::channel::memory::queue::{Holder, Queue};

#[derive(Default)]
pub(super) struct Store {
    /// Whether puts and takes go to the disk. If so memory is empty, and if not the disk is.
    pub spilled: bool,
    pub queue: Queue,
    pub cursors: Cursors,
    /// Those whose cursors are in memory. They have none on disk.
    pub owners: BTreeSet<String>,
    /// The disk's counterparts of the takes that were open during a spill.
    pub moved: BTreeMap<Holder, HeldEvents>,
    /// Puts that have chosen the disk, and may not have reached it yet.
    pub puts_under_way: usize,
    /// The number of the disk's commit for the last put.
    pub last_put: u64,
    /// The disk's ticket for the last take that was left in flight.
    pub last_take: Ticket,
    pub closed: bool,
}

/// How a spill commits: within `minimumRequiredSpace`, or regardless of it if the events would be lost otherwise.
pub(super) type Commit<'d> = fn(PutTransaction<'d>) -> Result<(), ChannelError>;

impl Store {
    pub fn on_disk() -> Self {
        Self { spilled: true, ..Self::default() }
    }

    /// The events and cursors in memory, with every take rolled back.
    pub fn copy_of_memory(&self) -> Self {
        let mut copy = Self { cursors: self.cursors.clone(), owners: self.owners.clone(), ..Self::default() };
        copy.queue.push(&self.queue.iter().collect());
        copy
    }

    /// Moves the events and cursors to disk in one transaction. If that fails, they stay in memory.
    pub fn spill<'d>(&mut self, disk: &'d FileChannel, commit: Commit<'d>) -> Result<(), ChannelError> {
        if self.spilled {
            return Ok(());
        }
        let mut put = disk.begin_put();
        self.queue.iter().try_for_each(|event| put.put(event))?;
        // A suspect cursor would come back as a sound one. Without it, its owner undoes nothing either.
        for (owner, key, value, _) in self.cursors.iter().filter(|(.., suspect)| !suspect) {
            put.update_cursor(owner, CursorUpdate { key: key.to_owned(), value: Some(value.clone()) });
        }
        commit(put)?;
        sync(disk)?;
        match self.take_again(disk) {
            Ok(moved) => self.moved.extend(moved),
            Err(error) => log::warn!("takes that were open during a spill are rolled back: {error}"),
        }
        self.queue.clear();
        (self.cursors, self.owners) = (Cursors::default(), BTreeSet::new());
        self.spilled = true;
        Ok(())
    }

    /// Takes from the disk, for each open take, the events that it holds in memory.
    fn take_again(&self, disk: &FileChannel) -> Result<Vec<(Holder, HeldEvents)>, ChannelError> {
        let runs: Vec<_> = self.queue.runs().collect();
        let needed = runs.iter().rposition(|(holder, _)| holder.is_some()).map_or(0, |last| last + 1);
        // The take of nobody steps over the free events between the others, and then rolls back.
        let mut takes = BTreeMap::new();
        for (holder, events) in &runs[..needed] {
            takes.entry(*holder).or_insert_with(|| disk.begin_take()).fill(
                *events,
                usize::MAX,
                Duration::ZERO,
            )?;
        }
        if disk.len() != self.queue.events() {
            // Damage has shifted the events, so these takes hold the wrong ones.
            return Ok(Vec::new());
        }
        Ok(takes.into_iter().filter_map(|(holder, take)| Some((holder?, take.park()))).collect())
    }

    /// Sends puts to memory again, if the disk is empty.
    pub fn return_to_memory(&mut self, disk: &FileChannel) -> Result<(), ChannelError> {
        if self.spilled && self.puts_under_way == 0 && disk.is_empty() {
            sync(disk)?;
            self.spilled = false;
        }
        Ok(())
    }

    /// Changes cursors in memory. The owner's cursors leave the disk first: after a crash, a sink would
    /// cut its file back to one that had gone stale there.
    pub fn update_cursors(
        &mut self,
        disk: &FileChannel,
        owner: &str,
        updates: &[CursorUpdate],
    ) -> Result<(), ChannelError> {
        if !updates.is_empty() && !self.owners.contains(owner) {
            let stored = disk.cursors(owner)?;
            let deletions: Vec<_> = stored.iter().map(|cursor| CursorUpdate::delete(&cursor.key)).collect();
            disk.commit_cursors(owner, &deletions)?;
            self.owners.insert(owner.to_owned());
            for Cursor { key, value, suspect } in stored {
                self.cursors.insert(owner.to_owned(), key, Some((value, suspect)));
            }
        }
        updates.iter().for_each(|update| self.cursors.update(owner.to_owned(), update.clone()));
        Ok(())
    }
}

/// Makes all commits durable, whatever `fsyncPerTransaction` says.
fn sync(disk: &FileChannel) -> Result<(), ChannelError> {
    disk.commit_cursors("", &[])
}
