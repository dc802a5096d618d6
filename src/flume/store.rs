//! Finding a Flume channel's files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::cipher::{Cipher, Encryption};
use super::protobuf::{Value, take_field, take_fixed32, take_fixed64};
use super::record::{HEAD_BYTES, Head, PREFIX_BYTES, SIGNATURE};
use super::{Entries, Error, checkpoint};
use crate::fs::{At, FileError, FileSystem, Open, if_found};
use crate::keys::Keys;
use crate::varint;

pub(super) const VERSION: u32 = 3;
const MAX_META_BYTES: u64 = 64 << 10;

/// What to do about a block that cannot be read even at the second try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadErrors {
    /// Stop with the error.
    Fail,
    /// Report it as damage, and read on.
    AreDamage,
}

/// One `log-N` file.
#[derive(Clone, Debug)]
pub struct Log {
    /// The number in its name.
    pub number: u32,
    /// Its path.
    pub path: PathBuf,
    /// Its length, filler included.
    pub len: u64,
    /// When it was last written.
    pub modified: SystemTime,
    /// Which of the data directories holds it.
    pub(super) dir: usize,
    /// How long it was at a checkpoint; `None` if its `.meta` file is missing or unreadable.
    pub(super) checkpointed_len: Option<u32>,
    /// Whether it starts with a record that is not encrypted.
    pub(super) is_plain: bool,
    pub(super) encryption: Option<Encryption>,
    /// Set once its key is proven.
    pub(super) cipher: Option<Cipher>,
}

/// The files of one Flume channel, as they stood when they were listed.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) fs: Arc<dyn FileSystem>,
    pub(super) checkpoint_dir: PathBuf,
    pub(super) dir_count: usize,
    pub(super) read_errors: ReadErrors,
    /// The process that is writing the logs, if there is one.
    pub(super) holder: Option<u32>,
    /// The highest number of a `.meta` file or log.
    pub(super) last_number: u32,
    pub(super) logs: Arc<[Log]>,
}

impl Store {
    /// Lists the logs in the data directories. `None` if there are neither logs nor a checkpoint with events.
    pub fn find(
        fs: Arc<dyn FileSystem>,
        checkpoint_dir: &Path,
        data_dirs: &[PathBuf],
        read_errors: ReadErrors,
    ) -> Result<Option<Self>, Error> {
        Self::find_with_keys(fs, checkpoint_dir, data_dirs, read_errors, &Keys::default())
    }

    /// Like [`find`](Self::find), where logs may be encrypted. It refuses unless every such log has its key in `keys`.
    pub fn find_with_keys(
        fs: Arc<dyn FileSystem>,
        checkpoint_dir: &Path,
        data_dirs: &[PathBuf],
        read_errors: ReadErrors,
        keys: &Keys,
    ) -> Result<Option<Self>, Error> {
        Self::list(fs, checkpoint_dir, data_dirs, read_errors)?.map(|store| store.unlock(keys)).transpose()
    }

    /// The logs, which cannot be read before [`unlock`](Self::unlock).
    pub(crate) fn list(
        fs: Arc<dyn FileSystem>,
        checkpoint_dir: &Path,
        data_dirs: &[PathBuf],
        read_errors: ReadErrors,
    ) -> Result<Option<Self>, Error> {
        let (mut logs, mut last_number) = (Vec::<Log>::new(), 0);
        for (index, dir) in data_dirs.iter().enumerate() {
            for name in if_found(fs.list_dir(dir)).at("list", dir)?.unwrap_or_default() {
                let Some(name) = name.to_str() else { continue };
                last_number = last_number.max(log_number(name.trim_end_matches(".meta")).unwrap_or(0));
                if let Some(number) = log_number(name) {
                    logs.extend(describe(&*fs, dir.join(name), number, index)?);
                }
            }
        }
        // A running Flume holds no lock, but keeps its newest logs open for writing.
        let holder = match fs.find_writer(&Vec::from_iter(logs.iter().map(|log| log.path.clone()))) {
            Err(error) if error.kind() == ErrorKind::Unsupported => None,
            other => other.at("tell whether Flume runs in", checkpoint_dir)?,
        };
        logs.sort_by_key(|log| log.number);
        if let Some([one, other]) = logs.array_windows().find(|[one, other]| one.number == other.number) {
            return Err(Error::SameNumber(one.path.clone(), other.path.clone()));
        }
        if logs.is_empty() && !checkpoint::lists_events(&*fs, checkpoint_dir)? {
            return Ok(None);
        }
        let (checkpoint_dir, dir_count) = (checkpoint_dir.to_owned(), data_dirs.len());
        Ok(Some(Self { fs, checkpoint_dir, dir_count, read_errors, holder, last_number, logs: logs.into() }))
    }

