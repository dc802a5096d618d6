//! Rewrites a Java pattern in the syntax of the `regex` and `fancy-regex` crates.
//!
//! Flags are applied here and never passed on, since the crates give them other meanings.

use super::classes::{literal, range};
use super::escape::Escape;

const MAX_PATTERN_CHARS: usize = 100_000;
const MAX_NESTING: usize = 40;
const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
/// What `.` becomes: by default, with `(?d)` and with `(?s)`.
pub(super) const DOT: &str = r"[^\n\r\x{85}\x{2028}\x{2029}]";
pub(super) const UNIX_DOT: &str = r"[^\n]";
pub(super) const DOT_ALL: &str = "(?s:.)";

/// What the translation may assume of the text that it is run on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    /// It is not empty, and has no line ends.
    OneLine,
    AnyText,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub ignore_case: bool,
    pub unicode_case: bool,
    pub unicode_classes: bool,
    multiline: bool,
    dot_all: bool,
    unix_lines: bool,
    comments: bool,
}

pub(super) struct Translator {
    chars: Vec<char>,
    at: usize,
    depth: usize,
    subject: Subject,
    pub flags: Flags,
    pub group_names: Vec<Option<String>>,
}

/// The translated pattern, and the name of each capturing group.
pub(super) fn translate(pattern: &str, subject: Subject) -> Result<(String, Vec<Option<String>>), String> {
    if pattern.chars().count() > MAX_PATTERN_CHARS {
        return Err(format!("it is longer than {MAX_PATTERN_CHARS} characters"));
    }
    let (chars, flags) = (unquote(pattern), Flags::default());
    let mut translator = Translator { chars, at: 0, depth: 0, subject, flags, group_names: Vec::new() };
    let translated = translator.alternatives()?;
    if translator.next().is_some() {
        return Err("a `)` closes no group".into());
    }
    Ok((translated, translator.group_names))
}

/// Turns what stands between `\Q` and `\E` into single escapes.
fn unquote(pattern: &str) -> Vec<char> {
    let (mut out, mut chars, mut quoted) = (Vec::new(), pattern.chars().peekable(), false);
    while let Some(c) = chars.next() {
        if c == '\\' && chars.next_if_eq(if quoted { &'E' } else { &'Q' }).is_some() {
            quoted = !quoted;
        } else if quoted {
            out.extend(format!(r"\x{{{:x}}}", u32::from(c)).chars());
        } else {
            out.push(c);
            out.extend(chars.next_if(|_| c == '\\'));
        }
    }
    out
}

impl Translator {
    pub(super) fn peek(&self) -> Option<char> {
        self.chars.get(self.at).copied()
    }

    pub(super) fn next(&mut self) -> Option<char> {
        self.peek().inspect(|_| self.at += 1)
    }

    pub(super) fn eat(&mut self, expected: &str) -> bool {
        let found = self.chars[self.at..].iter().copied().take(expected.len()).eq(expected.chars());
        self.at += if found { expected.len() } else { 0 };
        found
    }

    /// The text up to `end`, which is skipped.
    pub(super) fn until(&mut self, end: char) -> Result<String, String> {
        let rest = &self.chars[self.at..];
        let length = rest.iter().position(|c| *c == end).ok_or_else(|| format!("a `{end}` is missing"))?;
        self.at += length + 1;
        Ok(rest[..length].iter().collect())
    }

    fn skip_comments(&mut self) {
        while self.flags.comments {
            match self.peek() {
                Some(' ' | '\t'..='\r') => self.at += 1,
                Some('#') => while self.next().is_some_and(|c| c != '\n' && c != '\r') {},
                _ => return,
            }
        }
    }

