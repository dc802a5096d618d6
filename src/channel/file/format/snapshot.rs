//! The encoding of the whole state, which opens each segment and makes up the checkpoint.

use super::aligned::block_ceil;
use super::cipher::{DecryptError, Decryptor, Encryptor, Message, OVERHEAD_BYTES};
use super::fields::{MAX_SPAN_BYTES, span_bytes};
use super::frame::{FrameWriter, SMALL_RECORD_BYTES};
use super::lineage::Lineage;
use super::queue::Spans;
use super::retention::Retention;
use super::state::{Cursors, State};
use super::version::{FORMAT_VERSION, SNAPSHOT, Unsupported};
use crate::codec::{Decoder, Encoder};

const MAGIC: u64 = u64::from_le_bytes(*b"logchute");
const MAX_RUN_BYTES: usize = 18;

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub segment: u64,
    pub offset: u64,
    pub salt: u64,
    /// The length that the segment was given, which tells a cut file from a whole one.
    pub size: u64,
}

/// The state that all records before `position` add up to. All of them were synced before it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot {
    pub position: Position,
    /// Without the cursors in `encrypted_cursors`.
    pub state: State,
    /// Empty unless the channel is encrypted.
    encrypted_cursors: Vec<u8>,
}

impl State {
    /// An upper bound for a snapshot's frame, which is quick to work out.
    #[inline]
    pub(crate) fn max_snapshot_bytes(&self) -> usize {
        self.fixed_bytes()
            + (self.live.iter().len() + self.losses.len()) * MAX_SPAN_BYTES
            + self.cursors.bytes()
    }

    /// A close upper bound for a snapshot's frame. Taking the oldest events never raises it.
    pub(crate) fn snapshot_bytes(&self) -> usize {
        self.snapshot_bytes_with(&self.live, self.cursors.bytes())
    }

    /// The same, with another queue and other cursors.
    pub(crate) fn snapshot_bytes_with(&self, live: &Spans, cursor_bytes: usize) -> usize {
        let mut losses = Vec::new();
        self.losses.iter().for_each(|loss| _ = Encoder(&mut losses).loss(loss));
        // The first span's numbers grow longer as it is taken from.
        let spans = live.first().map_or(0, |_| MAX_SPAN_BYTES + span_bytes(live.iter().skip(1)));
        self.fixed_bytes() + spans + losses.len() + cursor_bytes
    }

    #[inline]
    fn fixed_bytes(&self) -> usize {
        let paths = self.data_dirs.iter().chain([&self.checkpoint_dir]).map(|dir| dir.as_os_str().len() + 3);
        let history = self.lineage.bytes + self.forgotten.len() * MAX_RUN_BYTES;
        3 * SMALL_RECORD_BYTES + OVERHEAD_BYTES + paths.sum::<usize>() + history
    }

    /// An upper bound for what [`write_preamble`](Self::write_preamble) writes.
    pub(crate) fn preamble_bytes(&self) -> u64 {
        let copy = self.snapshot_bytes() as u64;
        block_ceil(copy) + copy
    }

    /// Opens a segment with two snapshots that share no block, so that losing one block loses neither's facts.
    pub(crate) fn write_preamble(&self, snapshot: &[u8], out: &mut FrameWriter<'_>) {
        out.control(snapshot);
        out.pad(self.next_seq);
        out.control(snapshot);
    }

    pub(crate) fn snapshot_payload(&self, position: Position, encryptor: Option<&mut Encryptor>) -> Vec<u8> {
        let mut payload = Vec::with_capacity(self.snapshot_bytes());
        self.encode(Encoder(&mut payload).byte(SNAPSHOT).number(self.next_seq), position, encryptor);
        payload
    }

    pub(super) fn encode<'o, 'b>(
        &self,
        out: &'o mut Encoder<'b>,
        position: Position,
        encryptor: Option<&mut Encryptor>,
    ) -> &'o mut Encoder<'b> {
        let (mandatory_flags, ignorable_flags) = (0u64, 0u64);
        out.fixed(MAGIC).number(FORMAT_VERSION).number(mandatory_flags).number(ignorable_flags);
        out.number(position.segment).number(position.offset).fixed(position.salt).number(position.size);
        out.fixed(self.channel_id).number(self.volume).number(self.lost_events).flag(self.closed);
        out.list(self.live.iter(), Encoder::span).list(self.losses.iter(), Encoder::loss);
        self.cursors.encode(out, |owner| encryptor.is_none() || !Cursors::is_secret(owner));
        out.path(&self.checkpoint_dir).list(self.data_dirs.iter(), |out, dir| out.path(dir));
        self.retention.encode(self.lineage.encode(out)).number(self.healed_blocks).number(self.lost_bytes);
        out.list(self.forgotten.iter(), |out, run| out.number(*run.start()).number(*run.end()));
        let mut message = Vec::new();
        if let Some(encryptor) = encryptor {
            let write = |out: &mut Vec<u8>| self.cursors.encode(&mut Encoder(out), Cursors::is_secret);
            encryptor.encrypt(Message::Cursors, &mut message, write);
        }
        out.bytes(message)
    }
}

