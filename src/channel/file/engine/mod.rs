//! The open channel.

pub(crate) mod appender;
pub(crate) mod background;
pub(crate) mod channel;
pub(crate) mod commit;
pub(crate) mod dir_lock;
pub(crate) mod dispenser;
pub(crate) mod evidence;
pub(crate) mod flush;
pub(crate) mod housekeeping;
#[cfg(feature = "inspect")]
pub(crate) mod offline;
pub(crate) mod panic;
pub(crate) mod pool;
pub(crate) mod recovery;
pub(crate) mod rename;
pub(crate) mod reserve;
pub(crate) mod shared;
pub(crate) mod sync;
pub(crate) mod transaction;
