//! Recovery's decisions, as a table: observed facts in, one named decision out.
//!
//! Replay observes and acts, and asks [`decide`] for all that lies between. `docs/format.md` shows the same rows.

use Decision::*;
use Fact::*;
use Subject::*;

/// What recovery has come upon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    /// Intact records above the mark, which is the highest offset that the segment calls synced.
    UnmarkedRecords,
    /// Bytes that are no record, or a transaction without its Commit.
    BadBytes,
    /// A block that will not read, after the last whole transaction.
    UnreadableEnd,
    /// A file that is shorter than its snapshot says.
    ShortFile,
    /// Queued events in a segment that has no file.
    AbsentSegment,
    /// A segment with no snapshot, whose numbers show a skip that no finding explains.
    SkippedNumbers,
    /// No more segments with records.
    LogEnd,
    /// A directory that should hold some of the log, and shows no sign of it.
    EmptyDirectory,
    /// A segment with events that the log's line of descent does not account for.
    StraySegment,
}

/// What else is observed about a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fact {
    /// It starts below the mark.
    BelowMark,
    /// The segment has a Seal.
    Sealed,
    /// A later segment has records, which are written only once the Seal is synced.
    Successor,
    /// The last whole transaction is a Seal or a clean stop, so nothing was written after it.
    Finished,
    /// Some segment was replayed.
    Replayed,
    /// Replay started from a checkpoint.
    Checkpointed,
    /// There is a file with a segment's name.
    AnySegment,
    /// There is a file two or more numbers on. A segment is prepared only once the one before it has records.
    LaterFile,
    /// The next segment's file is there, and not cut short. A Seal is written only once that is durable.
    NextPrepared,
    /// The user has asked to go on without it.
    GivenUp,
}

/// What recovery does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Applies every intact record up to the Seal.
    Trust,
    /// Writes the records over themselves, syncs them, and moves the mark past their whole transactions.
    Resync,
    /// Applies nothing from here on, and reports a torn tail.
    DiscardTail,
    /// Reports damage, makes every cursor suspect, and applies all that is intact.
    ReportDamage,
    /// Likewise, and skips the numbers that the lost end of the log may have given out.
    ReportLostEnd,
    /// Goes on, with nothing to report.
    Proceed,
    /// Starts a new channel.
    Create,
    /// Renames the file, so that it is never recycled.
    SetAside,
    /// Does not open the channel.
    Refuse,
}

