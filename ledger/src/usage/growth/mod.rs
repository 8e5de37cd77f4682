//! Each direction's busy hour by day, its trend, when that would fill the link, and whose growth it is.

pub mod owners;
pub mod trend;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::owners::Grower;
use self::trend::{LEAST_DAYS, Point, Trend};
use super::names::By;
use crate::answer::Direction;
use crate::measure::utilisation::FULL;
use crate::model::series::whole;
use crate::model::text::{self, count, percent};
use crate::model::time::{DAY, HOUR, Span, Time};
use crate::model::traffic::{Rate, add, signed};
use crate::summary::record::{Slot, Way};

/// The time that a trend is taken from, unless another is asked for.
pub const HISTORY: Duration = Duration::from_hours(90 * 24);
/// No date is given that is further off, in days.
const HORIZON: f64 = 730.0;
/// A day counts if this many of its hours were measured, each for half of its time.
const LEAST_HOURS: usize = 18;
/// The busy hours at each end of the trend whose owners are compared.
const COMPARED: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    /// Its busy hour is full already.
    Full,
    /// It has a date.
    Filling,
    /// It has none, as that is over two years off or the capacity is not known.
    Growing,
    Falling,
    NoTrend,
    #[default]
    TooLittleData,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BusyHour {
    pub start: Time,
    pub bps: u64,
    /// The trend rests on it.
    pub counted: bool,
}

/// One direction of a link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub link: String,
    pub from: String,
    pub to: String,
    /// Such as `NY -> CHI`.
    pub way: String,
    pub capacity_bps: Option<u64>,
    pub outlook: Outlook,
    /// The outlook in words.
    pub reason: String,
    /// Of the latest busy days.
    pub busy_hour_bps: Option<u64>,
    /// By how much that changes in 30 days.
    pub monthly_change_bps: Option<i64>,
    /// When the busy hour would be at 90% of the capacity, and the range of that. With no `latest`, it may be over two years.
    #[schemars(with = "Option<String>")]
    pub full_on: Option<Date>,
    #[schemars(with = "Option<String>")]
    pub earliest: Option<Date>,
    #[schemars(with = "Option<String>")]
    pub latest: Option<Date>,
    /// Whose growth it is, as far as that is plain.
    pub owners: Vec<Grower>,
    /// One for each day that was measured.
    pub days: Vec<BusyHour>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Growth {
    pub start: Time,
    pub end: Time,
    pub by: By,
    /// The soonest to be full first.
    pub directions: Vec<Forecast>,
    pub simulated: bool,
}

fn busy_hours(slots: &BTreeMap<Time, Slot>, zone: &TimeZone) -> BTreeMap<Date, BusyHour> {
    let mut hours: BTreeMap<Time, Slot> = BTreeMap::new();
    for (start, slot) in slots {
        let hour = hours.entry(start.floor(HOUR)).or_default();
        hour.time += slot.time;
        add(&mut hour.bytes, slot.bytes);
    }
    let mut days: BTreeMap<Date, Vec<BusyHour>> = BTreeMap::new();
    for (start, hour) in hours.into_iter().filter(|(_, hour)| hour.time >= HOUR / 2) {
        let own = BusyHour { start, bps: Rate::of(hour.bytes, hour.time).0, counted: false };
        days.entry(zone.to_datetime(start.timestamp()).date()).or_default().push(own);
    }
    days.retain(|_, hours| hours.len() >= LEAST_HOURS);
    days.into_iter().filter_map(|(date, hours)| Some((date, hours.into_iter().max_by_key(|own| own.bps)?))).collect()
}

/// Days, as the numbers that a trend has.
#[derive(Clone, Copy)]
struct Calendar {
    first: Date,
}

impl Calendar {
    fn number(self, date: Date) -> u32 {
        u32::try_from(date.duration_since(self.first).as_hours() / 24).unwrap_or(0)
    }

    fn date(self, number: f64) -> Date {
        self.first.saturating_add(DAY * u32::try_from(whole(number)).unwrap_or(0))
    }
}

