//! Bytes that the end that served them claimed until the end that asked got its first agent.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::names::{Amounts, By, Name};
use crate::attribute::grouping::Teams;
use crate::model::text::{some_of, volume};
use crate::model::time::Time;
use crate::model::traffic::{add, scale, total};
use crate::samples::books::Enrolment;
use crate::summary::record::Way;

/// Up to one part in this many of a link's bytes is not worth a word.
const SLIGHT: u64 = 100;

/// The hosts that got their first agent after some time, by their addresses, each with when.
#[derive(Default)]
pub struct NewAgents(HashMap<String, (String, Time)>);

impl NewAgents {
    pub fn since<'a>(time: Time, hosts: impl IntoIterator<Item = (&'a String, &'a Enrolment)>) -> Self {
        let mut all = HashMap::default();
        for (host, known) in hosts.into_iter().filter(|(_, known)| known.reported.start > time) {
            let addresses = known.interfaces.iter().flat_map(|own| &own.addresses);
            all.extend(addresses.map(|address| (address.to_string(), (host.clone(), known.reported.start))));
        }
        Self(all)
    }
}

/// What went to hosts that had no agent yet, as far as the rows' largest peers show it.
#[derive(Default)]
pub struct BeforeAgents {
    pub amounts: Amounts,
    hosts: BTreeSet<String>,
}

impl BeforeAgents {
    /// `way` is of the time from `start`.
    pub fn of(way: &Way, start: Time, by: By, teams: &Teams, NewAgents(agents): &NewAgents) -> Self {
        let mut own = Self::default();
        let (_, stopped) = way.agents_not_running();
        let had_none = |peer: &String| {
            let (host, since) = agents.get(peer)?;
            (*since > start && !stopped.contains(&host.as_str())).then_some(host)
        };
        for row in way.claimed.owners.ungrouped(Some(by.grouping())).filter(|row| row.served) {
            let new = || row.peers.iter().filter_map(|one| Some((had_none(&one.peer)?, one.bytes)));
            let listed = total(row.peers.iter().map(|one| one.bytes));
            let bytes = scale(row.bytes, total(new().map(|(_, bytes)| bytes)), listed);
            if bytes > 0 {
                add(own.amounts.entry(Name::of(row, by.stored()).shown(by, teams)).or_default(), bytes);
                own.hosts.extend(new().map(|(host, _)| host.clone()));
            }
        }
        own
    }

    pub fn bytes(&self) -> u64 {
        total(self.amounts.values().copied())
    }

    /// `None` if it is slight beside the `measured` bytes.
    pub fn doubt(&self, measured: u64) -> Option<String> {
        let (largest, _) = self.amounts.iter().max_by_key(|(name, bytes)| (**bytes, *name))?;
        (self.bytes() > measured / SLIGHT).then(|| {
            format!(
                "about {} is charged to the end that served it, mostly {}, as {} had no agent yet.",
                volume(self.bytes()),
                largest.name,
                some_of(&self.hosts)
            )
        })
    }
}
