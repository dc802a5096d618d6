//! A started spooldir source: taking each file from the listing to its completion.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::completion::Marker;
use super::deserializer::{Deserializer, DeserializerKind};
use super::{FlumeTracker, Plan, listing};
use crate::api::{ChannelError, ComponentError, CursorUpdate, Intake, Receipt, Status};
use crate::event::HeaderBuf;
use crate::fs::{File, FileError, FileSystem, Metadata, Open, if_found};
use crate::source::reading::{Bookmark, Feeder, Input, Position, Problems, Progress, ReadError, Stamp};

const KEY_PREFIX: &str = "spool-";
const READS_PER_POLL: usize = 256;
/// How often to ask whether the channel has made a file safe.
const SAFETY_POLL: Duration = Duration::from_millis(50);
/// For how long the latest files stay open after they are read, in case their writers had only paused.
const LINGER: Duration = Duration::from_secs(60);
const MAX_LINGERING: usize = 32;

/// A file being read.
struct Reading {
    file: Box<dyn File>,
    metadata: Metadata,
    bookmark: Bookmark,
    /// `None` for a late addition to a completed file.
    key: Option<String>,
}

impl Reading {
    /// Describes the file if it is longer than `metadata` says.
    fn grown(&self) -> io::Result<Option<Metadata>> {
        match self.file.metadata() {
            // Over NFS, a handle dies with its file.
            Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => Ok(None),
            other => other.map(|now| (now.len > self.metadata.len).then_some(now)),
        }
    }

    /// Whether it may have bytes that only this handle can reach. `late_addition` reports an error.
    fn is_owed(&self) -> bool {
        self.key.is_none() && !matches!(self.grown(), Ok(None))
    }
}

pub(super) struct Spooler {
    plan: Arc<Plan>,
    feeder: Feeder,
    deserializer: Deserializer,
    problems: Problems,
    /// The cursors, by the path of their files.
    cursors: HashMap<PathBuf, (String, Bookmark)>,
    flume: Option<FlumeTracker>,
    listed: Stamp,
    queue: VecDeque<PathBuf>,
    current: Option<Reading>,
    /// Files that need no reading for as long as they look like this.
    passed: HashMap<PathBuf, Metadata>,
    /// Files that have been read, and wait for their receipts to be safe.
    unsafe_yet: VecDeque<(Bookmark, Metadata, Receipt)>,
    lingering: VecDeque<(Reading, Stamp)>,
    /// Changes to cursors, each with the path whose directory is to be synced first.
    unsaved: Vec<(PathBuf, CursorUpdate)>,
}

impl Spooler {
    pub fn start(plan: Arc<Plan>, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let (stored, receipt) = intake.cursors()?;
        let mut problems = Problems::new(&plan.environment);
        let mut spooler = Self {
            feeder: Feeder::new(intake, plan.settings.batch_size, receipt),
            deserializer: Deserializer::new(&plan.settings),
            flume: plan.flume_tracker(&mut problems),
            problems,
            cursors: HashMap::new(),
            listed: Stamp::default(),
            queue: VecDeque::new(),
            current: None,
            passed: HashMap::new(),
            unsafe_yet: VecDeque::new(),
            lingering: VecDeque::new(),
            unsaved: Vec::new(),
            plan,
        };
        for cursor in &stored {
            let (key, bookmark) =
                Bookmark::from_cursor(cursor, |key| key.starts_with(KEY_PREFIX).then(|| key.into()))?;
            spooler.cursors.insert(bookmark.path.clone(), (key, bookmark));
        }
        spooler.list()?;
        Ok(spooler)
    }

