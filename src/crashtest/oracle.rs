//! The judge. It knows what was asked, what was acknowledged and what harm was done, and nothing of how the
//! channel works.

mod excuses;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::test_value::{CursorChange, CursorName, OWNERS, TestValue, read_cursor};
use super::{Violation, ensure};
use crate::api::{Channel, CursorUpdate, Take};

pub(super) use excuses::{Claim, Exposure, Milestone, Staleness};

pub(super) type Cursors = BTreeMap<CursorName, TestValue>;

/// An event as a take gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Delivered {
    pub event: TestValue,
    pub sequence: u64,
    /// With the sequence number, this is its id.
    pub incarnation: u64,
}

/// The events of a take from index `first` on.
pub(super) fn delivered(take: &dyn Take, first: usize) -> Result<Vec<Delivered>, Violation> {
    let read = |(index, event)| {
        let id = take.event_id(index).filter(|id| Some(id.sequence) == take.sequence(index));
        let id = id.ok_or_else(|| Violation::new("an event has no id, or one without its number"))?;
        Ok(Delivered {
            event: TestValue::of_event(event)?,
            sequence: id.sequence,
            incarnation: id.incarnation,
        })
    };
    take.events().iter().enumerate().skip(first).map(read).collect()
}

/// All that a channel holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Inventory {
    pub events: Vec<Delivered>,
    pub cursors: Vec<(CursorName, TestValue)>,
    pub suspect_cursors: Vec<CursorName>,
}

impl Inventory {
    /// The channel's cursors, and no events yet.
    pub fn cursors_of(channel: &dyn Channel) -> Result<Self, Violation> {
        let mut inventory = Self::default();
        for (owner, name) in OWNERS.iter().enumerate() {
            for cursor in channel.cursors(name).map_err(Violation::failed("reading cursors"))? {
                let (key, value) = read_cursor(&cursor)?;
                inventory.cursors.push(((owner, key), value));
                inventory.suspect_cursors.extend(cursor.suspect.then_some((owner, key)));
            }
        }
        Ok(inventory)
    }
}

/// A transaction that is about to be committed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Commit {
    /// Commits in one lane start one after another, and so take effect in that order.
    pub lane: usize,
    /// Rises within a lane.
    pub number: u64,
    pub puts: Vec<TestValue>,
    pub takes: Vec<TestValue>,
    pub owner: usize,
    pub cursors: Vec<CursorChange>,
}

impl Commit {
    pub fn cursor_updates(&self) -> Vec<CursorUpdate> {
        self.cursors.iter().map(|change| change.update()).collect()
    }

    fn change_cursors(&self, cursors: &mut Cursors) {
        for change in &self.cursors {
            match change.value {
                Some(value) => cursors.insert((self.owner, change.key), value),
                None => cursors.remove(&(self.owner, change.key)),
            };
        }
    }

    /// Whether the events that are `present` say that this commit happened, or that it did not.
    fn fits(&self, happened: bool, present: &BTreeSet<TestValue>) -> bool {
        self.puts.iter().all(|event| present.contains(event) == happened)
            && self.takes.iter().all(|event| present.contains(event) != happened)
    }
}

#[derive(Clone, Copy, Debug)]
struct Queued {
    lane: usize,
    started: u64,
    acknowledged: u64,
    sequence: Option<u64>,
    incarnation: Option<u64>,
}

impl Queued {
    fn new(lane: usize, started: u64, acknowledged: u64) -> Self {
        Self { lane, started, acknowledged, sequence: None, incarnation: None }
    }
}

/// An event that the channel must not hold.
#[derive(Clone, Copy, Debug)]
struct Gone {
    event: TestValue,
    queued: Queued,
    /// When its take was acknowledged. `None` if its put never happened.
    taken: Option<u64>,
}

/// What a channel must hold, and the commits that it may or may not have made.
#[derive(Clone, Debug, Default)]
pub(super) struct Oracle {
    queue: BTreeMap<TestValue, Queued>,
    cursors: Cursors,
    /// With the moment at which each started.
    in_doubt: Vec<(u64, Commit)>,
    moment: u64,
    highest_sequence: Option<u64>,
    /// The most events that can ever have been put, with those that tools have queued again.
    most_puts: usize,
    /// Only an oracle that [expects harm](Self::expecting_harm) keeps these, since they never get fewer.
    gone: Option<Vec<Gone>>,
    excuses: excuses::Excuses,
}

impl Oracle {
    pub fn start(&mut self, commit: Commit) {
        self.moment += 1;
        self.most_puts = self.most_puts.saturating_add(commit.puts.len());
        self.in_doubt.push((self.moment, commit));
    }

    pub fn refuse(&mut self, lane: usize, number: u64) {
        self.in_doubt.retain(|(_, commit)| (commit.lane, commit.number) != (lane, number));
    }

