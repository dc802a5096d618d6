//! Avro container files, read so that a bookmark can name any record: a block's offset and a count.

use std::str::FromStr;

use apache_avro::Codec;

use crate::avro::Schema;
use crate::avro::binary::{DecodeError, take_bytes, take_count, take_long, take_map};
use crate::event::{MAX_BODY_BYTES, MAX_HEADER_BYTES};

pub(super) const MARKER_BYTES: usize = 16;
pub(super) const MAX_FILE_HEADER_BYTES: usize = MAX_HEADER_BYTES;
/// The most bytes before a block's data: its count and its size.
pub(super) const BLOCK_PREFIX_BYTES: usize = 20;
/// Room for the largest event, after a block's usual share of others.
const MAX_BLOCK_BYTES: usize = 2 * MAX_BODY_BYTES;
/// Records can take no bytes, so a block's size does not bound their number.
const MAX_EMPTY_RECORDS: usize = 1 << 20;

/// The start of a container file.
pub(super) struct Header {
    entries: Vec<(String, String)>,
    marker: [u8; MARKER_BYTES],
    pub len: usize,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut rest, mut entries) = (bytes.strip_prefix(b"Obj\x01")?, Vec::new());
        take_map(&mut rest, |key, value| {
            if [&b"avro.schema"[..], b"avro.codec", b"file"].contains(&key) {
                entries.push((String::from_utf8_lossy(key).into(), String::from_utf8_lossy(value).into()));
            }
            Ok::<_, DecodeError>(())
        })
        .ok()?;
        Some(Self { entries, marker: *rest.first_chunk()?, len: bytes.len() - rest.len() + MARKER_BYTES })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The count and data of the whole block that `rest` begins with.
    pub fn take_block<'a>(&self, rest: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
        let (count, data) = (take_count(rest).ok()?, take_bytes(rest).ok()?);
        (rest.split_off(..MARKER_BYTES)? == self.marker).then_some((count, data))
    }
}

/// The size of the whole block that begins with `prefix`.
pub(super) fn block_len(prefix: &[u8]) -> Result<usize, String> {
    let mut rest = prefix;
    let size = take_long(&mut rest).and_then(|_| take_count(&mut rest)).map_err(|_| DAMAGED)?;
    if size > MAX_BLOCK_BYTES {
        return Err(format!("an Avro block has {size} bytes, and the limit is {MAX_BLOCK_BYTES}"));
    }
    Ok(prefix.len() - rest.len() + size + MARKER_BYTES)
}

const DAMAGED: &str = "an Avro block is damaged or cut short";

/// A container file whose records can be told apart.
pub(super) struct Container {
    pub header: Header,
    pub schema: Schema,
    codec: Codec,
}

impl Container {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let header =
            Header::parse(bytes).ok_or("it is not an Avro container file, or its header is over 1 MiB")?;
        let schema = Schema::parse(header.get("avro.schema").unwrap_or_default());
        let schema = schema.map_err(|cause| format!("its Avro schema is not valid: {cause}"))?;
        let codec = header.get("avro.codec").unwrap_or("null");
        let unknown = |_| format!("its codec is `{}`, and not null, deflate or snappy", codec.escape_debug());
        Ok(Self { codec: Codec::from_str(codec).map_err(unknown)?, schema, header })
    }

    /// Unpacks a whole block, and checks all its records. Returns its data and their number.
    pub fn unpack(&self, mut bytes: &[u8]) -> Result<(Vec<u8>, usize), String> {
        let (count, data) = self.header.take_block(&mut bytes).ok_or(DAMAGED)?;
        let mut data = data.to_vec();
        self.codec.decompress(&mut data).map_err(|cause| format!("{DAMAGED}: {cause}"))?;
        if count > data.len() + MAX_EMPTY_RECORDS {
            return Err(DAMAGED.into());
        }
        let invalid = |cause| format!("an Avro record does not fit the file's schema: {cause}");
        let lengths = self.schema.layout.records(&data, count).map(|record| record.map(<[u8]>::len));
        if lengths.sum::<Result<usize, _>>().map_err(invalid)? != data.len() {
            return Err(DAMAGED.into());
        }
        Ok((data, count))
    }

    /// An unpacked block's records are found again, since a list of their ends could take eight times its size.
    pub fn records<'a>(&self, data: &'a [u8], count: usize) -> impl Iterator<Item = &'a [u8]> {
        self.schema.layout.records(data, count).map(|record| record.expect("it has been checked"))
    }
}

/// Reads a whole container file as the `avro` deserializer does.
#[cfg(feature = "internals")]
pub fn count_avro_records(bytes: &[u8]) -> Result<usize, String> {
    let container = Container::parse(bytes)?;
    let (mut rest, mut count) = (&bytes[container.header.len..], 0);
    while !rest.is_empty() {
        let len = block_len(rest)?;
        let (data, records) = container.unpack(rest.split_off(..len).ok_or(DAMAGED)?)?;
        count += container.records(&data, records).count();
    }
    Ok(count)
}
