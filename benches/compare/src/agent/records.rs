//! The same lines as records of several lines and as containers' logs, beside plain ones.

use std::fs::{self, File};
use std::io::Write;

use anyhow::Result;

use super::process::{FILE_ROLL, Program, taildir};
use super::throughput::{in_scratch, one_agent};
use super::{LINE_BYTES, lines};
use crate::Arguments;
use crate::report::{self, Rounds, figure};

const CHUNK_LINES: usize = 10_000;
const LINES: usize = 3_000_000;
/// The kubelet's layout, which gives each event three more headers.
const FOLDER: &str = "shop_checkout-7d9f8b6c5d-x2k4p_0a1b2c3d-0a1b-4c3d-8e5f-0a1b2c3d4e5f/server";
const CONTAINER: &str = "sources.r.lineFormat = container\n";
const TRACES: &str = "sources.r.multiline.start = java python go\nsources.r.multiline.timeout = 10\n";
const PATTERN: &str =
    "sources.r.multiline.start = ^\\\\d{4}-\\\\d\\\\d-\\\\d\\\\d\nsources.r.multiline.timeout = 10\n";

/// Makes the file's line of a time, a stream and a text.
type Wrap = fn(&str, &str, &str) -> String;

pub fn formats(arguments: &Arguments) -> Result<()> {
    let plain: Wrap = |_, _, text| format!("{text}\n");
    let cri: Wrap = |time, stream, text| format!("{time} {stream} F {text}\n");
    let docker: Wrap = |time, stream, text| {
        format!("{{\"log\":\"{text}\\n\",\"stream\":\"{stream}\",\"time\":\"{time}\"}}\n")
    };
    let inputs = [arguments.scratch()?, arguments.scratch()?, arguments.scratch()?];
    let [plain, cri, docker] = [(0, plain), (1, cri), (2, docker)].map(|(index, wrap)| -> Result<String> {
        let dir = inputs[index].path().join(FOLDER);
        fs::create_dir_all(&dir)?;
        write_log(File::create_new(dir.join("0.log"))?, wrap)?;
        Ok(taildir(&dir) + FILE_ROLL)
    });
    let (plain, cri, docker) = (plain?, cri? + CONTAINER, docker? + CONTAINER);
    let flows = [
        ("plain lines", plain.clone()),
        ("multi-line, by language", plain.clone() + TRACES),
        ("multi-line, by a pattern", plain + PATTERN),
        ("CRI", cri.clone()),
        ("CRI, multi-line by language", cri + TRACES),
        ("Docker", docker),
    ];
    let mut results = vec![<(Rounds, Rounds)>::default(); flows.len()];
    for _ in 0..arguments.rounds {
        for ((_, keys), (rates, memory)) in flows.iter().zip(&mut results) {
            let (rate, peak) = in_scratch(arguments, |dir| {
                one_agent(Program::Logchute(&arguments.logchute), dir, keys, LINES)
            })?;
            rates.0.push(rate);
            memory.0.push(peak);
        }
    }
    report::table(
        "Records and containers' logs",
        &["Input", "Thousand lines/s", "Share of plain lines", "Peak MiB"],
    );
    for ((name, _), (rates, memory)) in flows.iter().zip(&results) {
        report::row(&[
            name,
            &rates.summary(1e-3),
            &rates.over(&results[0].0).summary(1.0),
            &figure(memory.quantile(1.0)),
        ]);
    }
    Ok(())
}

/// Of each 50 lines, the last ten are a trace on the second stream. A line comes every 100 µs.
fn write_log(mut file: File, wrap: Wrap) -> Result<()> {
    let filling = String::from_utf8(lines(CHUNK_LINES))?.replace(['"', '\\'], "_");
    for chunk in 0..LINES / CHUNK_LINES {
        let line = |(index, filling): (usize, &str)| {
            let time = format!("2027-01-01T00:{:02}:{:02}.{index:04}12345Z", chunk / 60, chunk % 60);
            let (start, stream) = match index % 50 {
                ..40 => ("2027-01-01 INFO ", "stdout"),
                40 => ("2027-01-01 ERROR ", "stderr"),
                _ => ("    at ", "stderr"),
            };
            wrap(&time, stream, &format!("{start}{}", &filling[start.len()..LINE_BYTES - 1]))
        };
        file.write_all(String::from_iter(filling.lines().enumerate().map(line)).as_bytes())?;
    }
    Ok(file.sync_data()?)
}
