//! Going through the JSON in a text.
//!
//! Logs have JSON that is cut short, that follows a time and a level, or that lies in another's string. A parser would
//! refuse those, and their secrets would pass. So this goes from token to token, and demands no grammar.

use std::borrow::Cow;
use std::ops::Range;

use serde_bytes::ByteBuf;

use super::{Edit, Redactor};
use crate::config::Value;
use crate::json;

/// How deep strings may lie in strings. One that is deeper is taken out whole.
const MAX_NESTING: usize = 8;

/// Each is the end of a path: keys in lower case, each after a dot.
#[derive(Default)]
pub(super) struct Fields(Vec<Vec<u8>>);

impl Value for Fields {
    fn parse(text: &str) -> Result<Self, String> {
        let field = |name: &str| {
            let path = name.strip_prefix("$.").unwrap_or(name);
            if path.contains(['*', '[', '"', '\'']) || path.split('.').any(str::is_empty) {
                return Err(format!(
                    "`{name}` is not a name such as `password` or `user.ssn`; arrays need no index"
                ));
            }
            Ok(format!(".{}", path.to_ascii_lowercase()).into_bytes())
        };
        let names = text.split([' ', '\t', ',']).filter(|name| !name.is_empty());
        let fields: Vec<_> = names.map(field).collect::<Result<_, _>>()?;
        if fields.is_empty() { Err("names no field".into()) } else { Ok(Self(fields)) }
    }
}

impl Fields {
    fn has(&self, path: &[u8]) -> bool {
        self.0.iter().any(|field| {
            path.len().checked_sub(field.len()).is_some_and(|at| path[at..].eq_ignore_ascii_case(field))
        })
    }

    pub fn has_header(&self, key: &str) -> bool {
        !self.0.is_empty() && self.has(&[b".", key.as_bytes()].concat())
    }
}

impl Redactor {
    /// `None` if there is nothing to take out. `nesting` counts the strings that the text lies in.
    pub(super) fn redact_text(&self, text: &[u8], nesting: usize) -> Option<Vec<u8>> {
        let (mut edit, mut at) = (Edit::of(text), 0);
        // An object is found wherever it begins. Other values are JSON only if they are the whole text.
        let is_other_value =
            !text.starts_with(b"{") && (nesting == 0 || text.starts_with(b"[")) && is_json(text);
        if is_other_value {
            at = self.redact_json(&mut edit, if text.starts_with(BOM) { BOM.len() } else { 0 }, nesting);
        }
        while at < text.len() {
            let start = find_json(text, at);
            self.redact_patterns(&mut edit, at..start);
            at = self.redact_json(&mut edit, start, nesting);
        }
        edit.finish()
    }

    /// Goes through the value at `at`, and says where it ends.
    fn redact_json(&self, edit: &mut Edit<'_>, mut at: usize, nesting: usize) -> usize {
        let text = edit.text;
        // For each object and array that is open, how much of the path leads to it.
        let (mut path, mut open) = (Vec::new(), Vec::new());
        while let Some(token) = next_token(text, at) {
            at = token.end;
            match text[token.start] {
                b'{' | b'[' => open.push(path.len()),
                b'}' | b']' => path.truncate(open.pop().unwrap_or(0)),
                b',' | b':' => {}
                b'"' => {
                    let contents = contents(&text[token.clone()]);
                    let redacted = match contents {
                        Cow::Owned(_) if nesting >= MAX_NESTING => {
                            Some(self.substitute(&contents).into_bytes())
                        }
                        Cow::Borrowed(_) => self.without_patterns(&contents),
                        Cow::Owned(_) => self.redact_text(&contents, nesting + 1),
                    };
                    if let Some(string) = redacted.as_deref().map(quoted) {
                        let start = token.start + 1;
                        edit.replace(start..start + inner(&text[token.clone()]).len(), inner(&string));
                    }
                    at -= usize::from(!open.is_empty() && was_stray_quote(text, at));
                    if let Some(colon) = next_token(text, at).filter(|next| text[next.start] == b':') {
                        path.truncate(open.last().copied().unwrap_or(0));
                        path.push(b'.');
                        path.extend_from_slice(&contents);
                        if self.fields.has(&path) {
                            at = self.redact_value(edit, colon.end);
                        }
                    }
                }
                _ => self
                    .without_patterns(&text[token.clone()])
                    .iter()
                    .for_each(|it| edit.replace(token.clone(), &quoted(it))),
            }
            if open.is_empty() {
                return at;
            }
        }
        text.len()
    }

