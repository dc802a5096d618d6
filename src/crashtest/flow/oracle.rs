//! The judge of the output. It knows what was written and what harm was done, and nothing of cursors or segments.
//!
//! With no harm, each line is delivered once, whole and in order, and nothing is counted as lost. Each method that
//! is told of a harm allows what the manual says that it may cost, and only for the lines that were on their way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::lines::Piece;
use super::output::{FOREIGN_LINE, OutputFile};
use super::script::{Habits, Writing};
use crate::crashtest::{Violation, ensure};

/// What the agent owes for a piece even if it leaves the logs. One that is still there must always be delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Debt {
    #[default]
    None,
    /// The running source has seen it, and has its file open. It must be delivered, unless it is overwritten or
    /// left only in a file that the source has not met. Then it must be counted.
    Seen,
    /// The source saw it and then stopped in good order, so it must be delivered or counted.
    Noted,
    /// The source has read it.
    Queued,
    Delivered,
}

#[derive(Clone, Default)]
struct Account {
    debt: Debt,
    /// How often it may be repeated.
    spare_copies: usize,
}

#[derive(Default)]
pub(super) struct Oracle {
    habits: Vec<Habits>,
    accounts: Vec<Account>,
    /// How many pieces had been written at the last judgement.
    judged: usize,
    /// The source is known to be past this many pieces.
    pub passed: usize,
    /// How often it has gone back, and so may have met a doubtful copy anew.
    rewinds: usize,
    /// The output when it was last known to be delivered.
    kept: Vec<OutputFile>,
    /// Whether a write that was under way in a backup may be cut off and made again.
    may_rewrite: bool,
    may_be_torn: BTreeSet<Option<SystemTime>>,
    has_new_tear: bool,
    foreign_lines: usize,
    /// The programs whose generations may overtake each other until the next judgement.
    unordered: BTreeSet<usize>,
    /// How often the source may count the same loss again.
    recounts: u64,
    may_overcount: bool,
}

/// What a judgement found that the harm excuses.
#[derive(Default)]
pub(super) struct Verdict {
    pub lost: bool,
    pub had_to_count: bool,
    pub repeated: bool,
}

impl Oracle {
    pub fn new(habits: &[Habits]) -> Self {
        // Zeros that were never read count as lost bytes too.
        let may_overcount = habits.iter().any(|habits| habits.writing != Writing::Appends);
        Self { habits: habits.to_vec(), may_overcount, ..Self::default() }
    }

    /// Call it after each step, with the number of pieces that have been written.
    pub fn written(&mut self, pieces: usize) {
        self.accounts.resize(pieces, Account::default());
    }

    /// The source has had time to look at every file, with no fault. `has_read` says that it was not held back.
    pub fn looked(&mut self, pieces: &[Piece], on_disk: &BTreeSet<usize>, has_read: bool) {
        // An unfinished line is held back, and so is what follows a hole.
        let is_due = |piece: &Piece| piece.ends_line && self.habits[piece.program].writing != Writing::Seeks;
        for number in on_disk.iter().filter(|number| is_due(&pieces[**number])) {
            let debt = &mut self.accounts[*number].debt;
            *debt = (*debt).max(if has_read { Debt::Queued } else { Debt::Seen });
        }
    }

    pub fn stopped(&mut self) {
        self.change_debts(|debt| if debt == Debt::Seen { Debt::Noted } else { debt });
        self.recounts += 1;
    }

    /// A crash or a fault may have cost the source what it had not stored.
    pub fn interrupted(&mut self) {
        self.change_debts(|debt| if debt == Debt::Seen { Debt::None } else { debt });
        self.recounts += 1;
    }

    /// The channel may have lost events, and the source has gone back to before them.
    pub fn unqueued(&mut self) {
        self.change_debts(|debt| if debt == Debt::Delivered { debt } else { Debt::None });
        self.recounts += 1;
    }

    fn change_debts(&mut self, change: impl Fn(Debt) -> Debt) {
        self.accounts.iter_mut().for_each(|account| account.debt = change(account.debt));
    }

    /// The source may have gone back to the piece with this number.
    pub fn may_repeat_from(&mut self, first: usize) {
        (self.passed, self.rewinds) = (self.passed.min(first), self.rewinds + 1);
        self.accounts[first..].iter_mut().for_each(|account| account.spare_copies += 1);
    }

    /// A write may have been interrupted, and the sink can no longer show that it may cut that off.
    pub fn may_stay_torn(&mut self, output: &[OutputFile]) {
        let is_as_kept = |file: &&OutputFile| self.kept.iter().any(|kept| kept.bytes == file.bytes);
        let changed = Vec::from_iter(output.iter().filter(|file| !is_as_kept(file)).map(|file| file.created));
        self.has_new_tear |= !changed.is_empty();
        self.may_be_torn.extend(changed);
    }

    pub fn may_rewrite(&mut self) {
        self.may_rewrite = true;
    }

    pub fn may_reorder(&mut self, program: usize) {
        self.unordered.insert(program);
    }

    /// A file that cannot be read holds up no others, and is not recognised in its archive.
    pub fn could_not_read(&mut self) {
        self.unordered.extend(0..self.habits.len());
        self.may_overcount = true;
    }

    /// A power cut has shortened logs, and all that was unread in them may be counted. The pieces that it has `taken`
    /// need not be, since other lines may stand in their place before the source looks again.
    pub fn shortened_logs(&mut self, taken: &[usize]) {
        self.may_overcount = true;
        for number in taken {
            let debt = &mut self.accounts[*number].debt;
            *debt = if *debt < Debt::Queued { Debt::None } else { *debt };
        }
    }

