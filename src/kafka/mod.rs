//! What the Kafka source, sink and channel share: client settings, publishing and group membership.

mod client;
mod format;
mod jaas;
mod member;
mod publisher;
mod security;
mod translate;

use std::time::Duration;

pub(crate) use client::{Client, Role, Servers};
pub(crate) use format::Decoder;
pub(crate) use member::{Change, Member, Partition, Position, within};
pub(crate) use publisher::{Layout, Publisher, Route};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::api::ComponentError;
use crate::config::Value;
use crate::tls::TlsError;

/// How long one question to a broker may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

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
    #[error("the Kafka client must start again: {0}")]
    Fatal(String),
    #[error("the group has no offset for {0}, and `auto.offset.reset` is `none`; set an offset")]
    NoOffset(Partition),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}

impl Error {
    fn of(action: &'static str) -> impl Fn(KafkaError) -> Self {
        move |cause| Self::Request { action, cause }
    }
}

impl From<Error> for ComponentError {
    fn from(error: Error) -> Self {
        match error {
            Error::Tls(_) | Error::Settings(_) | Error::NoOffset(_) => Self::setup(error),
            _ => Self::outage(error),
        }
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
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    if let Some((headers, body)) = format::parse(bytes) {
        let event = crate::Event { headers: headers.into_iter().collect(), body: body.to_vec() };
        let mut again = Vec::new();
        format::write(&mut again, event.view());
        assert_eq!(format::parse(&again).map(|(_, body)| body), Some(body));
    }
    let _ = jaas::Login::parse(&String::from_utf8_lossy(bytes));
}
