//! All that is known of one channel, and how a harm to its bytes becomes what the oracle excuses.
//!
//! A harm excuses the frames that it destroys, and nothing else, with three exceptions that the manual states:
//!
//! - *Light* harm to protected events excuses nothing, as long as it is the only harm to their segment.
//! - Harm to the last writes, where nothing shows that they were synced, looks like a torn write. That excuses them
//!   all, but only if they are too new to be settled, or if harm has destroyed what showed it.
//! - Without its newest snapshot, the channel no longer knows what was taken or lost before.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::anatomy::{SLOT_CONTENT_AT, WITNESS_AT};
use super::stored::{self, Content, Frame, Segment, Segments, stem};
use crate::crashtest::oracle::{Claim, Exposure, Inventory, Milestone, Oracle, Staleness};
use crate::crashtest::test_value::TestValue;
use crate::crashtest::{Layout, Violation, ensure};
use crate::fs::BLOCK_BYTES;
use crate::fs::sim::{Damage, HarmKind, SimDisk};

/// The longest hole that heals, and the shortest segment in which it does.
pub(super) const HOLE_BYTES: u64 = 64 << 10;
const SEGMENT_BYTES_FOR_HOLES: usize = 204 << 10;

#[derive(Clone, Debug)]
pub(super) struct Model {
    pub layout: Layout,
    pub oracle: Oracle,
    /// Whether puts and checkpoints may be refused for want of space.
    pub space_is_short: bool,
    /// Whether the channel may refuse to open until it is repaired.
    pub may_refuse: bool,
    /// Whether a sync may have failed. A recovery that cannot read back what it found in the cache then fails, once.
    may_fail_once: bool,
    /// Whether its oldest snapshots name other directories, which it asks for if it has to go back to those.
    pub has_moved: bool,
    /// Whether harm has just undone a take, so that files which were the reserve may hold queued events again.
    pub has_lost_a_take: bool,
    /// Whether the checkpoint was harmed after the last commit. An idle channel has no reason to write another.
    pub keeps_bad_checkpoint: bool,
    /// Whether it has ever been opened without an active key.
    pub had_plaintext: bool,
    /// Whether a lost or misdirected write has left bytes in a file that the channel had wiped, or never wrote there.
    pub has_stale_bytes: bool,
    /// By the segment's stem.
    wounds: BTreeMap<String, Wound>,
    harms_since_open: u32,
    /// The log's files as they were last read.
    last_read: Arc<Segments>,
}

/// What harm has done to one segment. One that is empty still stands for harm that parity may be spent on.
#[derive(Clone, Debug, Default)]
struct Wound {
    destroyed: Vec<Frame>,
    /// Whether harm has destroyed what showed some of its records to be synced.
    lost_proof: bool,
    /// Whether harm has touched a slot, so that the other may be all that shows where the log ends.
    has_bad_slot: bool,
    /// What a power cut has garbled. That costs nothing unless the segment is harmed too.
    garbled: Vec<Frame>,
    light: Option<Light>,
}

/// What a harm spares for as long as no other comes to its segment.
#[derive(Clone, Debug)]
struct Light {
    /// The destroyed frames that parity must bring back.
    healable: Vec<Frame>,
    /// Whether the segment is as good as new once they are back.
    leaves_no_scar: bool,
    /// What becomes of the wound, and what is excused, if a crash or a fault harms the segment too.
    worst: (Box<Wound>, Exposure),
}

/// How one harm is done.
pub(super) struct Blow {
    /// The bytes that it may change.
    pub bytes: Range<u64>,
    /// Whether the disk itself shows that bytes are gone.
    pub is_evident: bool,
    /// Whether it leaves bytes that were once right.
    pub is_stale: bool,
}

impl Blow {
    pub fn of(damage: Damage) -> Self {
        let block = |index: u64| index * BLOCK_BYTES as u64..(index + 1) * BLOCK_BYTES as u64;
        let (bytes, is_evident) = match damage {
            Damage::Flip { offset, .. } => (offset..offset + 1, false),
            Damage::ZeroBlock(index) => (block(index), false),
            Damage::Hole { offset, len } | Damage::Noise { offset, len } => (offset..offset + len, false),
            Damage::UnreadableBlock(index) => (block(index), true),
            Damage::Unreadable { offset, len } => (offset..offset + len, true),
            Damage::Cut(len) => (len..u64::MAX, true),
            Damage::Delete => (0..u64::MAX, true),
        };
        Self { bytes, is_evident, is_stale: false }
    }

