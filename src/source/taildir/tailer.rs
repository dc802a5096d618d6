//! A started taildir source: surveying, reading in turns, and saving positions.

use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Plan;
use super::followed::Key;
use super::hints::Hints;
use super::position_file::{Loaded, PositionFile, Snapshot};
use super::survey::{Knowledge, Survey};
use crate::api::{ChannelError, ComponentError, Cursor, CursorUpdate, Intake, Receipt, Status};
use crate::event::HeaderBuf;
use crate::fs::At;
use crate::source::reading::{
    Bookmark, Feeder, Input, LineFormat, LineReader, Position, Progress, ReadError, Stamp,
};
use crate::varint;

/// The key of the cursor which says that the others are complete, even if there are none.
/// It holds the time at which they first were, as a varint.
const STARTED: &str = "taildir";
const TURNS_PER_POLL: usize = 256;
const SECOND_LOOK: Duration = Duration::from_millis(10);
/// How long a missing file keeps its cursor. A listing can miss a file that is being renamed, and at
/// the start its volume may not be mounted yet.
const MISSING_GRACE: Duration = Duration::from_secs(5);
const UNSEEN_GRACE: Duration = Duration::from_secs(600);

/// The file being read. It stops at the length that it had at first, so that a busy file starves no other.
struct Turn {
    key: Key,
    len: u64,
    puts_left: u64,
}

pub(super) struct Tailer {
    plan: Arc<Plan>,
    known: Knowledge,
    hints: Hints,
    feeder: Feeder,
    reader: LineReader,
    headers: HeaderBuf,
    round: VecDeque<Key>,
    turn: Option<Turn>,
    rescanned: Stamp,
    /// Whether a directory gives no hints, so that each rest ends in a rescan.
    is_blind: bool,
    has_rested: bool,
    position_file: Option<PositionFile>,
    /// Positions that wait until the channel calls them safe.
    unwritten: Option<(Snapshot, Receipt)>,
    snapshot_taken: Stamp,
    has_moved: bool,
}

impl Tailer {
    pub fn start(plan: Arc<Plan>, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let (settings, fs) = (&plan.settings, &*plan.environment.fs);
        for dir in plan.groups.directories() {
            // A directory may yet appear, but permission is not likely to.
            if let Some(denied) =
                fs.list_dir(dir).err().filter(|error| error.kind() == ErrorKind::PermissionDenied)
            {
                Err(denied).at("list", dir)?;
            }
        }
        let (cursors, receipt) = intake.cursors()?;
        let (input, on_error, max_chars) = (settings.charset, settings.on_error, settings.max_chars);
        let format = LineFormat { input, on_error, max_chars, ..LineFormat::default() };
        let mut tailer = Self {
            known: Knowledge::new(&plan),
            hints: Hints::default(),
            feeder: Feeder::new(intake, settings.batch_size, receipt),
            reader: LineReader::new(format, "maxLineLength").tailing(settings.offset_header),
            headers: HeaderBuf::new(),
            round: VecDeque::new(),
            turn: None,
            rescanned: Stamp::default(),
            is_blind: false,
            has_rested: true,
            position_file: PositionFile::new(&plan),
            unwritten: None,
            snapshot_taken: Stamp::of(fs.now()),
            has_moved: true,
            plan,
        };
        tailer.resume(&cursors, intake)?;
        Ok(tailer)
    }

    fn resume(&mut self, cursors: &[Cursor], intake: &dyn Intake) -> Result<(), ComponentError> {
        let stored = cursors.iter().filter(|cursor| cursor.key != STARTED);
        let stored = stored.map(|cursor| Bookmark::from_cursor(cursor, |key| key.parse().ok()));
        let stored: Vec<(Key, Bookmark)> = stored.collect::<Result<_, _>>()?;
        if let Some(started) = cursors.iter().find(|cursor| cursor.key == STARTED) {
            let started = varint::take(&mut &started.value.bytes[..]).map(Stamp);
            self.known.absent_since =
                stored.iter().map(|(_, bookmark)| bookmark.modified).chain(started).max();
            stored.into_iter().for_each(|(key, bookmark)| _ = self.restore(Some(key), bookmark));
            self.rescan(BTreeSet::new());
            return Ok(());
        }
        stored.into_iter().for_each(|(key, _)| self.known.files.mark_unsaved(key));
        self.begin(cursors.is_empty(), intake)
    }

    /// Starts on a channel that has no positions, and gives it some.
    fn begin(&mut self, is_blank: bool, intake: &dyn Intake) -> Result<(), ComponentError> {
        let loaded = self.position_file.as_ref().map(|file| file.load(&self.plan, &mut self.known.problems));
        let loaded = loaded.transpose()?.flatten();
        let skips = is_blank && loaded.is_none() && self.plan.settings.skip_to_end;
        let (Loaded { taken, bookmarks }, now) = (loaded.unwrap_or_default(), self.now());
        self.known.absent_since = taken;
        for (key, bookmark) in bookmarks {
            let key = self.restore(key, bookmark);
            self.known.files.mark_unsaved(key);
        }
        self.rescan(BTreeSet::new());
        if skips {
            self.skip_to_end();
        }
        // No event lies behind these positions, so they are safe at once.
        self.write_positions(&Snapshot::of(&self.known.files, now));
        self.save_cursors(intake)?;
        let mut started = Vec::new();
        varint::put(&mut started, now.0);
        Ok(self.feeder.send_cursors(intake, &[CursorUpdate::set(STARTED, Bookmark::VERSION, started)])?)
    }

