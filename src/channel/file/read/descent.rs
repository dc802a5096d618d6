//! Tells the files of this log's line of descent from those of another: a clone's, or a disk's that was given up.
//!
//! The line is that of the incarnation that was opened last. Whichever is chosen, no event is lost, since the
//! files of the others are kept.

use std::collections::BTreeSet;

use super::listing::{Checkpoint, Listing, Stray};
use super::replay::{Replay, read_preamble};
use super::scanner::Opener;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::format::lineage::{Lineage, tag};
use crate::channel::file::format::loss::LossCause;
use crate::channel::file::format::snapshot::Snapshot;
use crate::channel::file::format::state::State;

enum Descent {
    OnLine,
    /// It is a longer copy of an incarnation's last segment, with more events from this offset on.
    OffLineFrom(u64),
    OffLine,
    /// It has no records, whoever prepared it.
    Blank,
}

/// Leaves in `listing.segments` only those on the line, and notes the others as strays.
pub(super) fn separate(
    opener: &Opener,
    listing: &mut Listing,
    checkpoints: &[Checkpoint],
) -> Result<(), OpenError> {
    let Some(tip) = latest_snapshot(opener, listing, checkpoints)? else { return listing.check_no_rivals() };
    let mut blanks = Vec::new();
    for file in listing.take_segments() {
        match descent(opener, &tip.state, &file)? {
            Descent::OnLine => listing.add(file)?,
            Descent::OffLineFrom(offset) => {
                listing.strays.push(Stray { file: file.clone(), offset });
                listing.add(file)?;
            }
            Descent::OffLine => listing.strays.push(Stray { file, offset: 0 }),
            Descent::Blank => blanks.push(file),
        }
    }
    // A blank segment shows that the one before it was begun, but only on its own line.
    let stray_tags =
        BTreeSet::from_iter(listing.strays.iter().flat_map(|it| tag(it.file.number, it.file.salt)));
    for file in blanks {
        let is_stray = tag(file.number, file.salt).is_some_and(|tag| stray_tags.contains(&tag));
        if !is_stray && !listing.segments.contains_key(&file.number) {
            listing.add(file)?;
        } else if file.kind == SegmentKind::Normal {
            listing.spares.push(file.path());
        }
    }
    listing.lineage = Some(tip.state.lineage);
    listing.check_no_rivals()
}

/// A checkpoint that is newer than every segment may stand beside restored ones, so its word that their events
/// were delivered is not enough to recycle them.
pub(super) fn doubt_outdated(
    opener: &Opener,
    listing: &mut Listing,
    replay: &Replay,
) -> Result<(), OpenError> {
    let checkpointed = replay.sources.as_ref().filter(|_| replay.used_checkpoint).map(|it| *it.start());
    if checkpointed.is_none_or(|number| listing.segments.range(number..).next().is_some()) {
        return Ok(());
    }
    for file in listing.take_segments() {
        if file.kind == SegmentKind::Normal
            && !replay.state.live.touches(file.number)
            && has_records(opener, &file)?
        {
            listing.strays.push(Stray { file, offset: 0 });
        } else {
            listing.add(file)?;
        }
    }
    Ok(())
}

/// Whether the snapshot shows a state that this line went through.
pub(super) fn is_on_line(lineage: &Lineage, Snapshot { position, .. }: &Snapshot) -> bool {
    let maker = lineage.of_segment(position.segment, position.salt);
    maker.is_some_and(|it| it.end.is_none_or(|end| (position.segment, position.offset) <= end))
}

/// A snapshot of the incarnation that was opened last. `None` if all that can be read are of version 1.
fn latest_snapshot(
    opener: &Opener,
    listing: &Listing,
    checkpoints: &[Checkpoint],
) -> Result<Option<Snapshot>, OpenError> {
    let rank = |snapshot: &Snapshot| snapshot.state.lineage.latest().map(|it| (it.opened, it.first_segment));
    let is_ours =
        |snapshot: &&Snapshot| listing.channel_id().is_none_or(|id| id == snapshot.state.channel_id);
    let stored = checkpoints.iter().filter_map(Checkpoint::snapshot).filter(is_ours);
    let mut latest = stored.filter(|it| rank(it).is_some()).max_by_key(|it| rank(it)).cloned();
    let mut seen = BTreeSet::new();
    for file in listing.segments.values().rev().chain(&listing.rivals) {
        let maker = latest.as_ref().and_then(|it| it.state.lineage.of_segment(file.number, file.salt));
        let Some(tag) = tag(file.number, file.salt).filter(|tag| !seen.contains(tag)) else { continue };
        if maker.is_none_or(|it| it.first_segment == 0)
            && let (_, Some(snapshot)) = read_preamble(&mut opener.open(file)?)?
        {
            seen.insert(tag);
            if rank(&snapshot) > latest.as_ref().and_then(rank) {
                latest = Some(snapshot);
            }
        }
    }
    Ok(latest)
}

fn descent(opener: &Opener, tip: &State, file: &SegmentFile) -> Result<Descent, OpenError> {
    let mut maker = tip.lineage.of_segment(file.number, file.salt);
    // By its number it is of version 1, and by its salt it is not.
    if maker.is_some_and(|it| it.first_segment == 0) && tag(file.number, file.salt).is_some() {
        let (_, snapshot) = read_preamble(&mut opener.open(file)?)?;
        maker = maker.filter(|_| snapshot.is_none_or(|it| it.state.lineage.latest().is_none()));
    }
    // The line went on without it and said so. It is kept for that reason, and `repair` knows what it lacked.
    let mut given_up =
        tip.losses.iter().filter(|it| matches!(it.cause, LossCause::Missing | LossCause::Unreadable));
    Ok(match maker.map(|it| it.end) {
        Some(end) if end.is_none_or(|(last, _)| file.number < last) => Descent::OnLine,
        Some(_) if given_up.any(|loss| loss.segments.contains(&file.number)) => Descent::OnLine,
        Some(Some((last, offset))) if last == file.number => {
            if opener.open(file)?.leads_to_put(offset)? {
                Descent::OffLineFrom(offset)
            } else {
                Descent::OnLine
            }
        }
        _ if has_records(opener, file)? => Descent::OffLine,
        _ => Descent::Blank,
    })
}

fn has_records(opener: &Opener, file: &SegmentFile) -> Result<bool, OpenError> {
    Ok(read_preamble(&mut opener.open(file)?)?.0)
}
