//! What a broker says as a connection opens, which the AMQP crate keeps to itself.
//!
//! ActiveMQ Classic takes every address for a queue's unless it starts with the prefix that it announces
//! there. To other brokers that prefix would be part of the name.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use fe2o3_amqp::types::performatives::Open;
use fe2o3_amqp::types::primitives::Value;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};

/// Far more than the frames up to `open` take.
const RECORDED_BYTES: usize = 16 << 10;

/// A stream that remembers the first bytes read from it.
#[derive(Debug)]
pub(super) struct Recording<S> {
    pub stream: S,
    pub recorded: Arc<Mutex<Vec<u8>>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Recording<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let poll = Pin::new(&mut self.stream).poll_read(cx, buf);
        let mut recorded = self.recorded.lock();
        let room = RECORDED_BYTES - recorded.len();
        recorded.extend(buf.filled()[before..].iter().take(room));
        poll
    }
}

/// The `topic-prefix` of the first `open` frame.
pub(super) fn topic_prefix(recorded: &[u8]) -> Option<String> {
    let open: Open = serde_amqp::from_slice(first_frame(recorded)?).ok()?;
    match open.properties?.get("topic-prefix")? {
        Value::String(prefix) => Some(prefix.clone()),
        _ => None,
    }
}

/// The body of the first frame that belongs to AMQP itself, and not to SASL.
pub(super) fn first_frame(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d, header_words, kind, _, _] = rest.first_chunk()?;
        let is_protocol_header = [a, b, c, d] == *b"AMQP";
        let size = if is_protocol_header { 8 } else { u32::from_be_bytes([a, b, c, d]).max(8) as usize };
        let frame = rest.split_off(..size)?;
        if !is_protocol_header && kind == 0 && size > 8 {
            return frame.get(usize::from(header_words) * 4..);
        }
    }
}
