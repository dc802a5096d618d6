//! A drive with a volatile write cache: one file of the simulated disk, shown through FUSE.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, LockOwner, OpenFlags, ReplyAttr,
    ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite, Request, WriteFlags,
};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::fs::sim::{Crash, SimDisk};
use crate::fs::{BLOCK_BYTES, File, FileSystem, Open};

/// xfs needs 300 MB. Only what is written takes memory.
const DRIVE_BYTES: u64 = 320 << 20;

const IMAGE: &str = "/image";

#[derive(Clone)]
pub(super) struct Drive(Arc<Mutex<State>>);

struct State {
    disk: SimDisk,
    image: Box<dyn File>,
    /// How many more writes and flushes there is power for, and who dies with it.
    fuse: Option<(u64, Pid)>,
    /// What the cut left. The drive runs on, so that its file system can be unmounted, but none of that is kept.
    remains: Option<SimDisk>,
}

impl State {
    fn powered(disk: SimDisk) -> io::Result<Self> {
        Ok(Self { image: disk.open(Path::new(IMAGE), Open::Write)?, disk, fuse: None, remains: None })
    }

    /// Called before each write and flush.
    fn spend_power(&mut self) -> io::Result<()> {
        match &mut self.fuse {
            Some((0, worker)) => {
                // It dies before any later flush is answered, so it acknowledges nothing that came after the cut.
                kill_process(*worker, Signal::KILL)?;
                self.fuse = None;
                self.remains = Some(self.disk.image(Crash::PowerCut, 0));
            }
            Some((left, _)) => *left -= 1,
            None => {}
        }
        Ok(())
    }
}

impl Drive {
    pub fn blank(seed: u64, tears_blocks: bool) -> io::Result<Self> {
        let disk = SimDisk::new(seed);
        disk.tear_blocks(tears_blocks);
        disk.write(IMAGE, [])?;
        let state = State::powered(disk)?;
        state.image.set_len(DRIVE_BYTES)?;
        state.image.sync()?;
        Ok(Self(Arc::new(Mutex::new(state))))
    }

    pub fn cut_power_after(&self, requests: u64, worker: Pid) {
        self.0.lock().fuse = Some((requests, worker));
    }

    pub fn cancel_cut(&self) {
        self.0.lock().fuse = None;
    }

    /// Goes back to what the last cut left.
    pub fn restore_power(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        if let Some(remains) = state.remains.take() {
            *state = State::powered(remains)?;
        }
        Ok(())
    }
}

impl Filesystem for Drive {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            size: DRIVE_BYTES,
            blocks: DRIVE_BYTES / 512,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: BLOCK_BYTES as u32,
            flags: 0,
        };
        reply.attr(&Duration::from_secs(3600), &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        // No page cache between the loop device and the drive.
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut bytes = vec![0; size as usize];
        match self.0.lock().image.read_full_at(&mut bytes, offset) {
            Ok(count) => reply.data(&bytes[..count]),
            Err(_) => reply.error(Errno::EIO),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let mut state = self.0.lock();
        match state.spend_power().and_then(|()| state.image.write_all_at(bytes, offset)) {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(_) => reply.error(Errno::EIO),
        }
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.ok();
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let mut state = self.0.lock();
        match state.spend_power().and_then(|()| state.image.sync()) {
            Ok(()) => reply.ok(),
            Err(_) => reply.error(Errno::EIO),
        }
    }
}
