//! The transactions of a script, on one open channel.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use super::run::Run;
use super::script::{Step, TAKERS};
use crate::api::{Channel, ChannelError, CursorUpdate, Full, ProducerIds, PutOutcome, Take, Ticket};
use crate::channel::file::SimulatedThreads;
use crate::crashtest::oracle::{Claim, Commit, Milestone, delivered};
use crate::crashtest::subject::{CHECKPOINT_INTERVAL, SCRUB_INTERVAL, SYNC_INTERVAL};
use crate::crashtest::test_value::{CursorChange, OWNERS, TestValue};
use crate::crashtest::{Violation, ensure};
use crate::{Batch, FileChannel};

/// One thread starts all commits.
const LANE: usize = 0;

/// The manual promises that damage shows once the log has been quiet this long.
const QUIET: Duration = Duration::from_millis(100);
/// How late the housekeeper may be.
const HOUSEKEEPING: Duration = Duration::from_secs(1);
/// The most time that scrubbing may take for each segment.
const SCRUB_PAUSE: Duration = Duration::from_secs(5);

/// A sender that numbers its events.
#[derive(Default)]
pub(super) struct Producer {
    last_ids: Range<u64>,
    /// The events that it has sent under those ids, attempt by attempt.
    attempts: Vec<Vec<TestValue>>,
    /// Set once a take has found some of the last attempt's to be lost: the oracle's count of forgotten losses then.
    pub found_lost: Option<u32>,
}

struct OpenTake<'c> {
    take: Box<dyn Take + 'c>,
    events: Vec<TestValue>,
}

pub(super) struct Session<'c> {
    channel: &'c FileChannel,
    takes: [Option<OpenTake<'c>>; TAKERS],
    /// Started and not yet acknowledged.
    in_flight: Vec<Started>,
    threads: SimulatedThreads<'c>,
}

#[derive(Clone, Copy)]
struct Started {
    ticket: Ticket,
    number: u64,
    /// The oracle's moment before it started.
    follows: u64,
}

impl<'c> Session<'c> {
    pub fn new(channel: &'c FileChannel) -> Self {
        Self {
            channel,
            takes: Default::default(),
            in_flight: Vec::new(),
            threads: SimulatedThreads::new(channel),
        }
    }

    pub fn step(&mut self, step: Step, run: &mut Run<'_>) -> Result<(), Violation> {
        let channel = self.channel;
        match step {
            Step::Put { events, bytes } => {
                self.put(events, bytes, run)?;
                // This piles up writes between two syncs.
                if !run.model.layout.syncs_each_commit {
                    self.wait(run)?;
                }
            }
            Step::Produce(events) => {
                let first = run.producer.last_ids.end;
                run.producer = Producer { last_ids: first..first + events as u64, ..Producer::default() };
                self.produce(run)?;
            }
            Step::Retry if !run.producer.last_ids.is_empty() => self.produce(run)?,
            Step::Take { taker, events } => self.take(taker % TAKERS, events, run)?,
            Step::Commit(taker) => {
                if let Some(OpenTake { take, events }) = self.takes[taker % TAKERS].take() {
                    let commit = Commit { takes: events, ..Commit::default() };
                    self.commit(commit, run, |owner, cursors| take.start_commit(owner, cursors).map(Some))?;
                }
            }
            Step::Rollback(taker) => run.call(|| self.takes[taker % TAKERS] = None)?,
            Step::Cursors => {
                self.commit(Commit::default(), run, |owner, cursors| {
                    channel.start_take().start_commit(owner, cursors).map(Some)
                })?;
                self.wait(run)?;
            }
            Step::Wait => self.wait(run)?,
            Step::Idle(millis) => self.idle(Duration::from_millis(millis), run)?,
            Step::AwaitScrub => {
                // A round may be under way, and have passed the harm.
                let round = SCRUB_PAUSE
                    * run.disk.files().iter().filter(|it| super::stored::is_in_log(it)).count() as u32;
                self.idle(SCRUB_INTERVAL + 2 * round, run)?;
                scrubbed(run)?;
            }
            Step::Scrub => {
                housekeep("a scrub", run, || channel.scrub().map(drop))?;
                // A segment whose Seal is yet to be written waits for the next round.
                if self.in_flight.is_empty() {
                    scrubbed(run)?;
                }
            }
            Step::Maintain if housekeep("housekeeping", run, || channel.maintain())? => {
                self.reach(Milestone::Quiet, run)
            }
            Step::Checkpoint if housekeep("a checkpoint", run, || channel.checkpoint())? => {
                self.reach(Milestone::Checkpointed, run)
            }
            _ => {}
        }
        self.note_safe_commits(run);
        Ok(())
    }

