//! One try at writing a take: committing what the table will have, and finding the rows that it will not.

use super::position::{Ledger, Position};
use super::table::Target;
use crate::event::{Batch, EventRef};
use crate::sql::{Connection, Objection, SqlError};

/// After this many rows in a row that are refused for no clear fault, a sample of the rest decides whether to go on.
const LONG_RUN: usize = 16;
const SAMPLE_ROWS: usize = 16;

pub(super) struct Session {
    pub connection: Box<dyn Connection>,
    pub target: Target,
    pub ledger: Ledger,
}

/// What came of a row. A refusal has the database's words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Untried,
    Written,
    /// Refused for its own values.
    Faulty(String),
    /// Refused for its own fault or for the table's.
    Disputed(String),
    /// Refused since no partition takes it.
    Unplaced(String),
}

pub(super) struct Attempt<'a> {
    session: &'a mut Session,
    pub batch: &'a Batch,
    pub position: Option<&'a Position>,
    pub outcomes: Vec<Outcome>,
}

impl<'a> Attempt<'a> {
    pub fn new(session: &'a mut Session, batch: &'a Batch, position: Option<&'a Position>) -> Self {
        Self { session, batch, position, outcomes: vec![Outcome::Untried; batch.len()] }
    }

    /// Commits the untried rows in order, and halves what is refused. Gives up on a table that seems to take none.
    pub fn write_all(&mut self) -> Result<(), SqlError> {
        let (mut pending, mut run) = (Vec::from_iter(Some(0..self.batch.len())), 0);
        while let Some(range) = pending.pop() {
            let indexes = self.untried(range.clone());
            match indexes[..] {
                [] => {}
                [index] => match self.write_one(index)? {
                    Outcome::Written => run = 0,
                    Outcome::Disputed(_) | Outcome::Unplaced(_) => {
                        run += 1;
                        if run % LONG_RUN == 0 && !self.is_worth_going_on(index)? {
                            break;
                        }
                    }
                    Outcome::Faulty(_) | Outcome::Untried => {}
                },
                _ => match self.commit(&indexes) {
                    Ok(()) => run = 0,
                    Err(SqlError { objection: Some(_), .. }) => {
                        let middle = indexes[indexes.len() / 2];
                        pending.extend([middle..range.end, range.start..middle]);
                    }
                    Err(error) => return Err(error),
                },
            }
        }
        Ok(())
    }

    /// Commits one row, or finds out how it is refused.
    pub fn write_one(&mut self, index: usize) -> Result<&Outcome, SqlError> {
        if let Err(error) = self.commit(&[index]) {
            let (Some(objection), Some(event)) = (&error.objection, self.batch.get(index)) else {
                return Err(error);
            };
            let Session { connection, target, .. } = &mut *self.session;
            self.outcomes[index] = match **objection {
                _ if target.is_at_fault(&mut **connection, event, objection)? => {
                    Outcome::Faulty(error.to_string())
                }
                Objection::NoPartition => Outcome::Unplaced(error.to_string()),
                _ => Outcome::Disputed(error.to_string()),
            };
        }
        Ok(&self.outcomes[index])
    }

    /// Whether the table would take this event now. Nothing is kept.
    pub fn would_take(&mut self, event: EventRef<'_>) -> Result<bool, SqlError> {
        let Session { connection, target, .. } = &mut *self.session;
        match connection.rehearse(|connection| target.insert(connection, [event].into_iter())) {
            Err(SqlError { objection: Some(_), .. }) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Commits the rows at `indexes` that are not there yet, together with the position.
    pub fn commit(&mut self, indexes: &[usize]) -> Result<(), SqlError> {
        let Session { connection, target, ledger } = &mut *self.session;
        connection.transaction(|connection| {
            let fresh = match self.position {
                Some(position) => &ledger.advance(connection, position, indexes)?,
                None => indexes,
            };
            target.insert(connection, fresh.iter().filter_map(|index| self.batch.get(*index)))
        })?;
        indexes.iter().for_each(|index| self.outcomes[*index] = Outcome::Written);
        Ok(())
    }

    fn untried(&self, range: std::ops::Range<usize>) -> Vec<usize> {
        range.filter(|index| self.outcomes[*index] == Outcome::Untried).collect()
    }

    /// Whether the rows after the refused one at `index` can show that it is not the table's fault.
    fn is_worth_going_on(&mut self, index: usize) -> Result<bool, SqlError> {
        let needs_most = matches!(self.outcomes[index], Outcome::Unplaced(_));
        if !needs_most && self.outcomes[index..].contains(&Outcome::Written) {
            return Ok(true);
        }
        // The last is the likeliest to be past a run of bad rows. The others differ from one try to the next.
        let mut rest = self.untried(index..self.batch.len());
        let last = rest.pop();
        let mut sample = fastrand::choose_multiple(rest, SAMPLE_ROWS - 1);
        sample.extend(last);
        sample.sort_unstable();
        let mut written = 0;
        for index in &sample {
            written += usize::from(*self.write_one(*index)? == Outcome::Written);
        }
        Ok(written > if needs_most { sample.len() / 2 } else { 0 })
    }
}
