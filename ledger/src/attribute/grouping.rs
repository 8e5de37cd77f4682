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

fn common_owner(rows: &[ClaimRow]) -> Owner {
    let self_reported = total(rows.iter().filter(|row| row.owner.self_reported).map(|row| row.bytes));
    Owner {
        kind: rows[0].owner.kind,
        uid: common(rows, |row| &row.owner.uid),
        user: common(rows, |row| &row.owner.user),
        program: common(rows, |row| &row.owner.program),
        via: common(rows, |row| &row.owner.via),
        unit: common(rows, |row| &row.owner.unit),
        container: common(rows, |row| &row.owner.container),
        job: common(rows, |row| &row.owner.job),
        pod: common(rows, |row| &row.owner.pod),
        through: common(rows, |row| &row.owner.through),
        dataset: common(rows, |row| &row.owner.dataset),
        self_reported: self_reported > total(rows.iter().map(|row| row.bytes)) / 2,
    }
}

/// Largest first. A row may stand for several already, if it is from a stored record.
fn hosts(rows: &[ClaimRow]) -> Vec<String> {
    let each = rows.iter().flat_map(|row| {
        let names = if row.host.is_some() { row.host.as_slice() } else { &row.hosts[..] };
        names.iter().map(|host| (host.clone(), row.bytes / row.host_count.max(1) as u64))
    });
    largest(each).into_iter().map(|(host, _)| host).collect()
}

/// The same owner on the same host, at two times.
fn is_repeat(row: &ClaimRow, first: &ClaimRow) -> bool {
    row.host.is_some() && (row.received, &row.host, &row.owner) == (first.received, &first.host, &first.owner)
}

/// `rows` are largest first.
pub(crate) fn merge(mut rows: Vec<ClaimRow>) -> ClaimRow {
    let bytes = total(rows.iter().map(|row| row.bytes));
    // Most are one owner's minutes.
    let (owner, mut hosts, owners) = if rows.iter().all(|row| is_repeat(row, &rows[0])) {
        (std::mem::take(&mut rows[0].owner), rows[0].host.take().into_iter().collect(), 1)
    } else {
        let each: BTreeSet<_> = rows.iter().map(|row| (&row.owner, &row.host)).collect();
        (common_owner(&rows), hosts(&rows), each.len())
    };
    let host_count = rows.iter().map(|row| row.host_count).fold(hosts.len(), usize::max);
    hosts.truncate(LISTED);
    let weighted = |part: fn(&ClaimRow) -> Option<f64>| {
        let known = || rows.iter().filter_map(|row| Some((part(row)?, row.bytes as f64)));
        let weight: f64 = known().map(|(_, weight)| weight).sum();
        (weight > 0.0).then(|| known().map(|(value, own)| value * own).sum::<f64>() / weight)
    };
    let peers = largest(rows.iter().flat_map(|row| &row.peers).map(|share| (share.peer.clone(), share.bytes)));
    ClaimRow {
        owner,
        host: hosts.first().filter(|_| hosts.len() == 1).cloned(),
        host_count,
        hosts,
        team: common(&rows, |row| &row.team),
        received: rows[0].received,
        served: total(rows.iter().filter(|row| row.served).map(|row| row.bytes)) > bytes / 2,
        bytes,
        peer_count: rows.iter().map(|row| row.peer_count).fold(peers.len(), usize::max),
        peers: peers.into_iter().take(LISTED).map(|(peer, bytes)| PeerShare { peer, bytes }).collect(),
        owners: rows.iter().map(|row| row.owners).fold(owners, usize::max),
        to_sites: to_sites(&rows),
        rtt_ms: weighted(|row| row.rtt_ms),
        retransmitted: weighted(|row| row.retransmitted),
        ..ClaimRow::default()
    }
}

/// One row for each group with its key, largest first. `rows` are one for each owner and host, largest first.
pub fn group(rows: Vec<ClaimRow>, by: Option<Grouping>, teams: &Teams) -> Vec<(Key, ClaimRow)> {
    let mut places: BTreeMap<Key, usize> = BTreeMap::new();
    let mut groups: Vec<Vec<ClaimRow>> = Vec::new();
    let mut last = None;
    for row in rows {
        let row = ClaimRow { team: row.owner.user.as_ref().and_then(|user| teams.get(user)).cloned(), ..row };
        let same = last.filter(|&last: &usize| groups[last].last().is_some_and(|other| is_repeat(&row, other)));
        let place = same.unwrap_or_else(|| *places.entry(Key::of(&row, by)).or_insert(groups.len()));
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(row);
        last = Some(place);
    }
    let merged = |(key, place): (Key, usize)| (key, merge(std::mem::take(&mut groups[place])));
    let mut rows: Vec<(Key, ClaimRow)> = places.into_iter().map(merged).collect();
    rows.sort_by_key(|(_, row)| Reverse(row.bytes));
    rows
}
