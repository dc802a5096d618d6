//! The bytes that a file has been given since its last flush.

use super::intent::{Intent, PART_BYTES};
use crate::api::ChannelError;

/// Parts are halved no further, since the sums of a shorter one take less room than its file's name.
const SHORTEST_PART_BYTES: usize = 32 << 10;

/// A file's unwritten bytes. A long run of them is written in parts, each after its own [`Intent`].
#[derive(Default)]
pub(super) struct WriteBuffer {
    /// What follows `start` in the file.
    pub bytes: Vec<u8>,
    start: u64,
    /// How many of the bytes earlier parts have synced.
    synced: usize,
    /// The length of a part, while the channel has no room for the intent of a whole one.
    short_part_bytes: Option<usize>,
}

impl WriteBuffer {
    /// The file's length as it was last synced.
    pub fn synced_length(&self) -> u64 {
        self.start + self.synced as u64
    }

    /// The file's length once all is written.
    pub fn length(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether more than one part is left to write.
    pub fn has_several_parts(&self) -> bool {
        self.part_end() < self.bytes.len()
    }

    /// Describes the next part. Commit this before writing it.
    pub fn intent(&self) -> Intent {
        Intent::new(self.start, &self.bytes, self.synced..self.part_end())
    }

    /// Halves the parts of this write, if that may get its intent past the channel's `refusal`.
    pub fn shorten_parts(&mut self, refusal: &ChannelError) -> bool {
        let half = (self.part_end() - self.synced) / 2;
        let helps = matches!(refusal, ChannelError::Full(_)) && half >= SHORTEST_PART_BYTES;
        if helps {
            self.short_part_bytes = Some(half);
        }
        helps
    }

    /// Hands the next part to `append`, which must make it durable.
    pub fn write_part<E>(&mut self, append: impl FnOnce(&[u8]) -> Result<(), E>) -> Result<(), E> {
        append(&self.bytes[self.synced..self.part_end()])?;
        self.synced = self.part_end();
        if self.synced == self.bytes.len() {
            (self.start, self.synced, self.short_part_bytes) = (self.length(), 0, None);
            self.bytes.clear();
        }
        Ok(())
    }

    fn part_end(&self) -> usize {
        self.bytes.len().min(self.synced + self.short_part_bytes.unwrap_or(PART_BYTES))
    }
}
