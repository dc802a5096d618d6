//! The machine as the agent sees it: five simulated disks under one root, on one clock.
//!
//! All of the agent's file operations pass through here. Before each one, a program may take the next step of a
//! rotation, a fault may strike, or the machine may crash. The programs use their disk directly, and meet no faults.

use std::ffi::OsString;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

use super::programs::Programs;
use super::script::Script;
use crate::fs::sim::{Crash, Fault, Op, SimDisk};
use crate::fs::{File, FileSystem, Lock, Metadata, Open, Privacy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Volume {
    Logs,
    Positions,
    Channel,
    Output,
    /// The channel behind the hop.
    Collector,
}

impl Volume {
    pub const ALL: [Self; 5] = [Self::Logs, Self::Positions, Self::Channel, Self::Output, Self::Collector];

    pub fn root(self) -> &'static Path {
        Path::new(["/logs", "/positions", "/channel", "/out", "/collector"][self as usize])
    }

    fn of(path: &Path) -> Self {
        Self::ALL.into_iter().find(|volume| path.starts_with(volume.root())).unwrap_or(Self::Logs)
    }
}

/// After `spared` operations of one kind, the next `left` fail.
pub(super) struct Failure {
    pub volume: Volume,
    pub op: Op,
    pub spared: u64,
    pub left: u64,
}

pub(super) struct Machine {
    disks: [SimDisk; 5],
    pub programs: Programs,
    /// The most operations of the agent between two of the programs.
    pub pace: u64,
    pub failures: Vec<Failure>,
    /// A crash that comes after so many more changes to a volume.
    pub coming_crash: Option<(Crash, Volume, u64)>,
    /// Set from the moment of a crash until the agent has been dropped. Meanwhile all of its operations fail.
    pub crashed: Option<Crash>,
    /// How many of the agent's operations on the output have failed, from a write that may have ended anywhere on.
    pub failures_from_half_write: u64,
    is_filled: [bool; 5],
    has_failed: [bool; 5],
    lying: Option<Volume>,
    rng: Rng,
}

impl Machine {
    pub fn disk(&self, volume: Volume) -> &SimDisk {
        &self.disks[volume as usize]
    }

    pub fn fingerprint(&self) -> u64 {
        self.disks.iter().fold(0, |all: u64, disk| all.rotate_left(17) ^ disk.fingerprint())
    }

    /// Replaces a volume by a new one that has these files.
    pub fn replace(&mut self, volume: Volume, files: &[(PathBuf, Vec<u8>)]) -> io::Result<()> {
        self.disk(Volume::Logs).advance_clock(Duration::from_millis(1));
        let now = self.disk(Volume::Logs).now();
        self.disks[volume as usize] = new_disk(volume, &mut self.rng)?;
        // Its directories are born now.
        self.disk(volume).advance_clock(now.duration_since(self.disk(volume).now()).unwrap_or_default());
        files.iter().try_for_each(|(path, bytes)| self.disk(volume).write(path, bytes))
    }

    pub fn fill(&mut self, volume: Volume, free_bytes: u64) {
        self.disk(volume).set_free_space(free_bytes);
        self.is_filled[volume as usize] = true;
    }

    pub fn mend(&mut self) {
        self.failures.clear();
        self.disks.iter().for_each(|disk| disk.set_free_space(1 << 40));
        self.is_filled = [false; 5];
    }

    /// The volumes that are short of space, or that have failed the agent since the last call.
    pub fn take_troubles(&mut self) -> Vec<Volume> {
        let has_failed = std::mem::take(&mut self.has_failed);
        Volume::ALL
            .into_iter()
            .filter(|it| has_failed[*it as usize] || self.is_filled[*it as usize])
            .collect()
    }

    /// Leaves what a power cut would. A rotation is never left half done, since a half-made copy beside its
    /// original cannot be told from another file. For the same reason a log loses all that is unsynced, or nothing.
    /// Returns the pieces that it has taken, if the logs have lost anything.
    pub fn cut_power(&mut self, crash: Crash) -> io::Result<Option<Vec<usize>>> {
        self.programs.finish()?;
        let before = self.disk(Volume::Logs).fingerprint();
        for volume in Volume::ALL {
            let crash = match volume {
                Volume::Logs if crash == Crash::PowerCut && self.rng.bool() => Crash::Kill,
                Volume::Logs => Crash::PowerCutLosingAll,
                _ => crash,
            };
            self.disks[volume as usize] = self.disk(volume).crash(crash);
        }
        let logs = self.disk(Volume::Logs).clone();
        logs.sync_all();
        let taken = self.programs.restart(logs.clone())?;
        Ok((logs.fingerprint() != before).then_some(taken))
    }

    /// Does what comes before one of the agent's operations, and returns the fault that is to strike it.
    fn begin(&mut self, volume: Volume, op: Op) -> io::Result<Option<Fault>> {
        if let Some((crash, target, after)) = &mut self.coming_crash
            && (*target, true) == (volume, op.changes())
        {
            match after.checked_sub(1) {
                Some(left) => *after = left,
                None => (self.crashed, self.coming_crash) = (Some(*crash), None),
            }
        }
        if self.crashed.is_some() {
            return Err(io::Error::other("the simulated machine has crashed"));
        }
        if self.programs.is_busy() && self.rng.u64(..=self.pace) == 0 {
            self.programs.step().expect("the programs meet no faults");
        }
        if op.changes() && volume != Volume::Logs {
            self.disk(Volume::Logs).advance_clock(Duration::from_millis(1));
        }
        let Some(failure) =
            self.failures.iter_mut().find(|it| (it.volume, it.op) == (volume, op) && it.left > 0)
        else {
            return Ok((self.lying == Some(volume) && op == Op::Sync).then(Fault::dropped_syncs));
        };
        let strikes = failure.spared == 0;
        *(if strikes { &mut failure.left } else { &mut failure.spared }) -= 1;
        Ok(strikes.then(|| Fault::io_error(op)))
    }
}

