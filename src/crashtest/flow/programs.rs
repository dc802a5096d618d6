//! The programs that write the logs, and rotate them as logrotate does.
//!
//! What they are to do waits in a queue of single file operations, so that the agent can look between any two.
//! They go by what is on the disk, since a power cut can take back what they have done.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::lines::{Piece, decode, find_pieces};
use super::script::{Act, Habits, Naming, Script, Writing};
use crate::fs::sim::SimDisk;
use crate::fs::{File, FileSystem, Metadata, Open, Privacy, if_found};

/// The directory that the source follows.
pub(super) const FOLLOWED: &str = "/logs/followed";
/// How long the source must wait for the rest of a line in a rotated or deleted file.
const LATE_PATIENCE: Duration = Duration::from_secs(5);
/// Fewer zeros than this before a line are part of it.
const SHORTEST_HOLE: u64 = 512;
/// The source knows a file by its contents alone once it has seen this much of it.
const DISTINCTIVE_BYTES: u64 = 1024;

struct Program {
    habits: Habits,
    name: String,
    /// The name under which the source knows the log, and the log itself. They differ if the first is a link.
    followed: PathBuf,
    log: PathBuf,
    rotations: usize,
    /// Where a program that does not append goes on after a truncation.
    offset: u64,
    /// Whether packing or a power cut has given a file a new time and no new lines, since the source last read all.
    has_unseen_time: bool,
}

enum Deed {
    Act(usize, Act),
    Create(PathBuf),
    Append(PathBuf, Vec<u8>),
    Rename(PathBuf, PathBuf),
    /// Writes this many lines to a log that has been copied, and is about to be cut.
    WriteBetween(usize, usize),
    Truncate(usize),
    Pack(usize, PathBuf),
    /// Gives a copy the time of its original.
    KeepTime(PathBuf, PathBuf),
    Remove(PathBuf),
    /// Removes the generations that the program does not keep.
    Prune(usize),
    Sync,
}

pub(super) struct Programs {
    disk: SimDisk,
    all: Vec<Program>,
    queue: VecDeque<Deed>,
    /// When the queue was last empty.
    busy_since: SystemTime,
    pub pieces: Vec<Piece>,
    /// The pieces whose files have been replaced by copies, which the source may not have seen yet.
    copied: BTreeSet<usize>,
    /// How many pieces there were when the files were last replaced so.
    ever_copied: usize,
    /// How many pieces the source is known to have read.
    read: usize,
    /// The simulated disk cannot set times. So these are files as it describes them, each with the time it was given.
    times: Vec<(Metadata, SystemTime)>,
    idle_timeout: Duration,
    rng: Rng,
}

impl Program {
    /// The name of a rotated file. A number counts from the newest, and a date from the oldest.
    fn rotated(&self, number: usize) -> PathBuf {
        let (name, folder, date) = (&self.name, self.habits.folder, 20_250_100 + number);
        self.log.with_file_name(match self.habits.naming {
            Naming::Numbered => format!("{folder}{name}.log.{number}"),
            Naming::DatedSuffix => format!("{folder}{name}.log-{date}"),
            Naming::DatedInfix => format!("{folder}{name}-{date}.log"),
        })
    }

    fn packed(&self, path: &Path) -> PathBuf {
        path.with_added_extension(self.habits.packing.unwrap_or_default())
    }
}

impl Programs {
    pub fn new(script: &Script, disk: SimDisk, rng: Rng) -> io::Result<Self> {
        disk.reuse_inodes(script.reuses_inodes);
        for dir in [FOLLOWED, "/logs/elsewhere"] {
            disk.fs().create_dirs(&Path::new(dir).join("old"), Privacy::Umask)?;
        }
        let program = |(habits, name): (&Habits, &str)| {
            let followed = Path::new(FOLLOWED).join(format!("{name}.log"));
            let log = if habits.is_linked {
                format!("/logs/elsewhere/{name}.log").into()
            } else {
                followed.clone()
            };
            let (rotations, offset, has_unseen_time) = Default::default();
            Program { habits: *habits, name: name.into(), followed, log, rotations, offset, has_unseen_time }
        };
        let all: Vec<_> = script.programs.iter().zip(["app", "web"]).map(program).collect();
        // The source learns where a link leads only while there is a file behind it.
        all.iter().filter(|it| it.habits.is_linked).try_for_each(|it| disk.write(&it.log, ""))?;
        let (idle_timeout, (queue, pieces, copied, ever_copied, read, times)) =
            (Duration::from_secs(script.idle_seconds), Default::default());
        Ok(Self {
            busy_since: disk.now(),
            disk,
            all,
            queue,
            pieces,
            copied,
            ever_copied,
            read,
            times,
            idle_timeout,
            rng,
        })
    }

