//! Flume's checkpoint: a ring of pointers, and the transactions that were open when it was written.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use byteorder::{BigEndian, ByteOrder};
use md5::{Digest, Md5};

use super::protobuf::{take_bytes, take_fixed32, take_fixed64};
use super::store::VERSION;
use super::{Pointer, ReadErrors, Store};
use crate::fs::{At, File, FileError, FileSystem, Open};
use crate::varint;

/// The slots before the ring.
const HEADER_SLOTS: u64 = 1029;
const SLOT_BYTES: u64 = 8;
/// The most pointers that are read from the ring at once.
const CHUNK_SLOTS: u64 = 8192;
/// The limit for `checkpoint.meta` and the lists of open transactions: eight million events in flight.
const MAX_LIST_BYTES: u64 = 64 << 20;

/// Whether the checkpoint could be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointState {
    /// It is sound.
    Used,
    /// There is none, so the logs alone were read.
    Missing,
    /// It cannot be believed, for this reason, so the logs alone were read.
    Unusable(&'static str),
}

/// Pointers by transaction.
type InFlight = BTreeMap<u64, Vec<Pointer>>;

#[derive(Debug)]
pub(super) struct Checkpoint {
    /// Records up to this one are accounted for.
    pub write_order: u64,
    /// The logs that the ring points into.
    pub active_logs: BTreeSet<u32>,
    pub open_puts: InFlight,
    pub open_takes: InFlight,
    pub ring: Ring,
}

enum Failure {
    Unusable(&'static str),
    File(FileError),
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        match error.cause.kind() {
            ErrorKind::NotFound => Self::Unusable("one of its files is missing"),
            ErrorKind::FileTooLarge | ErrorKind::UnexpectedEof => Self::Unusable("a file has the wrong size"),
            _ => Self::File(error),
        }
    }
}

/// Whether the directory holds a checkpoint that says that events are queued.
pub(super) fn lists_events(fs: &dyn FileSystem, dir: &Path) -> Result<bool, FileError> {
    match Meta::read(fs, dir) {
        Ok(meta) => Ok(meta.size > 0),
        Err(Failure::Unusable(_)) => Ok(false),
        Err(Failure::File(error)) => Err(error),
    }
}

pub(super) fn read(store: &Store) -> Result<Result<Checkpoint, CheckpointState>, FileError> {
    let path = store.checkpoint_dir.join("checkpoint");
    if !store.fs.exists(&path).at("examine", &path)? {
        return Ok(Err(CheckpointState::Missing));
    }
    match read_files(store, path) {
        Ok(checkpoint) => Ok(Ok(checkpoint)),
        Err(Failure::Unusable(reason)) => Ok(Err(CheckpointState::Unusable(reason))),
        Err(Failure::File(error))
            if store.read_errors == ReadErrors::AreDamage
                && error.cause.kind() != ErrorKind::PermissionDenied =>
        {
            Ok(Err(CheckpointState::Unusable("the disk cannot read it")))
        }
        Err(Failure::File(error)) => Err(error),
    }
}

fn read_files(store: &Store, path: PathBuf) -> Result<Checkpoint, Failure> {
    let (fs, dir) = (&*store.fs, &store.checkpoint_dir);
    let meta = Meta::read(fs, dir)?;
    let open_puts = read_in_flight(fs, &dir.join("inflightputs"))?;
    let open_takes = read_in_flight(fs, &dir.join("inflighttakes"))?;
    let file = fs.open(&path, Open::Read).at("open", &path)?;
    let capacity = (file.metadata().at("examine", &path)?.len / SLOT_BYTES).saturating_sub(HEADER_SLOTS);
    if meta.size > capacity || meta.head >= capacity {
        return Err(Failure::Unusable("its queue does not fit its ring"));
    }
    let mut ring = Ring { file, path, capacity, head: meta.head, size: meta.size, copy: None };
    if store.holder.is_some() {
        // A running Flume rewrites the ring in place.
        ring.copy = Some(ring.read(0, meta.size)?);
    }
    // Nothing has a checksum, but unused slots are zero.
    if meta.size < capacity && ring.slots(HEADER_SLOTS + (meta.head + meta.size) % capacity, 1)? != [0] {
        return Err(Failure::Unusable("its ring holds more than it says"));
    }
    match ring.slots(0, 5)?[..] {
        [version, order, _, _, 0] if version == u64::from(VERSION) && order == meta.write_order => {
            Ok(Checkpoint { write_order: order, active_logs: meta.active_logs, open_puts, open_takes, ring })
        }
        _ => Err(Failure::Unusable("Flume did not finish writing it")),
    }
}

