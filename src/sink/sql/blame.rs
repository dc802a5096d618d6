//! Whether a refused row is dead-lettered, or waits with its take for the table to be put right.
//!
//! A row is dead-lettered only on evidence that the fault is its own:
//!
//! | The refusal | The evidence |
//! |---|---|
//! | [`Outcome::Faulty`] | The database has named the row's own values. |
//! | [`Outcome::Disputed`] | The table takes a later row, and then refuses this one again. |
//! | [`Outcome::Unplaced`] | The same, for most of the later rows, and `partitionTimeout` has passed. |
//!
//! Where no later row comes, an earlier one that the table would still take serves for a few disputed rows, once.

use std::time::{Duration, SystemTime};

use super::attempt::{Attempt, Outcome};
use super::position::{Hash, hash};
use crate::api::ComponentError;
use crate::event::{Event, EventRef};
use crate::sql::SqlError;

/// How long disputed rows wait for a later row before an earlier one may serve, and for how many it may.
const LAST_ROWS_WAIT: Duration = Duration::from_secs(10);
const MAX_LAST_ROWS: usize = 8;
/// The largest row that is kept for that.
const MAX_KEPT_BYTES: usize = 1 << 20;

pub(super) struct Blame {
    partition_timeout: Duration,
    /// While a take waits.
    hold: Option<Hold>,
    /// When rows began to lack a partition, and when they last did.
    unplaced: Option<(SystemTime, SystemTime)>,
    /// The latest row that the table took.
    accepted: Option<Event>,
    /// For a channel without numbers: the events of a failed take, and whether each was written all the same.
    returned: Vec<(Hash, bool)>,
}

#[derive(Clone, Copy)]
struct Hold {
    since: SystemTime,
    /// How many of its first rows could leave the channel in a take of their own.
    settled_rows: usize,
}

impl Blame {
    pub fn new(partition_timeout: Duration) -> Self {
        Self { partition_timeout, hold: None, unplaced: None, accepted: None, returned: Vec::new() }
    }

    /// After a take has had to wait, the next is either its settled part, or as long as can be, to bring evidence.
    pub fn take_limit(&self, batch_size: Option<usize>) -> Option<usize> {
        self.hold.map_or(batch_size, |hold| Some(hold.settled_rows).filter(|rows| *rows > 0))
    }

    /// Writes the take, and returns the rows to dead-letter, each with the reason.
    pub fn write(
        &mut self,
        mut attempt: Attempt<'_>,
        now: SystemTime,
    ) -> Result<Vec<(usize, String)>, ComponentError> {
        let later = self.skip_written(&mut attempt);
        let rejected = self.write_and_judge(&mut attempt, now);
        if rejected.is_err() && attempt.position.is_none() {
            let written = attempt.outcomes.iter().map(|outcome| *outcome == Outcome::Written);
            self.returned.extend(attempt.batch.iter().map(hash).zip(written));
        }
        self.returned.extend(later);
        rejected
    }

    /// Marks what a failed take wrote, if the same events have come back. Returns what is known of those behind.
    fn skip_written(&mut self, attempt: &mut Attempt<'_>) -> Vec<(Hash, bool)> {
        let mut returned = std::mem::take(&mut self.returned);
        if !returned.iter().zip(attempt.batch.iter()).all(|((known, _), event)| *known == hash(event)) {
            return Vec::new();
        }
        let later = returned.split_off(returned.len().min(attempt.batch.len()));
        let written = attempt.outcomes.iter_mut().zip(returned).filter(|(_, (_, is_written))| *is_written);
        written.for_each(|(outcome, _)| *outcome = Outcome::Written);
        later
    }

    fn write_and_judge(
        &mut self,
        attempt: &mut Attempt<'_>,
        now: SystemTime,
    ) -> Result<Vec<(usize, String)>, ComponentError> {
        attempt.write_all()?;
        let last_written = attempt.outcomes.iter().rposition(|outcome| *outcome == Outcome::Written);
        if let Some(event) = last_written.and_then(|index| attempt.batch.get(index))
            && event.size() <= MAX_KEPT_BYTES
        {
            self.accepted = Some(EventRef::to_event(event));
        }
        let has_waited = self.time_unplaced_rows(&attempt.outcomes, now) >= self.partition_timeout;
        let settled_rows = settled_rows(&attempt.outcomes, has_waited);
        if settled_rows < attempt.batch.len() && !self.earlier_row_serves(attempt, settled_rows, now)? {
            self.hold = Some(Hold { since: self.hold.map_or(now, |hold| hold.since), settled_rows });
            return Err(ComponentError::outage(why_rows_wait(&attempt.outcomes[settled_rows..])));
        }
        let mut rejected = Vec::new();
        for index in 0..attempt.batch.len() {
            // The table may have been put right between this row and the one that it took.
            if matches!(attempt.outcomes[index], Outcome::Disputed(_) | Outcome::Unplaced(_)) {
                attempt.write_one(index)?;
            }
            if let Outcome::Faulty(reason) | Outcome::Disputed(reason) | Outcome::Unplaced(reason) =
                &attempt.outcomes[index]
            {
                rejected.push((index, reason.clone()));
            }
        }
        if rejected.len() == attempt.batch.len() {
            // No transaction has committed, so none has forgotten the take before this one.
            attempt.commit(&[])?;
        }
        self.hold = None;
        Ok(rejected)
    }

