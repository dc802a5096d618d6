//! The two framings of syslog over TCP (RFC 6587). Each message shows which it has.
//!
//! A message without a count ends at a line feed or, from senders such as Python's, at a NUL. Either may also
//! be part of a message, so:
//!
//! - A NUL ends a message if another begins behind it, or if the sender has written nothing more.
//! - Where a NUL is expected, a line feed ends a message only if another begins behind it. One is expected if a
//!   NUL ended the message before, or for the first message, if one ends all that has arrived.

use super::events::{Part, Sender};
use super::header;
use crate::event::Batch;
use crate::net::{End, Splitter};

const MAX_COUNT_DIGITS: usize = 9;

#[derive(Clone)]
pub(super) struct Frames<'a> {
    sender: &'a Sender<'a>,
    max_bytes: usize,
    state: State,
    /// Whether the message under way has already given an event, because it is too long for one.
    continued: bool,
    /// Whether the sender is expected to end the message under way with a NUL.
    expects_nul: bool,
    is_first: bool,
}

#[derive(Clone, Copy)]
enum State {
    Between,
    /// In a message without a count, of which so many bytes are known not to end it.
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
    pub fn new(sender: &'a Sender<'a>, max_bytes: usize) -> Self {
        Self {
            sender,
            max_bytes,
            state: State::Between,
            continued: false,
            expects_nul: false,
            is_first: true,
        }
    }

    fn line<'b>(&mut self, rest: &'b [u8], scanned: usize, end: End) -> Option<Piece<'b>> {
        let window = &rest[..rest.len().min(self.max_bytes + 2)];
        let mut candidates = memchr::memchr2_iter(b'\n', 0, &window[scanned..]).map(|at| scanned + at + 1);
        let found = candidates.find(|len| match (rest[len - 1], &rest[*len..]) {
            (0, next) => matches!(next, [] | [b'<'] | [b'<', b'0'..=b'9', ..]),
            (_, next) => !self.expects_nul || header::priority(next).is_some(),
        });
        if found.is_none() && end == End::Open && window.len() < self.max_bytes + 2 {
            // A line feed among the last bytes may yet turn out to have a message behind it.
            self.state = State::Line { scanned: window.len().saturating_sub("\n<191".len()) };
            return None;
        }
        let line = &window[..found.unwrap_or(window.len())];
        let before_nul = line.strip_suffix(b"\0").filter(|_| found.is_some());
        self.state = State::Line { scanned: 0 };
        Some(match without_line_end(before_nul.unwrap_or(line)) {
            text if text.len() > self.max_bytes => Piece(&text[..self.max_bytes], self.max_bytes, false),
            text => {
                self.expects_nul = before_nul.is_some();
                Piece(text, line.len(), found.is_some() || end != End::CutOff)
            }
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
    fn split(&mut self, bytes: &[u8], end: End, limit: usize, batch: &mut Batch) -> Result<usize, String> {
        let (mut events, mut rest, at_end) = (self.sender.events(batch), bytes, end != End::Open);
        while events.count() < limit && !rest.is_empty() {
            let piece = match self.state {
                State::Line { scanned } => self.line(rest, scanned, end),
                State::Counted { left } => self.counted(rest, left, at_end),
                State::Between => {
                    let Some((state, used)) = begin(rest, at_end) else { break };
                    self.expects_nul |= std::mem::take(&mut self.is_first) && rest.ends_with(b"\0");
                    self.expects_nul &= rest.starts_with(b"<");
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

    fn may_advance(&self, left_over: usize, fresh: &[u8]) -> bool {
        let len = left_over + fresh.len();
        match self.state {
            State::Counted { left } => len >= left.min(self.max_bytes),
            _ => len > self.max_bytes || memchr::memchr2(b'\n', 0, fresh).is_some(),
        }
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
