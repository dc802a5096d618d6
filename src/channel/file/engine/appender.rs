//! Turns transactions into bytes at the end of the log, in memory. Writing them out is the caller's job.

use std::sync::Arc;

use super::pool::{Prepared, Writable};
use crate::channel::file::format::aligned::{AlignedBuf, block_ceil, block_floor};
use crate::channel::file::format::frame::{FrameWriter, MAX_PREFIX_BYTES, SMALL_RECORD_BYTES};
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::snapshot::Position;
use crate::channel::file::format::state::State;
use crate::channel::file::format::witness::{self, Witness};
use crate::event::Batch;
use crate::fs::{At, BLOCK_BYTES, FileError};

/// Kept free at a segment's end, for a last Mark and the Seal.
const TRAILER_BYTES: u64 = 2 * SMALL_RECORD_BYTES as u64;
const BUSY_SEGMENT_BYTES: u64 = 4 << 20;

/// Events, with the checksums that were worked out before the log was locked.
pub(crate) struct Puts<'a> {
    batch: &'a Batch,
    crcs: Vec<u32>,
}

impl<'a> Puts<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let fresh = crc32fast::Hasher::new();
        let crc = |(_, payload)| {
            let mut hasher = fresh.clone();
            hasher.update(payload);
            hasher.finalize()
        };
        Self { batch, crcs: batch.payloads().map(crc).collect() }
    }

    pub fn max_bytes(&self) -> usize {
        self.batch.size() + self.batch.len() * MAX_PREFIX_BYTES
    }
}

/// Whole blocks to write to one segment.
#[derive(Debug)]
pub(crate) struct Write {
    segment: Arc<Writable>,
    offset: u64,
    blocks: AlignedBuf,
    /// Where the records in them end.
    end: u64,
}

impl Write {
    pub fn write(&self) -> Result<(), FileError> {
        self.named("write", self.segment.file.write_all_at(&self.blocks, self.offset))
    }

    pub fn sync(&self) -> Result<(), FileError> {
        self.named("sync", self.segment.file.sync())
    }

    fn named(&self, action: &'static str, result: std::io::Result<()>) -> Result<(), FileError> {
        result.or_else(|error| Err(error).at(action, &self.segment.name.path()))
    }
}

#[derive(Debug)]
pub(crate) struct Appender {
    /// What all appended records add up to, written or not.
    pub state: State,
    head: Prepared,
    /// Where the next record goes in the head.
    offset: u64,
    /// How far the head is synced.
    durable: u64,
    /// The highest offset that a record in the head calls durable.
    marked: u64,
    /// The head's bytes from `handed_out`, rounded down to a block, up to `offset`. That partial
    /// block is written again each time, which spares padding.
    buffer: AlignedBuf,
    handed_out: u64,
    /// The end of the previous segment, until it is handed out.
    sealed: Option<Write>,
    /// To go with the next write.
    witness: Option<Witness>,
    idle_buffer: AlignedBuf,
    payload: Vec<u8>,
}

impl Appender {
    pub fn new(state: State, head: Prepared) -> Self {
        let mut appender = Self {
            state,
            head,
            offset: 0,
            durable: 0,
            marked: 0,
            buffer: AlignedBuf::default(),
            handed_out: 0,
            sealed: None,
            witness: None,
            idle_buffer: AlignedBuf::default(),
            payload: Vec::new(),
        };
        appender.begin_segment();
        appender
    }

    pub fn head(&self) -> &Prepared {
        &self.head
    }

    pub fn position(&self) -> Position {
        let name = &self.head.segment.name;
        Position { segment: name.number, offset: self.offset, salt: name.salt, size: self.head.size }
    }

    /// Whether the head has anything on disk, which shows that the previous segment is complete.
    pub fn head_is_begun(&self) -> bool {
        self.durable > 0
    }

    pub fn fits(&self, bytes: usize) -> bool {
        self.offset + bytes as u64 + TRAILER_BYTES <= self.head.size
    }

    /// The size of a new segment that would hold a transaction of `bytes`.
    pub fn size_to_hold(&self, bytes: usize) -> u64 {
        self.state.preamble_bytes() + bytes as u64 + TRAILER_BYTES
    }

    /// Bytes that wait to be handed out.
    pub fn backlog_bytes(&self) -> u64 {
        self.offset - self.handed_out
    }

    pub fn append_puts(&mut self, puts: &Puts<'_>) -> Span {
        let (start, first) = (self.offset, self.state.next_seq);
        self.buffer.reserve(puts.max_bytes());
        let mut writer = self.writer();
        for (seq, ((header_bytes, payload), crc)) in (first..).zip(puts.batch.payloads().zip(&puts.crcs)) {
            writer.put(seq, header_bytes, payload, *crc);
        }
        let (next_seq, bytes) = (first + puts.batch.len() as u64, puts.batch.size() as u64);
        self.state.add_events(next_seq, bytes, self.head.segment.name.number, [start, self.offset])
    }