    pub fn resolve<'a>(&'a self, path: &'a Path) -> &'a Path {
        self.all.iter().find(|it| it.followed.as_os_str() == path.as_os_str()).map_or(path, |it| &it.log)
    }

    pub fn links_in(&self, dir: &Path) -> impl Iterator<Item = OsString> {
        let links = self.all.iter().filter(move |it| it.habits.is_linked && dir == Path::new(FOLLOWED));
        links.filter_map(|it| Some(it.followed.file_name()?.to_owned()))
    }

    /// The description of a file, with the time that it was given.
    pub fn dated(&self, found: Metadata) -> Metadata {
        let given = self.times.iter().find(|(file, _)| *file == found);
        Metadata { modified: given.map_or(found.modified, |(_, time)| *time), ..found }
    }

    /// The pieces that are in some log, rotated file or archive.
    pub fn on_disk(&self) -> io::Result<BTreeSet<usize>> {
        let mut found = BTreeSet::new();
        for path in self.disk.files() {
            found.extend(find_pieces(&decode(&path, &self.disk.read(&path)?).0, &self.pieces));
        }
        Ok(found)
    }

    /// Goes on with what a power cut has left. Returns the pieces that it took.
    pub fn restart(&mut self, disk: SimDisk) -> io::Result<Vec<usize>> {
        let (written, before) = (self.on_disk()?, std::mem::replace(&mut self.disk, disk));
        self.all.iter_mut().for_each(|program| program.offset = 0);
        // The next lines take the place of those that are gone, which tell the source nothing about their file.
        let left = self.on_disk()?;
        (0..self.pieces.len()).filter(|it| !left.contains(it)).for_each(|it| self.pieces[it].offset = 0);
        for path in self.disk.files() {
            // A rotated file that has lost a late write has a new time and its old length, as a later generation might.
            // And the copy or archive of a shortened log lacks the end of what the source saw.
            let is_moved = |it: &Program| it.log != path || it.habits.copies || it.habits.packing.is_some();
            let old = if_found(before.read(&path))?.unwrap_or_default();
            if self.all.iter().all(is_moved) && find_pieces(&old, &self.pieces).any(|it| !left.contains(&it))
            {
                self.doubt(find_pieces(&self.disk.read(&path)?, &self.pieces).collect());
            }
        }
        let taken = Vec::from_iter(written.difference(&left).copied());
        taken.iter().for_each(|number| self.all[self.pieces[*number].program].has_unseen_time = true);
        Ok(taken)
    }

    /// A name such as `app-20250101.log` shows a generation only beside its log, which a power cut may have taken.
    pub fn reopen_logs(&mut self) -> io::Result<()> {
        let mut rotated =
            self.all.iter().filter(|it| it.habits.naming == Naming::DatedInfix && it.rotations > 0);
        rotated.try_for_each(|program| self.open(&program.log).map(drop))
    }

    pub fn plan(&mut self, program: usize, act: Act) {
        if !self.is_busy() {
            self.busy_since = self.disk.now();
        }
        self.queue.push_back(Deed::Act(program, act));
        let mut copied = std::mem::take(&mut self.copied);
        self.doubt(copied.extract_if(.., |number| self.pieces[*number].program == program).collect());
        self.copied = copied;
    }

    /// These pieces are in copies that differ from what the source last saw. Where it may know little of the
    /// original, it has too little to go by.
    fn doubt(&mut self, numbers: Vec<usize>) {
        self.doubt_after(self.read, numbers);
    }

    /// Likewise, for a source that is known to have read this many pieces.
    fn doubt_after(&mut self, read: usize, numbers: Vec<usize>) {
        let is_telling = |piece: &&Piece| piece.ends_line && piece.offset >= DISTINCTIVE_BYTES;
        let known = self.pieces[..read].iter().filter(is_telling);
        let known = BTreeSet::from_iter(known.map(|piece| (piece.program, piece.generation)));
        for number in numbers {
            let piece = &mut self.pieces[number];
            piece.doubts += usize::from(!known.contains(&(piece.program, piece.generation)));
        }
    }

    /// The source has gone back to when it had `read` this many pieces. Their files may have been copied since.
    pub fn note_rewind(&mut self, read: usize) {
        self.doubt_after(read, (0..self.ever_copied).collect());
    }

    /// The source has read all that there is.
    pub fn note_all_read(&mut self) {
        (self.read, self.copied) = (self.pieces.len(), BTreeSet::new());
        self.all.iter_mut().for_each(|program| program.has_unseen_time = false);
    }

    pub fn is_busy(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        while self.is_busy() {
            self.step()?;
        }
        Ok(())
    }

