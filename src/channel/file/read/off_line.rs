//! What a segment holds that the log's line of descent does not account for.

use super::replay::NUMBERS_SKIPPED_AFTER_MISSING;
use super::scanner::{Content, Opener};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::cipher::KeyName;
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::record::Record;
use crate::fs::At;

/// What a whole segment holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Holdings {
    pub records: bool,
    pub snapshot: bool,
    /// Also where damage leaves that open.
    pub events: bool,
    /// Whether its start will not read, so that it may have records although none was found.
    pub is_unreadable: bool,
}

pub(super) fn holdings(opener: &Opener, file: &SegmentFile) -> Result<Holdings, OpenError> {
    let (mut scanner, mut found, mut has_meaning) = (opener.open(file)?, Holdings::default(), false);
    while !found.events
        && let Some((_, _, record)) = scanner.next_record(u64::MAX)?
    {
        found.records = true;
        has_meaning |= !matches!(record, Record::Ignorable { .. });
        match record {
            Record::Snapshot(_) => found.snapshot = true,
            Record::Commit { events, .. } => found.events = events > 0,
            _ => {}
        }
    }
    // Only an unbroken run up to the last record proves that no Commit is hidden. Padding alone hints at none: the
    // zeros that a file is reused with can complete one that a crash had torn.
    scanner.seek(0, 0);
    let mut is_after_gap = false;
    while !found.events
        && found.records
        && let Some(item) = scanner.next(u64::MAX)?
    {
        found.events = is_after_gap && has_meaning || matches!(item.content, Content::Put { .. });
        is_after_gap = matches!(item.content, Content::Gap(_));
    }
    Ok(Holdings { is_unreadable: scanner.window.unreadable_in(0..u64::MAX) == Some(0), ..found })
}

/// Whether the segment commits events from `offset` on, other than in a torn tail that the log knows. That has a gap
/// before its first Commit, and its numbers end at `next_seq`, apart from skips.
pub(super) fn commits_events(
    opener: &Opener,
    file: &SegmentFile,
    offset: u64,
    next_seq: u64,
) -> Result<bool, OpenError> {
    let mut scanner = opener.open(file)?;
    // Without a limit, the gap at the end would be searched to the end of the file.
    let end = scanner.frames_end(offset)?;
    scanner.seek(offset, 0);
    while let Some(item) = scanner.next(end)? {
        match item.content {
            Content::Record { record: Record::Commit { events: 1.., .. }, .. } => return Ok(true),
            Content::Gap(_) => break,
            _ => {}
        }
    }
    let end = scanner.window.healer().filter(|it| it.index.is_final).map_or(u64::MAX, |it| it.index.end());
    scanner.seek(offset, 0);
    while let Some((_, seq, record)) = scanner.next_record(end)? {
        let ahead = seq.wrapping_sub(next_seq) % NUMBERS_SKIPPED_AFTER_MISSING;
        match record {
            Record::Commit { events: 1.., .. } if (1..NUMBERS_SKIPPED_AFTER_MISSING / 2).contains(&ahead) => {
                return Ok(true);
            }
            Record::Seal { .. } => break,
            _ => {}
        }
    }
    Ok(false)
}

/// The number of a segment's first event that can be read, or of the one that its first record expects.
pub(super) fn first_seq(opener: &Opener, file: &SegmentFile) -> Result<Option<u64>, OpenError> {
    let mut scanner = opener.open(file)?;
    while let Some(item) = scanner.next(u64::MAX)? {
        // Filler repeats the scanner's own count, which is 0 so far.
        if let Content::Put { seq, .. } | Content::Record { next_seq: seq @ 1.., .. } = item.content {
            return Ok(Some(seq));
        }
    }
    Ok(None)
}

/// The key of a segment's first event that can be read, if that is encrypted.
pub(super) fn key(opener: &Opener, file: &SegmentFile) -> Result<Option<KeyName>, OpenError> {
    let mut scanner = opener.open(file)?;
    while let Some(item) = scanner.next(u64::MAX)? {
        if let Content::Put { event, .. } = item.content {
            return Ok(event.key_id().map(|id| opener.keys.name_of(id)));
        }
    }
    Ok(None)
}

pub(super) fn is_sealed(opener: &Opener, file: &SegmentFile) -> Result<bool, OpenError> {
    let mut scanner = opener.open(file)?;
    while let Some((_, _, record)) = scanner.next_record(u64::MAX)? {
        if matches!(record, Record::Seal { .. }) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A number that changes when the file is written to or replaced. It is never 0.
pub(super) fn fingerprint(opener: &Opener, file: &SegmentFile) -> Result<u32, OpenError> {
    let path = file.path();
    let metadata = opener.fs.metadata(&path).at("examine", &path)?;
    let nanoseconds = |time: std::time::SystemTime| {
        time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos()
    };
    let facts =
        [metadata.id.inode.into(), nanoseconds(metadata.modified), metadata.created.map_or(0, nanoseconds)];
    Ok(crc32fast::hash(facts.map(u128::to_le_bytes).as_flattened()).max(1))
}
