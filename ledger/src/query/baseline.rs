//! Each owner's usual rate on a link, and whether it is new there.

use std::collections::BTreeMap;
use std::time::Duration;

use super::figures::Options;
use crate::answer::{Baseline, Direction, Grouping};
use crate::attribute::grouping::Key;
use crate::model::time::SLOT;
use crate::model::traffic::{Rate, add, scale, total};
use crate::summary::record::Way;

/// An owner is new if it has never had one part in this many of its present rate.
const NEGLIGIBLE: u64 = 20;
/// And if it now has one part in this many of the traffic.
const NOTABLE: u64 = 1000;

/// One direction of a link at some earlier time.
#[derive(Clone, Debug, Default)]
pub struct Past {
    measured: Rate,
    /// Each owner's bytes, and the time in which agents reported them.
    owners: BTreeMap<Key, u64>,
    time: Duration,
}

impl Past {
    /// `None` if less than `shortest` was seen, which is too little for an absent owner to mean anything; or if
    /// ports are asked for, and over a tenth of the bytes have none.
    pub fn of(way: &Way, shortest: Duration, options: &Options) -> Option<Self> {
        let time: Duration = way.usage.measured.spans().iter().map(|&span| way.claimed.reported.within(span)).sum();
        if time < shortest || way.no_route.is_some() {
            return None;
        }
        let with_ports = way.claimed.owners.ungrouped(options.by).filter(|row| row.port.is_some());
        if options.by == Some(Grouping::Port) && total(with_ports.map(|row| row.bytes)) < way.claimed.bytes / 10 * 9 {
            return None;
        }
        let mut owners = BTreeMap::new();
        for (_, row) in way.claimed.owners.rows(options.by, &options.teams) {
            add(owners.entry(Key::on_any_day(&row, options.by)).or_default(), row.bytes);
        }
        Some(Self { measured: Rate::of(way.usage.bytes, way.usage.time), owners, time })
    }

    fn bytes(&self, key: &Key) -> u64 {
        self.owners.get(key).copied().unwrap_or(0)
    }
}

/// What a span is compared with.
#[derive(Default)]
pub struct Earlier {
    /// The same time on earlier days.
    pub days: Vec<Past>,
    pub just_before: Option<Past>,
    /// All of the days before that, in which an owner that comes and goes has been seen.
    pub history: Option<Past>,
}

impl Earlier {
    /// Sets the usual rates from earlier days, or failing those from just before.
    pub fn mark(&self, direction: &mut Direction, options: &Options) {
        let (baseline, basis): (_, Vec<&Past>) = match &self.just_before {
            _ if !self.days.is_empty() => (Baseline::EarlierDays, self.days.iter().collect()),
            Some(past) => (Baseline::JustBefore, vec![past]),
            None => return,
        };
        let mean = |part: &dyn Fn(&Past) -> u64| total(basis.iter().map(|past| part(past))) / basis.len() as u64;
        direction.baseline = Some(baseline);
        direction.usual_bps = Some(mean(&|past| past.measured.0));
        // Two jobs of one user and program were one on another day, and share its rate.
        let mut alike: BTreeMap<Key, u64> = BTreeMap::new();
        direction
            .claims
            .iter()
            .for_each(|row| add(alike.entry(Key::on_any_day(row, options.by)).or_default(), row.bytes));
        let length = Duration::try_from_secs_f64(direction.seconds).unwrap_or_default();
        let notable = direction.measured_bytes.unwrap_or(0) / NOTABLE;
        let can_be_new = options.by != Some(Grouping::Port) || self.history.is_some();
        for row in direction.claims.iter_mut().filter(|row| !row.owner.kind.is_the_links()) {
            let key = Key::on_any_day(row, options.by);
            let then = |past: &Past| scale(Rate::of(past.bytes(&key), past.time).0, row.bytes, alike[&key]);
            let rate = Rate::of(row.bytes, length);
            let is_absent = self.days.iter().chain(&self.just_before).all(|past| then(past) < rate.0 / NEGLIGIBLE);
            let was_seen = |past: &&Past| past.bytes(&key) > rate.bytes_in(length.min(SLOT)) / NEGLIGIBLE;
            let at_other_times = self.history.as_ref().filter(|_| is_absent).filter(was_seen);
            row.usual_bps = Some(at_other_times.map_or_else(|| mean(&then), then));
            row.new =
                can_be_new && row.owner.is_a_workload() && is_absent && at_other_times.is_none() && row.bytes > notable;
        }
    }
}
