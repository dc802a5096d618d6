//! The numbered lines. Each follows from the seed and its number, so none has to be remembered.

use std::io::Write;
use std::ops::RangeInclusive;

use fastrand::Rng;
use memchr::memmem::Finder;
use serde::de::IgnoredAny;

/// The lengths that the longest line can be given, without its line feed.
pub const LINE_BYTES: RangeInclusive<u32> = 32..=1 << 20;

const START: &str = "ctline-";
const DIGITS: usize = 12;
const END: &str = "-end";
const FRAME_BYTES: usize = START.len() + DIGITS + 1 + END.len();
const LEAST_FILLING: usize = *LINE_BYTES.start() as usize - FRAME_BYTES;
/// How many places in the pool a filling can begin at.
const PLACES: usize = 1 << 16;

/// Lines such as `ctline-000000000012-k3x9q0ab-end`, which JSON, CSV and syslog all carry unchanged.
pub(super) struct Lines {
    seed: u64,
    pool: Vec<u8>,
    wrapped: bool,
    starts: Finder<'static>,
}

impl Lines {
    pub fn new(seed: u64, longest: u32, wrapped: bool) -> Self {
        let most_filling = longest.clamp(*LINE_BYTES.start(), *LINE_BYTES.end()) as usize - FRAME_BYTES;
        let mut rng = Rng::with_seed(seed);
        let pool = (0..PLACES + most_filling).map(|_| rng.digit(36) as u8).collect();
        Self { seed, pool, wrapped, starts: Finder::new(START) }
    }

    /// The most that a line can take in the output, on average.
    pub fn room(&self) -> u64 {
        let longest = (self.pool.len() - PLACES + FRAME_BYTES + 1) as u64;
        if self.wrapped { 2 * longest + 4096 } else { longest }
    }

    fn filling(&self, number: u64) -> &[u8] {
        let mut rng = Rng::with_seed(self.seed ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        &self.pool[rng.usize(..PLACES)..][..rng.usize(LEAST_FILLING..=self.pool.len() - PLACES)]
    }

    pub fn append(&self, number: u64, to: &mut Vec<u8>) {
        write!(to, "{START}{number:0DIGITS$}-").expect("memory takes every write");
        to.extend_from_slice(self.filling(number));
        to.extend_from_slice(END.as_bytes());
        to.push(b'\n');
    }

    /// The number of the line that `text` is, if that is whole and among the first `fed`.
    pub fn recognise(&self, text: &[u8], fed: u64) -> Option<u64> {
        let number = if self.wrapped {
            // Some formats give the line twice. A piece of one, or two different ones, are a tear.
            let mut found = self.starts.find_iter(text).map(|at| Some(self.leading(&text[at..])?.0));
            let first = found.next()?;
            first.filter(|_| found.all(|other| other == first) && !is_broken_json(text))
        } else {
            self.leading(text).and_then(|(number, rest)| rest.is_empty().then_some(number))
        };
        number.filter(|number| (1..=fed).contains(number))
    }

    /// The whole line at the start of `text`, and what follows it.
    fn leading<'a>(&self, text: &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (digits, rest) = text.strip_prefix(START.as_bytes())?.split_at_checked(DIGITS)?;
        let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
        let number = digits.iter().try_fold(0, add)?;
        let rest = rest.strip_prefix(b"-")?.strip_prefix(self.filling(number))?;
        Some((number, rest.strip_prefix(END.as_bytes())?))
    }
}

/// Whether the text begins as a JSON object does, or as a cut one with another behind it, and is none.
fn is_broken_json(text: &[u8]) -> bool {
    let object = text.trim_ascii_end().strip_suffix(b",").unwrap_or(text);
    (text.starts_with(b"{\"") || text.starts_with(b"{{\""))
        && serde_json::from_slice::<IgnoredAny>(object).is_err()
}

/// A set of line numbers, at one bit for each line that was fed.
#[derive(Default)]
pub(super) struct Numbers {
    words: Vec<u64>,
    pub count: u64,
}

impl Numbers {
    /// Says whether the number is new.
    pub fn insert(&mut self, number: u64) -> bool {
        if self.contains(number) {
            return false;
        }
        let word = (number / 64) as usize;
        self.words.resize(self.words.len().max(word + 1), 0);
        self.words[word] |= 1 << (number % 64);
        self.count += 1;
        true
    }

    pub fn contains(&self, number: u64) -> bool {
        self.words.get((number / 64) as usize).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(lines: &Lines, number: u64) -> Vec<u8> {
        let mut line = Vec::new();
        lines.append(number, &mut line);
        line.pop();
        line
    }

    #[test]
    fn no_piece_of_a_line_and_no_altered_line_passes() {
        for wrapped in [false, true] {
            let lines = Lines::new(1, 60, wrapped);
            let whole = line(&lines, 12);
            assert_eq!((lines.recognise(&whole, 12), lines.recognise(&whole, 11)), (Some(12), None));
            for at in 1..whole.len() {
                let mut altered = whole.clone();
                altered[at] ^= 1;
                for text in [&whole[..at], &whole[at..], &altered] {
                    assert_eq!(lines.recognise(text, u64::MAX), None, "{}", text.escape_ascii());
                }
            }
            for glued in [[&whole[..20], &whole].concat(), [whole.clone(), line(&lines, 13)].concat()] {
                assert_eq!(lines.recognise(&glued, 99), None);
            }
            let in_json = [br#"{"message":""#, &whole[..], br#"","original":""#, &whole, br#""}"#].concat();
            assert_eq!(lines.recognise(&in_json, 99), wrapped.then_some(12));
            for cut in 1..12 {
                assert_eq!(lines.recognise(&[&in_json[..cut], &in_json].concat(), 99), None);
            }
            assert_eq!(lines.recognise(&in_json[..in_json.len() - 1], 99), None);
        }
    }

    #[test]
    fn lines_take_every_length_up_to_the_longest() {
        let lines = Lines::new(1, 40, false);
        let lengths: std::collections::BTreeSet<_> = (1..200).map(|n| line(&lines, n).len()).collect();
        assert_eq!(lengths, (32..=40).collect());
    }
}