    /// A clean close finishes all started commits. Says whether it was one.
    pub fn close(&mut self, run: &mut Run<'_>) -> Result<bool, Violation> {
        run.call(|| self.takes = Default::default())?;
        let was_sound = self.channel.check().is_ok();
        let is_clean = housekeep("closing", run, || self.channel.close())? && was_sound;
        if is_clean {
            self.acknowledge(self.in_flight.len(), run);
            let has_checkpoint = run.model.layout.checkpoint_on_close;
            self.reach(if has_checkpoint { Milestone::Checkpointed } else { Milestone::Protected }, run);
        }
        Ok(is_clean)
    }

    /// Has all started commits synced, and says whether they are.
    pub fn sync(&mut self, run: &mut Run<'_>) -> Result<bool, Violation> {
        let is_synced = housekeep("a sync", run, || self.channel.cursors("").map(drop))?;
        self.note_safe_commits(run);
        Ok(is_synced && !run.disk.is_halted())
    }

    /// Holds the threads to the manual's times, whatever the channel says that they have done.
    fn idle(&mut self, time: Duration, run: &mut Run<'_>) -> Result<(), Violation> {
        let mut left = time;
        loop {
            let passed = run.call(|| self.threads.step(left))?;
            self.note_safe_commits(run);
            run.disk.advance_clock(passed);
            if left.is_zero() || run.disk.is_halted() {
                break;
            }
            left -= passed;
        }
        let until_synced = if run.model.layout.syncs_each_commit { Duration::ZERO } else { SYNC_INTERVAL };
        if time >= until_synced && !run.is_excused() {
            self.acknowledge(self.in_flight.len(), run);
        }
        if time >= until_synced + QUIET {
            self.reach(Milestone::Quiet, run);
        }
        if time >= CHECKPOINT_INTERVAL + HOUSEKEEPING {
            let is_written = !run.model.keeps_bad_checkpoint;
            self.reach(if is_written { Milestone::Checkpointed } else { Milestone::Protected }, run);
        }
        Ok(())
    }

    fn reach(&mut self, milestone: Milestone, run: &mut Run<'_>) {
        if run.is_untroubled() {
            self.acknowledge(self.in_flight.len(), run);
            run.model.oracle.reach(milestone);
        }
    }

    /// Acknowledges the first commits in flight. Each settles those that were acknowledged before it started.
    fn acknowledge(&mut self, count: usize, run: &mut Run<'_>) {
        for Started { number, follows, .. } in self.in_flight.drain(..count) {
            run.model.oracle.acknowledge(LANE, number);
            run.model.oracle.reach_at(Milestone::Settled, follows);
        }
    }

    fn put(&mut self, events: usize, bytes: usize, run: &mut Run<'_>) -> Result<(), Violation> {
        let ((puts, batch), channel) = (new_events(events, bytes, run), self.channel);
        self.commit(Commit { puts, ..Commit::default() }, run, |owner, cursors| {
            channel.start_put_batch(&batch, owner, cursors).map(Some)
        })
    }

