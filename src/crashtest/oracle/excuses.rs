//! What harm and an operator's acts excuse, event by event. Nothing else is ever excused.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Gone, Inventory, Oracle, Queued};
use crate::api::ChannelStats;
use crate::channel::file::{Loss, LossCause};
use crate::crashtest::test_value::TestValue;
use crate::crashtest::{Violation, ensure};

/// A channel remembers this many findings.
const REMEMBERED_LOSSES: usize = 256;

/// What the channel must do about an event, from the strictest to the laxest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// Deliver it.
    Owed,
    /// Deliver it, or count and name it as lost.
    Counted,
    /// Deliver it, or count it or its bytes as lost.
    Bounded,
    /// It was taken, and may come back only with a report of damage.
    Taken,
    /// Nothing: it may be there or not.
    Open,
}

/// When a cursor may have an older value than the last that was acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Staleness {
    #[default]
    Never,
    /// If it says that it is suspect.
    IfSuspect,
    /// With nothing to show it, since the harm looks like a torn write.
    Unseen,
}

/// A moment after which the manual promises more for all that has been acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// Damage can no longer pass for a torn write.
    Settled,
    /// The same, because the log has been quiet.
    Quiet,
    /// Light damage heals, too.
    Protected,
    /// And a checkpoint knows of it.
    Checkpointed,
    /// The channel retains what is put from now on.
    Retaining,
}

/// What one harm may cost.
#[derive(Clone, Debug, Default)]
pub struct Exposure {
    /// The events whose bytes it touched.
    pub touched: Vec<TestValue>,
    /// Those and others, with what can still be claimed for them.
    pub events: Vec<(TestValue, Claim)>,
    /// The numbers of events whose takes it may undo.
    pub takes: Vec<(Range<u64>, Claim)>,
    pub cursors: Staleness,
    /// Whether damage may be reported.
    pub reports: bool,
    /// Whether bytes may be counted as lost, in place of events.
    pub hides_end: bool,
    /// Whether it took the record of an earlier loss.
    pub takes_count: bool,
    /// Whether it took the newest snapshot, and so what the channel knew of takes, losses and ids.
    pub takes_history: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Excuses {
    /// Every other event is owed.
    pub claims: BTreeMap<TestValue, Claim>,
    /// Events that a tool may have queued again: they may be there several times, anywhere.
    pub copies: BTreeSet<TestValue>,
    touched: BTreeSet<TestValue>,
    pub cursors: Staleness,
    pub reports: bool,
    hides_end: bool,
    /// Whether ids may change, and consumed events be counted as lost.
    pub history: bool,
    /// Whether the next recovery depends on the checkpoint to know what was taken.
    needs_checkpoint: bool,
    /// The moment of the last recovery.
    opened: u64,
    /// Whether a sequence number may be given out again.
    pub numbers: bool,
    /// How many harms may have made the channel forget a loss, until a take comes to it again.
    forgotten_losses: u32,
    /// The last moment of each [`Milestone`].
    milestones: [u64; 5],
}

impl Oracle {
    /// An oracle that remembers taken events, since harm may bring them back.
    pub fn expecting_harm() -> Self {
        Self { gone: Some(Vec::new()), ..Self::default() }
    }

    pub fn claim(&self, event: &TestValue) -> Claim {
        self.excuses.claims.get(event).copied().unwrap_or(Claim::Owed)
    }

    pub fn is_copied(&self, event: &TestValue) -> bool {
        self.excuses.copies.contains(event)
    }

    /// Whether the channel has had nothing to report.
    pub fn is_unharmed(&self) -> bool {
        !self.excuses.reports
    }

    pub fn forgotten_losses(&self) -> u32 {
        self.excuses.forgotten_losses
    }

    /// The events that must be there.
    pub fn owed(&self) -> impl Iterator<Item = TestValue> {
        self.queued().filter(|event| self.claim(event) == Claim::Owed)
    }

    pub fn now(&self) -> u64 {
        self.moment
    }

    pub fn reach(&mut self, milestone: Milestone) {
        self.reach_at(milestone, self.moment);
    }

    /// For all that was acknowledged by this moment.
    pub fn reach_at(&mut self, milestone: Milestone, moment: u64) {
        use Milestone::*;
        let implied: &[_] = match milestone {
            Quiet | Protected => &[Settled],
            Checkpointed => &[Settled, Protected],
            Settled | Retaining => &[],
        };
        for milestone in implied.iter().chain([&milestone]) {
            let last = &mut self.excuses.milestones[*milestone as usize];
            *last = moment.max(*last);
        }
    }

