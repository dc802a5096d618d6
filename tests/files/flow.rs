//! `channel-crashtest sim --flow`, as a user runs it.

use std::process::Command;

#[test]
fn the_whole_flow_comes_through_random_runs() {
    let arguments = ["sim", "--flow", "--seed", "100", "--count", "100", "--jobs", "2", "--json"];
    let output = Command::new(env!("CARGO_BIN_EXE_channel-crashtest")).args(arguments).output().unwrap();
    let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success() && summary["violation"].is_null(), "{summary:#}");
    assert_eq!(summary["test"], "sim --flow");
    for situation in [
        "a kill",
        "a power cut",
        "a log was rotated while the agent was down",
        "a request came over the hop again, and was recognised",
    ] {
        assert!(summary["situations"][situation].as_u64() > Some(0), "{summary:#}");
    }
}
