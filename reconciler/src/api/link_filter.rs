//! Which links a list has, and in what order. The command's list and the dashboard's are both made here.

use std::borrow::Borrow;

use ledger::answer::{Direction, Explanation, Verdict};
use ledger::findings::silence::Silence;
use ledger::model::time::Time;
use ledger::query::link_list::Sort;
use ledger::topology::{LinkKind, Port, Topology};

use super::asked;
use crate::state::Server;

pub struct Filter {
    pub site: Option<String>,
    pub role: Option<String>,
    /// A part of a link's name or of a port's.
    pub text: Option<String>,
    /// Leaves out the links whose only trouble is an accepted gap.
    pub hide_accepted: bool,
    pub sort: Sort,
}

pub struct Filtered<T> {
    pub shown: Vec<T>,
    /// Those that match, and are left out for their accepted gap.
    pub hidden: usize,
}

fn has_role(topology: &Topology, link: &Explanation, wanted: &str) -> bool {
    let ends = link.directions.iter().flat_map(|way| way.members.iter().map(|one| &one.from).chain([&way.from]));
    let declared = ends.filter_map(|end| topology.role(&Port::parse(end)?));
    let is_in_a_fabric =
        || topology.find_bundle(&link.link).is_some_and(|one| topology.fabric.role(&one.members[0]).is_some());
    declared.map(serde_json::to_value).chain([serde_json::to_value(link.kind)]).flatten().any(|role| role == wanted)
        || (wanted == "fabric" && link.kind == LinkKind::Other && is_in_a_fabric())
}

fn is_accepted(link: &Explanation, silences: &[Silence], now: Time) -> bool {
    let scopes = [format!("link:{}", link.link)];
    let is_known = |way: &Direction| {
        way.verdict == Verdict::Gap
            && way.concern() == 2
            && silences.iter().any(|one| one.accepts(&scopes, &way.from, way.gap_bps().unwrap_or(0), now))
    };
    let troubled = || link.directions.iter().filter(|way| way.concern() > 0);
    troubled().next().is_some() && troubled().all(is_known)
}

impl Filter {
    pub async fn apply<T: Borrow<Explanation>>(
        &self,
        server: &Server,
        topology: &Topology,
        mut links: Vec<T>,
    ) -> anyhow::Result<Filtered<T>> {
        let now = terminal::now();
        let silences = if self.hide_accepted { server.store.silences(now).await? } else { Vec::new() };
        let holds = asked::holding(self.text.as_deref());
        let has_port = |way: &Direction| holds(&way.from) || way.members.iter().any(|one| holds(&one.from));
        let is_wanted = |link: &Explanation| {
            (holds(&link.link) || link.directions.iter().any(has_port))
                && (self.site.is_none() || link.directions.iter().any(|way| way.from_site == self.site))
                && self.role.as_ref().is_none_or(|role| has_role(topology, link, role))
        };
        links.retain(|link| is_wanted(link.borrow()));
        let matched = links.len();
        links.retain(|link| !is_accepted(link.borrow(), &silences, now));
        self.sort.arrange(&mut links);
        Ok(Filtered { hidden: matched - links.len(), shown: links })
    }
}
