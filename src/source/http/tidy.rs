//! The JSON that Flume takes although it is none.

/// Makes JSON of what Flume's parser also takes, and shell scripts send: single quotes, words without
/// quotes, and tabs or line ends inside strings.
pub(super) fn tidy(mut rest: &str) -> String {
    let is_punctuation = |character: char| character.is_ascii_whitespace() || "[]{}:,".contains(character);
    let mut json = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        let len = match first {
            '"' | '\'' => tidy_string(rest, first, &mut json),
            _ if is_punctuation(first) => {
                json.push(first);
                1
            }
            _ => {
                let word = rest.split(is_punctuation).next().unwrap_or(rest);
                json.push_str(&if word == "null" {
                    word.to_owned()
                } else {
                    serde_json::Value::from(word).to_string()
                });
                word.len()
            }
        };
        rest = &rest[len..];
    }
    json
}

/// Returns the length of the string at the start of `text`.
fn tidy_string(text: &str, quote: char, json: &mut String) -> usize {
    json.push('"');
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        match character {
            _ if character == quote => {
                json.push('"');
                return at + 1;
            }
            '\\' => match characters.next() {
                Some((_, '\'')) => json.push('\''),
                escaped => json.extend(['\\'].into_iter().chain(escaped.map(|(_, escaped)| escaped))),
            },
            '"' => json.push_str("\\\""),
            '\0'..' ' => json.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => json.push(character),
        }
    }
    text.len()
}
