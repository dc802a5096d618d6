//! Running a translated pattern: in linear time where it allows that, else by bounded backtracking.

use std::ops::Range;

use super::TooComplex;

/// The steps back that one search may take.
const BACKTRACK_LIMIT: usize = 10_000_000;

/// Where each group of a match lies, the whole match first.
pub(super) type Spans = Vec<Option<Range<usize>>>;

pub(super) enum Engine {
    Linear(regex::Regex),
    Backtracking(Box<fancy_regex::Regex>),
}

impl Engine {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        match regex::Regex::new(pattern) {
            Ok(regex) => return Ok(Self::Linear(regex)),
            Err(regex::Error::CompiledTooBig(_)) => return Err("it is too large; repeat less".into()),
            // The linear engine has no syntax for look-around, back-references and atomic groups.
            Err(_) => {}
        }
        let regex = fancy_regex::RegexBuilder::new(pattern).backtrack_limit(BACKTRACK_LIMIT).build();
        regex.map(|regex| Self::Backtracking(Box::new(regex))).map_err(|error| match error {
            fancy_regex::Error::ParseError(_, cause) => cause.to_string(),
            other => other.to_string(),
        })
    }

    pub(super) fn is_match(&self, text: &str) -> Result<bool, TooComplex> {
        match self {
            Self::Linear(regex) => Ok(regex.is_match(text)),
            Self::Backtracking(regex) => regex.is_match(text).map_err(|_| TooComplex::Backtracking),
        }
    }

    /// Finds the first match at or after `from`, and fills `spans` with it.
    pub(super) fn search(
        &self,
        text: &str,
        from: usize,
        with_groups: bool,
        spans: &mut Spans,
    ) -> Result<Option<Range<usize>>, TooComplex> {
        spans.clear();
        match self {
            Self::Linear(regex) if with_groups => {
                if let Some(groups) = regex.captures_at(text, from) {
                    spans.extend(groups.iter().map(|group| Some(group?.range())));
                }
            }
            Self::Linear(regex) => spans.push(regex.find_at(text, from).map(|found| found.range())),
            Self::Backtracking(regex) => {
                let found = regex.captures_from_pos(text, from).map_err(|_| TooComplex::Backtracking)?;
                if let Some(groups) = found {
                    spans.extend(groups.iter().map(|group| Some(group?.range())));
                }
            }
        }
        Ok(spans.first().cloned().flatten())
    }
}
