//! Reading a channel's files, without changing them.

mod bad_block;
mod descent;
pub(crate) mod examine;
mod healer;
pub(crate) mod listing;
pub(crate) mod locate;
pub(crate) mod locks;
mod off_line;
mod raw;
pub(crate) mod reader;
pub(crate) mod replay;
pub(crate) mod scanner;
pub(super) mod table;
#[cfg(feature = "inspect")]
pub(crate) mod view;
pub(crate) mod window;
