//! The file-system traits, on the simulated disk.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use rustix::io::Errno;

use super::contents::Contents;
use super::fault::Effect;
use super::machine::{Machine, survival_odds};
use super::tree::{NodeId, absolute, steps};
use super::{HarmKind, Op, Operation, SimDisk};
use crate::fs::{BLOCK_BYTES, File, FileKind, FileSystem, Lock, Metadata, Open, Privacy, if_found};

/// Holes cost memory too, so a file cannot be endless.
const MAX_FILE_BYTES: u64 = 64 << 30;

impl FileSystem for SimDisk {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Box<dyn File>> {
        let mut machine = self.0.lock();
        let node = if let Open::CreateNew(_) = mode {
            machine.create(path, FileKind::File)?
        } else {
            machine.attempt(Op::Open, path)?;
            machine.tree.find(path)?
        };
        if writes(mode) {
            machine.tree.file(node)?;
        }
        machine.tree.hold(node);
        Ok(Box::new(SimFile {
            disk: self.clone(),
            node,
            path: path.to_owned(),
            mode,
            has_synced: AtomicBool::new(false),
        }))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let mut machine = self.0.lock();
        machine.attempt(Op::Stat, path)?;
        Ok(machine.tree.metadata(machine.tree.find(path)?))
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let mut machine = self.0.lock();
        machine.attempt(Op::Stat, dir)?;
        let mut names = machine.tree.list(dir)?;
        machine.rng.shuffle(&mut names);
        Ok(names)
    }

    fn create_dir(&self, dir: &Path, _: Privacy) -> io::Result<()> {
        self.0.lock().create(dir, FileKind::Directory).map(drop)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        let effect = machine.attempt(Op::SyncDir, dir)?;
        let node = machine.tree.find(dir)?;
        if effect != Some(Effect::Ignore) {
            machine.tree.sync_dir(node);
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        rename(&mut self.0.lock(), from, to, true)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        rename(&mut self.0.lock(), from, to, false)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let machine = &mut *self.0.lock();
        machine.attempt(Op::Remove, path)?;
        machine.tree.remove_file(machine.tree.entry(path)?, machine.clock)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.metadata(path)?;
        Ok(absolute(steps(path)))
    }

    fn available_space(&self, dir: &Path) -> io::Result<u64> {
        self.metadata(dir)?;
        Ok(self.0.lock().free_blocks() * BLOCK_BYTES as u64)
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let mut machine = self.0.lock();
        machine.attempt(Op::Open, path)?;
        let node = match if_found(machine.tree.find(path))? {
            Some(node) => node,
            None => machine.create(path, FileKind::File)?,
        };
        if !machine.locks.insert(node) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimLock { disk: self.clone(), node }))
    }

    fn lock_holder(&self, path: &Path) -> io::Result<Option<u32>> {
        let mut machine = self.0.lock();
        machine.attempt(Op::Stat, path)?;
        Ok(if_found(machine.tree.find(path))?.filter(|node| machine.locks.contains(node)).map(|_| 1))
    }

    fn find_writer(&self, paths: &[PathBuf]) -> io::Result<Option<u32>> {
        let machine = self.0.lock();
        let is_held =
            |path: &PathBuf| machine.tree.find(path).is_ok_and(|node| machine.held_files.contains(&node));
        Ok(paths.iter().any(is_held).then_some(2))
    }

    fn pause(&self, time: Duration) {
        self.advance_clock(time);
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn now(&self) -> SystemTime {
        self.0.lock().clock
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.0.lock().rng.u64(..))
    }
}

fn writes(mode: Open) -> bool {
    !matches!(mode, Open::Read | Open::ReadDirect)
}

fn rename(machine: &mut Machine, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    machine.attempt(Op::Rename, to)?;
    let (source, target) = (machine.tree.entry(from)?, machine.tree.entry(to)?);
    if !replace && machine.tree.get(&source).is_some() && machine.tree.get(&target).is_some() {
        return Err(Errno::EXIST.into());
    }
    if source != target
        && machine.tree.get(&source).is_none_or(|node| machine.tree.as_dir(node).is_ok())
        && steps(to).starts_with(&steps(from))
    {
        return Err(Errno::INVAL.into());
    }
    if machine.tree.get(&source).is_some() && !machine.tree.make_room_for(&target, machine.free_blocks() > 0)
    {
        return Err(machine.refuse_name(&target));
    }
    machine.tree.rename(source, target, machine.clock)
}

#[derive(Debug)]
struct SimLock {
    disk: SimDisk,
    node: NodeId,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        self.disk.0.lock().locks.remove(&self.node);
    }
}

#[derive(Debug)]
struct SimFile {
    disk: SimDisk,
    node: NodeId,
    path: PathBuf,
    mode: Open,
    has_synced: AtomicBool,
}

impl SimFile {
    /// What a transfer's address, offset and length must be multiples of.
    fn unit(&self) -> usize {
        if matches!(self.mode, Open::ReadDirect | Open::WriteDirect) { BLOCK_BYTES } else { 1 }
    }

