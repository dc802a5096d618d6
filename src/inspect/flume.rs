//! The read-only commands, on Flume's files.

use super::dump::{Printer, text};
use super::export::Visit;
use super::finding::list;
use super::{
    Details, Error, Filter, Finding, FindingKind, Format, Inspector, JsonEvent, Numbers, RecordType, Row,
    SegmentStat, Stat, Verdict, count,
};
use crate::channel::file::view::lock_holder;
use crate::flume::{Backlog, CheckpointState, EntryKind, Fetched, Operation, Pointer, Problem, Store};

pub(super) fn stat(inspector: &Inspector, store: &Store) -> Result<Stat, Error> {
    let backlog = replay(inspector, store)?;
    let (findings, history) = findings_of(inspector, store, &backlog);
    let segments = store.logs().iter().map(|log| {
        let summary = backlog.logs.get(&log.number).cloned().unwrap_or_default();
        let queued =
            summary.queued_offsets.map(|offsets| u64::from(*offsets.start())..u64::from(*offsets.end()) + 1);
        SegmentStat {
            number: log.number.into(),
            file: log.path.display().to_string(),
            bytes: log.len,
            used_bytes: summary.used_bytes.into(),
            queued: queued.into_iter().collect(),
        }
    });
    Ok(Stat {
        format: Format::Flume,
        version: 3,
        queued_events: backlog.events,
        queued_bytes: backlog.bytes,
        clean_stop: !backlog.unclean,
        locked_by: lock_holder(&inspector.options)?,
        checkpoint: match backlog.checkpoint {
            CheckpointState::Used => "intact",
            CheckpointState::Missing => "absent",
            CheckpointState::Unusable(_) => "damaged",
        },
        lost_events: backlog.lost_events,
        findings,
        history,
        segments: segments.collect(),
        ..Stat::default()
    })
}

pub(super) fn verify(inspector: &Inspector, store: &Store) -> Result<Verdict, Error> {
    let backlog = replay(inspector, store)?;
    let (findings, torn_tails) = findings_of(inspector, store, &backlog);
    let cases = [
        (
            !findings.is_empty(),
            "Flume may stop at this damage. `logchute agent` takes over every intact event, and \
             `channel-inspect export` reads them.",
        ),
        (
            backlog.checkpoint != CheckpointState::Used,
            "Without a checkpoint the queue is worked out from the logs, so some events may have been delivered before.",
        ),
        (true, "Flume has checksums for bodies only, so damage to a header can pass unseen."),
    ];
    Ok(Verdict {
        format: Format::Flume,
        files: store.logs().len() as u64,
        bytes: log_bytes(store),
        records: backlog.logs.values().map(|log| log.records).sum(),
        queued_events: backlog.events,
        lost_events: backlog.lost_events,
        healable_blocks: 0,
        findings,
        torn_tails,
        history: Vec::new(),
        advice: cases.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect(),
    })
}

pub(super) fn export(
    inspector: &Inspector,
    store: &Store,
    filter: &Filter,
    visit: Visit<'_>,
) -> Result<Vec<Finding>, Error> {
    refuse_times(filter)?;
    let backlog = replay(inspector, store)?;
    let (mut queue, meter, mut seq) = (backlog.events(), inspector.meter(backlog.bytes), 0);
    while let Some((_, fetched)) = queue.next_event()? {
        if let Fetched::Event(event) = fetched {
            meter.add(event.size() as u64);
            if filter.admits_number(seq) && filter.admits_event(event) {
                visit(seq, event)?;
            }
        }
        seq += 1;
    }
    Ok(findings_of(inspector, store, &backlog).0)
}

