//! What follows a backslash in a Java pattern.

use super::classes;
use super::translate::Translator;

pub(super) enum Escape {
    Char(char),
    /// A translated class, which may stand inside another.
    Class(String),
    /// A translated assertion, back-reference or sequence.
    Other(String),
}

impl Translator {
    pub(super) fn escape(&mut self) -> Result<Escape, String> {
        let c = self.next().ok_or("it ends in a lone backslash")?;
        Ok(match c {
            'a' => Escape::Char('\x07'),
            'e' => Escape::Char('\x1b'),
            'f' => Escape::Char('\x0c'),
            'n' => Escape::Char('\n'),
            'r' => Escape::Char('\r'),
            't' => Escape::Char('\t'),
            '0' | 'c' | 'x' | 'u' => Escape::Char(self.code(c)?),
            'd' | 'D' | 'h' | 'H' | 's' | 'S' | 'v' | 'V' | 'w' | 'W' => {
                Escape::Class(bracket(classes::shorthand(c.to_ascii_lowercase(), self.flags), c))
            }
            'p' | 'P' => {
                let name = if self.eat("{") { self.until('}')? } else { self.next().into_iter().collect() };
                Escape::Class(bracket(&classes::property(&name, self.flags)?, c))
            }
            'b' if self.eat("{g}") => return Err(r"`\b{g}` is not supported".into()),
            'A' | 'b' | 'B' | 'G' | 'z' => Escape::Other(format!(r"(?:\{c})")),
            'Z' => Escape::Other(self.line_end(false)),
            'R' => Escape::Other(format!(r"(?:\r\n|[{}])", classes::shorthand('v', self.flags))),
            '1'..='9' | 'k' => Escape::Other(self.back_reference(c)?),
            'N' | 'X' => return Err(format!(r"`\{c}` is not supported")),
            _ if c.is_ascii_alphabetic() => return Err(format!(r"`\{c}` has no meaning")),
            _ => Escape::Char(c),
        })
    }

    /// A character that is given by its number.
    fn code(&mut self, kind: char) -> Result<char, String> {
        let code = match kind {
            '0' => self.digits(8, 1, if matches!(self.peek(), Some('0'..='3')) { 3 } else { 2 }),
            'c' => self.next().map(|c| u32::from(c) ^ 64),
            'x' if self.eat("{") => self.digits(16, 1, 8).filter(|_| self.eat("}")),
            'x' => self.digits(16, 2, 2),
            _ => match self.digits(16, 4, 4) {
                Some(high @ 0xd800..0xdc00) if self.eat(r"\u") => {
                    let low = self.digits(16, 4, 4).filter(|low| (0xdc00..0xe000).contains(low));
                    low.map(|low| 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00))
                }
                unit => unit,
            },
        };
        code.and_then(char::from_u32).ok_or_else(|| format!(r"a `\{kind}` does not give a whole character"))
    }

    fn digits(&mut self, radix: u32, least: usize, most: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while count < most
            && let Some(digit) = self.peek().and_then(|c| c.to_digit(radix))
        {
            (value, count) = (value * radix + digit, count + 1);
            self.next();
        }
        (count >= least).then_some(value)
    }

    fn back_reference(&mut self, first: char) -> Result<String, String> {
        let group = match first.to_digit(10) {
            Some(digit) => self.group_number(digit as usize),
            None if self.eat("<") => {
                let name = self.until('>')?;
                let index = self.group_names.iter().position(|known| known.as_ref() == Some(&name));
                index.ok_or_else(|| format!("no earlier group is named `{name}`"))? + 1
            }
            None => return Err(r"a `\k` must come before a name in `<>`".into()),
        };
        Ok(format!(r"(?{}:\{group})", if self.flags.ignore_case { "i" } else { "" }))
    }

    /// Takes as many digits as still name a group.
    fn group_number(&mut self, mut number: usize) -> usize {
        while let Some(longer) = self.peek().and_then(|c| Some(number * 10 + c.to_digit(10)? as usize))
            && longer <= self.group_names.len()
        {
            number = longer;
            self.next();
        }
        number
    }
}

/// A capital letter negates its class.
fn bracket(members: &str, letter: char) -> String {
    format!("[{}{members}]", if letter.is_ascii_uppercase() { "^" } else { "" })
}
