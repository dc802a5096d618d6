//! Harm to stored bytes, aimed where it is most likely to matter.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::model::{Blow, HOLE_BYTES};
use super::run::Run;
use super::stored::{self, Segment, Segments};
use crate::crashtest::Violation;
use crate::fs::BLOCK_BYTES;
use crate::fs::sim::{Crash, Damage, HarmKind, SECTOR_BYTES};

const BLOCK: u64 = BLOCK_BYTES as u64;

/// A kind of harm to what is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// A flipped byte.
    Flip,
    /// A sector of garbage.
    Garbage,
    /// A block of zeros.
    ZeroedBlock,
    /// A block that does not read until it is written again.
    UnreadableBlock,
    /// Up to 64 KiB of zeros.
    Hole,
    /// Up to 256 KiB of zeros.
    WideHole,
    /// Two holes, each over two fifths of the fullest segment's records.
    VastHoles,
    /// Zeros over the start of a segment, with both of its snapshots and its parity.
    LostSnapshots,
    /// Some blocks hold what they did before a recent write.
    LostWrite,
    /// The same, and that write has landed somewhere else.
    MisdirectedWrite,
    /// A segment is cut short.
    Cut,
    /// A segment is deleted.
    Delete,
    /// The checkpoints are deleted or damaged.
    LostCheckpoint,
    /// A flipped byte or a hole in a file that is no part of the log.
    OtherFile,
}

impl Harm {
    pub(super) fn random(rng: &mut Rng) -> Self {
        use Harm::*;
        let light = [Flip, Flip, Garbage, ZeroedBlock, UnreadableBlock, Hole, LostWrite, LostCheckpoint];
        let heavy =
            [WideHole, LostSnapshots, MisdirectedWrite, Cut, Delete, Delete, LostCheckpoint, OtherFile];
        (if rng.u8(..5) < 3 { light } else { heavy })[rng.usize(..8)]
    }

    /// A channel that writes to a file that is gone cannot know, so these come only while it is stopped.
    pub(super) fn needs_a_stop(self) -> bool {
        matches!(self, Self::Cut | Self::Delete)
    }
}

