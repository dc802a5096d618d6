//! What is known of each file, and how a listing of the spool changes that.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::completed::Completed;
use super::completed_list::Record;
use super::cursors::{Cursors, Departure};
use super::state::FileState;
use super::{FlumeTracker, Plan, listing};
use crate::api::{ComponentError, Cursor, DescriptorShare, Receipt};
use crate::fs::{FileError, Metadata};
use crate::source::reading::Problems;

pub(super) struct Tracking {
    pub plan: Arc<Plan>,
    pub problems: Problems,
    pub cursors: Cursors,
    pub completed: Completed,
    pub flume: Option<FlumeTracker>,
    /// Files that need no reading for as long as they look like this.
    pub passed: HashMap<PathBuf, Metadata>,
    /// Files that have been read, and wait for their receipts to be safe.
    pub unsafe_yet: VecDeque<(FileState, Metadata, Receipt)>,
}

/// What a look at the spool found.
pub(super) struct Listing {
    /// The files to read, in order.
    pub due: Vec<(PathBuf, Metadata)>,
    /// The names that begun files no longer have.
    pub left: HashSet<PathBuf>,
}

impl Tracking {
    pub fn load(
        plan: &Arc<Plan>,
        stored: &[Cursor],
        descriptors: DescriptorShare,
    ) -> Result<Self, ComponentError> {
        let mut problems = Problems::new(&plan.environment);
        Ok(Self {
            plan: Arc::clone(plan),
            cursors: Cursors::new(stored)?,
            completed: Completed::load(plan, descriptors)?,
            flume: plan.flume_tracker(&mut problems),
            problems,
            passed: HashMap::new(),
            unsafe_yet: VecDeque::new(),
        })
    }

    pub fn awaits_receipts(&self) -> bool {
        !self.unsafe_yet.is_empty()
    }

    /// Lists the spool, and examines completed files. `is_open` says which files are being read.
    pub fn list(&mut self, is_open: impl Fn(&Path) -> bool) -> Result<Listing, FileError> {
        let listed = listing::list(&self.plan, &self.completed, &mut self.problems)?;
        self.completed.follow_held(&listed);
        let is_open = |path: &Path| is_open(path) || self.completed.kept(path).is_some();
        let mut left = HashSet::new();
        for departure in self.cursors.relocate(&self.plan, &listed, is_open, &mut self.problems) {
            let path = match departure {
                Departure::Moved(path) | Departure::Gone(path) => path,
                Departure::Completed { origin, state } => {
                    self.completed.add(Record { origin: origin.clone(), state }, &mut self.problems);
                    origin
                }
            };
            self.completed.note_change(&path);
            left.insert(path);
        }
        let mut files = self.completed.examine(self.cursors.paths(), &mut self.problems);
        // One that was listed as forgotten may have got its record just now, or have been deleted.
        let is_forgotten = |path: &Path| {
            self.completed.get(path).is_none() && self.plan.environment.fs.exists(path).unwrap_or(true)
        };
        files.extend(listed.into_iter().filter(|(path, _)| !self.plan.is_held(path) || is_forgotten(path)));
        files.iter().for_each(|(path, found)| self.note_growth(path, found));
        if self.problems.stalled().next().is_some() {
            let waiting: HashSet<_> = files.iter().map(|(path, _)| path.as_path()).collect();
            self.problems.sweep(|path| waiting.contains(path));
        }
        if let Some(FlumeTracker { file, .. }) = self.flume.clone()
            && matches!(self.plan.environment.fs.exists(&file), Ok(false))
        {
            self.retire_flume_tracker(&file);
        }
        let mut passed = std::mem::take(&mut self.passed);
        files.retain(|(path, found)| match passed.remove_entry(path) {
            Some((path, earlier)) if earlier == *found => self.passed.insert(path, earlier).is_some(),
            _ => self.plan.is_quiet(found),
        });
        Ok(Listing { due: files, left })
    }

    pub fn known(&self, path: &Path) -> Option<&FileState> {
        self.cursors.get(path).or(self.completed.get(path).map(|record| &record.state))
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
    pub fn pass(&mut self, path: &Path, metadata: Metadata) {
        self.passed.insert(path.to_owned(), metadata);
    }
}
