//! A progress bar on standard error.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// What a [`progress_bar`] counts.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// Bytes.
    Bytes,
    /// Anything else, by its plural: "events".
    Count(&'static str),
}

/// A bar that shows only on a terminal, and clears itself when its last clone is dropped. With no `total` it only counts.
pub fn progress_bar(label: &str, unit: Unit, total: Option<u64>) -> ProgressBar {
    let template = match (unit, total) {
        (Unit::Bytes, Some(_)) => "{prefix} {wide_bar} {bytes}/{total_bytes}, {eta} left {msg}".into(),
        (Unit::Bytes, None) => "{prefix} {spinner} {bytes}, {elapsed} {msg}".into(),
        (Unit::Count(things), Some(_)) => {
            format!("{{prefix}} {{wide_bar}} {{human_pos}}/{{human_len}} {things}, {{eta}} left {{msg}}")
        }
        (Unit::Count(things), None) => {
            format!("{{prefix}} {{spinner}} {{human_pos}} {things}, {{elapsed}} {{msg}}")
        }
    };
    let style = ProgressStyle::with_template(&template).expect("the templates above are well formed");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_prefix(label.to_owned()).with_finish(ProgressFinish::AndClear)
}
