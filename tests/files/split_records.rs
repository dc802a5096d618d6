//! Records whose lines are spread over writes, streams and generations stay whole and come once, through kills.

use fastrand::Rng;

use crate::rig::{Rig, memory_channel};
use crate::support::{count_from_env, text};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Plain,
    Cri,
    Docker,
}

/// A line of the file, and how many records are unfinished after it.
type Line = (String, usize);

/// The file's lines, and each stream's records.
fn draw(rng: &mut Rng, format: Format, is_multiline: bool) -> (Vec<Line>, [Vec<String>; 2]) {
    let (mut records, mut waiting, mut lines) = ([vec![], vec![]], [vec![], vec![]], Vec::new());
    while lines.len() < 80 || waiting.iter().any(|parts| !parts.is_empty()) {
        let stream = if format == Format::Plain { 0 } else { rng.usize(..2) };
        if waiting[stream].is_empty() && lines.len() < 80 {
            let (name, count) = (format!("r{}", lines.len()), if is_multiline { rng.usize(1..4) } else { 1 });
            let record = Vec::from_iter(
                (0..count).map(|line| format!("{}{name} {}", " ".repeat(line), ".".repeat(rng.usize(..90)))),
            );
            for line in record.iter().rev() {
                let cuts =
                    (0..line.len()).filter(|at| *at == 0 || format != Format::Plain && rng.u8(..40) == 0);
                let mut rest = line.as_str();
                for (index, cut) in Vec::from_iter(cuts).into_iter().rev().enumerate() {
                    waiting[stream].push((rest[cut..].to_owned(), index == 0));
                    rest = &rest[..cut];
                }
            }
            records[stream].push(record.join("\n"));
        }
        let Some((part, is_last)) = waiting[stream].pop() else { continue };
        let (time, name) = (format!("2027-01-04T12:00:00.{:09}Z", lines.len()), ["stdout", "stderr"][stream]);
        let line = match format {
            Format::Plain => part,
            Format::Cri => format!("{time} {name} {} {part}", if is_last { 'F' } else { 'P' }),
            Format::Docker => format!(
                r#"{{"log":"{part}{}","stream":"{name}","time":"{time}"}}"#,
                if is_last { r"\n" } else { "" }
            ),
        };
        lines.push((line + "\n", waiting.iter().filter(|parts| !parts.is_empty()).count()));
    }
    (lines, records)
}

fn run(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let format = [Format::Plain, Format::Cri, Format::Docker][rng.usize(..3)];
    let is_multiline = format == Format::Plain || rng.bool();
    let mut settings = vec![("lineFormat", if format == Format::Plain { "plain" } else { "container" })];
    settings.extend(
        is_multiline
            .then_some([("multiline.start", "^r"), ("multiline.timeout", "5000")])
            .into_iter()
            .flatten(),
    );
    settings.extend(rng.bool().then_some(("batchSize", "1")));
    let mut rig = Rig::taildir("0[.]log", &settings);
    rig.channel = memory_channel(rng.u64(4..20));
    rig.poll();
    let (lines, expected) = draw(rng, format, is_multiline);
    let (mut events, mut plain, mut rotations, mut whole_points) = (Vec::new(), Vec::<String>::new(), 0, 2);
    let laziness = rng.u8(2..40);
    let mut steps = String::new();
    for (number, (line, unfinished)) in lines.into_iter().enumerate() {
        let mut note = |step: &str| steps += &format!("{number}: {step}; ");
        let cut = rng.usize(..=line.len());
        for piece in [&line[..cut], &line[cut..]] {
            rig.append("0.log", piece);
            match rng.u8(..laziness) {
                0 => (rig.poll(), note("poll")).0,
                1 => (events.extend(rig.take()), note(&format!("take to {}", events.len()))).0,
                _ if rng.u8(..20) == 0 => (rig.kill(), note("kill")).0,
                _ => {}
            }
        }
        // A record lies in two generations at most.
        whole_points += usize::from(unfinished == 0);
        if whole_points >= 2 && rng.u8(..4) == 0 {
            for name in plain.extract_if(.., |_| rng.bool()) {
                note(&format!("pack {name}"));
                rig.pack(&name, &format!("{name}.gz"));
            }
            (rotations, whole_points) = (rotations + 1, 0);
            plain.push(format!("0.log.20270104-1200{rotations:02}"));
            note(&format!("rotate to {rotations}"));
            rig.rename("0.log", plain.last().unwrap());
            rig.append("0.log", "");
            // Docker packs a file at once.
            if let Some(name) = plain.pop_if(|_| rng.u8(..3) == 0) {
                note("pack it");
                rig.pack(&name, &format!("{name}.gz"));
            }
        }
    }
    for _ in 0..4 {
        events.extend(rig.events());
        rig.wait_millis(2000);
    }
    let mut found = [vec![], vec![]];
    for event in events {
        found[usize::from(event.headers.get("stream") == Some("stderr"))].push(text(event.body));
    }
    for (found, expected) in found.iter().zip(&expected) {
        let same = found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
        assert_eq!(found.get(same), expected.get(same), "seed {seed}: {format:?}, {settings:?}, {steps}");
    }
    assert_eq!(rig.lost_bytes(), 0, "seed {seed}");
}

#[test]
fn a_restart_after_any_record_changes_none_of_the_others() {
    let lines = ["stdout P a", "stdout F a", "stdout F b", "stderr P", "stderr F a", "stderr F  b", "other"];
    for mut rng in (0..300).map(Rng::with_seed) {
        let line = |_| format!("2027-01-04T12:00:0{}Z {}\n", rng.u8(..4), lines[rng.usize(..lines.len())]);
        logchute::internals::fuzz_framing(String::from_iter((0..12).map(line)).as_bytes());
    }
}

#[test]
fn each_record_comes_whole_and_once() {
    let first = count_from_env("LOGCHUTE_RECORD_SEED", 0);
    (first..first + count_from_env("LOGCHUTE_RECORD_SEEDS", 40)).for_each(run);
}
