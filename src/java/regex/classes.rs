//! The members of Java's character classes, in the crates' syntax and without the brackets.

use super::translate::Flags;

/// Each POSIX name, with its members by default and under `(?U)`.
const POSIX: &[(&str, &str, &str)] = &[
    ("Lower", "a-z", r"\p{Lowercase}"),
    ("Upper", "A-Z", r"\p{Uppercase}"),
    ("ASCII", r"\x00-\x7f", r"\x00-\x7f"),
    ("Alpha", "a-zA-Z", r"\p{Alphabetic}"),
    ("Digit", "0-9", r"\p{Nd}"),
    ("Alnum", "a-zA-Z0-9", r"\p{Alphabetic}\p{Nd}"),
    ("Punct", r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e", r"\p{P}"),
    ("Graph", r"\x21-\x7e", r"[^\p{White_Space}\p{Cc}\p{Cn}]"),
    ("Print", r"\x20-\x7e", r"[^\p{Zl}\p{Zp}\p{Cc}\p{Cn}]"),
    ("Blank", r"\x20\t", r"\p{Zs}\t"),
    ("Cntrl", r"\x00-\x1f\x7f", r"\p{Cc}"),
    ("XDigit", "0-9a-fA-F", r"\p{Nd}\p{Hex_Digit}"),
    ("Space", r"\x20\t-\r", r"\p{White_Space}"),
];

/// Names that the crates do not know, in lower case and without separators.
const JAVA_ONLY: &[(&str, &str)] = &[
    ("javalowercase", r"\p{Lowercase}"),
    ("javauppercase", r"\p{Uppercase}"),
    ("javaalphabetic", r"\p{Alphabetic}"),
    ("javaideographic", r"\p{Ideographic}"),
    ("javadigit", r"\p{Nd}"),
    ("javaletter", r"\p{L}"),
    ("javaletterordigit", r"\p{L}\p{Nd}"),
    ("javaspacechar", r"\p{Z}"),
    ("javawhitespace", r"\t-\r\x1c-\x1f[\p{Z}&&[^\xa0\x{2007}\x{202f}]]"),
    ("javaisocontrol", r"\p{Cc}"),
    ("inbasiclatin", r"\x00-\x7f"),
    ("inlatin1supplement", r"\x80-\xff"),
    ("incombiningdiacriticalmarks", r"\x{300}-\x{36f}"),
    ("ingreek", r"\x{370}-\x{3ff}"),
    ("incyrillic", r"\x{400}-\x{4ff}"),
    ("inhiragana", r"\x{3040}-\x{309f}"),
    ("inkatakana", r"\x{30a0}-\x{30ff}"),
    ("incjkunifiedideographs", r"\x{4e00}-\x{9fff}"),
];

pub(super) fn literal(c: char) -> String {
    if c.is_ascii_alphanumeric() { c.into() } else { format!(r"\x{{{:x}}}", u32::from(c)) }
}

/// A range, with the other case of its ASCII letters if case is ignored.
pub(super) fn range(first: char, last: char, ignore_case: bool) -> String {
    let mut members = format!("{}-{}", literal(first), literal(last));
    for (from, to) in [('a', 'z'), ('A', 'Z')] {
        let (from, to) = (first.max(from), last.min(to));
        if ignore_case && from <= to {
            let other_case = |letter: char| char::from(letter as u8 ^ 0x20);
            members.extend([other_case(from), '-', other_case(to)]);
        }
    }
    members
}

/// The members of `\d`, `\h`, `\s`, `\v` or `\w`.
pub(super) fn shorthand(letter: char, flags: Flags) -> &'static str {
    match (letter, flags.unicode_classes) {
        ('d', false) => "0-9",
        ('d', true) => r"\d",
        ('s', false) => r"\x20\t-\r",
        ('s', true) => r"\s",
        ('h', _) => r"\x20\t\xa0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}",
        ('v', _) => r"\n-\r\x{85}\x{2028}\x{2029}",
        (_, false) => "a-zA-Z0-9_",
        (_, true) => r"\w",
    }
}

/// The members of `\p{name}`.
pub(super) fn property(name: &str, flags: Flags) -> Result<String, String> {
    let (bare, unicode) = name.strip_prefix("Is").map_or((name, flags.unicode_classes), |bare| (bare, true));
    let bare = match bare {
        "Lower" | "Upper" if flags.ignore_case => "Alpha",
        "Lu" | "Ll" | "Lt" if flags.ignore_case => "LC",
        other => other,
    };
    if let Some((_, ascii, wide)) = POSIX.iter().find(|(known, ..)| *known == bare) {
        return Ok(if unicode { wide } else { ascii }.to_string());
    }
    let plain = name.to_ascii_lowercase().replace(['_', '-', ' '], "");
    if let Some((_, members)) = JAVA_ONLY.iter().find(|(known, _)| *known == plain) {
        return Ok(members.to_string());
    }
    let members = format!(r"\p{{{bare}}}");
    let well_formed = bare.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '=');
    if well_formed && regex::Regex::new(&members).is_ok() {
        return Ok(members);
    }
    Err(format!(r"`\p{{{name}}}` is not a known class; name a script, as in `\p{{IsHan}}`, or give a range"))
}
