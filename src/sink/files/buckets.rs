//! Which buckets cannot be written, and whether that is their events' fault.
//!
//! An event is refused only if its own part of the path rules out every file. After any other failure its
//! bucket is probed with a hidden file, and its events wait in the channel until that works.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use super::plan::FileLayout;
use super::store::Store;
use super::{Result, millis, time_between};
use crate::api::{ComponentError, Environment};
use crate::fs::FileKind;
use crate::java::host;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// A step begins no more probes after this long, so that buckets which work are not kept waiting.
const PROBE_TIME_PER_STEP: Duration = Duration::from_secs(1);
const MAX_PROBE_BYTES: usize = 4 << 20;
/// A bucket is forgotten once no event has asked for it for this long. Another sink may have taken them.
const LAPSE: Duration = Duration::from_secs(60);
/// The most entries in each table. With this many failing buckets, the events of every new one wait.
const REMEMBERED: usize = 20_000;
const UNPROBED: &str = "some buckets cannot be written, and this one is yet to be tried";

struct Failure {
    reason: String,
    /// Whether no file can ever have the bucket's name.
    is_bad_name: bool,
    /// The size of the write that failed. A smaller one might fit a quota that the next real one would not.
    bytes: usize,
    probed: SystemTime,
    pause: Duration,
    wanted: SystemTime,
}

pub(super) struct Buckets {
    pub layout: Box<dyn FileLayout>,
    env: Environment,
    failures: BTreeMap<String, Failure>,
    /// While there are failures, the buckets that have passed a probe.
    writable: HashSet<String>,
    /// The directories that were looked at, each with the file that is in its way, if any.
    directories: HashMap<String, Option<String>>,
    probe_time: Duration,
}

