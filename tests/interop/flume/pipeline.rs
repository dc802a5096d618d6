//! `channel-crashtest pipeline` on a real Flume.

use std::process::Command;

use serde_json::Value;

use crate::support::{java, succeed};

/// Whether a kill makes Flume repeat, tear or lose a line is luck, so the report is held against the files instead.
#[test]
fn the_report_on_a_killed_flume_agrees_with_its_files() {
    let (dir, java) = (tempfile::tempdir().unwrap(), java());
    let mut tool = Command::new(env!("CARGO_BIN_EXE_channel-crashtest"));
    tool.arg("pipeline").arg(dir.path());
    tool.args(
        "--promise in-order --seed 1 -n 2 --rate 1000 --uptime 1s --patience 8s --keep --json".split(' '),
    );
    tool.args(["--config", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pipeline/flume.conf"), "--"]);
    tool.arg(java.get_program()).args(java.get_args());
    tool.args("org.apache.flume.node.Application -n a1 -f {config}".split(' '));
    let output = tool.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let count = |kind: &str| report["output"][kind]["count"].as_u64().unwrap();
    assert_eq!(output.status.code(), Some((count("reordered") > 0).into()), "{report}");
    assert!(report["crashes_at_work"].as_u64() > Some(0), "{report}");

    let folder = report["kept"].as_str().unwrap();
    let lines = |script: &str| -> u64 {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{script} | wc -l")]).env("LC_ALL", "C").current_dir(folder);
        succeed(&mut shell).trim().parse().unwrap()
    };
    let whole = "grep -ahxFf input/app.log output/*";
    let (fed, delivered) = (lines("cat input/app.log"), lines(&format!("{whole} | sort -u")));
    assert_eq!((report["fed"].as_u64(), count("lost")), (Some(fed), fed - delivered));
    assert_eq!(count("repeated"), lines(whole) - delivered);
    assert_eq!(count("torn"), lines("grep -ahvxFf input/app.log output/* | grep -a ."));
}
