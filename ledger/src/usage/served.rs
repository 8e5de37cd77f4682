//! Bytes that are charged to the end that served them, although the end that asked for them has an agent.
//!
//! That agent would have claimed them had it been running, so the owner that they are under is not their cause.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::names::{Amounts, By, Name};
use crate::answer::ClaimRow;
use crate::attribute::grouping::Teams;
use crate::model::text::{some_of, volume};
use crate::model::traffic::{add, scale, total};
use crate::samples::books::Enrolment;
use crate::summary::record::Way;

/// Up to one part in this many of a link's bytes, it may be timing and loss.
const SLIGHT: u64 = 100;

/// The hosts that have or had an agent, by each name that they can have as a peer.
#[derive(Default)]
pub struct Agents(HashMap<String, String>);

impl Agents {
    pub fn of<'a>(hosts: impl IntoIterator<Item = (&'a String, &'a Enrolment)>) -> Self {
        let mut all = HashMap::default();
        for (host, known) in hosts {
            let addresses = known.interfaces.iter().flat_map(|own| &own.addresses).map(ToString::to_string);
            all.extend(addresses.chain([host.clone()]).map(|peer| (peer, host.clone())));
        }
        Self(all)
    }

    /// The part of a row that is such.
    pub fn served(&self, row: &ClaimRow) -> u64 {
        if !row.served {
            return 0;
        }
        let to_agents = total(row.peers.iter().filter(|one| self.0.contains_key(&one.peer)).map(|one| one.bytes));
        scale(row.bytes, to_agents, total(row.peers.iter().map(|one| one.bytes)))
    }
}

#[derive(Default)]
pub struct Served {
    pub amounts: Amounts,
    hosts: BTreeSet<String>,
}

impl Served {
    pub fn add(&mut self, way: &Way, by: By, teams: &Teams, agents: &Agents) {
        for row in way.claimed.owners.ungrouped(Some(by.grouping())) {
            let bytes = agents.served(row);
            if bytes > 0 {
                add(self.amounts.entry(Name::of(row, by.stored()).shown(by, teams)).or_default(), bytes);
            }
            if bytes > way.usage.bytes / SLIGHT / 10 {
                self.hosts.extend(row.peers.iter().filter_map(|one| agents.0.get(&one.peer)).cloned());
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        total(self.amounts.values().copied())
    }

    /// `None` if it is slight beside the `measured` bytes.
    pub fn doubt(&self, measured: u64) -> Option<String> {
        let (largest, _) = self.amounts.iter().max_by_key(|(name, bytes)| (**bytes, *name))?;
        (self.bytes() > measured / SLIGHT && !self.hosts.is_empty()).then(|| {
            format!(
                "{} is charged to the end that served it, mostly {}, as no agent on {} claimed it. That agent may not have been running.",
                volume(self.bytes()),
                largest.name,
                some_of(&self.hosts)
            )
        })
    }
}
