//! The missing entries that had one name in different folders. Every pod's log is `0.log`, so there can be thousands.

use std::collections::HashMap;

use super::Candidate;
use crate::fs::FileSystem;
use crate::source::reading::{HEAD_BYTES, read_up_to};
use crate::source::taildir::files::{Key, open_as};
use crate::source::taildir::tracked::TrackedFile;
use crate::source::taildir::zeros::OPENING_BYTES;

/// Up to this many are compared with a candidate, however they begin.
const FEW: usize = 16;

#[derive(Default)]
pub(super) struct Namesakes {
    /// By the length and checksum of their first bytes, where those are known.
    by_head: HashMap<(u64, u32), Vec<Key>>,
    all: Vec<Key>,
}

impl Namesakes {
    pub fn add(&mut self, key: Key, file: &TrackedFile) {
        let long = [file.position(), file.seen].into_iter().find(|position| position.is_distinctive());
        let known = long.or(Some(file.opening).filter(|opening| opening.offset == OPENING_BYTES as u64));
        let head = known.filter(|_| !file.is_packed && !file.seen_zeros).unwrap_or_default().head();
        self.by_head.entry(head).or_default().push(key);
        self.all.push(key);
    }

    /// Those whose contents the candidate may have. Of a crowd that says too little, only the latest.
    pub fn like(&self, candidate: &Candidate, fs: &dyn FileSystem) -> Vec<Key> {
        let read_head =
            || read_up_to(&*open_as(fs, &candidate.path, candidate.metadata.id).ok()??, 0, HEAD_BYTES).ok();
        // If it cannot be read, the comparison reports that.
        let Some(head) = (self.all.len() > FEW).then(read_head).flatten() else { return self.all.clone() };
        let alike = |len: usize| self.by_head.get(&(len as u64, crc32fast::hash(head.get(..len)?)));
        let unknown = alike(0).into_iter().flat_map(|keys| keys.iter().rev().take(FEW));
        [HEAD_BYTES, OPENING_BYTES].into_iter().filter_map(alike).flatten().chain(unknown).copied().collect()
    }
}
