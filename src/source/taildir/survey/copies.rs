//! Pairing missing records with strangers by their contents alone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::evidence::{Comparison, Fit};
use super::{Stranger, Survey};
use crate::source::reading::{Position, Stamp};
use crate::source::taildir::archives::Summary;
use crate::source::taildir::files::{Key, open_as};
use crate::source::taildir::followed::Role;
use crate::source::taildir::rotation::{Age, unnumbered_name, unpacked_name};

/// A stranger that has a missing record's contents.
struct Pair {
    fit: Fit,
    /// The record that the stranger has as a stand-in.
    stand_in: Option<Key>,
    has_same_time: bool,
    age: Age,
    key: Key,
    path: PathBuf,
    /// The end of its contents, unless it is the record's archive again.
    end: Option<Position>,
    summary: Option<Arc<Summary>>,
}

impl Pair {
    /// Lower is better. A record that is to be read chooses first, and takes the oldest of equal files.
    fn rank(&self, role: Role) -> impl Ord + use<> {
        let evidence = (self.fit, self.stand_in.is_some(), !self.has_same_time);
        (role != Role::Read, evidence, self.age, self.key)
    }
}

impl Survey<'_> {
    /// Finds contents that have moved to another inode: by copytruncate, by packing, or with their volume.
    pub(super) fn match_contents(&mut self) {
        let (mut pairs, mut waiting) = (Vec::<Pair>::new(), HashSet::<Key>::new());
        let comparisons = self.to_compare();
        for (path, (stranger, stand_in, keys)) in &comparisons {
            match self.compare(path, stranger, *stand_in, keys) {
                Ok(Some(found)) => pairs.extend(found),
                Err(error) if self.is_bystander(path, stranger, &error) => {}
                outcome => {
                    waiting.extend(keys.iter().filter(|_| outcome.is_ok() && self.known.archives.is_busy()));
                    self.strangers.insert(path.clone(), stranger.clone());
                    self.or_postpone(path, outcome);
                    // Only this survey knows that it is history. It can be taken from its record later.
                    if stand_in.is_none() && self.known.stocktaking.is_some() && self.is_history(stranger) {
                        self.strangers.insert(path.clone(), stranger.clone());
                    }
                }
            }
        }
        // An archive beside its original is taken only once that has gone.
        let original = |pair: &Pair| {
            (pair.key, pair.fit, unpacked_name(&pair.path).unwrap_or_else(|| pair.path.clone()))
        };
        let plain: BTreeSet<_> =
            pairs.iter().filter(|pair| pair.end.is_some() && pair.summary.is_none()).map(original).collect();
        pairs.retain(|pair| pair.summary.is_none() || !plain.contains(&original(pair)));
        pairs.sort_by_key(|pair| pair.rank(self.known.files[pair.key].role));
        let (mut copied_dirs, mut taken) = (HashSet::new(), HashSet::new());
        for pair in &pairs {
            let (files, path) = (&self.known.files, pair.path.as_path());
            let is_free = files.is_missing(pair.key) && !taken.contains(path);
            // To go on from 0 skips nothing, even if it is another file.
            let is_safe = || copied_dirs.contains(&path.parent()) || files[pair.key].position().offset == 0;
            if !is_free || pair.fit == Fit::Brief && !is_safe() {
                continue;
            }
            taken.insert(path);
            // An archive that is still to be unpacked may fit better.
            if waiting.contains(&pair.key) && !pair.has_same_time {
                self.postpone(path);
                continue;
            }
            let file = &files[pair.key];
            if file.bookmark.path == path && file.position().is_distinctive() {
                copied_dirs.insert(path.parent());
            }
            self.take_copy(pair, &comparisons[path].0);
        }
        for (key, path) in std::mem::take(&mut self.rewritten) {
            if waiting.contains(&key) {
                self.postpone(&path);
            } else if let Some(stranger) =
                self.strangers.get(&path).filter(|_| self.known.files.is_missing(key))
            {
                self.take_rewritten(key, &path, &stranger.clone());
            }
        }
    }

    /// Whether a file that is closed to the source would not be read anyway, as a zip file or an editor's.
    /// Should it have a missing record's lines after all, those are counted as lost.
    fn is_bystander(&self, path: &Path, stranger: &Stranger, error: &io::Error) -> bool {
        matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported)
            && stranger.group.is_none()
            && !stranger.kin.iter().any(|kin| self.is_generation_of(kin, path, stranger))
    }

    /// The strangers that missing records may be in, each with those records. A file that only has the record
    /// of a stand-in counts as a stranger.
    fn to_compare(&self) -> HashMap<PathBuf, (Stranger, Option<Key>, Vec<Key>)> {
        let files = &self.known.files;
        let (mut by_second, mut by_name) =
            (HashMap::<u64, Vec<Key>>::new(), HashMap::<&OsStr, Vec<Key>>::new());
        let second = |time: Stamp| time.0 / 1_000_000_000;
        let (mut by_series, mut comparisons) = (HashMap::<PathBuf, Vec<Key>>::new(), HashMap::new());
        for key in files.missing() {
            let file = &files[key];
            by_second.entry(second(file.bookmark.modified)).or_default().push(key);
            by_name.entry(file.bookmark.path.file_name().unwrap_or_default()).or_default().push(key);
            if let Some(name) = unnumbered_name(&file.log) {
                by_series.entry(name).or_default().push(key);
            }
            let others = files.of_log(&file.log).filter(|_| file.role == Role::Read && !file.is_gone);
            for other in others.filter(|other| files[*other].role != Role::Read) {
                let (Some(path), Some(metadata)) = (files.place(other), files[other].found) else { continue };
                let (group, kin) = (self.plan.groups.find(path), self.kin(path));
                let first = (Stranger { metadata, group, target: None, kin }, Some(other), Vec::new());
                comparisons.entry(path.to_owned()).or_insert(first).2.push(key);
            }
        }
        for (path, stranger) in self.strangers.iter().filter(|_| !by_name.is_empty()) {
            let mut keys: BTreeSet<Key> = stranger.logs(path).flat_map(|log| files.of_log(log)).collect();
            keys.retain(|key| files.is_missing(*key));
            // Another name counts only if its file would be read, and its own log has lost nothing.
            if keys.is_empty()
                && (stranger.group.is_some() || stranger.kin.iter().any(super::Kin::is_generation))
            {
                let twins = by_second.get(&second(stranger.modified())).into_iter().flatten();
                keys.extend(twins.filter(|key| {
                    files[**key].len == stranger.metadata.len || unpacked_name(path).is_some()
                }));
                keys.extend(path.file_name().and_then(|name| by_name.get(name)).into_iter().flatten());
            }
            // A generation that was met without its log counts as a log itself.
            let series = unpacked_name(path).and_then(|name| by_series.get(&unnumbered_name(&name)?));
            keys.extend(series.into_iter().flatten());
            if !keys.is_empty() {
                comparisons.insert(path.clone(), (stranger.clone(), None, keys.into_iter().collect()));
            }
        }
        comparisons
    }

    /// The records of `keys` whose contents the stranger has. `None` if that cannot be decided yet.
    fn compare(
        &mut self,
        path: &Path,
        stranger: &Stranger,
        stand_in: Option<Key>,
        keys: &[Key],
    ) -> io::Result<Option<Vec<Pair>>> {
        let role = stand_in.map(|key| self.known.files[key].role);
        let is_history = role == Some(Role::Ignored) || role.is_none() && self.is_history(stranger);
        let comparison = |record| Comparison { record, original: None, path, stranger, role };
        let files = &self.known.files;
        let may_hold = |key: &Key| {
            let file = &files[*key];
            file.role == Role::Read && !file.is_packed && !file.is_gone && comparison(file).is_recent()
        };
        let is_worth_unpacking = !is_history || keys.iter().any(may_hold);
        if stand_in.is_some() && !is_worth_unpacking {
            return Ok(Some(Vec::new()));
        }
        let opened = match self.open(path, stranger) {
            Ok(Some(opened)) => opened,
            // An old archive may well be closed to this user.
            Err(_) if !is_worth_unpacking && stranger.group.is_none() => return Ok(Some(Vec::new())),
            other => return other.map(|_| None),
        };
        // A copy may have been finished, and its original cut, since the copy was measured.
        if !stranger.kin.is_empty() && opened.file.metadata()?.len != stranger.metadata.len {
            self.known.doubtful.insert(path.to_owned());
            return Ok(None);
        }
        let pair = |key, has_same_time, fit, end, summary| {
            let (age, path) = (Age::of(path, stranger.modified()), path.to_owned());
            Pair { fit, stand_in, has_same_time, age, key, path, end, summary }
        };
        let mut pairs = Vec::new();
        for key in keys.iter().filter(|_| opened.is_packed()) {
            let comparison =
                Comparison { record: &self.known.files[*key], original: None, path, stranger, role };
            if comparison.is_same_archive(&*opened.file)? {
                pairs.push(pair(*key, comparison.has_same_time(), Fit::Whole, None, None));
            }
        }
        if opened.is_packed() && (!pairs.is_empty() || !is_worth_unpacking) {
            return Ok(Some(pairs));
        }
        let Some(contents) = self.contents(path, stranger, &opened, keys)? else { return Ok(None) };
        for key in keys {
            let (record, original) = (&self.known.files[*key], self.known.files.handle(*key));
            let comparison = Comparison { record, original: original.as_deref(), path, stranger, role };
            let has_same_time = comparison.has_same_time();
            if let Some(fit) = comparison.fit(&contents)? {
                pairs.push(pair(*key, has_same_time, fit, Some(contents.end()), contents.summary()));
            }
        }
        Ok(Some(pairs))
    }

    fn take_copy(&mut self, pair: &Pair, stranger: &Stranger) {
        let (key, path) = (pair.key, &pair.path);
        // The cursor is about to say that the contents are there.
        let opened = open_as(self.fs, path, stranger.metadata.id);
        let Some(handle) = self.or_postpone(path, opened) else { return };
        self.known.problems.synced(path, handle.sync());
        pair.stand_in.into_iter().for_each(|other| _ = self.known.files.forget(other));
        self.known.files.close(key);
        if let Some(end) = pair.end {
            let file = &mut self.known.files[key];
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
            self.known.problems.lose("file_overwritten", lost, what);
            file.written.get_or_insert(file.bookmark.modified);
            if pair.fit == Fit::Shorter {
                (file.bookmark.position, file.bookmark.records) = (end, 0);
            }
            (file.is_packed, file.len, file.seen) = (pair.summary.is_some(), end.offset, Position::default());
            file.rewind();
        }
        self.take_over(key, path, stranger, Some(&handle));
        pair.summary.iter().for_each(|summary| self.report_flaw(key, summary));
    }

    pub(super) fn report_flaw(&self, key: Key, summary: &Summary) {
        let (files, Some(flaw)) = (&self.known.files, &summary.flaw) else { return };
        if files[key].is_wanted() {
            let (name, len) = (files.name(key).display(), summary.end.offset);
            let what = format!("{name} yields {len} bytes, and any lines after those are lost: {flaw}");
            self.known.problems.lose("archive_damaged", files[key].found.map_or(0, |found| found.len), what);
        }
    }
}
