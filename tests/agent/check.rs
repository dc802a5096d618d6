//! What a check says about a configuration.

use logchute::Batch;
use logchute::agent::{Configuration, Registry, Report};
use logchute::api::{BatchInterceptor, ComponentError, Verdicts};
use logchute::config::{ConfigError, InterceptorType};

use crate::support::a1;

/// Eight lines, so that what a test adds starts at line 9.
const BASE: &str = "
    sources = r1
    channels = c1
    sinks = k1
    sources.r1.type = SEQ
    sources.r1.channels = c1
    channels.c1.type = org.apache.flume.channel.MemoryChannel
    sinks.k1.type = null
    sinks.k1.channel = c1
";

fn check_text(text: &str) -> Report {
    Configuration::parse("f", text).unwrap().check(&Registry::default(), None)
}

fn check(more: &str) -> Report {
    check_text(&(a1(BASE) + &a1(more)))
}

#[track_caller]
fn assert_says(findings: &[ConfigError], line: usize, text: &str) {
    let is_it = |finding: &ConfigError| {
        finding.location.as_ref().is_some_and(|at| at.line == line) && finding.message.contains(text)
    };
    assert!(findings.iter().any(is_it), "nothing at line {line} says {text:?}: {findings:#?}");
}

#[test]
fn a_good_file_has_no_findings() {
    let report = check("");
    assert_eq!((report.errors, report.warnings), (vec![], vec![]));
}

#[test]
fn a_line_that_does_nothing_is_a_warning() {
    for (more, text) in [
        ("channels.c1.transactionCapactiy = 5", "did you mean `transactionCapacity`?"),
        ("channels.c1.keepalive = 5", "did you mean `keep-alive`?"),
        ("source.r1.type = seq", "did you mean `sources.r1.type`?"),
        ("sources.r1.intercepts.i1.key = k", "did you mean `interceptors.i1.key`?"),
        ("sinks.k2.type = null\nsinks.k2.channel = c1", "`k2` is not listed in `a1.sinks`"),
        ("sources.r1.interceptors.i1.type = host", "`i1` is not listed in `a1.sources.r1.interceptors`"),
        ("sources.r1.selector.header = h", "has no effect with the other settings"),
        ("channels.c1.capacity = 500\nchannels.c1.capacity = 600", "line 10 sets it again"),
        ("sources.r1.batchSize = 5000\nchannels.c1.transactionCapacity = 50", "cut to 50"),
        ("sinks.k1.ssl = false", "has no such key"),
        ("sinks.k1.classloader = x", "has no such key"),
    ] {
        let report = check(more);
        assert_says(&report.warnings, 9, text);
        assert_eq!((report.errors.len(), report.warnings.len()), (0, 1), "{more}: {report:?}");
    }
}

#[test]
fn a_stray_line_is_a_warning_that_shows_no_value() {
    let report = check_text(
        &(a1(BASE)
            + "// hunter2\nal.sinks.k1.password = hunter2\nbase = x\n"
            + &a1("sinks = ${sink}")
            + "sink = k1"),
    );
    assert_says(&report.warnings, 9, "a comment starts with `#`");
    assert_says(&report.warnings, 10, "did you mean `a1`?");
    assert_says(&report.warnings, 11, "no setting of any agent");
    assert!(
        report
            .warnings
            .iter()
            .all(|warning| !warning.message.contains("hunter2") && !warning.message.starts_with("sink:"))
    );
}

#[test]
fn a_value_that_is_not_what_it_seems_is_a_warning() {
    let interceptor = "sources.r1.interceptors = i\nsources.r1.interceptors.i.type = regex_filter";
    for (value, text) in [
        (r"\d+", "single backslash"),
        ("x # digits", "part of the value"),
        ("\"x\" ", "quotes are part"),
        ("~/x", "home directory"),
    ] {
        assert_says(
            &check(&format!("sources.r1.interceptors.i.regex = {value}\n{interceptor}")).warnings,
            9,
            text,
        );
    }
}

