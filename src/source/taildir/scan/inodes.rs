//! Pairing missing entries with candidates that have their inodes, and going on with an entry in a new place.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{BaseLog, Candidate, DirScan};
use crate::fs::File;
use crate::source::taildir::files::{Key, open_as};
use crate::source::taildir::rotation::{Style, is_temporary};
use crate::source::taildir::tracked::Role;
use crate::unpack::is_compressed;

impl DirScan<'_> {
    /// Finds files that were renamed, and at the start all files.
    pub(super) fn match_inodes(&mut self) {
        let mut pairs = Vec::new();
        for (path, candidate) in &self.candidates {
            let files = &self.state.files;
            for key in files.with_inode(candidate.metadata.id.inode) {
                let (has_moved, read) = (files[key].bookmark.path != *path, files[key].position().offset);
                // Several generations may have had this inode, and one of which little was read fits any of them.
                pairs.push((has_moved, candidate.group.is_none(), Reverse(read), path.clone(), key));
            }
        }
        pairs.sort();
        let sharers = Vec::from_iter(
            pairs.iter().map(|(.., path, key)| (path.clone(), *key, self.candidates[path].metadata)),
        );
        let mut unreadable = HashSet::new();
        for (.., path, key) in pairs {
            let files = &mut self.state.files;
            let (Some(candidate), Some(file)) = (self.candidates.get(&path).cloned(), files.get(key)) else {
                continue;
            };
            // A link has come to lead to a file that is already known beside its target.
            let is_same = file.found.is_some_and(|found| found.id == candidate.metadata.id);
            let is_outside = |place| self.config.groups.find(place).is_none();
            if is_same && candidate.group.is_some() && files.place(key).is_some_and(is_outside) {
                files.detach(key, self.now);
            }
            let file = &files[key];
            let awaits_link = file.target.as_ref() == Some(&path) && self.state.postponed.contains(&file.log);
            if self.unchecked.contains(&key) || awaits_link && files.is_missing(key) {
                // It may still be under its own name, so to find it under a link's target is no sign of a rotation.
                self.postpone(&path);
            } else if files.is_missing(key) && !files.has_place_for(candidate.metadata.id) {
                let may_be_uncut = files[key].may_be_uncut(&path, &candidate.metadata);
                let outcome = self.match_inode(key, &candidate);
                self.unchecked.extend((outcome.is_err() && may_be_uncut).then_some(key));
                unreadable.extend(outcome.is_err().then(|| path.clone()));
                self.or_postpone(&path, outcome);
            }
        }
        // What one generation has learnt of an inode holds for the others that have had it.
        for (path, key, metadata) in sharers {
            let files = &mut self.state.files;
            if files.get(key).is_none() || !files.is_missing(key) {
                continue;
            }
            if files.has_place_for(metadata.id) {
                files[key].was_cut |= files[key].bookmark.same_birth(&metadata) == Some(true);
            } else if unreadable.contains(&path) && files[key].may_be_uncut(&path, &metadata) {
                self.unchecked.insert(key);
            }
        }
        self.candidates.retain(|_, candidate| !self.state.files.has_place_for(candidate.metadata.id));
    }

    /// `None` if that cannot be decided yet.
    fn match_inode(&mut self, key: Key, candidate: &Candidate) -> io::Result<Option<()>> {
        let path = &*candidate.path;
        let (file, metadata) = (&self.state.files[key], &candidate.metadata);
        let is_held =
            self.state.files.handle(key).is_some() && file.found.is_some_and(|found| found.id == metadata.id);
        let is_related = candidate.logs().any(|log| log == file.log || log == file.bookmark.path);
        let by_evidence = file.position().is_distinctive() || is_related;
        if !is_held && !file.bookmark.same_birth(metadata).unwrap_or(by_evidence) {
            return Ok(Some(()));
        }
        let stored_len = if file.is_packed { file.seen.offset } else { file.len };
        let is_unchanged = file.bookmark.has_time_of(metadata) && stored_len == metadata.len;
        let is_stale = match file.role {
            Role::Read => false,
            // Moving a file into a group asks for it to be read.
            Role::Ignored => candidate.group.is_some() && !file.is_packed || !is_unchanged && file.len == 0,
            Role::Copy | Role::MaybeCopy => !is_unchanged || path == file.log,
        };
        if is_stale {
            self.state.files.forget(key);
            return Ok(Some(()));
        }
        if is_unchanged && (file.is_packed || file.role != Role::Read) {
            self.relocate(key, candidate, None);
            return Ok(Some(()));
        }
        if file.is_packed {
            self.state.files.close(key);
            return Ok(Some(()));
        }
        let Some(opened) = self.open(candidate)? else { return Ok(None) };
        let file = &self.state.files[key];
        let has_read = file.position().fits(&*opened.file)?;
        let is_intact = has_read && file.seen_beyond().map_or(Ok(true), |seen| seen.fits(&*opened.file))?;
        let is_archive = is_compressed(&opened.head);
        // Unread bytes that were never seen fit any file that has been given their inode.
        let may_be_other =
            file.unread_bytes() > 0 && file.seen.offset == 0 && file.bookmark.created.is_none();
        if is_intact && is_archive && (is_unchanged || !may_be_other) {
            // It was met before its first bytes were there, or by a program that does not unpack.
            self.state.files.forget(key);
        } else if is_intact && !is_archive {
            let is_same = file.position().offset > 0 || file.bookmark.has_time_of(metadata);
            let is_unrotated = is_same && !file.bookmark.rotated && path == file.log;
            if let Some(first) = self.state.baseline.as_mut().filter(|_| is_unrotated) {
                first.unrotated.insert(path.to_owned());
            }
            self.relocate(key, candidate, Some(&opened.file));
        } else {
            // Were a power cut to bring the old contents back, they would have no cursor.
            if !file.was_cut {
                self.state.problems.synced(path, opened.file.sync());
            }
            // Whole lines that have gone may yet turn up in a copy, and the entry must stay to find that.
            // But at a start they may have been lost to a power cut, in a file that is otherwise the same.
            let is_watched = file.found.is_some() && !file.position().is_distinctive();
            // A hole is no sign that it is the same file.
            let is_unread = file.position().offset == 0
                || file.position().is_blank() && file.position().offset < file.opening.offset;
            let may_be_filled = metadata.len >= file.seen.offset && file.may_be_filled_in(&*opened.file)?;
            // One that was given up would take the place of a newer generation, and be read ahead of its turn.
            let is_replaced = file.has_unseen() && !may_be_filled && (is_watched || is_unread)
                || file.is_gone && is_unread
                || !may_be_filled && self.has_unread_copy(key);
            self.state.files.close(key);
            self.state.files[key].was_cut = true;
            self.rewritten.extend((has_read && !is_replaced && !is_archive).then(|| (key, path.to_owned())));
        }
        Ok(Some(()))
    }

    /// Whether a copy is known to have some of the entry's unread bytes. It may be out of sight just now.
    fn has_unread_copy(&self, key: Key) -> bool {
        let (files, file) = (&self.state.files, &self.state.files[key]);
        files.of_log(&file.log).map(|other| &files[other]).any(|copy| {
            matches!(copy.role, Role::Copy | Role::MaybeCopy)
                && !copy.is_gone
                && copy.position().offset > file.position().offset
                && (copy.position() == file.seen || copy.opening == file.opening && file.opening.offset > 0)
        })
    }

    /// Goes on in a file that has changed after the position, since no copy of it has turned up.
    pub(super) fn take_rewritten(&mut self, key: Key, candidate: &Candidate) {
        let path = &*candidate.path;
        let opened = open_as(self.fs, path, candidate.metadata.id);
        let Some(handle) = self.or_postpone(path, opened) else { return };
        let may_be_filled = self.state.files[key].may_be_filled_in(&*handle).map(Some);
        let Some(may_be_filled) = self.or_postpone(path, may_be_filled) else { return };
        let file = &mut self.state.files[key];
        // A writer may fill zeros, or rewrite its unfinished last line.
        if file.has_unseen() && !may_be_filled {
            let lost = file.unread_bytes();
            let what = format!("{} was cut or overwritten with {lost} bytes unread", path.display());
            self.state.problems.lose("file_overwritten", lost, what);
        }
        (file.seen, file.opening, file.bookmark.records) = Default::default();
        file.rewind();
        self.relocate(key, candidate, Some(&handle));
    }

    /// Goes on with a missing entry at `path`.
    pub(super) fn relocate(&mut self, key: Key, candidate: &Candidate, handle: Option<&Arc<dyn File>>) {
        let path = &*candidate.path;
        self.candidates.remove(path);
        let files = &mut self.state.files;
        let before = files[key].bookmark.clone();
        let file = &mut files[key];
        let is_generation = candidate
            .bases
            .iter()
            .any(|base| base.log == file.log && (base.is_generation() || is_temporary(path)));
        if candidate.group.is_none() {
            file.bookmark.rotated = true;
        } else if path != before.path {
            let has_same_name = path.file_name() == before.path.file_name();
            file.bookmark.rotated = is_generation || file.is_packed || has_same_name && before.rotated;
            (file.group, file.bookmark.path) = (candidate.group, path.to_owned());
            if !is_generation && file.role == Role::Read {
                let name = if has_same_name { file.log.file_name() } else { path.file_name() };
                let log = path.with_file_name(name.unwrap_or_default());
                files.set_log(key, log);
            }
        } else if path == file.log {
            file.bookmark.rotated = file.is_packed;
        }
        if path == files[key].log {
            files[key].target.clone_from(&candidate.target);
        }
        self.attach(key, candidate, handle);
        let (files, unsynced) = (&mut self.state.files, &mut self.state.unsynced);
        let after = &files[key].bookmark;
        if (&after.path, after.rotated, after.inode) != (&before.path, before.rotated, before.inode) {
            unsynced.extend(path.parent().map(Path::to_owned));
            files.mark_unsaved(key);
        }
    }

    /// Gives an entry its place, and takes a look at the file if it has been opened.
    pub(super) fn attach(&mut self, key: Key, candidate: &Candidate, handle: Option<&Arc<dyn File>>) {
        let files = &mut self.state.files;
        if files[key].is_gone {
            files.mark_unsaved(key);
        }
        let file = &mut files[key];
        let is_numbered = |base: &BaseLog| base.style == Style::Numbered && base.log == file.log;
        file.was_numbered |= file.role == Role::Read && candidate.bases.iter().any(is_numbered);
        files.attach(key, candidate.path.to_owned(), &candidate.metadata, self.now);
        if let Some(handle) = handle {
            files.keep_open(key, handle);
            let is_intact = files.fingerprint(key, &**handle, candidate.metadata.len);
            files[key].retry = self.state.problems.or_stall("read", &candidate.path, is_intact) != Some(true);
        }
    }
}
