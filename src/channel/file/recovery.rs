//! Opens a channel: makes what replay found durable, keeps the evidence, and starts a new segment.
//!
//! Old segments are never appended to, so nothing stale in them can come back to life. The rename that
//! names the new segment is the one step that changes what the files mean; a crash before it repeats recovery.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use super::aligned::{AlignedBuf, block_ceil, block_floor};
use super::appender::Appender;
use super::checkpoint::Checkpoint;
use super::engine::Engine;
use super::error::OpenError;
use super::layout::{Listing, SegmentFile, SegmentKind, Segments};
use super::locate::{self, Found};
use super::loss::LossCause;
use super::options::Options;
use super::pool::{Pool, Sizes, unless_full};
use super::replay::{Replay, Tail};
use super::scanner::Scanner;
use crate::fs::{At, BLOCK_BYTES, FileError, FileSystem, Lock, Open, Privacy, if_found};

const COPY_BYTES: usize = 256 << 10;

pub(super) fn open(options: Options) -> Result<(Engine, Vec<Lock>), OpenError> {
    let options = Arc::new(locate::normalized(options)?);
    let mut locks = locate::claim(&options)?;
    let Found { mut listing, checkpoints, mut replay, former_dirs, .. } =
        read_securely(&options, &mut locks)?;
    for checkpoint in checkpoints {
        if let Checkpoint::Damaged(reason) = checkpoint {
            log::warn!("{reason}; the log holds the same facts, so nothing is lost");
        }
    }
    keep_evidence(&options, &mut listing.segments, &replay)?;
    let mut pool = gather_spares(&options, &mut listing, &replay)?;

    let state = &mut replay.state;
    if replay.last_number == 0 {
        state.channel_id = options.fs.random().at("draw an id for", &options.checkpoint_dir)?;
    }
    for loss in std::mem::take(&mut replay.findings) {
        if !state.knows(&loss) {
            super::report(&options, &loss);
            state.remember(loss);
        }
    }
    state.checkpoint_dir.clone_from(&options.checkpoint_dir);
    state.data_dirs = [&options.data_dirs[..], &former_dirs].concat();

    let appender = start_segment(&options, &mut pool, replay)?;
    let head = appender.head().segment.name.clone();
    listing.segments.insert(head.number, head);
    Ok((Engine::new(options, appender, pool, listing.segments), locks))
}

fn read_securely(options: &Options, locks: &mut Vec<Lock>) -> Result<Found, OpenError> {
    let fs = &*options.fs;
    let read = |dirs| {
        Found::read_from(options, dirs, Open::ReadDirect, &mut |file, offsets| rewrite(fs, file, offsets))
    };
    let mut found = read(Vec::new())?;
    let former_dirs = found.dirs_to_add(options)?;
    if !former_dirs.is_empty() {
        for dir in &former_dirs {
            log::warn!(
                "{} is no longer a data directory; its events are delivered all the same",
                dir.display()
            );
            locks.push(locate::lock(fs, dir)?);
        }
        found = read(former_dirs)?;
    }
    found.check_complete(options)?;
    Ok(found)
}

/// Writes the same bytes over themselves, and syncs them. A sync alone proves nothing: after a failed
/// one the cache holds bytes that the disk lacks. Unlike a copy, this needs no space.
fn rewrite(fs: &dyn FileSystem, segment: &SegmentFile, offsets: Range<u64>) -> Result<(), FileError> {
    let path = segment.path();
    let (mut scanner, mut blocks) = (Scanner::open(fs, segment, Open::ReadDirect)?, AlignedBuf::default());
    let file = fs.open(&path, Open::WriteDirect).at("open", &path)?;
    let (mut offset, end) = (block_floor(offsets.start), block_ceil(offsets.end));
    while offset < end {
        let bytes = scanner.window().bytes(offset, COPY_BYTES, end)?;
        blocks.resize(0);
        blocks.extend(&bytes[..bytes.len().min(COPY_BYTES)]);
        let chunk_end = block_ceil(offset + blocks.len() as u64);
        let readable_end = scanner.unreadable_in(offset..chunk_end).unwrap_or(chunk_end);
        blocks.resize((readable_end - offset) as usize);
        file.write_all_at(&blocks, offset).at("write", &path)?;
        offset = readable_end
            + if readable_end == chunk_end && chunk_end > offset { 0 } else { BLOCK_BYTES as u64 };
    }
    file.sync().at("sync", &path)
}

