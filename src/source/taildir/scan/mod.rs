//! Comparing the disk with the entries.
//!
//! A scan looks at some names. An entry whose file is no longer in its place is *missing*, and a file
//! that no entry stands for is a *candidate*. [`inodes`] and [`copies`] pair them up, and [`new_files`]
//! decides about the candidates that remain. One that cannot be classified yet is left for a later scan.

mod contents;
mod copies;
mod evidence;
mod folders;
mod inodes;
mod namesakes;
mod new_files;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use self::folders::BaseLog;
pub(super) use self::folders::Folders;
pub(super) use self::new_files::MAX_ARCHIVE_ENTRIES;
use super::Config;
use super::files::Key;
use super::rotation::Style;
use super::state::TailState;
use super::tracked::Role;
use crate::fs::{File, FileKind, FileSystem, Metadata, if_found};
use crate::source::reading::{HEAD_BYTES, Stamp, read_up_to};
use crate::unpack::is_compressed;

/// How often a scan looks at names that keep changing before it goes on with what it has.
const MOST_LOOKS: usize = 5;

#[derive(Clone)]
struct Candidate {
    path: PathBuf,
    metadata: Metadata,
    /// The group that its name is in.
    group: Option<usize>,
    /// Where it leads, if it is a symbolic link in a group.
    target: Option<PathBuf>,
    /// The logs that it is named after.
    bases: Vec<BaseLog>,
}

impl Candidate {
    fn modified(&self) -> Stamp {
        Stamp::of(self.metadata.modified)
    }

    /// A time by which its contents had begun.
    fn begun(&self) -> Stamp {
        Stamp::of_birth(&self.metadata).map_or(self.modified(), |born| born.min(self.modified()))
    }

    /// The logs whose entries it may belong with.
    fn logs(&self) -> impl Iterator<Item = &Path> {
        self.bases.iter().map(|base| &*base.log).chain([&*self.path])
    }

    fn is_named_like_a_generation(&self) -> bool {
        self.bases.iter().any(BaseLog::is_generation)
    }

    /// Whether its name is that of `log` with a suffix, which is the strongest evidence that a name can give.
    fn extends_name_of(&self, log: &Path) -> bool {
        self.bases.iter().any(|base| base.log == log && base.style == Style::Suffix)
    }
}

/// A look at a name.
struct Lookup {
    kind: Option<FileKind>,
    /// Whether the contents were checked regardless of length and time.
    closely: bool,
}

pub(super) struct DirScan<'a> {
    config: &'a Config,
    fs: &'a dyn FileSystem,
    state: &'a mut TailState,
    now: Stamp,
    is_full: bool,
    seen: HashMap<PathBuf, Lookup>,
    candidates: BTreeMap<PathBuf, Candidate>,
    /// Whether an entry has gone missing, or may now be found, since this was last reset.
    has_lost_track: bool,
    /// Missing entries whose inodes have what was read from them, but not what was seen after that.
    rewritten: Vec<(Key, PathBuf)>,
    /// Missing entries whose inodes could not be read, and may still have their contents.
    unchecked: HashSet<Key>,
}

impl<'a> DirScan<'a> {
    /// Scans the `changed` names, and with `is_full` all others too.
    pub fn run(config: &'a Config, state: &'a mut TailState, mut changed: BTreeSet<PathBuf>, is_full: bool) {
        changed.append(&mut state.recheck);
        state.archives.release_logs();
        let (fs, now, (seen, candidates, rewritten, unchecked)) =
            (&*config.environment.fs, config.now(), Default::default());
        let has_lost_track = changed.iter().any(|path| state.postponed.contains(path));
        let mut scan =
            Self { config, fs, state, now, is_full, seen, candidates, has_lost_track, rewritten, unchecked };
        changed.into_iter().for_each(|path| scan.look(&path, true));
        if is_full {
            scan.look_at_all_entries();
        }
        if is_full || scan.has_lost_track || !scan.candidates.is_empty() {
            scan.gather();
            scan.match_inodes();
            scan.adopt_generations();
            scan.match_contents();
            scan.add_new_files();
        }
        if is_full {
            scan.state.archives.sweep();
            scan.state.baseline = None;
        }
    }

