//! Version 1 sized its reserve for segments with no trailer, so on a full disk its files may all be too short.

use super::{Pool, dir_of};
use crate::fs::{At, FileError, if_found};

impl Pool {
    /// While no spare has the `least` bytes that a segment needs, and none has room to grow, deletes the shortest.
    pub fn merge_short_spares(&mut self, least: u64) -> Result<(), FileError> {
        self.spares.sort_by_key(|spare| spare.size);
        let mut free_before = None;
        while let [.., _, longest] = &self.spares[..]
            && longest.size < least
        {
            let dir = dir_of(&longest.path);
            let free = self.fs().available_space(dir).at("measure", dir)?;
            let is_enough = free + self.spares.iter().map(|spare| spare.size).sum::<u64>() >= least;
            // Others may be taking the space that is given back.
            if free + longest.size >= least || !is_enough || free_before.replace(free) >= Some(free) {
                break;
            }
            let shortest = self.spares.remove(0);
            if_found(self.fs().remove_file(&shortest.path)).at("remove", &shortest.path)?;
        }
        Ok(())
    }
}
