//! What a file's name says about the log that it may have been rotated from.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::source::reading::Stamp;

const ARCHIVE_EXTENSIONS: [&str; 6] = ["gz", "gzip", "zst", "zstd", "xz", "bz2"];

/// How a name derives from `app.log`, the strongest evidence first. Each may also end in `.gz` or the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Style {
    /// `app.log.1`, `app.log-20240131`, `app.log.old`, `app.log.gz`.
    Suffix,
    /// `app-2024-01-31.log`.
    Dated,
    /// `app.1.log`, which may as well be the log of another process.
    Numbered,
    /// `app.log.anything` or `.app.log.anything`, which proves little by itself.
    Loose,
}

/// The path without the extension of an archive, if it has one.
pub(super) fn unpacked_name(path: &Path) -> Option<PathBuf> {
    ARCHIVE_EXTENSIONS.contains(&path.extension()?.to_str()?).then(|| path.with_extension(""))
}

/// The path without any such extension.
pub(super) fn plain_path(path: &Path) -> PathBuf {
    unpacked_name(path).unwrap_or_else(|| path.to_owned())
}

/// Whether a rotated file has this name only until it has been packed or copied.
pub(super) fn is_temporary(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "tmp")
}

/// logback packs a file from a name that ends in a count of nanoseconds and `.tmp`. This is the name without
/// those, or with the count if it runs into a date.
fn logback_name(path: &Path) -> Option<PathBuf> {
    let stem = path.file_stem().filter(|_| is_temporary(path))?.to_str()?;
    let name = stem.trim_end_matches(|character: char| character.is_ascii_digit());
    let is_counted = stem.len() - name.len() >= 10;
    is_counted.then(|| path.with_file_name(if name.ends_with(char::is_alphabetic) { name } else { stem }))
}

/// The paths that `path` may have been rotated from, the shortest first.
pub(super) fn origins(path: &Path) -> Vec<(PathBuf, Style)> {
    let unpacked = unpacked_name(path).or_else(|| logback_name(path));
    let name = unpacked.as_deref().unwrap_or(path).file_name().unwrap_or_default().as_bytes();
    let extension = name.iter().rposition(|byte| *byte == b'.').unwrap_or(name.len());
    let mut origins = Vec::new();
    let mut add = |name: &[u8], style| origins.push((path.with_file_name(OsStr::from_bytes(name)), style));
    for cut in (1..name.len()).filter(|cut| matches!(name[*cut], b'.' | b'-' | b'_')) {
        add(&name[..cut], if is_generation(&name[cut + 1..]) { Style::Suffix } else { Style::Loose });
        if cut < extension && extension < name.len() && is_generation(&name[cut + 1..extension]) {
            let style = if is_date(&name[cut + 1..extension]) { Style::Dated } else { Style::Numbered };
            add(&[&name[..cut], &name[extension..]].concat(), style);
        }
    }
    // rsync's temporary file.
    if name.starts_with(b".") && extension > 1 {
        add(&name[1..extension], Style::Loose);
    }
    origins.extend(unpacked.map(|path| (path, Style::Suffix)));
    origins
}

/// What the files of a writer that puts the date in their names have in common.
pub(super) fn undated_name(path: &Path) -> Option<PathBuf> {
    let is_dated = |(origin, style): &(PathBuf, Style)| {
        let suffix = || path.as_os_str().as_bytes().get(origin.as_os_str().len() + 1..).unwrap_or_default();
        *style == Style::Dated || *style == Style::Suffix && is_date(suffix())
    };
    origins(path).into_iter().find(is_dated).map(|(origin, _)| origin)
}

/// The time in a name that the kubelet gives, such as `0.log.20240131-120000.gz`.
pub(super) fn kubelet_time(path: &Path) -> Option<String> {
    let time = plain_path(path).extension()?.to_str()?.to_owned();
    let fits = |(at, byte): (usize, u8)| if at == 8 { byte == b'-' } else { byte.is_ascii_digit() };
    (time.len() == 15 && time.bytes().enumerate().all(fits)).then_some(time)
}

