//! The calls of librdkafka that the `rdkafka` crate does not wrap. All of the connector's unsafe code is here.

#![allow(unsafe_code, reason = "a topic's id and limits can only be had through the C interface")]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char};
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, bindings as c};

use super::reporter::Reporter;
use super::{Partition, TopicId};

/// What a broker knows of a topic.
#[derive(Clone, Debug)]
pub(super) struct Description {
    pub id: TopicId,
    /// Each partition's number, and whether it has a leader.
    pub partitions: BTreeMap<i32, bool>,
}

/// For each topic that was asked about, the answer or the broker's objection.
pub(super) type TopicResults<T> = BTreeMap<String, Result<T, Code>>;

pub(super) type Descriptions = TopicResults<Description>;

pub(super) fn describe_topics(
    client: &Client<Reporter>,
    topics: &BTreeSet<&str>,
    timeout: Duration,
) -> KafkaResult<Descriptions> {
    let names = c_names(topics)?;
    let Some(first) = names.first() else { return Ok(TopicResults::new()) };
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    // SAFETY: the collection copies the names, and the request copies the collection. All that is read
    // from the answer belongs to `event`, and is copied before that is dropped.
    unsafe {
        let collection = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let collection = Owned(collection, c::rd_kafka_TopicCollection_destroy);
        let event = request(client, first, timeout, |options, queue| {
            c::rd_kafka_DescribeTopics(client.native_ptr(), collection.0, options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        let answers = items(|count| c::rd_kafka_DescribeTopics_result_topics(result, count)).map(|topic| {
            let error = c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic));
            let description = check(error).map(|()| {
                let id = c::rd_kafka_TopicDescription_topic_id(topic);
                let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
                let partitions = items(|count| c::rd_kafka_TopicDescription_partitions(topic, count));
                let partitions = partitions.map(|partition| {
                    let leader = c::rd_kafka_TopicPartitionInfo_leader(partition);
                    (c::rd_kafka_TopicPartitionInfo_partition(partition), !leader.is_null())
                });
                let id = TopicId(u128::from(high) << 64 | u128::from(low));
                Description { id, partitions: partitions.collect() }
            });
            (text(c::rd_kafka_TopicDescription_name(topic)), description)
        });
        Ok(answers.collect())
    }
}

/// The settings of each topic, such as `max.message.bytes`.
pub(super) fn describe_configs(
    client: &Client<Reporter<impl Send + Sync>>,
    topics: &BTreeSet<&str>,
    timeout: Duration,
) -> KafkaResult<TopicResults<BTreeMap<String, String>>> {
    let names = c_names(topics)?;
    let Some(first) = names.first() else { return Ok(TopicResults::new()) };
    // SAFETY: a resource copies its name, which is not empty, and the request copies the resources. All
    // that is read from the answer belongs to `event`, and is copied before that is dropped.
    unsafe {
        let resources = Vec::from_iter(names.iter().map(|name| {
            let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            Owned(c::rd_kafka_ConfigResource_new(kind, name.as_ptr()), c::rd_kafka_ConfigResource_destroy)
        }));
        let mut pointers = Vec::from_iter(resources.iter().map(|resource| resource.0));
        let event = request(client, first, timeout, |options, queue| {
            let (list, count) = (pointers.as_mut_ptr(), pointers.len());
            c::rd_kafka_DescribeConfigs(client.native_ptr(), list, count, options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeConfigs_result(event.0);
        let answers =
            items(|count| c::rd_kafka_DescribeConfigs_result_resources(result, count)).map(|topic| {
                let entries = items(|count| c::rd_kafka_ConfigResource_configs(topic, count)).map(|entry| {
                    (text(c::rd_kafka_ConfigEntry_name(entry)), text(c::rd_kafka_ConfigEntry_value(entry)))
                });
                let settings = check(c::rd_kafka_ConfigResource_error(topic)).map(|()| entries.collect());
                (text(c::rd_kafka_ConfigResource_name(topic)), settings)
            });
        Ok(answers.collect())
    }
}

/// The offset of a partition's oldest record, as of the consumer's latest fetch. No broker is asked.
pub(super) fn oldest_offset(client: &Client<impl ClientContext>, partition: &Partition) -> Option<i64> {
    let (topic, mut oldest, mut end) = (CString::new(partition.topic.as_str()).ok()?, -1, -1);
    // SAFETY: every pointer is valid for the length of the call, which keeps none.
    let error = unsafe {
        let (handle, number) = (client.native_ptr(), partition.number);
        c::rd_kafka_get_watermark_offsets(handle, topic.as_ptr(), number, &raw mut oldest, &raw mut end)
    };
    (check(error).is_ok() && oldest >= 0).then_some(oldest)
}

/// An object of librdkafka's, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing else frees it, and its client outlives the function that holds this.
            unsafe { self.1(self.0) }
        }
    }
}

/// Has `send` start an administrative request about `topic`, among others, and returns the event that answers it.
fn request(
    client: &Client<Reporter<impl Send + Sync>>,
    topic: &CStr,
    timeout: Duration,
    send: impl FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
    let (began, preferred) = (Instant::now(), &client.context().preferred_broker);
    let known = *preferred.lock();
    let broker = known.map_or_else(|| answering_broker(client, topic, timeout), Ok)?;
    let millis = i32::try_from(timeout.saturating_sub(began.elapsed()).as_millis()).unwrap_or(i32::MAX);
    let mut complaint: [c_char; 256] = [0; 256];
    // SAFETY: the client is alive throughout. A request holds its own count on the queue, so an answer
    // that comes after the queue is dropped is thrown away.
    let ask = || unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client.native_ptr()), c::rd_kafka_queue_destroy);
        let any = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
        let options =
            Owned(c::rd_kafka_AdminOptions_new(client.native_ptr(), any), c::rd_kafka_AdminOptions_destroy);
        let (buffer, size) = (complaint.as_mut_ptr(), complaint.len());
        check(c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, buffer, size))
            .and_then(|()| check(c::rd_kafka_AdminOptions_set_broker(options.0, broker, buffer, size)))
            .map_err(KafkaError::AdminOp)?;
        send(options.0, queue.0);
        let event = Owned(c::rd_kafka_queue_poll(queue.0, millis), c::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(KafkaError::AdminOp(Code::OperationTimedOut));
        }
        check(c::rd_kafka_event_error(event.0)).map_err(KafkaError::AdminOp)?;
        Ok(event)
    };
    let answer = ask();
    *preferred.lock() = answer.is_ok().then_some(broker);
    answer
}

