//! Java's time zone ids.

use jiff::tz::{Offset, TimeZone};

use super::SyntaxError;
use crate::config::{ConfigError, Context, Value};

/// The old three-letter ids that are not in the zone database.
const SHORT_IDS: &[(&str, &str)] = &[
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// A time zone, named as Java names them: `Asia/Shanghai`, `UTC`, `GMT+8` or `PST`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone(pub TimeZone);

impl Zone {
    /// The zone with this id. An unknown id is an error, where Java silently gives GMT.
    pub fn new(id: &str) -> Result<Self, SyntaxError> {
        let long = SHORT_IDS.iter().find(|(short, _)| *short == id).map_or(id, |(_, long)| long);
        if let Some((offset, "")) = take_offset(long) {
            return Ok(Self(TimeZone::fixed(offset)));
        }
        let advice =
            "give an id such as `Asia/Shanghai` or `GMT+8`; names need the system's `tzdata` package";
        let zone = TimeZone::get(long).ok().filter(|zone| !zone.is_unknown());
        zone.map(Self).ok_or_else(|| SyntaxError::new(id, "a known time zone", advice))
    }

    /// The zone that a component's key names, or else that of `-Duser.timezone`, or else this host's.
    pub fn or_default(named: Option<Self>, context: &Context) -> Result<Self, ConfigError> {
        if let Some(zone) = named {
            return Ok(zone);
        }
        let Some(id) = context.system_property("user.timezone").filter(|id| !id.is_empty()) else {
            return Ok(Self::system());
        };
        Self::new(id).map_err(|cause| context.error("type", format!("-Duser.timezone: {cause}")))
    }

    /// This host's zone.
    pub fn system() -> Self {
        Self(TimeZone::system())
    }
}

impl Value for Zone {
    fn parse(text: &str) -> Result<Self, String> {
        Self::new(text).map_err(|error| error.to_string())
    }
}

/// Reads `Z`, `UTC`, `GMT+8`, `+0530` or `-08:00` from the start of `text`, and returns the rest too.
pub(super) fn take_offset(text: &str) -> Option<(Offset, &str)> {
    if let Some(rest) = text.strip_prefix('Z') {
        return Some((Offset::UTC, rest));
    }
    let after_name = ["GMT", "UTC", "UT"].iter().find_map(|name| text.strip_prefix(name));
    let signed = after_name.unwrap_or(text);
    let Some(digits) = signed.strip_prefix(['+', '-']) else { return Some((Offset::UTC, after_name?)) };
    let count = |text: &str| text.bytes().take_while(u8::is_ascii_digit).take(4).count();
    let (number, rest) = digits.split_at(count(digits));
    let ((hours, minutes), rest) = match rest.strip_prefix(':') {
        _ if number.len() > 2 => (number.split_at(number.len() - 2), rest),
        Some(minutes) if count(minutes) == 2 => ((number, &minutes[..2]), &minutes[2..]),
        _ => ((number, "0"), rest),
    };
    let (hours, minutes): (i32, i32) = (hours.parse().ok()?, minutes.parse().ok()?);
    let seconds = (hours * 60 + minutes) * if signed.starts_with('-') { -60 } else { 60 };
    Offset::from_seconds(seconds).ok().filter(|_| hours < 24 && minutes < 60).map(|offset| (offset, rest))
}
