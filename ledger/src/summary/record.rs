//! What is known of one link over some time. Records of adjoining times merge into the record of the whole.
//!
//! Records are stored as MessagePack arrays, for 13 months. Add a field only at the end of its struct and with a
//! default, and never remove or reorder one. That holds for every type in here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link_samples::Misnamed;
use super::owners::{Keep, Owners, Rest};
use crate::attribute::notes::Note;
use crate::balance::bounds::Bounds;
use crate::balance::transit_loss::TransitLoss;
use crate::flows::record::FlowRecord;
use crate::measure::utilisation::Usage;
use crate::model::intervals::Intervals;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Traffic, add, known_sum, total};
use crate::samples::books::Distrust;
use crate::topology::routes::NoRoute;

/// The most counter rises that are kept to show the calculation.
const RISES: usize = 200;

/// Why nothing was measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unmeasured {
    #[default]
    NoSamples,
    NotInYet,
    /// No sample was taken within the span.
    TooShort,
    MembersApart,
    /// That member of a bundle has no samples.
    Member(String, Option<Misnamed>),
    Misnamed(Misnamed),
}

/// One link of a bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberRecord {
    pub link: String,
    pub ends: [String; 2],
    pub usage: Usage,
    /// From the very readings that the bundle's figure is of, so that the members add up to it.
    pub bytes: Option<u64>,
    pub transit: Option<TransitLoss>,
}

/// A port's byte counter at the start and at the end of a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rise {
    pub port: String,
    pub sending: bool,
    pub span: Span,
    pub shown: [u64; 2],
}

/// Bytes that agents counted and that are not among the claims.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unplaced {
    /// One end is not known.
    pub unknown_peer: u64,
    /// By the sending and the receiving site, which have several paths and no route.
    pub unrouted: BTreeMap<(String, String), u64>,
    pub outside: u64,
    pub bypassed: u64,
}

/// What agents claim of the time that was measured, or of all the time if none was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claimed {
    /// Whether a sum of zero means that nothing was claimed, rather than that nobody could tell.
    pub is_known: bool,
    /// When any agent reported.
    pub reported: Intervals,
    /// In the port's framing: all, those that have a user, and those that the senders' agents counted.
    pub bytes: u64,
    pub named: u64,
    pub by_senders: u64,
    /// As the agents counted them.
    pub raw: Traffic,
    pub owners: Owners,
    pub unplaced: Unplaced,
    /// By host: the NFS client's bytes that have no user, and those that have.
    pub nfs: BTreeMap<String, [u64; 2]>,
}

/// The time in which the link, or a member of it, was full.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Full {
    pub time: Duration,
    pub bytes: u64,
    pub owners: Owners,
}

/// What the bounds allow for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowances {
    pub cache_age: Duration,
    pub clock_error: Duration,
    /// The most that each of these can be.
    pub dropped_after: u64,
    pub dropped_before: u64,
    pub doubtful: u64,
}

/// Five minutes of one direction, for rates and percentiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub time: Duration,
    pub bytes: u64,
    /// What was unclaimed, if that was a gap.
    pub gap: u64,
}

/// The bytes of a [`Note`], and for some kinds when they moved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Noted {
    pub bytes: u64,
    pub during: Intervals,
}

/// One direction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Way {
    pub usage: Usage,
    pub unmeasured: Unmeasured,
    /// Empty unless the link is a bundle.
    pub members: Vec<MemberRecord>,
    /// `None` for a bundle, whose members have their own.
    pub transit: Option<TransitLoss>,
    pub rises: Vec<Rise>,
    /// The bytes that were counted at sending ports, and whether any were counted at a host's NIC.
    pub at_senders: u64,
    pub at_a_host: bool,
    /// What the host's driver counted of the same, and for how much of the time that is known.
    pub by_driver: (u64, Duration),
    /// Bytes a frame that the port counts beyond the agents', and whether it counts padding.
    pub framing: (i32, bool),
    pub claimed: Claimed,
    pub full: Full,
    /// Why the claims of some of its time cannot be told.
    pub no_route: Option<NoRoute>,
    pub bounds: Bounds,
    pub allowances: Allowances,
    /// By the receiving switches' counters, and the time that those measured. What never arrived is nobody's to claim.
    pub far_bounds: Bounds,
    pub far_time: Duration,
    /// Some bytes may yet be claimed, or belong to a host whose reports cannot be used.
    pub is_awaiting: bool,
    /// By hook, the hosts on which it was not active.
    pub blind: BTreeMap<String, BTreeSet<String>>,
    /// Time that format 1 could not judge, and whose reason it did not keep.
    pub unjudged: Duration,
    /// Only for a link between sites, or a group's uplinks.
    pub slots: BTreeMap<Time, Slot>,
    #[serde(default)]
    pub notes: BTreeMap<Note, Noted>,
    #[serde(default)]
    pub flows: FlowRecord,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The link's [identity](crate::topology::Bundle::port_keys).
    pub ports: [BTreeSet<String>; 2],
    /// From the first end, and from the second.
    pub ways: [Way; 2],
    /// The most hosts that could claim bytes here at one time.
    pub agents: usize,
    /// Those that owe reports, and those whose reports cannot be used.
    pub late: BTreeSet<String>,
    pub distrusted: BTreeMap<String, Distrust>,
}

