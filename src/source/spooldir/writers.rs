//! Whether any process has a file open for writing.
//!
//! Linux grants a read lease only on a file that nobody has open for writing, in whatever container. Only the file's
//! owner and holders of `CAP_LEASE` may ask.

use std::io;
use std::path::Path;

use crate::fs::FileId;

/// `None` where that cannot be known, or `path` is no longer the file `id`.
pub(super) fn has_writer(path: &Path, id: FileId) -> Option<bool> {
    ask(path, id).unwrap_or_else(|error| {
        log::trace!("cannot tell whether {} has a writer: {error}", path.display());
        None
    })
}

#[cfg(target_os = "linux")]
fn ask(path: &Path, id: FileId) -> io::Result<Option<bool>> {
    use std::ffi::c_int;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

    /// NFS, SMB in its two kinds, Ceph, FUSE, 9P, GFS2, OCFS2 and Lustre, whose leases say nothing of other hosts.
    const SHARED: [u32; 9] = [
        0x6969,
        0xff53_4d42,
        0xfe53_4d42,
        0xc3_6400,
        0x6573_5546,
        0x0102_1997,
        0x0116_1970,
        0x7461_636f,
        0x0bd0_0bd0,
    ];
    const F_SETSIG: c_int = 10;
    const F_SETLEASE: c_int = 1024;
    const F_RDLCK: c_int = 0;
    const F_UNLCK: c_int = 2;

    let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let file = std::fs::File::options().read(true).custom_flags(flags).open(path)?;
    let found = file.metadata()?;
    if (found.dev(), found.ino()) != (id.device, id.inode)
        || SHARED.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32))
    {
        return Ok(None);
    }
    #[allow(unsafe_code, reason = "rustix has no leases")]
    let set = |command: c_int, value: c_int| {
        unsafe extern "C" {
            fn fcntl(descriptor: c_int, command: c_int, ...) -> c_int;
        }
        // SAFETY: `file` is open, and both commands take an integer.
        match unsafe { fcntl(file.as_raw_fd(), command, value) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    };
    // A writer that came during the lease would end this process with SIGIO. SIGURG does nothing.
    set(F_SETSIG, rustix::process::Signal::URG.as_raw())?;
    match set(F_SETLEASE, F_RDLCK) {
        Ok(()) => set(F_SETLEASE, F_UNLCK).map(|()| Some(false)),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Some(true)),
        Err(error) => Err(error),
    }
}

#[cfg(not(target_os = "linux"))]
fn ask(_: &Path, _: FileId) -> io::Result<Option<bool>> {
    Ok(None)
}
