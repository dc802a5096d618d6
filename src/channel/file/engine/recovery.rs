//! Opens a channel: makes what replay found durable, keeps the evidence, and starts a new segment.
//!
//! Old segments are never appended to, so nothing stale in them can come back to life. The rename that
//! names the new segment is the one step that changes what the files mean; a crash before it repeats recovery.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::appender::Appender;
use super::dir_lock::DirLock;
use super::encryption::new_encryptor;
use super::full_disk::unless_full;
use super::pool::{Pool, Prepared, segment_at};
use super::reserve::Sizes;
use super::shared::Engine;
use super::{evidence, healing};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::identity::Identity;
use crate::channel::file::format::layout::{IDENTITY_FILE, LOCK_FILE, SegmentFile, SegmentKind};
use crate::channel::file::format::lineage::Incarnation;
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::state::State;
use crate::channel::file::format::version::FORMAT_VERSION;
use crate::channel::file::options::Options;
use crate::channel::file::read::listing::{Checkpoint, Listing};
use crate::channel::file::read::locate::{self, StoredLog};
use crate::channel::file::read::replay::Replay;
use crate::channel::file::read::scanner::Opener;
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::{At, FileError, Open, Privacy, if_found};

/// A crash leaves at most this many sealed segments without their parity.
const UNPROTECTED_SEGMENTS: usize = 3;
const PAUSE_BEFORE_REREADING: Duration = Duration::from_millis(100);
const MOST_REREADINGS: usize = 4;

pub(crate) fn open(options: Options) -> Result<Engine, OpenError> {
    let mut options = locate::normalized(options)?;
    let mut locks = lock_dirs(&options)?;
    let found = read_and_lock_former_dirs(&options, &mut locks)?;
    leave_out_unmarked_dirs(&mut options, &found)?;
    let (options, channel_id) = (Arc::new(options), found.channel_id());
    let StoredLog { mut listing, checkpoints, mut replay, former_dirs, identities, .. } = found;
    for checkpoint in checkpoints {
        if let Checkpoint::Damaged(reason) = checkpoint {
            log::warn!("{reason}; the log holds the same facts, so nothing is lost");
        }
    }
    let unrenamed = evidence::keep(&options, &mut listing, &replay)?;
    replay.state.healed_blocks += finish_segments(&options, &listing, &replay)?;

    if replay.last_number > 0 && replay.state.lineage.is_version_1() {
        let dir = options.data_dirs[0].display();
        log::info!(
            "the channel in {dir} goes on in version {FORMAT_VERSION} of its format, which logchute 0.1.0 refuses"
        );
    }
    let was_encrypted = replay.state.lineage.latest().is_some_and(|it| it.key.is_some());
    begin_incarnation(&options, &listing, &mut replay, channel_id)?;
    let mut pool = Pool::new(Arc::clone(&options), Arc::new(replay.state.lineage.clone()), unrenamed);
    pool.note_tails(&replay.state);
    gather_spares(&mut pool, &mut listing, &replay, was_encrypted)?;

    let state = &mut replay.state;
    for loss in std::mem::take(&mut replay.findings) {
        if !state.knows(&loss) {
            evidence::report(&options, &loss);
            state.remember(loss);
        }
    }
    state.checkpoint_dir.clone_from(&options.checkpoint_dir);
    let last_dirs = std::mem::replace(&mut state.data_dirs, [&options.data_dirs[..], &former_dirs].concat());
    for dir in last_dirs.iter().filter(|dir| !state.data_dirs.contains(dir)) {
        // It is forgotten now, so segments that a power cut brought back there would be strays.
        if let Err(error) = if_found(options.fs.sync_dir(dir)).at("sync", dir) {
            log::warn!("{error}; the channel no longer needs that directory");
        }
    }
    state.retention = options.retention;

    let appender = start_segment(&mut pool, replay)?;
    pool.is_recovering = false;
    pool.note_tails(&appender.state);
    write_identities(&options, &appender.state, &identities)?;
    let head = appender.head().segment.name.clone();
    listing.segments.insert(head.number, head);
    Ok(Engine::new(appender, pool, listing.segments, locks))
}

/// Creates and locks the directories, unless they must not be opened.
fn lock_dirs(options: &Options) -> Result<Vec<DirLock>, OpenError> {
    let fs = &*options.fs;
    locate::check_usable(options)?;
    for dir in options.dirs() {
        fs.create_dirs(dir, Privacy::Owner).at("create", dir)?;
    }
    locate::distinct(fs, options.dirs())?.iter().map(|dir| DirLock::take(fs, dir)).collect()
}