impl Unmeasured {
    fn weight(&self) -> u8 {
        match self {
            Self::NotInYet => 0,
            Self::NoSamples => 1,
            Self::TooShort => 2,
            Self::MembersApart => 3,
            Self::Member(..) => 4,
            Self::Misnamed(_) => 5,
        }
    }
}

impl Claimed {
    fn merge(&mut self, later: Self) {
        self.is_known |= later.is_known;
        self.reported.merge(&later.reported);
        add(&mut self.bytes, later.bytes);
        add(&mut self.named, later.named);
        add(&mut self.by_senders, later.by_senders);
        self.raw += later.raw;
        self.owners.merge(later.owners);
        add(&mut self.unplaced.unknown_peer, later.unplaced.unknown_peer);
        add(&mut self.unplaced.outside, later.unplaced.outside);
        add(&mut self.unplaced.bypassed, later.unplaced.bypassed);
        for (sites, bytes) in later.unplaced.unrouted {
            add(self.unplaced.unrouted.entry(sites).or_default(), bytes);
        }
        for (host, both) in later.nfs {
            self.nfs.entry(host).or_default().iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
        }
    }
}

fn merge_transit(own: &mut Option<TransitLoss>, later: Option<TransitLoss>) {
    if let Some(later) = later {
        own.get_or_insert_default().merge(&later);
    }
}

impl Way {
    pub fn is_measured(&self) -> bool {
        !self.usage.measured.is_empty()
    }

    /// What was served to hosts whose agents were not running, and those hosts, the busiest first.
    pub fn agents_not_running(&self) -> (u64, Vec<&str>) {
        let mut all: Vec<(u64, &str)> = Vec::new();
        for (note, noted) in &self.notes {
            if let Note::AgentNotRunning(host) = note {
                all.push((noted.bytes, host));
            }
        }
        all.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
        let bytes = total(all.iter().map(|(bytes, _)| *bytes));
        (bytes, all.into_iter().map(|(_, host)| host).filter(|host| !host.is_empty()).collect())
    }

    fn fold_agents_not_running(&mut self, most: usize) {
        let rest: Vec<Note> =
            self.agents_not_running().1.into_iter().skip(most).map(|host| Note::AgentNotRunning(host.into())).collect();
        for note in rest {
            let bytes = self.notes.remove(&note).map_or(0, |noted| noted.bytes);
            add(&mut self.notes.entry(Note::AgentNotRunning(String::new())).or_default().bytes, bytes);
        }
    }

    pub fn noted(&self, note: &Note) -> u64 {
        self.notes.get(note).map_or(0, |noted| noted.bytes)
    }

    pub(super) fn add_rise(&mut self, rise: Rise) {
        let is_continued =
            |own: &&mut Rise| (own.span.end, own.shown[1], &own.port) == (rise.span.start, rise.shown[0], &rise.port);
        let has_room = self.rises.len() < RISES;
        match self.rises.iter_mut().rev().find(is_continued) {
            Some(own) => (own.span.end, own.shown[1]) = (rise.span.end, rise.shown[1]),
            None if has_room => self.rises.push(rise),
            None => {}
        }
    }

    pub(super) fn merge(&mut self, later: Self) {
        // Claims of a time that was not measured cannot be set against the counter.
        match (self.is_measured(), later.is_measured()) {
            (true, false) => {}
            (false, true) => self.claimed = later.claimed,
            _ => self.claimed.merge(later.claimed),
        }
        if !later.usage.measured.is_empty() {
            self.framing = later.framing;
        }
        self.usage.merge(&later.usage);
        if later.unmeasured.weight() > self.unmeasured.weight() {
            self.unmeasured = later.unmeasured;
        }
        for member in later.members {
            let Some(own) = self.members.iter_mut().find(|own| own.ends == member.ends) else {
                self.members.push(member);
                continue;
            };
            own.link = member.link;
            own.usage.merge(&member.usage);
            own.bytes = known_sum(own.bytes, member.bytes);
            merge_transit(&mut own.transit, member.transit);
        }
        merge_transit(&mut self.transit, later.transit);
        later.rises.into_iter().for_each(|rise| self.add_rise(rise));
        add(&mut self.at_senders, later.at_senders);
        self.at_a_host |= later.at_a_host;
        add(&mut self.by_driver.0, later.by_driver.0);
        self.by_driver.1 += later.by_driver.1;
        self.full.time += later.full.time;
        add(&mut self.full.bytes, later.full.bytes);
        self.full.owners.merge(later.full.owners);
        self.no_route = later.no_route.or(self.no_route.take());
        self.bounds.merge(&later.bounds);
        self.allowances.merge(later.allowances);
        self.far_bounds.merge(&later.far_bounds);
        self.far_time += later.far_time;
        self.unjudged += later.unjudged;
        self.is_awaiting |= later.is_awaiting;
        self.flows.merge(later.flows);
        later.blind.into_iter().for_each(|(hook, hosts)| self.blind.entry(hook).or_default().extend(hosts));
        for (note, noted) in later.notes {
            let own = self.notes.entry(note).or_default();
            add(&mut own.bytes, noted.bytes);
            own.during.merge(&noted.during);
        }
        for (start, slot) in later.slots {
            let own = self.slots.entry(start).or_default();
            own.time += slot.time;
            add(&mut own.bytes, slot.bytes);
            add(&mut own.gap, slot.gap);
        }
    }
}

