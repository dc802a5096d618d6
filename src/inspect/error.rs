//! Why a command could not run.

use std::io;
use std::path::PathBuf;

use super::tally::Progress;
use crate::api::ChannelError;
use crate::channel::file::OpenError;
use crate::fs::FileError;
use crate::plural::count;

/// Why a command could not run. Damage is no error: it is in the command's result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed.
    #[error(transparent)]
    File(#[from] FileError),
    /// The channel's files cannot be read, or it cannot be opened.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// Flume's files cannot be read.
    #[error(transparent)]
    Flume(#[from] crate::flume::Error),
    /// The open channel refused or failed.
    #[error(transparent)]
    Channel(#[from] ChannelError),
    /// The caller's visitor failed.
    #[error("cannot write the output: {0}")]
    Output(#[source] io::Error),
    /// The input cannot be read.
    #[error("cannot read the input: {0}")]
    Input(#[source] io::Error),
    /// This data directory holds no channel.
    #[error("there is no channel in {}; name the folder that holds `checkpoint` and `data`", .0.display())]
    NoChannel(PathBuf),
    /// This data directory holds none of Flume's files.
    #[error("there are no Flume files in {}", .0.display())]
    NoFlumeFiles(PathBuf),
    /// Events were to be put in a channel that does not exist, without [`creating`](super::Inspector::creating).
    #[error("there is no channel in {}; check the path", .0.display())]
    NotCreated(PathBuf),
    /// Flume's files were to be changed.
    #[error(
        "{} holds a Flume channel, which is never changed; start `logchute agent` on it to take it over, \
         or `export` its events and `import` them elsewhere",
        .0.display()
    )]
    FlumeIsReadOnly(PathBuf),
    /// What was asked for is not stored there.
    #[error("{0}")]
    NotStored(&'static str),
    /// A line of the input is no event.
    #[error("line {line}: {cause}; {}", match imported {
        0 => "nothing was imported".into(),
        _ => format!("all before it was imported ({})", count(*imported, "event")),
    })]
    Line {
        /// Its number, from 1.
        line: u64,
        /// What is wrong with it.
        cause: String,
        /// The events that were imported before it.
        imported: u64,
    },
    /// An import failed after it had begun.
    #[error("{cause}. The import stopped after {}", Progress::Import { events: *imported, is_resumable: *is_resumable })]
    Stopped {
        /// Why.
        cause: Box<Error>,
        /// How many events from the start of the input are in the channel.
        imported: u64,
        /// Whether the input is a file, so that the same import goes on from there.
        is_resumable: bool,
    },
    /// A replay failed after it had begun.
    #[error("{cause}. The replay stopped after {progress}")]
    ReplayStopped {
        /// Why.
        cause: Box<Error>,
        /// How far it got, in words.
        progress: String,
    },
    /// A replay or an import filled the disk under this directory.
    #[error("the disk under {} is full; free some space, or add a data directory on another disk", .0.display())]
    DiskFull(PathBuf),
    /// A replay was refused, since it would fill the disk.
    #[error(
        "the replay needs about {needed_bytes} bytes and {free_bytes} are free, so nothing has changed. Free some \
         space, or `export` the delivered events to a file on another disk and `import` that. Whenever the import \
         fills the disk, let the agent drain the channel, then import the file again to go on"
    )]
    NoRoomToReplay {
        /// An estimate of the space that it needs.
        needed_bytes: u64,
        /// The free space under the data directories.
        free_bytes: u64,
    },
    /// The channel keeps no delivered events.
    #[error(
        "retention is off in {}, so it keeps no delivered events; set `retention` or `retentionBytes` to keep \
         those that are delivered from then on",
        .0.display()
    )]
    NoRetention(PathBuf),
    /// A repair has healed what it could, and lacks a key for the other steps.
    #[error("healing is done ({}), but not the other steps: {cause}", count(*blocks, "block"))]
    OnlyHealed {
        /// The blocks that were healed.
        blocks: u64,
        /// Which key.
        cause: Box<Error>,
    },
    /// Encrypted events were to go to this channel, without [`accepting_plaintext`](super::Inspector::accepting_plaintext).
    #[error("the events are encrypted, and the channel in {} would store them in the clear; have it encrypt too", .0.display())]
    WouldDecrypt(PathBuf),
    /// The options call for encryption, and this channel still retains events in the clear.
    #[error(
        "the channel in {} is set to encrypt, but does not yet; start the agent once, which switches that on",
        .0.display()
    )]
    NotEncryptedYet(PathBuf),
    /// Dropped events were to be saved in this file, among those of their encrypted channel.
    #[error("{} would hold events in the clear, inside an encrypted channel; save them elsewhere", .0.display())]
    SavedInClear(PathBuf),
    /// A channel was to be created, or to give up its active key, and none of several keys is active.
    #[error("there are several keys; name the one that is to encrypt the channel")]
    NoActiveKey,
    /// The key of this name was to be given up, and is among those given.
    #[error("the key `{0}` is not lost: it is among those given, so nothing is given up")]
    KeyNotLost(String),
    /// A key was to be given up that the channel does not know.
    #[error("the channel knows no key named `{0}`; `channel-inspect stat` lists its keys")]
    UnknownKey(String),
    /// The active key, which has this name, was to be given up with no other to take its place.
    #[error("without the key `{0}`, the channel would store new events in the clear; give it a new key")]
    NoKeyLeft(String),
    /// The last import was of the same file.
    #[error("this file has been imported already")]
    AlreadyImported,
    /// The removal would leave the queue in more runs than this.
    #[error(
        "that would split the queue into more than {0} runs; `export` the events to keep and `import` them \
         into a new channel, or choose fewer events"
    )]
    TooScattered(u64),
    /// The disk has no room for the list of the runs that the queue would be left in.
    #[error(
        "the disk is too full to record so scattered a removal, and nothing was dropped; free some space, \
         or drop the oldest events"
    )]
    NoRoomToScatter,
    /// The source and the destination of a move are one channel, or copies of one.
    #[error("the source and the destination are the same channel, or copies of one")]
    SameChannel,
    /// The queue did not hold what was just read from it.
    #[error("the queue changed while it was locked; run `verify`, then try again")]
    Changed,
    /// A cursor with this key has an unknown layout.
    #[error("the cursor `{0}` comes from a later version of logchute; use that version")]
    Cursor(String),
}
