//! What a watcher sees between two operations.

use super::machine::Machine;
use super::{Crash, Operation, SimDisk};

/// How many changes a power cut could keep or lose. Where there are none, it leaves one state only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unsynced {
    /// Writes of sectors. A sector that was written twice counts twice.
    pub sectors: u64,
    /// Changes of a file's length.
    pub lengths: u64,
    /// Creations, renames and removals.
    pub names: u64,
}

impl Unsynced {
    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

/// The disk just before a changing operation. See [`SimDisk::watch`].
pub struct Moment<'a> {
    /// What is about to happen.
    pub operation: &'a Operation<'a>,
    pub(super) machine: &'a Machine,
}

impl Moment<'_> {
    /// How many changing operations came before. A process that is given this number for
    /// [`halt_after`](SimDisk::halt_after) as it starts stops at this moment.
    pub fn number(&self) -> u64 {
        self.machine.operations
    }

    /// What is at stake.
    pub fn unsynced(&self) -> Unsynced {
        self.machine.tree.unsynced()
    }

    /// As [`SimDisk::image`].
    #[must_use]
    pub fn image(&self, crash: Crash, variant: u64) -> SimDisk {
        SimDisk::running(self.machine.image(crash, variant))
    }

    /// As [`SimDisk::fork`].
    #[must_use]
    pub fn fork(&self) -> SimDisk {
        self.image(Crash::Kill, 0)
    }
}
