//! What taildir and spooldir have in common as components: their start and stop, and the paths in their settings.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::api::{ChannelError, ComponentError, Guarantee, Intake, PollableSource, Source, Status};
use crate::config::{ConfigError, Context};
use crate::fs::{At, FileKind, FileSystem};

/// A file source from one start to the next stop. It resumes from what is stored alone.
pub(crate) trait Session: Send + Sized + 'static {
    type Config: Send + Sync;
    fn start(config: Arc<Self::Config>, intake: &dyn Intake) -> Result<Self, ComponentError>;
    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError>;
    fn stop(self, intake: &dyn Intake) -> Result<(), ChannelError>;
}

pub(crate) struct FileSource<S: Session> {
    config: Arc<S::Config>,
    batch_size: Option<NonZeroUsize>,
    session: Option<S>,
}

impl<S: Session> FileSource<S> {
    pub fn build(batch_size: Option<NonZeroUsize>, config: S::Config) -> Source {
        Source::Pollable(Box::new(Self { config: Arc::new(config), batch_size, session: None }))
    }
}

impl<S: Session> PollableSource for FileSource<S> {
    fn start(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        self.session = None;
        self.session = Some(S::start(Arc::clone(&self.config), intake)?);
        Ok(())
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        self.session.as_mut().ok_or_else(|| ComponentError::outage("it has not been started"))?.poll(intake)
    }

    fn stop(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        Ok(self.session.take().map_or(Ok(()), |session| session.stop(intake))?)
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn replays(&self) -> bool {
        true
    }

    fn batch_size(&self) -> Option<usize> {
        self.batch_size.map(NonZeroUsize::get)
    }
}

/// The absolute form of the path that `key` gave, with its symbolic links kept.
pub(crate) fn absolute(
    fs: &dyn FileSystem,
    path: &Path,
    context: &Context,
    key: &str,
) -> Result<PathBuf, ConfigError> {
    let here = Path::new(".");
    let base =
        if path.is_absolute() { Ok(PathBuf::new()) } else { fs.canonicalize(here).at("resolve", here) };
    Ok(base.map_err(|error| context.error(key, error))?.join(path).components().collect())
}

/// Warns unless the directory that `key` gave exists on this host.
pub(crate) fn warn_if_missing(fs: &dyn FileSystem, dir: &Path, context: &Context, key: &str) {
    if fs.metadata(dir).is_ok_and(|found| found.kind == FileKind::Directory) {
        return;
    }
    let has_wildcard = dir.to_string_lossy().contains(['*', '[', '{']);
    let hint = if has_wildcard { " (that is taken as a name, not as a pattern)" } else { "" };
    context.warn(key, format!("there is no directory {} on this host{hint}", dir.display()));
}