    fn restore(&mut self, key: Option<Key>, bookmark: Bookmark) -> Key {
        let (group, now) = (self.plan.groups.find(&bookmark.path), self.now());
        self.known.files.insert(key, bookmark, group, now)
    }

    fn skip_to_end(&mut self) {
        let Knowledge { files, problems, .. } = &mut self.known;
        for key in files.ready.clone() {
            let end = files.open(key, &*self.plan.environment.fs).and_then(|handle| {
                let Some(handle) = handle else { return Ok(None) };
                problems.synced(files[key].name(), handle.sync());
                self.reader.last_line_start(&*handle, files[key].len)
            });
            let end: Option<Position> = problems.check("read", files[key].name(), end).flatten();
            files[key].bookmark.position = end.unwrap_or_default();
        }
    }

    pub fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ChannelError> {
        self.survey();
        let progress = self.save_cursors(intake).and_then(|()| self.read_share(intake));
        if matches!(progress, Ok(Progress::CaughtUp) | Err(ChannelError::Full(_))) {
            self.feeder.settle(intake)?;
            self.has_rested = true;
        }
        self.save_positions(intake)?;
        if progress? == Progress::More {
            return Ok(Status::Ready);
        }
        if !self.known.doubtful.is_empty() {
            return Ok(Status::Idle(SECOND_LOOK));
        }
        let since_rescan = if self.is_blind { Duration::ZERO } else { self.now().distance(self.rescanned) };
        Ok(Status::Idle(self.rescan_interval().saturating_sub(since_rescan)))
    }

    pub fn stop(mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.feeder.settle(intake)?;
        self.write_positions_if_safe(intake)?;
        if self.has_moved || self.unwritten.is_some() {
            self.take_snapshot();
        }
        self.write_positions_if_safe(intake)
    }

    fn now(&self) -> Stamp {
        Stamp::of(self.plan.environment.fs.now())
    }

    /// Longer with more files, to keep rescans under about 1% of a core.
    fn rescan_interval(&self) -> Duration {
        let per_file = Duration::from_micros(500).saturating_mul(self.known.files.iter().len() as u32);
        per_file.clamp(Duration::from_millis(500), Duration::from_secs(5))
    }

    fn survey(&mut self) {
        let changes = self.hints.take();
        let is_due = self.now().distance(self.rescanned) >= self.rescan_interval();
        let has_rested = std::mem::take(&mut self.has_rested);
        if is_due || changes.overflowed || self.is_blind && has_rested && changes.paths.is_empty() {
            self.rescan(changes.paths);
        } else if !changes.paths.is_empty() || !self.known.doubtful.is_empty() {
            Survey::run(&self.plan, &mut self.known, changes.paths, false);
        }
    }

    fn rescan(&mut self, changed: BTreeSet<PathBuf>) {
        let plan = &*self.plan;
        self.is_blind =
            plan.groups.directories().filter(|dir| !self.hints.watch(dir, &plan.environment)).count() > 0;
        Survey::run(plan, &mut self.known, changed, true);
        self.rescanned = self.now();
        self.tend_idle_files();
    }

    /// Finishes, closes and forgets files as they fall idle.
    fn tend_idle_files(&mut self) {
        let (now, timeout) = (self.rescanned, self.plan.settings.idle_timeout.0);
        let keys: Vec<Key> = self.known.files.iter().map(|(key, _)| key).collect();
        for key in keys {
            let file = &self.known.files[key];
            let (idle, is_open) = (now.distance(file.active), file.handle().is_some());
            let is_readable = is_open || file.path().is_some();
            if is_readable && file.has_unread() && file.is_finished(now, timeout) {
                self.known.files.ready.insert(key);
            } else if is_open && idle >= timeout && !file.has_unseen() {
                if file.has_unread() {
                    log::warn!(
                        "source {}: the last {} bytes of {} wait for a line feed",
                        self.known.problems.source(),
                        file.len - file.bookmark.position.offset,
                        file.name().display()
                    );
                }
                self.known.files.close(key);
            }
            let file = &self.known.files[key];
            let grace = if file.id.is_some() { MISSING_GRACE } else { UNSEEN_GRACE };
            let is_listed =
                || file.bookmark.path.parent().is_none_or(|dir| !self.known.unlisted.contains(dir));
            if file.path().is_none() && file.handle().is_none() && idle >= grace && is_listed() {
                self.known.give_up(key);
            }
        }
    }

    /// Stores what surveys have found, once no power cut can undo it.
    fn save_cursors(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        for dir in std::mem::take(&mut self.known.unsynced) {
            self.known.problems.synced(&dir, self.plan.environment.fs.sync_dir(&dir));
        }
        let updates = self.known.files.unsaved();
        self.has_moved |= !updates.is_empty();
        self.feeder.send_cursors(intake, &updates)?;
        self.known.files.mark_saved();
        Ok(())
    }

