//! The `logchute` binary.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use logchute::api::Channel;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::Value;

use crate::support::{Agent, PATIENCE, a1, batch, count_from_env, logchute, read_output, run_logchute};

const TO_LOG: &str = "
    sources = r1
    channels = c1
    sinks = k1
    sources.r1.type = seq
    sources.r1.totalEvents = 3
    sources.r1.channels = c1
    channels.c1.type = memory
    sinks.k1.type = logger
    sinks.k1.channel = c1
";

const TO_DISK: &str = "
    sources = r1
    channels = c1
    sources.r1.type = spooldir
    sources.r1.spoolDir = in
    sources.r1.channels = c1
    channels.c1.type = file
    channels.c1.checkpointDir = c1/checkpoint
    channels.c1.dataDirs = c1/data
";

const TO_FILES: &str =
    "sinks = k1\nsinks.k1.type = file_roll\nsinks.k1.sink.directory = out1\nsinks.k1.channel = c1";

fn spool(dir: &Path, lines: &str) {
    fs::create_dir(dir.join("in")).unwrap();
    fs::write(dir.join("in/a.log"), lines).unwrap();
}

#[test]
fn check_draws_the_flow_and_writes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let config = a1(TO_DISK) + &a1(TO_FILES) + "a1.channels.c1.capacty = 5";
    let (code, text) = run_logchute(dir.path(), &config, &["check"]);
    assert_eq!(code, 0, "{text}");
    assert!(
        text.starts_with("agent a1\n  r1 (spooldir) -> c1 (file) -> k1 (file_roll): exactly once\n"),
        "{text}"
    );
    assert!(text.contains("warning: run.conf:13: a1.channels.c1.capacty"), "{text}");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);

    let (code, text) = run_logchute(dir.path(), &config, &["check", "--json", "--strict"]);
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(code, 1);
    assert_eq!(report["agents"][0]["flows"][0]["sink"]["type"], "file_roll");
    assert_eq!(report["warnings"].as_array().unwrap().last().unwrap()["line"], 13);
}

#[test]
fn a_bad_configuration_ends_with_file_line_and_cause() {
    let dir = tempfile::tempdir().unwrap();
    for command in ["agent", "check", "drain"] {
        let (code, text) =
            run_logchute(dir.path(), &(a1(TO_LOG) + "a1.channels.c1.capacity = lots"), &[command]);
        assert!(code == 1 && text.contains("run.conf:10: a1.channels.c1.capacity: `lots` is not"), "{text}");
    }
    let (code, text) = run_logchute(
        dir.path(),
        &(a1(TO_LOG) + "a1.sinks.k1.maxBytesToLog = ${env:LOGCHUTE_UNSET}"),
        &["agent"],
    );
    assert!(code == 1 && text.contains("LOGCHUTE_UNSET is not set"), "{text}");
}

#[test]
fn a_flume_start_script_works_unchanged() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_logchute"), path("flume-ng")).unwrap();
    fs::write(path("flume-env.sh"), "export ONE=1\nJAVA_OPTS=\"-Xmx1g -Dtwo=2\"\n").unwrap();
    fs::write(
        path("f.conf"),
        a1(TO_LOG).replace("k1", "k123").replace("= k123", "= k${env:ONE}${sys:two}${sys:three}"),
    )
    .unwrap();
    let arguments = "agent --conf . -conf-file f.conf -name a1 -Dthree=3 -Dflume.root.logger=INFO,console -Xms20m -XX:+UseG1GC \
                     -javaagent:x.jar --classpath lib --plugins-path plugins.d --no-reload-conf --dryrun";
    let output =
        Command::new(path("flume-ng")).current_dir(&dir).args(arguments.split_whitespace()).output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("k123 (logger)"),
        "{output:?}"
    );
}

#[test]
#[cfg(feature = "hdfs")]
fn javas_properties_choose_the_home_and_the_time_zone() {
    let dir = tempfile::tempdir().unwrap();
    let event = logchute::Event::new("x").with_header("timestamp", "1700000000000");
    let channel = logchute::FileChannel::open(dir.path().join("flume/.flume/file-channel")).unwrap();
    channel.put_batch(&logchute::Batch::from_iter([&event]), "", &[]).unwrap();
    drop(channel);
    let config = format!(
        "channels = c1\nchannels.c1.type = file\nsinks = k1\nsinks.k1.type = hdfs\nsinks.k1.channel = c1
         sinks.k1.hdfs.path = file://{}/out/%Y-%m-%d-%H",
        dir.path().display()
    );
    let (code, text) =
        run_logchute(dir.path(), &a1(&config), &["drain", "-Duser.home=flume", "-Duser.timezone=GMT+8"]);
    assert!(code == 0 && text.contains("drained 1 events"), "{text}");
    assert!(dir.path().join("out/2023-11-15-06").exists());
    let (code, text) = run_logchute(dir.path(), &a1(&config), &["check", "-Duser.timezone=Mars/Olympus"]);
    assert!(code == 1 && text.contains("-Duser.timezone: `Mars/Olympus` is not"), "{text}");
}

