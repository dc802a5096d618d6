//! Deciding which file on disk is which followed file.
//!
//! A survey looks at some names. A followed file that is no longer under its name is *missing*, and a
//! file that is not the one followed under its name is a *stranger*. The steps in [`matching`] then pair
//! them up, and follow the strangers that remain.

mod matching;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::Plan;
use super::followed::{Files, Key};
use super::rotation::{Age, origins};
use crate::fs::{FileId, FileKind, FileSystem, Metadata, if_found};
use crate::source::reading::{Problems, Stamp};

/// How often a survey looks at names that keep changing before it goes on with what it has.
const MOST_LOOKS: usize = 20;

/// A stranger that so far repeats a followed file, as the first half of a copytruncate does.
pub(super) struct Duplicate {
    origin: PathBuf,
    metadata: Metadata,
    since: Stamp,
}

/// What lasts from one survey to the next.
pub(super) struct Knowledge {
    pub files: Files,
    pub problems: Problems,
    /// Names to look at again at once, since they changed while they were being looked at.
    pub doubtful: BTreeSet<PathBuf>,
    /// Directories to sync before cursors record what happened in them.
    pub unsynced: BTreeSet<PathBuf>,
    /// Directories that could not be listed.
    pub unlisted: BTreeSet<PathBuf>,
    duplicates: HashMap<PathBuf, Duplicate>,
    /// Names whose file was rotated out of its group, and has no successor yet.
    vacancies: HashMap<PathBuf, Gap>,
    /// Missing files whose inodes now hold something else.
    overwritten: BTreeSet<Key>,
    /// After an error or a doubt, the gaps that stay open until a whole survey has gone well.
    open_gaps: Option<HashMap<PathBuf, Gap>>,
    /// Until the first survey has gone well: logs that began after this may have been rotated unseen.
    pub absent_since: Option<Stamp>,
}

impl Knowledge {
    pub fn new(plan: &Plan) -> Self {
        Self {
            files: Files::new(),
            problems: Problems::new(&plan.environment),
            doubtful: BTreeSet::new(),
            unsynced: BTreeSet::new(),
            unlisted: BTreeSet::new(),
            duplicates: HashMap::new(),
            vacancies: HashMap::new(),
            overwritten: BTreeSet::new(),
            open_gaps: None,
            absent_since: None,
        }
    }
}

/// Says that a log may have generations newer than `after` that were never seen.
#[derive(Clone, Copy)]
struct Gap {
    group: Option<usize>,
    after: Age,
    evidence: Evidence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// The log has changed, and so little of it was read that a copytruncate would leave no other trace.
    Changed,
    /// The log has gone, moved or been cut.
    Replaced,
    /// The log has moved to a name like `app.1.log`, so other such names count too.
    MovedToInfix,
}

/// A look at a name.
#[derive(Clone, Copy)]
struct Sighting {
    id: Option<FileId>,
    /// Whether the contents were checked regardless of length and time.
    closely: bool,
}

pub(super) struct Survey<'a> {
    plan: &'a Plan,
    fs: &'a dyn FileSystem,
    known: &'a mut Knowledge,
    now: Stamp,
    seen: HashMap<PathBuf, Sighting>,
    strangers: BTreeMap<PathBuf, Metadata>,
    gaps: HashMap<PathBuf, Gap>,
    /// Files with a gap, of which nothing has been read: the gap may lie before their contents.
    unbegun: BTreeSet<Key>,
    /// Missing files that a stranger which could not be read may continue.
    undecided: BTreeSet<Key>,
}

impl<'a> Survey<'a> {
    /// Surveys the `changed` names, and with `everything` all others too.
    pub fn run(plan: &'a Plan, known: &'a mut Knowledge, mut changed: BTreeSet<PathBuf>, everything: bool) {
        changed.append(&mut known.doubtful);
        let (seen, strangers, unbegun, undecided) = Default::default();
        let (problems, was_unsettled) = (known.problems.count(), known.open_gaps.is_some());
        let gaps = known.open_gaps.take().unwrap_or_default();
        let fs = &*plan.environment.fs;
        let mut survey =
            Self { plan, fs, known, now: Stamp::of(fs.now()), seen, strangers, gaps, unbegun, undecided };
        changed.into_iter().for_each(|path| survey.look(path, true));
        if everything {
            survey.look_at_everything();
        }
        let mut is_steady = true;
        if everything || !survey.strangers.is_empty() || !survey.gaps.is_empty() {
            survey.recall_vacancies();
            let dirs = survey.search(everything);
            is_steady = (0..MOST_LOOKS).any(|_| survey.look_again(&dirs));
            survey.match_strangers();
        }
        let went_well =
            is_steady && survey.known.doubtful.is_empty() && survey.known.problems.count() == problems;
        // The hint of a copy can come after the change to the file that it was cut from.
        if !went_well || !everything && (was_unsettled || !survey.unbegun.is_empty()) {
            survey.known.open_gaps = Some(survey.gaps);
        } else {
            survey.settle();
        }
    }

