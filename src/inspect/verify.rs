//! `verify`: every checksum, and the checkpoint against the log.

use std::collections::BTreeSet;

use serde::Serialize;

use super::finding::list;
use super::history::RepairHistory;
use super::inspector::Contents;
use super::{Error, Finding, FindingKind, Format, Inspector, Tails, count, flume, salvage};
use crate::channel::file::Loss;
use crate::channel::file::view::{Gap, Integrity, SegmentKind, View};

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
    /// Reads everything, and names the events that the engine will lose or has lost.
    pub fn verify(&self) -> Result<Verdict, Error> {
        let log = match self.contents()? {
            Contents::Flume(store) => return flume::verify(self, &store),
            Contents::Log(log) => log,
        };
        let mut verdict = self.find_damage(&log)?;
        for _ in (1..PASSES_BESIDE_AGENT).take_while(|_| log.holder.is_some()) {
            if verdict.findings.is_empty() {
                break;
            }
            let places: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
            verdict = self.find_damage(&self.log()?)?;
            let is_chance = |finding: &mut Finding| !places.contains(&finding.place());
            let by_chance: u64 = verdict.findings.extract_if(.., is_chance).map(|it| it.events.len()).sum();
            verdict.lost_events -= by_chance;
            verdict.queued_events += by_chance;
        }
        verdict.advice = self.advise(&log, &verdict)?;
        if self.has_flume_files()? {
            verdict.advice.push("Flume's files are here too, and were not read; --flume reads them.".into());
        }
        Ok(verdict)
    }

    pub(super) fn check_frames(&self, log: &View) -> Result<Integrity, Error> {
        let meter = self.meter(log.file_bytes(log.used_segments())?);
        Ok(Integrity::check(log, &|bytes| meter.add(bytes))?)
    }

    /// The verdict, without advice.
    pub(super) fn find_damage(&self, log: &View) -> Result<Verdict, Error> {
        let (history, integrity) = (RepairHistory::read(log)?, self.check_frames(log)?);
        let mut verdict = Verdict {
            files: log.used_segments().count() as u64,
            bytes: log.file_bytes(log.used_segments())?,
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
        verdict.findings.sort_by_key(Finding::place);
        Ok(verdict)
    }

    fn advise(&self, log: &View, verdict: &Verdict) -> Result<Vec<String>, Error> {
        let mut salvageable = 0;
        salvage::each(log, &[], Tails::Leave, &mut RepairHistory::read(log)?.salvaged, |_, _| {
            salvageable += 1;
            Ok(())
        })?;
        let found = |kind| verdict.findings.iter().any(|finding| finding.kind == kind);
        let is_done_with = |kind, number| kind == SegmentKind::SetAside && !log.needs(number);
        let spent = log.segments().values().filter(|file| is_done_with(file.kind, file.number));
        let copies = log.copies().iter().filter(|file| !log.needs(file.number));
        let spent = spent.chain(copies).filter(|_| verdict.findings.is_empty() && salvageable == 0);
        // `repair` puts back only the events of the losses that the channel still remembers.
        let remembered =
            log.state().losses.iter().filter(|loss| !loss.is_tail()).map(|loss| loss.events.clone());
        let forgotten =
            remembered.fold(log.state().lost_events, |rest, run| rest.saturating_sub(run.end - run.start));
        let fate = match forgotten {
            0 => "and can be deleted".to_owned(),
            _ => format!(
                "but the channel has forgotten {}, which may be in it; `export --from set-aside` reads `.damaged` files",
                count(forgotten, "lost event")
            ),
        };
        let spent = spent.map(|file| format!("{} holds no queued event, {fate}.", file.path().display()));
        let regained = (salvageable > 0)
            .then(|| format!("`channel-inspect repair` can put back {}.", count(salvageable, "lost event")));
        let cases = [
            (
                found(FindingKind::MissingDirectory),
                "Mount the missing directory, or correct `dataDirs`. The agent does not start without it.",
            ),
            (found(FindingKind::Missing), "If you have copies of the missing segments, put them back first."),
            (found(FindingKind::Unreadable), "Check the disk, and copy the channel off it if it is failing."),
            (
                found(FindingKind::Checkpoint),
                "A bad checkpoint costs no event: the log holds the same facts.",
            ),
            (
                !verdict.findings.is_empty() && !found(FindingKind::MissingDirectory),
                "The agent delivers every intact event as things are.",
            ),
            (
                !verdict.findings.is_empty(),
                "`channel-inspect repair` shows what it can salvage, and turns these findings into history.",
            ),
            (
                verdict.torn_tails.iter().any(|tail| !tail.events.is_empty()),
                "A torn tail is normal after a power cut, and its events were never acknowledged unless \
                 damage hit the very last writes. `export --from tails` shows them; `repair` puts them back.",
            ),
            (
                log.lacks_checkpoint(),
                "There is no checkpoint. That costs nothing, and the next start writes one.",
            ),
        ];
        let advice = cases.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
        Ok(advice.chain(regained).chain(spent).collect())
    }
}

impl Verdict {
    fn add_damage(&mut self, log: &View, loss: &Loss) {
        let finding = Finding::of_loss(log, loss);
        self.lost_events = self.lost_events.saturating_add(finding.events.len());
        list(&mut self.findings, finding);
    }
}
