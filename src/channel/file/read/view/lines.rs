//! What became of a segment's events on its own line of descent, which may not be the log's.

use std::rc::Rc;

use super::log::View;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::state::Cursors;
use crate::channel::file::read::listing::{Listing, Stray};
use crate::channel::file::read::replay::Replay;
use crate::channel::file::read::scanner::Opener;

/// What a line had done with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Consumed,
    /// It was part of an unfinished write.
    Torn,
    /// It was queued or lost, or the line never saw it.
    Undelivered,
}

/// How a line stood at the end of one of its segments.
pub(crate) struct Line(pub(super) Replay);

impl Line {
    /// `file` is the line's own segment, or one that it [knows](Self::knows).
    pub fn fate(&self, file: &SegmentFile, seq: u64, offset: u64) -> Fate {
        let Replay { state, findings, end, .. } = &self.0;
        let maker_end = state.lineage.of_segment(file.number, file.salt).and_then(|it| it.end);
        let is_seen = maker_end.or(*end).is_some_and(|end| (file.number, offset) < end);
        match state.losses.iter().chain(findings).find(|loss| loss.events.contains(&seq)) {
            Some(loss) if is_seen && loss.is_tail() => Fate::Torn,
            None if is_seen && !state.live.overlaps(seq, seq + 1) => Fate::Consumed,
            _ => Fate::Undelivered,
        }
    }

    /// Whether the line went through this earlier segment, and never gave all of it up.
    fn knows(&self, file: &SegmentFile) -> bool {
        let Replay { state, end, .. } = &self.0;
        // All of version 1 counts as one incarnation, clones included.
        let maker = state.lineage.of_segment(file.number, file.salt).filter(|it| !it.is_version_1());
        // Where it has lost only a part, the loss or the maker's end tells which events those were.
        let ends_here = maker.and_then(|it| it.end).is_some_and(|(last, _)| last == file.number);
        let is_part = |loss: &Loss| {
            loss.offset > 0 && *loss.segments.start() == file.number && (ends_here || !loss.events.is_empty())
        };
        let is_blind =
            |loss: &&Loss| matches!(loss.cause, LossCause::Missing | LossCause::Unreadable) && !is_part(loss);
        let mut given_up =
            state.losses.iter().filter(is_blind).map(|it| &it.segments).chain(&state.forgotten);
        maker.is_some_and(|it| it.end.is_none_or(|(last, _)| file.number <= last))
            && end.is_some_and(|(last, _)| file.number < last)
            && !given_up.any(|segments| segments.contains(&file.number))
    }
}

impl View {
    /// The line as this segment alone shows it.
    pub fn line_of(&self, file: &SegmentFile) -> Result<Line, OpenError> {
        let mut listing = Listing::default();
        listing.segments.insert(file.number, file.clone());
        let mut replay = Replay::run(&Opener::new(&self.options, self.mode, self.careful()), &listing, &[])?;
        replay.state.cursors = Cursors::default();
        Ok(Line(replay))
    }

    /// The strays in order, each with its line as the last stray of that line shows it.
    pub fn strays_with_lines(&self) -> Result<Vec<(&Stray, Rc<Line>)>, OpenError> {
        let mut strays = Vec::from_iter(self.strays());
        strays.sort_by_key(|it| (it.file.number, it.file.salt));
        let (mut lines, mut paired) = (Vec::<Rc<Line>>::new(), Vec::new());
        for stray in strays.into_iter().rev() {
            let line = match lines.iter().find(|line| line.knows(&stray.file)) {
                Some(line) => Rc::clone(line),
                None => {
                    let line = Rc::new(self.line_of(&stray.file)?);
                    lines.push(Rc::clone(&line));
                    line
                }
            };
            paired.push((stray, line));
        }
        paired.reverse();
        Ok(paired)
    }

    /// Whether this very event, and not only one with its number, waits in the log's own copy of the file.
    pub fn has_queued(&self, file: &SegmentFile, seq: u64, offset: u64) -> bool {
        let state = self.state();
        let maker = state.lineage.of_segment(file.number, file.salt);
        self.segments().get(&file.number).is_some_and(|own| own.salt == file.salt)
            && maker.is_some_and(|it| it.end.is_none_or(|end| (file.number, offset) < end))
            && state.live.overlaps(seq, seq + 1)
    }
}
