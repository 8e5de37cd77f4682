//! When a certificate's end is worth a word, and when another may take its place.

use std::time::Duration;

use crate::model::text;
use crate::model::time::Time;

const DAY: i64 = 86_400;
const NOTICE: i64 = 30 * DAY;

/// In seconds since 1970, since a certificate may run to the year 9999 and a [`Time`] does not.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Validity {
    pub from: i64,
    pub until: i64,
}

impl Validity {
    fn left(self, now: Time) -> i64 {
        self.until - now.timestamp().as_second()
    }

    /// In its last three days, or the last sixteenth of a short life.
    pub fn is_urgent(self, now: Time) -> bool {
        self.left(now) < (3 * DAY).min((self.until - self.from) / 16)
    }

    /// Below zero once it has expired.
    pub fn days_left(self, now: Time) -> f64 {
        self.left(now) as f64 / DAY as f64
    }

    fn holds(self, now: Time) -> bool {
        (self.from..=self.until).contains(&now.timestamp().as_second())
    }

    /// One that clients would refuse does not take the place of one that they accept.
    pub fn may_replace(self, old: Self, now: Time) -> bool {
        self.holds(now) || !old.holds(now)
    }

    /// Tools renew a short-lived certificate with a third of its life left, so it is told of only in its last quarter.
    pub fn problem(self, now: Time) -> Option<String> {
        let left = self.left(now);
        let time = text::duration(Duration::from_secs(left.unsigned_abs()));
        let when = if left < 0 { format!("expired {time} ago") } else { format!("expires in {time}") };
        (left < NOTICE.min((self.until - self.from) / 4))
            .then(|| format!("it {when}; replace the file, which needs no restart"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_day(day: i64, life: i64) -> Option<String> {
        Validity { from: 0, until: life * DAY }.problem(Time::from_nanos(day * DAY * 1_000_000_000))
    }

    #[test]
    fn one_that_is_not_valid_now_replaces_only_another_such() {
        let days = |from: i64, until: i64| Validity { from: from * DAY, until: until * DAY };
        let now = Time::from_secs(10 * DAY);
        let new = [days(9, 11), days(11, 99), days(0, 9)];
        assert_eq!(new.map(|new| new.may_replace(days(0, 20), now)), [true, false, false]);
        assert_eq!(new.map(|new| new.may_replace(days(0, 5), now)), [true; 3]);
    }

    #[test]
    fn the_last_30_days_are_told_of_or_the_last_quarter_of_a_short_life() {
        assert_eq!([on_day(335, 365), on_day(60, 90), on_day(6, 8), on_day(20_000, 2_932_896)], [const { None }; 4]);
        assert!(on_day(336, 365).unwrap().starts_with("it expires in 29 days;"));
        assert!(on_day(7, 8).unwrap().starts_with("it expires in 24 h;"));
        assert!(on_day(368, 365).unwrap().starts_with("it expired 3 days ago;"));
    }
}
