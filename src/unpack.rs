//! Reading gzip, zstd, xz and bzip2 files, which are known by their first bytes and never by their names.
//!
//! An archive is any number of members (zstd calls them frames, xz streams), with or without zeros between
//! and after them. It may grow while it is read.

use std::fmt;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer};

/// The largest window that a decoder may keep, as a power of two. `xz -9` and `zstd --ultra -22` fit.
const MAX_WINDOW_LOG: u32 = 27;
/// That window, and what an xz decoder needs beside it.
const MAX_XZ_BYTES: u64 = (1 << MAX_WINDOW_LOG) + (1 << 20);
/// How much of an archive may go by without yielding a byte, so that one read ends soon.
const MAX_EMPTY_RUN_BYTES: usize = 16 << 20;
const INPUT_BUFFER_BYTES: usize = 32 << 10;
/// An example of each way in which an archive begins.
const MARKS: [&[u8]; 6] =
    [b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"P*M\x18", b"\xfd7zXZ\0", b"BZh91AY&SY", b"BZh9\x17rE8P\x90"];

/// A format of compressed files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// How many of a file's first bytes [`Compression::detect`] needs at most.
    pub const HEAD_BYTES: usize = 10;

    /// The format of a file that begins with `head`, or `None` if it is not, or not yet, known to be an archive.
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            // pzstd begins with a frame that is to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // A line of text may begin with "BZh", so the mark of a block, or of the end, must follow.
            [b'B', b'Z', b'h', b'1'..=b'9', mark @ ..]
                if mark.starts_with(b"1AY&SY") || mark.starts_with(b"\x17\x72\x45\x38\x50\x90") =>
            {
                Some(Self::Bzip2)
            }
            _ => None,
        }
    }

    /// A format that a file of only these bytes may turn out to have, if they are too few to show one.
    pub fn detect_unfinished(bytes: &[u8]) -> Option<Self> {
        let rests = MARKS.iter().filter_map(|mark| mark.get(bytes.len()..));
        let mut formats = rests.filter_map(|rest| Self::detect(&[bytes, rest].concat()));
        formats.next().filter(|_| !is_compressed(bytes))
    }
}

/// Whether a file that begins so is compressed, if perhaps as zip or LZ4, which cannot be unpacked.
pub fn is_compressed(head: &[u8]) -> bool {
    Compression::detect(head).is_some() || matches!(head, [b'P', b'K', 3, 4, ..] | [4, 0x22, 0x4d, 0x18, ..])
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Why an archive yields no more. All that could be unpacked up to that point has been given out.
#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    /// The input ends within a member. If it grows, the same [`Unpacker`] goes on.
    #[error("the {0} data ends too early: the file is still being written, or was cut short")]
    Truncated(Compression),
    /// Final. Checksums follow their data, so what was given out of this member may be wrong.
    #[error("the {0} data is damaged: {1}")]
    Damaged(Compression, String),
    /// Final, though the archive may be sound.
    #[error(
        "the {0} data needs a window of more than {limit} MiB: unpack the file, or pack it with a smaller window",
        limit = 1 << (MAX_WINDOW_LOG - 20)
    )]
    WindowTooLarge(Compression),
    /// The input could not be read, or memory ran out. It says nothing about the archive, and may be tried again.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The unpacked bytes of an archive.
///
/// A read returns 0 only where the input ends after a whole member whose checksum was right.
pub struct Unpacker<R> {
    compression: Compression,
    input: BufReader<R>,
    /// `None` between members.
    member: Option<Member>,
    /// Decoders must not be called again once they have failed.
    fault: Option<Fault>,
}

impl<R: Read> Unpacker<R> {
    /// `input` stands at the archive's first byte.
    pub fn new(compression: Compression, input: R) -> Self {
        let input = BufReader::with_capacity(INPUT_BUFFER_BYTES, input);
        Self { compression, input, member: None, fault: None }
    }

    /// As [`Read::read`], with a typed error.
    pub fn unpack(&mut self, output: &mut [u8]) -> Result<usize, UnpackError> {
        let mut empty_run = 0;
        while !output.is_empty() {
            if let Some(fault) = &self.fault {
                return Err(match fault {
                    Fault::Damaged(reason) => UnpackError::Damaged(self.compression, reason.clone()),
                    Fault::WindowTooLarge => UnpackError::WindowTooLarge(self.compression),
                    Fault::OutOfMemory => UnpackError::Io(io::ErrorKind::OutOfMemory.into()),
                });
            }
            if empty_run > MAX_EMPTY_RUN_BYTES {
                let reason =
                    format!("more than {} MiB of it in a row hold nothing", MAX_EMPTY_RUN_BYTES >> 20);
                self.fault = Some(Fault::Damaged(reason));
                continue;
            }
            let input = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            let Some(member) = &mut self.member else {
                let padding = input.iter().take_while(|&&byte| byte == 0).count();
                if input.is_empty() {
                    break;
                } else if padding == 0 {
                    self.member = Some(Member::new(self.compression)?);
                }
                self.input.consume(padding);
                empty_run += padding;
                continue;
            };
            let at_end = input.is_empty();
            let Step { consumed, produced, ended } = member.step(input, output);
            self.input.consume(consumed);
            empty_run += consumed;
            match ended {
                Ok(true) => self.member = None,
                Ok(false) if produced == 0 && at_end => return Err(UnpackError::Truncated(self.compression)),
                Ok(false) if produced + consumed == 0 => {
                    self.fault = Some(Fault::Damaged("the decoder makes no progress".into()));
                }
                Ok(false) => {}
                Err(fault) => self.fault = Some(fault),
            }
            if produced > 0 {
                return Ok(produced);
            }
        }
        Ok(0)
    }
}