impl Run<'_> {
    /// `aim` decides the file and the place.
    pub fn harm(&mut self, harm: Harm, aim: u16) -> Result<(), Violation> {
        self.strike(harm, aim)?;
        self.end_false_outages()?;
        // The reserve may have lost a file.
        if std::mem::take(&mut self.model.has_lost_a_take) && self.model.space_is_short {
            self.free_space();
        }
        Ok(())
    }

    /// A directory whose segments give only zeros and errors is a disk that is out, and the channel waits for that.
    /// So the operator copies those files.
    fn end_false_outages(&mut self) -> Result<(), Violation> {
        let harms =
            Vec::from_iter(self.disk.harms().into_iter().filter(|it| it.kind == HarmKind::Unreadable));
        if harms.is_empty() {
            return Ok(());
        }
        let is_bad = |path: &Path, offsets: Range<u64>| {
            let mut own = harms.iter().filter(|it| self.disk.key_of(path).is_ok_and(|key| key == it.file));
            own.any(|it| it.bytes.start < offsets.end && offsets.start < it.bytes.end)
        };
        let gives_data = |path: &Path, bytes: &[u8]| {
            let places = [0, BLOCK_BYTES, bytes.len().saturating_sub(BLOCK_BYTES)].into_iter();
            let mut blocks = places.filter(|at| !is_bad(path, *at as u64..*at as u64 + 1));
            blocks.any(|at| bytes.iter().skip(at).take(BLOCK_BYTES).any(|byte| *byte != 0))
        };
        let segments = self.model.segments(&self.disk);
        for (path, segment) in segments.iter().filter(|(path, _)| is_bad(path, 0..u64::MAX)) {
            let others =
                || segments.iter().filter(|(other, _)| other.parent() == path.parent() && *other != path);
            // A segment that begins with zeros is no proof beside one whose start will not read.
            let has_bad_start = others().any(|(other, _)| is_bad(other, 0..1));
            let is_proof = |(other, segment): (&PathBuf, &Arc<Segment>)| {
                let is_weak = has_bad_start && !is_bad(other, 0..1);
                let len = if is_weak { BLOCK_BYTES.min(segment.bytes.len()) } else { segment.bytes.len() };
                gives_data(other, &segment.bytes[..len])
            };
            if !gives_data(path, &segment.bytes) && !others().any(is_proof) {
                self.disk.write(path, &segment.bytes).map_err(Violation::failed("copying a file"))?;
            }
        }
        Ok(())
    }

    fn strike(&mut self, harm: Harm, aim: u16) -> Result<(), Violation> {
        let mut rng = Rng::with_seed(aim.into());
        self.disk.sync_all();
        // What a failed sync has left in the cache is no copy that a harm could spare.
        self.disk.drop_caches();
        self.auditor.tally.note(&format!("harm: {harm:?}"));
        match harm {
            Harm::LostCheckpoint => return self.lose_checkpoints(&mut rng),
            Harm::LostWrite | Harm::MisdirectedWrite => return self.lose_write(harm, &mut rng),
            Harm::OtherFile => return self.harm_other_file(&mut rng),
            Harm::VastHoles => return self.make_vast_holes(&mut rng),
            _ => {}
        }
        let Some((path, segment)) = choose_segment(&self.model.segments(&self.disk), &mut rng) else {
            return Ok(());
        };
        let offset = choose_offset(&segment, &mut rng);
        let hole =
            |len: u64, rng: &mut Rng| Damage::Hole { offset: offset.saturating_sub(rng.u64(..len)), len };
        let damage = match harm {
            Harm::Flip => Damage::Flip { offset, mask: rng.u8(1..) },
            Harm::Garbage => {
                Damage::Noise { offset: offset - offset % SECTOR_BYTES as u64, len: SECTOR_BYTES as u64 }
            }
            // A directory in which nothing reads is a disk that is out, and the channel waits for that.
            Harm::UnreadableBlock if segment.bytes.len() <= 2 * BLOCK_BYTES => Damage::ZeroBlock(0),
            Harm::ZeroedBlock => Damage::ZeroBlock(offset / BLOCK),
            Harm::UnreadableBlock => Damage::UnreadableBlock(offset / BLOCK),
            Harm::Hole => hole(HOLE_BYTES >> rng.u8(..4), &mut rng),
            Harm::WideHole => hole(rng.u64(HOLE_BYTES + 1..=4 * HOLE_BYTES), &mut rng),
            Harm::LostSnapshots => {
                if let Some([first, last]) = segment.slots.map(|slots| slots.map(|slot| slot as u64)) {
                    self.damage(&path, Damage::Hole { offset: first + BLOCK, len: last - first - BLOCK })?;
                }
                Damage::Hole { offset: 0, len: BLOCK + 100 }
            }
            Harm::Cut => Damage::Cut(offset),
            _ => Damage::Delete,
        };
        if harm.needs_a_stop() {
            // The file may have been the reserve.
            self.free_space();
        }
        self.damage(&path, damage)
    }

    /// Now and then holds the channel to what a milestone has just promised: it kills a copy, harms that, and judges it.
    pub fn probe(&mut self) -> Result<(), Violation> {
        if !self.does_harm || self.auditor.rng.bool() {
            return Ok(());
        }
        self.model.segments(&self.disk);
        let (copy, model) = (self.auditor.fork(&self.disk), self.model.clone());
        let disk = std::mem::replace(&mut self.disk, copy);
        let harm = [Harm::Flip, Harm::Flip, Harm::ZeroedBlock, Harm::Hole][self.auditor.rng.usize(..4)];
        let aim = self.auditor.rng.u16(..);
        self.harm(harm, aim)?;
        (self.auditor.cut_power(&self.disk, Crash::PowerCutLosingAll, &self.model))
            .map_err(|violation| violation.during(format_args!("a kill and Harm({harm:?}, {aim})")))?;
        (self.disk, self.model) = (disk, model);
        Ok(())
    }

    pub fn damage(&mut self, path: &Path, damage: Damage) -> Result<(), Violation> {
        log::debug!("{damage:?} in {}", path.display());
        if self.model.damage(&self.disk, path, damage)? {
            self.auditor.tally.note("outcome: harm that must heal");
        }
        Ok(())
    }

    pub fn lose_checkpoints(&mut self, rng: &mut Rng) -> Result<(), Violation> {
        for path in self.disk.files().iter().filter(|path| path.ends_with("queue.checkpoint")) {
            let (offset, mask) = (rng.u64(..100), rng.u8(1..));
            let flip = Damage::Flip { offset, mask };
            let harms =
                [Damage::Delete, Damage::Cut(offset), Damage::ZeroBlock(0), Damage::UnreadableBlock(0), flip];
            self.damage(path, harms[rng.usize(..harms.len())])?;
        }
        Ok(())
    }

    fn make_vast_holes(&mut self, rng: &mut Rng) -> Result<(), Violation> {
        let segments = self.model.segments(&self.disk);
        let Some((path, segment)) = segments.iter().max_by_key(|(_, segment)| segment.frames.len()) else {
            return Ok(());
        };
        let tenth = segment.frames.last().map_or(0, |last| last.offsets.end as u64 / 10);
        for start in [0, 5 * tenth] {
            self.damage(path, Damage::Hole { offset: start + rng.u64(..=tenth), len: 4 * tenth + 1 })?;
        }
        Ok(())
    }

    fn harm_other_file(&mut self, rng: &mut Rng) -> Result<(), Violation> {
        let files = Vec::from_iter(self.disk.files().into_iter().filter(|path| !stored::is_in_log(path)));
        let Some(path) = rng.choice(files) else { return Ok(()) };
        let offset = rng.u64(..1 << 16) >> rng.u8(..12);
        let damage = if rng.bool() {
            Damage::Flip { offset, mask: 1 }
        } else {
            Damage::Hole { offset, len: HOLE_BYTES }
        };
        self.damage(&path, damage)
    }

    /// Takes back a run of blocks that has changed in the last few steps.
    fn lose_write(&mut self, harm: Harm, rng: &mut Rng) -> Result<(), Violation> {
        let Some(earlier) = rng.choice(&self.recent_disks).cloned() else { return Ok(()) };
        let mut writes = Vec::new();
        for path in self.disk.files().into_iter().filter(|path| stored::is_in_log(path)) {
            let (Ok(old), Ok(new)) = (earlier.read(&path), self.disk.read(&path)) else { continue };
            let blocks = old.chunks_exact(BLOCK_BYTES).zip(new.chunks_exact(BLOCK_BYTES));
            let changed =
                Vec::from_iter((0..).zip(blocks).filter(|(_, (old, new))| old != new).map(|it| it.0));
            for run in changed.chunk_by(|one: &usize, next| one + 1 == *next) {
                let bytes = run[0] * BLOCK_BYTES..(run[0] + run.len()) * BLOCK_BYTES;
                writes.push((path.clone(), bytes.start, old[bytes.clone()].to_vec(), new[bytes].to_vec()));
            }
        }
        let Some((path, offset, old, new)) = rng.choice(writes) else { return Ok(()) };
        self.overwrite(&path, offset, &old)?;
        match choose_segment(&self.model.segments(&self.disk), rng).filter(|_| harm == Harm::MisdirectedWrite)
        {
            Some((path, segment)) => {
                self.overwrite(&path, (choose_offset(&segment, rng) / BLOCK * BLOCK) as usize, &new)
            }
            None => Ok(()),
        }
    }

    fn overwrite(&mut self, path: &Path, offset: usize, bytes: &[u8]) -> Result<(), Violation> {
        let mut file = self.disk.read(path).map_err(Violation::failed("doing harm"))?;
        let range: Range<usize> = offset..file.len().min(offset + bytes.len());
        if range.is_empty() {
            return Ok(());
        }
        log::debug!("other bytes at {range:?} in {}", path.display());
        file[range.clone()].copy_from_slice(&bytes[..range.len()]);
        let blow = Blow { bytes: range.start as u64..range.end as u64, is_evident: false, is_stale: true };
        self.model.harm(&self.disk, path, &blow, || self.disk.write(path, file)).map(drop)
    }
}

