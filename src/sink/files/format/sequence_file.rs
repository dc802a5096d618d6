//! Hadoop's SequenceFile, version 6, with a `LongWritable` time as each key and the body as its value.

use std::io;
use std::time::SystemTime;

use super::codec::Codec;
use crate::config::Choice;
use crate::event::EventRef;
use crate::sink::files::millis;
use crate::sink::serializer::EncodeError;

const KEY_BYTES: usize = 8;
/// Hadoop's own distance between the sync markers of an uncompressed file, at which jobs can split it.
const SYNC_INTERVAL_BYTES: usize = 100 << 10;
/// Hadoop's own size for a compressed block.
const BLOCK_BYTES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub enum WriteFormat {
    #[default]
    Writable,
    Text,
}

impl Choice for WriteFormat {
    const CHOICES: &'static [(&'static str, Self)] = &[("Writable", Self::Writable), ("Text", Self::Text)];
}

#[derive(Clone, Default)]
pub struct SequenceFile {
    format: WriteFormat,
    pub(super) codec: Option<Codec>,
    pub(super) marker: [u8; 16],
    /// The columns of a compressed block: the keys' lengths, the keys, the values' lengths and the values.
    block: [Vec<u8>; 4],
    is_begun: bool,
    bytes_since_sync: usize,
}

impl SequenceFile {
    pub fn new(format: WriteFormat, codec: Option<Codec>) -> Self {
        Self { format, codec, ..Self::default() }
    }

    pub fn push(
        &mut self,
        event: EventRef<'_>,
        now: SystemTime,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        if !std::mem::replace(&mut self.is_begun, true) {
            self.put_header(out);
        }
        let time = event.headers.get("timestamp").and_then(|text| text.parse().ok());
        let [key_lengths, keys, value_lengths, values] = &mut self.block;
        let start = values.len();
        match self.format {
            WriteFormat::Writable => put_int(event.body.len(), values),
            WriteFormat::Text => put_vint(event.body.len(), values),
        }
        values.extend_from_slice(event.body);
        keys.extend_from_slice(&time.unwrap_or_else(|| millis(now)).to_be_bytes());
        put_vint(KEY_BYTES, key_lengths);
        put_vint(values.len() - start, value_lengths);
        if self.codec.is_none() {
            self.put_record(out);
        } else if keys.len() + values.len() >= BLOCK_BYTES {
            self.end_take(out).map_err(|error| EncodeError::Outage(error.to_string()))?;
        }
        Ok(())
    }

    pub fn end_take(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let block = std::mem::take(&mut self.block);
        let records = block[0].len();
        let Some(codec) = self.codec.filter(|_| records > 0) else { return Ok(()) };
        self.put_sync(out);
        put_vint(records, out);
        for column in block {
            let mut compressed = Vec::new();
            (codec.compress)(&column, &mut compressed)?;
            put_bytes(&compressed, out);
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
            put_bytes(codec.class.as_bytes(), out);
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

    /// Writes the block's one record, uncompressed.
    fn put_record(&mut self, out: &mut Vec<u8>) {
        if self.bytes_since_sync >= SYNC_INTERVAL_BYTES {
            self.put_sync(out);
        }
        let (start, [_, key, _, value]) = (out.len(), &self.block);
        put_int(KEY_BYTES + value.len(), out);
        put_int(KEY_BYTES, out);
        out.extend_from_slice(key);
        out.extend_from_slice(value);
        self.bytes_since_sync += out.len() - start;
        self.block.iter_mut().for_each(Vec::clear);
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
