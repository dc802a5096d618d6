//! Reading a time by a date pattern.

use jiff::civil::{Date, DateTime, ISOWeekDate, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{DateError, Item, MONTHS, WEEKDAYS};
use crate::java::zone::take_offset;

/// How far ahead a date without a year may lie.
const AHEAD: SignedDuration = SignedDuration::from_hours(31 * 24);
/// Abbreviations that are understood in any zone, with their offsets in hours.
const ABBREVIATIONS: &[(&str, i8)] = &[
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("KST", 9),
];

#[derive(Default)]
struct Fields<'t> {
    year: Option<i16>,
    month: Option<i8>,
    day: Option<i8>,
    day_of_year: Option<i16>,
    week: Option<i8>,
    weekday: Option<i8>,
    afternoon: Option<bool>,
    hour: i8,
    minute: i8,
    second: i8,
    nanosecond: i32,
    zone: Option<TimeZone>,
    abbreviation: Option<&'t str>,
}

struct Reader<'t> {
    rest: &'t str,
    fields: Fields<'t>,
    this_year: i16,
}

pub(super) fn parse(
    items: &[Item],
    text: &str,
    zone: &TimeZone,
    now: Timestamp,
) -> Result<Timestamp, DateError> {
    let mut reader =
        Reader { rest: text, fields: Fields::default(), this_year: zone.to_datetime(now).year() };
    for (index, item) in items.iter().enumerate() {
        let mismatch = DateError::Mismatch(text.len() - reader.rest.len());
        reader.read(*item, items.get(index + 1).is_some_and(|next| next.is_number())).ok_or(mismatch)?;
    }
    if !reader.rest.is_empty() {
        return Err(DateError::Mismatch(text.len() - reader.rest.len()));
    }
    let Reader { fields, this_year, .. } = reader;
    let in_year = |year| fields.timestamp(year, zone);
    let time = match fields.year {
        Some(year) => in_year(year),
        None if fields.month.is_none() && fields.day_of_year.is_none() => in_year(1970),
        None => (this_year - 8..=this_year + 1).rev().filter_map(in_year).find(|time| *time <= now + AHEAD),
    };
    time.ok_or(DateError::OutOfRange)
}

impl<'t> Reader<'t> {
    /// A number that `abuts` the next one has a fixed width.
    fn read(&mut self, item: Item, abuts: bool) -> Option<()> {
        match item {
            Item::Literal(c) => self.rest = self.rest.strip_prefix(c)?,
            Item::Field { letter, width } if item.is_number() => {
                // Syslog pads its days with a space.
                self.rest = self.rest.trim_start_matches(' ');
                let most = if abuts { width.max(if letter == 'S' { 1 } else { 2 }) } else { 18 };
                let digits = self.take(most, |byte| byte.is_ascii_digit());
                self.number(letter, width, digits)?;
            }
            Item::Field { letter: 'M' | 'L', .. } => self.fields.month = Some(self.name(&MONTHS)?),
            Item::Field { letter: 'E', .. } => self.fields.weekday = Some(self.name(&WEEKDAYS)?),
            Item::Field { letter: 'a', .. } => self.fields.afternoon = Some(self.name(&["AM", "PM"])? == 2),
            Item::Field { letter: 'G', .. } => _ = self.name(&["AD"])?,
            Item::Field { .. } => self.zone()?,
        }
        Some(())
    }

