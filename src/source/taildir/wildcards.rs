//! A group's directory that has `*` or `**` in it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex::bytes::Regex;

const MAX_PARTS: usize = 63;

pub(super) struct DirPattern {
    /// The directory before the first wildcard.
    pub root: PathBuf,
    parts: Vec<Part>,
}

enum Part {
    /// `**`: any number of folders, or none.
    AnyDepth,
    /// With whether it begins with a dot. Hidden folders, such as a file server's `.snapshot`, match no other part.
    Name(Regex, bool),
}

/// How far a path has got through a pattern. Bit N is set if its next name may be matched against part N.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Reached(u64);

impl DirPattern {
    /// `dir` is absolute. Its first `fixed` names stay as they are. `None` if the others have no wildcard.
    pub fn parse(dir: &Path, fixed: usize) -> Result<Option<Self>, String> {
        let is_wild = |name: &OsStr| name.as_bytes().contains(&b'*');
        let Some(first) = dir.iter().skip(fixed).position(is_wild).map(|at| fixed + at) else {
            return Ok(None);
        };
        let parts: Vec<Part> = dir.iter().skip(first).map(Part::parse).collect::<Result<_, _>>()?;
        if parts.len() > MAX_PARTS {
            return Err(format!("has more than {MAX_PARTS} folders after its first `*`"));
        }
        Ok(Some(Self { root: dir.iter().take(first).collect(), parts }))
    }

    pub fn matches(&self, dir: &Path) -> bool {
        self.is_match(self.reach(dir))
    }

    pub fn reach(&self, dir: &Path) -> Reached {
        let Ok(below) = dir.strip_prefix(&self.root) else { return Reached(0) };
        below.iter().fold(self.closed(1), |reached, name| self.step(reached, name))
    }

    pub fn step(&self, Reached(bits): Reached, name: &OsStr) -> Reached {
        let (name, is_hidden) = (name.as_bytes(), name.as_bytes().starts_with(b"."));
        let open = self.parts.iter().enumerate().filter(|(index, _)| bits >> index & 1 == 1);
        let next = open.map(|(index, part)| match part {
            Part::AnyDepth => u64::from(!is_hidden) << index,
            Part::Name(pattern, has_dot) => {
                u64::from((*has_dot || !is_hidden) && pattern.is_match(name)) << (index + 1)
            }
        });
        self.closed(next.fold(0, |all, bit| all | bit))
    }

    /// Passes over each `**` as well, since it may stand for no folder.
    fn closed(&self, bits: u64) -> Reached {
        let any_depth = self.parts.iter().enumerate().filter(|(_, part)| matches!(part, Part::AnyDepth));
        Reached(any_depth.fold(bits, |bits, (index, _)| bits | (bits >> index & 1) << (index + 1)))
    }

    pub fn is_match(&self, Reached(bits): Reached) -> bool {
        bits >> self.parts.len() != 0
    }

    /// Whether a folder further down may match.
    pub fn goes_on(&self, Reached(bits): Reached) -> bool {
        bits & !(u64::MAX << self.parts.len()) != 0
    }
}

impl Part {
    fn parse(name: &OsStr) -> Result<Self, String> {
        match &*name.to_string_lossy() {
            "**" => Ok(Self::AnyDepth),
            ".." => Err("has `..` after a `*`".into()),
            name if name.contains("**") => {
                Err(format!("has `{name}`, but `**` must stand alone between slashes"))
            }
            name => {
                let pattern = Vec::from_iter(name.split('*').map(regex::escape)).join("(?s-u:.)*");
                let pattern = Regex::new(&format!(r"\A{pattern}\z")).map_err(|error| error.to_string())?;
                Ok(Self::Name(pattern, name.starts_with('.')))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_in_its_folder_and_two_span_any_number() {
        let dirs = ["/l", "/l/a", "/l/a/x", "/l/a/b/x", "/l/.a/x", "/l/x", "/l/a[1].b", "/m/a"];
        for (pattern, expected) in [
            ("/l/*", "/l/a /l/x /l/a[1].b"),
            ("/l/*/x", "/l/a/x"),
            ("/l/.*/x", "/l/.a/x"),
            ("/l/**/x", "/l/a/x /l/a/b/x /l/x"),
            ("/l/a*/**/**", "/l/a /l/a/x /l/a/b/x /l/a[1].b"),
            ("/l/*[1].*", "/l/a[1].b"),
        ] {
            let parsed = DirPattern::parse(pattern.as_ref(), 0).unwrap().unwrap();
            let found = Vec::from_iter(dirs.into_iter().filter(|dir| parsed.matches(dir.as_ref())));
            assert_eq!(found.join(" "), expected, "{pattern}");
        }
    }
}
