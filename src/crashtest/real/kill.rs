//! SIGKILL at random moments, on the user's own storage.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

use fastrand::Rng;

use super::driver::{Storage, drive};
use super::{SetupError, TestFolder, Worker};
use crate::crashtest::{Plan, Report};

/// Kills a worker again and again, in a new folder inside `dir`. The folder is kept only after a violation.
pub fn kill(dir: &Path, worker: &Worker, plan: &Plan) -> Result<Report, SetupError> {
    let folder = TestFolder::create(dir)?;
    let mut report = drive(&mut Folder(folder.path().to_owned()), worker, plan)?;
    if let (Some(kept), Some(finding)) = (folder.finish(report.violation.is_some())?, &mut report.violation) {
        finding.message += &format!("; the channel is kept in {}", kept.display());
    }
    Ok(report)
}

struct Folder(PathBuf);

impl Storage for Folder {
    fn boot(&mut self) -> Result<PathBuf, SetupError> {
        Ok(self.0.clone())
    }

    fn crash_soon(&mut self, worker: &mut Child, rng: &mut Rng) -> io::Result<()> {
        // So that the kill does not always follow a line of output.
        std::thread::sleep(Duration::from_micros(rng.u64(..500)));
        worker.kill()
    }

    fn shut_down(&mut self) -> Result<(), SetupError> {
        Ok(())
    }
}
