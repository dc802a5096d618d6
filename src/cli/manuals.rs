//! Man pages and shell completions, for packagers.

use std::fs;
use std::path::PathBuf;

use clap::{Args, Command};
use clap_complete::aot::{Generator, Shell, generate};

use crate::fs::{At, FileError};

/// The arguments of a hidden subcommand: `#[command(hide = true)] Manuals(cli::Manuals)`.
#[derive(Args, Clone, Debug)]
pub struct Manuals {
    /// The folder to write `man/` and `completions/` into.
    dir: PathBuf,
}

impl Manuals {
    /// Writes a man page for `command` and each subcommand, and completions for bash, fish and zsh.
    pub fn write(&self, mut command: Command) -> Result<(), FileError> {
        let (man, completions) = (self.dir.join("man"), self.dir.join("completions"));
        for dir in [&man, &completions] {
            fs::create_dir_all(dir).at("create", dir)?;
        }
        clap_mangen::generate_to(command.clone(), &man).at("write man pages into", &man)?;
        let name = command.get_name().to_owned();
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            let mut script = Vec::new();
            generate(shell, &mut command, &name, &mut script);
            let path = completions.join(shell.file_name(&name));
            fs::write(&path, script).at("write", &path)?;
        }
        Ok(())
    }
}
