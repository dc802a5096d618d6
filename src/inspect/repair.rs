//! `repair`: turns the damage into history, puts back what can be salvaged, and writes a new checkpoint.
//!
//! No segment is edited. Each step is a rename or a transaction of the engine's, and the findings are
//! resolved last, so a repair that is cut off still shows them and can be run again.

use std::collections::BTreeSet;

use serde::Serialize;

use super::history::{self, RepairHistory};
use super::{Error, Finding, FindingKind, Inspector, Numbers, count, salvage};
use crate::api::Channel;
use crate::channel::file::Importer;
use crate::channel::file::offline::{self, LockedChannel};
use crate::channel::file::view::{SegmentFile, SegmentKind, View};
use crate::channel::file::{FileChannel, Options};

/// What a repair does with the intact events in torn tails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tails {
    /// Queues them. Their senders have probably sent them again, so expect duplicates.
    PutBack,
    /// Leaves them in their files.
    Leave,
}

/// What a repair would do, or did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Repair {
    /// The damage, as `verify` gives it.
    pub findings: Vec<Finding>,
    /// The steps, in words. There are none if nothing needs doing.
    pub steps: Vec<String>,
    /// The old numbers of the events that are put back, at the end of the queue.
    pub salvaged: Numbers,
    /// The events that the findings have cost for good.
    pub lost_events: u64,
    /// The events in the queue afterwards.
    pub queued_events: u64,
    #[serde(skip)]
    set_aside: Vec<SegmentFile>,
}

impl Repair {
    fn bad_checkpoints(&self) -> impl Iterator<Item = &String> {
        self.findings.iter().filter(|it| it.kind == FindingKind::Checkpoint).filter_map(|it| it.file.as_ref())
    }
}

impl Inspector {
    /// Works out what [`repair`](Self::repair) would do.
    pub fn plan_repair(&self, tails: Tails) -> Result<Repair, Error> {
        self.plan(&self.log()?, tails)
    }

    /// Repairs the channel, after which it verifies clean.
    pub fn repair(&self, tails: Tails) -> Result<Repair, Error> {
        // The engine reads past the cache, and what is recorded must be what it will meet.
        let this = self.clone().uncached();
        let locked = LockedChannel::lock(&this.log()?)?;
        let plan = this.plan(&locked.view, tails)?;
        locked.set_aside(&plan.set_aside, |path| {
            plan.bad_checkpoints().any(|bad| *bad == path.to_string_lossy())
        })?;
        if plan.steps.is_empty() {
            return Ok(plan);
        }
        let channel = FileChannel::open_with(Options { accept_missing_log: true, ..this.options.clone() })?;
        this.each_lost(channel.queue(), |lost| {
            channel.record_loss(lost)?.then_some(()).ok_or(Error::Changed)
        })?;

        let log = View::read_locked(&this.options, this.mode)?;
        let (mut salvaged, mut importer) =
            (RepairHistory::read(&log)?.salvaged, Importer::new(&channel, history::OWNER));
        salvage::each(&log, &[], tails, &mut salvaged, |find, salvaged| {
            if importer.push(find.event) {
                importer.commit(&[RepairHistory::note_salvaged(salvaged)])?;
            }
            Ok(())
        })?;
        if !salvaged.is_empty() {
            importer.commit(&[RepairHistory::note_salvaged(&salvaged)])?;
        }

        // The salvage may have rolled the log, and recycled a segment.
        let log = View::read_locked(&this.options, this.mode)?;
        let gaps = this.check_frames(&log)?.gaps(&log);
        channel.commit_cursors(history::OWNER, &[RepairHistory::resolve(log.losses(), &gaps)])?;
        let queued_events = channel.len();
        channel.close()?;
        Ok(Repair { queued_events, ..plan })
    }

    fn plan(&self, log: &View, tails: Tails) -> Result<Repair, Error> {
        let verdict = self.find_damage(log)?;
        let mut troubled = BTreeSet::new();
        for number in verdict.findings.iter().filter_map(|finding| finding.segment) {
            if offline::can_set_aside(log, number)? {
                troubled.insert(number);
            }
        }
        let mut sources: Vec<(String, Numbers)> = Vec::new();
        let mut ahead = Vec::new();
        if !log.copies().is_empty() {
            self.each_lost(log.queue(), |lost| {
                ahead.push(lost.loss);
                Ok(())
            })?;
        }
        salvage::each(log, &ahead, tails, &mut RepairHistory::read(log)?.salvaged, |find, _| {
            let what = if find.loss.is_tail() { "the torn tail in " } else { "" };
            let source = format!("{what}{}", find.file.path().display());
            let run = find.seq..find.seq + 1;
            match sources.last_mut() {
                Some((last, numbers)) if *last == source => numbers.insert(run),
                _ => sources.push((source, run.into())),
            }
            // Recovery makes a copy of a tail that it has not met before.
            let has_copy = find.loss.is_tail()
                && (log.saved_tail(find.loss).is_some() || !log.state().losses.contains(find.loss));
            troubled.extend((!has_copy).then_some(find.file.number));
            Ok(())
        })?;
        let salvaged: Numbers = sources.iter().flat_map(|(_, numbers)| numbers.runs()).collect();
        let named: Numbers = verdict.findings.iter().flat_map(|finding| finding.events.runs()).collect();
        let regained = salvaged.runs().flatten().filter(|seq| named.contains(*seq)).count() as u64;
        let in_trouble =
            |file: &&SegmentFile| file.kind == SegmentKind::Normal && troubled.contains(&file.number);
        let mut plan = Repair {
            findings: verdict.findings,
            steps: Vec::new(),
            lost_events: verdict.lost_events.saturating_sub(regained),
            queued_events: verdict.queued_events + salvaged.len(),
            salvaged,
            set_aside: log.segments().values().filter(in_trouble).cloned().collect(),
        };
        plan.steps = describe(log, &plan, &sources);
        Ok(plan)
    }
}

fn describe(log: &View, plan: &Repair, sources: &[(String, Numbers)]) -> Vec<String> {
    if plan.findings.is_empty() && sources.is_empty() && !log.lacks_checkpoint() {
        return Vec::new();
    }
    let mut steps = Vec::new();
    if let Some(dir) = log.vanished_dir() {
        steps.push(format!("go on without {}, and count its events as lost", dir.display()));
    }
    let segments = plan.set_aside.iter().map(|file| file.path().display().to_string());
    for file in segments.chain(plan.bad_checkpoints().cloned()) {
        steps.push(format!("keep {file} aside, as a `.damaged` file"));
    }
    for (source, numbers) in sources {
        let events = count(numbers.len(), "event");
        steps.push(format!("put {events} ({numbers}) from {source} at the end of the queue"));
    }
    if !plan.findings.is_empty() {
        let (findings, lost) =
            (count(plan.findings.len() as u64, "finding"), count(plan.lost_events, "event"));
        steps.push(format!("record {findings} as history, with {lost} known to be lost"));
    }
    steps.push("write a new checkpoint".into());
    steps
}
