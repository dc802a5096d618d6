//! What a started source knows of its files. Surveys, timeouts and reading all work on it.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use super::Plan;
use super::archives::Archives;
use super::files::{Files, Key};
use super::followed::Role;
use super::survey::Folders;
use crate::source::reading::{Position, Problems, Stamp};

pub(super) struct Knowledge {
    pub files: Files,
    pub folders: Folders,
    pub archives: Archives,
    pub problems: Problems,
    /// Names to look at again at once, since they changed while they were being looked at.
    pub doubtful: BTreeSet<PathBuf>,
    /// Strangers that could not be judged, to look at again in each rescan.
    pub undecided: BTreeSet<PathBuf>,
    /// Directories to sync before cursors record what happened in them.
    pub unsynced: BTreeSet<PathBuf>,
    /// A generation that has no record, and was last written before this, is not to be read.
    pub history_before: Stamp,
    /// Set for a first survey that cannot count on every generation having a record.
    pub stocktaking: Option<Stocktaking>,
}

/// The generations that were last written up to `until` are from before the source's time.
#[derive(Default)]
pub(super) struct Stocktaking {
    pub until: Stamp,
    /// The logs that are known not to have been rotated.
    pub unrotated: HashSet<PathBuf>,
    /// How many of the oldest archives get no record.
    pub surplus_archives: usize,
}

impl Knowledge {
    pub fn new(plan: &Plan) -> Self {
        let (folders, archives, doubtful, undecided, unsynced, history_before, stocktaking) =
            Default::default();
        let (files, problems) = (Files::new(), Problems::new(&plan.environment));
        Self {
            files,
            folders,
            archives,
            problems,
            doubtful,
            undecided,
            unsynced,
            history_before,
            stocktaking,
        }
    }

    pub fn report_if_stuck(&mut self, key: Key) {
        if let Some(cause) = &self.files[key].stuck {
            let (path, offset) = (self.files.name(key), self.files[key].position().offset);
            self.problems
                .stall(path, format_args!("{} is not read past byte {offset}: {cause}", path.display()));
        }
    }

    /// Takes a lookalike for a file of its own, to be read from its start.
    pub fn read_lookalike(&mut self, key: Key) {
        let file = &mut self.files[key];
        (file.role, file.bookmark.position) = (Role::Read, Position::default());
        if !file.bookmark.rotated {
            let log = file.bookmark.path.clone();
            self.files.set_log(key, log);
        }
        self.files.mark_unsaved(key);
        self.files.queue(key);
    }
}
