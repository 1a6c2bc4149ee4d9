//! The two forms of a message's time, in microseconds since 1970.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const MONTHS: [&[u8]; 12] = [
    b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
];
/// A time without a year is taken to be this far ahead at most, and otherwise of an earlier year.
const MAX_LEAD_MICROS: u64 = 31 * 86_400 * 1_000_000;

pub(super) struct Times {
    zone: TimeZone,
    /// The last local time, since the next one is mostly the same.
    last: Option<(Asked, u64)>,
}

/// A month, a day, a time of day, and the minute in which they came.
type Asked = (usize, i8, [u8; 8], u64);

/// RFC 3339.
pub(super) fn exact(text: &str) -> Option<u64> {
    Some(text.parse::<Timestamp>().ok()?.as_microsecond().try_into().unwrap_or(0))
}

impl Times {
    pub(super) fn new(zone: TimeZone) -> Self {
        Self { zone, last: None }
    }

    /// Takes `Jan  2 15:04:05`, and any fraction of a second, from `input`.
    pub(super) fn local(&mut self, input: &mut &[u8], now: u64) -> Option<u64> {
        let (name, rest) = input.split_at_checked(3)?;
        let month = MONTHS.iter().position(|month| *month == name)?;
        let (day, rest) = match rest {
            [b' ', b' ', ones, b' ', rest @ ..] | [b' ', ones, b' ', rest @ ..] => {
                (two(b'0', *ones)?, rest)
            }
            [b' ', tens, ones, b' ', rest @ ..] => (two(*tens, *ones)?, rest),
            _ => return None,
        };
        let (clock, rest) = rest.split_first_chunk()?;
        let (fraction, rest) = fraction(rest);
        if !matches!(rest, [] | [b' ', ..]) {
            return None;
        }
        let asked = (month, day, *clock, now / 60_000_000);
        let micros = match self.last {
            Some((last, micros)) if last == asked => micros,
            _ => self.resolve(month as i8 + 1, day, *clock, now)?,
        };
        (self.last, *input) = (Some((asked, micros)), rest);
        Some(micros + fraction)
    }

    fn resolve(&self, month: i8, day: i8, clock: [u8; 8], now: u64) -> Option<u64> {
        let [h1, h2, b':', m1, m2, b':', s1, s2] = clock else { return None };
        let (hour, minute, second) = (two(h1, h2)?, two(m1, m2)?, two(s1, s2)?.min(59));
        let latest = now.saturating_add(MAX_LEAD_MICROS);
        let year = self.zone.to_datetime(Timestamp::from_microsecond(latest as i64).ok()?).year();
        [year, year - 1].into_iter().find_map(|year| {
            let time = DateTime::new(year, month, day, hour, minute, second, 0).ok()?;
            // In the hour that comes twice in autumn, the nearer of the two is meant.
            let either = self.zone.to_ambiguous_timestamp(time);
            let both = [either.earlier(), either.later()].into_iter().flatten();
            let micros = both.filter_map(|it| u64::try_from(it.as_microsecond()).ok());
            micros.min_by_key(|micros| micros.abs_diff(now)).filter(|&micros| micros <= latest)
        })
    }
}

/// Its microseconds, and what follows it.
fn fraction(input: &[u8]) -> (u64, &[u8]) {
    let Some(rest) = input.strip_prefix(b".") else { return (0, input) };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count());
    let six = digits.iter().chain(b"000000").take(6);
    (six.fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')), rest)
}

fn two(tens: u8, ones: u8) -> Option<i8> {
    (tens.is_ascii_digit() && ones.is_ascii_digit())
        .then(|| ((tens - b'0') * 10 + ones - b'0') as i8)
}
