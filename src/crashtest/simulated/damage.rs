//! Harms a stored channel, and holds the cost to what was touched.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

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
const FRAME_BYTES: u64 = 16;
const LAST_EVENT: TestValue = TestValue { serial: u64::MAX - 1, len: 30 };

/// A stored channel whose contents are known.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The disk, with everything synced.
    pub disk: SimDisk,
    /// The channel's settings.
    pub layout: Layout,
    inventory: Inventory,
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
    /// Plays a script that leaves no trouble to come, and puts one more event. Then the channel is closed, or left idle and killed.
    pub fn new(script: &Script, close: bool) -> Result<Self, Violation> {
        let mut report = Report::default();
        let mut run = Run::new(script, &mut report);
        let channel = run.play()?;
        let batch = Batch::from_iter([&LAST_EVENT.event()]);
        let finished = channel.put_batch(&batch, "", &[]).and_then(|_| channel.maintain());
        finished
            .and_then(|()| if close { channel.close() } else { Ok(()) })
            .map_err(Violation::failed("the sample"))?;
        let (disk, layout) = (run.disk.crash(Crash::Kill), run.auditor.layout);
        disk.sync_all();
        let inventory = subject::drain(&layout.open(&disk.fork())?)?;
        Ok(Self { disk, layout, inventory, end_is_recorded: close && layout.checkpoint_on_close })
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

    /// Harms a copy, and crashes at every operation of finding that out. No crash may change the outcome.
    /// Returns the number of crashes.
    pub fn harm_and_crash(&self, path: &Path, damage: Damage) -> Result<u64, Violation> {
        let outcome = |disk: &SimDisk| {
            let channel = self.layout.open(disk)?;
            let found = subject::peek(&channel)?;
            let is_evidence =
                |path: &PathBuf| path.extension().is_some_and(|it| it == "damaged" || it == "tail");
            let evidence: Vec<_> = disk.files().into_iter().filter(is_evidence).collect();
            disk.halt_after(0);
            Ok((channel.stats().lost_events, channel.losses().is_empty(), evidence, found))
        };
        let disk = self.disk.fork();
        disk.damage(path, damage).map_err(Violation::failed("harming the file"))?;
        let moments = Moments::watch(&disk, 1.0, 0);
        let expected = outcome(&disk)?;
        moments.images(fastrand::Rng::with_seed(0)).try_fold(0, |crashes, (_, moment, image)| {
            let context = format!("{damage:?} in {}, then {moment}", path.display());
            let found = outcome(&image).map_err(|violation: Violation| violation.during(&context))?;
            ensure!(found == expected, "{context}: the outcome is {found:?}, not {expected:?}");
            Ok(crashes + 1)
        })
    }

    fn try_harm(&self, path: &Path, damage: Damage) -> Result<Cost, Violation> {
        let disk = self.disk.fork();
        let file = disk.read(path).map_err(Violation::failed("reading the file"))?;
        disk.damage(path, damage).map_err(Violation::failed("harming the file"))?;
        let since = disk.now();
        let channel = self.layout.open(&disk)?;
        let found = subject::drain(&channel)?;
        let reported = channel.losses().into_iter().filter(|loss| loss.time >= since).collect();
        let cost = self.count(&found, reported)?;
        self.check_events(damage, &file, &found, &cost)?;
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
    ) -> Result<(), Violation> {
        let Cost { lost, repeated, reported } = cost;
        ensure!(!matches!(damage, Damage::Flip { .. }) || lost.len() <= 1, "one byte cost events {lost:?}");
        ensure!(lost.is_empty() && *repeated == 0 || !reported.is_empty(), "{cost:?} goes unreported");
        let names = |sequence: u64| reported.iter().any(|loss| loss.events.contains(&sequence));
        let missing = reported.iter().any(|loss| loss.cause == LossCause::Missing);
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

/// Whether the damage covers part of the event, in the file as it was.
fn touches(damage: Damage, file: &[u8], event: TestValue) -> bool {
    let harmed = match damage {
        Damage::Flip { offset, .. } => offset..offset + 1,
        Damage::ZeroBlock(index) => index * BLOCK_BYTES as u64..(index + 1) * BLOCK_BYTES as u64,
        Damage::Cut(len) => len..u64::MAX,
        Damage::Delete => 0..u64::MAX,
    };
    let event = event.event();
    let stored = [event.headers.view().encoded(), &event.body].concat();
    memchr::memmem::find_iter(file, &stored).map(|start| start as u64).any(|start| {
        start.saturating_sub(FRAME_BYTES) < harmed.end && harmed.start < start + stored.len() as u64
    })
}
