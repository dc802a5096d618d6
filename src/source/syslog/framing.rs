//! The two framings of syslog over TCP (RFC 6587). Each message shows which it has.

use super::events::{EventMaker, Part};
use crate::event::{Batch, Headers};
use crate::net::Splitter;
use crate::source::reading::Charset;

const MAX_COUNT_DIGITS: usize = 9;

#[derive(Clone)]
pub(super) struct Frames<'a> {
    maker: &'a EventMaker,
    sender: Headers<'a>,
    charset: Option<Charset>,
    max_bytes: usize,
    state: State,
    /// Whether the message under way has already given an event, because it is too long for one.
    continued: bool,
}

#[derive(Clone, Copy)]
enum State {
    Between,
    /// In a message that a line feed ends, of which so many bytes are known to hold none.
    Line {
        scanned: usize,
    },
    /// In a message of which so many bytes are left.
    Counted {
        left: usize,
    },
}

/// The start of some bytes: an event's text, the bytes that it uses up, and whether its message ends there.
struct Piece<'b>(&'b [u8], usize, bool);

impl<'a> Frames<'a> {
    pub fn new(
        maker: &'a EventMaker,
        sender: Headers<'a>,
        charset: Option<Charset>,
        max_bytes: usize,
    ) -> Self {
        Self { maker, sender, charset, max_bytes, state: State::Between, continued: false }
    }

    fn line<'b>(&mut self, rest: &'b [u8], scanned: usize, at_end: bool) -> Option<Piece<'b>> {
        let window = &rest[..rest.len().min(self.max_bytes + 2)];
        let end = memchr::memchr(b'\n', &window[scanned..]).map(|at| scanned + at + 1);
        if end.is_none() && !at_end && window.len() < self.max_bytes + 2 {
            self.state = State::Line { scanned: window.len() };
            return None;
        }
        let line = &window[..end.unwrap_or(window.len())];
        self.state = State::Line { scanned: 0 };
        Some(match without_line_end(line) {
            text if text.len() > self.max_bytes => Piece(&text[..self.max_bytes], self.max_bytes, false),
            text => Piece(text, line.len(), true),
        })
    }

    fn counted<'b>(&mut self, rest: &'b [u8], left: usize, at_end: bool) -> Option<Piece<'b>> {
        let text = rest.get(..left.min(self.max_bytes)).or(at_end.then_some(rest))?;
        self.state = State::Counted { left: left - text.len() };
        Some(if text.len() == left {
            Piece(without_line_end(text), left, true)
        } else {
            Piece(text, text.len(), false)
        })
    }
}

impl Splitter for Frames<'_> {
    fn split(
        &mut self,
        bytes: &[u8],
        at_end: bool,
        limit: usize,
        batch: &mut Batch,
    ) -> Result<usize, String> {
        let (mut events, mut rest) = (self.maker.events(self.sender, self.charset, batch), bytes);
        while events.count() < limit && !rest.is_empty() {
            let piece = match self.state {
                State::Line { scanned } => self.line(rest, scanned, at_end),
                State::Counted { left } => self.counted(rest, left, at_end),
                State::Between => {
                    let Some((state, used)) = begin(rest, at_end) else { break };
                    (self.state, rest) = (state, &rest[used..]);
                    continue;
                }
            };
            let Some(Piece(text, used, ends)) = piece else { break };
            if !text.is_empty() {
                let first = if ends { Part::Whole } else { Part::First };
                events.push(text, if self.continued { Part::Later } else { first });
            }
            (rest, self.continued) = (&rest[used..], !ends);
            if ends {
                self.state = State::Between;
            }
        }
        Ok(bytes.len() - rest.len())
    }
}

/// How the message at the start of `bytes` is framed, and the length of its count. `None` if it is too
/// early to say. A line may begin with a number too, but hardly with a number, a space and `<`.
fn begin(bytes: &[u8], at_end: bool) -> Option<(State, usize)> {
    let digits = bytes.iter().take(MAX_COUNT_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
    match bytes.split_at(digits) {
        (count @ [b'1'..=b'9', ..], [b' ', b'<', ..]) => {
            let left = count.iter().fold(0, |sum, digit| 10 * sum + usize::from(digit - b'0'));
            Some((State::Counted { left }, digits + 1))
        }
        ([_, ..], [] | [b' ']) if !at_end => None,
        _ => Some((State::Line { scanned: 0 }, 0)),
    }
}

pub(super) fn without_line_end(message: &[u8]) -> &[u8] {
    message.strip_suffix(b"\n").map_or(message, |line| line.strip_suffix(b"\r").unwrap_or(line))
}
