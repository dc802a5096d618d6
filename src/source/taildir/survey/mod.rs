//! Comparing the disk with the records.
//!
//! A survey looks at some names. A record whose file is no longer in its place is *missing*, and a file
//! that no record stands for is a *stranger*. [`inodes`] and [`copies`] pair them up, and [`newcomers`]
//! decides about the strangers that remain. One that cannot be judged yet is left for a later survey.

mod contents;
mod copies;
mod evidence;
mod folders;
mod inodes;
mod newcomers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

pub(super) use self::folders::Folders;
use self::folders::Kin;
pub(super) use self::newcomers::MAX_ARCHIVE_RECORDS;
use super::Plan;
use super::files::Key;
use super::followed::Role;
use super::state::Knowledge;
use crate::fs::{File, FileKind, FileSystem, Metadata, if_found};
use crate::source::reading::{Stamp, read_head};
use crate::source::unpack::is_compressed;

/// How often a survey looks at names that keep changing before it goes on with what it has.
const MOST_LOOKS: usize = 5;

#[derive(Clone)]
struct Stranger {
    metadata: Metadata,
    /// The group that its name is in.
    group: Option<usize>,
    /// Where it leads, if it is a symbolic link in a group.
    target: Option<PathBuf>,
    /// The logs that it is named after.
    kin: Vec<Kin>,
}

impl Stranger {
    fn modified(&self) -> Stamp {
        Stamp::of(self.metadata.modified)
    }

    /// A time by which its contents had begun.
    fn begun(&self) -> Stamp {
        Stamp::of_birth(&self.metadata).map_or(self.modified(), |born| born.min(self.modified()))
    }

    /// The logs whose records it may belong with.
    fn logs<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.kin.iter().map(|kin| kin.log.as_path()).chain([path])
    }
}

/// A look at a name.
#[derive(Clone, Copy)]
struct Sighting {
    kind: Option<FileKind>,
    /// Whether the contents were checked regardless of length and time.
    closely: bool,
}

pub(super) struct Survey<'a> {
    plan: &'a Plan,
    fs: &'a dyn FileSystem,
    known: &'a mut Knowledge,
    now: Stamp,
    everything: bool,
    seen: HashMap<PathBuf, Sighting>,
    strangers: BTreeMap<PathBuf, Stranger>,
    /// Whether a record has gone missing, or may now be found, since this was last reset.
    has_lost_track: bool,
    /// Missing records whose inodes have what was read from them, but not what was seen after that.
    rewritten: Vec<(Key, PathBuf)>,
}

impl<'a> Survey<'a> {
    /// Surveys the `changed` names, and with `everything` all others too.
    pub fn run(plan: &'a Plan, known: &'a mut Knowledge, mut changed: BTreeSet<PathBuf>, everything: bool) {
        changed.append(&mut known.doubtful);
        known.archives.release_logs();
        let (fs, now, (seen, strangers, rewritten)) = (&*plan.environment.fs, plan.now(), Default::default());
        let has_lost_track = changed.iter().any(|path| known.undecided.contains(path));
        let mut survey =
            Self { plan, fs, known, now, everything, seen, strangers, has_lost_track, rewritten };
        changed.into_iter().for_each(|path| survey.look(&path, true));
        if everything {
            survey.look_at_all_records();
        }
        if everything || survey.has_lost_track || !survey.strangers.is_empty() {
            survey.gather();
            survey.match_inodes();
            survey.match_contents();
            survey.admit_newcomers();
        }
        if everything {
            survey.known.archives.sweep();
            survey.known.stocktaking = None;
        }
    }

    fn look_at_all_records(&mut self) {
        let files = &self.known.files;
        let places = files.iter().filter_map(|(key, _)| files.place(key).map(Path::to_owned));
        let paths: Vec<PathBuf> = places.chain(self.known.undecided.iter().cloned()).collect();
        paths.into_iter().for_each(|path| self.look(&path, false));
        self.known.files.missing().collect::<Vec<_>>().into_iter().for_each(|key| self.measure_nameless(key));
    }

    /// Finds the strangers. A rotation that is under way can hide a generation from one pass over the names.
    fn gather(&mut self) {
        for _ in 0..MOST_LOOKS {
            self.has_lost_track = false;
            let was_steady = self.search();
            let has_moved = std::mem::take(&mut self.has_lost_track);
            self.look_at_relatives();
            if was_steady && !has_moved && !self.has_lost_track && !self.known.folders.has_new_links() {
                return;
            }
            if !was_steady {
                self.look_again();
            }
        }
    }

    fn look_again(&mut self) {
        let has_kin = |(_, stranger): &(&PathBuf, &Stranger)| !stranger.kin.is_empty();
        let paths: Vec<PathBuf> =
            self.strangers.iter().filter(has_kin).map(|(path, _)| path.clone()).collect();
        self.seen.retain(|path, _| self.strangers.get(path).is_some_and(|stranger| stranger.kin.is_empty()));
        paths.iter().for_each(|path| self.look(path, true));
    }

    /// Looks at the files that the strangers may have come from, and at those that may have been renumbered.
    fn look_at_relatives(&mut self) {
        let files = &self.known.files;
        let mut logs: HashSet<&Path> =
            self.strangers.iter().flat_map(|(path, each)| each.logs(path)).collect();
        logs.extend(
            files.missing().map(|key| &files[key]).filter(|file| !file.is_gone).map(|file| &*file.log),
        );
        let by_inode =
            self.strangers.values().flat_map(|stranger| files.with_inode(stranger.metadata.id.inode));
        let keys: BTreeSet<Key> =
            logs.into_iter().flat_map(|log| files.of_log(log)).chain(by_inode).collect();
        // Only a file that is being written can have been cut without a change of length or time.
        let place = |key: Key| Some((files.place(key)?.to_owned(), !files[key].bookmark.rotated));
        let places: Vec<_> = keys.into_iter().filter_map(place).collect();
        places.into_iter().for_each(|(path, closely)| self.look(&path, closely));
    }

