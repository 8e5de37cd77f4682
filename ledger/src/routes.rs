//! Which sites' traffic crosses a link.

use std::collections::BTreeSet;

use crate::topology::{Link, Topology};

/// Why the traffic on a link cannot be told from the topology.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoute {
    #[error("this port is in no link, so nothing says whose traffic crosses it; add a [[link]] for it")]
    Loose,
    #[error("both ends are in site {0}, and claims are only placed by site")]
    WithinSite(String),
    #[error("there is more than one path between {0} and {1}, so nothing says which traffic takes this one")]
    Ambiguous(String, String),
}

fn sites<'a>(topology: &'a Topology, link: &'a Link) -> Option<[&'a str; 2]> {
    Some([topology.site_of_end(&link.ends[0])?, topology.site_of_end(&link.ends[1])?])
}

/// Whether `link` joins two sites.
pub fn is_wan(topology: &Topology, link: &Link) -> bool {
    sites(topology, link).is_some_and(|[a, b]| a != b)
}

/// The sites behind each end of `link`. All traffic between the two sets crosses it, and no other.
pub fn sides<'a>(topology: &'a Topology, link: &'a Link) -> Result<[BTreeSet<&'a str>; 2], NoRoute> {
    let [a, b] = sites(topology, link).ok_or(NoRoute::Loose)?;
    if a == b {
        return Err(NoRoute::WithinSite(a.into()));
    }
    let others = topology.links().iter().filter(|other| other.ends != link.ends);
    let edges: Vec<[&str; 2]> = others.filter_map(|other| sites(topology, other)).collect();
    let reach = |from: &'a str| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(site) = next.pop() {
            if seen.insert(site) {
                next.extend(edges.iter().filter(|edge| edge.contains(&site)).flatten());
            }
        }
        seen
    };
    let near = reach(a);
    if near.contains(b) { Err(NoRoute::Ambiguous(a.into(), b.into())) } else { Ok([near, reach(b)]) }
}