impl Buckets {
    pub fn new(layout: Box<dyn FileLayout>, env: &Environment) -> Self {
        Self {
            layout,
            env: env.clone(),
            failures: BTreeMap::new(),
            writable: HashSet::new(),
            directories: HashMap::new(),
            probe_time: Duration::ZERO,
        }
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn base(&self) -> Option<String> {
        self.layout.base(millis(self.env.fs.now()))
    }

    /// Notes that writing `bytes` failed, and gives the error back. A lone bucket has no others to protect.
    pub fn note(&mut self, bucket: &str, bytes: usize, error: ComponentError) -> ComponentError {
        self.writable.clear();
        self.directories.clear();
        if self.base().is_some() {
            let (now, bytes) = (self.env.fs.now(), bytes.clamp(1, MAX_PROBE_BYTES));
            let (reason, pause) = (error.to_string(), Duration::ZERO);
            let failure = Failure { reason, is_bad_name: false, bytes, probed: now, pause, wanted: now };
            self.failures.insert(bucket.to_owned(), failure);
        }
        error
    }

    /// Why the bucket's events must wait. Within a step they wait all or none, so their order is kept.
    pub fn reason_to_wait(&mut self, store: &dyn Store, bucket: &str) -> Option<&str> {
        if self.writable.contains(bucket) {
            return None;
        }
        if !self.failures.contains_key(bucket) {
            if self.probe_time >= PROBE_TIME_PER_STEP || self.failures.len() >= REMEMBERED {
                return Some(UNPROBED);
            }
            self.probe(store, bucket);
        }
        let failure = self.failures.get_mut(bucket)?;
        failure.wanted = self.env.fs.now();
        (!failure.is_bad_name).then_some(&failure.reason)
    }

    /// Why no file can be made in the bucket, if its events are to blame.
    pub fn reason_to_reject(&mut self, store: &dyn Store, bucket: &str) -> Result<Option<String>> {
        if let Some(failure) = self.failures.get(bucket).filter(|failure| failure.is_bad_name) {
            return Ok(Some(format!("no file can have its path: {}", failure.reason)));
        }
        let file = self.blocking_file(store, bucket).map_err(|error| self.note(bucket, 1, error))?;
        let root = store.root();
        Ok(file.map(|path| format!("its path needs the directory {root}{path}, which is a file")))
    }

    /// Ends a step, and probes the buckets that are due.
    pub fn maintain(&mut self, store: &dyn Store) {
        let now = self.env.fs.now();
        let age = |time| time_between(time, now);
        let is_crowded = self.failures.len() >= REMEMBERED;
        let lapsed = |_: &String, failure: &mut Failure| {
            age(failure.wanted) > LAPSE || (is_crowded && failure.is_bad_name)
        };
        self.failures.extract_if(.., lapsed).for_each(|(bucket, _)| _ = self.env.stalls.clear(&bucket));
        self.directories.retain(|_, file| file.is_none());

        let due = self.failures.iter().filter(|(_, it)| !it.is_bad_name && age(it.probed) >= it.pause);
        let mut due: Vec<_> = due.map(|(bucket, failure)| (failure.probed, bucket.clone())).collect();
        due.sort_unstable();
        self.probe_time = Duration::ZERO;
        for (_, bucket) in due {
            if self.probe_time < PROBE_TIME_PER_STEP {
                self.probe(store, &bucket);
            }
        }
        self.probe_time = Duration::ZERO;
        if !self.has_failures() || self.writable.len() > REMEMBERED {
            self.writable.clear();
        }
    }

    /// The first name below the shared directories that must be a directory and is not.
    fn blocking_file(&mut self, store: &dyn Store, bucket: &str) -> Result<Option<String>> {
        let directory = &bucket[..bucket.rfind('/').map_or(0, |slash| slash + 1)];
        if let Some(known) = self.directories.get(directory) {
            return Ok(known.clone());
        }
        let base = self.base().filter(|base| directory.starts_with(base));
        let Some(base) = base else { return Ok(None) };
        let mut file = None;
        for (slash, _) in directory.match_indices('/').filter(|(slash, _)| *slash >= base.len()) {
            let Some(kind) = store.kind(directory[..slash].as_ref())? else { break };
            if kind != FileKind::Directory {
                file = Some(directory[..slash].to_owned());
                break;
            }
        }
        if self.directories.len() == REMEMBERED {
            self.directories.clear();
        }
        self.directories.insert(directory.to_owned(), file.clone());
        Ok(file)
    }

    fn probe(&mut self, store: &dyn Store, bucket: &str) {
        let (started, last) = (Instant::now(), self.failures.get(bucket));
        let (bytes, wanted) = last.map_or((1, self.env.fs.now()), |last| (last.bytes, last.wanted));
        // With a file in the way the events need not wait: they are refused.
        let tried = self.blocking_file(store, bucket).and_then(|file| match file {
            Some(_) => Ok(()),
            None => self.write_probe(store, bucket, bytes),
        });
        // A name is the event's fault only if a plain one would do.
        let is_bad = |tried: &Result<(), _>| tried.as_ref().is_err_and(|error| store.is_bad_name(error));
        let is_bad_name = is_bad(&tried)
            && self.base().is_some_and(|base| !is_bad(&self.write_probe(store, &(base + "x"), 1)));
        self.probe_time += started.elapsed();
        let (name, root) = (&self.env.name, store.root());
        let Err(error) = tried else {
            self.failures.remove(bucket);
            self.writable.insert(bucket.to_owned());
            if self.env.stalls.clear(bucket) {
                log::info!("sink {name}: the events for {root}{bucket} flow again");
            }
            return;
        };
        let reason = if is_bad_name {
            self.env.stalls.clear(bucket);
            error.to_string()
        } else {
            let reason = format!("the events for {root}{bucket} wait in the channel: {error}");
            if self.env.stalls.report(bucket, &reason) {
                log::warn!("sink {name}: {reason}");
            }
            reason
        };
        // Slow probes, or many, must not take up the sink's time.
        let pause = (started.elapsed() * 4 * (self.failures.len() as u32 + 1))
            .clamp(PROBE_INTERVAL, MAX_PROBE_INTERVAL);
        let failure = Failure { reason, is_bad_name, bytes, probed: self.env.fs.now(), pause, wanted };
        self.failures.insert(bucket.to_owned(), failure);
    }

    fn write_probe(&self, store: &dyn Store, bucket: &str, bytes: usize) -> Result<()> {
        const TWELVE_DIGITS: u64 = 100_000_000_000;
        // The same name each time, so that the next probe removes what a crash leaves.
        let token = crc32fast::hash(format!("{} {}", host::name(), self.env.name).as_bytes());
        // It is hidden, as long as the names of the bucket's files in use, and has the same characters.
        let path = self.layout.name_file(bucket, TWELVE_DIGITS, token.into()).path;
        let path = path.with_file_name(format!(".{}", path.file_name().unwrap_or_default().display()));
        if store.kind(&path)?.is_some() {
            store.remove(&path)?;
        }
        let mut writer = store.create(&path)?;
        let written = writer.append_durably(&vec![0; bytes]).and_then(|()| writer.close());
        written.and(store.remove(&path))
    }
}
