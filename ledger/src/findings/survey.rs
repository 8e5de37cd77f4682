//! One look at all links, hosts and sources.

use std::collections::BTreeSet;

use super::links::Look;
use super::{Sighting, Watch, blind, hosts, services};
use crate::books::Books;
use crate::explain::{Explainer, Options};
use crate::explanation::Explanation;
use crate::fleet::Host;
use crate::time::Span;
use crate::topology::Bundle;

pub struct Survey {
    /// Every link, and its brief answer.
    pub bundles: Vec<Bundle>,
    pub answers: Vec<Explanation>,
    /// Each with the host that shows it best, and when.
    pub hosts: Vec<(Sighting, String, Span)>,
    /// Of silent sources and of services, which have no answer behind them.
    pub others: Vec<Sighting>,
    /// The keys that it can neither confirm nor clear.
    pub unseen: BTreeSet<String>,
}

impl Survey {
    pub fn take(books: &Books, fleet: &[Host], watch: &Watch) -> Self {
        let (explainer, options) =
            (Explainer::new(books, watch.pace.span(books)), Options { rows: 3, brief: true, ..Options::default() });
        let bundles: Vec<Bundle> = books.topology.watched().collect();
        let answers: Vec<Explanation> = bundles.iter().map(|bundle| explainer.explain(bundle, &options)).collect();
        let troubled: BTreeSet<&String> =
            watch.findings.iter().filter_map(|finding| finding.subject.link.as_ref()).collect();
        let looks = bundles.iter().zip(&answers).filter(|(bundle, _)| troubled.contains(&bundle.name));
        let unseen = looks
            .flat_map(|(bundle, answer)| Look { topology: books.topology, bundle, answer }.unseen(watch))
            .collect();
        Self {
            hosts: hosts::sightings(books, fleet, watch),
            others: [blind::sightings(books, watch), services::sightings(books, watch)].concat(),
            bundles,
            answers,
            unseen,
        }
    }
}
