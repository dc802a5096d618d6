//! A started taildir source: scanning, reading, and saving positions.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Config;
use super::directories::Walk;
use super::position_file::{PositionFile, PositionSnapshot};
use super::resume::{Manifest, ResumePoint};
use super::scan::DirScan;
use super::scheduler::Scheduler;
use super::state::TailState;
use super::timeouts::Timeouts;
use super::tracked::Role;
use super::watcher::DirWatcher;
use super::writers::Writers;
use super::zeros::data_len;
use crate::api::{ChannelError, ComponentError, CursorUpdate, Intake, Receipt, Status};
use crate::fs::At;
use crate::source::reading::{BatchWriter, Session, Stamp};

const SECOND_LOOK: Duration = Duration::from_millis(10);

pub(super) struct Tailer {
    config: Arc<Config>,
    state: TailState,
    watcher: DirWatcher,
    writers: Writers,
    scheduler: Scheduler,
    /// As it is stored.
    manifest: Manifest,
    rescanned: Stamp,
    rescan_interval: Duration,
    /// Whether a directory gives no hints, so that each rest ends in a rescan.
    is_unwatched: bool,
    has_rested: bool,
    position_file: Option<PositionFile>,
    /// Positions that wait until the channel calls them safe.
    unwritten: Option<(PositionSnapshot, Receipt)>,
    snapshot_taken: Stamp,
}

impl Session for Tailer {
    type Config = Config;

    fn start(config: Arc<Config>, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let fs = &*config.environment.fs;
        for dir in config.groups.named_directories().chain(config.groups.wildcards().map(|it| &*it.root)) {
            // A directory may yet appear, but permission is not likely to.
            let denied = fs.list_dir(dir).err().filter(|error| error.kind() == ErrorKind::PermissionDenied);
            denied.map_or(Ok(()), Err).at("list", dir)?;
        }
        let (cursors, receipt) = intake.cursors()?;
        let (mut state, position_file) = (TailState::new(&config), PositionFile::new(&config));
        let resume = ResumePoint::of(&config, &cursors, position_file.as_ref(), &mut state)?;
        let mut tailer = Self {
            state,
            watcher: DirWatcher::default(),
            writers: Writers::new(fs),
            scheduler: Scheduler::new(&config, BatchWriter::new(intake, config.settings.batch_size, receipt)),
            manifest: resume.manifest,
            rescanned: Stamp::default(),
            rescan_interval: Duration::ZERO,
            is_unwatched: false,
            has_rested: true,
            position_file,
            unwritten: None,
            snapshot_taken: config.now(),
            config,
        };
        tailer.begin(&resume, intake)?;
        Ok(tailer)
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        self.scan();
        let was_inspecting = self.inspect_archives();
        let has_more = self.save_and_read(intake);
        if matches!(has_more, Ok(false) | Err(ChannelError::Full(_))) {
            self.scheduler.puts.flush(intake)?;
            self.has_rested = !was_inspecting;
        }
        self.save_positions(intake)?;
        if has_more? || was_inspecting {
            return Ok(Status::Ready);
        }
        if !self.state.recheck.is_empty() {
            return Ok(Status::Idle(SECOND_LOOK));
        }
        let now = self.config.now();
        let since_rescan = if self.is_unwatched { Duration::ZERO } else { now.distance(self.rescanned) };
        let until_rescan = self.rescan_interval.saturating_sub(since_rescan);
        Ok(Status::Idle(until_rescan.min(self.scheduler.until_deadline(now))))
    }

    fn stop(mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        // Should one of these files go meanwhile, its cursor says what is lost, and finds its copy.
        let files = &mut self.state.files;
        for key in files.keys() {
            if files[key].unread_bytes() > 0 || files[key].role == Role::Ignored && !files[key].is_packed {
                files.mark_unsaved(key);
            }
        }
        self.scheduler.puts.flush(intake)?;
        self.write_positions_if_safe(intake)?;
        self.take_snapshot();
        self.write_positions_if_safe(intake)?;
        match self.save_files(intake).and_then(|()| self.save_manifest(intake)) {
            // The cursors that are there already resume exactly.
            Ok(()) | Err(ChannelError::Full(_)) => self.scheduler.puts.flush(intake),
            failed => failed,
        }
    }
}

impl Tailer {
    /// Makes the first scan, and completes the channel's cursors.
    fn begin(&mut self, resume: &ResumePoint, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.rescan(BTreeSet::new());
        if resume.skips_to_end {
            self.skip_to_end();
        }
        if resume.is_new_to_channel {
            self.manifest.started = self.config.now();
            // No event lies behind these positions, so they are safe at once.
            self.unwritten = Some((self.snapshot(), Receipt::default()));
            self.write_positions_if_safe(intake)?;
            if resume.replaces_cursors {
                self.scheduler.puts.put_cursors(intake, &[CursorUpdate::delete(Manifest::KEY)])?;
            }
        }
        self.save_files(intake)?;
        self.save_manifest(intake)
    }