    /// Takes out the whole value at `at`, unless it is `null`, and says where it ends.
    fn redact_value(&self, edit: &mut Edit<'_>, at: usize) -> usize {
        let text = edit.text;
        let Some(first) = next_token(text, at).filter(|first| !b",}]".contains(&text[first.start])) else {
            return at;
        };
        let (mut end, mut depth) = (first.start, 0);
        while let Some(token) = next_token(text, end) {
            end = token.end;
            if text[token.start] == b'"' && was_stray_quote(text, end) {
                end -= 1;
                continue;
            }
            depth +=
                i64::from(b"{[".contains(&text[token.start])) - i64::from(b"}]".contains(&text[token.start]));
            if depth == 0 {
                break;
            }
        }
        let value = &text[first.start..end];
        if value != b"null" {
            let secret = if value.starts_with(b"\"") { contents(value) } else { value.into() };
            edit.replace(first.start..end, &quoted(self.substitute_field(&secret).as_bytes()));
        }
        end
    }
}

const BOM: &[u8] = "\u{feff}".as_bytes();

fn is_json(text: &[u8]) -> bool {
    let may_be = matches!(text.trim_ascii_start().first(), Some(b'[' | b'"' | b'-' | b'0'..=b'9' | 0xef));
    may_be && json::parse(&json::decode(text)).is_some()
}

/// Where the next object begins, or the next string that begins with one; or else the text's end.
fn find_json(text: &[u8], from: usize) -> usize {
    let mut braces = memchr::memchr_iter(b'{', &text[from..]).map(|at| from + at);
    let start = |at: usize| match text[at + 1..].trim_ascii_start() {
        [b'"', ..] => Some(at),
        [b'\\', b'"', ..] if at > from && text[at - 1] == b'"' => Some(at - 1),
        _ => None,
    };
    braces.find_map(start).unwrap_or(text.len())
}

/// A string, a mark of punctuation, or a run of anything else. A string that is cut short ends with the text.
fn next_token(text: &[u8], from: usize) -> Option<Range<usize>> {
    let ends_word = |byte: &u8| byte.is_ascii_whitespace() || b"{}[],:\"".contains(byte);
    let start = text.len() - text[from..].trim_ascii_start().len();
    let mut end = start + 1;
    match text.get(start)? {
        b'"' => loop {
            match memchr::memchr2(b'"', b'\\', text.get(end..).unwrap_or_default()) {
                Some(at) if text[end + at] == b'\\' => end += at + 2,
                found => return Some(start..found.map_or(text.len(), |at| end + at + 1)),
            }
        },
        first if ends_word(first) => {}
        _ => end += text[end..].iter().take_while(|byte| !ends_word(byte)).count(),
    }
    Some(start..end)
}

/// Whether the quote before `at` cannot have ended a string. The text then lacks an escape or an end, and the quote
/// is taken to begin a string, or else keys would pass for the text between strings from here on.
fn was_stray_quote(text: &[u8], at: usize) -> bool {
    text[at..].trim_ascii_start().first().is_some_and(|next| !b":,}]".contains(next))
}

fn inner(string: &[u8]) -> &[u8] {
    string[1..].strip_suffix(b"\"").unwrap_or(&string[1..])
}

/// What a string holds. One that is cut short, or has an escape that JSON lacks, holds at least its quotes.
fn contents(string: &[u8]) -> Cow<'_, [u8]> {
    let inner = inner(string);
    if !inner.contains(&b'\\') {
        return inner.into();
    }
    let Ok(decoded) = serde_json::from_slice::<ByteBuf>(string) else {
        let mut bytes = inner.iter().copied().peekable();
        let next = || {
            bytes
                .next()
                .map(|byte| bytes.next_if(|next| byte == b'\\' && b"\"\\".contains(next)).unwrap_or(byte))
        };
        return std::iter::from_fn(next).collect::<Vec<u8>>().into();
    };
    decoded.into_vec().into()
}

fn quoted(text: &[u8]) -> Vec<u8> {
    let mut string = Vec::with_capacity(text.len() + 2);
    json::push_string(&mut string, &json::decode(text));
    string
}
