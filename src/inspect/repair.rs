//! `repair`: settles the damage, puts back what can be salvaged, and writes a new checkpoint.
//!
//! No segment is edited. Each step is a rename or a transaction of the engine's, and the findings are
//! settled last, so a repair that is cut off still shows them and can be run again.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;

use super::import::Importer;
use super::ledger::{self, Ledger};
use super::log::{Log, is_tail};
use super::queue::Queue;
use super::{Error, Finding, FindingKind, Inspector, Numbers, count, salvage};
use crate::api::Channel;
use crate::channel::file::engine::dir_lock::DirLock;
use crate::channel::file::format::layout::{CHECKPOINT_FILE, SegmentFile, SegmentKind};
use crate::channel::file::read::listing::Checkpoint;
use crate::channel::file::{FileChannel, OpenError, Options, engine::evidence};
use crate::fs::{At, if_found};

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

impl Inspector {
    /// Works out what [`repair`](Self::repair) would do.
    pub fn plan_repair(&self, tails: Tails) -> Result<Repair, Error> {
        self.plan(&self.log()?, tails)
    }

    /// Repairs the channel, after which it verifies clean.
    pub fn repair(&self, tails: Tails) -> Result<Repair, Error> {
        // The engine reads past the cache, and what is settled must be what it will meet.
        let this = self.clone().uncached();
        let plan = this.prepare(tails)?;
        if plan.steps.is_empty() {
            return Ok(plan);
        }
        let channel = FileChannel::open_with(Options { accept_missing_log: true, ..this.options.clone() })?;
        let queue = Queue::of(&channel, &this.options.fs);
        queue.obstacles(&this.meter(queue.bytes()), |obstacle| {
            channel.record_loss(obstacle)?.then_some(()).ok_or(Error::Changed)
        })?;

        let log = Log::read_locked(&this.options, this.mode)?;
        let (mut salvaged, mut importer) =
            (Ledger::read(log.state())?.salvaged, Importer::new(&channel, ledger::OWNER));
        salvage::each(&log, &[], tails, &mut salvaged, |find, salvaged| {
            if importer.push(find.event) {
                importer.commit(&[Ledger::note_salvaged(salvaged)])
            } else {
                Ok(())
            }
        })?;
        if !salvaged.is_empty() {
            importer.commit(&[Ledger::note_salvaged(&salvaged)])?;
        }

        // The salvage may have rolled the log, and recycled a segment.
        let log = Log::read_locked(&this.options, this.mode)?;
        let gaps = this.survey(&log)?.0.gaps(&log);
        channel.commit_cursors(ledger::OWNER, &[Ledger::settle(log.losses(), &gaps)])?;
        let queued_events = channel.len();
        channel.close()?;
        Ok(Repair { queued_events, ..plan })
    }

    /// Plans under the locks, and keeps the evidence from the engine, which recycles consumed segments as it opens.
    fn prepare(&self, tails: Tails) -> Result<Repair, Error> {
        let (fs, log) = (&*self.options.fs, self.log()?);
        if log.holder.is_some() {
            return Err(
                OpenError::Locked { dir: self.options.data_dirs[0].clone(), holder: log.holder }.into()
            );
        }
        let dirs: BTreeSet<&Path> = log.segments().values().map(|file| &*file.dir).collect();
        let _locks = dirs.into_iter().map(|dir| DirLock::take(fs, dir)).collect::<Result<Vec<_>, _>>()?;
        let mut plan = self.plan(&Log::read_locked(&self.options, self.mode)?, tails)?;
        for file in &mut plan.set_aside {
            if !evidence::set_aside(fs, file)? {
                return Ok(Err(ErrorKind::StorageFull.into()).at("rename", &file.path())?);
            }
        }
        for (dir, path) in self.options.checkpoint_dirs().map(|dir| (dir, dir.join(CHECKPOINT_FILE))) {
            let name = Some(path.display().to_string());
            if plan
                .findings
                .iter()
                .any(|finding| finding.kind == FindingKind::Checkpoint && finding.file == name)
            {
                if_found(fs.rename(&path, &path.with_added_extension("damaged"))).at("rename", &path)?;
                fs.sync_dir(dir).at("sync", dir)?;
            }
        }
        Ok(plan)
    }

    fn plan(&self, log: &Log, tails: Tails) -> Result<Repair, Error> {
        let verdict = self.audit(log)?;
        let mut troubled = BTreeSet::new();
        for number in verdict.findings.iter().filter_map(|finding| finding.segment) {
            if !evidence::is_needed_as_reserve(&self.options, &log.found.listing, &log.found.replay, number)?
            {
                troubled.insert(number);
            }
        }
        let mut sources: Vec<(String, Numbers)> = Vec::new();
        let mut ahead = Vec::new();
        if !log.found.listing.copies.is_empty() {
            let queue = log.queue();
            queue.obstacles(&self.meter(queue.bytes()), |obstacle| {
                ahead.push(obstacle.loss);
                Ok(())
            })?;
        }
        salvage::each(log, &ahead, tails, &mut Ledger::read(log.state())?.salvaged, |find, _| {
            let what = if is_tail(find.loss) { "the torn tail in " } else { "" };
            let source = format!("{what}{}", find.file.path().display());
            let run = find.seq..find.seq + 1;
            match sources.last_mut() {
                Some((last, numbers)) if *last == source => numbers.insert(run),
                _ => sources.push((source, run.into())),
            }
            // Recovery makes a copy of a tail that it has not met before.
            let has_copy = is_tail(find.loss)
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

fn describe(log: &Log, plan: &Repair, sources: &[(String, Numbers)]) -> Vec<String> {
    let lacks_checkpoint =
        log.found.checkpoints.iter().any(|checkpoint| matches!(checkpoint, Checkpoint::Absent));
    if plan.findings.is_empty() && sources.is_empty() && !lacks_checkpoint {
        return Vec::new();
    }
    let mut steps = Vec::new();
    if let Some(dir) = &log.found.vanished_dir {
        steps.push(format!("go on without {}, and count its events as lost", dir.display()));
    }
    let checkpoints = plan.findings.iter().filter(|finding| finding.kind == FindingKind::Checkpoint);
    let segments = plan.set_aside.iter().map(|file| file.path().display().to_string());
    for file in segments.chain(checkpoints.filter_map(|finding| finding.file.clone())) {
        steps.push(format!("keep {file} aside, as a `.damaged` file"));
    }
    for (source, numbers) in sources {
        let events = count(numbers.len(), "event");
        steps.push(format!("put {events} ({numbers}) from {source} at the end of the queue"));
    }
    if !plan.findings.is_empty() {
        let (findings, lost) =
            (count(plan.findings.len() as u64, "finding"), count(plan.lost_events, "event"));
        steps.push(format!("settle {findings}, with {lost} known to be lost"));
    }
    steps.push("write a new checkpoint".into());
    steps
}
