//! A seeded operator, who does to a channel what people do.
//!
//! `LOGCHUTE_SEEDS=500..900` picks the seeds. A failure prints all that led to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use logchute::FileChannel;
use logchute::channel::file::{LossCause, OpenError, Options};
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::internals::Layout;

use super::files::{Files, copy, cut, paste, stem};
use super::judge::Judge;
use crate::scenarios::put;
use crate::upgrade::STORED;

const CRASHES: [Crash; 4] = [Crash::Kill, Crash::PowerCut, Crash::PowerCut, Crash::PowerCutLosingAll];

/// What a channel meets besides crashes and jumps of the clock.
#[derive(Clone, Copy, PartialEq)]
enum Life {
    /// I/O errors, full disks and damage.
    BadDisk,
    /// Directories that come, go and move.
    Directories,
    /// Those, and restores and clones.
    Restores,
}

#[derive(Clone, Debug)]
struct Settings {
    data_dirs: Vec<PathBuf>,
    checkpoint_dir: PathBuf,
}

impl Settings {
    fn dirs(&self) -> Vec<PathBuf> {
        self.data_dirs.iter().chain([&self.checkpoint_dir]).cloned().collect()
    }
}

#[derive(Clone)]
struct Machine {
    disk: SimDisk,
    settings: Settings,
    unmounted: BTreeMap<PathBuf, Files>,
    moved_from: Vec<PathBuf>,
    /// The directories of the last open that succeeded. If none is in view, nothing shows that there was a channel.
    used: Vec<PathBuf>,
    /// Whether the files have one history, and nothing was given up.
    is_linear: bool,
    /// Whether it has gone on while a directory was away. In time it forgets that the segments there are consumed.
    has_left_files: bool,
    /// Whether nobody has touched the files or the settings since an open succeeded.
    is_untouched: bool,
}

struct Operator {
    rng: Rng,
    life: Life,
    /// Whether power cuts garble blocks. Version 1 could not survive that.
    garbles: bool,
    options: Options,
    machine: Machine,
    backups: Vec<(Settings, Files)>,
    judge: Judge,
    next_event: u64,
    story: Vec<String>,
}

