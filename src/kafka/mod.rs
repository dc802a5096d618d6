//! What the Kafka source, sink and channel share: client settings, publishing and group membership.

mod client;
mod format;
mod jaas;
mod member;
mod native;
mod position;
mod producer;
mod publisher;
mod reporter;
mod security;
mod transactor;
mod translate;
mod watcher;

use std::sync::{Arc, mpsc};
use std::time::Duration;

pub(crate) use client::{Client, Reset, Role, Servers};
pub(crate) use format::{Decoder, bytes_to_text};
pub(crate) use member::{Change, Member, TRICKLE_BYTES};
pub(crate) use position::{Partition, Position, TopicId};
pub(crate) use publisher::{Layout, Publisher, Route};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
pub(crate) use transactor::{Failure, Receipt, Transactor};
pub(crate) use watcher::ClusterWatcher;

use crate::api::{ChannelError, ComponentError};
use crate::config::Value;
use crate::tls::TlsError;

/// How long one question to a broker may take. A stop may have to wait for one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Why talking to Kafka failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("the Kafka client refuses its settings: {0}")]
    Settings(String),
    #[error("cannot {action}: {cause}")]
    Request { action: &'static str, cause: KafkaError },
    #[error("cannot {0}: no broker answered in time")]
    Silent(&'static str),
    #[error("Kafka did not take an event for the topic `{topic}`: {code}{hint}")]
    Undelivered { topic: String, code: RDKafkaErrorCode, hint: String },
    #[error("cannot {action} under the transactional id `{id}`: {cause}{hint}")]
    Transaction { action: &'static str, id: String, code: RDKafkaErrorCode, cause: String, hint: String },
    #[error("the group has no offset for {0}, and `auto.offset.reset` is `none`; set an offset")]
    NoOffset(Partition),
    #[error(
        "the group's offset is no longer in its partition, and `auto.offset.reset` is `none`; set an offset{0}"
    )]
    OutOfRange(String),
    #[error("no broker answers; see to `kafka.bootstrap.servers` and the security settings ({0})")]
    NoBroker(RDKafkaErrorCode),
    #[error("{0}")]
    Unanswered(String),
    #[error("the topic `{0}` does not exist; create it, or correct its name")]
    NoTopic(String),
    #[error("the topic `{topic}` cannot be read: {code}")]
    Unreadable { topic: String, code: RDKafkaErrorCode },
    #[error("{0} has no leader; start the brokers that hold it")]
    Leaderless(Partition),
    #[error("the topic `{0}` has been deleted and made anew, so reading starts again")]
    Replaced(String),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}

impl Error {
    fn of(action: &'static str) -> impl Fn(KafkaError) -> Self {
        move |cause| Self::Request { action, cause }
    }

    fn of_transaction(action: &'static str, id: &str, cause: &KafkaError, last_error: &str) -> Self {
        use RDKafkaErrorCode as Code;
        let code = producer::code_of(cause);
        let hint = match code {
            Code::TransactionalIdAuthorizationFailed => {
                "; grant `Write` on the transactional ids with its prefix"
            }
            Code::GroupAuthorizationFailed => "; grant `Read` on the groups with its prefix",
            Code::TopicAuthorizationFailed => "; grant `Write` and `Read` on the topic",
            Code::OperationTimedOut if last_error.is_empty() => {
                "; a cluster of fewer than three brokers needs a lower `transaction.state.log.replication.factor` \
                 and `transaction.state.log.min.isr`"
            }
            _ => last_error,
        };
        let cause = match cause {
            KafkaError::Transaction(cause) => cause.to_string(),
            other => other.to_string(),
        };
        Self::Transaction { action, id: id.to_owned(), code, cause, hint: hint.to_owned() }
    }

    fn unreadable(topic: &str, code: RDKafkaErrorCode) -> Self {
        let topic = topic.to_owned();
        if watcher::is_missing(code) { Self::NoTopic(topic) } else { Self::Unreadable { topic, code } }
    }
}

/// Runs a call that has no time-out of its own. If it takes too long it finishes unobserved.
fn within<T: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>, Error> {
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("kafka-request".into());
    thread.spawn(move || sender.send(call()).is_ok()).map_err(Error::Thread)?;
    Ok(receiver.recv_timeout(timeout).ok())
}

impl From<Error> for ComponentError {
    fn from(error: Error) -> Self {
        match error {
            Error::Tls(_) | Error::Settings(_) | Error::NoOffset(_) => Self::setup(error),
            _ => Self::outage(error),
        }
    }
}

impl From<Error> for ChannelError {
    fn from(error: Error) -> Self {
        Self::Unavailable(Arc::new(error))
    }
}

/// A name that Kafka allows a topic.
#[derive(Clone, Debug)]
pub(crate) struct Topic(pub String);

impl Topic {
    pub fn check(name: &str) -> Result<(), String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if (1..250).contains(&name.len()) && name.bytes().all(allowed) && name != "." && name != ".." {
            return Ok(());
        }
        let shown: String = name.chars().take(100).flat_map(char::escape_debug).collect();
        Err(format!("`{shown}` is not a topic's name: up to 249 letters, digits, `.`, `_` and `-`"))
    }
}

impl Value for Topic {
    fn parse(text: &str) -> Result<Self, String> {
        Self::check(text).map(|()| Self(text.to_owned()))
    }
}

/// Runs this module's parsers on any bytes.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    if let Some((headers, body)) = format::parse(bytes) {
        let event = crate::Event { headers: headers.into_iter().collect(), body: body.to_vec() };
        let mut again = Vec::new();
        crate::avro::binary::put_event(&mut again, event.view());
        assert_eq!(format::parse(&again).map(|(_, body)| body), Some(body));
    }
    assert_eq!(format::text_to_bytes(&bytes_to_text(bytes)), bytes);
    let text = String::from_utf8_lossy(bytes);
    assert_eq!(bytes_to_text(&format::text_to_bytes(&text)), text);
    let _ = jaas::Login::parse(&text);
}
