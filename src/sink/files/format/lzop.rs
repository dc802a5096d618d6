//! The file format of the `lzop` program, which Hadoop's `LzopCodec` reads.

use std::io;

use super::codec::put_block;

/// A block of no bytes.
pub const FOOTER: &[u8] = &[0; 4];

const MAGIC: &[u8] = b"\x89LZO\0\r\n\x1a\n";
/// Half of what the readers' buffers hold.
const BLOCK_BYTES: usize = 128 << 10;

pub fn put_header(out: &mut Vec<u8>) {
    const HEADER_HAS_CRC32: u32 = 0x1000;
    const REGULAR_FILE: u32 = 0o100_644;
    let header = [
        // The versions of the format, of the library, and of the oldest reader.
        &[0x10, 0x10, 0x20, 0x60, 0x09, 0x40][..],
        // The method, LZO1X-1, and its level.
        &[1, 5],
        &HEADER_HAS_CRC32.to_be_bytes(),
        &REGULAR_FILE.to_be_bytes(),
        // No time, and no name.
        &[0; 9],
    ]
    .concat();
    out.extend_from_slice(MAGIC);
    out.extend_from_slice(&header);
    out.extend_from_slice(&crc32fast::hash(&header).to_be_bytes());
}

pub fn put_blocks(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    for block in plain.chunks(BLOCK_BYTES) {
        let compressed = lzokay::compress::compress(block).map_err(io::Error::other)?;
        // Equal lengths mean that a block is stored as it is.
        put_block(block.len(), if compressed.len() < block.len() { &compressed } else { block }, out);
    }
    Ok(())
}
