//! What the two encodings share.

use std::borrow::Cow;

use crate::api::{EventId, Limit, check_event_size};
use crate::avro::binary::DecodeError;
use crate::event::{Batch, EventRef, HeaderBuf, MAX_HEADER_BYTES};
use crate::net::MAX_REQUEST_EVENTS;

/// How an error begins that tells a client never to send the same request again.
const TOO_LARGE: &str = "logchute refuses a request that is too large: ";

/// Why a message cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum WireError {
    #[error("the message is malformed: {0}")]
    Malformed(&'static str),
    #[error(transparent)]
    TooLarge(#[from] Limit),
}

pub(super) const CUT_SHORT: WireError = WireError::Malformed("a length or number runs past its end");

impl From<DecodeError> for WireError {
    fn from(_: DecodeError) -> Self {
        CUT_SHORT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Append,
    AppendBatch,
}

impl Method {
    pub const BATCH_NAME: &[u8] = b"appendBatch";

    pub fn named(name: &[u8]) -> Result<Self, WireError> {
        match name {
            b"append" => Ok(Self::Append),
            Self::BATCH_NAME => Ok(Self::AppendBatch),
            _ => Err(WireError::Malformed("it calls neither append nor appendBatch")),
        }
    }
}

/// A server's answer to a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reply {
    /// With what [`Intake::put_once`](crate::api::Intake::put_once) has returned.
    Committed(Vec<EventId>),
    /// Not now: the channel is full, most likely.
    Failed,
    /// Never, as it is.
    TooLarge(String),
    Error(String),
}

impl Reply {
    pub fn from_error_text(text: &[u8]) -> Self {
        let text: String =
            String::from_utf8_lossy(text).chars().filter(|c| !c.is_control()).take(500).collect();
        match text.strip_prefix(TOO_LARGE) {
            Some(reason) => Self::TooLarge(reason.to_owned()),
            None => Self::Error(text),
        }
    }

    /// `None` if a status says it.
    pub fn error_text(&self) -> Option<String> {
        match self {
            Self::Committed(_) | Self::Failed => None,
            Self::TooLarge(reason) => Some(format!("{TOO_LARGE}{reason}")),
            Self::Error(text) => Some(text.clone()),
        }
    }
}

impl From<WireError> for Reply {
    fn from(error: WireError) -> Self {
        match error {
            WireError::TooLarge(limit) => Self::TooLarge(limit.to_string()),
            WireError::Malformed(_) => Self::Error(error.to_string()),
        }
    }
}

/// Adds a message's events to a batch, allocating nothing for each.
pub(super) struct BatchBuilder<'m, 'b> {
    batch: &'b mut Batch,
    pairs: Vec<(Cow<'m, str>, Cow<'m, str>)>,
    pair_bytes: usize,
    headers: HeaderBuf,
}

impl<'m, 'b> BatchBuilder<'m, 'b> {
    pub fn new(batch: &'b mut Batch) -> Self {
        Self { batch, pairs: Vec::new(), pair_bytes: 0, headers: HeaderBuf::new() }
    }

    /// Sets a header of the next event. Bytes that are not UTF-8 become U+FFFD, as in Java.
    #[inline]
    pub fn header(&mut self, key: &'m [u8], value: &'m [u8]) -> Result<(), WireError> {
        self.pair_bytes += 2 + key.len() + value.len();
        let (size, limit) = (self.pair_bytes as u64, MAX_HEADER_BYTES as u64);
        Limit::check("bytes in an event's headers", size, limit, "move some into the body")?;
        self.pairs.push((text(key), text(value)));
        Ok(())
    }

    #[inline]
    pub fn event(&mut self, body: &[u8]) -> Result<(), WireError> {
        let mut event = EventRef::new(body);
        if !self.pairs.is_empty() {
            self.headers.assign_pairs(&self.pairs);
            self.pairs.clear();
            self.pair_bytes = 0;
            event.headers = self.headers.view();
        }
        check_event_size(event)?;
        let (count, limit) = (self.batch.len() as u64 + 1, MAX_REQUEST_EVENTS as u64);
        Limit::check("events in a request", count, limit, "lower the sender's batch size")?;
        self.batch.push(event);
        Ok(())
    }
}

#[inline]
fn text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is much the faster.
    std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[inline]
pub(super) fn take<'a>(rest: &mut &'a [u8], len: impl TryInto<usize>) -> Result<&'a [u8], WireError> {
    len.try_into().ok().and_then(|len| rest.split_off(..len)).ok_or(CUT_SHORT)
}

#[inline]
pub(super) fn take_chunk<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], WireError> {
    take(rest, N)?.try_into().map_err(|_| CUT_SHORT)
}

/// Appends what `write` writes, behind its length in four bytes.
pub(super) fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend([0; 4]);
    let start = out.len();
    write(out);
    let len = u32::try_from(out.len() - start).unwrap_or(u32::MAX);
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}
