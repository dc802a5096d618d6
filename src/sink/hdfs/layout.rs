//! Which file an event belongs in, and what files are called.

use std::sync::Arc;

use super::Settings;
use super::location::Location;
use crate::api::{ComponentError, Environment};
use crate::config::{ConfigError, Context};
use crate::event::Headers;
use crate::java::Zone;
use crate::sink::escapes::{Clock, TimeSource};
use crate::sink::files::paths::PathPattern;
use crate::sink::files::plan::FileLayout;
use crate::sink::files::record::{FinalName, Record, UNIQUE_KEY_PREFIX};
use crate::sink::files::store::Store;

const MAX_PATH_BYTES: usize = 3000;

pub(super) struct Layout {
    location: Location,
    pattern: PathPattern,
    suffix: String,
    in_use_prefix: String,
    in_use_suffix: String,
    last_number: u64,
}

impl Layout {
    pub fn read(context: &Context, settings: &Settings) -> Result<Self, ConfigError> {
        let (location, directory) = Location::read(context, settings)?;
        let in_use_prefix = settings.in_use_prefix.clone().unwrap_or_default();
        let in_use_suffix =
            if settings.empty_in_use_suffix { "" } else { &settings.in_use_suffix }.to_owned();
        let suffix = settings.suffix().to_owned();
        let affix_bytes = in_use_prefix.len() + suffix.len() + in_use_suffix.len();
        let pattern = settings.pattern(context, directory, affix_bytes, MAX_PATH_BYTES)?;
        Ok(Self { location, pattern, suffix, in_use_prefix, in_use_suffix, last_number: 0 })
    }
}

impl Settings {
    pub(super) fn suffix(&self) -> &str {
        self.suffix.as_deref().or(self.codec.0.map(|codec| codec.extension)).unwrap_or_default()
    }

    pub(super) fn pattern(
        &self,
        context: &Context,
        directory: &str,
        affix_bytes: usize,
        max_bytes: usize,
    ) -> Result<PathPattern, ConfigError> {
        let clock = Clock {
            zone: Zone::or_default(self.time_zone.clone(), context)?,
            rounding: self
                .round
                .then(|| self.round_unit.step(context, "hdfs.roundValue", self.round_value))
                .transpose()?,
            source: if self.use_local_time { TimeSource::Now } else { TimeSource::Header },
        };
        let parts = [("hdfs.path", directory), ("hdfs.filePrefix", &self.prefix)];
        PathPattern::read(context, parts, clock, affix_bytes, max_bytes)
    }
}

impl FileLayout for Layout {
    fn connect(&mut self, env: &Environment) -> Result<Arc<dyn Store>, ComponentError> {
        self.pattern.look_up_host();
        self.location.connect(env)
    }

    fn bucket(&self, headers: Headers<'_>, now_millis: i64, bucket: &mut String) -> Result<(), String> {
        self.pattern.bucket(headers, now_millis, bucket)
    }

    fn base(&self, now_millis: i64) -> Option<String> {
        self.pattern.base(now_millis)
    }

    fn next_number(&mut self, now_millis: i64) -> Result<u64, ComponentError> {
        self.last_number = (self.last_number + 1).max(now_millis as u64);
        Ok(self.last_number)
    }

    fn name_file(&self, bucket: &str, number: u64, token: u64) -> Record {
        let (directory, prefix) = bucket.split_at(bucket.rfind('/').map_or(0, |slash| slash + 1));
        let Self { suffix, in_use_prefix, in_use_suffix, .. } = self;
        let is_renamed = !in_use_prefix.is_empty() || !in_use_suffix.is_empty();
        let name = format!("{in_use_prefix}{prefix}.{number}-{token:016x}{suffix}{in_use_suffix}");
        let final_name = FinalName { bucket: bucket.into(), number, suffix: suffix.clone() };
        Record {
            key: format!("{UNIQUE_KEY_PREFIX}{token:016x}"),
            path: format!("{directory}{name}").into(),
            final_name: is_renamed.then_some(final_name),
            ..Record::default()
        }
    }
}

