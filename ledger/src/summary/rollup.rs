//! A rollup of format 1, which the upgrade converts to a record.

use std::time::Duration;

use serde::Deserialize;

use super::record::{Record, Slot, Way};
use crate::answer::{ClaimRow, Condition, Proof, Verdict};
use crate::balance::bounds::Balance;
use crate::balance::transit_loss::TransitLoss;
use crate::measure::utilisation::Usage;
use crate::model::intervals::Intervals;
use crate::model::time::{Span, Time};
use crate::model::traffic::signed;

/// One direction in five minutes.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Beat {
    slot: Time,
    span: Span,
    seconds: f64,
    measured: u64,
    frames: Option<u64>,
    claimed: Option<u64>,
    named: u64,
    uncertainty: u64,
    dropped: Option<u64>,
    lost: Option<u64>,
    capacity: Option<u64>,
    utilisation: Option<f64>,
    peak: Option<f64>,
    full: Vec<Span>,
    verdict: Verdict,
    condition: Condition,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct OldWay {
    beats: Vec<Beat>,
    owners: Vec<ClaimRow>,
}

/// The first way is from the site whose name sorts first.
#[derive(Debug, Deserialize)]
pub struct Rollup {
    ways: [OldWay; 2],
}

impl From<Beat> for Way {
    fn from(beat: Beat) -> Self {
        let during = |condition| Intervals::from_iter((beat.condition == condition).then_some(beat.span));
        let time = Duration::try_from_secs_f64(beat.seconds).unwrap_or_default();
        let unclaimed = i128::from(beat.measured) - i128::from(beat.claimed.unwrap_or(0));
        let uncertainty = i128::from(beat.uncertainty);
        // A rollup kept the verdict and not its proof.
        let bytes = signed(unclaimed.abs() - uncertainty).max(1).unsigned_abs();
        let proof = |verdict| (beat.verdict == verdict).then_some(Proof { span: beat.span, bytes });
        let balance = Balance {
            lowest: signed(unclaimed - uncertainty),
            highest: signed(unclaimed + uncertainty),
            gap: proof(Verdict::Gap),
            certain_gap: proof(Verdict::Gap),
            overclaim: proof(Verdict::Overclaimed),
        };
        let gap = proof(Verdict::Gap).map_or(0, |_| signed(unclaimed).max(0).unsigned_abs());
        let mut way = Self {
            usage: Usage {
                measured: Intervals::from_iter([beat.span]),
                time,
                bytes: beat.measured,
                frames: beat.frames,
                dropped: beat.dropped,
                capacity: beat.capacity,
                rated_seconds: beat.utilisation.map_or(0.0, |_| beat.seconds),
                busy_seconds: beat.utilisation.unwrap_or(0.0) * beat.seconds,
                peak: beat.peak.unwrap_or(0.0),
                full: beat.full.iter().copied().collect(),
                lossy: during(Condition::Lossy),
                down: during(Condition::Down),
                holes: Intervals::default(),
                shut_down: Intervals::default(),
            },
            transit: beat.lost.map(|bytes| TransitLoss::of_bytes(bytes, beat.span)),
            bounds: balance.into(),
            slots: [(beat.slot, Slot { time, bytes: beat.measured, gap })].into(),
            unjudged: if beat.verdict == Verdict::Unknown { time } else { Duration::ZERO },
            ..Self::default()
        };
        way.claimed.is_known = beat.claimed.is_some();
        way.claimed.reported.extend(beat.claimed.map(|_| beat.span));
        way.claimed.bytes = beat.claimed.unwrap_or(0);
        way.claimed.named = beat.named;
        way
    }
}

impl From<Rollup> for Record {
    /// Its ports are left to the caller.
    fn from(rollup: Rollup) -> Self {
        let ways = rollup.ways.map(|old| {
            let mut way = Way::default();
            old.beats.into_iter().for_each(|beat| way.merge(beat.into()));
            way.claimed.owners = old.owners.into();
            way
        });
        Self { ways, ..Self::default() }
    }
}
