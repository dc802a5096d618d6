//! Turns transactions into bytes at the end of the log, in memory. Writing them out is the caller's job.

use std::sync::Arc;

use super::pool::Prepared;
use super::write::{RunningParity, Write};
use crate::channel::file::format::aligned::{AlignedBuf, BLOCK, block_ceil, block_floor};
use crate::channel::file::format::cipher::Encryptor;
use crate::channel::file::format::frame::{FrameWriter, MAX_PREFIX_BYTES, SMALL_RECORD_BYTES};
use crate::channel::file::format::parity::Parity;
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::slot::{OpenBlock, SLOT_CAPACITY, Slot, Witness};
use crate::channel::file::format::snapshot::Position;
use crate::channel::file::format::state::State;
use crate::channel::file::format::trailer::{HOLE_BLOCKS, Trailer, file_bytes_for};
use crate::channel::file::format::version::NUMBER;
use crate::event::Batch;

/// Kept free at the end of a segment's records: room for Marks, and a block for the Seal.
pub(super) const CLOSING_BYTES: u64 = 2 * SMALL_RECORD_BYTES as u64 + BLOCK;
const BUSY_SEGMENT_BYTES: u64 = 4 << 20;
/// A backlog below this fits the files that a busy channel keeps anyway, so padding costs it no disk that is missed.
const SMALL_BACKLOG_BYTES: u64 = 128 << 20;
/// Under a larger one, a write is padded by at most one part in this many.
const BYTES_PER_PADDING_BYTE: u64 = 50;
/// From this many events in a segment on, each block states a whole number, since two holes could hide a round of stamps each.
const EVENTS_BEFORE_NUMBERS: u64 = 1 << 16;

/// Events as they will be stored, with the checksums that were worked out before the log was locked.
pub(crate) struct Puts<'a> {
    pub batch: &'a Batch,
    is_encrypted: bool,
    crcs: Vec<u32>,
}

impl<'a> Puts<'a> {
    pub fn new(batch: &'a Batch, is_encrypted: bool) -> Self {
        let fresh = crc32fast::Hasher::new();
        let crc = |(_, payload)| {
            let mut hasher = fresh.clone();
            hasher.update(payload);
            hasher.finalize()
        };
        Self { batch, is_encrypted, crcs: batch.payloads().map(crc).collect() }
    }

    pub fn max_bytes(&self) -> usize {
        let frames = self.batch.size() + self.batch.len() * MAX_PREFIX_BYTES;
        // A Number record takes under 32 bytes.
        frames + 32 * self.batch.len().min(frames / 2048 + 2)
    }
}

/// How far the head is filled, and what the disk has of it.
#[derive(Debug)]
struct Head {
    file: Prepared,
    trailer: Trailer,
    parity: Arc<RunningParity>,
    first_seq: u64,
    /// Where the next record goes.
    offset: u64,
    handed_out: u64,
    /// How far it is synced.
    durable: u64,
    /// The highest offset that one of its records calls durable.
    marked: u64,
    /// Where the last Number record, or the block after it, starts.
    next_number: u64,
    /// The slot that the last sync left the open block in, which no write may touch.
    synced_slot: usize,
    is_slot_unsynced: bool,
}

