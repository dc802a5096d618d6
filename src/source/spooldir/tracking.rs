//! What is known of each file, and how a listing of the spool changes that.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::completed::Completed;
use super::completed_list::CompletedFile;
use super::cursors::Cursors;
use super::flume_tracker::FlumeTracker;
use super::state::FileState;
use super::{Config, listing};
use crate::api::{ComponentError, Cursor, DescriptorShare, Receipt};
use crate::fs::{FileError, Metadata};
use crate::source::reading::Problems;

pub(super) struct SpoolState {
    pub config: Arc<Config>,
    pub problems: Problems,
    pub cursors: Cursors,
    pub completed: Completed,
    pub flume: Option<FlumeTracker>,
    /// Files that need no reading for as long as they look like this.
    pub skipped: HashMap<PathBuf, Metadata>,
    /// Files that have been read, and wait for their receipts to be safe.
    pub uncompleted: VecDeque<(FileState, Metadata, Receipt)>,
}

/// What a look at the spool found.
pub(super) struct Listing {
    /// The files to read, in order.
    pub due: Vec<(PathBuf, Metadata)>,
    /// The names that begun files no longer have.
    pub left: HashSet<PathBuf>,
}

impl SpoolState {
    pub fn load(
        config: &Arc<Config>,
        stored: &[Cursor],
        descriptors: DescriptorShare,
    ) -> Result<Self, ComponentError> {
        let (cursors, mut problems) = (Cursors::new(stored)?, Problems::new(&config.environment));
        let completed = Completed::load(config, descriptors, &mut problems)?;
        let (skipped, uncompleted) = (HashMap::new(), VecDeque::new());
        let flume = config.flume_tracker(&mut problems);
        Ok(Self { config: Arc::clone(config), problems, cursors, completed, flume, skipped, uncompleted })
    }

    pub fn awaits_receipts(&self) -> bool {
        !self.uncompleted.is_empty()
    }

    /// Lists the spool, and examines completed files. `is_open` says which files are being read.
    pub fn list(&mut self, is_open: impl Fn(&Path) -> bool) -> Result<Listing, FileError> {
        let listed = listing::list(&self.config, &self.completed, &mut self.problems)?;
        self.completed.follow_hidden(&listed);
        let is_open = |path: &Path| is_open(path) || self.completed.kept(path).is_some();
        let mut left = HashSet::new();
        for (path, completed) in self.cursors.relocate(&self.config, &listed, is_open, &mut self.problems) {
            if let Some(state) = completed {
                self.completed.add(CompletedFile { origin: path.clone(), state }, &mut self.problems);
            }
            self.completed.note_change(&path);
            left.insert(path);
        }
        let mut files = self.completed.examine(self.cursors.paths(), &mut self.problems);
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
        Ok(Listing { due: files, left })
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

    /// Leaves a file alone until it changes.
    pub fn skip(&mut self, path: &Path, metadata: Metadata) {
        self.skipped.insert(path.to_owned(), metadata);
    }
}