    /// Acknowledges a commit and all before it in its lane.
    pub fn acknowledge(&mut self, lane: usize, number: u64) {
        self.moment += 1;
        let covered = |(_, commit): &mut (u64, Commit)| commit.lane == lane && commit.number <= number;
        let may_forget_takes = self.may_forget_takes();
        for (started, commit) in self.in_doubt.extract_if(.., covered) {
            let queued = Queued::new(lane, started, self.moment);
            self.queue.extend(commit.puts.iter().map(|event| (*event, queued)));
            for event in &commit.takes {
                if may_forget_takes || self.excuses.copies.contains(event) {
                    self.excuses.claims.insert(*event, Claim::Open);
                } else if let Some(queued) = self.queue.remove(event) {
                    self.excuses.claims.remove(event);
                    let gone = Gone { event: *event, queued, taken: Some(self.moment) };
                    self.gone.iter_mut().for_each(|all| all.push(gone));
                }
            }
            commit.change_cursors(&mut self.cursors);
        }
    }

    /// Notes what a take gave. A sink will act on it, so that acknowledges its put.
    pub fn deliver(&mut self, events: &[Delivered]) -> Result<(), Violation> {
        for Delivered { event, sequence, incarnation } in events {
            if let Some((_, put)) = self.in_doubt.iter().find(|(_, commit)| commit.puts.contains(event)) {
                self.acknowledge(put.lane, put.number);
            }
            let serial = event.serial;
            self.highest_sequence = self.highest_sequence.max(Some(*sequence));
            if self.is_copied(event) {
                continue;
            }
            ensure!(!self.is_leaving(event), "event {serial} was given to two takes at once");
            let queued = self.queue.get_mut(event).ok_or_else(|| {
                Violation::new(format!(
                    "event {serial} was delivered, but it was taken, refused or never put"
                ))
            })?;
            let known = *queued.sequence.get_or_insert(*sequence);
            ensure!(known == *sequence, "event {serial} had number {known}, and now has {sequence}");
            let is_same = *queued.incarnation.get_or_insert(*incarnation) == *incarnation;
            ensure!(is_same || self.excuses.history, "the id of event {serial} has changed");
        }
        Ok(())
    }

    /// The events that may be queued and that no commit is removing, oldest first where there is one lane.
    pub fn queued(&self) -> impl Iterator<Item = TestValue> {
        self.queue.keys().copied().filter(|event| !self.is_leaving(event))
    }

    /// Whether some commit may or may not have happened.
    pub fn has_doubts(&self) -> bool {
        !self.in_doubt.is_empty()
    }

    /// Whether the event's put is known to have happened, or not to have. `None` if that is in doubt.
    pub fn was_put(&self, event: &TestValue) -> Option<bool> {
        let is_taken = || self.gone.iter().flatten().any(|gone| gone.event == *event && gone.taken.is_some());
        let is_in_doubt = self.in_doubt.iter().any(|(_, commit)| commit.puts.contains(event));
        (!is_in_doubt && self.claim(event) != Claim::Open)
            .then(|| self.queue.contains_key(event) || is_taken())
    }

    fn is_leaving(&self, event: &TestValue) -> bool {
        self.in_doubt.iter().any(|(_, commit)| commit.takes.contains(event))
    }

    /// The most events that the channel can be holding.
    pub fn most_events(&self) -> usize {
        if !self.excuses.copies.is_empty() || self.excuses.history {
            return usize::MAX;
        }
        self.queue.len() + self.in_doubt.iter().map(|(_, commit)| commit.puts.len()).sum::<usize>()
    }

    /// Judges what was found after a crash. What was found then counts as acknowledged.
    pub fn judge(&mut self, found: &Inventory) -> Result<(), Violation> {
        let present: BTreeSet<TestValue> = found.events.iter().map(|found| found.event).collect();
        let singles = found.events.iter().filter(|found| !self.is_copied(&found.event)).count();
        let distinct_singles = present.iter().filter(|event| !self.is_copied(event)).count();
        ensure!(singles == distinct_singles, "an event is in the queue twice");
        ensure!(
            found.suspect_cursors.is_empty() || self.excuses.reports,
            "cursors are suspect for no reason"
        );
        let cursors: Cursors = found.cursors.iter().copied().collect();
        let staleness = self.excuses.cursors;
        let agree = |one: &Cursors, name: &CursorName| match staleness {
            _ if one.get(name) == cursors.get(name) => true,
            Staleness::Never => false,
            Staleness::IfSuspect => found.suspect_cursors.contains(name) || !cursors.contains_key(name),
            Staleness::Unseen => true,
        };
        self.leave_excused_out_of_commits();
        while let Some((_, commit)) = self.in_doubt.first() {
            self.resolve_lane(commit.lane, &present, &agree)?;
        }
        let mut lost = self.queue.keys().filter(|it| !present.contains(it) && self.claim(it) == Claim::Owed);
        if let Some(first) = lost.next() {
            let (count, serial) = (1 + lost.count(), first.serial);
            return Err(Violation::new(format!("{count} acknowledged events are lost, from {serial}")));
        }
        self.deliver(&found.events)?;
        let all_agree = cursors.keys().chain(self.cursors.keys()).all(|name| agree(&self.cursors, name));
        ensure!(all_agree, "the cursors are {cursors:?}, not {:?}", self.cursors);
        self.cursors = cursors;
        self.check_order(&found.events)
    }

