//! What a simulated run does, as data that can be drawn at random, printed and shrunk.

use fastrand::Rng;

use super::audit::Scrutiny;
use super::harm::Harm;
use super::operator::Restore;
use super::run::Run;
use super::tools::Tool;
use crate::channel::file::take_reached_rows;
use crate::crashtest::seeds::{Tally, unless_panicking};
use crate::crashtest::{Layout, Report, Violation};
use crate::fs::sim::{Crash, Fault, Op};

/// How many takes can be open at once.
pub(super) const TAKERS: usize = 3;
/// A crowded run takes as long as dozens of others.
const RUNS_PER_CROWDED_ONE: u64 = 1_000;
/// A scattered one takes as long as several.
const RUNS_PER_SCATTERED_ONE: u64 = 200;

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
    /// Starts a put of this many events with a producer's ids.
    Produce(usize),
    /// Puts other events under the ids that the producer used last.
    Retry,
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
    /// Lets this many milliseconds pass, in which the flusher and the housekeeper run.
    Idle(u64),
    /// Lets enough time pass for the housekeeper to scrub the backlog.
    AwaitScrub,
    /// Scrubs the backlog now.
    Scrub,
    /// Runs the channel's housekeeping.
    Maintain,
    /// Writes a checkpoint.
    Checkpoint,
    /// Closes the channel and opens it again.
    Reopen,
    /// The same, with other settings.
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
    /// The clock jumps ahead by this many hours.
    ClockJump(u8),
    /// Harms what is stored. Here and below, the number decides what the step leaves open.
    Harm(Harm, u16),
    /// Copies all files as they are, even while the channel is open.
    Backup,
    /// Brings some of a backup back.
    Restore(Restore, u16),
    /// Starts the channel while one of its directories is not mounted.
    Unmount(u16),
    /// Mounts it again. It follows an `Unmount` by itself.
    Remount,
    /// A data directory is gone for good.
    LoseDisk(u16),
    /// Starts a copy of the channel without its keys.
    ForgetKeys,
    /// Starts a copy of the channel twice, or beside a running Flume.
    StartTwice,
    /// Runs a command of `channel-inspect`.
    Tool(Tool),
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
    /// Every read fails for a while.
    ReadOutage {
        /// How many reads it spares.
        spared: u64,
        /// How long it lasts.
        millis: u64,
    },
    /// One read gives zeros for a sector.
    WrongRead {
        /// How many reads of that place it spares.
        spared: u64,
        /// The place, in whichever file.
        offset: u64,
    },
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
    /// Whether the disk holds a channel of version 1 at first, in two data directories.
    pub begins_in_version_1: bool,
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
            begins_in_version_1: false,
            steps,
            scrutiny: Scrutiny::NONE,
            lies: Vec::new(),
            lies_while_reopening: Vec::new(),
        }
    }

    /// A random script. Each leaves out some kinds of trouble, so that the others go deep.
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        if seed % RUNS_PER_CROWDED_ONE == RUNS_PER_CROWDED_ONE - 1 {
            return Self::crowded(seed, &mut rng);
        }
        if seed % RUNS_PER_SCATTERED_ONE == RUNS_PER_SCATTERED_ONE / 2 {
            return Self::scattered(seed, &mut rng);
        }
        let (mix, mut layout, length) = (Mix::random(&mut rng), Layout::random(&mut rng), rng.usize(20..200));
        let mut steps = Vec::from_iter((0..length).flat_map(|_| mix.draw(&mut rng)));
        let mut scrutiny = Scrutiny::SAMPLED;
        if rng.u8(..100) == 0 {
            // Segments of the default sizes, and events that fill them. Each crash of those takes long to judge.
            (layout.segment_bytes, layout.capacity, scrutiny.operations) = (u64::MAX, 300, 0.005);
            for step in &mut steps {
                match step {
                    Step::Put { bytes, .. } => *bytes *= 50,
                    Step::Reconfigure(other) => other.segment_bytes = u64::MAX,
                    _ => {}
                }
            }
        }
        let begins_in_version_1 = rng.u8(..12) == 0;
        if begins_in_version_1 {
            (layout.data_dirs, layout.moves_checkpoint) = (super::version_1::DATA_DIRS, false);
        }
        Self { scrutiny, begins_in_version_1, ..Self::new(seed, layout, steps) }
    }

    /// One put of so many events that a hole can hide a whole round of their 16-bit stamps.
    fn crowded(seed: u64, rng: &mut Rng) -> Self {
        let layout = Layout { segment_bytes: u64::MAX, capacity: u64::MAX, ..Layout::random(rng) };
        let stop = if rng.bool() { Step::Reopen } else { Step::Crash(random_crash(rng), None) };
        let put = Step::Put { events: rng.usize(180_000..200_000), bytes: 0 };
        // Every other time the channel is opened before the harm, so that the oracle learns the events' numbers.
        let opening = (seed / RUNS_PER_CROWDED_ONE).is_multiple_of(2).then_some(Step::Wait);
        let steps = [put, Step::Wait, stop].into_iter().chain(opening);
        Self::new(seed, layout, steps.chain([Step::Harm(Harm::VastHoles, rng.u16(..))]).collect())
    }

    /// Two takers alternate and only one commits, so that the snapshot outgrows a segment. Then the disk fills.
    fn scattered(seed: u64, rng: &mut Rng) -> Self {
        use Step::*;
        let (layout, pairs) = (
            Layout { capacity: u64::MAX, syncs_each_commit: true, ..Layout::random(rng) },
            rng.usize(400..1_200),
        );
        let pair = [Take { taker: 0, events: 1 }, Take { taker: 1, events: 1 }, Commit(1), Wait];
        let ending =
            [Space(self::Space::None), Crash(random_crash(rng), None), Crash(random_crash(rng), None)];
        let backlog = [Put { events: 2 * pairs, bytes: 12 }, Wait, Maintain];
        Self::new(seed, layout, [&backlog[..], &pair.repeat(pairs), &ending].concat())
    }

    /// A script for a fuzzer: each pair of bytes is a step.
    #[cfg(feature = "internals")]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut seeds = bytes.as_chunks().0.iter().map(|pair| u64::from(u16::from_le_bytes(*pair)));
        let seed = seeds.next().unwrap_or(0);
        let steps = seeds.take(200).flat_map(|seed| Mix::ALL.draw(&mut Rng::with_seed(seed))).collect();
        Self::new(seed, Layout::random(&mut Rng::with_seed(seed)), steps)
    }

    /// Runs it. A panic counts as a violation.
    pub fn run(&self) -> Result<Report, Violation> {
        let mut tally = Tally::default();
        self.run_into(&mut tally).map(|()| tally.report)
    }

    pub(super) fn run_into(&self, tally: &mut Tally) -> Result<(), Violation> {
        drop(take_reached_rows());
        let outcome = unless_panicking(|| Run::new(self, tally).finish());
        tally.report.decisions = take_reached_rows().collect();
        outcome
    }
}

