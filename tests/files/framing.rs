//! Framers that hold records back, in all three sources: records stay whole and come once.

use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, ChannelError, ComponentError, Environment, PollableSource, Source, Status};
use logchute::config::{ConfigError, Context};
use logchute::flow::{ChannelProcessor, Link};
use logchute::fs::sim::SimDisk;
use logchute::internals::{Frame, Framer, Pending, build_exec, build_spooldir, build_taildir};
use logchute::{Event, EventRef};

use crate::rig::{memory_channel, pack};
use crate::support::{Settings, wait_until};

const HOLD: Duration = Duration::from_millis(200);

/// The whole lines, and at the end an unfinished one too.
fn lines<'a>(pending: &Pending<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let at_end = pending.at_end;
    pending.bytes.split_inclusive(|byte| *byte == b'\n').filter(move |line| at_end || line.ends_with(b"\n"))
}

/// An indented line belongs to the one before it. The last record goes after this much quiet.
struct Traces(Duration);

impl Framer for Traces {
    fn next<'a>(&self, pending: &Pending<'a>, _: &'a mut Event) -> Frame<'a> {
        let mut lines = lines(pending).peekable();
        let Some(mut covers) = lines.next().map(<[u8]>::len) else { return Frame::Wait(None) };
        while let Some(line) = lines.next_if(|line| line.starts_with(b" ")) {
            covers += line.len();
        }
        if lines.next().is_none() && !pending.at_end && pending.quiet < self.0 {
            return Frame::Wait(Some(self.0));
        }
        Frame::Record { event: EventRef::new(pending.bytes[..covers].trim_ascii_end()), covers }
    }
}

/// A line is a stream's digit, then `P` for a part or `F` for the final one, then text. The streams' parts mix.
struct Streams;

impl Framer for Streams {
    fn next<'a>(&self, pending: &Pending<'a>, scratch: &'a mut Event) -> Frame<'a> {
        let (mut parts, mut len, mut found) = ([Vec::new(), Vec::new()], 0, 0);
        for line in lines(pending) {
            let stream = usize::from(line[0] - b'0');
            parts[stream].extend(line[2..].trim_ascii_end());
            len += line.len();
            if line[1] == b'F' {
                *scratch =
                    Event::new(std::mem::take(&mut parts[stream])).with_header("stream", &stream.to_string());
                found += 1;
                if found > pending.given {
                    let covers = if parts.iter().all(Vec::is_empty) { len } else { 0 };
                    return Frame::Record { event: scratch.view(), covers };
                }
            }
        }
        Frame::Wait(None)
    }
}

type Build = fn(&Context, &Environment, Arc<dyn Framer>) -> Result<Source, ConfigError>;

struct Framed {
    disk: SimDisk,
    channel: Arc<dyn Channel>,
    intake: ChannelProcessor,
    source: Box<dyn PollableSource>,
}

impl Framed {
    /// The channel holds one event, so the source is interrupted after each.
    fn new(build: Build, settings: Settings<'_>, framer: impl Framer + 'static) -> Self {
        let (disk, channel) = (SimDisk::new(1), memory_channel(1));
        disk.write("/in/.keep", "").unwrap();
        let environment = Environment::on("r1", disk.fs());
        let context = Context::from_pairs(settings.iter().copied().chain([("batchSize", "1")]));
        let Source::Pollable(mut source) = build(&context, &environment, Arc::new(framer)).unwrap() else {
            panic!("not pollable")
        };
        let intake = ChannelProcessor::new(&environment, vec![Link::new("c1", channel.clone())]).unwrap();
        source.start(&intake).unwrap();
        Self { disk, channel, intake, source }
    }

    fn taildir(framer: impl Framer + 'static) -> Self {
        let settings = [("filegroups", "g"), ("filegroups.g", "/in/a"), ("positionFile", "/positions")];
        Self::new(build_taildir, &settings, framer)
    }

    /// Polls once, and takes the event that this gives.
    fn poll(&mut self) -> (Option<Status>, Option<String>) {
        let status = match self.source.poll(&self.intake) {
            Err(ComponentError::Channel(ChannelError::Full(_))) => None,
            status => Some(status.unwrap()),
        };
        let mut take = self.channel.start_take();
        take.fill(1, usize::MAX, Duration::ZERO).unwrap();
        let text = take.events().iter().next().map(|event| {
            event.headers.get("stream").unwrap_or_default().to_owned() + str::from_utf8(event.body).unwrap()
        });
        take.commit("sink:test", &[]).unwrap();
        (status, text)
    }

