//! Which switches and agents were silent during some time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::intervals::Intervals;
use crate::model::time::Span;
use crate::samples::books::{Books, Distrust};
use crate::samples::margins::Margins;
use crate::samples::missing_ports::{MissingPort, missing_ports};
use crate::samples::missing_reports::{absences, unheard};
use crate::topology::Port;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attendance {
    /// The time that it knows of.
    pub span: Span,
    pub switches: usize,
    /// Those that reported or should have, and those of them that could place none of their bytes.
    pub agents: usize,
    pub counters_only: usize,
    pub silent_switches: BTreeMap<String, Intervals>,
    pub silent_agents: BTreeMap<String, Intervals>,
    /// Some agent's reports may still come in time.
    pub is_awaiting: bool,
    #[serde(default)]
    pub missing_ports: BTreeMap<Port, MissingPort>,
}

impl Attendance {
    /// Of the hosts and switches that are `own`.
    pub fn of(books: &Books, own: &BTreeSet<String>, span: Span) -> Self {
        let span = Span::new(span.start, span.end.min(books.timing.horizon(books.now)).max(span.start));
        let around = Margins::of(books.topology, books.timing).hosts(span);
        let mut attendance = Self { span, ..Self::default() };
        for name in own.iter().filter(|name| books.topology.switches.contains_key(*name)) {
            let distrusted = || books.distrusted.get(name).into_iter().flatten();
            let held_up = || distrusted().filter(|(_, why)| *why == Distrust::WorkerDown).map(|(span, _)| *span);
            let holes = unheard(books, name, around).into_iter().filter_map(|hole| hole.overlap(span));
            let silent: Intervals = holes.flat_map(|hole| hole.without(held_up())).collect();
            attendance.switches += 1;
            attendance.missing_ports.extend(missing_ports(books, name, span));
            attendance.silent_switches.extend((!silent.is_empty()).then(|| (name.clone(), silent)));
        }
        for host in own.iter().filter(|name| books.roster.contains_key(*name)) {
            let absences = absences(books, host, span);
            let silent: Intervals = absences.iter().filter(|one| one.distrust.is_none()).map(|one| one.span).collect();
            let latest = books.reports(host).rfind(|report| report.span.overlap(span).is_some());
            attendance.is_awaiting |= absences.iter().any(|absence| absence.awaited);
            attendance.agents += usize::from(!absences.is_empty() || latest.is_some());
            attendance.counters_only += usize::from(latest.is_some_and(|report| report.is_counters_only()));
            attendance.silent_agents.extend((!silent.is_empty()).then(|| (host.clone(), silent)));
        }
        attendance
    }

    fn add_silences(&mut self, other: Self) {
        let both = [(&mut self.silent_switches, other.silent_switches), (&mut self.silent_agents, other.silent_agents)];
        for (own, more) in both {
            more.into_iter().for_each(|(name, silent)| own.entry(name).or_default().merge(&silent));
        }
        for (port, more) in other.missing_ports {
            let own = self.missing_ports.entry(port).or_default();
            own.during.merge(&more.during);
            own.new_name = more.new_name.or(own.new_name.take());
        }
        self.is_awaiting |= other.is_awaiting;
    }

    /// `other` is of other sources at the same time.
    pub fn add_shard(&mut self, other: Self) {
        self.switches += other.switches;
        self.agents += other.agents;
        self.counters_only += other.counters_only;
        self.add_silences(other);
    }

    /// `later` is of the time after.
    pub fn merge(&mut self, later: Self) {
        self.span = if self.span.is_empty() { later.span } else { self.span.hull(later.span) };
        self.switches = self.switches.max(later.switches);
        self.agents = self.agents.max(later.agents);
        self.counters_only = self.counters_only.max(later.counters_only);
        self.add_silences(later);
    }
}