impl Step {
    /// Whether the channel is closed for it.
    pub(super) fn needs_a_stop(self) -> bool {
        use Step::*;
        self.suits_any_stop()
            || matches!(
                self,
                Reopen | Reconfigure(_) | Unmount(_) | Remount | ForgetKeys | StartTwice | Tool(_)
            )
    }

    /// Whether it can follow a crash, with no recovery in between.
    pub(super) fn suits_any_stop(self) -> bool {
        use Step::*;
        matches!(
            self,
            Harm(..) | Backup | Restore(..) | LoseDisk(_) | Tool(super::tools::Tool::Repair { .. })
        )
    }
}

/// Which kinds of step a random script has, besides its work.
#[derive(Clone, Copy)]
struct Mix {
    restarts: bool,
    faults: bool,
    space: bool,
    harm: bool,
    restores: bool,
    tools: bool,
}

impl Mix {
    #[cfg(feature = "internals")]
    const ALL: Self =
        Self { restarts: true, faults: true, space: true, harm: true, restores: true, tools: true };

    fn random(rng: &mut Rng) -> Self {
        let mut one_in = |count: u8| rng.u8(..count) == 0;
        Self {
            restarts: !one_in(4),
            faults: one_in(2),
            space: one_in(3),
            harm: one_in(2),
            restores: one_in(4),
            tools: one_in(3),
        }
    }

