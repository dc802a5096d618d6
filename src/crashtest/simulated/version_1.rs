//! A channel that logchute 0.1.0 stored in version 1 of the format. Never write `version-1.bin` again.
//!
//! Its `channel-inspect` imported 50 events into two data directories in three goes, and dropped 15 of them before
//! the last. The file holds each path and its contents, as *bytes*. Contents are runs of literal bytes, each followed
//! by a count and a byte to repeat.

use super::run::Run;
use crate::crashtest::oracle::{Commit, Milestone};
use crate::crashtest::test_value::TestValue;
use crate::varint;

pub(super) const DATA_DIRS: usize = 2;

impl Run<'_> {
    pub fn begin_in_version_1(&mut self) {
        let mut stored = &include_bytes!("version-1.bin")[..];
        while let Some((path, runs)) = varint::take_str(&mut stored).zip(varint::take_bytes(&mut stored)) {
            self.disk.write(format!("/channel/{path}"), expand(runs)).expect("the disk is empty");
        }
        let serials = (0..50).map(|index| 7 * (index / 2 + 1) + index % 2);
        let puts =
            Vec::from_iter(serials.map(|serial| TestValue { serial, len: 8 + serial as usize * 37 % 900 }));
        let (takes, last) = ([&puts[..10], &puts[15..20]].concat(), puts[puts.len() - 1].serial);
        while self.serial() < last {}
        let oracle = &mut self.model.oracle;
        oracle.start(Commit { puts, ..Commit::default() });
        oracle.start(Commit { takes, ..Commit::default() });
        oracle.acknowledge(0, 0);
        oracle.reach(Milestone::Checkpointed);
        oracle.reach(Milestone::Retaining);
        (self.model.had_plaintext, self.model.has_moved) = (true, true);
        self.auditor.tally.note("operator: upgrade from version 1");
    }
}

fn expand(mut runs: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    while let Some((literal, count)) = varint::take_bytes(&mut runs).zip(varint::take(&mut runs)) {
        file.extend(literal);
        file.resize(file.len() + count as usize, runs[0]);
        runs = &runs[1..];
    }
    file
}