    /// The logs, by number.
    pub fn logs(&self) -> &[Log] {
        &self.logs
    }

    /// The log with this number.
    pub fn log(&self, number: u32) -> Option<&Log> {
        self.logs.binary_search_by_key(&number, |log| log.number).ok().map(|index| &self.logs[index])
    }

    /// Every record and damaged stretch.
    pub fn entries(&self) -> Entries {
        Entries::new(self, |_| Some(0))
    }

    /// Has the next reads of the logs go to the disk.
    pub fn drop_caches(&self) -> Result<(), FileError> {
        let drop_cache =
            |path| self.fs.open(path, Open::Read).and_then(|file| file.drop_cache()).at("open", path);
        self.logs.iter().try_for_each(|log| drop_cache(&log.path))
    }
}

fn log_number(name: &str) -> Option<u32> {
    let digits =
        name.strip_prefix("log-").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    digits.parse().ok()
}

/// `None` if a running Flume has just deleted the log.
fn describe(fs: &dyn FileSystem, path: PathBuf, number: u32, dir: usize) -> Result<Option<Log>, Error> {
    let Some(file) = if_found(fs.open(&path, Open::Read)).at("open", &path)? else { return Ok(None) };
    let metadata = file.metadata().at("examine", &path)?;
    let meta = Meta::read(fs, &path)?;
    // What the log starts with outranks its `.meta` file, which has no checksum.
    let mut first = [0; HEAD_BYTES];
    let readable = file.read_full_at(&mut first, 0).is_ok();
    let in_clear = first[PREFIX_BYTES..].starts_with(&SIGNATURE);
    match meta {
        None if readable && first.starts_with(&2u32.to_be_bytes()) => {
            Err(Error::Version { path, version: 2 })
        }
        Some(Meta { version, .. }) if version != VERSION && !in_clear => {
            Err(Error::Version { path, version })
        }
        _ => {
            let checkpointed_len = meta.as_ref().and_then(|meta| meta.checkpointed_len.try_into().ok());
            Ok(Some(Log {
                number,
                path,
                len: metadata.len,
                modified: metadata.modified,
                dir,
                checkpointed_len,
                is_plain: Head::decode(&first).is_some(),
                encryption: meta.and_then(|meta| meta.encryption),
                cipher: None,
            }))
        }
    }
}

/// A `log-N.meta` file.
struct Meta {
    version: u32,
    checkpointed_len: u64,
    encryption: Option<Encryption>,
}

impl Meta {
    /// `None` if the log has none that can be decoded.
    fn read(fs: &dyn FileSystem, log: &Path) -> Result<Option<Self>, FileError> {
        // Flume replaces the file by way of these other names.
        for path in ["meta", "meta.tmp", "meta.old"].map(|extension| log.with_added_extension(extension)) {
            let bytes = match fs.read_file(&path, MAX_META_BYTES) {
                Err(error) if error.kind() == ErrorKind::FileTooLarge => None,
                other => if_found(other).at("read", &path)?,
            };
            if let Some(meta) = bytes.and_then(|bytes| Self::decode(&bytes)) {
                return Ok(Some(meta));
            }
        }
        Ok(None)
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        const ENCRYPTION_FIELD: u64 = 5;
        let mut message = varint::take_bytes(&mut bytes)?;
        let version = take_fixed32(&mut message, 1)?;
        take_fixed32(&mut message, 2)?;
        let checkpointed_len = take_fixed64(&mut message, 3)?;
        let encryption = std::iter::from_fn(|| take_field(&mut message)).find_map(|field| match field {
            (ENCRYPTION_FIELD, Value::Bytes(bytes)) => Encryption::decode(bytes),
            _ => None,
        });
        Some(Self { version, checkpointed_len, encryption })
    }
}
