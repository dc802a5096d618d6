//! Results as lines for people to read. Whatever comes from the files is escaped.

use bytesize::ByteSize;
use logchute::Event;
use logchute::inspect::{
    Finding, Format, Imported, Repair, Replayed, Retained, Selection, Stat, Time, Verdict, count,
};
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
    let uncounted = match stat.lost_bytes {
        0 => String::new(),
        bytes => format!(", and at most {} whose events could not be counted", ByteSize(bytes)),
    };
    let is_ours = stat.format == Format::Logchute;
    let fields = [
        ("channel", Some(format!("{} ({})", escape(&stat.data_dirs.join(", ")), writer(stat.format)))),
        ("format", Some(format!("version {}", stat.version))),
        ("state", Some(state)),
        (
            "queued",
            Some(format!("{}, {}{numbers}", count(stat.queued_events, "event"), ByteSize(stat.queued_bytes))),
        ),
        ("oldest", stat.oldest.map(|time| format!("{time}, {} ago", age(time)))),
        ("checkpoint", Some(stat.checkpoint.into())),
        ("lost", Some(format!("{} so far{uncounted}", count(stat.lost_events, "event")))),
        ("healed", is_ours.then(|| format!("{} so far", count(stat.healed_blocks, "block")))),
        ("retention", is_ours.then(|| stat.retained.as_ref().map_or("off".into(), retention))),
        ("retained", stat.retained.as_ref().map(retained)),
        ("keys", (!stat.keys.is_empty()).then(|| keys(stat))),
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
    section(&mut lines, "Strays", stat.strays.iter().map(|file| escape(file).to_string()));
    let dead_letters = stat.dead_letters.iter().map(|letters| {
        let error = || escape(letters.error.as_deref().unwrap_or_default()).to_string();
        format!("{}: {}", escape(&letters.dir), letters.events.map_or_else(error, |it| count(it, "event")))
    });
    section(&mut lines, "Dead letters", dead_letters);
    section(&mut lines, &format!("Segments ({})", map::LEGEND), map::rows(stat).into_iter());
    lines
}

fn retention(retained: &Retained) -> String {
    let time = retained.limit_seconds.map(seconds);
    let bytes = retained.limit_bytes.map(|bytes| format!("at most {}", ByteSize(bytes)));
    Vec::from_iter(time.into_iter().chain(bytes)).join(", ")
}

fn retained(Retained { segments, bytes, oldest, .. }: &Retained) -> String {
    let oldest = oldest.map(|time| format!(", the oldest delivered {} ago", age(time))).unwrap_or_default();
    format!("{}, {}{oldest}", count(*segments, "segment"), ByteSize(*bytes))
}

fn keys(stat: &Stat) -> String {
    let role = |name| if stat.active_key.as_ref() == Some(name) { " (active)" } else { "" };
    let names = Vec::from_iter(stat.keys.iter().map(|name| format!("{}{}", escape(name), role(name))));
    let hint = if stat.hides_cursors { "; give the active key to see the cursors" } else { "" };
    format!("{}{hint}", names.join(", "))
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
            let healable = match verdict.healable_blocks {
                0 => String::new(),
                blocks => format!("{} to heal, ", count(blocks, "block")),
            };
            format!(
                "Damaged: {}, {healable}{lost} known to be lost, {queued} queued.",
                count(findings, "finding")
            )
        }
    };
    lines.extend([String::new(), summary]);
    lines
}

pub fn repair(repair: &Repair, applied: bool) -> Vec<String> {
    let (mut lines, queued) = (Vec::new(), count(repair.queued_events, "event"));
    if repair.steps.is_empty() && repair.lacking_keys.is_empty() {
        return vec![format!("Nothing to repair; the queue holds {queued}.")];
    }
    section(&mut lines, "Keys", repair.lacking_keys.iter().map(|it| escape(it).to_string()));
    section(&mut lines, "Damage", repair.findings.iter().map(finding));
    section(
        &mut lines,
        if applied { "Done" } else { "Plan" },
        repair.steps.iter().map(|step| escape(step).to_string()),
    );
    section(
        &mut lines,
        "What stands in the way of all but healing",
        repair.refusal.iter().map(|it| escape(it).to_string()),
    );
    let summary = match applied {
        _ if repair.steps.is_empty() => {
            format!("No file is damaged, and nothing has changed; the queue holds {queued}.")
        }
        true => format!("Repaired; the queue holds {queued}."),
        false if repair.refusal.is_some() && repair.healed_blocks == 0 => {
            "Nothing has changed, and the plan cannot be applied until that is put right.".into()
        }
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
    preview(vec![format!("Would {verb} {events}, {place}, and leave {left}.")], &selection.sample)
}

pub fn replayed(replayed: &Replayed, applied: bool) -> Vec<String> {
    let earlier = match replayed.skipped_events {
        0 => String::new(),
        events => format!(", after the {events} of an earlier run"),
    };
    let bounds = replayed.bounds.map(|(first, last)| format!("from {first} to {last}; ")).unwrap_or_default();
    let events =
        format!("{} ({bounds}{})", count(replayed.events, "delivered event"), ByteSize(replayed.bytes));
    let queued = count(replayed.queued_events, "event");
    let mut lines = vec![match applied {
        _ if replayed.events + replayed.skipped_events == 0 => "No delivered event matches.".into(),
        true => format!("Queued {events} again{earlier}. The queue holds {queued}."),
        false => format!("Would queue {events} again{earlier}. The queue would hold {queued}."),
    }];
    lines.extend(replayed.other_stopped_at.filter(|_| !applied).map(|last| {
        let next = last.saturating_add(1);
        format!("A replay with other filters stopped after number {last}; --seq {next}- leaves out what it queued.")
    }));
    if replayed.expired_events > 0 {
        let expired = count(replayed.expired_events, "event");
        lines.push(format!("{expired} expired before the replay could go on, and cannot be queued again."));
    }
    if let Some((first, last)) = replayed.bounds.filter(|_| !replayed.fits) {
        let (needed, free) = (ByteSize(replayed.needed_bytes), ByteSize(replayed.free_bytes));
        lines.push(format!(
            "That will not fit: it needs about {needed}, and {free} is free. Free some space, or"
        ));
        lines.push(format!(
            "write `export --from delivered --seq {first}-{last}`, with your other filters, to a file"
        ));
        lines.push("on another disk, and `import` that as the runbook says.".into());
    }
    section(&mut lines, "Damage", replayed.findings.iter().map(finding));
    if applied || replayed.events == 0 || !replayed.fits { lines } else { preview(lines, &replayed.sample) }
}

fn preview(mut lines: Vec<String>, sample: &[(u64, Event)]) -> Vec<String> {
    let sample = sample.iter().map(|(seq, event)| format!("{seq} {}", rows::event(event.view())));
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
    seconds(time.0.elapsed().unwrap_or_default().as_secs())
}

fn seconds(seconds: u64) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(seconds.cast_signed()))
}
