//! Seeing into, repairing and moving a file channel, or reading Flume's: what `channel-inspect` does.
//!
//! ```
//! use logchute::channel::file::Options;
//! use logchute::inspect::{Filter, Input, Inspector, Origin};
//!
//! # let dir = tempfile::tempdir()?;
//! let inspector = Inspector::new(Options::new(dir.path()))?.creating();
//! inspector.import(Input::Stream(&mut &br#"{"body": "hello"}"#[..]))?;
//! assert!(inspector.verify()?.findings.is_empty());
//! inspector.export(Origin::Queue, &Filter::default(), |seq, event| {
//!     assert_eq!((seq, event.body), (0, &b"hello"[..]));
//!     Ok(())
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// What the commands share.
mod delivered;
mod error;
mod filter;
mod finding;
mod history;
mod inspector;
mod jsonl;
mod origins;
mod positions;
mod settings;
mod tally;
mod units;
mod walk;

// The commands.
mod dump;
mod export;
mod flume;
mod import;
mod lost_keys;
mod remove;
mod repair;
mod replay;
mod salvage;
mod stat;
mod verify;

pub use dump::{Details, RecordType, Row};
pub use error::Error;
pub use export::{Exported, Origin};
pub use filter::Filter;
pub use finding::{Finding, FindingKind};
pub use import::{Imported, Input};
pub use inspector::{Format, Inspector};
pub use jsonl::{JsonEvent, JsonLines};
pub use remove::{DeadLetterHeaders, Selection};
pub use repair::{Repair, Tails};
pub use replay::Replayed;
pub use stat::{CursorStat, DeadLetters, Retained, SegmentStat, Stat};
pub use tally::Tally;
pub use units::{Numbers, Time};

pub use crate::plural::count;
pub use verify::Verdict;
