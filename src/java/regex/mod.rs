//! Regular expressions with the meaning of `java.util.regex`, over bytes that need not be UTF-8.

mod budget;
mod classes;
mod engine;
mod escape;
mod replacement;
mod starts;
#[cfg(test)]
mod tests;
mod text;
mod translate;

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use self::budget::Budget;
use self::engine::{Engine, Spans};
pub use self::replacement::Replacement;
use self::text::Text;
use self::translate::{Subject, translate};
use super::SyntaxError;
use crate::MAX_BODY_BYTES;
use crate::config::Value;

/// A search that was given up, so that it is not known whether the text matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooComplex {
    /// It took too many steps.
    #[error("the regular expression backtracks too much; use fewer look-arounds and back-references")]
    Backtracking,
    /// It took too much processor time.
    #[error("the regular expression takes too long on this text; anchor it, or bound its repeats")]
    Time,
    /// The replacements made the text larger than an event may be.
    #[error("the result of the replacement is larger than an event may be")]
    Result,
}

/// A compiled Java regular expression. Clones share it.
///
/// Each call has a budget of steps and of processor time, which grows with the text, and gives up past it.
///
/// Bytes that are not UTF-8 match as U+FFFD does, and are left as they are in groups and replacements.
#[derive(Clone)]
pub struct Regex(Arc<Compiled>);

struct Compiled {
    pattern: String,
    group_names: Vec<Option<String>>,
    search: Engines,
    whole: Engines,
}

/// Java's `$` needs look-around, and so backtracking, except on text that is a single line.
struct Engines {
    one_line: Engine,
    any_text: Option<Engine>,
}

impl Engines {
    fn new(one_line: &str, any_text: &str) -> Result<Self, String> {
        let any_text = (any_text != one_line).then(|| Engine::new(any_text)).transpose()?;
        Ok(Self { one_line: Engine::new(one_line)?, any_text })
    }

    fn pick(&self, text: &Text<'_>) -> &Engine {
        self.any_text.as_ref().filter(|_| !text.is_one_line()).unwrap_or(&self.one_line)
    }
}

impl Regex {
    /// Compiles a pattern, as `Pattern.compile` does.
    pub fn new(pattern: &str) -> Result<Self, SyntaxError> {
        Self::compile(pattern).map_err(|cause| SyntaxError::new(pattern, "a regular expression", cause))
    }

    fn compile(pattern: &str) -> Result<Self, String> {
        let (one_line, group_names) = translate(pattern, Subject::OneLine)?;
        let (any_text, _) = translate(pattern, Subject::AnyText)?;
        let anchored = |inner: &str| format!(r"\A(?:{inner})\z");
        Ok(Self(Arc::new(Compiled {
            pattern: pattern.to_owned(),
            group_names,
            search: Engines::new(&one_line, &any_text)?,
            whole: Engines::new(&anchored(&one_line), &anchored(&any_text))?,
        })))
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0.pattern
    }

    /// The number of capturing groups.
    pub fn group_count(&self) -> usize {
        self.0.group_names.len()
    }

    /// Whether it matches anywhere in the text, as `Matcher.find` says.
    pub fn find(&self, text: impl AsRef<[u8]>) -> Result<bool, TooComplex> {
        let text = Text::new(text.as_ref());
        self.0.search.pick(&text).is_match(text.as_str(), &Budget::new(text.as_str().len()))
    }

    /// Whether it matches the whole text, as `Matcher.matches` says.
    pub fn matches(&self, text: impl AsRef<[u8]>) -> Result<bool, TooComplex> {
        let text = Text::new(text.as_ref());
        self.0.whole.pick(&text).is_match(text.as_str(), &Budget::new(text.as_str().len()))
    }

