//! Harms a stored channel. What parity promises to heal must cost nothing, and all else only what it touched.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::anatomy::Anatomy;
use super::audit::{Moments, check_next_put};
use super::run::Run;
use super::script::Script;
use crate::api::Channel;
use crate::channel::file::{Loss, LossCause};
use crate::crashtest::oracle::{Delivered, Inventory};
use crate::crashtest::test_value::TestValue;
use crate::crashtest::{Layout, Report, Violation, ensure, subject};
use crate::fs::sim::{Crash, Damage, SimDisk};
use crate::fs::{BLOCK_BYTES, FileSystem};
use crate::{Batch, FileChannel};

/// The most bytes that frame an event.
const FRAME_BYTES: usize = 16;
/// The longest hole that heals, and the shortest segment in which it does.
const HOLE_BYTES: u64 = 64 << 10;
const SEGMENT_BYTES_FOR_HOLES: u64 = 256 << 10;
const LAST_EVENT: TestValue = TestValue { serial: u64::MAX - 1, len: 30 };

/// How a sample's channel came to a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It was closed.
    Closed,
    /// It was killed just after a checkpoint.
    Checkpointed,
    /// It was killed while idle, with events that no checkpoint has seen.
    Idle,
}

/// A stored channel whose contents are known.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The disk, with everything synced.
    pub disk: SimDisk,
    /// The channel's settings.
    pub layout: Layout,
    inventory: Inventory,
    ending: Ending,
    /// Whether all of its events have parity.
    heals: bool,
    /// Whether a checkpoint says where the log ends.
    end_is_recorded: bool,
}

/// What one harm cost.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    /// The numbers of the events that were not delivered.
    pub lost: Vec<u64>,
    /// How many events came back though their take had committed.
    pub repeated: usize,
    /// What the channel reported, apart from what it knew before.
    pub reported: Vec<Loss>,
}

impl Sample {
    /// Plays a script that leaves no trouble to come, puts one more event, and stops.
    pub fn new(script: &Script, ending: Ending) -> Result<Self, Violation> {
        let mut report = Report::default();
        let mut run = Run::new(script, &mut report);
        let channel = run.play()?;
        let stop = |_| match ending {
            Ending::Closed => channel.maintain().and_then(|()| channel.close()),
            Ending::Checkpointed => channel.checkpoint(),
            Ending::Idle => channel.maintain(),
        };
        let batch = Batch::from_iter([&LAST_EVENT.event()]);
        channel.put_batch(&batch, "", &[]).and_then(stop).map_err(Violation::failed("the sample"))?;
        let (disk, layout) = (run.disk.crash(Crash::Kill), run.auditor.layout);
        disk.sync_all();
        let inventory = subject::drain(&layout.open(&disk.fork())?)?;
        let end_is_recorded =
            ending == Ending::Checkpointed || ending == Ending::Closed && layout.checkpoint_on_close;
        Ok(Self { disk, layout, inventory, ending, heals: ending != Ending::Idle, end_is_recorded })
    }

    /// A copy whose checkpoint is gone.
    pub fn without_checkpoint(&self) -> Self {
        let disk = self.disk.fork();
        for path in disk.files().iter().filter(|path| path.ends_with("queue.checkpoint")) {
            disk.damage(path, Damage::Delete).expect("the file exists");
        }
        Self { disk, end_is_recorded: false, ..self.clone() }
    }

    /// A copy whose parity is wiped, so that all damage is beyond healing.
    pub fn without_parity(&self) -> Self {
        let disk = self.disk.fork();
        for path in disk.files().iter().filter(|path| is_segment(path)) {
            let mut file = disk.read(path).expect("the file exists");
            Anatomy::ruin(&mut file, |_| {});
            disk.write(path, file).expect("the file exists");
        }
        Self { disk, heals: false, ..self.clone() }
    }

    /// How many events it holds.
    pub fn events(&self) -> usize {
        self.inventory.events.len()
    }

    /// Harms a copy, drains it, and checks that it then works as ever, also after a power cut.
    pub fn harm(&self, path: &Path, damage: Damage) -> Result<Cost, Violation> {
        self.try_harm(path, damage)
            .map_err(|violation| violation.during(format_args!("{damage:?} in {}", path.display())))
    }

    /// Harms a copy, which must then be put right by an open and a scrub. Returns the blocks that are counted as healed.
    pub fn heal(&self, path: &Path, damage: Damage) -> Result<u64, Violation> {
        self.try_heal(path, damage)
            .map_err(|violation| violation.during(format_args!("{damage:?} in {}", path.display())))
    }