    fn look_at_all_entries(&mut self) {
        let files = &self.state.files;
        let places = files.iter().filter_map(|(key, _)| files.place(key).map(Path::to_owned));
        let paths: Vec<PathBuf> = places.chain(self.state.postponed.iter().cloned()).collect();
        paths.into_iter().for_each(|path| self.look(&path, false));
        self.state.files.missing().collect::<Vec<_>>().into_iter().for_each(|key| self.measure_nameless(key));
    }

    /// Finds the candidates. A rotation that is under way can hide a generation from one pass over the names.
    fn gather(&mut self) {
        for _ in 0..MOST_LOOKS {
            self.has_lost_track = false;
            let was_steady = self.search();
            let has_moved = std::mem::take(&mut self.has_lost_track);
            self.look_at_relatives();
            if was_steady && !has_moved && !self.has_lost_track && !self.state.folders.has_new_links {
                return;
            }
            if !was_steady {
                self.look_again();
            }
        }
    }

    fn look_again(&mut self) {
        let related = self.candidates.values().filter(|candidate| !candidate.bases.is_empty());
        let paths: Vec<PathBuf> = related.map(|candidate| candidate.path.clone()).collect();
        self.seen.retain(|path, _| self.candidates.get(path).is_some_and(|it| it.bases.is_empty()));
        paths.iter().for_each(|path| self.look(path, true));
    }

    /// Looks at the files that the candidates may have come from, and at those that may have been renumbered.
    fn look_at_relatives(&mut self) {
        let files = &self.state.files;
        let mut logs: HashSet<&Path> = self.candidates.values().flat_map(Candidate::logs).collect();
        logs.extend(files.missing().filter(|key| files.is_sought(*key)).map(|key| &*files[key].log));
        let by_inode =
            self.candidates.values().flat_map(|candidate| files.with_inode(candidate.metadata.id.inode));
        let keys: BTreeSet<Key> =
            logs.into_iter().flat_map(|log| files.of_log(log)).chain(by_inode).collect();
        // Only a file that is being written can have been cut without a change of length or time.
        let place = |key: Key| Some((files.place(key)?.to_owned(), !files[key].bookmark.rotated));
        let places: Vec<_> = keys.into_iter().filter_map(place).collect();
        places.into_iter().for_each(|(path, closely)| self.look(&path, closely));
    }

    /// Checks the entry that has this place, and notes a candidate there.
    fn look(&mut self, path: &Path, closely: bool) {
        if self.seen.get(path).is_some_and(|seen| seen.closely || !closely) {
            return;
        }
        self.state.postponed.remove(path);
        self.candidates.remove(path);
        let found = if_found(self.fs.metadata(path));
        let kind = if let Ok(Some(found)) = &found { Some(found.kind) } else { None };
        self.seen.insert(path.to_owned(), Lookup { kind, closely });
        let entry = self.state.files.at(path);
        let found = match found {
            Ok(found) => found.filter(|found| found.kind == FileKind::File),
            Err(error) => {
                // It may be growing meanwhile.
                entry.into_iter().for_each(|key| self.state.files[key].touch(self.now));
                let bases = self.bases(path);
                let is_ours = entry.is_some() || self.config.groups.find(path).is_some();
                if is_ours || bases.iter().any(BaseLog::is_generation) {
                    self.state.problems.or_stall::<()>("examine", path, Err(error));
                    self.state.postponed.insert(path.to_owned());
                    self.spare_missing(&bases, path);
                }
                return;
            }
        };
        if entry.is_some_and(|key| self.check_place(key, found, closely)) {
            return;
        }
        if let Some(metadata) = found {
            let group = self.config.groups.find(path);
            let target = group.and_then(|_| self.resolve_link(path));
            let (path, bases) = (path.to_owned(), self.bases(path));
            self.candidates.insert(path.clone(), Candidate { path, metadata, group, target, bases });
        }
    }

