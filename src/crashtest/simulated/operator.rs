//! What an operator does to a channel's directories: backups, restores, clones, and disks that come and go.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::model::Model;
use super::run::Run;
use super::script::Step;
use super::stored::stem;
use super::tools::Tool;
use crate::FileChannel;
use crate::channel::file::{LossCause, OpenError, Options};
use crate::crashtest::oracle::Milestone;
use crate::crashtest::{Layout, Violation, ensure};
use crate::fs::sim::{Damage, Holes, SimDisk};

const ROOT: &str = "/channel";

/// What is brought back from a backup. What it replaces becomes a backup itself, and so may turn up again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restore {
    /// Every directory, with the settings.
    Whole,
    /// The run goes on in a clone of the machine as it was, with its inodes and its clock.
    Clone,
    /// The checkpoint directory.
    Checkpoint,
    /// The data directories.
    DataDirs,
    /// One data directory.
    OneDataDir,
    /// The segments whose names are not taken, as the runbook advises.
    MissingSegments,
    /// About half of the files, over those that are there.
    SomeFiles,
}

impl Restore {
    pub(super) fn random(rng: &mut Rng) -> Self {
        use Restore::*;
        [Whole, Clone, Clone, Checkpoint, DataDirs, OneDataDir, MissingSegments, MissingSegments, SomeFiles]
            [rng.usize(..9)]
    }
}

pub(super) struct Backup {
    disk: SimDisk,
    model: Model,
}

