//! Harm to stored bytes, by the tester's hand or by a write that goes astray.

use std::io;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::HarmKind;
use super::fault::Aim;
use super::machine::Machine;
use super::pages::{Pages, pieces};
use super::tree::NodeId;
use crate::fs::BLOCK_BYTES;

const BLOCK: u64 = BLOCK_BYTES as u64;

/// Harm to a stored file. Harm past the end of the file does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Damage {
    /// Flips bits in one byte.
    Flip {
        /// Which byte.
        offset: u64,
        /// Which bits.
        mask: u8,
    },
    /// Zeroes the 4 KiB block with this index.
    ZeroBlock(u64),
    /// Zeroes a run of bytes.
    Hole {
        /// Where it starts.
        offset: u64,
        /// How long it is.
        len: u64,
    },
    /// Puts random bytes in a run.
    Noise {
        /// Where it starts.
        offset: u64,
        /// How long it is.
        len: u64,
    },
    /// Makes an [`UnreadableBlock`](Self::UnreadableBlock) of every block that a run of bytes touches.
    Unreadable {
        /// Where it starts.
        offset: u64,
        /// How long it is.
        len: u64,
    },
    /// The 4 KiB block with this index loses its bytes, and reads fail with `EIO` until all of it is written again.
    UnreadableBlock(u64),
    /// Cuts the file to this length.
    Cut(u64),
    /// Removes the file.
    Delete,
}

fn pick<T: Clone>(choices: &[T], rng: &mut Rng) -> Option<T> {
    rng.choice(choices).cloned()
}

/// The offset of a block that is no hole. Mostly it has data, of which a large file may have very little.
fn some_block(pages: &Pages, rng: &mut Rng) -> Option<u64> {
    let mut blocks = Vec::from_iter(pages.blocks().filter(|index| !pages.is_hole(*index)));
    if rng.u8(..4) > 0 && blocks.iter().any(|index| !pages.page(*index).is_zero()) {
        blocks.retain(|index| !pages.page(*index).is_zero());
    }
    pick(&blocks, rng).map(|index| index as u64 * BLOCK)
}

impl Machine {
    pub fn damage(&mut self, path: &Path, damage: Damage) -> io::Result<()> {
        let node = self.tree.find(path)?;
        let file = self.tree.file_mut(node)?;
        file.sync();
        let end = file.len();
        let run = |offset: u64, len: u64| vec![0; end.saturating_sub(offset).min(len) as usize];
        let (kind, changed) = match damage {
            Damage::Flip { offset, mask } => {
                let mut byte = [0];
                file.cached().read(&mut byte, offset);
                (HarmKind::Flipped, file.overwrite(&[byte[0] ^ mask], offset))
            }
            Damage::ZeroBlock(index) => {
                return self.damage(path, Damage::Hole { offset: index.saturating_mul(BLOCK), len: BLOCK });
            }
            Damage::Hole { offset, len } => (HarmKind::Zeroed, file.overwrite(&run(offset, len), offset)),
            Damage::Noise { offset, len } => {
                let mut noise = run(offset, len);
                self.rng.fill(&mut noise);
                (HarmKind::Noise, file.overwrite(&noise, offset))
            }
            Damage::UnreadableBlock(index) => {
                return self.damage(path, Damage::Unreadable { offset: index.saturating_mul(BLOCK), len: 1 });
            }
            Damage::Unreadable { offset, len } => {
                let count = file.cached().within(offset, len);
                if count == 0 {
                    return Ok(());
                }
                let bytes = offset - offset % BLOCK..end.min((offset + count as u64).next_multiple_of(BLOCK));
                file.overwrite(&run(bytes.start, bytes.end - bytes.start), bytes.start);
                file.unreadable.extend(pieces(offset, count).map(|(index, _)| index));
                (HarmKind::Unreadable, Some(bytes))
            }
            Damage::Cut(len) => {
                file.chop(len.min(end));
                (HarmKind::Cut, (len < end).then_some(len..end))
            }
            Damage::Delete => {
                self.tree.note(node, 0..end, HarmKind::Deleted, self.clock);
                return self.remove_all(path);
            }
        };
        if let Some(bytes) = changed {
            self.tree.wound(node, bytes, kind, self.clock);
        }
        Ok(())
    }

    pub fn damage_at_random(&mut self, dir: &Path) -> io::Result<Option<(PathBuf, Damage)>> {
        let mut files = self.tree.paths_under(dir)?;
        files.retain(|(_, node)| self.tree.file(*node).is_ok_and(|file| file.cached().used_blocks() > 0));
        let rng = &mut self.rng;
        let Some((path, node)) = pick(&files, rng) else { return Ok(None) };
        let pages = self.tree.file(node)?.cached();
        let Some(block) = some_block(pages, rng) else { return Ok(None) };
        let offset = rng.u64(block..pages.len.min(block + BLOCK));
        let longest = [16, 512, BLOCK, 64 << 10, 256 << 10][rng.usize(..5)];
        let len = rng.u64(1..=longest);
        let damage = match rng.u8(..6) {
            0 => Damage::Flip { offset, mask: rng.u8(1..) },
            1 => Damage::ZeroBlock(block / BLOCK),
            2 => Damage::Hole { offset, len },
            3 => Damage::Noise { offset, len },
            4 => Damage::UnreadableBlock(block / BLOCK),
            _ => Damage::Unreadable { offset, len },
        };
        self.damage(&path, damage)?;
        Ok(Some((path, damage)))
    }

    /// Acknowledges a write without storing it.
    pub fn lose_write(&mut self, node: NodeId, bytes: &[u8], offset: u64, caches: bool) -> io::Result<()> {
        let harm = self.tree.ledger.len();
        if let Some(wrong) = self.tree.file_mut(node)?.lose_write(bytes, offset, caches, harm) {
            self.tree.note(node, wrong, HarmKind::LostWrite, self.clock);
        }
        Ok(())
    }

    /// Stores at once, in another place, what was meant for `offset` in `node`. With no such place it is only lost.
    pub fn stray(&mut self, node: NodeId, bytes: &[u8], offset: u64, aim: &Aim) -> io::Result<()> {
        let place = match aim {
            Aim::At(path, offset) => self.tree.find(path).ok().map(|victim| (victim, *offset)),
            Aim::Among(text) => self.some_place(node, offset, text)?,
        };
        if let Some((victim, offset)) = place
            && let Some(changed) = self.tree.file_mut(victim)?.overwrite(bytes, offset)
        {
            self.tree.wound(victim, changed, HarmKind::StrayWrite, self.clock);
        }
        Ok(())
    }

    /// A drive mistakes whole blocks, so the place is as far into its block as `offset` is.
    fn some_place(&mut self, node: NodeId, offset: u64, text: &str) -> io::Result<Option<(NodeId, u64)>> {
        let mut files = self.tree.paths_under(Path::new("/"))?;
        files.retain(|(path, file)| {
            path.to_string_lossy().contains(text)
                && self.tree.file(*file).is_ok_and(|it| it.durable().len > 0)
        });
        let other = pick(&files, &mut self.rng).filter(|_| self.rng.u8(..3) > 0);
        let victim = other.map_or(node, |(_, file)| file);
        let block = some_block(self.tree.file(victim)?.durable(), &mut self.rng);
        Ok(block.map(|block| (victim, block + offset % BLOCK)).filter(|place| *place != (node, offset)))
    }
}
