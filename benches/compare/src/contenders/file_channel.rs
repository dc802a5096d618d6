//! logchute, through the API that its README shows. It is built a second time for a baseline.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::library::channel::file::{Options, PutTransaction};
use super::library::{EventRef, FileChannel};
use crate::contenders::Queue;

/// The defaults, with room for any backlog, and checkpoints often enough to fall inside a measurement.
pub fn options(dir: &Path) -> Options {
    Options { capacity: u64::MAX / 2, checkpoint_interval: Duration::from_secs(1), ..Options::new(dir) }
}

pub fn gather<'a>(channel: &'a FileChannel, bodies: &[Vec<u8>]) -> Result<PutTransaction<'a>> {
    let mut put = channel.begin_put();
    for body in bodies {
        put.put(EventRef::new(body))?;
    }
    Ok(put)
}

impl Queue for FileChannel {
    fn put(&self, _thread: usize, bodies: &[Vec<u8>]) -> Result<()> {
        Ok(gather(self, bodies)?.commit()?)
    }

    fn take(&self, events: usize) -> Result<Option<usize>> {
        let mut take = self.begin_take();
        let count = take.take_batch(events, Duration::ZERO)?.iter().map(black_box).count();
        take.commit()?;
        Ok(Some(count))
    }
}
