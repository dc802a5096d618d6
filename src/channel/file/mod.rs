//! The file channel: a transactional queue on a write-ahead log.
//!
//! `docs/guarantees.md` states its promises, `docs/format.md` its bytes, and `docs/architecture.md` how the
//! parts below fit. In short: a transaction reaches the log whole, at its commit; the queue is a few spans
//! of that log; and every segment opens with a snapshot, so that a restart reads only the last one.

pub(crate) mod engine;
pub(crate) mod format;
pub(crate) mod read;

pub(crate) mod config;
mod error;
mod options;

pub use config::TYPES;
pub use engine::channel::FileChannel;
pub use engine::commit::{MAX_CURSOR_BYTES, MAX_TRANSACTION_BYTES};
pub(crate) use engine::transaction::ParkedTake;
pub use engine::transaction::{PendingCommit, PutTransaction, TakeTransaction};
pub use error::OpenError;
pub use format::loss::{Loss, LossCause};
pub use format::version::Unsupported;
pub use options::Options;
#[cfg(feature = "inspect")]
pub(crate) use {engine::offline, read::view};
