//! What happens to files as time passes: they are finished, closed, given up and forgotten.

use std::path::Path;
use std::time::Duration;

use super::files::Key;
use super::followed::Role;
use super::survey::{Knowledge, MAX_ARCHIVE_RECORDS};
use super::writers::{Writer, Writers};
use super::{Plan, UnfinishedLine};
use crate::source::reading::{Position, Stamp};

/// How long a rotated or deleted file rests before its writer is sought.
const SHORTEST_REST: Duration = Duration::from_secs(1);
/// How long a writer that cannot be seen may go on writing to a rotated file.
const LAST_WRITES: Duration = Duration::from_secs(10);
/// How long a missing file is sought, and how long a writer that cannot be seen may go on writing to it.
const MISSING_GRACE: Duration = Duration::from_secs(5);
/// How long a record is kept after that, since a volume may be mounted late or be being copied.
const GONE_MEMORY: Duration = Duration::from_secs(3600);
const MAX_GONE_RECORDS: usize = 1000;
/// An archive keeps its record for at least this long after it was written.
const ARCHIVE_MEMORY: Duration = Duration::from_secs(86_400);
/// How long a lookalike must rest, beside a file that is not cut, to count as a file of its own.
/// A copy is synced before its original is cut, so a large one gets longer.
const LOOKALIKE_WAIT: Duration = Duration::from_secs(10);
const SLOWEST_SYNC_BYTES_PER_SECOND: u64 = 10 << 20;

/// One pass over the records, which follows a rescan.
pub(super) struct Tending<'a> {
    plan: &'a Plan,
    known: &'a mut Knowledge,
    writers: &'a mut Writers,
    now: Stamp,
}

impl<'a> Tending<'a> {
    pub fn run(plan: &'a Plan, known: &'a mut Knowledge, writers: &'a mut Writers, now: Stamp) {
        let mut tending = Self { plan, known, writers, now };
        let keys = tending.known.files.keys();
        keys.iter().for_each(|key| tending.tend(*key));
        tending.writers.end_pass();
        tending.forget_surplus();
        let known = tending.known;
        if known.files.iter().len() < keys.len() {
            known.folders.recount_links(&known.files);
        }
        known.troubles.sweep();
    }

    fn tend(&mut self, key: Key) {
        let files = &self.known.files;
        let (file, rest) = (&files[key], self.now.distance(files[key].active));
        if files.is_missing(key) && files.handle(key).is_none() {
            return self.tend_missing(key, rest);
        }
        match file.role {
            Role::Read => self.tend_readable(key, rest),
            Role::Lookalike
                if rest >= LOOKALIKE_WAIT + Duration::from_secs(file.len / SLOWEST_SYNC_BYTES_PER_SECOND) =>
            {
                self.known.read_lookalike(key, Position::default());
            }
            _ => {}
        }
    }

    fn tend_readable(&mut self, key: Key, rest: Duration) {
        let Knowledge { files, troubles, .. } = &mut *self.known;
        let (file, is_missing) = (&files[key], files.is_missing(key));
        if let Some(cause) = &file.stuck {
            troubles.stuck(files.name(key), file.position().offset, cause);
        }
        let is_over = file.bookmark.rotated || is_missing;
        let has_rest = if is_over {
            file.has_unread()
        } else {
            file.has_unread() && file.unread_bytes() > 0 && !file.has_unseen()
        };
        if has_rest && !file.is_finished && !file.is_packed && self.is_finished(key, rest) {
            self.known.files[key].is_finished = true;
            self.known.files.queue(key);
        }
        let files = &mut self.known.files;
        let file = &files[key];
        // Writing through a mapping gives no hint, and changes neither length nor time.
        if file.zeros.are_met() && !(is_over && file.zeros.are_final()) {
            files.queue(key);
        }
        let file = &files[key];
        let is_done = !file.has_unread() || file.zeros.are_final();
        let timeout = self.plan.settings.idle_timeout.0;
        let closes = match files.handle(key) {
            None => false,
            Some(_) if file.is_packed => is_done,
            Some(_) if is_missing => is_done && self.is_abandoned(key, rest),
            Some(_) => rest >= timeout && !file.has_unseen(),
        };
        if closes {
            self.known.files.close(key);
            self.known.files[key].head = Vec::new();
        }
    }

