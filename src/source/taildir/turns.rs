//! Reading the files in turns.
//!
//! A round gives each file that has something to read one bounded turn, oldest first. Only a log's own
//! generations wait for each other.

use std::collections::{HashSet, VecDeque};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Plan;
use super::archives::Unpacked;
use super::files::{Files, Key};
use super::followed::Followed;
use super::rotation::undated_name;
use super::survey::Knowledge;
use super::zeros::{Next, Subject, Zeros};
use crate::api::{ChannelError, Intake};
use crate::event::HeaderBuf;
use crate::fs::{File, FileId};
use crate::source::reading::{
    Feeder, Growing, Input, LineFormat, LineReader, Position, Progress, Reached, ReadError, Stamp,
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

/// How a step of a turn ended.
enum Step {
    More,
    /// It sent nothing, and has used up the turn and the poll.
    Busy,
    CaughtUp,
}

pub(super) struct Turns {
    pub reader: LineReader,
    headers: HeaderBuf,
    round: VecDeque<Key>,
    turn: Option<Turn>,
    /// The logs with a generation that was not finished in this round.
    behind: HashSet<PathBuf>,
    /// One archive is read at a time, since unpacking cannot be taken up in the middle.
    archive: Option<(Key, FileId, Unpacked)>,
    /// Whether a position has moved since this was last reset.
    pub has_moved: bool,
}

/// What a turn works with.
pub(super) struct Scene<'a> {
    pub plan: &'a Plan,
    pub known: &'a mut Knowledge,
    pub feeder: &'a mut Feeder,
    pub intake: &'a dyn Intake,
}

impl Turns {
    pub fn new(plan: &Plan) -> Self {
        let settings = &plan.settings;
        let (input, on_error, max_chars) = (settings.charset, settings.on_error, settings.max_chars);
        let format = LineFormat { input, on_error, max_chars, ..LineFormat::default() };
        let reader = LineReader::new(format, "maxLineLength").with_offsets(settings.offset_header);
        let (headers, round, turn, behind, archive) = Default::default();
        Self { reader, headers, round, turn, behind, archive, has_moved: true }
    }

    /// Reads as much as one poll may.
    pub fn read_share(&mut self, scene: &mut Scene<'_>) -> Result<Progress, ChannelError> {
        let is_spent = scene.feeder.share();
        for _ in 0..TURNS_PER_POLL {
            let now = Stamp::of(scene.plan.environment.fs.now());
            let Some(mut turn) = self.next_turn(scene, now) else { return Ok(Progress::CaughtUp) };
            let outcome = self.step(&mut turn, scene, now);
            let is_busy = matches!(outcome, Ok(Step::Busy));
            self.end_step(turn, outcome, scene.known)?;
            if is_busy || is_spent(scene.feeder) {
                break;
            }
        }
        Ok(Progress::More)
    }

    fn next_turn(&mut self, scene: &mut Scene<'_>, now: Stamp) -> Option<Turn> {
        let Knowledge { files, archives, .. } = &mut *scene.known;
        let has_unread = |files: &Files, key| files.get(key).is_some_and(Followed::has_unread);
        self.archive.take_if(|(key, ..)| !has_unread(files, *key) || !files[*key].is_packed);
        if let Some(turn) = self.turn.take().filter(|turn| has_unread(files, turn.key)) {
            let sent = files[turn.key].position().offset.saturating_sub(turn.from);
            if turn.puts_left > 0 && sent < TURN_BYTES && now.distance(turn.began) < TURN_TIME {
                return Some(turn);
            }
            let file = &files[turn.key];
            let undated = undated_name(&file.log);
            let is_over = file.bookmark.rotated || files.is_missing(turn.key) || undated.is_some();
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
            let lane = || undated_name(&file.log).unwrap_or_else(|| file.log.clone());
            // One that was found after this round began.
            let has_elder = || {
                let mut elders = files.of_log(&file.log).take_while(|other| *other < key);
                elders.any(|other| files.ready.contains(&other) && files[other].has_unseen())
            };
            let waits = match &self.archive {
                Some((unpacking, ..)) if *unpacking == key => false,
                Some(_) if file.is_packed => true,
                _ => {
                    file.position().offset == 0 && (archives.holds(&file.log, now) || has_elder())
                        || !self.behind.is_empty() && self.behind.contains(&lane())
                }
            };
            if !waits {
                let puts_left = scene.plan.settings.max_batch_count.map_or(u64::MAX, NonZeroU64::get);
                return Some(Turn { key, puts_left, began: now, from: file.position().offset });
            }
            self.behind.insert(lane());
            files.ready.insert(key);
        }
    }

