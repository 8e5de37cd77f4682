//! A zone's days, which can have 23 or 25 hours, and when their reports are due.

use std::time::Duration;

use jiff::civil::{self, Date};
use jiff::tz::TimeZone;

use crate::model::time::{Span, Time};

/// After a longer outage, the days before these get no report unasked.
const CAUGHT_UP: usize = 31;

/// A time that the clocks skip is taken as that long after the jump, and one that they show twice as the first.
fn instant(date: Date, time: civil::Time, zone: &TimeZone) -> Option<Time> {
    zone.to_timestamp(date.to_datetime(time)).ok().map(Time::from)
}

pub fn day(date: Date, zone: &TimeZone) -> Option<Span> {
    Some(Span::new(instant(date, civil::Time::MIN, zone)?, instant(date.tomorrow().ok()?, civil::Time::MIN, zone)?))
}

pub fn date_of(at: Time, zone: &TimeZone) -> Date {
    zone.to_datetime(at.timestamp()).date()
}

pub fn week_before(span: Span, date: Option<Date>, zone: &TimeZone) -> Span {
    let week = Duration::from_hours(7 * 24);
    date.and_then(|date| day(date.checked_sub(week).ok()?, zone))
        .unwrap_or(Span::new(span.start - week, span.end - week))
}

/// The days since that of `first` whose reports are due by `now`, at `at` on the day after. The oldest is first.
pub fn due(first: Time, now: Time, at: civil::Time, zone: &TimeZone) -> Vec<(Date, Span)> {
    let dates = std::iter::successors(Some(date_of(now, zone)), |date| date.yesterday().ok());
    let is_due =
        |date: &Date| date.tomorrow().ok().and_then(|next| instant(next, at, zone)).is_some_and(|due| due <= now);
    let days = dates.filter(is_due).take(CAUGHT_UP).filter_map(|date| Some((date, day(date, zone)?)));
    let mut days: Vec<_> = days.take_while(|(_, span)| span.end > first).collect();
    days.reverse();
    days
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_have_their_true_lengths_and_an_hour_that_is_skipped_or_repeated_is_due_once() {
        let zone = TimeZone::posix("CST6CDT,M3.2.0,M11.1.0").unwrap();
        let due = |first: &str, now: &str, hour| -> Vec<(i8, u64)> {
            let [first, now] = [first, now].map(|text| text.parse::<jiff::Timestamp>().unwrap().into());
            let days = due(first, now, civil::time(hour, 30, 0, 0), &zone);
            days.iter().map(|(date, span)| (date.day(), span.duration().as_secs() / 3600)).collect()
        };
        assert_eq!(due("2026-03-07T12:00Z", "2026-03-08T08:29Z", 2), []);
        assert_eq!(due("2026-03-07T12:00Z", "2026-03-08T08:30Z", 2), [(7, 24)]);
        assert_eq!(due("2026-03-07T12:00Z", "2026-03-10T07:00Z", 2), [(7, 24), (8, 23)]);
        assert_eq!(due("2026-10-31T12:00Z", "2026-11-01T07:10Z", 1), [(31, 24)]);
        assert_eq!(due("2026-10-31T12:00Z", "2026-11-02T07:30Z", 1), [(31, 24), (1, 25)]);
        assert_eq!(due("2020-01-01T00:00Z", "2026-11-02T07:30Z", 1).len(), CAUGHT_UP);
    }
}
