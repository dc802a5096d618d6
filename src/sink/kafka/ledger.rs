//! The sink's cursor under `exactlyOnce`: which events of the channel are in Kafka, and which may be.
//!
//! Version 1 has the transactional id, the delivered ids, a flag, and if that is set the pending ids and their receipt's
//! topic and text. Ids are a list of runs, each with its incarnation, first number and count.

use std::collections::BTreeSet;

use crate::api::{ComponentError, CursorStore, CursorUpdate, EventId};
use crate::codec::{Decoder, Encoder};
use crate::kafka::Receipt;

const CURSOR: &str = "kafka:position";
const VERSION: u8 = 1;
/// Four of the largest batches. Events that another sink delivered in the end are never forgotten otherwise.
const MAX_DELIVERED: usize = 1 << 18;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Ledger {
    /// Under which a transaction may be open. It is empty if none can be.
    pub transactional_id: String,
    /// They are in Kafka, and their take has not committed.
    delivered: BTreeSet<EventId>,
    /// They are in Kafka if the receipt is.
    pub pending: Option<(BTreeSet<EventId>, Receipt)>,
}

impl Ledger {
    pub fn load(cursors: &dyn CursorStore) -> Result<Self, ComponentError> {
        let cursor = cursors.load()?.into_iter().find(|cursor| cursor.key == CURSOR);
        cursor.map_or_else(|| Ok(Self::default()), |cursor| cursor.decode(Self::decode))
    }

    pub fn has_delivered(&self, id: EventId) -> bool {
        self.delivered.contains(&id)
    }

    /// Notes that the pending events are in Kafka.
    pub fn confirm(&mut self) {
        self.delivered.extend(self.pending.take().into_iter().flat_map(|(ids, _)| ids));
        if let Some(excess) = self.delivered.len().checked_sub(MAX_DELIVERED + 1) {
            let mut sequences = Vec::from_iter(self.delivered.iter().map(|id| id.sequence));
            let (_, &mut last_forgotten, _) = sequences.select_nth_unstable(excess);
            self.delivered.retain(|id| id.sequence > last_forgotten);
        }
    }

    /// Notes that these events, the pending ones among them, leave the channel.
    pub fn forget(&mut self, ids: &[EventId]) {
        self.pending = None;
        if !self.delivered.is_empty() {
            ids.iter().for_each(|id| _ = self.delivered.remove(id));
        }
    }

    pub fn to_cursor(&self) -> CursorUpdate {
        if *self == Self::default() {
            return CursorUpdate::delete(CURSOR);
        }
        CursorUpdate::encode(CURSOR, VERSION, |fields| {
            encode_ids(fields.bytes(&self.transactional_id), &self.delivered).flag(self.pending.is_some());
            if let Some((ids, Receipt { topic, text })) = &self.pending {
                encode_ids(fields, ids).bytes(topic).bytes(text);
            }
            fields
        })
    }

    fn decode(version: u8, fields: &mut Decoder<'_>) -> Option<Self> {
        let transactional_id = fields.string().filter(|_| version == VERSION)?;
        let mut ledger = Self { transactional_id, delivered: decode_ids(fields)?, pending: None };
        if fields.flag()? {
            ledger.pending =
                Some((decode_ids(fields)?, Receipt { topic: fields.string()?, text: fields.string()? }));
        }
        Some(ledger)
    }
}

fn encode_ids<'e, 'b>(fields: &'e mut Encoder<'b>, ids: &BTreeSet<EventId>) -> &'e mut Encoder<'b> {
    let ids = Vec::from_iter(ids.iter().copied());
    let runs = Vec::from_iter(ids.chunk_by(EventId::precedes));
    fields.list(runs.into_iter(), |fields, run| {
        fields.number(run[0].incarnation).number(run[0].sequence).number(run.len() as u64)
    })
}

fn decode_ids(fields: &mut Decoder<'_>) -> Option<BTreeSet<EventId>> {
    let mut room = MAX_DELIVERED;
    let runs = fields.list(|fields| {
        let (incarnation, first, count): (u64, u64, usize) =
            (fields.number()?, fields.number()?, fields.number()?);
        room = room.checked_sub(count)?;
        Some((first..first.checked_add(count as u64)?).map(move |sequence| EventId { incarnation, sequence }))
    })?;
    Some(runs.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn pending(incarnation: u64, numbers: Range<u64>) -> Option<(BTreeSet<EventId>, Receipt)> {
        let receipt = Receipt { topic: "logs".into(), text: "text".into() };
        Some((numbers.map(|sequence| EventId { incarnation, sequence }).collect(), receipt))
    }

    #[test]
    fn a_ledger_is_read_back_whole_or_not_at_all() {
        let mut ledger =
            Ledger { transactional_id: "id".into(), pending: pending(u64::MAX, 5..9), ..Ledger::default() };
        ledger.confirm();
        ledger.forget(&[EventId { incarnation: u64::MAX, sequence: 6 }]);
        ledger.pending = pending(7, 9..1000);
        let bytes = ledger.to_cursor().value.unwrap().bytes;
        assert!((0..bytes.len()).all(|end| Ledger::decode(VERSION, &mut Decoder(&bytes[..end])).is_none()));
        assert_eq!(Ledger::decode(VERSION + 1, &mut Decoder(&bytes)), None);
        assert_eq!(Ledger::decode(VERSION, &mut Decoder(&bytes)), Some(ledger));
    }

    #[test]
    fn the_oldest_events_are_forgotten_first_whatever_their_incarnation() {
        let (mut ledger, most) = (Ledger::default(), MAX_DELIVERED as u64);
        for (incarnation, numbers) in [(9, 0..most), (1, most..most + 10)] {
            ledger.pending = pending(incarnation, numbers);
            ledger.confirm();
        }
        let has = |incarnation, sequence| ledger.has_delivered(EventId { incarnation, sequence });
        assert_eq!([has(9, 9), has(9, 10), has(1, most)], [false, true, true]);
    }
}