    /// What comes while no time passes, with a kill before each poll.
    fn read_through_kills(&mut self) -> Vec<String> {
        let after_kill = |_| {
            self.source.start(&self.intake).unwrap();
            self.poll().1
        };
        (0..12).filter_map(after_kill).collect()
    }
}

#[test]
fn taildir_keeps_a_held_record_whole_through_kills_and_rotation() {
    let mut rig = Framed::taildir(Traces(HOLD));
    rig.disk.append("/in/a", "one\n at 1\ntwo\n at 1\n").unwrap();
    assert_eq!(rig.read_through_kills(), ["one\n at 1"]);
    rig.disk.append("/in/a", " at 2\nthree\n at 1\n").unwrap();
    assert_eq!(rig.read_through_kills(), ["two\n at 1\n at 2"]);
    rig.disk.write("/in/a.1.gz", pack("gz", rig.disk.read("/in/a").unwrap())).unwrap();
    rig.disk.write("/in/a", "four\nfive\n").unwrap();
    let read: Vec<_> =
        rig.read_through_kills().into_iter().chain((0..5).filter_map(|_| rig.poll().1)).collect();
    assert_eq!(read, ["three\n at 1", "four"]);
}

#[test]
fn taildir_rests_no_longer_than_the_deadline_and_then_gives_the_record() {
    // Also in a file that was sized beforehand, and in a record too long to be scanned again for each look.
    for (text, zeros) in [("one\n at 1".to_owned(), 0), ("one".into(), 4096), ("x".repeat(9000), 0)] {
        let mut rig = Framed::taildir(Traces(HOLD));
        rig.disk.write("/in/a", [text.as_bytes(), b"\n", &vec![0; zeros]].concat()).unwrap();
        let (Some(Status::Idle(rest)), None) = rig.poll() else { panic!("the record was not held") };
        assert!(rest <= HOLD, "{rest:?}");
        rig.disk.advance_clock(rest);
        assert_eq!(rig.poll().1, Some(text));
    }
}

#[test]
fn records_among_the_parts_of_another_come_once() {
    let (first, second) = ("0Pa\n1Fx\n1Py\n1Fz\n", "1Pv\n0Fb\n1Fw\n0Fc\n");
    let mut rig = Framed::taildir(Streams);
    rig.disk.append("/in/a", first).unwrap();
    assert_eq!(rig.read_through_kills(), ["1x", "1yz"]);
    rig.disk.append("/in/a", second).unwrap();
    assert_eq!(rig.read_through_kills(), ["0ab", "1vw", "0c"]);

    let mut rig = Framed::new(build_spooldir, &[("spoolDir", "/in"), ("quietPeriod", "0")], Streams);
    rig.disk.write("/in/a", [first, second].concat()).unwrap();
    assert_eq!(rig.read_through_kills(), ["1x", "1yz", "0ab", "1vw", "0c"]);
}

#[test]
fn spooldir_gives_the_last_record_of_a_finished_file_at_once() {
    let text = "one\n at 1\ntwo\n at 1";
    for bytes in [text.into(), pack("gz", text)] {
        let settings = [("spoolDir", "/in"), ("quietPeriod", "0")];
        let mut rig = Framed::new(build_spooldir, &settings, Traces(Duration::MAX));
        rig.disk.write("/in/a", bytes).unwrap();
        assert_eq!(rig.read_through_kills(), ["one\n at 1", "two\n at 1"]);
    }
}

#[test]
fn exec_gives_a_held_record_at_the_deadline_or_when_its_command_ends() {
    // `cat` waits for input that never comes.
    for (hold, ending) in [(HOLD, "; cat"), (Duration::MAX, "")] {
        let command = format!(r"printf 'one\n at 1\ntwo\n at 1\n'{ending}");
        let mut rig =
            Framed::new(build_exec, &[("shell", "/bin/sh -c"), ("command", &command)], Traces(hold));
        let mut read = Vec::new();
        wait_until("both records have come", || {
            read.extend(rig.poll().1);
            read.len() == 2
        });
        assert_eq!(read, ["one\n at 1", "two\n at 1"]);
    }
}
