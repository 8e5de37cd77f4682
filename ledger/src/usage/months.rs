//! A zone's calendar months.

use jiff::civil::{self, Date};
use jiff::tz::TimeZone;

use crate::model::time::{Span, Time};

/// The one that has `date`.
pub fn month(date: Date, zone: &TimeZone) -> Option<Span> {
    let midnight = |day: Date| day.to_zoned(zone.clone()).ok().map(|start| Time::from(start.timestamp()));
    Some(Span::new(midnight(date.first_of_month())?, midnight(date.last_of_month().tomorrow().ok()?)?))
}

/// The one that has `at`.
pub fn around(at: Time, zone: &TimeZone) -> Option<Span> {
    month(zone.to_datetime(at.timestamp()).date(), zone)
}

/// Those that `span` reaches into.
pub fn reaching(span: Span, zone: &TimeZone) -> impl Iterator<Item = Span> {
    let all = std::iter::successors(around(span.start, zone), |before| around(before.end, zone));
    all.take_while(move |own| own.start < span.end)
}

/// A day of the latest month whose report is due by `now`, at `at` on the first of the next.
pub fn latest_due(now: Time, at: civil::Time, zone: &TimeZone) -> Option<Date> {
    let local = zone.to_datetime(now.timestamp());
    let last_month = local.date().first_of_month().yesterday().ok()?;
    if local.day() == 1 && local.time() < at { last_month.first_of_month().yesterday().ok() } else { Some(last_month) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_has_its_true_length_and_is_due_on_the_first_of_the_next() {
        let zone = TimeZone::posix("CST6CDT,M3.2.0,M11.1.0").unwrap();
        assert_eq!(month(civil::date(2026, 11, 9), &zone).unwrap().duration().as_secs(), (30 * 24 + 1) * 3600);
        let due = |now: &str| {
            let now = now.parse::<jiff::Timestamp>().unwrap().into();
            latest_due(now, civil::time(6, 0, 0, 0), &zone).unwrap().month()
        };
        assert_eq!(["2027-01-01T05:00Z", "2027-01-01T11:59Z", "2027-01-01T12:00Z"].map(due), [11, 11, 12]);
        assert_eq!(due("2027-01-31T12:00Z"), 12);
    }
}
