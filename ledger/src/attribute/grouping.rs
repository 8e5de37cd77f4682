//! Which claims are one row. By default a job is, over all its hosts: 200 tasks are one thing to stop.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};

use crate::answer::{ClaimRow, Grouping, PeerShare};
use crate::model::owner::{Kind, NFS, Owner};
use crate::model::service_port::ServicePort;
use crate::model::traffic::{add, total};

/// Hosts and peers that are listed under one row.
const LISTED: usize = 5;

/// Each user's team.
pub type Teams = BTreeMap<String, String>;

/// What the rows of one group have in common; all else is left empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub owner: Owner,
    host: Option<String>,
    team: Option<String>,
    received: bool,
    port: Option<ServicePort>,
}

impl Key {
    pub fn of(row: &ClaimRow, by: Option<Grouping>) -> Self {
        Self::in_team(row, by, row.team.as_ref())
    }

    /// Of a row that has not been given its team.
    pub fn in_teams(row: &ClaimRow, by: Option<Grouping>, teams: &Teams) -> Self {
        Self::in_team(row, by, team(row, teams))
    }

    fn in_team(row: &ClaimRow, by: Option<Grouping>, team: Option<&String>) -> Self {
        let Owner { kind, uid, ref user, ref program, ref job, ref through, self_reported, .. } = row.owner;
        let user = || user.clone().or_else(|| uid.map(|uid| uid.to_string()));
        let (bare, none) = (Owner::of_kind(kind), Self::default());
        let at_any_address = || Owner { guest_address: None, ..row.owner.clone() };
        match by {
            _ if kind == Kind::Other || kind.is_the_links() => Self { owner: bare, ..none },
            None | Some(Grouping::Job) if job.is_some() && row.owner.guest.is_none() => {
                let owner = Owner { user: user(), job: job.clone(), through: through.clone(), self_reported, ..bare };
                Self { owner, ..none }
            }
            None => Self { owner: at_any_address(), host: row.host.clone(), received: row.received, ..none },
            Some(Grouping::Job) => {
                Self { owner: Owner { uid: None, via: None, tunnel: None, ..at_any_address() }, ..none }
            }
            Some(Grouping::User) => Self { owner: Owner { user: user(), ..bare }, ..none },
            Some(Grouping::Program) => Self { owner: Owner { program: program.clone(), ..bare }, ..none },
            Some(Grouping::Service) if row.owner.is_kernel_nfs() || through.as_deref() == Some(NFS) => {
                Self { owner: Owner { through: Some(NFS.into()), ..Owner::default() }, ..none }
            }
            Some(Grouping::Service) => {
                Self { owner: Owner { program: program.as_ref().or(through.as_ref()).cloned(), ..bare }, ..none }
            }
            Some(Grouping::Host) => Self { host: row.host.clone(), ..none },
            Some(Grouping::Team) => Self { owner: bare, team: team.cloned(), ..none },
            Some(Grouping::Port) => Self { owner: Owner::of_kind(Kind::Process), port: row.port, ..none },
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

fn team<'t>(row: &ClaimRow, teams: &'t Teams) -> Option<&'t String> {
    teams.get(row.owner.user.as_ref()?)
}

/// The sum for each name, largest first.
pub(crate) fn largest<N: Ord + Hash>(amounts: impl Iterator<Item = (N, u64)>) -> Vec<(N, u64)> {
    let mut sums: HashMap<N, u64> = HashMap::default();
    amounts.for_each(|(name, bytes)| add(sums.entry(name).or_default(), bytes));
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    sums
}

pub(crate) fn to_sites<'a>(rows: impl IntoIterator<Item = &'a ClaimRow>) -> BTreeMap<String, u64> {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    for (site, &bytes) in rows.into_iter().flat_map(|row| &row.to_sites) {
        match sums.get_mut(site) {
            Some(sum) => add(sum, bytes),
            None => drop(sums.insert(site.clone(), bytes)),
        }
    }
    sums
}

