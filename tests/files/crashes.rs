//! From file to file on the simulated disk: a crash before every file operation, and a second one
//! during the recovery, must leave each line in the output exactly once.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Channel, Environment, PollableSource, Status};
use logchute::channel::file::Options;
use logchute::flow::{ChannelProcessor, Link, SinkDriver};
use logchute::fs::sim::{Crash, Fault, Op, SimDisk};
use logchute::fs::{Open, Privacy, if_found};
use logchute::internals::parse_flume_positions;

use crate::file_roll::trials::moments;
use crate::rig::{file_roll, memory_channel, names, text};
use crate::support::{Settings, count_from_env, pollable_source};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

struct Workload {
    kind: &'static str,
    settings: Settings<'static>,
    /// What other programs do to the input, one step between two steps of the flow.
    steps: &'static [fn(&SimDisk)],
    /// Whether the channel is a memory channel, so that lines may be repeated.
    in_memory: bool,
}

const TAILDIR: Workload = Workload {
    kind: "taildir",
    in_memory: false,
    settings: &[
        ("filegroups", "g"),
        ("filegroups.g", r"/in/(app|web)\.log|web\.log\..*"),
        ("positionFile", "/state/positions.json"),
        ("writePosInterval", "25000"),
        ("batchSize", "15"),
    ],
    steps: &[
        |disk| {
            append(disk, "app.log", text("a", 0..40));
            append(disk, "web.log", text("w", 0..5));
        },
        |disk| {
            append(disk, "app.log", text("a", 40..45));
            while disk.fs().rename("/in/app.log".as_ref(), "/in/app.log.1".as_ref()).is_err() {
                assert!(disk.faults_struck() == 1, "only an injected fault may fail this");
            }
            append(disk, "app.log", text("b", 0..20));
        },
        |disk| {
            append(disk, "web.log", text("w", 5..25));
            disk.write("/in/web.log.1", disk.read("/in/web.log").unwrap()).unwrap();
            disk.write("/in/web.log", text("x", 0..30)).unwrap();
        },
    ],
};

const SPOOL_STEPS: &[fn(&SimDisk)] = &[
    |disk| {
        append(disk, "a", text("a", 0..40));
        append(disk, "empty", String::new());
    },
    |disk| append(disk, "b", text("b", 0..3).trim_end().to_owned()),
    |disk| append(disk, "c", text("c", 0..20)),
];

const fn spooldir(settings: Settings<'static>) -> Workload {
    Workload { kind: "spooldir", settings, steps: SPOOL_STEPS, in_memory: false }
}

const RENAMING: Workload = spooldir(&[("spoolDir", "/in"), ("batchSize", "15")]);
const DELETING: Workload = spooldir(&[("spoolDir", "/in"), ("deletePolicy", "immediate")]);
const MARKING: Workload = spooldir(&[("spoolDir", "/in"), ("trackingPolicy", "tracker_dir")]);

fn append(disk: &SimDisk, name: &str, lines: String) {
    disk.append(Path::new("/in").join(name), lines).unwrap();
}

struct Flow {
    disk: SimDisk,
    channel: Arc<dyn Channel>,
    intake: ChannelProcessor,
    source: Box<dyn PollableSource>,
    sink: SinkDriver,
}

impl Flow {
    fn start(workload: &Workload, disk: &SimDisk) -> Outcome<Self> {
        let mut options = Options::new("/channel");
        (options.fs, options.background, options.minimum_required_space) = (disk.fs(), false, 0);
        let channel = if workload.in_memory {
            memory_channel(1000)
        } else {
            Arc::new(FileChannel::open_with(options)?)
        };
        let link = Link::new("c1", channel.clone());
        let (r1, k1) = (Environment::on("r1", disk.fs()), Environment::on("k1", disk.fs()));
        let intake = ChannelProcessor::new(&r1, vec![link.clone()])?;
        let mut source = pollable_source(workload.kind, workload.settings, &r1);
        source.start(&intake)?;
        let sink = file_roll(&[("sink.batchSize", "25"), ("sink.rollInterval", "15")], &k1);
        let mut sink = SinkDriver::new(&k1, sink, link);
        sink.start()?;
        Ok(Self { disk: disk.clone(), channel, intake, source, sink })
    }

    fn step(&mut self) -> Outcome {
        self.disk.advance_clock(Duration::from_secs(11));
        while self.source.poll(&self.intake)? == Status::Ready {}
        while self.sink.step(Duration::ZERO)? > 0 {}
        Ok(())
    }

