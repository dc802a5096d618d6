//! `import`, `drop` and `move`.

use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, SimDisk};
use logchute::inspect::{DeadLetterHeaders, Error, Filter, Input, Inspector, JsonLines, Tails};
use logchute::{Event, FileChannel};

use crate::fixture::{Fixture, parse_events};
use crate::specimen::*;

fn lines(events: &[Event]) -> Vec<u8> {
    let mut lines = JsonLines(Vec::new());
    events.iter().zip(0..).for_each(|(event, seq)| lines.event(seq, event.view()).unwrap());
    lines.0
}

fn import(disk: &SimDisk, bytes: &[u8]) -> Result<u64, Error> {
    inspector(disk).creating().import(Input::File { bytes, again: false }).map(|imported| imported.events)
}

fn thirds() -> Filter {
    Filter { headers: vec![("third".into(), Some("1".into()))], ..Filter::default() }
}

#[test]
fn any_bytes_survive_export_and_import() {
    let (disk, mut events) = (SimDisk::new(1), Fixture::load("binary").expected);
    events.push(Event::new("\u{9b}2J \u{202e}\u{7f}").with_header("z", "1").with_header("a", "\u{85}"));
    let text = lines(&events);
    assert!(!str::from_utf8(&text).unwrap().contains(['\u{9b}', '\u{202e}', '\u{7f}', '\u{85}', '\u{1b}']));
    import(&disk, &text).unwrap();
    assert!(lines(&drain(&disk, "/q").0) == text);
}

#[test]
fn a_file_as_editors_save_it_gives_the_same_events() {
    let text = "{\"body\":\"né\"}\r\n\r\n {\"headers\":{\"k\":\"v\"},\"body_base64\":\"/w==\"}";
    let marked = format!("\u{feff}{text}");
    for bytes in
        [text.into(), marked.clone().into(), Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes))]
    {
        let disk = SimDisk::new(1);
        import(&disk, &bytes).unwrap();
        assert_eq!(drain(&disk, "/q").0, [Event::new("né"), Event::new([0xff]).with_header("k", "v")]);
    }
}