    /// Decides how many of a lane's commits in doubt happened: some first ones wholly, the rest not at all.
    fn resolve_lane(
        &mut self,
        lane: usize,
        present: &BTreeSet<TestValue>,
        agree: &dyn Fn(&Cursors, &CursorName) -> bool,
    ) -> Result<(), Violation> {
        let commits: Vec<&Commit> =
            self.in_doubt.iter().map(|(_, it)| it).filter(|it| it.lane == lane).collect();
        let explains = |count: &usize| {
            let mut cursors = self.cursors.clone();
            commits[..*count].iter().for_each(|commit| commit.change_cursors(&mut cursors));
            commits.iter().enumerate().all(|(index, commit)| {
                let mut names = commit.cursors.iter().map(|change| (commit.owner, change.key));
                commit.fits(index < *count, present) && names.all(|name| agree(&cursors, &name))
            })
        };
        let count = (0..=commits.len()).find(explains).ok_or_else(|| {
            let numbers: Vec<u64> = commits.iter().map(|commit| commit.number).collect();
            Violation::new(format!(
                "commits {numbers:?} happened in part or out of order, or undid earlier ones"
            ))
        })?;
        if let Some(last) = commits[..count].last() {
            self.acknowledge(lane, last.number);
        }
        for (started, commit) in self.in_doubt.extract_if(.., |(_, commit)| commit.lane == lane) {
            let queued = Queued::new(lane, started, u64::MAX);
            if let Some(gone) = &mut self.gone {
                gone.extend(commit.puts.into_iter().map(|event| Gone { event, queued, taken: None }));
            }
        }
        Ok(())
    }

    fn check_order(&self, events: &[Delivered]) -> Result<(), Violation> {
        ensure!(events.is_sorted_by(|a, b| a.sequence < b.sequence), "the events' numbers do not rise");
        let (mut latest_start, mut last_in_lane) = (0, BTreeMap::new());
        for Delivered { event, .. } in events.iter().filter(|it| !self.is_copied(&it.event)) {
            let queued = self.queue[event];
            let in_order =
                last_in_lane.insert(queued.lane, event) < Some(event) && latest_start < queued.acknowledged;
            ensure!(in_order, "event {} comes after one that was put later", event.serial);
            latest_start = latest_start.max(queued.started);
        }
        Ok(())
    }

    /// The highest number that was ever delivered. A new event must get a higher one.
    pub fn highest_sequence(&self) -> Option<u64> {
        self.highest_sequence.filter(|_| !self.excuses.numbers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(serials: &[u64]) -> Vec<TestValue> {
        serials.iter().map(|&serial| TestValue { serial, len: 10 }).collect()
    }

    /// 1 was taken, 2 and 3 are queued. In doubt: a put of 4 and 5 with a cursor, then a take of 2.
    fn verdict(serials: &[u64], cursor: bool) -> Result<(), Violation> {
        let change = CursorChange::set(0, 9);
        let mut oracle = Oracle::default();
        oracle.start(Commit { number: 1, puts: values(&[1, 2, 3]), ..Commit::default() });
        oracle.start(Commit { number: 2, takes: values(&[1]), ..Commit::default() });
        oracle.acknowledge(0, 2);
        oracle.start(Commit { number: 3, puts: values(&[4, 5]), cursors: vec![change], ..Commit::default() });
        oracle.start(Commit { number: 4, takes: values(&[2]), ..Commit::default() });
        let events = values(serials).into_iter().zip(0..).map(|(event, sequence)| Delivered {
            event,
            sequence,
            incarnation: 0,
        });
        let cursors = change.value.filter(|_| cursor).map(|value| ((0, 0), value)).into_iter().collect();
        oracle.judge(&Inventory { events: events.collect(), cursors, suspect_cursors: Vec::new() })
    }

    #[test]
    fn any_first_commits_in_doubt_may_have_happened() {
        for (serials, cursor) in [(&[2, 3][..], false), (&[2, 3, 4, 5], true), (&[3, 4, 5], true)] {
            verdict(serials, cursor).unwrap();
        }
    }

    #[test]
    fn everything_else_is_a_violation() {
        for (serials, cursor, why) in [
            (&[2][..], false, "lost"),
            (&[1, 2, 3], false, "was taken"),
            (&[2, 3, 3], false, "twice"),
            (&[3, 2], false, "put later"),
            (&[2, 3, 4], true, "in part"),
            (&[2, 3, 4, 5], false, "in part"),
            (&[2, 3], true, "in part"),
            (&[3], false, "out of order"),
        ] {
            let violation = verdict(serials, cursor).unwrap_err().to_string();
            assert!(violation.contains(why), "{serials:?}: {violation}");
        }
    }
}
