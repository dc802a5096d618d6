//! What a reader remembers of each partition apart from Kafka, which forgets a group's offsets when the
//! topic is deleted or the group has long been empty.
//!
//! A cursor's key is `seen:GROUP/TOPIC/PARTITION`. Version 1 of its value is the topic's id in 16 bytes,
//! then the next offset and the partition's end in 8 each, all little-endian.

use std::collections::BTreeMap;

use crate::api::{Cursor, CursorUpdate};
use crate::codec::Decoder;
use crate::kafka::native::Descriptions;
use crate::kafka::watcher::is_missing;
use crate::kafka::{Partition, TopicId};

const CURSOR_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bookmark {
    pub topic: TopicId,
    /// All before this has been passed on.
    pub next: i64,
    /// The end of the partition, as last seen while it was this reader's.
    pub end: i64,
}

impl Bookmark {
    fn unread(self) -> u64 {
        u64::try_from(self.end.saturating_sub(self.next)).unwrap_or(0)
    }

    fn encode(self, key: String) -> CursorUpdate {
        CursorUpdate::encode(key, CURSOR_VERSION, |out| {
            out.raw(&self.topic.0.to_le_bytes()).raw(&self.next.to_le_bytes()).raw(&self.end.to_le_bytes())
        })
    }

    fn decode(version: u8, fields: &mut Decoder<'_>) -> Option<Self> {
        let (topic, rest) = fields.rest().split_first_chunk()?;
        let ([next, end], []) = rest.as_chunks() else { return None };
        let [next, end] = [*next, *end].map(i64::from_le_bytes);
        let topic = TopicId(u128::from_le_bytes(*topic));
        (version == CURSOR_VERSION && next >= 0).then_some(Self { topic, next, end })
    }
}

/// A partition that went with its topic.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Deleted {
    pub partition: Partition,
    /// The first offset that was not passed on.
    pub next: i64,
    /// How many records are known to have followed it.
    pub unread: u64,
}

pub(super) struct Bookmarks {
    key_prefix: String,
    all: BTreeMap<Partition, Bookmark>,
    /// As the cursors have them.
    saved: BTreeMap<Partition, Bookmark>,
}

impl Bookmarks {
    /// Picks the group's bookmarks out of a component's cursors.
    pub fn new(group: &str, cursors: &[Cursor]) -> Self {
        let key_prefix = format!("seen:{group}/");
        let all = cursors.iter().filter_map(|cursor| {
            let (topic, number) = cursor.key.strip_prefix(&key_prefix)?.split_once('/')?;
            Some((Partition::new(topic, number.parse().ok()?), cursor.decode(Bookmark::decode).ok()?))
        });
        let all = BTreeMap::from_iter(all);
        Self { key_prefix, saved: all.clone(), all }
    }

    pub fn get(&self, partition: &Partition) -> Option<Bookmark> {
        self.all.get(partition).copied()
    }

    pub fn knows(&self, topic: &str) -> bool {
        self.all.keys().any(|partition| partition.topic == topic)
    }

    pub fn set(&mut self, partition: &Partition, bookmark: Bookmark) {
        self.all.insert(partition.clone(), bookmark);
    }

    pub fn change(&mut self, partition: &Partition, change: impl FnMut(&mut Bookmark)) {
        self.all.get_mut(partition).into_iter().for_each(change);
    }

    /// The partitions that had records waiting.
    pub fn behind(&self) -> impl Iterator<Item = &Partition> {
        self.all.iter().filter(|(_, bookmark)| bookmark.unread() > 0).map(|(partition, _)| partition)
    }

    /// Returns, once each, the partitions whose topic is gone. One that has a successor starts afresh.
    pub fn find_deleted(
        &mut self,
        topics: &Descriptions,
        is_being_read: impl Fn(&Partition) -> bool,
    ) -> Vec<Deleted> {
        let mut deleted = Vec::new();
        for (partition, bookmark) in self.all.iter_mut().filter(|(partition, _)| !is_being_read(partition)) {
            let Bookmark { next, .. } = *bookmark;
            let unread = bookmark.unread();
            *bookmark = match topics.get(&partition.topic) {
                Some(Ok(now)) if now.id.differs_from(bookmark.topic) => {
                    Bookmark { topic: now.id, next: 0, end: 0 }
                }
                Some(Err(code)) if is_missing(*code) && unread > 0 => Bookmark { end: next, ..*bookmark },
                _ => continue,
            };
            deleted.push(Deleted { partition: partition.clone(), next, unread });
        }
        deleted
    }

    /// What has changed since [`saved`](Self::saved).
    pub fn updates(&self) -> Vec<CursorUpdate> {
        let key = |Partition { topic, number }: &Partition| format!("{}{topic}/{number}", self.key_prefix);
        let changed = self.all.iter().filter(|(partition, now)| self.saved.get(partition) != Some(now));
        changed.map(|(partition, bookmark)| bookmark.encode(key(partition))).collect()
    }

    pub fn saved(&mut self) {
        self.saved.clone_from(&self.all);
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::error::RDKafkaErrorCode as Code;

    use super::*;
    use crate::kafka::native::Description;

    fn partition() -> Partition {
        Partition { topic: "logs".into(), number: 3 }
    }

    /// Topic 7 was read up to 40 of 100, by an earlier run.
    fn stored() -> Bookmarks {
        let mut earlier = Bookmarks::new("g", &[]);
        earlier.set(&partition(), Bookmark { topic: TopicId(7), next: 40, end: 100 });
        let cursors = earlier.updates().into_iter();
        let cursors =
            cursors.map(|update| Cursor { key: update.key, value: update.value.unwrap(), suspect: false });
        Bookmarks::new("g", &Vec::from_iter(cursors))
    }

    fn lost(bookmarks: &mut Bookmarks, now: Result<u128, Code>) -> Vec<u64> {
        let now = now.map(|id| Description { id: TopicId(id), partitions: BTreeMap::new() });
        let deleted = bookmarks.find_deleted(&[("logs".to_owned(), now)].into(), |_| false);
        deleted.into_iter().map(|deleted| deleted.unread).collect()
    }

    #[test]
    fn only_another_id_or_a_missing_topic_is_a_deletion() {
        for now in [Ok(7), Ok(0), Err(Code::TopicAuthorizationFailed)] {
            assert_eq!(lost(&mut stored(), now), [0; 0], "{now:?}");
        }
        let mut bookmarks = stored();
        assert_eq!((lost(&mut bookmarks, Ok(8)), lost(&mut bookmarks, Ok(8))), (vec![60], vec![]));
        assert_eq!(bookmarks.get(&partition()), Some(Bookmark { topic: TopicId(8), next: 0, end: 0 }));
    }

    #[test]
    fn records_are_counted_once_when_a_topic_is_missing_and_then_made_anew() {
        let (mut bookmarks, missing) = (stored(), Err(Code::UnknownTopicOrPartition));
        let counts = [missing, missing, Ok(8)].map(|now| lost(&mut bookmarks, now));
        assert_eq!(counts, [vec![60], vec![], vec![0]]);
    }
}
