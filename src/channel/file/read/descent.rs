//! Tells the files of this log's line of descent from those of another: a clone's, or a disk's that was given up.
//!
//! The line is that of the incarnation that was opened last. Whichever is chosen, no event is lost, since the
//! files of the others are kept.

use std::collections::BTreeSet;

use super::listing::{Checkpoint, Listing, Stray};
use super::off_line::{self, Holdings};
use super::replay::{NUMBERS_SKIPPED_AFTER_MISSING, Replay, read_preamble};
use super::scanner::Opener;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::format::lineage::{Incarnation, Lineage, Place, tag};
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::snapshot::Snapshot;
use crate::channel::file::format::state::State;

enum Descent {
    OnLine,
    /// It is a longer copy of an incarnation's last segment, with more events from this offset on.
    OffLineFrom(u64),
    /// It has events that the line went on without, and said so. `repair` knows what that lacked.
    Returned,
    OffLine(Holdings),
}

/// Leaves in `listing.segments` only those on the line, and notes the others as strays.
pub(super) fn separate(
    opener: &Opener,
    listing: &mut Listing,
    checkpoints: &[Checkpoint],
) -> Result<(), OpenError> {
    let Some(mut tip) = latest_snapshot(opener, listing, checkpoints)? else {
        return listing.check_no_rivals();
    };
    let mut others = Vec::new();
    for file in listing.take_segments() {
        match descent(opener, &mut tip.state, &file)? {
            Descent::OnLine => {}
            Descent::OffLineFrom(offset) => {
                listing.strays.push(Stray { file: file.clone(), offset, is_known: true })
            }
            Descent::Returned => listing.returned.push(file.number),
            Descent::OffLine(holdings) => {
                others.push((file, holdings));
                continue;
            }
        }
        listing.add(file)?;
    }
    sort_off_line(listing, &tip, others)?;
    listing.lineage = Some(tip.state.lineage);
    listing.check_no_rivals()
}

/// Decides about the segments that no incarnation of the line made, or that lie past the end of theirs.
fn sort_off_line(
    listing: &mut Listing,
    tip: &Snapshot,
    files: Vec<(SegmentFile, Holdings)>,
) -> Result<(), OpenError> {
    // Damage may have cost a later incarnation every snapshot, and so the proof of its descent.
    let may_descend = |(file, holdings): &(SegmentFile, Holdings)| {
        !holdings.snapshot
            && file.number > tip.position.segment
            && tag(file.number, file.salt).is_some()
            && tip.state.lineage.of_segment(file.number, file.salt).is_none()
    };
    // Recovery itself may have set it aside, and gone on without it.
    let is_known = |file: &SegmentFile| {
        let State { losses, forgotten, .. } = &tip.state;
        let mut found = losses.iter().map(|it| &it.segments).chain(forgotten);
        file.kind == SegmentKind::SetAside && found.any(|it| it.contains(&file.number))
    };
    let has_forked = listing.strays.iter().any(|it| !it.is_set_aside())
        || files.iter().any(|it| it.1.events && !is_known(&it.0) && !may_descend(it));
    let foreign_tags = BTreeSet::from_iter(
        (files.iter().filter(|it| it.1.snapshot).map(|it| &it.0))
            .chain(listing.strays.iter().map(|it| &it.file))
            .map(|file| tag(file.number, file.salt)),
    );
    // One that came as a `.damaged` file looks as if it had been dealt with.
    let has_longer_copy = listing.strays.iter().any(|it| it.is_known);
    for entry in files {
        let descends = !has_forked && may_descend(&entry);
        let (file, holdings) = entry;
        let is_free = listing.segments.get(&file.number).is_none_or(|it| it.salt == file.salt);
        // Takes alone are worth keeping too, while they tell which events of other strays were delivered.
        let tells_of_strays = (holdings.records && has_forked) || (holdings.snapshot && has_longer_copy);
        if descends && is_free && !foreign_tags.contains(&tag(file.number, file.salt)) {
            listing.add(file)?;
        } else if holdings.events || tells_of_strays {
            listing.strays.push(Stray { is_known: is_known(&file), ..Stray::whole(file) });
        } else if holdings.is_unreadable {
            log::warn!(
                "{} will not read; the log does not need it, so it is left as it is",
                file.path().display()
            );
        } else if file.kind == SegmentKind::Normal {
            listing.spares.push(file.path());
        }
    }
    Ok(())
}

/// Settles what only replay could show.
pub(super) fn conclude(opener: &Opener, listing: &mut Listing, replay: &mut Replay) -> Result<(), OpenError> {
    name_lost_incarnations(opener, listing, replay)?;
    // A copy beside a `.damaged` file is no part of the log, but it may be the later of the two.
    if let Some((last, offset)) =
        replay.transactions_end().filter(|end| !is_given_up(&replay.findings, end.0))
    {
        for file in listing.copies.iter().filter(|it| it.number == last) {
            if off_line::commits_events(opener, file, offset, replay.state.next_seq)? {
                listing.strays.push(Stray { file: file.clone(), offset, is_known: false });
            }
        }
    }
    doubt_outdated(opener, listing, replay)
}

