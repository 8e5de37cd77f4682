//! Whose the bytes of a record were.
//!
//! The largest owners on each host are kept as they are. The others are summed by each grouping in turn, so that many
//! small jobs still add up to their user. What is too small even there is one row, and every list adds up exactly.
//!
//! One owner can have many ports, so the list by port is of all the bytes, the largest owners' too.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::answer::{ClaimRow, Grouping, PeerShare};
use crate::attribute::grouping::{Key, Teams, group, merge, to_sites};
use crate::attribute::initiator::shorten;
use crate::model::owner::{Kind, NFS, Owner};
use crate::model::service_port::ServicePort;
use crate::model::traffic::total;
use crate::topology::LinkKind;

/// The owners that are kept as they are: on a link between sites, on a group's uplinks, and on any other.
const LARGEST: usize = 100;
const SOME: usize = 16;
const FEW: usize = 3;
/// A fleet has many more uplinks than links between sites, so each keeps this many times fewer of the other rows.
const FEWER: usize = 25;
/// Each grouping with the rows that it keeps of the others. Teams are summed from users when they are asked for.
const GROUPINGS: [(Option<Grouping>, usize); Rest::COUNT] = [
    (None, 150),
    (Some(Grouping::User), 1000),
    (Some(Grouping::Program), 150),
    (Some(Grouping::Job), 150),
    (Some(Grouping::Host), 400),
    (Some(Grouping::Service), 150),
    (Some(Grouping::Port), 400),
];

#[derive(Serialize, Deserialize)]
#[serde(remote = "Owner")]
struct OwnerFields {
    kind: Kind,
    uid: Option<u32>,
    user: Option<String>,
    program: Option<String>,
    via: Option<String>,
    unit: Option<String>,
    container: Option<String>,
    job: Option<String>,
    pod: Option<String>,
    through: Option<String>,
    dataset: Option<String>,
    self_reported: bool,
    #[serde(default)]
    guest: Option<Box<str>>,
    #[serde(default)]
    guest_address: Option<IpAddr>,
    #[serde(default)]
    tunnel: Option<Box<str>>,
    #[serde(default)]
    shared_by: Box<[String]>,
}

/// An owner as it is stored, with every field in its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoredOwner(#[serde(with = "OwnerFields")] pub Owner);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClaimRow")]
struct RowFields {
    #[serde(with = "OwnerFields")]
    owner: Owner,
    host: Option<String>,
    hosts: Vec<String>,
    host_count: usize,
    received: bool,
    served: bool,
    bytes: u64,
    peers: Vec<PeerShare>,
    peer_count: usize,
    to_sites: BTreeMap<String, u64>,
    owners: usize,
    rtt_ms: Option<f64>,
    retransmitted: Option<f64>,
    #[serde(default)]
    port: Option<ServicePort>,
    #[serde(default)]
    for_unknown_bytes: u64,
    #[serde(skip)]
    team: Option<String>,
    #[serde(skip)]
    usual_bps: Option<u64>,
    #[serde(skip)]
    new: bool,
    #[serde(skip)]
    squeezing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row(#[serde(with = "RowFields")] ClaimRow);

/// The smaller owners, by one grouping.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rest(Vec<Row>);

impl Rest {
    pub const COUNT: usize = 7;
    /// The place of the one by port.
    pub const PORTS: usize = 6;

    /// The place of the one that answers for this grouping.
    pub fn place(by: Option<Grouping>) -> usize {
        let by = by.map(|by| if by == Grouping::Team { Grouping::User } else { by });
        GROUPINGS.iter().position(|(own, _)| *own == by).unwrap_or(0)
    }
}

/// How many owners a stored record keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    ByEachGrouping,
    /// The same with fewer rows.
    SomeByEachGrouping,
    /// Enough to list the link with its largest owner.
    Few,
}

impl Keep {
    /// Those that it keeps as they are.
    pub fn largest(self) -> usize {
        match self {
            Self::ByEachGrouping => LARGEST,
            Self::SomeByEachGrouping => SOME,
            Self::Few => FEW,
        }
    }

    /// For a link that many hosts share.
    pub fn of(kind: LinkKind) -> Self {
        if kind == LinkKind::Wan { Self::ByEachGrouping } else { Self::SomeByEachGrouping }
    }
}

/// A part of a stored record. Its `rest` is stored beside it, so that a question reads only the one that it needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owners {
    /// An owner can have several rows, from different times.
    largest: Vec<Row>,
    #[serde(skip)]
    pub rest: [Rest; Rest::COUNT],
}

