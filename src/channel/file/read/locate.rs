//! Finds a channel's directories, and refuses those that it must not touch.

use std::path::{Path, PathBuf};

use super::listing::{Checkpoint, Listing, Stray, flume_files, read_identity};
use super::replay::Replay;
use super::scanner::Opener;
use super::table::{Decision, Fact, Subject, decide};
use super::window::ReadPolicy;
use super::{descent, locks};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::cipher::DecryptError;
use crate::channel::file::format::identity::Identity;
use crate::channel::file::format::layout::{IDENTITY_FILE, LOCK_FILE, SegmentFile};
use crate::channel::file::options::Options;
use crate::fs::{At, FileSystem, Open, if_found};

/// How many segments are tried, to tell a bad checkpoint or identity from a disk that is out.
const CONTROL_SEGMENTS: usize = 4;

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
    /// What the directories say of themselves, each with where it is now.
    pub identities: Vec<(PathBuf, Identity)>,
}

impl StoredLog {
    /// Reads the channel, changing nothing. `options` must be [`normalized`].
    pub fn read(options: &Options, mode: Open) -> Result<Self, OpenError> {
        let opener = Opener::new(options, mode, ReadPolicy::Retry);
        Self::read_from(options, Vec::new(), &opener)?.with_former_dirs(options, &opener)
    }

    /// Reads again, with the directories that were dropped from the options. Each may lead to others.
    pub(crate) fn with_former_dirs(mut self, options: &Options, opener: &Opener) -> Result<Self, OpenError> {
        while let more @ [_, ..] = &self.dirs_to_add(options)?[..] {
            self = Self::read_from(options, [&self.former_dirs, more].concat(), opener)?;
        }
        Ok(self)
    }

    pub(crate) fn read_from(
        options: &Options,
        former_dirs: Vec<PathBuf>,
        opener: &Opener,
    ) -> Result<Self, OpenError> {
        let fs = &*options.fs;
        let mut listing = Listing::read(fs, &[&options.data_dirs[..], &former_dirs].concat())?;
        let newest = listing.segments.values().rev().take(CONTROL_SEGMENTS).map(SegmentFile::path);
        let others = Vec::from_iter(newest.chain(options.dirs().map(|dir| dir.join(IDENTITY_FILE))));
        let checkpoints = options
            .checkpoint_dirs()
            .map(|dir| Checkpoint::read(fs, dir, &others))
            .collect::<Result<Vec<_>, _>>()?;
        descent::separate(opener, &mut listing, &checkpoints)?;
        let mut replay = Replay::run(opener, &listing, &checkpoints)?;
        descent::conclude(opener, &mut listing, &mut replay)?;
        if !options.lost_key_ids.is_empty() {
            // A sink must not cut off output in the belief that its events will come again.
            replay.state.cursors.suspect_all();
        }
        let mut identities = Vec::new();
        for dir in options.dirs() {
            let is_ours = |it: &Identity| replay.last_number == 0 || it.channel_id == replay.state.channel_id;
            identities.extend(
                read_identity(fs, dir, &others)?.filter(is_ours).map(|identity| (dir.clone(), identity)),
            );
        }
        let mut found = Self { listing, checkpoints, replay, former_dirs, vanished_dir: None, identities };
        found.vanished_dir = found.find_vanished_dir(options)?;
        Ok(found)
    }

    /// `None` if nothing shows that there has been a channel here.
    pub fn channel_id(&self) -> Option<u64> {
        let named = self.identities.first().map(|(_, identity)| identity.channel_id);
        (self.replay.last_number > 0).then_some(self.replay.state.channel_id).or(named)
    }

    /// Where the channel used to be, if segments are missing and this is not a copy that was made elsewhere.
    fn known_dirs(&self, options: &Options) -> &[PathBuf] {
        let state = &self.replay.state;
        let is_original = options.checkpoint_dirs().any(|dir| *dir == state.checkpoint_dir)
            || options.data_dirs.iter().any(|dir| state.data_dirs.contains(dir))
            || !self.named_dirs(&*options.fs).is_empty();
        if is_original && self.replay.lacks_files(&self.listing) { &state.data_dirs } else { &[] }
    }

    /// The data directories that the directories name. A copy's word is not taken, since it would lead to the original's.
    fn named_dirs(&self, fs: &dyn FileSystem) -> Vec<&PathBuf> {
        let mut named = Vec::new();
        for (now, identity) in &self.identities {
            // An original that is closed to this user is still there.
            if *now == identity.dir || matches!(was_used(fs, &identity.dir), Ok(false)) {
                named.extend(identity.data_dirs.iter().filter(|dir| !self.has_moved(dir)));
            }
        }
        named
    }

