//! Which claims are one row. By default a job is, over all its hosts: 200 tasks are one thing to stop.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::answer::{ClaimRow, Grouping, PeerShare};
use crate::model::owner::{Kind, NFS, Owner};
use crate::model::traffic::total;

/// Hosts and peers that are listed under one row.
const LISTED: usize = 5;

/// Each user's team.
pub type Teams = BTreeMap<String, String>;

/// What the rows of one group have in common; all else is left empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub owner: Owner,
    host: Option<String>,
    team: Option<String>,
    received: bool,
}

impl Key {
    pub fn of(row: &ClaimRow, by: Option<Grouping>) -> Self {
        let Owner { kind, uid, user, program, job, through, self_reported, .. } = row.owner.clone();
        let user = user.or(uid.map(|uid| uid.to_string()));
        let (bare, none) = (Owner::of_kind(kind), Self::default());
        match by {
            _ if matches!(kind, Kind::Other | Kind::LostInTransit) => Self { owner: bare, ..none },
            None | Some(Grouping::Job) if job.is_some() => {
                Self { owner: Owner { user, job, through, self_reported, ..bare }, ..none }
            }
            None => Self { owner: row.owner.clone(), host: row.host.clone(), received: row.received, team: None },
            Some(Grouping::Job) => Self { owner: Owner { uid: None, via: None, ..row.owner.clone() }, ..none },
            Some(Grouping::User) => Self { owner: Owner { user, ..bare }, ..none },
            Some(Grouping::Program) => Self { owner: Owner { program, ..bare }, ..none },
            Some(Grouping::Service) if row.owner.is_kernel_nfs() || through.as_deref() == Some(NFS) => {
                Self { owner: Owner { through: Some(NFS.into()), ..Owner::default() }, ..none }
            }
            Some(Grouping::Service) => Self { owner: Owner { program: program.or(through), ..bare }, ..none },
            Some(Grouping::Host) => Self { host: row.host.clone(), ..none },
            Some(Grouping::Team) => Self { owner: bare, team: row.team.clone(), ..none },
        }
    }

    /// The same on another day, when the job has another number.
    pub fn on_any_day(row: &ClaimRow, by: Option<Grouping>) -> Self {
        let mut key = Self::of(row, by);
        if key.owner.job.take().is_some() {
            key.owner.program.clone_from(&row.owner.program);
        }
        key
    }
}

/// The sum for each name, largest first.
pub(crate) fn largest(amounts: impl Iterator<Item = (String, u64)>) -> Vec<(String, u64)> {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    for (name, bytes) in amounts {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, bytes)| Reverse(*bytes));
    sums
}

pub(crate) fn to_sites(rows: &[ClaimRow]) -> BTreeMap<String, u64> {
    largest(rows.iter().flat_map(|row| row.to_sites.clone())).into_iter().collect()
}

/// A name is kept if it has nearly all the bytes, so that a job's helper does not cost it its program's name.
fn common<T: Clone + PartialEq>(rows: &[ClaimRow], part: fn(&ClaimRow) -> &Option<T>) -> Option<T> {
    let bytes = total(rows.iter().map(|row| row.bytes));
    let same = total(rows.iter().filter(|row| part(row) == part(&rows[0])).map(|row| row.bytes));
    part(&rows[0]).clone().filter(|_| same >= bytes - bytes / 20)
}

/// `rows` are largest first.
pub(crate) fn merge(rows: Vec<ClaimRow>) -> ClaimRow {
    let bytes = total(rows.iter().map(|row| row.bytes));
    let owner = Owner {
        kind: rows[0].owner.kind,
        uid: common(&rows, |row| &row.owner.uid),
        user: common(&rows, |row| &row.owner.user),
        program: common(&rows, |row| &row.owner.program),
        via: common(&rows, |row| &row.owner.via),
        unit: common(&rows, |row| &row.owner.unit),
        container: common(&rows, |row| &row.owner.container),
        job: common(&rows, |row| &row.owner.job),
        pod: common(&rows, |row| &row.owner.pod),
        through: common(&rows, |row| &row.owner.through),
        dataset: common(&rows, |row| &row.owner.dataset),
        self_reported: total(rows.iter().filter(|row| row.owner.self_reported).map(|row| row.bytes)) > bytes / 2,
    };
    let weighted = |part: fn(&ClaimRow) -> Option<f64>| {
        let known = || rows.iter().filter_map(|row| Some((part(row)?, row.bytes as f64)));
        let weight: f64 = known().map(|(_, weight)| weight).sum();
        (weight > 0.0).then(|| known().map(|(value, own)| value * own).sum::<f64>() / weight)
    };
    // A row may stand for several hosts already, if it is from a stored record.
    let hosts = largest(rows.iter().flat_map(|row| {
        let names = if row.host.is_some() { row.host.as_slice() } else { &row.hosts[..] };
        names.iter().map(|host| (host.clone(), row.bytes / row.host_count.max(1) as u64))
    }));
    let peers = largest(rows.iter().flat_map(|row| &row.peers).map(|share| (share.peer.clone(), share.bytes)));
    ClaimRow {
        owner,
        host: hosts.first().filter(|_| hosts.len() == 1).map(|(host, _)| host.clone()),
        host_count: rows.iter().map(|row| row.host_count).fold(hosts.len(), usize::max),
        hosts: hosts.into_iter().take(LISTED).map(|(host, _)| host).collect(),
        team: common(&rows, |row| &row.team),
        received: rows[0].received,
        served: total(rows.iter().filter(|row| row.served).map(|row| row.bytes)) > bytes / 2,
        bytes,
        peer_count: rows.iter().map(|row| row.peer_count).fold(peers.len(), usize::max),
        peers: peers.into_iter().take(LISTED).map(|(peer, bytes)| PeerShare { peer, bytes }).collect(),
        owners: rows
            .iter()
            .map(|row| row.owners)
            .fold(rows.iter().map(|row| (&row.owner, &row.host)).collect::<BTreeSet<_>>().len(), usize::max),
        to_sites: to_sites(&rows),
        rtt_ms: weighted(|row| row.rtt_ms),
        retransmitted: weighted(|row| row.retransmitted),
        ..ClaimRow::default()
    }
}

/// One row for each group with its key, largest first. `rows` are one for each owner and host, largest first.
pub fn group(rows: Vec<ClaimRow>, by: Option<Grouping>, teams: &Teams) -> Vec<(Key, ClaimRow)> {
    let mut groups: BTreeMap<Key, Vec<ClaimRow>> = BTreeMap::new();
    for row in rows {
        let row = ClaimRow { team: row.owner.user.as_ref().and_then(|user| teams.get(user)).cloned(), ..row };
        groups.entry(Key::of(&row, by)).or_default().push(row);
    }
    let mut rows: Vec<(Key, ClaimRow)> = groups.into_iter().map(|(key, rows)| (key, merge(rows))).collect();
    rows.sort_by_key(|(_, row)| Reverse(row.bytes));
    rows
}
