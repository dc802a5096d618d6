//! The manual and the examples say what the code does.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use logchute::agent::{Agent, Configuration};
use logchute::config::Properties;

use crate::kit::{PROBE, Probe, a1};

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/custom_agent.rs"]
mod custom_agent;

#[cfg(all(feature = "network", feature = "hdfs", feature = "kafka", feature = "sql", feature = "jms"))]
#[test]
fn the_reference_is_current() {
    let is_current =
        include_str!("../../docs/configuration.md") == logchute::agent::Registry::default().reference();
    assert!(is_current, "run `cargo run -- reference > docs/configuration.md`");
}

/// A word that shows that an example needs a feature, and whether this build has that.
const FEATURES: [(&str, bool); 8] = [
    ("hdfs", cfg!(feature = "hdfs")),
    ("kafka", cfg!(feature = "kafka")),
    ("jms", cfg!(feature = "jms")),
    ("jdbc", cfg!(feature = "sql")),
    ("sql", cfg!(feature = "sql")),
    ("port", cfg!(feature = "network")),
    ("http", cfg!(feature = "network")),
    ("avro", cfg!(feature = "network")),
];

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.is_dir() {
        true => fs::read_dir(path).unwrap().flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        false => vec![path.to_owned()],
    }
}

/// The lines that a part of agent `a1` leaves out: the lists, the wiring, and types for what has none.
fn surroundings(part: &str) -> String {
    let entries = Properties::parse("part", part.as_bytes()).unwrap().entries;
    let value = |key: &str| entries.iter().find(|entry| entry.key == format!("a1.{key}")).map(|e| &e.value);
    let mut lines = String::new();
    for (list, usual, kind, wire) in [
        ("sources", "r1", "seq", "channels"),
        ("channels", "c1", "memory", ""),
        ("sinks", "k1", "null", "channel"),
    ] {
        let prefix = format!("a1.{list}.");
        let named = entries.iter().filter_map(|entry| entry.key.strip_prefix(&prefix)?.split('.').next());
        let names: BTreeSet<&str> = named.chain([usual]).collect();
        let mut add = |key: String, default: &str| {
            if value(&key).is_none() {
                lines += &format!("a1.{key} = {default}\n");
            }
        };
        let names = value(list).map_or(Vec::from_iter(names), |names| names.split_whitespace().collect());
        add(list.into(), &names.join(" "));
        for name in names {
            add(format!("{list}.{name}.type"), kind);
            if !wire.is_empty() {
                add(format!("{list}.{name}.{wire}"), "c1");
            }
        }
    }
    lines
}

/// The configurations in an example or a page of the manual.
fn configurations(path: &Path) -> Vec<String> {
    let text = || fs::read_to_string(path).unwrap();
    let complete = |rest: &str| {
        let block = rest.split("```").next().unwrap();
        if block.contains("a1.") { block.to_owned() + &surroundings(block) } else { block.to_owned() }
    };
    match path.extension().and_then(OsStr::to_str) {
        Some("conf") => vec![text()],
        Some("md") => text().split("```properties\n").skip(1).map(complete).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_example_and_every_configuration_in_the_manual_passes_check() {
    // The other warnings are about what this host lacks.
    const MISTAKES: [&str; 4] = ["no effect", "any effect", "backslash", "no setting"];
    let top = fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap().map(|entry| entry.unwrap().path());
    let top = top.filter(|path| {
        ["README.md", "docs", "examples", "packaging"].iter().any(|name| path.ends_with(name))
    });
    let is_built =
        |text: &String| FEATURES.iter().all(|(word, is_on)| *is_on || !text.to_lowercase().contains(word));
    let (mut checked, mut faults) = (0, Vec::new());
    for path in top.flat_map(|path| files_under(&path)) {
        for text in configurations(&path).into_iter().filter(is_built) {
            let configuration = Configuration::parse(&path.to_string_lossy(), text).unwrap();
            let mut report = configuration.check(&custom_agent::registry(), None);
            report.warnings.retain(|warning| MISTAKES.iter().any(|text| warning.message.contains(text)));
            faults.extend(report.errors.iter().chain(&report.warnings).map(ToString::to_string));
            checked += 1;
        }
    }
    assert!(checked > 5 && faults.is_empty(), "with lines counted from the start of each block: {faults:#?}");
}

#[test]
fn a_programs_own_types_are_checked_documented_and_run() {
    let text = include_str!("../../examples/custom_agent.conf");
    let report = Configuration::parse("example", text).unwrap().check(&custom_agent::registry(), None);
    assert_eq!((report.errors, report.warnings), (vec![], vec![]));
    assert!(custom_agent::registry().reference().contains("| `from` | `10` | The number to start from. |"));

    let probe = Probe::default();
    let configuration = Configuration::parse("example", text.to_owned() + &a1(&probe.lines("k1"))).unwrap();
    let _agent = Agent::start(custom_agent::registry().with_sink(PROBE), configuration, "a1").unwrap();
    probe.expect(&["T MINUS 3", "T MINUS 2", "T MINUS 1"]);
}
