//! Proof of the log's end that outlives the log's last block.
//!
//! A Mark shares that block with the commits that it proves synced. So a quiet log also gets a witness in the
//! next block. It is no part of the log: it costs no space, and later records overwrite it.

use super::queue::Point;
use super::version::WITNESS;
use crate::codec::{Decoder, Encoder};

/// Where it lies in its block: not at the start, where it could pass for the record after the last.
pub(crate) const OFFSET_IN_BLOCK: u64 = 16;

/// The segment was synced up to `durable`, and this is how the queue stood there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Witness {
    pub durable: u64,
    pub next_seq: u64,
    pub low_water: Point,
}

impl Witness {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        Encoder(out).byte(WITNESS).number(self.next_seq).number(self.durable).point(self.low_water);
    }

    /// `None` if the payload is another record's.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut fields = Decoder(payload.strip_prefix(&[WITNESS])?);
        Some(Self { next_seq: fields.bounded()?, durable: fields.bounded()?, low_water: fields.point()? })
    }
}
