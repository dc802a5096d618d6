//! taildir: which file is which, through rotation and reuse.

use logchute::Event;
use logchute::fs::sim::{Fault, Op};

use crate::rig::{Rig, memory_channel, text};
use crate::support::count_from_env;

pub const INSIDE: &str = r"app\.log.*";
pub const OUTSIDE: &str = r"app\.log";

/// Runs a case with rotated files in and out of the pattern, with the source running and stopped,
/// and after few and many lines. The case gets a file of that many lines, all read.
pub fn in_every_setting(case: impl Fn(&mut Rig, usize)) {
    for pattern in [INSIDE, OUTSIDE] {
        for (stopped, lines) in [(false, 2), (true, 2), (false, 200), (true, 200)] {
            println!("{pattern}, stopped: {stopped}, {lines} lines");
            let mut rig = Rig::taildir(pattern, &[]);
            rig.append("app.log", text("a", 0..lines));
            assert_eq!(rig.read(), text("a", 0..lines));
            if stopped {
                rig.stop();
            }
            case(&mut rig, lines);
            for _ in 0..2 {
                rig.wait_millis(3_600_000);
                assert_eq!(rig.read(), "", "nothing comes twice");
                rig.stop();
            }
        }
    }
}

#[test]
fn a_renamed_file_is_finished_before_its_successor_and_still_followed() {
    in_every_setting(|rig, lines| {
        rig.append("app.log", text("a", lines..lines + 3));
        rig.rename("app.log", "app.log.1");
        rig.append("app.log", text("b", 0..3));
        rig.append("app.log.1", "late\n");
        assert_eq!(rig.read(), text("a", lines..lines + 3) + "late\n" + &text("b", 0..3));
        rig.append("app.log.1", "later\n");
        assert_eq!(rig.read(), "later\n");
    });
}

#[test]
fn generations_that_were_never_seen_are_read_in_order() {
    in_every_setting(|rig, _| {
        rig.append("app.log", "a\n");
        rig.rename("app.log", "app.log.3");
        for (name, line) in [("app.log.2", "b\n"), ("app.log.1", "c\n"), ("app.log", "d\n")] {
            rig.append(name, line);
        }
        rig.append("other.log.1", "not ours\n");
        assert_eq!(rig.read(), "a\nb\nc\nd\n");
    });
}

#[test]
fn a_log_that_begins_and_is_rotated_while_the_source_is_down_is_read() {
    for restart in [Rig::stop, Rig::lose_memory] {
        let mut rig = Rig::taildir(OUTSIDE, &[]);
        rig.append("app.log.2", "from before the first start\n");
        assert_eq!(rig.read(), "");
        restart(&mut rig);
        rig.append("app.log", "a\n");
        rig.rename("app.log", "app.log.1");
        rig.append("app.log", "b\n");
        assert_eq!(rig.read(), "a\nb\n");
    }
}

#[test]
fn a_copy_that_cannot_be_read_at_first_is_finished_later() {
    in_every_setting(|rig, _| {
        rig.append("app.log", "unread\n");
        rig.copy("app.log", "app.log.1");
        rig.write("app.log", "new\n");
        rig.disk.inject(Fault::denied(Op::Open).on("app.log.1"));
        assert_eq!(rig.read(), "new\n");
        for _ in 0..3 {
            rig.wait_millis(3_600_000);
            assert_eq!(rig.read(), "");
        }
        rig.disk.clear_faults();
        assert_eq!(rig.read(), "unread\n");
    });
}

#[test]
fn copytruncate_loses_and_repeats_nothing_even_if_the_file_regrows_past_its_offset() {
    in_every_setting(|rig, lines| {
        rig.append("app.log", "unread\n");
        rig.copy("app.log", "app.log.1");
        rig.write("app.log", text("b", 0..lines + 5));
        assert_eq!(rig.read(), "unread\n".to_owned() + &text("b", 0..lines + 5));
    });
}

#[test]
fn a_copy_that_is_seen_before_the_truncation_is_not_read_again() {
    in_every_setting(|rig, _| {
        let whole = rig.disk.read("/in/app.log").unwrap();
        for len in [0, 50, whole.len()] {
            rig.write("app.log.1", &whole[..len]);
            assert_eq!(rig.read(), "");
        }
        rig.append("app.log", "after the copy\n");
        assert_eq!(rig.read(), "after the copy\n");
        rig.write("app.log", "new\n");
        assert_eq!(rig.read(), "new\n");
    });
}

#[test]
fn other_contents_under_the_same_inode_are_read_from_the_start() {
    for new_lines in [1, 300] {
        in_every_setting(|rig, _| {
            rig.write("app.log", text("b", 0..new_lines));
            assert_eq!(rig.read(), text("b", 0..new_lines));
        });
    }
}

#[test]
fn a_change_at_the_start_alone_makes_another_file() {
    in_every_setting(|rig, lines| {
        let changed = text("b", 0..1) + &text("a", 1..lines);
        rig.write("app.log", &changed);
        assert_eq!(rig.read(), changed);
    });
}

#[test]
fn a_rotated_file_gives_up_its_unfinished_last_line() {
    in_every_setting(|rig, _| {
        rig.append("app.log", "cut sh");
        rig.rename("app.log", "app.log.1");
        rig.append("app.log", "still being writ");
        assert_eq!(rig.read(), "");
        rig.wait_millis(10_000);
        assert_eq!(rig.read(), "cut sh\n");
        rig.append("app.log", "ten\n");
        assert_eq!(rig.read(), "still being written\n");
    });
}

