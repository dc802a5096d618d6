//! Finding card numbers and e-mail addresses.

use std::ops::Range;

use super::Redactor;
use crate::config::Choice;

/// What follows an `@` and a dot in the names of systemd's units, images and scripts.
const NO_DOMAINS: &[&str] = &[
    "service", "socket", "slice", "scope", "timer", "png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css",
];
const MAX_LOCAL_BYTES: usize = 256;
const MAX_DOMAIN_BYTES: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pattern {
    Card,
    Email,
}

impl Choice for Pattern {
    const CHOICES: &'static [(&'static str, Self)] = &[("card", Self::Card), ("email", Self::Email)];
}

impl Pattern {
    /// The first match that begins at `from` or later.
    fn find(self, text: &[u8], from: usize) -> Option<Range<usize>> {
        match self {
            Self::Card => find_card(text, from),
            Self::Email => find_email(text, from),
        }
    }

    /// One form for all the ways to write the same secret, so that they have one hash.
    fn normalize(self, found: &[u8]) -> Vec<u8> {
        match self {
            Self::Card => found.iter().copied().filter(u8::is_ascii_digit).collect(),
            Self::Email => String::from_utf8_lossy(found).to_lowercase().into_bytes(),
        }
    }
}

impl Redactor {
    /// The matches from front to back, each with what takes its place.
    pub(super) fn find_patterns(&self, text: &[u8]) -> impl Iterator<Item = (Range<usize>, String)> {
        let mut found = Vec::new();
        for pattern in &self.patterns {
            let all = std::iter::successors(pattern.find(text, 0), |last| pattern.find(text, last.end));
            found.extend(all.map(|place| (place, *pattern)));
        }
        found.sort_unstable_by_key(|(place, _)| (place.start, usize::MAX - place.end));
        let mut found = found.into_iter().peekable();
        std::iter::from_fn(move || {
            let (mut place, pattern) = found.next()?;
            while let Some((overlapping, _)) = found.next_if(|(next, _)| next.start < place.end) {
                place.end = place.end.max(overlapping.end);
            }
            Some((place.clone(), self.substitute(&pattern.normalize(&text[place]))))
        })
    }

    /// A field that is a card number or an address gets the hash that it would get in a text.
    pub(super) fn substitute_field(&self, value: &[u8]) -> String {
        let mut kinds = Pattern::CHOICES.iter().map(|(_, pattern)| *pattern);
        match kinds.find(|pattern| self.key.is_some() && pattern.find(value, 0) == Some(0..value.len())) {
            Some(pattern) => self.substitute(&pattern.normalize(value)),
            None => self.substitute(value),
        }
    }
}

fn digits_at(text: &[u8], at: usize) -> &[u8] {
    let rest = text.get(at..).unwrap_or_default();
    &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit()).count()]
}

fn find_card(text: &[u8], mut from: usize) -> Option<Range<usize>> {
    loop {
        let start = from + text[from..].iter().position(u8::is_ascii_digit)?;
        let first = digits_at(text, start);
        from = start + first.len();
        let end = match first.len() {
            4 => end_of_groups(text, start),
            _ => is_card(first).then_some(from),
        };
        if let Some(end) =
            end.filter(|end| !is_part_of_more(&text[..start], &text[start..*end], &text[*end..]))
        {
            return Some(start..end);
        }
    }
}

/// Whether the digits are a fraction's, or lie in a UUID or in hex digits as long as a checksum's.
fn is_part_of_more(before: &[u8], digits: &[u8], after: &[u8]) -> bool {
    const CHECKSUM_DIGITS: usize = 32;
    fn hex_digits<'a>(bytes: impl Iterator<Item = &'a u8>) -> usize {
        bytes.take(CHECKSUM_DIGITS).take_while(|byte| byte.is_ascii_hexdigit()).count()
    }
    let is_in_uuid = |before: &[u8]| digits[4] == b'-' && hex_digits(before.iter().rev()) == 8;
    matches!(before, [.., b'0'..=b'9', b'.']) && digits[4].is_ascii_digit()
        || before.strip_suffix(b"-").is_some_and(is_in_uuid)
        || hex_digits(before.iter().rev()) + digits.len() + hex_digits(after.iter()) >= CHECKSUM_DIGITS
}

