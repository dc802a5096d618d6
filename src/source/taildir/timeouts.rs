//! What happens to files as time passes: they are finished, closed, given up and forgotten.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files::Key;
use super::scan::MAX_ARCHIVE_ENTRIES;
use super::state::TailState;
use super::tracked::Role;
use super::writers::{Writer, Writers};
use super::{Config, UnfinishedLine};
use crate::fs::if_found;
use crate::source::reading::Stamp;

/// How long a rotated or deleted file is quiet before its writer is sought.
const SHORTEST_QUIET: Duration = Duration::from_secs(1);
/// How long a writer that cannot be seen may go on writing to a rotated file.
const LAST_WRITES: Duration = Duration::from_secs(10);
/// How long a missing file is sought, and how long a writer that cannot be seen may go on writing to it.
const MISSING_GRACE: Duration = Duration::from_secs(5);
/// How long an entry is kept after that, since a volume may be mounted late or be being copied.
const GONE_MEMORY: Duration = Duration::from_secs(3600);
const MAX_GONE_ENTRIES: usize = 1000;
/// An archive keeps its entry for at least this long after it was written.
const ARCHIVE_MEMORY: Duration = Duration::from_secs(86_400);
/// How long a possible copy must be quiet, beside a file that is not cut, to count as a file of its own.
/// A copy is synced before its original is cut, so a large one gets longer.
const COPY_WAIT: Duration = Duration::from_secs(10);
const SLOWEST_SYNC_BYTES_PER_SECOND: u64 = 10 << 20;

/// One pass over the entries, which follows a rescan.
pub(super) struct Timeouts<'a> {
    config: &'a Config,
    state: &'a mut TailState,
    writers: &'a mut Writers,
    now: Stamp,
}

impl<'a> Timeouts<'a> {
    pub fn run(config: &'a Config, state: &'a mut TailState, writers: &'a mut Writers, now: Stamp) {
        let keys = state.files.keys();
        let mut pass = Timeouts { config, state, writers, now };
        keys.iter().for_each(|key| pass.check(*key));
        pass.forget_surplus();
        writers.end_pass();
        if state.files.iter().len() < keys.len() {
            state.folders.recount_links(&state.files);
        }
        state.problems.sweep(|_| false);
    }

    fn check(&mut self, key: Key) {
        let files = &self.state.files;
        let (file, quiet) = (&files[key], self.now.distance(files[key].active));
        if files.is_missing(key) && files.handle(key).is_none() {
            return self.check_missing(key, quiet);
        }
        let copy_time = COPY_WAIT + Duration::from_secs(file.len / SLOWEST_SYNC_BYTES_PER_SECOND);
        match file.role {
            Role::Read => self.check_readable(key, quiet),
            Role::MaybeCopy if quiet >= copy_time => self.state.read_as_own(key),
            _ => {}
        }
    }

    fn check_readable(&mut self, key: Key, quiet: Duration) {
        self.state.report_if_stuck(key);
        let (file, is_missing) = (&self.state.files[key], self.state.files.is_missing(key));
        let is_over = self.state.files.is_over(key);
        let has_last_line = file.has_unread() && (is_over || file.awaits_line_end());
        if has_last_line && !file.is_finished && !file.is_packed && self.is_finished(key, quiet) {
            self.state.files[key].is_finished = true;
            self.state.files.queue(key);
        }
        let files = &mut self.state.files;
        let file = &files[key];
        let may_await_older =
            self.config.framer.joins_lines() && file.position().offset == 0 && file.has_unseen();
        // Writing through a mapping gives no hint, and changes neither length nor time.
        if file.hold.is_some()
            || may_await_older
            || file.zeros.are_met() && !(is_over && file.zeros.are_final())
        {
            files.queue(key);
        }
        let file = &files[key];
        let is_done = !file.has_unread() || file.zeros.are_final();
        let timeout = self.config.settings.idle_timeout.0;
        let closes = match files.handle(key) {
            None => false,
            Some(_) if file.is_packed => is_done,
            Some(_) if is_missing => is_done && self.is_abandoned(key, quiet),
            Some(_) if self.config.reads_containers() && !is_over => false,
            Some(_) => quiet >= timeout && !file.has_unseen(),
        };
        if closes {
            self.state.files.release(key);
        }
    }

    /// Whether the file's unfinished last line is to be delivered. How long that takes depends on whether a writer
    /// holds it open, which can be costly to ask.
    fn is_finished(&mut self, key: Key, quiet: Duration) -> bool {
        let (files, timeout) = (&self.state.files, self.config.settings.idle_timeout.0);
        let (no_writer, unknown, writer) = match self.config.settings.unfinished_line {
            _ if files.is_missing(key) => (SHORTEST_QUIET, MISSING_GRACE, timeout),
            _ if files[key].bookmark.rotated => (SHORTEST_QUIET, LAST_WRITES, timeout),
            UnfinishedLine::Deliver => (timeout, timeout, Duration::MAX),
            UnfinishedLine::Wait => (timeout, Duration::MAX, Duration::MAX),
        };
        let has_ended = |found| found == Writer::Absent || found != Writer::Present && quiet >= unknown;
        quiet >= writer || quiet >= no_writer && has_ended(self.writer(key))
    }

