//! Going through a text and the JSON in it.
//!
//! Logs have JSON that is cut short, that follows a time and a level, or that lies escaped in other text. A parser would
//! refuse those, and their secrets would pass. So this goes from token to token, and demands no grammar.

use std::borrow::Cow;
use std::ops::Range;

use super::Redactor;
use super::escapes::Unescaped;
use crate::json;

/// How many layers of escapes are undone. Text that has more is taken out whole.
const MAX_LAYERS: usize = 8;
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Search<'a> {
    redactor: &'a Redactor,
    /// The keys that lead to the place, each after a dot.
    path: Vec<u8>,
    layers: usize,
    /// The secrets from front to back, each with what takes its place.
    found: Vec<(Range<usize>, String)>,
}

impl<'a> Search<'a> {
    pub fn under(redactor: &'a Redactor, path: Vec<u8>) -> Self {
        Self { redactor, path, layers: 0, found: Vec::new() }
    }

    /// `None` if there is nothing to take out.
    pub fn redact(mut self, text: &[u8]) -> Option<Vec<u8>> {
        self.text(text);
        let (mut edited, mut copied) = (Vec::with_capacity(self.found.first().map(|_| text.len())?), 0);
        for (place, substitute) in self.found {
            edited.extend_from_slice(&text[copied..place.start]);
            edited.extend_from_slice(substitute.as_bytes());
            copied = place.end;
        }
        edited.extend_from_slice(&text[copied..]);
        Some(edited)
    }

    fn text(&mut self, text: &[u8]) {
        let mut at = 0;
        // An object is found wherever it begins. Other values are JSON only if they are the whole text.
        if (self.layers == 0 || text.starts_with(b"[")) && is_json_but_no_object(text) {
            at = self.json(text, if text.starts_with(BOM) { BOM.len() } else { 0 });
        }
        while at < text.len() {
            let start = find_object(text, at);
            self.escaped(text, at..start, false);
            at = self.json(text, start);
        }
    }

    /// Searches text that has no object unless that is escaped. What replaces a part of a string is escaped too.
    fn escaped(&mut self, text: &[u8], part: Range<usize>, is_string: bool) {
        let (unescaped, first) = (Unescaped::of(&text[part.clone()]), self.found.len());
        match &unescaped {
            None => self.found.extend(self.redactor.find_patterns(&text[part.clone()])),
            Some(Unescaped { text, .. }) if self.layers >= MAX_LAYERS => {
                self.found.push((0..text.len(), self.redactor.substitute(text)));
            }
            Some(Unescaped { text, .. }) => {
                self.layers += 1;
                self.text(text);
                self.layers -= 1;
            }
        }
        for (place, substitute) in &mut self.found[first..] {
            let Range { start, end } =
                unescaped.as_ref().map_or(place.clone(), |it| it.original(place.clone()));
            *place = part.start + start..part.start + end;
            if is_string || unescaped.is_some() {
                *substitute = escape(substitute);
            }
        }
    }

    /// Goes through the value at `at`, and says where it ends.
    fn json(&mut self, text: &[u8], mut at: usize) -> usize {
        // For each object and array that is open, how much of the path leads to it.
        let (base, mut open) = (self.path.len(), Vec::new());
        while let Some(token) = next_token(text, at) {
            at = token.end;
            match text[token.start] {
                b'{' | b'[' => open.push(self.path.len()),
                b'}' | b']' => self.path.truncate(open.pop().unwrap_or(base)),
                b',' | b':' => {}
                b'"' => {
                    self.escaped(text, inner(text, &token), true);
                    if let Some(colon) = next_mark(text, at).filter(|next| text[*next] == b':') {
                        self.path.truncate(open.last().copied().unwrap_or(base));
                        self.path.push(b'.');
                        self.path.extend_from_slice(&contents(text, &token));
                        at = if self.redactor.fields.has(&self.path) {
                            self.value(text, colon + 1)
                        } else {
                            at
                        };
                    } else if !open.is_empty() && is_stray_quote(text, at) {
                        at -= 1;
                    }
                }
                _ => self.word(text, token),
            }
            if open.is_empty() {
                break;
            }
        }
        self.path.truncate(base);
        if next_mark(text, at).is_some() { at } else { text.len() }
    }