enum Fault {
    Damaged(String),
    WindowTooLarge,
    OutOfMemory,
}

/// The decoder of one member. The crates' own readers drop the bytes that come with an error, and not all of them
/// go on after the end of their input.
enum Member {
    Gzip(Box<flate2::bufread::GzDecoder<GzipInput>>),
    Zstd(DCtx<'static>),
    Xz(liblzma::stream::Stream),
    Bzip2(bzip2::Decompress),
}

struct Step {
    consumed: usize,
    produced: usize,
    ended: Result<bool, Fault>,
}

impl Member {
    fn new(compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(Box::new(flate2::bufread::GzDecoder::new(gzip_input(&[])))),
            Compression::Zstd => {
                let mut decoder = DCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?;
                decoder
                    .set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))
                    .map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
                Self::Zstd(decoder)
            }
            Compression::Xz => Self::Xz(liblzma::stream::Stream::new_stream_decoder(MAX_XZ_BYTES, 0)?),
            Compression::Bzip2 => Self::Bzip2(bzip2::Decompress::new(false)),
        })
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Step {
        match self {
            Self::Gzip(decoder) => {
                *decoder.get_mut() = gzip_input(input);
                let (produced, ended) = match decoder.read(output) {
                    Ok(produced) => (produced, Ok(produced == 0)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => (0, Ok(false)),
                    Err(error) => (0, Err(Fault::Damaged(error.to_string()))),
                };
                Step { consumed: decoder.get_ref().get_ref().0.position() as usize, produced, ended }
            }
            Self::Zstd(decoder) => {
                let (mut input, mut output) = (InBuffer::around(input), OutBuffer::around(output));
                let ended = decoder.decompress_stream(&mut output, &mut input).map(|left| left == 0);
                Step { consumed: input.pos(), produced: output.pos(), ended: ended.map_err(zstd_fault) }
            }
            Self::Xz(decoder) => {
                use liblzma::stream::{Action, Error, Status};
                let before = (decoder.total_in(), decoder.total_out());
                let ended = match decoder.process(input, output, Action::Run) {
                    Ok(status) => Ok(status == Status::StreamEnd),
                    Err(Error::MemLimit) => Err(Fault::WindowTooLarge),
                    Err(Error::Mem) => Err(Fault::OutOfMemory),
                    Err(error) => Err(Fault::Damaged(error.to_string())),
                };
                Step::between(before, (decoder.total_in(), decoder.total_out()), ended)
            }
            Self::Bzip2(decoder) => {
                let before = (decoder.total_in(), decoder.total_out());
                let ended = match decoder.decompress(input, output) {
                    Ok(bzip2::Status::MemNeeded) => Err(Fault::OutOfMemory),
                    Ok(status) => Ok(status == bzip2::Status::StreamEnd),
                    Err(error) => Err(Fault::Damaged(error.to_string())),
                };
                Step::between(before, (decoder.total_in(), decoder.total_out()), ended)
            }
        }
    }
}

impl Step {
    /// From a decoder's totals of bytes in and out.
    fn between(before: (u64, u64), after: (u64, u64), ended: Result<bool, Fault>) -> Self {
        Self { consumed: (after.0 - before.0) as usize, produced: (after.1 - before.1) as usize, ended }
    }
}

fn zstd_fault(code: zstd_safe::ErrorCode) -> Fault {
    if zstd_safe::is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge) {
        Fault::WindowTooLarge
    } else if zstd_safe::is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_memory_allocation) {
        Fault::OutOfMemory
    } else {
        Fault::Damaged(zstd_safe::get_error_name(code).into())
    }
}

/// The input of one step. flate2 parses gzip only from a reader, and can be resumed after `WouldBlock`.
type GzipInput = io::Chain<Cursor<Vec<u8>>, BufReader<WouldBlock>>;

fn gzip_input(input: &[u8]) -> GzipInput {
    Cursor::new(input[..input.len().min(8 << 10)].to_vec()).chain(BufReader::with_capacity(0, WouldBlock))
}

struct WouldBlock;

