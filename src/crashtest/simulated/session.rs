//! The transactions of a script, on one open channel.

use std::collections::BTreeSet;
use std::time::Duration;

use super::run::Run;
use super::script::{Step, TAKERS};
use crate::api::{Channel, ChannelError, CursorUpdate, Full, Take, Ticket};
use crate::crashtest::oracle::{Commit, delivered};
use crate::crashtest::test_value::{CursorChange, OWNERS, TestValue};
use crate::crashtest::{Violation, ensure};
use crate::{Batch, FileChannel};

/// One thread starts all commits.
const LANE: usize = 0;

struct OpenTake<'c> {
    take: Box<dyn Take + 'c>,
    events: Vec<TestValue>,
}

pub(super) struct Session<'c> {
    channel: &'c FileChannel,
    takes: [Option<OpenTake<'c>>; TAKERS],
    /// Started and not yet awaited, with their numbers.
    in_flight: Vec<(Ticket, u64)>,
}

impl<'c> Session<'c> {
    pub fn new(channel: &'c FileChannel) -> Self {
        Self { channel, takes: Default::default(), in_flight: Vec::new() }
    }

    pub fn step(&mut self, step: Step, run: &mut Run<'_>) -> Result<(), Violation> {
        let channel = self.channel;
        match step {
            Step::Put { events, bytes } => {
                self.put(events, bytes, run)?;
                // This piles up writes between two syncs.
                if !run.auditor.layout.syncs_each_commit {
                    self.wait(run)?;
                }
            }
            Step::Take { taker, events } => self.take(taker % TAKERS, events, run)?,
            Step::Commit(taker) => {
                if let Some(OpenTake { take, events }) = self.takes[taker % TAKERS].take() {
                    let commit = Commit { takes: events, ..Commit::default() };
                    self.commit(commit, run, |owner, cursors| take.start_commit(owner, cursors))?;
                }
            }
            Step::Rollback(taker) => run.call(|| self.takes[taker % TAKERS] = None)?,
            Step::Cursors => {
                self.commit(Commit::default(), run, |owner, cursors| {
                    channel.start_take().start_commit(owner, cursors)
                })?;
                self.wait(run)?;
            }
            Step::Wait => self.wait(run)?,
            Step::Maintain => housekeep("housekeeping", run, || channel.maintain()).map(drop)?,
            Step::Checkpoint => housekeep("a checkpoint", run, || channel.checkpoint()).map(drop)?,
            _ => {}
        }
        self.note_safe_commits(run);
        Ok(())
    }

    /// A clean close finishes all started commits.
    pub fn close(&mut self, run: &mut Run<'_>) -> Result<(), Violation> {
        run.call(|| self.takes = Default::default())?;
        let was_sound = self.channel.check().is_ok();
        let closed = housekeep("closing", run, || self.channel.close())?;
        if let Some((_, number)) = self.in_flight.pop().filter(|_| was_sound && closed) {
            run.oracle.acknowledge(LANE, number);
        }
        Ok(())
    }

    fn put(&mut self, events: usize, bytes: usize, run: &mut Run<'_>) -> Result<(), Violation> {
        let puts: Vec<_> =
            (0..events).map(|_| TestValue { serial: serial(run), len: run.rng.usize(..=bytes) }).collect();
        let mut batch = Batch::new();
        puts.iter().for_each(|event| batch.push(&event.event()));
        let channel = self.channel;
        self.commit(Commit { puts, ..Commit::default() }, run, |owner, cursors| {
            channel.start_put_batch(&batch, owner, cursors)
        })
    }