    /// For how long rows have lacked a partition. Strays that keep coming do not each wait anew.
    fn time_unplaced_rows(&mut self, outcomes: &[Outcome], now: SystemTime) -> Duration {
        let has_any = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Unplaced(_)));
        let is_over = match self.hold {
            Some(hold) => hold.settled_rows == 0 && !has_any,
            None => self.unplaced.is_some_and(|(_, last)| elapsed(last, now) > self.partition_timeout),
        };
        let since = self
            .unplaced
            .take_if(|_| is_over || has_any)
            .filter(|_| !is_over)
            .map_or(now, |(since, _)| since);
        if has_any {
            self.unplaced = Some((since, now));
        }
        elapsed(since, now)
    }

    /// Whether the table is shown to work by a row from before the unsettled ones.
    fn earlier_row_serves(
        &mut self,
        attempt: &mut Attempt<'_>,
        settled_rows: usize,
        now: SystemTime,
    ) -> Result<bool, SqlError> {
        let rest = &attempt.outcomes[settled_rows..];
        let is_due = self.hold.is_some_and(|hold| elapsed(hold.since, now) >= LAST_ROWS_WAIT)
            && rest.len() <= MAX_LAST_ROWS
            && rest.iter().all(|outcome| matches!(outcome, Outcome::Disputed(_) | Outcome::Faulty(_)));
        let Some(accepted) = self.accepted.as_ref().filter(|_| is_due) else { return Ok(false) };
        let serves = attempt.would_take(accepted.view())?;
        // A table that takes only old rows must not lose the new ones a few at a time.
        self.accepted.take_if(|_| serves);
        Ok(serves)
    }
}

fn elapsed(since: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(since).unwrap_or_default()
}

/// How many of the first rows are written or shown to be at fault.
fn settled_rows(outcomes: &[Outcome], has_waited_for_partition: bool) -> usize {
    let is_unplaced = |outcome: &&Outcome| matches!(outcome, Outcome::Unplaced(_));
    let from_first_unplaced = outcomes.iter().skip_while(|outcome| !is_unplaced(outcome));
    let written = from_first_unplaced.clone().filter(|outcome| **outcome == Outcome::Written).count();
    let open =
        from_first_unplaced.filter(|outcome| is_unplaced(outcome) || **outcome == Outcome::Untried).count();
    let last_written = outcomes.iter().rposition(|outcome| *outcome == Outcome::Written).unwrap_or(0);
    let is_settled = |(index, outcome): &(usize, &Outcome)| match outcome {
        Outcome::Untried => false,
        Outcome::Written | Outcome::Faulty(_) => true,
        Outcome::Disputed(_) => *index < last_written,
        Outcome::Unplaced(_) => *index < last_written && has_waited_for_partition && written > open,
    };
    outcomes.iter().enumerate().take_while(is_settled).count()
}

fn why_rows_wait(unsettled: &[Outcome]) -> String {
    let explain = |outcome: &Outcome| match outcome {
        Outcome::Unplaced(reason) => {
            Some(format!("{reason}; the rows wait: create the partition, or a default one"))
        }
        Outcome::Disputed(reason) => Some(format!(
            "{reason}; the rows wait, since the table has taken no later one and may be at fault: check its triggers, \
             constraints and rights"
        )),
        _ => None,
    };
    unsettled.iter().find_map(explain).unwrap_or_else(|| "the table refuses the rows before these".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_needs_its_own_evidence() {
        // A letter for each outcome; then the settled rows before and after `partitionTimeout`.
        for (letters, expected) in [
            ("wfw", [3, 3]),
            ("fff", [3, 3]),
            ("dwddw", [5, 5]),
            ("wdwd", [3, 3]),
            ("ddf", [0, 0]),
            ("d..w", [1, 1]),
            ("wuww", [1, 4]),
            ("uwwwu", [0, 4]),
            ("wwwuw", [3, 3]),
            ("uuww..w", [0, 0]),
        ] {
            let outcome = |letter| match letter {
                'w' => Outcome::Written,
                'f' => Outcome::Faulty(String::new()),
                'd' => Outcome::Disputed(String::new()),
                'u' => Outcome::Unplaced(String::new()),
                _ => Outcome::Untried,
            };
            let outcomes: Vec<_> = letters.chars().map(outcome).collect();
            assert_eq!(
                [false, true].map(|has_waited| settled_rows(&outcomes, has_waited)),
                expected,
                "{letters}"
            );
        }
    }
}