pub(super) fn dump(inspector: &Inspector, store: &Store, printer: &mut Printer<'_>) -> Result<u64, Error> {
    refuse_times(printer.filter)?;
    let (mut events, meter, mut damage) = (store.events(), inspector.meter(log_bytes(store)), 0);
    for entry in store.entries() {
        let entry = entry?;
        meter.add(entry.len.into());
        let record = if let EntryKind::Record(record) = entry.kind { Some(record) } else { None };
        let (record_type, details) = match record.map(|record| record.operation) {
            Some(Operation::Put) => match events.read(entry.at)? {
                Fetched::Event(event) => {
                    (RecordType::Put, Details::Event { queued: None, event: JsonEvent(event) })
                }
                _ => continue,
            },
            Some(Operation::Take(pointer)) => (RecordType::Take, text(pointer.to_string())),
            Some(Operation::Rollback) => (RecordType::Rollback, text(String::new())),
            Some(Operation::CommitPuts) => (RecordType::Commit, text("of puts".into())),
            Some(Operation::CommitTakes) => (RecordType::Commit, text("of takes".into())),
            Some(Operation::Struck) => (RecordType::Ignorable, text("struck out by Flume's tool".into())),
            Some(Operation::DamagedPut) => (RecordType::Gap, text("a put whose event is damaged".into())),
            None if entry.kind == EntryKind::TornTail => {
                (RecordType::Gap, text("an unfinished record".into()))
            }
            None => (RecordType::Gap, text("no intact record".into())),
        };
        damage += u64::from(record_type == RecordType::Gap && entry.kind != EntryKind::TornTail);
        printer.offer(&Row {
            file: &format!("log-{}", entry.at.log),
            segment: entry.at.log.into(),
            offset: entry.at.offset.into(),
            bytes: entry.len.into(),
            record_type,
            transaction: record.map(|record| record.transaction.to_string()).as_deref(),
            seq: record
                .map_or(Numbers::default(), |it| (it.write_order..it.write_order.saturating_add(1)).into()),
            time: None,
            details,
        })?;
    }
    Ok(damage)
}

fn replay(inspector: &Inspector, store: &Store) -> Result<Backlog, Error> {
    let meter = inspector.meter(2 * log_bytes(store));
    Ok(store.replay(&mut |bytes| meter.add(bytes))?)
}

fn log_bytes(store: &Store) -> u64 {
    store.logs().iter().map(|log| log.len).sum()
}

fn refuse_times(filter: &Filter) -> Result<(), Error> {
    let refusal = Error::NotStored("Flume stores no times; choose by a header instead");
    if filter.needs_time() { Err(refusal) } else { Ok(()) }
}

/// The damage, and what a crash explains.
fn findings_of(inspector: &Inspector, store: &Store, backlog: &Backlog) -> (Vec<Finding>, Vec<Finding>) {
    let (mut findings, mut torn) = (Vec::new(), Vec::new());
    if backlog.lost_events > 0 {
        let message =
            format!("damaged or missing records cost {}", count(backlog.lost_events, "queued event"));
        findings.push(Finding::new(FindingKind::Damage, None, message));
    }
    if let CheckpointState::Unusable(reason) = backlog.checkpoint {
        let (dir, message) =
            (&inspector.options.checkpoint_dir, format!("the checkpoint cannot be used: {reason}"));
        findings.push(Finding::new(FindingKind::Checkpoint, Some(dir), message));
    }
    for problem in &backlog.problems {
        let start = |log| Pointer { log, offset: 0 };
        let (kind, at) = match *problem {
            Problem::Unreadable { at, .. }
            | Problem::DamagedPut { at, .. }
            | Problem::PresumedCommit { at, .. } => (FindingKind::Damage, at),
            Problem::TornTail { at, .. } | Problem::Uncommitted { at, .. } => (FindingKind::TornTail, at),
            Problem::MissingLogs(ref logs) => (FindingKind::Missing, start(*logs.start())),
            Problem::NoMeta(log) => (FindingKind::Missing, start(log)),
        };
        let finding = Finding::new(kind, store.log(at.log).map(|log| &*log.path), problem.to_string());
        list(
            if problem.is_damage() { &mut findings } else { &mut torn },
            finding.at(at.log.into(), at.offset.into()),
        );
    }
    (findings, torn)
}
