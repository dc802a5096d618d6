//! The file channel, the disk and the peers under the same loads, taking turns round by round.

use std::time::Duration;

use anyhow::Result;
use logchute::FileChannel;
use tempfile::TempDir;

use crate::Arguments;
use crate::contenders::{self, BASELINE_NAME, Backlog, Contender, ENCRYPTED, Queue, file_channel};
use crate::load::{self, Budget, Sample};
use crate::report::{self, Rounds, Shares, figure};

const BODY_BYTES: usize = 200;
/// In the steady state a queue is filled this far and then cleared, which is not timed.
const BURST: Budget = Budget { time: Duration::from_millis(500), bytes: 96 << 20 };
const GROWTH: Budget = Budget { time: Duration::from_secs(1), bytes: 512 << 20 };
/// Lets one contender's housekeeping end before the next one's turn.
const PAUSE: Duration = Duration::from_millis(120);
const COMMITS_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy)]
enum Workload {
    Put { threads: usize, batch: usize },
    Take { batch: usize },
}

const WORKLOADS: [Workload; 6] = [
    Workload::Put { threads: 1, batch: 1 },
    Workload::Put { threads: 1, batch: 100 },
    Workload::Put { threads: 1, batch: 1000 },
    Workload::Put { threads: 16, batch: 1 },
    Workload::Put { threads: 16, batch: 100 },
    Workload::Take { batch: 100 },
];

impl Workload {
    fn name(self) -> String {
        match self {
            Self::Put { threads, batch } => format!("put {threads} × {batch}"),
            Self::Take { batch } => format!("take {batch}"),
        }
    }

    fn run(self, queue: &dyn Queue, is_limit: bool, budget: Budget) -> Result<Sample> {
        let put =
            |threads, batch, budget| load::put(queue, threads, &load::bodies(batch, BODY_BYTES), budget);
        match self {
            // The limit is one write that holds every thread's batch.
            Self::Put { threads, batch } if is_limit => put(1, threads * batch, budget),
            Self::Take { batch } if is_limit => put(1, batch, budget),
            Self::Put { threads, batch } => put(threads, batch, budget),
            Self::Take { batch } => {
                put(1, 1000, Budget { time: Duration::MAX, bytes: budget.bytes / 2 })?;
                load::take(queue, batch, budget.time)
            }
        }
    }
}

/// A contender, and what it has done under one workload.
struct Entry {
    contender: &'static Contender,
    open: Option<(Box<dyn Queue>, TempDir)>,
    rates: Rounds,
    latencies: Vec<Duration>,
}

impl Entry {
    fn round(&mut self, arguments: &Arguments, workload: Workload, backlog: Backlog) -> Result<()> {
        let is_limit = self.contender.name == contenders::disk::CONTENDER.name;
        let (queue, dir) = match self.open.take() {
            Some(open) => open,
            None => {
                let dir = arguments.scratch()?;
                let queue = (self.contender.open)(dir.path(), backlog)?;
                if backlog == Backlog::Steady {
                    warm_up(&*queue)?;
                }
                (queue, dir)
            }
        };
        std::thread::sleep(PAUSE);
        let sample =
            workload.run(&*queue, is_limit, if backlog == Backlog::Steady { BURST } else { GROWTH })?;
        if sample.events > 0 {
            self.rates.0.push(sample.rate());
            self.latencies.extend(sample.latencies);
        }
        if backlog == Backlog::Steady || is_limit {
            queue.clear()?;
            self.open = Some((queue, dir));
        } else {
            drop(queue);
            dir.close()?;
            rustix::fs::syncfs(std::fs::File::open(&arguments.dir)?)?;
        }
        Ok(())
    }
}

