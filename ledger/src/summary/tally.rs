//! How all links and sources did in one slot or many, by name where they did badly.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::attendance::Attendance;
use crate::answer::Verdict;
use crate::model::intervals::Intervals;

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The most that there were at once.
    pub links: usize,
    pub switches: usize,
    pub agents: usize,
    pub counters_only: usize,
    pub gap: BTreeSet<String>,
    pub overclaimed: BTreeSet<String>,
    /// Never judged.
    pub unknown: BTreeSet<String>,
    /// Seconds.
    pub silent_switches: BTreeMap<String, f64>,
    pub silent_agents: BTreeMap<String, f64>,
    /// Seconds, each weighted by the share of the switches or of the agents that reported, whichever is less.
    pub seen: f64,
}

impl Tally {
    /// Without any link yet. Data that is missing for `downtime`, when no server ran, is no source's fault.
    pub fn of(attendance: Attendance, downtime: &Intervals) -> Self {
        let Attendance { span, switches, agents, counters_only, .. } = attendance;
        let missed = |silent: &BTreeMap<String, Intervals>, all: usize| {
            silent.values().map(|times| times.length().as_secs_f64()).sum::<f64>() / all.max(1) as f64
        };
        let missed = missed(&attendance.silent_switches, switches).max(missed(&attendance.silent_agents, agents));
        let seen = if switches + agents > 0 { span.seconds() - missed } else { 0.0 };
        let seconds = |all: BTreeMap<String, Intervals>| -> BTreeMap<String, f64> {
            let own = all.into_iter().map(|(name, silent)| (name, silent.without(downtime).length().as_secs_f64()));
            own.filter(|(_, seconds)| *seconds > 0.0).collect()
        };
        let silent_switches = seconds(attendance.silent_switches);
        let silent_agents = seconds(attendance.silent_agents);
        Self { switches, agents, counters_only, silent_switches, silent_agents, seen, ..Self::default() }
    }

    pub fn add_link(&mut self, link: &str, verdict: Verdict) {
        self.links += 1;
        match verdict {
            Verdict::Gap => self.gap.insert(link.into()),
            Verdict::Overclaimed => self.overclaimed.insert(link.into()),
            Verdict::Unknown => self.unknown.insert(link.into()),
            Verdict::Balanced => false,
        };
    }

    pub fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        let join = |mut all: Self, more: Self| {
            (all.links, all.switches) = (all.links.max(more.links), all.switches.max(more.switches));
            (all.agents, all.counters_only) = (all.agents.max(more.agents), all.counters_only.max(more.counters_only));
            all.gap.extend(more.gap);
            all.overclaimed.extend(more.overclaimed);
            all.unknown.retain(|link| more.unknown.contains(link));
            for (sums, silent) in
                [(&mut all.silent_switches, more.silent_switches), (&mut all.silent_agents, more.silent_agents)]
            {
                silent.into_iter().for_each(|(name, seconds)| *sums.entry(name).or_default() += seconds);
            }
            all.seen += more.seen;
            all
        };
        let mut whole = parts.into_iter().reduce(join).unwrap_or_default();
        whole.overclaimed.retain(|link| !whole.gap.contains(link));
        whole
    }
}
