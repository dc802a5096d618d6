//! Harms a stored channel in a chosen place, for sweeps over every byte. The oracle judges the outcome, as in any run.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::anatomy::Anatomy;
use super::audit::{Auditor, Moments};
use super::model::Model;
use super::run::Run;
use super::script::Script;
use crate::api::Channel;
use crate::channel::file::{Loss, is_spare_name};
use crate::crashtest::oracle::Commit;
use crate::crashtest::oracle::{Inventory, Milestone};
use crate::crashtest::seeds::Tally;
use crate::crashtest::test_value::TestValue;
use crate::crashtest::{Layout, Violation, ensure, subject};
use crate::fs::sim::{Crash, Damage, SimDisk};
use crate::fs::{BLOCK_BYTES, FileSystem};
use crate::{Batch, FileChannel};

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
    model: Model,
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
        let mut tally = Tally::default();
        let mut run = Run::new(script, &mut tally);
        let channel = run.play()?;
        let stop = |_| match ending {
            Ending::Closed => channel.maintain().and_then(|()| channel.close()),
            Ending::Checkpointed => channel.checkpoint(),
            Ending::Idle => channel.maintain(),
        };
        let batch = Batch::from_iter([&LAST_EVENT.event()]);
        channel.put_batch(&batch, "", &[]).and_then(stop).map_err(Violation::failed("the sample"))?;
        let (disk, layout, mut model) = (run.disk.crash(Crash::Kill), run.model.layout, run.model);
        disk.sync_all();
        model.oracle.start(Commit { number: u64::MAX, puts: vec![LAST_EVENT], ..Commit::default() });
        model.oracle.acknowledge(0, u64::MAX);
        let inventory = run.auditor.judge(&disk, &mut model)?;
        let end_is_recorded =
            ending == Ending::Checkpointed || ending == Ending::Closed && layout.checkpoint_on_close;
        model.oracle.reach(match ending {
            Ending::Idle => Milestone::Quiet,
            _ if end_is_recorded => Milestone::Checkpointed,
            _ => Milestone::Protected,
        });
        Ok(Self { disk, layout, inventory, ending, model, end_is_recorded })
    }

    /// A copy whose checkpoint is gone.
    pub fn without_checkpoint(&self) -> Self {
        let disk = self.disk.fork();
        for path in disk.files().iter().filter(|path| path.ends_with("queue.checkpoint")) {
            disk.damage(path, Damage::Delete).expect("the file exists");
        }
        let mut model = self.model.clone();
        model.oracle.expose_checkpoint();
        Self { disk, model, end_is_recorded: false, ..self.clone() }
    }

    /// A copy whose parity is wiped, so that all damage is beyond healing.
    pub fn without_parity(&self) -> Self {
        let disk = self.disk.fork();
        for path in disk.files().iter().filter(|path| is_segment(path)) {
            let mut file = disk.read(path).expect("the file exists");
            Anatomy::ruin(&mut file, |_| {});
            disk.write(path, file).expect("the file exists");
        }
        let mut model = self.model.clone();
        model.weaken_all(&disk);
        Self { disk, model, ..self.clone() }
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
        moments.images().try_fold(0, |crashes, (moment, image)| {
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
        let (disk, mut model, mut tally) = (self.disk.fork(), self.model.clone(), Tally::default());
        let mut auditor = Auditor::new(&mut tally, fastrand::Rng::with_seed(0));
        model.damage(&disk, path, damage)?;
        let since = disk.now();
        let channel = self.layout.open(&disk)?;
        let found = auditor.drain(&channel, &mut model)?;
        let missing = self
            .inventory
            .events
            .iter()
            .filter(|it| found.events.iter().all(|found| found.event != it.event));
        let lost = Vec::from_iter(missing.map(|it| it.sequence));
        let reported = channel.losses().into_iter().filter(|loss| loss.time >= since).collect();
        let cost = Cost { repeated: found.events.len() + lost.len() - self.events(), lost, reported };

        // The oracle allows for a lost checkpoint and for harm to come. Here there is neither.
        let is_unchanged =
            cost.lost.is_empty() && cost.repeated == 0 && found.cursors == self.inventory.cursors;
        ensure!(is_unchanged || !cost.reported.is_empty(), "{cost:?} goes unreported");
        let is_named = |number: &u64| cost.reported.iter().any(|loss| loss.events.contains(number));
        let is_counted =
            channel.stats().lost_events >= cost.lost.len() as u64 && cost.lost.iter().all(is_named);
        ensure!(
            is_counted || channel.stats().lost_bytes > 0 && !self.end_is_recorded,
            "{cost:?} is not counted"
        );
        let left = self.check_aftermath(&channel, &disk.image(Crash::PowerCutLosingAll, 0), &found)?;
        // A spare becomes the log's end, where a block that will not read could hide a commit from the next recovery.
        let is_spare = path.file_name().is_some_and(|name| is_spare_name(&name.to_string_lossy()));
        let may_hide_a_commit = is_spare && matches!(damage, Damage::UnreadableBlock(_));
        ensure!(
            may_hide_a_commit || left.suspect_cursors == found.suspect_cursors,
            "other cursors are suspect after a power cut"
        );
        auditor.check_progress(&channel, &disk, &model).map(|()| cost)
    }

    fn check_aftermath(
        &self,
        channel: &FileChannel,
        disk: &SimDisk,
        found: &Inventory,
    ) -> Result<Inventory, Violation> {
        let again = self.layout.open(disk).map_err(|violation| violation.during("after a power cut"))?;
        let left = subject::drain(&again)?;
        ensure!(left.events.is_empty(), "{} events come back after a power cut", left.events.len());
        ensure!(left.cursors == found.cursors, "cursors change after a power cut");
        let counts = [channel, &again].map(|channel| channel.stats().lost_events);
        ensure!(counts[0] == counts[1], "the count of lost events changes after a power cut: {counts:?}");
        disk.halt_after(0);
        Ok(left)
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
