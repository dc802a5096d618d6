//! `repair`: heals what parity can, puts back what can be salvaged, and turns the other damage into history.
//!
//! Healing writes back only the bytes that were there. Each other step is a rename or a transaction of the engine's,
//! and the findings are resolved last, so a repair that is cut off still shows them and can be run again.

use std::collections::BTreeSet;

use serde::Serialize;

use super::history::{self, FileKey, RepairHistory};
use super::lost_keys::{self, LostKeys};
use super::salvage::{Reason, Salvage};
use super::{Error, Finding, FindingKind, Inspector, Numbers, count};
use crate::api::Channel;
use crate::channel::file::offline::{self, LockedChannel};
use crate::channel::file::view::{Flaw, SegmentFile, SegmentKind, View};
use crate::channel::file::{FileChannel, Importer, OpenError, Options};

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
    /// The blocks that are rebuilt from parity.
    pub healed_blocks: u64,
    /// The old numbers of the log's own events that are put back, at the end of the queue.
    pub salvaged: Numbers,
    /// The events of strays that follow them.
    pub stray_events: u64,
    /// The events that the findings have cost for good.
    pub lost_events: u64,
    /// The events in the queue afterwards.
    pub queued_events: u64,
    /// Why the keys do not allow the steps after healing.
    pub refusal: Option<String>,
    /// The keys that the channel needs and that were not given, with what can be done, in words.
    pub lacking_keys: Vec<String>,
}

/// A [`Repair`], and what it takes.
struct Plan {
    repair: Repair,
    flaws: Vec<Flaw>,
    set_aside: Vec<SegmentFile>,
    /// Whether there is more to do than healing.
    must_open: bool,
    options: Result<Options, Error>,
    lost_keys: LostKeys,
}

/// The events that one file gives back.
#[derive(Default)]
struct Source {
    name: String,
    numbers: Numbers,
    /// The numbers of the copies that an earlier repair made of them, and that are lost.
    lost_copies: Numbers,
    is_stray: bool,
    is_encrypted: bool,
}

impl Repair {
    fn bad_checkpoints(&self) -> impl Iterator<Item = &String> {
        self.findings.iter().filter(|it| it.kind == FindingKind::Checkpoint).filter_map(|it| it.file.as_ref())
    }
}

impl Inspector {
    /// Works out what [`repair`](Self::repair) would do. That needs no key.
    pub fn plan_repair(&self, tails: Tails) -> Result<Repair, Error> {
        Ok(self.plan(&self.log()?, tails)?.repair)
    }

    /// Repairs the channel, after which it verifies clean. Healing comes first, and needs no key.
    pub fn repair(&self, tails: Tails) -> Result<Repair, Error> {
        // The engine reads past the cache, and what is recorded must be what it will meet.
        let this = self.clone().uncached();
        let locked = LockedChannel::lock(&this.log()?)?;
        let Plan { repair, flaws, set_aside, must_open, options, lost_keys } =
            this.plan(&locked.view, tails)?;
        let healed_blocks = locked.heal(&flaws)?;
        if flaws.iter().any(|flaw| flaw.lacks_parity) {
            // New parity may cover a block that lies only in a slot. It is no damage, but must now go to its place.
            locked.heal(&flaws)?;
        }
        let repair = Repair { healed_blocks, ..repair };
        let options = match options {
            // Opening it would only add to the count of healed blocks.
            _ if !must_open && (healed_blocks == 0 || options.is_err()) => {
                // An earlier repair may have been killed before it synced the events that it put back.
                locked.sync()?;
                return Ok(repair);
            }
            Err(cause) if !flaws.is_empty() => {
                return Err(Error::OnlyHealed { blocks: healed_blocks, cause: Box::new(cause) });
            }
            options => options?,
        };
        let before = locked.set_aside(&set_aside, |path| {
            repair.bad_checkpoints().any(|bad| *bad == path.to_string_lossy())
        })?;
        let channel = FileChannel::open_with(Options { accept_missing_log: true, ..options })?;
        channel.count_healed(healed_blocks);
        if must_open {
            lost_keys.write_off(&channel, &before)?;
            this.salvage_and_resolve(&channel, &before, tails)?;
        }
        let queued_events = channel.len();
        channel.close()?;
        Ok(Repair { queued_events, ..repair })
    }

