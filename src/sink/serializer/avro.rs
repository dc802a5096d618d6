//! Avro container files, block by block, so that a file is valid after every transaction.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::{Codec, DeflateSettings, Schema};

use super::{Refusal, Serializer};
use crate::config::{Value, choose};
use crate::event::{EventRef, MAX_HEADER_BYTES};
use crate::fs::{FileSystem, RealFs};
use crate::varint;

const EVENT_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}"#
);
const MAX_BLOCK_BYTES: usize = 64 << 20;

pub(super) struct CodecName(pub Codec);

impl Value for CodecName {
    fn parse(text: &str) -> Result<Self, String> {
        let deflate = Codec::Deflate(DeflateSettings::default());
        choose(text, &[("null", Codec::Null), ("deflate", deflate), ("snappy", Codec::Snappy)]).map(Self)
    }
}

/// The schema that `schemaURL` names.
#[derive(Debug)]
pub(super) struct ConfiguredSchema {
    url: String,
    text: String,
}

impl ConfiguredSchema {
    pub fn load(url: String) -> Result<Self, String> {
        let path = url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(&url);
        if path.contains("://") {
            return Err("only a local file is supported; copy the schema to this host".into());
        }
        let bytes = (&RealFs as &dyn FileSystem).read_file(path.as_ref(), MAX_HEADER_BYTES as u64);
        let bytes = bytes.map_err(|cause| format!("cannot read {path}: {cause}"))?;
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        Schema::parse_str(&text).map_err(|cause| format!("{path} is not an Avro schema: {cause}"))?;
        Ok(Self { url, text })
    }
}

#[derive(Debug)]
pub(super) struct Container {
    codec: Codec,
    block_bytes: usize,
    marker: [u8; 16],
    has_header: bool,
    /// The schema in the header, where it came with the first record.
    schema: Option<(String, Schema)>,
    block: Vec<u8>,
    records: usize,
}

impl Container {
    pub fn new(serializer: &Serializer, random: u128) -> Self {
        Self {
            codec: serializer.codec,
            block_bytes: serializer.block_bytes.min(MAX_BLOCK_BYTES),
            marker: random.to_le_bytes(),
            has_header: false,
            schema: None,
            block: Vec::new(),
            records: 0,
        }
    }

    pub fn push_event(&mut self, event: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        if !self.has_header {
            self.put_header(EVENT_SCHEMA, out);
        }
        put_map(&mut self.block, event.headers.iter());
        put_bytes(&mut self.block, event.body);
        self.count_record(out);
        Ok(())
    }

    pub fn push_record(
        &mut self,
        event: EventRef<'_>,
        configured: Option<&ConfiguredSchema>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let text = schema_text(event, configured)?;
        match &self.schema {
            Some((current, schema)) if current == text => check_record(schema, event.body)?,
            _ => {
                let schema = Schema::parse_str(text)
                    .map_err(|cause| Refusal::Invalid(format!("its Avro schema is not valid: {cause}")))?;
                check_record(&schema, event.body)?;
                if self.has_header {
                    return Err(Refusal::NeedsNewFile);
                }
                self.put_header(text, out);
                self.schema = Some((text.to_owned(), schema));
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

/// A URL in a header is never fetched: whoever sends events must not choose what this host reads.
fn schema_text<'a>(
    event: EventRef<'a>,
    configured: Option<&'a ConfiguredSchema>,
) -> Result<&'a str, Refusal> {
    let url = event.headers.get("flume.avro.schema.url");
    let configured = configured.filter(|schema| url.is_none_or(|url| url == schema.url));
    event.headers.get("flume.avro.schema.literal").or(configured.map(|schema| &*schema.text)).ok_or_else(
        || {
            Refusal::Invalid(
            "it has no Avro schema: set the `flume.avro.schema.literal` header, or `serializer.schemaURL` \
             (which must equal any `flume.avro.schema.url` header)"
                .into(),
        )
        },
    )
}

/// One bad record would make the rest of its block unreadable.
fn check_record(schema: &Schema, mut body: &[u8]) -> Result<(), Refusal> {
    let read = GenericDatumReader::builder(schema).build().and_then(|reader| reader.read_value(&mut body));
    match read {
        Err(cause) => Err(Refusal::Invalid(format!("its body is not a record of its Avro schema: {cause}"))),
        Ok(_) if !body.is_empty() => Err(Refusal::Invalid("its body goes on after its Avro record".into())),
        Ok(_) => Ok(()),
    }
}

fn put_count(out: &mut Vec<u8>, count: usize) {
    varint::put(out, count as u64 * 2);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

fn put_map<'a>(out: &mut Vec<u8>, pairs: impl Iterator<Item = (&'a str, &'a str)> + Clone) {
    let count = pairs.clone().count();
    if count > 0 {
        put_count(out, count);
    }
    for (key, value) in pairs {
        put_bytes(out, key.as_bytes());
        put_bytes(out, value.as_bytes());
    }
    put_count(out, 0);
}