    /// Whether the directory is here by another path.
    fn has_moved(&self, dir: &Path) -> bool {
        self.identities.iter().any(|(now, it)| it.dir == dir && now != dir)
    }

    /// The directories that were dropped from the options while they held some of the log.
    fn dirs_to_add(&self, options: &Options) -> Result<Vec<PathBuf>, OpenError> {
        let read = [&options.data_dirs[..], &self.former_dirs].concat();
        let known = read.iter().chain(self.known_dirs(options)).chain(self.named_dirs(&*options.fs));
        let adds = |file: &SegmentFile| {
            Some(file.channel_id) == self.channel_id()
                && self.listing.segments.get(&file.number).is_none_or(|it| it.salt != file.salt)
        };
        let mut dirs = Vec::new();
        for dir in distinct(&*options.fs, known)?.into_iter().filter(|dir| !read.contains(dir)) {
            let Listing { segments, strays, delivered, .. } =
                Listing::read(&*options.fs, std::slice::from_ref(&dir))?;
            // Those that are kept for replay would otherwise never expire, and `repair` would miss the strays.
            if segments.values().chain(&delivered).chain(strays.iter().map(|it| &it.file)).any(adds) {
                dirs.push(dir);
            }
        }
        Ok(dirs)
    }

    fn find_vanished_dir(&self, options: &Options) -> Result<Option<PathBuf>, OpenError> {
        // Even with no segment missing: the newest ones may all be there, with the checkpoint.
        let is_listed = |dir: &&PathBuf| options.data_dirs.contains(dir);
        let still_listed = self.replay.state.data_dirs.iter().filter(is_listed);
        // Without the latest checkpoint, nothing else would show that the log went on in a directory that was dropped.
        let is_here = |dir: &PathBuf| options.checkpoint_dirs().any(|it| it == dir) || self.has_moved(dir);
        let has_checkpoint = self.checkpoints.iter().any(|it| it.snapshot().is_some())
            && self.identities.iter().all(|(_, it)| is_here(&it.checkpoint_dir));
        let named = self.named_dirs(&*options.fs).into_iter().filter(|dir| is_listed(dir) || !has_checkpoint);
        // Those that the last open named come first, since an old snapshot may be from before the channel was moved.
        for dir in
            named.chain(still_listed.chain(self.known_dirs(options)).filter(|dir| !self.has_moved(dir)))
        {
            let has_files = self.listing.segments.values().any(|file| file.dir == *dir)
                || self.listing.spares.iter().any(|spare| spare.parent() == Some(dir));
            if !has_files && !was_used(&*options.fs, dir)? {
                return Ok(Some(dir.clone()));
            }
        }
        let is_all_gone = self.listing.segments.is_empty()
            && self.listing.strays.iter().all(Stray::is_set_aside)
            && self.channel_id().is_some();
        Ok(self.known_dirs(options).iter().chain(&options.data_dirs).next().filter(|_| is_all_gone).cloned())
    }

    /// Refuses a log that lacks a directory or a key, or has strays among its files.
    pub(crate) fn check_complete(&self, options: &Options) -> Result<(), OpenError> {
        let refuses =
            |subject| decide(subject, &[(Fact::GivenUp, options.accept_missing_log)]) == Decision::Refuse;
        if let Some(dir) = self.vanished_dir.clone().filter(|_| refuses(Subject::EmptyDirectory)) {
            return Err(OpenError::LogMissing { dir });
        }
        if let Some(stray) =
            self.listing.strays.iter().find(|it| !it.is_set_aside() && refuses(Subject::StraySegment))
        {
            return Err(OpenError::Stray { path: stray.file.path() });
        }
        self.check_keys(options)
    }

    /// Refuses unless the keys decrypt the cursors and all queued events, apart from what is given up.
    pub(crate) fn check_keys(&self, options: &Options) -> Result<(), OpenError> {
        let (state, mut next_seq) = (&self.replay.state, u64::MAX);
        let mut lacking = None;
        for incarnation in state.lineage.iter().rev() {
            let end = std::mem::replace(&mut next_seq, incarnation.first_seq);
            if incarnation.end.is_none() || state.live.overlaps(incarnation.first_seq, end) {
                let key = incarnation.key.as_ref().filter(|key| !options.lost_key_ids.contains(&key.id));
                lacking = lacking.or_else(|| options.keys.check_has(key?).err());
            }
        }
        let refusal = |cause| OpenError::Decrypt { path: options.data_dirs[0].clone(), cause };
        let is_given_up = |cause: &DecryptError| matches!(cause, DecryptError::MissingKey { id, .. } if options.lost_key_ids.contains(id));
        let undecrypted = self.replay.undecrypted.clone().filter(|cause| !is_given_up(cause));
        lacking.or(undecrypted).map(refusal).map_or(Ok(()), Err)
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