#[test]
fn a_bad_line_is_named_and_stops_a_file_before_it_starts() {
    let cases: [(&[u8], &str); 7] = [
        (br#"{"body":"cut"#, "EOF"),
        (br#"{"header":{},"body":""}"#, "unknown field `header`"),
        (br#"{"headers":{}}"#, "exactly one of"),
        (br#"{"headers":{"n":1},"body":""}"#, "expected a string"),
        (br#"{"body_base64":"?"}"#, "not Base64"),
        (b"{\"body\":\"\xe9\"}", "invalid unicode"),
        (b"plain text", "one object on each line"),
    ];
    for (line, cause) in cases {
        let (disk, text) = (SimDisk::new(1), [b"{\"body\":\"good\"}\n", line].concat());
        let message = import(&disk, &text).unwrap_err().to_string();
        assert!(message.starts_with("line 2: ") && message.contains(cause), "{message}");
        assert_eq!(disk.operations(), 0);
        let streamed = inspector(&disk).creating().import(Input::Stream(&mut &text[..]));
        assert!(matches!(streamed, Err(Error::Line { line: 2, imported: 1, .. })));
        assert_eq!(queued(&inspector(&disk)), [Event::new("good")]);
    }
}

#[test]
fn a_file_is_imported_once_whatever_crashes() {
    let text = lines(&events(60..85));
    for disk in crash_states(&backlog(None), |disk| assert_eq!(import(disk, &text).unwrap(), 25)) {
        assert!(matches!(import(&disk, &text), Ok(_) | Err(Error::AlreadyImported)));
        assert!(queued(&inspector(&disk)) == events(7..85));
    }
}

#[test]
fn a_second_import_must_be_asked_for_and_no_capacity_stops_it() {
    let (disk, text) = (SimDisk::new(1), lines(&events(0..3)));
    let tiny = Inspector::new(Options { capacity: 1, ..options(&disk, "/q") }).unwrap();
    assert!(matches!(tiny.import(Input::File { bytes: &text, again: false }), Err(Error::NotCreated(_))));
    import(&disk, &text).unwrap();
    assert!(matches!(import(&disk, &text), Err(Error::AlreadyImported)));
    assert_eq!(tiny.import(Input::File { bytes: &text, again: true }).unwrap().queued_events, 6);
}

#[test]
fn dropped_events_are_in_the_queue_or_in_the_file_whatever_crashes() {
    let (dropped, kept) =
        (events((7..60).filter(|seq| seq % 3 == 1)), events((7..60).filter(|seq| seq % 3 != 1)));
    let work = |disk: &SimDisk| {
        assert_eq!(inspector(disk).select(&thirds()).unwrap().events, 18);
        assert_eq!(inspector(disk).drop_events(&thirds(), "/saved".as_ref()).unwrap().remaining_events, 35);
        assert!(drain(disk, "/q").0 == kept);
    };
    for disk in crash_states(&backlog(Some(Crash::Kill)), work) {
        let queued = queued(&inspector(&disk));
        assert!(
            queued == events(7..60)
                || (queued == kept && parse_events(&disk.read("/saved").unwrap()) == dropped)
        );
    }
}

#[test]
fn a_drop_that_cannot_save_removes_nothing() {
    let disk = backlog(None);
    disk.write("/taken", "precious").unwrap();
    assert!(inspector(&disk).drop_events(&thirds(), "/taken".as_ref()).is_err());
    disk.set_free_space(4096);
    assert!(inspector(&disk).drop_events(&Filter::default(), "/saved".as_ref()).is_err());
    assert_eq!((disk.read("/taken").unwrap(), disk.read("/saved").is_ok()), (b"precious".into(), false));
    assert!(queued(&inspector(&disk)) == events(7..60));
}

#[test]
fn a_drop_that_would_shatter_the_queue_is_refused() {
    let disk = SimDisk::new(1);
    let options = Options { transaction_capacity: 200_000, max_file_size: 1 << 30, ..options(&disk, "/q") };
    let channel = FileChannel::open_with(options).unwrap();
    let mut put = channel.begin_put();
    (0..100_100).for_each(|seq| put.put(logchute::EventRef::new(&b"x"[..seq % 2])).unwrap());
    put.commit().unwrap();
    let filter = Filter { body: Some("x".parse().unwrap()), ..Filter::default() };
    assert!(matches!(inspector(&disk).select(&filter), Err(Error::TooScattered(_))));
}

#[test]
fn dead_letters_go_back_once_and_as_they_were_whatever_crashes() {
    let disk = backlog(None);
    let dead = |disk: &SimDisk| Inspector::new(options(disk, "/q/data/dead-letters/sink-k1")).unwrap();
    let letters: Vec<_> =
        (60..75).map(|seq| event(seq).with_header("logchute.dead.reason", "too big")).collect();
    dead(&disk).creating().import(Input::Stream(&mut &lines(&letters)[..])).unwrap();
    let [listed] = &inspector(&disk).stat().unwrap().dead_letters[..] else { panic!("one is listed") };
    assert_eq!((&*listed.dir, listed.events), ("/q/data/dead-letters/sink-k1", Some(15)));
    let put_back = |disk: &SimDisk| {
        dead(disk).move_events(&Filter::default(), &inspector(disk), DeadLetterHeaders::Remove).unwrap();
    };
    for disk in crash_states(&disk, put_back) {
        put_back(&disk);
        assert!(queued(&inspector(&disk)) == events(7..75) && queued(&dead(&disk)).is_empty());
    }
}

#[test]
fn a_channel_cannot_be_moved_into_itself() {
    let disk = backlog(None);
    let moved = inspector(&disk).move_events(&thirds(), &inspector(&disk), DeadLetterHeaders::Keep);
    assert!(matches!(moved, Err(Error::SameChannel)));
}

#[test]
fn flumes_files_are_never_changed() {
    let disk = Fixture::load("clean-stop").disk();
    assert!(matches!(import(&disk, b"{\"body\":\"\"}"), Err(Error::FlumeIsReadOnly(_))));
    assert!(matches!(inspector(&disk).repair(Tails::PutBack), Err(Error::FlumeIsReadOnly(_))));
    assert!(matches!(
        inspector(&disk).drop_events(&thirds(), "/saved".as_ref()),
        Err(Error::FlumeIsReadOnly(_))
    ));
    assert_eq!(disk.operations(), 0);
}
