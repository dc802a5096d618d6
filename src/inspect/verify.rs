//! `verify`: every checksum, the parity, and the checkpoint against the log.

use std::collections::BTreeSet;

use serde::Serialize;

use super::finding::list;
use super::history::{FileKey, RepairHistory};
use super::inspector::Contents;
use super::salvage::{Reason, Salvage};
use super::{Error, Finding, FindingKind, Format, Inspector, Tails, count, flume, lost_keys};
use crate::channel::file::Loss;
use crate::channel::file::view::{Flaw, Gap, Integrity, SegmentFile, SegmentKind, View};

/// Beside a running agent, only what this many passes all find is damage.
const PASSES_BESIDE_AGENT: usize = 3;

/// What `verify` found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Who wrote the files.
    pub format: Format,
    /// The segments or logs that were read.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The intact records in them.
    pub records: u64,
    /// The intact events that wait to be delivered.
    pub queued_events: u64,
    /// The events that the findings are known to have cost.
    pub lost_events: u64,
    /// The bad blocks that parity can rebuild, at no cost in events.
    pub healable_blocks: u64,
    /// Damage that `repair` has not dealt with. The channel is clean if there is none.
    pub findings: Vec<Finding>,
    /// Unfinished writes, which a crash explains.
    pub torn_tails: Vec<Finding>,
    /// What `repair` has dealt with.
    pub history: Vec<Finding>,
    /// What to do next, and what else is worth knowing.
    pub advice: Vec<String>,
}

impl Inspector {
    /// Reads everything, and names the events that the engine will lose or has lost. Only Flume's logs need a key.
    pub fn verify(&self) -> Result<Verdict, Error> {
        let log = match self.contents()? {
            Contents::Flume(store) => return flume::verify(self, &store),
            Contents::Log(log) => log,
        };
        let (mut verdict, mut flaws) = self.find_damage(&log)?;
        for _ in (1..PASSES_BESIDE_AGENT).take_while(|_| log.holder.is_some()) {
            if verdict.findings.is_empty() {
                break;
            }
            let places: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
            (verdict, flaws) = self.find_damage(&self.log()?)?;
            let is_chance = |finding: &mut Finding| !places.contains(&finding.place());
            let by_chance: u64 = verdict.findings.extract_if(.., is_chance).map(|it| it.events.len()).sum();
            verdict.lost_events -= by_chance;
            verdict.queued_events += by_chance;
        }
        let named: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
        let is_named =
            |flaw: &&Flaw| named.contains(&(Some(flaw.file.number), flaw.bad_blocks.first().copied()));
        verdict.healable_blocks =
            flaws.iter().filter(is_named).map(|flaw| flaw.bad_blocks.len() as u64).sum();
        verdict.advice = advise(&log, &verdict, &flaws)?;
        if self.has_flume_files()? {
            verdict.advice.push("Flume's files are here too, and were not read; --flume reads them.".into());
        }
        Ok(verdict)
    }

    pub(super) fn check_frames(&self, log: &View) -> Result<Integrity, Error> {
        let meter = self.meter(log.file_bytes(log.checked_files())?);
        Ok(Integrity::check(log, &|bytes| meter.add(bytes))?)
    }

    /// The verdict, without advice, and what healing can put right.
    pub(super) fn find_damage(&self, log: &View) -> Result<(Verdict, Vec<Flaw>), Error> {
        let (mut history, integrity) = (RepairHistory::read(log)?, self.check_frames(log)?);
        let mut verdict = Verdict {
            files: log.checked_files().count() as u64,
            bytes: log.file_bytes(log.checked_files())?,
            records: integrity.records(),
            queued_events: log.state().live.events(),
            findings: Finding::of_vanished_dir(log).into_iter().collect(),
            ..Verdict::default()
        };
        let mut doubtful = log.queue();
        doubtful.spans.retain(|span| !integrity.is_intact(span));
        self.each_lost(doubtful, |lost| {
            verdict.queued_events -= lost.skipped.events();
            if !log.state().knows(&lost.loss) {
                verdict.add_damage(log, &lost.loss);
            }
            Ok(())
        })?;
        let met: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
        for loss in log.losses() {
            let finding = Finding::of_loss(log, loss);
            if loss.events.is_empty() && met.contains(&finding.place()) {
                continue;
            } else if history.has_loss(loss) {
                verdict.history.push(finding);
            } else if loss.is_tail() {
                verdict.torn_tails.push(finding);
            } else {
                verdict.add_damage(log, loss);
            }
        }
        let named: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
        for Gap { segment, offsets, cause, .. } in history.unresolved(integrity.gaps(log)) {
            let place = |offset| (Some(segment), Some(offset));
            if named.range(place(offsets.start)..=place(offsets.end)).next().is_none() {
                let (time, segments) = (self.options.fs.now(), segment..=segment);
                verdict.add_damage(log, &Loss { time, cause, segments, offset: offsets.start, events: 0..0 });
            }
        }
        for (path, reason) in log.bad_checkpoints()? {
            verdict.findings.push(Finding::new(FindingKind::Checkpoint, Some(&path), reason));
        }
        verdict.add_strays(log, &mut history)?;
        let flaws = integrity.flaws(log);
        // A running agent may be in the midst of writing parity.
        for flaw in flaws.iter().filter(|flaw| flaw.is_damage || log.holder.is_none()) {
            let findings = if flaw.is_damage { &mut verdict.findings } else { &mut verdict.torn_tails };
            findings.extend(Finding::of_flaw(flaw));
        }
        verdict.findings.sort_by_key(Finding::place);
        Ok((verdict, flaws))
    }
}

