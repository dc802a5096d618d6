//! The real file system, with syncs that take as long as a spinning disk's.

use std::ffi::OsString;
use std::io::Result;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use logchute::fs::{File, FileSystem, Lock, Metadata, Open, Privacy, RealFs};

pub const SYNC_TIME: Duration = Duration::from_millis(5);
/// What each checkpoint and each new segment costs on top. No commit should ever wait this long.
pub const DIRECTORY_SYNC_TIME: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct SlowDisk;

#[derive(Debug)]
struct SlowFile(Box<dyn File>);

macro_rules! unchanged {
    ($this:ident => $inner:expr; $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&$this, $($argument: $type),*) -> $result { $inner.$name($($argument),*) })*
    };
}

impl FileSystem for SlowDisk {
    fn open(&self, path: &Path, mode: Open) -> Result<Box<dyn File>> {
        Ok(Box::new(SlowFile(RealFs.open(path, mode)?)))
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        sleep(DIRECTORY_SYNC_TIME);
        RealFs.sync_dir(dir)
    }

    unchanged! {
        self => RealFs;
        metadata(path: &Path) -> Result<Metadata>;
        list_dir(dir: &Path) -> Result<Vec<OsString>>;
        create_dir(dir: &Path, privacy: Privacy) -> Result<()>;
        rename(from: &Path, to: &Path) -> Result<()>;
        rename_new(from: &Path, to: &Path) -> Result<()>;
        remove_file(path: &Path) -> Result<()>;
        canonicalize(path: &Path) -> Result<PathBuf>;
        available_space(dir: &Path) -> Result<u64>;
        lock(path: &Path) -> Result<Lock>;
        lock_holder(path: &Path) -> Result<Option<u32>>;
        now() -> SystemTime;
        random() -> Result<u64>;
    }
}

impl File for SlowFile {
    fn sync(&self) -> Result<()> {
        sleep(SYNC_TIME);
        self.0.sync()
    }

    unchanged! {
        self => self.0;
        read_at(buffer: &mut [u8], offset: u64) -> Result<usize>;
        write_at(bytes: &[u8], offset: u64) -> Result<usize>;
        set_len(len: u64) -> Result<()>;
        metadata() -> Result<Metadata>;
    }
}
