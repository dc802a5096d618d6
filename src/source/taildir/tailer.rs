//! A started taildir source: surveying, reading, and saving positions.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Plan;
use super::followed::Role;
use super::hints::Hints;
use super::idle::Tending;
use super::position_file::{PositionFile, Snapshot};
use super::resume::{Lineage, Resumption};
use super::state::Knowledge;
use super::survey::Survey;
use super::turns::Turns;
use super::writers::Writers;
use super::zeros::data_len;
use crate::api::{ChannelError, ComponentError, CursorUpdate, Intake, Receipt, Status};
use crate::fs::At;
use crate::source::reading::{BatchWriter, Position, Session, Stamp};

const SECOND_LOOK: Duration = Duration::from_millis(10);

pub(super) struct Tailer {
    plan: Arc<Plan>,
    known: Knowledge,
    hints: Hints,
    writers: Writers,
    puts: BatchWriter,
    turns: Turns,
    /// As it is stored.
    lineage: Lineage,
    rescanned: Stamp,
    rescan_interval: Duration,
    /// Whether a directory gives no hints, so that each rest ends in a rescan.
    is_blind: bool,
    has_rested: bool,
    position_file: Option<PositionFile>,
    /// Positions that wait until the channel calls them safe.
    unwritten: Option<(Snapshot, Receipt)>,
    snapshot_taken: Stamp,
}

impl Session for Tailer {
    type Config = Plan;

    fn start(plan: Arc<Plan>, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let fs = &*plan.environment.fs;
        for dir in plan.groups.directories() {
            // A directory may yet appear, but permission is not likely to.
            let denied = fs.list_dir(dir).err().filter(|error| error.kind() == ErrorKind::PermissionDenied);
            denied.map_or(Ok(()), Err).at("list", dir)?;
        }
        let (cursors, receipt) = intake.cursors()?;
        let (mut known, position_file) = (Knowledge::new(&plan), PositionFile::new(&plan));
        let resumption = Resumption::of(&plan, &cursors, position_file.as_ref(), &mut known)?;
        let mut tailer = Self {
            known,
            hints: Hints::default(),
            writers: Writers::new(fs),
            puts: BatchWriter::new(intake, plan.settings.batch_size, receipt),
            turns: Turns::new(&plan),
            lineage: resumption.lineage,
            rescanned: Stamp::default(),
            rescan_interval: Duration::ZERO,
            is_blind: false,
            has_rested: true,
            position_file,
            unwritten: None,
            snapshot_taken: plan.now(),
            plan,
        };
        tailer.begin(&resumption, intake)?;
        Ok(tailer)
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        self.survey();
        let was_inspecting = self.inspect_archives();
        let has_more = self
            .save_cursors(intake)
            .and_then(|()| self.turns.read_share(&mut self.known, &mut self.puts, intake));
        if matches!(has_more, Ok(false) | Err(ChannelError::Full(_))) {
            self.puts.flush(intake)?;
            self.has_rested = !was_inspecting;
        }
        self.save_positions(intake)?;
        if has_more? || was_inspecting {
            return Ok(Status::Ready);
        }
        if !self.known.doubtful.is_empty() {
            return Ok(Status::Idle(SECOND_LOOK));
        }
        let now = self.plan.now();
        let since_rescan = if self.is_blind { Duration::ZERO } else { now.distance(self.rescanned) };
        Ok(Status::Idle(
            self.rescan_interval.saturating_sub(since_rescan).min(self.turns.until_deadline(now)),
        ))
    }

    fn stop(mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        // Should one of these files go meanwhile, its cursor says what is lost, and finds its copy.
        let files = &mut self.known.files;
        for key in files.keys() {
            if files[key].unread_bytes() > 0 || files[key].role == Role::Ignored && !files[key].is_packed {
                files.mark_unsaved(key);
            }
        }
        self.turns.has_moved = true;
        self.puts.flush(intake)?;
        self.write_positions_if_safe(intake)?;
        self.take_snapshot();
        self.write_positions_if_safe(intake)?;
        match self.save_files(intake).and_then(|()| self.save_lineage(intake)) {
            // The cursors that are there already resume exactly.
            Ok(()) | Err(ChannelError::Full(_)) => self.puts.flush(intake),
            failed => failed,
        }
    }
}

impl Tailer {
    /// Makes the first survey, and completes the channel's cursors.
    fn begin(&mut self, resumption: &Resumption, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.rescan(BTreeSet::new());
        if resumption.skips_to_end {
            self.skip_to_end();
        }
        if resumption.is_new_to_channel {
            self.lineage.started = self.plan.now();
            // No event lies behind these positions, so they are safe at once.
            let snapshot = self.snapshot();
            self.write_positions(&snapshot);
            if resumption.replaces_cursors {
                self.puts.send_cursors(intake, &[CursorUpdate::delete(Lineage::KEY)])?;
            }
        }
        self.save_files(intake)?;
        self.save_lineage(intake)
    }

