//! How long compressed files linger, and how small that makes them.

use std::io::Read;
use std::time::Duration;

use logchute::Event;
use logchute::api::{Batching, Environment, Sink};
use logchute::flow::{Link, SinkDriver};
use logchute::fs::sim::SimDisk;

use crate::readers::{decompress, sequence_values};
use crate::support::{Settings, build_sink, put};
use crate::trials::{avro_bodies, open_channel, text_lines};

const GZIP: Settings = &[("hdfs.fileType", "CompressedStream"), ("hdfs.codeC", "gzip")];
const LINES_PER_SECOND: usize = 20;

fn hdfs(settings: Settings, env: &Environment) -> Box<dyn Sink> {
    let never = ["hdfs.rollInterval", "hdfs.rollSize", "hdfs.rollCount"].map(|key| (key, "0"));
    let place = [("hdfs.path", "file:///out"), ("hdfs.stateDir", "/dev/null")];
    build_sink("hdfs", &[&place[..], &never, settings].concat(), env).unwrap().0
}

fn lingering(batch_size: Option<usize>, millis: u64) -> Batching {
    Batching::joined(batch_size).linger(Duration::from_millis(millis))
}

#[test]
fn only_compressed_files_linger_unless_the_key_says_otherwise() {
    let (env, avro) = (Environment::new("k1"), [("hdfs.fileType", "DataStream"), ("serializer", "avro")]);
    let cases: [(Settings, Settings, Batching); 10] = [
        (&[], &[("hdfs.batchSize", "7")], lingering(Some(7), 0)),
        (&[], &[("hdfs.batchSize", "7"), ("hdfs.linger", "50")], lingering(Some(7), 50)),
        (&[], &[("hdfs.codeC", "snappy")], lingering(None, 10_000)),
        (&avro, &[], lingering(None, 0)),
        (&avro, &[("serializer.compressionCodec", "deflate")], lingering(None, 10_000)),
        (GZIP, &[("hdfs.rollInterval", "30"), ("hdfs.batchSize", "7")], lingering(None, 10_000)),
        (GZIP, &[("hdfs.rollInterval", "5"), ("hdfs.batchSize", "5000")], lingering(Some(5000), 2500)),
        (GZIP, &[("hdfs.rollInterval", "5"), ("hdfs.idleTimeout", "1")], lingering(None, 500)),
        (GZIP, &[("hdfs.rollInterval", "5"), ("linger", "60000")], lingering(None, 60_000)),
        (GZIP, &[("hdfs.linger", "0"), ("hdfs.batchSize", "7")], lingering(Some(7), 0)),
    ];
    for (format, more, expected) in cases {
        assert_eq!(hdfs(&[format, more].concat(), &env).batching(), expected, "{format:?} {more:?}");
    }
    for (serializer, millis) in [("text", 0), ("avro_event", 10_000)] {
        let codec = ("sink.serializer.compressionCodec", "snappy");
        let settings = [("sink.directory", "/out"), ("sink.serializer", serializer), codec];
        assert_eq!(build_sink("file_roll", &settings, &env).unwrap().0.batching(), lingering(None, millis));
    }
}

/// Short lines that are much alike, which lose most by being compressed in pieces.
fn syslog_lines(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let line = |number: usize| {
        let (second, pid, host) = (number / LINES_PER_SECOND, random.u32(..9999), random.u8(..20));
        let message = match random.u8(..3) {
            0 => format!("sshd[{pid}]: Accepted publickey for deploy from 10.0.0.{host}"),
            1 => format!("systemd[1]: Started Session {number} of user deploy."),
            _ => format!("CRON[{pid}]: pam_unix(cron:session): session closed for user root"),
        };
        format!("Mar  3 10:{:02}:{:02} web1 {message}", second / 60, second % 60)
    };
    (0..count).map(line).collect()
}

