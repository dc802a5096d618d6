use super::*;

/// A pattern, a zone, a time as OpenJDK 17 writes it, and what it reads from that.
const AS_IN_JAVA: &[(&str, &str, &str, i64)] = &[
    ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "Asia/Kolkata", "2024-07-05T05:37:09.045+05:30", 1_720_138_029_045),
    ("dd/MMM/yyyy:HH:mm:ss Z", "PST", "04/Jul/2024:17:07:09 -0700", 1_720_138_029_000),
    ("EEE MMMM d h:mm:ss a z yy", "America/New_York", "Thu July 4 8:07:09 PM EDT 24", 1_720_138_029_000),
    ("yyyyMMddHHmmssSSS", "GMT+8", "20240705080709045", 1_720_138_029_045),
    ("EEEE, yyyy D k m s X", "UTC", "Friday, 2024 187 24 7 9 Z", 1_720_138_029_000),
    (
        "yyyy.MM.dd G 'o''clock' K a m:s u XX",
        "GMT-03:30",
        "2024.07.04 AD o'clock 8 PM 37:9 4 -0330",
        1_720_138_029_000,
    ),
    ("yyyy年M月d日 H:m:s z", "CTT", "2024年7月5日 8:7:9 CST", 1_720_138_029_000),
    ("y-M-d H:m:s z", "GMT+0545", "2024-7-5 5:52:9 GMT+05:45", 1_720_138_029_000),
    ("yyyy-MM-dd HH:mm:ss", "EST", "2024-07-04 19:07:09", 1_720_138_029_000),
];

fn read(pattern: &str, zone: &str, text: &str) -> Result<String, DateError> {
    let (pattern, zone) = (DatePattern::new(pattern).unwrap(), Zone::new(zone).unwrap());
    parse::parse(&pattern.0, text, &zone.0, "2025-01-01T00:10:00Z".parse().unwrap())
        .map(|time| time.to_string())
}

#[test]
fn times_are_read_as_in_java() {
    for (pattern, zone, text, millis) in AS_IN_JAVA {
        let (pattern, zone) = (DatePattern::new(pattern).unwrap(), Zone::new(zone).unwrap());
        assert_eq!(pattern.parse(text, &zone).unwrap().as_millisecond(), *millis, "{text}");
    }
}

#[test]
fn the_joda_fields_are_read() {
    for (pattern, text, time) in [
        ("YYYY-MM-dd HH:mm:ss.SSSSSS", "2024-12-30 01:02:03.456789", "2024-12-30T01:02:03.456789Z"),
        ("yyyy-MM-dd'T'HH:mm:ss.SZZ", "2024-12-30T01:02:03.5+01:00", "2024-12-30T00:02:03.5Z"),
        ("yyyy-MM-dd HH ZZZ", "2024-12-30 09 Asia/Tokyo", "2024-12-30T00:00:00Z"),
        ("xxxx-'W'ww-e", "2025-W01-1", "2024-12-30T00:00:00Z"),
    ] {
        assert_eq!(read(pattern, "UTC", text).unwrap(), time);
    }
}

#[test]
fn a_date_without_a_year_is_a_recent_one() {
    assert_eq!(read("MMM d HH:mm", "UTC", "Dec 31 23:59").unwrap(), "2024-12-31T23:59:00Z");
    assert_eq!(read("MMM d HH:mm", "UTC", "Jan  1 00:11").unwrap(), "2025-01-01T00:11:00Z");
}

#[test]
fn an_abbreviation_tells_the_two_halves_of_a_repeated_hour_apart() {
    let at = |text| read("yyyy-MM-dd HH:mm z", "Europe/London", text).unwrap();
    assert_eq!(at("2024-10-27 01:30 BST"), "2024-10-27T00:30:00Z");
    assert_eq!(at("2024-10-27 01:30 GMT"), "2024-10-27T01:30:00Z");
}

#[test]
fn what_is_no_time_is_an_error() {
    assert_eq!(read("yyyy-MM-dd", "UTC", "2023-02-29"), Err(DateError::OutOfRange));
    assert_eq!(read("yyyy-MM-dd", "UTC", "2023-02-2é"), Err(DateError::Mismatch(9)));
    assert_eq!(read("yyyy-MM-dd", "UTC", "2023/02/20"), Err(DateError::Mismatch(4)));
    assert!(DatePattern::new("yyyy-MM-ddTHH").is_err() && DatePattern::new("'open").is_err());
    assert!(Zone::new("Mars/Olympus").is_err() && Zone::new("GMT+25").is_err());
}
