//! The open channel.

mod appender;
mod background;
pub(super) mod channel;
pub(super) mod commit;
pub(crate) mod dir_lock;
pub(crate) mod evidence;
mod full_disk;
mod group;
mod housekeeping;
mod log;
mod pool;
mod producers;
mod recovery;
mod reserve;
mod shared;
mod space;
pub(super) mod take;
mod tickets;
pub(super) mod transaction;
