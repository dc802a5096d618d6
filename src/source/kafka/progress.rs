//! How far each partition has been put, and how much of that the group may be told.
//!
//! A cursor is ahead of the group's offset, and wins, unless the two have parted ways: the topic was
//! made anew, or somebody reset the group. To tell, both carry a *lineage*, a random number chosen on
//! finding an offset that has none, and committed before anything is read.
//!
//! A cursor's key is `GROUP/TOPIC/PARTITION`. Version 1 of its value is the lineage and the next offset,
//! as 8 little-endian bytes each. The group's note is `logchute:` and the lineage in hexadecimal.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::api::{ChannelError, ComponentError, Cursor, CursorUpdate, Receipt};
use crate::codec::Decoder;
use crate::kafka::{Partition, Position};

const CURSOR_VERSION: u8 = 1;
const NOTE_PREFIX: &str = "logchute:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LineageOffset {
    pub lineage: u64,
    pub offset: i64,
}

impl LineageOffset {
    /// The mark that a group's position holds. One that this source's kind did not commit gets a new lineage.
    pub fn adopt(position: &mut Position) -> Self {
        let known = position.note.strip_prefix(NOTE_PREFIX).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let mark = Self { lineage: known.unwrap_or_else(|| fastrand::u64(..)), offset: position.offset };
        *position = mark.position();
        mark
    }

    fn position(self) -> Position {
        Position { offset: self.offset, note: format!("{NOTE_PREFIX}{:016x}", self.lineage) }
    }

    fn decode(version: u8, fields: &mut Decoder<'_>) -> Option<Self> {
        let ([lineage, offset], []) = fields.rest().as_chunks() else { return None };
        let mark = Self { lineage: u64::from_le_bytes(*lineage), offset: i64::from_le_bytes(*offset) };
        (version == CURSOR_VERSION).then_some(mark)
    }
}

pub(super) struct Progress {
    group: String,
    /// The channel's cursors, by key.
    stored: HashMap<String, LineageOffset>,
    /// The receipt that covers every stored cursor.
    latest: Receipt,
    /// The lineage of each assigned partition.
    assigned: BTreeMap<Partition, u64>,
    not_yet_safe: VecDeque<(Receipt, Partition, LineageOffset)>,
    uncommitted: BTreeMap<Partition, LineageOffset>,
}

impl Progress {
    pub fn new(group: &str, cursors: &[Cursor], receipt: Receipt) -> Result<Self, ComponentError> {
        let mut stored = HashMap::new();
        for cursor in cursors {
            match cursor.decode(LineageOffset::decode) {
                Ok(mark) => drop(stored.insert(cursor.key.clone(), mark)),
                Err(error) if cursor.key.starts_with(&format!("{group}/")) => return Err(error),
                // A bookmark of the member's, or left by another kind of source that had this name.
                Err(_) => {}
            }
        }
        let (assigned, not_yet_safe, uncommitted) = Default::default();
        Ok(Self { group: group.to_owned(), stored, latest: receipt, assigned, not_yet_safe, uncommitted })
    }

    fn key(&self, partition: &Partition) -> String {
        format!("{}/{}/{}", self.group, partition.topic, partition.number)
    }

    /// Takes a partition on, given the group's mark, and returns the offset at which to start.
    pub fn assign(&mut self, partition: &Partition, group: LineageOffset) -> i64 {
        self.assigned.insert(partition.clone(), group.lineage);
        let stored = self.stored.get(&self.key(partition));
        let Some(ahead) = stored.filter(|ours| ours.lineage == group.lineage && ours.offset > group.offset)
        else {
            return group.offset;
        };
        self.not_yet_safe.push_back((self.latest.clone(), partition.clone(), *ahead));
        ahead.offset
    }

    pub fn revoke(&mut self, partitions: &[Partition]) {
        partitions.iter().for_each(|partition| _ = self.assigned.remove(partition));
        self.not_yet_safe.retain(|(_, partition, _)| self.assigned.contains_key(partition));
        self.uncommitted.retain(|partition, _| self.assigned.contains_key(partition));
    }

    /// The mark for an offset of a partition, if that is assigned.
    pub fn mark(&self, partition: &Partition, offset: i64) -> Option<LineageOffset> {
        self.assigned.get(partition).map(|lineage| LineageOffset { lineage: *lineage, offset })
    }

    pub fn cursor(&self, partition: &Partition, mark: LineageOffset) -> CursorUpdate {
        let (lineage, offset) = (mark.lineage.to_le_bytes(), mark.offset.to_le_bytes());
        CursorUpdate::encode(self.key(partition), CURSOR_VERSION, |out| out.raw(&lineage).raw(&offset))
    }

    /// Notes that the cursor has been put.
    pub fn advance(&mut self, partition: Partition, mark: LineageOffset, receipt: Receipt) {
        self.stored.insert(self.key(&partition), mark);
        self.latest = receipt.clone();
        self.not_yet_safe.push_back((receipt, partition, mark));
    }

    /// What is safe, and not yet known to the group.
    pub fn due(
        &mut self,
        is_safe: impl Fn(&Receipt) -> Result<bool, ChannelError>,
    ) -> Result<Vec<(Partition, Position)>, ChannelError> {
        while let Some((receipt, partition, mark)) = self.not_yet_safe.front()
            && is_safe(receipt)?
        {
            self.uncommitted.insert(partition.clone(), *mark);
            self.not_yet_safe.pop_front();
        }
        Ok(self.uncommitted.iter().map(|(partition, mark)| (partition.clone(), mark.position())).collect())
    }

    /// Notes that all that was due has been committed.
    pub fn committed(&mut self) {
        self.uncommitted.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{CursorValue, Ticket};

    fn partition() -> Partition {
        Partition { topic: "logs".into(), number: 3 }
    }

    fn receipt(ticket: u64) -> Receipt {
        Receipt(vec![Ticket(ticket)])
    }

    /// Lineage 7 has been put up to offset 50.
    fn resumed(version: u8) -> Result<Progress, ComponentError> {
        let value = CursorValue { version, bytes: b"\x07\0\0\0\0\0\0\0\x32\0\0\0\0\0\0\0".into() };
        Progress::new("g", &[Cursor { key: "g/logs/3".into(), value, suspect: false }], receipt(1))
    }

    fn due(progress: &mut Progress, safe: u64) -> Vec<i64> {
        let due = progress.due(|receipt| Ok(receipt.0[0] <= Ticket(safe))).unwrap();
        due.into_iter().map(|(_, position)| position.offset).collect()
    }

    #[test]
    fn the_cursor_wins_only_ahead_of_its_own_lineage() {
        for (lineage, offset, start) in [(7, 20, 50), (7, 80, 80), (8, 20, 20)] {
            assert_eq!(resumed(1).unwrap().assign(&partition(), LineageOffset { lineage, offset }), start);
        }
        assert!(resumed(2).is_err());
    }

    #[test]
    fn only_safe_offsets_of_assigned_partitions_are_due() {
        let mut progress = resumed(1).unwrap();
        progress.assign(&partition(), LineageOffset { lineage: 7, offset: 20 });
        progress.advance(partition(), LineageOffset { lineage: 7, offset: 60 }, receipt(2));
        assert_eq!((due(&mut progress, 0), due(&mut progress, 1)), (vec![], vec![50]));
        progress.revoke(&[partition()]);
        assert_eq!(due(&mut progress, 2), [0; 0]);
        assert_eq!(progress.assign(&partition(), LineageOffset { lineage: 7, offset: 20 }), 60);
        assert_eq!((due(&mut progress, 1), due(&mut progress, 2)), (vec![], vec![60]));
    }
}