    fn step(&mut self, turn: &mut Turn, scene: &mut Scene<'_>, now: Stamp) -> Result<Step, ReadError> {
        let (key, plan) = (turn.key, scene.plan);
        let Knowledge { files, troubles, .. } = &mut *scene.known;
        let handle = files.open(key, &*plan.environment.fs)?.ok_or(ReadError::Changed)?;
        let (file, found) = (&files[key], files[key].found.ok_or(ReadError::Changed)?);
        if file.is_packed {
            if self.archive.as_ref().is_none_or(|(unpacking, id, _)| (*unpacking, *id) != (key, found.id)) {
                self.archive = Some((key, found.id, Unpacked::new(Arc::clone(&handle), file.len)?));
            }
            if let Some((.., unpacked)) = &mut self.archive
                && !unpacked.move_to(file.position().offset)?
            {
                return Ok(Step::Busy);
            }
            files[key].zeros.settled_to = u64::MAX;
        }
        let unpacked = self.archive.as_ref().filter(|_| files[key].is_packed);
        let contents: &dyn File = unpacked.map_or(&*handle, |(.., unpacked)| unpacked);
        if files[key].zeros.review(contents, now)? {
            files[key].touch(now);
        }
        if plan.settings.sync_input && files[key].synced_len < files[key].len && !files[key].zeros.are_met() {
            troubles.problems.synced(files.name(key), handle.sync());
            files[key].synced_len = files[key].len;
        }
        let place = files.place(key).filter(|_| files[key].zeros.are_met()).map(PathBuf::from);
        let file = &mut files[key];
        self.headers.assign(file.group.map(|group| plan.groups.headers(group).view()).unwrap_or_default());
        if plan.settings.file_header {
            self.headers.set(&plan.settings.file_header_key, &file.bookmark.path.to_string_lossy());
        }
        file.stored();
        let (name, len, is_packed, seen) = (key.to_string(), file.len, file.is_packed, file.seen_beyond());
        let (is_finished, place) = (file.is_finished || is_packed, place.as_deref().filter(|_| !is_packed));
        let input = Input {
            file: contents,
            len,
            at_end: is_finished,
            scanned_to: file.scanned_to,
            headers: self.headers.view(),
            key: Some(&name),
            bookmark: &mut file.bookmark,
            puts_left: turn.puts_left,
        };
        let mut reading =
            Reading { reader: &mut self.reader, feeder: scene.feeder, intake: scene.intake, input, seen };
        let subject = Subject { file: contents, len, found: &found, place, is_packed, is_finished };
        let outcome = reading.go_on(&mut file.zeros, &subject, now);
        self.has_moved |= reading.input.puts_left < turn.puts_left;
        (turn.puts_left, file.scanned_to) = (reading.input.puts_left, reading.input.scanned_to);
        // What fills the zeros will need a sync of its own.
        if file.zeros.are_met() && !is_packed {
            file.synced_len = file.synced_len.min(file.scanned_to);
        }
        outcome
    }

    fn end_step(
        &mut self,
        mut turn: Turn,
        outcome: Result<Step, ReadError>,
        known: &mut Knowledge,
    ) -> Result<(), ChannelError> {
        let Knowledge { files, troubles, doubtful, .. } = known;
        let key = turn.key;
        if outcome.is_ok() {
            troubles.clear(files.name(key));
        }
        match outcome {
            Ok(Step::CaughtUp) => {}
            Ok(Step::More) | Err(ReadError::Again) => self.turn = Some(turn),
            Ok(Step::Busy) => {
                turn.puts_left = 0;
                self.turn = Some(turn);
            }
            Err(ReadError::Channel(error)) => {
                self.turn = Some(turn);
                return Err(error);
            }
            Err(ReadError::Changed) => match files.place(key) {
                Some(place) if files[key].is_packed && files.handle(key).is_some() => {
                    troubles.stall(
                        place,
                        format_args!("{} changed while it was being unpacked", place.display()),
                    );
                    files[key].retry = true;
                }
                Some(place) => _ = doubtful.insert(place.to_owned()),
                None => files.close(key),
            },
            Err(ReadError::Content(cause)) => {
                let (name, offset) = (files.name(key), files[key].position().offset);
                troubles.stuck(name, offset, &cause);
                files[key].stuck = Some(cause);
            }
            Err(ReadError::Io(error)) => {
                troubles.check::<()>("read", files.name(key), Err(error));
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

/// One step of a turn.
struct Reading<'a> {
    reader: &'a mut LineReader,
    feeder: &'a mut Feeder,
    intake: &'a dyn Intake,
    input: Input<'a>,
    seen: Option<Position>,
}

impl Reading<'_> {
    fn go_on(&mut self, zeros: &mut Zeros, subject: &Subject<'_>, now: Stamp) -> Result<Step, ReadError> {
        if !zeros.are_met() {
            let growing = Growing { settled_to: zeros.settled_to, seen: self.seen };
            match self.reader.read_to_zeros(&mut self.input, Some(growing), self.feeder, self.intake)? {
                Reached::More => return Ok(Step::More),
                Reached::End => {
                    self.input.scanned_to = self.input.len;
                    return Ok(Step::CaughtUp);
                }
                Reached::Zeros(start) => {
                    self.input.scanned_to = start;
                    zeros.meet(start, now);
                }
            }
        }
        match zeros.next(subject, now)? {
            Next::Wait => Ok(Step::CaughtUp),
            Next::Search => Ok(Step::Busy),
            Next::Skip { start, .. } if self.input.bookmark.position.offset < start => {
                (self.input.len, self.input.at_end) = (start, true);
                self.reader.read(&mut self.input, self.feeder, self.intake).map(|_| Step::More)
            }
            Next::Skip { start, end } if start == end => Ok(Step::CaughtUp),
            Next::Skip { end, .. } => {
                self.skip_to(end)?;
                zeros.pass();
                Ok(Step::More)
            }
        }
    }

    fn skip_to(&mut self, end: u64) -> Result<(), ReadError> {
        let file = self.input.file;
        let after = if end == self.input.len {
            Position::capture(file, end)?
        } else {
            self.reader.position_at(file, end)?
        };
        // Zeros fit any file, so other bytes must show that it is still the same one.
        let is_same =
            self.input.bookmark.position.fits(file)? && self.seen.map_or(Ok(true), |seen| seen.fits(file))?;
        self.feeder.send(
            self.intake,
            &mut self.input,
            after.filter(|_| is_same).ok_or(ReadError::Changed)?,
            0,
        )
    }
}