#[test]
fn what_cannot_run_is_an_error_at_its_line() {
    let group = "\nsinkgroups = g1\nsinks = k1 k2\nsinks.k2.type = null\nsinks.k2.channel = c1";
    for (more, text) in [
        ("channels.c1.type = memroy", "the nearest built-in is `memory`"),
        ("sources.r1.type = com.example.MyExecSource", "is not on the class path"),
        ("sources.r1.type = com.example.MyExecSource", "; the nearest built-in is `exec`"),
        ("channels.c1.type = com.example.Channel", "is a Java class, which a channel cannot be"),
        (
            "sources.r1.interceptors.i.type = a.TimestampInterceptor$Builder\nsources.r1.interceptors = i",
            "`json_extractor`",
        ),
        ("sources.r1.interceptors = i", "type: must be set"),
        (
            "sources.r1.selector.type = com.example.Selector",
            "The built-ins are: replicating, multiplexing, load_balancing",
        ),
        ("sinks.k1.channel = c2", "`c2` is not listed in `a1.channels`"),
        ("sinks.k1.channel = c1 c2", "takes from one channel"),
        ("sinks = k1 k2", "`k2` has no settings"),
        ("sinks = k1, k2", "separated by spaces"),
        ("channels.c1.capacity = 1000 # events", "starts a comment only"),
        ("sources.r1.selector.optional = c2", "not among this source's `channels`"),
        ("channels.c1.encryption.activeKey = k", "guards data"),
        ("sinks.k1.useSSL = true", "guards data"),
        ("sinks.k1.headers.Authorization = Bearer x", "guards data"),
        ("sinks.k1.apiToken = x", "guards data"),
        ("sources.r1.bearertoken = x", "guards data"),
        ("sources.r1.interceptors.i1.type = redact", "would take no secret out"),
        (&format!("sinkgroups.g1.sinks = k1 k2{group}"), "`failover` or `load_balance`"),
        (&format!("sinkgroups.g1.sinks = k3{group}"), "`k3` is not listed"),
    ] {
        let report = check(more);
        assert_says(&report.errors, 9, text);
        assert!(report.agents.is_empty());
    }
}

#[test]
fn two_channels_may_not_share_a_directory() {
    let report = check("channels.c2.type = file\nchannels = c1 c2\nchannels.c1.type = file");
    assert_says(&report.errors, 9, "channel c1 uses the directory");
}

#[test]
fn a_variable_that_this_host_lacks_is_only_a_warning() {
    let report = check("channels.c1.capacity = ${env:LOGCHUTE_UNSET}");
    assert_says(&report.warnings, 9, "LOGCHUTE_UNSET is not set");
    assert_eq!(report.errors, []);
}

#[test]
fn every_agent_is_checked_unless_one_is_named() {
    let configuration = Configuration::parse("f", a1(BASE) + "a2.channels = c1").unwrap();
    let errors = |name| configuration.check(&Registry::default(), name).errors;
    assert_eq!((errors(None).len(), errors(Some("a1")).len()), (1, 0));
    assert_eq!(errors(Some("a3"))[0].message, "f: there is no agent `a3`; the file defines: a1, a2");
    assert!(check_text("").errors[0].message.contains("no agent is defined"));
}

#[test]
fn each_path_says_what_it_guarantees() {
    let flow = "
        channels = c1 c2
        sinks = k1 k2
        sources.r1.type = spooldir
        sources.r1.spoolDir = in
        sources.r1.channels = c1 c2
        channels.c1.type = file
        channels.c2.type = file
        channels.c2.checkpointDir = c2/checkpoint
        channels.c2.dataDirs = c2/data
        sinks.k1.type = file_roll
        sinks.k1.sink.directory = out1
        sinks.k2.type = file_roll
        sinks.k2.sink.directory = out2
        sinks.k2.channel = c2
    ";
    let by_time = "sources.r1.selector.type = multiplexing\nsources.r1.selector.header = timestamp
        sources.r1.selector.default = c1 c2\nsources.r1.interceptors = i\nsources.r1.interceptors.i.type = timestamp";
    for (change, expected) in [
        ("", ["exactly once", "exactly once"]),
        ("channels.c2.type = memory", ["at least once", "at least once"]),
        ("channels.c2.type = memory\nsources.r1.type = embedded", ["at least once", "can lose"]),
        ("sources.r1.selector.optional = c2", ["exactly once", "can lose"]),
        ("sources.r1.selector.type = load_balancing", ["at least once", "at least once"]),
        (by_time, ["at least once", "at least once"]),
        #[cfg(feature = "kafka")]
        (
            "sources.r1.type = org.apache.flume.source.kafka.KafkaSource\nsources.r1.kafka.topics = t
            sources.r1.kafka.bootstrap.servers = 127.0.0.1:9092",
            ["at least once", "at least once"],
        ),
    ] {
        let report = check(&format!("{flow}\n{change}"));
        assert_eq!(report.errors, []);
        let flows = &report.agents[0].flows;
        assert_eq!(flows.iter().map(|path| path.guarantee).collect::<Vec<_>>(), expected, "{change}");
        assert!(flows.iter().all(|path| path.reasons.is_empty() == (path.guarantee == "exactly once")));
    }
}

