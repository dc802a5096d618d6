//! Places in topics, and how a group's place is written in Kafka.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

use super::{Error, REQUEST_TIMEOUT};

/// Ends the text that Kafka keeps with an offset, and is followed by the topic's id in hexadecimal.
const TOPIC_ID_PREFIX: &str = " topic-id:";

/// Tells a topic from an earlier one of the same name. Brokers before 2.8 give every topic the id 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicId(pub u128);

impl TopicId {
    /// Whether the two are known to be one topic.
    pub fn is_same_as(self, other: Self) -> bool {
        self == other && self.0 != 0
    }

    /// Whether the two are known to be different topics.
    pub fn differs_from(self, other: Self) -> bool {
        self != other && self.0 != 0 && other.0 != 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        Self { topic: topic.to_owned(), number }
    }

    pub(super) fn of(element: &TopicPartitionListElem<'_>) -> Self {
        Self::new(element.topic(), element.partition())
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

/// A group's place in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// The next offset to read.
    pub offset: i64,
    /// The text that Kafka keeps with it.
    pub note: String,
}

impl Position {
    pub fn at(offset: i64) -> Self {
        Self { offset, note: String::new() }
    }

    /// Kafka takes an offset by its topic's name, so the text says which topic was meant.
    pub(super) fn text(&self, topic: TopicId) -> String {
        format!("{}{TOPIC_ID_PREFIX}{:032x}", self.note, topic.0)
    }

    fn from_text(offset: i64, text: &str) -> (Self, TopicId) {
        let parts = text.rsplit_once(TOPIC_ID_PREFIX);
        let parts = parts.and_then(|(note, id)| Some((note, u128::from_str_radix(id, 16).ok()?)));
        let (note, id) = parts.unwrap_or((text, 0));
        (Self { offset, note: note.to_owned() }, TopicId(id))
    }
}

pub(super) type Offsets = BTreeMap<Partition, i64>;
/// What a group has committed, for the partitions where it has, and in which topic.
pub(super) type Committed = BTreeMap<Partition, (Position, TopicId)>;

pub(super) fn committed(
    consumer: &BaseConsumer<impl ConsumerContext>,
    partitions: &[Partition],
) -> Result<Committed, Error> {
    let list = ask(partitions, |list| consumer.committed_offsets(list, REQUEST_TIMEOUT));
    Ok(read_list(&list.map_err(Error::of("read the group's offsets"))?, Position::from_text))
}

/// Asks about the partitions, if there are any. An objection to one of them fails the whole question.
pub(super) fn ask(
    partitions: &[Partition],
    question: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
) -> KafkaResult<TopicPartitionList> {
    let list = if partitions.is_empty() { list_of(&[]) } else { question(list_of(partitions))? };
    list.elements().iter().try_for_each(TopicPartitionListElem::error)?;
    Ok(list)
}

/// What `read` makes of each offset in the list, and of the text with it.
pub(super) fn read_list<T>(list: &TopicPartitionList, read: fn(i64, &str) -> T) -> BTreeMap<Partition, T> {
    let entries = list.elements().into_iter().filter_map(|element| match element.offset() {
        Offset::Offset(offset) => Some((Partition::of(&element), read(offset, element.metadata()))),
        _ => None,
    });
    entries.collect()
}

pub(super) fn list_of(partitions: &[Partition]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number);
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_carries_its_topic_and_an_older_note_none() {
        let position = Position { offset: 5, note: "logchute:0000000000000007".into() };
        assert_eq!(Position::from_text(5, &position.text(TopicId(9))), (position.clone(), TopicId(9)));
        assert_eq!(Position::from_text(5, &position.note), (position, TopicId(0)));
        assert_eq!(Position::from_text(5, ""), (Position::at(5), TopicId(0)));
    }
}
