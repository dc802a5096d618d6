//! `channel-crashtest`: crashes a file channel again and again, and checks that it keeps its promises.

mod pipeline;

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::{Args, CommandFactory, Parser, Subcommand};
use logchute::crashtest::real::{self, Worker};
use logchute::crashtest::{Plan, Report, simulated};
use logchute::internals::cli::{self, Unit};
use serde::Serialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// Crashes a file channel again and again, and checks that it keeps its promises.
#[derive(Parser)]
#[command(name = "channel-crashtest", version)]
#[command(
    after_help = "Exit status: 0 no violation, 1 a violation, 2 the test could not run, 130 interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Power cuts, kills and disk faults on a simulated disk (10,000 crashes by default).
    Sim {
        /// Tests the whole flow instead of a channel alone: rotating logs, taildir, a channel and a file sink.
        #[arg(long)]
        flow: bool,
        #[command(flatten)]
        simulation: Simulation,
        #[command(flatten)]
        run: Run,
    },
    /// Kills a real process on your own storage (100 crashes by default).
    Kill {
        /// A folder on that storage. The test works only in a new folder inside it.
        dir: PathBuf,
        #[command(flatten)]
        run: Run,
    },
    /// Cuts the power under a real file system on a drive in memory; needs root (20 crashes by default).
    #[cfg(target_os = "linux")]
    PowerCut {
        /// The file system.
        #[arg(long, value_enum, default_value = "ext4")]
        fs: real::Format,
        /// Turns fsyncPerTransaction off, to show that the test can fail.
        #[arg(long)]
        no_fsync: bool,
        #[command(flatten)]
        run: Run,
    },
    /// Kills a log shipper of your choice, and judges the lines that it delivers (20 kills by default).
    Pipeline(pipeline::Arguments),
    #[command(hide = true)]
    Worker { workload: String },
    #[command(hide = true)]
    Manuals(cli::Manuals),
}

#[derive(Args)]
struct Run {
    /// Decides the workload and the crashes [default: a random one].
    #[arg(long)]
    seed: Option<u64>,
    /// Stops after this many crashes, or at the end of the simulated run that reaches them.
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stops after this long, such as 90s, 10m or 2h.
    #[arg(long, value_parser = parse_time)]
    time: Option<Duration>,
    /// Prints the summary as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Args, Default)]
struct Simulation {
    /// Stops after this many distinct states of the disk.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    states: Option<u64>,
    /// Runs this many simulations at once [default: one for each core].
    #[arg(long, short = 'j', value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse::<jiff::SignedDuration>().ok().filter(jiff::SignedDuration::is_positive);
    time.map(jiff::SignedDuration::unsigned_abs)
        .ok_or("give a length of time with its unit, such as 90s, 10m or 2h")
}

#[derive(Serialize)]
struct Summary {
    test: String,
    seed: u64,
    seconds: f64,
    interrupted: bool,
    #[serde(flatten)]
    report: Report,
    /// The command that repeats a simulated violation.
    repeat: Option<String>,
}

fn main() -> ExitCode {
    execute(Cli::parse().command).unwrap_or_else(|error| {
        cli::print_error(format_args!("error: {error}"));
        ExitCode::from(2)
    })
}

fn execute(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    let worker = |sync| std::env::current_exe().map(|program| Worker { program, sync });
    match command {
        #[cfg(feature = "agent")]
        Command::Sim { flow: true, simulation, run } => {
            run.test_with(&simulation, "sim --flow", 10_000, |plan| {
                Ok(logchute::crashtest::flow::random_runs(plan))
            })
        }
        #[cfg(not(feature = "agent"))]
        Command::Sim { flow: true, .. } => {
            Err("--flow tests the agent, which this build lacks; build it with `--features crashtest,agent`"
                .into())
        }
        Command::Sim { flow: false, simulation, run } => {
            run.test_with(&simulation, "sim", 10_000, |plan| Ok(simulated::random_runs(plan)))
        }
        Command::Kill { dir, run } => {
            run.test("kill", 100, |plan| Ok(real::kill(&dir, &worker(true)?, plan)?))
        }
        #[cfg(target_os = "linux")]
        Command::PowerCut { fs, no_fsync, run } => {
            run.test("power-cut", 20, |plan| Ok(real::power_cut(fs, &worker(!no_fsync)?, plan)?))
        }
        Command::Pipeline(arguments) => arguments.test(),
        Command::Worker { workload } => real::work(&workload),
        Command::Manuals(manuals) => Ok(manuals.write(Cli::command()).map(|()| ExitCode::SUCCESS)?),
    }
}

impl Run {
    fn test(
        &self,
        name: &str,
        default_count: u64,
        test: impl FnOnce(&Plan) -> Result<Report, Box<dyn Error>>,
    ) -> Result<ExitCode, Box<dyn Error>> {
        self.test_with(&Simulation::default(), name, default_count, test)
    }

