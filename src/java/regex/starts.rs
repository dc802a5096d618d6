//! Where the backtracking engine has to try a pattern.
//!
//! If a pattern that begins with `.*` or `(?=.*…)` matches in the middle of a line, it also matches one character
//! earlier. So one try for each line is enough, where a try at every character would take quadratic time.

use fancy_regex::{Expr, LookAround};

use super::translate::{DOT, DOT_ALL, UNIX_DOT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Starts {
    Anywhere,
    /// Where the search begins, and after each line end.
    EachLine,
    /// Only where the search begins.
    Once,
}

impl Starts {
    /// Judges a translated pattern.
    pub(super) fn of(pattern: &str) -> Self {
        let parse = |pattern| Expr::parse_tree(pattern).map(|tree| tree.expr);
        // With these, it matters where the match began.
        let sees_its_start =
            |expr: &Expr| matches!(expr, Expr::Backref { .. } | Expr::ContinueFromPreviousMatchEnd);
        let Some(expr) = parse(pattern).ok().filter(|expr| !expr.has_descendant_or_self(sees_its_start))
        else {
            return Self::Anywhere;
        };
        [(DOT, Self::EachLine), (UNIX_DOT, Self::EachLine), (DOT_ALL, Self::Once)]
            .into_iter()
            .find(|(dot, _)| parse(dot).is_ok_and(|dot| opening(&expr, &dot) != Opening::Other))
            .map_or(Self::Anywhere, |(_, starts)| starts)
    }

    /// The place to try after a miss at `failed`.
    pub(super) fn next(self, text: &str, failed: usize) -> Option<usize> {
        let rest = (self == Self::EachLine).then(|| &text[failed..])?;
        let (at, end) = rest.match_indices(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']).next()?;
        Some(failed + at + end.len())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    /// It begins by taking any number of dots, so what follows does not matter.
    Dots,
    /// It only looks ahead over any number of dots, so what follows must do the same or take dots.
    LooksOverDots,
    Other,
}

fn opening(expr: &Expr, dot: &Expr) -> Opening {
    match expr {
        Expr::Repeat { child, hi: usize::MAX, .. } if **child == *dot => Opening::Dots,
        Expr::Group(inner) => opening(inner, dot),
        Expr::LookAround(inner, LookAround::LookAhead) if opening(inner, dot) != Opening::Other => {
            Opening::LooksOverDots
        }
        Expr::Concat(items) => {
            let mut openings = items.iter().map(|item| opening(item, dot));
            openings.find(|each| *each != Opening::LooksOverDots).unwrap_or(Opening::LooksOverDots)
        }
        Expr::Alt(items) if items.iter().all(|item| opening(item, dot) == Opening::Dots) => Opening::Dots,
        _ => Opening::Other,
    }
}