/// The end of the longest card number that is written in groups, of which the first is at `start`.
fn end_of_groups(text: &[u8], start: usize) -> Option<usize> {
    let (mut digits, mut count, mut end, mut found) = ([0; 19], 4, start + 4, None);
    let separator = *text.get(end).filter(|byte| b" -+.".contains(byte))?;
    digits[..4].copy_from_slice(&text[start..end]);
    while text.get(end) == Some(&separator)
        && let group = digits_at(text, end + 1)
        && let Some(room) =
            digits.get_mut(count..count + group.len()).filter(|_| (1..=6).contains(&group.len()))
    {
        room.copy_from_slice(group);
        (count, end) = (count + group.len(), end + 1 + group.len());
        found = is_card(&digits[..count]).then_some(end).or(found);
        if group.len() < 4 {
            break;
        }
    }
    found
}

/// Whether a card network issues numbers with this start and length, and Luhn's check digit is right. One number in
/// ten passes that check alone, times in milliseconds among them.
fn is_card(digits: &[u8]) -> bool {
    let is_issued = matches!(
        (digits, digits.len()),
        ([b'2', b'2'..=b'7', ..], 16)
            | ([b'3', ..], 14..=16 | 19)
            | ([b'4', ..], 13 | 16 | 19)
            | ([b'5' | b'6', ..] | [b'8', b'1' | b'2', ..], 16..=19)
    );
    let weighted =
        digits.iter().rev().enumerate().map(|(place, digit)| u32::from(digit - b'0') << (place % 2));
    is_issued && weighted.map(|value| value / 10 + value % 10).sum::<u32>() % 10 == 0
}

fn find_email(text: &[u8], from: usize) -> Option<Range<usize>> {
    memchr::memchr_iter(b'@', &text[from..]).map(|at| from + at).find_map(|at| {
        let after = text[at + 1..text.len().min(at + 1 + MAX_DOMAIN_BYTES)].utf8_chunks().next()?.valid();
        let end = at
            + 1
            + domain_len(after.split(|next| !is_letter_or_digit(next) && !".-".contains(next)).next()?)?;
        let before = &text[from.max(at.saturating_sub(MAX_LOCAL_BYTES))..at];
        let before = before.utf8_chunks().last().filter(|last| last.invalid().is_empty())?.valid();
        let before = without_colour(before);
        let local = before.rsplit(|next| !is_letter_or_digit(next) && !"._+-'".contains(next)).next()?;
        let local = local.trim_start_matches(['\'', '-', '.']);
        (!matches!(local, "" | "git")).then_some(at - local.len()..end)
    })
}

/// Scripts that are written without spaces would run on into an address.
fn is_letter_or_digit(character: char) -> bool {
    character.is_alphanumeric() && character.len_utf8() <= 2
}

/// What follows the last of a terminal's colour codes, which end in a letter.
fn without_colour(text: &str) -> &str {
    let code = text
        .rsplit_once("\x1b[")
        .map(|(_, code)| code.trim_start_matches(|next: char| next.is_ascii_digit() || next == ';'));
    code.and_then(|code| code.strip_prefix('m')).unwrap_or(text)
}

/// How much of the text is a domain: it ends with its last label that is made of letters.
fn domain_len(text: &str) -> Option<usize> {
    let mut labels = text.rmatch_indices('.').filter(|(dot, _)| *dot > 0).map(|(dot, _)| {
        let rest = &text[dot + 1..];
        let is_in_label = |next: char| next.is_alphabetic() || rest.starts_with("xn--") && next != '.';
        (dot + 1, &rest[..rest.find(|next| !is_in_label(next)).unwrap_or(rest.len())])
    });
    let (start, label) = labels.find(|(_, label)| label.len() >= 2)?;
    (!NO_DOMAINS.contains(&label)).then_some(start + label.len())
}
