//! What the sources that read lines share: character sets and line splitting.

mod charset;
mod lines;

pub use charset::{Charset, DecodeErrorPolicy};
pub use lines::{LineError, LineFormat, Lines};
