//! Both ends of the flow: the program that writes and rotates logs, and the one that reads the output.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::support::read_output;

const LINES_PER_TICK: usize = 50;
const TICKS_PER_ROTATION: u64 = 37;
/// How each log is rotated, which is also its name.
const LOGS: [&str; 2] = ["rename", "copytruncate"];

fn line(log: usize, number: usize) -> String {
    let mut rng = fastrand::Rng::with_seed((number * LOGS.len() + log) as u64);
    let text: String = (0..rng.usize(..300)).map(|_| rng.alphanumeric()).collect();
    format!("{log} {number} {text}\n")
}

/// Which of the written lines have arrived.
#[derive(Clone, Default)]
struct Tally {
    arrived: [Vec<bool>; 2],
    repeated: usize,
    changed: usize,
}

impl Tally {
    fn count(&mut self, output: &[u8]) {
        for text in String::from_utf8_lossy(output).split_inclusive('\n') {
            let mut numbers = text.split(' ').map(|word| word.parse::<usize>().ok());
            let id = numbers.next().flatten().zip(numbers.next().flatten());
            let id = id.filter(|(log, number)| *log < LOGS.len() && text == line(*log, *number));
            match id.and_then(|(log, number)| self.arrived[log].get_mut(number)) {
                Some(arrived) => self.repeated += usize::from(std::mem::replace(arrived, true)),
                None => self.changed += 1,
            }
        }
    }

    fn missing(&self) -> usize {
        self.arrived.iter().flatten().filter(|arrived| !**arrived).count()
    }
}

pub struct Traffic {
    dir: PathBuf,
    tally: Tally,
    /// The numbers of the first and past-the-last line in each rotated file, newest first.
    generations: [VecDeque<(usize, usize)>; 2],
    rotated_up_to: usize,
    is_blocked: bool,
}

impl Traffic {
    pub fn new(dir: &Path) -> Self {
        ["logs", "out"].iter().for_each(|name| fs::create_dir(dir.join(name)).unwrap());
        fs::write(dir.join("obstacle"), "").unwrap();
        let (tally, generations) = Default::default();
        Self { dir: dir.to_owned(), tally, generations, rotated_up_to: 0, is_blocked: false }
    }

    fn path(&self, log: usize, generation: usize) -> PathBuf {
        let suffix = if generation == 0 { String::new() } else { format!(".{generation}") };
        self.dir.join(format!("logs/{}.log{suffix}", LOGS[log]))
    }

    pub fn write(&mut self, tick: u64) {
        let (from, to) = (self.written(), self.written() + LINES_PER_TICK);
        for log in 0..LOGS.len() {
            let lines: String = (from..to).map(|number| line(log, number)).collect();
            let mut file = File::options().create(true).append(true).open(self.path(log, 0)).unwrap();
            // A buffered logger ends its writes in the middle of a line.
            lines.as_bytes().chunks(4096).for_each(|chunk| file.write_all(chunk).unwrap());
            self.tally.arrived[log].resize(to, false);
        }
        if (tick + 1).is_multiple_of(TICKS_PER_ROTATION) {
            (0..LOGS.len()).for_each(|log| self.rotate(log));
            self.rotated_up_to = to;
        }
    }

    fn written(&self) -> usize {
        self.tally.arrived[0].len()
    }

    /// As logrotate does, except that an old file is only deleted once its lines have arrived.
    fn rotate(&mut self, log: usize) {
        while let Some(&(from, to)) = self.generations[log].back()
            && !self.tally.arrived[log][from..to].contains(&false)
        {
            fs::remove_file(self.path(log, self.generations[log].len())).unwrap();
            self.generations[log].pop_back();
        }
        for generation in (1..=self.generations[log].len()).rev() {
            fs::rename(self.path(log, generation), self.path(log, generation + 1)).unwrap();
        }
        match LOGS[log] {
            "rename" => fs::rename(self.path(log, 0), self.path(log, 1)).unwrap(),
            _ => drop(fs::copy(self.path(log, 0), self.path(log, 1)).unwrap()),
        }
        File::create(self.path(log, 0)).unwrap();
        let generation = (self.rotated_up_to, self.written());
        self.generations[log].push_front(generation);
    }

    /// Puts a file in the place of the output directory, or the directory back.
    pub fn toggle_obstacle(&mut self) {
        renameat_with(CWD, self.dir.join("out"), CWD, self.dir.join("obstacle"), RenameFlags::EXCHANGE)
            .unwrap();
        self.is_blocked = !self.is_blocked;
    }

    /// Counts and deletes the output files, except for the newest `spare`, which the sink may still need.
    pub fn consume(&mut self, spare: usize) {
        if self.is_blocked {
            return;
        }
        let mut paths: Vec<PathBuf> =
            fs::read_dir(self.dir.join("out")).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort_by_cached_key(|path| {
            let name = path.file_name().unwrap().to_str().unwrap();
            name.split('-').map(|number| number.parse().unwrap()).collect::<Vec<u64>>()
        });
        for path in &paths[..paths.len().saturating_sub(spare)] {
            self.tally.count(&fs::read(path).unwrap());
            fs::remove_file(path).unwrap();
        }
    }

    /// The lines that are in no output file, finished or not.
    pub fn missing(&self) -> usize {
        let mut tally = self.tally.clone();
        tally.count(&read_output(&self.dir.join("out")));
        tally.missing()
    }

    /// Prints the result, and returns what is wrong with it.
    pub fn judge(&self) -> Vec<String> {
        let (written, lost) = (self.written() * LOGS.len(), self.tally.missing());
        let Tally { repeated, changed, .. } = self.tally;
        println!("{written} lines: {lost} lost, {changed} changed, {repeated} repeated");
        // A request whose answer is lost is sent again, but reading whole files again would be a fault.
        let counts = [(lost, 0, "lost"), (changed, 0, "changed"), (repeated, written / 10, "repeated")];
        let too_many = counts.into_iter().filter(|(count, most, _)| count > most);
        too_many.map(|(count, _, what)| format!("{count} lines were {what}")).collect()
    }
}