/// Adds to the lineage the incarnations that were replayed with no snapshot. Their salts tell half of their ids,
/// and their events tell their keys.
fn name_lost_incarnations(opener: &Opener, listing: &Listing, replay: &mut Replay) -> Result<(), OpenError> {
    let Some((last, _)) = replay.end else { return Ok(()) };
    let State { lineage, channel_id, next_seq, .. } = &mut replay.state;
    let mut lost = Vec::new();
    for file in listing.segments.range(..=last).rev().map(|(_, file)| file) {
        match tag(file.number, file.salt) {
            Some(tag)
                if lineage.of_segment(file.number, file.salt).is_none()
                    && lineage.latest().is_none_or(|it| it.first_segment < file.number)
                    && read_preamble(&mut opener.open(file)?)?.1.is_none() =>
            {
                lost.push((file, u64::from(tag) << 32))
            }
            _ => break,
        }
    }
    let mut firsts = Vec::new();
    for (file, id) in lost {
        let later = firsts.last().map_or(*next_seq, |it: &Incarnation| it.first_seq);
        let first_seq = off_line::first_seq(opener, file)?.map_or(later, |seq| seq.min(later));
        let later_key = firsts.pop_if(|it| it.id == id).and_then(|it| it.key);
        let key = off_line::key(opener, file)?.or(later_key);
        firsts.push(Incarnation { key, ..Incarnation::new(id, file.number, first_seq) });
    }
    for next in firsts.into_iter().rev() {
        // A start skips one number. Unless a segment is missing, what turns up past its parent's end is then a stray.
        let before = next.first_segment.saturating_sub(2)..next.first_segment;
        let end = replay.segment_ends.iter().rfind(|(segment, _)| before.contains(segment));
        lineage.close(*channel_id, end.copied().unwrap_or((next.first_segment, 0)));
        let first_seq = next.first_seq.max(lineage.latest().map_or(0, |it| it.first_seq));
        lineage.begin(Incarnation { first_seq, ..next });
    }
    Ok(())
}

/// A checkpoint that is newer than every segment may stand beside restored ones, so its word that their events
/// were delivered is not enough to recycle them. No backup ends with a Seal, though: then files have been lost.
fn doubt_outdated(opener: &Opener, listing: &mut Listing, replay: &Replay) -> Result<(), OpenError> {
    let checkpointed = replay.sources.as_ref().filter(|_| replay.used_checkpoint).map(|it| *it.start());
    let Some(last) = listing.segments.values().next_back() else { return Ok(()) };
    if checkpointed.is_none_or(|number| last.number >= number) || off_line::is_sealed(opener, last)? {
        return Ok(());
    }
    let mut outdated = BTreeSet::new();
    for file in listing.segments.values() {
        if file.kind == SegmentKind::Normal
            && !replay.state.live.touches(file.number)
            && off_line::holdings(opener, file)?.events
        {
            outdated.insert(file.number);
        }
    }
    listing.strays.retain(|it| it.offset == 0 || !outdated.contains(&it.file.number));
    let files = listing.segments.extract_if(.., |number, _| outdated.contains(number));
    listing.strays.extend(files.map(|(_, file)| Stray::whole(file)));
    Ok(())
}

impl Replay {
    /// Where the last whole transaction ends.
    pub(crate) fn transactions_end(&self) -> Option<Place> {
        let (segment, end) = self.end?;
        let tail = self.tails.iter().find(|it| it.segment.number == segment);
        Some((segment, tail.map_or(end, |it| it.offsets.start)))
    }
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
        if maker.is_none_or(Incarnation::is_version_1)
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

fn descent(opener: &Opener, tip: &mut State, file: &SegmentFile) -> Result<Descent, OpenError> {
    let mut maker = tip.lineage.of_segment(file.number, file.salt);
    // By its number it is of version 1, and by its salt it is not.
    if maker.is_some_and(Incarnation::is_version_1) && tag(file.number, file.salt).is_some() {
        let (_, snapshot) = read_preamble(&mut opener.open(file)?)?;
        maker = maker.filter(|_| snapshot.is_none_or(|it| it.state.lineage.is_version_1()));
    }
    let Some(maker) = maker else { return off_line::holdings(opener, file).map(Descent::OffLine) };
    let Some((last, offset)) = maker.end.filter(|end| file.number >= end.0) else {
        return Ok(Descent::OnLine);
    };
    // Unless the line knew that it had lost this end, it gave the numbers past it to other events.
    let next = tip.lineage.iter().find(|it| it.first_segment > maker.first_segment);
    let has_skipped =
        next.is_some_and(|it| it.first_seq.saturating_sub(maker.first_seq) >= NUMBERS_SKIPPED_AFTER_MISSING);
    let was_kept =
        file.kind == SegmentKind::SetAside && tip.forgotten.iter().any(|it| it.contains(&file.number));
    // A later incarnation's finding is about its own segment of this number.
    let is_given_up = has_skipped
        && tip.lineage.at_segment(file.number) == Some(maker)
        && (was_kept || is_given_up(&tip.losses, file.number));
    if file.number > last {
        return Ok(if is_given_up {
            Descent::Returned
        } else {
            Descent::OffLine(off_line::holdings(opener, file)?)
        });
    }
    let fingerprint = off_line::fingerprint(opener, file)?;
    if fingerprint != maker.fingerprint {
        if off_line::commits_events(opener, file, offset, next.map_or(tip.next_seq, |it| it.first_seq))? {
            return Ok(if is_given_up { Descent::Returned } else { Descent::OffLineFrom(offset) });
        }
        tip.lineage.set_fingerprint(maker.id, fingerprint);
    }
    Ok(Descent::OnLine)
}

fn is_given_up<'a>(losses: impl IntoIterator<Item = &'a Loss>, segment: u64) -> bool {
    let mut losses =
        losses.into_iter().filter(|it| matches!(it.cause, LossCause::Missing | LossCause::Unreadable));
    losses.any(|loss| loss.segments.contains(&segment))
}
