//! Taking over the backlog in a Flume channel directory.
//!
//! The backlog is copied into the file channel as that opens, before any source can put. Each batch
//! commits with cursors that say how far the copy has got, and Flume's files are only ever read.

mod progress;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use progress::Progress;

use crate::api::{ChannelError, ComponentError, check_event_size};
use crate::channel::file::read::{listing::Listing, locks};
use crate::channel::file::{FileChannel, Importer, OpenError, Options};
use crate::flume::{self, Backlog, Fetched, ReadErrors, Store};
use crate::fs::FileError;
use crate::plural::count;

/// The log names no more than this many of the problems in Flume's files.
const LOGGED_PROBLEMS: usize = 10;

/// Why a channel could not be opened with Flume's backlog in it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The channel could not be opened. Flume may still be running.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// Flume's files are of a kind that cannot be read.
    #[error(transparent)]
    Flume(#[from] flume::Error),
    /// Reading Flume's files failed.
    #[error("cannot take over Flume's backlog: {0}. If that lasts, `channel-inspect` reads past bad blocks")]
    Read(#[from] FileError),
    /// Two readings of Flume's files differ.
    #[error("cannot take over Flume's backlog, since its files did not read the same twice; check the disk")]
    Unsteady,
    /// Putting the events failed.
    #[error("cannot take over Flume's backlog: {0}. The next start goes on where this one stopped")]
    Copy(#[from] ChannelError),
    /// The cursor with this key, which says how far the copy has got, has an unknown layout.
    #[error("the takeover's cursor `{0}` comes from a later version of logchute; use that version")]
    Cursor(String),
    /// Flume's checkpoint needs logs that may be on a disk that is not mounted.
    #[error(
        "Flume's backlog has events in logs that are missing, and {} holds no log; mount that disk or correct \
         `dataDirs`. If the logs are gone for good, remove Flume's checkpoint",
        .0.display()
    )]
    EmptyDirectory(PathBuf),
}

impl From<Error> for ComponentError {
    fn from(error: Error) -> Self {
        let may_pass = match &error {
            Error::Open(error) => error.is_outage(),
            Error::Read(error) | Error::Flume(flume::Error::File(error)) => error.is_media_error(),
            Error::Unsteady => true,
            _ => false,
        };
        if may_pass { Self::outage(error) } else { Self::setup(error) }
    }
}

/// Opens a file channel, having put in it what Flume left queued in the same directories.
pub fn open(options: Options) -> Result<FileChannel, Error> {
    let Options { fs, checkpoint_dir, data_dirs, .. } = options.clone();
    options.dirs().try_for_each(|dir| locks::check_unused(&*fs, dir))?;
    // A read error may pass, and going on would count the events as delivered.
    let find = || Store::list(Arc::clone(&fs), &checkpoint_dir, &data_dirs, ReadErrors::Fail);
    // Once the channel exists, the takeover may be over, and then Flume's keys are no longer needed.
    if let Some(store) = find()?
        && Listing::read(&*fs, &data_dirs)?.segments.is_empty()
    {
        check_mounted(&options, &unlock(&store, &options)?)?;
    }
    let channel = FileChannel::open_with(Options { beside_flume: true, ..options.clone() })?;
    // Only under the locks is it certain that Flume adds nothing.
    if let Some(store) = find()? {
        take_over(&channel, &store, &options)?;
    }
    Ok(channel)
}

fn unlock(store: &Store, options: &Options) -> Result<Store, Error> {
    store.unlock(&options.keys).map_err(|error| match error {
        flume::Error::File(error) => Error::Read(error),
        refusal => Error::Flume(refusal),
    })
}

/// Looks before the channel creates anything: an empty mount point must stay empty.
fn check_mounted(options: &Options, store: &Store) -> Result<(), Error> {
    let has_logs = |dir: &&PathBuf| store.logs().iter().any(|log| log.path.parent() == Some(dir));
    let Some(empty) = options.data_dirs.iter().find(|dir| !has_logs(dir)) else { return Ok(()) };
    let backlog = store.replay(&mut |_| {})?;
    let lacks_logs = backlog.problems.iter().any(|problem| matches!(problem, flume::Problem::MissingLogs(_)));
    if lacks_logs && backlog.lost_events > 0 { Err(Error::EmptyDirectory(empty.clone())) } else { Ok(()) }
}

