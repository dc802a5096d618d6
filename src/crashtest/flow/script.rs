//! What happens in a run: how the programs keep their logs, how the agent is set up, and the steps.

use fastrand::Rng;

use super::hop::Mishap;
use super::host::Volume;
use crate::fs::sim::{Crash, Op};

/// Where a program's next bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writing {
    Appends,
    /// To its own offset, which a truncation does not move, so that a hole comes first.
    Seeks,
    /// Into zeros, in a file that it has sized beforehand.
    Fills,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Naming {
    Numbered,
    DatedSuffix,
    DatedInfix,
}

/// How one program writes and rotates its log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    pub writing: Writing,
    pub longest_line: usize,
    /// Whether the agent finds the log through a symbolic link.
    pub is_linked: bool,
    /// Whether it rotates by copying and truncating, and not by renaming.
    pub copies: bool,
    pub naming: Naming,
    /// Where rotated files go, below the log's own directory.
    pub folder: &'static str,
    /// The extension of its archives, if it makes any.
    pub packing: Option<&'static str>,
    pub delays_packing: bool,
    /// Whether an archive gets the time of its original.
    pub keeps_times: bool,
    /// How many rotated files it keeps.
    pub keeps: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SinkKind {
    FileRoll,
    /// `file_roll`, with Avro files that are compressed.
    FileRollAvro,
    Hdfs,
    HdfsGzip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChannelKind {
    File,
    /// With `fsyncPerTransaction = false`.
    UnsyncedFile,
    Memory,
}

/// The settings that the operator changes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub source_batch: usize,
    pub channel: ChannelKind,
    pub capacity: u64,
    pub segment_bytes: u64,
    pub sink: SinkKind,
    pub sink_batch: usize,
    pub roll_seconds: u64,
    pub roll_count: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Act {
    /// Without `ends`, the last line is left unfinished. The program's next write goes on with it.
    Write { lines: usize, ends: bool, syncs: bool },
    /// A write to the file that was last rotated by a rename.
    WriteLate { lines: usize },
    /// `between` lines are written between a copy and its truncation.
    Rotate { between: usize, syncs: bool },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// The program with this index does something.
    Program(usize, Act),
    /// The same, a piece at a time between the agent's next file operations, with up to this many between two.
    Meanwhile(usize, Act, u64),
    /// The source is polled this often. Like each step that needs the agent, this starts it if it is down.
    Poll(u8),
    /// The source reads for two seconds, or until the channel is full.
    Read,
    /// The sink takes this many batches.
    Deliver(u8),
    /// The hop alone sends this many requests.
    Forward(u8),
    /// This befalls one of the hop's next requests.
    Network(Mishap),
    /// The oldest late request arrives.
    Arrive,
    /// The channel does its housekeeping.
    Maintain {
        checkpoints: bool,
    },
    /// So many milliseconds pass.
    Wait(u64),
    /// All faults end, the agent runs until it has nothing left to do, and the output is judged.
    Settle,
    /// A crash comes `after` so many more changes to a volume.
    CrashSoon {
        crash: Crash,
        volume: Volume,
        after: u64,
    },
    Crash(Crash),
    /// `after` so many operations of one kind, the next ones fail.
    Fail {
        volume: Volume,
        op: Op,
        after: u64,
        times: u64,
    },
    /// A volume is left with this many bytes free.
    Fill(Volume, u64),
    /// All faults end, and there is space again.
    Mend,
    Stop,
    /// A stop, with other settings from then on.
    Configure(Settings),
    BackUp(Volume),
    /// A stop, after which the volume's last backup replaces it.
    Restore(Volume),
    DeletePositions,
    /// A stop, after which every log is replaced by a copy of itself.
    CopyLogs,
    /// Another program appends a line to the newest output file.
    Meddle,
}

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub seed: u64,
    pub programs: Vec<Habits>,
    /// Whether the source's pattern matches rotated files too.
    pub matches_rotated: bool,
    pub reuses_inodes: bool,
    pub idle_seconds: u64,
    pub settings: Settings,
    /// The most events in a request of the hop, if there is one.
    pub hop: Option<usize>,
    pub steps: Vec<Step>,
    /// A volume whose syncs do nothing, to show that the oracle notices.
    pub lying: Option<Volume>,
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

impl Habits {
    fn random(rng: &mut Rng) -> Self {
        let writing =
            pick(rng, [Writing::Appends, Writing::Appends, Writing::Appends, Writing::Seeks, Writing::Fills]);
        Self {
            writing,
            longest_line: pick(rng, [20, 120, 120, 700]),
            is_linked: rng.u8(..4) == 0,
            copies: writing == Writing::Seeks || writing == Writing::Appends && rng.u8(..3) == 0,
            naming: pick(rng, [Naming::Numbered, Naming::Numbered, Naming::DatedSuffix, Naming::DatedInfix]),
            folder: pick(rng, ["", "", "old/"]),
            packing: pick(rng, [None, None, Some("gz"), Some("zst")]),
            delays_packing: rng.bool(),
            keeps_times: rng.u8(..4) > 0,
            keeps: pick(rng, [0, 1, 2, 100, 100]),
        }
    }
}

impl SinkKind {
    pub fn is_hdfs(self) -> bool {
        matches!(self, Self::Hdfs | Self::HdfsGzip)
    }
}

impl Settings {
    fn random(rng: &mut Rng) -> Self {
        use {ChannelKind::*, SinkKind::*};
        let sink = match pick(rng, [FileRoll, FileRoll, FileRollAvro, Hdfs, HdfsGzip]) {
            sink if sink.is_hdfs() && !cfg!(feature = "hdfs") => FileRoll,
            sink => sink,
        };
        Self {
            source_batch: pick(rng, [3, 10, 1000]),
            channel: pick(rng, [File, File, File, File, UnsyncedFile, Memory]),
            capacity: pick(rng, [10, 40, 100_000]),
            segment_bytes: pick(rng, [52, 128, 1024]) << 10,
            sink,
            sink_batch: pick(rng, [4, 25, 1000]),
            roll_seconds: pick(rng, [0, 0, 3, 30]),
            roll_count: pick(rng, [0, 0, 15]),
        }
    }

    /// New settings. Most changes keep the types of the channel and the sink.
    fn changed(self, rng: &mut Rng) -> Self {
        let new = Self::random(rng);
        let channel = if rng.bool() { new.channel } else { self.channel };
        Self { channel, sink: if rng.bool() { new.sink } else { self.sink }, ..new }
    }
}

impl Script {
    pub fn random(seed: u64) -> Self {
        // Neighbouring seeds give this generator related first numbers.
        let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..));
        let mut script = Self {
            seed,
            programs: (0..rng.usize(1..=2)).map(|_| Habits::random(rng)).collect(),
            matches_rotated: rng.u8(..3) == 0,
            reuses_inodes: rng.u8(..4) > 0,
            idle_seconds: pick(rng, [20, 120]),
            settings: Settings::random(rng),
            hop: None,
            steps: Vec::new(),
            lying: None,
        };
        // Each harm excuses something, so runs that lack it are judged more strictly.
        let (has_faults, has_operator, mut settings) = (rng.bool(), rng.bool(), script.settings);
        for _ in 0..rng.usize(20..90) {
            match rng.u8(..100) {
                0..30 => script.add_act(rng),
                30..38 => script.steps.push(Step::Poll(rng.u8(1..4))),
                38..50 => script.steps.push(Step::Read),
                50..62 => script.steps.push(Step::Deliver(rng.u8(1..6))),
                62..65 => script.steps.push(Step::Maintain { checkpoints: rng.bool() }),
                65..70 => script.steps.push(Step::Wait(pick(rng, [100, 600, 3100, 6000, 11_000, 130_000]))),
                70..72 => script.steps.push(Step::Settle),
                72..82 => script.add_crash(rng),
                82..84 => script.add_downtime(Step::Stop, rng),
                84..92 if has_faults => script.steps.push(random_fault(rng)),
                92.. if has_operator => script.add_operator(&mut settings, rng),
                _ => {}
            }
        }
        if rng.u8(..4) == 0 {
            script.add_hop(rng);
        }
        script
    }

    /// Only a channel that syncs each commit gives each event one id for good.
    fn add_hop(&mut self, rng: &mut Rng) {
        (self.hop, self.settings.channel) = (Some(pick(rng, [3, 25, 1000])), ChannelKind::File);
        for mut step in std::mem::take(&mut self.steps) {
            match &mut step {
                Step::Configure(settings) => settings.channel = ChannelKind::File,
                Step::CrashSoon { volume, .. } | Step::Fail { volume, .. } | Step::Fill(volume, _)
                    if *volume == Volume::Channel && rng.bool() =>
                {
                    *volume = Volume::Collector
                }
                _ => {}
            }
            self.steps.push(step);
            let mishap = pick(rng, [Mishap::LostRequest, Mishap::LostAnswer, Mishap::LateRequest]);
            match rng.u8(..12) {
                0..2 => self.steps.extend([Step::Network(mishap), Step::Forward(rng.u8(1..4))]),
                2 => self.steps.push(Step::Forward(rng.u8(1..4))),
                3 => self.steps.push(Step::Arrive),
                _ => {}
            }
        }
    }

    fn add_act(&mut self, rng: &mut Rng) {
        let (program, most) = (rng.usize(..self.programs.len()), pick(rng, [1, 8, 40]));
        let (lines, syncs) = (rng.usize(1..=most), rng.u8(..3) > 0);
        let act = match rng.u8(..20) {
            0..12 => Act::Write { lines, ends: rng.u8(..5) > 0, syncs },
            12 => Act::WriteLate { lines },
            _ => Act::Rotate { between: pick(rng, [0, 0, 0, 0, 0, 2]), syncs },
        };
        let pace = pick(rng, [None, None, None, Some(3), Some(15), Some(60)]);
        self.steps.push(pace.map_or(Step::Program(program, act), |pace| Step::Meanwhile(program, act, pace)));
        self.steps.extend(pace.map(|_| Step::Poll(3)));
    }

    fn add_downtime(&mut self, end: Step, rng: &mut Rng) {
        self.steps.push(end);
        (0..pick(rng, [0, 0, 2, 6])).for_each(|_| self.add_act(rng));
    }

    fn add_crash(&mut self, rng: &mut Rng) {
        let crash =
            pick(rng, [Crash::Kill, Crash::Kill, Crash::PowerCut, Crash::PowerCut, Crash::PowerCutLosingAll]);
        let volume =
            pick(rng, [Volume::Channel, Volume::Channel, Volume::Output, Volume::Output, Volume::Positions]);
        if rng.u8(..4) == 0 {
            return self.add_downtime(Step::Crash(crash), rng);
        }
        let soon = |after| Step::CrashSoon { crash, volume, after };
        if rng.u8(..6) == 0 {
            // A stop finishes the output's files, just after their last takes.
            self.add_act(rng);
            return self.steps.extend([Step::Read, Step::Deliver(3), soon(rng.u64(..4)), Step::Stop]);
        }
        self.steps.push(soon(rng.u64(..10)));
        // Work for it to interrupt.
        if rng.bool() {
            self.add_act(rng);
            self.steps.extend([Step::Read, Step::Deliver(3)]);
        }
    }

    fn add_operator(&mut self, settings: &mut Settings, rng: &mut Rng) {
        let volume = pick(rng, [Volume::Channel, Volume::Channel, Volume::Positions]);
        match rng.u8(..16) {
            0..5 => self.steps.push(Step::BackUp(volume)),
            5..10 => self.add_downtime(Step::Restore(volume), rng),
            10..13 => {
                *settings = settings.changed(rng);
                self.add_downtime(Step::Configure(*settings), rng);
            }
            13 => self.steps.push(Step::DeletePositions),
            14 => self.steps.push(Step::CopyLogs),
            _ => self.steps.push(Step::Meddle),
        }
    }
}

fn random_fault(rng: &mut Rng) -> Step {
    use Op::*;
    let volume =
        pick(rng, [Volume::Logs, Volume::Positions, Volume::Channel, Volume::Output, Volume::Output]);
    let op = match volume {
        Volume::Logs => pick(rng, [Open, Read, Stat]),
        _ => pick(rng, [Open, Read, Stat, Create, Write, Write, SetLen, Sync, Sync, SyncDir, Rename, Remove]),
    };
    // A few reads of a channel that fail are a bad block, which is damage. Here it is one read, or all.
    let few = if (volume, op) == (Volume::Channel, Read) { 1 } else { 4 };
    match rng.u8(..8) {
        0..2 => Step::Mend,
        2..4 if volume != Volume::Logs => Step::Fill(volume, pick(rng, [0, 0, 4096, 20_000])),
        _ => Step::Fail { volume, op, after: rng.u64(..8), times: pick(rng, [1, 1, few, u64::MAX]) },
    }
}