fn read_and_lock_former_dirs(options: &Options, locks: &mut Vec<DirLock>) -> Result<StoredLog, OpenError> {
    let opener = Opener::new(options, Open::ReadDirect, ReadPolicy::Retry);
    let found = read_until_confirmed(options, &[])?.with_former_dirs(options, &opener)?;
    // Before any more is locked, which may make a file.
    found.check_complete(options)?;
    if found.former_dirs.is_empty() {
        return Ok(found);
    }
    for dir in &found.former_dirs {
        log::warn!("{} is no longer a data directory; its events are delivered all the same", dir.display());
        locks.push(DirLock::take(&*options.fs, dir)?);
    }
    let found = read_until_confirmed(options, &found.former_dirs)?;
    found.check_complete(options).map(|()| found)
}

/// A new data directory with no room even for its lock file is not used, since it could not be told from an unmounted one.
fn leave_out_unmarked_dirs(options: &mut Options, found: &StoredLog) -> Result<(), FileError> {
    let (mut marked, mut unmarked) = (Vec::new(), Vec::new());
    for dir in &options.data_dirs {
        let has_files = found.listing.segments.values().any(|file| file.dir == *dir)
            || found.listing.spares.iter().any(|spare| spare.parent() == Some(dir));
        let is_marked = has_files || options.fs.exists(&dir.join(LOCK_FILE)).at("examine", dir)?;
        if is_marked { &mut marked } else { &mut unmarked }.push(dir.clone());
    }
    if marked.is_empty() {
        marked.push(unmarked.remove(0));
    }
    for dir in unmarked {
        log::warn!("{} is full, and is not used until the channel is opened again", dir.display());
    }
    options.data_dirs = marked;
    Ok(())
}

/// Bytes that fail their checks are written off only if they do so again after a pause.
fn read_until_confirmed(options: &Options, former_dirs: &[PathBuf]) -> Result<StoredLog, OpenError> {
    let opener = Opener::new(options, Open::ReadDirect, ReadPolicy::ReadTwice);
    let read = || StoredLog::read_from(options, former_dirs.to_vec(), &opener);
    let bad_places = |found: &StoredLog| -> Vec<_> {
        let is_bad = |loss: &&Loss| matches!(loss.cause, LossCause::Damage | LossCause::DiscardedTail);
        let bad = found.replay.findings.iter().filter(is_bad);
        bad.map(|loss| (*loss.segments.start(), loss.offset)).collect()
    };
    let (mut found, mut before) = (read()?, Vec::new());
    for _ in 0..MOST_REREADINGS {
        let places = bad_places(&found);
        if places.is_empty() || places == before {
            break;
        }
        options.fs.pause(PAUSE_BEFORE_REREADING);
        (found, before) = (read()?, places);
    }
    Ok(found)
}

/// Makes what replay believed durable, and sees to the parity that a crash left unwritten. Counts the healed blocks.
fn finish_segments(options: &Options, listing: &Listing, replay: &Replay) -> Result<u64, OpenError> {
    let mut healed = 0;
    let opener = Opener::new(options, Open::ReadDirect, ReadPolicy::ReadTwice);
    for unfinished in &replay.unfinished {
        // It may have been set aside since.
        let segment = listing.segments.get(&unfinished.segment.number).unwrap_or(&unfinished.segment);
        healed += healing::finish(&opener, segment, unfinished)?;
    }
    let last_sealed = replay.unfinished.first().map_or(replay.last_number, |it| it.segment.number);
    let sealed = listing.segments.range(..last_sealed).rev().take(UNPROTECTED_SEGMENTS).map(|(_, file)| file);
    let first_own = replay.state.lineage.latest().map_or(u64::MAX, |it| it.first_segment);
    let opener = Opener::new(options, Open::ReadDirect, ReadPolicy::FailFast);
    for file in sealed.filter(|file| file.number >= first_own && replay.state.live.touches(file.number)) {
        match healing::protect(&opener, file, None) {
            // Takes deal with a bad block when they come to it, and scrubbing tries again.
            Err(error) if error.is_outage() => log::warn!("{error}; that segment has no parity yet"),
            other => healed += other?,
        }
    }
    Ok(healed)
}