impl Operator {
    fn new(seed: u64, life: Life) -> Self {
        let (mut rng, disk) = (Rng::with_seed(seed), SimDisk::new(seed));
        let layout = Layout { data_dirs: rng.usize(1..=3), segment_bytes: 40 << 10, ..Layout::default() };
        let (mut options, mut judge, mut backups) = (layout.options(&disk), Judge::default(), Vec::new());
        // Some begin in version 1.
        if let Some(stored) = [2, 3, 6].get(rng.usize(..20)).map(|index| &STORED[*index]) {
            paste(&disk, &copy(&stored.disk()));
            (options, judge.owed) = (stored.options(&disk), (0..stored.events).collect());
        }
        options.checkpoint_on_close = rng.bool();
        options.retention.bytes = (rng.u8(..8) == 0).then_some(100 << 10);
        let settings =
            Settings { data_dirs: options.data_dirs.clone(), checkpoint_dir: options.checkpoint_dir.clone() };
        backups.extend((!judge.owed.is_empty()).then(|| (settings.clone(), copy(&disk))));
        let garbles = backups.is_empty() && rng.bool();
        let (unmounted, moved_from, used) = Default::default();
        let machine = Machine {
            disk,
            settings,
            unmounted,
            moved_from,
            used,
            is_linear: true,
            has_left_files: false,
            is_untouched: true,
        };
        Self { rng, life, garbles, options, machine, backups, judge, next_event: 1_000, story: Vec::new() }
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn step(&mut self) {
        match (self.life, self.rng.u8(..20)) {
            (_, 0) => self.jump_the_clock(),
            (_, 1) if self.one_in(3) => (0..10).for_each(|_| self.session(0)),
            (Life::BadDisk, 2..5) => self.damage(),
            (Life::Directories, 2..10) | (Life::Restores, 2..4) => self.change_directories(),
            (Life::Restores, 4..9) if !self.backups.is_empty() => self.restore(),
            (Life::Restores, 9) => self.run_a_clone(),
            _ => self.session(8),
        }
    }

    fn session(&mut self, most_steps: usize) {
        if !self.open_and_work(most_steps, false) && self.life == Life::Restores && !self.one_in(3) {
            self.open_and_work(most_steps, true);
        }
    }

    /// Says `false` if the channel is refused.
    fn open_and_work(&mut self, most_steps: usize, accept_missing_log: bool) -> bool {
        let (disk, Settings { data_dirs, checkpoint_dir }) =
            (self.machine.disk.clone(), self.machine.settings.clone());
        let options =
            Options { fs: disk.fs(), data_dirs, checkpoint_dir, accept_missing_log, ..self.options.clone() };
        let before = copy(&disk);
        let (halt, crash) = (self.one_in(3).then(|| self.rng.u64(..90)), self.rng.choice(CRASHES).unwrap());
        disk.garble_at_power_cuts(self.garbles);
        halt.inspect(|count| disk.halt_after(*count));
        let has_trouble = self.life == Life::BadDisk && self.one_in(3) && self.make_trouble();
        self.machine.is_linear &= !accept_missing_log;
        self.story.push(format!("{:#?}", Vec::from_iter(before.keys().filter(|it| stem(it).is_some()))));
        self.story.push(format!("open, accepting: {accept_missing_log}, halt: {halt:?}, then {crash:?}"));
        let outcome = FileChannel::open_with(options.clone());
        let is_refused = matches!(
            outcome,
            Err(OpenError::Stray { .. } | OpenError::LogMissing { .. } | OpenError::Conflict { .. })
        );
        match &outcome {
            Ok(channel) => {
                (self.machine.used, self.machine.is_untouched) = (self.machine.settings.dirs(), true);
                self.machine.has_left_files |= !self.machine.unmounted.is_empty();
                if !self.one_in(3) && !has_trouble {
                    self.check_queue(&options, &before, channel);
                }
                let steps = self.rng.usize(..=most_steps);
                if (0..steps).all(|_| self.work(channel).is_some()) && self.rng.bool() {
                    self.story.push(format!("close: {:?}", channel.close()));
                }
            }
            Err(error) if is_refused => self.check_refusal(error, &options, &before),
            Err(error) => assert!(disk.is_halted() || has_trouble || self.judge.allows_damage, "{error}"),
        }
        self.machine.disk = disk.crash(crash);
        self.machine.disk.set_free_space(1 << 40);
        let after = copy(&self.machine.disk);
        self.judge.check_kept(&before, &after);
        if self.life == Life::Restores && self.one_in(3) {
            self.keep(after);
        }
        !is_refused
    }

    fn check_queue(&mut self, options: &Options, before: &Files, channel: &FileChannel) {
        let Some(queued) = self.judge.take(channel, usize::MAX, false) else {
            return assert!(self.machine.disk.is_halted() || self.judge.allows_damage, "the take failed");
        };
        if self.machine.disk.is_halted() {
            return;
        }
        self.judge.check_queued(options, [before, &copy(&self.machine.disk)], channel, &queued);
        if self.machine.is_linear && !self.judge.allows_damage {
            assert_eq!(self.judge.owed.difference(&queued).next(), None, "an event was left behind");
            let losses = channel.losses();
            assert!(losses.iter().all(|it| it.cause == LossCause::DiscardedTail), "{losses:?}");
        }
    }

    fn check_refusal(&mut self, error: &OpenError, options: &Options, before: &Files) {
        self.story.push(format!("refused: {error}"));
        let Machine { disk, unmounted, moved_from, is_linear, has_left_files, is_untouched, .. } =
            &self.machine;
        assert!(copy(disk) == *before, "a refusal changed the files");
        let is_justified = match error {
            OpenError::LogMissing { .. } if self.judge.allows_damage => true,
            OpenError::LogMissing { dir } => {
                !options.accept_missing_log
                    && (!is_linear || !unmounted.is_empty() || moved_from.contains(dir))
            }
            OpenError::Stray { .. } => !options.accept_missing_log && (!is_linear || *has_left_files),
            _ => !is_linear,
        };
        assert!(is_justified && !is_untouched, "{error}");
    }

    /// `None` once the channel has failed.
    fn work(&mut self, channel: &FileChannel) -> Option<()> {
        match self.rng.u8(..10) {
            0..5 => {
                let numbers = self.next_event..self.next_event + self.rng.choice([1, 3, 10, 40, 70]).unwrap();
                self.next_event = numbers.end;
                self.story.push(format!("put {numbers:?}"));
                if self.life == Life::Restores && self.one_in(10) {
                    return self.back_up_during(|| put(channel, numbers).ok());
                }
                put(channel, numbers.clone()).ok()?;
                self.judge.owed.extend(numbers);
            }
            5 | 6 => {
                let taken = self.judge.take(channel, self.rng.choice([5, 50, usize::MAX]).unwrap(), true)?;
                self.story.push(format!("took {:?} to {:?}", taken.first(), taken.last()));
            }
            7 => channel.maintain().ok().inspect(|()| self.story.push("maintain".into()))?,
            8 => channel.checkpoint().ok().inspect(|()| self.story.push("checkpoint".into()))?,
            _ if self.life == Life::Restores => self.keep(copy(&self.machine.disk)),
            _ => {}
        }
        Some(())
    }

    /// The backup catches a write half done, so the events of that one are not owed.
    fn back_up_during(&mut self, commit: impl FnOnce() -> Option<()>) -> Option<()> {
        let (sender, moments) = std::sync::mpsc::channel();
        self.machine.disk.observe(move |_, fork| sender.send(fork).unwrap_or_default());
        commit()?;
        self.machine.disk.stop_observing();
        let moment = self.rng.choice(Vec::from_iter(moments))?;
        self.keep(copy(&moment.crash(Crash::PowerCut)));
        Some(())
    }

    fn keep(&mut self, files: Files) {
        self.story.push(format!("backup {}", self.backups.len()));
        self.backups.push((self.machine.settings.clone(), files));
    }

    fn restore(&mut self) {
        let index = self.rng.usize(..self.backups.len());
        let (settings, mut files) = self.backups[index].clone();
        // What is overwritten may turn up again.
        self.keep(copy(&self.machine.disk));
        let (scope, mut dirs) = (self.rng.u8(..5), settings.dirs());
        match scope {
            0 => dirs.retain(|dir| *dir == settings.checkpoint_dir),
            1 => dirs.retain(|dir| *dir != settings.checkpoint_dir),
            2 => dirs.retain(|_| self.rng.bool()),
            _ => {}
        }
        files.retain(|path, _| {
            dirs.iter().any(|dir| path.starts_with(dir)) && (scope != 3 || self.rng.bool())
        });
        let (is_in_place, with_settings) = (scope != 3 && self.rng.bool(), self.rng.bool());
        self.story.push(format!("restore {index} ({scope}) to {dirs:?}, {is_in_place}, {with_settings}"));
        dirs.iter().filter(|_| is_in_place).for_each(|dir| _ = cut(&self.machine.disk, dir));
        paste(&self.machine.disk, &files);
        if with_settings {
            self.machine.settings = settings;
        }
        (self.machine.is_linear, self.machine.is_untouched) = (false, false);
    }

    fn run_a_clone(&mut self) {
        self.story.push("a clone begins".into());
        self.machine.is_linear = false;
        let original = self.machine.clone();
        self.machine.disk = original.disk.image(Crash::Kill, self.rng.u64(1..));
        self.machine.disk.advance_clock(Duration::from_millis(self.rng.u64(..500)));
        (0..self.rng.u8(1..4)).for_each(|_| self.session(8));
        self.keep(copy(&self.machine.disk));
        self.machine = original;
        self.story.push("back to the original".into());
    }

    fn change_directories(&mut self) {
        let mut next = self.machine.clone();
        let Machine { disk, settings, unmounted, moved_from, used, .. } = &mut next;
        *disk = disk.fork();
        let dir = self.rng.choice(settings.dirs()).unwrap();
        let change = self.rng.u8(..7);
        match change {
            0 if !unmounted.contains_key(&dir) => _ = unmounted.insert(dir.clone(), cut(disk, &dir)),
            1 | 2 => std::mem::take(unmounted).values().for_each(|files| paste(disk, files)),
            3 if !unmounted.contains_key(&dir) => {
                let to = PathBuf::from(format!("/moved/{}", self.story.len()));
                let moved =
                    cut(disk, &dir).into_iter().map(|(it, bytes)| (to.join(it.file_name().unwrap()), bytes));
                paste(disk, &Files::from_iter(moved));
                let names =
                    settings.data_dirs.iter_mut().chain([&mut settings.checkpoint_dir]).chain(&mut *used);
                names.filter(|it| **it == dir).for_each(|it| it.clone_from(&to));
                moved_from.push(dir.clone());
            }
            4 => settings.data_dirs.retain(|it| *it != dir),
            5 => settings.data_dirs.push(format!("/channel/data-{}", self.rng.u8(..4)).into()),
            _ => {
                settings.checkpoint_dir =
                    self.rng.choice(["/channel/checkpoint", "/checkpoint"]).unwrap().into()
            }
        }
        settings.data_dirs = BTreeSet::from_iter(settings.data_dirs.drain(..)).into_iter().collect();
        let is_in_view = settings.dirs().iter().any(|dir| used.contains(dir) && !unmounted.contains_key(dir));
        if is_in_view && !settings.data_dirs.is_empty() {
            self.story.push(format!("change {change} of {dir:?}: {settings:?}"));
            self.machine = Machine { is_untouched: false, ..next };
        }
    }

    fn jump_the_clock(&mut self) {
        self.story.push("the clock jumps".into());
        // A new disk has the first day's time.
        let disk = SimDisk::new(self.rng.u64(..));
        disk.advance_clock(Duration::from_millis(self.rng.u64(..1 << 40) >> self.rng.u8(..30)));
        paste(&disk, &copy(&self.machine.disk));
        self.machine.disk = disk;
    }

    fn make_trouble(&mut self) -> bool {
        let ops = [
            Op::Open,
            Op::Read,
            Op::Stat,
            Op::Create,
            Op::Write,
            Op::Sync,
            Op::SyncDir,
            Op::Rename,
            Op::Remove,
        ];
        let (op, disk) = (self.rng.choice(ops).unwrap(), &self.machine.disk);
        let fault = Fault::io_error(op).after(self.rng.u64(..30)).times(self.rng.u64(1..4));
        let (trouble, block) = (self.rng.u8(..5), self.rng.u64(..4) * 4096);
        let segment =
            self.rng.choice(Vec::from_iter(disk.files().into_iter().filter(|it| stem(it).is_some())));
        match (trouble, segment.as_deref().and_then(stem)) {
            (0, _) => disk.fill(),
            (1, _) => disk.set_free_space(self.rng.u64(..100 << 10)),
            (2, Some(name)) => {
                disk.inject(
                    Fault::io_error(Op::Read).on(name).within(block..block + self.rng.u64(1..40_000)),
                );
                (self.judge.allows_damage, self.machine.is_untouched) = (true, false);
            }
            _ => disk.inject(fault.clone()),
        }
        self.story.push(format!("trouble {trouble}: {fault:?}, or {segment:?} at {block}"));
        true
    }

    fn damage(&mut self) {
        let files = self.machine.disk.files();
        let segments = Vec::from_iter(files.iter().filter(|it| stem(it).is_some()));
        let Some(path) = self.rng.choice(segments) else { return };
        let harms = match self.rng.u8(..6) {
            0 => vec![Damage::Flip { offset: self.rng.u64(..12_000), mask: 1 }],
            1 => vec![Damage::Cut(self.rng.u64(..20_000))],
            2 => vec![Damage::Delete],
            // Both snapshots, and more than parity can heal.
            3 => [0, 1, 3, 4].map(|block| Damage::Flip { offset: block * 4096 + 20, mask: 1 }).into(),
            _ => (self.rng.u64(..3)..self.rng.u64(3..12)).map(Damage::ZeroBlock).collect(),
        };
        self.story.push(format!("damage {path:?}: {harms:?}"));
        harms.into_iter().for_each(|harm| self.machine.disk.damage(path, harm).unwrap());
        if self.rng.bool() {
            self.story.push("the checkpoint is lost".into());
            cut(&self.machine.disk, self.machine.settings.checkpoint_dir.join("queue.checkpoint"));
        }
        (self.judge.allows_damage, self.machine.is_untouched) = (true, false);
    }
}

fn live(life: Life) {
    let chosen = std::env::var("LOGCHUTE_SEEDS").map(|text| {
        let (first, end) = text.split_once("..").expect("LOGCHUTE_SEEDS is a range, such as 500..900");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut failed = Vec::new();
    for seed in chosen.unwrap_or(0..if crate::is_thorough() { 1_000 } else { 8 }) {
        let mut operator = Operator::new(seed, life);
        let run = std::panic::AssertUnwindSafe(|| (0..30).for_each(|_| operator.step()));
        if std::panic::catch_unwind(run).is_err() {
            eprintln!("That was seed {seed}.");
            failed.push((operator.story.len(), seed, operator.story.join("\n")));
        }
    }
    if let Some((_, seed, story)) = failed.iter().min() {
        panic!("{} seeds failed, of which {seed} has the shortest story:\n{story}", failed.len());
    }
}

#[test]
fn a_bad_disk_makes_no_strays() {
    live(Life::BadDisk);
}

#[test]
fn directories_that_come_and_go_leave_no_event_behind() {
    live(Life::Directories);
}

#[test]
fn any_mix_of_restores_and_clones_opens_whole_or_is_refused_untouched() {
    live(Life::Restores);
}
