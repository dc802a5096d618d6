//! Whether any process holds a file open for writing.
//!
//! A lease says so either way. Where none may be taken, `/proc` can show a writer, but cannot rule one out.

use std::collections::{HashMap, HashSet};
use std::fs::DirEntry;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{AtFlags, CWD, StatxFlags};

use crate::fs::{FileId, FileSystem, RealFs, has_writer, is_for_writing, open_descriptors};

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

pub(super) struct Writers {
    /// The system knows nothing of a simulated disk.
    is_real: bool,
    rests_until: Instant,
    /// What the scan of this pass has found.
    open_files: Option<OpenFiles>,
}

/// The open files of the processes that may be examined, at one moment.
#[derive(Default)]
struct OpenFiles {
    written: HashSet<FileId>,
    /// This process's own, each with its link in `/proc` and whether it still has a name somewhere.
    own: HashMap<FileId, (PathBuf, bool)>,
}

impl Writers {
    pub fn new(fs: &dyn FileSystem) -> Self {
        let root = |fs: &dyn FileSystem| fs.metadata("/".as_ref()).ok().map(|found| found.id);
        Self { is_real: root(fs) == root(&RealFs), rests_until: Instant::now(), open_files: None }
    }

    /// `place` is where the file is, if that is known. `None` if it takes a scan, and the last was too recent.
    pub fn find(&mut self, id: FileId, place: Option<&Path>) -> Option<Writer> {
        if !self.is_real {
            return Some(Writer::Unknown { is_named: false });
        }
        let ask = |path| has_writer(path, id).map(|has| if has { Writer::Present } else { Writer::Absent });
        if let Some(writer) = place.and_then(ask) {
            return Some(writer);
        }
        let began = Instant::now();
        if self.open_files.is_none() && began >= self.rests_until {
            self.open_files = Some(OpenFiles::scan());
            self.rests_until = Instant::now() + began.elapsed() * REST_FACTOR;
        }
        let open = self.open_files.as_ref()?;
        let own = open.own.get(&id);
        let unknown = Writer::Unknown { is_named: own.is_some_and(|(_, is_named)| *is_named) };
        let seen = if open.written.contains(&id) { Writer::Present } else { unknown };
        Some(own.and_then(|(link, _)| ask(link)).unwrap_or(seen))
    }

    pub fn end_pass(&mut self) {
        self.open_files = None;
    }
}

impl OpenFiles {
    /// Processes and descriptors that are closed to this user, or end meanwhile, are passed over.
    fn scan() -> Self {
        let mut open = Self::default();
        for (pid, descriptor) in open_descriptors() {
            _ = open.add(&descriptor, pid == std::process::id());
        }
        open
    }

    fn add(&mut self, descriptor: &DirEntry, is_own: bool) -> io::Result<()> {
        let writes = is_for_writing(descriptor);
        if !writes && !is_own {
            return Ok(());
        }
        // Without this flag, another program's file on a server that is down would hang the source.
        let (flags, wanted) = (AtFlags::STATX_DONT_SYNC, StatxFlags::INO | StatxFlags::NLINK);
        let found = rustix::fs::statx(CWD, descriptor.path(), flags, wanted)?;
        let device = rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor);
        let id = FileId { device, inode: found.stx_ino };
        self.written.extend(writes.then_some(id));
        self.own.extend(is_own.then(|| (id, (descriptor.path(), found.stx_nlink > 0))));
        Ok(())
    }
}
