//! What this version of the format knows: its number, and its kinds of record.

/// It is written. Every version from 1 up to it is read.
pub(crate) const FORMAT_VERSION: u64 = 2;

pub(super) const SNAPSHOT: u8 = 1;
pub(super) const TAKE: u8 = 2;
pub(super) const CURSOR: u8 = 3;
pub(super) const COMMIT: u8 = 4;
pub(super) const ROLLBACK: u8 = 5;
pub(super) const MARK: u8 = 6;
pub(super) const SEAL: u8 = 7;
pub(super) const LOSS: u8 = 8;
/// Version 1 keeps its witness in the block after its last record, and no slots.
pub(crate) const WITNESS: u8 = 9;
pub(super) const ENCRYPTED_CURSOR: u8 = 10;
/// A reader steps over a kind with this bit that it does not know.
pub(super) const IGNORABLE: u8 = 0x80;
pub(crate) const PADDING: u8 = IGNORABLE;
/// States the next sequence number in the middle of a transaction.
pub(crate) const NUMBER: u8 = IGNORABLE + 1;

/// Something in a stored file that this version does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsupported {
    /// The format's version.
    #[error("format version {0}, and this build reads up to version {FORMAT_VERSION}")]
    Version(u64),
    /// Mandatory flags.
    #[error("unknown mandatory flags {0:#x}")]
    Flags(u64),
    /// A mandatory kind of record.
    #[error("a record of unknown kind {0}")]
    Record(u8),
}
