//! The arithmetic of a verdict, from the raw counters.

use super::bounds::{Balance, Evidence};
use crate::answer::{CounterRise, Working};
use crate::measure::link::Measurement;
use crate::model::traffic::Traffic;

pub fn counters(seen: &Measurement) -> Working {
    let rises = seen.parts.iter().flat_map(|part| {
        seen.readings_of(part).into_iter().map(|[first, last]| CounterRise {
            port: part.meter.end.to_string(),
            counter: if part.sending { "out-octets" } else { "in-octets" }.into(),
            start: first.at,
            end: last.at,
            first: first.raw.to_string(),
            last: last.raw.to_string(),
            bytes: last.raw.saturating_sub(first.raw),
        })
    });
    Working { counters: rises.collect(), ..Working::default() }
}

/// `claimed` is `agents` in the port's framing.
pub fn in_full(
    seen: &Measurement,
    (agents, claimed): (Traffic, u64),
    evidence: &Evidence,
    balance: &Balance,
) -> Working {
    let signed = |value: i128| i64::try_from(value).unwrap_or(if value < 0 { i64::MIN } else { i64::MAX });
    let framing = seen.habits().framing;
    let added = i128::from(agents.frames) * i128::from(framing.per_frame)
        + i128::from(if framing.padded { agents.padding } else { 0 });
    Working {
        // The rounding of split windows goes to the agents' figure, so that the sum is exact.
        agent_bytes: crate::model::traffic::clamp(i128::from(claimed) - added),
        agent_frames: agents.frames,
        framing_bytes: signed(added),
        cache_age_seconds: evidence.cache_age.as_secs_f64(),
        clock_error_seconds: evidence.clock_error.as_secs_f64(),
        tolerance_bps: evidence.tolerance.0,
        dropped_after_bytes: evidence.dropped_after.most_in(seen.span()),
        dropped_before_bytes: evidence.dropped_before.most_in(seen.span()),
        doubtful_bytes: evidence.doubtful.most_in(seen.span()),
        lowest_bytes: signed(balance.lowest),
        highest_bytes: signed(balance.highest),
        ..counters(seen)
    }
}