/// Fails if Flume runs. Where that cannot be told, it returns why not.
fn check_stopped(options: &Options) -> Result<Option<FileError>, OpenError> {
    let mut doubt = None;
    for dir in options.dirs() {
        match locks::running_flume(&*options.fs, dir) {
            Ok(None) => {}
            Ok(holder) => return Err(OpenError::Locked { dir: dir.clone(), holder }),
            Err(error) if error.cause.kind() == ErrorKind::Unsupported => doubt = Some(error),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(doubt)
}

/// Whatever looks like damage or an unfinished write is believed only if a second reading shows the same.
fn read_backlog(store: &Store) -> Result<Backlog, Error> {
    let backlog = store.replay(&mut |_| {})?;
    if backlog.is_damaged() || !backlog.problems.is_empty() {
        store.drop_caches()?;
        let again = store.replay(&mut |_| {})?;
        if (again.digest, again.events, &again.problems)
            != (backlog.digest, backlog.events, &backlog.problems)
        {
            return Err(Error::Unsteady);
        }
    }
    Ok(backlog)
}

fn take_over(channel: &FileChannel, store: &Store, options: &Options) -> Result<(), Error> {
    let (mut progress, dir) = (Progress::read(channel)?, options.data_dirs[0].display());
    if !progress.has_finished(store) {
        log::info!("reading the Flume channel in {dir}");
        let store = &unlock(store, options)?;
        let events = copy(channel, store, &read_backlog(store)?, &mut progress)?;
        log::info!("took over {} from Flume in {dir}", count(events, "event"));
    }
    // Flume may have started between the first look and the locks.
    if let Some(doubt) = check_stopped(options)?.filter(|_| progress.is_whole()) {
        log::warn!(
            "{doubt}. The backlog that Flume had in {dir} has been taken over, but keep its files unless \
             you know that it had stopped before this agent started"
        );
    } else if progress.is_whole() {
        log::info!(
            "Flume's backlog in {dir} has been taken over, so its files can be deleted: `log-*` in the data \
             directories, and `checkpoint*`, `inflight*` and the folder `queueset` in the checkpoint directory"
        );
    } else {
        log::warn!(
            "Flume's files in {dir} are damaged or hold events that are too large, so only the other events were \
             taken over; look at `channel-inspect verify --flume` before deleting them"
        );
    }
    Ok(())
}

/// Returns the number of events that this call put.
fn copy(
    channel: &FileChannel,
    store: &Store,
    backlog: &Backlog,
    progress: &mut Progress,
) -> Result<u64, Error> {
    // What is left of files that were being deleted is no new damage.
    if progress.begin(backlog) && backlog.is_damaged() {
        for problem in backlog.problems.iter().filter(|problem| problem.is_damage()).take(LOGGED_PROBLEMS) {
            log::error!("in Flume's files, {problem}");
        }
        log::error!("that damage is known to have cost {}", count(backlog.lost_events, "queued event"));
        progress.leave_behind();
    }
    let (mut queue, mut importer, mut lost_events) =
        (backlog.events(), Importer::new(channel, progress::OWNER), 0);
    while let Some((at, fetched)) = queue.next_event()? {
        lost_events += u64::from(matches!(fetched, Fetched::Lost));
        if lost_events > backlog.lost_events {
            store.drop_caches()?;
            return Err(Error::Unsteady);
        }
        let (true, Fetched::Event(event)) = (progress.pass(backlog, at), fetched) else { continue };
        if let Err(limit) = check_event_size(event) {
            log::error!("Flume's event at {at} cannot be taken over: {limit}");
            progress.leave_behind();
            continue;
        }
        if importer.push(event) {
            importer.commit(&progress.updates())?;
        }
    }
    progress.finish(store, backlog);
    importer.commit(&progress.updates())?;
    // Whatever `fsyncPerTransaction` says: the log is about to tell people to delete the originals.
    channel.maintain()?;
    Ok(importer.committed)
}
