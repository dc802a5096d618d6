use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use logchute::api::{Channel, ChannelError, CursorUpdate, Environment, Full, Take, Ticket};
use logchute::fs::sim::{Crash, Fault, Op, SimDisk};
use logchute::{Batch, Event};

use crate::conformance::{
    self, Limits, Subject, assert_nothing_ready, deliver, numbered, numbers, put, take,
};
use crate::fixture::Fixture;
use crate::support::{Agent, read_output};

fn subject(limits: &Limits, in_memory: usize) -> Subject {
    let mut settings = limits.settings();
    settings.extend([
        ("memoryCapacity", in_memory.to_string()),
        ("overflowCapacity", (limits.capacity - in_memory).to_string()),
        ("overflowTimeout", "0".into()),
    ]);
    crate::file::stored("spillablememory", settings)
}

fn spilling(limits: &Limits) -> Subject {
    subject(limits, 10)
}

fn mostly_in_memory(limits: &Limits) -> Subject {
    subject(limits, limits.capacity - 1)
}

conformance::suite!(spilling_conforms, spilling, [queue, shared, bounded, cursors, tickets, durable]);
conformance::suite!(
    in_memory_conforms,
    mostly_in_memory,
    [queue, shared, bounded, cursors, tickets, durable]
);

/// Room for 10 events in memory, unless `settings` says otherwise.
fn on(disk: &SimDisk, settings: &[(&'static str, &str)]) -> Subject {
    let usual =
        [("memoryCapacity", "10"), ("overflowTimeout", "0"), ("checkpointDir", "/c"), ("dataDirs", "/d")];
    let usual = usual.iter().filter(|(key, _)| settings.iter().all(|(set, _)| set != key));
    let settings = usual.chain(settings).map(|(key, value)| (*key, value.to_string())).collect();
    Subject::within(&Environment::on("c1", disk.fs()), "spillablememory", settings, ())
}

fn after_power_cut(disk: &SimDisk) -> Arc<dyn Channel> {
    on(&disk.crash(Crash::PowerCutLosingAll), &[]).open()
}

fn at(position: u64) -> [CursorUpdate; 1] {
    [CursorUpdate::set("at", 1, position.to_string())]
}

fn position(channel: &dyn Channel, owner: &str) -> Option<u64> {
    let cursor = channel.cursors(owner).unwrap().pop()?;
    Some(str::from_utf8(&cursor.value.bytes).unwrap().parse().unwrap())
}

#[test]
fn a_spill_makes_earlier_events_and_cursors_safe() {
    let disk = SimDisk::new(1);
    let channel = on(&disk, &[]).open();
    let first = channel.put_batch(&numbered(0..8), "source:r1", &at(8)).unwrap();
    take(&*channel, 2).commit("sink:k1", &at(2)).unwrap();
    let _stuck = take(&*channel, 3);
    assert!(!channel.is_safe(first).unwrap());
    let second = channel.put_batch(&numbered(8..16), "source:r2", &at(16)).unwrap();
    assert!(channel.is_safe(first).unwrap() && channel.is_safe(second).unwrap());

    let next = after_power_cut(&disk);
    assert_eq!(
        ["source:r1", "source:r2", "sink:k1"].map(|owner| position(&*next, owner)),
        [8, 16, 2].map(Some)
    );
    deliver(&*next, 2..16);
}

#[test]
fn it_asks_lingering_takes_to_end_before_memory_is_full() {
    for settings in [
        [("byteCapacity", "0"), ("memoryCapacity", "10")],
        [("byteCapacity", "14"), ("memoryCapacity", "99")],
    ] {
        let channel = on(&SimDisk::new(1), &settings).open();
        put(&*channel, 0..5);
        assert!(!channel.awaits_takes());
        put(&*channel, 5..7);
        assert!(channel.awaits_takes());
        put(&*channel, 7..20);
        assert!(!channel.awaits_takes(), "the disk has room");
    }
}

#[test]
fn stats_answer_while_a_spill_waits_for_the_disk() {
    let disk = SimDisk::new(1);
    let channel = on(&disk, &[]).open();
    put(&*channel, 0..8);
    let ((has_hung, hung), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    disk.observe(move |_, _| {
        if thread::current().name() == Some("spiller") && has_hung.send(()).is_ok() {
            _ = resumed.recv();
        }
    });
    let channel = &*channel;
    thread::scope(|scope| {
        thread::Builder::new().name("spiller".into()).spawn_scoped(scope, || put(channel, 8..16)).unwrap();
        hung.recv().unwrap();
        let (answer, answered) = mpsc::channel();
        scope.spawn(move || answer.send(channel.stats().events));
        let events = answered.recv_timeout(Duration::from_secs(10));
        drop(resume);
        assert_eq!(events, Ok(8));
    });
    assert_eq!(channel.stats().events, 16);
}

#[test]
fn open_takes_follow_their_events_to_the_disk() {
    let channel = on(&SimDisk::new(2), &[]).open();
    put(&*channel, 0..10);
    let [early, mut split, gap, unlucky] = [(); 4].map(|()| take(&*channel, 2));
    drop(early);
    assert_eq!(split.fill(1, usize::MAX, Duration::ZERO).unwrap(), 1);
    gap.commit("", &[]).unwrap();
    put(&*channel, 10..15);
    assert_eq!(split.fill(2, usize::MAX, Duration::ZERO).unwrap(), 2);
    assert_eq!(numbers(&*split), [2, 3, 0, 1, 8]);
    drop(unlucky);
    split.commit("", &[]).unwrap();
    deliver(&*channel, [6, 7].into_iter().chain(9..15));
    assert_nothing_ready(&*channel);
}

#[test]
fn it_returns_to_memory_and_leaves_no_stale_cursor_on_disk() {
    let disk = SimDisk::new(3);
    let channel = on(&disk, &[]).open();
    put(&*channel, 0..11);
    take(&*channel, 11).commit("sink:k1", &[at(11)[0].clone(), CursorUpdate::set("a", 1, "kept")]).unwrap();
    let ticket = put(&*channel, 11..15);
    assert!(!channel.is_safe(ticket).unwrap());
    take(&*channel, 4).commit("sink:k1", &at(15)).unwrap();
    assert!(channel.is_safe(ticket).unwrap());
    assert_eq!(conformance::cursors(&*channel, "sink:k1"), ["a=kept", "at=15"]);
    assert_eq!(position(&*after_power_cut(&disk), "sink:k1"), None);
}

#[test]
fn too_many_bytes_spill_too() {
    let channel = on(&SimDisk::new(4), &[("byteCapacity", "1000")]).open();
    let put = || channel.put_batch(&Batch::from_iter([&Event::new([0; 500])]), "", &[]).unwrap();
    assert!(!channel.is_safe(put()).unwrap());
    assert!(channel.is_safe(put()).unwrap());
}

#[test]
fn a_put_waits_for_memory_before_it_spills() {
    let channel = on(&SimDisk::new(5), &[("overflowTimeout", "120")]).open();
    put(&*channel, 0..10);
    let ticket = std::thread::scope(|scope| {
        let putter = scope.spawn(|| put(&*channel, 10..20));
        deliver(&*channel, 0..10);
        putter.join().unwrap()
    });
    assert!(!channel.is_safe(ticket).unwrap());
}

#[test]
fn a_disk_without_its_margin_refuses_a_spill_but_not_a_stop() {
    let disk = SimDisk::new(6);
    disk.set_free_space(100 << 20);
    let subject = on(&disk, &[]);
    let channel = subject.open();
    put(&*channel, 0..10);
    let refused = channel.put_batch(&numbered(10..11), "", &[]);
    assert!(matches!(refused, Err(ChannelError::Full(Full::Disk { .. }))), "{refused:?}");
    deliver(&*channel, 0..2);
    let ticket = put(&*channel, 10..12);
    channel.close().unwrap();
    assert!(channel.is_safe(ticket).unwrap());
    deliver(&*subject.open(), 2..12);
}

#[test]
fn events_in_memory_outlive_a_failed_spill() {
    let disk = SimDisk::new(7);
    let subject = on(&disk, &[]);
    let channel = subject.open();
    let ticket = channel.put_batch(&numbered(0..10), "source:r1", &at(10)).unwrap();
    disk.inject(Fault::io_error(Op::Write));
    channel.put_batch(&numbered(10..11), "", &[]).unwrap_err();
    assert!(channel.check().is_err() && !channel.is_safe(ticket).unwrap_or(false));
    disk.clear_faults();
    let channel = subject.factory.reopen(&channel).unwrap();
    assert_eq!(position(&*channel, "source:r1"), Some(10));
    deliver(&*channel, 0..10);
}

#[test]
fn either_half_can_be_switched_off_but_a_reload_cannot_strand_events() {
    let disk = SimDisk::new(8);
    let no_disk = on(&disk, &[("overflowCapacity", "0")]);
    let channel = no_disk.open();
    put(&*channel, 0..10);
    assert!(matches!(channel.put_batch(&numbered(10..11), "", &[]), Err(ChannelError::Full(_))));
    assert!(disk.files().is_empty() && on(&disk, &[]).factory.reopen(&channel).is_err());
    deliver(&*channel, 0..10);

    let both = on(&disk, &[]).open();
    put(&*both, 0..1);
    assert!(no_disk.factory.reopen(&both).is_err());
    let no_memory = on(&disk, &[("memoryCapacity", "0")]).factory.reopen(&both).unwrap();
    deliver(&*no_memory, 0..1);
    assert!(no_memory.is_safe(put(&*no_memory, 1..2)).unwrap());
}

/// A source and a sink that keep their positions in the channel.
#[derive(Default)]
struct Pipeline {
    read: u64,
    /// What the source has told the outside world, once that was safe.
    confirmed: u64,
    pending: Vec<(Ticket, u64)>,
    output: Vec<u64>,
}

impl Pipeline {
    fn run(&mut self, channel: &dyn Channel, random: &mut fastrand::Rng) -> Result<(), ChannelError> {
        let mut open: Option<Box<dyn Take>> = None;
        for _ in 0..60 {
            if random.u8(..3) == 0 {
                let end = self.read + random.u64(..9);
                self.pending.push((channel.put_batch(&numbered(self.read..end), "source", &at(end))?, end));
                self.read = end;
            } else if let Some(take) = open.take() {
                self.output.extend(numbers(&*take));
                take.commit("sink", &at(self.output.len() as u64))?;
            } else {
                open.insert(channel.start_take()).fill(random.usize(1..12), usize::MAX, Duration::ZERO)?;
            }
            for (ticket, end) in &self.pending {
                if channel.is_safe(*ticket)? {
                    self.confirmed = self.confirmed.max(*end);
                }
            }
        }
        Ok(())
    }
}

#[test]
fn no_power_cut_loses_an_event_whose_source_can_read_it_again() {
    for seed in 0..40 {
        let (disk, mut random) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        let sync_each = if seed % 4 == 0 { "false" } else { "true" };
        let (channel, mut pipeline) =
            (on(&disk, &[("fsyncPerTransaction", sync_each)]).open(), Pipeline::default());
        disk.halt_after(random.u64(..50));
        assert!(pipeline.run(&*channel, &mut random).is_ok() || disk.is_halted(), "seed {seed}");

        let next = on(&disk.crash(Crash::PowerCut), &[]).open();
        let mut kept = pipeline.output;
        kept.truncate(position(&*next, "sink").map_or(usize::MAX, |length| length as usize));
        kept.extend(numbers(&*take(&*next, next.stats().events as usize)));
        let resume_at = position(&*next, "source").unwrap_or(0).max(pipeline.confirmed);
        assert_eq!((0..resume_at).find(|number| !kept.contains(number)), None, "seed {seed}");
    }
}

const CHANNEL: &str = "
    a1.channels = c1
    a1.channels.c1.type = SPILLABLEMEMORY
    a1.channels.c1.checkpointDir = checkpoint
    a1.channels.c1.dataDirs = data
";

#[test]
fn an_agent_keeps_what_was_in_memory_across_a_stop() {
    let dir = tempfile::tempdir().unwrap();
    let source = "
        a1.sources = r1
        a1.sources.r1.type = exec
        a1.sources.r1.command = echo precious
        a1.sources.r1.channels = c1";
    let agent = Agent::start(dir.path(), &format!("{CHANNEL}{source}")).ready();
    agent.wait_for_log("`echo`");
    agent.stop();
    let sink = "a1.sinks = k1\na1.sinks.k1.type = logger\na1.sinks.k1.channel = c1";
    Agent::start(dir.path(), &format!("{CHANNEL}{sink}")).wait_for_log("precious");
}

#[test]
fn an_agent_takes_over_flumes_overflow() {
    let (dir, fixture) = (tempfile::tempdir().unwrap(), Fixture::load("clean-stop"));
    for (path, bytes) in &fixture.files {
        std::fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
        std::fs::write(dir.path().join(path), bytes).unwrap();
    }
    let sink = "
        a1.sinks = k1
        a1.sinks.k1.type = file_roll
        a1.sinks.k1.sink.directory = out
        a1.sinks.k1.channel = c1";
    let agent = Agent::start(dir.path(), &format!("{CHANNEL}{sink}"));
    let lines: Vec<u8> =
        fixture.expected.iter().flat_map(|event| [&event.body[..], b"\n"].concat()).collect();
    assert!(!lines.is_empty());
    agent.wait_until("the backlog is delivered", || read_output(&dir.path().join("out")) == lines);
}
