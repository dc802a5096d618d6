//! taildir on a file system that does not say when a file was made, and so cannot show that an inode was reused.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use logchute::api::Environment;
use logchute::fs::sim::{Fault, Op};
use logchute::fs::{File, FileSystem, Lock, Metadata, Open, Privacy};

use crate::rig::{Rig, memory_channel, pack, text};

#[derive(Debug)]
struct Ageless<T>(T);

macro_rules! unchanged {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $output {
            self.0.$name($($argument),*)
        })*
    };
}

impl FileSystem for Ageless<Arc<dyn FileSystem>> {
    unchanged! {
        list_dir(dir: &Path) -> io::Result<Vec<OsString>>;
        create_dir(dir: &Path, privacy: Privacy) -> io::Result<()>;
        sync_dir(dir: &Path) -> io::Result<()>;
        rename(from: &Path, to: &Path) -> io::Result<()>;
        rename_new(from: &Path, to: &Path) -> io::Result<()>;
        remove_file(path: &Path) -> io::Result<()>;
        canonicalize(path: &Path) -> io::Result<PathBuf>;
        available_space(dir: &Path) -> io::Result<u64>;
        lock(path: &Path) -> io::Result<Lock>;
        lock_holder(path: &Path) -> io::Result<Option<u32>>;
        now() -> SystemTime;
        random() -> io::Result<u64>;
    }

    fn open(&self, path: &Path, mode: Open) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Ageless(self.0.open(path, mode)?)))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        Ok(Metadata { created: None, ..self.0.metadata(path)? })
    }
}

impl File for Ageless<Box<dyn File>> {
    unchanged! {
        read_at(buffer: &mut [u8], offset: u64) -> io::Result<usize>;
        write_at(bytes: &[u8], offset: u64) -> io::Result<usize>;
        sync() -> io::Result<()>;
        set_len(len: u64) -> io::Result<()>;
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Ok(Metadata { created: None, ..self.0.metadata()? })
    }
}

/// Its channel is full, so nothing of the log `b` is read.
fn held_back() -> Rig {
    let mut rig = Rig::taildir("a", &[]);
    rig.disk.reuse_inodes(true);
    rig.environment = Environment::on("r1", Arc::new(Ageless(rig.disk.fs())));
    rig.reconfigure(&[("filegroups", "g"), ("filegroups.g", "/in/[ab]"), ("positionFile", "/positions")]);
    rig.channel = memory_channel(1);
    rig.append("a", "first\n");
    rig.poll();
    rig
}

/// Stops the source, deletes `b`, and gives its inode to an archive of these lines.
fn reuse_inode(rig: &mut Rig, lines: &str) {
    rig.poll();
    rig.stop();
    rig.disk.clear_faults();
    let inode = rig.inode("b");
    rig.remove("b");
    rig.disk.sync_all();
    rig.write("b.1.gz", pack("gz", lines));
    assert_eq!(rig.inode("b.1.gz"), inode);
}

#[test]
fn unread_bytes_are_counted_when_another_archive_gets_their_inode() {
    for (unread, can_open) in [(text("b", 0..100), true), ("unfinished".into(), true), ("b\n".into(), false)]
    {
        let mut rig = held_back();
        rig.append("b", &unread);
        if !can_open {
            rig.disk.inject(Fault::denied(Op::Open).on("/in/b"));
        }
        reuse_inode(&mut rig, "other\n");
        assert_eq!(rig.read_for_a_minute(), "first\nother\n");
        assert_eq!((rig.lost_bytes(), rig.stall()), (unread.len() as u64, None));
    }
}

#[test]
fn a_log_whose_own_archive_gets_its_inode_is_read_once() {
    let mut rig = held_back();
    rig.append("b", text("b", 0..100));
    reuse_inode(&mut rig, &text("b", 0..100));
    assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), (format!("first\n{}", text("b", 0..100)), 0));
}

#[test]
fn an_archive_that_was_met_before_its_mark_was_whole_is_no_loss() {
    let (mut rig, packed) = (held_back(), pack("gz", "late\n"));
    rig.append("b", &packed[..2]);
    assert_eq!(rig.read(), "first\n");
    rig.append("b", &packed[2..]);
    assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), ("late\n".into(), 0));
}
