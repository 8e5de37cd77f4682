//! One look at all links, hosts and sources.

use std::collections::BTreeSet;

use super::links::Look;
use super::{Sighting, Watch, hosts, no_data};
use crate::answer::Explanation;
use crate::diagnose::fleet_correlation::Host;
use crate::model::time::Span;
use crate::query::figures::Options;
use crate::samples::books::Books;
use crate::summary::attendance::Attendance;
use crate::topology::Bundle;

pub struct Survey {
    /// Each with the host that shows it best, and when.
    pub hosts: Vec<(Sighting, String, Span)>,
    /// Of silent sources, which have no answer behind them.
    pub others: Vec<Sighting>,
    /// The keys that it can neither confirm nor clear.
    pub unseen: BTreeSet<String>,
}

impl Survey {
    /// Those of every link's answer.
    pub fn options() -> Options {
        Options { rows: 3, brief: true, claims_only_in_trouble: true, ..Options::default() }
    }

    /// Only the roster of `books` is read.
    pub fn of(
        books: &Books,
        attendance: &Attendance,
        fleet: &[Host],
        watch: &Watch,
        links: &[(Bundle, Explanation)],
    ) -> Self {
        let troubled: BTreeSet<&String> =
            watch.findings.iter().filter_map(|finding| finding.subject.link.as_ref()).collect();
        let looks = links.iter().filter(|(bundle, _)| troubled.contains(&bundle.name));
        let unseen = looks.flat_map(|(bundle, answer)| Look { topology: books.topology, bundle, answer }.unseen(watch));
        Self {
            hosts: hosts::sightings(books, fleet, watch),
            others: no_data::sightings(books, attendance, watch),
            unseen: unseen.collect(),
        }
    }
}