    fn take(&mut self, most: usize, wanted: impl Fn(u8) -> bool) -> &'t str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.bytes().take(most).take_while(|b| wanted(*b)).count());
        taken
    }

    fn number(&mut self, letter: char, width: usize, digits: &str) -> Option<()> {
        let (fields, small) = (&mut self.fields, digits.parse::<i8>().ok());
        match letter {
            'y' | 'Y' | 'x' if width <= 2 && digits.len() == 2 => {
                let earliest = self.this_year - 80;
                fields.year = Some(earliest + (i16::from(small?) - earliest).rem_euclid(100));
            }
            'y' | 'Y' | 'x' => fields.year = Some(digits.parse().ok()?),
            'M' | 'L' => fields.month = Some(small?),
            'd' => fields.day = Some(small?),
            'D' => fields.day_of_year = Some(digits.parse().ok()?),
            'w' => fields.week = Some(small?),
            'e' | 'u' => fields.weekday = Some(small?),
            'k' => fields.hour = small.filter(|hour| *hour <= 24)? % 24,
            'h' => fields.hour = small.map(|hour| if hour == 12 { 0 } else { hour })?,
            'H' | 'K' => fields.hour = small?,
            'm' => fields.minute = small?,
            's' => fields.second = small?,
            _ => {
                let digits = &digits[..digits.len().min(9)];
                fields.nanosecond = digits.parse::<i32>().ok()? * 10_i32.pow(9 - digits.len() as u32);
            }
        }
        Some(())
    }

    /// Reads one of `names`, whole or cut to three letters, and returns its place counted from 1.
    fn name(&mut self, names: &[&str]) -> Option<i8> {
        let forms = names.iter().zip(1..).flat_map(|(name, n)| [(*name, n), (&name[..name.len().min(3)], n)]);
        for (form, number) in forms {
            if let Some((start, rest)) = self.rest.split_at_checked(form.len())
                && start.eq_ignore_ascii_case(form)
            {
                self.rest = rest;
                return Some(number);
            }
        }
        None
    }

    fn zone(&mut self) -> Option<()> {
        if let Some((offset, rest)) = take_offset(self.rest) {
            (self.fields.zone, self.rest) = (Some(TimeZone::fixed(offset)), rest);
            return Some(());
        }
        match self.take(64, |byte| byte.is_ascii_alphabetic() || b"/_-".contains(&byte)) {
            id if id.contains('/') => self.fields.zone = Some(TimeZone::get(id).ok()?),
            abbreviation => self.fields.abbreviation = Some(abbreviation),
        }
        Some(())
    }
}

impl Fields<'_> {
    fn timestamp(&self, year: i16, default_zone: &TimeZone) -> Option<Timestamp> {
        let hour = if self.afternoon == Some(true) && self.hour < 12 { self.hour + 12 } else { self.hour };
        let time =
            self.date(year)?.to_datetime(Time::new(hour, self.minute, self.second, self.nanosecond).ok()?);
        match self.abbreviation {
            Some(abbreviation) => by_abbreviation(time, abbreviation, default_zone),
            None => self.zone.as_ref().unwrap_or(default_zone).to_timestamp(time).ok(),
        }
    }

    fn date(&self, year: i16) -> Option<Date> {
        match (self.month, self.day_of_year, self.week) {
            (None, Some(day), _) => Date::new(year, 1, 1).ok()?.with().day_of_year(day).build().ok(),
            (None, None, Some(week)) => {
                let weekday = Weekday::from_monday_one_offset(self.weekday.unwrap_or(1)).ok()?;
                Some(ISOWeekDate::new(year, week, weekday).ok()?.date())
            }
            (month, ..) => Date::new(year, month.unwrap_or(1), self.day.unwrap_or(1)).ok(),
        }
    }
}

/// The default zone's own abbreviations come first: in Shanghai, `CST` is not Chicago's.
fn by_abbreviation(time: DateTime, abbreviation: &str, zone: &TimeZone) -> Option<Timestamp> {
    let readings = [zone.to_ambiguous_timestamp(time).earlier(), zone.to_ambiguous_timestamp(time).later()];
    let own =
        readings.into_iter().flatten().find(|at| zone.to_offset_info(*at).abbreviation() == abbreviation);
    own.or_else(|| {
        let (_, hours) = ABBREVIATIONS.iter().find(|(known, _)| *known == abbreviation)?;
        jiff::tz::offset(*hours).to_timestamp(time).ok()
    })
}