#[test]
fn it_tells_the_service_manager_logs_json_and_stops_on_sigint() {
    let dir = tempfile::tempdir().unwrap();
    let manager = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut agent = Agent::start_with(dir.path(), &a1(TO_LOG), |command| {
        command.args(["--log-format", "json"]).env("NOTIFY_SOCKET", dir.path().join("notify"));
    });
    let mut message = [0; 100];
    let length = manager.recv(&mut message).unwrap();
    assert_eq!(message[..length].trim_ascii(), b"READY=1");
    agent.signal(Signal::INT);
    assert!(agent.exit_status().success());
    let records: Vec<Value> = agent.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        records.iter().any(|record| record["level"] == "INFO" && record["message"] == "agent a1 is running")
    );
}

#[test]
fn flume_root_logger_sets_the_level() {
    let dir = tempfile::tempdir().unwrap();
    let config = a1(TO_LOG) + "stray";
    let (code, text) = run_logchute(dir.path(), &config, &["drain", "-Dflume.root.logger=WARN,console"]);
    assert!(code == 0 && text.contains("WARN  run.conf:10: stray"), "{text}");
    assert_eq!(
        run_logchute(dir.path(), &config, &["drain", "-Dflume.root.logger=ERROR,console"]).1,
        "drained 0 events\n"
    );
}

#[test]
fn it_reloads_when_the_file_changes_and_on_sighup() {
    let dir = tempfile::tempdir().unwrap();
    let agent = Agent::start_with(dir.path(), &a1(TO_LOG), |command| _ = command.args(["-i", "0"])).ready();
    agent.rewrite_config(&(a1(TO_LOG) + "a1.sinks.k1.type = nonsense"));
    agent.wait_for_log("cannot reload flume.conf; the old flow keeps running");
    let second =
        "sources = r2\nsources.r2.type = exec\nsources.r2.command = echo second\nsources.r2.channels = c1";
    agent.rewrite_config(&(a1(TO_LOG) + &a1(second)));
    let seen = |times| {
        agent.wait_until("the new source ran", || agent.log().matches("body: second").count() == times)
    };
    seen(1);
    agent.signal(Signal::HUP);
    seen(2);
    agent.stop();
}

#[test]
fn drain_empties_the_channels_or_says_what_is_left() {
    let dir = tempfile::tempdir().unwrap();
    spool(dir.path(), "one\ntwo\n");
    let agent = Agent::start(dir.path(), &a1(TO_DISK)).ready();
    agent.wait_until("the file is read", || dir.path().join("in/a.log.COMPLETED").exists());
    let (code, text) = run_logchute(dir.path(), &a1(TO_DISK), &["drain"]);
    assert!(code == 1 && text.contains("channel c1 cannot start") && text.contains("c1/"), "{text}");
    agent.stop();

    fs::write(dir.path().join("in/b.log"), "no source runs\n").unwrap();
    let (code, text) = run_logchute(dir.path(), &a1(TO_DISK), &["drain"]);
    assert!(code == 1 && text.contains("channel c1 still holds 2 events, and has no sink"), "{text}");
    let (code, text) =
        run_logchute(dir.path(), &(a1(TO_DISK) + &a1(TO_FILES)), &["drain", "--timeout", "120"]);
    assert!(code == 0 && text.contains("drained 2 events"), "{text}");
    assert_eq!(read_output(&dir.path().join("out1")), b"one\ntwo\n");
}

#[test]
fn drain_does_not_call_a_channel_empty_that_it_cannot_find() {
    let dir = tempfile::tempdir().unwrap();
    let (code, text) = run_logchute(dir.path(), &(a1(TO_DISK) + &a1(TO_FILES)), &["drain"]);
    assert!(code == 1 && text.contains("channel c1 is not in"), "{text}");
    assert!(!dir.path().join("c1").exists());
}

