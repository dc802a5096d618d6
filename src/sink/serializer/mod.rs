//! The serializers: the formats that the `serializer` key chooses from.

mod avro;

use apache_avro::Codec;

use crate::config::{Choice, ConfigError, Context, Key, Table};
use crate::event::EventRef;

crate::settings! {
    struct Settings {
        /// How events are written: `text` (the body), `header_and_text`, `avro_event` (an Avro file of
        /// headers and bodies) or `avro` (an Avro file of bodies that are Avro records already).
        "serializer" kind: Kind = "text";
        /// Whether the text serializers end each event with a newline.
        "serializer.appendNewline" append_newline: bool = "true";
        /// The Avro serializers' codec: `null`, `deflate` or `snappy`.
        "serializer.compressionCodec" codec: Codec = "null";
        /// The size at which an Avro block ends. One also ends with each transaction.
        "serializer.syncIntervalBytes" block_bytes: usize = "2048000";
        /// The `avro` serializer's schema, for events that name none in a `flume.avro.schema.url` or
        /// `flume.avro.schema.literal` header: a local file, or a URL that `localSchemas` covers.
        "serializer.schemaURL" schema_url: Option<String>;
        /// `localSchemas.<label> = <URL> <path>` has schemas at or under that URL read from that local file or directory.
        "serializer.localSchemas.*" copies: Table<avro::LocalCopy>;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Text,
    HeaderAndText,
    AvroEvent,
    AvroRecord,
}

impl Choice for Kind {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("text", Self::Text),
        ("header_and_text", Self::HeaderAndText),
        ("avro_event", Self::AvroEvent),
        ("avro", Self::AvroRecord),
        ("org.apache.flume.serialization.BodyTextEventSerializer$Builder", Self::Text),
        ("org.apache.flume.serialization.HeaderAndBodyTextEventSerializer$Builder", Self::HeaderAndText),
        ("org.apache.flume.serialization.FlumeEventAvroEventSerializer$Builder", Self::AvroEvent),
        ("org.apache.flume.sink.hdfs.AvroEventSerializer$Builder", Self::AvroRecord),
    ];
}

/// Writes the events of one file, which may end after any [`end_take`](Self::end_take).
#[derive(Clone, Debug)]
pub struct Serializer {
    kind: Kind,
    append_newline: bool,
    container: avro::Container,
}

/// Why nothing of an event was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    /// No file can hold it: dead-letter it.
    #[error("{0}")]
    Invalid(String),
    /// A new file can hold it. An encoder never says this of its first event.
    #[error("its Avro schema differs from that of the file being written")]
    NeedsNewFile,
    /// It is not at fault, and may be written later: fail the transaction.
    #[error("{0}")]
    Outage(String),
}

impl Serializer {
    /// The keys that [`read`](Self::read) reads.
    pub const KEYS: &'static [Key] = Settings::KEYS;

    /// The same keys, for a sink that reads them under `sink.`.
    pub const SINK_KEYS: &'static [Key] = &[
        Key { names: &["sink.serializer"], ..Self::KEYS[0] },
        Key { names: &["sink.serializer.appendNewline"], ..Self::KEYS[1] },
        Key { names: &["sink.serializer.compressionCodec"], ..Self::KEYS[2] },
        Key { names: &["sink.serializer.syncIntervalBytes"], ..Self::KEYS[3] },
        Key { names: &["sink.serializer.schemaURL"], ..Self::KEYS[4] },
        Key { names: &["sink.serializer.localSchemas.*"], ..Self::KEYS[5] },
    ];

    /// Reads `serializer` and the keys under it.
    pub fn read(context: &Context) -> Result<Self, ConfigError> {
        let Settings { kind, append_newline, codec, block_bytes, schema_url, copies } =
            Settings::read(context)?;
        let schemas = avro::Schemas::new(copies.0.into_values().collect(), schema_url);
        let schemas = schemas.map_err(|cause| context.error("serializer.schemaURL", cause))?;
        Ok(Self { kind, append_newline, container: avro::Container::new(codec, block_bytes, schemas) })
    }

    /// Whether it compresses what it writes.
    pub fn compresses(&self) -> bool {
        matches!(self.kind, Kind::AvroEvent | Kind::AvroRecord) && self.container.codec != Codec::Null
    }

    /// Makes `random` the sync marker of an Avro file. Call it before the first event.
    pub fn set_marker(&mut self, random: u128) {
        self.container.marker = random.to_le_bytes();
    }

    /// Appends an event to `out`, or holds it until the take ends. The file's header precedes the first.
    #[inline]
    pub fn push(&mut self, event: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match self.kind {
            Kind::Text => {}
            Kind::HeaderAndText => put_headers(event, out),
            Kind::AvroEvent => return self.container.push_event(event, out),
            Kind::AvroRecord => return self.container.push_record(event, out),
        }
        out.extend_from_slice(event.body);
        if self.append_newline {
            out.push(b'\n');
        }
        Ok(())
    }

    /// Appends the events that were held.
    pub fn end_take(&mut self, out: &mut Vec<u8>) {
        self.container.end_block(out);
    }
}