impl Head {
    fn new(file: Prepared, first_seq: u64) -> Self {
        let name = &file.segment.name;
        let trailer = Trailer::of(name.salt, file.size).expect("a segment is made with room for its trailer");
        let parity = Arc::new(RunningParity {
            segment: name.number,
            parity: Parity::new(trailer).into(),
            stored: 0.into(),
        });
        let (offset, handed_out, durable, marked, next_number, synced_slot) = (0, 0, 0, 0, 0, 0);
        let is_slot_unsynced = false;
        Self {
            file,
            trailer,
            parity,
            first_seq,
            offset,
            handed_out,
            durable,
            marked,
            next_number,
            synced_slot,
            is_slot_unsynced,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Appender {
    /// What all appended records add up to, written or not.
    pub state: State,
    /// For cursors and snapshots. Each transaction brings a new one, so that no two processes count on from one nonce.
    pub encryptor: Option<Encryptor>,
    /// Whether a transaction has been appended since the head's parity was last asked for.
    pub has_unprotected: bool,
    head: Head,
    /// The head's bytes from `handed_out`, rounded down to a block, up to `offset`.
    buffer: AlignedBuf,
    /// The end of the previous segment, until it is handed out.
    sealed: Option<Write>,
    /// To go with the next write.
    witness: Option<Witness>,
    idle_buffer: AlignedBuf,
    idle_slot: AlignedBuf,
    payload: Vec<u8>,
}

impl Appender {
    pub fn new(state: State, head: Prepared, encryptor: Option<Encryptor>) -> Self {
        let mut appender = Self {
            head: Head::new(head, state.next_seq),
            state,
            encryptor,
            has_unprotected: false,
            buffer: AlignedBuf::default(),
            sealed: None,
            witness: None,
            idle_buffer: AlignedBuf::default(),
            idle_slot: AlignedBuf::default(),
            payload: Vec::new(),
        };
        appender.begin_segment();
        appender
    }

    pub fn head(&self) -> &Prepared {
        &self.head.file
    }

    pub fn head_parity(&self) -> Arc<RunningParity> {
        Arc::clone(&self.head.parity)
    }

    pub fn position(&self) -> Position {
        let Head { file, offset, .. } = &self.head;
        Position {
            segment: file.segment.name.number,
            offset: *offset,
            salt: file.segment.name.salt,
            size: file.size,
        }
    }

    pub fn snapshot_payload(&mut self) -> Vec<u8> {
        self.state.snapshot_payload(self.position(), self.encryptor.as_mut())
    }

    /// Whether the head has anything on disk, which shows that the previous segment is complete.
    pub fn head_is_begun(&self) -> bool {
        self.head.durable > 0
    }

    pub fn fits(&self, bytes: usize) -> bool {
        self.head.offset + bytes as u64 + CLOSING_BYTES <= self.head.trailer.start
    }

    /// The size of a new segment that would hold a transaction of `bytes`.
    pub fn size_to_hold(&self, bytes: usize) -> u64 {
        file_bytes_for(self.state.preamble_bytes() + bytes as u64 + CLOSING_BYTES)
    }

    /// Bytes that wait to be handed out.
    pub fn backlog_bytes(&self) -> u64 {
        self.head.offset - self.head.handed_out
    }

    pub fn append_puts(&mut self, puts: &Puts<'_>) -> Span {
        let (start, first, Head { file, first_seq, offset, next_number, .. }) =
            (self.head.offset, self.state.next_seq, &mut self.head);
        self.buffer.reserve(puts.max_bytes());
        let mut writer = FrameWriter { buffer: &mut self.buffer, salt: file.segment.name.salt, offset };
        for (seq, ((header_bytes, payload), crc)) in (first..).zip(puts.batch.payloads().zip(&puts.crcs)) {
            if *writer.offset >= *next_number && seq - *first_seq >= EVENTS_BEFORE_NUMBERS {
                *next_number = block_floor(*writer.offset) + BLOCK;
                Record::Ignorable { kind: NUMBER }.encode(&mut self.payload, seq, *writer.offset);
                writer.control(&self.payload);
            }
            if puts.is_encrypted {
                writer.encrypted_put(seq, payload, *crc);
            } else {
                writer.put(seq, header_bytes, payload, *crc);
            }
        }
        let (next_seq, bytes) = (first + puts.batch.len() as u64, puts.batch.size() as u64);
        self.state.add_events(next_seq, bytes, file.segment.name.number, [start, *offset])
    }

    pub fn append(&mut self, record: Record) {
        let mut payload = std::mem::take(&mut self.payload);
        let encrypted = self.encryptor.as_mut().and_then(|encryptor| record.encrypted(encryptor));
        encrypted.as_ref().unwrap_or(&record).encode(&mut payload, self.state.next_seq, self.head.offset);
        self.writer().control(&payload);
        self.payload = payload;
        self.head.marked = self.head.marked.max(record.durable().unwrap_or(0));
        self.state.apply(record);
    }

    pub fn append_take(&mut self, spans: Vec<Span>) {
        spans.iter().for_each(|span| self.state.live.remove(*span));
        self.append(Record::Take { spans, low_water: self.state.low_water() });
    }

    pub fn append_commit(&mut self, events: u64, time: std::time::SystemTime) {
        self.append(Record::Commit { events, time, durable: self.head.durable });
        self.has_unprotected = true;
    }

    /// A Mark that ends a clean stop also fills its block.
    pub fn append_mark(&mut self, closing: bool) {
        self.append(Record::Mark { durable: self.head.durable, low_water: self.state.low_water(), closing });
        if closing {
            self.fill_block();
        }
    }

    /// Pads the open block, so that the next write puts it in its place, where parity can cover it.
    /// The last block is kept for the Seal, and holds no transaction.
    pub fn fill_block(&mut self) {
        if !self.head.offset.is_multiple_of(BLOCK) && self.head.marked < self.head.durable {
            self.append_mark(false);
        }
        if block_ceil(self.head.offset) < self.head.trailer.start {
            self.pad();
        }
    }

    /// Adds a witness to the next write, if all so far is synced.
    pub fn add_witness(&mut self) {
        let (durable, next_seq, low_water) = (self.head.durable, self.state.next_seq, self.state.low_water());
        self.witness = (durable == self.head.offset).then_some(Witness { durable, next_seq, low_water });
    }

    /// Whether the last write went to the slot that adjoins the records, so near their end that one hole could take both.
    pub fn is_slot_near_end(&self) -> bool {
        self.head.synced_slot == 0
            && block_floor(self.head.offset) + HOLE_BLOCKS * BLOCK > self.head.trailer.start
    }

    /// Marks all so far as durable, in a file that will be synced before it gets its name.
    pub fn mark_all_durable(&mut self) {
        self.head.durable = self.head.offset;
        self.append_mark(false);
    }

    /// Seals the head and goes on in `successor`, which is prepared only once the head is begun.
    pub fn roll(&mut self, successor: Prepared) {
        assert!(self.sealed.is_none() && self.head_is_begun(), "the last roll is not on disk");
        self.restate_durable();
        self.append(Record::Seal { next_salt: successor.segment.name.salt });
        self.pad();
        self.sealed = Some(Write { is_last: true, ..self.hand_out_head() });
        self.head = Head::new(successor, self.state.next_seq);
        self.begin_segment();
    }

    /// What to write: the end of a sealed segment, which must be synced first, and the head's new blocks.
    pub fn hand_out(&mut self, spare_disk_bytes: u64) -> (Option<Write>, Write) {
        self.restate_durable();
        if self.should_pad(spare_disk_bytes) {
            self.pad();
        }
        (self.sealed.take(), self.hand_out_head())
    }

    /// Takes back a write that is done, and returns the block that it left open.
    pub fn finish(&mut self, write: Write, synced: bool) -> OpenBlock {
        let head = &mut self.head;
        if Arc::ptr_eq(&write.segment, &head.file.segment) {
            head.is_slot_unsynced |= write.slot.is_some();
            if synced {
                head.durable = write.open_block.end();
                head.synced_slot ^= usize::from(std::mem::take(&mut head.is_slot_unsynced));
            }
        }
        if !write.blocks.is_swollen() {
            self.idle_buffer = write.blocks;
        }
        if let Some((_, slot)) = write.slot {
            self.idle_slot = slot;
        }
        write.open_block
    }

    /// Commits that were appended during a sync know too little, so the write says it for them.
    fn restate_durable(&mut self) {
        if self.head.marked < self.head.durable && self.backlog_bytes() > 0 && !self.state.closed {
            self.append_mark(false);
        }
    }

    /// A write that fills a block and leaves another open goes to two places, which takes longer. Padding prevents
    /// that, in this write or in a next one like it, at the price of disk.
    fn should_pad(&self, spare_disk_bytes: u64) -> bool {
        let Head { offset, handed_out, trailer, .. } = self.head;
        let (room, bytes) = (block_ceil(offset) - offset, self.backlog_bytes());
        let is_quicker = room < bytes || (handed_out < block_floor(offset) && bytes >= BLOCK / 4);
        let is_cheap = room * BYTES_PER_PADDING_BYTE <= bytes.max(BLOCK)
            || (self.state.live.bytes() < SMALL_BACKLOG_BYTES && spare_disk_bytes >= SMALL_BACKLOG_BYTES);
        let leaves_room = block_ceil(offset) + CLOSING_BYTES < trailer.start;
        offset % BLOCK > SLOT_CAPACITY as u64 || (is_quicker && is_cheap && leaves_room)
    }

    fn pad(&mut self) {
        let next_seq = self.state.next_seq;
        self.writer().pad(next_seq);
    }

    fn hand_out_head(&mut self) -> Write {
        let (is_changed, head) = (self.backlog_bytes() > 0, &mut self.head);
        assert!(head.offset <= head.trailer.start, "the records have run into the trailer");
        let offset = block_floor(head.handed_out);
        let full_bytes = (block_floor(head.offset) - offset) as usize;
        let open_block =
            OpenBlock { offset: block_floor(head.offset), bytes: self.buffer[full_bytes..].to_vec() };
        let mut next = std::mem::take(&mut self.idle_buffer);
        next.resize(0);
        // Only a busy channel gets such segments, so an idle one stays small.
        next.reserve(if head.file.size >= BUSY_SEGMENT_BYTES { AlignedBuf::LARGE_BYTES } else { 0 });
        next.extend(&open_block.bytes);
        let mut blocks = std::mem::replace(&mut self.buffer, next);
        blocks.resize(full_bytes);
        let witness = self.witness.take();
        let slot = (is_changed && (!open_block.bytes.is_empty() || witness.is_some())).then(|| {
            let (at, mut slot) =
                (head.trailer.slots()[1 - head.synced_slot], std::mem::take(&mut self.idle_slot));
            Slot::encode(&head.trailer, at, &open_block, witness, &mut slot);
            (at, slot)
        });
        head.handed_out = head.offset;
        let (segment, parity) = (Arc::clone(&head.file.segment), Arc::clone(&head.parity));
        Write { segment, parity, offset, blocks, open_block, slot, is_last: self.state.closed }
    }

    fn begin_segment(&mut self) {
        self.buffer.resize(0);
        self.state.closed = false;
        let (snapshot, salt) = (self.snapshot_payload(), self.position().salt);
        let mut writer = FrameWriter { buffer: &mut self.buffer, salt, offset: &mut self.head.offset };
        self.state.write_preamble(&snapshot, &mut writer);
    }

    fn writer(&mut self) -> FrameWriter<'_> {
        FrameWriter {
            buffer: &mut self.buffer,
            salt: self.head.file.segment.name.salt,
            offset: &mut self.head.offset,
        }
    }
}