    /// Whether the event's put was acknowledged before the milestone. One that has left the queue has passed them all.
    pub fn has_passed(&self, event: &TestValue, milestone: Milestone) -> bool {
        match self.queue.get(event) {
            Some(queued) => queued.acknowledged <= self.excuses.milestones[milestone as usize],
            None => self.was_put(event) == Some(true),
        }
    }

    /// Whether nothing has happened since the log went quiet.
    pub fn is_quiet(&self) -> bool {
        self.excuses.milestones[Milestone::Quiet as usize] == self.moment
    }

    /// The channel has recovered and been judged, and what it `found` is durable.
    pub fn recovered(&mut self, found: &Inventory) {
        let Excuses { claims, copies, touched, .. } = &mut self.excuses;
        for event in
            found.events.iter().map(|it| it.event).filter(|it| !copies.contains(it) && !touched.contains(it))
        {
            claims.remove(&event);
        }
        (self.excuses.cursors, self.excuses.needs_checkpoint) = (Staleness::Never, false);
        self.excuses.opened = self.moment;
        self.reach(Milestone::Settled);
    }

    /// Whether harm has taken the newest snapshot since the last recovery.
    pub fn lacks_snapshot(&self) -> bool {
        self.excuses.needs_checkpoint
    }

    /// Whether neither a snapshot nor a checkpoint names this incarnation, so that its takes may not be believed.
    pub(super) fn may_forget_takes(&self) -> bool {
        let checkpointed = self.excuses.milestones[Milestone::Checkpointed as usize];
        self.excuses.needs_checkpoint && checkpointed < self.excuses.opened.max(1)
    }

    pub fn expose(&mut self, exposure: &Exposure) {
        if exposure.takes_count || exposure.takes_history {
            self.relax_all(Claim::Counted);
            self.excuses.forgotten_losses += 1;
        }
        if exposure.takes_history {
            let known = self.excuses.milestones[Milestone::Checkpointed as usize];
            self.revive(|gone| gone.taken.is_none_or(|taken| taken > known).then_some(Claim::Open));
            let leaving = Vec::from_iter(self.in_doubt.iter().flat_map(|(_, commit)| commit.takes.clone()));
            leaving.into_iter().for_each(|event| self.relax(event, Claim::Open));
            (self.excuses.history, self.excuses.numbers, self.excuses.needs_checkpoint) = (true, true, true);
        }
        for (numbers, claim) in &exposure.takes {
            // An event that a tool took has no known number.
            let is_in = |queued: &Queued| queued.sequence.is_none_or(|number| numbers.contains(&number));
            let revived = self.revive(|gone| (gone.taken.is_some() && is_in(&gone.queued)).then_some(*claim));
            // Their segment may have been recycled since.
            self.excuses.touched.extend(revived);
            let is_leaving =
                |event| self.is_leaving(event) || self.claim(event) == Claim::Taken && *claim == Claim::Open;
            let leaving = self.queue.iter().filter(|(event, queued)| is_in(queued) && is_leaving(*event));
            Vec::from_iter(leaving.map(|it| *it.0))
                .into_iter()
                .for_each(|event| self.relax(event, Claim::Open));
        }
        for (event, claim) in &exposure.events {
            if self.queue.contains_key(event) || self.was_put(event).is_none() {
                self.relax(*event, *claim);
            }
        }
        let excuses = &mut self.excuses;
        excuses.numbers |= exposure.events.iter().any(|(_, claim)| *claim == Claim::Open);
        excuses.touched.extend(&exposure.touched);
        excuses.cursors = excuses.cursors.max(exposure.cursors);
        excuses.reports |= exposure.reports;
        excuses.hides_end |= exposure.hides_end;
    }

    /// Further harm may take the last sign that the log's end is lost.
    pub fn expose_signs_of_loss(&mut self) {
        self.relax_all(Claim::Bounded);
    }

    /// The next recovery may find an older checkpoint, or none.
    pub fn expose_checkpoint(&mut self) {
        self.excuses.milestones[Milestone::Checkpointed as usize] = 0;
        if self.excuses.needs_checkpoint {
            self.revive(|_| Some(Claim::Open));
        }
    }

    /// A repair may queue again all that is in doubt, and with `tails` the puts that a crash tore.
    pub fn repair(&mut self, tails: bool) {
        self.most_puts = self.most_puts.saturating_mul(2);
        let is_blind = self.excuses.hides_end;
        self.revive(|gone| (is_blind || tails && gone.taken.is_none()).then_some(Claim::Open));
        let torn = Vec::from_iter(self.in_doubt.iter().flat_map(|(_, commit)| commit.puts.clone()));
        torn.into_iter().filter(|_| tails).for_each(|event| self.relax(event, Claim::Open));
        self.excuses.copies.extend(self.excuses.claims.keys());
        self.leave_excused_out_of_commits();
    }

