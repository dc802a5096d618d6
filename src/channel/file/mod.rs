//! The file channel: a transactional queue on a write-ahead log.
//!
//! # Invariants
//!
//! 1. A transaction reaches the log whole, at its commit, and the log's order is the queue's order.
//! 2. A commit returns, and its events can be taken, only once it and all before it are synced. With
//!    [`Options::sync_interval`], written is enough.
//! 3. One write is under way at a time, and no file is touched while the log is locked.
//! 4. A segment is durable under its name before the Seal that names it is written, and that Seal is synced
//!    before anything after it.
//! 5. A segment is recycled only once the takes that emptied it are synced.
//! 6. Every segment opens with a snapshot, and a reserve that can hold one is closed to puts. So a restart
//!    reads one segment, and a full disk drains.
//! 7. A loss is durable before a take steps over it.
//! 8. After a failed write or sync, or a panic, nothing is written until the channel is opened again.
//! 9. No write touches the only copy of an acknowledged byte: a block goes to its place once, when it is full,
//!    and until then takes turns in two slots.
//! 10. Parity is computed only from bytes that the channel has just written, or that passed their checks.
//! 11. A file is recycled only if the log's lineage accounts for all of its events.
//!
//! `docs/guarantees.md` states the promises that follow, `docs/format.md` the bytes, and `docs/architecture.md`
//! how the parts fit.

mod engine;
mod format;
pub(super) mod read;

mod error;
mod options;

pub use crate::keys::{KeyError, Keys};
pub use engine::channel::FileChannel;
pub use engine::commit::{MAX_CURSOR_BYTES, MAX_TRANSACTION_BYTES};
pub(crate) use engine::take::HeldEvents;
pub use engine::transaction::{PendingCommit, PutTransaction, TakeTransaction};
pub use error::OpenError;
pub use format::cipher::DecryptError;
#[cfg(all(feature = "crashtest", feature = "internals"))]
pub(crate) use format::layout::is_spare_name;
pub use format::loss::{Loss, LossCause};
pub use format::retention::Retention;
pub(crate) use format::state::Cursors;
pub use format::version::Unsupported;
pub use options::Options;
#[cfg(feature = "crashtest")]
pub(crate) use {
    engine::background::SimulatedThreads,
    format::cipher::{Decryptor, StoredEvent},
    read::table::take_reached_rows,
};
#[cfg(feature = "inspect")]
pub(crate) use {engine::import::Importer, engine::offline, read::view};
