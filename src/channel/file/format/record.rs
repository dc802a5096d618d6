//! The records other than Put, and their payloads. `docs/format.md` gives the bytes.

use std::time::SystemTime;

use super::cipher::{DecryptError, Decryptor, Encryptor, Message, OVERHEAD_BYTES};
use super::fields::MAX_SPAN_BYTES;
use super::frame::SMALL_RECORD_BYTES;
use super::loss::Loss;
use super::queue::{Point, Span};
use super::snapshot::Snapshot;
use super::state::{Cursors, State};
use super::version::*;
use crate::api::CursorUpdate;
use crate::codec::{Decoder, Encoder};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// The whole state. Two copies open each segment.
    Snapshot(Box<Snapshot>),
    /// These events are consumed, and so are all before `low_water`.
    Take {
        spans: Vec<Span>,
        low_water: Point,
    },
    Cursor {
        owner: String,
        update: CursorUpdate,
    },
    EncryptedCursor(Vec<u8>),
    /// Ends a transaction of `events` puts or takes. The segment was durable up to `durable`.
    Commit {
        events: u64,
        time: SystemTime,
        durable: u64,
    },
    /// These events were taken and came back.
    Rollback {
        spans: Vec<Span>,
        time: SystemTime,
    },
    /// The segment was durable up to `durable`. `closing` ends a clean stop.
    Mark {
        durable: u64,
        low_water: Point,
        closing: bool,
    },
    /// The log goes on in the next segment, which has this salt.
    Seal {
        next_salt: u64,
    },
    /// The events in `span` were stepped over.
    Loss {
        loss: Loss,
        span: Span,
    },
    /// Padding, a Number, or something from a later version that changes nothing.
    Ignorable {
        kind: u8,
    },
}

impl Record {
    /// Whether the log is whole if it ends after this record.
    pub fn ends_transaction(&self) -> bool {
        match self {
            Self::Take { .. } | Self::Cursor { .. } | Self::EncryptedCursor(_) => false,
            Self::Ignorable { kind } => *kind == PADDING,
            _ => true,
        }
    }

    /// The offset up to which this record says that its segment was durable.
    pub fn durable(&self) -> Option<u64> {
        match self {
            Self::Commit { durable, .. } | Self::Mark { durable, .. } => Some(*durable),
            _ => None,
        }
    }

    /// An upper bound for the record's frame.
    pub(crate) fn max_bytes(&self) -> usize {
        SMALL_RECORD_BYTES
            + match self {
                Self::Snapshot(snapshot) => snapshot.state.snapshot_bytes(),
                Self::Take { spans, .. } | Self::Rollback { spans, .. } => spans.len() * MAX_SPAN_BYTES,
                Self::Cursor { owner, update } => {
                    OVERHEAD_BYTES
                        + owner.len()
                        + update.key.len()
                        + update.value.as_ref().map_or(0, |value| value.bytes.len())
                }
                Self::Loss { .. } => 2 * MAX_SPAN_BYTES,
                _ => 0,
            }
    }

    /// Writes the payload for a frame at `offset`, where the next Put would get the number `next_seq`.
    pub(crate) fn encode(&self, out: &mut Vec<u8>, next_seq: u64, offset: u64) {
        out.clear();
        let mut out = Encoder(out);
        out.byte(self.kind()).number(next_seq);
        match self {
            Self::Snapshot(snapshot) => snapshot.state.encode(&mut out, snapshot.position, None),
            Self::Take { spans, low_water } => {
                // Takes in order end at the low-water mark, which then costs one byte.
                let implied = spans.last().is_some_and(|span| span.end.seq == low_water.seq);
                out.list(spans.iter(), Encoder::span).flag(implied);
                if implied { &mut out } else { out.point(*low_water) }
            }
            Self::Cursor { owner, update } => out.cursor_update(owner, update),
            Self::EncryptedCursor(message) => out.bytes(message),
            Self::Commit { events, time, durable } => {
                out.number(*events).time(*time).number(offset - durable)
            }
            Self::Rollback { spans, time } => out.list(spans.iter(), Encoder::span).time(*time),
            Self::Mark { durable, low_water, closing } => {
                out.number(offset - durable).point(*low_water).flag(*closing)
            }
            Self::Seal { next_salt } => out.fixed(*next_salt),
            Self::Loss { loss, span } => out.loss(loss).span(span),
            Self::Ignorable { .. } => &mut out,
        };
    }

