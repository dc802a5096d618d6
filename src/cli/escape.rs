//! Showing untrusted bytes on a terminal.

use std::fmt::{self, Write};

/// Displays text as one harmless line: as it is, but for backslashes, control characters and bytes that are not UTF-8.
pub fn escape<T: AsRef<[u8]> + ?Sized>(text: &T) -> impl fmt::Display {
    fmt::from_fn(|f| {
        for chunk in text.as_ref().utf8_chunks() {
            for character in chunk.valid().chars() {
                if character == '\\' || is_unsafe_on_terminal(character) {
                    write!(f, "{}", character.escape_default())?;
                } else {
                    f.write_char(character)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    })
}

/// Whether a character can drive a terminal, break a line or reorder the text around it.
pub fn is_unsafe_on_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        assert_eq!(escape("naïve \"日本\"").to_string(), "naïve \"日本\"");
        assert_eq!(escape("\x1b[2J\n\\\u{9b}\u{202e}").to_string(), r"\u{1b}[2J\n\\\u{9b}\u{202e}");
        assert_eq!(escape(b"a\xff\xc3").to_string(), r"a\xff\xc3");
    }
}
