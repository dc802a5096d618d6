//! The suites can fail: a disk that drops one kind of sync is caught.

use logchute::fs::sim::Fault;
use logchute::internals::{Script, Scrutiny};

use crate::workloads;

/// The violation that the crash-at-every-operation suite finds once `lie` has changed its scripts.
fn caught(lie: impl Fn(&mut Script)) -> String {
    let mut scripts = (0..3).flat_map(|seed| workloads::all().map(|script| Script { seed, ..script }));
    let violation = scripts.find_map(|mut script| {
        script.scrutiny = Scrutiny::EVERY_OPERATION;
        lie(&mut script);
        script.run().err()
    });
    violation.expect("no suite noticed").to_string()
}

#[test]
fn dropped_syncs_of_the_log_are_caught() {
    caught(|script| script.lies.push(Fault::dropped_syncs().on(".wal")));
}

#[test]
fn one_dropped_sync_is_caught() {
    caught(|script| script.lies.push(Fault::dropped_syncs().on(".wal").after(9).times(1)));
}

#[test]
fn dropped_syncs_of_a_data_directory_are_caught() {
    caught(|script| script.lies.push(Fault::dropped_dir_syncs().on("data-0")));
}

#[test]
fn dropped_syncs_of_all_directories_are_caught() {
    caught(|script| script.lies.push(Fault::dropped_dir_syncs()));
}

#[test]
#[ignore = "slow"]
fn dropped_syncs_of_files_while_reopening_are_caught() {
    caught(|script| script.lies_while_reopening.push(Fault::dropped_syncs()));
}

#[test]
#[ignore = "slow"]
fn dropped_syncs_of_directories_while_reopening_are_caught() {
    caught(|script| script.lies_while_reopening.push(Fault::dropped_dir_syncs()));
}