#[test]
#[cfg(feature = "sql")]
fn sinks_on_one_channel_are_exact_if_they_share_a_table() {
    let flow = "
        sinks = k1 k2
        sources.r1.type = spooldir
        sources.r1.spoolDir = in
        channels.c1.type = file
        sinks.k1.type = sql
        sinks.k1.url = jdbc:sqlite:logs.db
        sinks.k1.table = logs
        sinks.k2.type = sql
        sinks.k2.url = jdbc:sqlite:logs.db
        sinks.k2.channel = c1
        sinks.k2.table =";
    for (table, expected) in [("logs", "exactly once"), ("other", "at least once")] {
        let report = check(&format!("{flow} {table}"));
        assert_eq!(Vec::from_iter(report.agents[0].flows.iter().map(|path| path.guarantee)), [expected; 2]);
    }
}

#[test]
fn an_interceptor_that_adds_events_without_limit_is_at_least_once() {
    struct Unbounded;
    impl BatchInterceptor for Unbounded {
        fn intercept_batch(&self, _: &Batch, _: &mut Verdicts<'_>) -> Result<(), ComponentError> {
            Ok(())
        }

        fn max_expansion(&self) -> Option<usize> {
            None
        }
    }
    let build = |_: &_, _: &_| Ok(Box::new(Unbounded) as _);
    let kind = InterceptorType { name: "split", aliases: &[], summary: "", keys: &[], ignored: &[], build };
    let flow = "
        sources.r1.type = spooldir
        sources.r1.spoolDir = in
        sources.r1.interceptors = i
        sources.r1.interceptors.i.type = split
        channels.c1.type = file
        sinks.k1.type = file_roll
        sinks.k1.sink.directory = out
    ";
    let configuration = Configuration::parse("f", a1(BASE) + &a1(flow)).unwrap();
    let path = configuration
        .check(&Registry::default().with_interceptor(kind), None)
        .agents
        .remove(0)
        .flows
        .remove(0);
    assert!(path.guarantee == "at least once" && path.reasons[0].contains("interceptors"), "{path:?}");
}

#[test]
fn one_error_of_a_component_hides_no_other() {
    let report = check(
        "sinks.k1.sink.rollInterval = hourly
         sinks.k1.sink.batchSize = many
         sinks.k1.sink.serializer = xml
         sinks.k1.maxBackoffSleep = long
         sinks.k1.type = file_roll
         sinks.k1.sink.directory = out",
    );
    for (line, text) in (9..).zip(["hourly", "many", "xml", "long"]) {
        assert_says(&report.errors, line, text);
    }
    assert_eq!(report.errors.len(), 4, "{report:?}");

    let report = check("sinks.k1.channel = c9\nsinks.k1.type = file_roll");
    assert_says(&report.errors, 9, "`c9` is not listed");
    assert_says(&report.errors, 10, "sink.directory: must be set");
}

