//! Writing one field of a date pattern.

use jiff::ZonedDateTime;

use super::{MONTHS, WEEKDAYS};

pub(super) fn field(letter: char, width: usize, time: &ZonedDateTime) -> String {
    let name = |name: &str| if width > 3 { name } else { &name[..3] }.to_owned();
    let number = |number: i16| format!("{number:0width$}");
    let year = |year: i16| number(if width == 2 { year.rem_euclid(100) } else { year });
    let (hour, weekday) = (i16::from(time.hour()), time.weekday());
    match letter {
        'G' => if time.year() > 0 { "AD" } else { "BC" }.into(),
        'y' | 'Y' => year(time.year()),
        'x' => year(time.date().iso_week_date().year()),
        'w' => number(time.date().iso_week_date().week().into()),
        'M' | 'L' if width > 2 => name(MONTHS[time.month() as usize - 1]),
        'M' | 'L' => number(time.month().into()),
        'd' => number(time.day().into()),
        'D' => number(time.day_of_year()),
        'E' => name(WEEKDAYS[weekday.to_monday_zero_offset() as usize]),
        'e' | 'u' => number(weekday.to_monday_one_offset().into()),
        'a' => if hour < 12 { "AM" } else { "PM" }.into(),
        'H' => number(hour),
        'k' => number((hour + 23) % 24 + 1),
        'K' => number(hour % 12),
        'h' => number((hour + 11) % 12 + 1),
        'm' => number(time.minute().into()),
        's' => number(time.second().into()),
        'S' => format!("{:0<width$.width$}", format!("{:09}", time.subsec_nanosecond())),
        _ => zone(letter, width, time),
    }
}

fn zone(letter: char, width: usize, time: &ZonedDateTime) -> String {
    let minutes = time.offset().seconds() / 60;
    let (sign, hours, rest) = (if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
    match (letter, width, time.time_zone().iana_name()) {
        ('z', _, Some(_)) => time.time_zone().to_offset_info(time.timestamp()).abbreviation().to_owned(),
        ('z' | 'Z', _, None) if minutes == 0 && (letter == 'z' || width > 2) => "UTC".into(),
        ('z', ..) => format!("GMT{sign}{hours:02}:{rest:02}"),
        ('Z', 3.., Some(id)) => id.to_owned(),
        ('X', ..) if minutes == 0 => "Z".into(),
        ('X', 1, _) => format!("{sign}{hours:02}"),
        ('X', 2, _) | ('Z', 1, _) => format!("{sign}{hours:02}{rest:02}"),
        _ => format!("{sign}{hours:02}:{rest:02}"),
    }
}
