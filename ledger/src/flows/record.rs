//! What a record keeps of one direction's flow samples.
//!
//! These are stored as MessagePack arrays: add a field only at the end of its struct, and with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::check::Comparison;
use super::points::{Spot, Talker};
use crate::model::flow_sample::{Conversation, Exporting};
use crate::model::ranking::Ranking;

const REASONS: usize = 16;
const VICTIMS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PointRecord {
    /// The ports of the link's members that it shows, at the sending end.
    pub members: BTreeSet<String>,
    pub rate: Option<u32>,
    pub exporting: Exporting,
    /// Of the time whose records are all in: the minutes that agreed with the counter, and those that did not.
    pub agreeing: Comparison,
    pub differing: Comparison,
    /// Of the time that `talkers` is of, which leaves out the minutes that differed or were not sampled.
    pub covered: Comparison,
    pub talkers: Ranking<Talker>,
    /// With the owners too, while its member of a bundle was full.
    pub while_full: Ranking<Talker>,
}

impl PointRecord {
    /// The counted bytes of the covered time whose samples are not in, as when its records are late or no server listened.
    pub fn awaited(&self) -> f64 {
        let Self { covered, agreeing, .. } = self;
        let in_all = covered.counted - covered.sampled.bytes;
        let short = in_all.min(in_all - (agreeing.counted - agreeing.sampled.bytes));
        if short > (covered.variance - agreeing.variance).max(0.0).sqrt() * 2.0 { short } else { 0.0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowRecord {
    pub points: BTreeMap<Spot, PointRecord>,
    /// By the port and the reason.
    pub discards: BTreeMap<(String, String), Ranking<Conversation>>,
    pub names: BTreeMap<IpAddr, String>,
}

impl FlowRecord {
    /// `later` is of the time after.
    pub fn merge(&mut self, later: Self) {
        for (spot, later) in later.points {
            let own = self.points.entry(spot).or_default();
            own.members.extend(later.members);
            if later.agreeing.sampled.samples + later.differing.sampled.samples + later.covered.sampled.samples > 0.0 {
                own.rate = later.rate;
            }
            own.exporting = Exporting { lost: own.exporting.lost.max(later.exporting.lost), ..later.exporting };
            own.agreeing.merge(&later.agreeing);
            own.differing.merge(&later.differing);
            own.covered.merge(&later.covered);
            own.talkers.merge(&later.talkers, 1.0);
            own.while_full.merge(&later.while_full, 1.0);
        }
        later
            .discards
            .into_iter()
            .for_each(|(key, victims)| self.discards.entry(key).or_default().merge(&victims, 1.0));
        self.names.extend(later.names);
    }

    fn conversations(&self) -> impl Iterator<Item = &Conversation> {
        let talkers = self.points.values().flat_map(|point| point.talkers.keys().chain(point.while_full.keys()));
        talkers.filter_map(Talker::unclaimed).chain(self.discards.values().flat_map(Ranking::keys))
    }

    pub(super) fn name_from(&mut self, names: &BTreeMap<IpAddr, String>) {
        let addresses = self.conversations().flat_map(|one| [one.source, one.destination]);
        self.names = addresses.filter_map(|address| Some((address, names.get(&address)?.clone()))).collect();
    }

    /// Bounds its size, with the `most` largest talkers of each point.
    pub fn fold(&mut self, most: usize) {
        for point in self.points.values_mut() {
            point.talkers.fold(most);
            point.while_full.fold(most);
        }
        let mut discards: Vec<_> = std::mem::take(&mut self.discards).into_iter().collect();
        discards.sort_by(|a, b| b.1.total().samples.total_cmp(&a.1.total().samples));
        self.discards = discards.into_iter().take(REASONS).collect();
        self.discards.values_mut().for_each(|victims| victims.fold(VICTIMS));
        let names = std::mem::take(&mut self.names);
        self.name_from(&names);
    }
}
