//! Opens a channel: makes what replay found durable, keeps the evidence, and starts a new segment.
//!
//! Old segments are never appended to, so nothing stale in them can come back to life. The rename that
//! names the new segment is the one step that changes what the files mean; a crash before it repeats recovery.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::appender::Appender;
use super::dir_lock::DirLock;
use super::evidence;
use super::pool::{Pool, Prepared};
use super::reserve::Sizes;
use super::shared::Engine;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::aligned::{AlignedBuf, block_ceil, block_floor};
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::options::Options;
use crate::channel::file::read::listing::{Checkpoint, Listing};
use crate::channel::file::read::locate::{self, StoredLog};
use crate::channel::file::read::replay::Replay;
use crate::channel::file::read::scanner::Opener;
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::{At, BLOCK_BYTES, FileError, Open, Privacy};

const COPY_BYTES: usize = 256 << 10;
const PAUSE_BEFORE_REREADING: Duration = Duration::from_millis(100);
const MOST_REREADINGS: usize = 4;

pub(crate) fn open(options: Options) -> Result<Engine, OpenError> {
    let options = Arc::new(locate::normalized(options)?);
    let mut locks = lock_dirs(&options)?;
    let StoredLog { mut listing, checkpoints, mut replay, former_dirs, .. } =
        read_and_lock_former_dirs(&options, &mut locks)?;
    for checkpoint in checkpoints {
        if let Checkpoint::Damaged(reason) = checkpoint {
            log::warn!("{reason}; the log holds the same facts, so nothing is lost");
        }
    }
    let mut pool = Pool::new(Arc::clone(&options));
    pool.unrenamed = evidence::keep(&options, &mut listing, &replay)?;
    gather_spares(&options, &mut pool, &mut listing, &replay)?;

    let state = &mut replay.state;
    if replay.last_number == 0 {
        state.channel_id = options.fs.random().at("draw an id for", &options.checkpoint_dir)?;
    }
    for loss in std::mem::take(&mut replay.findings) {
        if !state.knows(&loss) {
            evidence::report(&options, &loss);
            state.remember(loss);
        }
    }
    state.checkpoint_dir.clone_from(&options.checkpoint_dir);
    state.data_dirs = [&options.data_dirs[..], &former_dirs].concat();

    let appender = start_segment(&options, &mut pool, replay)?;
    let head = appender.head().segment.name.clone();
    listing.segments.insert(head.number, head);
    Ok(Engine::new(options, appender, pool, listing.segments, locks))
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
    let mut found = read_until_confirmed(options, &[])?;
    let former_dirs = found.dirs_to_add(options)?;
    if !former_dirs.is_empty() {
        for dir in &former_dirs {
            log::warn!(
                "{} is no longer a data directory; its events are delivered all the same",
                dir.display()
            );
            locks.push(DirLock::take(&*options.fs, dir)?);
        }
        found = read_until_confirmed(options, &former_dirs)?;
    }
    found.check_complete(options)?;
    Ok(found)
}

/// Bytes that fail their checks are written off only if they do so again after a pause.
fn read_until_confirmed(options: &Options, former_dirs: &[PathBuf]) -> Result<StoredLog, OpenError> {
    let opener = Opener::new(&options.fs, Open::ReadDirect, ReadPolicy::ReadTwice);
    let read = || StoredLog::read_from(options, former_dirs.to_vec(), &opener, Some(resync));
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

/// Writes the same bytes over themselves, and syncs them. A sync alone proves nothing: after a failed
/// one the cache holds bytes that the disk lacks. Unlike a copy, this needs no space.
fn resync(opener: &Opener, segment: &SegmentFile, offsets: Range<u64>) -> Result<(), FileError> {
    let path = segment.path();
    let mut window = opener.open(segment)?.window;
    let mut blocks = AlignedBuf::default();
    let file = opener.fs.open(&path, Open::WriteDirect).at("open", &path)?;
    let (mut offset, end) = (block_floor(offsets.start), block_ceil(offsets.end));
    while offset < end {
        let bytes = window.bytes(offset, COPY_BYTES, end)?;
        blocks.resize(0);
        blocks.extend(&bytes[..bytes.len().min(COPY_BYTES)]);
        let chunk_end = block_ceil(offset + blocks.len() as u64);
        let readable_end = window.unreadable_in(offset..chunk_end).unwrap_or(chunk_end);
        blocks.resize((readable_end - offset) as usize);
        file.write_all_at(&blocks, offset).at("write", &path)?;
        // Step over a block that would not read, or that the file ends before.
        let is_whole = readable_end == chunk_end && chunk_end > offset;
        offset = if is_whole { chunk_end } else { readable_end + BLOCK_BYTES as u64 };
    }
    file.sync().at("sync", &path)
}

/// Pools the spares, and the segments that neither the queue nor a repeat of this recovery needs.
fn gather_spares(
    options: &Options,
    pool: &mut Pool,
    listing: &mut Listing,
    replay: &Replay,
) -> Result<(), FileError> {
    let is_spare = |number: &u64, file: &mut SegmentFile| {
        let is_source = replay.sources.as_ref().is_some_and(|sources| sources.contains(number));
        let stays_in_use = options.data_dirs.contains(&file.dir);
        let is_evidence = file.kind != SegmentKind::Normal || pool.unrenamed.contains(number);
        !is_evidence && stays_in_use && !is_source && !replay.state.live.touches(*number)
    };
    let unneeded = Vec::from_iter(listing.segments.extract_if(.., is_spare).map(|(_, file)| file.path()));
    listing.spares.drain(..).chain(unneeded).try_for_each(|path| pool.adopt(path))?;
    pool.sync()
}

fn start_segment(options: &Options, pool: &mut Pool, replay: Replay) -> Result<Appender, FileError> {
    let (number, sizes) = (replay.last_number + 1, Sizes::smallest(options, replay.state.snapshot_bytes()));
    let begin = |head: &Prepared| {
        let mut appender = Appender::new(replay.state.clone(), head.clone());
        appender.mark_all_durable();
        let (_, write) = appender.hand_out();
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
