//! Whether any process holds a file open for writing, as far as `/proc` shows.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use rustix::fs::{AtFlags, CWD, StatxFlags};

use crate::fs::{FileId, FileSystem, RealFs};

/// The link that `/proc/self/ns/pid` is outside all containers.
const HOST_NAMESPACE: &str = "pid:[4026531836]";
/// The types of ext4, XFS, Btrfs, tmpfs, ZFS, F2FS, bcachefs and overlayfs, which no other host writes to.
const LOCAL_FILE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e, 0x794c_7630];
/// Scans take at most one part in this many of the time.
const REST_FACTOR: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writer {
    Present,
    Absent,
    /// `is_named` says that the file is open here and has not been deleted.
    Unknown {
        is_named: bool,
    },
}

impl Writer {
    /// Whether there is none, with `assumed` as the answer where that is unknown.
    pub fn is_absent_or(self, assumed: bool) -> bool {
        self == Self::Absent || self != Self::Present && assumed
    }
}

pub(super) struct Writers {
    /// The system knows nothing of a simulated disk.
    is_real: bool,
    rests_until: Instant,
}

/// The open files of all processes at one moment.
#[derive(Default)]
pub(super) struct OpenFiles {
    written: HashSet<FileId>,
    /// Those that this process has open, and that still have a name somewhere.
    named: HashSet<FileId>,
    /// Whether no process was hidden.
    is_complete: bool,
}

impl Writers {
    pub fn new(fs: &dyn FileSystem) -> Self {
        let root = |fs: &dyn FileSystem| fs.metadata("/".as_ref()).ok().map(|found| found.id);
        Self { is_real: root(fs) == root(&RealFs), rests_until: Instant::now() }
    }

    /// `None` if the last scan was too recent.
    pub fn scan(&mut self) -> Option<OpenFiles> {
        let (began, mut open) = (Instant::now(), OpenFiles::default());
        if !self.is_real {
            return Some(open);
        }
        if began < self.rests_until {
            return None;
        }
        // Where other users' processes are hidden, so is the first.
        let sees_all = std::fs::read_link("/proc/self/ns/pid")
            .is_ok_and(|link| link == Path::new(HOST_NAMESPACE))
            && std::fs::read_dir("/proc/1/fd").is_ok();
        open.is_complete = open.add_processes().unwrap_or(false) && sees_all;
        self.rests_until = Instant::now() + began.elapsed() * REST_FACTOR;
        Some(open)
    }
}

impl OpenFiles {
    /// `path` is where the file is or was.
    pub fn writer(&self, id: FileId, path: &Path) -> Writer {
        let is_local = || {
            let found = path.ancestors().take(2).find_map(|path| rustix::fs::statfs(path).ok());
            found.is_some_and(|found| LOCAL_FILE_SYSTEMS.contains(&(found.f_type as u32)))
        };
        match self.written.contains(&id) {
            true => Writer::Present,
            false if self.is_complete && is_local() => Writer::Absent,
            false => Writer::Unknown { is_named: self.named.contains(&id) },
        }
    }

    /// Says whether all could be examined.
    fn add_processes(&mut self) -> io::Result<bool> {
        let mut is_complete = true;
        for process in std::fs::read_dir("/proc")? {
            let process = process?;
            if let Some(id) = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) {
                is_complete &= self.add_process(&process.path(), id == std::process::id());
            }
        }
        Ok(is_complete)
    }

    /// Says whether all of its descriptors could be examined.
    fn add_process(&mut self, process: &Path, is_own: bool) -> bool {
        match std::fs::read_dir(process.join("fd")) {
            Ok(descriptors) => {
                let added = descriptors.map(|descriptor| self.add_descriptor(&descriptor?, is_own));
                added.filter(|added| added.as_ref().is_err_and(|error| !has_ended(error))).count() == 0
            }
            Err(error) => has_ended(&error),
        }
    }

    fn add_descriptor(&mut self, descriptor: &std::fs::DirEntry, is_own: bool) -> io::Result<()> {
        // The link's permissions show how the file was opened.
        let writes = descriptor.metadata()?.mode() & 0o200 != 0;
        if !writes && !is_own {
            return Ok(());
        }
        // Without this flag, another program's file on a server that is down would hang the source.
        let (flags, wanted) = (AtFlags::STATX_DONT_SYNC, StatxFlags::INO | StatxFlags::NLINK);
        let found = rustix::fs::statx(CWD, descriptor.path(), flags, wanted)?;
        let device = rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor);
        let id = FileId { device, inode: found.stx_ino };
        self.written.extend(writes.then_some(id));
        self.named.extend((is_own && found.stx_nlink > 0).then_some(id));
        Ok(())
    }
}

/// Whether the process has ended, or has closed the file.
fn has_ended(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
        || error.raw_os_error() == Some(rustix::io::Errno::SRCH.raw_os_error())
}