    pub fn append(&mut self, record: Record) {
        let mut payload = std::mem::take(&mut self.payload);
        record.encode(&mut payload, self.state.next_seq, self.offset);
        self.writer().control(&payload);
        self.payload = payload;
        self.marked = self.marked.max(record.durable().unwrap_or(0));
        self.state.apply(record);
    }

    pub fn append_take(&mut self, spans: Vec<Span>) {
        spans.iter().for_each(|span| self.state.live.remove(*span));
        self.append(Record::Take { spans, low_water: self.state.low_water() });
    }

    pub fn append_commit(&mut self, events: u64, time: std::time::SystemTime) {
        self.append(Record::Commit { events, time, durable: self.durable });
    }

    pub fn append_mark(&mut self, closing: bool) {
        self.append(Record::Mark { durable: self.durable, low_water: self.state.low_water(), closing });
    }

    /// Adds a witness to the next write, if all so far is synced and the block after it is free.
    pub fn add_witness(&mut self) {
        let (durable, next_seq, low_water) = (self.durable, self.state.next_seq, self.state.low_water());
        self.witness = (durable == self.offset).then_some(Witness { durable, next_seq, low_water });
    }

    /// Marks all so far as durable, in a file that will be synced before it gets its name.
    pub fn mark_all_durable(&mut self) {
        self.durable = self.offset;
        self.append_mark(false);
    }

    /// Seals the head and goes on in `successor`, which is prepared only once the head is begun.
    pub fn roll(&mut self, successor: Prepared) {
        assert!(self.sealed.is_none() && self.head_is_begun(), "the last roll is not on disk");
        self.restate_durable();
        self.append(Record::Seal { next_salt: successor.segment.name.salt });
        self.sealed = Some(self.hand_out_head());
        self.head = successor;
        self.begin_segment();
    }

    /// What to write: the end of a sealed segment, which must be synced first, and the head's new blocks.
    pub fn hand_out(&mut self) -> (Option<Write>, Write) {
        self.restate_durable();
        (self.sealed.take(), self.hand_out_head())
    }

    /// Takes back a write that is done.
    pub fn finish(&mut self, write: Write, synced: bool) {
        if synced && Arc::ptr_eq(&write.segment, &self.head.segment) {
            self.durable = write.end;
        }
        if !write.blocks.is_swollen() {
            self.idle_buffer = write.blocks;
        }
    }

    /// Commits that were appended during a sync know too little, so the write says it for them.
    fn restate_durable(&mut self) {
        if self.marked < self.durable && self.backlog_bytes() > 0 {
            self.append_mark(false);
        }
    }

    fn hand_out_head(&mut self) -> Write {
        let (offset, unchanged) = (block_floor(self.handed_out), self.backlog_bytes() == 0);
        let mut next = std::mem::take(&mut self.idle_buffer);
        next.resize(0);
        // Only a busy channel gets such segments, so an idle one stays small.
        next.reserve(if self.head.size >= BUSY_SEGMENT_BYTES { AlignedBuf::LARGE_BYTES } else { 0 });
        next.extend(&self.buffer[(block_floor(self.offset) - offset) as usize..]);
        let mut blocks = std::mem::replace(&mut self.buffer, next);
        blocks.resize(if unchanged { 0 } else { (block_ceil(self.offset) - offset) as usize });
        let (mut free, salt) = (offset + blocks.len() as u64, self.head.segment.name.salt);
        if let Some(witness) = self.witness.take().filter(|_| !unchanged && free < self.head.size) {
            let len = blocks.len();
            blocks.resize(len + witness::OFFSET_IN_BLOCK as usize);
            free += witness::OFFSET_IN_BLOCK;
            witness.encode(&mut self.payload);
            FrameWriter { buffer: &mut blocks, salt, offset: &mut free }.control(&self.payload);
            blocks.resize(len + BLOCK_BYTES);
        }
        self.handed_out = self.offset;
        Write { segment: Arc::clone(&self.head.segment), offset, blocks, end: self.offset }
    }

    fn begin_segment(&mut self) {
        (self.offset, self.durable, self.marked, self.handed_out) = (0, 0, 0, 0);
        self.buffer.resize(0);
        self.state.closed = false;
        let position = self.position();
        let mut writer =
            FrameWriter { buffer: &mut self.buffer, salt: position.salt, offset: &mut self.offset };
        self.state.write_preamble(position, &mut writer);
    }

    fn writer(&mut self) -> FrameWriter<'_> {
        FrameWriter { buffer: &mut self.buffer, salt: self.head.segment.name.salt, offset: &mut self.offset }
    }
}