    fn salvage_and_resolve(&self, channel: &FileChannel, before: &View, tails: Tails) -> Result<(), Error> {
        let mut met = Vec::new();
        self.each_lost(channel.queue(), |lost| {
            met.push(lost.loss.clone());
            channel.record_loss(lost)?.then_some(()).ok_or(Error::Changed)
        })?;

        let log = View::read_locked(&self.options, self.mode)?;
        met.retain(|loss| !log.state().losses.iter().any(|known| known.events == loss.events));
        let (mut history, mut importer) =
            (RepairHistory::read(&log)?, Importer::new(channel, history::OWNER));
        let salvage = Salvage::new(&log, &met, tails).remembering(before);
        let mut beginning = Some(history.begin(&log));
        salvage.each(&mut history, &mut |find, history| {
            beginning.take().map_or(Ok(()), |updates| channel.commit_cursors(history::OWNER, &updates))?;
            let is_own = !matches!(find.reason, Reason::Stray) || log.has_segment(find.file);
            history.note_copy(&FileKey::of(find.file), find.put.seq, importer.next_sequence(), is_own);
            if importer.push(find.put.event()?) {
                importer.commit(&history.updates())?;
            }
            Ok(())
        })?;
        importer.commit(&history.updates())?;
        salvage.settle_damaged_files(&mut history)?;

        // The salvage may have rolled the log, and recycled a segment.
        let log = View::read_locked(&self.options, self.mode)?;
        let gaps = self.check_frames(&log)?.gaps(&log);
        Ok(channel.commit_cursors(history::OWNER, &history.finish(&log, &gaps))?)
    }

    fn plan(&self, log: &View, tails: Tails) -> Result<Plan, Error> {
        let (verdict, flaws) = self.find_damage(log)?;
        let beyond_healing = || verdict.findings.iter().filter(|it| it.kind != FindingKind::Healable);
        let mut troubled = BTreeSet::new();
        for number in beyond_healing().filter_map(|finding| finding.segment) {
            if offline::can_set_aside(log, number)? {
                troubled.insert(number);
            }
        }
        let mut history = RepairHistory::read(log)?;
        let lost_keys = self.find_lost_keys(log, &mut history)?;
        let (sources, undecrypted) = self.find_sources(log, tails, &mut history, &mut troubled)?;
        let (strays, own): (Vec<_>, Vec<_>) = sources.iter().partition(|source| source.is_stray);
        let salvaged: Numbers = own.iter().flat_map(|source| source.numbers.runs()).collect();
        let stray_events = strays.iter().map(|source| source.numbers.len()).sum();
        let named: Numbers = verdict.findings.iter().flat_map(|finding| finding.events.runs()).collect();
        let replaced = sources.iter().flat_map(|source| source.lost_copies.runs());
        let regained =
            salvaged.runs().chain(replaced).flatten().filter(|seq| named.contains(*seq)).count() as u64;
        let in_trouble =
            |file: &&SegmentFile| file.kind == SegmentKind::Normal && troubled.contains(&file.number);
        let must_open = beyond_healing().next().is_some()
            || !sources.is_empty()
            || log.lacks_checkpoint()
            || !lost_keys.ids.is_empty();
        // The channel may have forgotten that it encrypts, with the disk that these come from.
        let options = match strays.iter().any(|source| source.is_encrypted) {
            true if !lost_keys.ids.is_empty() => {
                self.options_without(log, lost_keys.ids.clone()).and_then(|it| self.check_encrypts(it))
            }
            false if !lost_keys.ids.is_empty() => self.options_without(log, lost_keys.ids.clone()),
            true => self.options_to_fill(Some(log), None).and_then(|it| self.check_encrypts(it)),
            false => self.options_for(log),
        };
        let options = options.and_then(|it| undecrypted.map_or(Ok(it), |error| Err(error.into())));
        let repair = Repair {
            findings: verdict.findings,
            steps: Vec::new(),
            healed_blocks: flaws.iter().map(|flaw| flaw.bad_blocks.len() as u64).sum(),
            lost_events: verdict.lost_events.saturating_sub(regained).saturating_add(lost_keys.events()),
            queued_events: verdict.queued_events.saturating_sub(lost_keys.events())
                + salvaged.len()
                + stray_events,
            salvaged,
            stray_events,
            refusal: options.as_ref().err().filter(|_| must_open).map(ToString::to_string),
            lacking_keys: if lost_keys.ids.is_empty() {
                lost_keys::advise(log, &history)
            } else {
                Vec::new()
            },
        };
        let set_aside = log.segments().values().filter(in_trouble).cloned().collect();
        let mut plan = Plan { repair, flaws, set_aside, must_open, options, lost_keys };
        plan.repair.steps = plan.describe(log, &sources);
        Ok(plan)
    }

