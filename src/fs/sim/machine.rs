//! The disk together with what a crash ends: locks, faults and the count of operations.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use rustix::io::Errno;

use super::fault::{Effect, When};
use super::names::Entry;
use super::tree::{NodeId, Tree};
use super::{Crash, Fault, HarmKind, Moment, Op, Operation};
use crate::fs::{BLOCK_BYTES, FileKind};

type Observer = Box<dyn FnMut(&Moment<'_>) + Send>;

/// 2026-01-01T00:00:00Z.
const FIRST_MOMENT: Duration = Duration::from_secs(1_767_225_600);

#[derive(Clone, Copy)]
pub(super) enum Space {
    Plenty,
    /// The size of the volume.
    Blocks(u64),
    Hogged,
}

pub(super) struct Machine {
    pub tree: Tree,
    pub space: Space,
    pub clock: SystemTime,
    pub rng: Rng,
    pub locks: BTreeSet<NodeId>,
    /// The files that another process has open for writing.
    pub held_files: BTreeSet<NodeId>,
    pub operations: u64,
    /// Counts the operations that change nothing too.
    calls: u64,
    /// The number, from 1, of the first changing operation that does not happen.
    pub halt_at: u64,
    pub faults: Vec<Fault>,
    pub faults_struck: u64,
    pub observer: Option<Observer>,
}

/// Even odds alone would hardly ever lose just one sector of many, or keep just one.
pub(super) fn survival_odds(rng: &mut Rng) -> f64 {
    [0.0, 0.1, 0.5, 0.5, 0.9, 0.9, 1.0][rng.usize(..7)]
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        let clock = SystemTime::UNIX_EPOCH + FIRST_MOMENT;
        Self::boot(Tree::new(clock), Space::Plenty, clock, Rng::with_seed(seed))
    }

    fn boot(tree: Tree, space: Space, clock: SystemTime, rng: Rng) -> Self {
        Self {
            tree,
            space,
            clock,
            rng,
            locks: BTreeSet::new(),
            held_files: BTreeSet::new(),
            operations: 0,
            calls: 0,
            halt_at: u64::MAX,
            faults: Vec::new(),
            faults_struck: 0,
            observer: None,
        }
    }

    pub fn image(&self, crash: Crash, variant: u64) -> Self {
        let moment = self.rng.clone().u64(..).wrapping_add(self.operations);
        let mut rng = Rng::with_seed(Rng::with_seed(moment).u64(..) ^ Rng::with_seed(variant).u64(..));
        let mut tree = self.tree.clone();
        tree.release_all();
        match crash {
            Crash::Kill => {}
            Crash::PowerCut => tree.cut_power(&mut rng, survival_odds, self.clock),
            Crash::PowerCutLosingAll => tree.cut_power(&mut rng, |_| 0.0, self.clock),
        }
        Self::boot(tree, self.space, self.clock, rng)
    }

    pub fn is_halted(&self) -> bool {
        self.operations >= self.halt_at
    }

    /// Counts and shows an operation, and returns what a fault does to it.
    pub fn begin(&mut self, operation: &Operation<'_>) -> io::Result<Option<Effect>> {
        if operation.op.changes() && !self.is_halted() {
            if let Some(mut observer) = self.observer.take() {
                observer(&Moment { operation, machine: self });
                self.observer = Some(observer);
            }
            self.operations += 1;
            self.clock += Duration::from_millis(1);
        }
        if self.is_halted() {
            return Err(io::Error::other("the simulated machine has crashed"));
        }
        self.calls += 1;
        let now = When { time: self.clock, calls: self.calls };
        let effect = self.faults.iter_mut().find_map(|fault| fault.strike(operation, now, &mut self.rng));
        self.faults_struck += u64::from(effect.is_some());
        assert!(effect != Some(Effect::Panic), "a panic was injected at {operation}");
        Ok(effect)
    }

    /// Begins an operation that changes nothing when it fails.
    pub fn attempt(&mut self, op: Op, path: &Path) -> io::Result<Option<Effect>> {
        match self.begin(&Operation { op, path, bytes: 0..0 })? {
            Some(Effect::Fail(errno)) => Err(errno.into()),
            effect => Ok(effect),
        }
    }

    pub fn free_blocks(&self) -> u64 {
        match self.space {
            Space::Plenty => (1 << 40) / BLOCK_BYTES as u64,
            Space::Blocks(size) => size.saturating_sub(self.tree.used_blocks()),
            Space::Hogged => 0,
        }
    }

    pub fn create(&mut self, path: &Path, kind: FileKind) -> io::Result<NodeId> {
        self.attempt(Op::Create, path)?;
        let entry = self.tree.entry(path)?;
        if self.tree.get(&entry).is_none() && self.free_blocks() == 0 {
            return Err(self.refuse_name(&entry));
        }
        self.tree.make_room_for(&entry, true);
        self.tree.create(entry, kind, self.clock)
    }

    pub fn refuse_name(&mut self, entry: &Entry) -> io::Error {
        self.tree.note(entry.0, 0..0, HarmKind::NoSpace, self.clock);
        Errno::NOSPC.into()
    }
}
