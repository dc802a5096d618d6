//! Where generations are sought: beside a log, beside its target if it is a link, and in the folders below.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use super::{Candidate, DirScan, Lookup};
use crate::fs::{FileKind, Metadata, if_found};
use crate::source::reading::Stamp;
use crate::source::taildir::directories::holds_no_logs;
use crate::source::taildir::files::{Files, Key};
use crate::source::taildir::rotation::{Style, origins, undated_name};
use crate::source::taildir::tracked::Role;

const MAX_DEPTH: usize = 2;
/// The most folders that are searched below one directory.
const MAX_FOLDERS: usize = 4096;
/// A folder with more names than this is not searched for further folders.
const MAX_NAMES_FOR_DESCENT: usize = 10_000;
/// How long a directory can go on changing without a new time of modification.
const COARSEST_TIME: Duration = Duration::from_secs(2);

/// A log that a file is named after.
#[derive(Clone)]
pub(super) struct BaseLog {
    pub log: PathBuf,
    pub style: Style,
    /// If the file is in another folder, the names that a log of that folder's own, or of one on the way
    /// down to it, would have.
    pub namesakes: Vec<PathBuf>,
}

impl BaseLog {
    pub fn is_generation(&self) -> bool {
        self.style != Style::Loose
    }
}

#[derive(Default)]
struct Folder {
    /// What `stat` said, and since when it has said so.
    found: Option<(Metadata, Stamp)>,
    /// Whether it was listed late enough for any further change to show.
    is_current: bool,
    below: Vec<PathBuf>,
    /// Names that are of no interest, and are known not to be folders.
    others: HashSet<OsString>,
    names: usize,
    /// Logs that have not been met, and that files here are named after.
    awaited: HashSet<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Folders {
    all: HashMap<PathBuf, Folder>,
    /// The logs that are links, by the name that their generations are named after.
    links: HashMap<PathBuf, BTreeSet<PathBuf>>,
    pub(super) has_new_links: bool,
    /// The groups' directories with their own links resolved.
    resolved: HashMap<PathBuf, PathBuf>,
    /// The groups' directories that could not be listed.
    pub unlisted: HashSet<PathBuf>,
}

impl Folders {
    pub fn add_link(&mut self, log: &Path, target: &Path) {
        for name in undated_name(target).into_iter().chain([target.to_owned()]) {
            self.has_new_links |= self.links.entry(name).or_default().insert(log.to_owned());
        }
    }

    /// Keeps only the links that entries have.
    pub fn recount_links(&mut self, files: &Files) {
        self.links.clear();
        for (_, file) in files.iter() {
            file.target.iter().for_each(|target| self.add_link(&file.log, target));
        }
    }

    /// About as many calls of `stat` as a rescan of the folders costs.
    pub fn cost(&self) -> usize {
        self.all.values().map(|folder| 1 + folder.others.len() / 8).sum()
    }
}

/// One pass over the directories.
struct Pass {
    /// Each with whether a file is missing from it.
    roots: BTreeMap<PathBuf, bool>,
    visited: HashSet<PathBuf>,
    listed: Vec<(PathBuf, Metadata)>,
    folders_left: usize,
}

impl DirScan<'_> {
    fn group_directories(&self) -> impl Iterator<Item = &Path> {
        self.config
            .groups
            .named_directories()
            .chain(self.state.directories.matched.iter().map(PathBuf::as_path))
    }

    /// The logs that `path` is named after, the likeliest first.
    pub(super) fn bases(&self, path: &Path) -> Vec<BaseLog> {
        let (groups, Some(dir)) = (&self.config.groups, path.parent()) else { return Vec::new() };
        let mut homes: Vec<&Path> = dir.ancestors().take(MAX_DEPTH + 1).collect();
        if groups.archive_dirs.iter().any(|archive| homes.contains(&archive.as_path())) {
            homes.extend(self.group_directories());
        }
        let links = &self.state.folders.links;
        homes.retain(|home| !links.is_empty() || groups.has_directory(home));
        let mut bases = Vec::new();
        for (origin, style) in origins(path).into_iter().chain([(path.to_owned(), Style::Loose)]) {
            for home in &homes {
                let in_folder = |folder: &Path| folder.join(origin.file_name().unwrap_or_default());
                let name = in_folder(home);
                let levels = dir.strip_prefix(home).map_or(1, |below| below.iter().count());
                let namesakes = || dir.ancestors().take(levels).map(in_folder).collect();
                let is_log = name != path && groups.find(&name).is_some();
                let logs = links.get(&name).into_iter().flatten().chain(is_log.then_some(&name));
                bases.extend(logs.map(|log| BaseLog { log: log.clone(), style, namesakes: namesakes() }));
            }
        }
        bases.sort_by_key(|base| (base.style, base.namesakes.len()));
        bases
    }