    fn finish(mut self) -> Outcome {
        self.step()?;
        self.sink.stop()?;
        self.source.stop(&self.intake)?;
        Ok(self.channel.close()?)
    }
}

/// The lines under `dir`, grouped by the log that they come from, and otherwise in order.
fn lines(disk: &SimDisk, dir: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for name in names(disk, dir) {
        let bytes = disk.read(Path::new(dir).join(name)).unwrap();
        lines.extend(String::from_utf8_lossy(&bytes).split_inclusive('\n').map(str::to_owned));
    }
    lines.sort_by_key(|line| line.starts_with(['w', 'x']));
    lines
}

fn fresh_disk() -> SimDisk {
    let disk = SimDisk::new(3);
    disk.fs().create_dirs("/in".as_ref(), Privacy::Umask).unwrap();
    disk
}

/// Runs the flow again and judges the output. Returns how many changing operations the run made.
fn recover(workload: &Workload, disk: &SimDisk, expected: &[String]) -> Outcome<u64> {
    if let Some(positions) = if_found(disk.read("/state/positions.json"))? {
        assert!(positions.ends_with(b"]") && parse_flume_positions(&positions).is_ok());
    }
    Flow::start(workload, disk)?.finish()?;
    let operations = disk.operations();
    let disk = disk.crash(Crash::PowerCutLosingAll);
    let (found, is_empty) =
        (lines(&disk, "/out"), |name: &String| disk.read(format!("/out/{name}")).unwrap().is_empty());
    if workload.in_memory {
        let lost = expected.iter().find(|line| !found.contains(line));
        return lost.map_or(Ok(operations), |line| Err(format!("{line:?} was lost").into()));
    }
    if found != expected {
        let same = found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
        return Err(format!(
            "{} lines for {}, and line {same} is {:?}",
            found.len(),
            expected.len(),
            found.get(same)
        )
        .into());
    }
    if names(&disk, "/out").iter().any(is_empty) {
        return Err("an empty file was left behind".into());
    }
    Ok(operations)
}

/// Crashes at every moment, and again in one of `stride` moments of each recovery. Returns the count.
fn explore(workload: &Workload, fault: Option<Fault>, stride: u64) -> Outcome<u64> {
    let disk = fresh_disk();
    fault.into_iter().for_each(|fault| disk.inject(fault));
    let (mut flow, mut first) = (None, Vec::new());
    let started = moments(&disk, || flow = Some(Flow::start(workload, &disk).unwrap()));
    first.push((started, Vec::new()));
    let mut flow = flow.unwrap();
    for step in workload.steps {
        step(&disk);
        disk.fs().sync_dir("/in".as_ref())?;
        first.push((moments(&disk, || flow.step().unwrap()), lines(&disk, "/out")));
    }
    first.push((moments(&disk, || flow.finish().unwrap()), lines(&disk, "/out")));
    assert_eq!(lines(&disk, "/out").concat(), workload.all_lines());

    let (mut random, mut count) = (fastrand::Rng::with_seed(1), 0);
    for (step, expected) in first {
        for (operation, moment) in step {
            for crash in [Crash::Kill, Crash::PowerCut, Crash::PowerCutLosingAll] {
                let context = format!("{crash:?} before {operation}");
                let variant = count;
                let operations = recover(workload, &moment.image(crash, variant), &expected)
                    .map_err(|e| format!("{context}: {e}"))?;
                count += 1;
                let chosen = Vec::from_iter((0..operations as usize).filter(|_| random.u64(0..stride) == 0));
                if chosen.is_empty() {
                    continue;
                }
                // Keeping a run's moments doubles its cost, so only these runs are made again with them.
                let disk = moment.image(crash, variant);
                let again = moments(&disk, || Flow::start(workload, &disk).and_then(Flow::finish).unwrap());
                for (operation, moment) in chosen.into_iter().filter_map(|index| again.get(index)) {
                    let recovered = recover(workload, &moment.image(Crash::PowerCut, count), &expected);
                    recovered.map_err(|error| format!("{context}, then before {operation}: {error}"))?;
                    count += 1;
                }
            }
        }
    }
    Ok(count)
}

impl Workload {
    fn all_lines(&self) -> String {
        match self.kind {
            "taildir" => [text("a", 0..45), text("b", 0..20), text("w", 0..25), text("x", 0..30)].concat(),
            _ => [text("a", 0..40), text("b", 0..3), text("c", 0..20)].concat(),
        }
    }
}

