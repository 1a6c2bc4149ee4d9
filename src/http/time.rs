//! A moment as people write it, in a query's parameters and on the command line.

use std::str::FromStr;

use jiff::civil::{DateTime, Time};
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
        Self::parse(text, &ZonedDateTime::now()).ok_or(FORMS)
    }
}

impl Moment {
    fn parse(text: &str, now: &ZonedDateTime) -> Option<Self> {
        let text = text.trim();
        let local = |time: DateTime| {
            Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp())
        };
        // Digits alone could be an offset, seconds since 1970 or a date without its hyphens.
        let time = match text {
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => return None,
            "now" => now.timestamp(),
            "today" => local(now.date().into())?,
            "yesterday" => local(now.date().yesterday().ok()?.into())?,
            _ => match humantime::parse_duration(text.strip_suffix(" ago").unwrap_or(text)) {
                Ok(ago) => now.timestamp().checked_sub(ago).unwrap_or(Timestamp::MIN),
                Err(_) => text.parse().ok().or_else(|| local(civil(text, now)?))?,
            },
        };
        // It is rounded up, so that a comparison with a record's timestamp stays exact.
        let nanos = u128::try_from(time.as_nanosecond()).unwrap_or(0);
        Some(Self(nanos.div_ceil(1000).try_into().ok()?))
    }
}

fn civil(text: &str, now: &ZonedDateTime) -> Option<DateTime> {
    // jiff would ignore an offset or a zone that follows a time of day.
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"-:., Tt".contains(&byte)) {
        return None;
    }
    let of_day =
        || ["%H:%M", "%H:%M:%S%.f"].into_iter().find_map(|form| Time::strptime(form, text).ok());
    text.parse().ok().or_else(|| Some(now.date().to_datetime(of_day()?)))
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
        let Moment(micros) = Moment::parse(text, &now)?;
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
            ("now", "2030-07-02T10:00:00Z"),
            ("15m", "2030-07-02T09:45:00Z"),
            ("1h 30min ago", "2030-07-02T08:30:00Z"),
            ("100000years", "1970-01-01T00:00:00Z"),
            ("1969-01-01T00:00:00Z", "1970-01-01T00:00:00Z"),
        ] {
            assert_eq!(parse(text).as_deref(), Some(moment), "{text}");
        }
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