    /// `name` is the command without its limits, such as `sim`.
    fn plan(
        &self,
        name: &str,
        default_count: u64,
        &Simulation { states, jobs }: &Simulation,
    ) -> io::Result<Plan> {
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, stop.clone())?;
        }
        let seed = self.seed.unwrap_or_else(|| fastrand::u32(..).into());
        let crashes = self.count.or((self.time.is_none() && states.is_none()).then_some(default_count));
        let unit = if states.is_some() { "states" } else { "crashes" };
        let bar = cli::progress_bar(name, Unit::Count(unit), states.or(crashes));
        let jobs =
            jobs.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
        let progress = Box::new(move |done| {
            bar.set_position(done);
            bar.set_message(if Some(done) == crashes { "(finishing)" } else { "" });
        });
        Ok(Plan { seed, crashes, states, jobs, time: self.time, stop, progress })
    }

    fn test_with(
        &self,
        simulation: &Simulation,
        name: &str,
        default_count: u64,
        test: impl FnOnce(&Plan) -> Result<Report, Box<dyn Error>>,
    ) -> Result<ExitCode, Box<dyn Error>> {
        let (plan, started) = (self.plan(name, default_count, simulation)?, Instant::now());
        let report = test(&plan)?;
        let (seed, interrupted) = (plan.seed, plan.stop.load(Ordering::Relaxed));
        // This clears the progress bar.
        drop(plan);
        let repeatable = report.violation.as_ref().filter(|_| name.starts_with("sim"));
        let summary = Summary {
            test: name.to_owned(),
            seed,
            seconds: started.elapsed().as_millis() as f64 / 1000.0,
            interrupted,
            repeat: repeatable
                .map(|finding| format!("channel-crashtest {name} --seed {} --count 1", finding.seed)),
            report,
        };
        if self.json { cli::print_json(&summary) } else { cli::print(summary.text()) }?;
        Ok(summary.status())
    }
}

impl Summary {
    fn text(&self) -> String {
        let Self { test, seed, seconds, report, .. } = self;
        let Report { crashes, crashes_in_recovery, commits, runs, distinct_states, violation, .. } = report;
        let mut lines = vec![format!(
            "{test}, seed {seed}: {crashes} crashes ({crashes_in_recovery} during recovery) \
             over {commits} commits in {seconds:.1} s"
        )];
        if *runs > 0 {
            lines.push(format!(
                "{} led to {distinct_states} distinct states of the disk.",
                cli::count(*runs, "run")
            ));
        }
        for (title, counts) in [("Situations", &report.situations), ("Recovery decisions", &report.decisions)]
        {
            if !counts.is_empty() && violation.is_none() {
                lines.push(format!("{title}:"));
                lines.extend(counts.iter().map(|(name, count)| format!("{count:12}  {name}")));
            }
        }
        match violation {
            None if self.interrupted => lines.push("Interrupted, with no violation so far.".into()),
            None => lines.push("No violation.".into()),
            Some(finding) => {
                lines.push(format!("VIOLATION: {}", finding.message));
                lines.extend(
                    finding.steps.iter().zip(1..).map(|(step, number)| format!("{number:4}  {step}")),
                );
            }
        }
        lines.extend(self.repeat.iter().map(|command| format!("Repeat it with: {command}")));
        lines.join("\n")
    }

    fn status(&self) -> ExitCode {
        match self.report.violation {
            Some(_) => ExitCode::FAILURE,
            None if self.interrupted => ExitCode::from(130),
            None => ExitCode::SUCCESS,
        }
    }
}