    /// Says whether the entry's file is still in its place. If not, the entry is missing.
    fn check_place(&mut self, key: Key, found: Option<Metadata>, closely: bool) -> bool {
        let before = self.state.files[key].found.map(|before| before.id);
        match found.filter(|found| Some(found.id) == before) {
            Some(same) => {
                let is_intact = self.check_contents(key, &same, closely);
                if is_intact.is_err() {
                    // Its last line may have got its end, and a stale network handle never recovers.
                    self.state.files[key].touch(self.now);
                    self.state.files.close(key);
                }
                if self.state.problems.or_stall("read", self.state.files.name(key), is_intact) != Some(false)
                {
                    return true;
                }
                self.state.files.close(key);
                self.state.files.detach(key, self.now);
            }
            None => {
                self.state.files.detach(key, self.now);
                self.measure_nameless(key);
            }
        }
        self.has_lost_track = true;
        false
    }

    /// Whether the inode in an entry's place still has what was read and seen of it.
    fn check_contents(&mut self, key: Key, metadata: &Metadata, closely: bool) -> io::Result<bool> {
        let files = &mut self.state.files;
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
            self.state.recheck.insert(files.name(key).to_owned());
            return Ok(true);
        };
        let is_packed =
            files[key].position().offset == 0 && is_compressed(&read_up_to(&*handle, 0, HEAD_BYTES)?);
        Ok(!is_packed && self.refresh(key, &*handle, metadata)?)
    }

    /// A deleted file, or one moved far away, can still grow while it is open.
    fn measure_nameless(&mut self, key: Key) {
        let files = &self.state.files;
        let Some(handle) = files.handle(key).filter(|_| !files[key].is_packed) else { return };
        let is_intact = handle.metadata().and_then(|metadata| self.refresh(key, &*handle, &metadata));
        let TailState { files, problems, .. } = &mut *self.state;
        // It may have grown, so it is not closed for being quiet. A stale network handle never recovers, though.
        if is_intact.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::StaleNetworkFileHandle) {
            files[key].touch(self.now);
        }
        if problems.or_stall("read", files.name(key), is_intact) == Some(false) {
            files[key].was_cut = true;
            files.close(key);
        }
    }

    /// Says whether a plain file still has what was read and seen of it, and if so brings its entry up to date.
    fn refresh(&mut self, key: Key, file: &dyn File, metadata: &Metadata) -> io::Result<bool> {
        let files = &mut self.state.files;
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

    /// The candidate at `path`, unless an entry has taken its file under another name, as that of a link to it.
    fn free_candidate(&self, path: &Path) -> Option<Candidate> {
        self.candidates.get(path).filter(|it| !self.state.files.has_place_for(it.metadata.id)).cloned()
    }

    /// Leaves a candidate for a later scan.
    fn postpone(&mut self, path: &Path) {
        if let Some(candidate) = self.candidates.remove(path) {
            self.state.postponed.insert(path.to_owned());
            self.spare_missing(&candidate.bases, path);
        }
    }

    /// Keeps the missing entries that may be in this file from being given up.
    fn spare_missing(&mut self, bases: &[BaseLog], path: &Path) {
        let files = &mut self.state.files;
        let logs =
            bases.iter().filter(|base| base.is_generation()).map(|base| base.log.as_path()).chain([path]);
        let keys: Vec<Key> = logs.flat_map(|log| files.of_log(log)).collect();
        for key in keys {
            if files.is_sought(key) && files.handle(key).is_none() {
                files[key].active = self.now;
            }
        }
    }
}