impl Run<'_> {
    pub fn back_up(&mut self) {
        let disk = self.auditor.fork(&self.disk);
        disk.sync_all();
        self.backups.push(Backup { disk, model: self.model.clone() });
    }

    pub fn restore(&mut self, restore: Restore, aim: u16) -> Result<(), Violation> {
        let mut rng = Rng::with_seed(aim.into());
        let Some(Backup { disk: from, model }) = rng.choice(&self.backups) else { return Ok(()) };
        let (from, model) = (self.auditor.fork(from), model.clone());
        self.auditor.tally.note(&format!("operator: restore {restore:?}"));
        self.back_up();
        self.recent_disks.clear();
        // The backup may be from before the channel found that out.
        self.producer.found_lost = None;
        let Options { data_dirs, checkpoint_dir, .. } = self.model.layout.options(&self.disk);
        let (disk, mut files) = (self.disk.clone(), from.files());
        let mut replaced = Vec::new();
        match restore {
            Restore::Whole | Restore::Clone => replaced.push(PathBuf::from(ROOT)),
            Restore::Checkpoint => replaced.push(checkpoint_dir.clone()),
            Restore::DataDirs => replaced.clone_from(&data_dirs),
            Restore::OneDataDir => replaced.extend(rng.choice(&data_dirs).cloned()),
            Restore::MissingSegments => {
                files.retain(|path| stem(path).is_some() && !disk.files().contains(path))
            }
            Restore::SomeFiles => files.retain(|_| rng.bool()),
        }
        let dirs =
            if replaced.is_empty() { [&data_dirs[..], &[checkpoint_dir]].concat() } else { replaced.clone() };
        files.retain(|path| dirs.iter().any(|dir| path.starts_with(dir)));
        let holes = [Holes::Kept, Holes::Filled, Holes::Punched][rng.usize(..3)];
        if restore == Restore::Clone {
            self.boot(from);
        } else {
            disk.sync_all();
            let failed = || Violation::failed("restoring");
            for path in disk.files().iter().filter(|path| replaced.iter().any(|dir| path.starts_with(dir))) {
                disk.remove_all(path).map_err(failed())?;
            }
            files.iter().try_for_each(|path| disk.copy_from(&from, path, path, holes)).map_err(failed())?;
        }
        if matches!(restore, Restore::Whole | Restore::Clone) {
            if restore == Restore::Whole {
                // A later line's checkpoint may lie there, and would make this a mix of two lines.
                disk.clear_mount_points();
            }
            self.model = model;
            self.model.oracle.reach(Milestone::Retaining);
            self.free_space();
            return Ok(());
        }
        self.free_space();
        self.mix(model, &data_dirs, matches!(restore, Restore::Checkpoint | Restore::MissingSegments))
    }

    /// The channel must open with all events in its segments, or say that it needs the repair which queues them.
    fn mix(&mut self, other: Model, data_dirs: &[PathBuf], keeps_own: bool) -> Result<(), Violation> {
        let segments = self.model.segments_after_restore(&self.disk);
        let oracles = [&self.model.oracle, &other.oracle];
        let mut there = BTreeSet::from_iter(oracles[0].owed().filter(|_| keeps_own));
        for (path, segment) in segments.iter() {
            if data_dirs.iter().any(|dir| path.starts_with(dir)) {
                // Of an event that was queued again, this may be the copy that was taken.
                let has_successor = segments.values().any(|it| it.number == segment.number + 1);
                let events = segment.events(has_successor);
                there.extend(events.filter(|event| !oracles.iter().any(|it| it.is_copied(event))));
            }
        }
        self.model.mix(other, &self.disk, &there);
        let trial = self.auditor.fork(&self.disk);
        let channel = FileChannel::open_with(self.model.layout.options(&trial));
        let reports_damage =
            |it: &FileChannel| it.losses().iter().any(|loss| loss.cause != LossCause::DiscardedTail);
        let needs_repair = channel.as_ref().is_ok_and(reports_damage);
        trial.halt_after(0);
        if needs_repair {
            // The agent has been started, and must have kept what the repair needs.
            self.boot(trial.fork());
            self.use_tool(Tool::Repair { tails: false })?;
        }
        self.open_next();
        Ok(())
    }

    /// Starts the channel while one of its disks is not mounted, and works with it if it opens.
    pub fn unmount(&mut self, aim: u16) -> Result<(), Violation> {
        let options = self.model.layout.options(&self.disk);
        let dir =
            Rng::with_seed(aim.into()).choice(Vec::from_iter(options.dirs())).cloned().unwrap_or_default();
        self.auditor.tally.note("operator: unmount");
        self.free_space();
        self.disk.unmount(&dir).map_err(Violation::failed("unmounting"))?;
        self.model.oracle.expose_checkpoint();
        self.unmounted = Some(dir);
        let put = Step::Put { events: 8, bytes: 3_000 };
        let take = [Step::Take { taker: 0, events: 5 }, Step::Commit(0)];
        self.insert(&[
            put,
            Step::Wait,
            take[0],
            take[1],
            put,
            put,
            Step::Wait,
            Step::Maintain,
            Step::Remount,
        ]);
        Ok(())
    }

    /// Hides what was written to the mount point.
    pub fn remount(&mut self) -> Result<(), Violation> {
        self.model.oracle.expose_checkpoint();
        self.unmounted
            .take()
            .map_or(Ok(()), |dir| self.disk.remount(dir).map_err(Violation::failed("mounting")))
    }

    /// A data directory is gone for good, and an empty one takes its place.
    pub fn lose_disk(&mut self, aim: u16) -> Result<(), Violation> {
        let data_dirs = self.model.layout.options(&self.disk).data_dirs;
        let dir = &data_dirs[usize::from(aim) % data_dirs.len()];
        self.auditor.tally.note("operator: give up a disk");
        self.back_up();
        self.disk.sync_all();
        self.free_space();
        for path in self.disk.files().iter().filter(|path| path.starts_with(dir)) {
            self.damage(path, Damage::Delete)?;
        }
        self.model.may_refuse = true;
        self.open_next();
        Ok(())
    }

    /// Without its keys, a copy of the channel must refuse and change nothing, or else deliver all that it holds.
    pub fn forget_keys(&mut self) -> Result<(), Violation> {
        let (disk, mut model) = (self.auditor.fork(&self.disk), self.model.clone());
        model.layout = Layout { has_keys: false, ..model.layout };
        let before = disk.fingerprint();
        match FileChannel::open_with(model.layout.options(&disk)) {
            Ok(channel) => self.auditor.examine(&channel, &disk, &mut model),
            Err(OpenError::Decrypt { .. }) => {
                self.auditor.tally.note("outcome: refused for want of a key");
                ensure!(disk.fingerprint() == before, "a refusal for want of a key changed the files");
                Ok(())
            }
            Err(error) => Err(Violation::failed("opening without keys")(error)),
        }
    }

    /// A copy of the channel must refuse to open while another agent uses it, though neither has a lock file.
    pub fn start_twice(&mut self) -> Result<(), Violation> {
        let (disk, layout) = (self.auditor.fork(&self.disk), self.model.layout);
        let (options, failed) = (layout.options(&disk), || Violation::failed("starting another agent"));
        let first = if self.rng.bool() {
            let channel = layout.open(&disk)?;
            let mut locks = disk.files().into_iter().filter(|path| path.ends_with("in_use.lock"));
            locks.try_for_each(|path| disk.remove_all(path)).map_err(failed())?;
            Some(channel)
        } else {
            let flumes_log = options.data_dirs[0].join("log-1");
            disk.write(&flumes_log, []).and_then(|()| disk.hold_open(&flumes_log)).map_err(failed())?;
            None
        };
        let (before, second) =
            (disk.fingerprint(), FileChannel::open_with(Options { beside_flume: true, ..options }));
        let user = if first.is_some() { "another agent" } else { "Flume" };
        ensure!(
            matches!(second, Err(OpenError::Locked { .. })),
            "while {user} runs, an open gives {:?}",
            second.map(drop)
        );
        ensure!(disk.fingerprint() == before, "the refusal to open while {user} runs changed the files");
        self.auditor.tally.note("outcome: refused while in use");
        disk.halt_after(0);
        Ok(())
    }

    /// Does what the refusal asks for, if the channel had a reason. `before` is the disk's fingerprint.
    pub fn answer_refusal(&mut self, refusal: &OpenError, before: u64) -> Result<(), Violation> {
        ensure!(self.disk.fingerprint() == before, "a refusal changed the files: {refusal}");
        if let OpenError::LogMissing { dir } = refusal
            && self.unmounted.as_deref() == Some(Path::new(dir))
        {
            self.auditor.tally.note("outcome: refused until mounted");
            return self.remount();
        }
        ensure!(
            std::mem::take(&mut self.model.may_refuse),
            "the channel is refused for no reason: {refusal}"
        );
        self.auditor.tally.note("outcome: refused until repaired");
        self.use_tool(Tool::Repair { tails: false })
    }
}
