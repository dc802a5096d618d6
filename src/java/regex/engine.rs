//! Running a translated pattern: in linear time where it allows that, else by bounded backtracking.

use std::ops::Range;

use fancy_regex::RegexInput;

use super::TooComplex;
use super::budget::{Budget, Metered};
use super::starts::Starts;

/// Bounds the steps back that never look at the text, which the budget does not see. Moving on to the next
/// character counts as one, so this is well above the length of the largest event.
const BACKTRACK_LIMIT: usize = 250_000_000;

/// Where each group of a match lies, the whole match first.
pub(super) type Spans = Vec<Option<Range<usize>>>;

pub(super) enum Engine {
    Linear(regex::Regex),
    Backtracking(Box<fancy_regex::Regex>, Starts),
}

impl Engine {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        match regex::Regex::new(pattern) {
            Ok(regex) => return Ok(Self::Linear(regex)),
            Err(regex::Error::CompiledTooBig(_)) => return Err("it is too large; repeat less".into()),
            // The linear engine has no syntax for look-around, back-references and atomic groups.
            Err(_) => {}
        }
        match fancy_regex::RegexBuilder::new(pattern).backtrack_limit(BACKTRACK_LIMIT).build() {
            Ok(regex) => Ok(Self::Backtracking(Box::new(regex), Starts::of(pattern))),
            Err(fancy_regex::Error::ParseError(_, cause)) => Err(cause.to_string()),
            Err(other) => Err(other.to_string()),
        }
    }

    pub(super) fn is_match(&self, text: &str, budget: &Budget) -> Result<bool, TooComplex> {
        match self {
            Self::Linear(regex) => Ok(regex.is_match(text)),
            Self::Backtracking(regex, starts) => budget
                .meter(text, |metered| try_each(*starts, text, metered, 0, |at| regex.is_match_input(at))),
        }
    }

    /// Finds the first match at or after `from`, and fills `spans` with it.
    pub(super) fn search(
        &self,
        text: &str,
        from: usize,
        with_groups: bool,
        spans: &mut Spans,
        budget: &Budget,
    ) -> Result<Option<Range<usize>>, TooComplex> {
        spans.clear();
        // Even a linear search can read far past its match, so many of them can take quadratic time.
        budget.step()?;
        match self {
            Self::Linear(regex) if with_groups => {
                if let Some(groups) = regex.captures_at(text, from) {
                    spans.extend(groups.iter().map(|group| Some(group?.range())));
                }
            }
            Self::Linear(regex) => spans.push(regex.find_at(text, from).map(|found| found.range())),
            Self::Backtracking(regex, starts) => {
                budget.meter(text, |metered| {
                    try_each(*starts, text, metered, from, |at| {
                        Ok(regex.captures_input(at)?.map(|groups| spans.extend(groups.iter())).is_some())
                    })
                })?;
            }
        }
        Ok(spans.first().cloned().flatten())
    }
}

/// Searches from each place where a match can start, until `search` finds one.
fn try_each<'a, 'm>(
    starts: Starts,
    text: &str,
    metered: &'a Metered<'m>,
    from: usize,
    mut search: impl FnMut(RegexInput<'a, Metered<'m>>) -> fancy_regex::Result<bool>,
) -> fancy_regex::Result<bool> {
    let mut start = Some(from);
    while let Some(at) = start {
        if search(RegexInput::new(metered).from_pos(at).anchored(starts != Starts::Anywhere))? {
            return Ok(true);
        }
        start = starts.next(text, at);
    }
    Ok(false)
}
