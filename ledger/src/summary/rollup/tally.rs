//! How all links and sources did in one slot or many, by name where they did badly.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::answer::{Explanation, Verdict};
use crate::model::time::Span;
use crate::samples::books::Books;
use crate::samples::missing_reports::{absences, unheard};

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
    /// Returns whether any agent is still awaited.
    pub(super) fn add_sources(&mut self, books: &Books, span: Span) -> bool {
        let due = Span::new(span.start, span.end.min(books.timing.horizon(books.now)));
        let mut is_awaiting = false;
        self.switches = books.topology.switches.len();
        for name in books.topology.switches.keys() {
            let silent: f64 = unheard(books, name, due).into_iter().map(Span::seconds).sum();
            self.silent_switches.extend((silent > 0.0).then(|| (name.clone(), silent)));
        }
        for host in books.roster.keys() {
            let absences = absences(books, host, due);
            let silent: f64 = absences.iter().map(|absence| absence.span.seconds()).sum();
            is_awaiting |= absences.iter().any(|absence| absence.awaited);
            let latest = books.reports(host).rfind(|report| report.span.overlap(due).is_some());
            self.agents += usize::from(silent > 0.0 || latest.is_some());
            self.counters_only += usize::from(latest.is_some_and(|report| report.is_counters_only()));
            self.silent_agents.extend((silent > 0.0).then(|| (host.clone(), silent)));
        }
        let missed = |silent: &BTreeMap<String, f64>, all: usize| silent.values().sum::<f64>() / all.max(1) as f64;
        if self.switches + self.agents > 0 {
            self.seen = due.seconds()
                - missed(&self.silent_switches, self.switches).max(missed(&self.silent_agents, self.agents));
        }
        is_awaiting
    }

    pub(super) fn add_link(&mut self, answer: &Explanation) {
        self.links += 1;
        match answer.verdict() {
            Verdict::Gap => self.gap.insert(answer.link.clone()),
            Verdict::Overclaimed => self.overclaimed.insert(answer.link.clone()),
            Verdict::Unknown => self.unknown.insert(answer.link.clone()),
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
