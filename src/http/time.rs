//! A moment as people write it, in a query's parameters and on the command line.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time, date};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{Timestamp, ZonedDateTime};

use crate::queue::SeekTo;

const FORMS: &str = "write a time as 2030-01-01T14:02:00Z, in local time as \"2030-01-01 14:02\", \
                     2030-01-01, 14:02, today or yesterday, or as a duration ago such as 15m";

/// In microseconds since 1970. An earlier one counts as that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moment(pub(crate) u64);

/// `start`, `end`, an offset or a time.
#[derive(Clone, Copy)]
pub(crate) struct Place(pub(crate) SeekTo);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text, &ZonedDateTime::now())
    }
}

impl Moment {
    fn parse(text: &str, now: &ZonedDateTime) -> Result<Self, &'static str> {
        let (text, zone) = (text.trim(), now.time_zone());
        // Digits alone could be an offset, seconds since 1970 or a date without its hyphens.
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(FORMS);
        }
        let ago = match text.strip_suffix(" ago").unwrap_or(text) {
            "now" => Ok(Duration::ZERO),
            duration => humantime::parse_duration(duration),
        };
        let (time, offset) = if let Ok(ago) = ago {
            let time = now.timestamp().checked_sub(ago).unwrap_or(Timestamp::MIN);
            (Offset::UTC.to_datetime(time), Offset::UTC)
        } else if let Some(time) = civil(&text.to_lowercase(), now.date()) {
            // A system with no zone at all is in UTC, and one with a mistyped zone may not be.
            if zone.is_unknown() && std::env::var_os("TZ").is_some() {
                return Err("TZ names no known time zone, so a local time cannot be used");
            }
            (time, zone.to_offset(zone.to_timestamp(time).unwrap_or(Timestamp::MAX)))
        } else {
            with_offset(&text.replace(" UTC", "Z")).ok_or(FORMS)?
        };
        // A `Timestamp` would end before the last day of 9999, which people use for "never".
        let since_1970 =
            time.duration_since(date(1970, 1, 1).into()) - offset.duration_since(Offset::UTC);
        // It is rounded up, so that a comparison with a record's timestamp stays exact.
        Ok(Self(u128::try_from(since_1970.as_nanos()).unwrap_or(0).div_ceil(1000) as u64))
    }
}

/// A date, a time of day, or both. `text` is in lower case.
fn civil(text: &str, today: Date) -> Option<DateTime> {
    let (day, rest) = match (text.strip_prefix("today"), text.strip_prefix("yesterday")) {
        (Some(rest), _) => (today, rest),
        (_, Some(rest)) => (today.yesterday().ok()?, rest),
        _ => match text.split_at_checked(10).map(|(day, rest)| (day.parse(), rest)) {
            Some((Ok(day), rest)) => (day, rest.strip_prefix('t').unwrap_or(rest)),
            _ => (today, text),
        },
    };
    let of_day = |form| Time::strptime(form, rest.trim_start()).ok();
    let time = ["%H:%M", "%H:%M:%S%.f"].into_iter().find_map(of_day);
    time.or(rest.is_empty().then_some(Time::midnight())).map(|time| day.to_datetime(time))
}

fn with_offset(text: &str) -> Option<(DateTime, Offset)> {
    let pieces = Pieces::parse(text).ok()?;
    Some((pieces.date().to_datetime(pieces.time()?), pieces.to_numeric_offset()?))
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = |_| text.parse().map(|Moment(time)| SeekTo::Time(time));
        let complaint = |forms| format!("use start, end, an offset or a time; {forms}");
        text.parse().or_else(time).map(Self).map_err(complaint)
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn parse(text: &str) -> Option<String> {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2030-07-02T10:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(berlin);
        let Moment(micros) = Moment::parse(text, &now).ok()?;
        Some(Timestamp::from_microsecond(micros as i64).unwrap().to_string())
    }

    #[test]
    fn each_form_names_its_moment() {
        for (text, moment) in [
            ("2030-01-01T14:02:00Z", "2030-01-01T14:02:00Z"),
            ("2030-01-01 14:02:00.5-03:00", "2030-01-01T17:02:00.5Z"),
            ("2030-01-01T14:02:00.0000001z", "2030-01-01T14:02:00.000001Z"),
            ("2030-01-01 14:02", "2030-01-01T13:02:00Z"),
            ("2030-07-01T14:02:03", "2030-07-01T12:02:03Z"),
            ("2030-01-01", "2029-12-31T23:00:00Z"),
            ("14:02", "2030-07-02T12:02:00Z"),
            ("9:02:03.5", "2030-07-02T07:02:03.5Z"),
            ("today", "2030-07-01T22:00:00Z"),
            ("yesterday", "2030-06-30T22:00:00Z"),
            ("Yesterday 14:02", "2030-07-01T12:02:00Z"),
            ("2030-01-01 14:02:00 UTC", "2030-01-01T14:02:00Z"),
            ("now", "2030-07-02T10:00:00Z"),
            ("15m", "2030-07-02T09:45:00Z"),
            ("1h 30min ago", "2030-07-02T08:30:00Z"),
            ("100000years", "1970-01-01T00:00:00Z"),
            ("1969-01-01T00:00:00Z", "1970-01-01T00:00:00Z"),
        ] {
            assert_eq!(parse(text).as_deref(), Some(moment), "{text}");
        }
        assert_eq!("9999-12-31T23:59:59Z".parse(), Ok(Moment(253_402_300_799_000_000)));
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in
            ["", "0", "20300101", "1700000000", "14:02+02:00", "2030-02-30", "25:00", "soon"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
        // As a URL gives it when its plus sign is not escaped.
        assert_eq!(parse("2030-01-01T14:02:00 02:00"), None);
    }
}
