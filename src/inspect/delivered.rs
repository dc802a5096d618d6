//! Walking the delivered events that a filter admits.

use super::finding::list;
use super::{Error, Filter, Finding, FindingKind, Inspector, Numbers, Time, salvage};
use crate::channel::file::view::{SegmentFile, SegmentKind, Unqueued, View};
use crate::event::EventRef;

/// An event's segment and number.
pub(super) type Place = (u64, u64);

impl Inspector {
    /// Visits those that are `wanted` in order, and returns the damage that it read past.
    /// Dropped and moved events count as delivered.
    pub(super) fn each_delivered(
        &self,
        log: &View,
        filter: &Filter,
        wanted: impl Fn(Place) -> bool,
        mut visit: impl FnMut(Place, EventRef<'_>) -> Result<(), Error>,
    ) -> Result<Vec<Finding>, Error> {
        let (files, mut findings) = (log.consumed_files()?, Vec::from_iter(Finding::of_vanished_dir(log)));
        let meter = self.meter(log.file_bytes(&files)?);
        for file in &files {
            let Some(lost) = lost_in(log, file)? else { continue };
            log.each_unqueued(file, filter.needs_time(), |found| {
                match found {
                    Unqueued::Event(put, time) => {
                        let place = (file.number, put.seq);
                        let is_admitted = filter.admits_number(put.seq) && filter.admits_time(time.map(Time));
                        if is_admitted && wanted(place) && !lost.contains(put.seq) {
                            let event = put.event()?;
                            return if filter.admits_event(event) { visit(place, event) } else { Ok(()) };
                        }
                    }
                    Unqueued::Damage(loss) if log.state().knows(&loss) => {}
                    Unqueued::Damage(loss) => list(&mut findings, Finding::of_loss(log, &loss)),
                    Unqueued::Expired if log.state().retention.is_on() => {
                        let message = format!("segment {} expired before it could be read", file.number);
                        list(
                            &mut findings,
                            Finding::new(FindingKind::Missing, None, message).at(file.number, 0),
                        );
                    }
                    Unqueued::Expired => {}
                }
                Ok(())
            })?;
            meter.add(log.file_bytes([file])?);
        }
        Ok(findings)
    }
}

/// The events that left the queue without being delivered. `None` if any event in the file may be such.
fn lost_in(log: &View, file: &SegmentFile) -> Result<Option<Numbers>, Error> {
    // A segment with lost events is never retained.
    if matches!(file.kind, SegmentKind::Delivered { .. }) {
        return Ok(Some(Numbers::default()));
    }
    if log.state().forgotten.iter().any(|segments| segments.contains(&file.number)) {
        return Ok(None);
    }
    let mut lost = Numbers::default();
    for loss in log.losses() {
        lost.insert(loss.events.clone());
        if loss.segments.contains(&file.number) {
            lost.insert(salvage::unseen_numbers(log, loss)?);
        }
    }
    Ok(Some(lost))
}