    /// Whether nothing more will be written to an open file that has no known name.
    fn is_abandoned(&mut self, key: Key, quiet: Duration) -> bool {
        let timeout = self.config.settings.idle_timeout.0;
        if quiet < SHORTEST_QUIET.min(timeout) {
            return false;
        }
        match self.writer(key) {
            // Closing would free no space.
            Writer::Present => false,
            Writer::Absent => true,
            Writer::Unknown { is_named: true } => quiet >= timeout,
            Writer::Unknown { .. } => quiet >= MISSING_GRACE.min(timeout),
        }
    }

    /// One is assumed while the system cannot be asked.
    fn writer(&mut self, key: Key) -> Writer {
        let file = &mut self.state.files[key];
        if file.writer.is_none_or(|(_, asked)| self.now.distance(asked) >= MISSING_GRACE) {
            let writer = file.found.and_then(|found| self.writers.find(found.id, file.place.as_deref()));
            file.writer = writer.map(|writer| (writer, self.now));
        }
        file.writer.map_or(Writer::Present, |(writer, _)| writer)
    }

    fn check_missing(&mut self, key: Key, quiet: Duration) {
        let TailState { files, directories, folders, problems, unsynced, .. } = &mut *self.state;
        let file = &mut files[key];
        let dir = file.log.parent().map(Path::to_owned);
        let is_out_of_sight =
            |dir: &PathBuf| folders.unlisted.contains(dir) || directories.is_out_of_sight(dir);
        if quiet < MISSING_GRACE || dir.as_ref().is_some_and(is_out_of_sight) {
            return;
        }
        // A container's folder goes with the container, and never comes back.
        let has_ended = || {
            let home = file.target.as_ref().unwrap_or(&file.log).parent();
            let is_gone =
                |home| if_found(self.config.environment.fs.metadata(home)).is_ok_and(|found| found.is_none());
            self.config.reads_containers() && home.is_some_and(is_gone)
        };
        let is_worth_keeping =
            (file.found.is_none() || file.position().is_distinctive() || file.seen.is_distinctive())
                && !has_ended();
        if !file.is_gone {
            let (name, unread) = (file.bookmark.path.display(), file.unread_bytes());
            let (cause, how) = match file.was_cut {
                true => ("file_overwritten", "cut or overwritten"),
                false => ("file_deleted", "deleted or moved out of reach"),
            };
            let what = format!("{name} was {how} with {unread} bytes unread, and no copy of it was found");
            problems.lose(cause, unread, what);
            if unread == 0 && file.found.is_none() && file.is_wanted() && !file.bookmark.rotated {
                let (source, offset) = (problems.source(), file.position().offset);
                log::warn!(
                    "source {source}: the {name} that was read up to byte {offset} went while the source was stopped, \
                     and no copy of it was found; any lines that were added to it are lost"
                );
                self.config.environment.counters.named("FilesVanishedCount").add(1);
            }
            (file.is_gone, file.head) = (true, Vec::new());
            unsynced.extend(dir);
            files.mark_unsaved(key);
        }
        if !is_worth_keeping || quiet >= GONE_MEMORY {
            files.forget(key);
        }
    }

    /// Bounds the entries that have nothing to be read.
    fn forget_surplus(&mut self) {
        let TailState { files, postponed, archives, history_before, .. } = &mut *self.state;
        let mut gone: Vec<_> =
            files.missing().filter(|key| files[*key].is_gone).map(|key| (files[key].active, key)).collect();
        // A whole volume that is not there yet keeps all of its entries.
        gone.retain(|(_, key)| files[*key].found.is_some());
        gone.sort_unstable();
        gone.iter().rev().skip(MAX_GONE_ENTRIES).for_each(|(_, key)| _ = files.forget(*key));

        if files.iter().len() <= MAX_ARCHIVE_ENTRIES || !postponed.is_empty() || archives.is_busy() {
            return;
        }
        let placed = files.iter().filter(|(key, _)| !files.is_missing(*key));
        let done = placed.filter(|(_, file)| file.is_packed && !file.has_unread());
        let mut done: Vec<_> = done.map(|(key, file)| (file.bookmark.modified, key)).collect();
        done.sort_unstable();
        let surplus = done.iter().rev().skip(MAX_ARCHIVE_ENTRIES);
        for (modified, key) in surplus.filter(|(modified, _)| *modified < self.now.minus(ARCHIVE_MEMORY)) {
            *history_before = Stamp(modified.0 + 1).max(*history_before);
            files.forget(*key);
        }
    }
}