    /// Checks the record that has this place, and notes a stranger there.
    fn look(&mut self, path: &Path, closely: bool) {
        if self.seen.get(path).is_some_and(|seen| seen.closely || !closely) {
            return;
        }
        self.known.undecided.remove(path);
        self.strangers.remove(path);
        let found = if_found(self.fs.metadata(path));
        let kind = if let Ok(Some(found)) = &found { Some(found.kind) } else { None };
        self.seen.insert(path.to_owned(), Sighting { kind, closely });
        let record = self.known.files.at(path);
        let found = match found {
            Ok(found) => found.filter(|found| found.kind == FileKind::File),
            Err(error) => {
                let kin = self.kin(path);
                let is_ours = record.is_some() || self.plan.groups.find(path).is_some();
                if is_ours || kin.iter().any(Kin::is_generation) {
                    self.known.problems.or_stall::<()>("examine", path, Err(error));
                    self.known.undecided.insert(path.to_owned());
                    self.spare_missing(&kin, path);
                }
                return;
            }
        };
        if record.is_some_and(|key| self.check_place(key, found, closely)) {
            return;
        }
        if let Some(metadata) = found {
            let group = self.plan.groups.find(path);
            let target = group.and_then(|_| self.resolve_link(path));
            self.strangers.insert(path.to_owned(), Stranger { metadata, group, target, kin: self.kin(path) });
        }
    }

    /// Says whether the record's file is still in its place. If not, the record is missing.
    fn check_place(&mut self, key: Key, found: Option<Metadata>, closely: bool) -> bool {
        let before = self.known.files[key].found.map(|before| before.id);
        match found.filter(|found| Some(found.id) == before) {
            Some(same) => {
                let is_intact = self.check_contents(key, &same, closely);
                if self.known.problems.or_stall("read", self.known.files.name(key), is_intact) != Some(false)
                {
                    return true;
                }
                self.known.files.close(key);
                self.known.files.detach(key, self.now);
            }
            None => {
                self.known.files.detach(key, self.now);
                self.measure_nameless(key);
            }
        }
        self.has_lost_track = true;
        false
    }

    /// Whether the inode in a record's place still has what was read and seen of it.
    fn check_contents(&mut self, key: Key, metadata: &Metadata, closely: bool) -> io::Result<bool> {
        let files = &mut self.known.files;
        let file = &files[key];
        let is_unchanged = file.found == Some(*metadata);
        if is_unchanged && !(file.role == Role::Read && (file.retry || closely && !file.is_packed)) {
            return Ok(true);
        }
        if file.is_packed {
            files.measure(key, &file.found.unwrap_or(*metadata), self.now);
            return Ok(is_unchanged);
        }
        if file.role != Role::Read || file.bookmark.same_birth(metadata) == Some(false) {
            return Ok(false);
        }
        let Some(handle) = files.open(key, self.fs)? else {
            self.known.doubtful.insert(files.name(key).to_owned());
            return Ok(true);
        };
        let is_packed = files[key].position().offset == 0 && is_compressed(&read_head(&*handle)?);
        Ok(!is_packed && self.refresh(key, &*handle, metadata)?)
    }

    /// A deleted file, or one moved far away, can still grow while it is open.
    fn measure_nameless(&mut self, key: Key) {
        let files = &self.known.files;
        let Some(handle) = files.handle(key).filter(|_| !files[key].is_packed) else { return };
        let is_intact = handle.metadata().and_then(|metadata| self.refresh(key, &*handle, &metadata));
        let Knowledge { files, problems, .. } = &mut *self.known;
        if problems.or_stall("read", files.name(key), is_intact) == Some(false) {
            files[key].was_cut = true;
            files.close(key);
        }
    }

    /// Says whether a plain file still has what was read and seen of it, and if so brings its record up to date.
    fn refresh(&mut self, key: Key, file: &dyn File, metadata: &Metadata) -> io::Result<bool> {
        let files = &mut self.known.files;
        if files[key].found == Some(*metadata) && !files[key].retry {
            files.queue(key);
            return files[key].is_intact(file);
        }
        if !files.fingerprint(key, file, metadata.len)? {
            // It may only have been trimmed since it was measured.
            files[key].retry = true;
            return files[key].is_intact(file);
        }
        files.measure(key, metadata, self.now);
        Ok(true)
    }

    /// Leaves a stranger for a later survey.
    fn postpone(&mut self, path: &Path) {
        if let Some(stranger) = self.strangers.remove(path) {
            self.known.undecided.insert(path.to_owned());
            self.spare_missing(&stranger.kin, path);
        }
    }

    /// Keeps the missing records that may be in this file from being given up.
    fn spare_missing(&mut self, kin: &[Kin], path: &Path) {
        let files = &mut self.known.files;
        let logs = kin.iter().filter(|kin| kin.is_generation()).map(|kin| kin.log.as_path()).chain([path]);
        let keys: Vec<Key> = logs.flat_map(|log| files.of_log(log)).collect();
        for key in keys {
            if files.is_sought(key) && files.handle(key).is_none() {
                files[key].active = self.now;
            }
        }
    }
}