    fn is_short(&self) -> bool {
        self.bytes.end - self.bytes.start <= HOLE_BYTES
    }

    fn is_light(&self, segment: &Segment) -> bool {
        let is_one_block = self.bytes.start / BLOCK_BYTES as u64 == (self.bytes.end - 1) / BLOCK_BYTES as u64;
        segment.slots.is_some()
            && (is_one_block || self.is_short() && segment.bytes.len() >= SEGMENT_BYTES_FOR_HOLES)
    }

    fn touches(&self, block: usize) -> bool {
        self.bytes.start < (block + BLOCK_BYTES) as u64 && self.bytes.end > block as u64
    }
}

impl Model {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            oracle: Oracle::expecting_harm(),
            space_is_short: false,
            may_refuse: false,
            has_moved: false,
            may_fail_once: false,
            has_lost_a_take: false,
            keeps_bad_checkpoint: false,
            had_plaintext: layout.active_key.is_none(),
            has_stale_bytes: false,
            wounds: BTreeMap::new(),
            harms_since_open: 0,
            last_read: Arc::default(),
        }
    }

    pub fn segments(&mut self, disk: &SimDisk) -> Arc<Segments> {
        self.last_read = Arc::new(stored::segments(disk, &self.last_read));
        Arc::clone(&self.last_read)
    }

    pub fn is_wounded(&self) -> bool {
        self.harms_since_open > 0
            || !self.oracle.is_unharmed()
            || self.wounds.values().any(|it| it.light.is_some())
    }

    /// The channel has recovered and been judged.
    pub fn recovered(&mut self, found: &Inventory) {
        (self.harms_since_open, self.may_refuse, self.may_fail_once) = (0, false, false);
        self.keeps_bad_checkpoint = false;
        self.oracle.recovered(found);
    }

    pub fn damage(&mut self, disk: &SimDisk, path: &Path, damage: Damage) -> Result<bool, Violation> {
        self.may_refuse |= damage == Damage::Delete && stored::is_in_log(path);
        self.harm(disk, path, &Blow::of(damage), || disk.damage(path, damage))
    }

    /// Has a file harmed, all of whose writes are synced. Says whether that destroyed something which must heal.
    pub fn harm(
        &mut self,
        disk: &SimDisk,
        path: &Path,
        blow: &Blow,
        strike: impl FnOnce() -> std::io::Result<()>,
    ) -> Result<bool, Violation> {
        let before = if stored::is_in_log(path) { self.segments(disk) } else { Arc::default() };
        // A file keeps its bad blocks when it becomes another segment.
        let (file, harms) = (disk.key_of(path).ok(), disk.harms());
        let had_bad_block = harms.iter().any(|it| Some(it.file) == file && it.kind == HarmKind::Unreadable);
        strike().map_err(Violation::failed("doing harm"))?;
        self.harms_since_open += 1;
        self.oracle.reach(Milestone::Retaining);
        self.oracle.expose_signs_of_loss();
        if path.ends_with("queue.checkpoint") {
            self.oracle.expose_checkpoint();
            self.keeps_bad_checkpoint = true;
        }
        let Some((old, name)) = before.get(path).zip(stem(path)) else { return Ok(false) };
        let bytes = disk.read(path).unwrap_or_default();
        let new = old.changed_to(path, bytes.clone()).unwrap_or_default();
        if new.frames.iter().any(|frame| !old.has(frame)) {
            // It has undone earlier harm. A torn tail that is whole again makes its segment a stray.
            self.may_refuse = true;
            self.oracle.repair(true);
        }
        if blow.is_stale {
            // They may be in the clear, and in a file that is not wiped because it was encrypted.
            self.has_stale_bytes |= self.layout.has_keys;
            Arc::make_mut(&mut self.last_read).insert(path.to_owned(), Arc::new(new.with_stale_slots()));
        }
        let is_light = blow.is_light(old) && !had_bad_block && !self.wounds.contains_key(name);
        self.weaken(name);

        let shows_loss = blow.bytes.end == u64::MAX && !self.space_is_short
            || self.oracle.is_quiet() && blow.is_short() && !blow.is_stale;
        let unproven = if self.harms_since_open == 1 && shows_loss { Claim::Bounded } else { Claim::Open };
        let touches_slot = old.slots.is_none_or(|slots| slots.into_iter().any(|slot| blow.touches(slot)));
        let hides_end = blow.is_evident || touches_slot;

        // A power cut may garble the slot that is written next, with its witness. If the other is bad, that is both.
        let (mut worst, mut ruined) = (self.clone(), bytes);
        let has_bad_slot = touches_slot || self.wounds.get(name).is_some_and(|wound| wound.has_bad_slot);
        let slots = new.slots.filter(|_| ruined.len() == old.bytes.len());
        for model in [&mut *self, &mut worst] {
            model.wounds.entry(name.to_owned()).or_default().has_bad_slot = has_bad_slot;
        }
        let garbled = if has_bad_slot { 0..BLOCK_BYTES } else { WITNESS_AT..SLOT_CONTENT_AT };
        for slot in slots.into_iter().flatten() {
            ruined[slot..][garbled.clone()].fill(0);
        }
        let exposure =
            worst.assess(&before, path, old.changed_to(path, ruined).unwrap_or_default(), Claim::Open);
        let exposure = Exposure { reports: true, hides_end: hides_end || exposure.hides_end, ..exposure };
        let worst = (Box::new(worst.wounds.remove(name).unwrap_or_default()), exposure);

        if !is_light {
            let exposure = self.assess(&before, path, new, unproven);
            let hides_end = hides_end || exposure.hides_end;
            self.oracle.expose(&Exposure { reports: true, hides_end, ..exposure });
            self.wounds.entry(name.to_owned()).or_default().light =
                slots.map(|_| Light { healable: Vec::new(), leaves_no_scar: false, worst });
            return Ok(false);
        }

        let heals = |frame: &&Frame| match frame.event() {
            Some(event) if self.oracle.queued().any(|it| it == event) && !self.oracle.is_copied(&event) => {
                self.oracle.has_passed(&event, Milestone::Protected)
                    && self.oracle.claim(&event) == Claim::Owed
            }
            _ => frame.offsets.end <= old.healable.min(old.covered),
        };
        let healable =
            Vec::from_iter(old.frames.iter().filter(|frame| !new.has(frame)).filter(heals).cloned());
        let mut healed = new;
        healed.frames.extend(healable.iter().cloned());
        healed.frames.sort_by_key(|frame| frame.offsets.start);
        let mut exposure = self.assess(&before, path, healed, unproven);
        exposure.reports |= blow.is_evident;
        exposure.hides_end |= blow.is_evident || exposure.reports && touches_slot;
        self.oracle.expose(&exposure);
        let (must_heal, wound) = (!healable.is_empty(), self.wounds.entry(name.to_owned()).or_default());
        let leaves_no_scar = wound.destroyed.is_empty() && blow.bytes.end <= old.covered as u64;
        let leaves_no_scar =
            leaves_no_scar && must_heal && healable.iter().any(|frame| frame.event().is_some());
        wound.light = Some(Light { healable, leaves_no_scar, worst });
        Ok(must_heal)
    }

    /// What it may cost that the segment at `path` has become `new`. `unproven` is the claim on settled events that
    /// nothing shows to be synced any more.
    fn assess(&mut self, before: &Segments, path: &Path, new: Segment, unproven: Claim) -> Exposure {
        let (old, mut exposure) = (&before[path], Exposure::default());
        let wound = self.wounds.entry(stem(path).unwrap_or_default().to_owned()).or_default();
        let destroyed =
            Vec::from_iter(old.frames.iter().chain(&wound.garbled).filter(|frame| !new.has(frame)).cloned());
        destroyed.iter().for_each(|frame| expose(&mut exposure, frame, Claim::Counted));
        exposure.touched.extend(destroyed.iter().filter_map(Frame::event));
        exposure.reports = !destroyed.is_empty();
        self.has_lost_a_take |= !exposure.takes.is_empty();
        wound.destroyed.extend(destroyed);
        // An event that only parity still gave is owed again after a restore, but cannot outlast more harm.
        let still_gone = wound.destroyed.iter().filter(|frame| !new.has(frame)).filter_map(Frame::event);
        let at_risk = still_gone.chain(old.in_torn_slots.iter().copied());
        exposure.events.extend(at_risk.map(|event| (event, Claim::Counted)));
        exposure.touched.extend(&old.in_torn_slots);

        let after =
            || before.iter().map(|(other, segment)| (other, if other == path { &new } else { &**segment }));
        let newest_before = before.values().filter(|it| it.has_snapshot()).map(|it| it.number).max();
        let newest = after().filter(|it| it.1.has_snapshot()).map(|it| it.1.number).max();
        if newest < newest_before {
            // A file that was cut has its slots in place again once it is reused at its old length.
            self.may_refuse |= self.has_moved || new.bytes.len() < old.bytes.len();
            self.has_lost_a_take = true;
            (exposure.takes_history, exposure.hides_end) = (true, true);
            exposure.cursors = exposure.cursors.max(Staleness::IfSuspect);
        }
        for (other, segment) in after() {
            // A later snapshot shows that all of a segment was synced.
            let mark = |it: &Segment, newest| {
                if newest > Some(before[other].number) { usize::MAX } else { it.mark() }
            };
            let (mark_before, mark) = (mark(&before[other], newest_before), mark(segment, newest));
            let name = stem(other).unwrap_or_default();
            if mark >= mark_before && !self.wounds.contains_key(name) {
                continue;
            }
            let wound = self.wounds.entry(name.to_owned()).or_default();
            wound.lost_proof |= mark < mark_before;
            let gap =
                wound.destroyed.iter().filter(|it| it.offsets.end > mark).map(|it| it.offsets.start).min();
            // A power cut may have torn it already.
            let tear = segment.first_gap_above(mark);
            let commits = segment.frames.iter().filter(|frame| matches!(frame.content, Content::Proof(_)));
            let start = commits
                .map(|it| it.offsets.end)
                .filter(|end| gap.into_iter().chain(tear).all(|gap| *end <= gap))
                .fold(mark, usize::max);
            // Events can be counted up to the last record before the tail, or to a witness of a segment with records.
            let records = segment.frames.iter().filter(|it| it.event().is_none()).map(|it| it.offsets.end);
            let numbered = records
                .map(|end| if end <= start { end.max(segment.witnessed) } else { segment.witnessed })
                .max();
            for frame in
                wound.destroyed.iter().filter(|it| mark < usize::MAX && Some(it.offsets.end) > numbered)
            {
                exposure.events.extend(frame.event().map(|event| (event, Claim::Bounded)));
                exposure.hides_end = true;
            }
            if gap.is_none() {
                continue;
            }
            exposure.hides_end |= wound.lost_proof;
            for frame in segment.frames.iter().chain(&wound.destroyed).filter(|it| it.offsets.end > start) {
                match frame.event() {
                    Some(event) if self.oracle.has_passed(&event, Milestone::Settled) => {
                        exposure.events.extend(wound.lost_proof.then_some((event, unproven)))
                    }
                    _ => expose(&mut exposure, frame, Claim::Open),
                }
            }
        }
        exposure
    }

    /// Something has harmed the segment that would cost nothing by itself.
    fn weaken(&mut self, name: &str) {
        let wound = self.wounds.entry(name.to_owned()).or_default();
        if let Some(Light { worst: (worst, exposure), .. }) = wound.light.take() {
            wound.destroyed.extend(worst.destroyed);
            wound.lost_proof |= worst.lost_proof;
            self.oracle.expose(&exposure);
        }
    }

    /// An operation has failed, which may have cost any segment its parity.
    pub fn note_fault(&mut self, disk: &SimDisk) {
        self.may_fail_once = true;
        self.weaken_all(disk);
    }

    /// Whether this error of a recovery is one after which the manual says to try again.
    pub fn allows_retry(&mut self, error: &impl std::fmt::Display) -> bool {
        error.to_string().contains("cannot read back") && std::mem::take(&mut self.may_fail_once)
    }

    /// Reads the log's files anew, since some may have been replaced by older copies.
    pub fn segments_after_restore(&mut self, disk: &SimDisk) -> Arc<Segments> {
        self.last_read = Arc::default();
        self.segments(disk)
    }

    pub fn weaken_all(&mut self, disk: &SimDisk) {
        disk.files().iter().filter_map(|path| stem(path)).for_each(|name| self.weaken(name));
    }

    /// A power cut has left `after`. Unless more harm may follow, only the segments that are harmed already matter.
    pub fn cut_power(&mut self, before: &SimDisk, after: &SimDisk, may_be_harmed: bool) {
        // After a failed sync, recovery writes parity for blocks that only the cache has. If it is cut off before it has
        // written the first again, nothing tells that segment from one that has lost its records.
        let lacks_its_start = |path: &PathBuf| {
            stored::is_in_log(path) && after.read(path).is_ok_and(|it| stored::lacks_start(path, &it))
        };
        if self.may_fail_once && after.files().iter().any(lacks_its_start) {
            self.oracle.expose(&Exposure { reports: true, hides_end: true, ..Exposure::default() });
        }
        let is_light = |wound: &Wound| wound.light.is_some();
        if may_be_harmed || self.wounds.values().any(is_light) {
            for path in before.files() {
                if let Some(name) = stem(&path)
                    && (may_be_harmed || self.wounds.get(name).is_some_and(is_light))
                    && let (Ok(old), Ok(new)) = (before.read(&path), after.read(&path))
                    && old != new
                {
                    self.weaken(name);
                    // A block that was seen in its place may be in its slot alone again.
                    Arc::make_mut(&mut self.last_read).remove(&path);
                    if may_be_harmed
                        && let Some((old, new)) = Segment::of(&path, old).zip(Segment::of(&path, new))
                    {
                        // Only what parity covers can come back.
                        let garbled = old
                            .frames
                            .into_iter()
                            .filter(|it| !new.has(it) && it.offsets.start < new.covered);
                        self.wounds.entry(name.to_owned()).or_default().garbled.extend(garbled);
                    }
                }
            }
        }
    }

    /// The files of both are mixed, so none is trusted to heal.
    pub fn mix(&mut self, mut other: Self, disk: &SimDisk, is_there: &BTreeSet<TestValue>) {
        other.weaken_all(disk);
        self.weaken_all(disk);
        for (name, theirs) in other.wounds {
            let ours = self.wounds.entry(name).or_default();
            ours.destroyed.extend(theirs.destroyed);
            ours.garbled.extend(theirs.garbled);
            ours.lost_proof = true;
        }
        self.oracle.mix(other.oracle, |event| is_there.contains(event));
        self.had_plaintext |= other.had_plaintext;
        (self.may_refuse, self.harms_since_open) = (true, self.harms_since_open + 2);
    }

    /// A scrub has gone over the backlog, so light harm to that must be healed in place. Counts the healed segments.
    pub fn scrubbed(&mut self, disk: &SimDisk) -> Result<usize, Violation> {
        if self.wounds.values().all(|wound| wound.light.is_none()) {
            return Ok(0);
        }
        let (owed, mut count) = (BTreeSet::from_iter(self.oracle.owed()), 0);
        for (path, segment) in &*self.segments(disk) {
            let name = stem(path).unwrap_or_default();
            let Some(light) = self.wounds.get(name).and_then(|wound| wound.light.as_ref()) else { continue };
            let is_owed = |event| owed.contains(&event) && !self.oracle.is_copied(&event);
            let mut unhealed = light.healable.iter().filter(|frame| !segment.has(frame)).peekable();
            let is_whole = unhealed.peek().is_none();
            let event = unhealed.filter_map(Frame::event).find(|event| is_owed(*event));
            ensure!(event.is_none(), "a scrub has left {event:?} unhealed in {}", path.display());
            if is_whole && light.leaves_no_scar && light.healable.iter().filter_map(Frame::event).any(is_owed)
            {
                self.wounds.remove(name);
                count += 1;
            }
        }
        Ok(count)
    }
}

/// Adds what it costs if the channel does without the frame. With `Claim::Open` it need not even notice.
fn expose(exposure: &mut Exposure, frame: &Frame, claim: Claim) {
    let is_unseen = claim == Claim::Open;
    match &frame.content {
        Content::Put(event) => exposure.events.push((*event, claim)),
        Content::Take(spans) => {
            exposure.takes.extend(spans.iter().map(|it| (it.clone(), claim.max(Claim::Taken))))
        }
        Content::Cursor | Content::Snapshot if is_unseen => exposure.cursors = Staleness::Unseen,
        Content::Cursor => exposure.cursors = exposure.cursors.max(Staleness::IfSuspect),
        Content::Loss => exposure.takes_count = true,
        _ => {}
    }
}