impl Forecast {
    /// `direction` is the answer of `way`, which is of the time up to `end`. It has no owners yet.
    pub fn of(link: &str, direction: &Direction, way: &Way, end: Time, zone: &TimeZone) -> Self {
        let mut forecast = Self {
            link: link.into(),
            from: direction.from.clone(),
            to: direction.to.clone(),
            way: direction.way(),
            capacity_bps: direction.capacity_bps.filter(|bps| *bps > 0),
            ..Self::default()
        };
        let mut days = busy_hours(&way.slots, zone);
        let today = zone.to_datetime(end.timestamp()).date();
        let calendar = Calendar { first: days.keys().next().copied().unwrap_or(today) };
        let points: Vec<Point> =
            days.iter().map(|(&date, hour)| Point { day: calendar.number(date), value: hour.bps as f64 }).collect();
        let unseen = points.last().map_or(0, |last| calendar.number(today).saturating_sub(last.day + 1));
        if points.len() < LEAST_DAYS {
            forecast.reason = match points.len() {
                0 => "no whole day was measured, and a trend needs two weeks".into(),
                days => format!("only {} of data, and a trend needs two weeks", count(days, "day")),
            };
        } else if unseen as usize >= LEAST_DAYS {
            forecast.reason = format!("it was not measured in the last {unseen} days");
        } else {
            let trend = Trend::of(&points);
            for (&date, hour) in &mut days {
                hour.counted = trend.points.iter().any(|one| one.day == calendar.number(date));
            }
            forecast.follow(&trend, calendar, calendar.number(today));
        }
        Self { days: days.into_values().collect(), ..forecast }
    }

    fn follow(&mut self, trend: &Trend, calendar: Calendar, today: u32) {
        let level = whole(trend.level);
        self.busy_hour_bps = Some(level);
        let monthly = trend.slope.map(|slope| whole(slope.abs() * 30.0));
        let is_falling = trend.slope < Some(0.0);
        self.monthly_change_bps = monthly.map(|bps| signed(bps.into()) * if is_falling { -1 } else { 1 });
        let pace = format!("{} a month", text::rate(Rate(monthly.unwrap_or(0))));
        let limit = self.capacity_bps.map(|bps| bps as f64 * FULL);
        let is_near = |day: f64| day <= f64::from(today) + HORIZON;
        let reach = limit.and_then(|limit| trend.reach(limit)).filter(|reach| is_near(reach.likeliest));
        let date = |day: f64| calendar.date(day.max(today.into()));
        let jump = trend.jumped.map(|day| calendar.date(day.into()));
        (self.outlook, self.reason) = match (trend.slope, reach) {
            _ if limit.is_some_and(|limit| trend.level >= limit) => {
                let load = percent(trend.level / self.capacity_bps.unwrap_or(1) as f64);
                (Outlook::Full, format!("its busy hour is full already, at {load} of the capacity"))
            }
            (_, Some(reach)) => {
                let [earliest, likeliest] = [reach.earliest, reach.likeliest].map(date);
                self.earliest = Some(earliest);
                self.full_on = Some(likeliest);
                self.latest = is_near(reach.latest).then(|| date(reach.latest.ceil()));
                let range = match self.latest {
                    Some(latest) => format!("between {earliest} and {latest}"),
                    None => format!("not before {earliest}, and perhaps not for two years"),
                };
                (Outlook::Filling, format!("growing by {pace}; it would be full about {likeliest}, {range}"))
            }
            (Some(_), None) if is_falling => (Outlook::Falling, format!("falling by {pace}")),
            (Some(_), None) if limit.is_none() => {
                (Outlook::Growing, format!("growing by {pace}; for a date, give the link a capacity"))
            }
            (Some(_), None) => (Outlook::Growing, format!("growing by {pace}, which would not fill it in two years")),
            (None, None) => match jump {
                Some(day) => (Outlook::NoTrend, format!("it moved to a new level on {day}, and shows no trend since")),
                None => (Outlook::NoTrend, "it shows no trend beyond the change from day to day".into()),
            },
        };
    }

    /// The first and the last busy hours of its trend, if that rises or has filled it.
    pub fn hours_to_compare(&self) -> Option<[Vec<Span>; 2]> {
        self.monthly_change_bps.filter(|bps| *bps > 0)?;
        let counted = self.days.iter().filter(|hour| hour.counted);
        let hours: Vec<Span> = counted.map(|hour| Span::new(hour.start, hour.start + HOUR)).collect();
        let each = COMPARED.min(hours.len() / 2);
        Some([hours[..each].into(), hours[hours.len() - each..].into()])
    }

    /// Lower for what needs attention sooner.
    pub fn urgency(&self) -> impl Ord + use<> {
        (self.outlook as u8, self.full_on)
    }
}
