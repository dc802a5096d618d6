//! `channel-crashtest pipeline`: its arguments and its report.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum, value_parser};
use logchute::crashtest::pipeline::{
    Example, Faults, Feed, FileOrder, Gap, LINE_BYTES, Outcome, Pipeline, Promise, Tally, Trouble,
};
use logchute::internals::cli::{self, count};
use serde::Serialize;

use crate::{Run, Simulation, parse_time};

const DEFAULT_COUNT: u64 = 20;

#[derive(Args)]
#[command(after_help = "\
In COMMAND and in --config files, {input}, {output} and {state} stand for three folders inside the test's own. \
That is {dir}, and COMMAND runs in it. {config} is the copy of the first --config file. The environment has the \
same paths as CRASHTEST_INPUT and so on.

Exit status: 0 the promises were kept, 1 one was broken, 2 the test could not run or proves nothing, 130 interrupted.")]
pub struct Arguments {
    /// A folder for the test, which works only in a new folder inside it.
    dir: PathBuf,
    /// The program to test, and its arguments. No shell reads them.
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// What to judge the output by; several with commas between.
    #[arg(long, value_enum, value_delimiter = ',', required = true)]
    promise: Vec<Promise>,
    /// Copies this file to {dir}/config, with the paths filled in. It can be given several times.
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Keeps the test's folder even if the promises were kept.
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    run: Run,

    /// How lines reach the command.
    #[arg(long, value_enum, default_value = "log", help_heading = "Input")]
    feed: Feed,
    /// Lines a second.
    #[arg(long, default_value_t = defaults().lines_per_second, help_heading = "Input")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Lines in a spool file, or in a log before it is rotated [default: those of one second].
    #[arg(long, value_name = "LINES", value_parser = value_parser!(u32).range(1..), help_heading = "Input")]
    file_lines: Option<u32>,
    /// The length of the longest line.
    #[arg(long, value_name = "BYTES", default_value_t = defaults().line_bytes, help_heading = "Input")]
    #[arg(value_parser = value_parser!(u32).range(i64::from(*LINE_BYTES.start())..=i64::from(*LINE_BYTES.end())))]
    line_bytes: u32,

    /// Allows text around each line, such as a timestamp or JSON.
    #[arg(long, help_heading = "Output")]
    wrapped: bool,
    /// Leaves out files and folders with such a name or path, as in '*.tmp'. It can be given several times.
    #[arg(long, value_name = "PATTERN", value_parser = parse_pattern, help_heading = "Output")]
    ignore: Vec<String>,
    /// The order in which the files are read.
    #[arg(long, value_enum, value_name = "ORDER", default_value = "name", help_heading = "Output")]
    file_order: FileOrder,

    /// The longest that the command works between its first new line and its kill.
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "2s", help_heading = "Timing")]
    uptime: Duration,
    /// How long it may take from a start to its first new line.
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "60s", help_heading = "Timing")]
    startup: Duration,
    /// How long the last run may go without progress.
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "30s", help_heading = "Timing")]
    patience: Duration,
}

fn parse_pattern(text: &str) -> Result<String, &'static str> {
    match text {
        _ if text.contains([',', '{', '[', '?']) => {
            Err("only * is a wildcard; give --ignore once for each pattern")
        }
        _ if text.starts_with('/') => Err("a path begins inside {output}, without a /"),
        _ => Ok(text.to_owned()),
    }
}

fn defaults() -> Pipeline {
    Pipeline::new([""; 0], &[])
}

#[derive(Serialize)]
struct Summary<'a> {
    test: &'static str,
    seed: u64,
    seconds: f64,
    interrupted: bool,
    promises: &'a [Promise],
    #[serde(flatten)]
    outcome: Outcome,
}

impl Arguments {
    pub fn test(self) -> Result<ExitCode, Box<dyn Error>> {
        let mut pipeline = Pipeline::new(self.command, &self.promise);
        pipeline.configs = self.config;
        pipeline.keep = self.keep;
        pipeline.feed = self.feed;
        pipeline.lines_per_second = self.rate;
        pipeline.file_lines = self.file_lines.unwrap_or(self.rate);
        pipeline.line_bytes = self.line_bytes;
        pipeline.wrapped = self.wrapped;
        pipeline.ignore = self.ignore;
        pipeline.file_order = self.file_order;
        pipeline.uptime = self.uptime;
        pipeline.startup = self.startup;
        pipeline.patience = self.patience;

        let (plan, started) =
            (self.run.plan("pipeline", DEFAULT_COUNT, &Simulation::default())?, Instant::now());
        let outcome = pipeline.test(&self.dir, &plan)?;
        let summary = Summary {
            test: "pipeline",
            seed: plan.seed,
            seconds: started.elapsed().as_millis() as f64 / 1000.0,
            interrupted: plan.stop.load(Ordering::Relaxed),
            promises: &pipeline.promises,
            outcome,
        };
        // This clears the progress bar.
        drop(plan);
        if self.run.json { cli::print_json(&summary) } else { cli::print(summary.text(&pipeline)) }?;
        Ok(summary.status())
    }
}

