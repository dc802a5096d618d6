//! Programs write and rotate real files at random, while the source lags, restarts and is killed at random.
//! Each line must come once. `LOGCHUTE_HISTORY_SEEDS` scales it up, and `LOGCHUTE_HISTORY_SEED` is the first.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use crate::real_rig::RealRig;
use crate::rig::{PACKINGS, Rig, memory_channel, pack, text};
use crate::support::count_from_env;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Writing {
    Appends,
    /// In blocks that end anywhere in a line.
    Buffers,
    /// At its own offset, which a cut does not move.
    Seeks,
    /// Into a file that it has sized beforehand.
    Fills,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Naming {
    Numbered,
    DatedSuffix,
    DatedInfix,
}

/// How one program keeps its log.
#[derive(Debug)]
struct Habits {
    writing: Writing,
    /// How many lines begin each file, always the same ones.
    header_lines: usize,
    is_linked: bool,
    copies: bool,
    naming: Naming,
    folder: &'static str,
    packing: Option<&'static str>,
    delays_packing: bool,
    keeps_times: bool,
}

impl Habits {
    fn draw(random: &mut Rng) -> Self {
        let writing =
            random.choice([Writing::Appends, Writing::Buffers, Writing::Seeks, Writing::Fills]).unwrap();
        Self {
            writing,
            header_lines: if writing == Writing::Seeks { 0 } else { random.choice([0, 0, 1, 30]).unwrap() },
            is_linked: random.u8(..3) == 0,
            copies: writing != Writing::Fills && random.bool(),
            naming: random.choice([Naming::Numbered, Naming::DatedSuffix, Naming::DatedInfix]).unwrap(),
            folder: random.choice(["", "", "old/"]).unwrap(),
            packing: random.choice(PACKINGS).filter(|_| random.u8(..3) > 0),
            delays_packing: random.bool(),
            keeps_times: random.bool(),
        }
    }
}

struct Program {
    name: String,
    habits: Habits,
    /// The extension of each rotated file, oldest first.
    generations: Vec<String>,
    /// When the newest of them was last written. logrotate gives its archive that time, even if it is a copy.
    last_write: SystemTime,
    offset: u64,
    buffered: Vec<u8>,
    is_fresh: bool,
    lines: usize,
}

struct World {
    rig: RealRig,
    random: Rng,
    /// For each line, how much more often it was written than read.
    owed: BTreeMap<String, i64>,
    story: String,
}

impl Program {
    fn log(&self) -> String {
        format!("{}/{}.log", if self.habits.is_linked { "pods" } else { "in" }, self.name)
    }

    /// Without the extension of an archive. Generation 0 is the oldest, and `count` is how many there are.
    fn rotated(&self, generation: usize, count: usize) -> String {
        let (log, name, folder) = (self.log(), &self.name, self.habits.folder);
        let (dir, date) = (log.rsplit_once('/').unwrap().0, 20_250_101 + generation);
        match self.habits.naming {
            Naming::Numbered => format!("{dir}/{folder}{name}.log.{}", count - generation),
            Naming::DatedSuffix => format!("{dir}/{folder}{name}.log-{date}"),
            Naming::DatedInfix => format!("{dir}/{folder}{name}-{date}.log"),
        }
    }

    fn create(&self, rig: &RealRig) -> File {
        let file =
            File::options().create(true).write(true).truncate(false).open(rig.path(&self.log())).unwrap();
        if self.habits.is_linked && rig.path(&format!("in/{}.log", self.name)).symlink_metadata().is_err() {
            rig.link(&format!("in/{}.log", self.name), &self.log());
        }
        file
    }

    fn write(&mut self, world: &mut World) {
        let count = if world.random.bool() { 1 } else { world.random.usize(1..60) };
        let header = if std::mem::take(&mut self.is_fresh) { self.habits.header_lines } else { 0 };
        let lines = text("header", 0..header) + &text(&self.name, self.lines..self.lines + count);
        self.lines += count;
        world.note(&lines, 1);
        world.story += &format!(" {}:write..{}", self.name, self.lines);
        self.buffered.write_all(lines.as_bytes()).unwrap();
        let held = if self.habits.writing == Writing::Buffers { world.random.usize(..30) } else { 0 };
        self.flush(&world.rig, held);
    }

    fn flush(&mut self, rig: &RealRig, held: usize) {
        let bytes: Vec<u8> = self.buffered.drain(..self.buffered.len() - held).collect();
        let (file, end) = (self.create(rig), self.offset + bytes.len() as u64);
        if self.habits.writing == Writing::Fills && file.metadata().unwrap().len() < end {
            file.set_len(end.next_multiple_of(4096)).unwrap();
        }
        file.write_all_at(&bytes, self.offset).unwrap();
        self.offset = end;
    }

    /// The source may look between any two steps.
    fn rotate(&mut self, world: &mut World) {
        world.story += &format!(" {}:rotate", self.name);
        self.flush(&world.rig, 0);
        let count = self.generations.len();
        if self.habits.delays_packing && count > 0 {
            self.pack(count - 1, world);
        }
        for (generation, end) in self.generations.iter().enumerate() {
            let [from, to] = [count, count + 1].map(|count| self.rotated(generation, count) + end);
            world.rig.rename(&from, &to);
            world.glance();
        }
        self.generations.push(String::new());
        let (log, rotated) = (self.log(), self.rotated(count, count + 1));
        self.last_write = world.rig.path(&log).metadata().unwrap().modified().unwrap();
        if self.habits.copies {
            world.copy_slowly(&fs::read(world.rig.path(&log)).unwrap(), &rotated);
            self.create(&world.rig).set_len(0).unwrap();
        } else {
            world.rig.rename(&log, &rotated);
        }
        // Fewer zeros than this before a line are part of it.
        let keeps_offset = self.habits.copies && self.habits.writing == Writing::Seeks && self.offset >= 512;
        (self.offset, self.is_fresh) = (if keeps_offset { self.offset } else { 0 }, true);
        world.glance();
        self.create(&world.rig);
        if !self.habits.delays_packing {
            self.pack(count, world);
        }
    }

    fn pack(&mut self, generation: usize, world: &mut World) {
        let Some(packing) = self.habits.packing else { return };
        let name = self.rotated(generation, self.generations.len());
        let (plain, archive) = (world.rig.path(&name), format!("{name}.{packing}"));
        world.copy_slowly(&pack(packing, fs::read(&plain).unwrap()), &archive);
        if self.habits.keeps_times {
            world.rig.open(&archive).set_modified(self.last_write).unwrap();
            world.glance();
        }
        fs::remove_file(plain).unwrap();
        self.generations[generation] = format!(".{packing}");
    }
}

impl World {
    fn note(&mut self, lines: &str, change: i64) {
        lines.lines().for_each(|line| *self.owed.entry(line.to_owned()).or_default() += change);
    }

    fn glance(&mut self) {
        if self.random.u8(..6) == 0 {
            self.story += "(look)";
            self.rig.wait_seconds(self.random.u64(..2));
            self.rig.poll();
        }
    }

    fn copy_slowly(&mut self, bytes: &[u8], name: &str) {
        let (first, second) = bytes.split_at(self.random.usize(..=bytes.len()));
        for part in [first, second] {
            self.rig.append(name, part);
            self.glance();
        }
    }
}

fn live_through(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let pattern = random.choice([r"\w+\.log", r"\w+\.log", r"\w+\.log.*"]).unwrap();
    // Splitting a line that a buffer has held back for long is right, but no part of this test.
    let mut rig = RealRig::with_pattern(pattern, &[("batchSize", "10"), ("idleTimeout", "100000000")]);
    let capacity = random.choice([10, 1000]).unwrap();
    rig.channel = memory_channel(capacity);
    let program = |name: &str| {
        let (name, habits, (generations, offset, buffered, lines)) =
            (name.into(), Habits::draw(&mut random), Default::default());
        Program { name, habits, generations, offset, buffered, is_fresh: true, lines, last_write: UNIX_EPOCH }
    };
    let mut programs = ["app", "web"].map(program);
    let story = format!(
        "seed {seed}, {pattern}, capacity {capacity}\n{:?}\n{:?}\n",
        programs[0].habits, programs[1].habits
    );
    let mut world = World { rig, random, owed: BTreeMap::new(), story };
    world.rig.poll();
    for _ in 0..60 {
        let program = &mut programs[world.random.usize(..2)];
        let deed = match world.random.u8(..40) {
            0..16 => (program.write(&mut world), "").1,
            16..23 => (program.rotate(&mut world), "").1,
            23..25 => (world.rig.stop(), " stop").1,
            25..27 => (world.rig.kill(), " kill").1,
            27 => {
                // A short archive that has a later time than its original, and has been copied before it was seen,
                // looks like another generation with the same lines.
                if programs
                    .iter()
                    .any(|program| program.habits.packing.is_some() && !program.habits.keeps_times)
                {
                    let read = world.rig.read();
                    world.note(&read, -1);
                }
                world.rig.tick();
                world.rig.copy_volume("in");
                world.rig.wait_seconds(1);
                world.rig.poll();
                " copy-volume"
            }
            _ => {
                world.rig.wait_seconds(world.random.choice([0, 1, 1, 20]).unwrap());
                world.rig.poll();
                world.note(&world.rig.take(), -1);
                " read"
            }
        };
        world.story += deed;
    }
    programs.iter_mut().for_each(|program| program.flush(&world.rig, 0));
    for _ in 0..3 {
        let read = world.rig.read_after(11);
        world.note(&read, -1);
    }
    world.owed.retain(|_, owed| *owed != 0);
    let wrong: Vec<_> =
        world.owed.iter().map(|(line, owed)| (line.trim_end_matches('.'), owed)).take(8).collect();
    let troubles =
        (world.rig.lost_bytes(), world.rig.environment.stalls.oldest().map(|(stall, _)| stall.message));
    assert!(
        wrong.is_empty() && troubles == (0, None),
        "{} lines owed: {wrong:?}, {troubles:?}\n{}",
        world.owed.len(),
        world.story
    );
}

#[test]
fn each_line_comes_once_however_logs_are_written_and_rotated() {
    let first = count_from_env("LOGCHUTE_HISTORY_SEED", 0);
    (first..first + count_from_env("LOGCHUTE_HISTORY_SEEDS", 25)).for_each(live_through);
}

/// Seed 20777 found this.
#[test]
fn an_archive_that_is_seen_before_its_format_shows_is_not_taken_for_text() {
    for packing in PACKINGS {
        let packed = pack(packing, "");
        for written in 1..10 {
            let mut rig = Rig::taildir("a", &[]);
            rig.append("a", "line\n");
            assert_eq!(rig.read(), "line\n");
            let name = format!("a.1.{packing}");
            rig.append(&name, &packed[..written]);
            assert_eq!(rig.read(), "");
            rig.write("copy", &packed);
            rig.rename("copy", &name);
            assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), (String::new(), 0), "{name}, {written}");
        }
    }
}

#[test]
fn a_history_in_which_an_empty_archive_is_half_written_and_then_copied() {
    live_through(20777);
}

#[test]
fn a_history_in_which_a_short_generation_is_met_without_its_log_and_then_renumbered_and_copied() {
    live_through(501_807);
}