#[test]
fn drain_gives_up_at_its_timeout_and_counts_dead_letters_as_left() {
    let dir = tempfile::tempdir().unwrap();
    for queue in ["c1", "c1/data/dead-letters/source-r1"] {
        let channel = logchute::FileChannel::open(dir.path().join(queue)).unwrap();
        channel.put_batch(&batch(["a", "b", "c"]), "", &[]).unwrap();
    }
    #[cfg(feature = "network")]
    {
        // It accepts connections and never answers.
        let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let sink = format!(
            "sinks = k1\nsinks.k1.type = avro\nsinks.k1.channel = c1\nsinks.k1.hostname = 127.0.0.1
             sinks.k1.port = {}\nsinks.k1.connect-timeout = 1000\nsinks.k1.request-timeout = 1000",
            peer.local_addr().unwrap().port()
        );
        let (code, text) =
            run_logchute(dir.path(), &(a1(TO_DISK) + &a1(&sink)), &["drain", "--timeout", "1"]);
        assert!(code == 1 && text.contains("channel c1 still holds 3 events\n"), "{text}");
    }
    let (code, text) = run_logchute(dir.path(), &(a1(TO_DISK) + &a1(TO_FILES)), &["drain"]);
    assert!(
        code == 1 && text.contains("drained 3 events") && text.contains("r1 holds 3 dead letters"),
        "{text}"
    );
}

#[test]
fn drain_counts_the_dead_letters_of_components_that_are_gone() {
    let dir = tempfile::tempdir().unwrap();
    for queue in ["c1", "c1/data/dead-letters/sink-old", ".flume/a1/dead-letters/source-gone"] {
        let channel = logchute::FileChannel::open(dir.path().join(queue)).unwrap();
        channel.put_batch(&batch(["a"]), "", &[]).unwrap();
    }
    fs::write(dir.path().join("c1/data/dead-letters/export.jsonl"), "").unwrap();
    let (code, text) = run_logchute(dir.path(), &(a1(TO_DISK) + &a1(TO_FILES)), &["drain"]);
    assert!(code == 1 && text.contains("sink-old holds 1") && text.contains("source-gone holds 1"), "{text}");
}

#[test]
#[cfg(feature = "network")]
fn drain_does_not_call_a_channel_empty_on_an_estimate() {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use crate::support::{read_to_end, wait_until};

    // On a busy machine the stop can come before the take, or give up on it. Such a run is repeated.
    wait_until("the last take has committed during the stop", || {
        let dir = tempfile::tempdir().unwrap();
        logchute::FileChannel::open(dir.path().join("c1"))
            .unwrap()
            .put_batch(&batch(["a"]), "", &[])
            .unwrap();
        let [peer, idle_peer] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let sinks = format!(
            "channels = c1 c2\nchannels.c2.type = memory\nsinks = k1 k2
             sinks.k1.type = http\nsinks.k1.channel = c1\nsinks.k1.endpoint = http://{}/
             sinks.k2.type = thrift\nsinks.k2.channel = c2\nsinks.k2.hostname = 127.0.0.1\nsinks.k2.port = {}",
            peer.local_addr().unwrap(),
            idle_peer.local_addr().unwrap().port()
        );
        std::thread::spawn(move || {
            // The idle sink hangs up when the stop begins.
            read_to_end(&mut idle_peer.accept().unwrap().0);
            let mut stream = peer.accept().unwrap().0;
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
            read_to_end(&mut stream);
        });
        let (code, text) =
            run_logchute(dir.path(), &(a1(TO_DISK) + &a1(&sinks)), &["drain", "--timeout", "1"]);
        assert!(code == 1 && text.contains("still hold"), "{text}");
        text.contains("c1 may still hold")
    });
}

#[test]
fn a_start_up_mistake_ends_the_agent_with_its_cause() {
    let dir = tempfile::tempdir().unwrap();
    let expect = |more: &str, arguments: &[&str], causes: &[&str]| {
        let config = a1(TO_DISK) + &a1(TO_FILES) + &a1(more);
        let (code, text) = run_logchute(dir.path(), &config, &[&["agent"], arguments].concat());
        assert!(code == 1 && causes.iter().all(|cause| text.contains(cause)), "{more}: {text}");
    };
    spool(dir.path(), "");
    expect("", &["-n", "a2"], &["there is no agent `a2`"]);
    expect("", &["-z", "zk:2181"], &["must be a local file"]);
    // Unlike a missing permission, these stop root too.
    expect("channels.c1.dataDirs = run.conf/data", &[], &["channel c1 cannot start", "run.conf/data"]);
    expect("sinks.k1.sink.directory = run.conf/out", &[], &["sink k1 cannot start", "Not a directory"]);
    #[cfg(feature = "network")]
    {
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port().to_string();
        let source =
            format!("sources.r1.type = netcat\nsources.r1.bind = 127.0.0.1\nsources.r1.port = {port}");
        expect(&source, &[], &["source r1 cannot start", &port, "in use"]);
        let on_port = format!("-Dflume.monitoring.port={port}");
        let monitoring = ["-Dflume.monitoring.type=http", "-Dflume.monitoring.host=127.0.0.1", &on_port];
        expect("", &monitoring, &["monitoring", &port, "in use"]);
    }
    let _holder = logchute::FileChannel::open(dir.path().join("c1")).unwrap();
    expect("", &[], &["channel c1 cannot start", "lock"]);
}

