//! What comes before a syslog message's text, in RFC 3164 and RFC 5424.

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::events::Dialect;

const MAX_HOST_BYTES: usize = 255;
const MONTHS: [&[u8]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];

/// The parts of a message as they were written, empty if it lacks them and `-` if they are nil.
#[derive(Debug, Default)]
pub(super) struct Fields<'a> {
    pub priority: &'a [u8],
    pub version: &'a [u8],
    pub stamp: &'a [u8],
    pub time: Option<Timestamp>,
    pub host: &'a [u8],
    pub text: &'a [u8],
}

/// The digits of `<34>`, and what follows.
pub(super) fn priority(message: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = message.strip_prefix(b"<")?;
    let digits = rest.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    Some((&rest[..digits], rest[digits..].strip_prefix(b">")?)).filter(|_| digits > 0)
}

pub(super) fn number(digits: &[u8]) -> Option<u16> {
    str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

pub(super) fn parse<'a>(
    message: &'a [u8],
    dialect: Dialect,
    zone: &TimeZone,
    now: Timestamp,
) -> Option<Fields<'a>> {
    let (priority, rest) = priority(message)?;
    let (version, rest) = match rest {
        [b'0'..=b'9', b' ', after @ ..] => (&rest[..1], after),
        _ => (&rest[..0], rest.strip_prefix(b" ").unwrap_or(rest)),
    };
    let (stamp, time) = match word(rest) {
        stamp @ b"-" => (stamp, None),
        stamp @ [b'0'..=b'9', ..] => (stamp, Some(iso_time(stamp, zone)?)),
        _ => bsd_time(rest, zone, now).map(|(stamp, time)| (stamp, Some(time)))?,
    };
    let rest = rest[stamp.len()..].strip_prefix(b" ")?;
    let host = Some(word(rest)).filter(|host| is_host(host, dialect))?;
    Some(Fields { priority, version, stamp, time, host, text: rest[host.len()..].strip_prefix(b" ")? })
}

fn word(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(b' ', bytes).unwrap_or(bytes.len())]
}

/// Flume's multiport source takes any word, such as a relay's `node7/node7`. Its others take only a name, so
/// that the tag (`su:`, `cron[7]:`) of a sender that leaves the host out does not pass for one.
fn is_host(word: &[u8], dialect: Dialect) -> bool {
    let is_name = || {
        !word.ends_with(b":")
            && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-@:".contains(byte))
    };
    (1..=MAX_HOST_BYTES).contains(&word.len()) && (dialect == Dialect::Multiport || is_name())
}

/// `2003-10-11T22:14:15.003Z`
fn iso_time(stamp: &[u8], zone: &TimeZone) -> Option<Timestamp> {
    let pieces = Pieces::parse(stamp).ok()?;
    let time = DateTime::from_parts(pieces.date(), pieces.time()?);
    pieces
        .to_numeric_offset()
        .map_or_else(|| zone.to_timestamp(time), |offset| offset.to_timestamp(time))
        .ok()
}

/// `Oct  1 22:14:15`, in the latest year that puts it at most a month ahead.
fn bsd_time<'a>(bytes: &'a [u8], zone: &TimeZone, now: Timestamp) -> Option<(&'a [u8], Timestamp)> {
    let month = MONTHS.iter().position(|name| bytes.starts_with(name))? as i8 + 1;
    let rest = bytes[3..].strip_prefix(b" ")?;
    let rest = rest.strip_prefix(b" ").unwrap_or(rest);
    let day = word(rest);
    let rest = rest[day.len()..].strip_prefix(b" ")?;
    let clock = Some(word(rest)).filter(|clock| matches!(clock, [_, _, b':', _, _, b':', _, _, ..]))?;
    let (day, time) = (i8::try_from(number(day)?).ok()?, str::from_utf8(clock).ok()?.parse::<Time>().ok()?);
    let latest = zone.to_datetime(now.checked_add(SignedDuration::from_hours(31 * 24)).ok()?);
    let dates = (0..=8).filter_map(|back| jiff::civil::Date::new(latest.year() - back, month, day).ok());
    let time = dates.map(|date| date.to_datetime(time)).find(|time| *time <= latest)?;
    Some((&bytes[..bytes.len() - rest.len() + clock.len()], zone.to_timestamp(time).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(stamp: &str, now: &str) -> Option<String> {
        let (message, zone) = (format!("<13>{stamp} host text"), TimeZone::fixed(jiff::tz::offset(2)));
        Some(parse(message.as_bytes(), Dialect::Single, &zone, now.parse().unwrap())?.time?.to_string())
    }

    #[test]
    fn a_time_without_a_year_is_the_nearest_past_one() {
        assert_eq!(time("Dec 31 23:59:59", "2031-01-01T00:00:05Z").unwrap(), "2030-12-31T21:59:59Z");
        assert_eq!(time("Jan  1 02:00:07", "2030-12-31T23:59:00Z").unwrap(), "2031-01-01T00:00:07Z");
        assert_eq!(time("Feb 29 12:00:00", "2029-01-05T00:00:00Z").unwrap(), "2028-02-29T10:00:00Z");
        assert_eq!(time("Jun 5 12:00:00.25", "2030-06-05T12:00:00Z").unwrap(), "2030-06-05T10:00:00.25Z");
        assert_eq!(time("Feb 30 12:00:00", "2030-06-05T12:00:00Z"), None);
    }

    #[test]
    fn fractions_and_offsets_count() {
        let now = "2030-01-01T00:00:00Z";
        assert_eq!(time("1 1985-04-12T19:20:50.52-04:00", now).unwrap(), "1985-04-12T23:20:50.52Z");
        assert_eq!(time("1 2003-10-11T22:14:15.000003Z", now).unwrap(), "2003-10-11T22:14:15.000003Z");
        assert_eq!(time("2003-10-11T22:14:15", now).unwrap(), "2003-10-11T20:14:15Z");
    }
}