    fn nested(&mut self, read: fn(&mut Self) -> Result<String, String>) -> Result<String, String> {
        if self.depth == MAX_NESTING {
            return Err(format!("it nests more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        read(self).inspect(|_| self.depth -= 1)
    }

    fn alternatives(&mut self) -> Result<String, String> {
        let mut out = String::new();
        loop {
            self.skip_comments();
            if matches!(self.peek(), None | Some(')')) {
                return Ok(out);
            } else if self.eat("|") {
                out.push('|');
            } else if let Some(atom) = self.atom()? {
                out += &self.repeated(atom)?;
            }
        }
    }

    /// One thing that can be repeated, or `None` after a group that only sets flags.
    fn atom(&mut self) -> Result<Option<String>, String> {
        let Some(c) = self.next() else { return Ok(None) };
        Ok(Some(match c {
            '(' => return self.group(),
            '[' => self.nested(Self::class).map(|class| self.with_unicode_case(class))?,
            '.' if self.flags.dot_all => DOT_ALL.into(),
            '.' if self.flags.unix_lines => UNIX_DOT.into(),
            '.' => DOT.into(),
            '^' => self.line_start(),
            '$' => self.line_end(self.flags.multiline),
            '*' | '+' | '?' | '{' => {
                let glob = if c == '*' { " (for any text, write `.*`)" } else { "" };
                return Err(format!("a `{c}` follows nothing that it could repeat{glob}"));
            }
            '\\' => match self.escape()? {
                Escape::Char(c) => self.single(c),
                Escape::Class(class) => self.with_unicode_case(class),
                Escape::Other(other) => other,
            },
            other => self.single(other),
        }))
    }

    fn single(&self, c: char) -> String {
        if !self.flags.ignore_case {
            return literal(c);
        }
        self.with_unicode_case(format!("[{}]", range(c, c, true)))
    }

    fn with_unicode_case(&self, class: String) -> String {
        if self.flags.ignore_case && self.flags.unicode_case { format!("(?i:{class})") } else { class }
    }

    fn repeated(&mut self, atom: String) -> Result<String, String> {
        self.skip_comments();
        let count = match self.peek() {
            Some('*' | '+' | '?') => self.next().into_iter().collect(),
            Some('{') => self.bounds()?,
            _ => return Ok(atom),
        };
        self.skip_comments();
        Ok(if self.eat("+") {
            format!("(?>{atom}{count})")
        } else if self.eat("?") {
            format!("{atom}{count}?")
        } else {
            atom + &count
        })
    }

    fn bounds(&mut self) -> Result<String, String> {
        let wrong = || "a `{` must begin a count such as `{2,5}`; put a backslash before a brace".to_owned();
        self.at += 1;
        let inner = self.until('}').map_err(|_| wrong())?;
        let number = |text: &str| text.parse::<u32>().map_err(|_| wrong());
        match inner.split_once(',') {
            None => Ok(format!("{{{}}}", number(&inner)?)),
            Some((least, "")) => Ok(format!("{{{},}}", number(least)?)),
            Some((least, most)) => match (number(least)?, number(most)?) {
                (least, most) if least <= most => Ok(format!("{{{least},{most}}}")),
                _ => Err(format!("the count `{{{inner}}}` runs backwards")),
            },
        }
    }

    fn group(&mut self) -> Result<Option<String>, String> {
        let outer = self.flags;
        let opening = match ["?:", "?=", "?!", "?<=", "?<!", "?>"].into_iter().find(|kind| self.eat(kind)) {
            Some(kind) => kind,
            None if self.eat("?<") => self.name_group().map(|()| "")?,
            None if self.eat("?") => {
                if self.set_flags()? == ')' {
                    return Ok(None);
                }
                "?:"
            }
            None => {
                self.group_names.push(None);
                ""
            }
        };
        let inner = self.nested(Self::alternatives)?;
        self.flags = outer;
        if self.eat(")") {
            Ok(Some(format!("({opening}{inner})")))
        } else {
            Err("a `(` is not closed".into())
        }
    }

    fn name_group(&mut self) -> Result<(), String> {
        let name = self.until('>')?;
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic());
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(format!("the group name `{name}` must be a letter, then letters and digits"));
        }
        if self.group_names.iter().flatten().any(|known| *known == name) {
            return Err(format!("two groups are named `{name}`"));
        }
        self.group_names.push(Some(name));
        Ok(())
    }

    /// Reads flags, and returns the `:` or `)` after them.
    fn set_flags(&mut self) -> Result<char, String> {
        let mut on = true;
        loop {
            match self.next().ok_or("a `(` is not closed")? {
                end @ (':' | ')') => return Ok(end),
                '-' if on => on = false,
                'i' => self.flags.ignore_case = on,
                'm' => self.flags.multiline = on,
                's' => self.flags.dot_all = on,
                'd' => self.flags.unix_lines = on,
                'x' => self.flags.comments = on,
                'u' => self.flags.unicode_case = on,
                'U' => (self.flags.unicode_classes, self.flags.unicode_case) = (on, on),
                other => return Err(format!("`(?{other}` is not a kind of group or a flag")),
            }
        }
    }

    fn line_start(&self) -> String {
        if self.subject == Subject::OneLine || !self.flags.multiline {
            r"\A".into()
        } else if self.flags.unix_lines {
            r"(?:(?<![^\n])(?!\z))".into()
        } else {
            format!(r"(?:(?<![^{LINE_ENDS}])(?!(?<=\r)\n)(?!\z))")
        }
    }

    pub(super) fn line_end(&self, multiline: bool) -> String {
        match (self.subject, self.flags.unix_lines, multiline) {
            (Subject::OneLine, ..) => r"\z".into(),
            (_, true, true) => r"(?:(?![^\n]))".into(),
            (_, true, false) => r"(?:(?=\n?\z))".into(),
            (_, false, true) => format!(r"(?:(?![^{LINE_ENDS}])(?!(?<=\r)\n))"),
            (_, false, false) => format!(r"(?:(?=(?:\r\n|[{LINE_ENDS}])?\z)(?!(?<=\r)\n))"),
        }
    }

    /// Reads a class after its `[`.
    fn class(&mut self) -> Result<String, String> {
        let mut out = String::from(if self.eat("^") { "[^" } else { "[" });
        let empty = out.len();
        loop {
            self.skip_comments();
            if out.len() > empty && self.eat("]") {
                return Ok(format!("{}]", out.trim_end_matches("&&")));
            } else if self.eat("&&") {
                out += if out.len() > empty { "&&" } else { "" };
            } else if self.eat("[") {
                out += &self.nested(Self::class)?;
            } else {
                out += &match self.class_member()? {
                    Escape::Char(first) => self.class_range(first)?,
                    Escape::Class(class) => class,
                    Escape::Other(_) => return Err("a class holds an escape that is no character".into()),
                };
            }
        }
    }

    fn class_member(&mut self) -> Result<Escape, String> {
        match self.next().ok_or("a `[` is not closed")? {
            '\\' => self.escape(),
            other => Ok(Escape::Char(other)),
        }
    }

    fn class_range(&mut self, first: char) -> Result<String, String> {
        self.skip_comments();
        if matches!(self.chars.get(self.at + 1), Some('[' | ']')) || !self.eat("-") {
            return Ok(range(first, first, self.flags.ignore_case));
        }
        self.skip_comments();
        match self.class_member()? {
            Escape::Char(last) if first <= last => Ok(range(first, last, self.flags.ignore_case)),
            _ => Err(format!("the range from `{}` has no proper end", first.escape_debug())),
        }
    }
}