    fn read_share(&mut self, intake: &dyn Intake) -> Result<Progress, ChannelError> {
        let is_spent = self.feeder.share();
        for _ in 0..TURNS_PER_POLL {
            let Some(mut turn) = self.next_turn() else { return Ok(Progress::CaughtUp) };
            let outcome = self.read(&mut turn, intake);
            self.end_read(turn, outcome)?;
            if is_spent(&self.feeder) {
                break;
            }
        }
        Ok(Progress::More)
    }

    fn next_turn(&mut self) -> Option<Turn> {
        let files = &mut self.known.files;
        if let Some(turn) = self.turn.take().filter(|turn| files.contains(turn.key)) {
            return Some(turn);
        }
        loop {
            if self.round.is_empty() {
                self.round.extend(std::mem::take(&mut files.ready));
            }
            let key = self.round.pop_front()?;
            if files.contains(key) && files[key].has_unread() {
                let puts_left = self.plan.settings.max_batch_count.map_or(u64::MAX, NonZeroU64::get);
                return Some(Turn { key, len: files[key].len, puts_left });
            }
        }
    }

    fn read(&mut self, turn: &mut Turn, intake: &dyn Intake) -> Result<Progress, ReadError> {
        let (now, settings) = (self.now(), &self.plan.settings);
        let handle =
            self.known.files.open(turn.key, &*self.plan.environment.fs)?.ok_or(ReadError::Changed)?;
        let file = &mut self.known.files[turn.key];
        turn.len = turn.len.min(file.len);
        if settings.sync_input && file.synced_len < turn.len {
            self.known.problems.synced(file.name(), handle.sync());
            file.synced_len = file.len;
        }
        if file.was_cut(&*handle)? {
            return Err(ReadError::Changed);
        }
        self.headers
            .assign(file.group.map(|group| self.plan.groups.headers(group).view()).unwrap_or_default());
        if settings.file_header {
            self.headers.set(&settings.file_header_key, &file.bookmark.path.to_string_lossy());
        }
        let key = turn.key.to_string();
        let mut input = Input {
            file: &*handle,
            len: turn.len,
            at_end: turn.len == file.len && file.is_finished(now, settings.idle_timeout.0),
            scanned_to: file.scanned_to,
            headers: self.headers.view(),
            key: Some(&key),
            bookmark: &mut file.bookmark,
            puts_left: turn.puts_left,
        };
        let outcome = self.reader.read(&mut input, &mut self.feeder, intake);
        self.has_moved |= input.puts_left < turn.puts_left;
        turn.puts_left = input.puts_left;
        outcome
    }

    fn end_read(&mut self, turn: Turn, outcome: Result<Progress, ReadError>) -> Result<(), ChannelError> {
        let Knowledge { files, problems, doubtful, .. } = &mut self.known;
        let file = &mut files[turn.key];
        match outcome {
            Ok(Progress::CaughtUp) => file.scanned_to = turn.len,
            Ok(Progress::More) if turn.puts_left == 0 => _ = files.ready.insert(turn.key),
            Ok(Progress::More) | Err(ReadError::Again) => self.turn = Some(turn),
            Err(ReadError::Changed) => match file.path() {
                Some(path) => _ = doubtful.insert(path.to_owned()),
                None => files.close(turn.key),
            },
            Err(ReadError::Content(cause)) => {
                problems.stuck(file.name(), file.bookmark.position.offset, &cause);
                file.stuck = true;
            }
            Err(ReadError::Io(error)) => {
                problems.check::<()>("read", file.name(), Err(error));
                file.retry = true;
                // A stale network handle never recovers.
                if file.path().is_some() {
                    files.close(turn.key);
                }
            }
            Err(ReadError::Channel(error)) => {
                self.turn = Some(turn).filter(|turn| turn.puts_left > 0);
                return Err(error);
            }
        }
        Ok(())
    }

    fn save_positions(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let is_due = self.now().distance(self.snapshot_taken) >= self.plan.settings.write_interval.0;
        if is_due && self.has_moved && self.unwritten.is_none() {
            self.take_snapshot();
        }
        self.write_positions_if_safe(intake)
    }

    fn take_snapshot(&mut self) {
        self.unwritten =
            Some((Snapshot::of(&self.known.files, self.rescanned), self.feeder.receipt().clone()));
        (self.snapshot_taken, self.has_moved) = (self.now(), false);
    }

    fn write_positions_if_safe(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        let is_safe = self.unwritten.as_ref().map_or(Ok(false), |(_, receipt)| intake.is_safe(receipt))?;
        if let Some((snapshot, _)) = self.unwritten.take_if(|_| is_safe) {
            self.write_positions(&snapshot);
        }
        Ok(())
    }

    fn write_positions(&mut self, snapshot: &Snapshot) {
        if let Some(file) = &self.position_file {
            self.has_moved |= !file.write(&*self.plan.environment.fs, snapshot, &mut self.known.problems);
        }
    }
}
