//! Paths with escapes, which give each event its *bucket*: what the paths of its files begin with.

use crate::config::{ConfigError, Context};
use crate::event::Headers;
use crate::sink::escapes::{Clock, EventTime, Name, TimeSource};

const MAX_NAME_BYTES: usize = 255;
/// What lies between the prefix and the suffix of a file in use: `.1700000000000-0123456789abcdef`.
pub(super) const NUMBER_AND_TOKEN_BYTES: usize = 31;

pub struct PathPattern {
    absolute: bool,
    directories: Vec<Name>,
    prefix: Name,
    needs_time: bool,
    clock: Clock,
    /// What a file's name has beside its prefix.
    added_bytes: usize,
    /// Of a bucket.
    max_bytes: usize,
}

impl PathPattern {
    /// `parts` are the keys and texts of the directory and of the names' prefix. A name has `affix_bytes` more.
    pub(in crate::sink) fn read(
        context: &Context,
        parts: [(&str, &str); 2],
        clock: Clock,
        affix_bytes: usize,
        max_bytes: usize,
    ) -> Result<Self, ConfigError> {
        let mut directories = Vec::new();
        for (key, text) in parts {
            let unknown = |letter| context.warn(key, format!("`%{letter}` is no escape, and is left out"));
            directories.extend(Name::parse_path(text, unknown).map_err(|cause| context.error(key, cause))?);
        }
        let [(key, directory), _] = parts;
        let pattern = Self {
            absolute: directory.starts_with('/'),
            needs_time: directories.iter().any(Name::needs_time),
            prefix: directories.pop().unwrap_or_default(),
            directories,
            clock,
            added_bytes: NUMBER_AND_TOKEN_BYTES + affix_bytes,
            max_bytes,
        };
        // Otherwise every event would be dead-lettered for a fault of the configuration.
        let any_time = pattern.clock.at(0).ok();
        let trial = pattern.render(Headers::default(), any_time.as_ref(), &mut String::new());
        trial.map(|()| pattern).map_err(|cause| context.error(key, cause))
    }

    /// Fills in `%[localhost]` and its like, which may need the network: call it at the start.
    pub fn look_up_host(&mut self) {
        self.directories.iter_mut().chain([&mut self.prefix]).for_each(Name::look_up_host);
    }

    /// Sets `bucket` to the event's, or says why no file can hold the event.
    pub fn bucket(&self, headers: Headers<'_>, now_millis: i64, bucket: &mut String) -> Result<(), String> {
        let time = self.needs_time.then(|| self.clock.time_of(headers, now_millis)).transpose()?;
        self.render(headers, time.as_ref(), bucket)
    }

    /// Whether an event's headers, other than its time, choose its bucket.
    #[cfg(feature = "s3")]
    pub fn has_header(&self) -> bool {
        self.directories.iter().chain([&self.prefix]).any(Name::has_header)
    }

    /// The directory that all buckets share, with its last slash. `None` if all events have the same bucket.
    pub fn base(&self, now_millis: i64) -> Option<String> {
        let has_own_time = self.clock.source != TimeSource::Now;
        let varies = |name: &Name| name.has_header() || (name.needs_time() && has_own_time);
        let shared = self.directories.iter().chain([&self.prefix]).position(varies)?;
        let (now, mut base) =
            (self.clock.at(now_millis).ok(), String::from(if self.absolute { "/" } else { "" }));
        for name in &self.directories[..shared] {
            let start = base.len();
            name.render(Headers::default(), now.as_ref(), &mut base).ok()?;
            base.extend((base.len() > start).then_some('/'));
        }
        Some(base)
    }

    fn render(
        &self,
        headers: Headers<'_>,
        time: Option<&EventTime>,
        path: &mut String,
    ) -> Result<(), String> {
        let append = |name: &Name, added: usize, path: &mut String| {
            let start = path.len();
            name.render(headers, time, path).map_err(|_| "its time cannot be written in a path")?;
            match path.len() - start {
                len if len + added > MAX_NAME_BYTES || path.len() > self.max_bytes => Err(format!(
                    "the file's path would be too long: a name may have {MAX_NAME_BYTES} bytes, and the whole {}",
                    self.max_bytes
                )),
                len => Ok(len),
            }
        };
        path.clear();
        path.extend(self.absolute.then_some('/'));
        for name in &self.directories {
            if append(name, 0, path)? > 0 {
                path.push('/');
            }
        }
        if append(&self.prefix, self.added_bytes, path)? == 0 {
            // A name that began with the dot would be hidden from Hadoop's readers.
            path.push_str("FlumeData");
        }
        Ok(())
    }
}
