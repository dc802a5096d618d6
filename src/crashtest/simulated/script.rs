//! What a simulated run does, as data that can be drawn at random, printed and shrunk.

use fastrand::Rng;

use super::audit::Scrutiny;
use super::run::Run;
use crate::channel::file::take_reached_rows;
use crate::crashtest::seeds::{Tally, unless_panicking};
use crate::crashtest::{Layout, Report, Violation};
use crate::fs::sim::{Crash, Fault, Op};

/// How many takes can be open at once.
pub(super) const TAKERS: usize = 3;

/// One step of a workload. Any sequence of steps makes sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Starts a put's commit, with a cursor change or none.
    Put {
        /// How many events.
        events: usize,
        /// The most bytes in each.
        bytes: usize,
    },
    /// Takes more, in an open take or a new one.
    Take {
        /// Which take, of three.
        taker: usize,
        /// The most events.
        events: usize,
    },
    /// Starts the commit of a take, with a cursor change or none.
    Commit(usize),
    /// Rolls a take back.
    Rollback(usize),
    /// Commits cursors alone.
    Cursors,
    /// Waits for all started commits.
    Wait,
    /// Runs the channel's housekeeping.
    Maintain,
    /// Writes a checkpoint.
    Checkpoint,
    /// Closes the channel and opens it again.
    Reopen,
    /// The same, with another capacity, segment size and checkpoint policy, and perhaps one more data directory.
    Reconfigure(Layout),
    /// Crashes and recovers, perhaps with trouble during the recovery.
    Crash(Crash, Option<Trouble>),
    /// Crashes, and the checkpoint is deleted or damaged before the recovery.
    LoseCheckpoint(Crash),
    /// Sets up trouble for the coming operations.
    Expect(Trouble),
    /// Changes the free space.
    Space(Space),
    /// Evicts the page cache.
    DropCaches,
}

/// Something that goes wrong once, after sparing some operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// A crash.
    Crash(Crash, u64),
    /// `EIO` from an operation of this kind.
    IoError(Op, u64),
    /// `ENOSPC` from an operation of this kind.
    NoSpace(Op, u64),
    /// Short reads and writes, until the next trouble or crash.
    ShortTransfers,
}

/// How much of the disk is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Nothing, whatever is deleted.
    None,
    /// This many KiB.
    Little(u64),
    /// More than any run needs.
    Plenty,
}

/// A simulated run. It ends with a power cut.
#[derive(Clone, Debug)]
pub struct Script {
    /// Decides the disk's choices, and the sizes and cursors that the steps leave open.
    pub seed: u64,
    /// The channel's first settings.
    pub layout: Layout,
    /// The workload.
    pub steps: Vec<Step>,
    /// How many of the moments in between are crashed too.
    pub scrutiny: Scrutiny,
    /// Syncs that the disk drops, to show that a run can fail.
    pub lies: Vec<Fault>,
    /// The same, only while the channel is being opened again.
    pub lies_while_reopening: Vec<Fault>,
}

impl Script {
    /// A script with these steps, crashed only where they say.
    pub fn new(seed: u64, layout: Layout, steps: Vec<Step>) -> Self {
        Self {
            seed,
            layout,
            steps,
            scrutiny: Scrutiny::NONE,
            lies: Vec::new(),
            lies_while_reopening: Vec::new(),
        }
    }

    /// A random script. Each leaves out some kinds of trouble, so that the others go deep.
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (faults, space, restarts) = (rng.bool(), rng.u8(..3) == 0, rng.u8(..4) > 0);
        let allowed = |step: &Step| match step {
            Step::Expect(_) | Step::Crash(_, Some(_)) => faults,
            Step::Space(_) => space,
            Step::Crash(..) | Step::LoseCheckpoint(_) | Step::Reopen | Step::Reconfigure(_) => restarts,
            _ => true,
        };
        let (layout, length) = (Layout::random(&mut rng), rng.usize(20..200));
        let steps = std::iter::repeat_with(|| Step::random(&mut rng)).filter(allowed).take(length).collect();
        Self { scrutiny: Scrutiny::SAMPLED, ..Self::new(seed, layout, steps) }
    }

    /// A script for a fuzzer: each pair of bytes is a step.
    #[cfg(feature = "internals")]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut seeds = bytes.as_chunks().0.iter().map(|pair| u64::from(u16::from_le_bytes(*pair)));
        let seed = seeds.next().unwrap_or(0);
        let steps = seeds.take(200).map(|seed| Step::random(&mut Rng::with_seed(seed))).collect();
        Self::new(seed, Layout::random(&mut Rng::with_seed(seed)), steps)
    }

    /// Runs it. A panic counts as a violation.
    pub fn run(&self) -> Result<Report, Violation> {
        let mut tally = Tally::default();
        self.run_into(&mut tally).map(|()| tally.report)
    }

    pub(super) fn run_into(&self, tally: &mut Tally) -> Result<(), Violation> {
        drop(take_reached_rows());
        let outcome = unless_panicking(|| Run::new(self, &mut tally.report).finish());
        tally.report.decisions = take_reached_rows().collect();
        outcome
    }
}

impl Step {
    fn random(rng: &mut Rng) -> Self {
        let taker = rng.usize(..TAKERS);
        match rng.u8(..100) {
            0..24 => Self::Put { events: rng.usize(..12), bytes: [12, 100, 700, 3_000][rng.usize(..4)] },
            24 => Self::Put { events: rng.usize(1..4), bytes: 40_000 },
            25..42 => Self::Take { taker, events: rng.usize(1..25) },
            42..55 => Self::Commit(taker),
            55..58 => Self::Rollback(taker),
            58..60 => Self::Cursors,
            60..74 => Self::Wait,
            74..81 => Self::Maintain,
            81..84 => Self::Checkpoint,
            84 => Self::Reopen,
            85 => Self::Reconfigure(Layout::random(rng)),
            86..88 => Self::Crash(random_crash(rng), None),
            88..90 => Self::Crash(random_crash(rng), Some(Trouble::random(rng))),
            90 => Self::LoseCheckpoint(random_crash(rng)),
            91..96 => Self::Expect(Trouble::random(rng)),
            96..99 => Self::Space([Space::None, Space::Little(rng.u64(..80)), Space::Plenty][rng.usize(..3)]),
            _ => Self::DropCaches,
        }
    }
}

impl Trouble {
    fn random(rng: &mut Rng) -> Self {
        use Op::*;
        const FALLIBLE: [Op; 14] =
            [Write, Write, Sync, Sync, Sync, SyncDir, Read, Read, Open, Stat, Create, SetLen, Rename, Remove];
        match rng.u8(..10) {
            0..3 => Self::Crash(random_crash(rng), rng.u64(..25)),
            3..8 => Self::IoError(FALLIBLE[rng.usize(..FALLIBLE.len())], rng.u64(..5)),
            8 => Self::NoSpace([Write, Sync, Create, Rename][rng.usize(..4)], rng.u64(..5)),
            _ => Self::ShortTransfers,
        }
    }
}

fn random_crash(rng: &mut Rng) -> Crash {
    [Crash::Kill, Crash::Kill, Crash::PowerCut, Crash::PowerCut, Crash::PowerCutLosingAll][rng.usize(..5)]
}
