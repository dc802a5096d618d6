//! Real crashes of a real process: kills on any storage, and power cuts under ext4 or xfs.

#[cfg(target_os = "linux")]
mod device;
mod driver;
mod folder;
mod kill;
#[cfg(target_os = "linux")]
mod power_cut;
mod worker;

pub(super) use folder::TestFolder;
pub use kill::kill;
#[cfg(target_os = "linux")]
pub use power_cut::{Format, power_cut};
pub use worker::{Worker, work};

use crate::fs::FileError;

/// Why a test could not be run. This says nothing about the channel.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The machine lacks something.
    #[error("power cuts need {0}")]
    Lacks(String),
    /// A program failed.
    #[error("`{program}` failed: {message}")]
    Program {
        /// Its name.
        program: String,
        /// What it said.
        message: String,
    },
    /// A path cannot be put into a configuration file or a script as it is.
    #[error(
        "the path {0:?} may need quoting in a configuration file or script; test in a folder whose path has \
         only letters, digits and /._-+@, or take the path from the environment"
    )]
    NeedsQuoting(std::path::PathBuf),
    /// The command asks for the path of a configuration file, and none was given.
    #[error("the command has {{config}} in it, but no configuration file was given to stand for it")]
    NoConfig,
    /// An earlier configuration file has the name of this one.
    #[error("{0:?} has the name of another configuration file, and all are copied to one folder; rename it")]
    SameName(std::path::PathBuf),
    /// The command's program cannot be started, for this reason.
    #[error("cannot run {0:?}: {1}")]
    CannotRun(std::path::PathBuf, &'static str),
    /// A file operation failed.
    #[error(transparent)]
    File(#[from] FileError),
}
