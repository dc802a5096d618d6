//! The file channel: a transactional queue on a write-ahead log.
//!
//! `docs/guarantees.md` states its promises, `docs/format.md` its bytes, and `docs/architecture.md` how the
//! parts below fit. In short: a transaction reaches the log whole, at its commit; the queue is a few spans
//! of that log; and every segment opens with a snapshot, so that a restart reads only the last one.

// The format.
mod aligned;
pub(crate) mod checkpoint;
mod fields;
mod frame;
pub(crate) mod layout;
mod loss;
pub(crate) mod queue;
pub(crate) mod record;
pub(crate) mod snapshot;
pub(crate) mod state;
mod witness;

// Reading it.
mod bad_block;
pub(crate) mod locate;
pub(crate) mod locks;
pub(crate) mod reader;
pub(crate) mod replay;
pub(crate) mod scanner;
pub(crate) mod window;

// The open channel.
mod appender;
mod background;
mod channel;
mod commit;
mod dispenser;
mod engine;
pub(crate) mod evidence;
mod flush;
mod housekeeping;
mod panic;
mod pool;
mod recovery;
mod rename;
mod reserve;
mod sync;
mod transaction;

pub(crate) mod config;
mod error;
mod options;

pub use channel::FileChannel;
pub use commit::{MAX_CURSOR_BYTES, MAX_TRANSACTION_BYTES};
pub use config::TYPES;
pub use error::{OpenError, Unsupported};
pub use loss::{Loss, LossCause};
pub use options::Options;
pub(crate) use transaction::ParkedTake;
pub use transaction::{PendingCommit, PutTransaction, TakeTransaction};

fn report(options: &Options, loss: &Loss) {
    let dir = options.data_dirs[0].display();
    if loss.cause == LossCause::DiscardedTail {
        log::warn!("in {dir}, {loss}; its bytes are saved, and `channel-inspect export` reads them");
    } else {
        log::error!(
            "in {dir}, {loss}; all intact events are delivered, and `channel-inspect verify` tells more"
        );
    }
}
