//! A link by time, for drawing. Its rates are estimates; what it marks as a gap is one by the ledger's own verdict.

pub mod draw;
mod overlay;

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::figures::Asked;
use crate::answer::{ClaimRow, Direction};
use crate::model::owner::Kind;
use crate::model::series::{Grid, Series, whole};
use crate::model::time::Time;
use crate::model::traffic::total;
use crate::topology::Bundle;
use crate::topology::history::Change;

/// The most owners with a layer of their own, and the most steps.
const LAYERS: usize = 8;
const STEPS: u32 = 360;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    pub row: ClaimRow,
    /// It means nothing where `claimed_bps` is `None`.
    pub bps: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub start: Time,
    pub end: Time,
    pub unclaimed_bps: u64,
    pub uncertainty_bps: u64,
}

/// What passed a port on its way to or from the link, less what agents claim there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortLine {
    pub port: String,
    pub bps: Vec<Option<u64>>,
}

/// One direction. Each list of figures has one for each step, which is `None` if it is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chart {
    pub from: String,
    pub to: String,
    pub way: String,
    pub capacity_bps: Option<u64>,
    pub measured_bps: Vec<Option<u64>>,
    pub claimed_bps: Vec<Option<u64>>,
    /// They add up to `claimed_bps`. The steadiest is first, and a last one of kind `other` holds the smallest.
    pub owners: Vec<Layer>,
    pub gaps: Vec<Gap>,
    pub dropped_per_second: Vec<Option<f64>>,
    pub last_week_bps: Vec<Option<u64>>,
    /// With `from_rollups` they are known only in the gaps, and only while samples are kept.
    pub ports: Vec<PortLine>,
    /// The gaps are so long that `ports` are the means of a few minutes of each step.
    #[serde(default)]
    pub ports_sampled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    pub link: String,
    pub start: Time,
    pub step_seconds: f64,
    pub from_rollups: bool,
    pub ways: Vec<Chart>,
    pub changes: Vec<Change>,
}

impl Timeline {
    fn new(bundle: &Bundle, grid: &Grid, ways: [Chart; 2]) -> Self {
        let (start, step_seconds) = (grid.span(0..0).start, grid.step.as_secs_f64());
        Self { link: bundle.name.clone(), start, step_seconds, ways: ways.into(), ..Self::default() }
    }
}

impl Chart {
    /// With its owners stacked. `is_claimable` says of each step whether agents reported in it.
    fn new(
        Asked { topology, bundle, .. }: Asked,
        from: usize,
        mut owners: Vec<(ClaimRow, Series)>,
        is_claimable: &[bool],
    ) -> Self {
        // By the squares, so that an owner who filled the link for minutes is not lost in a week.
        let weight = |(row, series): &(ClaimRow, Series)| {
            if row.owner.kind == Kind::Other { -1.0 } else { series.iter().map(|rate| rate * rate).sum::<f64>() }
        };
        owners.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let rest = owners.split_off(owners.iter().take(LAYERS).filter(|one| weight(one) > 0.0).count());
        owners.sort_by_key(|(_, series)| series.iter().filter(|&&rate| rate == 0.0).count() * 8 / series.len().max(1));
        if !rest.is_empty() {
            let series = (0..is_claimable.len()).map(|step| rest.iter().map(|(_, own)| own[step]).sum()).collect();
            let (bytes, count) = (total(rest.iter().map(|(row, _)| row.bytes)), rest.iter().map(|(row, _)| row.owners));
            owners.push((ClaimRow { bytes, owners: count.sum(), ..ClaimRow::default() }, series));
        }
        let layer = |(row, series): (ClaimRow, Series)| Layer {
            row,
            bps: series.into_iter().map(|rate| whole(rate * 8.0)).collect(),
        };
        let owners: Vec<Layer> = owners.into_iter().map(layer).collect();
        let claimed =
            |(step, &is_known): (usize, &bool)| is_known.then(|| total(owners.iter().map(|one| one.bps[step])));
        let ends = [from, 1 - from].map(|end| &bundle.members[0].ends[end]);
        let [from_site, to_site] = ends.map(|end| topology.site_of_end(end).map(String::from));
        let [from, to] = [from, 1 - from].map(|end| topology.end_name(bundle, end));
        Self {
            way: Direction { from: from.clone(), to: to.clone(), from_site, to_site, ..Direction::default() }.way(),
            from,
            to,
            claimed_bps: is_claimable.iter().enumerate().map(claimed).collect(),
            last_week_bps: vec![None; is_claimable.len()],
            owners,
            ..Self::default()
        }
    }
}

/// The runs of `steps`, which are in order. A break of up to `slack` steps does not end one.
fn runs(steps: impl Iterator<Item = usize>, slack: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for step in steps {
        match runs.last_mut() {
            Some(last) if step <= last.end + slack => last.end = step + 1,
            _ => runs.push(step..step + 1),
        }
    }
    runs
}