    /// The target of `path`, if it is a symbolic link.
    pub(super) fn resolve_link(&mut self, path: &Path) -> Option<PathBuf> {
        let DirScan { fs, state, .. } = self;
        let mut resolve = |path| state.problems.or_log("resolve", path, if_found(fs.canonicalize(path)))?;
        let (dir, mut target) = (path.parent()?, resolve(path)?);
        if !state.folders.resolved.contains_key(dir) {
            state.folders.resolved.insert(dir.to_owned(), resolve(dir)?);
        }
        // A directory is searched under one name only.
        if let Ok(below) = target.strip_prefix(&state.folders.resolved[dir]) {
            target = dir.join(below);
        }
        (target != path).then(|| state.folders.add_link(path, &target))?;
        Some(target)
    }

    /// Looks at the names in the directories that matter, and says whether they held still meanwhile.
    pub(super) fn search(&mut self) -> bool {
        let roots = self.roots();
        let mut pass = Pass { roots, visited: HashSet::new(), listed: Vec::new(), folders_left: 0 };
        self.state.folders.has_new_links = false;
        for dir in pass.roots.clone().into_keys() {
            pass.folders_left = MAX_FOLDERS;
            self.search_folder(&dir, 0, &mut pass);
            if pass.folders_left == 0 {
                let advice = "name those that rotated files are moved to in `archiveDirs`";
                let problem =
                    format!("only {MAX_FOLDERS} folders below {} are searched; {advice}", dir.display());
                self.state.problems.log(&dir.join("*"), problem);
            }
        }
        if self.is_full {
            self.state.folders.all.retain(|dir, _| pass.visited.contains(dir));
            self.state.folders.unlisted.retain(|dir| pass.visited.contains(dir));
            self.state.folders.resolved.clear();
        }
        let is_same =
            |(dir, before): &(PathBuf, Metadata)| self.fs.metadata(dir).is_ok_and(|now| now == *before);
        !self.candidates.values().any(Candidate::is_named_like_a_generation)
            || pass.listed.iter().all(is_same)
    }

    /// A file that was only deleted can wait for a rescan. One that has a successor must be found first,
    /// with any generations in between, to keep the lines in order.
    fn roots(&self) -> BTreeMap<PathBuf, bool> {
        let (groups, files) = (&self.config.groups, &self.state.files);
        let mut roots = BTreeMap::new();
        let mut add = |dir: Option<&Path>, is_thorough| {
            dir.into_iter().for_each(|dir| *roots.entry(dir.to_owned()).or_default() |= is_thorough);
        };
        let current = self.candidates.iter().filter(|(_, candidate)| candidate.group.is_some());
        for (_, candidate) in current.clone() {
            add(candidate.target.as_deref().and_then(Path::parent), false);
        }
        let mut keys: Vec<_> = current.flat_map(|(path, _)| files.of_log(path)).collect();
        let named_after = self
            .candidates
            .values()
            .flat_map(|candidate| &candidate.bases)
            .filter(|base| base.is_generation());
        let is_sought = |key: &Key| files.is_sought(*key);
        let related = named_after.flat_map(|base| files.of_log(&base.log));
        keys.extend(related.filter(|key| is_sought(key) && files[*key].role == Role::Read));
        if self.is_full {
            self.group_directories().for_each(|dir| add(Some(dir), false));
            self.state.folders.links.keys().for_each(|target| add(target.parent(), false));
            keys = files.missing().filter(is_sought).collect();
        }
        for key in &keys {
            let file = &files[*key];
            add(file.log.parent().filter(|dir| groups.has_directory(dir)), true);
            add(file.target.as_deref().and_then(Path::parent), true);
        }
        if self.is_full || !keys.is_empty() {
            groups.archive_dirs.iter().for_each(|dir| add(Some(dir), false));
        }
        roots
    }

