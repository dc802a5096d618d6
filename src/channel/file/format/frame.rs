//! The envelope of every record: lengths, and checks that tie it to one place in one use of a segment.
//!
//! The payload's CRC is only XORed with the position's mix, so that committers can compute it before
//! they know where their records will go, outside the log's lock.

use byteorder::{ByteOrder, LittleEndian};

use super::aligned::{AlignedBuf, BLOCK_BYTES, block_ceil};
use super::cipher::OVERHEAD_BYTES;
use super::version::PADDING;
use crate::event::{MAX_BODY_BYTES, MAX_HEADER_BYTES};
use crate::varint;

const FIXED_BYTES: usize = 8;
/// Where the stamp lies in a frame.
pub(crate) const STAMP_OFFSET: u64 = 6;
/// The bytes in a frame with an empty payload.
pub(crate) const MIN_FRAME_BYTES: usize = FIXED_BYTES + 1;
/// The most bytes before a payload.
pub(crate) const MAX_PREFIX_BYTES: usize = FIXED_BYTES + 5 + 3;
/// The most bytes in the frame of a Commit, Mark or Seal.
pub(crate) const SMALL_RECORD_BYTES: usize = MAX_PREFIX_BYTES + 64;
const MAX_PAYLOAD_BYTES: u64 = (MAX_BODY_BYTES + MAX_HEADER_BYTES + OVERHEAD_BYTES) as u64;
/// Fills the end of a block where there is no room for a Padding record. Its tag is 0.
pub(crate) const FILLER: u8 = 0xfc;
/// Filler is shorter than this.
pub(crate) const FILLER_LIMIT: usize = MIN_FRAME_BYTES + 11;

// Tag 0 is never valid, so zeros are never a frame.
const PUT: u64 = 1;
/// With no bytes of headers, it is an encrypted Put.
const PUT_WITH_HEADERS: u64 = 2;
const CONTROL: u64 = 3;

/// What precedes a payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prefix {
    pub is_put: bool,
    pub is_encrypted: bool,
    /// For a Put, the low bits of its sequence number.
    pub stamp: u16,
    /// For a Put, how much of the payload is headers.
    pub header_bytes: usize,
    pub prefix_bytes: usize,
    pub payload_bytes: usize,
    payload_crc: u32,
}

impl Prefix {
    /// Reads the prefix at the start of `bytes`, if its guard fits this place.
    #[inline]
    pub fn parse(bytes: &[u8], salt: u64, offset: u64) -> Option<Self> {
        let (fixed, mut rest) = bytes.split_first_chunk::<FIXED_BYTES>()?;
        let tag = u64::from(rest.first()? & 3);
        if tag == 0 {
            return None;
        }
        let word = varint::take(&mut rest)?;
        let header_bytes = if tag == PUT_WITH_HEADERS { varint::take(&mut rest)? } else { 0 };
        let stamp = LittleEndian::read_u16(&fixed[6..]);
        let mix = mix(salt, offset, stamp, word, header_bytes);
        let payload_bytes = word >> 2;
        let fits = LittleEndian::read_u16(&fixed[4..]) == mix as u16
            && payload_bytes <= MAX_PAYLOAD_BYTES
            && header_bytes <= payload_bytes;
        fits.then(|| Self {
            is_put: tag != CONTROL,
            is_encrypted: tag == PUT_WITH_HEADERS && header_bytes == 0,
            stamp,
            header_bytes: header_bytes as usize,
            prefix_bytes: bytes.len() - rest.len(),
            payload_bytes: payload_bytes as usize,
            payload_crc: LittleEndian::read_u32(fixed) ^ (mix >> 32) as u32,
        })
    }

    pub fn frame_bytes(&self) -> usize {
        self.prefix_bytes + self.payload_bytes
    }

    #[inline]
    pub fn matches(&self, payload: &[u8]) -> bool {
        crc32fast::hash(payload) == self.payload_crc
    }

    /// The payload of the frame at the start of `bytes`, if it is all there and passes its check.
    #[inline]
    pub fn intact_payload<'b>(&self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        bytes.get(self.prefix_bytes..self.frame_bytes()).filter(|payload| self.matches(payload))
    }
}

/// A file that is one frame.
pub(super) fn write_file_frame(payload: &[u8], salt: u64) -> AlignedBuf {
    let mut buffer = AlignedBuf::default();
    FrameWriter { buffer: &mut buffer, salt, offset: &mut 0 }.control(payload);
    buffer
}

pub(super) fn read_file_frame(bytes: &[u8], salt: u64) -> Option<&[u8]> {
    let prefix = Prefix::parse(bytes, salt, 0).filter(|it| !it.is_put && it.frame_bytes() == bytes.len());
    prefix?.intact_payload(bytes)
}

/// The stamp of every control frame in a segment. Searching for it finds them without parsing.
pub(crate) fn control_stamp(salt: u64) -> u16 {
    // Both bytes are non-zero and outside ASCII, so that neither zeros nor text look like it.
    salt as u16 | 0x8080
}