fn survives_crashes(workload: &Workload) {
    let count = explore(workload, None, count_from_env("LOGCHUTE_SECOND_CRASH_STRIDE", 300)).unwrap();
    println!("{count} crash states");
    assert!(count > 50);
}

#[test]
fn taildir_to_file_roll() {
    survives_crashes(&TAILDIR);
}

#[test]
fn renaming_spooldir_to_file_roll() {
    survives_crashes(&RENAMING);
}

#[test]
fn deleting_spooldir_to_file_roll() {
    survives_crashes(&DELETING);
}

#[test]
fn marking_spooldir_to_file_roll() {
    survives_crashes(&MARKING);
}

#[test]
fn over_a_memory_channel_nothing_is_lost() {
    survives_crashes(&Workload { in_memory: true, ..TAILDIR });
    survives_crashes(&Workload { in_memory: true, ..DELETING });
}

/// Runs a workload with a fault, and starts the flow again after each failure. False if it never struck.
fn outlasts(workload: &Workload, fault: &Fault) -> Outcome<bool> {
    let disk = fresh_disk();
    let mut flow = Some(Flow::start(workload, &disk)?);
    disk.inject(fault.clone());
    for step in workload.steps {
        step(&disk);
        for _ in 0..2 {
            let started = flow.take().map_or_else(|| Flow::start(workload, &disk), Ok);
            flow = started.and_then(|mut flow| flow.step().map(|()| flow)).ok();
        }
        if disk.faults_struck() > 0 {
            disk.clear_faults();
        }
    }
    disk.clear_faults();
    drop(flow);
    Flow::start(workload, &disk)?.finish()?;
    // A file that cannot be read does not hold up its successor, so the order may differ.
    let (mut found, all) = (lines(&disk.crash(Crash::PowerCutLosingAll), "/out"), workload.all_lines());
    let mut expected: Vec<_> = all.split_inclusive('\n').collect();
    found.sort_unstable();
    expected.sort_unstable();
    if found != expected {
        return Err(format!("{} lines for {}", found.len(), expected.len()).into());
    }
    Ok(disk.faults_struck() > 0)
}

#[test]
fn an_error_or_a_full_disk_at_any_operation_loses_and_repeats_nothing() {
    use Op::{Create, Open, Read, Remove, Rename, SetLen, Stat, Sync, SyncDir, Write};
    let once = [Open, Read, Stat, Create, Write, SetLen, Sync, SyncDir, Rename, Remove];
    let faults =
        once.map(|op| Fault::io_error(op).times(1)).into_iter().chain([Create, Write].map(Fault::no_space));
    let stride = count_from_env("LOGCHUTE_FAULT_STRIDE", 7) as usize;
    for fault in faults {
        for workload in [&TAILDIR, &RENAMING] {
            for fault in (0..).step_by(stride).map(|spared| fault.clone().after(spared)) {
                if !outlasts(workload, &fault)
                    .unwrap_or_else(|error| panic!("{} {fault:?}: {error}", workload.kind))
                {
                    break;
                }
            }
        }
    }
}

#[test]
fn a_disk_that_drops_syncs_is_caught() {
    let faults = [
        Fault::dropped_syncs().on("/out"),
        Fault::dropped_dir_syncs().on("/out"),
        Fault::dropped_dir_syncs().on("/in"),
    ];
    for fault in faults {
        let error = explore(&RENAMING, Some(fault.clone()), u64::MAX).expect_err(&format!("{fault:?}"));
        assert!(error.to_string().contains("lines for"), "{error}");
    }
}

#[test]
fn a_power_cut_cannot_take_back_input_that_was_read() {
    let survives = |fault: Option<Fault>| {
        let disk = fresh_disk();
        fault.into_iter().for_each(|fault| disk.inject(fault));
        append(&disk, "app.log", text("a", 0..10));
        let log = disk.fs().open("/in/app.log".as_ref(), Open::Write).unwrap();
        log.write_all_at(text("a", 10..20).as_bytes(), 400).unwrap();
        let mut flow = Flow::start(&TAILDIR, &disk).unwrap();
        flow.step().unwrap();
        recover(&TAILDIR, &disk.crash(Crash::PowerCutLosingAll), &lines(&disk, "/out")).is_ok()
    };
    assert!(survives(None));
    assert!(!survives(Some(Fault::dropped_syncs().on("/in"))));
}
