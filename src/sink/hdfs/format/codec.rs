//! Hadoop's compression codecs.

use std::io::{self, Write};

use bzip2::write::BzEncoder;
use flate2::write::{GzEncoder, ZlibEncoder};

use super::lzop;
use crate::config::Value;

/// Hadoop decompresses a Snappy block in a buffer of 256 KiB, which the compressed form must fit too.
const SNAPPY_BLOCK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Bzip2,
    Snappy,
    Deflate,
    Lzop,
}

/// A codec, or none, by its short name or its class.
#[derive(Clone, Copy, Debug)]
pub struct CodecName(pub(super) Option<Codec>);

impl Value for CodecName {
    fn parse(text: &str) -> Result<Self, String> {
        let class = text.rsplit('.').next().unwrap_or(text).to_ascii_lowercase();
        Ok(Self(match class.strip_suffix("codec").unwrap_or(&class) {
            "none" => None,
            "gzip" => Some(Codec::Gzip),
            "bzip2" => Some(Codec::Bzip2),
            "snappy" => Some(Codec::Snappy),
            "deflate" | "default" => Some(Codec::Deflate),
            "lzop" => Some(Codec::Lzop),
            _ => {
                return Err(format!(
                    "`{}` is not one of: gzip, bzip2, snappy, deflate, lzop",
                    text.escape_debug()
                ));
            }
        }))
    }
}

impl Codec {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Snappy => ".snappy",
            Self::Deflate => ".deflate",
            Self::Lzop => ".lzo",
        }
    }

    pub fn class(self) -> &'static str {
        match self {
            Self::Gzip => "org.apache.hadoop.io.compress.GzipCodec",
            Self::Bzip2 => "org.apache.hadoop.io.compress.BZip2Codec",
            Self::Snappy => "org.apache.hadoop.io.compress.SnappyCodec",
            Self::Deflate => "org.apache.hadoop.io.compress.DefaultCodec",
            Self::Lzop => "com.hadoop.compression.lzo.LzopCodec",
        }
    }

    /// Appends a whole unit, such as a gzip member. Readers take a series of them for one stream.
    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Self::Deflate => {
                let mut encoder = ZlibEncoder::new(out, flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Self::Bzip2 => {
                // Hadoop's splitting reader assumes the largest block size.
                let mut encoder = BzEncoder::new(out, bzip2::Compression::best());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Self::Snappy => plain.chunks(SNAPPY_BLOCK_BYTES).try_for_each(|block| {
                put_block(block.len(), &snap::raw::Encoder::new().compress_vec(block)?, out);
                Ok(())
            }),
            Self::Lzop => lzop::put_blocks(plain, out),
        }
    }
}

/// Writes a block behind its plain and its stored length.
pub(super) fn put_block(plain_len: usize, stored: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(plain_len as u32).to_be_bytes());
    out.extend_from_slice(&(stored.len() as u32).to_be_bytes());
    out.extend_from_slice(stored);
}