#[test]
fn a_missing_key_hides_no_bad_value_and_a_bad_value_brings_no_false_error() {
    let report = check(
        "sinks.k1.sink.rollInterval = hourly\nsinks.k1.maxBackoffSleep = long\nsinks.k1.type = file_roll",
    );
    for (line, text) in (9..).zip(["hourly", "long", "sink.directory: must be set"]) {
        assert_says(&report.errors, line, text);
    }
    let interceptor = "sources.r1.interceptors = i\nsources.r1.interceptors.i.type";
    for (more, errors) in [
        (format!("{interceptor} = search_replace\nsources.r1.interceptors.i.searchPattern = ("), 1),
        (format!("{interceptor} = remove_header\nsources.r1.interceptors.i.matching = ("), 1),
        ("sinks = k1 k2\nsinks.k2.type = null\nsinks.k2.channel = c1\nsinkgroups = g\nsinkgroups.g.sinks = k1 k2
          sinkgroups.g.processor.type = failovr".into(), 1),
        ("channels.c1.capacity = ${env:LOGCHUTE_UNSET}\nchannels.c1.transactionCapacity = 999999".into(), 0),
    ] {
        let report = check(&more);
        assert_eq!(report.errors.len(), errors, "{report:?}");
        assert!(report.warnings.iter().all(|warning| !warning.message.contains("removes nothing")));
    }
}

#[test]
fn a_mask_after_a_filter_that_dead_letters_is_a_warning() {
    let warnings = |order: &str, is_on: bool| {
        let lines = [
            &format!("valid.deadLetterRejected = {is_on}"),
            "valid.type = json_filter",
            "mask.type = search_replace",
            "mask.searchPattern = x",
        ];
        let lines = lines.map(|line| format!("sources.r1.interceptors.{line}\n")).concat();
        check(&format!("{lines}sources.r1.interceptors = {order}")).warnings
    };
    assert_says(&warnings("valid mask", true), 9, "will hold what `mask` takes out");
    assert_eq!((warnings("mask valid", true), warnings("valid mask", false)), (vec![], vec![]));
}

#[test]
fn the_hint_for_an_unknown_type_does_not_mislead() {
    let slip = check("sources.r1.type = spooldir.").errors.remove(0).message;
    assert!(slip.contains("the nearest built-in is `spooldir`") && !slip.contains("Java"), "{slip}");
    let own_class =
        "sources.r1.interceptors.i.type = a.TimestampInterceptor$Builder\nsources.r1.interceptors = i";
    let hint = check(own_class).errors.remove(0).message;
    assert!(hint.contains("from the event's body") && !hint.contains("nearest"), "{hint}");
}

#[test]
#[cfg(feature = "network")]
fn it_says_who_can_send_to_each_listener() {
    let report = check("sources.r1.type = netcat\nsources.r1.bind = 0.0.0.0\nsources.r1.port = 4141");
    assert!(report.to_string().contains("r1 (netcat) takes events from anyone"), "{report}");
    assert!(check("").agents[0].listeners.is_empty());
}

#[test]
fn a_secret_comes_from_a_file_and_no_message_shows_it() {
    let dir = tempfile::tempdir().unwrap();
    let with = |key: &str, contents: &[u8]| {
        std::fs::write(dir.path().join("secret"), contents).unwrap();
        check(&format!("{key} = ${{file:{}/secret}}", dir.path().display()))
    };
    for saved in [&b"logger"[..], b"logger\n", b"\xef\xbb\xbflogger\r\n", b"\xff\xfel\0o\0g\0g\0e\0r\0"] {
        assert_eq!(with("sinks.k1.type", saved).agents[0].flows[0].sink.as_ref().unwrap().kind, "logger");
    }
    for (contents, text) in [
        (&b"hunter\"2\n"[..], "`${file:"),
        (b"\n", "is empty"),
        (b"hunter\xff", "is not text"),
        (&[b'1'; 2 << 20], "larger than 1 MiB"),
    ] {
        let errors = with("channels.c1.capacity", contents).errors;
        assert_says(&errors, 9, text);
        assert!(errors.iter().all(|error| !error.message.contains("hunter")), "{errors:?}");
    }
    let absent = format!("channels.c1.capacity = ${{file:{}/absent", dir.path().display());
    assert_says(&check(&format!("{absent}}}")).warnings, 9, "cannot read");
    assert_eq!(check(&format!("{absent}:-500}}")).warnings, []);
}

#[test]
fn a_lookup_that_stays_as_written_is_a_warning_outside_a_command() {
    let value = "sources.r1.interceptors.i.value = ${vault:logs/token}
        sources.r1.interceptors = i\nsources.r1.interceptors.i.type = static";
    assert_says(&check(value).warnings, 9, "stays as it is written");
    let command =
        check("sources.r1.type = exec\nsources.r1.shell = /bin/sh -c\nsources.r1.command = echo ${v:n}");
    assert!(command.warnings.iter().all(|warning| !warning.message.contains("stays")), "{command:?}");
}