/// A name is kept if it has nearly all the bytes, so that a job's helper does not cost it its program's name.
fn common<'a, T: Clone + PartialEq + 'a>(
    rows: &[&'a ClaimRow],
    part: impl Fn(&'a ClaimRow) -> Option<&'a T>,
) -> Option<T> {
    let first = part(rows[0])?;
    let bytes = total(rows.iter().map(|row| row.bytes));
    let same = total(rows.iter().filter(|row| part(row) == Some(first)).map(|row| row.bytes));
    (same >= bytes - bytes / 20).then(|| first.clone())
}

fn common_owner(rows: &[&ClaimRow]) -> Owner {
    let self_reported = total(rows.iter().filter(|row| row.owner.self_reported).map(|row| row.bytes));
    Owner {
        kind: rows[0].owner.kind,
        uid: common(rows, |row| row.owner.uid.as_ref()),
        user: common(rows, |row| row.owner.user.as_ref()),
        program: common(rows, |row| row.owner.program.as_ref()),
        via: common(rows, |row| row.owner.via.as_ref()),
        unit: common(rows, |row| row.owner.unit.as_ref()),
        container: common(rows, |row| row.owner.container.as_ref()),
        job: common(rows, |row| row.owner.job.as_ref()),
        pod: common(rows, |row| row.owner.pod.as_ref()),
        through: common(rows, |row| row.owner.through.as_ref()),
        dataset: common(rows, |row| row.owner.dataset.as_ref()),
        guest: common(rows, |row| row.owner.guest.as_ref()),
        guest_address: common(rows, |row| row.owner.guest_address.as_ref()),
        tunnel: common(rows, |row| row.owner.tunnel.as_ref()),
        shared_by: common(rows, |row| Some(&row.owner.shared_by)).unwrap_or_default(),
        self_reported: self_reported > total(rows.iter().map(|row| row.bytes)) / 2,
    }
}

/// Largest first. A row may stand for several already, if it is from a stored record.
fn hosts<'a>(rows: &[&'a ClaimRow]) -> Vec<&'a String> {
    let each = rows.iter().flat_map(|row| {
        let names = if row.host.is_some() { row.host.as_slice() } else { &row.hosts[..] };
        names.iter().map(|host| (host, row.bytes / row.host_count.max(1) as u64))
    });
    largest(each).into_iter().map(|(host, _)| host).collect()
}

/// The same owner on the same host, at two times.
fn is_repeat(row: &ClaimRow, first: &ClaimRow) -> bool {
    row.host.is_some() && (row.received, &row.host, &row.owner) == (first.received, &first.host, &first.owner)
}

/// `rows` are largest first.
pub(crate) fn merge(rows: &[&ClaimRow], teams: &Teams) -> ClaimRow {
    let bytes = total(rows.iter().map(|row| row.bytes));
    // Most are one owner's minutes.
    let (owner, hosts, owners) = if rows.iter().all(|row| is_repeat(row, rows[0])) {
        (rows[0].owner.clone(), rows[0].host.iter().collect(), 1)
    } else {
        let each: HashSet<_> = rows.iter().map(|row| (&row.owner, &row.host)).collect();
        (common_owner(rows), hosts(rows), each.len())
    };
    let weighted = |part: fn(&ClaimRow) -> Option<f64>| {
        let known = || rows.iter().filter_map(|row| Some((part(row)?, row.bytes as f64)));
        let weight: f64 = known().map(|(_, weight)| weight).sum();
        (weight > 0.0).then(|| known().map(|(value, own)| value * own).sum::<f64>() / weight)
    };
    let peers = largest(rows.iter().flat_map(|row| &row.peers).map(|share| (&share.peer, share.bytes)));
    ClaimRow {
        owner,
        host: hosts.first().filter(|_| hosts.len() == 1 && rows.iter().all(|row| row.host.is_some())).copied().cloned(),
        host_count: rows.iter().map(|row| row.host_count).fold(hosts.len(), usize::max),
        hosts: hosts.into_iter().take(LISTED).cloned().collect(),
        team: common(rows, |row| team(row, teams)),
        port: rows[0].port.filter(|_| rows.iter().all(|row| row.port == rows[0].port)),
        received: rows[0].received,
        served: total(rows.iter().filter(|row| row.served).map(|row| row.bytes)) > bytes / 2,
        bytes,
        for_unknown_bytes: total(rows.iter().map(|row| row.for_unknown_bytes)),
        peer_count: rows.iter().map(|row| row.peer_count).fold(peers.len(), usize::max),
        peers: peers.into_iter().take(LISTED).map(|(peer, bytes)| PeerShare { peer: peer.clone(), bytes }).collect(),
        owners: rows.iter().map(|row| row.owners).fold(owners, usize::max),
        to_sites: to_sites(rows.iter().copied()),
        rtt_ms: weighted(|row| row.rtt_ms),
        retransmitted: weighted(|row| row.retransmitted),
        ..ClaimRow::default()
    }
}

/// One row for each group with its key, largest first.
pub fn group<'a>(
    rows: impl IntoIterator<Item = &'a ClaimRow>,
    by: Option<Grouping>,
    teams: &Teams,
) -> Vec<(Key, ClaimRow)> {
    let mut places: HashMap<Key, usize> = HashMap::default();
    let mut groups: Vec<Vec<&ClaimRow>> = Vec::new();
    for row in rows {
        let place = *places.entry(Key::in_teams(row, by, teams)).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(row);
    }
    groups.iter_mut().for_each(|rows| rows.sort_by_key(|row| Reverse(row.bytes)));
    let bytes: Vec<u64> = groups.iter().map(|rows| total(rows.iter().map(|row| row.bytes))).collect();
    let mut places: Vec<(Key, usize)> = places.into_iter().collect();
    places.sort_unstable_by(|a, b| (bytes[b.1], &a.0).cmp(&(bytes[a.1], &b.0)));
    places.into_iter().map(|(key, place)| (key, merge(&groups[place], teams))).collect()
}
