//! `logchute avro-client`.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use logchute::Event;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Listener, POLL_PAUSE, Process, logchute, text, wait_until};

fn avro_client(dir: &Path, source: &Listener, arguments: &str) -> Command {
    let mut command = logchute(dir);
    command
        .args(["avro-client", "-H", "127.0.0.1", "-p", &source.port.to_string()])
        .args(arguments.split_whitespace());
    command
}

#[test]
fn a_file_is_sent_with_headers() {
    let (dir, source) = (tempfile::tempdir().unwrap(), Listener::start("avro", ""));
    fs::write(dir.path().join("in.log"), b"\xef\xbb\xbfone\r\n\n\xfflast").unwrap();
    fs::write(dir.path().join("headers"), "city = Zürich\n").unwrap();
    assert!(avro_client(dir.path(), &source, "--conf conf -F in.log -R headers").status().unwrap().success());
    let expected =
        [b"one".as_slice(), b"", b"\xfflast"].map(|body| Event::new(body).with_header("city", "Zürich"));
    assert_eq!(source.events(), expected);
}

#[test]
fn standard_input_is_sent_as_it_comes() {
    let (dir, source) = (tempfile::tempdir().unwrap(), Listener::start("thrift", ""));
    fs::write(dir.path().join("rpc"), "client.type = thrift\n").unwrap();
    let mut client =
        avro_client(dir.path(), &source, "--rpcProps rpc").stdin(Stdio::piped()).spawn().unwrap();
    client.stdin.as_ref().unwrap().write_all(b"one\ntw").unwrap();
    source.wait_for(1);
    client.stdin.take().unwrap().write_all(b"o\n").unwrap();
    assert!(client.wait().unwrap().success());
    assert_eq!(source.bodies(), ["one", "two"]);
}

#[test]
fn a_file_is_renamed_only_once_it_is_delivered() {
    let (dir, source) = (tempfile::tempdir().unwrap(), Listener::start("avro", ""));
    for (name, lines) in
        [("a.log", "a\n"), ("b.log", "b\npoison\nc\n"), (".hidden", "no\n"), ("c.COMPLETED", "no\n")]
    {
        fs::write(dir.path().join(name), lines).unwrap();
    }
    let output = avro_client(dir.path(), &source, "--dirname .").output().unwrap();
    assert!(
        !output.status.success() && text(&output.stderr).contains("b.log: line 2 and those after it"),
        "{output:?}"
    );
    assert_eq!(source.bodies(), ["a", "b"]);
    assert!(dir.path().join("a.log.COMPLETED").exists() && dir.path().join("b.log").exists());
}

#[test]
fn a_source_that_is_down_is_a_failure() {
    let (dir, mut source) = (tempfile::tempdir().unwrap(), Listener::start("avro", ""));
    source.stop();
    let output = avro_client(dir.path(), &source, "").output().unwrap();
    assert!(!output.status.success() && text(output.stderr).contains("cannot send to 127.0.0.1"));
}

/// A client that is to send one line, and waits a second for anything.
fn impatient_client(dir: &Path, host: &str, port: u16) -> Command {
    fs::write(dir.join("rpc"), "connect-timeout = 1000\nrequest-timeout = 1000\n").unwrap();
    fs::write(dir.join("in.log"), "x\n").unwrap();
    let mut command = logchute(dir);
    command.args(["avro-client", "-H", host, "-p", &port.to_string(), "-P", "rpc", "-F", "in.log"]);
    command.stderr(Stdio::piped());
    command
}

fn assert_gives_up(mut client: Process, meanwhile: impl Fn(&Child)) {
    wait_until("the client gives up", || {
        meanwhile(&client.0);
        client.0.try_wait().unwrap().is_some()
    });
    let complaint = std::io::read_to_string(client.0.stderr.take().unwrap()).unwrap();
    assert!(complaint.contains("in time"), "{complaint}");
}

#[test]
fn signals_do_not_lengthen_the_wait_for_an_answer() {
    let (dir, silent) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = impatient_client(dir.path(), "127.0.0.1", silent.local_addr().unwrap().port());
    assert_gives_up(Process::spawn(&mut command), |client| {
        for signal in [Signal::STOP, Signal::CONT] {
            kill_process(Pid::from_child(client), signal).unwrap();
            std::thread::sleep(POLL_PAUSE);
        }
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_name_lookup_that_hangs_is_given_up() {
    let (dir, source) = (tempfile::tempdir().unwrap(), Listener::start("avro", ""));
    crate::support::succeed_with_input(
        crate::support::command("cc -shared -fPIC -x c -o hang.so -").current_dir(dir.path()),
        "int pause(void); int getaddrinfo(void) { for (;;) pause(); }",
    );
    let mut command = impatient_client(dir.path(), "localhost", source.port);
    assert_gives_up(Process::spawn(command.env("LD_PRELOAD", dir.path().join("hang.so"))), |_| {});
}
