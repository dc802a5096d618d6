//! Finds out whether a process has a file open for writing.
//!
//! The kernel grants a read lease only on a file that nobody has open for writing, in whatever container.
//! Only the file's owner and holders of `CAP_LEASE` may ask. `/proc` names the process, and stands in where asking is refused.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::real::id_of;
use super::{FileId, if_found, lock};

/// Whether some process has the file open for writing. `None` where that cannot be known, or `path` is no
/// longer the file `id`.
#[cfg(feature = "agent")]
pub(crate) fn has_writer(path: &Path, id: FileId) -> Option<bool> {
    let answer = is_open_for_writing(path, id);
    answer
        .inspect_err(|error| log::trace!("cannot tell whether {} has a writer: {error}", path.display()))
        .ok()
}

pub(super) fn find(paths: &[PathBuf]) -> io::Result<Option<u32>> {
    let (mut doubtful, mut refusal) = (Vec::new(), None);
    for path in paths {
        let Some(id) = if_found(fs::metadata(path))?.map(|metadata| id_of(&metadata)) else { continue };
        match lock::unless_held(id, || if_found(is_open_for_writing(path, id))) {
            None | Some(Ok(None | Some(false))) => {}
            Some(Ok(Some(true))) => return Ok(Some(search_processes(&[(path, id)]).unwrap_or(0))),
            Some(Err(error)) => {
                doubtful.push((&**path, id));
                refusal = Some(format!("cannot take a lease on {}: {error}", path.display()));
            }
        }
    }
    let Some(refusal) = refusal else { return Ok(None) };
    search_processes(&doubtful).map(Some).ok_or_else(|| io::Error::new(ErrorKind::Unsupported, refusal))
}

#[cfg(target_os = "linux")]
fn is_open_for_writing(path: &Path, id: FileId) -> io::Result<bool> {
    use std::ffi::c_int;
    use std::os::fd::AsRawFd;

    use rustix::fs::{Mode, OFlags};

    /// NFS, SMB in its two kinds, Ceph, FUSE, 9P, GFS2, OCFS2 and Lustre.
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

    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = fs::File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if id_of(&file.metadata()?) != id {
        return Err(ErrorKind::NotFound.into());
    }
    if SHARED.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32)) {
        return Err(io::Error::new(ErrorKind::Unsupported, "a lease says nothing of other hosts"));
    }
    #[allow(unsafe_code, reason = "rustix has no leases")]
    let control = |command: c_int, argument: c_int| {
        unsafe extern "C" {
            fn fcntl(descriptor: c_int, command: c_int, ...) -> c_int;
        }
        // SAFETY: the descriptor is open, and these commands take an integer and touch no memory.
        let result = unsafe { fcntl(file.as_raw_fd(), command, argument) };
        if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // A writer that comes meanwhile would raise SIGIO, which ends a process. This one is ignored.
    control(F_SETSIG, rustix::process::Signal::URG.as_raw())?;
    match control(F_SETLEASE, F_RDLCK) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(true),
        granted => granted.and_then(|()| control(F_SETLEASE, F_UNLCK)).map(|()| false),
    }
}

#[cfg(not(target_os = "linux"))]
fn is_open_for_writing(_: &Path, _: FileId) -> io::Result<bool> {
    Err(ErrorKind::Unsupported.into())
}

fn search_processes(files: &[(&Path, FileId)]) -> Option<u32> {
    open_descriptors().find_map(|(pid, descriptor)| {
        // By name first, since a look at a file on a dead mount would hang.
        let target = fs::read_link(descriptor.path()).ok()?;
        let mut namesakes = files.iter().filter(|(path, _)| path.file_name() == target.file_name());
        let is_same = |id| fs::metadata(descriptor.path()).is_ok_and(|metadata| id_of(&metadata) == id);
        (namesakes.any(|(_, id)| is_same(*id)) && is_for_writing(&descriptor)).then_some(pid)
    })
}

/// The link in `/proc` of each open file, with its process. Those that go meanwhile, or are closed to this user,
/// cannot be seen and are passed over.
pub(crate) fn open_descriptors() -> impl Iterator<Item = (u32, fs::DirEntry)> {
    let entries = |dir: String| fs::read_dir(dir).into_iter().flatten().flatten();
    let pids =
        entries("/proc".into()).filter_map(|process| process.file_name().to_str()?.parse::<u32>().ok());
    pids.flat_map(move |pid| entries(format!("/proc/{pid}/fd")).map(move |descriptor| (pid, descriptor)))
}

/// The link's permissions show how the file was opened.
pub(crate) fn is_for_writing(descriptor: &fs::DirEntry) -> bool {
    descriptor.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
}