    fn commit(
        &mut self,
        mut commit: Commit,
        run: &mut Run<'_>,
        start: impl FnOnce(&str, &[CursorUpdate]) -> Result<Ticket, ChannelError>,
    ) -> Result<(), Violation> {
        (commit.number, commit.owner) = (serial(run), run.rng.usize(..OWNERS.len()));
        let is_empty = commit.puts.is_empty() && commit.takes.is_empty();
        for key in (0..2).filter(|key| is_empty && *key == 0 || run.rng.bool()).collect::<Vec<u8>>() {
            let deletion = CursorChange { key, value: None };
            commit.cursors.push(if run.rng.u8(..5) == 0 {
                deletion
            } else {
                CursorChange::set(key, serial(run))
            });
        }
        run.auditor.report.commits += 1;
        run.oracle.start(commit.clone());
        let is_put = !commit.puts.is_empty();
        let over_capacity = run.oracle.most_events() as u64 > run.auditor.layout.capacity;
        match run.call(|| start(OWNERS[commit.owner], &commit.cursor_updates()))? {
            Ok(ticket) => self.in_flight.push((ticket, commit.number)),
            Err(error) => {
                let has_reason = match error {
                    ChannelError::Full(Full::Events { .. }) => is_put && over_capacity,
                    ChannelError::Full(Full::Disk { .. }) => is_put && run.auditor.space_is_short,
                    ChannelError::TooLarge(_) => commit.puts.len() > self.channel.transaction_capacity(),
                    _ => false,
                };
                if !has_reason {
                    self.excuse("a commit", &error, run)?;
                }
                if error.is_refused() {
                    run.oracle.refuse(LANE, commit.number);
                }
            }
        }
        Ok(())
    }

    fn wait(&mut self, run: &mut Run<'_>) -> Result<(), Violation> {
        let Some((ticket, number)) = self.in_flight.last().copied() else { return Ok(()) };
        match run.call(|| self.channel.wait(ticket))? {
            Ok(()) if !run.auditor.layout.syncs_each_commit => return Ok(()),
            Ok(()) => run.oracle.acknowledge(LANE, number),
            Err(error) => {
                ensure!(!error.is_refused(), "a started commit was called refused: {error}");
                self.excuse("waiting for a commit", &error, run)?;
            }
        }
        self.in_flight.clear();
        Ok(())
    }

    /// A source acts on a commit that is called safe, so that is an acknowledgement too.
    fn note_safe_commits(&self, run: &mut Run<'_>) {
        let is_safe = |(ticket, _): &&(Ticket, u64)| self.channel.is_safe(*ticket).unwrap_or(false);
        if let Some((_, number)) = self.in_flight.iter().rfind(is_safe) {
            run.oracle.acknowledge(LANE, *number);
        }
    }

    /// A take must give the oldest events that no other take holds.
    fn take(&mut self, taker: usize, mut most: usize, run: &mut Run<'_>) -> Result<(), Violation> {
        let held: BTreeSet<TestValue> =
            self.takes.iter().flatten().flat_map(|open| open.events.clone()).collect();
        let ready = run.oracle.queued().filter(|event| !held.contains(event)).count();
        // Without a sync for each commit, a delivery acknowledges nothing. So only safe events are taken.
        if !run.auditor.layout.syncs_each_commit {
            if ready == 0 {
                return housekeep("a sync", run, || self.channel.cursors("").map(drop)).map(drop);
            }
            most = most.min(ready);
        }
        let new = || OpenTake { take: self.channel.start_take(), events: Vec::new() };
        let mut open = self.takes[taker].take().unwrap_or_else(new);
        let outcome = run.call(|| open.take.fill(most, usize::MAX, Duration::ZERO))?;
        let given = delivered(&*open.take, open.events.len())?;
        run.oracle.deliver(&given)?;
        let given: Vec<_> = given.iter().map(|delivered| delivered.event).collect();
        let oldest: Vec<_> =
            run.oracle.queued().filter(|event| !held.contains(event)).take(given.len()).collect();
        ensure!(given == oldest, "a take gave {given:?}, and the oldest events are {oldest:?}");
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

fn serial(run: &mut Run<'_>) -> u64 {
    run.last_serial += 1;
    run.last_serial
}

/// Runs what a full disk may stop too, and says whether it succeeded.
fn housekeep(
    action: &str,
    run: &mut Run<'_>,
    call: impl FnOnce() -> Result<(), ChannelError>,
) -> Result<bool, Violation> {
    match run.call(call)? {
        Err(error) if !run.is_excused() && !run.auditor.space_is_short => {
            Err(Violation::failed(action)(error))
        }
        outcome => Ok(outcome.is_ok()),
    }
}