    /// Reads the payload of a frame at `offset` whose checks hold. `None` if it is malformed all the same.
    pub(crate) fn decode(payload: &[u8], offset: u64) -> Result<Option<(Self, u64)>, Unsupported> {
        let mut fields = Decoder(payload);
        let Some((kind, next_seq)) = fields.byte().zip(fields.bounded()) else { return Ok(None) };
        let record = match kind {
            SNAPSHOT => {
                Snapshot::decode(&mut fields, next_seq)?.map(|snapshot| Self::Snapshot(Box::new(snapshot)))
            }
            TAKE..=LOSS | ENCRYPTED_CURSOR => Self::decode_fields(kind, &mut fields, offset),
            IGNORABLE.. => Some(Self::Ignorable { kind }),
            _ => return Err(Unsupported::Record(kind)),
        };
        Ok(record.map(|record| (record, next_seq)))
    }

    fn decode_fields(kind: u8, fields: &mut Decoder<'_>, offset: u64) -> Option<Self> {
        Some(match kind {
            TAKE => {
                let spans = fields.list(Decoder::span)?;
                let low_water = if fields.flag()? { spans.last()?.end } else { fields.point()? };
                Self::Take { spans, low_water }
            }
            CURSOR => {
                let (owner, key) = (fields.string()?, fields.string()?);
                Self::Cursor {
                    owner,
                    update: CursorUpdate { key, value: fields.list(Decoder::cursor_value)?.pop() },
                }
            }
            ENCRYPTED_CURSOR => Self::EncryptedCursor(fields.bytes()?.to_vec()),
            COMMIT => {
                let (events, time) = (fields.bounded()?, fields.time()?);
                Self::Commit { events, time, durable: offset.checked_sub(fields.bounded()?)? }
            }
            ROLLBACK => Self::Rollback { spans: fields.list(Decoder::span)?, time: fields.time()? },
            MARK => {
                let durable = offset.checked_sub(fields.bounded()?)?;
                Self::Mark { durable, low_water: fields.point()?, closing: fields.flag()? }
            }
            SEAL => Self::Seal { next_salt: fields.fixed()? },
            _ => Self::Loss { loss: fields.loss()?, span: fields.span()? },
        })
    }

    /// The record to write in place of this one, if it must be encrypted.
    pub(crate) fn encrypted(&self, encryptor: &mut Encryptor) -> Option<Self> {
        let Self::Cursor { owner, update } = self else { return None };
        let mut message = Vec::new();
        Cursors::is_secret(owner).then(|| {
            encryptor
                .encrypt(Message::Cursor, &mut message, |out| _ = Encoder(out).cursor_update(owner, update));
            Self::EncryptedCursor(message)
        })
    }

    /// The record that this one stands for.
    pub(crate) fn decrypted(self, decryptor: &mut Decryptor) -> Result<Self, DecryptError> {
        let Self::EncryptedCursor(message) = self else { return Ok(self) };
        let clear = decryptor.decrypt(Message::Cursor, &message)?;
        Self::decode_fields(CURSOR, &mut Decoder(clear), 0).ok_or(DecryptError::Altered)
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Snapshot(_) => SNAPSHOT,
            Self::Take { .. } => TAKE,
            Self::Cursor { .. } => CURSOR,
            Self::EncryptedCursor(_) => ENCRYPTED_CURSOR,
            Self::Commit { .. } => COMMIT,
            Self::Rollback { .. } => ROLLBACK,
            Self::Mark { .. } => MARK,
            Self::Seal { .. } => SEAL,
            Self::Loss { .. } => LOSS,
            Self::Ignorable { kind } => *kind,
        }
    }
}

impl State {
    pub(crate) fn apply(&mut self, record: Record) {
        if !matches!(record, Record::Ignorable { .. }) {
            self.closed = matches!(record, Record::Mark { closing: true, .. });
        }
        match record {
            Record::Take { spans, low_water } => {
                spans.into_iter().for_each(|span| self.live.remove(span));
                self.live.remove_before(low_water);
            }
            Record::Mark { low_water, .. } => self.live.remove_before(low_water),
            Record::Cursor { owner, update } => self.cursors.update(owner, update),
            Record::Loss { loss, span } => {
                self.live.remove(span);
                self.remember(loss);
            }
            _ => {}
        }
    }
}

impl Cursors {
    /// What [`bytes`](Self::bytes) would be after these records, exactly.
    pub(crate) fn bytes_with(&self, records: &[Record]) -> usize {
        self.exact_bytes_after(records.iter().filter_map(|record| match record {
            Record::Cursor { owner, update } => Some((&**owner, update)),
            _ => None,
        }))
    }
}
