//! Avro container files, read so that a bookmark can name any record: a block's offset and a count.

use std::str::FromStr;

use apache_avro::rabin::Rabin;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::{Codec, Schema};
use md5::Digest;
use serde_json::Value as Json;

use crate::event::{MAX_BODY_BYTES, MAX_HEADER_BYTES};
use crate::varint;

pub(super) const MARKER_BYTES: usize = 16;
pub(super) const MAX_FILE_HEADER_BYTES: usize = MAX_HEADER_BYTES;
/// The most bytes before a block's data: its count and its size.
pub(super) const BLOCK_PREFIX_BYTES: usize = 20;
/// Room for the largest event, after a block's usual share of others.
const MAX_BLOCK_BYTES: usize = 2 * MAX_BODY_BYTES;
/// Records can take no bytes, so a block's size does not bound their number.
const MAX_EMPTY_RECORDS: u64 = 1 << 20;

pub(super) fn take_long(rest: &mut &[u8]) -> Option<i64> {
    varint::take(rest).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(take_long(rest)?).ok()?;
    rest.split_off(..len)
}

/// The start of a container file.
pub(super) struct Header {
    entries: Vec<(String, String)>,
    marker: [u8; MARKER_BYTES],
    pub len: usize,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut rest, mut entries) = (bytes.strip_prefix(b"Obj\x01")?, Vec::new());
        loop {
            let count = take_long(&mut rest)?;
            if count == 0 {
                let marker = *rest.first_chunk()?;
                return Some(Self { entries, marker, len: bytes.len() - rest.len() + MARKER_BYTES });
            }
            if count < 0 {
                take_long(&mut rest)?;
            }
            for _ in 0..count.unsigned_abs() {
                let (key, value) = (take_bytes(&mut rest)?, take_bytes(&mut rest)?);
                if [&b"avro.schema"[..], b"avro.codec", b"file"].contains(&key) {
                    entries
                        .push((String::from_utf8_lossy(key).into(), String::from_utf8_lossy(value).into()));
                }
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The count and data of the whole block that `rest` begins with.
    pub fn take_block<'a>(&self, rest: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (count, data) = (take_long(rest)?.try_into().ok()?, take_bytes(rest)?);
        (rest.split_off(..MARKER_BYTES)? == self.marker).then_some((count, data))
    }
}

/// The size of the whole block that begins with `prefix`.
pub(super) fn block_len(prefix: &[u8]) -> Result<usize, String> {
    let mut rest = prefix;
    let size =
        take_long(&mut rest).and_then(|_| usize::try_from(take_long(&mut rest)?).ok()).ok_or(DAMAGED)?;
    if size > MAX_BLOCK_BYTES {
        return Err(format!("an Avro block has {size} bytes, and the limit is {MAX_BLOCK_BYTES}"));
    }
    Ok(prefix.len() - rest.len() + size + MARKER_BYTES)
}

const DAMAGED: &str = "an Avro block is damaged or cut short";

/// A container file whose records can be told apart.
pub(super) struct Container {
    pub header: Header,
    schema: Schema,
    codec: Codec,
}

impl Container {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let header =
            Header::parse(bytes).ok_or("it is not an Avro container file, or its header is over 1 MiB")?;
        let schema = parse_plain_schema(header.get("avro.schema").unwrap_or_default());
        let schema = schema.map_err(|cause| format!("its Avro schema is not valid: {cause}"))?;
        let codec = header.get("avro.codec").unwrap_or("null");
        let unknown = |_| format!("its codec is `{}`, and not null, deflate or snappy", codec.escape_debug());
        Ok(Self { codec: Codec::from_str(codec).map_err(unknown)?, schema, header })
    }

    /// The schema's CRC-64-AVRO fingerprint, in hex.
    pub fn schema_hash(&self) -> String {
        let fingerprint = Rabin::digest(unescape_names(&self.schema.canonical_form()));
        fingerprint.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Unpacks a whole block.
    pub fn unpack(&self, mut bytes: &[u8]) -> Result<Block, String> {
        let (count, data) = self.header.take_block(&mut bytes).ok_or(DAMAGED)?;
        let mut data = data.to_vec();
        self.codec.decompress(&mut data).map_err(|cause| format!("{DAMAGED}: {cause}"))?;
        if count > data.len() as u64 + MAX_EMPTY_RECORDS {
            return Err(DAMAGED.into());
        }
        let invalid = |cause| format!("an Avro record does not fit the file's schema: {cause}");
        let reader = GenericDatumReader::builder(&self.schema).build().map_err(invalid)?;
        let (mut rest, mut ends) = (&data[..], Vec::new());
        for _ in 0..count {
            reader.read_value(&mut rest).map_err(invalid)?;
            ends.push(data.len() - rest.len());
        }
        if rest.is_empty() { Ok(Block { data, ends }) } else { Err(DAMAGED.into()) }
    }
}

/// Logical types change no byte of a record, and must not change the fingerprint.
fn parse_plain_schema(text: &str) -> Result<Schema, Box<dyn std::error::Error>> {
    let mut schema: Json = serde_json::from_str(text)?;
    let mut pending = vec![&mut schema];
    while let Some(node) = pending.pop() {
        match node {
            Json::Array(items) => pending.extend(items),
            Json::Object(members) => {
                const PLAIN: [&str; 8] =
                    ["type", "name", "namespace", "fields", "symbols", "items", "values", "size"];
                members.retain(|key, _| PLAIN.contains(&key.as_str()));
                pending.extend(members.values_mut());
            }
            Json::String(name) => *name = escape_name(name),
            _ => {}
        }
    }
    Ok(Schema::parse(schema)?)
}

/// Begins an escaped character, whose code follows in six hex digits.
const ESCAPE: &str = "_esc_";

/// Java writes names such as `com.my-co.Größe`, which the crate refuses.
fn escape_name(name: &str) -> String {
    let escape = |(at, letter): (usize, char)| {
        let begins_part = at == 0 || name[..at].ends_with('.');
        let is_plain =
            letter.is_ascii_alphabetic() || "._".contains(letter) || letter.is_ascii_digit() && !begins_part;
        if is_plain && !name[at..].starts_with(ESCAPE) {
            letter.into()
        } else {
            format!("{ESCAPE}{:06x}", u32::from(letter))
        }
    };
    name.char_indices().map(escape).collect()
}

fn unescape_names(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, rest)) = text.split_once(ESCAPE) {
        let code = rest.get(..6).and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
        plain.push_str(before);
        plain.extend(code);
        text = if code.is_some() { &rest[6..] } else { rest };
    }
    plain + text
}

pub(super) struct Block {
    data: Vec<u8>,
    ends: Vec<usize>,
}

impl Block {
    pub fn records(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let start = |index: usize| index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.ends.iter().enumerate().map(move |(index, end)| &self.data[start(index)..*end])
    }
}

/// Reads a whole container file as the `avro` deserializer does.
pub fn count_avro_records(bytes: &[u8]) -> Result<usize, String> {
    let container = Container::parse(bytes)?;
    container.schema_hash();
    let (mut rest, mut count) = (&bytes[container.header.len..], 0);
    while !rest.is_empty() {
        let len = block_len(rest)?;
        count += container.unpack(rest.split_off(..len).ok_or(DAMAGED)?)?.records().len();
    }
    Ok(count)
}