    /// Whether the file's unfinished last line is to be delivered.
    fn is_finished(&mut self, key: Key, rest: Duration) -> bool {
        let (files, timeout) = (&self.known.files, self.plan.settings.idle_timeout.0);
        let patience = match files.is_missing(key) {
            true => MISSING_GRACE,
            false if files[key].bookmark.rotated => LAST_WRITES,
            false if rest < timeout => return false,
            false => {
                let delivers = self.plan.settings.unfinished_line == UnfinishedLine::Deliver;
                return self.writer(key).is_some_and(|writer| writer.is_absent_or(delivers));
            }
        };
        rest >= timeout
            || rest >= SHORTEST_REST
                && self.writer(key).is_some_and(|writer| writer.is_absent_or(rest >= patience))
    }

    /// Whether nothing more will be written to an open file that has no known name.
    fn is_abandoned(&mut self, key: Key, rest: Duration) -> bool {
        let timeout = self.plan.settings.idle_timeout.0;
        if rest < SHORTEST_REST.min(timeout) {
            return false;
        }
        match self.writer(key) {
            // Closing would free no space.
            None | Some(Writer::Present) => false,
            Some(Writer::Absent) => true,
            Some(Writer::Unknown { is_named: true }) => rest >= timeout,
            Some(Writer::Unknown { .. }) => rest >= MISSING_GRACE.min(timeout),
        }
    }

    /// `None` if it cannot be asked just now.
    fn writer(&mut self, key: Key) -> Option<Writer> {
        let files = &mut self.known.files;
        let file = &files[key];
        if let Some((writer, _)) = file.writer.filter(|(_, asked)| self.now.distance(*asked) < MISSING_GRACE)
        {
            return Some(writer);
        }
        let writer = self.writers.find(file.found?.id, files.place(key))?;
        files[key].writer = Some((writer, self.now));
        Some(writer)
    }

    fn tend_missing(&mut self, key: Key, rest: Duration) {
        let Knowledge { files, folders, troubles, unsynced, .. } = &mut *self.known;
        let file = &mut files[key];
        let dir = file.log.parent().map(Path::to_owned);
        if rest < MISSING_GRACE || dir.as_ref().is_some_and(|dir| folders.unlisted.contains(dir)) {
            return;
        }
        let is_worth_keeping =
            file.found.is_none() || file.position().is_distinctive() || file.seen.is_distinctive();
        if !file.is_gone {
            let (name, unread) = (&file.bookmark.path, file.unread_bytes());
            if unread > 0 {
                let (cause, how) = match file.was_cut {
                    true => ("file_overwritten", "cut or overwritten"),
                    false => ("file_deleted", "deleted or moved out of reach"),
                };
                let what = format!(
                    "{} was {how} with {unread} bytes unread, and no copy of it was found",
                    name.display()
                );
                troubles.lose(cause, unread, what);
            } else if file.found.is_none() && file.is_wanted() && !file.bookmark.rotated {
                troubles.vanished(name, file.position().offset);
            }
            (file.is_gone, file.head) = (true, Vec::new());
            unsynced.extend(dir);
            files.mark_unsaved(key);
        }
        if !is_worth_keeping || rest >= GONE_MEMORY {
            files.forget(key);
        }
    }

    /// Bounds the records that have nothing to be read.
    fn forget_surplus(&mut self) {
        let Knowledge { files, undecided, archives, history_before, .. } = &mut *self.known;
        let mut gone: Vec<_> =
            files.missing().filter(|key| files[*key].is_gone).map(|key| (files[key].active, key)).collect();
        // A whole volume that is not there yet keeps all of its records.
        gone.retain(|(_, key)| files[*key].found.is_some());
        gone.sort_unstable();
        gone.iter().rev().skip(MAX_GONE_RECORDS).for_each(|(_, key)| _ = files.forget(*key));

        if files.iter().len() <= MAX_ARCHIVE_RECORDS || !undecided.is_empty() || archives.is_busy() {
            return;
        }
        let done = files
            .iter()
            .filter(|(key, file)| file.is_packed && !file.has_unread() && !files.is_missing(*key));
        let mut done: Vec<_> = done.map(|(key, file)| (file.bookmark.modified, key)).collect();
        done.sort_unstable();
        let surplus = done.iter().rev().skip(MAX_ARCHIVE_RECORDS);
        for (modified, key) in surplus.filter(|(modified, _)| *modified < self.now.minus(ARCHIVE_MEMORY)) {
            *history_before = Stamp(modified.0 + 1).max(*history_before);
            files.forget(*key);
        }
    }
}

impl Knowledge {
    /// Takes a lookalike for a file of its own, to be read from `position`.
    pub fn read_lookalike(&mut self, key: Key, position: Position) {
        let file = &mut self.files[key];
        (file.role, file.bookmark.position) = (Role::Read, position);
        if !file.bookmark.rotated {
            let log = file.bookmark.path.clone();
            self.files.set_log(key, log);
        }
        self.files.mark_unsaved(key);
        self.files.queue(key);
    }
}