    /// What can be put back, and why the keys do not open all of it. It adds the segments to keep to `troubled`.
    fn find_sources(
        &self,
        log: &View,
        tails: Tails,
        history: &mut RepairHistory,
        troubled: &mut BTreeSet<u64>,
    ) -> Result<(Vec<Source>, Option<OpenError>), Error> {
        let (mut sources, mut undecrypted, mut ahead) = (Vec::<Source>::new(), None, Vec::new());
        if !log.copies().is_empty() || history.has_copies() {
            self.each_lost(log.queue(), |lost| {
                ahead.push(lost.loss);
                Ok(())
            })?;
        }
        Salvage::new(log, &ahead, tails).each(history, &mut |find, history| {
            let (path, run) = (find.file.path(), find.put.seq..find.put.seq + 1);
            let (name, needs_keeping) = match find.reason {
                // Recovery makes a copy of a tail that it has not met before.
                Reason::Lost(loss) if loss.is_tail() => (
                    format!("the torn tail in {}", path.display()),
                    log.saved_tail(loss).is_none() && log.state().losses.contains(loss),
                ),
                Reason::Lost(_) => (path.display().to_string(), true),
                Reason::Forgotten => {
                    (format!("{}, some of which may have been delivered,", path.display()), true)
                }
                Reason::Stray => (format!("the stray {}", path.display()), false),
            };
            let is_stray = matches!(find.reason, Reason::Stray);
            let mut source = sources.pop_if(|last| last.name == name).unwrap_or_else(|| Source {
                name,
                is_stray,
                is_encrypted: find.put.is_encrypted(),
                ..Source::default()
            });
            source.numbers.insert(run);
            if let Some(copy) = history.lost_copy_of(&FileKey::of(find.file), find.put.seq) {
                source.lost_copies.insert(copy..copy.saturating_add(1));
            }
            sources.push(source);
            troubled.extend(needs_keeping.then_some(find.file.number));
            if undecrypted.is_none() {
                undecrypted = find.put.event().err();
            }
            Ok(())
        })?;
        Ok((sources, undecrypted))
    }
}

impl Plan {
    fn describe(&self, log: &View, sources: &[Source]) -> Vec<String> {
        let mut steps = Vec::new();
        for Flaw { file, bad_blocks, lacks_parity, .. } in &self.flaws {
            let (path, blocks) = (file.path(), count(bad_blocks.len() as u64, "block"));
            steps.extend((!bad_blocks.is_empty()).then(|| format!("heal {blocks} in {}", path.display())));
            steps.extend(lacks_parity.then(|| format!("write the parity of {}", path.display())));
        }
        if !self.must_open {
            return steps;
        }
        if let Some(dir) = log.vanished_dir() {
            steps.push(format!("go on without {}, and count its events as lost", dir.display()));
        }
        let segments = self.set_aside.iter().map(|file| file.path().display().to_string());
        for file in segments.chain(self.repair.bad_checkpoints().cloned()) {
            steps.push(format!("keep {file} aside, as a `.damaged` file"));
        }
        for stray in log.strays().iter().filter(|it| !it.is_set_aside()) {
            let kind = if log.has_segment(&stray.file) { "damaged" } else { "stray" };
            steps.push(format!("keep {} aside, as a `.{kind}` file", stray.file.path().display()));
        }
        steps.extend(self.lost_keys.describe(log, self.options.as_ref().ok()));
        let encrypts = self.options.as_ref().is_ok_and(|options| options.keys.active().is_some());
        let retained = log.retained().count() as u64;
        if encrypts && log.active_key().is_none() && retained > 0 {
            let segments = count(retained, "segment");
            steps.push(format!(
                "switch encryption on, and so delete the {segments} kept for replay in the clear"
            ));
        }
        for Source { name, numbers, .. } in sources {
            let events = count(numbers.len(), "event");
            steps.push(format!("put {events} ({numbers}) from {name} at the end of the queue"));
        }
        let findings = self.repair.findings.iter().filter(|it| it.kind != FindingKind::Healable).count();
        if findings > 0 {
            let lost = self.repair.lost_events - self.lost_keys.events();
            let (findings, lost) = (count(findings as u64, "finding"), count(lost, "event"));
            steps.push(format!("record {findings} as history, with {lost} known to be lost"));
        }
        steps.push("write a new checkpoint".into());
        steps
    }
}
