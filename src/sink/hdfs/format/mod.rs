//! The file types. In each, a batch ends at a point where the file, with its trailer, is whole.

mod codec;
mod lzop;
mod sequence_file;

use std::io;

use self::codec::Codec;
pub(super) use self::codec::CodecName;
use self::sequence_file::SequenceFile;
pub(super) use self::sequence_file::WriteFormat;
use super::settings::Settings;
use crate::config::{Choice, ConfigError, Context};
use crate::event::EventRef;
use crate::sink::serializer::{Encoder, Refusal, Serializer};

#[derive(Clone, Copy, Debug)]
pub(super) enum FileType {
    SequenceFile,
    DataStream,
    CompressedStream,
}

impl Choice for FileType {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("SequenceFile", Self::SequenceFile),
        ("DataStream", Self::DataStream),
        ("CompressedStream", Self::CompressedStream),
    ];
}

enum Content {
    Stream(Serializer),
    Sequence(WriteFormat),
}

pub(super) struct Format {
    content: Content,
    codec: Option<Codec>,
}

impl Format {
    pub fn read(context: &Context, settings: &Settings) -> Result<Self, ConfigError> {
        let codec = settings.codec.0;
        let refuse = |cause| Err(context.error("hdfs.codeC", cause));
        let content = match (settings.file_type, codec) {
            (FileType::DataStream, Some(_)) => {
                return refuse("a DataStream is not compressed; set `hdfs.fileType` to `CompressedStream`");
            }
            (FileType::CompressedStream, None) => return refuse("must be set for a CompressedStream"),
            (FileType::SequenceFile, Some(Codec::Lzop)) => {
                return refuse(
                    "`lzop` is a file format of its own; set `hdfs.fileType` to `CompressedStream`",
                );
            }
            (FileType::SequenceFile, _) => {
                if context.text("serializer").is_some() {
                    context.warn("serializer", "has no effect on a SequenceFile; see `hdfs.fileType`");
                }
                Content::Sequence(settings.write_format)
            }
            _ => Content::Stream(Serializer::read(context)?),
        };
        Ok(Self { content, codec })
    }

    pub fn extension(&self) -> &'static str {
        self.codec.map_or("", Codec::extension)
    }

    /// What follows the last batch.
    pub fn trailer(&self) -> &'static [u8] {
        if self.codec == Some(Codec::Lzop) { lzop::TRAILER } else { &[] }
    }

    /// `random` becomes the file's sync marker.
    pub fn begin_file(&self, random: u128) -> FileEncoder {
        match &self.content {
            Content::Sequence(format) => {
                FileEncoder::Sequence(SequenceFile::new(*format, self.codec, random))
            }
            Content::Stream(serializer) => FileEncoder::Stream(Stream {
                encoder: serializer.begin_file(random),
                codec: self.codec,
                plain: Vec::new(),
                is_begun: false,
            }),
        }
    }
}

#[allow(clippy::large_enum_variant, reason = "there is one for each open file")]
pub(super) enum FileEncoder {
    Stream(Stream),
    Sequence(SequenceFile),
}

impl FileEncoder {
    pub fn push(&mut self, event: EventRef<'_>, now_millis: i64) -> Result<(), Refusal> {
        match self {
            Self::Stream(stream) => stream.encoder.push(event, &mut stream.plain),
            Self::Sequence(file) => {
                let timestamp = event.headers.get("timestamp").and_then(|text| text.parse().ok());
                file.push(timestamp.unwrap_or(now_millis), event.body);
                Ok(())
            }
        }
    }

    /// Appends the events pushed since the last call, and keeps no buffer: thousands of files may be open.
    pub fn end_batch(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Stream(stream) => stream.end_batch(out),
            Self::Sequence(file) => file.end_batch(out),
        }
    }
}

pub(super) struct Stream {
    encoder: Encoder,
    codec: Option<Codec>,
    plain: Vec<u8>,
    is_begun: bool,
}

impl Stream {
    fn end_batch(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let mut plain = std::mem::take(&mut self.plain);
        self.encoder.end_batch(&mut plain);
        if !std::mem::replace(&mut self.is_begun, true) && self.codec == Some(Codec::Lzop) {
            lzop::put_header(out);
        }
        match self.codec {
            Some(codec) => return codec.compress(&plain, out),
            None if out.is_empty() => *out = plain,
            None => out.extend_from_slice(&plain),
        }
        Ok(())
    }
}
