//! The names of a channel's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Flume locks the same name.
pub(crate) const LOCK_FILE: &str = "in_use.lock";
pub(crate) const CHECKPOINT_FILE: &str = "queue.checkpoint";
pub(crate) const IDENTITY_FILE: &str = "channel.id";

/// Segments grow no further unless one transaction needs it, since a restart reads the whole of the last one.
pub(crate) const LARGEST_SEGMENT_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SegmentKind {
    Normal,
    /// Read like any other, but never recycled, so that `repair` can look at it.
    SetAside,
    /// A copy of a segment's discarded bytes from `offset` on. It is no part of the log.
    Tail {
        offset: u64,
    },
    /// Off the log's line of descent. It is no part of the log, and `repair` offers its events.
    Stray,
    /// Another version of a stray, which counts from 2.
    FurtherStray {
        version: u64,
    },
    /// Consumed at this time, in seconds since 1970, and kept for replay. It is no part of the log.
    Delivered {
        time: u64,
    },
}

/// A segment's file. Its name has all that is needed to check its records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SegmentFile {
    pub dir: PathBuf,
    pub number: u64,
    pub channel_id: u64,
    pub salt: u64,
    pub kind: SegmentKind,
}

impl SegmentFile {
    pub fn path(&self) -> PathBuf {
        self.dir.join(self.name())
    }

    pub fn name(&self) -> String {
        let stem = format!("{:010}-{:016x}-{:016x}", self.number, self.channel_id, self.salt);
        match self.kind {
            SegmentKind::Normal => format!("{stem}.wal"),
            SegmentKind::SetAside => format!("{stem}.damaged"),
            SegmentKind::Tail { offset } => format!("{stem}.{offset}.tail"),
            SegmentKind::Stray => format!("{stem}.stray"),
            SegmentKind::FurtherStray { version } => format!("{stem}.{version}.stray"),
            SegmentKind::Delivered { time } => format!("{stem}.{time}.delivered"),
        }
    }

    pub fn parse(dir: &Path, name: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|number| *number < 1 << 60);
        let (stem, extension) = name.split_once('.')?;
        let kind = match extension {
            "wal" => SegmentKind::Normal,
            "damaged" => SegmentKind::SetAside,
            "stray" => SegmentKind::Stray,
            _ => match extension.split_once('.')? {
                (offset, "tail") => SegmentKind::Tail { offset: number(offset)? },
                (version, "stray") => SegmentKind::FurtherStray { version: number(version)? },
                (time, "delivered") => SegmentKind::Delivered { time: number(time)? },
                _ => return None,
            },
        };
        let mut parts = stem.split('-');
        let number = number(parts.next()?)?;
        let mut hex = || u64::from_str_radix(parts.next()?, 16).ok();
        let file = Self { dir: dir.to_owned(), number, channel_id: hex()?, salt: hex()?, kind };
        (file.name() == name).then_some(file)
    }
}

/// The segments of a log, by number.
pub(crate) type Segments = BTreeMap<u64, SegmentFile>;

pub(crate) fn spare_name(random: u64) -> String {
    format!("spare-{random:016x}.wal")
}

pub(crate) fn is_spare_name(name: &str) -> bool {
    let hex = name.strip_prefix("spare-").and_then(|rest| rest.strip_suffix(".wal"));
    hex.and_then(|hex| u64::from_str_radix(hex, 16).ok()).is_some_and(|random| spare_name(random) == name)
}
