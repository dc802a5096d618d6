//! Files are timed by a clock that can be set back.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use logchute::api::Environment;
use logchute::flow::{Link, SinkDriver};
use logchute::fs::sim::SimDisk;
use logchute::fs::{File, FileSystem, Lock, Metadata, Open, Privacy};

use crate::support::{build_sink, memory, numbered, put};

/// A disk whose clock shows what the test says.
#[derive(Debug)]
struct WithClock {
    disk: Arc<dyn FileSystem>,
    seconds: AtomicU64,
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> io::Result<$answer> {
            self.disk.$name($($argument),*)
        })*
    };
}

impl FileSystem for WithClock {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.seconds.load(Ordering::Relaxed))
    }

    forward! {
        fn open(path: &Path, mode: Open) -> Box<dyn File>;
        fn metadata(path: &Path) -> Metadata;
        fn list_dir(dir: &Path) -> Vec<OsString>;
        fn create_dir(dir: &Path, privacy: Privacy) -> ();
        fn sync_dir(dir: &Path) -> ();
        fn rename(from: &Path, to: &Path) -> ();
        fn rename_new(from: &Path, to: &Path) -> ();
        fn remove_file(path: &Path) -> ();
        fn canonicalize(path: &Path) -> PathBuf;
        fn available_space(dir: &Path) -> u64;
        fn lock(path: &Path) -> Lock;
        fn lock_holder(path: &Path) -> Option<u32>;
        fn random() -> u64;
    }
}

#[test]
fn a_clock_that_is_set_back_finishes_a_file_neither_late_nor_early() {
    const START: u64 = 1_700_000_000;
    for rule in ["hdfs.rollInterval", "hdfs.idleTimeout"] {
        for step_back in [3000, 7000, 1_000_000] {
            let (disk, channel) = (SimDisk::new(1), memory(10, 10));
            let fs = Arc::new(WithClock { disk: disk.fs(), seconds: START.into() });
            let env = Environment::on("k1", fs.clone());
            let settings = [("hdfs.path", "file:///out"), ("hdfs.rollInterval", "0"), (rule, "3600")];
            let sink = build_sink("hdfs", &settings, &env).unwrap().0;
            let mut driver = SinkDriver::new(&env, sink, Link::new("c1", channel.clone()));
            put(&*channel, &numbered(0..1));
            let is_in_use_at = |seconds| {
                fs.seconds.store(seconds, Ordering::Relaxed);
                driver.step(Duration::ZERO).unwrap();
                disk.files().iter().any(|path| path.starts_with("/out") && path.extension().unwrap() == "tmp")
            };
            let set_to = START + 3590 - step_back;
            let in_use = [START, START + 3590, set_to, set_to + 9, set_to + 10].map(is_in_use_at);
            assert_eq!(in_use, [true, true, true, true, false], "{rule}, {step_back} seconds back");
        }
    }
}