    /// Lets time pass. No rotation takes more than a few seconds.
    pub fn wait(&mut self, time: Duration) -> io::Result<()> {
        if self.disk.now() + time > self.busy_since + Duration::from_secs(3) {
            self.finish()?;
        }
        self.disk.advance_clock(time);
        Ok(())
    }

    /// Replaces every file by a copy that has its time, as moving to another volume does.
    pub fn copy_all(&mut self) -> io::Result<()> {
        self.finish()?;
        for path in self.disk.files() {
            let copy = PathBuf::from("/logs/copy");
            self.disk.write(&copy, self.disk.read(&path)?)?;
            self.queue.extend([
                Deed::KeepTime(copy.clone(), path.clone()),
                Deed::Rename(copy, path),
                Deed::Sync,
            ]);
            self.finish()?;
        }
        (self.copied, self.ever_copied) = (self.on_disk()?, self.pieces.len());
        // A file with such a time looks like a later generation once it has been copied with that time.
        let is_redated = |number: &&usize| self.all[self.pieces[**number].program].has_unseen_time;
        self.doubt(self.copied.iter().filter(is_redated).copied().collect());
        Ok(())
    }

    /// Does the next file operation.
    pub fn step(&mut self) -> io::Result<()> {
        let Some(deed) = self.queue.pop_front() else { return Ok(()) };
        let parts = self.perform(deed)?;
        parts.into_iter().rev().for_each(|part| self.queue.push_front(part));
        Ok(())
    }

    /// Does a deed, or returns the parts that it consists of.
    fn perform(&mut self, deed: Deed) -> io::Result<Vec<Deed>> {
        match deed {
            Deed::Act(index, Act::Write { lines, ends, syncs }) => {
                let file = self.write(index, &self.all[index].log.clone(), lines, ends)?;
                if syncs {
                    file.sync()?;
                    self.disk.sync_dir(self.all[index].log.parent().unwrap_or(FOLLOWED.as_ref()))?;
                }
            }
            Deed::Act(index, Act::WriteLate { lines }) => {
                let newest = self.generations(index)?.into_iter().next();
                let program = &self.all[index];
                if let Some((_, path)) =
                    newest.filter(|(n, path)| !program.habits.copies && *path == program.rotated(*n))
                {
                    self.write(index, &path, lines, true)?;
                }
            }
            Deed::Act(index, Act::Rotate { between, syncs }) => return self.rotation(index, between, syncs),
            Deed::Create(path) => drop(self.open(&path)?),
            Deed::Append(path, bytes) => {
                let file = self.open(&path)?;
                file.write_all_at(&bytes, file.metadata()?.len)?;
            }
            Deed::Rename(from, to) => self.disk.rename(&from, &to)?,
            Deed::WriteBetween(index, lines) => {
                self.write(index, &self.all[index].log.clone(), lines, true)?;
                self.pieces.iter_mut().rev().take(lines).for_each(|piece| piece.generation -= 1);
            }
            Deed::Truncate(index) => {
                let file = self.open(&self.all[index].log)?;
                let (len, program) = (file.metadata()?.len, &mut self.all[index]);
                if program.habits.writing == Writing::Seeks && len >= SHORTEST_HOLE {
                    program.offset = len;
                }
                file.set_len(0)?;
            }
            Deed::Pack(index, path) => return self.packing(index, path),
            Deed::KeepTime(copy, original) => {
                let time = self.dated(self.disk.metadata(&original)?).modified;
                self.times.push((self.disk.metadata(&copy)?, time));
            }
            Deed::Remove(path) => self.disk.remove_file(&path)?,
            Deed::Prune(index) => {
                let surplus = self.generations(index)?.into_iter().skip(self.all[index].habits.keeps);
                // A file that came back from its deletion would be a new one to the source.
                return Ok(surplus.flat_map(|(_, path)| [Deed::Remove(path), Deed::Sync]).collect());
            }
            Deed::Sync => self.disk.sync_all(),
        }
        Ok(Vec::new())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let existing = if_found(self.disk.open(path, Open::Write))?;
        existing.map_or_else(|| self.disk.open(path, Open::CreateNew(Privacy::Umask)), Ok)
    }

