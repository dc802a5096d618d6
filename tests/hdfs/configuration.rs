//! What is refused, and what is only missing on this host.

use std::fs;

use logchute::FileChannel;
use logchute::api::{ComponentError, Environment};
use tempfile::tempdir;

use crate::support::{
    SteppedSink, build_sink, component, numbered, put, read_output, run_logchute, sink_error,
};

#[test]
fn settings_that_cannot_be_honoured_are_refused() {
    let local = ("hdfs.path", "file:///logs");
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("hdfs.path", "gs://key:hunter2@bucket/logs")], "has the scheme `gs:`"),
        #[cfg(feature = "s3")]
        (&[("hdfs.path", "s3a://key:hunter2@bucket/logs")], "only a bucket's name"),
        (&[("hdfs.path", "hdfs://user:hunter2@host/logs")], "plain `host`"),
        (&[("hdfs.path", "hdfs://%{host}/logs")], "no escapes"),
        (&[("hdfs.path", "file://logs/today")], "absolute directory"),
        (&[("hdfs.path", "file:///%[user]")], "`%[localhost]`"),
        (&[local, ("hdfs.filePrefix", &"x".repeat(250))], "too long"),
        (&[local, ("hdfs.proxyUser", "alice")], "cannot be honoured"),
        (
            &[local, ("hdfs.kerberosPrincipal", "a@B"), ("hdfs.kerberosKeytab", "a.keytab")],
            "cannot be honoured",
        ),
        (&[local, ("hdfs.kerberosPrincipal", "a@B")], "needs `hdfs.kerberosKeytab`"),
        (&[local, ("hdfs.kerberosKeytab", "a.keytab")], "needs `hdfs.kerberosPrincipal`"),
        (&[local, ("hdfs.fileType", "DataStream"), ("hdfs.codeC", "gzip")], "CompressedStream"),
        (&[local, ("hdfs.fileType", "CompressedStream")], "hdfs.codeC: must be set"),
        (&[local, ("hdfs.codeC", "lz4")], "not one of"),
        (&[local, ("hdfs.timeZone", "Mars/Olympus")], "Mars/Olympus"),
        (&[local, ("hdfs.round", "true"), ("hdfs.roundUnit", "hour"), ("hdfs.roundValue", "25")], "1 to 24"),
    ];
    for (settings, expected) in cases {
        let message = sink_error("hdfs", settings);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{settings:?}: {message}");
    }
}

#[test]
fn a_bare_path_is_on_the_default_file_system_and_never_guessed() {
    let dir = tempdir().unwrap();
    let (conf, out) = (dir.path().to_str().unwrap(), dir.path().join("out"));
    let settings =
        [("hdfs.path", out.to_str().unwrap()), ("hdfs.confDir", conf), ("hdfs.fileType", "DataStream")];
    let (env, channel) = (Environment::new("k1"), FileChannel::open(dir.path().join("channel")).unwrap());
    assert!(build_sink("hdfs", &settings, &env).unwrap().1.contains("no `fs.defaultFS` was found"));
    assert!(matches!(
        SteppedSink::try_start("hdfs", &settings, &channel, &env),
        Err(ComponentError::Setup(_))
    ));

    let property = "<property><name>fs.defaultFS</name><value>\n file:/// </value></property>";
    fs::write(dir.path().join("core-site.xml"), format!("<configuration>{property}</configuration>"))
        .unwrap();
    put(&channel, &numbered(0..1));
    SteppedSink::start("hdfs", &settings, &channel).drain(1).unwrap();
    assert_eq!(read_output(&out), b"event 000000\n");
}

#[test]
fn a_batch_size_that_fits_the_channel_draws_no_warning_where_files_linger() {
    let channel = component("channels.c1", "type = memory\ntransactionCapacity = 100");
    let sink = "type = hdfs\nhdfs.path = file:///logs\nhdfs.codeC = gzip\nhdfs.batchSize = 100";
    let config = channel + &component("sinks.k1", sink);
    let (code, printed) = run_logchute(tempdir().unwrap().path(), &config, &["check"]);
    assert!(code == 0 && !printed.contains("transactionCapacity"), "{printed}");
}