/// The file's size once the lines are delivered, `per_step` at a time. `read` must find them after each step.
fn size(settings: Settings, lines: &[String], per_step: usize, read: impl Fn(&[u8]) -> Vec<String>) -> usize {
    let (disk, channel) = (SimDisk::new(1), open_channel(&SimDisk::new(2)));
    let env = Environment::on("k1", disk.fs());
    let mut driver = SinkDriver::new(&env, hdfs(settings, &env), Link::new("c1", channel.clone()));
    let file = || disk.read(disk.files().iter().find(|path| path.starts_with("/out")).unwrap()).unwrap();
    let footer: &[u8] = if settings.contains(&("hdfs.codeC", "lzop")) { &[0; 4] } else { &[] };
    let mut sent = 0;
    for step in lines.chunks(per_step) {
        put(&*channel, &step.iter().map(|line| Event::new(&**line)).collect::<Vec<_>>());
        sent += driver.step(Duration::ZERO).unwrap();
        assert!(read(&[&file(), footer].concat()) == lines[..sent], "{settings:?}");
    }
    driver.stop().unwrap();
    assert_eq!(sent, lines.len());
    file().len()
}

/// Each step stands for one linger. Takes of ten lines would make gzip's output three times as large.
#[test]
fn a_trickle_compresses_nearly_as_well_as_one_piece() {
    let (lines, small_takes) = (syslog_lines(30 * LINES_PER_SECOND), ("hdfs.batchSize", "10"));
    let batching = hdfs(GZIP, &Environment::new("k1")).batching();
    let seconds = (1..=30).find(|seconds| batching == lingering(None, *seconds as u64 * 1000)).unwrap();
    let per_step = seconds * LINES_PER_SECOND;
    let check = |format: Settings, read: &dyn Fn(&[u8]) -> Vec<String>| {
        let trickled = size(&[format, &[small_takes]].concat(), &lines, per_step, read);
        let whole = size(format, &lines, lines.len(), read);
        assert!(trickled * 10 <= whole * 13, "{format:?}: {trickled} bytes, and {whole} in one piece");
        trickled
    };
    for codec in ["bzip2", "snappy", "deflate", "lzop"] {
        check(&[GZIP[0], ("hdfs.codeC", codec)], &|file| text_lines(&decompress(codec, file)));
    }
    check(&[("hdfs.codeC", "gzip")], &|file| sequence_values("gzip", file));
    let deflate = ("serializer.compressionCodec", "deflate");
    check(&[("hdfs.fileType", "DataStream"), ("serializer", "avro_event"), deflate], &avro_bodies);

    let (text, mut gzipped) = (lines.join("\n") + "\n", Vec::new());
    flate2::read::GzEncoder::new(text.as_bytes(), Default::default()).read_to_end(&mut gzipped).unwrap();
    assert!(check(GZIP, &|file| text_lines(&decompress("gzip", file))) * 10 <= gzipped.len() * 13);
}

#[test]
fn a_lingering_file_ends_at_the_same_event() {
    for rule in [("hdfs.rollCount", "10"), ("hdfs.rollSize", "37")] {
        let (disk, channel) = (SimDisk::new(1), open_channel(&SimDisk::new(2)));
        let env = Environment::on("k1", disk.fs());
        let sink = hdfs(&[GZIP, &[rule, ("hdfs.batchSize", "7")]].concat(), &env);
        let mut driver = SinkDriver::new(&env, sink, Link::new("c1", channel.clone()));
        put(&*channel, &vec![Event::new("four"); 25]);
        assert_eq!(driver.step(Duration::ZERO).unwrap(), 25);
        let files = disk.files().into_iter().filter(|path| path.starts_with("/out"));
        let found = files.map(|path| {
            let lines = text_lines(&decompress("gzip", &disk.read(&path).unwrap())).len();
            format!("{lines} {}", path.extension().unwrap().display())
        });
        assert_eq!(found.collect::<Vec<_>>(), ["10 gz", "10 gz", "5 tmp"], "{rule:?}");
    }
}