/// `checkpoint.meta`.
struct Meta {
    write_order: u64,
    size: u64,
    head: u64,
    active_logs: BTreeSet<u32>,
}

impl Meta {
    fn read(fs: &dyn FileSystem, dir: &Path) -> Result<Self, Failure> {
        let path = dir.join("checkpoint.meta");
        let bytes = fs.read_file(&path, MAX_LIST_BYTES).at("read", &path)?;
        Self::decode(&bytes).ok_or(Failure::Unusable("checkpoint.meta cannot be decoded"))
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut message = varint::take_bytes(&mut bytes)?;
        take_fixed32(&mut message, 1).filter(|version| *version == VERSION)?;
        let write_order = take_fixed64(&mut message, 2)?;
        let (size, head) = (take_fixed32(&mut message, 3)?.into(), take_fixed32(&mut message, 4)?.into());
        let mut active_logs = BTreeSet::new();
        while !message.is_empty() {
            active_logs.insert(take_fixed32(&mut take_bytes(&mut message, 5)?, 1)?);
        }
        Some(Self { write_order, size, head, active_logs })
    }
}

fn read_in_flight(fs: &dyn FileSystem, path: &Path) -> Result<InFlight, Failure> {
    let bytes = fs.read_file(path, MAX_LIST_BYTES).at("read", path)?;
    if bytes.is_empty() {
        return Ok(InFlight::new());
    }
    decode_in_flight(&bytes).ok_or(Failure::Unusable("a list of open transactions fails its checksum"))
}

fn decode_in_flight(bytes: &[u8]) -> Option<InFlight> {
    let (digest, list) = bytes.split_first_chunk::<16>()?;
    if Md5::digest(list)[..] != digest[..] {
        return None;
    }
    let mut values = list.chunks_exact(SLOT_BYTES as usize).map(BigEndian::read_u64);
    let mut transactions = InFlight::new();
    while let (Some(id), Some(count)) = (values.next(), values.next()) {
        let pointers = values.by_ref().take(count.try_into().ok()?).map(Pointer::unpack);
        transactions.entry(id).or_default().extend(pointers);
    }
    Some(transactions)
}

/// The queue at the checkpoint, less what was being taken.
#[derive(Debug)]
pub(super) struct Ring {
    file: Box<dyn File>,
    path: PathBuf,
    capacity: u64,
    head: u64,
    size: u64,
    copy: Option<Vec<Pointer>>,
}

impl Ring {
    /// Some pointers, from the one at `index` on; none past the end.
    pub(super) fn chunk(&self, index: u64) -> Result<Vec<Pointer>, FileError> {
        let count = self.size.saturating_sub(index).min(CHUNK_SLOTS);
        match &self.copy {
            Some(copy) => Ok(copy[index as usize..][..count as usize].to_vec()),
            None => self.read(index, count),
        }
    }

    fn read(&self, index: u64, count: u64) -> Result<Vec<Pointer>, FileError> {
        let first = (self.head + index) % self.capacity;
        let before_wrap = count.min(self.capacity - first);
        let mut slots = self.slots(HEADER_SLOTS + first, before_wrap)?;
        slots.extend(self.slots(HEADER_SLOTS, count - before_wrap)?);
        Ok(slots.into_iter().map(Pointer::unpack).collect())
    }

    fn slots(&self, first: u64, count: u64) -> Result<Vec<u64>, FileError> {
        let mut bytes = vec![0; (count * SLOT_BYTES) as usize];
        if self.file.read_full_at(&mut bytes, first * SLOT_BYTES).at("read", &self.path)? < bytes.len() {
            return Err(io::Error::from(ErrorKind::UnexpectedEof)).at("read", &self.path);
        }
        Ok(bytes.chunks_exact(SLOT_BYTES as usize).map(BigEndian::read_u64).collect())
    }
}