type Row = (Subject, &'static [(Fact, bool)], Decision);

#[rustfmt::skip]
const TABLE: &[Row] = &[
    (UnmarkedRecords, &[(Sealed, true), (Successor, true)],                                           Trust),
    (UnmarkedRecords, &[(Sealed, true), (Successor, false)],                                          Resync),
    (UnmarkedRecords, &[(Sealed, false)],                                                             Resync),
    (BadBytes,        &[(BelowMark, true)],                                                           ReportDamage),
    (BadBytes,        &[(BelowMark, false), (Sealed, true), (Successor, true)],                       ReportDamage),
    (BadBytes,        &[(BelowMark, false), (Sealed, true), (Successor, false)],                      DiscardTail),
    (BadBytes,        &[(BelowMark, false), (Sealed, false)],                                         DiscardTail),
    (UnreadableEnd,   &[(Finished, true)],                                                            Proceed),
    (UnreadableEnd,   &[(Finished, false)],                                                           ReportLostEnd),
    (ShortFile,       &[(Finished, true)],                                                            ReportDamage),
    (ShortFile,       &[(Finished, false)],                                                           ReportLostEnd),
    (AbsentSegment,   &[],                                                                            ReportDamage),
    (SkippedNumbers,  &[],                                                                            ReportLostEnd),
    (LogEnd,          &[(Replayed, false), (Checkpointed, false), (AnySegment, false)],               Create),
    (LogEnd,          &[(Replayed, false), (Checkpointed, false), (AnySegment, true)],                ReportLostEnd),
    (LogEnd,          &[(Replayed, false), (Checkpointed, true)],                                     ReportLostEnd),
    (LogEnd,          &[(Replayed, true), (LaterFile, true)],                                         ReportLostEnd),
    (LogEnd,          &[(Replayed, true), (LaterFile, false), (Sealed, true), (NextPrepared, false)], ReportLostEnd),
    (LogEnd,          &[(Replayed, true), (LaterFile, false), (Sealed, true), (NextPrepared, true)],  Proceed),
    (LogEnd,          &[(Replayed, true), (LaterFile, false), (Sealed, false)],                       Proceed),
    (EmptyDirectory,  &[(GivenUp, false)],                                                            Refuse),
    (EmptyDirectory,  &[(GivenUp, true)],                                                             Proceed),
    (StraySegment,    &[(GivenUp, false)],                                                            Refuse),
    (StraySegment,    &[(GivenUp, true)],                                                             SetAside),
];

/// A fact that is left out matches no row that asks for it, so a caller that forgets one panics.
pub(super) fn decide(subject: Subject, facts: &[(Fact, bool)]) -> Decision {
    let applies = |(it, wanted, _): &Row| *it == subject && wanted.iter().all(|it| facts.contains(it));
    let mut rows = (0..TABLE.len()).filter(|row| applies(&TABLE[*row]));
    match (rows.next(), rows.next()) {
        (Some(row), None) => {
            #[cfg(feature = "crashtest")]
            REACHED.with_borrow_mut(|counts| counts[row] += 1);
            TABLE[row].2
        }
        rows => panic!("{subject:?} with {facts:?} must match one row of the recovery table, not {rows:?}"),
    }
}

#[cfg(feature = "crashtest")]
thread_local! {
    static REACHED: std::cell::RefCell<[u64; TABLE.len()]> = const { std::cell::RefCell::new([0; TABLE.len()]) };
}

/// Each row in words, and how often this thread has reached it since the last call.
#[cfg(feature = "crashtest")]
pub(crate) fn take_reached_rows() -> impl Iterator<Item = (String, u64)> {
    let in_words = |(subject, facts, decision): &Row| {
        let facts = String::from_iter(facts.iter().map(|fact| format!(", {}", condition(fact))));
        format!("{subject:?}{facts}: {decision:?}")
    };
    TABLE.iter().map(in_words).zip(REACHED.replace([0; TABLE.len()]))
}

#[cfg(any(test, feature = "crashtest"))]
fn condition((fact, holds): &(Fact, bool)) -> String {
    format!("{}{fact:?}", if *holds { "" } else { "not " })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls `check` with every combination of the table's facts.
    fn each_combination(check: impl Fn(&[(Fact, bool)], &dyn Fn(Fact) -> bool)) {
        let mut all = Vec::from_iter(TABLE.iter().flat_map(|row| row.1).map(|(fact, _)| *fact));
        all.sort_by_key(|fact| *fact as u8);
        all.dedup();
        for bits in 0..1u32 << all.len() {
            let facts = Vec::from_iter(all.iter().zip(0..).map(|(fact, bit)| (*fact, bits >> bit & 1 == 1)));
            check(&facts, &|fact| facts.contains(&(fact, true)));
        }
    }

    #[test]
    fn exactly_one_row_matches_and_only_bad_bytes_are_discarded() {
        each_combination(|facts, _| {
            for (subject, ..) in TABLE {
                assert!(decide(*subject, facts) != DiscardTail || *subject == BadBytes);
            }
        });
    }

    #[test]
    fn nothing_proven_acknowledged_is_a_torn_tail_and_nothing_unproven_is_trusted() {
        each_combination(|facts, holds| {
            let (is_torn, is_trusted) =
                (decide(BadBytes, facts) == DiscardTail, decide(UnmarkedRecords, facts) == Trust);
            assert!(!is_torn || !(holds(BelowMark) || is_trusted), "{facts:?}");
            // The page cache shows a Seal that was never synced, too.
            assert!(!is_trusted || holds(Successor), "{facts:?}");
            // A power cut alone leaves bad bytes only where nothing proves a sync, and is no damage.
            assert!(is_torn || holds(BelowMark) || is_trusted, "{facts:?}");
        });
    }

    #[test]
    fn no_sequence_number_is_given_out_twice() {
        each_combination(|facts, holds| {
            for subject in [UnreadableEnd, ShortFile] {
                assert!(holds(Finished) || decide(subject, facts) == ReportLostEnd, "{facts:?}");
            }
            let points_past_the_end = holds(LaterFile) || (holds(Sealed) && !holds(NextPrepared));
            let is_safe = match decide(LogEnd, facts) {
                Create => ![Replayed, Checkpointed, AnySegment].into_iter().any(holds),
                Proceed => holds(Replayed) && !points_past_the_end,
                other => other == ReportLostEnd,
            };
            assert!(is_safe, "{facts:?}");
        });
    }

    #[test]
    fn nothing_that_may_have_held_events_is_passed_over_in_silence() {
        each_combination(|facts, holds| {
            for (subject, ..) in
                TABLE.iter().filter(|(subject, ..)| ![UnmarkedRecords, LogEnd].contains(subject))
            {
                let is_harmless = (*subject == UnreadableEnd && holds(Finished))
                    || (*subject == EmptyDirectory && holds(GivenUp));
                assert_eq!(matches!(decide(*subject, facts), Proceed), is_harmless, "{subject:?}, {facts:?}");
            }
        });
    }

    #[test]
    fn the_manual_shows_this_table() {
        let rows = TABLE.iter().map(|(subject, facts, decision)| {
            format!(
                "| {subject:?} | {} | {decision:?} |\n",
                Vec::from_iter(facts.iter().map(condition)).join(", ")
            )
        });
        let table = format!("| Subject | Facts | Decision |\n|---|---|---|\n{}\n", String::from_iter(rows));
        assert!(include_str!("../../../../docs/format.md").contains(&table), "it should hold:\n{table}");
    }
}
