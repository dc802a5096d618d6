//! Serving Avro and Thrift calls: one at a time on each connection, and each answered after its commit.

use super::avro::{self, Greeting, Match};
use super::thrift;
use super::wire::{Answer, Method, WireError};
use crate::api::{ChannelError, Limit};
use crate::event::Batch;
use crate::net::{Connection, Hangup, Inlet, MAX_REQUEST_BYTES, Protocol};

pub(crate) struct AvroServer;
pub(crate) struct ThriftServer;

impl Protocol for AvroServer {
    async fn serve(&self, connection: &mut Connection, inlet: &Inlet) -> Result<(), Hangup> {
        let mut greeted = false;
        while has_call(connection).await? {
            let (serial, buffers) = (word_at(connection, 0).await?, word_at(connection, 4).await?);
            if !(1..=avro::MAX_BUFFERS).contains(&buffers) {
                return Err(foreign(connection, "Avro RPC"));
            }
            connection.input.consume(8);
            let (greeting, answer) = match join_buffers(connection, buffers).await? {
                Ok(len) => {
                    let reply =
                        run_avro(connection, inlet, &connection.input.bytes()[..len], greeted).await?;
                    connection.input.consume(len);
                    reply
                }
                Err(limit) => {
                    let greeting = Greeting { matched: Match::Client, batch_limit: None };
                    ((!greeted).then_some(greeting), Some(refusal(connection, limit.into())))
                }
            };
            greeted |= greeting.is_some_and(|greeting| greeting.matched != Match::None);
            let mut reply = Vec::new();
            avro::write_reply(&mut reply, serial, greeting, answer.as_ref());
            connection.send(&reply).await?;
        }
        Ok(())
    }
}

/// Reads a frame's buffers, and leaves their message at the front of the input. Returns its length.
/// A frame that is too large is read and dropped, so that it can be answered.
async fn join_buffers(connection: &mut Connection, buffers: u32) -> Result<Result<usize, Limit>, Hangup> {
    let mut joined = Ok(0_usize);
    for _ in 0..buffers {
        let len = word_at(connection, 0).await? as usize;
        connection.input.consume(4);
        joined =
            joined.map(|sum| sum.saturating_add(len)).and_then(|sum| check_request_size(sum).map(|()| sum));
        if joined.is_ok() {
            connection.gather(len).await?;
        } else {
            connection.input.drop_held();
            connection.skip(len).await?;
        }
    }
    connection.input.load().await.map(|()| joined)
}

async fn run_avro(
    connection: &Connection,
    inlet: &Inlet,
    message: &[u8],
    greeted: bool,
) -> Result<(Option<Greeting>, Option<Answer>), Hangup> {
    let call = avro::Call::read(message, greeted).map_err(|error| Hangup::Unacceptable(error.to_string()))?;
    let greeting = call.handshake.map(|(matched, asks_limit)| Greeting {
        matched,
        batch_limit: asks_limit.then(|| inlet.batch_limit()),
    });
    let Some(method) = call.method else { return Ok((greeting, None)) };
    Ok((greeting, Some(commit(connection, inlet, method, |batch| call.events(batch)).await)))
}

impl Protocol for ThriftServer {
    async fn serve(&self, connection: &mut Connection, inlet: &Inlet) -> Result<(), Hangup> {
        /// More than any head, and less than any frame that is too large.
        const HEAD_BYTES: usize = 32;
        while has_call(connection).await? {
            let len = word_at(connection, 0).await? as usize;
            let head = &connection.need(4 + len.min(HEAD_BYTES)).await?[4..];
            if thrift::Call::read(head).is_err() {
                return Err(foreign(connection, "a call of Flume's in framed Thrift"));
            }
            let size = check_request_size(len);
            if size.is_ok() {
                connection.gather(4 + len).await?;
                connection.input.load().await?;
            }
            let message = &connection.input.bytes()[4..];
            let call = thrift::Call::read(&message[..len.min(message.len())]);
            let call = call.map_err(|error| Hangup::Unacceptable(error.to_string()))?;
            let answer = match size {
                Ok(()) => commit(connection, inlet, call.method, |batch| call.events(batch)).await,
                Err(limit) => refusal(connection, limit.into()),
            };
            let mut reply = Vec::new();
            call.write_reply(&mut reply, &answer);
            connection.skip(len.saturating_add(4)).await?;
            connection.send(&reply).await?;
        }
        Ok(())
    }
}

async fn commit(
    connection: &Connection,
    inlet: &Inlet,
    method: Method,
    decode: impl FnOnce(&mut Batch) -> Result<(), WireError>,
) -> Answer {
    let (received, accepted) = match method {
        Method::Append => ("AppendReceivedCount", "AppendAcceptedCount"),
        Method::AppendBatch => ("AppendBatchReceivedCount", "AppendBatchAcceptedCount"),
    };
    connection.edge.counters.named(received).add(1);
    match inlet.run(connection.input.bytes().len(), |turn| decode(&mut turn.batch).map(|()| turn.put())).await
    {
        Ok(Ok(())) => {
            connection.edge.counters.named(accepted).add(1);
            Answer::Committed
        }
        Ok(Err(ChannelError::TooLarge(limit))) => refusal(connection, limit.into()),
        Ok(Err(error)) => {
            connection.edge.warn(connection.peer, format_args!("told to try again: {error}"));
            Answer::Failed
        }
        Err(error) => refusal(connection, error),
    }
}

fn refusal(connection: &Connection, error: WireError) -> Answer {
    connection.edge.complain(connection.peer, format_args!("refused a request: {error}"));
    error.into()
}

/// Waits for the next call's first byte. False at the end of the connection or of the source.
async fn has_call(connection: &mut Connection) -> Result<bool, Hangup> {
    Ok(!connection.edge.is_stopping() && (!connection.input.bytes().is_empty() || connection.fill().await?))
}

async fn word_at(connection: &mut Connection, at: usize) -> Result<u32, Hangup> {
    use byteorder::{BigEndian, ByteOrder};
    Ok(BigEndian::read_u32(&connection.need(at + 4).await?[at..]))
}

fn check_request_size(len: usize) -> Result<(), Limit> {
    Limit::check("bytes in a request", len as u64, MAX_REQUEST_BYTES as u64, "lower the sender's batch size")
}

fn foreign(connection: &Connection, expected: &str) -> Hangup {
    Hangup::Unacceptable(match connection.input.bytes() {
        [0x16, 3, ..] => "it speaks TLS; both ends need the same `ssl`".to_owned(),
        [0x78, ..] => "its bytes are deflated; both ends need the same `compression-type`".to_owned(),
        _ => format!("what it sends is not {expected}"),
    })
}
