//! How events become the bytes of a file. In each format, a take ends at a point where the file, with its footer,
//! is whole.

#[cfg(feature = "hdfs")]
pub mod codec;
#[cfg(feature = "hdfs")]
mod lzop;
#[cfg(feature = "hdfs")]
pub mod sequence_file;

use std::io;
use std::time::SystemTime;

#[cfg(feature = "hdfs")]
use self::{codec::Codec, sequence_file::WriteFormat};
use crate::event::EventRef;
use crate::sink::serializer::{self, EncodeError, Serializer};

pub enum Format {
    Stream(Serializer),
    #[cfg(feature = "hdfs")]
    CompressedStream(Serializer, Codec),
    #[cfg(feature = "hdfs")]
    SequenceFile(WriteFormat, Option<Codec>),
}

impl Format {
    /// `random` becomes the file's sync marker, if it has one.
    pub(super) fn begin_file(&self, random: u128) -> Box<dyn Encoder> {
        match self {
            Self::Stream(serializer) => Box::new(serializer.begin_file(random)),
            #[cfg(feature = "hdfs")]
            Self::CompressedStream(serializer, codec) => Box::new(codec.wrap(serializer.begin_file(random))),
            #[cfg(feature = "hdfs")]
            Self::SequenceFile(values, codec) => Box::new(sequence_file::begin(*values, *codec, random)),
        }
    }

    pub(super) fn is_compressed(&self) -> bool {
        match self {
            Self::Stream(serializer) => serializer.compresses(),
            #[cfg(feature = "hdfs")]
            other => !matches!(other, Self::SequenceFile(_, None)),
        }
    }
}

/// Encodes the events of one file.
pub(super) trait Encoder: Send {
    /// Appends an event to `out`, or holds it until the take ends.
    fn push(&mut self, event: EventRef<'_>, now: SystemTime, out: &mut Vec<u8>) -> Result<(), EncodeError>;

    /// Appends the events that were held. It should keep no buffer, since thousands of files may be in use.
    fn end_take(&mut self, out: &mut Vec<u8>) -> io::Result<()>;

    /// What must follow the takes so far, if the file ends there. It commits with each, so that recovery can add it.
    fn footer(&self) -> Vec<u8> {
        Vec::new()
    }
}

impl Encoder for serializer::Encoder {
    fn push(&mut self, event: EventRef<'_>, _: SystemTime, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.push(event, out)
    }

    fn end_take(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        self.end_batch(out);
        Ok(())
    }
}