    /// One step, or a few that belong together.
    fn draw(self, rng: &mut Rng) -> Vec<Step> {
        use Step::*;
        loop {
            let (taker, aim) = (rng.usize(..TAKERS), rng.u16(..));
            let trouble = (self.faults && rng.bool()).then(|| Trouble::random(rng));
            return vec![match rng.u8(..120) {
                0..21 => Put { events: rng.usize(..12), bytes: [12, 100, 700, 3_000][rng.usize(..4)] },
                21 => Put { events: rng.usize(1..4), bytes: 40_000 },
                22..25 => Produce(rng.usize(1..6)),
                25..27 => Retry,
                27..44 => Take { taker, events: rng.usize(1..25) },
                44..57 => Commit(taker),
                57..60 => Rollback(taker),
                60..62 => Cursors,
                62..75 => Wait,
                75..83 => Idle([0, 30, 100, 100, 1_000, 5_100, 9_000][rng.usize(..7)]),
                83..86 => Maintain,
                86..88 => Checkpoint,
                88 if rng.bool() => DropCaches,
                88 => ClockJump(rng.u8(1..40)),
                89 if self.restarts => Reopen,
                90 if self.restarts => Reconfigure(Layout::random(rng)),
                91..95 if self.restarts => Crash(random_crash(rng), trouble),
                95 if self.restarts => LoseCheckpoint(random_crash(rng)),
                96..101 if self.faults => Expect(Trouble::random(rng)),
                101..104 if self.space => Space(
                    [self::Space::None, self::Space::Little(rng.u64(..80)), self::Space::Plenty]
                        [rng.usize(..3)],
                ),
                104..108 if self.harm => return Self::harms(rng),
                108 if self.harm => [Scrub, Scrub, AwaitScrub][rng.usize(..3)],
                109..111 if self.restores => Backup,
                111..113 if self.restores => Restore(super::operator::Restore::random(rng), aim),
                113 if self.restores => [Unmount(aim), Unmount(aim), LoseDisk(aim)][rng.usize(..3)],
                114..117 if self.tools => Tool(super::tools::Tool::random(rng)),
                117 if self.tools => ForgetKeys,
                118 if self.tools && rng.bool() => StartTwice,
                _ => continue,
            }];
        }
    }

    /// Up to four harms at once, to a channel that is busy, quiet, crashed or closed.
    fn harms(rng: &mut Rng) -> Vec<Step> {
        let crash = Step::Crash(random_crash(rng), None);
        if rng.u8(..16) == 0 {
            // Recovery has to go back to a sealed segment, whose end may be harmed too.
            let harms = [Harm::LostCheckpoint, Harm::LostSnapshots, Harm::Flip, Harm::Flip];
            let roll = [
                Step::Put { events: 4, bytes: 700 },
                Step::Put { events: 2, bytes: 40_000 },
                Step::Wait,
                crash,
            ];
            return roll.into_iter().chain(harms.map(|harm| Step::Harm(harm, rng.u16(..)))).collect();
        }
        let retry = [Step::Put { events: 2, bytes: 100 }, Step::Take { taker: 0, events: 300 }, Step::Retry];
        let (before, after): (&[_], &[_]) = match rng.u8(..9) {
            8 => (&[Step::Produce(5)], &retry),
            0 => (&[], &[]),
            1 => (&[], &[crash]),
            2 => (&[Step::Checkpoint], &[]),
            3 => (&[Step::Idle(9_000)], &[Step::AwaitScrub]),
            4 => (&[Step::Idle(100), crash], &[]),
            5 => (&[Step::Reopen], &[]),
            _ => (&[crash], &[]),
        };
        let harms =
            (0..[1, 1, 1, 2, 3, 4][rng.usize(..6)]).map(|_| Step::Harm(Harm::random(rng), rng.u16(..)));
        before.iter().copied().chain(harms).chain(after.iter().copied()).collect()
    }
}

impl Trouble {
    /// Whether it makes operations fail.
    pub(super) fn fails(self) -> bool {
        matches!(self, Self::IoError(..) | Self::NoSpace(..) | Self::ReadOutage { .. })
    }

    fn random(rng: &mut Rng) -> Self {
        use Op::*;
        const FALLIBLE: [Op; 14] =
            [Write, Write, Sync, Sync, Sync, SyncDir, Read, Read, Open, Stat, Create, SetLen, Rename, Remove];
        match rng.u8(..12) {
            0..3 => Self::Crash(random_crash(rng), rng.u64(..25) << rng.u8(..2)),
            3..8 => Self::IoError(FALLIBLE[rng.usize(..FALLIBLE.len())], rng.u64(..5)),
            8 => Self::NoSpace([Write, Sync, Create, Rename][rng.usize(..4)], rng.u64(..5)),
            9 => {
                Self::ReadOutage { spared: rng.u64(..8), millis: [40, 1_500, 8_000, 60_000][rng.usize(..4)] }
            }
            10 => Self::WrongRead { spared: rng.u64(..4), offset: rng.u64(..40) * 512 },
            _ => Self::ShortTransfers,
        }
    }
}

fn random_crash(rng: &mut Rng) -> Crash {
    [Crash::Kill, Crash::Kill, Crash::PowerCut, Crash::PowerCut, Crash::PowerCutLosingAll][rng.usize(..5)]
}
