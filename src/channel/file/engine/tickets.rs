//! How far the log's transactions have got. Each has a number, from 1 at every open.

/// How far a transaction must get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Written,
    Synced,
}

/// The last transaction to reach each step. None takes a step before the one above it.
#[derive(Debug, Default)]
pub(crate) struct Tickets {
    appended: u64,
    handed_out: u64,
    written: u64,
    synced: u64,
    /// A synced Mark says that it is durable, or it is that Mark.
    marked: u64,
    is_writing: bool,
}

impl Tickets {
    pub fn issue(&mut self) -> u64 {
        self.appended += 1;
        self.appended
    }

    /// For padding, which needs no Mark of its own.
    pub fn issue_for_padding(&mut self) {
        self.marked += u64::from(self.marked == self.appended);
        self.appended += 1;
    }

    pub fn last(&self) -> u64 {
        self.appended
    }

    pub fn has_reached(&self, ticket: u64, stage: Stage) -> bool {
        assert!(ticket <= self.appended, "ticket {ticket} was never issued: {self:?}");
        ticket <= if stage == Stage::Synced { self.synced } else { self.written }
    }

    /// Whether it is in a write that has begun.
    pub fn is_handed_out(&self, ticket: u64) -> bool {
        ticket <= self.handed_out
    }

    pub fn is_marked(&self, ticket: u64) -> bool {
        ticket <= self.marked
    }

    pub fn is_writing(&self) -> bool {
        self.is_writing
    }

    pub fn begin_write(&mut self) {
        assert!(!self.is_writing && self.written == self.handed_out, "a write is unfinished: {self:?}");
        (self.is_writing, self.handed_out) = (true, self.appended);
    }

    pub fn end_write(&mut self, stage: Stage) {
        assert!(self.is_writing, "no write has begun: {self:?}");
        (self.is_writing, self.written) = (false, self.handed_out);
        if stage == Stage::Synced {
            self.synced = self.written;
        }
    }

    /// After a failed write, which no other may follow.
    pub fn abandon_write(&mut self) {
        self.is_writing = false;
    }

    /// Notes that the Mark with the ticket `mark` is synced, and was appended once `covered` was.
    pub fn mark(&mut self, covered: u64, mark: u64) {
        assert!(covered < mark && mark <= self.synced, "Mark {mark} cannot cover {covered}: {self:?}");
        self.marked = self.marked.max(if mark == covered + 1 { mark } else { covered });
    }
}