    fn write(&mut self, index: usize, path: &Path, lines: usize, ends: bool) -> io::Result<Box<dyn File>> {
        let (file, before, now) = (self.open(path)?, self.disk.read(path)?, self.disk.now());
        let (program, end) =
            (&self.all[index], before.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
        let last_line = before[..end].rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let (mut follows, mut bytes) = (find_pieces(last_line, &self.pieces).last(), Vec::new());
        let (is_late, offset) = (path != program.log, program.offset.max(end as u64));
        // A second is left for what the agent's own operations add to the clock.
        let patience = if is_late { LATE_PATIENCE } else { self.idle_timeout } - Duration::from_secs(1);
        // A power cut can undo a rotation, so it is not certain which generation a late write goes to.
        let generation = if is_late { usize::MAX - self.pieces.len() } else { program.rotations };
        let doubts = find_pieces(&before, &self.pieces).next().map_or(0, |first| self.pieces[first].doubts);
        for line in 1..=lines {
            let text = Piece::text(self.pieces.len(), program.habits.longest_line, &mut self.rng);
            let (ends_line, follows) = (ends || line < lines, follows.take());
            let is_prompt = follows.is_some_and(|first| now < self.pieces[first].written + patience);
            let offset = offset + bytes.len() as u64;
            bytes.extend(text.iter().chain(ends_line.then_some(&b'\n')));
            self.pieces.push(Piece {
                text,
                program: index,
                generation,
                offset,
                written: now,
                ends_line,
                follows,
                is_prompt,
                doubts,
            });
        }
        let needed = offset + bytes.len() as u64;
        if program.habits.writing == Writing::Fills && needed > before.len() as u64 {
            file.set_len(needed.next_multiple_of(4096))?;
        }
        file.write_all_at(&bytes, offset).map(|()| file)
    }

    /// The program's rotated files with their numbers, the newest first.
    fn generations(&self, index: usize) -> io::Result<Vec<(usize, PathBuf)>> {
        let (program, mut found) = (&self.all[index], Vec::new());
        for number in 1..=program.rotations {
            for path in [program.rotated(number), program.packed(&program.rotated(number))] {
                if if_found(self.disk.metadata(&path))?.is_some() {
                    found.push((number, path));
                    break;
                }
            }
        }
        if program.habits.naming != Naming::Numbered {
            found.reverse();
        }
        Ok(found)
    }

    fn rotation(&mut self, index: usize, between: usize, syncs: bool) -> io::Result<Vec<Deed>> {
        let (habits, log) = (self.all[index].habits, self.all[index].log.clone());
        let Some(contents) = if_found(self.disk.read(&log))? else { return Ok(Vec::new()) };
        let (generations, mut deeds) = (self.generations(index)?, Vec::new());
        self.all[index].rotations += 1;
        let (program, is_numbered) = (&self.all[index], habits.naming == Naming::Numbered);
        for (number, path) in generations.into_iter().rev() {
            if habits.packing.is_some() && path == program.rotated(number) {
                deeds.push(Deed::Pack(index, path));
            }
            let [from, to] = [number, number + 1].map(|number| program.packed(&program.rotated(number)));
            deeds.extend(is_numbered.then_some(Deed::Rename(from, to)));
        }
        let rotated = program.rotated(if is_numbered { 1 } else { program.rotations });
        if habits.copies {
            deeds.extend(self.in_parts(&rotated, &contents));
            if between > 0 {
                self.doubt(find_pieces(&contents, &self.pieces).collect());
                deeds.push(Deed::WriteBetween(index, between));
            }
            deeds.extend([Deed::Sync, Deed::Truncate(index)]);
        } else {
            deeds.extend([Deed::Rename(log.clone(), rotated.clone()), Deed::Create(log)]);
        }
        deeds.extend(
            (habits.packing.is_some() && !habits.delays_packing).then_some(Deed::Pack(index, rotated)),
        );
        deeds.push(Deed::Prune(index));
        deeds.extend((syncs || habits.copies || habits.packing.is_some()).then_some(Deed::Sync));
        Ok(deeds)
    }

    fn packing(&mut self, index: usize, plain: PathBuf) -> io::Result<Vec<Deed>> {
        let (program, contents, mut packed) = (&self.all[index], self.disk.read(&plain)?, Vec::new());
        let (archive, keeps_times) = (program.packed(&plain), program.habits.keeps_times);
        match program.habits.packing {
            Some("zst") => packed = zstd::bulk::compress(&contents, 1)?,
            _ => {
                _ = flate2::read::GzEncoder::new(&*contents, flate2::Compression::fast())
                    .read_to_end(&mut packed)?
            }
        }
        self.all[index].has_unseen_time |= !keeps_times;
        let mut deeds = Vec::from(self.in_parts(&archive, &packed));
        deeds.extend(keeps_times.then(|| Deed::KeepTime(archive, plain.clone())));
        deeds.push(Deed::Remove(plain));
        Ok(deeds)
    }

    fn in_parts(&mut self, path: &Path, bytes: &[u8]) -> [Deed; 2] {
        let (first, second) = bytes.split_at(self.rng.usize(..=bytes.len()));
        [first, second].map(|part| Deed::Append(path.to_owned(), part.to_vec()))
    }
}
