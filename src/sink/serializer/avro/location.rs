//! Reads a schema's file, which a sender may have chosen.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::fs::is_media_error;

const MAX_SCHEMA_BYTES: u64 = 1 << 20;

/// The file that a `file:` URL or an absolute path names, unless it is on another host.
pub(super) fn local_path(url: &str) -> Option<PathBuf> {
    if url.starts_with('/') {
        return Some(url.into());
    }
    let (_, rest) = url.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))?;
    let Some(rest) = rest.strip_prefix("//") else { return Some(unescape(rest)) };
    let (host, path) = rest.split_at(rest.find('/')?);
    (host.is_empty() || host.eq_ignore_ascii_case("localhost")).then(|| unescape(path))
}

/// A `%` that begins no escape stands for itself.
pub(super) fn unescape(path: &str) -> PathBuf {
    OsString::from_vec(percent_encoding::percent_decode_str(path).collect()).into()
}

/// Whether a failure to read is the disk's, the network's or this host's, and says nothing of the path.
pub(super) fn may_pass(error: &io::Error) -> bool {
    const SHORTAGES: [Errno; 4] = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::AGAIN];
    const OF_MOUNTS: [Errno; 5] =
        [Errno::STALE, Errno::TIMEDOUT, Errno::NOTCONN, Errno::HOSTDOWN, Errno::HOSTUNREACH];
    is_media_error(error)
        || Errno::from_io_error(error)
            .is_some_and(|errno| SHORTAGES.contains(&errno) || OF_MOUNTS.contains(&errno))
}

/// Opens only an ordinary file. Reading a device, a pipe or one of the kernel's files can wait, or change something.
pub(super) fn read(path: &Path) -> io::Result<String> {
    let path = path.canonicalize()?;
    let metadata = path.metadata()?;
    let is_the_kernels = path.starts_with("/proc") || path.starts_with("/sys");
    if is_the_kernels || !metadata.is_file() || metadata.len() > MAX_SCHEMA_BYTES {
        return Err(io::Error::other("it is not an ordinary file of at most 1 MiB"));
    }
    // It may have been replaced since.
    let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY;
    let file = OpenOptions::new().read(true).custom_flags(flags.bits() as i32).open(path)?;
    let mut bytes = Vec::new();
    file.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
