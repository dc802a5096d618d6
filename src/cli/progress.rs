//! A progress bar on standard error.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// What a [`Progress`] counts.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// Bytes.
    Bytes,
    /// Anything else, by its plural: "events".
    Count(&'static str),
}

/// A bar that shows only on a terminal, and clears itself when its last clone is dropped.
#[derive(Clone, Debug)]
pub struct Progress(ProgressBar);

impl Progress {
    /// A bar named `label`. With no `total` it only counts.
    pub fn new(label: &str, unit: Unit, total: Option<u64>) -> Self {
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
        Self(bar.with_style(style).with_prefix(label.to_owned()).with_finish(ProgressFinish::AndClear))
    }

    /// A bar that never shows.
    pub fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    /// Adds to what is done.
    pub fn advance(&self, amount: u64) {
        self.0.inc(amount);
    }

    /// Sets what is done.
    pub fn set(&self, done: u64) {
        self.0.set_position(done);
    }

    /// Changes the total of a bar that was given one.
    pub fn set_total(&self, total: u64) {
        self.0.set_length(total);
    }

    /// Shows a few words after the bar.
    pub fn set_message(&self, message: impl Into<String>) {
        self.0.set_message(message.into());
    }

    /// Hides the bar while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }

    /// Removes the bar for good.
    pub fn finish(&self) {
        self.0.finish_and_clear();
    }
}
