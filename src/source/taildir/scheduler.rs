//! Reading the files in turns.
//!
//! A round gives each file that has something to read one bounded turn, oldest first. Only a log's own
//! generations wait for each other.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::archives::{open_archive, step_towards};
use super::files::{Files, Key};
use super::rotation::undated_name;
use super::seams::{NextGeneration, open_seam};
use super::state::TailState;
use super::tracked::TrackedFile;
use super::zeros::{Step, data_len};
use super::{Config, pods};
use crate::api::{ChannelError, Intake};
use crate::event::HeaderBuf;
use crate::fs::{File, FileId};
use crate::source::reading::{
    BatchWriter, FileReader, Input, LineFormat, ReadError, Stamp, UNTIL_THE_END, Unpacked,
};

const TURNS_PER_POLL: usize = 256;
const TURN_BYTES: u64 = 8 << 20;
const TURN_TIME: Duration = Duration::from_secs(1);

struct Turn {
    key: Key,
    puts_left: u64,
    began: Stamp,
    from: u64,
}

pub(super) struct Scheduler {
    config: Arc<Config>,
    pub reader: FileReader,
    pub puts: BatchWriter,
    headers: HeaderBuf,
    round: VecDeque<Key>,
    turn: Option<Turn>,
    /// The logs with a generation that was not finished in this round.
    behind: HashSet<PathBuf>,
    /// One archive is read at a time, since unpacking cannot be taken up in the middle.
    archive: Option<(Key, FileId, Unpacked)>,
    /// The ends of the archives that wait at a seam, so that they are not unpacked again for each look.
    archive_ends: HashMap<Key, (FileId, Unpacked)>,
    /// When to read files again whose last event the framer holds back.
    deadlines: BTreeSet<(Stamp, Key)>,
    /// Whether a position has moved since this was last reset.
    pub has_moved: bool,
}

impl Scheduler {
    pub fn new(config: &Arc<Config>, puts: BatchWriter) -> Self {
        let settings = &config.settings;
        let (input, on_error, max_chars) = (settings.charset, settings.on_error, settings.max_chars);
        let format = LineFormat { input, on_error, max_chars, ..LineFormat::default() };
        let reader = FileReader::new(&config.framer, format, "maxLineLength")
            .with_offset_header(settings.offset_header);
        let (config, (headers, round, turn, behind, archive, archive_ends, deadlines)) =
            (Arc::clone(config), Default::default());
        Self {
            config,
            reader,
            puts,
            headers,
            round,
            turn,
            behind,
            archive,
            archive_ends,
            deadlines,
            has_moved: true,
        }
    }

    pub fn until_deadline(&self, now: Stamp) -> Duration {
        self.deadlines.first().map_or(Duration::MAX, |(deadline, _)| now.distance(now.max(*deadline)))
    }

    /// Reads as much as one poll may, and says whether there is more.
    pub fn read_share(&mut self, state: &mut TailState, intake: &dyn Intake) -> Result<bool, ChannelError> {
        let due = self.deadlines.extract_if(..=(self.config.now(), Key::MAX), |_| true);
        state.files.ready.extend(due.map(|(_, key)| key));
        let is_spent = self.puts.share();
        for _ in 0..TURNS_PER_POLL {
            let now = self.config.now();
            let Some(mut turn) = self.next_turn(state, now) else { return Ok(false) };
            if !self.close_seam_before(turn.key, state, intake, now)? {
                continue;
            }
            let outcome = self.step(&mut turn, state, intake, now);
            let is_busy = matches!(outcome, Ok(Step::Busy));
            self.end_step(turn, outcome, state)?;
            if is_busy || is_spent(&self.puts) {
                break;
            }
        }
        Ok(true)
    }

    /// Gives a step to the generation whose last record must come before `key`'s, and says whether `key` can have its own.
    fn close_seam_before(
        &mut self,
        key: Key,
        state: &mut TailState,
        intake: &dyn Intake,
        now: Stamp,
    ) -> Result<bool, ChannelError> {
        let may_wait = self.config.framer.joins_lines() && state.files[key].position().offset == 0;
        let seam = may_wait.then(|| open_seam(&state.files, key)).flatten();
        let Some((older, next)) = seam else { return Ok(true) };
        if state.files[older].is_packed && !self.archive_ends.contains_key(&older) {
            // Unpacking needs a turn of its own.
            state.files.ready.extend([older, key]);
            return Ok(false);
        }
        let mut turn = self.new_turn(&state.files, older, now);
        let outcome = self.step(&mut turn, state, intake, now);
        let is_at_seam = matches!(outcome, Ok(Step::AtSeam));
        let ended = self.end_step(turn, outcome, state);
        let comes_later = self.turn.is_some() || next != key && !state.files[older].has_unread();
        if comes_later {
            state.files.ready.insert(key);
        }
        ended.map(|()| !is_at_seam && !comes_later && state.files[key].has_unread())
    }

