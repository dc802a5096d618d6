//! How a listing of the spool changes what is known of each file.

use std::collections::HashSet;
use std::path::Path;

use super::flume_tracker::FlumeTracker;
use super::spooler::Spooler;
use super::state::FileState;
use crate::fs::{FileError, Metadata};

impl Spooler {
    /// Lists the spool, examines completed files, and queues those that are due.
    pub fn list(&mut self) -> Result<(), FileError> {
        let listed = self.find_files()?;
        self.completed.follow_hidden(&listed);
        let left = self.relocate(&listed);
        let mut files = self.completed.examine(&self.cursors, &mut self.problems);
        // A hidden file that was listed may have got its entry just now, or have been deleted.
        let is_new = |path: &Path| {
            !self.config.is_hidden(path)
                || self.completed.get(path).is_none()
                    && self.config.environment.fs.exists(path).unwrap_or(true)
        };
        files.extend(listed.into_iter().filter(|(path, _)| is_new(path)));
        files.iter().for_each(|(path, found)| self.note_growth(path, found));
        if self.problems.stalled().next().is_some() {
            let waiting: HashSet<_> = files.iter().map(|(path, _)| path.as_path()).collect();
            self.problems.sweep(|path| waiting.contains(path));
        }
        if let Some(FlumeTracker { file, .. }) = self.flume.clone()
            && matches!(self.config.environment.fs.exists(&file), Ok(false))
        {
            self.retire_flume_tracker(&file);
        }
        let mut skipped = std::mem::take(&mut self.skipped);
        files.retain(|(path, found)| match skipped.remove_entry(path) {
            Some((path, earlier)) if earlier == *found => self.skipped.insert(path, earlier).is_some(),
            _ => self.config.is_quiet(found),
        });
        self.queues.update(files, &left);
        self.listed = self.config.now();
        Ok(())
    }

    pub fn known(&self, path: &Path) -> Option<&FileState> {
        self.cursors.get(path).or(self.completed.get(path).map(|entry| &entry.state))
    }

    /// Bytes that have been seen are missed if they go away before their file is quiet.
    fn note_growth(&mut self, path: &Path, found: &Metadata) {
        let grown = self.known(path).filter(|state| found.len > state.len && state.may_be(found));
        if let Some(mut state) = grown.cloned() {
            state.grow_to(found.len);
            self.cursors.note(state);
        }
    }
}