    /// A replay may queue again all that has been taken, and must if `is_retained`. Returns how many it must.
    pub fn replay(&mut self, is_retained: bool) -> usize {
        self.most_puts = self.most_puts.saturating_mul(2);
        let since = self.excuses.milestones[Milestone::Retaining as usize];
        let is_owed = |gone: &Gone| is_retained && gone.queued.started > since;
        let before = self.owed().count();
        self.relax_all(Claim::Taken);
        let revived =
            self.revive(|gone| gone.taken.map(|_| if is_owed(gone) { Claim::Owed } else { Claim::Open }));
        self.excuses.copies.extend(revived.iter().chain(self.excuses.claims.keys()));
        self.owed().count() - before
    }

    /// Stops claiming anything for the event.
    pub fn release(&mut self, event: TestValue) {
        self.relax(event, Claim::Open);
    }

    /// The files of two histories have been mixed. An event is owed if it `is_there`, and neither has let it go.
    /// That goes for one that harm has cost either of them, since this is then a good copy.
    pub fn mix(&mut self, mut other: Self, is_there: impl Fn(&TestValue) -> bool) {
        for line in [&mut *self, &mut other] {
            line.revive(|_| Some(Claim::Open));
            for (started, commit) in std::mem::take(&mut line.in_doubt) {
                line.queue.extend(commit.puts.iter().map(|it| (*it, Queued::new(commit.lane, started, 0))));
                commit.puts.into_iter().chain(commit.takes).for_each(|event| line.release(event));
            }
        }
        self.most_puts = self.most_puts.saturating_add(other.most_puts);
        // Its moments mean nothing here.
        self.moment += 1;
        other.queue.keys().for_each(|event| _ = self.queue.insert(*event, Queued::new(0, 0, self.moment)));
        for event in Vec::from_iter(self.queue.keys().copied()) {
            if !is_there(&event) || self.claim(&event).max(other.claim(&event)) > Claim::Counted {
                self.release(event);
            } else {
                self.excuses.claims.remove(&event);
            }
            self.excuses.copies.insert(event);
        }
        let (cursors, reports, hides_end, takes_history) = (Staleness::Unseen, true, true, true);
        self.expose(&Exposure { cursors, reports, hides_end, takes_history, ..Exposure::default() });
        self.excuses.milestones = [0, 0, 0, 0, self.moment];
    }

    /// Compares what a drained channel reports with what [`judge`](Self::judge) has just found to be missing.
    /// Returns how many events are known to be lost.
    pub fn judge_losses(
        &self,
        found: &Inventory,
        losses: &[Loss],
        stats: &ChannelStats,
    ) -> Result<usize, Violation> {
        let (excuses, counted, bytes) = (&self.excuses, stats.lost_events as usize, stats.lost_bytes);
        let damage = losses.iter().find(|loss| loss.cause != LossCause::DiscardedTail);
        if !excuses.reports {
            ensure!(damage.is_none(), "damage is reported where none costs anything: {damage:?}");
            ensure!(counted == 0, "{counted} events are counted as lost for no reason");
        }
        ensure!(
            bytes == 0 || excuses.hides_end,
            "bytes are counted as lost, though the events are known: {losses:?}"
        );
        if !excuses.reports {
            return Ok(0);
        }
        let present = BTreeSet::from_iter(found.events.iter().map(|found| found.event));
        let back = present.iter().find(|event| self.claim(event) == Claim::Taken);
        ensure!(back.is_none() || damage.is_some(), "{back:?} was taken, and is back with no report");
        let missing = || self.queue.iter().filter(|(event, _)| !present.contains(event));
        let numbered = || missing().filter(|(event, _)| self.claim(event) == Claim::Counted);
        let mut lost =
            Vec::from_iter(missing().filter(|it| self.claim(it.0) <= Claim::Bounded).map(|it| it.0.len));
        lost.sort_unstable();
        let uncounted = &lost[..lost.len().saturating_sub(counted)];
        let least_bytes = uncounted.iter().map(|len| (*len).max(1) as u64).sum();
        ensure!(
            counted >= numbered().count() && bytes >= least_bytes,
            "{} events are lost, and {counted} events and {bytes} bytes are counted: {losses:?}",
            lost.len()
        );
        ensure!(
            counted <= self.most_puts,
            "{counted} events are counted as lost, more than were put: {losses:?}"
        );
        if !excuses.history && excuses.copies.is_empty() {
            let most = missing().filter(|(event, _)| excuses.touched.contains(event)).count();
            ensure!(
                counted <= most,
                "{counted} events are counted as lost, and only {most} can be: {losses:?}"
            );
            let is_named = |number: u64| losses.iter().any(|loss| loss.events.contains(&number));
            let named = found.events.iter().find(|found| is_named(found.sequence));
            ensure!(named.is_none(), "{named:?} was delivered, and is called lost in {losses:?}");
            let unnamed =
                numbered().filter_map(|(_, queued)| queued.sequence).find(|number| !is_named(*number));
            let has_forgotten = losses.len() >= REMEMBERED_LOSSES;
            ensure!(
                unnamed.is_none() || has_forgotten,
                "event {unnamed:?} is lost, and not named in {losses:?}"
            );
        }
        Ok(lost.len())
    }

