//! The links that a topology by itself leaves without a verdict.

use std::collections::BTreeMap;

use super::routes::{Map, NoRoute};
use super::{Bundle, Topology};

pub struct Unjudged {
    pub bundle: Bundle,
    pub why: NoRoute,
    /// Only while two sites other than its own exchange traffic.
    pub is_partial: bool,
}

impl Unjudged {
    pub fn words(&self) -> String {
        let name = &self.bundle.name;
        match &self.why {
            NoRoute::Ambiguous(route) => {
                let when = if self.is_partial {
                    format!(" while {} sends to {}", route.from, route.to)
                } else {
                    String::new()
                };
                format!(
                    "the books of {name} will be unknown{when}, unless the switches give their routes: {}",
                    self.why
                )
            }
            why => format!("the books of {name} will be unknown: {why}"),
        }
    }
}

impl Topology {
    /// Each direction's own missing route, and for a link that lacks none the first of other sites'.
    fn without_routes(&self) -> Vec<Unjudged> {
        let map = Map::of(self);
        let mut by_edge: BTreeMap<usize, Vec<Unjudged>> = BTreeMap::new();
        let sites = map.sites();
        for (from, to) in sites.iter().flat_map(|&from| sites.iter().map(move |&to| (from, to))) {
            for hop in map.path(from, to, &|_| true).maybe {
                let Some(bundle) = &map.edges[hop.edge].bundle else { continue };
                let is_partial = map.sites_of(hop) != [from, to];
                let all = by_edge.entry(hop.edge).or_default();
                all.retain(|known| is_partial || !known.is_partial);
                if !is_partial || all.is_empty() {
                    all.push(Unjudged {
                        bundle: bundle.clone(),
                        why: NoRoute::Ambiguous(map.guess(from, to)),
                        is_partial,
                    });
                }
            }
        }
        by_edge.into_values().flatten().collect()
    }

    /// Why a link inside a site has no books, if it has none.
    pub fn fault_of(&self, bundle: &Bundle) -> Option<NoRoute> {
        let miscabled = bundle.members.iter().find_map(|link| link.miscabled.clone()).map(NoRoute::Fault);
        match self.fabric.role(&bundle.members[0])? {
            Ok(group) => miscabled.or(self.fabric.groups[*group].fault.clone()),
            Err(why) => miscabled.or(Some(why.clone())),
        }
    }

    pub fn unjudged(&self) -> Vec<Unjudged> {
        let faulty = |bundle: Bundle| {
            let why = self.fault_of(&bundle).filter(|why| matches!(why, NoRoute::Fault(_)))?;
            Some(Unjudged { bundle, why, is_partial: false })
        };
        let inside = self.bundles().filter(|bundle| !bundle.is_a_hosts()).filter_map(faulty);
        self.without_routes().into_iter().chain(inside).collect()
    }

    /// Those that had a verdict in `before`.
    pub fn newly_unjudged(&self, before: &Self) -> Vec<Unjudged> {
        let old = before.unjudged();
        let had_one = |new: &Unjudged| {
            before.counterpart(&new.bundle).is_some_and(|then| {
                !old.iter().any(|one| one.bundle.has(&then.members[0].name) && (new.is_partial || !one.is_partial))
            })
        };
        self.unjudged().into_iter().filter(had_one).collect()
    }
}