    fn skip_to_end(&mut self) {
        for key in self.known.files.keys() {
            if self.known.files[key].role == Role::Lookalike {
                self.known.read_lookalike(key);
            }
            let Knowledge { files, problems, .. } = &mut self.known;
            if !files[key].has_unread() {
                continue;
            }
            let end = files.open(key, &*self.plan.environment.fs).and_then(|handle| {
                let Some(handle) = handle else { return Ok(None) };
                problems.synced(files.name(key), handle.sync());
                // A line feed in UTF-16 may end in a zero.
                let len = files[key].len.min(data_len(&*handle, files[key].len)? + 1);
                self.turns.reader.last_line_start(&*handle, len)
            });
            let end: Option<Position> = problems.or_stall("read", files.name(key), end).flatten();
            files[key].bookmark.position = end.unwrap_or_default();
        }
    }

    fn survey(&mut self) {
        let changes = self.hints.take();
        let is_due = self.plan.now().distance(self.rescanned) >= self.rescan_interval;
        let has_rested = std::mem::take(&mut self.has_rested);
        if is_due || changes.overflowed || self.is_blind && has_rested && changes.paths.is_empty() {
            self.rescan(changes.paths);
        } else if !changes.paths.is_empty() || !self.known.doubtful.is_empty() {
            Survey::run(&self.plan, &mut self.known, changes.paths, false);
        }
    }

    fn rescan(&mut self, changed: BTreeSet<PathBuf>) {
        let (plan, began) = (&*self.plan, self.plan.now());
        self.is_blind =
            plan.groups.directories().filter(|dir| !self.hints.watch(dir, &plan.environment)).count() > 0;
        Survey::run(plan, &mut self.known, changed, true);
        Tending::run(plan, &mut self.known, &mut self.writers, began);
        // Longer with more files, to keep rescans under about 1% of a core.
        let names =
            u32::try_from(self.known.files.iter().len() + self.known.folders.cost()).unwrap_or(u32::MAX);
        let interval = Duration::from_micros(500).saturating_mul(names);
        self.rescan_interval = interval.clamp(Duration::from_millis(500), Duration::from_secs(5));
        self.rescanned = self.plan.now();
    }

    /// Says whether there was anything to unpack.
    fn inspect_archives(&mut self) -> bool {
        let Knowledge { archives, doubtful, undecided, .. } = &mut self.known;
        if !archives.is_busy() {
            return false;
        }
        archives.inspect(&*self.plan.environment.fs);
        if !archives.is_busy() {
            doubtful.extend(undecided.iter().cloned());
        }
        true
    }

    fn save_cursors(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        // Before the records that this time stands for are deleted.
        if self.known.history_before != self.lineage.history_before {
            self.save_lineage(intake)?;
        }
        self.save_files(intake)
    }

    fn current_lineage(&self) -> Lineage {
        Lineage { active: self.rescanned, history_before: self.known.history_before, ..self.lineage }
    }

    fn save_lineage(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let lineage = self.current_lineage();
        self.puts.send_cursors(intake, &[lineage.cursor()])?;
        self.lineage = lineage;
        Ok(())
    }

    /// Stores what surveys have found, once no power cut can undo it.
    fn save_files(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        for dir in std::mem::take(&mut self.known.unsynced) {
            self.known.problems.synced(&dir, self.plan.environment.fs.sync_dir(&dir));
        }
        let updates = self.known.files.unsaved();
        self.turns.has_moved |= !updates.is_empty();
        self.puts.send_cursors(intake, &updates)?;
        self.known.files.mark_saved();
        Ok(())
    }

    fn save_positions(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let is_due = self.plan.now().distance(self.snapshot_taken) >= self.plan.settings.write_interval.0;
        if is_due && self.turns.has_moved && self.unwritten.is_none() {
            self.take_snapshot();
        }
        self.write_positions_if_safe(intake)
    }

    fn snapshot(&mut self) -> Snapshot {
        let lineage = self.current_lineage();
        Snapshot::of(&mut self.known.files, lineage)
    }

    fn take_snapshot(&mut self) {
        self.unwritten = Some((self.snapshot(), self.puts.receipt().clone()));
        (self.snapshot_taken, self.turns.has_moved) = (self.plan.now(), false);
    }

    fn write_positions_if_safe(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let is_safe = self.unwritten.as_ref().map_or(Ok(false), |(_, receipt)| intake.is_safe(receipt))?;
        if let Some((snapshot, _)) = self.unwritten.take_if(|_| is_safe) {
            self.write_positions(&snapshot);
        }
        Ok(())
    }

    fn write_positions(&mut self, snapshot: &Snapshot) {
        if let Some(file) = &mut self.position_file {
            self.turns.has_moved |= !file.write(&self.plan, snapshot, &mut self.known.problems);
        }
    }
}