impl Read for WouldBlock {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::WouldBlock.into())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::io::Write;

    use super::*;

    const ALL: [Compression; 4] = [Compression::Gzip, Compression::Zstd, Compression::Xz, Compression::Bzip2];

    fn pack(compression: Compression, text: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        match compression {
            Compression::Gzip => {
                flate2::read::GzEncoder::new(text, Default::default()).read_to_end(&mut packed)
            }
            Compression::Xz => liblzma::read::XzEncoder::new(text, 0).read_to_end(&mut packed),
            Compression::Bzip2 => {
                bzip2::read::BzEncoder::new(text, bzip2::Compression::fast()).read_to_end(&mut packed)
            }
            Compression::Zstd => {
                let mut encoder = zstd::stream::read::Encoder::new(text, 1).unwrap();
                encoder.include_checksum(true).unwrap();
                encoder.read_to_end(&mut packed)
            }
        }
        .unwrap();
        packed
    }

    fn lines(count: usize) -> Vec<u8> {
        (0..count).flat_map(|n| format!("line {n}\n").into_bytes()).collect()
    }

    fn unpack_rest(unpacker: &mut Unpacker<impl Read>, text: &mut Vec<u8>) -> Result<(), UnpackError> {
        let mut block = [0; 4096];
        while let count @ 1.. = unpacker.unpack(&mut block)? {
            text.extend(&block[..count]);
        }
        Ok(())
    }

    fn unpack_all(compression: Compression, input: impl Read) -> (Vec<u8>, Result<(), UnpackError>) {
        let mut text = Vec::new();
        let result = unpack_rest(&mut Unpacker::new(compression, input), &mut text);
        (text, result)
    }

    #[test]
    fn archives_are_known_by_their_first_bytes_and_text_is_not() {
        for compression in ALL {
            for text in [&b""[..], b"a line\n"] {
                let packed = pack(compression, text);
                assert_eq!(Compression::detect(&packed[..Compression::HEAD_BYTES]), Some(compression));
            }
        }
        for text in ["", "BZh9 is a host", "P*M is not zstd"] {
            assert_eq!(Compression::detect(text.as_bytes()), None);
        }
    }

    #[test]
    fn every_member_is_read_past_empty_ones_and_padding() {
        let text = lines(20_000);
        for compression in ALL {
            let member = pack(compression, &text);
            let packed = [&member[..], &pack(compression, b""), &[0; 8], &member, &[0; 512]].concat();
            let (unpacked, result) = unpack_all(compression, &packed[..]);
            result.unwrap();
            assert!(unpacked == text.repeat(2), "{compression}");
        }
    }

    #[test]
    fn a_growing_archive_is_truncated_until_it_is_whole() {
        let text = lines(300);
        for compression in ALL {
            let packed = pack(compression, &text);
            let mut unpacker = Unpacker::new(compression, VecDeque::new());
            let mut unpacked = Vec::new();
            for (index, byte) in packed.iter().enumerate() {
                unpacker.input.get_mut().write_all(&[*byte]).unwrap();
                match unpack_rest(&mut unpacker, &mut unpacked) {
                    Ok(()) => assert_eq!(index + 1, packed.len(), "{compression}"),
                    Err(UnpackError::Truncated(_)) => assert!(index + 1 < packed.len(), "{compression}"),
                    Err(error) => panic!("{error}"),
                }
            }
            assert!(unpacked == text, "{compression}");
        }
    }

    #[test]
    fn damage_is_final_and_follows_the_sound_members() {
        let text = lines(300);
        for compression in ALL {
            let member = pack(compression, &text);
            let mut bad_end = member.clone();
            bad_end[member.len() - 3] ^= 0xff;
            for rest in [&bad_end[..], b"this is no member of an archive"] {
                let packed = [&member[..], rest].concat();
                let mut unpacker = Unpacker::new(compression, &packed[..]);
                let mut unpacked = Vec::new();
                for _ in 0..2 {
                    let error = unpack_rest(&mut unpacker, &mut unpacked).unwrap_err();
                    assert!(matches!(error, UnpackError::Damaged(..)), "{error}");
                }
                assert!(unpacked.starts_with(&text), "{compression}");
            }
        }
    }

    #[test]
    fn a_failed_read_is_not_blamed_on_the_archive() {
        struct Failing;
        impl Read for Failing {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
        }
        for compression in ALL {
            let (_, result) = unpack_all(compression, pack(compression, &lines(300))[..40].chain(Failing));
            assert!(matches!(result, Err(UnpackError::Io(_))), "{compression}");
        }
    }

    #[test]
    fn memory_and_endless_padding_are_bounded() {
        // Headers that ask for windows of 256 MiB.
        let zstd = [0x28, 0xb5, 0x2f, 0xfd, 0, 18 << 3, 1, 0, 0];
        let block = [2, 0, 0x21, 1, 32, 0, 0, 0];
        let xz = [&pack(Compression::Xz, b"")[..12], &block, &crc32fast::hash(&block).to_le_bytes()].concat();
        for (compression, packed) in [(Compression::Zstd, &zstd[..]), (Compression::Xz, &xz)] {
            let (_, result) = unpack_all(compression, packed);
            assert!(matches!(result, Err(UnpackError::WindowTooLarge(_))), "{result:?}");
        }
        let (_, result) =
            unpack_all(Compression::Gzip, pack(Compression::Gzip, b"a")[..].chain(io::repeat(0)));
        assert!(matches!(result, Err(UnpackError::Damaged(..))), "{result:?}");
    }
}
