//! The agent's log: one short line for each record, on standard error.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use crate::cli::is_unsafe_on_terminal;

/// The target of warnings that are bounded by their nature, such as those about a configuration.
pub(super) const UNLIMITED: &str = "logchute::unlimited";

/// In each window, one place in the code logs this many different warnings and errors, and each of them once.
const BURST: usize = 20;
const WINDOW: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

struct Logger {
    format: Format,
    repeats: Mutex<Repeats>,
}

/// Installs the logger, unless the program has its own. Panics go to it too, so that they are bounded.
pub(super) fn install(level: LevelFilter, format: Format) {
    if log::set_boxed_logger(Box::new(Logger { format, repeats: Mutex::default() })).is_ok() {
        log::set_max_level(level);
        std::panic::set_hook(Box::new(|panic| log::error!("{}", panic.to_string().replacen('\n', " ", 1))));
    }
}

/// The level in a value of `flume.root.logger`, such as `INFO,console`.
pub(super) fn level(setting: &str) -> Option<LevelFilter> {
    setting.split(',').map(|word| word.trim().to_ascii_lowercase()).find_map(|word| match word.as_str() {
        "all" => Some(LevelFilter::Trace),
        "fatal" => Some(LevelFilter::Error),
        other => other.parse().ok(),
    })
}

impl Log for Logger {
    /// Libraries are heard only when they warn: their debug output can hold events and secrets.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn || !is_library(metadata.target())
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let mut message = record.args().to_string();
        if record.level() <= Level::Warn {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        }
        if record.level() <= Level::Warn && record.target() != UNLIMITED {
            let site = (record.file_static().unwrap_or_default(), record.line().unwrap_or_default());
            match self.repeats.lock().admit(site, &message, Instant::now()) {
                None => return,
                Some(0) => {}
                Some(left_out) => message += &format!(" ({left_out} like this were left out)"),
            }
        }
        let line = line(self.format, jiff::Timestamp::now(), record.level(), &message);
        // A failure of standard error has nowhere to be reported.
        std::io::stderr().write_all(line.as_bytes()).ok();
    }

    fn flush(&self) {}
}

fn is_library(target: &str) -> bool {
    const NOISY: &[&str] = &[
        "apache_avro",
        "fe2o3",
        "hdfs_native",
        "hyper",
        "librdkafka",
        "mio",
        "mysql",
        "notify",
        "parquet",
        "postgres",
        "rdkafka",
        "reqsign",
        "rustls",
        "thrift",
        "tokio",
        "tracing",
        "ureq",
    ];
    NOISY.iter().any(|name| target.starts_with(name))
}

fn line(format: Format, time: jiff::Timestamp, level: Level, message: &str) -> String {
    let mut line = match format {
        Format::Text => format!("{time:.3} {level:5} {message}"),
        Format::Json => format!(
            r#"{{"time":"{time:.3}","level":"{level}","message":{}}}"#,
            serde_json::Value::from(message)
        ),
    };
    if line.contains(is_unsafe_on_terminal) {
        let escape = |c: char| match (is_unsafe_on_terminal(c), format) {
            (false, _) => c.to_string(),
            (true, Format::Text) => c.escape_default().to_string(),
            (true, Format::Json) => format!("\\u{:04x}", u32::from(c)),
        };
        line = line.chars().map(escape).collect();
    }
    line + "\n"
}

/// What each place in the code has logged lately.
#[derive(Default)]
struct Repeats(HashMap<(&'static str, u32), Window>);

struct Window {
    began: Instant,
    shown: Vec<u32>,
    left_out: u64,
}

impl Repeats {
    /// `None` to leave the message out; otherwise the count of those left out before it.
    fn admit(&mut self, site: (&'static str, u32), message: &str, now: Instant) -> Option<u64> {
        let window = self.0.entry(site).or_insert(Window { began: now, shown: Vec::new(), left_out: 0 });
        if now.duration_since(window.began) >= WINDOW {
            window.began = now;
            window.shown.clear();
        }
        let hash = crc32fast::hash(message.as_bytes());
        if window.shown.len() == BURST || window.shown.contains(&hash) {
            window.left_out += 1;
            return None;
        }
        window.shown.push(hash);
        Some(std::mem::take(&mut window.left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_bounded_and_counted() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        let site = ("here", 1);
        assert_eq!([0; 3].map(|_| repeats.admit(site, "down", now)), [Some(0), None, None]);
        assert_eq!(repeats.admit(site, "down", now + WINDOW), Some(2));
        let shown = (0..1000).filter_map(|n| repeats.admit(("there", 2), &format!("peer {n}"), now)).count();
        assert_eq!(shown, BURST);
    }

    #[test]
    fn a_message_cannot_forge_a_line_or_drive_a_terminal() {
        let (time, message) = (jiff::Timestamp::UNIX_EPOCH, "a\nb\x1b[2J\u{9b}");
        assert_eq!(
            line(Format::Text, time, Level::Warn, message),
            "1970-01-01T00:00:00.000Z WARN  a\\nb\\u{1b}[2J\\u{9b}\n"
        );
        let json = line(Format::Json, time, Level::Warn, message);
        assert!(!json.trim_end().contains(char::is_control), "{json:?}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["message"], message);
    }
}