/// Makes the queue write the storage that it will then use again.
pub fn warm_up(queue: &dyn Queue) -> Result<()> {
    let budget = Budget { time: Duration::MAX, bytes: BURST.bytes * 5 / 4 };
    load::put(queue, 1, &load::bodies(1000, BODY_BYTES), budget)?;
    queue.clear()
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut steady_shares = Vec::new();
    for (backlog, state) in [(Backlog::Steady, "steady"), (Backlog::Growing, "growing")] {
        let columns = [
            "Workload",
            "Queue",
            "Thousand events/s",
            "Share of limit",
            "Share of baseline",
            "p50 µs",
            "p99 µs",
        ];
        report::table(&format!("{BODY_BYTES}-byte events, {state} backlog; threads × batch"), &columns);
        for workload in WORKLOADS {
            let applies = backlog == Backlog::Steady || matches!(workload, Workload::Put { .. });
            if applies && arguments.wants(&format!("{state} {};", workload.name())) {
                let shares = compare(arguments, workload, backlog)?;
                steady_shares.extend((backlog == Backlog::Steady).then_some(shares));
            }
        }
    }
    if let Some(path) = &arguments.chart {
        std::fs::write(path, report::chart(&steady_shares)?)?;
    }
    if arguments.wants("steady in flight") { in_flight(arguments) } else { Ok(()) }
}

fn compare(arguments: &Arguments, workload: Workload, backlog: Backlog) -> Result<Shares> {
    let entry = |contender| Entry { contender, open: None, rates: Rounds::default(), latencies: Vec::new() };
    let mut entries: Vec<Entry> = contenders::all().into_iter().map(entry).collect();
    for _ in 0..arguments.rounds {
        entries.iter_mut().try_for_each(|entry| entry.round(arguments, workload, backlog))?;
    }
    let (mut shares, baseline) = (Vec::new(), entries.iter().find(|it| it.contender.name == BASELINE_NAME));
    for Entry { contender, rates, latencies, .. } in entries.iter().filter(|entry| !entry.rates.0.is_empty())
    {
        let (share, latencies) = (rates.over(&entries[0].rates), Rounds::from_iter(latencies));
        let [p50, p99] = [0.5, 0.99].map(|share| figure(latencies.quantile(share) * 1e6));
        report::row(&[
            &workload.name(),
            contender.name,
            &rates.summary(1e-3),
            &share.summary(1.0),
            &baseline.map_or(String::new(), |baseline| rates.over(&baseline.rates).summary(1.0)),
            &p50,
            &p99,
        ]);
        if ![BASELINE_NAME, ENCRYPTED.name].contains(&contender.name) {
            shares.push((contender.name, share.median()));
        }
    }
    Ok((workload.name(), shares.split_off(1)))
}

fn in_flight(arguments: &Arguments) -> Result<()> {
    let dir = arguments.scratch()?;
    let channel = FileChannel::open_with(file_channel::options(dir.path()))?;
    warm_up(&channel)?;
    let (bodies, mut waiting, mut flying) =
        (load::bodies(1, BODY_BYTES), Rounds::default(), Rounds::default());
    let mut latencies = Vec::new();
    for _ in 0..arguments.rounds {
        std::thread::sleep(PAUSE);
        waiting.0.push(load::put(&channel, 1, &bodies, BURST)?.rate());
        let sample = load::put_in_flight(&channel, COMMITS_IN_FLIGHT, &bodies, BURST)?;
        flying.0.push(sample.rate());
        latencies.extend(sample.latencies);
        channel.clear()?;
    }
    let columns = ["Waiting, thousand/s", "In flight, thousand/s", "Times", "p50 µs", "p99 µs"];
    report::table(&format!("One thread, batch 1, up to {COMMITS_IN_FLIGHT} commits in flight"), &columns);
    let [p50, p99] = [0.5, 0.99].map(|share| figure(Rounds::from_iter(&latencies).quantile(share) * 1e6));
    report::row(&[
        &waiting.summary(1e-3),
        &flying.summary(1e-3),
        &flying.over(&waiting).summary(1.0),
        &p50,
        &p99,
    ]);
    Ok(channel.close()?)
}