#[test]
fn a_reused_inode_is_another_file_even_with_the_same_header() {
    for name in ["a.csv", "b.csv"] {
        let mut rig = Rig::taildir(".*", &[]);
        rig.append("a.csv", "id,name\n");
        assert_eq!(rig.read(), "id,name\n");
        rig.stop();
        let inode = rig.inode("a.csv");
        rig.remove("a.csv");
        rig.append(name, "id,name\n1,x\n");
        assert_eq!(rig.inode(name), inode);
        assert_eq!(rig.read(), "id,name\n1,x\n");
    }
}

#[test]
fn files_with_the_same_header_or_the_same_contents_are_all_read() {
    let mut rig = Rig::taildir(".*", &[]);
    ["a.csv", "b.csv", "a-2.csv", "a-3.csv"].iter().for_each(|name| rig.append(name, "id\n"));
    assert_eq!(rig.read(), "id\nid\n", "two may yet turn out to be rotated copies");
    rig.append("a-2.csv", "2\n");
    assert_eq!(rig.read(), "id\n2\n");
    rig.wait_millis(10_000);
    assert_eq!(rig.read(), "id\n");
}

#[test]
fn short_lived_files_give_every_first_line() {
    let mut rig = Rig::taildir(".*", &[("idleTimeout", "0")]);
    for number in 0..60 {
        let name = format!("job{}", number % 7 / 3);
        rig.append(&name, "started\n");
        assert_eq!(rig.read(), "started\n", "file {number}");
        rig.remove(&name);
    }
    assert!(rig.cursors() < 10);
}

#[test]
fn a_file_deleted_while_open_is_read_to_its_end() {
    let mut rig = Rig::taildir("a", &[]);
    rig.channel = memory_channel(10);
    rig.append("a", text("a", 0..100));
    rig.poll();
    let writer = rig.disk.fs().open("/in/a".as_ref(), logchute::fs::Open::Write).unwrap();
    rig.remove("a");
    rig.append("a", "new\n");
    writer.write_all_at(b"last\n", 4000).unwrap();
    assert_eq!(rig.read(), text("a", 0..100) + "last\nnew\n");
}

#[test]
fn a_file_saved_anew_by_an_editor_goes_on_where_it_was() {
    let mut rig = Rig::taildir(OUTSIDE, &[]);
    rig.append("app.log", text("a", 0..100));
    rig.read();
    rig.write("saved", text("a", 0..101));
    rig.rename("saved", "app.log");
    assert_eq!(rig.read(), text("a", 100..101));
}

#[test]
fn the_hole_that_copytruncate_can_leave_is_not_a_line() {
    let mut rig = Rig::taildir("a", &[]);
    rig.append("a", text("a", 0..3));
    rig.read();
    rig.write("a", [&vec![0; 3 << 20][..], b"after\n\0\0\0\0kept\n"].concat());
    assert_eq!(rig.read(), "after\n\0\0\0\0kept\n");
}

/// A writer and logrotate act at random, while the source polls, lags and restarts at random.
#[test]
fn random_histories_give_each_line_once_and_in_order() {
    for seed in 0..count_from_env("LOGCHUTE_ROTATION_SEEDS", 60) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (pattern, capacity) = ([INSIDE, OUTSIDE][random.usize(0..2)], [10, 1000][random.usize(0..2)]);
        let mut rig = Rig::taildir(pattern, &[("batchSize", "10")]);
        let mut history = format!("seed {seed}, {pattern}, capacity {capacity}:");
        rig.channel = memory_channel(capacity);
        rig.append("app.log", "");
        rig.poll();
        let (mut written, mut generations, mut read) = (0, Vec::new(), Vec::new());
        for _ in 0..60 {
            match random.u8(0..10) {
                0..4 => {
                    let count = if random.bool() { 1 } else { random.usize(1..60) };
                    rig.append("app.log", text("line", written..written + count));
                    written += count;
                    history += &format!(" write..{written}");
                }
                4 => {
                    for (number, end) in (1..=generations.len()).rev().zip(&generations) {
                        rig.rename(
                            &format!("app.log.{number}{end}"),
                            &format!("app.log.{}{end}", number + 1),
                        );
                    }
                    let (copies, polls) = (random.bool(), random.bool());
                    (if copies { Rig::copy } else { Rig::rename })(&rig, "app.log", "app.log.1");
                    if polls {
                        rig.poll();
                    }
                    history += &format!(
                        " {}{}",
                        ["rename", "copy"][usize::from(copies)],
                        ["", "+poll"][usize::from(polls)]
                    );
                    rig.write("app.log", "");
                    let packs = random.bool();
                    if packs {
                        rig.pack("app.log.1", "app.log.1.gz");
                        history += "+pack";
                    }
                    generations.push(if packs { ".gz" } else { "" });
                }
                5 => {
                    rig.stop();
                    history += " stop";
                }
                _ => {
                    rig.poll();
                    read.extend(rig.take());
                    history += &format!(" read..{}", read.len());
                }
            }
        }
        rig.wait_millis(60_000);
        read.extend(rig.events());
        let number = |event: Event| String::from_utf8(event.body).unwrap()[5..].trim_end_matches('.').parse();
        let read: Vec<usize> = read.into_iter().map(|event| number(event).unwrap()).collect();
        let wrong = read.iter().enumerate().find(|(index, number)| index != *number);
        assert_eq!((wrong, read.len(), rig.lost_bytes()), (None, written, 0), "{history}");
    }
}