    /// A number that has a secret in it becomes a string.
    fn word(&mut self, text: &[u8], word: Range<usize>) {
        let first = self.found.len();
        self.escaped(text, word.clone(), false);
        if self.found.len() > first && text[word.clone()].iter().all(|byte| b"0123456789+-.eE".contains(byte))
        {
            let (_, substitute) = self.found.swap_remove(first);
            self.found.truncate(first);
            self.found.push((word, format!("\"{}\"", escape(&substitute))));
        }
    }

    /// Takes out the whole value at `at`, unless it is `null`, and says where it ends.
    fn value(&mut self, text: &[u8], at: usize) -> usize {
        let Some(first) = next_token(text, at).filter(|first| !b",}]".contains(&text[first.start])) else {
            return at;
        };
        if text[first.start] == b'"' {
            let string = first.start..end_with_stray_quotes(text, first.end).unwrap_or(first.end);
            let substitute = self.redactor.substitute_field(&contents(text, &string));
            self.found.push((inner(text, &string), escape(&substitute)));
            return string.end;
        }
        let (mut end, mut depth) = (first.start, 0);
        while let Some(token) = next_token(text, end) {
            end = token.end;
            depth +=
                i64::from(b"{[".contains(&text[token.start])) - i64::from(b"}]".contains(&text[token.start]));
            if depth == 0 {
                break;
            }
        }
        if &text[first.start..end] != b"null" {
            let substitute = self.redactor.substitute_field(&text[first.start..end]);
            self.found.push((first.start..end, format!("\"{}\"", escape(&substitute))));
        }
        end
    }
}

fn is_json_but_no_object(text: &[u8]) -> bool {
    let may_be = matches!(text.trim_ascii_start().first(), Some(b'[' | b'"' | b'-' | b'0'..=b'9' | 0xef));
    may_be && json::parse(&json::decode(text)).is_some()
}

/// Where the next object with a member begins, or else the text's end.
fn find_object(text: &[u8], from: usize) -> usize {
    let mut braces = memchr::memchr_iter(b'{', &text[from..]).map(|at| from + at);
    braces.find(|at| next_mark(text, at + 1).is_some_and(|next| text[next] == b'"')).unwrap_or(text.len())
}

/// Where the next byte is that is no white space.
fn next_mark(text: &[u8], from: usize) -> Option<usize> {
    Some(text.len() - text[from..].trim_ascii_start().len()).filter(|at| *at < text.len())
}

/// A string, a mark of punctuation, or the words up to the next of those. A string that is cut short ends with the text.
fn next_token(text: &[u8], from: usize) -> Option<Range<usize>> {
    let ends_words = |byte: &u8| b"{}[],:\"\n".contains(byte);
    let start = next_mark(text, from)?;
    let mut end = start + 1;
    match &text[start] {
        b'"' => loop {
            match memchr::memchr2(b'"', b'\\', text.get(end..).unwrap_or_default()) {
                Some(at) if text[end + at] == b'\\' => end += at + 2,
                found => return Some(start..found.map_or(text.len(), |at| end + at + 1)),
            }
        },
        first if ends_words(first) => {}
        _ => {
            end += text[end..end + text[end..].iter().take_while(|byte| !ends_words(byte)).count()]
                .trim_ascii_end()
                .len()
        }
    }
    Some(start..end)
}

/// Whether the quote before `at` cannot have ended a string. The text then lacks an escape or an end, and the quote
/// is taken to begin a string, or else keys would pass for the text between strings from here on.
fn is_stray_quote(text: &[u8], at: usize) -> bool {
    next_mark(text, at).is_some_and(|next| !b":,}]".contains(&text[next]))
}

/// Where a string ends that seems to end before `at`, if it goes on to a proper end in the same line.
fn end_with_stray_quotes(text: &[u8], mut at: usize) -> Option<usize> {
    while is_stray_quote(text, at) {
        let piece = next_token(text, at - 1).filter(|piece| !text[piece.clone()].contains(&b'\n'))?;
        at = piece.end;
    }
    next_mark(text, at).filter(|next| text[*next] != b':').map(|_| at)
}

/// The part of a string between its quotes.
fn inner(text: &[u8], string: &Range<usize>) -> Range<usize> {
    let start = string.start + 1;
    start..string.end - usize::from(text[start..string.end].ends_with(b"\""))
}

fn contents<'t>(text: &'t [u8], string: &Range<usize>) -> Cow<'t, [u8]> {
    let inner = &text[inner(text, string)];
    Unescaped::of_string(inner).map_or(inner.into(), |unescaped| unescaped.text.into())
}

fn escape(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