    /// Whether an excused event is there says nothing of its commit, and the other way round.
    pub(super) fn leave_excused_out_of_commits(&mut self) {
        let may_forget_takes = self.may_forget_takes();
        let Excuses { claims, copies, .. } = &mut self.excuses;
        for (started, commit) in &mut self.in_doubt {
            claims.extend(commit.takes.iter().filter(|_| may_forget_takes).map(|it| (*it, Claim::Open)));
            let is_excused = |event: &mut TestValue| claims.contains_key(event) || copies.contains(event);
            let excused = Vec::from_iter(
                commit.puts.extract_if(.., is_excused).chain(commit.takes.extract_if(.., is_excused)),
            );
            for event in excused {
                self.queue.entry(event).or_insert(Queued::new(commit.lane, *started, u64::MAX));
                claims.insert(event, Claim::Open);
            }
        }
    }

    fn relax(&mut self, event: TestValue, claim: Claim) {
        if claim > self.claim(&event) {
            self.excuses.claims.insert(event, claim);
        }
    }

    /// Opens every claim from this one on.
    fn relax_all(&mut self, from: Claim) {
        self.excuses
            .claims
            .values_mut()
            .filter(|claim| **claim >= from)
            .for_each(|claim| *claim = Claim::Open);
    }

    /// Puts back the gone events for which `claim` gives one, and returns them.
    fn revive(&mut self, claim: impl Fn(&Gone) -> Option<Claim>) -> Vec<TestValue> {
        let all = self.gone.as_mut().expect("this oracle expects harm");
        let revived = Vec::from_iter(all.extract_if(.., |gone| claim(gone).is_some()));
        for gone in &revived {
            self.queue.insert(gone.event, gone.queued);
            self.relax(gone.event, claim(gone).unwrap_or(Claim::Owed));
        }
        revived.into_iter().map(|gone| gone.event).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Commit, Delivered};
    use super::*;

    fn value(serial: u64) -> TestValue {
        TestValue { serial, len: 10 }
    }

    /// Event 1 was taken, and 2 to 4 are queued. Harm has destroyed 2.
    fn verdict(serials: &[u64], lost_events: u64) -> Result<usize, Violation> {
        let mut oracle = Oracle::expecting_harm();
        oracle.start(Commit { number: 1, puts: (1..=4).map(value).collect(), ..Commit::default() });
        oracle.start(Commit { number: 2, takes: vec![value(1)], ..Commit::default() });
        oracle.acknowledge(0, 2);
        let (touched, events) = (vec![value(2)], vec![(value(2), Claim::Counted)]);
        oracle.expose(&Exposure { touched, events, reports: true, ..Exposure::default() });
        let delivered = |serial: &u64| Delivered { event: value(*serial), sequence: *serial, incarnation: 0 };
        let found = Inventory { events: serials.iter().map(delivered).collect(), ..Inventory::default() };
        oracle.judge(&found)?;
        oracle.judge_losses(&found, &[], &ChannelStats { lost_events, ..ChannelStats::default() })
    }

    #[test]
    fn harm_excuses_only_what_it_touched_and_the_count_must_be_true() {
        assert_eq!((verdict(&[3, 4], 1), verdict(&[2, 3, 4], 0)), (Ok(1), Ok(0)));
        for (serials, counted, why) in [
            (&[3, 4][..], 0, "0 events and 0 bytes are counted"),
            (&[3, 4], 2, "only 1 can be"),
            (&[2, 3, 4], 1, "only 0 can be"),
            (&[4], 2, "are lost, from 3"),
            (&[1, 3, 4], 1, "was taken"),
        ] {
            let violation = verdict(serials, counted).unwrap_err().to_string();
            assert!(violation.contains(why), "{serials:?}: {violation}");
        }
    }
}
