//! Bytes to values and back. Nothing here does I/O or takes a lock.

pub(crate) mod aligned;
pub(crate) mod checkpoint;
pub(crate) mod cipher;
pub(crate) mod fields;
pub(crate) mod frame;
pub(crate) mod identity;
pub(crate) mod layout;
pub(crate) mod lineage;
pub(crate) mod loss;
pub(crate) mod parity;
pub(crate) mod queue;
pub(crate) mod record;
pub(crate) mod retention;
pub(crate) mod slot;
pub(crate) mod snapshot;
pub(crate) mod state;
pub(crate) mod trailer;
pub(crate) mod version;
