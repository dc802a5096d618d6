//! Two real agents under steady load and repeated faults: `cargo test --test soak -- SECONDS [SEED]`.
//!
//! The edge follows two logs and sends them by Avro to the collector, which writes files. Every line must
//! arrive unchanged, and neither agent may grow. A restart would hide a leak, so each agent is spared for
//! one half of the run, and is measured then, while the other is killed. A reload would hide a leak in a
//! component, so the end of that half spares it those too.
//!
//! The sleeps here only pace the load and the faults.

#[path = "../support/mod.rs"]
mod support;

mod logs;
mod node;
mod usage;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use self::logs::Traffic;
use self::node::Node;
use self::usage::Usage;
use crate::support::{eventually, free_port};

const SHORTEST_RUN_SECONDS: u64 = 180;
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// SIGKILL, for the agent that is not spared.
    Kill,
    /// SIGTERM, for the same.
    Restart,
    /// The collector neither reads nor answers.
    Freeze,
    /// The collector's sink has a file where its directory should be.
    BlockOutput,
    /// SIGHUP.
    Hangup,
    /// The file changes, and with it the channel.
    Resize,
    /// The file has an error for a while.
    BadFile,
}

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [Kill, Kill, Restart, Freeze, BlockOutput, Hangup, Resize, BadFile]
};

fn main() {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|text| text.parse()).collect();
    let (seconds, seed) = match numbers.as_deref() {
        Ok(&[seconds]) if seconds >= SHORTEST_RUN_SECONDS => (seconds, fastrand::u64(..)),
        Ok(&[seconds, seed]) if seconds >= SHORTEST_RUN_SECONDS => (seconds, seed),
        _ => {
            eprintln!(
                "usage: cargo test --test soak -- SECONDS [SEED], for {SHORTEST_RUN_SECONDS} s or more"
            );
            std::process::exit(2)
        }
    };
    let dir =
        tempfile::Builder::new().prefix("soak-").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    println!("{seconds} s with seed {seed}, in {}, which is kept if the run fails", dir.display());

    let port = free_port();
    let traffic = Mutex::new(Traffic::new(&dir));
    let mut nodes = [Node::edge(&dir, port), Node::collector(&dir, port)];
    let mut rng = fastrand::Rng::with_seed(seed);
    let half = Duration::from_secs(seconds / 2);
    let mut inflicted = BTreeMap::<Fault, u32>::new();
    let usages = [0, 1].map(|spared| {
        let (pid, state) = (nodes[spared].pid(), nodes[spared].state_dir());
        let mut usage = Usage::default();
        let mut ticks = 0_u64;
        let load = || {
            let mut traffic = traffic.lock().unwrap();
            traffic.write(ticks);
            if ticks.is_multiple_of(10) {
                traffic.consume(2);
                usage.sample(pid, &state);
            }
            ticks += 1;
        };
        repeat_during(load, || {
            let began = Instant::now();
            let mut due = Vec::new();
            while began.elapsed() < half {
                if due.is_empty() {
                    due = FAULTS.to_vec();
                    rng.shuffle(&mut due);
                }
                let (fault, pause) = (due.pop().unwrap(), Duration::from_millis(rng.u64(500..3000)));
                *inflicted.entry(fault).or_default() += 1;
                let reloads_both = began.elapsed() < half * 3 / 5;
                inflict(fault, pause, &mut nodes, 1 - spared, reloads_both, &traffic);
                sleep(Duration::from_millis(rng.u64(0..3000)));
            }
        });
        usage
    });

    let mut traffic = traffic.into_inner().unwrap();
    // What is still missing after that is reported below.
    let _all_arrived = eventually(10 * TICK, || traffic.missing() == 0);
    nodes.iter_mut().for_each(|node| node.end(Signal::TERM));
    traffic.consume(0);
    println!("faults: {inflicted:?}");
    let mut failures = traffic.judge();
    for (node, usage) in nodes.iter().zip(&usages) {
        failures.extend(usage.judge(node.name));
    }
    assert!(failures.is_empty(), "{}", failures.join("; "));
    std::fs::remove_dir_all(dir).unwrap();
}

/// Calls `tick` ten times a second while `main` runs.
fn repeat_during(mut tick: impl FnMut() + Send, main: impl FnOnce()) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                tick();
                sleep(TICK);
            }
        });
        let _also_on_panic = Done(&done);
        main();
    });
}

fn inflict(
    fault: Fault,
    pause: Duration,
    nodes: &mut [Node; 2],
    victim: usize,
    reloads_both: bool,
    traffic: &Mutex<Traffic>,
) {
    let reloaded = if reloads_both { 0..2 } else { victim..victim + 1 };
    match fault {
        Fault::Kill => nodes[victim].restart(Signal::KILL, pause),
        Fault::Restart => nodes[victim].restart(Signal::TERM, pause),
        Fault::Freeze => nodes[1].freeze(pause),
        Fault::BlockOutput => {
            traffic.lock().unwrap().toggle_obstacle();
            sleep(pause);
            traffic.lock().unwrap().toggle_obstacle();
        }
        Fault::Hangup => nodes[reloaded].iter_mut().for_each(Node::hang_up),
        Fault::Resize => nodes[reloaded].iter_mut().for_each(Node::resize),
        Fault::BadFile => nodes[reloaded].iter_mut().for_each(Node::spoil_and_mend),
    }
}
