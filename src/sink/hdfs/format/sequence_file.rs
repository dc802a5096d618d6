//! Hadoop's SequenceFile, version 6, with a `LongWritable` time as each key and the body as its value.

use std::io;

use super::codec::Codec;
use crate::config::Choice;

const KEY_BYTES: usize = 8;
/// Hadoop's own distance between the sync markers of an uncompressed file, at which jobs can split it.
const SYNC_INTERVAL_BYTES: usize = 100 << 10;
/// Hadoop's own size for a compressed block.
const BLOCK_BYTES: usize = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub enum WriteFormat {
    Writable,
    Text,
}

impl Choice for WriteFormat {
    const CHOICES: &'static [(&'static str, Self)] = &[("Writable", Self::Writable), ("Text", Self::Text)];
}

/// Records in the four columns of a compressed block, but for the key lengths, which are all the same.
#[derive(Default)]
struct Block {
    keys: Vec<u8>,
    value_lengths: Vec<usize>,
    values: Vec<u8>,
}

pub struct SequenceFile {
    format: WriteFormat,
    codec: Option<Codec>,
    marker: [u8; 16],
    blocks: Vec<Block>,
    is_begun: bool,
    bytes_since_sync: usize,
}

impl SequenceFile {
    pub fn new(format: WriteFormat, codec: Option<Codec>, random: u128) -> Self {
        let marker = random.to_be_bytes();
        Self { format, codec, marker, blocks: Vec::new(), is_begun: false, bytes_since_sync: 0 }
    }

    pub fn push(&mut self, timestamp: i64, body: &[u8]) {
        let has_room = |block: &mut Block| block.keys.len() + block.values.len() < BLOCK_BYTES;
        let mut block = self.blocks.pop_if(has_room).unwrap_or_default();
        let start = block.values.len();
        match self.format {
            WriteFormat::Writable => put_int(body.len(), &mut block.values),
            WriteFormat::Text => put_vint(body.len(), &mut block.values),
        }
        block.values.extend_from_slice(body);
        block.value_lengths.push(block.values.len() - start);
        block.keys.extend_from_slice(&timestamp.to_be_bytes());
        self.blocks.push(block);
    }

    pub fn end_batch(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_begun, true) {
            self.put_header(out);
        }
        for block in std::mem::take(&mut self.blocks) {
            match self.codec {
                Some(codec) => self.put_compressed(codec, &block, out)?,
                None => self.put_records(&block, out),
            }
        }
        Ok(())
    }

    fn put_header(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"SEQ\x06");
        put_bytes(b"org.apache.hadoop.io.LongWritable", out);
        match self.format {
            WriteFormat::Writable => put_bytes(b"org.apache.hadoop.io.BytesWritable", out),
            WriteFormat::Text => put_bytes(b"org.apache.hadoop.io.Text", out),
        }
        // Whether it is compressed, and whether that is by blocks.
        out.extend_from_slice(&[u8::from(self.codec.is_some()); 2]);
        if let Some(codec) = self.codec {
            put_bytes(codec.class().as_bytes(), out);
        }
        let metadata_entries = 0;
        put_int(metadata_entries, out);
        out.extend_from_slice(&self.marker);
    }

    fn put_sync(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(-1i32).to_be_bytes());
        out.extend_from_slice(&self.marker);
        self.bytes_since_sync = 0;
    }

    fn put_records(&mut self, block: &Block, out: &mut Vec<u8>) {
        let mut values = block.values.as_slice();
        for (key, &value_length) in block.keys.chunks(KEY_BYTES).zip(&block.value_lengths) {
            if self.bytes_since_sync >= SYNC_INTERVAL_BYTES {
                self.put_sync(out);
            }
            let start = out.len();
            put_int(KEY_BYTES + value_length, out);
            put_int(KEY_BYTES, out);
            out.extend_from_slice(key);
            out.extend_from_slice(&values[..value_length]);
            values = &values[value_length..];
            self.bytes_since_sync += out.len() - start;
        }
    }

    fn put_compressed(&mut self, codec: Codec, block: &Block, out: &mut Vec<u8>) -> io::Result<()> {
        let records = block.value_lengths.len();
        let key_lengths = vec![KEY_BYTES as u8; records];
        let mut value_lengths = Vec::new();
        block.value_lengths.iter().for_each(|length| put_vint(*length, &mut value_lengths));
        self.put_sync(out);
        put_vint(records, out);
        for column in [&key_lengths, &block.keys, &value_lengths, &block.values] {
            let mut compressed = Vec::new();
            codec.compress(column, &mut compressed)?;
            put_bytes(&compressed, out);
        }
        Ok(())
    }
}

fn put_int(value: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(value as u32).to_be_bytes());
}

/// Hadoop's variable-length integer: itself up to 127, or else a byte that counts the bytes that follow.
fn put_vint(value: usize, out: &mut Vec<u8>) {
    if value <= 127 {
        return out.push(value as u8);
    }
    let value = value as u64;
    let significant = &value.to_be_bytes()[value.leading_zeros() as usize / 8..];
    out.push((-112 - significant.len() as i8) as u8);
    out.extend_from_slice(significant);
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_vint(bytes.len(), out);
    out.extend_from_slice(bytes);
}
