//! What a link costs over a span, and whose part of that is whose.

use std::fmt;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::months;
use crate::model::series::whole;
use crate::model::text::number;
use crate::model::time::Span;
use crate::model::traffic::{apportion, scale, total};

/// In hundredths, so that parts add up exactly. JSON has it in whole units, with a fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "f64", into = "f64")]
pub struct Money(pub u64);

impl From<f64> for Money {
    fn from(units: f64) -> Self {
        Self(whole((units * 100.0).round()))
    }
}

impl From<Money> for f64 {
    fn from(money: Money) -> Self {
        money.0 as f64 / 100.0
    }
}

impl fmt::Display for Money {
    /// "4,200.50".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", number(self.0 / 100), self.0 % 100)
    }
}

impl Money {
    /// `None` if none of them is known.
    pub fn sum(all: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        all.into_iter().flatten().reduce(|a, b| Self(a.0.saturating_add(b.0)))
    }

    /// Of this much a calendar month, the part for `span`.
    pub fn over(self, span: Span, zone: &TimeZone) -> Self {
        let part = |month: Span| {
            let by = |at| scale(self.0, Span::new(month.start, at).duration().as_secs(), month.duration().as_secs());
            month.overlap(span).map_or(0, |own| by(own.end) - by(own.start))
        };
        Self(total(months::reaching(span, zone).map(part)))
    }
}

/// What a link costs a month, in each time when it had the same members. It costs nothing at other times.
#[derive(Clone, Debug, Default)]
pub struct Price(pub Vec<(Span, Money)>);

impl Price {
    pub fn latest(&self) -> Option<Money> {
        self.0.last().map(|(_, monthly)| *monthly)
    }

    /// Of spans that are apart.
    pub fn of(&self, spans: &[Span], zone: &TimeZone) -> Money {
        let part =
            |span: &Span, (time, monthly): &(Span, Money)| span.overlap(*time).map(|own| monthly.over(own, zone));
        Money::sum(spans.iter().flat_map(|span| self.0.iter().map(move |one| part(span, one)))).unwrap_or_default()
    }
}

/// They add up to the cost exactly.
pub struct Parts {
    pub rows: Vec<Money>,
    pub unclaimed: Money,
}

/// By bytes. The cost of a link that carried nothing is unclaimed.
pub fn divide(cost: Money, rows: &[u64], unclaimed: u64) -> Parts {
    // Rounding leaves a little to the last, which is then the largest and not the smallest.
    let weights: Vec<u64> = [unclaimed].into_iter().chain(rows.iter().rev().copied()).collect();
    let rows: Vec<u64> = apportion(cost.0, &weights).into_iter().skip(1).rev().collect();
    Parts { unclaimed: Money(cost.0 - total(rows.iter().copied())), rows: rows.into_iter().map(Money).collect() }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;
    use crate::model::time::DAY;

    #[test]
    fn a_month_costs_its_price_whatever_its_length_and_its_days_add_up_to_that() {
        let price = Money(420_050);
        for first in [date(2027, 2, 1), date(2026, 12, 1)] {
            let month = months::month(first, &TimeZone::UTC).unwrap();
            assert_eq!(price.over(month, &TimeZone::UTC), price);
            assert_eq!(Money::sum(month.steps(DAY).map(|day| Some(price.over(day, &TimeZone::UTC)))), Some(price));
        }
        assert_eq!(price.to_string(), "4,200.50");
    }

    #[test]
    fn nobody_pays_for_unclaimed_bytes_or_an_idle_link() {
        let parts = divide(Money(90_000), &[600, 200], 200);
        assert_eq!((parts.rows, parts.unclaimed), (vec![Money(54_000), Money(18_000)], Money(18_000)));
        assert_eq!(divide(Money(90_000), &[], 0).unclaimed, Money(90_000));
    }

    #[test]
    fn a_member_that_is_added_on_the_last_day_is_paid_for_that_day_alone() {
        let month = months::month(date(2026, 11, 1), &TimeZone::UTC).unwrap();
        let added = month.end - DAY;
        let price =
            Price(vec![(Span::new(month.start, added), Money(3000)), (Span::new(added, month.end), Money(6000))]);
        assert_eq!(price.of(&[month], &TimeZone::UTC), Money(3100));
    }
}
