//! The candidates that no missing entry is in: new logs, generations that were never seen, copies and history.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{BaseLog, Candidate, DirScan};
use crate::fs::{File, if_found};
use crate::source::reading::{Bookmark, Stamp};
use crate::source::taildir::archives::Summary;
use crate::source::taildir::files::{Files, Key};
use crate::source::taildir::rotation::{Age, Style, is_temporary, kubelet_time, plain_path, unpacked_name};
use crate::source::taildir::state::Baseline;
use crate::source::taildir::tracked::{Role, TrackedFile};

/// The most archives that keep an entry when there is nothing to read in them. Their times stand for the rest.
pub(crate) const MAX_ARCHIVE_ENTRIES: usize = 10_000;
/// How long after a rotation the rotated file, or its archive, may be made.
const ROTATION_SLACK: Duration = Duration::from_secs(60);
/// Some tools give a copy only the whole seconds of its original's time.
const TIME_SLACK: Duration = Duration::from_secs(1);
/// A folder directly below a log whose name begins so is taken to be for rotated files, even those of a log
/// that was never seen.
const ROTATION_FOLDERS: [&str; 3] = ["old", "archiv", "rotat"];

impl DirScan<'_> {
    pub(super) fn add_new_files(&mut self) {
        let age = |it: &Candidate| (Age::of(&it.path, it.modified()), it.path.clone());
        let mut paths: Vec<(Age, PathBuf)> = self.candidates.values().map(age).collect();
        paths.sort();
        // A file is compared with the one that it is named after, so that comes first.
        let has_origin = |path: &Path| {
            let bases = &self.candidates[path].bases;
            self.candidates[path].group.is_none() || bases.iter().any(|base| self.is_known(&base.log))
        };
        let (derived, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|(_, path)| has_origin(path));
        let archives = self.candidates.keys().filter(|path| unpacked_name(path).is_some());
        if let Some(first) = &mut self.state.baseline {
            first.surplus_archives = archives.count().saturating_sub(MAX_ARCHIVE_ENTRIES);
        }
        let mut new: Vec<Key> = others.iter().filter_map(|(_, path)| self.add_if_wanted(path)).collect();
        let count = new.len();
        new.extend(derived.iter().filter_map(|(_, path)| self.add_if_wanted(path)));
        if new.len() > count {
            self.put_in_order(new);
        }
    }

    /// Whether an archive is known for history by its time alone. The first scan gives the newest an entry too.
    fn needs_no_entry(&mut self, candidate: &Candidate) -> bool {
        let use_surplus = |first: &mut Baseline| {
            first.surplus_archives.checked_sub(1).map(|left| first.surplus_archives = left).is_some()
        };
        candidate.modified() < self.state.history_before
            && self.state.baseline.as_mut().is_none_or(use_surplus)
    }

    /// Gives new keys to the new files and to their logs' files that have not been begun, oldest first.
    fn put_in_order(&mut self, new: Vec<Key>) {
        let files = &mut self.state.files;
        let logs: BTreeSet<&Path> =
            new.iter().filter(|key| files[**key].bookmark.rotated).map(|key| &*files[*key].log).collect();
        let mut keys: BTreeSet<Key> = logs.iter().flat_map(|log| files.of_log(log)).collect();
        keys.retain(|key| files[*key].role == Role::Read && files[*key].position().offset == 0);
        keys.extend(&new);
        let order = |key: Key| {
            let file = &files[key];
            let is_last = !file.bookmark.rotated && !files.is_missing(key) && logs.contains(&*file.log);
            (is_last, Age::of(files.name(key), file.bookmark.modified), files.name(key).to_owned(), key)
        };
        let keys: BTreeSet<_> = keys.into_iter().map(order).collect();
        let mut keys = Vec::from_iter(keys.into_iter().map(|(.., key)| key));
        order_by_names(files, &mut keys);
        keys.into_iter().for_each(|key| files.move_to_back(key));
    }

    pub(super) fn is_known(&self, log: &Path) -> bool {
        self.state.files.has_log(log) || self.candidates.contains_key(log)
    }

    /// Whether a generation without an entry is from before the source's time.
    pub(super) fn is_history(&self, candidate: &Candidate) -> bool {
        let was_there = |Baseline { until, unrotated, .. }: &Baseline| {
            candidate.modified() <= *until || candidate.bases.iter().any(|base| unrotated.contains(&base.log))
        };
        candidate.modified() < self.state.history_before
            || self.state.baseline.as_ref().is_some_and(was_there)
    }

    /// Gives the candidate an entry if it needs one, and returns that if it is to be read.
    fn add_if_wanted(&mut self, path: &Path) -> Option<Key> {
        let candidate = self.candidates.get(path)?.clone();
        let origin = candidate.bases.iter().find(|base| self.is_generation_of(base, &candidate));
        if origin.is_none() && candidate.group.is_none()
            || self.state.files.has_place_for(candidate.metadata.id)
            || unpacked_name(path).is_some() && self.needs_no_entry(&candidate)
        {
            return None;
        }
        // Whether the log has been cut decides whose contents this has.
        let files = &self.state.files;
        let awaits_log = origin.is_some_and(|base| {
            self.state.postponed.contains(&base.log)
                && files.of_log(&base.log).any(|key| files.is_sought(key))
        });
        if awaits_log && !self.is_history(&candidate) {
            self.postpone(path);
            return None;
        }
        let verdict = self.classify(&candidate, origin);
        self.or_postpone(path, verdict).filter(|key| self.state.files[*key].role == Role::Read)
    }

    /// Gives a new log the generation that was met before it, between a rotation's rename and the new file.
    pub(super) fn adopt_generations(&mut self) {
        let files = &mut self.state.files;
        for log in self.candidates.values().filter(|it| it.group.is_some()).map(|it| &it.path) {
            let orphans = files.of_log(&log.with_added_extension("1")).filter(|_| !files.has_log(log));
            for key in Vec::from_iter(orphans) {
                files.set_log(key, log.clone());
                files[key].bookmark.rotated = true;
                files.mark_unsaved(key);
            }
        }
    }

    /// Whether the name is enough to take the candidate for a generation of that log.
    pub(super) fn is_generation_of(&self, base: &BaseLog, candidate: &Candidate) -> bool {
        let path = &*candidate.path;
        let (files, is_known) = (&self.state.files, self.is_known(&base.log));
        let is_named = match base.style {
            // The last file behind a link that has been removed.
            Style::Loose => {
                candidate.group.is_none()
                    && files.of_log(&base.log).any(|key| files[key].target.as_deref() == Some(path))
                    && if_found(self.fs.metadata(&base.log)).is_ok_and(|link| link.is_none())
            }
            Style::Suffix => is_known || candidate.group.is_none() && path.extension().is_some(),
            Style::Numbered if unpacked_name(path).is_none() => {
                // History gets an entry, so that it is not read once the log has been rotated to such a name.
                let is_baseline = self.state.baseline.is_some() && self.is_history(candidate);
                candidate.group.is_none()
                    && is_known
                    && (is_baseline || files.of_log(&base.log).any(|key| files[key].was_numbered))
            }
            Style::Dated | Style::Numbered => is_known,
        };
        // A folder that has a log of that name has its own generations.
        is_named
            && (base.namesakes.is_empty()
                || candidate.group.is_none()
                    && (is_known || self.is_for_rotation(base, path))
                    && base.namesakes.iter().all(|namesake| self.fs.metadata(namesake).is_err()))
    }

    /// Whether `path` is in a folder that is meant for the rotated files of the log's directory.
    fn is_for_rotation(&self, base: &BaseLog, path: &Path) -> bool {
        let name =
            path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().to_lowercase();
        base.namesakes.len() == 1 && ROTATION_FOLDERS.iter().any(|word| name.starts_with(word))
            || self.config.groups.archive_dirs.iter().any(|dir| path.starts_with(dir))
    }

    /// Gives the candidate an entry. `None` if its role cannot be decided yet.
    fn classify(&mut self, candidate: &Candidate, origin: Option<&BaseLog>) -> io::Result<Option<Key>> {
        let path = &*candidate.path;
        let is_history = self.is_history(candidate);
        let (is_archive, mut file) = (unpacked_name(path).is_some(), self.entry(candidate, origin));
        let opened = match self.open(candidate) {
            Ok(Some(opened)) => opened,
            Ok(None) => return Ok(None),
            Err(_) if is_history && (candidate.group.is_none() || is_archive) => {
                (file.role, file.is_packed) = (Role::Ignored, is_archive);
                file.seen.offset = candidate.metadata.len;
                return Ok(Some(self.add(file, candidate, None)));
            }
            // Its turn at reading reports the error, and its entry counts the loss if it is deleted first.
            Err(_) if candidate.bases.is_empty() => {
                let key = self.add(file, candidate, None);
                // Even if it does not change: without a look at its contents, its copy could not be recognised.
                self.state.files[key].retry = candidate.metadata.len > 0;
                return Ok(Some(key));
            }
            Err(error) => return Err(error),
        };
        file.is_packed = opened.is_packed;
        file.bookmark.rotated |= file.is_packed;
        if is_history && (candidate.group.is_none() || file.is_packed) {
            file.role = Role::Ignored;
            return Ok(Some(self.add(file, candidate, Some(&opened.file))));
        }
        if !file.is_packed && !candidate.bases.iter().any(|base| self.state.files.has_log(&base.log)) {
            return Ok(Some(self.add(file, candidate, Some(&opened.file))));
        }
        let Some(contents) = self.contents(candidate, &opened, &[])? else { return Ok(None) };
        let relatives = candidate.bases.iter().flat_map(|base| self.state.files.of_log(&base.log));
        for key in relatives.collect::<BTreeSet<Key>>() {
            let Some(role) = self.role_beside(key, candidate, &contents)? else { return Ok(None) };
            if role != Role::Read && file.role != Role::Copy {
                (file.role, file.log) = (role, self.state.files[key].log.clone());
            }
        }
        if file.role == Role::Ignored {
            let (source, path, log) = (self.state.problems.source(), path.display(), file.log.display());
            log::info!("source {source}: {path} is not read, since {log} was not rotated when it appeared");
        }
        file.len = contents.end.offset;
        if file.role != Role::Read {
            file.bookmark.position = contents.end;
        }
        let key = self.add(file, candidate, Some(&opened.file));
        self.report_flaw(key, &contents);
        Ok(Some(key))
    }

    /// What the entry `key` says the candidate is. `None` if its file has changed since it was looked at.
    fn role_beside(
        &mut self,
        key: Key,
        candidate: &Candidate,
        contents: &Summary,
    ) -> io::Result<Option<Role>> {
        let path = &*candidate.path;
        let files = &self.state.files;
        let (other, end, is_packed) = (&files[key], contents.end, contents.is_packed);
        // As when it is being packed, unpacked, or moved to another file system.
        let is_namesake = (is_packed || other.is_packed || candidate.group.is_none())
            && plain_path(files.name(key)).file_name() == plain_path(path).file_name();
        let is_readable = !files.is_missing(key) || files.handle(key).is_some();
        if !is_readable || other.is_packed || other.role != Role::Read {
            return Ok(Some(match is_readable && is_namesake {
                true if other.position() == end => Role::Copy,
                true if !is_packed && other.position().has_head(&contents.head) => Role::MaybeCopy,
                _ => Role::Read,
            }));
        }
        let is_current = !other.bookmark.rotated || files.is_missing(key);
        let is_younger = other.bookmark.created.is_none_or(|born| born <= candidate.begun());
        let overlaps = end.is_distinctive() && candidate.begun() <= other.bookmark.modified;
        let is_source = is_namesake || is_younger && other.bookmark.rotated && is_temporary(files.name(key));
        // No bytes at all fit any file, so they do not make a damaged archive a copy.
        let is_void = end.offset == 0 && contents.flaw.is_some();
        let may_repeat = is_source || is_younger && !is_void && (is_current || overlaps);
        // In a folder that may be another program's, less evidence will do to leave a file alone.
        let base = candidate.bases.iter().find(|base| base.log == other.log);
        let is_remote =
            base.is_some_and(|base| !base.namesakes.is_empty() && !self.is_for_rotation(base, path));
        if !(may_repeat || is_remote && is_current) {
            return Ok(Some(Role::Read));
        }
        let Some(original) = self.state.files.open(key, self.fs)? else {
            return Ok(self.recheck_both(key, path));
        };
        // The entry is checked before and after, so that the comparison is with the contents that it stands for.
        let was_intact = self.is_as_noted(key, &*original)?;
        let is_repeat = may_repeat && end.fits(&*original)?;
        if !was_intact || !self.state.files[key].is_intact(&*original)? {
            return Ok(self.recheck_both(key, path));
        }
        let other = &self.state.files[key];
        if is_repeat {
            let was_written_since =
                !is_source && candidate.modified() < other.bookmark.modified.minus(TIME_SLACK);
            // A log that has been written to since the copy, and has not grown, was cut and has the same lines again.
            if was_written_since && other.seen.offset == end.offset {
                return Ok(Some(Role::Read));
            }
            let is_suffix = candidate.extends_name_of(&other.log);
            let is_copy = candidate.group.is_none() || is_packed || is_suffix && end.is_distinctive();
            // The original's entry must be able to tell that it has been cut.
            let is_covered =
                other.seen_beyond().unwrap_or(other.position()).offset >= end.offset || is_source;
            // An earlier generation may have had nothing but the header that each begins with.
            let may_be_earlier = was_written_since && other.position().offset == 0;
            self.state.files[key].had_copy = true;
            self.state.files.mark_unsaved(key);
            let is_certain = is_copy && is_covered && !may_be_earlier;
            return Ok(Some(if is_certain { Role::Copy } else { Role::MaybeCopy }));
        }
        if other.bookmark.rotated {
            return Ok(Some(Role::Read));
        }
        let (position, is_missing) = (other.position(), self.state.files.is_missing(key));
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_uncut_at = |time: Stamp| !is_missing && other.uncut_since < time.minus(ROTATION_SLACK);
        let files = &self.state.files;
        // A short generation that has been copied and added to cannot be recognised, and this may be it.
        let is_unaccounted = |key: Key| {
            let file = &files[key];
            files.is_sought(key) && file.is_wanted() && !file.is_packed && !file.seen.is_distinctive()
        };
        let is_foreign = match is_remote {
            _ if files.of_log(&other.log).any(is_unaccounted) => false,
            true => is_uncut_at(candidate.modified()),
            false => position.is_distinctive() && is_uncut_at(candidate.begun()),
        };
        Ok(Some(match position.has_head(&contents.head) {
            true if is_hidden => Role::MaybeCopy,
            false if is_foreign && candidate.group.is_none() => Role::Ignored,
            _ => Role::Read,
        }))
    }

    /// Whether an entry's file is still in its place, and has not been cut.
    fn is_as_noted(&mut self, key: Key, file: &dyn File) -> io::Result<bool> {
        let metadata = file.metadata()?;
        let found = self.state.files.place(key).map(|place| if_found(self.fs.metadata(place))).transpose()?;
        let has_moved = found.is_some_and(|found| found.is_none_or(|found| found.id != metadata.id));
        Ok(!has_moved && self.refresh(key, file, &metadata)?)
    }

    fn recheck_both(&mut self, key: Key, path: &Path) -> Option<Role> {
        let files = &mut self.state.files;
        match files.place(key) {
            Some(place) => _ = self.state.recheck.insert(place.to_owned()),
            None => files.close(key),
        }
        self.state.recheck.insert(path.to_owned());
        None
    }

    fn entry(&self, candidate: &Candidate, origin: Option<&BaseLog>) -> TrackedFile {
        let path = &*candidate.path;
        let files = &self.state.files;
        let log = origin.map_or_else(|| plain_path(path), |base| base.log.clone());
        let name = if candidate.group.is_some() { path.to_owned() } else { log.clone() };
        let target = || origin.and_then(|_| files.of_log(&log).find_map(|key| files[key].target.clone()));
        let (target, group) = (candidate.target.clone().or_else(target), self.config.groups.find(&name));
        let bookmark = Bookmark { rotated: origin.is_some(), ..Bookmark::new(name, &candidate.metadata) };
        TrackedFile { bookmark, log, target, group, uncut_since: self.now, ..TrackedFile::default() }
    }

    fn add(&mut self, file: TrackedFile, candidate: &Candidate, handle: Option<&Arc<dyn File>>) -> Key {
        self.candidates.remove(&candidate.path);
        let files = &mut self.state.files;
        // A writer that does not append goes on at its old offset after a cut, and leaves a hole before that.
        let was_cut = files.with_inode(file.bookmark.inode).any(|key| files[key].was_cut);
        let key = files.insert(None, file);
        files.mark_unsaved(key);
        self.attach(key, candidate, handle);
        self.state.files[key].zeros.final_to = was_cut.into();
        key
    }
}

/// Orders a log's generations by the times in their names, if one is an archive: the kubelet's have the time at
/// which they were packed.
fn order_by_names(files: &Files, keys: &mut [Key]) {
    let mut logs = HashMap::<&Path, BTreeMap<Key, usize>>::new();
    keys.iter()
        .enumerate()
        .for_each(|(place, key)| _ = logs.entry(&files[*key].log).or_default().insert(*key, place));
    for places in logs.into_values() {
        let mut generations = Vec::<(String, Key)>::new();
        for key in places.keys().copied() {
            // One that is missing may be in an archive that is still to be unpacked, and stays behind its elder.
            let elders = || generations.last().map(|(time, _)| time.clone()).unwrap_or_default();
            let time = files.place(key).map_or_else(|| Some(elders()), kubelet_time);
            generations.extend(time.map(|time| (time, key)));
        }
        if generations.iter().any(|(time, key)| !time.is_empty() && files[*key].is_packed) {
            let places = BTreeSet::from_iter(generations.iter().map(|(_, key)| places[key]));
            generations.sort();
            places.into_iter().zip(generations).for_each(|(place, (_, key))| keys[place] = key);
        }
    }
}