    /// The channel must store the events unless it has stored others under their ids, and still has or delivered those.
    fn produce(&mut self, run: &mut Run<'_>) -> Result<(), Violation> {
        if !run.producer.attempts.is_empty() && !self.sync(run)? {
            return Ok(());
        }
        let (ids, channel) = (run.producer.last_ids.clone(), self.channel);
        let (puts, batch) = new_events(ids.clone().count(), 300, run);
        let earlier = Vec::from_iter(run.producer.attempts.iter().map(|it| run.model.oracle.was_put(&it[0])));
        let mut outcome = None;
        self.commit(Commit { puts: puts.clone(), ..Commit::default() }, run, |owner, cursors| {
            let (ticket, answer) =
                channel.start_put_batch_once(&batch, owner, cursors, &ProducerIds::new("p", ids))?;
            Ok((*outcome.insert(answer) == PutOutcome::Stored).then_some(ticket))
        })?;
        match outcome {
            Some(PutOutcome::Stored) => {
                let is_repeat = earlier.contains(&Some(true)) && run.model.oracle.is_unharmed();
                ensure!(!is_repeat, "a producer's retry was stored, and so was the original");
            }
            Some(outcome) => {
                let is_lost = run.producer.found_lost == Some(run.model.oracle.forgotten_losses());
                let is_stored = earlier.iter().any(|was_put| *was_put != Some(false)) && !is_lost;
                ensure!(
                    outcome == PutOutcome::Duplicate && is_stored,
                    "events that the channel lacks are called {outcome:?}"
                );
                run.auditor.tally.note("outcome: a retry is recognised");
                return Ok(());
            }
            None => {}
        }
        run.producer.attempts.push(puts);
        run.producer.found_lost = None;
        Ok(())
    }

    /// `start` gives no ticket if it has committed nothing.
    fn commit(
        &mut self,
        mut commit: Commit,
        run: &mut Run<'_>,
        start: impl FnOnce(&str, &[CursorUpdate]) -> Result<Option<Ticket>, ChannelError>,
    ) -> Result<(), Violation> {
        (commit.number, commit.owner) = (run.serial(), run.rng.usize(..OWNERS.len()));
        let is_empty = commit.puts.is_empty() && commit.takes.is_empty();
        for key in (0..2).filter(|key| is_empty && *key == 0 || run.rng.bool()).collect::<Vec<u8>>() {
            let deletion = CursorChange { key, value: None };
            commit.cursors.push(if run.rng.u8(..5) == 0 {
                deletion
            } else {
                CursorChange::set(key, run.serial())
            });
        }
        run.auditor.tally.report.commits += 1;
        let follows = run.model.oracle.now();
        run.model.oracle.start(commit.clone());
        let is_put = !commit.puts.is_empty();
        let over_capacity = run.model.oracle.most_events() as u64 > run.model.layout.capacity;
        match run.call(|| start(OWNERS[commit.owner], &commit.cursor_updates()))? {
            Ok(Some(ticket)) => {
                self.in_flight.push(Started { ticket, number: commit.number, follows });
                run.model.keeps_bad_checkpoint = false;
            }
            Ok(None) => run.model.oracle.refuse(LANE, commit.number),
            Err(error) => {
                let has_reason = match error {
                    ChannelError::Full(Full::Events { .. }) => is_put && over_capacity,
                    ChannelError::Full(Full::Disk { .. }) => is_put && run.model.space_is_short,
                    ChannelError::TooLarge(_) => commit.puts.len() > self.channel.transaction_capacity(),
                    _ => false,
                };
                if !has_reason {
                    self.excuse("a commit", &error, run)?;
                }
                if error.is_refused() {
                    run.model.oracle.refuse(LANE, commit.number);
                }
            }
        }
        Ok(())
    }

    fn wait(&mut self, run: &mut Run<'_>) -> Result<(), Violation> {
        let Some(Started { ticket, number, .. }) = self.in_flight.last().copied() else { return Ok(()) };
        match run.call(|| self.channel.wait(ticket))? {
            Ok(()) if !run.model.layout.syncs_each_commit => run.written = Some(number),
            Ok(()) => self.acknowledge(self.in_flight.len(), run),
            Err(error) => {
                ensure!(!error.is_refused(), "a started commit was called refused: {error}");
                self.excuse("waiting for a commit", &error, run)?;
                self.in_flight.clear();
            }
        }
        Ok(())
    }

    /// A source acts on a commit that is called safe, so that is an acknowledgement too.
    fn note_safe_commits(&mut self, run: &mut Run<'_>) {
        let last = self.in_flight.iter().rposition(|it| self.channel.is_safe(it.ticket).unwrap_or(false));
        self.acknowledge(last.map_or(0, |last| last + 1), run);
    }

