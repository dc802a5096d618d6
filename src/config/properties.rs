//! Java's `.properties` syntax, keeping each key's line.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::{ConfigError, Location, Property};

/// The largest file that is read.
const MAX_FILE_BYTES: u64 = 16 << 20;
const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// The contents of a `.properties` file.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    /// Every key in the order written, repeats included.
    pub entries: Vec<Property>,
    /// Lines that are valid but probably do not mean what they seem to.
    pub warnings: Vec<ConfigError>,
}

impl Properties {
    /// Reads and parses a file.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&path.to_string_lossy(), &read_file(path)?)
    }

    /// Parses UTF-8, or UTF-16 with a byte order mark. Comments may be in any encoding.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, ConfigError> {
        let file: Arc<str> = file.into();
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
        let mut lines = text.split(['\n', '\r']).zip(1..);
        let mut properties = Self::default();
        while let Some((first, line)) = lines.next() {
            let first = first.trim_start_matches(is_invisible);
            if first.is_empty() || first.starts_with(['#', '!']) {
                continue;
            }
            let (mut joined, mut last) = (first.to_owned(), first);
            while continues(last) {
                joined.pop();
                last = lines.next().map_or("", |(next, _)| next.trim_start_matches(BLANKS));
                joined.push_str(last);
            }
            properties.add(&joined, Location { file: Arc::clone(&file), line })?;
        }
        Ok(properties)
    }

    fn add(&mut self, line: &str, location: Location) -> Result<(), ConfigError> {
        let at = |message: String| ConfigError { location: Some(location.clone()), message };
        if line.contains('\0') {
            return Err(at("this is not UTF-8 text; save the file as UTF-8".into()));
        }
        let (key, raw) = split(line);
        let key = unescape(key).map_err(&at)?.0.trim_matches(is_invisible).to_owned();
        if raw.contains(char::REPLACEMENT_CHARACTER) && key.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(at(format!("{key}: the value is not UTF-8 text; save the file as UTF-8")));
        }
        let (value, dropped_backslash) = unescape(raw).map_err(|cause| at(format!("{key}: {cause}")))?;
        if dropped_backslash {
            self.warnings.push(at(format!("{key}: a single backslash is dropped; write `\\\\` to keep one")));
        }
        if raw.contains(" #") || raw.contains("\t#") {
            let cause = "the `#` and what follows are part of the value; put a comment on a line of its own, \
                         or write `\\#`";
            self.warnings.push(at(format!("{key}: {cause}")));
        }
        if ['"', '\''].iter().any(|quote| raw.starts_with(*quote) && raw.trim_end()[1..].ends_with(*quote)) {
            let cause = "the quotes are part of the value; remove them, or put a backslash before the first";
            self.warnings.push(at(format!("{key}: {cause}")));
        }
        if raw.starts_with("~/") && !key.ends_with(".command") {
            let cause = "`~` names a directory called `~`; for the home directory write `${sys:user.home}`";
            self.warnings.push(at(format!("{key}: {cause}")));
        }
        self.entries.push(Property { key, value, location: Some(location) });
        Ok(())
    }
}

/// Reads a configuration file, which may be a pipe.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let failed = |cause: String| ConfigError::new(format!("cannot read {}: {cause}", path.display()));
    let bytes = read_within(path, MAX_FILE_BYTES).map_err(|error| failed(error.to_string()))?;
    bytes.ok_or_else(|| failed(format!("a configuration may have {} MiB at most", MAX_FILE_BYTES >> 20)))
}

/// A file's contents, unless they are longer than `max_bytes`.
pub(super) fn read_within(path: &Path, max_bytes: u64) -> std::io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let length = std::fs::File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    Ok((length as u64 <= max_bytes).then_some(bytes))
}

/// White space, and the marks that pasting and joining files leave behind.
fn is_invisible(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

fn continues(line: &str) -> bool {
    (line.len() - line.trim_end_matches('\\').len()) % 2 == 1
}

/// Splits at the first unescaped `=`, `:` or blank.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

/// Resolves escapes, and says whether a backslash that escapes nothing was dropped.
fn unescape(raw: &str) -> Result<(String, bool), String> {
    // UTF-16, because `\u` escapes come in surrogate pairs.
    let mut units = Vec::with_capacity(raw.len());
    let mut dropped = false;
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        let meant = match (c, if c == '\\' { chars.next() } else { None }) {
            (_, Some('u')) => {
                let unit = (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16));
                units.push(unit.ok_or("`\\u` needs four hex digits; write `\\\\` for a backslash")?);
                continue;
            }
            (_, Some('t')) => '\t',
            (_, Some('n')) => '\n',
            (_, Some('r')) => '\r',
            (_, Some('f')) => '\x0c',
            (_, Some(other)) => {
                dropped |= !"\\=:#! \"'/".contains(other);
                other
            }
            (plain, None) => plain,
        };
        units.extend_from_slice(meant.encode_utf16(&mut [0; 2]));
    }
    let text = String::from_utf16(&units).map_err(|_| "a `\\u` escape is half of a surrogate pair")?;
    Ok((text, dropped))
}