/// Writes `{key=value, key=value} `. Line breaks are escaped, so that a header cannot forge an event.
fn put_headers(event: EventRef<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (key, value)) in event.headers.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        for byte in key.bytes().chain([b'=']).chain(value.bytes()) {
            match byte {
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                _ => out.push(byte),
            }
        }
    }
    out.extend_from_slice(b"} ");
}

#[cfg(test)]
mod tests {
    use apache_avro::types::Value;

    use super::*;
    use crate::event::Event;

    fn encoder(settings: &[(&str, &str)]) -> Serializer {
        Serializer::read(&Context::from_pairs(settings.iter().copied())).unwrap()
    }

    fn encode(settings: &[(&str, &str)], events: &[Event]) -> Vec<u8> {
        let (mut encoder, mut out) = (encoder(settings), Vec::new());
        for batch in events.chunks(2) {
            batch.iter().for_each(|event| encoder.push(event.view(), &mut out).unwrap());
            encoder.end_take(&mut out);
        }
        out
    }

    fn records(file: &[u8]) -> Vec<Value> {
        apache_avro::Reader::new(file).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn text_is_written_as_flume_writes_it() {
        let events = [Event::new("one").with_header("a", "1").with_header("b", "x\ny"), Event::new([0xff])];
        assert_eq!(encode(&[], &events), b"one\n\xff\n");
        assert_eq!(encode(&[("serializer.appendNewline", "false")], &events), b"one\xff");
        assert_eq!(encode(&[("serializer", "HEADER_AND_TEXT")], &events), b"{a=1, b=x\\ny} one\n{} \xff\n");
    }

    #[test]
    fn another_reader_reads_avro_events_in_every_codec() {
        let events = [Event::new("one").with_header("k", "ü"), Event::new(""), Event::new([0xff; 300])];
        let expected = events.iter().map(|event| {
            let headers = event.headers.view().iter().map(|(key, value)| (key.to_owned(), value.into()));
            let (headers, body) = (Value::Map(headers.collect()), Value::Bytes(event.body.clone()));
            Value::Record(vec![("headers".into(), headers), ("body".into(), body)])
        });
        for codec in ["null", "deflate", "snappy"] {
            let settings = [("serializer", "avro_event"), ("serializer.compressionCodec", codec)];
            assert_eq!(records(&encode(&settings, &events)), expected.clone().collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_avro_file_takes_only_records_of_its_schema() {
        let record = |schema, body: &[u8]| Event::new(body).with_header("flume.avro.schema.literal", schema);
        let (mut encoder, mut out) = (encoder(&[("serializer", "avro")]), Vec::new());
        let mut push = |event: Event| encoder.push(event.view(), &mut out);
        assert!(matches!(push(Event::new([2])), Err(EncodeError::Invalid(_))));
        assert!(matches!(push(record("\"string\"", &[0x80])), Err(EncodeError::Invalid(_))));
        assert_eq!(push(record("\"long\"", &[2])), Ok(()));
        assert!(matches!(push(record("\"long\"", &[2, 2])), Err(EncodeError::Invalid(_))));
        assert_eq!(push(record("\"int\"", &[2])), Err(EncodeError::NeedsNewFile));
        encoder.end_take(&mut out);
        assert_eq!(records(&out), [Value::Long(1)]);
    }
}