#[test]
fn with_no_reload_conf_only_sighup_reloads() {
    let [dir, control_dir] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let start = |dir: &Path, arguments: &[&str]| {
        Agent::start_with(dir, &a1(TO_LOG), |command| _ = command.args(["-i", "0"]).args(arguments)).ready()
    };
    let (agent, control) = (start(dir.path(), &["--no-reload-conf"]), start(control_dir.path(), &[]));
    agent.rewrite_config(&(a1(TO_LOG) + "a1.channels.c1.capacity = 500"));
    // Meanwhile an agent that watches its file follows two changes, one after the other.
    for reloads in 1..=2 {
        control.rewrite_config(&format!("{}a1.channels.c1.capacity = {}", a1(TO_LOG), 500 * reloads));
        control.wait_until("it has reloaded", || control.log().matches("reloaded").count() == reloads);
    }
    assert!(!agent.log().contains("reloaded"));
    agent.signal(Signal::HUP);
    agent.wait_for_log("reloaded flume.conf");
    agent.stop();
}

#[test]
fn a_file_channel_whose_writes_fail_is_opened_again_and_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    spool(dir.path(), "");
    let agent = Agent::start(dir.path(), &(a1(TO_DISK) + &a1(TO_FILES))).ready();
    let limit_files_to = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
        prlimit(Pid::from_raw(agent.pid() as i32), Resource::Fsize, limit).unwrap();
    };
    limit_files_to(Some(50_000));
    let lines: String = (0..20_000).map(|n| format!("line {n}\n")).collect();
    fs::write(dir.path().join("b.log"), &lines).unwrap();
    fs::rename(dir.path().join("b.log"), dir.path().join("in/b.log")).unwrap();
    agent.wait_for_log("channel c1 failed");
    limit_files_to(getrlimit(Resource::Fsize).current);
    agent.wait_until("all has arrived", || read_output(&dir.path().join("out1")).len() >= lines.len());
    assert!(agent.stop().contains("channel c1 works again"));
    assert!(read_output(&dir.path().join("out1")) == lines.as_bytes(), "the output differs from the input");
}

#[test]
fn a_reload_keeps_the_backlog_of_a_file_channel() {
    let dir = tempfile::tempdir().unwrap();
    spool(dir.path(), "one\ntwo\n");
    let agent = Agent::start_with(dir.path(), &a1(TO_DISK), |command| _ = command.args(["-i", "0"])).ready();
    agent.wait_until("the file is read", || dir.path().join("in/a.log.COMPLETED").exists());
    agent.rewrite_config(&(a1(TO_DISK) + &a1(TO_FILES) + "a1.channels.c1.capacity = 1"));
    agent.wait_until("it has arrived", || read_output(&dir.path().join("out1")) == b"one\ntwo\n");
    agent.stop();
}

/// `LOGCHUTE_KILLS` raises the number of kills, and the input with it.
#[test]
fn fan_out_from_file_to_file_is_exactly_once_across_kills_and_a_full_channel() {
    let kills: usize = count_from_env("LOGCHUTE_KILLS", 4);
    let dir = tempfile::tempdir().unwrap();
    let lines: String = (0..kills * 1000).map(|n| format!("line {n}\n")).collect();
    spool(dir.path(), &lines);
    let second = "
        channels = c1 c2
        sinks = k1 k2
        sources.r1.channels = c1 c2
        sources.r1.batchSize = 100
        channels.c2.type = file
        channels.c2.checkpointDir = c2/checkpoint
        channels.c2.dataDirs = c2/data
        channels.c2.capacity = 150
        channels.c2.transactionCapacity = 100
        channels.c2.keep-alive = 0
        sinks.k2.type = file_roll
        sinks.k2.sink.directory = out2
        sinks.k2.channel = c2
    ";
    let config = [TO_DISK, TO_FILES, second].map(a1).concat();
    let output = |name: &str| read_output(&dir.path().join(name));
    for kill in 1..=kills {
        let agent = Agent::start(dir.path(), &config);
        agent.wait_until("more has arrived", || output("out2").len() >= lines.len() * kill / (kills + 1));
        agent.kill();
    }
    let agent = Agent::start(dir.path(), &config).ready();
    agent.wait_until("all has arrived", || {
        ["out1", "out2"].iter().all(|name| output(name).len() >= lines.len())
    });
    agent.stop();
    assert!(
        output("out1") == lines.as_bytes() && output("out2") == lines.as_bytes(),
        "the output differs from the input"
    );
}

#[test]
fn it_writes_its_manuals() {
    let dir = tempfile::tempdir().unwrap();
    assert!(logchute(dir.path()).args(["manuals", "."]).status().unwrap().success());
    assert!(
        dir.path().join("man/logchute-drain.1").exists()
            && dir.path().join("completions/logchute.bash").exists()
    );
}
