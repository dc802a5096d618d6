//! The `logchute` command.

use std::process::ExitCode;

use logchute::agent::{self, Registry};

fn main() -> ExitCode {
    agent::main(Registry::default())
}