/// The name that a numbered generation gets at the next rotation: `app.log.2` or `app.2.log` after 1.
pub(super) fn next_name(path: &Path) -> Option<PathBuf> {
    let next = |path: &Path| Some(path.with_extension(number(path)?.checked_add(1)?.to_string()));
    next(path).or_else(|| Some(next(&path.with_extension(""))?.with_added_extension(path.extension()?)))
}

/// What `app.log.1` and `app.log.2.gz` have in common.
pub(super) fn unnumbered_name(path: &Path) -> Option<PathBuf> {
    let name = plain_path(path);
    number(&name).map(|_| name.with_extension(""))
}

fn number(path: &Path) -> Option<u16> {
    path.extension()?.to_str()?.parse().ok()
}

fn is_generation(text: &[u8]) -> bool {
    let is_number_or_time = text.first().is_some_and(u8::is_ascii_digit)
        && text.iter().all(|byte| byte.is_ascii_digit() || b".-_:TZ".contains(byte));
    let is_weekday = matches!(text, b"Mon" | b"Tue" | b"Wed" | b"Thu" | b"Fri" | b"Sat" | b"Sun");
    is_number_or_time || is_weekday || matches!(text, b"old" | b"bak" | b"prev")
}

/// A process id has up to seven digits.
fn is_date(generation: &[u8]) -> bool {
    let digits = generation.iter().filter(|byte| byte.is_ascii_digit()).count();
    digits >= 8 || digits >= 6 && generation.get(4) == Some(&b'-')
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
        let count = number(path).or_else(|| number(&path.with_extension(""))).unwrap_or(0);
        let is_current = origins(path).iter().all(|(_, style)| *style == Style::Loose);
        Self { modified, is_current, count: Reverse(count) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_are_told_from_neighbours() {
        let style = |name: &str| {
            let origins = origins(&Path::new("/d").join(name));
            origins.into_iter().find(|(origin, _)| origin == Path::new("/d/app.log")).map(|(_, style)| style)
        };
        let cases = [
            (
                Some(Style::Suffix),
                &["app.log.1", "app.log-20240131.xz", "app.log.old", "app.log.Mon", "app.log.gz"][..],
            ),
            (Some(Style::Dated), &["app-2024-01-31T10.log", "app.2024-01.log.gz"]),
            (Some(Style::Suffix), &["app.log8123456789012.tmp", "app.log.2024-01-318123456789012.tmp"]),
            (Some(Style::Numbered), &["app.1.log", "app-4194304.log"]),
            (Some(Style::Loose), &["app.log.lck", "app.log.1.gz.tmp", ".app.log.Xq3zPa"]),
            (None, &["app.log", "app2.log", "app-error.log", "app.logs.1"]),
        ];
        for (expected, names) in cases {
            names.iter().for_each(|name| assert_eq!(style(name), expected, "{name}"));
        }
    }

    #[test]
    fn dates_are_taken_out_of_names() {
        let undated =
            ["a-2024-01-31.log", "a.log.20240131", "a-1.log"].map(|name| undated_name(name.as_ref()));
        assert_eq!(undated, [Some("a.log".into()), Some("a.log".into()), None]);
    }

    #[test]
    fn numbered_generations_have_a_next_name() {
        let next = ["a.log.9", "a.1.log", "a.log", "a.log-1"].map(|name| next_name(name.as_ref()));
        assert_eq!(next, [Some("a.log.10".into()), Some("a.2.log".into()), None, None]);
    }

    #[test]
    fn names_order_files_of_the_same_time() {
        let names = ["app.log.10.gz", "app.log.2", "app.log-20240131", "app.log"];
        assert!(
            names.map(|name| Age::of(name.as_ref(), Stamp(1))).is_sorted_by(|older, newer| older < newer)
        );
    }
}
