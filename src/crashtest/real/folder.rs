//! The one folder that a test works in.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::fs::{At, FileError};

/// A new folder. It is removed when it is dropped.
pub(in crate::crashtest) struct TestFolder(TempDir);

impl TestFolder {
    pub fn create(inside: &Path) -> Result<Self, FileError> {
        let inside = &std::fs::canonicalize(inside).at("open the folder", inside)?;
        let folder = tempfile::Builder::new().prefix("crashtest-").tempdir_in(inside);
        folder.map(Self).at("create a folder in", inside)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Returns its path if it is kept.
    pub fn finish(self, keep: bool) -> Result<Option<PathBuf>, FileError> {
        if keep {
            return Ok(Some(self.0.keep()));
        }
        let path = self.path().to_owned();
        self.0.close().map(|()| None).at("remove", &path)
    }
}