    /// A take must give the oldest events that no other take holds, apart from those that harm excuses.
    fn take(&mut self, taker: usize, mut most: usize, run: &mut Run<'_>) -> Result<(), Violation> {
        let held: BTreeSet<TestValue> =
            self.takes.iter().flatten().flat_map(|open| open.events.clone()).collect();
        let count_ready =
            |run: &Run<'_>| run.model.oracle.owed().filter(|event| !held.contains(event)).count();
        // Without a sync for each commit, a delivery acknowledges nothing. So only safe events are taken.
        if !run.model.layout.syncs_each_commit {
            let oracle = &run.model.oracle;
            if count_ready(run) > 0 && oracle.is_unharmed() && oracle.most_events() < usize::MAX {
                most = most.min(count_ready(run));
            } else if !self.sync(run)? {
                return Ok(());
            }
        }
        let ready = count_ready(run);
        let new = || OpenTake { take: self.channel.start_take(), events: Vec::new() };
        let mut open = self.takes[taker].take().unwrap_or_else(new);
        let outcome = run.call(|| open.take.fill(most, usize::MAX, Duration::ZERO))?;
        let given = delivered(&*open.take, open.events.len())?;
        run.model.oracle.deliver(&given)?;
        run.auditor.check_ids(&given)?;
        let given: Vec<_> = given.iter().map(|delivered| delivered.event).collect();
        let oracle = &run.model.oracle;
        let mut oldest = oracle.queued().filter(|event| !held.contains(event) && !oracle.is_copied(event));
        for event in given.iter().filter(|event| !oracle.is_copied(event)) {
            let next = oldest.find(|next| {
                let is_lost = next != event && oracle.claim(next) == Claim::Counted;
                if is_lost && run.producer.attempts.last().is_some_and(|it| it.contains(next)) {
                    run.producer.found_lost = Some(oracle.forgotten_losses());
                }
                next == event || oracle.claim(next) == Claim::Owed
            });
            ensure!(next == Some(*event), "a take gave {event:?}, and the oldest event is {next:?}");
        }
        match outcome {
            Ok(count) => {
                ensure!(count == given.len() && count <= most, "a take of {most} miscounts its events");
                let room = self.channel.transaction_capacity() - open.events.len();
                ensure!(
                    count >= ready.min(most).min(room) || run.is_excused(),
                    "a take gave {count} of {ready} ready events"
                );
            }
            Err(error) => self.excuse("a take", &error, run)?,
        }
        open.events.extend(given);
        self.takes[taker] = Some(open);
        Ok(())
    }

    fn excuse(&self, action: &str, error: &ChannelError, run: &Run<'_>) -> Result<(), Violation> {
        ensure!(run.is_excused(), "{action} failed with no fault: {error}");
        ensure!(error.is_refused() || self.channel.check().is_err(), "the channel stays open after: {error}");
        Ok(())
    }
}

fn new_events(count: usize, bytes: usize, run: &mut Run<'_>) -> (Vec<TestValue>, Batch) {
    let events =
        Vec::from_iter((0..count).map(|_| TestValue { serial: run.serial(), len: run.rng.usize(..=bytes) }));
    let mut batch = Batch::new();
    events.iter().for_each(|event| batch.push(&event.event()));
    (events, batch)
}

fn scrubbed(run: &mut Run<'_>) -> Result<(), Violation> {
    if run.is_untroubled() && run.model.scrubbed(&run.disk)? > 0 {
        run.auditor.tally.note("outcome: healed in place by a scrub");
    }
    Ok(())
}

/// Runs what a full disk may stop too, and says whether it succeeded.
fn housekeep(
    action: &str,
    run: &mut Run<'_>,
    call: impl FnOnce() -> Result<(), ChannelError>,
) -> Result<bool, Violation> {
    match run.call(call)? {
        Err(error) if !run.is_excused() && !run.model.space_is_short => Err(Violation::failed(action)(error)),
        outcome => Ok(outcome.is_ok()),
    }
}