    /// Concludes that what was not found is gone.
    fn settle(self) {
        for key in &self.known.overwritten - &self.undecided {
            self.known.give_up(key);
        }
        self.known.absent_since = None;
    }

    fn look_at_everything(&mut self) {
        let plan = self.plan;
        self.known.unlisted.clear();
        let mut paths: Vec<PathBuf> = plan.groups.directories().flat_map(|dir| self.list(dir)).collect();
        paths.retain(|path| self.known.files.at(path).is_none() && plan.groups.find(path).is_some());
        paths.extend(self.known.files.iter().filter_map(|(_, file)| file.path().map(Path::to_owned)));
        paths.extend(self.known.duplicates.keys().cloned());
        paths.into_iter().for_each(|path| self.look(path, false));
        self.known.files.missing().into_iter().for_each(|key| self.measure_nameless(key));
    }

    /// A successor may not be the first: others can have come and gone since the name fell vacant.
    fn recall_vacancies(&mut self) {
        for path in self.strangers.keys() {
            if let Some(gap) = self.known.vacancies.remove(path) {
                self.gaps.entry(path.clone()).or_insert(gap);
            }
        }
    }

    /// Looks at all names near the missing files. A file that was only deleted can wait for a rescan;
    /// one that has a successor must be found first, to keep the lines in order. Returns the directories.
    fn search(&mut self, everything: bool) -> Vec<&'a Path> {
        let files = &self.known.files;
        let missing = files.missing().into_iter().map(|key| &files[key].bookmark.path);
        let was_cut = |path: &Path| {
            files.at(path).is_some()
                && self.gaps.get(path).is_some_and(|gap| gap.evidence != Evidence::Changed)
        };
        let wanted = missing.chain(self.gaps.keys());
        let wanted = wanted.filter(|path| everything || self.strangers.contains_key(*path) || was_cut(path));
        let wanted: BTreeSet<&Path> = wanted.filter_map(|path| path.parent()).collect();
        let is_wanted = |dir: &&Path| wanted.contains(dir) || everything && self.known.absent_since.is_some();
        let dirs: Vec<&Path> = self.plan.groups.directories().filter(is_wanted).collect();
        for dir in &dirs {
            self.list(dir).into_iter().for_each(|path| self.look(path, false));
        }
        dirs
    }

    /// A rotation that is under way can hide a generation from one pass over the names. This makes
    /// another over the logs with gaps, and says whether it agrees with the last.
    fn look_again(&mut self, dirs: &[&Path]) -> bool {
        let is_first = self.known.absent_since.is_some();
        if dirs.is_empty() || self.gaps.is_empty() && !is_first {
            return true;
        }
        let mut paths: BTreeSet<PathBuf> = dirs.iter().flat_map(|dir| self.list(dir)).collect();
        paths.extend(self.seen.keys().cloned());
        let has_gap =
            |log: &Path| self.gaps.contains_key(log) || is_first && self.plan.groups.find(log).is_some();
        paths.retain(|path| {
            let differs = |found: Option<Metadata>| {
                found.map(|found| found.id) != self.seen.get(path).and_then(|seen| seen.id)
            };
            // A name that cannot be examined has been reported by the first pass.
            (self.gaps.contains_key(path) || origins(path).iter().any(|(log, _)| has_gap(log)))
                && if_found(self.fs.metadata(path)).is_ok_and(differs)
        });
        for path in &paths {
            self.seen.remove(path);
            self.strangers.remove(path);
        }
        let agrees = paths.is_empty();
        paths.into_iter().for_each(|path| self.look(path, true));
        agrees
    }

    fn list(&mut self, dir: &Path) -> Vec<PathBuf> {
        let Some(names) = self.known.problems.check("list", dir, self.fs.list_dir(dir)) else {
            self.known.unlisted.insert(dir.to_owned());
            return Vec::new();
        };
        self.known.problems.clear(dir);
        names.into_iter().map(|name| dir.join(name)).collect()
    }

    /// Looks at a name and, if it is a stranger's, at the followed files that it may have come from.
    fn look(&mut self, path: PathBuf, closely: bool) {
        let mut pending = vec![(path, closely)];
        while let Some((path, closely)) = pending.pop() {
            if self.seen.get(&path).is_some_and(|seen| seen.closely || !closely) {
                continue;
            }
            let found = if_found(self.fs.metadata(&path));
            let id = if let Ok(Some(found)) = &found { Some(found.id) } else { None };
            self.seen.insert(path.clone(), Sighting { id, closely });
            let Some(metadata) = self.find_stranger(&path, found, closely) else { continue };
            let files = &self.known.files;
            let by_name = origins(&path).into_iter().filter_map(|(origin, _)| files.at(&origin));
            let related = files.with_inode(metadata.id.inode).into_iter().chain(by_name);
            pending.extend(related.filter_map(|key| Some((files[key].path()?.to_owned(), true))));
            self.strangers.insert(path, metadata);
        }
    }

    fn find_stranger(
        &mut self,
        path: &Path,
        found: io::Result<Option<Metadata>>,
        closely: bool,
    ) -> Option<Metadata> {
        let followed = self.known.files.at(path);
        let is_ours = |path: &Path| self.plan.groups.find(path).is_some();
        let is_related = || is_ours(path) || origins(path).iter().any(|(origin, _)| is_ours(origin));
        if found.is_err() && followed.is_none() && !is_related() {
            return None;
        }
        let found =
            self.known.problems.check("examine", path, found)?.filter(|found| found.kind == FileKind::File);
        if found.is_none() {
            self.known.problems.clear(path);
            self.known.duplicates.remove(path);
        }
        let Some(key) = followed else { return found };
        let last_seen = self.known.files[key].bookmark.modified;
        match found.filter(|found| Some(found.id) == self.known.files[key].id) {
            Some(same) => {
                let is_intact = self.check_in_place(key, &same, closely);
                if self.known.problems.check("read", path, is_intact)? {
                    return None;
                }
                self.known.files.detach(key, self.now);
                self.overwrite(key);
            }
            None => {
                self.known.files.detach(key, self.now);
                self.measure_nameless(key);
            }
        }
        self.note_gap(key, last_seen, Evidence::Replaced);
        found
    }

    /// Whether the inode under a followed name still has what was read from it.
    fn check_in_place(&mut self, key: Key, metadata: &Metadata, closely: bool) -> io::Result<bool> {
        let files = &mut self.known.files;
        let file = &files[key];
        let (position, before) = (file.bookmark.position, file.bookmark.modified);
        if !closely && !file.retry && file.len == metadata.len && before == Stamp::of(metadata.modified) {
            return Ok(true);
        }
        if !position.is_distinctive() && file.bookmark.same_birth(metadata) == Some(false) {
            return Ok(false);
        }

        let Some(handle) = files.open(key, self.fs)? else {
            self.known.doubtful.insert(files[key].name().to_owned());
            return Ok(true);
        };
        if !position.fits(&*handle)? {
            return Ok(false);
        }
        let was_cut = files[key].was_cut(&*handle)?;
        files.note(key, metadata, self.now);
        files[key].take_glimpse(&*handle)?;
        if was_cut {
            (files[key].synced_len, files[key].scanned_to) = (0, 0);
            self.note_gap(key, Stamp(before.0.saturating_sub(1)), Evidence::Replaced);
        } else if !position.is_distinctive() && before != Stamp::of(metadata.modified) {
            self.note_gap(key, before, Evidence::Changed);
        }
        Ok(true)
    }

    /// A deleted file, or one moved far away, can still grow while it is open.
    fn measure_nameless(&mut self, key: Key) {
        let file = &self.known.files[key];
        let Some(handle) = file.handle() else { return };
        if let Some(metadata) = self.known.problems.check("examine", file.name(), handle.metadata()) {
            self.known.files.note(key, &metadata, self.now);
        }
    }

    fn overwrite(&mut self, key: Key) {
        let file = &self.known.files[key];
        // Were a power cut to bring the old contents back, they would have no cursor.
        if let Some(handle) = file.handle() {
            self.known.problems.synced(file.name(), handle.sync());
        }
        self.known.files.close(key);
        self.known.overwritten.insert(key);
    }

    /// Only a log's current file can say what was missed: those after an older one have been dealt with.
    fn note_gap(&mut self, key: Key, after: Stamp, evidence: Evidence) {
        let file = &self.known.files[key];
        if !file.bookmark.rotated {
            let gap = Gap { group: file.group, after: Age::at(after), evidence };
            self.gaps.entry(file.bookmark.path.clone()).or_insert(gap);
            if file.bookmark.position.offset == 0 {
                self.unbegun.insert(key);
            }
        }
    }
}
