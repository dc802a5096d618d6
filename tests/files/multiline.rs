//! Records of several lines, in taildir, spooldir and exec.

use std::time::Duration;

use logchute::api::Status;

use crate::rig::{Rig, pack};
use crate::support::{PolledSource, source_error};

const UNINDENTED: (&str, &str) = ("multiline.start", r"^\S");

/// The records of `text`, in which an arrow marks the first line of each. They must be the ones that come.
#[track_caller]
fn assert_found(start: &str, text: &str) {
    let expected = Vec::from_iter(text.split('→').skip(1).map(|record| record.strip_suffix('\n').unwrap()));
    let mut rig = Rig::spooldir(&[("multiline.start", start)]);
    rig.write("a", text.replace('→', ""));
    assert_eq!(rig.bodies(), expected, "{start}");
}

#[test]
fn traces_stay_with_the_line_that_logged_them() {
    let java = "→12:00:01 INFO started
→12:00:02 ERROR failed

java.lang.RuntimeException: first line
{
  \"second\": \"line\"
}
\tat T.main(T.java:2)
\tSuppressed: java.lang.IllegalStateException: close
\t\t... 8 more
Caused by: java.io.IOException: disk
### more about it
\t... 8 more
→feign.FeignException$NotFound
\tat T.call(T.java:9)
→com.example.ErrorPage: shown
→ERROR without frames
java.lang.NullPointerException: null
→INFO next
→Jan 04, 2027 6:08:56 PM T main
SEVERE: failed
→WARNING: alone
→Exception in thread \"main\" java.lang.Error
\tat T.main(T.java:2)
→done
";
    let python = "→ERROR:root:failed
Traceback (most recent call last):
  File \"t.py\", line 3, in <module>
    {}[\"k\"]
KeyError: 'k'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File \"t.py\", line 4, in <module>
app.Invalid: bad
[SQL: SELECT 1]
→Traceback (most recent call last):
  File \"t.py\", line 5, in <module>
KeyboardInterrupt
→Note: the next record
→12:00:03 ERROR Traceback (most recent call last):
  File \"t.py\", line 6, in <module>
→INFO:root:started after a kill
";
    let go = "→2027/01/04 18:00:00 http: panic serving 127.0.0.1:5: boom
goroutine 6 [running]:
net/http.(*conn).serve.func1()
\t/go/src/net/http/server.go:1947 +0xbe
panic({0x6, 0x7})
\t/go/src/runtime/panic.go:785 +0x132
created by net/http.(*Server).Serve in goroutine 1
\t/go/src/net/http/server.go:3360 +0x485
→served a request (200)
→panic: runtime error: invalid memory address or nil pointer dereference
[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x46f]

goroutine 1 [running]:
main.main()
\t/app/main.go:5 +0x2
rax    0xca
exit status 2
→2027/01/04 18:00:01 main.start()
";
    for (start, text) in [("java", java), ("Python", python), ("go", go)] {
        assert_found(start, text);
    }
    assert_found("java python, go", &[java, python, go].concat());
    assert_found(r"^\d\d:", "→before the first\n→12: a\nb at 13:\n\n→14: c\n");
}

#[test]
fn line_ends_marks_and_character_sets_change_nothing() {
    let text = "ä1\r\n at 1\r\nb\r\n";
    let utf_16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let latin_1 = Vec::from_iter(text.chars().map(|character| character as u8));
    for (charset, bytes) in
        [("UTF-8", format!("\u{feff}{text}").into()), ("UTF-8", utf_16), ("ISO-8859-1", latin_1)]
    {
        let mut rig = Rig::taildir("a", &[("multiline.start", "^[äb]"), ("inputCharset", charset)]);
        rig.write("a", bytes);
        assert_eq!(rig.bodies_after(2), ["ä1\n at 1", "b"]);
    }
}

#[test]
fn taildir_rests_no_longer_than_the_timeout_and_then_gives_the_record() {
    // Also in a file that was sized beforehand, and in a record too long to be scanned again for each look.
    for (text, zeros) in [("one\n at 1".to_owned(), 0), ("one".into(), 4096), ("x".repeat(9000), 0)] {
        let mut rig = Rig::taildir("a", &[UNINDENTED, ("multiline.timeout", "200")]);
        rig.write("a", [text.as_bytes(), b"\n", &vec![0; zeros]].concat());
        let Status::Idle(rest) = rig.poll_once() else { panic!("it does not rest") };
        assert!(rest <= Duration::from_millis(200) && rig.take().is_empty(), "{rest:?}");
        rig.disk.advance_clock(rest);
        rig.poll_once();
        assert_eq!(rig.take()[0].body, text.as_bytes());
    }
}

#[test]
fn a_record_waits_for_a_line_that_its_writer_has_only_begun() {
    let mut rig = Rig::taildir("a", &[UNINDENTED]);
    rig.append("a", "one\n at 1\n at");
    assert_eq!(rig.read_for_a_minute(), "");
    rig.append("a", " 2\ntwo\n at 1\nthr");
    assert_eq!(rig.bodies_after(2), ["one\n at 1\n at 2", "two\n at 1"]);
    rig.append("a", "ee\n at");
    assert_eq!(rig.bodies_after(130), ["three\n at"]);
}

#[test]
fn a_long_record_goes_on_in_the_next_event() {
    let mut rig = Rig::taildir("a", &[UNINDENTED, ("multiline.maxBytes", "9"), ("byteOffsetHeader", "true")]);
    rig.append("a", "one\n at 1\n at 2\n at a long line\n at 4\ntwo\n");
    let found = rig
        .events()
        .into_iter()
        .map(|event| (event.headers.get("byteoffset").unwrap().to_owned(), event.body));
    let expected = [("0", "one\n at 1"), ("10", " at 2"), ("16", " at a long line"), ("32", " at 4")];
    assert_eq!(Vec::from_iter(found), expected.map(|(offset, body)| (offset.to_owned(), body.into())));
}

#[test]
fn the_last_record_of_a_rotated_file_comes_before_those_of_the_next() {
    let mut rig = Rig::taildir("a", &[UNINDENTED, ("multiline.timeout", "60000")]);
    rig.append("a", "one\n at 1\n");
    rig.poll();
    rig.rename("a", "a.1");
    rig.append("a", "two\nthree\n");
    rig.poll();
    assert_eq!(Vec::from_iter(rig.take().into_iter().map(|event| event.body)), [&b"one\n at 1"[..], b"two"]);
}

#[test]
fn a_record_that_goes_on_slowly_in_the_next_file_has_its_whole_timeout() {
    let mut rig = Rig::taildir("a", &[UNINDENTED, ("multiline.timeout", "60000")]);
    rig.append("a", "one\n");
    rig.poll();
    rig.rename("a", "a.1");
    for line in [" at 1\n", " at 2\n"] {
        rig.append("a", line);
        assert!(rig.bodies_after(20).is_empty());
    }
    assert_eq!(rig.bodies_after(60), ["one\n at 1\n at 2"]);
}

#[test]
fn a_rotated_file_that_ends_in_many_zeros_holds_nothing_up() {
    let mut rig = Rig::taildir("a", &[UNINDENTED]);
    rig.append("a", [&b"one\n at 1\n"[..], &vec![0; 5 << 20]].concat());
    rig.poll();
    rig.rename("a", "a.1");
    rig.append("a", "");
    let first = rig.bodies_after(12);
    rig.append("a", "two\n");
    assert_eq!([first, rig.bodies_after(2)].concat(), ["one\n at 1", "two"]);
}

#[test]
fn held_lines_that_are_overwritten_are_counted() {
    let mut rig = Rig::taildir("a", &[UNINDENTED]);
    rig.append("a", "one\n at");
    rig.poll();
    rig.write("a", "the next\n");
    assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), ("the next\n".into(), 7));
}