/// Saves discarded tails, and sets aside every segment that `repair` may get more out of.
fn keep_evidence(options: &Options, segments: &mut Segments, replay: &Replay) -> Result<(), FileError> {
    let fs = &*options.fs;
    let mut keep = Vec::new();
    for tail in &replay.tails {
        // With no space for a copy the whole segment stays, unless it may be the reserve: that holds no events.
        if unless_full(save_tail(fs, tail))?.is_none() && !tail.events.is_empty() {
            keep.push(tail.segment.number..=tail.segment.number);
        }
    }
    let damage = replay.findings.iter().filter(|loss| loss.cause != LossCause::DiscardedTail);
    // A segment that was given up as missing may have been restored since.
    let once_missing = replay.state.losses.iter().filter(|loss| loss.cause == LossCause::Missing);
    keep.extend(damage.chain(once_missing).map(|loss| loss.segments.clone()));
    for numbers in keep.into_iter().filter(|numbers| !numbers.is_empty()) {
        segments.range_mut(numbers).try_for_each(|(_, file)| file.set_aside(fs))?;
    }
    Ok(())
}

fn save_tail(fs: &dyn FileSystem, Tail { segment, offsets, .. }: &Tail) -> Result<(), FileError> {
    let path = SegmentFile { kind: SegmentKind::Tail { offset: offsets.start }, ..segment.clone() }.path();
    let mut scanner = Scanner::open(fs, segment, Open::ReadDirect)?;
    if_found(fs.remove_file(&path)).at("remove", &path)?;
    let file = fs.open(&path, Open::CreateNew(Privacy::Owner)).at("create", &path)?;
    for offset in offsets.clone().step_by(COPY_BYTES) {
        let bytes = scanner.window().bytes(offset, COPY_BYTES, offsets.end)?;
        if let Err(error) = file.write_all_at(&bytes[..bytes.len().min(COPY_BYTES)], offset - offsets.start) {
            fs.remove_file(&path).at("remove", &path)?;
            return Err(error).at("write", &path);
        }
    }
    file.sync().at("sync", &path)?;
    fs.sync_dir(&segment.dir).at("sync", &segment.dir)
}

/// Pools the spares, and the segments that neither the queue nor a repeat of this recovery needs.
fn gather_spares(options: &Arc<Options>, listing: &mut Listing, replay: &Replay) -> Result<Pool, FileError> {
    let mut pool = Pool::new(Arc::clone(options));
    let is_spare = |number: &u64, file: &mut SegmentFile| {
        let is_source = replay.sources.as_ref().is_some_and(|sources| sources.contains(number));
        let stays_in_use = options.data_dirs.contains(&file.dir);
        file.kind == SegmentKind::Normal && stays_in_use && !is_source && !replay.state.live.touches(*number)
    };
    let unneeded = listing.segments.extract_if(.., is_spare).map(|(_, file)| file.path());
    listing.spares.drain(..).chain(unneeded).try_for_each(|path| pool.adopt(path))?;
    pool.sync()?;
    Ok(pool)
}

fn start_segment(options: &Options, pool: &mut Pool, replay: Replay) -> Result<Appender, FileError> {
    let (number, sizes) = (replay.last_number + 1, Sizes::smallest(options, replay.state.snapshot_bytes()));
    let Some(spare) = pool.obtain(sizes, number)? else {
        return Err(ErrorKind::StorageFull.into()).at("start a segment in", &options.data_dirs[0]);
    };
    let head = pool.open(&spare, number, replay.state.channel_id)?;
    let mut appender = Appender::new(replay.state, head);
    appender.vouch();
    let (_, write) = appender.hand_out();
    write.write()?;
    pool.publish(&spare, &appender.head().segment)?;
    appender.finish(write, true);
    Ok(appender)
}
