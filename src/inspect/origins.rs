//! Where the events that `repair` has queued came from, so that one whose copy is lost can be put back again.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Numbers;

/// The list is stored with every commit of a repair. Copies past this many runs are as safe as any other event.
const MOST_RUNS: usize = 4096;

/// Events that were copied one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    original: u64,
    copy: u64,
    events: u64,
    /// Whether the originals have this log's numbers, and not another line's.
    is_own: bool,
}

impl Run {
    fn originals(&self) -> Range<u64> {
        self.original..self.original.saturating_add(self.events)
    }

    fn copies(&self) -> Range<u64> {
        self.copy..self.copy.saturating_add(self.events)
    }

    /// The parts of it whose copies have these numbers.
    fn within(self, copies: &Numbers) -> impl Iterator<Item = Self> {
        let own = self.copies();
        let shared = copies.runs().map(move |run| run.start.max(own.start)..run.end.min(own.end));
        shared.filter(|run| !run.is_empty()).map(move |run| Self {
            original: self.original.saturating_add(run.start - self.copy),
            copy: run.start,
            events: run.end - run.start,
            is_own: self.is_own,
        })
    }
}

/// By the key of the file that has the originals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Origins(BTreeMap<String, Vec<Run>>);

impl Origins {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, file: &str, original: u64, copy: u64, is_own: bool) {
        let continues = |run: &&mut Run| (run.originals().end, run.copies().end) == (original, copy);
        if let Some(run) = self.0.get_mut(file).and_then(|runs| runs.last_mut()).filter(continues) {
            run.events += 1;
        } else if self.0.values().map(Vec::len).sum::<usize>() < MOST_RUNS {
            self.0.entry(file.to_owned()).or_default().push(Run { original, copy, events: 1, is_own });
        }
    }

    /// Those of the copies with these numbers.
    pub fn of(&self, copies: &Numbers) -> Self {
        let runs = |runs: &[Run]| Vec::from_iter(runs.iter().flat_map(|run| run.within(copies)));
        let files = self.0.iter().map(|(file, all)| (file.clone(), runs(all)));
        Self(files.filter(|(_, runs)| !runs.is_empty()).collect())
    }

    pub fn copies(&self) -> Numbers {
        self.0.values().flatten().map(Run::copies).collect()
    }

    pub fn has_file(&self, file: &str) -> bool {
        self.0.contains_key(file)
    }

    /// Each run of them, with its file and whether the numbers are this log's.
    pub fn originals(&self) -> impl Iterator<Item = (&str, Range<u64>, bool)> {
        self.0
            .iter()
            .flat_map(|(file, runs)| runs.iter().map(move |run| (&**file, run.originals(), run.is_own)))
    }

    pub fn copy_of(&self, file: &str, original: u64) -> Option<u64> {
        let run = self.0.get(file)?.iter().find(|run| run.originals().contains(&original))?;
        run.copy.checked_add(original - run.original)
    }
}
