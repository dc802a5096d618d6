//! Reports losses, and keeps what `repair` may get more events out of.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::full_disk::{rename, unless_full};
use super::pool::written_bytes;
use super::reserve::{RESERVE, Sizes};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::options::Options;
use crate::channel::file::read::listing::{Listing, Stray};
use crate::channel::file::read::replay::{Replay, Tail};
use crate::channel::file::read::scanner::Opener;
use crate::channel::file::read::window::{ReadPolicy, Window};
use crate::fs::{At, FileError, FileSystem, Open, Privacy, if_found};

const COPY_BYTES: usize = 256 << 10;

pub(crate) fn report(options: &Options, loss: &Loss) {
    let dir = options.data_dirs[0].display();
    if loss.is_tail() {
        log::warn!("in {dir}, {loss}; its bytes are saved, and `channel-inspect export` reads them");
    } else {
        log::error!(
            "in {dir}, {loss}; all intact events are delivered, and `channel-inspect verify` tells more"
        );
    }
}

/// Saves discarded tails, and sets damaged and stray segments aside. Returns those that there was no room to rename.
pub(crate) fn keep(
    options: &Options,
    listing: &mut Listing,
    replay: &Replay,
) -> Result<BTreeSet<u64>, OpenError> {
    for Stray { file, offset, .. } in listing.strays.iter_mut().filter(|it| !it.is_set_aside()) {
        let is_in_log = listing.segments.get(&file.number) == Some(file);
        let kind = if is_in_log { SegmentKind::SetAside } else { unused_stray_name(&*options.fs, file)? };
        if !rename_to(&*options.fs, file, kind)? {
            return Err(ErrorKind::StorageFull.into()).at("rename", &file.path())?;
        }
        log::warn!(
            "{} has events from byte {offset} on that this log does not account for; `channel-inspect repair` queues them",
            file.path().display()
        );
        listing.segments.extend(is_in_log.then(|| (file.number, file.clone())));
    }
    // The segments to keep, and whether they may hold events that were stepped over.
    let mut wanted = Vec::from_iter(listing.returned.iter().map(|number| (*number..=*number, true)));
    for tail in &replay.tails {
        // With no space for a copy the whole segment stays, unless it may be the reserve: that holds no events.
        let mut scanner =
            Opener::new(options, Open::ReadDirect, ReadPolicy::ReadTwice).open(&tail.segment)?;
        if unless_full(save_tail(&*options.fs, &mut scanner.window, tail))?.is_none()
            && !tail.events.is_empty()
        {
            wanted.push((tail.segment.number..=tail.segment.number, true));
        }
    }
    let is_damage = |loss: &&Loss| !loss.is_tail();
    wanted.extend(replay.findings.iter().filter(is_damage).map(|loss| (loss.segments.clone(), false)));
    // A segment that was given up may have been restored since.
    for loss in replay.state.losses.iter().filter(is_damage) {
        let is_missing = loss.cause == LossCause::Missing;
        if is_missing || !loss.events.is_empty() {
            wanted.push((loss.segments.clone(), !loss.events.is_empty() || loss.offset == 0));
        }
    }
    wanted.extend(replay.state.forgotten.iter().map(|segments| (segments.clone(), true)));
    let mut unrenamed = BTreeSet::new();
    for (numbers, has_events) in wanted.into_iter().filter(|(numbers, _)| !numbers.is_empty()) {
        let normal = listing.segments.range(numbers).filter(|(_, file)| file.kind == SegmentKind::Normal);
        for mut file in Vec::from_iter(normal.map(|(_, file)| file.clone())) {
            if (has_events || !is_needed_as_reserve(options, listing, replay, file.number)?)
                && !set_aside(&*options.fs, &mut file)?
            {
                unrenamed.insert(file.number);
            }
            if has_events && file.kind == SegmentKind::SetAside {
                let path = file.path();
                log::warn!(
                    "{} may hold events that were given up; `channel-inspect repair` queues them",
                    path.display()
                );
            }
            listing.segments.insert(file.number, file);
        }
    }
    Ok(unrenamed)
}

/// Keeps the file from being recycled; `false` if there is no room for its new name.
/// A file that is gone needs no keeping.
pub(crate) fn set_aside(fs: &dyn FileSystem, file: &mut SegmentFile) -> Result<bool, FileError> {
    rename_to(fs, file, SegmentKind::SetAside)
}

/// An earlier stray of this name may be a longer version, and must not be replaced.
fn unused_stray_name(fs: &dyn FileSystem, file: &SegmentFile) -> Result<SegmentKind, FileError> {
    let (mut stray, mut version) = (SegmentFile { kind: SegmentKind::Stray, ..file.clone() }, 1);
    while fs.exists(&stray.path()).at("examine", &stray.path())? {
        version += 1;
        stray.kind = SegmentKind::FurtherStray { version };
    }
    Ok(stray.kind)
}

fn rename_to(fs: &dyn FileSystem, file: &mut SegmentFile, kind: SegmentKind) -> Result<bool, FileError> {
    let aside = SegmentFile { kind, ..file.clone() };
    if *file != aside {
        match rename(fs, &file.path(), &aside.path()) {
            Err(error) if error.cause.kind() == ErrorKind::NotFound => return Ok(true),
            Ok(true) => *file = aside,
            other => return other,
        }
        fs.sync_dir(&file.dir).at("sync", &file.dir)?;
    }
    Ok(true)
}

/// Whether a segment holds no queued event, and a full disk could not drain without its file.
pub(crate) fn is_needed_as_reserve(
    options: &Options,
    listing: &Listing,
    replay: &Replay,
    number: u64,
) -> Result<bool, FileError> {
    let (live, sizes) = (&replay.state.live, Sizes::smallest(options, replay.state.snapshot_bytes()));
    if live.touches(number) {
        return Ok(false);
    }
    let is_reusable = |file: &&SegmentFile| file.kind == SegmentKind::Normal && !live.touches(file.number);
    let others = listing.segments.values().filter(is_reusable).filter(|file| file.number != number);
    let mut usable = 0;
    for path in listing.spares.iter().cloned().chain(others.map(SegmentFile::path)) {
        let written = if_found(written_bytes(&*options.fs, &path)).at("examine", &path)?;
        usable += usize::from(written.is_some_and(|bytes| bytes >= sizes.least));
        if usable == RESERVE {
            return Ok(false);
        }
    }
    let bytes = RESERVE as u64 * sizes.wanted;
    for dir in &options.data_dirs {
        if if_found(options.fs.available_space(dir)).at("measure", dir)?.is_some_and(|free| free >= bytes) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn save_tail(
    fs: &dyn FileSystem,
    window: &mut Window,
    Tail { segment, offsets, .. }: &Tail,
) -> Result<(), FileError> {
    let path = SegmentFile { kind: SegmentKind::Tail { offset: offsets.start }, ..segment.clone() }.path();
    if_found(fs.remove_file(&path)).at("remove", &path)?;
    let file = fs.open(&path, Open::CreateNew(Privacy::Owner)).at("create", &path)?;
    for offset in offsets.clone().step_by(COPY_BYTES) {
        let bytes = window.bytes(offset, COPY_BYTES, offsets.end)?;
        if let Err(error) = file.write_all_at(&bytes[..bytes.len().min(COPY_BYTES)], offset - offsets.start) {
            fs.remove_file(&path).at("remove", &path)?;
            return Err(error).at("write", &path);
        }
    }
    file.sync().at("sync", &path)?;
    fs.sync_dir(&segment.dir).at("sync", &segment.dir)
}
