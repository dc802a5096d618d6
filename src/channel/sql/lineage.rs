//! Which open of the channel put which events, so that their ids survive a restore of the database.
//!
//! It is stored as a cursor, which commits with the first put of each open. A restored database gives its numbers out
//! again, but under the incarnation of the open that follows the restore.

use crate::api::{Cursor, CursorUpdate, EventId};

/// Owns the cursor.
pub(super) const OWNER: &str = "logchute:channel";
const KEY: &str = "lineage";
/// Version 1 is a list of each incarnation's first sequence number and id, all in LEB128.
const VERSION: u8 = 1;

/// The first sequence number and the id of each incarnation that may have queued events, oldest first.
pub(super) struct Lineage(Vec<(u64, u64)>);

impl Lineage {
    /// `None` if the cursor cannot be read. Events that were put before there was one belong to the queue's own id.
    pub fn stored(cursors: &[Cursor], queue: u64) -> Option<Self> {
        let Some(cursor) = cursors.iter().find(|cursor| cursor.key == KEY) else {
            return Some(Self(vec![(0, queue)]));
        };
        let incarnations = cursor.decode(|version, fields| {
            let list = fields.list(|fields| Some((fields.number()?, fields.number()?)))?;
            (version == VERSION && list.is_sorted_by_key(|(first, _)| *first)).then_some(list)
        });
        incarnations.ok().map(Self)
    }

    /// Gives the events from `next` on to `incarnation`, and forgets those that ended before the `oldest` event.
    pub fn begin(&mut self, incarnation: u64, next: u64, oldest: u64) {
        self.0.retain(|(first, _)| *first < next);
        self.0.push((next, incarnation));
        self.0.drain(..self.begun_by(oldest).saturating_sub(1));
    }

    pub fn id_of(&self, sequence: u64) -> Option<EventId> {
        let (_, incarnation) = *self.0[..self.begun_by(sequence)].last()?;
        Some(EventId { incarnation, sequence })
    }

    /// How many incarnations began at or before this event.
    fn begun_by(&self, sequence: u64) -> usize {
        self.0.partition_point(|(first, _)| *first <= sequence)
    }

    pub fn to_cursor(&self) -> CursorUpdate {
        CursorUpdate::encode(KEY, VERSION, |out| {
            out.list(self.0.iter(), |out, (first, id)| out.number(*first).number(*id))
        })
    }
}