    /// Harms a copy, and crashes at every operation of finding that out. No crash may change the outcome.
    /// Returns the number of crashes.
    pub fn harm_and_crash(&self, path: &Path, damage: Damage) -> Result<u64, Violation> {
        let outcome = |disk: &SimDisk| {
            let channel = self.layout.open(disk)?;
            let found = subject::peek(&channel)?;
            channel.scrub().map_err(Violation::failed("a scrub"))?;
            // A power cut may tear the write that records a loss, which leaves a tail of the new segment.
            let is_old =
                |path: &PathBuf| self.disk.read(path.with_extension("").with_extension("wal")).is_ok();
            let is_evidence = |path: &PathBuf| {
                path.extension().is_some_and(|it| it == "damaged" || it == "tail" && is_old(path))
            };
            let evidence: Vec<_> = disk.files().into_iter().filter(is_evidence).collect();
            disk.halt_after(0);
            let stats = channel.stats();
            Ok((stats.lost_events, stats.lost_bytes > 0, channel.losses().is_empty(), evidence, found))
        };
        let (disk, _) = self.harmed(path, damage)?;
        let moments = Moments::watch(&disk, 1.0, 0);
        let expected = outcome(&disk)?;
        moments.images(fastrand::Rng::with_seed(0)).try_fold(0, |crashes, (_, moment, image)| {
            let context = format!("{damage:?} in {}, then {moment}", path.display());
            let found = outcome(&image).map_err(|violation: Violation| violation.during(&context))?;
            ensure!(found == expected, "{context}: the outcome is {found:?}, not {expected:?}");
            Ok(crashes + 1)
        })
    }

    /// A harmed copy, and what the file held before.
    fn harmed(&self, path: &Path, damage: Damage) -> Result<(SimDisk, Vec<u8>), Violation> {
        let disk = self.disk.fork();
        let file = disk.read(path).map_err(Violation::failed("reading the file"))?;
        disk.damage(path, damage).map_err(Violation::failed("harming the file"))?;
        Ok((disk, file))
    }

    fn promises_healing(&self, damage: Damage) -> bool {
        match damage {
            Damage::Flip { .. } | Damage::ZeroBlock(_) | Damage::UnreadableBlock(_) => self.heals,
            Damage::Hole { len, .. } | Damage::Noise { len, .. } | Damage::Unreadable { len, .. } => {
                self.heals && len <= HOLE_BYTES && self.layout.segment_bytes >= SEGMENT_BYTES_FOR_HOLES
            }
            Damage::Cut(_) | Damage::Delete => false,
        }
    }

    fn check_costs_nothing(
        &self,
        damage: Damage,
        channel: &FileChannel,
        found: &Inventory,
    ) -> Result<(), Violation> {
        let (losses, stats) = (channel.losses(), channel.stats());
        ensure!(found.events == self.inventory.events, "it is not healed: {losses:?}");
        ensure!(stats.lost_events == 0, "events are counted as lost: {losses:?}");
        // After a crash, a block that will not read may hide what was written later.
        let may_hide = matches!(damage, Damage::UnreadableBlock(_)) && self.ending != Ending::Closed;
        let is_silent = losses.is_empty() && stats.lost_bytes == 0 && *found == self.inventory;
        ensure!(is_silent || may_hide, "it is healed, and yet reported or in doubt: {losses:?}");
        Ok(())
    }

    fn try_heal(&self, path: &Path, damage: Damage) -> Result<u64, Violation> {
        let (disk, file) = self.harmed(path, damage)?;
        let harmed = disk.read(path).map_err(Violation::failed("reading the file"))?;
        let channel = self.layout.open(&disk)?;
        channel.scrub().map_err(Violation::failed("a scrub"))?;
        let (counted, after) = (channel.stats().healed_blocks, disk.image(Crash::PowerCutLosingAll, 0));
        self.check_costs_nothing(damage, &channel, &subject::peek(&channel)?)?;
        disk.halt_after(0);

        let bad_blocks = |offsets: Range<usize>| {
            let [old, new] = [&file, &harmed].map(|bytes| bytes[offsets.clone()].chunks(BLOCK_BYTES));
            let blocks = (offsets.start as u64 / BLOCK_BYTES as u64..).zip(old.zip(new));
            blocks
                .filter(|(index, (old, new))| old != new || damage == Damage::UnreadableBlock(*index))
                .count() as u64
        };
        ensure!(counted <= bad_blocks(0..file.len()), "{counted} blocks are counted as healed");
        let covered = if is_segment(path) { Anatomy::covered(&file) } else { 0 };
        if covered > 0 {
            ensure!(counted >= bad_blocks(0..covered), "only {counted} blocks are counted as healed");
            let now = after.read(path).or_else(|_| after.read(path.with_extension("damaged")));
            let now = now.map_err(Violation::failed("reading the healed file"))?;
            let Anatomy { parity, indexes, .. } = Anatomy::of(&file);
            let has_indexes = now[indexes[0]..parity.start].iter().any(|byte| *byte != 0)
                && Anatomy::covered(&now) == covered;
            ensure!(now[..covered] == file[..covered], "the records are not healed in place");
            ensure!(now[parity.clone()] == file[parity] && has_indexes, "the parity is not healed in place");
        }
        Ok(counted)
    }

