use std::fs;

use logchute::api::{ChannelError, ComponentError, Fate};

use crate::support::{Agent, MAX_EVENT_BYTES, PolledSource, numbers, wait_until};

fn shell(command: &str, more: &[(&str, &str)]) -> PolledSource {
    PolledSource::start("exec", &[&[("shell", "/bin/sh -c"), ("command", command)], more].concat()).unwrap()
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn each_line_is_an_event_with_its_bytes_unchanged() {
    let mut exec = shell(r"printf 'one\r\n\n\377\n'; echo noise >&2; printf last", &[("logStdErr", "true")]);
    exec.poll_until_idle().unwrap();
    assert_eq!(exec.bodies(), ["one", "", r"\xff", "last"]);
}

#[test]
fn without_a_shell_the_words_are_arguments() {
    let mut exec = PolledSource::start("exec", &[("command", "echo  $HOME  b")]).unwrap();
    exec.poll_until_idle().unwrap();
    assert_eq!(exec.bodies(), ["$HOME b"]);
}

#[test]
fn a_missing_program_is_named_without_its_arguments() {
    let Err(ComponentError::Setup(cause)) =
        PolledSource::start("exec", &[("command", "no-such-program hunter2")])
    else {
        panic!("it started");
    };
    assert!(cause.to_string().contains("no-such-program") && !cause.to_string().contains("hunter2"));
}

#[test]
fn a_full_channel_holds_the_command_up_and_loses_nothing() {
    let mut exec = shell("seq 0 49999", &[]);
    exec.intake.set_full(true);
    for _ in 0..20 {
        assert!(matches!(exec.poll_until_idle(), Err(ComponentError::Channel(ChannelError::Full(_)))));
    }
    exec.intake.set_full(false);
    exec.poll_until_idle().unwrap();
    assert!(exec.bodies() == numbers(0..50_000));
}

#[test]
fn a_line_that_the_channel_cannot_take_is_counted_and_the_rest_go_on() {
    let command = format!("echo a; head -c {} /dev/zero; echo; echo b", MAX_EVENT_BYTES + 1);
    let mut exec = shell(&command, &[("batchTimeout", "600000")]);
    exec.poll_until_idle().unwrap();
    assert_eq!(exec.bodies(), ["a", "b"]);
    assert_eq!(exec.env.counters.fate_values(), [(Fate::Lost, "too_large", 1)]);
}

#[test]
fn a_batch_waits_for_its_timeout_and_no_longer() {
    let mut exec = shell("seq 5; sleep 600", &[("batchSize", "2"), ("batchTimeout", "150")]);
    exec.poll_until(|exec| exec.bodies().len() == 5).unwrap();
    assert_eq!(exec.batch_sizes(), [2, 2, 1]);

    let dir = tempfile::tempdir().unwrap();
    let command = format!(
        "cd {}; echo 1; touch printed; until [ -e go ]; do sleep 0.01; done; echo 2; sleep 600",
        dir.path().display()
    );
    let mut exec = shell(&command, &[("batchSize", "2"), ("batchTimeout", "600000")]);
    wait_until("the first line is printed", || dir.path().join("printed").exists());
    (0..3).for_each(|_| _ = exec.source.poll(&exec.intake).unwrap());
    fs::write(dir.path().join("go"), "").unwrap();
    exec.poll_until(|exec| !exec.bodies().is_empty()).unwrap();
    assert_eq!(exec.batch_sizes(), [2]);
}

#[test]
fn restart_runs_the_command_again() {
    let mut exec = shell("printf run; exit 1", &[("restart", "true"), ("restartThrottle", "0")]);
    exec.poll_until(|exec| exec.bodies().len() >= 3).unwrap();
    assert_eq!(exec.bodies()[..3], ["run"; 3]);
}

#[test]
fn a_failed_command_stays_an_error_and_does_not_run_again() {
    let mut exec = shell("echo once; exit 3", &[]);
    assert!(exec.poll_until_idle().unwrap_err().to_string().contains("exit status: 3"));
    exec.source.stop(&exec.intake).unwrap();
    exec.source.start(&exec.intake).unwrap_err();
    assert_eq!(exec.bodies(), ["once"]);
}

#[test]
fn stopping_delivers_what_was_printed_and_ends_even_a_stubborn_child() {
    let command = "(trap '' TERM; exec sleep 600 >/dev/null) & printf '%s\\nheld\\nunfinished' $!; wait";
    let mut exec = shell(command, &[("batchSize", "1")]);
    exec.poll_until(|exec| !exec.bodies().is_empty()).unwrap();
    let child = exec.bodies().remove(0);
    assert!(is_running(&child));
    exec.source.stop(&exec.intake).unwrap();
    assert_eq!(exec.bodies()[1..], ["held", "unfinished"]);
    wait_until("the child has ended", || !is_running(&child));
}

#[test]
fn lines_that_a_full_channel_refuses_at_the_end_are_counted() {
    let mut exec = shell("seq 3; sleep 600", &[]);
    exec.intake.set_full(true);
    exec.poll_until_idle().unwrap_err();
    exec.source.stop(&exec.intake).unwrap_err();
    drop(exec.source);
    assert_eq!(exec.env.counters.fate_values(), [(Fate::Lost, "stopped", 3)]);
}

#[test]
fn what_a_stubborn_command_printed_last_is_put() {
    let dir = tempfile::tempdir().unwrap();
    let command = format!(
        "trap '' TERM; echo ready; line=$(printf %032767d 0); while echo $line; do echo >> {}/count; done",
        dir.path().display()
    );
    let mut exec = shell(&command, &[]);
    exec.poll_until(|exec| !exec.bodies().is_empty()).unwrap();
    exec.source.stop(&exec.intake).unwrap();
    let printed = fs::read(dir.path().join("count")).unwrap().len();
    assert!(exec.bodies().len() > printed, "{} of {printed}", exec.bodies().len() - 1);
}

#[test]
fn the_command_outlives_a_failure_of_its_channel() {
    use logchute::api::Channel;
    use logchute::channel::memory::MemoryChannel;
    use logchute::flow::{ChannelProcessor, Link};

    let mut exec = shell("echo $$; seq 0 49999; sleep 600", &[("batchSize", "100")]);
    exec.poll_until(|exec| !exec.bodies().is_empty()).unwrap();
    let channel = std::sync::Arc::new(MemoryChannel::new(Default::default()));
    let failed = ChannelProcessor::new(&exec.env, vec![Link::new("c1", channel.clone())]).unwrap();
    channel.close().unwrap();
    exec.source.stop(&failed).unwrap_err();
    assert!(is_running(&exec.bodies()[0]));
    exec.source.start(&exec.intake).unwrap();
    exec.poll_until(|exec| exec.batch_sizes().iter().sum::<usize>() > 50_000).unwrap();
    assert!(exec.bodies()[1..] == numbers(0..50_000));
}

#[test]
fn a_command_that_fails_again_and_again_is_a_stall_until_it_prints() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("input");
    let command = format!("cat {} && sleep 600", file.display());
    let mut exec = shell(&command, &[("restart", "true"), ("restartThrottle", "0")]);
    exec.poll_until(|exec| exec.env.stalls.oldest().is_some()).unwrap();
    assert!(exec.env.stalls.oldest().unwrap().0.message.contains("exit status: 1"));
    fs::write(dir.path().join("new"), "line\n").unwrap();
    fs::rename(dir.path().join("new"), file).unwrap();
    exec.poll_until(|exec| !exec.bodies().is_empty()).unwrap();
    assert!(exec.env.stalls.oldest().is_none());
}

#[test]
fn killing_the_agent_leaves_no_orphans() {
    let dir = tempfile::tempdir().unwrap();
    let config = "a1.sources = r1\na1.channels = c1\na1.channels.c1.type = memory
        a1.sources.r1.type = exec\na1.sources.r1.channels = c1\na1.sources.r1.shell = /bin/sh -c
        a1.sources.r1.command = trap '' TERM; sleep 600 & echo $$ $! > new; mv new pids; wait";
    let agent = Agent::start(dir.path(), config);
    agent.wait_until("the command runs", || dir.path().join("pids").exists());
    let pids = fs::read_to_string(dir.path().join("pids")).unwrap();
    assert_eq!(pids.split_whitespace().filter(|pid| is_running(pid)).count(), 2);
    agent.kill();
    wait_until("the command and its child have ended", || !pids.split_whitespace().any(is_running));
}
