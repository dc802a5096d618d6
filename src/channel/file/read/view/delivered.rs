//! The events that have left the queue and are still on the disk.
//!
//! An open channel renames a segment when it has been consumed, so a file is followed by its number and salt.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::keys::{FileKeys, Put};
use super::log::View;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::record::Record;
use crate::channel::file::read::listing::Listing;
use crate::channel::file::read::scanner::{Content, Opener, Scanner};
use crate::channel::file::read::window::ReadPolicy;

/// A listing can miss a file that is being renamed, and a file is renamed at most twice.
const LOOKS: usize = 4;

/// What a segment holds besides queued events.
pub(crate) enum Unqueued<'a, 'v> {
    /// A committed event, and when that was if it is asked for. It was delivered, unless it was lost.
    Event(Put<'a, 'v>, Option<SystemTime>),
    Damage(Loss),
    /// A running agent has given the file up.
    Expired,
}

impl View {
    /// The segments that may hold delivered events, in order.
    pub fn consumed_files(&self) -> Result<Vec<SegmentFile>, OpenError> {
        let last = self.found.replay.end.map_or(0, |(segment, _)| segment);
        let again = if self.holder.is_some() { self.list_again()?.delivered } else { Vec::new() };
        let missed = again.iter().filter(|it| it.channel_id == self.state().channel_id && it.number <= last);
        let mut files = BTreeMap::new();
        for file in missed.chain(self.retained()).chain(self.used_segments()) {
            files.insert((file.number, file.salt), file.clone());
        }
        for span in self.state().live.iter().filter(|span| span.start.segment + 1 < span.end.segment) {
            let all_queued = (span.start.segment + 1, 0)..(span.end.segment, 0);
            files.extract_if(all_queued, |_, file| !is_retained(file)).for_each(drop);
        }
        Ok(files.into_values().collect())
    }

    pub fn each_unqueued<E: From<OpenError>>(
        &self,
        file: &SegmentFile,
        needs_time: bool,
        mut visit: impl FnMut(Unqueued<'_, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let opener = Opener::new(&self.options, self.mode, ReadPolicy::Retry);
        let open = |file: &SegmentFile| {
            let (mut ahead, scanner) = (opener.open(file)?, opener.open(file)?);
            Ok((self.committed_end(file, &mut ahead)?, ahead, scanner))
        };
        let Some(((end, is_whole), mut ahead, mut scanner)) = self.follow(file, open)? else {
            return visit(Unqueued::Expired);
        };
        let (state, mut keys, mut commit) = (self.state(), FileKeys::new(self, file), (None, 0));
        let mut gaps = Vec::new();
        while let Some(item) = scanner.next(end)? {
            let offset = item.offsets.start;
            match item.content {
                Content::Put { seq, .. } if !is_retained(file) && state.live.overlaps(seq, seq + 1) => {}
                Content::Put { seq, event } => {
                    if needs_time && commit.1 <= seq {
                        commit = next_commit(&mut ahead, offset, seq)?;
                    }
                    visit(Unqueued::Event(Put { seq, offset, stored: event, keys: &mut keys }, commit.0))?;
                }
                Content::Record { record, .. } => keys.learn(&record),
                Content::Gap(cause) => gaps.push((cause, offset)),
            }
        }
        let has_bad_end = scanner.window.healer().is_some_and(|it| it.unhealable.last() >= Some(&end));
        gaps.extend((has_bad_end || !is_whole).then_some((LossCause::Damage, end)));
        if self.holder.is_some() && (!gaps.is_empty() || end == 0) {
            let is_there = self.follow(file, |file| opener.open(file).map(drop))?.is_some();
            if !is_there {
                return visit(Unqueued::Expired);
            }
        }
        let (time, segments) = (self.options.fs.now(), file.number..=file.number);
        let loss = |(cause, offset)| Loss { time, cause, segments: segments.clone(), offset, events: 0..0 };
        gaps.into_iter().map(loss).map(Unqueued::Damage).try_for_each(visit)
    }

    /// Where the whole transactions on the log's line end, and whether the file has its full length.
    fn committed_end(&self, file: &SegmentFile, scanner: &mut Scanner) -> Result<(u64, bool), OpenError> {
        let tail = self.tails().find(|loss| loss.segments.contains(&file.number)).map(|loss| loss.offset);
        let stray = self.strays().iter().find(|it| it.file == *file);
        let log_end = self.found.replay.end.filter(|(segment, _)| *segment == file.number);
        let known = tail.into_iter().chain(stray.map(|it| it.offset)).chain(log_end.map(|it| it.1)).min();
        if let Some(end) = known {
            return Ok((end, true));
        }
        while let Some((offsets, _, record)) = scanner.next_record(u64::MAX)? {
            if matches!(record, Record::Seal { .. }) {
                return Ok((offsets.end, true));
            }
        }
        // It may end in a torn tail that the channel has forgotten.
        let replay = self.line_of(file)?.0;
        let end = replay.tails.first().map(|tail| tail.offsets.start).or(replay.end.map(|it| it.1));
        let is_cut = |loss: &Loss| loss.cause == LossCause::Missing && loss.offset > 0;
        Ok((end.unwrap_or(0), end.is_some() && !replay.findings.iter().any(is_cut)))
    }

    /// Calls `open` with the name that the file has now. `None` if it is gone.
    fn follow<T>(
        &self,
        file: &SegmentFile,
        open: impl Fn(&SegmentFile) -> Result<T, OpenError>,
    ) -> Result<Option<T>, OpenError> {
        let mut file = file.clone();
        for _ in 0..LOOKS {
            match open(&file) {
                Err(error) if error.is_not_found() => {}
                other => return other.map(Some),
            }
            let listing = self.list_again()?;
            let mut files = listing.delivered.into_iter().chain(listing.segments.into_values());
            file = files.find(|it| (it.number, it.salt) == (file.number, file.salt)).unwrap_or(file);
        }
        Ok(None)
    }

    fn list_again(&self) -> Result<Listing, OpenError> {
        Listing::read(&*self.options.fs, &[&self.options.data_dirs[..], &self.found.former_dirs].concat())
    }
}

pub(super) fn is_retained(file: &SegmentFile) -> bool {
    matches!(file.kind, SegmentKind::Delivered { .. })
}

/// The time in the first intact Commit after an event, and the number of the first event after that.
fn next_commit(scanner: &mut Scanner, offset: u64, seq: u64) -> Result<(Option<SystemTime>, u64), OpenError> {
    scanner.seek(offset, seq);
    while let Some((_, next_seq, record)) = scanner.next_record(u64::MAX)? {
        if let Record::Commit { time, .. } = record {
            return Ok((Some(time), next_seq));
        }
    }
    Ok((None, u64::MAX))
}
