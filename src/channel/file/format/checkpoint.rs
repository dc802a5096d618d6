//! The checkpoint: one snapshot in a file. It only saves time, so one that is bad is just not used.

use std::path::Path;
use std::time::Duration;

use super::aligned::AlignedBuf;
use super::frame::{FrameWriter, Prefix};
use super::layout::CHECKPOINT_FILE;
use super::record::Record;
use super::snapshot::Snapshot;
use crate::channel::file::error::{OpenError, Unsupported};
use crate::fs::{At, FileError, FileSystem, Privacy, if_found};

/// There is no earlier use of the file to tell it from.
const SALT: u64 = u64::from_le_bytes(*b"snapshot");
const MAX_FILE_BYTES: u64 = 66 << 20;
const PAUSE_BEFORE_REREADING: Duration = Duration::from_millis(10);

/// What a directory has for a checkpoint.
#[derive(Clone, Debug)]
pub(crate) enum Checkpoint {
    Absent,
    /// With the reason.
    Damaged(String),
    Intact(Box<Snapshot>),
}

impl Checkpoint {
    pub fn read(fs: &dyn FileSystem, dir: &Path) -> Result<Self, OpenError> {
        match Self::read_once(fs, dir)? {
            Self::Damaged(_) => {
                fs.pause(PAUSE_BEFORE_REREADING);
                Self::read_once(fs, dir)
            }
            checkpoint => Ok(checkpoint),
        }
    }

    fn read_once(fs: &dyn FileSystem, dir: &Path) -> Result<Self, OpenError> {
        let path = dir.join(CHECKPOINT_FILE);
        match if_found(fs.read_file(&path, MAX_FILE_BYTES)).at("read", &path) {
            Ok(None) => Ok(Self::Absent),
            Ok(Some(bytes)) => match decode(&bytes) {
                Ok(Some(snapshot)) => Ok(Self::Intact(snapshot)),
                Ok(None) => Ok(Self::Damaged(format!("{} fails its checksum", path.display()))),
                Err(feature) => Err(OpenError::Unsupported { path, feature }),
            },
            Err(error) => Ok(Self::Damaged(error.to_string())),
        }
    }
}

fn decode(bytes: &[u8]) -> Result<Option<Box<Snapshot>>, Unsupported> {
    let prefix =
        Prefix::parse(bytes, SALT, 0).filter(|prefix| !prefix.is_put && prefix.frame_bytes() == bytes.len());
    let Some(prefix) = prefix.filter(|prefix| prefix.matches(&bytes[prefix.prefix_bytes..])) else {
        return Ok(None);
    };
    Ok(match Record::decode(&bytes[prefix.prefix_bytes..], 0)? {
        Some((Record::Snapshot(snapshot), _)) => Some(snapshot),
        _ => None,
    })
}

/// Replaces the checkpoint in `dir` with a snapshot's payload.
pub(crate) fn write(fs: &dyn FileSystem, dir: &Path, payload: &[u8]) -> Result<(), FileError> {
    let (mut buffer, path) = (AlignedBuf::default(), dir.join(CHECKPOINT_FILE));
    FrameWriter { buffer: &mut buffer, salt: SALT, offset: &mut 0 }.control(payload);
    fs.replace_file(&path, &buffer, Privacy::Owner).at("write", &path)
}