    fn new_turn(&self, files: &Files, key: Key, now: Stamp) -> Turn {
        let puts_left = self.config.settings.max_batch_count.map_or(u64::MAX, NonZeroU64::get);
        Turn { key, puts_left, began: now, from: files[key].position().offset }
    }

    fn next_turn(&mut self, TailState { files, archives, .. }: &mut TailState, now: Stamp) -> Option<Turn> {
        let has_unread = |files: &Files, key| files.get(key).is_some_and(TrackedFile::has_unread);
        // One that was found after this round began, or while a full channel held up the file's first lines.
        let has_older = |files: &Files, key: Key| {
            let mut older = files.of_log(&files[key].log).take_while(|other| *other < key);
            files[key].position().offset == 0
                && older.any(|other| files.ready.contains(&other) && files[other].has_unseen())
        };
        self.archive.take_if(|(key, ..)| !has_unread(files, *key) || !files[*key].is_packed);
        let is_same = |key: Key, id: FileId| files[key].found.is_some_and(|found| found.id == id);
        self.archive_ends.retain(|key, (id, _)| has_unread(files, *key) && is_same(*key, *id));
        if let Some(turn) = self.turn.take().filter(|turn| has_unread(files, turn.key)) {
            let sent = files[turn.key].position().offset.saturating_sub(turn.from);
            if turn.puts_left > 0
                && sent < TURN_BYTES
                && now.distance(turn.began) < TURN_TIME
                && !has_older(files, turn.key)
            {
                return Some(turn);
            }
            let file = &files[turn.key];
            let undated = undated_name(&file.log);
            let is_over = files.is_over(turn.key) || undated.is_some();
            self.behind.extend(is_over.then(|| undated.unwrap_or_else(|| file.log.clone())));
            files.ready.insert(turn.key);
        }
        let mut is_new_round = false;
        loop {
            if self.round.is_empty() && !std::mem::replace(&mut is_new_round, true) {
                self.round.extend(std::mem::take(&mut files.ready));
                self.behind.clear();
            }
            let key = self.round.pop_front()?;
            let Some(file) = files.get(key).filter(|file| file.has_unread()) else { continue };
            let series = || undated_name(&file.log).unwrap_or_else(|| file.log.clone());
            let waits = match &self.archive {
                Some((unpacking, ..)) if *unpacking == key => false,
                Some(_) if file.is_packed => true,
                _ => {
                    let needs_neighbours =
                        file.position().offset == 0 || self.config.framer.joins_lines() && files.is_over(key);
                    needs_neighbours && archives.holds(&file.log, now)
                        || has_older(files, key)
                        || !self.behind.is_empty() && self.behind.contains(&series())
                }
            };
            if !waits {
                return Some(self.new_turn(files, key, now));
            }
            self.behind.insert(series());
            files.ready.insert(key);
        }
    }