fn advise(log: &View, verdict: &Verdict, flaws: &[Flaw]) -> Result<Vec<String>, Error> {
    let (mut salvageable, mut history) = (0, RepairHistory::read(log)?);
    Salvage::new(log, &[], Tails::Leave).each(&mut history, &mut |find, _| {
        salvageable += u64::from(!matches!(find.reason, Reason::Stray));
        Ok(())
    })?;
    let awaits_key = !history.locked.is_empty();
    let found = |kind| verdict.findings.iter().any(|finding| finding.kind == kind);
    let needs_more_than_healing = verdict.findings.iter().any(|it| it.kind != FindingKind::Healable);
    let is_refused = log.strays().iter().any(|stray| !stray.is_set_aside());
    let cases = [
        (
            found(FindingKind::MissingDirectory),
            "Mount the missing directory, or correct `dataDirs`. The agent does not start without it.",
        ),
        (found(FindingKind::Missing), "If you have copies of the missing segments, put them back first."),
        (found(FindingKind::Unreadable), "Check the disk, and copy the channel off it if it is failing."),
        (
            found(FindingKind::Healable),
            "The agent heals bad blocks as it meets them, and `channel-inspect repair` heals all now. \
             They may be the first sign of a failing disk.",
        ),
        (found(FindingKind::Checkpoint), "A bad checkpoint costs no event: the log holds the same facts."),
        (
            found(FindingKind::Stray),
            "A stray comes from a backup, a clone or a disk that was given up, and this log does not account for it.",
        ),
        (is_refused, "The agent does not start until the strays are repaired or moved away."),
        (
            !verdict.findings.is_empty()
                && !found(FindingKind::MissingDirectory)
                && !found(FindingKind::Stray),
            "The agent delivers every intact event as things are.",
        ),
        (
            needs_more_than_healing,
            "`channel-inspect repair` shows what it can salvage, and turns these findings into history.",
        ),
        (
            verdict.torn_tails.iter().any(|tail| !tail.events.is_empty()),
            "A torn tail is normal after a power cut, and its events were never acknowledged unless \
             damage hit the very last writes. `export --from tails` shows them; `repair` puts them back.",
        ),
        (
            flaws.iter().any(|flaw| flaw.lacks_parity),
            "Some segments have no parity yet, and so could not heal. `channel-inspect repair` writes it.",
        ),
        (
            log.lacks_checkpoint(),
            "There is no checkpoint. That costs nothing, and the next start writes one.",
        ),
    ];
    let advice = cases.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
    let regained = (salvageable > 0)
        .then(|| format!("`channel-inspect repair` can put back {}.", count(salvageable, "lost event")));
    let damaged =
        log.segments().values().filter(|file| file.kind == SegmentKind::SetAside).chain(log.copies());
    let is_spent = |file: &SegmentFile| {
        !needs_more_than_healing && !awaits_key && !history.has_copies_from(&FileKey::of(file))
    };
    let damaged = damaged.filter(|file| !log.needs(file.number) && salvageable == 0 && is_spent(file));
    let damaged =
        damaged.map(|file| format!("{} holds no queued event, and can be deleted.", file.path().display()));
    let strays = log.strays().iter().filter(|it| !log.has_segment(&it.file) && is_spent(&it.file));
    let strays =
        strays.map(|it| format!("{} has no more to give, and can be deleted.", it.file.path().display()));
    let keys = lost_keys::advise(log, &history);
    Ok(keys.into_iter().chain(advice).chain(regained).chain(damaged).chain(strays).collect())
}

impl Verdict {
    fn add_strays(&mut self, log: &View, history: &mut RepairHistory) -> Result<(), Error> {
        let salvage = Salvage::new(log, &[], Tails::Leave);
        for (stray, line) in log.strays_with_lines()? {
            let mut events = 0;
            salvage.each_in_stray(stray, &line, history, &mut |_, _| {
                events += 1;
                Ok(())
            })?;
            if events > 0 || !stray.is_set_aside() || !history.has_file(&FileKey::of(&stray.file)) {
                list(&mut self.findings, Finding::of_stray(stray, Some(events)));
            }
        }
        Ok(())
    }

    fn add_damage(&mut self, log: &View, loss: &Loss) {
        let finding = Finding::of_loss(log, loss);
        self.lost_events = self.lost_events.saturating_add(finding.events.len());
        list(&mut self.findings, finding);
    }
}