    pub fn meddled(&mut self) {
        self.foreign_lines += 1;
    }

    pub fn was_meddled(&self) -> bool {
        self.foreign_lines > 0
    }

    /// No write is under way, so all that is in the output has been delivered and must stay.
    pub fn delivered(&mut self, pieces: &[Piece], output: Vec<OutputFile>) -> Result<(), Violation> {
        self.check_nothing_is_cut(&output)?;
        for number in self.read(pieces, &output)? {
            self.accounts[number].debt = Debt::Delivered;
        }
        self.kept = output;
        Ok(())
    }

    fn read(&self, pieces: &[Piece], output: &[OutputFile]) -> Result<Vec<usize>, Violation> {
        let files = output.iter().map(|file| file.pieces(pieces, self.may_be_torn.contains(&file.created)));
        Ok(files.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Judges the output of an agent that has nothing left to do, and has counted this many bytes as lost.
    pub fn judge(
        &mut self,
        pieces: &[Piece],
        on_disk: &BTreeSet<usize>,
        output: Vec<OutputFile>,
        counted_bytes: u64,
    ) -> Result<Verdict, Violation> {
        self.check_nothing_is_cut(&output)?;
        let (delivered, mut copies) = (self.read(pieces, &output)?, vec![0; pieces.len()]);
        delivered.iter().for_each(|number| copies[*number] += 1);
        let (mut verdict, mut least_bytes, mut most_bytes) = (Verdict::default(), 0, 0);
        for (number, (account, piece)) in self.accounts.iter().zip(pieces).enumerate() {
            let (copies, habits, is_on_disk) =
                (copies[number], self.habits[piece.program], on_disk.contains(&number));
            ensure!(
                copies <= 1 + account.spare_copies + piece.doubts * (1 + self.rewinds),
                "line {number} is repeated: it is in the output {copies} times"
            );
            verdict.repeated |= copies > 1;
            if piece.doubts > 0 || !is_on_disk && (copies == 0 || account.spare_copies > 0) {
                most_bytes += piece.bytes();
            }
            if copies > 0 {
                continue;
            }
            ensure!(
                account.debt != Debt::Delivered,
                "line {number} was delivered, and has been cut from the output"
            );
            ensure!(!is_on_disk, "line {number} is still in the logs, and is not delivered");
            ensure!(
                account.debt != Debt::Queued,
                "line {number} is lost, although the source had time to read it"
            );
            ensure!(
                account.debt != Debt::Seen || habits.copies || habits.packing.is_some(),
                "line {number} is lost, although the source had met its file before that was deleted"
            );
            verdict.lost = true;
            least_bytes += if account.debt == Debt::None { 0 } else { piece.bytes() };
        }
        verdict.had_to_count = least_bytes > 0;
        ensure!(
            counted_bytes >= least_bytes,
            "{counted_bytes} bytes are counted as lost, of at least {least_bytes}"
        );
        ensure!(
            counted_bytes <= most_bytes * (1 + self.recounts) || self.may_overcount,
            "{counted_bytes} bytes are counted as lost, of at most {most_bytes}"
        );
        // What a tear has swallowed comes later.
        if !std::mem::take(&mut self.has_new_tear) {
            self.check_order(pieces, &delivered)?;
        }

        for (account, copies) in self.accounts.iter_mut().zip(copies) {
            account.debt = if copies > 0 { Debt::Delivered } else { account.debt };
        }
        (self.kept, self.may_rewrite, self.unordered) = (output, false, BTreeSet::new());
        (self.judged, self.passed) = (pieces.len(), pieces.len());
        Ok(verdict)
    }

    fn check_nothing_is_cut(&self, output: &[OutputFile]) -> Result<(), Violation> {
        // A torn file that is still in use may yet be recovered.
        let is_final = |file: &&OutputFile| {
            !self.may_be_torn.contains(&file.created) || file.path.extension() != Some("tmp".as_ref())
        };
        for OutputFile { created, path, bytes } in
            self.kept.iter().filter(is_final).filter(|_| !self.may_rewrite)
        {
            let now = output.iter().find(|file| file.created == *created).map_or(&[][..], |file| &file.bytes);
            let cut = bytes.len() - bytes.iter().zip(now).take_while(|(before, now)| before == now).count();
            ensure!(cut == 0, "{cut} bytes of delivered output have been cut from {}", path.display());
        }
        let foreign = |file: &OutputFile| memchr::memmem::find_iter(&file.bytes, FOREIGN_LINE).count();
        let left: usize = output.iter().map(foreign).sum();
        ensure!(left == self.foreign_lines, "another program's line has been cut from the output");
        Ok(())
    }

    /// A file's lines first appear in their order, and a log's generations in theirs.
    fn check_order(&self, pieces: &[Piece], delivered: &[usize]) -> Result<(), Violation> {
        let (mut seen, mut latest) = (BTreeSet::new(), BTreeMap::new());
        // An unfinished line is held back, while the next generation is read.
        for &number in delivered.iter().filter(|number| **number >= self.judged && pieces[**number].ends_line)
        {
            let Piece { program, generation, .. } = pieces[number];
            let Habits { packing, keeps_times, writing, .. } = self.habits[program];
            let is_ordered = !self.unordered.contains(&program)
                && (packing.is_none() || keeps_times)
                && writing != Writing::Seeks;
            if seen.insert(number) {
                let before =
                    latest.insert((program, if is_ordered { 0 } else { generation }), number).unwrap_or(0);
                ensure!(before <= number, "line {number} is reordered: it comes after line {before}");
            }
        }
        Ok(())
    }
}