impl Cursors {
    fn encode(&self, out: &mut Encoder<'_>, includes: impl Fn(&str) -> bool) {
        let included = || self.iter().filter(|(owner, ..)| includes(owner));
        out.number(included().count() as u64);
        for (owner, key, value, suspect) in included() {
            out.bytes(owner).bytes(key).cursor_value(value).flag(suspect);
        }
    }

    fn decode(&mut self, fields: &mut Decoder<'_>) -> Option<()> {
        for _ in 0..fields.bounded()? {
            let (owner, key) = (fields.string()?, fields.string()?);
            self.insert(owner, key, Some((fields.cursor_value()?, fields.flag()?)));
        }
        Some(())
    }
}

impl Snapshot {
    pub(crate) fn decode(fields: &mut Decoder<'_>, next_seq: u64) -> Result<Option<Self>, Unsupported> {
        match (fields.fixed(), fields.bounded(), fields.bounded()) {
            (Some(MAGIC), Some(version @ 1..=FORMAT_VERSION), flags) => match flags {
                Some(0) => Ok(Self::decode_fields(fields, next_seq, version)),
                Some(flags) => Err(Unsupported::Flags(flags)),
                None => Ok(None),
            },
            (Some(MAGIC), Some(version), _) => Err(Unsupported::Version(version)),
            _ => Ok(None),
        }
    }

    /// The segment's length, if the record is a snapshot of version 2 or later. The state is not decoded, since it may be large.
    pub(crate) fn stated_size(payload: &[u8]) -> Option<u64> {
        let mut fields = Decoder(payload);
        let (kind, _next_seq) = (fields.byte()?, fields.bounded()?);
        let (magic, version, flags) = (fields.fixed()?, fields.bounded()?, fields.bounded()?);
        let _before_size = (fields.bounded()?, fields.bounded()?, fields.bounded()?, fields.fixed()?);
        let is_known = matches!((kind, magic, version, flags), (SNAPSHOT, MAGIC, 2..=FORMAT_VERSION, 0));
        fields.bounded().filter(|_| is_known)
    }

    /// Adds the encrypted cursors to the state.
    pub(crate) fn decrypt_cursors(&mut self, decryptor: &mut Decryptor) -> Result<(), DecryptError> {
        if self.encrypted_cursors.is_empty() {
            return Ok(());
        }
        let clear = decryptor.decrypt(Message::Cursors, &self.encrypted_cursors)?;
        self.state.cursors.decode(&mut Decoder(clear)).ok_or(DecryptError::Altered)
    }

    fn decode_fields(fields: &mut Decoder<'_>, next_seq: u64, version: u64) -> Option<Self> {
        let _ignorable_flags = fields.bounded()?;
        let (segment, offset) = (fields.bounded()?, fields.bounded()?);
        let position = Position { segment, offset, salt: fields.fixed()?, size: fields.bounded()? };
        let mut state = State { next_seq, channel_id: fields.fixed()?, ..State::default() };
        (state.volume, state.lost_events, state.closed) =
            (fields.bounded()?, fields.bounded()?, fields.flag()?);
        let mut previous_end = 0;
        for span in fields.list(Decoder::span)? {
            if span.start.seq < previous_end || span.end.seq > next_seq {
                return None;
            }
            previous_end = span.end.seq;
            state.live.restore(span);
        }
        state.losses = fields.list(Decoder::loss)?.into();
        state.cursors.decode(fields)?;
        (state.checkpoint_dir, state.data_dirs) = (fields.path()?, fields.list(Decoder::path)?);
        if version == 1 {
            return Some(Self { position, state, encrypted_cursors: Vec::new() });
        }
        (state.lineage, state.retention) = (Lineage::decode(fields)?, Retention::decode(fields)?);
        state.lineage.latest().filter(|it| it.first_segment <= segment && it.first_seq <= next_seq)?;
        (state.healed_blocks, state.lost_bytes) = (fields.bounded()?, fields.bounded()?);
        state.forgotten = fields.list(|fields| Some(fields.bounded()?..=fields.bounded()?))?;
        Some(Self { position, state, encrypted_cursors: fields.bytes()?.to_vec() })
    }
}