    pub fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let delay = self.plan.settings.poll_delay.0.max(Duration::from_millis(1));
        let may_list = self.unsafe_yet.is_empty() || self.now().distance(self.listed) >= delay;
        if self.current.is_none() && self.queue.is_empty() && may_list {
            self.list()?;
        }
        match self.save_cursors(intake).and_then(|()| self.read_share(intake)) {
            Ok(Progress::More) => {
                self.complete_safe_files(intake).map(|()| Status::Ready).map_err(Into::into)
            }
            Ok(Progress::CaughtUp) => {
                self.rest(intake)?;
                Ok(Status::Idle(if self.unsafe_yet.is_empty() { delay } else { delay.min(SAFETY_POLL) }))
            }
            Err(full @ ChannelError::Full(_)) => self.rest(intake).and(Err(full)).map_err(Into::into),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits for the puts, and completes what that makes safe.
    pub fn rest(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.feeder.settle(intake)?;
        self.complete_safe_files(intake)?;
        self.feeder.settle(intake)
    }

    fn fs(&self) -> &dyn FileSystem {
        &*self.plan.environment.fs
    }

    fn now(&self) -> Stamp {
        Stamp::of(self.fs().now())
    }

    fn is_quiet(&self, metadata: &Metadata) -> bool {
        self.now().distance(Stamp::of(metadata.modified)) >= self.plan.settings.quiet_period.0
    }

    fn list(&mut self) -> Result<(), FileError> {
        let files = listing::list(&self.plan, &mut self.problems)?;
        self.listed = self.now();
        self.relocate_cursors(&files);
        let mut passed = std::mem::take(&mut self.passed);
        for (path, metadata) in files {
            if passed.remove(&path) == Some(metadata) {
                self.passed.insert(path, metadata);
            } else if self.is_quiet(&metadata) {
                self.queue.push_back(path);
            }
        }
        if let Some(flume) =
            self.flume.as_ref().filter(|flume| matches!(self.fs().exists(&flume.file), Ok(false)))
        {
            self.retire_flume_tracker(&flume.file.clone());
        }
        self.lingering.retain(|(reading, since)| self.listed.distance(*since) < LINGER || reading.is_owed());
        self.current = self.late_addition();
        Ok(())
    }

    /// Moves the cursors of files that were renamed within the spool, and drops those of files that are gone.
    fn relocate_cursors(&mut self, files: &[(PathBuf, Metadata)]) {
        let fs = &*self.plan.environment.fs;
        let is_gone = |path: &PathBuf, (_, bookmark): &mut (String, Bookmark)| {
            let is_other = |found: Metadata| !may_be(bookmark, &found);
            if_found(fs.metadata(path)).is_ok_and(|found| found.is_none_or(is_other))
        };
        let gone: Vec<_> = self.cursors.extract_if(is_gone).collect();
        if gone.is_empty() {
            return;
        }
        let by_inode: HashMap<u64, _> = files.iter().map(|file| (file.1.id.inode, file)).collect();
        for (path, (key, bookmark)) in gone {
            let is_same = |found: &Metadata| {
                bookmark.same_birth(found).unwrap_or(bookmark.modified == Stamp::of(found.modified))
            };
            match by_inode
                .get(&bookmark.inode)
                .filter(|(new, found)| is_same(found) && !self.cursors.contains_key(new))
            {
                Some((new, _)) => {
                    let bookmark = Bookmark { path: new.clone(), ..bookmark };
                    self.unsaved.push((path, bookmark.cursor(&key)));
                    self.cursors.insert(new.clone(), (key, bookmark));
                }
                None => self.unsaved.push((path, CursorUpdate::delete(key))),
            }
        }
    }

    /// A completed file that has grown since.
    fn late_addition(&mut self) -> Option<Reading> {
        let (index, metadata) = (0..self.lingering.len()).find_map(|index| {
            let reading = &self.lingering[index].0;
            let grown = self.grown_elsewhere(reading);
            Some((index, self.problems.check("examine", &reading.bookmark.path, grown)??))
        })?;
        let (reading, _) = self.lingering.remove(index).filter(|(reading, _)| reading.key.is_none())?;
        let (source, path) = (self.problems.source(), reading.bookmark.path.display());
        log::warn!(
            "source {source}: {path} grew after it was completed. The rest is read now, but a later write \
             may be missed: write files elsewhere and move them in, or raise `quietPeriod`"
        );
        Some(Reading { metadata, ..reading })
    }

    /// Describes a file if it has grown, is quiet again, and is no longer under the name it was read by.
    fn grown_elsewhere(&self, reading: &Reading) -> io::Result<Option<Metadata>> {
        let Some(now) = reading.grown()?.filter(|now| self.is_quiet(now)) else { return Ok(None) };
        let there = if_found(self.fs().metadata(&reading.bookmark.path))?;
        Ok(there.is_none_or(|there| there.id != now.id).then_some(now))
    }

    fn read_share(&mut self, intake: &dyn Intake) -> Result<Progress, ChannelError> {
        let is_spent = self.feeder.share();
        for _ in 0..READS_PER_POLL {
            if let Some(mut reading) = self.current.take() {
                let outcome = self.read(&mut reading, intake);
                self.end_read(reading, outcome)?;
            } else if let Some(path) = self.queue.pop_front() {
                let opened = self.open(&path);
                self.current = self.problems.check("read", &path, opened).flatten();
            } else {
                return Ok(Progress::CaughtUp);
            }
            if is_spent(&self.feeder) {
                return Ok(Progress::More);
            }
        }
        Ok(if self.current.is_none() && self.queue.is_empty() { Progress::CaughtUp } else { Progress::More })
    }

    /// Opens a file at the place to go on from. `None` if there is nothing to do with it now.
    fn open(&mut self, path: &Path) -> io::Result<Option<Reading>> {
        let Some(file) = if_found(self.fs().open(path, Open::Read))? else { return Ok(None) };
        let metadata = file.metadata()?;
        if !self.is_quiet(&metadata) {
            return Ok(None);
        }
        let mut bookmark = Bookmark::new(path.to_owned(), &metadata);
        let (key, mut earlier) = self.cursors.get(path).cloned().unzip();
        let is_marked = earlier.is_none() && self.plan.uses_markers();
        match is_marked.then(|| self.plan.marker(path, &metadata)).transpose()?.flatten() {
            Some(Marker::Bookmark(marked)) => earlier = Some(marked),
            Some(Marker::ReadByFlume) => return Ok(self.pass(path, metadata)),
            None => {}
        }
        if let Some(earlier) = earlier.filter(|earlier| may_be(earlier, &metadata)) {
            if earlier.position.fits(&*file)? {
                (bookmark.position, bookmark.records) = (earlier.position, earlier.records);
                if is_marked && earlier.position.offset == metadata.len {
                    return Ok(self.pass(path, metadata));
                }
            }
        } else if let Some(flume) = self.flume.as_ref().filter(|flume| flume.file == path) {
            let offset = self.deserializer.offset_from_flume(flume.offset).min(metadata.len + 1);
            bookmark.position = Position::capture(&*file, offset)?.unwrap_or_default();
            let (source, offset) = (self.problems.source(), bookmark.position.offset);
            log::info!(
                "source {source}: going on in {} from byte {offset}, where Flume stopped",
                path.display()
            );
        }
        // A power cut must not take back bytes that the cursor has passed.
        self.problems.synced(path, file.sync());
        let new_key = || {
            format!("{KEY_PREFIX}{}-{:x}", metadata.id.inode, crc32fast::hash(path.as_os_str().as_bytes()))
        };
        Ok(Some(Reading { file, metadata, bookmark, key: Some(key.unwrap_or_else(new_key)) }))
    }

    fn pass(&mut self, path: &Path, metadata: Metadata) -> Option<Reading> {
        self.passed.insert(path.to_owned(), metadata);
        None
    }

    fn read(&mut self, reading: &mut Reading, intake: &dyn Intake) -> Result<Progress, ReadError> {
        if reading.file.metadata()? != reading.metadata {
            return Err(ReadError::Changed);
        }
        let (settings, path) = (&self.plan.settings, &reading.bookmark.path);
        let mut headers = HeaderBuf::new();
        if settings.file_header {
            headers.set(&settings.file_header_key, &path.to_string_lossy());
        }
        if settings.basename_header {
            headers
                .set(&settings.basename_header_key, &path.file_name().unwrap_or_default().to_string_lossy());
        }
        let mut input = Input {
            file: &*reading.file,
            len: reading.metadata.len,
            at_end: true,
            scanned_to: 0,
            headers: headers.view(),
            key: reading.key.as_deref(),
            bookmark: &mut reading.bookmark,
            puts_left: u64::MAX,
        };
        let outcome = self.deserializer.read(&mut input, &mut self.feeder, intake);
        if let Some(key) = reading.key.clone().filter(|_| input.puts_left < u64::MAX) {
            self.cursors.insert(reading.bookmark.path.clone(), (key, reading.bookmark.clone()));
        }
        outcome
    }

    fn end_read(
        &mut self,
        reading: Reading,
        outcome: Result<Progress, ReadError>,
    ) -> Result<(), ChannelError> {
        let Bookmark { path, position, .. } = &reading.bookmark;
        match outcome {
            Ok(Progress::CaughtUp) if position.offset == reading.metadata.len => self.finish(reading),
            Ok(Progress::More) | Err(ReadError::Again) => self.current = Some(reading),
            Ok(Progress::CaughtUp) | Err(ReadError::Changed) if reading.key.is_none() => {
                self.break_off_late_addition(reading);
            }
            // It is listed again once it is quiet.
            Ok(Progress::CaughtUp) | Err(ReadError::Changed) => {}
            Err(ReadError::Content(cause)) => {
                self.problems.stuck(path, position.offset, &cause);
                self.pass(path, reading.metadata);
            }
            Err(ReadError::Io(error)) => {
                self.problems.check::<()>("read", path, Err(error));
                if reading.key.is_none() {
                    self.linger(reading);
                }
            }
            Err(ReadError::Channel(error)) => {
                self.current = Some(reading);
                return Err(error);
            }
        }
        Ok(())
    }

    /// No listing finds a completed file, so it waits among the lingering ones until it is quiet again.
    fn break_off_late_addition(&mut self, reading: Reading) {
        let Bookmark { path, position, .. } = &reading.bookmark;
        if self.problems.check("examine", path, reading.file.metadata()) == Some(reading.metadata) {
            self.problems.stuck(path, position.offset, "it was overwritten after it was completed");
        } else {
            self.linger(reading);
        }
    }

    /// Keeps a file open, with the length that has been read.
    fn linger(&mut self, mut reading: Reading) {
        reading.metadata.len = reading.bookmark.position.offset;
        self.lingering.retain(|(earlier, _)| earlier.metadata.id != reading.metadata.id);
        self.lingering.push_back((reading, self.now()));
        if self.lingering.len() > MAX_LINGERING {
            let idle = self.lingering.iter().position(|(reading, _)| !reading.is_owed());
            if let (Some((Reading { bookmark, .. }, _)), None) =
                (self.lingering.remove(idle.unwrap_or(0)), idle)
            {
                let cause =
                    "too many files grew after they were completed; write files elsewhere and move them in";
                self.problems.stuck(&bookmark.path, bookmark.position.offset, cause);
            }
        }
    }

    fn finish(&mut self, reading: Reading) {
        if reading.key.is_some() {
            self.pass(&reading.bookmark.path, reading.metadata);
            self.unsafe_yet.push_back((
                reading.bookmark.clone(),
                reading.metadata,
                self.feeder.receipt().clone(),
            ));
        }
        if self.plan.settings.deserializer == DeserializerKind::Line && !self.plan.uses_markers() {
            self.linger(reading);
        }
    }

    fn complete_safe_files(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        while self.unsafe_yet.front().map_or(Ok(false), |(.., receipt)| intake.is_safe(receipt))?
            && let Some((bookmark, metadata, _)) = self.unsafe_yet.pop_front()
        {
            self.complete(&bookmark, metadata);
        }
        self.save_cursors(intake)
    }

    /// If this fails, or the file has changed, the next listing brings it back with its cursor.
    fn complete(&mut self, bookmark: &Bookmark, metadata: Metadata) {
        let path = &bookmark.path;
        self.passed.remove(path);
        let found = if_found(self.fs().metadata(path));
        if self.problems.check("examine", path, found).flatten() != Some(metadata)
            || !self.retire_flume_tracker(path)
        {
            return;
        }
        if let Err(error) = self.plan.complete(bookmark) {
            return self.problems.report(path, error);
        }
        self.problems.clear(path);
        if let Some((key, _)) = self.cursors.remove(path) {
            self.unsaved.push((path.clone(), CursorUpdate::delete(key)));
        }
        let completed = self.lingering.iter_mut().filter(|(reading, _)| reading.metadata == metadata);
        completed.for_each(|(reading, _)| reading.key = None);
    }

    /// False if Flume's tracker still speaks of `path`.
    fn retire_flume_tracker(&mut self, path: &Path) -> bool {
        if self.flume.as_ref().is_some_and(|flume| flume.file == path) {
            let (dir, retired) = (&self.plan.settings.tracker_dir, self.plan.retire_flume_tracker());
            if self.problems.check("set aside Flume's tracker in", dir, retired).is_none() {
                return false;
            }
            self.flume = None;
        }
        true
    }

    /// A file that came back after a power cut without its cursor would be read again.
    fn save_cursors(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        for dir in self.unsaved.iter().filter_map(|(path, _)| path.parent()).collect::<BTreeSet<_>>() {
            self.problems.synced(dir, self.plan.environment.fs.sync_dir(dir));
        }
        let updates: Vec<_> = self.unsaved.iter().map(|(_, update)| update.clone()).collect();
        self.feeder.send_cursors(intake, &updates)?;
        self.unsaved.clear();
        Ok(())
    }
}

/// Whether this may be the marked file, grown or restored from a backup. Its contents must fit too.
fn may_be(bookmark: &Bookmark, found: &Metadata) -> bool {
    let is_same_inode = bookmark.inode == found.id.inode && bookmark.same_birth(found) != Some(false);
    is_same_inode || bookmark.modified == Stamp::of(found.modified)
}
