//! Named moments at which a test build can be made to die.

/// A moment at which a crash is hard to survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashPoint {
    /// A source has read events and not yet put them.
    SourceBeforePut,
    /// A put has committed, and its source has not yet been told.
    SourceAfterPut,
    /// A sink has been given events and has not yet made them durable.
    SinkAfterWrite,
    /// A sink has made events durable, and their take has not committed.
    SinkAfterSync,
    /// A take has committed.
    SinkAfterCommit,
    /// The file channel has written to its log and not yet synced it.
    LogAfterWrite,
    /// The file channel has sealed a segment and not yet written to the next.
    LogAfterSeal,
    /// The file channel is about to replace its checkpoint.
    BeforeCheckpoint,
}

impl CrashPoint {
    /// Every point, with its name in `LOGCHUTE_CRASH_POINT`.
    pub const ALL: [(Self, &'static str); 8] = [
        (Self::SourceBeforePut, "source-before-put"),
        (Self::SourceAfterPut, "source-after-put"),
        (Self::SinkAfterWrite, "sink-after-write"),
        (Self::SinkAfterSync, "sink-after-sync"),
        (Self::SinkAfterCommit, "sink-after-commit"),
        (Self::LogAfterWrite, "log-after-write"),
        (Self::LogAfterSeal, "log-after-seal"),
        (Self::BeforeCheckpoint, "before-checkpoint"),
    ];
}

/// Marks a crash point. Without the `crash-points` feature it compiles to nothing.
#[inline]
pub fn crash_point(_point: CrashPoint) {}
