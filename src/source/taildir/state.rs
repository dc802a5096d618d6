//! What a started source knows of its files. Scans, timeouts and reading all work on it.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use super::Config;
use super::archives::Archives;
use super::directories::Directories;
use super::files::{Files, Key};
use super::scan::Folders;
use super::tracked::Role;
use crate::source::reading::{Position, Problems, Stamp};

const MAX_OPEN_FILES: usize = 256;
/// A container's log may be deleted just after its last lines, which only an open file then still has.
const MAX_OPEN_CONTAINER_FILES: usize = 4096;

pub(super) struct TailState {
    pub files: Files,
    pub directories: Directories,
    pub folders: Folders,
    pub archives: Archives,
    pub problems: Problems,
    /// Names to look at again at once, since they changed while they were being looked at.
    pub recheck: BTreeSet<PathBuf>,
    /// Candidates that could not be classified, to look at again in each rescan.
    pub postponed: BTreeSet<PathBuf>,
    /// Directories to sync before cursors note what happened in them.
    pub unsynced: BTreeSet<PathBuf>,
    /// A generation that has no entry, and was last written before this, is not to be read.
    pub history_before: Stamp,
    /// Set for a first scan that cannot count on every generation having an entry.
    pub baseline: Option<Baseline>,
}

/// The generations that were last written up to `until` are from before the source's time.
#[derive(Default)]
pub(super) struct Baseline {
    pub until: Stamp,
    /// The logs that are known not to have been rotated.
    pub unrotated: HashSet<PathBuf>,
    /// How many of the oldest archives get no entry.
    pub surplus_archives: usize,
}

impl TailState {
    pub fn new(config: &Config) -> Self {
        let max_open = if config.reads_containers() { MAX_OPEN_CONTAINER_FILES } else { MAX_OPEN_FILES };
        let (folders, archives, recheck, postponed, unsynced, history_before, baseline) = Default::default();
        let (files, directories, problems) =
            (Files::new(max_open), Directories::default(), Problems::new(&config.environment));
        Self {
            files,
            directories,
            folders,
            archives,
            problems,
            recheck,
            postponed,
            unsynced,
            history_before,
            baseline,
        }
    }

    pub fn report_if_stuck(&mut self, key: Key) {
        if let Some(cause) = &self.files[key].stuck {
            let (path, offset) = (self.files.name(key), self.files[key].position().offset);
            self.problems.stopped_at(path, "byte", offset, cause);
        }
    }

    /// Takes a possible copy for a file of its own, to be read from its start.
    pub fn read_as_own(&mut self, key: Key) {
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