fn new_disk(volume: Volume, rng: &mut Rng) -> io::Result<SimDisk> {
    let disk = SimDisk::new(rng.u64(..));
    disk.garble_at_power_cuts(matches!(volume, Volume::Channel | Volume::Collector));
    disk.fs().create_dirs(volume.root(), Privacy::Umask)?;
    Ok(disk)
}

#[derive(Clone)]
pub(super) struct Host(Arc<Mutex<Machine>>);

impl Host {
    pub fn new(script: &Script) -> io::Result<Self> {
        let mut rng = Rng::with_seed(script.seed);
        let [logs, positions, channel, output, collector] =
            Volume::ALL.map(|volume| new_disk(volume, &mut rng));
        let disks = [logs?, positions?, channel?, output?, collector?];
        let programs = Programs::new(script, disks[Volume::Logs as usize].clone(), rng.fork())?;
        let (pace, failures, coming_crash, crashed, failures_from_half_write, is_filled, has_failed) =
            Default::default();
        let lying = script.lying;
        let machine = Machine {
            disks,
            programs,
            pace,
            failures,
            coming_crash,
            crashed,
            failures_from_half_write,
            is_filled,
            has_failed,
            lying,
            rng,
        };
        Ok(Self(Arc::new(Mutex::new(machine))))
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }

    fn call<T>(&self, volume: Volume, op: Op, call: impl FnOnce(&Machine) -> io::Result<T>) -> io::Result<T> {
        let mut machine = self.machine();
        let outcome = match machine.begin(volume, op)? {
            None => call(&machine),
            Some(fault) => {
                machine.disk(volume).inject(fault);
                let outcome = call(&machine);
                machine.disk(volume).clear_faults();
                outcome
            }
        };
        let errno = outcome.as_ref().err().and_then(Errno::from_io_error);
        if matches!(errno, Some(Errno::IO | Errno::NOSPC)) {
            machine.has_failed[volume as usize] = true;
            let counts = machine.failures_from_half_write > 0 || (op, errno) == (Op::Write, Some(Errno::IO));
            machine.failures_from_half_write += u64::from(volume == Volume::Output && counts);
        }
        outcome
    }

    /// Calls the disk that has `path`, following a symbolic link.
    fn at<T>(
        &self,
        path: &Path,
        op: Op,
        call: impl FnOnce(&SimDisk, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let volume = Volume::of(path);
        self.call(volume, op, |machine| call(machine.disk(volume), machine.programs.resolve(path)))
    }

    fn dated(&self, volume: Volume, found: Metadata) -> Metadata {
        if volume == Volume::Logs { self.machine().programs.dated(found) } else { found }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Host")
    }
}

impl FileSystem for Host {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Box<dyn File>> {
        let op = if matches!(mode, Open::CreateNew(_)) { Op::Create } else { Op::Open };
        let file = self.at(path, op, |disk, path| disk.open(path, mode))?;
        Ok(Box::new(HostFile { host: self.clone(), volume: Volume::of(path), file }))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        Ok(self.dated(Volume::of(path), self.at(path, Op::Stat, SimDisk::metadata)?))
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let mut names = self.at(dir, Op::Stat, SimDisk::list_dir)?;
        names.extend(self.machine().programs.links_in(dir));
        Ok(names)
    }

    fn create_dir(&self, dir: &Path, privacy: Privacy) -> io::Result<()> {
        self.at(dir, Op::Create, |disk, dir| disk.create_dir(dir, privacy))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.at(dir, Op::SyncDir, SimDisk::sync_dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.at(from, Op::Rename, |disk, from| disk.rename(from, to))
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.at(from, Op::Rename, |disk, from| disk.rename_new(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.at(path, Op::Remove, SimDisk::remove_file)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.at(path, Op::Stat, SimDisk::canonicalize)
    }

    fn available_space(&self, dir: &Path) -> io::Result<u64> {
        self.at(dir, Op::Stat, SimDisk::available_space)
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        self.at(path, Op::Open, FileSystem::lock)
    }

    fn lock_holder(&self, path: &Path) -> io::Result<Option<u32>> {
        self.at(path, Op::Stat, SimDisk::lock_holder)
    }

    fn find_writer(&self, _: &[PathBuf]) -> io::Result<Option<u32>> {
        Ok(None)
    }

    fn pause(&self, time: Duration) {
        self.machine().disk(Volume::Logs).advance_clock(time);
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn now(&self) -> SystemTime {
        self.machine().disk(Volume::Logs).now()
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.machine().rng.u64(..))
    }
}

#[derive(Debug)]
struct HostFile {
    host: Host,
    volume: Volume,
    file: Box<dyn File>,
}

impl File for HostFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.host.call(self.volume, Op::Read, |_| self.file.read_at(buffer, offset))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.host.call(self.volume, Op::Write, |_| self.file.write_at(bytes, offset))
    }

    fn sync(&self) -> io::Result<()> {
        self.host.call(self.volume, Op::Sync, |_| self.file.sync())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.host.call(self.volume, Op::SetLen, |_| self.file.set_len(len))
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Ok(self.host.dated(self.volume, self.host.call(self.volume, Op::Stat, |_| self.file.metadata())?))
    }

    fn first_hole(&self) -> io::Result<u64> {
        self.host.call(self.volume, Op::Stat, |_| self.file.first_hole())
    }

    fn drop_cache(&self) -> io::Result<()> {
        if self.host.machine().crashed.is_some() { Ok(()) } else { self.file.drop_cache() }
    }
}
