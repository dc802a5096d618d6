//! Adding to a local file that other programs can reach.

use std::io;
use std::path::Path;

use crate::fs::{At, File, FileError, FileSystem};

/// Writes and syncs `bytes` at `offset`, where the file must end.
pub fn append(
    fs: &dyn FileSystem,
    path: &Path,
    file: &dyn File,
    bytes: &[u8],
    offset: u64,
) -> Result<(), FileError> {
    let expect_length = |length: u64| match file.metadata().at("examine", path)? {
        found if found.len == length => Ok(found),
        _ => {
            let cause = "another program has changed its length, so the events will go to a new file";
            Err(io::Error::other(cause)).at("write", path)
        }
    };
    let before = expect_length(offset)?;
    file.keep_to_the_end().at("append to", path)?;
    if let Err(cause) = file.write_all_at(bytes, offset) {
        if let Err(error) = take_back(file, bytes, offset).at("take a failed write out of", path) {
            log::warn!("{error}");
        }
        return Err(cause).at("write", path);
    }
    // A line that came between the look and the write has moved ours.
    expect_length(offset + bytes.len() as u64)?;
    file.sync().at("sync", path)?;
    // While it was empty, another sink's recovery may have taken it for a leftover of the same name.
    if offset == 0 && fs.metadata(path).at("find", path)?.id != before.id {
        return Err(io::Error::other("another program has replaced it")).at("write", path);
    }
    Ok(())
}

/// A failed write can end within a sector, which an intent's sums could not tell from a stranger's bytes.
fn take_back(file: &dyn File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let mut found = vec![0; bytes.len() + 1];
    let count = file.read_full_at(&mut found, offset)?;
    if count > 0 && bytes.starts_with(&found[..count]) { file.set_len(offset) } else { Ok(()) }
}
