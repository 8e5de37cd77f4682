//! One look at all links, hosts and sources.

use std::collections::BTreeSet;

use super::links::Look;
use super::{Pace, Sighting, Watch, hosts, no_data, services};
use crate::answer::Explanation;
use crate::diagnose::fleet_correlation::Host;
use crate::model::time::Span;
use crate::query::explain::{Explainer, Options};
use crate::samples::books::Books;
use crate::topology::Bundle;

pub struct Survey {
    /// The links that were looked at, and their brief answers.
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
    /// These links' brief answers. A host's link that is in order lists no claims.
    pub fn answers(books: &Books, bundles: &[Bundle], pace: Pace) -> Vec<Explanation> {
        let explainer = Explainer::new(books, pace.span(books));
        let explain = |bundle: &Bundle, nameless| explainer.explain(bundle, &Options { nameless, ..Self::options() });
        let answer = |bundle: &Bundle| match explain(bundle, true) {
            first
                if bundle.is_a_hosts()
                    && first.directions.iter().any(|way| {
                        way.concern() > 0 || !way.full.is_empty() || way.transit.is_some_and(|one| one.during.is_some())
                    }) =>
            {
                explain(bundle, false)
            }
            first => first,
        };
        bundles.iter().map(answer).collect()
    }

    pub fn options() -> Options {
        Options { rows: 3, brief: true, ..Options::default() }
    }

    pub fn take(books: &Books, fleet: &[Host], watch: &Watch) -> Self {
        let bundles: Vec<Bundle> = books.topology.watched().collect();
        let answers = Self::answers(books, &bundles, watch.pace);
        Self::of(books, fleet, watch, bundles, answers)
    }

    /// With links that were judged elsewhere. Those with a live finding must be among them.
    pub fn of(books: &Books, fleet: &[Host], watch: &Watch, bundles: Vec<Bundle>, answers: Vec<Explanation>) -> Self {
        let troubled: BTreeSet<&String> =
            watch.findings.iter().filter_map(|finding| finding.subject.link.as_ref()).collect();
        let looks = bundles.iter().zip(&answers).filter(|(bundle, _)| troubled.contains(&bundle.name));
        let unseen = looks
            .flat_map(|(bundle, answer)| Look { topology: books.topology, bundle, answer }.unseen(watch))
            .collect();
        Self {
            hosts: hosts::sightings(books, fleet, watch),
            others: [no_data::sightings(books, watch), services::sightings(books, watch)].concat(),
            bundles,
            answers,
            unseen,
        }
    }
}
