//! The records of one file, queued or not.

use std::time::SystemTime;

use super::keys::{FileKeys, Put};
use super::log::View;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::loss::Loss;
use crate::channel::file::format::record::Record;
use crate::channel::file::read::scanner::{Content, Item, Scanner};
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::FileError;

/// Where a transaction lies in its segment, and when it committed.
#[derive(Clone, Copy)]
pub(crate) struct Transaction {
    pub start: u64,
    end: u64,
    pub time: Option<SystemTime>,
}

impl Transaction {
    fn starting_at(ahead: &mut Scanner, start: u64) -> Result<Self, OpenError> {
        ahead.seek(start, 0);
        while let Some((offsets, _, record)) = ahead.next_record(u64::MAX)? {
            if record.ends_transaction() {
                let time = if let Record::Commit { time, .. } = record { Some(time) } else { None };
                return Ok(Self { start, end: offsets.end, time });
            }
        }
        Ok(Self { start, end: u64::MAX, time: None })
    }
}

impl View {
    /// Visits each record and gap up to the Seal or the unused end, with its transaction if it is part of one.
    pub fn each_item<E: From<OpenError> + From<FileError>>(
        &self,
        file: &SegmentFile,
        mut visit: impl FnMut(Item<'_>, Option<Transaction>) -> Result<(), E>,
    ) -> Result<(), E> {
        let open = || self.scanner(file, ReadPolicy::Retry);
        let Some((mut scanner, mut ahead)) = open()?.zip(open()?) else { return Ok(()) };
        let (file_end, mut transaction) = (scanner.end(), None::<Transaction>);
        while let Some(item) = scanner.next(u64::MAX)? {
            let is_member = match item.content {
                Content::Gap(_) if item.offsets.end == file_end => break,
                Content::Record { record: Record::Seal { .. }, .. } => return visit(item, None),
                Content::Record {
                    record:
                        Record::Take { .. }
                        | Record::Cursor { .. }
                        | Record::EncryptedCursor(_)
                        | Record::Commit { .. },
                    ..
                }
                | Content::Put { .. } => true,
                _ => false,
            };
            if is_member && transaction.is_none_or(|it| it.end <= item.offsets.start) {
                transaction = Some(Transaction::starting_at(&mut ahead, item.offsets.start)?);
            }
            visit(item, transaction.filter(|_| is_member))?;
        }
        Ok(())
    }

    /// Visits the records other than Put from offset `from` on, each with the offset where it ends.
    pub fn each_record(
        &self,
        file: &SegmentFile,
        from: u64,
        mut visit: impl FnMut(Record, u64),
    ) -> Result<(), OpenError> {
        let Some(mut scanner) = self.scanner(file, ReadPolicy::Retry)? else { return Ok(()) };
        scanner.seek(from, 0);
        while let Some((offsets, _, record)) = scanner.next_record(u64::MAX)? {
            visit(record, offsets.end);
        }
        Ok(())
    }

    /// Visits the intact events in a file, from the start of `loss` if that lies in it.
    pub fn each_put<E: From<OpenError> + From<FileError>>(
        &self,
        file: &SegmentFile,
        loss: Option<&Loss>,
        mut visit: impl FnMut(Put<'_, '_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(mut scanner) = self.scanner(file, self.careful())? else { return Ok(()) };
        let loss = loss.filter(|loss| *loss.segments.start() == file.number);
        if let Some(tail) = loss.filter(|loss| loss.is_tail()) {
            scanner.seek(tail.offset, tail.events.start);
        }
        // Other losses are read from the segment's start: a cut may lie inside a frame.
        let (from, mut keys) = (loss.map_or(0, |loss| loss.offset), FileKeys::new(self, file));
        // A longer copy may have events between the end that the log knows and a block that would not read.
        let end = self.state().lineage.of_segment(file.number, file.salt).and_then(|it| it.end);
        let is_unseen = |seq: u64, offset: u64| {
            end.is_some_and(|end| (file.number, offset) >= end)
                && !self.tails().any(|it| it.events.contains(&seq))
        };
        while let Some(item) = scanner.next(u64::MAX)? {
            match item.content {
                Content::Put { seq, event }
                    if item.offsets.end > from
                        || is_unseen(seq, item.offsets.start)
                        || loss.is_some_and(|it| it.events.contains(&seq)) =>
                {
                    visit(Put { seq, offset: item.offsets.start, stored: event, keys: &mut keys })?;
                }
                Content::Record { record: Record::Seal { .. }, .. } => break,
                Content::Record { record, .. } => keys.learn(&record),
                _ => {}
            }
        }
        Ok(())
    }

    /// The files that hold what is left of a loss.
    pub fn files_of(&self, loss: &Loss) -> Vec<&SegmentFile> {
        if let Some(file) = self.saved_tail(loss) {
            return vec![file];
        }
        let copies = self.copies().iter().filter(|file| loss.segments.contains(&file.number));
        let from_first = self.segments().range(loss.segments.start()..).map(|(_, file)| file);
        let mut files =
            Vec::from_iter(copies.chain(from_first.take_while(|file| file.number <= *loss.segments.end())));
        files.sort_by_key(|file| file.number);
        files
    }
}
