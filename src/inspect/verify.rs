//! `verify`: every checksum, and the checkpoint against the log.

use std::collections::BTreeSet;

use serde::Serialize;

use super::finding::list;
use super::inspector::Contents;
use super::ledger::Ledger;
use super::log::{Log, is_tail};
use super::survey::{Gap, Surveys};
use super::{Error, Finding, FindingKind, Format, Inspector, Tails, count, flume, queue, salvage};
use crate::channel::file::Loss;
use crate::channel::file::format::layout::{CHECKPOINT_FILE, SegmentKind};
use crate::channel::file::format::state::State;
use crate::channel::file::read::listing::Checkpoint;
use crate::channel::file::read::replay::Replay;

/// Beside a running agent, only what this many passes all find is damage.
const PASSES_BESIDE_AGENT: usize = 3;

/// What `verify` found.
#[derive(Clone, Debug, Default, Serialize)]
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
        let mut verdict = self.audit(&log)?;
        for _ in (1..PASSES_BESIDE_AGENT).take_while(|_| log.holder.is_some()) {
            if verdict.findings.is_empty() {
                break;
            }
            let places: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
            verdict = self.audit(&self.log()?)?;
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

    pub(super) fn survey(&self, log: &Log) -> Result<(Surveys, u64), Error> {
        let bytes = log.file_bytes(log.segments().values().filter(|file| !log.is_unused(file.number)))?;
        Ok((Surveys::run(log, &self.meter(bytes))?, bytes))
    }

    /// The verdict, without advice.
    pub(super) fn audit(&self, log: &Log) -> Result<Verdict, Error> {
        let (ledger, (surveys, bytes)) = (Ledger::read(log.state())?, self.survey(log)?);
        let mut verdict = Verdict {
            files: log.segments().keys().filter(|number| !log.is_unused(**number)).count() as u64,
            bytes,
            records: surveys.records(),
            queued_events: log.state().live.events(),
            findings: log.missing_directory().into_iter().collect(),
            ..Verdict::default()
        };
        let mut doubtful = log.queue();
        doubtful.spans.retain(|span| !surveys.vouch_for(span));
        doubtful.obstacles(&self.meter(doubtful.bytes()), |obstacle| {
            verdict.queued_events -= obstacle.skipped.events();
            if !log.state().knows(&obstacle.loss) {
                verdict.add_damage(log, &obstacle.loss);
            }
            Ok(())
        })?;
        let met: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
        for loss in log.losses() {
            let finding = Finding::of_loss(log, loss);
            if loss.events.is_empty() && met.contains(&finding.place()) {
                continue;
            } else if ledger.has_loss(loss) {
                verdict.history.push(finding);
            } else if is_tail(loss) {
                verdict.torn_tails.push(finding);
            } else {
                verdict.add_damage(log, loss);
            }
        }
        let named: BTreeSet<_> = verdict.findings.iter().map(Finding::place).collect();
        for gap in surveys.gaps(log).iter().filter(|gap| !ledger.has_gap(gap)) {
            let place = |offset| (Some(gap.segment), Some(offset));
            if named.range(place(gap.offsets.start)..=place(gap.offsets.end)).next().is_none() {
                list(&mut verdict.findings, describe_gap(log, gap));
            }
        }
        verdict.findings.extend(self.check_checkpoints(log)?);
        verdict.findings.sort_by_key(Finding::place);
        Ok(verdict)
    }

    fn check_checkpoints(&self, log: &Log) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        for (dir, checkpoint) in self.options.checkpoint_dirs().zip(&log.found.checkpoints) {
            let path = dir.join(CHECKPOINT_FILE);
            let message = match checkpoint {
                Checkpoint::Absent => continue,
                Checkpoint::Damaged(reason) => reason.clone(),
                Checkpoint::Intact(snapshot) if snapshot.state.channel_id != log.state().channel_id => {
                    format!("{} belongs to another channel", path.display())
                }
                Checkpoint::Intact(_) if agrees_with_log(log, checkpoint)? => continue,
                Checkpoint::Intact(_) => format!("{} disagrees with the log", path.display()),
            };
            findings.push(Finding::new(FindingKind::Checkpoint, Some(&path), message));
        }
        Ok(findings)
    }

    fn advise(&self, log: &Log, verdict: &Verdict) -> Result<Vec<String>, Error> {
        let mut salvageable = 0;
        salvage::each(log, &[], Tails::Leave, &mut Ledger::read(log.state())?.salvaged, |_, _| {
            salvageable += 1;
            Ok(())
        })?;
        let found = |kind| verdict.findings.iter().any(|finding| finding.kind == kind);
        let is_done_with = |kind, number| kind == SegmentKind::SetAside && !log.needs(number);
        let spent = log.segments().values().filter(|file| is_done_with(file.kind, file.number));
        let copies = log.found.listing.copies.iter().filter(|file| !log.needs(file.number));
        let spent = spent.chain(copies).filter(|_| verdict.findings.is_empty() && salvageable == 0);
        let spent =
            spent.map(|file| format!("{} holds no queued event, and can be deleted.", file.path().display()));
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
                "`channel-inspect repair` shows what it can salvage, and settles these findings.",
            ),
            (
                verdict.torn_tails.iter().any(|tail| !tail.events.is_empty()),
                "A torn tail is normal after a power cut, and its events were never acknowledged unless \
                 damage hit the very last writes. `export --from tails` shows them; `repair` puts them back.",
            ),
            (
                log.found.checkpoints.iter().any(|checkpoint| matches!(checkpoint, Checkpoint::Absent)),
                "There is no checkpoint. That costs nothing, and the next start writes one.",
            ),
        ];
        let advice = cases.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
        Ok(advice.chain(regained).chain(spent).collect())
    }
}

impl Verdict {
    fn add_damage(&mut self, log: &Log, loss: &Loss) {
        let finding = Finding::of_loss(log, loss);
        self.lost_events = self.lost_events.saturating_add(finding.events.len());
        list(&mut self.findings, finding);
    }
}

fn describe_gap(log: &Log, Gap { segment, offsets, cause, .. }: &Gap) -> Finding {
    let (time, segments) = (log.fs.now(), *segment..=*segment);
    let loss = Loss { time, cause: *cause, segments, offset: offsets.start, events: 0..0 };
    Finding::of_loss(log, &loss)
}

/// Whether replay comes to the same state with this checkpoint and with none. Damage excuses a difference.
fn agrees_with_log(log: &Log, checkpoint: &Checkpoint) -> Result<bool, Error> {
    if log.holder.is_some() || log.segments().is_empty() {
        return Ok(true);
    }
    let replay = |checkpoints| Replay::run(&log.fs, log.mode, &log.found.listing, checkpoints, None);
    let (with, without) = (replay(std::slice::from_ref(checkpoint))?, replay(&[])?);
    let facts = |state: &State| {
        let cursors = state
            .cursors
            .iter()
            .map(|(owner, key, value, _)| (owner.to_owned(), key.to_owned(), value.clone()));
        (state.next_seq, queue::numbers(&Vec::from_iter(state.live.iter().copied())), Vec::from_iter(cursors))
    };
    Ok(!with.findings.is_empty()
        || !without.findings.is_empty()
        || facts(&with.state) == facts(&without.state))
}
