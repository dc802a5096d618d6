//! The bytes that a file has been given since its last flush.

use super::Intent;
use super::intent::PART_BYTES;

/// A file's unwritten bytes. A long run of them is written in parts, each after its own [`Intent`].
#[derive(Default)]
pub struct WriteBuffer {
    /// What follows `start` in the file.
    pub bytes: Vec<u8>,
    start: u64,
    /// How many of the bytes earlier parts have synced.
    synced: usize,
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

    /// Hands the next part and its offset to `append`, which must make it durable.
    pub fn write_part<E>(&mut self, append: impl FnOnce(&[u8], u64) -> Result<(), E>) -> Result<(), E> {
        append(&self.bytes[self.synced..self.part_end()], self.synced_length())?;
        self.synced = self.part_end();
        if self.synced == self.bytes.len() {
            (self.start, self.synced) = (self.length(), 0);
            self.bytes.clear();
        }
        Ok(())
    }

    fn part_end(&self) -> usize {
        self.bytes.len().min(self.synced + PART_BYTES)
    }
}