    /// Those of the texts that it [`matches`](Self::matches), found on one budget.
    pub fn matches_among<'t>(
        &self,
        texts: impl Iterator<Item = &'t str> + Clone,
    ) -> Result<Vec<&'t str>, TooComplex> {
        let (budget, mut matching) = (Budget::new(texts.clone().map(str::len).sum()), Vec::new());
        for text in texts {
            if self.0.whole.pick(&Text::new(text.as_bytes())).is_match(text, &budget)? {
                matching.push(text);
            }
        }
        Ok(matching)
    }

    /// The groups of the first match anywhere in the text.
    pub fn groups<'t>(&self, text: &'t [u8]) -> Result<Option<Groups<'t>>, TooComplex> {
        let mut first = None;
        self.each_match(text, true, |spans| {
            first = Some(Groups { text, spans: spans.clone() });
            ControlFlow::Break(())
        })?;
        Ok(first)
    }

    /// The text with every match replaced, as `Matcher.replaceAll` gives it, or `None` if nothing matches.
    pub fn replace_all(&self, text: &[u8], with: &Replacement) -> Result<Option<Vec<u8>>, TooComplex> {
        let (mut replaced, mut copied) = (None, 0);
        self.each_match(text, with.has_groups(), |spans| {
            let out = replaced.get_or_insert_with(|| Vec::with_capacity(text.len()));
            let whole = spans[0].clone().unwrap_or_default();
            out.extend_from_slice(&text[copied..whole.start]);
            with.expand(text, spans, out);
            copied = whole.end;
            if out.len() > MAX_BODY_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let Some(mut out) = replaced else { return Ok(None) };
        out.extend_from_slice(&text[copied..]);
        if out.len() > MAX_BODY_BYTES { Err(TooComplex::Result) } else { Ok(Some(out)) }
    }

    /// The pieces of the text between matches, without the empty ones.
    pub fn split<'t>(&self, text: &'t str) -> Result<Vec<&'t str>, TooComplex> {
        let (mut pieces, mut from) = (Vec::new(), 0);
        self.each_match(text.as_bytes(), false, |spans| {
            let whole = spans[0].clone().unwrap_or_default();
            pieces.push(&text[from..whole.start]);
            from = whole.end;
            ControlFlow::Continue(())
        })?;
        pieces.push(&text[from..]);
        pieces.retain(|piece| !piece.is_empty());
        Ok(pieces)
    }

    /// Visits the matches in Java's order, in which an empty match may directly follow another match.
    fn each_match(
        &self,
        bytes: &[u8],
        with_groups: bool,
        mut visit: impl FnMut(&Spans) -> ControlFlow<()>,
    ) -> Result<(), TooComplex> {
        let mut text = Text::new(bytes);
        let engine = self.0.search.pick(&text);
        let (mut spans, mut from, budget) = (Spans::new(), 0, Budget::new(text.as_str().len()));
        while let Some(whole) = engine.search(text.as_str(), from, with_groups, &mut spans, &budget)? {
            text.restore(&mut spans);
            if visit(&spans).is_break() {
                break;
            }
            from = whole.end;
            if whole.is_empty() {
                let Some(next) = text.as_str()[from..].chars().next() else { break };
                from += next.len_utf8();
            }
        }
        Ok(())
    }
}

impl Value for Regex {
    fn parse(text: &str) -> Result<Self, String> {
        Self::new(text).map_err(|error| {
            format!("{error} (in a configuration file, write each backslash twice, as in `\\\\d`)")
        })
    }
}

impl fmt::Debug for Regex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Regex").field(&self.as_str()).finish()
    }
}

/// What the groups of one match hold.
#[derive(Clone, Debug)]
pub struct Groups<'t> {
    text: &'t [u8],
    spans: Vec<Option<Range<usize>>>,
}

impl<'t> Groups<'t> {
    /// A group's bytes, if it took part in the match. Group 0 is the whole match.
    pub fn get(&self, group: usize) -> Option<&'t [u8]> {
        Some(&self.text[self.spans.get(group)?.clone()?])
    }
}
