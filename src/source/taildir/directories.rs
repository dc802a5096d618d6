//! The directories that the groups' wildcards match now, found by walking down from where each pattern begins.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::Config;
use super::watcher::DirWatcher;
use super::wildcards::{DirPattern, Reached};
use crate::fs::{FileId, FileKind};
use crate::source::reading::Problems;

/// The most folders that one walk enters.
const MAX_FOLDERS: usize = 100_000;

#[derive(Default)]
pub(super) struct Directories {
    pub matched: BTreeSet<PathBuf>,
    /// Those that could not be searched. What was known below them may still be there.
    unsearched: HashSet<PathBuf>,
    /// How many folders the last whole walk entered, and whether one of them gives no hints.
    pub count: usize,
    pub is_unwatched: bool,
}

/// Each folder is watched before it is listed, so whatever appears in it is either listed or hinted at.
pub(super) struct Walk<'a> {
    pub config: &'a Config,
    pub found: &'a mut Directories,
    pub watcher: &'a mut DirWatcher,
    pub problems: &'a mut Problems,
}

impl Directories {
    pub fn is_out_of_sight(&self, dir: &Path) -> bool {
        !self.unsearched.is_empty() && dir.ancestors().any(|above| self.unsearched.contains(above))
    }
}

impl Walk<'_> {
    pub fn everywhere(&mut self) {
        let before = std::mem::take(self.found).matched;
        for pattern in self.config.groups.wildcards() {
            self.descend(pattern, &pattern.root);
        }
        let kept = Vec::from_iter(before.into_iter().filter(|dir| self.found.is_out_of_sight(dir)));
        self.found.matched.extend(kept);
    }

    /// Follows the hints that name new folders, and gives the names in those that match.
    pub fn below(&mut self, hints: &[&Path]) -> Vec<PathBuf> {
        let (mut names, count) = (Vec::new(), self.found.count);
        for pattern in self.config.groups.wildcards() {
            for dir in hints.iter().flat_map(|hint| self.descend(pattern, hint)).collect::<Vec<_>>() {
                // The next rescan reports a failure.
                let listed = self.config.environment.fs.list_dir(&dir).unwrap_or_default();
                names.extend(listed.into_iter().map(|name| dir.join(name)));
            }
        }
        self.found.count = count;
        names
    }

    /// Gives the directories from `top` down that match.
    fn descend(&mut self, pattern: &DirPattern, top: &Path) -> Vec<PathBuf> {
        let (mut matched, mut entered) = (Vec::new(), HashSet::new());
        let mut waiting = vec![(top.to_owned(), pattern.reach(top))];
        while let Some((dir, reached)) = waiting.pop() {
            if entered.len() >= MAX_FOLDERS {
                let (root, advice) = (&pattern.root, "narrow the group's directory");
                let problem = format!(
                    "more than {MAX_FOLDERS} folders below {} fit a file group; {advice}",
                    root.display()
                );
                self.problems.stall(&root.join("**"), problem);
                self.found.unsearched.insert(root.clone());
                break;
            }
            match self.enter(pattern, &dir, reached, &mut entered, &mut waiting) {
                Ok(is_match) => matched.extend(is_match.then_some(dir)),
                Err(error) => self.note_failure(pattern, &dir, error),
            }
        }
        self.found.count += entered.len();
        self.found.matched.extend(matched.iter().cloned());
        matched
    }

    /// Says whether `dir` is a directory that matches, and adds the folders in it to `waiting`.
    fn enter(
        &mut self,
        pattern: &DirPattern,
        dir: &Path,
        reached: Reached,
        entered: &mut HashSet<(FileId, Reached)>,
        waiting: &mut Vec<(PathBuf, Reached)>,
    ) -> io::Result<bool> {
        let environment = &self.config.environment;
        if reached == Reached::default() {
            return Ok(false);
        }
        // Links can lead to a folder twice, or in a circle.
        let found = environment.fs.metadata(dir)?;
        if found.kind != FileKind::Directory || !entered.insert((found.id, reached)) {
            return Ok(false);
        }
        self.found.is_unwatched |= !self.watcher.watch_found(dir, found.id, environment);
        if pattern.goes_on(reached) {
            let mut names = environment.fs.list_folders(dir)?;
            names.sort_unstable();
            waiting
                .extend(names.into_iter().rev().map(|name| (dir.join(&name), pattern.step(reached, &name))));
        }
        Ok(pattern.is_match(reached))
    }

    fn note_failure(&mut self, pattern: &DirPattern, dir: &Path, error: io::Error) {
        let is_absent = holds_no_logs(dir, &error);
        if is_absent && dir == pattern.root {
            self.found.is_unwatched = true;
            self.problems.or_log::<()>("list", dir, Err(error));
        } else if is_absent {
            return;
        } else {
            // Apart from the directory's own problems, which end when a scan lists it.
            self.problems.stall(&dir.join("*"), format!("cannot search {} for logs: {error}", dir.display()));
        }
        self.found.unsearched.insert(dir.to_owned());
    }
}

/// Whether a folder that cannot be listed has gone, or is the one that a file system keeps for root.
pub(super) fn holds_no_logs(dir: &Path, error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || Errno::from_io_error(error) == Some(Errno::LOOP)
        || dir.ends_with("lost+found")
}
