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
///
/// With it, `LOGCHUTE_CRASH_POINT=NAME` kills the process (SIGKILL) when it first reaches that point,
/// and `NAME:N` when it does so for the Nth time. A value that names no point ends it with status 2.
#[inline]
pub fn crash_point(_point: CrashPoint) {
    #[cfg(feature = "crash-points")]
    armed::reach(_point);
}

#[cfg(feature = "crash-points")]
mod armed {
    use std::num::NonZeroU64;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use rustix::process::{Signal, getpid, kill_process};

    use super::CrashPoint;

    const VARIABLE: &str = "LOGCHUTE_CRASH_POINT";

    static CHOSEN: LazyLock<Option<(CrashPoint, NonZeroU64)>> = LazyLock::new(|| {
        let value = std::env::var_os(VARIABLE).filter(|value| !value.is_empty())?;
        // A misspelt point must not pass for a crash that was survived.
        value.to_str().and_then(parse).or_else(|| {
            let names = CrashPoint::ALL.map(|(_, name)| name).join(", ");
            eprintln!("{VARIABLE} is {value:?}; use NAME or NAME:COUNT, with one of {names}");
            std::process::exit(2)
        })
    });

    static TIMES_REACHED: AtomicU64 = AtomicU64::new(0);

    fn parse(value: &str) -> Option<(CrashPoint, NonZeroU64)> {
        let (name, count) = value.split_once(':').unwrap_or((value, "1"));
        let (point, _) = CrashPoint::ALL.into_iter().find(|(_, known)| *known == name)?;
        Some((point, count.parse().ok()?))
    }

    pub fn reach(point: CrashPoint) {
        let Some((chosen, count)) = *CHOSEN else { return };
        if point == chosen && TIMES_REACHED.fetch_add(1, Ordering::Relaxed) + 1 >= count.get() {
            let failure = kill_process(getpid(), Signal::KILL);
            eprintln!("cannot die at a crash point: {failure:?}");
            std::process::abort();
        }
    }
}
