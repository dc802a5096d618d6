//! Pairing missing entries with candidates by their contents alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::contents::LONG_HOLD;
use super::evidence::{Comparison, Fit};
use super::namesakes::Namesakes;
use super::{Candidate, DirScan};
use crate::source::reading::{Position, Stamp};
use crate::source::taildir::archives::Summary;
use crate::source::taildir::files::{Key, open_as};
use crate::source::taildir::rotation::{Age, plain_path, unnumbered_name, unpacked_name};
use crate::source::taildir::tracked::Role;

/// A candidate that has a missing entry's contents.
struct Pair {
    fit: Fit,
    /// The entry that the candidate has as a stand-in.
    stand_in: Option<Key>,
    has_same_time: bool,
    age: Age,
    key: Key,
    path: PathBuf,
    /// `None` if it is the entry's archive again.
    contents: Option<Arc<Summary>>,
}

impl DirScan<'_> {
    /// Finds contents that have moved to another inode: by copytruncate, by packing, or with their volume.
    pub(super) fn match_contents(&mut self) {
        let (mut pairs, mut waiting) = (Vec::<Pair>::new(), HashSet::<Key>::new());
        let comparisons = self.to_compare();
        for (path, (candidate, stand_in, keys)) in &comparisons {
            match self.compare(candidate, *stand_in, keys) {
                Ok(Some(found)) => pairs.extend(found),
                Err(error) if self.is_irrelevant(candidate, &error) => {}
                outcome => {
                    waiting.extend(keys.iter().filter(|_| outcome.is_ok() && self.state.archives.is_busy()));
                    self.candidates.insert(path.clone(), candidate.clone());
                    self.or_postpone(path, outcome);
                    // Only this scan knows that it is history. It can be taken from its entry later.
                    if stand_in.is_none() && self.state.baseline.is_some() && self.is_history(candidate) {
                        self.candidates.insert(path.clone(), candidate.clone());
                    }
                }
            }
        }
        // An archive beside its original is taken only once that has gone.
        let original = |pair: &Pair| (pair.key, pair.fit, plain_path(&pair.path));
        let is_packed = |pair: &Pair| pair.contents.as_ref().map(|contents| contents.is_packed);
        let plain: BTreeSet<_> =
            pairs.iter().filter(|pair| is_packed(pair) == Some(false)).map(original).collect();
        let is_second = |pair: &mut Pair| is_packed(pair) == Some(true) && plain.contains(&original(pair));
        let archives = Vec::from_iter(pairs.extract_if(.., is_second));
        // An entry that is to be read chooses first, and takes the oldest of equal files.
        pairs.sort_by_key(|pair| {
            let evidence = (pair.fit, pair.stand_in.is_some(), !pair.has_same_time);
            // Of a link and its target, only the link shows that the file is still the log.
            let is_outside = comparisons[&pair.path].0.group.is_none();
            (self.state.files[pair.key].role != Role::Read, evidence, pair.age, pair.key, is_outside)
        });
        let (mut copied_dirs, mut taken) = (HashSet::new(), HashSet::new());
        for pair in &pairs {
            let (files, path) = (&self.state.files, pair.path.as_path());
            let candidate = &comparisons[path].0;
            let is_placed = pair.stand_in.is_none() && files.has_place_for(candidate.metadata.id);
            let is_free = files.is_missing(pair.key) && !taken.contains(path) && !is_placed;
            // To go on from 0 skips nothing, even if it is another file.
            let is_safe = || copied_dirs.contains(&path.parent()) || files[pair.key].position().offset == 0;
            if !is_free || pair.fit == Fit::WholeButShort && !is_safe() {
                continue;
            }
            taken.insert(path);
            // An archive that is still to be unpacked may fit better, and so may the entry's own inode.
            if waiting.contains(&pair.key) && !pair.has_same_time || self.unchecked.contains(&pair.key) {
                self.state.archives.hold(&files[pair.key].log, self.now, LONG_HOLD);
                self.postpone(path);
                continue;
            }
            let file = &files[pair.key];
            if file.bookmark.path == path && file.position().is_distinctive() {
                copied_dirs.insert(path.parent());
            }
            self.take_copy(pair, candidate);
        }
        // If the original has gone just now, its archive must not pass for a new generation.
        for pair in archives {
            if self.state.files.is_missing(pair.key) && self.state.postponed.contains(&plain_path(&pair.path))
            {
                self.postpone(&pair.path);
            }
        }
        for (key, path) in std::mem::take(&mut self.rewritten) {
            if waiting.contains(&key) {
                self.postpone(&path);
            } else if let Some(candidate) = self.free_candidate(&path)
                && self.state.files.is_missing(key)
            {
                self.take_rewritten(key, &candidate);
            }
        }
    }

    /// Whether a file that is closed to the source would not be read anyway, as a zip file or an editor's.
    /// Should it have a missing entry's lines after all, those are counted as lost.
    fn is_irrelevant(&self, candidate: &Candidate, error: &io::Error) -> bool {
        matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported)
            && candidate.group.is_none()
            && !candidate.bases.iter().any(|base| self.is_generation_of(base, candidate))
    }

    /// The candidates that missing entries may be in, each with those entries. A file that only has the entry
    /// of a stand-in counts as a candidate.
    fn to_compare(&self) -> BTreeMap<PathBuf, (Candidate, Option<Key>, Vec<Key>)> {
        let files = &self.state.files;
        let (mut by_second, mut by_name) =
            (HashMap::<u64, Vec<Key>>::new(), HashMap::<&OsStr, Namesakes>::new());
        let second = |time: Stamp| time.0 / 1_000_000_000;
        let (mut by_series, mut comparisons) = (HashMap::<PathBuf, Vec<Key>>::new(), BTreeMap::new());
        for key in files.missing() {
            let file = &files[key];
            by_second.entry(second(file.bookmark.modified)).or_default().push(key);
            by_name.entry(file.bookmark.path.file_name().unwrap_or_default()).or_default().add(key, file);
            if let Some(name) = unnumbered_name(&file.log) {
                by_series.entry(name).or_default().push(key);
            }
            let others = files.of_log(&file.log).filter(|_| file.role == Role::Read && !file.is_gone);
            for other in others.filter(|other| files[*other].role != Role::Read) {
                let (Some(path), Some(metadata)) = (files.place(other), files[other].found) else { continue };
                let (group, bases) = (self.config.groups.find(path), self.bases(path));
                let candidate = Candidate { path: path.to_owned(), metadata, group, target: None, bases };
                let (.., keys) =
                    comparisons.entry(path.to_owned()).or_insert((candidate, Some(other), Vec::new()));
                keys.push(key);
            }
        }
        for (path, candidate) in self.candidates.iter().filter(|_| !by_name.is_empty()) {
            let mut keys: BTreeSet<Key> = candidate.logs().flat_map(|log| files.of_log(log)).collect();
            keys.retain(|key| files.is_missing(*key));
            // Another name counts only if its file would be read, and its own log has lost nothing.
            if keys.is_empty() && (candidate.group.is_some() || candidate.is_named_like_a_generation()) {
                let twins = by_second.get(&second(candidate.modified())).into_iter().flatten();
                let (len, is_packed) = (candidate.metadata.len, unpacked_name(path).is_some());
                keys.extend(twins.filter(|key| is_packed || files[**key].len == len));
                let namesakes = path.file_name().and_then(|name| by_name.get(name));
                keys.extend(namesakes.into_iter().flat_map(|all| all.like(candidate, self.fs)));
            }
            // A generation that was met without its log counts as a log itself.
            let series = unpacked_name(path).and_then(|name| by_series.get(&unnumbered_name(&name)?));
            keys.extend(series.into_iter().flatten());
            if !keys.is_empty() {
                comparisons.insert(path.clone(), (candidate.clone(), None, keys.into_iter().collect()));
            }
        }
        comparisons
    }

    /// The entries of `keys` whose contents the candidate has. `None` if that cannot be decided yet.
    fn compare(
        &mut self,
        candidate: &Candidate,
        stand_in: Option<Key>,
        keys: &[Key],
    ) -> io::Result<Option<Vec<Pair>>> {
        let path = &*candidate.path;
        let role = stand_in.map(|key| self.state.files[key].role);
        let is_history = role == Some(Role::Ignored) || role.is_none() && self.is_history(candidate);
        let comparison = |entry| Comparison { entry, original: None, candidate, role, made_from: None };
        let files = &self.state.files;
        let may_hold = |key: &Key| {
            let file = &files[*key];
            file.role == Role::Read && !file.is_packed && !file.is_gone && comparison(file).is_recent()
        };
        let is_worth_unpacking = !is_history || keys.iter().any(may_hold);
        if stand_in.is_some() && !is_worth_unpacking {
            return Ok(Some(Vec::new()));
        }
        let opened = match self.open(candidate) {
            Ok(Some(opened)) => opened,
            // An old archive may well be closed to this user.
            Err(_) if !is_worth_unpacking && candidate.group.is_none() => return Ok(Some(Vec::new())),
            other => return other.map(|_| None),
        };
        // A copy may have been finished, and its original cut, since the copy was measured.
        if !candidate.bases.is_empty() && opened.file.metadata()?.len != candidate.metadata.len {
            self.state.recheck.insert(path.to_owned());
            // The log's next generation waits for that look, or it would be read first.
            for base in &candidate.bases {
                self.state.recheck.extend(self.candidates.contains_key(&base.log).then(|| base.log.clone()));
                self.postpone(&base.log);
            }
            return Ok(None);
        }
        let pair = |comparison: Comparison<'_>, key, fit, contents| {
            let (age, has_same_time) = (Age::of(path, candidate.modified()), comparison.has_same_time());
            Pair { fit, stand_in, has_same_time, age, key, path: path.to_owned(), contents }
        };
        let mut pairs = Vec::new();
        for key in keys.iter().filter(|_| opened.is_packed) {
            let comparison = Comparison {
                entry: &self.state.files[*key],
                original: None,
                candidate,
                role,
                made_from: None,
            };
            if comparison.is_same_archive(&*opened.file)? {
                pairs.push(pair(comparison, *key, Fit::Whole, None));
            }
        }
        if opened.is_packed && (!pairs.is_empty() || !is_worth_unpacking) {
            return Ok(Some(pairs));
        }
        let Some(contents) = self.contents(candidate, &opened, keys)? else { return Ok(None) };
        let mut made_from = None;
        for entry in keys.iter().map(|key| &self.state.files[*key]) {
            let comparison = Comparison { entry, original: None, candidate, role, made_from: None };
            if matches!(entry.role, Role::Copy | Role::MaybeCopy)
                && comparison.fit(&contents, &*opened.file)? == Some(Fit::Whole)
            {
                made_from = Some(entry);
            }
        }
        for key in keys {
            let (entry, original) = (&self.state.files[*key], self.state.files.handle(*key));
            let comparison = Comparison { entry, original: original.as_deref(), candidate, role, made_from };
            let fit = comparison.fit(&contents, &*opened.file)?;
            pairs.extend(fit.map(|fit| pair(comparison, *key, fit, Some(Arc::clone(&contents)))));
        }
        Ok(Some(pairs))
    }

    fn take_copy(&mut self, pair: &Pair, candidate: &Candidate) {
        let (key, path) = (pair.key, &pair.path);
        // The cursor is about to say that the contents are there.
        let opened = open_as(self.fs, path, candidate.metadata.id);
        let Some(handle) = self.or_postpone(path, opened) else { return };
        self.state.problems.synced(path, handle.sync());
        pair.stand_in.into_iter().for_each(|other| _ = self.state.files.forget(other));
        self.state.files.close(key);
        if let Some(&Summary { end, is_packed, .. }) = pair.contents.as_deref() {
            let file = &mut self.state.files[key];
            let kept = match pair.fit {
                // A greater length was measured before a cut, and is that of another generation.
                Fit::Whole if !file.seen_zeros => u64::MAX,
                Fit::Read if end.offset >= file.seen.offset => file.position().offset,
                _ => end.offset.max(file.position().offset),
            };
            let lost = if file.is_wanted() { file.data_len().saturating_sub(kept) } else { 0 };
            let (log, copy) = (file.bookmark.path.display(), path.display());
            let what =
                format!("{log} was cut or replaced with {lost} unread bytes that its copy {copy} lacks");
            self.state.problems.lose("file_overwritten", lost, what);
            file.written.get_or_insert(file.bookmark.modified);
            if pair.fit == Fit::Shorter {
                (file.bookmark.position, file.bookmark.records) = (end, 0);
            }
            (file.is_packed, file.len, file.seen) = (is_packed, end.offset, Position::default());
            file.rewind();
        }
        self.relocate(key, candidate, Some(&handle));
        pair.contents.iter().for_each(|contents| self.report_flaw(key, contents));
    }

    pub(super) fn report_flaw(&self, key: Key, summary: &Summary) {
        let (files, Some(flaw)) = (&self.state.files, &summary.flaw) else { return };
        let (name, len, problems) = (files.name(key).display(), summary.end.offset, &self.state.problems);
        let what = format!("{name} yields {len} bytes, and any lines after those are lost: {flaw}");
        match files[key].found.map_or(0, |found| found.len) {
            _ if !files[key].is_wanted() => {}
            0 => log::warn!(
                "source {}: {name} has stayed empty; any lines that it was to hold are lost",
                problems.source()
            ),
            size => problems.lose("archive_damaged", size, what),
        }
    }
}
