//! The file in each of a channel's directories that names the others, so that none goes missing unnoticed.

use std::path::PathBuf;

use super::aligned::AlignedBuf;
use super::frame::{read_file_frame, write_file_frame};
use crate::codec::{Decoder, Encoder};

const SALT: u64 = u64::from_le_bytes(*b"identity");

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub channel_id: u64,
    /// Where this directory was. If it is elsewhere now, it has been moved or is a copy.
    pub dir: PathBuf,
    pub checkpoint_dir: PathBuf,
    pub data_dirs: Vec<PathBuf>,
}

impl Identity {
    pub fn encode(&self) -> AlignedBuf {
        let mut payload = Vec::new();
        Encoder(&mut payload)
            .fixed(self.channel_id)
            .path(&self.dir)
            .path(&self.checkpoint_dir)
            .list(self.data_dirs.iter(), |out, it| out.path(it));
        write_file_frame(&payload, SALT)
    }

    /// `None` if the bytes fail their checks.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Decoder(read_file_frame(bytes, SALT)?);
        Some(Self {
            channel_id: fields.fixed()?,
            dir: fields.path()?,
            checkpoint_dir: fields.path()?,
            data_dirs: fields.list(Decoder::path)?,
        })
    }
}
