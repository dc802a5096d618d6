//! Finding card numbers and e-mail addresses.

use std::ops::Range;

use super::{Edit, Redactor};
use crate::config::Choice;

/// What follows an `@` and a dot in the names of systemd's units and of images.
const NO_DOMAINS: [&str; 9] = ["service", "socket", "slice", "scope", "timer", "png", "jpg", "svg", "webp"];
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
            Self::Email => String::from_utf8_lossy(found).to_lowercase().replace("%40", "@").into_bytes(),
        }
    }
}

impl Redactor {
    pub(super) fn without_patterns(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut edit = Edit::of(text);
        self.redact_patterns(&mut edit, 0..text.len());
        edit.finish()
    }

    pub(super) fn redact_patterns(&self, edit: &mut Edit<'_>, part: Range<usize>) {
        let (text, mut found) = (&edit.text[part.clone()], Vec::new());
        for pattern in &self.patterns {
            let all = std::iter::successors(pattern.find(text, 0), |last| pattern.find(text, last.end));
            found.extend(all.map(|place| (place, *pattern)));
        }
        found.sort_unstable_by_key(|(place, _)| (place.start, usize::MAX - place.end));
        let mut found = found.into_iter().peekable();
        while let Some((mut place, pattern)) = found.next() {
            while let Some((overlapping, _)) = found.next_if(|(next, _)| next.start < place.end) {
                place.end = place.end.max(overlapping.end);
            }
            let substitute = self.substitute(&pattern.normalize(&text[place.clone()]));
            edit.replace(part.start + place.start..part.start + place.end, substitute.as_bytes());
        }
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
        let is_fraction = matches!(text[..start], [.., b'0'..=b'9', b'.']);
        match first.len() {
            13..=19 if !is_fraction && is_card(first) => return Some(start..from),
            4 => {
                if let Some(end) = end_of_groups(text, start) {
                    return Some(start..end);
                }
            }
            _ => {}
        }
    }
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

/// The `@` may be written as `%40`, as in a URL.
fn find_email(text: &[u8], from: usize) -> Option<Range<usize>> {
    let is_letter_or_digit = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    memchr::memchr2_iter(b'@', b'%', &text[from..]).map(|at| from + at).find_map(|at| {
        let after = text[at..].strip_prefix(b"@").or(text[at..].strip_prefix(b"%40"))?;
        let in_domain = |byte: &&u8| is_letter_or_digit(byte) || b".-".contains(byte);
        let domain = &after[..after.iter().take(MAX_DOMAIN_BYTES).take_while(in_domain).count()];
        let end = text.len() - after.len() + domain_len(domain)?;
        let in_local = |byte: &&u8| is_letter_or_digit(byte) || b"._%+-'".contains(byte);
        let mut start = at - text[from..at].iter().rev().take(MAX_LOCAL_BYTES).take_while(in_local).count();
        // A quote or a dash before it is not its own, and no character is cut in two.
        start += text[start..at]
            .iter()
            .take_while(|byte| matches!(byte, b'\'' | b'-' | b'.' | 0x80..0xc0))
            .count();
        (start < at).then_some(start..end)
    })
}

/// How much of the text is a domain: it ends with its last label that is made of letters.
fn domain_len(text: &[u8]) -> Option<usize> {
    let text = text.utf8_chunks().next()?.valid();
    let mut labels = text.rmatch_indices('.').filter(|(dot, _)| *dot > 0).map(|(dot, _)| {
        let rest = &text[dot + 1..];
        let is_in_label = |next: char| next.is_alphabetic() || rest.starts_with("xn--") && next != '.';
        (dot + 1, &rest[..rest.find(|next| !is_in_label(next)).unwrap_or(rest.len())])
    });
    let (start, label) = labels.find(|(_, label)| label.len() >= 2)?;
    (!NO_DOMAINS.contains(&label)).then_some(start + label.len())
}