fn answering_broker(
    client: &Client<impl ClientContext>,
    topic: &CStr,
    timeout: Duration,
) -> KafkaResult<i32> {
    let metadata = client.fetch_metadata(Some(&topic.to_string_lossy()), timeout)?;
    // A broker that was reached by a bootstrap address has no id.
    let answering = Some(metadata.orig_broker_id()).filter(|id| *id >= 0);
    let any = || fastrand::choice(metadata.brokers()).map(|broker| broker.id());
    answering.or_else(any).ok_or(KafkaError::MetadataFetch(Code::AllBrokersDown))
}

fn c_names(topics: &BTreeSet<&str>) -> KafkaResult<Vec<CString>> {
    topics.iter().filter(|name| !name.is_empty()).map(|name| Ok(CString::new(*name)?)).collect()
}

fn check(error: c::rd_kafka_resp_err_t) -> Result<(), Code> {
    match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}

/// The pointers that are not null in an array that `get` returns, along with its length.
///
/// # Safety
///
/// The array must be null, or as long as `get` says.
unsafe fn items<T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> std::vec::IntoIter<*const T> {
    let mut count = 0;
    let array = get(&raw mut count);
    // SAFETY: the caller's promise.
    let all = if array.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(array, count) } };
    Vec::from_iter(all.iter().copied().filter(|item| !item.is_null())).into_iter()
}

/// # Safety
///
/// `pointer` must be null, or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if pointer.is_null() {
        String::new()
    } else {
        unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
    }
}
