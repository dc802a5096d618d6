//! What this version of the format knows: its number, and its kinds of record.

pub(super) const FORMAT_VERSION: u64 = 1;

pub(super) const SNAPSHOT: u8 = 1;
pub(super) const TAKE: u8 = 2;
pub(super) const CURSOR: u8 = 3;
pub(super) const COMMIT: u8 = 4;
pub(super) const ROLLBACK: u8 = 5;
pub(super) const MARK: u8 = 6;
pub(super) const SEAL: u8 = 7;
pub(super) const LOSS: u8 = 8;
pub(super) const WITNESS: u8 = 9;
/// A reader steps over a kind with this bit that it does not know.
pub(super) const IGNORABLE: u8 = 0x80;
pub(super) const PADDING: u8 = IGNORABLE;

/// Something in a stored file that this version does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsupported {
    /// The format's version.
    #[error("format version {0}, and this build reads version {FORMAT_VERSION}")]
    Version(u64),
    /// Mandatory flags.
    #[error("unknown mandatory flags {0:#x}")]
    Flags(u64),
    /// A mandatory kind of record.
    #[error("a record of unknown kind {0}")]
    Record(u8),
}
