//! The open channel.

mod appender;
pub(super) mod background;
pub(super) mod channel;
pub(super) mod commit;
mod dir_lock;
mod encryption;
mod evidence;
mod full_disk;
mod group;
mod healing;
mod housekeeping;
#[cfg(feature = "inspect")]
pub(super) mod import;
mod log;
#[cfg(feature = "inspect")]
pub(crate) mod offline;
mod pool;
mod producers;
mod recovery;
mod reserve;
mod retention;
mod scrub;
mod shared;
mod space;
pub(super) mod take;
mod tickets;
pub(super) mod transaction;
mod write;
