//! One look at all links, hosts and sources.

use std::collections::BTreeSet;

use super::hosts::HostSighting;
use super::links::Look;
use super::{FindingKind, Sighting, Watch, cables, hosts, link_states, no_data, outages, unmeasured};
use crate::answer::Explanation;
use crate::attribute::grouping::Teams;
use crate::diagnose::fleet_correlation::Host;
use crate::query::figures::Options;
use crate::samples::books::Books;
use crate::summary::attendance::Attendance;
use crate::topology::Bundle;

/// What a look has read.
pub struct Seen<'a> {
    /// Only its roster is used.
    pub books: &'a Books<'a>,
    pub attendance: &'a Attendance,
    pub fleet: &'a [Host],
    pub teams: &'a Teams,
    pub links: &'a [(Bundle, Explanation)],
}

/// All but the sightings of each direction of a link, which may need a closer [`Look`].
pub struct Survey {
    pub hosts: Vec<HostSighting>,
    /// Of silent sources, and of links that are down or not measured.
    pub others: Vec<Sighting>,
    /// The keys of the subjects that it can neither confirm nor clear.
    pub unseen: BTreeSet<String>,
}

impl Survey {
    /// Those of every link's answer.
    pub fn options() -> Options {
        Options { rows: 3, brief: true, claims_only_in_trouble: true, ..Options::default() }
    }

    pub fn of(Seen { books, attendance, fleet, teams, links }: Seen, watch: &Watch) -> Self {
        let looks: Vec<Look> = links.iter().map(|(bundle, answer)| Look { bundle, answer }).collect();
        let apart: Vec<_> = looks.iter().map(|&look| cables::apart(look, watch.topology)).collect();
        let mut cables: Vec<Look> = Vec::new();
        for (&look, parts) in looks.iter().zip(&apart) {
            match parts {
                Some(parts) => cables.extend(parts.iter().map(|(bundle, answer)| Look { bundle, answer })),
                None => cables.push(look),
            }
        }
        let live = || watch.findings.iter().filter(|finding| finding.state.is_live());
        let troubled: BTreeSet<&String> = live().filter_map(|finding| finding.subject.link.as_ref()).collect();
        let of_links = looks
            .iter()
            .chain(&cables)
            .filter(|look| troubled.contains(&look.bundle.name))
            .flat_map(|look| look.unseen(watch));
        let mut unseen: BTreeSet<String> = of_links.collect();
        for finding in live() {
            let is_silent = |switch: &String| {
                let last = attendance.silent_switches.get(switch).and_then(|times| times.end());
                last.is_some_and(|last| watch.now.since(last) <= watch.pace.fresh)
            };
            // A switch that is silent shows neither its ports' names nor their states.
            let is_of_ports = matches!(finding.subject.kind, FindingKind::Unmeasured | FindingKind::Down);
            if is_of_ports && finding.subject.switch.as_ref().is_some_and(is_silent) {
                unseen.insert(finding.subject.key());
            }
        }
        let blind = no_data::sightings(books, attendance, &link_states::devices_cut_off(&looks, watch), watch);
        let (down, spoken_for) = outages::sightings(books, attendance, &cables, &blind, watch);
        unseen.extend(spoken_for);
        Self {
            hosts: hosts::sightings(books, fleet, teams, watch),
            others: [blind, down, unmeasured::sightings(&cables, attendance, watch)].concat(),
            unseen,
        }
    }
}