/// A channel that is ahead of another skips a batch only if the same one comes again after a restart.
#[test]
fn a_record_that_only_time_has_ended_is_put_by_itself() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), "one\ntwo\nthree\n").unwrap();
    let settings = [("spoolDir", dir.path().to_str().unwrap()), ("quietPeriod", "0"), UNINDENTED];
    let mut spooldir = PolledSource::start("spooldir", &settings[..]).unwrap();
    spooldir.poll_until(|it| it.bodies().len() == 3).unwrap();
    assert_eq!(Vec::from_iter(spooldir.batch_sizes().into_iter().filter(|size| *size > 0)), [2, 1]);
}

#[test]
fn spooldir_gives_the_last_record_of_a_finished_file_at_once() {
    let text = "one\n at 1\ntwo\n at 1";
    for bytes in [text.into(), pack("gz", text)] {
        let mut rig = Rig::spooldir(&[UNINDENTED, ("multiline.timeout", "3600000")]);
        rig.write("a", bytes);
        assert_eq!(rig.bodies(), ["one\n at 1", "two\n at 1"]);
    }
}

#[test]
fn exec_gives_a_held_record_at_the_timeout_or_when_its_command_ends() {
    // `cat` waits for input that never comes.
    for (timeout, ending) in [("100", "; cat"), ("3600000", "")] {
        let command = format!(r"printf 'one\n at 1\ntwo\n at 1\n'{ending}");
        let settings =
            [("shell", "/bin/sh -c"), ("command", &command), UNINDENTED, ("multiline.timeout", timeout)];
        let mut exec = PolledSource::start("exec", &settings[..]).unwrap();
        exec.poll_until(|exec| exec.bodies().len() == 2).unwrap();
        assert_eq!(exec.bodies(), [r"one\n at 1", r"two\n at 1"]);
    }
}

#[test]
fn settings_that_cannot_be_honoured_are_refused() {
    for (kind, key, value, expected) in [
        ("taildir", "maxLineLength", "9", "cannot be set where lines are joined"),
        ("taildir", "multiline.start", "java pyton", "is not among"),
        ("taildir", "multiline.maxBytes", "0", "from 1 to"),
        ("spooldir", "deserializer", "avro", "only with the `line` deserializer"),
    ] {
        let settings =
            [("filegroups", "g"), ("filegroups.g", "/in/a"), ("spoolDir", "/in"), UNINDENTED, (key, value)];
        let error = source_error(kind, &settings[..]);
        assert!(error.contains(expected), "{error}");
    }
}
