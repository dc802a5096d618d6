//! Pairing missing records with strangers that have their inodes, and going on with a record in a new place.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Kin, Stranger, Survey};
use crate::fs::File;
use crate::source::reading::Position;
use crate::source::taildir::files::{Key, open_as};
use crate::source::taildir::followed::Role;
use crate::source::taildir::rotation::{Style, is_temporary};

impl Survey<'_> {
    /// Finds files that were renamed, and at the start all files.
    pub(super) fn match_inodes(&mut self) {
        let mut pairs = Vec::new();
        for (path, stranger) in &self.strangers {
            let files = &self.known.files;
            for key in files.with_inode(stranger.metadata.id.inode) {
                pairs.push((files[key].bookmark.path != *path, stranger.group.is_none(), path.clone(), key));
            }
        }
        pairs.sort();
        for (.., path, key) in pairs {
            let files = &mut self.known.files;
            let (Some(stranger), Some(file)) = (self.strangers.get(&path).cloned(), files.get(key)) else {
                continue;
            };
            // A link has come to lead to a file that is already known beside its target.
            let is_same = file.found.is_some_and(|found| found.id == stranger.metadata.id);
            let is_outside = |place| self.plan.groups.find(place).is_none();
            if is_same && stranger.group.is_some() && files.place(key).is_some_and(is_outside) {
                files.detach(key, self.now);
            }
            if files.is_missing(key) {
                let outcome = self.match_inode(key, &path, &stranger);
                self.or_postpone(&path, outcome);
            }
        }
        self.strangers.retain(|_, stranger| !self.known.files.has_place_for(stranger.metadata.id));
    }

    /// `None` if that cannot be decided yet.
    fn match_inode(&mut self, key: Key, path: &Path, stranger: &Stranger) -> io::Result<Option<()>> {
        let (file, metadata) = (&self.known.files[key], &stranger.metadata);
        let is_held =
            self.known.files.handle(key).is_some() && file.found.is_some_and(|found| found.id == metadata.id);
        let is_related = stranger.logs(path).any(|log| log == file.log || log == file.bookmark.path);
        let by_evidence = file.position().is_distinctive() || is_related;
        if !is_held && !file.bookmark.same_birth(metadata).unwrap_or(by_evidence) {
            return Ok(Some(()));
        }
        let stored_len = if file.is_packed { file.seen.offset } else { file.len };
        let is_unchanged = file.bookmark.has_time_of(metadata) && stored_len == metadata.len;
        let is_stale = match file.role {
            Role::Read => false,
            // Moving a file into a group asks for it to be read.
            Role::Ignored => stranger.group.is_some() && !file.is_packed || !is_unchanged && file.len == 0,
            Role::Copy | Role::Lookalike => !is_unchanged || path == file.log,
        };
        if is_stale {
            self.known.files.forget(key);
            return Ok(Some(()));
        }
        if is_unchanged && (file.is_packed || file.role != Role::Read) {
            self.take_over(key, path, stranger, None);
            return Ok(Some(()));
        }
        if file.is_packed {
            self.known.files.close(key);
            return Ok(Some(()));
        }
        let Some(opened) = self.open(path, stranger)? else { return Ok(None) };
        let file = &self.known.files[key];
        let has_read = file.position().fits(&*opened.file)?;
        if has_read && opened.is_packed() {
            // It was met before its first bytes were there, or by a program that does not unpack.
            self.known.files.forget(key);
        } else if has_read && file.seen_beyond().map_or(Ok(true), |seen| seen.fits(&*opened.file))? {
            let is_same = file.position().offset > 0 || file.bookmark.has_time_of(metadata);
            let is_unrotated = is_same && !file.bookmark.rotated && path == file.log;
            if let Some(stock) = self.known.stocktaking.as_mut().filter(|_| is_unrotated) {
                stock.unrotated.insert(path.to_owned());
            }
            self.take_over(key, path, stranger, Some(&opened.file));
        } else {
            // Were a power cut to bring the old contents back, they would have no cursor.
            if !file.was_cut {
                self.known.problems.synced(path, opened.file.sync());
            }
            // Whole lines that have gone may yet turn up in a copy, and the record must stay to find that.
            // But at a start they may have been lost to a power cut, in a file that is otherwise the same.
            let is_watched = file.found.is_some() && !file.position().is_distinctive();
            let is_replaced =
                file.has_unseen() && !file.seen_zeros && (is_watched || file.position().offset == 0);
            self.known.files.close(key);
            self.known.files[key].was_cut = true;
            self.rewritten.extend((has_read && !is_replaced).then(|| (key, path.to_owned())));
        }
        Ok(Some(()))
    }

    /// Goes on in a file that has changed after the position, since no copy of it has turned up.
    pub(super) fn take_rewritten(&mut self, key: Key, path: &Path, stranger: &Stranger) {
        let opened = open_as(self.fs, path, stranger.metadata.id);
        let Some(handle) = self.or_postpone(path, opened) else { return };
        let file = &mut self.known.files[key];
        // A writer may fill zeros, or rewrite its unfinished last line.
        if file.has_unseen() && !file.seen_zeros {
            let lost = file.unread_bytes();
            let what = format!("{} was cut or overwritten with {lost} bytes unread", path.display());
            self.known.problems.lose("file_overwritten", lost, what);
        }
        (file.seen, file.bookmark.records) = (Position::default(), 0);
        file.rewind();
        self.take_over(key, path, stranger, Some(&handle));
    }

    /// Goes on with a missing record at `path`.
    pub(super) fn take_over(
        &mut self,
        key: Key,
        path: &Path,
        stranger: &Stranger,
        handle: Option<&Arc<dyn File>>,
    ) {
        self.strangers.remove(path);
        let files = &mut self.known.files;
        let before = files[key].bookmark.clone();
        let file = &mut files[key];
        let is_generation =
            stranger.kin.iter().any(|kin| kin.log == file.log && (kin.is_generation() || is_temporary(path)));
        if stranger.group.is_none() {
            file.bookmark.rotated = true;
        } else if path != before.path {
            let has_moved_house = path.file_name() == before.path.file_name();
            file.bookmark.rotated = is_generation || file.is_packed || has_moved_house && before.rotated;
            (file.group, file.bookmark.path) = (stranger.group, path.to_owned());
            if !is_generation && file.role == Role::Read {
                let name = if has_moved_house { file.log.file_name() } else { path.file_name() };
                let log = path.with_file_name(name.unwrap_or_default());
                files.set_log(key, log);
            }
        } else if path == file.log {
            file.bookmark.rotated = file.is_packed;
        }
        if path == files[key].log {
            files[key].target.clone_from(&stranger.target);
        }
        self.attach(key, path, stranger, handle);
        let (files, unsynced) = (&mut self.known.files, &mut self.known.unsynced);
        let after = &files[key].bookmark;
        if (&after.path, after.rotated, after.inode) != (&before.path, before.rotated, before.inode) {
            unsynced.extend(path.parent().map(Path::to_owned));
            files.mark_unsaved(key);
        }
    }

    /// Gives a record its place, and takes a look at the file if it has been opened.
    pub(super) fn attach(
        &mut self,
        key: Key,
        path: &Path,
        stranger: &Stranger,
        handle: Option<&Arc<dyn File>>,
    ) {
        let files = &mut self.known.files;
        if files[key].is_gone {
            files.mark_unsaved(key);
        }
        let file = &mut files[key];
        let is_numbered = |kin: &Kin| kin.style == Style::Numbered && kin.log == file.log;
        file.was_numbered |= file.role == Role::Read && stranger.kin.iter().any(is_numbered);
        files.attach(key, path.to_owned(), &stranger.metadata, self.now);
        if let Some(handle) = handle {
            files.keep_open(key, handle);
            let is_intact = files.fingerprint(key, &**handle, stranger.metadata.len);
            files[key].retry = self.known.problems.or_stall("read", path, is_intact) != Some(true);
        }
    }
}
