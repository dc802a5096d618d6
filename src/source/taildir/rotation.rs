//! What a file's name says about the log that it may have been rotated from.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::source::reading::Stamp;

/// How a name derives from `app.log`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// `app.log.1`, `app.log-20240131`, `app.log.old`.
    Suffix,
    /// `app-2024-01-31.log`, `app.1.log`.
    Infix,
    /// `app.log.anything`, which proves little by itself.
    Loose,
}

/// The paths that `path` may have been rotated from.
pub(super) fn origins(path: &Path) -> Vec<(PathBuf, Style)> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let extension = name.iter().rposition(|byte| *byte == b'.').unwrap_or(name.len());
    let mut origins = Vec::new();
    let mut add = |name: &[u8], style| origins.push((path.with_file_name(OsStr::from_bytes(name)), style));
    for cut in (1..name.len()).filter(|cut| matches!(name[*cut], b'.' | b'-' | b'_')) {
        add(&name[..cut], if is_generation(&name[cut + 1..]) { Style::Suffix } else { Style::Loose });
        if cut < extension && extension < name.len() && is_generation(&name[cut + 1..extension]) {
            add(&[&name[..cut], &name[extension..]].concat(), Style::Infix);
        }
    }
    origins
}

/// Whether `path` is named like an earlier generation of `origin`.
fn derives_from(path: &Path, origin: &Path) -> bool {
    origins(path).iter().any(|(candidate, style)| candidate == origin && *style != Style::Loose)
}

/// Whether `path` is named like `earlier`, or like an older generation of the same log.
pub(super) fn is_same_log(path: &Path, earlier: &Path) -> bool {
    let is_sibling =
        |(origin, style): &(PathBuf, Style)| *style != Style::Loose && derives_from(path, origin);
    path == earlier || derives_from(path, earlier) || origins(earlier).iter().any(is_sibling)
}

/// The name that a numbered generation gets at the next rotation: `app.log.2` or `app.2.log` after 1.
pub(super) fn next_name(path: &Path) -> Option<PathBuf> {
    let next = |path: &Path| {
        let number: u16 = path.extension()?.to_str()?.parse().ok()?;
        Some(path.with_extension(number.checked_add(1)?.to_string()))
    };
    next(path).or_else(|| Some(next(&path.with_extension(""))?.with_added_extension(path.extension()?)))
}

fn is_generation(text: &[u8]) -> bool {
    let is_number_or_time = text.first().is_some_and(u8::is_ascii_digit)
        && text.iter().all(|byte| byte.is_ascii_digit() || b".-_:TZ".contains(byte));
    is_number_or_time || matches!(text, b"old" | b"bak" | b"prev")
}

/// Orders files from oldest to newest. Times are coarse, so names break ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Age {
    modified: Stamp,
    is_current: bool,
    count: Reverse<u16>,
}

impl Age {
    pub fn of(path: &Path, modified: Stamp) -> Self {
        let count = path.extension().and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
        let is_current = origins(path).iter().all(|(_, style)| *style == Style::Loose);
        Self { modified, is_current, count: Reverse(count) }
    }

    /// All files of the same time are newer than this. Names cannot break ties once they may have changed.
    pub fn before_ties(self) -> Self {
        Self::at(Stamp(self.modified.0.saturating_sub(1)))
    }

    /// Only files modified after `time` are newer than this.
    pub fn at(time: Stamp) -> Self {
        Self { modified: time, is_current: true, count: Reverse(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_are_told_from_neighbours() {
        let derives = |name: &str| derives_from(&Path::new("/d").join(name), "/d/app.log".as_ref());
        for name in ["app.log.1", "app.log-20240131", "app.log.old", "app.1.log", "app-2024-01-31T10.log"] {
            assert!(derives(name), "{name}");
        }
        for name in ["app.log", "app2.log", "app-error.log", "app.log.1.gz", "app.log.lck", "app.logs.1"] {
            assert!(!derives(name), "{name}");
        }
    }

    #[test]
    fn numbered_generations_have_a_next_name() {
        let next = ["a.log.9", "a.1.log", "a.log", "a.log-1"].map(|name| next_name(name.as_ref()));
        assert_eq!(next, [Some("a.log.10".into()), Some("a.2.log".into()), None, None]);
    }

    #[test]
    fn names_order_files_of_the_same_time() {
        let ages =
            ["app.log.10", "app.log.2", "app.log-20240131", "app.log"].map(|n| Age::of(n.as_ref(), Stamp(1)));
        assert!(ages.is_sorted_by(|older, newer| older < newer));
    }
}
