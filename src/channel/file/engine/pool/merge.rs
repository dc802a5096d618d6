//! Version 1 sized its reserve for segments with no trailer, so on a full disk its files may all be too short.

use super::{Pool, dir_of};
use crate::channel::file::engine::reserve::{RESERVE, least_for};
use crate::fs::{At, FileError, if_found};

impl Pool {
    /// If no spare holds the snapshot and a little growth, lengthens the longest, with the space of others if need be.
    /// Returns its length then.
    pub fn merge_short_spares(&mut self, snapshot_bytes: usize) -> Result<Option<u64>, FileError> {
        let (least, enough) = (least_for(snapshot_bytes), least_for(snapshot_bytes + snapshot_bytes / 4));
        self.spares.sort_by_key(|spare| spare.size);
        if self.spares.last().is_none_or(|longest| longest.size >= enough) {
            return Ok(None);
        }
        let mut free_before = None;
        while !self.grow(self.spares.len() - 1, enough, 0)?
            && let [shortest, .., longest] = &self.spares[..]
            && (shortest.size < least || self.spares.len() > RESERVE)
        {
            let dir = dir_of(&longest.path);
            let free = self.fs().available_space(dir).at("measure", dir)?;
            let adds_up = free + self.spares.iter().map(|spare| spare.size).sum::<u64>() >= least;
            // Others may be taking the space that is given back.
            if !adds_up || free_before.replace(free) >= Some(free) {
                break;
            }
            let shortest = self.spares.remove(0);
            if_found(self.fs().remove_file(&shortest.path)).at("remove", &shortest.path)?;
        }
        Ok(self.spares.last().map(|longest| longest.size))
    }
}
