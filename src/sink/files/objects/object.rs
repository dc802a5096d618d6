//! One object of a batch: encoded in memory, and uploaded in parts that nobody can see yet.

use std::io;
use std::time::SystemTime;

use crate::event::EventRef;
use crate::s3::Upload;
use crate::sink::files::format::Encoder;
use crate::sink::files::plan::Extent;
use crate::sink::serializer::EncodeError;

/// The least that S3 allows. Some stores demand that all parts but the last have one size.
pub(super) const PART_BYTES: usize = 5 << 20;

/// What recovery needs to know of an object.
#[derive(Clone, Debug, Default)]
pub(super) struct Staged {
    pub upload: Upload,
    /// How much of its key is its bucket.
    pub bucket_bytes: usize,
    /// The lowest and highest sequence numbers of its events.
    pub sequences: Option<(u64, u64)>,
}

pub(super) struct Object {
    pub staged: Staged,
    pub extent: Extent,
    /// `None` once it takes no more.
    encoder: Option<Encoder>,
    /// The size of the events that the encoder holds.
    pub held_bytes: usize,
    /// What is encoded and not uploaded.
    unsent: Vec<u8>,
}

impl Object {
    pub fn new(bucket: &str, name: &str, encoder: Encoder) -> Self {
        let upload = Upload { key: format!("{bucket}{name}"), ..Upload::default() };
        let staged = Staged { upload, bucket_bytes: bucket.len(), sequences: None };
        Self { staged, extent: Extent::default(), encoder: Some(encoder), held_bytes: 0, unsent: Vec::new() }
    }

    #[inline]
    pub fn push(
        &mut self,
        event: EventRef<'_>,
        sequence: Option<u64>,
        now: SystemTime,
    ) -> Result<(), EncodeError> {
        let encoder = self.encoder.as_mut().ok_or(EncodeError::NeedsNewFile)?;
        encoder.push(event, now, &mut self.unsent)?;
        self.held_bytes += if encoder.holds_events() { event.size() + size_of::<[usize; 4]>() } else { 0 };
        self.extent.events += 1;
        self.extent.bytes += event.body.len() as u64;
        if let Some(sequence) = sequence {
            let (lowest, highest) = self.staged.sequences.unwrap_or((sequence, sequence));
            self.staged.sequences = Some((lowest.min(sequence), highest.max(sequence)));
        }
        Ok(())
    }

    pub fn memory(&self) -> usize {
        self.held_bytes + self.unsent.len() + self.encoder.as_ref().map_or(0, Encoder::footer_memory)
    }

    /// Compresses what the encoder holds.
    pub fn end_block(&mut self) -> io::Result<()> {
        let is_due = std::mem::take(&mut self.held_bytes) > 0;
        self.encoder.iter_mut().filter(|_| is_due).try_for_each(|encoder| encoder.end_block(&mut self.unsent))
    }

    pub fn seal(&mut self) -> io::Result<()> {
        let Some(mut encoder) = self.encoder.take() else { return Ok(()) };
        self.held_bytes = 0;
        encoder.end_take(&mut self.unsent).map(|()| self.unsent.extend(encoder.footer()))
    }

    /// How many of the unsent bytes make up whole parts, or the last.
    pub fn sendable_bytes(&self) -> usize {
        self.unsent.len() - if self.encoder.is_some() { self.unsent.len() % PART_BYTES } else { 0 }
    }

    /// Whether it has something to upload. An event may encode to nothing, and an upload needs a part all the same.
    pub fn is_sendable(&self) -> bool {
        self.sendable_bytes() > 0 || self.encoder.is_none() && self.staged.upload.tags.is_empty()
    }

    /// Each with its number.
    pub fn sendable_parts(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let bytes = &self.unsent[..self.sendable_bytes()];
        (self.staged.upload.tags.len() + 1..)
            .zip(bytes.chunks(PART_BYTES).chain(bytes.is_empty().then_some(bytes)))
    }

    /// Notes that the [`sendable_parts`](Self::sendable_parts) have got these tags.
    pub fn note_sent(&mut self, tags: impl Iterator<Item = String>) {
        let sent = self.sendable_bytes();
        self.staged.upload.tags.extend(tags);
        self.staged.upload.bytes += sent as u64;
        self.unsent = self.unsent[sent..].to_vec();
    }
}
