//! Date patterns such as `yyyy-MM-dd HH:mm:ss`, as Joda-Time and `SimpleDateFormat` write them.

mod parse;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use super::{SyntaxError, Zone};
use crate::config::Value;

const LETTERS: &str = "GyYxwMLdDEeuaHkKhmsSzZX";
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// A text that is not a time in the pattern's form. It does not quote the text, which may be private.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DateError {
    /// The text departs from the pattern.
    #[error("it departs from the date pattern after {0} bytes")]
    Mismatch(usize),
    /// The fields name no time, such as the 30th of February.
    #[error("there is no such date or time")]
    OutOfRange,
}

/// A date pattern, with English names.
///
/// Where the two Java notations differ it follows Joda-Time: `Y` is the calendar year, `x` and `w` are the
/// ISO week date, `S` is a fraction of a second, `ZZ` has a colon, and `ZZZ` is a zone id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatePattern(Vec<Item>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Item {
    Literal(char),
    Field { letter: char, width: usize },
}

impl Item {
    fn is_number(self) -> bool {
        match self {
            Self::Field { letter: 'M' | 'L', width } => width < 3,
            Self::Field { letter, .. } => !"GEazZX".contains(letter),
            Self::Literal(c) => c.is_ascii_digit(),
        }
    }
}

impl DatePattern {
    /// Reads a pattern.
    pub fn new(pattern: &str) -> Result<Self, SyntaxError> {
        let fail = |cause: String| Err(SyntaxError::new(pattern, "a date pattern", cause));
        let (mut items, mut chars, mut quoted) = (Vec::new(), pattern.chars().peekable(), false);
        while let Some(c) = chars.next() {
            if c == '\'' && chars.next_if_eq(&c).is_none() {
                quoted = !quoted;
            } else if quoted || !c.is_ascii_alphabetic() {
                items.push(Item::Literal(c));
            } else if LETTERS.contains(c) {
                let width = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                items.push(Item::Field { letter: c, width: width.min(18) });
            } else {
                return fail(format!("`{c}` is not a known field; for the letter itself, write `'{c}'`"));
            }
        }
        if quoted { fail("a `'` is not closed".into()) } else { Ok(Self(items)) }
    }

    /// Reads a time from the whole of `text`; in `zone`, unless the text names its own.
    ///
    /// A date without a year is the latest such date that is at most a month ahead.
    pub fn parse(&self, text: &str, zone: &Zone) -> Result<Timestamp, DateError> {
        parse::parse(&self.0, text, &zone.0, Timestamp::now())
    }

    /// Whether a text means the same time whenever it is read.
    pub fn has_year(&self) -> bool {
        self.0.iter().any(|item| matches!(item, Item::Field { letter: 'y' | 'Y' | 'x', .. }))
    }
}

impl Value for DatePattern {
    fn parse(text: &str) -> Result<Self, String> {
        Self::new(text).map_err(|error| error.to_string())
    }
}
