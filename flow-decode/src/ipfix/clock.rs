//! Puts a record's times on the receiver's clock, by their age at export.

use super::fields::{Field, Values};
use super::message::Heading;
use crate::Counts;
use crate::limits::OLDEST_RECORD_MS;
use crate::uptime::{Uptime, difference, wrapped};

/// From 1900 to 1970.
const NTP_EPOCH_SECONDS: i64 = 2_208_988_800;
/// A record that seems to have ended longer ago than this shows that the guess at the uptime is wrong.
const OLDEST_GUESSED_MS: i64 = 600_000;

#[derive(Clone, Copy)]
pub struct Span {
    pub start_ms: i64,
    pub end_ms: i64,
}

/// A message's heading, and when it came.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub heading: Heading,
    pub at_ms: i64,
}

/// What is known of one domain's clock.
#[derive(Default)]
pub struct Clock {
    /// The receiver's clock less the exporter's.
    offset_ms: Option<i64>,
    /// When the exporter started, on its own clock, if its options say.
    pub boot_ms: Option<i64>,
    /// The latest end of a record, for an exporter that gives times by its uptime and never the uptime itself.
    latest_end: Option<Uptime>,
}

/// The fields that can give one end of a record's span.
struct Edge {
    ms: Field,
    ntp: Field,
    age_micros: Field,
    uptime: Field,
    seconds: Field,
}

const START: Edge = Edge {
    ms: Field::StartMs,
    ntp: Field::StartNtp,
    age_micros: Field::StartAgeMicros,
    uptime: Field::StartUptime,
    seconds: Field::StartSeconds,
};

const END: Edge = Edge {
    ms: Field::EndMs,
    ntp: Field::EndNtp,
    age_micros: Field::EndAgeMicros,
    uptime: Field::EndUptime,
    seconds: Field::EndSeconds,
};

/// The moment of a message's export, on the exporter's clock.
#[derive(Clone, Copy)]
pub struct Export {
    arrival: Arrival,
    /// The part of a second that the heading leaves out.
    fraction_ms: i64,
}

impl Clock {
    /// The export time is in whole seconds, so each message confines the offset to a range of one second. Moving the
    /// offset only as far as each range demands makes it settle on the true one.
    pub fn export(&mut self, arrival: Arrival) -> Export {
        let most = arrival.at_ms - i64::from(arrival.heading.export_seconds) * 1000;
        let first_guess = if (0..1000).contains(&most) { 0 } else { most };
        let offset = self.offset_ms.unwrap_or(first_guess).clamp(most - 999, most);
        self.offset_ms = Some(offset);
        Export { arrival, fraction_ms: most - offset }
    }

    pub fn span(&mut self, values: &Values, export: Export, counts: &mut Counts) -> Span {
        let uptime = self.uptime(values, export);
        let start = export.age(values, &START, uptime);
        let end = export.age(values, &END, uptime).or_else(|| export.age_of_observation(values));
        let is_plausible = |age: &i64| (-OLDEST_RECORD_MS..=OLDEST_RECORD_MS).contains(age);
        counts.implausible_times += u64::from(!start.iter().chain(&end).all(is_plausible));
        let duration = || {
            let micros = || Some(values.get::<i64>(Field::DurationMicros)? / 1000);
            values.get(Field::DurationMs).or_else(micros).filter(is_plausible)
        };
        let (end_age, duration) = match (start.filter(is_plausible), end.filter(is_plausible)) {
            (Some(start), Some(end)) => (end, start - end),
            (Some(start), None) => duration().map_or((0, start), |duration| (start - duration, duration)),
            (None, end) => (end.unwrap_or(0), duration().unwrap_or(0)),
        };
        let end_ms = export.arrival.at_ms - end_age.max(0);
        Span { start_ms: end_ms - duration.max(0), end_ms }
    }

    /// The exporter's uptime at export, if the record has times by it.
    fn uptime(&mut self, values: &Values, export: Export) -> Option<u32> {
        if let Some(uptime) = export.arrival.heading.uptime_ms {
            return Some(uptime);
        }
        let end = values.get::<u32>(Field::EndUptime).or_else(|| values.get(Field::StartUptime))?;
        if let Some(boot_ms) = values.get::<i64>(Field::BootMs).or(self.boot_ms) {
            let uptime = wrapped(export.ms().wrapping_sub(boot_ms));
            // A boot time from before the exporter's clock was set is of no use.
            if (-2000..=OLDEST_RECORD_MS).contains(&difference(uptime, end)) {
                return Some(uptime);
            }
        }
        let at_ms = export.arrival.at_ms;
        let guess = self.latest_end.map(|latest| {
            // Running slow lets later records correct the guess, whichever way the clocks drift.
            let elapsed = at_ms - latest.at_ms;
            wrapped(i64::from(latest.ms) + elapsed - elapsed / 1000)
        });
        guess.filter(|guess| (1..=OLDEST_GUESSED_MS).contains(&difference(*guess, end))).or_else(|| {
            self.latest_end = Some(Uptime { ms: end, at_ms });
            Some(end)
        })
    }
}

impl Export {
    fn ms(self) -> i64 {
        i64::from(self.arrival.heading.export_seconds) * 1000 + self.fraction_ms
    }

    fn age(self, values: &Values, edge: &Edge, uptime: Option<u32>) -> Option<i64> {
        self.age_of_ms(values, edge.ms)
            .or_else(|| self.age_of_ntp(values, edge.ntp))
            .or_else(|| Some(values.get::<i64>(edge.age_micros)? / 1000 + self.fraction_ms))
            .or_else(|| Some(difference(uptime?, values.get(edge.uptime)?)))
            .or_else(|| self.age_of_seconds(values, edge.seconds))
    }

    fn age_of_observation(self, values: &Values) -> Option<i64> {
        self.age_of_ms(values, Field::ObservedMs)
            .or_else(|| self.age_of_ntp(values, Field::ObservedNtp))
            .or_else(|| self.age_of_seconds(values, Field::ObservedSeconds))
    }

    fn age_of_ms(self, values: &Values, field: Field) -> Option<i64> {
        Some(self.ms() - values.get::<i64>(field).filter(|ms| *ms != 0)?)
    }

    fn age_of_seconds(self, values: &Values, field: Field) -> Option<i64> {
        let seconds = values.get(field).filter(|seconds| *seconds != 0)?;
        Some(difference(self.arrival.heading.export_seconds, seconds) * 1000 + self.fraction_ms)
    }

    /// Seconds since 1900, which wrap in 2036, and a binary fraction.
    fn age_of_ntp(self, values: &Values, field: Field) -> Option<i64> {
        let time = values.number(field).filter(|time| *time != 0)?.cast_signed();
        let seconds = wrapped((time >> 32) - NTP_EPOCH_SECONDS);
        let ms = (i64::from(wrapped(time)) * 1000 + (1 << 31)) >> 32;
        Some(difference(self.arrival.heading.export_seconds, seconds) * 1000 + self.fraction_ms - ms)
    }
}
