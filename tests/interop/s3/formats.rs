//! DuckDB and pyarrow read what each store of the file writer has.

use std::fs;
use std::path::Path;

use logchute::{Event, FileChannel};
use serde_json::{Value, json};

use crate::store::{Bucket, Kind, Store, python};
use crate::support::{event, put};
use crate::try_sink;

/// Writes the events, two in a take, to files in `dir` whose names end with `suffix`. Returns the rejections' reasons.
fn write(
    kind: &str,
    (serializer, codec): (&str, &str),
    suffix: &str,
    events: &[Event],
    dir: &Path,
) -> Vec<String> {
    let (channel, bucket) = (tempfile::tempdir().unwrap(), Bucket::new(&Store::shared(Kind::Minio)));
    let (channel, out) = (FileChannel::open(channel.path()).unwrap(), dir.display());
    let file_type = if codec == "none" { "DataStream" } else { "CompressedStream" };
    let settings = match kind {
        "s3" => format!("{}; codec = {codec}; {serializer}", bucket.settings("logs")),
        "hdfs" => format!(
            "hdfs.path = file://{out}; hdfs.fileType = {file_type}; hdfs.codeC = {codec}; hdfs.fileSuffix = .{suffix}; \
             hdfs.rollSize = 0; hdfs.rollCount = 0; {serializer}"
        ),
        _ => format!(
            "sink.directory = {out}; sink.codec = {codec}; sink.pathManager.extension = {suffix}; {}",
            serializer.replace("serializer", "sink.serializer")
        ),
    };
    put(&channel, events);
    let mut sink = try_sink(kind, &settings, &channel).unwrap();
    sink.step(2, true).unwrap();
    // What a crash cuts off must leave a file that can be read.
    sink.step(2, false).and_then(|_| sink.restart()).and_then(|()| sink.drain(2)).unwrap();
    let reasons = sink.rejected.drain(..).map(|(_, reason)| reason).collect();
    sink.stop().unwrap();
    bucket
        .objects()
        .iter()
        .for_each(|(key, bytes)| fs::write(dir.join(key.replace('/', "-")), bytes).unwrap());
    reasons
}

fn duckdb(sql: &str, dir: &Path) -> Value {
    python(&["query", &sql.replace("DIR", dir.to_str().unwrap())])
}

fn pyarrow(dir: &Path) -> Vec<Value> {
    let paths =
        Vec::from_iter(fs::read_dir(dir).unwrap().map(|file| file.unwrap().path().display().to_string()));
    let arguments = Vec::from_iter(["parquet_rows"].into_iter().chain(paths.iter().map(String::as_str)));
    python(&arguments).as_array().unwrap().clone()
}

fn assorted() -> Vec<Event> {
    let timed = event("a \"line\"\nand ü", &[("timestamp", "1700000000123"), ("host", "web1")]);
    vec![
        timed,
        event("b", &[]),
        event("c", &[("timestamp", "noon")]),
        event("", &[("", "")]),
        Event::new([0xff, 0]),
    ]
}

const KINDS: [&str; 3] = ["file_roll", "hdfs", "s3"];

#[test]
fn json_lines_in_zstd() {
    for kind in KINDS {
        let dir = tempfile::tempdir().unwrap();
        write(kind, ("serializer = json", "zstd"), "jsonl.zst", &assorted(), dir.path());
        let sql = "SELECT body, body_base64, headers['host'] FROM read_json('DIR/*.jsonl.zst', \
                   columns = {body: 'VARCHAR', body_base64: 'VARCHAR', headers: 'MAP(VARCHAR, VARCHAR)'}) ORDER BY body";
        let rows = json!([
            ["", null, null],
            ["a \"line\"\nand ü", null, "web1"],
            ["b", null, null],
            ["c", null, null],
            [null, "/wA=", null]
        ]);
        assert_eq!(duckdb(sql, dir.path()), rows, "{kind}");
    }
}

#[test]
fn parquet_with_time_headers_and_body() {
    for (kind, codec) in KINDS.into_iter().zip(["zstd", "snappy", "gzip"]) {
        let dir = tempfile::tempdir().unwrap();
        let serializer = format!("serializer = parquet; serializer.compressionCodec = {codec}");
        write(kind, (&serializer, "none"), "parquet", &assorted(), dir.path());
        let sql = "SELECT epoch_ms(time), cardinality(headers), body, hex(body_bytes) FROM 'DIR/*.parquet' ORDER BY body";
        let rows = json!([
            [null, 1, "", null],
            [1_700_000_000_123_u64, 2, "a \"line\"\nand ü", null],
            [null, 0, "b", null],
            [null, 1, "c", null],
            [null, 0, null, "FF00"]
        ]);
        assert_eq!(duckdb(sql, dir.path()), rows, "{kind}");
        let (rows, headers) =
            (pyarrow(dir.path()), json!([["timestamp", "1700000000123"], ["host", "web1"]]));
        let first = json!({ "time": "2023-11-14 22:13:20.123000+00:00", "headers": headers, "body": "a \"line\"\nand ü", "body_bytes": null });
        assert!(rows.len() == 5 && rows.contains(&first), "{kind}: {rows:?}");
    }
}

#[test]
fn parquet_with_typed_columns() {
    let serializer = "serializer = parquet; serializer.fields.role = user.roles[0]; \
                      serializer.columns = n:long at:timestamp ms:double ok:boolean role:string user:json";
    let bodies = [
        r#"{"n": 1, "at": "2023-11-14T22:13:20Z", "ms": 1.5, "ok": true, "user": {"roles": ["adm\u00efn"]}}"#,
        r#"{"n": 1.5}"#,
        r#"{"n": "2", "at": 1700000000001, "ms": 2, "ok": null}"#,
        r#"{"n": 3.0, "other": []}"#,
        r#"{"n": 4, "ok": "perhaps"}"#,
        "not JSON",
    ];
    for kind in KINDS {
        let dir = tempfile::tempdir().unwrap();
        let reasons = write(kind, (serializer, "none"), "parquet", &bodies.map(Event::new), dir.path());
        let causes = ["`n` does not fit", "`ok` does not fit", "not a JSON object"];
        assert!(
            reasons.len() == 3 && reasons.iter().zip(causes).all(|(reason, cause)| reason.contains(cause)),
            "{reasons:?}"
        );
        let sql = "SELECT n, epoch_ms(\"at\"), ms, ok, role, json_array_length(\"user\", 'roles') FROM 'DIR/*.parquet' ORDER BY n";
        let rows = json!([
            [1, 1_700_000_000_000_u64, 1.5, true, "admïn", 1],
            [2, 1_700_000_000_001_u64, 2.0, null, null, null],
            [3, null, null, null, null, null]
        ]);
        assert_eq!(duckdb(sql, dir.path()), rows, "{kind}");
        assert_eq!(pyarrow(dir.path()).len(), 3);
    }
}

#[test]
fn a_parquet_file_that_has_many_footers_is_full() {
    let dir = tempfile::tempdir().unwrap();
    write(
        "file_roll",
        ("serializer = parquet", "none"),
        "parquet",
        &crate::support::numbered(0..200),
        dir.path(),
    );
    let sql = "SELECT count(DISTINCT body) FROM read_parquet('DIR/*.parquet', filename = true) GROUP BY filename ORDER BY ALL";
    assert_eq!(duckdb(sql, dir.path()), json!([[2], [70], [128]]));
}
