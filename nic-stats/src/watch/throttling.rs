//! Cgroups that their CPU quota stops.
//!
//! Those with a quota are read at each survey, and every second while a socket in one of them is dropping packets.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use ledger::model::host_health::{Permille, SocketDrops, Source, Throttle, Vitals};
use ledger::model::time::{Span, Time};

use super::cgroups::{Hierarchy, Mounts, Trees};
use super::files::{field, read};

pub struct Throttling {
    hierarchy: Option<Hierarchy>,
    surveyed: Option<Time>,
    /// When each was last read, with its periods and those in which it was stopped.
    counts: HashMap<PathBuf, (Time, u64, u64)>,
}

fn quota(folder: &Path, is_v2: bool) -> Option<Permille> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let (quota, period) = if is_v2 {
        let both = read(folder.join("cpu.max"))?;
        both.split_once(' ').and_then(|(quota, period)| number(quota).zip(number(period)))?
    } else {
        (number(&read(folder.join("cpu.cfs_quota_us"))?)?, number(&read(folder.join("cpu.cfs_period_us"))?)?)
    };
    Permille::try_from(ledger::model::traffic::scale(1000, quota, period)).ok()
}

impl Throttling {
    pub fn new(mounts: &Mounts) -> Self {
        Self { hierarchy: mounts.cpu.clone(), surveyed: None, counts: HashMap::new() }
    }

    pub fn read(&mut self, at: Time, trees: Option<&Trees>, dropping: &[SocketDrops]) -> Vitals {
        let Some(hierarchy) = &self.hierarchy else { return Vitals::default() };
        let readers: Vec<PathBuf> =
            dropping.iter().filter_map(|drops| Some(hierarchy.folder(drops.cgroup.as_ref()?))).collect();
        let above_readers =
            readers.iter().flat_map(|own| own.ancestors().take_while(|above| above.starts_with(&hierarchy.mount)));
        let all = trees.iter().flat_map(|trees| trees.cpu.iter()).map(|(folder, _)| folder.as_path());
        let mut throttles = Vec::new();
        for folder in above_readers.chain(all).collect::<BTreeSet<&Path>>() {
            let Some(quota) = quota(folder, hierarchy.is_v2) else { continue };
            let stat = read(folder.join("cpu.stat")).unwrap_or_default();
            let Some((periods, stopped)) = field(&stat, "nr_periods").zip(field(&stat, "nr_throttled")) else {
                continue;
            };
            // One that the last survey did not find, or that has been made again, counts from nothing.
            let known = self.counts.insert(folder.into(), (at, periods, stopped));
            let known =
                known.map(|(then, before, stops)| if periods < before { (then, 0, 0) } else { (then, before, stops) });
            let Some((since, before, stops)) = known.or(self.surveyed.map(|since| (since, 0, 0))) else { continue };
            let (cgroup, span) = (hierarchy.name(folder), Span::new(since, at));
            let throttle =
                Throttle { cgroup, span, periods: periods - before, throttled: stopped.saturating_sub(stops), quota };
            throttles.extend(Some(throttle).filter(Throttle::is_heavy));
        }
        if trees.is_some() {
            self.surveyed = Some(at);
            self.counts.retain(|_, (read, ..)| *read == at);
        }
        Vitals { seen: Source::Throttling.into(), throttles, ..Vitals::default() }
    }
}