    fn skip_to_end(&mut self) {
        for key in self.state.files.keys() {
            if self.state.files[key].role == Role::MaybeCopy {
                self.state.read_as_own(key);
            }
            let TailState { files, problems, .. } = &mut self.state;
            if !files[key].has_unread() {
                continue;
            }
            let end = files.open(key, &*self.config.environment.fs).and_then(|handle| {
                let Some(handle) = handle else { return Ok(None) };
                problems.synced(files.name(key), handle.sync());
                // A line feed in UTF-16 may end in a zero.
                let len = files[key].len.min(data_len(&*handle, files[key].len)? + 1);
                self.scheduler.reader.last_line_start(&*handle, len)
            });
            let end = problems.or_stall("read", files.name(key), end).flatten();
            files[key].bookmark.position = end.unwrap_or_default();
        }
    }

    fn scan(&mut self) {
        let mut changes = self.watcher.take();
        let is_due = self.config.now().distance(self.rescanned) >= self.rescan_interval;
        // A rest that a record's timeout has cut short is no reason to look at everything.
        let has_rested = std::mem::take(&mut self.has_rested)
            && !self.scheduler.until_deadline(self.config.now()).is_zero();
        if is_due || changes.overflowed || self.is_unwatched && has_rested && changes.paths.is_empty() {
            self.rescan(changes.paths);
        } else if !changes.paths.is_empty() || !self.state.recheck.is_empty() {
            let unknown = changes.paths.iter().filter(|path| self.state.files.at(path).is_none());
            let unknown = Vec::from_iter(unknown.map(PathBuf::as_path));
            let found = self.walk().below(&unknown);
            changes.paths.extend(found);
            DirScan::run(&self.config, &mut self.state, changes.paths, false);
        }
    }

    fn walk(&mut self) -> Walk<'_> {
        let TailState { directories, problems, .. } = &mut self.state;
        Walk { config: &self.config, found: directories, watcher: &mut self.watcher, problems }
    }

    fn rescan(&mut self, changed: BTreeSet<PathBuf>) {
        let began = self.config.now();
        self.walk().everywhere();
        let config = &*self.config;
        let unwatched =
            config.groups.named_directories().filter(|dir| !self.watcher.watch(dir, &config.environment));
        self.is_unwatched = unwatched.count() > 0 || self.state.directories.is_unwatched;
        self.watcher.sweep();
        DirScan::run(config, &mut self.state, changed, true);
        Timeouts::run(config, &mut self.state, &mut self.writers, began);
        // Longer with more files, to keep rescans under about 1% of a core.
        let TailState { files, directories, folders, .. } = &self.state;
        let names =
            u32::try_from(files.iter().len() + directories.count + folders.cost()).unwrap_or(u32::MAX);
        let interval = Duration::from_micros(500).saturating_mul(names);
        self.rescan_interval = interval.clamp(Duration::from_millis(500), Duration::from_secs(5));
        self.rescanned = self.config.now();
    }

    /// Says whether there was anything to unpack.
    fn inspect_archives(&mut self) -> bool {
        let TailState { archives, recheck, postponed, .. } = &mut self.state;
        if !archives.is_busy() {
            return false;
        }
        archives.inspect(&*self.config.environment.fs);
        if !archives.is_busy() {
            recheck.extend(postponed.iter().cloned());
        }
        true
    }

    /// Stores what the scan has found, and reads. Says whether there is more.
    fn save_and_read(&mut self, intake: &dyn Intake) -> Result<bool, ChannelError> {
        // Before the entries that this time stands for are deleted.
        if self.state.history_before != self.manifest.history_before {
            self.save_manifest(intake)?;
        }
        self.save_files(intake)?;
        self.scheduler.read_share(&mut self.state, intake)
    }

    fn current_manifest(&self) -> Manifest {
        Manifest { active: self.rescanned, history_before: self.state.history_before, ..self.manifest }
    }

    fn save_manifest(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let manifest = self.current_manifest();
        self.scheduler.puts.put_cursors(intake, &[manifest.cursor()])?;
        self.manifest = manifest;
        Ok(())
    }

    /// Stores what scans have found, once no power cut can undo it.
    fn save_files(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        for dir in std::mem::take(&mut self.state.unsynced) {
            self.state.problems.synced(&dir, self.config.environment.fs.sync_dir(&dir));
        }
        self.state.files.save(|updates| {
            self.scheduler.has_moved |= !updates.is_empty();
            self.scheduler.puts.put_cursors(intake, updates)
        })
    }

    fn save_positions(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let is_due = self.config.now().distance(self.snapshot_taken) >= self.config.settings.write_interval.0;
        if is_due && self.scheduler.has_moved && self.unwritten.is_none() {
            self.take_snapshot();
        }
        self.write_positions_if_safe(intake)
    }

    fn snapshot(&mut self) -> PositionSnapshot {
        PositionSnapshot::of(self.current_manifest(), &mut self.state.files)
    }

    fn take_snapshot(&mut self) {
        self.unwritten = Some((self.snapshot(), self.scheduler.puts.receipt().clone()));
        (self.snapshot_taken, self.scheduler.has_moved) = (self.config.now(), false);
    }

    fn write_positions_if_safe(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let is_safe = self.unwritten.as_ref().map_or(Ok(false), |(_, receipt)| intake.is_safe(receipt))?;
        let snapshot = self.unwritten.take_if(|_| is_safe);
        let Some((file, (snapshot, _))) = self.position_file.as_mut().zip(snapshot) else { return Ok(()) };
        let written = file.write(&snapshot);
        match self.state.problems.or_log("write the position file", &file.path, written) {
            Some(()) => self.state.problems.clear(&file.path),
            None => self.scheduler.has_moved = true,
        }
        Ok(())
    }
}
