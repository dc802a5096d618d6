//! A file's way from read to completed, in an order that no crash can turn into a loss or a repeat.

use super::completed_list::CompletedFile;
use super::open_file::{OpenFile, Step};
use super::spooler::Spooler;
use super::state::{Content, FileState};
use crate::api::{ChannelError, Intake};
use crate::fs::{Metadata, if_found};
use crate::source::reading::ReadError;

impl Spooler {
    /// Reads a step, notes the cursor that it has put, and puts one for the file's end if no event has carried that.
    pub fn read_on(&mut self, file: &mut OpenFile, intake: &dyn Intake) -> Result<Step, ReadError> {
        let before = file.state.clone();
        let outcome = file.step(&mut self.lines, &mut self.puts, intake, &self.problems);
        if file.state.bookmark != before.bookmark {
            self.cursors.note_stored(&file.key, FileState { content: before.content, ..file.state.clone() });
            self.problems.clear(file.path());
        }
        let has_ended = matches!(outcome, Ok(Step::Done)) || file.state.content == Content::DamagedArchive;
        if has_ended && !self.cursors.is_current(&file.state) {
            let cursor = file.state.stored().cursor(&file.key);
            self.puts.put_cursors(intake, &[cursor]).map_err(ReadError::Channel)?;
            self.cursors.note_stored(&file.key, file.state.clone());
        }
        outcome
    }

    /// Leaves a file whose next bytes cannot become an event.
    pub fn give_up(&mut self, file: &OpenFile, cause: &str) {
        let (path, offset) = (file.path(), file.state.bookmark.position.offset);
        let unit = if file.state.content == Content::Plain { "byte" } else { "unpacked byte" };
        self.problems.stopped_at(path, unit, offset, cause);
        self.skipped.insert(path.to_owned(), file.metadata);
    }

    /// Has a file completed once all that has been put is safe.
    pub fn finish(&mut self, file: OpenFile) {
        debug_assert!(file.state.unread_bytes() == 0 && file.state.content != Content::Archive);
        self.skipped.insert(file.path().to_owned(), file.metadata);
        self.uncompleted.push_back((file.state, file.metadata, self.puts.receipt().clone()));
    }

    /// Completes the files whose events are safe, and stores what has changed.
    pub fn complete_safe_files(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        while self.uncompleted.front().map_or(Ok(false), |(.., receipt)| intake.is_safe(receipt))?
            && let Some((state, metadata, _)) = self.uncompleted.pop_front()
        {
            self.complete(state, metadata);
        }
        self.save(intake)
    }

    /// A cursor goes only after the new name and the entry that stand in for it are durable.
    pub fn save(&mut self, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.completed.save(&mut self.problems);
        self.puts.put_cursors(intake, &self.cursors.unsaved).map(|()| self.cursors.unsaved.clear())
    }

    /// If this fails, or the file has changed, the next listing brings it back with its cursor.
    fn complete(&mut self, mut state: FileState, metadata: Metadata) {
        let path = state.bookmark.path.clone();
        if self.cursors.get(&path) != Some(&state) {
            return;
        }
        self.skipped.remove(&path);
        let origin = match self.completed.get(&path) {
            Some(entry) => Some(entry.origin.clone()),
            None => {
                let found = if_found(self.config.environment.fs.metadata(&path));
                if self.problems.or_stall("examine", &path, found).flatten() != Some(metadata)
                    || !self.retire_flume_tracker(&path)
                {
                    return;
                }
                let new_name = match self.config.complete(&state) {
                    Ok(new_name) => new_name,
                    Err(error) => return self.problems.stall(&path, error),
                };
                self.completed.note_change(&path);
                new_name.map(|name| {
                    // An earlier file of that name may have been removed, and still be kept open.
                    self.completed.forget(&name);
                    self.cursors.remove(&name);
                    std::mem::replace(&mut state.bookmark.path, name)
                })
            }
        };
        self.problems.clear(&path);
        self.cursors.remove(&path);
        if let Some(origin) = origin {
            self.completed.add(CompletedFile { origin, state }, &mut self.problems);
        }
    }
}