    fn try_harm(&self, path: &Path, damage: Damage) -> Result<Cost, Violation> {
        let (disk, file) = self.harmed(path, damage)?;
        let since = disk.now();
        let channel = self.layout.open(&disk)?;
        let found = subject::drain(&channel)?;
        let reported = channel.losses().into_iter().filter(|loss| loss.time >= since).collect();
        let cost = self.count(&found, reported)?;
        if self.promises_healing(damage) {
            self.check_costs_nothing(damage, &channel, &found)?;
        }
        self.check_events(damage, &file, &found, &cost, channel.stats().lost_bytes > 0)?;
        self.check_counts(damage, &file, &channel, &cost)?;
        self.check_cursors(&found, &cost)?;
        check_next_put(&channel, self.inventory.events.last().map(|last| last.sequence))?;
        self.check_aftermath(&channel, &disk.crash(Crash::PowerCutLosingAll), &found)?;
        Ok(cost)
    }

    fn count(&self, found: &Inventory, reported: Vec<Loss>) -> Result<Cost, Violation> {
        let in_order = |a: &Delivered, b: &Delivered| a.sequence < b.sequence && a.event < b.event;
        ensure!(found.events.is_sorted_by(in_order), "events are out of order or there twice");
        let is_kept = |event: &&Delivered| found.events.contains(event);
        let lost: Vec<u64> =
            self.inventory.events.iter().filter(|event| !is_kept(event)).map(|it| it.sequence).collect();
        Ok(Cost { repeated: found.events.len() + lost.len() - self.events(), lost, reported })
    }

    fn check_events(
        &self,
        damage: Damage,
        file: &[u8],
        found: &Inventory,
        cost: &Cost,
        is_end_lost: bool,
    ) -> Result<(), Violation> {
        let Cost { lost, repeated, reported } = cost;
        ensure!(!matches!(damage, Damage::Flip { .. }) || lost.len() <= 1, "one byte cost events {lost:?}");
        ensure!(lost.is_empty() && *repeated == 0 || !reported.is_empty(), "{cost:?} goes unreported");
        let names = |sequence: u64| reported.iter().any(|loss| loss.events.contains(&sequence));
        let missing = is_end_lost || reported.iter().any(|loss| loss.cause == LossCause::Missing);
        for Delivered { event, sequence } in
            self.inventory.events.iter().filter(|it| lost.contains(&it.sequence))
        {
            // A cut takes the last Commit and its witness with it. The rest of that transaction is then a saved tail.
            let is_tail =
                |loss: &Loss| loss.cause == LossCause::DiscardedTail && loss.events.contains(sequence);
            let cut_short = missing && !self.end_is_recorded && reported.iter().any(is_tail);
            ensure!(
                touches(damage, file, *event) || cut_short,
                "event {sequence} was not touched, and is lost: {reported:?}"
            );
            // Numbers that went with the end of the log are unknown.
            let at_the_end = found.events.last().is_none_or(|last| last.sequence < *sequence);
            let unknown = missing && at_the_end && !self.end_is_recorded;
            ensure!(names(*sequence) || unknown, "event {sequence} is lost, and not named in {reported:?}");
        }
        let named = found.events.iter().find(|delivered| names(delivered.sequence));
        ensure!(named.is_none(), "{named:?} was delivered, and is called lost in {reported:?}");
        Ok(())
    }

