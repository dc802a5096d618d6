//! The checkpoint: one snapshot in a file. It only saves time, so one that is bad is just not used.

use super::aligned::AlignedBuf;
use super::frame::{read_file_frame, write_file_frame};
use super::record::Record;
use super::snapshot::Snapshot;
use super::version::Unsupported;

/// There is no earlier use of the file to tell it from.
const SALT: u64 = u64::from_le_bytes(*b"snapshot");

/// `None` if the bytes fail their checks.
pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Box<Snapshot>>, Unsupported> {
    let Some(payload) = read_file_frame(bytes, SALT) else { return Ok(None) };
    Ok(match Record::decode(payload, 0)? {
        Some((Record::Snapshot(snapshot), _)) => Some(snapshot),
        _ => None,
    })
}

/// The file that holds a snapshot's payload.
pub(crate) fn encode(payload: &[u8]) -> AlignedBuf {
    write_file_frame(payload, SALT)
}