    fn step(
        &mut self,
        turn: &mut Turn,
        TailState { files, archives, problems, recheck, .. }: &mut TailState,
        intake: &dyn Intake,
        now: Stamp,
    ) -> Result<Step, ReadError> {
        let (key, config) = (turn.key, &*self.config);
        // Its successor may be in an archive that has turned up since its turn began.
        if config.framer.joins_lines() && files.is_over(key) && archives.holds(&files[key].log, now) {
            files.ready.insert(key);
            return Ok(Step::AtSeam);
        }
        let handle = files.open(key, &*config.environment.fs)?.ok_or(ReadError::Changed)?;
        let (file, found) = (&files[key], files[key].found.ok_or(ReadError::Changed)?);
        if file.is_packed && !self.archive_ends.contains_key(&key) {
            if self.archive.as_ref().is_none_or(|(unpacking, id, _)| (*unpacking, *id) != (key, found.id)) {
                self.archive = Some((key, found.id, open_archive(&handle, Some(file.len))?));
            }
            if let Some((.., unpacked)) = &self.archive
                && !step_towards(unpacked, file.position().offset)?
            {
                return Ok(Step::Busy);
            }
            files[key].zeros.final_to = u64::MAX;
        }
        let unpacking = self.archive.as_ref().filter(|_| files[key].is_packed).map(|(.., unpacked)| unpacked);
        let unpacked = self.archive_ends.get(&key).map(|(_, end)| end).or(unpacking);
        let contents: &dyn File = unpacked.map_or(&*handle, |unpacked| unpacked);
        if files[key].zeros.review(contents, now)? {
            files[key].touch(now);
        }
        // A file that ends in zeros is joined to no other, and its search for what follows them must not begin anew.
        let mut next =
            if files[key].zeros.are_met() { None } else { NextGeneration::open(config, files, key) };
        let (path, file) = (files.name(key).to_owned(), &mut files[key]);
        set_headers(config, file, &mut self.headers);
        // Where the system gives no hints, the rest of a record may have come since the last scan.
        let has_grown = config.framer.joins_lines() && !file.is_packed && handle.metadata()?.len != file.len;
        recheck.extend(file.place.clone().filter(|_| has_grown));
        let quiet = if has_grown { Duration::ZERO } else { now.distance(file.active) };
        if file.hold.is_some_and(|hold| hold <= quiet) {
            file.scanned_to = 0;
            file.zeros.pass();
        }
        file.stored();
        let (name, is_packed, seen) = (key.to_string(), file.is_packed, file.seen_beyond());
        let (len, synced_len, problems) = (file.len, &mut file.synced_len, RefCell::new(problems));
        // This follows the read, since zeros can be filled at any moment without a change of length.
        let mut sync_input = |offset: u64| {
            if config.settings.sync_input && *synced_len < offset {
                let written = if is_packed { Ok(len) } else { data_len(&*handle, len) };
                let mut problems = problems.borrow_mut();
                problems.synced(&path, handle.sync());
                *synced_len = problems.or_log("read", &path, written).unwrap_or(0).max(offset);
            }
        };
        let mut input = Input {
            file: contents,
            len: file.len,
            at_end: file.is_finished || is_packed,
            quiet,
            hold: file.hold,
            scanned_to: file.scanned_to,
            headers: self.headers.view(),
            key: &name,
            bookmark: &mut file.bookmark,
            puts_left: turn.puts_left,
            before_put: &mut sync_input,
            puts: &mut self.puts,
            intake,
        };
        let mut read = |reader: &mut FileReader, input: &mut Input<'_>| {
            let step = file.zeros.read(reader, input, seen, is_packed, now)?;
            Ok((step, file.zeros.are_met()))
        };
        let outcome = match &mut next {
            Some(next) => next.read_older(config, &mut self.reader, &mut input, &mut read, &problems),
            None => read(&mut self.reader, &mut input).map(|(step, _)| step),
        };
        self.has_moved |= input.puts_left < turn.puts_left;
        Input { puts_left: turn.puts_left, scanned_to: file.scanned_to, hold: file.hold, .. } = input;
        let quiet = input.quiet;
        let left = file.hold.filter(|hold| *hold != UNTIL_THE_END).and_then(|hold| hold.checked_sub(quiet));
        self.deadlines.extend(left.map(|left| (now.plus(left), key)));
        // What fills the zeros will need a sync of its own.
        if file.zeros.are_met() && !is_packed {
            file.synced_len = file.synced_len.min(file.scanned_to);
        }
        let is_at_seam = matches!(outcome, Ok(Step::AtSeam));
        if let Some((_, id, unpacked)) =
            self.archive.take_if(|(unpacking, ..)| is_at_seam && *unpacking == key)
        {
            unpacked.close_at(file.position().offset);
            self.archive_ends.insert(key, (id, unpacked));
        }
        if let Some(next) = next {
            next.put_back(files, !is_at_seam);
        }
        outcome
    }

    fn end_step(
        &mut self,
        turn: Turn,
        outcome: Result<Step, ReadError>,
        state: &mut TailState,
    ) -> Result<(), ChannelError> {
        let TailState { files, problems, recheck, .. } = state;
        let key = turn.key;
        if outcome.is_ok() {
            problems.clear(files.name(key));
        }
        match outcome {
            Ok(Step::CaughtUp | Step::AtSeam) => {}
            Ok(Step::More) | Err(ReadError::Again) => self.turn = Some(turn),
            Ok(Step::Busy) => self.turn = Some(Turn { puts_left: 0, ..turn }),
            Err(ReadError::Channel(error)) => {
                self.turn = Some(turn);
                return Err(error);
            }
            Err(ReadError::Changed) => match files.place(key) {
                Some(place) if files[key].is_packed && files.handle(key).is_some() => {
                    problems.stall(place, format!("{} changed while it was being unpacked", place.display()));
                    files[key].retry = true;
                }
                Some(place) => _ = recheck.insert(place.to_owned()),
                None => files.close(key),
            },
            Err(ReadError::Content(cause)) => {
                files[key].stuck = Some(cause);
                state.report_if_stuck(key);
            }
            Err(ReadError::Io(error)) => {
                problems.or_stall::<()>("read", files.name(key), Err(error));
                files[key].retry = true;
                // A stale network handle never recovers.
                if !files.is_missing(key) {
                    files.close(key);
                }
            }
        }
        self.archive.take_if(|(unpacking, ..)| *unpacking == key && self.turn.is_none());
        Ok(())
    }
}

fn set_headers(config: &Config, file: &TrackedFile, headers: &mut HeaderBuf) {
    headers.assign(file.group.map(|group| config.groups.headers(group).view()).unwrap_or_default());
    if config.settings.file_header {
        headers.set(&config.settings.file_header_key, &file.bookmark.path.to_string_lossy());
    }
    if config.reads_containers() {
        pods::set_headers(&file.log, headers);
    }
}
