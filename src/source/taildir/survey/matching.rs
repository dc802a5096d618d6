//! Pairing missing files with strangers. Where the evidence is weak, a stranger is read from its start.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Duplicate, Evidence, Gap, Survey};
use crate::fs::{File, Metadata, Open};
use crate::source::reading::{Bookmark, Position, Stamp};
use crate::source::taildir::followed::{Key, open_as};
use crate::source::taildir::rotation::{Age, Style, is_same_log, origins};

/// How long a duplicate must rest, beside an origin that is not cut, to count as a file of its own.
/// A copy is synced before its origin is cut, so a large one gets longer.
const DUPLICATE_WAIT: Duration = Duration::from_secs(10);
const SLOWEST_SYNC_BYTES_PER_SECOND: u64 = 10 << 20;

/// How much older than the last write to a file a copy of it may be.
const COPY_SLACK: Duration = Duration::from_secs(60);

/// How far a creation time, which comes from a coarser clock, can lag behind a time of modification.
const TICK_NANOS: u64 = 20_000_000;

impl Survey<'_> {
    pub(super) fn match_strangers(&mut self) {
        self.match_inodes();
        self.match_copies();
        self.recall_vacancies();
        self.follow_the_rest();
        self.known.vacancies.retain(|path, _| self.known.files.at(path).is_none());
    }

    /// Finds files that were renamed, and at the start all files.
    fn match_inodes(&mut self) {
        let files = &self.known.files;
        let mut pairs = Vec::new();
        for (path, metadata) in &self.strangers {
            for key in files.with_inode(metadata.id.inode) {
                let is_outside = self.plan.groups.find(path).is_none();
                pairs.push((files[key].bookmark.path != *path, is_outside, path.clone(), key));
            }
        }
        pairs.sort();
        for (.., path, key) in pairs {
            let is_missing = self.known.files[key].path().is_none() && !self.known.overwritten.contains(&key);
            if let Some(metadata) = self.strangers.get(&path).copied().filter(|_| is_missing) {
                self.match_inode(key, path, &metadata);
            }
        }
        for key in self.known.files.missing() {
            if self.known.files[key].id.is_none() {
                self.note_gap(key, self.known.files[key].bookmark.modified, Evidence::Replaced);
            }
        }
    }

    fn match_inode(&mut self, key: Key, path: PathBuf, metadata: &Metadata) {
        let file = &self.known.files[key];
        let bookmark = &file.bookmark;
        let (position, before, was_seen) = (bookmark.position, bookmark.modified, file.id.is_some());
        let is_held = file.handle().is_some() && file.id == Some(metadata.id);
        let is_near = path.parent() == bookmark.path.parent();
        let by_name = || is_same_log(&path, &bookmark.path);
        let is_likely =
            is_held || position.is_distinctive() || bookmark.same_birth(metadata).unwrap_or_else(by_name);
        let Some(fits) = self.examine(&path, metadata, |file| position.fits(file)) else {
            return self.leave_undecided(key);
        };
        if fits && is_likely {
            if !was_seen && !position.is_distinctive() && Stamp::of(metadata.modified) != before {
                self.note_gap(key, before, Evidence::Changed);
            }
            self.take_over(key, path, metadata);
        } else if is_held || is_near {
            // Elsewhere, the same inode number may be on another device.
            let synced = self.fs.open(&path, Open::Read).and_then(|file| file.sync());
            self.known.problems.synced(&path, synced);
            self.overwrite(key);
        }
    }

    /// Finds contents that have moved to another inode: by copytruncate, or as an editor saves a file.
    fn match_copies(&mut self) {
        let mut missing = self.known.files.missing();
        missing.retain(|key| !self.known.files[*key].bookmark.rotated);
        if missing.is_empty() {
            return;
        }
        let mut by_origin = HashMap::<PathBuf, Vec<(PathBuf, Style)>>::new();
        for path in self.strangers.keys() {
            for (origin, style) in origins(path).into_iter().chain([(path.clone(), Style::Loose)]) {
                by_origin.entry(origin).or_default().push((path.clone(), style));
            }
        }
        for key in missing {
            let Some(named) = by_origin.get(&self.known.files[key].bookmark.path) else { continue };
            for (path, metadata) in self.possible_copies(key, named) {
                let position = self.position_in_copy(key, &path, &metadata);
                if !self.strangers.contains_key(&path) {
                    self.leave_undecided(key);
                }
                if let Some(position) = position {
                    let synced = self.fs.open(&path, Open::Read).and_then(|file| file.sync());
                    self.known.problems.synced(&path, synced);
                    self.known.files[key].bookmark.position = position;
                    self.known.overwritten.remove(&key);
                    self.take_over(key, path, &metadata);
                    break;
                }
            }
        }
    }

    fn leave_undecided(&mut self, key: Key) {
        self.known.files[key].active = self.now;
        self.undecided.insert(key);
    }

    /// Of the strangers named after a missing file, those that may be its copy, likeliest first.
    fn possible_copies(&self, key: Key, named: &[(PathBuf, Style)]) -> Vec<(PathBuf, Metadata)> {
        let file = &self.known.files[key];
        let Bookmark { position, modified, .. } = file.bookmark;
        let was_cut = self.known.overwritten.contains(&key) && position.offset > 0;
        let named =
            named.iter().filter(|(_, style)| position.is_distinctive() || was_cut && *style != Style::Loose);
        let mut copies: Vec<_> =
            named.filter_map(|(path, _)| Some((path.clone(), *self.strangers.get(path)?))).collect();
        let gap = |copy: &Metadata| {
            (Stamp::of(copy.modified) < modified, Stamp::of(copy.modified).distance(modified))
        };
        copies.retain(|(_, copy)| {
            let is_stale = gap(copy) > (true, COPY_SLACK) && !position.is_distinctive();
            let original_has_more = file.handle().is_some() && copy.len < file.len;
            !is_stale && !original_has_more && !self.is_followed(copy)
        });
        copies.sort_by_key(|(path, copy)| (gap(copy), Age::of(path, modified)));
        copies
    }

    fn position_in_copy(&mut self, key: Key, path: &Path, copy: &Metadata) -> Option<Position> {
        let bookmark = &self.known.files[key].bookmark;
        let position = bookmark.position;
        // Lines written between the copy and the cut may have been read, though the copy lacks them.
        let was_compared = |seen: &Duplicate| seen.origin == bookmark.path && seen.metadata == *copy;
        if copy.len < position.offset && self.known.duplicates.get(path).is_some_and(was_compared) {
            return self.examine(path, copy, |file| Position::capture(file, copy.len))?;
        }
        (copy.len >= position.offset && self.examine(path, copy, |file| position.fits(file))?)
            .then_some(position)
    }

    /// Goes on with a missing file at `path`.
    fn take_over(&mut self, key: Key, path: PathBuf, metadata: &Metadata) {
        self.strangers.remove(&path);
        self.known.duplicates.remove(&path);
        let file = &mut self.known.files[key];
        let before = file.bookmark.clone();
        if path != before.path {
            let styles = origins(&path);
            let infix = styles.contains(&(before.path.clone(), Style::Infix));
            let after = Age::of(&path, Stamp::of(metadata.modified));
            let earlier = self.gaps.get(&before.path).filter(|_| before.position.offset == 0);
            let unseen_after = earlier.map_or(after, |earlier| earlier.after.min(after));
            let evidence = if infix { Evidence::MovedToInfix } else { Evidence::Replaced };
            let gap = Gap { group: file.group, after, evidence };
            if !before.rotated {
                self.gaps.insert(before.path.clone(), Gap { after: unseen_after, ..gap });
            }
            let group = self.plan.groups.find(&path);
            if group.is_none()
                && self.known.vacancies.get(&before.path).is_none_or(|other| other.after < after)
            {
                self.known.vacancies.insert(before.path.clone(), Gap { after: after.before_ties(), ..gap });
            }
            file.bookmark.rotated = group.is_none() || styles.iter().any(|(_, style)| *style != Style::Loose);
            if group.is_some() {
                (file.group, file.bookmark.path) = (group, path.clone());
            }
        }
        let after = &file.bookmark;
        if (&after.path, after.rotated, metadata.id.inode) != (&before.path, before.rotated, before.inode) {
            self.known.unsynced.extend(path.parent().map(Path::to_owned));
            self.known.files.mark_unsaved(key);
        }
        self.attach(key, path, metadata);
    }

    /// Opens the file at once, since it may be deleted before its turn comes.
    fn attach(&mut self, key: Key, path: PathBuf, metadata: &Metadata) {
        self.known.files.attach(key, path.clone(), metadata, self.now);
        let files = &mut self.known.files;
        let opened = files
            .open(key, self.fs)
            .and_then(|file| file.map_or(Ok(()), |file| files[key].take_glimpse(&*file)));
        self.known.problems.check("read", &path, opened);
    }

    /// Follows, oldest first, the strangers that are in a group or were in one while nobody looked.
    fn follow_the_rest(&mut self) {
        let mut new = Vec::new();
        for (path, metadata) in std::mem::take(&mut self.strangers) {
            let age = || Age::of(&path, Stamp::of(metadata.modified));
            let name = match self.plan.groups.find(&path) {
                Some(group) => Some((path.clone(), group)),
                None if self.gaps.is_empty() && self.known.absent_since.is_none() => None,
                None => self.missed_origin(&path, &metadata),
            };
            new.extend(name.map(|name| (age(), path.clone(), name, metadata)));
        }
        new.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
        self.strangers = new.iter().map(|(_, path, _, metadata)| (path.clone(), *metadata)).collect();
        let (mut unbegun, mut found_any) = (self.unbegun_newest_first(), false);
        for (age, path, (name, group), metadata) in new {
            while let Some((_, key)) = unbegun.pop_if(|(other, _)| *other < age) {
                if found_any {
                    self.known.files.move_to_back(key);
                }
            }
            if !self.is_followed(&metadata) && !self.must_wait(&path, &metadata) {
                self.follow(path, Bookmark::new(name, &metadata), group, &metadata);
                found_any = true;
            }
        }
        if found_any {
            unbegun.into_iter().rev().for_each(|(_, key)| self.known.files.move_to_back(key));
        }
    }

    /// These take their places among the new files, so that a copy is read before the file that it was cut from.
    fn unbegun_newest_first(&self) -> Vec<(Age, Key)> {
        let age = |key: &Key| {
            let file = &self.known.files[*key];
            Some((Age::of(file.path()?, file.bookmark.modified), *key))
        };
        let mut unbegun: Vec<_> = self.unbegun.iter().filter_map(age).collect();
        unbegun.sort_by(|one, other| other.cmp(one));
        unbegun
    }

    /// The name and group that a file outside all groups had, if it is a generation that was missed.
    fn missed_origin(&self, path: &Path, metadata: &Metadata) -> Option<(PathBuf, usize)> {
        origins(path).into_iter().find_map(|(origin, style)| {
            let gap = self.gaps.get(&origin).copied().or_else(|| self.gap_of_unknown_log(&origin))?;
            // A neighbour that is merely being written to is no copy.
            let born = Stamp::of_birth(metadata).filter(|_| gap.evidence == Evidence::Changed);
            let modified = Stamp::of(metadata.modified);
            let time = born.map_or(modified, |born| modified.min(Stamp(born.0.saturating_add(TICK_NANOS))));
            let is_newer = Age::of(path, time) > gap.after;
            let is_named =
                style == Style::Suffix || (style, gap.evidence) == (Style::Infix, Evidence::MovedToInfix);
            (is_newer && is_named).then_some((origin, gap.group?))
        })
    }

    fn gap_of_unknown_log(&self, log: &Path) -> Option<Gap> {
        let since = self.known.absent_since.filter(|_| self.known.files.at(log).is_none())?;
        Some(Gap { group: self.plan.groups.find(log), after: Age::at(since), evidence: Evidence::Changed })
    }

    fn follow(&mut self, path: PathBuf, mut bookmark: Bookmark, group: usize, metadata: &Metadata) {
        let has_successor =
            |(origin, style): &(PathBuf, Style)| *style == Style::Suffix && self.exists(origin);
        bookmark.rotated = bookmark.path != path || origins(&path).iter().any(has_successor);
        self.known.duplicates.remove(&path);
        self.known.problems.clear(&path);
        let key = self.known.files.insert(None, bookmark, Some(group), self.now);
        self.known.files.mark_unsaved(key);
        self.attach(key, path, metadata);
    }

    /// Whether a stranger may be a copy whose origin is about to be cut.
    fn must_wait(&mut self, path: &Path, metadata: &Metadata) -> bool {
        let was_replaced =
            |origin| self.gaps.get(origin).is_some_and(|gap| gap.evidence != Evidence::Changed);
        let compared = self.known.duplicates.get(path).filter(|seen| seen.metadata == *metadata);
        if let Some(duplicate) = compared.filter(|seen| !was_replaced(&seen.origin)) {
            let wait = DUPLICATE_WAIT + Duration::from_secs(metadata.len / SLOWEST_SYNC_BYTES_PER_SECOND);
            return self.now.distance(duplicate.since) < wait;
        }
        for (origin, _) in origins(path) {
            if !self.exists(&origin) {
                continue;
            }
            match self.compare(path, metadata, &origin) {
                Ok(Some(false)) => continue,
                Ok(Some(true)) => {
                    let duplicate = Duplicate { origin, metadata: *metadata, since: self.now };
                    self.known.duplicates.insert(path.to_owned(), duplicate);
                }
                Ok(None) => self.known.doubtful.extend([origin, path.to_owned()]),
                Err(error) => {
                    self.known.problems.check::<()>("compare another file with", path, Err(error));
                    continue;
                }
            }
            return true;
        }
        false
    }

    /// Whether `origin` begins with all of `path`. `None` if either has changed since it was looked at.
    fn compare(&self, path: &Path, metadata: &Metadata, origin: &Path) -> io::Result<Option<bool>> {
        let followed = self.known.files.at(origin).map(|key| &self.known.files[key]);
        let id = followed.map_or_else(|| self.strangers.get(origin).map(|found| found.id), |file| file.id);
        let Some(id) = id else { return Ok(Some(false)) };
        // A file that has been renamed is not about to be cut.
        let Some(original) = open_as(self.fs, origin, id)? else { return Ok(Some(false)) };
        let Some(copy) = open_as(self.fs, path, metadata.id)? else { return Ok(None) };
        let Some(end) = Position::capture(&*copy, metadata.len)? else { return Ok(None) };
        if end.fits(&*original)? {
            return Ok(Some(true));
        }
        Ok(followed.map_or(Ok(true), |file| file.bookmark.position.fits(&*original))?.then_some(false))
    }

    fn exists(&self, path: &Path) -> bool {
        self.known.files.at(path).is_some() || self.strangers.contains_key(path)
    }

    /// Whether the file is followed under another of its names.
    fn is_followed(&self, metadata: &Metadata) -> bool {
        let files = &self.known.files;
        files
            .with_inode(metadata.id.inode)
            .into_iter()
            .any(|key| files[key].id == Some(metadata.id) && files[key].path().is_some())
    }

    /// Reads from a stranger. If that fails, the stranger is left for a later survey.
    fn examine<T>(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        read: impl FnOnce(&dyn File) -> io::Result<T>,
    ) -> Option<T> {
        let result =
            open_as(self.fs, path, metadata.id).and_then(|file| file.map(|file| read(&*file)).transpose());
        let result = self.known.problems.check("read", path, result);
        if let Some(None) = result {
            self.known.doubtful.insert(path.to_owned());
        }
        let value = result.flatten();
        if value.is_none() {
            self.strangers.remove(path);
        }
        value
    }
}

impl super::Knowledge {
    /// Stops following a file that is gone.
    pub fn give_up(&mut self, key: Key) {
        let file = &self.files[key];
        let (source, name, offset) =
            (self.problems.source(), file.name().display(), file.bookmark.position.offset);
        if file.len > offset && file.group.is_some() {
            log::error!(
                "source {source}: {name} was deleted or overwritten with {} bytes unread",
                file.len - offset
            );
        } else if file.id.is_none() && file.group.is_some() {
            log::info!("source {source}: the {name} that was read up to byte {offset} is gone");
        }
        self.unsynced.extend(file.bookmark.path.parent().map(Path::to_owned));
        self.vacancies.remove(&file.bookmark.path);
        self.overwritten.remove(&key);
        self.files.forget(key);
    }
}
