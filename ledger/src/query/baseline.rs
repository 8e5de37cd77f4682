//! Each owner's usual rate on a link, and whether it is new there.

use std::collections::BTreeMap;

use crate::answer::Grouping;
use crate::answer::{Baseline, ClaimRow, Direction};
use crate::attribute::grouping::Key;
use crate::model::owner::Kind;
use crate::model::traffic::{Rate, scale, total};

/// An owner is new if it has never had one part in this many of its present rate.
const NEGLIGIBLE: u64 = 20;

/// One direction of a link at some earlier time, in bits a second.
#[derive(Clone, Debug, Default)]
pub struct Past {
    measured: u64,
    owners: BTreeMap<Key, u64>,
}

impl Past {
    pub(crate) fn of<'a>(
        measured: Rate,
        rows: impl Iterator<Item = &'a ClaimRow>,
        length: std::time::Duration,
        by: Option<Grouping>,
    ) -> Self {
        let mut past = Self { measured: measured.0, owners: BTreeMap::new() };
        for row in rows {
            let sum = past.owners.entry(Key::on_any_day(row, by)).or_default();
            *sum = sum.saturating_add(Rate::of(row.bytes, length).0);
        }
        past
    }

    /// `None` if too little was seen for an absent owner to mean anything.
    pub fn from_answer(direction: &Direction, by: Option<Grouping>) -> Option<Self> {
        let length = std::time::Duration::try_from_secs_f64(direction.seconds).ok()?;
        direction.claimed_bytes.filter(|_| direction.verdict != crate::answer::Verdict::Unknown)?;
        Some(Self::of(Rate::of(direction.measured_bytes?, length), direction.claims.iter(), length, by))
    }
}

/// Sets the usual rates from the same time on earlier `days`, or failing those from `just_before`.
pub(crate) fn mark(direction: &mut Direction, days: &[Past], just_before: Option<&Past>, by: Option<Grouping>) {
    let (baseline, basis): (_, Vec<&Past>) = match just_before {
        _ if !days.is_empty() => (Baseline::EarlierDays, days.iter().collect()),
        Some(past) => (Baseline::JustBefore, vec![past]),
        None => return,
    };
    let mean = |part: &dyn Fn(&Past) -> u64| total(basis.iter().map(|past| part(past))) / basis.len() as u64;
    (direction.baseline, direction.usual_bps) = (Some(baseline), Some(mean(&|past| past.measured)));
    // Two jobs of one user and program were one on another day, and share its rate.
    let mut alike: BTreeMap<Key, u64> = BTreeMap::new();
    direction.claims.iter().for_each(|row| *alike.entry(Key::on_any_day(row, by)).or_default() += row.bytes);
    let length = std::time::Duration::try_from_secs_f64(direction.seconds).unwrap_or_default();
    for row in direction.claims.iter_mut().filter(|row| row.owner.kind != Kind::LostInTransit) {
        let key = Key::on_any_day(row, by);
        let then = |past: &Past| scale(past.owners.get(&key).copied().unwrap_or(0), row.bytes, alike[&key]);
        let most = days.iter().chain(just_before).map(then).max().unwrap_or(0);
        row.usual_bps = Some(mean(&then));
        row.new = row.owner.kind == Kind::Process && most < Rate::of(row.bytes, length).0 / NEGLIGIBLE;
    }
}
