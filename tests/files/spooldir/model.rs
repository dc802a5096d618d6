//! Seeded runs in which writers pause and go on at any moment, under restarts and back pressure.
//! `LOGCHUTE_SPOOL_SEEDS` scales it up, and `LOGCHUTE_SPOOL_SEED` is the first.

use logchute::fs::{File, Open, Privacy};

use crate::rig::pack;
use crate::rig::{Rig, memory_channel, text};
use crate::support::count_from_env;

/// A program that keeps its file in the spool open.
struct Writer {
    file: Box<dyn File>,
    len: u64,
    /// It writes a member of an archive each time, if it has a format.
    format: Option<&'static str>,
    lines: usize,
}

#[test]
fn every_line_comes_once_and_in_its_files_order() {
    let first = count_from_env("LOGCHUTE_SPOOL_SEED", 0);
    for seed in first..first + count_from_env("LOGCHUTE_SPOOL_SEEDS", 45) {
        let mut random = fastrand::Rng::with_seed(seed);
        let policies =
            [("deletePolicy", "never"), ("deletePolicy", "immediate"), ("trackingPolicy", "tracker_dir")];
        let mut rig = Rig::spooldir(&[policies[seed as usize % 3]]);
        rig.channel = memory_channel(random.u64(5..50));
        let (mut writers, mut read) = (Vec::<Writer>::new(), String::new());
        for _ in 0..60 {
            match random.u8(0..10) {
                0 => {
                    // A name is used again as soon as it is free.
                    let mut paths = (0..).map(|number| std::path::PathBuf::from(format!("/in/f{number}")));
                    let file = paths
                        .find_map(|path| rig.disk.fs().open(&path, Open::CreateNew(Privacy::Umask)).ok());
                    let format = [None, None, Some("gz"), Some("zst")][random.usize(0..4)];
                    writers.push(Writer { file: file.unwrap(), len: 0, format, lines: 0 });
                }
                1..=3 if !writers.is_empty() => {
                    let number = random.usize(0..writers.len());
                    let (writer, count) = (&mut writers[number], random.usize(1..20));
                    let lines = text(&format!("w{number}"), writer.lines..writer.lines + count);
                    let bytes =
                        writer.format.map_or_else(|| lines.clone().into(), |format| pack(format, &lines));
                    writer.file.write_all_at(&bytes, writer.len).unwrap();
                    (writer.len, writer.lines) = (writer.len + bytes.len() as u64, writer.lines + count);
                }
                4 => rig.stop(),
                5 | 6 => read.extend(
                    rig.take().into_iter().map(|event| String::from_utf8(event.body).unwrap() + "\n"),
                ),
                _ => rig.poll(),
            }
            rig.wait_millis(random.u64(1..1500));
        }
        read += &(rig.read() + &rig.read());
        for (number, writer) in writers.iter().enumerate() {
            let own: String =
                read.split_inclusive('\n').filter(|line| line.starts_with(&format!("w{number}-"))).collect();
            assert_eq!(own, text(&format!("w{number}"), 0..writer.lines), "seed {seed}");
        }
        assert_eq!(read.len(), writers.iter().map(|writer| 40 * writer.lines).sum::<usize>(), "seed {seed}");
        assert_eq!((rig.lost_bytes(), rig.stall(), rig.cursors()), (0, None, 0), "seed {seed}");
    }
}