impl From<Vec<ClaimRow>> for Owners {
    fn from(rows: Vec<ClaimRow>) -> Self {
        Self { largest: rows.into_iter().map(Row).collect(), rest: Default::default() }
    }
}

impl Owners {
    /// `rows` are the same bytes, divided by port.
    pub fn with_ports(mut self, rows: Vec<ClaimRow>) -> Self {
        self.rest[Rest::PORTS] = Rest(rows.into_iter().map(Row).collect());
        self
    }

    /// For those that were stored before ports were: all their bytes are one row with no port. It needs the rest by user.
    pub fn mark_ports_unrecorded(&mut self) {
        let rows: Vec<&ClaimRow> = self.ungrouped(Some(Grouping::User)).collect();
        let row = ClaimRow {
            owner: Owner::of_kind(Kind::Process),
            bytes: total(rows.iter().map(|row| row.bytes)),
            owners: rows.iter().map(|row| row.owners).sum(),
            to_sites: to_sites(rows),
            ..ClaimRow::default()
        };
        self.rest[Rest::PORTS] = Rest(Vec::from_iter((row.bytes > 0).then_some(Row(row))));
    }

    pub fn merge(&mut self, other: Self) {
        self.largest.extend(other.largest);
        self.rest.iter_mut().zip(other.rest).for_each(|(own, more)| own.0.extend(more.0));
    }

    /// One row for each owner on each host, largest first.
    fn take_each(&mut self) -> Vec<ClaimRow> {
        let mut rows: Vec<ClaimRow> = std::mem::take(&mut self.largest).into_iter().map(|Row(row)| row).collect();
        rows.sort_by(|a, b| (&a.host, a.received, &a.owner, b.bytes).cmp(&(&b.host, b.received, &b.owner, a.bytes)));
        let mut rows = rows.into_iter().peekable();
        let mut each = Vec::new();
        while let Some(first) = rows.next() {
            let is_same =
                |row: &ClaimRow| (&row.host, row.received, &row.owner) == (&first.host, first.received, &first.owner);
            let same: Vec<ClaimRow> = std::iter::from_fn(|| rows.next_if(is_same)).collect();
            if same.is_empty() {
                each.push(first);
            } else {
                each.push(merge(&[&first].into_iter().chain(&same).collect::<Vec<_>>(), &Teams::new()));
            }
        }
        each.sort_by_key(|row| (row.owner.kind == Kind::Other, Reverse(row.bytes)));
        each
    }

    /// Bounds its size.
    pub fn fold(&mut self, keep: Keep) {
        let mut each = self.take_each();
        if keep == Keep::Few {
            self.largest = shorten(each, FEW).into_iter().map(Row).collect();
            self.rest[Rest::PORTS] = Rest::default();
            return;
        }
        let fewer = if keep == Keep::ByEachGrouping { 1 } else { FEWER };
        let smaller = each.split_off(keep.largest().min(each.len()));
        self.largest = each.into_iter().map(Row).collect();
        for (rest, (by, most)) in self.rest.iter_mut().zip(GROUPINGS) {
            let rows = rest.0.iter().map(|Row(row)| row).chain(smaller.iter().filter(|_| by != Some(Grouping::Port)));
            let keeping_its_key = |(key, mut row): (Key, ClaimRow)| {
                // NFS's own bytes and its users' have nothing else in common.
                if by == Some(Grouping::Service) && key.owner.through.as_deref() == Some(NFS) {
                    row.owner.through = key.owner.through;
                }
                row
            };
            let rows = group(rows, by, &Teams::new()).into_iter().map(keeping_its_key).collect();
            rest.0 = shorten(rows, most / fewer).into_iter().map(Row).collect();
        }
    }

    /// The rows that this grouping is made from.
    pub fn ungrouped(&self, by: Option<Grouping>) -> impl Iterator<Item = &ClaimRow> {
        let largest = if by == Some(Grouping::Port) { &[][..] } else { &self.largest };
        largest.iter().chain(&self.rest[Rest::place(by)].0).map(|Row(row)| row)
    }

    /// One row for each group with its key, largest first.
    pub fn rows(&self, by: Option<Grouping>, teams: &Teams) -> Vec<(Key, ClaimRow)> {
        // A record that keeps few owners keeps no ports.
        let bytes = |by| total(self.ungrouped(Some(by)).map(|row| row.bytes));
        let left_out =
            if by == Some(Grouping::Port) { bytes(Grouping::User).saturating_sub(bytes(Grouping::Port)) } else { 0 };
        let left_out = (left_out > 0).then(|| ClaimRow { bytes: left_out, owners: 1, ..ClaimRow::default() });
        group(self.ungrouped(by).chain(&left_out), by, teams)
    }
}
