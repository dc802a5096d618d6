//! Results as lines for people to read. Whatever comes from the files is escaped.

use bytesize::ByteSize;
use logchute::inspect::{Finding, Format, Imported, Repair, Selection, Stat, Time, Verdict, count};
use logchute::internals::cli::escape;

use crate::{map, rows};

/// `--json` has the rest of a longer list.
const LISTED: usize = 20;
const CURSOR_VALUE_BYTES: usize = 240;

pub fn stat(stat: &Stat) -> Vec<String> {
    let numbers =
        if stat.numbers.is_empty() { String::new() } else { format!(", numbered {}", stat.numbers) };
    let state = match stat.locked_by {
        Some(0) => "in use by a process that cannot be seen from here".into(),
        Some(pid) => format!("in use by process {pid}"),
        None if stat.clean_stop => "stopped cleanly".into(),
        None => "stopped uncleanly; the next start recovers it".into(),
    };
    let fields = [
        ("channel", Some(format!("{} ({})", escape(&stat.data_dirs.join(", ")), writer(stat.format)))),
        ("state", Some(state)),
        (
            "queued",
            Some(format!("{}, {}{numbers}", count(stat.queued_events, "event"), ByteSize(stat.queued_bytes))),
        ),
        ("oldest", stat.oldest.map(|time| format!("{time}, {} ago", age(time)))),
        ("checkpoint", Some(stat.checkpoint.into())),
        ("lost", Some(format!("{} so far", count(stat.lost_events, "event")))),
        ("also here", stat.beside_flume.then(|| "Flume's files, which --flume reads".into())),
    ];
    let mut lines: Vec<_> =
        fields.into_iter().filter_map(|(name, value)| Some(format!("{name:<11} {}", value?))).collect();
    let cursors = stat.cursors.iter().map(|cursor| {
        let shown = &cursor.description[..cursor.description.floor_char_boundary(CURSOR_VALUE_BYTES)];
        let cut = if shown.len() < cursor.description.len() { "..." } else { "" };
        let suspect = if cursor.suspect { " (suspect)" } else { "" };
        format!("{} {} = {}{cut}{suspect}", escape(&cursor.owner), escape(&cursor.key), escape(shown))
    });
    section(&mut lines, "Cursors", cursors);
    section(&mut lines, "Damage (run `verify`)", stat.findings.iter().map(finding));
    section(&mut lines, "History", stat.history.iter().map(finding));
    let dead_letters = stat.dead_letters.iter().map(|letters| {
        let error = || escape(letters.error.as_deref().unwrap_or_default()).to_string();
        format!("{}: {}", escape(&letters.dir), letters.events.map_or_else(error, |it| count(it, "event")))
    });
    section(&mut lines, "Dead letters", dead_letters);
    section(&mut lines, &format!("Segments ({})", map::LEGEND), map::rows(stat).into_iter());
    lines
}

pub fn verdict(verdict: &Verdict) -> Vec<String> {
    let (records, files, size) =
        (count(verdict.records, "record"), count(verdict.files, "file"), ByteSize(verdict.bytes));
    let mut lines = vec![format!("Read {records} in {files} of {}'s ({size}).", writer(verdict.format))];
    section(&mut lines, "Damage", verdict.findings.iter().map(finding));
    section(&mut lines, "Unfinished writes (no damage)", verdict.torn_tails.iter().map(finding));
    section(&mut lines, "History (repaired)", verdict.history.iter().map(finding));
    section(&mut lines, "Advice", verdict.advice.iter().map(|advice| escape(advice).to_string()));
    let (queued, lost) = (count(verdict.queued_events, "intact event"), count(verdict.lost_events, "event"));
    let summary = match verdict.findings.len() as u64 {
        0 => format!("Clean: {queued} queued."),
        findings => {
            format!("Damaged: {}, {lost} known to be lost, {queued} queued.", count(findings, "finding"))
        }
    };
    lines.extend([String::new(), summary]);
    lines
}

pub fn repair(repair: &Repair, applied: bool) -> Vec<String> {
    let (mut lines, queued) = (Vec::new(), count(repair.queued_events, "event"));
    if repair.steps.is_empty() {
        return vec![format!("Nothing to repair; the queue holds {queued}.")];
    }
    section(&mut lines, "Damage", repair.findings.iter().map(finding));
    section(
        &mut lines,
        if applied { "Done" } else { "Plan" },
        repair.steps.iter().map(|step| escape(step).to_string()),
    );
    let summary = match applied {
        true => format!("Repaired; the queue holds {queued}."),
        false => format!("The queue would hold {queued}. Nothing has changed; add --apply to do it."),
    };
    lines.extend([String::new(), summary]);
    lines
}

pub fn imported(imported: &Imported) -> Vec<String> {
    let earlier = match imported.skipped_events {
        0 => String::new(),
        events => format!(", after the {events} of an earlier run"),
    };
    let (events, queued) = (count(imported.events, "event"), count(imported.queued_events, "event"));
    vec![format!("Imported {events}{earlier}; the queue holds {queued}.")]
}

pub fn selection(selection: &Selection, applied: bool, [verb, done]: [&str; 2], place: &str) -> Vec<String> {
    if selection.events == 0 {
        return vec!["No queued event matches.".into()];
    }
    let events = format!(
        "{} ({}; {})",
        count(selection.events, "event"),
        selection.numbers,
        ByteSize(selection.bytes)
    );
    let (place, left) = (escape(place), count(selection.remaining_events, "event"));
    if applied {
        return vec![format!("{done} {events}, {place}. The queue holds {left}.")];
    }
    let mut lines = vec![format!("Would {verb} {events}, {place}, and leave {left}.")];
    let sample = selection.sample.iter().map(|(seq, event)| format!("{seq} {}", rows::event(event.view())));
    section(&mut lines, "The first", sample);
    lines.extend([String::new(), "Nothing has changed; add --apply to do it.".into()]);
    lines
}

fn section(lines: &mut Vec<String>, title: &str, items: impl ExactSizeIterator<Item = String>) {
    let more = items.len().saturating_sub(LISTED);
    if items.len() > 0 {
        lines.extend((!lines.is_empty()).then(String::new).into_iter().chain([format!("{title}:")]));
        lines.extend(items.take(LISTED).map(|item| format!("  {item}")));
        lines.extend((more > 0).then(|| format!("  and {more} more, which --json lists")));
    }
}

fn finding(finding: &Finding) -> String {
    let when = finding.recorded.map(|time| format!(" (found {time})")).unwrap_or_default();
    let file = finding.file.as_ref().filter(|file| !finding.message.contains(*file));
    let file = file.map(|file| format!("\n    in {}", escape(file))).unwrap_or_default();
    format!("{}{when}{file}", escape(&finding.message))
}

fn writer(format: Format) -> &'static str {
    match format {
        Format::Logchute => "logchute",
        Format::Flume => "Flume",
    }
}

fn age(time: Time) -> String {
    format!(
        "{:#}",
        jiff::SignedDuration::from_secs(time.0.elapsed().unwrap_or_default().as_secs().cast_signed())
    )
}
