//! taildir on real files, stepped by hand, with a clock that can be moved on.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use logchute::api::{Channel, Environment, PollableSource};
use logchute::flow::{ChannelProcessor, Link};
use logchute::fs::{File, FileSystem, Lock, Metadata, Open, Privacy, RealFs};

use crate::rig::memory_channel;
use crate::support::{
    Settings, append_to, copy_dir, lost_bytes, poll_until_blocked, pollable_source, take_all, text,
    wait_until,
};

/// The real file system, with the clock ahead by this many seconds.
#[derive(Debug, Default)]
struct Hurried(AtomicU64);

macro_rules! as_real {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> io::Result<$output> {
            RealFs.$name($($argument),*)
        })*
    };
}

impl FileSystem for Hurried {
    as_real! {
        open(path: &Path, mode: Open) -> Box<dyn File>;
        metadata(path: &Path) -> Metadata;
        list_dir(dir: &Path) -> Vec<OsString>;
        create_dir(dir: &Path, privacy: Privacy) -> ();
        sync_dir(dir: &Path) -> ();
        rename(from: &Path, to: &Path) -> ();
        rename_new(from: &Path, to: &Path) -> ();
        remove_file(path: &Path) -> ();
        canonicalize(path: &Path) -> PathBuf;
        available_space(dir: &Path) -> u64;
        lock(path: &Path) -> Lock;
        lock_holder(path: &Path) -> Option<u32>;
        random() -> u64;
    }

    fn now(&self) -> SystemTime {
        SystemTime::now() + Duration::from_secs(self.0.load(Relaxed))
    }
}

pub struct RealRig {
    scratch: tempfile::TempDir,
    clock: Arc<Hurried>,
    pub environment: Environment,
    pub channel: Arc<dyn Channel>,
    source: Box<dyn PollableSource>,
    intake: Option<ChannelProcessor>,
}

impl RealRig {
    /// It follows the files `in/*.log`.
    pub fn new(more: Settings<'_>) -> Self {
        Self::with_pattern(r".*\.log", more)
    }

    pub fn with_pattern(pattern: &str, more: Settings<'_>) -> Self {
        // Syncs cost nothing in memory.
        let dir = std::env::var_os("LOGCHUTE_SCRATCH_DIR").unwrap_or("/dev/shm".into());
        let scratch = tempfile::tempdir_in(dir).unwrap();
        fs::create_dir(scratch.path().join("in")).unwrap();
        let root = scratch.path().to_str().unwrap();
        let (pattern, positions) = (format!("{root}/in/{pattern}"), format!("{root}/positions"));
        let base = [("filegroups", "g"), ("filegroups.g", &pattern), ("positionFile", &positions)];
        let clock = Arc::new(Hurried::default());
        let environment = Environment::on("r1", clock.clone());
        let source = pollable_source("taildir", &[&base, more].concat(), &environment);
        Self { scratch, clock, environment, channel: memory_channel(1_000_000), source, intake: None }
    }

    /// The path of `name`, whose directory is made if need be.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.scratch.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn open(&self, name: &str) -> fs::File {
        fs::File::options().create(true).append(true).open(self.path(name)).unwrap()
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        append_to(&self.path(name), bytes);
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(self.path(target), self.path("link")).unwrap();
        self.rename("link", name);
    }

    /// Gives every file and folder under `name` a new inode, and keeps their times.
    pub fn copy_volume(&self, name: &str) {
        copy_dir(&self.path(name), &self.path("copy"));
        fs::remove_dir_all(self.path(name)).unwrap();
        self.rename("copy", name);
    }

    /// Waits until new files get a later time than all that are there. That clock is coarse.
    pub fn tick(&self) {
        let time =
            || tempfile::tempfile_in(self.scratch.path()).unwrap().metadata().unwrap().modified().unwrap();
        let before = SystemTime::now();
        while time() <= before {
            std::thread::yield_now();
        }
    }

    /// How many folders are watched by the watcher that has `in` among them.
    pub fn watches(&self) -> usize {
        let mark = format!(" ino:{:x} ", RealFs.metadata(&self.path("in")).unwrap().id.inode);
        let all = fs::read_dir("/proc/self/fdinfo")
            .unwrap()
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
        let mut ours = all.filter(|info| info.contains("inotify") && info.contains(&mark));
        ours.next().unwrap().matches("inotify wd:").count()
    }

    pub fn wait_seconds(&self, seconds: u64) {
        self.clock.0.fetch_add(seconds, Relaxed);
    }

    /// Starts the source if need be, and polls it until it is idle or its channel is full.
    pub fn poll(&mut self) {
        if self.intake.is_none() {
            self.clock.0.store(0, Relaxed);
            let intake =
                ChannelProcessor::new(&self.environment, vec![Link::new("c1", self.channel.clone())]);
            self.source.start(self.intake.insert(intake.unwrap())).unwrap();
        }
        poll_until_blocked(&mut *self.source, self.intake.as_ref().unwrap(), 1000);
    }

    pub fn stop(&mut self) {
        self.intake.take().into_iter().for_each(|intake| self.source.stop(&intake).unwrap());
    }

    /// Ends the source without a word. The channel stays.
    pub fn kill(&mut self) {
        self.intake = None;
    }

    /// The bodies in the channel, each with a line feed.
    pub fn take(&self) -> String {
        take_all(&*self.channel).iter().map(|event| text(event.body) + "\n").collect()
    }

    /// What comes within two rescans, each after `seconds`.
    pub fn read_after(&mut self, seconds: u64) -> String {
        let mut read = String::new();
        for _ in 0..2 {
            self.wait_seconds(seconds);
            self.poll();
            while let Some(lines) = Some(self.take()).filter(|lines| !lines.is_empty()) {
                read += &lines;
                self.poll();
            }
        }
        read
    }

    pub fn read(&mut self) -> String {
        self.read_after(1)
    }

    /// Reads until `done`. The search for writers takes its own time, which the clock here does not hurry.
    pub fn read_until(&mut self, seconds: u64, done: impl Fn(&Self, &str) -> bool) -> String {
        let mut read = String::new();
        wait_until("the source has got there", || {
            read += &self.read_after(seconds);
            done(self, &read)
        });
        read
    }

    pub fn lost_bytes(&self) -> u64 {
        lost_bytes(&self.environment)
    }
}
