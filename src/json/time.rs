//! The ways in which a JSON field gives a time.

use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::config::{Value, choose};
use crate::java::{DatePattern, Zone};

pub(crate) enum TimeFormat {
    /// A number of units since 1970, each this many nanoseconds long.
    Count(i128),
    Iso8601,
    Pattern(DatePattern),
}

impl Value for TimeFormat {
    fn parse(text: &str) -> Result<Self, String> {
        let units = [("seconds", 1_000_000_000), ("millis", 1_000_000), ("micros", 1000), ("nanos", 1)];
        if let Ok(unit) = choose(text, &units) {
            Ok(Self::Count(unit))
        } else if text.eq_ignore_ascii_case("iso8601") {
            Ok(Self::Iso8601)
        } else if text.contains(['d', 'D', 'w']) && text.contains(['M', 'L', 'D', 'w']) {
            <DatePattern as Value>::parse(text).map(Self::Pattern)
        } else {
            Err(format!("`{text}` is not {}", Self::EXPECTED))
        }
    }
}

impl TimeFormat {
    pub(crate) const EXPECTED: &str =
        "`seconds`, `millis`, `micros`, `nanos`, `iso8601`, or a date pattern such as `yyyy-MM-dd HH:mm:ss`";

    /// The error does not quote the text, which may be private.
    pub(crate) fn millis(&self, text: &str, zone: &Zone) -> Result<i64, String> {
        let time = match self {
            Self::Count(unit) => count(text, *unit).ok_or("it is not a time in the unit of `timeFormat`")?,
            Self::Iso8601 => iso8601(text, zone).ok_or("it is not an ISO 8601 time")?,
            Self::Pattern(pattern) => pattern.parse(text, zone).map_err(|cause| cause.to_string())?,
        };
        Ok(time.as_millisecond())
    }
}

/// Reads a decimal exactly: as a float, `1.001` seconds would be 1000 milliseconds.
fn count(text: &str, unit: i128) -> Option<Timestamp> {
    let (decimal, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let fraction = fraction.get(..fraction.len().min(18))?;
    let scaled = format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(unit)?;
    let exponent = i32::from(exponent.parse::<i8>().ok()?) - fraction.len() as i32;
    let power = 10_i128.checked_pow(exponent.unsigned_abs())?;
    let nanoseconds = if exponent < 0 { scaled / power } else { scaled.checked_mul(power)? };
    Timestamp::from_millisecond((nanoseconds / 1_000_000).try_into().ok()?).ok()
}

fn iso8601(text: &str, zone: &Zone) -> Option<Timestamp> {
    text.parse().ok().or_else(|| zone.0.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}