    /// Only a file that is gone, cut or unreadable can hide how many events there were, or a hole over both
    /// slots of a log that was not closed, unless nothing noted that.
    fn check_counts(
        &self,
        damage: Damage,
        file: &[u8],
        channel: &FileChannel,
        cost: &Cost,
    ) -> Result<(), Violation> {
        let (stats, lost) = (channel.stats(), cost.lost.len() as u64);
        let takes_both_slots = || {
            let Damage::Hole { offset, len } = damage else { return false };
            // Each has its header twice.
            let is_taken = |slot: usize| offset < slot as u64 + 20 && offset + len > slot as u64 + 20;
            file.len() > BLOCK_BYTES && Anatomy::of(file).slots.into_iter().all(is_taken)
        };
        let may_hide = matches!(damage, Damage::Cut(_) | Damage::Delete | Damage::UnreadableBlock(_))
            || self.ending == Ending::Checkpointed && !self.end_is_recorded
            || self.ending != Ending::Closed && takes_both_slots();
        ensure!(stats.lost_bytes == 0 || may_hide, "bytes are counted as lost, though the events are known");
        let is_counted = stats.lost_events >= lost || stats.lost_bytes > 0 && !self.end_is_recorded;
        ensure!(
            is_counted,
            "{lost} events are lost, and {} are counted: {:?}",
            stats.lost_events,
            cost.reported
        );
        Ok(())
    }

    /// A sink cuts its output back to a cursor, unless that is suspect.
    fn check_cursors(&self, found: &Inventory, cost: &Cost) -> Result<(), Violation> {
        let before: BTreeSet<_> = self.inventory.cursors.iter().collect();
        for cursor @ (name, _) in &found.cursors {
            ensure!(
                before.contains(cursor) || found.suspect_cursors.contains(name),
                "cursor {name:?} is stale, and not suspect"
            );
        }
        ensure!(
            found.cursors == self.inventory.cursors || !cost.reported.is_empty(),
            "cursors changed, unreported"
        );
        Ok(())
    }

    fn check_aftermath(
        &self,
        channel: &FileChannel,
        disk: &SimDisk,
        found: &Inventory,
    ) -> Result<(), Violation> {
        let again = self.layout.open(disk).map_err(|violation| violation.during("after a power cut"))?;
        let left = subject::drain(&again)?;
        ensure!(left.events.is_empty(), "{} events come back after a power cut", left.events.len());
        ensure!(left.cursors == found.cursors, "cursors change after a power cut");
        ensure!(left.suspect_cursors == found.suspect_cursors, "other cursors are suspect after a power cut");
        let counts = [channel, &again].map(|channel| channel.stats().lost_events);
        ensure!(counts[0] == counts[1], "the count of lost events changes after a power cut: {counts:?}");
        disk.halt_after(0);
        Ok(())
    }
}

impl std::fmt::Display for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:?}, {} a checkpoint at its end",
            self.ending,
            if self.end_is_recorded { "with" } else { "without" }
        )
    }
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "wal") && !path.to_string_lossy().contains("spare")
}

/// Whether the damage covers part of the event, or of a slot that holds part of it, in the segment as it was.
fn touches(damage: Damage, file: &[u8], event: TestValue) -> bool {
    let block = BLOCK_BYTES as u64;
    let harmed = match damage {
        Damage::Flip { offset, .. } => offset..offset + 1,
        Damage::ZeroBlock(index) | Damage::UnreadableBlock(index) => index * block..(index + 1) * block,
        Damage::Hole { offset, len } | Damage::Noise { offset, len } => offset..offset + len,
        Damage::Unreadable { offset, len } => offset - offset % block..(offset + len).next_multiple_of(block),
        Damage::Cut(len) => len..u64::MAX,
        Damage::Delete => 0..u64::MAX,
    };
    let overlap = |one: &Range<usize>, other: &Range<usize>| one.start < other.end && other.start < one.end;
    let in_file = harmed.start as usize..harmed.end as usize;
    let mut slots = Anatomy::open_blocks(file);
    slots.retain(|(at, offsets)| overlap(&in_file, &(at - at % BLOCK_BYTES..at + offsets.len())));
    let harmed = Vec::from_iter(slots.into_iter().map(|(_, offsets)| offsets).chain([in_file]));
    let event = event.event();
    let stored = [event.headers.view().encoded(), &event.body].concat();
    memchr::memmem::find_iter(&Anatomy::log(file), &stored).any(|start| {
        harmed
            .iter()
            .any(|harmed| overlap(harmed, &(start.saturating_sub(FRAME_BYTES)..start + stored.len())))
    })
}
