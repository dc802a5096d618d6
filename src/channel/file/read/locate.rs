//! Finds a channel's directories, and refuses those that it must not touch.

use std::path::{Path, PathBuf};

use super::listing::{Checkpoint, Listing, flume_files};
use super::locks;
use super::replay::{Replay, Resync};
use super::scanner::Opener;
use super::table::{Decision, Fact, Subject, decide};
use super::window::ReadPolicy;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{LOCK_FILE, SegmentFile};
use crate::channel::file::options::Options;
use crate::fs::{At, FileSystem, Open, if_found};

/// A channel's files, and what they add up to.
#[derive(Clone, Debug)]
pub(crate) struct StoredLog {
    pub listing: Listing,
    /// The checkpoint, then its backup.
    pub checkpoints: Vec<Checkpoint>,
    pub replay: Replay,
    /// Directories that are no longer among the data directories, but hold some of the log.
    pub former_dirs: Vec<PathBuf>,
    /// A directory that should hold some of the log and shows no sign of it, as if it were not mounted.
    pub vanished_dir: Option<PathBuf>,
}

impl StoredLog {
    /// Reads the channel, changing nothing. `options` must be [`normalized`].
    pub fn read(options: &Options, mode: Open) -> Result<Self, OpenError> {
        let opener = Opener::new(&options.fs, mode, ReadPolicy::Retry);
        let found = Self::read_from(options, Vec::new(), &opener, None)?;
        match found.dirs_to_add(options)? {
            former_dirs if former_dirs.is_empty() => Ok(found),
            former_dirs => Self::read_from(options, former_dirs, &opener, None),
        }
    }

    pub(crate) fn read_from(
        options: &Options,
        former_dirs: Vec<PathBuf>,
        opener: &Opener,
        resync: Option<Resync>,
    ) -> Result<Self, OpenError> {
        let fs = &*options.fs;
        let listing = Listing::read(fs, &[&options.data_dirs[..], &former_dirs].concat())?;
        let checkpoints =
            options.checkpoint_dirs().map(|dir| Checkpoint::read(fs, dir)).collect::<Result<Vec<_>, _>>()?;
        let replay = Replay::run(opener, &listing, &checkpoints, resync)?;
        let mut found = Self { listing, checkpoints, replay, former_dirs, vanished_dir: None };
        found.vanished_dir = found.find_vanished_dir(options)?;
        Ok(found)
    }

    /// Where the channel used to be, if segments are missing and this is not a copy that was made elsewhere.
    fn known_dirs(&self, options: &Options) -> &[PathBuf] {
        let state = &self.replay.state;
        let is_original = options.checkpoint_dirs().any(|dir| *dir == state.checkpoint_dir)
            || options.data_dirs.iter().any(|dir| state.data_dirs.contains(dir));
        if is_original && self.replay.lacks_files(&self.listing) { &state.data_dirs } else { &[] }
    }

    /// The directories that were dropped from the options while they held some of the log.
    pub(crate) fn dirs_to_add(&self, options: &Options) -> Result<Vec<PathBuf>, OpenError> {
        let mut dirs = Vec::new();
        for dir in self.known_dirs(options).iter().filter(|dir| !options.data_dirs.contains(dir)) {
            let there = Listing::read(&*options.fs, std::slice::from_ref(dir))?.segments;
            let adds = |(number, file): (&u64, &SegmentFile)| {
                file.channel_id == self.replay.state.channel_id && !self.listing.segments.contains_key(number)
            };
            if there.iter().any(adds) {
                dirs.push(dir.clone());
            }
        }
        Ok(dirs)
    }

    fn find_vanished_dir(&self, options: &Options) -> Result<Option<PathBuf>, OpenError> {
        if self.listing.segments.is_empty() && self.replay.used_checkpoint {
            return Ok(self.known_dirs(options).iter().chain(&options.data_dirs).next().cloned());
        }
        // Even with no segment missing: the newest ones may all be there, with the checkpoint.
        let still_listed = self.replay.state.data_dirs.iter().filter(|dir| options.data_dirs.contains(dir));
        for dir in still_listed.chain(self.known_dirs(options)) {
            let has_files = self.listing.segments.values().any(|file| file.dir == *dir)
                || self.listing.spares.iter().any(|spare| spare.parent() == Some(dir));
            if !has_files && !was_used(&*options.fs, dir)? {
                return Ok(Some(dir.clone()));
            }
        }
        Ok(None)
    }

    pub(crate) fn check_complete(&self, options: &Options) -> Result<(), OpenError> {
        let Some(dir) = self.vanished_dir.clone() else { return Ok(()) };
        match decide(Subject::EmptyDirectory, &[(Fact::GivenUp, options.accept_missing_log)]) {
            Decision::Proceed => Ok(()),
            _ => Err(OpenError::LogMissing { dir }),
        }
    }
}

/// Makes the paths absolute, and drops data directories that are named twice.
pub(crate) fn normalized(mut options: Options) -> Result<Options, OpenError> {
    if options.data_dirs.is_empty() || options.events_per_transaction() == 0 {
        return Err(OpenError::Options(
            "a file channel needs a data directory, and capacities of at least 1",
        ));
    }
    let Options { data_dirs, checkpoint_dir, backup_checkpoint_dir, .. } = &mut options;
    for dir in data_dirs.iter_mut().chain([checkpoint_dir]).chain(backup_checkpoint_dir) {
        *dir = std::path::absolute(&*dir).at("resolve", dir)?.components().collect();
    }
    options.data_dirs = distinct(&*options.fs, &options.data_dirs)?;
    Ok(options)
}

/// Refuses directories that must not be opened.
pub(crate) fn check_usable(options: &Options) -> Result<(), OpenError> {
    let fs = &*options.fs;
    let mut all_were_used = true;
    for dir in options.dirs() {
        locks::check_unused(fs, dir)?;
        if let Some(path) = flume_files(fs, dir)?.into_iter().next().filter(|_| !options.beside_flume) {
            return Err(OpenError::FlumeFiles { path });
        }
        all_were_used &= was_used(fs, dir)?;
    }
    if !all_were_used {
        // Look before creating anything: an empty mount point must stay empty.
        StoredLog::read(options, Open::ReadDirect)?.check_complete(options)?;
    }
    Ok(())
}

fn was_used(fs: &dyn FileSystem, dir: &Path) -> Result<bool, OpenError> {
    Ok(fs.exists(&dir.join(LOCK_FILE)).at("examine", dir)?)
}

/// The first name of each directory.
pub(crate) fn distinct<'a>(
    fs: &dyn FileSystem,
    dirs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Vec<PathBuf>, OpenError> {
    let (mut real_paths, mut distinct) = (Vec::new(), Vec::new());
    for dir in dirs {
        let real_path = if_found(fs.canonicalize(dir)).at("resolve", dir)?.unwrap_or_else(|| dir.clone());
        if !real_paths.contains(&real_path) {
            real_paths.push(real_path);
            distinct.push(dir.clone());
        }
    }
    Ok(distinct)
}
