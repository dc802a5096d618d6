//! Printing that, unlike `println!`, does not panic when the reader has gone away.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use super::is_unsafe_on_terminal;

/// Treats a closed pipe as success: `head` has seen enough.
pub fn unless_pipe_closed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Prints text and a line end to standard output. A closed pipe is no error, so a verdict keeps its exit code.
pub fn print(text: impl Display) -> io::Result<()> {
    let mut out = io::stdout().lock();
    unless_pipe_closed(writeln!(out, "{text}").and_then(|()| out.flush()))
}

/// Prints a value as one indented JSON document.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Prints a message to standard error. It may quote a file's contents, so only line ends pass unescaped.
pub fn print_error(message: impl Display) {
    let mut text = String::new();
    for character in message.to_string().chars() {
        if character != '\n' && is_unsafe_on_terminal(character) {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    // A failure of standard error has nowhere to be reported.
    writeln!(io::stderr(), "{text}").ok();
}