    fn transfer(&self, op: Op, memory: &[u8], offset: u64) -> io::Result<Operation<'_>> {
        if [memory.as_ptr().addr(), memory.len(), offset as usize].iter().any(|n| n & (self.unit() - 1) != 0)
        {
            return Err(Errno::INVAL.into());
        }
        Ok(Operation { op, path: &self.path, bytes: offset..offset.saturating_add(memory.len() as u64) })
    }

    /// A random part of `len` bytes, in whole units, and at least one of them.
    fn part(&self, len: usize, rng: &mut Rng) -> usize {
        (rng.usize(1..=(len / self.unit()).max(1)) * self.unit()).min(len)
    }

    fn check_writable_to(&self, end: u64) -> io::Result<()> {
        match (writes(self.mode), end <= MAX_FILE_BYTES) {
            (false, _) => Err(Errno::BADF.into()),
            (_, false) => Err(Errno::FBIG.into()),
            _ => Ok(()),
        }
    }
}

impl File for SimFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let machine = &mut *self.disk.0.lock();
        // As on Linux, the end of the file is noticed before a bad alignment is.
        if offset >= machine.tree.file(self.node)?.len() && !machine.is_halted() {
            return Ok(0);
        }
        let operation = self.transfer(Op::Read, buffer, offset)?;
        let count = match machine.begin(&operation)? {
            Some(Effect::Fail(errno)) => {
                machine.tree.note(self.node, operation.bytes, HarmKind::FailedRead, machine.clock);
                return Err(errno.into());
            }
            Some(Effect::Blank(start, end)) => {
                let count = machine.tree.file(self.node)?.cached().read(buffer, offset);
                let index = |at: u64| at.saturating_sub(offset).min(count as u64) as usize;
                buffer[index(start)..index(end)].fill(0);
                let blank = offset + index(start) as u64..offset + index(end) as u64;
                machine.tree.note(self.node, blank, HarmKind::WrongRead, machine.clock);
                return Ok(count);
            }
            Some(_) => self.part(buffer.len(), &mut machine.rng),
            None => buffer.len(),
        };
        let file = machine.tree.file(self.node)?;
        if file.is_readable(offset, count) {
            Ok(file.cached().read(&mut buffer[..count], offset))
        } else {
            Err(Errno::IO.into())
        }
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        let operation = self.transfer(Op::Write, bytes, offset)?;
        self.check_writable_to(operation.bytes.end)?;
        let machine = &mut *self.disk.0.lock();
        let effect = machine.begin(&operation)?;
        let wanted = match effect {
            None | Some(Effect::Lose | Effect::Misdirect(_)) => bytes.len(),
            Some(Effect::Fail(_)) if machine.rng.bool() => 0,
            Some(_) => self.part(bytes.len(), &mut machine.rng),
        };
        let count = machine.tree.file(self.node)?.room(offset, wanted, || machine.free_blocks());
        if let Some(Effect::Misdirect(aim)) = &effect {
            machine.stray(self.node, &bytes[..count], offset, aim)?;
        }
        if let Some(Effect::Lose | Effect::Misdirect(_)) = effect {
            machine.lose_write(self.node, &bytes[..count], offset, self.mode != Open::WriteDirect)?;
        } else {
            machine.tree.file_mut(self.node)?.write(&bytes[..count], offset);
        }
        machine.tree.touch(self.node, machine.clock);
        match effect {
            Some(Effect::Fail(errno)) => Err(errno.into()),
            _ if count == 0 && wanted > 0 => {
                machine.tree.note(self.node, operation.bytes, HarmKind::NoSpace, machine.clock);
                Err(Errno::NOSPC.into())
            }
            _ => Ok(count),
        }
    }

    fn sync(&self) -> io::Result<()> {
        // Other threads run between a write and its sync.
        #[cfg(shuttle)]
        shuttle::thread::yield_now();
        let machine = &mut *self.disk.0.lock();
        self.has_synced.store(true, Ordering::Relaxed);
        match machine.begin(&Operation { op: Op::Sync, path: &self.path, bytes: 0..0 })? {
            None => {
                machine.tree.file(self.node)?;
                machine.tree.if_unsettled(self.node, Contents::sync);
            }
            Some(Effect::Fail(errno)) => {
                let chance = if machine.rng.bool() { 0.0 } else { survival_odds(&mut machine.rng) };
                machine.tree.file_mut(self.node)?.fail_sync(|| machine.rng.f64() < chance);
                return Err(errno.into());
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// It is only advice, and is taken only from those who have synced first.
    fn drop_cache(&self) -> io::Result<()> {
        let mut machine = self.disk.0.lock();
        if self.has_synced.load(Ordering::Relaxed) && !machine.is_halted() {
            machine.tree.if_unsettled(self.node, Contents::drop_cache);
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.check_writable_to(len)?;
        let machine = &mut *self.disk.0.lock();
        machine.attempt(Op::SetLen, &self.path)?;
        machine.tree.file_mut(self.node)?.set_len(len);
        machine.tree.touch(self.node, machine.clock);
        Ok(())
    }

    fn metadata(&self) -> io::Result<Metadata> {
        let mut machine = self.disk.0.lock();
        machine.attempt(Op::Stat, &self.path)?;
        Ok(machine.tree.metadata(self.node))
    }

    fn first_hole(&self) -> io::Result<u64> {
        let mut machine = self.disk.0.lock();
        machine.attempt(Op::Stat, &self.path)?;
        Ok(machine.tree.file(self.node)?.cached().first_hole())
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.disk.0.lock().tree.release(self.node);
    }
}
