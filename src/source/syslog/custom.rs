//! A user's own form of the syslog header, which is tried before the standard ones.

use super::header::Fields;
use crate::config::{ConfigError, Context};
use crate::java::{DatePattern, Regex, Replacement, Zone};

crate::settings! {
    pub(super) struct Settings {
        /// A pattern for whole messages, whose groups are the priority, version, time, host and text.
        "format.regex" regex: Option<Regex>;
        /// A pattern to replace in that time before it is read.
        "format.search" search: Option<Regex>;
        /// What replaces it.
        "format.replace" replace: Option<String>;
        /// The date pattern of that time.
        "format.dateFormat" date: Option<DatePattern>;
    }
}

pub(super) struct CustomFormat {
    whole: Regex,
    rewrite: Option<(Regex, Replacement)>,
    date: Option<DatePattern>,
}

impl CustomFormat {
    pub fn read(context: &Context) -> Result<Option<Self>, ConfigError> {
        let Settings { regex: Some(regex), search, replace, date } = Settings::read(context)? else {
            return Ok(None);
        };
        let whole = Regex::new(&format!(r"\A(?:{})\z", regex.as_str()));
        let rewrite = search.map(|search| {
            Replacement::new(&replace.unwrap_or_default(), &search).map(|replacement| (search, replacement))
        });
        Ok(Some(Self {
            whole: whole.map_err(|cause| context.error("format.regex", cause))?,
            rewrite: rewrite.transpose().map_err(|cause| context.error("format.replace", cause))?,
            date,
        }))
    }

    pub fn parse<'a>(&self, message: &'a [u8], zone: &Zone) -> Option<Fields<'a>> {
        let groups = self.whole.groups(message).ok()??;
        let [priority, version, stamp, host, text] =
            [1, 2, 3, 4, 5].map(|group| groups.get(group).unwrap_or_default());
        let rewritten =
            self.rewrite.as_ref().and_then(|(search, with)| search.replace_all(stamp, with).ok()?);
        let written = String::from_utf8_lossy(rewritten.as_deref().unwrap_or(stamp));
        let time = self.date.as_ref().and_then(|pattern| pattern.parse(&written, zone).ok());
        Some(Fields { priority, version, stamp, time, host, text })
    }
}