/// Mostly the last with records, or the one before it.
fn choose_segment(segments: &Segments, rng: &mut Rng) -> Option<(PathBuf, Arc<Segment>)> {
    let mut segments = Vec::from_iter(segments.clone());
    segments.sort_by_key(|(_, segment)| segment.number);
    let last = segments.iter().rposition(|(_, segment)| !segment.frames.is_empty()).unwrap_or(0);
    let index = match rng.u8(..8) {
        0..3 => last,
        3 | 4 => last.saturating_sub(1),
        _ => rng.usize(..segments.len().max(1)),
    };
    segments.into_iter().nth(index)
}

/// Mostly in a frame, and often in the last event or the trailer.
fn choose_offset(segment: &Segment, rng: &mut Rng) -> u64 {
    let frames = &segment.frames;
    let place = match rng.u8(..10) {
        0..3 => frames.iter().rfind(|frame| frame.event().is_some()).map(|frame| frame.offsets.clone()),
        3 => frames.last().map(|frame| frame.offsets.start..frame.offsets.end + BLOCK_BYTES),
        4 => segment
            .slots
            .map(|slots| slots[rng.usize(..2)])
            .map(|slot| slot..slot + (BLOCK_BYTES >> rng.u8(..6))),
        5..9 => rng.choice(frames).map(|frame| frame.offsets.clone()),
        _ => None,
    };
    rng.usize(place.unwrap_or(0..segment.bytes.len().max(1))) as u64
}
