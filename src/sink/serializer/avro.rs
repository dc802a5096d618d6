//! Avro container files, block by block, so that a file is valid after every transaction.

mod location;
mod lookup;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use apache_avro::Codec;

use self::lookup::{LITERAL_HEADER, URL_HEADER};
pub(super) use self::lookup::{LocalCopy, Schemas};
use super::{Compression, EncodeError};
use crate::avro::Schema;
use crate::avro::binary::{put_bytes, put_count, put_event, put_map};
use crate::event::EventRef;

const EVENT_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}"#
);
const MAX_BLOCK_BYTES: usize = 64 << 20;

impl From<Compression> for Codec {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::Null,
            Compression::Deflate => Self::Deflate(Default::default()),
            Compression::Snappy => Self::Snappy,
            Compression::Zstd => Self::Zstandard(Default::default()),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Container {
    pub codec: Codec,
    block_bytes: usize,
    schemas: Arc<Schemas>,
    pub marker: [u8; 16],
    has_header: bool,
    /// The schema in the header, where it came with the first record.
    schema: Option<Arc<Schema>>,
    /// The URL and literal headers that last led to that schema. Events with the same ones need no reading.
    named_by: [Option<String>; 2],
    block: Vec<u8>,
    records: usize,
}

impl Container {
    pub fn new(codec: Codec, block_bytes: usize, schemas: Schemas) -> Self {
        Self {
            codec,
            block_bytes: block_bytes.min(MAX_BLOCK_BYTES),
            schemas: Arc::new(schemas),
            marker: [0; 16],
            has_header: false,
            schema: None,
            named_by: [None, None],
            block: Vec::new(),
            records: 0,
        }
    }

    pub fn push_event(&mut self, event: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        if !self.has_header {
            self.put_header(EVENT_SCHEMA, out);
        }
        put_event(&mut self.block, event);
        self.count_record(out);
        Ok(())
    }

    pub fn push_record(&mut self, event: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let names = [URL_HEADER, LITERAL_HEADER].map(|key| event.headers.get(key));
        match &self.schema {
            Some(schema) if names == self.named_by.each_ref().map(Option::as_deref) => {
                check_record(schema, event.body)?;
            }
            current => {
                let schema = self.schemas.find(names)?;
                check_record(&schema, event.body)?;
                match current {
                    Some(current) if current.json == schema.json => {}
                    Some(_) => return Err(EncodeError::NeedsNewFile),
                    None => self.put_header(&schema.json, out),
                }
                (self.schema, self.named_by) = (Some(schema), names.map(|name| name.map(str::to_owned)));
            }
        }
        self.block.extend_from_slice(event.body);
        self.count_record(out);
        Ok(())
    }

    pub fn end_block(&mut self, out: &mut Vec<u8>) {
        if self.records == 0 {
            return;
        }
        self.codec.compress(&mut self.block).expect("these codecs compress any block under 4 GiB");
        put_count(out, std::mem::take(&mut self.records));
        put_bytes(out, &self.block);
        out.extend_from_slice(&self.marker);
        self.block.clear();
    }

    fn count_record(&mut self, out: &mut Vec<u8>) {
        self.records += 1;
        if self.block.len() >= self.block_bytes {
            self.end_block(out);
        }
    }

    fn put_header(&mut self, schema: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(b"Obj\x01");
        put_map(out, [("avro.schema", schema), ("avro.codec", self.codec.into())].into_iter());
        out.extend_from_slice(&self.marker);
        self.has_header = true;
    }
}

/// One bad record would make the rest of its block unreadable.
fn check_record(schema: &Schema, mut body: &[u8]) -> Result<(), EncodeError> {
    let cause = match schema.layout.skip_record(&mut body) {
        Ok(()) if body.is_empty() => return Ok(()),
        Ok(()) => "its body goes on after its Avro record".into(),
        Err(cause) => format!("its body is not a record of its Avro schema: {cause}"),
    };
    Err(EncodeError::Invalid(cause))
}