impl Summary<'_> {
    fn text(&self, pipeline: &Pipeline) -> String {
        let Self { seed, seconds, outcome, .. } = self;
        let Outcome { crashes, crashes_at_work, exits, fed, rotations, .. } = outcome;
        let (kills, mut input) = (count(*crashes, "kill"), count(*fed, "line"));
        if pipeline.feed.rotates() {
            input += &format!(" and {}", count(*rotations, "rotation"));
        }
        let mut lines = vec![format!(
            "pipeline, seed {seed}: {kills} ({crashes_at_work} at work) over {input} in {seconds:.1} s"
        )];
        lines.extend(outcome.output.iter().flat_map(table));
        if *exits > 0 {
            lines.push(format!(
                "The command ended by itself, and was started again: {}.",
                count(*exits, "time")
            ));
        }
        if outcome.stalled {
            lines.push(format!(
                "After kill {crashes} the command delivered no new line in {:?}. If it is only slow, raise --startup.",
                pipeline.startup
            ));
        }
        let is_short = outcome.output.as_ref().is_some_and(|tally| tally.lost.count > 0);
        if is_short && !outcome.stalled && outcome.inconclusive.is_none() {
            lines.push(format!(
                "The last run was waited for until it had made no progress for {:?}.",
                pipeline.patience
            ));
        }
        if !outcome.last_words.is_empty() {
            lines.push("The last that it printed:".into());
            lines.extend(outcome.last_words.iter().map(|line| format!("    {line}")));
        }
        lines.push(match (&outcome.inconclusive, &outcome.output) {
            (Some(trouble), _) => {
                format!("The test proves nothing: {trouble}.{}", self.advice(trouble, pipeline))
            }
            (None, None) => "Interrupted, so the output was not judged.".into(),
            _ if outcome.broken.is_empty() => format!("No violation of {}.", names(self.promises)),
            _ => format!("VIOLATION of {}.", names(&outcome.broken)),
        });
        lines.extend(outcome.kept.iter().map(|path| format!("The folder is kept: {}", path.display())));
        lines.join("\n")
    }

    fn advice(&self, trouble: &Trouble, pipeline: &Pipeline) -> &'static str {
        let is_found_from_here = |word: &OsString| Path::new(word).is_relative() && Path::new(word).is_file();
        match (trouble, &self.outcome.output) {
            (Trouble::Exited(_), _) if pipeline.command.iter().skip(1).any(is_found_from_here) => {
                " Relative paths in its arguments start at {dir}, so give whole paths, or use --config."
            }
            (Trouble::NothingDelivered(_), Some(tally)) if tally.torn.count > 0 => {
                " The output must be text, plain or in gzip; if the command adds text to each line, give --wrapped."
            }
            (Trouble::NothingDelivered(_), _) => {
                " See that it reads {input} and writes to {output}; if it is only slow, raise --startup."
            }
            _ => "",
        }
    }

    fn status(&self) -> ExitCode {
        ExitCode::from(match &self.outcome {
            Outcome { inconclusive: Some(_), .. } => 2,
            Outcome { output: None, .. } => 130,
            Outcome { broken, .. } => u8::from(!broken.is_empty()),
        })
    }
}

fn names(promises: &[Promise]) -> String {
    let values = promises.iter().filter_map(ValueEnum::to_possible_value);
    Vec::from_iter(values.map(|value| value.get_name().to_owned())).join(" and ")
}

fn table(tally: &Tally) -> Vec<String> {
    fn rows<T>(name: &str, faults: &Faults<T>, show: fn(&T) -> String) -> Vec<String> {
        let examples = faults.examples.iter().map(|example| format!("{:14}{}", "", show(example)));
        [format!("{:10}  {name}", faults.count)].into_iter().chain(examples).collect()
    }
    let gap = |Gap { first, last, .. }: &Gap| {
        if first == last { format!("line {first}") } else { format!("lines {first} to {last}") }
    };
    let place = |Example { file, line, text, .. }: &Example| format!("{file}:{line}: {text}");
    [
        vec![format!("{:10}  delivered, in {}", tally.delivered, count(tally.files, "file"))],
        rows("lost", &tally.lost, gap),
        rows("repeated", &tally.repeated, place),
        rows("reordered", &tally.reordered, place),
        rows("torn", &tally.torn, place),
    ]
    .concat()
}
