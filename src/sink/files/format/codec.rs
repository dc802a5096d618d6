//! Hadoop's compression codecs.

use std::io::{self, Read};

use bzip2::bufread::BzEncoder;
use flate2::bufread::{GzEncoder, ZlibEncoder};

use super::lzop;
use crate::config::{Value, choose};

/// Hadoop decompresses a Snappy block in a buffer of 256 KiB, which the compressed form must fit too.
const SNAPPY_BLOCK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct Codec {
    pub extension: &'static str,
    pub(super) class: &'static str,
    /// Appends a whole unit, such as a gzip member. Readers take a series of them for one stream.
    pub(super) compress: fn(&[u8], &mut Vec<u8>) -> io::Result<()>,
}

pub const GZIP: Codec = Codec {
    extension: ".gz",
    class: "org.apache.hadoop.io.compress.GzipCodec",
    compress: |plain, out| GzEncoder::new(plain, Default::default()).read_to_end(out).map(drop),
};
const DEFLATE: Codec = Codec {
    extension: ".deflate",
    class: "org.apache.hadoop.io.compress.DefaultCodec",
    compress: |plain, out| ZlibEncoder::new(plain, Default::default()).read_to_end(out).map(drop),
};
const BZIP2: Codec = Codec {
    extension: ".bz2",
    class: "org.apache.hadoop.io.compress.BZip2Codec",
    // Hadoop's splitting reader assumes the largest block size.
    compress: |plain, out| BzEncoder::new(plain, bzip2::Compression::best()).read_to_end(out).map(drop),
};
const SNAPPY: Codec = Codec {
    extension: ".snappy",
    class: "org.apache.hadoop.io.compress.SnappyCodec",
    compress: |plain, out| {
        for block in plain.chunks(SNAPPY_BLOCK_BYTES) {
            put_block(block.len(), &snap::raw::Encoder::new().compress_vec(block)?, out);
        }
        Ok(())
    },
};
const ZSTD: Codec = Codec {
    extension: ".zst",
    class: "org.apache.hadoop.io.compress.ZStandardCodec",
    compress: |plain, out| {
        let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        compressor.compress(plain).map(|frame| out.extend_from_slice(&frame))
    },
};
const LZOP: Codec =
    Codec { extension: ".lzo", class: "com.hadoop.compression.lzo.LzopCodec", compress: lzop::put_blocks };

/// A codec, or none, by its short name or its class.
pub struct CodecName(pub Option<Codec>);

impl Value for CodecName {
    fn parse(text: &str) -> Result<Self, String> {
        let class = text.rsplit('.').next().unwrap_or(text).to_ascii_lowercase();
        let codecs = [
            ("gzip", GZIP),
            ("zstd", ZSTD),
            ("bzip2", BZIP2),
            ("snappy", SNAPPY),
            ("deflate", DEFLATE),
            ("lzop", LZOP),
        ];
        match class.strip_suffix("codec").unwrap_or(&class) {
            "none" => Ok(Self(None)),
            "zstandard" => Ok(Self(Some(ZSTD))),
            "default" => Ok(Self(Some(DEFLATE))),
            name => choose(name, &codecs).map(|codec| Self(Some(codec))),
        }
    }
}

impl Codec {
    /// It alone has a header and a footer.
    pub fn is_lzop(self) -> bool {
        self.class == LZOP.class
    }
}

/// Writes a block behind its plain and its stored length.
pub(super) fn put_block(plain_len: usize, stored: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(plain_len as u32).to_be_bytes());
    out.extend_from_slice(&(stored.len() as u32).to_be_bytes());
    out.extend_from_slice(stored);
}