    fn search_folder(&mut self, dir: &Path, depth: usize, pass: &mut Pass) {
        if !pass.visited.insert(dir.to_owned()) {
            return;
        }
        let mut folder = self.state.folders.all.remove(dir).unwrap_or_default();
        let is_ours = self.config.groups.has_directory(dir);
        match self.list(dir, &mut folder, depth, pass) {
            Ok(()) => {
                self.state.folders.unlisted.remove(dir);
                self.state.problems.clear(dir);
            }
            // Those that wildcards match come and go.
            Err(error)
                if is_ours && !self.config.groups.names_directory(dir) && holds_no_logs(dir, &error) =>
            {
                self.state.folders.unlisted.remove(dir);
                folder = Folder::default();
            }
            Err(error) => {
                self.state.folders.unlisted.extend(is_ours.then(|| dir.to_owned()));
                let is_archive = self.config.groups.archive_dirs.iter().any(|archive| archive == dir);
                let (problems, kind, failed) = (&mut self.state.problems, error.kind(), Err::<(), _>(error));
                match kind {
                    // No line waits in a directory that is not there.
                    ErrorKind::NotFound if is_ours => problems.or_log("list", dir, failed),
                    ErrorKind::NotFound | ErrorKind::NotADirectory if !is_ours => None,
                    // Such as `lost+found`.
                    ErrorKind::PermissionDenied if depth > 0 => None,
                    // A link's target can be read without leave to list its directory.
                    ErrorKind::PermissionDenied if !is_ours && !is_archive => {
                        problems.or_log("list", dir, failed)
                    }
                    _ => problems.or_stall("list", dir, failed),
                };
                folder = Folder::default();
            }
        }
        for below in &folder.below {
            let is_root = pass.roots.contains_key(below) || self.config.groups.has_directory(below);
            if pass.folders_left > 0 && !is_root {
                pass.folders_left -= 1;
                self.search_folder(below, depth + 1, pass);
            }
        }
        self.state.folders.all.insert(dir.to_owned(), folder);
    }

    /// Looks at the names in `dir` that may be generations, and if a file is missing from it, at any that the
    /// file may have been renamed to.
    fn list(&mut self, dir: &Path, folder: &mut Folder, depth: usize, pass: &mut Pass) -> io::Result<()> {
        let (metadata, all_names) = (self.fs.metadata(dir)?, depth == 0 && pass.roots[dir]);
        if folder.found.is_none_or(|(before, _)| before != metadata) {
            (folder.found, folder.is_current) = (Some((metadata, self.now)), false);
        }
        // A group's own directory is always listed, since some file systems keep no times for directories.
        let has_changed = all_names
            || !folder.is_current
            || self.state.baseline.is_some()
            || folder.awaited.iter().any(|log| self.is_known(log));
        if !has_changed && !self.config.groups.has_directory(dir) {
            return Ok(());
        }
        let names = self.fs.list_dir(dir)?;
        pass.listed.push((dir.to_owned(), metadata));
        folder.is_current = folder.found.is_some_and(|(_, since)| self.now.distance(since) >= COARSEST_TIME);
        let has_changed = has_changed || std::mem::replace(&mut folder.names, names.len()) != names.len();
        let descends = depth == 0 || depth < MAX_DEPTH && names.len() <= MAX_NAMES_FOR_DESCENT;
        let (mut below, mut others) = (Vec::new(), HashSet::new());
        let mut awaited = HashSet::new();
        for name in names {
            let path = dir.join(&name);
            if self.state.files.at(&path).is_some() {
                continue;
            }
            let is_in_group = self.config.groups.find(&path).is_some();
            let bases = if has_changed && !is_in_group { self.bases(&path) } else { Vec::new() };
            let is_of_interest = is_in_group || !bases.is_empty();
            let logs = bases.into_iter().filter(BaseLog::is_generation).map(|base| base.log);
            awaited.extend(logs.filter(|log| !self.is_known(log)));
            if is_of_interest || all_names && self.is_full {
                self.look(&path, false);
            }
            let kind = match self.seen.get(&path) {
                _ if !has_changed => continue,
                Some(Lookup { kind: Some(kind), .. }) => Ok(Some(*kind)),
                _ if !descends || folder.others.contains(&name) => Ok(None),
                _ => if_found(self.fs.metadata(&path)).map(|found| found.map(|found| found.kind)),
            };
            let kind = match kind {
                Ok(kind) => kind,
                // A link that leads in a circle, or to where the source may not look.
                Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::LOOP | Errno::ACCESS)) => {
                    None
                }
                Err(_) => {
                    // It may be a folder, so the next rescan asks again.
                    folder.is_current = false;
                    continue;
                }
            };
            if kind == Some(FileKind::Directory) && descends {
                below.push(path);
            } else if !is_of_interest {
                others.insert(name);
            }
        }
        if has_changed {
            below.sort_unstable();
            (folder.below, folder.others, folder.awaited) = (below, others, awaited);
        }
        Ok(())
    }
}
