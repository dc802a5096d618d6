//! A backlog drained to a server, beside curl sending the same bytes ready-made.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use logchute::FileChannel;

use super::process::Program;
use crate::Arguments;
use crate::contenders::Queue;
use crate::contenders::file_channel::options;
use crate::report::{self, Rounds};

const S3_LINES: usize = 3_000_000;
const BULK_LINES: usize = 300_000;
/// As the bulk sink has by default.
const IN_FLIGHT: &str = "4";
const REQUEST_LINES: usize = 10_000;
const COLUMNS: &[&str] = &["Sink", "Thousand lines/s", "curl's", "Share of curl"];

pub fn s3(arguments: &Arguments) -> Result<()> {
    let Some(url) = &arguments.s3 else { return Ok(()) };
    let (endpoint, bucket) = url.trim_end_matches('/').rsplit_once('/').context("--s3 names no bucket")?;
    let variable = |name| std::env::var(name).with_context(|| format!("--s3 needs {name}"));
    let login = format!("{}:{}", variable("AWS_ACCESS_KEY_ID")?, variable("AWS_SECRET_ACCESS_KEY")?);
    let signer = format!("aws:amz:{}:s3", variable("AWS_REGION")?);
    let signed = ["--aws-sigv4", &signer, "-u", &login, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"];
    report::table("A backlog of access log lines to S3", COLUMNS);
    for codec in ["none", "zstd", "gzip"] {
        compare(arguments, &format!("s3, codec = {codec}"), S3_LINES, |dir, name| {
            let keys =
                format!("type = s3\nendpoint = {endpoint}\npath = s3://{bucket}/{name}\ncodec = {codec}");
            let ours = drain(arguments, dir, S3_LINES, &keys)?;
            let listing =
                curl(dir, &[&signed[..], &[&format!("{endpoint}/{bucket}?prefix={name}")]].concat())?;
            let keys = listing.split("<Key>").filter_map(|rest| Some(rest.split_once("</Key>")?.0));
            let files = Vec::from_iter(keys.filter_map(|key| key.rsplit('/').next())).join(",");
            let [folder, objects] =
                ["", &format!("{{{files}}}")].map(|it| format!("{endpoint}/{bucket}/{name}/{it}"));
            let remove = || curl(dir, &[&signed[..], &["-X", "DELETE", &objects]].concat());
            curl(dir, &[&signed[..], &["--remote-name-all", &objects]].concat())?;
            remove()?;
            let theirs =
                timed(dir, || curl(dir, &[&signed[..], &["-T", &format!("{{{files}}}"), &folder]].concat()))?;
            remove().map(|_| [ours, theirs])
        })?;
    }
    Ok(())
}

pub fn bulk(arguments: &Arguments) -> Result<()> {
    let Some(url) = arguments.bulk.as_ref().map(|url| url.trim_end_matches('/')) else { return Ok(()) };
    report::table("A backlog of access log lines to a search engine", COLUMNS);
    compare(arguments, "elasticsearch", BULK_LINES, |dir, index| {
        let into_new_index = |send: &dyn Fn() -> Result<Duration>| {
            curl(dir, &["-X", "PUT", &format!("{url}/{index}")])?;
            let time = send()?;
            curl(dir, &[&format!("{url}/{index}/_refresh")])?;
            let count = curl(dir, &[&format!("{url}/_cat/count/{index}?h=count")])?;
            ensure!(count.trim() == BULK_LINES.to_string(), "the index has {count} documents");
            curl(dir, &["-X", "DELETE", &format!("{url}/{index}")]).map(|_| time)
        };
        let keys = format!("type = elasticsearch\nhostNames = {url}\nindex = {index}");
        let ours = into_new_index(&|| drain(arguments, dir, BULK_LINES, &keys))?;
        let files = format!("[0-{}].ndjson", write_requests(dir, index)? - 1);
        let target = format!("{url}/_bulk?filter_path=items.*.status,items.*.error");
        let post = [
            "-X",
            "POST",
            "-H",
            "Content-Type: application/x-ndjson",
            "-H",
            "Expect:",
            "-T",
            &files,
            &target,
        ];
        Ok([ours, into_new_index(&|| timed(dir, || curl(dir, &post)))?])
    })
}

/// `round` is given a new folder and a new name, and returns the sink's time and curl's.
fn compare(
    arguments: &Arguments,
    label: &str,
    lines: usize,
    round: impl Fn(&Path, &str) -> Result<[Duration; 2]>,
) -> Result<()> {
    let mut rates = [Rounds::default(), Rounds::default()];
    // The first round warms the server up.
    for number in 0..=arguments.rounds {
        let times = round(arguments.scratch()?.path(), &format!("bench-{:016x}", fastrand::u64(..)))?;
        for (rates, time) in rates.iter_mut().zip(times).filter(|_| number > 0) {
            rates.0.push(lines as f64 / time.as_secs_f64());
        }
    }
    let [ours, theirs] = &rates;
    report::row(&[label, &ours.summary(1e-3), &theirs.summary(1e-3), &ours.over(theirs).summary(1.0)]);
    Ok(())
}

/// About 200 bytes, which compress as a web server's log does. It needs no escapes in JSON.
fn line(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let (host, item, trace) = (random.u16(..), random.u32(..100_000), random.u64(..));
    let (second, bytes, version) = (number / 1000 % 3600, random.u32(..50_000), random.u8(120..140));
    format!(
        "10.0.{}.{} - - [04/Jan/2027:10:{:02}:{:02} +0000] GET /shop/items/{item}?trace={trace:016x} HTTP/1.1 200 {bytes} \
         Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{version}.0",
        host >> 8,
        host & 0xff,
        second / 60,
        second % 60
    )
}

/// Writes the requests that the bulk sink would make, and returns their count.
fn write_requests(dir: &Path, index: &str) -> Result<usize> {
    for request in 0..BULK_LINES / REQUEST_LINES {
        let mut text = String::new();
        for number in request * REQUEST_LINES..(request + 1) * REQUEST_LINES {
            writeln!(
                text,
                r#"{{"create":{{"_index":"{index}","_id":"{:016x}{number:016x}"}}}}"#,
                u64::MAX / 3
            )?;
            writeln!(text, r#"{{"@message":"{}","@timestamp":"2027-01-04T10:00:00.123Z"}}"#, line(number))?;
        }
        fs::write(dir.join(format!("{request}.ndjson")), text)?;
    }
    Ok(BULK_LINES / REQUEST_LINES)
}

/// Fills a channel, and times `logchute drain` with a sink of these keys.
fn drain(arguments: &Arguments, dir: &Path, lines: usize, keys: &str) -> Result<Duration> {
    let channel = FileChannel::open_with(options(dir))?;
    for first in (0..lines).step_by(REQUEST_LINES) {
        let bodies = Vec::from_iter((first..first + REQUEST_LINES).map(|number| line(number).into_bytes()));
        Queue::put(&channel, 0, &bodies)?;
    }
    channel.close()?;
    let keys: String = keys.lines().map(|line| format!("sinks.k.{line}\n")).collect();
    let keys = format!("channels.c.capacity = 1000000000\nsinks = k\nsinks.k.channel = c\n{keys}");
    let mut drain = Program::Logchute(&arguments.logchute).command("drain", dir, &keys)?;
    timed(dir, || output_of(&mut drain))
}

/// It starts once all earlier writes have reached the disk.
fn timed(dir: &Path, work: impl FnOnce() -> Result<String>) -> Result<Duration> {
    rustix::fs::syncfs(File::open(dir)?)?;
    let start = Instant::now();
    work().map(|_| start.elapsed())
}

fn curl(dir: &Path, arguments: &[&str]) -> Result<String> {
    let always = ["-sSf", "--fail-early", "--parallel", "--parallel-immediate", "--parallel-max", IN_FLIGHT];
    output_of(Command::new("curl").args(always).args(arguments).current_dir(dir))
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {program:?}"))?;
    ensure!(output.status.success(), "{program:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
