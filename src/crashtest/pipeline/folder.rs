//! The test's folder, and how the command learns its paths.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::cli::escape;
use crate::crashtest::real::{SetupError, TestFolder};
use crate::fs::{At, FileError};

const CONFIG_BYTES: u64 = 16 << 20;
const LOG_BYTES: u64 = 64 << 20;
const LOG: &str = "command.log";

pub(super) struct Folder {
    own: TestFolder,
    /// The placeholders' names, and their paths.
    places: Vec<(&'static str, PathBuf)>,
    /// What the command prints.
    log: File,
}

impl Folder {
    pub fn create(dir: &Path, configs: &[PathBuf]) -> Result<Self, SetupError> {
        let own = TestFolder::create(dir)?;
        let root = own.path().to_owned();
        for name in ["input", "output", "state", "config"] {
            fs::create_dir(root.join(name)).at("create a folder in", &root)?;
        }
        let copy_of = |config: &Path| root.join("config").join(config.file_name().unwrap_or_default());
        let mut places = Vec::from(["input", "output", "state"].map(|name| (name, root.join(name))));
        places.push(("dir", root.clone()));
        places.extend(configs.first().map(|config| ("config", copy_of(config))));
        let log = create(&root.join(LOG), 0o666)?;
        let folder = Self { own, places, log };
        for config in configs {
            let (text, mode) = read_config(config).at("read", config)?;
            let copy = copy_of(config);
            if copy.exists() {
                return Err(SetupError::SameName(config.clone()));
            }
            create(&copy, mode)?.write_all(&folder.fill(&text, true)?).at("write", &copy)?;
        }
        Ok(folder)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.own.path().join(name)
    }

    pub fn command(&self, words: &[OsString]) -> Result<Command, SetupError> {
        let names_config = |word: &OsString| word.to_string_lossy().replace("${", "").contains("{config}");
        if words.iter().any(names_config) && self.places.iter().all(|(name, _)| *name != "config") {
            return Err(SetupError::NoConfig);
        }
        // An argument of several words is taken for a script.
        let fill = |word: &OsString| {
            let is_code = word.as_bytes().iter().any(u8::is_ascii_whitespace);
            self.fill(word.as_bytes(), is_code).map(OsString::from_vec)
        };
        let mut words = words.iter().map(fill).collect::<Result<Vec<_>, _>>()?.into_iter();
        let mut program = PathBuf::from(words.next().unwrap_or_default());
        if program.as_os_str().as_bytes().contains(&b'/') {
            program = std::path::absolute(&program).at("find", &program)?;
        }
        let log = || self.log.try_clone().at("open", &self.join(LOG));
        let mut command = Command::new(program);
        command.args(words).current_dir(self.own.path()).env("PWD", self.own.path());
        command.envs(
            self.places.iter().map(|(name, path)| (format!("CRASHTEST_{}", name.to_uppercase()), path)),
        );
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?);
        Ok(command)
    }

    /// Puts the paths in. The syntax of code is not known, so only a path that needs no quoting goes into it.
    fn fill(&self, mut text: &[u8], is_code: bool) -> Result<Vec<u8>, SetupError> {
        let mut filled = Vec::new();
        while let Some(at) = memchr::memchr(b'{', text) {
            let (before, after) = (&text[..at], &text[at + 1..]);
            filled.extend_from_slice(before);
            let place = self.places.iter().find_map(|(name, path)| {
                Some((path, after.strip_prefix(name.as_bytes())?.strip_prefix(b"}")?))
            });
            // `${input}` is somebody else's variable.
            match place.filter(|_| !before.ends_with(b"$")) {
                Some((path, _)) if is_code && needs_quoting(path.as_os_str()) => {
                    return Err(SetupError::NeedsQuoting(path.clone()));
                }
                Some((path, rest)) => {
                    filled.extend_from_slice(path.as_os_str().as_bytes());
                    text = rest;
                }
                None => {
                    filled.push(b'{');
                    text = after;
                }
            }
        }
        filled.extend_from_slice(text);
        Ok(filled)
    }

    /// Begins the log again if it has grown large, so that a talkative command does not fill the disk.
    pub fn trim_log(&self) -> Result<(), FileError> {
        let trim = |log: &File| if log.metadata()?.len() > LOG_BYTES { log.set_len(0) } else { Ok(()) };
        trim(&self.log).at("shorten", &self.join(LOG))
    }

    pub fn last_words(&self) -> Result<Vec<String>, FileError> {
        const BYTES: u64 = 2048;
        let (mut log, mut end) = (&self.log, Vec::new());
        log.metadata()
            .and_then(|about| log.seek(SeekFrom::Start(about.len().saturating_sub(BYTES))))
            .and_then(|_| log.take(BYTES).read_to_end(&mut end))
            .at("read", &self.join(LOG))?;
        let lines = Vec::from_iter(end.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()));
        Ok(lines[lines.len().saturating_sub(5)..].iter().map(|line| escape(line).to_string()).collect())
    }

    pub fn finish(self, keep: bool) -> Result<Option<PathBuf>, FileError> {
        self.own.finish(keep)
    }
}

/// Only ever a new file, so that no link that the command has left can lead a write out of the folder.
pub(super) fn create(path: &Path, mode: u32) -> Result<File, FileError> {
    File::options().read(true).append(true).create_new(true).mode(mode).open(path).at("create", path)
}

fn needs_quoting(path: &OsStr) -> bool {
    !path.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+@".contains(byte))
}

/// Its text and its permissions: it may hold a password, or be a script.
fn read_config(path: &Path) -> io::Result<(Vec<u8>, u32)> {
    let (file, mut text) = (File::open(path)?, Vec::new());
    let mode = file.metadata()?.mode() & 0o777;
    if file.take(CONFIG_BYTES + 1).read_to_end(&mut text)? as u64 > CONFIG_BYTES {
        return Err(io::Error::new(ErrorKind::FileTooLarge, "a configuration file can have at most 16 MiB"));
    }
    Ok((text, mode))
}
