//! Finding intact events that the engine has stepped over.
//!
//! They lie in discarded tails, in blocks that read again, and in segments that were put back.

use super::{Error, Numbers, Tails, walk};
use crate::channel::file::view::{Record, SegmentFile, View};
use crate::channel::file::{Loss, LossCause};
use crate::event::EventRef;

/// Replay skips 2^32 numbers when it cannot know how the log ended. Half of that tells such a skip.
const SKIP_SIGN: u64 = 1 << 31;

/// Visits each event that is not in `salvaged`, in the log's order, having added it there.
/// `ahead` is the damage among the queued events, which the channel has not come to yet.
pub(super) fn each(
    log: &View,
    ahead: &[Loss],
    tails: Tails,
    salvaged: &mut Numbers,
    mut visit: impl FnMut(Find<'_>, &Numbers) -> Result<(), Error>,
) -> Result<(), Error> {
    let live = walk::numbers(log.state().live.iter());
    let is_deliverable = |seq| live.contains(seq) && !ahead.iter().any(|loss| loss.events.contains(&seq));
    let mut losses: Vec<_> =
        log.losses().chain(ahead).filter(|loss| tails == Tails::PutBack || !loss.is_tail()).collect();
    losses.sort_by_key(|loss| (*loss.segments.start(), loss.offset));
    for loss in losses {
        let unseen = unseen_numbers(log, loss)?;
        if loss.events.is_empty() && unseen.is_empty() {
            continue;
        }
        for file in log.files_of(loss) {
            log.each_put(file, Some(loss), |seq, event| {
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

/// The numbers of events that replay may never have seen, because it went on without the end of the log.
/// Those that the same segments show to be consumed are left out; any other is better duplicated than dropped.
fn unseen_numbers(log: &View, loss: &Loss) -> Result<std::ops::Range<u64>, Error> {
    let mut numbers = 0..log.state().next_seq.saturating_sub(SKIP_SIGN);
    if numbers.is_empty() || !matches!(loss.cause, LossCause::Missing | LossCause::Unreadable) {
        return Ok(0..0);
    }
    for file in log.files_of(loss) {
        log.each_record(file, 0, |record, _| {
            if let Record::Take { low_water, .. } | Record::Mark { low_water, .. } = record {
                numbers.start = numbers.start.max(low_water.seq);
            }
        })?;
    }
    Ok(numbers)
}