fn begin_incarnation(
    options: &Options,
    listing: &Listing,
    replay: &mut Replay,
    channel_id: Option<u64>,
) -> Result<(), FileError> {
    let random = || options.fs.random().at("draw an id for", &options.checkpoint_dir);
    // With no place known, any segment that turns up is a stray.
    let end = replay.transactions_end().unwrap_or((0, 0));
    let State { lineage, live, losses, next_seq, channel_id: id, .. } = &mut replay.state;
    *id = channel_id.map_or_else(random, Ok)?;
    if let Some(checked) = listing.lineage.as_ref().filter(|it| it.latest() == lineage.latest()) {
        // It is the same, with newer fingerprints.
        lineage.clone_from(checked);
    }
    if replay.last_number > 0 {
        lineage.close(*id, end);
        // A backup may bring lost events back, in a segment that must then be known as this line's.
        let lost = || losses.iter().filter(|it| !it.is_tail()).map(|it| &it.events);
        lineage.forget_unused(&listing.segments, |first, end| {
            live.overlaps(first, end) || lost().any(|it| it.start.max(first) < it.end.min(end))
        });
    }
    let (opened, key) = (options.fs.now(), options.keys.active().map(|key| key.stored_name()));
    lineage.begin(Incarnation {
        opened,
        key,
        ..Incarnation::new(random()?, replay.last_number + 1, *next_seq)
    });
    Ok(())
}

/// Pools the spares, and the segments that neither the queue nor a repeat of this recovery needs.
fn gather_spares(
    pool: &mut Pool,
    listing: &mut Listing,
    replay: &Replay,
    was_encrypted: bool,
) -> Result<(), FileError> {
    let is_spare = |number: &u64, file: &mut SegmentFile| {
        let is_source = replay.sources.as_ref().is_some_and(|sources| sources.contains(number));
        let stays_in_use = pool.options.data_dirs.contains(&file.dir);
        let is_evidence = file.kind != SegmentKind::Normal || pool.unrenamed.contains(number);
        !is_evidence && stays_in_use && !is_source && !replay.state.live.touches(*number)
    };
    let unneeded = Vec::from_iter(listing.segments.extract_if(.., is_spare).map(|(_, file)| file));
    for path in listing.spares.drain(..) {
        // The last open saw to its own spares, and not to those of a directory that has come back.
        let was_seen = replay.state.data_dirs.iter().any(|dir| path.parent() == Some(dir));
        match segment_at(&path) {
            Some(file) => pool.recycle_off_line(&file),
            None => pool.adopt(path, was_encrypted && was_seen),
        }?;
    }
    // A restore may have brought back a segment that is kept for replay already.
    let retained = BTreeSet::from_iter(listing.delivered.iter().map(|file| (file.number, file.salt)));
    listing.delivered.drain(..).try_for_each(|file| pool.retain(file))?;
    for file in unneeded {
        let was_written = replay.sources.as_ref().is_some_and(|sources| file.number < *sources.start());
        if was_written && !retained.contains(&(file.number, file.salt)) {
            pool.retire(file)
        } else {
            pool.recycle(&file)
        }?;
    }
    super::encryption::warn_of_plaintext(pool, listing);
    pool.sync()
}

fn start_segment(pool: &mut Pool, replay: Replay) -> Result<Appender, FileError> {
    let options = Arc::clone(&pool.options);
    let (number, sizes) = (replay.last_number + 1, Sizes::smallest(&options, replay.state.snapshot_bytes()));
    // On a tight disk, what the head does not need must be left for the segment that takes turns with it.
    let is_tight = pool.free_space()?.0 < 2 * sizes.wanted;
    let merged = pool.merge_short_spares(replay.state.snapshot_bytes())?.filter(|_| is_tight);
    let sizes = Sizes { wanted: merged.unwrap_or(sizes.wanted).max(sizes.least), ..sizes };
    let begin = |head: &Prepared| {
        let mut appender = Appender::new(replay.state.clone(), head.clone(), new_encryptor(&options)?);
        appender.mark_all_durable();
        let (_, write) = appender.hand_out(0);
        write.add_to_parity();
        write.write()?;
        Ok((appender, write))
    };
    let Some((mut appender, write)) = pool.make_segment(sizes, number, replay.state.channel_id, begin)?
    else {
        return Err(ErrorKind::StorageFull.into()).at("start a segment in", &options.data_dirs[0]);
    };
    appender.finish(write, true);
    Ok(appender)
}

/// Tells each directory of the others, unless it knows. On a full disk that waits for the next open.
fn write_identities(
    options: &Options,
    state: &State,
    stored: &[(PathBuf, Identity)],
) -> Result<(), OpenError> {
    for dir in locate::distinct(&*options.fs, options.dirs())? {
        let (checkpoint_dir, data_dirs) = (state.checkpoint_dir.clone(), state.data_dirs.clone());
        let identity = Identity { channel_id: state.channel_id, dir: dir.clone(), checkpoint_dir, data_dirs };
        if !stored.iter().any(|(found_in, found)| *found_in == dir && *found == identity) {
            let path = dir.join(IDENTITY_FILE);
            unless_full(
                options.fs.replace_file(&path, &identity.encode(), Privacy::Owner).at("write", &path),
            )?;
        }
    }
    Ok(())
}
