//! The encoding of the whole state, which opens each segment and makes up the checkpoint.

use super::aligned::block_ceil;
use super::fields::{MAX_SPAN_BYTES, span_bytes};
use super::frame::{FrameWriter, MIN_FRAME_BYTES, SMALL_RECORD_BYTES};
use super::queue::Spans;
use super::state::State;
use super::version::{FORMAT_VERSION, PADDING, SNAPSHOT, Unsupported};
use crate::codec::{Decoder, Encoder};

const MAGIC: u64 = u64::from_le_bytes(*b"logchute");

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
    pub state: State,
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
        2 * SMALL_RECORD_BYTES + paths.sum::<usize>()
    }

    /// An upper bound for what [`write_preamble`](Self::write_preamble) writes.
    pub(crate) fn preamble_bytes(&self) -> u64 {
        let copy = self.snapshot_bytes() as u64;
        block_ceil(copy + SMALL_RECORD_BYTES as u64) + copy
    }

    /// Opens a segment with two snapshots that share no block, so that losing one block loses neither's facts.
    pub(crate) fn write_preamble(&self, position: Position, out: &mut FrameWriter<'_>) {
        let snapshot = self.snapshot_payload(position);
        out.control(&snapshot);
        let mut padding = Vec::new();
        Encoder(&mut padding).byte(PADDING).number(self.next_seq);
        let to_boundary = (block_ceil(*out.offset) - *out.offset) as usize;
        padding.resize(to_boundary.saturating_sub(MIN_FRAME_BYTES).max(padding.len()), 0);
        out.control(&padding);
        out.control(&snapshot);
    }

    pub(crate) fn snapshot_payload(&self, position: Position) -> Vec<u8> {
        let mut payload = Vec::with_capacity(self.snapshot_bytes());
        self.encode(Encoder(&mut payload).byte(SNAPSHOT).number(self.next_seq), position);
        payload
    }

    pub(crate) fn encode<'o, 'b>(&self, out: &'o mut Encoder<'b>, position: Position) -> &'o mut Encoder<'b> {
        let (mandatory_flags, ignorable_flags) = (0u64, 0u64);
        out.fixed(MAGIC).number(FORMAT_VERSION).number(mandatory_flags).number(ignorable_flags);
        out.number(position.segment).number(position.offset).fixed(position.salt).number(position.size);
        out.fixed(self.channel_id).number(self.volume).number(self.lost_events).flag(self.closed);
        out.list(self.live.iter(), Encoder::span).list(self.losses.iter(), Encoder::loss);
        out.list(self.cursors.iter(), |out, (owner, key, value, suspect)| {
            out.bytes(owner).bytes(key).cursor_value(value).flag(suspect)
        });
        out.path(&self.checkpoint_dir).list(self.data_dirs.iter(), |out, dir| out.path(dir))
    }
}

impl Snapshot {
    pub(crate) fn decode(fields: &mut Decoder<'_>, next_seq: u64) -> Result<Option<Self>, Unsupported> {
        match (fields.fixed(), fields.bounded(), fields.bounded()) {
            (Some(MAGIC), Some(FORMAT_VERSION), Some(0)) => Ok(Self::decode_version_1(fields, next_seq)),
            (Some(MAGIC), Some(FORMAT_VERSION), Some(flags)) => Err(Unsupported::Flags(flags)),
            (Some(MAGIC), Some(version), _) if version != FORMAT_VERSION => {
                Err(Unsupported::Version(version))
            }
            _ => Ok(None),
        }
    }

    fn decode_version_1(fields: &mut Decoder<'_>, next_seq: u64) -> Option<Self> {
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
        for _ in 0..fields.bounded()? {
            let (owner, key) = (fields.string()?, fields.string()?);
            state.cursors.insert(owner, key, Some((fields.cursor_value()?, fields.flag()?)));
        }
        (state.checkpoint_dir, state.data_dirs) = (fields.path()?, fields.list(Decoder::path)?);
        Some(Self { position, state })
    }
}
