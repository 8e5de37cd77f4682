//! Tells a silence that is asked for again from a new one.

use std::time::Duration;

use super::silence::Silence;

/// For clocks, and for requests that overtake each other.
const SLACK: Duration = Duration::from_secs(10);
/// After this long, a later end means that more time is wanted.
const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// Clients work the end out from their clock, so that of a second try is later by the time between the two.
pub fn is_repeat(new: &Silence, old: &Silence) -> bool {
    let drift = (new.made_at.distance(old.made_at) + SLACK).min(LONGEST_RETRY).min(old.span().duration() / 2);
    let starts_alike = if new.start <= new.made_at {
        old.start <= new.made_at.max(old.made_at)
    } else {
        old.start.distance(new.start) <= drift
    };
    new.scope == old.scope
        && new.ceiling_bps == old.ceiling_bps
        && new.from == old.from
        && new.reason == old.reason
        && new.by == old.by
        && starts_alike
        && old.end.distance(new.end) <= drift
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Time;

    fn asked(at: i64, time: std::ops::Range<i64>) -> Silence {
        Silence {
            made_at: Time::from_secs(at),
            start: Time::from_secs(time.start),
            end: Time::from_secs(time.end),
            ..Silence::default()
        }
    }

    #[test]
    fn a_second_try_is_a_repeat_and_a_wish_for_other_or_more_time_is_not() {
        let hour = asked(0, 0..3600);
        let tonight = asked(0, 200..3600);
        for (new, old, wanted) in [
            (asked(0, 0..3600), &hour, true),
            (asked(130, 130..3730), &hour, true),
            (asked(3000, 3000..3600), &hour, true),
            (asked(30, 200..3600), &tonight, true),
            (asked(210, 210..3600), &tonight, true),
            (asked(5, 5..3665), &hour, false),
            (asked(1800, 1800..5400), &hour, false),
            (asked(50, 50..110), &asked(0, 0..60), false),
            (asked(150, 150..3600), &tonight, false),
            (Silence { reason: "another".into(), ..hour.clone() }, &hour, false),
            (Silence { ceiling_bps: Some(1), ..hour.clone() }, &hour, false),
        ] {
            assert_eq!(is_repeat(&new, old), wanted, "{new:?} after {old:?}");
        }
    }
}