/// Appends frames to a buffer whose end lies at `offset` in a segment.
pub(crate) struct FrameWriter<'a> {
    pub buffer: &'a mut AlignedBuf,
    pub salt: u64,
    pub offset: &'a mut u64,
}

impl FrameWriter<'_> {
    #[inline]
    pub fn put(&mut self, seq: u64, header_bytes: usize, payload: &[u8], crc: u32) {
        let tag = if header_bytes == 0 { PUT } else { PUT_WITH_HEADERS };
        self.frame(tag, seq as u16, header_bytes as u64, payload, crc);
    }

    #[inline]
    pub fn encrypted_put(&mut self, seq: u64, message: &[u8], crc: u32) {
        self.frame(PUT_WITH_HEADERS, seq as u16, 0, message, crc);
    }

    /// Fills the rest of the block. `next_seq` is the number that the next Put will get.
    pub fn pad(&mut self, next_seq: u64) {
        let end = block_ceil(*self.offset);
        if let room @ FILLER_LIMIT.. = (end - *self.offset) as usize {
            let mut payload = [0; BLOCK_BYTES];
            payload[0] = PADDING;
            varint::write(&mut payload[1..], next_seq);
            // From 32 bytes on, the length takes a second byte.
            let len = room - MIN_FRAME_BYTES;
            self.control(&payload[..len - usize::from(len >= 32)]);
        }
        self.buffer.extend(&[FILLER; FILLER_LIMIT][..(end - *self.offset) as usize]);
        *self.offset = end;
    }

    pub fn control(&mut self, payload: &[u8]) {
        self.frame(CONTROL, control_stamp(self.salt), 0, payload, crc32fast::hash(payload));
    }

    #[inline]
    fn frame(&mut self, tag: u64, stamp: u16, header_bytes: u64, payload: &[u8], crc: u32) {
        let word = (payload.len() as u64) << 2 | tag;
        let mix = mix(self.salt, *self.offset, stamp, word, header_bytes);
        *self.offset += self.buffer.extend_with(MAX_PREFIX_BYTES + payload.len(), |frame| {
            LittleEndian::write_u32(frame, crc ^ (mix >> 32) as u32);
            LittleEndian::write_u16(&mut frame[4..], mix as u16);
            LittleEndian::write_u16(&mut frame[6..], stamp);
            let mut len = FIXED_BYTES + varint::write(&mut frame[FIXED_BYTES..], word);
            if tag == PUT_WITH_HEADERS {
                len += varint::write(&mut frame[len..], header_bytes);
            }
            frame[len..len + payload.len()].copy_from_slice(payload);
            len + payload.len()
        }) as u64;
    }
}

#[inline]
fn mix(salt: u64, offset: u64, stamp: u16, word: u64, header_bytes: u64) -> u64 {
    let place = scramble(salt ^ offset ^ header_bytes.rotate_left(40));
    scramble(place ^ word.rotate_left(16) ^ u64::from(stamp))
}

/// The SplitMix64 finaliser.
#[inline]
pub(super) fn scramble(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::file::format::record::Record;

    fn is_valid(bytes: &[u8], salt: u64, offset: u64) -> bool {
        Prefix::parse(bytes, salt, offset).is_some_and(|prefix| prefix.intact_payload(bytes).is_some())
    }

    fn sample() -> Vec<u8> {
        let (mut buffer, payload) = (AlignedBuf::default(), b"\x01k\x01vbody");
        let mut writer = FrameWriter { buffer: &mut buffer, salt: 7, offset: &mut 100 };
        writer.put(5, 4, payload, crc32fast::hash(payload));
        buffer.to_vec()
    }

    #[test]
    fn a_frame_is_valid_only_where_it_was_written() {
        assert!(is_valid(&sample(), 7, 100));
        assert!(!is_valid(&sample(), 8, 100));
        assert!(!is_valid(&sample(), 7, 101));
    }

    #[test]
    fn the_manual_shows_the_bytes_that_are_written() {
        let manual = include_str!("../../../../docs/format.md");
        let listing = manual.split("```hex").nth(1).unwrap().split("```").next().unwrap();
        let digits = listing.lines().flat_map(|line| line.split('#').next().unwrap().split_whitespace());
        let shown: Vec<u8> = digits.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();

        let (mut buffer, mut commit, put) = (AlignedBuf::default(), Vec::new(), b"\x04host\x04web1hello");
        let mut writer = FrameWriter { buffer: &mut buffer, salt: 0x0123_4567_89ab_cdef, offset: &mut 5000 };
        writer.put(7, 10, put, crc32fast::hash(put));
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000);
        Record::Commit { events: 1, time, durable: 5000 }.encode(&mut commit, 8, *writer.offset);
        writer.control(&commit);
        assert_eq!(*buffer, shown);
    }

    #[test]
    fn every_change_of_one_byte_is_caught() {
        for index in 0..sample().len() {
            for flip in 1..=255 {
                let mut bytes = sample();
                bytes[index] ^= flip;
                bytes.extend([0; 200]);
                assert!(!is_valid(&bytes, 7, 100), "byte {index} xor {flip}");
            }
        }
    }
}