/// Parses a path and fills it from a header. Panics if the header changes the directory's depth.
#[cfg(feature = "internals")]
pub fn fuzz_path(path: &str, header: &str) {
    let path = format!("file:///{path}");
    let context =
        Context::from_pairs([("hdfs.path", path.as_str()), ("hdfs.timeZone", "UTC"), ("hdfs.round", "true")]);
    let layout = Settings::read(&context).and_then(|settings| Layout::read(&context, &settings));
    let Ok(layout) = layout else { return };
    let bucket = |value: &str| {
        let (event, mut bucket) = (crate::Event::default().with_header("h", value), String::new());
        let event = event.with_header("timestamp", header);
        layout.bucket(event.headers.view(), 0, &mut bucket).ok().map(|()| bucket)
    };
    let shape = |bucket: String| {
        (bucket.split('/').count(), bucket.split('/').filter(|name| matches!(*name, "." | "..")).count())
    };
    if let (false, Some(given), Some(plain)) = (header.is_empty(), bucket(header), bucket("x")) {
        assert_eq!(shape(given), shape(plain));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Thursday 3 March 2005, 23:05:25.678 UTC.
    const THURSDAY: &str = "1109891125678";

    fn bucket(path: &str, settings: &[(&str, &str)], headers: &[(&str, &str)]) -> Result<String, String> {
        let path = format!("file://{path}");
        let defaults = [("hdfs.path", path.as_str()), ("hdfs.timeZone", "UTC"), ("hdfs.filePrefix", "f")];
        let context = Context::from_pairs(defaults.iter().chain(settings).copied());
        let layout = Layout::read(&context, &Settings::read(&context).unwrap()).unwrap();
        let (headers, mut bucket) = (crate::HeaderBuf::from_iter(headers.iter().copied()), String::new());
        layout.bucket(headers.view(), 0, &mut bucket).map(|()| bucket)
    }

    #[test]
    fn every_time_escape_is_written_as_in_flume() {
        let at = |path| bucket(path, &[], &[("timestamp", THURSDAY)]).unwrap();
        assert_eq!(at("/%a %A %b %B/%c"), "/Thu Thursday Mar March/Thu Mar 3 23%3A05%3A25 2005/f");
        assert_eq!(at("/%d %e x%Dy %j %m %n %y %Y"), "/03 3 x03/03/05y 062 03 3 05 2005/f");
        assert_eq!(at("/%H %I %k %l %M %S %p %z"), "/23 11 23 11 05 25 PM +0000/f");
        assert_eq!(at("/%s %t 100%% %-%{ %q."), "/1109891125 1109891125678 100% %-%{ ./f");
    }

    #[test]
    fn times_are_rounded_on_the_zones_own_clock() {
        let at = |zone, value, unit| {
            let rounding = [("hdfs.round", "true"), ("hdfs.roundValue", value), ("hdfs.roundUnit", unit)];
            let settings = [&rounding[..], &[("hdfs.timeZone", zone)]].concat();
            bucket("/%d-%H%M%S%z-%t", &settings, &[("timestamp", THURSDAY)]).unwrap()
        };
        assert_eq!(at("UTC", "10", "second"), format!("/03-230520+0000-{THURSDAY}/f"));
        assert_eq!(at("GMT+5:30", "20", "minute"), format!("/04-042000+0530-{THURSDAY}/f"));
        assert_eq!(at("GMT-8", "6", "hour"), format!("/03-120000-0800-{THURSDAY}/f"));
    }

    #[test]
    fn an_event_needs_a_timestamp_only_if_the_path_shows_it() {
        assert_eq!(bucket("/logs", &[], &[]).unwrap(), "/logs/f");
        assert_eq!(bucket("/%Y", &[("hdfs.useLocalTimeStamp", "true")], &[]).unwrap(), "/1970/f");
        assert!(bucket("/%Y", &[], &[]).unwrap_err().contains("no `timestamp` header"));
        for bad in ["", "noon", "1.5", "9223372036854775807"] {
            assert!(bucket("/%Y", &[], &[("timestamp", bad)]).unwrap_err().contains("is not a time"));
        }
    }

    #[test]
    fn a_header_value_stays_one_name() {
        let with = |path, value| bucket(path, &[], &[("h", value)]);
        assert_eq!(with("/logs/%{h}", "../../etc").unwrap(), "/logs/..%2F..%2Fetc/f");
        assert_eq!(with("/logs/%{h}", "..").unwrap(), "/logs/%2E./f");
        assert_eq!(with("/logs/%{h}%{h}", ".").unwrap(), "/logs/%2E./f");
        assert_eq!(with("/logs/%{h}", "a:b\0\nü").unwrap(), "/logs/a%3Ab%00%0Aü/f");
        assert_eq!(with("/logs/%{missing}/x", "").unwrap(), "/logs/x/f");
        assert!(with("/logs/%{h}", &"x".repeat(256)).unwrap_err().contains("too long"));
        assert_eq!(bucket("/logs", &[("hdfs.filePrefix", "%{h}")], &[]).unwrap(), "/logs/FlumeData");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_header_changes_the_shape_of_a_path(path in r"(%\{h\}|[%/.{}DYü]){0,12}", header in "[./a0-9]{0,4}") {
            fuzz_path(&path, &header);
        }
    }
}
