//! The file in which unfinished requests wait when memory is short.
//!
//! A server has one, so that it takes one descriptor. It has no name, and exists only while it is in use.
//! Nothing in it has been acknowledged, so it is never synced. It is encrypted with keys that only memory holds, since
//! no interceptor has yet taken secrets out of it, and the channel may be one that encrypts.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey};
use ring::error::Unspecified;
use ring::rand::{self, SystemRandom};

use super::LimitSettings;

const BLOCK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Overflow(Mutex<Weak<BlockFile>>);

struct BlockFile {
    file: File,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    count: u64,
    free: Vec<u64>,
}

/// One connection's bytes in the file. Dropping it frees their blocks.
#[derive(Default)]
pub(super) struct Spilled {
    file: Option<Arc<BlockFile>>,
    blocks: Vec<u64>,
    len: usize,
    key: Option<Box<LessSafeKey>>,
    nonces: u64,
    /// For each append: where it ends, its nonce and its tag.
    pieces: Vec<(usize, u64, Tag)>,
}

impl Overflow {
    /// Adds all of `bytes`, or none. The error says what to do.
    pub fn append(&self, limits: &LimitSettings, spilled: &mut Spilled, bytes: &[u8]) -> Result<(), String> {
        let mut encrypted = bytes.to_vec();
        let tag = spilled.encrypt(&mut encrypted).map_err(|_| "the system gives no random key for it")?;
        let mut bytes = &encrypted[..];
        let unwritable =
            |error| format!("{error}; set `overflow-directory` to a writable directory with free space");
        let shared = spilled.file.clone().map_or_else(|| self.open(limits), Ok).map_err(unwritable)?;
        let missing = (spilled.len + bytes.len()).div_ceil(BLOCK_BYTES).saturating_sub(spilled.blocks.len());
        let blocks = shared.blocks.lock().take(missing, limits.max_overflow_bytes / BLOCK_BYTES as u64);
        spilled.blocks.extend(blocks.ok_or("it is full; raise `max-overflow-bytes`")?);
        let (file, mut end) = (&spilled.file.insert(shared).file, spilled.len);
        while !bytes.is_empty() {
            let (block, offset) = (spilled.blocks[end / BLOCK_BYTES], end % BLOCK_BYTES);
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - offset));
            file.write_all_at(piece, block * BLOCK_BYTES as u64 + offset as u64).map_err(unwritable)?;
            (bytes, end) = (rest, end + piece.len());
        }
        spilled.len = end;
        spilled.pieces.push((end, spilled.nonces, tag));
        Ok(())
    }

    fn open(&self, limits: &LimitSettings) -> io::Result<Arc<BlockFile>> {
        let mut current = self.0.lock();
        if let Some(open) = current.upgrade() {
            return Ok(open);
        }
        let file = limits.overflow_directory.as_ref().map_or_else(file_in_usual_place, tempfile::tempfile_in);
        let shared = Arc::new(BlockFile { file: file?, blocks: Mutex::default() });
        *current = Arc::downgrade(&shared);
        Ok(shared)
    }
}

/// `/tmp` is often in memory, and the packaged service can write only to its working directory.
fn file_in_usual_place() -> io::Result<File> {
    let mut file = Err(io::ErrorKind::NotFound.into());
    for place in std::env::var_os("TMPDIR").into_iter().chain(["/var/tmp", "/tmp", "."].map(Into::into)) {
        file = file.or_else(|_| tempfile::tempfile_in(place));
    }
    file
}

impl Blocks {
    fn take(&mut self, wanted: usize, max_blocks: u64) -> Option<Vec<u64>> {
        let reused = wanted.min(self.free.len());
        let new = self.count..self.count + (wanted - reused) as u64;
        if new.end > max_blocks {
            return None;
        }
        self.count = new.end;
        Some(self.free.drain(self.free.len() - reused..).chain(new).collect())
    }
}

impl Spilled {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its bytes, followed by `tail`.
    pub fn read_with(&self, tail: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len + tail.len()];
        let (front, back) = bytes.split_at_mut(self.len);
        back.copy_from_slice(tail);
        if let Some(shared) = &self.file {
            for (piece, block) in front.chunks_mut(BLOCK_BYTES).zip(&self.blocks) {
                shared.file.read_exact_at(piece, block * BLOCK_BYTES as u64)?;
            }
        }
        let mut start = 0;
        for (key, (end, number, tag)) in self.key.iter().cycle().zip(&self.pieces) {
            let opened = key.open_in_place_separate_tag(
                nonce(*number),
                Aad::empty(),
                *tag,
                &mut front[start..*end],
                0..,
            );
            opened.map_err(|_| {
                io::Error::new(io::ErrorKind::InvalidData, "it gave back other bytes than it got")
            })?;
            start = *end;
        }
        Ok(bytes)
    }

    /// Encrypts the next piece, with a nonce of its own even if writing the last one failed.
    fn encrypt(&mut self, piece: &mut [u8]) -> Result<Tag, Unspecified> {
        let key = match &mut self.key {
            Some(key) => key,
            none => {
                let secret: [u8; 16] = rand::generate(&SystemRandom::new())?.expose();
                none.insert(Box::new(LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &secret)?)))
            }
        };
        self.nonces += 1;
        key.seal_in_place_separate_tag(nonce(self.nonces), Aad::empty(), piece)
    }
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

impl Drop for Spilled {
    fn drop(&mut self) {
        if let Some(shared) = &self.file {
            shared.blocks.lock().free.append(&mut self.blocks);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Context;

    #[test]
    fn the_file_shows_nothing_of_a_request() {
        let limits = LimitSettings::read(&Context::from_pairs([("max-connections", "1")])).unwrap();
        let (overflow, mut spilled, secret) = (Overflow::default(), Spilled::default(), [b'x'; 50_000]);
        (0..2).for_each(|_| overflow.append(&limits, &mut spilled, &secret).unwrap());
        let mut stored = vec![0; 100_000];
        spilled.file.as_ref().unwrap().file.read_exact_at(&mut stored, 0).unwrap();
        assert!(
            memchr::memmem::find(&stored, &secret[..8]).is_none() && stored[..8] != stored[50_000..][..8]
        );
        assert_eq!(spilled.read_with(b"x").unwrap(), [b'x'; 100_001]);
    }
}