impl Allowances {
    pub(super) fn merge(&mut self, other: Self) {
        self.cache_age = self.cache_age.max(other.cache_age);
        self.clock_error = self.clock_error.max(other.clock_error);
        add(&mut self.dropped_after, other.dropped_after);
        add(&mut self.dropped_before, other.dropped_before);
        add(&mut self.doubtful, other.doubtful);
    }
}

impl Record {
    /// `later` is of the time after, and faces the same way.
    pub fn merge(&mut self, later: Self) {
        self.ports.iter_mut().zip(later.ports).for_each(|(own, more)| own.extend(more));
        self.ways.iter_mut().zip(later.ways).for_each(|(own, later)| own.merge(later));
        self.agents = self.agents.max(later.agents);
        self.late.extend(later.late);
        self.distrusted.extend(later.distrusted);
    }

    /// `parts` are in order of time.
    pub fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts = parts.into_iter();
        let mut whole = parts.next().unwrap_or_default();
        parts.for_each(|part| whole.merge(part));
        whole
    }

    /// Turns it so that its first end is where `ports` has its first.
    pub fn face(&mut self, ports: &[BTreeSet<String>; 2]) {
        if is_turned(&self.ports, ports) == Some(true) {
            self.ports.reverse();
            self.ways.reverse();
        }
    }

    /// Each list of owners, in a fixed order.
    fn owners(&mut self) -> impl Iterator<Item = &mut Owners> {
        self.ways.iter_mut().flat_map(|way| [&mut way.claimed.owners, &mut way.full.owners])
    }

    /// Bounds its size, so that it can be stored.
    pub fn fold(&mut self, keep: Keep) {
        self.owners().for_each(|owners| owners.fold(keep));
        for way in &mut self.ways {
            way.flows.fold(keep.largest());
            way.fold_agents_not_running(keep.largest());
        }
    }

    /// Leaves only its totals, so that very many can be merged.
    pub fn drop_owners(&mut self) {
        self.owners().for_each(|owners| *owners = Owners::default());
        self.ways.iter_mut().for_each(|way| way.flows = FlowRecord::default());
    }

    /// The smaller owners by the grouping in that place, which are stored apart.
    pub fn take_rest(&mut self, place: usize) -> Vec<Rest> {
        self.owners().map(|owners| std::mem::take(&mut owners.rest[place])).collect()
    }

    /// For one that was stored before ports were. It must have its smaller owners by user.
    pub fn mark_ports_unrecorded(&mut self) {
        self.owners().for_each(Owners::mark_ports_unrecorded);
    }

    pub fn put_rest(&mut self, place: usize, rest: Vec<Rest>) {
        self.owners().zip(rest).for_each(|(owners, rest)| owners.rest[place] = rest);
    }
}

/// Whether the first end of one link is the second of another; `None` if they share no port.
pub fn is_turned(own: &[BTreeSet<String>; 2], other: &[BTreeSet<String>; 2]) -> Option<bool> {
    let meets = |turn: usize| (0..2).any(|end| !own[end].is_disjoint(&other[end ^ turn]));
    if meets(0) { Some(false) } else { meets(1).then_some(true) }
}

/// Merges records, which are in order of time, with those of the same link.
#[derive(Default)]
pub struct ByLink {
    pub records: Vec<Record>,
    places: BTreeMap<BTreeSet<String>, usize>,
}

impl ByLink {
    /// A link whose ports change gets a second record, since its old ports may go to several others.
    pub fn add(&mut self, mut record: Record) {
        let all_ports = record.ports.iter().flatten().cloned().collect();
        match self.places.get(&all_ports) {
            Some(&place) => {
                let own = &mut self.records[place];
                record.face(&own.ports);
                own.merge(record);
            }
            None => {
                self.places.insert(all_ports, self.records.len());
                self.records.push(record);
            }
        }
    }
}
