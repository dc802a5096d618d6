//! Java's login entries, such as `PlainLoginModule required username="u" password="p";`.

use std::collections::BTreeMap;

/// One entry. Errors never quote it, since it holds a password.
pub(super) struct Login {
    /// The class, without its package.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

const SHAPE: &str = "expected `MODULE required username=\"...\" password=\"...\";`";

impl Login {
    /// Parses the value of `sasl.jaas.config`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        Self::from_tokens(&tokenize(text)?)
    }

    /// Parses the `KafkaClient` section of a login file.
    pub fn parse_file(text: &str) -> Result<Self, &'static str> {
        let tokens = tokenize(text)?;
        let opening = [Token::Text("KafkaClient".into()), Token::Mark('{')];
        let start = tokens.windows(2).position(|pair| pair == opening);
        let section = &tokens[start.ok_or("it has no `KafkaClient` section")? + 2..];
        Self::from_tokens(section.split(|token| *token == Token::Mark('}')).next().unwrap_or_default())
    }

    fn from_tokens(tokens: &[Token]) -> Result<Self, &'static str> {
        use Token::{Mark, Text};
        let [Text(class), Text(_flag), rest @ ..] = tokens else { return Err(SHAPE) };
        let (mut rest, mut options) = (rest, BTreeMap::new());
        while let [Text(key), Mark('='), Text(value), more @ ..] = rest {
            options.insert(key.clone(), value.clone());
            rest = more;
        }
        let module = class.rsplit('.').next().unwrap_or_default().to_owned();
        matches!(rest, [] | [Mark(';')]).then_some(Self { module, options }).ok_or(SHAPE)
    }
}

fn tokenize(text: &str) -> Result<Vec<Token>, &'static str> {
    const MARKS: [char; 4] = ['=', ';', '{', '}'];
    let mut tokens = Vec::new();
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    while let Some(first) = rest.chars().next() {
        rest = if let Some(comment) = rest.strip_prefix("//") {
            comment.split_once('\n').unwrap_or_default().1
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/").ok_or("a comment is not closed")?.1
        } else if MARKS.contains(&first) {
            tokens.push(Token::Mark(first));
            &rest[1..]
        } else if first == '"' || first == '\'' {
            let (quoted, after) = unquote(&rest[1..], first).ok_or("a quotation is not closed")?;
            tokens.push(Token::Text(quoted));
            after
        } else if matches!(first, '“' | '”' | '‘' | '’') {
            return Err("it has typographic quotation marks; use straight ones");
        } else {
            let end = rest.find(|c: char| c.is_whitespace() || MARKS.contains(&c)).unwrap_or(rest.len());
            tokens.push(Token::Text(rest[..end].to_owned()));
            &rest[end..]
        }
        .trim_start();
    }
    Ok(tokens)
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut characters, mut quoted) = (text.chars(), String::new());
    loop {
        quoted.push(match characters.next()? {
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            closing if closing == quote => return Some((quoted, characters.as_str())),
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_quoted_either_way_or_bare() {
        let text = r#"a.b.PlainLoginModule required username='u v' password = "p;=\"//" tokenauth=true;"#;
        let login = Login::parse(text).unwrap();
        assert_eq!(login.module, "PlainLoginModule");
        assert_eq!(Vec::from_iter(login.options.values()), ["p;=\"//", "true", "u v"]);
    }

    #[test]
    fn a_file_gives_its_kafka_section() {
        let text = "Client { Z required username=z; };\r\n// the broker\r\nKafkaClient {\r\n \
                    /* ours */ M required\r\n username=\"k\";\r\n};";
        assert_eq!(Login::parse_file(text).unwrap().options["username"], "k");
        assert!(Login::parse_file("Client { Z required; };").is_err());
    }

    #[test]
    fn malformed_entries_are_refused() {
        for text in ["", "M", "M required a=\"b;", "M required a;", "M required; N required;", "M x a=“b”;"]
        {
            assert!(Login::parse(text).is_err(), "{text}");
        }
    }
}
