//! Java's replacement strings: `$1`, `${name}`, and `\` before a character that is meant literally.

use std::iter::Peekable;
use std::str::Chars;

use super::Regex;
use super::engine::Spans;
use crate::java::SyntaxError;

/// What [`Regex::replace_all`] puts in place of each match.
#[derive(Clone, Debug)]
pub struct Replacement(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Group(usize),
}

impl Replacement {
    /// Reads a replacement for matches of `regex`, whose groups it may name.
    pub fn new(text: &str, regex: &Regex) -> Result<Self, SyntaxError> {
        let fail = |cause: String| SyntaxError::new(text, "a replacement", cause);
        let (mut pieces, mut chars) = (Vec::new(), text.chars().peekable());
        while let Some(c) = chars.next() {
            let literal = match c {
                '$' => {
                    pieces.push(Piece::Group(group(&mut chars, regex).map_err(fail)?));
                    continue;
                }
                '\\' => chars.next().ok_or_else(|| fail("it ends in a lone backslash".into()))?,
                other => other,
            };
            match pieces.last_mut() {
                Some(Piece::Text(text)) => text.push(literal),
                _ => pieces.push(Piece::Text(literal.into())),
            }
        }
        Ok(Self(pieces))
    }

    pub(super) fn has_groups(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Group(1..)))
    }

    pub(super) fn expand(&self, text: &[u8], spans: &Spans, out: &mut Vec<u8>) {
        for piece in &self.0 {
            out.extend_from_slice(match piece {
                Piece::Text(literal) => literal.as_bytes(),
                Piece::Group(group) => &text[spans.get(*group).cloned().flatten().unwrap_or_default()],
            });
        }
    }
}

/// Reads what follows a `$`. A number takes as many digits as still name a group.
fn group(chars: &mut Peekable<Chars<'_>>, regex: &Regex) -> Result<usize, String> {
    if chars.next_if_eq(&'{').is_some() {
        let name: String = std::iter::from_fn(|| chars.next_if(|c| *c != '}')).collect();
        chars.next().ok_or("a `${` is not closed")?;
        let index = regex.0.group_names.iter().position(|known| known.as_ref() == Some(&name));
        return index
            .map(|index| index + 1)
            .ok_or_else(|| format!("the pattern has no group named `{name}`"));
    }
    let digit = |c: Option<&char>| Some(c?.to_digit(10)? as usize);
    let mut number = digit(chars.next().as_ref())
        .ok_or("a `$` must come before a group's number; put a backslash before it for a dollar sign")?;
    while let Some(longer) = digit(chars.peek()).map(|digit| number * 10 + digit)
        && longer <= regex.group_count()
    {
        number = longer;
        chars.next();
    }
    if number > regex.group_count() { Err(format!("the pattern has no group {number}")) } else { Ok(number) }
}
