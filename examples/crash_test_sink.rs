//! Crash-tests a sink of your own: `cargo run --example crash_test_sink`.
//!
//! The sink appends lines to one file. Before each write it stores what it is about to write, and where, in
//! a cursor that the take deletes. Cutting off just those bytes at a start makes it exactly once. The kit then
//! shows what happens when it leaves out a sync, never cuts, or cuts whatever lies past the committed length.

use std::path::Path;
use std::sync::Arc;

use logchute::Batch;
use logchute::api::{ComponentError, CursorStore, CursorUpdate, Delivery, Guarantee, Sink};
use logchute::crashtest::{SinkTest, Violation};
use logchute::fs::sim::SimDisk;
use logchute::fs::{At, File, FileSystem, Open, Privacy};

const OUTPUT: &str = "/lines.txt";
const INTENT: &str = "intent";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    SkipsSync,
    ForgetsDirectory,
    NeverCutsBack,
    CutsUnread,
}

struct LineSink {
    fs: Arc<dyn FileSystem>,
    file: Option<Box<dyn File>>,
    len: u64,
    bug: Option<Bug>,
}

impl LineSink {
    fn file(&self) -> &dyn File {
        self.file.as_deref().expect("the sink is started")
    }
}

impl Sink for LineSink {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let path = Path::new(OUTPUT);
        let exists = self.fs.exists(path).at("find", path)?;
        let mode = if exists { Open::Write } else { Open::CreateNew(Privacy::Umask) };
        let file = self.fs.open(path, mode).at("open", path)?;
        if self.bug != Some(Bug::ForgetsDirectory) {
            self.fs.sync_dir(Path::new("/")).at("sync the folder of", path)?;
        }
        self.len = file.metadata().at("measure", path)?.len;
        let intent = cursors.load()?.pop().filter(|cursor| !cursor.suspect);
        if let Some((start, lines)) =
            intent.as_ref().and_then(|cursor| cursor.value.bytes.split_first_chunk())
        {
            let start = u64::from_le_bytes(*start).min(self.len);
            let mut found = vec![0; lines.len()];
            file.read_full_at(&mut found, start).at("read", path)?;
            // A power cut can leave zeros. Anything else may have been delivered after a backup of the channel.
            let is_undone = self.len - start <= lines.len() as u64
                && found.iter().zip(lines).all(|(found, meant)| found == meant || *found == 0);
            if self.bug == Some(Bug::CutsUnread) || (is_undone && self.bug != Some(Bug::NeverCutsBack)) {
                file.set_len(start).and_then(|()| file.sync()).at("cut", path)?;
                self.len = start;
            }
        }
        self.file = Some(file);
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let lines = batch.iter().flat_map(|event| [event.body, b"\n"]).collect::<Vec<_>>().concat();
        // The built-in sinks store checksums in place of the bytes.
        let intent = [&self.len.to_le_bytes()[..], &lines].concat();
        delivery.store.store(&[CursorUpdate::set(INTENT, 1, intent)])?;
        self.file().write_all_at(&lines, self.len).at("write", Path::new(OUTPUT))?;
        self.len += lines.len() as u64;
        delivery.cursors.push(CursorUpdate::delete(INTENT));
        Ok(())
    }

    fn flush(&mut self) -> Result<(), ComponentError> {
        if self.bug != Some(Bug::SkipsSync) {
            self.file().sync().at("sync", Path::new(OUTPUT))?;
        }
        Ok(())
    }

    fn stop(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.abort();
        Ok(())
    }

    fn abort(&mut self) {
        self.file = None;
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }
}

fn read_lines(disk: &SimDisk) -> Vec<Vec<u8>> {
    let bytes = disk.read(OUTPUT).unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().map(Vec::from).collect()
}

fn crash_test(bug: Option<Bug>) -> Result<u64, Violation> {
    let build = |fs| LineSink { fs, file: None, len: 0, bug };
    let test = SinkTest { build, read_output: read_lines, events: 50, seed: 1 };
    Ok(test.run()? + test.run_restores()?)
}

fn main() -> Result<(), Violation> {
    println!("The sink came through {} crashes and restores.", crash_test(None)?);
    for bug in [Bug::SkipsSync, Bug::ForgetsDirectory, Bug::NeverCutsBack, Bug::CutsUnread] {
        println!("{bug:?} is caught: {}", crash_test(Some(bug)).expect_err("the kit catches this bug"));
    }
    Ok(())
}

#[test]
fn the_right_sink_passes_and_each_bug_is_caught() {
    main().unwrap();
}
