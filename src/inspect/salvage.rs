//! Finding intact events that the engine has stepped over.
//!
//! They lie in discarded tails, in blocks that read again, and in segments that were put back.

use super::log::{Log, is_tail};
use super::{Error, Numbers, Tails};
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::record::Record;
use crate::channel::file::read::scanner::Content;
use crate::channel::file::read::window::Care;
use crate::channel::file::{Loss, LossCause};
use crate::event::EventRef;

/// Replay skips 2^32 numbers when it cannot know how the log ended. Half of that tells such a skip.
const SKIP_SIGN: u64 = 1 << 31;

/// Visits each event that is not in `salvaged`, in the log's order, having added it there.
/// `ahead` is the damage among the queued events, which the channel has not come to yet.
pub(super) fn each(
    log: &Log,
    ahead: &[Loss],
    tails: Tails,
    salvaged: &mut Numbers,
    mut visit: impl FnMut(Find<'_>, &Numbers) -> Result<(), Error>,
) -> Result<(), Error> {
    let live = log.queue().numbers();
    let is_deliverable = |seq| live.contains(seq) && !ahead.iter().any(|loss| loss.events.contains(&seq));
    let mut losses: Vec<_> =
        log.losses().chain(ahead).filter(|loss| tails == Tails::PutBack || !is_tail(loss)).collect();
    losses.sort_by_key(|loss| (*loss.segments.start(), loss.offset));
    for loss in losses {
        let unseen = unseen_numbers(log, loss)?;
        if loss.events.is_empty() && unseen.is_empty() {
            continue;
        }
        for file in files_of(log, loss) {
            each_put(log, file, Some(loss), |seq, event| {
                let was_lost = loss.events.contains(&seq) || unseen.contains(&seq);
                if !was_lost || is_deliverable(seq) || salvaged.contains(seq) {
                    return Ok(());
                }
                salvaged.insert(seq..seq + 1);
                visit(Find { loss, file, seq, event }, salvaged)
            })?;
        }
    }
    Ok(())
}

/// An event to put back, and where it is.
pub(super) struct Find<'a> {
    pub loss: &'a Loss,
    pub file: &'a SegmentFile,
    pub seq: u64,
    pub event: EventRef<'a>,
}

/// The files that hold what is left of a loss.
pub(super) fn files_of<'a>(log: &'a Log, loss: &Loss) -> Vec<&'a SegmentFile> {
    match log.saved_tail(loss) {
        Some(file) => vec![file],
        None if loss.segments.is_empty() => Vec::new(),
        None => {
            let copies = log.found.listing.copies.iter().filter(|file| loss.segments.contains(&file.number));
            let mut files = Vec::from_iter(
                copies.chain(log.segments().range(loss.segments.clone()).map(|(_, file)| file)),
            );
            files.sort_by_key(|file| file.number);
            files
        }
    }
}

/// Visits the intact events in a file, from the start of `loss` if that lies in it.
pub(super) fn each_put(
    log: &Log,
    file: &SegmentFile,
    loss: Option<&Loss>,
    mut visit: impl FnMut(u64, EventRef<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let Some(scanner) = log.scanner(file)? else { return Ok(()) };
    // What is passed over here counts as lost for good. A running agent may be writing the file.
    let mut scanner = scanner.with_care(if log.holder.is_some() { Care::Patient } else { Care::ReadTwice });
    let loss = loss.filter(|loss| *loss.segments.start() == file.number);
    if let Some(tail) = loss.filter(|loss| is_tail(loss)) {
        scanner.seek(tail.offset, tail.events.start);
    }
    // Other losses are read from the segment's start: a cut may lie inside a frame.
    let from = loss.map_or(0, |loss| loss.offset);
    while let Some(item) = scanner.next(u64::MAX)? {
        match item.content {
            Content::Put { seq, event }
                if item.offsets.end > from || loss.is_some_and(|it| it.events.contains(&seq)) =>
            {
                visit(seq, event)?;
            }
            Content::Record { record: Record::Seal { .. }, .. } => break,
            _ => {}
        }
    }
    Ok(())
}

/// The numbers of events that replay may never have seen, because it went on without the end of the log.
/// Those that the same segments show to be consumed are left out; any other is better duplicated than dropped.
fn unseen_numbers(log: &Log, loss: &Loss) -> Result<std::ops::Range<u64>, Error> {
    let mut numbers = 0..log.state().next_seq.saturating_sub(SKIP_SIGN);
    if numbers.is_empty() || !matches!(loss.cause, LossCause::Missing | LossCause::Unreadable) {
        return Ok(0..0);
    }
    for file in files_of(log, loss) {
        let Some(mut scanner) = log.scanner(file)? else { continue };
        while let Some((_, _, record)) = scanner.next_record(u64::MAX)? {
            if let Record::Take { low_water, .. } | Record::Mark { low_water, .. } = record {
                numbers.start = numbers.start.max(low_water.seq);
            }
        }
    }
    Ok(numbers)
}
